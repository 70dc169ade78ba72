"""Reading of a CSV, xlsx or Parquet file as `Columns`."""

import csv
import io
import os
import re
import sys
import zipfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ctrs._core.formatting import format_names, quote_text
from ctrs._core.limits import MAX_CELLS
from ctrs.io.columns import Column, Columns, from_pandas
from ctrs.io.layout import find_layout, iterate_rows, normalize_name
from ctrs.io.messages import emit_note
from ctrs.io.numbers import infer_decimal_mark
from ctrs.io.records import Records
from ctrs.io.source import FileSource
from ctrs.io.times import Ints

MAX_FILE_BYTES = 2**30

_MIN_LAYOUT_LINES, _SAMPLE_LINES, _SAMPLE_BYTES = 20, 300, 300_000


@dataclass(frozen=True)
class Dialect:
    """User-specified file format options. A field that is None is detected from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    encoding: str = "utf-8"
    missing: Sequence[str] = ()
    sheet: str | None = None


class Table(Columns):
    """The columns of a file. Names match in any letter case, and ids are text."""

    records: Records | None = None
    inferred_mark: str | None = None

    def __init__(self, frame: pd.DataFrame, names: list[str], source: FileSource, dialect: Dialect):
        self.decimal_mark, self.delimiter = dialect.decimal, dialect.delimiter
        self._names_by_key: dict[str, list[str]] = defaultdict(list)
        self._indices: dict[Hashable, int] = {}
        for index, name in enumerate(names):
            unique_name = f"{name} (column {index + 1})" if name in self._indices else name
            self._indices[unique_name] = index
            for alias in {name, unique_name}:
                self._names_by_key[normalize_name(alias)].append(alias)
        frame = frame.iloc[:, : len(names)].set_axis(list(self._indices), axis=1)
        super().__init__(frame, source, dialect.missing)
        self._ids: dict[Hashable, tuple[Column, Ints]] = {}

    def find_name(self, name: str) -> str | None:
        similar = self._names_by_key.get(normalize_name(name), [])
        matches = [other for other in similar if other == name.strip()] or similar
        if (count := len(matches)) > 1:
            raise ValueError(f"{self.source.name} has {count} columns named {quote_text(name)}")
        return matches[0] if matches else None

    def resolve_names(self, names: Any) -> list[Any]:
        """Resolve `names`, each of which may be a comma-separated list."""
        parts = ([name] if self.find_name(name) else name.split(",") for name in names or ())
        return super().resolve_names([name for part in parts for name in part])

    def is_numeric(self, name: Hashable) -> bool:
        return super().is_numeric(name) and bool(self[name].count())

    def read_text(self, name: Hashable) -> pd.Series[str]:
        """Return the cells as written, so that 007 differs from 7."""
        if self.records and self.dtypes[name] != nw.String:
            return self.records.text[self._indices[name]]
        return super().read_text(name)

    def _read_cells(self, name: Hashable) -> pd.Series[Any]:
        return self.read_text(name)

    def read_ids(self, name: Hashable) -> tuple[Column, Ints]:
        if name not in self._ids:
            codes, spellings = pd.factorize(self.read_text(name))
            ids = pd.Categorical(spellings.str.strip().str.normalize("NFC"))
            self.source.reject_rows((ids == "")[codes], name, "is not an id; every row needs one")
            keys = ids.categories.str.removesuffix(".").map(normalize_name)
            for key in keys[keys.duplicated()][:1]:
                similar = " and ".join(map(quote_text, ids.categories[keys == key][:2]))
                emit_note(f"{self.source.name}: similar ids {similar} are treated as distinct")
            ranks = ids.codes.astype(np.intp)[codes]
            self._ids[name] = from_pandas(pd.Series(ids.categories.take(ranks))), ranks
        return self._ids[name]

    def _get_default_mark(self, cells: Any) -> str | None:
        # 987 next to 1.234 suggests a thousands separator, unless the delimiter is a comma.
        has_three_digits = any(len(cell) == 3 and cell.isdecimal() for cell in cells[:1000])
        is_ambiguous = self.delimiter == ";" or (has_three_digits and self.delimiter != ",")
        return self.inferred_mark or (None if is_ambiguous else super()._get_default_mark(cells))


def read_table(
    path: str, dialect: Dialect, expected_columns: Sequence[str] = (), ids: Sequence[str] = ()
) -> Table:
    """Read `path`, or standard input for "-". `expected_columns` helps to locate the header."""
    source = "standard input" if path == "-" else path
    content = _read_bytes(path, source)
    if content.startswith(b"PAR1") and b"\0" in content:
        frame = _read_parquet(content, source)
        return Table(frame, list(map(str, frame)), FileSource(source, lambda row: row + 1), dialect)
    if content.startswith(b"PK\x03\x04"):
        content = _convert_sheet_to_csv(content, source, dialect)
        dialect = replace(dialect, delimiter=",", encoding="utf-8")
    content = _convert_to_utf8(content, source, dialect.encoding)
    csv.field_size_limit(MAX_FILE_BYTES)
    lines, layout_line_count = _sample_lines(content, dialect.header)
    keys, id_keys = (set(map(normalize_name, names)) for names in (expected_columns, ids))
    layout = find_layout(lines[:layout_line_count], source, keys, dialect.delimiter, dialect.header)
    if layout.skipped:
        suffix = f" and {len(layout.skipped) - 1} more" if len(layout.skipped) > 1 else ""
        emit_note(f"{source}: skipped line {layout.skipped[0].start + 1}{suffix} above the data")
    if layout.header is None and dialect.header is None:
        emit_note(f"{source} has no header, so its columns are numbered (set one with --header)")

    if layout.width == 1:  # pandas writes a missing value in a single column as "".
        content = re.sub(rb'(?m)^""$', b"NA", content)
    records = Records(content, layout, source, dialect.header is not None)
    names, rows = layout.names, iterate_rows(lines[layout.first_line :], layout.delimiter)
    mark = dialect.decimal or infer_decimal_mark(layout.values)
    mark = mark or infer_decimal_mark(cell for row in rows for cell in row.cells)
    id_columns = [index for index, name in enumerate(names) if normalize_name(name) in id_keys]
    frame = records.read_values(mark or ".", id_columns)
    for index, dtype in enumerate(frame.dtypes):
        # pandas would settle 1.234 in silence, and gives objects where its chunks disagree.
        if dtype == "object" or (dtype.kind == "f" and not mark and layout.delimiter != ","):
            frame[index] = records.text[index]
    dialect = replace(dialect, delimiter=layout.delimiter)
    table = Table(frame, names, FileSource(source, records.get_line_number), dialect)
    table.records, table.inferred_mark = records, mark
    return table


def _sample_lines(content: bytes, header: int | None) -> tuple[list[str], int]:
    """Return the first lines of `content`, and how many of them determine its layout."""
    comment_count = len(list(takewhile(lambda line: line.startswith(b"#"), io.BytesIO(content))))
    stream, header_line = io.BytesIO(content), header or min(comment_count, 10_000)
    lines = [*islice(stream, header_line + 5), *stream.readlines(_SAMPLE_BYTES)[:_SAMPLE_LINES]]
    # A line that differs from an earlier one only in its digits and signs adds no information.
    patterns = [line.translate(None, b"0123456789-") for line in lines]
    last_new_line = max(header_line, patterns.index(list(dict.fromkeys(patterns))[-1]))
    return list(map(bytes.decode, lines)), 2 * last_new_line + _MIN_LAYOUT_LINES


def _read_bytes(path: str, source: str) -> bytes:
    _check_size(size := 0 if path == "-" else os.stat(path).st_size, source)
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        content = file.read(-1 if size else MAX_FILE_BYTES + 1)  # A pipe has no size in advance.
    _check_size(len(content), source)
    return content


def _convert_to_utf8(content: bytes, source: str, encoding: str) -> bytes:
    """Return `content` in UTF-8, with a line feed for each line ending."""
    if encoding != "utf-8" or not content.isascii() or b"\r" in content:
        text = "\0"
        with suppress(UnicodeError):
            text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
        content = text.encode().removeprefix(b"\xef\xbb\xbf")
    if b"\0" in content:
        hint = "save it as xlsx or as CSV in UTF-8, or add --encoding (such as cp1252 or utf-16)"
        raise ValueError(f"{source} is not {encoding} text: {hint}")
    if not content or content.isspace():
        raise ValueError(f"{source} is empty")
    return content


def _convert_sheet_to_csv(content: bytes, source: str, dialect: Dialect) -> bytes:
    """Convert the selected sheet, or else the largest visible one, with one line per row."""
    with _translate_read_errors(source, "xlsx"):
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        _check_size(sum(part.file_size for part in parts), "its content")
        with pd.ExcelFile(io.BytesIO(content), engine="openpyxl") as file:
            states = {sheet.title: sheet.sheet_state for sheet in file.book.worksheets}
            if dialect.sheet not in (None, *states):
                raise ValueError(f"--sheet must be one of {format_names(list(states))}")
            visible = [name for name, state in states.items() if state == "visible"]
            names = [dialect.sheet] if dialect.sheet else visible
            sheets: Any = pd.read_excel(file, names, header=None, dtype=object, na_filter=False)
        name, cells = max(sheets.items(), key=lambda pair: pair[1].size)
    if len(sheets) > 1:
        emit_note(f"{source}: read the largest sheet, {quote_text(name)} (select with --sheet)")
    if dialect.decimal == ",":  # Numeric cells must match the decimal mark of the text cells.
        cells = cells.map(lambda cell: str(cell).replace(".", ",") if type(cell) is float else cell)
    return cells.to_csv(header=False, index=False).encode()


def _read_parquet(content: bytes, source: str) -> pd.DataFrame:
    with _translate_read_errors(source, "parquet"):
        from pyarrow.parquet import read_metadata

        shape = read_metadata(io.BytesIO(content))
        if shape.num_rows * shape.num_columns > MAX_CELLS:
            raise ValueError(f"its content exceeds the limit of {MAX_CELLS:,} cells")
        frame = pd.read_parquet(io.BytesIO(content))
    has_row_number_index = frame.index.names == [None] and frame.index.dtype.kind == "i"
    return frame.reset_index(drop=has_row_number_index, allow_duplicates=True)


def _check_size(size: int, source: str) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"{source} exceeds the limit of {MAX_FILE_BYTES:,} bytes")


@contextmanager
def _translate_read_errors(source: str, kind: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        library = {"xlsx": "openpyxl", "parquet": "pyarrow"}[kind]
        raise ValueError(f"{source} requires the {kind} extra: pip install {library}") from None
    except MemoryError:
        raise
    except Exception as error:  # The readers have no common exception class for corrupt files.
        raise ValueError(f"{source} cannot be read as {kind}: {error}") from None
