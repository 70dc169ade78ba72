"""`step`, `aggregate`, `fill_value` and `missing_values`, with pandas as the reference."""

import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from stress import ambiguous_tables

import ctrs
from ctrs.timeseries.frames import read_frame

DAYS = pd.date_range("2022-01-01", periods=730)
HOURS = pd.date_range("2024-01-01", periods=60 * 24, freq="h")


def read_values(data, **options):
    [series] = read_frame(data, **options).series
    times = series.get_times(np.arange(len(series.values))).to_numpy()
    return pd.Series(series.values, times)


def assert_same_series(actual, expected):
    assert list(actual.index) == list(expected.index.tz_localize(None))
    assert_allclose(actual, expected)


def make_readings(times, seed=0):
    return pd.Series(np.random.default_rng(seed).normal(100, 2, len(times)), times)


def make_transactions(daily_rate, seed=0):
    rng = np.random.default_rng(seed)
    count = int(200 * daily_rate)
    seconds = rng.integers(200, size=count) * 86400 + rng.integers(9 * 3600, 18 * 3600, count)
    times = DAYS[0] + pd.to_timedelta(np.sort(seconds), "s")
    return pd.Series(rng.gamma(2, 10, count), times)


@pytest.mark.parametrize("mean", [0.15, 0.3, 0.7])
def test_sales_without_zero_rows_require_fill_value(mean):
    sales = pd.Series(np.random.default_rng(0).poisson(mean, len(DAYS)), DAYS)
    rows = sales[sales > 0]
    for call in (ctrs.forecast, ctrs.backtest):
        with pytest.raises(ValueError, match=r"fill_value=0 .* fill_value=NaN"):
            call(rows, 7)
    with pytest.raises(ValueError, match="fill_value=0"):
        ctrs.detect(rows)
    result = ctrs.forecast(rows, 28, fill_value=0)
    assert_frame_equal(result, ctrs.forecast(sales[rows.index[0] : rows.index[-1]], 28))
    assert result["mean"].mean() == pytest.approx(mean, rel=0.3)
    assert_same_series(read_values(rows, fill_value=np.nan), rows.asfreq("D"))


@pytest.mark.parametrize("frequency", ["min", "15min", "h", "B", "W", "MS"])
def test_step_of_sparse_counts_is_inferred(frequency):
    times = pd.date_range("2000", periods=400, freq=frequency)
    rows = pd.Series(np.random.default_rng(0).poisson(0.15, 400), times).loc[lambda y: y > 0]
    assert_same_series(read_values(rows, fill_value=0), rows.asfreq(frequency, fill_value=0))


def test_fill_value_extends_each_series_to_the_last_time_of_the_table():
    counts = np.random.default_rng(0).poisson(np.geomspace(0.01, 0.3, 30), (len(DAYS), 30))
    wide = pd.DataFrame(counts, DAYS).loc[lambda table: table.any(axis=1)].asfreq("D", fill_value=0)
    long = wide.stack().loc[lambda sales: sales > 0]
    for series in read_frame(long, fill_value=0).series:
        assert_array_equal(series.values, np.trim_zeros(wide[series.id[0]].to_numpy(), "f"))


def test_fill_value_keeps_explicit_nan():
    sales = pd.Series([1, np.nan, 2, 3], DAYS[[0, 1, 2, 5]])
    assert_array_equal(read_values(sales, fill_value=0), [1, np.nan, 2, 0, 0, 3])


@pytest.mark.parametrize("daily_rate", [0.4, 3, 40])
def test_transactions_are_summed_by_day(daily_rate):
    amounts = make_transactions(daily_rate)
    totals = read_values(amounts, step="1D", aggregate="sum", fill_value=0)
    assert_same_series(totals, amounts.resample("D").sum())
    if totals.all():
        assert_same_series(read_values(amounts, step="1D", aggregate="sum"), totals)
    else:
        with pytest.raises(ValueError, match="fill_value=0"):
            read_values(amounts, step="1D", aggregate="sum")


def test_plots_draw_the_resampled_series():
    amounts, options = make_transactions(3), {"step": "1D", "aggregate": "sum", "fill_value": 0}
    for plot, result in (
        (ctrs.plot.forecast, ctrs.forecast(amounts, 7, **options)),
        (ctrs.plot.events, ctrs.detect(amounts, **options)),
    ):
        ax = plot(result, amounts, ax=Figure().subplots(), **options)
        assert_allclose(ax.lines[0].get_ydata()[-30:], amounts.resample("D").sum()[-30:])


def test_rows_with_the_same_date_are_summed_without_a_step():
    amounts = make_transactions(40)
    dated_amounts = amounts.set_axis(amounts.index.normalize())
    assert_same_series(read_values(dated_amounts, aggregate="sum"), amounts.resample("D").sum())


