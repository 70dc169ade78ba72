"""A study's trials: their journal, the locks around it, and every change of a trial's status."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ctrs._core.limits import MAX_MAGNITUDE
from ctrs.study import imported_trials
from ctrs.study.config import StudyConfig, to_decimal_fraction
from ctrs.study.copies import TrialOwner
from ctrs.study.goal import Goal
from ctrs.study.journal import Journal
from ctrs.study.lock import WriterLock
from ctrs.study.records import FAILED, PENDING, RETRACTED, Run, Trial, find_run, get_trial_id
from ctrs.study.results import Report, ResultRecorder
from ctrs.study.space import Values
from ctrs.study.trial_arrays import TrialArrays
from ctrs.study.workers import Outcome


class TrialStore:
    """Thread-safe access to a journal. Hold `mutex` to keep the result of `get_arrays` constant."""

    def __init__(self, path: str | None, config: StudyConfig, goal: Goal) -> None:
        self.config, self._goal = config, goal
        self.mutex = threading.RLock()
        self.trial_owners: dict[int, TrialOwner] = {}  # By id, for a copy's pending trials.
        self._journal = Journal(path, config)
        self._recorder = ResultRecorder(self._journal, goal, config.costs)
        self._arrays = TrialArrays(config, goal)
        self._writer: WriterLock | None = None

    @property
    def open_path(self) -> str | None:
        """The path of the journal, or None if it is in memory or closed."""
        return self._journal.path if self._journal.is_open else None

    def get_arrays(self) -> TrialArrays:
        """Return the array view of the journal, updated with any new trials."""
        with self.mutex:
            return self._arrays.update(self._journal.get_runs())

    def check_config(self, config: StudyConfig) -> None:
        """Raise `ValueError` if `config` is incompatible with the journal's initial one."""
        with self.mutex:
            self._journal.check_config(config)

    def set_config(self, config: StudyConfig) -> None:
        with self.mutex:
            self._journal.set_config(config)
            self.config, self._arrays = config, TrialArrays(config, self._goal)

    def close(self) -> None:
        with self.mutex:
            self.flush_results()
            self._journal.close()
            self._writer = None

    def acquire_writer_lock(self) -> WriterLock:
        """Make this process the only one that assigns trials, until `close`."""
        with self.mutex:
            self._journal.check_open()
            if self._writer is None or (self._journal.path and self._writer.process != os.getpid()):
                self._writer = WriterLock.acquire(self._journal.path)
            return self._writer

    @contextlib.contextmanager
    def lock_assignment(self) -> Iterator[TrialArrays]:
        """Yield the trials, while no other thread or study can assign one or reserve budget."""
        with self.mutex, self.acquire_writer_lock().mutex:
            self.flush_results()
            yield self.get_arrays()

    def assign_new_trial(self, level: int, values: Values) -> Trial:
        """Append a pending trial. Call it inside `lock_assignment`."""
        run = self.config.create_run(values, level, start_time=time.time())
        return self._mark_assigned(self.append_runs([run])[0])

    def assign_pending_trial(self) -> Trial | None:
        """Return a pending trial that is unassigned, if any. Call it inside `lock_assignment`."""
        arrays, assigned_ids = self.get_arrays(), self.acquire_writer_lock().assigned_ids
        pending_ids = set(np.flatnonzero(arrays.pending & arrays.in_bounds).tolist())
        for trial_id in sorted(pending_ids - assigned_ids):
            with self._journal.transaction() as runs:
                if runs[trial_id].status != PENDING:  # Another process has just finished it.
                    continue
                self._journal.write_run(replace(runs[trial_id], start_time=time.time()))
            return self._mark_assigned(runs[trial_id])
        return None

    def assign_replicate(self, success: Run, budget: float) -> Trial | None:
        """Return a trial that repeats `success`, or None if `budget` does not allow it."""
        with self.lock_assignment() as arrays:
            if not arrays.can_afford(success.level, 1, budget):
                return None
            return self.assign_new_trial(success.level, success.values)

    def release_trials(self, trial_ids: list[int]) -> None:
        """Let `assign_pending_trial` return those of `trial_ids` that are pending."""
        self.acquire_writer_lock().assigned_ids.difference_update(trial_ids)

    def append_runs(self, new_runs: list[Run]) -> list[Run]:
        """Store `new_runs`, and return them with their ids."""
        with self.mutex, self._journal.transaction() as runs:
            first_id = len(runs)
            self._journal.append_runs(new_runs)
            return runs[first_id:]

    def import_runs(self, imported_runs: list[Run]) -> None:
        """Store those of `imported_runs` that the journal does not have yet."""
        with self.mutex, self._journal.transaction() as runs:
            self._journal.append_runs(imported_trials.filter_new_runs(runs, imported_runs))

    def retract_trial(self, trial: Trial | int, *, refund: bool = False) -> None:
        with self.mutex, self._journal.transaction() as runs:
            run = find_run(trial, runs)
            cost = 0.0 if refund else run.cost
            self._journal.write_run(replace(run, status=RETRACTED, cost=cost))

    def reset_failed_trials(self, trials: Iterable[Trial | int] | None, budget: float) -> None:
        """Make `trials` pending and unassigned, as `Study.retry_failed` specifies."""
        with self.lock_assignment():
            with self._journal.transaction() as runs:
                failed = {run.id: run for run in runs if run.status == FAILED and not run.imported}
                in_bounds, committed = self.get_arrays().in_bounds, self.get_arrays().committed
                trial_ids = (
                    [trial_id for trial_id in failed if in_bounds[trial_id]]
                    if trials is None
                    else [find_run(trial, runs).id for trial in trials]
                )
                for trial_id in trial_ids:
                    if trial_id not in failed:
                        raise ValueError(f"trial {trial_id} is not a failed trial from ask or run")
                    if not in_bounds[trial_id]:
                        raise ValueError(f"trial {trial_id} violates the bounds or a constraint")
                    run = failed[trial_id]
                    self._journal.write_run(self.config.create_run(run.values, run.level, run.id))
                max_cost = max(committed, to_decimal_fraction(min(budget, MAX_MAGNITUDE)))
                if (required_cost := self.get_arrays().committed) > max_cost:
                    raise ValueError(
                        f"retrying these trials needs a budget of {float(required_cost):g}; "
                        f"got {budget:g}"
                    )
            self.release_trials(trial_ids)

    def record_report(self, report: Report) -> None:
        """Record a result from `Study.tell`."""
        trial_id = get_trial_id(report.trial)
        with self.mutex:
            if owner := self._get_trial_owner(trial_id):
                owner.check_result_is_received(trial_id)
            self._recorder.record_report(report)

    def record_outcome(self, trial: Trial, outcome: Outcome) -> None:
        """Record a simulator's result. A malformed one raises if its level has no success yet."""
        result, error, start_time, end_time = outcome
        with self.mutex:
            # The result must be kept even if the journal is unreadable.
            with contextlib.suppress(OSError):
                if self.get_arrays().runs[trial.id].status == RETRACTED:
                    return
            arrays = self._arrays
            try:
                self._goal.parse_result(result, trial.level == self.config.highest_level)
            except (TypeError, ValueError) as parse_error:
                if np.isnan(arrays.Y[(arrays.level == trial.level) & ~arrays.imported]).all():
                    raise type(parse_error)(
                        f"from the simulator of level {trial.level}, {parse_error}"
                    ) from None
                result, error = math.nan, str(parse_error)
            self._recorder.record_report(Report(trial.id, result, end_time, start_time, error))

    def flush_results(self) -> None:
        """Write the results that the journal could not accept earlier."""
        with self.mutex:
            self._recorder.flush_reports()

    def get_pending_owners(self) -> dict[int, TrialOwner]:
        """Return the `trial_owners` of a copy of this store."""
        owner = TrialOwner(os.getpid(), self._journal.path)
        pending_ids = np.flatnonzero(self.get_arrays().pending).tolist()
        return {trial_id: self.trial_owners.get(trial_id, owner) for trial_id in pending_ids}

    def _mark_assigned(self, run: Run) -> Trial:
        self.acquire_writer_lock().assigned_ids.add(run.id)
        self.trial_owners.pop(run.id, None)
        return run.to_trial()

    def _get_trial_owner(self, trial_id: int) -> TrialOwner | None:
        """Return the original study's identity, if this is a pickled or forked copy of it."""
        writer = self._writer
        if self._journal.path is None and writer and trial_id in writer.assigned_ids:
            return TrialOwner(writer.process, None)
        return self.trial_owners.get(trial_id)
