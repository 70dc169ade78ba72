"""Conversion of files with times, steps and ids to regular series."""

import math
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ctrs.cli.output import format_times
from ctrs.cli.series import Selection, read_panel
from ctrs.io.dates import parse_dates
from ctrs.io.messages import Note
from ctrs.io.source import Source
from ctrs.io.table import Dialect
from ctrs.io.times import Times
from ctrs.timeseries.frequency_inference import infer_calendar

pytestmark = pytest.mark.filterwarnings("ignore::ctrs.io.messages.Note")

NAN = math.nan


@pytest.fixture
def read_csv(tmp_path):
    def read_csv(content, **selection):
        (tmp_path / "data.csv").write_text(content, encoding="utf-8")
        return read_panel(str(tmp_path / "data.csv"), Dialect(), Selection(**selection)).series

    return read_csv


def build_csv(times, values=None, name="time"):
    values = range(len(times)) if values is None else values
    return pd.DataFrame({name: list(times), "y": list(values)}).to_csv(index=False)


def infer_steps(times):
    steps, _ = infer_calendar(times).snap_to_steps(times)
    return steps - steps[0]


def get_future_labels(series, count=2):
    return format_times([series], [len(series.values) + np.arange(count)]).tolist()


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%d %I:%M %p",
        "%Y/%m/%d %H:%M",
        "%Y%m%dT%H%M%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%m/%d/%Y, %I:%M:%S %p",
        "%d.%m.%Y %H:%M",
        "%d.%m.%y %H:%M",
        "%d-%m-%Y %H:%M",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S",
        "%a %b %d %H:%M:%S CET %Y",
        "%A %d of %B %Y at %I:%M%p",
        "%b. %dth, %Y %H:%M",
        "%d/%b/%Y:%H:%M:%S",
        "%d%b%Y:%H:%M:%S",
        "%d/%m/%y %H:%M",
        "%d. %m. %Y %H.%M",
        "%Y-%m-%d_%H-%M-%S",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y%m%d%H",
        "%Y%m%d%H%M%S",
        "%Y年%m月%d日 %H:%M",
    ],
)
def test_date_format_and_row_order_do_not_change_series(read_csv, date_format, newest_first):
    times = pd.date_range("2023-12-30", periods=12, freq="6h").strftime(date_format)
    direction = -1 if newest_first else 1
    [series] = read_csv(build_csv(times[::direction], range(12)[::direction], name="when"))
    assert_array_equal(series.values, range(12))
    assert get_future_labels(series) == ["2024-01-02 00:00:00", "2024-01-02 06:00:00"]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2024-02-27", "2024-02-28"], ["2024-02-29", "2024-03-01"]),
        (["2024-01-07", "2024-01-14", "2024-01-21"], ["2024-01-28", "2024-02-04"]),
        (["2024-01-07", "2024-02-04", "2024-03-03"], ["2024-03-31", "2024-04-28"]),
        (["2023-10-01", "2023-11-01", "2023-12-01"], ["2024-01-01", "2024-02-01"]),
        (["2023-11-30", "2023-12-31", "2024-01-31"], ["2024-02-29", "2024-03-31"]),
        (["2023-11-30", "2023-12-30", "2024-01-30"], ["2024-02-29", "2024-03-30"]),
        (["2023-11", "2023-12"], ["2024-01-01", "2024-02-01"]),
        (["202311", "202312", "202401"], ["2024-02-01", "2024-03-01"]),
        (["Apr 2023", "May 2023"], ["2023-06-01", "2023-07-01"]),
        (["Nov-68", "Dec-68", "Jan-69"], ["1969-02-01", "1969-03-01"]),
        (["2023Q3", "2023Q4"], ["2024-01-01", "2024-04-01"]),
        (["2023-W51", "2023-W52"], ["2024-01-01", "2024-01-08"]),
        (["2021-01-01", "2022-01-01", "2023-01-01"], ["2024-01-01", "2025-01-01"]),
        (["20240130", "20240131", "20240201"], ["2024-02-02", "2024-02-03"]),
        (["30 Sept 2024", "2024-10-01", "2.10.24"], ["2024-10-03", "2024-10-04"]),
        (["2024-01-01 23:00", "2024-01-01 24:00"], ["2024-01-02 01:00:00", "2024-01-02 02:00:00"]),
        (["2021", "2022"], ["2023", "2024"]),
        (["0.1", "0.2", "0.3"], ["0.4", "0.5"]),
        (["1700000000", "1700000060"], ["1700000120", "1700000180"]),
        (["1/13/2024 12:00", "1/14/2024"], ["2024-01-14 12:00:00", "2024-01-15 00:00:00"]),
        (
            ["2024-01-01 00:00:00.25", "2024-01-01 00:00:00.5"],
            ["2024-01-01 00:00:00.750000", "2024-01-01 00:00:01.000000"],
        ),
        (
            ["2024-01-01T00:00Z", "2024-01-01T01:00+00:00"],
            ["2024-01-01 02:00:00+00:00", "2024-01-01 03:00:00+00:00"],
        ),
    ],
)
def test_future_times_continue_the_calendar(read_csv, times, expected):
    [series] = read_csv(build_csv(times))
    assert_array_equal(series.values, range(len(times)))
    assert get_future_labels(series) == expected


