"""Noise-free estimates of the objectives, which rank the trials in `best_` and `front_`."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from ctrs._core.validation import Array, Sample
from ctrs.study.acquisition.base import StudyState, fit_levels
from ctrs.study.acquisition.gp_posterior import compute_loo_log_density
from ctrs.study.acquisition.subsampling import subsample_trials
from ctrs.surrogates.gp import Cokriging

_MIN_RESULT_COUNT = 5  # Fewer results cannot separate noise from signal.
_MAX_RESULT_COUNT = 500  # Per level, the most results that are fitted.
_MIN_NOISE_STD = 1e-4  # Noise std, in stds of the results, below which it is numerical error.
_NOISE_VARIANCE_FRACTIONS = (0.1, 0.4)  # Of the variance of the results.
# Leave-one-out log density by which a noisy model must exceed an interpolating one.
_MIN_NOISE_EVIDENCE = 2.0
_NEIGHBOUR_COUNT = 5
_MIN_DISTANCE = 1e-9  # Rows of a table that differ only in a label have the same features.
# The grids over which the density of a piecewise-continuous objective is maximised.
_KERNEL_STD_FACTORS = 2.0 ** np.arange(-4, 1.5, 0.5)
_SLOPES = 2.0 ** np.arange(-12, 6)  # In stds of the results per unit distance.
_NEIGHBOUR_WEIGHTS = (0.0, 0.25, 0.5, 0.75)


def estimate_objective(state: StudyState, column: int) -> Array | None:
    """Return the posterior mean of output `column` at each trial, or None if it has no noise."""
    compute_features = state.space.compute_features
    subsample = subsample_trials(state, _MAX_RESULT_COUNT, _MAX_RESULT_COUNT)
    samples = replace(subsample, y=subsample.outputs[:, column]).get_samples()
    y = samples[-1].y
    if len(y) < _MIN_RESULT_COUNT or not np.ptp(y):
        return None
    replicate_range = compute_replicate_range(*samples[-1])
    if replicate_range is not None and replicate_range < _MIN_NOISE_STD * y.std():
        return None
    levels = [sample._replace(X=compute_features(sample.X)) for sample in samples if len(sample.y)]
    # The likelihood often prefers interpolation on few results, so also try fixed noise levels.
    model, lower_noises = (
        Cokriging("linear", "matern52", outliers="keep", calibration="none"),
        [None] * (len(levels) - 1),
    )
    noises = [None, *(fraction * float(y.var()) for fraction in _NOISE_VARIANCE_FRACTIONS)]
    models = [fit_levels(model, levels, noise=[*lower_noises, noise]) for noise in noises]
    noisy_model = max(models, key=compute_loo_log_density)
    if np.abs(noisy_model.predict(levels[-1].X) - y).max() < _MIN_NOISE_STD * y.std():
        return None
    # No noise-free model fits different results at the same features.
    has_conflict = bool(compute_replicate_range(*levels[-1]))
    if has_conflict or _compute_noise_evidence(noisy_model, levels) > _MIN_NOISE_EVIDENCE:
        return noisy_model.predict(compute_features(state.X))
    return None


def compute_replicate_range(X: Array, y: Array) -> float | None:
    """Return the largest difference of results at one point, or None if no point is repeated."""
    _, groups, counts = np.unique(X, axis=0, return_inverse=True, return_counts=True)
    ranges = (float(np.ptp(y[groups == group])) for group in np.flatnonzero(counts > 1))
    return max(ranges, default=None)


def _compute_noise_evidence(noisy_model: Cokriging, levels: list[Sample]) -> float:
    """Return the leave-one-out log density of `noisy_model`, less that of a noise-free model.

    To a smooth kernel, kinks and jumps look like noise. The noise-free model is therefore a
    mixture: a result follows a rough kernel, or continues a neighbour on its side of a jump.
    """
    X, y = levels[-1]
    # Without this floor, ties among noisy integer results would have infinite density.
    min_std = float(np.diff(np.unique(y)).min()) / 3

    def compute_density(errors: Array, std: Array) -> Array:
        """Return the density of Student's t with 4 degrees of freedom, up to a constant."""
        scale = np.hypot(std, min_std)
        return (1 + (errors / scale) ** 2 / 4) ** -2.5 / scale

    rough_model = Cokriging("linear", "matern32", outliers="keep", calibration="none")
    noises = [*[None] * (len(levels) - 1), 0.0]
    rough_loo = fit_levels(rough_model, levels, noise=noises).leave_one_out()
    kernel_stds = np.outer(_KERNEL_STD_FACTORS, rough_loo.std)
    kernel_density = compute_density(rough_loo.z_scores * rough_loo.std, kernel_stds)

    distances = np.maximum(cdist(X, X), _MIN_DISTANCE)
    np.fill_diagonal(distances, np.inf)
    neighbours = distances.argsort(axis=1, kind="stable")[:, : min(_NEIGHBOUR_COUNT, len(y) - 1)]
    distances = np.take_along_axis(distances, neighbours, axis=1)
    weights = distances**-2 / np.sum(distances**-2, axis=1, keepdims=True)
    neighbour_stds = np.multiply.outer(_SLOPES * y.std(), distances)
    pair_density = compute_density(y[:, None] - y[neighbours], neighbour_stds)
    neighbour_density = np.sum(weights * pair_density, axis=2)

    mixtures = (
        (1 - weight) * kernel_density[:, None] + weight * neighbour_density
        for weight in _NEIGHBOUR_WEIGHTS
    )
    noise_free_log_density = max(np.log(mixture).sum(axis=2).max() for mixture in mixtures)
    noisy_loo = noisy_model.leave_one_out()
    noisy_density = compute_density(noisy_loo.z_scores * noisy_loo.std, noisy_loo.std)
    return float(np.log(noisy_density).sum() - noise_free_log_density)
