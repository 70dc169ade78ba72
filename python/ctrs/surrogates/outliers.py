"""Model-free outlier detection for all surrogates and studies, and the handling of outliers.

A value beyond a wide gap in the sorted outputs, such as a solver's error code, distorts any fit too
much for its residual to identify it. It is therefore detected before fitting.
"""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.stats import rankdata

from ctrs._core.validation import Array, Sample, format_rows

type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
type OutlierOption = Literal["auto", "keep"]

MIN_SAMPLES = 7  # Fewer samples cannot identify an outlier.
MIN_GAP_RATIO = 10.0  # Minimum gap between outliers and inliers, in inlier ranges.
_MIN_INLIER_FRACTION = 0.6
# Beyond this gap ratio, a repeated value is an error code even if it fills a contiguous region.
_ERROR_CODE_GAP_RATIO = 100.0
_MIN_DISTINCT_INLIERS = 5  # Among fewer distinct inliers, repetition is no evidence of a code.
_NEIGHBOUR_COUNT = 3
_MIN_NEIGHBOUR_FRACTION = 1e-3  # Minimum deviation of a corroborating neighbour / the candidate's.
_CONSTANT_TOLERANCE = 1e-9  # Maximum variation of a constant input, relative to the input range.


def find_wide_gaps(sorted_values: Array, min_ratio: Array | float, min_range: float = 0.0) -> Mask:
    """Return a mask of the gaps that exceed `min_ratio` times the range of the values below."""
    ranges = np.maximum(sorted_values[:-1] - sorted_values[:1], min_range)
    return (np.diff(sorted_values) > min_ratio * ranges) & (ranges > 0)


def find_gross_outliers(levels: Sequence[Sample]) -> list[Indices]:
    """Return the rows of each level that lie beyond a wide gap, and that nothing corroborates.

    Each level has inputs scaled to about unit range, and one output.
    """
    return [
        _find_level_outliers(sample, [other for other in levels if other is not sample])
        for sample in levels
    ]


def _find_level_outliers(sample: Sample, other_levels: list[Sample]) -> Indices:
    X, y = sample
    is_outlier = np.zeros(len(y), bool)
    if len(y) < MIN_SAMPLES:
        return np.flatnonzero(is_outlier)
    magnitudes = np.abs(y - np.median(y))
    sorted_magnitudes = np.sort(magnitudes)
    for index in np.flatnonzero(find_wide_gaps(sorted_magnitudes, MIN_GAP_RATIO / 2)):
        is_inlier = magnitudes <= sorted_magnitudes[index]
        distinct = np.unique(y[is_inlier])
        inlier_range = float(np.ptp(distinct))
        interquartile_range = float(np.ptp(np.quantile(distinct, [0.25, 0.75])))
        if is_inlier.mean() < _MIN_INLIER_FRACTION or not interquartile_range:
            continue
        gap_ratio = float(sorted_magnitudes[index + 1] - sorted_magnitudes[index]) / inlier_range
        # Wide gaps are expected if the inliers are heavy-tailed too.
        if gap_ratio <= max(MIN_GAP_RATIO, inlier_range / interquartile_range):
            continue
        rows = np.flatnonzero(~is_inlier & ~is_outlier)
        is_code = _is_repeated(y[rows]) & (len(distinct) >= _MIN_DISTINCT_INLIERS)
        # Two adjacent error codes must not corroborate each other.
        is_corroborated = _count_extreme_neighbours(sample, is_inlier, rows) > is_code
        is_corroborated |= varies_constant_input(X[is_inlier], X[rows])
        for other in other_levels:
            is_corroborated |= _is_extreme_in_level(sample, is_inlier, rows, other)
        if gap_ratio > _ERROR_CODE_GAP_RATIO or not _is_mostly_true(is_corroborated[is_code]):
            is_outlier[rows[is_code]] = True
        if not _is_mostly_true(is_corroborated[~is_code]):
            is_outlier[rows[~is_code & ~is_corroborated]] = True
    return np.flatnonzero(is_outlier)


def _is_mostly_true(mask: Mask) -> bool:
    return bool(2 * mask.sum() > len(mask))


def _is_repeated(values: Array) -> Mask:
    """Return a mask of the values that occur more than once along the first axis."""
    return rankdata(values, "max", axis=0) > rankdata(values, "min", axis=0)


def _count_extreme_neighbours(sample: Sample, is_inlier: Mask, rows: Indices) -> Indices:
    """Count the neighbours of each of `rows` outside Tukey's fence, on the same side."""
    X, y = sample
    low, median, high = np.quantile(y[is_inlier], [0.25, 0.5, 0.75])
    neighbours = KDTree(X).query(X[rows], k=_NEIGHBOUR_COUNT + 1)[1]
    deviations = y[rows, None] - median
    fences = np.where(deviations > 0, high - median, median - low) + 1.5 * (high - low)
    thresholds = np.maximum(fences, _MIN_NEIGHBOUR_FRACTION * np.abs(deviations))
    is_extreme = np.sign(deviations) * (y[neighbours] - median) > thresholds
    return (is_extreme & (neighbours != rows[:, None])).sum(axis=1)


