"""Detection of the delimiter, header and first data row from the first lines of a file."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, pairwise

from ctrs.io.dates import CLOCK_LIKE, DATE_LIKE
from ctrs.io.numbers import MISSING, is_number

DELIMITERS = "\t;|, "  # An earlier one wins a tie, as it is less likely to occur inside a cell.
MAX_COLUMNS = 200_000

# The spaces in "# x", "% x" and "x (m)" do not separate columns.
_SPACE_IN_NAME = re.compile(r' (?:(?<=^[#%] )|(?<=[^\W\d] )(?=[(\[][^ "]*(?: |$)))')
_YEAR_NAME = re.compile(r"(?:19|20)\d\d(?: \[YR\d{4}\])?")
_INVALID_NUMBER = re.compile(r"[-+]?(?i:inf|infinity)|#[A-Z/0]+[!?]")
_VALUE_TESTS = (DATE_LIKE.fullmatch, is_number, CLOCK_LIKE.fullmatch, _INVALID_NUMBER.fullmatch)


@dataclass
class Row:
    cells: list[str]
    start: int  # Number of lines before the row.
    end: int  # Number of lines up to the end of the row.
    follows_gap: bool  # Whether an empty line precedes the row.

    @cached_property
    def value_indices(self) -> set[int]:
        """The indices of the numbers, dates and clock times."""
        return {i for i, cell in enumerate(self.cells) if any(test(cell) for test in _VALUE_TESTS)}

    @cached_property
    def text_indices(self) -> set[int]:
        present = {index for index, cell in enumerate(self.cells) if cell.lower() not in MISSING}
        return present - self.value_indices

    @cached_property
    def is_time_axis(self) -> bool:
        """Whether the row has values, all of which may be the times of the columns below."""
        values = [self.cells[index] for index in sorted(self.value_indices)]
        return bool(values) and find_time_names(values) == values

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#") and 0 in self.text_indices

    @property
    def is_label(self) -> bool:
        """Whether the row has names, units or a remark, and no values."""
        return not self.value_indices and (bool(self.text_indices) or "-" in self.cells)


class Layout:
    """The header and the sampled data rows of the main table in `rows`."""

    def __init__(
        self, rows: list[Row], lines: list[str], delimiter: str, keys: set[str], line: int | None
    ) -> None:
        table = _select_table(rows, keys, is_first=line is not None)
        header = _find_header(table, keys) if line is None else rows[0] if line else None
        data = [row for row in table if row.start >= (header.end if header else 0)]
        data = [*dropwhile(lambda row: row.is_label and (header or row.is_comment), data)] or data
        if header and line is None and delimiter == " " and data:
            # With more words than columns, the names would be assigned to the wrong columns.
            header = header if any(len(row.cells) >= len(header.cells) for row in data) else None
        self.delimiter, self.header, self.rows = delimiter, header, data
        self.first_line = data[0].start if data else table[-1].end  # Zero-based.
        self.skipped = [row for row in rows if row.start < self.first_line and row is not header]
        self.width = max(len(row.cells) for row in [*data, header] if row)  # Includes empty cells.
        self.values = [row.cells[index] for row in data for index in row.value_indices]
        cells = header.cells if header else list(map(str, range(1, self.width + 1)))
        cells = ["", *cells] if header and _has_row_names(header, data, lines, delimiter) else cells
        name_count = max(index + 1 for index, cell in enumerate(cells) if cell)
        self.names = [cells[index] or f"column {index + 1}" for index in range(name_count)]
        self.names[0] = self.names[0].lstrip("#% " if delimiter == " " else "# ") or self.names[0]
        is_overlong = 2 * sum(any(row.cells[name_count:]) for row in data) > len(data)
        self.is_valid = not is_overlong or (len(cells) > 1 and delimiter != " ")
        # An overlong layout wins with twice the values, so that the error reports its long rows.
        value_count = len(self.values) / (2.001 if is_overlong else 1)
        self.score = _count_matches(header, keys), value_count, delimiter != " " and self.width > 1


def normalize_name(name: str) -> str:
    """Normalize a column name, ignoring case, whitespace and separators."""
    return re.sub(r"[\s_#-]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def find_time_names(names: list[str]) -> list[str]:
    """Return the `names` that form a time axis: monotonic years, or at least three dates."""
    years = {name: int(name[:4]) for name in names if _YEAR_NAME.fullmatch(name)}
    steps = {second - first for first, second in pairwise(years.values())}
    is_monotonic = len({step > 0 for step in steps}) == 1
    if is_monotonic and (len(years) > 3 or set(map(abs, steps)) <= {1, 2, 5, 10}):
        return list(years)
    dates = list(filter(DATE_LIKE.fullmatch, names))
    return dates if len(dates) > 2 else []


def iterate_rows(lines: Iterable[str], delimiter: str, offset: int = 0) -> Iterator[Row]:
    """Yield the nonempty rows of `lines`, which start after `offset` lines of the file."""
    if delimiter == " ":
        lines = (_SPACE_IN_NAME.sub("", " ".join(line.split())) + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start, follows_gap = offset, False
    for raw_cells in reader:
        cells = list(map(str.strip, raw_cells))
        if any(cells):
            yield Row(cells, start, offset + reader.line_num, follows_gap)
        start, follows_gap = offset + reader.line_num, not any(cells)


def find_layout(
    lines: list[str], source: str, keys: set[str], delimiter: str | None, header: int | None
) -> Layout:
    """Return the layout of `lines` with the most `keys` as names, then the most values.

    `keys` are normalized names. `header` is the user-specified header line, or 0 for no header.
    """
    # Tab is always tried: if it never occurs, the file is read as one column.
    marks = delimiter or [mark for mark in DELIMITERS if mark in "".join(["\t", *lines])]
    splits = (line.split(mark.strip(" ") or None, MAX_COLUMNS) for line in lines for mark in marks)
    if max(map(len, splits)) > MAX_COLUMNS:
        raise ValueError(f"{source} exceeds the limit of {MAX_COLUMNS:,} columns")
    layouts = []
    for mark in marks:
        if rows := [row for row in iterate_rows(lines, mark) if row.end >= (header or 0)]:
            layouts.append(Layout(rows, lines, mark, keys, header))
    if layouts := [layout for layout in layouts if layout.is_valid]:
        return max(layouts, key=lambda layout: layout.score)
    raise ValueError(f"{source} has no table with a name per column: add --header and --delimiter")


def _count_matches(row: Row | None, keys: set[str]) -> int:
    return len(keys.intersection(map(normalize_name, row.cells))) if row and keys else 0


def _has_row_names(header: Row, rows: list[Row], lines: list[str], delimiter: str) -> bool:
    """Return whether each row starts with a name that has no header cell, as in R's write.table."""
    widths = {len(row.cells) for row in rows}
    if widths != {len(header.cells) + 1} or not any(row.cells[-1] for row in rows):
        return False
    row_names = [row.cells[0] for row in rows]
    if all(lines[row.start].startswith('"') for row in [header, *rows]):
        return len(set(row_names)) == len(rows)
    # In a comma-separated file, the extra cell may come from a decimal comma.
    return delimiter != "," and row_names == list(map(str, range(1, max(2, len(rows)) + 1)))


