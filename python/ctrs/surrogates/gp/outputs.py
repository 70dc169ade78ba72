"""All outputs of a model: an emulator for each, or for each component of a reduced basis."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from ctrs._core import limits
from ctrs._core.validation import Array
from ctrs.surrogates.gp import fitting
from ctrs.surrogates.gp.basis import Basis, fit_basis, should_use_basis
from ctrs.surrogates.gp.data import Data, check_emulators, check_factors
from ctrs.surrogates.gp.emulator import Emulator
from ctrs.surrogates.gp.members import Dataset
from ctrs.surrogates.gp.options import Options
from ctrs.surrogates.gp.posterior import MAX_EXACT_SAMPLES
from ctrs.surrogates.outliers import Indices

_MIN_COMPONENTS = 4  # The sample limits reserve memory for this many components.


@dataclass(frozen=True)
class Outputs:
    """Methods take scaled points, and return original units with a last axis of outputs."""

    emulators: list[Emulator]
    basis: Basis | None

    @classmethod
    def fit(cls, data: Data, options: Options) -> Self:
        levels, basis = data.create_datasets(), None
        if should_use_basis(levels, options):
            check_emulators(data.samples, _MIN_COMPONENTS)
            basis, emulators = fit_basis(levels, options, MAX_EXACT_SAMPLES)
        else:
            check_emulators(data.samples, data.n_outputs)
            max_exact_samples = min(
                MAX_EXACT_SAMPLES, int(limits.KRIGING_MAX_LINKED_SAMPLES / data.n_outputs**0.5)
            )
            emulators = [
                fitting.fit_emulator(datasets, options, max_exact_samples)
                for datasets in split_datasets_by_emulator(levels, None)
            ]
        outputs = cls(emulators, basis)
        outputs._check_size(data)
        return outputs

    def add_samples(self, data: Data, level: int, options: Options, *, retune: bool) -> Self | None:
        """Condition on the samples appended to `level`, or return None if a refit is required."""
        self._check_size(data)
        levels, basis = data.create_datasets(), self.basis
        old_count = len(self.emulators[0].stages[level].level.dataset.y) + len(
            self.emulators[0].outlier_indices[level]
        )
        if basis is not None:
            if retune or not basis.spans_samples(levels[level].y[old_count:], level):
                return None
            options = options._replace(outliers="keep")
        emulators = []
        for emulator, datasets in zip(
            self.emulators, split_datasets_by_emulator(levels, basis), strict=True
        ):
            if (
                extended := fitting.extend_emulator(
                    emulator, datasets, level, options, retune=retune
                )
            ) is None:
                return None
            emulators.append(extended)
        return type(self)(emulators, basis)

    def _check_size(self, data: Data) -> None:
        check_emulators(data.samples, len(self.emulators) if self.basis is None else 1)
        check_factors(
            data.samples, [emulator.members for emulator in self.emulators], self.max_exact_samples
        )

    @property
    def max_exact_samples(self) -> int:
        return self.emulators[0].stages[0].level.max_exact_samples

    @property
    def is_calibrated(self) -> bool:
        return self.emulators[0].is_calibrated

    @property
    def outlier_indices(self) -> list[Indices]:
        """Per level, the indices of the samples that any output excluded."""
        per_level = zip(*(emulator.outlier_indices for emulator in self.emulators), strict=True)
        return [reduce(np.union1d, rows).copy() for rows in per_level]

    def is_point_query(self, X: Array, level: int) -> bool:
        """Return whether `compute_moments` uses only point predictors."""
        return self.basis is None and all(e.get_point_predictor(X, level) for e in self.emulators)

    def compute_moments(self, X: Array, level: int, return_std: bool) -> tuple[Array, Array]:
        mean, std = _stack_outputs(
            [emulator.compute_moments(X, level, return_std) for emulator in self.emulators]
        )
        if self.basis is None:
            return mean, std
        return self.basis.reconstruct_mean(mean, level), self.basis.reconstruct_std(
            std, level
        ) if return_std else std

    def compute_quantiles(self, X: Array, z: Array, level: int, noisy: bool) -> Array:
        if self.basis is None:
            return _stack_outputs(
                [emulator.compute_quantiles(X, z, level, noisy) for emulator in self.emulators]
            )
        quantiles = _stack_outputs(
            [
                emulator.compute_quantiles(X, np.array([0.0, 1.0]), level, noisy)
                for emulator in self.emulators
            ]
        )
        mean, std = (
            self.basis.reconstruct_mean(quantiles[:, 0], level),
            self.basis.reconstruct_std(quantiles[:, 1] - quantiles[:, 0], level),
        )
        return mean[:, None] + std[:, None] * z[:, None]

    def compute_gradients(self, X: Array, level: int, return_std: bool) -> tuple[Array, Array]:
        mean_gradient, std_gradient = _stack_outputs(
            [emulator.compute_gradients(X, level, return_std) for emulator in self.emulators]
        )
        if self.basis is None:
            return mean_gradient, std_gradient
        if return_std:
            stds = _stack_outputs(
                [emulator.compute_moments(X, level, True)[1] for emulator in self.emulators]
            )
            std = self.basis.reconstruct_std(stds, level)
            std_gradient = (std_gradient * stds[:, None]) @ self.basis.loadings**2
            std_gradient /= np.where(std > 0, std, np.inf)[:, None]
        return mean_gradient @ self.basis.loadings, std_gradient

    def compute_covariance(self, X: Array, level: int, other: Array, other_level: int) -> Array:
        covariances = _stack_outputs(
            [
                emulator.compute_covariance(X, level, other, other_level)
                for emulator in self.emulators
            ]
        )
        if self.basis is None:
            return covariances
        covariance = covariances @ self.basis.loadings**2
        if level == other_level:
            covariance[cdist(X, other, "chebyshev") == 0] += self.basis.truncation_variance[level]
        return covariance

    def draw_samples(self, X: Array, level: int, count: int, rng: np.random.Generator) -> Array:
        normal = rng.standard_normal((count, len(X), len(self.emulators)))
        draws = _stack_outputs(
            [
                emulator.draw_samples(X, level, normal[..., index])
                for index, emulator in enumerate(self.emulators)
            ]
        )
        if self.basis is None:
            return draws
        draws = self.basis.reconstruct_mean(draws, level)
        return draws + np.sqrt(self.basis.truncation_variance[level]) * rng.standard_normal(
            draws.shape
        )

    def predict_leave_one_out(self, levels: list[Dataset], level: int) -> tuple[Array, Array]:
        pairs = zip(self.emulators, split_datasets_by_emulator(levels, self.basis), strict=True)
        mean, std = _stack_outputs(
            [emulator.predict_leave_one_out(datasets[level], level) for emulator, datasets in pairs]
        )
        if self.basis is None:
            return mean, std
        return self.basis.reconstruct_mean(mean, level), self.basis.reconstruct_std(std, level)

    def compute_noise_variance(self, level: int) -> Array:
        variances = np.array(
            [emulator.compute_noise_variance(level) for emulator in self.emulators]
        )
        return variances if self.basis is None else variances @ self.basis.loadings**2

    def compute_inverse_length_scales(self, level: int) -> Array:
        """Return the inverse length scales, with shape (columns, outputs)."""
        inverse_length_scales = _stack_outputs(
            [emulator.compute_inverse_length_scales(level) for emulator in self.emulators]
        )
        if self.basis is None:
            return inverse_length_scales
        scales = np.array([emulator.transforms[level].scale for emulator in self.emulators])
        weights = (scales[:, None] * self.basis.directions) ** 2
        return np.sqrt(inverse_length_scales**2 @ weights / np.maximum(weights.sum(axis=0), 1e-300))


def split_datasets_by_emulator(levels: list[Dataset], basis: Basis | None) -> list[list[Dataset]]:
    """Split multi-output `levels` into one list of datasets per output or component."""
    if basis is None:
        return [
            [dataset.select_output(index) for dataset in levels]
            for index in range(levels[0].y.shape[1])
        ]
    scores = [basis.iter_scores(dataset, level) for level, dataset in enumerate(levels)]
    return [list(component) for component in zip(*scores, strict=True)]


def _stack_outputs(results: list[Array]) -> Array:
    return results[0][..., None] if len(results) == 1 else np.stack(results, axis=-1)
