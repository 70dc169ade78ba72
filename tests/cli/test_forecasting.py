"""`ctrs forecast` and `ctrs backtest` match the library's results."""

import os
import re
import shlex
from pathlib import Path

import holidays
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ctrs
from ctrs.timeseries import backtesting, forecasting

FORECAST_COLUMNS = ["mean", "lower", "upper"]


@pytest.fixture
def load(shell):
    """Write load.csv: hourly load with daily seasonality and a price effect."""
    rng = np.random.default_rng(0)
    price = rng.normal(size=600)
    values = 50 + 10 * np.sin(np.arange(600) * np.pi / 12) - 4 * price + rng.normal(0, 0.3, 600)
    frame = pd.DataFrame(
        {"time": pd.date_range("2024-01-01", periods=600, freq="h"), "load": values, "price": price}
    )
    frame.to_csv("load.csv", index=False)
    return frame


def compute_expected(values, horizon, model=None, level=0.9):
    """Return the forecast of `model`, or else of `ctrs.forecast` on the times of load.csv."""
    if model is None:
        hours = pd.date_range("2024-01-01", periods=len(values), freq="h")
        return ctrs.forecast(pd.Series(np.asarray(values), hours), horizon)[FORECAST_COLUMNS]
    model.run(values)
    return np.column_stack(model.forecast(horizon, level=level))


def test_forecast_matches_library_and_has_future_times(shell, load):
    result = shell("forecast load.csv --column load --horizon 3")
    assert result.err == ""
    assert list(result.table) == ["time", *FORECAST_COLUMNS]
    assert list(result.table["time"]) == [f"2024-01-26 0{hour}:00:00" for hour in range(3)]
    assert_array_equal(result.table[FORECAST_COLUMNS], compute_expected(load["load"], 3))


@pytest.mark.parametrize(
    ("options", "make"),
    [
        ("--season 24 --season 168", lambda y: ctrs.Forecaster(season=[24, 168])),
        ("--model rls", lambda y: ctrs.RLS()),
        ("--model tree", lambda y: ctrs.ContextTree((y.min(), y.max()))),
    ],
)
def test_options_are_passed_to_model(shell, load, options, make):
    table = shell(f"forecast load.csv --column load --horizon 2 --level 0.5 {options}").table
    assert_array_equal(
        table[FORECAST_COLUMNS], compute_expected(load["load"], 2, make(load["load"]), 0.5)
    )


def test_localized_export_matches_plain_csv(shell, load):
    localized = load[::-1].rename(columns=lambda name: f" {name.upper()} ")
    text = localized.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False)
    Path("messy.csv").write_text(f"Load;;\n;;\n{text};;\n", "utf-8-sig", newline="\r\n")
    for command in ("forecast", "backtest"):
        clean = shell(f"{command} load.csv --column load").out
        assert shell(f"{command} messy.csv --column load").out == clean


def test_xlsx_and_parquet_match_csv(shell, load):
    long = (
        load.round({"load": 6, "price": 6})
        .melt("time")
        .replace({"load": 7, "price": 8})
        .infer_objects()
    )
    long.to_csv("long.csv", index=False)
    long.set_index("time").to_parquet("long.parquet")
    with pd.ExcelWriter("long.xlsx") as book:
        pd.DataFrame([["Meters, north"]]).to_excel(
            book, sheet_name="data", header=False, index=False
        )
        long.to_excel(book, sheet_name="data", startrow=2, index=False)
        long[:600].to_excel(book, sheet_name="few", index=False)
    clean = shell("forecast long.csv --id variable")
    assert shell("forecast long.parquet --id variable") == clean
    assert shell("forecast - --id variable", stdin=Path("long.xlsx").read_bytes()).out == clean.out
    assert shell("forecast long.xlsx --id variable --sheet few").table.equals(clean.table[:1])


def test_no_time_reverses_descending_file_with_invalid_date(shell, load):
    descending = load[["time", "load"]].astype({"time": str})[::-1]
    descending.loc[500, "time"] = "2024-01-32 20:00:00"
    descending.to_csv("bad.csv", index=False)
    assert re.search("line 101.*correct or delete", shell.assert_fails("forecast bad.csv"))
    result = shell("forecast bad.csv --no-time")
    assert "newest first" in result.err
    assert result.out == shell("forecast load.csv --column load --no-time").out


