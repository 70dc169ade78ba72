"""Sweep the outage rule: outages must stop `run` quickly, and failing regions must not stop it."""

import itertools
import math
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from study.helpers import create_study

FAILING_FRACTIONS = [0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95]


def create_random_study(rng: np.random.Generator, trial_count: int):
    """Return a study, and the options of `run`."""
    costs = [1, 2][: rng.integers(1, 3)]
    bounds, seed = [(0, 1)] * rng.integers(1, 6), int(rng.integers(1000))
    options = {"n_jobs": int(rng.integers(1, 6)), "asynchronous": bool(rng.integers(2))}
    return create_study(bounds=bounds, costs=costs, budget=trial_count, seed=seed), options


def count_outage_failures(rng: np.random.Generator) -> int:
    """Return the number of failed calls before `run` raises."""
    study, options = create_random_study(rng, 200)
    success_count, call_indices = int(rng.integers(1, 15)), itertools.count()

    def simulate_trial(x):
        return 1.0 if next(call_indices) < success_count else math.nan

    try:
        study.run([simulate_trial] * len(study.costs), **options)
    except RuntimeError:
        return next(call_indices) - success_count
    raise AssertionError("the outage did not stop run")


def run_with_failing_region(rng: np.random.Generator, fraction: float) -> tuple[bool, int]:
    """Return whether `run` stopped, and its number of control trials."""
    study, options = create_random_study(rng, 40)
    dimension_count = len(study.bounds)
    # The simulator succeeds in a random slab or box, whose volume is 1 - fraction.
    axis_count = rng.choice([1, dimension_count])
    width = (1 - fraction) ** (1 / axis_count)
    lower = rng.uniform(0, 1 - width, axis_count)

    def simulate_trial(x):
        return 1.0 if np.all(abs(x[:axis_count] - lower - width / 2) <= width / 2) else math.nan

    try:
        study.run([simulate_trial] * len(study.costs), **options)
    except RuntimeError:
        return True, 0
    return False, int(study.history_.filter(regex="^x|level").duplicated().sum())


if __name__ == "__main__":
    count, rng = int(sys.argv[1]) if len(sys.argv) > 1 else 20, np.random.default_rng(0)
    warnings.filterwarnings("ignore", ".*of the trials failed")
    with joblib.parallel_config(backend="threading"):
        failure_counts = [count_outage_failures(rng) for _ in range(3 * count)]
        print(f"outages: {np.mean(failure_counts):.1f} failures, at most {max(failure_counts)}")
        for fraction in FAILING_FRACTIONS:
            stopped, control_counts = np.transpose(
                [run_with_failing_region(rng, fraction) for _ in range(count)]
            )
            print(
                f"region of {fraction:.0%}: {stopped.sum()} of {count} stopped; "
                f"{control_counts.mean():.1f} control trials, at most {control_counts.max()}"
            )
