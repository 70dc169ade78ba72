"""Plot of a forecast, from arrays or from the frames of `ctrs.forecast`."""

import math
import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from ctrs._core.formatting import format_names
from ctrs.io.columns import Columns
from ctrs.plot.style import (
    BLUE,
    GREY,
    INTERVAL_ALPHA,
    RED,
    escape_label,
    get_or_create_axes,
    shorten_dates,
)
from ctrs.streams import Forecast
from ctrs.timeseries.frames import read_frame
from ctrs.timeseries.resampling import Aggregate
from ctrs.timeseries.series import RAW_VALUES, Series

type Array = NDArray[Any]

MAX_PANELS = 6

_LEGEND_COLUMN_INCHES = 1.15


class Line(NamedTuple):
    times: Array
    values: Array


def forecast(
    forecast: Any,
    history: Any = (),
    *,
    actual: Any = None,
    times: ArrayLike | None = None,
    quantiles: Mapping[float, ArrayLike] | None = None,
    series: Any = None,
    time: Hashable | None = None,
    value: Any = None,
    id: Any = None,
    hierarchy: Any = None,
    step: Any = None,
    aggregate: Aggregate = "mean",
    fill_value: float = math.nan,
    missing_values: Any = (),
    ax: Axes | None = None,
) -> Axes:
    """Plot a forecast after its history, with its prediction interval and quantile fan.

    Parameters
    ----------
    forecast : frame, Backtest or Forecast
        The result of `ctrs.forecast`, of `ctrs.backtest`, or of a model's `forecast`.
    history : table or array, optional
        For a frame, a table in the input format of `ctrs.forecast`; values within the horizon are
        drawn as actual values. For a `Forecast`, the preceding values.
    actual : table or array, optional
        The observed values over the horizon.
    times : array, optional
        For a `Forecast`: a number or date for each value of `history`, then of `forecast`.
    quantiles : mapping, optional
        For a `Forecast`: the quantiles at each level. A frame uses its quantile columns.
    series : optional
        Which of a frame's series to draw. Defaults to the first six, in stacked panels.
    time, value, id : optional
        The roles of the columns in `history` and `actual`, as for `ctrs.forecast`.
    hierarchy, step, aggregate, fill_value, missing_values : optional
        Pass the options that produced the result, to draw the same series and totals.
    ax : Axes, optional
        The target axes for a single series. Defaults to a new figure.

    Returns
    -------
    Axes
        The axes of the first series.

    Examples
    --------
    >>> import ctrs, pandas as pd
    >>> sales = pd.Series([5, 7, 9, 8, 9, 4, 3] * 9, pd.date_range("2024", periods=63))
    >>> result = ctrs.forecast(sales[:-7], 7, quantiles=[0.25, 0.75])
    >>> ctrs.plot.forecast(result, sales).get_legend_handles_labels()[1]
    ['history', 'actual', 'interval', '25% to 75%', 'forecast']
    """
    frame = getattr(forecast, "predictions", forecast)
    if hasattr(frame, "columns"):
        table_options = {
            "time": time,
            "value": value,
            "id": id,
            "hierarchy": hierarchy,
            "step": step,
            "aggregate": aggregate,
            "fill_value": fill_value,
            "missing_values": missing_values,
        }
        return _plot_frame(frame, history, actual, series, table_options, ax)
    predicted = Forecast(*map(np.asarray, forecast))
    past = np.asarray(history, dtype=float)
    if past.ndim != 1:
        raise ValueError(f"history must be 1-D; got shape {past.shape}")
    length = len(past) + len(predicted.mean)
    x = _extend_times(history, length) if times is None else np.asarray(times)
    if x.shape != (length,):
        raise ValueError(f"times must have {length} entries, for history and forecast together")
    ax, forecast_times = get_or_create_axes(ax), x[len(past) :]
    _plot_observations(ax, Line(x[: len(past)], past), _create_actual_line(forecast_times, actual))
    _plot_prediction(
        ax,
        forecast_times,
        predicted,
        {q: np.asarray(values) for q, values in (quantiles or {}).items()},
    )
    return format_axes(ax)


def _extend_times(history: Any, length: int) -> Array:
    """Extend the dates of an evenly spaced pandas Series to `length`; otherwise use 0, 1, ..."""
    index = getattr(history, "index", None)
    if getattr(index, "inferred_type", "") in ("datetime64", "period") and len(history) > 1:
        [series] = read_frame(history.fillna(0), **RAW_VALUES).series
        if len(series.values) == len(history) and history.index.is_monotonic_increasing:
            return series.get_times(np.arange(length)).to_numpy()
    return np.arange(length)


