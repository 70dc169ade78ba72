"""Acquisition for `Contour` goals. docs/methods/reliability.md gives the reasoning."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, ndtr

from ctrs._core.threads import single_blas_thread
from ctrs._core.validation import Array
from ctrs.study.acquisition.base import Candidates, Indices, StudyState
from ctrs.study.acquisition.gp_exploring import sample_reference_points, select_informative_levels
from ctrs.study.acquisition.output_models import Output, OutputModel
from ctrs.surrogates.gp.surrogate import GaussianProcess
from ctrs.surrogates.rare_events import draw_scores

_NORMAL_POINT_COUNT, _UNIFORM_POINT_COUNT = 2048, 512
# Std of the assumed input distribution in the unit cube, so that the bounds are at three stds.
_INPUT_STD = 1 / 6
_BEST_CANDIDATE_COUNT = 16
_RANDOM_CANDIDATE_COUNT = 64  # They give a batch of trials room to spread.
_MIN_RELATIVE_STD = 1e-12


class ContourSampler:
    """Proposes the trials of `Contour` goals, once the initial design is complete."""

    def __init__(self, model: GaussianProcess) -> None:
        self._model = model
        self._output_models: dict[int, OutputModel] = {}

    @single_blas_thread
    def propose_trials(self, state: StudyState) -> list[Candidates]:
        rng, outputs = state.create_rng(), self._build_outputs(state)
        pool = _sample_pool(state, rng)
        offsets = (pool[:, state.space.continuous_mask] - 0.5) / _INPUT_STD
        log_risks = np.array([_compute_log_risk(output, pool) for output in outputs])
        log_risks -= np.sum(offsets**2, axis=1) / 2
        probability = np.maximum(state.success_probability(state.highest_level, pool), 1e-9)
        rows = _select_candidates(logsumexp(log_risks, axis=0) + np.log(probability), rng)
        X, risks = pool[rows], np.exp(log_risks[:, rows] - log_risks[:, rows].max())
        candidate_sets = []
        for level in state.available_levels:
            gains = [
                risk * _compute_explained_fraction(output, X, level)
                for output, risk in zip(outputs, risks, strict=True)
                if level in select_informative_levels(output.posterior, state)
            ]
            if gains:
                candidate_sets.append(Candidates(level, X, np.sum(gains, axis=0)))
        return candidate_sets

    def _build_outputs(self, state: StudyState) -> list[Output]:
        """Return each output's model, with the threshold as its upper limit `high`."""
        goal = state.problem
        limits = {name: (None, threshold) for name, threshold in goal.thresholds.items()}
        limited_state = replace(state, problem=replace(goal, constraints=dict(limits)))
        outputs = (
            self._output_models.setdefault(column, OutputModel(self._model, column)).build_output(
                limited_state
            )
            for column in range(len(limits))
        )
        return [output for output in outputs if output]


def _sample_pool(state: StudyState, rng: np.random.Generator) -> Array:
    """Return distinct designs from the assumed input distribution, and from a uniform one."""
    space, scores = state.space, draw_scores(_NORMAL_POINT_COUNT, state.dimensions, rng)
    points = np.where(space.continuous_mask, 0.5 + _INPUT_STD * scores, ndtr(scores))
    points = space.snap_to_designs(points.clip(0, 1))
    uniform_points = sample_reference_points(state, rng, _UNIFORM_POINT_COUNT)
    return np.unique([*points[space.compute_feasible_mask(points)], *uniform_points], axis=0)


def _predict_moments(output: Output, X: Array) -> tuple[Array, Array]:
    mean, std = output.predict(X, output.posterior.levels[-1])
    return mean, np.maximum(std, _MIN_RELATIVE_STD * output.output_std)


def _compute_log_risk(output: Output, X: Array) -> Array:
    """Return the log of the variance times the predictive density at the threshold."""
    mean, std = _predict_moments(output, X)
    z_scores = np.clip(mean - output.high, -1e100 * std, 1e100 * std) / std
    return np.log(std / output.output_std) - z_scores**2 / 2


def _compute_explained_fraction(output: Output, X: Array, level: int) -> Array:
    """Return the fraction of the variance at each point that a trial of `level` there removes."""
    shifts = output.posterior.compute_mean_shifts(X, X, level).diagonal()
    return np.minimum((shifts / _predict_moments(output, X)[1]) ** 2, 1)


def _select_candidates(log_scores: Array, rng: np.random.Generator) -> Indices:
    """Return the indices of the best scores, and a sample in proportion to the scores."""
    best = np.argsort(-log_scores)[:_BEST_CANDIDATE_COUNT]
    sampled = np.argsort(-log_scores - rng.gumbel(size=len(log_scores)))[:_RANDOM_CANDIDATE_COUNT]
    return np.union1d(best, sampled)
