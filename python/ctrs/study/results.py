"""Recording of results, which are kept in memory until the journal accepts them."""

from dataclasses import replace
from typing import Any, NamedTuple

from ctrs._core.validation import Array
from ctrs.study.goal import Goal
from ctrs.study.journal import Journal
from ctrs.study.records import DONE, FAILED, PENDING, RETRACTED, Run, Trial, find_run, get_trial_id

_MAX_ERROR_LENGTH = 1000


class Report(NamedTuple):
    """A trial's result, before validation."""

    trial: Trial | int
    y: Any
    end_time: float
    start_time: float | None = None  # None keeps the time of `ask`.
    error: str = ""
    cost: float | None = None


class ResultRecorder:
    """Writes reports to a journal, and retries those that failed with `OSError`."""

    def __init__(self, journal: Journal, goal: Goal, costs: Array) -> None:
        self._journal, self._goal, self._costs = journal, goal, costs
        self._unsaved: dict[int, Report] = {}

    def record_report(self, report: Report) -> None:
        self._unsaved[get_trial_id(report.trial)] = report
        self.flush_reports()

    def flush_reports(self) -> None:
        """Write the unsaved reports, newest first. An invalid one raises and is discarded."""
        for trial_id, report in reversed(list(self._unsaved.items())):
            try:
                with self._journal.transaction() as runs:
                    old_run = find_run(report.trial, runs)
                    if (run := self._apply_report(old_run, report)) is not old_run:
                        self._journal.write_run(run)
            except OSError as error:
                calls = ", ".join(map(_format_tell_call, self._unsaved.values()))
                raise OSError(
                    f"{error}. The study keeps these results in memory, and retries them at the "
                    f"next ask, tell, run or close: {calls}"
                ) from None
            except Exception as error:
                del self._unsaved[trial_id]
                error.add_note(f"Not recorded: {_format_tell_call(report)}")
                raise
            del self._unsaved[trial_id]

    def _apply_report(self, run: Run, report: Report) -> Run:
        outputs, error = self._goal.parse_result(report.y, run.level == len(self._costs) - 1)
        if run.status == RETRACTED:
            raise ValueError(f"trial {run.id} was retracted: pass its result to add")
        if run.status == PENDING:
            start_time = report.start_time or run.start_time
            run = replace(
                run,
                status=FAILED if error else DONE,
                outputs=outputs,
                cost=float(self._costs[run.level]),
                error=(report.error or error)[:_MAX_ERROR_LENGTH].encode(errors="replace").decode(),
                start_time=start_time,
                # The duration is clamped, because the system clock can move backwards.
                duration=None if start_time is None else max(report.end_time - start_time, 0.0),
            )
        elif run.outputs != outputs:
            raise ValueError(
                f"trial {run.id} already has the result {run.outputs or 'NaN'}; got "
                f"{outputs}: call retract, then add the corrected result"
            )
        return run if report.cost is None else replace(run, cost=report.cost)


def _format_tell_call(report: Report) -> str:
    cost = "" if report.cost is None else f", cost={report.cost!r}"
    return f"tell({get_trial_id(report.trial)}, {report.y!r}{cost})"
