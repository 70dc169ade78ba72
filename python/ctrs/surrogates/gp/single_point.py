"""Prediction of the highest level at one point, as inside an optimiser.

At one point, `Prediction` spends its time on call overhead. This module evaluates the same formulas
with everything that is independent of the point precomputed, and with all members of a stage in
one array. It avoids multithreaded BLAS routines, so it needs no thread limit.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.gp.correlation_functions import CorrelationFunction, apply_log_warp
from ctrs.surrogates.gp.kernels import ALL, AnovaTerm, LinearTerm, RadialTerm, Term
from ctrs.surrogates.gp.members import Member
from ctrs.surrogates.gp.posterior import ExactPosterior, Prediction, Stage
from ctrs.surrogates.gp.structures import CONSTANT_VARIANCE
from ctrs.surrogates.outliers import Indices

# Maximum samples × columns of all levels. Above it, arithmetic outweighs the call overhead.
_MAX_ENTRIES = 2**15


class _Factor(NamedTuple):
    """A correlation over some feature columns: a radial term, or one input of an ANOVA term."""

    function: CorrelationFunction
    columns: Indices
    inverse_length_scales: Array
    warp_strengths: Array  # NaN without a warp.
    member_index: int
    weight: float  # The variance of a radial term, or the ANOVA weight.
    is_anova: bool


class _StackedKernel:
    """The prior covariances of all `members` between one point and the rows of `features`."""

    def __init__(self, members: list[Member], features: Array) -> None:
        self._members, self._features = members, features
        self._linear_variances = np.zeros((len(members), features.shape[1]))
        self._stationary_variances = np.full(len(members), CONSTANT_VARIANCE)
        self._anova_amplitudes: dict[int, float] = {}
        self._other_terms: list[tuple[int, Term, Array]] = []
        factors = [factor for index in range(len(members)) for factor in self._add_member(index)]
        functions = [factor.function for factor in factors]
        factors.sort(key=lambda factor: functions.index(factor.function))

        self._columns, self._inverse_length_scales, strengths = (
            np.concatenate(arrays) for arrays in list(zip(*factors, strict=True))[1:4]
        )
        self._warped = np.flatnonzero(~np.isnan(strengths))
        self._warp_strengths = strengths[self._warped]
        self._coordinates = np.ascontiguousarray(self._embed_features(features).T)
        self._starts = np.cumsum([0, *(len(factor.columns) for factor in factors[:-1])])
        self._function_rows: list[tuple[CorrelationFunction, slice]] = []
        stop = 0
        for function, group in groupby(factor.function for factor in factors):
            start, stop = stop, stop + len(list(group))
            self._function_rows.append((function, slice(start, stop)))
        weights = np.zeros((2, len(members), len(factors)))
        for row, factor in enumerate(factors):
            weights[int(factor.is_anova), factor.member_index, row] = factor.weight
        self._radial_variances, self._anova_weights = weights
        self._anova_rows = {i: np.flatnonzero(weights[1, i]) for i in self._anova_amplitudes}

    def _add_member(self, index: int) -> list[_Factor]:
        """Record the terms of member `index`, and return their factors."""
        member, factors = self._members[index], []
        columns = member.structure.select_features(np.arange(self._features.shape[1])[None])[0]
        for term, span in member.structure.terms:
            theta = member.theta[span]
            variance = float(np.exp(2 * theta[0]))
            match term:
                case LinearTerm(start, stop):
                    self._linear_variances[index, columns[start:stop]] += variance
                case RadialTerm(function, start, stop, warp, ()) if warp in (None, apply_log_warp):
                    width = stop - start
                    strengths = theta[1 + width :] if warp else np.full(width, np.nan)
                    parameters = columns[start:stop], np.exp(theta[1 : 1 + width]), strengths
                    factors.append(_Factor(function, *parameters, index, variance, False))
                    self._stationary_variances[index] += variance
                case AnovaTerm(function, width):
                    weights, self._anova_amplitudes[index] = term.compute_weights(theta)
                    scales, strengths = np.exp(theta[1:]), theta[1 + width :]
                    factors += [
                        _Factor(function, columns[[j]], scales[[j]], strengths[[j]], index, w, True)
                        for j, w in enumerate(weights)
                    ]
                    self._stationary_variances[index] += variance
                case _:
                    self._other_terms.append((index, term, theta))
        return factors

    def _embed_features(self, features: Array) -> Array:
        coordinates = features[..., self._columns]
        if len(self._warped):
            unwarped = coordinates[..., self._warped]
            coordinates[..., self._warped] = apply_log_warp(unwarped, self._warp_strengths)[0]
        return coordinates * self._inverse_length_scales

    def compute_covariances(self, point: Array) -> tuple[Array, Array]:
        """Return the (members, rows) covariances, and each member's variance at `point`."""
        differences = self._coordinates - self._embed_features(point)[:, None]
        correlations = np.add.reduceat(np.square(differences, out=differences), self._starts)
        for function, rows in self._function_rows:
            correlations[rows] = function(correlations[rows], decay=False)[0]
        linear = self._linear_variances * point
        K = np.einsum("mf,fn->mn", self._radial_variances, correlations)
        K += np.einsum("mc,nc->mn", linear, self._features)
        K += CONSTANT_VARIANCE
        variances = self._stationary_variances + np.vecdot(linear, point)
        for index, indices in self._anova_rows.items():
            effects = self._anova_weights[index, indices, None] * correlations[indices]
            K[index] += self._anova_amplitudes[index] * np.expm1(np.log1p(effects).sum(axis=0))
        for index, term, theta in self._other_terms:
            select_features = self._members[index].structure.select_features
            A, B = select_features(point[None]), select_features(self._features)
            K[index] += term.create_tiles(theta, A, B)(ALL, ALL)[0]
            variances[index : index + 1] += term.compute_diagonal(theta, A)[0]
        return K, variances


