"""Format version 3, the current one. A saved study holds the same rows as a journal.

User-defined names are never keys of a saved dict, because the file format reserves some keys.
"""

from typing import Any, Literal, NamedTuple, TypedDict

VERSION = 3

type Form = Literal["list", "dict", "space"]
# The (name, coefficient) pairs, then the lower and upper limits; None means no limit.
type LinearConstraint = tuple[list[tuple[str, float]], float | None, float | None]

SCHEMA = [
    "CREATE TABLE study (setting TEXT NOT NULL)",
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, params TEXT NOT NULL, level INTEGER NOT NULL, "
    "status TEXT NOT NULL, outputs TEXT NOT NULL, cost REAL NOT NULL, given INTEGER NOT NULL, "
    "error TEXT NOT NULL, start_time REAL, duration REAL)",
    "CREATE TABLE checksums (study INTEGER NOT NULL, runs INTEGER NOT NULL)",
]


class Space(TypedDict):
    names: list[str]
    # A (kind, arguments) pair per variable; empty for a candidate table.
    variables: list[tuple[str, list[Any]]]
    rows: list[list[Any]] | None  # The rows of a candidate table, or None.
    constraints: list[LinearConstraint]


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
    start_time: float | None  # The Unix time in seconds, or None if it is unknown.
    duration: float | None  # The wall-clock time in seconds, or None if it is unknown.


class Saved(TypedDict):
    setting: Setting
    budget: float
    objectives: list[tuple[str, str | float]]  # A number is the threshold of a `Contour`.
    named: bool
    constraints: list[tuple[str, tuple[float | None, float | None]]]
    seed: int
    model: dict[str, Any] | None
    runs: list[Row]
