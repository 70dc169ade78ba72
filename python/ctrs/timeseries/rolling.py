"""Predictions of a model or a naive baseline from rolling origins, without lookahead.

An origin is the number of values that a forecast uses. Predictions have the shape
(`Levels.columns`, origins, steps ahead).
"""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ctrs.io.times import Floats, Ints
from ctrs.timeseries.model import DatedModel, Levels, Method
from ctrs.timeseries.series import Series

MAX_PLANS = 30  # Above this many origins, replan only when the history length doubles.


class Origins(NamedTuple):
    """The ascending `origins`, and the ascending steps `ahead` that are scored from each."""

    origins: Ints
    ahead: Ints

    @property
    def steps(self) -> Ints:
        """The index of each predicted value, with shape (origins, steps ahead)."""
        return self.origins[:, None] + self.ahead - 1


def predict_rolling(method: Method, series: Series, grid: Origins, levels: Levels) -> Floats:
    """Return the predictions of the model of `method` from each origin of `grid`."""
    horizon, origins = int(grid.ahead[-1]), grid.origins.tolist()
    if horizon == 1 and not levels.quantiles:
        return _predict_one_step(method, series, grid.origins, levels.interval_level)[:, :, None]
    models = _iterate_rolling_models(method, series, origins)
    forecasts = (
        model.forecast(horizon, _slice_inputs(series, origin, origin + horizon), levels)
        for origin, model in zip(origins, models, strict=True)
    )
    return np.stack([forecast[:, grid.ahead - 1] for forecast in forecasts], axis=1)


def decompose_rolling(method: Method, series: Series, grid: Origins) -> dict[str, Floats]:
    """Return the components of the means of `predict_rolling`, each of shape (origins, ahead)."""
    horizon, origins = int(grid.ahead[-1]), grid.origins.tolist()
    models = _iterate_rolling_models(method, series, origins)
    rows = [
        model.decompose(horizon, _slice_inputs(series, origin, origin + horizon))
        for origin, model in zip(origins, models, strict=True)
    ]
    return {name: np.array([row[name][grid.ahead - 1] for row in rows]) for name in rows[0]}


def select_plan_origins(origins: Ints) -> Ints:
    """Return the `origins` at which periods and effects are fitted again."""
    if len(origins) <= MAX_PLANS:
        return origins
    indices = [0]
    while (index := int(np.searchsorted(origins, 2 * origins[indices[-1]]))) < len(origins):
        indices.append(index)
    return origins[indices]


def _predict_one_step(method: Method, series: Series, steps: Ints, level: float) -> Floats:
    """Predict `steps` in the update pass, which is split only to renew the plan."""
    first = int(steps[0])
    starts = [first << doublings for doublings in range((int(steps[-1]) // first).bit_length())]
    parts = []
    for start, model in zip(starts, _iterate_rolling_models(method, series, starts), strict=True):
        values, inputs = series.values[start : 2 * start], _slice_inputs(series, start, 2 * start)
        parts.append(model.predict_and_update(values, inputs, level))
    return np.hstack(parts)[:, steps - first]


def _iterate_rolling_models(
    method: Method, series: Series, origins: Sequence[int]
) -> Iterator[DatedModel]:
    """Yield, for each origin, a model fitted to exactly the values before it."""
    model, plan_origins = None, select_plan_origins(np.array(origins))
    for origin in origins:
        if model is None or origin in plan_origins:
            plan = method.create_plan(series, origin)
            if model is None or plan != model.plan:
                model = DatedModel(method, series, plan)
        fitted_count = model.model.steps
        model.update(
            series.values[fitted_count:origin], _slice_inputs(series, fitted_count, origin)
        )
        yield model


def _slice_inputs(series: Series, start: int, end: int) -> Floats | None:
    return None if series.inputs is None else series.inputs[start:end]


def _forward_fill(values: Floats, period: int) -> Floats:
    """Replace each NaN by the latest value an integer number of `period`s earlier."""
    source_indices = np.where(np.isnan(values), -1, np.arange(len(values)))
    cycles = np.append(source_indices, np.full(-len(values) % period, -1)).reshape(-1, period)
    return np.append(values, math.nan)[np.maximum.accumulate(cycles).ravel()[: len(values)]]


def predict_seasonal_naive(
    values: Floats, period: int, grid: Origins, levels: Levels
) -> tuple[Floats, Floats]:
    """Return seasonal naive predictions with normal quantiles, and the MAE before each origin.

    Predictions are NaN from an origin with less than `period` values.
    """
    cycles = -(-grid.ahead // period)
    mean = _forward_fill(values, period)[(grid.steps - cycles * period).clip(0)]
    mean[grid.origins < period] = math.nan
    errors = np.append(math.nan, np.abs(values[period:] - values[:-period]))
    terms = np.nan_to_num([~np.isnan(errors), errors, errors**2]).cumsum(axis=1)
    counts, absolute, squares = terms[:, (grid.origins - period).clip(0)]
    std = np.sqrt(np.outer(squares / counts.clip(1), cycles))
    normal_scores = np.array([0, *map(NormalDist().inv_cdf, levels.all_quantiles)])
    return mean + normal_scores[:, None, None] * std, absolute / counts.clip(1)
