"""`ctrs.propagate` against closed-form and published failure probabilities."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ctrs
from ctrs.surrogates import rare_events

NORMAL = stats.norm()


def contains_truth(result, expected):
    lower, upper = result.failure_probability_interval
    return lower <= expected <= upper and lower <= result.failure_probability <= upper


def fit_line(low, high, model=None):
    x = np.linspace(low, high, 15)
    return (model or ctrs.Kriging("gaussian")).fit(x[:, None], x)


@pytest.fixture(scope="module")
def margin_model():
    U = stats.qmc.Sobol(2, rng=0).random(16)
    X = pd.DataFrame(stats.qmc.scale(U, [130, -40], [270, 240]), columns=["strength", "load"])
    Y = pd.DataFrame({"margin": X.strength - X.load, "load": X.load})
    return ctrs.Kriging("gaussian").fit(X, Y)


def test_strength_minus_load_matches_published_probability(margin_model):
    # Example 1 of `GeneralTreat` in S. Sakai's R package LimitState; it equals Φ(−√20).
    expected = 3.872108e-06
    distributions = {"load": stats.Normal(mu=100, sigma=20), "strength": stats.norm(200, 10)}
    result = ctrs.propagate(margin_model, distributions, limits=(0, None), output="margin")
    assert result.failure_probability == pytest.approx(expected, rel=0.03)
    assert contains_truth(result, expected)
    assert result.failure_probability_interval == pytest.approx([expected] * 2, rel=0.2)
    assert result.output_names == ("margin",)
    assert (result.mean, result.std) == pytest.approx((100, 500**0.5), rel=1e-3)
    q = [1e-6, 0.1, 0.9999]
    assert result.quantiles(q) == pytest.approx(stats.norm(100, 500**0.5).ppf(q), abs=0.3)
    assert pickle.loads(pickle.dumps(result)).quantiles(0.5) == result.quantiles([0.5])[0]


def test_limits_by_output_fail_if_any_output_fails(margin_model):
    limits = {"margin": (60, None), "load": (70, None)}
    result = ctrs.propagate(margin_model, [200, stats.norm(100, 20)], limits)
    assert result.failure_probability == pytest.approx(NORMAL.sf(2) + NORMAL.sf(1.5), rel=0.01)
    assert result.mean == pytest.approx([100, 100], rel=1e-3)
    assert result.quantiles().shape == (2, 2)


@pytest.mark.parametrize(
    ("dimensions", "compute_margin", "expected"),
    [
        (30, lambda U: 4.75 - U.sum(axis=1) / 30**0.5, NORMAL.sf(4.75)),
        (10, lambda U: 5.3 - np.abs(U).max(axis=1), 20 * NORMAL.sf(5.3)),
        (
            5,
            lambda U: np.minimum(5.5 - U[:, 0], np.where(U[:, 1] > 4.75, -1, 20)),
            NORMAL.sf(5.5) + NORMAL.sf(4.75),
        ),
        (6, lambda U: 1.28 - U.min(axis=1), NORMAL.sf(1.28) ** 6),
        (2, lambda U: ((U - 1) ** 2).sum(axis=1) - 5e-6, stats.ncx2(2, 2).cdf(5e-6)),
    ],
    ids=["half-space", "twenty regions", "discontinuous", "orthant", "small disc"],
)
def test_importance_sampling_resolves_one_in_a_million(dimensions, compute_margin, expected):
    rng = np.random.default_rng(0)
    nominal = rare_events.draw_scores(2**12, dimensions, rng)
    U, weights = rare_events.sample_events([compute_margin], nominal, rng)
    is_failure = compute_margin(np.vstack([nominal, U])) < 0
    assert weights @ is_failure == pytest.approx(expected, rel=0.12)


def test_result_depends_only_on_seed():
    model = fit_line(-6, 6, ctrs.WaveletRegressor())
    first, second, third = (
        ctrs.propagate(model, [NORMAL], (-4, 4), seed=seed).failure_probability
        for seed in (1, 1, 2)
    )
    assert first == second != third
    assert first == pytest.approx(2 * NORMAL.sf(4), rel=0.05)


@pytest.mark.parametrize("limits", [(None, 4.5), (None, 100)])
def test_mass_outside_the_samples_widens_the_interval(limits):
    result = ctrs.propagate(fit_line(-2.8, 2.8), [NORMAL], limits)
    # Past the samples, the simulator may saturate or may fail everywhere.
    assert result.extrapolation_probability == pytest.approx(2 * NORMAL.sf(3.2))
    assert contains_truth(result, 0)
    assert contains_truth(result, 2 * NORMAL.sf(3.2))


def test_constant_outside_the_samples_gives_no_information():
    result = ctrs.propagate(fit_line(0, 1), [3.0], (None, 2))
    assert result.failure_probability_interval == (0, 1)


def test_log_scaled_input_is_extrapolated_below_its_smallest_sample():
    x = np.geomspace(1, 1000, 13)
    model = ctrs.Kriging("gaussian").fit(x[:, None], np.log(x))
    result = ctrs.propagate(model, [stats.loguniform(1e-3, 1e3)])
    assert result.extrapolation_probability == pytest.approx(2.75 / 6)
    assert result.failure_probability is None


def test_interval_narrows_with_sample_count():
    widths, expected = [], 0.5 - np.arcsin(0.9) / np.pi
    for count in (6, 20):
        x = np.linspace(0, 2 * np.pi, count)
        model = ctrs.Kriging("matern52").fit(x[:, None], np.sin(x))
        result = ctrs.propagate(model, [stats.uniform(0, 2 * np.pi)], (None, 0.9))
        assert contains_truth(result, expected)
        widths.append(np.ptp(result.failure_probability_interval))
    assert widths[0] > 3 * widths[1]


def test_labels_and_discrete_distributions():
    table = pd.DataFrame({"count": np.arange(22) // 2, "alloy": ["brass", "steel"] * 11})
    model = ctrs.Kriging("gaussian").fit(table, table["count"] + 3.0 * (table.alloy == "steel"))
    mixed = {"count": stats.binom(10, 0.5), "alloy": {"steel": 0.25, "brass": 0.75}}
    assert ctrs.propagate(model, mixed).mean == pytest.approx(5.75, abs=0.01)
    result = ctrs.propagate(model, [stats.Binomial(n=10, p=0.5), "steel"], (None, 12.5))
    assert result.failure_probability == pytest.approx(2.0**-10, rel=0.03)
    assert result.extrapolation_probability == 0
    with pytest.raises(ValueError, match="has the labels"):
        ctrs.propagate(model, [1, "zinc"])
    with pytest.raises(ValueError, match="sum to 1"):
        ctrs.propagate(model, [1, {"steel": 0.5}])


def test_sensitivity_takes_distributions_and_an_output_name(margin_model):
    distributions = {"strength": stats.norm(200, 10), "load": stats.Normal(mu=100, sigma=20)}
    result = ctrs.sensitivity(margin_model, distributions=distributions, output="margin")
    assert result.total == pytest.approx([0.2, 0.8], abs=0.01)
    assert result.output_names == ("margin",)
    with pytest.raises(ValueError, match="'load' is in both"):
        ctrs.sensitivity(margin_model, {"load": (0, 1)}, distributions=distributions)


@pytest.mark.parametrize(
    ("distributions", "options", "message"),
    [
        ({"load": 1}, {}, r"missing \['strength'\]"),
        ({"lode": 1}, {}, "unknown inputs"),
        (NORMAL, {}, "each of 2 inputs"),
        ([1, (0, 1)], {}, "'load' needs a number or a SciPy distribution"),
        ([1, stats.gamma], {}, "needs a number or a SciPy distribution"),
        ([1, stats.Normal], {}, "needs a number or a SciPy distribution"),
        ([1, stats.norm([0, 1])], {}, "of one variable"),
        ([1, stats.norm(0, -1)], {}, "'load' gives NaN"),
        ([1, np.nan], {}, "must be finite"),
        ([1, 1], {"limits": (0, 1)}, "select one with output="),
        ([1, 1], {"limits": {"stress": (0, 1)}}, "each key of limits"),
        ([1, 1], {"limits": (1, 0), "output": 0}, "low < high"),
        ([1, 1], {"limits": 5, "output": 0}, r"must be \(low, high\)"),
    ],
)
def test_invalid_arguments_raise(margin_model, distributions, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ctrs.propagate(margin_model, distributions, **options)
