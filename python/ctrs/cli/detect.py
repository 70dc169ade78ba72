"""`ctrs detect`: write and plot the events detected in the series of a file."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ctrs.cli import output
from ctrs.cli.series import TextPanel
from ctrs.streams import Detector, MultivariateDetector
from ctrs.timeseries.detection import detect, detect_series
from ctrs.timeseries.frames import Panel
from ctrs.timeseries.holidays import Holidays
from ctrs.timeseries.joint_detection import group_channels
from ctrs.timeseries.model import resolve_holidays
from ctrs.timeseries.series import Series


def run_detect(
    panel: Panel,
    *,
    joint: bool,
    threshold: float,
    seasons: Sequence[float],
    holidays: str | None,
    out: str | None,
    plot: str | None,
) -> None:
    season = list(seasons) or None
    table: pd.DataFrame = detect(
        TextPanel.from_panel(panel),
        joint=joint,
        threshold=threshold,
        season=season,
        holidays=holidays,
    )
    if plot and joint:
        _plot_contributions(panel, table, threshold, plot)
    elif plot:
        prototype = Detector(season, threshold=threshold)
        holiday_calendar = resolve_holidays(holidays, panel.series, 0)
        _plot_events(_sort_by_event_count(panel.series, table), prototype, holiday_calendar, plot)
    if not panel.series[0].has_times:
        table = table.rename(columns={"time": "step"})
    output.write_series_table(table, out)


def _sort_by_event_count(series_list: list[Series], events: pd.DataFrame) -> list[Series]:
    """Return `series_list`, with the series that have the most `events` first."""
    keys = events.iloc[:, : list(events).index("time")]
    counts = Counter(keys.itertuples(index=False, name=None))
    return sorted(
        series_list, key=lambda series: -counts[(*series.id, series.column)[: keys.shape[1]]]
    )


def _plot_events(
    series_list: list[Series], prototype: Detector, holidays: Holidays | None, path: str
) -> None:
    from ctrs import plot

    figure, axes = output.create_panels(len(series_list), "series")
    for ax, source_series in zip(axes, series_list, strict=False):
        series, detection = detect_series(prototype, holidays, source_series)
        times = series.get_times(np.arange(len(series.values))).to_numpy()
        plot.events(detection, series.values, times=times, ax=ax)
        output.label_axes(ax, series)
    output.write_figure(figure, path)


def _plot_contributions(panel: Panel, incidents: pd.DataFrame, threshold: float, path: str) -> None:
    from ctrs import plot

    machines = {item.timeline.id: item for item in group_channels(panel.series, panel.source)}
    timelines = _sort_by_event_count([item.timeline for item in machines.values()], incidents)
    figure, axes = output.create_panels(len(timelines), "groups of channels")
    for ax, timeline in zip(axes, timelines, strict=False):
        machine = machines[timeline.id]
        result = machine.run_detector(MultivariateDetector(threshold=threshold))
        times = timeline.get_times(np.arange(len(timeline.values))).to_numpy()
        plot.contributions(result, times=times, names=machine.channel_names, ax=ax)
        output.label_axes(ax, timeline)
    output.write_figure(figure, path)
