"""Base class of `Kriging` and `Cokriging`, with the methods of a fitted model."""

from contextlib import nullcontext
from numbers import Integral
from typing import Literal, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ctrs._core import limits
from ctrs._core.threads import single_blas_thread
from ctrs._core.validation import Array, Columns, Sample
from ctrs.surrogates.base import Surrogate
from ctrs.surrogates.gp.data import Data
from ctrs.surrogates.gp.options import Options
from ctrs.surrogates.gp.outputs import Outputs
from ctrs.surrogates.gp.serialization import convert, v1, v3
from ctrs.surrogates.gp.structures import FormName, KernelName, LinkName
from ctrs.surrogates.outliers import Indices, OutlierUncertainty, warn_of_outliers
from ctrs.surrogates.samples import align_noise, check_table, find_columns
from ctrs.surrogates.serialization import State
from ctrs.surrogates.transforms import TransformName


class LeaveOneOut(NamedTuple):
    """Observed values and their leave-one-out predictions. `std` includes the noise."""

    observed: Array
    mean: Array
    std: Array

    @property
    def z_scores(self) -> Array:
        """Errors in standard deviations: about 95% should lie within ±1.96."""
        return (self.observed - self.mean) / self.std


class WeightedStructure(NamedTuple):
    """One of the covariance structures that a model averages. Weights sum to 1 at each level."""

    output: int
    level: int
    link: LinkName
    kernel: KernelName
    form: FormName
    borrowed: bool
    weight: float


