"""Segmentation of a 1-D input into regions where two levels are the same, shifted or different."""

from typing import Literal, NamedTuple

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.grid import IntArray

type Kind = Literal["same", "shifted", "different"]

TOLERANCE = 0.01  # Largest ignored difference between the levels, in high-fidelity stds.

_MAX_CUTS = 300
# Segment models of the difference: zero, constant, linear, and high-variance.
_KINDS: tuple[Kind, ...] = ("same", "shifted", "different", "different")
# Penalty per segment for each segment model, in multiples of log n.
_PENALTIES = np.array([2.0, 4.0, 6.0, 4.0])[:, None]
_MIN_SEGMENT_LENGTHS = np.array([3, 4, 6, 2])[:, None]


class Region(NamedTuple):
    """An interval of the input with one kind of relation between two fidelity levels.

    Attributes
    ----------
    start, end : float
    kind : "same", "shifted" or "different"
        Unless "different", high fidelity = `scale_` × low fidelity + `shift`.
    shift : float
        Zero where the levels are the same, and their mean difference elsewhere.

    Examples
    --------
    >>> import ctrs
    >>> x = np.linspace(0, 1, 30)
    >>> model = ctrs.MultiFidelityWavelet().fit([(x, np.sin(9 * x)), (x, np.sin(9 * x) + 2)])
    >>> [(region.kind, round(region.shift, 2)) for region in model.regions_]
    [('shifted', 2.0)]
    """

    start: float
    end: float
    kind: Kind
    shift: float


class LevelComparison(NamedTuple):
    """Both levels' values and error variances at the sorted high-fidelity points `x`."""

    x: Array
    high_fidelity: Array
    low_fidelity: Array
    high_fidelity_variance: float
    low_fidelity_variance: Array


class _Segments(NamedTuple):
    cost: float
    edges: IntArray
    models: IntArray


def find_regions(
    comparison: LevelComparison, slope: float, jumps: Array
) -> tuple[float, list[Region]]:
    """Return the scale of the low-fidelity level, and regions that partition [0, 1].

    `slope` is the initial scale estimate. A boundary snaps to a low-fidelity jump in `jumps` that
    lies between the same two points, or else to their midpoint.
    """
    x, n = comparison.x, len(comparison.x)
    cuts = np.linspace(0, n, min(n, _MAX_CUTS) + 1).astype(np.int64)
    cuts = np.union1d(cuts, np.searchsorted(x, jumps[:_MAX_CUTS]))
    candidates = (
        (_segment_differences(comparison, initial_scale, cuts), initial_scale)
        for initial_scale in [slope, *_compute_local_slopes(comparison)]
    )
    fitted_scale = _refit_scale(comparison, *min(candidates, key=lambda pair: pair[0].cost))
    unscaled, rescaled = (
        _segment_differences(comparison, 1.0, cuts),
        _segment_differences(comparison, fitted_scale, cuts),
    )
    is_related = np.isin(rescaled.models, (0, 1)).any() and fitted_scale != 0
    is_better = is_related and rescaled.cost + 2 * np.log(n) < unscaled.cost
    scale, (_, edges, models) = (fitted_scale, rescaled) if is_better else (1.0, unscaled)

    kinds = [_KINDS[model] for model in models]
    starts = [
        i for i, kind in enumerate(kinds) if i == 0 or kind == "shifted" or kind != kinds[i - 1]
    ]
    edges = np.append(edges[starts], n)
    bounds = [0.0, *(_locate_boundary(x[edge - 1], x[edge], jumps) for edge in edges[1:-1]), 1.0]
    differences = np.split(comparison.high_fidelity - scale * comparison.low_fidelity, edges[1:-1])
    return scale, [
        Region(start, end, kinds[i], 0.0 if kinds[i] == "same" else float(difference.mean()))
        for i, start, end, difference in zip(starts, bounds, bounds[1:], differences, strict=False)
    ]


