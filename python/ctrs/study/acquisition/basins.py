"""Basins of a single objective, and criteria that exclude those already searched.

A model whose trials cluster in one basin takes that basin's length scales, and misses narrower
ones. So the basin's values are replaced by the level's mean, and a new model is fitted.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ctrs._core.validation import Array
from ctrs.study.acquisition.gp_posterior import PosteriorUpdater
from ctrs.study.acquisition.improvement import Criterion
from ctrs.surrogates.gp import Cokriging

_SAMPLE_SIZE = 384  # Number of random designs that estimate the objective's mean and std.
_MIN_RIDGE_HEIGHT = 0.1  # Minimum barrier between two basins, in standard deviations of the level.
_MAX_BASINS = 4  # Number of filled basins after which the study uses space-filling points.
_MIN_FILLED_SPACING = 0.2  # Minimum distance between the trials kept in a filled basin.
_REFIT_GROWTH_FACTOR = 1.15


class ObjectiveSurface:
    """The predicted objective at the level of `criterion`, with its mean and std over the space."""

    def __init__(self, criterion: Criterion) -> None:
        self.criterion, state = criterion, criterion.state
        values = self.predict_mean(state.space.sample_designs(state.create_rng(), _SAMPLE_SIZE))
        self.mean, self.std = float(values.mean()), float(values.std())

    def predict_mean(self, X: Array) -> Array:
        return self.criterion.outputs[0].predict_mean(X, self.criterion.level)

    def is_beyond_ridges(self, X: Array, points: Iterable[Array]) -> NDArray[np.bool_]:
        """Return a mask of the rows of `X` that a ridge separates from every one of `points`."""
        separated, means = np.ones(len(X), bool), self.predict_mean(X)
        for point in points:
            path = [X[separated] + step * (point - X[separated]) for step in (0.25, 0.5, 0.75)]
            ridge = self.predict_mean(np.vstack(path)).reshape(3, -1).max(axis=0)
            separated[separated] = ridge > means[separated] + _MIN_RIDGE_HEIGHT * self.std
        return separated


class BasinFiller:
    """Caches a model of the objective for each number of filled basins."""

    def __init__(self) -> None:
        model = Cokriging(kernel="matern52")
        self._updaters = [PosteriorUpdater(model, _REFIT_GROWTH_FACTOR) for _ in range(_MAX_BASINS)]

    def generate_criteria(self, surface: ObjectiveSurface, centre: Array) -> Iterator[Criterion]:
        """Yield criteria that exclude the basin of `centre`, then also each next-best basin."""
        state, level = surface.criterion.state, surface.criterion.level
        objective, *constrained_outputs = surface.criterion.outputs
        y, centres = np.where(state.level == level, objective.y, np.nan), [centre]

        def is_outside_basins(X: Array) -> NDArray[np.bool_]:
            in_basin = surface.predict_mean(X) < surface.mean
            in_basin[in_basin] = ~surface.is_beyond_ridges(X[in_basin], centres)
            return ~in_basin

        for updater in self._updaters:
            filled = ~is_outside_basins(state.X) & ~np.isnan(y)
            y[filled] = surface.mean
            too_close = np.tril(cdist(state.X[filled], state.X[filled]) < _MIN_FILLED_SPACING, -1)
            keep_mask = state.level == level
            keep_mask[filled] = ~too_close.any(axis=1)
            posterior = updater.compute_posterior(replace(state, y=y).select_rows(keep_mask))
            outputs = [objective._replace(posterior=posterior), *constrained_outputs]
            yield Criterion(outputs, 1, state, level, is_outside_basins)
            if not np.nanmin(y) < surface.mean - surface.std:
                return
            centres.append(state.X[np.nanargmin(y)])
