"""Boundaries between pieces, estimated by Bayesian probit regression on polynomials."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr, ndtr, softmax

from ctrs._core.validation import Array

_DEGREES = {1: 2, 2: 4, 3: 3}
_PRIOR_STD_DECAY = 0.35  # Factor on a coefficient's prior std per degree above 1.
# Prior odds of a kink. Two pieces rarely intersect between their samples by chance.
_KINK_ODDS = 30.0
# Priors on the position error of a low-fidelity front. Columns: std in transition widths,
# expected fraction of `LogisticTransition.shift`, and prior odds.
_OFFSET_STDS, _SHIFT_FRACTIONS, _OFFSET_ODDS = np.array(
    [[0.2, 0, 6], [0.6, 0.5, 6], [2, 0.5, 2], [6, 0, 1], [0.2, 0.8, 5]]
).T
_OFFSET_VARIATION = 0.4  # Variation of the offset along the front, as a fraction of the offset.
_ROUGHNESS = 0.15  # Std of a front about its polynomial, per square root of the offset std.


class Border(NamedTuple):
    """Gaussian posteriors of the coefficients under several priors, and the weight of each.

    Probabilities are rescaled from `limits` to [0, 1], so each sample is classified correctly.
    """

    weights: Array
    means: Array
    covariances: Array
    limits: Array

    def __call__(self, features: Array) -> Array:
        """Return the probability of the second piece; `features` is [polynomials, jump height]."""
        variances = np.einsum("hij,ij->hi", features @ self.covariances, features)
        scores = self.means @ features.T / np.sqrt(np.maximum(variances, 1e-18))
        low, high = self.limits
        return np.clip((self.weights @ ndtr(scores) - low) / (high - low), 0, 1)


class LogisticTransition(NamedTuple):
    """The low-fidelity transition between two pieces, modelled as expit(terms @ mean)."""

    mean: Array
    covariance: Array
    shift: float = 0.0  # Correction to the constant term if the solvers conserve the output.


@cache
def _get_exponents(dimensions: int) -> Array:
    powers = np.array(list(product(range(5), repeat=dimensions)))
    return powers[powers.sum(axis=1) <= _DEGREES[dimensions]]


def evaluate_polynomials(X: Array) -> Array:
    """Return (points, terms), constant first. Borders extrapolate linearly outside [0, 1]."""
    powers, centred = _get_exponents(X.shape[1]), 2 * X - 1
    degrees = powers.sum(axis=1)
    tables = np.polynomial.polynomial.polyvander(np.clip(centred.T, -1, 1), int(powers.max()))
    terms = np.prod(
        [table[:, power] for table, power in zip(tables, powers.T, strict=True)], axis=0
    )
    terms[:, degrees == 1] = centred[:, ::-1]
    return terms * _PRIOR_STD_DECAY ** np.maximum(degrees - 1, 0)


def fit_border(
    features: Array, signs: Array, transition: LogisticTransition | None = None
) -> Border:
    """Fit a border to the samples of two pieces, labelled −1 and 1 in `signs`.

    The priors are: any position, the pieces' intersection (a kink), and the `transition` midpoint.
    """
    feature_count = features.shape[1]
    is_jump_term = np.arange(feature_count) == feature_count - 1
    means, odds, noise = (
        np.zeros((2, feature_count)),
        np.array([1, _KINK_ODDS]),
        np.array([4e-3, 1e-3]),
    )
    covariances = np.array([np.diag(~is_jump_term * 1.0), np.diag(np.where(is_jump_term, 1, 1e-4))])
    if transition is not None:
        offset_covariance = np.diag(np.append(1, ~is_jump_term[1:] * _OFFSET_VARIATION**2))
        offsets = np.hypot(_OFFSET_STDS, transition.shift / 4)[:, None, None]
        centres = np.append(transition.mean, 0) + np.outer(
            _SHIFT_FRACTIONS * transition.shift, np.eye(feature_count)[0]
        )
        means = np.vstack([means, centres])
        covariances = np.vstack(
            [covariances, np.pad(transition.covariance, (0, 1)) + offsets**2 * offset_covariance]
        )
        odds = np.append(odds * [1, _OFFSET_ODDS.sum()], _OFFSET_ODDS)
        noise = np.append(noise, _ROUGHNESS * np.sqrt(_OFFSET_STDS))
    means, covariances, evidence = fit_probit(features * signs[:, None], means, covariances, noise)
    weights = softmax(evidence + np.log(odds))
    # Without a transition, retain all priors: the first posterior initialises `fit_transition`.
    is_retained = weights > (0.01 if transition else -1)
    border = Border(
        weights[is_retained] / weights[is_retained].sum(),
        means[is_retained],
        covariances[is_retained],
        np.arange(2.0),
    )
    probabilities = border(features)
    low, high = float(probabilities[signs < 0].max()), float(probabilities[signs > 0].min())
    # Two samples bracket the entire border only in 1 dimension.
    if low >= high or feature_count > _DEGREES[1] + 2:
        low, high = min(low, 0.45), max(high, 0.55)
    return border._replace(limits=np.array([low, high]))


def fit_transition(
    terms: Array, rise: Array, jump: Array, weights: Array, noise: Array, initial_mean: Array
) -> LogisticTransition:
    """Fit rise ≈ jump × expit(terms @ mean) by robust Gauss–Newton. `noise` is a variance."""
    mean, ridge = (
        12 * initial_mean / (np.linalg.norm(initial_mean[1:]) + 1e-9),
        np.eye(len(initial_mean)) / 30**2,
    )
    for _ in range(15):
        fraction = expit(terms @ mean)
        errors, slope = rise - jump * fraction, fraction * (1 - fraction)
        transition_weights = weights * slope + 1e-12
        mean_squared_error = (
            np.average(errors**2 + 1e-4 * jump**2, weights=transition_weights) + 1e-12
        )
        # Downweight the tails, which overlap neighbouring transitions.
        precisions = (
            weights * (4 * slope + 0.02) ** 0.7 / (mean_squared_error + noise + errors**2 / 4)
        )
        jacobian = terms * (jump * slope)[:, None]
        covariance = np.linalg.inv(jacobian.T * precisions @ jacobian + ridge)
        step = covariance @ (jacobian.T @ (precisions * errors) - ridge @ mean)
        mean = mean + step / max(
            1, np.sqrt(np.average((terms @ step) ** 2, weights=transition_weights))
        )
    # Inflate the covariance to account for correlated errors.
    return LogisticTransition(mean, 1.5 * (covariance + covariance.T))


def fit_probit(
    rows: Array, means: Array, covariances: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """Run expectation propagation for rows @ θ + noise > 0 under each Gaussian prior.

    Returns the posterior means and covariances of θ, and the log evidence.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(covariances)
    roots = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]
    design, prior = rows @ roots, means @ rows.T
    precision, shift = np.zeros((2, *prior.shape))
    for _ in range(25):
        posterior_precision = np.eye(rows.shape[1]) + design.mT * precision[:, None] @ design
        covariance, information = (
            np.linalg.inv(posterior_precision),
            ((shift - precision * prior)[:, None] @ design).mT,
        )
        mean = covariance @ information
        variance = np.maximum(np.vecdot(design @ covariance, design), 1e-30)
        score = prior + (design @ mean)[..., 0]
        cavity_variance = 1 / np.maximum(1 / variance - precision, 1e-12)
        cavity = cavity_variance * (score / variance - shift)
        width = np.sqrt(cavity_variance + noise[:, None] ** 2)
        z = np.clip(cavity / width, -30, 30)
        log_mass = log_ndtr(z)
        sites = log_mass + shift * prior + np.log(cavity_variance / variance) / 2
        sites += (cavity**2 / cavity_variance - score**2 / variance - precision * prior**2) / 2
        slope = np.exp(-z * z / 2 - log_mass) / np.sqrt(2 * np.pi) / width
        curvature = slope * (slope + z / width)
        matched_precision = curvature / np.maximum(1 - cavity_variance * curvature, 1e-6)
        # Parallel site updates need damping, here by 1/2.
        shift = (shift + matched_precision * (cavity + cavity_variance * slope) + slope) / 2
        precision = (precision + matched_precision) / 2
    evidence = (
        sites.sum(axis=1)
        + ((information * mean).sum(axis=(1, 2)) - np.linalg.slogdet(posterior_precision)[1]) / 2
    )
    return means + (roots @ mean)[..., 0], roots @ covariance @ roots.mT, evidence
