"""A multiscale residual test that locates where a fit needs finer atoms."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.grid import IntArray
from ctrs.surrogates.wavelets.solver import iter_span_edges

_BLOCK_SIZE = 8
# Fraction of false alarms that are distinct, since the tests overlap. Estimated by simulation.
_DISTINCT_ALARM_FRACTION = 0.75
# Number of coarsest scales that the initial basis fits, and that raise no false alarm.
_SKIPPED_SCALES = 2


class Spans(NamedTuple):
    """Index ranges [`start`, `stop`), and the absolute difference between their half means."""

    start: IntArray
    stop: IntArray
    difference: Array


class RefinementTest:
    """Tests residuals for structure at all scales and positions.

    Each span of points in spatial order has a Haar coefficient: the difference between the means
    of its halves. For pure-noise residuals, the scaled coefficients are independent standard
    normals on any design. They are tested singly and in blocks of 8 by χ², regardless of their
    parents, and again on spans shifted by a quarter. Each kind of test gets half of `false_alarm`,
    divided evenly over the scales.
    """

    def __init__(self, n: int, false_alarm: float) -> None:
        edges = list(iter_span_edges(n)) or [np.array([0])]
        spans = [np.stack([e[:-1], e[1:]])[:, np.diff(e) > 1] for e in edges]
        # An oscillation out of phase with the spans cancels in each, so add shifted spans.
        shifted_spans = [
            (span + np.diff(span, axis=0).max(initial=0) // 4)[:, :-1]
            for span in spans[_SKIPPED_SCALES:-2]
        ]
        spans += shifted_spans
        counts = np.array([span.shape[1] for span in spans])
        self._start, self._stop = np.hstack(spans)
        self._middle = (self._start + self._stop) // 2
        self._left_count, self._right_count = self._middle - self._start, self._stop - self._middle
        self._norm = np.sqrt(self._left_count * self._right_count / (self._stop - self._start))

        alpha = false_alarm / _DISTINCT_ALARM_FRACTION / 2 / max(len(counts) - _SKIPPED_SCALES, 1)
        n_blocks = -(-counts // _BLOCK_SIZE)
        span_indices = np.concatenate([np.arange(count) for count in counts])
        self._block = span_indices // _BLOCK_SIZE + np.repeat(
            np.cumsum(n_blocks) - n_blocks, counts
        )
        self._single_threshold = np.repeat(chdtri(1, alpha / np.maximum(counts, 1)), counts)
        self._block_threshold = chdtri(
            np.bincount(self._block), alpha / np.repeat(n_blocks, n_blocks)
        )

    def find_rejected_spans(self, residuals: Array, noise: float) -> Spans:
        """Return the spans where `residuals` exceed the `noise` std significantly. O(n)."""
        sums = np.append(0, np.cumsum(residuals))
        midpoint_sums = sums[self._middle]
        difference = (midpoint_sums - sums[self._start]) / self._left_count - (
            sums[self._stop] - midpoint_sums
        ) / self._right_count
        squares = (difference * self._norm / noise) ** 2
        in_rejected_block = (np.bincount(self._block, squares) > self._block_threshold)[self._block]
        is_rejected = (squares > self._single_threshold) | (in_rejected_block & (squares > 2))
        return Spans(
            self._start[is_rejected], self._stop[is_rejected], np.abs(difference[is_rejected])
        )