@pytest.mark.parametrize("aggregate", ["mean", "sum", "last"])
@pytest.mark.parametrize(
    ("times", "step"),
    [
        (HOURS, "1D"),
        (HOURS[(HOURS.hour > 8) & (HOURS.hour < 18)], "1D"),
        (pd.date_range("2024-03-20", "2024-11-05", freq="h", tz="CET")[:-1], "1D"),
        (pd.date_range("2024-10-25", periods=400, freq="15min", tz="CET"), "1h"),
        (pd.bdate_range("2022-01-01", "2024-03-31"), "MS"),
        *((DAYS, step) for step in ("1MS", pd.offsets.MonthBegin(), "ME", "2MS", "QS", "QE", "YS")),
    ],
    ids=lambda value: "" if isinstance(value, pd.Index) else str(value),
)
def test_aggregation_matches_pandas(times, step, aggregate):
    readings = make_readings(times)
    expected = readings.resample(step).agg(aggregate)
    assert_same_series(read_values(readings, step=step, aggregate=aggregate), expected)


@pytest.mark.parametrize("aggregate", ["mean", "sum"])
@pytest.mark.parametrize("absent_hours", [1, 19])
def test_incomplete_first_and_last_days_are_excluded(aggregate, absent_hours):
    load = make_readings(HOURS) + 50 * np.sin(HOURS.hour * np.pi / 12)
    options = {"step": "1D", "aggregate": aggregate}
    result = ctrs.forecast(load[absent_hours:-absent_hours], 3, **options)
    assert_frame_equal(result, ctrs.forecast(load[24:-24], 3, **options))


def test_incomplete_step_is_excluded_for_one_series_of_a_table():
    long = pd.DataFrame({"a": make_readings(HOURS), "b": make_readings(HOURS[:-3])}).stack()
    series_list = read_frame(long.dropna(), step="1D").series
    assert [len(series.values) for series in series_list] == [60, 59]


def test_sum_does_not_count_absent_readings_as_zero():
    load = pd.Series(2.5, HOURS)
    totals = read_values(load.drop(HOURS[[30, *range(50, 65)]]), step="1D", aggregate="sum")
    assert_allclose(totals[:4], [60, 60, np.nan, 60])
    rows = load[np.arange(len(load)) % 23 != 5]
    with pytest.raises(ValueError, match="fill_value"):
        read_values(rows, step="1D", aggregate="sum")
    assert_allclose(read_values(rows, step="1D", aggregate="sum", fill_value=np.nan), 60)
    totals = read_values(rows, step="1D", aggregate="sum", fill_value=0)
    assert_same_series(totals, rows.resample("D").sum())


def test_jitter_does_not_scale_sums():
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(-20, 20, len(HOURS)), "s")
    load = pd.Series(2.5, HOURS + jitter)
    totals = read_values(load, step="1D", aggregate="sum")
    assert_same_series(totals, load.resample("D").sum()[totals.index])


def test_covariates_are_averaged_when_values_are_summed():
    table = pd.DataFrame({"y": 1.0, "price": 3.0}, HOURS)
    [series] = read_frame(table, inputs="price", step="1D", aggregate="sum").series
    assert (set(series.values), set(series.inputs.ravel())) == ({24}, {3})


@pytest.mark.parametrize("code", [-999, -999.99, 9999])
def test_repeated_code_requires_missing_values(code):
    readings = make_readings(DAYS)
    is_coded = np.arange(len(DAYS)) % 50 == 29
    coded = readings.mask(is_coded, code)
    with pytest.raises(ValueError, match=rf"missing_values=\[{code}\] .* missing_values=\[\]"):
        ctrs.forecast(coded, 3)
    expected = ctrs.forecast(readings.mask(is_coded), 3)
    assert_frame_equal(ctrs.forecast(coded, 3, missing_values=[code]), expected)
    assert_array_equal(read_values(coded, missing_values=[]), coded)


def test_constant_series_of_a_long_table_is_not_a_code():
    wide = pd.DataFrame({"a": 5000.0, "b": make_readings(DAYS), "c": 5000.0})
    assert len(read_frame(wide.stack()).series) == 3


