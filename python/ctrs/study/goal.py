"""A study's objectives and output constraints."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ctrs._core.limits import MAX_MAGNITUDE
from ctrs._core.validation import Array, Limits, check_limits
from ctrs.study.variables import is_number

DEFAULT_OUTPUT_NAME = "y"
MAX_OBJECTIVES = 3
MAX_OUTPUTS = 50  # Maximum number of objectives plus constrained outputs; each has its own model.

_KEYWORDS = ("explore", "minimize", "maximize")
_EXPECTED_NUMBER = f"expected a finite number of magnitude at most {MAX_MAGNITUDE:g}"

type Outputs = dict[str, float]


@dataclass(frozen=True)
class Contour:
    """A study goal: learn where an output crosses `threshold`, as for a failure probability.

    Parameters
    ----------
    threshold : float

    Examples
    --------
    >>> import ctrs
    >>> study = ctrs.Study([(0, 2)], [1], 8, goal=Contour(2)).run(lambda x: x[0] ** 2)
    >>> study.model_.predict([2**0.5]).round(2)
    array([2.])
    """

    threshold: float

    def __post_init__(self) -> None:
        if not is_number(self.threshold):
            raise TypeError(f"threshold must be a number; got {self.threshold!r}")
        if not abs(self.threshold) <= MAX_MAGNITUDE:
            raise ValueError(f"threshold is {self.threshold}; {_EXPECTED_NUMBER}")
        object.__setattr__(self, "threshold", float(self.threshold))


type Objective = str | Contour


@dataclass(frozen=True)
class Goal:
    objectives: dict[str, Objective]
    constraints: dict[str, Limits]
    named: bool

    @classmethod
    def from_arguments(cls, goal: Any, constraints: Any) -> Self:
        named = isinstance(goal, Mapping)
        objectives = dict(goal) if named else {DEFAULT_OUTPUT_NAME: goal}
        for objective in objectives.values():
            is_keyword = isinstance(objective, str) and objective in _KEYWORDS
            if not (is_keyword or isinstance(objective, Contour)):
                raise ValueError(
                    "goal must be 'explore', 'minimize' or 'maximize', a ctrs.Contour, or a dict "
                    f"that maps output names to those; got {goal!r}"
                )
        if not 1 <= len(objectives) <= MAX_OBJECTIVES:
            raise ValueError(f"goal takes 1 to {MAX_OBJECTIVES} objectives; got {len(objectives)}")
        if not isinstance(constraints, Mapping | None):
            raise TypeError(
                f"constraints must be a dict of (low, high) by name; got {constraints!r}"
            )
        limits = {
            name: check_limits(pair, f"constraints[{name!r}]")
            for name, pair in (constraints or {}).items()
        }
        if limits and not named:
            raise ValueError("with constraints, goal must name its output: {'mass': 'minimize'}")
        instance = cls(objectives, limits, named)
        if "explore" in objectives.values() and (limits or len(objectives) > 1):
            raise ValueError("goal 'explore' takes one output, and no constraints")
        if instance.thresholds and (limits or len(instance.thresholds) < len(objectives)):
            raise ValueError("a Contour goal combines only with other Contours, and no constraints")
        _check_names(instance.names)
        if len(instance.names) > MAX_OUTPUTS:
            raise ValueError(f"goal and constraints may name at most {MAX_OUTPUTS} outputs")
        return instance

    @property
    def argument(self) -> Objective | dict[str, Objective]:
        """The `goal` argument in its original form."""
        return dict(self.objectives) if self.named else self.objectives[DEFAULT_OUTPUT_NAME]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the modelled outputs, objectives first."""
        return tuple(self.objectives | self.constraints)

    @cached_property
    def exploring(self) -> bool:
        """Whether the goal is an accurate model, everywhere or at contours, and not an optimum."""
        return "explore" in self.objectives.values() or bool(self.thresholds)

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """The threshold of each `Contour`, by output name."""
        return {
            name: objective.threshold
            for name, objective in self.objectives.items()
            if isinstance(objective, Contour)
        }

    @cached_property
    def signs(self) -> Array:
        """The multipliers that convert the objectives to losses."""
        return np.where(
            [objective == "maximize" for objective in self.objectives.values()], -1.0, 1.0
        )

    @cached_property
    def limits(self) -> Array:
        """Lower and upper bounds of shape (outputs, 2), infinite where unconstrained."""
        pairs = np.array([self.constraints.get(name, (None, None)) for name in self.names], float)
        return np.where(np.isnan(pairs), [-np.inf, np.inf], pairs)

    def to_row(self, outputs: Outputs) -> list[float]:
        return [outputs.get(name, math.nan) for name in self.names]

    def is_feasible(self, Y: Array) -> NDArray[np.bool_]:
        """Return a mask of the rows of `Y` whose outputs are all present and within limits."""
        low, high = self.limits.T
        return np.all((low <= Y) & (high >= Y), axis=-1)

    def compute_losses(self, Y: Array) -> Array:
        return Y[..., : len(self.signs)] * self.signs

    def parse_result(self, result: Any, is_highest_level: bool) -> tuple[Outputs, str]:
        """Return the finite outputs in `result`, and an error message if the trial failed.

        The highest level must return every output in `names`; other levels at least one.
        """
        quantifier = all if is_highest_level else any
        if not hasattr(result, "keys") or (not self.named and np.shape(result) == (1,)):
            value = _parse_number(result, self._describe_expected_result())
            if math.isnan(value):
                return {}, f"the result is {result}; {_EXPECTED_NUMBER}"
            if len(self.names) > 1:
                raise TypeError(f"{self._describe_expected_result()}; got one number")
            result = dict.fromkeys(self.names, value)
        raw_outputs = dict(result)
        _check_names(raw_outputs)
        if not quantifier(name in raw_outputs for name in self.names):
            actual = ", ".join(map(repr, raw_outputs)) or "none"
            raise ValueError(f"{self._describe_expected_result()}; got {actual}")
        values = {
            name: _parse_number(value, f"output {name!r} must be one real number")
            for name, value in raw_outputs.items()
            if name in self.names or is_number(value)
        }
        outputs = {name: value for name, value in values.items() if not math.isnan(value)}
        if quantifier(name in outputs for name in self.names):
            return outputs, ""
        invalid_names = [name for name in self.names if name in values and name not in outputs]
        causes = ", ".join(f"output {name!r} is {raw_outputs[name]}" for name in invalid_names)
        return outputs, f"{causes}; {_EXPECTED_NUMBER}"

    def _describe_expected_result(self) -> str:
        if not self.named:
            return "y must be one real number, or NaN for a failure, unless goal names outputs"
        return f"y must be a dict with {', '.join(map(repr, self.names))}, or NaN for a failure"


def find_nondominated(losses: Array) -> NDArray[np.intp]:
    """Return the indices of Pareto-optimal rows, sorted by column 0, without duplicates."""
    order, indices = np.lexsort(losses.T[::-1]), []
    while len(order):
        indices.append(order[0])
        order = order[(losses[order] < losses[order[0]]).any(axis=1)]
    return np.array(indices, np.intp)


def _parse_number(y: Any, expected: str) -> float:
    """Convert `y` to a float, or to NaN if the trial failed or diverged."""
    if not isinstance(y, float):
        value = np.ma.asarray(y)
        if value.dtype.kind not in "fiub" or value.size != 1:
            actual = f"shape {value.shape}" if value.size != 1 else repr(y)
            raise TypeError(f"{expected}; got {actual}")
        y = np.ma.filled(value.astype(float), math.nan).item()
    return float(y) if abs(y) <= MAX_MAGNITUDE else math.nan


def _check_names(names: Any) -> None:
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"the names of outputs must be strings; got {name!r}")
