import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import ctrs

VALUES = np.random.default_rng(0).normal(50, 1, 1500)
VALUES[800], VALUES[1200:1230] = 56.5, 0


def test_detect_command_matches_library_and_plots(shell):
    data = pd.DataFrame({"time": pd.date_range("2024", periods=1500, freq="5min"), "load": VALUES})
    data.to_csv("load.csv", index=False)
    table, expected = shell("detect load.csv --plot load.svg").table, ctrs.detect(data)
    assert table.to_csv() == expected.to_csv()
    assert list(table.kind) == ["spike", "outage"]
    assert "outage" in Path("load.svg").read_text()
    assert list(shell("detect load.csv --threshold 0.999").table.kind) == ["outage"]
    assert "--threshold" in shell.assert_fails("detect load.csv --threshold 5")


def test_detect_uses_row_numbers_without_time_column(shell):
    pd.DataFrame({"a": VALUES, "b": VALUES[:750].tolist() * 2}).to_csv("two.csv", index=False)
    table = shell("detect two.csv --all-columns").table
    assert table[["series", "step"]].to_numpy().tolist() == [["a", 801], ["a", 1201]]
    assert shell("detect two.csv --column b").out == "step,end,kind,score,value,expected\n"


def test_joint_detection_reads_all_columns_and_plots_contributions(shell):
    healthy = np.random.default_rng(1).normal(size=1500)
    pd.DataFrame({"heat": healthy, "load": VALUES})[900:].to_csv("two.csv", index=False)
    table = shell("detect two.csv --joint --plot two.svg").table
    assert table[["step", "channels"]].to_numpy().tolist() == [[301, "load"]]
    assert "contribution" in Path("two.svg").read_text()
    assert "--season" in shell.assert_fails("detect two.csv --joint --season 7")


def run_stream(values, *options):
    command = [sys.executable, "-m", "ctrs.cli", "stream", *options]
    text = "".join(f"{value}\n" for value in values)
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", timeout=60)


def test_stream_prints_only_alerts_and_resumes_from_state(tmp_path):
    state, detection = ["--state", tmp_path / "watch.ctrs"], ctrs.Detector().run(VALUES)
    outputs = [run_stream(part, "--alerts", *state).stdout for part in np.split(VALUES, [1210])]
    rows = [
        (index + 1, "spike", detection.score[index], VALUES[index], detection.expected[index])
        for index in (800, 1200)
    ]
    assert outputs == ["".join(",".join(map(str, row)) + "\n" for row in rows), ""]
    assert "started with --alerts" in run_stream([1], *state).stderr
    run_stream([50], "--alerts", "--threshold", "0.9", *state)
    assert ctrs.load(state[1]).threshold == 0.9


def test_incompatible_stream_options_are_rejected(shell):
    assert "--level" in shell.assert_fails("stream --alerts --level 0.9")
    assert "--alerts" in shell.assert_fails("stream --threshold 0.9")
