"""Single-fidelity fits: accuracy, change points, the refinement test and interval coverage."""

import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from ctrs import Kriging, WaveletRegressor
from ctrs._core.storage import from_bytes, to_bytes
from ctrs.experiments import signals
from ctrs.surrogates.wavelets.bases import BASIS_NAMES

GRID = np.linspace(0, 1, 2001)


def fit_noisy_sample(function, n, noise, seed=0, **settings):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    return WaveletRegressor(**settings).fit(x[:, None], function(x) + rng.normal(0, noise, n))


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


def compute_error(model, function, x=GRID):
    return compute_rms(model.predict(x[:, None]) - function(x))


@pytest.mark.parametrize(
    "function", [signals.evaluate_bumps, signals.evaluate_heavisine, signals.evaluate_doppler]
)
def test_outperforms_smoothing_spline_and_estimates_noise(function):
    model = fit_noisy_sample(function, 1024, 1 / 7)
    ((X, y),) = model.levels_
    order = np.argsort(X[:, 0])
    spline = make_smoothing_spline(1024 * X[order, 0], y[order])
    assert compute_error(model, function) < 0.85 * compute_rms(spline(1024 * GRID) - function(GRID))
    assert np.sqrt(model.noise_) == pytest.approx(1 / 7, rel=0.1)


def test_interval_coverage_is_near_nominal():
    covered = []
    for function in (
        signals.evaluate_blocks,
        signals.evaluate_bumps,
        signals.evaluate_heavisine,
        signals.evaluate_doppler,
    ):
        mean, std = fit_noisy_sample(function, 1024, 1 / 7, seed=1).predict(
            GRID[:, None], return_std=True
        )
        covered.append(np.abs(mean - function(GRID)) <= 1.96 * std)
    assert 0.9 <= np.mean(covered) <= 0.98


def test_interval_widens_in_design_gap_and_in_extrapolation():
    x = np.append(np.linspace(0, 0.4, 200), np.linspace(0.6, 1, 200))
    y = np.sin(25 * x) + np.random.default_rng(0).normal(0, 0.05, 400)
    dense_std, gap_std, extrapolation_std = (
        WaveletRegressor().fit(x[:, None], y).predict([[0.2], [0.5], [2]], True)[1]
    )
    assert gap_std > 10 * dense_std
    assert extrapolation_std > 0.3


@pytest.mark.parametrize("seed", range(5))
def test_all_jumps_of_blocks_are_detected(seed):
    actual = fit_noisy_sample(signals.evaluate_blocks, 1024, 1 / 7, seed).change_points_
    assert actual == pytest.approx(signals.BLOCKS_JUMPS, abs=0.005)


@pytest.mark.parametrize(
    "function",
    [
        signals.evaluate_doppler,
        signals.evaluate_thirds_high_fidelity,
        lambda x: np.tanh(50 * x - 20),
        np.exp,
    ],
)
@pytest.mark.parametrize("noise", [0.02, 1 / 7])
def test_continuous_function_has_no_change_points(function, noise):
    assert len(fit_noisy_sample(function, 1024, noise).change_points_) == 0


def test_jump_is_fitted_without_ringing_and_reported_in_input_units():
    x = np.linspace(100, 300, 201)
    model = WaveletRegressor().fit(x[:, None], np.sin(x / 40) + (x > 180.5))
    assert model.change_points_ == pytest.approx([180.5])
    near_jump = np.append(np.linspace(170, 180, 200), np.linspace(181, 190, 200))
    assert model.predict(near_jump[:, None]) == pytest.approx(
        np.sin(near_jump / 40) + (near_jump > 180.5), abs=1e-3
    )
    assert model.predict([[180.5]], return_std=True)[1] == pytest.approx(0.5, rel=0.05)


def test_burst_with_small_parent_coefficients_is_detected():
    model, burst = (
        fit_noisy_sample(signals.evaluate_narrow_burst, 1024, 0.2),
        np.linspace(0.26, 0.34, 400),
    )
    assert compute_error(model, signals.evaluate_narrow_burst, burst) < 0.7 * compute_rms(
        signals.evaluate_narrow_burst(burst) - burst
    )
    atoms = model.coefficients()
    large = (atoms.level >= 5) & (np.abs(atoms.value) > 0.05)
    assert large.any()
    assert atoms.position[large, 0] == pytest.approx(0.3, abs=0.07)
    assert model.rejections_ > 0


def test_false_alarm_rate_is_near_nominal():
    fits = (
        fit_noisy_sample(np.positive, 128, 0.3, seed, basis="bell", false_alarm=0.2)
        for seed in range(150)
    )
    assert 0.2 / 1.5 <= np.mean([model.rejections_ > 0 for model in fits]) <= 0.2 * 1.5


