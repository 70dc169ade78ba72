"""A kriging posterior indexed by study level, and its incremental updates."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ctrs._core.validation import Array, Sample
from ctrs.study.acquisition.base import StudyState, fit_levels


class Posterior(NamedTuple):
    """A fitted model, indexed by the study's levels. `levels` omits those with no results."""

    model: Any
    levels: list[int]
    features: Callable[[Array], Array] = np.asarray  # Maps unit-cube points to model inputs.

    def predict_mean(self, X: Array, level: int) -> Array:
        return self.model.predict(self.features(X), level=self.levels.index(level))

    def predict(self, X: Array, level: int) -> tuple[Array, Array]:
        return self.model.predict(self.features(X), True, level=self.levels.index(level))

    def get_noise_std(self, level: int) -> float:
        return float(np.sqrt(np.atleast_1d(self.model.noise_)[self.levels.index(level)]))

    def compute_mean_shifts(self, targets: Array, X: Array, level: int) -> Array:
        """Return the (targets, trials) change of the highest level's mean per std of a result."""
        covariance = self.model.covariance(
            self.features(targets), self.features(X), other_level=self.levels.index(level)
        )
        return covariance / np.hypot(self.predict(X, level)[1], self.get_noise_std(level))

    def condition_on_samples(
        self, samples: Mapping[int, Sample], retune: bool = False
    ) -> Posterior:
        model = copy.copy(self.model)
        for level, (X, y) in samples.items():
            if len(y):
                model.add(self.features(X), y, level=self.levels.index(level), retune=retune)
        return self._replace(model=model)


class PosteriorUpdater:
    """Refits a model when a level has grown by the factor `growth`, and otherwise conditions it.

    The result depends only on the state, so a restart reproduces it.
    """

    def __init__(self, model: Any, growth: float, retune: bool = False, log: bool = False) -> None:
        # The criteria assume Gaussian results, and an isolated deep minimum is not an outlier.
        # They are tuned for uncalibrated variances, which are also faster to fit.
        untransformed = clone(model).set_params(
            output_transform="none", outliers="keep", calibration="none"
        )
        self._model, self._growth, self._retune, self._log = untransformed, growth, retune, log
        self._cached_refit: tuple[bytes, Posterior] | None = None

    def get_refit_posterior(self, state: StudyState) -> Posterior:
        """Return the model of the most recent full refit."""
        levels = state.get_samples(stop=self._find_last_refit(state))
        key = b"|".join(X.tobytes() + y.tobytes() for X, y in levels)
        if self._cached_refit is None or self._cached_refit[0] != key:
            space, log = state.space, self._log

            def compute_inputs(X: Array) -> Array:
                return space.compute_features(X, log)

            model = fit_levels(self._model, [Sample(compute_inputs(X), y) for X, y in levels])
            nonempty_levels = [index for index, level in enumerate(levels) if len(level.y)]
            self._cached_refit = key, Posterior(model, nonempty_levels, compute_inputs)
        return self._cached_refit[1]

    def compute_posterior(self, state: StudyState) -> Posterior:
        """Condition on all results, and on the predicted mean at each pending trial."""
        new_samples = dict(enumerate(state.get_samples(start=self._find_last_refit(state))))
        posterior = self.get_refit_posterior(state).condition_on_samples(new_samples, self._retune)
        pending = {level: state.get_pending_points(level) for level in posterior.levels}
        return posterior.condition_on_samples(
            {
                level: Sample(X, posterior.predict_mean(X, level))
                for level, X in pending.items()
                if len(X)
            }
        )

    def _find_last_refit(self, state: StudyState) -> int:
        """Return the trial count at which a level last grew enough to trigger a full refit."""
        counts = [0] * len(state.costs)
        refit_counts, stop = counts.copy(), 0
        done = np.flatnonzero(~np.isnan(state.y))
        for index, level in zip(done.tolist(), state.level[done].tolist(), strict=True):
            counts[level] += 1
            if counts[level] >= self._growth * refit_counts[level]:
                refit_counts, stop = counts.copy(), index + 1
        return stop


def compute_loo_log_density(model: Any, level: int | None = None) -> float:
    """Return the leave-one-out log density of the results of `level`, up to a constant.

    Student's t with 4 degrees of freedom stops a single kink from dominating.
    """
    loo = model.leave_one_out(level=level)
    return -float(np.sum(np.log(loo.std) + 2.5 * np.log1p(loo.z_scores**2 / 4)))
