"""Plots of a series with its detected events, and of the channels behind incidents."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from ctrs._core.formatting import format_names
from ctrs.io.columns import Columns
from ctrs.plot.style import (
    BLUE,
    GREEN,
    GREY,
    INTERVAL_ALPHA,
    ORANGE,
    PURPLE,
    RED,
    escape_label,
    get_or_create_axes,
    shorten_dates,
)
from ctrs.streams import Detection, MultivariateDetection
from ctrs.streams.events import extract_events, extract_incidents
from ctrs.timeseries.frames import read_frame
from ctrs.timeseries.resampling import Aggregate
from ctrs.timeseries.series import get_key_column_names

type Array = NDArray[Any]

_MAX_CHANNEL_ROWS = 12
_MAX_TIME_BINS = 250  # Keeps a single anomalous row a few pixels wide.

_EVENT_STYLES = {
    "spike": (RED, "v"),
    "level shift": (ORANGE, "s"),
    "outage": ("black", "X"),
    "stuck": (PURPLE, "D"),
    "noise": (GREEN, "*"),
    "missing peak": ("#56B4E9", "o"),
}


def events(
    found: Any,
    data: Any,
    *,
    times: ArrayLike | None = None,
    series: Any = None,
    time: Hashable | None = None,
    value: Any = None,
    id: Any = None,
    step: Any = None,
    aggregate: Aggregate = "mean",
    fill_value: float = math.nan,
    missing_values: Any = (),
    ax: Axes | None = None,
) -> Axes:
    """Plot a series, with each event shaded and marked by kind.

    Parameters
    ----------
    found : frame or Detection
        The result of `ctrs.detect`, or of a detector's `run`. The latter also plots the expected
        values during each event.
    data : table or array
        The input from which `found` was computed.
    times : array, optional
        For a `Detection`: a number or date for each value. Defaults to the dates of the
        index, or 0, 1, 2, ...
    series : optional
        Which series of a table to draw, if it has several.
    time, value, id : optional
        The roles of the table's columns, as for `ctrs.detect`.
    step, aggregate, fill_value, missing_values : optional
        Pass the options that produced the result, to draw the same series.
    ax : Axes, optional
        The target axes. Defaults to a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs, numpy as np
    >>> y = np.random.default_rng(0).normal(50, 1, 1000)
    >>> y[700:730] = 0
    >>> ctrs.plot.events(ctrs.Detector().run(y), y).get_legend_handles_labels()[1]
    ['values', 'expected', 'outage']
    """
    if not isinstance(found, Detection):
        return _plot_frame(
            found,
            data,
            series,
            {
                "time": time,
                "value": value,
                "id": id,
                "step": step,
                "aggregate": aggregate,
                "fill_value": fill_value,
                "missing_values": missing_values,
            },
            ax,
        )
    values = np.asarray(data, dtype=float)
    if times is None:
        times = np.arange(values.size)
        if getattr(getattr(data, "index", None), "inferred_type", "") in ("datetime64", "period"):
            times = data.index
    x = _convert_times(times)
    if values.ndim != 1 or not values.shape == x.shape == np.shape(found.score):
        raise ValueError(
            "found, data and times must be 1-D and of equal length; got shapes "
            f"{np.shape(found.score)}, {values.shape} and {x.shape}"
        )
    ax, detected = get_or_create_axes(ax), extract_events(found, values)
    ax.plot(x, values, color=GREY, linewidth=0.7, label="values")
    if len(detected.first_step):
        expected = np.where(found.kind != "", found.expected, np.nan)
        ax.plot(x, expected, color=BLUE, linewidth=1, marker=".", markersize=2, label="expected")
    return _mark_events(ax, x[detected.first_step], x[detected.last_step], detected.kind)


def contributions(
    result: MultivariateDetection[Any, Any],
    *,
    times: ArrayLike | None = None,
    names: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the channels' contributions at the anomalous rows as a heat map, with the alerts.

    It shows up to 12 channels: those with the largest contribution to any incident.

    Parameters
    ----------
    result : MultivariateDetection
        The result of `MultivariateDetector.run`.
    times : array, optional
        A number or date for each row. Defaults to 0, 1, 2, ...
    names : sequence, optional
        A label for each channel. Defaults to the channel names, or else their indices.
    ax : Axes, optional
        The target axes. Defaults to a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs, numpy as np
    >>> Y = np.random.default_rng(0).normal(size=(1000, 3))
    >>> Y[700:730, 1] += 10
    >>> ax = ctrs.plot.contributions(ctrs.MultivariateDetector().run(Y), names=["a", "b", "c"])
    >>> ax.get_yticklabels()[0].get_text()
    'b'
    """
    if not isinstance(result, MultivariateDetection) or np.size(result.score) < 2:
        raise TypeError("result must be the result of MultivariateDetector.run on several rows")
    row_count, channel_count = result.contributions.shape
    x = np.arange(row_count) if times is None else _convert_times(times)
    labels = list(result.channel_names or range(channel_count) if names is None else names)
    if x.shape != (row_count,) or len(labels) != channel_count:
        raise ValueError(
            f"result has {row_count:,} rows and {channel_count:,} channels; "
            f"got times of shape {x.shape} and {len(labels):,} names"
        )
    peaks = extract_incidents(result).contributions.max(axis=0, initial=0)
    shown = np.argsort(-peaks, kind="stable")[:_MAX_CHANNEL_ROWS]
    edges = np.linspace(0, row_count - 1, min(row_count, _MAX_TIME_BINS + 1)).astype(int)
    anomalous = result.contributions[:, shown] * result.is_anomalous[:, None]
    counts = np.add.reduceat(result.is_anomalous.astype(int), edges[:-1])
    means = np.add.reduceat(anomalous, edges[:-1]) / np.maximum(counts, 1)[:, None]
    ax = get_or_create_axes(ax)
    cells = np.ma.masked_where(np.tile(counts == 0, (len(shown), 1)), means.T)
    mesh = ax.pcolormesh(x[edges], np.arange(len(shown) + 1) - 0.5, cells, cmap="Blues", vmin=0)
    mesh.set_clim(0, 1 if not counts.any() else means.max())
    ax.figure.colorbar(mesh, ax=ax, label="contribution")
    alert_times = x[result.alert]
    ax.plot(alert_times, np.full(len(alert_times), -0.8), "v", color=RED, label="alert")
    ax.set_yticks(range(len(shown)), [escape_label(labels[index]) for index in shown])
    ax.set_ylim(len(shown) - 0.5, -1.1)
    shorten_dates(ax)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    return ax


