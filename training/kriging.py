"""Tune the constants in `ctrs.surrogates.gp.tuning`: `python -m training.kriging`.

Uses simultaneous perturbation (Spall, 1992). Each synthetic pair is fitted twice, with opposite
random perturbations of all constants. The difference in log error estimates the gradient. No pair
is reused. Prints the constants, and their improvement on held-out pairs.
"""

import warnings
from collections.abc import Mapping
from unittest.mock import patch

import numpy as np

import ctrs
from ctrs.surrogates.gp import structures, tuning
from training.kriging_pairs import Pair, generate_pair

# The initial value and step size of each constant.
INITIAL_VALUES = {
    "LOG_INVERSE_LENGTH_MEAN": (0.5, 0.3),
    "LOG_INVERSE_LENGTH_STD": (1.1, 0.2),
    "WARP_STD": (1.3, 0.25),
    "LOG_DISCREPANCY_STD_MEAN": (-1.0, 0.7),
    "LOG_CURVATURE_STD_MEAN": (-0.5, 0.7),
    "LOG_NOISE_STD_MEAN": (-13.0, 2.0),
    "TRANSFER_STD": (0.3, 0.07),
    "MIN_TEMPERATURE": (2.5, 0.5),
    "COMPLEXITY_WEIGHT": (0.6, 0.12),
    "TRANSFER_LOG_ODDS": (2.5, 0.7),
    "QUADRATIC_COST": (2.0, 0.7),
    "VARYING_SLOPE_COST": (0.5, 0.7),
    "LOW_FIDELITY_EFFECTIVE_SAMPLES": (8.0, 2.0),
    "TRANSFORM_COST": (1.0, 0.7),
}
ROUND_COUNT, PAIRS_PER_ROUND, HOLDOUT_COUNT = 3, 300, 150
_LEARNING_RATE = 60.0  # Steps per unit gradient. The update is clipped to one step per round.
_MAX_LOG_ERROR_DIFFERENCE = 0.3  # Bounds the influence of a single pair.
_MIN_ERROR = 1e-3  # Smaller errors count as ties.


def compute_log_error(problem: Pair, constants: Mapping[str, float]) -> float:
    structures.get_structure.cache_clear()  # Cached priors depend on the constants.
    with patch.multiple(tuning, **constants), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "y has outliers")
        mean = ctrs.Cokriging().fit(problem.levels).predict(problem.X)
    structures.get_structure.cache_clear()
    return float(
        np.log(max(np.sqrt(np.mean((mean - problem.y) ** 2)) / problem.y.std(), _MIN_ERROR))
    )


def main() -> None:
    rng = np.random.default_rng(0)
    initial_values, steps = np.array(list(INITIAL_VALUES.values())).T
    values, seeds = initial_values.copy(), iter(range(10_000, 20_000))

    def to_constants(values: np.ndarray) -> dict[str, float]:
        return dict(zip(INITIAL_VALUES, values.round(2).tolist(), strict=True))

    for _ in range(ROUND_COUNT):
        gradient = np.zeros(len(values))
        for signs in rng.choice([-1, 1], (PAIRS_PER_ROUND, len(values))):
            problem = generate_pair(next(seeds))
            up, down = (
                compute_log_error(problem, to_constants(values + s * signs * steps))
                for s in (1, -1)
            )
            difference = np.clip(up - down, -_MAX_LOG_ERROR_DIFFERENCE, _MAX_LOG_ERROR_DIFFERENCE)
            gradient += signs * difference / 2 / PAIRS_PER_ROUND
        values -= steps * np.clip(_LEARNING_RATE * gradient, -1, 1)
        print(to_constants(values), flush=True)

    held_out, tuned = (
        [generate_pair(next(seeds)) for _ in range(HOLDOUT_COUNT)],
        to_constants(values),
    )
    errors = np.array([compute_log_error(problem, tuned) for problem in held_out])
    for label, baseline in (
        ("the starting values", to_constants(initial_values)),
        ("no quadratic link", tuned | {"QUADRATIC_COST": 1e3}),
    ):
        ratios = errors - [compute_log_error(problem, baseline) for problem in held_out]
        standard_error = ratios.std() / np.sqrt(HOLDOUT_COUNT)
        print(
            f"error against {label}: {np.exp(ratios.mean()):.3f} ± {standard_error:.3f}", flush=True
        )


if __name__ == "__main__":
    main()
