"""A dyadic grid of atoms over the unit cube, with one integer key per atom."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.bases import Basis

type IntArray = NDArray[np.int64]
type Mask = NDArray[np.bool_]

MAX_LEVEL = 26  # Points closer than this level's cell width count as replicates.

_INDEX_BITS = 57  # Key bits for the cell indices of all axes; the upper 6 bits hold the level.
# Added to cell indices, which are negative for atoms centred outside the unit cube.
_INDEX_OFFSET = 16


@dataclass(frozen=True)
class Grid:
    """Cells of level j are `stretch` / 2ʲ wide. Keys sort by level, and then by position."""

    basis: Basis
    dimensions: int
    stretch: float = 1.0  # Width of a level-0 cell, in [1, 2].
    shift: float = 0.0  # Offset in [0, 1]; the grid starts at −shift.
    max_level: int = MAX_LEVEL

    @property
    def finest_level(self) -> int:
        """The finest level whose indices fit in a key, capped by `max_level`."""
        return min(self._bits_per_axis - 3, self.max_level)

    @property
    def _bits_per_axis(self) -> int:
        return _INDEX_BITS // self.dimensions

    @property
    def _strides(self) -> IntArray:
        return 1 << (self._bits_per_axis * np.arange(self.dimensions))

    def get_levels(self, keys: IntArray) -> IntArray:
        return keys >> _INDEX_BITS

    def get_widths(self, levels: IntArray) -> Array:
        return np.ldexp(self.stretch, -levels)

    def get_cells(self, keys: IntArray) -> IntArray:
        """Return the (atoms, dimensions) cell index of each key within its level."""
        return (keys[:, None] // self._strides & (1 << self._bits_per_axis) - 1) - _INDEX_OFFSET

    def encode_keys(self, levels: IntArray, cells: IntArray) -> IntArray:
        return (levels << _INDEX_BITS) + (cells + _INDEX_OFFSET) @ self._strides

    def get_centres(self, keys: IntArray) -> Array:
        """Return the (atoms, dimensions) centre of each key's atom."""
        widths = self.get_widths(self.get_levels(keys))[:, None]
        return (self.get_cells(keys) + self.basis.phase) * widths - self.shift

    def find_nearest_keys(self, X: Array, levels: IntArray) -> IntArray:
        """Return the key of the atom nearest to each point of `X`, at the given `levels`."""
        cells = (X + self.shift) / self.get_widths(levels)[:, None] - self.basis.phase
        return self.encode_keys(levels, np.floor(cells + 0.5).astype(np.int64))

    def get_offsets(self, radius: int) -> tuple[IntArray, IntArray]:
        """Return the cell offsets of up to `radius` per axis, and the matching key offsets."""
        cell_offsets = np.array(list(product(range(-radius, radius + 1), repeat=self.dimensions)))
        return cell_offsets, cell_offsets @ self._strides

    def get_neighbour_keys(self, keys: IntArray, radius: int) -> IntArray:
        """Return the (atoms, neighbours) same-level keys within `radius` cells, including self."""
        return keys[:, None] + self.get_offsets(radius)[1]

    def touches_cube(self, keys: IntArray) -> Mask:
        support_radius = self.basis.support_radius * self.get_widths(self.get_levels(keys))
        return np.abs(self.get_centres(keys) - 0.5).max(axis=1) < 0.5 + support_radius

    def get_level_keys(self, level: int) -> IntArray:
        """Return the sorted keys of all atoms of `level` whose support intersects the unit cube."""
        centre_key = self.find_nearest_keys(np.full((1, self.dimensions), 0.5), np.array([level]))
        keys = np.sort(
            self.get_neighbour_keys(centre_key, 2**level // 2 + int(self.basis.support_radius) + 1)[
                0
            ]
        )
        return keys[self.touches_cube(keys)]


def find_key_indices(keys: IntArray, queries: IntArray) -> IntArray:
    """Return the index of each of `queries` in the sorted `keys`, or `len(keys)` if absent."""
    indices = np.searchsorted(keys, queries)
    return np.where(np.append(keys, -1)[indices] == queries, indices, len(keys))
