"""The optimisation criterion: expected improvement times the probability of feasibility."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from ctrs._core.validation import Array
from ctrs.study.acquisition import criteria
from ctrs.study.acquisition.base import Indices, StudyState
from ctrs.study.acquisition.output_models import Output
from ctrs.study.goal import find_nondominated

type Region = Callable[[Array], NDArray[np.bool_]]  # Maps points to the mask of those inside.

_MIN_STD = 1e-5  # Minimum predictive std, in output stds. Keeps a margin to the constraint limits.
_REFERENCE_MARGIN = 1.0  # Distance from the front's nadir to the reference point, in output stds.
# Number of standard deviations subtracted from the objective in the constrained program.
_CONFIDENCE_BOUND_FACTOR = 0.5
_FACE_WIDTH = 0.12  # An objective's std is shrunk within about this distance of a unit-cube face.
# Multiplier of the objectives' stds at the highest level, if a lower level can explore instead.
_MULTI_FIDELITY_EXPLORATION = 0.5
# Multiplier of a constraint's std. Near the incumbent, the median error is under half of what the
# std implies, which would overrate designs that are predicted to be infeasible.
_CONSTRAINT_STD_FACTOR = 0.5


class Predictions(NamedTuple):
    """Designs, with the (points, outputs) means and standard deviations predicted for them."""

    X: Array
    mean: Array
    std: Array

    def select_rows(self, rows: Indices | NDArray[np.bool_]) -> Self:
        return type(self)(*(column[rows] for column in self))


class Criterion:
    """Constrained expected improvement or hypervolume improvement, as a sum of logarithms.

    It scores trials of `level` within `region`. `outputs` holds the objectives first, or none of
    them if one has no result yet.
    """

    def __init__(
        self,
        outputs: list[Output],
        objective_count: int,
        state: StudyState,
        level: int,
        region: Region | None = None,
    ) -> None:
        self.outputs, self.objective_count, self.state = outputs, objective_count, state
        self.level, self._region = level, region
        self.output_stds = np.array([output.output_std for output in outputs])
        self._low, self._high = np.array([(output.low, output.high) for output in outputs]).T
        self._constrained_indices = np.flatnonzero(np.isfinite(self._low) | np.isfinite(self._high))
        is_eligible = state.in_bounds & state.not_failed & (state.level == level)
        if region and is_eligible.any():
            is_eligible[is_eligible] = region(state.X[is_eligible])
        rows = np.flatnonzero(is_eligible if is_eligible.any() else state.not_failed)
        mean = np.column_stack([output.predict_mean(state.X[rows], level) for output in outputs])
        observed = np.column_stack([output.y[rows] for output in outputs])
        is_feasible = self.is_feasible(np.where(np.isnan(observed), mean, observed))
        feasible_rows = np.flatnonzero(is_feasible & is_eligible[rows])
        # Use fitted values, which exclude the observation noise.
        losses = mean[:, :objective_count]
        front = feasible_rows[find_nondominated(losses[feasible_rows]) if objective_count else []]
        self.incumbents, self.front = state.X[rows[front]], losses[front]
        self._worst_losses = losses.max(axis=0) + self.output_stds[:objective_count]

    def restrict_to(self, level: int, region: Region | None = None) -> Criterion:
        """Return the criterion of the same models for another level or region."""
        return Criterion(self.outputs, self.objective_count, self.state, level, region)

    def predict(self, X: Array) -> Predictions:
        pairs = np.array([output.predict(X, self.level) for output in self.outputs])
        return Predictions(X, pairs[:, 0].T, pairs[:, 1].T)

    def is_feasible(self, Y: Array) -> NDArray[np.bool_]:
        """Return a mask of the rows of `Y`, on the fitted scales, that are within the limits."""
        return np.all((self._low <= Y) & (self._high >= Y), axis=-1)

    def compute_log_weights(self, X: Array) -> Array:
        """Return the log success probability, or −inf outside the input constraints or region."""
        weights = self.state.success_probability(self.level, X)
        if self.state.space.is_constrained:
            weights = weights * self.state.space.compute_feasible_mask(X)
        if self._region:
            weights = weights * self._region(X)
        return np.log(weights, where=weights > 0, out=np.full(len(X), -np.inf))

    def compute_log_values(self, predictions: Predictions, smoothing: Array | float = 0.0) -> Array:
        return self.compute_log_terms(predictions, smoothing).sum(axis=1)

    def compute_log_terms(self, predictions: Predictions, smoothing: Array | float = 0.0) -> Array:
        """Return (points, terms) values that sum to the log criterion, in units of `output_stds`.

        `smoothing` is an extra std, in the same units, that widens thin feasible regions.
        """
        X, mean, std = predictions
        std = np.hypot(std, np.reshape(smoothing + _MIN_STD, (-1, 1)) * self.output_stds)
        constraint_std, low, high = _CONSTRAINT_STD_FACTOR * std, self._low, self._high
        columns = [
            criteria.compute_log_feasibility(mean[:, k], constraint_std[:, k], low[k], high[k])
            for k in self._constrained_indices
        ]
        return np.column_stack([self._compute_log_improvement(X, mean, std), *columns])

    def compute_loss_and_margins(self, predictions: Predictions) -> Array:
        """Return (points, 1 + limits) values: a loss, then the means' margins to the limits.

        The margins omit the std, whose cusp at each trial would stall a gradient method there.
        """
        X, mean, std = predictions
        std = std + _MIN_STD * self.output_stds
        if self.objective_count == 1:
            loss = (mean[:, 0] - _CONFIDENCE_BOUND_FACTOR * std[:, 0]) / self.output_stds[0]
        else:
            loss = -self._compute_log_improvement(X, mean, np.hypot(std, 0.01 * self.output_stds))
        margins = np.hstack([mean - self._low, self._high - mean]) / np.tile(self.output_stds, 2)
        return np.column_stack([loss, margins[:, np.isfinite([*self._low, *self._high])]])

    @cached_property
    def _hypervolume(self) -> tuple[criteria.HypervolumeImprovement, float]:
        """The hypervolume criterion, and the logarithm of its unit."""
        signs = [output.sign * output.log for output in self.outputs[: self.objective_count]]
        output_stds, reference = self.output_stds[: self.objective_count], self._worst_losses
        if len(self.front):
            reference = self.front.max(axis=0) + _REFERENCE_MARGIN * output_stds
        log_unit = np.log(output_stds).sum() + reference @ signs
        return criteria.HypervolumeImprovement(self.front, reference, signs), log_unit

    @cached_property
    def noise_std(self) -> float:
        """The noise std of the first output, or 0 if it is negligible."""
        return self.outputs[0].get_noise_std(self.level)

    def _compute_log_improvement(self, X: Array, mean: Array, std: Array) -> Array:
        if not self.objective_count:
            return np.zeros(len(mean))
        # The variance peaks on the faces, where a trial is least informative about the interior.
        face_distances = np.minimum(X, 1 - X)[:, self.state.space.continuous_mask]
        exploration = ndtr(face_distances / _FACE_WIDTH).prod(axis=1) ** 0.25
        if 0 < self.level == self.state.highest_level:
            exploration *= _MULTI_FIDELITY_EXPLORATION
        if self.objective_count > 1:
            hypervolume, log_unit = self._hypervolume
            return hypervolume.compute_log_expectation(mean, exploration[:, None] * std) - log_unit
        # With no feasible trial, measure from the worst loss, so any feasible design improves.
        threshold = self.front[0, 0] if len(self.front) else self._worst_losses[0]
        excess, scaled_std = np.array([mean[:, 0] - threshold, std[:, 0]]) / self.output_stds[0]
        log_value = criteria.compute_log_improvement(excess, exploration * scaled_std, 0.0)
        if self.noise_std:
            # This is 1 − noise / total, which is near 0 where a trial would only measure noise.
            total_std = np.hypot(std[:, 0], self.noise_std)
            log_value += np.log(std[:, 0] / total_std * std[:, 0] / (total_std + self.noise_std))
        return log_value
