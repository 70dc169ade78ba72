"""Detector on healthy patterns that resemble anomalies, and on anomalies that follow others."""

import numpy as np
import pytest

import ctrs
from training import detector_streams as streams

SEEDS = range(4)


def find_alerts(y):
    return np.flatnonzero(ctrs.Detector().run(y).alert).tolist()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "name",
    [
        "daily cycle in minutes",
        "yearly cycle in days",
        "growth",
        "decay",
        "growth with a cycle",
        "end of growth",
    ],
)
def test_slow_curve_raises_at_most_one_short_event(name, seed):
    detection = ctrs.Detector().run(streams.HEALTHY_STREAMS[name](np.random.default_rng(seed)))
    assert detection.alert.sum() <= 1
    assert (detection.score > 0.5).sum() <= 50


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["office counts", "clipped gauge"])
def test_stream_that_rests_at_zero_raises_few_alerts(name, seed):
    detection = ctrs.Detector().run(streams.HEALTHY_STREAMS[name](np.random.default_rng(seed)))
    assert detection.alert.sum() <= 3
    assert "stuck" not in detection.kind
    assert detection.expected.min() >= 0


@pytest.mark.parametrize("seed", SEEDS)
def test_expected_value_respects_nonzero_floor(seed):
    y = 4.5 + streams.generate_clipped_gauge(np.random.default_rng(seed))
    detection = ctrs.Detector().run(y)
    first_repeat_index = 1 + np.argmax(np.diff(y) == 0)  # the floor is unknown before this
    assert "stuck" not in detection.kind
    assert detection.expected[first_repeat_index:].min() == 4.5


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["jittered job", "irregular wave", "sparse counts"])
def test_irregular_pattern_raises_at_most_one_alert(name, seed):
    assert len(find_alerts(streams.HEALTHY_STREAMS[name](np.random.default_rng(seed)))) <= 1