@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)), min_size=1),
    st.sampled_from(
        [("%d/%m/%Y %H:%M:%S.%f", "dmy"), ("%m-%d-%Y %I:%M:%S.%f %p", "mdy"), ("%c", None)]
    ),
)
def test_date_parsing_matches_strptime(dates, date_format):
    pattern, order = date_format
    cells = np.array([date.strftime(pattern) for date in dates], dtype=object)
    expected = np.array([datetime.strptime(cell, pattern) for cell in cells], "datetime64[us]")
    assert_array_equal(
        parse_dates(pd.Series(cells), order, Source()).values, expected.astype(float)
    )


@pytest.mark.parametrize(("frequency", "periods"), [("h", 72), ("D", 5)])
@pytest.mark.parametrize("start", ["2024-03-09", "2024-11-02"])
def test_dst_transition_neither_skips_nor_repeats_steps(read_csv, start, frequency, periods):
    times = pd.date_range(start, periods=periods + 2, freq=frequency, tz="America/New_York")
    [series] = read_csv(build_csv(times[:-2]))
    assert_array_equal(series.values, range(periods))
    assert get_future_labels(series) == [str(time) for time in times[-2:]]


def test_weekends_without_rows_are_excluded_from_calendar(read_csv):
    days = pd.bdate_range("2024-01-01", "2024-01-18").delete(2)
    [series] = read_csv(build_csv(days))
    assert_array_equal(series.values, [0, 1, NAN, *range(2, 13)])
    assert get_future_labels(series) == ["2024-01-19", "2024-01-22"]


def test_ambiguous_dates_require_date_order(read_csv):
    content = build_csv(["01/01/2024", "01/02/2024", "01/03/2024"])
    with pytest.raises(ValueError, match=r"line 3.*2024-02-01 \(--date-order dmy\) or 2024-01-02"):
        read_csv(content)
    assert get_future_labels(read_csv(content, date_order="dmy")[0], 1) == ["2024-04-01"]
    assert get_future_labels(read_csv(content, date_order="mdy")[0], 1) == ["2024-01-04"]


def test_skipped_steps_are_missing_and_repeated_ones_are_averaged(read_csv):
    minutes = [0, 5, 10, 10, 26, 30, 35, 40]
    with pytest.warns(Note, match="5 minutes; 2 skipped steps.*1 row averaged.*1 uneven time"):
        [series] = read_csv(build_csv([f"2024-01-01 00:{minute:02}" for minute in minutes]))
    assert_array_equal(series.values, [0, 1, 2.5, NAN, NAN, 4, 5, 6, 7])


@given(st.integers(0, 999), st.sampled_from([0, 0.02, 0.1]), st.sampled_from([0, 0.1, 0.4]))
def test_steps_are_inferred_despite_jitter_and_gaps(seed, jitter, skipped):
    rng = np.random.default_rng(seed)
    steps = np.flatnonzero(rng.random(2000) >= skipped)
    times = Times(1e6 + rng.uniform(0.01, 100) * (steps + rng.uniform(-jitter, jitter, len(steps))))
    assert_array_equal(infer_steps(times), steps - steps[0])


def test_rounded_times_do_not_drift():
    times = Times(
        np.round(45000 + np.arange(100_000) / 48, 5)
    )  # Half hours as spreadsheet serial dates.
    assert_array_equal(infer_steps(times), np.arange(100_000))


