"""The inter-process lock that allows one process at a time to assign a journal's trials."""

import os
import threading
import weakref

from ctrs._core.locks import FileLock


class WriterLock:
    """An exclusive lock for assigning a journal's trials.

    It locks a file next to the journal, so the OS releases it when the process exits. A pending
    trial that is not in `assigned_ids` was therefore assigned by an earlier process.
    """

    def __init__(self, path: str | None) -> None:
        self.assigned_ids: set[int] = set()
        self.mutex = threading.Lock()  # Prevents two studies from reserving the same budget.
        self.process = os.getpid()
        if path is None:
            return
        try:
            self._lock = FileLock(path)
        except BlockingIOError:
            raise RuntimeError(
                f"another process is running the study at {path!r}; "
                "this process can read it and call tell, but not ask or run"
            ) from None

    @staticmethod
    def acquire(path: str | None) -> WriterLock:
        """Return this process's lock for `path`. Studies share it, e.g. on a notebook rerun."""
        if path is None:
            return WriterLock(None)
        key = (os.getpid(), path)
        # Without the mutex, a second thread would mistake the first one's lock for another process.
        with _REGISTRY_MUTEXES.setdefault(os.getpid(), threading.Lock()):
            writer = _WRITER_LOCKS[key] = _WRITER_LOCKS.get(key) or WriterLock(path)
        return writer


_WRITER_LOCKS: weakref.WeakValueDictionary[tuple[int, str], WriterLock] = (
    weakref.WeakValueDictionary()
)
# Keyed by process id, because a fork may copy a held mutex.
_REGISTRY_MUTEXES: dict[int, threading.Lock] = {}
