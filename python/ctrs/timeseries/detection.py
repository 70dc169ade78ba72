"""`ctrs.detect`: event detection for each series of a table."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctrs.io.source import Source
from ctrs.io.times import DAY, Ints
from ctrs.streams import Detection, Detector, MultivariateDetector
from ctrs.streams.events import Events, extract_events
from ctrs.timeseries.frames import Names, TableLike, read_frame
from ctrs.timeseries.holidays import Holidays
from ctrs.timeseries.joint_detection import (
    DetectedIncidents,
    detect_jointly,
    reject_per_series_options,
)
from ctrs.timeseries.local_clock import get_causal_local_steps, to_local_time
from ctrs.timeseries.model import resolve_holidays
from ctrs.timeseries.parallel import map_series
from ctrs.timeseries.regression import Effects, fit_effects
from ctrs.timeseries.resampling import Aggregate
from ctrs.timeseries.series import Series, pad_to_common_end

_WARM_UP_COUNT = 33  # Minimum number of values before a detector can alert.
_REFIT_INTERVAL = 28 * DAY  # Calendar effects are refitted only at multiples of this age.
_MIN_REFIT_GROWTH = 1.06  # Of the history between refits; bounds their number by O(log n).


class DetectedEvents(NamedTuple):
    """Events of several series. Step indices refer to `series`, which all end at one time."""

    series: list[Series]
    events: list[Events]

    @property
    def start_steps(self) -> list[Ints]:
        return [events.first_step for events in self.events]

    @property
    def end_steps(self) -> list[Ints]:
        return [events.last_step for events in self.events]

    @property
    def columns(self) -> dict[str, Any]:
        """The result columns after `time` and `end`."""
        joined = Events(*map(np.concatenate, zip(*self.events, strict=True)))
        return {
            "kind": joined.kind.astype(str),
            "score": joined.score,
            "value": joined.value,
            "expected": joined.expected,
        }


def detect[FrameT = pd.DataFrame](
    data: TableLike[FrameT],
    *,
    time: Names = None,
    value: Names = None,
    id: Names = None,
    inputs: Names = None,
    joint: bool = False,
    threshold: float = 0.5,
    holidays: Any = None,
    season: float | Sequence[float] | None = None,
    date_order: str | None = None,
    step: Any = None,
    aggregate: Aggregate = "mean",
    fill_value: float | None = None,
    missing_values: float | Sequence[float] | None = None,
    n_jobs: int | None = None,
) -> FrameT:
    """Detect the events in each series of a timestamped table, with one `Detector` per series.

    Rows may be unsorted and may have gaps. Each value is scored against the preceding values, so
    later rows do not change earlier events. A series that ends before the others has an outage.

    Parameters
    ----------
    data : pandas Series, or frame of pandas or polars
        A wide frame has one column per series; a long frame has an id column.
    time, value, id, inputs, date_order, step, aggregate, fill_value, n_jobs : optional
        The column roles, resampling and thread count, as for `ctrs.forecast`.
    missing_values : float or sequence of float, optional
        Codes that mean "no reading". An undeclared code is reported as an event.
    joint : bool, default False
        Monitor the value columns of each id together, with a `MultivariateDetector`. If there is
        only one value column, the last id column names the channels.
    threshold : float, default 0.5
        The score above which an event begins, between 0 and 1. Higher gives fewer events.
    holidays : str, dates or mapping, optional
        As for `ctrs.forecast`. A holiday effect is not reported once it has recurred.
    season : float or sequence of float, optional
        Periods in steps. Detected automatically by default.

    Returns
    -------
    frame
        Of the same library as `data`, with one row per event: `series` (if there are ids or several
        columns), `time` and `end` (its first and last times), `kind`, its maximum `score`, and
        the `value` with the largest deviation from `expected`. With `joint`, one row per incident:
        `series` (if there are machine ids), `time`, `end`, `score` and the leading `channels`.

    Examples
    --------
    >>> import ctrs, numpy as np, pandas as pd
    >>> hours = pd.date_range("2024-01-01", periods=1000, freq="h")
    >>> load = pd.Series(np.random.default_rng(0).normal(50, 1, 1000), hours)
    >>> load["2024-02-01 06:00":"2024-02-01 18:00"] = 0
    >>> ctrs.detect(load)[["time", "kind", "value"]]
                     time    kind  value
    0 2024-02-01 06:00:00  outage    0.0
    """
    prototype = Detector(season, threshold=threshold)
    panel = read_frame(
        data,
        source=Source(array_model="MultivariateDetector" if joint else "Detector"),
        time=time,
        value=value,
        id=id,
        inputs=inputs,
        date_order=date_order,
        step=step,
        aggregate=aggregate,
        fill_value=fill_value,
        missing_values=() if missing_values is None else missing_values,
    )
    detected: DetectedEvents | DetectedIncidents
    if joint:
        reject_per_series_options(panel, holidays=holidays, season=season)
        joint_prototype = MultivariateDetector(threshold=threshold)
        detected = detect_jointly(panel.series, joint_prototype, panel.source, n_jobs)
        # Result rows are named after the machines, not the channels.
        id_columns = panel._ids[: len(detected.series[0].id)]
        panel = replace(panel, series=detected.series, _ids=id_columns)
    else:
        holiday_calendar = resolve_holidays(holidays, panel.series, 0)
        detected = detect_all(panel.series, prototype, holiday_calendar, panel.source, n_jobs)
    end = panel.build_time_column(detected.series, detected.end_steps)
    return panel.build_frame(
        detected.series, detected.start_steps, {"end": end, **detected.columns}
    )


def detect_all(
    series_list: Sequence[Series],
    prototype: Detector,
    holidays: Holidays | None,
    source: Source,
    n_jobs: int | None = None,
) -> DetectedEvents:
    series_list = pad_to_common_end(series_list, source)
    events = map_series(partial(_detect_events, prototype, holidays), series_list, n_jobs)
    if short_count := sum(
        np.count_nonzero(~np.isnan(series.values)) < _WARM_UP_COUNT for series in series_list
    ):
        subject = (
            "the series is"
            if len(series_list) == 1
            else f"{short_count:,} of {len(series_list):,} series are"
        )
        source.emit_note(
            f"{subject} too short for event detection, which requires {_WARM_UP_COUNT} values"
        )
    return DetectedEvents(series_list, events)


def detect_series(
    prototype: Detector, holidays: Holidays | None, series: Series
) -> tuple[Series, Detection]:
    """Return `series` and the detection of each of its values, from earlier values only."""
    local_steps = get_causal_local_steps(series)
    if local_steps is None:
        return series, _detect_with_effects(prototype, holidays, series)
    # The second occurrence of the hour repeated at the end of DST is not scored.
    is_new = np.diff(np.maximum.accumulate(local_steps), prepend=-1) > 0
    scored_series = series._replace(
        values=series.values[is_new],
        inputs=None if series.inputs is None else series.inputs[is_new],
    )
    local_series = to_local_time(scored_series, local_steps[is_new])
    local_detection = _detect_with_effects(prototype, holidays, local_series)
    alert_counts = local_detection.alert.cumsum()[np.maximum.accumulate(local_steps)]
    return series, Detection(
        np.where(is_new, local_detection.score[local_steps], 0.0),
        np.diff(alert_counts, prepend=0) > 0,  # Keeps an alert in the hour that DST skips.
        np.where(is_new, local_detection.kind[local_steps], ""),
        local_detection.expected[local_steps],
    )


def _detect_with_effects(
    prototype: Detector, holidays: Holidays | None, series: Series
) -> Detection:
    """Score each value with calendar effects that were fitted to earlier values.

    Effects are refitted after an event, and whenever the history has doubled. A detector then
    restarts on the adjusted history, but only its later output is used.
    """
    length = len(series.values)
    detection = _run_detector(prototype, series, None, length)
    if not series.calendar.is_dated:
        return detection
    interval = math.ceil(_REFIT_INTERVAL / series.calendar.step)
    effects, last_refit = None, 0
    for interval_count, start in enumerate(range(2 * interval, length, interval), 2):
        is_due = start >= _MIN_REFIT_GROWTH * last_refit and any(detection.kind[last_refit:start])
        if not is_due and interval_count.bit_count() > 1:
            continue
        previous_effects, last_refit = effects, start
        history = series._replace(values=series.values[:start], inputs=None)
        effects = fit_effects(history, series.calendar.periods, holidays)
        if effects is None and previous_effects is None:
            continue
        next_doubling = interval << interval_count.bit_length()
        end = length if effects is None else min(length, next_doubling)
        _splice_detection(detection, _run_detector(prototype, series, effects, end), start)
    return detection


def _run_detector(
    prototype: Detector, series: Series, effects: Effects | None, end: int
) -> Detection:
    """Run a new detector on the first `end` values, without `effects`."""
    values = series.values[:end]
    inputs = None if series.inputs is None else series.inputs[:end]
    if effects is None:
        return copy.copy(prototype).run(values, inputs)
    no_inputs = np.empty((end, 0))
    detection = copy.copy(prototype).run(effects.remove(series.start, no_inputs, values), inputs)
    step_effects = effects.predict(series.start, no_inputs, 0, end)
    detection.expected[:] = step_effects.apply(detection.expected[None], ())[0]
    return detection


def _splice_detection(detection: Detection, replacement: Detection, start: int) -> None:
    """Overwrite `detection` from the step `start` to the end of `replacement`."""
    end = len(replacement.score)
    # An event that `replacement` began before `start` needs an alert, unless it was reported too.
    flagged_steps = start + np.flatnonzero(replacement.kind[start:] != "")
    if len(flagged_steps) and not replacement.alert[flagged_steps[0]]:
        event_start = np.flatnonzero(replacement.alert[:start]).max(initial=0)
        replacement.alert[flagged_steps[0]] = not any(detection.kind[event_start:start])
    for field in ("score", "alert", "kind", "expected"):
        getattr(detection, field)[start:end] = getattr(replacement, field)[start:]


def _detect_events(prototype: Detector, holidays: Holidays | None, series: Series) -> Events:
    return extract_events(detect_series(prototype, holidays, series)[1], series.values)
