"""Selection of the next trial: the candidate with the highest gain per unit cost."""

import math
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ctrs._core.validation import Array, Sample
from ctrs.study import outliers
from ctrs.study.acquisition.base import (
    DUPLICATE_DISTANCE,
    Acquisition,
    Candidates,
    Indices,
    StudyState,
    propose_space_filling,
)
from ctrs.study.config import MAX_RUNS, StudyConfig, to_decimal_fraction
from ctrs.study.estimates import estimate_objective
from ctrs.study.failures import MAX_FAILURES, FailureModel, has_no_success, propose_interior_points
from ctrs.study.goal import Goal, find_nondominated
from ctrs.study.space import Values
from ctrs.study.trial_arrays import TrialArrays
from ctrs.surrogates.outliers import find_gross_outliers

_SAME_POINT_DISTANCE = 1e-9  # Unit-cube distance below which two points count as identical.
_DECISIONS_PER_HIGH_FIDELITY_TRIAL = 16  # Above this cost ratio, low-fidelity trials are batched.
_MAX_BATCH_SIZE = 64
_BATCH_SIZE_DIVISOR = 4  # Batch size is at most the level's trial count divided by this.


class _Ranking(NamedTuple):
    """The scored candidates of the selected level."""

    level: int
    X: Array
    score: Array
    nearest_distance: Array


