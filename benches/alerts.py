"""Compares `Detector` with river's HalfSpaceTrees and a random cut forest, on injected anomalies.

`python -m benches.alerts DIRECTORY` scores a checkout of the Numenta Anomaly Benchmark (NAB).
"""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from krcf import RandomCutForest
from numpy.typing import NDArray
from river import anomaly, preprocessing
from scipy.signal import lfilter

import ctrs
import ctrs.river
from benches.harness import Case, print_table

type Array = NDArray[Any]

LENGTH, ANOMALY_LENGTH = 3500, 144
ANOMALY_START = 2880  # a multiple of every signal's period
SHINGLE_SIZE = 4  # length of a peer's input window
COOLDOWN_STEPS = 100  # steps after a peer's alert in which further alerts are suppressed
SEED = 2027  # no constant was tuned on these streams


def score_half_space_trees(y: Array) -> Array:
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    scores = []
    for shingle in build_shingles(y):
        x = dict(enumerate(shingle))
        scores.append(model.score_one(x))
        model.learn_one(x)
    return np.array(scores)


def score_random_cut_forest(y: Array) -> Array:
    options = {"dimensions": 1, "shingle_size": SHINGLE_SIZE, "num_trees": 30, "random_seed": 0}
    forest, scores = RandomCutForest(options), []
    for value in y.tolist():
        scores.append(forest.score([value]))
        forest.update([value])
    return np.array(scores)


