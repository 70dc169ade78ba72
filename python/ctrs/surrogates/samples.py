"""Convert arrays and frames to the validated points and samples of a surrogate.

Some messages contain exact phrases that scikit-learn's estimator checks match.
"""

import contextlib
import os
import warnings
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import column_or_1d

from ctrs._core.categories import Labels, encode_categories, find_labels, merge_labels
from ctrs._core.validation import Array, Columns, Sample, check_numbers
from ctrs.io.alignment import (
    align_rows,
    check_unique_labels,
    extract_array,
    find_categorical_columns,
    get_column_labels,
    match_columns,
)

# Attribute warnings to the user's call, skipping this package and its context decorators.
_INTERNAL_FILE_PREFIXES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    contextlib.__file__.removesuffix(".py"),
)


def check_points(
    X: ArrayLike,
    columns: Columns,
    *,
    name: str = "X",
    allow_1d: bool = False,
    model: str = "the model",
) -> Array:
    """Return `X` as a finite (n, d) array ordered like `columns`. It may be empty or alias `X`.

    With `allow_1d`, a 1-D `X` is a single input; scikit-learn requires estimators to reject that.
    """
    table = extract_columns(X, columns.names, name)
    if columns.categories:
        table = encode_categories(table, columns.categories, columns.names, name)
    points = _to_matrix(table, name, allow_1d and columns.input_count == 1)
    if points.shape[1] != columns.input_count:
        raise ValueError(
            f"{name} has {points.shape[1]} features, but {model} is expecting "
            f"{columns.input_count} "
            "features as input"
        )
    return points


def check_sample(
    X: ArrayLike,
    y: ArrayLike | None,
    columns: Columns | None = None,
    *,
    multi_output: bool = False,
    allow_1d: bool = False,
    name_suffix: str = "",
) -> tuple[Sample, Columns]:
    """Validate and copy at least one sample. Messages append `name_suffix` to "X" and "y"."""
    if columns is None:
        names = _get_column_names(X, f"X{name_suffix}")
        points = _to_matrix(extract_array(X), f"X{name_suffix}", allow_1d)
        columns = Columns(points.shape[1], names)
    else:
        points = check_points(X, columns, name=f"X{name_suffix}", allow_1d=allow_1d)
    # A single output may have a different name at each level. The highest level's is kept.
    if len(columns.output_names or ()) < 2 and (names := _get_output_names(y, f"y{name_suffix}")):
        columns = columns._replace(output_names=names)
    y = align_rows(y, f"y{name_suffix}", X=X)
    y = extract_outputs(y, columns, f"y{name_suffix}")
    if y is None:
        raise ValueError(f"fit requires y to be passed, but the target y is None{name_suffix}")
    values = check_numbers(y, f"y{name_suffix}")
    if values.ndim == 2 and values.shape[1] == 1 and not multi_output:
        values = column_or_1d(values, warn=True)
    if values.ndim not in ((1, 2) if multi_output else (1,)) or 0 in values.shape[1:]:
        shapes = "(n,) or (n, outputs)" if multi_output else "(n,)"
        raise ValueError(f"y{name_suffix} must have shape {shapes}; got {values.shape}")
    if len(points) != len(values):
        raise ValueError(f"X{name_suffix} has {len(points)} rows, but y has {len(values)}")
    if not len(points):
        raise ValueError(f"X{name_suffix} has 0 samples; at least 1 is required")
    return Sample(points.copy(), values.copy()), columns


def check_table(
    X: ArrayLike,
    y: ArrayLike | None,
    columns: Columns,
    *,
    allow_1d: bool,
    allow_missing_inputs: bool,
    name_suffix: str = "",
) -> tuple[Sample, Columns]:
    """Validate like `check_sample`, with multiple outputs and optionally missing named inputs."""
    actual_names, names = _get_column_names(X, f"X{name_suffix}"), columns.names
    if not (allow_missing_inputs and actual_names and names and set(actual_names) < set(names)):
        return check_sample(
            X, y, columns, multi_output=True, allow_1d=allow_1d, name_suffix=name_suffix
        )
    input_indices = [index for index, name in enumerate(names) if name in actual_names]
    sample, subset_columns = check_sample(
        X, y, columns.select_inputs(input_indices), multi_output=True, name_suffix=name_suffix
    )
    points = np.full((len(sample.X), columns.input_count), np.nan)
    points[:, input_indices] = sample.X
    return Sample(points, sample.y), columns._replace(output_names=subset_columns.output_names)


def find_columns(tables: list[Any], fitted_columns: Columns | None = None) -> Columns | None:
    """Infer the columns and all category labels of `tables`; None if unnamed and numeric."""
    names_per_table = [_get_column_names(table, "X") for table in tables]
    names = (
        fitted_columns.names
        if fitted_columns
        else max(names_per_table, key=lambda table_names: len(table_names or ()))
    )
    labels: dict[int, Labels] = dict(enumerate(fitted_columns.categories)) if fitted_columns else {}
    size = fitted_columns.input_count if fitted_columns else len(names or ())
    for table, table_names in zip(tables, names_per_table, strict=True):
        categories = find_labels(
            extract_array(table), find_categorical_columns(table), table_names, "X"
        )
        for index, column_labels in enumerate(categories):
            column_index = (
                names.index(table_names[index])
                if names and table_names and table_names[index] in names
                else index
            )
            # A column that was numeric in the fit stays numeric.
            if fitted_columns is None or labels.get(column_index):
                labels[column_index] = merge_labels(labels.get(column_index, ()), column_labels)
    size = size or len(labels)
    categories = (
        tuple(labels.get(index, ()) for index in range(size)) if any(labels.values()) else ()
    )
    if fitted_columns:
        return fitted_columns._replace(categories=categories)
    return Columns(size, names, None, categories) if names or categories else None


