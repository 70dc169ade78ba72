"""Posterior density of a structure's hyperparameters, and its optimisation."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ctrs._core.validation import Array
from ctrs.surrogates.gp.noise import Noise
from ctrs.surrogates.gp.solvers import Cholesky
from ctrs.surrogates.gp.structures import CONSTANT_VARIANCE, Prior, Structure

_MAX_STEPS = 30
_MAX_STEP_SIZE = 2.0
_MAX_REMAINING_GAIN_RATIO = 6  # Assumed bound on total remaining gain / next step's gain.


class Problem(NamedTuple):
    """A structure and the data of one level to fit it to."""

    structure: Structure
    prior: Prior
    features: Array  # All feature columns, including those of inactive inputs.
    residuals: Array  # Outputs minus their prior mean.
    noise: Noise
    inherited: Array | None  # Source level's covariance propagated through the link: (n, n).


class Evaluation:
    """The negative log posterior `cost` at `theta`, in O(n³). Other quantities are lazy."""

    def __init__(self, problem: Problem, theta: Array) -> None:
        self.problem, self.theta = problem, theta
        structure, prior, features, residuals, noise, inherited = problem
        active_features = structure.select_features(features)
        parts = [
            term.compute_with_derivatives(theta[span], active_features)
            for term, span in structure.terms
        ]
        self._sensitivities = [sensitivity for _, sensitivity in parts]
        K = parts[0][0] + CONSTANT_VARIANCE
        for part, _ in parts[1:]:
            K += part
        if inherited is not None:
            K += inherited
        diagonal = np.einsum("ii->i", K)
        self._noise = noise.compute_variances(structure, theta, features)
        diagonal += self._noise
        self._solver = Cholesky(K)
        self.alpha = self._solver.solve_system(residuals)
        offset = theta - prior.mean
        self._prior_gradient = prior.precision @ offset
        self.data_cost = (
            float(residuals @ self.alpha / 2) + self._solver.compute_half_log_determinant()
        )
        self.cost = self.data_cost + float(offset @ self._prior_gradient / 2)

    @cached_property
    def _inverse_factor(self) -> Array:
        return self._solver.compute_inverse_factor()

    @cached_property
    def inverse(self) -> Array:
        return self._inverse_factor.T @ self._inverse_factor

    @cached_property
    def derivatives(self) -> tuple[Array, Array]:
        """The gradient of `cost`, and the average-information estimate of its Hessian."""
        inverse, alpha = self.inverse, self.alpha
        traces, rows = zip(
            *(sensitivity(inverse, alpha) for sensitivity in self._sensitivities), strict=True
        )
        structure, _, features, _, noise, _ = self.problem
        noise_derivatives = noise.compute_derivatives(structure, self._noise, features)
        trace = np.concatenate([*traces, noise_derivatives @ inverse.diagonal()])
        derivative_products = np.concatenate([*rows, noise_derivatives * alpha]).T
        whitened = self._inverse_factor @ derivative_products
        return (
            (trace - alpha @ derivative_products) / 2 + self._prior_gradient,
            whitened.T @ whitened / 2 + self.problem.prior.precision,
        )

    @property
    def mean_noise(self) -> float:
        return float(self._noise.mean())

    def compute_leave_one_out_cost(self) -> float:
        """Return the negative leave-one-out log density, up to a constant."""
        precisions = self.inverse.diagonal()
        return float((self.alpha**2 / precisions - np.log(precisions)).sum() / 2)

    def compute_leave_one_out_residuals(self) -> Array:
        return self.alpha / self.inverse.diagonal()

    def compute_leave_one_out_rmse(self) -> float:
        """Return the root mean square of the leave-one-out residuals."""
        return float(np.sqrt(np.mean(self.compute_leave_one_out_residuals() ** 2)))

    def compute_complexity(self) -> tuple[float, float]:
        """Return the Laplace penalty on the log evidence, and the effective parameter count."""
        covariance, hessian = self.problem.prior.covariance, self.derivatives[1]
        # Posterior-to-prior precision ratios, which are at least 1 except for rounding.
        root = np.linalg.cholesky(covariance)
        precision_ratios = np.maximum(np.linalg.eigvalsh(root.T @ hessian @ root), 1)
        penalty = self.cost - self.data_cost + np.log(precision_ratios).sum() / 2
        return penalty, float(np.sum(1 - 1 / precision_ratios))


def minimize_cost(start: Evaluation, bound: float = np.inf) -> Evaluation:
    """Take damped Newton steps until the predicted gain is small or cannot reach `bound`."""
    best, damping = start, 0.3
    prior = start.problem.prior
    identity = np.eye(len(start.theta))
    tolerance = max(0.05, (len(start.alpha) - 20) / 150)
    for step_index in range(_MAX_STEPS):
        gradient, hessian = best.derivatives
        is_at_bound = np.where(gradient > 0, best.theta <= prior.lower, best.theta >= prior.upper)
        while True:
            damped = hessian + identity * (damping + 1e12 * is_at_bound)
            step = lapack.dgesv(damped, -gradient)[2]
            step_size = np.abs(step).max()
            if not step_size > _MAX_STEP_SIZE:
                break
            damping = max(2, step_size / _MAX_STEP_SIZE) * damping + 0.02
        predicted_gain = -step @ (gradient + hessian @ step / 2)
        if not predicted_gain > tolerance or (
            step_index > 0 and best.cost - _MAX_REMAINING_GAIN_RATIO * predicted_gain > bound
        ):
            break
        theta = np.minimum(np.maximum(best.theta + step, prior.lower), prior.upper)
        trial = Evaluation(best.problem, theta)
        actual_gain = best.cost - trial.cost
        if actual_gain > 0:
            best = trial
        if actual_gain > 0.6 * predicted_gain:
            damping /= 4
        elif not actual_gain > 0.2 * predicted_gain:
            damping = max(4 * damping, predicted_gain / (step @ step))
    return best
