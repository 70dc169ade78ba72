"""Journal durability under SIGKILL and concurrent processes."""

import contextlib
import itertools
import pickle
import signal
import sqlite3
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Pipe, get_context

import joblib
import numpy as np
import pytest
from study import helpers
from study.helpers import KRIGING, SIMULATORS, assert_same_trials, create_study, run_to_completion

from ctrs._core.locks import FileLock

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and fork")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.db"


def receive_message(pipe):
    assert pipe.poll(120)
    return pipe.recv()


def test_random_kills_neither_lose_nor_repeat_results(path):
    log, budget, kills = path.with_suffix(".log"), 300, 0
    for delay in np.random.default_rng(0).uniform(0, 0.04, 15):
        parent_pipe, child_pipe = Pipe()
        process = helpers.start_process(helpers.run_logged_study, path, log, child_pipe, budget)
        receive_message(parent_pipe)
        time.sleep(delay)
        process.kill()
        process.join()
        kills += process.exitcode == -signal.SIGKILL
    assert kills >= 3
    assert helpers.run_in_process(helpers.run_logged_study, path, log, child_pipe, budget) == 0

    told = set()
    for event, trial_id in map(str.split, log.read_text().splitlines()):
        assert trial_id not in told
        if event == "told":
            told.add(trial_id)
    assert_same_trials(
        create_study(path, budget=budget).history_,
        run_to_completion(create_study(budget=budget)).history_,
    )


def test_journal_resumes_after_kill_before_each_statement(tmp_path):
    settings = {"budget": 5, "runs": [([0.5], [1.0]), ([], [])]}
    expected = run_to_completion(create_study(**settings)).history_
    for statement_index in itertools.count():
        path = tmp_path / f"{statement_index}.db"
        code = helpers.run_in_process(helpers.kill_process_at_statement, path, statement_index)
        assert_same_trials(run_to_completion(create_study(path, **settings)).history_, expected)
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert statement_index > 30


def test_cokriging_history_is_reproduced_after_kills_in_simulator(path):
    for call in (3, 2, 2):
        assert (
            helpers.run_in_process(helpers.kill_process_in_simulator, path, call) == -signal.SIGKILL
        )
    resumed = create_study(path, model=KRIGING, budget=25)
    assert list(resumed.history_.status) == ["done"] * 7 + ["pending"]
    assert_same_trials(
        resumed.run(SIMULATORS).history_,
        create_study(model=KRIGING, budget=25).run(SIMULATORS).history_,
    )


def test_second_process_cannot_ask_until_lock_holder_exits(path):
    parent_pipe, child_pipe = Pipe()
    first = helpers.start_process(helpers.hold_lock, path, child_pipe)
    try:
        trial = receive_message(parent_pipe)
        second = create_study(path)
        assert second.pending_ == [trial]
        for rejected_call in (second.ask, lambda: second.run(SIMULATORS)):
            with pytest.raises(RuntimeError, match="another process"):
                rejected_call()
        second.tell(trial, 1.0)
    finally:
        first.kill()
        first.join()
    assert second.ask().id == 1


def test_close_releases_writer_lock(path):
    parent_pipe, child_pipe = Pipe()
    with create_study(path) as study:
        study.tell(study.ask(), 1.0)
    assert (
        helpers.run_in_process(
            helpers.run_logged_study, path, path.with_suffix(".log"), child_pipe, 30
        )
        == 0
    )
    assert receive_message(parent_pipe) is None
    assert study.spent_ == 1
    with pytest.raises(ValueError, match="closed"):
        study.ask()


def test_concurrent_tell_from_multiple_processes(path):
    study = create_study(path, budget=100)
    ids = [trial.id for trial in iter(study.ask, None)]
    processes = [
        helpers.start_process(helpers.tell_trials, path, ids[start::3]) for start in (0, 0, 1, 2)
    ]
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0] * 4
    assert list(study.history_.y) == ids
    assert study.spent_ == 100


def test_tell_raises_on_full_disk_and_keeps_result(path):
    parent_pipe, child_pipe = Pipe()
    assert helpers.run_in_process(helpers.tell_on_a_full_disk, path, child_pipe) == 0
    message, still_pending = receive_message(parent_pipe)
    assert "cannot use the journal" in message
    assert "tell(0, 1.0)" in message
    assert still_pending
    assert list(create_study(path).history_.y) == [1.0]


@pytest.mark.parametrize("lock_mode", ["DEFERRED", "EXCLUSIVE"])
def test_results_survive_locked_journal(path, monkeypatch, lock_mode):
    monkeypatch.setattr("ctrs.study.journal._BUSY_TIMEOUT", 0)
    study = create_study(path, costs=[1], budget=3)
    reader = sqlite3.connect(path, isolation_level=None, check_same_thread=False)

    def lock_journal():
        reader.execute(f"BEGIN {lock_mode}")
        reader.execute("SELECT * FROM runs").fetchall()

    with contextlib.closing(reader):
        barrier = threading.Barrier(2, lock_journal, timeout=60)
        with (
            joblib.parallel_config(backend="threading"),
            pytest.raises(OSError, match=r"locked.*tell\(\d, 2.5\), tell\(\d, 2.5\)"),
        ):
            study.run(lambda x: (barrier.wait(), 2.5)[1], n_jobs=2)
        reader.rollback()
        trial, outputs = study.ask(), {"y": 4.5}
        lock_journal()
        with pytest.raises(OSError, match=r"tell\(2, {'y': 4.5}, cost=0.5\)"):
            study.tell(trial, outputs, cost=0.5)
    outputs.clear()
    assert study.ask() is None
    assert list(create_study(path, costs=[1]).history_.y) == [2.5, 2.5, 4.5]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
@pytest.mark.parametrize("has_journal", [True, False])
def test_tell_in_child_process_reaches_journal_or_raises(path, start_method, has_journal):
    study = create_study(path if has_journal else None, model=None)
    trial = study.ask()
    with ProcessPoolExecutor(1, get_context(start_method)) as pool:
        error = pool.submit(study.tell, trial, 1.0).exception()
    if has_journal:
        assert (error, study.spent_) == (None, 1)
    else:
        assert "trial 0 would stay pending" in str(error)


def test_pickled_copy_in_other_process_accepts_only_its_own_trials(path, monkeypatch):
    study = create_study(path, budget=1, model=None)
    trial, pickled_study = study.ask(), pickle.dumps(study)
    monkeypatch.setattr("os.getpid", lambda: -1)
    study_copy = pickle.loads(pickled_study)
    with pytest.raises(RuntimeError, match=r"copy of a study.*study\.db"):
        study_copy.tell(trial, 1.0)
    assert study_copy.run(SIMULATORS).spent_ == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_does_not_hold_writer_lock(path):
    lock = FileLock(path)
    with get_context("fork").Pool(1) as pool:
        pool.apply(int)
        with pytest.raises(BlockingIOError):
            FileLock(path)
        lock.release()
        assert create_study(path).ask().id == 0
