"""Conversion of rows with times and ids to regular series."""

import math
from collections.abc import Hashable, Sequence
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ctrs._core.formatting import format_count, format_names
from ctrs._core.limits import MAX_MAGNITUDE
from ctrs.io.sentinels import check_sentinels
from ctrs.io.source import Source as Source
from ctrs.io.times import Floats, Ints, Times, concatenate_times
from ctrs.timeseries.blocks import (
    Block,
    build_blocks,
    check_cell_count,
    check_empty_steps,
    find_last_steps,
    pad_with_nan,
)
from ctrs.timeseries.calendars import Calendar, UniformCalendar
from ctrs.timeseries.inputs import InputColumn, StaticLabels
from ctrs.timeseries.resampling import Aggregate
from ctrs.timeseries.rows import Rows as Rows
from ctrs.timeseries.step_assignment import StepAssignment, assign_steps, check_assignments

# Options of `build_regular_series` that accept any gaps and values as they are.
RAW_VALUES: dict[str, Any] = {"fill_value": math.nan, "missing_values": ()}


_ROW_NUMBERS = UniformCalendar(1.0, 1.0, is_dated=False)


class FutureSteps(NamedTuple):
    """Indices into the values of a series. They differ if there is a gap between the tables."""

    history_end: int  # The step after the last row of the history.
    first: int  # The first step with a row in the `future` table.


class Series(NamedTuple):
    """One column of one id, with a value or NaN for every step from its first observation."""

    id: tuple[Any, ...]  # One element per id column.
    column: Hashable
    values: Floats  # Shape (n,).
    inputs: Floats | None  # Shape (n, inputs).
    calendar: Calendar
    start: int  # Calendar index of values[0].
    id_index: int = 0  # Index of `id` among the ids of the table.
    future_steps: FutureSteps | None = None  # Set if a `future` table has rows for this id.
    input_columns: tuple[InputColumn, ...] = ()  # One per column of `inputs`.
    static: StaticLabels = ()
    prior: Any = None  # What the regression has learned from the other series of the panel.
    total: str | None = None  # The label of a total; its `id` and `column` are None where summed.

    @property
    def title(self) -> str:
        parts = [*self.id, self.column] if self.total is None else [self.total, self.column]
        return ": ".join(str(part) for part in parts if part is not None)

    @property
    def has_times(self) -> bool:
        """Whether the rows had times. Otherwise they are numbered from 1."""
        return self.calendar is not _ROW_NUMBERS

    def get_times(self, steps: Ints) -> Times:
        """Return the times of the indices `steps`, which may be past the end of `values`."""
        return self.calendar.get_times(self.start + steps)

    def convert_steps(self, calendar: Calendar) -> Ints:
        """Return the step of `calendar` that is nearest to each value."""
        indices = np.arange(len(self.values))
        if self.calendar is calendar:
            return self.start + indices
        return calendar.snap_to_steps(self.get_times(indices))[0].astype(np.int64)

    def count_observed_steps(self) -> int:
        """Return the number of steps up to and including the last value."""
        return int(np.flatnonzero(~np.isnan(self.values)).max(initial=-1)) + 1

    def slice_inputs(self, start: int, end: int) -> Floats | None:
        """Return the inputs of the steps from `start` to `end`, with NaN past the last row."""
        return None if self.inputs is None else pad_with_nan(self.inputs[start:end], end - start)

    def cut_history(self, end: int) -> Series:
        """Return the series with exactly `end` values. Its inputs continue, for the forecast."""
        inputs = None if self.inputs is None else pad_with_nan(self.inputs, end)
        return self._replace(values=pad_with_nan(self.values[:end], end), inputs=inputs)

    def select_inputs(self, is_selected: NDArray[np.bool_]) -> Series:
        """Keep the input columns `is_selected`. A removed category makes its input unknown."""
        if self.inputs is None or is_selected.all():
            return self
        inputs, names = self.inputs.copy(), [column.name for column in self.input_columns]
        for index in np.flatnonzero(~is_selected):
            is_sibling = [name == names[index] for name in names]
            inputs[np.ix_(self.inputs[:, index] > 0, is_sibling)] = math.nan
        columns = tuple(compress(self.input_columns, is_selected))
        return self._replace(
            inputs=inputs[:, is_selected] if columns else None, input_columns=columns
        )


