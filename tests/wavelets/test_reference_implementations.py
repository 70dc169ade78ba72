"""Compares each optimised routine with a direct reference implementation."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter1d
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import chi2, multivariate_t

from ctrs.surrogates.wavelets import (
    blend,
    borders,
    decompose,
    denoising,
    jumps,
    regions,
    segmentation,
    solver,
)
from ctrs.surrogates.wavelets.bases import BASIS_NAMES, WAVELETS, create_basis
from ctrs.surrogates.wavelets.dictionary import NO_GAPS, Dictionary
from ctrs.surrogates.wavelets.expansion import Expansion
from ctrs.surrogates.wavelets.grid import Grid
from ctrs.surrogates.wavelets.noise import Contrasts
from ctrs.surrogates.wavelets.refinement import RefinementTest

NOISE = 0.1


def create_problem(name, dimensions, n=300):
    """Create random atoms on many levels, and points that include ties."""
    rng = np.random.default_rng(dimensions)
    X = rng.random((n, dimensions))
    X[:20] = X[20:40]
    y = rng.normal(size=n)
    order = solver.compute_spatial_order(X, y)
    grid = Grid(create_basis(name, dimensions), dimensions, 1.3, 0.4)
    levels = rng.integers(0, 2 + 6 // dimensions, 400)
    keys = np.unique(grid.find_nearest_keys(rng.random((400, dimensions)), levels))
    gaps = np.array([[0.2, 0.21], [0.6, 0.7]]) if dimensions == 1 else NO_GAPS
    dictionary = Dictionary(grid, keys, gaps, dimensions)
    return dictionary, X[order], y[order], rng.uniform(0.01, 1, dictionary.size)


def build_design_matrix(dictionary, X):
    """Evaluate every function at every point, directly from the definitions."""
    grid, gaps = dictionary.grid, dictionary.gaps
    steps = [np.ones(len(X)), *(np.interp(X[:, 0], gap, [0, 1]) for gap in gaps), np.zeros(len(X))]
    atoms = [
        np.prod(grid.basis.shape((X - centre) / (grid.stretch / 2**level)), axis=1)
        for centre, level in zip(grid.get_centres(dictionary.keys), dictionary.levels, strict=True)
    ]
    return np.column_stack([X, *(before - after for before, after in pairwise(steps)), *atoms])


@pytest.mark.parametrize("dimensions", [1, 2, 3])
@pytest.mark.parametrize("name", BASIS_NAMES)
def test_nested_dissection_matches_dense_bayesian_least_squares(name, dimensions):
    dictionary, X, y, prior = create_problem(name, dimensions)
    Phi = build_design_matrix(dictionary, X)
    covariance = np.linalg.inv(Phi.T @ Phi / NOISE**2 + np.diag(1 / prior))
    mean = covariance @ Phi.T @ y / NOISE**2

    system = solver.LinearSystem(dictionary, X, y)
    posterior = system.solve_posterior(prior, NOISE)
    assert posterior.mean == pytest.approx(mean, abs=1e-8)
    assert posterior.variance == pytest.approx(covariance.diagonal(), rel=1e-7)
    assert system.compute_residuals(posterior) == pytest.approx(y - Phi @ mean, abs=1e-8)

    queries = np.random.default_rng(0).uniform(-0.2, 1.2, (200, dimensions))
    Phi_queries = build_design_matrix(dictionary, queries)
    predicted, variance = system.predict(posterior, queries, True)
    assert predicted == pytest.approx(Phi_queries @ mean, abs=1e-8)
    assert variance == pytest.approx(
        np.sum(Phi_queries @ covariance * Phi_queries, axis=1), rel=1e-7
    )


def test_residuals_are_identical_without_value_cache(monkeypatch):
    dictionary, X, y, prior = create_problem("bell", 1)
    cached = Expansion(solver.LinearSystem(dictionary, X, y), prior, NOISE)
    monkeypatch.setattr(solver, "_MAX_CACHED_VALUES", 0)
    uncached = Expansion(solver.LinearSystem(dictionary, X, y), prior, NOISE)
    assert np.array_equal(cached.residuals, uncached.residuals)


def test_leverages_match_leave_one_out_refits():
    dictionary, X, y, prior = create_problem("bell", 1, n=60)
    fit, Phi = (
        Expansion(solver.LinearSystem(dictionary, X, y), prior, NOISE),
        build_design_matrix(dictionary, X),
    )
    for row in range(0, 60, 7):
        Phi_train, values = np.delete(Phi, row, axis=0), np.delete(y, row)
        mean = np.linalg.solve(
            Phi_train.T @ Phi_train + np.diag(NOISE**2 / prior), Phi_train.T @ values
        )
        loo_error = fit.residuals[row] / (1 - fit.leverages[row])
        assert loo_error == pytest.approx(y[row] - Phi[row] @ mean, abs=1e-6)


@given(st.integers(2, 200), st.integers(0, 100))
def test_refinement_test_matches_reference_loop(n, seed):
    residuals = np.random.default_rng(seed).normal(0, 1.4, n)
    scales, spans = [], [(0, n)]
    while spans := [(a, b) for a, b in spans if b - a > 1]:
        scales.append(spans)
        spans = [half for a, b in spans for half in ((a, (a + b) // 2), ((a + b) // 2, b))]

    shifted = [(spans[:-1], max(b - a for a, b in spans) // 4) for spans in scales[2:-2]]
    scales += [[(a + delay, b + delay) for a, b in spans] for spans, delay in shifted]

    def compute_squared_score(a, b):
        left, right = residuals[a : (a + b) // 2], residuals[(a + b) // 2 : b]
        return (left.mean() - right.mean()) ** 2 / (1 / len(left) + 1 / len(right))

    expected, alpha = set(), 0.05 / 0.75 / 2 / max(len(scales) - 2, 1)
    for spans in scales:
        blocks = [spans[start : start + 8] for start in range(0, len(spans), 8)]
        for block in blocks:
            is_rejected = chi2.sf(
                sum(compute_squared_score(*span) for span in block), len(block)
            ) < alpha / len(blocks)
            limit = min(chi2.isf(alpha / len(spans), 1), 2 if is_rejected else np.inf)
            expected |= {span for span in block if compute_squared_score(*span) > limit}
    actual = RefinementTest(n, 0.05).find_rejected_spans(residuals, 1.0)
    assert set(zip(actual.start, actual.stop, strict=True)) == expected


@pytest.mark.parametrize("seed", range(4))
def test_window_step_matches_least_squares(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(16))
    y = x**2 + (x > x[6 + seed]) + rng.normal(0, 0.01, 16)

    def compute_squared_error(*columns):
        return np.linalg.lstsq(np.column_stack([x**0, x, x**2, *columns]), y)[1][0]

    best = min(range(15), key=lambda gap: compute_squared_error(x > x[gap]))
    step_error = compute_squared_error(x > x[best])
    margin = (compute_squared_error(x**3, x**4) - step_error) / max(step_error / 12, 0.01**2)
    (candidate,) = jumps._fit_window_steps(x, y, 16, 0.01, 10.0)
    assert candidate == pytest.approx([margin, best, 4, x[best], x[best + 1]])


def test_markov_weights_match_path_enumeration():
    losses = np.random.default_rng(0).normal(size=(3, 7))
    switch_probability = blend._EXPECTED_SWITCH_COUNT / 7
    expected = np.zeros_like(losses)
    for path in product(range(3), repeat=7):
        transitions = [
            switch_probability / 3 + (1 - switch_probability) * (a == b) for a, b in pairwise(path)
        ]
        expected[path, range(7)] += np.prod(transitions) * np.exp(-losses[path, range(7)].sum())
    actual = blend.compute_local_weights(KDTree(np.arange(7.0)[:, None]), losses)
    assert actual == pytest.approx(expected / expected.sum(axis=0))


@pytest.mark.parametrize("seed", range(3))
def test_region_segmentation_matches_exhaustive_search(seed):
    rng, n = np.random.default_rng(seed), 11
    x = np.linspace(0, 1, n)
    difference = rng.normal(0, np.where(x < 0.3, 1, 0.1)) + (x > 0.6) * seed
    variance = 0.1**2 + regions.TOLERANCE**2

    def compute_cost(start, stop):
        d, count = difference[start:stop], stop - start
        sum_of_squares, log_variance_sum = np.sum((d - d.mean()) ** 2), count * np.log(variance)
        linear_error = np.linalg.lstsq(np.vander(x[start:stop], 2), d)[1].sum()
        inflated_variance = max(sum_of_squares / count, 4 * variance)
        costs = [
            d @ d / variance + log_variance_sum,
            sum_of_squares / variance + log_variance_sum,
            linear_error / variance + log_variance_sum,
        ]
        costs = np.append(
            costs, count * np.log(inflated_variance) + sum_of_squares / inflated_variance
        )
        costs += regions._PENALTIES[:, 0] * np.log(n + 1)
        return costs[count >= regions._MIN_SEGMENT_LENGTHS[:, 0]].min(initial=np.inf)

    costs = {pair: compute_cost(*pair) for pair in combinations(range(n + 1), 2)}
    segmentations = (cuts for count in range(6) for cuts in combinations(range(1, n), count))
    expected = min(sum(costs[pair] for pair in pairwise((0, *cuts, n))) for cuts in segmentations)
    comparison = regions.LevelComparison(x, difference, np.zeros(n), 0.1**2, np.zeros(n))
    assert regions._segment_differences(comparison, 1.0, np.arange(n + 1)).cost == pytest.approx(
        expected
    )


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_contrasts_cancel_quadratics_and_estimate_noise(dimensions):
    rng = np.random.default_rng(0)
    X = rng.random((2000, dimensions))
    contrasts = Contrasts(X[solver.compute_spatial_order(X, X[:, 0])])
    X = X[solver.compute_spatial_order(X, X[:, 0])]
    assert contrasts((1 + X.sum(axis=1)) ** 2) == pytest.approx(0, abs=1e-10)
    assert contrasts.estimate_noise(rng.normal(0, 0.3, 2000)) == pytest.approx(0.3, rel=0.15)


def sample_two_pieces(n=14):
    X = np.random.default_rng(0).random((n, 2))
    return X, np.sin(2 * X[:, 1]) + (X[:, 0] > 0.5)


def test_piece_evidence_matches_student_density():
    X, y = sample_two_pieces()
    kernel = np.array([[2, 0.5, 1e-3]])
    K = (1 + cdist(X * kernel[0, :2], X * kernel[0, :2], "sqeuclidean") / 4) ** -2 + 30
    K += 1e-3 * np.eye(len(X))
    conditional_covariance = K[1:, 1:] - np.outer(K[0, 1:], K[0, 1:]) / K[0, 0]
    expected = multivariate_t(shape=0.01 * conditional_covariance, df=1).logpdf(y[1:] - y[0])
    assert segmentation.SegmentationSearch(X, y, kernel).get_evidence(
        tuple(range(14))
    ) == pytest.approx(expected)


def test_incremental_densities_and_gain_match_recomputed_evidence():
    X, y = sample_two_pieces()
    search = segmentation.SegmentationSearch(X, y, np.array([[2, 0.5, 1e-3], [0.5, 2, 1e-6]]))

    def compute_evidence(rows):
        return logsumexp(search.get_evidence(tuple(rows))) - np.log(2)

    piece = list(range(8))
    added_densities = [
        compute_evidence([*piece, row]) - compute_evidence(piece) for row in range(8, 14)
    ]
    loo_densities = [
        compute_evidence(piece) - compute_evidence(np.delete(piece, row)) for row in range(1, 8)
    ]
    assert search.get_densities(tuple(piece))[1:] == pytest.approx(
        loo_densities + added_densities, abs=1e-5
    )
    gain, piece_rows = search._grow_piece(3, np.arange(14), -1.0)
    assert len(piece_rows) > 3
    assert gain == pytest.approx(compute_evidence(piece_rows) + len(piece_rows) - 1, abs=1e-5)


def test_expectation_propagation_agrees_with_rejection_sampling():
    rng = np.random.default_rng(0)
    rows, mean, covariance = rng.normal(0.5, 1, (6, 3)), np.array([0.3, 0, 1]), np.diag([1, 2, 0.5])
    draws = rng.multivariate_normal(mean, covariance, 200_000)
    accepted = draws[(draws @ rows.T + rng.normal(0, 0.2, (200_000, 6)) > 0).all(axis=1)]
    means, covariances, evidence = borders.fit_probit(
        rows, mean[None], covariance[None], np.array([0.2])
    )
    assert means[0] == pytest.approx(accepted.mean(axis=0), abs=0.03)
    assert covariances[0] == pytest.approx(np.cov(accepted.T), abs=0.06)
    assert evidence[0] == pytest.approx(np.log(len(accepted) / len(draws)), abs=0.05)


@pytest.mark.parametrize("wavelet", ["haar", "sym4"])
def test_spectral_shrinkage_matches_stationary_transform(wavelet):
    rng = np.random.default_rng(0)
    signal, pilot_estimate = rng.normal(0, 3, (2, 64))
    (average, *details), (_, *pilot_details) = (
        pywt.swt(values, wavelet, 3, trim_approx=True, norm=True)
        for values in (signal, pilot_estimate)
    )
    for detail, pilot_detail, cell in zip(details, pilot_details, (4, 2, 1), strict=True):
        power = uniform_filter1d(pilot_detail**2, cell | 1, mode="wrap")
        detail *= power / (power + 0.5 / cell)
    actual = denoising._shrink_coefficients(signal, [1 / 2, 1 / 4, 1 / 8], wavelet, pilot_estimate)[
        0
    ]
    assert actual == pytest.approx(pywt.iswt([average, *details], wavelet, norm=True))


@pytest.mark.parametrize("length", [1, 2, 3, 151, 1502])
@pytest.mark.parametrize("wavelet", WAVELETS)
def test_decompose_round_trips(wavelet, length):
    values = np.random.default_rng(length).normal(size=length)
    reconstructed = decompose(values, wavelet).reconstruct()
    assert reconstructed.shape == values.shape
    assert reconstructed == pytest.approx(values, abs=1e-10)


def test_haar_transform_returns_average_and_half_differences():
    values = np.random.default_rng(0).normal(size=32)
    actual = decompose(values)
    assert actual.average == pytest.approx(values.mean())
    for level, details in enumerate(actual.details):
        halves = values.reshape(2**level, 2, -1).mean(axis=2)
        assert details == pytest.approx((halves[:, 0] - halves[:, 1]) / 2)
