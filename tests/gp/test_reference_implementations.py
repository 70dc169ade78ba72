"""Compares the optimised computations with dense reference implementations."""

import copy
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from gp.helpers import compute_central_difference, sample_unit_cube
from scipy.optimize import Bounds, minimize
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import ctrs
from ctrs.surrogates.gp import correlation_functions, kernels
from ctrs.surrogates.gp.likelihood import Evaluation, Problem
from ctrs.surrogates.gp.members import Dataset, Linearisation, Member
from ctrs.surrogates.gp.noise import EstimatedNoise, KnownNoise
from ctrs.surrogates.gp.posterior import Level, Prediction, Stage
from ctrs.surrogates.gp.search import Search
from ctrs.surrogates.gp.single_point import PointPredictor
from ctrs.surrogates.gp.structures import FORMS, KERNELS, LINKS, Structure

REFERENCE_KERNELS = {
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "rational_quadratic": lambda r: (1 + r**2 / 4) ** -2,
    "near_gaussian": lambda r: (1 + r**2 / 16) ** -8,
}


def create_noisy_levels(sizes, *, nested=False, curved=False):
    rng = np.random.default_rng(1)
    levels, X = [], rng.random((sizes[0], 2)) * [1, 30]
    for level, size in enumerate(sizes):
        X = X[:size] if nested else rng.random((size, 2)) * [1, 30]
        y = np.sin(5 * X[:, 0]) + np.cos(X[:, 1] / 7)
        y = np.tanh(y) * (1 + X[:, 0]) if curved and level else (1 + level) * y
        levels.append((X, y + level * np.sin(3 * X[:, 0]) + 0.05 * rng.standard_normal(size)))
    return levels


def compute_dense_posterior(model, points):
    """Condition the joint Gaussian of all levels at `points` and all samples, in scaled units.

    Level k is s·(level k − 1) + δ. The process δ includes the uncertainty of the slope, as a random
    multiple of the mean of level k − 1 given the samples up to that level.
    """
    stages = model._outputs.emulators[0].stages
    Z = np.vstack(
        [model._data.inputs.transform_inputs(points), *(stage.level.dataset.X for stage in stages)]
    )
    n, row_offset = len(Z), len(points)
    mean, K, observed, values, noises = np.zeros(0), np.zeros((0, 0)), [], [], []
    for index, stage in enumerate(stages):
        (member,), dataset = stage.members, stage.level.dataset
        theta = member.theta
        distance = np.linalg.norm((Z[:, None] - Z) * np.exp(theta[1:3]), axis=2)
        level_covariance = 1 + np.exp(2 * theta[0]) * REFERENCE_KERNELS[member.structure.kernel](
            distance
        )
        if index == 0:
            mean, K = np.zeros(n), level_covariance
        else:
            lower_mean = condition_gaussian(mean, K, observed, values, noises)[0][-n:]
            f = lower_mean - stage.level.offset
            slope = member.compute_slope(stage.level.features)[0]
            level_covariance += np.exp(2 * theta[3]) * np.outer(f, f)
            mean = np.concatenate([mean, slope * (mean[-n:] - lower_mean) + f])
            K = np.block(
                [
                    [K, slope * K[:, -n:]],
                    [slope * K[-n:], slope**2 * K[-n:, -n:] + level_covariance],
                ]
            )
        observed += range(index * n + row_offset, index * n + row_offset + len(dataset.y))
        row_offset += len(dataset.y)
        values += list(dataset.y)
        noises += list(dataset.noise)
    mean, K = condition_gaussian(mean, K, observed, values, noises)
    rows = [index * n + np.arange(len(points)) for index in range(len(stages))]
    return [mean[a] for a in rows], [[K[np.ix_(a, b)] for b in rows] for a in rows]


def condition_gaussian(mean, K, observed, values, noises):
    gain = np.linalg.solve(K[np.ix_(observed, observed)] + np.diag(noises), K[observed]).T
    return mean + gain @ (values - mean[observed]), K - gain @ K[observed]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("sizes", [(25,), (25, 9), (25, 12, 6)])
