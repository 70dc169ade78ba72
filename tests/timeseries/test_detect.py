import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ctrs

COLUMNS = ["time", "end", "kind", "score", "value", "expected"]


def make_hourly_load(seed=0, start="2024-01-01", **options):
    hours = pd.date_range(start, periods=2000, freq="h", **options)
    shape = 10 * np.sin(hours.hour.to_numpy() * np.pi / 12)
    return pd.Series(100 + shape + np.random.default_rng(seed).normal(size=2000), hours)


def make_anomalous_load():
    load = make_hourly_load()
    load.iloc[1000] += 12
    load.iloc[1500:1540] = 0
    return load


def test_unsorted_input_returns_one_row_per_event():
    load = make_anomalous_load()
    events = ctrs.detect(load.sample(frac=1, random_state=0))
    assert list(events) == COLUMNS
    assert list(events.time) == list(load.index[[1000, 1500]])
    assert load.index[1539] <= events.end[1] <= load.index[1545]
    assert list(events.kind) == ["spike", "outage"]
    assert list(events.value) == [load.iloc[1000], 0]
    assert list(events.expected) == pytest.approx([make_hourly_load().iloc[1000], 110], abs=3)
    assert (events.score > 0.9).all()


def test_normal_series_has_no_events():
    events = ctrs.detect(make_hourly_load())
    assert (list(events), len(events), events.time.dtype.kind) == (COLUMNS, 0, "M")


def test_missing_rows_are_an_outage():
    load = make_hourly_load()
    [event] = ctrs.detect(load.drop(load.index[1000:1100])).itertuples()
    assert (event.kind, event.end) == ("outage", load.index[1099])
    assert np.isnan(event.value)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_long_and_wide_frames_name_their_series(library):
    frame_class = pytest.importorskip(library).DataFrame
    times, a, b = (
        make_hourly_load().index.to_numpy(),
        make_hourly_load(1).to_numpy(),
        make_anomalous_load().to_numpy(),
    )
    long = frame_class(
        {"unique_id": [3] * 2000 + [8] * 2000, "ds": np.tile(times, 2), "y": np.r_[a, b]}
    )
    wide = frame_class({"ds": times, "a": a, "b": b})
    for data, name in ((long, 8), (wide, "b")):
        events = ctrs.detect(data)
        assert (type(events), list(events.columns)) == (type(data), ["series", *COLUMNS])
        assert list(events["series"]) == [name, name]
        ax = ctrs.plot.events(events, data, series=name, ax=Figure().subplots())
        assert ax.get_legend_handles_labels()[1] == ["values", "spike", "outage"]
        with pytest.raises(ValueError, match="series="):
            ctrs.plot.events(events, data)
    assert len(ctrs.detect(frame_class({"ds": times, "a": a, "b": a}))) == 0


@pytest.mark.parametrize("start", ["2024-02-01", "2024-09-01"])
def test_dst_transition_is_not_an_event(start):
    load = make_hourly_load(start=start, tz="Europe/Berlin")
    load += 40 * load.index.hour.isin(range(9, 17))
    load.iloc[1900] += 15
    events = ctrs.detect(load)
    assert list(events.time[events.time > load.index[200]]) == [load.index[1900]]


def make_daily_sales(seed=0):
    days = pd.date_range("2021", periods=1100)
    return pd.Series(np.random.default_rng(seed).normal(100, 3, 1100), days)


def test_month_end_effect_is_not_an_event_once_it_has_recurred():
    sales = make_daily_sales()
    sales[sales.index.is_month_end] *= 2
    sales["2023-08-15"] = 200
    events = ctrs.detect(sales)
    [event] = events[events.end > "2021-06-01"].itertuples()
    assert (event.time, event.expected) == (pd.Timestamp("2023-08-15"), pytest.approx(100, abs=5))


def assert_past_events_are_stable(values, lengths):
    """Only the last event of a prefix may still grow."""
    final_events = ctrs.detect(values)
    for length in lengths:
        events = ctrs.detect(values[:length])
        expected = final_events[final_events.time <= values.index[length - 1]]
        assert list(events.time) == list(expected.time)
        assert events[:-1].to_dict("list") == expected[:-1].to_dict("list")
    return final_events


@pytest.mark.parametrize("seed", range(3))
def test_later_rows_do_not_change_past_events(seed):
    sales = make_daily_sales(seed)
    sales[(sales.index.day == 15) & (sales.index >= "2021-09")] /= 2
    events = assert_past_events_are_stable(sales, range(260, 1100, 70))
    assert pd.Timestamp("2021-09-15") in list(events.time)
    assert not (events.end[events.end.dt.day == 15] > "2022-09").any()


def test_later_rows_do_not_change_events_at_a_dst_transition():
    sunshine = make_hourly_load(start="2024-02-20", tz="UTC")
    sunshine += 40 * sunshine.index.hour.isin(range(9, 17))
    assert_past_events_are_stable(sunshine.tz_convert("Europe/Berlin"), [980, 1100, 1500])


def test_series_that_ends_early_has_an_outage_as_in_a_wide_frame():
    wide = pd.DataFrame({"a": make_hourly_load(1), "b": make_hourly_load()[:-200]})
    events = ctrs.detect(wide.stack().dropna())
    pd.testing.assert_frame_equal(events, ctrs.detect(wide))
    [event] = events[events.series == "b"].itertuples()
    assert (event.kind, event.end) == ("outage", wide.index[-1])


def test_incomplete_last_day_is_not_an_event():
    load = make_hourly_load()[: 82 * 24 + 5]
    for aggregate in ("mean", "sum"):
        assert len(ctrs.detect(load, step="1D", aggregate=aggregate)) == 0


def test_missing_value_code_is_an_event_unless_declared():
    load = make_hourly_load()
    load.iloc[[700, 1200, 1700]] = -999
    assert list(ctrs.detect(load).value) == [-999] * 3
    assert len(ctrs.detect(load, missing_values=[-999])) == 0


def test_too_short_series_warns():
    with pytest.warns(UserWarning, match="too short"):
        ctrs.detect(make_hourly_load()[:30])
