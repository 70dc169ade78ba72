"""Model-free estimates of the observation noise."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial import KDTree

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.grid import MAX_LEVEL, IntArray

NOISE_FLOOR = 1e-4  # Minimum noise std, in output stds. Exact data are fitted with it.
MIN_DISCRETE_POINTS = 12  # Discrete noise is undetectable with fewer points.

_MAX_CONTRASTS = 400
# Minimum fraction of local extrema among the points that differ from a neighbour.
_MIN_DEVIATION_FRACTION = 0.07
_MAX_COARSE_STEPS = 15  # Range of coarsely quantised values, in median deviations.
_MIN_COARSE_TIE_FRACTION = 0.15  # Fraction of equal neighbours in coarsely quantised values.
_MEDIAN_WINDOW = 31  # Window length of the running median, in contrasts.


class DiscreteNoise(NamedTuple):
    """The minimum noise std, and whether the quantisation is coarse relative to the range."""

    floor: float = 0.0
    coarse: bool = False


def estimate_discrete_noise(X: Array, y: Array) -> DiscreteNoise:
    """Estimate a lower bound on the noise std of quantised `y`, such as sparse counts.

    Most contrasts of such data are zero, so each deviation would be fitted as a spike. The floor
    makes such deviations insignificant, and is 0 for other data. `X` is in spatial order.
    """
    if 3 * len(np.unique(y)) > len(y) or len(y) < MIN_DISCRETE_POINTS:
        return DiscreteNoise()
    if X.shape[1] == 1:
        y, neighbour_values = y[1:-1], np.array([y[:-2], y[2:]])
    else:
        neighbour_values = y[KDTree(X).query(X, range(2, 5))[1].T]
    low, high = neighbour_values.min(axis=0), neighbour_values.max(axis=0)
    deviations = np.abs(y - np.clip(y, low, high))
    deviation_count = np.where(low == high, 1, 0.25) @ (deviations > 0)
    deviations = np.sort(deviations[deviations > 0])
    if len(deviations) < 2 or deviation_count <= _MIN_DEVIATION_FRACTION * np.sum(
        (y != low) | (y != high)
    ):
        return DiscreteNoise()
    step = float(np.median(deviations))
    if (
        np.ptp(y) > _MAX_COARSE_STEPS * step
        or np.mean(y == neighbour_values) < _MIN_COARSE_TIE_FRACTION
    ):
        # The quantisation is fine, so large deviations are real spikes.
        return DiscreteNoise(step / 2)
    # The product of the two differences retains the noise variance and cancels a jump.
    variance = np.mean((y - neighbour_values[0]) * (y - neighbour_values[1]))
    # A single outlier must not determine the noise.
    large_deviation = min(deviations[-2], deviations[-1] / 3)
    return DiscreteNoise(float(max(np.sqrt(max(variance, 0)), large_deviation)), coarse=True)


class Contrasts:
    """Weighted sums over neighbouring points that cancel quadratic polynomials.

    The result is noise except at sharp features, to which a median is robust.
    """

    def __init__(self, X: Array) -> None:
        """Build the contrasts of `X`, which must be in spatial order (replicates adjacent)."""
        n, d = X.shape
        self._replicates = np.flatnonzero(np.abs(np.diff(X, axis=0)).max(axis=1) < 2.0**-MAX_LEVEL)
        terms = [list(t) for p in range(3) for t in combinations_with_replacement(range(d), p)]
        self._neighbours, self._weights = np.zeros((0, 1), dtype=int), np.zeros((0, 1))
        self._rows = np.linspace(0, n - 1, min(n, _MAX_CONTRASTS)).astype(int)
        if n >= len(terms) + 4:
            centres = X[self._rows]
            distances, self._neighbours = KDTree(X).query(centres, len(terms) + 1)
            local_coordinates = (X[self._neighbours] - centres[:, None]) / np.maximum(
                distances[:, -1:, None], 1e-300
            )
            powers = np.stack(
                [local_coordinates[..., term].prod(axis=-1) for term in terms], axis=-1
            )
            self._weights = np.linalg.qr(powers, mode="complete").Q[..., -1]
        # Safety factor on the noise estimate, of about 3 standard errors.
        self.margin = 1 + 3 / np.sqrt(min(_MAX_CONTRASTS, n / 2))

    def __call__(self, y: Array) -> Array:
        return np.einsum("ij,ij->i", self._weights, y[self._neighbours])

    def estimate_noise(self, y: Array) -> float:
        """Estimate the noise std. Very small samples count as exact unless replicates differ."""
        magnitudes = np.abs(self(y))
        # The lower quartile replaces the median when the signal inflates most of the contrasts.
        robust_std = (
            (np.quantile(magnitudes, [0.25, 0.5]) / [0.3186 / 2, 0.6745]).min()
            if len(magnitudes)
            else 0
        )
        differences = y[self._replicates + 1] - y[self._replicates]
        replicate_std = np.sqrt(np.mean(differences**2) / 2) if len(differences) else 0.0
        return float(max(robust_std, replicate_std, NOISE_FLOOR))

    def estimate_local_noise(self, y: Array) -> Array:
        """Estimate the noise std at each point by a running median. Needs a large sample."""
        robust_std = median_filter(np.abs(self(y)), _MEDIAN_WINDOW, mode="mirror") / 0.6745
        return np.interp(np.arange(len(y)), self._rows, robust_std)

    def find_cancelled_points(self, y: Array, covariate: Array) -> IntArray:
        """Return the points where a single multiple of `covariate` cancels the contrasts of `y`."""
        y_contrasts, covariate_contrasts = self(y), self(covariate)
        ratios = np.append(
            y_contrasts
            / np.where(np.abs(covariate_contrasts) > 1e-12, covariate_contrasts, np.inf),
            0,
        )
        residuals = np.abs(y_contrasts - ratios[:, None] * covariate_contrasts) / (
            np.abs(y_contrasts) + 1e-12
        )
        is_cancelled = residuals[np.log(np.clip(residuals, 0.01, 1)).sum(axis=1).argmin()] < 0.2
        # Require two consecutive cancellations, as one may be a coincidence.
        return np.unique(self._neighbours[:-1][is_cancelled[:-1] & is_cancelled[1:]])

    def estimate_slope(self, y: Array, covariate: Array) -> float:
        """Return the multiple of `covariate` that best cancels the contrasts of `y`, robustly."""
        y_contrasts, covariate_contrasts = self(y), self(covariate)
        is_nonzero = np.abs(covariate_contrasts) > 1e-12
        if not is_nonzero.any():
            return 1.0
        ratios = y_contrasts[is_nonzero] / covariate_contrasts[is_nonzero]
        residuals = np.abs(y_contrasts - ratios[:, None] * covariate_contrasts)
        return float(
            ratios[
                np.log(residuals + np.quantile(residuals, 0.25, axis=1).min() + 1e-9)
                .sum(axis=1)
                .argmin()
            ]
        )
