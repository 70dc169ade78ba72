"""Sequential conditioning on the fidelity levels.

With m the posterior mean of the lower-fidelity level f, a level is modelled as

    g(x, m(x)) + s(x) (f(x) − m(x)),

where g is a Gaussian process and s is the link's slope. Given s this is Gaussian, so the
conditioning is exact whether or not the designs are nested. A `Member` is one structure for g.
A `Stage` averages its members, and passes their mean and covariance to the next stage.

A lower-fidelity prediction passes through the higher stages with g = m and s = 1, and is therefore
conditioned on their data too. All quantities are in scaled units.
"""

import copy
from functools import cached_property, reduce
from operator import iadd
from typing import NamedTuple, Self

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.gp.blocks import PicPosterior
from ctrs.surrogates.gp.kernels import split_row_strips
from ctrs.surrogates.gp.members import Dataset, Member, subsample_indices
from ctrs.surrogates.gp.noise import EstimatedNoise, KnownNoise, Noise
from ctrs.surrogates.gp.sites import Sites
from ctrs.surrogates.gp.solvers import Cholesky
from ctrs.surrogates.gp.structures import Structure

MAX_EXACT_SAMPLES = 5000  # Above this count, level 0 uses the PIC approximation.
_MAX_LINK_SITES = 64
# Maximum column count used to compute the strip height, since thin matrix products are slow.
_STRIP_COLUMNS = 512
# Std inflation per parameter per sample, calibrated for 95% coverage on the benchmark problems.
_INFLATION = 3.0


class Level:
    """A level's dataset, with features from the stage `below`.

    The link's input is the mean of level `source` (by default the previous one) minus `offset`.
    """

    def __init__(
        self,
        dataset: Dataset,
        below: Stage | None,
        source: int | None = None,
        offset: float | None = None,
        max_exact_samples: int = MAX_EXACT_SAMPLES,
    ) -> None:
        self.dataset, self.below, self.max_exact_samples = dataset, below, max_exact_samples
        self.noise: Noise = EstimatedNoise() if dataset.noise is None else KnownNoise(dataset.noise)
        self.index: int = 0 if below is None else below.level.index + 1
        self.source = self.index - 1 if source is None else source
        self.lower_at_samples = None if below is None else Prediction(below, dataset.X, self.source)
        if offset is None:
            offset = (
                0.0 if self.lower_at_samples is None else float(self.lower_at_samples.mean.mean())
            )
        self.offset = offset
        self.features = self.build_features(dataset.X, self.lower_at_samples)

    def copy_with_dataset(self, dataset: Dataset, below: Stage | None) -> Level:
        return Level(dataset, below, self.source, self.offset, self.max_exact_samples)

    @property
    def source_stage(self) -> Stage | None:
        stage = self.below
        while stage is not None and stage.level.index > self.source:
            stage = stage.level.below
        return stage

    def build_features(self, X: Array, lower: Prediction | None) -> Array:
        return X if lower is None else np.column_stack([X, lower.mean - self.offset])

    def compute_residuals(self, structure: Structure) -> Array:
        return self.dataset.y - structure.prior_slope * self.features[:, -1]

    def compute_noise_variances(self, member: Member) -> Array:
        return self.noise.compute_variances(member.structure, member.theta, self.features)

    @cached_property
    def sites(self) -> Sites:
        return Sites(self.dataset)

    @cached_property
    def lower_covariance(self) -> Array:
        """The source level's posterior covariance at this level's samples."""
        assert self.lower_at_samples is not None
        covariance = self.lower_at_samples.compute_covariance(self.lower_at_samples)
        return (covariance + covariance.T) / 2


