"""`--out` writes the format of its extension, and text stays text in each."""

from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape
from pandas.testing import assert_frame_equal

from ctrs.io import writer

READERS = {"parquet": pd.read_parquet, "xlsx": pd.read_excel, "XLSX": pd.read_excel}
TEXTS = ["=1+1", "#N/A", "007", "@SUM(A1)", "-5", "2024-01-01", "a\x01b\r", "_x0041_"]


@pytest.fixture
def files(shell):
    rng = np.random.default_rng(0)
    values = rng.normal(size=150) + 50 * (np.arange(150) == 140)
    days = pd.date_range("2024", periods=150)
    pd.DataFrame({"day": days, "y": values}).to_csv("y.csv", index=False)
    x = rng.random(8)
    pd.DataFrame({"x": x, "y": np.sin(3 * x)}).to_csv("runs.csv", index=False)


@pytest.mark.parametrize("extension", ["parquet", "XLSX"])
@pytest.mark.parametrize(
    "command",
    [
        "forecast y.csv --horizon 3 --out",
        "backtest y.csv --out",
        "backtest y.csv --predictions",
        "detect y.csv --out",
        "surrogate runs.csv --target y --at runs.csv --out",
        "suggest runs.csv --target y --count 1 --out",
    ],
)
def test_binary_formats_match_csv(shell, files, command, extension):
    shell(f"{command} result.csv")
    shell(f"{command} result.{extension}")
    expected = pd.read_csv("result.csv")
    for name in {"time", "end"} & set(expected):
        expected[name] = pd.to_datetime(expected[name])
    assert len(expected)
    assert_frame_equal(READERS[extension](f"result.{extension}"), expected, check_dtype=False)


def test_text_stays_text(tmp_path):
    table = pd.DataFrame({"=name": TEXTS, "mixed": [1, *TEXTS[1:]]})
    writer.write_table(table, str(tmp_path / "text.parquet"))
    assert_frame_equal(pd.read_parquet(tmp_path / "text.parquet"), table.astype(str))
    writer.write_table(table, str(tmp_path / "text.xlsx"))
    cells = openpyxl.load_workbook(tmp_path / "text.xlsx").active["A"]
    assert [unescape(cell.value) for cell in cells] == ["=name", *TEXTS]
    assert {cell.data_type for cell in cells} == {"s"}


@pytest.mark.parametrize(
    ("label", "parquet_value", "xlsx_value"),
    [
        ("2024-01-02 03:04:05", datetime(2024, 1, 2, 3, 4, 5), datetime(2024, 1, 2, 3, 4, 5)),
        ("1850-01-01", datetime(1850, 1, 1), "1850-01-01"),
        ("2024-07-01 02:00+02:00", pd.Timestamp("2024-07-01", tz="UTC"), "2024-07-01 02:00+02:00"),
        ("2024", 2024, 2024),
        ("-1.5e-07", -1.5e-7, -1.5e-7),
    ],
)
def test_times_are_typed_if_format_can_store_them(shell, label, parquet_value, xlsx_value):
    table = pd.DataFrame({"time": [label], "missing": [np.nan], "score": [np.inf], "id": [10**17]})
    for path in ("times.parquet", "times.xlsx"):
        writer.write_table(table, path, ["time"])
    assert pd.read_parquet("times.parquet")["time"].tolist() == [parquet_value]
    _, row = openpyxl.load_workbook("times.xlsx").active.values
    assert row == (xlsx_value, None, "inf", str(10**17))


@pytest.mark.parametrize("extension", ["parquet", "xlsx"])
def test_empty_result_has_header(shell, extension):
    Path("flat.csv").write_text("y\n" + "1\n" * 30)
    shell(f"detect flat.csv --out events.{extension}")
    table = READERS[extension](f"events.{extension}")
    assert table.empty
    assert "kind" in table


@pytest.mark.parametrize("table", [pd.DataFrame({"a": range(2**20)}), pd.DataFrame(["a" * 2**15])])
def test_xlsx_limits_are_enforced(tmp_path, table):
    with pytest.raises(ValueError, match=r"write a \.csv or \.parquet file"):
        writer.write_table(table, str(tmp_path / "large.xlsx"))
    assert not list(tmp_path.iterdir())


def test_missing_extra_is_reported_before_input_is_read(shell, monkeypatch):
    Path("invalid.csv").write_text("")
    monkeypatch.setattr(writer, "find_spec", lambda name: None)
    assert "pip install openpyxl" in shell.assert_fails("forecast invalid.csv --out result.xlsx")