def _create_actual_line(forecast_times: Array, actual: ArrayLike | None) -> Line:
    if actual is not None and np.shape(actual) != forecast_times.shape:
        raise ValueError(f"actual must have shape {forecast_times.shape}; got {np.shape(actual)}")
    if actual is None:
        return Line(forecast_times[:0], np.empty(0))
    return Line(forecast_times, np.asarray(actual, dtype=float))


def _plot_frame(
    frame: Any,
    history: Any,
    actual: Any,
    requested_series: Any,
    table_options: dict[str, Any],
    ax: Axes | None,
) -> Axes:
    columns = Columns(frame)
    if missing_columns := [name for name in ("time", *Forecast._fields) if name not in columns]:
        raise ValueError(
            "forecast must be a result of ctrs.forecast; "
            f"missing columns: {format_names(missing_columns)}"
        )
    histories = (
        []
        if isinstance(history, tuple)
        else read_frame(history, **table_options).list_with_totals()
    )
    is_table = hasattr(actual, "columns") or hasattr(actual, "iloc")
    actual_series = (
        read_frame(actual, **table_options).list_with_totals() if is_table else histories
    )

    panels = select_panels(columns, requested_series, ax)
    for panel, key, rows in panels:
        series_columns = columns.take(rows)
        forecast_times = series_columns.read_times("time").to_numpy()
        history_line, actual_line = (
            _create_actual_line(forecast_times, None),
            _create_actual_line(
                forecast_times, series_columns.get("actual", None if is_table else actual)
            ),
        )
        if series := _find_series(histories, key, "history", series_columns):
            x, values = _convert_series_to_line(series)
            history_length = max(100, len(rows) * (1 if "origin" in series_columns else 4))
            history_line = Line(
                x[x < forecast_times.min()][-history_length:],
                values[x < forecast_times.min()][-history_length:],
            )
            panel.set_ylabel(escape_label("" if series.column is None else series.column))
        if series := _find_series(actual_series, key, "actual", series_columns):
            x, values = _convert_series_to_line(series)
            in_horizon = (x >= forecast_times.min()) & (x <= forecast_times.max())
            if np.isfinite(values[in_horizon]).any():
                actual_line = Line(x[in_horizon], values[in_horizon])
        _plot_observations(panel, history_line, _sort_line_by_time(actual_line))
        _plot_windows(panel, forecast_times, series_columns)
        format_axes(panel)
    return panels[0][0]


def select_panels(
    columns: Columns, requested_series: Any, ax: Axes | None
) -> list[tuple[Axes, tuple[Any, ...], Array]]:
    """Return titled axes, the identifier tuple and the row indices of each series to draw."""
    selected = _select_series_rows(columns, requested_series, ax)
    panels = [get_or_create_axes(ax)] if len(selected) == 1 else _create_panels(len(selected))
    for panel, key in zip(panels, selected, strict=True):
        panel.set_title(escape_label(", ".join(map(str, key))), loc="left")
    return list(zip(panels, selected, selected.values(), strict=True))


def _plot_windows(ax: Axes, forecast_times: Array, columns: Columns) -> None:
    """Plot the forecast in `columns`, or one forecast per origin of a backtest."""
    levels = [name for name in columns if re.fullmatch(r"q0\.\d+", str(name))]
    numbers = {name: columns.read_numbers(name) for name in (*Forecast._fields, *levels)}
    origins = np.zeros(len(forecast_times))
    if "origin" in columns:
        origins = columns.read_times("origin").instants
    for rows in (origins == origin for origin in np.unique(origins)):
        prediction = Forecast(*(numbers[name][rows] for name in Forecast._fields))
        _plot_prediction(
            ax,
            forecast_times[rows],
            prediction,
            {float(name[1:]): numbers[name][rows] for name in levels},
        )


def _convert_series_to_line(series: Series) -> Line:
    return Line(series.get_times(np.arange(len(series.values))).to_numpy(), series.values)


def _select_series_rows(
    columns: Columns, requested_series: Any, ax: Axes | None
) -> dict[Any, Array]:
    """Return the row indices of each series to draw, keyed by its identifier tuple."""
    names = [name for name in columns if re.fullmatch(r"series( \d+)?|column", str(name))]
    keys = zip(*(columns[name].to_list() for name in names), strict=True)
    rows: dict[tuple[Any, ...], list[int]] = {}
    totals = columns.read_text("total") if "total" in columns else [""] * columns.row_count
    for row, (key, total) in enumerate(
        zip(keys if names else [()] * len(totals), totals, strict=True)
    ):
        # A total has its label in place of its ids.
        rows.setdefault((total, *key[-1:] * ("column" in names)) if total else key, []).append(row)
    available = [", ".join(map(str, key)) for key in rows]
    if requested_series is not None:
        key = (
            tuple(requested_series)
            if isinstance(requested_series, tuple | list)
            else (requested_series,)
        )
        if key not in rows:
            raise ValueError(
                f"unknown series {requested_series!r}; expected one of {format_names(available)}"
            )
        rows = {key: rows[key]}
    if not rows or (ax is not None and len(rows) > 1):
        raise ValueError(
            f"ax takes one series: select it with series= among {format_names(available)}"
        )
    return {key: np.array(rows[key]) for key in list(rows)[:MAX_PANELS]}


