"""Base class of all surrogates: training data, query validation, result shapes and saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from ctrs._core.categories import decode_categories
from ctrs._core.validation import Array, Columns, Sample, check_level, check_probabilities
from ctrs.io.alignment import align_rows, extract_array
from ctrs.surrogates import serialization
from ctrs.surrogates.names import Selector, resolve_index
from ctrs.surrogates.samples import check_points, extract_outputs
from ctrs.surrogates.serialization import State


class OutputSelection(NamedTuple):
    """The outputs that a result reports."""

    indices: list[int]
    names: tuple[str, ...] | None
    has_output_axis: bool

    def squeeze_outputs(self, values: NDArray[Any]) -> Any:
        """Drop the last axis of `values` for a single output, which may leave a Python scalar."""
        if self.has_output_axis:
            return values
        return values[..., 0] if values.ndim > 1 else values.item()


class ScoreMixin:
    """A `score` that matches frames as `fit` does."""

    predict: Callable[..., Any]
    columns_: Columns

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination of the predictions, averaged over the outputs.

        Parameters
        ----------
        X, y
            Samples of the highest-fidelity level.
        sample_weight : array, (points,), optional
        """
        check_is_fitted(self)
        y = align_rows(y, "y", X=X)
        weights = extract_array(align_rows(sample_weight, "sample_weight", X=X, y=y))
        observed = extract_outputs(y, self.columns_, "y")
        return float(r2_score(observed, self.predict(X), sample_weight=weights))


class TableRegressorMixin(ScoreMixin, MultiOutputMixin, RegressorMixin):
    """scikit-learn's regressor interface, for the models that have one level."""