@pytest.mark.parametrize(("noise", "max_alerts"), [("counts", 4), ("heavy tails", 30)])
def test_false_alerts_on_non_gaussian_cycle_are_rare(noise, max_alerts, rng):
    wave = 20 + 12 * np.sin(2 * np.pi * np.arange(50_000) / 144)
    y = rng.poisson(wave) if noise == "counts" else wave - 20 + rng.standard_t(3, len(wave))
    assert len(find_alerts(y)) <= max_alerts


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("period", "noise_std"), [(50, 0.02), (100, 0.01), (288, 0.05)])
def test_wave_with_drifting_phase_raises_at_most_one_alert(period, noise_std, seed):
    rng = np.random.default_rng(seed)
    periods = np.repeat(period * rng.uniform(0.95, 1.05, 6000 // period), period)
    y = np.sin(np.cumsum(2 * np.pi / periods)) + rng.normal(0, noise_std, len(periods))
    assert len(find_alerts(y)) <= 1


@pytest.mark.parametrize("seed", SEEDS)
def test_recurring_outage_is_reported_every_time(seed):
    rng = np.random.default_rng(seed)
    y, outages = rng.normal(100, 4, 7500), np.cumsum(rng.integers(60, 121, 74))
    y[outages] = 0
    assert find_alerts(y) == outages.tolist()


def test_machine_that_is_often_off_is_not_reported_at_every_stop(rng):
    is_running = np.repeat(np.arange(200) % 2 == 0, rng.integers(20, 80, 200))
    y = is_running * rng.normal(100, 4, len(is_running))
    assert ctrs.Detector().run(y).alert[1000:].sum() <= 2


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("first_length", [1, 100])
def test_much_larger_spike_during_event_alerts_again(first_length, seed):
    y = np.random.default_rng(seed).normal(100, 1, 3300)
    y[3000 : 3000 + first_length] += 8
    y[3040] += 100
    assert find_alerts(y) == [3000, 3040]


@pytest.mark.parametrize("seed", SEEDS)
def test_large_spike_does_not_mask_smaller_one_under_heavy_tails(seed):
    y, std = 100 + np.random.default_rng(seed).standard_t(4, 5000), np.sqrt(2)
    y[[2000, 4500]] = 100 + 40 * std, 100 + 10 * std
    assert {2000, 4500} <= set(find_alerts(y))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("start", "length"), [(300, 350), (1000, 350), (1000, 900)])
def test_shift_scores_high_and_its_repair_is_no_event(start, length, seed):
    y = np.random.default_rng(seed).normal(100, 1, 3000)
    y[start : start + length] += 10
    y[2800] += 10
    detection = ctrs.Detector().run(y)
    assert np.flatnonzero(detection.alert).tolist() == [start, 2800]
    assert detection.score[start : start + 350].min() > 0.5
    assert detection.score[start + length + 10 : 2800].max() <= 0.5


def test_outage_after_service_start_is_not_taken_for_a_repair(rng):
    y = np.r_[np.zeros(500), rng.normal(100, 4, 2000), np.zeros(50)]
    assert find_alerts(y) == [500, 2500]


def test_expected_value_follows_trend_and_season_during_outage(rng):
    steps = np.arange(4000)
    clean = 100 + 0.05 * steps + 10 * np.sin(2 * np.pi * steps / 48)
    y = clean + rng.normal(size=4000)
    y[3000:3300] = 0
    detection = ctrs.Detector().run(y)
    assert np.flatnonzero(detection.alert).tolist() == [3000]
    assert np.abs(detection.expected - clean)[3000:3300].max() < 2


@pytest.mark.parametrize("seed", SEEDS)
def test_event_on_slow_curve_ends_soon_after_outage(seed):
    y = streams.generate_sine(np.random.default_rng(seed), 2500, 1440, 50)
    y[1700:1800] = 0
    detection = ctrs.Detector().run(y)
    assert detection.score[1700:1800].min() > 0.5
    assert detection.score[1900:].max() <= 0.5


@pytest.mark.parametrize("seed", SEEDS)
def test_unfamiliar_shape_within_usual_range_is_detected(seed):
    y = streams.generate_pulses(np.random.default_rng(seed))
    y[6000:6090] = y[6000:6090][::-1].copy()
    detection = ctrs.Detector().run(y)
    assert 6000 <= 1000 + np.argmax(detection.score[1000:]) < 6130
    assert detection.alert[6000:6130].any()


def generate_exponential_growth(growth_factor, seed):
    steps = np.arange(1500)
    noise = 0.01 * np.random.default_rng(seed).normal(size=steps.size)
    return 100 * growth_factor**steps * (1 + noise)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("growth_factor", [0.98, 0.99, 1.001, 1.004, 1.01, 1.02])
def test_exponential_growth_raises_at_most_one_short_event(growth_factor, seed):
    detection = ctrs.Detector().run(generate_exponential_growth(growth_factor, seed))
    assert detection.alert.sum() <= 1
    assert (detection.score > 0.5).sum() <= 50


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("growth_factor", [1.004, 1.01])
@pytest.mark.parametrize(("length", "factor"), [(1, 1.1), (1, 0.9), (800, 1.1), (800, 0.9)])
def test_spike_or_shift_in_exponential_growth_is_detected(length, factor, growth_factor, seed):
    y = generate_exponential_growth(growth_factor, seed)
    y[700 : 700 + length] *= factor
    assert 700 <= find_alerts(y)[0] < 710


def test_detector_saved_during_exponential_growth_gives_identical_scores(tmp_path):
    y = generate_exponential_growth(1.004, seed=0)
    detector = ctrs.Detector()
    detector.run(y[:700])
    ctrs.save(detector, tmp_path / "growth.ctrs")
    restored = ctrs.load(tmp_path / "growth.ctrs")
    np.testing.assert_array_equal(restored.run(y[700:]).score, detector.run(y[700:]).score)