def _compute_local_slopes(comparison: LevelComparison) -> list[float]:
    """Return the slope of `high_fidelity` against `low_fidelity` in each quarter of the points.

    Quarters with under 4 points or constant `low_fidelity` are skipped.
    """
    quarters = np.array_split(
        np.column_stack([comparison.low_fidelity, comparison.high_fidelity]), 4
    )
    moments = [np.cov(quarter.T) for quarter in quarters if len(quarter) > 3]
    return [float(moment[0, 1] / moment[0, 0]) for moment in moments if moment[0, 0] > 1e-9]


def _locate_boundary(before: float, after: float, jumps: Array) -> float:
    enclosed_jumps = jumps[(before <= jumps) & (jumps <= after)]
    return float(enclosed_jumps[0] if len(enclosed_jumps) else (before + after) / 2)


def _compute_variances(comparison: LevelComparison, scale: float) -> Array:
    return (
        comparison.high_fidelity_variance
        + scale**2 * comparison.low_fidelity_variance
        + TOLERANCE**2
    )


def _segment_differences(comparison: LevelComparison, scale: float, cuts: IntArray) -> _Segments:
    """Minimise the penalised −2 log-likelihood over segmentations, by dynamic programming."""
    x, variances = comparison.x, _compute_variances(comparison, scale)
    d, w = comparison.high_fidelity - scale * comparison.low_fidelity, 1 / variances
    terms = [
        w,
        w * d,
        w * d * d,
        w * x,
        w * x * x,
        w * x * d,
        np.log(variances),
        d,
        d * d,
        variances,
    ]
    sums = np.pad(np.cumsum(terms, axis=1), [(0, 0), (1, 0)])[:, cuts]
    best_costs = np.zeros(len(cuts))
    choices = np.zeros((len(cuts), 2), dtype=np.int64)
    for end in range(1, len(cuts)):
        sw, swd, swdd, swx, swxx, swxd, log_variance_sum, sd, sdd, sv = (
            sums[:, end, None] - sums[:, :end]
        )
        count = cuts[end] - cuts[:end]
        constant_cost = swdd - swd**2 / sw + log_variance_sum
        linear_gain = (swxd - swx * swd / sw) ** 2 / np.maximum(swxx - swx**2 / sw, 1e-9 * sw)
        sum_of_squares = sdd - sd**2 / count
        variance = np.maximum(sum_of_squares, 4 * sv) / count
        high_variance_cost = count * np.log(variance) + sum_of_squares / variance
        costs = np.array(
            [
                swdd + log_variance_sum,
                constant_cost,
                constant_cost - linear_gain,
                high_variance_cost,
            ]
        )
        costs += best_costs[:end] + _PENALTIES * np.log(len(x) + 1)
        costs[count < np.minimum(_MIN_SEGMENT_LENGTHS, len(x))] = np.inf
        choices[end] = np.unravel_index(costs.argmin(), costs.shape)
        best_costs[end] = costs.min()
    ends = [len(cuts) - 1]
    while ends[-1]:
        ends.append(int(choices[ends[-1], 1]))
    return _Segments(best_costs[-1], cuts[ends[::-1]], choices[ends[-2::-1], 0])


def _refit_scale(comparison: LevelComparison, segments: _Segments, scale: float) -> float:
    """Refit the scale by weighted least squares on the "same" and "shifted" segments."""
    lengths = np.diff(segments.edges)
    segment = np.repeat(np.arange(len(lengths)), lengths)
    weights = 1 / _compute_variances(comparison, scale)
    means = np.bincount(segment, weights * comparison.low_fidelity) / np.bincount(segment, weights)
    centred = (comparison.low_fidelity - means[segment]) * weights * (segments.models < 2)[segment]
    leverage = centred @ comparison.low_fidelity
    return (
        float(centred @ comparison.high_fidelity / leverage)
        if leverage > 1e-9 * weights.sum()
        else scale
    )
