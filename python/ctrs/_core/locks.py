"""Exclusive inter-process file locks.

The filelock package is not used, because its audit hook slows down the whole process.
"""

import os
import sys
import weakref

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl


class FileLock:
    """Acquires the lock for `path`, or raises `BlockingIOError` if it is already held.

    The lock file is `PATH-lock`, so the lock survives replacing or copying `path`. It is released
    by `release()`, when its last reference is dropped, or when the process exits.
    """

    def __init__(self, path: str) -> None:
        descriptor = os.open(f"{os.path.realpath(path)}-lock", os.O_RDWR | os.O_CREAT, 0o666)
        self.release = weakref.finalize(self, os.close, descriptor)
        _OPEN_LOCKS.add(self)
        try:
            if sys.platform == "win32":
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            self.release()
            raise BlockingIOError(f"another process is using {path!r}") from None


def _close_inherited_locks() -> None:
    """Close a forked child's descriptors, which would hold the locks after the parent exits."""
    for lock in _OPEN_LOCKS:
        lock.release()


_OPEN_LOCKS: weakref.WeakSet[FileLock] = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_locks)
