"""Segmentation of a small sample into smooth pieces, by Gaussian-process evidence."""

from functools import cache
from itertools import combinations, product

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import gammaln

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.grid import IntArray, Mask
from ctrs.surrogates.wavelets.solver import select_evenly_spaced_indices

# Candidate kernels: one inverse length scale per axis (by dimension count), and one nugget.
_INVERSE_LENGTH_SCALES = {1: (0.3, 1, 3, 9), 2: (0.02, 0.5, 2, 7), 3: (0.02, 0.7, 3)}
_NUGGETS = (1e-9, 1e-6, 1e-3)
_BIAS_VARIANCE = 30.0  # Constant variance added to the kernel, so that a piece may have any mean.
_PRIOR_SQUARES = 0.01  # Scale of the inverse-χ² prior (1 degree of freedom) on the variance.
_NEIGHBOUR_COUNTS = {1: 3, 2: 8, 3: 13}
_POTTS_PENALTY = 0.3  # Log-score penalty per pair of neighbours in different pieces.
_MAX_SEARCH_SAMPLES = 120
_RESTART_COUNT, _SEED_COUNT = 5, 3
_MIN_GAIN = 5.0  # Minimum gain in log evidence over a single piece.


class Piece:
    """A Gaussian process with marginalised variance. `kernel` is (*inverse scales, nugget)."""

    def __init__(self, X: Array, y: Array, kernel: Array) -> None:
        self.X, self.kernel, self._origin = X, kernel, y[0]
        self._inverse_factor = np.linalg.inv(np.linalg.cholesky(_compute_gram(kernel[None], X)[0]))
        self._whitened_y = self._inverse_factor @ (y - y[0])
        self._variance = (_PRIOR_SQUARES + self._whitened_y @ self._whitened_y) / len(y)
        self.noise = np.sqrt(self._variance * kernel[-1])
        self.loo_errors = (
            self._whitened_y @ self._inverse_factor / (self._inverse_factor**2).sum(axis=0)
        )

    def __call__(self, X: Array) -> tuple[Array, Array]:
        """Return the predictive mean and variance at `X`."""
        whitened = self._inverse_factor @ _evaluate_kernel(self.kernel, self.X, X)
        unexplained = np.maximum(1 + _BIAS_VARIANCE - np.einsum("ij,ij->j", whitened, whitened), 0)
        return self._origin + self._whitened_y @ whitened, self._variance * unexplained


def segment_samples(X: Array, y: Array) -> tuple[IntArray, Array] | None:
    """Return sample labels and piece kernels; None for a single piece. `X` is in spatial order."""
    subset, rng = (
        select_evenly_spaced_indices(len(y), _MAX_SEARCH_SAMPLES),
        np.random.default_rng(0),
    )
    search = SegmentationSearch(X[subset], y[subset])
    labels = max(
        (search.improve_labels(search.initialize_labels(rng)) for _ in range(_RESTART_COUNT)),
        key=search.score_labels,
    )
    if search.score_labels(labels) < search.score_labels(0 * labels) + _MIN_GAIN:
        return None
    if len(subset) < len(y):
        evidence = np.array([search.get_evidence(rows) for rows in _group_rows(labels)])
        search = SegmentationSearch(X, y, search.kernels[np.unique(np.argsort(-evidence)[:, :4])])
        densities = np.array(
            [search.get_densities(tuple(subset.take(rows))) for rows in _group_rows(labels)]
        )
        neighbour_labels = labels[KDTree(X[subset]).query(X, _NEIGHBOUR_COUNTS[X.shape[1]])[1]].T
        labels = search.improve_labels(
            neighbour_labels[
                densities[neighbour_labels, range(len(y))].argmax(axis=0), range(len(y))
            ]
        )
    return labels, np.array([search.select_kernel(rows) for rows in _group_rows(labels)])


def label_patches(X: Array, labels: IntArray) -> IntArray:
    """Return each sample's connected component within its piece."""
    adjacency = _build_adjacency(X).astype(float)
    reachable = adjacency + (adjacency @ adjacency if X.shape[1] > 1 else 0)
    return connected_components(reachable * (labels == labels[:, None]))[1].astype(np.int64)


