"""Generated machines for tuning and testing `MultivariateDetector`, and faults to inject."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from training.detector_streams import Array, Rng

FAULT_LENGTH = 80


class Machine(NamedTuple):
    """Two arrays of shape (rows, channels), whose sum is the readings."""

    signal: Array  # NaN if the reading is missing.
    noise: Array

    @property
    def values(self) -> Array:
        return self.signal + self.noise


def generate_noise(rng: Rng, shape: tuple[int, ...]) -> Array:
    """Return AR(1) noise of unit variance. Each group of up to eight channels shares a factor."""
    factors = rng.normal(size=(shape[0], shape[1] // 8 + 1)).repeat(8, axis=1)[:, : shape[1]]
    shocks = np.sqrt(0.85) * factors + np.sqrt(0.15) * rng.normal(size=shape)
    coefficient = rng.choice([0.0, 0.5, 0.8])
    return np.asarray(lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], shocks, axis=0))


def generate_cycles(rng: Rng, shape: tuple[int, ...], period: float | None = None) -> Array:
    """Return sinusoids of unit amplitude and similar phases."""
    phases = 2 * np.pi * np.arange(shape[0])[:, None] / (period or rng.choice([24, 96, 288]))
    return np.sin(phases + rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.3, shape[1]))


def generate_stationary(rng: Rng, noise: Array) -> Machine:
    return Machine(np.full(noise.shape, 50.0), noise)


def generate_seasonal(rng: Rng, noise: Array) -> Machine:
    amplitudes = rng.uniform(3, 8, noise.shape[1])
    return Machine(50 + amplitudes * generate_cycles(rng, noise.shape), noise)


def generate_daily_load(rng: Rng, noise: Array) -> Machine:
    """Return minute data whose amplitude varies between days, and whose noise follows the load."""
    days = np.arange(len(noise)) / 1440
    knots = np.arange(days[-1] + 1)
    amplitudes = np.interp(days, knots, rng.normal(1, 0.1, len(knots)))
    load = amplitudes[:, None] * (1.2 + generate_cycles(rng, noise.shape, 1440))
    return Machine(20 * load, np.sqrt(load) * noise)


def generate_heavy_tails(rng: Rng, noise: Array) -> Machine:
    return generate_seasonal(rng, noise + 0.4 * rng.standard_t(3, noise.shape))


def generate_bursts(rng: Rng, noise: Array) -> Machine:
    """Return a machine on which every third channel has rare bursts of log-normal size."""
    bursts = (rng.random(noise.shape) < 0.002) * rng.lognormal(2.5, 0.5, noise.shape)
    bursts[:, np.arange(noise.shape[1]) % 3 != 1] = 0
    return Machine(generate_seasonal(rng, noise).signal + bursts, noise)


def generate_counts(rng: Rng, noise: Array) -> Machine:
    peak_rates = np.geomspace(300, 0.01, noise.shape[1])
    rates = peak_rates * (1.1 + generate_cycles(rng, noise.shape))
    return Machine(rates, rng.poisson(rates * np.exp(0.1 * noise)) - rates)


def generate_degenerate(rng: Rng, noise: Array) -> Machine:
    """Return a machine with collinear, binary, constant and quantized channels."""
    signal, noise = generate_seasonal(rng, noise.copy())
    for index in range(1, noise.shape[1]):
        match index % 6:
            case 1:
                signal[:, index], noise[:, index] = signal[:, index - 1], noise[:, index - 1]
            case 2:
                is_set = rng.random(len(noise)) < rng.choice([0.002, 0.02, 0.5])
                signal[:, index], noise[:, index] = is_set, 0
            case 3:
                signal[:, index], noise[:, index] = 7, 0
            case 4:
                signal[:, index], noise[:, index] = np.round(0.2 * noise[:, index]), 0
    return Machine(signal, noise)


def generate_regimes(rng: Rng, noise: Array) -> Machine:
    """Return a machine that switches between two operating modes at random times."""
    modes = (rng.random(len(noise)) < 1 / rng.choice([50, 300])).cumsum() % 2
    return Machine(rng.normal(50, 6, (2, noise.shape[1]))[modes], noise)


def generate_jobs(rng: Rng, noise: Array) -> Machine:
    """Return a machine with a periodic job whose start varies by two rows."""
    steps, period = np.arange(len(noise)), rng.choice([288, 720])
    phases = (steps + rng.integers(-2, 3, len(steps))[steps // period]) % period
    is_running = (phases > 100) & (phases < 120)
    return Machine(50 + np.outer(is_running, rng.uniform(5, 20, noise.shape[1])), noise)


def generate_drifts(rng: Rng, noise: Array) -> Machine:
    walks = rng.normal(0, 0.05, noise.shape).cumsum(axis=0)
    trends = np.outer(np.arange(len(noise)), rng.normal(0, 0.002, noise.shape[1]))
    return Machine(generate_seasonal(rng, noise).signal + walks + trends, noise)


def generate_counters(rng: Rng, noise: Array) -> Machine:
    """Return a machine on which every fourth channel accumulates, as disk usage does."""
    signal, noise = generate_seasonal(rng, noise.copy())
    increments = rng.random(noise[:, 1::4].shape) < np.geomspace(0.005, 1, signal[:, 1::4].shape[1])
    signal[:, 1::4], noise[:, 1::4] = increments.cumsum(axis=0), 0
    return Machine(signal, noise)


def generate_growth(rng: Rng, noise: Array) -> Machine:
    levels = np.exp(np.outer(np.arange(len(noise)), rng.uniform(0, 3e-4, noise.shape[1])))
    return Machine(100 * levels, levels * noise)


def generate_dropouts(rng: Rng, noise: Array) -> Machine:
    signal = generate_seasonal(rng, noise).signal
    return Machine(np.where(rng.random(noise.shape) < 0.2, np.nan, signal), noise)


def generate_outages(rng: Rng, noise: Array) -> Machine:
    """Return a wandering machine with long gaps in some or all of its channels."""
    signal = generate_daily_load(rng, noise).signal + 0.07 * noise.cumsum(axis=0)
    for start in range(1000, len(noise), 1500):
        is_missing = rng.random(noise.shape[1]) < rng.choice([0.3, 1])
        signal[start : start + rng.integers(20, 400), is_missing] = np.nan
    return Machine(signal, noise)


def generate_mixed_rates(rng: Rng, noise: Array) -> Machine:
    """Return a machine on which every second channel is sampled at a fifth of the rate."""
    signal = generate_seasonal(rng, noise).signal
    signal[np.arange(len(noise)) % 5 > 0, 1::2] = np.nan
    return Machine(signal, noise)


MACHINES: dict[str, Callable[[Rng, Array], Machine]] = {
    "stationary": generate_stationary,
    "seasonal": generate_seasonal,
    "daily load": generate_daily_load,
    "heavy tails": generate_heavy_tails,
    "bursts": generate_bursts,
    "counts": generate_counts,
    "degenerate": generate_degenerate,
    "regimes": generate_regimes,
    "jobs": generate_jobs,
    "drifts": generate_drifts,
    "counters": generate_counters,
    "growth": generate_growth,
    "dropouts": generate_dropouts,
    "outages": generate_outages,
    "mixed rates": generate_mixed_rates,
}

# Each maps the affected signal and noise, and the channels' standard deviations, to the new noise.
FAULTS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "spike": lambda _signal, noise, std: noise + 8 * std * (np.arange(len(noise)) < 3)[:, None],
    "level shift": lambda _signal, noise, std: noise + 4 * std,
    "ramp": lambda _signal, noise, std: noise + np.outer(np.linspace(0, 8, len(noise)), std),
    "more noise": lambda _signal, noise, _std: 4 * noise,
    "sign flip": lambda _signal, noise, _std: -noise,
    "drop to zero": lambda signal, _noise, _std: -np.nan_to_num(signal),
}


def generate_machine(rng: Rng, kind: str, row_count: int, channel_count: int) -> Machine:
    return MACHINES[kind](rng, generate_noise(rng, (row_count, channel_count)))


def inject_fault(rng: Rng, machine: Machine, fault: str, start: int) -> slice:
    """Modify up to a third of the noisy channels from row `start`. Return the changed rows."""
    std = machine.noise[start - 500 : start].std(axis=0)
    candidates = np.flatnonzero(std > 0.05 * std.max())  # A fault in a rare count can be invisible.
    channels = rng.choice(candidates, rng.integers(1, max(len(candidates) // 3, 1) + 1), False)
    block = slice(start, start + FAULT_LENGTH), channels
    noise = FAULTS[fault](machine.signal[block], machine.noise[block], std[channels])
    changed_rows = np.flatnonzero((noise != machine.noise[block]).any(axis=1))
    machine.noise[block] = noise
    return slice(start, start + int(changed_rows[-1]) + 1)
