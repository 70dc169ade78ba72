"""Plots of surrogate models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ctrs._core.categories import decode_categories
from ctrs._core.validation import Array, Columns, check_level
from ctrs.plot.style import (
    BLUE,
    GREEN,
    GREY,
    INTERVAL_ALPHA,
    ORANGE,
    PURPLE,
    escape_label,
    get_or_create_axes,
)
from ctrs.surrogates import sobol
from ctrs.surrogates.base import Surrogate
from ctrs.surrogates.cross_validation import CrossValidation, cross_validate
from ctrs.surrogates.gp import Cokriging, Kriging
from ctrs.surrogates.names import (
    Selector,
    find_label_code,
    get_input_names,
    index_by_input,
    resolve_index,
)
from ctrs.surrogates.samples import check_points

_Z95 = 1.96
_MAX_BARS = 25  # Maximum number of inputs in the sensitivity plot.
_COLOURS = (BLUE, ORANGE, GREEN, PURPLE)  # Colour of each level, highest fidelity first.


def surrogate_slice(
    model: Surrogate,
    input: Selector = 0,
    *,
    at: ArrayLike | Mapping[str, Any] | None = None,
    output: Selector = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot each level along one input, with its samples and the highest level's 95% interval.

    Samples fade with their distance from the slice, and outliers are crosses.

    Parameters
    ----------
    model : a fitted surrogate
    input : int or str
    at : one point, optional
        The values of the other inputs, in order or by name, such as a trial's `params`. An input
        that a dict omits takes its median or most frequent category.
    output : int or str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs
    >>> x = np.linspace(0, 3, 8)[:, None]
    >>> surrogate_slice(ctrs.Kriging().fit(x, np.sin(x[:, 0]))).get_xlabel()
    'input 0'
    """
    highest_level, levels, columns = model.resolve_level(None), model.samples_, model.columns_
    X_train, output = np.vstack([X for X, _ in levels]), model.resolve_output(output)
    column = resolve_index(input, columns.names, columns.input_count, "input")
    labels = columns.categories[column] if columns.categories else ()
    centre = _resolve_point({} if at is None else at, X_train, columns)
    x = np.linspace(
        np.nanmin(X_train[:, column]), np.nanmax(X_train[:, column]), len(labels) or 600
    )
    line = np.tile(centre, (len(x), 1))
    line[:, column] = x
    line = decode_categories(line, columns.categories)
    widths = np.nanmax(X_train, axis=0) - np.nanmin(X_train, axis=0)
    widths[(widths == 0) | (np.arange(len(widths)) == column)] = np.inf

    ax = get_or_create_axes(ax)
    for level, (X, y) in enumerate(levels):
        depth, y = highest_level - level, _select_output(y, output)
        colour, name = _COLOURS[depth % len(_COLOURS)], _format_level_name(level, len(levels))
        mean = _select_output(model.predict(line, level=level), output)
        style = "_" if labels else "-"
        ax.plot(x, mean, style, color=colour, lw=1 if depth else 1.8, ms=14, mew=2, label=name)
        distance = np.linalg.norm(np.nan_to_num(X - centre) / widths, axis=1)
        is_outlier = np.isin(
            np.arange(len(y)), getattr(model, "outliers_", [[]] * len(levels))[level]
        )
        # Matplotlib accepts an alpha per point, but its stubs declare a float.
        opacity: Any = np.clip(1 - 2 * distance[~is_outlier], 0.2, 1)
        size = 10 if depth or len(X) > 100 else 30
        ax.scatter(X[~is_outlier, column], y[~is_outlier], size, color=colour, alpha=opacity, lw=0)
        if is_outlier.any():  # Draw on the axes border, so that outliers do not set the y-limits.
            is_above, transform = y[is_outlier] > mean.mean(), ax.get_xaxis_transform()
            ax.plot(
                X[is_outlier, column],
                is_above,
                "x",
                color=colour,
                transform=transform,
                clip_on=False,
                label="outlier",
            )
    lower, upper = (_select_output(end, output) for end in model.quantiles(line).swapaxes(0, 1))
    interval_style: dict[str, Any] = {
        "color": BLUE,
        "alpha": INTERVAL_ALPHA,
        "zorder": 0,
        "label": "95% interval",
    }
    if labels:
        ax.vlines(x, lower, upper, lw=14, **interval_style)
        ax.set_xticks(x, [escape_label(label) for label in labels])
    else:
        ax.fill_between(x, lower, upper, lw=0, **interval_style)
    ax.set_xlabel(escape_label(columns.names[column]) if columns.names else f"input {column}")
    ax.set_ylabel(_format_output_name(model.output_names_, output))
    if model.find_log_outputs()[output] and ax.dataLim.ymin > 0:
        ax.set_yscale("log")
    ax.legend()
    return ax


