"""An incrementally updated array view of a study's trials and costs."""

import operator
from fractions import Fraction
from itertools import compress
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ctrs.study.config import StudyConfig, to_decimal_fraction
from ctrs.study.goal import Goal
from ctrs.study.records import DONE, PENDING, RETRACTED, Run


class TrialArrays:
    """Mirrors a journal. `update` converts only changed trials, which keeps `ask` fast."""

    def __init__(self, config: StudyConfig, goal: Goal) -> None:
        self._config, self._goal = config, goal
        self._clear_arrays()

    def _clear_arrays(self) -> None:
        self.runs: list[Run] = []
        self.spent = Fraction()
        # Trial points in unit-cube coordinates.
        self.X = np.empty((0, len(self._config.space.names)))
        # Trial outputs; NaN unless the status is "done".
        self.Y = np.empty((0, len(self._goal.names)))
        self.level = np.empty(0, np.intp)
        self.pending, self.imported, self.in_bounds, self.valid = np.empty((4, 0), bool)
        # Per level, the total cost and count of successes. The declared cost counts as one sample.
        self._costs = [to_decimal_fraction(cost) for cost in self._config.costs]
        self._counts = [1] * len(self._costs)

    def update(self, runs: list[Run]) -> Self:
        if len(runs) < len(self.runs):  # The journal shrinks when a transaction is rolled back.
            self._clear_arrays()
        old_count, changed = len(self.runs), map(operator.is_not, self.runs, runs, strict=False)
        rows = [*compress(range(old_count), changed), *range(old_count, len(runs))]
        if not rows:
            return self
        for name in ("X", "Y", "level", "pending", "imported", "in_bounds", "valid"):
            column = getattr(self, name)  # Reallocate: a cached state may reference this array.
            padding = np.zeros((len(runs) - old_count, *column.shape[1:]), column.dtype)
            setattr(self, name, np.concatenate([column, padding]))
        space = self._config.space
        self.X[rows] = space.to_unit(np.array([runs[row].x for row in rows]))
        for row in rows:
            run = runs[row]
            if row < old_count:
                self._add_cost(self.runs[row], -1)
            self._add_cost(run, 1)
            self.Y[row] = self._goal.to_row(run.outputs if run.status == DONE else {})
            self.level[row], self.imported[row] = run.level, run.imported
            self.pending[row], self.in_bounds[row] = (
                run.status == PENDING,
                space.contains(run.values),
            )
            self.valid[row] = run.status != RETRACTED
        self.valid[rows] &= ~np.isnan(self.X[rows]).any(axis=1)
        self.runs = list(runs)
        return self

    @property
    def costs(self) -> list[Fraction]:
        """The expected cost of the next trial of each level."""
        return [total / count for total, count in zip(self._costs, self._counts, strict=True)]

    @property
    def reserved_costs(self) -> list[Fraction]:
        """The cost reserved per pending trial: at least the declared cost, the default charge."""
        return list(map(max, self.costs, map(to_decimal_fraction, self._config.costs), strict=True))

    @property
    def committed(self) -> Fraction:
        """The cost spent, plus the cost reserved for pending trials."""
        counts = np.bincount(self.level[self.pending], minlength=len(self._costs)).tolist()
        return sum(map(operator.mul, self.reserved_costs, counts, strict=True), self.spent)

    def find_eligible_ids(self) -> NDArray[np.intp]:
        """Return the ids of the feasible, in-bounds results of the highest-fidelity level."""
        is_eligible = (self.level == self._config.highest_level) & self.in_bounds
        return np.flatnonzero(is_eligible & self._goal.is_feasible(self.Y))

    def find_best_observation(self) -> Run | None:
        """Return the eligible trial with the best observed first objective."""
        ids = self.find_eligible_ids()
        losses = self._goal.compute_losses(self.Y[ids])[:, 0]
        return self.runs[ids[losses.argmin()]] if len(ids) else None

    def can_afford(self, level: int, trial_count: int, budget: float) -> bool:
        """Return whether the finite `budget` allows `trial_count` more trials of `level`."""
        required_cost = self.committed + trial_count * self.reserved_costs[level]
        return required_cost <= to_decimal_fraction(budget)

    def _add_cost(self, run: Run, sign: int) -> None:
        if run.status == DONE and not run.imported:
            self._costs[run.level] += sign * to_decimal_fraction(run.cost)
            self._counts[run.level] += sign
        if run.cost:
            self.spent += sign * to_decimal_fraction(run.cost)
