"""Encoding of covariate columns as numbers, and of static inputs as one label per id."""

import math
from collections.abc import Hashable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctrs._core.formatting import format_names, quote_text
from ctrs._core.limits import MAX_CELLS
from ctrs.io.columns import Columns
from ctrs.io.groups import Groups
from ctrs.io.times import Floats
from ctrs.streams import MAX_INPUTS

type StaticLabels = tuple[str | None, ...]  # One per static input; None if it is unknown.


class InputColumn(NamedTuple):
    """A column of `Series.inputs`: a numeric input, or the indicator of one category."""

    name: Hashable
    category: str | None = None  # Empty for the category of empty cells.
    is_past: bool = False  # Whether the input is known only up to the origin.


def find_input_columns(
    table: Columns,
    inputs: Sequence[Hashable],
    past_inputs: Sequence[Hashable],
    has_value: NDArray[np.bool_],
) -> tuple[InputColumn, ...]:
    """Return a column per numeric input, and per category that occurs in a row with a value."""
    columns, category_counts = [], {}
    for name in [*inputs, *past_inputs]:
        categories: list[str | None] = [None]
        if table.is_categorical(name):
            codes, labels = table.read_categories(name)
            categories = [labels[code] for code in np.unique(codes[has_value])]
            category_counts[name] = len(categories)
        columns += [InputColumn(name, category, name in past_inputs) for category in categories]
    limit = min(MAX_INPUTS, MAX_CELLS // table.row_count)
    if category_counts and len(columns) > limit:
        name = max(category_counts, key=category_counts.__getitem__)
        raise ValueError(
            f"{table.source.name}: input {quote_text(name)} has {category_counts[name]:,} "
            f"categories, and the limit is {limit} for all categories and numeric inputs "
            "together: merge rare categories, or, if it is constant in each series, use "
            f"{table.source.format_option('static_inputs')}"
        )
    return tuple(columns)


def encode_inputs(table: Columns, columns: Sequence[InputColumn]) -> Floats:
    """Return an array of shape (columns, rows). The indicators of an unseen category are NaN."""
    parts = [np.empty((0, table.row_count))]
    for name, group in groupby(columns, lambda column: column.name):
        categories = [column.category for column in group]
        if categories == [None]:
            parts.append(table.read_numbers(name)[None])
            continue
        codes, labels = table.read_categories(name)
        indicators = np.array(labels, object) == np.array(categories, object)[:, None]
        parts.append(np.where(indicators.any(axis=0), indicators, math.nan)[:, codes])
    return np.vstack(parts)


def read_static_labels(
    table: Columns, names: Sequence[Hashable], groups: Groups, ids: Sequence[tuple[object, ...]]
) -> list[StaticLabels]:
    """Return each group's label in the columns `names`. Empty cells are ignored."""
    columns = []
    for name in names:
        codes, labels = table.read_categories(name)
        sorted_codes = codes[groups.order]
        is_empty: NDArray[np.bool_] = (np.array(labels, object) == "")[sorted_codes]
        # The empty label sorts first, so it is the maximum only if the group has no other.
        highest = np.maximum.reduceat(sorted_codes, groups.bounds[:-1])
        is_different = (sorted_codes != np.repeat(highest, np.diff(groups.bounds))) & ~is_empty
        for row in groups.order[is_different][:1]:
            group = groups.codes[row]
            series = f"series {format_names(ids[group])}" if ids[group] else "the series"
            raise ValueError(
                f"{table.source.name}: column {quote_text(name)} must be constant in each series, "
                f"but {series} has {format_names([labels[codes[row]], labels[highest[group]]])}: "
                f"use {table.source.format_option('inputs')} for a column that varies, or add it "
                f"to {table.source.format_option('id')}"
            )
        columns.append([labels[code] or None for code in highest.tolist()])
    return list(zip(*columns, strict=True)) if columns else [()] * len(ids)
