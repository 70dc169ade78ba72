"""Measures `MultivariateDetector` on generated machines, against river's HalfSpaceTrees."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from river import anomaly, preprocessing

import ctrs
from benches.harness import Case
from training.detector_streams import Array
from training.machines import FAULT_LENGTH, FAULTS, MACHINES, generate_machine, inject_fault

SEED = 100
MACHINE_COUNT = 4
ROW_COUNT, FAULT_START = 3000, 2600


def score_rows(model: Any, values: Array) -> Array:
    scores = []
    for row in values.tolist():
        x = dict(enumerate(row))
        scores.append(model.score_one(x))
        model.learn_one(x)
    return np.array(scores)


def score_half_space_trees(values: Array) -> Array:
    return score_rows(preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), values)


def find_peer_alerts(values: Array) -> Array:
    """Alert above the highest score of the 1,000 rows before the fault, chosen in hindsight."""
    scores = score_half_space_trees(values)
    return scores > scores[FAULT_START - 1000 : FAULT_START].max()


DETECTORS: dict[str, Callable[[Array], Array]] = {
    "MultivariateDetector": lambda values: ctrs.MultivariateDetector().run(values).alert,
    "river HalfSpaceTrees": find_peer_alerts,
}


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    rng = np.random.default_rng(SEED)
    for fault in FAULTS:
        machines = [generate_machine(rng, "seasonal", ROW_COUNT, 8) for _ in range(MACHINE_COUNT)]
        for machine in machines:
            inject_fault(rng, machine, fault, FAULT_START)
        tables = [machine.values for machine in machines]
        row: dict[str, object] = {"Fault": fault}
        for name, find_alerts in DETECTORS.items():
            windows = [find_alerts(table)[FAULT_START:][:FAULT_LENGTH] for table in tables]
            delays = [window.argmax() for window in windows if window.any()]
            delay_text = f", after {np.median(delays):g}" if delays else ""
            row[name] = f"{len(delays)} of {len(tables)}{delay_text}"
        yield row
    for name in MACHINES:
        tables = [generate_machine(rng, name, 10_000, 8).values for _ in range(MACHINE_COUNT)]
        counts = [ctrs.MultivariateDetector().run(table).alert.sum() for table in tables]
        yield {
            "Machine without faults": name,
            "Mean alerts in 10,000 rows": float(np.mean(counts)),
            "Maximum": max(counts),
        }


def generate_speed_cases() -> Iterator[Case]:
    values = generate_machine(np.random.default_rng(SEED), "seasonal", 10_000, 38).values

    def run_batch() -> int:
        detector = ctrs.MultivariateDetector()
        detector.run(values)
        return detector.nbytes

    def run_per_sample() -> None:
        update = ctrs.MultivariateDetector().update
        for row in values:
            update(row)

    calls: list[tuple[str, str, Callable[[], object]]] = [
        ("MultivariateDetector", "array", run_batch),
        ("MultivariateDetector", "per sample", run_per_sample),
        (
            "river.MultivariateDetector",
            "per sample",
            lambda: score_rows(ctrs.river.MultivariateDetector(), values),
        ),
    ]
    peer_call = partial(score_half_space_trees, values)
    for feature, interface, call in calls:
        yield Case(
            feature,
            interface,
            f"{len(values):,} × 38",
            call,
            "river HalfSpaceTrees",
            peer_call,
            len(values),
            peak_bytes=run_batch,
        )