def _select_table(rows: list[Row], keys: set[str], *, is_first: bool) -> list[Row]:
    """Split `rows` into tables at empty lines, and return the first or else the main one."""
    tables: list[list[Row]] = [[]]
    has_values = has_gap = False
    for row in rows:
        has_gap = has_gap or row.follows_gap
        if has_values and has_gap and row.is_label and len(row.text_indices) > 1:
            tables.append([])
            has_values = False
        tables[-1].append(row)
        if row.value_indices:
            has_values, has_gap = True, False
    if is_first or len(tables) == 1:
        return tables[0]

    def describe_table(table: list[Row]) -> tuple[int, int, set[int]]:
        body = [row.value_indices for row in table if row.value_indices]
        match_count = max(_count_matches(row, keys) for row in table) if body else 0
        return match_count, len(body), body[len(body) // 2] if body else set()

    descriptions = list(map(describe_table, tables))
    best = max(descriptions, key=lambda description: description[:2])
    # An earlier table of the same shape is selected, so that reading it reports the ambiguity.
    is_similar = (other[::2] == best[::2] and other[1] >= min(3, best[1]) for other in descriptions)
    return tables[list(is_similar).index(True)]


def _find_header(rows: list[Row], keys: set[str]) -> Row | None:
    """Return the row above the data with the most expected names, then with the most names."""
    body = [row for row in rows if row.value_indices]
    body = [row for row in body if not row.is_comment] or body
    body = body[len(body) // 2 :]  # The first half may be a preamble.
    width = Counter(len(row.cells) for row in body or rows).most_common(1)[0][0]
    counts = Counter(index for row in body for index in row.value_indices)
    counts.subtract(index for row in body for index in row.text_indices)
    value_columns = {index for index, surplus in counts.items() if surplus > 0}

    def compute_score(row: Row) -> tuple[int, bool, int, int]:
        name_count = sum(index < width for index in row.text_indices) - len(row.value_indices)
        # A comment is the header only if no other row names every column.
        is_complete = not row.is_comment and len(row.cells) == width and all(row.cells[1:])
        position = row.start if body else -row.start
        return _count_matches(row, keys), is_complete, name_count if body else 0, position

    candidates: list[Row] = []
    for row in rows:
        is_axis = len(row.cells) >= max(3, width) and row.is_time_axis and not rows[-1].is_time_axis
        if is_axis and not any(row.value_indices <= other.text_indices for other in candidates):
            return row
        has_values = row.value_indices and not row.text_indices & value_columns
        if has_values and len(row.cells) == width and row.is_comment <= body[0].is_comment:
            break
        if row.text_indices and (not row.is_comment or len(row.cells) == width):
            candidates.append(row)
    # pandas names unnamed columns 0, 1, 2, after an empty cell for its index.
    numbers = list(map(str, range(len(rows[0].cells))))
    is_numbered = rows[0].cells in (["", *numbers[:-1]], numbers if len(numbers) > 2 else None)
    return max(candidates, key=compute_score, default=rows[0] if is_numbered else None)
