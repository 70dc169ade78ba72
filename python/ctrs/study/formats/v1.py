"""Format version 1. These types are frozen."""

from typing import Any, NamedTuple, TypedDict

from numpy.typing import NDArray

SCHEMA = [
    "CREATE TABLE study (setting TEXT NOT NULL)",
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, x TEXT NOT NULL, level INTEGER NOT NULL, "
    "status TEXT NOT NULL, y REAL, given INTEGER NOT NULL, error TEXT NOT NULL)",
]


class Setting(TypedDict):
    bounds: list[Any]  # A [low, high] pair per input, or [name, [low, high]] if `named`.
    named: bool
    costs: list[float]


class Row(NamedTuple):
    """A trial in the journal."""

    id: int
    x: str  # The trial's input values, as a JSON list.
    level: int
    status: str
    y: float | None
    given: int
    error: str


class Runs(TypedDict):
    """The trials of a saved study, by column."""

    x: NDArray[Any]
    level: NDArray[Any]
    status: list[str]
    y: NDArray[Any]
    given: NDArray[Any]
    error: list[str]


class Saved(Setting):
    budget: float
    goal: str
    seed: int
    model: dict[str, Any]
    runs: Runs