def link(
    model: Cokriging, *, level: int | None = None, output: Selector = 0, ax: Axes | None = None
) -> Axes:
    """Plot the samples of `level` against the mean of its source level, with the fitted link.

    Deviations from the curve show dependence on the inputs that the link does not explain.

    Parameters
    ----------
    model : Cokriging
    level : int, optional
    output : int or str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs
    >>> x = np.linspace(0, 3, 20)
    >>> link(ctrs.Cokriging().fit([(x, np.sin(x)), (x[::3], np.sin(x[::3]) ** 3)])).get_xlabel()
    'low-fidelity output'
    """
    if not hasattr(model, "predict_link"):
        raise TypeError(f"model must be a Cokriging; got {type(model).__name__}")
    levels, output = model.levels_, model.resolve_output(output)
    level = check_level(level, len(levels))
    model.predict_link([], level=level)  # Raises if `level` has no link.
    source = model.get_source_level(level)
    X, y = (np.delete(part, model.outliers_[level], axis=0) for part in levels[level])
    source_values = _select_output(
        np.delete(levels[source].y, model.outliers_[source], axis=0), output
    )
    source_mean = _select_output(model.predict(X, level=source), output)
    grid = np.linspace(
        min(source_values.min(), source_mean.min()),
        max(source_values.max(), source_mean.max()),
        100,
    )
    curve = _select_output(model.predict_link(grid, level=level).mean, output)

    ax = get_or_create_axes(ax)
    ax.plot(grid, curve, color=BLUE, label="fitted link")
    ax.scatter(
        source_mean, _select_output(y, output), 24, color=GREY, lw=0, zorder=3, label="samples"
    )
    name = _format_output_name(model.output_names_, output)
    ax.set_xlabel(f"{_format_level_name(source, len(levels))} {name}")
    ax.set_ylabel(f"{_format_level_name(level, len(levels))} {name}")
    ax.legend()
    return ax


