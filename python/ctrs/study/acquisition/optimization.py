"""Selection of the level and region in which expected improvement is maximised.

docs/methods/sampling.md gives the reasoning.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ctrs._core.threads import single_blas_thread
from ctrs._core.validation import Array
from ctrs.study.acquisition.base import (
    DUPLICATE_DISTANCE,
    Candidates,
    StudyState,
    propose_space_filling,
)
from ctrs.study.acquisition.basins import BasinFiller, ObjectiveSurface
from ctrs.study.acquisition.improvement import Criterion, Predictions
from ctrs.study.acquisition.initial_design import propose_single_level_design
from ctrs.study.acquisition.maximization import search_designs
from ctrs.study.acquisition.output_models import (
    OutputModel,
    has_one_surprising_result,
    is_low_fidelity_uncorrelated,
)
from ctrs.surrogates.gp import Cokriging
from ctrs.surrogates.gp.options import KernelOption
from ctrs.surrogates.gp.surrogate import GaussianProcess

_MAX_CANDIDATES = 24
_DEDUPLICATION_SPACING = 0.02  # Unit-cube grid spacing; only the best design per cell is proposed.
# Expected gain, in output stds, above which a near-duplicate trial is allowed.
_MIN_SIGNIFICANT_GAIN = 1e-4
# Multiplier of a low-fidelity trial's gain, since it also informs later decisions.
_LOW_FIDELITY_WEIGHT = 2.0
# Convergence thresholds on the expected improvement, in standard deviations of the objective.
_COARSE_TOLERANCE = 0.025
_FINE_TOLERANCE = 0.001
_LOW_FIDELITY_COST_FRACTION = 0.25  # Maximum cost fraction for the low-fidelity basin search.
_NARROW_WELL_DEPTH = 3.5  # Minimum depth of a narrow well, in standard deviations.
# Gain, as a fraction of the well's depth, below which a narrow well is exhausted.
_WELL_TOLERANCE = 0.005
_REFINEMENT_START = 0.92  # Budget fraction after which the best basin is refined.
_REFINEMENT_TOLERANCE = 1e-8  # A confident gain above this justifies a near-duplicate trial.
# After a surprising result, the maximum excess of the lower level's loss over its value at the
# incumbent, in output stds.
_MAX_LOW_FIDELITY_EXCESS = 0.2
_BASIN_RADIUS = 0.1  # Unit-cube distance within which trials share a basin.
_MAX_AVERAGING_TRIALS = 100  # Above this trial count, fitting an average of kernels is too slow.


class Optimizer:
    """Proposes the trials of every optimisation goal, once the initial design is complete."""

    def __init__(self, model: GaussianProcess | None) -> None:
        self._user_model = model
        self._models_by_kernel: dict[KernelOption, list[OutputModel]] = {}
        self._basin_filler = BasinFiller()

    @single_blas_thread
    def propose_trials(self, state: StudyState) -> list[Candidates]:
        criterion = self._build_criterion(state)
        if (
            state.highest_level in state.available_levels
            and _is_lower_level_misleading(criterion)
            and (candidates := propose_single_level_design(state))
        ):
            return candidates
        search = _search_criterion(_restrict_after_surprise(criterion))
        if search.has_basins and (candidates := self._propose_basin_trials(search)):
            return candidates
        return _propose_at_each_level(search)

    def _build_criterion(self, state: StudyState) -> Criterion:
        objective_count, model = len(state.problem.signs), self._user_model
        if model is None:
            model = Cokriging("linear", _select_kernel(state))
        kernel = model.validate_options().kernel
        if kernel not in self._models_by_kernel:
            columns = range(state.outputs.shape[1])
            self._models_by_kernel[kernel] = [OutputModel(model, column) for column in columns]
        outputs = [model.build_output(state) for model in self._models_by_kernel[kernel]]
        if not all(outputs[:objective_count]):
            objective_count = 0
        fitted_outputs = [output for output in outputs if output]
        return Criterion(fitted_outputs, objective_count, state, state.highest_level)

    def _propose_basin_trials(self, search: _Search) -> list[Candidates]:
        """Return trials that look for a better basin, or none to continue in the current one."""
        criterion, state = search.criterion, search.criterion.state
        levels = criterion.outputs[0].posterior.levels
        lower_levels = [level for level in levels if level < state.highest_level]
        if not lower_levels:
            surface = ObjectiveSurface(criterion)
            is_exhausted = _is_basin_exhausted(search, surface)
            return self._search_other_basins(surface, search.minimizer) if is_exhausted else []
        surface = ObjectiveSurface(criterion.restrict_to(lower_levels[-1]))
        if state.highest_level not in levels:
            return _search_first_basin(surface)
        if state.count_expected_results(state.highest_level) == 1:
            return _search_second_basin(surface)
        if search.max_gain < _FINE_TOLERANCE * ObjectiveSurface(criterion).std:
            return self._search_other_basins(surface, search.minimizer)
        return []

    def _search_other_basins(self, surface: ObjectiveSurface, centre: Array) -> list[Candidates]:
        state, level = surface.criterion.state, surface.criterion.level
        is_low_fidelity = level < state.highest_level
        total_cost = 2 * state.costs[state.level].sum()
        has_budget = not is_low_fidelity or _has_budget(state, level, total_cost)
        for criterion in self._basin_filler.generate_criteria(surface, centre):
            search = _search_criterion(criterion)
            if not len(search.score):
                break
            if search.max_gain > _COARSE_TOLERANCE * surface.std:
                return [search.rank_by_improvement()] if has_budget else []
            distance = state.compute_nearest_distance(state.highest_level, search.minimizer[None])
            if (
                is_low_fidelity
                and distance[0] > _BASIN_RADIUS
                and (candidates := _propose_basin_minimum(search, surface, min_depth=1))
            ):
                return candidates
        return [propose_space_filling(state, level)] if has_budget else []


class _Search(NamedTuple):
    """The admissible designs that a search evaluated, by descending score."""

    criterion: Criterion
    predictions: Predictions
    score: Array  # Logarithm of the criterion times the success probability.
    minimizer: Array  # The design with the lowest predicted objective, even if it has a trial.
    minimum: Array  # The predicted outputs at `minimizer`.

    @property
    def has_basins(self) -> bool:
        """Whether the optimum is a minimum of one objective that no output constraint binds.

        Basins are separated by ridges along straight paths, which need continuous variables.
        """
        criterion = self.criterion
        is_continuous = criterion.state.space.continuous_mask.all()
        is_unbound = criterion.is_feasible(self.minimum)
        return bool(criterion.objective_count == 1 and is_continuous and is_unbound)

    @property
    def max_gain(self) -> float:
        """The greatest expected improvement, on the fitted scale of the objective."""
        return float(np.exp(self.score.max(initial=-np.inf)) * self.criterion.output_stds[0])

    def select_distinct_designs(self) -> tuple[Predictions, Array]:
        """Return the best design of the best grid cells, and gains relative to the first."""
        cells = np.round(self.predictions.X / _DEDUPLICATION_SPACING)
        rows = np.sort(np.unique(cells, axis=0, return_index=True)[1])[:_MAX_CANDIDATES]
        return self.predictions.select_rows(rows), np.exp(self.score[rows] - self.score[:1])

    def rank_by_improvement(self) -> Candidates:
        state, level = self.criterion.state, self.criterion.level
        best, gain = self.select_distinct_designs()
        # The study multiplies the gain by the success probability, which the score includes.
        probability = np.maximum(state.success_probability(level, best.X), 1e-9)
        return Candidates(level, best.X, gain / probability)

    def rank_by_mean(self, level: int) -> Candidates:
        """Use gains that decay with the rank of the mean, so failure risk can still reorder."""
        X, mean, _ = self.predictions
        order = np.lexsort([mean[:, 0], ~self.criterion.is_feasible(mean)])
        X = np.vstack([self.minimizer[None][[self.criterion.is_feasible(self.minimum)]], X[order]])
        return Candidates(level, X, 0.9 ** np.arange(len(X), dtype=np.float64))


def _select_kernel(state: StudyState) -> KernelOption:
    """Return the average of all kernels for one output and few trials, or else a single kernel."""
    if state.outputs.shape[1] == 1:
        return "auto" if len(state.y) <= _MAX_AVERAGING_TRIALS else "gaussian"
    # Constraints such as a peak stress have kinks, which a Gaussian kernel fits as noise.
    return "matern52" if len(state.problem.signs) == 1 else "rational_quadratic"


def _is_lower_level_misleading(criterion: Criterion) -> bool:
    """Return whether every highest-fidelity trial failed, or the level below is uncorrelated."""
    state = criterion.state
    is_highest = state.level == state.highest_level
    if is_highest.any() and not state.not_failed[is_highest].any():
        return True
    return any(is_low_fidelity_uncorrelated(output, state) for output in criterion.outputs)


def _restrict_after_surprise(criterion: Criterion) -> Criterion:
    """Exclude the lower level's poor regions if only one result contradicts that level.

    Such a result makes the fitted link negative or very uncertain, so that expected improvement
    peaks where the lower level is worst.
    """
    objective = criterion.outputs[0]
    has_incumbent = criterion.objective_count == 1 and len(criterion.incumbents)
    if not (has_incumbent and has_one_surprising_result(objective, criterion.state)):
        return criterion
    predict_loss = partial(objective.predict_mean, level=objective.posterior.levels[-2])
    max_loss = (
        predict_loss(criterion.incumbents)[0] + _MAX_LOW_FIDELITY_EXCESS * objective.output_std
    )
    return criterion.restrict_to(criterion.level, lambda X: predict_loss(X) <= max_loss)


def _search_criterion(criterion: Criterion) -> _Search:
    """Maximise `criterion`, and drop the designs that would repeat a trial for no gain."""
    predictions = search_designs(criterion)
    X, mean, std = predictions
    log_weights = criterion.compute_log_weights(X)
    score = criterion.compute_log_values(predictions) + log_weights
    is_informative = (score >= np.log(_MIN_SIGNIFICANT_GAIN)) | (criterion.noise_std > 0)
    if criterion.objective_count == 1 and len(criterion.front):
        confident_gain = criterion.front[0, 0] - mean[:, 0] - 2 * std[:, 0]
        is_confident = confident_gain > _REFINEMENT_TOLERANCE * criterion.output_stds[0]
        is_informative |= (
            is_confident
            & criterion.is_feasible(mean - 2 * std)
            & criterion.is_feasible(mean + 2 * std)
        )
    distance = criterion.state.compute_nearest_distance(criterion.level, X)
    is_new = distance >= np.where(is_informative, 1e-9, DUPLICATE_DISTANCE)
    rows = np.flatnonzero(is_new & (score > -np.inf))
    rows = rows[np.argsort(-score[rows])]
    lowest = np.where(log_weights > -np.inf, mean[:, 0], np.inf).argmin()
    return _Search(criterion, predictions.select_rows(rows), score[rows], X[lowest], mean[lowest])


def _propose_at_each_level(search: _Search) -> list[Candidates]:
    """Score each lower level by the information that it gives about the best designs."""
    if not len(search.score):
        return []
    state, candidate_sets = search.criterion.state, [search.rank_by_improvement()]
    best, gain = search.select_distinct_designs()
    for level in state.available_levels:
        if level < state.highest_level and _is_within_cost_limit(state, level):
            fractions = _compute_information_fraction(search.criterion, best, level)
            level_gain = _LOW_FIDELITY_WEIGHT * (gain[:, None] * fractions).max(axis=0)
            candidate_sets.append(Candidates(level, best.X, level_gain))
    return candidate_sets


def _search_first_basin(surface: ObjectiveSurface) -> list[Candidates]:
    """Roughly minimise the lower level, then evaluate the highest level at its minimum."""
    search, state = _search_criterion(surface.criterion), surface.criterion.state
    has_pending_high_fidelity = state.count_expected_results(state.highest_level) > 0
    if has_pending_high_fidelity or _can_improve_lower_level(search, surface):
        return [search.rank_by_improvement()]
    return [search.rank_by_mean(state.highest_level)]


def _search_second_basin(surface: ObjectiveSurface) -> list[Candidates]:
    """Repeat the first search in another basin, as one trial cannot rank the basins."""
    state = surface.criterion.state
    region = partial(surface.is_beyond_ridges, points=state.X[state.level == state.highest_level])
    search = _search_criterion(surface.criterion.restrict_to(surface.criterion.level, region))
    if _can_improve_lower_level(search, surface):
        return [search.rank_by_improvement()]
    return _propose_basin_minimum(search, surface, min_depth=0)


def _propose_basin_minimum(
    search: _Search, surface: ObjectiveSurface, min_depth: float
) -> list[Candidates]:
    """Propose a highest-fidelity trial if the basin is `min_depth` stds below the mean."""
    state = search.criterion.state
    is_deep = len(search.score) and surface.mean - search.minimum[0] > min_depth * surface.std
    is_available = state.highest_level in state.available_levels
    return [search.rank_by_mean(state.highest_level)] if is_deep and is_available else []


def _is_basin_exhausted(search: _Search, surface: ObjectiveSurface) -> bool:
    """Return whether a single-level study should leave its current basin.

    A wide basin is first searched to convergence. A narrow well is left early, since a deeper one
    could be anywhere, and the end of the budget is reserved for refining it.
    """
    criterion, state = search.criterion, search.criterion.state
    if not len(criterion.front):
        return False
    incumbent = criterion.front[0, 0]
    depth = surface.mean - incumbent
    before_refinement = state.costs[state.level].sum() < _REFINEMENT_START * state.budget < np.inf
    if before_refinement and depth > _NARROW_WELL_DEPTH * surface.std:
        # Trials in another well inflate the expected improvement here, so check the actual gain.
        gain = min(search.max_gain, _compute_recent_gain(criterion.outputs[0].y, state.dimensions))
        return bool(gain < _WELL_TOLERANCE * depth)
    predicted_gain = incumbent - search.predictions.mean[:, 0].min(initial=np.inf)
    is_converged = predicted_gain < _REFINEMENT_TOLERANCE * surface.std
    return bool(is_converged and search.max_gain <= _COARSE_TOLERANCE * surface.std)


def _compute_recent_gain(losses: Array, dimensions: int) -> float:
    """Return the improvement from the last d + 2 results, or infinity if there are too few."""
    y, window = losses[~np.isnan(losses)], dimensions + 2
    return y[:-window].min() - y.min() if len(y) > 2 * window + dimensions else np.inf


def _can_improve_lower_level(search: _Search, surface: ObjectiveSurface) -> bool:
    state, level = search.criterion.state, search.criterion.level
    is_promising = search.max_gain > _COARSE_TOLERANCE * surface.std
    return is_promising and _has_budget(state, level, state.budget)


def _has_budget(state: StudyState, level: int, total_cost: float) -> bool:
    """Return whether `level` has used less than its fraction of `total_cost`."""
    spent = np.sum(state.level == level) * state.costs[level]
    return level in state.available_levels and spent < _LOW_FIDELITY_COST_FRACTION * total_cost


def _is_within_cost_limit(state: StudyState, level: int) -> bool:
    """Limit the cost of `level` since the last highest-fidelity trial to that of one such trial."""
    recent_levels = state.level[
        np.flatnonzero(state.level == state.highest_level).max(initial=-1) + 1 :
    ]
    return (
        bool(np.sum(recent_levels == level) * state.costs[level] < state.costs[-1])
        or state.highest_level not in state.available_levels
    )


def _compute_information_fraction(criterion: Criterion, best: Predictions, level: int) -> Array:
    """Return the fraction of each design's criterion variance that a trial of `level` removes.

    The shape is (designs, trials). Each output's variance reduction is weighted by the squared
    change of the criterion over one standard deviation of that output.
    """
    variance_reduction, total_sensitivity = (
        np.zeros((len(best.X), len(best.X))),
        np.zeros(len(best.X)),
    )
    for index, output in enumerate(criterion.outputs):
        perturbation = np.zeros_like(best.mean)
        perturbation[:, index] = best.std[:, index] / 2
        up, down = (
            criterion.compute_log_values(best._replace(mean=best.mean + direction * perturbation))
            for direction in (1, -1)
        )
        sensitivity = (up - down) ** 2
        total_sensitivity += sensitivity
        if level in output.posterior.levels and sensitivity.max() > 1e-3:
            std = np.maximum(best.std[:, index, None], 1e-200)
            shifts = output.posterior.compute_mean_shifts(best.X, best.X, level)
            variance_reduction += sensitivity[:, None] * np.clip(shifts / std, -1, 1) ** 2
    return variance_reduction / np.maximum(total_sensitivity, 1)[:, None]
