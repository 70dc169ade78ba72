"""The unit-cube coordinates in which a study searches, and the linear constraints in them."""

import numpy as np

from ctrs._core.validation import Array
from ctrs.study.constraints import Polytope
from ctrs.study.variables import Variable


class UnitCube:
    """Maps between unit-cube points `U` and encoded values `X`, and projects onto `polytope`."""

    def __init__(self, variables: tuple[Variable, ...], polytope: Polytope | None) -> None:
        self._variables, self._polytope = variables, polytope

    def to_unit(self, X: Array) -> Array:
        pairs = zip(self._variables, X.T, strict=True)
        return np.column_stack([variable.to_unit(x) for variable, x in pairs])

    def from_unit(self, U: Array) -> Array:
        pairs = zip(self._variables, U.T, strict=True)
        return np.column_stack([variable.from_unit(u) for variable, u in pairs])

    def create_grid(self) -> Array:
        """Return every combination of values. The variables must be discrete."""
        sizes = np.array([variable.size for variable in self._variables], int)
        grid_indices = np.column_stack(np.unravel_index(np.arange(sizes.prod()), sizes.tolist()))
        return (grid_indices + 0.5) / sizes

    def compute_margins(self, U: Array) -> Array:
        """Return the (points, limits) margins of the linear constraints, negative if violated."""
        if self._polytope is None:
            return np.empty((len(U), 0))
        return self._polytope.compute_margins(self._interpolate_values(U))

    def project_points(self, U: Array) -> Array:
        """Project `U` onto the bounds and linear constraints, and round discrete variables."""
        X = self.from_unit(U)
        return self.to_unit(self._polytope.project_points(X) if self._polytope else X)

    def project_relaxed_points(self, U: Array) -> Array:
        """Project `U` onto the bounds and linear constraints, without rounding."""
        U = U.clip(0, 1)
        if self._polytope is None:
            return U
        X = self._interpolate_values(U)
        projected = self._polytope.project_points(X, round_discrete=False)
        return np.where(projected == X, U, self.to_unit(projected))

    def sample_points(self, rng: np.random.Generator, count: int) -> Array:
        """Return random designs that cover the interior of the polytope. Some may be outside."""
        U = rng.random((count, len(self._variables)))
        if self._polytope is None:
            return self.project_points(U)
        # Projected points lie on the boundary, so move each one along a chord to another point.
        projected = self.project_relaxed_points(U)
        fractions = rng.random((count, 1)) * (projected != U)
        U = self.project_points(projected + fractions * (rng.permutation(projected) - projected))
        X = self.from_unit(U)
        if self._polytope.contains(X).any():
            return U
        X = self._polytope.assign_feasible_values(X)
        return U if np.isnan(X).any() else self.project_points(self.to_unit(X))

    def _interpolate_values(self, U: Array) -> Array:
        """Map `U` to encoded values, without rounding or clipping, so that it is differentiable."""
        pairs = zip(self._variables, U.T, strict=True)
        return np.column_stack([variable.interpolate_values(u) for variable, u in pairs])
