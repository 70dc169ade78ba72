"""Simulators, a minimal model, and the child processes that the study tests start."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import sqlite3
import time
from functools import partial

import joblib
import numpy as np
from sklearn.base import BaseEstimator

import ctrs
from ctrs.study import propose_space_filling


def simulate_high_fidelity(x):
    return (6 * x[0] - 2) ** 2 * np.sin(12 * x[0] - 4)


def simulate_low_fidelity(x):
    return simulate_high_fidelity(x) / 2 + 10 * x[0] - 10


SIMULATORS = [simulate_low_fidelity, simulate_high_fidelity]
KRIGING = ctrs.Cokriging("linear", "gaussian")  # Fixed link and kernel, so fits are fast.


class SpaceFillingModel(BaseEstimator):
    """A minimal custom model. It fits nothing, so it is fast."""

    def create_acquisition(self):
        return self

    def check(self, goal, dimensions, n_levels):
        pass

    def offers(self, state):
        return [propose_space_filling(state, level) for level in state.available_levels]

    def fit(self, levels):
        return levels


def create_study(path=None, **overrides):
    settings = {"bounds": [(0, 1)], "costs": [1, 4], "budget": 30, "model": SpaceFillingModel()}
    return ctrs.Study(**settings | overrides, path=path)


def run_to_completion(study, simulators=SIMULATORS):
    for trial in iter(study.ask, None):
        study.tell(trial, simulators[trial.level](trial.x))
    return study


def assert_same_trials(actual, expected):
    """Compare two histories, except for their start times and durations."""
    from pandas.testing import assert_frame_equal  # The child processes do not need pandas.

    times = ["start_time", "duration"]
    assert_frame_equal(actual.drop(columns=times), expected.drop(columns=times))


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def start_process(target, *arguments):
    """Start a process from a forkserver that has only preloaded the slow imports."""
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def run_in_process(target, *arguments):
    process = start_process(target, *arguments)
    process.join(120)
    return process.exitcode


def kill_current_process():
    os.kill(os.getpid(), signal.SIGKILL)


def append_log(log, text):
    with open(log, "a") as file:
        file.write(f"{text}\n")


def run_logged_study(path, log, ready, budget):
    ready.send(None)
    study = create_study(path, budget=budget)
    for trial in iter(study.ask, None):
        append_log(log, f"started {trial.id}")
        study.tell(trial, SIMULATORS[trial.level](trial.x))
        append_log(log, f"told {trial.id}")


def install_statement_kill_hook(statement_index):
    countdown = iter(range(statement_index))
    connect = sqlite3.connect

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(
            lambda _: next(countdown, None) is None and kill_current_process()
        )
        return connection

    sqlite3.connect = connect_with_trace


def kill_process_in_migration(path, bounds, options, statement_index):
    install_statement_kill_hook(statement_index)
    ctrs.Study(bounds, [1, 4], 30, path=path, **options)


def kill_process_at_statement(path, statement_index):
    """Run a short study, and SIGKILL the process before SQL statement `statement_index`."""
    install_statement_kill_hook(statement_index)
    run_to_completion(create_study(path, budget=5, runs=[([0.5], [1.0]), ([], [])]))


def kill_process_in_simulator(path, call_index):
    countdown = iter(range(call_index))

    def run_simulator_or_kill_process(simulator, x):
        return kill_current_process() if next(countdown, None) is None else simulator(x)

    create_study(path, model=KRIGING, budget=25).run(
        [partial(run_simulator_or_kill_process, simulator) for simulator in SIMULATORS]
    )


def hold_lock(path, ready):
    study = create_study(path)
    trial = study.ask()
    # Copying the lock file must not release the lock.
    shutil.copytree(path.parent, path.parent.with_suffix(".copy"))
    ready.send(trial)
    signal.pause()


def tell_trials(path, ids):
    study = create_study(path, budget=100)
    for trial_id in ids:
        study.tell(trial_id, float(trial_id))


def run_command(command, path, n_jobs):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
    multiprocessing.current_process().daemon = False  # joblib gives a daemon only one worker.
    with contextlib.suppress(KeyboardInterrupt):
        create_study(path, costs=[1], budget=1).run(command, n_jobs)


def run_command_on_dask(command, scheduler_address):
    from distributed import Client

    with Client(scheduler_address), joblib.parallel_config(backend="dask"):
        create_study(costs=[1], budget=1).run(command)


def run_with_timeout():
    study = create_study(costs=[1], budget=1).run(lambda x: os.getpid(), timeout=60)
    return study.best_.y != os.getpid(), multiprocessing.current_process().daemon


def tell_on_a_full_disk(path, report):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    study = create_study(path)
    trial, limits = study.ask(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        study.tell(trial, 1.0)
    except OSError as error:
        report.send((str(error), study.pending_ == [trial]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    study.close()