def test_utc_offsets_enable_local_time_seasonality(shell):
    hours = pd.date_range("2024-03-04", "2024-04-02 23:00", freq="h", tz="CET", name="time")
    load = pd.Series(100 + 40 * (hours.hour >= 8) + np.sin(np.arange(len(hours)) ** 2), hours)
    load[:-24].to_csv("load.csv", header=["y"])
    table = shell("forecast load.csv --horizon 24").table
    assert list(table["time"]) == list(map(str, hours[-24:]))
    assert_allclose(table["mean"], load[-24:], atol=5)
    load[hours.hour % 6 == 0][:-2].to_csv("six.csv", header=["y"])
    result = shell("forecast six.csv --horizon 2")
    assert list(result.table["time"]) == [f"2024-04-02 {hour}:00:00+02:00" for hour in (12, 18)]
    assert result.err == ""


def test_holiday_effect_appears_in_quantile_column(shell):
    days = pd.date_range("2022-01-01", "2024-07-02", name="day")
    drop = days.isin(pd.DatetimeIndex(list(holidays.US(years=range(2022, 2025)))))
    sales = pd.Series(np.random.default_rng(0).normal(100, 2, len(days)) - 50 * drop, days)
    sales.to_csv("sales.csv", header=["y"])
    table = shell("forecast sales.csv --horizon 3 --holidays US --quantile 0.5").table
    assert_allclose(table["q0.5"], [100, 50, 100], atol=3)


def test_skipped_rows_are_missing_values(shell, load):
    load.drop([300, 301]).to_csv("gaps.csv", index=False)
    load.loc[[300, 301], "load"] = np.nan
    result = shell("forecast gaps.csv --column load")
    assert "2 skipped steps" in result.err
    assert_array_equal(result.table[FORECAST_COLUMNS], compute_expected(load["load"], 1))


def test_reads_stdin_and_writes_output_file(shell):
    assert shell("forecast - --horizon 2 --out next.csv", stdin="y\n" + "7\n" * 50).out == ""
    table = pd.read_csv("next.csv")
    assert list(table) == FORECAST_COLUMNS
    assert_allclose(table["mean"], [7, 7])


def test_output_path_may_be_a_device(shell, load):
    assert shell(f"forecast load.csv --column load --out {shlex.quote(os.devnull)}").out == ""


def test_trailing_rows_without_target_supply_future_inputs(shell, load):
    load.assign(load=load["load"][:597]).to_csv("plan.csv", index=False)
    result = shell("forecast plan.csv --column load --input price --horizon 5 --season 24")
    model = ctrs.Forecaster(season=24)
    model.run(load["load"][:597], load[["price"]][:597])
    expected_with_inputs = np.column_stack(model.forecast(3, load[["price"]][597:]))
    assert result.table["time"][0] == str(load["time"][597])
    assert_allclose(result.table[FORECAST_COLUMNS][:3], expected_with_inputs, atol=0.1)
    widths = result.table["upper"] - result.table["lower"]
    assert widths[3:].min() > 2 * widths[:3].max()
    assert "cover 3 steps ahead" in result.err


def test_wide_and_long_files_are_forecast_per_series(shell, load):
    load.melt("time").sample(frac=1, random_state=0).to_csv("long.csv", index=False)
    wide = shell("forecast load.csv --all-columns --horizon 2")
    assert shell("forecast long.csv --id variable --horizon 2").out == wide.out
    assert shell("forecast load.csv --column load,price --horizon 2").out == wide.out
    for name, rows in wide.table.groupby("series"):
        assert_array_equal(rows[FORECAST_COLUMNS], compute_expected(load[name], 2))


def test_names_are_escaped_in_csv_and_figure(shell):
    names = ["-5", "=1+1", "@SUM(A1)", r"_$\frac$"]
    Path("ids.csv").write_text("id,$y$\n" + "".join(f"{name},1\n{name},2\n" for name in names))
    result = shell("forecast ids.csv --id id --plot ids.svg")
    assert list(result.table["series"]) == ["-5", "'=1+1", "'@SUM(A1)", names[3]]
    assert r"\frac" in Path("ids.svg").read_text()


def test_output_row_limit_is_enforced(shell, load, monkeypatch):
    monkeypatch.setattr(forecasting, "MAX_ROWS", 9)
    assert "limit of 9 rows" in shell.assert_fails("forecast load.csv --all-columns --horizon 5")


