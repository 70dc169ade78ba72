"""Propagation of input distributions through a surrogate: moments, quantiles and failure."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ctrs._core.limits import MAX_RESULT_ENTRIES, check_sizes
from ctrs._core.threads import single_blas_thread
from ctrs._core.validation import Array, Limits, check_limits, check_probabilities
from ctrs.surrogates import rare_events
from ctrs.surrogates.base import OutputSelection, Surrogate, check_surrogate
from ctrs.surrogates.distributions import Distributions, Marginal, parse_distributions
from ctrs.surrogates.names import Selector, get_input_names

_POINT_COUNT = 2**15
_MAX_RARE_PROBABILITY = 0.05  # A less probable failure is estimated by importance sampling.
_MIN_SAMPLED_TAIL = 0.005  # A quantile farther in a tail is estimated by importance sampling.
_MAX_CHUNK_ENTRIES = 2**20  # Points × outputs per prediction.
_MAX_DOMAIN_EXTENSION = 0.25  # In ranges of an input's samples.


@dataclass(frozen=True)
class _Response:
    """A surrogate as a function of standard normal scores, one per input."""

    model: Surrogate
    level: int
    marginals: list[Marginal]

    def map_to_inputs(self, U: Array) -> Array:
        pairs = zip(self.marginals, U.T, strict=True)
        return np.column_stack([marginal.transform_scores(scores) for marginal, scores in pairs])

    def predict_quantiles(self, X: Array, z: Array, output_indices: list[int]) -> Array:
        """Return the surrogate's quantiles at the scores `z`: (points, len(z), outputs)."""
        chunk_count = len(X) * self.model.output_count_ // _MAX_CHUNK_ENTRIES + 1
        return np.concatenate(
            [
                self.model._predict_quantiles(chunk, z, self.level, False)[..., output_indices]
                for chunk in np.array_split(X, chunk_count)
            ]
        )

    def predict_median(self, U: Array, output_indices: list[int]) -> Array:
        return self.predict_quantiles(self.map_to_inputs(U), np.zeros(1), output_indices)[:, 0]


@dataclass(frozen=True)
class Propagation:
    """The distribution of a surrogate's output. Several outputs add a last axis.

    Attributes
    ----------
    mean, std : float or ndarray, (outputs,)
    failure_probability : float or None
        The probability that any output is outside its limits. None without `limits`.
    failure_probability_interval : (float, float) or None
        It covers the surrogate's uncertainty, the sampling error and `extrapolation_probability`.
    extrapolation_probability : float
        The probability that an input is outside the range of the model's samples.
    output_names : tuple of str, or None
    """

    mean: Any
    std: Any
    failure_probability: float | None
    failure_probability_interval: tuple[float, float] | None
    extrapolation_probability: float
    output_names: tuple[str, ...] | None
    _response: _Response = field(repr=False)
    _selection: OutputSelection = field(repr=False)
    _values: Array = field(repr=False)
    _seed: int = field(repr=False)

    @single_blas_thread
    def quantiles(self, q: ArrayLike = (0.025, 0.975)) -> Array:
        """Return quantiles of the output. One in a far tail takes a search of its own.

        Parameters
        ----------
        q : float or sequence of float
            Probabilities from 1e-9 to 1 − 1e-9.

        Returns
        -------
        ndarray in the shape of `q`, with a last axis for several outputs
        """
        probabilities = check_probabilities(q)
        tails = np.minimum(probabilities, 1 - probabilities)
        if (tails < 0.999 * rare_events.MIN_PROBABILITY).any():
            raise ValueError(f"q must be at least 1e-9 from 0 and 1; got {q!r}")
        result = np.quantile(self._values, probabilities, axis=0)
        for row in np.flatnonzero(tails < _MIN_SAMPLED_TAIL):
            sign = 1 if probabilities[row] < 0.5 else -1
            result[row] = [
                _estimate_tail_quantile(self._response, index, sign, tails[row], self._seed)
                for index in self._selection.indices
            ]
        return self._selection.squeeze_outputs(result if np.ndim(q) else result[0])