class ExactPosterior:
    """Dense Cholesky posterior of a member, in O(n³) time and O(n²) memory."""

    prior_fraction = 1.0

    def __init__(self, member: Member, level: Level) -> None:
        self.member, self.basis = member, level.features
        self.slopes = member.compute_slope(level.features)
        K = member.compute_covariance(level.features, level.features)
        if member.structure.link != "none":
            K += self.slopes[:, None] * level.lower_covariance * self.slopes
        np.einsum("ii->i", K)[:] += level.compute_noise_variances(member)
        self._solver = Cholesky(K)
        self.alpha = self.solve_system(level.compute_residuals(member.structure))

    def predict_mean(self, features: Array, cross_covariance: Array) -> Array:
        return cross_covariance @ self.alpha

    def solve_system(self, rhs: Array) -> Array:
        return self._solver.solve_system(rhs)

    def compute_reduction_factors(self, cross_covariance: Array) -> tuple[Array, Array]:
        """Return U and V, one column per point, such that conditioning subtracts UᵀV."""
        whitened = self._solver.whiten_columns(cross_covariance.T)
        return whitened, whitened

    def compute_variance_reduction(self, cross_covariance: Array) -> float:
        """Return the variance that conditioning subtracts at one point."""
        whitened = self._solver.whiten_vector(cross_covariance)
        return float(whitened @ whitened)

    @cached_property
    def precisions(self) -> Array:
        """The leave-one-out precision of each sample."""
        return self._solver.compute_inverse_diagonal()

    def compute_inverse_column(self, index: int) -> Array:
        return self.solve_system(np.eye(len(self.alpha), 1, -index))[:, 0]


class Roughness(NamedTuple):
    """The part of a level's nugget that is unresolved variation of the function, not noise."""

    variance: float = 0.0
    exact: bool = False  # The entire nugget is roughness, so samples are noise-free.