def test_predictions_equal_conditioning_the_dense_joint_gaussian(kernel, nested, sizes):
    levels = create_noisy_levels(sizes, nested=nested)
    model = ctrs.Cokriging("linear", kernel).fit(levels, noise=[0.05**2] * len(sizes))
    points = np.random.default_rng(2).random((7, 2)) * [1, 30]
    means, covariances = compute_dense_posterior(model, points)
    emulator = model._outputs.emulators[0]

    def get_std_scale(level):
        return emulator.transforms[level].scale * emulator._get_inflation(level)

    for a, b in product(range(len(sizes)), repeat=2):
        expected = covariances[a][b] * get_std_scale(a) * get_std_scale(b)
        assert model.covariance(points, level=a, other_level=b) == pytest.approx(expected, abs=1e-7)
        if a == b:
            mean, std = model.predict(points, return_std=True, level=a)
            centre, scale, *_ = emulator.transforms[a]
            assert mean == pytest.approx(centre + scale * means[a], abs=1e-7)
            assert std**2 == pytest.approx(expected.diagonal(), abs=1e-7)


def create_random_problem(structure, *, known_noise=False):
    rng = np.random.default_rng(3)
    features = rng.uniform(-0.5, 0.5, (14, structure.input_count + (structure.link != "none")))
    root = 0.1 * rng.standard_normal((14, 3))
    noise = KnownNoise(rng.uniform(0.01, 0.1, 14)) if known_noise else EstimatedNoise()
    problem = Problem(
        structure, structure.prior, features, rng.standard_normal(14), noise, root @ root.T
    )
    return problem, rng.normal(-0.3, 0.6, len(structure.prior.mean))


@pytest.mark.parametrize(("link", "kernel", "form"), list(product(LINKS, KERNELS, FORMS)))
def test_likelihood_and_gradient_match_reference(link, kernel, form):
    structure = Structure((0, 1, 2), link, kernel, form)
    problem, theta = create_random_problem(structure, known_noise=kernel == "matern32")
    evaluation = Evaluation(problem, theta)
    noise = problem.noise.known_variances if kernel == "matern32" else np.exp(2 * theta[-1])
    K = structure.compute_covariance(theta, problem.features, problem.features)
    density = multivariate_normal(cov=K + problem.inherited + noise * np.eye(14))
    assert -evaluation.data_cost == pytest.approx(
        density.logpdf(problem.residuals) + 7 * np.log(2 * np.pi)
    )
    assert structure.compute_diagonal(theta, problem.features)[0] == pytest.approx(K.diagonal())
    expected = compute_central_difference(
        lambda point: Evaluation(problem, point).cost, theta, 1e-5
    )
    assert evaluation.derivatives[0] == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("link", "form"), list(product(LINKS, FORMS)))
def test_kernel_feature_gradients_equal_central_differences(link, form):
    structure = Structure((0, 1, 2), link, "matern52", form)
    problem, theta = create_random_problem(structure)
    A, B, weights = 1.3 * problem.features[:5], problem.features, problem.residuals
    expected = compute_central_difference(
        lambda point: structure.compute_covariance(theta, point, B) @ weights, A, 1e-6
    )
    assert structure.compute_pullback(theta, A, B, weights[None]) == pytest.approx(
        expected, abs=1e-7
    )


@pytest.mark.parametrize("kernel", ["gaussian", "near_gaussian"])
def test_anova_kernel_matches_closed_form(kernel):
    rng = np.random.default_rng(4)
    Z, weights = rng.uniform(-0.5, 0.5, (6, 2)), np.array([0.3, 2.0])
    theta = np.array([0, np.log(2), np.log(3), 1, -2, *np.log(weights)])
    z = np.log1p(np.expm1([1, -2]) * (Z + 0.5)) / [1, -2] * [2, 3]
    expected = (1 + weights * REFERENCE_KERNELS[kernel](z[:, None] - z)).prod(axis=2) - 1
    actual = kernels.AnovaTerm(
        getattr(correlation_functions, f"evaluate_{kernel}"), 2
    ).create_tiles(theta, Z, Z)(slice(2, 5), slice(1, 6))
    assert actual == pytest.approx(expected[2:5, 1:6] / 2.9)


