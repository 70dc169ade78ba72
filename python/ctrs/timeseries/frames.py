"""Conversion of pandas or polars data to series, and of results to frames of the same library."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Real
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctrs._core.formatting import format_names
from ctrs.io.columns import Column, Columns, create_similar_column, from_pandas, to_pandas
from ctrs.io.dates import DATE_ORDERS
from ctrs.io.groups import Groups
from ctrs.io.numbers import is_number
from ctrs.io.roles import Roles, assign_roles, check_duplicate_times, group_rows, read_time_columns
from ctrs.io.source import Source
from ctrs.io.times import Ints, Times, to_dates
from ctrs.timeseries.calendars import Calendar
from ctrs.timeseries.frequency_inference import infer_calendar
from ctrs.timeseries.hierarchy import (
    Grouping,
    Totals,
    align_members,
    check_common_end,
    create_groupings,
    group_members,
    sum_values,
)
from ctrs.timeseries.inputs import encode_inputs, find_input_columns, read_static_labels
from ctrs.timeseries.series import (
    Rows,
    Series,
    build_regular_series,
    get_key_column_names,
    get_times,
)


class SupportsCollect[FrameT](Protocol):
    """A lazy frame, such as `polars.LazyFrame`."""

    def collect(self) -> FrameT: ...


type Names = Hashable | Sequence[Hashable] | None
type Hierarchy = Sequence[Sequence[Hashable]] | None
type TableLike[FrameT] = pd.Series[Any] | SupportsCollect[FrameT] | FrameT

_ROLE_OPTIONS = ("time", "value", "id", "inputs", "past_inputs", "static_inputs")
_FREQUENCY_SAMPLE_STEPS = 60  # Enough steps to include weekends and month ends.


@dataclass(frozen=True)
class Panel:
    """The series of a frame, with the id and time columns that define the result's dtypes."""

    series: list[Series]
    _ids: list[Column]  # Indexed by `Series.id_index`.
    _time: Column
    source: Source
    groupings: Sequence[Grouping] = ()  # The entries of `hierarchy`.

    def build_hierarchy(self) -> tuple[list[Series], list[Totals]]:
        """Return the series, on one calendar if they have totals, and each grouping's totals."""
        members = align_members(self.series, self.source) if self.groupings else self.series
        return members, [
            group_members(members, grouping, self.source) for grouping in self.groupings
        ]

    def list_with_totals(self) -> list[Series]:
        """Return the observed totals, then the series, in the order of a result."""
        members, hierarchy = self.build_hierarchy()
        return [
            *chain(*(sum_values(members, totals, self.source) for totals in hierarchy)),
            *members,
        ]

    def build_frame(
        self, series_list: Sequence[Series], steps: Sequence[Ints], columns: Mapping[str, Any]
    ) -> Any:
        """Build one row per series and step, with the series name, the time and `columns`."""
        names = self.build_name_columns(series_list, list(map(len, steps)))
        times = self.build_time_column(series_list, steps)
        return self.build_table({**names, "time": times, **columns})

    def build_table(self, columns: Mapping[str, Any]) -> Any:
        native = {name: nw.to_native(column, pass_through=True) for name, column in columns.items()}
        return nw.from_dict(native, backend=self._time.implementation).to_native()

    def build_name_columns(
        self, series_list: Sequence[Series], sizes: Sequence[int] | int
    ) -> dict[str, Any]:
        """Build the columns that identify each row's series, preserving the id dtypes."""
        rows = np.repeat(np.arange(len(series_list)), sizes)
        names = list({series.column: None for series in self.series})
        totals = [series.total for series in series_list]
        if any(totals):
            parts = [
                create_similar_column([series.id[index] for series in series_list], ids)
                for index, ids in enumerate(self._ids)
            ]
        else:
            id_indices = np.array([series.id_index for series in series_list])
            parts = [ids[id_indices] for ids in self._ids]
        if len(names) > 1:
            cells = [series.column for series in series_list]
            parts.append(create_similar_column(cells, self._create_column(names)))
        columns = dict(
            zip(get_key_column_names(len(self._ids), len(names) > 1), parts, strict=True)
        )
        if any(totals):
            columns["total"] = self._create_column(totals)
        return {name: nw.maybe_reset_index(column[rows]) for name, column in columns.items()}

    def build_time_column(self, series_list: Sequence[Series], steps: Sequence[Ints]) -> Column:
        """Build the time column for the `steps` of each series, in the input's dtype."""
        times, dtype = get_times(series_list, steps), self._time.dtype
        if not times.is_dated:
            is_integer = not dtype.is_float() and not (times.values % 1).any()
            return self._create_column(times.values.astype(np.int64 if is_integer else float))
        if dtype == nw.Duration:
            return self._create_column(times.values.astype("m8[us]")).cast(dtype)
        column = self._create_column(to_dates(times.instants))
        native = getattr(self._time.to_native(), "dtype", None)
        if isinstance(native, pd.PeriodDtype):
            return from_pandas(column.to_native().dt.to_period(native.freq))
        if isinstance(native, pd.DatetimeTZDtype):  # Some pandas time zones have no name.
            return from_pandas(column.to_native().dt.tz_localize("UTC").astype(native))
        if times.offsets is not None:
            column = column.dt.replace_time_zone("UTC")
        return column.cast(dtype) if dtype in (nw.Date, nw.Datetime) else column

    def _create_column(self, values: Any) -> Column:
        return nw.new_series("", values, backend=self._time.implementation)


