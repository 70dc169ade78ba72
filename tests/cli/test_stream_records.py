"""Tests of `ctrs stream` with times, ids and JSON Lines."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

import ctrs
from ctrs.cli.stream import run_stream
from ctrs.streams.events import extract_events

VALUES = (50 + np.random.default_rng(0).normal(size=1000)).tolist()
HOURS = [hour.isoformat() for hour in pd.date_range("2024-01-01", periods=1000, freq="h")]
DEFAULTS = dict.fromkeys(["state", "level", "threshold", "fields", "decimal"]) | {
    "save_every": 100,
    "alerts": False,
    "is_json": False,
    "seasons": (),
    "missing": (),
}


@pytest.fixture
def stream(tmp_path, monkeypatch):
    """Return a function that runs the command on `lines`, and returns the output lines."""

    def run_command(lines, **options):
        input_path, output_path = tmp_path / "input", tmp_path / "output"
        input_path.write_text("".join(f"{line}\n" for line in lines))
        with (
            input_path.open() as stdin,
            output_path.open("w") as stdout,
            monkeypatch.context() as patch,
        ):
            patch.setattr(sys, "stdin", stdin)
            patch.setattr(sys, "stdout", stdout)
            run_stream(**DEFAULTS | options)
        return output_path.read_text().splitlines()

    return run_command


@pytest.fixture
def state(tmp_path):
    return str(tmp_path / "state.ctrs")


def compute_predictions(values):
    return ctrs.Forecaster().run([*values, 0])[1:].tolist()


def parse_predictions(lines):
    return [float(line.rpartition(",")[2]) for line in lines]


@pytest.mark.parametrize(
    ("header", "template", "options"),
    [
        (None, "{time},{value}", {}),
        ("timestamp,latency", "{time}Z, {value}", {}),
        ("value,time", "{value},{step}", {}),
        ("value,ts", "{value},{step}", {}),
        ("Time,Id,Value", "{step},7,{value}", {}),
        ("timestamp,host,latency", "{step},7,{value}", {}),
        (None, '"a,b",{time},{value}', {}),
        (None, "a\t{step}\t{value}", {}),
        (None, "a,{value}", {"fields": "id,,value"}),
        ("x,ts,y,note", "0,{time},{value},ok", {"fields": "ts,y"}),
        (None, '{{"value": {value}}}', {}),
        (None, '{{"id": 3, "time": {step}, "value": {value}}}', {"decimal": ","}),
        (None, '{{"ts": "{time}", "y": "{value}", "note": []}}', {"fields": "ts,y"}),
    ],
)
def test_all_formats_give_the_same_predictions(stream, header, template, options):
    lines = [template.format(step=i, time=HOURS[i], value=VALUES[i]) for i in range(20)]
    output = stream([header] * bool(header) + lines, **options)
    assert parse_predictions(output) == compute_predictions(VALUES[:20])


def test_output_repeats_id_and_time(stream):
    assert stream(['"a,b",2024-01-01,5']) == ['"a,b",2024-01-01,5.0']
    [line] = stream(['{"id": "a", "time": 7, "value": 5}'], is_json=True, level=0.9)
    assert list(json.loads(line)) == ["id", "time", "mean", "lower", "upper"]


def test_csv_output_escapes_formulas_in_ids(stream):
    assert stream(["=A1,-2,-5"]) == ["'=A1,-2,-5.0"]
    assert json.loads(stream(["=A1,-2,-5"], is_json=True)[0])["id"] == "=A1"


def test_header_without_value_column_is_rejected(stream):
    with pytest.raises(ValueError, match="no value column"):
        stream(["id,time", "1,2"])


def test_leading_empty_line_does_not_block_ids(stream, state):
    assert stream(["", "a,1,5"], state=state)[-1] == "a,1,5.0"
    assert list(ctrs.load(state)) == ["a"]


def test_each_id_has_a_model_that_resumes_and_skips_replayed_lines(stream, state):
    lines = [
        f"{id},{HOURS[i]},{sign * VALUES[i]}"
        for i in range(60)
        for id, sign in (("a", 1), ("b", -1))
    ]
    output = stream(lines[:61], state=state) + stream(lines[51:], state=state)
    assert parse_predictions(output[::2]) == compute_predictions(VALUES[:60])
    assert parse_predictions(output[1::2]) == compute_predictions(-np.array(VALUES[:60]))
    assert {id: model.steps for id, model in ctrs.load(state).items()} == {"a": 60, "b": 60}
    with pytest.raises(ValueError, match="has no id"):
        stream(["5"], state=state)


@pytest.mark.parametrize(
    ("times", "step_count"),
    [
        ([0, 60, 121, 180, 240, 480, 540], 10),
        (["20240130", "20240131", "20240201", "20240202", "20240205"], 7),
        ([f"2024-{month:02}-01" for month in (1, 2, 3, 4, 5, 8)], 8),
        ([0, 1, 9, 12, 40, 41, 90, 300], 8),
    ],
)
def test_gap_in_regular_times_counts_as_missing_values(stream, state, times, step_count):
    stream([f"{time},1.5" for time in times], state=state, fields="time,value")
    assert ctrs.load(state)[None].steps == step_count


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1700000000,5"], "line 1: .*--fields time,value"),
        (["2024-01-02,5", "2024-01-02,6"], "line 2: .*not after"),
        (["2024-01-02,5", "a,2024-01-03,6"], "line 2: expected 2 fields"),
        (["2024-01-02,abc"], "line 1: 'abc'"),
        (["host,5"], "--fields id,,value"),
        (["a,b,c,1"], "got 4 fields"),
        (['{"host": "a", "value": 1}'], "'host'.*--fields"),
        (['{"value": 1}', '{"other": 1}'], "line 2: .*no key 'value'"),
        (['{"value": [1]}'], "must be a number"),
        (['{"value": 1}', "[1]"], "expected a JSON object"),
        (['{"value": 1'], "invalid JSON"),
    ],
)
def test_invalid_line_is_reported(stream, lines, message):
    with pytest.raises(ValueError, match=message):
        stream(lines)


def test_json_events_match_batch_events_across_restarts(stream, state):
    values = np.array(VALUES)
    values[500:540], values[800] = 0, 90
    lines = [f"a,{time},{value}" for time, value in zip(HOURS, values, strict=True)]
    options = {"state": state, "alerts": True, "is_json": True}
    output = stream(lines[:520], **options) + stream(lines[520:], **options)
    records = list(map(json.loads, output))
    assert [record["event"] for record in records] == ["start", "end"] * 2
    events = extract_events(ctrs.Detector().run(values), values)
    for record, (first, last, *summary) in zip(
        records[1::2], zip(*events, strict=True), strict=True
    ):
        assert list(record.values()) == ["a", "end", HOURS[first], HOURS[last], *summary]


def test_event_at_end_of_input_is_reported_as_open(stream):
    output = stream([*VALUES[:500], 0, 0, 0], alerts=True, is_json=True)
    start, last = map(json.loads, output)
    assert (start["start"], last["event"], last["start"], last["end"]) == (501, "open", 501, 503)


def test_gap_raises_outage_with_null_value(stream):
    steps = [*range(500), 700]
    output = stream([f"{HOURS[i]},{VALUES[i]}" for i in steps], alerts=True, is_json=True)
    start = json.loads(output[0])
    assert (start["kind"], start["value"]) == ("outage", None)
