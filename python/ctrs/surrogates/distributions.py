"""Independent input distributions, as maps from standard normal scores to a model's inputs."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import ndtr

from ctrs._core.limits import MAX_MAGNITUDE
from ctrs._core.validation import Array, Columns
from ctrs.surrogates.names import find_label_code, format_input_name, index_by_input

# By name or in order: a SciPy distribution, a constant, or a dict of probabilities by label.
type Distributions = Mapping[str, Any] | Sequence[Any]

# The knots of a quantile table. Beyond them, 1 − tail rounds to 1, which some distributions reject.
_SCORES = np.linspace(-8, 8, 2049)
# Maximum interpolation error at the middle of a pair of cells, as a fraction of their increment.
_MAX_NONLINEARITY = 0.05


@dataclass(frozen=True)
class Marginal:
    """The distribution of one input, through the methods of a frozen SciPy distribution."""

    name: str
    ppf: Callable[[Array], Array]
    isf: Callable[[Array], Array]
    cdf: Callable[[float], float]
    sf: Callable[[float], float]

    def transform_scores(self, scores: Array) -> Array:
        """Return the quantiles at the standard normal `scores`.

        Some distributions take milliseconds per quantile, so a table is interpolated, except where
        it has a jump or a sharp bend.
        """
        table, is_nonlinear = self._table
        scores = scores.clip(_SCORES[0], _SCORES[-1])
        values = np.interp(scores, _SCORES, table)
        if (rows := is_nonlinear[np.searchsorted(_SCORES[2::2], scores)]).any():
            values[rows] = self._compute_quantiles(scores[rows])
        return values

    @cached_property
    def _table(self) -> tuple[Array, NDArray[np.bool_]]:
        """The quantiles at `_SCORES`, and a mask of the pairs of cells that are not linear."""
        table = self._compute_quantiles(_SCORES)
        errors = np.abs(table[1::2] - (table[:-1:2] + table[2::2]) / 2)
        return table, errors > _MAX_NONLINEARITY * np.diff(table[::2])

    def _compute_quantiles(self, scores: Array) -> Array:
        tails, is_upper = ndtr(-np.abs(scores)), scores > 0
        values = np.empty(len(scores))
        with warnings.catch_warnings():
            # SciPy's root finders warn in some far tails, where their result is still accurate.
            warnings.simplefilter("ignore", RuntimeWarning)
            values[is_upper] = self.isf(tails[is_upper])
            values[~is_upper] = self.ppf(tails[~is_upper])
        if np.isnan(values).any():
            raise ValueError(f"the distribution of {self.name} gives NaN: check its parameters")
        return values.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)

    def compute_mass_outside(self, low: float, high: float) -> float:
        return float(self.cdf(np.nextafter(low, -np.inf)) + self.sf(high))


def parse_distributions(distributions: Distributions, columns: Columns) -> dict[int, Marginal]:
    """Return the marginals by input index. Those of categorical inputs give label codes."""
    marginals = {}
    for index, entry in index_by_input(distributions, columns, "distributions").items():
        name = format_input_name(columns, index)
        if columns.categories and columns.categories[index]:
            weights = entry if isinstance(entry, Mapping) else {entry: 1}
            codes = [find_label_code(label, columns, index) for label in weights]
            entry = _create_discrete_distribution(codes, list(weights.values()), name)
        elif isinstance(entry, Real):
            if not abs(float(entry)) <= MAX_MAGNITUDE:
                raise ValueError(f"distributions: {name} must be finite; got {entry}")
            entry = _create_discrete_distribution([float(entry)], [1], name)
        marginals[index] = _create_marginal(entry, name)
    return marginals


def _create_discrete_distribution(values: Sequence[float], weights: list[Any], name: str) -> Any:
    try:
        return stats.rv_discrete(values=(values, weights))
    except TypeError, ValueError:
        raise ValueError(
            f"distributions: the probabilities of {name} must be non-negative and sum to 1; "
            f"got {weights}"
        ) from None


def _create_marginal(distribution: Any, name: str) -> Marginal:
    for method_names in (("ppf", "isf", "cdf", "sf"), ("icdf", "iccdf", "cdf", "ccdf")):
        if all(hasattr(distribution, method_name) for method_name in method_names):
            marginal = Marginal(name, *(getattr(distribution, method) for method in method_names))
            try:
                if np.ndim(marginal.cdf(0.0)) == 0:
                    return marginal
            except TypeError:  # A class, or a family whose shape parameters are unset.
                break
    raise TypeError(
        f"distributions: {name} needs a number or a SciPy distribution of one variable, such as "
        f"scipy.stats.norm(10, 2) or scipy.stats.Normal(mu=10, sigma=2); got {distribution!r}"
    )
