"""Reverse-mode gradients of a prediction's mean and variance.

A backward pass costs about one prediction, for any input count. `grad_a` is the derivative of the
target quantity with respect to `a`, with one row per point.
"""

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.gp.blocks import PicPosterior
from ctrs.surrogates.gp.posterior import Prediction

_STEP = 1e-4  # Central difference step for the derivative of a link's slope.


def compute_gradient(prediction: Prediction, *, of_variance: bool) -> Array:
    """Return the gradient of the mean, or of the variance, with shape (points, inputs)."""
    grad_variance = np.full(len(prediction.mean), float(of_variance))
    return _backpropagate_gradients(prediction, 1 - grad_variance, grad_variance, [])


def _backpropagate_gradients(
    prediction: Prediction,
    grad_mean: Array,
    grad_variance: Array,
    grad_covariances: list[tuple[Prediction, Array]],
) -> Array:
    """Run the backward pass. `grad_covariances` pairs other predictions with their gradients."""
    level, lower = prediction.stage.level, prediction.lower
    grad_features = np.zeros_like(prediction.features)
    grad_lower_variance = np.zeros_like(grad_variance)
    grad_lower_cross = np.zeros((len(grad_mean), len(level.dataset.y) * (lower is not None)))
    grad_covariances = [(other, other.mask_exact_sites(grad)) for other, grad in grad_covariances]
    lower_covariances = [
        grad * lower.compute_covariance(other.lower) if lower and other.lower else grad
        for other, grad in grad_covariances
    ]

    for index, (member, part) in enumerate(
        zip(prediction.stage.members, prediction.parts, strict=True)
    ):
        structure, theta, weight = member.structure, member.theta, member.weight
        # The weighted `mean_offsets` sum to zero, so their dependence on the mean cancels.
        grad_member_mean = grad_mean + 2 * grad_variance * prediction.mean_offsets[index]
        grad_cross = np.zeros_like(part.cross_covariance)
        grad_slope = np.zeros_like(grad_mean)
        for (other, grad), grad_gain in zip(grad_covariances, lower_covariances, strict=True):
            grad_member_mean += grad @ other.mean_offsets[index]
            grad_cross -= grad @ other.parts[index].kriging_weights.T
            grad_slope += grad_gain @ other.parts[index].slope
            if not prediction.is_pass_through:
                grad_prior = part.fit.prior_fraction * grad
                grad_features += weight * structure.compute_pullback(
                    theta, prediction.features, other.features, grad_prior
                )
        if isinstance(part.fit, PicPosterior):
            grad_features += (
                weight
                * grad_member_mean[:, None]
                * part.fit.predict_mean_gradient(prediction.features)
            )
        else:
            grad_cross += grad_member_mean[:, None] * part.fit.alpha
        if grad_variance.any():
            grad_cross -= 2 * grad_variance[:, None] * part.kriging_weights.T

        if lower is not None:
            grad_inherited = grad_cross * part.fit.slopes
            grad_lower_cross += (weight * part.slope)[:, None] * grad_inherited
            grad_lower_variance += weight * part.slope**2 * grad_variance
        if prediction.is_pass_through:
            grad_features[:, -1] += weight * grad_member_mean
            continue
        grad_features += weight * structure.compute_pullback(
            theta, prediction.features, part.fit.basis, grad_cross
        )
        grad_prior = part.fit.prior_fraction * grad_variance[:, None]
        grad_features += (
            weight * grad_prior * structure.compute_diagonal(theta, prediction.features)[1]
        )
        if lower is None or structure.link == "none":
            continue
        grad_features[:, -1] += weight * grad_member_mean * structure.prior_slope
        if structure.link != "linear":
            grad_slope += np.einsum("ij,ij->i", grad_inherited, prediction.lower_cross)
            if grad_variance.any():
                grad_slope += 2 * grad_variance * part.slope * lower.variance
            offset = _STEP * np.eye(prediction.features.shape[1])[-1]
            above, below = (
                member.compute_link_gradient(prediction.features + s * offset) for s in (1, -1)
            )
            grad_features += (weight * grad_slope)[:, None] * (above - below) / (2 * _STEP)

    if lower is None or level.lower_at_samples is None:
        return grad_features
    lower_grads = [
        (other.lower, grad * prediction.compute_slope_products(other))
        for other, grad in grad_covariances
        if other.lower
    ]
    return grad_features[:, :-1] + _backpropagate_gradients(
        lower,
        grad_features[:, -1],
        grad_lower_variance,
        [*lower_grads, (level.lower_at_samples, grad_lower_cross)],
    )
