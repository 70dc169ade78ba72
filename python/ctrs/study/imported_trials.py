"""Parsing of externally evaluated trials, and deduplication against the journal."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ctrs._core.validation import Columns
from ctrs.io.alignment import (
    align_rows,
    collect_frame,
    extract_array,
    has_index,
    is_frame,
    list_cells,
    split_columns,
)
from ctrs.study.config import StudyConfig, check_run_count
from ctrs.study.goal import Goal
from ctrs.study.records import DONE, FAILED, Run, Status
from ctrs.study.space import Values
from ctrs.study.space_parsing import prefix_error_message
from ctrs.surrogates.samples import check_points


def create_record(
    values: Values, result: Any, level: int, config: StudyConfig, goal: Goal, cost: float = 0.0
) -> Run:
    outputs, error = goal.parse_result(result, level == config.highest_level)
    status: Status = FAILED if error else DONE
    return config.create_run(
        values, level, status=status, outputs=outputs, cost=cost, imported=True, error=error
    )


def parse_runs(runs: Any, config: StudyConfig, goal: Goal) -> list[Run]:
    """Convert `runs`, one (X, y) pair per level, to records without ids."""
    usage_message = f"runs must be a list of {len(config.costs)} (X, y) pairs, one per cost"
    if not isinstance(runs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in runs
    ):
        raise TypeError(usage_message)
    if len(runs) != len(config.costs):
        raise ValueError(f"{usage_message}; got {len(runs)}")
    runs = [(collect_frame(X), y) for X, y in runs]
    results = [
        _split_rows(y, goal.named, f"y in runs[{level}]", X) for level, (X, y) in enumerate(runs)
    ]
    check_run_count(sum(map(len, results)))
    records = []
    for level, ((X, _), y) in enumerate(zip(runs, results, strict=True)):
        points = (
            _parse_points(X, config, f"in runs[{level}]")
            if len(y) or np.size(extract_array(X))
            else []
        )
        if len(points) != len(y):
            raise ValueError(f"X in runs[{level}] has {len(points)} rows, but y has {len(y)}")
        with prefix_error_message(f"in runs[{level}], each"):
            records += [
                create_record(*pair, level, config, goal) for pair in zip(points, y, strict=True)
            ]
    return records


def filter_new_runs(journal: list[Run], imported: list[Run]) -> list[Run]:
    """Return the records of `imported` that are not in `journal`, so a rerun is idempotent.

    Raises `ValueError` if a result differs from the journal's at the same point, unless the
    journal's result is retracted or is also in `imported`, which makes the new one a replicate.
    """
    unmatched: defaultdict[object, list[Run]] = defaultdict(list)
    for run in journal:
        unmatched[run.level, run.values].append(run)
    new_runs = []
    for run in imported:
        candidates = unmatched[run.level, run.values]
        match_index = next(
            (index for index, old in enumerate(candidates) if _outputs_match(old, run)), None
        )
        if match_index is None:
            new_runs.append(run)
        else:
            del candidates[match_index]
    for run in new_runs:
        for old in unmatched[run.level, run.values]:
            if old.status == DONE:
                raise ValueError(
                    f"runs conflicts with trial {old.id} of the journal at {run.params}: expected "
                    f"{old.outputs}, got {run.outputs or 'a failure'}. Open the study without "
                    f"runs, then retract({old.id}) if it is wrong, or add the new result as a "
                    "replicate"
                )
    return new_runs


def _outputs_match(old: Run, new_run: Run) -> bool:
    shared_names = old.outputs.keys() & new_run.outputs.keys()
    if not shared_names:
        return not old.outputs and not new_run.outputs
    return all(old.outputs[name] == new_run.outputs[name] for name in shared_names)


def _split_rows(table: Any, named: bool, name: str, X: Any = None) -> Any:
    """Split `table` into rows, in the row order of `X`.

    If `named`, a frame or a dict of columns gives a dict per row.
    """
    if named and isinstance(table, Mapping):
        references = {"X": _get_row_reference(X), "column": _get_row_reference(table)}
        table = {key: align_rows(column, name, **references) for key, column in table.items()}
    else:
        table = align_rows(table, name, X=_get_row_reference(X))
        table = split_columns(table, name) if named and is_frame(table) else table
    if named and isinstance(table, Mapping):
        rows = zip(*map(list_cells, table.values()), strict=True)
        return [dict(zip(table, row, strict=True)) for row in rows]
    return table if isinstance(table, list | tuple) else np.ma.atleast_1d(extract_array(table))


def _get_row_reference(table: Any) -> Any:
    """Return the object whose index orders the rows of `table`: for a dict, its first Series."""
    if isinstance(table, Mapping):
        return next(filter(has_index, table.values()), None)
    return table


def _parse_points(X: Any, config: StudyConfig, location: str) -> list[Values]:
    space = config.space
    if config.form == "space":
        with prefix_error_message(f"{location},"):
            return [space.check_params(row) for row in _split_rows(X, True, "X")]
    columns = Columns(len(space.names), space.names if config.form == "dict" else None)
    points = check_points(X, columns, name=f"X {location}", allow_1d=True, model="the study")
    return list(map(tuple, points.tolist()))
