"""A study's search space: named variables, or a table of candidates."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ctrs._core.validation import Array
from ctrs.io.alignment import get_column_labels, is_frame, list_cells, split_columns
from ctrs.study import variables
from ctrs.study.constraints import LinearConstraint, Polytope
from ctrs.study.formats import v3
from ctrs.study.space_parsing import (
    check_constraints,
    check_names,
    parse_table,
    parse_variables,
    prefix_error_message,
)
from ctrs.study.unit_cube import UnitCube
from ctrs.study.variables import Choice, Real, Value, Variable

_MAX_ENUMERATED_SIZE = 20_000  # A constrained grid up to this size is filtered exhaustively.
_REJECTION_BATCH_SIZE = 1024
# Number of rejection-sampling batches: once a feasible design is found, and until then.
_MAX_BATCH_COUNT, _MAX_EMPTY_BATCH_COUNT = 8, 200

type Values = tuple[Value, ...]
type Predicate = Callable[[Values], object]


class Space:
    """The search space of a `Study`.

    Parameters
    ----------
    variables : dict or DataFrame
        By name, a ``(low, high)`` tuple for a real number, a `Log` for a log-scaled one, a `range`
        for an integer, or a list of options. Options are strings, numbers, bools or None. A pandas,
        polars or Arrow frame is a table of candidates, and only its rows are evaluated. A string
        column whose values are all distinct is passed through as a label.
    constraints : list of LinearConstraint, optional
        Inequalities and equalities on the numeric variables, which every trial satisfies.

    Attributes
    ----------
    names : tuple of str
        The names of the variables, in order.

    Examples
    --------
    >>> space = Space({"wall": (1.0, 5.0), "ribs": range(2, 9), "alloy": ["steel", "titanium"]})
    >>> space.names
    ('wall', 'ribs', 'alloy')
    """

    rows: list[Values] | None = None
    _predicate: Predicate | None = None

    def __init__(self, variables: Any, constraints: Sequence[LinearConstraint] | None = ()) -> None:
        if isinstance(variables, Mapping):
            self.names, self.variables = check_names(variables), parse_variables(variables)
        elif is_frame(variables):
            self.names = check_names(get_column_labels(variables))
            columns = map(list_cells, split_columns(variables, "variables").values())
            # A null cell is the option None. Only NaN differs from itself.
            cells = [[x if x == x else None for x in column] for column in columns]
            self.variables, self.rows = parse_table(self.names, cells)
        else:
            raise TypeError(
                "Space takes a dict of variables by name, or a DataFrame of candidates; "
                f"got {type(variables).__name__}"
            )
        self._set_constraints(constraints)

    def __repr__(self) -> str:
        suffix = f", constraints={list(self.constraints)}" if self.constraints else ""
        if self.rows is not None:
            return f"Space({len(self.rows):,} candidates with {', '.join(self.names)}{suffix})"
        pairs = zip(self.names, self.variables, strict=True)
        return f"Space({ ({name: _to_spec(variable) for name, variable in pairs})!r}{suffix})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.to_state() == other.to_state()

    def __hash__(self) -> int:
        return hash(self.names)

    def to_state(self) -> v3.Space:
        constraints = [(list(c.coefficients.items()), c.lower, c.upper) for c in self.constraints]
        names = list(self.names)
        if self.rows is not None:
            rows = list(map(list, self.rows))
            return v3.Space(names=names, variables=[], rows=rows, constraints=constraints)
        entries = [(variable.kind, variable.get_arguments()) for variable in self.variables]
        return v3.Space(names=names, variables=entries, rows=None, constraints=constraints)

    @classmethod
    def from_state(cls, stored: v3.Space) -> Self:
        constraints = [
            LinearConstraint(dict(pairs), lower, upper)
            for pairs, lower, upper in stored["constraints"]
        ]
        if stored["rows"] is None:
            restored = (variables.restore_variable(*entry) for entry in stored["variables"])
            return cls(dict(zip(stored["names"], restored, strict=True)), constraints)
        space = cls.__new__(cls)
        space.names = check_names(stored["names"])
        columns = list(zip(*stored["rows"], strict=True))
        space.variables, space.rows = parse_table(space.names, columns)
        space._set_constraints(constraints)
        return space

    def replace_predicate(self, predicate: Predicate | None) -> Self:
        """Return a space whose designs must also pass `predicate`, which is never stored."""
        if predicate is self._predicate:
            return self
        space = copy.copy(self)
        space._predicate = predicate
        for cached_name in ("candidates", "_tree", "_feasible_rows"):
            vars(space).pop(cached_name, None)
        return space

    def is_superset(self, other: Space) -> bool:
        """Return whether this has the same variables as `other`, and all of its designs."""
        if self.names != other.names or (self.rows is None) != (other.rows is None):
            return False
        if not all(any(map(c.is_implied_by, other.constraints)) for c in self.constraints):
            return False
        if other.rows is not None:
            return self._row_set.issuperset(other.rows)
        return all(a.is_superset(b) for a, b in zip(self.variables, other.variables, strict=True))

    def contains(self, values: Values) -> bool:
        """Return whether `values` is a design that satisfies every input constraint."""
        if self.rows is not None:
            is_design = values in self._row_set
        else:
            is_design = all(v.contains(x) for v, x in zip(self.variables, values, strict=True))
        if is_design and self._polytope:
            X = self.encode_values(values)[None]
            is_design = bool(self._polytope.contains(X, is_rounded=True)[0])
        return is_design and (self._predicate is None or bool(self._predicate(values)))

    def compute_feasible_mask(self, U: Array) -> NDArray[np.bool_]:
        """Return a mask of the designs in `U` that satisfy every input constraint."""
        mask = np.ones(len(U), bool)
        if self._polytope:
            mask = self._polytope.contains(self._cube.from_unit(U))
        if self._predicate and mask.any():
            mask[mask] = [bool(self._predicate(values)) for values in self._decode_points(U[mask])]
        return mask

    def compute_margins(self, U: Array) -> Array:
        """Return the (points, limits) margins of the linear constraints, negative if violated."""
        return self._cube.compute_margins(U)

    def check_params(self, params: Any) -> Values:
        """Validate the parameters of an imported trial, given by name or in order."""
        if hasattr(params, "keys"):
            if missing := [name for name in self.names if name not in params]:
                raise ValueError(f"params is missing {', '.join(map(repr, missing))}")
            params = [params[name] for name in self.names]
        raw_values = np.atleast_1d(np.asarray(params, object))
        if raw_values.shape != (len(self.names),):
            raise ValueError(f"params must have a value for each of {', '.join(self.names)}")
        values = []
        for name, variable, value in zip(self.names, self.variables, raw_values, strict=True):
            with prefix_error_message(f"variable {name!r}"):
                values.append(variable.check_value(value))
        return tuple(values)

    def encode_values(self, values: Values) -> Array:
        """Encode `values` as floats, as in `Trial.x`."""
        return np.array(
            [variable.encode_value(v) for variable, v in zip(self.variables, values, strict=True)]
        )

    def to_unit(self, X: Array) -> Array:
        return self._cube.to_unit(X)

    def decode_point(self, u: Array) -> Values:
        """Return the values of the design nearest to the unit-cube point `u`."""
        return self._decode_points(u[None])[0]

    def snap_to_designs(self, U: Array) -> Array:
        """Move each unit-cube point in `U` to a nearby design, in unit-cube coordinates.

        The result may violate the predicate, or a linear constraint on discrete variables.
        """
        if self.is_enumerated:
            return self.candidates[self._tree.query(U)[1]]
        return self._cube.project_points(U)

    def project_relaxed_points(self, U: Array) -> Array:
        """Project `U` onto the bounds and linear constraints, without rounding integers."""
        return self._cube.project_relaxed_points(U)

    def find_neighbours(self, U: Array, count: int) -> Array:
        """Return the union of the `count` nearest `candidates` of each point in `U`."""
        nearest = self._tree.query(U, range(1, min(count, len(self.candidates)) + 1))[1]
        return self.candidates[np.unique(nearest)]

    def sample_designs(self, rng: np.random.Generator, count: int) -> Array:
        """Return up to `count` random feasible designs in the unit cube."""
        if self.is_enumerated:
            return self.candidates[rng.permutation(len(self.candidates))[:count]]
        if self.is_constrained:
            return self._sample_by_rejection(rng, count)
        if self.size <= count:
            return rng.permutation(self._cube.create_grid())
        U = rng.random((count, len(self.names)))
        return U if self.continuous_mask.all() else self.snap_to_designs(U)

    def compute_features(self, U: Array, log: bool = False) -> Array:
        """Return model inputs: one-hot options and, if `log`, log-scaled positive ranges."""
        if not log and not self.categorical_mask.any():
            return U
        return np.column_stack(
            [
                self.variables[index].compute_features(U[:, index], log)
                for index in self.modelled_indices
            ]
        )

    @cached_property
    def has_log_features(self) -> bool:
        """Whether the `log` argument of `compute_features` has an effect."""
        U = np.repeat([[0.3], [0.6]], len(self.names), axis=1)
        return not np.array_equal(self.compute_features(U), self.compute_features(U, log=True))

    @property
    def is_constrained(self) -> bool:
        return bool(self.constraints) or self.has_predicate

    @property
    def has_predicate(self) -> bool:
        return self._predicate is not None

    @property
    def is_enumerated(self) -> bool:
        """Whether `candidates` lists the feasible designs."""
        return self.rows is not None or (self.is_constrained and self.size <= _MAX_ENUMERATED_SIZE)

    @property
    def max_feasible_count(self) -> float:
        """An upper bound on the number of feasible designs, exact if `is_enumerated`."""
        return len(self.candidates) if self.is_enumerated else self.size

    @cached_property
    def size(self) -> float:
        """The number of designs, feasible or not, which may be infinite."""
        if self.rows is not None:
            return len(self.rows)
        return math.prod(float(variable.size) for variable in self.variables)

    @cached_property
    def continuous_mask(self) -> NDArray[np.bool_]:
        return np.array(
            [isinstance(variable, Real) and self.rows is None for variable in self.variables]
        )

    @cached_property
    def categorical_mask(self) -> NDArray[np.bool_]:
        return np.array(
            [isinstance(variable, Choice) and not variable.ordered for variable in self.variables]
        )

    @cached_property
    def modelled_indices(self) -> list[int]:
        """The indices of the variables that are not label columns."""
        sizes = np.array([variable.size for variable in self.variables])
        labels = self.categorical_mask & (sizes == self.size) & (self.rows is not None)
        return np.flatnonzero(~labels | labels.all()).tolist()

    @cached_property
    def candidates(self) -> Array:
        """The feasible designs of an enumerated space, in unit-cube coordinates."""
        return self.to_unit(self._encode_rows(self._feasible_rows))

    @cached_property
    def _feasible_rows(self) -> list[Values]:
        rows = self.rows or self._decode_values(self._cube.from_unit(self._cube.create_grid()))
        if self._polytope:
            rows = list(compress(rows, self._polytope.contains(self._encode_rows(rows))))
        if self._predicate:
            rows = list(filter(self._predicate, rows))
        if not rows:
            raise self._create_infeasibility_error(int(self.size))
        return rows

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.candidates)

    @cached_property
    def _row_set(self) -> frozenset[Values]:
        return frozenset(self.rows or ())

    def _encode_rows(self, rows: list[Values]) -> Array:
        columns = zip(self.variables, zip(*rows, strict=True), strict=True)
        X = [
            list(map(variable.encode_value, column)) if isinstance(variable, Choice) else column
            for variable, column in columns
        ]
        return np.array(X, float).T

    def _decode_points(self, U: Array) -> list[Values]:
        if self.is_enumerated:
            return [self._feasible_rows[index] for index in self._tree.query(U)[1]]
        return self._decode_values(self._cube.from_unit(U))

    def _decode_values(self, X: Array) -> list[Values]:
        pairs = zip(self.variables, X.T.tolist(), strict=True)
        return list(zip(*(map(variable.decode_value, x) for variable, x in pairs), strict=True))

    def _sample_by_rejection(self, rng: np.random.Generator, count: int) -> Array:
        designs = np.empty((0, len(self.names)))
        for batch_index in range(_MAX_EMPTY_BATCH_COUNT):
            U = self._cube.sample_points(rng, _REJECTION_BATCH_SIZE)
            designs = np.vstack([designs, U[self.compute_feasible_mask(U)]])
            if len(designs) >= count or (len(designs) and batch_index + 1 >= _MAX_BATCH_COUNT):
                return designs[:count]
            if not self.has_predicate and not len(designs):
                break
        raise self._create_infeasibility_error((batch_index + 1) * _REJECTION_BATCH_SIZE)

    def _create_infeasibility_error(self, design_count: int) -> ValueError:
        causes = ["the constraints"] * bool(self.constraints) + ["is_feasible"] * self.has_predicate
        return ValueError(
            f"none of {design_count:,} designs within the bounds satisfies {' and '.join(causes)}: "
            "check for a contradiction, or narrow the bounds to the feasible region"
        )

    def _set_constraints(self, constraints: Any) -> None:
        self.constraints = check_constraints(constraints)
        self._polytope = Polytope(constraints, self.names, self.variables) if constraints else None
        self._cube = UnitCube(self.variables, self._polytope)
        if constraints:
            self.sample_designs(np.random.default_rng(0), 1)  # Raises if no design is feasible.


def _to_spec(variable: Variable) -> object:
    if isinstance(variable, Choice):
        return list(variable.options)
    if isinstance(variable, variables.Integer):
        return variable.values
    return (variable.low, variable.high) if type(variable) is Real else variable
