"""Fitting and scoring of structures on a subsample of a level."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ctrs._core.validation import Array
from ctrs.surrogates.gp import initialization, tuning
from ctrs.surrogates.gp.initialization import SMALL_SAMPLE_COUNT
from ctrs.surrogates.gp.likelihood import Evaluation, Problem, minimize_cost
from ctrs.surrogates.gp.members import Linearisation, Member, compute_r_squared, subsample_indices
from ctrs.surrogates.gp.noise import EstimatedNoise
from ctrs.surrogates.gp.posterior import Level
from ctrs.surrogates.gp.structures import (
    LOG_NOISE_INDEX,
    FormName,
    KernelName,
    LinkName,
    Prior,
    Structure,
    get_structure,
)

_COST_MARGIN = 8.0  # A structure whose cost exceeds the best by this margin gets no weight.
_SCREENING_STD = 2.5  # Prior std of the log inverse length scales during input screening.
_IRRELEVANCE_MARGIN = 2.5  # Drop inputs this far below the largest log inverse length scale.
_VARYING_NOISE_Z_SCORE = 3.3  # Threshold for correlating |residuals| with a cosine of an input.
# Log prior odds against a linear link, per fraction of variance that the source does not explain.
_UNCORRELATED_LINK_COST = 1.0
# Prior of the log noise std under the hypothesis that the samples are noisy.
_NOISY_LOG_STD_MEAN, _NOISY_LOG_STD_STD = -2.3, 0.5


class Fit(NamedTuple):
    """A structure with optimised hyperparameters."""

    evaluation: Evaluation
    cost: float  # Approximate negative log density of the samples.
    score: float  # Log of the ensemble weight, up to a constant.
    degrees_of_freedom: float

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation, selection_cost: float = 0.0) -> Fit:
        """Create a fit whose cost averages the log evidence and leave-one-out costs.

        The evidence alone is sensitive to the prior, and leave-one-out alone overfits.
        """
        sample_count = len(evaluation.alpha)
        penalty, degrees_of_freedom = evaluation.compute_complexity()
        cost = (evaluation.data_cost + evaluation.compute_leave_one_out_cost()) / 2
        cost += tuning.COMPLEXITY_WEIGHT * penalty + selection_cost
        # All structures are misspecified, so untempered evidence is overconfident for large n.
        temperature = max(tuning.MIN_TEMPERATURE, sample_count / 20)
        structure = evaluation.problem.structure
        log_prior = min(tuning.TRANSFER_LOG_ODDS, sample_count / 4) * structure.transferred
        log_prior -= tuning.QUADRATIC_COST * (structure.link == "quadratic")
        log_prior -= tuning.VARYING_SLOPE_COST * (structure.link == "varying_slope")
        return cls(evaluation, cost, log_prior - cost / temperature, degrees_of_freedom)

    @property
    def structure(self) -> Structure:
        return self.evaluation.problem.structure

    def create_member(self, weight: float = 1.0) -> Member:
        evaluation = self.evaluation
        rows = slice(0 if self.structure.link == "none" else None)
        linearisation = Linearisation(
            evaluation.problem.features[rows].copy(), evaluation.alpha[rows]
        )
        return Member(
            self.structure, evaluation.theta, weight, self.degrees_of_freedom, linearisation
        )


class Search:
    """The structures fitted so far to a subsample of at most `size` rows.

    With `may_add_process`, a second process is tried if the best fit's residuals are correlated.
    With `is_calibrated`, a weak correlation with the source level counts against a linear link.
    """

    def __init__(
        self, level: Level, size: int, *, may_add_process: bool = False, is_calibrated: bool = False
    ) -> None:
        self._may_add_process, self._linear_link_cost = may_add_process, 0.0
        if is_calibrated and level.below is not None and np.ptp(level.dataset.y):
            r_squared = compute_r_squared(level.dataset.y, level.features[:, -1])
            self._linear_link_cost = _UNCORRELATED_LINK_COST * (1 - r_squared)
        self.level, self.fits = level, list[Fit]()
        # Identical repeats would force zero noise, and prevent a smooth fit to a rough function.
        distinct = (
            level.sites.first_indices
            if level.sites.repeats_agree
            else np.arange(len(level.dataset.y))
        )
        self.rows = distinct[subsample_indices(len(distinct), size)]
        self.active = level.dataset.inputs  # Active inputs for subsequent fits.
        self._selection_costs: dict[tuple[int, ...], float] = {}

    def rank_fits(self) -> list[Fit]:
        return sorted(self.fits, key=lambda fit: -fit.score)

    def compute_score_gap(self, link: LinkName) -> float:
        """Return the best overall score minus the best score with `link`."""
        scores = [fit.score for fit in self.fits if fit.structure.link == link]
        return self.rank_fits()[0].score - max(scores, default=-np.inf)

    def fit_structure(
        self, link: LinkName, kernel: KernelName, form: FormName, source: Member | None = None
    ) -> Fit:
        """Fit one structure, with its prior transferred from `source` if that is given."""
        active = self.active if source is None else source.structure.active
        structure = get_structure(active, link, kernel, form, source is not None)
        problem = self._create_problem(structure, source, None)
        best = self._run_multistart_optimization(problem)
        if link != "none":
            # The source level's covariance was propagated with slope 1. Use the fitted slope.
            problem = problem._replace(
                inherited=self._compute_inherited_covariance(best.create_member())
            )
            best = self._optimize_hyperparameters(Evaluation(problem, best.evaluation.theta))
        self.fits.append(best)
        return best

    def fit_reduced_inputs(self, link: LinkName) -> None:
        """Screen the inputs under a vague prior, and deactivate the irrelevant ones."""
        all_inputs, previous_active = self.level.dataset.inputs, self.active
        structure = get_structure(all_inputs, link, "gaussian", "plain")
        problem = self._create_problem(structure, None, None)
        vague_prior = problem.prior.copy_with_std(
            structure.log_inverse_length_scales, _SCREENING_STD
        )
        starts = initialization.select_starts(
            problem._replace(prior=vague_prior), [fit.evaluation for fit in self.fits]
        )
        log_inverse_scales = minimize_cost(starts[0]).theta[structure.log_inverse_length_scales]
        relevant_inputs = tuple(
            np.array(all_inputs)[
                log_inverse_scales > log_inverse_scales.max() - _IRRELEVANCE_MARGIN
            ].tolist()
        )
        if len(relevant_inputs) > 2 * len(all_inputs) / 3 or relevant_inputs == previous_active:
            return
        # Penalise multiple comparisons over the subsets of this size.
        self._selection_costs[relevant_inputs] = math.log(
            math.comb(len(all_inputs), len(relevant_inputs))
        )
        self.active = relevant_inputs
        if self.fit_structure(link, "gaussian", "plain") is not self.rank_fits()[0]:
            self.active = previous_active

    def refit_members(self, members: list[Member]) -> list[Fit]:
        """Reoptimise `members` from their current hyperparameters, and rank the fits."""
        for member in members:
            self.refit_member(member)
        return self.finalize_ranking()

    def refit_member(self, member: Member) -> Fit:
        problem = self._create_problem(member.structure, member, member)
        self.fits.append(self._optimize_hyperparameters(Evaluation(problem, member.theta)))
        return self.fits[-1]

    def fit_noisy_alternative(self, fit: Fit) -> tuple[Fit, float]:
        """Refit `fit` under a prior of substantial noise. Also return the log Bayes factor."""
        problem, theta = fit.evaluation.problem, fit.evaluation.theta.copy()
        noise_span = slice(len(theta) - 1, len(theta))
        prior = problem.prior._replace(mean=problem.prior.mean.copy())
        prior.mean[noise_span] = theta[noise_span] = _NOISY_LOG_STD_MEAN
        problem = problem._replace(prior=prior.copy_with_std(noise_span, _NOISY_LOG_STD_STD))
        noisy = minimize_cost(Evaluation(problem, theta))
        cost, noisy_cost = (
            evaluation.data_cost + evaluation.compute_complexity()[0]
            for evaluation in (fit.evaluation, noisy)
        )
        return self._score_evaluation(noisy), cost - noisy_cost

    def fit_plain_structure(self, link: LinkName, kernel: KernelName) -> Fit:
        """Fit a plain structure from one start, propagating covariance with a link slope of 1."""
        problem = self._create_problem(
            get_structure(self.active, link, kernel, "plain"), None, None
        )
        self.fits.append(
            self._optimize_hyperparameters(initialization.select_starts(problem, [])[0])
        )
        return self.fits[-1]

    def finalize_ranking(self) -> list[Fit]:
        """Return the ranking, after trying other models if the residuals are not white noise."""
        best_evaluation = self.rank_fits()[0].evaluation
        if not isinstance(self.level.noise, EstimatedNoise) or len(self.rows) < SMALL_SAMPLE_COUNT:
            return self.rank_fits()
        if _are_residuals_correlated(best_evaluation):
            fine_scale_evaluation = minimize_cost(
                initialization.create_fine_scale_start(best_evaluation.problem),
                best_evaluation.cost,
            )
            if fine_scale_evaluation.cost < best_evaluation.cost - _COST_MARGIN:
                self.fits = [Fit.from_evaluation(fine_scale_evaluation)]
            if self._may_add_process and _is_noisy(best_evaluation):
                self._fit_two_scales(best_evaluation)
        elif _is_noisy(best_evaluation) and _is_heteroscedastic(best_evaluation):
            for fit in self.rank_fits()[:2]:
                self._fit_varying_noise(fit)
        return self.rank_fits()

    def _fit_two_scales(self, best_evaluation: Evaluation) -> None:
        base_structure = best_evaluation.problem.structure
        if base_structure.link in ("none", "linear") and base_structure.form != "two_scale":
            problem = self._create_problem(
                get_structure(
                    base_structure.active, base_structure.link, base_structure.kernel, "two_scale"
                ),
                None,
                None,
            )
            self.fits.append(
                self._optimize_hyperparameters(
                    initialization.create_two_scale_start(problem, best_evaluation)
                )
            )

    def _fit_varying_noise(self, fit: Fit) -> None:
        if fit.structure.varying_noise:
            return
        structure, member = replace(fit.structure, varying_noise=True), fit.create_member()
        theta = np.zeros(len(structure.prior.mean))
        shared_count = structure.noise_shape.start
        theta[:shared_count], theta[LOG_NOISE_INDEX] = (
            member.theta[:shared_count],
            member.theta[LOG_NOISE_INDEX],
        )
        self.fits.append(
            self._optimize_hyperparameters(
                Evaluation(self._create_problem(structure, member, member), theta)
            )
        )

    def _run_multistart_optimization(self, problem: Problem) -> Fit:
        # With a transferred prior or few samples, costs predict the final scores poorly.
        transferred = problem.structure.transferred
        bound = (
            np.inf if transferred or len(self.rows) < SMALL_SAMPLE_COUNT else self._get_cost_bound()
        )
        fits: list[Fit] = []
        for start in initialization.select_starts(problem, [fit.evaluation for fit in self.fits]):
            fits.append(self._score_evaluation(minimize_cost(start, bound)))
            if not transferred:
                bound = min(bound, fits[-1].evaluation.cost)
        return max(fits, key=lambda fit: fit.score)

    def _optimize_hyperparameters(self, start: Evaluation) -> Fit:
        return self._score_evaluation(minimize_cost(start, self._get_cost_bound()))

    def _score_evaluation(self, evaluation: Evaluation) -> Fit:
        structure = evaluation.problem.structure
        fit = Fit.from_evaluation(evaluation, self._selection_costs.get(structure.active, 0.0))
        return fit._replace(score=fit.score - self._linear_link_cost * (structure.link == "linear"))

    def _get_cost_bound(self) -> float:
        """Return the cost that an optimisation must be able to reach in order to continue."""
        return min((fit.evaluation.cost for fit in self.fits), default=np.inf) + _COST_MARGIN

    def _create_problem(
        self, structure: Structure, source: Member | None, slopes: Member | None
    ) -> Problem:
        """Create a `Problem`. `source` centres a transferred prior; `slopes` gives link slopes."""
        level, rows = self.level, self.rows
        return Problem(
            structure,
            self._create_prior(structure, source),
            np.asfortranarray(level.features[rows]),
            level.compute_residuals(structure)[rows],
            level.noise.select_rows(rows),
            None if structure.link == "none" else self._compute_inherited_covariance(slopes),
        )

    def _create_prior(self, structure: Structure, source: Member | None) -> Prior:
        prior, below = (
            structure.prior._replace(mean=structure.prior.mean.copy()),
            self.level.source_stage,
        )
        if structure.transferred and source is not None:
            prior.mean[structure.process] = source.theta[structure.process]
            prior = prior.copy_with_std(structure.process_shape, tuning.TRANSFER_STD)
        if below is not None and isinstance(below.level.noise, EstimatedNoise):
            # A noisy source level makes noise in this level more probable.
            prior.mean[LOG_NOISE_INDEX] = max(
                prior.mean[LOG_NOISE_INDEX], below.members[0].theta[LOG_NOISE_INDEX] - 1
            )
        return prior

    def _compute_inherited_covariance(self, member: Member | None) -> Array:
        """Return the source level's covariance, scaled by the slopes of `member` if given."""
        covariance = self.level.lower_covariance[np.ix_(self.rows, self.rows)]
        if member is None:
            return covariance
        slopes = member.compute_slope(self.level.features[self.rows])
        return slopes[:, None] * covariance * slopes