def get_times(series_list: Sequence[Series], steps: Sequence[Ints]) -> Times:
    """Concatenate the times of the `steps` of each series, converting once per calendar."""
    calendars = {id(series.calendar): series.calendar for series in series_list}
    calendar_indices = {key: index for index, key in enumerate(calendars)}
    sizes = list(map(len, steps))
    calendar_codes = np.repeat(
        [calendar_indices[id(series.calendar)] for series in series_list], sizes
    )
    absolute_steps = np.concatenate(steps) + np.repeat(
        [series.start for series in series_list], sizes
    )
    order = np.argsort(calendar_codes, kind="stable")
    parts = np.split(
        absolute_steps[order],
        np.bincount(calendar_codes, minlength=len(calendar_indices)).cumsum()[:-1],
    )
    pairs = zip(calendars.values(), parts, strict=True)
    return concatenate_times([calendar.get_times(part) for calendar, part in pairs]).take(
        order.argsort()
    )


def get_key_column_names(id_count: int, has_multiple_columns: bool) -> list[str]:
    """Return the names of the result columns that identify a series."""
    names = ["series"] if id_count == 1 else [f"series {index + 1}" for index in range(id_count)]
    return [*names, "column" if names else "series"] if has_multiple_columns else names


def build_regular_series(
    rows: Rows,
    step: Any = None,
    calendar: Calendar | None = None,
    *,
    aggregate: Aggregate = "mean",
    fill_value: float | None = None,
    missing_values: Any = None,
    allow_excursion: bool = False,
    keep_new_series: bool = False,
) -> list[Series]:
    """Build a series per id and column. The options are those of `ctrs.forecast`.

    A series without values is dropped, unless `keep_new_series` is set and it has future rows.
    """
    groups, source, width = rows.groups, rows.source, len(rows.columns)
    _check_options(aggregate, fill_value, source)
    is_filled = fill_value is not None and not math.isnan(fill_value)
    times = None
    if rows.times is None:
        assignments = [StepAssignment(_ROW_NUMBERS, 0)] * len(rows.ids)
    else:
        groups.sort(rows.times.instants)
        times = rows.times.take(groups.order)
        assignments = assign_steps(
            times, groups.bounds, step, calendar, source, aggregate, is_filled
        )
        check_assignments(assignments, rows, aggregate, is_filled)
    data = _mask_missing_values(rows, missing_values, allow_excursion)
    if missing_count := int(np.isnan(data[:width]).sum()):
        source.emit_note(
            f"{source.name}: {format_count(missing_count, 'cell')} without a value",
            is_warning=False,
        )

    if times is None:
        blocks = [Block(part) for part in np.hsplit(data, groups.bounds[1:-1])]
    else:
        blocks = build_blocks(rows, data, times, assignments, aggregate, fill_value)
        if fill_value is None:
            check_empty_steps(blocks, rows, aggregate, assignments[0].calendar)
    series_list = _split_blocks(blocks, assignments, rows)
    return _drop_empty_series(series_list, source, keep_new_series and times is not None)


def pad_to_common_end(series_list: Sequence[Series], source: Source) -> list[Series]:
    """Extend each series with NaN up to the last time of any series."""
    if len(series_list) == 1 or not series_list[0].has_times:
        return list(series_list)
    ends = get_times(series_list, [np.array([len(series.values) - 1]) for series in series_list])
    last_steps = find_last_steps([series.calendar for series in series_list], ends)
    lengths = [
        step + 1 - series.start for step, series in zip(last_steps, series_list, strict=True)
    ]
    check_cell_count(sum(lengths), source)
    return [
        series._replace(
            values=pad_with_nan(series.values, length),
            inputs=None if series.inputs is None else pad_with_nan(series.inputs, length),
        )
        for series, length in zip(series_list, lengths, strict=True)
    ]


def _check_options(aggregate: Any, fill_value: Any, source: Source) -> None:
    if aggregate not in (aggregates := get_args(Aggregate.__value__)):
        raise ValueError(f"aggregate must be one of {format_names(aggregates)}; got {aggregate!r}")
    if fill_value is None:
        return
    if not isinstance(fill_value, Real):
        raise TypeError(f"fill_value must be a number, such as 0, or NaN; got {fill_value!r}")
    if abs(float(fill_value)) > MAX_MAGNITUDE:
        raise ValueError(
            f"{source.format_option('fill_value')} must be within ±{MAX_MAGNITUDE:g}, or NaN; "
            f"got {fill_value!r}"
        )


