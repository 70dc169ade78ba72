"""Baselines, metrics and plots shared by the cokriging experiments."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ctrs._core.validation import Array
from ctrs.plot.style import BLUE, GREY, INTERVAL_ALPHA
from ctrs.surrogates.gp import Cokriging, Kriging


class Prediction(NamedTuple):
    mean: Array
    std: Array


type Levels = list[tuple[Array, Array]]
type Method = Callable[[Levels, Array], Prediction]

ERROR, COVERAGE = "error / spread", "95% interval coverage"
Z95 = 1.96


def predict_high_fidelity_only(levels: Levels, X: Array) -> Prediction:
    return Prediction(*Kriging().fit(*levels[-1]).predict(X, return_std=True))


def create_cokriging_method(link: Literal["auto", "linear", "local_polynomial"]) -> Method:
    return lambda levels, X: Prediction(*Cokriging(link).fit(levels).predict(X, return_std=True))


def score_prediction(prediction: Prediction, y_true: Array) -> dict[str, float]:
    error = np.abs(prediction.mean - y_true)
    return {
        ERROR: float(np.sqrt(np.mean(error**2)) / y_true.std()),
        COVERAGE: float(np.mean(error <= Z95 * prediction.std)),
    }


def compare_methods(
    methods: Mapping[str, Method], designs: Iterable[Levels], X: Array, y_true: Array
) -> pd.DataFrame:
    """Return each method's median error and mean coverage over `designs`, indexed by name."""
    scores = pd.DataFrame(
        {"model": name, **score_prediction(method(levels, X), y_true)}
        for levels in designs
        for name, method in methods.items()
    )
    return scores.groupby("model", sort=False).agg({ERROR: "median", COVERAGE: "mean"})


def draw_prediction(
    ax: Axes, x: Array, y_true: Array, prediction: Prediction, levels: Levels
) -> None:
    """Draw a 1-D prediction, the true function and the high-fidelity samples."""
    mean, half_width = prediction.mean, Z95 * prediction.std
    interval = mean - half_width, mean + half_width
    ax.fill_between(x, *interval, color=BLUE, alpha=INTERVAL_ALPHA, lw=0, label="95% interval")
    ax.plot(x, mean, color=BLUE, label="prediction")
    ax.plot(x, y_true, color=GREY, lw=1, ls="--", label="high fidelity")
    ax.plot(*levels[-1], "o", color="black", ms=4, label="high-fidelity samples")