def test_longer_step_averages_calendar_days(read_csv):
    [series] = read_csv(
        build_csv(pd.date_range("2024-01-01 12:00", periods=6, freq="6h")), step="1D"
    )
    assert_array_equal(series.values, [3.5])  # The first day is incomplete.
    assert get_future_labels(series, 1) == ["2024-01-03"]


def test_date_and_time_columns_are_combined(read_csv):
    [series] = read_csv("Date;Time;y\n31.01.2024;23:00;1\n01.02.2024;01:00;3\n01.02.2024;00:00;2\n")
    assert_array_equal(series.values, [1, 2, 3])
    assert get_future_labels(series, 1) == ["2024-02-01 02:00:00"]


def test_year_and_month_columns_are_combined(read_csv):
    [series] = read_csv("Year,Month,y\n2024,1,3\n2023,12,2\n2023,11,1\n")
    assert_array_equal(series.values, [1, 2, 3])
    assert get_future_labels(series, 1) == ["2024-02-01"]


def test_pandas_index_column_is_not_a_series(read_csv):
    [series] = read_csv(",date,y\n0,2024-01-01,5\n1,2024-01-02,6\n")
    assert series.column == "y"


def test_multiple_id_columns_identify_series(read_csv):
    rows = [f"{t},{shop},{item},{t + item}\n" for t in (1, 2) for shop in "ba" for item in (10, 20)]
    content = "time,shop,item,y\n" + "".join(rows)
    values_by_id = {
        series.id: list(series.values) for series in read_csv(content, ids=["shop", "item"])
    }
    assert values_by_id == {(shop, str(n)): [n + 1, n + 2] for shop in "ab" for n in (10, 20)}
    for ids, omitted_id in ([], "shop"), (["shop"], "item"):
        with pytest.raises(ValueError, match=f"--id '{omitted_id}'"):
            read_csv(content, columns=["y"], ids=ids)


def test_repeated_total_label_is_an_id_and_footnote_is_not(read_csv):
    rows = "".join(f"{region},{t},{t}\n" for region in ("North", "Total") for t in (1, 2, 3))
    series_list = read_csv(f"region,time,y\n{rows}Source: ONS, 2024\n", ids=["region"])
    assert {series.id[0]: len(series.values) for series in series_list} == {"North": 3, "Total": 3}


def test_similar_ids_are_reported(read_csv):
    with pytest.warns(Note, match="'North' and 'north' are treated as distinct"):
        assert len(read_csv("id,y\nNorth,1\nnorth,2\nNorth ,3\n", ids=["id"])) == 2


def test_counter_column_is_time_only_if_monotonic(read_csv):
    assert_array_equal(read_csv(build_csv([4, 2, 1], name="t"))[0].values, [2, 1, NAN, 0])
    assert_array_equal(read_csv(build_csv([4, 1, 2], name="t"), columns=["y"])[0].values, [0, 1, 2])
    assert_array_equal(
        read_csv(build_csv([4, 2, 1]), no_time=True, columns=["y"])[0].values, [0, 1, 2]
    )


def test_long_and_wide_files_give_the_same_series(read_csv):
    wide = pd.DataFrame(
        {"007": [NAN, NAN, 1, 2, 3, 4], "7": [5, NAN, 6, 7, 8, 9], "NA": [1.0, 2, 3, 4, 5, 6]},
        pd.date_range("2024-01-01", periods=6, name="date"),
    )
    long = wide.melt(ignore_index=False).dropna().sample(frac=1, random_state=0)
    by_column, by_id = (
        read_csv(wide.to_csv(), all_columns=True),
        read_csv(long.to_csv(), ids=["variable"]),
    )
    assert (
        [series.column for series in by_column]
        == [series.id[0] for series in by_id]
        == ["007", "7", "NA"]
    )
    for series, other in zip(by_column, by_id, strict=True):
        assert_array_equal(series.values, other.values)
        assert get_future_labels(series) == get_future_labels(other)


def test_step_length_is_inferred_per_id(read_csv):
    hourly = pd.DataFrame({"id": "a", "ds": pd.date_range("2024", periods=30, freq="h"), "y": 1})
    monthly = pd.DataFrame({"id": "b", "ds": pd.date_range("2024", periods=6, freq="MS"), "y": 2})
    series_list = read_csv(pd.concat([hourly, monthly]).to_csv(index=False), ids=["id"])
    assert [get_future_labels(series, 1) for series in series_list] == [
        ["2024-01-02 06:00:00"],
        ["2024-07-01"],
    ]