def _find_series(
    series_list: list[Series], key: tuple[Any, ...], argument_name: str, result: Columns
) -> Series | None:
    """Return the series whose rows are `result`; None for a total or id that the table lacks."""
    if "total" in result and result.read_text("total")[0]:
        totals = (
            series
            for series in series_list
            if key in ((series.total, series.column), (series.total,))
        )
        return next(totals, None)
    series_list = [series for series in series_list if series.total is None]
    matches = [
        series for series in series_list if key in ((*series.id, series.column), series.id, ())
    ]
    is_new = not matches and {len(series.id) for series in series_list} == {len(key)}
    if not series_list or (is_new and len(series_list) > 1):
        return None
    if len(series_list) > 1 and len(matches) != 1:
        titles = format_names([series.title for series in matches or series_list])
        raise ValueError(f"{argument_name} has multiple series ({titles}): pass value= and id=")
    return (matches or series_list)[0]


def _sort_line_by_time(line: Line) -> Line:
    """Sort `line` by time, since backtest windows may overlap."""
    order = np.argsort(line.times, kind="stable")
    return Line(line.times[order], line.values[order])


def _create_panels(count: int) -> list[Axes]:
    from matplotlib import pyplot

    return list(pyplot.subplots(count, figsize=(9, 1 + 2.2 * count), layout="constrained")[1])


def _plot_observations(ax: Axes, history: Line, actual: Line) -> None:
    """Plot `history` and `actual` as lines, with markers for values isolated by NaN."""
    for (x, values), colour, label in ((history, GREY, "history"), (actual, RED, "actual")):
        if len(values):
            is_present = np.pad(~np.isnan(values), 1)
            is_isolated = is_present[1:-1] & ~is_present[:-2] & ~is_present[2:]
            marker_options: dict[str, Any] = (
                {"marker": ".", "markevery": is_isolated} if is_isolated.any() else {}
            )
            ax.plot(x, values, color=colour, linewidth=1, zorder=2.5, label=label, **marker_options)


def _plot_prediction(
    ax: Axes, x: Array, prediction: Forecast, quantiles: Mapping[float, Array]
) -> None:
    """Shade symmetric quantile pairs, such as 0.1 and 0.9; draw other quantiles dashed."""
    levels = {round(level, 12): values for level, values in sorted(quantiles.items())}
    spans, lines = {"interval": (prediction.lower, prediction.upper)}, {}
    for level, values in levels.items():
        complement = round(1 - level, 12)
        if complement == level or complement not in levels:
            lines["median" if complement == level else f"{100 * level:g}%"] = values
        elif level < complement:
            spans[f"{100 * level:g}% to {100 * complement:g}%"] = values, levels[complement]
    for label, (low, high) in spans.items():
        if len(x) == 1:  # `fill_between` draws nothing for a single step.
            ax.vlines(x, low, high, color=BLUE, alpha=2 * INTERVAL_ALPHA, linewidth=6, label=label)
        else:
            ax.fill_between(x, low, high, color=BLUE, alpha=INTERVAL_ALPHA, lw=0, label=label)
    marker = "_" if len(x) == 1 else ""
    for label, values in lines.items():
        ax.plot(x, values, "--", color=BLUE, linewidth=0.8, marker=marker, label=label)
    ax.plot(x, prediction.mean, color=BLUE, marker="." if len(x) < 30 else "", label="forecast")


def format_axes(ax: Axes) -> Axes:
    shorten_dates(ax)
    handles, labels = ax.get_legend_handles_labels()
    unique_handles = dict(zip(labels, handles, strict=True))
    column_count = max(1, int(ax.bbox.width / ax.figure.dpi / _LEGEND_COLUMN_INCHES))
    # Leave space for the legend.
    ax.margins(y=0.1 + 0.1 * math.ceil(len(unique_handles) / column_count))
    legend = ax.legend(
        unique_handles.values(),
        unique_handles,
        loc="upper left",
        ncols=column_count,
        fontsize="small",
    )
    # Nested spans accumulate opacity in the plot, so match that in the legend.
    shaded = [
        handle
        for handle, label in zip(legend.legend_handles, unique_handles, strict=True)
        if " to " in label
    ]
    for depth, handle in enumerate(filter(None, shaded), 2):
        handle.set_alpha(1 - (1 - INTERVAL_ALPHA) ** depth)
    return ax