def read_frame(
    data: Any,
    *,
    future: Any = None,
    hierarchy: Any = None,
    source: Source | None = None,
    **options: Any,
) -> Panel:
    """Read the series of a wide or long frame. `options` are those of `ctrs.forecast`."""
    if isinstance(data, Panel):
        return data
    codes = np.ravel(np.array(options.get("missing_values"), object))
    table = Columns(data, source, missing=[code for code in codes if isinstance(code, Real)])
    names = {role: options.pop(role, None) for role in _ROLE_OPTIONS}
    roles = assign_roles(table, **names, hierarchy=hierarchy)
    if not roles.time:
        raise ValueError(f"data has no dates in {format_names(list(table))}: add time=")
    options["calendar"] = _get_declared_calendar(data.index) if roles.time == table.levels else None
    if future is None:
        return build_panel(table, roles, group_rows(table, roles.ids), **options)
    future_table = Columns(future, Source("future"), table.missing)
    joined = _append_future(table, future_table, roles, options.get("date_order"))
    groups = group_rows(joined, roles.ids)
    panel = build_panel(joined, roles, groups, future_table.row_count, **options)
    # The result takes its library and dtypes from `table`.
    ids = [
        table[name][groups.first_rows]
        if groups.first_rows.max() < table.row_count
        else create_similar_column(column.to_list(), table[name])
        for name, column in zip(roles.ids, panel._ids, strict=True)
    ]
    return replace(panel, _ids=ids, _time=_get_time_column(table, roles))


def build_panel(
    table: Columns, roles: Roles, groups: Groups, future_row_count: int = 0, **options: Any
) -> Panel:
    """Parse the columns of `table` by their `roles`, and resample them by `options`."""
    order, step, times = options.pop("date_order", None), options.get("step"), None
    if order not in (None, *DATE_ORDERS):
        raise ValueError(f"date_order must be one of {format_names(DATE_ORDERS)}; got {order!r}")
    if roles.time:  # With a numeric step, Unix times remain numbers.
        times = read_time_columns(table, roles.time, order, allow_unix=not is_number(str(step)))
        if step is None and options.get("aggregate", "mean") == "mean":
            check_duplicate_times(table, roles, groups, times)
    ids = [table.read_ids(name)[0][groups.first_rows] for name in roles.ids]
    keys = list(zip(*(column.to_list() for column in ids), strict=True)) or [()]
    data = table.read_matrix(roles.values)
    has_value = ~np.isnan(data).all(axis=0)
    if input_columns := find_input_columns(table, roles.inputs, roles.past_inputs, has_value):
        data = np.vstack([data, encode_inputs(table, input_columns)])
    static = read_static_labels(table, roles.static_inputs, groups, keys)
    rows = Rows(
        table.source,
        groups,
        keys,
        times,
        roles.values,
        data,
        input_columns,
        static,
        future_row_count,
    )
    series_list = build_regular_series(rows, **options)
    if roles.hierarchy and options.get("fill_value") is None:
        check_common_end(series_list, table.source)
    time = _get_time_column(table, roles)
    return Panel(series_list, ids, time, table.source, create_groupings(roles))


