"""Forecasts must not contradict the data: `python tests/stress/extremes.py [SERIES_COUNT [SEED]]`.

Each series has one disturbance of random size and position. The sweep reports, by family and model,
the percentage of forecasts whose 99% interval misses by more than its own width. It omits forecasts
of values that no model could foresee: those at or beyond a jump that has not been observed yet.
"""

import sys
from collections import defaultdict

import numpy as np

import ctrs

LEVEL = 0.99
HORIZON = 6
ORIGIN_COUNT = 8
MAX_MISS_FRACTIONS = (0.005, 0.025)  # One-step and multi-step.
FAMILIES = ["shift", "spike", "outage", "growth", "zeros", "gap"]
MODELS = {
    "Forecaster": lambda y: ctrs.Forecaster(),
    "RLS": lambda y: ctrs.RLS(),
    "ContextTree": lambda y: ctrs.ContextTree((np.nanmin(y), np.nanmax(y)), combine="mean"),
}


def sample_log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def generate_signal(rng, length):
    """Return a positive series whose innovations have a standard deviation of 1."""
    autocorrelation, period = rng.choice([0, 0.5, 0.9]), rng.choice([7, 12, 24])
    noise = np.convolve(rng.normal(size=length), autocorrelation ** np.arange(60))[:length]
    season = rng.choice([0, 2, 6]) * np.sin(2 * np.pi * np.arange(length) / period)
    return sample_log_uniform(rng, 20, 300) + season + noise


def generate_case(rng, family):
    """Return a series, the index where its disturbance starts, and the indices of its jumps."""
    start, duration = (int(sample_log_uniform(rng, *bounds)) for bounds in [(30, 1500), (2, 200)])
    duration = {"spike": 1, "growth": min(duration, 30)}.get(family, duration)
    stop = start + duration
    y = generate_signal(rng, stop + 40)
    size = rng.choice([-1, 1]) * sample_log_uniform(rng, 3, 3000)
    jumps = [start]
    match family:
        case "shift" if rng.random() < 0.5:
            y[start:] *= sample_log_uniform(rng, 0.05, 20)
        case "shift":
            y[start:] += size
        case "spike":
            y[start] += size
        case "outage":
            y[start:stop] = size + (y[start:stop] if rng.random() < 0.5 else y[start - 1])
            jumps.append(stop)
        case "growth":
            y = y[: stop + HORIZON]
            y[start:] *= (1 + rng.uniform(0.01, 0.25)) ** np.arange(1, len(y) - start + 1)
        case "zeros":
            y[start:stop] = 0
            jumps.append(stop)
        case "gap":
            y[start:stop] = np.nan
    return sample_log_uniform(rng, 1e-3, 1e3) * y, start, jumps


def find_misses(intervals, y):
    """Return whether each observed value lies over one width outside its interval."""
    _, lower, upper = intervals
    tolerance = upper - lower + 1e-9 * np.abs(y)
    return (np.maximum(lower - y, y - upper) > tolerance)[~np.isnan(y)]


def evaluate_model(model, y, start, jumps, origins):
    """Return the misses of one-step intervals from `start` on, and of forecasts from `origins`."""
    model.run(y[:start])
    y_foreseeable = y.copy()
    y_foreseeable[jumps] = np.nan
    one_step, multi_step = [], []
    for begin, origin in zip([start, *origins], [*origins, len(y)], strict=True):
        intervals = model.run_intervals(y[begin:origin], level=LEVEL)
        one_step.extend(find_misses(intervals, y_foreseeable[begin:origin]))
        stop = min(origin + HORIZON, len(y), *(jump for jump in jumps if jump >= origin))
        if stop > origin:
            multi_step.extend(
                find_misses(model.forecast(stop - origin, level=LEVEL), y[origin:stop])
            )
    return one_step, multi_step


def run_sweep(series_count, seed):
    """Return the fractions of one-step and multi-step misses, by family and model."""
    misses = defaultdict(lambda: ([], []))
    for family_index, family in enumerate(FAMILIES):
        for index in range(series_count):
            rng = np.random.default_rng([seed, family_index, index])
            y, start, jumps = generate_case(rng, family)
            delays = [int(sample_log_uniform(rng, 1, 40)) for _ in range(ORIGIN_COUNT)]
            origins = np.unique(np.minimum(rng.choice(jumps, ORIGIN_COUNT) + delays, len(y) - 1))
            for name, create_model in MODELS.items():
                results = evaluate_model(create_model(y), y, start, jumps, origins)
                for total, result in zip(misses[family, name], results, strict=True):
                    total.extend(result)
    return {key: [np.mean(flags) for flags in pair] for key, pair in misses.items()}


if __name__ == "__main__":
    series_count = int(sys.argv[1]) if sys.argv[1:] else 200
    fractions = run_sweep(series_count, int(sys.argv[2]) if sys.argv[2:] else 0)
    print(f"{'one-step, multi-step':22}" + "".join(f"{name:>16}" for name in MODELS))
    for family in FAMILIES:
        cells = ("{:8.2%}{:8.2%}".format(*fractions[family, name]) for name in MODELS)
        print(f"{family:22}" + "".join(cells))
    one_step, multi_step = np.mean(list(fractions.values()), axis=0)
    print(f"extremes: {one_step:.2%} of one-step and {multi_step:.2%} of multi-step forecasts miss")
    sys.exit(int(np.greater([one_step, multi_step], MAX_MISS_FRACTIONS).any()))
