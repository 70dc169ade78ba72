"""Finest-scale wavelet details of a level's trials, and interpolation error estimates from them.

A detail is a trial's residual from the prediction of its neighbours. Large details indicate where
finer basis functions, and so new trials, are needed. This takes milliseconds and fits no model.
"""

from functools import cached_property
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.interpolate import Akima1DInterpolator
from scipy.spatial import KDTree

from ctrs._core.validation import Array
from ctrs.study.acquisition.base import Indices

_FRONT_WIDTH = 0.03  # Approximate position error of a front in a coarse solver.
# Slope, in output ranges per unit distance, above which a change counts as a front.
_BASELINE_SLOPE = 2.0
_CURVATURE_WEIGHT = 0.05  # Curvature causes far less interpolation error than an equal jump.
_MIN_TRIALS_FOR_NOISE = 32
_EXTRA_NEIGHBOURS = 5  # Neighbours used in addition to the number of terms of the local polynomial.


class Details(Protocol):
    """Detail operators for any values `y` at the distinct points `X`."""

    X: Array

    def compute_details(self, y: Array) -> Array:
        """Return the detail coefficients: linear in `y`, and zero for a linear function."""

    def estimate_errors(self, y: Array, points: Array) -> Array:
        """Return the expected squared interpolation error around each point."""

    def interpolate_covariate(self, y: Array, points: Array) -> Array:
        """Return the values at `points` for a higher-fidelity level to regress on."""