def _are_residuals_correlated(evaluation: Evaluation) -> bool:
    """Return whether nearest neighbours have correlated residuals."""
    alpha, problem = evaluation.alpha, evaluation.problem
    X = problem.features[:, problem.structure.active]
    nearest = KDTree(X).query(X, k=2)[1][:, 1]
    is_correlated = alpha @ alpha[nearest] > 3 / np.sqrt(len(alpha)) * (alpha @ alpha)
    largest_index = np.argmax(np.abs(alpha))  # A narrow peak affects only a few samples.
    has_peak = np.sign(alpha[largest_index]) * alpha[nearest[largest_index]] > 6 * np.median(
        np.abs(alpha)
    )
    return bool(is_correlated or has_peak)


def _is_noisy(evaluation: Evaluation) -> bool:
    """Return whether the noise is non-negligible and a large part of the leave-one-out error."""
    problem = evaluation.problem
    noise = problem.noise.compute_variances(problem.structure, evaluation.theta, problem.features)
    return bool(np.mean(noise * evaluation.inverse.diagonal()) > 0.3 and noise.mean() > 1e-5)


def _is_heteroscedastic(evaluation: Evaluation) -> bool:
    """Return whether the residual magnitude depends on an input."""
    problem, precisions = evaluation.problem, evaluation.inverse.diagonal()
    magnitudes = np.abs(evaluation.alpha) / np.sqrt(precisions)
    harmonics = replace(problem.structure, varying_noise=True).compute_noise_basis(problem.features)
    harmonics -= harmonics.mean(axis=0)
    standard_errors = magnitudes.std() * np.linalg.norm(harmonics, axis=0)
    return bool(
        (np.abs(magnitudes @ harmonics) > _VARYING_NOISE_Z_SCORE * standard_errors + 1e-9).any()
    )
