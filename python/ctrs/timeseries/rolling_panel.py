"""Rolling predictions that use the other series of a panel, each only up to the origin's time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctrs.io.source import Source
from ctrs.io.times import Ints
from ctrs.timeseries.blocks import find_last_steps
from ctrs.timeseries.hierarchy import Totals
from ctrs.timeseries.model import Method
from ctrs.timeseries.pooling import pool_series
from ctrs.timeseries.prediction import Request, SeriesForecast, concatenate_components
from ctrs.timeseries.reconciliation import predict_hierarchy
from ctrs.timeseries.rolling import (
    MAX_PLANS,
    Origins,
    decompose_rolling,
    predict_rolling,
    select_plan_origins,
)
from ctrs.timeseries.series import Series, get_times

_SAMPLED_POOL_COUNT = 10  # Pooled fits, if the origins have more than `MAX_PLANS` distinct times.


class Segment(NamedTuple):
    """Consecutive origins of one series that share a pooled fit."""

    origins: Ints
    prior: Any
    is_seen: NDArray[np.bool_]  # Per input column; false for a category that has yet to occur.


def pool_at_origins(
    method: Method, series_list: Sequence[Series], grids: Sequence[Origins]
) -> list[list[Segment]]:
    """Split the origins of each series by the latest pooled fit that is not after them."""
    origins = [grid.origins for grid in grids]
    if not any(map(len, origins)) or (series_list[0].inputs is None and method.holidays is None):
        return [[Segment(part, None, np.empty(0, bool))] for part in origins]
    plan_times = get_times(series_list, [select_plan_origins(part) - 1 for part in origins])
    indices = np.unique(plan_times.instants, return_index=True)[1]
    if len(indices) > MAX_PLANS:
        fractions = np.arange(_SAMPLED_POOL_COUNT) / _SAMPLED_POOL_COUNT
        sampled = np.quantile(plan_times.instants, fractions, method="lower")
        indices = indices[np.isin(plan_times.instants[indices], sampled)]
    instants = get_times(series_list, [part - 1 for part in origins]).instants
    fit_indices = np.split(
        np.searchsorted(plan_times.instants[indices], instants, "right") - 1,
        np.cumsum([len(part) for part in origins])[:-1],
    )

    calendars = [series.calendar for series in series_list]
    segments: list[list[Segment]] = [[] for _ in series_list]
    for fit_index in range(len(indices)):
        last_steps = find_last_steps(calendars, plan_times.take(indices[[fit_index]]))
        ends = [
            max(0, step + 1 - series.start)
            for step, series in zip(last_steps, series_list, strict=True)
        ]
        is_seen = _find_seen_columns(series_list, ends)
        histories = [
            series._replace(
                values=series.values[:end],
                inputs=None if series.inputs is None else series.inputs[:end],
            ).select_inputs(is_seen)
            for series, end in zip(series_list, ends, strict=True)
        ]
        for index, series in enumerate(pool_series(method, histories)):
            if len(part := origins[index][fit_indices[index] == fit_index]):
                segments[index].append(Segment(part, series.prior, is_seen))
    return segments


def predict_segments(
    request: Request, series: Series, ahead: Ints, segments: Sequence[Segment]
) -> SeriesForecast:
    """Return the predictions from all origins; each column has the shape (origins, steps ahead)."""
    forecasts = []
    for origins, prior, is_seen in segments:
        pooled, grid = series.select_inputs(is_seen)._replace(prior=prior), Origins(origins, ahead)
        values = predict_rolling(request.method, pooled, grid, request.levels)
        components = (
            decompose_rolling(request.method, pooled, grid) if request.has_components else {}
        )
        forecasts.append(SeriesForecast(values, components))
    return _concatenate_origins(forecasts)


def predict_hierarchy_rolling(
    request: Request,
    members: Sequence[Series],
    hierarchy: Sequence[Totals],
    grid: Origins,
    source: Source,
    n_jobs: int | None,
) -> list[SeriesForecast]:
    """Return the predictions of each total and member. `grid` is in steps of their calendar."""
    by_origin = []
    for origin, steps in zip(grid.origins.tolist(), grid.steps, strict=True):
        is_seen = _find_seen_columns(members, [max(0, origin - series.start) for series in members])
        selected = [series.select_inputs(is_seen) for series in members]
        forecasts = predict_hierarchy(request, selected, hierarchy, origin, steps, source, n_jobs)
        by_origin.append(
            [
                SeriesForecast(
                    values[:, None], {name: row[None] for name, row in components.items()}
                )
                for values, components, _ in forecasts
            ]
        )
    return [_concatenate_origins(forecasts) for forecasts in zip(*by_origin, strict=True)]


def select_origins(forecast: SeriesForecast, is_selected: NDArray[np.bool_]) -> SeriesForecast:
    components = {name: rows[is_selected] for name, rows in forecast.components.items()}
    return SeriesForecast(forecast.values[:, is_selected], components)


def _concatenate_origins(forecasts: Sequence[SeriesForecast]) -> SeriesForecast:
    values = np.concatenate([forecast.values for forecast in forecasts], axis=1)
    return SeriesForecast(values, concatenate_components(forecasts))


def _find_seen_columns(series_list: Sequence[Series], ends: Sequence[int]) -> NDArray[np.bool_]:
    """Return which columns are numeric, or categories that occur with a value before `ends`."""
    is_seen = np.array([column.category is None for column in series_list[0].input_columns], bool)
    for series, end in zip(series_list, ends, strict=True):
        if series.inputs is None or is_seen.all():
            break
        is_seen |= (series.inputs[:end][~np.isnan(series.values[:end])] > 0).any(axis=0)
    return is_seen
