"""Initial hyperparameters for the optimiser."""

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.gp.likelihood import Evaluation, Problem
from ctrs.surrogates.gp.structures import LOG_NOISE_INDEX, LOG_STD_INDEX, Structure

# Below this sample count, the posterior is multimodal and a second start is inexpensive.
SMALL_SAMPLE_COUNT = 30
_HIGH_LOG_NOISE = -7.0  # Above this log std, the estimated noise may mask a sharp feature.


def select_starts(problem: Problem, previous_fits: list[Evaluation]) -> list[Evaluation]:
    """Return the best initial guesses, or the parameters of a simpler structure's fit."""
    structure = problem.structure
    smooth = _create_guess(problem, log_length_reduction=0, log_noise=-9)
    if structure.transferred:
        # Second start: a steep link slope, with a process that cancels most of it.
        steep = smooth.copy()
        steep[[LOG_STD_INDEX, structure.slope_log_std_index]] += 3
        return _select_best_guesses(problem, 2, smooth, steep)
    default = _create_guess(problem, log_length_reduction=1, log_noise=-5)
    short = _create_guess(problem, log_length_reduction=2, log_noise=-5)
    guesses = [
        smooth,
        default,
        short,
        _create_guess(problem, log_length_reduction=0.5, log_noise=-1.5),
    ]
    inherited = (
        [] if structure.form in ("trend", "bent") else _inherit_parameters(structure, previous_fits)
    )
    if len(problem.residuals) < SMALL_SAMPLE_COUNT:
        return _select_best_guesses(problem, 2, *guesses, *inherited)
    if not inherited:
        return _select_best_guesses(problem, 1, *guesses)
    is_noisy = (
        inherited[0][LOG_NOISE_INDEX] > _HIGH_LOG_NOISE and structure.kernel == "rational_quadratic"
    )
    return _select_best_guesses(
        problem, 1, default if is_noisy or structure.form == "anova" else inherited[0]
    )


def create_fine_scale_start(problem: Problem) -> Evaluation:
    """Return a start with low noise, and length scales near the sample spacing."""
    theta = problem.prior.mean.copy()
    theta[LOG_STD_INDEX], theta[LOG_NOISE_INDEX] = 0, -3
    theta[problem.structure.log_inverse_length_scales] = _estimate_log_inverse_spacing(problem)
    return _select_best_guesses(problem, 1, theta)[0]


def create_two_scale_start(problem: Problem, noisy_fit: Evaluation) -> Evaluation:
    """Return a start that assigns the noise of `noisy_fit` to a process at the sample spacing."""
    structure, theta = problem.structure, problem.prior.mean.copy()
    theta[structure.log_inverse_length_scales] = noisy_fit.theta[
        structure.log_inverse_length_scales
    ]
    short = theta[structure.short_process]
    short[LOG_STD_INDEX], short[1:] = (
        noisy_fit.theta[LOG_NOISE_INDEX],
        _estimate_log_inverse_spacing(problem),
    )
    theta[LOG_NOISE_INDEX] = noisy_fit.theta[LOG_NOISE_INDEX] - 3
    return _select_best_guesses(problem, 1, theta)[0]


def _estimate_log_inverse_spacing(problem: Problem) -> float:
    return np.log(len(problem.residuals)) / problem.structure.input_count - 0.5


def _create_guess(problem: Problem, *, log_length_reduction: float, log_noise: float) -> Array:
    """Return the prior mean, with the log length scales reduced by `log_length_reduction`."""
    theta = problem.prior.mean.copy()
    theta[problem.structure.log_inverse_length_scales] += log_length_reduction
    theta[LOG_NOISE_INDEX] = log_noise
    return theta


def _select_best_guesses(problem: Problem, count: int, *thetas: Array) -> list[Evaluation]:
    prior = problem.prior
    evaluations = (
        Evaluation(problem, np.clip(theta, prior.lower, prior.upper)) for theta in thetas
    )
    return sorted(evaluations, key=lambda evaluation: evaluation.cost)[:count]


def _inherit_parameters(structure: Structure, previous_fits: list[Evaluation]) -> list[Array]:
    """Return the parameters shared with the best previous fit of the same link, if any."""

    def is_compatible(other: Structure) -> bool:
        is_simple = other.form in ("plain", "warped") and not other.transferred
        return is_simple and other.link == structure.link and other.active == structure.active

    candidates = [
        evaluation for evaluation in previous_fits if is_compatible(evaluation.problem.structure)
    ]
    if not candidates:
        return []
    best_fit = min(candidates, key=lambda evaluation: evaluation.cost)
    theta, end = structure.prior.mean.copy(), best_fit.problem.structure.process.stop
    shared_count = min(end, structure.process.stop)
    theta[:shared_count], theta[structure.process.stop :] = (
        best_fit.theta[:shared_count],
        best_fit.theta[end:],
    )
    return [theta]
