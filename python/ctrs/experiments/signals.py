"""Test functions with jumps, spikes and bursts, on the unit interval or cube.

Each takes one point or an array of points. Blocks, Bumps, HeaviSine and Doppler are Donoho and
Johnstone's, scaled to a standard deviation of one.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]

BLOCKS_JUMPS = np.array([0.1, 0.13, 0.15, 0.23, 0.25, 0.4, 0.44, 0.65, 0.76, 0.78, 0.81])


def _to_float_array(x: ArrayLike) -> Floats:
    return np.asarray(x, dtype=float)


def sample_stratified(n: int, rng: np.random.Generator) -> Floats:
    """Sample one uniform point from each of `n` equal strata of the unit interval."""
    return (np.arange(n) + rng.random(n)) / n


def evaluate_blocks(x: ArrayLike) -> Floats:
    """Evaluate Blocks: piecewise constant, with eleven jumps at `BLOCKS_JUMPS`."""
    heights = np.array([4, -5, 3, -4, 5, -4.2, 2.1, 4.3, -3.1, 2.1, -4.2])
    return (_to_float_array(x)[..., None] > BLOCKS_JUMPS) @ heights / 1.914


def evaluate_bumps(x: ArrayLike) -> Floats:
    """Evaluate Bumps: eleven narrow spikes."""
    heights = np.array([4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2])
    widths = np.array([5, 5, 6, 10, 10, 30, 10, 10, 5, 8, 5]) / 1000
    return (
        (1 + np.abs(_to_float_array(x)[..., None] - BLOCKS_JUMPS) / widths) ** -4 @ heights / 0.665
    )


def evaluate_heavisine(x: ArrayLike) -> Floats:
    """Evaluate HeaviSine: a sine with small jumps at 0.3 and 0.72."""
    x = _to_float_array(x)
    return (4 * np.sin(4 * np.pi * x) - np.sign(x - 0.3) - np.sign(0.72 - x)) / 2.970


def evaluate_doppler(x: ArrayLike) -> Floats:
    """Evaluate Doppler: a chirp whose frequency increases towards x = 0."""
    x = _to_float_array(x)
    return np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05)) / 0.289


def evaluate_narrow_burst(x: ArrayLike, amplitude: float = 0.5) -> Floats:
    """Evaluate a line plus a high-frequency burst at 0.3, which coarse levels cannot resolve."""
    x = _to_float_array(x)
    return x + amplitude * np.sin(128 * np.pi * x) * np.exp(-(((x - 0.3) / 0.025) ** 2))


def evaluate_thirds_high_fidelity(x: ArrayLike) -> Floats:
    """Evaluate two low-frequency sines, with bursts in the first and last thirds."""
    x = _to_float_array(x)
    bursts = sum(np.exp(-(((x - centre) / 0.08) ** 2)) for centre in (1 / 6, 5 / 6))
    low_frequency = np.sin(4 * np.pi * x) + 0.3 * np.sin(12 * np.pi * x)
    return low_frequency + 0.5 * np.sin(36 * np.pi * x) * bursts


def evaluate_thirds_low_fidelity(x: ArrayLike) -> Floats:
    """Evaluate the high-fidelity signal, quantized in the middle third and plus 1 in the last."""
    x = _to_float_array(x)
    return _join_thirds(x, middle=evaluate_thirds_high_fidelity((np.floor(12 * x) + 0.5) / 12))


def evaluate_thirds_with_ripple(x: ArrayLike) -> Floats:
    """Evaluate the low-fidelity signal with a spurious oscillation as its middle third."""
    x = _to_float_array(x)
    return _join_thirds(x, middle=evaluate_thirds_high_fidelity(x) + 0.4 * np.sin(54 * np.pi * x))


def _join_thirds(x: Floats, middle: Floats) -> Floats:
    return np.where(
        (x >= 1 / 3) & (x < 2 / 3), middle, evaluate_thirds_high_fidelity(x) + (x >= 2 / 3)
    )


def evaluate_unrelated(x: ArrayLike) -> Floats:
    """Evaluate a low-fidelity function that is unrelated to the others in this module."""
    x = _to_float_array(x)
    return np.cos(17 * x) + (x > 0.45)


def evaluate_shock_high_fidelity(x: ArrayLike, front: float = 0.62) -> Floats:
    """Evaluate two sines plus a jump of height 2 at `front`."""
    x = _to_float_array(x)
    return np.sin(2 * np.pi * x) + 0.3 * np.sin(22 * np.pi * x) + 2.0 * (x > front)


def evaluate_shock_low_fidelity(x: ArrayLike) -> Floats:
    """Evaluate the high-fidelity shock with a scale error, a linear bias and the front at 0.59."""
    return 0.9 * evaluate_shock_high_fidelity(x, front=0.59) + 0.3 * _to_float_array(x) - 0.2


def evaluate_disc_high_fidelity(X: ArrayLike, radius: float = 0.3) -> Floats:
    """Evaluate a sinusoid plus a jump at `radius` from the centre. The last axis is the input."""
    X = _to_float_array(X)
    inside = np.linalg.norm(X - 0.5, axis=-1) < radius
    return np.sin(2 * np.pi * X[..., 0]) * np.cos(np.pi * X[..., 1]) + 1.5 * inside


def evaluate_disc_low_fidelity(X: ArrayLike) -> Floats:
    """Evaluate the high-fidelity disc with a scale error, a linear bias and a radius of 0.29."""
    return (
        0.9 * evaluate_disc_high_fidelity(X, radius=0.29) + 0.3 * _to_float_array(X)[..., 0] - 0.2
    )
