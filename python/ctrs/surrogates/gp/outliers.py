"""A residual test for the outliers that are too small for `find_gross_outliers`.

An outlier distorts the fit, so its residuals only identify candidates. A fit without the candidates
then confirms them. Residuals are in the level's transformed units.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ctrs._core.validation import Array
from ctrs.surrogates.gp.members import Dataset
from ctrs.surrogates.gp.posterior import ExactPosterior, Prediction, Stage
from ctrs.surrogates.outliers import MIN_SAMPLES, Indices, varies_constant_input
from ctrs.surrogates.transforms import Transform

_MAX_OUTLIER_FRACTION = 0.1
_MAX_SEQUENTIAL_SAMPLES = 300  # Up to this count, delete candidates one at a time to avoid masking.
# Minimum gap between a candidate and the other values, relative to their range.
_MIN_GAP_RATIO = 0.9
MIN_Z_SCORE = 4.0
_NEIGHBOUR_COUNT = 12  # Neighbours searched per point; expected to include one on each side.
_MAX_COUNT_EXCESS = 2  # An integer count this far outside the range is not an outlier.
_MAX_EXCESS_RATIO = 10.0  # Maximum observed / predicted excess over the range for an inlier.
_EMPTY_INDICES = np.zeros(0, np.intp)


def find_candidates(stage: Stage, transform: Transform) -> Indices:
    """Return the indices of samples whose residual or value is isolated from all others."""
    if len(stage.level.dataset.y) < MIN_SAMPLES:
        return _EMPTY_INDICES
    y = transform.inverse_transform(stage.level.dataset.y)
    order = np.argsort(y)
    low, next_low, next_high, high = y[order[[0, 1, -2, -1]]]
    gaps = np.array([next_low - low, high - next_high])
    is_isolated = gaps > _MIN_GAP_RATIO * (high - low - gaps)
    extreme_indices = order[[0, -1]]
    is_unpredicted = (
        np.abs(
            y[extreme_indices]
            - transform.inverse_transform(stage.predict_leave_one_out()[0][extreme_indices])
        )
        > gaps / 2
    )
    return np.union1d(_find_large_residuals(stage), extreme_indices[is_isolated & is_unpredicted])


def _find_large_residuals(stage: Stage) -> Indices:
    fit, y = stage.fits[0], stage.level.dataset.y
    max_count = max(1, int(_MAX_OUTLIER_FRACTION * len(y)))
    residuals = np.abs(fit.alpha / fit.precisions)
    inlier_std = y[np.argsort(residuals)[:-max_count]].std()
    if isinstance(fit, ExactPosterior) and len(y) <= _MAX_SEQUENTIAL_SAMPLES:
        return _delete_largest_residuals(fit, max_count, inlier_std)
    z = residuals * np.sqrt(fit.precisions)
    return np.flatnonzero(
        (z > 4 * np.quantile(z, 1 - _MAX_OUTLIER_FRACTION)) & (residuals > inlier_std)
    )


def _delete_largest_residuals(fit: ExactPosterior, max_count: int, inlier_std: float) -> Indices:
    """Delete the largest z-score repeatedly, with rank-one updates of the inverse covariance."""
    alpha, precisions = fit.alpha.copy(), fit.precisions.copy()
    is_remaining, deleted, updates = (
        np.ones(len(alpha), bool),
        [],
        np.zeros((max_count, len(alpha))),
    )
    count, min_z, min_residual = 0, np.inf, np.inf
    for step in range(max_count + 1):
        z = np.abs(alpha) * is_remaining / np.sqrt(np.maximum(precisions, 1e-9 * fit.precisions))
        gap = 1.6 if min_residual > inlier_std else 5
        is_separated = min_z > max(gap * z.max(), 3.5 * np.sqrt(np.mean(z[is_remaining] ** 2)))
        if is_separated and min_residual > 0.1 * inlier_std:
            count = step
        index = int(np.argmax(z))
        column = fit.compute_inverse_column(index) - updates[:, index] @ updates
        if step == max_count or not (z[index] > 0 and column[index] > 0):
            break
        min_z = min(min_z, z[index])
        min_residual = min(min_residual, abs(alpha[index] / column[index]))
        deleted.append(index)
        is_remaining[index], updates[step] = False, column / np.sqrt(column[index])
        alpha -= column * (alpha[index] / column[index])
        precisions -= updates[step] ** 2
    return np.array(deleted[:count], np.intp)


def confirm_candidates(stage: Stage, transform: Transform, candidates: Dataset) -> Indices:
    """Return the indices of the outliers in `candidates`. `stage` was fitted without them."""
    inliers, scaled = stage.level.dataset, candidates.apply_transform(transform)
    prediction = Prediction(stage, scaled.X, stage.level.index)
    noise = prediction.noise if scaled.noise is None else scaled.noise
    std = np.sqrt(stage.inflation**2 * prediction.variance + noise)
    residuals = scaled.y - prediction.mean
    if not (np.abs(residuals) > MIN_Z_SCORE * std).any():
        return _EMPTY_INDICES

    fitted = stage.predict_leave_one_out()[0]
    nearest = KDTree(inliers.X[:, inliers.inputs]).query(scaled.X[:, inliers.inputs], k=[1, 2, 3])[
        1
    ]
    nearest %= len(inliers.y)
    is_out_of_range = (scaled.y < inliers.y.min()) | (scaled.y > inliers.y.max())
    # A log transform compresses large values, so also test in the original units.
    is_large = _is_large_residual(
        residuals, inliers.y, fitted, nearest, is_out_of_range
    ) | _is_large_residual(
        candidates.y - transform.inverse_transform(prediction.mean),
        transform.inverse_transform(inliers.y),
        transform.inverse_transform(fitted),
        nearest,
        is_out_of_range,
    )
    # A neighbour corroborates a sample if it has a similar value or a large same-sign residual.
    magnitude, errors = np.abs(residuals)[:, None], inliers.y - fitted
    is_similar = np.abs(inliers.y[nearest] - scaled.y[:, None]) < 0.3 * magnitude
    min_neighbour_error = np.maximum(6 * np.quantile(np.abs(errors), 0.75), 0.04 * magnitude)
    is_corroborated = is_similar | (
        np.sign(residuals)[:, None] * errors[nearest] > min_neighbour_error
    )
    is_at_jump = (
        np.abs(inliers.y[_find_opposite_neighbours(inliers, scaled.X)] - scaled.y)
        < 0.1 * magnitude[:, 0]
    )
    is_explained = (
        is_corroborated.any(axis=1) | is_at_jump | varies_constant_input(inliers.X, scaled.X)
    )
    y = transform.inverse_transform(inliers.y)
    is_explained |= _is_predicted_extreme(
        candidates.y, transform.inverse_transform(prediction.mean), y
    )
    is_explained |= _is_rare_count(candidates.y, y)
    outlier_indices = np.flatnonzero(
        is_large & (magnitude[:, 0] > MIN_Z_SCORE * std) & ~is_explained
    )
    return outlier_indices[
        ~_find_clustered_residuals(stage, scaled.X[outlier_indices], residuals[outlier_indices])
    ]


def _find_opposite_neighbours(inliers: Dataset, X: Array) -> Indices:
    """Return each point's nearest sample opposite its nearest neighbour, else that neighbour."""
    sample_points, points = inliers.X[:, inliers.inputs], X[:, inliers.inputs]
    neighbour_indices = KDTree(sample_points).query(
        points, k=range(1, 1 + min(len(sample_points), _NEIGHBOUR_COUNT))
    )[1]
    offsets = sample_points[neighbour_indices] - points[:, None]
    return neighbour_indices[
        np.arange(len(X)), np.argmax(np.vecdot(offsets, offsets[:, :1]) < 0, axis=1)
    ]


