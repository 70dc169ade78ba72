"""The slides' two sines: f_h = sin 3x is cubic in f_l = 3 sin x + 1, so a linear link fails."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import qmc
from tqdm import tqdm

from ctrs import plot
from ctrs._core.validation import Array
from ctrs.experiments import Report, comparison
from ctrs.experiments.comparison import (
    ERROR,
    Levels,
    Prediction,
    create_cokriging_method,
    predict_high_fidelity_only,
)
from ctrs.plot.style import GREY, ORANGE
from ctrs.surrogates.gp import Cokriging, Kriging

LOW_FIDELITY_SAMPLES, HIGH_FIDELITY_SAMPLES, DESIGN_COUNT = 20, 7, 9
BASELINE, LINEAR = "high-fidelity baseline", "linear link"
TWO_STEPS, JOINT = "two-step fit", "joint fit"


def evaluate_low_fidelity(x: Array) -> Array:
    return 3 * np.sin(x) + 1


def evaluate_high_fidelity(x: Array) -> Array:
    return np.sin(3 * x)


def generate_design(seed: int) -> Levels:
    sampler = qmc.LatinHypercube(1, rng=seed)
    X_low, X_high = (
        3 * sampler.random(LOW_FIDELITY_SAMPLES),
        3 * sampler.random(HIGH_FIDELITY_SAMPLES),
    )
    return [
        (X_low, evaluate_low_fidelity(X_low[:, 0])),
        (X_high, evaluate_high_fidelity(X_high[:, 0])),
    ]


def fit_local_linear(
    f: Array, y: Array, query_points: Array, bandwidth: float
) -> tuple[Array, Array]:
    """Return the value and slope at `query_points` of a Gaussian-weighted local linear fit."""
    offsets = f - query_points[:, None]
    sqrt_weights = np.exp(-0.25 * (offsets / bandwidth) ** 2)
    basis = np.stack([sqrt_weights, sqrt_weights * offsets], axis=2)
    value, slope = np.einsum("ikj,ij->ki", np.linalg.pinv(basis), sqrt_weights * y)
    return value, slope


def predict_two_step(levels: Levels, X: Array) -> Prediction:
    """Apply the slides' method: fit the link by local linear regression, then krige residuals."""
    (X_high, y), low_fidelity_model = levels[1], Kriging().fit(*levels[0])
    f = low_fidelity_model.predict(X_high)

    def compute_leave_one_out_error(bandwidth: float) -> float:
        predictions = [
            fit_local_linear(np.delete(f, i), np.delete(y, i), f[[i]], bandwidth)[0]
            for i in range(len(f))
        ]
        return float(np.mean((np.ravel(predictions) - y) ** 2))

    bandwidth = min(f.std() * np.geomspace(0.25, 4, 9), key=compute_leave_one_out_error)
    residual_model = Kriging(outliers="keep").fit(
        X_high, y - fit_local_linear(f, y, f, bandwidth)[0]
    )
    low_fidelity_mean, low_fidelity_std = low_fidelity_model.predict(X, return_std=True)
    residual_mean, residual_std = residual_model.predict(X, return_std=True)
    value, slope = fit_local_linear(f, y, low_fidelity_mean, bandwidth)
    return Prediction(value + residual_mean, np.hypot(slope * low_fidelity_std, residual_std))


METHODS = {
    BASELINE: predict_high_fidelity_only,
    LINEAR: create_cokriging_method("linear"),
    TWO_STEPS: predict_two_step,
    JOINT: create_cokriging_method("local_polynomial"),
}


def run(*, progress: bool = False) -> Report:
    x = np.linspace(0, 3, 301)
    designs = tqdm(
        [generate_design(seed) for seed in range(DESIGN_COUNT)], "designs", disable=not progress
    )
    table = comparison.compare_methods(METHODS, designs, x[:, None], evaluate_high_fidelity(x))

    levels, figure = generate_design(0), Figure(figsize=(10, 7), layout="constrained")
    *panels, link_ax = figure.subplots(2, 2).flat
    for ax, name in zip(panels, (LINEAR, TWO_STEPS, JOINT), strict=True):
        prediction = METHODS[name](levels, x[:, None])
        comparison.draw_prediction(ax, x, evaluate_high_fidelity(x), prediction, levels)
        ax.plot(*levels[0], ".", color=ORANGE, label="low-fidelity samples")
        error = comparison.score_prediction(prediction, evaluate_high_fidelity(x))[ERROR]
        ax.set(title=f"{name}: error {error:.2g}", xlabel="x", ylim=(-2, 4.3))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    link_ax.plot(
        evaluate_low_fidelity(x),
        evaluate_high_fidelity(x),
        color=GREY,
        lw=1,
        ls="--",
        zorder=3,
        label="true link",
    )
    plot.link(Cokriging("local_polynomial").fit(levels), ax=link_ax).set_title(
        "the joint fit's link"
    )

    errors = table[ERROR]
    findings = [
        f"Over {DESIGN_COUNT} designs of {LOW_FIDELITY_SAMPLES} low-fidelity and "
        f"{HIGH_FIDELITY_SAMPLES} high-fidelity samples, "
        f"the {errors.idxmin()} has the least median error.",
        *(
            f"The {name} has {errors[name] / errors[BASELINE]:.2g} times the error of ignoring "
            "the low-fidelity samples."
            for name in (LINEAR, TWO_STEPS, JOINT)
        ),
    ]
    return Report(table.reset_index(), figure, findings)
