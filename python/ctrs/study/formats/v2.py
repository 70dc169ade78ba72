"""Format version 2. These types are frozen.

User-defined names are never keys of a saved dict, because the file format reserves some keys.
"""

from typing import Any, Literal, NamedTuple, TypedDict

VERSION = 2

type Form = Literal["list", "dict", "space"]

SCHEMA = [
    "CREATE TABLE study (setting TEXT NOT NULL)",
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, params TEXT NOT NULL, level INTEGER NOT NULL, "
    "status TEXT NOT NULL, outputs TEXT NOT NULL, cost REAL NOT NULL, given INTEGER NOT NULL, "
    "error TEXT NOT NULL)",
]


class Space(TypedDict):
    names: list[str]
    # A (kind, arguments) pair per variable; empty for a candidate table.
    variables: list[tuple[str, list[Any]]]
    rows: list[list[Any]] | None  # The rows of a candidate table, or None.


class Setting(TypedDict):
    space: Space
    form: Form
    costs: list[float]


class Row(NamedTuple):
    """A trial in the journal."""

    id: int
    params: str  # The trial's parameter values, as a JSON list.
    level: int
    status: str
    outputs: str  # The trial's outputs by name, as a JSON object.
    cost: float
    given: int
    error: str


class Saved(TypedDict):
    setting: Setting
    budget: float
    objectives: list[tuple[str, str]]
    named: bool
    constraints: list[tuple[str, tuple[float | None, float | None]]]
    seed: int
    model: dict[str, Any] | None
    runs: list[Row]
