"""Alignment of daily seasonality to local time across daylight saving time (DST) transitions."""

import math
from dataclasses import replace

import numpy as np

from ctrs.io.times import DAY, HOUR, Floats, Ints
from ctrs.timeseries.calendars import UniformCalendar
from ctrs.timeseries.series import Series

_MAX_UTC_ERROR_RATIO = 0.8


def get_local_steps(series: Series, length: int) -> Ints | None:
    """Return the local-time index of each of the first `length` steps, or None if none shifts.

    The start of DST skips an hour and the end repeats one. Also return None if the daily profile
    followed UTC across past transitions, as solar irradiance does.
    """
    shifts = _compute_shifts(series, length)
    if shifts is None:
        return None
    steps_per_day = round(DAY / series.calendar.step)
    is_too_short = len(series.values) < 2 * steps_per_day  # A daily profile requires two days.
    if is_too_short or _is_aligned_to_utc(series.values, shifts, steps_per_day):
        return None
    return (np.arange(length) + shifts).clip(0)


def get_causal_local_steps(series: Series) -> Ints | None:
    """Return indices as `get_local_steps` does, deciding each transition from earlier values."""
    shifts = _compute_shifts(series, len(series.values))
    if shifts is None:
        return None
    changes, steps_per_day = np.diff(shifts, prepend=0), round(DAY / series.calendar.step)
    for transition in np.flatnonzero(changes):
        if _is_aligned_to_utc(series.values[:transition], shifts, steps_per_day):
            changes[transition] = 0
    return (np.arange(len(shifts)) + changes.cumsum()).clip(0)


def to_local_time(series: Series, steps: Ints) -> Series:
    """Reindex `series` by its local `steps`. A repeated hour keeps its second value."""
    calendar, offsets = series.calendar, series.get_times(np.arange(1)).offsets
    assert isinstance(calendar, UniformCalendar)
    assert offsets is not None

    def reindex_rows(rows: Floats) -> Floats:
        indices = steps[: len(rows)]
        source_rows = np.full(indices.max() + 1, -1)
        np.maximum.at(source_rows, indices, np.arange(len(indices)))
        padded = np.concatenate([rows[: len(indices)], np.full_like(rows[:1], math.nan)])
        return padded[source_rows[: indices[-1] + 1]]

    return series._replace(
        values=reindex_rows(series.values),
        inputs=None if series.inputs is None else reindex_rows(series.inputs),
        calendar=replace(calendar, origin=calendar.origin + offsets[0], local=True),
    )


def _compute_shifts(series: Series, length: int) -> Ints | None:
    """Return the change of the UTC offset at each step, in steps; None if it never changes."""
    calendar = series.calendar
    if not isinstance(calendar, UniformCalendar) or calendar.local or HOUR % calendar.length:
        return None
    offsets = series.get_times(np.arange(length)).offsets
    assert offsets is not None
    shifts = (offsets - offsets[0]) / calendar.length
    return shifts.astype(np.intp) if shifts.any() and not (shifts % 1).any() else None


def _is_aligned_to_utc(values: Floats, shifts: Ints, steps_per_day: int) -> bool:
    """Return whether the days after each transition match the prior week clearly better in UTC."""
    errors = np.zeros(2)
    for transition in (np.flatnonzero(np.diff(shifts[: len(values)])) + 1).tolist():
        shift, lookback_days = (
            int(shifts[transition] - shifts[transition - 1]),
            min(7, transition // steps_per_day - 1),
        )
        days = min(lookback_days - 1, (len(values) - transition) // steps_per_day)
        if days < 1:
            continue
        after = np.arange(transition, transition + days * steps_per_day).reshape(
            days, steps_per_day
        )
        for time_base, lag in enumerate(
            (lookback_days * steps_per_day, lookback_days * steps_per_day - shift)
        ):
            differences = values[after] - values[after - lag]
            counts = (~np.isnan(differences)).sum(axis=0).clip(1)
            errors[time_base] += days * np.var(np.nansum(differences, axis=0) / counts)
    return bool(errors[0] < _MAX_UTC_ERROR_RATIO * errors[1])
