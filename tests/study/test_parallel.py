"""Simulators on threads, on processes and on a Dask cluster."""

import contextlib
import math
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import pandas as pd
import pytest
from cluster import cluster, create_worker_killer  # noqa: F401
from study import helpers
from study.helpers import KRIGING, SIMULATORS, assert_same_trials, create_study


def create_simulators(on_call=lambda: None):
    """Return closures, which are pickled by value for the workers."""

    def create_simulator(scale):
        def simulate_trial(x):
            on_call()
            return scale * math.sin(9 * x[0]) + x[0]

        return simulate_trial

    return [create_simulator(0.5), create_simulator(1.0)]


def run_on_threads(study, functions):
    with joblib.parallel_config(backend="threading"):
        return study.run(functions, n_jobs=2)


def test_trials_run_concurrently():
    barrier = threading.Barrier(2, timeout=30)
    study = run_on_threads(create_study(costs=[1, 1], budget=10), create_simulators(barrier.wait))
    assert list(study.history_.status) == ["done"] * 10


def test_result_is_persisted_while_other_trial_runs(tmp_path):
    path, first_call_lock = tmp_path / "study.db", threading.Lock()

    def simulate_trial(x):
        deadline = time.monotonic() + 30
        if first_call_lock.acquire(blocking=False):
            while not create_study(path, costs=[1]).spent_:
                assert time.monotonic() < deadline
                time.sleep(0.01)
        return 1.0

    study = run_on_threads(create_study(path, costs=[1], budget=2), simulate_trial)
    assert list(study.history_.status) == ["done"] * 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_process_and_thread_histories_match(backend):
    parent_pid = os.getpid()
    subprocess_simulators = create_simulators(lambda: 1 / (os.getpid() - parent_pid))
    with joblib.parallel_config(backend=backend):
        study = create_study(budget=12).run(subprocess_simulators, n_jobs=2)
    assert_same_trials(
        study.history_, run_on_threads(create_study(budget=12), create_simulators()).history_
    )


def test_worker_process_does_not_import_ctrs():
    study = create_study(costs=[1], budget=1).run(lambda x: "ctrs" in sys.modules, timeout=60)
    assert study.best_.y == 0


def test_trial_stays_pending_after_worker_crash():
    study = create_study()
    with pytest.raises(RuntimeError, match="terminated"):
        study.run(create_simulators(lambda: os._exit(1)), n_jobs=2)
    assert (len(study.pending_), study.spent_) == (2, 0)
    assert study.run(SIMULATORS).spent_ == 30
    assert study.pending_ == []


def test_worker_crash_preserves_other_results(tmp_path):
    def simulate_trial(x):
        try:
            (tmp_path / "first").touch(exist_ok=False)
        except FileExistsError:
            os._exit(1)
        time.sleep(2)
        return 1.0

    study = create_study(costs=[1], budget=2)
    with pytest.raises(RuntimeError, match="terminated"):
        study.run(simulate_trial, n_jobs=2)
    assert sorted(study.history_.status) == ["done", "pending"]


@pytest.mark.skipif(os.name == "nt", reason="an orphan's parent pid does not change on Windows")
def test_workers_exit_when_parent_is_killed():
    script = (
        "import ctrs, os; ctrs.Study([(0, 1)], [1], 1)"
        ".run(lambda x: os.kill(os.getppid(), 9), timeout=60)"
    )
    # The pipes close only when every process that inherited them has ended.
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode
        == -9
    )


def create_blocking_simulator(directory):
    """The first call blocks until five others finish, which requires asynchronous scheduling."""

    def simulate_trial(x):
        try:
            (directory / "first").touch(exist_ok=False)
        except FileExistsError:
            (directory / str(x[0])).touch()
            return 1.0
        deadline = time.monotonic() + 60
        while len(os.listdir(directory)) < 6:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return 2.0

    return simulate_trial


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_asynchronous_workers_do_not_block_on_slow_trial(tmp_path, backend):
    with joblib.parallel_config(backend=backend):
        study = create_study(costs=[1], budget=6).run(
            create_blocking_simulator(tmp_path), 2, asynchronous=True
        )
    assert sorted(study.history_.y) == [1] * 5 + [2]


@pytest.mark.usefixtures("cluster")
def test_dask_supports_asynchronous_trials_and_timeout(tmp_path):
    study = create_study(costs=[1], budget=6).run(
        create_blocking_simulator(tmp_path), asynchronous=True
    )
    assert sorted(study.history_.y) == [1] * 5 + [2]
    study.budget = 7
    assert study.run(lambda x: "ctrs.study" in sys.modules, timeout=60).history_.y[6] == 0
    study.budget = 10
    with pytest.raises(RuntimeError, match=r"3 of the trials failed.*no result after 0.05 s"):
        study.run(lambda x: time.sleep(60), timeout=0.05)


def test_timeout_kills_subprocess_and_study_continues(tmp_path):
    psutil, marker = pytest.importorskip("psutil"), tmp_path / "pid"

    def simulate_trial(x):
        if not marker.exists():
            with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]) as command:
                marker.write_text(str(command.pid))
        return 1.0

    with pytest.warns(RuntimeWarning, match="TimeoutError"):
        study = create_study(costs=[1], budget=3).run(simulate_trial, timeout=2)
    assert list(study.history_.status) == ["failed", "done", "done"]
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(marker.read_text())).status() == psutil.STATUS_ZOMBIE


def test_timeout_uses_separate_process_inside_pool_worker():
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        assert pool.apply(helpers.run_with_timeout) == (True, True)


@pytest.fixture
def threaded_cluster(tmp_path):
    """Yield a loopback Dask cluster in this process, with one worker of three threads."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=3,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path / "dask",
        ) as workers,
        distributed.Client(workers),
        joblib.parallel_config(backend="dask"),
    ):
        yield workers


@pytest.mark.usefixtures("threaded_cluster")
def test_n_jobs_limits_trials_on_dask():
    history = create_study(costs=[1], budget=6).run(lambda x: time.sleep(0.1) or 1, 2).history_
    end_times = history.start_time + pd.to_timedelta(history.duration, "s")
    assert (history.start_time[2:].array >= end_times[:-2].array).all()


def test_dask_workers_that_join_during_run_get_trials(tmp_path, threaded_cluster):
    directory = tmp_path / "started"
    directory.mkdir()

    def simulate_trial(x):
        (directory / str(x[0])).touch()
        helpers.wait_until(lambda: len(os.listdir(directory)) == 6)
        return 1.0

    def add_worker():
        helpers.wait_until(lambda: len(os.listdir(directory)) == 3)
        threaded_cluster.scale(2)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(add_worker)
        study = create_study(costs=[1], budget=6).run(simulate_trial, asynchronous=True)
    assert list(study.history_.status) == ["done"] * 6


@pytest.mark.usefixtures("cluster")
def test_killed_dask_worker_does_not_change_history(tmp_path):
    marker = tmp_path / "killed"
    study = create_study(tmp_path / "study.db", model=KRIGING)
    study.run(create_simulators(create_worker_killer(marker, after=7)))
    assert marker.exists()
    assert_same_trials(
        study.history_, run_on_threads(create_study(model=KRIGING), create_simulators()).history_
    )
