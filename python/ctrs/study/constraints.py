"""Linear constraints on the inputs of a study, and projection onto them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from ctrs._core.formatting import format_names
from ctrs._core.limits import MAX_MAGNITUDE
from ctrs._core.validation import Array
from ctrs.study.variables import Choice, Integer, Real, Variable, is_number

MAX_CONSTRAINTS = 100

# Rounding error allowed in a constraint's sum, relative to the magnitude of its terms.
_RELATIVE_TOLERANCE = 1e-12
# Error allowed in an equality of a user's rounded values, relative to the range of its real terms.
_ROUNDED_TOLERANCE = 1e-5
# Distance kept from an inequality's limit, relative to the largest magnitude of its terms. It
# exceeds the rounding error, so a projected point also passes an exact comparison.
_RELATIVE_MARGIN = 1e-13
_MAX_PROJECTION_PASSES = 6
_SOLVER_TIMEOUT = 10.0  # Seconds allowed for the integer program that finds one feasible design.


@dataclass(frozen=True)
class LinearConstraint:
    """The constraint ``lower <= sum(coefficients[name] * params[name]) <= upper`` of a `Space`.

    Parameters
    ----------
    coefficients : dict
        The coefficient of each numeric variable, by name.
    lower, upper : float, optional
        The limits of the sum. At least one is required, and equal limits give an equality.

    Examples
    --------
    >>> LinearConstraint({"resin": 1, "filler": 1}, lower=100, upper=100)
    LinearConstraint(coefficients={'resin': 1.0, 'filler': 1.0}, lower=100.0, upper=100.0)
    """

    coefficients: Mapping[str, float]
    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.coefficients, "items"):
            raise TypeError(f"coefficients must be a dict by name; got {self.coefficients!r}")
        coefficients = {
            name: _check_number(value, f"coefficients[{name!r}]")
            for name, value in self.coefficients.items()
        }
        if not any(coefficients.values()):
            raise ValueError(f"coefficients must have a non-zero value; got {coefficients}")
        object.__setattr__(self, "coefficients", coefficients)
        for name, unbounded in (("lower", -math.inf), ("upper", math.inf)):
            limit = getattr(self, name)
            is_unbounded = limit is None or (is_number(limit) and limit == unbounded)
            object.__setattr__(self, name, None if is_unbounded else _check_number(limit, name))
        if self.lower is None and self.upper is None:
            raise ValueError("LinearConstraint requires lower, upper or both")
        if self.limits[0] > self.limits[1]:
            raise ValueError(f"expected lower <= upper; got {self.lower} and {self.upper}")

    def __hash__(self) -> int:
        return hash((frozenset(self.coefficients.items()), self.lower, self.upper))

    @property
    def limits(self) -> tuple[float, float]:
        """`lower` and `upper`, infinite where there is no limit."""
        return (
            -math.inf if self.lower is None else self.lower,
            math.inf if self.upper is None else self.upper,
        )

    def is_implied_by(self, other: LinearConstraint) -> bool:
        """Return whether `other` has the same coefficients, and limits at least as tight."""
        (lower, upper), (other_lower, other_upper) = self.limits, other.limits
        is_looser = lower <= other_lower and other_upper <= upper
        return self.coefficients == other.coefficients and is_looser


class Polytope:
    """The points that satisfy linear constraints and the variables' bounds.

    `X` holds encoded values, as in `Trial.x`, with a column for every variable.
    """

    def __init__(
        self,
        constraints: Sequence[LinearConstraint],
        names: Sequence[str],
        variables: Sequence[Variable],
    ) -> None:
        for constraint in constraints:
            _check_variables(constraint, dict(zip(names, variables, strict=True)))
        matrix = np.array([[c.coefficients.get(name, 0.0) for name in names] for c in constraints])
        self._columns = np.flatnonzero(matrix.any(axis=0))
        self._variables = [variables[column] for column in self._columns.tolist()]
        self._low, self._high = np.array([_get_range(v) for v in self._variables]).T
        # Each row is divided by the largest magnitude of its terms, so tolerances are relative.
        row_scales = np.abs(matrix[:, self._columns]) @ np.maximum(-self._low, self._high)
        row_scales[row_scales == 0] = 1
        self._matrix = matrix[:, self._columns] / row_scales[:, None]
        self._lower, self._upper = np.array([c.limits for c in constraints]).T / row_scales

    def contains(self, X: Array, is_rounded: bool = False) -> NDArray[np.bool_]:
        """Return a mask of the rows of `X` that satisfy every constraint, up to rounding error."""
        values = X[:, self._columns]
        sums, magnitudes = values @ self._matrix.T, np.abs(values) @ np.abs(self._matrix.T)
        tolerance = _RELATIVE_TOLERANCE * magnitudes + _RELATIVE_MARGIN / 10
        if is_rounded:
            is_real = [isinstance(variable, Real) for variable in self._variables]
            real_ranges = np.abs(self._matrix) @ np.where(is_real, self._high - self._low, 0)
            tolerance += _ROUNDED_TOLERANCE * real_ranges * (self._lower == self._upper)
        return ((sums >= self._lower - tolerance) & (sums <= self._upper + tolerance)).all(axis=1)

    def compute_margins(self, X: Array) -> Array:
        """Return the (points, limits) distances to the finite limits, negative if violated.

        The unit is the range of the constraint's sum over the variables' bounds.
        """
        sums = X[:, self._columns] @ self._matrix.T
        ranges = np.abs(self._matrix) @ (self._high - self._low)
        margins = np.hstack([sums - self._lower, self._upper - sums])
        margins /= np.tile(np.where(ranges > 0, ranges, 1), 2)
        return margins[:, np.isfinite([*self._lower, *self._upper])]

    def project_points(self, X: Array, round_discrete: bool = True) -> Array:
        """Move each row of `X` to a nearby point of the polytope. `contains` detects a failure.

        Discrete variables are rounded one at a time, and the free variables absorb each change.
        """
        values = X[:, self._columns].clip(self._low, self._high)
        # A logarithmic variable moves in proportion to its value, as it does in the unit cube.
        scales = np.column_stack(
            [
                x * math.log(high / low) if variable.kind == "log" else np.full(len(x), high - low)
                for variable, x, low, high in zip(
                    self._variables, values.T, self._low, self._high, strict=True
                )
            ]
        )
        values = self._project_values(values, scales)
        for index in self._discrete_indices if round_discrete else ():
            values[:, index] = _round_values(self._variables[index], values[:, index])
            scales[:, index] = 0
            values = self._project_values(values, scales)
        projected = X.copy()
        projected[:, self._columns] = values
        return projected

    def assign_feasible_values(self, X: Array) -> Array:
        """Return a copy of `X` whose constrained columns hold one feasible solution."""
        assigned = X.copy()
        assigned[:, self._columns] = self._solution
        return assigned

    @cached_property
    def _discrete_indices(self) -> list[int]:
        """The indices of the discrete variables, by descending effect of one step on the sums."""
        sizes = np.array([variable.size for variable in self._variables], float)
        steps = (self._high - self._low) / np.maximum(sizes - 1, 1)
        order = np.argsort(-steps * np.abs(self._matrix).max(axis=0), kind="stable")
        return [int(index) for index in order if sizes[index] < math.inf]

    @cached_property
    def _solution(self) -> Array:
        """One solution of the mixed-integer program, or NaN if the solver finds none.

        Each value is its lower bound plus a multiple of a step, or plus one option's offset.
        """
        owners, steps, maxima = [], [], []
        for index, variable in enumerate(self._variables):
            if isinstance(variable, Choice):
                variable_steps = np.array(variable.options, float) - self._low[index]
            elif isinstance(variable, Integer):
                variable_steps = np.array([variable.values.step], float)
            else:
                variable_steps = np.array([variable.high - variable.low])
            owners += [index] * len(variable_steps)
            steps += variable_steps.tolist()
            maximum = variable.size - 1 if isinstance(variable, Integer) else 1
            maxima += [maximum] * len(variable_steps)
        ownership = np.arange(len(self._variables))[:, None] == owners
        expansion, offset = ownership * steps, self._matrix @ self._low
        is_choice = np.array([isinstance(variable, Choice) for variable in self._variables])
        matrix = np.vstack([self._matrix @ expansion, ownership[is_choice]])
        lower, upper = (
            np.append(limits - offset, np.ones(is_choice.sum()))
            for limits in (self._lower, self._upper)
        )
        row_scales = np.abs(matrix).max(axis=1).clip(1e-300)
        result = optimize.milp(
            np.zeros(len(steps)),
            integrality=[not isinstance(self._variables[owner], Real) for owner in owners],
            bounds=optimize.Bounds(0, maxima),
            constraints=(matrix / row_scales[:, None], lower / row_scales, upper / row_scales),
            options={"time_limit": _SOLVER_TIMEOUT},
        )
        return self._low + (np.nan if result.x is None else expansion @ result.x)

    def _project_values(self, values: Array, scales: Array) -> Array:
        """Take least-norm steps onto the violated limits, in units of `scales`.

        Within a pass, a violated limit stays active and a clipped variable stays fixed, so the pass
        ends in a finite number of steps. The next pass releases both.
        """
        margins = np.minimum(_RELATIVE_MARGIN, (self._upper - self._lower) / 2)
        lower, upper, values = self._lower + margins, self._upper - margins, values.copy()
        for _ in range(_MAX_PROJECTION_PASSES):
            rows, free_scales, previous = np.arange(len(values)), scales.copy(), values.copy()
            is_active = np.zeros((len(values), len(lower)), bool) | (margins < _RELATIVE_MARGIN)
            for _ in range(sum(self._matrix.shape) + 1):
                sums = values[rows] @ self._matrix.T
                residuals = sums.clip(lower, upper) - sums
                is_violated = np.abs(residuals) > _RELATIVE_MARGIN / 50
                is_active[rows] |= is_violated
                is_unfinished = is_violated.any(axis=1) & free_scales[rows].any(axis=1)
                rows, residuals = rows[is_unfinished], residuals[is_unfinished]
                if not len(rows):
                    break
                jacobians = self._matrix * is_active[rows, :, None] * free_scales[rows, None]
                steps = np.linalg.pinv(jacobians, 1e-12) @ residuals[..., None]
                moved = values[rows] + steps[..., 0] * free_scales[rows]
                values[rows] = moved.clip(self._low, self._high)
                free_scales[rows] *= values[rows] == moved
                rows = rows[np.abs(steps).max(axis=(1, 2)) > _RELATIVE_MARGIN / 100]
            if np.array_equal(values, previous):
                break
        return values


def _check_number(value: object, name: str) -> float:
    if not is_number(value):
        raise TypeError(f"{name} must be a number; got {value!r}")
    number = float(value)  # type: ignore[arg-type]
    if not abs(number) <= MAX_MAGNITUDE:
        raise ValueError(f"{name} must be finite, and within ±{MAX_MAGNITUDE:g}; got {value}")
    return number


def _check_variables(constraint: LinearConstraint, variables: Mapping[str, Variable]) -> None:
    for name in constraint.coefficients:
        if name not in variables:
            raise ValueError(
                f"constraints: unknown variable {name!r}; "
                f"expected one of {format_names(list(variables))}"
            )
        if isinstance(variable := variables[name], Choice) and not variable.ordered:
            raise ValueError(f"constraints: variable {name!r} is not numeric; use is_feasible")


def _get_range(variable: Variable) -> tuple[float, float]:
    low, high = variable.from_unit(np.array([0.0, 1.0])).tolist()
    return low, high


def _round_values(variable: Variable, x: Array) -> Array:
    """Return the values of the discrete `variable` that are nearest to `x`."""
    if isinstance(variable, Choice):
        options = np.array(variable.options, float)
        return options[np.searchsorted((options[1:] + options[:-1]) / 2, x)]
    return variable.from_unit(variable.to_unit(x))
