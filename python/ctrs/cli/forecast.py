"""`ctrs forecast`: write and plot forecasts for the series of a file."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ctrs.cli import models, output
from ctrs.cli.series import TextPanel
from ctrs.io.columns import Columns
from ctrs.streams import Forecast
from ctrs.timeseries.forecasting import forecast
from ctrs.timeseries.frames import Panel
from ctrs.timeseries.model import Levels, ModelKind
from ctrs.timeseries.series import Series


def run_forecast(
    panel: Panel,
    *,
    horizon: int,
    components: bool,
    level: float,
    quantiles: Sequence[float],
    model: ModelKind,
    seasons: Sequence[float],
    holidays: str | None,
    out: str | None,
    plot: str | None,
) -> None:
    models.check_options([model], seasons, holidays, horizon)
    table: pd.DataFrame = forecast(
        TextPanel.from_panel(panel),
        horizon,
        components=components,
        level=level,
        quantiles=quantiles,
        model=model,
        season=list(seasons) or None,
        holidays=holidays,
    )
    if plot and components:
        _plot_components(panel.list_with_totals(), table, plot)
    elif plot:
        _plot_forecasts(
            panel.list_with_totals(), table, Levels.from_arguments(level, quantiles), plot
        )
    if not panel.series[0].has_times:
        table = table.rename(columns={"time": "ahead"})
        table["ahead"] = np.tile(np.arange(horizon) + 1, len(panel.series))
        table = table if "series" in table.columns[0] else table.drop(columns="ahead")
    output.write_series_table(table, out)


def _plot_components(series_list: list[Series], table: pd.DataFrame, path: str) -> None:
    from ctrs import plot

    figure, axes = output.create_panels(len(series_list), "series")
    horizon = len(table) // len(series_list)
    for index, (ax, series) in enumerate(zip(axes, series_list, strict=False)):
        plot.components(table.iloc[index * horizon : (index + 1) * horizon], ax=ax)
        output.label_axes(ax, series)
    output.write_figure(figure, path)


def _plot_forecasts(
    series_list: list[Series], table: pd.DataFrame, levels: Levels, path: str
) -> None:
    from ctrs import plot

    figure, axes = output.create_panels(len(series_list), "series")
    horizon = len(table) // len(series_list)
    for index, (ax, series) in enumerate(zip(axes, series_list, strict=False)):
        rows = table.iloc[index * horizon : (index + 1) * horizon]
        predicted, end = rows[levels.columns].to_numpy().T, series.count_observed_steps()
        past = np.arange(max(0, end - max(100, 4 * horizon)), end)
        past_times = series.get_times(past)
        future_times = Columns(rows).read_times("time") if past_times.is_dated else None
        plot.forecast(
            Forecast(*predicted[:3]),
            series.values[past],
            times=np.append(
                past_times.to_numpy(),
                future_times.to_numpy() if future_times else rows["time"].astype(float),
            ),
            quantiles=dict(zip(levels.quantiles, predicted[3:], strict=True)),
            ax=ax,
        )
        output.label_axes(ax, series)
    output.write_figure(figure, path)
