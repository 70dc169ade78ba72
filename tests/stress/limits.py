"""Oversized input must be rejected quickly in bounded memory: `python tests/stress/limits.py`."""

import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ctrs

MAX_CPU_SECONDS = 1.0
MEMORY_LIMIT_BYTES = 3 << 30


def generate_samples(
    row_count: int, input_count: int = 1
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    X = np.random.default_rng(0).random((row_count, input_count))
    return X, np.sin(5 * X[:, 0])


def create_sparse_file(path: Path, prefix: bytes, size: int) -> Path:
    path.write_bytes(prefix)
    os.truncate(path, size)
    return path


def create_oversized_calls(directory: Path) -> dict[str, Callable[[], object]]:
    kriging = ctrs.Kriging().fit(*generate_samples(10))
    header = struct.pack("<8sIQQ", b"\x89CTRS\r\n\x1a", 1, 2**40 - 60, 0)
    oversized_file, false_length_file = (
        create_sparse_file(directory / "a", header, 2**36),
        create_sparse_file(directory / "b", header, 99),
    )
    return {
        "depth": lambda: ctrs.ContextTree((0, 1), depth=10**9),
        "order of a tree": lambda: ctrs.ContextTree((0, 1), order=10**9),
        "context": lambda: ctrs.ContextTree((0, 1), context=10**9),
        "order of RLS": lambda: ctrs.RLS(10**9),
        "season": lambda: ctrs.Forecaster(season=10**9),
        "number of seasons": lambda: ctrs.Forecaster(season=range(2, 10**12)),
        "memory": lambda: ctrs.Forecaster(memory=10**18),
        "horizon": lambda: ctrs.Forecaster().forecast(10**12),
        "covariates": lambda: ctrs.Forecaster().run(np.zeros(10), np.zeros((10, 100_000))),
        "points for kriging": lambda: ctrs.Kriging().fit(*generate_samples(1_000_000)),
        "points for cokriging": lambda: ctrs.Cokriging().fit(
            [generate_samples(100_000), generate_samples(20_000)]
        ),
        "dimensions for kriging": lambda: ctrs.Kriging().fit(*generate_samples(100, 10_000)),
        "levels": lambda: ctrs.Cokriging().fit([generate_samples(10)] * 1000),
        "joint covariance": lambda: kriging.covariance(generate_samples(1_000_000)[0]),
        "points for wavelets": lambda: ctrs.WaveletRegressor().fit(*generate_samples(3_000_000)),
        "dimensions for wavelets": lambda: ctrs.WaveletRegressor().fit(*generate_samples(1000, 4)),
        "dimensions of a study": lambda: ctrs.Study([(0, 1)] * 10_000, [1], 10),
        "size of a saved file": lambda: ctrs.load(oversized_file),
        "stated size of a saved file": lambda: ctrs.load(false_length_file),
    }


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    with tempfile.TemporaryDirectory() as temporary_directory:
        for module in ("Study", "WaveletRegressor"):  # Exclude import time from the measurements.
            getattr(ctrs, module)
        for name, call in create_oversized_calls(Path(temporary_directory)).items():
            start = time.process_time()
            try:
                call()
            except ValueError as error:
                print(f"{name}: {error}")
            else:
                raise AssertionError(f"{name} was not rejected")
            assert time.process_time() - start < MAX_CPU_SECONDS, f"rejecting {name} took too long"
        table = create_sparse_file(Path(temporary_directory, "huge.csv"), b"value\n1\n", 2**36)
        command = [sys.executable, "-m", "ctrs.cli", "forecast", table, "--horizon", "1"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=30)
        assert result.returncode != 0
        assert "limit" in result.stderr
        print(f"size of a CSV file: {result.stderr.strip()}")
