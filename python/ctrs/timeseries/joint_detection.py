"""`ctrs.detect(joint=True)`: incident detection across the channels of each machine."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctrs._core.limits import MAX_CELLS
from ctrs.io.source import Source
from ctrs.io.times import Ints
from ctrs.streams import MAX_CHANNELS, MultivariateDetection, MultivariateDetector
from ctrs.streams.events import Incidents, extract_incidents
from ctrs.streams.results import select_leading_channels
from ctrs.timeseries.calendars import Calendar
from ctrs.timeseries.frames import Panel
from ctrs.timeseries.parallel import map_series
from ctrs.timeseries.series import Series

_WARM_UP_COUNT = 49  # Minimum number of rows before a detector can alert.


class Machine(NamedTuple):
    """The series that one detector monitors together."""

    # Spans the steps of all channels, and names the machine. Its values are only placeholders.
    timeline: Series
    channels: list[Series]
    channel_names: list[str]
    row_indices: list[Ints]  # Indices in `timeline` of each channel's values.

    def run_detector(self, prototype: MultivariateDetector) -> MultivariateDetection[Any, Any]:
        values = np.full((len(self.timeline.values), len(self.channels)), np.nan)
        for column, channel, rows in zip(values.T, self.channels, self.row_indices, strict=True):
            column[rows] = channel.values
        return copy.copy(prototype).run(values)


class DetectedIncidents(NamedTuple):
    """Incidents of several machines. Step indices refer to `series`."""

    machines: list[Machine]
    incidents: list[Incidents]

    @property
    def series(self) -> list[Series]:
        return [machine.timeline for machine in self.machines]

    @property
    def start_steps(self) -> list[Ints]:
        return [incidents.first_step for incidents in self.incidents]

    @property
    def end_steps(self) -> list[Ints]:
        return [incidents.last_step for incidents in self.incidents]

    @property
    def columns(self) -> dict[str, Any]:
        """The result columns after `time` and `end`."""
        labels = [
            ", ".join(machine.channel_names[index] for index in select_leading_channels(row))
            for machine, incidents in zip(self.machines, self.incidents, strict=True)
            for row in incidents.contributions
        ]
        scores = np.concatenate([incidents.score for incidents in self.incidents])
        return {"score": scores, "channels": np.array(labels, dtype=str)}


def detect_jointly(
    series_list: Sequence[Series],
    prototype: MultivariateDetector,
    source: Source,
    n_jobs: int | None = None,
) -> DetectedIncidents:
    machines = group_channels(series_list, source)
    if short_count := sum(len(machine.timeline.values) < _WARM_UP_COUNT for machine in machines):
        source.emit_note(
            f"{short_count:,} of {len(machines):,} groups of channels are too short for joint "
            f"detection, which requires {_WARM_UP_COUNT} rows"
        )
    by_id = {machine.timeline.id: machine for machine in machines}
    timelines = [machine.timeline for machine in machines]
    incidents = map_series(partial(_detect_incidents, prototype, by_id), timelines, n_jobs)
    return DetectedIncidents(machines, incidents)


def reject_per_series_options(panel: Panel, **options: Any) -> None:
    """Raise `ValueError` for covariates or any of `options`, which the joint detector lacks."""
    for name, value in {"inputs": panel.series[0].inputs, **options}.items():
        if value is not None:
            raise ValueError(
                f"{panel.source.format_option(name)} does not apply to joint detection"
            )


def _detect_incidents(
    prototype: MultivariateDetector, machines: dict[tuple[Any, ...], Machine], timeline: Series
) -> Incidents:
    return extract_incidents(machines[timeline.id].run_detector(prototype))


def group_channels(series_list: Sequence[Series], source: Source) -> list[Machine]:
    """Group the value columns of each id. With one value column, the last id is the channel."""
    is_long = bool(series_list[0].id) and len({series.column for series in series_list}) == 1
    groups: dict[tuple[Any, ...], list[Series]] = {}
    for series in series_list:
        groups.setdefault(series.id[:-1] if is_long else series.id, []).append(series)
    machines = []
    for id, channels in groups.items():
        if len(channels) > MAX_CHANNELS:
            raise ValueError(
                f"joint detection accepts up to {MAX_CHANNELS} channels; got {len(channels):,}"
            )
        names = [str(series.id[-1] if is_long else series.column) for series in channels]
        timeline, row_indices = _align_channels(channels, source)
        machines.append(Machine(timeline._replace(id=id), channels, names, row_indices))
    return machines


def _align_channels(channels: list[Series], source: Source) -> tuple[Series, list[Ints]]:
    """Return a series that spans `channels`, and the index in it of each channel's values.

    Ids can have different calendars. Their values go to the nearest step of the finest.
    """
    finest = min(channels, key=lambda series: (series.calendar.step, -len(series.values)))
    channel_steps = [_convert_steps(series, finest.calendar, source) for series in channels]
    start = min(int(steps[0]) for steps in channel_steps)
    length = max(int(steps[-1]) for steps in channel_steps) + 1 - start
    if length * len(channels) > MAX_CELLS:
        raise ValueError(
            f"{source.name}: {len(channels):,} channels over {length:,} steps exceed the limit of "
            f"{MAX_CELLS:,} values"
        )
    timeline = finest._replace(values=np.broadcast_to(np.nan, length), column="", start=start)
    return timeline, [steps - start for steps in channel_steps]


def _convert_steps(series: Series, calendar: Calendar, source: Source) -> Ints:
    """Return the step of `calendar` that is nearest to each value; all must differ."""
    steps = series.convert_steps(calendar)
    if (np.diff(steps) < 1).any():
        raise ValueError(
            f"{source.name}: the times of {series.title!r} do not fit the steps of the other "
            f"channels: specify {source.format_option('step')}"
        )
    return steps
