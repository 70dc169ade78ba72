"""Edge cases: degenerate designs, extreme units, discrete noise and outliers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

from ctrs import Kriging, MultiFidelityWavelet, WaveletRegressor
from ctrs.experiments import signals

GRID = np.linspace(0, 1, 501)[:, None]


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


def evaluate_forrester(X):
    return (6 * X[:, 0] - 2) ** 2 * np.sin(12 * X[:, 0] - 4)


def evaluate_forrester_low_fidelity(X):
    return evaluate_forrester(X) / 2 + 10 * X[:, 0] - 10


def test_error_does_not_increase_on_finer_grid():
    def evaluate_target(X):
        return np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1])

    def compute_error(points_per_axis):
        X = np.stack(np.meshgrid(*[np.linspace(0, 1, points_per_axis)] * 2), axis=-1).reshape(-1, 2)
        return compute_rms(
            WaveletRegressor().fit(X, evaluate_target(X)).predict(queries)
            - evaluate_target(queries)
        )

    queries = np.random.default_rng(0).random((500, 2))
    assert compute_error(30) <= compute_error(10)


def test_equal_replicates_are_interpolated_and_unequal_replicates_set_noise():
    X = np.array([[0], [0.5], [0.5], [0.5 + 1e-12], [1]])
    assert WaveletRegressor().fit(X, [0, 1, 1, 1, 0]).predict(X) == pytest.approx(
        [0, 1, 1, 1, 0], abs=1e-3
    )
    noisy = WaveletRegressor().fit(X, [0, 0.9, 1, 1.1, 0])
    assert noisy.predict([[0.5]]) == pytest.approx(1, abs=0.05)
    assert np.sqrt(noisy.noise_) == pytest.approx(0.1, rel=0.5)


def test_non_nested_designs_are_supported():
    X_low, X_high = np.linspace(0, 1, 11)[:, None], np.array([[0.03], [0.41], [0.62], [0.97]])
    model = MultiFidelityWavelet().fit(
        [(X_low, evaluate_forrester_low_fidelity(X_low)), (X_high, evaluate_forrester(X_high))]
    )
    assert model.predict(X_high) == pytest.approx(evaluate_forrester(X_high), abs=0.02)
    single_level_model = Kriging().fit(X_high, evaluate_forrester(X_high))
    assert compute_rms(model.predict(GRID) - evaluate_forrester(GRID)) < compute_rms(
        single_level_model.predict(GRID) - evaluate_forrester(GRID)
    )


@pytest.mark.parametrize("X_high", [[0.4], [0.2, 0.6], [0.1, 0.5, 0.6]])
def test_interval_covers_with_few_high_fidelity_samples(X_high):
    X_low, X_high = np.linspace(0, 1, 30)[:, None], np.array(X_high)[:, None]
    model = MultiFidelityWavelet().fit(
        [(X_low, evaluate_forrester_low_fidelity(X_low)), (X_high, evaluate_forrester(X_high))]
    )
    mean, std = model.predict(GRID, return_std=True)
    assert np.mean(np.abs(mean - evaluate_forrester(GRID)) <= 1.96 * std) > 0.7


@pytest.mark.filterwarnings("ignore:y has outliers")
@settings(max_examples=15)
@given(st.data(), st.integers(1, 14), st.integers(1, 3), st.sampled_from(["auto", "haar", "db2"]))
def test_degenerate_designs_give_finite_predictions(data, n, dimensions, basis):
    numbers = st.sampled_from([0, 1e-300, 1e-12, 0.5, 0.5 + 1e-12, 1]) | st.floats(-1e6, 1e6)
    table = np.reshape(
        data.draw(st.lists(numbers, min_size=n * (dimensions + 1), max_size=n * (dimensions + 1))),
        (n, -1),
    ).astype(float)
    X, y = table[:, 1:], table[:, 0]
    model = MultiFidelityWavelet(basis).fit([(X, y), (X[::2], y[::-2])])
    mean, std = model.predict(np.vstack([X, X + 1e-9, X + 1e50]), return_std=True)
    assert np.isfinite(mean).all()
    assert (np.isfinite(std) & (std >= 0)).all()
    assert all(region.start <= region.end for region in model.regions_)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 1e-4), (1e9, 0), (1e-200, 0), (1, 1e6)])
def test_predictions_are_equivariant_to_scale_and_offset(scale, offset):
    rng = np.random.default_rng(0)
    X = rng.random((300, 1))
    y = signals.evaluate_heavisine(X[:, 0]) + rng.normal(0, 0.05, 300)
    scaled_model = WaveletRegressor().fit(scale * X + offset, scale * y + offset)
    actual = (scaled_model.predict(scale * GRID + offset) - offset) / scale
    assert actual == pytest.approx(WaveletRegressor().fit(X, y).predict(GRID), abs=1e-4)


def test_constant_input_does_not_change_predictions():
    y, padded = signals.evaluate_blocks(GRID[:, 0]), np.column_stack([np.full(501, 7), GRID])
    model, reference = WaveletRegressor().fit(padded, y), WaveletRegressor().fit(GRID, y)
    assert np.array_equal(model.predict(padded), reference.predict(GRID))
    assert np.array_equal(model.change_points_, reference.change_points_)


@pytest.mark.parametrize("value", [0, 7])
def test_constant_output_is_predicted(value):
    model = WaveletRegressor().fit(GRID[::10], np.full(51, value))
    mean, std = model.predict(GRID, return_std=True)
    assert mean == pytest.approx(value)
    assert std.max() < 0.01


@pytest.mark.parametrize("dimensions", [1, 2])
def test_predictions_are_invariant_to_row_order(dimensions):
    rng = np.random.default_rng(0)
    X = rng.random((200, dimensions)).round(2)
    y = signals.evaluate_heavisine(X[:, 0]) + rng.normal(0, 0.05, 200)
    first, second = (
        WaveletRegressor().fit(X[rows], y[rows]) for rows in (..., rng.permutation(200))
    )
    assert np.array_equal(first.predict(X, True), second.predict(X, True))


def test_multi_output_fit_equals_separate_fits():
    X = GRID[::5]
    Y = np.column_stack([np.sin(X) + (X > 0.5), 1e6 * np.cos(5 * X)])
    model = WaveletRegressor().fit(X, Y)
    expected = [WaveletRegressor().fit(X, y).predict(GRID) for y in Y.T]
    assert np.array_equal(model.predict(GRID), np.column_stack(expected))
    assert [len(points) for points in model.change_points_] == [1, 0]


def test_sizes_around_a_power_of_two_give_similar_errors():
    noise, errors = np.random.default_rng(0).normal(0, 0.1, 1025), []
    for n in (1000, 1023, 1024, 1025):
        x = np.linspace(0, 1, n)
        model = WaveletRegressor().fit(x[:, None], signals.evaluate_doppler(x) + noise[:n])
        errors.append(compute_rms(model.predict(x[:, None]) - signals.evaluate_doppler(x)))
    assert max(errors) < 1.2 * min(errors)


@pytest.mark.parametrize("n", [1000, 1023, 1024, 1025])
@pytest.mark.parametrize("basis", ["auto", "haar", "db4"])
def test_linear_function_has_no_boundary_artefacts(basis, n):
    X = np.linspace(0, 1, n)[:, None]
    assert WaveletRegressor(basis).fit(X, 3 * X[:, 0]).predict(GRID) == pytest.approx(
        3 * GRID[:, 0], abs=1e-4
    )


def test_replicates_are_predicted_by_their_means():
    rng = np.random.default_rng(0)
    X = np.repeat(np.arange(6.0), 500)[:, None]
    means = np.array([0, 3, -1, 2, 2, 5])
    model = WaveletRegressor().fit(X, np.repeat(means, 500) + rng.normal(size=3000))
    assert model.predict(X[::500]) == pytest.approx(means, abs=0.15)
    assert model.noise_ == pytest.approx(1, rel=0.1)


DISCRETE_CASES = {
    "rounded": (lambda x: 3 * np.sin(5 * x), lambda rng, mean: np.round(rng.normal(mean, 0.3))),
    "counts": (lambda x: 0.3 + 0.25 * np.sin(5 * x), lambda rng, mean: rng.poisson(mean)),
    "rare events": (lambda x: 0.03 + 0 * x, lambda rng, mean: rng.random(len(mean)) < mean),
}


@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize("kind", DISCRETE_CASES)
def test_discrete_noise_is_not_fitted(kind, dimensions):
    function, draw = DISCRETE_CASES[kind]
    rng = np.random.default_rng(5)
    X, queries = rng.random((2, 300, dimensions))
    y, truth = draw(rng, function(X[:, 0])), function(queries[:, 0])
    mean, std = WaveletRegressor().fit(X, y).predict(queries, return_std=True)
    assert compute_rms(mean - truth) < 1.5 * compute_rms(
        Kriging().fit(X, y).predict(queries) - truth
    )
    assert np.mean(np.abs(mean - truth) <= 1.96 * std) >= 0.85


def test_adjacent_rare_events_are_not_interpolated():
    rng = np.random.default_rng(1)
    X, queries = rng.random((200, 2)), rng.random((400, 2))
    model = WaveletRegressor().fit(X, rng.random(200) < 0.03)
    assert compute_rms(model.predict(queries) - 0.03) < 0.04


def test_sparse_counts_are_smoothed_and_jump_is_preserved():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 1))
    model = WaveletRegressor().fit(X, rng.poisson(np.where(X[:, 0] > 0.6, 0.9, 0.1)))
    assert compute_rms(model.predict(GRID) - np.where(GRID[:, 0] > 0.6, 0.9, 0.1)) < 0.1


@pytest.mark.parametrize(
    ("function", "dimensions", "n"),
    [(signals.evaluate_bumps, 1, 1000), (signals.evaluate_disc_high_fidelity, 2, 400)],
)
def test_fine_rounding_preserves_spikes_and_fronts(function, dimensions, n):
    rng = np.random.default_rng(1)
    X, queries = rng.random((2, n, dimensions))
    y = function(X).ravel() + rng.normal(0, 0.05, n)
    unrounded_error, rounded_error = (
        compute_rms(WaveletRegressor().fit(X, values).predict(queries) - function(queries).ravel())
        for values in (y, y.round(1))
    )
    assert rounded_error < 1.2 * unrounded_error


def test_impulse_is_smoothed_on_constant_and_interpolated_on_step_function():
    X, impulse = GRID[::5], np.eye(101)[20]
    assert WaveletRegressor().fit(X, impulse).predict(X) == pytest.approx(0.01, abs=0.02)
    y = impulse + (X[:, 0] > 0.6)
    assert WaveletRegressor().fit(X, y).predict(X) == pytest.approx(y, abs=0.01)


def test_exact_steps_are_not_classified_as_discrete_noise():
    model = WaveletRegressor().fit(GRID[::5], np.floor(3 * np.sin(5 * GRID[::5, 0])))
    assert model.noise_ < 1e-6


def test_changing_a_constant_input_widens_interval():
    X, y = np.column_stack([GRID[::10], np.full(51, 300)]), np.sin(5 * GRID[::10, 0])
    training_std, shifted_std = (
        WaveletRegressor().fit(X, y).predict([[0.5, 300], [0.5, 301]], True)[1]
    )
    assert training_std < 0.01 < 0.9 * y.std() < shifted_std
    X_low = np.random.default_rng(0).random((80, 2)) + np.array([0, 299.5])
    model = MultiFidelityWavelet().fit([(X_low, np.sin(5 * X_low[:, 0])), (X, y)])
    assert model.predict([[0.5, 300.5]], True)[1] > 0.3 * y.std()


def compute_sod_density(x):
    """Return the density of Sod's shock tube at time 0.2."""
    fan = np.clip(5 / 6 - (x - 0.5) / 0.2 / 6 / 1.4**0.5, 0.4263**0.2, 1) ** 5
    return np.select([x > 0.8504, x > 0.6855], [0.125, 0.2656], fan)


