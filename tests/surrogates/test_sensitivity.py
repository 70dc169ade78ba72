"""Sobol indices against their closed forms."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import ctrs
from ctrs.surrogates import sobol

# Exact indices of the Ishigami function with a = 7 and b = 0.1.
FIRST_ORDER, TOTAL = [0.3139, 0.4424, 0], [0.5576, 0.4424, 0.2437]
BOUNDS = [(-np.pi, np.pi)] * 3


def sample_ishigami(count):
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (count, 3))
    return X, np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2


def contains_all(intervals, truth):
    return ((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])).all()


def test_ishigami_indices_match_and_intervals_narrow_with_sample_count():
    small_sample, large_sample = (
        ctrs.sensitivity(ctrs.Kriging().fit(*sample_ishigami(n)), BOUNDS) for n in (45, 200)
    )
    assert large_sample.first_order == pytest.approx(FIRST_ORDER, abs=0.02)
    assert large_sample.total == pytest.approx(TOTAL, abs=0.02)
    for result in (small_sample, large_sample):
        assert contains_all(result.first_order_interval, FIRST_ORDER)
        assert contains_all(result.total_interval, TOTAL)
    assert (
        np.ptp(small_sample.total_interval, axis=1).sum()
        > 2 * np.ptp(large_sample.total_interval, axis=1).sum()
    )


@pytest.mark.parametrize("model_class", [ctrs.Cokriging, ctrs.MultiFidelityWavelet])
def test_indices_support_levels_multiple_outputs_and_named_bounds(model_class):
    X = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=["a", "b"])
    Y = np.column_stack([X.a - X.b, np.ones(30)])
    model = model_class().fit([(X, Y), (X[:12], Y[:12] - [[2, 0]] * X[["b"]][:12].to_numpy())])
    high_fidelity = ctrs.sensitivity(model, {"a": (0, 1), "b": (0, 1)})
    low_fidelity = ctrs.sensitivity(model, [(0, 1), (0.25, 0.75)], level=0)
    assert high_fidelity.names == ["a", "b"]
    assert high_fidelity.total_interval.shape == (2, 2, 2)
    assert high_fidelity.total[:, 0] == pytest.approx([0.1, 0.9], abs=0.01)
    assert low_fidelity.first_order[:, 0] == pytest.approx([0.8, 0.2], abs=0.01)
    assert not high_fidelity.total[:, 1].any()


def test_labels_are_sampled_uniformly_and_plotted_as_text():
    x = np.linspace(0, 1, 30)
    table = pd.DataFrame({"x": x, "$kind$": ["p", "q", "p"] * 10})
    model = ctrs.Kriging().fit(table, x + (table["$kind$"] == "q") - 1)
    result = ctrs.sensitivity(model)
    assert result.total == pytest.approx([0.25, 0.75], abs=0.01)
    bar_axes, slice_axes = Figure().subplots(2)
    ctrs.plot.sensitivity(result, ax=bar_axes)
    assert [label.get_text() for label in bar_axes.get_yticklabels()] == [r"\$kind\$", "x"]
    ctrs.plot.surrogate_slice(model, 1, ax=slice_axes)
    assert [label.get_text() for label in slice_axes.get_xticklabels()] == ["p", "q"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": [(0, 1)]}, "each of 3 inputs"),
        ({"bounds": [(1, 0)] * 3}, "low <= high"),
        ({"bounds": {"a": (0, 1)}}, "bounds has unknown inputs"),
        ({"confidence": 95}, "confidence must lie"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        ctrs.sensitivity(ctrs.Kriging("gaussian").fit(*sample_ishigami(5)), **options)


@pytest.mark.parametrize("model_class", [ctrs.Kriging, ctrs.WaveletRegressor])
def test_single_input_has_index_of_one(model_class):
    x = np.linspace(0, 1, 20)[:, None]
    result = ctrs.sensitivity(model_class().fit(x, np.sin(5 * x[:, 0])))
    assert result.first_order.tolist() == result.total.tolist() == [1]
    assert result.total_interval.tolist() == [[1, 1]]


def test_estimators_match_scipy():
    values = np.random.default_rng(0).normal(3, 1, (5, 2, 64))
    functions = {"f_A": values[0].copy(), "f_B": values[1].copy(), "f_AB": values[2:].copy()}
    expected = stats.sobol_indices(func=functions, n=64)
    np.testing.assert_allclose(
        sobol._compute_indices(values), [expected.first_order.T, expected.total_order.T]
    )
