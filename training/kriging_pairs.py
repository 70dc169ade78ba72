"""Synthetic pairs of simulators, for tuning the kriging constants.

A pair is a random function and a low-fidelity version of it with random distortions. Pairs are
evaluated on Latin hypercube designs, like solvers, or on tables of clustered candidates.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from ctrs._core.validation import Array

# Maps (inputs, relative coefficient perturbation) to outputs.
type Function = Callable[[Array, float], Array]
Generator = np.random.Generator

_TEST_COUNT = 200


class Pair(NamedTuple):
    kind: str
    levels: list[tuple[Array, Array]]
    X: Array
    y: Array  # High-fidelity test values at X, including noise.


def _create_perturbation(rng: Generator, values: Array) -> Callable[[float], Array]:
    errors = rng.standard_normal(values.shape)
    return lambda perturbation: values * (1 + perturbation * errors)


def _create_waves(rng: Generator, relevance: Array) -> Function:
    """Draw from a Matérn process of random smoothness."""
    degrees_of_freedom = rng.choice([3, 5, 30])
    scales = np.sqrt(degrees_of_freedom / rng.chisquare(degrees_of_freedom, 60))
    frequencies = rng.standard_normal((len(relevance), 60)) * relevance[:, None] * scales * 2.5
    phases, amplitudes = (
        rng.uniform(0, 2 * np.pi, 60),
        _create_perturbation(rng, rng.standard_normal(60)),
    )
    return lambda X, perturbation: np.cos(X @ frequencies + phases) @ amplitudes(2 * perturbation)


def _create_network(rng: Generator, relevance: Array) -> Function:
    """Create a sum of ridge functions with tanh or ReLU activations."""
    unit_count, uses_relu = rng.integers(2, 7), rng.random() < 0.3
    weights = _create_perturbation(
        rng, rng.standard_normal((len(relevance), unit_count)) * relevance[:, None] * 4
    )
    shifts, amplitudes = (
        rng.standard_normal(unit_count),
        _create_perturbation(rng, rng.standard_normal(unit_count)),
    )

    def evaluate_function(X: Array, perturbation: float) -> Array:
        sums = (X - 0.5) @ weights(perturbation) + shifts
        return (np.maximum(sums, 0) if uses_relu else np.tanh(sums)) @ amplitudes(perturbation)

    return evaluate_function


def _create_additive_function(rng: Generator, relevance: Array) -> Function:
    d = len(relevance)
    frequencies, phases = (
        _create_perturbation(rng, rng.uniform(1, 6, d)),
        rng.uniform(0, 2 * np.pi, d),
    )
    amplitudes, coupling = _create_perturbation(rng, relevance), rng.normal(0, 0.5)

    def evaluate_function(X: Array, perturbation: float) -> Array:
        effects = np.sin(X * frequencies(perturbation / 2) + phases) * amplitudes(perturbation)
        return effects.sum(axis=1) + coupling * effects[:, 0] * effects[:, -1]

    return evaluate_function


def _create_power_laws(rng: Generator, relevance: Array) -> Function:
    """Create products of powers, combined in series or parallel, as in dimensional analysis."""
    d, norm_order = len(relevance), rng.choice([-1, 1, 2])
    ratios = np.exp(rng.uniform(0.3, 2.3, d))
    powers = (
        rng.choice([-2, -1, -0.5, 0, 0.5, 1, 2], (d, 2)) * np.minimum(2 * relevance, 1)[:, None]
    )
    exponents = _create_perturbation(rng, powers + 0.1 * relevance[:, None])
    factors = _create_perturbation(rng, np.ones(2))

    def evaluate_function(X: Array, perturbation: float) -> Array:
        log_inputs = np.log((1 + X * (ratios - 1)) / np.sqrt(ratios))
        terms = np.exp(log_inputs @ exponents(perturbation / 2) + factors(perturbation))
        return np.sum(terms**norm_order, axis=1) ** (1 / norm_order)

    return evaluate_function


def _generate_outputs(
    rng: Generator, input_count: int, X: Array
) -> tuple[str, Array, Array, float]:
    """Return the family name, both levels at `X`, and the exponent scale (0 for no skew)."""
    relevance = np.exp(rng.normal(0, rng.uniform(0.3, 1.3), input_count))
    relevance /= np.linalg.norm(relevance)
    family = [_create_waves, _create_network, _create_additive_function, _create_power_laws][
        rng.integers(4)
    ]
    function = family(rng, relevance)
    kind = family.__name__.removeprefix("_create_").removesuffix("_function")
    shifted = np.clip(X + rng.normal(0, 0.03, input_count) * (rng.random() < 0.3), 0, 1)
    y_low, y_high = function(shifted, 10 ** rng.uniform(-1.7, -0.4)), function(X, 0)
    if family is _create_power_laws:
        y_low, y_high = np.log(y_low), np.log(y_high)
    centre, std = y_high.mean(), y_high.std() or 1.0
    y_low, y_high = (y_low - centre) / std, (y_high - centre) / std

    def sample_process() -> Array:
        values = _create_waves(rng, relevance * rng.uniform(0.3, 1))(X, 0)
        return (values - values.mean()) / values.std()

    if rng.random() < 0.4:
        y_low = y_low + 10 ** rng.uniform(-1.5, -0.2) * sample_process()
    if rng.random() < 0.25:
        y_low = y_low * (1 + rng.uniform(0.05, 0.4) * sample_process())
    if rng.random() < 0.3:  # The low-fidelity model saturates.
        y_low = np.tanh(rng.uniform(0.2, 0.7) * (y_low + rng.normal())) * 2
    if rng.random() < 0.05:
        y_low = sample_process()
    skew = std if family is _create_power_laws else rng.choice([0, 0, rng.uniform(0.2, 1)])
    return kind, y_low, y_high, skew


def generate_pair(seed: int) -> Pair:
    rng = np.random.default_rng(seed)
    is_table = rng.random() < 0.3
    input_count = int(rng.integers(6, 15) if is_table else rng.choice([1, 2, 2, 3, 3, 4, 5, 6, 8]))
    high_count = int(rng.integers(15, 40) if is_table else rng.uniform(2.5, 6) * input_count + 5)
    low_count = min(int(high_count * rng.uniform(3, 7)), 200)
    if is_table:
        X = _generate_candidates(rng, low_count + _TEST_COUNT, input_count)
        high_rows = np.arange(high_count)
        screening = rng.random() < 0.5
        test_rows = np.arange(high_count, low_count) if screening else np.arange(low_count, len(X))
    else:
        X = np.vstack(
            [
                qmc.LatinHypercube(input_count, rng=rng).random(n)
                for n in (low_count, high_count, _TEST_COUNT)
            ]
        )
        high_rows = np.arange(high_count) + low_count * (rng.random() < 0.7)
        test_rows = np.arange(low_count + high_count, len(X))
    kind, y_low, y_high, skew = _generate_outputs(rng, input_count, X)

    # Table descriptors omit latent variables; discretisation error is irregular.
    latent, high_noise, low_noise = rng.standard_t(6, (3, len(X)))
    if is_table:
        shared = 10 ** rng.uniform(-1, 0) * latent
        y_low = y_low + shared + 10 ** rng.uniform(-1.7, -0.5) * low_noise
        y_high = y_high + shared + 10 ** rng.uniform(-1.7, -0.7) * high_noise
    elif rng.random() < 0.35:
        noise_scale = 10 ** rng.uniform(-2, -0.7)
        y_low, y_high = (
            y_low + noise_scale * low_noise,
            y_high + noise_scale * rng.choice([0, 0.3, 1]) * high_noise,
        )
    if skew:
        floor = rng.choice([0, 0, 1]) * rng.uniform(0, 2)
        y_low, y_high = floor + np.exp(skew * y_low), floor + np.exp(skew * y_high)
    elif rng.random() < 0.5:
        offset = rng.uniform(0.1, 3) - min(y_low.min(), y_high.min())
        y_low, y_high = y_low + offset, y_high + offset
    levels = [
        (X[:low_count], rng.uniform(0.5, 2) * y_low[:low_count]),
        (X[high_rows], y_high[high_rows]),
    ]
    return Pair("table" if is_table else kind, levels, X[test_rows], y_high[test_rows])


def _generate_candidates(rng: Generator, count: int, input_count: int) -> Array:
    """Generate correlated, clustered and partly skewed descriptors in the unit cube."""
    factors = rng.integers(3, input_count + 1)
    centres = rng.standard_normal((6, factors))[rng.integers(6, size=count)]
    X = (centres + rng.standard_normal((count, factors))) @ rng.standard_normal(
        (factors, input_count)
    )
    X = X / X.std(axis=0) + 0.2 * rng.standard_normal(X.shape)
    X = np.where(rng.random(input_count) < 0.4, np.exp(X / 2), X)
    return (X - X.min(axis=0)) / np.ptp(X, axis=0)
