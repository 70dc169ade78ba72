"""A timestamp column: numeric values, or dates with or without a time zone."""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.intp]

SECOND = 1e6
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.25 * DAY

# For datetime64 arithmetic, where NumPy deprecates unitless integers.
ONE_DAY = np.timedelta64(1, "D")
ONE_MONTH = np.timedelta64(1, "M")


@dataclass(frozen=True)
class Times:
    """Numeric times, or local microseconds since the Unix epoch."""

    values: Floats
    is_dated: bool = False
    offsets: Floats | None = None  # UTC offsets in microseconds, if known.
    zone: tzinfo | None = None  # The time zone that defines the offsets, if known.

    @classmethod
    def from_pandas(cls, dates: pd.DatetimeIndex) -> Times:
        local = _to_microseconds(dates.tz_localize(None) if dates.tz else dates)
        if dates.tz is None:
            return cls(local, True)
        return cls(local, True, local - _to_microseconds(dates.tz_convert(None)), dates.tz)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Ints | slice) -> Times:
        offsets = None if self.offsets is None else self.offsets[rows]
        return Times(self.values[rows], self.is_dated, offsets, self.zone)

    def to_numpy(self) -> NDArray[Any]:
        """Return numeric times, or local datetime64 values."""
        return to_dates(self.values) if self.is_dated else self.values

    @property
    def instants(self) -> Floats:
        """The times in UTC, which has no daylight saving transitions."""
        return self.values if self.offsets is None else self.values - self.offsets


@dataclass(frozen=True)
class Offsets:
    """A time zone defined by observed UTC offsets. The last offset is extrapolated."""

    transitions: tuple[float, ...]  # UTC instants at which the offset changed.
    offsets: tuple[float, ...]  # One more element than `transitions`.

    @classmethod
    def from_samples(cls, instants: Floats, offsets: Floats) -> Offsets:
        changes = np.flatnonzero(np.diff(offsets)) + 1
        return cls(tuple(instants[changes]), (offsets[0], *offsets[changes]))

    def get_offsets(self, timestamps: Floats, *, local: bool = False) -> Floats:
        transitions = np.add(self.transitions, self.offsets[1:]) if local else self.transitions
        return np.take(self.offsets, np.searchsorted(transitions, timestamps, "right"))


def concatenate_times(parts: list[Times]) -> Times:
    offsets = [part.offsets for part in parts if part.offsets is not None]
    values = np.concatenate([part.values for part in parts])
    return Times(values, parts[0].is_dated, np.concatenate(offsets) if offsets else None)


def to_dates(microseconds: Floats, unit: str = "us") -> NDArray[np.datetime64]:
    return microseconds.astype(np.int64).view("M8[us]").astype(f"M8[{unit}]", copy=False)


def get_weekday(days: NDArray[Any]) -> Ints:
    """Return the weekday (Monday is 0) of `days` since the Unix epoch."""
    return (days.astype(np.intp) + 3) % 7


def _to_microseconds(dates: pd.DatetimeIndex) -> Floats:
    return dates.to_numpy("M8[us]").view(np.int64).astype(np.float64)
