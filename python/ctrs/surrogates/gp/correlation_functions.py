"""Stationary correlation functions and input warps."""

from typing import Protocol

import numpy as np

from ctrs._core.validation import Array


class CorrelationFunction(Protocol):
    def __call__(self, squared_distance: Array, /, *, decay: bool) -> tuple[Array, Array]:
        """Return the correlation k and the decay −2 ∂k/∂r². Overwrites the input r².

        If `decay` is false, the second array is unspecified.
        """


def evaluate_gaussian(squared_distance: Array, /, *, decay: bool) -> tuple[Array, Array]:
    squared_distance *= -0.5
    correlation = _compute_exp_in_place(squared_distance)
    return correlation, correlation


def evaluate_matern52(squared_distance: Array, /, *, decay: bool) -> tuple[Array, Array]:
    np.abs(squared_distance, out=squared_distance)  # Rounding can make it slightly negative.
    squared_distance *= 5
    distance = np.sqrt(squared_distance)
    exponential = _compute_exp_in_place(-distance)
    distance += 1
    distance *= exponential
    squared_distance *= exponential
    squared_distance *= 1 / 3
    squared_distance += distance
    if decay:
        distance *= 5 / 3
    return squared_distance, distance


def evaluate_matern32(squared_distance: Array, /, *, decay: bool) -> tuple[Array, Array]:
    np.abs(squared_distance, out=squared_distance)
    squared_distance *= 3
    distance = np.sqrt(squared_distance, out=squared_distance)
    exponential = _compute_exp_in_place(-distance)
    distance += 1
    distance *= exponential
    if decay:
        exponential *= 3
    return distance, exponential


def evaluate_rational_quadratic(
    squared_distance: Array, /, *, decay: bool, power: int = 2
) -> tuple[Array, Array]:
    """Evaluate (1 + r²/2p)⁻ᵖ, a scale mixture of Gaussian kernels. `power` p is 2, 4, 8, …"""
    squared_distance += 2 * power
    root = np.divide(2 * power, squared_distance, out=squared_distance)
    correlation = np.square(root, out=None if decay else root)
    for _ in range(power.bit_length() - 2):
        np.square(correlation, out=correlation)
    if decay:
        root *= correlation
    return correlation, root


def evaluate_near_gaussian(squared_distance: Array, /, *, decay: bool) -> tuple[Array, Array]:
    """Approximate the Gaussian kernel to within 0.04, at a third of its computational cost."""
    return evaluate_rational_quadratic(squared_distance, decay=decay, power=8)


def evaluate_local_linear(squared_distance: Array, /, *, decay: bool) -> tuple[Array, Array]:
    """Evaluate the correlation of a Gaussian-weighted mixture of independent linear functions."""
    exponential = _compute_exp_in_place(-0.25 * squared_distance)
    correlation = (1 - squared_distance / 6) * exponential
    return correlation, correlation / 2 + exponential / 3 if decay else exponential


def _compute_exp_in_place(exponent: Array) -> Array:
    """Exponentiate in place, clamping `exponent` because subnormals slow down factorisation."""
    return np.exp(np.maximum(exponent, -70.0, out=exponent), out=exponent)


def apply_log_warp(u: Array, strength: Array) -> tuple[Array, Array, Array]:
    """Apply a logarithmic map of [−½, ½] onto itself.

    The slopes at the two ends differ by the factor e^strength. Extrapolation is linear.
    """
    a = _replace_near_zero_strengths(strength)
    growth, shifted = np.expm1(a), u + 0.5
    clipped = np.minimum(np.maximum(shifted, 0), 1)
    scaled, excess = growth * clipped, shifted - clipped
    value, damping = np.log1p(scaled) / a, 1 / (a + a * scaled)
    slope = growth * damping
    return value + slope * excess - 0.5, slope, (clipped + scaled) * damping - value / a


def apply_exp_warp(f: Array, strength: Array) -> tuple[Array, Array, Array]:
    """Map an unbounded feature `f` to (e^(strength·f) − 1) / strength."""
    a = _replace_near_zero_strengths(strength)
    exponent = np.clip(a * f, -30, 30)
    slope, value = np.exp(exponent), np.expm1(exponent) / a
    return value, slope, (f * slope - value) / a


def _replace_near_zero_strengths(strength: Array) -> Array:
    return np.where(np.abs(strength) < 1e-4, 1e-4, strength)
