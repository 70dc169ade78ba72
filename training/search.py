"""A coordinate search over the constants in a `define_tuning!` block."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from training.detector_streams import Array
from training.forecaster import CONSTANT_PATTERN, build_native_module

STEP_FACTOR = 1.25

type Constants = dict[str, float]


def compute_utilities(constants: Constants, script: str, data_path: Path) -> Array:
    """Run `script`, which prints a utility per problem. Constants are read once per process."""
    environment = os.environ | {f"CTRS_{name}": str(value) for name, value in constants.items()}
    command = [sys.executable, "-c", script, data_path.name]
    output = subprocess.check_output(command, cwd=data_path.parent, env=environment)
    return np.array(output.split(), float)


def is_significant(gains: Array) -> bool:
    return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))


def optimize_constants(
    constants: Constants, script: str, data_path: Path, rounds: int
) -> Constants:
    """Scale each constant up and down in turn, and keep each significant improvement."""
    utilities = compute_utilities(constants, script, data_path)
    for name in rounds * list(constants):
        candidates = [
            constants | {name: float(f"{constants[name] * factor:.3g}")}
            for factor in (STEP_FACTOR, 1 / STEP_FACTOR)
        ]
        results = Parallel(-1, prefer="threads")(
            delayed(compute_utilities)(candidate, script, data_path) for candidate in candidates
        )
        gains = [result - utilities for result in results]
        print(f"{name}: up {gains[0].mean():+.4f}, down {gains[1].mean():+.4f}", flush=True)
        best = int(gains[1].mean() > gains[0].mean())
        if is_significant(gains[best]):
            constants, utilities = candidates[best], results[best]
    return constants


def tune_constants(
    tuning_path: Path,
    script: str,
    write_problems: Callable[[Path, range], Path],
    search_seeds: range,
    validation_seeds: range,
    rounds: int,
) -> None:
    """Rewrite `tuning_path` if the gain on the validation problems exceeds two standard errors."""
    source = tuning_path.read_text()
    initial = {name: float(value) for name, value in CONSTANT_PATTERN.findall(source)}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        build_native_module(directory)
        search_path = write_problems(directory / "search.npz", search_seeds)
        optimized = optimize_constants(initial, script, search_path, rounds)
        path = write_problems(directory / "validation.npz", validation_seeds)
        before, after = (compute_utilities(item, script, path) for item in (initial, optimized))
    gains = after - before
    print(f"the utility rises by {gains.mean():.4f} ± {gains.std() / np.sqrt(len(gains)):.4f}")
    if is_significant(gains):
        tuning_path.write_text(
            CONSTANT_PATTERN.sub(lambda match: f"    {match[1]} = {optimized[match[1]]};", source)
        )