def _is_predicted_extreme(values: Array, expected: Array, y: Array) -> NDArray[np.bool_]:
    """Return a mask of the `values` for which `expected` is also far outside the range of `y`."""
    clipped = np.clip(values, y.min(), y.max())
    predicted_excess = np.sign(values - clipped) * (expected - clipped)
    return (predicted_excess > np.ptp(y) / 2) & (
        np.abs(values - clipped) < _MAX_EXCESS_RATIO * predicted_excess
    )


def _is_rare_count(values: Array, y: Array) -> NDArray[np.bool_]:
    """Return a mask of integer `values` near the range of `y`, if `y` is mostly one integer."""
    rounded = y.round()
    is_count_data = (
        np.abs(y - rounded).max() < 1e-9 and np.mean(rounded == np.median(rounded)) > 0.5
    )
    excess = np.abs(values - np.clip(values, rounded.min(), rounded.max()))
    return is_count_data & (values == values.round()) & (excess <= _MAX_COUNT_EXCESS)


def _is_large_residual(
    residuals: Array, y: Array, fitted: Array, nearest: Indices, is_out_of_range: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return a mask of the `residuals` that are much larger than those of the inliers `y`.

    The required ratio is higher for a small residual, or for a value within the range of `y`.
    """
    errors, magnitude = np.abs(y - fitted), np.abs(residuals)
    reference_error = np.maximum(errors[nearest].max(axis=1), np.quantile(errors, 0.9))
    is_large = (magnitude > np.where(is_out_of_range, 3, 10) * reference_error) & (
        magnitude > 2 * y.std()
    )
    return is_large | ((magnitude > 20 * reference_error) & (magnitude > 0.3 * y.std()))


def count_neighbours(stage: Stage, A: Array, B: Array) -> NDArray[np.intp]:
    """Count the rows of `B` closer to each row of `A` than its second nearest training sample."""
    dataset = stage.level.dataset
    sample_points, a, b = (X[:, dataset.inputs] for X in (dataset.X, A, B))
    radius = KDTree(sample_points).query(a, k=[2])[0][:, 0]
    return KDTree(b).query_ball_point(a, radius, return_length=True)


def _find_clustered_residuals(stage: Stage, X: Array, residuals: Array) -> NDArray[np.bool_]:
    """Return a mask of neighbours with same-sign residuals, if at least half of `X` are such."""
    is_clustered = np.zeros(len(X), bool)
    for sign_mask in (residuals > 0, residuals < 0):
        if sign_mask.sum() > 1:
            is_clustered[sign_mask] = count_neighbours(stage, X[sign_mask], X[sign_mask]) > 1
    return is_clustered & (is_clustered.sum() >= len(X) / 2)