@pytest.mark.parametrize("link", ["auto", *LINKS])
@pytest.mark.parametrize("level", [0, 1, 2])
def test_prediction_gradients_equal_central_differences(link, level):
    model = ctrs.Cokriging(link, "auto" if link == "auto" else "matern52")
    model.fit(create_noisy_levels((25, 14, 9), curved=True), noise=[0.05**2] * 3)
    points = np.random.default_rng(5).random((4, 2)) * [1, 30]
    for moment_index, actual in enumerate(
        model.predict_gradient(points, return_std=True, level=level)
    ):
        expected = compute_central_difference(
            lambda point, moment_index=moment_index: model.predict(point, True, level=level)[
                moment_index
            ],
            points,
            1e-4,
        )
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("link", ["auto", "linear", "local_polynomial"])
@pytest.mark.parametrize("level", [0, 1])
def test_leave_one_out_equals_inflated_error_of_refitting(link, level):
    levels = create_noisy_levels((20, 9), curved=True)
    model = ctrs.Cokriging(link).fit(levels, noise=[0.05**2] * 2)
    emulator, result = model._outputs.emulators[0], model.leave_one_out(level=level)
    stage = emulator.stages[level]
    dataset = stage.level.dataset
    for index, point in enumerate(levels[level][0]):
        others = (model._data.inputs.transform_inputs(point[None]) != dataset.X).any(axis=1)
        refit = Stage(
            stage.level.copy_with_dataset(dataset.select_rows(others), stage.level.below),
            stage.members,
        )
        reduced_model = copy.copy(model)
        reduced_emulator = replace(emulator, stages=[*emulator.stages[:level], refit])
        reduced_model._outputs = replace(model._outputs, emulators=[reduced_emulator])
        mean, std = reduced_model.predict([point], return_std=True, level=level)
        errors = result.observed[index] - [result.mean[index], mean[0]]
        assert errors[0] == pytest.approx(stage.inflation * errors[1], abs=1e-6)
        assert result.std[index] / stage.inflation == pytest.approx(
            np.hypot(std[0] / reduced_emulator._get_inflation(level), 0.05), rel=1e-5
        )
    assert np.array_equal(result.observed, levels[level][1])


@pytest.mark.parametrize("level", [0, 1])
def test_add_equals_conditioning_with_fixed_hyperparameters(level):
    levels = create_noisy_levels((25, 9))
    model = ctrs.Cokriging("linear", "matern52").fit(levels, noise=[0.05**2] * 2)
    original_model, points = copy.copy(model), np.array([[0.2, 5.0], [0.7, 20.0]])
    X, y = create_noisy_levels((2, 2))[level]
    model.add(X + 0.01, y, noise=0.01, level=level)
    centre, scale, *_ = model._outputs.emulators[0].transforms[1]
    assert model.predict(points) == pytest.approx(
        centre + scale * compute_dense_posterior(model, points)[0][1], abs=1e-7
    )
    assert model._outputs.emulators[0].members == original_model._outputs.emulators[0].members
    assert len(model.levels_[level].y) == len(original_model.levels_[level].y) + 2
    assert not np.allclose(model.predict(points), original_model.predict(points))


def test_samples_match_posterior_moments_and_are_seeded():
    model = ctrs.Cokriging().fit(create_noisy_levels((25, 9), curved=True))
    points = np.array([[0.2, 5.0], [0.25, 5.0], [0.9, 28.0]])
    draws, covariance = model.sample(points, 40_000), model.covariance(points)
    mean, std = model.predict(points, return_std=True)
    assert covariance.diagonal() == pytest.approx(std**2)
    assert (draws.mean(axis=0) - mean) / std == pytest.approx(0, abs=0.02)
    assert (np.cov(draws.T) - covariance) / np.outer(std, std) == pytest.approx(0, abs=0.03)
    assert np.array_equal(model.sample(points, seed=3), model.sample(points, seed=3))
    assert not np.array_equal(model.sample(points, seed=3), model.sample(points, seed=4))


def test_auto_covariance_equals_cross_covariance():
    model = ctrs.Cokriging().fit(create_noisy_levels((40, 9), curved=True))
    points = np.random.default_rng(6).random((300, 2)) * [1, 30]
    for level in (0, 1):
        actual = model.covariance(points, level=level)
        assert np.array_equal(actual, actual.T)
        assert actual == pytest.approx(
            model.covariance(points, points.copy(), level=level), abs=1e-9
        )