def test_inputs_stay_aligned_with_rows(read_csv):
    [series] = read_csv("time,y,x\n4,,40\n1,1,10\n2,2,\n", inputs=["X"])
    assert_array_equal(series.values, [1, 2, NAN, NAN])
    assert_array_equal(series.inputs, [[10], [NAN], [NAN], [40]])


@pytest.mark.parametrize(
    ("content", "selection", "message"),
    [
        ("time,y\n", {}, "no rows"),
        ("time,y\n2024-01-01,1\n2024-01-02,2\n\n3. Januar 2024,3\n", {}, "line 5"),
        ("a,b\n1,2\n3,4\n", {}, "'a', 'b': add --column"),
        ("time,y\n1,\n2,\n", {}, "no values for 'y'"),
        ("a,y\n1,2\n", {"columns": ["y"], "inputs": ["y"]}, "two roles"),
        ("id,y\na,1\n,2\n", {"ids": ["id"]}, "line 3.*not an id"),
        ("from,to,y\n2024-01-01,2024-01-02,1\n", {}, "choose one with --time"),
        ("time,shop,y\n1,a,1\n1,b,2\n2,a,3\n2,b,4\n", {"columns": ["y"]}, "--id 'shop'"),
        (build_csv(["2024-01-01"]), {}, "only one time"),
        (build_csv(["2024-01-01", "", "2024-01-03"]), {}, "line 3.*not a time"),
        (build_csv(["2024-01-01", "now", "2024-01-03"]), {}, "line 3"),
        (build_csv(["2024-01-01", "2024-02-30", "2024-03-01"]), {}, "line 3.*'2024-02-30'"),
        (build_csv(["13/01/2024", "14/01/2024", "01/15/2024"]), {}, "line 4"),
        (build_csv(["2024-01-01 00:00", "2024-01-01 01:00Z"]), {}, "line 3.*offset"),
        (build_csv(["2024-01-01 00:00Z", "2024-01-01 01:00"]), {}, "line 3.*offset"),
        (build_csv(["23:00", "00:00"]), {}, "--no-time"),
        (build_csv(["2. März 2024", "1. März 2024"], name="Tag"), {}, "line 2.*--no-time"),
        (build_csv(["Jan 10", "Jan 11", "Jan 12"]), {}, "four-digit year"),
        (build_csv(["01/10", "01/11", "01/12"]), {}, "line 2"),
        (build_csv(["24/01/13", "24/01/14"]), {}, "--date-order ymd"),
        (build_csv(["2024-01-01 10:00:00:000", "2024-01-01 10:00:00:005"]), {}, "line 3"),
        (build_csv(["1 Jan 2024 15:00-15:30", "1 Jan 2024 15:30-16:00"]), {}, "line 2"),
        (build_csv([1, 2, 3, 4, 10**15]), {}, "widest gap between lines 5 and 6"),
        (build_csv(["2024-01-01", "2024-01-02"]), {"step": "soon"}, "--step must be a duration"),
        (build_csv(["2024-01-01", "2024-01-02"]), {"step": "5000"}, "--step must be a duration"),
        ("y\n1\n2\n", {"step": "1"}, "--step requires a time column"),
    ],
)
def test_invalid_input_raises_value_error(read_csv, content, selection, message):
    with pytest.raises(ValueError, match=message):
        read_csv(content, **selection)


@pytest.mark.parametrize("name", ["year", "Jahr"])
def test_repeated_descending_years_require_an_option(read_csv, name):
    content = build_csv(np.repeat([2024, 2023, 2022], 4), range(12, 0, -1), name)
    with pytest.raises(ValueError, match=f"years newest first in '{name}'.*--no-time"):
        read_csv(content, columns=["y"])
    [series] = read_csv(content, columns=["y"], no_time=True)
    assert_array_equal(series.values, range(1, 13))


@pytest.mark.parametrize("numbers", [[2022, 2022, 2023, 2023], [2100, 2050, 2050, 1990]])
def test_other_numbers_in_the_range_of_years_keep_the_row_order(read_csv, numbers):
    [series] = read_csv(build_csv(numbers, name="x"), columns=["y"])
    assert_array_equal(series.values, range(4))


