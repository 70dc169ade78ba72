"""Detection of results to exclude from optimisation: penalty values and gross errors.

A smooth model that interpolates a result of 1e6 cannot resolve results near 1.
"""

import numpy as np
from numpy.typing import NDArray

from ctrs._core.validation import Array
from ctrs.study.goal import Goal
from ctrs.surrogates.outliers import MIN_GAP_RATIO, find_wide_gaps

# Minimum gap to the outliers, as a multiple of the inlier range. It is wider with several outputs,
# because a design that is far worse in one output may be the only feasible one.
_MIN_GAP_SINGLE_OUTPUT, _MIN_GAP_MULTI_OUTPUT = MIN_GAP_RATIO, 50.0
_FALSE_POSITIVE_RATE = 1e-4  # Probability that a uniform sample has such a gap.
# RMS distance per input within which an inlier contradicts an extreme value.
_NEIGHBOUR_DISTANCE = 0.03


def find_outliers(X: Array, Y: Array, level: NDArray[np.intp], goal: Goal) -> NDArray[np.bool_]:
    """Return a mask of the trials that have an outlier in any output.

    Any number of unfavourable results beyond a wide gap are outliers. A favourable one may be the
    optimum, so it is an outlier only if it is the only one and a neighbour contradicts it.
    """
    low, high = np.isfinite(goal.limits.T)
    loss_signs = high.astype(float) - low
    loss_signs[: len(goal.signs)] = goal.signs
    min_gap = _MIN_GAP_SINGLE_OUTPUT if len(loss_signs) == 1 else _MIN_GAP_MULTI_OUTPUT
    is_outlier = np.zeros(len(Y), bool)
    for y, loss_sign in zip(Y.T, loss_signs, strict=True):
        lower_level_y = y[:0]
        for level_index in np.unique(level):
            rows = np.flatnonzero((level == level_index) & ~np.isnan(y))
            for sign in (loss_sign or 1, -loss_sign or -1):
                beyond_gap = _find_values_beyond_gap(
                    sign * y[rows], sign * lower_level_y, X.shape[1], min_gap
                )
                if sign != -loss_sign or _is_contradicted(
                    X[rows[beyond_gap]], X[rows[~beyond_gap]]
                ):
                    is_outlier[rows[beyond_gap]], rows = True, rows[~beyond_gap]
            lower_level_y = y[rows] if len(rows) else lower_level_y
    return is_outlier


def _find_values_beyond_gap(
    y: Array, lower_level_y: Array, dimensions: int, min_gap: float
) -> NDArray[np.bool_]:
    """Return a mask of the values above the first wide gap. `y` is in chronological order."""
    order = np.argsort(y, kind="stable")
    scale = np.ptp(lower_level_y) if len(lower_level_y) else 0.0
    # Use the lower level's scale only if both levels have similar units.
    if scale and len(y) and abs(y.min() - lower_level_y.mean()) < 2 * scale:
        is_wide = find_wide_gaps(y[order], min_gap, scale)
    else:
        # Later trials cluster near the optimum, so only the first ones estimate the range.
        early_counts = np.cumsum(order < 2 * dimensions + 4)[:-1]
        required_gap = np.maximum(
            min_gap, _FALSE_POSITIVE_RATE ** (-1 / np.maximum(early_counts - 1, 1))
        )
        is_wide = find_wide_gaps(y[order], required_gap) & (early_counts > 1)
    return y > y[order[is_wide.argmax()]] if is_wide.any() else np.zeros(len(y), bool)


def _is_contradicted(extreme_points: Array, inlier_points: Array) -> bool:
    if len(extreme_points) != 1:
        return False
    return bool(((inlier_points - extreme_points) ** 2).mean(axis=1).min() < _NEIGHBOUR_DISTANCE**2)
