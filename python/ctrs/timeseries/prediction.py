"""Forecasts of given steps of each series, from one origin."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ctrs.io.times import Floats, Ints
from ctrs.timeseries.blocks import pad_with_nan
from ctrs.timeseries.local_clock import get_local_steps, to_local_time
from ctrs.timeseries.model import DatedModel, Levels, Method
from ctrs.timeseries.parallel import map_series
from ctrs.timeseries.pooling import pool_series
from ctrs.timeseries.series import Series


class Request(NamedTuple):
    """What to compute for each series."""

    method: Method
    levels: Levels
    has_components: bool = False
    residual_count: int = 0  # Number of one-step residuals, at the end of the history.


class SeriesForecast(NamedTuple):
    values: Floats  # One row for each of `Levels.columns`.
    components: dict[str, Floats]  # By result column; they sum to the mean.
    residuals: Floats | None = None  # NaN where there is no value.


def predict_panel(
    request: Request, histories: Sequence[Series], steps: Sequence[Ints], n_jobs: int | None
) -> list[SeriesForecast]:
    """Predict the `steps` of each series. Its `values` end at the origin; its inputs continue."""
    pooled = pool_series(request.method, histories)
    return map_series(partial(_predict_steps, request), pooled, n_jobs, steps)


def predict_from_model(
    request: Request, model: DatedModel, series: Series, ahead: Ints
) -> SeriesForecast:
    """Predict the zero-based offsets `ahead`, with a `model` that is fitted to `series.values`."""
    end, horizon = len(series.values), int(ahead.max()) + 1
    inputs = series.slice_inputs(end, end + horizon)
    components = model.decompose(horizon, inputs) if request.has_components else {}
    return SeriesForecast(
        model.forecast(horizon, inputs, request.levels).take(ahead, axis=1),
        {name: component[ahead] for name, component in components.items()},
    )


def concatenate_components(forecasts: Sequence[SeriesForecast]) -> dict[str, Floats]:
    return {
        name: np.concatenate([forecast.components[name] for forecast in forecasts])
        for name in forecasts[0].components
    }


def _predict_steps(request: Request, series: Series, steps: Ints) -> SeriesForecast:
    if len(series.values) and (local_steps := get_local_steps(series, steps[-1] + 1)) is not None:
        series, steps = to_local_time(series, local_steps), local_steps[steps]
    ahead = np.maximum(steps - len(series.values), 0)
    forecast = _predict_ahead(request, series, ahead)
    if request.method.kind == "forecaster" or series.inputs is None:
        return forecast
    # These models impute a missing input without widening their prediction interval.
    is_known = [not column.is_past for column in series.input_columns]
    future_inputs = pad_with_nan(
        series.inputs[len(series.values) :, is_known], int(ahead.max()) + 1
    )
    if (lacks_inputs := np.isnan(future_inputs[ahead]).all(axis=1)).any():
        univariate = _predict_ahead(request, series._replace(inputs=None, input_columns=()), ahead)
        forecast.values[:, lacks_inputs] = univariate.values[:, lacks_inputs]
    return forecast


def _predict_ahead(request: Request, series: Series, ahead: Ints) -> SeriesForecast:
    """Predict the steps at the zero-based offsets `ahead` from the end of `series.values`."""
    method, levels, _, residual_count = request
    values, end = series.values, len(series.values)
    model = DatedModel(method, series, method.create_plan(series, end))
    split = max(0, end - residual_count)
    model.update(values[:split], series.slice_inputs(0, split))
    residuals = np.full(residual_count, np.nan) if residual_count else None
    if residuals is not None and split < end:
        inputs = series.slice_inputs(split, end)
        predicted = model.predict_and_update(values[split:], inputs, levels.interval_level)
        residuals[split - end :] = values[split:] - predicted[0]
    return predict_from_model(request, model, series, ahead)._replace(residuals=residuals)