@single_blas_thread
def propagate(
    model: Surrogate,
    distributions: Distributions,
    limits: Limits | Mapping[Any, Limits] | None = None,
    *,
    output: Selector | None = None,
    level: int | None = None,
    confidence: float = 0.95,
    seed: int | np.random.Generator | None = 0,
) -> Propagation:
    """Estimate the distribution of the noise-free output, for independent random inputs.

    Parameters
    ----------
    model : a fitted surrogate
    distributions : dict by name, or list
        For every input, a SciPy distribution or a constant. A categorical input takes a label, or
        a dict of probabilities by label.
    limits : (low, high), or a dict of them by output, optional
        A value outside them is a failure. None means no limit.
    output : int or str, optional
        The output to report. The default is all of them.
    level : int, optional
        Fidelity level, from 0 (the lowest). The default is the highest.
    confidence : float
        The confidence level of `failure_probability_interval`.
    seed : int, Generator or None

    Returns
    -------
    Propagation

    Examples
    --------
    >>> import ctrs
    >>> from scipy import stats
    >>> x = np.linspace(-7, 7, 15)[:, None]
    >>> model = ctrs.Kriging().fit(x, 10 + 2 * x[:, 0])
    >>> result = ctrs.propagate(model, [stats.norm()], limits=(None, 19))
    >>> print(f"{result.mean:.1f} {result.std:.1f} {result.failure_probability:.0e}")
    10.0 2.0 3e-06
    """
    target, selection = check_surrogate(model).resolve_level(level), model.select_outputs(output)
    z = float(ndtri((1 + check_probabilities(confidence, "confidence").item()) / 2))
    limits_by_output = _parse_limits(limits, model, selection)
    output_count = max(len(selection.indices), 3 * len(limits_by_output))
    check_sizes(
        "propagate without output=", ("outputs", output_count, MAX_RESULT_ENTRIES // _POINT_COUNT)
    )
    marginals, names = (
        parse_distributions(distributions, model.columns_),
        get_input_names(model.columns_),
    )
    if missing := [name for index, name in enumerate(names) if index not in marginals]:
        raise ValueError(f"distributions is missing {missing}: pass a distribution or a constant")
    # The copy keeps `quantiles` consistent with the moments if the model is later refitted.
    response = _Response(
        copy.copy(model), target, [marginals[index] for index in range(len(names))]
    )
    rng = np.random.default_rng(seed)
    nominal = rare_events.draw_scores(_POINT_COUNT, len(names), rng)
    values = response.predict_median(nominal, selection.indices)
    domain = _estimate_domain(model, target)
    masses = [marginals[index].compute_mass_outside(*domain[index]) for index in range(len(names))]
    # The union of independent events, in a form that keeps tiny probabilities accurate.
    extrapolation_probability = reduce(lambda total, mass: total + mass * (1 - total), masses)
    probability, interval = None, None
    if limits_by_output:
        margins = _FailureMargins.from_limits(response, limits_by_output, domain, z)
        probability, (lower, upper) = _estimate_failure(margins, nominal, z, rng)
        interval = lower, min(max(upper + extrapolation_probability, probability), 1)
    return Propagation(
        selection.squeeze_outputs(values.mean(axis=0)),
        selection.squeeze_outputs(values.std(axis=0)),
        probability,
        interval,
        extrapolation_probability,
        selection.names,
        response,
        selection,
        values,
        int(rng.integers(2**63)),
    )


@dataclass(frozen=True)
class _FailureMargins:
    """Scaled distances from the limits, which are negative where the output fails."""

    response: _Response
    output_indices: list[int]
    limits: Array  # Shape (outputs, 2), infinite where there is no limit.
    scales: Array
    domain: Array
    z: float

    @classmethod
    def from_limits(
        cls, response: _Response, limits: dict[int, Limits], domain: Array, z: float
    ) -> _FailureMargins:
        pairs, indices = np.array(list(limits.values()), float), list(limits)
        y = response.model.samples_[response.level].y
        quartiles = np.quantile(y.reshape(len(y), -1)[:, indices], [0.25, 0.75], axis=0)
        scales = np.where(quartiles[1] > quartiles[0], quartiles[1] - quartiles[0], 1)
        pairs = np.where(np.isnan(pairs), [-np.inf, np.inf], pairs)
        return cls(response, indices, pairs, scales, domain, z)

    def compute_margins(self, U: Array) -> Array:
        """Return the (points, 3) margins of certain, predicted and possible failure.

        The first and last are infinite outside the domain, whose mass is counted separately.
        """
        X = self.response.map_to_inputs(U)
        scores = np.array([-self.z, 0, self.z])
        quantiles = self.response.predict_quantiles(X, scores, self.output_indices)
        low, high = self.limits.T
        distances = np.minimum(quantiles[:, ::-1] - low, high - quantiles)
        margins = np.min(distances / self.scales, axis=2)
        is_outside = ((self.domain[:, 0] > X) | (self.domain[:, 1] < X)).any(axis=1)
        margins[is_outside, ::2] = np.inf
        return margins

    def select_margin(self, column: int) -> rare_events.Margin:
        return lambda U: self.compute_margins(U)[:, column]


def _estimate_failure(
    margins: _FailureMargins, nominal: Array, z: float, rng: np.random.Generator
) -> tuple[float, tuple[float, float]]:
    """Return the failure probability, and bounds on its part within the sampled domain."""
    is_failure = margins.compute_margins(nominal) < 0
    # Certain failure lies within predicted failure, so it needs no search of its own.
    rare_columns = [j for j in (1, 2) if is_failure[:, j].mean() < _MAX_RARE_PROBABILITY]
    U, weights = rare_events.sample_events(
        list(map(margins.select_margin, rare_columns)), nominal, rng
    )
    if len(U):
        is_failure = np.vstack([is_failure, margins.compute_margins(U) < 0])
    terms = weights[:, None] * is_failure
    lower, probability, upper = terms.sum(axis=0).clip(0, 1).tolist()
    lower_error, _, upper_error = (z * terms.std(axis=0) * np.sqrt(len(terms))).tolist()
    # A sample in which every point fails has no variance, but may have missed a safe region.
    lower = min(max(lower - lower_error, 0), 1 - z**2 / len(nominal))
    return probability, (lower, max(upper + upper_error, rare_events.MIN_PROBABILITY))


def _estimate_tail_quantile(
    response: _Response, output_index: int, sign: int, probability: float, seed: int
) -> float:
    """Return the value that has `probability` below it (`sign` 1) or above it (`sign` −1)."""

    def predict_values(U: Array) -> Array:
        return sign * response.predict_median(U, [output_index])[:, 0]

    rng, dimensions = np.random.default_rng(seed), len(response.marginals)
    # The rough threshold errs towards the centre, so that the sampled event contains the quantile.
    threshold = rare_events.find_margin_quantile(predict_values, 4 * probability, dimensions, rng)
    threshold = np.nextafter(threshold, np.inf)
    nominal = rare_events.draw_scores(_POINT_COUNT // 8, dimensions, rng)
    U, weights = rare_events.sample_events([lambda U: predict_values(U) - threshold], nominal, rng)
    values = predict_values(np.vstack([nominal, U]))
    order = np.argsort(values)
    return float(sign * values[order[np.searchsorted(np.cumsum(weights[order]), probability)]])


def _estimate_domain(model: Surrogate, level: int) -> Array:
    """Return the (inputs, 2) range that the samples of `level` and the levels below cover."""
    X = np.vstack([X for X, _ in model.samples_[: level + 1]])
    return np.array([_estimate_range(np.unique(x[~np.isnan(x)])) for x in X.T])


def _estimate_range(values: Array) -> Array:
    """Extend the range of the sorted `values` by their widest gap, to a design's bounds."""
    if len(values) < 2:
        return values.repeat(2) if len(values) else np.array([-np.inf, np.inf])
    scales = [values, np.log(values)] if values[0] > 0 else [values]
    fractions = [float(np.diff(x).max() / (np.ptp(x) or 1)) for x in scales]
    scale_index = int(np.argmin(fractions))  # The scale on which the samples are more even.
    x = scales[scale_index]
    extension = min(fractions[scale_index], _MAX_DOMAIN_EXTENSION) * np.ptp(x)
    bounds = np.array([x[0] - extension, x[-1] + extension])
    return np.exp(bounds) if scale_index else bounds


def _parse_limits(limits: Any, model: Surrogate, selection: OutputSelection) -> dict[int, Limits]:
    """Return the limits by output index."""
    if isinstance(limits, Mapping):
        return {
            model.resolve_output(name, "each key of limits"): check_limits(
                pair, f"limits[{name!r}]"
            )
            for name, pair in limits.items()
        }
    if limits is None:
        return {}
    if len(selection.indices) > 1:
        raise ValueError(
            f"the model has {len(selection.indices)} outputs: select one with output=, "
            "or pass limits as a dict by output"
        )
    return {selection.indices[0]: check_limits(limits, "limits")}
