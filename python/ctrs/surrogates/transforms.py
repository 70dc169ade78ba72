"""Transforms between a level's output y and the modelled latent value z.

Each nonlinear transform is the log distance to a pole. A pole at 0 gives log y; a more distant pole
is weaker, like a root; a pole nearer the samples is stronger, like a reciprocal. With Gaussian z, y
is log-normal, so its moments have closed forms.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal, NamedTuple, Self

import numpy as np

from ctrs._core.validation import Array

type TransformName = Literal["none", "log", "shifted log"]
type TransformOption = Literal["auto", "none", "log"]
type _Strength = Literal["none", "mild", "log", "strong"]

_SMALL_SAMPLE_COUNT = 3  # Up to this sample count, the sample std is unreliable.
# Maximum noise std, in output stds. It gives a sample zero weight, and its square is finite.
_MAX_NOISE_STD = 1e15
# Upper bound on the log distance to the pole; slightly above the log of the largest allowed y.
_MAX_LOG = 240.0
_MAX_LOG_VARIANCE = 50.0
_MAX_LATENT_MAGNITUDE = 1e120  # Keeps z² finite for an outlier among subnormal values.
# Above this variance of log y, an extrapolated tail would dominate the log-normal mean. The limit
# is lower for a calibrated model, whose variance includes safety margins.
_MAX_MEAN_LOG_VARIANCE, _MAX_CALIBRATED_MEAN_LOG_VARIANCE = 0.15, 0.05
_MIN_SAMPLES = 6  # Minimum sample count of the largest level for transform selection.
_MIN_RANGE_RATIO = 1.5  # Below this max/min ratio, the logarithm is nearly linear.
_LOG_RANGE_RATIO = 1e4  # Above this max/min ratio, transforms weaker than log are penalised.
_MILD_POLE_FACTOR = 0.5  # Distance of the pole from 0, relative to the median of y.
_STRONG_POLE_FACTOR = 0.7  # The pole, as a fraction of the smallest y.
_PENALTY = 4.0  # Log prior odds against a transform, for each property that makes it implausible.


class Transform(NamedTuple):
    """`centre + scale * z` is y if `sign` is 0, and otherwise sign · log(sign · (y − pole))."""

    centre: float
    scale: float
    sign: int = 0  # 1 if the samples are above the pole, −1 if below.
    pole: float = 0.0
    is_calibrated: bool = False

    @classmethod
    def fit_standardisation(
        cls, y: Array, lower_transform: Transform | None, sign: int = 0, pole: float = 0.0
    ) -> Self:
        """Return the transform that gives `y` zero mean and unit standard deviation."""
        # Sorted, so that rounding does not depend on the order of the rows.
        u = cls(0, 1, sign, pole).transform_outputs(np.sort(y))
        width, lower_scale = (
            u[-1] - u[0],
            lower_transform.scale if lower_transform and lower_transform.sign == sign else None,
        )
        if width == 0:
            return cls(u[0], lower_scale or abs(u[0]) or 1.0, sign, pole)
        scale = width * np.std((u - u[0]) / width, ddof=1)
        if lower_scale and len(u) <= _SMALL_SAMPLE_COUNT:
            scale = np.clip(lower_scale, scale, 30 * scale)
        return cls(float(u.mean()), float(scale) or float(width), sign, pole)

    @property
    def name(self) -> TransformName:
        return "none" if not self.sign else "shifted log" if self.pole else "log"

    @property
    def has_estimated_bound(self) -> bool:
        """Whether the pole lies between 0 and the samples, where y may actually have values."""
        return self.sign * self.pole > 0

    @property
    def relative_curvature(self) -> float:
        """The ratio y″ / y′ of the derivatives of y with respect to z."""
        return self.sign * self.scale

    @property
    def _max_mean_log_variance(self) -> float:
        return _MAX_CALIBRATED_MEAN_LOG_VARIANCE if self.is_calibrated else _MAX_MEAN_LOG_VARIANCE

    def is_in_domain(self, y: Array) -> bool:
        return not self.sign or bool((self.sign * (y - self.pole) > 0).all())

    def check_domain(self, y: Array) -> None:
        if not self.is_in_domain(y):
            raise ValueError('output_transform="log" requires all values of y to be positive')

    def transform_outputs(self, y: Array) -> Array:
        if self.sign:
            y = self.sign * np.log(np.maximum(self.sign * (y - self.pole), 5e-324))
        bound = _MAX_LATENT_MAGNITUDE * self.scale
        return np.clip(y - self.centre, -bound, bound) / self.scale

    def transform_variance(self, variance: Array, y: Array) -> Array:
        """Convert the noise `variance` of `y` to that of z, to first order."""
        std = np.sqrt(variance)
        if self.sign:
            distance = np.maximum(self.sign * (y - self.pole), 5e-324)
            std = np.minimum(std, _MAX_NOISE_STD * distance) / distance
        return np.square(np.minimum(std, _MAX_NOISE_STD * self.scale) / self.scale)

    def compute_log_jacobian(self, y: Array) -> float:
        """Return the sum of log dz/dy."""
        log_distance_sum = np.log(self.sign * (y - self.pole)).sum() if self.sign else 0.0
        return float(-log_distance_sum - len(y) * np.log(self.scale))

    def inverse_transform(self, z: Array) -> Array:
        if not self.sign:
            return self.centre + self.scale * z
        return self.pole + self.sign * self._compute_pole_distance(z)

    def compute_slope(self, z: Array) -> Array:
        """Return dy/dz."""
        return self.scale * (self._compute_pole_distance(z) if self.sign else np.ones_like(z))

    def compute_effective_mean(self, mean: Array, variance: Array) -> Array:
        """Return the z at which y and dy/dz equal their means, for Gaussian z."""
        if not self.sign:
            return mean
        return (
            mean
            + np.minimum(self.relative_curvature**2 * variance, self._max_mean_log_variance)
            / 2
            / self.relative_curvature
        )

    def correct_noise_bias(self, mean: Array, noise: float) -> Array:
        """Correct the mean of z for noise, which is zero-mean in y but biases log y downwards."""
        return (
            mean + min(self.relative_curvature**2 * noise, 2) / 2 / self.relative_curvature
            if self.sign
            else mean
        )

    def compute_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of y."""
        z = self.compute_effective_mean(mean, variance)
        return self.inverse_transform(z), self.compute_slope(z) * np.sqrt(
            compute_lognormal_covariance(variance, self.relative_curvature**2)
        )

    def compute_moment_gradients(
        self, mean: Array, variance: Array, mean_gradient: Array, variance_gradient: Array
    ) -> tuple[Array, Array]:
        """Return the gradients of `compute_moments` from those of z, each (points, inputs)."""
        log_variance = self.relative_curvature**2 * variance[:, None]
        z_gradient = (
            mean_gradient
            + (log_variance < self._max_mean_log_variance)
            * self.relative_curvature
            / 2
            * variance_gradient
        )
        slope = self.compute_slope(self.compute_effective_mean(mean, variance))[:, None]
        root = np.sqrt(compute_lognormal_covariance(variance, self.relative_curvature**2))[:, None]
        growth = np.exp(np.minimum(log_variance, _MAX_LOG_VARIANCE))
        root_gradient = growth * variance_gradient / np.where(root > 0, 2 * root, np.inf)
        return slope * z_gradient, slope * (
            self.relative_curvature * root * z_gradient + root_gradient
        )

    def _compute_pole_distance(self, z: Array) -> Array:
        return np.exp(np.minimum(self.sign * (self.centre + self.scale * z), _MAX_LOG))