def _get_time_column(table: Columns, roles: Roles) -> Column:
    """Return the column that defines the dtype of the result's times; integers impose none."""
    column = table[(roles.time or roles.values)[0]]
    return column if len(roles.time) == 1 else nw.new_series("", [0], backend=column.implementation)


def _append_future(table: Columns, future: Columns, roles: Roles, order: str | None) -> Columns:
    """Return the rows of both tables, with the values and inputs as float64 or categories."""
    if not (roles.inputs or roles.static_inputs):
        raise ValueError("future requires inputs=, which names the covariate columns")
    time = roles.time if roles.time[0] in future or not future.levels else future.levels[-1:]
    future.resolve_names([*time, *roles.ids, *roles.inputs])
    columns: dict[Any, Any] = {}
    for name in roles.values + roles.inputs + roles.past_inputs + roles.static_inputs:
        is_known = name in future and name not in roles.values + roles.past_inputs
        if name in roles.static_inputs or (name not in roles.values and table.is_categorical(name)):
            labels = _read_labels(future, name) if is_known else np.full(future.row_count, "")
            columns[name] = pd.Categorical(np.append(_read_labels(table, name), labels))
        else:
            numbers = future.read_numbers(name) if is_known else np.full(future.row_count, np.nan)
            columns[name] = np.append(table.read_numbers(name), numbers)
    for name, future_name in zip(roles.time + roles.ids, time + roles.ids, strict=False):
        past, new = to_pandas(table[name]), to_pandas(future[future_name])
        if past.dtype.kind == "M" and future.row_count:
            new = _convert_to_zone(future.read_times(future_name, order), past.dt.tz)
        elif not {past.dtype.kind, new.dtype.kind} <= set("iuf"):
            new = new.astype(past.dtype)
        columns[name] = pd.concat([past, new], ignore_index=True)
    return Columns(pd.DataFrame(columns))


def _read_labels(table: Columns, name: Hashable) -> NDArray[np.object_]:
    codes, labels = table.read_categories(name)
    return np.array(labels, object)[codes]


def _convert_to_zone(times: Times, zone: Any) -> pd.Series[Any]:
    """Return the future `times` in the `zone` of the history. Times without one are local to it."""
    if not times.is_dated or (zone is None and times.offsets is not None):
        raise ValueError("the times of future must be dates, with a time zone only if data has one")
    dates = pd.Series(to_dates(times.instants))
    if times.offsets is not None:
        return dates.dt.tz_localize("UTC").dt.tz_convert(zone)
    if (dates := dates.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")).hasnans:
        raise ValueError(f"future has a time that {zone} skips or repeats: give it a time zone")
    return dates


def _get_declared_calendar(index: pd.Index[Any]) -> Calendar | None:
    """Infer a calendar from `index.freq`, if `index` is too short for inference from its times."""
    step = getattr(index, "freq", None)
    if step is None or len(index) >= _FREQUENCY_SAMPLE_STEPS or index.dtype.kind == "m":
        return None
    if isinstance(index, pd.PeriodIndex):
        dates = pd.period_range(index.min(), periods=_FREQUENCY_SAMPLE_STEPS).to_timestamp()
    else:
        step = step if step.n > 0 else -step
        unit: Any = "ns" if isinstance(step, pd.offsets.Nano) else "us"  # "us" has a wider range.
        dates = pd.date_range(index.min(), periods=_FREQUENCY_SAMPLE_STEPS, freq=step, unit=unit)
    return infer_calendar(Times.from_pandas(dates))