def _convert_times(times: Any) -> Array:
    """Convert `times` to an array. pandas periods or zoned dates give local times."""
    if hasattr(times, "dt") and hasattr(times, "index"):  # A pandas Series of dates.
        times = times.set_axis(times).index
    if getattr(times, "inferred_type", "") in ("datetime64", "period"):
        return Columns(times.to_frame(False, "index")).read_times("index").to_numpy()
    return np.asarray(times)


def _plot_frame(
    frame: Any, data: Any, requested_series: Any, table_options: dict[str, Any], ax: Axes | None
) -> Axes:
    columns, series_list = Columns(frame), read_frame(data, **table_options).series
    has_multiple_columns = len({item.column for item in series_list}) > 1
    names = get_key_column_names(len(series_list[0].id), has_multiple_columns)
    if missing_columns := [name for name in (*names, "time", "end", "kind") if name not in columns]:
        raise ValueError(
            "found must be the result of ctrs.detect on data; "
            f"missing columns: {format_names(missing_columns)}. "
            "Pass the same value= and id= to both"
        )
    by_key = {(*item.id, item.column)[: len(names)]: item for item in series_list}
    key = (
        tuple(requested_series)
        if isinstance(requested_series, tuple | list)
        else (requested_series,)
    )
    if requested_series is None and len(series_list) == 1:
        [key] = by_key
    if key not in by_key:
        available = [", ".join(map(str, series_key)) for series_key in by_key]
        raise ValueError(f"select one series with series= among {format_names(available)}")
    selected, rows = by_key[key], np.ones(len(columns["kind"]), dtype=bool)
    for name, part in zip(names, key, strict=True):
        rows &= np.array([cell == part for cell in columns[name].to_list()], dtype=bool)
    x = selected.get_times(np.arange(len(selected.values))).to_numpy()
    start_times, end_times = (columns.read_times(name).to_numpy()[rows] for name in ("time", "end"))
    ax = get_or_create_axes(ax)
    ax.plot(x, selected.values, color=GREY, linewidth=0.7, label="values")
    ax.set_ylabel(escape_label(selected.column))
    ax.set_title(escape_label(", ".join(map(str, selected.id))), loc="left")
    return _mark_events(ax, start_times, end_times, columns["kind"].to_numpy()[rows])


def _mark_events(ax: Axes, start_times: Array, end_times: Array, kinds: Array) -> Axes:
    for kind, (colour, marker) in _EVENT_STYLES.items():
        rows = np.flatnonzero(kinds == kind)
        for row in rows:  # The edge line keeps a short event visible.
            ax.axvspan(
                start_times[row], end_times[row], color=colour, alpha=INTERVAL_ALPHA, linewidth=1
            )
        if len(rows):
            marker_heights = np.full(len(rows), 0.96)
            transform = ax.get_xaxis_transform()
            ax.plot(
                start_times[rows],
                marker_heights,
                marker,
                color=colour,
                transform=transform,
                label=kind,
            )
    shorten_dates(ax)
    ax.margins(y=0.12)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=8, fontsize="small", frameon=False)
    return ax
