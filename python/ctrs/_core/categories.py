"""Encode text and categorical columns as integer codes, which index each column's labels."""

from collections.abc import Collection, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Label = str | float
type Labels = tuple[Label, ...]
type Categories = tuple[Labels, ...]  # Per column; empty for a numeric column.

_MIN_DISTINCT_NUMBERS = 8


def is_mostly_numeric(number_count: int, word_count: int) -> bool:
    """Return whether a column with these counts of distinct cells is numeric, with bad cells."""
    return number_count >= max(_MIN_DISTINCT_NUMBERS, word_count)


def find_labels(
    table: Any, categorical_indices: Collection[int], column_names: Sequence[str] | None, name: str
) -> Categories:
    """Return the labels of each column of the array-like `table`, or () if numeric or not 2-D.

    The columns at `categorical_indices` have labels even if their cells are numbers.
    """
    cell_dtype = object if isinstance(table, list | tuple) else None  # Rows may be ragged.
    if not categorical_indices and np.asarray(table, cell_dtype).dtype.kind not in "OU":
        return ()
    cells = np.asarray(table, dtype=object)
    if cells.ndim != 2:
        return ()
    return tuple(
        _extract_labels(
            column, index in categorical_indices, _describe_column(column_names, index, name)
        )
        for index, column in enumerate(cells.T)
    )


def merge_labels(existing_labels: Labels, new_labels: Iterable[Label]) -> Labels:
    """Append the unseen `new_labels`, so that `existing_labels` keep their codes."""
    return existing_labels + tuple(sorted(set(new_labels) - set(existing_labels), key=str))


def encode_categories(
    table: Any, categories: Categories, column_names: Sequence[str] | None, name: str
) -> Any:
    """Replace labels in `table` with codes. The caller must reject a table of the wrong shape."""
    cells = np.array(table, dtype=object)
    if cells.ndim == 1 and len(categories) == 1:
        return encode_categories(cells[:, None], categories, column_names, name)[:, 0]
    if cells.ndim != 2 or cells.shape[1] != len(categories):
        return np.zeros(cells.shape)
    for column_index, labels in enumerate(categories):
        if not labels:
            continue
        codes = {label: code for code, label in enumerate(labels)}
        column_codes = [codes.get(cell, -1) for cell in cells[:, column_index]]
        if -1 in column_codes:
            row = column_codes.index(-1)
            raise ValueError(
                f"{_describe_column(column_names, column_index, name)} has "
                f"{cells[row, column_index]!r} in row {row}, "
                "which matches none of the categories in the training data: "
                f"{', '.join(map(repr, labels))}"
            )
        cells[:, column_index] = column_codes
    return cells


def decode_categories(X: NDArray[np.float64], categories: Categories) -> NDArray[Any]:
    """Return a copy of `X` with codes replaced by labels; the dtype is object if there are any."""
    cells = X.astype(object if any(categories) else float)
    for column_index, labels in enumerate(categories):
        if labels and not np.isnan(X[:, column_index]).any():
            cells[:, column_index] = np.array(labels, dtype=object)[X[:, column_index].astype(int)]
    return cells


def _extract_labels(
    column: NDArray[Any], is_declared_categorical: bool, column_description: str
) -> Labels:
    strings = {str(cell) for cell in column if isinstance(cell, str)}
    non_numeric = {text for text in strings if not _is_number(text)}
    if not (non_numeric or is_declared_categorical):
        return ()
    numbers = {float(cell) for cell in column if isinstance(cell, Real) and cell == cell}
    labels: set[Label] = {*strings, *numbers}
    for row, cell in enumerate(column):
        if not isinstance(cell, str | Real) or cell != cell:
            raise ValueError(f"{column_description} has no value in row {row}")
    number_count = len(labels) - len(non_numeric)
    if not is_declared_categorical and is_mostly_numeric(number_count, len(non_numeric)):
        row = next(row for row, cell in enumerate(column) if cell in non_numeric)
        raise ValueError(f"{column_description} holds numbers, but row {row} has {column[row]!r}")
    return merge_labels((), labels)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _describe_column(column_names: Sequence[str] | None, column_index: int, name: str) -> str:
    label = column_names[column_index] if column_names else column_index
    return f"column {label!r} of {name}"
