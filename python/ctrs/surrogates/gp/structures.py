"""Covariance structures and their hyperparameter priors."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, inv

from ctrs._core.validation import Array
from ctrs.surrogates.gp import correlation_functions, tuning
from ctrs.surrogates.gp.kernels import (
    ALL,
    AnovaTerm,
    LinearTerm,
    RadialTerm,
    Term,
    Tiles,
    split_row_strips,
)

type KernelName = Literal["gaussian", "near_gaussian", "rational_quadratic", "matern52", "matern32"]
type LinkName = Literal["none", "linear", "local_polynomial", "varying_slope", "quadratic"]
type FormName = Literal["plain", "warped", "anova", "trend", "bent", "two_scale", "tied"]

KERNELS: dict[KernelName, correlation_functions.CorrelationFunction] = {
    "gaussian": correlation_functions.evaluate_gaussian,
    "near_gaussian": correlation_functions.evaluate_near_gaussian,
    "rational_quadratic": correlation_functions.evaluate_rational_quadratic,
    "matern52": correlation_functions.evaluate_matern52,
    "matern32": correlation_functions.evaluate_matern32,
}
LINKS: tuple[LinkName, ...] = get_args(LinkName.__value__)
FORMS: tuple[FormName, ...] = get_args(FormName.__value__)

# Maximum input count for the ANOVA form, which needs one kernel matrix per input.
MAX_ANOVA_INPUTS = 12
MIN_LOG_NOISE, MAX_LOG_NOISE = -18.0, 1.0
_TIED_STD = 0.2  # Prior std between tied log length scales.
NOISE_HARMONIC_COUNT = 3  # Cosines per input in the log std of a varying noise.
CONSTANT_VARIANCE = 1.0  # Prior variance of the constant term in every structure.

# Indices into every structure's `theta`. `Structure` has properties for the others.
LOG_STD_INDEX = 0  # Log std of the process in x.
LOG_NOISE_INDEX = -1  # Log std of the noise.


class Prior(NamedTuple):
    """A Gaussian prior over hyperparameters, truncated at `lower` and `upper`."""

    mean: Array
    covariance: Array
    precision: Array
    lower: Array
    upper: Array

    def copy_with_std(self, span: slice, std: float) -> Prior:
        """Return a copy in which the parameters in `span` are independent, with this `std`."""
        covariance = self.covariance.copy()
        covariance[span, span] = std**2 * np.eye(span.stop - span.start)
        return self._replace(covariance=covariance, precision=inv(covariance))


class _Marginal(NamedTuple):
    """The prior of `size` exchangeable parameters, with a common term of std `shared_std`."""

    mean: float
    std: float
    lower: float
    upper: float
    size: int = 1
    shared_std: float = 0.0


@dataclass(frozen=True)
class Structure:
    """A level's covariance: a constant, a process in x, a link to the source level, and noise.

    `theta` holds the parameters of each term in order, then those of a varying noise, and finally
    the log std of the noise.
    """

    active: tuple[int, ...]  # Sorted indices of the active inputs.
    link: LinkName
    kernel: KernelName
    form: FormName
    transferred: bool = False  # The process prior is centred on the source level's process.
    varying_noise: bool = False

    @property
    def input_count(self) -> int:
        return len(self.active)

    @property
    def prior_slope(self) -> float:
        """The prior mean of the link's slope: 1 in standardised units, or 0 without a link."""
        return float(self.link != "none")

    @property
    def process(self) -> slice:
        """The slice of `theta` for the process in x."""
        return self.terms[0][1]

    @property
    def log_inverse_length_scales(self) -> slice:
        """The slice of `theta` for the log inverse length scales of the process in x."""
        return slice(1, 1 + self.input_count)

    @property
    def process_shape(self) -> slice:
        """The slice of `theta` for the process in x, excluding its log std."""
        return slice(1, self.process.stop)

    @property
    def short_process(self) -> slice:
        """The slice of `theta` for the second process of "two_scale", starting with its log std."""
        return self.terms[1][1]

    @property
    def slope_log_std_index(self) -> int:
        """The index in `theta` of the log std of the link's constant slope."""
        return next(span.start for term, span in self.terms if term == self._slope_term)

    @property
    def noise_shape(self) -> slice:
        """The slice of `theta` for the cosine coefficients of a varying noise."""
        return slice(self.terms[-1][1].stop, LOG_NOISE_INDEX)

    @property
    def noise(self) -> slice:
        """The slice of `theta` for all noise parameters."""
        return slice(self.noise_shape.start, None)

    @property
    def _slope_term(self) -> LinearTerm:
        return LinearTerm(self.input_count, self.input_count + 1)

    @cached_property
    def _blocks(self) -> list[tuple[Term, list[_Marginal]]]:
        d, correlation = self.input_count, KERNELS[self.kernel]
        scale_prior = _Marginal(
            tuning.LOG_INVERSE_LENGTH_MEAN - np.log(d) / 2,
            tuning.LOG_INVERSE_LENGTH_STD,
            -9,
            9,
            d,
            shared_std=1.0,
        )
        if self.form == "tied":
            scale_prior = scale_prior._replace(std=_TIED_STD)
        warp_prior = _Marginal(0, tuning.WARP_STD * (0.8 if self.form == "anova" else 1), -8, 8, d)
        # A more flexible link leaves less variance for the process in x.
        discrepancy_mean = tuning.LOG_DISCREPANCY_STD_MEAN - 2 * (
            self.link in ("local_polynomial", "quadratic")
        )
        std_prior = _create_log_std_prior(0 if self.link == "none" else discrepancy_mean, 2.5)
        blocks: list[tuple[Term, list[_Marginal]]]
        if self.form == "anova":
            anova_scale_prior = _Marginal(-0.3, 0.8, -5, 6, d, shared_std=0.8)
            weight_prior = _Marginal(-2, 1.5, -18, 9, d, shared_std=2)
            blocks = [
                (
                    AnovaTerm(correlation, d),
                    [std_prior, anova_scale_prior, warp_prior, weight_prior],
                )
            ]
        elif self.form == "warped":
            blocks = [
                (
                    RadialTerm(correlation, 0, d, correlation_functions.apply_log_warp),
                    [std_prior, scale_prior, warp_prior],
                )
            ]
        elif self.form == "trend":
            blocks = [
                (RadialTerm(correlation, 0, d), [_create_log_std_prior(-4, 3), scale_prior]),
                (LinearTerm(0, d), [_create_log_std_prior(0.5, 1.5)]),
            ]
        else:
            blocks = [(RadialTerm(correlation, 0, d), [std_prior, scale_prior])]
        if self.form == "two_scale":
            short_scale_prior = scale_prior._replace(
                mean=scale_prior.mean + 2, std=0.7, shared_std=1.5
            )
            blocks.append(
                (
                    RadialTerm(correlation_functions.evaluate_matern52, 0, d),
                    [_create_log_std_prior(-2, 2), short_scale_prior],
                )
            )
        if self.link == "none":
            return blocks

        blocks.append((self._slope_term, [_Marginal(0, 2.3, -5, 7)]))
        curvature_prior = _create_log_std_prior(tuning.LOG_CURVATURE_STD_MEAN, 2)
        if self.link == "local_polynomial":
            marginals, is_warped = (
                [curvature_prior, _Marginal(-0.5, 0.8, -5, 4)],
                self.form == "bent",
            )
            link_term = RadialTerm(
                correlation_functions.evaluate_local_linear,
                d,
                d + 1,
                correlation_functions.apply_exp_warp if is_warped else None,
            )
            blocks.append((link_term, marginals + [_Marginal(0, 0.7, -4, 4)] * is_warped))
        elif self.link == "varying_slope":
            blocks.append(
                (RadialTerm(correlation, 0, d, powers=(1, 0)), [curvature_prior, scale_prior])
            )
        elif self.link == "quadratic":
            long_scale_prior = scale_prior._replace(mean=scale_prior.mean - 2)
            blocks.append(
                (
                    RadialTerm(correlation, 0, d, powers=(0.2, 0.4, 0.4)),
                    [curvature_prior, long_scale_prior],
                )
            )
        return blocks

    @cached_property
    def terms(self) -> list[tuple[Term, slice]]:
        """Each term with its slice of `theta`, starting with the process in x."""
        sizes = (sum(marginal.size for marginal in marginals) for _, marginals in self._blocks)
        spans = pairwise(accumulate(sizes, initial=0))
        return [(term, slice(*span)) for (term, _), span in zip(self._blocks, spans, strict=True)]

    @cached_property
    def prior(self) -> Prior:
        marginals = [marginal for _, block in self._blocks for marginal in block]
        if self.varying_noise:
            harmonics = range(1, 1 + NOISE_HARMONIC_COUNT)
            marginals += [
                _Marginal(0, 0.7 / harmonic, -3, 3, self.input_count) for harmonic in harmonics
            ]
        marginals.append(_Marginal(tuning.LOG_NOISE_STD_MEAN, 6, MIN_LOG_NOISE, MAX_LOG_NOISE))
        mean, _, lower, upper, _, _ = np.repeat(marginals, [b.size for b in marginals], axis=0).T
        covariance = block_diag(*(b.std**2 * np.eye(b.size) + b.shared_std**2 for b in marginals))
        return Prior(mean, covariance, inv(covariance), lower, upper)

    def select_features[T: np.generic](self, features: NDArray[T]) -> NDArray[T]:
        """Return the active input columns, followed by the link's feature if there is a link."""
        columns = self._columns
        return features if len(columns) == features.shape[1] else features[:, columns]

    @cached_property
    def _columns(self) -> list[int]:
        return [*self.active, *[-1] * (self.link != "none")]

    def _scatter_gradient(self, gradient: Array, width: int) -> Array:
        """Expand a gradient by the selected features to all `width` feature columns."""
        if gradient.shape[1] == width:
            return gradient
        full_gradient = np.zeros((len(gradient), width))
        full_gradient[:, self._columns] = gradient
        return full_gradient

    def create_tiles(self, theta: Array, A: Array, B: Array) -> Tiles:
        """Return a function that computes tiles of the noise-free covariance of `A` and `B`."""
        A, B = self.select_features(A), self.select_features(B)
        first, *others = (term.create_tiles(theta[span], A, B) for term, span in self.terms)

        def compute_tile(rows: slice, columns: slice) -> Array:
            K = first(rows, columns)
            for other in others:
                K += other(rows, columns)
            K += CONSTANT_VARIANCE
            return K

        return compute_tile

    def compute_covariance(self, theta: Array, A: Array, B: Array) -> Array:
        """Return the noise-free covariance matrix of `A` and `B`."""
        tile, strips = self.create_tiles(theta, A, B), split_row_strips(len(A), len(B))
        if len(strips) == 1:
            return tile(ALL, ALL)
        K = np.empty((len(A), len(B)))
        for rows in strips:
            K[rows] = tile(rows, ALL)
        return K

    def compute_diagonal(self, theta: Array, A: Array) -> tuple[Array, Array]:
        """Return the variance at each row of `A`, and its gradient by the features."""
        selected = self.select_features(A)
        variance, gradient = np.full(len(A), CONSTANT_VARIANCE), np.zeros_like(selected)
        for term, span in self.terms:
            term_variance, term_gradient = term.compute_diagonal(theta[span], selected)
            variance += term_variance
            gradient += term_gradient
        return variance, self._scatter_gradient(gradient, A.shape[1])

    def compute_pullback(
        self, theta: Array, A: Array, B: Array, weights: Array, *, link_only: bool = False
    ) -> Array:
        """Return the gradient of sum(weights * K) by `A`. `link_only` omits the process in x."""
        width, A, B = A.shape[1], self.select_features(A), self.select_features(B)
        gradient = np.zeros_like(A)
        for term, span in self.terms[link_only:]:
            gradient += term.compute_pullback(theta[span], A, B, weights)
        return self._scatter_gradient(gradient, width)

    def compute_noise_basis(self, features: Array) -> Array:
        """Return the basis functions that `theta[noise]` weights to give the log noise std."""
        constant = np.ones((len(features), 1))
        angles = np.pi * np.clip(features[:, self.active] + 0.5, 0, 1)
        return np.hstack(
            [
                *(np.cos(harmonic * angles) for harmonic in range(1, 1 + NOISE_HARMONIC_COUNT)),
                constant,
            ]
        )


get_structure = lru_cache(maxsize=256)(Structure)  # Avoids rebuilding the prior for each fit.


def _create_log_std_prior(mean: float, std: float) -> _Marginal:
    return _Marginal(mean, std, -14, 9)