class Policy:
    """A deterministic function from the history to the next trial. Its only state is caches."""

    def __init__(
        self, config: StudyConfig, acquisition: Acquisition, goal: Goal, seed: int
    ) -> None:
        self._config, self._acquisition, self._goal, self._seed = config, acquisition, goal, seed
        self._failure_model = FailureModel(config.highest_level, seed)
        self._cached_ranking: tuple[object, _Ranking | None] = None, None
        self._cached_estimates: tuple[bytes | None, Array] = None, np.empty(0)

    def select_trial(self, arrays: TrialArrays, budget: float) -> tuple[int, Values] | None:
        """Return the next level and design, or None if the budget or the space is exhausted."""
        levels = self._get_available_levels(arrays, budget)
        if not levels or self._is_space_exhausted(arrays):
            return None
        ranking = self._rank_batch(arrays, budget, levels) or self._rank_candidates(
            arrays, len(arrays.runs), budget, levels
        )
        if ranking is None:
            return None
        return ranking.level, self._config.space.decode_point(ranking.X[ranking.score.argmax()])

    def select_front(self, arrays: TrialArrays) -> Indices:
        """Return the ids of the Pareto-optimal trials, by the posterior mean of noisy outputs."""
        rows = arrays.find_eligible_ids()
        Y = arrays.Y if self._goal.exploring or len(rows) < 2 else self._estimate_outputs(arrays)
        return rows[find_nondominated(self._goal.compute_losses(Y[rows]))]

    def _estimate_outputs(self, arrays: TrialArrays) -> Array:
        """Return `arrays.Y`, with noisy objectives replaced by their posterior means."""
        if (key := arrays.Y.tobytes()) != self._cached_estimates[0]:
            state = self._build_state(arrays, len(arrays.runs), math.inf, ())
            Y, rows = arrays.Y.copy(), np.flatnonzero(arrays.valid)
            for column in range(len(self._goal.signs)):
                if (mean := estimate_objective(state, column)) is not None:
                    # The model is not fitted to outliers, so they keep their observed values.
                    is_fitted = ~np.isnan(state.outputs[:, column])
                    Y[rows[is_fitted], column] = mean[is_fitted]
            self._cached_estimates = key, Y
        return self._cached_estimates[1]

    def _is_space_exhausted(self, arrays: TrialArrays) -> bool:
        """Return whether every design has a trial at the highest-fidelity level."""
        X = arrays.X[(arrays.level == self._config.highest_level) & arrays.valid & arrays.in_bounds]
        size = self._config.space.max_feasible_count
        return len(X) >= size and len(np.unique(X, axis=0)) >= size

    def _rank_batch(
        self, arrays: TrialArrays, budget: float, levels: tuple[int, ...]
    ) -> _Ranking | None:
        """Return the remaining candidates of the current batch, or None if there is no batch."""
        count, start = len(arrays.runs), self._find_batch_start(arrays)
        if start == count or arrays.level[-1] not in levels:
            return None
        ranking = self._rank_candidates(arrays, start, budget, levels)
        if ranking is None or ranking.level != arrays.level[-1] or len(ranking.X) == 1:
            return None
        # Discount each candidate as the batch's trials reduce its nearest-trial distance.
        batch_distance = cdist(ranking.X, arrays.X[start:]).min(axis=1)
        score = (
            ranking.score
            * np.minimum(batch_distance / ranking.nearest_distance, 1) ** 2
            * (batch_distance > DUPLICATE_DISTANCE)
        )
        if score.max() > 0:
            return ranking._replace(score=score)
        state = self._build_state(arrays, count, budget, levels)
        return self._select_best_level([propose_space_filling(state, ranking.level)], state)

    def _find_batch_start(self, arrays: TrialArrays) -> int:
        """Return the index of the first trial of the current batch, using only the history."""
        count, costs = len(arrays.runs), self._config.costs
        level = arrays.level[-1] if count else -1
        max_size = int(
            min(costs[-1] / costs[level] / _DECISIONS_PER_HIGH_FIDELITY_TRIAL, _MAX_BATCH_SIZE)
        )
        if max_size < 2:
            return count
        level_mask = (arrays.level == level) & arrays.valid
        start = int(np.flatnonzero(~level_mask | arrays.imported).max(initial=-1)) + 1
        prior_count = int(level_mask[:start].sum())
        while start + (size := min(max(prior_count // _BATCH_SIZE_DIVISOR, 1), max_size)) <= count:
            start, prior_count = start + size, prior_count + size
        return start

    def _rank_candidates(
        self, arrays: TrialArrays, stop: int, budget: float, levels: tuple[int, ...]
    ) -> _Ranking | None:
        """Rank the candidates given the first `stop` trials. The last ranking is cached."""
        history = (
            arrays.pending[:stop].tobytes(),
            arrays.valid[:stop].tobytes(),
            arrays.Y[:stop].tobytes(),
        )
        if (key := (history, budget, levels)) != self._cached_ranking[0]:
            state = self._build_state(arrays, stop, budget, levels)
            ranking = self._select_best_level(self._acquisition.offers(state), state)
            for level in reversed(levels):
                ranking = ranking or self._select_best_level(
                    [propose_space_filling(state, level)], state, min_probability=1e-9
                )
            if ranking and has_no_success(state):
                interior = propose_interior_points(state, ranking.level)
                ranking = self._select_best_level([interior], state) or ranking
            self._cached_ranking = key, ranking
        return self._cached_ranking[1]

    def _select_best_level(
        self, candidate_sets: list[Candidates], state: StudyState, min_probability: float = 0.0
    ) -> _Ranking | None:
        best, best_score = None, 0.0
        for level, candidates, gain in candidate_sets:
            if level not in state.available_levels or not len(gain):
                continue
            points = state.space.snap_to_designs(candidates)
            nearest_distance = state.compute_nearest_distance(level, points)
            success_probability = np.maximum(
                state.success_probability(level, points), min_probability
            )
            is_allowed = state.space.compute_feasible_mask(points)
            is_allowed &= nearest_distance > _SAME_POINT_DISTANCE
            gain = np.where(is_allowed, gain, 0) * success_probability
            score = np.nan_to_num(gain * state.costs[0] / state.costs[level])
            if score.max() > best_score:
                best = _Ranking(
                    int(level),
                    points,
                    score,
                    np.maximum(nearest_distance, _SAME_POINT_DISTANCE),
                )
                best_score = score.max()
        return best

    def _build_state(
        self, arrays: TrialArrays, stop: int, budget: float, levels: tuple[int, ...]
    ) -> StudyState:
        rows = np.flatnonzero(arrays.valid[:stop])
        X, Y, level, pending = (
            arrays.X[rows],
            arrays.Y[rows],
            arrays.level[rows],
            arrays.pending[rows],
        )
        if not self._goal.exploring:
            # Outliers count as failures, so the search avoids regions with penalty values.
            Y[outliers.find_outliers(X, Y, level, self._goal)] = np.nan
        elif self._goal.thresholds:
            Y[_find_error_codes(X, Y, level)] = np.nan
        succeeded = np.isfinite(Y).sum(axis=1) > 0
        costs = np.array(arrays.costs, float)
        return StudyState(
            X=X,
            y=self._goal.compute_losses(Y)[:, 0],
            level=level,
            pending=pending,
            costs=costs,
            available_levels=levels,
            budget=budget + costs[level[arrays.imported[rows]]].sum(),
            goal="explore" if self._goal.exploring else "minimize",
            seed=self._seed,
            success_probability=partial(
                self._failure_model.predict_success,
                X[~pending],
                level[~pending],
                succeeded[~pending],
            ),
            space=self._config.space,
            outputs=Y,
            problem=self._goal,
            in_bounds=arrays.in_bounds[rows],
        )

    def _get_available_levels(self, arrays: TrialArrays, budget: float) -> tuple[int, ...]:
        costs, highest_level = arrays.reserved_costs, self._config.highest_level
        remaining: Fraction | float = (
            to_decimal_fraction(budget) - arrays.committed if budget < math.inf else budget
        )
        lower_levels = [
            level for level in range(highest_level) if not has_only_failures(arrays, level)
        ]
        if (
            remaining < math.inf
            and len(arrays.runs) + remaining // costs[highest_level] >= MAX_RUNS
        ):
            lower_levels = []  # Reserve the journal's remaining capacity for the highest level.
        if remaining < costs[highest_level]:
            return tuple(level for level in lower_levels if costs[level] <= remaining)
        has_high_fidelity_trial = np.any(
            (arrays.pending | ~np.isnan(arrays.Y[:, 0])) & (arrays.level == highest_level)
        )
        if remaining < 2 * costs[highest_level] and not (
            self._goal.exploring and has_high_fidelity_trial
        ):
            # Lower-fidelity trials are useful only if a highest-fidelity trial can still follow.
            return tuple(
                level for level in lower_levels if costs[level] <= remaining - costs[highest_level]
            ) or (highest_level,)
        return (*(level for level in lower_levels if costs[level] <= remaining), highest_level)


def _find_error_codes(X: Array, Y: Array, level: Indices) -> Indices:
    """Return the rows with a result such as -9999, which would create a false contour around it."""
    outlier_rows = []
    for y in Y.T:
        level_rows = [np.flatnonzero((level == index) & ~np.isnan(y)) for index in np.unique(level)]
        level_rows = [rows for rows in level_rows if len(rows)]
        outlier_indices = find_gross_outliers([Sample(X[rows], y[rows]) for rows in level_rows])
        for rows, indices in zip(level_rows, outlier_indices, strict=True):
            outlier_rows += rows[indices].tolist()
    return np.array(outlier_rows, np.intp)


def has_only_failures(arrays: TrialArrays, level: int) -> bool:
    """Return whether `level` has at least `MAX_FAILURES` failures and no success."""
    finished = arrays.Y[(arrays.level == level) & arrays.valid & ~arrays.pending]
    return len(finished) >= MAX_FAILURES and bool(np.isnan(finished).all())
