"""Every saved model must load: `python tests/stress/round_trips.py [SECONDS [SEED]]`.

Stream models with extreme settings run on adversarial streams. After each segment the model is
saved and loaded, and the copy must resume bit-identically.
"""

import sys
import time

import numpy as np

import ctrs
from ctrs._core import storage

MAGNITUDES = [5e-324, 1e-300, 1e-160, 1e-100, 1e-12, 1e-3, 1, 1, 1, 1, 30, 1e6, 1e10, 1e50, 1e100]


def create_random_model(rng):
    magnitude = float(rng.choice(MAGNITUDES[1:]))
    factories = [
        ctrs.Forecaster,
        lambda: ctrs.Forecaster(rng.choice([2, 3, 7, 50], rng.integers(3)), memory=200_000),
        lambda: ctrs.RLS(rng.choice([0, 1, 8, 20]), rng.choice([0.01, 0.5, 0.99, 1])),
        lambda: ctrs.ContextTree(
            (-magnitude, magnitude),
            depth=rng.choice([0, 1, 6, 32]),
            order=rng.choice([0, 1, 3, 9]),
            context=rng.choice([1, 3]),
            ridge=rng.choice([1e-15, 0.01, 1e15]),
            learning_rate=[None, "doubling", 0.0, 1e100][rng.integers(4)],
            memory=rng.choice([10_000, 300_000]),
        ),
    ]
    return factories[rng.integers(4)]()


def generate_segment(rng, length, magnitude):
    t = np.arange(length)
    shapes = [
        lambda: np.ones(length),
        lambda: rng.integers(2, size=length),
        lambda: rng.random(length) < 0.02,
        lambda: rng.normal(size=length),
        lambda: rng.standard_cauchy(length),
        lambda: t,
        lambda: t % rng.integers(2, 9),
        lambda: np.exp(np.minimum(t * rng.normal() / rng.choice([1, 30]), 200)),
        lambda: rng.choice(MAGNITUDES, length),
        lambda: np.where(t % 2, rng.choice(MAGNITUDES), 0),
    ]
    with np.errstate(over="ignore"):
        values = shapes[rng.integers(len(shapes))]() * magnitude * rng.choice([-1, 1])
    values = np.clip(values + rng.choice([0, 0, magnitude, 1]), -1e100, 1e100)
    return np.where(rng.random(length) < rng.choice([0, 0, 0, 0.5, 1]), np.nan, values)


def check_seed(seed):
    rng = np.random.default_rng(seed)
    model, n_inputs, magnitude = (
        create_random_model(rng),
        rng.choice([0, 0, 1, 3]),
        rng.choice(MAGNITUDES),
    )
    for _ in range(8):
        reloaded = storage.from_bytes(storage.to_bytes(model))
        length = rng.choice([1, 2, 3, 10, 100, 1000, 6000], p=[0.2, 0.2, 0.2, 0.2, 0.1, 0.08, 0.02])
        magnitude = rng.choice(MAGNITUDES) if rng.random() < 0.3 else magnitude
        y, *inputs = (generate_segment(rng, length, magnitude) for _ in range(1 + n_inputs))
        X = np.transpose(inputs) if inputs else None
        intervals = model.run_intervals(y, X)
        assert np.isfinite(intervals).all()
        np.testing.assert_array_equal(intervals, reloaded.run_intervals(y, X))
    storage.from_bytes(storage.to_bytes(model))


if __name__ == "__main__":
    deadline = time.process_time() + (float(sys.argv[1]) if sys.argv[1:] else 60)
    first_seed = seed = int(sys.argv[2]) if sys.argv[2:] else time.time_ns()
    while time.process_time() < deadline:
        try:
            check_seed(seed)
        except BaseException as error:
            error.add_note(f"to replay: python tests/stress/round_trips.py 1 {seed}")
            raise
        seed += 1
    print(f"round trips: {seed - first_seed} models")
