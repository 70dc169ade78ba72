import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import ctrs
from benches.retail import FAMILIES, generate_panel, score_hierarchy, split_panel
from ctrs.io.source import Source
from ctrs.timeseries.frames import read_frame
from ctrs.timeseries.hierarchy import Totals, impute_histories
from ctrs.timeseries.reconciliation import Constraint, solve_adjustments

CROSSED = [[], ["store"], ["brand"]]
PANEL = generate_panel(0, 20, week_count=40, common_std=0.1).query("brand < 3")
SALES = PANEL[["unique_id", "ds", "y", "store", "brand"]]


def assert_coherent(result, panel, column="mean"):
    labels = panel.groupby("unique_id")[["store", "brand"]].first()
    members = result[result["total"].isna()].join(labels, on="series")
    for label, rows in result.groupby("total"):
        selected = members if label == "all" else members.query(label.replace("=", "=="))
        assert_allclose(rows[column], selected.groupby("time")[column].sum(), 1e-12, 1e-9)


def test_totals_are_labelled_and_coherent():
    result = ctrs.forecast(SALES, 3, hierarchy=CROSSED, quantiles=[0.5])
    assert list(result) == ["series", "total", "time", "mean", "lower", "upper", "q0.5"]
    labels = ["all", "store=0", "store=1", "brand=0", "brand=1", "brand=2"]
    assert result["total"][:18:3].tolist() == labels
    assert result["series"][:18].isna().all()
    assert result["series"][18::3].tolist() == [0, 1, 2, 10, 11, 12]
    assert (np.diff(result[["lower", "q0.5", "upper"]]) >= 0).all()
    assert_coherent(result, SALES)
    shuffled = SALES.sample(frac=1, random_state=0)
    other = ctrs.forecast(shuffled, 3, hierarchy=CROSSED, level=0.5, n_jobs=2)
    assert_array_equal(other["mean"], result["mean"])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("dtype", [int, str, "category"])
def test_ids_are_null_where_summed(convert, dtype):
    stores = SALES["store"].astype(int if dtype is int else str).astype(dtype)
    table = convert(SALES.assign(store=stores).reset_index(drop=True))
    result = ctrs.forecast(table, 1, id=["store", "brand"], hierarchy=[[], ["store"]])
    assert type(result) is type(table)
    first, second = stores.unique()
    expected = [(None, None, "all"), (first, None, "store=0"), (second, None, "store=1")]
    assert pl.DataFrame(result)[:4, :3].rows() == [*expected, (first, 0, None)]


def test_wide_frame_sums_its_columns():
    wide = SALES.pivot(index="ds", columns="unique_id", values="y")
    result = ctrs.forecast(wide, 1, hierarchy=[[]])
    assert result["mean"][0] == pytest.approx(result["mean"][1:].sum())


def test_each_value_column_has_its_own_totals():
    table = SALES.assign(loss=-SALES["y"])
    result = ctrs.forecast(table, 1, value=["y", "loss"], hierarchy=[[]])
    assert result["column"][:2].tolist() == ["y", "loss"]
    assert_allclose(result["mean"][:2], result[2:].groupby("column", sort=False)["mean"].sum())


def test_adjustments_match_dense_least_squares():
    rng = np.random.default_rng(0)
    weights, constraints = rng.lognormal(0, 2, (30, 1)), []
    for count in (1, 3, 5, 15):
        totals = Totals(rng.permutation(30) % count, [])
        constraints.append(
            Constraint(totals, rng.normal(size=(count, 1)), rng.uniform(0.25, 4, (count, 1)))
        )
    sums = np.vstack([np.eye(len(part[1]))[part.totals.codes].T for part in constraints])
    variances = np.vstack([part.relative_variances for part in constraints]) * (sums @ weights)
    precision = np.diag(1 / weights[:, 0]) + sums.T @ (sums / variances)
    discrepancies = np.vstack([part.discrepancies for part in constraints])
    expected = np.linalg.solve(precision, sums.T @ (discrepancies / variances))
    assert_allclose(solve_adjustments(constraints, weights), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["Strongly correlated", "Ragged starts"])
def test_total_interval_reflects_correlation(family):
    rows = pd.DataFrame(row for seed in range(5) for row in score_hierarchy(seed, family))
    scores = rows[rows["level"] != "series"].mean(numeric_only=True)
    assert scores["reconciled coverage"] > max(0.75, scores["bottom-up coverage"] + 0.15)
    assert scores["reconciled loss"] < scores["bottom-up loss"]


