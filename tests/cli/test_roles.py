"""Frames of every library and files get the same column roles and times, or the same error."""

import datetime
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import ctrs
from ctrs.cli.series import Selection, read_panel
from ctrs.io.table import Dialect
from ctrs.timeseries.frames import read_frame

pytestmark = pytest.mark.filterwarnings("ignore::ctrs.io.messages.Note")

DAYS = pd.date_range("2023-12-10", periods=40)
HOURS = pd.date_range("2024-01-30", periods=60, freq="h")
WEEKS = pd.date_range("2020-10-05", periods=70, freq="7D")
MONTHS = pd.date_range("2021-01-01", periods=30, freq="MS")
QUARTERS = pd.date_range("2019-01-01", periods=14, freq="QS")
SUNDAYS = pd.date_range("2014-12-14", periods=5, freq="7D")
ISO_WEEKS = WEEKS.isocalendar().reset_index(drop=True).astype(int)
SECONDS = HOURS.as_unit("s").astype(int)

TIME_COLUMNS = {
    "year and quarter": (QUARTERS, {"year": QUARTERS.year, "quarter": QUARTERS.quarter}),
    "quarter as text": (QUARTERS, {"Qtr": "Q" + QUARTERS.quarter.astype(str), "Yr": QUARTERS.year}),
    "year and week": (WEEKS, {"year": ISO_WEEKS["year"], "week": ISO_WEEKS["week"]}),
    "epidemiological weeks": (
        SUNDAYS,
        {"YEAR": [2014] * 3 + [2015] * 2, "WEEK": [51, 52, 53, 1, 2]},
    ),
    "year-week numbers": (WEEKS, {"time": 100 * ISO_WEEKS["year"] + ISO_WEEKS["week"]}),
    "year-week name": (WEEKS[13:23], {"yearweek": range(202101, 202111)}),
    "year-day numbers": (DAYS, {"date": 1000 * DAYS.year + DAYS.day_of_year}),
    "year-quarter numbers": (QUARTERS, {"period": 10 * QUARTERS.year + QUARTERS.quarter}),
    "day of year": (DAYS, {"YEAR": DAYS.year, "DOY": DAYS.day_of_year}),
    "brackets": (MONTHS, {"[Year]": MONTHS.year, "[Month]": MONTHS.month}),
    "month names": (MONTHS, {"Month": MONTHS.strftime("%B"), "Year": MONTHS.year}),
    "month codes": (MONTHS, {"Year": MONTHS.year, "Period": MONTHS.strftime("M%m")}),
    "year before month name": (MONTHS, {"when": MONTHS.strftime("%Y %b").str.upper()}),
    "abbreviations": (
        HOURS,
        {"YY": HOURS.year, "MM": HOURS.month, "DD": HOURS.day, "hh": HOURS.hour, "mm": 0},
    ),
    "Unix seconds": (HOURS, {"created_at": SECONDS}),
    "Unix milliseconds": (HOURS, {"eventTime": 1000 * SECONDS}),
    "day first": (DAYS, {"when": DAYS.strftime("%d/%m/%Y")}),
    "date and clock": (HOURS, {"Date": HOURS.date, "Time": HOURS.time}),
    "midnight and clock": (HOURS, {"day": HOURS.normalize(), "start": HOURS.strftime("%I:%M %p")}),
    "date and hour": (HOURS, {"date": HOURS.date, "hour": HOURS.hour}),
    "hour ending": (HOURS + pd.Timedelta("1h"), {"date": HOURS.date, "hour": HOURS.hour + 1}),
    "compact date and clock": (
        HOURS,
        {"date": HOURS.strftime("%Y%m%d").astype(int), "time": 100 * HOURS.hour},
    ),
}


def to_polars(frame):
    return pl.DataFrame({name: column.tolist() for name, column in frame.items()})


@pytest.fixture(params=["pandas", "polars", "arrow", "csv", "xlsx"])
def read(request, tmp_path):
    """Return a function that reads the series of a pandas frame through one interface."""

    def read(frame, id=None, date_order=None):
        convert = {"pandas": pd.DataFrame, "polars": to_polars, "arrow": pa.Table.from_pandas}
        frame = frame.reset_index(drop=True)
        if request.param in convert:
            return read_frame(convert[request.param](frame), id=id, date_order=date_order).series
        path = tmp_path / f"data.{request.param}"
        (frame.to_csv if request.param == "csv" else frame.to_excel)(path, index=False)
        selection = Selection(ids=[id] if id else [], date_order=date_order)
        return read_panel(str(path), Dialect(), selection).series

    return read


@pytest.mark.parametrize("form", TIME_COLUMNS)
def test_time_columns_are_dated_and_sorted(read, form):
    expected, columns = TIME_COLUMNS[form]
    [series] = read(pd.DataFrame({**columns, "units": np.arange(len(expected)) + 0.5})[::-1])
    assert_array_equal(series.values, np.arange(len(expected)) + 0.5)
    assert_array_equal(series.get_times(np.arange(len(expected))).to_numpy(), expected)


