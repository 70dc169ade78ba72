"""Validation of a saved surrogate's untrusted state. Invalid fields raise `ValueError`."""

from typing import Any

import numpy as np

from ctrs._core.validation import Array, Columns, Sample
from ctrs.surrogates.outliers import Indices
from ctrs.surrogates.samples import check_levels

type State = dict[str, Any]

_FLOAT_MAX = float(np.finfo(float).max)


def ensure_valid_field(condition: bool | np.bool_, field: str) -> None:
    if not condition:
        raise ValueError(f"the saved model's field {field!r} is not valid")


def read_array(
    state: State,
    field: str,
    shape: tuple[int, ...],
    low: float = -_FLOAT_MAX,
    high: float = _FLOAT_MAX,
) -> Array:
    """Return `state[field]` as an array of `shape`, with all values in [`low`, `high`]."""
    values = np.asarray(state[field], dtype=float)
    ensure_valid_field(values.shape == shape and ((low <= values) & (values <= high)).all(), field)
    return values


def read_number(
    state: State, field: str, low: float = -_FLOAT_MAX, high: float = _FLOAT_MAX
) -> float:
    return float(read_array(state, field, (), low, high))


def read_row_indices(values: Any, field: str, row_count: int) -> Indices:
    """Return `values` as increasing indices of fewer than `row_count` rows."""
    rows = read_array({field: values}, field, (len(values),), 0, row_count - 1).astype(np.intp)
    ensure_valid_field(len(rows) < row_count and (np.diff(rows) > 0).all(), field)
    return rows


def serialize_samples(samples: list[Sample], columns: Columns) -> State:
    return {
        "levels": [sample._asdict() for sample in samples],
        "names": columns.names,
        "output_names": columns.output_names,
        "categories": columns.categories,
    }


def deserialize_samples(state: State, *, allow_tables: bool) -> tuple[list[Sample], Columns]:
    """Restore the samples. `allow_tables` permits categorical inputs and per-level inputs."""
    points = [np.asarray(level["X"], dtype=float) for level in state["levels"]]
    ensure_valid_field(all(X.ndim == 2 for X in points), "X")
    missing_masks = [np.isnan(X).all(axis=0) & allow_tables & (X is not points[-1]) for X in points]
    ensure_valid_field(not any(is_missing.all() for is_missing in missing_masks), "X")
    pairs = [
        (np.where(is_missing, 0, X), level["y"])
        for X, is_missing, level in zip(points, missing_masks, state["levels"], strict=True)
    ]
    samples, columns = check_levels(pairs, min_levels=1, multi_output=True, warn_if_reversed=False)
    categories = tuple(map(tuple, state["categories"]))
    ensure_valid_field(len(categories) in (0, columns.input_count * allow_tables), "categories")
    for index, labels in enumerate(categories):
        ensure_valid_field(all(isinstance(label, str | float) for label in labels), "categories")
        ensure_valid_field(len(set(labels)) == len(labels), "categories")
        codes = np.concatenate([X[:, index] for X, _ in samples])
        ensure_valid_field(not labels or np.isin(codes, range(len(labels))).all(), "X")
    names = _read_names(state, "names", columns.input_count)
    outputs = _read_names(state, "output_names", samples[0].y[0].size)
    samples = [Sample(X, sample.y) for X, sample in zip(points, samples, strict=True)]
    return samples, Columns(columns.input_count, names, outputs, categories)


def _read_names(state: State, field: str, count: int) -> tuple[str, ...] | None:
    names = state[field]
    if names is None:
        return None
    ensure_valid_field(all(isinstance(name, str) for name in names), field)
    ensure_valid_field(len(names) == len(set(names)) == count, field)
    return tuple(names)
