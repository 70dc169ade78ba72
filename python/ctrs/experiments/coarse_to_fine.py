"""The slides' coarse-to-fine regression: the points, the first basis, and the chosen basis."""

from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tqdm import tqdm

from ctrs._core.validation import Array
from ctrs.experiments import Report
from ctrs.experiments.signals import sample_stratified
from ctrs.plot.style import BLUE, GREY, ORANGE
from ctrs.surrogates.wavelets import WaveletRegressor
from ctrs.surrogates.wavelets.bases import create_basis
from ctrs.surrogates.wavelets.surrogate import Coefficients

SAMPLE_COUNT, NOISE_STD, PEAK_POSITION = 100, 0.02, 0.7
FIRST_LEVEL = 1


def evaluate_target(x: Array) -> Array:
    """Evaluate a low-frequency sine with one narrow peak."""
    return np.sin(2 * np.pi * x) + 1.5 * np.exp(-(((x - PEAK_POSITION) / 0.02) ** 2))


def _draw_basis(ax: Axes, model: WaveletRegressor, x: Array) -> None:
    """Draw each atom on its level's row, with opacity increasing in coefficient magnitude."""
    atoms = cast(Coefficients, model.coefficients())
    shapes = create_basis("bell", 1).shape((x - atoms.position) / atoms.width)
    opacities = np.sqrt(np.abs(atoms.value) / np.abs(atoms.value).max())
    for shape, level, opacity in zip(shapes, atoms.level, opacities, strict=True):
        curve = np.where(shape > 1e-3, level - 0.8 * shape, np.nan)
        ax.plot(x, curve, color=BLUE, lw=1, alpha=0.15 + 0.85 * opacity)


def run(*, progress: bool = False) -> Report:
    rng = np.random.default_rng(0)
    X = sample_stratified(SAMPLE_COUNT, rng)[:, None]
    y = evaluate_target(X[:, 0]) + rng.normal(0, NOISE_STD, SAMPLE_COUNT)
    x = np.linspace(X.min(), X.max(), 1000)

    selected_model = WaveletRegressor("bell").fit(X, y)
    atoms = cast(Coefficients, selected_model.coefficients())
    finest_level = int(atoms.level.max())
    levels = tqdm(range(FIRST_LEVEL, finest_level), "levels", disable=not progress)
    models = [
        *(WaveletRegressor("bell", max_level=level).fit(X, y) for level in levels),
        selected_model,
    ]
    errors = [
        np.sqrt(np.mean((model.predict(x[:, None]) - evaluate_target(x)) ** 2)) for model in models
    ]
    table = pd.DataFrame(
        {
            "finest level": range(FIRST_LEVEL, finest_level + 1),
            "atoms": [len(cast(Coefficients, model.coefficients()).level) for model in models],
            "RMSE": errors,
        }
    )

    figure = Figure(figsize=(9, 8.5), layout="constrained")
    top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=[3, 1.3, 3.5])
    top.plot(x, evaluate_target(x), color=GREY, ls="--", lw=1, zorder=3, label="truth")
    top.plot(x, models[0].predict(x[:, None]), color=ORANGE, label="first fit")
    top.plot(x, selected_model.predict(x[:, None]), color=BLUE, label="last fit")
    top.plot(X, y, "k.", ms=4, label="points")
    top.set(title="the points", ylabel="y")
    top.legend()
    for ax, model, title, max_level in (
        (middle, models[0], "the first basis", FIRST_LEVEL),
        (bottom, selected_model, "the chosen basis", finest_level),
    ):
        _draw_basis(ax, model, x)
        ax.set(title=title, ylabel="level", yticks=range(max_level + 1), ylim=(max_level + 0.2, -1))
    bottom.set_xlabel("x")

    positions = atoms.position[atoms.level >= finest_level - 1, 0]
    findings = [
        f"From level {FIRST_LEVEL} to level {finest_level}, the error falls from {errors[0]:.2g} "
        f"to {errors[-1]:.2g}; the noise is {NOISE_STD}.",
        f"The chosen basis has {len(atoms.level)} atoms. Full levels down to {finest_level} "
        f"would have over {2 ** (finest_level + 1)}.",
        f"The atoms of the two finest levels lie between {positions.min():.2f} and "
        f"{positions.max():.2f}; the peak is at {PEAK_POSITION}.",
    ]
    return Report(table, figure, findings)
