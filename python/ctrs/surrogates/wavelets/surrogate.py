"""The base class of `WaveletRegressor` and `MultiFidelityWavelet`."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ctrs._core import limits
from ctrs._core.threads import single_blas_thread
from ctrs._core.validation import Array, Columns, Sample
from ctrs.surrogates.base import Surrogate
from ctrs.surrogates.outliers import (
    Indices,
    OutlierOption,
    OutlierUncertainty,
    find_gross_outliers,
    warn_of_outliers,
)
from ctrs.surrogates.serialization import State, ensure_valid_field, read_row_indices
from ctrs.surrogates.transforms import IDENTITY, LOGARITHM, Transform, TransformName
from ctrs.surrogates.wavelets import bases, state, state_v1
from ctrs.surrogates.wavelets.change_points import find_change_points
from ctrs.surrogates.wavelets.fitting import FitOptions, fit_surface
from ctrs.surrogates.wavelets.grid import MAX_LEVEL, IntArray
from ctrs.surrogates.wavelets.surface import Surface

type PerOutput[T] = T | list[T]  # A list if the model was fitted on a 2-D `y`.

# Maximum query distance, in multiples of the training range. It exceeds every atom's support, and
# its square does not overflow.
_MAX_DISTANCE = 1e6
_QUERY_BATCH_SIZE = 2**16


class Coefficients(NamedTuple):
    """The atoms of a fit, coarse to fine.

    Attributes
    ----------
    level : ndarray, (atoms,)
    position, width : ndarray, (atoms, inputs)
        The centre and the size of each atom's cell.
    value, std : ndarray, (atoms,)
        Each atom's height in the units of y, and its standard error.

    Examples
    --------
    >>> import ctrs
    >>> x = np.linspace(0, 1, 200)
    >>> ctrs.WaveletRegressor().fit(x[:, None], x > 0.3).coefficients().position.shape[1]
    1
    """

    level: IntArray
    position: Array
    width: Array
    value: Array
    std: Array


class InputScaler(NamedTuple):
    """Maps the non-constant inputs onto the unit cube."""

    low: Array
    width: Array
    varying: IntArray

    @classmethod
    def from_samples(cls, samples: list[Sample]) -> Self:
        X = np.vstack([sample.X for sample in samples])
        low, width = X.min(axis=0), np.ptp(X, axis=0)
        varying = np.flatnonzero(width) if width.any() else np.arange(len(low))
        return cls(low, np.where(width > 0, width, np.maximum(np.abs(low), 1)), varying)

    def transform_inputs(self, X: Array) -> Array:
        max_distance = _MAX_DISTANCE * self.width
        return (np.clip(X - self.low, -max_distance, max_distance) / self.width)[:, self.varying]

    def compute_extrapolation_variance(self, X: Array, X_train: Array) -> Array:
        """Return the variance, in [0, 1], from changing inputs that are constant in `X_train`."""
        constant_inputs = np.flatnonzero((X_train == X_train[0]).all(axis=0))
        # An input that is constant on all levels has no known scale, so any change counts as large.
        max_distance: Array = self.width[constant_inputs] * np.where(
            np.isin(constant_inputs, self.varying), 1, 1e-4
        )
        changes: Array = X[:, constant_inputs] - X_train[0, constant_inputs]
        distances: Array = np.abs(changes)
        steps = np.minimum(distances, max_distance) / max_distance
        return steps.max(axis=1, initial=0) ** 2

    def inverse_transform_position(self, x: Array) -> Array:
        """Map `x` from [0, 1] to the original units of the first non-constant input."""
        return self.low[self.varying[0]] + self.width[self.varying[0]] * x


class WaveletSurrogate(Surrogate):
    """Fits each output separately. With several, arrays gain a last axis; others become lists."""

    def __init__(
        self,
        basis: Literal["auto"] | bases.BasisName = "auto",
        false_alarm: float = 0.05,
        max_level: int | None = None,
        *,
        output_transform: Literal["none", "log"] = "none",
        outliers: OutlierOption = "auto",
    ) -> None:
        self.basis = basis
        self.false_alarm = false_alarm
        self.max_level = max_level
        self.output_transform = output_transform
        self.outliers = outliers

    def coefficients(self, *, level: int | None = None) -> PerOutput[Coefficients]:
        """Return the atoms of one fidelity level's first fit, which uses no lower level.

        Parameters
        ----------
        level : int, optional
            0 is the lowest fidelity. The default is the highest.

        Returns
        -------
        Coefficients, or a list of them with several outputs

        Examples
        --------
        >>> from ctrs import WaveletRegressor
        >>> x = np.linspace(0, 1, 200)
        >>> atoms = WaveletRegressor().fit(x[:, None], np.abs(x - 0.3)).coefficients()
        >>> atoms.position[-1].round(1)
        array([0.3])
        """
        return self._map_outputs(self._extract_coefficients, level)

    @property
    def change_points_(self) -> PerOutput[Array]:
        """Sorted jump positions of the highest level. Empty unless exactly one input varies."""
        return self._map_outputs(
            lambda surface: self._input_scaler.inverse_transform_position(
                find_change_points(surface)
            )
        )

    @property
    def rejections_(self) -> PerOutput[int]:
        """The number of spans that the refinement test rejected on the highest level."""
        return self._map_outputs(lambda surface: surface.rejections)

    @property
    def outliers_(self) -> list[Indices]:
        """Per level, the row indices of the outliers, which are excluded from the fit."""
        check_is_fitted(self)
        return [np.unique(np.concatenate(level)) for level in self._outlier_indices]

    @property
    def transform_(self) -> PerOutput[TransformName]:
        """The output transform."""
        return self._map_outputs(lambda _: self._transform.name)

    def _predict(self, X: Array, level: int, return_std: bool) -> tuple[Array, Array]:
        mean, std = self._predict_latent(X, level, return_std or bool(self._transform.sign))
        if self._transform.sign:
            mean, std = self._transform.compute_moments(mean, std**2)
        if return_std and (uncertainty := self._outlier_uncertainties[level]):
            std = uncertainty.widen_std(self._input_scaler.transform_inputs(X), std)
        return mean, std

    def _predict_quantiles(self, X: Array, z: Array, level: int, noisy: bool) -> Array:
        mean, std = self._predict_latent(X, level, True)
        if noisy:
            std = np.hypot(std, [s.y_std * s.noise for s in self._surfaces[level]])
        quantiles = self._transform.inverse_transform(mean[:, None] + std[:, None] * z[:, None])
        if (uncertainty := self._outlier_uncertainties[level]) is None:
            return quantiles
        X, median = self._input_scaler.transform_inputs(X), self._transform.inverse_transform(mean)
        return uncertainty.widen_quantiles(X, z, quantiles, median)

    def _predict_latent(self, X: Array, level: int, return_std: bool) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the transformed output."""
        extra_variance = (
            self._input_scaler.compute_extrapolation_variance(X, self.samples_[level].X)
            if return_std
            else np.zeros(len(X))
        )
        X, surfaces = self._input_scaler.transform_inputs(X), self._surfaces[level]
        mean, std = np.empty((2, len(X), len(surfaces)))
        for start in range(0, len(X), _QUERY_BATCH_SIZE):
            rows = slice(start, start + _QUERY_BATCH_SIZE)
            for output, surface in enumerate(surfaces):
                values, variance = surface.predict(X[rows], return_std)
                mean[rows, output] = surface.y_mean + surface.y_std * values
                std[rows, output] = surface.y_std * np.sqrt(variance + extra_variance[rows])
        return mean, std

    def _get_fitted_state(self) -> State:
        return {
            "surfaces": [
                [state.serialize_surface(surface) for surface in level] for level in self._surfaces
            ],
            "outliers": self._outlier_indices,
            "log": bool(self._transform.sign),
        }

    def _restore_fitted_state(
        self, samples: list[Sample], columns: Columns, fitted_state: State
    ) -> Self:
        _check_sizes(samples)
        counts = [len(level) for level in fitted_state["surfaces"]]
        ensure_valid_field(counts == [samples[0].y[0].size] * len(samples), "surfaces")
        surface_states = (surface for level in fitted_state["surfaces"] for surface in level)
        outlier_indices = [
            [read_row_indices(rows, "outliers", len(sample.y)) for rows in level]
            for level, sample in zip(fitted_state["outliers"], samples, strict=True)
        ]
        ensure_valid_field(list(map(len, outlier_indices)) == counts, "outliers")
        return self._build_surfaces(
            samples,
            columns,
            LOGARITHM if fitted_state["log"] else IDENTITY,
            outlier_indices,
            lambda *data: state.deserialize_surface(next(surface_states), *data),
        )

    @classmethod
    def _upgrade(cls, old: Any, version: int) -> State:
        return state_v1.upgrade_state(old) if version == 1 else state.upgrade_version_2(old)

    def _fit(self, samples: list[Sample], columns: Columns) -> Self:
        options = self.validate_options()
        _check_sizes(samples)
        surface_options = (
            options._replace(is_highest_level=s is samples[-1])
            for s in samples
            for _ in s.y[0].flat
        )
        if self.outliers == "auto":
            outlier_indices = _find_outliers(samples)
        else:
            outlier_indices = [[np.zeros(0, np.intp)] * sample.y[0].size for sample in samples]
        warn_of_outliers([np.unique(np.concatenate(level)) for level in outlier_indices])
        return self._build_surfaces(
            samples,
            columns,
            LOGARITHM if self.output_transform == "log" else IDENTITY,
            outlier_indices,
            lambda X, y, lower_surface: fit_surface(X, y, lower_surface, next(surface_options)),
        )

    @single_blas_thread
    def _build_surfaces(
        self,
        samples: list[Sample],
        columns: Columns,
        transform: Transform,
        outlier_indices: list[list[Indices]],
        create_surface: Callable[[Array, Array, Surface | None], Surface],
    ) -> Self:
        """Store the result of `create_surface` for each level, and within it for each output."""
        scaler = InputScaler.from_samples(samples)
        surfaces: list[list[Surface]] = []
        uncertainties: list[OutlierUncertainty | None] = []
        for (X, y), level_outliers in zip(samples, outlier_indices, strict=True):
            X = scaler.transform_inputs(X)
            lower_surfaces = surfaces[-1] if surfaces else [None] * y[0].size
            surfaces.append([])
            for values, rows, lower_surface in zip(
                y.reshape(len(y), -1).T, level_outliers, lower_surfaces, strict=True
            ):
                inliers = np.delete(values, rows)
                transform.check_domain(inliers)
                z = transform.transform_outputs(inliers)
                surfaces[-1].append(create_surface(np.delete(X, rows, axis=0), z, lower_surface))
            predict_median = partial(_predict_medians, surfaces[-1], transform)
            rows = np.unique(np.concatenate(level_outliers))
            uncertainties.append(OutlierUncertainty.from_outliers(X, y, rows, predict_median))
        self._input_scaler, self._surfaces, self._transform = scaler, surfaces, transform
        self._outlier_indices, self._outlier_uncertainties = outlier_indices, uncertainties
        return self._store_samples(samples, columns)

    def validate_options(self) -> FitOptions:
        names = ("auto", *bases.BASIS_NAMES)
        if self.basis not in names:
            raise ValueError(f"basis must be one of {', '.join(names)}; got {self.basis!r}")
        if self.output_transform not in ("none", "log"):
            raise ValueError(f"output_transform must be none or log; got {self.output_transform!r}")
        if self.outliers not in ("auto", "keep"):
            raise ValueError(f"outliers must be auto or keep; got {self.outliers!r}")
        if not isinstance(self.false_alarm, Real) or not 0 < self.false_alarm < 1:
            raise ValueError(f"false_alarm must be between 0 and 1; got {self.false_alarm!r}")
        max_level = MAX_LEVEL if self.max_level is None else self.max_level
        if not isinstance(max_level, Integral) or not 0 <= max_level <= MAX_LEVEL:
            raise ValueError(
                f"max_level must be None or an integer from 0 to {MAX_LEVEL}; got {max_level!r}"
            )
        return FitOptions(self.basis, float(self.false_alarm), int(max_level))

    def _extract_coefficients(self, surface: Surface) -> Coefficients:
        expansion, scaler = surface.members[0].expansion, self._input_scaler
        atoms = slice(expansion.dictionary.first_atom, None)
        position, width = np.zeros((2, len(expansion.dictionary.keys), len(scaler.low)))
        position[:, scaler.varying] = expansion.dictionary.centres[atoms]
        width[:, scaler.varying] = expansion.dictionary.widths[atoms, None]
        variances: Array = expansion.posterior.variance[atoms].clip(min=0)
        stds: Array = np.sqrt(variances)
        return Coefficients(
            expansion.dictionary.levels.copy(),
            scaler.low + scaler.width * position,
            scaler.width * width,
            surface.y_std * expansion.posterior.mean[atoms],
            surface.y_std * stds,
        )

    def _compute_noise_variances(self) -> Array:
        def compute_variance(surface: Surface) -> float:
            slopes = self._transform.compute_slope(surface.y_mean + surface.y_std * surface.y)
            return float((surface.y_std * surface.noise) ** 2 * np.mean(slopes**2))

        return np.array([list(map(compute_variance, level)) for level in self._surfaces])

    def _map_outputs[T](
        self, function: Callable[[Surface], T], level: int | None = None
    ) -> PerOutput[T]:
        index = self.resolve_level(level)
        results = [function(surface) for surface in self._surfaces[index]]
        return results if self.samples_[-1].y.ndim == 2 else results[0]


