"""Write a table as CSV, Parquet or xlsx, so that no spreadsheet evaluates its text."""

import io
import math
import os
import re
from collections.abc import Collection
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctrs._core.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd

_REQUIRED_PACKAGES = {"parquet": "pyarrow", "xlsx": "openpyxl"}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

_XLSX_MAX_ROWS = 2**20 - 1  # Excludes the header.
_XLSX_MAX_COLUMNS = 2**14
_XLSX_MAX_TEXT_LENGTH = 2**15 - 1
_XLSX_MIN_DATE = datetime(1900, 3, 1)  # Spreadsheets disagree on earlier date serial numbers.
_XLSX_COLUMN_WIDTH = 20  # A narrower column displays a timestamp as "###".
# The format stores a character that XML lacks as _xHHHH_, so that pattern needs escaping too.
_XLSX_ESCAPED_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def select_format(path: str) -> str:
    """Return "parquet" or "xlsx" for those extensions, else "csv". Check that it is installed."""
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in _REQUIRED_PACKAGES:
        return "csv"
    if find_spec(package := _REQUIRED_PACKAGES[extension]) is None:
        raise ValueError(f"writing {path!r} requires {package}: pip install {package}")
    return extension


def write_table(table: pd.DataFrame, path: str, time_columns: Collection[str] = ()) -> None:
    """Write `table` in the format of the extension of `path`.

    The `time_columns` contain ISO 8601 times or numbers as text, which Parquet and xlsx store
    as timestamps or numbers.
    """
    match select_format(path):
        case "parquet":
            content = _encode_parquet(table, time_columns)
        case "xlsx":
            content = _encode_xlsx(table, time_columns)
        case _:
            content = encode_csv(table)
    if os.path.exists(path) and not os.path.isfile(path):
        Path(path).write_bytes(content)  # A pipe or device cannot be replaced atomically.
    else:
        write_atomically(path, content)


def encode_csv(table: pd.DataFrame) -> bytes:
    """Encode `table` as UTF-8 CSV with full float precision, escaping formulas."""
    table = table.rename(columns=lambda name: escape_formula(str(name)))
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(index, list(map(escape_formula, table.iloc[:, index].tolist())))
    return table.to_csv(index=False, lineterminator="\n").encode()


def escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. Signed numbers are safe."""
    if not (isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES)):
        return cell
    return cell if re.fullmatch(r"[+-][\d.,]+([eE][+-]?\d+)?%?", cell) else f"'{cell}"


def _parse_times(labels: pd.Series[Any]) -> pd.Series[Any]:
    """Parse ISO 8601 `labels` as timestamps, in UTC if they have offsets, or else as numbers."""
    import pandas as pd

    first_label = str(labels.iloc[0]) if len(labels) else ""
    if not re.match(r"\d+-\d\d-", first_label):
        return pd.to_numeric(labels)
    is_zoned = pd.Timestamp(first_label).tz is not None
    return pd.to_datetime(labels, format="ISO8601", utc=is_zoned)


def _encode_parquet(table: pd.DataFrame, time_columns: Collection[str]) -> bytes:
    from pandas.api.types import infer_dtype

    table = table.rename(columns=str)
    for index, (name, column) in enumerate(table.items()):
        if name in time_columns:
            table.isetitem(index, _parse_times(column).array)
        elif infer_dtype(column) in ("mixed", "mixed-integer"):  # A Parquet column has one type.
            table.isetitem(index, column.astype("str").array)
    return table.to_parquet(index=False)


def _encode_xlsx(table: pd.DataFrame, time_columns: Collection[str]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    if len(table) > _XLSX_MAX_ROWS or table.shape[1] > _XLSX_MAX_COLUMNS:
        raise ValueError(
            f"the result has {len(table):,} rows and {table.shape[1]:,} columns, but xlsx holds "
            f"{_XLSX_MAX_ROWS:,} and {_XLSX_MAX_COLUMNS:,}: write a .csv or .parquet file"
        )
    columns = [
        list(map(_convert_xlsx_value, [str(name), *_list_xlsx_cells(column, name in time_columns)]))
        for name, column in table.items()
    ]
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("result")
    for column_number in range(1, len(columns) + 1):
        sheet.column_dimensions[get_column_letter(column_number)].width = _XLSX_COLUMN_WIDTH

    def create_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        # openpyxl would infer a formula from "=A1", and an error value from "#N/A".
        cell = WriteOnlyCell(sheet, value)
        cell.data_type, cell.number_format = "s", "@"
        return cell

    for row in zip(*columns, strict=True):
        sheet.append(list(map(create_cell, row)))
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


def _list_xlsx_cells(column: pd.Series[Any], is_time_column: bool) -> list[Any]:
    """Return the cells of `column`. Times stay text if xlsx cannot store their zone or year."""
    if is_time_column:
        times = _parse_times(column)
        if times.dtype.kind != "M":
            column = times
        elif times.dt.tz is None and times.min() >= _XLSX_MIN_DATE:
            column = times.dt.date if times.dt.normalize().equals(times) else times
    missing_cell: Any = None  # The pandas stubs reject None as `na_value`.
    return column.to_numpy(object, na_value=missing_cell).tolist()


def _convert_xlsx_value(value: Any) -> Any:
    """Return `value` as xlsx stores it. Infinities and integers above 15 digits become text."""
    if (isinstance(value, float) and math.isinf(value)) or (
        isinstance(value, int) and abs(value) >= 10**15
    ):
        return str(value)
    if not isinstance(value, str):
        return value
    text = _XLSX_ESCAPED_CHARACTERS.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
    if len(text) > _XLSX_MAX_TEXT_LENGTH:
        raise ValueError(
            f"the text {value[:20]!r}... exceeds the xlsx limit of {_XLSX_MAX_TEXT_LENGTH:,} "
            "characters: write a .csv or .parquet file"
        )
    return text