@pytest.mark.parametrize("header", ["Date;Time", "Data;Ora"])
@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%d.%m.%y"])
def test_clock_column_with_dots_is_combined_with_the_dates(read_csv, header, date_format):
    times = pd.date_range("2024-03-12 18:00", periods=40, freq="h")
    rows = [f"{time:{date_format};%H.%M.%S};{index}" for index, time in enumerate(times)]
    [series] = read_csv("\n".join([f"{header};y", *rows[::-1]]))
    assert_array_equal(series.values, range(40))
    assert pd.Timestamp(get_future_labels(series)[0]) == pd.Timestamp("2024-03-14 10:00")


@pytest.mark.parametrize(
    ("frequency", "date_format", "date_order"),
    [
        ("M", "%Y.%m", None),
        ("Q", "%Y.%q", None),
        ("D", "%d%m%Y", None),
        ("D", "%m%d%Y", None),
        ("D", "%y%m%d", "ymd"),
    ],
)
def test_dates_written_as_numbers_have_no_gaps(read_csv, frequency, date_format, date_order):
    periods = pd.period_range("2023-01-01", periods=41, freq=frequency)
    content = build_csv(periods[:-1].strftime(date_format), name="date")
    [series] = read_csv(content, date_order=date_order)
    assert_array_equal(series.values, range(40))
    assert pd.Timestamp(get_future_labels(series)[0]) == periods[-1].start_time


@pytest.mark.parametrize(("start", "step"), [(738_000, 1), (45_000, 1), (2000, 0.25), (2000, 0.1)])
def test_serial_days_and_decimal_years_remain_numbers(read_csv, start, step):
    [series] = read_csv(build_csv(np.round(start + step * np.arange(40), 2), name="date"))
    assert_array_equal(series.values, range(40))
    assert float(get_future_labels(series)[0]) == pytest.approx(start + 40 * step)


def test_monotonic_temperature_is_not_selected_as_the_time(read_csv):
    [series] = read_csv("t,T\n0,90\n1,70\n2,60\n3,55\n")
    assert series.column == "T"
    assert_array_equal(series.values, [90, 70, 60, 55])


@pytest.mark.parametrize("name", ["label", "date"])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("frequency", "date_format"),
    [("Q", "%qQ%y"), ("Q", "%qQ%Y"), ("Q", "Q%q '%y"), ("Q", "Q%q %Y"), ("M", "%m.%Y")],
)
def test_period_before_year_is_a_date(read_csv, frequency, date_format, direction, name):
    periods = pd.period_range("2019-10", periods=16, freq=frequency)
    labels = periods[:-1].strftime(date_format)
    [series] = read_csv(build_csv(labels[::direction], range(15)[::direction], name))
    assert_array_equal(series.values, range(15))
    assert pd.Timestamp(get_future_labels(series)[0]) == periods[-1].start_time


@pytest.mark.parametrize("numbers", [[1.2015, 1.2013, 1.2014], [3.2, 2.2, 1.2]])
def test_numbers_that_resemble_months_are_values(read_csv, numbers):
    assert_array_equal(read_csv(build_csv(numbers, name="x"), columns=["x"])[0].values, numbers)


@pytest.mark.parametrize(
    ("frequency", "date_format"),
    [
        ("D", "%d-%b"),
        ("D", "%a %d %b"),
        ("D", "%A"),
        ("D", "%m/%d"),
        ("W", "Week %W"),
        ("M", "%d-%b"),
        ("M", "%B"),
        ("Q", "Q%q"),
        ("Y", "FY%y"),
    ],
)
def test_descending_period_labels_require_no_time(read_csv, frequency, date_format):
    labels = pd.period_range("2003-11-20", periods=20, freq=frequency).strftime(date_format)
    ascending = build_csv(labels, name="label")
    descending = build_csv(labels[::-1], range(20)[::-1], "label")
    with pytest.raises(ValueError, match=r"newest first in 'label'.*--no-time"):
        read_csv(descending)
    for content, no_time in (descending, True), (ascending, True), (ascending, False):
        assert_array_equal(read_csv(content, no_time=no_time)[0].values, range(20))


