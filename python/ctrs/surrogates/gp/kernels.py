"""Additive terms of a covariance function.

A term takes *features*: the scaled inputs and, above level 0, the source level's mean f in the last
column. Terms are stateless. Their parameters are passed as `theta`, whose first entry is the term's
log standard deviation.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform

from ctrs._core.validation import Array
from ctrs.surrogates.gp.correlation_functions import (
    CorrelationFunction,
    apply_log_warp,
    evaluate_near_gaussian,
)

# Maps K⁻¹ and α = K⁻¹y to tr(K⁻¹ ∂K) and the row ∂K α for each parameter.
type Sensitivity = Callable[[Array, Array], tuple[Array, Array]]
# Maps features and warp strengths to warped features and their derivatives by both arguments.
type Warp = Callable[[Array, Array], tuple[Array, Array, Array]]
# Maps row and column slices to a newly allocated submatrix of a covariance matrix.
type Tiles = Callable[[slice, slice], Array]

ALL = slice(None)
_TILE_ENTRIES = 2**15  # Matrix entries per tile, so that temporary arrays fit in the CPU cache.
_MAX_CDIST_POINTS = 110  # Up to this count, `cdist` is faster than `pdist` plus `squareform`.
# Up to this squared norm, the rounding error of |a|² − 2a·b + |b|² is well below the jitter.
_MAX_SQUARED_NORM = 50.0


def split_row_strips(row_count: int, column_count: int) -> list[slice]:
    """Split the rows of a matrix into slices of about `_TILE_ENTRIES` entries."""
    height = max(16, _TILE_ENTRIES // max(1, column_count))
    return [slice(start, start + height) for start in range(0, row_count, height)]


class Term(Protocol):
    def create_tiles(self, theta: Array, A: Array, B: Array) -> Tiles:
        """Return a function that computes tiles of the (len(A), len(B)) covariance matrix."""

    def compute_diagonal(self, theta: Array, A: Array) -> tuple[Array | float, Array | float]:
        """Return the variance at each row of `A`, and its gradient by the features."""

    def compute_pullback(self, theta: Array, A: Array, B: Array, weights: Array) -> Array:
        """Return the gradient of sum(weights * covariances) by `A`. `weights` may broadcast."""

    def compute_with_derivatives(self, theta: Array, Z: Array) -> tuple[Array, Sensitivity]:
        """Return the covariance matrix of `Z`, which is read-only, and its sensitivity function."""


@dataclass(frozen=True)
class LinearTerm:
    """A random linear function of the features `start:stop`."""

    start: int
    stop: int

    def create_tiles(self, theta: Array, A: Array, B: Array) -> Tiles:
        a, b = np.exp(2 * theta[0]) * self._select_features(A), self._select_features(B)
        return lambda rows, columns: np.dot(a[rows], b[columns].T)

    def compute_diagonal(self, theta: Array, A: Array) -> tuple[Array, Array]:
        gradient = np.zeros_like(A)
        self._select_features(gradient)[:] = 2 * np.exp(2 * theta[0]) * self._select_features(A)
        return np.einsum("ij,ij->i", gradient, A) / 2, gradient

    def compute_pullback(self, theta: Array, A: Array, B: Array, weights: Array) -> Array:
        gradient = np.zeros_like(A)
        self._select_features(gradient)[:] = np.exp(2 * theta[0]) * (
            weights @ self._select_features(B)
        )
        return gradient

    def compute_with_derivatives(self, theta: Array, Z: Array) -> tuple[Array, Sensitivity]:
        K = self.create_tiles(theta, Z, Z)(ALL, ALL)
        return K, lambda inverse, alpha: (
            np.array([2 * np.vdot(inverse, K)]),
            2 * (K @ alpha)[None],
        )

    def _select_features(self, A: Array) -> Array:
        return A[:, self.start : self.stop]


@dataclass(frozen=True)
class RadialTerm:
    """A function of the distance over the features `start:stop`, with a length scale for each.

    `theta` holds the log std, the log inverse length scales and, with `warp`, the warp strengths.
    """

    correlation_function: CorrelationFunction
    start: int
    stop: int
    warp: Warp | None = None
    # Variance fraction of the independent process that multiplies each power of f, highest first.
    powers: tuple[float, ...] = ()

    def create_tiles(self, theta: Array, A: Array, B: Array) -> Tiles:
        distances = _create_distance_tiles(
            self._embed_features(theta, A)[0], self._embed_features(theta, B)[0]
        )

        def compute_tile(rows: slice, columns: slice) -> Array:
            K = self.correlation_function(distances(rows, columns), decay=False)[0]
            K *= self._compute_amplitude(theta, A[rows], B[columns])
            return K

        return compute_tile

    def compute_diagonal(self, theta: Array, A: Array) -> tuple[Array | float, Array | float]:
        variance, f = np.exp(2 * theta[0]), A[:, -1]
        if not self.powers:
            return variance, 0.0
        gradient = np.zeros_like(A)
        gradient[:, -1] = 2 * variance * f * np.polyval(self._amplitude_derivative, f * f)
        return variance * np.polyval(self.powers, f * f), gradient

    def compute_pullback(self, theta: Array, A: Array, B: Array, weights: Array) -> Array:
        (a, embedding_slope, _), b = (
            self._embed_features(theta, A),
            self._embed_features(theta, B)[0],
        )
        correlation, decay = self.correlation_function(cdist(a, b, "sqeuclidean"), decay=True)
        weighted_decay = decay * (weights * self._compute_amplitude(theta, A, B))
        gradient = np.zeros_like(A)
        gradient[:, self.start : self.stop] = (
            weighted_decay @ b - a * weighted_decay.sum(axis=1)[:, None]
        ) * embedding_slope
        if self.powers:
            amplitude_gradient = (
                np.polyval(self._amplitude_derivative, A[:, -1:] * B[:, -1]) * correlation * weights
            )
            gradient[:, -1] += np.exp(2 * theta[0]) * (amplitude_gradient @ B[:, -1])
        return gradient

    def compute_with_derivatives(self, theta: Array, Z: Array) -> tuple[Array, Sensitivity]:
        z, _, warp_derivative = self._embed_features(theta, Z)
        correlation, decay = _compute_pairwise_correlation(self.correlation_function, z)
        amplitude = self._compute_amplitude(theta, Z, Z)
        K = correlation * amplitude

        def compute_sensitivity(inverse: Array, alpha: Array) -> tuple[Array, Array]:
            G = K if decay is correlation else decay * amplitude
            coordinates = displacements = z.T
            if warp_derivative is not None:
                coordinates, displacements = (
                    np.concatenate([coordinates, coordinates]),
                    np.concatenate([coordinates, warp_derivative.T]),
                )
            traces, rows = np.empty(len(theta)), np.empty((len(theta), len(z)))
            traces[0], rows[0] = 2 * np.vdot(inverse, K), 2 * (K @ alpha)
            traces[1:], rows[1:] = _compute_coordinate_sensitivity(
                G, coordinates, displacements, inverse, alpha
            )
            return traces, rows

        return K, compute_sensitivity

    def _compute_amplitude(self, theta: Array, A: Array, B: Array) -> Array:
        variance = np.exp(2 * theta[0])
        if not self.powers:
            return variance
        products, amplitude = A[:, -1:] * B[:, -1], np.array(variance * self.powers[0])
        for component_weight in self.powers[1:]:
            amplitude = amplitude * products + variance * component_weight
        return amplitude

    @cached_property
    def _amplitude_derivative(self) -> Array:
        return np.polyder(self.powers).astype(float)

    def _embed_features(self, theta: Array, A: Array) -> tuple[Array, Array, Array | None]:
        """Return coordinates with unit length scales, and their derivatives by feature and warp."""
        width = self.stop - self.start
        features, inverse_length_scales = A[:, self.start : self.stop], np.exp(theta[1 : 1 + width])
        if self.warp is None:
            return features * inverse_length_scales, inverse_length_scales, None
        warped, feature_derivative, warp_derivative = self.warp(features, theta[1 + width :])
        return (
            warped * inverse_length_scales,
            feature_derivative * inverse_length_scales,
            warp_derivative * inverse_length_scales,
        )


@dataclass(frozen=True)
class AnovaTerm:
    """∏(1 + vⱼ kⱼ) − 1, with one kernel kⱼ per input, normalised to the term's variance.

    Small weights v give an additive kernel, and large weights a product kernel. `theta` holds the
    log std, the log inverse length scales, the warp strengths and the log weights.
    """

    correlation_function: CorrelationFunction
    width: int

    def create_tiles(self, theta: Array, A: Array, B: Array) -> Tiles:
        a, b = self._embed_features(theta, A)[0], self._embed_features(theta, B)[0]
        component_weights, amplitude = self.compute_weights(theta)
        if (
            self.correlation_function is evaluate_near_gaussian
            and np.square(b).max(initial=0) <= _MAX_SQUARED_NORM
        ):
            return _create_near_gaussian_anova_tiles(a, b, component_weights, amplitude)

        def compute_tile(rows: slice, columns: slice) -> Array:
            differences = map(_compute_squared_differences, a[:, rows], b[:, columns], strict=True)
            return _combine_effects(
                (self.correlation_function(squared, decay=False)[0] for squared in differences),
                component_weights,
                amplitude,
            )

        return compute_tile

    def compute_diagonal(self, theta: Array, A: Array) -> tuple[float, float]:
        return np.exp(2 * theta[0]), 0.0

    def compute_pullback(self, theta: Array, A: Array, B: Array, weights: Array) -> Array:
        (a, embedding_slope, _), b = (
            self._embed_features(theta, A),
            self._embed_features(theta, B)[0],
        )
        component_weights, amplitude = self.compute_weights(theta)
        weighted_product = (self.create_tiles(theta, A, B)(ALL, ALL) + amplitude) * weights
        gradient = np.zeros_like(A)
        for column, component_weight in enumerate(component_weights):
            difference = np.subtract.outer(a[column], b[column])
            correlation, decay = self.correlation_function(difference * difference, decay=True)
            weighted_decay = np.einsum(
                "ij,ij->i",
                weighted_product,
                difference * decay / (correlation + 1 / component_weight),
            )
            gradient[:, column] = -weighted_decay * embedding_slope[column]
        return gradient

    def compute_with_derivatives(self, theta: Array, Z: Array) -> tuple[Array, Sensitivity]:
        z, _, warp_derivative = self._embed_features(theta, Z)
        component_weights, amplitude = self.compute_weights(theta)
        factors = [
            self.correlation_function(_compute_squared_differences(row, row), decay=True)
            for row in z
        ]
        K = _combine_effects((effect for effect, _ in factors), component_weights, amplitude)

        def compute_sensitivity(inverse: Array, alpha: Array) -> tuple[Array, Array]:
            traces, rows = np.empty(len(theta)), np.empty((len(theta), len(Z)))
            traces[0], rows[0] = 2 * np.vdot(inverse, K), 2 * (K @ alpha)
            # A larger weight also lowers the amplitude, which keeps the variance constant.
            amplitude_correction = (
                component_weights
                / (1 + component_weights)
                * (1 + amplitude / np.exp(2 * theta[0]))
                / 2
            )
            product, d = K + amplitude, self.width
            for j, (effect, decay) in enumerate(factors):
                effect_derivative = effect + 1 / component_weights[j]
                np.divide(product, effect_derivative, out=effect_derivative)
                parameter_slice, displacements = (
                    slice(1 + j, 1 + 2 * d, d),
                    np.array([z[j], warp_derivative[j]]),
                )
                traces[parameter_slice], rows[parameter_slice] = _compute_coordinate_sensitivity(
                    effect_derivative * decay, z[[j]], displacements, inverse, alpha
                )
                effect_derivative *= effect
                traces[j - d] = (
                    np.vdot(inverse, effect_derivative) - amplitude_correction[j] * traces[0]
                )
                rows[j - d] = effect_derivative @ alpha - amplitude_correction[j] * rows[0]
            return traces, rows

        return K, compute_sensitivity

    def compute_weights(self, theta: Array) -> tuple[Array, float]:
        """Return the component weights, and the amplitude that normalises the term's variance."""
        component_weights = np.exp(theta[-self.width :])
        return component_weights, np.exp(2 * theta[0]) / np.expm1(np.log1p(component_weights).sum())

    def _embed_features(self, theta: Array, A: Array) -> list[Array]:
        """Return the same arrays as `RadialTerm._embed_features`, but with one row per input."""
        inverse_length_scales = np.exp(theta[1 : 1 + self.width])
        parts = apply_log_warp(A[:, : self.width], theta[1 + self.width : -self.width])
        return [np.ascontiguousarray((part * inverse_length_scales).T) for part in parts]