@pytest.mark.parametrize(("n", "dimensions"), [(12, 1), (40, 1), (400, 1), (100, 2), (150, 3)])
def test_error_on_smooth_exact_data_is_comparable_to_kriging(n, dimensions):
    def evaluate_target(X):
        return np.sin(7 * X[:, 0]) * np.exp(X[:, -1]) + X.sum(axis=1) ** 2

    X, queries = np.split(np.random.default_rng(n).random((n + 500, dimensions)), [n])
    wavelet_error, baseline_error = (
        compute_rms(model.fit(X, evaluate_target(X)).predict(queries) - evaluate_target(queries))
        for model in (WaveletRegressor(), Kriging())
    )
    assert wavelet_error <= max(2 * baseline_error, 1e-3 * evaluate_target(queries).std())


@pytest.mark.parametrize(("dimensions", "noise"), [(2, 0.05), (2, 0.15), (3, 0.05)])
def test_outperforms_matern_process_on_spherical_jump(dimensions, noise):
    rng = np.random.default_rng(0)
    X, queries = rng.random((400, dimensions)), rng.random((3000, dimensions))
    y = signals.evaluate_disc_high_fidelity(X) + rng.normal(0, noise, 400)
    baseline = GaussianProcessRegressor(ConstantKernel() * Matern(0.2) + WhiteKernel(0.05))
    wavelet_error, baseline_error = (
        compute_rms(model.fit(X, y).predict(queries) - signals.evaluate_disc_high_fidelity(queries))
        for model in (WaveletRegressor(), baseline)
    )
    assert wavelet_error < 0.85 * baseline_error


def test_two_crossing_fronts_are_both_fitted():
    def evaluate_target(X):
        return (X[:, 0] > 0.3) + 1.7 * (X[:, 1] > 0.6)

    rng = np.random.default_rng(0)
    X, queries = rng.random((600, 2)), rng.random((2000, 2))
    model = WaveletRegressor().fit(X, evaluate_target(X) + rng.normal(0, 0.05, 600))
    distant_points = queries[np.abs(queries - [0.3, 0.6]).min(axis=1) > 0.04]
    assert model.predict(distant_points) == pytest.approx(evaluate_target(distant_points), abs=0.06)


@pytest.mark.parametrize("basis", BASIS_NAMES)
@pytest.mark.parametrize("dimensions", [1, 2])
def test_every_basis_fits_sine(basis, dimensions):
    rng = np.random.default_rng(0)
    X, queries = rng.random((500, dimensions)), rng.random((500, dimensions))
    model = WaveletRegressor(basis).fit(X, np.sin(7 * X[:, 0]) + rng.normal(0, 0.1, 500))
    # Piecewise-constant cells of 8 points cannot reach an RMSE below about 0.17.
    bound = 0.2 if (basis, dimensions) == ("haar", 2) else 0.12
    assert compute_rms(model.predict(queries) - np.sin(7 * queries[:, 0])) < bound


def test_max_level_limits_atom_level():
    assert (
        fit_noisy_sample(signals.evaluate_doppler, 500, 0.05, max_level=3)
        .coefficients()
        .level.max()
        == 3
    )


def test_coefficients_are_in_original_units():
    x = np.linspace(0, 1, 300)
    y = signals.evaluate_doppler(x) + np.random.default_rng(0).normal(0, 0.1, 300)
    unscaled = WaveletRegressor().fit(x[:, None], y).coefficients()
    scaled = WaveletRegressor().fit(8 * x[:, None], 4 * y).coefficients()
    assert np.array_equal(scaled.level, unscaled.level)
    assert scaled.position == pytest.approx(8 * unscaled.position)
    assert scaled.width[:, 0] == pytest.approx(8 / 2**unscaled.level)
    assert scaled.value == pytest.approx(4 * unscaled.value)
    assert scaled.std == pytest.approx(4 * unscaled.std)


def test_log_transform_matches_a_fit_to_the_logarithm():
    rng = np.random.default_rng(0)
    X, points = rng.random((200, 1)), rng.random((20, 1))
    log_y = 5 * np.sin(5 * X[:, 0]) + 2 * (X[:, 0] > 0.6) + rng.normal(0, 0.1, 200)
    y = np.exp(log_y)
    model = WaveletRegressor(output_transform="log").fit(X, y)
    expected = np.exp(WaveletRegressor().fit(X, np.log(y)).quantiles(points, noisy=True))
    assert model.transform_ == "log"
    assert model.quantiles(points, noisy=True) == pytest.approx(expected)
    assert model.predict(points) == pytest.approx(model.quantiles(points, [0.5])[:, 0], rel=0.1)
    assert np.array_equal(from_bytes(to_bytes(model)).predict(points), model.predict(points))
    with pytest.raises(ValueError, match="positive"):
        model.fit(X, log_y)
