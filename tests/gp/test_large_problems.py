"""Large sample counts (PIC approximation) and large output counts (reduced basis)."""

import numpy as np
import pytest
from gp.helpers import (
    assert_gradients_match,
    compute_coverage,
    compute_model_error,
    compute_relative_rmse,
    evaluate_wave,
    is_round_trip_identical,
    sample_unit_cube,
)
from sklearn.decomposition import PCA

import ctrs
from ctrs.surrogates.gp import blocks, outputs, training
from ctrs.surrogates.gp.posterior import Level, Prediction, Stage


def evaluate_oscillation(X):
    return np.sin(9 * X[:, 0] + 4 * X[:, 2]) * np.cos(7 * X[:, 1]) + np.abs(X[:, 2] - 0.4) ** 2.5


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(outputs, "MAX_EXACT_SAMPLES", 150)
    monkeypatch.setattr(blocks, "_MAX_INDUCING_POINTS", 60)


@pytest.mark.usefixtures("small_blocks")
def test_pic_posterior_equals_dense_conditioning_on_pic_prior():
    X = sample_unit_cube(400, input_count=3)
    stage = (
        ctrs.Kriging("matern52")
        .fit(X, evaluate_oscillation(X), noise=1e-4)
        ._outputs.emulators[0]
        .stages[0]
    )
    (fit,), dataset, points = stage.fits, stage.level.dataset, sample_unit_cube(30, 1, 3) - 0.5
    all_points = np.vstack([dataset.X, points])
    block = np.empty(len(all_points))
    for block_index, rows in fit._route_points(all_points, np.arange(len(all_points)), fit._tree):
        block[rows] = block_index
    kernel, inducing = fit.member.compute_covariance, fit.basis
    low_rank = kernel(all_points, inducing) @ np.linalg.solve(
        kernel(inducing, inducing), kernel(inducing, all_points)
    )
    K = np.where(block[:, None] == block, kernel(all_points, all_points), low_rank)
    weights = np.linalg.solve(K[:400, :400] + np.diag(dataset.noise), K[:400, 400:])
    prediction = Prediction(stage, points, 0)
    assert len(set(block)) == 3
    assert prediction.mean == pytest.approx(dataset.y @ weights, abs=1e-6)
    variance = K.diagonal()[400:] - np.sum(weights * K[:400, 400:], axis=0)
    assert 0.5 < prediction.variance.mean() / variance.mean() < 3


@pytest.mark.usefixtures("small_blocks")
def test_pic_error_decreases_with_sample_count():
    X, points = sample_unit_cube(2400, input_count=3), sample_unit_cube(1000, 1, 3) - 0.5
    stage = (
        ctrs.Kriging("matern52").fit(X[:150], evaluate_oscillation(X[:150]))._outputs.emulators[0]
    )
    (transform,), (stage,), errors = stage.transforms, stage.stages, []
    for size in (150, 200, 300, 600, 2400):
        dataset = stage.level.dataset._replace(
            X=X[:size] - 0.5, y=transform.transform_outputs(evaluate_oscillation(X[:size]))
        )
        extended_stage = Stage(Level(dataset, None, max_exact_samples=150), stage.members)
        errors.append(
            compute_relative_rmse(
                transform.inverse_transform(Prediction(extended_stage, points, 0).mean),
                evaluate_oscillation(points + 0.5),
            )
        )
    assert errors == sorted(errors, reverse=True)


@pytest.mark.usefixtures("small_blocks")
def test_public_methods_support_pic_low_fidelity_level():
    def evaluate_high_fidelity(X):
        return 2 * evaluate_oscillation(X) + X[:, 0]

    X_low, X_high, points = (
        sample_unit_cube(550, input_count=3),
        sample_unit_cube(20, 1, 3),
        sample_unit_cube(300, 2, 3),
    )
    y = evaluate_oscillation(X_low)
    y[7] = 30
    with pytest.warns(UserWarning, match="row 7 of level 0"):
        model = ctrs.Cokriging(kernel="matern52").fit(
            [(X_low, y), (X_high, evaluate_high_fidelity(X_high))]
        )
    assert compute_model_error(model, points, evaluate_high_fidelity) < 0.1
    assert compute_coverage(model, points, evaluate_high_fidelity) > 0.85
    assert_gradients_match(model, points[:5], step=1e-5)
    assert_gradients_match(model, points[:5], step=1e-5, level=0)
    assert np.linalg.eigvalsh(model.covariance(points[:50])).min() > -1e-9
    assert np.median(np.abs(model.leave_one_out(level=0).z_scores)) < 1
    assert is_round_trip_identical(
        model.add(points[:2], evaluate_oscillation(points[:2]), level=0), points
    )


