"""Compares `ctrs.forecast` and `ctrs.backtest` with statsforecast and with the bare models."""

from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec

import holidays
import numpy as np
import pandas as pd
import polars as pl

import ctrs
from benches.harness import Case
from ctrs.timeseries.frames import read_frame

HORIZON = 12
PEER_SERIES_COUNT = 100


@cache
def generate_monthly_frame(series_count: int) -> pd.DataFrame:
    """Generate a long frame of seasonal random walks with drift, each of 5 to 12 years."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(60, 145, series_count)
    ids = np.repeat(np.arange(series_count), lengths)
    months_to_end = lengths.cumsum()[ids] - np.arange(len(ids))
    walk = rng.normal(0.002, 0.02, len(ids)).cumsum()
    season = rng.uniform(0, 0.3, series_count)[ids] * np.sin(
        np.pi / 6 * months_to_end + rng.uniform(0, 7, series_count)[ids]
    )
    log_values = walk - walk[lengths.cumsum() - 1][ids] + season + rng.normal(0, 0.04, len(ids))
    names = np.array([f"item {number:06}" for number in range(series_count)], dtype=object)
    months = (np.datetime64("2025-01") - months_to_end).astype("M8[us]")
    return pd.DataFrame({"unique_id": names[ids], "ds": months, "y": 100 * np.exp(log_values)})


def forecast_auto_ets(frame: pd.DataFrame) -> object:
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    peer = StatsForecast([AutoETS(season_length=12)], freq="MS", n_jobs=1)
    return peer.forecast(df=frame, h=HORIZON, level=[90])


def forecast_with_bare_models(series_values: list[np.ndarray], season: list[float]) -> None:
    for values in series_values:
        model = ctrs.Forecaster(season=season, search=True)
        model.run(values)
        model.forecast(HORIZON)


def create_case(
    feature: str, size: str, data: object, season: list[float], **options: object
) -> Case:
    series_values = [series.values for series in read_frame(data).series]
    ctrs_call = partial(ctrs.forecast, data, HORIZON, n_jobs=1, **options)
    peer_call = partial(forecast_with_bare_models, series_values, season)
    return Case(
        feature, "frame", size, ctrs_call, "its models alone", peer_call, len(series_values)
    )


def create_transactions_case() -> Case:
    """Sum 200,000 transactions of 200 products by day, compared with pandas."""
    rng, row_count = np.random.default_rng(0), 200_000
    times = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 365 * 86400, row_count), "s")
    products, amounts = rng.integers(0, 200, row_count), rng.gamma(2, 10, row_count)
    frame = pd.DataFrame({"unique_id": products, "ds": times, "y": amounts})

    def resample_with_pandas() -> object:
        return frame.set_index("ds").groupby("unique_id")["y"].resample("D").sum()

    ctrs_call = partial(read_frame, frame, step="1D", aggregate="sum", fill_value=0)
    feature, peer = "daily totals of transactions", "pandas resample"
    return Case(feature, "frame", "200,000 rows", ctrs_call, peer, resample_with_pandas, row_count)


def generate_speed_cases() -> Iterator[Case]:
    """`--only 10,000` times the comparison with AutoETS; `--only 100,000` takes a few minutes."""
    long_frame, feature = generate_monthly_frame(10_000), "forecast, 10,000 monthly series"
    if find_spec("statsforecast"):
        ctrs_call = partial(ctrs.forecast, long_frame, HORIZON, n_jobs=1)
        peer_call = partial(
            forecast_auto_ets, long_frame[long_frame["unique_id"] < f"item {PEER_SERIES_COUNT:06}"]
        )
        peer = "statsforecast AutoETS"
        yield Case(
            feature, "frame", "pandas, long", ctrs_call, peer, peer_call, 10_000, PEER_SERIES_COUNT
        )
    yield create_case(feature, "pandas, long", long_frame, [12])

    small_frame, feature = generate_monthly_frame(2000), "forecast, 2,000 monthly series"
    yield create_case(feature, "pandas, shuffled", small_frame.sample(frac=1, random_state=0), [12])
    yield create_case(
        feature,
        "pandas, wide",
        small_frame.pivot(index="ds", columns="unique_id", values="y"),
        [12],
    )
    columns = {name: column.to_numpy() for name, column in small_frame.items()}
    yield create_case(feature, "polars, long", pl.DataFrame(columns), [12])

    rng = np.random.default_rng(0)
    days = pd.DataFrame(rng.normal(100, 5, (1000, 200)), pd.date_range("2022", periods=1000))
    yield create_case(
        "forecast, 200 daily series", "with holidays", days, [7, 365.25], holidays="US"
    )
    hours = pd.date_range("2022", periods=20_000, freq="h", tz="Europe/Berlin")
    load = pd.Series(rng.normal(100, 5, len(hours)) + 20 * (hours.hour > 8), hours)
    yield create_case("forecast, one series", "20,000 local hours", load, [24, 168, 8766])
    single_series = small_frame.set_index("ds")["y"][:60]
    yield create_case("forecast, one series", "60 months", single_series, [12])
    yield create_transactions_case()
    backtest_call = partial(
        ctrs.backtest, generate_monthly_frame(500), HORIZON, windows=3, n_jobs=1
    )
    yield Case("backtest, 500 monthly series", "frame", "3 windows", backtest_call, item_count=500)
    large_call = lambda: ctrs.forecast(generate_monthly_frame(100_000), HORIZON, n_jobs=1)  # noqa: E731
    yield Case(
        "forecast, 100,000 monthly series", "frame", "pandas, long", large_call, item_count=100_000
    )


def generate_calendar_effect_series(seed: int) -> Iterator[tuple[str, pd.Series]]:
    """Yield three years of a daily random walk with weekly seasonality, per calendar effect."""
    rng, days = np.random.default_rng(seed), pd.date_range("2021-03-01", "2024-02-29")
    log_values = rng.normal(0, 0.01, len(days)).cumsum() + rng.normal(0, 0.06, len(days))
    baseline = pd.Series(100 * np.exp(log_values + rng.normal(0, 0.15, 7)[days.day_of_week]), days)
    us_holidays = holidays.country_holidays("US", years=range(2021, 2025))
    holiday_factors = {name: rng.uniform(0.3, 1) for name in sorted(set(us_holidays.values()))}
    yield "None", baseline
    yield "Half as much again on each month's last day", baseline * (1 + 0.5 * days.is_month_end)
    yield "A rise of 30% on the 1st that fades", baseline * (1 + 0.3 * np.exp((1 - days.day) / 4))
    yield (
        "A drop of up to 70% on each holiday",
        baseline * [holiday_factors.get(us_holidays.get(day), 1) for day in days],
    )


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    problems = pd.DataFrame(dict(generate_calendar_effect_series(seed)) for seed in range(10))
    for name, column in problems.items():
        frame = pd.concat(list(column), axis=1)
        run_backtest = partial(ctrs.backtest, horizon=28, windows=13)
        undated_scores = run_backtest(
            frame.reset_index(drop=True).rename_axis("step"), season=[7, 365.25]
        ).scores
        dated_scores = run_backtest(frame, holidays="US", season=[7, 365.25]).scores
        yield {
            "Special days": name,
            "Quantile loss, with dates": dated_scores["quantile loss"][0],
            "Without": undated_scores["quantile loss"][0],
            "Seasonal naive": dated_scores["quantile loss"][2],
            "Coverage of 90%": dated_scores["coverage"][0],
        }
