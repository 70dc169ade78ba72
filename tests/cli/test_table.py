"""Every supported file format parses to the same numbers, and invalid files raise errors."""

import io
import math
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrs.io import layout, records
from ctrs.io import table as table_module
from ctrs.io.messages import Note
from ctrs.io.numbers import to_numbers
from ctrs.io.table import Dialect, read_table

pytestmark = pytest.mark.filterwarnings("ignore::ctrs.io.messages.Note")

CLEAN = "day,net load\n2024-01-01,1234.5\n2024-01-02,-0.25\n2024-01-03,7\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
HEADER, ROWS = CLEAN.split("\n", 1)

EQUIVALENT_FILES = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "semicolons with points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": "# day net_load\n" + ROWS.replace(",", "   "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Load report\n\n" + CLEAN,
    "padded title": "Load report,\n,\n" + CLEAN,
    "titles with commas": "Load, north\nWinter, 2024\n" + SEMICOLONS,
    "facts above": "Latitude,52.3\nHeight,12\n\n" + CLEAN,
    "a table above": "lat,lon,height\n52.3,13.4,38\n\n" + CLEAN,
    "comments": "# Exported: 2024-02-01\n# Source: meter\n" + CLEAN,
    "comments with delimiters": "# site,height\n# north,12\n# it's 5\" wide\n" + CLEAN,
    "comment below the header": f"{HEADER}\n# date, MW\n{ROWS}",
    "commented header": "# Meter 7\n# " + CLEAN,
    "commented row": CLEAN.replace("2024-01-02", "#2024-01-02,9\n# checked\n2024-01-02"),
    "repeated header": CLEAN.replace("2024-01-03", f"{HEADER}\n2024-01-03"),
    "footnote with a number": CLEAN + "Source: meter, 2024\n",
    "footnotes with delimiters": CLEAN + "\n1) Revised, see page 3, table 2\n2024 is provisional\n",
    "a wider table below": CLEAN + "\nSummary\nname,low,high\nload,-1,1300\n",
    "a narrower table below": CLEAN + "\nstatistic,value\nmaximum,1234.5\n",
    "a table of equal width above": "lat,lon\n52.3,13.4\n\n" + CLEAN,
    "many comments": "# Exported, unchecked\n" * 400 + CLEAN,
    "long preamble": "".join(f"Channel {number},gain\n" for number in range(100)) + CLEAN,
    "numbered footnotes": CLEAN + "\n1,Provisional\n2,Revised\n",
    "sep line": "sep=;\n" + SEMICOLONS,
    "group names": "When,What\n" + CLEAN,
    "units": f"{HEADER}\n,MW\n{ROWS}",
    "empty rows": CLEAN.replace("\n", "\n\n   \n,\n"),
    "header spelling": "DAY , Net_Load \n" + ROWS,
    "line break in the header": 'day,"net\nload"\n' + ROWS,
    "padding": CLEAN.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "last delimiter": CLEAN.replace("\n", ",\n"),
    "last delimiter in rows only": f"{HEADER}\n" + ROWS.replace("\n", ",\n"),
    "dollars": HEADER + '\n2024-01-01,"$1,234.50"\n2024-01-02,-$0.25\n2024-01-03,$7\n',
    "euros": SEMICOLONS.replace("\n", " €\n").replace("load €", "load"),
    "minus sign": CLEAN.replace("-0.25", "−0.25"),
    "exponent": CLEAN.replace("1234.5", "1.2345E+3"),
    "dashes for units": f"{HEADER}\n,-\n{ROWS}",
    "remarks below": CLEAN + "\nSource: meter 7\nProvisional figures,\n",
    "totals": CLEAN + "Total,1241.25\n",
    "semicolons in a remark": f"{HEADER},tags\n" + ROWS.replace("\n", ",a;b;c\n"),
    "one column": "net load\n1234.5\n-0.25\n7\n",
    "one column with decimal commas": "net load\n1234,5\n-0,25\n7\n",
}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, expected_columns=(), **dialect):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(str(path), Dialect(**dialect), expected_columns)

    return read_content


def parse_last_column(table):
    return table.read_numbers(list(table)[-1]).tolist()


@pytest.mark.parametrize("expected_columns", [["net load"], []], ids=["named", "unnamed"])
@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_every_format_parses_to_the_same_numbers(read_content, form, expected_columns):
    table = read_content(EQUIVALENT_FILES[form], expected_columns)
    assert table.read_numbers(table.find_name("net load")).tolist() == [1234.5, -0.25, 7]