def _mask_missing_values(rows: Rows, missing_values: Any, allow_excursion: bool) -> Floats:
    """Return the sorted data with NaN for `missing_values`. If None, reject apparent codes."""
    data = rows.data.take(rows.groups.order, axis=1)
    numeric_names = dict(enumerate(rows.columns)) | {
        index: column.name
        for index, column in enumerate(rows.input_columns, len(rows.columns))
        if column.category is None
    }
    if missing_values is None:
        for index, name in numeric_names.items():
            is_target = index < len(rows.columns)  # The models do not filter inputs.
            check_sentinels(
                rows.data[index],
                name,
                rows.source,
                rows.groups,
                allow_excursion=allow_excursion and is_target,
                allow_rare=is_target,
            )
        return data
    codes = list(missing_values) if np.iterable(missing_values) else [missing_values]
    if not all(isinstance(code, Real) for code in codes):
        raise TypeError(f"missing_values must be numbers, such as [-999]; got {missing_values!r}")
    for index in numeric_names if codes else ():
        data[index, np.isin(data[index], np.array(codes, np.float64))] = math.nan
    return data


def _split_blocks(
    blocks: list[Block], assignments: list[StepAssignment], rows: Rows
) -> list[Series]:
    """Split each block into a series per column, starting at its first value."""
    width, series_list = len(rows.columns), []
    parts = zip(rows.ids, blocks, assignments, rows.static, strict=True)
    for group, (id_, (block, _, _), assignment, static) in enumerate(parts):
        inputs = np.ascontiguousarray(block[width:].T) if len(block) > width else None
        future_steps = _find_future_steps(rows, group, assignment)
        for column, values in zip(rows.columns, block, strict=False):
            leading_nan_count = int(np.isnan(values).argmin()) if math.isnan(values[0]) else 0
            series = Series(
                id_,
                column,
                values[leading_nan_count:],
                None if inputs is None else inputs[leading_nan_count:],
                assignment.calendar,
                int(assignment.first_step) + leading_nan_count,
                group,
                future_steps and FutureSteps(*(step - leading_nan_count for step in future_steps)),
                rows.input_columns,
                static,
            )
            series_list.append(series)
    return series_list


def _drop_empty_series(
    series_list: list[Series], source: Source, keep_new_series: bool
) -> list[Series]:
    observed = [series for series in series_list if not math.isnan(series.values[0])]
    if len(observed) == len(series_list):
        return observed
    kept, empty_titles = [], []
    end = None
    if observed and keep_new_series:
        ends = get_times(
            observed, [np.array([series.count_observed_steps() - 1]) for series in observed]
        )
        end = ends.take(np.array([ends.instants.argmax()]))
    for series in series_list:
        if not math.isnan(series.values[0]):
            kept.append(series)
        elif end is not None and (new_series := _select_future_rows(series, end)):
            kept.append(new_series)
        else:
            empty_titles.append(series.title)
    if empty_titles:
        message = f"{source.name} has no values for {format_names(empty_titles)}"
        if not observed:
            raise ValueError(message)
        source.emit_note(message)
    return kept


def _select_future_rows(series: Series, end: Times) -> Series | None:
    """Return the rows of `future` of a series without values, or else its inputs after `end`."""
    if series.future_steps is not None:
        first = series.future_steps.first
    else:
        first = max(0, find_last_steps([series.calendar], end)[0] + 1 - series.start)
        if series.inputs is None or np.isnan(series.inputs[first:]).all():
            return None
    return series._replace(
        values=series.values[first:],
        inputs=series.slice_inputs(first, len(series.values)),
        start=series.start + first,
        future_steps=FutureSteps(0, 0),
    )


def _find_future_steps(rows: Rows, group: int, assignment: StepAssignment) -> FutureSteps | None:
    if not rows.future_row_count:
        return None
    row_indices = rows.groups.order[rows.groups.bounds[group] : rows.groups.bounds[group + 1]]
    is_future = row_indices >= rows.data.shape[1] - rows.future_row_count
    if not is_future.any():
        return None
    steps = np.arange(len(row_indices)) if assignment.steps is None else assignment.steps
    first_step = int(steps[is_future].min())
    return FutureSteps(min(first_step, int(steps[~is_future].max(initial=0)) + 1), first_step)