def check_levels(
    levels: Iterable[tuple[ArrayLike, ArrayLike]],
    *,
    min_levels: int = 2,
    multi_output: bool = False,
    warn_if_reversed: bool = True,
    tables: bool = False,
) -> tuple[list[Sample], Columns]:
    """Return one `Sample` per level, lowest fidelity first, matching DataFrame columns by name.

    A 1-D `X` is a single input. With `tables`, inputs may be categorical, and all levels but the
    highest may omit named inputs.
    """
    requirement = "levels must be a list of (X, y) pairs, lowest fidelity first"
    if not isinstance(levels, Iterable):
        raise TypeError(f"{requirement}; got {type(levels).__name__}")
    pairs = list(levels)
    for index, pair in enumerate(pairs):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{requirement}, but levels[{index}] is not such a pair")
    if len(pairs) < min_levels:
        raise ValueError(f"{requirement}: at least {min_levels}, not {len(pairs)}")

    input_names = next(filter(None, (_get_column_names(X, "X in levels") for X, _ in pairs)), None)
    columns = None if input_names is None else Columns(len(input_names), input_names)
    if tables:
        columns = find_columns([X for X, _ in pairs])
    samples: list[Sample] = []
    for index, (X, y) in enumerate(pairs):
        name_suffix = f" in levels[{index}]"
        if tables and columns:
            is_lower_fidelity = index < len(pairs) - 1
            sample, columns = check_table(
                X,
                y,
                columns,
                allow_1d=True,
                allow_missing_inputs=is_lower_fidelity,
                name_suffix=name_suffix,
            )
        else:
            sample, columns = check_sample(
                X, y, columns, multi_output=multi_output, allow_1d=True, name_suffix=name_suffix
            )
        if samples and sample.y[0].size != samples[0].y[0].size:
            raise ValueError(
                f"y{name_suffix} has {sample.y[0].size} outputs, "
                f"but levels[0] has {samples[0].y[0].size}"
            )
        samples.append(sample)
    assert columns is not None

    sizes = [len(sample.y) for sample in samples]
    if warn_if_reversed and any(
        lower_size < higher_size for lower_size, higher_size in pairwise(sizes)
    ):
        warnings.warn(
            f"levels are expected in order of increasing fidelity, "
            f"but their sample counts are {sizes}: "
            "a lower-fidelity level usually has more samples. Are they in reverse order?",
            skip_file_prefixes=_INTERNAL_FILE_PREFIXES,
        )
    return samples, columns


def align_noise(noise: Any, X: Any, y: Any, columns: Columns) -> Any:
    """Return the variances `noise` in the row and column order of the sample of `X` and `y`."""
    noise = align_rows(noise, "noise", X=X, y=align_rows(y, "y", X=X))
    # Columns with other names than the outputs, such as "drag_variance", match by position.
    has_output_names = set(get_column_labels(noise) or ()) == set(columns.output_names or ())
    return extract_columns(noise, columns.output_names if has_output_names else None, "noise")


def extract_columns(table: Any, expected: tuple[str, ...] | None, name: str) -> Any:
    """Return the cells of `table` in `expected` column order. Unnamed columns match by position."""
    actual = None if expected is None else _get_column_names(table, name)
    cells = extract_array(table)
    if expected is None or actual is None or actual == expected:
        return cells
    return cells[:, match_columns(actual, expected, name)]


def extract_outputs(y: Any, columns: Columns, name: str) -> Any:
    """Return the cells of `y` in the fitted order. A single output matches under any name."""
    names = columns.output_names
    return extract_columns(y, names if names and len(names) > 1 else None, name)


def _to_matrix(X: Any, name: str, allow_1d: bool) -> Array:
    points = check_numbers(X, name)
    if points.ndim == 1 and allow_1d:
        return points[:, None]
    if points.ndim != 2:
        raise ValueError(
            f"{name} must have shape (points, inputs); got {points.shape}. Reshape your data with "
            "reshape(-1, 1) for a single input, or reshape(1, -1) for a single point"
        )
    if not points.shape[1]:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={points.shape}) while a minimum of 1 is required."
        )
    return points


def _get_output_names(y: Any, name: str) -> tuple[str, ...] | None:
    label = getattr(y, "name", None) if getattr(y, "shape", ())[1:] == () else None
    return (label,) if label and isinstance(label, str) else _get_column_names(y, name)


def _get_column_names(table: Any, name: str) -> tuple[str, ...] | None:
    labels = tuple(get_column_labels(table) or ())
    if not labels or not all(isinstance(label, str) for label in labels):
        return None
    check_unique_labels(labels, name)
    return labels
