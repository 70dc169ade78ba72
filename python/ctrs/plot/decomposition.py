"""Plot of the baseline and the effects of a forecast."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ctrs.io.columns import Columns
from ctrs.plot.forecasts import format_axes, select_panels
from ctrs.plot.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, escape_label

_EFFECT_COLOURS = (ORANGE, GREEN, PURPLE, RED, BLUE)


def components(forecast: Any, *, series: Any = None, ax: Axes | None = None) -> Axes:
    """Plot the baseline of a forecast, with each effect stacked above or below it.

    Effects that are zero throughout are omitted. Beyond five, the smallest are drawn as one.

    Parameters
    ----------
    forecast : frame or Backtest
        The result of `ctrs.forecast` or `ctrs.backtest` with `components=True`.
    series : optional
        Which series to draw. Defaults to the first six, in stacked panels.
    ax : Axes, optional
        The target axes for a single series. Defaults to a new figure.

    Returns
    -------
    Axes
        The axes of the first series.

    Examples
    --------
    >>> import ctrs, numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> shop = pd.DataFrame({"price": rng.uniform(3, 5, 27)}, pd.date_range("2024", periods=27))
    >>> shop["y"] = (100 - 10 * shop["price"] + rng.normal(size=27))[:-3]
    >>> result = ctrs.forecast(shop, 3, inputs="price", components=True)
    >>> ctrs.plot.components(result).get_legend_handles_labels()[1]
    ['baseline', 'forecast', 'price']
    """
    columns = Columns(getattr(forecast, "predictions", forecast))
    if "baseline" not in columns:
        raise ValueError("forecast has no column 'baseline': compute it with components=True")
    panels = select_panels(columns, series, ax)
    for panel, _, rows in panels:
        _plot_series(panel, columns.take(rows))
    return panels[0][0]


def _plot_series(ax: Axes, columns: Columns) -> None:
    # Where the windows of a backtest overlap, draw the prediction from the earliest origin.
    times, rows = np.unique(columns.read_times("time").to_numpy(), return_index=True)
    baseline, mean = (columns.read_numbers(name)[rows] for name in ("baseline", "mean"))
    effects = {
        name.removeprefix("effect_"): effect
        for name in columns
        if name.startswith("effect_") and (effect := columns.read_numbers(name)[rows]).any()
    }
    by_size = sorted(effects, key=lambda name: -np.abs(effects[name]).sum())
    if len(effects) > len(_EFFECT_COLOURS):
        smallest = by_size[len(_EFFECT_COLOURS) - 1 :]
        effects[f"{len(smallest)} others"] = np.sum(
            [effects.pop(name) for name in smallest], axis=0
        )

    top = bottom = baseline
    width = 0.8 * np.diff(times).min() if len(times) > 1 else 0.8
    for (name, effect), colour in zip(effects.items(), _EFFECT_COLOURS, strict=False):
        start = np.where(effect > 0, top, bottom)
        ax.bar(times, effect, width, start, color=colour, alpha=0.7, label=escape_label(name))
        top, bottom = top + effect.clip(min=0), bottom + effect.clip(max=0)
    ax.use_sticky_edges = False  # Bars would otherwise end the axis at their base.
    marker = "." if len(times) < 30 else ""
    ax.plot(times, baseline, "--", color=GREY, marker="_", label="baseline")
    ax.plot(times, mean, color="black", linewidth=1, marker=marker, label="forecast")
    format_axes(ax)
