"""Plot of a context tree's partition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from ctrs.plot.style import GREY, ORANGE, get_or_create_axes
from ctrs.streams import ContextTree


def partition(tree: ContextTree, series: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Plot the most probable partition of a context tree.

    With a context of one lag, draws the local line of each cell, with older lags equal to the last
    and covariates at 0. With more lags, draws the cells in the plane of the last two, coloured by
    their slope on the last lag.

    Parameters
    ----------
    tree : ContextTree
    series : array, optional
        Values to draw as a lag scatter plot in the background.
    ax : Axes, optional
        The target axes. Defaults to a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import ctrs
    >>> tree, values = ctrs.ContextTree((0, 1)), [0.2, 0.9, 0.4] * 50
    >>> _ = tree.run(values)
    >>> ctrs.plot.partition(tree, values).get_xlabel()
    'last value'
    """
    if not isinstance(tree, ContextTree):
        raise TypeError(f"tree must be a ContextTree; got {type(tree).__name__}")
    values = np.asarray(() if series is None else series, dtype=float)
    if values.ndim != 1:
        raise ValueError(f"series must be 1-D; got shape {values.shape}")
    ax = get_or_create_axes(ax)
    draw = _plot_local_lines if tree.context == 1 else _plot_cells
    draw(ax, tree, values)
    ax.set(xlabel="last value", xlim=tree.bounds, ylim=tree.bounds)
    return ax


def _plot_points(ax: Axes, x: Any, y: Any) -> None:
    ax.plot(x, y, ".", color=GREY, markersize=2, alpha=0.3, rasterized=True, zorder=1.5)


def _plot_local_lines(ax: Axes, tree: ContextTree, values: Any) -> None:
    _plot_points(ax, values[:-1], values[1:])
    lines: list[Sequence[tuple[float, float]]] = []
    for cell in tree.partition():
        slope = sum(cell.coefficients[: tree.order])
        lines.append([(x, cell.intercept + slope * x) for x in (cell.lower[0], cell.upper[0])])
    edges = sorted(line[0][0] for line in lines)[1:]
    ax.vlines(edges, *tree.bounds, color=GREY, linewidth=0.5, alpha=0.5, zorder=1)
    ax.add_collection(LineCollection(lines, colors=ORANGE, linewidths=2.5, label="local lines"))
    ax.set_ylabel("next value")


def _plot_cells(ax: Axes, tree: ContextTree, values: Any) -> None:
    # Only two lags can be shown, so slice the others at the midpoint of the bounds.
    midpoint = sum(tree.bounds) / 2
    cells = [
        cell
        for cell in tree.partition()
        if all(
            low <= midpoint < high for low, high in zip(cell.lower[2:], cell.upper[2:], strict=True)
        )
    ]
    boxes = [
        Rectangle((cell.lower[0], cell.lower[1]), *np.subtract(cell.upper, cell.lower)[:2])
        for cell in cells
    ]
    slopes = np.array([sum(cell.coefficients[: min(1, tree.order)]) for cell in cells])
    limit = np.abs(slopes).max() or 1.0
    patches = PatchCollection(boxes, cmap="coolwarm", edgecolor="white", linewidth=0.5)
    patches.set(array=slopes, clim=(-limit, limit))
    ax.add_collection(patches)
    ax.figure.colorbar(patches, ax=ax, label="slope on the last value")
    _plot_points(ax, values[1:], values[:-1])
    ax.set_ylabel("value before the last")