class Details1D:
    """Details in 1 dimension. `X` is sorted, and a cell spans two adjacent trials."""

    def __init__(self, X: Array) -> None:
        self.X, self._x = X, X[:, 0]
        self._widths = np.diff(self._x)

    def compute_details(self, y: Array) -> Array:
        left, right = self._widths[:-1], self._widths[1:]
        return np.diff(np.diff(y) / self._widths) * np.minimum(left, right) ** 2

    def estimate_errors(self, y: Array, points: Array) -> Array:
        increments, (jumps, min_deviation, max_deviation) = (
            np.abs(np.diff(y)),
            self._compute_slope_changes(y),
        )
        # One-sided curvature may be an adjacent cell's jump, so cap it at this cell's increment.
        curvature_errors = (
            np.minimum(min_deviation, np.ptp(y)) ** 2
            + np.minimum(max_deviation, increments) ** 2 / 4
        )
        # The first and last cells have only one adjacent cell.
        for end, inner in ((0, 1), (-1, -2)):
            if abs(jumps[inner]) > max(increments[inner], 2 * increments[end]) / 2:
                curvature_errors[end] = min(curvature_errors[end], increments[end] ** 2)
        cells = np.searchsorted(self._x[1:-1], points[:, 0])
        # Without the noise floor, trials would cluster wherever noise resembles a jump.
        return np.maximum(
            jumps**2 + _CURVATURE_WEIGHT * curvature_errors, 3 * self._estimate_noise_std(y) ** 2
        )[cells]

    def interpolate_covariate(self, y: Array, points: Array) -> Array:
        """Interpolate `y` without its jumps, as the higher level's jumps may lie elsewhere."""
        jumps, _, max_deviation = self._compute_slope_changes(y)
        is_clear_jump = np.abs(jumps) > np.maximum(
            0.75 * np.abs(np.diff(y)), 5 * np.median(max_deviation)
        )
        smooth = y - np.append(0, np.cumsum(jumps * is_clear_jump))
        clipped_x = np.clip(points[:, 0], self._x[0], self._x[-1])
        return Akima1DInterpolator(self._x, smooth, method="makima")(clipped_x)

    def _estimate_noise_std(self, y: Array) -> float:
        """Estimate the noise std from fourth divided differences; 0 with too few trials."""
        if len(y) < _MIN_TRIALS_FOR_NOISE:
            return 0.0
        windows = sliding_window_view(self._x, 5)
        weights = 1 / (windows[:, None] - windows[..., None] + np.eye(5)).prod(axis=1)
        sums = (weights * sliding_window_view(y, 5)).sum(axis=1) / np.linalg.norm(weights, axis=1)
        # 0.3186 is the lower quartile of |Z| for a standard normal Z.
        return np.sort(np.abs(sums))[len(sums) // 4] / 0.3186

    def _compute_slope_changes(self, y: Array) -> tuple[Array, Array, Array]:
        """Compare each cell's increment with the slopes of the two adjacent cells.

        Returns the signed deviation common to both sides (a jump), then the smaller and the larger.
        """
        slope_changes = np.diff(np.diff(y) / self._widths)
        sides = self._widths * [
            np.append(slope_changes[0], slope_changes),
            -np.append(slope_changes, slope_changes[-1]),
        ]
        min_deviation, max_deviation = np.sort(np.abs(sides), axis=0)
        return min_deviation * np.sign(sides).sum(axis=0) / 2, min_deviation, max_deviation


class DetailsND:
    """Details in 2 or 3 dimensions: residuals of local polynomial fits to the nearest trials."""

    def __init__(self, X: Array) -> None:
        self.X, self._tree = X, KDTree(X)
        n, d = X.shape
        degrees = range(3 if n > 3 * d * d else 2)
        self._terms = [list(t) for p in degrees for t in combinations_with_replacement(range(d), p)]
        self._neighbour_count = min(len(self._terms) + _EXTRA_NEIGHBOURS, n - 1)

    def compute_details(self, y: Array) -> Array:
        neighbours, weights = self._leave_one_out_weights
        return y - (weights * y[neighbours]).sum(axis=1)

    def estimate_errors(self, y: Array, points: Array) -> Array:
        neighbours = self._tree.query(points, self.X.shape[1] + 2)[1]
        # Neighbours with low variance lie on the same side of any jump.
        details: Array = self.compute_details(y)[neighbours]
        values: Array = y[neighbours]
        mean_squares: Array = (details**2).mean(axis=1)
        return np.minimum(mean_squares, values.var(axis=1))

    def interpolate_covariate(self, y: Array, points: Array) -> Array:
        neighbours, weights = self._compute_interpolation_weights(points, first_rank=1)
        return (weights * y[neighbours]).sum(axis=1)

    def estimate_front_heights(self, y: Array, points: Array) -> Array:
        """Return the change of `y` across a narrow strip at each point, above a baseline slope."""
        distances, neighbours = self._tree.query(points, self.X.shape[1] + 2)
        slopes = np.ptp(y[neighbours], axis=1) / np.maximum(distances[:, -1], _FRONT_WIDTH)
        return np.maximum(slopes - _BASELINE_SLOPE, 0) * _FRONT_WIDTH

    @cached_property
    def _leave_one_out_weights(self) -> tuple[Indices, Array]:
        return self._compute_interpolation_weights(self.X, first_rank=2)

    def _compute_interpolation_weights(
        self, points: Array, first_rank: int
    ) -> tuple[Indices, Array]:
        """Return neighbour indices, from rank `first_rank` on, and their interpolation weights."""
        distances, neighbours = self._tree.query(
            points, range(first_rank, first_rank + self._neighbour_count)
        )
        radius = distances[:, -1:]
        offsets = (self.X[neighbours] - points[:, None]) / radius[..., None]
        powers = np.stack([offsets[..., term].prod(axis=-1) for term in self._terms], axis=1)
        weighted = powers / ((distances / radius) ** 2 + 1e-6)[:, None]
        ridge = np.diag([0.03 * len(term) for term in self._terms])
        constant = np.eye(len(self._terms), 1)
        solved = np.linalg.solve(weighted @ powers.swapaxes(1, 2) + ridge, constant)
        return neighbours, (solved * weighted).sum(axis=1)


def estimate_scale(details: Details, y: Array, covariate: Array) -> float:
    """Return the multiple of `covariate` that minimises the L1 norm of the residual's details."""
    y_details, covariate_details = details.compute_details(y), details.compute_details(covariate)
    nonzero = np.abs(covariate_details) > 1e-12
    if not nonzero.any():
        return 0.0
    ratios, weights = (
        y_details[nonzero] / covariate_details[nonzero],
        np.abs(covariate_details[nonzero]),
    )
    return float(np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf"))
