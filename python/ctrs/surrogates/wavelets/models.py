"""The public wavelet models."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ctrs._core.validation import Array
from ctrs.surrogates.base import TableRegressorMixin
from ctrs.surrogates.samples import check_levels, check_sample
from ctrs.surrogates.wavelets.noise import Contrasts
from ctrs.surrogates.wavelets.regions import LevelComparison, Region, find_regions
from ctrs.surrogates.wavelets.surface import Surface
from ctrs.surrogates.wavelets.surrogate import PerOutput, WaveletSurrogate


class WaveletRegressor(TableRegressorMixin, WaveletSurrogate):
    """Regression on scattered points in one to three dimensions, for jumps, fronts and bursts.

    The basis is refined adaptively from coarse to fine, and the noise is estimated.
    Time and memory are about linear in the number of points.

    Parameters
    ----------
    basis : "auto", "bell", "spike", "haar", "db2", "db3" or "db4"
        "auto" tries bells, spikes and, on sparse or near-exact data, a piecewise fit and `Kriging`.
        They are weighted locally by leave-one-out error.
    false_alarm : float
        The probability that the refinement test requests finer atoms for pure-noise residuals.
    max_level : int or None
        The finest level allowed. Cells of level j are about 1 / 2ʲ of the inputs' range.
    output_transform : "none" or "log"
        Whether to model y or log y. Predictions are in the units of y either way.
    outliers : "auto" or "keep"
        "auto" excludes values far outside the range of the others, with a warning.

    Attributes
    ----------
    change_points_ : ndarray
        Sorted jump positions. Empty unless exactly one input varies.
    noise_ : float
        The estimated variance of the noise.
    outliers_ : list of ndarray
        Per level, the row indices of the outliers.
    rejections_ : int
        The number of spans that the refinement test rejected.

    Examples
    --------
    >>> x = np.linspace(0, 1, 101)
    >>> model = WaveletRegressor().fit(x[:, None], np.sin(5 * x) + (x > 0.404))
    >>> model.change_points_.round(3)
    array([0.405])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit `y`, (n,) or (n, outputs), at the points `X`, (n, inputs). Returns the model."""
        sample, columns = check_sample(X, y, multi_output=True)
        return self._fit([sample], columns)

    @property
    def noise_(self) -> float | Array:
        """The estimated variance of the noise."""
        return self._get_noise()[0]


class MultiFidelityWavelet(WaveletSurrogate):
    """A surrogate for shocks, kinks and bursts that uses lower-fidelity levels where they help.

    A lower level may smear and displace its fronts. It provides their shape, and the high-fidelity
    samples correct their position and sharpness.

    Parameters
    ----------
    basis, false_alarm, max_level, output_transform, outliers
        As for `WaveletRegressor`.

    Attributes
    ----------
    change_points_, outliers_, rejections_
        As for `WaveletRegressor`, for the highest-fidelity level.
    noise_ : ndarray
        The estimated variance of each level's noise.
    regions_ : list of Region
        With one input, where the two highest levels are the same, shifted or different.
    scale_ : float
        The factor applied to the lower level when computing `regions_`.

    Examples
    --------
    >>> x_low, x_high = np.linspace(0, 1, 60), np.linspace(0, 1, 12)
    >>> levels = [(x_low, np.tanh(15 * (x_low - 0.42))), (x_high, np.sign(x_high - 0.42))]
    >>> MultiFidelityWavelet().fit(levels).predict([0.39, 0.45]).round()
    array([-1.,  1.])
    """

    _accepts_1d_inputs = True

    def fit(self, levels: Iterable[tuple[ArrayLike, ArrayLike]]) -> Self:
        """Fit (X, y) pairs, lowest fidelity first. Designs need not nest. Returns the model."""
        return self._fit(*check_levels(levels, min_levels=1, multi_output=True))

    @property
    def noise_(self) -> Array:
        """The estimated variance of each level's noise."""
        return self._get_noise()

    @property
    def regions_(self) -> PerOutput[list[Region]]:
        """Regions that compare the two highest levels. Empty unless exactly one input varies."""
        return self._map_outputs(lambda surface: self._compare_levels(surface)[1])

    @property
    def scale_(self) -> PerOutput[float]:
        """The factor on the lower level in `regions_`; 1 unless another fits clearly better."""
        return self._map_outputs(lambda surface: self._compare_levels(surface)[0])

    def _compare_levels(self, high_fidelity: Surface) -> tuple[float, list[Region]]:
        low_fidelity = high_fidelity.lower_level
        if low_fidelity is None or high_fidelity.X.shape[1] > 1:
            return 1.0, []
        # Keep both levels' origins. The unit is the high-fidelity std, unless that would overflow.
        unit = max(high_fidelity.y_std, 1e-50 * (abs(low_fidelity.y_mean) + low_fidelity.y_std))
        mean, variance = low_fidelity.predict(high_fidelity.X, True)
        ratio = low_fidelity.y_std / unit
        comparison = LevelComparison(
            high_fidelity.X[:, 0],
            (high_fidelity.y_std * high_fidelity.y + high_fidelity.y_mean) / unit,
            ratio * mean + low_fidelity.y_mean / unit,
            (high_fidelity.y_std * high_fidelity.noise / unit) ** 2,
            ratio**2 * variance,
        )
        smooth = (
            comparison.low_fidelity
            - ratio * low_fidelity.evaluate_steps(high_fidelity.X) @ low_fidelity.step_heights
        )
        slope = Contrasts(high_fidelity.X).estimate_slope(comparison.high_fidelity, smooth)
        descending_order = np.argsort(-np.abs(low_fidelity.jumps.heights))
        scale, regions = find_regions(
            comparison, slope, low_fidelity.jumps.gaps[descending_order].mean(axis=1)
        )
        return scale, [
            Region(self._to_input_units(start), self._to_input_units(end), kind, shift * unit)
            for start, end, kind, shift in regions
        ]

    def _to_input_units(self, x: float) -> float:
        return float(self._input_scaler.inverse_transform_position(np.array(x)))
