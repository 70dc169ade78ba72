"""Conversion of a study's trials to a DataFrame."""

import math
from typing import Any

import numpy as np
from pandas import DataFrame, RangeIndex, to_datetime

from ctrs.study.goal import Goal
from ctrs.study.space import Space
from ctrs.study.trial_arrays import TrialArrays
from ctrs.study.variables import Real


def build_history_table(arrays: TrialArrays, space: Space, goal: Goal) -> DataFrame:
    """Build `Study.history_`. On a name collision, outputs get the prefix "y_", inputs "x_"."""
    runs = arrays.runs
    cost = np.array([run.cost for run in runs], float)
    result_columns: dict[str, Any] = (
        {"feasible": goal.is_feasible(arrays.Y)} if goal.constraints else {}
    )
    result_columns |= {
        "status": [run.status for run in runs],
        "cost": cost,
        "spent": cost.cumsum(),
        "error": [run.error for run in runs],
    }
    names = dict.fromkeys([*goal.names, *(name for run in runs for name in run.outputs)])
    outputs = {name: np.array([run.outputs.get(name, math.nan) for run in runs]) for name in names}
    result_columns = _prefix_collisions(outputs, {"level", *result_columns}, "y_") | result_columns
    inputs: dict[str, Any] = {}
    for column_index, (name, variable) in enumerate(zip(space.names, space.variables, strict=True)):
        values = [run.values[column_index] for run in runs]
        inputs[name] = np.array(values, float) if isinstance(variable, Real) else values
    columns = (
        {"level": arrays.level}
        | _prefix_collisions(inputs, {"level", *result_columns}, "x_")
        | result_columns
    )
    start_times = np.array([run.start_time for run in runs], float)
    time_columns = {
        "start_time": to_datetime(start_times, unit="s", utc=True).as_unit("us"),
        "duration": np.array([run.duration for run in runs], float),
    }
    # "duration" is a common name for a variable, which keeps it.
    columns |= _prefix_collisions(time_columns, set(columns), "trial_")
    return DataFrame(columns, index=RangeIndex(len(runs), name="id"))


def _prefix_collisions(
    columns: dict[str, Any], reserved_names: set[str], prefix: str
) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for name, values in columns.items():
        label = name
        while label in reserved_names or label in renamed or (label != name and label in columns):
            label = prefix + label
        renamed[label] = values
    return renamed
