"""Convert user input to the contiguous, aligned float64 arrays that the native models require."""

import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrs.io.alignment import (
    check_order,
    check_unique_labels,
    collect_frame,
    extract_array,
    get_column_labels,
    match_columns,
)

type Array = NDArray[np.float64]
type Names = list[str] | None


def convert_value(y: Any) -> float:
    """Convert one stream value to a float."""
    if y is None:
        raise TypeError("y must be a number, or NaN if it is missing; got None")
    return float(to_float_array(y, "y", 0, "one number; `run` takes many"))


def convert_series(y: Any) -> Array:
    """Convert stream values to an array of shape (n,)."""
    check_order(y, "y")
    return to_float_array(y, "y", 1, "one-dimensional")


def convert_input_row(x: Any, fitted_names: Names) -> tuple[Array, Names]:
    """Convert one step's covariates to shape (inputs,), and return their names if labelled."""
    labels = list(x.keys()) if hasattr(x, "keys") and getattr(x, "ndim", 1) == 1 else None
    if isinstance(x, Mapping):
        x = list(x.values())
    inputs = to_float_array([x] if np.isscalar(x) else x, "x", 1, "one-dimensional")
    return reorder_columns(inputs, "x", labels, fitted_names)


def convert_input_table(X: Any, fitted_names: Names) -> tuple[Array, Names]:
    """Convert covariates to shape (n, inputs), and return their names. A 1-D `X` is one input."""
    check_order(X, "X")
    X = collect_frame(X)
    inputs, labels = to_float_array(X, "X"), get_column_labels(X)
    if inputs.ndim == 1:
        inputs = inputs.reshape(-1, 1)
        label = getattr(X, "name", None)  # An unnamed polars Series has the name "".
        labels = [label] if isinstance(label, str) and label else None
    if inputs.ndim != 2:
        raise ValueError(f"X must have shape (steps, inputs), got shape {inputs.shape}")
    return reorder_columns(inputs, "X", labels, fitted_names)


def reorder_columns(
    inputs: Array, name: str, labels: list[Any] | None, fitted_names: Names
) -> tuple[Array, Names]:
    if labels is None:
        return inputs, None
    names = [str(label) for label in labels]
    check_unique_labels(names, name)
    if fitted_names is None or names == fitted_names:
        return inputs, names
    return inputs.take(match_columns(names, fitted_names, name), axis=-1), fitted_names


def to_float_array(
    values: Any, name: str, ndim: int | None = None, expected_shape: str = ""
) -> Array:
    """Convert `values` to contiguous float64. `expected_shape` describes `ndim` in errors."""
    values = extract_array(values)
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise ValueError(f"{name} is ragged: {_describe_ragged_row(values, name)}") from None
    if array.dtype.kind in "US":  # One string in a list makes NumPy convert the numbers too.
        array = np.array(values, dtype=object)
    if array.dtype.kind == "O":
        array = _convert_object_array(array, name)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {array.dtype}")
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must be {expected_shape}, got shape {array.shape}")
    if hasattr(array, "filled"):  # Masked entries are missing values.
        array = array.astype(float).filled(np.nan)
    return np.require(array, np.float64, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def _describe_ragged_row(rows: Any, name: str) -> str:
    shapes = [np.array(row, dtype=object).shape for row in rows]
    index = next((index for index, shape in enumerate(shapes) if shape != shapes[0]), 0)
    return f"{name}[{index}] has shape {shapes[index]}, and {name}[0] has shape {shapes[0]}"


def _convert_object_array(objects: NDArray[Any], name: str) -> Array:
    pandas_na = getattr(sys.modules.get("pandas"), "NA", None)
    result = np.empty(objects.shape)
    for index, item in np.ndenumerate(objects):
        item_name = f"{name}[{', '.join(map(str, index))}]" if index else name
        if item is None or item is pandas_na:
            result[index] = np.nan
        elif isinstance(item, complex) or not isinstance(item, numbers.Number | np.bool_):
            raise TypeError(f"{item_name} must be a number, got {type(item).__name__} {item!r:.60}")
        else:
            try:
                result[index] = float(item)  # type: ignore[arg-type]
            except OverflowError:
                raise ValueError(f"{item_name} is too large for a float") from None
    return result
