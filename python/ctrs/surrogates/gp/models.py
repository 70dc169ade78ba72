"""The public `Kriging` and `Cokriging` estimators."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ctrs._core.validation import Array, check_numbers
from ctrs.surrogates.base import TableRegressorMixin
from ctrs.surrogates.gp.data import Data, check_noise
from ctrs.surrogates.gp.options import BasisOption, CalibrationOption, KernelOption, LinkOption
from ctrs.surrogates.gp.structures import LINKS, LinkName
from ctrs.surrogates.gp.surrogate import GaussianProcess
from ctrs.surrogates.outliers import OutlierOption
from ctrs.surrogates.samples import align_noise, check_levels, check_sample, find_columns
from ctrs.surrogates.transforms import TransformOption


class Kriging(TableRegressorMixin, GaussianProcess):
    """Gaussian-process regression with a length scale per input, automatic scaling and tuning.

    Parameters
    ----------
    kernel : str
        "gaussian", "matern52", "matern32", "rational_quadratic" or "near_gaussian" for that kernel
        alone. "auto" averages several, also on warped or fewer inputs, weighted by their fit.
    output_transform : "auto", "none" or "log"
        "auto" applies a log transform to a single-signed output if the data favour it. Results
        are always in the units of y.
    outliers : "auto" or "keep"
        "auto" excludes outliers from the fit, with a warning.
    basis : "auto", "none" or "principal"
        Whether to reduce many outputs, such as a curve or a field, to principal components.
    calibration : "auto" or "none"
        "auto" adds the uncertainty that a small or structured design cannot resolve, and corrects
        the optimism of `leave_one_out`. "none" is faster, and its intervals can be too narrow.

    Attributes
    ----------
    noise_ : float
        The variance of the noise.
    length_scales_ : ndarray, (inputs,)
        In the units of the inputs; infinite for an inactive input.
    transform_ : str
    outliers_ : list of ndarray
        Row indices of the outliers, in a list with one entry.
    n_components_, structures_, levels_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> X = np.linspace(0, 3, 12)[:, None]
    >>> Kriging().fit(X, np.sin(X[:, 0])).predict([[1.0]]).round(4)
    array([0.8415])
    """

    def __init__(
        self,
        kernel: KernelOption = "auto",
        *,
        output_transform: TransformOption = "auto",
        outliers: OutlierOption = "auto",
        basis: BasisOption = "auto",
        calibration: CalibrationOption = "auto",
    ) -> None:
        self.kernel = kernel
        self.output_transform = output_transform
        self.outliers = outliers
        self.basis = basis
        self.calibration = calibration

    def fit(self, X: ArrayLike, y: ArrayLike, noise: ArrayLike | None = None) -> Self:
        """Fit to n samples, in O(n³) time up to 5,000 and in linear time from 50,000.

        Parameters
        ----------
        X : array or DataFrame, (n, inputs)
            Columns may hold text or categories.
        y : array, (n,) or (n, outputs)
        noise : float or array, optional
            The known variance, as a scalar or one value per sample. Estimated by default.

        Returns
        -------
        The model itself.
        """
        options = self.validate_options()
        sample, columns = check_sample(X, y, find_columns([X]), multi_output=True)
        variances = check_noise(align_noise(noise, X, y, columns), sample.y, "noise")
        return self._fit(Data.from_samples([sample], [variances], columns), columns, options)

    @property
    def noise_(self) -> Array:
        """The noise variance: the estimate, or the mean of the known variances."""
        return self._get_noise()[0]

    @property
    def length_scales_(self) -> Array:
        """Per input, the distance over which the output changes by its standard deviation."""
        return self._compute_length_scales()[0]


class Link(NamedTuple):
    """A level's mean at given values of its source level, and the derivative by those values."""

    mean: Array
    slope: Array


