"""Aggregation of the rows within a step, and detection of steps with only some of their rows."""

import math
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ctrs.io.times import Floats, Ints, Times
from ctrs.timeseries.calendars import Calendar
from ctrs.timeseries.frequency_inference import count_occupied_steps, infer_calendar

type Aggregate = Literal["mean", "sum", "last"]

_MIN_OCCUPANCY = 0.5  # Fraction of a sampling schedule's times that must have a row.
_MIN_RELATIVE_COVERAGE = 0.75  # A step with fewer values, relative to the median step, is missing.
_MAX_EDGE_DEFICIT = 0.1  # Fraction of an edge step that random gaps may leave without rows.
_EDGE_SIGNIFICANCE = 0.005
_MIN_REFERENCE_STEPS = 4  # With fewer other steps, an edge is compared with the gaps between rows.
_LOCAL_COVERAGE_STEPS = 5  # Window of the median that follows a change of sampling rate.


class Coverage(NamedTuple):
    """How completely rows cover the steps from their first to their last."""

    is_first_incomplete: bool = False
    is_last_incomplete: bool = False
    expected_counts: Ints | None = None  # Rows per step; None without a sampling schedule.


def measure_coverage(calendar: Calendar, times: Times) -> Coverage:
    """Compare the sorted `times` with the steps of the binned `calendar`."""
    steps = calendar.snap_to_steps(times)[0].astype(np.intp)
    schedule = infer_calendar(times) if _has_recurring_gap(times) else None
    if schedule is None:
        return _measure_event_coverage(calendar, calendar.get_timestamps(times), steps)
    positions = schedule.to_positions(schedule.get_timestamps(times))
    slots = np.round(positions).astype(np.intp)
    occupied_count = count_occupied_steps(slots)
    occupancy = occupied_count / (np.ptp(slots) + 1)
    if (
        occupancy < _MIN_OCCUPANCY
        or occupied_count < 0.98 * len(slots)
        or np.quantile(np.abs(positions - slots), 0.9) > 0.25
    ):
        return _measure_event_coverage(calendar, calendar.get_timestamps(times), steps)

    margin = min(2 * math.ceil(calendar.step / schedule.step), len(slots)) + 1
    scheduled_slots = np.arange(slots[0] - margin, slots[-1] + margin + 1)
    scheduled_steps = calendar.snap_to_steps(schedule.get_times(scheduled_slots))[0].astype(np.intp)
    # Rows count where they are, since jitter may move one across the boundary of a step.
    expected_steps = np.sort(np.append(steps, scheduled_steps[~np.isin(scheduled_slots, slots)]))
    expected_counts = np.diff(np.searchsorted(expected_steps, np.arange(steps[0], steps[-1] + 2)))

    def is_incomplete(unobserved_steps: Ints, edge: int) -> bool:
        absent_count = np.count_nonzero(unobserved_steps == steps[edge])
        return bool(
            (1 - occupancy) ** absent_count < _EDGE_SIGNIFICANCE
            or absent_count > _MAX_EDGE_DEFICIT * expected_counts[edge]
        )

    return Coverage(
        is_incomplete(scheduled_steps[:margin], 0),
        is_incomplete(scheduled_steps[-margin:], -1),
        expected_counts,
    )


def _has_recurring_gap(times: Times) -> bool:
    """Return whether one gap length is common enough for a schedule; a cheap screening test."""
    gaps = np.diff(times.instants)
    if not gaps.size:
        return False
    # For random events, about 14% of the gaps are this close to the lower quartile.
    lower_quartile = np.quantile(gaps, 0.25, method="lower")
    return bool(np.mean(np.abs(gaps - lower_quartile) < lower_quartile / 3) > 0.25)


