"""Day-of-month and holiday effects are fitted if significant, and otherwise change nothing."""

import holidays
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ctrs
from ctrs.timeseries.frames import read_frame
from ctrs.timeseries.model import resolve_holidays
from ctrs.timeseries.regression import fit_effects

DAYS = pd.date_range("2021-01-01", "2024-01-31")
WEEK = np.array([1.0, 1.0, 1.1, 1.1, 1.2, 0.8, 0.7])[DAYS.day_of_week]
US = holidays.country_holidays("US", years=range(2020, 2026))
IS_HOLIDAY = DAYS.isin(pd.DatetimeIndex(list(US)))


def generate_noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def forecast_noisy_series(truth, times, horizon, noise_std=2, **options):
    observed = pd.Series(truth + noise_std * generate_noise(len(times)) * (truth > 0), times)
    return ctrs.forecast(observed[:-horizon], horizon, **options)


@pytest.mark.parametrize("history_length", [200, 1000])
@pytest.mark.parametrize(
    "truth",
    [
        np.where(DAYS.is_month_end, 200, 100),
        np.where(DAYS.is_month_end, 2, 1) * WEEK * np.linspace(30, 100, len(DAYS)),
        np.where(DAYS.day.isin([1, 15]), 40, 0) + 100 * WEEK,
        np.where(DAYS.isin(pd.date_range("2021", "2025", freq="BME")), -60, -10),
    ],
    ids=["doubles on the last day", "and grows", "paydays", "last weekday, below zero"],
)
def test_day_of_month_effects_are_fitted(truth, history_length):
    result = forecast_noisy_series(truth[-history_length - 35 :], DAYS[-history_length - 35 :], 35)
    assert_allclose(result["mean"], truth[-35:], rtol=0.1, atol=3)


@pytest.mark.parametrize("factor", [0.5, 0])
@pytest.mark.parametrize(
    "specification",
    ["us", list(US), pd.DatetimeIndex(list(US)).astype(str), holidays.US()],
    ids=type,
)
def test_holiday_effects_are_fitted(specification, factor):
    truth = 100 * WEEK * np.where(IS_HOLIDAY, factor, 1)
    result = forecast_noisy_series(truth, DAYS, 80, holidays=specification)
    assert_allclose(result["mean"], truth[-80:], atol=6)
    assert (result["lower"] >= 0).all()


def test_each_holiday_has_its_own_effect():
    names = [US.get(day, "") for day in DAYS]
    drops = [80 if "Christmas" in name else 0 if "Columbus" in name else 30 for name in names]
    truth = 100 - np.where(IS_HOLIDAY, drops, 0)
    assert_allclose(
        forecast_noisy_series(truth, DAYS, 120, holidays="US")["mean"], truth[-120:], atol=6
    )


def test_holiday_effect_varies_by_time_of_day():
    hours = pd.date_range("2023-01-01", "2023-12-26 23:00", freq="h")
    is_workday = (hours.day_of_week < 5) & ~hours.normalize().isin(pd.DatetimeIndex(list(US)))
    truth = 100 + 80 * (is_workday & (hours.hour >= 9) & (hours.hour < 17))
    assert_allclose(
        forecast_noisy_series(truth, hours, 72, holidays="US")["mean"], truth[-72:], atol=12
    )


def test_moving_holiday_is_fitted_in_weekly_series():
    weeks = pd.date_range("2015-01-05", "2024-04-20", freq="W-MON")
    easter = pd.DatetimeIndex(
        [pd.Timestamp(year, 1, 1) + pd.offsets.Easter() for year in range(2015, 2025)]
    )
    truth = np.where(weeks.isin(easter - pd.Timedelta(days=6)), 150, 100)
    assert_allclose(
        forecast_noisy_series(truth, weeks, 10, holidays="DE")["mean"], truth[-10:], atol=8
    )


def test_effect_adapts_to_changed_day_of_month():
    truth = 100 + 50 * (DAYS.day == np.where(DAYS < "2023-08-01", 10, 20))
    assert_allclose(forecast_noisy_series(truth, DAYS, 31)["mean"], truth[-31:], atol=12)


