"""Parsing of the input lines of `ctrs stream`: numbers, delimited fields and JSON Lines."""

import csv
import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from ctrs._core.formatting import format_names, quote_text
from ctrs._core.limits import MAX_MAGNITUDE
from ctrs.io.numbers import MISSING, CellError, is_number, to_numbers

_ROLES = ("id", "time", "value")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")


class Record(NamedTuple):
    value: float
    id: str | None = None
    time: float | None = None  # In seconds if `time_label` is a date.
    time_label: str | float | None = None  # The time as given.


class LineParser:
    """Converts lines to records. The first non-empty line determines the format."""

    def __init__(self, fields: str | None, decimal: str | None, missing: Sequence[str]) -> None:
        self._decimal, self._missing = decimal, missing
        self._names = {} if fields is None else _assign_roles(fields.split(","))
        if fields is not None and ("value" not in self._names or fields.count(",") > 2):
            raise ValueError(
                f"--fields must be VALUE, TIME,VALUE or ID,TIME,VALUE; got {quote_text(fields)}"
            )
        self._parse_text: Callable[[str], Record | None] = self._parse_first_line
        self._delimiter, self._field_count = ",", 0
        self._header: list[str] | None = None
        self._indices: dict[str, int] = {}
        self._has_dates: bool | None = None

    def parse_line(self, line: bytes) -> Record | None:
        """Return None for a header, and for an empty line between records."""
        return self._parse_text(line.decode().removeprefix("\ufeff").strip(" \r"))

    def _parse_first_line(self, text: str) -> Record | None:
        if not text:
            return None if self._names else Record(math.nan)
        if text.startswith("{"):
            self._parse_text = self._parse_json
        elif self._names or not self._is_single_value(text):
            self._detect_columns(text)
            self._parse_text = self._parse_fields
        else:
            self._parse_text = self._parse_single_value
        return self._parse_text(text)

    def _is_single_value(self, text: str) -> bool:
        # A comma that may belong to a number is reported as ambiguous by `_parse_number`.
        return is_number(text.strip()) or not re.search("[,;\t]", text)

    def _parse_single_value(self, text: str) -> Record:
        return Record(self._parse_number(text))

    def _detect_columns(self, text: str) -> None:
        self._delimiter = next((mark for mark in "\t;" if mark in text), ",")
        cells = self._split_fields(text)
        self._field_count = len(cells)
        missing_tokens = MISSING | {token.lower() for token in self._missing}
        if not any(is_number(cell) or cell[:1].isdigit() for cell in cells) and (
            cells[-1].lower() not in missing_tokens
        ):
            self._header = cells
        if self._header and self._names:
            if absent_names := [name for name in self._names.values() if name not in cells]:
                raise ValueError(f"--fields: the header has no {format_names(absent_names)}")
            self._indices = {role: cells.index(name) for role, name in self._names.items()}
            return
        roles = list(self._names) or _infer_roles(self._header or [""] * len(cells))
        if len(roles) != len(cells):
            raise ValueError(
                f"expected the fields {','.join(roles)}, got {len(cells)} fields; "
                "--fields selects among the names in a header"
            )
        self._indices = {role: index for index, role in enumerate(roles)}

    def _split_fields(self, text: str) -> list[str]:
        try:
            cells = next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"invalid CSV: {error}") from None
        return [cell.strip() for cell in cells]

    def _parse_fields(self, text: str) -> Record | None:
        if not text or (cells := self._split_fields(text)) == self._header:
            return None
        if len(cells) != self._field_count:
            raise ValueError(f"expected {self._field_count} fields, got {quote_text(text)}")
        return self._build_record({role: cells[index] for role, index in self._indices.items()})

    def _parse_json(self, text: str) -> Record | None:
        if not text:
            return None
        try:
            entry = json.loads(text)
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"invalid JSON: {error}") from None
        if not isinstance(entry, dict):
            raise ValueError(f"expected a JSON object, got {quote_text(text)}")
        self._names = self._names or _infer_keys(entry)
        for role, name in self._names.items():
            if name not in entry:
                raise ValueError(f"the object has no key {name!r}; --fields names other keys")
            if isinstance(entry[name], dict | list) or (entry[name] is None and role != "value"):
                raise ValueError(f"{name!r} must be a number or a string, got {entry[name]!r:.60}")
        return self._build_record({role: entry[name] for role, name in self._names.items()})

    def _build_record(self, fields: dict[str, Any]) -> Record:
        value, label = fields["value"], fields.get("time")
        # A JSON number has a decimal point, whatever --decimal says.
        number = self._parse_number(str(value), None if isinstance(value, str) else ".")
        id = str(fields["id"]) if "id" in fields else None
        return Record(number, id, None if label is None else self._parse_time(str(label)), label)

    def _parse_number(self, text: str, mark: str | None = None) -> float:
        mark = mark or self._decimal
        if mark != "," and not self._missing:
            with suppress(ValueError):  # Fast path for a plain number, without an array.
                if abs(value := float(text)) <= MAX_MAGNITUDE:
                    return value
        # One line is too little to infer the decimal mark, so a comma requires --decimal.
        if mark is None and "," in text:
            raise CellError(
                0, text, "contains an ambiguous comma: specify --decimal, or --fields time,value"
            )
        cell = np.array([text], dtype=object)
        return float(to_numbers(cell, mark=mark or ".", missing=self._missing)[0])

    def _parse_time(self, text: str) -> float:
        if self._has_dates is None:
            self._has_dates = bool(_COMPACT_DATE.fullmatch(text)) or not is_number(text)
        with suppress(ValueError):
            if self._has_dates:
                date = datetime.fromisoformat(text)
                return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
            if abs(time := float(text)) <= MAX_MAGNITUDE:
                return time
        raise ValueError(
            f"the time {quote_text(text)} is invalid: times must be all ISO 8601 or all numbers. "
            "For ids without times, specify --fields id,,value"
        )


def _assign_roles(names: list[str]) -> dict[str, str]:
    """Map roles to the non-empty `names`, which are aligned with the end of `_ROLES`."""
    pairs = zip(_ROLES[-len(names) :], map(str.strip, names), strict=False)
    return {role: name for role, name in pairs if name}


def _infer_roles(header: list[str]) -> list[str]:
    """Return each column's role: its name if that is one, else the last unused roles in order."""
    if len(header) > len(_ROLES):
        return list(_ROLES)
    names = ["time" if name == "timestamp" else name for name in map(str.lower, header)]
    roles = {names.index(role): role for role in _ROLES if role in names}
    unused_roles = [role for role in _ROLES if role not in names]
    for index in reversed(range(len(header))):
        if index not in roles:
            roles[index] = unused_roles.pop()
    if "value" in unused_roles:
        raise ValueError(f"the header has no value column, only {format_names(header)}")
    return [roles[index] for index in range(len(header))]


def _infer_keys(entry: dict[str, Any]) -> dict[str, str]:
    """Map roles to the keys of the first JSON object."""
    keys = {role: role for role in _ROLES if role in entry or role == "value"}
    if "timestamp" in entry:
        keys.setdefault("time", "timestamp")
    # Ignoring the key that holds the id would mix several series in one model.
    if len(keys) < len(_ROLES) and (
        other_keys := [key for key in entry if key not in keys.values()]
    ):
        raise ValueError(
            f"the object has the keys {format_names(other_keys)}, whose roles are ambiguous: "
            "specify --fields VALUE, TIME,VALUE or ID,TIME,VALUE"
        )
    return keys
