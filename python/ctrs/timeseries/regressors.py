"""Regressors for the day of the month, yearly dates and holidays."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctrs._native import CalendarTable
from ctrs.io.times import DAY, ONE_DAY, ONE_MONTH, Floats, Ints, get_weekday
from ctrs.timeseries.calendars import Calendar
from ctrs.timeseries.holidays import Holidays

CALENDAR_EFFECTS = ("day_of_month", "day_of_year", "holidays")

_DAY_OF_MONTH, _DAY_OF_YEAR, _HOLIDAYS = range(len(CALENDAR_EFFECTS))
_BLOCK_DAYS = 512  # Series that start and end in the same blocks share a cached table.
_MIN_SPAN = 28 * DAY  # A shorter series has no calendar effects of its own.
_WINDOW_KNOTS = np.arange(-12, 19, 3)  # Days from the start of a holiday.


class _Group(NamedTuple):
    """Regressors that are selected together. The more of a kind, the higher its `min_score`."""

    columns: Floats  # Shape (columns, days).
    component: int
    min_score: float
    min_occurrence_count: int = 2
    is_smooth: bool = False
    is_pooled: bool = False


class CalendarRows(NamedTuple):
    """The calendar regressors of consecutive steps."""

    table: CalendarTable
    days: NDArray[np.uintp]  # The row of `table` of each step.
    periods: tuple[float, ...]  # In rows of `table`.
    daily_period: float | None  # Steps per day, if there are several.


def has_long_steps(calendar: Calendar) -> bool:
    return calendar.step >= 5 * DAY


def has_calendar_effects(calendar: Calendar, steps: range, holidays: Holidays | None) -> bool:
    """Whether the `steps` of a series can show an effect, or receive one from their panel."""
    if not calendar.is_dated or holidays is not None:
        return calendar.is_dated
    span = np.ptp(calendar.to_timestamps(np.array([steps.start, steps.stop])))
    return not has_long_steps(calendar) and bool(span >= _MIN_SPAN)


def build_calendar_rows(
    calendar: Calendar, steps: range, holidays: Holidays | None
) -> CalendarRows:
    if has_long_steps(calendar):
        labels = calendar.to_timestamps(np.arange(steps.start - 1, steps.stop + 1)) // DAY
        table = _build_step_table(labels.astype(np.intp).tobytes(), holidays)
        return CalendarRows(table, np.arange(len(steps), dtype=np.uintp), calendar.periods, None)
    indices = np.arange(steps.start, steps.stop)
    clock = (
        calendar.to_timestamps(indices) if calendar.local else calendar.get_times(indices).values
    )
    days = np.floor(clock / DAY).astype(np.intp)
    low = int(days.min()) // _BLOCK_DAYS * _BLOCK_DAYS
    high = (int(days.max()) // _BLOCK_DAYS + 1) * _BLOCK_DAYS
    daily_period = calendar.periods[0] if calendar.step <= DAY / 2 else None
    table = _build_daily_table(low, high, holidays)
    return CalendarRows(table, (days - low).astype(np.uintp), (7.0,), daily_period)


@lru_cache(maxsize=16)
def _build_step_table(label_bytes: bytes, holidays: Holidays) -> CalendarTable:
    """Count the holidays in each week or month, for both start and end labelling of steps."""
    labels = np.frombuffer(label_bytes, np.intp)

    def count_holidays(days: Ints) -> list[Floats]:
        days = np.unique(days)
        boundaries = days.searchsorted(labels[1:]), days.searchsorted(labels[:-1] + 1)
        return [np.diff(indices).astype(np.float64) for indices in boundaries]

    groups = _separate(count_holidays(holidays.days), _HOLIDAYS, 3.0, is_pooled=True)
    for days in _iterate_named_holidays(holidays):
        groups += _separate(count_holidays(days), _HOLIDAYS, 3.1)
    return CalendarTable(groups, len(labels) - 2)


@lru_cache(maxsize=16)
def _build_daily_table(low: int, high: int, holidays: Holidays | None) -> CalendarTable:
    days = np.arange(low, high)
    groups = _build_date_groups(days)
    if holidays is not None:
        groups += _build_holiday_groups(days, holidays)
    return CalendarTable(groups, len(days))


def _separate(columns: list[Any], component: int, min_score: float, **options: Any) -> list[_Group]:
    """Return one group per column."""
    return [
        _Group(np.array([column], np.float64), component, min_score, **options)
        for column in columns
    ]


def _build_date_groups(days: Ints) -> list[_Group]:
    dates = days.astype("M8[D]")
    months = dates.astype("M8[M]")
    first, last = months.astype("M8[D]"), (months + ONE_MONTH).astype("M8[D]") - ONE_DAY
    days_elapsed, days_remaining = (dates - first).astype(np.intp), (last - dates).astype(np.intp)
    phase = (days_elapsed + 0.5) / (days_elapsed + days_remaining + 1)
    waves = [wave(2 * np.pi * harmonic * phase) for harmonic in (1, 2) for wave in (np.sin, np.cos)]
    paydays = [
        (first, "forward"),
        (first + 14 * ONE_DAY, "backward"),
        (first + 24 * ONE_DAY, "backward"),
        (last, "backward"),
    ]
    monthly = [
        *(days_elapsed == day for day in range(30)),
        *(days_remaining == day for day in range(3)),
        *(dates == np.busday_offset(day, 0, roll) for day, roll in paydays),  # type: ignore[call-overload]
    ]
    date_codes = months.astype(np.intp) % 12 * 31 + days_elapsed
    return [
        _Group(np.array([2 * phase - 1, *waves]), _DAY_OF_MONTH, 3.8, 8, is_smooth=True),
        *_separate(monthly, _DAY_OF_MONTH, 3.9, min_occurrence_count=3),
        *_separate([date_codes == code for code in range(12 * 31)], _DAY_OF_YEAR, 4.0),
    ]


def _build_holiday_groups(days: Ints, holidays: Holidays) -> list[_Group]:
    is_holiday, is_workday = np.isin(days, holidays.days), get_weekday(days) < 5
    is_ordinary = ~is_holiday & is_workday
    neighbours = [np.isin(days + shift, holidays.days) & is_ordinary for shift in (1, -1)]
    years = days.astype("M8[D]").astype("M8[Y]")
    is_year_end = days + 8 >= (years + np.timedelta64(1, "Y")).astype("M8[D]").astype(np.intp)
    groups = _separate([is_holiday & is_workday, is_holiday], _HOLIDAYS, 3.0, is_pooled=True)
    groups += _separate([*neighbours, is_year_end & is_ordinary], _HOLIDAYS, 3.3)
    for named_days in _iterate_named_holidays(holidays):
        is_named = np.isin(days, named_days)
        neighbours = [np.isin(days + shift, named_days) & ~is_holiday for shift in (1, -1)]
        groups += _separate([is_named, is_named & is_workday], _HOLIDAYS, 3.5)
        groups += _separate(neighbours, _HOLIDAYS, 3.7)
        groups.append(_Group(_build_window(days, named_days), _HOLIDAYS, 3.7, is_smooth=True))
    return groups


def _build_window(days: Ints, named_days: Ints) -> Floats:
    """Return a piecewise linear basis for the weeks around each start of a holiday."""
    span, spacing = np.ptp(_WINDOW_KNOTS), _WINDOW_KNOTS[1] - _WINDOW_KNOTS[0]
    starts = named_days[np.diff(named_days, prepend=named_days[0] - span - 1) > span]
    latest = starts.searchsorted(days - _WINDOW_KNOTS[0] + spacing).clip(1) - 1
    distances = np.abs(days - starts[latest] - _WINDOW_KNOTS[:, None])
    return np.asarray(np.maximum(1 - distances / spacing, 0))


def _iterate_named_holidays(holidays: Holidays) -> Iterator[Ints]:
    """Yield the sorted days of each holiday that recurs."""
    for name_code in np.flatnonzero(np.bincount(holidays.name_codes) > 1):
        yield np.unique(holidays.days[holidays.name_codes == name_code])
