"""Jump detection in 1 dimension, by comparing step and polynomial fits in windows."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.dictionary import NO_GAPS
from ctrs.surrogates.wavelets.grid import Mask

_FALSE_ALARM = 0.01
_MARGIN = 6.0  # Minimum χ² improvement of the step fit over the smooth polynomial.
_STRONG_MARGIN = 60.0
# Degree of the polynomial added to the step. The smooth alternative has degree `_DEGREE + 2`.
_DEGREE = 2


class JumpCandidates(NamedTuple):
    """The sorted (jumps, 2) intervals that contain candidate jumps, and a mask of strong ones."""

    gaps: Array
    strong: Mask


NO_CANDIDATES = JumpCandidates(NO_GAPS, np.empty(0, dtype=bool))


def find_jumps(x: Array, y: Array, noise: float) -> JumpCandidates:
    """Find candidate jumps of `y`. `x` must be sorted.

    Overlapping windows of 8, 16, 32, ... points each propose their best gap, in O(n log n).
    """
    n = len(x)
    sizes = [2**power for power in range(3, 13) if 2**power <= min(max(n // 2, 8), n)]
    if not sizes:
        return NO_CANDIDATES
    chi2_threshold = chdtri(1, _FALSE_ALARM / n)
    steps = np.vstack([_fit_window_steps(x, y, size, noise, chi2_threshold) for size in sizes])
    accepted: list[tuple[float, float, float, float]] = []
    for margin, gap_index, separation, start, end in steps[np.argsort(-steps[:, 0], kind="stable")]:
        insert_index = bisect_left(accepted, (gap_index,))
        adjacent = accepted[max(insert_index - 1, 0) : insert_index + 1]
        if all(
            abs(gap_index - other_index) > separation and (end <= other_start or other_end <= start)
            for other_index, other_start, other_end, _ in adjacent
        ):
            accepted.insert(insert_index, (gap_index, start, end, margin))
    _, starts, ends, margins = np.array(accepted).reshape(-1, 4).T
    return JumpCandidates(np.column_stack([starts, ends]), margins > _STRONG_MARGIN)


def _fit_window_steps(x: Array, y: Array, size: int, noise: float, chi2_threshold: float) -> Array:
    """Return a (margin, gap index, separation, start, end) row per window that has a jump."""
    last_start = len(x) - size
    starts = np.append(np.arange(0, last_start, size // 4 if size > 8 else 1), last_start)
    rows = starts + np.arange(size)[:, None]  # One column per window.
    t, residuals = x[rows], y[rows]
    polynomials = _compute_orthonormal_polynomials(t)
    coefficients = np.einsum("pij,ij->pj", polynomials, residuals)
    trend_basis = polynomials[: _DEGREE + 1]
    residuals = residuals - np.einsum("pij,pj->ij", trend_basis, coefficients[: _DEGREE + 1])

    # Reduction in squared error from a step after each point.
    step_norm = np.arange(1, size)[:, None] - (np.cumsum(trend_basis, axis=1)[:, :-1] ** 2).sum(
        axis=0
    )
    gains = np.cumsum(residuals, axis=0)[:-1] ** 2 / np.maximum(step_norm, 1e-9)
    gains[np.diff(t, axis=0) <= 0] = 0
    best = gains.argmax(axis=0)
    gain = gains.max(axis=0)
    residual_variance = (np.einsum("ij,ij->j", residuals, residuals) - gain) / (size - _DEGREE - 2)
    variance = np.maximum(residual_variance, noise**2)
    margin = (gain - (coefficients[_DEGREE + 1 :] ** 2).sum(axis=0)) / variance
    centred = np.abs(best + 1 - size / 2) <= size / 4
    centred[0] |= 1 <= best[0] < size / 2
    centred[-1] |= size / 2 <= best[-1] + 1 < size - 1
    residual_dof = size - _DEGREE - 2
    fits_well = residual_variance * residual_dof < 1.3 * noise**2 * chdtri(residual_dof, 0.001)
    has_margin = np.where(fits_well, margin > _MARGIN, margin > _MARGIN * size / 2)
    has_jump = centred & (gain / variance > chi2_threshold) & has_margin
    steps = np.arange(size)[:, None] > best[has_jump]
    has_jump[has_jump] = _find_abrupt_steps(
        residuals[:, has_jump], trend_basis[:, :, has_jump], steps, noise
    )

    # Match the ramp's mean and variance to the jump position's posterior; often exactly one gap.
    t, best = t[:, has_jump], best[has_jump]
    widths, midpoints = np.diff(t, axis=0), (t[1:] + t[:-1]) / 2
    odds = np.exp((gains[:, has_jump] - gain[has_jump]) / (2 * variance[has_jump]))
    probabilities = np.where(odds > 1e-3, odds, 0) * widths
    probabilities /= probabilities.sum(axis=0)
    centre = (probabilities * midpoints).sum(axis=0)
    half_width = np.sqrt(
        (probabilities * (3 * (midpoints - centre) ** 2 + widths**2 / 4)).sum(axis=0)
    )
    is_single_gap = probabilities.max(axis=0, initial=0) > 0.98
    gap_index = starts[has_jump] + best
    start = np.where(
        is_single_gap, x[starts[has_jump] + probabilities.argmax(axis=0)], centre - half_width
    )
    end = np.where(
        is_single_gap, x[starts[has_jump] + probabilities.argmax(axis=0) + 1], centre + half_width
    )
    separation = np.full(len(gap_index), size / 4)
    return np.column_stack([margin[has_jump], gap_index, separation, start, end])[start < end]


def _find_abrupt_steps(residuals: Array, trend_basis: Array, steps: Mask, noise: float) -> Mask:
    """Return a mask of steps with most of their height at adjacent points, unlike a slope."""
    detrended_steps = steps - np.einsum(
        "pij,pj->ij", trend_basis, np.einsum("pij,ij->pj", trend_basis, steps)
    )
    heights = (residuals * steps).sum(axis=0) / np.maximum(
        (detrended_steps * steps).sum(axis=0), 1e-9
    )
    shortfalls = (heights * detrended_steps - residuals) * np.where(steps, 1, -1) * np.sign(heights)
    distances = np.abs(np.arange(len(steps))[:, None] + 0.5 - steps.argmax(axis=0))
    abrupt = np.ones(len(heights), dtype=bool)
    for count in 2 ** np.arange(1, max(len(steps).bit_length() - 3, 2)):
        mean_shortfall = (shortfalls * (distances < count)).sum(axis=0) / count
        abrupt &= mean_shortfall < np.maximum(0.3 * np.abs(heights), 3 * noise * np.sqrt(2 / count))
    return abrupt


def _compute_orthonormal_polynomials(t: Array) -> Array:
    """Return (degrees, points, windows) by three-term recurrence; 0 where ties limit the rank."""
    t = (t - t.mean(axis=0)) / np.maximum(t[-1] - t[0], 1e-300)
    polynomials = np.empty((_DEGREE + 3, *t.shape))
    polynomials[0] = 1 / np.sqrt(len(t))
    for degree in range(1, len(polynomials)):
        next_polynomial = t * polynomials[degree - 1]
        for previous in polynomials[max(degree - 2, 0) : degree]:
            next_polynomial -= previous * np.einsum("ij,ij->j", previous, next_polynomial)
        norm = np.sqrt(np.einsum("ij,ij->j", next_polynomial, next_polynomial))
        polynomials[degree] = next_polynomial / np.where(norm > 1e-9, norm, np.inf)
    return polynomials