def _compute_pairwise_correlation(
    correlation_function: CorrelationFunction, z: Array
) -> tuple[Array, Array]:
    """Return the correlation and decay matrices of `z`.

    The decay's diagonal is finite but otherwise unspecified.
    """
    if len(z) <= _MAX_CDIST_POINTS:
        return correlation_function(cdist(z, z, "sqeuclidean"), decay=True)
    # `pdist` computes the distance of each pair only once.
    correlation, decay = correlation_function(pdist(z, "sqeuclidean"), decay=True)
    K = squareform(correlation)
    K.flat[:: len(K) + 1] = 1
    return K, K if decay is correlation else squareform(decay)


def _create_distance_tiles(a: Array, b: Array) -> Tiles:
    """Compute squared distances with one matrix product, where that is precise enough."""
    norms = np.einsum("ij,ij->i", b, b)
    if len(a) < 16 or norms.max(initial=0) > _MAX_SQUARED_NORM:
        return lambda rows, columns: cdist(a[rows], b[columns], "sqeuclidean")
    left = np.column_stack([a, np.einsum("ij,ij->i", a, a), np.ones(len(a))])
    right = np.vstack([-2 * b.T, np.ones(len(b)), norms])
    return lambda rows, columns: left[rows] @ right[:, columns]


def _create_near_gaussian_anova_tiles(
    a: Array, b: Array, component_weights: Array, amplitude: float
) -> Tiles:
    """Return tiles equal to `_combine_effects`; one matrix product gives (v·k)^(−1/8)."""
    left = np.stack([a * a + 16, a, np.ones_like(a)], axis=2)
    right = np.stack([np.ones_like(b), -2 * b, b * b], axis=1)
    right *= (component_weights ** (-1 / 8) / 16)[:, None, None]

    def compute_tile(rows: slice, columns: slice) -> Array:
        K, root, increment = np.zeros((3, left[:, rows].shape[1], right[..., columns].shape[2]))
        for left_factor, right_factor in zip(left[:, rows], right[..., columns], strict=True):
            np.matmul(left_factor, right_factor, out=root)
            for _ in range(3):
                np.square(root, out=root)
            K += np.divide(np.add(K, amplitude, out=increment), root, out=increment)
        return K

    return compute_tile


