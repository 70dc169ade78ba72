"""The loop of `Study.run`: submits trials to workers and records their results."""

import contextlib
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tqdm.auto import tqdm

from ctrs.study import outages, workers
from ctrs.study.command import Command
from ctrs.study.config import StudyConfig
from ctrs.study.estimates import compute_replicate_range
from ctrs.study.records import DONE, FAILED, Run, Trial
from ctrs.study.store import TrialStore

type Simulator = Callable[[Any], Any] | Command


class RunnableStudy(Protocol):
    """The part of `Study` that the loop uses."""

    @property
    def budget(self) -> float: ...
    @property
    def spent_(self) -> float: ...
    @property
    def best_(self) -> Run | None: ...
    def ask(self) -> Trial | None: ...


def check_simulators(simulators: Any, config: StudyConfig) -> list[Simulator]:
    functions = [simulators] if callable(simulators) else simulators
    if not isinstance(functions, Sequence) or not all(map(callable, functions)):
        raise TypeError("simulators must be a list of functions or Commands, lowest fidelity first")
    if len(functions) != len(config.costs):
        raise ValueError(
            "simulators must have one function per cost: "
            f"expected {len(config.costs)}, got {len(functions)}"
        )
    for simulator in functions:
        if isinstance(simulator, Command):
            simulator.check_placeholders(config.space.names)
    return list(functions)


class TrialRunner:
    """One call of `Study.run`. Trials run in synchronous rounds unless `asynchronous`."""

    def __init__(
        self,
        study: RunnableStudy,
        store: TrialStore,
        simulators: list[Simulator],
        pool: workers.WorkerPool,
        asynchronous: bool,
    ) -> None:
        self._study, self._store, self._simulators = study, store, simulators
        self._pool, self._asynchronous = pool, asynchronous
        self._running: dict[workers.Future, Trial] = {}
        self._submitted_ids: list[int] = []
        self._control_trial: Trial | None = None
        self._is_noise_checked = False

    def run_trials(self, progress: bool | None) -> None:
        """Run trials until the budget is spent. After an error, running trials finish first."""
        first_error: Exception | None = None
        try:
            with contextlib.closing(self._pool), _create_progress_bar(self._study, progress) as bar:
                while True:
                    try:
                        if not first_error:
                            self._submit_trials()
                    except Exception as error:
                        # The journal may recover from an OSError before the next trial finishes.
                        if not (self._running and isinstance(error, OSError)):
                            first_error = error
                    if not self._running:
                        break
                    if future := self._pool.wait_for_next(list(self._running)):
                        try:
                            self._collect_result(future, bar)
                        except Exception as error:
                            first_error = first_error or error
        finally:  # After Ctrl-C, the next call resumes the interrupted trials.
            self._store.release_trials(self._submitted_ids)
        if first_error:
            if not isinstance(first_error, OSError):
                self._store.flush_results()  # Its error lists any result that is still unsaved.
            raise first_error
        self._report_failures()

    def _report_failures(self) -> None:
        """Raise `RuntimeError` if no trial succeeded, or none of the highest level; else warn."""
        arrays, highest_level = self._store.get_arrays(), self._store.config.highest_level
        runs = [arrays.runs[trial_id] for trial_id in self._submitted_ids]
        failures = [run for run in runs if run.status == FAILED]
        if not failures:
            return
        summary = f"{len(failures)} of the trials failed"
        if not any(run.status == DONE for run in runs):
            raise _create_outage_error(f"{summary}, and none succeeded", failures[-1])
        highest_failures = [run for run in failures if run.level == highest_level]
        if highest_failures and not outages.find_repeatable_success(arrays, highest_level):
            raise _create_outage_error(
                f"{summary}, and the highest-fidelity level has no success", highest_failures[-1]
            )
        warnings.warn(
            f"{summary}; see history_, and retry_failed to run them again. "
            f"Last error: {failures[-1].error}",
            RuntimeWarning,
            skip_file_prefixes=(os.path.dirname(__file__),),
        )

    def _submit_trials(self) -> None:
        """Give each idle worker a trial, unless an outage is suspected. Raises on an outage."""
        if self._running and not self._asynchronous:
            return
        if self._control_trial in self._running.values():
            return
        store, pool_size = self._store, self._pool.get_size()
        store.flush_results()
        arrays = store.get_arrays()
        if self._control_trial:
            control_run, self._control_trial = arrays.runs[self._control_trial.id], None
            if control_run.status == FAILED:
                store.retract_trial(control_run.id, refund=True)  # Its point has a result.
                raise _create_outage_error(
                    f"the simulator of level {control_run.level} now fails even at "
                    f"{control_run.params}, where it had succeeded",
                    control_run,
                )
        if success := outages.select_control_trial(arrays, self._submitted_ids, pool_size):
            self._control_trial = store.assign_replicate(success, self._study.budget)
            if self._control_trial:
                self._submit_trial(self._control_trial)
                return
        allowed_count = outages.count_allowed_failures(
            arrays, self._submitted_ids, store.config.highest_level, pool_size
        )
        while len(self._running) < min(pool_size, allowed_count) and (trial := self._ask_trial()):
            self._submit_trial(trial)

    def _ask_trial(self) -> Trial | None:
        """Return the next trial. The last highest-fidelity one may be a replicate."""
        highest_level = self._store.config.highest_level
        if self._store.get_arrays().can_afford(highest_level, 2, self._study.budget):
            return self._study.ask() or self._ask_replicate()  # The space may be exhausted.
        return self._ask_replicate() or self._study.ask()

    def _ask_replicate(self) -> Trial | None:
        """Repeat the best observation if `best_` attributes it to noise, without a replicate.

        At distinct points, a rough objective can be indistinguishable from a noisy one.
        """
        arrays, budget = self._store.get_arrays(), self._study.budget
        if self._is_noise_checked or not (observed := arrays.find_best_observation()):
            return None
        self._is_noise_checked, ids = True, arrays.find_eligible_ids()
        if (
            not arrays.can_afford(observed.level, 1, budget)
            or compute_replicate_range(arrays.X[ids], arrays.Y[ids, 0]) is not None
            or not (best := self._study.best_)
            or best.y == arrays.Y[observed.id, 0]
        ):
            return None
        return self._store.assign_replicate(observed, budget)

    def _submit_trial(self, trial: Trial) -> None:
        self._submitted_ids.append(trial.id)
        simulator = self._simulators[trial.level]
        if isinstance(simulator, Command):
            future = self._pool.submit_command(simulator, trial)
        else:
            argument = trial.params if self._store.config.form == "space" else trial.x.copy()
            future = self._pool.submit_task(workers.create_task(simulator, argument))
        self._running[future] = trial

    def _collect_result(self, future: workers.Future, bar: tqdm[Any]) -> None:
        trial, outcome = self._running.pop(future), self._pool.get_outcome(future)
        with contextlib.suppress(OSError):  # The study keeps the result; `_submit_trials` retries.
            self._store.record_outcome(trial, outcome)
            bar.update(self._study.spent_ - bar.n)


def _create_outage_error(evidence: str, last_failure: Run) -> RuntimeError:
    return RuntimeError(
        f"the study stopped: {evidence}. Fix the cause, then call retry_failed() and run again. "
        f"Last error, at level {last_failure.level}: {last_failure.error}"
    )


def _create_progress_bar(study: RunnableStudy, progress: bool | None) -> tqdm[Any]:
    return tqdm(
        total=max(study.budget, study.spent_),
        initial=study.spent_,
        disable=None if progress is None else not progress,
        bar_format="{l_bar}{bar}| {n:g}/{total:g} spent [{elapsed}<{remaining}]",
    )
