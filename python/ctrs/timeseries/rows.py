"""The input of `build_regular_series`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ctrs.io.groups import Groups
from ctrs.io.source import Source
from ctrs.io.times import Floats, Times
from ctrs.timeseries.inputs import InputColumn, StaticLabels


@dataclass(frozen=True)
class Rows:
    """The parsed output of a frame or file reader."""

    source: Source
    groups: Groups
    ids: Sequence[tuple[Any, ...]]  # One per group.
    times: Times | None
    columns: Sequence[Hashable]
    data: Floats  # Shape (columns + inputs, rows).
    input_columns: tuple[InputColumn, ...]
    static: Sequence[StaticLabels]  # One per group.
    future_row_count: int = 0  # Number of trailing rows that come from a `future` table.
