"""Worker pools for simulators: the calling thread, or joblib's threads, processes or cluster."""

import math
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any

import joblib
from joblib.externals import loky

from ctrs.study.command import Command
from ctrs.study.records import Trial

# The simulator's result, the error message, and the Unix times of the start and the end.
type Outcome = tuple[Any, str, float, float]
type Task = Callable[[], Outcome]
Future = futures.Future[Outcome]

_THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_CLUSTER_POLL_INTERVAL = 1.0  # Seconds between checks for new Dask workers.


def create_task(simulator: Callable[[Any], Any], argument: Any) -> Task:
    """Return a closure, pickled by value: workers need no ctrs, and Dask tracks no argument."""

    # The annotation is pickled too, so the alias `Outcome` would make the worker import ctrs.
    def run_simulator() -> tuple[Any, str, float, float]:
        start_time = time.time()
        try:
            return simulator(argument), "", start_time, time.time()
        except (Exception, SystemExit) as error:
            return math.nan, f"{type(error).__name__}: {error}", start_time, time.time()

    return run_simulator


class WorkerPool:
    """Runs each function synchronously in the calling thread."""

    def __init__(self, size: int, timeout: float | None) -> None:
        self._size, self._timeout = size, timeout
        self._threads = futures.ThreadPoolExecutor(size)
        self._closing = threading.Event()

    def get_size(self) -> int:
        """Return the number of trials to run at once."""
        return self._size

    def submit_task(self, task: Task) -> Future:
        future = Future()
        future.set_result(task())
        return future

    def submit_command(self, command: Command, trial: Trial) -> Future:
        """Run `command` from a thread: it starts its own processes, and enforces the timeout."""
        simulator = partial(command, timeout=self._timeout, is_cancelled=self._closing.is_set)
        return self._threads.submit(create_task(simulator, trial))

    def wait_for_next(self, running: list[Future]) -> Future | None:
        """Block until one of `running` finishes, and return it; or None if the pool has grown."""
        return _wait_for_first(running, None)

    def get_outcome(self, future: Future) -> Outcome:
        """Return the outcome of a finished task. Raises if the worker crashed."""
        return future.result()

    def close(self) -> None:
        """Shut down the pool, terminating running tasks where possible."""
        self._closing.set()
        self._threads.shutdown()


class _ThreadPool(WorkerPool):
    """Local threads. A function that times out is abandoned, as a thread cannot be killed."""

    def __init__(self, size: int, timeout: float | None, executor: futures.Executor) -> None:
        super().__init__(size, timeout)
        self._executor = executor

    def submit_task(self, task: Task) -> Future:
        timeout = self._timeout
        if timeout is None:
            return self._executor.submit(task)
        timeout_message = _format_timeout_message(timeout)

        def run_with_timeout() -> tuple[Any, str, float, float]:
            start_time = time.time()
            outcomes = [(math.nan, timeout_message, start_time, start_time + timeout)]
            thread = threading.Thread(target=lambda: outcomes.append(task()), daemon=True)
            thread.start()
            thread.join(timeout)
            return outcomes[-1]

        return self._executor.submit(run_with_timeout)

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        super().close()


class _DaskPool(_ThreadPool):
    """The threads of a Dask cluster, whose number may change. `n_jobs` is as in joblib."""

    def __init__(self, n_jobs: int, timeout: float | None, client: Any) -> None:
        super().__init__(1, timeout, client.get_executor(pure=False))
        self._n_jobs, self._client = n_jobs, client

    def get_size(self) -> int:
        if self._n_jobs > 0:
            return self._n_jobs
        # The size never decreases, so that restarting a worker does not change the trials.
        self._size = max(self._size, sum(self._client.nthreads().values()) + 1 + self._n_jobs)
        return self._size

    def submit_command(self, command: Command, trial: Trial) -> Future:
        simulator = partial(command, timeout=self._timeout, is_cancelled=_is_dask_task_cancelled)
        return self._executor.submit(create_task(simulator, trial))

    def wait_for_next(self, running: list[Future]) -> Future | None:
        size = self.get_size()
        while not (future := _wait_for_first(running, _CLUSTER_POLL_INTERVAL)):
            if self.get_size() > size:
                break
        return future


