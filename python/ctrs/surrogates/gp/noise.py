"""Noise models: known variances, or variances that depend on the hyperparameters."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ctrs._core.validation import Array
from ctrs.surrogates.gp.structures import LOG_NOISE_INDEX, Structure


class KnownNoise(NamedTuple):
    """A known variance per sample. The structure's noise parameters have no effect."""

    known_variances: Array

    def compute_variances(self, structure: Structure, theta: Array, features: Array) -> Array:
        """Return the noise variance of each training sample."""
        return self.known_variances

    def predict_variances(self, structure: Structure, theta: Array, features: Array) -> Array:
        return np.full(len(features), self.known_variances.mean())

    def compute_derivatives(self, structure: Structure, variances: Array, features: Array) -> Array:
        """Return ∂variance/∂θ for the noise parameters, with shape (parameters, samples)."""
        return np.zeros((1, len(features)))

    def select_rows(self, rows: NDArray[np.intp]) -> Self:
        return type(self)(self.known_variances[rows])


class EstimatedNoise:
    """The log std is a constant, plus cosines of each input if `structure.varying_noise`."""

    def compute_variances(self, structure: Structure, theta: Array, features: Array) -> Array:
        if not structure.varying_noise:
            return np.full(len(features), np.exp(2 * theta[LOG_NOISE_INDEX]))
        log_stds = structure.compute_noise_basis(features) @ theta[structure.noise]
        return np.exp(2 * np.minimum(log_stds, 10))

    predict_variances = compute_variances

    def compute_derivatives(self, structure: Structure, variances: Array, features: Array) -> Array:
        if not structure.varying_noise:
            return 2 * variances[None]
        return 2 * variances * structure.compute_noise_basis(features).T

    def select_rows(self, rows: NDArray[np.intp]) -> Self:
        return self


type Noise = KnownNoise | EstimatedNoise
