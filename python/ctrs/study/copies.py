"""Protection against results that are told to a pickled copy of a study in another process."""

import multiprocessing
import os
from typing import NamedTuple


class TrialOwner(NamedTuple):
    """The process and the journal of the study that waits for a pending trial's result."""

    pid: int
    path: str | None

    def check_result_is_received(self, trial_id: int) -> None:
        """Raise `RuntimeError` if a copy in this process would hide the result from the owner.

        A copy in the owner's process is deliberate, as is a later process that resumes a pickled
        study with no journal.
        """
        parent = multiprocessing.parent_process()
        is_worker = parent is not None and parent.pid == self.pid
        if self.pid != os.getpid() and (self.path or is_worker):
            remedy = f"open Study(..., path={self.path!r}) here" if self.path else "give it a path"
            raise RuntimeError(
                f"this is a copy of a study in process {self.pid}, where trial {trial_id} would "
                f"stay pending: call tell in that process, or {remedy}"
            )
