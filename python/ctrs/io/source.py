"""The spelling of rows and options in messages, for Python and for the command line."""

import os
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

from ctrs._core.formatting import quote_text
from ctrs.io.messages import emit_note

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"
_FLAGS = {
    "value": "column",
    "inputs": "input",
    "past_inputs": "past-input",
    "static_inputs": "static-input",
    "missing_values": "missing",
}


class CellError(ValueError):
    """An invalid cell. `Source.locate_errors` adds its row and column to the message."""

    def __init__(self, row: SupportsIndex, cell: object, reason: str) -> None:
        text = str(cell).strip()
        super().__init__(f"{quote_text(text) if text else 'the cell'} {reason}")
        self.row = int(row)


class Source:
    """The origin of a frame that was passed in Python."""

    row_noun = "row"
    ignore_times_hint = ""  # Message suffix that names the option to ignore times, if there is one.
    invalid_times_hint = "convert the column with pandas.to_datetime"
    missing_hint = "use NaN for a missing value"
    decimal_hint = "convert the column to numbers"

    def __init__(
        self,
        name: str = "data",
        get_row_number: Callable[[int], int] = int,
        array_model: str = "Forecaster",
    ) -> None:
        """`array_model` is the class to recommend if the data are an array instead of a frame."""
        self.name, self.get_row_number, self.array_model = name, get_row_number, array_model

    def format_rows(self, first: int, second: int) -> str:
        return f"{self.row_noun}s {self.get_row_number(first)} and {self.get_row_number(second)}"

    def format_option(self, name: str, value: str = "") -> str:
        return f"{name}={value}"

    def format_choice(self, name: str, choice: str) -> str:
        return f"{name}={choice!r}"

    def emit_note(self, text: str, *, is_warning: bool = True) -> None:
        if is_warning:
            warnings.warn(text, skip_file_prefixes=(_PACKAGE_PREFIX,))

    def reject_rows(self, is_invalid: Any, column: Hashable, problem: str) -> None:
        """Raise ValueError for the first row of `column` where `is_invalid` is true."""
        for row in np.flatnonzero(is_invalid)[:1]:
            with self.locate_errors(column):
                raise CellError(row, "", problem)

    @contextmanager
    def locate_errors(self, column: Hashable) -> Iterator[None]:
        """Re-raise a `CellError` as a ValueError with its row and `column`."""
        try:
            yield
        except CellError as error:
            location = f"{self.name}, {self.row_noun} {self.get_row_number(error.row)}"
            raise ValueError(f"{location}, column {quote_text(column)}: {error}") from None


class FileSource(Source):
    """The origin of a frame that a command has read."""

    row_noun = "line"
    ignore_times_hint = " or --no-time"
    invalid_times_hint = "--no-time ignores the times, if the rows are oldest first"
    missing_hint = "if it marks a missing value, specify it with --missing"
    decimal_hint = "add --decimal point or --decimal comma"

    def format_option(self, name: str, value: str = "") -> str:
        if name == "missing_values" and value:  # A list is spelled as one flag per element.
            value = value.strip("[]").replace(", ", " --missing ") or "none"
        return f"--{_FLAGS.get(name, name).replace('_', '-')} {value}".strip()

    def format_choice(self, name: str, choice: str) -> str:
        return self.format_option(name, choice)

    def emit_note(self, text: str, *, is_warning: bool = True) -> None:
        emit_note(text)
