"""Application of the column and time options of a command to its file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd

from ctrs._core.formatting import format_count, format_names, quote_text
from ctrs.cli.output import format_times
from ctrs.io.columns import Column, from_pandas
from ctrs.io.groups import Groups
from ctrs.io.layout import find_time_names
from ctrs.io.messages import emit_note
from ctrs.io.roles import (
    Roles,
    assign_roles,
    find_time,
    group_rows,
    has_descending_labels,
    read_time_columns,
)
from ctrs.io.sentinels import check_sentinels
from ctrs.io.source import FileSource
from ctrs.io.table import Dialect, Table, read_table
from ctrs.io.times import Ints
from ctrs.timeseries.frames import Panel, build_panel
from ctrs.timeseries.hierarchy import GRAND_TOTAL
from ctrs.timeseries.resampling import Aggregate
from ctrs.timeseries.series import Series


@dataclass(frozen=True)
class Selection:
    """The user-specified column roles and resampling options."""

    columns: Sequence[str] = ()
    all_columns: bool = False
    inputs: Sequence[str] = ()
    past_inputs: Sequence[str] = ()
    static_inputs: Sequence[str] = ()
    hierarchy: Sequence[str] = ()
    ids: Sequence[str] = ()
    time: Sequence[str] = ()
    no_time: bool = False
    date_order: str | None = None
    step: str | None = None
    aggregate: Aggregate = "mean"
    fill_value: float | None = None


class TextPanel(Panel):
    """A panel whose results have their times as text, each with its own UTC offset."""

    @classmethod
    def from_panel(cls, panel: Panel) -> Any:
        return cls(**vars(panel))

    def build_time_column(self, series_list: Sequence[Series], steps: Sequence[Ints]) -> Column:
        return from_pandas(pd.Series(format_times(series_list, steps), dtype=object))


def read_panel(
    path: str, dialect: Dialect, selection: Selection, *, keep_new_series: bool = False
) -> Panel:
    """Read the series of a wide or long file, ordered by id and then by column."""
    expected_columns = [*selection.columns, *selection.inputs, *selection.ids, *selection.time]
    expected_columns += [*selection.past_inputs, *selection.static_inputs]
    table = read_table(path, dialect, expected_columns, selection.ids)
    if not (selection.time or selection.no_time) and (time_names := _find_time_axis(table)):
        table = _unpivot_table(table, time_names, selection)
        selection = replace(selection, time=["time"], columns=["value"])
    roles = assign_roles(
        table,
        selection.time or (() if selection.no_time else None),
        selection.columns,
        selection.ids or None,
        selection.inputs,
        selection.past_inputs,
        selection.static_inputs,
        [[] if names == GRAND_TOTAL else [names] for names in selection.hierarchy],
        default_value=None,
    )
    name, groups = table.source.name, group_rows(table, roles.ids)
    if selection.no_time:
        _reverse_descending_rows(table, roles, groups, selection.date_order)
        roles = roles._replace(time=[])
    elif not roles.time and (year := _find_descending_years(table, roles, groups)):
        raise ValueError(
            f"{name} has years newest first in {quote_text(year)}: specify the time columns with "
            "--time, or add --no-time to read the rows from last to first"
        )
    elif not roles.time and (label := _find_descending_labels(table, roles, groups)):
        raise ValueError(
            f"{name} has periods newest first in {quote_text(label)}, which cannot be read as "
            "dates: add --no-time to read the rows from last to first"
        )
    if not roles.time and selection.step:
        raise ValueError("--step requires a time column: specify it with --time")
    if not roles.time and table.records and (empty_count := table.records.empty_row_count):
        emit_note(
            f"{name}: skipped {format_count(empty_count, 'empty row')}; use NA for a missing value"
        )
    if len(roles.values) > 1 and not (selection.columns or selection.all_columns):
        raise ValueError(
            f"{name} has numbers in {format_names(roles.values)}: add --column or --all-columns"
        )
    numeric_inputs = filterfalse(table.is_categorical, roles.inputs + roles.past_inputs)
    for column in () if dialect.missing else [*roles.values, *numeric_inputs]:
        check_sentinels(table.read_numbers(column), column, table.source, groups)
    return build_panel(
        table,
        roles,
        groups,
        date_order=selection.date_order,
        step=selection.step or None,
        aggregate=selection.aggregate,
        fill_value=selection.fill_value,
        missing_values=(),
        keep_new_series=keep_new_series,
    )


def _find_time_axis(table: Table) -> list[str]:
    """Return the column names that are times, unless another column has the times of the rows."""
    time_names = find_time_names(list(table))
    others = pd.Index(list(table)).difference(time_names, sort=False).tolist()
    is_axis = time_names and others and table.row_count and not find_time(table, others, [])
    return time_names if is_axis else []


def _unpivot_table(table: Table, time_names: list[str], selection: Selection) -> Table:
    """Return a long table with a row for each value in the columns `time_names`."""
    others = pd.Index(list(table)).difference(time_names, sort=False).tolist()
    if selection.columns or not selection.ids:
        raise ValueError(
            f"{table.source.name} has times as column names: use --id {quote_text(others[0])} "
            "without --column for a series per row, or --no-time for a series per column"
        )
    values = table.read_matrix(time_names)
    columns, rows = np.nonzero(~np.isnan(values))
    times = pd.Series([name.partition(" [")[0] for name in time_names])
    cells = [table.read_text(name).take(rows) for name in others] + [times.take(columns)]
    frame = pd.DataFrame(dict(enumerate([*(part.array for part in cells), values[columns, rows]])))
    source = FileSource(table.source.name, lambda row: table.source.get_row_number(rows[row]))
    return Table(frame, [*others, "time", "value"], source, Dialect())


def _find_descending_labels(table: Table, roles: Roles, groups: Groups) -> str | None:
    """Return a column of period labels that descend in the first group."""
    rows = groups.order[: groups.bounds[1]][:1000]
    names = (name for name in roles.others if roles.values != [name])
    return next((name for name in names if has_descending_labels(table, name, rows)), None)


def _find_descending_years(table: Table, roles: Roles, groups: Groups) -> str | None:
    """Return a column of consecutive, possibly repeated years that descend within each group."""
    for name in roles.others:
        if roles.values != [name] and table.dtypes[name].is_integer():
            years = table[name].to_numpy().astype(np.float64)
            is_in_range = years.min() >= 1800 and years.max() < 2200
            if is_in_range and set(groups.compute_gaps(years)) in ({-1}, {-1, 0}):
                return str(name)
    return None


def _reverse_descending_rows(table: Table, roles: Roles, groups: Groups, order: str | None) -> None:
    """Reverse `groups` if the dates are newest first, which --no-time must not ignore."""
    is_descending = bool(
        _find_descending_labels(table, roles, groups)
        or _find_descending_years(table, roles, groups)
    )
    with suppress(ValueError):  # The labels decide if the dates are invalid or ambiguous.
        names = [name for name in roles.others if name not in roles.values[-1:]]
        time = roles.time or find_time(table, names, roles.ids)
        if time and (times := read_time_columns(table, time, order, allow_unix=True)).is_dated:
            signs = np.sign(groups.compute_gaps(times.instants))
            is_descending = signs.sum() < -0.8 * np.count_nonzero(signs)
    if is_descending:
        emit_note(f"{table.source.name}: the dates are newest first, so the rows are reversed")
        groups.sort(-np.arange(table.row_count, dtype=np.float64))
