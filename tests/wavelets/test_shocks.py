"""Fronts that the low-fidelity level smears and displaces."""

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import qmc

from ctrs import Cokriging, Kriging, MultiFidelityWavelet, WaveletRegressor
from ctrs.experiments import signals


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


def evaluate_shocks(X, smear=1e-9, shift=0.0):
    """Evaluate a function with a kink, and two jumps whose positions depend on other inputs."""
    x, other = X[:, 0] - shift, X[:, 1:].sum(axis=1) / 2
    ramp = np.logaddexp(0, (0.25 - x) / smear) * smear
    first, second = (
        ndtr((0.45 + 0.1 * other**2 - x) / smear),
        ndtr((0.85 - 0.15 * other - x) / smear),
    )
    return 3 * ramp + first + (0.6 + 0.4 * other) * second


def sample_levels(dimensions, sizes, seed=0, noise=0.0):
    X_low, X_high = (qmc.LatinHypercube(dimensions, rng=seed + n).random(n) for n in sizes)
    errors = np.random.default_rng(seed).normal(0, noise, len(X_high))
    return [
        (X_low, evaluate_shocks(X_low, 0.035, 0.003)),
        (X_high, evaluate_shocks(X_high) + errors),
    ]


@pytest.mark.parametrize(
    ("dimensions", "sizes", "noise"),
    [
        (1, (100, 20), 0),
        (2, (300, 50), 0),
        (2, (300, 50), 0.01),
        (2, (300, 150), 0),
        (3, (400, 80), 0),
    ],
)
def test_outperforms_cokriging_with_wide_interval_only_at_fronts(dimensions, sizes, noise):
    data, queries = (
        sample_levels(dimensions, sizes, noise=noise),
        np.random.default_rng(1).random((2000, dimensions)),
    )
    mean, std = MultiFidelityWavelet().fit(data).predict(queries, return_std=True)
    errors = mean - evaluate_shocks(queries)
    assert compute_rms(errors) < 0.8 * compute_rms(
        Cokriging().fit(data).predict(queries) - evaluate_shocks(queries)
    )
    assert np.mean(np.abs(errors) <= 1.96 * std) > 0.9
    at_front = np.abs(evaluate_shocks(queries, 0.003) - evaluate_shocks(queries)) > 0.1
    assert np.median(std[at_front]) > 10 * np.median(std)


def test_jumps_are_detected_and_kink_is_resolved():
    model = MultiFidelityWavelet().fit(sample_levels(1, (100, 24)))
    assert model.change_points_ == pytest.approx([0.45, 0.85], abs=0.008)
    near_kink = np.linspace(0.2, 0.3, 50)[:, None]
    assert model.predict(near_kink) == pytest.approx(evaluate_shocks(near_kink), abs=0.005)


def test_low_fidelity_level_may_use_different_units():
    (X, y), high_fidelity = sample_levels(2, (300, 50))
    queries = np.random.default_rng(1).random((2000, 2))
    same_units_error, other_units_error = (
        compute_rms(
            MultiFidelityWavelet().fit([(X, v), high_fidelity]).predict(queries)
            - evaluate_shocks(queries)
        )
        for v in (y, 300 - 40 * y + 10 * X[:, 1])
    )
    assert other_units_error < 1.2 * same_units_error


def test_high_fidelity_samples_correct_displaced_front():
    (X, _), high_fidelity = sample_levels(1, (100, 50))
    model = MultiFidelityWavelet().fit([(X, evaluate_shocks(X, 0.01, 0.08)), high_fidelity])
    assert model.change_points_ == pytest.approx([0.45, 0.85], abs=0.02)


def test_unsampled_piece_is_predicted_from_low_fidelity_level():
    (X, y), (X_high, y_high) = sample_levels(1, (200, 16))
    adjacent_rows = np.argsort(X_high[:, 0])[9:11]
    midpoint = X_high[adjacent_rows, 0].mean()
    bump = np.exp(-(((X[:, 0] - midpoint) / (np.ptp(X_high[adjacent_rows]) / 5)) ** 4))
    model = MultiFidelityWavelet().fit([(X, y + bump), (X_high, y_high)])
    mean, std = model.predict([midpoint], return_std=True)
    assert abs(mean - evaluate_shocks(np.array([[midpoint]])) - 1) < 2 * std


def test_undersampled_oscillation_is_not_segmented():
    x_low, queries = np.linspace(0, 1, 300), np.linspace(0, 1, 1000)
    bisection_points = 0.62 + (-0.5) ** np.arange(4, 16)
    x_high = np.append(np.linspace(0, 1, 17), bisection_points)
    model = MultiFidelityWavelet().fit(
        [
            (x_low, signals.evaluate_shock_low_fidelity(x_low)),
            (x_high, signals.evaluate_shock_high_fidelity(x_high)),
        ]
    )
    assert (
        compute_rms(model.predict(queries) - signals.evaluate_shock_high_fidelity(queries)) < 0.005
    )


def test_single_level_uses_piecewise_fit():
    X, y = sample_levels(2, (1, 48))[1]
    queries = np.random.default_rng(1).random((2000, 2))
    auto_errors, bell_errors, kriging_errors = (
        np.abs(model.fit(X, y).predict(queries) - evaluate_shocks(queries))
        for model in (WaveletRegressor(), WaveletRegressor("bell"), Kriging())
    )
    assert compute_rms(auto_errors) < 0.85 * compute_rms(bell_errors)
    assert np.median(auto_errors) < 0.1 * np.median(kriging_errors)
