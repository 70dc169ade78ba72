"""The dataset of a level, and the fitted members of its ensemble."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.gp.structures import LOG_STD_INDEX, Structure
from ctrs.surrogates.outliers import Indices
from ctrs.surrogates.transforms import Transform


class Dataset(NamedTuple):
    """A level's data, with scaled inputs."""

    X: Array
    y: Array
    noise: Array | None  # Known noise variances, or None if the noise is estimated.
    inputs: tuple[int, ...]  # Indices of the columns of X that this level has.

    def select_rows(self, rows: Indices) -> Self:
        noise = None if self.noise is None else self.noise[rows]
        return self._replace(X=self.X[rows], y=self.y[rows], noise=noise)

    def get_sorted_indices(self, excluded: Indices) -> Indices:
        """Return the indices not in `excluded`, in an order invariant to row permutation."""
        keys = [
            values.reshape(len(values), -1).sum(axis=1)
            for values in (self.noise, self.y)
            if values is not None
        ]
        order = np.lexsort([*keys, *self.X.T])
        return order[~np.isin(order, excluded)] if len(excluded) else order

    def apply_transform(self, transform: Transform) -> Self:
        noise = None if self.noise is None else transform.transform_variance(self.noise, self.y)
        return self._replace(y=transform.transform_outputs(self.y), noise=noise)

    def select_output(self, index: int) -> Self:
        """Return the dataset of output `index`, from one with a column per output."""
        noise = None if self.noise is None else self.noise[:, index]
        return self._replace(y=self.y[:, index], noise=noise)


def subsample_indices(count: int, size: int) -> Indices:
    """Return up to `size` random indices below `count`. Subsets are nested as `size` grows."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).permutation(count)[:size])


def compute_r_squared(a: Array, b: Array) -> float:
    """Return the squared correlation, or 0 if `a` or `b` is constant."""
    a, b = a - a.mean(), b - b.mean()
    return float(a @ b) ** 2 / max(float(a @ a) * float(b @ b), 1e-300)


class Linearisation(NamedTuple):
    """An initial estimate of the level's mean, as kernel weights at `features`.

    Its derivative by the source level is the link's slope.
    """

    features: Array
    weights: Array


@dataclass(frozen=True)
class Member:
    """A structure with fitted hyperparameters. Adding samples does not modify it."""

    structure: Structure
    theta: Array
    weight: float
    degrees_of_freedom: float  # Effective parameter count.
    linearisation: Linearisation

    def compute_covariance(self, A: Array, B: Array) -> Array:
        return self.structure.compute_covariance(self.theta, A, B)

    @property
    def process_variance(self) -> float:
        return float(np.exp(2 * self.theta[LOG_STD_INDEX]))

    def compute_variance(self, features: Array) -> Array:
        return self.structure.compute_diagonal(self.theta, features)[0]

    def compute_link_gradient(self, features: Array) -> Array:
        basis_points, weights = self.linearisation
        return self.structure.compute_pullback(
            self.theta, features, basis_points, weights[None], link_only=True
        )

    def compute_slope(self, features: Array) -> Array:
        if self.structure.link == "none":
            return np.zeros(len(features))
        return self.structure.prior_slope + self.compute_link_gradient(features)[:, -1]

    def compute_derivative_variances(self, features: Array) -> Array:
        """Return the prior variance of the derivative by each feature, averaged over the rows."""
        step, result = 1e-3, np.zeros(features.shape[1])
        for column in self.structure.active:
            shifted = features.copy()
            shifted[:, column] += step
            covariance = self.compute_covariance(features, shifted).diagonal()
            result[column] = np.mean(
                self.compute_variance(features) + self.compute_variance(shifted) - 2 * covariance
            )
        return np.maximum(result, 0) / step**2