def _find_outliers(samples: list[Sample]) -> list[list[Indices]]:
    """Return the outlier rows per level and output. A residual test would flag real spikes."""
    scaler = InputScaler.from_samples(samples)
    levels = [(scaler.transform_inputs(X), y.reshape(len(y), -1)) for X, y in samples]
    per_output = [
        find_gross_outliers([Sample(X, y[:, output]) for X, y in levels])
        for output in range(samples[0].y[0].size)
    ]
    return [list(level) for level in zip(*per_output, strict=True)]


def _predict_medians(surfaces: list[Surface], transform: Transform, X: Array) -> Array:
    means = [surface.y_mean + surface.y_std * surface.predict(X, False)[0] for surface in surfaces]
    return transform.inverse_transform(np.column_stack(means))


def _check_sizes(samples: list[Sample]) -> None:
    dimensions = samples[0].X.shape[1]
    if dimensions > limits.WAVELET_MAX_INPUTS:
        raise ValueError(
            f"X has {dimensions} features, but wavelets work in at most "
            f"{limits.WAVELET_MAX_INPUTS} dimensions: use ctrs.Kriging, or ctrs.Cokriging for "
            "several fidelity levels"
        )
    limits.check_sizes(
        "wavelets",
        ("levels", len(samples), limits.MAX_LEVELS),
        ("outputs in y", samples[0].y[0].size, limits.WAVELET_MAX_OUTPUTS),
        ("values in y", sum(sample.y.size for sample in samples), limits.WAVELET_MAX_VALUES),
    )
