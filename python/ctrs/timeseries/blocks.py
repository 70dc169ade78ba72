"""Construction of the regular array of each id: aggregation, incomplete steps and empty steps."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctrs._core.formatting import format_count, format_names
from ctrs._core.limits import MAX_CELLS
from ctrs.io.source import Source
from ctrs.io.times import Floats, Ints, Times
from ctrs.timeseries.calendars import Calendar
from ctrs.timeseries.omitted_zeros import has_omitted_zeros
from ctrs.timeseries.resampling import Aggregate, Coverage, aggregate_by_step, measure_coverage
from ctrs.timeseries.rows import Rows
from ctrs.timeseries.step_assignment import StepAssignment, get_distinct_times

_MAX_ABSENT_FRACTION = 0.02  # Of the rows of a sum. Below it, `fill_value` hardly matters.


class Block(NamedTuple):
    """The columns of one id on its calendar."""

    data: Floats  # Shape (columns + inputs, steps).
    row_counts: Ints | None = None  # Source rows per step; None if there is one in each.
    expected_counts: Ints | None = None  # Rows per step on the id's sampling schedule.


def build_blocks(
    rows: Rows,
    data: Floats,
    times: Times,
    assignments: list[StepAssignment],
    aggregate: Aggregate,
    fill_value: float | None,
) -> list[Block]:
    """Aggregate the sorted rows of each id by step, and fill its empty steps."""
    width, calendar = len(rows.columns), assignments[0].calendar
    is_filled = fill_value is not None and not math.isnan(fill_value)
    is_incomplete = np.zeros(len(times), bool)
    has_value = ~np.isnan(data[:width]).all(axis=0)
    if calendar.is_binned and has_value.any():
        # Rows without a value may be future inputs, so they do not complete a step.
        observed_times = get_distinct_times(times.take(np.flatnonzero(has_value)))
        is_incomplete = _find_incomplete_rows(
            calendar.snap_to_steps(times)[0],
            calendar.snap_to_steps(observed_times)[0],
            measure_coverage(calendar, observed_times),
        )
        _report_incomplete_rows(is_incomplete, has_value, calendar, rows.source)

    blocks = []
    coverages: dict[bytes, Coverage] = {}
    for assignment, (low, high) in zip(
        assignments, pairwise(rows.groups.bounds.tolist()), strict=True
    ):
        if assignment.steps is None and not calendar.is_binned:
            blocks.append(Block(data[:, low:high]))
            continue
        steps = np.arange(high - low) if assignment.steps is None else assignment.steps
        steps, expected_counts = steps.astype(np.intp), None
        if calendar.is_binned and (not is_filled or np.isnan(data[:width, low:high]).any()):
            part = times.take(slice(low, high))
            if (key := part.values.tobytes()) not in coverages:
                coverages[key] = measure_coverage(assignment.calendar, part)
            expected_counts = coverages[key].expected_counts
            if expected_counts is not None and is_filled:
                expected_counts = np.bincount(steps)  # Only an explicit NaN is a missing reading.
            elif expected_counts is not None:
                is_incomplete[low:high] |= _find_incomplete_rows(steps, steps, coverages[key])
        block = aggregate_by_step(data[:, low:high], steps, width, aggregate, expected_counts)
        block[:width, steps[is_incomplete[low:high]]] = math.nan
        # The forecast begins with an incomplete last step. With inputs, NaN has that meaning.
        length = max(1, len(block.T) - int(is_incomplete[high - 1] and len(block) == width))
        blocks.append(Block(block[:, :length], np.bincount(steps)[:length], expected_counts))

    if fill_value is None or not is_filled or not has_value.any():
        return blocks
    history_times = times.take(np.flatnonzero(has_value & ~is_incomplete))
    last_steps = find_last_steps([assignment.calendar for assignment in assignments], history_times)
    lengths = [
        max(0, step + 1 - int(assignment.first_step))
        for step, assignment in zip(last_steps, assignments, strict=True)
    ]
    check_cell_count(sum(lengths) * len(data), rows.source)
    return [
        _fill_empty_steps(block, width, length, fill_value)
        for block, length in zip(blocks, lengths, strict=True)
    ]


def _find_incomplete_rows(
    steps: Floats | Ints, observed_steps: Floats | Ints, coverage: Coverage
) -> NDArray[np.bool_]:
    """Return a mask of the `steps` that equal an incomplete first or last of `observed_steps`."""
    edges = observed_steps[[0, -1]]
    return np.isin(steps, edges[[coverage.is_first_incomplete, coverage.is_last_incomplete]])


def _report_incomplete_rows(
    is_incomplete: NDArray[np.bool_],
    has_value: NDArray[np.bool_],
    calendar: Calendar,
    source: Source,
) -> None:
    if is_incomplete[has_value].all():
        raise ValueError(
            f"{source.name} has no complete step of {calendar}: "
            f"reduce {source.format_option('step')}"
        )
    if row_count := int(is_incomplete.sum()):
        source.emit_note(
            f"{source.name}: {format_count(row_count, 'row')} excluded "
            "in an incomplete first or last step",
            is_warning=False,
        )


def find_last_steps(calendars: list[Calendar], times: Times) -> list[int]:
    """Return the last step of each calendar that is not after the latest of `times`."""
    end = times.take(np.array([times.instants.argmax()]))
    last_steps = {}
    for key, calendar in {id(calendar): calendar for calendar in calendars}.items():
        step = calendar.snap_to_steps(end)[0].astype(np.intp)
        is_late = not calendar.is_binned and calendar.to_timestamps(step)[0] > (
            calendar.get_timestamps(end)[0] + 0.01 * calendar.step
        )
        last_steps[key] = int(step[0]) - int(is_late)
    return [last_steps[id(calendar)] for calendar in calendars]


def check_cell_count(cell_count: int, source: Source) -> None:
    if cell_count > MAX_CELLS:
        raise ValueError(
            f"{source.name} would require {cell_count:,} values to extend each series to the last "
            f"time; the limit is {MAX_CELLS:,}: increase {source.format_option('step')}"
        )


def pad_with_nan(array: Floats, length: int) -> Floats:
    """Extend the first axis of `array` to at least `length`."""
    if length <= len(array):
        return array
    return np.concatenate([array, np.full((length - len(array), *array.shape[1:]), math.nan)])


def _fill_empty_steps(block: Block, width: int, length: int, fill_value: float) -> Block:
    """Set the first `width` columns to `fill_value` in the empty steps among the first `length`."""
    data = np.ascontiguousarray(pad_with_nan(block.data.T, length).T)
    is_empty = np.ones(len(data.T), bool)
    is_empty[: len(block.data.T)] = False if block.row_counts is None else block.row_counts == 0
    is_empty[length:] = False
    data[:width, is_empty] = fill_value
    return Block(data)


def check_empty_steps(
    blocks: list[Block], rows: Rows, aggregate: Aggregate, calendar: Calendar
) -> None:
    """Raise ValueError if the absent rows may be zeros as well as missing readings."""
    if calendar.is_binned and aggregate != "sum":
        return
    samples, gap_masks, absent_count, total_count = [], [], 0, 0
    for data, row_counts, expected_counts in blocks:
        if row_counts is None:
            total_count += len(data.T)
            continue
        # Steps before the first value and after the last one are not part of the history.
        has_value = ~np.isnan(data[: len(rows.columns)]).all(axis=0)
        history = slice(has_value.argmax(), len(has_value) - has_value[::-1].argmax())
        counts = row_counts[history]
        expected = np.ones_like(counts) if expected_counts is None else expected_counts[history]
        absent_count += int((expected - counts).clip(0).sum())
        total_count += int(expected.sum())
        if not counts.all():
            samples.append(data[:, history][:, counts > 0])
            gap_masks.append(np.diff(np.flatnonzero(counts), append=0) > 1)
    if aggregate == "sum" and absent_count > _MAX_ABSENT_FRACTION * total_count:
        reason = "and a sum depends on their values"
    elif columns := [
        column
        for index, column in enumerate(rows.columns if samples else ())
        if has_omitted_zeros([sample[index] for sample in samples], gap_masks)
    ]:
        reason = f"and the values of {format_names(columns)} suggest that zeros were omitted"
    else:
        return
    source, hint = rows.source, ""
    has_shared_steps = any(
        block.row_counts.max() > 1 for block in blocks if block.row_counts is not None
    )
    if has_shared_steps and aggregate != "sum":
        hint = (
            f"; for transactions, also set {source.format_option('step')} "
            f"and {source.format_option('aggregate')} to sum them"
        )
    raise ValueError(
        f"{source.name} has no row for {absent_count:,} of {total_count:,} times, {reason}: "
        f"add {source.format_option('fill_value', '0')} if no row means 0, as in sales, or "
        f"{source.format_option('fill_value', 'NaN')} if the value is unknown{hint}"
    )
