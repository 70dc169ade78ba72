"""Computes the optimum of a design problem, and the optimality gap of a search."""

import math
from collections.abc import Iterable

import numpy as np

from benches.design_problems import Design, Outputs, Params

MIN_GAP = 1e-3  # Smaller optimality gaps are clamped to this value.

type Optimum = dict[str, float | list[float]]


def simulate_design(
    design: Design, params: Params, is_high_fidelity: bool = True
) -> Outputs | None:
    try:
        return design.simulate(params, is_high_fidelity)
    except ArithmeticError:
        return None


def compute_gap(design: Design, optimum: Optimum, results: Iterable[Outputs | None]) -> float:
    """Return the optimality gap, as a fraction of the gap of the median feasible design.

    With two objectives, return the missing fraction of the optimal hypervolume.
    """
    losses = np.array([loss for loss in map(design.compute_losses, results) if loss])
    if not len(losses):
        return 1.0
    if len(design.goal) == 1:
        gap_fraction = (losses.min() - optimum["best"]) / (optimum["typical"] - optimum["best"])
    else:
        gap_fraction = (
            1 - _compute_hypervolume(losses, np.array(optimum["reference"])) / optimum["area"]
        )
    return float(np.clip(gap_fraction, MIN_GAP, 1))


def decode_params(design: Design, u: np.ndarray) -> Params:
    """Map a point `u` of the unit cube to parameter values."""
    params = {}
    for (name, variable), fraction in zip(design.variables.items(), u.tolist(), strict=True):
        if not isinstance(variable, tuple):
            params[name] = variable[min(int(fraction * len(variable)), len(variable) - 1)]
        elif variable[0] == "log":
            params[name] = variable[1] * (variable[2] / variable[1]) ** fraction
        else:
            params[name] = variable[0] + fraction * (variable[1] - variable[0])
    return params


def find_optimum(design: Design) -> Optimum:
    """Run differential evolution, in which a child replaces a parent that it dominates."""
    rng, objective_count = np.random.default_rng(0), len(design.goal)

    def evaluate_population(U: np.ndarray) -> np.ndarray:
        rows = (design.compute_losses(simulate_design(design, decode_params(design, u))) for u in U)
        return np.array([row or [math.inf] * objective_count for row in rows])

    U = rng.random((2000, len(design.variables)))
    Y = evaluate_population(U)
    feasible = np.flatnonzero(np.isfinite(Y[:, 0]))
    median_loss, feasible_losses = float(np.median(Y[feasible, 0])), [Y[feasible]]
    U, Y = U[feasible[: 60 * objective_count**2]], Y[feasible[: 60 * objective_count**2]]
    for _ in range(200):
        first, second = U[rng.integers(len(U), size=(2, len(U)))]
        base = U[Y.argmin()] if objective_count == 1 and rng.random() < 0.2 else U
        mutants = (base + rng.uniform(0.05, 0.9) * (first - second)).clip(0, 1)
        children = np.where(rng.random(U.shape) < 0.8, mutants, U)
        results = evaluate_population(children)
        is_improved = (results <= Y).all(axis=1)
        U[is_improved], Y[is_improved] = children[is_improved], results[is_improved]
        feasible_losses.append(results[np.isfinite(results[:, 0])])
    Y = np.vstack(feasible_losses)
    if objective_count == 1:
        return {"best": float(Y.min()), "typical": median_loss}
    extremes = Y[Y.argmin(axis=0)]
    reference = extremes.max(axis=0) + 0.1 * np.ptp(extremes, axis=0)
    return {"reference": reference.tolist(), "area": _compute_hypervolume(Y, reference)}


def _compute_hypervolume(losses: np.ndarray, reference: np.ndarray) -> float:
    """Return the area that `losses` dominate up to `reference`, summed over horizontal strips."""
    area, upper = 0.0, reference[1]
    for first, second in sorted(losses.tolist()):
        if first < reference[0] and second < upper:
            area, upper = area + (reference[0] - first) * (upper - second), second
    return float(area)
