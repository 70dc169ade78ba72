"""`ctrs.backtest`: rolling-origin evaluation of forecasts."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ctrs._core.formatting import format_names
from ctrs.io.times import Floats, Ints
from ctrs.timeseries import scores
from ctrs.timeseries.forecasting import MAX_ROWS, check_forecaster_options
from ctrs.timeseries.frames import Hierarchy, Names, Panel, TableLike, read_frame
from ctrs.timeseries.hierarchy import build_timeline
from ctrs.timeseries.holidays import get_declared_holidays
from ctrs.timeseries.local_clock import get_local_steps, to_local_time
from ctrs.timeseries.model import Levels, Method, ModelKind, check_count, resolve_holidays
from ctrs.timeseries.parallel import map_series
from ctrs.timeseries.prediction import Request, SeriesForecast
from ctrs.timeseries.resampling import Aggregate
from ctrs.timeseries.rolling import Origins, predict_rolling, predict_seasonal_naive
from ctrs.timeseries.rolling_panel import (
    Segment,
    pool_at_origins,
    predict_hierarchy_rolling,
    predict_segments,
    select_origins,
)
from ctrs.timeseries.series import Series

type ModelName = ModelKind | Literal["naive", "persistence", "seasonal-naive"]

MAX_ORIGINS = 2000  # After a warm-up, if each origin needs a forecast in addition to the update.

_MODEL_LABELS: dict[ModelName, str] = {
    "forecaster": "Forecaster",
    "tree": "ContextTree",
    "rls": "RLS",
    "naive": "naive",
    "persistence": "persistence",
    "seasonal-naive": "seasonal naive",
}
_DECILES = tuple(np.arange(1, 10) / 10)
_DEFAULT_WINDOWS = 10
_MIN_ORIGIN = 2
_DEFAULT_WARM_UP = 100


class Backtest[FrameT = pd.DataFrame](NamedTuple):
    """The result of `backtest`: four frames, of the same library as `data`.

    Attributes
    ----------
    scores : frame
        A row per model and baseline, with its `MASE`, `quantile loss`, `coverage`, number of values
        `scored`, `RMSE`, `MAE`, `vs persistence` and `band width`. Each series counts equally.
    by_series : frame
        The same for each series.
    by_step : frame
        The same for each number of steps `ahead`.
    predictions : frame
        Each scored prediction: `series`, `time`, `origin` (the last training time), `ahead`,
        `actual`, the first model's columns as in `forecast`, and the mean of each other model.

    Examples
    --------
    >>> import ctrs, pandas as pd
    >>> ctrs.backtest(pd.Series(range(40)), 2).by_step["ahead"].tolist()
    [1, 1, 1, 2, 2, 2]
    """

    scores: FrameT
    by_series: FrameT
    by_step: FrameT
    predictions: FrameT


class SeriesBacktest(NamedTuple):
    """The scored predictions of one series."""

    series: Series  # With empty values.
    steps: Ints
    columns: dict[str, Any]  # Those of `Backtest.predictions` from `ahead` on.
    loss_sums: Floats  # Shape (models, 2, losses, steps ahead).


class PanelBacktest(NamedTuple):
    """The backtests of the series that are long enough to score."""

    model_labels: list[str]
    ahead: Ints
    results: list[SeriesBacktest]

    @property
    def series_list(self) -> list[Series]:
        return [result.series for result in self.results]

    @property
    def steps(self) -> list[Ints]:
        return [result.steps for result in self.results]

    def score_series(self) -> scores.Scores:
        loss_sums = [result.loss_sums.sum(axis=-1) for result in self.results]
        return scores.compute_scores(np.array(loss_sums))

    def score_steps(self) -> scores.Scores:
        loss_sums = np.sum([result.loss_sums for result in self.results], axis=0)
        return scores.compute_scores(np.moveaxis(loss_sums, -1, 0))

    def build_score_columns(self, group_scores: scores.Scores) -> dict[str, Any]:
        """Flatten `group_scores` to columns with a row per group and model."""
        labels = self.model_labels * len(group_scores["scored"])
        return {"model": labels} | {name: values.ravel() for name, values in group_scores.items()}

    def build_prediction_columns(self) -> dict[str, Any]:
        return {
            name: np.concatenate([result.columns[name] for result in self.results])
            for name in self.results[0].columns
        }


class _Schedule(NamedTuple):
    """The validated arguments that select the origins."""

    horizon: int
    windows: int | None
    stride: int
    warm_up: int | Literal["auto"] | None

    @property
    def ahead(self) -> Ints:
        return np.arange(1 if self.warm_up is None else self.horizon, self.horizon + 1)

    def select_origins(self, values: Floats, has_quantiles: bool) -> Origins:
        observed_steps = np.flatnonzero(~np.isnan(values))
        if self.warm_up is None:
            length = int(observed_steps.max(initial=0)) + 1
            last = length - self.horizon
            earliest = max(_MIN_ORIGIN, min(last, length // 2) if self.windows is None else 0)
            origins = np.arange(last, earliest - 1, -self.stride)
            return Origins(origins[: self.windows or _DEFAULT_WINDOWS][::-1], self.ahead)
        default_warm_up = max(1, min(_DEFAULT_WARM_UP, len(values) // 5))
        origins = observed_steps + 1 - self.horizon
        origins = origins[origins >= (default_warm_up if self.warm_up == "auto" else self.warm_up)]
        if (self.horizon > 1 or has_quantiles) and len(origins) > MAX_ORIGINS:
            # Sample randomly, because evenly spaced origins could alias with a seasonal period.
            origins = np.sort(np.random.default_rng(0).choice(origins, MAX_ORIGINS, replace=False))
        return Origins(origins, self.ahead)


def backtest[FrameT = pd.DataFrame](
    data: TableLike[FrameT],
    horizon: int,
    *,
    windows: int | None = None,
    stride: int | None = None,
    warm_up: int | Literal["auto"] | None = None,
    model: ModelName | Sequence[ModelName] = "forecaster",
    baselines: ModelName | Sequence[ModelName] = ("naive", "seasonal-naive"),
    time: Names = None,
    value: Names = None,
    id: Names = None,
    inputs: Names = None,
    past_inputs: Names = None,
    static_inputs: Names = None,
    hierarchy: Hierarchy = None,
    components: bool = False,
    level: float = 0.9,
    quantiles: Sequence[float] | None = None,
    holidays: Any = None,
    season: float | Sequence[float] | None = None,
    bounds: tuple[float | None, float | None] | None = None,
    step: Any = None,
    date_order: str | None = None,
    aggregate: Aggregate = "mean",
    fill_value: float | None = None,
    missing_values: float | Sequence[float] | None = None,
    n_jobs: int | None = None,
) -> Backtest[FrameT]:
    """Score `forecast` from rolling origins, against naive and seasonal naive baselines.

    Each forecast uses only the values and `past_inputs` of all series up to the time of its origin,
    and the `inputs` of the steps it predicts.

    Parameters
    ----------
    data, horizon, time, value, id, inputs, level, holidays, season, bounds, step, n_jobs
        As for `forecast`.
    past_inputs, static_inputs, date_order, aggregate, fill_value, missing_values
        As for `forecast`.
    hierarchy : list of lists of str, optional
        As for `forecast`. The totals are scored as further series, and all share their origins.
    components : bool, default False
        Add the components of the forecaster, which must be the first model, to the predictions.
    windows : int, optional
        Forecasts per series; the last ends on its last value. By default up to 10, within the
        second half of the series.
    stride : int, optional
        Steps from one origin to the next; by default `horizon`.
    warm_up : int or "auto", optional
        Instead of windows, score every value after this many, predicted exactly `horizon` steps
        ahead. "auto" is 100, or a fifth of a short series. If `horizon` exceeds 1 or `quantiles`
        is given, at most 2,000 values per series are drawn, with a fixed seed.
    model, baselines : str or sequence of str
        The models to score: "forecaster", "tree", "rls", "seasonal-naive", and "naive" or its
        synonym "persistence". "tree" and "rls" ignore `season`, `bounds`, `holidays`,
        `past_inputs` and `static_inputs`.
    quantiles : sequence of float, optional
        The levels of the quantile loss, also added to the predictions. By default the loss is
        over 0.1, 0.2, ..., 0.9, or is NaN with `warm_up`.

    Returns
    -------
    Backtest
        `scores`, `by_series`, `by_step` and `predictions`. MASE is the absolute error of `mean`,
        and quantile loss is twice the pinball loss; both are divided by the mean absolute error
        of the seasonal naive forecast before the origin. `vs persistence` is the RMSE divided by
        that of the naive forecast, and `band width` is the mean width of the interval.

    Examples
    --------
    >>> import ctrs, numpy as np, pandas as pd
    >>> noise = np.random.default_rng(0).normal(size=140)
    >>> sales = pd.Series(np.arange(140) % 7 * 5 + noise, pd.date_range("2024", periods=140))
    >>> scores = ctrs.backtest(sales, 7).scores.set_index("model")
    >>> scores["MASE"].round().to_dict()
    {'Forecaster': 1.0, 'naive': 13.0, 'seasonal naive': 1.0}
    """
    panel = read_frame(
        data,
        time=time,
        value=value,
        id=id,
        inputs=inputs,
        past_inputs=past_inputs,
        static_inputs=static_inputs,
        hierarchy=hierarchy,
        step=step,
        date_order=date_order,
        aggregate=aggregate,
        fill_value=fill_value,
        missing_values=missing_values,
    )
    models = [*_list_models(model, "model"), *_list_models(baselines, "baselines")]
    if holidays is None and "forecaster" in models:
        holidays = get_declared_holidays(data, step)
    result = backtest_panel(
        panel,
        horizon,
        models,
        Levels.from_arguments(level, quantiles),
        windows=windows,
        stride=stride,
        warm_up=warm_up,
        season=season,
        bounds=bounds,
        holidays=holidays,
        has_components=components,
        n_jobs=n_jobs,
    )
    return _build_frames(panel, result)


def backtest_panel(
    panel: Panel,
    horizon: int,
    models: Sequence[ModelName],
    levels: Levels,
    *,
    windows: int | None,
    stride: int | None,
    warm_up: int | Literal["auto"] | None,
    season: float | Sequence[float] | None,
    holidays: Any,
    bounds: tuple[float | None, float | None] | None = None,
    has_components: bool = False,
    n_jobs: int | None = None,
) -> PanelBacktest:
    """Run `backtest` on the series of `panel`, and return arrays instead of frames."""
    source, models = panel.source, list(dict.fromkeys(models))
    schedule = _create_schedule(panel, horizon, windows, stride, warm_up)
    method = Method("forecaster", season, bounds, resolve_holidays(holidays, panel.series, 0))
    check_forecaster_options(
        models,
        panel,
        bounds=bounds,
        holidays=holidays,
        season=None if "seasonal-naive" in models else season,
    )
    if has_components and models[0] != "forecaster":
        raise ValueError(
            f"{source.format_option('components')} requires forecaster as the first model"
        )
    scorer = _Scorer(schedule, models, method, levels, has_components)
    run_backtest = _backtest_hierarchy if panel.groupings else _backtest_separately
    series_list, results = run_backtest(scorer, panel, n_jobs)
    pairs = zip(series_list, results, strict=True)
    if short_titles := [series.title for series, result in pairs if result is None]:
        message = (
            f"too few values to score {format_names(short_titles)} at a horizon of {horizon:,}"
        )
        message += "" if warm_up is None else " after the warm-up"
        if len(short_titles) == len(results):
            raise ValueError(message)
        source.emit_note(message)
    labels = [_MODEL_LABELS[name] for name in models]
    return PanelBacktest(labels, schedule.ahead, list(filter(None, results)))


def _list_models(names: Any, argument_name: str) -> list[ModelName]:
    models: list[Any] = list(names) if isinstance(names, list | tuple) else [names]
    is_valid = all(isinstance(name, str) and name in _MODEL_LABELS for name in models)
    if not is_valid or (argument_name == "model" and not models):
        expected = ", ".join(map(repr, _MODEL_LABELS))
        raise ValueError(f"{argument_name} must be one or more of {expected}; got {names!r}")
    return models


def _create_schedule(
    panel: Panel, horizon: int, windows: int | None, stride: int | None, warm_up: Any
) -> _Schedule:
    format_option = panel.source.format_option
    horizon = check_count(format_option("horizon").rstrip("="), horizon)
    if warm_up is not None:
        if panel.groupings:
            raise ValueError(
                f"{format_option('warm_up')} cannot be combined with {format_option('hierarchy')}: "
                f"use {format_option('windows')}"
            )
        if windows is not None or stride is not None:
            raise ValueError(
                f"{format_option('warm_up')} scores every later value, so it cannot be combined "
                f"with {format_option('windows')} or {format_option('stride')}"
            )
        warm_up = "auto" if warm_up == "auto" else check_count("warm_up", warm_up, sys.maxsize)
        return _Schedule(horizon, None, 1, warm_up)
    stride = horizon if stride is None else check_count("stride", stride, MAX_ROWS)
    windows = None if windows is None else check_count("windows", windows, MAX_ROWS)
    max_windows = windows or _DEFAULT_WINDOWS
    window_counts = (min(max_windows, len(series.values) // stride + 1) for series in panel.series)
    if horizon * sum(window_counts) > MAX_ROWS:
        raise ValueError(
            f"the result would exceed the limit of {MAX_ROWS:,} rows: "
            f"reduce {format_option('windows')}"
        )
    return _Schedule(horizon, windows, stride, None)


class _Scorer(NamedTuple):
    """The settings of a backtest that apply to every series."""

    schedule: _Schedule
    models: Sequence[ModelName]
    method: Method
    output_levels: Levels
    has_components: bool

    @property
    def levels(self) -> Levels:
        """The output levels, with the quantiles of the default loss."""
        interval_level, quantiles = self.output_levels
        return Levels(
            interval_level, quantiles or (_DECILES if self.schedule.warm_up is None else ())
        )

    @property
    def requests(self) -> dict[ModelName, Request]:
        """The request for each model other than the naive baselines."""
        requests: dict[ModelName, Request] = {
            "forecaster": Request(self.method, self.levels, self.has_components),
            "tree": Request(Method("tree"), self.levels),
            "rls": Request(Method("rls"), self.levels),
        }
        return {name: requests[name] for name in self.models if name in requests}

    def backtest_series(
        self, series: Series, grid: Origins, segments: Sequence[Segment]
    ) -> SeriesBacktest | None:
        """Predict and score `series`, or return None if it is too short."""
        if not len(grid.origins):
            return None
        forecasts = {
            name: predict_segments(request, series, grid.ahead, segments)
            if name == "forecaster"
            else SeriesForecast(predict_rolling(request.method, series, grid, request.levels), {})
            for name, request in self.requests.items()
        }
        return self.score_series(series, grid, forecasts)

    def score_series(
        self, series: Series, grid: Origins, forecasts: Mapping[ModelName, SeriesForecast]
    ) -> SeriesBacktest:
        """Score the `forecasts` of `requests`, and the naive baselines."""
        levels = self.levels
        # A warm-up may be shorter than the period; seasonal naive then starts as naive.
        period_origin = grid.origins[0 if self.schedule.warm_up is None else -1]
        period = _get_naive_period(series, self.method, period_origin)
        naive, naive_scale = predict_seasonal_naive(series.values, 1, grid, levels)
        seasonal, scale = predict_seasonal_naive(series.values, period, grid, levels)
        scale = np.where(scale > 0, scale, np.where(naive_scale > 0, naive_scale, math.nan))
        forecasts = {
            "naive": SeriesForecast(naive, {}),
            "persistence": SeriesForecast(naive, {}),
            "seasonal-naive": SeriesForecast(np.where(np.isnan(seasonal), naive, seasonal), {}),
            **forecasts,
        }

        actual = series.values[grid.steps]
        is_observed = ~np.isnan(actual)
        columns: dict[str, Any] = {
            "ahead": np.broadcast_to(grid.ahead, actual.shape),
            "actual": actual,
        }
        loss_sums: list[Floats] = []
        for name in self.models:
            predicted, components, _ = forecasts[name]
            column_names = [_MODEL_LABELS[name]] if loss_sums else self.output_levels.columns
            columns.update(zip(column_names, predicted, strict=False), **components)
            loss_sums.append(
                scores.sum_losses(actual, predicted, naive[0], scale, levels.quantiles)
            )
        return SeriesBacktest(
            series._replace(values=np.empty(0), inputs=None),
            grid.steps[is_observed],
            {name: column[is_observed] for name, column in columns.items()},
            np.array(loss_sums),
        )


def _backtest_separately(
    scorer: _Scorer, panel: Panel, n_jobs: int | None
) -> tuple[list[Series], list[SeriesBacktest | None]]:
    """Return each series and its result, from origins of its own."""
    series_list = []
    for series in panel.series:
        local_steps = get_local_steps(series, len(series.values))  # The time base of `forecast`.
        series_list.append(series if local_steps is None else to_local_time(series, local_steps))
    has_quantiles = bool(scorer.output_levels.quantiles)
    grids = [scorer.schedule.select_origins(series.values, has_quantiles) for series in series_list]
    segments: Sequence[Sequence[Segment]] = [()] * len(series_list)
    if "forecaster" in scorer.models:
        segments = pool_at_origins(scorer.method, series_list, grids)
    return series_list, map_series(scorer.backtest_series, series_list, n_jobs, grids, segments)


def _backtest_hierarchy(
    scorer: _Scorer, panel: Panel, n_jobs: int | None
) -> tuple[list[Series], list[SeriesBacktest | None]]:
    """Return each total and series, and its result, from origins that they share."""
    source, (members, hierarchy) = panel.source, panel.build_hierarchy()
    timeline = build_timeline(members, source)
    origins, ahead = scorer.schedule.select_origins(timeline.values, has_quantiles=False)
    grid, end = Origins(timeline.start + origins, ahead), timeline.start + len(timeline.values)
    series_list = [series.cut_history(end - series.start) for series in panel.list_with_totals()]
    if not len(origins):
        return series_list, [None] * len(series_list)
    forecasts = {
        name: predict_hierarchy_rolling(request, members, hierarchy, grid, source, n_jobs)
        for name, request in scorer.requests.items()
    }
    results: list[SeriesBacktest | None] = []
    for index, series in enumerate(series_list):
        is_scored = grid.origins >= series.start + _MIN_ORIGIN
        series_grid = Origins(grid.origins[is_scored] - series.start, ahead)
        selected = {
            name: select_origins(parts[index], is_scored) for name, parts in forecasts.items()
        }
        results.append(
            scorer.score_series(series, series_grid, selected) if is_scored.any() else None
        )
    return series_list, results


def _get_naive_period(series: Series, method: Method, end: int) -> int:
    """Return the seasonal naive period: the shortest of `method.season`, or of the calendar."""
    periods = series.calendar.periods if method.season is None else np.ravel(method.season)
    return round(min((period for period in periods if period + 1 < end), default=1))


def _build_frames(panel: Panel, result: PanelBacktest) -> Backtest[Any]:
    def build_score_frame(key_columns: Mapping[str, Any], group_scores: scores.Scores) -> Any:
        return panel.build_table({**key_columns, **result.build_score_columns(group_scores)})

    series_list, model_count = result.series_list, len(result.model_labels)
    series_scores, step_scores = result.score_series(), result.score_steps()
    is_scored = step_scores["scored"][:, 0] > 0
    origin_steps = [part.steps - part.columns["ahead"] for part in result.results]
    predictions = {"origin": panel.build_time_column(series_list, origin_steps)}
    return Backtest(
        build_score_frame({}, scores.average_scores(series_scores)),
        build_score_frame(panel.build_name_columns(series_list, model_count), series_scores),
        build_score_frame(
            {"ahead": np.repeat(result.ahead[is_scored], model_count)},
            {name: values[is_scored] for name, values in step_scores.items()},
        ),
        panel.build_frame(
            series_list, result.steps, predictions | result.build_prediction_columns()
        ),
    )
