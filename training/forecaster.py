"""Optimize `Forecaster`'s constants: `python -m training.forecaster [GENERATIONS]`.

An evolution strategy starts from src/models/forecaster/tuning.rs, and minimizes the mean log of the
one-step squared error on synthetic series. The file is rewritten only if the improvement on
held-out synthetic series exceeds two standard errors.
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy.special import expit, logit

from training.horizon.series import generate_series

type Array = NDArray[np.float64]

ROOT = Path(__file__).parents[1]
TUNING_PATH = ROOT / "src/models/forecaster/tuning.rs"
CONSTANT_PATTERN = re.compile(r"^    (\w+) = ([\d.]+);$", re.MULTILINE)
# These constants trade speed for accuracy, so optimizing accuracy alone would slow the model.
EXCLUDED_PATTERN = re.compile(r"depth|interval|thinning|stride|regime_change|long_run|network_gain")

GENERATIONS, PAIR_COUNT = 50, 8
PERTURBATION_STD, STEP_SIZE = 0.15, 0.1  # Both values are in log or logit units of the constants.
SERIES_COUNT, VALIDATION_SERIES_COUNT, MAX_LENGTH, WARM_UP = 60, 400, 6000, 100

# The constants are read once per process, so each candidate set runs in a subprocess.
SCORE_SCRIPT = f"""
import sys, numpy as np, _native
for y in np.load(sys.argv[1]).values():
    errors = (_native.Forecaster().run(y) - y)[{WARM_UP}:]
    print(np.log(np.mean(errors**2) / np.var(y) + 1e-6))
"""


def build_native_module(directory: Path) -> None:
    """Build a native module in `directory` that reads its constants from the environment."""
    command = "cargo rustc --release --lib --crate-type cdylib --features python,tuning"
    environment = os.environ | {"PYO3_BUILD_EXTENSION_MODULE": "1", "PYO3_PYTHON": sys.executable}
    target = ROOT / "target/tuning"
    subprocess.run(
        [*command.split(), "--target-dir", target], cwd=ROOT, env=environment, check=True
    )
    module = directory / f"_native{sysconfig.get_config_var('EXT_SUFFIX')}"
    module.write_bytes((target / "release/libctrs.so").read_bytes())


def write_series(path: Path, seed: int, count: int) -> Path:
    rng = np.random.default_rng(seed)
    series: list[Array] = []
    while len(series) < count:
        values = generate_series(rng)[1].values[:MAX_LENGTH].astype(float)
        if len(values) >= 3 * WARM_UP and values.std() > 0:
            series.append(values)
    np.savez(path, *series)
    return path


def compute_losses(constants: dict[str, float], series_path: Path) -> Array:
    environment = os.environ | {f"CTRS_{name}": str(value) for name, value in constants.items()}
    command = [sys.executable, "-c", SCORE_SCRIPT, series_path.name]
    return np.array(
        subprocess.check_output(command, cwd=series_path.parent, env=environment).split(), float
    )


def perturb_constants(initial: dict[str, float], shifts: Array) -> dict[str, float]:
    """Apply `shifts` in logit space to constants below 1, and in log space to the others."""
    return {
        name: float(expit(logit(value) + shift) if value < 1 else value * np.exp(shift))
        for (name, value), shift in zip(initial.items(), shifts, strict=True)
    }


def optimize_constants(
    initial: dict[str, float], directory: Path, generations: int
) -> dict[str, float]:
    """Run gradient descent with antithetic gradient estimates, on new series per generation."""
    rng, centre = np.random.default_rng(0), np.zeros(len(initial))
    for generation in range(generations):
        series_path = write_series(directory / "search.npz", 1 + generation, SERIES_COUNT)
        directions = rng.standard_normal((PAIR_COUNT, len(initial)))
        points = centre + PERTURBATION_STD * np.r_[directions, -directions]
        jobs = (
            delayed(compute_losses)(perturb_constants(initial, point), series_path)
            for point in points
        )
        losses = np.mean(Parallel(-1, prefer="threads")(jobs), axis=1)
        loss_plus, loss_minus = losses.reshape(2, PAIR_COUNT)
        centre -= (
            STEP_SIZE
            * (loss_plus - loss_minus)
            @ directions
            / (PAIR_COUNT * np.std(loss_plus - loss_minus))
        )
        print(f"generation {generation + 1}: {np.mean([loss_plus, loss_minus]):.4f}", flush=True)
    return {
        name: float(f"{value:.3g}") for name, value in perturb_constants(initial, centre).items()
    }


def main(generations: int = GENERATIONS) -> None:
    source = TUNING_PATH.read_text()
    initial = {
        name: float(value)
        for name, value in CONSTANT_PATTERN.findall(source)
        if not EXCLUDED_PATTERN.search(name)
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        build_native_module(directory)
        optimized = optimize_constants(initial, directory, generations)
        series_path = write_series(directory / "validation.npz", 0, VALIDATION_SERIES_COUNT)
        gains = compute_losses(initial, series_path) - compute_losses(optimized, series_path)
    standard_error = gains.std() / np.sqrt(len(gains))
    print(f"the squared error falls by {gains.mean():.2%} ± {standard_error:.2%}")
    if gains.mean() > 2 * standard_error:
        TUNING_PATH.write_text(
            CONSTANT_PATTERN.sub(
                lambda match: f"    {match[1]} = {optimized.get(match[1], match[2])};", source
            )
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
