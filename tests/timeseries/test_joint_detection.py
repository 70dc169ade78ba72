"""`ctrs.detect(joint=True)`, and the plot of contributions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import ctrs

HOURS = pd.date_range("2024-01-01", periods=1500, freq="h", name="time")


def generate_machine(faulty_channel="disk", start=1200):
    rng = np.random.default_rng(start)
    values = 50 + rng.normal(size=(1500, 1)) + 0.3 * rng.normal(size=(1500, 3))
    frame = pd.DataFrame(values, HOURS, ["cpu", "disk", "net"])
    frame.loc[HOURS[start : start + 10], faulty_channel] += 8
    return frame


def test_wide_frame_gives_one_row_per_incident():
    incidents = ctrs.detect(generate_machine(), joint=True)
    assert list(incidents) == ["time", "end", "score", "channels"]
    [incident] = incidents.itertuples()
    assert (incident.time, incident.channels.split(", ")[0]) == (HOURS[1200], "disk")
    assert HOURS[1209] <= incident.end <= HOURS[1240]


def test_long_frame_with_late_channel_matches_wide_frame():
    wide = generate_machine()
    wide.loc[HOURS[:300], "cpu"] = np.nan
    long = wide.reset_index().melt("time", var_name="metric").dropna()
    expected = ctrs.detect(wide, joint=True)
    pd.testing.assert_frame_equal(ctrs.detect(long, id="metric", joint=True), expected)


@pytest.mark.parametrize("slow_channel", ["cpu", "net"])
def test_long_frame_with_slower_channel_matches_wide_frame(slow_channel):
    wide = generate_machine()
    wide.loc[HOURS.hour % 6 > 0, slow_channel] = np.nan
    long = wide.reset_index().melt("time", var_name="metric").dropna()
    incidents = ctrs.detect(long, id="metric", joint=True)
    assert incidents["time"].tolist() == [HOURS[1200]]
    pd.testing.assert_frame_equal(incidents, ctrs.detect(wide, joint=True))


def test_channels_with_incompatible_calendars_are_rejected():
    wide = generate_machine()
    wide.loc[HOURS.day_of_week > 4, "cpu"] = np.nan
    wide.loc[HOURS.hour % 6 > 0, "net"] = np.nan
    long = wide[["cpu", "net"]].reset_index().melt("time", var_name="metric").dropna()
    with pytest.raises(ValueError, match=r"do not fit the steps.*step="):
        ctrs.detect(long, id="metric", joint=True)


@pytest.mark.parametrize("is_long", [False, True])
def test_each_id_is_a_separate_machine(is_long):
    machines = {7: generate_machine(), 9: generate_machine("net", 900)}
    frame = pd.concat(machines, names=["host"]).reset_index()
    if is_long:
        frame = frame.melt(["host", "time"], var_name="metric")
    roles = {"id": ["host", "metric"]} if is_long else {"id": "host", "value": list(machines[7])}
    incidents = ctrs.detect(frame, joint=True, **roles)
    assert incidents["series"].tolist() == [7, 9]
    assert incidents["time"].tolist() == [HOURS[1200], HOURS[900]]
    assert [label.split(", ")[0] for label in incidents["channels"]] == ["disk", "net"]


def test_healthy_polars_frame_gives_empty_polars_frame():
    incidents = ctrs.detect(pl.from_pandas(generate_machine()[:1000].reset_index()), joint=True)
    assert (incidents.height, incidents.schema["channels"]) == (0, pl.String)


@pytest.mark.parametrize("option", [{"season": 24}, {"holidays": "US"}, {"inputs": "cpu"}])
def test_per_series_options_are_rejected(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}= does not apply"):
        ctrs.detect(generate_machine(), joint=True, **option)


def test_short_table_warns():
    with pytest.warns(UserWarning, match="too short"):
        assert ctrs.detect(generate_machine()[:40], joint=True).empty


@pytest.mark.parametrize(("row_count", "first_label"), [(1500, r"\$disk\$"), (1000, "cpu")])
def test_plot_ranks_channels_and_marks_alerts(row_count, first_label):
    frame = generate_machine()[:row_count].rename(columns={"disk": "$disk$"})
    result = ctrs.MultivariateDetector().run(frame)
    ax = ctrs.plot.contributions(result, times=frame.index, ax=Figure().subplots())
    assert ax.get_yticklabels()[0].get_text() == first_label
    assert list(ax.lines[0].get_xdata()) == list(frame.index[result.alert])
    with pytest.raises(ValueError, match="3 channels"):
        ctrs.plot.contributions(result, names=["a"])
