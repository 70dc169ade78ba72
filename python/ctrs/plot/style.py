"""Colours and helpers shared by all plots."""

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

# The Okabe–Ito palette, which is colour-blind safe.
BLUE, ORANGE, GREEN, RED, PURPLE, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#555555",
)
INTERVAL_ALPHA = 0.22


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if `ax` is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Deferred import: callers that pass `ax` need no GUI backend.

    return pyplot.subplots(layout="constrained")[1]


def shorten_dates(ax: Axes) -> None:
    """Use concise tick labels if the x-axis has dates."""
    if isinstance(locator := ax.xaxis.get_major_locator(), AutoDateLocator):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def escape_label(name: object) -> str:
    """Escape `name` so that matplotlib neither parses it as mathtext nor omits it from a legend."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
