"""Calibration of totals from `sample`: `python tests/stress/totals.py [SERIES_COUNT [SEED]]`.

For each family of series, it prints the service level of the total's 95% quantile and the coverage
of its 80% interval, by history length and horizon. Ties count as half.
"""

import sys

import numpy as np
from scipy.signal import lfilter

import ctrs

HISTORY_LENGTHS = [60, 250, 700]
HORIZONS = np.array([7, 28, 84])
PATH_COUNT = 200
FUTURE_COUNT = 40
SERVICE_LIMITS = (0.90, 0.99)


def generate_shocks(rng, length, draw):
    """Return one row per future. All rows share their first `length` values, the history."""
    history = np.tile(draw(rng, length), (FUTURE_COUNT, 1))
    return np.hstack([history, draw(rng, (FUTURE_COUNT, HORIZONS[-1]))])


def generate_series(rng, family, length):
    """Return one row per future, of which only the first row's history is used."""
    normals = generate_shocks(rng, length, lambda rng, size: rng.normal(size=size))
    shape, rate = normals.shape, np.exp(rng.uniform(np.log(0.2), np.log(5)))
    weekly_factor = np.resize(np.exp(rng.normal(0, 0.5, 7)), shape[1])
    match family:
        case "Poisson":
            return rng.poisson(rate, shape)
        case "negative binomial":
            return rng.poisson(rate * rng.gamma(0.7, 1 / 0.7, shape))
        case "lumpy":
            sizes = rng.gamma(rng.choice([2, 40]), 10, shape)
            return (rng.random(shape) < rng.uniform(0.07, 0.3)) * sizes.round(rng.choice([0, 3]))
        case "seasonal counts":
            return rng.poisson(2 * rate * weekly_factor, shape)
        case "drifting counts":
            log_level = rng.uniform(0.01, 0.04) * normals.cumsum(axis=1)
            return rng.poisson(2 * rate * np.exp(log_level))
        case "drifting level":
            return rng.uniform(0.03, 0.3) * normals.cumsum(axis=1) + rng.normal(size=shape)
        case "trend and season":
            trend = rng.normal(0, 0.05) * np.arange(shape[1])
            return 100 + trend + 4 * weekly_factor + normals
        case "autoregression":
            return lfilter([1], [1, -rng.uniform(-0.3, 0.9)], normals)
        case "random walk":
            return normals.cumsum(axis=1)


FAMILIES = [
    "Poisson",
    "negative binomial",
    "lumpy",
    "seasonal counts",
    "drifting counts",
    "drifting level",
    "trend and season",
    "autoregression",
    "random walk",
]


def measure_totals(rng, family, length):
    """Return the service level and the coverage at each horizon, for one series."""
    y, model = generate_series(rng, family, length), ctrs.Forecaster()
    model.run(y[0, :length])
    paths = model.sample(HORIZONS[-1], PATH_COUNT, seed=rng.integers(2**32))
    sampled, actual = (rows.cumsum(axis=1)[:, HORIZONS - 1] for rows in (paths, y[:, length:]))
    quantiles = np.quantile(sampled, [0.1, 0.9, 0.95], axis=0, method="weibull")
    below_lower, below_upper, service = np.heaviside(quantiles[:, None] - actual, 0.5).mean(axis=1)
    return service, below_upper - below_lower


def main(series_count=100, seed=0):
    rng, services = np.random.default_rng(seed), {}
    print(f"lengths {HISTORY_LENGTHS} by horizons {HORIZONS.tolist()}: service | coverage, in %")
    for family in FAMILIES:
        results = [
            np.mean([measure_totals(rng, family, length) for _ in range(series_count)], axis=0)
            for length in HISTORY_LENGTHS
        ]
        service, coverage = np.round(100 * np.swapaxes(results, 0, 1)).astype(int).reshape(2, -1)
        services[family] = np.mean(results, axis=(0, 2))[0]
        print(f"{family:18}{service} | {coverage}")
    worst = max(services, key=lambda family: abs(services[family] - 0.95))
    mean = np.mean(list(services.values()))
    print(f"totals: mean service {mean:.1%}; worst family {worst}, {services[worst]:.1%}")
    assert SERVICE_LIMITS[0] < services[worst] < SERVICE_LIMITS[1]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
