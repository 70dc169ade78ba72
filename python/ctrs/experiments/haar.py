"""The slides' worked example: the Haar transform of [9 7 3 5] is [6 2 1 -1]."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ctrs._core.validation import Array
from ctrs.experiments import Report
from ctrs.plot.style import BLUE, GREY
from ctrs.surrogates.wavelets import decompose

VALUES = np.array([9.0, 7.0, 3.0, 5.0])


def _format_vector(values: Array) -> str:
    return f"[{' '.join(f'{value:g}' for value in values)}]"


def run(*, progress: bool = False) -> Report:
    decomposition = decompose(VALUES)
    depths = range(len(decomposition.details), -1, -1)
    averages = [
        decomposition._replace(details=decomposition.details[:depth]).reconstruct()
        for depth in depths
    ]
    table = pd.DataFrame(
        {
            "resolution": [len(values) for values in averages],
            "averages": [_format_vector(values) for values in averages],
            "details": ["", *(_format_vector(details) for details in decomposition.details[::-1])],
        }
    )

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = figure.subplots(1, len(averages), sharey=True)
    for ax, values, details in zip(panels, averages, table["details"], strict=True):
        ax.stairs(VALUES, range(5), baseline=None, color=GREY, ls="--", label="values")
        edges = np.linspace(0, len(VALUES), len(values) + 1)
        ax.stairs(values, edges, baseline=None, color=BLUE, lw=2.5, label="averages")
        title = f"averages {_format_vector(values)}" + (f", details {details}" if details else "")
        ax.set(title=title, xlabel="position", xticks=range(5), ylim=(0, 10))
    panels[0].legend(loc="lower left")

    coefficients = np.concatenate([[decomposition.average], *decomposition.details])
    reconstruction = decomposition.reconstruct()
    findings = [
        f"The Haar transform of {_format_vector(VALUES)} is {_format_vector(coefficients)}.",
        f"Its inverse is {_format_vector(reconstruction)}, "
        f"to within {np.abs(reconstruction - VALUES).max():.0e}.",
    ]
    return Report(table, figure, findings)
