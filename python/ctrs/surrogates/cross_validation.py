"""Cross-validation of any surrogate, by refitting it without each fold."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas import Categorical, DataFrame
from sklearn.base import clone, is_regressor
from sklearn.metrics import r2_score

from ctrs._core.categories import decode_categories
from ctrs._core.validation import Array, Columns, Sample, check_probabilities
from ctrs.surrogates.base import Surrogate, check_surrogate
from ctrs.surrogates.names import Selector, get_input_names

_MIN_POINT_COUNT = 3


class CrossValidation(NamedTuple):
    """Out-of-fold predictions and their scores. Several outputs add a last axis.

    Attributes
    ----------
    rmse, r2 : float
        The root mean square error and the coefficient of determination.
    coverage : float
        The fraction of the observations within their intervals. It should be near `confidence`.
    observed, predictions, lower, upper : ndarray, (samples,)
        In the order of the highest level's samples. The intervals include the noise.
    is_scored : ndarray of bool, (samples,)
        False for the model's `outliers_`, and for a sample whose label no other fold has. The
        latter has NaN predictions.
    confidence : float
    is_log_scale : bool
        Whether the model transforms the output by a logarithm.
    output_names : tuple of str, or None
    """

    rmse: Any
    r2: Any
    coverage: Any
    observed: Array
    predictions: Array
    lower: Array
    upper: Array
    is_scored: NDArray[np.bool_]
    confidence: float
    is_log_scale: Any
    output_names: tuple[str, ...] | None


def cross_validate(
    model: Surrogate,
    folds: int = 10,
    *,
    output: Selector | None = None,
    confidence: float = 0.95,
    seed: int | np.random.Generator | None = 0,
) -> CrossValidation:
    """Predict each fold of the highest level's samples from a new fit to all other samples.

    Lower levels are kept whole, and replicates of a point share a fold. `model` is not modified.

    Parameters
    ----------
    model : a fitted surrogate
    folds : int
        The number of fits. With fewer distinct points, each is a fold.
    output : int or str, optional
        The output to report. The default is all of them.
    confidence : float
        The level of the prediction intervals.
    seed : int, Generator or None
        Determines the folds.

    Returns
    -------
    CrossValidation

    Examples
    --------
    >>> import ctrs
    >>> x = np.linspace(0, 3, 20)[:, None]
    >>> report = ctrs.cross_validate(ctrs.Kriging().fit(x, np.sin(x[:, 0])), folds=4)
    >>> print(f"{report.r2:.2f}")
    1.00
    """
    selection = check_surrogate(model).select_outputs(output)
    confidence = check_probabilities(confidence, "confidence").item()
    (X, y), columns = model.samples_[-1], model.columns_
    fold_indices = _assign_folds(X, folds, np.random.default_rng(seed))
    observed = y.reshape(len(y), -1)[:, selection.indices]
    results = np.full((3, *observed.shape), np.nan)
    for fold_index in np.unique(fold_indices):
        is_held_out = _drop_unseen_labels(fold_indices == fold_index, model)
        if is_held_out.any():
            refitted, points = (
                _refit_model(model, ~is_held_out),
                _build_table(X[is_held_out], columns),
            )
            interval = refitted.quantiles(
                points, 0.5 + confidence * np.array([-0.5, 0.5]), noisy=True
            )
            estimates = np.array([refitted.predict(points), *interval.swapaxes(0, 1)])
            results[:, is_held_out] = estimates.reshape(3, len(points), -1)[..., selection.indices]
    is_scored = ~np.isnan(results[0, :, 0])
    is_scored[getattr(model, "outliers_", [[]])[-1]] = False
    if is_scored.sum() < 2:
        raise ValueError("cross_validate needs at least 2 samples whose labels other samples have")
    actual, (mean, lower, upper) = observed[is_scored], results[:, is_scored]
    rmse = np.sqrt(np.mean((actual - mean) ** 2, axis=0))
    r2 = r2_score(actual, mean, multioutput="raw_values")
    coverage = np.mean((lower <= actual) & (actual <= upper), axis=0)
    arrays = (rmse, r2, coverage, observed, *results)
    return CrossValidation._make(
        [
            *map(selection.squeeze_outputs, arrays),
            is_scored,
            confidence,
            selection.squeeze_outputs(model.find_log_outputs()[selection.indices]),
            selection.names,
        ]
    )


def _assign_folds(X: Array, folds: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return each row's fold index, which does not depend on the order of the rows."""
    if not isinstance(folds, Integral) or folds < 2:
        raise ValueError(f"folds must be an integer of at least 2; got {folds!r}")
    points, point_indices = np.unique(X, axis=0, return_inverse=True)
    if len(points) < _MIN_POINT_COUNT:
        raise ValueError(
            f"cross_validate needs at least {_MIN_POINT_COUNT} distinct points at the highest "
            f"level; got {len(points)}"
        )
    return rng.permutation(len(points))[point_indices] % min(folds, len(points))


def _drop_unseen_labels(is_held_out: NDArray[np.bool_], model: Surrogate) -> NDArray[np.bool_]:
    """Return `is_held_out` without the rows that have a label which the refit would reject."""
    *lower_levels, X = (sample.X for sample in model.samples_)
    X_train = np.vstack([*lower_levels, X[~is_held_out]])
    for index, labels in enumerate(model.columns_.categories):
        if labels:
            is_held_out = is_held_out & np.isin(X[:, index], X_train[:, index])
    return is_held_out


def _refit_model(model: Surrogate, is_kept: NDArray[np.bool_]) -> Surrogate:
    """Fit a clone of `model` to the lower levels and the highest level's rows in `is_kept`."""
    samples, noises = list(model.samples_), list(model._get_known_noises())
    samples[-1] = Sample(samples[-1].X[is_kept], samples[-1].y[is_kept])
    noises[-1] = None if noises[-1] is None else noises[-1][is_kept]
    levels = [(_build_table(X, model.columns_), y) for X, y in samples]
    has_one_level, refitted = is_regressor(model), clone(model)
    options = {}
    if any(noise is not None for noise in noises):
        options["noise"] = noises[0] if has_one_level else noises
    with warnings.catch_warnings():
        # The original fit has reported these, with the user's row numbers.
        warnings.filterwarnings("ignore", "y has outliers|levels are expected in order")
        return refitted.fit(*(levels[0] if has_one_level else [levels]), **options)


def _build_table(X: Array, columns: Columns) -> DataFrame:
    """Return encoded points as `fit` takes them, without the inputs that their level lacks."""
    cells, categories = decode_categories(X, columns.categories), columns.categories
    return DataFrame(
        {
            name: Categorical(cells[:, index]) if categories and categories[index] else X[:, index]
            for index, name in enumerate(get_input_names(columns))
            if not np.isnan(X[0, index])
        }
    )
