"""Short and new series borrow effects from their panel and their static groups."""

import pickle

import holidays
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ctrs
from ctrs.timeseries.frames import read_frame
from ctrs.timeseries.model import DatedModel, Levels, Method
from ctrs.timeseries.pooling import pool_series

LENGTH, SERIES_COUNT = 60, 24
LIFTS, LEVELS = {"a": 3.0, "b": 1.5}, {"a": 100.0, "b": 2000.0}


def generate_panel(history_length, seed=0):
    """Series 0 and 1 have `history_length` values without a promotion. Two future rows follow."""
    rng, frames = np.random.default_rng(seed), []
    for index in range(SERIES_COUNT):
        brand, length = "ab"[index % 2], history_length if index < 2 else LENGTH
        promotion = np.append((rng.random(length) < 0.2) & (index >= 2), [0, 1])
        y = LEVELS[brand] * LIFTS[brand] ** promotion * rng.lognormal(0, 0.05, length + 2)
        y[-2:] = np.nan
        steps = np.arange(LENGTH - length, LENGTH + 2)
        columns = {"unique_id": index, "ds": steps, "y": y, "promotion": promotion, "brand": brand}
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def forecast_panel(frame):
    result = ctrs.forecast(frame, 2, inputs="promotion", static_inputs="brand")
    return result.set_index(["series", "time"]).sort_index()


@pytest.mark.parametrize("history_length", [0, 1, 8])
@pytest.mark.parametrize("seed", range(2))
def test_short_series_borrows_the_effect_of_its_group(history_length, seed):
    result = forecast_panel(generate_panel(history_length, seed)).loc[[0, 1]]
    expected = [LEVELS[brand] * lift for brand in "ab" for lift in (1, LIFTS[brand])]
    assert_allclose(result["mean"], expected, rtol=0.15)


def test_long_series_overrides_its_panel():
    frame = generate_panel(8)
    is_exception = (frame["unique_id"] == 2) & (frame["promotion"] == 1)
    frame.loc[is_exception, "y"] /= 6
    assert_allclose(forecast_panel(frame).loc[2, "mean"], [100, 50], rtol=0.15)


def test_short_series_borrows_the_effect_of_holidays():
    days = pd.date_range("2022-01-01", "2023-07-01")
    is_holiday = days.isin(pd.DatetimeIndex(list(holidays.US(years=[2022, 2023]))))
    noise = np.random.default_rng(0).lognormal(0, 0.05, (len(days), 8))
    frame = pd.DataFrame(noise * np.where(is_holiday, 50, 100)[:, None], days)
    frame.loc[:"2023-06-20", 0] = np.nan
    result = ctrs.forecast(frame, 4, holidays="US")
    assert_allclose(result["mean"][:4], [100, 100, 50, 100], rtol=0.12)


def test_prior_and_plan_survive_pickling():
    frame, method = generate_panel(8).dropna().drop(columns="brand"), Method()
    series = pool_series(method, read_frame(frame, inputs="promotion").series)[0]
    copied_series = pickle.loads(pickle.dumps(series))
    forecasts = []
    for plan in method.create_plan(series, 8), method.create_plan(copied_series, 8):
        model = DatedModel(method, series, plan)
        model.update(series.values, series.inputs)
        forecasts += [
            each.forecast(1, np.ones((1, 1)), Levels(0.9))
            for each in (model, pickle.loads(pickle.dumps(model)))
        ]
    assert forecasts[0][0, 0] > 130
    assert np.ptp(forecasts, axis=0).max() == 0