class _ProcessPool(WorkerPool):
    """One single-process executor per worker, so that a timeout kills only its own task."""

    def __init__(self, size: int, timeout: float | None) -> None:
        super().__init__(size, timeout)
        thread_count = str(max(1, joblib.cpu_count() // size))
        self._environment = {
            name: os.environ.get(name, thread_count) for name in _THREAD_LIMIT_VARIABLES
        }
        self._idle: list[Any] = []
        self._busy: dict[Future, Any] = {}
        self._start_times: dict[Future, float] = {}
        self._killed: dict[Future, Outcome] = {}
        # multiprocessing forbids a daemon, such as a `Pool` worker, to start processes that it
        # could orphan. These workers watch their parent, so the flag is cleared until `close`.
        self._was_daemon = multiprocessing.current_process().daemon
        multiprocessing.current_process().daemon = False

    def submit_task(self, task: Task) -> Future:
        if not self._idle:
            initializer = _create_parent_watchdog(os.getpid())
            self._idle.append(
                loky.ProcessPoolExecutor(1, initializer=initializer, env=self._environment)
            )
        executor = self._idle.pop()
        # Process startup and the simulator's imports do not count towards the timeout.
        warmup = executor.submit(callable, task) if self._timeout else None
        future = executor.submit(task)
        self._busy[future] = executor
        if warmup:
            warmup.add_done_callback(
                lambda _: self._start_times.setdefault(future, time.monotonic())
            )
        return future

    def wait_for_next(self, running: list[Future]) -> Future | None:
        timeout = self._timeout or math.inf
        while True:
            now = time.monotonic()
            oldest = min(running, key=lambda future: self._start_times.get(future, now))
            remaining = self._start_times.get(oldest, now) + timeout - now
            if future := _wait_for_first(running, min(max(remaining, 0), threading.TIMEOUT_MAX)):
                if future in self._busy:  # A Command has no executor.
                    self._idle.append(self._busy.pop(future))
                return future
            if remaining <= 0:
                message, end_time = _format_timeout_message(timeout), time.time()
                self._killed[oldest] = math.nan, message, end_time - timeout + remaining, end_time
                self._busy.pop(oldest).shutdown(kill_workers=True)
                return oldest

    def get_outcome(self, future: Future) -> Outcome:
        return self._killed.pop(future, None) or future.result()

    def close(self) -> None:
        super().close()
        for executor in self._busy.values():
            executor.shutdown(kill_workers=True)
        for executor in self._idle:
            executor.shutdown()
        multiprocessing.current_process().daemon = self._was_daemon


def create_pool(n_jobs: int | None, timeout: float | None) -> WorkerPool:
    """Create the pool specified by `n_jobs` and `joblib.parallel_config`."""
    if isinstance(n_jobs, bool | float | str):
        raise TypeError(f"n_jobs must be an integer or None; got {n_jobs!r}")
    if n_jobs == 0:
        raise ValueError("n_jobs must be positive, or negative to count from all workers; got 0")
    backend, configured_n_jobs = joblib.parallel.get_active_backend()
    if hasattr(backend, "client"):
        return _DaskPool(n_jobs or configured_n_jobs or -1, timeout, backend.client)
    size = max(1, joblib.effective_n_jobs(n_jobs))
    if size == 1 and timeout is None:
        return WorkerPool(size, timeout)
    if getattr(backend, "uses_threads", False):
        return _ThreadPool(size, timeout, futures.ThreadPoolExecutor(size))
    return _ProcessPool(size, timeout)


def _wait_for_first(running: list[Future], timeout: float | None) -> Future | None:
    done = futures.wait(running, timeout, futures.FIRST_COMPLETED).done
    return next(filter(done.__contains__, running), None)


def _is_dask_task_cancelled() -> bool:
    """Return whether the scheduler released the calling task, as it does when the client exits."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed")


def _create_parent_watchdog(parent_pid: int) -> Callable[[], None]:
    """Return an initializer that exits the worker when `parent_pid` dies, instead of hanging."""

    def watch_parent() -> None:
        # On Windows the parent may be a launcher, so its process id is not compared.
        while os.getppid() == parent_pid or os.name == "nt":
            time.sleep(0.5)
        os._exit(1)

    return lambda: threading.Thread(target=watch_parent, daemon=True).start()


def _format_timeout_message(timeout: float) -> str:
    return f"TimeoutError: no result after {timeout:g} s"