def _compute_squared_differences(a: Array, b: Array) -> Array:
    differences = np.subtract.outer(a, b)
    return np.square(differences, out=differences)


def _combine_effects(effects: Iterator[Array], component_weights: Array, amplitude: float) -> Array:
    """Return amplitude · (∏(1 + weight · effect) − 1), without cancellation for small weights."""
    K = amplitude * component_weights[0] * next(effects)
    for effect, component_weight in zip(effects, component_weights[1:], strict=True):
        increment = K + amplitude
        increment *= effect
        increment *= component_weight
        K += increment
    return K


def _compute_coordinate_sensitivity(
    G: Array, z: Array, displacements: Array, inverse: Array, alpha: Array
) -> tuple[Array, Array]:
    """Return tr(K⁻¹ ∂K) and ∂K α for parameters that each shift one row of `z`.

    With u the matching row of `displacements`, ∂K = −G (z − z′)(u − u′). Expanding the product
    gives matrix products, and avoids an n × n array per parameter.
    """
    M, products, weighted = inverse * G, z * displacements, displacements * alpha
    traces = 2 * np.vecdot(displacements, z @ M - z * (np.ones(len(alpha)) @ M))
    rows = z * (weighted @ G) + displacements * ((z * alpha) @ G) - (z * weighted) @ G
    return traces, rows - products * (alpha @ G)
