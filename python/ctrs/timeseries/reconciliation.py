"""Coherent forecasts of the series of a panel and of their totals.

Each total has a model of its own, whose prediction interval reflects the correlation between its
members. Weighted least squares then reconciles the means, and each interval moves with its mean.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctrs.io.source import Source
from ctrs.io.times import Floats, Ints
from ctrs.timeseries.hierarchy import Totals, impute_histories
from ctrs.timeseries.model import Levels
from ctrs.timeseries.prediction import Request, SeriesForecast, predict_panel
from ctrs.timeseries.series import Series

_SPREAD_QUANTILES = (0.05, 0.25, 0.75, 0.95)  # Fixed, so that the means do not depend on `level`.
_RESIDUAL_COUNT = 60
_PRIOR_RESIDUAL_COUNT = 10  # Shrinks a ratio of mean squared errors toward 1.
# Two forecasts of a total share most of their noise, so a ratio near 1 is already significant.
_ERROR_RATIO_POWER = 6
_RELATIVE_VARIANCE_RANGE = (0.25, 100)  # The lower limit bounds the number of sweeps.
_SWEEP_COUNT = 40


class _BaseForecasts(NamedTuple):
    """Forecasts before reconciliation, as arrays with a row per series."""

    means: Floats  # Shape (series, steps).
    quantiles: Floats  # Shape (series, requested quantiles, steps).
    spreads: Floats  # Proportional to the standard deviation; shape (series, steps).
    residuals: Floats  # Shape (series, `_RESIDUAL_COUNT`).
    components: dict[str, Floats]  # Each has the shape of `means`.

    @property
    def signed_squares(self) -> Floats:
        """Each quantile's squared distance from the mean, negative below it; additive."""
        deviations = self.quantiles - self.means[:, None]
        return deviations * np.abs(deviations)


class _Support(NamedTuple):
    """The values that each series can take, as arrays of shape (series, 1)."""

    low: Floats
    high: Floats
    continuous_count: Floats  # Of the members that do not have integer forecasts.


class Constraint(NamedTuple):
    """The evidence of one grouping's own forecasts."""

    totals: Totals
    discrepancies: Floats  # Each total's own mean minus the sum of its members' means.
    relative_variances: Floats  # Of each total's own mean to that sum; shape (totals, 1).


def predict_hierarchy(
    request: Request,
    members: Sequence[Series],
    hierarchy: Sequence[Totals],
    origin: int,
    steps: Ints,
    source: Source,
    n_jobs: int | None,
) -> list[SeriesForecast]:
    """Predict the calendar `steps` of each total, then of each member, from the step `origin`."""
    members = [series.cut_history(max(0, origin - series.start)) for series in members]
    base = _predict_base(request, members, steps, n_jobs)
    # The model of a total has not seen its new members, so they are added after reconciliation.
    is_new = np.array([[not series.count_observed_steps()] for series in members])
    total_request = Request(replace(request.method, bounds=None), request.levels)
    constraints, total_forecasts = [], []
    for totals in hierarchy:
        histories = impute_histories(members, totals, source)
        own = _predict_base(total_request, histories, steps, n_jobs)
        variances, error_ratios = _compare_errors(own.residuals, totals, base.residuals)
        has_history = np.array([[series.count_observed_steps() > 0] for series in histories])
        discrepancies = (own.means - totals.sum_members(base.means * ~is_new)) * has_history
        constraints.append(Constraint(totals, discrepancies, variances))
        is_unmodelled = is_new | ~has_history[totals.codes]
        squares = own.signed_squares * error_ratios[:, None]
        squares += totals.sum_members(base.signed_squares * is_unmodelled[:, None])
        squares *= totals.sum_members(base.spreads)[:, None] > 0  # Every member is certain.
        total_forecasts.append((own.quantiles, squares))

    support = _find_support(members, base, request.method.bounds)
    adjustments = solve_adjustments(constraints, base.spreads * ~is_new)
    means = np.clip(base.means + adjustments, support.low, support.high)
    components = dict(base.components)
    if components:
        components["baseline"] = components["baseline"] + (means - base.means)
    forecasts = []
    for totals, (quantiles, squares) in zip(hierarchy, total_forecasts, strict=True):
        forecasts += _build_forecasts(
            totals.sum_members(means),
            quantiles,
            squares,
            _Support(*map(totals.sum_members, support)),
            {name: totals.sum_members(component) for name, component in components.items()},
        )
    return forecasts + _build_forecasts(
        means, base.quantiles, base.signed_squares, support, components
    )


def solve_adjustments(constraints: Sequence[Constraint], weights: Floats) -> Floats:
    """Return the weighted least squares adjustment of each member's means.

    It minimises Σ adjustment² / weight over the members, plus Σ (discrepancy − Σ adjustment)² /
    (relative variance × Σ weight) over the totals. Scaling by Σ weight makes a total's own forecast
    as reliable as the sum of its members, however correlated they are. The totals of one grouping
    are disjoint, so each step of block coordinate descent takes linear time.
    """
    adjustments = np.zeros(weights.shape)
    weight_sums = [constraint.totals.sum_members(weights) for constraint in constraints]
    corrections = [np.zeros(sums.shape) for sums in weight_sums]
    for _ in range(_SWEEP_COUNT if len(constraints) > 1 else 1):
        for constraint, sums, correction in zip(constraints, weight_sums, corrections, strict=True):
            totals, discrepancies, variances = constraint
            remainder = discrepancies - totals.sum_members(adjustments) - variances * correction
            change = remainder / (1 + variances)
            correction += change
            adjustments += weights * (change / np.where(sums > 0, sums, math.inf))[totals.codes]
    return adjustments


