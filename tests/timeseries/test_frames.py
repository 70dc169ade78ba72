"""Every table layout gives the stream model's forecast, in the input's library and dtypes."""

import datetime

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from cluster import cluster  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import ctrs
from benches.retail import ROLES, generate_panel, split_panel

FORECAST_COLUMNS = ["mean", "lower", "upper"]
MONTHS = pd.date_range("2021-01-01", periods=39, freq="MS")
RNG = np.random.default_rng(0)
WIDE = pd.DataFrame(
    20 + 5 * np.sin(np.arange(36) * np.pi / 6)[:, None] + RNG.normal(0, 0.3, (36, 3)),
    MONTHS[:36],
    ["a", "b", "c"],
)
LONG = WIDE.rename_axis("ds").melt(var_name="unique_id", value_name="y", ignore_index=False)
LONG = LONG.reset_index()


def to_polars(frame):
    return pl.DataFrame({name: column.tolist() for name, column in frame.items()})


SHAPES = {
    "index": (WIDE, {}),
    "newest first": (WIDE[::-1], {}),
    "column": (WIDE.reset_index(names="when"), {}),
    "text index": (WIDE.set_axis(WIDE.index.strftime("%Y-%m")), {}),
    "nullable": (WIDE.astype("Float64"), {}),
    "long": (LONG, {}),
    "shuffled": (LONG.sample(frac=1, random_state=0), {}),
    "by time": (LONG.sort_values("ds"), {}),
    "levels": (LONG.set_index(["unique_id", "ds"]), {}),
    "stacked": (WIDE.stack(), {}),
    "text": (LONG.astype({"ds": str}), {}),
    "compact": (LONG.assign(ds=LONG["ds"].dt.strftime("%Y%m").astype(int)), {}),
    "dates": (LONG.assign(ds=LONG["ds"].dt.date), {}),
    "categories": (LONG.astype({"unique_id": pd.CategoricalDtype(list("abcd"))}), {}),
    "named": (
        LONG.set_axis(["on", "shop", "sold"], axis=1).assign(rain=1),
        {"id": "shop", "value": "sold"},
    ),
    "polars wide": (to_polars(WIDE.reset_index(names="when")), {}),
    "polars long": (to_polars(LONG.sample(frac=1, random_state=0)), {}),
    "polars dates": (to_polars(LONG).cast({"ds": pl.Date, "unique_id": pl.Categorical}), {}),
    "polars lazy": (to_polars(LONG).lazy(), {}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_layout_is_forecast_per_series(shape):
    data, roles = SHAPES[shape]
    result = ctrs.forecast(data, 3, **roles)
    assert isinstance(result, pl.DataFrame if "polars" in shape else pd.DataFrame)
    assert list(result.columns) == ["series", "time", *FORECAST_COLUMNS]
    assert list(result["series"]) == list("aaabbbccc")
    assert list(map(pd.Timestamp, result["time"])) == list(MONTHS[36:]) * 3
    expected = [ctrs.forecast(WIDE[name], 3)[FORECAST_COLUMNS] for name in WIDE]
    assert_array_equal(result[FORECAST_COLUMNS].to_numpy(), np.vstack(expected))


def test_forecast_matches_stream_model():
    model = ctrs.Forecaster(season=12)
    model.run(WIDE["a"])
    result = ctrs.forecast(WIDE["a"], 5, level=0.5, season=12)
    assert list(result) == ["time", *FORECAST_COLUMNS]
    assert_array_equal(result[FORECAST_COLUMNS].T, model.forecast(5, level=0.5))


def test_a_short_monthly_series_needs_no_season():
    errors = ctrs.forecast(WIDE["a"], 12)["mean"] - 20 - 5 * np.sin(np.arange(12) * np.pi / 6)
    assert np.abs(errors).mean() < 1


@pytest.mark.parametrize(
    "times",
    [
        pd.period_range("2020Q1", periods=9, freq="Q"),
        pd.period_range("2020-01-01", periods=9, freq="W"),
        pd.date_range("2020", periods=9, freq="h", unit="s"),
        pd.date_range(
            "2020", periods=9, freq="h", tz=datetime.timezone(datetime.timedelta(hours=2))
        ),
        pd.date_range("2020", periods=9, tz="Asia/Tokyo"),
        pd.timedelta_range(0, periods=9, freq="10min"),
        pd.Index(range(1990, 1999)),
        pd.Index(np.arange(9) / 4),
    ],
    ids=lambda times: str(times.dtype)[:30],
)
def test_time_dtype_is_preserved(times):
    result = ctrs.forecast(pd.Series(1.0, times[:7]), 2)
    pd.testing.assert_series_equal(result["time"], pd.Series(times[7:], name="time"))


def test_polars_dtypes_are_preserved():
    start = datetime.datetime(2024, 3, 30)
    hours = pl.datetime_range(
        start, start.replace(day=31, hour=5), "1h", time_zone="CET", eager=True
    )
    data = pl.DataFrame({"ds": hours[:-5], "y": 1}).with_columns(unique_id=pl.lit(7, pl.UInt8))
    result = ctrs.forecast(data, 5)
    assert result["time"].equals(hours[-5:], check_dtypes=True)
    assert result["series"].dtype == pl.UInt8


def test_multiple_ids_and_value_columns():
    data = pd.concat([LONG.assign(floor=floor, z=LONG["y"] * floor) for floor in (2, 1)])
    result = ctrs.forecast(data, 1, id=["unique_id", "floor"], value=["y", "z"])
    assert list(result)[:4] == ["series 1", "series 2", "column", "time"]
    assert result.iloc[3, :3].tolist() == ["a", 2, "z"]
    assert_allclose(result["mean"][3], 2 * result["mean"][0])


def test_intervals_respect_bounds():
    result = ctrs.forecast(WIDE.clip(17, 23), 12, bounds=(17, 23))
    assert (result["lower"].min(), result["upper"].max()) == (17, 23)


def test_quantiles_are_ordered_and_match_interval():
    result = ctrs.forecast(WIDE, 4, level=0.8, quantiles=[0.1, 0.5, 0.975])
    assert list(result)[-3:] == ["q0.1", "q0.5", "q0.975"]
    assert_allclose(result["q0.1"], result["lower"])
    assert (np.diff(result[["lower", "q0.5", "upper", "q0.975"]]) > 0).all()


@pytest.mark.parametrize("library", [pd.DataFrame.copy, to_polars])
def test_future_inputs_are_used(library):
    price = RNG.normal(size=205)
    data = pd.DataFrame({"ds": pd.date_range("2024", periods=205), "price": price, "shut": False})
    data["y"] = 50 - 8 * price + RNG.normal(0, 0.2, 205)
    inputs, planned = ["price", "shut"], library(data.assign(y=data["y"][:200]))
    result = ctrs.forecast(planned, 5, inputs=inputs)
    assert_allclose(result["mean"], data["y"][200:], atol=2)
    with_future = ctrs.forecast(library(data[:200]), 5, inputs=inputs, future=library(data[200:]))
    assert_array_equal(with_future["mean"], result["mean"])
    with pytest.warns(UserWarning, match="inputs cover 5 steps ahead"):
        assert len(ctrs.forecast(planned, 7, inputs=inputs)) == 7


def test_a_longer_step_averages_and_repeated_times_warn():
    hours = pd.Series(3.0, pd.date_range("2024", periods=240, freq="h"))
    assert ctrs.forecast(hours, 1, step="1D")["time"][0] == pd.Timestamp("2024-01-11")
    with pytest.warns(UserWarning, match="1 row averaged"):
        ctrs.forecast(pd.concat([hours, hours[:1]]), 1)


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_result_is_independent_of_joblib_backend(backend):
    with joblib.parallel_config(backend, n_jobs=2):
        assert_frame_equal(ctrs.forecast(LONG, 2), ctrs.forecast(LONG, 2, n_jobs=1))


def test_dask_backend_matches_threading(cluster):  # noqa: F811
    result = ctrs.forecast(LONG, 2, holidays="US")
    assert cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 0
    history, future = split_panel(generate_panel(0, 12, week_count=40, input_strength=1))
    options = {"future": future, "hierarchy": [[]], "components": True, **ROLES}
    pooled = ctrs.forecast(history, 2, **options)
    with joblib.parallel_config("threading"):
        assert_frame_equal(result, ctrs.forecast(LONG, 2, holidays="US"))
        assert_frame_equal(pooled, ctrs.forecast(history, 2, **options))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1, 2, 3], {}, "use ctrs.Forecaster"),
        (LONG[:0], {}, "no rows"),
        (LONG[["y"]], {}, "time="),
        (WIDE.set_axis([WIDE.index.year, WIDE.index.month]), {}, "time="),
        (
            LONG.assign(ds=LONG["ds"].dt.strftime("%d/%m/%Y")),
            {},
            "row 1, column 'ds': '01/02/2021'.*date_order='dmy'",
        ),
        (WIDE.set_axis(WIDE.index.strftime("%d/%m/%Y")), {}, "date_order="),
        (LONG.assign(ds=LONG["ds"].mask(LONG.index == 4)), {}, "row 4.*not a time"),
        (LONG.assign(unique_id=LONG["unique_id"].mask(LONG.index == 5)), {}, "row 5.*not an id"),
        (LONG.assign(y=LONG["y"].mask(LONG.index == 6, np.inf)), {}, "row 6.*'inf' is outside"),
        (LONG.assign(y=[1, "two", 3] * 36), {}, "row 1.*'two' is not a number"),
        (LONG.assign(y=np.nan), {}, "no values"),
        (LONG.rename(columns={"unique_id": "shop"}), {}, "id='shop'"),
        (
            LONG.set_axis(["on", "shop", "n"], axis=1).assign(shop=np.repeat([1, 2, 3], 36)),
            {},
            "id='shop'",
        ),
        (WIDE.reset_index(names="from").assign(to=MONTHS[:36]), {}, "choose one with time="),
        (WIDE.set_axis(list("aab"), axis=1), {}, "duplicate columns named 'a'"),
        (LONG[:1], {}, "step="),
        (LONG, {"value": "sales"}, "no column 'sales'; it has 'ds'"),
        (LONG, {"value": "y", "inputs": "y"}, "two roles"),
        (LONG, {"inputs": LONG}, "future="),
        (LONG.assign(x=1), {"inputs": "x", "future": LONG}, "future has no column 'x'"),
        (LONG, {"level": 90}, "level must"),
        (LONG, {"quantiles": [0.5, 1]}, "quantiles must"),
        (LONG, {"horizon": 0}, "horizon must"),
        (LONG, {"horizon": "3D"}, "horizon must"),
        (LONG, {"step": 5}, "step= must be a duration"),
        (LONG, {"n_jobs": 0}, "n_jobs"),
        (LONG, {"holidays": "Atlantis"}, "no calendar for 'Atlantis'"),
        (LONG, {"holidays": ["Easter"]}, "invalid date 'Easter'"),
        (pd.Series([1, 2]), {"holidays": "US"}, "dates"),
    ],
)
def test_invalid_input_is_rejected(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ctrs.forecast(data, **{"horizon": 2} | options)


def test_warning_is_attributed_to_caller():
    with pytest.warns(UserWarning, match="averaged") as caught:
        ctrs.forecast(WIDE.iloc[[0, *range(36)]], 1)
    assert caught[0].filename == __file__


def test_a_column_may_be_named_by_a_numpy_integer():
    numbered = WIDE.set_axis([4, 5, 6], axis=1)
    result = ctrs.forecast(numbered, 2, value=np.int64(5))
    assert_frame_equal(result, ctrs.forecast(numbered[5], 2))


@pytest.mark.parametrize("step", ["15min", "2D", "W"])
def test_the_step_may_be_the_freq_of_an_index(step):
    y = pd.Series(np.arange(20.0) % 3, pd.date_range("2024", periods=20, freq=step))
    assert_frame_equal(ctrs.forecast(y, 2, step=y.index.freq), ctrs.forecast(y, 2))


def test_numeric_text_column_is_a_series():
    first = WIDE.columns[0]
    assert_frame_equal(ctrs.forecast(WIDE.astype({first: object}), 2), ctrs.forecast(WIDE, 2))
    assert_frame_equal(ctrs.forecast(WIDE.astype({first: str}), 2), ctrs.forecast(WIDE, 2))


def test_step_without_inputs_uses_interval_of_univariate_model():
    days = pd.date_range("2024", periods=202)
    price = pd.Series(np.random.default_rng(0).normal(size=202), days, name="price")
    shop = pd.DataFrame({"units": 5 * price, "price": price})[:200]
    result = ctrs.forecast(shop, 2, inputs="price", future=price[201:])
    expected = ctrs.forecast(shop["units"], 2)[FORECAST_COLUMNS][:1]
    assert_allclose(result[FORECAST_COLUMNS][:1], expected, atol=1)
    first, second = result["upper"] - result["lower"]
    assert second < first / 3
    with pytest.raises(ValueError, match="future requires inputs="):
        ctrs.forecast(shop, 2, value="units", future=price[200:])
