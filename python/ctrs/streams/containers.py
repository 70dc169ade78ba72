"""Extract series from lists, arrays, dicts and DataFrames, and pack results the same way."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ctrs._native import Detection
from ctrs.io.alignment import (
    LONG_FORMAT_HINT,
    build_frame_like,
    check_order,
    collect_frame,
    find_date_columns,
    is_frame,
    split_columns,
)


def unpack_series(series: Any) -> tuple[Sequence[Hashable], Any]:
    """Return the labels (a range if the series are unnamed) and the values of the series."""
    check_order(series, "series")
    if is_frame(series):
        series = _split_wide_frame(collect_frame(series))
    if isinstance(series, Mapping):
        return list(series), list(series.values())
    if isinstance(series, str | bytes) or not np.iterable(series):
        raise TypeError(
            f"series must be a list, 2-D array, dict or DataFrame; got {type(series).__name__}"
        )
    if type(series) is np.ndarray and series.ndim == 2 and series.dtype.kind in "biuf":
        return range(len(series)), np.require(series, np.float64, ["C_CONTIGUOUS", "ALIGNED"])
    values = list(series)
    if values and np.isscalar(values[0]):
        raise ValueError("series must contain sequences, not scalars: for one, call model.run")
    return range(len(values)), values


def _split_wide_frame(frame: Any) -> dict[Hashable, Any]:
    """Return the series in the columns of `frame`. Reject the long format and date columns."""
    columns = split_columns(frame, "series")
    if "unique_id" in columns or {"ds", "y"} <= columns.keys():
        raise ValueError(f"series must have a column for each series; {LONG_FORMAT_HINT}")
    if date_labels := find_date_columns(frame):
        raise ValueError(
            f"series has a column of dates, {date_labels[0]!r}: "
            "drop it, make it the pandas index, or use ctrs.forecast"
        )
    return columns


def match_to_series(entries: Any, labels: Sequence[Hashable], argument_name: str) -> list[Any]:
    """Return the item of `entries` for each label: by key from a dict, by position from a list."""
    if isinstance(entries, Mapping):
        for label in labels:
            if label not in entries:
                raise ValueError(f"{argument_name} has no entry for the series {label!r}")
        return [entries[label] for label in labels]
    if isinstance(entries, str) or not isinstance(entries, Sequence | np.ndarray):
        alternative = "a stream model, or " if argument_name == "model" else ""
        raise TypeError(
            f"{argument_name} must be {alternative}a list or dict with an entry per series; "
            f"got {type(entries).__name__}"
        )
    if not isinstance(labels, range):
        raise TypeError(f"{argument_name} must be a dict, since the series have names")
    if len(entries) != len(labels):
        raise ValueError(f"{argument_name} has {len(entries):,} entries for {len(labels):,} series")
    return list(entries)


def get_output_fields(outputs: Any) -> list[Any]:
    """Return the arrays in the result of `run`: the predictions, or the `Detection` fields."""
    if isinstance(outputs, Detection):
        return [outputs.score, outputs.alert, outputs.kind, outputs.expected]
    return [outputs]


def build_output(columns: Sequence[Any]) -> Any:
    return Detection(*columns) if len(columns) > 1 else columns[0]


def pack_outputs(outputs: Any, labels: Sequence[Hashable], lengths: list[int], series: Any) -> Any:
    """Split the concatenated `outputs` by `lengths`, into the same container type as `series`."""
    columns = get_output_fields(outputs)
    if isinstance(series, np.ndarray) and series.ndim == 2:
        return build_output([column.reshape(series.shape) for column in columns])
    spans = [slice(*endpoints) for endpoints in pairwise(accumulate(lengths, initial=0))]
    if is_frame(series):
        parts = [
            dict(zip(labels, map(column.__getitem__, spans), strict=True)) for column in columns
        ]
        return build_output([build_frame_like(series, part) for part in parts])
    fields_per_series = zip(*(map(column.__getitem__, spans) for column in columns), strict=True)
    series_outputs = list(map(build_output, fields_per_series))
    if not isinstance(series, Mapping):
        return series_outputs
    by_label = dict(zip(labels, series_outputs, strict=True))
    return {label: by_label[label] for label in series}
