"""Stress test of kriging serialisation: `python tests/stress/kriging_states.py [SECONDS [SEED]]`.

Each seed fits extreme data, adds samples, and checks for a bit-identical round trip at each step.
"""

import sys
import time
import warnings

import numpy as np

import ctrs
from ctrs._core.storage import from_bytes, to_bytes

EXTREMES = [0.0, 1.0, 1 + 1e-15, 5e-324, 1e-200, 1e-160, 1e100, -1e100]


def generate_extreme_values(rng, shape):
    """Return values that are uniform, tied, of mixed magnitudes, or at the allowed limits."""
    uniform = rng.random(shape)
    choices = [
        uniform,
        uniform,
        np.round(2 * uniform),
        uniform * rng.choice(EXTREMES),
        rng.choice(EXTREMES, shape),
        10.0 ** rng.uniform(-30, 30, shape),
        np.where(uniform < 0.1, rng.choice(EXTREMES), uniform),
    ]
    return choices[rng.integers(len(choices))]


def generate_samples(rng, count, input_count, output_count):
    X = generate_extreme_values(rng, (count, input_count))
    smooth = np.sin(X.sum(axis=1, keepdims=True) * rng.uniform(1, 9, output_count))
    choices = [smooth, np.exp(20 * smooth), smooth * rng.choice(EXTREMES)]
    return X, choices[rng.integers(3)] if rng.random() < 0.6 else generate_extreme_values(
        rng, smooth.shape
    )


def assert_round_trip(model):
    X = model.levels_[0].X
    expected = model.predict(X, return_std=True)
    assert np.isfinite(expected).all()
    assert np.array_equal(from_bytes(to_bytes(model)).predict(X, return_std=True), expected)


def run_seed(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 7]), rng.choice([1, 1, 1, 1, 1, 2, 70])
    sizes = rng.choice([1, 2, 3, 4, 9, 40], rng.integers(1, 4))
    noise = [rng.choice([None, None, None, 1e-300, 1e-3, 1e100]) for _ in sizes]
    model = ctrs.Cokriging().fit([generate_samples(rng, size, *shape) for size in sizes], noise)
    assert_round_trip(model)
    for level in rng.integers(len(sizes), size=2):
        new_samples = generate_samples(rng, rng.integers(1, 5), *shape)
        assert_round_trip(
            model.add(*new_samples, noise[level], level=level, retune=rng.random() < 0.5)
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    deadline = time.process_time() + (float(sys.argv[1]) if sys.argv[1:] else 60)
    seed = first_seed = int(sys.argv[2]) if sys.argv[2:] else 0
    while time.process_time() < deadline:
        try:
            run_seed(seed)
        except BaseException as error:
            error.add_note(f"to replay: python tests/stress/kriging_states.py 1 {seed}")
            raise
        seed += 1
    print(f"kriging states: {seed - first_seed} models saved and loaded")
