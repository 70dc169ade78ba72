"""The validated search space and costs of a study, as stored in its journal."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from ctrs._core.limits import MAX_LEVELS, MAX_MAGNITUDE
from ctrs._core.validation import Array, check_numbers
from ctrs.study.formats import v3
from ctrs.study.records import DONE, STATUSES, Run
from ctrs.study.space import Space, Values
from ctrs.study.space_parsing import prefix_error_message
from ctrs.study.variables import Log, Real, is_number

MAX_RUNS = 100_000
_MAX_SECONDS = 9e9  # The largest Unix time that a pandas timestamp can hold, rounded down.


@dataclass(frozen=True)
class StudyConfig:
    """The search space and costs. A resumed study may only widen the space."""

    space: Space
    form: v3.Form  # The type of the `bounds` argument.
    costs: Array

    @classmethod
    def from_arguments(cls, bounds: Any, costs: Any) -> Self:
        if isinstance(bounds, Space):
            return cls(bounds, "space", _check_costs(costs))
        named = isinstance(bounds, Mapping)
        ranges = _check_bounds(list(bounds.values()) if named else bounds)
        names = bounds if named else (f"x{index}" for index in range(len(ranges)))
        space = Space(dict(zip(names, ranges, strict=True)))
        return cls(space, "dict" if named else "list", _check_costs(costs))

    def apply_predicate(self, is_feasible: Callable[[Any], object] | None) -> Self:
        """Return a copy whose space is restricted to the designs that `is_feasible` accepts."""
        if is_feasible is None:
            return replace(self, space=self.space.replace_predicate(None))
        if not callable(is_feasible):
            raise TypeError(f"is_feasible must be a function of the params; got {is_feasible!r}")
        names = None if self.form == "list" else self.space.names
        predicate = partial(_call_predicate, is_feasible, names)
        return replace(self, space=self.space.replace_predicate(predicate))

    def to_state(self) -> v3.Setting:
        return v3.Setting(space=self.space.to_state(), form=self.form, costs=self.costs.tolist())

    @classmethod
    def from_state(cls, stored: v3.Setting) -> Self:
        space = Space.from_state(stored["space"])
        return cls.from_arguments(cls(space, stored["form"], np.ones(1)).bounds, stored["costs"])

    @property
    def bounds(self) -> Any:
        """The `bounds` argument in its original form."""
        if self.form == "space":
            return self.space
        pairs = [variable.get_arguments() for variable in self.space.variables]
        return pairs if self.form == "list" else dict(zip(self.space.names, pairs, strict=True))

    @property
    def highest_level(self) -> int:
        """The index of the highest-fidelity level."""
        return len(self.costs) - 1

    def find_conflict(self, initial: Self) -> str | None:
        """Return why this cannot resume a study created with `initial`, or None if it can."""
        if not self.space.is_superset(initial.space):
            return f"bounds {initial.bounds}, not {self.bounds}: pass the same bounds or wider ones"
        if not np.array_equal(self.costs, initial.costs):
            return f"costs {initial.costs.tolist()}, not {self.costs.tolist()}: pass the same costs"
        return None

    def check_level(self, level: Any) -> int:
        if isinstance(level, bool) or not isinstance(level, Integral):
            raise TypeError(f"level must be an integer; got {level!r}")
        if not 0 <= int(level) <= self.highest_level:
            raise ValueError(f"level must be between 0 and {self.highest_level}; got {level}")
        return int(level)

    def create_run(self, values: Values, level: int, trial_id: int = -1, **outcome: Any) -> Run:
        """Create a record. The journal assigns its id on append."""
        return Run(
            trial_id, self.space.encode_values(values), level, self.space.names, values, **outcome
        )

    def read_rows(self, rows: Sequence[Sequence[Any]]) -> list[Run]:
        """Decode and validate stored rows."""
        check_run_count(len(rows))
        return [self._read_row(index, v3.Row(*row)) for index, row in enumerate(rows)]

    def _read_row(self, index: int, row: v3.Row) -> Run:
        if row.id != index:
            raise ValueError(f"trial {index} is missing")
        values, outputs = tuple(json.loads(row.params)), json.loads(row.outputs)
        if not (
            len(values) == len(self.space.names)
            and row.level in range(len(self.costs))
            and row.status in STATUSES
            and isinstance(outputs, dict)
            and all(type(y) is float and abs(y) <= MAX_MAGNITUDE for y in outputs.values())
            and (outputs or row.status != DONE)
            and 0 <= row.cost <= MAX_MAGNITUDE
            and isinstance(row.error, str)
            and all(
                0 <= seconds <= _MAX_SECONDS for seconds in (row.start_time or 0, row.duration or 0)
            )
        ):
            raise ValueError(f"trial {index} is corrupt")
        outcome = {
            "outputs": outputs,
            "cost": row.cost,
            "imported": bool(row.given),
            "error": row.error,
            "start_time": row.start_time,
            "duration": row.duration,
        }
        try:
            return self.create_run(values, int(row.level), index, status=row.status, **outcome)
        except (TypeError, ValueError) as error:
            raise ValueError(f"trial {index} is corrupt: params {error}") from None


@lru_cache(maxsize=1024)
def to_decimal_fraction(amount: float) -> Fraction:
    """Convert through the decimal repr, so that three costs of 0.1 fit a budget of 0.3."""
    return Fraction(repr(float(amount)))


def check_amount(amount: Any, name: str, maximum: float = np.inf) -> float:
    """Validate that `amount` is a number in [0, `maximum`], and return it as a float."""
    if not is_number(amount):
        raise TypeError(f"{name} must be a number; got {amount!r}")
    if not 0 <= float(amount) <= maximum:
        raise ValueError(
            f"{name} must be non-negative{' and finite' * (maximum < np.inf)}; got {amount}"
        )
    return float(amount)


def check_run_count(count: int) -> None:
    if count > MAX_RUNS:
        raise ValueError(f"a study holds at most {MAX_RUNS:,} trials; got {count:,}")


def _call_predicate(
    is_feasible: Callable[[Any], object], names: tuple[str, ...] | None, values: Values
) -> bool:
    """Pass `values` by name, or as an array if the variables are unnamed."""
    result = is_feasible(dict(zip(names, values, strict=True)) if names else np.array(values))
    if not isinstance(result, bool | np.bool_):
        raise TypeError(f"is_feasible must return True or False; got {result!r}")
    return bool(result)


def _check_bounds(bounds: Any) -> list[Real]:
    for entry in bounds if isinstance(bounds, list | tuple) else [bounds]:
        is_option_list = isinstance(entry, list | tuple) and not all(map(is_number, entry))
        if is_option_list or isinstance(entry, range | Log) or hasattr(entry, "columns"):
            raise ValueError(
                "plain bounds must be (low, high) pairs of real numbers: for integers, options, "
                f"a Log or a table of candidates, pass a ctrs.Space; got {type(entry).__name__}"
            )
    pairs = check_numbers(bounds, "bounds")
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise ValueError(
            "bounds must hold one (low, high) pair per input, as in [(0, 1)], or be a ctrs.Space; "
            f"got shape {pairs.shape}"
        )
    ranges = []
    for index, pair in enumerate(pairs.tolist()):
        with prefix_error_message(f"bounds[{index}]"):
            ranges.append(Real(*pair))
    return ranges


def _check_costs(costs: Any) -> Array:
    values = check_numbers(costs, "costs").copy()
    if values.ndim != 1 or not 1 <= len(values) <= MAX_LEVELS:
        raise ValueError(f"costs must list one number per level, for 1 to {MAX_LEVELS} levels")
    if values.min() <= 0 or (np.diff(values) < 0).any():
        raise ValueError(f"costs must be positive and non-decreasing; got {values.tolist()}")
    return values
