"""Log-space acquisition criteria, accurate far into the tails.

Where feasibility or improvement is unlikely, the linear-space values underflow to zero and give
the optimiser no gradient.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import erfcx, log_ndtr, logsumexp, ndtr

from ctrs._core.validation import Array
from ctrs.study.goal import find_nondominated

_MAX_TAIL_Z = 1e4  # Maximum z-score. Beyond it, the difference between tails is rounding error.


def compute_log_feasibility(mean: Array, std: Array | float, low: float, high: float) -> Array:
    """Return log P(low ≤ Y ≤ high) for a normal Y."""
    below, above = (high - mean) / std, (mean - low) / std
    log_cdf = log_ndtr(np.minimum(below, above))
    if math.isinf(low) or math.isinf(high):
        return log_cdf
    return _subtract_in_log_space(log_cdf, log_ndtr(-np.maximum(below, above)))


def compute_log_improvement(
    mean: Array, std: Array, threshold: Array | float, sign: float = 0
) -> Array:
    """Return log E max(g(threshold) − g(Y), 0) for a normal Y.

    g(y) is y if `sign` is 0, and else sign·exp(sign·y): the loss of an output whose logarithm is
    modelled, and which is minimised (1) or maximised (−1).
    """
    z = (threshold - mean) / std
    if sign:
        clipped_z = np.maximum(z, -30)
        log_threshold_term = sign * threshold + log_ndtr(clipped_z)
        log_mean_term = (
            sign * (threshold - clipped_z * std) + std**2 / 2 + log_ndtr(clipped_z - sign * std)
        )
        log_value = _subtract_in_log_space(
            np.maximum(log_threshold_term, log_mean_term),
            np.minimum(log_threshold_term, log_mean_term),
        )
        return log_value + (clipped_z**2 - z**2) / 2
    tail = -np.clip(z, -_MAX_TAIL_Z, -1)
    mills = math.sqrt(math.pi / 2) * erfcx(tail / math.sqrt(2))
    tail_value = np.log1p(-tail * mills) - z**2 / 2 - math.log(2 * math.pi) / 2
    z = np.clip(z, -1, 1e100)
    central_value = np.log(z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
    return np.log(std) + np.where(z > -1, central_value, tail_value)


class HypervolumeImprovement:
    """The expected increase of the hypervolume between a Pareto front and a reference point."""

    def __init__(self, front: Array, reference: Array, signs: Sequence[float]) -> None:
        lows, highs = _partition_boxes(front[(front < reference).all(axis=1)], reference)
        self._signs = signs
        # Per objective, the distinct box edges; the first is minus infinity.
        self._edges = [
            np.unique(np.concatenate(pair), return_inverse=True)
            for pair in zip(lows.T, highs.T, strict=True)
        ]

    def compute_log_expectation(self, mean: Array, std: Array) -> Array:
        """Return the log improvement for (points, objectives) arrays, assuming independence."""
        total: Array = np.zeros(1)
        for index, ((edges, boxes), sign) in enumerate(zip(self._edges, self._signs, strict=True)):
            below = np.full((len(mean), len(edges)), -np.inf)
            below[:, 1:] = compute_log_improvement(
                mean[:, index, None], std[:, index, None], edges[1:], sign
            )
            low, high = np.split(below[:, boxes], 2, axis=1)
            total = total + _subtract_in_log_space(high, low)
        return logsumexp(total, axis=1)


def _partition_boxes(front: Array, reference: Array) -> tuple[Array, Array]:
    """Partition the non-dominated region below `reference` into boxes; return their corners."""
    if len(reference) == 1:
        return np.array([[-np.inf]]), np.array([[front.min(initial=reference[0])]])
    front = front[find_nondominated(front)]
    cuts = np.unique([-np.inf, *front[:, 0], reference[0]])
    lows, highs = [], []
    for start, stop in pairwise(cuts):
        low, high = _partition_boxes(front[front[:, 0] <= start, 1:], reference[1:])
        lows.append(np.insert(low, 0, start, axis=1))
        highs.append(np.insert(high, 0, stop, axis=1))
    return np.vstack(lows), np.vstack(highs)


def _subtract_in_log_space(larger: Array, smaller: Array) -> Array:
    """Return log(exp(larger) − exp(smaller)), which stays finite if the arguments are equal."""
    return larger + np.log(-np.expm1(np.minimum(smaller - larger, -1e-14)))