class Surrogate(ScoreMixin, BaseEstimator, ABC):
    """A model of a simulator at one or more levels of fidelity.

    Subclasses implement the abstract methods. Their arrays always have a last axis of outputs,
    which is dropped here if the model was fitted on a one-dimensional y.
    """

    _accepts_1d_inputs = False  # Whether a one-dimensional X is accepted as a single input.
    _accepts_tables = False  # Whether inputs may be categorical, or absent from a lower level.
    samples_: list[Sample]  # Set by `_store_samples`. Its presence marks the model as fitted.
    columns_: Columns

    @overload
    def predict(
        self, X: ArrayLike, return_std: Literal[False] = False, *, level: int | None = None
    ) -> Array: ...
    @overload
    def predict(
        self, X: ArrayLike, return_std: Literal[True], *, level: int | None = None
    ) -> tuple[Array, Array]: ...
    def predict(
        self, X: ArrayLike, return_std: bool = False, *, level: int | None = None
    ) -> Array | tuple[Array, Array]:
        """Predict the noise-free output. Memory does not grow with `X`.

        Parameters
        ----------
        X : array or DataFrame, (points, inputs)
        return_std : bool
            Whether to return the standard deviation too.
        level : int, optional
            Fidelity level, from 0 (the lowest). The default is the highest.

        Returns
        -------
        mean : ndarray, (points,) or (points, outputs)
        std : ndarray of the same shape, with `return_std`
        """
        mean, std = self._predict(self._check_points(X), self.resolve_level(level), return_std)
        return (
            (self._squeeze_output_axis(mean), self._squeeze_output_axis(std))
            if return_std
            else self._squeeze_output_axis(mean)
        )

    def quantiles(
        self,
        X: ArrayLike,
        q: ArrayLike = (0.025, 0.975),
        *,
        level: int | None = None,
        noisy: bool = False,
    ) -> Array:
        """Predict quantiles of the output. They are skewed if the output is transformed.

        Parameters
        ----------
        X : array or DataFrame, (points, inputs)
        q : sequence of float
            Probabilities between 0 and 1. The default gives a 95% prediction interval.
        level : int, optional
            Fidelity level, from 0 (the lowest). The default is the highest.
        noisy : bool
            If true, return the quantiles of a new observation, including noise.

        Returns
        -------
        ndarray, (points, len(q)) or (points, len(q), outputs)

        Examples
        --------
        >>> import ctrs
        >>> x = np.linspace(0, 3, 20)[:, None]
        >>> ctrs.Kriging().fit(x, np.sin(x[:, 0])).quantiles([[1.0]]).round(3)
        array([[0.841, 0.841]])
        """
        z = ndtri(check_probabilities(q))
        return self._squeeze_output_axis(
            self._predict_quantiles(self._check_points(X), z, self.resolve_level(level), noisy)
        )

    @property
    def levels_(self) -> list[Sample]:
        """The samples of each level as (X, y), lowest fidelity first."""
        check_is_fitted(self)
        return [
            Sample(decode_categories(X, self.columns_.categories), y.copy())
            for X, y in self.samples_
        ]

    @property
    def output_count_(self) -> int:
        """The number of outputs."""
        check_is_fitted(self)
        return int(self.samples_[-1].y[0].size)

    @property
    def output_names_(self) -> tuple[str, ...] | None:
        """The column names of y, or its name if it was a Series. None if it had neither."""
        check_is_fitted(self)
        return self.columns_.output_names

    def resolve_output(self, output: Selector, parameter_name: str = "output") -> int:
        """Return the index of the output that has the index or name `output`."""
        return resolve_index(output, self.output_names_, self.output_count_, parameter_name)

    def select_outputs(self, output: Selector | None) -> OutputSelection:
        """Select one output by index or name, or all of them if `output` is None."""
        names = self.output_names_
        if output is None:
            indices = list(range(self.output_count_))
            return OutputSelection(indices, names, self.samples_[-1].y.ndim == 2)
        index = self.resolve_output(output)
        return OutputSelection([index], names and (names[index],), False)

    def find_log_outputs(self) -> NDArray[np.bool_]:
        """Return a mask of the outputs that the highest level models through a logarithm."""
        transforms = np.array(getattr(self, "transform_", "none"))
        return np.broadcast_to(transforms != "none", self.output_count_)

    @abstractmethod
    def _predict(self, X: Array, level: int, return_std: bool) -> tuple[Array, Array]:
        """Return the mean and std at validated points, each (points, outputs), in units of y.

        If `return_std` is false, the second array is unspecified.
        """

    def _predict_quantiles(self, X: Array, z: Array, level: int, noisy: bool) -> Array:
        """Return quantiles at the standard normal scores `z`: (points, len(z), outputs)."""
        mean, std = self._predict(X, level, True)
        if noisy:
            std = np.hypot(std, np.sqrt(self._compute_noise_variances()[level]))
        return mean[:, None] + std[:, None] * z[:, None]

    @abstractmethod
    def _compute_noise_variances(self) -> Array:
        """Return the noise variances in the units of y, with shape (levels, outputs)."""

    @abstractmethod
    def _get_fitted_state(self) -> State:
        """Return the fitted state, excluding the training samples."""

    @abstractmethod
    def _restore_fitted_state(
        self, samples: list[Sample], columns: Columns, fitted_state: State
    ) -> Self:
        """Validate the sizes and `fitted_state`, which come from a file, and restore the model."""

    def _get_known_noises(self) -> list[Array | None]:
        """Return the variances that were passed to `fit`, per level."""
        return [None] * len(self.samples_)

    def _map_from_unit_cube(self, U: Array) -> Array:
        """Map points of the unit cube to the range of the training inputs."""
        all_X = np.vstack([X for X, _ in self.samples_])
        return all_X.min(axis=0) + np.ptp(all_X, axis=0) * U

    def _store_samples(self, samples: list[Sample], columns: Columns) -> Self:
        """Store the training data. Call last, so that a failed fit leaves the model unchanged."""
        self.samples_, self.columns_ = samples, columns
        columns.set_feature_attributes(self)
        return self

    def _to_state(self) -> State:
        state: State = {"settings": self.get_params(), "runs": None}
        if self.__sklearn_is_fitted__():
            state["runs"] = serialization.serialize_samples(self.samples_, self.columns_)
            state["learnt"] = self._get_fitted_state()
        return state

    @classmethod
    def _from_state(cls, state: State) -> Self:
        # Only `fit` validates parameters: a model with invalid ones can be saved, so it must load.
        model = cls(**state["settings"])
        if state["runs"] is None:
            return model
        samples, columns = serialization.deserialize_samples(
            state["runs"], allow_tables=cls._accepts_tables
        )
        return model._restore_fitted_state(samples, columns, state["learnt"])

    def _check_points(self, X: ArrayLike, name: str = "X") -> Array:
        check_is_fitted(self)
        model = type(self).__name__
        return check_points(
            X, self.columns_, name=name, allow_1d=self._accepts_1d_inputs, model=model
        )

    def resolve_level(self, level: int | None) -> int:
        check_is_fitted(self)
        return check_level(level, len(self.samples_))

    def _get_noise(self) -> Array:
        """Return the noise variance per level, in the public result shape."""
        check_is_fitted(self)
        return self._squeeze_output_axis(self._compute_noise_variances())

    def _squeeze_output_axis(self, values: Array) -> Array:
        return values if self.samples_[-1].y.ndim == 2 else values[..., 0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "samples_")


def check_surrogate(model: Any) -> Surrogate:
    if not isinstance(model, Surrogate):
        raise TypeError(f"model must be a fitted ctrs surrogate; got {type(model).__name__}")
    return model
