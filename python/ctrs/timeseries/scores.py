"""The scores of a backtest, computed from sums of losses that add over series and steps ahead."""

import math
from collections.abc import Sequence

import numpy as np

from ctrs.io.times import Floats

type Scores = dict[str, Floats]  # By column name, each with shape (groups, models).


def sum_losses(
    actual: Floats,
    predicted: Floats,
    persistence: Floats,
    scale: Floats,
    quantiles: Sequence[float],
) -> Floats:
    """Return one model's loss sums and their term counts, with shape (2, losses, steps ahead).

    `predicted` has a row per `Levels.columns`, each with the shape (origins, steps ahead) of
    `actual` and `persistence`. `scale` has a value per origin. NaN terms are omitted.
    """
    mean, lower, upper = predicted[:3]
    absolute_error, pinball_loss = np.abs(actual - mean), np.full(actual.shape, math.nan)
    if quantiles:
        errors = actual - predicted[3:]
        slopes = np.array(quantiles)[:, None, None] - (errors < 0)
        pinball_loss = np.mean(errors * slopes, axis=0)
    is_covered = (lower <= actual) & (actual <= upper)
    losses = np.array(
        [
            absolute_error / scale[:, None],
            2 * pinball_loss / scale[:, None],
            is_covered,
            absolute_error**2,
            absolute_error,
            (actual - persistence) ** 2,
            upper - lower,
        ]
    )
    is_scored = ~(np.isnan(losses) | np.isnan(actual))
    return np.array([losses.sum(axis=1, where=is_scored), is_scored.sum(axis=1)])


def compute_scores(loss_sums: Floats) -> Scores:
    """Return the scores of `loss_sums`, which has the shape (groups, models, 2, losses)."""
    sums, counts = loss_sums.transpose(2, 3, 0, 1)
    mase, quantile_loss, coverage, mse, mae, persistence_mse, width = _divide(sums, counts)
    return {
        "MASE": mase,
        "quantile loss": quantile_loss,
        "coverage": coverage,
        "scored": counts.max(axis=0).astype(np.int64),
        "RMSE": np.sqrt(mse),
        "MAE": mae,
        "vs persistence": _divide(np.sqrt(mse), np.sqrt(persistence_mse)),
        "band width": width,
    }


def average_scores(scores: Scores) -> Scores:
    """Average `scores` over their groups, ignoring NaN. The RMSE ratio has a geometric mean."""
    ratios = scores["vs persistence"]
    log_ratios = np.log(np.where(ratios > 0, ratios, math.nan))
    return {name: _average_rows(values) for name, values in scores.items()} | {
        "scored": scores["scored"].sum(axis=0, keepdims=True),
        "vs persistence": np.exp(_average_rows(log_ratios)),
    }


def _average_rows(values: Floats) -> Floats:
    counts = np.sum(~np.isnan(values), axis=0, dtype=np.float64)
    return _divide(np.nansum(values, axis=0), counts)[None]


def _divide(numerators: Floats, denominators: Floats) -> Floats:
    """Divide elementwise, with NaN where the denominator is zero."""
    return numerators / np.where(denominators > 0, denominators, math.nan)
