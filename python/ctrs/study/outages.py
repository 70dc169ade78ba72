"""Detection of outages: simulator failures that do not depend on the point.

Error messages cannot tell an outage from a failing region. After a streak of failures, a control
trial therefore repeats an earlier success, and only an outage makes it fail. With no success to
repeat, the failures themselves decide, because `failures.py` spreads them over the space.
"""

import math

import numpy as np

from ctrs.study.acquisition.base import Indices
from ctrs.study.records import Run
from ctrs.study.trial_arrays import TrialArrays

_MAX_OUTAGE_FAILURES = 8  # For up to five workers, including running trials and the control trial.


def select_control_trial(arrays: TrialArrays, trial_ids: list[int], pool_size: int) -> Run | None:
    """Return the success to repeat if `trial_ids` end in a long streak of failures, else None.

    A streak counts across all levels, or within one level, whose simulator may fail alone.
    """
    # A large pool needs a longer streak, because it is idle during the control trial.
    min_length = max(_MAX_OUTAGE_FAILURES - pool_size, (pool_size + 1) // 2)
    finished_ids = _filter_finished(arrays, trial_ids)
    if not np.isnan(arrays.Y[finished_ids]).all(axis=1).any():
        return None
    finished_levels = arrays.level[finished_ids]
    suspect_levels = [
        level
        for level in np.unique(finished_levels)
        if len(_get_failure_streak(arrays, finished_ids[finished_levels == level])) >= min_length
    ]
    if len(streak := _get_failure_streak(arrays, finished_ids)) >= min_length:
        suspect_levels += [*np.unique(arrays.level[streak]), *np.unique(arrays.level)]
    successes = (find_repeatable_success(arrays, level) for level in suspect_levels)
    return next(filter(None, successes), None)


def count_allowed_failures(
    arrays: TrialArrays, trial_ids: list[int], highest_level: int, pool_size: int
) -> float:
    """Return how many more trials may fail before the first success of `highest_level`."""
    if find_repeatable_success(arrays, highest_level):
        return math.inf
    finished_ids = _filter_finished(arrays, trial_ids)
    failure_count = max(
        int(np.count_nonzero(arrays.level[finished_ids] == highest_level)),
        len(_get_failure_streak(arrays, finished_ids)),
    )
    # A large pool still starts with every worker busy.
    return max(_MAX_OUTAGE_FAILURES, pool_size) - failure_count


def _filter_finished(arrays: TrialArrays, trial_ids: list[int]) -> Indices:
    ids = np.array(trial_ids, np.intp)
    return ids[arrays.valid[ids] & ~arrays.pending[ids] & arrays.in_bounds[ids]]


def _get_failure_streak(arrays: TrialArrays, finished_ids: Indices) -> Indices:
    """Return the ids that follow the last success in `finished_ids`."""
    succeeded = ~np.isnan(arrays.Y[finished_ids]).all(axis=1)
    return finished_ids[np.flatnonzero(succeeded).max(initial=-1) + 1 :]


def find_repeatable_success(arrays: TrialArrays, level: int) -> Run | None:
    """Return the latest in-bounds success of `level`, preferring one that was not imported."""
    eligible = (arrays.level == level) & arrays.in_bounds & ~np.isnan(arrays.Y).all(axis=1)
    ids = np.flatnonzero(eligible & ~arrays.imported).tolist() or np.flatnonzero(eligible).tolist()
    return arrays.runs[ids[-1]] if ids else None