def test_variance_includes_roughness_absent_from_tuning_subsample(monkeypatch):
    monkeypatch.setattr(training, "_FINAL_ROUND_SAMPLES", 40)
    X = sample_unit_cube(200)
    stage = ctrs.Kriging("gaussian").fit(X, evaluate_wave(X) - 1)._outputs.emulators[0].stages[0]
    dataset, detail = stage.level.dataset, np.random.default_rng(1).normal(0, 0.01, 200)
    level = stage.level.copy_with_dataset(dataset._replace(y=dataset.y + detail), None)
    rough_stage = training.condition_stage(level, stage.members, tuned=True)
    std = np.sqrt(Prediction(rough_stage, sample_unit_cube(50, 1) - 0.5, 0).variance)
    assert 0.005 < np.median(std) < 0.03


TIMES = np.linspace(0, 1, 240)


def evaluate_curves(X):
    return np.exp(-2 * X[:, :1] * TIMES) * np.cos((6 + 5 * X[:, 1:2]) * TIMES)


@pytest.fixture(scope="module")
def curve_model():
    return ctrs.Kriging().fit(sample_unit_cube(30), evaluate_curves(sample_unit_cube(30)))


def test_basis_matches_manual_pca_in_accuracy_and_smoothness(curve_model):
    X, points = sample_unit_cube(30), sample_unit_cube(200, 1)
    components = PCA(8).fit(evaluate_curves(X))
    reference_model = ctrs.Kriging().fit(X, components.transform(evaluate_curves(X)))
    expected, actual = (
        components.inverse_transform(reference_model.predict(points)),
        curve_model.predict(points),
    )
    assert curve_model.n_components_ < 15
    assert compute_relative_rmse(actual, evaluate_curves(points)) < 1.2 * compute_relative_rmse(
        expected, evaluate_curves(points)
    )
    assert np.abs(np.diff(actual - evaluate_curves(points), 2)).max() < 1e-3
    assert compute_coverage(curve_model, points, evaluate_curves) > 0.88


def test_public_methods_support_reduced_basis(curve_model):
    points = sample_unit_cube(3, 1)
    mean, std = curve_model.predict(points, return_std=True)
    # The rounding error of a variance scales with the output's variance.
    expected_variance = pytest.approx(std**2, rel=1e-6, abs=1e-10 * mean.var())
    assert np.einsum("iik->ik", curve_model.covariance(points)) == expected_variance
    assert curve_model.sample(points, 3000).std(axis=0) == pytest.approx(std, rel=0.1, abs=1e-12)
    assert curve_model.quantiles(points)[:, 1] == pytest.approx(mean + 1.959964 * std)
    assert curve_model.leave_one_out().mean == pytest.approx(
        evaluate_curves(sample_unit_cube(30)), abs=0.1
    )
    assert curve_model.length_scales_.shape == (2, 240)
    assert_gradients_match(curve_model, points, step=1e-3)
    model = ctrs.Kriging().fit(sample_unit_cube(9), evaluate_curves(sample_unit_cube(9)))
    initial_error = compute_model_error(model, points, evaluate_curves)
    assert (
        compute_model_error(model.add(points, evaluate_curves(points)), points, evaluate_curves)
        < initial_error / 2
    )
    assert is_round_trip_identical(model, points)


def test_interval_includes_truncation_variance():
    def evaluate_fronts(X):
        return np.tanh((TIMES - X[:, :1]) / 0.01)

    X = sample_unit_cube(12, input_count=1)
    assert (
        compute_coverage(
            ctrs.Kriging().fit(X, evaluate_fronts(X)), sample_unit_cube(200, 1, 1), evaluate_fronts
        )
        > 0.88
    )


def test_two_level_basis_excludes_outlier():
    def evaluate_high_fidelity(X):
        return 1.5 * evaluate_curves(X) + TIMES * X[:, :1]

    X_low, X_high = sample_unit_cube(50), sample_unit_cube(10, 1)
    y = evaluate_curves(X_low)
    y[4] = -99
    with pytest.warns(UserWarning, match="row 4 of level 0"):
        model = ctrs.Cokriging().fit([(X_low, y), (X_high, evaluate_high_fidelity(X_high))])
    assert compute_model_error(model, sample_unit_cube(100, 2), evaluate_high_fidelity) < 0.02


def test_basis_retains_fields_with_different_scales():
    def evaluate_fields(X):
        return np.hstack([1e6 * evaluate_curves(X), evaluate_wave(X)[:, None] * TIMES])

    actual = (
        ctrs.Kriging()
        .fit(sample_unit_cube(30), evaluate_fields(sample_unit_cube(30)))
        .predict(sample_unit_cube(99, 1))
    )
    assert (
        compute_relative_rmse(actual[:, 240:], evaluate_fields(sample_unit_cube(99, 1))[:, 240:])
        < 0.05
    )
