"""Calendars: mappings between a series' valid timestamps and consecutive step indices."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from ctrs._core.formatting import format_count
from ctrs.io.times import (
    DAY,
    HOUR,
    ONE_DAY,
    ONE_MONTH,
    SECOND,
    WEEK,
    YEAR,
    Floats,
    Ints,
    Offsets,
    Times,
    to_dates,
)

WORKDAYS = "1111100"

_UNITS = {"day": DAY, "hour": HOUR, "minute": 60 * SECOND, "second": SECOND}
_MAX_TIMESTAMP = float(np.datetime64("9999-12-31", "us").astype(np.int64))


@dataclass(frozen=True, kw_only=True)
class Calendar(ABC):
    is_dated: bool = True
    zone: tzinfo | Offsets | None = None
    local: bool = True  # Whether steps are regular in local time instead of UTC.
    is_binned: bool = False  # Whether each step aggregates a span of times.

    @abstractmethod
    def to_positions(self, timestamps: Floats) -> Floats:
        """Convert `timestamps` to fractional step indices, which are integers on the grid."""

    @abstractmethod
    def to_timestamps(self, steps: Ints) -> Floats:
        """Convert step indices to timestamps; the inverse of `to_positions`."""

    @property
    @abstractmethod
    def periods(self) -> tuple[float, ...]:
        """Steps per day, week, month and year, in ascending order. Omits periods below 2."""

    @property
    @abstractmethod
    def step(self) -> float:
        """The nominal duration of one step."""

    def get_timestamps(self, times: Times) -> Floats:
        return times.values if self.local else times.instants

    def get_step_starts(self, steps: Ints) -> Floats:
        """Return the timestamps at which the `steps` of a binned calendar begin."""
        return self.to_timestamps(steps)

    def snap_to_steps(self, times: Times) -> tuple[Floats, int]:
        """Return the nearest step index of each of `times`, and the number of off-grid times."""
        positions = self.to_positions(self.get_timestamps(times))
        steps = np.floor(positions + 0.5)
        return steps, int(np.count_nonzero(np.abs(positions - steps) > 0.01))

    def get_times(self, steps: Ints) -> Times:
        timestamps = self.to_timestamps(steps)
        if not self.is_dated:
            return Times(timestamps)
        if timestamps.max(initial=0) > _MAX_TIMESTAMP:
            raise ValueError("the forecast extends past the year 9999: reduce horizon")
        if self.zone is None:
            return Times(timestamps, True)
        if isinstance(self.zone, Offsets):
            offsets = self.zone.get_offsets(timestamps, local=self.local)
            return Times(timestamps if self.local else timestamps + offsets, True, offsets)
        dates = pd.DatetimeIndex(to_dates(timestamps))
        if not self.local:
            return Times.from_pandas(dates.tz_localize("UTC").tz_convert(self.zone))
        is_dst = np.zeros(len(dates), dtype=bool)  # Resolve ambiguous local times to standard time.
        return Times.from_pandas(dates.tz_localize(self.zone, is_dst, "shift_forward"))


@dataclass(frozen=True)
class UniformCalendar(Calendar):
    """A calendar with a constant step length."""

    origin: float
    length: float
    label_offset: float = 0.0  # Time from the start of a bin to its timestamp.

    def to_positions(self, timestamps: Floats) -> Floats:
        positions = (timestamps - self.origin) / self.length
        if not self.is_binned:
            return positions
        return np.floor(positions + (self.label_offset / self.length + 1e-9))

    def get_step_starts(self, steps: Ints) -> Floats:
        return self.to_timestamps(steps) - self.label_offset

    def to_timestamps(self, steps: Ints) -> Floats:
        timestamps = self.origin + steps * self.length
        return np.asarray(np.round(timestamps) if self.is_dated else timestamps, np.float64)

    @cached_property
    def periods(self) -> tuple[float, ...]:
        cycles = (DAY, WEEK, YEAR) if self.is_dated else ()
        return tuple(cycle / self.length for cycle in cycles if cycle >= 2 * self.length)

    @property
    def step(self) -> float:
        return self.length

    def __str__(self) -> str:
        return _format_duration(self.length) if self.is_dated else f"{self.length:.6g}"


@dataclass(frozen=True)
class WeeklyCalendar(Calendar):
    """A set of timestamps that repeats every `cycle`, such as weekdays or opening hours."""

    slots: tuple[float, ...]  # Sorted microseconds since Thursday 00:00, the epoch's weekday.
    cycle: float = WEEK  # A multiple of a week.

    @cached_property
    def _slots(self) -> Floats:
        return np.array(self.slots)

    def to_positions(self, timestamps: Floats) -> Floats:
        cycles, remainders = np.divmod(timestamps - self.slots[0], self.cycle)
        knots = np.append(self._slots - self.slots[0], self.cycle)
        positions = cycles * len(self.slots) + np.interp(remainders, knots, np.arange(len(knots)))
        return np.floor(positions) if self.is_binned else positions

    def to_timestamps(self, steps: Ints) -> Floats:
        cycles, slots = np.divmod(steps, len(self.slots))
        return cycles * self.cycle + self._slots[slots]

    @cached_property
    def periods(self) -> tuple[float, ...]:
        daily_slot_counts = set(np.unique(self._slots // DAY, return_counts=True)[1].tolist())
        steps_per_day = daily_slot_counts.pop() if len(daily_slot_counts) == 1 else 1
        periods = steps_per_day, len(self.slots), len(self.slots) * YEAR / self.cycle
        return tuple(sorted({steps for steps in periods if steps >= 2}))

    @cached_property
    def step(self) -> float:
        gaps = np.diff(self._slots, append=self.slots[0] + self.cycle)
        return float(np.quantile(gaps, 0.5, method="lower"))

    def __str__(self) -> str:
        if [slot // DAY for slot in self.slots] == [0, 1, 4, 5, 6]:
            return "1 weekday"
        cycle = "a week" if self.cycle == WEEK else f"{self.cycle / WEEK:g} weeks"
        return f"{_format_duration(self.step)}, {len(self.slots):,} to {cycle}"


@dataclass(frozen=True)
class MonthlyCalendar(Calendar):
    """A fixed set of days of the month, repeated every `month_interval` months.

    A day past the end of the month is clamped to the last day, then rolled to a day in `weekmask`.
    Day 31 rolled backward to Friday is the last Friday; day 8 rolled forward is the second Friday.
    """

    month_interval: int
    first_month: int  # Index since the Unix epoch of any month that has steps.
    days: tuple[int, ...]  # Zero-based days of the month.
    time_of_day: float
    weekmask: str = "1111111"  # Monday first.
    roll: Literal["modifiedfollowing", "modifiedpreceding"] = "modifiedfollowing"

    def to_positions(self, timestamps: Floats) -> Floats:
        cycles = (
            to_dates(timestamps, "M").astype(np.int64) - self.first_month
        ) / self.month_interval
        if len(self.days) == 1:
            if not self.is_binned:
                return cycles
            return np.ceil(cycles) if self._is_labelled_by_end else np.floor(cycles)
        steps = np.arange(int(cycles.min()) - 2, int(cycles.max()) + 2, 1 / len(self.days))
        steps = np.round(steps * len(self.days)).astype(np.intp)
        positions = np.interp(timestamps // DAY, self.to_timestamps(steps) // DAY, steps)
        if not self.is_binned:
            return positions
        return np.ceil(positions) if self._is_labelled_by_end else np.floor(positions)

    def get_step_starts(self, steps: Ints) -> Floats:
        if self._is_labelled_by_end:
            return self.to_timestamps(steps - 1) + DAY
        return self.to_timestamps(steps)

    @property
    def _is_labelled_by_end(self) -> bool:
        return self.days[-1] == 30

    def to_timestamps(self, steps: Ints) -> Floats:
        cycles, day_indices = np.divmod(steps, len(self.days))
        months = (self.first_month + cycles * self.month_interval).astype("M8[M]")
        days = months.astype("M8[D]") + np.array(self.days)[day_indices] * ONE_DAY
        days = np.minimum(days, (months + ONE_MONTH).astype("M8[D]") - ONE_DAY)
        if "0" in self.weekmask:
            days = np.busday_offset(days, 0, self.roll, self.weekmask)
        return days.astype(np.int64) * DAY + self.time_of_day

    @cached_property
    def periods(self) -> tuple[float, ...]:
        cycles = len(self.days), 12 * len(self.days) / self.month_interval
        return tuple(steps for steps in cycles if steps >= 2)

    @property
    def step(self) -> float:
        return YEAR / 12 * self.month_interval / len(self.days)

    def __str__(self) -> str:
        return (
            format_count(self.month_interval, "month")
            if len(self.days) == 1
            else f"1/{len(self.days)} month"
        )


def _format_duration(length: float) -> str:
    for name, unit in _UNITS.items():
        if length % unit == 0:
            return format_count(int(length / unit), name)
    return f"{length / SECOND:.6g} seconds"
