"""Kriging with many samples, against SMT's sparse cokriging, and with many outputs."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from smt.applications.smfk import SMFK

import ctrs
from benches.gp import Levels, fit_cokriging
from benches.harness import Case
from benches.problems import PROBLEMS
from ctrs._core.validation import Array

BOREHOLE = PROBLEMS["borehole"]
PEER_SIZES = 20_000, 100  # Sample counts are limited because SMT takes minutes on larger inputs.

warnings.filterwarnings("ignore", module="smt")


def fit_sparse_mfk(levels: Levels) -> SMFK:
    """Fit from one start. The default of ten takes about ten times as long."""
    model = SMFK(theta0=[1.0] * BOREHOLE.input_count, n_inducing=30, n_start=1, print_global=False)
    model.set_training_values(*levels[0], name=0)
    model.set_training_values(*levels[1])
    model.train()
    return model


def generate_levels(low_count: int, high_count: int = 500) -> Levels:
    """Generate nested designs: a larger one contains every smaller one."""
    low, high = (
        np.random.default_rng(seed).random((n, 8)) for seed, n in enumerate((low_count, high_count))
    )
    return [(low, BOREHOLE.low_fidelity(low)), (high, BOREHOLE.high_fidelity(high))]


def simulate_plumes(X: Array) -> Array:
    """Return the concentration downwind of a source, on a 100 by 100 grid."""
    downwind, crosswind = (
        axis.ravel() for axis in np.meshgrid(np.linspace(0.2, 2, 100), np.linspace(-1, 1, 100))
    )
    source, diffusivity, decay = (X * [0.4, 0.1, 1] + [-0.2, 0.05, 0]).T[:, :, None]
    variance = diffusivity * downwind
    return np.exp(-((crosswind - source) ** 2) / (2 * variance) - decay * downwind) / np.sqrt(
        variance
    )


def generate_speed_cases() -> Iterator[Case]:
    levels = generate_levels(*PEER_SIZES)
    ctrs_call, peer_call = partial(fit_cokriging, levels), partial(fit_sparse_mfk, levels)
    peer = "SMT SMFK, one start"
    yield Case("Cokriging.fit", "array", "8 inputs, 20,000 + 100 runs", ctrs_call, peer, peer_call)
    ctrs_call = partial(fit_cokriging, generate_levels(100_000))
    yield Case("Cokriging.fit", "array", "8 inputs, 100,000 + 500 runs", ctrs_call)

    X = np.random.default_rng(0).random((100, 3))
    Y, size = simulate_plumes(X), "3 inputs, 100 + 20 runs, 10,000 outputs"
    fields = [(X, Y), (X[:20], 1.2 * Y[:20] ** 1.1)]
    single_output_call = partial(fit_cokriging, [(points, y[:, 5050]) for points, y in fields])
    yield Case(
        "Cokriging.fit",
        "array",
        size,
        partial(fit_cokriging, fields),
        "one output",
        single_output_call,
    )
    ctrs_call, single_output_call = (
        partial(ctrs.Kriging().fit, X, Y),
        partial(ctrs.Kriging().fit, X, Y[:, 5050]),
    )
    yield Case(
        "Kriging.fit",
        "array",
        size.replace(" + 20", ""),
        ctrs_call,
        "one output",
        single_output_call,
    )


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    X, y_true = BOREHOLE.generate_test_set()

    def compute_relative_rmse(mean: Array) -> float:
        return float(np.sqrt(np.mean((mean.ravel() - y_true) ** 2)) / y_true.std())

    for low_count, high_count in (
        PEER_SIZES,
        (2000, 500),
        (6000, 500),
        (25_000, 500),
        (100_000, 500),
    ):
        levels = generate_levels(low_count, high_count)
        peer_error = (
            compute_relative_rmse(fit_sparse_mfk(levels).predict_values(X))
            if (low_count, high_count) == PEER_SIZES
            else ""
        )
        ctrs_error = compute_relative_rmse(fit_cokriging(levels).predict(X))
        yield {
            "Low-fidelity samples": low_count,
            "High-fidelity samples": high_count,
            "Cokriging": ctrs_error,
            "SMT SMFK": peer_error,
        }
