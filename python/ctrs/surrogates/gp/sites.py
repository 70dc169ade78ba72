"""Distinct input points of a level, and statistics of their repeated samples."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ctrs._core.validation import Array
from ctrs.surrogates.gp.members import Dataset
from ctrs.surrogates.outliers import Indices

# Maximum distance between matching points, in input ranges. It allows for float32 rounding.
_MATCH_TOLERANCE = 1e-7


class Sites:
    """Per site: the index of its first sample, and the mean and variance of its y values."""

    def __init__(self, dataset: Dataset) -> None:
        self._inputs = list(dataset.inputs)
        X = dataset.X[:, self._inputs]
        # The samples are sorted, so repeats are adjacent.
        is_new_site = np.append(True, np.abs(np.diff(X, axis=0)).max(axis=1) > _MATCH_TOLERANCE)
        self.first_indices: Indices = np.flatnonzero(is_new_site)
        self._points, site = X[self.first_indices], np.cumsum(is_new_site) - 1
        counts = np.bincount(site)
        self.means: Array = np.bincount(site, dataset.y) / counts
        self.variances: Array = np.bincount(site, (dataset.y - self.means[site]) ** 2) / counts
        self.repeat_count = len(X) - len(self.first_indices)
        # Counts and rounded values can be equal by coincidence, which does not imply zero noise.
        self.repeats_agree = bool(
            self.repeat_count
            and self.variances.max() < 1e-18
            and len(np.unique(self.means)) > len(self.first_indices) / 2
        )

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._points)

    def find_indices(self, X: Array) -> Indices:
        """Return the site index of each point, or −1 if there is none."""
        indices = self._tree.query(
            X[:, self._inputs], p=np.inf, distance_upper_bound=_MATCH_TOLERANCE
        )[1]
        return np.where(indices < len(self._points), indices, -1)

    def compute_coincidence_mask(self, A: Array, B: Array) -> NDArray[np.bool_]:
        return cdist(A[:, self._inputs], B[:, self._inputs], "chebyshev") <= _MATCH_TOLERANCE