@pytest.mark.parametrize("cells", [100, 200, 1000])
@pytest.mark.parametrize("first_order", [False, True])
def test_smeared_jumps_are_change_points(cells, first_order):
    x = (np.arange(cells) + 0.5) / cells
    y = gaussian_filter1d(compute_sod_density(x), 0.2 * cells**0.5 if first_order else 1.5)
    actual = WaveletRegressor().fit(x[:, None], y).change_points_
    assert actual == pytest.approx([0.6855, 0.8504], abs=1 / cells)


@pytest.mark.parametrize(
    "function",
    [signals.evaluate_doppler, signals.evaluate_thirds_high_fidelity, signals.evaluate_bumps],
)
def test_exact_oscillations_and_spikes_have_no_change_points(function):
    x = np.linspace(0, 1, 1000)
    assert len(WaveletRegressor().fit(x[:, None], function(x)).change_points_) == 0


def test_outlier_affects_only_its_neighbourhood():
    y = np.sin(9 * GRID[:, 0]) + np.random.default_rng(0).normal(0, 0.02, 501)
    y[250] = 100
    distant_points = GRID[np.abs(GRID[:, 0] - 0.5) > 0.05]
    assert (
        compute_rms(
            WaveletRegressor(outliers="keep").fit(GRID, y).predict(distant_points)
            - np.sin(9 * distant_points[:, 0])
        )
        < 0.02
    )


def test_high_noise_region_is_smoothed():
    rng = np.random.default_rng(0)
    X = rng.random((1000, 1))
    y = np.sin(9 * X[:, 0]) + rng.normal(0, np.where(X[:, 0] > 0.7, 0.5, 0.05))
    mean, std = WaveletRegressor().fit(X, y).predict(GRID, return_std=True)
    errors = np.abs(mean - np.sin(9 * GRID[:, 0]))
    assert compute_rms(errors[GRID[:, 0] > 0.72]) < 0.5 / 4
    assert np.mean(errors <= 1.96 * std) > 0.9
