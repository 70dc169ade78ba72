"""The slides' first example: y′ = sin(x⁴y²) on [0, 100], by Euler's method with steps 2h and h.

The slides specify neither h nor y(0). After a few steps the right-hand side is effectively random,
so the two solutions diverge. A second, short interval shows them before they diverge.
"""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tqdm import tqdm

from ctrs._core.validation import Array
from ctrs.experiments import Report, comparison
from ctrs.experiments.comparison import (
    ERROR,
    Prediction,
    create_cokriging_method,
    predict_high_fidelity_only,
)
from ctrs.plot.style import ORANGE
from ctrs.surrogates.gp import Cokriging

INITIAL_VALUE = 1.0  # Initial condition y(0).
STEP_COUNTS = {100.0: 300, 2.0: 60}  # Fine step count, keyed by the end of the interval.
BASELINE, AUTO = "high-fidelity baseline", "automatic link"
METHODS = {
    BASELINE: predict_high_fidelity_only,
    "linear link": create_cokriging_method("linear"),
    AUTO: create_cokriging_method("auto"),
}


def integrate_euler(end: float, steps: int) -> tuple[Array, Array]:
    """Integrate over [0, `end`]; return the grid as a column, and the solution on it."""
    step, y = end / steps, [INITIAL_VALUE]
    for index in range(steps):
        y.append(y[-1] + step * math.sin((index * step) ** 4 * y[-1] ** 2))
    return np.linspace(0, end, steps + 1)[:, None], np.array(y)


def run(*, progress: bool = False) -> Report:
    figure = Figure(figsize=(10, 7), layout="constrained")
    panels, tables, findings = figure.subplots(len(STEP_COUNTS)), [], []
    for ax, end in zip(panels, tqdm(STEP_COUNTS, "intervals", disable=not progress), strict=True):
        X, fine = integrate_euler(end, STEP_COUNTS[end])
        # As on the slides: every low-fidelity value, and every sixth high-fidelity value.
        levels = [integrate_euler(end, STEP_COUNTS[end] // 2), (X[::6], fine[::6])]
        is_held_out = np.arange(len(X)) % 6 > 0
        table = comparison.compare_methods(METHODS, [levels], X[is_held_out], fine[is_held_out])
        interval = f"[0, {end:g}]"
        tables.append(table.reset_index().assign(interval=interval))

        prediction = Prediction(*Cokriging().fit(levels).predict(X, return_std=True))
        comparison.draw_prediction(ax, X[:, 0], fine, prediction, levels)
        ax.plot(*levels[0], ".-", color=ORANGE, lw=0.6, ms=3, label="low-fidelity samples")
        ax.set(title=f"{interval} with h = {end / STEP_COUNTS[end]:.3g}", xlabel="x", ylabel="y")
        findings.append(
            f"On {interval} the two levels' steps have a correlation of "
            f"{np.corrcoef(np.diff(levels[0][1]), np.diff(fine[::2]))[0, 1]:.2f}, and the {AUTO} "
            f"has {table[ERROR][AUTO] / table[ERROR][BASELINE]:.2f} times the error "
            f"of the {BASELINE}."
        )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return Report(pd.concat(tables).set_index("interval").reset_index(), figure, findings)
