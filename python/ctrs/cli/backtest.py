"""`ctrs backtest`: write and plot the result of `ctrs.backtest` for the series of a file."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ctrs._core.formatting import format_count
from ctrs.cli import output
from ctrs.io.messages import emit_note
from ctrs.streams import Forecast
from ctrs.timeseries.backtesting import ModelName, PanelBacktest, SeriesBacktest, backtest_panel
from ctrs.timeseries.frames import Panel
from ctrs.timeseries.model import Levels
from ctrs.timeseries.scores import average_scores

# The score columns in output order, with their print formats.
_SCORE_FORMATS = {
    "RMSE": ".5g",
    "MAE": ".5g",
    "vs persistence": ".3f",
    "coverage": ".1%",
    "band width": ".5g",
    "scored": "d",
    "MASE": ".3f",
    "quantile loss": ".3f",
}
_MAX_PLOTTED_STEPS = 400


def run_backtest(
    panel: Panel,
    *,
    horizon: int,
    components: bool,
    level: float,
    quantiles: Sequence[float],
    models: Sequence[ModelName],
    baselines: Sequence[ModelName],
    seasons: Sequence[float],
    holidays: str | None,
    warm_up: int | None,
    windows: int | None,
    stride: int | None,
    out: str | None,
    predictions: str | None,
    plot: str | None,
) -> None:
    if components and not predictions:
        raise ValueError("--components requires --predictions, the file that receives them")
    has_windows = bool(windows or stride or panel.groupings)
    result = backtest_panel(
        panel,
        horizon,
        [*models, *baselines],
        Levels.from_arguments(level, quantiles),
        windows=windows,
        stride=stride,
        warm_up=warm_up or (None if has_windows else "auto"),
        season=list(seasons) or None,
        holidays=holidays,
        has_components=components,
    )
    if plot:
        _plot_backtests(result.results, plot)
    if predictions:
        columns = result.build_prediction_columns()
        columns["ahead"] = columns.pop("ahead")  # `actual` directly follows the time.
        table = output.build_series_table(result.series_list, result.steps, columns)
        output.write_series_table(table, predictions)
    _write_scores(result, out, has_quantile_loss=has_windows or bool(quantiles))
    first_step = "1 to " if len(result.ahead) > 1 else ""
    emit_note(
        f"predicted {first_step}{format_count(horizon, 'step')} ahead, "
        f"with {100 * level:g}% prediction intervals; "
        "'vs persistence' is the ratio of the RMSEs"
    )


def _write_scores(result: PanelBacktest, path: str | None, *, has_quantile_loss: bool) -> None:
    scores = result.score_series()
    names = [name for name in _SCORE_FORMATS if has_quantile_loss or name != "quantile loss"]
    table = pd.DataFrame(
        output.build_name_columns(result.series_list, len(result.model_labels))
        | result.build_score_columns({name: scores[name] for name in names})
    )
    if path:
        output.write_table(table, path)
    else:
        output.print_table(table, _SCORE_FORMATS)
    if (series_count := len(result.results)) > 1:
        pairs = zip(result.model_labels, average_scores(scores)["vs persistence"][0], strict=True)
        summary = ", ".join(f"{label} {ratio:.3f}" for label, ratio in pairs)
        emit_note(f"vs persistence, in geometric mean over {series_count:,} series: {summary}")


def _plot_backtests(results: list[SeriesBacktest], path: str) -> None:
    from ctrs import plot

    figure, axes = output.create_panels(len(results), "series")
    for ax, result in zip(axes, results, strict=False):
        # Where windows overlap, plot the prediction from the earliest origin.
        rows = np.unique(result.steps, return_index=True)[1][-_MAX_PLOTTED_STEPS:]
        plot.forecast(
            Forecast(*(result.columns[name][rows] for name in Forecast._fields)),
            actual=result.columns["actual"][rows],
            times=result.series.get_times(result.steps[rows]).to_numpy(),
            ax=ax,
        )
        output.label_axes(ax, result.series)
    output.write_figure(figure, path)
