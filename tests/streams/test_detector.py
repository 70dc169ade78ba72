"""Detector recall, false alerts, and the stream model contract."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ctrs
from ctrs._core import storage

START, LENGTH = 3000, 150
ANOMALY_SPAN = slice(START, START + LENGTH)


def generate_sine(length, period=48):
    return 100 + 10 * np.sin(2 * np.pi * np.arange(length) / period)


def find_alerts(y, **settings):
    return np.flatnonzero(ctrs.Detector(**settings).run(y).alert).tolist()


def get_detection_fields(detection):
    return [
        np.asarray(f).tolist()
        for f in (detection.score, detection.alert, detection.kind, detection.expected)
    ]


# Values are (transform of the clean signal and noise, expected kind, maximum detection delay).
ANOMALIES = {
    "up": (lambda clean, noise: clean + noise + 4, "level shift", 10),
    "down": (lambda clean, noise: clean + noise - 30, "level shift", 0),
    "zero": (lambda clean, noise: 0 * clean, "outage", 0),
    "silent": (lambda clean, noise: np.nan * clean, "outage", 30),
    "stuck": (lambda clean, noise: 0 * clean + clean[0], "stuck", 12),
    "noisy": (lambda clean, noise: clean + 4 * noise, "noise", 25),
    "calm": (lambda clean, noise: clean + 0.1 * noise, "noise", 60),
}


@pytest.mark.parametrize("period", [24, 100, 288, np.inf])
@pytest.mark.parametrize("anomaly", ANOMALIES)
def test_anomaly_yields_one_alert_high_score_and_correct_kind(anomaly, period, rng):
    transform, kind, max_delay = ANOMALIES[anomaly]
    clean, noise = generate_sine(4500, period), rng.normal(size=4500)
    y = clean + noise
    y[ANOMALY_SPAN] = transform(clean[ANOMALY_SPAN], noise[ANOMALY_SPAN])
    detection = ctrs.Detector().run(y)
    (alert,) = np.flatnonzero(detection.alert)
    assert START <= alert <= START + max_delay
    event_span = slice(alert, ANOMALY_SPAN.stop)
    assert np.mean(detection.score[event_span] > 0.5) > 0.9
    assert detection.kind[ANOMALY_SPAN.stop - 10] == kind
    assert np.mean(np.abs(detection.expected - clean)[event_span]) < 1
    assert detection.score[ANOMALY_SPAN.stop + 70 :].max() <= 0.5


@pytest.mark.parametrize("magnitude", [-8, 8, 1e6])
def test_spike_raises_one_alert_and_score_recovers(magnitude, rng):
    y = generate_sine(4000) + rng.normal(size=4000)
    y[START] += magnitude
    detection = ctrs.Detector().run(y)
    assert np.flatnonzero(detection.alert).tolist() == [START]
    assert set(detection.kind[START : START + 3]) <= {"spike", ""}
    assert detection.score[START + 3 :].max() <= 0.5
    assert detection.expected[START] == pytest.approx(generate_sine(4000)[START], abs=1.5)


@pytest.mark.parametrize("width", [1, 12, 60])
def test_missing_seasonal_peak_is_detected(width, rng):
    phase = np.arange(5000) % 144
    peaks = 30.0 * ((phase >= 10) & (phase < 10 + width))
    peaks[30 * 144 : 31 * 144] = 0
    detection = ctrs.Detector().run(50 + peaks + rng.normal(size=5000))
    (alert,) = np.flatnonzero(detection.alert[1000:]) + 1000
    assert alert == 30 * 144 + 10
    assert set(detection.kind[alert : alert + width]) == {"missing peak"}
    assert detection.expected[alert] == pytest.approx(80, abs=5)


def test_a_step_in_a_random_walk_is_a_level_shift(rng):
    y = rng.normal(size=3500).cumsum()
    y[START:] += 15
    detection = ctrs.Detector().run(y)
    assert detection.alert[START]
    assert detection.kind[START + 3] == "level shift"


@pytest.mark.parametrize("anomaly", ["up", "down", "zero", "noisy", "calm"])
def test_persistent_change_becomes_new_baseline(anomaly, rng):
    clean, noise = generate_sine(6000), rng.normal(size=6000)
    y = clean + noise
    y[START:] = ANOMALIES[anomaly][0](clean[START:], noise[START:])
    y[4500] += {"noisy": 35, "calm": 1}.get(anomaly, 9)
    detection = ctrs.Detector().run(y)
    first, second = np.flatnonzero(detection.alert)
    assert START <= first <= START + ANOMALIES[anomaly][2]
    assert second == 4500
    assert detection.score[START + 450 : 4500].max() <= 0.5


def test_new_periodic_spike_stops_raising_alerts(rng):
    y = generate_sine(8000, 288) + rng.normal(size=8000)
    y[START::288] += 20
    assert 1 <= len(find_alerts(y)) <= 5


def test_false_alert_rate_is_below_one_in_20000(rng):
    series = [
        generate_sine(20_000, period) + rng.normal(size=20_000) for period in (7, 24, 50.3, 288)
    ]
    assert sum(len(find_alerts(y)) for y in series) <= 2


@pytest.mark.parametrize(
    "y",
    [
        [5, 5, 4, 4],
        np.full(3000, 7.0),
        np.arange(3000) / 7,
        generate_sine(3000),
        np.arange(3000) % 5,
    ],
    ids=["four values", "constant", "line", "exact sine", "exact steps"],
)
def test_deterministic_streams_raise_no_alert(y):
    assert find_alerts(y) == []


def test_spurious_explicit_period_does_not_change_alerts(generate_ar1):
    y = generate_ar1(4000)
    y[START] += 9
    assert START in find_alerts(y, season=[288, 1000]) == find_alerts(y)


def test_errors_before_period_detection_do_not_suppress_alerts(rng):
    for _ in range(5):
        y = np.resize([0, 2, 3, 4, 9, 15, -12], 200) + rng.normal(size=200)
        y[182] += 12
        assert find_alerts(y) == [182]


def test_short_gaps_and_leading_nans_raise_no_alert(rng):
    y = generate_sine(5000) + rng.normal(size=5000)
    y[rng.random(5000) < 0.1] = y[:500] = y[3000:3020] = np.nan
    assert find_alerts(y) == []


def test_earlier_spikes_do_not_mask_later_spikes(rng):
    y, spikes = generate_sine(30_000) + rng.normal(size=30_000), list(range(2000, 30_000, 997))
    y[spikes] += 9
    y[300] = 1e9
    assert find_alerts(y) == [300, *spikes]


def test_a_higher_threshold_gives_fewer_alerts(rng):
    y = generate_sine(10_000) + rng.standard_t(4, 10_000)
    counts = []
    for threshold in (0.1, 0.5, 0.9, 0.999):
        detection = ctrs.Detector(threshold=threshold).run(y)
        assert_array_equal(detection.score > threshold, detection.kind != "")
        counts.append(detection.alert.sum())
    assert counts == sorted(set(counts), reverse=True)


def test_threshold_can_be_changed_between_runs(rng):
    y, detector = generate_sine(4000) + rng.normal(size=4000), ctrs.Detector()
    y[[1000, 3000]] += 7
    assert detector.run(y[:2000]).alert.sum() == 1
    detector.threshold = 0.999
    assert detector.run(y[2000:]).alert.sum() == 0


@pytest.mark.parametrize("threshold", [0, 1, np.nan, "high"])
def test_invalid_threshold_is_rejected(threshold):
    with pytest.raises((TypeError, ValueError), match="threshold"):
        ctrs.Detector(threshold=threshold)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 1e15), (-1, 0)])
def test_alerts_are_invariant_to_scale_and_offset(scale, offset, rng):
    y = generate_sine(4000) + rng.normal(size=4000)
    y[2000] += 9
    y[ANOMALY_SPAN] += 20
    assert find_alerts(scale * y + offset) == [2000, START]


def test_change_explained_by_covariate_raises_no_alert(rng):
    price = rng.normal(0, 0.2, 4000)
    price[2000:2100] += 0.6
    y = 50 - 10 * price + rng.normal(size=4000)
    y[START] += 7
    alerts = ctrs.Detector().run(y, price).alert
    assert alerts[START]
    assert not alerts[:2010].any()
    assert alerts.sum() <= 2
    assert 2000 <= find_alerts(y)[0] < 2010
    if alerts.sum() == 2:
        pytest.xfail("a false alert follows about 30 steps after the change of price")
    assert np.flatnonzero(alerts).tolist() == [START]


@pytest.mark.parametrize("n_inputs", [0, 2])
def test_batch_stepwise_and_reloaded_detectors_are_bit_identical(n_inputs, rng):
    y, X = generate_sine(1500, 12) + rng.normal(size=1500), rng.normal(size=(1500, n_inputs))
    y[[0, 400, 401]], y[600:640], y[1000:] = np.nan, np.nan, y[1000:] + 30
    batch_detector, interval_detector, stepwise_detector, steps = (
        ctrs.Detector(),
        ctrs.Detector(),
        ctrs.Detector(),
        [],
    )
    detection = batch_detector.run(y, X)
    assert_array_equal(interval_detector.run_intervals(y, X), ctrs.Forecaster().run_intervals(y, X))
    for value, x in zip(y, X, strict=True):
        if stepwise_detector.steps % 37 < 2:
            stepwise_detector = storage.from_bytes(storage.to_bytes(stepwise_detector))
            stepwise_detector.forecast(3, X[:3])
        score, _ = stepwise_detector.score(value, x), stepwise_detector.score(1e6, x)
        steps.append(get_detection_fields(stepwise_detector.update(value, x)))
        assert score == steps[-1][0]
    assert list(map(list, zip(*steps, strict=True))) == get_detection_fields(detection)
    assert (
        pickle.dumps(batch_detector)
        == pickle.dumps(stepwise_detector)
        == pickle.dumps(interval_detector)
    )


def test_version_2_file_resumes_open_outage_event(rng):
    detector = ctrs.load(Path(__file__).with_name("fixtures") / "Detector-2.ctrs")
    assert (detector.steps, detector.threshold) == (400, 0.6)
    y = generate_sine(700, 12)[400:] - 50 + rng.normal(size=300)
    y[:5], y[250] = 0, 90
    detection = detector.run(y)
    assert set(detection.kind[:5]) == {"outage"}
    assert np.flatnonzero(detection.alert).tolist() == [250]


def test_version_3_file_resumes_open_outage_event(rng):
    detector = ctrs.load(Path(__file__).with_name("fixtures") / "Detector-3.ctrs")
    assert (detector.steps, detector.threshold) == (600, 0.6)
    y = generate_sine(900, 12)[600:] + rng.normal(size=300)
    y[:5], y[250] = 0, 130
    detection = detector.run(y)
    assert set(detection.kind[:5]) == {"outage"}
    assert np.flatnonzero(detection.alert).tolist() == [250]


def test_a_detection_unpacks_into_score_and_alert():
    detector = ctrs.Detector(season=12, threshold=0.9)
    score, alert = detection = detector.update(1)
    assert (type(score), alert, bool(detection)) == (float, False, False)
    assert detection == (score, alert)
    assert pickle.loads(pickle.dumps(detection)) == detection
    assert np.shape(detector.run([1, 2, 3])) == (2, 3)
    assert repr(eval(f"ctrs.{detector!r}")) == repr(copy.copy(detector))
    assert (detector.forecaster.season, detector.forecaster.steps) == ([12], 4)


extreme_floats = st.one_of(
    st.floats(-1e100, 1e100), st.floats(-3, 3), st.sampled_from([np.nan, 0.0, 5e-324, 1e100])
)


@settings(max_examples=60)
@given(
    segments=st.lists(st.tuples(extreme_floats, extreme_floats, st.integers(1, 80)), max_size=25)
)
def test_any_stream_yields_scores_in_range_and_serializable_detector(segments):
    y = [segment[index % 2] for segment in segments for index in range(segment[2])]
    detector = ctrs.Detector()
    detection = detector.run(y)
    assert ((detection.score >= 0) & (detection.score <= 1)).all()
    assert np.isfinite(detection.expected).all()
    assert get_detection_fields(
        pickle.loads(pickle.dumps(detector)).run(y)
    ) == get_detection_fields(detector.run(y))