def _is_extreme_in_level(sample: Sample, is_inlier: Mask, rows: Indices, other: Sample) -> Mask:
    """Return a mask of the `rows` whose nearest sample in `other` is extreme, but not equal."""
    values = other.y[KDTree(other.X).query(sample.X)[1]]
    low, high = np.quantile(values[is_inlier], [0.1, 0.9])
    excess = np.abs(values[rows] - np.clip(values[rows], low, high))
    return (excess > 2 * (high - low)) & (values[rows] != sample.y[rows])


def varies_constant_input(inlier_points: Array, X: Array) -> Mask:
    """Return a mask of points that vary an input constant in the inliers, such as a new label."""
    is_constant = np.ptp(inlier_points, axis=0) < _CONSTANT_TOLERANCE
    return (np.abs(X - inlier_points[0])[:, is_constant] > _CONSTANT_TOLERANCE).any(axis=1)


def warn_of_outliers(outlier_indices: list[Indices], reported: Sequence[Indices] = ()) -> None:
    """Warn of the rows of each level that are not in `reported`."""
    for level, rows in enumerate(outlier_indices):
        if len(new_rows := np.setdiff1d(rows, reported[level]) if reported else rows):
            level_suffix = f" of level {level}" if len(outlier_indices) > 1 else ""
            warnings.warn(
                f"y has outliers in {format_rows(new_rows)}{level_suffix}: they are "
                "inconsistent with the other samples and were excluded from the fit; "
                'outliers="keep" includes them',
                skip_file_prefixes=(str(Path(__file__).parent),),
            )


class OutlierUncertainty(NamedTuple):
    """Local variance around each outlier that may be a real, narrow feature.

    It is that of a random multiple of max(1 − d² / radius², 0), where d is the distance to the
    outlier. All arrays of results are in the units of y, with a last axis of outputs.
    """

    tree: KDTree  # The outliers' scaled points.
    radii: Array  # The distance from each outlier to the nearest inlier.
    stds: Array  # The standard deviation at each outlier, with shape (outliers, outputs).

    @classmethod
    def from_outliers(
        cls, X: Array, y: Array, rows: Indices, predict_mean: Callable[[Array], Array]
    ) -> Self | None:
        """Return the uncertainty around `rows`, or None if all of them are error codes."""
        if not 0 < len(rows) < len(y):
            return None
        y = y.reshape(len(y), -1)
        residuals = np.abs(y[rows] - predict_mean(X[rows]))
        is_code = residuals > _ERROR_CODE_GAP_RATIO * np.ptp(np.delete(y, rows, axis=0), axis=0)
        is_code |= _is_repeated(y[rows])
        radii = KDTree(np.delete(X, rows, axis=0)).query(X[rows])[0]
        # An inlier at the same point rules out a real feature.
        is_uncertain = ~is_code.all(axis=1) & (radii > _CONSTANT_TOLERANCE)
        if not is_uncertain.any():
            return None
        stds = np.where(is_code, 0, residuals / np.sqrt(2))
        return cls(KDTree(X[rows[is_uncertain]]), radii[is_uncertain], stds[is_uncertain])

    def compute_std(self, X: Array) -> tuple[Array, Indices]:
        """Return the standard deviation at each point, and the index of its nearest outlier."""
        distances, nearest = self.tree.query(X)
        profile = np.maximum(1 - (distances / self.radii[nearest]) ** 2, 0)
        return profile[:, None] * self.stds[nearest], nearest

    def widen_std(self, X: Array, std: Array) -> Array:
        return np.hypot(std, self.compute_std(X)[0])

    def widen_quantiles(self, X: Array, z: Array, quantiles: Array, median: Array) -> Array:
        """Widen `quantiles` at the normal scores `z`, with shape (points, len(z), outputs)."""
        offsets = quantiles - median[:, None]
        widened = np.hypot(offsets, z[:, None] * self.compute_std(X)[0][:, None])
        return quantiles + (np.copysign(widened, z[:, None]) - offsets)

    def widen_std_gradient(self, X: Array, std: Array, gradient: Array) -> Array:
        """Return the gradient of `widen_std`, given that of `std`: (points, columns, outputs)."""
        local_std, nearest = self.compute_std(X)
        profile_gradient = 2 * (self.tree.data[nearest] - X) / self.radii[nearest, None] ** 2
        local_gradient = profile_gradient[..., None] * self.stds[nearest, None]
        total = np.hypot(std, local_std)
        fraction = np.divide(local_std, total, out=np.zeros_like(total), where=total > 0)[:, None]
        return np.sqrt(1 - fraction**2) * gradient + fraction * local_gradient

    def compute_covariance(self, A: Array, B: Array) -> Array:
        (a, a_nearest), (b, b_nearest) = self.compute_std(A), self.compute_std(B)
        return (a_nearest[:, None] == b_nearest)[..., None] * a[:, None] * b

    def draw_samples(self, X: Array, count: int, rng: np.random.Generator) -> Array:
        std, nearest = self.compute_std(X)
        used, indices = np.unique(nearest, return_inverse=True)
        return rng.standard_normal((count, len(used), std.shape[1]))[:, indices] * std
