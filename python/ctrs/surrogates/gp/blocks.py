"""Linear-time conditioning with the partially independent conditional (PIC) approximation.

See Snelson and Ghahramani (2007). Samples are partitioned into spatial blocks. The covariance is
exact within a block, and low-rank through the inducing points between blocks. All samples inform
the inducing values, which averages out noise; the local block resolves short length scales.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ctrs._core.validation import Array
from ctrs.surrogates.gp.members import Member, subsample_indices
from ctrs.surrogates.gp.solvers import Cholesky
from ctrs.surrogates.outliers import Indices

_MAX_INDUCING_POINTS = 1000
_MAX_INDUCING_CANDIDATES = 2500  # Size of the subsample from which inducing points are selected.
_PIVOT_TOLERANCE = 1e-12  # Conditional variance, relative to the prior, at which selection stops.
_MIN_BLOCK_SIZE = 500


class _Split(NamedTuple):
    """An internal node of a k-d tree. A leaf is a block index."""

    column: int
    threshold: float
    low: _Split | int
    high: _Split | int


class PicPosterior:
    """PIC posterior of a member at level 0, with the interface of `posterior.ExactPosterior`.

    The block size decreases with the sample count, down to `_MIN_BLOCK_SIZE`, so that the factors
    have no more entries than a dense factor for `max_exact_samples` samples.
    """

    slopes = np.zeros(0)  # Level 0 has no link.

    def __init__(
        self, member: Member, X: Array, y: Array, noise: Array, max_exact_samples: int
    ) -> None:
        self.member, self._X = member, X
        self.basis = _select_inducing_points(member, X)
        self._prior = Cholesky(member.compute_covariance(self.basis, self.basis))
        block_size = max(min(_MIN_BLOCK_SIZE, max_exact_samples), max_exact_samples**2 // len(X))
        inverse_length_scales = np.sqrt(
            member.compute_derivative_variances(X[subsample_indices(len(X), 32)])
        )
        self._rows: list[Indices] = []
        self._tree = self._build_tree(
            np.arange(len(X)), -(-len(X) // block_size), inverse_length_scales
        )

        # Precision matrix of the prior-whitened inducing values, with the information vector in
        # the last row.
        sums = np.zeros((len(self.basis) + 1,) * 2, order="F")
        factors, unexplained_variance = [], 0.0
        self.precisions = np.empty(len(X))  # Leave-one-out precision of each sample.
        for rows in self._rows:
            whitened = self._prior.whiten_columns(member.compute_covariance(X[rows], self.basis).T)
            K = member.compute_covariance(X[rows], X[rows])
            variances = K.diagonal() + noise[rows]
            K -= whitened.T @ whitened
            unexplained_variance += float(np.trace(K))
            np.einsum("ii->i", K)[:] += noise[rows]
            block = Cholesky(K, variances)
            # Store the triangular factor in LAPACK packed format.
            factors.append(lapack.dtrttp(block.factor, uplo="L")[0])
            scaled = block.whiten_columns(np.column_stack([whitened.T, y[rows]]))
            sums = blas.dsyrk(1.0, scaled, 1.0, sums, trans=True, lower=True, overwrite_c=True)
            self.precisions[rows] = block.compute_inverse_diagonal()
        self._posterior = Cholesky(sums[:-1, :-1].T + np.eye(len(self.basis)))
        inducing_weights = self._prior.solve_transposed_factor(
            self._posterior.solve_system(sums[-1, :-1])[:, None]
        )[:, 0]

        self.alpha, self._weights = np.empty(len(X)), []
        for rows, factor in zip(self._rows, factors, strict=True):
            cross_covariance = member.compute_covariance(X[rows], self.basis)
            residuals = (y[rows] - cross_covariance @ inducing_weights)[:, None]
            self.alpha[rows] = lapack.dpptrs(len(rows), factor, residuals, lower=True)[0][:, 0]
            self._weights.append(
                inducing_weights - self._prior.solve_system(self.alpha[rows] @ cross_covariance)
            )
        # Fraction of the covariance unexplained by the inducing points that the blocks also leave.
        remaining_variance = np.maximum(1 / self.precisions - noise, 0).sum()
        self.prior_fraction = float(
            remaining_variance / max(unexplained_variance, remaining_variance, 1e-300)
        )

    def predict_mean(self, features: Array, cross_covariance: Array) -> Array:
        """Return the posterior mean. `cross_covariance` is between `features` and `basis`."""
        mean = np.empty(len(features))
        for block, point_indices in self._route_points(
            features, np.arange(len(features)), self._tree
        ):
            rows = self._rows[block]
            local_mean = (
                self.member.compute_covariance(features[point_indices], self._X[rows])
                @ self.alpha[rows]
            )
            mean[point_indices] = (
                cross_covariance[point_indices] @ self._weights[block] + local_mean
            )
        return mean

    def predict_mean_gradient(self, features: Array) -> Array:
        member, gradient = self.member, np.empty_like(features)
        for block, point_indices in self._route_points(
            features, np.arange(len(features)), self._tree
        ):
            rows = self._rows[block]
            basis_points = np.vstack([self.basis, self._X[rows]])
            weights = np.concatenate([self._weights[block], self.alpha[rows]])
            gradient[point_indices] = member.structure.compute_pullback(
                member.theta, features[point_indices], basis_points, weights[None]
            )
        return gradient

    def solve_system(self, rhs: Array) -> Array:
        """Return W·rhs, where the posterior covariance is `prior_fraction`·k − crossᵀ·W·cross."""
        whitened = self._prior.whiten_columns(rhs)
        posterior_term = self._posterior.solve_system(whitened)
        return self._prior.solve_transposed_factor(self.prior_fraction * whitened - posterior_term)

    def compute_reduction_factors(self, cross_covariance: Array) -> tuple[Array, Array]:
        whitened = self._prior.whiten_columns(cross_covariance.T)
        posterior_term = self._posterior.whiten_columns(whitened)
        return np.vstack([whitened, posterior_term]), np.vstack(
            [self.prior_fraction * whitened, -posterior_term]
        )

    def _build_tree(
        self, rows: Indices, block_count: int, inverse_length_scales: Array
    ) -> _Split | int:
        """Split recursively on the input of largest standard deviation, in length scales."""
        if block_count == 1:
            self._rows.append(rows)
            return len(self._rows) - 1
        column = int(np.argmax(self._X[rows].std(axis=0) * inverse_length_scales))
        rows = rows[np.argsort(self._X[rows, column], kind="stable")]
        values, middle = self._X[rows, column], len(rows) * (block_count // 2) // block_count
        # Keep equal values on one side, so that grid samples are routed to their own block.
        split_candidates = np.flatnonzero(np.diff(values)) + 1
        balanced_splits = split_candidates[np.abs(split_candidates - middle) <= len(rows) / 4]
        split_index = (
            balanced_splits[np.argmin(np.abs(balanced_splits - middle))]
            if len(balanced_splits)
            else middle
        )
        low_block_count = int(
            np.clip(round(block_count * split_index / len(rows)), 1, block_count - 1)
        )
        return _Split(
            column,
            (values[split_index - 1] + values[split_index]) / 2,
            self._build_tree(rows[:split_index], low_block_count, inverse_length_scales),
            self._build_tree(
                rows[split_index:], block_count - low_block_count, inverse_length_scales
            ),
        )

    def _route_points(
        self, X: Array, point_indices: Indices, node: _Split | int
    ) -> Iterator[tuple[int, Indices]]:
        """Yield `(block index, point indices)` for each block that contains a point."""
        if not len(point_indices):
            return
        if isinstance(node, int):
            yield node, point_indices
            return
        is_low = X[point_indices, node.column] <= node.threshold
        yield from self._route_points(X, point_indices[is_low], node.low)
        yield from self._route_points(X, point_indices[~is_low], node.high)


def _select_inducing_points(member: Member, X: Array) -> Array:
    """Select inducing points greedily, by largest conditional variance."""
    candidates = X[subsample_indices(len(X), _MAX_INDUCING_CANDIDATES)]
    K = member.compute_covariance(candidates, candidates)
    tolerance = _PIVOT_TOLERANCE * np.median(K.diagonal())
    _, order, rank, _ = lapack.dpstrf(K.T, tol=tolerance, lower=True, overwrite_a=True)
    return candidates[order[: min(rank, _MAX_INDUCING_POINTS)] - 1]