@pytest.mark.parametrize(
    ("history_length", "horizon"), [(58, 3), (58, 2), (56, 3)], ids=["NaN", "short", "no rows"]
)
def test_forecast_covers_future_after_missing_values(history_length, horizon):
    days = pd.date_range(end="2023-03-03", periods=61)
    price = np.random.default_rng(0).normal(size=61)
    table = pd.DataFrame({"y": 50 - 8 * price, "price": price}, days)
    history = table.assign(y=table["y"][:56])[:history_length]
    result = ctrs.forecast(history, horizon, inputs="price", future=table[["price"]][58:])
    assert list(result["time"]) == list(days[58:][:horizon])
    # The reference has the same inputs as trailing rows, and also predicts the two missing days.
    trailing_rows = pd.concat([history, table[["price"]][58:]])
    with warnings.catch_warnings(action="ignore"):  # Its first two steps may have no inputs.
        expected = ctrs.forecast(trailing_rows, horizon + 2, inputs="price")
    assert_frame_equal(result, expected[2:].reset_index(drop=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggregate": "median"}, "aggregate must be one of"),
        ({"fill_value": "zero"}, "fill_value must be a number"),
        ({"fill_value": np.inf}, "fill_value= must be within"),
        ({"missing_values": "-999"}, "missing_values must be numbers"),
        ({"step": "-1MS"}, "step= must be"),
        ({"step": "YS"}, "no complete step of 12 months"),
        ({"model": "arima"}, "model must be one of"),
        ({"model": "rls", "season": 24}, "season applies only"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ctrs.forecast(make_readings(HOURS), 1, **options)


@pytest.mark.parametrize("name", ["omitted_zeros", "sentinels", "incomplete_steps"])
def test_error_rates_are_low_on_both_sides(name):
    error_rates = ambiguous_tables.measure_error_rates(
        getattr(ambiguous_tables, f"sweep_{name}"), 4
    )
    assert error_rates.groupby("expected").mean().max() < 0.08


@pytest.mark.parametrize("step", ["W-FRI", "W-SUN", pd.offsets.Week(weekday=2)], ids=str)
def test_anchored_week_ends_on_its_weekday(step):
    readings = make_readings(DAYS)
    weeks = readings.resample(step)
    expected = weeks.sum()[weeks.count() == 7]
    assert_same_series(read_values(readings, step=step, aggregate="sum"), expected)


@pytest.mark.parametrize(("step", "duration"), [("W", "7D"), ("1w", "7D"), ("2W", "14D")])
def test_week_without_weekday_is_a_duration(step, duration):
    readings = make_readings(DAYS)
    assert_same_series(read_values(readings, step=step), read_values(readings, step=duration))


def test_mean_keeps_steps_after_sampling_rate_decreases():
    times = pd.date_range("2024-01-01", periods=60 * 96, freq="15min")
    readings = make_readings(times[(times < "2024-02-15") | (times.minute == 0)])
    assert_same_series(read_values(readings, step="1D"), readings.resample("D").mean())


@pytest.mark.parametrize(("end", "month_count"), [("2022-04-10", 3), ("2022-04-30", 4)])
def test_incomplete_month_of_short_transaction_history_is_excluded(end, month_count):
    amounts = make_transactions(3)[:end]
    totals = read_values(amounts, step="MS", aggregate="sum")
    assert_same_series(totals, amounts.resample("MS").sum()[:month_count])


@pytest.mark.parametrize("debit_fraction", [0.5, 0.95])
def test_blank_transaction_cells_add_nothing_to_sum(debit_fraction):
    amounts = make_transactions(5)
    is_debit = np.random.default_rng(1).random(len(amounts)) < debit_fraction
    is_debit[0] = False
    ledger = pd.DataFrame({"debit": amounts.where(is_debit), "credit": amounts.mask(is_debit)})
    for series in read_frame(ledger, step="1D", aggregate="sum", fill_value=0).series:
        assert_allclose(series.values, ledger[series.column].resample("D").sum())


@pytest.mark.parametrize("fill_value", [None, 0])
def test_sum_is_scaled_for_lost_readings_but_not_for_nightly_nan(fill_value):
    options = {"step": "1D", "aggregate": "sum", "fill_value": fill_value}
    power = pd.Series(2.5, HOURS)
    assert_allclose(read_values(power.mask(np.arange(len(HOURS)) == 30), **options), 60)
    assert_allclose(read_values(power.where((HOURS.hour > 6) & (HOURS.hour < 19)), **options), 30)


def test_single_streak_of_code_requires_missing_values():
    readings = make_readings(DAYS)
    readings.iloc[200:260] = -999
    with pytest.raises(ValueError, match=r"missing_values=\[-999\]"):
        ctrs.backtest(readings, 7)


def test_code_among_wind_directions_requires_missing_values():
    directions = pd.Series(np.random.default_rng(0).integers(0, 361, len(DAYS)), DAYS, float)
    coded = directions.mask(np.arange(len(DAYS)) // 5 == 9, 999)
    with pytest.raises(ValueError, match=r"missing_values=\[999\]"):
        read_values(coded)
    assert_array_equal(read_values(coded, missing_values=[999]), coded.replace(999, np.nan))


@pytest.mark.parametrize(
    "units", [[2, 0, 1, 3, 0, 1, 1, 2, 4, 1, 2, 1], [40, 0, 0, 36, 0, 45, 0, 0, 39, 44, 0, 37]]
)
def test_short_monthly_sales_require_fill_value(units):
    sales = pd.Series(units, pd.date_range("2024", periods=12, freq="MS"), float)
    with pytest.raises(ValueError, match="fill_value=0"):
        read_values(sales[sales > 0])
    assert_array_equal(read_values(sales[sales > 0], fill_value=0), sales)


def test_rare_code_is_left_to_the_model():
    readings = make_readings(HOURS)
    readings.iloc[[300, 700]] = -9999
    assert_allclose(ctrs.forecast(readings, 3)["mean"], 100, atol=1)
    assert_allclose(ctrs.backtest(readings, 3, windows=2).predictions["mean"], 100, atol=1)