def test_sparse_counts_keep_integer_quantiles_and_nonnegative_means():
    sales = generate_panel(0, 20, **FAMILIES["Sparse counts"])
    result = ctrs.forecast(sales, 4, hierarchy=CROSSED)
    assert (result[["lower", "upper"]] % 1 == 0).all(axis=None)
    assert (result[["mean", "lower"]] >= 0).all(axis=None)
    assert_coherent(result, sales)


def test_bounds_apply_to_members_and_scale_for_totals():
    result = ctrs.forecast(
        SALES.assign(y=SALES["y"].clip(upper=100)), 2, hierarchy=[[]], bounds=(0, 100)
    )
    assert result["upper"][2:].max() <= 100 < result["lower"][0] < result["upper"][0] <= 600


def test_late_start_and_gap_are_not_level_shifts():
    pattern = pd.Series(np.tile([1.0, 2, 4], 10), pd.date_range("2024", periods=30))
    wide = pd.DataFrame({"a": 10 * pattern, "b": 2 * pattern[20:], "c": pattern.mask(pattern == 4)})
    members, [totals] = read_frame(wide, hierarchy=[[]]).build_hierarchy()
    [history] = impute_histories(members, totals, Source())
    assert_allclose(history.values, 13 * pattern, rtol=0.03)


def test_series_that_ends_early_requires_fill_value():
    sales = SALES[(SALES["unique_id"] != 0) | (SALES["ds"] < "2023-06")]
    with pytest.raises(ValueError, match=r"'0: y' end before .* add fill_value=0"):
        ctrs.forecast(sales, 1, hierarchy=[[]])
    closed, unknown = (
        ctrs.forecast(sales, 1, hierarchy=[[]], fill_value=fill) for fill in (0, np.nan)
    )
    assert closed["time"].nunique() == unknown["time"].nunique() == 1
    assert closed["mean"][1] < 0.1 * unknown["mean"][1]


def test_components_and_new_series_add_up():
    panel = generate_panel(0, 20, week_count=48, input_strength=1)
    history, future = split_panel(panel)
    history = history[history["unique_id"] != 3]
    result = ctrs.forecast(
        history, 8, inputs="price", future=future, hierarchy=CROSSED, components=True
    )
    assert_allclose(result.filter(regex="baseline|effect_").sum(axis=1), result["mean"])
    assert (result.loc[result["series"] == 3, "mean"] > 0).all()
    for column in ("mean", "effect_price"):
        assert_coherent(result, panel, column)


def test_backtest_repeats_forecast_and_scores_totals():
    options = {"hierarchy": CROSSED, "inputs": "price", "quantiles": [0.5], "components": True}
    result = ctrs.backtest(PANEL, 2, windows=2, baselines=["rls", "naive"], **options)
    assert result.by_series["total"].nunique() == 6
    assert_coherent(result.predictions, PANEL, "actual")
    origin = result.predictions["origin"].min()
    expected = ctrs.forecast(PANEL.assign(y=PANEL["y"].where(PANEL["ds"] <= origin)), 2, **options)
    first_window = result.predictions[result.predictions["origin"] == origin]
    assert_frame_equal(first_window[list(expected)].reset_index(drop=True), expected)


def test_plot_draws_history_of_total():
    result = ctrs.forecast(SALES, 2, hierarchy=CROSSED)
    ax = Figure().subplots()
    ctrs.plot.forecast(result, SALES, hierarchy=CROSSED, series="store=1", ax=ax)
    assert_array_equal(ax.lines[0].get_ydata(), SALES.query("store == 1").groupby("ds")["y"].sum())


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (SALES, {"hierarchy": ["store"]}, "list of lists"),
        (SALES, {"hierarchy": [["region"]]}, "no column 'region'"),
        (PANEL, {"hierarchy": [["promotion"]]}, "must be constant in each series"),
        (SALES.assign(store=None), {"hierarchy": [["store"]]}, "'0: y' has no 'store'"),
        (SALES, {"hierarchy": [[]], "warm_up": 20}, "cannot be combined with hierarchy="),
    ],
)
def test_invalid_hierarchy_is_rejected(table, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ctrs.backtest(table, 1, **options)
