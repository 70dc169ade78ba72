"""The pooled step of a panel, after which each series is forecast independently."""

import zlib
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from ctrs._native import Pool
from ctrs.io.times import Floats, Ints
from ctrs.timeseries.model import Method
from ctrs.timeseries.regression import Donors, Prior, build_data, get_input_roles
from ctrs.timeseries.series import Series

# The pool is fitted to a sample of series, with at least a few from each level of each factor.
_SAMPLE_SIZE = 200
_LEVEL_SAMPLE_SIZE = 8
_MAX_SAMPLE_SIZE = 4000
_MAX_POOLED_ROWS = 1024  # Per series.

_DONOR_COUNT = 12
_DONOR_ROWS = 26
_PRIOR_LOG_VARIANCE = 0.25  # Between the levels of similar series; has the weight of one series.
_BACKFITTING_ROUNDS = 30
_NORMAL_SCORES = np.array([NormalDist().inv_cdf((index + 0.5) / 40) for index in range(40)])
_MAX_LEVEL_RATIO = 2  # Of a new series to the largest series, and of the smallest to a new one.


def pool_series(method: Method, series_list: Sequence[Series]) -> list[Series]:
    """Return the series with their `prior`, which is estimated from all their `values`."""
    has_values = np.array([not np.isnan(series.values).all() for series in series_list])
    has_terms = series_list[0].inputs is not None or method.holidays is not None
    needs_pool = has_terms and method.kind == "forecaster" and has_values.sum() > 1
    if not has_values.any() or (has_values.all() and not needs_pool):
        return list(series_list)

    # A pseudorandom order that depends only on the names.
    titles = [series.title.encode(errors="replace") for series in series_list]
    indices: list[int] = np.flatnonzero(has_values).tolist()
    order = sorted(indices, key=lambda i: (zlib.crc32(titles[i]), titles[i]))
    levels = _encode_levels(series_list, order)
    level_lists = [[None if level < 0 else level for level in row] for row in levels.tolist()]
    pool = None
    if needs_pool:
        sample = _select_sample(order, levels)
        panel = [
            build_data(
                series,
                method.get_periods(series, len(series.values)),
                method.holidays,
                _MAX_POOLED_ROWS,
            )
            for series in (series_list[index] for index in sample)
        ]
        sample_levels = [level_lists[index] for index in sample]
        pool = Pool.fit(panel, sample_levels, get_input_roles(series_list[0]))
    donors = {} if has_values.all() else _find_donors(series_list, np.array(order), levels)
    return [
        series._replace(prior=Prior(pool, level_lists[index], donors.get(index)))
        for index, series in enumerate(series_list)
    ]


def _encode_levels(series_list: Sequence[Series], order: Sequence[int]) -> Ints:
    """Return the level of each series in each factor, or -1 if no series in `order` has it.

    The factors are the static inputs and the value column, if they divide the series into groups.
    """
    factors = []
    for labels in zip(*((*series.static, series.column) for series in series_list), strict=True):
        known_labels = dict.fromkeys(labels[index] for index in order if labels[index] is not None)
        if 1 < len(known_labels) < len(series_list):
            codes = {label: code for code, label in enumerate(known_labels)}
            factors.append([codes.get(label, -1) for label in labels])
    return np.array(factors, np.intp).reshape(-1, len(series_list)).T


def _select_sample(order: Sequence[int], levels: Ints) -> list[int]:
    sample: list[int] = []
    counts: Counter[tuple[int, int]] = Counter()
    for index in order:
        keys = list(enumerate(levels[index].tolist()))
        if len(sample) < _SAMPLE_SIZE or any(counts[key] < _LEVEL_SAMPLE_SIZE for key in keys):
            sample.append(index)
            counts.update(keys)
    return sample[:_MAX_SAMPLE_SIZE]


def _find_donors(series_list: Sequence[Series], order: Ints, levels: Ints) -> dict[int, Donors]:
    """Return the donors of each series that is not in `order`, by its index."""
    rows = [np.flatnonzero(~np.isnan(series_list[i].values))[-_DONOR_ROWS:] for i in order]
    values = [series_list[index].values[part] for index, part in zip(order, rows, strict=True)]
    magnitudes = np.array([np.abs(part).mean() for part in values])
    magnitudes = np.maximum(magnitudes, 0.01 * np.median(magnitudes) + 1e-100)
    group_effects, variances = _fit_log_levels(np.log(magnitudes), levels, order)
    expected_levels = np.exp(np.log(magnitudes).mean() + group_effects.sum(axis=1))
    limits = magnitudes.min() / _MAX_LEVEL_RATIO, magnitudes.max() * _MAX_LEVEL_RATIO

    # Donors share the level of the factor that best explains the magnitudes.
    factors = np.argsort(-group_effects[order].var(axis=0), kind="stable").tolist()
    members: dict[tuple[int, int], list[int]] = {}
    for position, row in enumerate(levels[order].tolist()):
        for key in enumerate(row):
            members.setdefault(key, []).append(position)
    donors = {}
    for index in np.setdiff1d(np.arange(len(series_list)), order).tolist():
        keys = [(factor, levels[index, factor]) for factor in factors if levels[index, factor] >= 0]
        positions = (members[keys[0]] if keys else range(len(order)))[:_DONOR_COUNT]
        relative_values = np.concatenate([values[p] / magnitudes[p] for p in positions])
        inputs = [
            donor_inputs[rows[position]]
            for position in positions
            if (donor_inputs := series_list[order[position]].inputs) is not None
        ]
        level_factors = np.exp(np.sqrt(variances[index]) * _NORMAL_SCORES)
        donors[index] = Donors(
            relative_values * expected_levels[index],
            np.vstack(inputs) if inputs else None,
            level_factors.clip(*np.divide(limits, expected_levels[index])),
        )
    return donors


def _fit_log_levels(log_levels: Floats, levels: Ints, order: Ints) -> tuple[Floats, Floats]:
    """Fit a sum of one random effect per factor to the `log_levels` of the series in `order`.

    Return the effects of all series, with the shape of `levels`, and their predictive variances.
    Each variance is re-estimated as a sum of squares over its effective degrees of freedom, so a
    factor that explains nothing is shrunk away.
    """
    effects, effect_variances = np.zeros((2, *levels.shape))
    residuals = log_levels - log_levels.mean()
    noise_variance = float(residuals.var()) + _PRIOR_LOG_VARIANCE
    factor_variances = np.full(levels.shape[1], noise_variance)
    for _ in range(_BACKFITTING_ROUNDS):
        residual_freedom = len(order) - 1.0
        for factor, codes in enumerate(levels.T + 1):
            residuals += effects[order, factor]
            counts, sums = np.bincount(codes[order]), np.bincount(codes[order], residuals)
            counts[0] = sums[0] = 0  # An unknown level keeps its prior.
            variances = 1 / (counts / noise_variance + 1 / factor_variances[factor])
            means = variances * sums / noise_variance
            effects[:, factor], effect_variances[:, factor] = means[codes], variances[codes]
            residuals -= effects[order, factor]
            freedom = float(counts @ variances) / noise_variance * (1 - 1 / (len(counts) - 1))
            factor_variances[factor] = max(means @ means / freedom, 1e-6)
            residual_freedom -= freedom
        square_sum = float(residuals @ residuals) + _PRIOR_LOG_VARIANCE
        noise_variance = square_sum / (max(residual_freedom, 0) + 1)
    return effects, noise_variance * (1 + 1 / len(order)) + effect_variances.sum(axis=1)