@pytest.mark.parametrize("preamble", ["", '"Source","WDI",\n\n"Updated","2024-06-28",\n\n'])
@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ("2019,2020,2021", "2022"),
        ("2019 [YR2019],2020 [YR2020],2021 [YR2021]", "2022"),
        ("1/22/20,1/23/20,1/24/20", "2020-01-25"),
    ],
)
def test_times_as_column_names_require_id(read_csv, preamble, times, expected):
    content = f"{preamble}Country,Code,{times}\nChad,TD,1,2,3\nPeru,PE,,5,6\nTogo,TG,7,8,9\n"
    for selection in {}, {"all_columns": True}, {"columns": [times.split(",")[0]]}:
        with pytest.raises(ValueError, match=r"column names: use --id 'Country'.*--no-time"):
            read_csv(content, **selection)
    chad, _, togo = read_csv(content, ids=["Country"])
    assert_array_equal([chad.values, togo.values], [[1, 2, 3], [7, 8, 9]])
    assert get_future_labels(chad, 1) == [expected]
    assert_array_equal(read_csv(content, no_time=True, all_columns=True)[-1].values, [3, 6, 9])


def test_values_in_the_range_of_years_are_not_a_header(read_csv):
    [series] = read_csv("name,x,y\na,2019,2020\nb,5,6\n", columns=["y"])
    assert_array_equal(series.values, [2020, 6])


@pytest.mark.parametrize(
    "content",
    [
        '"y"\n"1" 500\n"2" 300\n"3" 400\n',
        "y\n1 500\n2 300\n3 400\n",
        '"x" "y"\n"a" 7 500\n"b" 9 300\n"c" 8 400\n',
        '"x","y"\n"1",7,500\n"2",9,300\n"3",8,400\n',
        "x\ty\n1\t7\t500\n2\t9\t300\n3\t8\t400\n",
        '"y"\n"2024-01-03" 400\n"2024-01-02" 300\n"2024-01-01" 500\n',
        '"date" "y"\n"1" 2024-01-03 400\n"2" 2024-01-02 300\n"3" 2024-01-01 500\n',
        '"year" "y"\n"1" 2024 400\n"2" 2023 300\n"3" 2022 500\n',
    ],
)
def test_row_names_of_r_do_not_shift_the_columns(read_csv, content):
    assert_array_equal(read_csv(content, columns=["y"])[0].values, [500, 300, 400])
    if "x" not in content:
        assert_array_equal(read_csv(content)[0].values, [500, 300, 400])


def test_years_as_column_names_may_descend_and_have_gaps(read_csv):
    content = "Country,2021,2020,2019,2016,\nChad,4,3,2,1,\nPeru,8,7,6,5,\n"
    assert_array_equal(read_csv(content, ids=["Country"])[0].values, [1, NAN, NAN, 2, 3, 4])


@pytest.mark.parametrize("name", ["label", "date"])
@pytest.mark.parametrize(
    ("frequency", "date_format"),
    [
        ("D", "%d.%m"),
        ("B", "%d.%m"),
        ("W", "%d.%m"),
        ("D", "%m.%d"),
        ("M", "%m.%y"),
        ("M", "%y.%m"),
    ],
)
def test_descending_numeric_labels_require_no_time(read_csv, frequency, date_format, name):
    labels = pd.date_range("2003-11-20", periods=20, freq=frequency.replace("M", "MS"))
    labels = labels.strftime(date_format)
    descending = build_csv(labels[::-1], range(20)[::-1], name)
    with pytest.raises(ValueError, match="--no-time"):
        read_csv(descending, columns=["y"])
    for content in descending, build_csv(labels, name=name):
        assert_array_equal(read_csv(content, columns=["y"], no_time=True)[0].values, range(20))


def test_falling_readings_with_two_decimals_are_not_labels(read_csv):
    rng = np.random.default_rng(0)
    for start, step in (4.2, 0.01), (12.6, 0.05), (25, 0.1), (12, 0.25), (30, 1):
        readings = np.round(start - step * np.cumsum(rng.integers(1, 3, 25)), 2)
        assert_array_equal(
            read_csv(build_csv(readings, name="x"), columns=["y"])[0].values, range(25)
        )


@pytest.mark.parametrize("is_padded", [True, False])
def test_dates_are_parsed_alike_in_every_chunk(monkeypatch, is_padded):
    monkeypatch.setattr("ctrs.io.dates._CHUNK_ROWS", 7)
    dates = pd.date_range("2024-01-05", periods=60, freq="5h")
    cells = pd.Series(dates.strftime("%d/%m/%Y %H:%M"))
    cells = cells if is_padded else cells.str.removeprefix("0")
    assert_array_equal(parse_dates(cells, None, Source()).to_numpy(), dates)
