"""The trial and result records of a study."""

import json
import math
from dataclasses import dataclass, field
from numbers import Integral
from typing import Final, Literal, get_args

from ctrs._core.validation import Array
from ctrs.study.formats import v3
from ctrs.study.goal import Outputs
from ctrs.study.space import Values
from ctrs.study.variables import Value

type Status = Literal["pending", "done", "failed", "retracted"]

STATUSES: tuple[Status, ...] = get_args(Status.__value__)
PENDING: Final = "pending"
DONE: Final = "done"
FAILED: Final = "failed"
RETRACTED: Final = "retracted"


@dataclass(frozen=True, eq=False, repr=False)
class Trial:
    """A simulator evaluation requested by `Study.ask`.

    Attributes
    ----------
    id : int
        Its row in `Study.history_`.
    level : int
        The simulator to run; 0 is the lowest fidelity.
    params : dict
        The value of each variable, by name.
    x : ndarray of shape (d,)
        The same values as floats. A non-numeric option is encoded as its index.

    Examples
    --------
    >>> import ctrs
    >>> ctrs.Study(ctrs.Space({"alloy": ["steel"]}), costs=[1], budget=1).ask()
    Trial(id=0, level=0, params={'alloy': 'steel'})
    """

    id: int
    x: Array
    level: int
    names: tuple[str, ...] = ()
    values: Values = ()

    @property
    def params(self) -> dict[str, Value]:
        return dict(zip(self.names, self.values, strict=True))

    def _get_key(self) -> tuple[int, tuple[float, ...], int]:
        return self.id, tuple(self.x), self.level

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trial) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash(self._get_key())

    def __repr__(self) -> str:
        return f"Trial(id={self.id}, level={self.level}, params={self.params})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run(Trial):
    """A trial with its result, as in `Study.best_` and `Study.front_`.

    Attributes
    ----------
    status : {"pending", "done", "failed", "retracted"}
        The state of the trial.
    outputs : dict
        The simulator's finite outputs, by name. An unnamed output is called "y".
    y : float
        The first objective, in `best_` and `front_`.
    cost : float
        The cost charged to the budget.
    start_time, duration : float or None
        The Unix time at which the trial started, and its wall-clock time, in seconds.
    """

    status: Status = PENDING
    outputs: Outputs = field(default_factory=dict)
    y: float = math.nan
    cost: float = 0.0
    imported: bool = False  # True if the trial came from `runs=` or `add` instead of `ask`.
    error: str = ""
    start_time: float | None = None
    duration: float | None = None

    def to_trial(self) -> Trial:
        """Return a `Trial` with a copy of `x`, which a simulator may mutate."""
        return Trial(self.id, self.x.copy(), self.level, self.names, self.values)

    def to_row(self) -> v3.Row:
        params, outputs = json.dumps(self.values), json.dumps(self.outputs)
        return v3.Row(
            self.id,
            params,
            self.level,
            self.status,
            outputs,
            self.cost,
            self.imported,
            self.error,
            self.start_time,
            self.duration,
        )

    def __repr__(self) -> str:
        return f"Run(id={self.id}, params={self.params}, outputs={self.outputs})"


def get_trial_id(trial: Trial | int) -> int:
    if isinstance(trial, bool) or not isinstance(trial, Trial | Integral):
        raise TypeError(f"trial must be a Trial from ask, or its id; got {trial!r}")
    return trial.id if isinstance(trial, Trial) else int(trial)


def find_run(trial: Trial | int, runs: list[Run]) -> Run:
    """Return the record in `runs` for a `Trial` or a trial id."""
    trial_id = get_trial_id(trial)
    if not 0 <= trial_id < len(runs):
        raise ValueError(f"trial {trial_id} does not exist in this study")
    run = runs[trial_id]
    # Compare values: an option's index in `x` changes when options are added.
    same_design = isinstance(trial, Trial) and (trial.level, trial.values) == (
        run.level,
        run.values,
    )
    if isinstance(trial, Trial) and not same_design and trial != run:
        raise ValueError(f"trial {trial_id} has a different x or level than this study's record")
    return run
