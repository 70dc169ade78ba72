"""Optimize `Detector`'s constants: `python -m training.detector [ROUNDS]`.

A coordinate search starts from src/models/detector/tuning.rs, and maximizes a utility on generated
streams. The file is rewritten only if the gain on held-out streams exceeds two standard errors.
"""

import sys
from pathlib import Path

import numpy as np

from training.detector_streams import HEALTHY_STREAMS, inject_anomalies
from training.forecaster import ROOT
from training.search import tune_constants

TUNING_PATH = ROOT / "src/models/detector/tuning.rs"
ROUNDS = 1
SEARCH_SEEDS, VALIDATION_SEEDS = range(2), range(2, 8)
# A detected anomaly earns 1, plus its average precision. The costs are in the same unit.
FALSE_ALERT_COST, FALSE_STEP_COST = 0.3, 0.002
LATE_TOLERANCE = 30  # in steps

# The constants are read once per process, so each candidate set runs in a subprocess.
SCORE_SCRIPT = f"""
import sys, numpy as np, _native
for y, labels in np.load(sys.argv[1]).values():
    detection = _native.Detector().run(y)
    is_event, utility = np.convolve(labels, np.ones({LATE_TOLERANCE}))[: len(y)] > 0, 0.0
    normal_scores = np.sort(-detection.score[~is_event])
    for label in np.unique(labels[labels > 0]):
        indices = np.flatnonzero(labels == label)
        false_counts = np.searchsorted(normal_scores, np.sort(-detection.score[indices]), "right")
        true_counts = np.arange(1, len(indices) + 1)
        utility += np.mean(true_counts / (true_counts + false_counts))
        utility += detection.alert[indices[0] : indices[-1] + {LATE_TOLERANCE}].any()
    utility -= {FALSE_ALERT_COST} * detection.alert[~is_event].sum()
    print(utility - {FALSE_STEP_COST} * (detection.score[~is_event] > 0.5).sum())
"""


def write_streams(path: Path, seeds: range) -> Path:
    """Write one (values, labels) array per seed and kind of stream."""
    streams = [
        np.array(inject_anomalies(rng, generate_stream(rng)))
        for rng in map(np.random.default_rng, seeds)
        for generate_stream in HEALTHY_STREAMS.values()
    ]
    np.savez(path, *streams)
    return path


def main(rounds: int = ROUNDS) -> None:
    tune_constants(TUNING_PATH, SCORE_SCRIPT, write_streams, SEARCH_SEEDS, VALIDATION_SEEDS, rounds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