def leave_one_out(
    model: Kriging | Cokriging,
    *,
    level: int | None = None,
    output: Selector = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot leave-one-out predictions against observations, with 95% intervals; highlight misses.

    Parameters
    ----------
    model : Kriging or Cokriging
    level : int, optional
    output : int or str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs
    >>> x = np.linspace(0, 3, 8)[:, None]
    >>> leave_one_out(ctrs.Kriging().fit(x, np.sin(x[:, 0]))).get_xlabel()
    'observed'
    """
    if not hasattr(model, "leave_one_out"):
        raise TypeError(f"model must be a Kriging or Cokriging; got {type(model).__name__}")
    output = model.resolve_output(output)
    observed, mean, std = (
        _select_output(values, output) for values in model.leave_one_out(level=level)
    )
    is_log_scale = model.find_log_outputs()[output] and (mean * observed[0] > 0).all()
    if is_log_scale:
        # The std of the logarithm of a log-normal variable with these moments.
        factors = np.exp(_Z95 * np.sqrt(np.log1p((std / mean) ** 2)))
        interval = np.sort([mean / factors, mean * factors], axis=0)
    else:
        interval = np.array([mean - _Z95 * std, mean + _Z95 * std])
    ax = _plot_predictions(observed, mean, interval, 0.95, is_log_scale, ax)
    suffix = _format_output_suffix(model.output_names_, output)
    ax.set(xlabel=f"observed{suffix}", ylabel="leave-one-out prediction")
    return ax


def cross_validation(
    result: CrossValidation | Surrogate, *, output: Selector = 0, ax: Axes | None = None
) -> Axes:
    """Plot out-of-fold predictions against observations, with their intervals and scores.

    Parameters
    ----------
    result : CrossValidation, or a fitted surrogate to compute it from
    output : int or str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs
    >>> x = np.linspace(0, 3, 8)[:, None]
    >>> report = ctrs.cross_validate(ctrs.Kriging().fit(x, np.sin(x[:, 0])), folds=2)
    >>> cross_validation(report).get_ylabel()
    'cross-validated prediction'
    """
    if not isinstance(result, CrossValidation):
        result, output = cross_validate(result, output=output), 0
    output = resolve_index(output, result.output_names, np.size(result.rmse), "output")
    observed, mean, lower, upper = (
        _select_output(values[result.is_scored], output)
        for values in (result.observed, result.predictions, result.lower, result.upper)
    )
    rmse, r2, is_log_scale = (
        np.ravel(values)[output] for values in (result.rmse, result.r2, result.is_log_scale)
    )
    interval = np.array([lower, upper])
    ax = _plot_predictions(observed, mean, interval, result.confidence, is_log_scale, ax)
    suffix = _format_output_suffix(result.output_names, output)
    ax.set(xlabel=f"observed{suffix}", ylabel="cross-validated prediction")
    unscored_count = np.sum(~result.is_scored)
    remark = (
        f", without {unscored_count} of {len(result.is_scored)} samples" if unscored_count else ""
    )
    ax.set_title(f"RMSE {rmse:.3g}, R² {r2:.3f}{remark}", loc="left")
    return ax


def sensitivity(
    result: sobol.Sensitivity | Surrogate, *, output: Selector = 0, ax: Axes | None = None
) -> Axes:
    """Plot first-order and total Sobol indices as bars with intervals, the largest on top.

    Parameters
    ----------
    result : Sensitivity, or a fitted surrogate to compute it from
    output : int or str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs
    >>> X = np.random.default_rng(0).random((20, 2))
    >>> ax = sensitivity(ctrs.Kriging().fit(X, X[:, 0] - 3 * X[:, 1]))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x1', 'x0']
    """
    if not isinstance(result, sobol.Sensitivity):
        result, output = sobol.sensitivity(result, output=output), 0
    output = resolve_index(output, result.output_names, result.total[0].size, "output")
    order = np.argsort(-_select_output(result.total, output), kind="stable")[:_MAX_BARS]
    positions, ax = np.arange(len(order)), get_or_create_axes(ax)
    for label, colour, shift, indices, intervals in (
        ("first order", BLUE, -0.2, result.first_order, result.first_order_interval),
        ("total", ORANGE, 0.2, result.total, result.total_interval),
    ):
        fractions = _select_output(indices, output)[order]
        bounds = np.array([_select_output(intervals[:, end], output)[order] for end in (0, 1)])
        ax.barh(
            positions + shift,
            fractions,
            0.4,
            xerr=np.abs(bounds - fractions),
            color=colour,
            ecolor=GREY,
            label=label,
        )
    ax.set_yticks(positions, [escape_label(result.names[index]) for index in order])
    name = _format_output_name(result.output_names, output)
    ax.set(xlabel=f"fraction of {name} variance", xlim=(0, None), ylim=(len(order) - 0.4, -0.6))
    ax.legend(loc="lower right")
    return ax


def _plot_predictions(
    observed: Array,
    mean: Array,
    interval: Array,
    confidence: float,
    is_log_scale: bool | np.bool_,
    ax: Axes | None,
) -> Axes:
    """Plot `mean` and its (2, samples) `interval` against `observed`, and highlight the misses."""
    is_covered = (interval[0] <= observed) & (observed <= interval[1])
    errors = np.maximum([mean - interval[0], interval[1] - mean], 0)
    ax, ends = get_or_create_axes(ax), [observed.min(), observed.max()]
    ax.plot(ends, ends, color=GREY, lw=0.8)
    for rows, colour, relation in ((is_covered, BLUE, "within"), (~is_covered, ORANGE, "outside")):
        if rows.any():
            label = f"{rows.sum()} {relation} the {100 * confidence:g}% interval"
            ax.errorbar(
                observed[rows], mean[rows], errors[:, rows], fmt=".", color=colour, label=label
            )
    if is_log_scale and min(observed.min(), interval.min()) > 0:
        ax.set(xscale="log", yscale="log")
    ax.legend(loc="upper left")
    return ax


def _compute_centre(X_train: Array, columns: Columns) -> Array:
    centre = np.nanmedian(X_train, axis=0)
    for index, labels in enumerate(columns.categories):
        if labels:
            centre[index] = np.argmax(
                [np.sum(X_train[:, index] == code) for code in range(len(labels))]
            )
    return centre


def _resolve_point(at: Any, X_train: Array, columns: Columns) -> Array:
    """Convert a dict, a sequence, a pandas row or a single-row table to one validated point."""
    if isinstance(at, Mapping):
        names = get_input_names(columns)
        if all(name in at for name in names):  # A trial's params may add a label column.
            at = {name: at[name] for name in names}
        cells = _compute_centre(X_train, columns).tolist()
        for index, value in index_by_input(at, columns, "at").items():
            is_label = columns.categories and columns.categories[index]
            cells[index] = find_label_code(value, columns, index) if is_label else value
        at, columns = cells, columns._replace(categories=())
    if hasattr(at, "to_frame"):
        at = at.to_frame().T
    points = check_points(at if np.ndim(at) == 2 else [np.atleast_1d(at)], columns, name="at")
    if len(points) != 1:
        raise ValueError(f"at must be one point; got {len(points)}")
    return points[0]


def _select_output(values: Array, output: int) -> Array:
    return values.reshape(len(values), -1)[:, output]


def _format_output_name(names: tuple[str, ...] | None, output: int) -> str:
    return escape_label(names[output]) if names else "output"


def _format_output_suffix(names: tuple[str, ...] | None, output: int) -> str:
    return f" {_format_output_name(names, output)}" if names else ""


def _format_level_name(level: int, n_levels: int) -> str:
    names = {1: ["mean"], 2: ["low-fidelity", "high-fidelity"]}
    return names[n_levels][level] if n_levels in names else f"level {level}"
