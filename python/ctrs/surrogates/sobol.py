"""Global sensitivity analysis: Sobol indices of any fitted surrogate."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtri

from ctrs._core import limits
from ctrs._core.validation import Array, check_numbers, check_probabilities
from ctrs.surrogates.base import Surrogate, check_surrogate
from ctrs.surrogates.distributions import Distributions, Marginal, parse_distributions
from ctrs.surrogates.names import Selector, format_input_name, get_input_names, index_by_input

_REPLICATE_COUNT = 8  # Independent designs, from which the sampling error is estimated.
_POINT_COUNT = 512  # Per design; quadrupled for small problems.
_MAX_SMALL_PROBLEM_SIZE = 16  # Inputs × outputs.
_ERROR_FIELD_COUNT = 3  # Simulated surrogate errors per design.
_FOURIER_FEATURE_COUNT = 16  # Per error field.

type Bounds = Sequence[tuple[float, float]] | Mapping[str, tuple[float, float]]


class Sensitivity(NamedTuple):
    """Each input's fraction of the output variance. Several outputs add a last axis.

    Attributes
    ----------
    names : list of str
        The inputs' names, or "x0", "x1", … if they have none.
    first_order : ndarray, (inputs,)
        The fraction that the input explains alone.
    total : ndarray, (inputs,)
        The fraction including interactions. An input near 0 is irrelevant.
    first_order_interval, total_interval : ndarray, (inputs, 2)
        Confidence intervals for the sampling error and the surrogate's uncertainty.
    output_names : tuple of str, or None
    """

    names: list[str]
    first_order: Array
    total: Array
    first_order_interval: Array
    total_interval: Array
    output_names: tuple[str, ...] | None = None


def sensitivity(
    model: Surrogate,
    bounds: Bounds | None = None,
    *,
    distributions: Distributions | None = None,
    output: Selector | None = None,
    level: int | None = None,
    confidence: float = 0.95,
    seed: int | np.random.Generator | None = 0,
) -> Sensitivity:
    """Estimate first-order and total Sobol indices, for independent inputs.

    Parameters
    ----------
    model : a fitted surrogate
    bounds : list of (low, high), or dict by name, optional
        Inputs are uniform within these bounds. Other inputs vary over the training range, on the
        model's scale, which is logarithmic for an input that spans decades. Labels are equally
        probable.
    distributions : dict by name, or list, optional
        As for `propagate`, for any inputs that `bounds` omits.
    output : int or str, optional
        The output to report. The default is all of them.
    level : int, optional
        Fidelity level, from 0 (the lowest). The default is the highest.
    confidence : float
        The confidence level of the intervals.
    seed : int, Generator or None

    Returns
    -------
    Sensitivity
        `first_order` and `total`, each with an interval.

    Examples
    --------
    >>> import ctrs
    >>> X = np.random.default_rng(0).random((30, 3))
    >>> model = ctrs.Kriging().fit(X, 2 * X[:, 0] - X[:, 1])
    >>> ctrs.sensitivity(model, [(0, 1)] * 3).total.round(2)
    array([0.8, 0.2, 0. ])
    """
    target, selection = check_surrogate(model).resolve_level(level), model.select_outputs(output)
    rng = np.random.default_rng(seed)
    tail = (1 + check_probabilities(confidence, "confidence").item()) / 2
    column_bounds, input_count = _check_bounds(model, bounds), model.n_features_in_
    marginals = {} if distributions is None else parse_distributions(distributions, model.columns_)
    if conflicts := sorted(column_bounds.keys() & marginals.keys()):
        name = format_input_name(model.columns_, conflicts[0])
        raise ValueError(f"{name} is in both bounds and distributions; expected one of them")
    output_count = model.output_count_
    limits.check_sizes(
        f"the sensitivity to {input_count} inputs",
        (
            "outputs",
            output_count,
            4 * limits.MAX_RESULT_ENTRIES // _POINT_COUNT // (input_count + 2),
        ),
    )
    point_count = _POINT_COUNT * (4 if input_count * output_count <= _MAX_SMALL_PROBLEM_SIZE else 1)
    results = np.array(
        [
            _estimate_replicate(model, target, column_bounds, marginals, point_count, rng)
            for _ in range(_REPLICATE_COUNT)
        ]
    )

    mean_indices, shifts = results[:, 0], results[:, 1:] - results[:, :1]
    estimate, bias = mean_indices.mean(axis=0), shifts.mean(axis=(0, 1))
    sampling_error = stats.t.ppf(tail, _REPLICATE_COUNT - 1) * stats.sem(mean_indices, axis=0)
    half_width = np.hypot(sampling_error, stats.norm.ppf(tail) * shifts.std(axis=(0, 1)))
    endpoints = (
        estimate + np.minimum(bias, 0) - half_width,
        estimate + np.maximum(bias, 0) + half_width,
    )
    indices, intervals = estimate.clip(0, 1), np.stack(endpoints, axis=2).clip(0, 1)
    arrays = (selection.squeeze_outputs(x[..., selection.indices]) for x in (*indices, *intervals))
    return Sensitivity._make([list(get_input_names(model.columns_)), *arrays, selection.names])


def _check_bounds(model: Surrogate, bounds: Any) -> dict[int, Array]:
    """Return the bounds by column index, ignoring those of categorical inputs."""
    columns = model.columns_
    if bounds is None:
        return {}
    pairs = index_by_input(bounds, columns, "bounds")
    categorical_columns = {index for index, labels in enumerate(columns.categories) if labels}
    column_bounds = {
        index: check_numbers(np.asarray(pair), "bounds")
        for index, pair in pairs.items()
        if index not in categorical_columns
    }
    if not all(pair.shape == (2,) and pair[0] <= pair[1] for pair in column_bounds.values()):
        raise ValueError(f"bounds must contain (low, high) pairs with low <= high; got {bounds!r}")
    return column_bounds


def _estimate_replicate(
    model: Surrogate,
    level: int,
    column_bounds: dict[int, Array],
    marginals: dict[int, Marginal],
    point_count: int,
    rng: np.random.Generator,
) -> Array:
    """Return both indices for the mean, and for the mean plus each error field.

    The shape is (1 + fields, 2, inputs, outputs). An error field is the predicted standard
    deviation times a random function whose length scale is the sample spacing.
    """
    input_count = model.n_features_in_
    design: Array = stats.qmc.Sobol(2 * input_count, rng=rng).random(point_count)
    A, B = np.hsplit(design, 2)
    frequency = 2 * len(model.samples_[level].y) ** (1 / input_count) / np.sqrt(input_count)
    frequencies = rng.normal(
        0, frequency, (_ERROR_FIELD_COUNT, input_count, _FOURIER_FEATURE_COUNT)
    )
    phases = rng.uniform(0, 2 * np.pi, (_ERROR_FIELD_COUNT, 1, _FOURIER_FEATURE_COUNT))
    means, stds, fields = [], [], []
    for U in (
        A,
        B,
        *(np.where(np.arange(input_count) == index, B, A) for index in range(input_count)),
    ):
        X = model._map_from_unit_cube(U)
        for index, (low, high) in column_bounds.items():
            X[:, index] = low + (high - low) * U[:, index]
        for index, marginal in marginals.items():
            X[:, index] = marginal.transform_scores(ndtri(U[:, index]))
        mean, std = model._predict(X, level, True)
        means.append(mean.T)
        stds.append(std.T)
        fields.append(
            np.cos(U @ frequencies + phases).sum(axis=2) * np.sqrt(2 / _FOURIER_FEATURE_COUNT)
        )
    mean, std = np.array(means), np.array(stds)
    errors = (std * field[:, None] for field in np.stack(fields, axis=1))
    return np.array([_compute_indices(mean), *(_compute_indices(mean + error) for error in errors)])


def _compute_indices(values: Array) -> Array:
    """Return the first-order (Saltelli) and total (Jansen) indices: (2, inputs, outputs).

    `values` holds f(A), f(B) and each f(AB), with shape (2 + inputs, outputs, points).
    `scipy.stats.sobol_indices` has the same estimators, but fails for one input and one output.
    """
    centred = values - values[:2].mean(axis=(0, 2))[:, None]
    variance, differences = centred[:2].var(axis=(0, 2)), centred[2:] - centred[0]
    total = np.mean(differences**2, axis=2) / 2
    first_order = np.mean(centred[1] * differences, axis=2)
    if len(differences) == 1:  # A single input explains all the variance, without sampling error.
        first_order = total = variance[None]
    return np.array([first_order, total]) / np.where(variance > 0, variance, np.inf)
