"""Subsampling of a long history, which bounds the time and memory of a Gaussian-process fit."""

import numpy as np

from ctrs.study.acquisition.base import Indices, StudyState
from ctrs.study.goal import find_nondominated

_BEST_FRACTION = 0.25  # Fraction of a subsample that is reserved for the best trials.


def subsample_trials(state: StudyState, max_lower_count: int, max_highest_count: int) -> StudyState:
    """Keep a seeded sample of each level's results, which includes the best if minimising.

    Pending trials of the highest level are kept too, and do not change its sample.
    """
    keep_mask = np.ones(len(state.y), bool)
    for level in range(len(state.costs)):
        is_highest = level == state.highest_level
        max_count = max_highest_count if is_highest else max_lower_count
        is_counted = state.not_failed & ~(state.pending & is_highest)
        rows = np.flatnonzero((state.level == level) & is_counted)
        if len(rows) > max_count:
            priority = np.random.default_rng(state.seed).random(len(rows))
            priority[state.pending[rows]] = 1
            if state.goal == "minimize":
                best_rows = _rank_results(state, rows)[: int(_BEST_FRACTION * max_count)]
                priority[best_rows] = -1
            keep_mask[rows[np.argsort(priority)[max_count:]]] = False
    return state.select_rows(keep_mask)


def _rank_results(state: StudyState, rows: Indices) -> Indices:
    """Order `rows`: feasible before infeasible, then the Pareto front, then by the first loss."""
    outputs = state.outputs[rows]
    is_feasible = state.problem.is_feasible(outputs) & state.in_bounds[rows]
    is_dominated = np.ones(len(rows), bool)
    front = find_nondominated(state.problem.compute_losses(outputs[is_feasible]))
    is_dominated[np.flatnonzero(is_feasible)[front]] = False
    return np.lexsort([state.y[rows], is_dominated, ~is_feasible])
