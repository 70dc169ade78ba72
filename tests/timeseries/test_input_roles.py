import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import ctrs
from benches.retail import ROLES, generate_panel, split_panel
from ctrs.timeseries.frames import read_frame

LIBRARIES = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas]
PANEL = (
    generate_panel(0, 20, week_count=48, input_strength=1).query("brand < 3").reset_index(drop=True)
)
HISTORY, FUTURE = split_panel(PANEL)


def create_shop(events):
    """Return daily sales of 100, plus 50 for a "sale" and minus 40 for a "storm"."""
    rng = np.random.default_rng(0)
    events = pd.Series([*rng.choice([None, "sale", "storm"], 120, p=[0.7, 0.2, 0.1]), *events])
    y = 100 + 50 * (events == "sale") - 40 * (events == "storm") + rng.normal(0, 2, len(events))
    days = pd.date_range("2024", periods=len(events))
    return pd.DataFrame({"ds": days, "y": y[:120], "event": events})


@pytest.mark.parametrize("convert", LIBRARIES)
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_categories_become_sorted_indicators(convert, dtype):
    shop = create_shop(["storm", None, "parade"]).astype({"event": dtype})
    history, future = convert(shop[:120]), convert(shop[120:].reset_index(drop=True))
    for panel in (
        read_frame(convert(shop), inputs="event", missing_values=[0]),
        read_frame(history, inputs="event", future=future),
    ):
        [series] = panel.series
        assert [column.category for column in series.input_columns] == ["", "sale", "storm"]
        assert_array_equal(series.inputs[120:], [[0, 0, 1], [1, 0, 0], [np.nan] * 3])


@pytest.mark.parametrize(
    ("cells", "column_count"),
    [
        (["yes", "no", ""], 1),
        (["1.5", "2", "NA"], 1),
        (["0", "0", "a"], 2),
        (pd.Categorical([1, 2, 3]), 3),
    ],
)
def test_text_is_categorical_unless_it_is_numbers_or_booleans(cells, column_count):
    [series] = read_frame(pd.DataFrame({"ds": [1, 2, 3], "y": 1, "x": cells}), inputs="x").series
    assert len(series.input_columns) == column_count


def test_categories_have_effects_and_unseen_category_has_typical_value():
    shop = create_shop(["sale", "storm", None, "parade"])
    result = ctrs.forecast(shop, 4, inputs="event", components=True)
    assert_allclose(result["mean"][:3], [150, 60, 100], atol=5)
    assert result["mean"][3] == pytest.approx(shop["y"].mean(), abs=8)
    assert result["lower"][3] < 100 < result["upper"][3]
    assert_allclose(result.filter(regex="baseline|effect_").sum(axis=1), result["mean"])
    ax = ctrs.plot.components(result, ax=Figure().subplots())
    assert_allclose([bar.get_height() for bar in ax.containers[0]], result["effect_event"])


def test_detect_reads_text_input_as_indicators():
    shop = create_shop([]).fillna({"event": "none"})
    shop.loc[110, "y"] = 1000
    indicators = pd.get_dummies(shop["event"])
    expected = ctrs.detect(shop.join(indicators), inputs=list(indicators))
    assert shop["ds"][110] in expected["time"].tolist()
    assert_frame_equal(ctrs.detect(shop, inputs="event"), expected)


def test_past_input_predicts_only_as_far_as_its_delay():
    visits = np.random.default_rng(0).normal(size=202)
    table = pd.DataFrame({"ds": range(200), "visits": visits[2:], "y": 10 * visits[:-2]})
    errors = ctrs.backtest(table, 3, past_inputs="visits", baselines=[]).by_step["RMSE"]
    assert errors[:2].max() < 2 < 5 < errors[2]


