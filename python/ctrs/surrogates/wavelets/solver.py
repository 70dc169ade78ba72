"""Bayesian least squares on functions of local support, by nested dissection.

The domain is bisected until few functions intersect each box. A function is eliminated in the
smallest box that contains its support, so every step is a small dense Cholesky factorisation. Back
substitution gives the exact posterior covariance of the functions in each box. In 1 dimension, time
and memory are linear in the numbers of points and functions.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.dictionary import Dictionary
from ctrs.surrogates.wavelets.grid import IntArray

MAX_OVERLAP = 4000  # Maximum number of functions in one dense factorisation.
_MAX_LEAF_FUNCTIONS = 80  # A box with more interior functions is bisected.
_CHUNK_SIZE = 2**15  # Values per batch, sized for the CPU cache.
# Maximum number of cached function values; others are recomputed on demand.
_MAX_CACHED_VALUES = 2**23
# Minimum ridge, relative to the diagonal. It keeps each matrix positive definite.
_MIN_RIDGE = 1e-13


def compute_spatial_order(X: Array, y: Array) -> IntArray:
    """Return the k-d tree order, in which each half, quarter, ... of the points fills one box.

    A span from `start` to `stop` is split at `(start + stop) // 2`, along each axis in turn.
    The result does not depend on the order of the rows.
    """
    order = np.lexsort((y, *X.T[::-1]))
    if X.shape[1] == 1 and np.diff(X[order, 0]).all():
        return order
    # Shuffle replicates: sorted by `y`, they would resemble a trend and hide their noise.
    order = order[np.random.default_rng(0).permutation(len(y))]
    order = order[np.lexsort(X[order].T[::-1])]
    if X.shape[1] > 1:
        for depth, edges in enumerate(iter_span_edges(len(y))):
            spans = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
            order = order[np.lexsort((X[order, depth % X.shape[1]], spans))]
    return order


def select_evenly_spaced_indices(n: int, max_count: int) -> IntArray:
    """Return up to `max_count` evenly spaced indices below `n`; space-filling in spatial order."""
    return np.linspace(0, n, min(n, max_count), endpoint=False).astype(np.int64)


def iter_span_edges(n: int) -> Iterator[IntArray]:
    """Yield the span edges at each bisection depth, while some span has at least 2 points."""
    edges = np.array([0, n])
    while len(edges) <= n:
        yield edges
        edges = np.append(np.column_stack([edges[:-1], (edges[:-1] + edges[1:]) // 2]), n)


@dataclass(eq=False, slots=True)
class _Box:
    """A dissection node, which eliminates the first `n_eliminated` functions of `members`."""

    members: IntArray
    n_eliminated: int
    rows: slice
    axis: int = 0
    cut: float = 0.0
    children: list[_Box] = field(default_factory=list)
    # Per child: the indices in `members` of its shared functions, followed by the index of y.
    child_indices: list[IntArray] = field(default_factory=list)
    # Gram matrix of a leaf, else None. The last row and column belong to y.
    gram: Array | None = None
    values: list[Array] | None = None


class Posterior(NamedTuple):
    """Coefficients, their variances, and their covariance within each leaf."""

    mean: Array
    variance: Array
    covariances: dict[_Box, Array]


class LinearSystem:
    """The normal equations of `dictionary` at `points`, which must be in spatial order."""

    def __init__(self, dictionary: Dictionary, points: Array, y: Array) -> None:
        self.dictionary, self.points, self.y = dictionary, points, y
        self.energy = np.zeros(dictionary.size)  # Each function's sum of squares over the points.
        self._leaves: list[_Box] = []
        self._cache_capacity = _MAX_CACHED_VALUES
        all_functions = np.arange(dictionary.size)
        self._root = self._dissect_box(all_functions, all_functions[:0], slice(0, len(y)), 0)

    def solve_posterior(self, prior: Array, noise: float) -> Posterior:
        """Return the posterior for prior variances `prior` and noise std `noise`."""
        if self._leaves[0].gram is None:
            self.energy[:] = 0
            for leaf in self._leaves:
                self._assemble_leaf(leaf)
        ridge = np.maximum(noise**2 / prior, _MIN_RIDGE * self.energy)
        factors: dict[_Box, tuple[Array, Array]] = {}
        self._eliminate_functions(self._root, ridge, factors)
        posterior = Posterior(np.empty(len(prior)), np.empty(len(prior)), {})
        self._back_substitute_coefficients(self._root, np.zeros((1, 1)), factors, noise, posterior)
        return posterior

    def compute_residuals(self, posterior: Posterior) -> Array:
        fitted = [
            posterior.mean[leaf.members] @ values
            for leaf in self._leaves
            for values in leaf.values or self._iter_values(leaf)
        ]
        return self.y - np.concatenate(fitted)

    def release_cache(self) -> None:
        """Free the matrices that only `solve_posterior` and `compute_residuals` need."""
        for leaf in self._leaves:
            leaf.gram = leaf.values = None

    def predict(
        self,
        posterior: Posterior,
        points: Array,
        with_variance: bool,
        functions: Callable[[IntArray, Array], Array] | None = None,
    ) -> tuple[Array, Array]:
        """Return the mean and variance of the linear combination of `functions` at `points`."""
        mean, variance = np.empty(len(points)), np.zeros(len(points))
        for leaf, point_indices in self._route_points(self._root, points, np.arange(len(points))):
            for rows in _iter_chunks(leaf, 0, len(point_indices)):
                values = (functions or self.dictionary)(leaf.members, points[point_indices[rows]])
                mean[point_indices[rows]] = posterior.mean[leaf.members] @ values
                if with_variance:
                    weighted_values = posterior.covariances[leaf] @ values
                    variance[point_indices[rows]] = np.einsum("ij,ij->j", weighted_values, values)
        return mean, np.maximum(variance, 0)

    def _dissect_box(self, inner: IntArray, shared: IntArray, rows: slice, depth: int) -> _Box:
        """Build the subtree. `inner` functions intersect only this box, unlike `shared` ones."""
        is_leaf = len(inner) <= _MAX_LEAF_FUNCTIONS or rows.stop - rows.start < 4
        if not is_leaf:
            axis = depth % self.dictionary.grid.dimensions
            middle = (rows.start + rows.stop) // 2
            cut = self.points[middle : rows.stop, axis].min()
            bounds = self.dictionary.lower[:, axis], self.dictionary.upper[:, axis]
            below, above = bounds[0][inner] <= cut, bounds[1][inner] >= cut
            eliminated = inner[below & above]
        else:
            eliminated = inner
        box = _Box(np.concatenate([eliminated, shared]), len(eliminated), rows)
        size = len(box.members)
        if size > MAX_OVERLAP:
            raise ValueError(f"{size:,} basis functions overlap; the limit is {MAX_OVERLAP:,}")
        if is_leaf:
            self._leaves.append(box)
            return box
        box.axis, box.cut = axis, cut
        for is_interior, intersects, child_rows in (
            (~above, bounds[0][box.members] <= cut, slice(rows.start, middle)),
            (~below, bounds[1][box.members] >= cut, slice(middle, rows.stop)),
        ):
            box.children.append(
                self._dissect_box(
                    inner[is_interior], box.members[intersects], child_rows, depth + 1
                )
            )
            box.child_indices.append(np.append(np.flatnonzero(intersects), size))
        return box

    def _assemble_leaf(self, leaf: _Box) -> None:
        size = len(leaf.members)
        gram = np.zeros((size + 1, size + 1))
        self._cache_capacity -= size * (leaf.rows.stop - leaf.rows.start)
        leaf.values = [] if self._cache_capacity >= 0 else None
        for rows in _iter_chunks(leaf, leaf.rows.start, leaf.rows.stop):
            values = self.dictionary(leaf.members, self.points[rows])
            gram[:size, :size] += values @ values.T
            gram[:size, size] += values @ self.y[rows]
            if leaf.values is not None:
                leaf.values.append(values)
        leaf.gram = gram
        self.energy[leaf.members] += gram.diagonal()[:size]

    def _iter_values(self, leaf: _Box) -> Iterator[Array]:
        for rows in _iter_chunks(leaf, leaf.rows.start, leaf.rows.stop):
            yield self.dictionary(leaf.members, self.points[rows])

    def _eliminate_functions(
        self, box: _Box, ridge: Array, factors: dict[_Box, tuple[Array, Array]]
    ) -> Array:
        """Return the Schur complement for the shared functions, with y as the last column."""
        size, n_eliminated = len(box.members) + 1, box.n_eliminated
        frontal = np.zeros((size, size)) if box.gram is None else box.gram.copy()
        for child, indices in zip(box.children, box.child_indices, strict=True):
            entries = (size * indices[:, None] + indices).ravel()  # Flat indices are faster.
            np.add.at(
                frontal.reshape(-1),
                entries,
                self._eliminate_functions(child, ridge, factors).ravel(),
            )
        if not n_eliminated:
            factors[box] = np.zeros((0, 0)), np.zeros((0, size))
            return frontal
        frontal.reshape(-1)[: n_eliminated * (size + 1) : size + 1] += ridge[
            box.members[:n_eliminated]
        ]
        factor, failed = lapack.dpotrf(frontal[:n_eliminated, :n_eliminated].T, lower=True)
        if failed:
            raise np.linalg.LinAlgError("the normal equations are not positive definite")
        coupling = blas.dtrsm(
            1.0, factor, frontal[:n_eliminated, n_eliminated:].T, side=1, lower=True, trans_a=1
        ).T
        factors[box] = factor, coupling
        return frontal[n_eliminated:, n_eliminated:] - coupling.T @ coupling

    def _back_substitute_coefficients(
        self,
        box: _Box,
        shared_covariance: Array,
        factors: dict[_Box, tuple[Array, Array]],
        noise: float,
        posterior: Posterior,
    ) -> None:
        """Back-substitute into `posterior`. `shared_covariance` is padded with zeros for y."""
        size, n_eliminated = len(box.members) + 1, box.n_eliminated
        covariance = np.empty((size, size))
        covariance[n_eliminated:, n_eliminated:] = shared_covariance
        factor, coupling = factors.pop(box)
        if n_eliminated:
            inverse = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
            slopes = inverse.T @ coupling
            cross = -slopes @ shared_covariance
            covariance[:n_eliminated, n_eliminated:], covariance[n_eliminated:, :n_eliminated] = (
                cross,
                cross.T,
            )
            covariance[:n_eliminated, :n_eliminated] = (
                noise**2 * (inverse.T @ inverse) - cross @ slopes.T
            )
            shared = posterior.mean[box.members[n_eliminated:]]
            posterior.mean[box.members[:n_eliminated]] = slopes[:, -1] - slopes[:, :-1] @ shared
            posterior.variance[box.members[:n_eliminated]] = covariance.diagonal()[:n_eliminated]
        if not box.children:
            posterior.covariances[box] = covariance[:-1, :-1]
        for child, indices in zip(box.children, box.child_indices, strict=True):
            self._back_substitute_coefficients(
                child, covariance.take(indices, 0).take(indices, 1), factors, noise, posterior
            )

    def _route_points(
        self, box: _Box, points: Array, point_indices: IntArray
    ) -> Iterator[tuple[_Box, IntArray]]:
        if not box.children:
            yield box, point_indices
        elif len(point_indices):
            below = points[point_indices, box.axis] < box.cut
            yield from self._route_points(box.children[0], points, point_indices[below])
            yield from self._route_points(box.children[1], points, point_indices[~below])


def _iter_chunks(leaf: _Box, start: int, stop: int) -> Iterator[slice]:
    length = max(_CHUNK_SIZE // len(leaf.members), 256)
    return (slice(first, min(first + length, stop)) for first in range(start, stop, length))
