"""Future times follow the inferred calendar, with pandas offsets as the reference."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas import offsets

import ctrs
from ctrs.timeseries.frames import read_frame

DAYS = pd.date_range("2021-01-01", "2026-01-01")
HOURS = pd.date_range("2024-01-01", "2024-04-01", freq="h")
MINUTES = pd.date_range("2024-01-01", "2024-01-20", freq="5min")
MEALS = [pd.Timedelta(time) for time in ("7.5h", "12h", "19h")]


def make_times(frequency, count=100, **options):
    return pd.date_range("2015-03-02", periods=count, freq=frequency, **options)


CALENDARS = {
    **{
        frequency: make_times(frequency)
        for frequency in (
            *("250ms", "7min", "5h", "D", "B", "bh", "3D", "W-WED", "2W", "28D", "MS", "ME", "2MS"),
            *("BMS", "BME", "SMS", "SME", "QS", "QE-NOV", "BQE", "YS", "YE", "BYE", "WOM-3FRI"),
            *("WOM-1MON", "2B", "3B"),
        )
    },
    "last Thursdays": make_times(offsets.LastWeekOfMonth(weekday=3)),
    "15th": make_times("MS") + pd.Timedelta(days=14, hours=9),
    "ten days": DAYS[DAYS.day.isin([1, 11, 21])],
    "paydays": pd.DatetimeIndex([offsets.BDay().rollback(day) for day in make_times("SME")]),
    "Monday to Saturday": DAYS[DAYS.day_of_week < 6][:60],
    "Sunday to Thursday": DAYS[~DAYS.day_of_week.isin([4, 5])][:60],
    "Monday, Wednesday, Friday": DAYS[DAYS.day_of_week.isin([0, 2, 4])][:60],
    "Monday and Thursday": DAYS[DAYS.day_of_week.isin([0, 3])][:60],
    "weekends": DAYS[DAYS.day_of_week > 4][:60],
    "9 to 17": HOURS[(HOURS.hour >= 9) & (HOURS.hour <= 17)][:60],
    "nights": HOURS[(HOURS.hour >= 22) | (HOURS.hour < 6)][:80],
    "short Saturdays": HOURS[
        (HOURS.hour >= 9) & (HOURS.hour < np.array([18] * 5 + [13, 0])[HOURS.day_of_week])
    ][:212],
    "trading minutes": MINUTES[MINUTES.day_of_week < 5]
    .to_series()
    .between_time("9:30", "16:00")
    .index,
    "meals": pd.DatetimeIndex([day + time for day in DAYS[:20] for time in MEALS]),
    "local days": make_times("D", 250, tz="Europe/Berlin"),
    "local months": make_times("MS", tz="America/New_York"),
    "local hours into autumn": pd.date_range(
        end="2024-10-27 12:00", periods=99, freq="h", tz="CET"
    ),
    "local hours into spring": pd.date_range(
        end="2024-03-31 12:00", periods=99, freq="h", tz="CET"
    ),
    "six local hours": HOURS[::6].tz_localize("America/New_York")[230:300],
    "six local hours into spring": HOURS[::6].tz_localize("America/New_York")[200:290],
    "six hours of UTC": HOURS[::6].tz_localize("UTC").tz_convert("America/New_York")[200:290],
    "days of UTC": DAYS[:80].tz_localize("UTC").tz_convert("America/New_York"),
    "local office hours": make_times("bh", 180).tz_localize("Europe/Berlin"),
}


def make_table(times):
    return pd.DataFrame({"ds": times, "y": np.arange(len(times)) % 5.0})


@pytest.mark.parametrize("name", CALENDARS)
def test_future_times_continue_the_calendar(name):
    times = CALENDARS[name]
    [series] = read_frame(make_table(times[:-20])).series
    assert_array_equal(series.values, make_table(times[:-20])["y"])
    assert list(ctrs.forecast(make_table(times[:-20]), 20)["time"]) == list(times[-20:])


@pytest.mark.parametrize("name", CALENDARS)
def test_missing_row_becomes_nan(name):
    times = CALENDARS[name]
    data = make_table(times[:-3]).drop([10, 23])
    [series] = read_frame(data).series
    assert np.flatnonzero(np.isnan(series.values)).tolist() == [10, 23]
    assert list(ctrs.forecast(data, 3)["time"]) == list(times[-3:])


@given(st.integers(0, 999), st.sampled_from(["D", "h"]), st.sampled_from([0.05, 0.3, 0.6]))
def test_random_gaps_are_not_inferred_as_closures(seed, frequency, missing_fraction):
    times = make_times(frequency, 200)
    keep_mask = np.random.default_rng(seed).random(200) > missing_fraction
    [series] = read_frame(make_table(times)[keep_mask]).series
    assert len(series.values) == np.ptp(np.flatnonzero(keep_mask)) + 1


@pytest.mark.parametrize(
    ("name", "periods"),
    [
        ("D", [7, 365.25]),
        ("B", [5, 5 * 365.25 / 7]),
        ("bh", [8, 40, 40 * 365.25 / 7]),
        ("W-WED", [365.25 / 7]),
        ("BME", [12]),
        ("SMS", [2, 24]),
        ("QS", [4]),
        ("YE", []),
        ("six local hours", [4, 28, 1461]),
    ],
)
def test_periods_are_derived_from_calendar(name, periods):
    [series] = read_frame(make_table(CALENDARS[name])).series
    assert_allclose(series.calendar.periods, periods)


@pytest.mark.parametrize("frequency", ["B", "2B", "BME", "bh", "SMS", "QE"])
def test_index_with_freq_needs_only_one_row(frequency):
    times = make_times(frequency, 12)
    assert list(ctrs.forecast(pd.Series(1.0, times[:1]), 11)["time"]) == list(times[1:])


@pytest.mark.parametrize("step", ["B", "2B", "bh", "MS", "2MS", "BME", "SMS", "QE", "YS", "W-WED"])
def test_step_may_be_any_pandas_frequency(step):
    times = make_times(step, 30)
    for argument in (step, times.freq):
        result = ctrs.forecast(make_table(times[:20]), 10, step=argument)
        assert list(result["time"]) == list(times[20:])


@pytest.mark.parametrize("name", ["B", "bh"])
def test_stray_saturday_does_not_add_weekends(name):
    times = make_times(name, 800)
    stray_times = times[:-20].union([pd.Timestamp("2015-04-11") + (times[0] - times[0].floor("D"))])
    with pytest.warns(UserWarning, match="1 row averaged"):
        assert list(ctrs.forecast(make_table(stray_times), 20)["time"]) == list(times[-20:])


def test_newly_opened_saturdays_are_kept():
    is_open = (DAYS.day_of_week < 5) | ((DAYS.day_of_week == 5) & (DAYS > "2025-11-15"))
    result = ctrs.forecast(make_table(DAYS[is_open]), 6)
    assert set(result["time"].dt.day_of_week) == set(range(6))


def test_calendar_is_inferred_per_series():
    names = ["D", "B", "Monday to Saturday", "W-WED", "MS", "ME", "15th", "9 to 17"]
    data = pd.concat(make_table(CALENDARS[name][:-8]).assign(unique_id=name) for name in names)
    for name, rows in ctrs.forecast(data, 8).groupby("series"):
        assert list(rows["time"]) == list(CALENDARS[name][-8:]), name


def test_future_times_skip_closed_holidays():
    closed_days = ["2024-01-15", "2024-02-19", "2024-03-29", "2024-05-27"]
    days = pd.bdate_range("2024-01-02", "2024-05-29").difference(pd.DatetimeIndex(closed_days))
    assert list(ctrs.forecast(make_table(days[:-4]), 4, holidays="NYSE")["time"]) == list(days[-4:])
    custom = pd.Series(1.0, pd.bdate_range(days[0], days[-5], freq="C", holidays=closed_days))
    assert list(ctrs.forecast(custom, 4)["time"]) == list(days[-4:])


def make_office_load(times, hours):
    noise = np.random.default_rng(0).normal(0, 1, len(times))
    return pd.Series(100 + 40 * ((hours >= 8) & (hours < 18)) + noise, times)


@pytest.mark.parametrize("frequency", ["h", "15min"])
@pytest.mark.parametrize("end", ["2024-03-29", "2024-04-02", "2024-10-25", "2024-10-27 02:00"])
def test_daily_profile_follows_local_time(end, frequency):
    day = pd.Timedelta("1D") // pd.tseries.frequencies.to_offset(frequency)
    stop = pd.Timestamp(end, tz="UTC") + pd.Timedelta(days=4)
    times = pd.date_range(end=stop, periods=24 * day, freq=frequency).tz_convert("Europe/Berlin")
    load = make_office_load(times, times.hour)
    result = ctrs.forecast(load[: -4 * day], 4 * day)
    assert list(result["time"]) == list(times[-4 * day :])
    assert np.abs(result["mean"] - load[-4 * day :].to_numpy()).max() < 20


def test_utc_aligned_profile_is_not_shifted_by_dst():
    times = pd.date_range("2024-03-10", "2024-04-05", freq="h", tz="UTC")
    sunshine = make_office_load(times.tz_convert("Europe/Berlin"), times.hour)
    result = ctrs.forecast(sunshine[:-48], 48)
    assert np.abs(result["mean"] - sunshine[-48:].to_numpy()).max() < 10