@pytest.mark.parametrize(
    "options",
    [
        {"horizon": 3, "windows": 4, "components": True},
        {"horizon": 1, "warm_up": 10},
        {"horizon": 3, "windows": 4, "hierarchy": [[], ["store"]], "fill_value": np.nan},
    ],
    ids=["windows", "warm-up", "hierarchy"],
)
def test_backtest_reads_no_series_or_past_input_beyond_origin(options):
    # The series end at different times, so their origins differ.
    is_kept = PANEL["ds"] <= PANEL["ds"].max() - pd.to_timedelta(PANEL["brand"], "W")
    panel = PANEL[is_kept].assign(visits=PANEL["y"] + 1).astype({"promotion": str})
    last_time = panel["ds"].max() - pd.Timedelta(weeks=6)
    changed, is_later = panel.copy(), panel["ds"] > last_time
    changed.loc[is_later, ["y", "visits"]] *= 3
    changed.loc[is_later, "promotion"] = "coupon"
    roles = {"inputs": "price", "past_inputs": ["visits", "promotion"], "static_inputs": "brand"}
    original, altered = (
        ctrs.backtest(table, baselines="rls", **roles, **options).predictions
        for table in (panel, changed)
    )
    # The baseline's constant columns differ, since it has an indicator for each later category.
    columns, is_earlier = original.columns.drop(["actual", "RLS"]), original["origin"] <= last_time
    assert_frame_equal(
        original.loc[is_earlier, columns], altered.loc[is_earlier, columns], check_exact=True
    )
    assert not original["mean"].equals(altered["mean"])


def test_backtest_pools_as_forecast_does():
    predictions = ctrs.backtest(
        PANEL, 8, windows=1, quantiles=[0.5], components=True, **ROLES
    ).predictions
    expected = ctrs.forecast(HISTORY, 8, future=FUTURE, quantiles=[0.5], components=True, **ROLES)
    assert_frame_equal(predictions[list(expected)], expected)


def test_pooled_result_is_independent_of_row_order_and_job_count():
    expected = ctrs.forecast(HISTORY, 8, future=FUTURE, n_jobs=1, **ROLES)
    history, future = (table.sample(frac=1, random_state=0) for table in (HISTORY, FUTURE))
    result = ctrs.forecast(history, 8, future=future, n_jobs=2, **ROLES)
    assert_frame_equal(result, expected, check_exact=True)


@pytest.mark.parametrize("convert", LIBRARIES)
@pytest.mark.parametrize("inputs", ["price", None])
def test_series_without_history_borrows_from_its_group(convert, inputs):
    panel = generate_panel(0, 40, week_count=30).query("brand < 2")
    panel = panel.assign(y=np.random.default_rng(0).poisson(20 + 980 * panel["brand"]))
    history, future = split_panel(panel.astype({"unique_id": str}))
    history = history[history["store"] > 0].reset_index(drop=True)
    options = {"inputs": inputs, "static_inputs": "brand"}
    result = ctrs.forecast(
        convert(history), 8, future=convert(future.reset_index(drop=True)), **options
    )
    assert type(result) is type(convert(history))
    result = pl.DataFrame(result)
    for id, expected in {"0": 20, "1": 1000}.items():
        rows = result.filter(series=id)
        assert rows["time"].to_list() == list(future["ds"].unique())
        assert_allclose(rows["mean"], expected, rtol=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"static_inputs": "promotion"},
            "'promotion' must be constant in each series, but series '0'",
        ),
        ({"inputs": "price", "past_inputs": "price"}, "'price' is assigned to two roles"),
        ({"inputs": "note"}, "'note' has 288 categories, and the limit is 64"),
        ({"past_inputs": "price", "model": "rls"}, "past_inputs= applies only to model=forecaster"),
        ({"static_inputs": "brand", "model": "rls"}, "static_inputs= applies only"),
        ({"components": True, "model": "tree"}, "components= applies only"),
    ],
)
def test_invalid_roles_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        ctrs.forecast(PANEL.assign(note="row " + PANEL.index.astype(str)), 1, **options)


@pytest.mark.parametrize(("joint", "model"), [(True, "MultivariateDetector"), (False, "Detector")])
def test_detect_recommends_its_own_model_for_an_array(joint, model):
    with pytest.raises(TypeError, match=f"use ctrs.{model}$"):
        ctrs.detect(np.zeros((50, 2)), joint=joint)
