"""Budgeted multi-fidelity studies with a crash-safe journal."""

from ctrs.study.acquisition.base import Acquisition, Candidates, StudyState, propose_space_filling
from ctrs.study.command import Command
from ctrs.study.constraints import LinearConstraint
from ctrs.study.goal import Contour
from ctrs.study.records import Run, Trial
from ctrs.study.space import Space
from ctrs.study.study import Study
from ctrs.study.variables import Log

__all__ = [
    "Acquisition",
    "Candidates",
    "Command",
    "Contour",
    "LinearConstraint",
    "Log",
    "Run",
    "Space",
    "Study",
    "StudyState",
    "Trial",
    "propose_space_filling",
]
