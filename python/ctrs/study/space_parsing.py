"""Validation of the arguments of `Space`."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ctrs.study import variables
from ctrs.study.constraints import MAX_CONSTRAINTS, LinearConstraint
from ctrs.study.variables import Choice, Real, Value, Variable

MAX_DIMENSIONS = 100
MAX_CANDIDATES = 1_000_000


@contextlib.contextmanager
def prefix_error_message(subject: str) -> Iterator[None]:
    """Prefix the message of a `TypeError` or `ValueError` with `subject`."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"{subject} {error}") from None


def check_names(raw_names: Any) -> tuple[str, ...]:
    names = tuple(raw_names)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"the names of variables must be strings; got {name!r}")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"expected one or more variables with unique names; got {names}")
    if len(names) > MAX_DIMENSIONS:
        raise ValueError(f"there are {len(names)} variables; the limit is {MAX_DIMENSIONS}")
    return names


def parse_variables(specs: Mapping[str, Any]) -> tuple[Variable, ...]:
    parsed = []
    for name, spec in specs.items():
        with prefix_error_message(f"variable {name!r}"):
            parsed.append(variables.parse_variable(spec))
    return tuple(parsed)


def parse_table(
    names: tuple[str, ...], columns: Sequence[Sequence[Any]]
) -> tuple[tuple[Variable, ...], list[tuple[Value, ...]]]:
    """Return the variables of a table of candidates, and its distinct rows."""
    row_count = len(columns[0])
    if not 1 <= row_count <= MAX_CANDIDATES:
        raise ValueError(f"a table takes 1 to {MAX_CANDIDATES:,} candidates; got {row_count:,}")
    checked_columns = []
    for name, column in zip(names, columns, strict=True):
        with prefix_error_message(f"each value in column {name!r}"):
            checked_columns.append(list(map(variables.check_option, column)))
    rows = list(dict.fromkeys(zip(*checked_columns, strict=True)))
    return tuple(map(_infer_column_variable, names, checked_columns, strict=True)), rows


def check_constraints(constraints: Any) -> tuple[LinearConstraint, ...]:
    constraints = () if constraints is None else constraints
    if not isinstance(constraints, list | tuple) or not all(
        isinstance(constraint, LinearConstraint) for constraint in constraints
    ):
        raise TypeError(f"constraints must be a list of ctrs.LinearConstraint; got {constraints!r}")
    if len(constraints) > MAX_CONSTRAINTS:
        raise ValueError(
            f"there are {len(constraints)} constraints; the limit is {MAX_CONSTRAINTS}"
        )
    return tuple(constraints)


def _infer_column_variable(name: str, column: list[Any]) -> Variable:
    choice = Choice.from_options(column)
    if None in choice.options and any(map(variables.is_number, choice.options)):
        raise ValueError(f"column {name!r} has a missing number in row {column.index(None)}")
    if choice.ordered:
        # A constant column has no range, and raises `ValueError`.
        with contextlib.suppress(ValueError):
            return Real(min(column), max(column))
    return choice
