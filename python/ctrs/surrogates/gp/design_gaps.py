"""Variance for the effects that a structured design cannot observe.

Leave-one-out errors and the likelihood say nothing about the response between the values of a
grid, or about interactions in a one-at-a-time design, so a fit can be confidently wrong there. Each
such effect is a random combination of basis functions, restricted to be zero at every sample. It
adds variance, and leaves the mean unchanged. All quantities are in scaled units.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from ctrs._core.validation import Array
from ctrs.surrogates.gp.members import compute_r_squared, subsample_indices
from ctrs.surrogates.gp.posterior import Stage
from ctrs.surrogates.outliers import Indices

_HARMONICS = np.arange(1, 9)
# Standard deviation of each cosine's coefficient. The mean total variance is 1.
_HARMONIC_STDS = 1 / (1 + (_HARMONICS / 2) ** 2)
_HARMONIC_STDS /= np.sqrt(np.sum(_HARMONIC_STDS**2) / 2)
_TREND_STD = 10.0  # Standard deviation of the constant and of the slope; a vague prior.
_MAX_GRID_VALUES = len(_HARMONICS) + 1  # More values per input determine all coefficients.
# Prior variance of the unobserved effects, relative to the variance of the observed ones.
_TOTAL_FRACTION, _NONLINEAR_FRACTION, _INTERACTION_FRACTION = 0.35, 1.3, 0.8
_MIN_ON_AXIS_FRACTION = 0.6  # Samples that vary at most one input in a one-at-a-time design.
_MAX_INTERACTING_INPUTS = 12
_MIN_SAMPLED_FRACTION = 0.04  # Lower bound on the source level's variance at a level's samples.
_TWO_VALUE_CURVATURE = 3.0  # Assumed nonlinear / observed variance of an input with two values.
_PROFILE_COUNT = 8  # Samples through which each input's effect is evaluated.
_DECIMALS = 7  # Scaled values that agree to this many decimals are equal.


class BetweenValues(NamedTuple):
    """A smooth effect of one input, which is zero at each of the input's sampled values."""

    column: int
    coefficients: Array

    @property
    def columns(self) -> Indices:
        return np.array([self.column])

    def compute_features(self, X: Array) -> Array:
        return _evaluate_cosines(X[:, self.column]) @ self.coefficients


class Interactions(NamedTuple):
    """Products of two inputs' offsets from the centre of a one-at-a-time design."""

    centre: Array
    pairs: tuple[Indices, Indices]
    coefficients: Array

    @property
    def columns(self) -> Indices:
        return np.unique(self.pairs)

    def compute_features(self, X: Array) -> Array:
        offsets = X - self.centre
        return (offsets[:, self.pairs[0]] * offsets[:, self.pairs[1]]) @ self.coefficients


class DesignGaps(NamedTuple):
    """The unobserved effects of one level. Their features have independent unit coefficients."""

    effects: list[BetweenValues | Interactions]

    def compute_variance(self, X: Array) -> Array | float:
        return sum(np.square(effect.compute_features(X)).sum(axis=1) for effect in self.effects)

    def add_covariance(self, covariance: Array, A: Array, B: Array) -> None:
        for effect in self.effects:
            features = effect.compute_features(A)
            covariance += features @ (features if B is A else effect.compute_features(B)).T

    def compute_variance_gradient(self, X: Array) -> Array:
        """Return the gradient of `compute_variance`, by central differences."""
        gradient, step = np.zeros_like(X), 1e-6
        for effect in self.effects:
            part = DesignGaps([effect])
            for column in effect.columns:
                offset = step * (np.arange(X.shape[1]) == column)
                difference = part.compute_variance(X + offset) - part.compute_variance(X - offset)
                gradient[:, column] += difference / (2 * step)
        return gradient


def find_design_gaps(stages: list[Stage], predict_mean: Callable[[Array], Array]) -> DesignGaps:
    """Return the unobserved effects of the last of `stages`, whose mean is `predict_mean`."""
    level = stages[-1].level
    all_points = np.vstack([stage.level.dataset.X for stage in stages])
    effects = _find_effects(all_points, 1.0, predict_mean)
    if level.below is not None:
        # Lower levels inform only the part of this level that they explain.
        effects += _find_effects(
            level.dataset.X, _compute_unexplained_fraction(stages[-1]), predict_mean
        )
    return DesignGaps(effects)