@pytest.mark.parametrize("link", ["none", "linear", "local_polynomial"])
@pytest.mark.parametrize("form", ["plain", "warped", "anova"])
def test_optimizer_matches_l_bfgs_b_minimum(link, form):
    levels = create_noisy_levels((40, 25), curved=True)
    level = ctrs.Cokriging("linear", "gaussian").fit(levels)._outputs.emulators[0].stages[1].level
    actual = Search(level, 25).fit_structure(link, "matern52", form).evaluation
    problem, prior = actual.problem, actual.problem.prior

    def compute_cost_and_gradient(theta):
        evaluation = Evaluation(problem, theta)
        return evaluation.cost, evaluation.derivatives[0]

    bounds = Bounds(prior.lower, prior.upper)
    for start in (actual.theta, np.append(prior.mean[:-1], -3)):
        reference = minimize(
            compute_cost_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds
        )
        assert actual.cost < reference.fun + 0.5


def test_chunks_do_not_change_predictions():
    model = ctrs.Cokriging().fit(create_noisy_levels((60, 9), curved=True))
    points = np.random.default_rng(6).random((9000, 2)) * [1, 30]
    moments = np.array(model.predict(points, return_std=True))
    assert moments[:, ::997] == pytest.approx(
        np.array(model.predict(points[::997], True)), abs=1e-7
    )
    covariance = model.covariance(points[:3], points)
    assert covariance[:, ::997] == pytest.approx(
        model.covariance(points[:3], points[::997]), abs=1e-7
    )


@pytest.mark.parametrize(
    ("kernel", "smoothness"), [("gaussian", np.inf), ("matern52", 2.5), ("matern32", 1.5)]
)
def test_posterior_equals_scikit_learn_at_fixed_hyperparameters(kernel, smoothness):
    ((X, y),), points = create_noisy_levels((30,)), sample_unit_cube(8, 2) * [1, 30]
    model = ctrs.Kriging(kernel, output_transform="none", calibration="none").fit(X, y)
    (stage,) = model._outputs.emulators[0].stages
    log_std, *log_inverse_scales, log_noise = stage.members[0].theta
    correlation = Matern(np.ptp(X, axis=0) / np.exp(log_inverse_scales), nu=smoothness)
    variance = y.var(ddof=1)
    reference = GaussianProcessRegressor(
        variance * (1 + np.exp(2 * log_std) * correlation),
        alpha=variance * np.exp(2 * log_noise),
        optimizer=None,
    ).fit(X, y - y.mean())
    mean, covariance = reference.predict(points, return_cov=True)
    assert model.predict(points) == pytest.approx(mean + y.mean(), abs=1e-6)
    assert model.covariance(points) == pytest.approx(stage.inflation**2 * covariance, abs=1e-6)


@pytest.mark.parametrize(("link", "form"), list(product(LINKS, FORMS)))
def test_single_point_prediction_equals_batch_prediction(link, form):
    rng, stage = np.random.default_rng(7), None
    for size in (12, 8, 5):
        X = rng.uniform(-0.5, 0.5, (size, 3))
        level = Level(Dataset(X, rng.standard_normal(size), None, (0, 1, 2)), stage)
        structures = [
            Structure((0, 2), link if stage else "none", "near_gaussian", form),
            Structure((0, 1, 2), "none", "matern52", "warped"),
            Structure((1,), "linear" if stage else "none", "gaussian", "anova"),
        ]
        linearisation = Linearisation(level.features, rng.normal(0, 0.3, size))
        members = [
            Member(s, rng.normal(-0.3, 0.6, len(s.prior.mean)), weight, 1, linearisation)
            for s, weight in zip(structures, (0.5, 0.3, 0.2), strict=True)
        ]
        stage = Stage(level, members)
        points = rng.uniform(-0.7, 0.7, (2, 3))
        expected = Prediction(stage, points, level.index)
        actual = [PointPredictor(stage, []).predict_point(x, True)[:2] for x in points]
        assert np.transpose(actual) == pytest.approx(np.array([expected.mean, expected.variance]))
