"""Test SIGKILL, a full disk, threads and forks: `python tests/stress/processes.py`."""

import copy
import multiprocessing
import os
import resource
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import ctrs

FORK = multiprocessing.get_context("fork")
Y = np.random.default_rng(0).uniform(-1, 1, 20_000)


def create_large_tree() -> ctrs.ContextTree:
    tree = ctrs.ContextTree((-1, 1), depth=16)
    tree.run(Y)
    return tree


def check_kill_during_save_leaves_file_intact(directory: Path) -> None:
    tree, path = create_large_tree(), directory / "killed.ctrs"
    ctrs.save(tree, path)

    def save_in_loop() -> None:
        while True:
            ctrs.save(tree, path)

    for delay in np.linspace(0.02, 0.3, 60):
        child = FORK.Process(target=save_in_loop)
        child.start()
        time.sleep(delay)
        child.kill()
        child.join()
        assert ctrs.load(path).predict() == tree.predict()


def check_full_disk_preserves_existing_file(directory: Path) -> None:
    tree, path = create_large_tree(), directory / "full.ctrs"
    ctrs.save(ctrs.RLS(), path)

    def save_with_file_size_limit() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            ctrs.save(tree, path)
        except OSError:
            os._exit(7)

    child = FORK.Process(target=save_with_file_size_limit)
    child.start()
    child.join()
    assert child.exitcode == 7
    assert isinstance(ctrs.load(path), ctrs.RLS)
    assert list(directory.iterdir()) == [path]


def check_concurrent_runs_are_rejected_or_serialized(_: Path) -> None:
    for model in (ctrs.Forecaster(), ctrs.ContextTree((-1, 1)), ctrs.RLS()):
        reference_model = copy.copy(model)

        def try_to_run(_: int, model: ctrs.streams.StreamModel = model) -> bool:
            try:
                model.run(Y[:500])
            except RuntimeError as error:
                if "another thread" not in str(error):
                    raise
                return False
            return True

        with ThreadPoolExecutor(4) as threads:
            accepted = sum(threads.map(try_to_run, range(400)))
        reference_model.run(np.tile(Y[:500], accepted))
        assert (model.steps, model.predict()) == (reference_model.steps, reference_model.predict())


def check_forked_workers_do_not_deadlock(_: Path) -> None:
    X = Y[:200, None]

    def fit_models() -> None:
        ctrs.run_many(ctrs.Forecaster(), Y.reshape(10, -1), n_jobs=2)
        ctrs.Kriging().fit(X, np.sin(X[:, 0])).predict(X)
        ctrs.WaveletRegressor().fit(X, np.sign(X[:, 0])).predict(X)

    fit_models()
    with ThreadPoolExecutor(1) as thread:
        background_run = thread.submit(ctrs.Forecaster().run, np.tile(Y, 50))
        children = [FORK.Process(target=fit_models) for _ in range(4)]
        for child in children:
            child.start()
        for child in children:
            child.join(120)
            child.kill()
        assert [child.exitcode for child in children] == [0] * 4
        background_run.result()


if __name__ == "__main__":
    for check in (
        check_kill_during_save_leaves_file_intact,
        check_full_disk_preserves_existing_file,
        check_concurrent_runs_are_rejected_or_serialized,
        check_forked_workers_do_not_deadlock,
    ):
        with tempfile.TemporaryDirectory() as temporary_directory:
            check(Path(temporary_directory))
        print(check.__name__.replace("_", " "), flush=True)