class SegmentationSearch:
    """Scores and improves labellings. The evidence of a piece is averaged over `kernels`."""

    def __init__(self, X: Array, y: Array, kernels: Array | None = None) -> None:
        if kernels is None:
            kernels = np.array(
                list(product(*[_INVERSE_LENGTH_SCALES[X.shape[1]]] * X.shape[1], _NUGGETS))
            )
        self.kernels, self._y, self._grams = kernels, y, _compute_gram(kernels, X)
        self._adjacent = _build_adjacency(X)
        self._penalty = 2 * X.shape[1] + 1  # Log-score penalty per piece.
        self.get_evidence, self.get_densities = (
            cache(self._compute_evidence),
            cache(self._compute_densities),
        )

    def select_kernel(self, rows: tuple[int, ...]) -> Array:
        return self.kernels[self.get_evidence(rows).argmax()]

    def score_labels(self, labels: IntArray) -> float:
        total_evidence = sum(
            _compute_log_mean_exp(self.get_evidence(rows)) - self._penalty
            for rows in _group_rows(labels)
        )
        return float(
            total_evidence
            - _POTTS_PENALTY * np.sum(self._adjacent & (labels != labels[:, None])) / 2
        )

    def initialize_labels(self, rng: np.random.Generator) -> IntArray:
        """Grow pieces from random seeds, keep the best, and repeat on the unassigned samples."""
        labels = np.full(len(self._y), -1)
        while len(unassigned := np.flatnonzero(labels < 0)):
            baseline = _compute_log_mean_exp(self.get_evidence(tuple(unassigned))) / max(
                len(unassigned) - 1, 1
            )
            candidates: list[tuple[float, list[int]]] = []
            seeds = unassigned
            while len(seeds) and len(candidates) < _SEED_COUNT:
                candidates.append(
                    self._grow_piece(int(rng.choice(seeds)), unassigned, float(baseline))
                )
                seeds = np.setdiff1d(seeds, candidates[-1][1])
            labels[max(candidates)[1]] = labels.max() + 1
        return labels

    def improve_labels(self, labels: IntArray) -> IntArray:
        """Hill-climb on the score by moving a sample, merging two pieces or dissolving one."""
        while True:
            labels = np.unique(labels, return_inverse=True)[1]
            n, piece_count, min_score = (
                len(labels),
                labels.max() + 1,
                self.score_labels(labels) + 1e-6,
            )
            neighbour_counts = self._adjacent @ np.eye(piece_count)[labels]
            affinities = (
                np.array([self.get_densities(rows) for rows in _group_rows(labels)]).T
                + _POTTS_PENALTY * neighbour_counts
            )
            gains = np.column_stack(
                [np.where(neighbour_counts, affinities, -np.inf), np.full(n, -self._penalty)]
            )
            gains -= affinities[range(n), labels, None]
            best_moves = (
                divmod(flat_index, piece_count + 1)
                for flat_index in np.argsort(-gains, axis=None)[:3]
            )
            moves = (
                np.where(np.arange(n) == i, k, labels) for i, k in best_moves if gains[i, k] > 1e-6
            )
            new_labels = next((move for move in moves if self.score_labels(move) > min_score), None)
            if new_labels is None:
                adjacent_pairs = (
                    p
                    for p in combinations(range(piece_count), 2)
                    if neighbour_counts[labels == p[0], p[1]].any()
                )
                affinities[range(n), labels] = -np.inf
                changes = [np.where(labels == a, b, labels) for a, b in adjacent_pairs]
                changes += [
                    np.where(labels == a, affinities.argmax(axis=1), labels)
                    for a in range(piece_count)
                ]
                new_labels = max(changes, key=self.score_labels)
                if self.score_labels(new_labels) <= min_score:
                    return labels
            labels = new_labels

    def _grow_piece(
        self, seed: int, unassigned: IntArray, baseline: float
    ) -> tuple[float, list[int]]:
        """Greedily add the most probable neighbour, with a Cholesky update under every kernel.

        Returns the maximum evidence in excess of `baseline` per sample, and that piece's rows.
        """
        n, nuggets, adjacent = (
            len(unassigned),
            self.kernels[:, -1:],
            self._adjacent[unassigned][:, unassigned],
        )
        factor = np.empty((len(nuggets), n, n))
        errors, variances = (
            self._y[unassigned] - self._y[seed],
            self._grams[:, unassigned, unassigned],
        )
        squares = log_determinants = np.zeros_like(nuggets)
        order, gains, reached = (
            [int(np.searchsorted(unassigned, seed))],
            [0.0],
            np.zeros(n, dtype=bool),
        )
        while gains[-1] > max(gains) - 12 - 1.5 * self._penalty * max(baseline, 0):
            size, newest = len(order), order[-1]
            partial_factor, root = factor[:, : size - 1], np.sqrt(variances[:, newest, None])
            row = (
                self._grams[:, unassigned[newest], unassigned]
                - (partial_factor[:, None, :, newest] @ partial_factor)[:, 0]
            ) / root
            factor[:, size - 1] = row
            errors = errors - row * (errors[..., newest, None] / root)
            variances = np.maximum(variances - row * row, nuggets)
            reached |= adjacent[newest]
            reached[order] = False
            if not len(frontier := np.flatnonzero(reached)):
                break
            squares = squares + errors[:, frontier] ** 2 / variances[:, frontier]
            log_determinants = log_determinants + np.log(variances[:, frontier])
            evidence = _compute_log_mean_exp(_compute_log_evidence(size, squares, log_determinants))
            best = evidence.argmax()
            squares, log_determinants = squares[:, best, None], log_determinants[:, best, None]
            order.append(int(frontier[best]))
            gains.append(evidence[best] - baseline * size)
        return max(gains), unassigned[order[: np.argmax(gains) + 1]].tolist()

    def _compute_evidence(self, members: tuple[int, ...]) -> Array:
        """Return the log density of `members` given the first of them, under each kernel."""
        rows, size = np.array(members), len(members)
        # With y appended as the last row, the last row of the Cholesky factor is the whitened y.
        bordered = np.full((len(self.kernels), size + 1, size + 1), 1e30)
        bordered[:, :size, :size] = self._grams[:, rows[:, None], rows]
        bordered[:, size, :size] = self._y[rows] - self._y[rows[0]]
        factor = np.linalg.cholesky(bordered)
        log_determinants = 2 * np.log(factor.diagonal(axis1=1, axis2=2)[:, 1:size]).sum(axis=1)
        return _compute_log_evidence(
            size - 1, (factor[:, size, :size] ** 2).sum(axis=1), log_determinants
        )

    def _compute_densities(self, members: tuple[int, ...]) -> Array:
        """Return each sample's log predictive density under a piece; leave-one-out for members."""
        rows, size, evidence = np.array(members), len(members), self.get_evidence(members)
        best_kernels = np.argsort(-evidence)[:8]
        cross, nuggets = self._grams[best_kernels[:, None], rows], self.kernels[best_kernels, -1:]
        inverse_factor, y = (
            np.linalg.inv(np.linalg.cholesky(cross[..., rows])),
            self._y - self._y[rows[0]],
        )
        whitened, whitened_y = inverse_factor @ cross, (inverse_factor @ y[rows])[:, None]
        squares = (whitened_y**2).sum(axis=2)
        log_weights = (
            evidence[best_kernels, None]
            - _compute_log_mean_exp(evidence[best_kernels])
            - _compute_log_evidence(size - 1, squares, 0)
        )
        variances = np.maximum(1 + _BIAS_VARIANCE + nuggets - (whitened**2).sum(axis=1), nuggets)
        added_squares = (y - (whitened_y @ whitened)[:, 0]) ** 2 / variances
        densities = _compute_log_mean_exp(
            log_weights + _compute_log_evidence(size, squares + added_squares, np.log(variances))
        )
        densities[rows] = -self._penalty
        if size > 1:
            precisions = (inverse_factor**2).sum(axis=1)
            remaining_squares = np.maximum(
                squares - (whitened_y @ inverse_factor)[:, 0] ** 2 / precisions, 0
            )
            densities[rows] = -_compute_log_mean_exp(
                log_weights + _compute_log_evidence(size - 2, remaining_squares, np.log(precisions))
            )
        return densities


