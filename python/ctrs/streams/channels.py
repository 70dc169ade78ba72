"""Convert the input of `MultivariateDetector` to arrays, with channels matched by name."""

from collections.abc import Mapping
from typing import Any

from ctrs.io.alignment import (
    check_order,
    collect_frame,
    find_date_columns,
    get_column_labels,
    is_frame,
)
from ctrs.streams.arrays import Array, Names, reorder_columns, to_float_array


def convert_channels(values: Any, name: str, ndim: int, fitted_names: Names) -> tuple[Array, Names]:
    """Convert a row (`ndim` 1) or a table (2) to the fitted channel order, with its names."""
    if ndim == 1:
        labels = list(values.keys()) if hasattr(values, "keys") else None
        values = list(values.values()) if isinstance(values, Mapping) else values
        expected_shape = "one-dimensional, with a value per channel; `run` takes many rows"
    else:
        check_order(values, name)
        values = collect_frame(values)
        if is_frame(values) and (date_labels := find_date_columns(values)):
            raise ValueError(
                f"{name} has a column of dates, {date_labels[0]!r}: "
                "drop it, make it the pandas index, or use ctrs.detect with joint=True"
            )
        labels, expected_shape = get_column_labels(values), "of shape (n, channels)"
    array = to_float_array(values, name, ndim, expected_shape)
    return reorder_columns(array, name, labels, fitted_names)
