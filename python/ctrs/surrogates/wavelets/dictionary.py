"""The dictionary of basis functions of an expansion."""

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.grid import Grid, IntArray

NO_GAPS = np.empty((0, 2))


class Dictionary:
    """Covariates, plateaus and atoms, indexed in that order.

    A point is a row of unit-cube coordinates followed by any further covariates. Each column is a
    *covariate* with global support, so the coordinates give a linear trend. A *plateau* is 1
    between two jumps and 0 elsewhere, with a linear ramp across each jump's gap. Without jumps,
    the only plateau is the constant. An *atom* is the basis function of one grid cell.
    """

    def __init__(self, grid: Grid, keys: IntArray, gaps: Array, n_covariates: int) -> None:
        """Create a dictionary from sorted `keys` and a sorted (jumps, 2) array `gaps`."""
        self.grid, self.keys, self.gaps, self.n_covariates = grid, keys, gaps, n_covariates
        self.first_atom = n_covariates + len(gaps) + 1
        self.size = self.first_atom + len(keys)
        self.levels = grid.get_levels(keys)
        self.centres = np.zeros((self.size, grid.dimensions))
        self.centres[self.first_atom :] = grid.get_centres(keys)
        self.widths = np.append(np.full(self.first_atom, np.inf), grid.get_widths(self.levels))
        support_radius = grid.basis.support_radius * self.widths[:, None]
        self.lower, self.upper = self.centres - support_radius, self.centres + support_radius
        self.lower[n_covariates + 1 : self.first_atom, 0] = gaps[:, 0]
        self.upper[n_covariates : self.first_atom - 1, 0] = gaps[:, 1]

    def __call__(self, members: IntArray, points: Array) -> Array:
        """Evaluate the functions `members` at `points`; return shape (members, points)."""
        centres, scales = self.centres[members], 1 / self.widths[members, None]
        values = self._evaluate_axis(centres[:, 0], scales, points[:, 0])
        for axis in range(1, self.grid.dimensions):
            values *= self._evaluate_axis(centres[:, axis], scales, points[:, axis])
        covariates = np.flatnonzero(members < self.n_covariates)
        values[covariates] = points.T[members[covariates]]
        plateaus = np.flatnonzero((members >= self.n_covariates) & (members < self.first_atom))
        if len(self.gaps):
            edges = np.vstack([[-1e300, -1e299], self.gaps, [1e299, 1e300]])
            plateau_indices = members[plateaus] - self.n_covariates
            x = points[:, 0]
            values[plateaus] = evaluate_ramps(edges[plateau_indices], x) - evaluate_ramps(
                edges[plateau_indices + 1], x
            )
        else:
            values[plateaus] = 1.0
        return values

    def _evaluate_axis(self, centres: Array, scales: Array, x: Array) -> Array:
        if self.grid.dimensions == 1:
            t = x - centres[:, None]
            t *= scales
            return self.grid.basis.shape(t)
        # Atoms in one row of the grid share a factor.
        rows, row_indices = np.unique(centres + 1j * scales[:, 0], return_inverse=True)
        return self.grid.basis.shape((x - rows.real[:, None]) * rows.imag[:, None])[row_indices]


def evaluate_ramps(gaps: Array, x: Array) -> Array:
    """Return (gaps, points): 0 before each gap, 1 after it, and linear within it."""
    start, end = gaps[:, :1], gaps[:, 1:]
    return (np.minimum(np.maximum(x, start), end) - start) / (end - start)
