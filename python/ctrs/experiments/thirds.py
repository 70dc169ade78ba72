"""The slides' two fidelities: equal, different and shifted on successive thirds of [0, 1]."""

from typing import cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ctrs import plot
from ctrs._core.validation import Array
from ctrs.experiments import Report
from ctrs.experiments.signals import (
    evaluate_thirds_high_fidelity,
    evaluate_thirds_low_fidelity,
    sample_stratified,
)
from ctrs.plot.style import BLUE, ORANGE
from ctrs.surrogates.wavelets import MultiFidelityWavelet, Region, WaveletRegressor

LOW_FIDELITY_SAMPLES, HIGH_FIDELITY_SAMPLES = 400, 40
TRUE_KINDS = np.array(["same", "different", "shifted"])


def generate_design(seed: int) -> list[tuple[Array, Array]]:
    rng = np.random.default_rng(seed)
    x_low, x_high = (
        sample_stratified(LOW_FIDELITY_SAMPLES, rng),
        sample_stratified(HIGH_FIDELITY_SAMPLES, rng),
    )
    return [
        (x_low[:, None], evaluate_thirds_low_fidelity(x_low)),
        (x_high[:, None], evaluate_thirds_high_fidelity(x_high)),
    ]


def compute_region_accuracy(regions: list[Region]) -> float:
    """Return the fraction of the unit interval whose region kind matches `TRUE_KINDS`."""
    x = (np.arange(3000) + 0.5) / 3000
    region_indices = np.searchsorted([region.end for region in regions[:-1]], x)
    kinds = np.array([region.kind for region in regions])
    return float(np.mean(kinds[region_indices] == TRUE_KINDS[(3 * x).astype(int)]))


def run(*, progress: bool = False) -> Report:
    levels = generate_design(0)
    model = MultiFidelityWavelet().fit(levels)
    regions = cast(list[Region], model.regions_)
    x = np.linspace(0, 1, 2000)

    figure = Figure(figsize=(12, 7), layout="constrained")
    (function_ax, region_ax), coefficient_axes = figure.subplots(2, 2, sharex=True)
    function_ax.plot(x, evaluate_thirds_low_fidelity(x), color=ORANGE, lw=1, label="low fidelity")
    function_ax.plot(x, evaluate_thirds_high_fidelity(x), color=BLUE, lw=1, label="high fidelity")
    function_ax.set(title="the two functions", ylabel="output")
    function_ax.legend()
    plot.regions(model, ax=region_ax).set(title="the fits, and the regions found", xlabel="")
    for level, (ax, name) in enumerate(zip(coefficient_axes, ("low", "high"), strict=True)):
        plot.coefficient_map(model, level=level, ax=ax)
        sample_count = len(levels[level][1])
        ax.set(title=f"coefficients of the {sample_count} {name}-fidelity samples", xlabel="x")

    multi_fidelity_rmse, baseline_rmse = (
        np.sqrt(np.mean((fitted.predict(x[:, None]) - evaluate_thirds_high_fidelity(x)) ** 2))
        for fitted in (model, WaveletRegressor().fit(*levels[-1]))
    )
    findings = [
        f"The regions are {', '.join(region.kind for region in regions)}: "
        f"correct on {compute_region_accuracy(regions):.1%} of the interval.",
        f"With both levels the RMSE is {multi_fidelity_rmse:.2g}; "
        f"with the high-fidelity samples only, {baseline_rmse:.2g}.",
    ]
    return Report(pd.DataFrame(regions), figure, findings)