@pytest.mark.parametrize("form", ["year and week", "Unix seconds", "date and hour", "year", "t"])
def test_interleaved_series_require_id(read, form):
    columns = TIME_COLUMNS[form][1] if form in TIME_COLUMNS else {form: range(2000, 2020)}
    frame = pd.DataFrame(columns)
    parts = [frame.assign(state=name, units=frame.index + 0.5) for name in ("NY", "CA", "TX")]
    long = pd.concat(parts).sort_index(kind="stable")
    with pytest.raises(ValueError, match=r"(--id |id=)'state'"):
        read(long)
    assert [list(series.values) for series in read(long, id="state")] == [
        list(frame.index + 0.5)
    ] * 3


def test_short_series_beside_long_one_requires_id(read):
    frame = pd.DataFrame({"date": [*DAYS, *DAYS[-6:]], "shop": ["a"] * 40 + ["b"] * 6, "units": 1})
    with pytest.raises(ValueError, match=r"(--id |id=)'shop'"):
        read(frame)


def test_ambiguous_dates_require_date_order(read):
    frame = pd.DataFrame({"date": MONTHS.strftime("%d/%m/%Y"), "units": 1.5})
    with pytest.raises(ValueError, match=r"2021-02-01 \((--date-order dmy|date_order='dmy')\)"):
        read(frame)
    assert_array_equal(read(frame, date_order="dmy")[0].get_times(np.arange(30)).to_numpy(), MONTHS)


def test_table_functions_take_date_order_and_several_time_columns():
    frame = pd.DataFrame({"date": MONTHS.strftime("%d/%m/%Y"), "units": np.arange(30.0)})
    assert ctrs.forecast(frame, 1, date_order="dmy")["time"][0] == pd.Timestamp("2023-07-01")
    parts = pd.DataFrame({"a": MONTHS.year, "b": MONTHS.month, "units": 1})
    assert ctrs.forecast(parts, 1, time=["a", "b"])["time"][0] == pd.Timestamp("2023-07-01")
    with pytest.raises(ValueError, match="date_order must be one of"):
        ctrs.forecast(frame, 1, date_order="day first")


def test_invalid_year_week_is_rejected(read):
    with pytest.raises(ValueError, match="2021-w53"):
        read(pd.DataFrame({"time": [202151, 202152, 202153, 202201], "units": 1.5}))


def test_value_named_like_a_date_field_is_not_a_time(read):
    [series] = read(pd.DataFrame({"year": range(2000, 2010), "Q": np.arange(10) + 0.5}))
    assert series.column == "Q"


def test_unrelated_columns_are_ignored():
    frame = pd.DataFrame({"when": DAYS, "version": "1.2.3", "raw": b"\xff", "units": 1.0})
    assert [series.column for series in read_frame(frame).series] == ["units"]


def test_numeric_step_keeps_unix_times_as_numbers():
    frame = pd.DataFrame({"timestamp": SECONDS, "y": 1.0})
    assert ctrs.forecast(frame, 1, step=3600)["time"][0] == SECONDS[-1] + 3600
    assert ctrs.forecast(frame, 1)["time"][0] == pd.Timestamp("2024-02-01 12:00", tz="UTC")


@pytest.mark.parametrize("convert", [pd.DataFrame, to_polars, pa.Table.from_pandas])
@pytest.mark.parametrize(("dtype", "future_value"), [("int8", 300), (bool, 3), (int, 3.49)])
def test_future_inputs_are_not_cast_to_dtype_of_history(convert, dtype, future_value):
    history = pd.DataFrame({"ds": DAYS[:-1], "y": 1.0, "x": np.ones(39, dtype)})
    future = pd.DataFrame({"ds": DAYS[-1:], "x": [future_value]})
    [series] = read_frame(convert(history), inputs="x", future=convert(future)).series
    assert series.inputs[-2:, 0].tolist() == [1, future_value]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_future_times_are_read_in_zone_of_history(convert):
    zoned = HOURS.tz_localize("America/New_York")
    history = pd.DataFrame({"ds": zoned[:-2], "y": 1.0, "x": 0.0})
    for times in (HOURS[-2:], zoned[-2:].tz_convert("Asia/Tokyo"), HOURS[-2:].astype(str)):
        future = convert(pd.DataFrame({"ds": times, "x": [1.0, 2.0]}))
        [series] = read_frame(convert(history), inputs="x", future=future).series
        assert series.inputs[57:, 0].tolist() == [0, 1, 2]
    future = convert(pd.DataFrame({"ds": zoned[-2:], "x": 1.0}))
    with pytest.raises(ValueError, match="time zone only if data has one"):
        read_frame(convert(history.assign(ds=HOURS[:-2])), inputs="x", future=future)


