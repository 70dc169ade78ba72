"""Atomic file replacement: a crash or a full disk leaves the existing file intact."""

import contextlib
import errno
import os
import stat
from pathlib import Path

_SQLITE_MAGIC = b"SQLite format 3\0"
_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise an error if `path` is not a regular file, is read-only, or is a study's journal."""
    name = os.fspath(path)
    if not os.path.exists(name):
        return
    if not os.path.isfile(name):
        raise ValueError(f"path must be a regular file; got {name!r}")
    # A rename ignores the permissions of its target, and `os.access` is always true for root.
    if not (os.access(name, os.W_OK) and os.stat(name).st_mode & _WRITE_PERMISSIONS):
        raise PermissionError(errno.EACCES, "the file is read-only", name)
    with open(name, "rb") as file:
        if file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC:
            raise ValueError(
                f"{name!r} is a study's journal or another SQLite database, "
                "and would be overwritten: choose another path"
            )


def write_atomically(path: str | os.PathLike[str], *chunks: bytes) -> None:
    """Replace the file at `path`, keeping its permissions and any symbolic link to it."""
    target = Path(os.path.realpath(path))
    check_replaceable(path)
    temporary_path = target.with_name(f".ctrs-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
    if os.name == "posix":  # The rename is durable only after an fsync of the directory.
        directory_fd = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory_fd)
        finally:
            os.close(directory_fd)
