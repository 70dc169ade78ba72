"""Limit BLAS to one thread during fitting and prediction.

NumPy and SciPy each bundle a BLAS library. When calls alternate between them, the idle threads of
both pools busy-wait and compete for cores, so a fit is several times slower than on one thread.
"""

import os
import threading
from contextlib import ContextDecorator
from functools import cached_property
from itertools import filterfalse
from typing import Any

from threadpoolctl import ThreadpoolController


class _Limit:
    """A reference-counted limit of one thread on `libraries`."""

    def __init__(self, libraries: list[Any]) -> None:
        self._libraries, self._reference_count = libraries, 0
        self._original_counts: list[int] = []

    def acquire(self) -> None:
        if not self._reference_count:
            self._original_counts = [library.num_threads for library in self._libraries]
            for library in self._libraries:
                _set_thread_count(library, 1)
        self._reference_count += 1

    def release(self) -> None:
        self._reference_count -= 1
        if not self._reference_count:
            for library, count in zip(self._libraries, self._original_counts, strict=True):
                if library.num_threads == 1:  # Any other count was set by the user meanwhile.
                    _set_thread_count(library, count)


def _set_thread_count(library: Any, count: int) -> None:
    # For OpenBLAS, `set_num_threads` gives the first calling thread exclusive control and ignores
    # the others. The last fit to finish could then not restore the count, nor the user change it.
    is_exclusive = library.internal_api == "openblas" and not _has_thread_local_count(library)
    if is_exclusive:
        library.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    if is_exclusive:
        library.clear_controlling_thread()


def _has_thread_local_count(library: Any) -> bool:
    is_openmp = getattr(library, "threading_layer", None) == "openmp"
    return library.internal_api == "mkl" or (library.internal_api == "openblas" and is_openmp)


class _SingleThreadLimit(ContextDecorator):
    """A reentrant limit. The last thread to exit restores the process-wide thread counts."""

    def __init__(self) -> None:
        self._lock, self._thread_state = threading.Lock(), threading.local()
        if hasattr(os, "register_at_fork"):  # A lock held during a fork would deadlock the child.
            release = self._lock.release
            os.register_at_fork(
                before=self._lock.acquire, after_in_parent=release, after_in_child=release
            )

    @cached_property
    def _libraries(self) -> list[Any]:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    @cached_property
    def _process_limit(self) -> _Limit:
        return _Limit(list(filterfalse(_has_thread_local_count, self._libraries)))

    def __enter__(self) -> None:
        with self._lock:
            if not hasattr(self._thread_state, "limit"):
                libraries = list(filter(_has_thread_local_count, self._libraries))
                self._thread_state.limit = _Limit(libraries)
            self._process_limit.acquire()
            self._thread_state.limit.acquire()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._thread_state.limit.release()
            self._process_limit.release()


single_blas_thread = _SingleThreadLimit()