@given(st.lists(st.floats(-1e100, 1e100), min_size=1), st.sampled_from(".,"))
def test_floats_round_trip_exactly(values, mark):
    cells = np.array([repr(value).replace(".", mark) for value in values], dtype=object)
    assert to_numbers(cells, mark=mark).tolist() == values


@given(st.lists(st.floats(-1e100, 1e100), min_size=1), st.sampled_from(".,"))
def test_pandas_parser_round_trips_floats(values, mark):
    text = "y\n" + "".join(f"{value!r}\n" for value in values).replace(".", mark)
    detected_layout = layout.find_layout(text.splitlines(keepends=True), "file", {"y"}, ";", None)
    parser = records.Records(text.encode(), detected_layout, "file", False)
    assert parser.read_values(mark, [])[0].tolist() == values


@pytest.mark.parametrize(
    ("content", "by_point", "by_comma"),
    [
        ("a;b\n1;1.234\n2;987\n", 1.234, 1234),
        ("a;b\n1;1,234\n2;987\n", 1234, 1.234),
        ('a,b\n1,"1,234"\n2,987\n', 1234, 1.234),
        ("a\tb\n1\t1.234\n2\t987\n", 1.234, 1234),
    ],
)
def test_ambiguous_separator_requires_decimal_option(read_content, content, by_point, by_comma):
    with pytest.raises(ValueError, match=r"line 2, column 'b'.*--decimal"):
        parse_last_column(read_content(content))
    assert parse_last_column(read_content(content, decimal=".")) == [by_point, 987]
    assert parse_last_column(read_content(content, decimal=",")) == [by_comma, 987]


def test_decimal_mark_is_inferred_from_another_column(read_content):
    assert parse_last_column(read_content("a;b\n0,5;1.234\n2;987\n")) == [1234, 987]
    assert parse_last_column(read_content("a;b\n0.5;1.234\n2;987\n")) == [1.234, 987]


def test_decimal_mark_is_inferred_from_a_late_row(read_content):
    table = read_content("a;b\n" + "1,125;1.234\n" * 200 + "1,5;1.234\n")
    assert parse_last_column(table) == [1234] * 201


def test_layout_cost_is_independent_of_the_count_of_similar_rows(read_content):
    with mock.patch.object(table_module, "find_layout", wraps=layout.find_layout) as find_layout:
        table = read_content("a,b\n" + "".join(f"{row},{-row}.5\n" for row in range(1000)))
    assert table.row_count == 1000
    assert len(find_layout.call_args.args[0]) < 30


@pytest.mark.parametrize(
    "word", ["", " ", "NA", "n/a", "NaN", "null", "#N/A", "-", "-999.0", "gap"]
)
def test_missing_value_codes_parse_as_nan(read_content, word):
    values = parse_last_column(
        read_content(f"a,b\n1,2.5\n2,{word}\n3,4\n", missing=["-999", "gap"])
    )
    np.testing.assert_array_equal(values, [2.5, math.nan, 4])


def test_quoted_empty_cell_in_single_column_is_nan(read_content):
    np.testing.assert_array_equal(
        parse_last_column(read_content('b\n1\n""\n3\n')), [1, math.nan, 3]
    )