def test_future_ids_are_matched_by_value():
    history = pd.DataFrame({"ds": [*DAYS[:5]] * 2, "unique_id": [7] * 5 + [9] * 5, "y": 1, "x": 0})
    future = pl.DataFrame({"ds": [DAYS[5]] * 2, "unique_id": ["9", "7"], "x": [90, 70]})
    series_list = read_frame(history, inputs="x", future=future).series
    assert [series.inputs[-1, 0] for series in series_list] == [70, 90]
    with pytest.warns(UserWarning, match="no values for '1: y'"):
        read_frame(history, inputs="x", future=future[:1].with_columns(unique_id=1))


def test_future_year_weeks_are_not_read_as_months():
    history = pd.DataFrame({"time": range(202140, 202153), "y": 1, "x": 0})
    future = pd.DataFrame({"time": [202201, 202202], "x": [1, 2]})
    [series] = read_frame(history, inputs="x", future=future).series
    assert series.inputs[12:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": pd.arrays.SparseArray([1.0, 0, 3], fill_value=0), "b": 1}),
        pd.DataFrame({"a": [1, 0, 3], "b": 1}, dtype="int64[pyarrow]"),
        pl.DataFrame({"a": [1, 0, 3], "b": 1}).cast(pl.Int128),
        pl.DataFrame({"a": [1, 0, 3], "b": 1}).cast(pl.Decimal(9, 2)),
        pl.DataFrame({"a": [1, 0, 3], "b": 1}).cast(pl.Float16),
    ],
    ids=["sparse", "Arrow", "Int128", "Decimal", "Float16"],
)
def test_every_numeric_dtype_is_a_series(frame):
    is_pandas = isinstance(frame, pd.DataFrame)
    frame = frame.assign(ds=DAYS[:3]) if is_pandas else frame.with_columns(ds=DAYS[:3].to_numpy())
    assert [list(series.values) for series in read_frame(frame).series] == [[1, 0, 3], [1, 1, 1]]


@pytest.mark.parametrize("dtype", [pl.Enum(["2", "1"]), pl.Categorical, pl.Int128])
def test_id_dtype_is_preserved(dtype):
    frame = pl.DataFrame({"ds": [1, 2, 3] * 2, "unique_id": list("111222"), "y": 1, "x": 0})
    frame = frame.cast({"unique_id": dtype})
    result = ctrs.forecast(frame, 1, inputs="x", future=frame[[0, 3]].with_columns(ds=4))
    assert result["series"].equals(frame["unique_id"][[0, 3]], check_dtypes=True)


def test_null_in_arrow_dictionary_is_missing():
    values = pa.array(["1", None, "3"]).dictionary_encode()
    [series] = read_frame(pa.table({"ds": [1, 2, 3], "y": values})).series
    assert_array_equal(series.values, [1, np.nan, 3])


def test_missing_value_code_matches_in_float32(tmp_path):
    frame = pd.DataFrame({"ds": DAYS[:4], "y": np.float32([1, -999.9, -999.9, 4])})
    frame.to_parquet(path := tmp_path / "data.parquet")
    for panel in (
        read_frame(frame, missing_values=[-999.9]),
        read_frame(pl.from_pandas(frame), missing_values=-999.9),
        read_panel(str(path), Dialect(missing=["-999.9"]), Selection()),
    ):
        assert_array_equal(panel.series[0].values, [1, np.nan, np.nan, 4])


def test_hidden_sheet_is_read_only_on_request(shell):
    with pd.ExcelWriter("book.xlsx") as writer:
        pd.DataFrame({"y": [1.0] * 9}).to_excel(writer, sheet_name="shown", index=False)
        pd.DataFrame({"y": [2.0] * 99}).to_excel(writer, sheet_name="old", index=False)
        writer.book["old"].sheet_state = "hidden"
    assert shell("forecast book.xlsx").table["mean"][0] == pytest.approx(1)
    assert shell("forecast book.xlsx --sheet old").table["mean"][0] == pytest.approx(2)
    assert "'shown', 'old'" in shell.assert_fails("forecast book.xlsx --sheet new")


def test_xlsx_date_and_clock_cells_are_combined(shell):
    from openpyxl import Workbook

    book = Workbook()
    book.active.append(["Date", "Time", "y"])
    for hour in HOURS:
        book.active.append([datetime.datetime(*hour.timetuple()[:3]), hour.time(), 1.5])
    book.save("book.xlsx")
    assert shell("forecast book.xlsx").table["time"][0] == "2024-02-01 12:00:00"


@pytest.mark.parametrize("second_header", ["date,y", "ERROR,sensor fault"])
@pytest.mark.parametrize("row_count", [10, 30])
def test_similar_tables_require_header(shell, second_header, row_count):
    first = "".join(f"{day.date()},1\n" for day in DAYS[:row_count])
    second = "".join(f"{day.date()},2\n" for day in DAYS[row_count:])
    Path("two.csv").write_text(f"date,y\n{first}\n{second_header}\n{second}")
    options = re.findall(r"--header \d+", shell.assert_fails("forecast two.csv"))
    means = [shell(f"forecast two.csv {option}").table["mean"][0] for option in options]
    assert means == pytest.approx([1, 2])
