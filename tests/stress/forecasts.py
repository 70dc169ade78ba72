"""Every state must give a valid forecast: `python tests/stress/forecasts.py [SECONDS [SEED]]`.

Stream models run on adversarial streams, with lengths near the thresholds that switch methods.
Means, quantiles and sample paths must be finite, ordered, within bounds and mutually consistent.
"""

import sys
import time

import numpy as np
from numpy.testing import assert_array_equal
from round_trips import MAGNITUDES, create_random_model, generate_segment

import ctrs
from ctrs._core import storage

PERIODS = [2, 2.2, 2.5, 2.6, 3, 3.5, 5, 7, 12, 17.49, 24, 52, 168, 365, 365.25, 1440, 9000, 100_000]
LEVELS = [0.001, 0.004, 0.05, 0.3, 0.45, 0.5, 0.55, 0.8, 0.95, 0.997, 0.999]


def create_random_forecaster(rng):
    seasons = [rng.choice([rng.choice(PERIODS), rng.uniform(2, 40)]) for _ in range(3)]
    seasons = [None, [], seasons[:1], seasons[:2], seasons][rng.integers(5)]
    bounds = [None, None, None, (0, None), (None, 0), (-0.5, 2.5), (1e6, 1e7)][rng.integers(7)]
    memory = 20_000_000 if max(seasons or [0]) > 1000 else rng.choice([250_000, 4_000_000])
    return ctrs.Forecaster(seasons, bounds=bounds, search=rng.random() < 0.2, memory=memory)


def sample_length(rng, periods):
    """Sample a segment length, often near the minimum that one of `periods` requires."""
    if periods and rng.random() < 0.7:
        cycles = rng.choice([1, 1.125, 1.3, 2, 3, 4, 7 * 1.3])
        return min(int(cycles * rng.choice(periods)) + rng.integers(5), 12_000)
    return int(np.exp(rng.uniform(0, rng.choice([3, 6, 6, 9]))))


def generate_stream(rng, length, magnitude, periods):
    y = generate_segment(rng, length, magnitude)
    if rng.random() < 0.5:
        wave = np.sin(2 * np.pi * np.arange(length) / rng.choice(periods or PERIODS))
        y = np.clip(y + magnitude * rng.choice([1, 10]) * wave, rng.choice([0, -1e100]), 1e100)
    if rng.random() < 0.2:
        start, stop = np.sort(rng.integers(length + 1, size=2))
        y[start:stop] = np.nan
    return y


def check_forecasts(model, horizon, X):
    mean, lower, upper = model.forecast(horizon, X)
    quantiles, paths = model.quantiles(horizon, LEVELS, X), model.sample(horizon, 3, X)
    assert all(np.isfinite(array).all() for array in (mean, lower, upper, quantiles, paths))
    # Clamping would hide a NaN from the network, so check its rows directly.
    assert np.isfinite(model._compute_network_rows(horizon, sorted({0, horizon - 1}), X)).all()
    assert (lower <= upper).all()
    assert (np.diff(quantiles) >= 0).all()
    if not isinstance(model, ctrs.Forecaster):
        assert mean[0] == model.predict(None if X is None else X[0])
    elif model.bounds:
        for array in (mean, lower, upper, quantiles, paths):
            assert_array_equal(array, np.clip(array, *model.bounds))
    if X is None:
        reloaded, start = storage.from_bytes(storage.to_bytes(model)), 1 + horizon // 3
        assert_array_equal(reloaded.forecast(start), [mean[:start], lower[:start], upper[:start]])


def check_seed(seed):
    rng = np.random.default_rng(seed)
    model = create_random_forecaster(rng) if rng.random() < 0.7 else create_random_model(rng)
    periods = getattr(model, "periods", [])
    fits_max_inputs = getattr(model, "memory", 0) > 1e6 and max(periods or [0]) < 1e4
    n_inputs = rng.choice([0, 0, 0, 1, 3, 64 if fits_max_inputs else 2])
    magnitude = rng.choice(MAGNITUDES) if rng.random() < 0.4 else 1

    def generate_inputs(length):
        columns = [
            generate_segment(rng, length, rng.choice([magnitude, 1])) for _ in range(n_inputs)
        ]
        return np.transpose(columns) if columns else None

    for segment_index in range(4):
        length = min(sample_length(rng, [] if segment_index else periods), 20_000 // (1 + n_inputs))
        y, X = generate_stream(rng, length, magnitude, periods), generate_inputs(length)
        if n_inputs and rng.random() < 0.5:
            y = np.clip(y + 3 * np.nan_to_num(X[:, 0]), -1e100, 1e100)
        model.run(y, X)
        horizon = rng.choice([1, 2, 17, 50, 400, 100_000], p=[0.1, 0.2, 0.3, 0.3, 0.0995, 0.0005])
        check_forecasts(model, horizon, generate_inputs(horizon))
        magnitude = rng.choice(MAGNITUDES) if rng.random() < 0.1 else magnitude


if __name__ == "__main__":
    deadline = time.process_time() + (float(sys.argv[1]) if sys.argv[1:] else 60)
    first_seed = seed = int(sys.argv[2]) if sys.argv[2:] else time.time_ns()
    while time.process_time() < deadline:
        try:
            check_seed(seed)
        except BaseException as error:
            error.add_note(f"to replay: python tests/stress/forecasts.py 1 {seed}")
            raise
        seed += 1
    print(f"forecasts: {seed - first_seed} models")
