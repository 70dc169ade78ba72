"""Multi-fidelity fits: transfer between levels, and region labels."""

import numpy as np
import pytest

from ctrs import MultiFidelityWavelet, WaveletRegressor
from ctrs.experiments import signals, thirds

GRID = np.linspace(0.002, 0.998, 1500)


def sample_levels(functions, sizes, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    designs = [signals.sample_stratified(n, rng) for n in sizes]
    return [
        (x[:, None], function(x) + rng.normal(0, noise, len(x)))
        for function, x in zip(functions, designs, strict=True)
    ]


def compute_errors(data, function, queries=GRID[:, None]):
    """Return the RMSE with and without the low-fidelity levels."""
    truth = np.ravel(function(queries))
    models = MultiFidelityWavelet().fit(data), WaveletRegressor().fit(*data[-1])
    return [np.sqrt(np.mean((model.predict(queries) - truth) ** 2)) for model in models]


@pytest.mark.parametrize(
    "low_fidelity", [signals.evaluate_thirds_low_fidelity, signals.evaluate_thirds_with_ripple]
)
@pytest.mark.parametrize(("sample_count", "noise", "max_ratio"), [(40, 0, 0.1), (80, 0.05, 0.8)])
def test_transfer_reduces_error_when_levels_partly_agree(
    low_fidelity, sample_count, noise, max_ratio
):
    data = sample_levels(
        [low_fidelity, signals.evaluate_thirds_high_fidelity], [400, sample_count], noise
    )
    multi_level_error, single_level_error = compute_errors(
        data, signals.evaluate_thirds_high_fidelity
    )
    assert multi_level_error < max_ratio * single_level_error


def test_burst_is_transferred_from_mostly_uncorrelated_level():
    def evaluate_high_fidelity(x):
        return np.sin(7 * x) + 0.6 * np.sin(150 * x) * np.exp(-(((x - 0.75) / 0.05) ** 2))

    def evaluate_low_fidelity(x):
        return 2 * np.where(x < 0.6, np.cos(40 * x), evaluate_high_fidelity(x))

    multi_level_error, single_level_error = compute_errors(
        sample_levels([evaluate_low_fidelity, evaluate_high_fidelity], [300, 36]),
        evaluate_high_fidelity,
    )
    assert multi_level_error < 0.1 * single_level_error


def test_uncorrelated_level_increases_error_by_under_15_percent():
    functions = [signals.evaluate_unrelated, signals.evaluate_thirds_high_fidelity]
    pairs = [
        compute_errors(sample_levels(functions, [300, 80], 0.05, seed), functions[1])
        for seed in range(4)
    ]
    multi_level_error, single_level_error = np.mean(pairs, axis=0)
    assert multi_level_error < 1.15 * single_level_error


@pytest.mark.parametrize(("seed", "scale"), [(1, 1.0), (2, 1.0), (3, 2.5), (4, -0.01)])
def test_region_labels_are_invariant_to_low_fidelity_scale(seed, scale):
    (X, y), high_fidelity = thirds.generate_design(seed)
    model = MultiFidelityWavelet().fit([(X, scale * y), high_fidelity])
    assert thirds.compute_region_accuracy(model.regions_) >= 0.95
    assert model.scale_ == pytest.approx(1 / scale, rel=0.01)
    assert model.regions_[-1].shift == pytest.approx(-1, abs=0.01)
    assert len(model.change_points_) == 0


def test_displaced_front_is_not_transferred():
    model = MultiFidelityWavelet().fit(
        sample_levels(
            [signals.evaluate_shock_low_fidelity, signals.evaluate_shock_high_fidelity], [400, 80]
        )
    )
    assert model.change_points_ == pytest.approx([0.62], abs=0.0125)
    distant_points = GRID[np.abs(GRID - 0.62) > 0.025]
    assert model.predict(distant_points) == pytest.approx(
        signals.evaluate_shock_high_fidelity(distant_points), abs=0.01
    )
    assert model.predict([0.6], level=0) == pytest.approx(
        signals.evaluate_shock_low_fidelity(0.6), abs=0.01
    )


def test_shared_jump_is_located_by_low_fidelity_samples():
    functions = [
        lambda x: 2 * signals.evaluate_shock_high_fidelity(x) + x,
        signals.evaluate_shock_high_fidelity,
    ]
    model = MultiFidelityWavelet().fit(sample_levels(functions, [400, 20]))
    assert model.change_points_ == pytest.approx([0.62], abs=0.0025)


def test_detail_is_transferred_across_three_levels():
    wave = signals.evaluate_thirds_high_fidelity
    functions = [lambda x: 0.5 * wave(x) + x**2, lambda x: wave(x) - x, lambda x: 2 * wave(x)]
    multi_level_error, single_level_error = compute_errors(
        sample_levels(functions, [300, 30, 10]), functions[-1]
    )
    assert multi_level_error < 0.02 * single_level_error


def test_transfer_reduces_error_in_two_dimensions():
    rng = np.random.default_rng(0)
    X_low, X_high, queries = (rng.random((n, 2)) for n in (800, 60, 3000))
    data = [
        (X_low, signals.evaluate_disc_low_fidelity(X_low) + rng.normal(0, 0.05, 800)),
        (X_high, signals.evaluate_disc_high_fidelity(X_high) + rng.normal(0, 0.05, 60)),
    ]
    multi_level_error, single_level_error = compute_errors(
        data, signals.evaluate_disc_high_fidelity, queries
    )
    assert multi_level_error < 0.8 * single_level_error


def test_single_level_matches_wavelet_regressor():
    data = sample_levels([signals.evaluate_heavisine], [200], 0.1)
    model = MultiFidelityWavelet().fit(data)
    assert np.array_equal(
        model.predict(GRID), WaveletRegressor().fit(*data[0]).predict(GRID[:, None])
    )
    assert model.regions_ == []
