"""Detector on long and extreme streams: `python tests/stress/alerts.py [MILLIONS]`.

Recall at the end must match recall after 5,000 values, despite an early extreme spike, with under
one false alert in 20,000 values. Every state must serialize and resume bit-identically.
"""

import copy
import sys

import numpy as np

import ctrs
from ctrs._core import storage

rng = np.random.default_rng(0)


def generate_clean_series(start: int, length: int) -> np.ndarray:
    return 10 * np.sin(np.arange(start, start + length) * np.pi / 48) + rng.normal(size=length)


def measure_recall(detector: ctrs.Detector, trials: int = 200) -> float:
    """Return the detected fraction of spikes whose magnitude is near the detection limit."""
    detected_count = 0
    for _ in range(trials):
        y = generate_clean_series(detector.steps, 100)
        y[-1] += 6 * rng.choice([-1, 1])
        detected_count += copy.copy(detector).run(y).alert[-1]
    return detected_count / trials


def check_long_stream(length: int) -> None:
    detector, y = ctrs.Detector(), generate_clean_series(0, 5000)
    y[700] = 1e9
    detector.run(y)
    initial_recall, alert_count = (
        measure_recall(detector),
        detector.run(generate_clean_series(5000, length)).alert.sum(),
    )
    final_recall = measure_recall(detector)
    print(
        f"recall {initial_recall:.2f} -> {final_recall:.2f}; "
        f"{alert_count} false alerts in {length:,} values"
    )
    assert min(initial_recall, final_recall) > 0.5
    assert abs(initial_recall - final_recall) < 0.2
    assert alert_count <= length / 20_000


def generate_extreme_segment() -> np.ndarray:
    length, magnitude = (
        int(10 ** rng.uniform(0, 2.7)),
        10.0 ** rng.choice([-300, -9, 0, 0, 0, 3, 99]),
    )
    steps = np.arange(length)
    shapes = [0 * steps, steps / 500, steps % rng.integers(2, 30) / 30, np.nan * steps]
    noise = rng.uniform(-1, 1, length) * rng.choice([0, 0.01, 1])
    return magnitude * (shapes[rng.integers(4)] + noise + rng.choice([0, 1, -5]))


def check_extreme_streams(count: int) -> None:
    for _ in range(count):
        season = [None, 2, 7.3, 300][rng.integers(4)]
        detector = ctrs.Detector(season, threshold=rng.choice([1e-9, 0.2, 0.5, 1 - 1e-9]))
        for _ in range(12):
            y, reloaded = generate_extreme_segment(), storage.from_bytes(storage.to_bytes(detector))
            detection = detector.run(y)
            assert ((detection.score >= 0) & (detection.score <= 1)).all()
            assert np.isfinite(detection.expected).all()
            assert np.array_equal(reloaded.run(y), detection)
    print(f"{count} extreme streams saved and resumed")


if __name__ == "__main__":
    millions = float(sys.argv[1]) if len(sys.argv) > 1 else 10
    check_long_stream(int(millions * 1e6))
    check_extreme_streams(int(100 * millions))
