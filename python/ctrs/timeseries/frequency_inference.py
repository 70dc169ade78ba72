"""Calendar inference from timestamps that may have gaps or jitter."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta, tzinfo
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from ctrs.io.times import (
    DAY,
    HOUR,
    ONE_DAY,
    SECOND,
    WEEK,
    Floats,
    Ints,
    Offsets,
    Times,
    get_weekday,
    to_dates,
)
from ctrs.timeseries.calendars import (
    WORKDAYS,
    Calendar,
    MonthlyCalendar,
    UniformCalendar,
    WeeklyCalendar,
)

_MIN_STEP = 1e-100  # Prevents overflow of step counts.
_CLOSURE_SIGNIFICANCE = 0.02  # Significance level for treating an always-empty time slot as closed.
_RECENT_MONTH_COUNT = 36
_MAX_STRAY_FRACTION = 0.1  # A time of the week with fewer rows, relative to the others, is closed.
_MIN_WORKDAY_COUNT = 12  # Fewer random days avoid all weekends with a probability above 2%.
_MAX_SPARSE_GAP_STEPS = 10  # Longer gaps, in units below an hour, are the clock's resolution.
_OFFSET_SAMPLE_STEPS = 60  # Enough steps to include weekends and month ends.
_FIXED_OFFSETS = (pd.offsets.Tick, pd.offsets.Day, pd.offsets.Week)


def infer_calendar(times: Times) -> Calendar | None:
    """Infer the calendar of the sorted `times`. Return None if all times are equal."""
    if not _compute_gaps(times.instants).size:
        return None
    if not times.is_dated:
        step = _estimate_step(times.values, min_unit=1)
        return UniformCalendar(_find_anchor(times.values, step), step, is_dated=False)
    if times.offsets is None:
        return _infer_from_timestamps(times.values)
    zone = _get_zone(times)
    utc_calendar = replace(_infer_from_timestamps(times.instants), zone=zone, local=False)
    local = np.sort(times.values)
    divides_hour = isinstance(utc_calendar, UniformCalendar) and HOUR % utc_calendar.length == 0
    if not _compute_gaps(local).size or (
        divides_hour and not count_mismatches(utc_calendar, times)
    ):
        return utc_calendar
    local_calendar = replace(_infer_from_timestamps(local), zone=zone)
    if isinstance(local_calendar, UniformCalendar) and (
        divides_hour or HOUR % local_calendar.length == 0
    ):
        return utc_calendar  # In local time, the end of DST would map two rows to one step.
    return _select_local_or_utc(local_calendar, utc_calendar, times)


def create_calendar(step: Any, times: Times, *, has_events: bool = False) -> Calendar | None:
    """Create a calendar with the user's `step`. Return None if it is invalid for `times`.

    With `has_events`, any off-grid time belongs to the step that contains it, not to the nearest.
    """
    try:
        calendar = _parse_dated_step(step, times) if times.is_dated else _parse_numeric_step(step)
    except ValueError, TypeError, OverflowError:
        return None
    if calendar is None:
        return None
    calendar = replace(calendar, zone=_get_zone(times))
    gaps = _compute_gaps(times.instants)
    is_binned = bool(gaps.size and calendar.step >= 1.5 * np.median(gaps))
    if isinstance(calendar, MonthlyCalendar):
        is_binned |= count_occupied_steps(to_dates(times.values, "M").view(np.int64)) < (
            0.9 * (gaps.size + 1) / len(calendar.days)
        )
        is_binned |= has_events
    elif isinstance(calendar, WeeklyCalendar):
        is_binned |= calendar.snap_to_steps(times)[1] > 0
    else:
        coherence = abs(_compute_mean_phasor(times.values, calendar.step))
        is_binned |= coherence < (0.98 if has_events else 0.5)
    return align_calendar(replace(calendar, is_binned=is_binned), times)


def _parse_numeric_step(step: Any) -> Calendar | None:
    length = float(step)
    return UniformCalendar(0.0, length, is_dated=False) if _MIN_STEP <= length < 1e100 else None


def _parse_dated_step(step: Any, times: Times) -> Calendar | None:
    """Parse a duration, or a pandas offset or its alias. Steps begin on the first day."""
    first_day = pd.Timestamp(to_dates(times.values[:1], "D")[0]).as_unit("us")
    if isinstance(step, str):
        if step.strip().isdecimal():
            return None
        if weeks := re.fullmatch(r"(\d*) ?[Ww]", step):  # Without a weekday, it is a duration.
            step = pd.offsets.Week(int(weeks[1] or 1))
        with suppress(ValueError):  # Offsets come first: Timedelta reads "1MS" as a millisecond.
            step = to_offset(step)
    is_labelled_by_end = False
    if isinstance(step, pd.offsets.BaseOffset):
        if step.n < 1:
            return None
        if not isinstance(step, _FIXED_OFFSETS):
            return _create_offset_calendar(step, first_day)
        if isinstance(step, pd.offsets.Week):
            is_labelled_by_end = "-" in step.rule_code  # In pandas, "W-FRI" ends on Friday.
            first_day, step = step.base.rollforward(first_day), pd.offsets.Day(7 * step.n)
        step = pd.Timedelta(step.nanos, "ns")
    if not isinstance(step, str | timedelta | np.timedelta64):
        return None
    length = pd.Timedelta(step) / pd.Timedelta(1, "us")
    origin = float(first_day.to_datetime64().astype(np.int64))
    label_offset = length - DAY if is_labelled_by_end else 0.0
    return UniformCalendar(origin, length, label_offset) if length >= 1 else None


def _create_offset_calendar(offset: pd.offsets.BaseOffset, first_day: pd.Timestamp) -> Calendar:
    """Infer the calendar of `offset` from a sample of its timestamps."""
    is_month_end = offset.base.rollforward(pd.Timestamp(2024, 1, 20)).day > 25
    start = first_day if is_month_end else offset.base.rollback(first_day)
    dates = pd.date_range(start, periods=_OFFSET_SAMPLE_STEPS, freq=offset, unit="us")
    if dates[-1] - dates[0] < pd.Timedelta(weeks=4 * offset.n):  # For example, business hours.
        dates = pd.date_range(start, start + pd.Timedelta(weeks=4 * offset.n), freq=offset)
    return _infer_from_timestamps(Times.from_pandas(dates).values)


def align_calendar(calendar: Any, times: Times) -> Any:
    """Return a calendar with the step length of `calendar`, anchored to `times`."""
    zone = _get_zone(times)
    if calendar.is_binned:  # All series share the bins, so only the time base is chosen.
        if zone is None or not calendar.local or HOUR % calendar.step:
            return replace(calendar, zone=zone)
        utc_offset = times.values[0] - times.instants[0]
        if isinstance(calendar, UniformCalendar):
            return replace(calendar, origin=calendar.origin - utc_offset, zone=zone, local=False)
        return replace(calendar, zone=zone)
    if isinstance(calendar, MonthlyCalendar):
        if len(calendar.days) > 1:
            return replace(calendar, zone=zone)
        return replace(
            _fit_monthly_calendar(np.sort(times.values), calendar.month_interval), zone=zone
        )
    if isinstance(calendar, WeeklyCalendar):
        if calendar.snap_to_steps(times)[1] <= _MAX_STRAY_FRACTION / 2 * len(times):
            return replace(calendar, zone=zone)
        calendar = UniformCalendar(0.0, calendar.step)

    def anchor_calendar(local: bool) -> UniformCalendar:
        origin = _find_anchor(times.values if local else times.instants, calendar.length)
        return replace(calendar, origin=origin, zone=zone, local=local)

    if zone is None or HOUR % calendar.length == 0:
        return anchor_calendar(local=zone is None)
    return _select_local_or_utc(anchor_calendar(local=True), anchor_calendar(local=False), times)


def count_mismatches(calendar: Calendar, times: Times) -> float:
    """Count empty steps, duplicate rows and off-grid rows."""
    steps, off_grid_count = calendar.snap_to_steps(times)
    occupied_count = count_occupied_steps(steps)
    return float(np.ptp(steps) + 1 - occupied_count) + len(times) - occupied_count + off_grid_count


def count_occupied_steps(steps: Floats | Ints) -> int:
    return 1 + int(np.count_nonzero(np.diff(steps)))


def _get_zone(times: Times) -> tzinfo | Offsets | None:
    if times.zone or times.offsets is None:
        return times.zone
    return Offsets.from_samples(times.instants, times.offsets)


def _select_local_or_utc(
    local_calendar: Calendar, utc_calendar: Calendar, times: Times
) -> Calendar:
    """Select the calendar with fewer mismatches. On a tie, prefer timestamps aligned to a step."""

    def compute_sort_key(calendar: Calendar) -> tuple[float, bool]:
        return count_mismatches(calendar, times), bool(
            calendar.get_timestamps(times)[-1] % min(calendar.step, DAY)
        )

    return min(local_calendar, utc_calendar, key=compute_sort_key)


def _infer_from_timestamps(timestamps: Floats) -> Calendar:
    gaps = _compute_gaps(timestamps)
    if gaps.min() >= 25 * DAY and _is_monthly(timestamps):
        months = to_dates(timestamps, "M").astype(np.float64)
        return _fit_monthly_calendar(timestamps, round(_estimate_step(months, min_unit=1)))
    step = max(1.0, round(_estimate_step(timestamps, min_unit=60 * SECOND)))
    uniform, times = UniformCalendar(_find_anchor(timestamps, step), step), Times(timestamps, True)
    if not (gaps != step).any():
        return uniform
    candidates: list[Calendar]
    if gaps.min() >= 5 * DAY:
        candidates = [
            *_propose_intramonth_calendars(timestamps),
            *_propose_nth_weekday_calendars(timestamps),
        ]
    else:
        candidates = list(_propose_weekly_calendars(uniform, timestamps))
    candidates += _propose_strided_calendars(timestamps)
    return min([uniform, *candidates], key=lambda calendar: count_mismatches(calendar, times))


def _is_monthly(timestamps: Floats) -> bool:
    """Return whether `timestamps` follow calendar months instead of a fixed step like 28 days."""
    days = np.unique(to_dates(timestamps, "D"))
    months = days.astype("M8[M]")
    if len(months) < 2:
        return False
    if (
        np.ptp((days - months) // ONE_DAY) == 0
        or ((days + ONE_DAY).astype("M8[M]") != months).all()
    ):
        return True
    gaps = _compute_gaps(timestamps)
    return bool(np.diff(months).all() and (gaps % gaps.min()).any())


def _propose_nth_weekday_calendars(timestamps: Floats) -> Iterator[MonthlyCalendar]:
    """Yield a monthly calendar, such as each third Friday, if it matches `timestamps` exactly."""
    months = to_dates(timestamps, "M").astype(np.float64)
    if len(timestamps) > 3 and np.diff(months).all():
        calendar = _fit_monthly_calendar(timestamps, round(_estimate_step(months)))
        if (
            calendar.to_timestamps(calendar.snap_to_steps(Times(timestamps))[0].astype(np.intp))
            == timestamps
        ).all():
            yield calendar


def _fit_monthly_calendar(timestamps: Floats, month_interval: int) -> MonthlyCalendar:
    """Fit one day per `month_interval` months: the simplest rule that matches most recent days."""
    month_indices = to_dates(timestamps, "M").astype(np.float64)
    first_month = int(_find_anchor(month_indices, month_interval)) % month_interval
    dates = to_dates(timestamps[-_RECENT_MONTH_COUNT:], "D")
    modal_day = int(np.bincount((dates - dates.astype("M8[M]")).astype(np.intp)).argmax())
    last_weekday = "".join("01"[int(day == get_weekday(dates[-1:])[0])] for day in range(7))

    # Evaluate each rule with an interval of one month, regardless of `month_interval`.
    rules = [MonthlyCalendar(1, 0, (day,), 0.0) for day in (30, modal_day)]
    steps, expected = dates.astype("M8[M]").astype(np.intp), dates.astype(np.int64) * DAY

    def count_matches(rule: MonthlyCalendar) -> int:
        return int(np.count_nonzero(rule.to_timestamps(steps) == expected))

    if max(map(count_matches, rules)) < len(dates):
        rules += [rule for day in (30, 0, modal_day) for rule in _create_workday_calendars((day,))]
        if len(dates) > 3:
            rules += [MonthlyCalendar(1, 0, (day,), 0.0, last_weekday) for day in (0, 7, 14, 21)]
            rules.append(MonthlyCalendar(1, 0, (30,), 0.0, last_weekday, "modifiedpreceding"))
    best = max(rules, key=count_matches)
    if 2 * count_matches(best) <= len(dates):
        best = rules[1]
    return replace(
        best,
        month_interval=month_interval,
        first_month=first_month,
        time_of_day=float(timestamps[-1] % DAY),
    )


def _create_workday_calendars(days: tuple[int, ...]) -> Iterator[MonthlyCalendar]:
    yield MonthlyCalendar(1, 0, days, 0.0, WORKDAYS, "modifiedpreceding")
    yield MonthlyCalendar(1, 0, days, 0.0, WORKDAYS, "modifiedfollowing")


def _propose_intramonth_calendars(timestamps: Floats) -> Iterator[MonthlyCalendar]:
    """Yield calendars with 2 or 3 days per month, such as the 1st and 15th, rolled or not."""
    dates = to_dates(timestamps, "D")
    months = dates.astype("M8[M]")
    is_month_end = (dates + ONE_DAY).astype("M8[M]") != months
    counts = np.bincount(np.where(is_month_end, 30, (dates - months).astype(np.intp)), minlength=31)
    for days_per_month in (2, 3):
        if len(timestamps) < 2 * days_per_month:
            continue
        days = tuple(sorted(np.argsort(-counts, kind="stable")[:days_per_month].tolist()))
        if np.diff(days, append=days[0] + 31).min() < 7:
            continue
        for rule in (MonthlyCalendar(1, 0, days, 0.0), *_create_workday_calendars(days)):
            if rule.snap_to_steps(Times(timestamps))[1] <= len(timestamps) / 10:
                yield replace(rule, time_of_day=float(timestamps[-1] % DAY))


def _propose_weekly_calendars(
    uniform: UniformCalendar, timestamps: Floats
) -> Iterator[WeeklyCalendar]:
    """Yield calendars that exclude the times of day and of week that never have a row."""
    steps, off_grid_count = uniform.snap_to_steps(Times(timestamps, True))
    # Times may be nonuniform by design (7:30, 12:00, 19:00), or jitter around a uniform grid.
    snapped = (
        [uniform.to_timestamps(steps.astype(np.intp))]
        if off_grid_count and DAY % uniform.length == 0
        else []
    )
    if np.ptp(timestamps) < 3 * DAY / 2 or uniform.length < SECOND:
        return
    for observed in map(_remove_stray_times, (timestamps, *snapped)):
        slots = np.unique(observed % WEEK)
        hours, days = np.unique(slots % DAY), np.unique(slots // DAY)
        if len(hours) > len(observed) / 2:
            continue
        calendar = _create_weekly_calendar(np.arange(7), hours)
        if len(hours) * uniform.length != DAY or off_grid_count:
            if not _is_closure_significant(calendar, uniform, observed, DAY):
                continue
            yield calendar
        workdays = _create_weekly_calendar(np.array([0, 1, 4, 5, 6]), hours)
        if np.isin(days, (2, 3)).sum() == 0 and _has_closed_weekends(observed):
            yield (calendar := workdays)
        for finer in (_create_weekly_calendar(days, hours), WeeklyCalendar(tuple(slots.tolist()))):
            has_fewer_slots = len(finer.slots) < len(calendar.slots)
            if has_fewer_slots and _is_closure_significant(finer, calendar, observed, WEEK):
                yield (calendar := finer)


def _remove_stray_times(timestamps: Floats) -> Floats:
    """Return the distinct `timestamps`, except those at a rarely used time of the week."""
    observed = np.unique(timestamps)
    _, slots, counts = np.unique(observed % WEEK, return_inverse=True, return_counts=True)
    # A slot with rows in both of the last two weeks has newly opened.
    recent_counts = np.bincount(slots[observed > observed[-1] - 2 * WEEK], minlength=len(counts))
    is_stray = (counts <= _MAX_STRAY_FRACTION * np.median(counts[slots])) & (recent_counts < 2)
    return observed[~is_stray[slots]]


def _propose_strided_calendars(timestamps: Floats) -> Iterator[WeeklyCalendar]:
    """Yield a calendar with every nth time of a weekly one, such as every second weekday."""
    observed = np.unique(timestamps)
    hours, days = np.unique(observed % DAY), np.unique(observed % WEEK // DAY)
    if len(days) == 7 or len(observed) < 2 * len(hours) * len(days):
        return
    weekly = _create_weekly_calendar(days, hours)
    steps = np.round(weekly.to_positions(observed)).astype(np.intp)
    stride = int(np.gcd.reduce(np.diff(steps)))
    if stride > 1 and len(weekly.slots) > 1 and np.median(np.diff(steps)) == stride:
        first_step = steps[0] % stride
        slots = weekly.to_timestamps(first_step + stride * np.arange(len(weekly.slots)))
        yield WeeklyCalendar(tuple(slots.tolist()), stride * WEEK)


def _create_weekly_calendar(days: Any, hours: Floats) -> WeeklyCalendar:
    return WeeklyCalendar(tuple((days[:, None] * DAY + hours).ravel().tolist()))


def _has_closed_weekends(observed: Floats) -> bool:
    """Return whether weekends are closed: over two weeks, or one weekend with no other gap."""
    days = np.unique(observed // DAY)
    workday_count = np.busday_count(*to_dates(observed[[0, -1]], "D")) + 1
    has_weekend = np.ptp(days) + 1 > workday_count
    has_enough_days = len(days) >= min(_MIN_WORKDAY_COUNT, 0.8 * workday_count)
    return bool(
        (np.ptp(observed) >= 2 * WEEK and has_enough_days)
        or (has_weekend and len(days) == workday_count)
    )


def _is_closure_significant(
    finer: WeeklyCalendar, coarser: Calendar, observed: Floats, cycle: float
) -> bool:
    """Return whether random missing rows are unlikely to explain the steps that `finer` omits."""
    cycle_count = np.ptp(observed) // cycle
    steps = np.ptp(finer.to_positions(observed[[0, -1]])) + 1
    # Count missing steps twice, to offset the selection bias of `finer`.
    missing_fraction = (2 * (steps - len(observed)) + 0.5) / (2 * steps - len(observed) + 1)
    longest_closure = (
        np.diff(coarser.to_positions(finer.to_timestamps(np.arange(len(finer.slots) + 1)))).max()
        - 1
    )
    # Missing rows are autocorrelated, so a long closure counts as at most two steps.
    p_value = missing_fraction ** (cycle_count * np.clip(longest_closure, 1, 2)) * (
        len(finer.slots) * cycle / WEEK + 1
    )
    return bool(cycle_count >= 2 and p_value < _CLOSURE_SIGNIFICANCE)


def _compute_gaps(values: Floats) -> Floats:
    gaps = np.diff(values)
    return gaps[gaps > _MIN_STEP]


def _compute_mean_phasor(values: Floats, step: float) -> complex:
    """Return the circular mean of `values` modulo `step`: its angle is the mean phase."""
    return complex(np.exp(2j * np.pi * ((values - values[-1]) / step)).mean())


def _find_anchor(values: Floats, step: float) -> float:
    """Return the element of `values` whose phase is closest to the mean phase."""
    if not ((values - values[-1]) % step).any():
        return float(values[-1])
    phase_offsets = (values - values[-1]) / step - np.angle(_compute_mean_phasor(values, step)) / (
        2 * np.pi
    )
    return float(values[np.abs(phase_offsets - np.round(phase_offsets)).argmin()])


def _find_sparse_grid_step(gaps: Floats) -> float:
    """Return the greatest common divisor of `gaps`, or 0 if they vary as little as jitter does."""
    lower_quartile, upper_quartile = np.quantile(gaps, [0.25, 0.75])
    if upper_quartile < 1.5 * lower_quartile or (gaps % 1).any() or gaps.max() > 2**62:
        return 0.0
    return float(np.gcd.reduce(gaps.astype(np.int64)))


def _estimate_step(values: Floats, min_unit: float = math.inf) -> float:
    """Estimate the step length of `values`, allowing for gaps, jitter and rounding.

    If no grid fits, `values` may be a sparse sample of a grid of at least `min_unit`.
    """
    gaps = _compute_gaps(values)
    lower_quartile = np.quantile(gaps, 0.25, method="lower")
    single_step_gaps = gaps[(gaps >= 0.5 * lower_quartile) & (gaps < 1.75 * lower_quartile)]
    median = float(np.quantile(single_step_gaps, 0.5, method="lower"))
    if not (gaps % median).any():
        return median
    # Jitter cancels in the mean, whereas an error in the median accumulates over the series.
    steps = np.round(gaps / median)
    mean = float(gaps[steps <= 3].sum() / steps[steps <= 3].sum())
    overall_mean = float(gaps.sum() / np.round(gaps / mean).sum())
    rounded = (float(f"{mean:.{digits}g}") for digits in (2, 4))
    coherences = {
        step: abs(_compute_mean_phasor(values, step))
        for step in (*rounded, median, overall_mean, mean)
    }
    best = max(coherences.values())
    if best < min(0.85, 0.5 + 2 / math.sqrt(len(gaps))):
        unit = _find_sparse_grid_step(gaps)
        if unit >= min_unit and (unit >= HOUR or median <= _MAX_SPARSE_GAP_STEPS * unit):
            return unit
    if best < 0.5:  # No grid fits; for example, the clock is reset frequently.
        return median
    return next(
        step for step, coherence in coherences.items() if 1 - coherence <= 1.5 * (1 - best) + 1e-9
    )