def test_backtest_scores_the_one_step_predictions(shell, load):
    load.loc[200, "load"] = np.nan
    load.to_csv("load.csv", index=False)
    shell(
        "backtest load.csv --column load --input price --season 24 --out s.csv --predictions p.csv"
    )
    scores, y = pd.read_csv("s.csv", index_col="model"), load["load"]
    assert list(scores.index) == ["Forecaster", "RLS", "persistence"]
    scored = y.notna() & (y.index >= 100)
    naive = np.sqrt(((y - y.ffill().shift())[scored] ** 2).mean())
    assert_allclose(scores.loc["persistence", ["RMSE", "scored"]], [naive, 499])
    predictions = pd.read_csv("p.csv", parse_dates=["time"])
    intervals = {
        "RLS": np.array(ctrs.RLS().run_intervals(y, load[["price"]]))[:, scored],
        "Forecaster": predictions[FORECAST_COLUMNS].to_numpy().T,
    }
    for name, (mean, lower, upper) in intervals.items():
        errors = mean - y[scored]
        rmse, coverage = np.sqrt((errors**2).mean()), y[scored].between(lower, upper).mean()
        row = scores.loc[name, ["RMSE", "MAE", "vs persistence", "coverage"]]
        assert_allclose(row, [rmse, errors.abs().mean(), rmse / naive, coverage])
    assert list(predictions["time"]) == list(load["time"][scored])
    stream_errors = (ctrs.Forecaster(season=24).run(y, load[["price"]]) - y)[scored]
    assert scores.loc["Forecaster", "MAE"] < stream_errors.abs().mean()


def test_multi_step_backtest_has_no_lookahead(shell, load, monkeypatch):
    monkeypatch.setattr(backtesting, "MAX_ORIGINS", 5)
    load[["load"]].to_csv("y.csv", index=False)
    shell("backtest y.csv --horizon 6 --predictions p.csv --out s.csv")
    predictions, y = pd.read_csv("p.csv", index_col="step"), load["load"].to_numpy()
    assert len(predictions) == 5
    for step, row in predictions.iterrows():
        assert_allclose(
            row[["actual", *FORECAST_COLUMNS]],
            [y[step - 1], *compute_expected(y[: step - 6], 6, ctrs.Forecaster())[-1]],
        )
    naive = y[predictions.index - 1] - y[predictions.index - 7]
    assert_allclose(pd.read_csv("s.csv")["MAE"].iloc[-1], np.abs(naive).mean())


def test_backtest_prints_each_series_and_model(shell, load):
    result = shell("backtest load.csv --all-columns --model tree --plot test.png")
    header, *rows = (line.split() for line in result.out.splitlines())
    assert header[:3] == ["series", "model", "RMSE"]
    models = ["ContextTree", "RLS", "persistence"]
    assert [row[:2] for row in rows] == [[y, model] for y in ("load", "price") for model in models]
    assert "over 2 series" in result.err
    assert Path("test.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("", {"warm_up": "auto"}),
        ("--warm-up 590 --quantile 0.2", {"warm_up": 590, "quantiles": [0.2]}),
        ("--horizon 4 --windows 3 --stride 2", {"horizon": 4, "windows": 3, "stride": 2}),
        ("--windows 2 --baseline seasonal-naive", {"windows": 2, "baselines": "seasonal-naive"}),
    ],
)
def test_backtest_command_matches_library(shell, load, options, arguments):
    shell(f"backtest load.csv --all-columns {options} --out s.parquet --predictions p.parquet")
    expected = ctrs.backtest(
        load, **{"horizon": 1, "baselines": ["rls", "persistence"]} | arguments
    )
    for path, frame in [("s.parquet", expected.by_series), ("p.parquet", expected.predictions)]:
        frame = frame.drop(columns="origin", errors="ignore").dropna(axis=1, how="all")
        pd.testing.assert_frame_equal(
            pd.read_parquet(path), frame, check_like=True, check_dtype=False, check_exact=True
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--warm-up 9 --windows 2", "cannot be combined with --windows"),
        ("--model tree --season 24", "--season applies only to --model forecaster"),
        ("--horizon 1000000", "--horizon must be from 1 to 100,000"),
    ],
)
def test_backtest_errors_name_options(shell, load, options, message):
    assert message in shell.assert_fails(f"backtest load.csv --column load {options}")