def build_shingles(y: Array) -> list[list[float]]:
    padded = np.pad(y, (SHINGLE_SIZE - 1, 0), "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, SHINGLE_SIZE).tolist()


PEERS = {
    "river HalfSpaceTrees": score_half_space_trees,
    "krcf random cut forest": score_random_cut_forest,
}


def generate_signals(rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Yield clean signals that rise at the start of each period, with unit-variance noise."""
    steps = np.arange(LENGTH)
    for period, correlation, slope in ((36, 0.0, 0.0), (144, 0.6, 0.0), (72, 0.0, 0.005)):
        wave = np.sin(2 * np.pi * steps / period)
        noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=LENGTH))
        yield 80 + 12 * wave + slope * steps, noise
    yield 40 + 25.0 * (steps % 96 < 40), rng.normal(size=LENGTH)


# Per anomaly: a function from (clean signal, noise) to the anomalous values, and its length.
ANOMALIES: dict[str, tuple[Callable[[Array, Array], Any], int]] = {
    "spike of 7": (lambda clean, _: clean + 7, 1),
    "level shift of 3": (lambda clean, noise: clean + noise + 3, ANOMALY_LENGTH),
    "outage": (lambda *_: 0.0, ANOMALY_LENGTH),
    "stuck sensor": (lambda clean, noise: clean[0] + noise[0], ANOMALY_LENGTH),
    "noise times 3": (lambda clean, noise: clean + 3 * noise, ANOMALY_LENGTH),
    "noise over 5": (lambda clean, noise: clean + noise / 5, ANOMALY_LENGTH),
}
MISSING_PEAK = "missing peak"


def inject_anomaly(clean: Array, noise: Array, anomaly_name: str) -> tuple[Array, slice]:
    y = clean + noise
    if anomaly_name in ANOMALIES:
        transform, length = ANOMALIES[anomaly_name]
        window = slice(ANOMALY_START, ANOMALY_START + length)
        y[window] = transform(clean[window], noise[window])
        return y, window
    median = np.median(clean[ANOMALY_START - 288 : ANOMALY_START])
    window = slice(
        ANOMALY_START, ANOMALY_START + 5 + int(np.argmax(clean[ANOMALY_START + 5 :] <= median + 1))
    )
    y[window] = np.minimum(clean[window], median) + noise[window]
    return y, window


def threshold_scores(scores: Array, threshold: float) -> Array:
    alerts: list[int] = []
    for index in np.flatnonzero(scores > threshold).tolist():
        if not alerts or index > alerts[-1] + COOLDOWN_STEPS:
            alerts.append(index)
    return np.array(alerts, dtype=int)


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    """Yield detection counts and median delays.

    A peer's threshold is set per stream, to its maximum score on the 2,000 preceding values.
    """
    streams = list(generate_signals(np.random.default_rng(SEED)))
    for anomaly_name in (*ANOMALIES, MISSING_PEAK):
        delays: dict[str, list[int]] = {name: [] for name in ("Detector", *PEERS)}
        for clean, noise in streams:
            y, window = inject_anomaly(clean, noise, anomaly_name)
            alert_indices = {"Detector": np.flatnonzero(ctrs.Detector().run(y).alert)}
            for name, score in PEERS.items():
                scores = score(y[: window.stop + SHINGLE_SIZE])
                alert_indices[name] = np.flatnonzero(
                    scores > scores[ANOMALY_START - 2000 : ANOMALY_START].max()
                )
            for name, alerts in alert_indices.items():
                in_window = alerts[
                    (alerts >= ANOMALY_START) & (alerts < window.stop + SHINGLE_SIZE)
                ]
                delays[name] += (in_window[:1] - ANOMALY_START).tolist()
        yield {"Fault": anomaly_name} | {
            name: f"{len(method_delays)} of {len(streams)}"
            + (f", after {np.median(method_delays):g}" if method_delays else "")
            for name, method_delays in delays.items()
        }
    yield from measure_false_alert_rates()


def measure_false_alert_rates(length: int = 200_000) -> Iterator[dict[str, object]]:
    rng, steps = np.random.default_rng(SEED), np.arange(length)
    wave = 12 * np.sin(2 * np.pi * steps / 144)
    clean = {
        "cycle, Gaussian noise": wave + rng.normal(size=length),
        "cycle, correlated noise": wave + lfilter([1], [1, -0.8], rng.normal(size=length)),
        "cycle, counts": rng.poisson(20 + wave),
        "cycle, Student's t with 3 degrees": wave + rng.standard_t(3, length),
        "random walk": rng.normal(size=length).cumsum(),
    }
    for name, y in clean.items():
        alerts = ctrs.Detector().run(y).alert.sum()
        yield {"Stream without faults": name, "Alerts in 100,000 values": alerts * 1e5 / length}


def generate_speed_cases() -> Iterator[Case]:
    y = np.tile(np.add(*next(generate_signals(np.random.default_rng(SEED)))), 6)
    short_series = y[:2000]

    def run_per_sample(create_model: Any) -> None:
        update = create_model().update
        for value in y.tolist():
            update(value)

    def run_river_adapter() -> None:
        model = ctrs.river.FeatureDetector()
        for value in short_series.tolist():
            model.score_one({"y": value})
            model.learn_one({"y": value})

    def run_batch(create_model: Any) -> None:
        create_model().run(y)

    size = f"{len(y):,}"
    for interface, loop in (("array", run_batch), ("per sample", run_per_sample)):
        ctrs_call, forecaster = partial(loop, ctrs.Detector), partial(loop, ctrs.Forecaster)
        yield Case("Detector", interface, size, ctrs_call, "ctrs Forecaster", forecaster, len(y))
    for name, peer in PEERS.items():
        per_sample_call = partial(run_per_sample, ctrs.Detector)
        yield Case("Detector", "per sample", size, per_sample_call, name, partial(peer, y), len(y))
        peer_call, count = partial(peer, short_series), len(short_series)
        yield Case(
            "river.FeatureDetector",
            "per sample",
            f"{count:,}",
            run_river_adapter,
            name,
            peer_call,
            count,
        )


def compute_nab_points(alerts: Array, windows: Array, length: int) -> tuple[float, int]:
    """Return the NAB standard-profile score relative to a null detector, and its maximum."""
    probation = min(int(0.15 * length), 750)
    windows, alerts = windows[windows[:, 1] >= probation], alerts[alerts >= probation]
    # Each alert is scored against the last window that starts before it; index -1 means none.
    latest = np.searchsorted(windows[:, 0], alerts, "right") - 1
    start, end = np.vstack([windows, [-2, -1]])[latest].T
    inside = alerts <= end
    first = np.flatnonzero(inside)[np.unique(latest[inside], return_index=True)[1]]
    earliness = (end - alerts + 1) / (end - start + 1)
    gains = 1 + np.tanh(2.5 * earliness[first]) / np.tanh(2.5)
    losses = 0.11 * np.tanh(2.5 * (alerts - end) / (end - start))[~inside]
    return gains.sum() - losses.sum(), 2 * len(windows)


def score_nab(files: list[tuple[Array, Array]]) -> Iterator[dict[str, object]]:
    """Score `files`, a list of (values, anomaly windows). Peers use their best threshold."""

    def compute_normalized_score(alerts: list[Array]) -> float:
        pairs = zip(alerts, files, strict=True)
        points, max_points = np.sum(
            [compute_nab_points(indices, windows, len(y)) for indices, (y, windows) in pairs],
            axis=0,
        )
        return float(100 * points / max_points)

    ctrs_alerts = [np.flatnonzero(ctrs.Detector().run(y).alert) for y, _ in files]
    yield {"Detector": "ctrs", "NAB score": compute_normalized_score(ctrs_alerts)}
    for name, peer in PEERS.items():
        scores = [peer(y) for y, _ in files]
        thresholds = np.quantile(np.concatenate(scores), 1 - np.geomspace(1e-4, 0.1, 40))
        best = max(
            compute_normalized_score(
                [threshold_scores(file_scores, threshold) for file_scores in scores]
            )
            for threshold in thresholds
        )
        yield {"Detector": name, "NAB score": best}


def read_nab(directory: Path) -> Iterator[tuple[Array, Array]]:
    for name, windows in json.loads(
        (directory / "labels/combined_windows.json").read_text()
    ).items():
        table = pd.read_csv(directory / "data" / name, parse_dates=["timestamp"])
        window_bounds = table["timestamp"].searchsorted(pd.to_datetime(np.ravel(windows)))
        yield table["value"].to_numpy(float), np.reshape(window_bounds, (-1, 2))


if __name__ == "__main__":
    print_table(score_nab(list(read_nab(Path(sys.argv[1])))))