def test_interval_is_wider_where_effect_varies():
    truth = 100 + DAYS.is_month_end * (100 + 20 * generate_noise(len(DAYS), seed=1))
    result = forecast_noisy_series(truth, DAYS, 2)
    ordinary, last = result["upper"] - result["lower"]
    assert ordinary < 10
    assert 40 < last < 100


def generate_series_without_effects(seed):
    rng, length = np.random.default_rng(seed), len(DAYS)
    steps = rng.normal(size=length)
    yield from (steps, steps.cumsum(), 100 * WEEK + steps, np.exp(steps), rng.standard_t(2, length))
    yield rng.poisson(0.1, length)
    yield steps + 20 * (np.arange(length) > rng.integers(length))
    yield steps + np.arange(length) + 9 * np.sin(np.arange(length) / rng.uniform(6, 60))


def test_false_positive_rate_of_effects_is_low():
    columns = [
        values[-length:]
        for seed in range(8)
        for values in generate_series_without_effects(seed)
        for length in (90, 1000)
    ]
    columns += [np.arange(400.0), np.full(400, 7.0), WEEK, np.zeros(400)]
    series_list = [
        read_frame(pd.Series(values, DAYS[-len(values) :])).series[0] for values in columns
    ]
    days = resolve_holidays("US", series_list, 0)
    detected = [fit_effects(series, [7], days) for series in series_list]
    assert sum(effect is not None for effect in detected) <= 0.02 * len(detected)


@pytest.mark.parametrize("year_count", [2, 3])
def test_closure_on_one_holiday_is_forecast_as_zero(year_count):
    days = pd.date_range(f"{2023 - year_count}-01-01", "2023-12-27")
    truth = np.where((days.month == 12) & (days.day == 25), 0, 100)
    result = forecast_noisy_series(truth, days, 5, noise_std=5, holidays="US")
    assert_allclose(result["mean"], truth[-5:], rtol=0.05)
    assert result["upper"][2] == 0


def test_yearly_date_is_fitted_without_holidays():
    days = pd.date_range("2021-01-01", "2024-02-16")
    truth = np.where((days.month == 2) & (days.day == 14), 400, 100)
    result = forecast_noisy_series(truth, days, 5, noise_std=5)
    assert_allclose(result["mean"], truth[-5:], rtol=0.05)


@pytest.mark.parametrize("shape", ["box", "triangle"])
def test_weeks_around_moving_holiday_are_fitted(shape):
    days = pd.date_range("2019-06-01", "2024-02-26")
    new_years = pd.to_datetime(
        ["2020-01-25", "2021-02-12", "2022-02-01", "2023-01-22", "2024-02-10"]
    )
    distances = np.min([np.abs((days - day).days - 3) for day in new_years], axis=0)
    dip = distances <= 10 if shape == "box" else (1 - distances / 11).clip(0)
    truth = 100 * (1 - 0.5 * dip)
    result = forecast_noisy_series(truth, days, 28, noise_std=4, holidays="CN")
    assert np.abs(result["mean"] / truth[-28:] - 1).mean() < 0.1


@pytest.mark.parametrize("label_offset", [0, 6], ids=["week start", "week end"])
def test_plain_list_of_moving_dates_is_fitted_in_weekly_totals(label_offset):
    weeks = pd.date_range("2019-01-07", "2024-04-08", freq="W-MON")
    fridays = pd.DatetimeIndex(
        [pd.Timestamp(year, 1, 1) + pd.offsets.Easter() for year in range(2019, 2025)]
    ) - pd.Timedelta(days=2)
    truth = np.where(weeks.isin(fridays - pd.Timedelta(days=4)), 900, 700)
    labels = weeks + pd.Timedelta(days=label_offset)
    result = forecast_noisy_series(truth, labels, 6, noise_std=15, holidays=list(fridays))
    assert_allclose(result["mean"] - 700, truth[-6:] - 700, atol=40)
