"""Training examples: the network's inputs at a horizon step, and the observed value."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import ctrs
from ctrs.streams import StreamModel
from training.horizon.components import Array, ComponentSampler
from training.horizon.layout import CANDIDATE_COUNT, FEATURE_COUNT
from training.horizon.series import Series, generate_series

STEPS_PER_WINDOW = 10
# After the features and candidates: the target, the lower bound and the series' naive MAE, all in
# units of the scale (the first two relative to the consensus), and the generator index.
COLUMN_COUNT = FEATURE_COUNT + CANDIDATE_COUNT + 4


def generate_examples(seed: int, count: int) -> NDArray[np.float16]:
    rng = np.random.default_rng(seed)
    table, row_count = np.empty((count, COLUMN_COUNT), np.float16), 0
    while row_count < count:
        with np.errstate(all="ignore"):
            generator_index, series = generate_series(rng)
        if not np.abs(series.values).max() < 1e30:
            continue
        for rows in _generate_windows(rng, series):
            rows = rows[: count - row_count]
            table[row_count : row_count + len(rows), :-1] = rows
            table[row_count : row_count + len(rows), -1] = generator_index
            row_count += len(rows)
    return table


def _generate_windows(rng: np.random.Generator, series: Series) -> Iterator[Array]:
    sampler = ComponentSampler(rng, len(series.values))
    y_true, X = _add_covariates(sampler, series.values)
    observed, model = _add_gaps(sampler, y_true), _create_model(sampler, series)
    lag, windows = round((series.periods or [1])[0]), []
    for _ in range(int(np.clip(np.log2(sampler.n) - 4, 2, 8))):
        horizon = (
            series.horizon * sampler.draw_log_uniform(0.3, 1.5)
            if sampler.draw_bernoulli(0.8)
            else sampler.draw_log_uniform(1, 1000)
        )
        horizon = int(np.clip(horizon, 1, min(0.8 * sampler.n - 3, 1000)))
        last_origin = sampler.n - horizon
        origin = (
            sampler.draw_uniform(0.4 * last_origin, last_origin + 1)
            if sampler.draw_bernoulli(0.85)
            else sampler.draw_log_uniform(4, last_origin)
        )
        windows.append((max(int(origin), 4), horizon))
    for origin, horizon in sorted(windows):
        new_rows = slice(model.steps, origin)
        model.run(observed[new_rows], None if X is None else X[new_rows])
        # Sample early steps more densely: they differ most from each other.
        fractions = (np.arange(STEPS_PER_WINDOW) + rng.random(STEPS_PER_WINDOW)) / STEPS_PER_WINDOW
        steps = np.unique((fractions**1.3 * horizon).astype(int))
        horizon = int(steps[-1]) + 1
        future_inputs = None if X is None else X[origin : origin + horizon]
        rows = model._compute_network_rows(horizon, steps.tolist(), future_inputs)
        if len(rows):
            yield _normalize_rows(
                rows, y_true[origin + steps], y_true[max(origin - 1000, 0) : origin], lag
            )


def _normalize_rows(rows: Array, values: Array, history: Array, lag: int) -> Array:
    consensus, scale, lower_bound = rows[:, -3:].T.copy()
    lags = [1, lag] if lag < len(history) / 2 else [1]
    naive_mae = min(np.abs(history[lag:] - history[:-lag]).mean() for lag in lags)
    rows[:, -3:] = np.c_[values - consensus, lower_bound - consensus, np.full(len(rows), naive_mae)]
    rows[:, -3:] = (
        np.clip(rows[:, -3:], -2e4 * scale[:, None], 2e4 * scale[:, None]) / scale[:, None]
    )
    return rows


def _create_model(sampler: ComponentSampler, series: Series) -> StreamModel:
    if sampler.draw_bernoulli(0.04):
        return ctrs.RLS(int(sampler.draw_choice(2, 8, 8, 32)))
    if sampler.draw_bernoulli(0.02) and np.ptp(series.values) > 0:
        margin = 0.2 * np.ptp(series.values)
        return ctrs.ContextTree((series.values.min() - margin, series.values.max() + margin))
    pass_periods = series.periods and sampler.draw_bernoulli(0.55)
    return ctrs.Forecaster(
        series.periods if pass_periods else None, search=sampler.draw_bernoulli(0.3)
    )


def _add_covariates(sampler: ComponentSampler, values: Array) -> tuple[Array, Array | None]:
    if not sampler.draw_bernoulli(0.04):
        return values, None
    X = np.c_[
        sampler.draw_ar1(sampler.draw_log_uniform(0.2, 100)),
        sampler.draw_episodes(sampler.n / sampler.draw_log_uniform(10, 100), 2),
        sampler.draw_normal(),
    ]
    effects = [X[:, 0], np.abs(X[:, 0]), X[:, 0] * X[:, 2], np.sin(2 * X[:, 0]), 3 * X[:, 1]]
    effect = sum(effects[index] for index in sampler.rng.integers(0, len(effects), 2))
    return values + np.diff(values).std() * sampler.draw_log_uniform(0.2, 5) * effect, X


def _add_gaps(sampler: ComponentSampler, values: Array) -> Array:
    if not sampler.draw_bernoulli(0.08):
        return values
    gaps = [
        sampler.rng.random(sampler.n) < sampler.draw_log_uniform(0.01, 0.6),
        sampler.t % int(sampler.draw_choice(2, 2, 3, 7)) == 1,
        sampler.draw_episodes(
            sampler.draw_log_uniform(1, 10), sampler.n * sampler.draw_log_uniform(0.005, 0.1)
        )
        > 0,
    ]
    return np.where(gaps[sampler.rng.integers(3)], np.nan, values)