def _measure_event_coverage(calendar: Calendar, timestamps: Floats, steps: Ints) -> Coverage:
    """Test whether events start unusually late in the first step, or end early in the last."""
    starts = np.flatnonzero(np.diff(steps, prepend=steps[0] - 1))
    ends = np.append(starts[1:], len(steps)) - 1
    lead_times = timestamps[starts] - calendar.get_step_starts(steps[starts])
    idle_times = calendar.get_step_starts(steps[ends] + 1) - timestamps[ends]

    def is_outlier(duration: float, other_durations: Floats) -> bool:
        if len(other_durations) < _MIN_REFERENCE_STEPS:
            max_gap = np.diff(timestamps).max(initial=0) or math.inf
            return bool(duration > max(2 * max_gap, _MAX_EDGE_DEFICIT * calendar.step))
        # Waiting times of a Poisson process exceed this limit with a probability of 0.5%.
        low, median, high = np.quantile(other_durations, [0.1, 0.5, 0.9])
        limit = median + 8 * (median - low)
        return bool(duration > max(limit, high) * (1 + 1e-9))

    return Coverage(
        is_outlier(lead_times[0], lead_times[1:]), is_outlier(idle_times[-1], idle_times[:-1])
    )


def aggregate_by_step(
    data: Floats,
    steps: Ints,
    target_count: int,
    aggregate: Aggregate,
    expected_counts: Ints | None,
) -> Floats:
    """Combine the rows of each step; an empty step is NaN. `data` has shape (columns, rows).

    Covariates, which follow the first `target_count` columns, are averaged instead of summed.
    `expected_counts` is None for transactions, where a NaN cell adds nothing to a sum.
    """
    block = np.full((len(data), steps.max() + 1), math.nan)
    if expected_counts is None and (np.diff(steps) > 0).all():
        block[:, steps] = data
        return block
    row_counts = np.bincount(steps)
    for index, values in enumerate(data):
        value_rows = np.flatnonzero(~np.isnan(values))
        value_steps, is_target = steps[value_rows], index < target_count
        if aggregate == "last":
            last_rows = np.full(len(row_counts), -1)
            np.maximum.at(last_rows, value_steps, value_rows)
            block[index] = np.where(last_rows >= 0, values[last_rows], math.nan)
            continue
        sums = np.bincount(value_steps, values[value_rows], len(row_counts))
        value_counts = np.bincount(value_steps, minlength=len(row_counts))
        is_sum, has_value = is_target and aggregate == "sum", value_counts > 0
        np.divide(sums, 1 if is_sum else value_counts, block[index], where=has_value)
        if is_target and expected_counts is not None and value_rows.size:
            counts = value_counts[has_value], row_counts[has_value], expected_counts[has_value]
            block[index, has_value] *= _compute_coverage_factors(*counts, is_sum)
    if aggregate == "sum" and expected_counts is None:
        _zero_unused_columns(block[:target_count], data[:target_count])
    return block


def _compute_coverage_factors(
    value_counts: Ints, row_counts: Ints, expected_counts: Ints, is_sum: bool
) -> Floats:
    """Return each step's correction for missing readings; NaN if it has too few readings."""
    if is_sum and np.median(value_counts / row_counts) < _MIN_RELATIVE_COVERAGE:
        value_counts = row_counts  # NaN in most steps, such as at night, is not a lost reading.
    coverage = value_counts / expected_counts
    reference = np.full(len(coverage), np.median(coverage))
    if not is_sum:
        window = pd.Series(coverage).rolling(_LOCAL_COVERAGE_STEPS, min_periods=1, center=True)
        reference = np.minimum(reference, window.median().to_numpy())
    factors = 1 / coverage if is_sum else 1.0
    return np.where(coverage < _MIN_RELATIVE_COVERAGE * reference, math.nan, factors)


def _zero_unused_columns(sums: Floats, data: Floats) -> None:
    """If no row has two values, as with debits and credits, set a step's NaN `sums` to 0."""
    if (np.count_nonzero(~np.isnan(data), axis=0) <= 1).all():
        is_nan = np.isnan(sums)
        sums[is_nan & ~is_nan.all(axis=0)] = 0
