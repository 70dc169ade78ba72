"""Compare the vectorized multi-step forecast with NumPy reference implementations."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit, softmax

import ctrs
from training.horizon import layout
from training.horizon.examples import COLUMN_COUNT, generate_examples
from training.horizon.layout import (
    BACKTESTED_COUNT,
    CANDIDATE_COUNT,
    DISPERSION_OFFSET,
    FEATURE_COUNT,
)

WEIGHTS = Path(__file__).parents[2] / "src/horizon/weights.bin"
HORIZON = 40


def compute_network_rows(y, season):
    model = ctrs.Forecaster(season)
    model.run(y)
    rows = model._compute_network_rows(HORIZON, range(HORIZON))
    return model, rows[:, :FEATURE_COUNT], rows[:, FEATURE_COUNT:-3], rows[:, -3:-2], rows[:, -2:-1]


def load_layers():
    offset = 0
    for inputs, units in pairwise(layout.WIDTHS):
        unit = np.dtype([("bias", "<f4"), ("factor", "<f4"), ("weights", "<i2", inputs)])
        layer = np.fromfile(WEIGHTS, unit, units, offset=offset)
        offset += layer.nbytes
        yield lambda x, layer=layer: layer["weights"] @ x * layer["factor"] + layer["bias"]
    assert offset == WEIGHTS.stat().st_size < 1_000_000


def split_by_sizes(values, sizes):
    return np.split(values, np.cumsum(sizes)[:-1])


def evaluate_reference_network(inputs, candidates):
    first, second, third, last = load_layers()
    hidden = np.maximum(first(inputs), 0)
    outputs = last(np.maximum(third(hidden + np.maximum(second(hidden), 0)), 0))
    median_outputs, tail_outputs, _ = split_by_sizes(outputs, layout.OUTPUTS)
    logits, gates, distance_weights, shift = split_by_sizes(median_outputs, layout.MEDIAN_OUTPUTS)
    distances = inputs[:CANDIDATE_COUNT]
    logits[:BACKTESTED_COUNT] += gates @ inputs[CANDIDATE_COUNT:DISPERSION_OFFSET].reshape(
        -1, BACKTESTED_COUNT
    )
    centre, tails = softmax(logits + distance_weights * np.abs(distances)) @ candidates, []
    for sign, tail_output in zip([-1, 1], np.split(tail_outputs, 2), strict=True):
        logits, signed, unsigned, spread_logits, spread_log_factors, distance_log_factors = (
            split_by_sizes(tail_output, layout.SIDE_OUTPUTS)
        )
        end = softmax(logits + signed * distances + unsigned * np.abs(distances)) @ candidates
        spreads = inputs[DISPERSION_OFFSET:][: layout.DISPERSION_COUNT] / layout.LOG_FEATURE_SCALE
        spread = 2 ** (softmax(spread_logits) @ spreads)
        gaps = spread * np.exp(spread_log_factors) + max(sign * (end - centre), 0) * np.exp(
            distance_log_factors
        )
        tails.append((spread, sign * np.cumsum(gaps)))
    (low, lower_offsets), (high, upper_offsets) = tails
    return centre + shift * np.sqrt(low * high) + np.r_[lower_offsets[::-1], 0, upper_offsets]


def test_network_matches_reference(generate_ar1):
    model, inputs, candidates, consensus, scale = compute_network_rows(
        generate_ar1(700) + np.arange(700) % 12, None
    )
    expected = consensus + scale * [
        evaluate_reference_network(*row) for row in zip(inputs, candidates, strict=True)
    ]
    # A step's quantiles are the network's at log-odds that are shifted by one tilt.
    log_odds, inner = logit(layout.LEVELS), slice(3, -3)
    for knots, actual in zip(
        expected[1:], model.quantiles(HORIZON, layout.LEVELS)[1:], strict=True
    ):
        tilt = np.interp(actual[len(actual) // 2], knots, log_odds)
        assert abs(tilt) < 0.5
        assert_allclose(
            actual[inner], np.interp(log_odds + tilt, log_odds, knots)[inner], atol=2e-3
        )


@pytest.mark.parametrize("length", [130, 3000])
def test_candidates_match_reference(rng, length):
    y = 50 + np.tile(rng.normal(0, 5, 35), 90)[:length] + rng.normal(size=length)
    _, _, candidates, consensus, scale = compute_network_rows(y, [7, 35])
    forecasts, steps = (consensus + scale * candidates).T, np.arange(HORIZON)

    def get_recent_cycles(period, count):
        count = min(count, length // period)
        return y[-count * period :].reshape(count, period)[::-1, steps % period]

    third = length // 3
    drift = (y[-third:].mean() - y[:third].mean()) / (length - third)
    expected = {
        "mean": np.full(HORIZON, y.mean()),
        "median of last nine": np.full(HORIZON, np.median(y[-9:])),
        "drift": y[-1] + drift * (steps + 1),
        "last cycle": get_recent_cycles(7, 1)[0],
        "last cycle, scaled": get_recent_cycles(7, 1)[0] * y[-7:].sum() / y[-14:-7].sum(),
        "median of cycles": np.median(get_recent_cycles(7, 15), axis=0),
        "exponentially weighted mean of cycles": np.average(
            get_recent_cycles(7, 10), axis=0, weights=0.7 ** np.arange(10)
        ),
        "median of long cycles": np.median(get_recent_cycles(35, 7), axis=0),
    }
    for name, forecast in expected.items():
        assert np.abs(forecasts - forecast).max(axis=1).min() < 1e-3, name


@pytest.mark.parametrize(("length", "block_length"), [(199, 1), (700, 4), (3000, 16)])
def test_analogues_match_brute_force_search(rng, length, block_length):
    y = rng.uniform(1, 9, length)
    _, _, candidates, consensus, scale = compute_network_rows(y, [])
    forecasts = (consensus + scale * candidates).T[BACKTESTED_COUNT - 8 :]
    for width, forecast in [(4, forecasts[:2]), (12, forecasts[2:4])]:
        roots = np.sqrt(np.r_[np.full(width, y[0]), y])
        distances = [
            np.sum((roots[t : t + width] - roots[-width:]) ** 2) for t in range(length + 1)
        ]
        minima = [t for t in range(1, length) if distances[t] == min(distances[t - 1 : t + 2])]
        best_per_block = {}
        for t in sorted(minima, key=distances.__getitem__):
            best_per_block.setdefault((t - 1) // block_length, t)
        continuations = np.array([np.resize(y[t:], HORIZON) for t in best_per_block.values()])[:9]
        assert_allclose(
            forecast, [continuations[:3].mean(0), np.median(continuations, 0)], atol=1e-3
        )


def test_the_backtests_rank_candidates_by_their_true_errors(generate_ar1):
    """On an AR(1), the error ratio of the last value to the mean is known at each horizon."""
    ratios = []
    for _ in range(40):
        errors = compute_network_rows(generate_ar1(1500), [])[1][
            :, CANDIDATE_COUNT + BACKTESTED_COUNT :
        ]
        ratios.append(errors[[0, -1], 12] - errors[[0, -1], 0])
    assert_allclose(2 ** np.mean(ratios, axis=0), np.sqrt([2 * (1 - 0.8), 2]), rtol=0.1)


def test_training_examples_are_reproducible():
    table = generate_examples(0, 600)
    assert table.shape == (600, COLUMN_COUNT)
    assert np.isfinite(table).all()
    assert np.array_equal(table[:200], generate_examples(0, 200))
