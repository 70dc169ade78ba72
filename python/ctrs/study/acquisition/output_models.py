"""Per-output models of an optimisation, with selection of a linear or log scale."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ctrs._core.validation import Array
from ctrs.study.acquisition.base import StudyState
from ctrs.study.acquisition.gp_posterior import Posterior, PosteriorUpdater, compute_loo_log_density
from ctrs.surrogates.transforms import IDENTITY, LOGARITHM, Transform

_REFIT_GROWTH_FACTOR = 1.3  # Growth factor of a level's result count that triggers a full refit.
# Log-density bonus for the log scale, since physical outputs often follow power laws.
_LOG_PREFERENCE = 3.0
_MAX_DISCREPANCY = 0.3  # Maximum std of the difference between levels, in output stds.
_MIN_R_SQUARED = 0.8  # Above this squared correlation, a larger difference is accepted.
_NOISE_THRESHOLD = 0.01  # Noise std, in output stds, below which an output is deterministic.


class Output(NamedTuple):
    """An output's model. It is fitted to `sign` times the output, or times its logarithm."""

    posterior: Posterior
    log: bool
    sign: float
    y: Array  # The result of each trial. This field and the next three are on the fitted scale.
    output_std: float
    low: float
    high: float

    def predict(self, X: Array, level: int) -> tuple[Array, Array]:
        return self.posterior.predict(X, self._resolve_level(level))

    def predict_mean(self, X: Array, level: int) -> Array:
        return self.posterior.predict_mean(X, self._resolve_level(level))

    def get_noise_std(self, level: int) -> float:
        """Return the noise std of `level`, or 0 if it is negligible."""
        noise_std = self.posterior.get_noise_std(self._resolve_level(level))
        return noise_std if noise_std > _NOISE_THRESHOLD * self.output_std else 0.0

    def _resolve_level(self, level: int) -> int:
        """Return `level` if it has results, and otherwise the highest level that has."""
        return level if level in self.posterior.levels else self.posterior.levels[-1]


class OutputModel:
    """Maintains the model of the output at index `column`.

    A power law is linear in log-log space. Cross-validation selects between that and the linear
    scale.
    """

    def __init__(self, model: Any, column: int) -> None:
        self._column = column
        retune = model.kernel != "auto"  # Retuning an average of kernels at each trial is slow.
        self._updaters = [
            PosteriorUpdater(model, _REFIT_GROWTH_FACTOR, retune, log) for log in (False, True)
        ]

    def build_output(self, state: StudyState) -> Output | None:
        """Return the output's current model, or None if it has no result."""
        y, goal = state.outputs[:, self._column], state.problem
        if np.isnan(y).all():
            return None
        limits = goal.limits[self._column]
        sign = goal.signs[self._column] if self._column < len(goal.signs) else 1.0
        positive = bool(np.nanmin(y) > 0 and limits[1] > 0)
        transforms = IDENTITY, LOGARITHM if positive else IDENTITY
        states = [replace(state, y=sign * t.transform_outputs(y)) for t in transforms]
        scale_index = 0
        if positive or state.space.has_log_features:
            linear_density, log_scale_density = (
                _compute_scale_density(updater.get_refit_posterior(scaled_state), transform, sign)
                for updater, scaled_state, transform in zip(
                    self._updaters, states, transforms, strict=True
                )
            )
            scale_index = int(log_scale_density + _LOG_PREFERENCE > linear_density)
        if log := positive and bool(scale_index):
            limits = np.log(limits, where=limits > 0, out=np.full(2, -np.inf))
        fitted_y = max((level.y for level in states[scale_index].get_samples()), key=len)
        output_std = float(fitted_y.std() or np.abs(fitted_y).max() or 1)
        posterior = self._updaters[scale_index].compute_posterior(states[scale_index])
        return Output(
            posterior, log, sign, states[scale_index].y, output_std, *np.sort(sign * limits)
        )


def is_low_fidelity_uncorrelated(output: Output, state: StudyState) -> bool:
    """Return whether the next lower level fails to predict the highest-fidelity results."""
    levels, model = output.posterior.levels, output.posterior.model
    if len(levels) < 2 or levels[-1] != state.highest_level:
        return False
    X, high_fidelity_y = model.levels_[-1]
    if len(high_fidelity_y) < 3:
        return False
    low_fidelity_y = model.predict(X, level=len(levels) - 2)
    arrays = [high_fidelity_y, low_fidelity_y, max((y for _, y in model.levels_), key=len)]
    if not _is_discrepant(*arrays):
        return False
    # The logarithm magnifies small discrepancies near 0, so check the original scale too.
    offset = max((output.sign * y).max() for y in arrays)
    return not output.log or _is_discrepant(*(np.exp(output.sign * y - offset) for y in arrays))


def _is_discrepant(high_fidelity_y: Array, low_fidelity_y: Array, reference_y: Array) -> bool:
    """Return whether paired values differ by much of the std of `reference_y`, and nonlinearly."""
    discrepancies = high_fidelity_y - low_fidelity_y
    # One surprising result is no evidence against the level, so the most extreme one is excluded.
    extreme_index = np.abs(discrepancies - np.median(discrepancies)).argmax()
    typical_std = np.delete(discrepancies, extreme_index).std()
    if typical_std <= _MAX_DISCREPANCY * reference_y.std():
        return False
    # Levels in different units can still be linearly correlated.
    covariance = np.cov(
        high_fidelity_y / (np.ptp(high_fidelity_y) or 1),
        low_fidelity_y / (np.ptp(low_fidelity_y) or 1),
    )
    return not covariance[0, 1] ** 2 > _MIN_R_SQUARED * covariance.diagonal().prod()


def has_one_surprising_result(output: Output, state: StudyState) -> bool:
    """Return whether one highest-fidelity result alone is far worse than the level below."""
    rows = np.flatnonzero((state.level == state.highest_level) & ~np.isnan(output.y))
    if len(output.posterior.levels) < 2 or len(rows) < 3:
        return False
    low_fidelity_y = output.predict_mean(state.X[rows], output.posterior.levels[-2])
    *others, largest = np.sort(output.y[rows] - low_fidelity_y)
    tolerance, spread = _MAX_DISCREPANCY * output.output_std, others[-1] - others[0]
    return bool(spread < 2 * tolerance and largest - others[-1] > max(tolerance, 2 * spread))


def _compute_scale_density(posterior: Posterior, transform: Transform, sign: float) -> float:
    """Return the leave-one-out log density of the lowest level, in the output's original units."""
    y = transform.inverse_transform(sign * posterior.model.levels_[0].y)
    return compute_loo_log_density(posterior.model, 0) + transform.compute_log_jacobian(y)
