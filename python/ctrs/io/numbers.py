"""Parsing of text cells as numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrs._core.limits import MAX_MAGNITUDE
from ctrs.io.source import CellError as CellError
from ctrs.io.source import FileSource, Source

MISSING = frozenset({"", "-", ".", "?", "#n/a", "<na>", "n/a", "na", "nan", "none", "null"})

_COMMAND_LINE = FileSource("standard input")
_UNIT = re.compile(r"\s?([$€£¥%])\s?")
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_GROUP_SEPARATORS = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}  # By decimal mark.
_NUMBER = r"[-+−]?(?:(?:\d++|[1-9]\d?\d?(?:[{1}]\d\d\d)+)(?:[{0}]\d*)?|[{0}]\d+)(?:[eE][-+−]?\d+)?"
_GRAMMAR = {mark: re.compile(_NUMBER.format(mark, _GROUP_SEPARATORS[mark])) for mark in ".,"}


def is_number(cell: str) -> bool:
    return bool(_find_valid_marks(_UNIT.sub("", cell, count=1)))


def is_boolean(cell: str) -> bool:
    return cell.lower() in _BOOLEANS


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark that `cells` imply, or None if it is ambiguous or inconsistent."""
    numbers = (_UNIT.sub("", cell, count=1) for cell in cells if "." in cell or "," in cell)
    implied_marks = {marks[0] for marks in map(_find_valid_marks, numbers) if len(marks) == 1}
    return implied_marks.pop() if len(implied_marks) == 1 else None


def _find_valid_marks(number: str) -> list[str]:
    return [mark for mark, grammar in _GRAMMAR.items() if grammar.fullmatch(number)]


def to_numbers(
    cells: NDArray[Any],
    mark: str | None = None,
    default_mark: str | None = None,
    missing: Sequence[Any] = (),
    source: Source = _COMMAND_LINE,
) -> NDArray[np.float64]:
    """Convert numeric or text `cells` to float64, with NaN for the `missing` codes.

    `mark` is the user-specified decimal mark. If None, it is inferred from the cells, and
    `default_mark` resolves ambiguous cells such as 1,234. With neither, those raise `CellError`.
    """
    values = None
    if cells.dtype.kind != "O" or (mark or default_mark) == ".":
        with suppress(ValueError):
            values = cells.astype(np.float64, copy=False)
    if values is None:
        values = _parse_text(cells, mark, default_mark, missing, source)
    # A code is rounded as the cells were, so that -999.9 matches in a float32 column.
    to_cell_type = cells.dtype.type if cells.dtype.kind == "f" else float
    for code in missing:
        with suppress(ValueError), np.errstate(over="ignore"):
            is_code = values == to_cell_type(float(str(code).replace(",", ".")))
            values = np.where(is_code, math.nan, values)
    for row in np.flatnonzero(np.abs(values) > MAX_MAGNITUDE)[:1]:
        raise CellError(row, cells[row], f"is outside ±{MAX_MAGNITUDE:g}; {source.missing_hint}")
    return values


def _parse_text(
    cells: NDArray[Any], mark: str | None, default: str | None, codes: Sequence[Any], source: Source
) -> NDArray[np.float64]:
    missing = MISSING | {str(code).lower() for code in codes}
    texts = enumerate(cell.strip().lower() for cell in cells)
    tokens = {row: _BOOLEANS.get(text, text) for row, text in texts if text not in missing}
    unit, marks = _UNIT.search(next(iter(tokens.values()), "")), list(mark or _GRAMMAR)
    for row, token in tokens.items():
        if unit and unit[1] not in token:
            raise CellError(row, cells[row], f"is not in {unit[1]}, unlike the cells above it")
        tokens[row] = number = _UNIT.sub("", token, count=1) if unit else token
        if not (marks := [other for other in marks if _GRAMMAR[other].fullmatch(number)]):
            reason = f"has a different decimal mark from {'--decimal' if mark else 'earlier cells'}"
            if not _find_valid_marks(number):
                reason = f"is not a number; {source.missing_hint}"
            raise CellError(row, cells[row], reason)
    if len(marks) > 1 and not default:
        for row in (row for row, token in tokens.items() if "." in token or "," in token):
            raise CellError(row, cells[row], f"is ambiguous: {source.decimal_hint}")
    mark = default if default in marks else marks[0]
    translation = str.maketrans(mark + "−", ".-", _GROUP_SEPARATORS[mark])
    values = np.full(len(cells), math.nan)
    values[list(tokens)] = list(
        map(float, "\n".join(tokens.values()).translate(translation).split())
    )
    return values