class Stage:
    """The posterior given the samples of one level and of all lower-fidelity levels."""

    def __init__(self, level: Level, members: list[Member]) -> None:
        self.level, self.members, self.roughness = level, members, Roughness()
        self.uses_blocks = level.below is None and len(level.dataset.y) > level.max_exact_samples
        self.fits = [self._condition_member(member) for member in members]
        self.weights = np.array([member.weight for member in members])

    def _condition_member(self, member: Member) -> ExactPosterior | PicPosterior:
        level = self.level
        if not self.uses_blocks:
            return ExactPosterior(member, level)
        noise = level.compute_noise_variances(member)
        return PicPosterior(
            member, level.dataset.X, level.dataset.y, noise, level.max_exact_samples
        )

    def copy_with_roughness(self, roughness: Roughness) -> Self:
        stage = copy.copy(self)
        stage.roughness = roughness
        return stage

    def copy_with_exact_roughness(self) -> Self:
        """Return a copy that treats the entire nugget as roughness."""
        return self.copy_with_roughness(Roughness(float(self.nuggets.mean()), exact=True))

    @property
    def mean_noise(self) -> float:
        return max(float(self.nuggets.mean()) - self.roughness.variance, 0.0)

    @cached_property
    def inflation(self) -> float:
        """The factor on the standard deviation that accounts for hyperparameter estimation."""
        parameter_count = self.weights @ [member.degrees_of_freedom for member in self.members]
        count = len(self.level.dataset.y)
        # The link's offset and slope use two degrees of freedom.
        residual_dof = max(count / 2, count - 2)
        return float(1 + _INFLATION * parameter_count / residual_dof)

    @cached_property
    def nuggets(self) -> Array:
        """The nugget variance (noise plus roughness) at each sample."""
        return self.weights @ [
            self.level.compute_noise_variances(member) for member in self.members
        ]

    def compute_misfit(self) -> float:
        """Return the maximum over members of the squared Mahalanobis distance per sample."""
        distances = [
            self.level.compute_residuals(fit.member.structure) @ fit.alpha for fit in self.fits
        ]
        return float(max(distances) / len(self.level.dataset.y))

    def predict_link(self, source_values: Array) -> tuple[Array, Array]:
        """Return g and its slope at each of `source_values`, averaged over the samples' x."""
        features = self.level.features
        sites = features[:: -(-len(features) // _MAX_LINK_SITES)].copy()
        mean, slope = np.zeros((2, len(source_values)))
        for index, f in enumerate(source_values - self.level.offset):
            sites[:, -1] = f
            for member, fit in zip(self.members, self.fits, strict=True):
                structure = member.structure
                value = (
                    member.compute_covariance(sites, features) @ fit.alpha
                    + structure.prior_slope * f
                )
                gradient = structure.compute_pullback(
                    member.theta, sites, features, fit.alpha[None], link_only=True
                )
                mean[index] += member.weight * value.mean()
                slope[index] += member.weight * (structure.prior_slope + gradient[:, -1].mean())
        return mean, slope

    def predict_leave_one_out(self) -> tuple[Array, Array]:
        """Return the leave-one-out mean and variance of each sample, including noise."""
        variances = 1 / np.array([fit.precisions for fit in self.fits])
        means = self.level.dataset.y - variances * [fit.alpha for fit in self.fits]
        mean = self.weights @ means
        return mean, self.weights @ (variances + (means - mean) ** 2)

    def compute_prior_variances(self) -> tuple[float, Array]:
        """Return the prior variance of the level, and that of its derivative by each input."""
        level, source = self.level, self.level.source_stage
        input_count, rows = level.dataset.X.shape[1], subsample_indices(len(level.dataset.y), 32)
        lower_variance, lower_slopes = source.compute_prior_variances() if source else (0.0, 0.0)
        variance, slopes = 0.0, np.zeros(input_count)
        for member in self.members:
            mean_squared_slope = float(np.mean(member.compute_slope(level.features[rows]) ** 2))
            member_slopes = member.compute_derivative_variances(level.features[rows])[:input_count]
            variance += member.weight * (
                member.process_variance + mean_squared_slope * lower_variance
            )
            slopes += member.weight * (member_slopes + mean_squared_slope * lower_slopes)
        return variance, slopes


class MemberPrediction:
    """One member's contribution to a `Prediction`."""

    def __init__(
        self, fit: ExactPosterior | PicPosterior, slope: Array, cross_covariance: Array, mean: Array
    ) -> None:
        self.fit, self.slope, self.mean = fit, slope, mean
        # Covariance between the points and `fit.basis`, with shape (points, samples).
        self.cross_covariance = cross_covariance

    @cached_property
    def kriging_weights(self) -> Array:
        """The weight of each sample for each point, with shape (samples, points)."""
        return self.fit.solve_system(self.cross_covariance.T)


class Prediction:
    """A stage's posterior at `X`, for level `target` or the stage's level, whichever is lower."""

    def __init__(self, stage: Stage, X: Array, target: int) -> None:
        level = stage.level
        self.stage, self.X = stage, X
        self.is_pass_through = target < level.index
        lower_target = target if self.is_pass_through else level.source
        self.lower = None if level.below is None else Prediction(level.below, X, lower_target)
        self.features: Array = level.build_features(X, self.lower)
        self.parts = [self._predict_member(fit) for fit in stage.fits]
        means = np.array([part.mean for part in self.parts])
        self.mean: Array = stage.weights @ means
        self.mean_offsets: Array = means - self.mean

        self._roughness = Roughness() if self.is_pass_through else stage.roughness
        self._site = level.sites.find_indices(X) if self._roughness.exact else None
        if self._site is not None:
            self.mean = np.where(self._site < 0, self.mean, level.sites.means[self._site])

    @cached_property
    def lower_cross(self) -> Array:
        """The source level's covariance between the points and this level's samples."""
        assert self.lower is not None
        assert self.stage.level.lower_at_samples is not None
        return self.lower.compute_covariance(self.stage.level.lower_at_samples)

    def _predict_member(self, fit: ExactPosterior | PicPosterior) -> MemberPrediction:
        member, f = fit.member, self.features[:, -1]
        if self.is_pass_through:
            cross_covariance = self.lower_cross * fit.slopes
            mean = f + self.stage.level.offset + cross_covariance @ fit.alpha
            return MemberPrediction(fit, np.ones(len(f)), cross_covariance, mean)
        slope, cross_covariance = (
            member.compute_slope(self.features),
            member.compute_covariance(self.features, fit.basis),
        )
        if member.structure.link != "none":
            inherited = self.lower_cross * fit.slopes
            inherited *= slope[:, None]
            cross_covariance += inherited
        mean = member.structure.prior_slope * f + fit.predict_mean(self.features, cross_covariance)
        return MemberPrediction(fit, slope, cross_covariance, mean)

    @cached_property
    def variance(self) -> Array:
        total = self.stage.weights @ self.mean_offsets**2
        for member, part in zip(self.stage.members, self.parts, strict=True):
            variance = -np.einsum(
                "ij,ij->j", *part.fit.compute_reduction_factors(part.cross_covariance)
            )
            if not self.is_pass_through:
                variance += part.fit.prior_fraction * member.compute_variance(self.features)
            if self.lower is not None and part.slope.any():
                variance += part.slope**2 * self.lower.variance
            total += member.weight * np.maximum(variance, 0)
        return self.mask_exact_sites(total) + self._rough_variance

    def compute_covariance(self, other: Prediction) -> Array:
        """Return the covariance with `other`, of the same stage. Fastest if `other` is smaller."""
        total = (
            self._compute_auto_covariance()
            if other is self
            else self._compute_cross_covariance(other)
        )
        if self.lower is not None and other.lower is not None:
            total += self.compute_slope_products(other) * self.lower.compute_covariance(other.lower)
        total = self.mask_exact_sites(other.mask_exact_sites(total).T).T
        if self._roughness.variance and other._roughness.variance:
            is_same_site = self.stage.level.sites.compute_coincidence_mask(self.X, other.X)
            total += is_same_site * other._rough_variance
        return total

    def _compute_cross_covariance(self, other: Prediction) -> Array:
        """Return the within- and between-member covariance, excluding the inherited term."""
        total = (self.mean_offsets.T * self.stage.weights) @ other.mean_offsets
        for member, part, other_part in zip(
            self.stage.members, self.parts, other.parts, strict=True
        ):
            total -= part.cross_covariance @ (member.weight * other_part.kriging_weights)
            if not (self.is_pass_through or other.is_pass_through):
                prior = member.compute_covariance(self.features, other.features)
                prior *= member.weight * part.fit.prior_fraction
                total += prior
        return total

    def _compute_auto_covariance(self) -> Array:
        """Return `_compute_cross_covariance(self)`, computing only the upper triangle."""
        count, weights = len(self.X), self.stage.weights
        left, right, priors = [], [], []
        for member, part in zip(self.stage.members, self.parts, strict=True):
            U, V = part.fit.compute_reduction_factors(part.cross_covariance)
            left.append(-member.weight * U.T)
            right.append(V)
            if not self.is_pass_through:
                tiles = member.structure.create_tiles(member.theta, self.features, self.features)
                priors.append((member.weight * part.fit.prior_fraction, tiles))
        if len(weights) > 1:
            left.append(self.mean_offsets.T * weights)
            right.append(self.mean_offsets)
        total = np.empty((count, count))
        for rows in split_row_strips(count, min(count, _STRIP_COLUMNS)):
            columns = slice(rows.start, None)
            strip = reduce(
                iadd, (U[rows] @ V[:, columns] for U, V in zip(left, right, strict=True))
            )
            for weight, tile in priors:
                prior = tile(rows, columns)
                prior *= weight
                strip += prior
            diagonal_block = strip[:, : len(strip)]
            diagonal_block[:] = (diagonal_block + diagonal_block.T) / 2
            total[rows, columns], total[columns, rows] = strip, strip.T
        return total

    def compute_slope_products(self, other: Prediction) -> Array:
        """Return the mean product of slopes, which scales the source level's covariance."""
        slopes, other_slopes = (
            np.array([part.slope for part in prediction.parts]) for prediction in (self, other)
        )
        return (slopes.T * self.stage.weights) @ other_slopes

    def mask_exact_sites(self, values: Array) -> Array:
        """Zero `values` at points that match a noise-free sample. The last axis is over points."""
        return values if self._site is None else values * (self._site < 0)

    @property
    def _rough_variance(self) -> Array | float:
        if self._site is None:
            return self._roughness.variance
        site_variances = self.stage.level.sites.variances[self._site]
        return np.where(self._site < 0, self._roughness.variance, site_variances)

    @cached_property
    def noise(self) -> Array:
        """The noise variance of a new observation."""
        if self.is_pass_through:
            assert self.lower is not None
            return self.lower.noise
        if self._roughness.exact:
            return np.zeros(len(self.X))
        noise, members = self.stage.level.noise, self.stage.members
        variances = [
            noise.predict_variances(member.structure, member.theta, self.features)
            for member in members
        ]
        return np.maximum(self.stage.weights @ variances - self._roughness.variance, 0)