class PointPredictor:
    """Predicts `stage` at one point, with its covariance to the predictions `others`."""

    def __init__(self, stage: Stage, others: list[Prediction]) -> None:
        level, self._stage = stage.level, stage
        self._fits = [fit for fit in stage.fits if isinstance(fit, ExactPosterior)]
        self._lower = None
        if level.below is not None and level.lower_at_samples is not None:
            lower_others = [other.lower for other in others if other.lower]
            self._lower = PointPredictor(level.below, [level.lower_at_samples, *lower_others])
        features = np.vstack([level.features, *(other.features for other in others)])
        self._kernel = _StackedKernel(stage.members, features)
        self._alphas = np.array([fit.alpha for fit in self._fits])
        self._sample_slopes = np.array([fit.slopes for fit in self._fits])
        self._prior_slopes = np.array([member.structure.prior_slope for member in stage.members])
        self._nonlinear_indices = [
            index
            for index, member in enumerate(stage.members)
            if member.structure.link not in ("none", "linear")
        ]
        self._has_others = bool(others)
        if others:
            self._other_offsets = np.hstack([other.mean_offsets for other in others])
            self._other_slopes = np.hstack([[part.slope for part in p.parts] for p in others])
            self._other_weights = np.concatenate(
                [[part.kriging_weights for part in other.parts] for other in others], axis=2
            )

    @staticmethod
    def supports_stages(stages: list[Stage]) -> bool:
        """Return whether each level is small, exactly conditioned, and linked to the previous."""
        return (
            sum(stage.level.features.size for stage in stages) <= _MAX_ENTRIES
            and not any(stage.roughness.variance for stage in stages[:-1])
            and not any(stage.uses_blocks or stage.roughness.exact for stage in stages)
            and all(stage.level.source == stage.level.index - 1 for stage in stages)
        )

    def predict_point(self, x: Array, with_variance: bool) -> tuple[float, float, Array]:
        """Return the mean, the variance if `with_variance`, and the covariance to `others`."""
        stage, count, weights = self._stage, self._alphas.shape[1], self._stage.weights
        if self._lower is None:
            K, variances = self._kernel.compute_covariances(x)
            means = np.vecdot(K[:, :count], self._alphas)
        else:
            lower_mean, lower_variance, lower_cross = self._lower.predict_point(x, with_variance)
            point = np.concatenate([x, [lower_mean - stage.level.offset]])
            K, variances = self._kernel.compute_covariances(point)
            slopes = self._sample_slopes[:, :1].copy()
            for index in self._nonlinear_indices:
                slopes[index] = stage.members[index].compute_slope(point[None])
            K[:, :count] += slopes * self._sample_slopes * lower_cross[:count]
            if self._has_others:
                K[:, count:] += slopes * self._other_slopes * lower_cross[count:]
            variances += slopes[:, 0] ** 2 * lower_variance
            means = self._prior_slopes * point[-1] + np.vecdot(K[:, :count], self._alphas)
        mean = weights @ means
        offsets, variance, covariances = means - mean, 0.0, K[:, count:]
        if with_variance:
            for index, fit in enumerate(self._fits):
                variances[index] -= fit.compute_variance_reduction(K[index, :count])
            variance = weights @ (np.maximum(variances, 0) + offsets**2) + stage.roughness.variance
        if not self._has_others:
            return mean, variance, covariances[0]
        covariances += offsets[:, None] * self._other_offsets
        covariances -= np.einsum("mn,mnt->mt", K[:, :count], self._other_weights)
        return mean, variance, np.einsum("m,mt->t", weights, covariances)
