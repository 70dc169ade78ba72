"""One output of one fidelity level: a local blend of fits, some of which use a lower level."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.blend import compute_mixture_moments, interpolate_rows
from ctrs.surrogates.wavelets.dictionary import evaluate_ramps
from ctrs.surrogates.wavelets.expansion import NO_JUMPS, Expansion, Jumps
from ctrs.surrogates.wavelets.fronts import Front
from ctrs.surrogates.wavelets.grid import IntArray
from ctrs.surrogates.wavelets.piecewise import Piecewise
from ctrs.surrogates.wavelets.solver import compute_spatial_order

if TYPE_CHECKING:
    from ctrs.surrogates.gp import Cokriging

MAX_TRANSFERRED_JUMPS = 24

_SMALL_SAMPLE_SIZE = 3
# Distance from the data, in unit-cube widths, at which `_prior_variance` applies in full.
_CORRELATION_LENGTH = 0.15
# Errors at a front are rare and large, so an unscaled 95% normal interval would cover 99%.
_PIECEWISE_VARIANCE_FACTOR = 0.8


class Member(NamedTuple):
    """An expansion, and the rows of the level that it was fitted on."""

    rows: IntArray
    expansion: Expansion


class Covariates(NamedTuple):
    """The (points, covariates) input of the expansions, and the lower level's variance.

    The columns are the coordinates and this level's fronts, then the lower level's mean, its mean
    without jumps, that times each coordinate, and its steps. The smooth part can thus be
    transferred with any subset of the jumps, and with a linearly varying scale.
    """

    columns: Array
    variance: Array


@dataclass
class Surface:
    """The fit of one output on the unit cube. `y` is standardised by `y_mean` and `y_std`."""

    X: Array  # Unit-cube points, in spatial order.
    y: Array
    y_mean: float
    y_std: float
    lower_level: Surface | None
    fronts: list[Front] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    piecewise: Piecewise | None = None
    kriging: Cokriging | None = None
    # Blend weights, shape (fits, points). Fits are ordered `members`, `piecewise`, `kriging`.
    weights: Array = field(default_factory=lambda: np.empty(0))
    # Squared leave-one-out error without transfer, plus the noise variance.
    single_level_error: Array = field(default_factory=lambda: np.empty(0))
    jumps: Jumps = NO_JUMPS
    noise: float = 0.0
    min_variance: float = 0.0
    rejections: int = 0

    @classmethod
    def create_unfitted_surface(cls, X: Array, y: Array, lower_level: Surface | None) -> Surface:
        order = compute_spatial_order(X, y)
        X, y = X[order], y[order]
        if np.ptp(y) > 0:
            # Divide by the range first, so that squares of tiny values do not underflow.
            y_mean, y_std = y.mean(), np.ptp(y) * np.std((y - y[0]) / np.ptp(y))
        else:
            y_mean, y_std = y[0], lower_level.y_std if lower_level else abs(y[0]) or 1.0
        return cls(X, (y - y_mean) / y_std, float(y_mean), float(y_std), lower_level)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.X)

    @property
    def n_base_covariates(self) -> int:
        return self.X.shape[1] + len(self.fronts)

    def uses_transfer(self, member: Member) -> bool:
        return member.expansion.dictionary.n_covariates > self.n_base_covariates

    def predict(self, X: Array, with_variance: bool) -> tuple[Array, Array]:
        """Return the standardised mean and variance; the latter is valid if `with_variance`."""
        covariates = self.compute_covariates(X, with_variance)
        distances_to_data = self.tree.query(X)[0] if with_variance else None
        means, variances = np.zeros((2, len(self.weights), len(X)))
        for index, member in enumerate(self.members):
            means[index], variances[index] = member.expansion.predict(
                covariates.columns, distances_to_data
            )
            if with_variance:
                variances[index] += self._compute_covariate_variance(member, covariates)
        if self.kriging is not None and with_variance:
            means[-1], std = self.kriging.predict(X, return_std=True)
            variances[-1] = std**2
        elif self.kriging is not None:
            means[-1] = self.kriging.predict(X)
        piecewise_index, validity = len(self.members), np.ones(1)
        if self.piecewise is not None:
            means[piecewise_index], variances[piecewise_index], validity = self.piecewise.predict(X)
        weights = self._interpolate_weights(X, means)
        if self.piecewise and self.kriging:  # Fall back to kriging where the pieces are invalid.
            weights[piecewise_index:] += [[-1], [1]] * weights[piecewise_index] * (1 - validity)
        mean, variance = compute_mixture_moments(weights, means, variances)
        if self.piecewise is not None:
            variance *= _PIECEWISE_VARIANCE_FACTOR
        if distances_to_data is not None:
            variance += (
                self._prior_variance * np.minimum(distances_to_data / _CORRELATION_LENGTH, 1) ** 2
            )
        return mean, np.maximum(variance, self.min_variance)

    def compute_covariates(self, X: Array, with_variance: bool = False) -> Covariates:
        base_columns = np.column_stack([X, *(front(X) for front in self.fronts)])
        if self.lower_level is None:
            return Covariates(base_columns, np.zeros(len(X)))
        mean, variance = self.lower_level.predict(X, with_variance)
        steps, heights = self.lower_level.evaluate_steps(X), self.lower_level.step_heights
        smooth_mean = mean - steps @ heights
        columns = np.column_stack(
            [base_columns, mean, smooth_mean, smooth_mean[:, None] * (X - 0.5), steps]
        )
        return Covariates(columns, np.maximum(variance - steps * (1 - steps) @ heights**2, 0))

    @cached_property
    def largest_jumps(self) -> Jumps:
        """The largest jumps, which the next fidelity level may transfer individually."""
        indices = np.sort(np.argsort(-np.abs(self.jumps.heights))[:MAX_TRANSFERRED_JUMPS])
        return Jumps(self.jumps.gaps[indices], self.jumps.heights[indices])

    def evaluate_steps(self, X: Array) -> Array:
        """Return the (points, steps) ramps of the largest jumps (1-D) or the fronts (2-D, 3-D)."""
        return np.vstack(
            [evaluate_ramps(self.largest_jumps.gaps, X[:, 0]), *(front(X) for front in self.fronts)]
        ).T

    @cached_property
    def step_heights(self) -> Array:
        front_heights = self.members[0].expansion.covariate_coefficients[self.X.shape[1] :]
        return np.append(self.largest_jumps.heights, front_heights)

    def compute_transferred_heights(self, member: Member) -> Array:
        """Return the height of each lower-level step in `member`, which must use transfer."""
        assert self.lower_level is not None
        transferred = member.expansion.covariate_coefficients[self.n_base_covariates :]
        return transferred[0] * self.lower_level.step_heights + transferred[2 + self.X.shape[1] :]

    @cached_property
    def _prior_variance(self) -> float:
        """Extra variance far from the data for small samples, which any fit matches by chance."""
        n, dimensions = self.X.shape
        relative_std = 1.0
        # Too few samples cannot estimate the output std, so also use the lower level's std.
        if self.lower_level is not None and n <= _SMALL_SAMPLE_SIZE:
            relative_std = min(max(self.lower_level.y_std / self.y_std, 1), 1e100)
        return min(_SMALL_SAMPLE_SIZE * dimensions / n, 1) ** 4 * relative_std**2

    def _compute_covariate_variance(self, member: Member, covariates: Covariates) -> Array:
        """Return the variance due to uncertain covariates, including step positions on ramps."""
        dimensions, base_count = self.X.shape[1], self.n_base_covariates
        coefficients = member.expansion.covariate_coefficients
        bernoulli = covariates.columns * (1 - covariates.columns)
        variance = bernoulli[:, dimensions:base_count] @ coefficients[dimensions:base_count] ** 2
        if self.uses_transfer(member):
            variance += coefficients[base_count : base_count + 2].sum() ** 2 * covariates.variance
            variance += (
                bernoulli[:, base_count + 2 + dimensions :]
                @ self.compute_transferred_heights(member) ** 2
            )
        return variance

    def _interpolate_weights(self, X: Array, means: Array) -> Array:
        """Interpolate weights; reduce those of transfers that contradict an accurate direct fit."""
        values = interpolate_rows(self.tree, np.vstack([self.weights, self.single_level_error]), X)
        weights, single_level_error = values[:-1], values[-1]
        transfer_indices = [
            index for index, member in enumerate(self.members) if self.uses_transfer(member)
        ]
        if transfer_indices:
            single_level_weights = np.delete(weights, transfer_indices, axis=0) + 1e-300
            single_level_mean = np.average(
                np.delete(means, transfer_indices, axis=0), weights=single_level_weights, axis=0
            )
            weights[transfer_indices] /= 1 + (means[transfer_indices] - single_level_mean) ** 2 / (
                4 * single_level_error
            )
        return weights / weights.sum(axis=0)
