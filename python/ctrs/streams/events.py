"""Aggregate a detector's per-step output into one record per event."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctrs._native import Detection
from ctrs.streams.arrays import Array
from ctrs.streams.results import MultivariateDetection


class Events(NamedTuple):
    """Parallel arrays with one entry per event."""

    first_step: NDArray[np.intp]  # Indices of the first and last anomalous steps.
    last_step: NDArray[np.intp]
    kind: NDArray[Any]  # The classification at the last step.
    score: Array  # The maximum over the event.
    value: Array  # The observation with the largest absolute residual.
    expected: Array


class Incidents(NamedTuple):
    """Parallel arrays with one entry per incident of a `MultivariateDetector`."""

    first_step: NDArray[np.intp]
    last_step: NDArray[np.intp]
    score: Array  # The maximum over the incident.
    contributions: Array  # Shape (incidents, channels): a weighted mean over the anomalous steps.


def extract_incidents(detection: MultivariateDetection[Any, Any]) -> Incidents:
    steps = np.flatnonzero(detection.is_anomalous)
    _, starts, last = _group_steps(steps, detection.alert)
    scores = detection.score[steps]
    # Weight by the odds, so that the decay after an incident hardly counts.
    weights = scores / np.maximum(1 - scores, 1e-9)
    sums = np.add.reduceat(weights[:, None] * detection.contributions[steps], starts)
    contributions = sums / np.add.reduceat(weights, starts)[:, None]
    return Incidents(steps[starts], last, np.maximum.reduceat(scores, starts), contributions)


def extract_events(detection: Detection, values: Array) -> Events:
    steps = np.flatnonzero(detection.kind != "")
    event_ids, starts, last = _group_steps(steps, detection.alert)
    absolute_residuals = np.abs(values[steps] - detection.expected[steps])
    peak_steps = steps[np.lexsort((-absolute_residuals, event_ids))[starts]]  # NaN sorts last
    scores = np.maximum.reduceat(detection.score[steps], starts)
    return Events(
        steps[starts],
        last,
        detection.kind[last],
        scores,
        values[peak_steps],
        detection.expected[peak_steps],
    )


def _group_steps(
    steps: NDArray[np.intp], alerts: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], ...]:
    """Return the event id of each step, and each event's first index in `steps` and last step."""
    event_ids = np.cumsum(alerts)[steps]
    starts = np.flatnonzero(np.diff(event_ids, prepend=-1))
    return event_ids, starts, steps[np.flatnonzero(np.diff(event_ids, append=-1))]
