"""Parsing of the rows of a CSV file with pandas, without the comments and notes around them."""

import io
import re
import warnings
from array import array
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress, islice
from typing import Any

import pandas as pd

from ctrs._core.formatting import quote_text
from ctrs._core.limits import MAX_CELLS
from ctrs.io.dates import ISO_DATE
from ctrs.io.layout import Layout, Row, iterate_rows
from ctrs.io.messages import emit_note
from ctrs.io.numbers import is_number

# pandas 3.0 needs float_precision for exact parsing; pandas 3.1 deprecates the option.
_PANDAS_VERSION = tuple(map(int, pd.__version__.split(".")[:2]))
EXACT_FLOATS: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS_VERSION < (3, 1) else {}

_TOTAL = re.compile(r"(?:(?:grand ?)?totals?|sum|average|mean|median|min|max):?", re.IGNORECASE)
_FOOTNOTE = re.compile(r"[#*(\[†]|[^\d:]+:(?: |$)|\d\) ")


class Records:
    """The rows below a header, in UTF-8 `content`."""

    def __init__(self, content: bytes, layout: Layout, source: str, is_header_explicit: bool):
        self._content, self._layout, self._source = content, layout, source
        self._is_header_explicit, self._width = is_header_explicit, layout.width
        self._offset = sum(map(len, islice(io.BytesIO(content), layout.first_line)))
        self._line_numbers = array("q")  # Of the data rows. `_select_rows` fills it on demand.
        self._is_padded = f"{layout.delimiter} ".encode() in content[: self._offset + 10_000]
        self.empty_row_count = 0
        is_small = layout.width <= 10 and layout.width * len(content) <= MAX_CELLS
        cell_count = 0 if is_small else layout.width * (content.count(b"\n") + 1)
        if cell_count > 1_000_000 + 10 * len(content):  # Padding short rows takes memory.
            raise ValueError(f"{source} has {layout.width:,} columns, but far fewer cells in a row")
        if cell_count > MAX_CELLS:
            raise ValueError(f"{source} exceeds the limit of {MAX_CELLS:,} cells")

    def read_values(self, decimal: str, id_columns: Sequence[int]) -> pd.DataFrame:
        """Parse the numeric and ISO date columns; other columns remain text."""
        cells = [pair for row in self._layout.rows[:1] for pair in enumerate(row.cells)]
        dates = [index for index, cell in cells if ISO_DATE.match(cell) and index not in id_columns]
        numeric_ids = [index for index, cell in cells if index in id_columns and is_number(cell)]
        options: dict[str, Any] = {"decimal": decimal, "dtype": dict.fromkeys(numeric_ids, str)}
        # pandas would parse "now" and "today" as dates. Searching for one byte is fastest.
        has_keyword = self._contains(b"o") and (self._contains(b"now") or self._contains(b"today"))
        options["parse_dates"] = [] if has_keyword else dates
        with suppress(pd.errors.ParserError):
            if self._is_clean(frame := self._parse(**options)):
                return frame
        self._select_rows()
        try:
            return self._parse(**options)
        except pd.errors.ParserError:
            line = self._line_numbers[-1]
            raise ValueError(f"{self._source}, line {line}: unterminated quote") from None

    @cached_property
    def text(self) -> pd.DataFrame:
        return self._parse(dtype=str).fillna("")

    def get_line_number(self, row: int) -> int:
        if not self._line_numbers:
            self._select_rows()
        return self._line_numbers[row]

    def _contains(self, text: bytes) -> bool:
        return self._content.find(text, self._offset) >= 0

    def _parse(self, **options: Any) -> pd.DataFrame:
        stream = io.BytesIO(self._content)
        stream.seek(self._offset)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame: pd.DataFrame = pd.read_csv(
                stream,
                sep=r"\s+" if self._layout.delimiter == " " else self._layout.delimiter,
                names=range(self._width),
                skip_blank_lines=False,
                # The option slows parsing, and matters only before a quote or in a padded file.
                skipinitialspace=self._contains(b'"') or self._is_padded,
                keep_default_na=False,
                na_values=[""],
                date_format="ISO8601",
                **EXACT_FLOATS,
                **options,
            )
        return frame

    def _is_clean(self, frame: pd.DataFrame) -> bool:
        """Return whether every row of `frame` is data, without inspecting the rows one by one."""
        is_present = frame.notna().to_numpy()
        is_value = [dtype.kind in "iufM" for dtype in frame.dtypes]
        has_extra_cells = is_present[:, len(self._layout.names) :].any()
        if frame.empty or has_extra_cells or not is_present[:, is_value].any(axis=1).all():
            return False
        last = str(frame.iat[-1, 0]).strip()
        has_comment = self._contains(b"#") and self._contains(b"\n#")
        return not (has_comment or _TOTAL.fullmatch(last) or _FOOTNOTE.match(last))

    def _select_rows(self) -> None:
        """Remove comments, repeated headers and whatever follows the data from the content."""
        layout, header = self._layout, self._layout.header
        lines = map(bytes.decode, islice(io.BytesIO(self._content), layout.first_line, None))
        rows = iterate_rows(lines, layout.delimiter, layout.first_line)
        value_columns = {index for row in layout.rows[:3] for index in row.value_indices}
        starts_with_value, labels, has_gap = 0 in value_columns, set(), False
        notes: list[Row] = []  # The rows since the last data row.
        line_mask, data = bytearray(self._content.count(b"\n") + 1), io.BytesIO()

        def is_note(row: Row) -> bool:
            label = row.cells[0]
            if label in labels or not value_columns or (label[:2].isdigit() and not has_gap):
                return False
            if row.is_label and row.text_indices:
                return has_gap or len(layout.names) > 1
            misplaced_text = row.text_indices & value_columns
            is_invalid_date = misplaced_text == {0} and re.search(r"\d", label)
            if has_gap and misplaced_text and not is_invalid_date:
                return True
            is_irregular = misplaced_text or len(row.cells) < len(layout.names)
            return bool(_TOTAL.fullmatch(label) or (is_irregular and _FOOTNOTE.match(label)))

        for row in rows:
            has_gap = (has_gap and bool(notes)) or row.follows_gap
            is_header = header and row.cells == header.cells and not (has_gap or notes)
            if is_header or (row.is_comment and (starts_with_value or row.is_label)):
                continue
            is_data = not is_note(row)
            if not starts_with_value and row.value_indices:  # A repeated label is an id.
                labels.add(row.cells[0])
            if not is_data:
                notes.append(row)
                continue
            if headers := [note for note in notes if note.is_label and len(note.text_indices) > 1]:
                self._check_second_table(headers[0], row, 1 + sum(1 for _ in rows))
                break
            for data_row in [*notes, row]:
                self._keep_row(data_row)
                line_mask[data_row.start : data_row.end] = [1] * (data_row.end - data_row.start)
            notes.clear()
        data.writelines(compress(io.BytesIO(self._content), line_mask))
        self._content, self._offset = data.getvalue(), 0
        if notes:
            start = f"{quote_text(notes[0].cells[0])} on line {notes[0].start + 1}"
            emit_note(f"{self._source}: skipped the rows below the data, from {start}")

    def _keep_row(self, row: Row) -> None:
        if any(row.cells[(column_count := len(self._layout.names)) :]):
            raise ValueError(
                f"{self._source}, line {row.start + 1}: more cells ({len(row.cells):,}) than "
                f"columns ({column_count:,}); name each column, and quote delimiters in cells"
            )
        self._width = max(self._width, len(row.cells))
        self._line_numbers.append(row.start + 1)
        self.empty_row_count += row.follows_gap

    def _check_second_table(self, header: Row, row: Row, row_count: int) -> None:
        """Raise ValueError if the table of `row_count` rows like `row` may be the intended one."""
        first = self._layout.header
        is_similar = any(row.value_indices == other.value_indices for other in self._layout.rows)
        if not self._is_header_explicit and (is_similar or row_count >= len(self._line_numbers)):
            options = f"--header {first.start + 1 if first else 0} or --header {header.start + 1}"
            raise ValueError(f"{self._source} has several tables: select one with {options}")
