"""`backtest` matches a reference loop that calls `forecast` at each origin."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import ctrs

DAYS = pd.date_range("2023-01-01", periods=400)
RNG = np.random.default_rng(0)
WIDE = pd.DataFrame(
    {
        "rent": (100 + RNG.normal(0, 2, 400)) * np.where(DAYS.is_month_end, 2, 1),
        "walk": RNG.normal(size=400).cumsum() + np.arange(400) % 7,
    },
    DAYS,
)
Q = np.array([0.25, 0.5, 0.9])
COLUMNS = ["mean", "lower", "upper", "q0.25", "q0.5", "q0.9"]


def compute_reference_scores(past, actual):
    """Yield each model's scores for each step, from the textbook definitions."""
    ahead, y = np.arange(len(actual)), past.to_numpy()
    forecasts = {"Forecaster": ctrs.forecast(past, len(actual), quantiles=Q)[COLUMNS].to_numpy()}
    for model, lag in (("naive", 1), ("seasonal naive", 7)):
        std = np.sqrt(np.mean((y[lag:] - y[:-lag]) ** 2) * (ahead // lag + 1))
        z = norm.ppf([0.5, 0.05, 0.95, *Q])
        forecasts[model] = y[-lag:][ahead % lag, None] + std[:, None] * z
    scale = np.abs(y[7:] - y[:-7]).mean()
    for model, rows in forecasts.items():
        for step, (value, (mean, lower, upper, *q)) in enumerate(zip(actual, rows, strict=True)):
            loss = 2 * np.maximum(Q * (value - np.array(q)), (Q - 1) * (value - np.array(q))).mean()
            scores = abs(value - mean) / scale, loss / scale, float(lower <= value <= upper)
            yield past.name, step + 1, model, mean, *scores


def test_scores_match_forecasts_from_each_origin():
    result = ctrs.backtest(WIDE, 10, windows=3, stride=20, quantiles=Q)
    scores = ["MASE", "quantile loss", "coverage"]
    expected = pd.DataFrame(
        [
            row
            for name in WIDE
            for origin in (350, 370, 390)
            for row in compute_reference_scores(
                WIDE[name][:origin], WIDE[name][origin : origin + 10]
            )
        ],
        columns=["series", "ahead", "model", "mean", *scores],
    )
    for table, keys in zip(
        result, (["model"], ["series", "model"], ["ahead", "model"]), strict=False
    ):
        assert_allclose(table.set_index(keys)[scores], expected.groupby(keys)[scores].mean())
    for model, column in (("Forecaster", "mean"), ("seasonal naive", "seasonal naive")):
        assert_allclose(result.predictions[column], expected["mean"][expected["model"] == model])
    first = result.predictions.iloc[0]
    assert (first["origin"], first["time"], first["ahead"]) == (DAYS[349], DAYS[350], 1)
    assert first["actual"] == WIDE["rent"].iloc[350]


def test_missing_values_are_not_scored_and_short_series_are_reported():
    data = WIDE.assign(new=WIDE["walk"][-4:], flat=5.0)
    data.loc[DAYS[-3], "walk"] = np.nan
    with pytest.warns(UserWarning, match="too few values to score 'new'"):
        result = ctrs.backtest(data, 5, windows=2)
    by_series = result.by_series.query("model == 'naive'")
    assert list(by_series["scored"]) == [10, 9, 10]
    assert list(by_series["MASE"].isna()) == [False, False, True]
    assert result.scores["MASE"].notna().all()
    with pytest.raises(ValueError, match="too few values"):
        ctrs.backtest(WIDE[:4], 5)


def test_polars_input_returns_equal_polars_result():
    data = pl.DataFrame({"day": DAYS.to_numpy(), "walk": WIDE["walk"].to_numpy()})
    polars_result, pandas_result = ctrs.backtest(data, 3), ctrs.backtest(WIDE["walk"], 3)
    assert all(isinstance(table, pl.DataFrame) for table in polars_result)
    assert_array_equal(polars_result.by_step["MASE"], pandas_result.by_step["MASE"])
    assert len(polars_result.predictions) == 30


def test_unscaled_scores_match_predictions():
    result = ctrs.backtest(WIDE, 4, windows=5)
    rows = result.predictions.eval(
        """
        squared = (mean - actual) ** 2
        naive_squared = (naive - actual) ** 2
        absolute = abs(mean - actual)
        width = upper - lower
        """
    )
    names = ["RMSE", "MAE", "vs persistence", "band width"]
    for table, key in [(result.by_step, "ahead"), (result.by_series, "series")]:
        means = rows.groupby(key).mean(numeric_only=True)
        ratios = np.sqrt(means["squared"] / means["naive_squared"])
        expected = np.array([np.sqrt(means["squared"]), means["absolute"], ratios, means["width"]])
        assert_allclose(table.query("model == 'Forecaster'")[names], expected.T)
    overall = expected.mean(axis=1)
    overall[2] = np.sqrt(ratios.prod())
    assert_allclose(result.scores[names].iloc[0], overall)


def test_warm_up_scores_every_later_value_without_lookahead():
    values = WIDE["walk"][:40]
    result = ctrs.backtest(values, 3, warm_up=1, model="naive", baselines=["rls"])
    assert list(result.by_step["ahead"]) == [3, 3]
    assert list(result.predictions["origin"]) == list(DAYS[:37])
    assert_array_equal(result.predictions["mean"], values[:37])
    changed = values.where(values.index < DAYS[20], 1e3)
    other = ctrs.backtest(changed, 3, warm_up=1, model="naive", baselines=["rls"])
    columns = ["mean", "lower", "upper", "RLS"]
    assert result.predictions[columns][:20].equals(other.predictions[columns][:20])


def test_resampling_options_are_applied():
    sales = pd.Series([1.0, 2.0] * 18 + [-999, -999, 1, 2], DAYS[:40:2].repeat(2))
    options = {"aggregate": "sum", "fill_value": 0, "missing_values": [-999]}
    result = ctrs.backtest(sales, 4, windows=1, step="1D", **options)
    assert list(result.predictions["actual"]) == [0, 0, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "arima"}, "model must be one or more of"),
        ({"model": []}, "model must be one or more of"),
        ({"warm_up": 0}, "warm_up must be from 1"),
        ({"warm_up": 5, "stride": 2}, "cannot be combined"),
        ({"model": "rls", "holidays": "US"}, "applies only to"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        ctrs.backtest(WIDE, 1, **arguments)


def test_date_order_is_applied():
    data = pd.DataFrame({"date": [f"{day:02}/01/2024" for day in range(1, 13)], "y": range(12)})
    result = ctrs.backtest(data, 1, windows=1, date_order="dmy")
    assert list(result.predictions["time"]) == [pd.Timestamp("2024-01-12")]


def test_seasonal_naive_uses_period_longer_than_warm_up():
    sales = pd.Series(np.arange(48) % 12.0, pd.date_range("2020", periods=48, freq="MS"))
    predictions = ctrs.backtest(sales, 1, warm_up=9, model="seasonal-naive").predictions
    assert list(predictions["mean"]) == [8, 9, 10, *sales[12:]]
