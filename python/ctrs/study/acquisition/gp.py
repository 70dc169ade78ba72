"""Acquisition for Gaussian processes. docs/methods/sampling.md gives the reasoning."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ctrs._core.validation import Sample
from ctrs.study.acquisition.base import Candidates, SearchMode, StudyState, fit_levels
from ctrs.study.acquisition.contours import ContourSampler
from ctrs.study.acquisition.gp_exploring import compute_variance_reductions
from ctrs.study.acquisition.gp_posterior import PosteriorUpdater
from ctrs.study.acquisition.initial_design import propose_initial_design
from ctrs.study.acquisition.optimization import Optimizer
from ctrs.study.acquisition.subsampling import subsample_trials
from ctrs.surrogates.gp.models import Cokriging
from ctrs.surrogates.gp.surrogate import GaussianProcess

_REFIT_GROWTH_FACTOR = 1.15  # Growth factor of a level's result count that triggers a full refit.
# Low-fidelity trials used per high-fidelity trial that the budget allows.
_LOW_FIDELITY_TRIAL_RATIO = 25
# Minimum and maximum of the low-fidelity trial limit, by goal.
_LOW_FIDELITY_LIMIT_RANGE = {"explore": (200, 2000), "minimize": (200, 400)}
# Maximum number of highest-fidelity results that the acquisition fits, by goal.
_HIGH_FIDELITY_LIMIT = {"explore": 700, "minimize": 500}


class KrigingAcquisition:
    """Proposes an initial design, then maximises the criterion of the goal."""

    def __init__(self, model: GaussianProcess | None) -> None:
        self._model = Cokriging() if model is None else model
        self._updater = PosteriorUpdater(self._model, _REFIT_GROWTH_FACTOR)
        self._optimizer = Optimizer(model)
        self._contour_sampler = ContourSampler(self._model)

    def check(self, goal: SearchMode, dimensions: int, n_levels: int) -> None:
        self._model.validate_options()
        if n_levels > 1 and not isinstance(self._model, Cokriging):
            raise ValueError(f"model has one level, not {n_levels}: use ctrs.Cokriging")

    def fit(self, levels: Sequence[Sample]) -> Any:
        return fit_levels(self._model, levels)

    def offers(self, state: StudyState) -> list[Candidates]:
        if candidates := propose_initial_design(state):
            return candidates
        max_count = _compute_low_fidelity_limit(state)
        eligible_levels = [
            level
            for level in state.available_levels
            if level == state.highest_level or state.count_expected_results(level) < max_count
        ]
        if not eligible_levels or np.isnan(state.outputs).all():
            return []
        state = replace(state, available_levels=tuple(eligible_levels))
        subsample = subsample_trials(state, max_count, _HIGH_FIDELITY_LIMIT[state.goal])
        if state.goal == "minimize":
            return self._optimizer.propose_trials(subsample)
        if not len(subsample.get_samples()[-1].y):
            return []
        if state.problem.thresholds:
            candidate_sets = self._contour_sampler.propose_trials(subsample)
        else:
            posterior = self._updater.compute_posterior(subsample)
            candidate_sets = compute_variance_reductions(posterior, subsample)
        if len(subsample.y) == len(state.y):
            return candidate_sets
        return [_discount_gains(candidates, state, subsample) for candidates in candidate_sets]


def _discount_gains(candidates: Candidates, state: StudyState, subsample: StudyState) -> Candidates:
    """Reduce the gain of each candidate that is near a trial which `subsample` omits."""
    level, X, gain = candidates
    distance = state.compute_nearest_distance(level, X)
    subsample_distance = np.maximum(subsample.compute_nearest_distance(level, X), 1e-300)
    return Candidates(level, X, gain * (distance / subsample_distance) ** 2)


def _compute_low_fidelity_limit(state: StudyState) -> int:
    """Return the maximum number of trials per lower-fidelity level that the acquisition uses."""
    limit = _LOW_FIDELITY_TRIAL_RATIO * state.budget / state.costs[-1]
    return int(np.clip(limit, *_LOW_FIDELITY_LIMIT_RANGE[state.goal]))
