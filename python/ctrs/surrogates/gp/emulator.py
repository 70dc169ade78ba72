"""Multi-level posterior of one output, with predictions in the original units."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from ctrs._core.threads import single_blas_thread
from ctrs._core.validation import Array
from ctrs.surrogates.gp.design_gaps import DesignGaps, find_design_gaps
from ctrs.surrogates.gp.gradients import compute_gradient
from ctrs.surrogates.gp.kernels import ALL, split_row_strips
from ctrs.surrogates.gp.members import Dataset, Member
from ctrs.surrogates.gp.posterior import Prediction, Stage
from ctrs.surrogates.gp.single_point import PointPredictor
from ctrs.surrogates.gp.structures import MIN_LOG_NOISE
from ctrs.surrogates.outliers import Indices
from ctrs.surrogates.transforms import Transform, compute_lognormal_covariance

_CHUNK_ENTRIES = 2**17  # Maximum points × samples per prediction chunk.
_ESTIMATED_BOUND_INFLATION = 2.0  # Std factor for a transform whose pole was estimated.
# Fraction of a stage's inflation that a calibrated model needs, besides its other corrections.
_CALIBRATED_INFLATION_FRACTION = 0.83


@dataclass(frozen=True)
class Emulator:
    """Each list has one entry per level. Methods take scaled points and a level index."""

    transforms: list[Transform]
    stages: list[Stage]
    outlier_indices: list[Indices]  # Row indices of the excluded samples in the original data.
    is_calibrated: bool

    @property
    def members(self) -> list[list[Member]]:
        return [stage.members for stage in self.stages]

    @cached_property
    @single_blas_thread
    def _point_predictor(self) -> PointPredictor | None:
        is_supported = PointPredictor.supports_stages(self.stages)
        return PointPredictor(self.stages[-1], []) if is_supported else None

    def get_point_predictor(self, X: Array, level: int) -> PointPredictor | None:
        """Return the fast predictor if it applies to `X` and `level`."""
        return self._point_predictor if len(X) == 1 and level == len(self.stages) - 1 else None

    @cached_property
    @single_blas_thread
    def _design_gaps(self) -> list[DesignGaps]:
        return [
            find_design_gaps(self.stages[: level + 1], partial(self._predict_latent_mean, level))
            if self.is_calibrated
            else DesignGaps([])
            for level in range(len(self.stages))
        ]

    def _predict_latent_mean(self, level: int, X: Array) -> Array:
        return np.concatenate([part.mean for _, part in self._iter_predictions(X, level)])

    def _get_inflation(self, level: int) -> float:
        inflation = self.stages[level].inflation
        if not self.is_calibrated:
            return inflation
        inflation = 1 + _CALIBRATED_INFLATION_FRACTION * (inflation - 1)
        has_bound = self.transforms[level].has_estimated_bound
        return inflation * (_ESTIMATED_BOUND_INFLATION if has_bound else 1)

    def compute_moments(self, X: Array, level: int, return_std: bool) -> Array:
        """Return the mean and standard deviation, with shape (2, points)."""
        result, transform = np.zeros((2, len(X))), self.transforms[level]
        with_variance = return_std or bool(transform.sign)
        for rows, mean, variance in self._iter_raw_moments(X, level, with_variance):
            if with_variance:
                latent = self._calibrate_moments(X[rows], level, mean, variance)
                result[:, rows] = transform.compute_moments(*latent)
            else:
                result[0, rows] = transform.inverse_transform(mean)
        return result

    def compute_quantiles(self, X: Array, z: Array, level: int, noisy: bool) -> Array:
        result = np.empty((len(X), len(z)))
        for rows, prediction in self._iter_predictions(X, level):
            mean, variance = self._compute_latent_moments(prediction, level)
            if noisy:
                mean, variance = prediction.mean, variance + prediction.noise
            result[rows] = mean[:, None] + np.sqrt(variance)[:, None] * z
        return self.transforms[level].inverse_transform(result)

    def compute_gradients(self, X: Array, level: int, return_std: bool) -> Array:
        """Return the gradients of `compute_moments`, with shape (2, points, columns)."""
        result, transform = np.zeros((2, *X.shape)), self.transforms[level]
        for rows, prediction in self._iter_predictions(X, level):
            mean_gradient = compute_gradient(prediction, of_variance=False)
            if return_std or transform.sign:
                variance_gradient = compute_gradient(prediction, of_variance=True)
                variance_gradient *= self._get_inflation(level) ** 2
                variance_gradient += self._design_gaps[level].compute_variance_gradient(X[rows])
                latent = self._compute_latent_moments(prediction, level)
                result[:, rows] = transform.compute_moment_gradients(
                    *latent, mean_gradient, variance_gradient
                )
            else:
                result[0, rows] = transform.scale * mean_gradient
        return result

    def compute_covariance(self, X: Array, level: int, other: Array, other_level: int) -> Array:
        covariance, *latent_moments = self._compute_latent_covariance(X, level, other, other_level)
        transforms = self.transforms[level], self.transforms[other_level]
        row_slopes, column_slopes = (
            t.compute_slope(t.compute_effective_mean(*moments))
            for t, moments in zip(transforms, latent_moments, strict=True)
        )
        for rows in split_row_strips(*covariance.shape):
            strip = compute_lognormal_covariance(
                covariance[rows],
                transforms[0].relative_curvature * transforms[1].relative_curvature,
            )
            slopes: Array = np.outer(row_slopes[rows], column_slopes)
            covariance[rows] = strip * slopes
        return covariance

    def draw_samples(self, X: Array, level: int, normal: Array) -> Array:
        """Map standard `normal` variates to joint posterior samples, with shape (draws, points)."""
        covariance, (mean, _), _ = self._compute_latent_covariance(X, level, X, level)
        z = np.empty_like(normal)
        if len(X):
            # Pivoted Cholesky stops at the numerical rank of a singular covariance.
            root, order, rank, _ = lapack.dpstrf(covariance)
            z[:, order - 1] = normal[:, :rank] @ np.triu(root[:rank])
        return self.transforms[level].inverse_transform(mean + z)

    def predict_leave_one_out(self, dataset: Dataset, level: int) -> Array:
        """Return the leave-one-out mean and std in the original row order: (2, samples)."""
        stage, outlier_indices, latent = (
            self.stages[level],
            self.outlier_indices[level],
            np.empty((2, len(dataset.y))),
        )
        mean, variance = stage.predict_leave_one_out()
        if self.is_calibrated:
            # Each sample influenced the hyperparameters, which makes its error too small.
            y = stage.level.dataset.y
            mean, variance = y + stage.inflation * (mean - y), stage.inflation**2 * variance
        latent[:, dataset.get_sorted_indices(outlier_indices)] = mean, variance
        if len(outlier_indices):
            prediction = Prediction(stage, dataset.X[outlier_indices], level)
            latent[:, outlier_indices] = prediction.mean, prediction.variance + prediction.noise
        return np.array(self.transforms[level].compute_moments(*latent))

    def compute_noise_variance(self, level: int) -> float:
        """Return the noise variance, averaged over the samples."""
        stage = self.stages[level]
        slopes = self.transforms[level].compute_slope(stage.level.dataset.y)
        variances = np.exp(2 * MIN_LOG_NOISE) if stage.roughness.exact else stage.nuggets
        return float(np.mean(variances * slopes**2))

    def compute_inverse_length_scales(self, level: int) -> Array:
        """Return the inverse length scale of each column."""
        variance, derivative_variances = self.stages[level].compute_prior_variances()
        return np.sqrt(derivative_variances / variance)

    def predict_link(self, level: int, source_values: Array) -> tuple[Array, Array]:
        """Return the mean and slope of `level` at `source_values` of its source level."""
        source_transform, transform = (
            self.transforms[self.stages[level].level.source],
            self.transforms[level],
        )
        if not source_transform.is_in_domain(source_values):
            relation = "above" if source_transform.sign > 0 else "below"
            raise ValueError(
                f"cheaper must be {relation} {source_transform.pole:g}, "
                "the pole of the source level's log transform"
            )
        z = source_transform.transform_outputs(source_values)
        mean, slope = self.stages[level].predict_link(z)
        return transform.inverse_transform(mean), transform.compute_slope(
            mean
        ) * slope / source_transform.compute_slope(z)

    def _compute_latent_moments(self, prediction: Prediction, level: int) -> tuple[Array, Array]:
        """Return the mean and variance of the noise-free latent value z."""
        return self._calibrate_moments(prediction.X, level, prediction.mean, prediction.variance)

    def _calibrate_moments(
        self, X: Array, level: int, mean: Array, variance: Array
    ) -> tuple[Array, Array]:
        variance = self._get_inflation(level) ** 2 * variance
        variance += self._design_gaps[level].compute_variance(X)
        return self._correct_noise_bias(mean, level), variance

    def _correct_noise_bias(self, mean: Array, level: int) -> Array:
        return self.transforms[level].correct_noise_bias(mean, self.stages[level].mean_noise)

    def _iter_raw_moments(
        self, X: Array, level: int, with_variance: bool
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Yield the rows of each chunk, their mean, and their variance if `with_variance`."""
        if predictor := self.get_point_predictor(X, level):
            mean, variance, _ = predictor.predict_point(X[0], with_variance)
            yield ALL, np.array([mean]), np.array([variance])
            return
        for rows, prediction in self._iter_predictions(X, level):
            yield rows, prediction.mean, prediction.variance if with_variance else np.zeros(0)

    def _compute_latent_covariance(
        self, X: Array, level: int, other: Array, other_level: int
    ) -> tuple[Array, Array, Array]:
        """Return the covariance of z, and each point set's moments if its transform needs them."""
        factor = self._get_inflation(level) * self._get_inflation(other_level)
        if other is X and other_level == level:
            prediction = Prediction(self.stages[-1], X, level)
            covariance = prediction.compute_covariance(prediction)
            if prediction.lower is not None:
                # Rounding makes the matrix of slope products asymmetric.
                covariance = (covariance + covariance.T) / 2
            covariance *= factor
            self._design_gaps[level].add_covariance(covariance, X, X)
            variance = np.einsum("ii->i", covariance)
            np.maximum(variance, 0, out=variance)
            moments = np.array([self._correct_noise_bias(prediction.mean, level), variance])
            return covariance, moments, moments
        covariance = np.empty((len(X), len(other)))
        row_moments, column_moments = np.zeros((2, len(X))), np.zeros((2, len(other)))
        for columns, right in self._iter_predictions(other, other_level, min_chunk_size=1024):
            if self.transforms[other_level].sign:
                column_moments[:, columns] = self._compute_latent_moments(right, other_level)
            for rows, left in self._iter_predictions(X, level, min_chunk_size=1024):
                covariance[rows, columns] = factor * left.compute_covariance(right)
                if self.transforms[level].sign:
                    row_moments[:, rows] = self._compute_latent_moments(left, level)
        if level == other_level:
            self._design_gaps[level].add_covariance(covariance, X, other)
        return covariance, row_moments, column_moments

    def _split_chunks(self, count: int, min_chunk_size: int) -> list[slice]:
        chunk_size = max(
            min_chunk_size, _CHUNK_ENTRIES // sum(len(stage.fits[0].basis) for stage in self.stages)
        )
        if any(stage.uses_blocks for stage in self.stages):
            chunk_size *= 8  # Amortises the iteration over all blocks in each chunk.
        return [slice(start, start + chunk_size) for start in range(0, count, chunk_size)]

    def _iter_predictions(
        self, X: Array, level: int, min_chunk_size: int = 512
    ) -> Iterator[tuple[slice, Prediction]]:
        for rows in self._split_chunks(len(X), min_chunk_size):
            yield rows, Prediction(self.stages[-1], X[rows], level)
