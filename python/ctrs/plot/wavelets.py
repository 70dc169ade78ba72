"""Plots of wavelet models."""

from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import SymLogNorm
from matplotlib.ticker import MaxNLocator

from ctrs.plot.style import GREEN, PURPLE, RED, escape_label, get_or_create_axes
from ctrs.plot.surrogates import surrogate_slice
from ctrs.surrogates.names import Selector
from ctrs.surrogates.wavelets import MultiFidelityWavelet, Region, WaveletRegressor
from ctrs.surrogates.wavelets.surrogate import PerOutput, WaveletSurrogate

_REGION_COLOURS = {"same": GREEN, "shifted": PURPLE, "different": RED}


def coefficient_map(
    model: WaveletRegressor | MultiFidelityWavelet,
    *,
    level: int | None = None,
    output: Selector = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot the cell of each atom of one fidelity `level`, coloured by its coefficient.

    In 1 dimension, each row holds the atoms of one scale. Otherwise the cells are projected onto
    the first two inputs, with finer cells drawn over coarser ones.

    Parameters
    ----------
    model : WaveletRegressor or MultiFidelityWavelet
        A fitted model.
    level : int, optional
        0 is the lowest fidelity. The default is the highest.
    output : int or str
        The index or name of the output, for a multi-output model.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs
    >>> x = np.linspace(0, 1, 200)
    >>> coefficient_map(ctrs.WaveletRegressor().fit(x[:, None], x > 0.3)).get_ylabel()
    'level'
    """
    if not hasattr(model, "coefficients"):
        raise TypeError(f"model must be a wavelet model; got {type(model).__name__}")
    atoms = _select_output(model, model.coefficients(level=level), output)
    X_train, varying = _get_training_inputs(model)
    centres, sizes = atoms.position[:, varying[:2]], atoms.width[:, varying[:2]]

    ax = get_or_create_axes(ax)
    if len(varying) == 1:
        centres = np.column_stack([centres, atoms.level])
        sizes = np.column_stack([sizes, np.full(len(sizes), 0.85)])
        ax.set(ylim=(atoms.level.max() + 0.6, -0.6), ylabel="level")
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        ax.set(
            ylim=_compute_axis_limits(X_train[:, varying[1]]),
            ylabel=_format_input_name(model, varying[1]),
        )
    ax.set(
        xlim=_compute_axis_limits(X_train[:, varying[0]]),
        xlabel=_format_input_name(model, varying[0]),
    )
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
    max_magnitude = np.abs(atoms.value).max() or 1.0
    cells = PolyCollection(
        list(centres[:, None] + sizes[:, None] * corners),
        array=atoms.value,
        cmap="RdBu_r",
        norm=SymLogNorm(max_magnitude / 100, vmin=-max_magnitude, vmax=max_magnitude),
        edgecolors="face",  # Keeps the finest cells visible.
    )
    ax.add_collection(cells, autolim=False)
    ax.figure.colorbar(cells, ax=ax, label="coefficient")
    return ax


def regions(model: MultiFidelityWavelet, *, output: Selector = 0, ax: Axes | None = None) -> Axes:
    """Plot the levels, shading where the two highest are the same, shifted or different.

    Parameters
    ----------
    model : MultiFidelityWavelet
        A fitted model, with one input that varies.
    output : int or str
        The index or name of the output, for a multi-output model.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs
    >>> x = np.linspace(0, 1, 100)
    >>> levels = [(x, np.sin(6 * x)), (x[::4], np.sin(6 * x[::4]) + 1)]
    >>> len(regions(ctrs.MultiFidelityWavelet().fit(levels)).patches)
    1
    """
    if not hasattr(type(model), "regions_"):
        raise TypeError(f"model must be a MultiFidelityWavelet; got {type(model).__name__}")
    output_regions: list[Region] = _select_output(model, model.regions_, output)
    if not output_regions:
        raise ValueError("model has no regions: they require 2 levels and exactly 1 varying input")
    ax = surrogate_slice(model, int(_get_training_inputs(model)[1][0]), output=output, ax=ax)
    for kind, colour in _REGION_COLOURS.items():
        for index, region in enumerate(region for region in output_regions if region.kind == kind):
            label = None if index else kind
            ax.axvspan(region.start, region.end, color=colour, alpha=0.13, lw=0, label=label)
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, top + (top - bottom) / 4)
    ax.legend(ncols=3, loc="upper center")
    return ax


def _select_output[T](model: WaveletSurrogate, results: PerOutput[T], output: Selector) -> T:
    output_results = cast(list[T], results if model.levels_[-1].y.ndim == 2 else [results])
    return output_results[model.resolve_output(output)]


def _get_training_inputs(model: WaveletSurrogate) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of all levels, and the indices of the non-constant inputs."""
    X_train = np.vstack([X for X, _ in model.levels_])
    varying = np.flatnonzero(np.ptp(X_train, axis=0))
    return X_train, varying if len(varying) else np.array([0])


def _compute_axis_limits(values: np.ndarray) -> tuple[float, float]:
    return values.min(), values.max() if np.ptp(values) else values.max() + 1


def _format_input_name(model: WaveletSurrogate, column: int) -> str:
    names = getattr(model, "feature_names_in_", None)
    return f"input {column}" if names is None else escape_label(names[column])
