"""A fast subset of sktime's estimator checks; `tests/stress/sktime_checks.py` runs all."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sktime")

from sktime.datasets import load_airline
from sktime.forecasting.model_evaluation import evaluate
from sktime.forecasting.naive import NaiveForecaster
from sktime.split import ExpandingWindowSplitter
from sktime.utils.estimator_checks import check_estimator

import ctrs
from benches.retail import generate_panel
from ctrs.sktime import Forecaster

Y = load_airline()


def test_passes_sktime_estimator_checks():
    check_names = ["test_constructor", "test_fit_idempotent", "test_persistence_via_pickle"]
    check_names += ["test_valid_estimator_tags", "test_predict_quantiles"]
    assert check_estimator(Forecaster(), True, tests_to_run=check_names, verbose=False)


def test_predictions_match_ctrs_forecast():
    model, expected = Forecaster().fit(Y), ctrs.forecast(Y, 12, level=0.8).set_index("time")
    assert_array_equal(model.predict([1, 12]), expected["mean"].iloc[[0, 11]])
    interval = model.predict_interval([1, 12], coverage=0.8)
    assert list(interval.index) == list(expected.index[[0, 11]])
    assert_allclose(interval, expected[["lower", "upper"]].iloc[[0, 11]])


def test_update_skips_fitted_times_and_preserves_phase_across_gap():
    updated = Forecaster(12).fit(Y[:100]).update(Y[90:110]).update(Y[115:])
    refitted = Forecaster(12).fit(Y.mask(Y.index.isin(Y.index[110:115])))
    assert updated.predict([1, 2]).equals(refitted.predict([1, 2]))


def test_inputs_are_matched_by_time():
    days = pd.date_range("2024", periods=205)
    X = pd.DataFrame({"price": np.random.default_rng(0).normal(size=205)}, days)
    y = 50 - 8 * X["price"]
    assert_allclose(
        Forecaster().fit(y[:200], X[:200]).predict([2, 5], X), y.iloc[[201, 204]], atol=2
    )


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("1980", periods=43, freq="Y"),
        pd.date_range("1980", periods=43, freq="YS", name="y"),
        pd.bdate_range("2024", periods=138, freq="C", holidays=["2024-05-27", "2024-07-04"]),
        pd.bdate_range("2024", periods=45, freq="C", weekmask="Sun Mon Tue Wed Thu"),
        *(pd.date_range("2024", periods=70, freq=freq) for freq in ("B", "2B", "BME", "SMS", "2W")),
        pd.date_range("2024-03-01", periods=70, tz="Europe/Berlin"),
    ],
    ids=lambda index: index.freqstr,
)
def test_any_frequency_and_name_match_ctrs_forecast(index):
    y = pd.Series(np.random.default_rng(0).normal(50, 1, len(index)), index, name="ds")
    model = Forecaster(holidays="US").fit(y[:-6])
    expected = ctrs.forecast(y[:-6].rename("sales"), 4, holidays="US").set_index("time")["mean"]
    predicted = model.predict([1, 2])
    assert (predicted.name, list(predicted.index)) == ("ds", list(index[-6:-4]))
    assert_allclose(predicted, expected[predicted.index])
    assert list(model.update(y[-6:-2]).predict([1, 2]).index) == list(index[-2:])


def test_integer_index_continues_from_its_last_value():
    y = pd.Series([10.0, 30, 20, 40] * 10, range(5, 45))
    predicted = Forecaster(4).fit(y[:30]).update(y[33:]).predict([1, 2])
    assert predicted.round(-1).to_dict() == {45: 10, 46: 30}


@pytest.mark.parametrize("strategy", ["refit", "update"])
def test_evaluation_error_is_below_seasonal_naive(strategy):
    folds = ExpandingWindowSplitter(range(1, 13), initial_window=96, step_length=12)
    ctrs_error, naive_error = (
        evaluate(model, folds, Y, strategy=strategy, error_score="raise").iloc[:, 0].mean()
        for model in (Forecaster(), NaiveForecaster(sp=12))
    )
    assert ctrs_error < naive_error


@pytest.mark.parametrize("hierarchy", [None, [[], ["store"]]])
def test_panel_matches_ctrs_forecast(hierarchy):
    panel = generate_panel(0, 20, week_count=48, input_strength=1).query("brand < 2")
    panel = (
        panel.assign(visits=panel["y"] + 1)
        .set_index(["store", "brand", "ds"])
        .drop(columns="unique_id")
    )
    is_past = panel.index.get_level_values("ds") < panel.index.levels[-1][-2]
    history, future = panel[is_past], panel.loc[~is_past, ["price", "promotion"]]
    options = {"past_inputs": "visits", "static_inputs": "brand", "hierarchy": hierarchy}
    expected = ctrs.forecast(
        history, 2, inputs=list(future), future=future, components=True, **options
    )
    model = Forecaster(**options).fit(history[["y"]], history[[*future, "visits"]])
    predicted = model.predict([1, 2], future)
    assert predicted.index[0][:2] == (("__total", "__total") if hierarchy else (0, 0))
    assert_allclose(predicted["y"], expected["mean"])
    assert_allclose(model.predict_interval([1, 2], future), expected[["lower", "upper"]])
    components = model.predict_components([1, 2], future)
    assert_allclose(components, expected[list(components)], atol=1e-9)
    model.update(panel.loc[~is_past, ["y"]], future)
    assert model.predict([1]).index[0][-1] > panel.index.levels[-1][-1]
