"""The papers' experiments. `run(name)` returns a `Report`; `ctrs reproduce NAME` prints it."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SUMMARIES = {
    "duffing": "The context tree on the noisy Duffing map (Yilmaz and Kozat, Figure 3)",
    "euler": "Cokriging two step sizes of Euler's method",
    "pressure": "Linear against non-linear cokriging on a diffusion problem",
    "sine": "The linear link, the two-step fit and the joint fit on two sines",
    "haar": "The Haar transform of [9 7 3 5], and back",
    "coarse-to-fine": "How the wavelet basis grows from coarse to fine",
    "thirds": "Where two fidelities are the same, different or shifted",
    "sampling": "Where a study samples each level, and its error against cost",
}


class Report(NamedTuple):
    """An experiment's measurements, figure and conclusions."""

    # Quoted, so that `inspect.signature` works without importing pandas and Matplotlib.
    table: "DataFrame"  # noqa: UP037
    figure: "Figure"  # noqa: UP037
    findings: list[str]


def run(name: str, *, progress: bool = False) -> Report:
    """Run the experiment `name`, one of `SUMMARIES`. A progress bar goes to standard error."""
    if name not in SUMMARIES:
        raise ValueError(f"name must be one of {', '.join(SUMMARIES)}; got {name!r}")
    return import_module(f"{__name__}.{name.replace('-', '_')}").run(progress=progress)
