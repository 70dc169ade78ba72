"""Mapping from the original inputs to scaled kernel columns."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ctrs._core.validation import Array, Columns, Sample

# Maximum scaled input, in input ranges. It exceeds any length scale, and its square is finite.
_MAX_SCALED_VALUE = 1e6
_MIN_LOG_SCALE_RATIO = 50.0  # Minimum max/min ratio at which a log scale is considered.
# Distance beyond which a value is trimmed, in ranges of the remaining values.
_EXTREME_DISTANCE = 3.0
_MAX_EXTREME_FRACTION = 0.1  # Maximum fraction of the distinct values trimmed at each end.
# Indicators are ± this value, so two labels are about as distant as two random numeric values.
_INDICATOR_MAGNITUDE = 0.3


class InputMap(NamedTuple):
    """Maps the trimmed range of each numeric input to [−½, ½], and labels to indicator columns."""

    centre: Array
    width: Array
    floor: Array  # If positive, the input is log-scaled, with linear extrapolation below it.
    label_counts: tuple[int, ...]  # Number of labels of each input; 0 for a numeric input.

    @classmethod
    def from_samples(cls, samples: list[Sample], columns: Columns) -> Self:
        all_X, label_counts = np.vstack([sample.X for sample in samples]), count_labels(columns)
        scalings = [
            (0.0, 1.0, 0.0) if count else _fit_scaling(np.unique(values[~np.isnan(values)]))
            for values, count in zip(all_X.T, label_counts, strict=True)
        ]
        centre, width, floor = np.array(scalings).T.copy()
        return cls(centre, width, floor, label_counts)

    @property
    def input_indices(self) -> NDArray[np.intp]:
        """The input index of each column. An input with two labels has one indicator column."""
        return np.repeat(
            range(len(self.label_counts)), [n if n > 2 else 1 for n in self.label_counts]
        )

    def transform_inputs(self, X: Array) -> Array:
        """Return the scaled columns. An input that is NaN (absent from its level) maps to 0."""
        if self.floor.any():
            X = np.where(self.floor > 0, _compute_extended_log(X, self._safe_floor), X)
        Z = (
            np.clip(
                X - self.centre, -_MAX_SCALED_VALUE * self.width, _MAX_SCALED_VALUE * self.width
            )
            / self.width
        )
        if any(self.label_counts):
            input_indices = self.input_indices
            code = np.arange(len(input_indices)) - np.searchsorted(input_indices, input_indices)
            indicators = np.where(
                X[:, input_indices] == code, _INDICATOR_MAGNITUDE, -_INDICATOR_MAGNITUDE
            )
            Z = np.where(
                np.array(self.label_counts)[input_indices] > 0, indicators, Z[:, input_indices]
            )
            Z[np.isnan(X[:, input_indices])] = 0
        Z[np.isnan(Z)] = 0
        return Z

    def map_from_unit_cube(self, U: Array) -> Array:
        """Map unit-cube points, one column per input, to inputs. Labels get equal intervals."""
        X = self.centre + self.width * (U - 0.5)
        X = np.where(self.floor > 0, np.exp(X * (self.floor > 0)), X)
        return np.where(np.equal(self.label_counts, 0), X, np.floor(U * self.label_counts))

    def compute_derivatives(self, X: Array) -> Array:
        """Return the derivative of each scaled column by its input; 0 for a categorical input."""
        local_width = self.width * np.where(self.floor > 0, np.maximum(X, self.floor), 1)
        return np.equal(self.label_counts, 0) / np.maximum(local_width, 1e-300)

    def compute_pullback(self, X: Array, column_gradient: Array) -> Array:
        """Convert a gradient by columns to one by inputs. Both have a last axis of outputs."""
        return column_gradient[:, self._first_columns] * self.compute_derivatives(X)[..., None]

    def compute_length_scales(self, inverse_length_scales: Array) -> Array:
        """Convert (columns, outputs) inverse length scales to length scales at `centre`."""
        max_inverse_scale = np.maximum.reduceat(inverse_length_scales, self._first_columns)
        unit = self.width * np.exp(np.where(self.floor > 0, self.centre, 0))
        unit = np.where(np.equal(self.label_counts, 0), unit, 1 / (2 * _INDICATOR_MAGNITUDE))
        return np.divide(
            unit[:, None],
            max_inverse_scale,
            out=np.full_like(max_inverse_scale, np.inf),
            where=max_inverse_scale > 0,
        )

    @property
    def _first_columns(self) -> NDArray[np.intp]:
        return np.searchsorted(self.input_indices, range(len(self.label_counts)))

    @property
    def _safe_floor(self) -> Array:
        return np.where(self.floor > 0, self.floor, 1)


def count_labels(columns: Columns) -> tuple[int, ...]:
    return tuple(map(len, columns.categories)) or (0,) * columns.input_count


def _compute_extended_log(X: Array, floor: Array) -> Array:
    negative_offset = np.maximum(np.minimum(X - floor, 0), -_MAX_SCALED_VALUE * floor)
    return np.log(np.maximum(X, floor)) + negative_offset / floor


def _fit_scaling(values: Array) -> tuple[float, float, float]:
    """Return the centre, width and floor for the sorted distinct `values` of an input."""
    trimmed, floor = _trim_extremes(values), 0.0
    positive = values[values > 0]
    # Inputs that include 0 can be log-scaled too, using the linear extrapolation.
    if values[0] >= 0 and len(positive) > 2 and trimmed[-1] >= _MIN_LOG_SCALE_RATIO * positive[0]:
        logarithms = _trim_extremes(_compute_extended_log(values, positive[:1]))
        if _compute_ks_statistic(logarithms) < _compute_ks_statistic(trimmed) / 2:
            trimmed, floor = logarithms, positive[0]
    low, high = trimmed[0], trimmed[-1]
    varies = high - low > 4 * np.spacing(abs(high))  # Variation by rounding alone is ignored.
    return (low + high) / 2, high - low if varies else max(abs(high), 1), floor


def _trim_extremes(values: Array) -> Array:
    """Return the sorted `values` without isolated extremes."""
    max_trim_count = int(_MAX_EXTREME_FRACTION * len(values))
    low, high = max_trim_count, len(values) - max_trim_count - 1
    while True:
        max_distance = _EXTREME_DISTANCE * (values[high] - values[low])
        bounds = (
            np.searchsorted(values, values[low] - max_distance),
            np.searchsorted(values, values[high] + max_distance, "right") - 1,
        )
        if bounds == (low, high):
            return values[low : high + 1]
        low, high = map(int, bounds)


def _compute_ks_statistic(values: Array) -> float:
    """Return the Kolmogorov-Smirnov distance of `values` from a uniform distribution."""
    span = values[-1] - values[0]
    positions = (values - values[0]) / span if span else values * 0
    return float(np.abs(positions - np.linspace(0, 1, len(values))).max())