class GaussianProcess(Surrogate):
    """Validates arguments and shapes results. Computation is delegated to `Outputs`."""

    _accepts_tables = True
    _data: Data
    _outputs: Outputs
    _outlier_uncertainties: list[OutlierUncertainty | None]  # One entry per level.

    def _predict(self, X: Array, level: int, return_std: bool) -> tuple[Array, Array]:
        X = self._data.inputs.transform_inputs(X)
        # Setting the thread limit would take a third of the time of a single point.
        with nullcontext() if self._outputs.is_point_query(X, level) else single_blas_thread:
            mean, std = self._outputs.compute_moments(X, level, return_std)
        if return_std and (uncertainty := self._outlier_uncertainties[level]):
            std = uncertainty.widen_std(X, std)
        return mean, std

    @single_blas_thread
    def _predict_quantiles(self, X: Array, z: Array, level: int, noisy: bool) -> Array:
        X, uncertainty = self._data.inputs.transform_inputs(X), self._outlier_uncertainties[level]
        if uncertainty is None:
            return self._outputs.compute_quantiles(X, z, level, noisy)
        quantiles = self._outputs.compute_quantiles(X, np.append(z, 0), level, noisy)
        return uncertainty.widen_quantiles(X, z, quantiles[:, :-1], quantiles[:, -1])

    @overload
    def predict_gradient(
        self, X: ArrayLike, return_std: Literal[False] = False, *, level: int | None = None
    ) -> Array: ...
    @overload
    def predict_gradient(
        self, X: ArrayLike, return_std: Literal[True], *, level: int | None = None
    ) -> tuple[Array, Array]: ...
    @single_blas_thread
    def predict_gradient(
        self, X: ArrayLike, return_std: bool = False, *, level: int | None = None
    ) -> Array | tuple[Array, Array]:
        """The gradients of what `predict` returns.

        Parameters
        ----------
        X, return_std, level
            As for `predict`.

        Returns
        -------
        mean_gradient : ndarray, (points, inputs) or (points, inputs, outputs)
            The inputs are in the fitted order. A category's gradient is 0.
        std_gradient : ndarray of the same shape, with `return_std`
        """
        points, target, inputs = self._check_points(X), self.resolve_level(level), self._data.inputs
        scaled = inputs.transform_inputs(points)
        mean_gradient, std_gradient = self._outputs.compute_gradients(scaled, target, return_std)
        if return_std and (uncertainty := self._outlier_uncertainties[target]):
            std = self._outputs.compute_moments(scaled, target, True)[1]
            std_gradient = uncertainty.widen_std_gradient(scaled, std, std_gradient)
        mean_gradient, std_gradient = (
            self._squeeze_output_axis(inputs.compute_pullback(points, gradient))
            for gradient in (mean_gradient, std_gradient)
        )
        return (mean_gradient, std_gradient) if return_std else mean_gradient

    @single_blas_thread
    def covariance(
        self,
        X: ArrayLike,
        other: ArrayLike | None = None,
        *,
        level: int | None = None,
        other_level: int | None = None,
    ) -> Array:
        """The posterior covariance of the noise-free output.

        Parameters
        ----------
        X, other : array or DataFrame
            The points of the rows and of the columns. `other` defaults to `X`.
        level, other_level : int, optional
            Their levels. `level` defaults to the highest fidelity, and `other_level` to `level`.

        Returns
        -------
        ndarray, (len(X), len(other)), with a last axis for several outputs
        """
        points, target = self._check_and_scale_points(X), self.resolve_level(level)
        others = points if other is None else self._check_and_scale_points(other, "other")
        other_target = target if other_level is None else self.resolve_level(other_level)
        limits.check_result_size(len(points) * len(others) * self._data.n_outputs, "the covariance")
        covariance = self._outputs.compute_covariance(points, target, others, other_target)
        if target == other_target and (uncertainty := self._outlier_uncertainties[target]):
            covariance += uncertainty.compute_covariance(points, others)
        return self._squeeze_output_axis(covariance)

    @single_blas_thread
    def sample(
        self,
        X: ArrayLike,
        n_samples: int = 1,
        *,
        level: int | None = None,
        seed: int | np.random.Generator | None = 0,
    ) -> Array:
        """Draw the noise-free output jointly at `X`, in O(points³).

        Parameters
        ----------
        X, level
            As for `predict`.
        n_samples : int
        seed : int, Generator or None

        Returns
        -------
        ndarray, (n_samples, points), with a last axis for several outputs
        """
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise ValueError(f"n_samples must be a positive integer; got {n_samples!r}")
        points, target = self._check_and_scale_points(X), self.resolve_level(level)
        limits.check_result_size(len(points) ** 2, "the covariance")
        entry_count = n_samples * len(points) * self._data.n_outputs
        limits.check_result_size(entry_count, "n_samples times the points")
        rng = np.random.default_rng(seed)
        draws = self._outputs.draw_samples(points, target, n_samples, rng)
        if uncertainty := self._outlier_uncertainties[target]:
            draws += uncertainty.draw_samples(points, n_samples, rng)
        return self._squeeze_output_axis(draws)

    @single_blas_thread
    def leave_one_out(self, *, level: int | None = None) -> LeaveOneOut:
        """Predict each sample of `level` from its other samples and the lower levels, in O(n³).

        The hyperparameters stay as fitted to all samples, which makes the errors too small. Unless
        `calibration` is "none", the errors and `std` are scaled up to correct for that.

        Parameters
        ----------
        level : int, optional

        Returns
        -------
        LeaveOneOut
            `observed`, `mean`, `std` and `z_scores`, each in the shape of the level's y.
        """
        target = self.resolve_level(level)
        observed = self.samples_[target].y
        mean, std = self._outputs.predict_leave_one_out(self._data.create_datasets(), target)
        return LeaveOneOut(
            observed.copy(), mean.reshape(observed.shape), std.reshape(observed.shape)
        )

    def add(
        self,
        X: ArrayLike,
        y: ArrayLike,
        noise: ArrayLike | None = None,
        *,
        level: int | None = None,
        retune: bool = False,
    ) -> Self:
        """Condition on more samples of `level`, at the cost of one factorisation per structure.

        An earlier `copy.copy` of the model is unaffected.

        Parameters
        ----------
        X, y, noise
            As for `Kriging.fit`. `noise` is needed if the level was fitted with it.
        level : int, optional
        retune : bool
            Whether to reoptimise the hyperparameters from their current values. They are also
            reoptimised if the samples are inconsistent with them. A new label, or a sample far
            outside the fitted scales, triggers a full refit.

        Returns
        -------
        The model itself.
        """
        target, data, options = self.resolve_level(level), self._data, self.validate_options()
        columns = find_columns([X], self.columns_) if self.columns_.categories else self.columns_
        assert columns is not None
        is_lower_fidelity = target < len(self.samples_) - 1
        new_sample, _ = check_table(
            X, y, columns, allow_1d=self._accepts_1d_inputs, allow_missing_inputs=is_lower_fidelity
        )
        noise = align_noise(noise, X, y, columns)
        extended_data, outputs = data.append_samples(target, new_sample, noise, columns), None
        with single_blas_thread:
            if columns == self.columns_:
                outputs = self._outputs.add_samples(extended_data, target, options, retune=retune)
            if outputs is None:
                extended_data = Data.from_samples(
                    extended_data.samples, extended_data.noises, columns
                )
                outputs = Outputs.fit(extended_data, options)
        if self._data is not data:
            raise RuntimeError("another thread modified the model during add")
        warn_of_outliers(outputs.outlier_indices, self._outputs.outlier_indices)
        return self._set_fitted_state(extended_data, outputs, columns)

    @property
    def structures_(self) -> list[WeightedStructure]:
        """The structures, by descending weight per level. `pandas.DataFrame` accepts the list."""
        check_is_fitted(self)
        return [
            WeightedStructure(output, level, s.link, s.kernel, s.form, s.transferred, member.weight)
            for output, emulator in enumerate(self._outputs.emulators)
            for level, members in enumerate(emulator.members)
            for member in sorted(members, key=lambda member: -member.weight)
            for s in [member.structure]
        ]

    @property
    def transform_(self) -> TransformName | list[TransformName]:
        """The highest-fidelity level's output transform; a list if there are several outputs."""
        check_is_fitted(self)
        names = [emulator.transforms[-1].name for emulator in self._outputs.emulators]
        if self._outputs.basis is not None:
            names = ["none"] * self._data.n_outputs
        return names if self.samples_[-1].y.ndim == 2 else names[0]

    @property
    def outliers_(self) -> list[Indices]:
        """Per level, the row indices of the outliers, which are excluded from the fit."""
        check_is_fitted(self)
        return self._outputs.outlier_indices

    @property
    def n_components_(self) -> int | None:
        """The size of the reduced basis, or None if each output has a separate emulator."""
        check_is_fitted(self)
        return None if self._outputs.basis is None else len(self._outputs.emulators)

    def _map_from_unit_cube(self, U: Array) -> Array:
        all_X = np.vstack([X for X, _ in self.samples_])
        return self._data.inputs.map_from_unit_cube(U).clip(
            np.nanmin(all_X, axis=0), np.nanmax(all_X, axis=0)
        )

    def _compute_length_scales(self) -> Array:
        """Return the length scales: (levels, inputs), with a last axis for several outputs."""
        check_is_fitted(self)
        inverse_length_scales = [
            self._outputs.compute_inverse_length_scales(level)
            for level in range(len(self.samples_))
        ]
        return self._squeeze_output_axis(
            np.array(
                [
                    self._data.inputs.compute_length_scales(scales)
                    for scales in inverse_length_scales
                ]
            )
        )

    def _compute_noise_variances(self) -> Array:
        return np.array(
            [self._outputs.compute_noise_variance(level) for level in range(len(self.samples_))]
        )

    def _get_known_noises(self) -> list[Array | None]:
        return self._data.noises

    def validate_options(self) -> Options:
        return Options.from_params(**self.get_params())

    def _fit(self, data: Data, columns: Columns, options: Options) -> Self:
        with single_blas_thread:
            outputs = Outputs.fit(data, options)
        warn_of_outliers(outputs.outlier_indices)
        return self._set_fitted_state(data, outputs, columns)

    def _get_fitted_state(self) -> State:
        return dict(convert.serialize_model(self._data, self._outputs))

    @single_blas_thread
    def _restore_fitted_state(
        self, samples: list[Sample], columns: Columns, fitted_state: State
    ) -> Self:
        return self._set_fitted_state(
            *convert.deserialize_model(samples, columns, fitted_state), columns
        )

    @classmethod
    def _upgrade(cls, state: State, version: int) -> State:
        if version == 1:
            return v1.upgrade_state(state["settings"], state["learnt"])
        return v3.upgrade_state(state)

    def _set_fitted_state(self, data: Data, outputs: Outputs, columns: Columns) -> Self:
        uncertainties = [
            _compute_outlier_uncertainty(data, outputs, level, rows)
            for level, rows in enumerate(outputs.outlier_indices)
        ]
        self._data, self._outputs, self._outlier_uncertainties = data, outputs, uncertainties
        return self._store_samples(data.samples, columns)

    def _check_and_scale_points(self, X: ArrayLike, name: str = "X") -> Array:
        points = self._check_points(X, name)
        return self._data.inputs.transform_inputs(points)


def _compute_outlier_uncertainty(
    data: Data, outputs: Outputs, level: int, rows: Indices
) -> OutlierUncertainty | None:
    if not (outputs.is_calibrated and len(rows)):
        return None
    X, y = data.samples[level]
    with single_blas_thread:
        return OutlierUncertainty.from_outliers(
            data.inputs.transform_inputs(X),
            y,
            rows,
            lambda points: outputs.compute_moments(points, level, False)[0],
        )
