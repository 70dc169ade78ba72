"""Assignment of a calendar to each id, and of a step to each of its rows."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctrs._core.formatting import format_count, quote_text
from ctrs._core.limits import MAX_CELLS
from ctrs.io.source import Source
from ctrs.io.times import WEEK, Floats, Ints, Offsets, Times
from ctrs.timeseries.calendars import Calendar, WeeklyCalendar
from ctrs.timeseries.frequency_inference import (
    align_calendar,
    count_mismatches,
    count_occupied_steps,
    create_calendar,
    infer_calendar,
)
from ctrs.timeseries.resampling import Aggregate
from ctrs.timeseries.rows import Rows

MAX_STEPS_PER_ROW = 100


class StepAssignment(NamedTuple):
    calendar: Calendar
    first_step: float
    steps: Floats | None = None  # Zero-based step of each row; None if the rows are consecutive.
    off_grid_count: int = 0


def assign_steps(
    times: Times,
    bounds: Ints,
    step: Any,
    common: Calendar | None,
    source: Source,
    aggregate: Aggregate,
    is_filled: bool,
) -> list[StepAssignment]:
    """Assign each group a calendar and steps, reusing the longest group's calendar if it fits.

    If `is_filled`, a group's own times may be too sparse to show a calendar, so all groups share
    that of the whole table.
    """
    longest_index = int(np.diff(bounds).argmax())
    reference = times.take(slice(bounds[longest_index], bounds[longest_index + 1]))
    if is_filled:
        reference = get_distinct_times(times)
    if step is not None:
        common = create_calendar(step, reference, has_events=aggregate == "sum")
        if common is None:
            expected = (
                "a duration or frequency, such as 15min, 7D or MS"
                if times.is_dated
                else "a positive number"
            )
            raise ValueError(
                f"{source.format_option('step')} must be {expected}; got {quote_text(step)}"
            )
    common = common or infer_calendar(reference)
    if common is None:
        raise ValueError(
            f"{source.name} has only one time: "
            f"set the step length with {source.format_option('step')}"
        )
    if len(bounds) == 2:
        return [_snap_to_calendar(common, times)]

    codes, distinct = pd.factorize(common.get_timestamps(times))
    nearest = np.floor(common.to_positions(distinct) + 0.5).clip(-1e15, 1e15)
    is_off_grid = (
        np.abs(common.to_timestamps(nearest.astype(np.intp)) - distinct) > 1e-6 * common.step
    )
    steps, starts = nearest[codes], bounds[:-1]
    is_off_grid = is_off_grid[codes]
    if isinstance(common.zone, Offsets):
        is_off_grid |= common.zone.get_offsets(times.instants) != times.offsets
    is_on_grid = ~np.logical_or.reduceat(is_off_grid, starts)
    is_gap = np.diff(steps, prepend=0) != 1
    is_gap[starts] = False
    gap_counts = np.add.reduceat(is_gap, starts, dtype=np.intp)
    # A few gaps are missing rows. Many may indicate another step length, or closed days.
    has_few_gaps = gap_counts <= (1 if common.step < WEEK else np.diff(bounds) / 3)

    assignments = []
    cache: dict[bytes, StepAssignment] = {}
    for group, (low, high) in enumerate(zip(starts.tolist(), bounds[1:].tolist(), strict=True)):
        if is_on_grid[group] and has_few_gaps[group]:
            relative_steps = steps[low:high] - steps[low] if gap_counts[group] else None
            assignments.append(StepAssignment(common, steps[low], relative_steps))
            continue
        part = times.take(slice(low, high))
        key = part.values.tobytes() + part.instants[-1:].tobytes()
        if key not in cache:
            shared = common if is_on_grid[group] else align_calendar(common, part)
            cache[key] = _snap_to_calendar(
                shared if step is not None or is_filled else _select_calendar(shared, part), part
            )
        assignments.append(cache[key])
    return assignments


def get_distinct_times(times: Times) -> Times:
    return times.take(np.unique(times.instants, return_index=True)[1])


def _snap_to_calendar(calendar: Calendar, times: Times) -> StepAssignment:
    steps, off_grid_count = calendar.snap_to_steps(times)
    first_step = steps.min()
    return StepAssignment(
        calendar,
        first_step,
        steps - first_step if (np.diff(steps) != 1).any() else None,
        off_grid_count,
    )


def _select_calendar(common: Calendar, times: Times) -> Calendar:
    """Return `common`, unless the calendar inferred from `times` clearly fits better."""
    if len(times) < 5 or not count_mismatches(common, times):
        return common
    inferred = infer_calendar(times) or common
    steps = inferred.snap_to_steps(times)[0]
    is_dense = count_occupied_steps(steps) >= 0.9 * (np.ptp(steps) + 1) or isinstance(
        inferred, WeeklyCalendar
    )
    return (
        inferred
        if is_dense
        and count_occupied_steps(steps) >= count_occupied_steps(common.snap_to_steps(times)[0])
        else common
    )


def check_assignments(
    assignments: list[StepAssignment], rows: Rows, aggregate: Aggregate, is_filled: bool
) -> None:
    """Reject a step count far above the row count; report skipped, merged and off-grid rows."""
    source, length = rows.source, rows.data.shape[1]
    irregular_steps = {
        group: assignment.steps
        for group, assignment in enumerate(assignments)
        if assignment.steps is not None
    }
    merged = sum(len(steps) - count_occupied_steps(steps) for steps in irregular_steps.values())
    skipped = sum(
        steps.max() + 1 - count_occupied_steps(steps) for steps in irregular_steps.values()
    )
    total = length - merged + skipped
    widest = max(irregular_steps, key=lambda group: irregular_steps[group].max(), default=0)
    calendar = assignments[widest].calendar
    if skipped and total > max(10_000, min(MAX_STEPS_PER_ROW * length, MAX_CELLS / len(rows.data))):
        gap_index = rows.groups.bounds[widest] + np.diff(irregular_steps[widest]).argmax()
        raise ValueError(
            f"{source.name} would require {total:,.0f} steps of {calendar} for {length:,} rows, "
            "with the widest gap between "
            f"{source.format_rows(*rows.groups.order[gap_index : gap_index + 2])}: "
            f"correct that time, or add {source.format_option('step')}{source.ignore_times_hint}"
        )
    off_grid_count = sum(assignment.off_grid_count for assignment in assignments)
    verb = "averaged" if aggregate == "mean" else "combined"
    changes = {
        "{} filled" if is_filled else "{} counted as missing": (int(skipped), "skipped step"),
        f"{{}} {verb} with another at the same step": (merged, "row"),
        "{} moved to the nearest step": (off_grid_count, "uneven time"),
    }
    if messages := [
        text.format(format_count(*amount)) for text, amount in changes.items() if amount[0]
    ]:
        is_warning = bool(merged) and aggregate == "mean" and not calendar.is_binned
        source.emit_note(
            f"{source.name}: steps of {calendar}; {'; '.join(messages)}", is_warning=is_warning
        )
