"""The `Study` class and its ask-and-tell interface."""

import copy
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ctrs._core.limits import MAX_MAGNITUDE
from ctrs._core.validation import Array, Limits
from ctrs.study import imported_trials, models, running, workers
from ctrs.study.config import StudyConfig, check_amount, check_run_count
from ctrs.study.copies import TrialOwner
from ctrs.study.formats import v1_to_v2, v2_to_v3, v3
from ctrs.study.goal import Contour, Goal, Objective
from ctrs.study.journal import check_path
from ctrs.study.policy import Policy
from ctrs.study.records import DONE, PENDING, Run, Trial
from ctrs.study.results import Report
from ctrs.study.space import Space
from ctrs.study.store import TrialStore
from ctrs.study.trial_arrays import TrialArrays

if TYPE_CHECKING:
    from pandas import DataFrame

type Bounds = Space | ArrayLike | Mapping[str, tuple[float, float]]


class Study:
    """Selects the points and fidelity levels to simulate within a budget, and stores the results.

    Parameters
    ----------
    bounds : Space, list or dict
        A `Space`, or a (low, high) pair per real input, in a list or by name.
    costs : list of float
        The cost of one trial at each level, lowest fidelity first.
    budget : float
        The maximum total cost.
    model : surrogate, optional
        Only its parameters are used. The default is `Cokriging()`. A custom estimator must have a
        `create_acquisition()` method that returns an `Acquisition`.
    goal : str, Contour or dict
        "explore", to fit the highest-fidelity level over the whole space, "minimize", "maximize",
        or a `Contour`, to fit it where it crosses a threshold.
        For named outputs, a dict of up to three, such as ``{"mass": "minimize"}``.
    path : path, optional
        The journal file that stores every result. The same call resumes the study.
    seed : int
        The random seed. Together with the history, it determines every trial.
    runs : list, optional
        An (X, y) pair per level of existing results. They are not charged.
    constraints : dict, optional
        (low, high) by the name of an output, with None for no limit.
    is_feasible : function, optional
        Maps a design's `params`, or its `x` if `bounds` is a list, to True if it may be evaluated.
        It must be fast and deterministic. It is not stored, so pass it again to resume.

    Examples
    --------
    >>> space = Space({"wall": (1.0, 5.0), "ribs": range(2, 9)})
    >>> def panel(p):
    ...     return {"mass": p["wall"] + p["ribs"] / 4, "stress": 900 / p["wall"] / p["ribs"]}
    >>> limits = {"stress": (None, 100)}
    >>> study = Study(space, [1], 16, goal={"mass": "minimize"}, constraints=limits)
    >>> study.run(panel).best_.params["ribs"]
    6
    """

    _model_cache: tuple[list[int], Any]  # Cache: the trial ids, and the model fitted to them.

    def __init__(
        self,
        bounds: Bounds,
        costs: ArrayLike,
        budget: float,
        model: models.Surrogate | models.CustomModel | None = None,
        goal: Objective | Mapping[str, Objective] = "explore",
        path: str | os.PathLike[str] | None = None,
        seed: int = 0,
        runs: Sequence[tuple[Any, Any]] | None = None,
        *,
        constraints: Mapping[str, Limits] | None = None,
        is_feasible: Callable[[Any], bool] | None = None,
    ) -> None:
        config = StudyConfig.from_arguments(bounds, costs).apply_predicate(is_feasible)
        self.budget, self._is_feasible = budget, is_feasible
        self._goal_spec, self._seed = Goal.from_arguments(goal, constraints), _check_seed(seed)
        self._model = None if model is None else models.clone_model(model)
        self._reset_policy(config)
        imported_runs = (
            [] if runs is None else imported_trials.parse_runs(runs, config, self.goal_spec)
        )
        models.check_model_capacity(
            self._model,
            self.goal_spec,
            sum(run.level == config.highest_level for run in imported_runs),
        )
        self._store = TrialStore(check_path(path), config, self.goal_spec)
        self._check_outputs()
        if imported_runs:
            self._store.import_runs(imported_runs)

    @property
    def bounds(self) -> Space | Array:
        """The `Space`, or a (d, 2) array of plain bounds. It can be set to wider bounds."""
        config = self._config
        pairs = [variable.get_arguments() for variable in config.space.variables]
        return config.space if config.form == "space" else np.array(pairs)

    @bounds.setter
    def bounds(self, bounds: Bounds) -> None:
        with self._store.mutex:
            old_config, config = (
                self._config,
                StudyConfig.from_arguments(bounds, self._config.costs),
            )
            if (old_config.form, config.form) == ("dict", "list") and len(config.bounds) == len(
                old_config.bounds
            ):
                config = StudyConfig.from_arguments(
                    dict(zip(old_config.bounds, config.bounds, strict=True)), old_config.costs
                )
            config = config.apply_predicate(self._is_feasible)
            self._store.check_config(config)
            self._reset_policy(config)
            self._store.set_config(config)

    @property
    def costs(self) -> Array:
        """The declared cost of one trial at each level."""
        return self._config.costs.copy()

    @property
    def goal(self) -> Objective | dict[str, Objective]:
        """The `goal` argument."""
        return self.goal_spec.argument

    @property
    def goal_spec(self) -> Goal:
        """The validated objectives and constraints."""
        return self._goal_spec

    @property
    def constraints(self) -> dict[str, Limits]:
        """The (low, high) limits by output name."""
        return dict(self.goal_spec.constraints)

    @property
    def budget(self) -> float:
        """The maximum total cost. Increase it to continue the study."""
        return self._budget

    @budget.setter
    def budget(self, budget: float) -> None:
        self._budget = check_amount(budget, "budget")

    def ask(self, *, new: bool = False) -> Trial | None:
        """Select the next trial and reserve its cost. Several trials may be pending at once.

        Parameters
        ----------
        new : bool
            After a restart, pending trials are returned first, at no further cost. If True, they
            are skipped.

        Returns
        -------
        Trial or None
            None if the budget is exhausted, or every design has a highest-fidelity trial.
        """
        with self._store.lock_assignment():
            if not new and (trial := self._store.assign_pending_trial()):
                return trial
            choice = self._policy.select_trial(self.get_trial_arrays(), self._budget)
            return None if choice is None else self._store.assign_new_trial(*choice)

    def tell(self, trial: Trial | int, y: Any, *, cost: float | None = None) -> None:
        """Record a result. It is on disk when this returns, and repeating the call has no effect.

        If the journal cannot be written, `OSError` is raised, and the result is kept in memory
        until the next `ask`, `tell`, `run` or `close` stores it.

        Parameters
        ----------
        trial : Trial or int
            From `ask`, or its id.
        y : float or dict
            The output, or the outputs by name. NaN marks a failed trial.
        cost : float, optional
            The actual cost. To correct it, call again with the same result.
        """
        actual_cost = None if cost is None else check_amount(cost, "cost", MAX_MAGNITUDE)
        self._store.record_report(Report(trial, copy.copy(y), time.time(), cost=actual_cost))

    def add(self, params: Any, outputs: Any, level: int | None = None, *, cost: float = 0) -> int:
        """Record a trial that was evaluated outside the study.

        Parameters
        ----------
        params : dict or array
            The value of each variable, by name or in order. It may lie outside the bounds.
        outputs : float or dict
            As `y` in `tell`.
        level : int, optional
            0 is the lowest fidelity. The default is the highest.
        cost : float
            The cost to charge to the budget.

        Returns
        -------
        int
            The id of the trial.
        """
        config, cost = self._config, check_amount(cost, "cost", MAX_MAGNITUDE)
        level = config.highest_level if level is None else config.check_level(level)
        values = config.space.check_params(params)
        run = imported_trials.create_record(values, outputs, level, config, self.goal_spec, cost)
        return self._store.append_runs([run])[0].id

    def retract(self, trial: Trial | int) -> None:
        """Exclude a trial from fitting and results. It stays in `history_`, with its cost.

        Parameters
        ----------
        trial : Trial or int
            A finished or pending trial, or its id.
        """
        self._store.retract_trial(trial)

    def retry_failed(self, trials: Iterable[Trial | int] | None = None) -> Self:
        """Make failed trials pending again, and refund them. `run` and `ask` take them first.

        Parameters
        ----------
        trials : list of Trial or int, optional
            The default is every failed trial from `ask` or `run` that the input constraints allow.

        Returns
        -------
        Study
            This study.
        """
        with self._store.mutex:
            self._store.reset_failed_trials(trials, self._budget)
            self._reset_policy(self._config)  # Its caches were fitted to the failures.
        return self

    def run(
        self,
        simulators: Sequence[running.Simulator] | running.Simulator,
        n_jobs: int | None = None,
        *,
        asynchronous: bool = False,
        timeout: float | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Spend the budget, recording each result as it arrives.

        Raises `RuntimeError` on an outage, in which trials fail regardless of their point, and
        if no trial succeeds.

        Parameters
        ----------
        simulators : function, Command or list of them
            One per level. A function maps a trial's `params`, or with plain bounds its `x`, to a
            result.
        n_jobs : int, optional
            The number of workers, as in joblib, whose `parallel_config` can select a Dask cluster.
        asynchronous : bool
            Submit a new trial as soon as a worker is idle. By default trials run in rounds of one
            per worker, which makes the history reproducible.
        timeout : float, optional
            The time in seconds after which a trial fails.
        progress : bool, optional
            By default the bar shows in a terminal or a notebook, but not in a log.

        Returns
        -------
        Study
            This study.
        """
        functions = running.check_simulators(simulators, self._config)
        if math.isinf(self._budget):
            raise ValueError("budget must be finite for run; use ask and tell for an infinite one")
        if timeout is not None and not check_amount(timeout, "timeout", threading.TIMEOUT_MAX):
            raise ValueError("timeout must be positive, or None for no limit")
        self._check_capacity()
        self._store.acquire_writer_lock()
        pool = workers.create_pool(n_jobs, timeout)
        running.TrialRunner(self, self._store, functions, pool, asynchronous).run_trials(progress)
        return self

    @property
    def spent_(self) -> float:
        """The total cost of finished trials, including failed and retracted ones."""
        return float(self.get_trial_arrays().spent)

    @property
    def pending_(self) -> list[Trial]:
        """The trials returned by `ask` that have no result yet."""
        return [run.to_trial() for run in self.get_trial_arrays().runs if run.status == PENDING]

    @property
    def best_(self) -> Run | None:
        """The trial of `front_` with the best first objective, or None if it is empty."""
        return next(iter(self.front_), None)

    @property
    def front_(self) -> list[Run]:
        """The Pareto front of the feasible, in-bounds trials of the highest-fidelity level.

        A noisy objective is compared by its posterior mean; `y` and `outputs` stay as observed.
        """
        with self._store.mutex:
            arrays, goal = self.get_trial_arrays(), self.goal_spec
            front = [arrays.runs[row] for row in self._policy.select_front(arrays)]
        return [
            replace(run, x=run.x.copy(), outputs=dict(run.outputs), y=run.outputs[goal.names[0]])
            for run in front
        ]

    @property
    def model_(self) -> models.Surrogate:
        """The surrogate of the objectives, then the constrained outputs, fitted to all results.

        For a custom model, this is whatever its acquisition's `fit` returns.
        """
        with self._store.mutex:
            arrays = self.get_trial_arrays()
            rows = np.flatnonzero(arrays.valid & ~np.isnan(arrays.Y).any(axis=1)).tolist()
            runs = [arrays.runs[row] for row in rows]
        if not any(run.level == self._config.highest_level for run in runs):
            raise AttributeError("model_ requires a successful trial of the highest-fidelity level")
        if self._model_cache[0] != rows:
            levels = models.build_samples(runs, self._config, self.goal_spec)
            self._model_cache = rows, self._acquisition.fit(levels)
        return self._model_cache[1]

    @property
    def history_(self) -> "DataFrame":  # noqa: UP037 (pandas is imported lazily)
        """One row per trial id: level, inputs, outputs, status, costs, error and times."""
        from ctrs.study.history import build_history_table

        with self._store.mutex:
            return build_history_table(self.get_trial_arrays(), self._config.space, self.goal_spec)

    def close(self) -> None:
        """Close the journal and release its lock. The results stay readable."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"Study(goal={self.goal!r}, runs={len(self.get_trial_arrays().runs)}, "
            f"spent={self.spent_:g}, budget={self._budget:g})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        owners = self._store.get_pending_owners()
        return type(self)._from_state, (self._build_state(), self._is_feasible, owners)

    def _reduce_for_multiprocessing(self) -> tuple[Any, ...]:
        """Pickle the study so that the receiving process shares its journal, as a fork does."""
        if (path := self._store.open_path) is None:
            return self.__reduce__()
        return type(self)._attach_journal, (copy.copy(self), path)

    def _attach_journal(self, path: str) -> Self:
        """Replace this copy's trials by the journal at `path`, unless that has been deleted."""
        if os.path.isfile(path):
            self._store = TrialStore(path, self._config, self.goal_spec)
        return self

    def _to_state(self) -> v3.Saved:
        if self._is_feasible is not None:
            raise TypeError("a saved file cannot hold the function is_feasible: use path= instead")
        return self._build_state()

    def _build_state(self) -> v3.Saved:
        return v3.Saved(
            setting=self._config.to_state(),
            budget=self._budget,
            objectives=[
                (name, objective.threshold if isinstance(objective, Contour) else objective)
                for name, objective in self.goal_spec.objectives.items()
            ],
            named=self.goal_spec.named,
            constraints=list(self.goal_spec.constraints.items()),
            seed=self._seed,
            model=models.serialize_model(self._model),
            runs=[run.to_row() for run in self.get_trial_arrays().runs],
        )

    @classmethod
    def _upgrade(cls, saved: Any, version: int) -> Any:
        return {1: v1_to_v2, 2: v2_to_v3}[version].migrate_saved_state(saved)

    @classmethod
    def _from_state(
        cls,
        saved: v3.Saved,
        is_feasible: Callable[[Any], bool] | None = None,
        trial_owners: Mapping[int, TrialOwner] | None = None,
    ) -> Self:
        """Rebuild the study in memory, so that loading a file never opens another path."""
        config = StudyConfig.from_state(saved["setting"])
        objectives = [
            (name, Contour(entry) if isinstance(entry, float) else entry)
            for name, entry in saved["objectives"]
        ]
        study = cls(
            config.bounds,
            config.costs,
            saved["budget"],
            models.deserialize_model(saved["model"]),
            dict(objectives) if saved["named"] else objectives[0][1],
            seed=saved["seed"],
            constraints=dict(saved["constraints"]),
            is_feasible=is_feasible,
        )
        study._store.append_runs(config.read_rows(saved["runs"]))
        study._store.trial_owners.update(trial_owners or {})
        return study

    def get_trial_arrays(self) -> TrialArrays:
        """Return the array view of the journal, updated with any new trials."""
        return self._store.get_arrays()

    @property
    def _config(self) -> StudyConfig:
        return self._store.config

    def _reset_policy(self, config: StudyConfig) -> None:
        self._acquisition = models.create_acquisition(self._model, config, self.goal_spec)
        self._policy = Policy(config, self._acquisition, self.goal_spec, self._seed)
        self._model_cache = ([], None)

    def _check_outputs(self) -> None:
        """Raise `ValueError` if the journal's results lack an output that the goal names."""
        done = (
            run
            for run in self.get_trial_arrays().runs
            if (run.level, run.status) == (self._config.highest_level, DONE)
        )
        known_names = dict.fromkeys(name for run in done for name in run.outputs)
        if known_names and (
            missing := [name for name in self.goal_spec.names if name not in known_names]
        ):
            raise ValueError(
                f"the journal's results have no output {missing[0]!r} for goal and constraints; "
                f"they have {', '.join(map(repr, known_names))}"
            )

    def _check_capacity(self) -> None:
        """Raise `ValueError` if the budget allows more trials than the study or model supports."""
        arrays, highest_level = self.get_trial_arrays(), self._config.highest_level
        affordable = max(self._budget - self.spent_, 0) // self._config.costs[highest_level]
        new_trial_count = int(min(affordable, self._config.space.size))
        check_run_count(len(arrays.runs) + new_trial_count)
        models.check_model_capacity(
            self._model,
            self.goal_spec,
            int(np.sum(arrays.level == highest_level)) + new_trial_count,
        )


ForkingPickler.register(Study, Study._reduce_for_multiprocessing)


def _check_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer; got {seed!r}")
    if int(seed) < 0:
        raise ValueError(f"seed must be non-negative; got {seed}")
    return int(seed)