class Cokriging(GaussianProcess):
    """Multi-fidelity kriging. The levels' designs need not be nested.

    After Zertuche, Helbert and Antoniadis (2013).

    Parameters
    ----------
    link : str
        With "linear", a level is r times the level below plus an independent process. With
        "local_polynomial", it is a smooth function of the level below plus such a process. "auto"
        averages these, "varying_slope", "quadratic" and "none", weighted by their fit.
    kernel : str
        As for `Kriging`.
    output_transform : "auto", "none" or "log"
        "auto" applies a log transform to a single-signed output if the data favour it. Results
        are always in the units of y.
    outliers : "auto" or "keep"
        "auto" excludes outliers from the fit, with a warning.
    basis : "auto", "none" or "principal"
        Whether to reduce many outputs, such as a curve or a field, to principal components.
    calibration : "auto" or "none"
        "auto" adds the uncertainty that a small or structured design cannot resolve, and corrects
        the optimism of `leave_one_out`. "none" is faster, and its intervals can be too narrow.

    Attributes
    ----------
    noise_ : ndarray, (levels,)
    length_scales_ : ndarray, (levels, inputs)
    link_weights_ : dict
    transform_ : str
    outliers_ : list of ndarray
        Per level, the row indices of the outliers.
    n_components_, structures_, levels_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> x_low, x_high = np.linspace(0, 1, 20), np.array([0.05, 0.3, 0.5, 0.7, 0.95])
    >>> levels = [(x_low, np.sin(9 * x_low)), (x_high, 2 * np.sin(9 * x_high) + x_high)]
    >>> Cokriging().fit(levels).predict([0.2]).round(2)
    array([2.15])
    """

    _accepts_1d_inputs = True

    def __init__(
        self,
        link: LinkOption = "auto",
        kernel: KernelOption = "auto",
        *,
        output_transform: TransformOption = "auto",
        outliers: OutlierOption = "auto",
        basis: BasisOption = "auto",
        calibration: CalibrationOption = "auto",
    ) -> None:
        self.link = link
        self.kernel = kernel
        self.output_transform = output_transform
        self.outliers = outliers
        self.basis = basis
        self.calibration = calibration

    def fit(
        self,
        levels: Iterable[tuple[ArrayLike, ArrayLike]],
        noise: Sequence[ArrayLike | None] | None = None,
    ) -> Self:
        """Fit to one (X, y) pair per level, lowest fidelity first.

        Parameters
        ----------
        levels : list of (X, y)
            Each as for `Kriging.fit`. A lower-fidelity DataFrame may omit columns.
        noise : list, optional
            An entry per level: known variances as for `Kriging`, or None to estimate them.

        Returns
        -------
        The model itself.
        """
        options = self.validate_options()
        levels = list(levels) if isinstance(levels, Iterator) else levels
        samples, columns = check_levels(levels, min_levels=1, multi_output=True, tables=True)
        noises = [None] * len(samples) if noise is None else noise
        if not isinstance(noises, list | tuple) or len(noises) != len(samples):
            raise ValueError(
                f"noise must be a list with an entry for each of {len(samples)} levels"
            )
        variances = [
            check_noise(
                align_noise(noises[index], X, y, columns), samples[index].y, f"noise[{index}]"
            )
            for index, (X, y) in enumerate(levels)
        ]
        return self._fit(Data.from_samples(samples, variances, columns), columns, options)

    def predict_link(self, cheaper: ArrayLike, *, level: int | None = None) -> Link:
        """Evaluate the fitted link of `level` at the values `cheaper` of its source level.

        Terms that depend on x are averaged over the samples. The slope of a linear link is r.

        Parameters
        ----------
        cheaper : array, (values,)
        level : int, optional

        Returns
        -------
        Link
            `mean` and `slope`, each (values,), with a last axis for several outputs.
        """
        target = self.resolve_level(level)
        if target == 0:
            raise ValueError("level 0 has no link, as it has the lowest fidelity")
        values = check_numbers(cheaper, "cheaper")
        if values.ndim != 1:
            raise ValueError(f"cheaper must have shape (values,); got {values.shape}")
        if self._outputs.basis is not None:
            raise ValueError('predict_link is unavailable with a reduced basis; use basis="none"')
        links = np.stack(
            [emulator.predict_link(target, values) for emulator in self._outputs.emulators], axis=-1
        )
        return Link(*self._squeeze_output_axis(links))

    def get_source_level(self, level: int | None = None) -> int:
        """Return the level that the first output's link at `level` reads, or −1 for level 0."""
        target = self.resolve_level(level)
        return self._outputs.emulators[0].stages[target].level.source

    @property
    def link_weights_(self) -> dict[LinkName, float]:
        """The weight of each link at the highest-fidelity level, averaged over the outputs."""
        highest_level, weights = self.resolve_level(None), dict.fromkeys(LINKS, 0.0)
        for structure in self.structures_:
            if structure.level == highest_level:
                weights[structure.link] += structure.weight / len(self._outputs.emulators)
        return weights

    @property
    def noise_(self) -> Array:
        """Per level, the noise variance: the estimate, or the mean of the known variances."""
        return self._get_noise()

    @property
    def length_scales_(self) -> Array:
        """As for `Kriging`, per level: (levels, inputs)."""
        return self._compute_length_scales()