def test_booleans_parse_as_one_and_zero(read_content):
    assert parse_last_column(read_content("a,holiday\n1,TRUE\n2,false\n")) == [1, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n  \n", "is empty"),
        ("a,b\n1,2\n\n3,about 4\n5,6\n7,8\n", r"line 4, column 'b': 'about 4' is not a number"),
        ("a,b\n1,oops\n3,4\n5,6\n", r"line 2, column 'b': 'oops' is not a number"),
        ('Title\na,b\n"x\ny",2\nz,3\nz,#DIV/0!\nz,4\nz,5\n', r"line 6, column 'b'.*--missing"),
        ("a,b\n1,5%\n3,0.06\n", "line 3.*not in %"),
        ("a,b\n1,5\n3,$6\n", "line 3.*not a number"),
        ("a,b\n1,2\n3,inf\n4,5\n", "line 3"),
        ("a,b\n1,2\n3,1e200\n", "line 3.*outside"),
        ("a;b\n1;2,5\n3;4.5\n", "line 3.*different decimal mark"),
        ("v\ninf\n1\n2\n3\n", "line 2, column 'v': 'inf'"),
        ("v\n#DIV/0!\n1\n2\n3\n", "line 2, column 'v'"),
        ("a,b,c,d,e,f\n" + "1,2,3,4,5,6,7\n" * 9, r"line 2: more cells \(7\) than columns \(6\)"),
        ("Title\nday,my y\n" + "2024-01-01 10:00,2,5\n" * 9, r"line 3: more cells \(3\)"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: more cells"),
        (b"PK\x03\x04 and no more", "cannot be read as xlsx"),
        (b"PAR1\0 and no more", "cannot be read as parquet"),
        ("a,b\n" + "1,2\n" * 400 + "3,4,5\n", "line 402: more cells"),
        ("a,b\n" + "1,2\n" * 400 + "3,4,5,6,7\n", "line 402: more cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: unterminated quote"),
        ("a,b\n1,2\n".encode("utf-16"), "--encoding"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
        ("a,°C\n1,2\n".encode("cp1252"), "--encoding"),
    ],
)
def test_parse_error_reports_line_number(read_content, content, message):
    with pytest.raises(ValueError, match=message):
        parse_last_column(read_content(content))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_explicit_encoding_is_used(read_content, encoding):
    assert list(read_content("a,°C\n1,2\n".encode(encoding), encoding=encoding)) == ["a", "°C"]


def test_headerless_file_keeps_first_row(read_content):
    with pytest.warns(Note, match="no header"):
        table = read_content("1.5,2\n3,4\n")
    assert table.read_numbers(table.find_name("2")).tolist() == [2, 4]


def test_column_names_may_be_numeric(read_content):
    assert list(read_content("date,101,102\n2024-01-01,1,2\n")) == ["date", "101", "102"]
    assert list(read_content(",0,1\n0,5,6\n1,7,8\n")) == ["column 1", "0", "1"]
    assert list(read_content("101,102\n1,2\n", header=1)) == ["101", "102"]
    assert parse_last_column(read_content("0,1,2\n3,4,5\n", header=0)) == [2, 5]


def test_skipped_lines_are_reported(read_content):
    with pytest.warns(Note, match="skipped line 1 above"):
        read_content(EQUIVALENT_FILES["title"])
    with pytest.warns(Note, match="below the data, from 'Total' on line 5"):
        read_content(EQUIVALENT_FILES["totals"])


def test_case_distinguishes_otherwise_equal_names(read_content):
    table = read_content("t,T,x,x\n1,2,3,4\n")
    assert table.resolve_names(["T", "t"]) == ["T", "t"]
    with pytest.raises(ValueError, match="2 columns named 'x'"):
        table.resolve_names(["x"])
    with pytest.raises(ValueError, match="no column 'y'; it has 't', 'T', 'x', 'x "):
        table.resolve_names(["y"])


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(table_module.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 1,073,741,824 bytes"):
        read_table(str(tmp_path / "huge.csv"), Dialect())


def test_size_limit_applies_to_stdin(monkeypatch):
    monkeypatch.setattr(table_module, "MAX_FILE_BYTES", 100)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1\n" * 51)))
    with pytest.raises(ValueError, match="standard input exceeds the limit"):
        read_table("-", Dialect())


def test_excessive_row_padding_is_rejected(read_content):
    with pytest.raises(ValueError, match="far fewer cells"):
        read_content("a,b" + "," * 20_000 + "\n" + "1,2\n" * 20_000)


@pytest.mark.parametrize(("module", "limit"), [(layout, "MAX_COLUMNS"), (records, "MAX_CELLS")])
def test_column_and_cell_limits_are_enforced(read_content, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(ValueError, match="exceeds the limit"):
        read_content("a,b,c\n1,2,3\n")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("% t  u  v", ["t", "u", "v"]),
        ("t (s)  u [m/s]  v", ["t(s)", "u[m/s]", "v"]),
        ('"t (s)" u v', ["t (s)", "u", "v"]),
        ("time  inlet pressure  outlet pressure", ["1", "2", "3"]),
    ],
)
@pytest.mark.filterwarnings("ignore::ctrs.io.messages.Note")
def test_spaces_in_a_header_do_not_shift_the_names(read_content, header, expected):
    table = read_content(f"{header}\n0.0  1.5  2.5\n0.1  3.5  4.5\n")
    assert list(table) == expected
    assert parse_last_column(table) == [2.5, 4.5]


def test_summary_statistics_below_the_data_are_skipped(read_content):
    with pytest.warns(Note, match="skipped the rows below the data"):
        table = read_content("run,y\na,1\nb,2\nc,6\nMedian,2\nMin,1\nMax,6\n")
    assert parse_last_column(table) == [1, 2, 6]
