"""A real Dask cluster on the loopback address. Import the `cluster` fixture into a test module."""

import os
import signal
from pathlib import Path

import joblib
import pytest


@pytest.fixture
def cluster(tmp_path):
    """Yield a Dask client with two worker processes, set as joblib's backend for the test.

    Workers cannot import test modules, so send them closures, lambdas or names from `ctrs`.
    """
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # Dask serves metrics over HTTP even with no dashboard: keep that on loopback too.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path / "dask",
        ) as workers,
        distributed.Client(workers) as client,
        joblib.parallel_config(backend="dask"),
    ):
        yield client


def create_worker_killer(marker: Path, after: int = 0):
    """Return a function for tasks to call, which kills its worker once, after `after` calls.

    Calls are counted across workers, in a file next to `marker`. `marker` is created when a worker
    is killed, so tests should assert that it exists. Outside a worker the function only raises.
    """

    def kill_once():
        from distributed import get_worker

        get_worker()
        with open(marker.with_suffix(".calls"), "ab") as call_log:
            call_log.write(b".")
            if call_log.tell() <= after:
                return
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

    return kill_once
