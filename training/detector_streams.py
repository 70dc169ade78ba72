"""Generated streams for tuning and testing `Detector`: healthy ones, and injected anomalies."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

type Array = NDArray[np.float64]
type Rng = np.random.Generator

MIN_ANOMALY_SPACING = 660  # in steps


def generate_sine(rng: Rng, length: int, period: float, amplitude: float) -> Array:
    wave = np.sin(2 * np.pi * np.arange(length) / period)
    return 100 + amplitude * wave + rng.normal(size=length)


def generate_growth(
    rng: Rng, factor: float, cycle_amplitude: float = 0, growth_steps: int = 2000
) -> Array:
    """Return 2,000 values with 1% noise, which grow by `factor` per step for `growth_steps`."""
    steps = np.arange(2000)
    cycle = 1 + cycle_amplitude * np.sin(2 * np.pi * steps / 24)
    level = 100 * factor ** np.minimum(steps, growth_steps)
    return np.asarray(level * cycle * (1 + 0.01 * rng.normal(size=2000)))


def generate_seasonal_counts(rng: Rng) -> Array:
    wave = np.sin(2 * np.pi * np.arange(6000) / 144)
    return rng.poisson(rng.uniform(10, 100) * (1 + 0.6 * wave)).astype(float)


def generate_office_counts(rng: Rng) -> Array:
    """Return 21 days of minute counts that are near 0 at night and at weekends."""
    days = np.arange(21 * 1440) / 1440
    activity = np.clip(np.sin(2 * np.pi * (days - 0.3)), 0, None) * (days % 7 < 5)
    return rng.poisson(0.02 + 30 * activity).astype(float)


def generate_clipped_gauge(rng: Rng) -> Array:
    """Return 21 days of a gauge that rests at 0 every night, with a varying daily peak."""
    wave = np.sin(2 * np.pi * np.arange(21 * 288) / 288)
    peaks = np.repeat(rng.uniform(45, 55, 21), 288)
    return np.clip(peaks * wave + rng.normal(size=len(wave)), 0, None)


def generate_jittered_job(rng: Rng) -> Array:
    """Return 20 days with a daily job whose start varies by two steps."""
    y = 20 + rng.normal(size=20 * 288)
    for start in 100 + 288 * np.arange(20) + rng.integers(-2, 3, 20):
        y[start : start + 12] += 40
    return y


def generate_irregular_wave(rng: Rng) -> Array:
    """Return a wave whose period varies by 5% from cycle to cycle."""
    periods = 100 * (1 + 0.05 * rng.normal(size=70))
    phase = np.interp(np.arange(6000), np.cumsum(periods) - periods[0], np.arange(70))
    return 100 + 20 * np.sin(2 * np.pi * phase) + rng.normal(size=6000)


def generate_pulses(rng: Rng) -> Array:
    """Return sharp pulses at slightly irregular intervals, as in an electrocardiogram."""
    onsets = np.zeros(8000)
    onsets[np.cumsum(rng.integers(85, 96, 83))] = 1
    pulse = np.r_[60 * np.hanning(9), -15 * np.hanning(7), np.zeros(10), 15 * np.hanning(25)]
    return 100 + np.convolve(onsets, pulse)[:8000] + rng.normal(size=8000)


def generate_autoregression(rng: Rng, coefficient: float) -> Array:
    return 100 + np.asarray(lfilter([1], [1, -coefficient], rng.normal(size=6000)))


HEALTHY_STREAMS: dict[str, Callable[[Rng], Array]] = {
    "short cycle": lambda rng: generate_sine(rng, 6000, rng.uniform(7, 300), 10),
    "daily cycle in minutes": lambda rng: generate_sine(rng, 7200, 1440, 50),
    "yearly cycle in days": lambda rng: generate_sine(rng, 2200, 365.25, 30),
    "growth": lambda rng: generate_growth(rng, 1.002),
    "decay": lambda rng: generate_growth(rng, rng.uniform(0.994, 0.999)),
    "growth with a cycle": lambda rng: generate_growth(rng, rng.uniform(1.001, 1.006), 0.3),
    "end of growth": lambda rng: generate_growth(rng, rng.uniform(1.001, 1.006), 0, 1000),
    "seasonal counts": generate_seasonal_counts,
    "office counts": generate_office_counts,
    "clipped gauge": generate_clipped_gauge,
    "jittered job": generate_jittered_job,
    "irregular wave": generate_irregular_wave,
    "pulses": generate_pulses,
    "sparse counts": lambda rng: rng.poisson(10 ** rng.uniform(-2, -0.3), 5000).astype(float),
    "correlated noise": lambda rng: generate_autoregression(rng, rng.uniform(0.5, 0.98)),
    "random walk": lambda rng: generate_autoregression(rng, 1),
    "heavy tails": lambda rng: 100 + rng.standard_t(rng.uniform(3, 5), 6000),
}

# Each maps (segment, noise standard deviation) to the anomalous segment, and has a maximum length.
ANOMALIES: dict[str, tuple[Callable[[Array, float], Array], int]] = {
    "spike": (lambda y, std: y + 9 * std, 2),
    "shift": (lambda y, std: y + 4 * std, 150),
    "small shift": (lambda y, std: y - 2 * std, 150),
    "ramp": (lambda y, std: y + np.linspace(0, 10 * std, len(y)), 150),
    "outage": (lambda y, _: 0 * y, 150),
    "stuck": (lambda y, _: 0 * y + y[0], 150),
    "noise": (lambda y, _: y + 3 * np.gradient(np.gradient(y)) + 2 * np.diff(y, prepend=y[0]), 150),
    "smoothing": (lambda y, _: y[0] + lfilter([0.2], [1, -0.8], y - y[0]), 150),
    "reversal": (lambda y, _: y[::-1], 150),
}


def inject_anomalies(rng: Rng, y: Array) -> tuple[Array, Array]:
    """Return a copy of `y` with different anomalies in its last two thirds, and their labels.

    The label is 0 for a normal value, else the 1-based index of the anomaly in `ANOMALIES`.
    """
    result, labels = y.copy(), np.zeros(len(y))
    anomalies = list(enumerate(ANOMALIES.values(), 1))
    spacing = max(MIN_ANOMALY_SPACING, 2 * len(y) // (3 * len(anomalies)))
    offsets = range(len(y) // 3, len(y) - spacing + 1, spacing)
    for offset, index in zip(offsets, rng.permutation(len(anomalies)), strict=False):
        label, (transform, max_length) = anomalies[index]
        start = offset + int(rng.integers(spacing // 3))
        span = slice(start, start + int(rng.integers(max_length // 2, max_length + 1)))
        noise_std = float(np.std(np.diff(y[start - 300 : start + 300]))) / np.sqrt(2)
        is_count = np.array_equal(y, y.round())
        segment = transform(y[span], max(noise_std, float(is_count)))
        result[span], labels[span] = segment.round().clip(0) if is_count else segment, label
    return result, labels
