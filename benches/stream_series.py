"""Benchmark series: real data that ship in installable packages, and generated series."""

from collections.abc import Callable, Iterator

import numpy as np
import pywt
from matplotlib.cbook import get_sample_data
from numpy.typing import NDArray
from river import datasets as river
from scipy.signal import lfilter
from statsmodels import datasets as statsmodels

from ctrs.experiments import duffing

type Array = NDArray[np.float64]
LENGTH = 4000


def load_real_series() -> dict[str, object]:
    """Return series by name. Each names its package, whose documentation credits the source."""
    with get_sample_data("membrane.dat") as file:
        membrane = np.frombuffer(file.read(), np.float32)
    return {
        "Mauna Loa CO₂ (statsmodels)": statsmodels.co2.load_pandas().data.co2.interpolate(),
        "sunspots (statsmodels)": statsmodels.sunspots.load_pandas().data.SUNACTIVITY,
        "El Niño (statsmodels)": statsmodels.elnino.load_pandas().data.iloc[:, 1:].stack(),
        "ECG (PyWavelets)": pywt.data.ecg(),
        "water flow (river)": [flow for _, flow in river.WaterFlow()],
        "membrane potential (matplotlib)": membrane[:LENGTH],
        "share price (matplotlib)": get_sample_data("goog.npz")["price_data"]["close"],
    }


def simulate_recurrence(transition: Callable[[Array, int], float], innovations: Array) -> Array:
    y = np.full(len(innovations), 0.1)
    for t in range(2, len(y)):
        y[t] = transition(y, t) + innovations[t]
    return y


def generate_series() -> Iterator[tuple[str, Array, Array]]:
    """Yield (name, observed values, values that predictions are scored against)."""
    for name, values in load_real_series().items():
        yield name, np.asarray(values, float), np.asarray(values, float)
    rng, t = np.random.default_rng(2), np.arange(LENGTH)
    clean, noisy = duffing.signal(LENGTH, rng)
    yield "Duffing map with noise", noisy, clean
    innovations = rng.standard_normal(LENGTH)
    clean = simulate_recurrence(
        lambda y, t: 1 - 1.7 * abs(y[t - 1]) + 0.5 * y[t - 2], 0 * innovations
    )
    yield "Lozi map with noise", clean + 0.05 * innovations, clean
    day = np.exp(np.sin(2 * np.pi * t / 48)) * np.where(t % 336 < 240, 1, 0.6)
    for name, y in {
        "threshold AR": simulate_recurrence(
            lambda y, t: 0.4 + 0.9 * y[t - 1] if y[t - 2] < 0 else -0.5 * y[t - 1],
            0.4 * innovations,
        ),
        "drifting AR": simulate_recurrence(
            lambda y, t: 1.4 * np.cos(t / 400) * y[t - 1] - 0.7 * y[t - 2], innovations
        ),
        "weekly load": day + lfilter([0.05], [1, -0.7], innovations),
        "linear AR": lfilter([1], [1, -0.6, 0.3], innovations),
        "random walk": innovations.cumsum(),
    }.items():
        yield name, y, y
