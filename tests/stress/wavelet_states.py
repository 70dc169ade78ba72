"""Serialization stress test: `python tests/stress/wavelet_states.py [SECONDS [SEED]]`.

Fits models to degenerate designs and outputs. Restored models must predict bit-identical values.
"""

import sys
import time
import warnings
from itertools import count

import numpy as np

import ctrs
from ctrs._core.storage import from_bytes, to_bytes

DESIGNS = [
    lambda X: X,
    lambda X: X,
    lambda X: X.round(1),
    lambda X: X.round(),
    lambda X: X**30,
    lambda X: X[:, :1] + 0 * X,
    lambda X: 1 + 1e-15 * X,
    lambda X: X * (np.arange(X.shape[1]) > 0),
    lambda X: np.vstack([X[1:], X[:1] + 1e9]),
]
OUTPUTS = [
    lambda t, rng: 0 * t,
    lambda t, rng: t,
    lambda t, rng: np.floor(5 * t),
    lambda t, rng: np.tanh(rng.choice([10, 30, 1e4]) * (t - 0.5)) + t,
    lambda t, rng: np.exp(60 * t),
    lambda t, rng: rng.poisson(0.05, len(t)),
    lambda t, rng: rng.standard_cauchy(len(t)),
    lambda t, rng: np.sin(9 * t) + rng.normal(0, np.where(t > 0.6, 1, 0.01)),
    lambda t, rng: (t > 0.5) + 1e-14 * rng.random(len(t)),
]


def fit_random_model(rng):
    dimensions, levels = rng.choice([1, 1, 2, 3]), []
    sizes = rng.choice([1, 2, 3, 5, 9, 20, 60, 160], rng.integers(1, 4))
    for n in np.sort(sizes)[::-1]:
        X = rng.random((n, dimensions))
        y = rng.choice(OUTPUTS)(X.mean(axis=1), rng) * rng.choice([1, 1, 1, 1e-300, 1e-150, 1e60])
        levels.append((rng.choice(DESIGNS)(X), y))
    basis = str(rng.choice(["auto"] * 6 + ["bell", "spike", "haar", "db4"]))
    settings = basis, rng.choice([0.05, 0.05, 1e-300, 0.999]), rng.choice([None, None, 0, 3])
    return ctrs.MultiFidelityWavelet(*settings).fit(levels)


def main(seconds=60.0, first_seed=0):
    warnings.simplefilter("ignore")
    failure_count = 0
    for seed in count(int(first_seed)):
        if time.process_time() > seconds:
            break
        try:
            model = fit_random_model(np.random.default_rng(seed))
            X = model.levels_[0].X
            expected = model.predict(X, True)
            assert np.isfinite(expected).all()
            assert np.array_equal(from_bytes(to_bytes(model)).predict(X, True), expected)
        except Exception as error:
            failure_count += 1
            print(f"seed {seed}: {error!r}")
    print(f"{seed - int(first_seed)} models, {failure_count} failures")
    return failure_count


if __name__ == "__main__":
    sys.exit(bool(main(*map(float, sys.argv[1:]))))
