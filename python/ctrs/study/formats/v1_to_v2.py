"""Migration from version 1 to version 2. The version 2 reader validates the result."""

import json
import math

from ctrs.study.config import check_run_count
from ctrs.study.formats import v1, v2


def migrate_setting(old: v1.Setting) -> v2.Setting:
    unnamed = ((f"x{index}", pair) for index, pair in enumerate(old["bounds"]))
    bounds = dict(old["bounds"] if old["named"] else unnamed)
    variables = [("real", pair) for pair in bounds.values()]
    space = v2.Space(names=list(bounds), variables=variables, rows=None)
    return v2.Setting(space=space, form="dict" if old["named"] else "list", costs=old["costs"])


def migrate_row(old: v1.Row, costs: list[float]) -> v2.Row:
    """Name the single output "y", and set a charged trial's cost to that of its level."""
    outputs = json.dumps({} if old.y is None else {"y": old.y})
    cost = 0.0 if old.given or old.status == "pending" else costs[old.level]
    return v2.Row(old.id, old.x, old.level, old.status, outputs, cost, old.given, old.error)


def migrate_saved_state(old: v1.Saved) -> v2.Saved:
    return v2.Saved(
        setting=migrate_setting(old),
        budget=old["budget"],
        objectives=[("y", old["goal"])],
        named=False,
        constraints=[],
        seed=old["seed"],
        model=old["model"],
        runs=[
            migrate_row(old_row, old["costs"]) for old_row in _convert_columns_to_rows(old["runs"])
        ],
    )


def _convert_columns_to_rows(runs: v1.Runs) -> list[v1.Row]:
    check_run_count(len(runs["x"]))
    numeric_columns = (runs["x"], runs["level"], runs["y"], runs["given"])
    columns = zip(
        *(column.tolist() for column in numeric_columns), runs["status"], runs["error"], strict=True
    )
    return [
        v1.Row(trial_id, json.dumps(x), level, status, None if math.isnan(y) else y, given, error)
        for trial_id, (x, level, y, given, status, error) in enumerate(columns)
    ]
