"""The sample and column types of surrogates, and validation of numeric arguments.

Some messages contain exact phrases that scikit-learn's estimator checks match.
"""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from ctrs._core.categories import Categories
from ctrs._core.limits import MAX_MAGNITUDE

type Array = NDArray[np.float64]
type Limits = tuple[float | None, float | None]

_MAX_LISTED_ROWS = 10


class Sample(NamedTuple):
    """Validated training data, owned by the model: `X` is (n, d), and `y` is (n,) or (n, outputs).

    Categories are stored as codes. An input that is missing from a fidelity level is NaN.
    """

    X: Array
    y: Array


class Columns(NamedTuple):
    """The input columns of a fitted model. Names come from a DataFrame with string labels."""

    input_count: int
    names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None  # Column names of y, or the name of a Series.
    categories: Categories = ()  # Empty if all inputs are numeric.

    def select_inputs(self, input_indices: list[int]) -> Columns:
        """Return a copy with only the inputs at `input_indices`. Requires `names`."""
        assert self.names is not None
        categories = (
            tuple(self.categories[index] for index in input_indices) if self.categories else ()
        )
        names = tuple(self.names[index] for index in input_indices)
        return Columns(len(input_indices), names, self.output_names, categories)

    def set_feature_attributes(self, model: Any) -> None:
        """Set scikit-learn's `n_features_in_` and `feature_names_in_` on `model`."""
        model.n_features_in_ = self.input_count
        vars(model).pop("feature_names_in_", None)
        if self.names is not None:
            model.feature_names_in_ = np.array(self.names, dtype=object)


def check_level(level: int | None, n_levels: int) -> int:
    """Return `level` as a non-negative index: 0 is the lowest fidelity, None or -1 the highest."""
    if level is None:
        return n_levels - 1
    if isinstance(level, bool) or not isinstance(level, Integral):
        raise TypeError(f"level must be an integer or None; got {level!r}")
    if not -n_levels <= level < n_levels:
        raise ValueError(
            f"level must be from 0 (lowest fidelity) to {n_levels - 1} (highest); got {level}"
        )
    return int(level) % n_levels


def check_probabilities(q: ArrayLike, name: str = "q") -> Array:
    """Return `q` as a 1-D array of values strictly between 0 and 1."""
    values = np.atleast_1d(check_numbers(np.asarray(q), name))
    if values.ndim != 1 or not ((values > 0) & (values < 1)).all():
        raise ValueError(f"{name} must lie strictly between 0 and 1; got {q!r}")
    return values


def check_limits(pair: Any, name: str) -> Limits:
    """Return `pair` as (low, high), with None for an absent or infinite limit."""
    usage_message = f"{name} must be (low, high), with None for no limit"
    bounds = list(pair) if isinstance(pair, tuple | list) else []
    if len(bounds) != 2 or not all(
        not isinstance(x, bool) and isinstance(x, Real | None) for x in bounds
    ):
        raise TypeError(f"{usage_message}; got {pair!r}")
    low, high = (
        -math.inf if bounds[0] is None else bounds[0],
        math.inf if bounds[1] is None else bounds[1],
    )
    if not low < high:
        raise ValueError(f"{usage_message}, and low < high; got {pair!r}")
    return None if math.isinf(low) else float(low), None if math.isinf(high) else float(high)


def check_numbers(values: Any, name: str) -> Array:
    """Return `values` as a finite, C-contiguous float64 array. Errors list the invalid rows."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    if not (type(values) is np.ndarray and values.dtype.kind in "fiub"):
        try:
            values = check_array(
                values,
                dtype=None,
                ensure_all_finite=False,
                ensure_2d=False,
                allow_nd=True,
                ensure_min_samples=0,
                ensure_min_features=0,
            )
            if values.dtype.kind in "mMSU":
                raise ValueError(f"got text or datetime values of dtype {values.dtype}")
            values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            error_type = TypeError if isinstance(error, TypeError) else ValueError
            cause = str(error).partition("\n")[0]
            raise error_type(f"{name} must be an array of real numbers: {cause}") from None
    numbers = np.asarray(values, dtype=np.float64, order="C")
    if not np.abs(numbers).max(initial=0) <= MAX_MAGNITUDE:
        invalid_masks = {
            "NaN": np.isnan(numbers),
            "infinity": np.isinf(numbers),
            f"a magnitude above {MAX_MAGNITUDE:g}": np.abs(numbers) > MAX_MAGNITUDE,
        }
        description, mask = next(item for item in invalid_masks.items() if item[1].any())
        rows = np.unique(np.nonzero(np.atleast_1d(mask))[0])
        raise ValueError(f"{name} has {description} in {format_rows(rows)}")
    return numbers


def format_rows(rows: NDArray[np.intp]) -> str:
    """Format row indices for a message, as in "rows 3, 5"."""
    listed_rows = ", ".join(map(str, rows[:_MAX_LISTED_ROWS]))
    suffix = f" and {len(rows) - _MAX_LISTED_ROWS} more" if len(rows) > _MAX_LISTED_ROWS else ""
    return f"row{'s' * (len(rows) > 1)} {listed_rows}{suffix}"