IDENTITY, LOGARITHM = Transform(0.0, 1.0), Transform(0.0, 1.0, sign=1)


def select_transforms(
    outputs: Sequence[Array],
    option: TransformOption,
    compute_cost: Callable[[list[Transform]], float],
) -> list[Transform]:
    """Select one transform strength for the `outputs` of all levels, to keep a linear link linear.

    `compute_cost` returns the negative log density of the outputs, in their original units.
    """
    if option == "log":
        LOGARITHM.check_domain(np.concatenate(outputs))
        return _create_transforms(outputs, 1, "log")
    sign = _get_sign(outputs[-1])
    eligible = [np.abs(y) for y in outputs if sign and _get_sign(y) == sign]
    min_ratio = min((y.min() / y.max() for y in eligible), default=1)
    has_enough_samples = any(len(y) >= _MIN_SAMPLES for y in eligible)
    if option == "none" or not has_enough_samples or min_ratio * _MIN_RANGE_RATIO > 1:
        return _create_transforms(outputs, sign, "none")

    @cache
    def compute_total_cost(strength: _Strength) -> float:
        is_too_weak = strength in ("none", "mild") and 0 < min_ratio < 1 / _LOG_RANGE_RATIO
        # Transforming only some levels makes the link nonlinear.
        is_partial = strength != "none" and len(eligible) < len(outputs)
        penalty_count = is_too_weak + 2 * is_partial + (strength == "strong")
        return compute_cost(_create_transforms(outputs, sign, strength)) + _PENALTY * penalty_count

    candidates: list[_Strength] = ["none", "mild"]
    if min_ratio > 0 and compute_total_cost("mild") < compute_total_cost("none") + 1:
        candidates.append("log")
        if compute_total_cost("log") < compute_total_cost("mild"):
            candidates.append("strong")
    return _create_transforms(outputs, sign, min(candidates, key=compute_total_cost))


def _get_sign(y: Array) -> int:
    """Return 1 if all y ≥ 0, −1 if all y ≤ 0, and 0 if signs are mixed or the median is 0."""
    sign = int(np.sign(np.median(y)))
    return sign if (sign * y >= 0).all() else 0


def _create_transforms(outputs: Sequence[Array], sign: int, strength: _Strength) -> list[Transform]:
    eligible = [y for y in outputs if _get_sign(y) == sign]
    transforms: list[Transform] = []
    for y in outputs:
        lower_transform = transforms[-1] if transforms else None
        if strength == "none" or _get_sign(y) != sign:
            transforms.append(Transform.fit_standardisation(y, lower_transform))
            continue
        median, pole = float(np.median(y)), 0.0
        if strength == "mild":
            pole = -_MILD_POLE_FACTOR * median
        elif strength == "strong":  # The largest level best estimates the lower bound of y.
            min_fraction = min(np.abs(other).min() / abs(np.median(other)) for other in eligible)
            pole = _STRONG_POLE_FACTOR * median * min_fraction
        transform = Transform.fit_standardisation(y, lower_transform, sign, pole)
        # For subnormal values, rounding can make the pole equal to a sample.
        transforms.append(
            transform
            if transform.is_in_domain(y)
            else Transform.fit_standardisation(y, lower_transform)
        )
    return transforms


def compute_lognormal_covariance(covariance: Array, curvature_product: float) -> Array:
    """Convert the covariance of two z to that of their y, divided by the mean slopes."""
    if not curvature_product:
        return covariance
    result = curvature_product * covariance
    np.expm1(np.minimum(result, _MAX_LOG_VARIANCE, out=result), out=result)
    result *= 1 / curvature_product
    return result
