"""Optimize `MultivariateDetector`'s constants: `python -m training.multivariate [ROUNDS]`."""

import sys
from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path

import numpy as np

from training.detector import FALSE_ALERT_COST, FALSE_STEP_COST, LATE_TOLERANCE
from training.forecaster import ROOT
from training.machines import FAULTS, MACHINES, generate_machine, inject_fault
from training.search import tune_constants

TUNING_PATH = ROOT / "src/models/multivariate/tuning.rs"
SEARCH_SEEDS, VALIDATION_SEEDS = range(1), range(1, 3)
CHANNEL_COUNTS, ROW_COUNT, FAULT_STARTS = (2, 4, 9, 24), 10_000, range(4500, 10_000, 1500)
# The time per row is quadratic in the channel count, so only one short machine is this wide.
WIDE_SHAPE, WIDE_FAULT_STARTS = (1000, 500), (600,)

# The utility is that of training/detector.py, with one detection term per fault.
SCORE_SCRIPT = f"""
import sys, numpy as np, _native
sys.modules["ctrs._native"] = _native
import ctrs
for table in np.load(sys.argv[1]).values():
    labels, detection = table[:, 0], ctrs.MultivariateDetector().run(table[:, 1:])
    is_event, utility = np.zeros(len(table), bool), 0.0
    for start, stop in np.flatnonzero(np.diff(labels, prepend=0)).reshape(-1, 2):
        is_event[start : stop + {LATE_TOLERANCE}] = True
        utility += detection.alert[start : stop + {LATE_TOLERANCE}].any()
    ranks = 1 + np.flatnonzero(labels[np.argsort(-detection.score, kind="stable")])
    utility += np.mean(np.arange(1, len(ranks) + 1) / ranks)
    utility -= {FALSE_ALERT_COST} * detection.alert[~is_event].sum()
    print(utility - {FALSE_STEP_COST} * detection.is_anomalous[~is_event].sum())
"""


def write_machines(path: Path, seeds: range) -> Path:
    """Write one table per seed, kind and channel count. Its first column labels the faults."""
    layouts: list[tuple[str, tuple[int, int], Sequence[int]]] = [
        (kind, (ROW_COUNT, count), FAULT_STARTS)
        for kind, count in product(MACHINES, CHANNEL_COUNTS)
    ]
    layouts.append(("degenerate", WIDE_SHAPE, WIDE_FAULT_STARTS))
    tables, faults = [], cycle(FAULTS)
    for rng in map(np.random.default_rng, seeds):
        for kind, shape, starts in layouts:
            machine, labels = generate_machine(rng, kind, *shape), np.zeros(shape[0])
            for start in starts:
                labels[inject_fault(rng, machine, next(faults), start + int(rng.integers(300)))] = 1
            tables.append(np.column_stack([labels, machine.values]))
    np.savez(path, *tables)
    return path


def main(rounds: int = 1) -> None:
    tune_constants(
        TUNING_PATH, SCORE_SCRIPT, write_machines, SEARCH_SEEDS, VALIDATION_SEEDS, rounds
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