def _predict_base(
    request: Request, series_list: Sequence[Series], steps: Ints, n_jobs: int | None
) -> _BaseForecasts:
    """Predict each series at the calendar `steps`; 0 before its start, or if unpredictable."""
    level, quantiles = request.levels
    levels = Levels(level, (*quantiles, *_SPREAD_QUANTILES))
    request = request._replace(levels=levels, residual_count=_RESIDUAL_COUNT)
    indices = [
        index for index, series in enumerate(series_list) if _is_predictable(series, request, steps)
    ]
    selected = [series_list[index] for index in indices]
    offsets = [np.maximum(steps - series.start, 0) for series in selected]
    forecasts = predict_panel(request, selected, offsets, n_jobs) if selected else []

    values = np.zeros((len(series_list), len(levels.columns), len(steps)))
    residuals = np.full((len(series_list), _RESIDUAL_COUNT), math.nan)
    components: dict[str, Floats] = defaultdict(lambda: np.zeros((len(series_list), len(steps))))
    for index, series, forecast in zip(indices, selected, forecasts, strict=True):
        has_started = steps >= series.start
        values[index], residuals[index] = forecast.values * has_started, forecast.residuals
        for name, component in forecast.components.items():
            components[name][index] = component * has_started
    means, split = values[:, 0], len(request.levels.columns) - len(_SPREAD_QUANTILES)
    spreads = np.abs(values[:, split:] - means[:, None]).mean(axis=1)
    return _BaseForecasts(means, values[:, 1:split], spreads, residuals, dict(components))


def _is_predictable(series: Series, request: Request, steps: Ints) -> bool:
    """Return whether `series` has a history, or is announced by future rows within `steps`."""
    is_announced = series.inputs is not None or series.future_steps is not None
    can_pool = request.method.kind == "forecaster" and series.total is None
    return series.count_observed_steps() > 0 or (
        is_announced and can_pool and series.start <= steps[-1]
    )


def _compare_errors(own: Floats, totals: Totals, member_residuals: Floats) -> tuple[Floats, Floats]:
    """Compare the residuals of each total's `own` model with the sum of its members' residuals.

    Return `Constraint.relative_variances`, and the mean squared error of the combined forecast
    relative to that of the own model.
    """
    is_known = ~np.isnan(own)
    own = np.nan_to_num(own)
    # Scale up for missing members, as the imputed history of the total does.
    is_observed, member_residuals = ~np.isnan(member_residuals), np.nan_to_num(member_residuals)
    sizes = np.abs(member_residuals).sum(axis=1) / is_observed.sum(axis=1).clip(1)
    observed_sizes = totals.sum_members(sizes[:, None] * is_observed)
    factors = totals.sum_members(sizes)[:, None] / np.where(
        observed_sizes > 0, observed_sizes, math.inf
    )
    bottom_up = totals.sum_members(member_residuals) * factors * is_known
    own_sums = np.sum(own**2, axis=1, keepdims=True)
    counts = is_known.sum(axis=1, keepdims=True)

    def compute_error_ratio(residuals: Floats) -> Floats:
        sums = np.sum(residuals**2, axis=1, keepdims=True)
        ratios = np.divide(sums, own_sums, out=np.ones_like(sums), where=own_sums > 0)
        return ratios.clip(1e-6, 1e6) ** (counts / (counts + _PRIOR_RESIDUAL_COUNT))

    variances = np.clip(
        compute_error_ratio(bottom_up) ** -_ERROR_RATIO_POWER, *_RELATIVE_VARIANCE_RANGE
    )
    return variances, compute_error_ratio((own + variances * bottom_up) / (1 + variances))


def _find_support(
    members: Sequence[Series],
    base: _BaseForecasts,
    bounds: tuple[float | None, float | None] | None,
) -> _Support:
    low, high = bounds or (None, None)
    is_signed = np.array([(series.values < 0).any() for series in members])
    is_signed |= (base.means < 0).any(axis=1)
    lows = np.maximum(np.where(is_signed, -math.inf, 0), -math.inf if low is None else low)
    highs = np.full(len(members), math.inf if high is None else float(high))
    is_continuous = (base.quantiles % 1).any(axis=(1, 2))
    return _Support(lows[:, None], highs[:, None], is_continuous[:, None].astype(float))


def _build_forecasts(
    means: Floats,
    base_quantiles: Floats,
    signed_squares: Floats,
    support: _Support,
    components: dict[str, Floats],
) -> list[SeriesForecast]:
    """Place quantiles around the reconciled `means`, within the `support`."""
    low, high, continuous_count = (array[:, None] for array in support)
    quantiles = means[:, None] + np.sign(signed_squares) * np.sqrt(np.abs(signed_squares))
    # Moving a quantile off a value with positive probability, such as 0, would exclude that value.
    quantiles = np.where(continuous_count > 0, quantiles, quantiles.round())
    quantiles = np.where((base_quantiles == low) & (signed_squares < 0), low, quantiles)
    values = np.concatenate([means[:, None], quantiles.clip(low, high)], axis=1)
    return [
        SeriesForecast(rows, {name: component[index] for name, component in components.items()})
        for index, rows in enumerate(values)
    ]
