"""Figure 3 of Yilmaz and Kozat: predicting the Duffing map from noisy observations."""

import time
from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from pandas import DataFrame
from tqdm import tqdm

from ctrs.experiments import Report
from ctrs.plot.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED
from ctrs.streams import ContextTree, Forecaster

type Array = NDArray[np.float64]

SAMPLE_COUNT = 10_000
NOISE_STD = 0.05
BOUND = 1.85
DEPTH = 6
RIDGE = 0.01
STYLES = {
    "alg": (BLUE, "-"),
    "clean alg": (ORANGE, (0, (3, 3))),
    "finest": (GREEN, "-"),
    "RLS": (GREY, "-"),
    "NRLS": (PURPLE, "-"),
    "Forecaster": (RED, ":"),
}


def signal(samples: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return a clean and a noisy orbit of x[t] = 2.75 x[t−1] − 0.2 x[t−2] − x[t−1]³."""
    orbit = rng.uniform(-0.5, 0.5, 2).tolist()
    for _ in range(samples + 100):  # Burn-in, to reach the attractor.
        orbit.append(2.75 * orbit[-1] - 0.2 * orbit[-2] - orbit[-1] ** 3)
    clean = np.array(orbit[-samples:])
    return clean, clean + NOISE_STD * np.sqrt(3) * rng.uniform(-1, 1, samples)


def predict_piecewise_linear(lag: Array, target: Array, cells: NDArray[np.intp]) -> Array:
    """Evaluate equation 3 for a linear model in each cell, from cumulative sums."""
    order = np.argsort(cells, kind="stable")
    x, y, cells = lag[order], target[order], cells[order]
    terms = np.array([np.ones_like(x), x, x * x, y, x * y])
    prefix_sums = terms.cumsum(axis=1) - terms
    count, sum_x, sum_xx, sum_y, sum_xy = (
        prefix_sums - prefix_sums[:, np.searchsorted(cells, cells)]
    )
    count, sum_x, sum_xx = count + 1 + RIDGE, sum_x + x, sum_xx + x * x + RIDGE
    numerators = (sum_xx - x * sum_x) * sum_y + (x * count - sum_x) * sum_xy
    return (numerators / (count * sum_xx - sum_x**2))[np.argsort(order)]


def predict_tree_levels(noisy: Array, target: Array) -> tuple[Array, Array]:
    """Return per-level predictions and weights of a tree with inputs `noisy` and labels `target`.

    `ContextTree` uses one stream for both, so it cannot implement the paper's "clean alg".
    """
    lag, steps = np.r_[0.0, noisy[:-1]] / BOUND, np.arange(len(noisy))
    leaves = _find_leaf_indices(lag)
    predictions, stop_probabilities = (
        np.empty((DEPTH + 1, len(noisy))),
        np.ones((DEPTH + 1, len(noisy))),
    )
    subtree_log_weights = np.empty(0)
    for level in range(DEPTH, -1, -1):
        cells: NDArray[np.intp] = leaves >> (DEPTH - level)
        predictions[level] = BOUND * predict_piecewise_linear(lag, target / BOUND, cells).clip(
            -1, 1
        )
        gains = np.zeros((2**level, len(noisy)))
        gains[cells[:-1], steps[1:]] = -((predictions[level] - target)[:-1] ** 2)
        node_log_weights = gains.cumsum(axis=1)  # log Γ; `subtree_log_weights` is log F.
        if level == DEPTH:
            subtree_log_weights = node_log_weights
        else:
            child_log_weights: Array = subtree_log_weights[::2] + subtree_log_weights[1::2]
            subtree_log_weights = np.logaddexp(node_log_weights, child_log_weights) - np.log(2)
            log_ratios: Array = node_log_weights[cells, steps] - subtree_log_weights[cells, steps]
            stop_probabilities[level] = np.exp(log_ratios) / 2
    reach_probabilities = np.vstack(
        [np.ones(len(noisy)), np.cumprod(1 - stop_probabilities[:-1], axis=0)]
    )
    return predictions, reach_probabilities * stop_probabilities


def predict_polynomial(noisy: Array) -> Array:
    """Predict with the paper's NRLS: equation 3 on the first four powers of the last value."""
    x: Array = np.r_[0.0, noisy[:-1]][:, None] ** np.arange(1, 5)
    outer_products: Array = x[:, :, None] * x[:, None, :]
    cross_products: Array = x * noisy[:, None]
    products: Array = outer_products.cumsum(axis=0) + RIDGE * np.eye(4)
    moments: Array = cross_products.cumsum(axis=0) - cross_products
    return np.einsum("ti,ti->t", x, np.linalg.solve(products, moments[..., None])[..., 0])


def _run_trial(seed: int, seconds: dict[str, float]) -> dict[str, Array]:
    """Return each predictor's squared errors against the clean signal; record best `seconds`."""
    rng = np.random.default_rng(seed)
    clean, noisy = signal(SAMPLE_COUNT, rng)
    bounds, predictions = (-BOUND, BOUND), {}
    for name, model in {
        "alg": ContextTree(bounds, DEPTH, ridge=RIDGE, learning_rate=1.0, seed=seed),
        "RLS": ContextTree(bounds, depth=0, order=7, ridge=RIDGE),
        "Forecaster": Forecaster(),
    }.items():
        start = time.perf_counter()
        predictions[name] = model.run(noisy)
        seconds[name] = min(seconds.get(name, np.inf), time.perf_counter() - start)
    level_predictions, weights = predict_tree_levels(noisy, clean)
    sampled_levels = (weights.cumsum(axis=0)[:-1] <= rng.random(SAMPLE_COUNT)).sum(axis=0)
    predictions["clean alg"] = level_predictions[sampled_levels, np.arange(SAMPLE_COUNT)]
    lag = np.r_[0.0, noisy[:-1]] / BOUND
    predictions["finest"] = BOUND * predict_piecewise_linear(
        lag, noisy / BOUND, _find_leaf_indices(lag)
    ).clip(-1, 1)
    predictions["NRLS"] = predict_polynomial(noisy)
    return {name: (predictions[name] - clean) ** 2 for name in STYLES}


def _find_leaf_indices(lag: Array) -> NDArray[np.intp]:
    return np.clip(np.floor((lag + 1) * 2 ** (DEPTH - 1)), 0, 2**DEPTH - 1).astype(np.intp)


def _create_figure(curves: dict[str, Array], runs: int) -> Figure:
    figure = Figure(figsize=(10, 7), layout="constrained")
    axes = figure.subplot_mosaic("ab;cc", width_ratios=[1, 2], height_ratios=[2, 3])
    clean, _ = signal(SAMPLE_COUNT, np.random.default_rng(0))
    axes["a"].plot(clean[:-1], clean[1:], ",", color=BLUE)
    axes["a"].set(title="(a) Attractor", xlabel="x[t − 1]", ylabel="x[t]")
    axes["b"].plot(clean[:2000], color=BLUE, linewidth=0.4)
    axes["b"].set(title="(b) Sample path", xlabel="t", ylabel="x[t]")
    for name, (colour, dashes) in STYLES.items():
        axes["c"].loglog(
            np.arange(1, SAMPLE_COUNT + 1), curves[name], c=colour, ls=dashes, label=name
        )
    axes["c"].set(xlim=(10, SAMPLE_COUNT), xlabel="samples", ylabel="accumulated MSE")
    axes["c"].set_title(f"(c) Error against the clean signal, mean of {runs} runs")
    axes["c"].legend(loc="lower left")
    return figure


def _summarize_findings(table: DataFrame) -> list[str]:
    early, final, late = (table.iloc[:, column].to_dict() for column in (0, 2, 3))

    def format_claim(holds: bool, text: str, errors: dict[object, float], other: str) -> str:
        verdict = "Holds" if holds else "Does not hold"
        return f"{verdict}: {text} ({errors['alg']:.4f} against {errors[other]:.4f})."

    def format_lower_error_claim(errors: dict[object, float], other: str, period: str) -> str:
        return format_claim(
            errors["alg"] < errors[other], f"alg beats {other} {period}", errors, other
        )

    def format_equal_error_claim(errors: dict[object, float], other: str, period: str) -> str:
        is_close = abs(errors["alg"] / errors[other] - 1) < 0.05
        return format_claim(is_close, f"alg is within 5% of {other} {period}", errors, other)

    return [
        format_lower_error_claim(early, "finest", "after 100 samples"),
        format_equal_error_claim(late, "finest", "over the second half"),
        format_equal_error_claim(final, "clean alg", "over the whole run"),
        format_lower_error_claim(final, "RLS", "over the whole run"),
        format_lower_error_claim(early, "NRLS", "after 100 samples"),
        format_lower_error_claim(final, "NRLS", "over the whole run"),
        format_lower_error_claim(late, "NRLS", "over the second half"),
        "NRLS starts with an advantage: the map is a cubic, and so among its regressors.",
        f"Forecaster, which is not in the paper and is given no settings, has "
        f"{final['Forecaster'] / final['alg']:.2f} of alg's error.",
    ]


def run(*, progress: bool = False, runs: int = 100) -> Report:
    """Average the errors of the paper's five predictors, and of `Forecaster`, over `runs` runs."""
    errors: dict[str, Array] = defaultdict(lambda: np.zeros(SAMPLE_COUNT))
    seconds: dict[str, float] = {}
    for seed in tqdm(range(runs), desc="Duffing runs", disable=not progress, mininterval=0.5):
        for name, squared_errors in _run_trial(seed, seconds).items():
            errors[name] += squared_errors / runs
    steps = np.arange(1, SAMPLE_COUNT + 1)
    curves = {name: mean_squares.cumsum() / steps for name, mean_squares in errors.items()}
    table = DataFrame(
        {
            f"MSE after {count:,}": {name: curve[count - 1] for name, curve in curves.items()}
            for count in (100, 1000, SAMPLE_COUNT)
        }
    ).rename_axis("predictor")
    table["MSE, second half"] = [errors[name][SAMPLE_COUNT // 2 :].mean() for name in table.index]
    table["ns per sample"] = [
        seconds.get(name, np.nan) / SAMPLE_COUNT * 1e9 for name in table.index
    ]
    return Report(table.reset_index(), _create_figure(curves, runs), _summarize_findings(table))