def _group_rows(labels: IntArray) -> list[tuple[int, ...]]:
    return [tuple(np.flatnonzero(labels == label).tolist()) for label in np.unique(labels)]


def _build_adjacency(X: Array) -> Mask:
    n, dimensions = X.shape
    adjacent = np.eye(n, k=1, dtype=bool) & (dimensions == 1)
    if dimensions > 1:
        neighbours = KDTree(X).query(X, range(2, min(n, _NEIGHBOUR_COUNTS[dimensions]) + 1))[1]
        np.put_along_axis(adjacent, neighbours, True, axis=1)
    return adjacent | adjacent.T


def _evaluate_kernel(kernels: Array, A: Array, B: Array) -> Array:
    """Evaluate the rational quadratic kernel plus a constant."""
    squared = np.tensordot(kernels[..., :-1] ** 2 / 4, (A.T[..., None] - B.T[:, None]) ** 2, 1)
    return 1 / (1 + squared) ** 2 + _BIAS_VARIANCE


def _compute_gram(kernels: Array, X: Array) -> Array:
    return _evaluate_kernel(kernels, X, X) + kernels[:, -1:, None] * np.eye(len(X))


def _compute_log_evidence(count: int, squares: Array, log_determinant: Array | float) -> Array:
    """Return the multivariate Student log density of `count` values with whitened `squares`."""
    half = (count + 1) / 2
    constant = gammaln(half) - half * np.log(np.pi) + np.log(_PRIOR_SQUARES) / 2
    return constant - half * np.log(_PRIOR_SQUARES + squares) - log_determinant / 2


def _compute_log_mean_exp(log_values: Array) -> Array:
    """Return log(mean(exp(·))) over axis 0, 10 times faster than `logsumexp` on small arrays."""
    maximum = log_values.max(axis=0)
    return maximum + np.log(np.exp(log_values - maximum).sum(axis=0) / len(log_values))