def _compute_unexplained_fraction(stage: Stage) -> float:
    """Return the variance that the link leaves, relative to that of the samples of `stage`."""
    f = stage.level.features[:, -1]
    r_squared = compute_r_squared(stage.level.dataset.y, f)
    linked_weight = stage.weights @ [member.structure.link != "none" for member in stage.members]
    # The source level has unit variance. Less at these samples means that they miss variation.
    sampled_fraction = np.clip(f.var(), _MIN_SAMPLED_FRACTION, 1)
    return max(float(1 / sampled_fraction - linked_weight * r_squared), 0.0)


def _find_effects(
    X: Array, variance_fraction: float, predict_mean: Callable[[Array], Array]
) -> list[BetweenValues | Interactions]:
    values = [column[np.unique(column.round(_DECIMALS), return_index=True)[1]] for column in X.T]
    varying = [column for column, distinct in enumerate(values) if len(distinct) > 1]
    site_count = len(np.unique(X.round(_DECIMALS), axis=0))
    gridded = [
        column for column in varying if len(values[column]) < min(site_count, _MAX_GRID_VALUES + 1)
    ]
    centre = np.median(X, axis=0)
    is_on_axis = np.count_nonzero((X - centre).round(_DECIMALS), axis=1) < 2
    is_one_at_a_time = len(varying) > 1 and is_on_axis.mean() > _MIN_ON_AXIS_FRACTION
    columns = varying if is_one_at_a_time else gridded
    if not columns:
        return []
    base_points = X[subsample_indices(len(X), _PROFILE_COUNT)]
    observed = np.array(
        [_compute_effect_variances(base_points, j, values[j], predict_mean) for j in columns]
    )
    # An input whose effect is small at the sampled values may have a larger one elsewhere.
    total, nonlinear = variance_fraction * (observed + observed.mean(axis=0)).T / 2
    stds = np.sqrt(_TOTAL_FRACTION * total + _NONLINEAR_FRACTION * nonlinear)
    effects: list[BetweenValues | Interactions] = [
        BetweenValues(column, std * null_space(_evaluate_cosines(values[column])))
        for column, std in zip(columns, stds, strict=True)
        if column in gridded
    ]
    if is_one_at_a_time and total.any():
        effects.append(_create_interactions(X, centre, np.array(columns), total))
    return effects


def _compute_effect_variances(
    base_points: Array, column: int, values: Array, predict_mean: Callable[[Array], Array]
) -> tuple[float, float]:
    """Return the variance of the mean along `column`, and that of its residuals from a line."""
    values = values[np.linspace(0, len(values) - 1, min(len(values), _MAX_GRID_VALUES), dtype=int)]
    points = np.repeat(base_points[None], len(values), axis=0)
    points[..., column] = values[:, None]
    profiles = predict_mean(points.reshape(-1, points.shape[-1])).reshape(len(values), -1)
    variance = float(profiles.var(axis=0).mean())
    if len(values) == 2:  # The curvature is unobserved.
        return variance, _TWO_VALUE_CURVATURE * variance
    residuals = null_space(np.vander(values, 2).T).T @ profiles
    return variance, float(np.mean(residuals**2))


def _create_interactions(
    X: Array, centre: Array, columns: Indices, variances: Array
) -> Interactions:
    largest = np.argsort(-variances, kind="stable")[:_MAX_INTERACTING_INPUTS]
    first, second = (largest[indices] for indices in np.triu_indices(len(largest), 1))
    # A uniform input of unit range has a variance of 1/12.
    products = variances[first] * variances[second] / variances.sum()
    scales = np.diag(12 * np.sqrt(_INTERACTION_FRACTION * products))
    prior = Interactions(centre, (columns[first], columns[second]), scales)
    triangle = np.linalg.qr(prior.compute_features(X), mode="r")
    _, singular_values, directions = np.linalg.svd(triangle)
    rank = np.count_nonzero(singular_values > 10.0**-_DECIMALS * scales.max())
    return prior._replace(coefficients=scales @ directions[rank:].T)


def _evaluate_cosines(values: Array) -> Array:
    cosines = np.cos(np.pi * (values[:, None] + 0.5) * _HARMONICS) * _HARMONIC_STDS
    return np.column_stack([np.full(len(values), _TREND_STD), _TREND_STD * values, cosines])
