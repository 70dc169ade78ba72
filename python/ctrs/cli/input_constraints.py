"""The linear input constraints of `ctrs suggest`: parsed from text, or inferred from the rows."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import optimize

from ctrs._core.formatting import format_names, quote_text
from ctrs._core.validation import Array
from ctrs.study import LinearConstraint

_COMPARISON = re.compile(r"([^<>=]+)(<=?|>=?|==?)([^<>=]+)")
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"

# Number of distinct rows that must share a sum: in general, and if it is one of the usual totals.
_MIN_ROW_COUNT, _MIN_MIXTURE_ROW_COUNT = 6, 3
_MIXTURE_TOTALS = (1.0, 100.0)
# Maximum rounding error of an input, relative to its range. It grows with the row count, because
# more rows make a coincidence less likely.
_ROUNDING_FRACTION_PER_ROW, _MAX_ROUNDING_FRACTION = 0.004, 0.05
_FLOAT32_ERROR = float(np.finfo(np.float32).eps)
_MIN_SCALE_RATIO = 1e-3  # Smallest relative magnitude of a column that the solver resolves.
_MAX_DECIMALS = 9
_SOLVER_SLACK = 5e-6  # Added to scaled errors, to exceed the solver's feasibility tolerance.
_MAX_SOLVER_ROWS = 200
_MAX_SOLVER_NODES = 2000


def parse_input_constraint(text: str, names: Sequence[str]) -> LinearConstraint:
    """Parse a comparison of two sums, such as ``2*a + b <= c + 10``, over the inputs `names`."""
    match = _COMPARISON.fullmatch(text)
    sides = [_parse_sum(match[group], names) for group in (1, 3)] if match else []
    if not match or sides[0] is None or sides[1] is None:
        raise ValueError(
            "--constraint takes 'NAME<=HIGH' or 'NAME>=LOW' for an output, or a linear expression "
            f"such as 'a+2*b<=10' in the inputs {format_names(names)}; got {quote_text(text)}"
        )
    *coefficients, constant = (sides[0] - sides[1]).tolist()
    return LinearConstraint(
        {name: value for name, value in zip(names, coefficients, strict=True) if value},
        lower=None if match[2][0] == "<" else -constant,
        upper=None if match[2][0] == ">" else -constant,
    )


def _parse_sum(text: str, names: Sequence[str]) -> Array | None:
    """Return the coefficient of each of `names`, then the constant, or None for a syntax error."""
    # Longer names come first, because a name may contain an operator or another name.
    indices = sorted(range(len(names)), key=lambda index: -len(names[index]))
    alternatives = "|".join(f"({re.escape(names[index])})" for index in indices)
    term_pattern = re.compile(
        rf"\s*([-+]?)\s*(?:(?:({_NUMBER})\s*\*?\s*)??(?:{alternatives})|({_NUMBER}))\s*(?=[-+]|$)",
        re.IGNORECASE,
    )
    coefficients, position = np.zeros(len(names) + 1), 0
    while position < len(text):
        if not (term := term_pattern.match(text, position)):
            return None
        sign, factor, *name_groups, constant = term.groups()
        index = next((i for i, name in zip(indices, name_groups, strict=True) if name), -1)
        coefficients[index] += float(sign + (constant or factor or "1"))
        position = term.end()
    return coefficients


def find_constant_sums(inputs: pd.DataFrame) -> Iterator[LinearConstraint]:
    """Yield an equality for each group of columns whose sum is constant, up to their rounding."""
    inputs = inputs.loc[:, inputs.nunique() > 1]
    if inputs.shape[1] < 2:
        return
    all_values, magnitudes = inputs.to_numpy(float), inputs.abs().max()
    small_inputs = inputs.loc[:, magnitudes < _MIN_SCALE_RATIO * magnitudes.max()]
    for constraint in find_constant_sums(small_inputs):
        yield constraint
        inputs = inputs.drop(columns=list(constraint.coefficients))
    while inputs.shape[1] > 1:
        X = inputs.to_numpy(float)
        # Fewer rows than columns have constant sums by coincidence, so only usual totals count.
        is_long = len(np.unique(X, axis=0)) >= max(_MIN_ROW_COUNT, X.shape[1] + 2)
        # Exact sums come first, because rounding errors can hide a component with a narrow range.
        matches = (
            (group, errors[:, group].sum(axis=1))
            for errors in (_FLOAT32_ERROR * np.abs(X), _estimate_rounding_errors(X))
            for total in ((None,) if is_long else _MIXTURE_TOTALS)
            if (group := _find_group(X, errors, total)) is not None
        )
        if (match := next(matches, None)) is None:
            return
        group, sum_errors = match
        total = _round_total(X[:, group].sum(axis=1), sum_errors)
        is_mixture = total in _MIXTURE_TOTALS and not _has_shared_levels(all_values, X[:, group])
        min_count = _MIN_MIXTURE_ROW_COUNT if is_mixture else _MIN_ROW_COUNT
        if total is not None and len(np.unique(X[:, group], axis=0)) >= min_count:
            yield LinearConstraint(dict.fromkeys(inputs.columns[group], 1), total, total)
        inputs = inputs.drop(columns=inputs.columns[group])


def _has_shared_levels(X: Array, group_values: Array) -> bool:
    """Return whether `X` has more columns with one set of levels than `group_values` has columns.

    In such a design, as in a Latin hypercube, two short columns often mirror each other by chance.
    """
    is_permutation = (np.sort(X, axis=0) == np.sort(group_values[:, :1], axis=0)).all(axis=0)
    return bool(is_permutation.sum() > group_values.shape[1])


def _estimate_rounding_errors(X: Array) -> Array:
    """Return half of each cell's last decimal place, capped at a fraction of its column's range."""
    errors = np.zeros_like(X)
    for decimals in reversed(range(_MAX_DECIMALS)):
        errors[X.round(decimals) == X] = 0.5 * 10.0**-decimals
    fraction = min(_ROUNDING_FRACTION_PER_ROW * len(np.unique(X, axis=0)), _MAX_ROUNDING_FRACTION)
    capped_errors: Array = np.minimum(errors, fraction * np.ptp(X, axis=0))
    return capped_errors + _FLOAT32_ERROR * np.abs(X)


def _find_group(X: Array, errors: Array, total: float | None) -> NDArray[np.intp] | None:
    """Return the indices of the fewest columns that sum to `total`, or to any one value if None."""
    column_count, scale = X.shape[1], np.abs(X).max()
    rows = np.random.default_rng(0).permutation(len(X))[:_MAX_SOLVER_ROWS]
    scaled_values, scaled_errors = X[rows] / scale, errors[rows] / scale + _SOLVER_SLACK
    # The unknowns are a binary membership per column, then the total.
    lower_sums, upper_sums = (
        np.insert(scaled_values + sign * scaled_errors, column_count, -1, axis=1)
        for sign in (-1, 1)
    )
    is_column = np.append(np.ones(column_count), 0)
    total_range = (-np.inf, np.inf) if total is None else (total / scale, total / scale)
    result = optimize.milp(
        is_column,
        integrality=is_column,
        bounds=optimize.Bounds(*np.array([*[(0, 1)] * column_count, total_range]).T),
        constraints=[(lower_sums, -np.inf, 0), (upper_sums, 0, np.inf), (is_column, 2, np.inf)],
        options={"node_limit": _MAX_SOLVER_NODES},
    )
    return None if result.x is None else np.flatnonzero(result.x[:-1] > 0.5)


def _round_total(sums: Array, errors: Array) -> float | None:
    """Return the total that `sums` are within `errors` of, or None if there is none."""
    median = float(np.median(sums))
    if np.ptp(sums) <= 1e-12 * np.abs(sums).max():
        return float(f"{median:.12g}")
    totals = (float(f"{median:.{digits}g}") for digits in range(1, 13))
    return next((total for total in totals if (np.abs(sums - total) <= errors).all()), None)
