"""A piecewise-smooth fit of a small sample, with borders guided by a low-fidelity level."""

from itertools import combinations

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.blend import compute_mixture_moments, interpolate_rows
from ctrs.surrogates.wavelets.borders import (
    Border,
    LogisticTransition,
    evaluate_polynomials,
    fit_border,
    fit_transition,
)
from ctrs.surrogates.wavelets.grid import IntArray
from ctrs.surrogates.wavelets.segmentation import Piece, label_patches, segment_samples

MAX_SAMPLES = 500
MAX_LOW_FIDELITY_SAMPLES = 2000  # Maximum low-fidelity sample count; larger levels are subsampled.
MAX_PATCHES = 16

_MAX_SMEAR_MISFIT = 0.4  # Maximum misfit that smearing can explain, in output stds.
_FALLBACK_STD = 0.2  # Predictive std at which half of a piece's weight moves to kriging.
_QUERY_BATCH_SIZE = 1024


class Piecewise:
    """Sample i belongs to piece `labels[i]` and to its connected component `patch[i]`.

    Each pair of patches has a border. `misfit` is the standardised low-fidelity residual from the
    smeared pieces, at the points of `low_fidelity_tree`. It reveals pieces that have no sample.
    """

    def __init__(
        self, X: Array, y: Array, labels: IntArray, patch: IntArray, kernels: Array
    ) -> None:
        self.X, self.labels, self.patch = X, labels, patch
        self.pieces = [
            Piece(X[labels == k], y[labels == k], kernel) for k, kernel in enumerate(kernels)
        ]
        self._patch_pieces = labels[np.unique(patch, return_index=True)[1]]
        self.pairs = list(combinations(range(len(self._patch_pieces)), 2))
        self.borders: list[Border] = []
        self.low_fidelity_tree: KDTree | None = None
        self.misfit = np.empty(0)

    def predict(self, X: Array) -> Array:
        """Return three rows: mean, variance, and the probability that the model is valid."""
        blocks = np.array_split(X, 1 + len(X) // _QUERY_BATCH_SIZE)
        return np.hstack([self._predict_block(block) for block in blocks])

    def _predict_block(self, X: Array) -> Array:
        means, variances = self.predict_patches(X)
        weights = self.compute_patch_weights(
            self.compute_border_probabilities(evaluate_polynomials(X), means), len(X)
        )
        validity = 1 / (1 + (weights * variances).sum(axis=0) / _FALLBACK_STD**2)
        if self.low_fidelity_tree is not None:
            validity /= (
                1 + interpolate_rows(self.low_fidelity_tree, self.misfit[None], X, 5)[0] ** 4
            )
        return np.array([*compute_mixture_moments(weights, means, variances), validity])

    def compute_step_heights(self) -> Array:
        """Return the jump height between consecutive samples in 1 dimension; 0 at a kink."""
        means, left_indices = self.predict_patches(self.X)[0], np.arange(len(self.X) - 1)
        rises = [
            means[self.patch[1:], indices] - means[self.patch[:-1], indices]
            for indices in (left_indices, left_indices + 1)
        ]
        return np.abs(rises).min(axis=0) * (rises[0] * rises[1] > 0)

    def predict_patches(self, X: Array) -> Array:
        """Return (2, patches, points): the mean and variance of each patch's piece."""
        return np.stack([piece(X) for piece in self.pieces], axis=1)[:, self._patch_pieces]

    def compute_border_probabilities(self, terms: Array, means: Array) -> list[Array]:
        pairs = zip(self.pairs, self.borders, strict=True)
        return [border(np.column_stack([terms, means[b] - means[a]])) for (a, b), border in pairs]

    def compute_patch_weights(self, probabilities: list[Array], n: int) -> Array:
        """Return (patches, points) weights, from each patch's minimum pairwise probability."""
        weights = np.ones((len(self._patch_pieces), n))
        for (a, b), probability in zip(self.pairs, probabilities, strict=True):
            weights[a], weights[b] = (
                np.minimum(weights[a], 1 - probability),
                np.minimum(weights[b], probability),
            )
        return (weights + 1e-9) / (weights + 1e-9).sum(axis=0)


def fit_piecewise(X: Array, y: Array, low_fidelity: tuple[Array, Array] | None) -> Piecewise | None:
    """Return None unless the samples form a few pieces. Both levels must use the same units."""
    if (segmentation := segment_samples(X, y)) is None:
        return None
    labels, kernels = segmentation
    if (patch := label_patches(X, labels)).max() >= MAX_PATCHES:
        return None
    model = Piecewise(X, y, labels, patch, kernels)
    sample_terms, sample_means = evaluate_polynomials(X), model.predict_patches(X)[0]

    def fit_pair_border(a: int, b: int, transition: LogisticTransition | None = None) -> Border:
        rows = (patch == a) | (patch == b)
        features = np.column_stack([sample_terms, sample_means[b] - sample_means[a]])
        return fit_border(features[rows], np.where(patch[rows] == b, 1.0, -1.0), transition)

    model.borders = [fit_pair_border(a, b) for a, b in model.pairs]
    if low_fidelity is None:
        return model
    X_low, y_low = low_fidelity
    (means, variances), terms = model.predict_patches(X_low), evaluate_polynomials(X_low)
    probabilities = model.compute_border_probabilities(terms, means)
    weights = model.compute_patch_weights(probabilities, len(terms))
    values = _calibrate_low_fidelity(
        X_low, y_low, *compute_mixture_moments(weights, means, variances)
    )
    transitions: dict[int, LogisticTransition] = {}
    # Derivative of the smeared prediction with respect to each border's offset.
    slopes = np.zeros((len(probabilities), len(terms)))
    for index, (a, b) in enumerate(model.pairs):
        if (weights[a] * weights[b]).max() > 0.02:
            pair_weights, noise = (
                (weights[a] + weights[b]) ** 2,
                (weights * variances)[[a, b]].sum(axis=0),
            )
            jump, initial_mean = means[b] - means[a], model.borders[index].means[0, :-1]
            transitions[index] = fit_transition(
                terms,
                values - means[a],
                jump,
                pair_weights * (pair_weights > 0.01),
                noise,
                initial_mean,
            )
            probabilities[index] = fraction = expit(terms @ transitions[index].mean)
            slopes[index] = pair_weights * jump * fraction * (1 - fraction)
    mean, variance = compute_mixture_moments(
        model.compute_patch_weights(probabilities, len(terms)), means, 0
    )
    shifts = np.zeros(len(probabilities))
    if X.shape[1] == 1:  # Minimum-norm offsets that equalise the integrals of both levels.
        excess = np.trapezoid(y_low - mean, X_low[:, 0])
        areas = np.asarray(np.trapezoid(slopes, X_low[:, 0]))
        shifts = excess * areas / (areas @ areas + 1e-8)
    for index, transition in transitions.items():
        model.borders[index] = fit_pair_border(
            *model.pairs[index], transition._replace(shift=shifts[index])
        )
    misfit_variance = _MAX_SMEAR_MISFIT**2 + variance + (4 * np.median(np.abs(values - mean))) ** 2
    model.low_fidelity_tree, model.misfit = (
        KDTree(X_low),
        (values - mean) / np.sqrt(misfit_variance),
    )
    return model


def _calibrate_low_fidelity(X: Array, y_low: Array, y_high: Array, variance: Array) -> Array:
    """Correct the scale, offset and linear trend of `y_low`, if that clearly improves the fit."""
    design = np.column_stack([y_low, np.ones(len(X)), X])

    def compute_losses(coefficients: Array) -> Array:
        return variance + 1e-4 + (design @ coefficients - y_high) ** 2

    identity, fitted = np.eye(design.shape[1])[0], np.linalg.lstsq(design, y_high)[0]
    for _ in range(10):
        sqrt_weights = compute_losses(fitted) ** -0.5
        fitted = np.linalg.lstsq(design * sqrt_weights[:, None], y_high * sqrt_weights)[0]
    return design @ (
        fitted
        if np.log(compute_losses(identity) / compute_losses(fitted)).mean() > 0.7
        else identity
    )
