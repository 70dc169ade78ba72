"""`MultivariateDetector`: what it detects, and what it ignores. See also test_contract.py."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from streams.helpers import stack_fields

import ctrs
from ctrs import MultivariateDetector
from ctrs._core import storage
from training.machines import generate_machine, inject_fault

SEEDS = range(4)


def generate_noise(seed=0, row_count=3000, channel_count=4, correlation=0.8):
    rng = np.random.default_rng(seed)
    common, own = rng.normal(size=(row_count, 1)), rng.normal(size=(row_count, channel_count))
    return np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own


def generate_cycles(row_count=1500):
    values = generate_noise(0, row_count) + 5 * np.sin(np.arange(row_count) * np.pi / 12)[:, None]
    values[[0, 299, 400, 401], 1:3] = values[500] = np.nan
    values[700:, 0] += 20
    return values


def find_alerts(values):
    return np.flatnonzero(MultivariateDetector().run(values).alert).tolist()


# Detection


@pytest.mark.parametrize("seed", SEEDS)
def test_sign_flip_of_correlated_channel_raises_one_alert_that_names_it(seed):
    frame = pd.DataFrame(generate_noise(seed, correlation=0.9), columns=list("abcd"))
    frame.loc[2500:2700, "c"] *= -1
    result = MultivariateDetector().run(frame)
    [step] = np.flatnonzero(result.alert)
    assert 2500 <= step < 2520
    assert result.get_leading_channels(step)[0] == "c"


@pytest.mark.parametrize("seed", SEEDS)
def test_sign_flip_in_pair_names_both_channels(seed):
    values = np.c_[generate_noise(seed, 3000, 2, 0.9), generate_noise(seed + 100, 3000, 3, 0)]
    values[2500:2700, 0] *= -1
    result = MultivariateDetector().run(values)
    [step] = np.flatnonzero(result.alert)
    assert 2500 <= step < 2530
    assert set(result.get_leading_channels(step)[:2]) == {0, 1}


@pytest.mark.parametrize("seed", SEEDS)
def test_incident_on_38_channels_raises_one_alert(seed):
    values = generate_noise(seed, 2200, 38)
    values[2000:2060] += 9
    assert find_alerts(values) == [2000]


def test_fault_in_group_of_channels_is_attributed_to_them():
    values = generate_noise(0, 2100, 20)
    values[2000:2050, [3, 8, 15]] += 6
    result = MultivariateDetector().run(values)
    assert set(result.get_leading_channels(2000)) == {3, 8, 15}


def test_one_faulty_channel_among_500_is_named():
    values = generate_noise(0, 400, 500)
    values[380, 77] += 20
    result = MultivariateDetector().run(values)
    assert np.flatnonzero(result.alert).tolist() == [380]
    assert result.get_leading_channels(380) == [77]


def test_missing_seasonal_peak_is_detected():
    values = generate_noise() + 10 * (np.arange(3000) % 100 >= 80)[:, None]
    values[2880:2900] -= 10
    [step] = [step for step in find_alerts(values) if step > 500]
    assert 2880 <= step < 2890  # The edge may be four rows late, and evidence then accumulates.


def test_much_larger_fault_within_incident_alerts_again():
    values = generate_noise()
    values[[2000, 2040], 1] += [5, 100]
    assert find_alerts(values) == [2000, 2040]


@pytest.mark.parametrize("length", [100, 350, 900])
def test_level_shift_scores_high_and_its_end_is_no_event(length):
    values = generate_noise(0, 4500)
    values[3000 : 3000 + length, 1] += 10
    result = MultivariateDetector().run(values)
    assert np.flatnonzero(result.alert).tolist() == [3000]
    assert result.is_anomalous[3000 : 3000 + min(length, 490)].all()


@pytest.mark.parametrize(("factor", "shift"), [(1, 1e9), (10, 0)])
def test_permanent_change_becomes_baseline(factor, shift):
    values = generate_noise(0, 5000)
    values[2500:, 1] = factor * values[2500:, 1] + shift
    values[4800, 2] += 10
    first, second = find_alerts(values)
    assert (first < 2505, second) == (True, 4800)


@pytest.mark.parametrize("step", [0, 10, 20, 40, 100])
def test_huge_outlier_does_not_mask_later_fault(step):
    values = generate_noise(0, 1100)
    values[[step, 1000], 1] = 1e50, 10
    assert find_alerts(values)[-1] == 1000


@pytest.mark.parametrize("rows", [slice(0, 1500), slice(1000, 2000), slice(1, 2400, 2)])
def test_missing_values_raise_no_alert_and_do_not_mask_faults(rows):
    values = generate_noise()
    values[rows, :2] = np.nan
    values[2800, 1] += 8
    result = MultivariateDetector().run(values)
    assert np.flatnonzero(result.alert).tolist() == [2800]
    assert not result.contributions[np.isnan(values) & (result.score > 0)[:, None]].any()


def test_degenerate_channels_are_monitored(rng):
    noise = generate_noise(0, 3000, 2, 0)
    values = np.c_[noise, noise.sum(axis=1), np.full(3000, 0.1), rng.random(3000) < 0.02]
    values[2000, 2] += 3  # Within its usual range, but no longer the sum.
    values[2500, 3] = 0.2
    result = MultivariateDetector().run(values)
    assert (np.flatnonzero(result.alert[300:]) + 300).tolist() == [2000, 2500]
    assert result.get_leading_channels(2500) == [3]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("shape", ["constant", "slow cycle", "counter"])
def test_healthy_machine_raises_at_most_one_alert(seed, shape):
    steps = np.arange(5000)[:, None]
    signals = {"constant": 0, "slow cycle": 50 * np.sin(steps * np.pi / 720), "counter": steps}
    assert len(find_alerts(signals[shape] + generate_noise(seed, 5000))) <= 1


def test_seasonal_edge_may_be_slightly_early_or_late():
    steps = np.arange(3000)
    values = generate_noise() + 20 * (steps % 100 >= 70)[:, None]
    values[2468:2470] += 20
    values[2670:2672] -= 20
    values[2840:2842] += 20
    assert [step for step in find_alerts(values) if step > 500] == [2840]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["seasonal", "degenerate", "growth", "dropouts"])
def test_incident_does_not_alert_again_in_later_cycles(seed, kind):
    rng = np.random.default_rng(seed)
    machine = generate_machine(rng, kind, 6000, 4)
    rows = inject_fault(rng, machine, "drop to zero", 4000)
    steps = [step for step in find_alerts(machine.values) if step >= rows.start]
    assert steps
    assert steps[-1] < rows.stop


@pytest.mark.parametrize("length", [300, 2000])
@pytest.mark.parametrize("channel_count", [3, 6])
def test_seasonal_channels_resume_after_gap_without_alert(rng, length, channel_count):
    values = generate_machine(rng, "seasonal", 7000, 6).values
    values[3000 : 3000 + length, :channel_count] = np.nan
    values[6900, 0] += 15
    assert [step for step in find_alerts(values) if step > 3000] == [6900]


def test_recurring_bursts_alert_only_if_they_last_or_are_unusual(rng):
    values = generate_noise(0, 8000)
    values[rng.choice(6000, 20, replace=False), 1] += 15
    values[[6500, 7000, 7001, 7400, 7800], 1] += [15, 15, 15, -15, 60]
    assert [step for step in find_alerts(values) if step > 3000] == [7001, 7400, 7800]


def test_frequent_operating_mode_becomes_normal():
    values, rng = generate_noise(0, 9000), np.random.default_rng(0)
    for start in range(1500, 8500, 500):
        values[start + rng.integers(100) : start + rng.integers(300, 400)] += [9, -12, 15, 7]
    values[8900:8910, 0] += 15
    result = MultivariateDetector().run(values)
    assert result.is_anomalous[6000:].mean() < 0.05  # The switches themselves may still alert.
    assert result.alert[8900:8910].sum() == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_row_counter_beside_seasonal_channels_raises_no_alert(seed):
    values = generate_machine(np.random.default_rng(seed), "seasonal", 4000, 4).values
    assert find_alerts(np.c_[values, np.arange(4000)]) == []


def test_scores_do_not_depend_on_units():
    values = generate_cycles()
    rescaled = values * [1e-9, 3, 1e30, 1] + [0, 1e3, 0, -7]
    scores = [MultivariateDetector().run(table).score for table in (values, rescaled)]
    assert_allclose(*scores, atol=1e-6)


def test_threshold_changes_alerts_but_not_scores():
    values = generate_cycles()
    default, sensitive = (MultivariateDetector(threshold=t).run(values) for t in (0.5, 0.05))
    assert_array_equal(default.score, sensitive.score)
    assert_array_equal(sensitive.is_anomalous, sensitive.score > 0.05)
    assert sensitive.alert.sum() > default.alert.sum()


def test_memory_of_38_channels_is_under_4_mb():
    detector = MultivariateDetector()
    detector.run(generate_noise(0, 10_000, 38))
    assert len(storage.to_bytes(detector)) / 2 < detector.nbytes < 2e6


# Interface and storage


def test_update_matches_run_whatever_was_scored_before():
    values, model = generate_cycles(), MultivariateDetector(threshold=0.7)
    expected = stack_fields(copy.copy(model).run(values))
    for index, row in enumerate(values):
        model.score(np.where(np.isnan(row), 1e6, np.nan) if index % 3 else row)
        if index % 2:
            model.score(row)
        result = model.update(row)
        assert_array_equal(stack_fields(result), expected[index])
        assert (*result, bool(result)) == (result.score, result.alert, result.alert)
    assert repr(model) == "MultivariateDetector(threshold=0.7)"


def test_version_3_file_loads_and_detects():
    model = ctrs.load(Path(__file__).with_name("fixtures") / "MultivariateDetector-3.ctrs")
    assert (model.steps, model.channel_names) == (300, ("load", "heat"))
    assert model.score([1.0, 1.0]) < 0.5 < model.score([3.0, -3.0])


def test_corrupt_state_is_rejected_or_usable(rng):
    model, values = MultivariateDetector(), generate_cycles()[:200, :2]
    model.run(values[:100])
    state, rejected_count = model._to_state(), 0
    for index in rng.integers(len(state["model"]), size=1500):
        payload = bytearray(state["model"])
        payload[index] = rng.integers(256)
        try:
            corrupt = MultivariateDetector._from_state(state | {"model": bytes(payload)})
        except ValueError:
            rejected_count += 1
        else:
            assert np.isfinite(corrupt.run(values[100:]).score).all()
    assert rejected_count > 100
