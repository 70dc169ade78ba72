"""Sweep the coverage of a surrogate's 95% interval on small generated problems.

At most 2% of the problems may have under 70% coverage. A single-level model is fitted to the
high-fidelity samples alone.

Usage: surrogate_calibration.py [MODEL [SEED_COUNT [FIRST_SEED]]]
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
from scipy.stats import qmc
from sklearn.base import is_regressor

import ctrs

DESIGNS = ("random", "latin hypercube", "grid", "one at a time")
RELATIONS = ("linear", "curved", "shifted", "local", "unrelated")
TEST_POINT_COUNT = 300
MIN_COVERAGE, MAX_UNDERCOVERAGE_RATE = 0.7, 0.02


def generate_design(rng, design, row_count, input_count):
    """Return about `row_count` points in the unit cube."""
    if design == "random":
        return rng.random((row_count, input_count))
    if design == "latin hypercube":
        return qmc.LatinHypercube(input_count, rng=rng).random(row_count)
    if design == "grid":
        value_count = max(2, round(row_count ** (1 / input_count)))
        grid = np.indices([value_count] * input_count).reshape(input_count, -1).T
        return rng.permutation(grid)[: 2 * row_count] / (value_count - 1)
    step_count = max(1, row_count // (2 * input_count))
    steps = np.arange(1, step_count + 1) / (2 * step_count)
    offsets = np.kron(np.eye(input_count), np.append(steps, -steps)[:, None])
    return 0.5 + np.vstack([np.zeros(input_count), offsets])


def generate_function(rng, input_count):
    """Return a random function with about zero mean and unit variance on the unit cube."""
    weights = rng.permutation(rng.uniform(0.4, 1) ** np.arange(input_count))
    directions = rng.normal(size=(input_count, 3)) * weights[:, None] / np.linalg.norm(weights)
    centre, phases = rng.uniform(0.2, 0.8, input_count), rng.uniform(0, 2 * np.pi, 3)
    frequencies, exponents = rng.uniform(1, 6, input_count), rng.uniform(-1.5, 1.5, input_count)
    evaluate = rng.choice(
        [
            lambda X: np.sin(3 * X @ directions + phases).sum(axis=1),
            lambda X: np.prod((1 + 2 * X) ** (weights * exponents), axis=1),
            lambda X: np.sin(frequencies * (X + centre)) @ weights,
            lambda X: 1 / (1 + 8 * (X - centre) ** 2 @ weights),
            lambda X: np.abs((X - centre) @ directions[:, 0]) + np.sin(2 * X @ directions[:, 1]),
        ]
    )
    reference = evaluate(rng.random((500, input_count)))
    return lambda X: (evaluate(X) - reference.mean()) / reference.std()


def generate_problem(seed, max_input_count):
    """Return two levels, test points and their noise-free high-fidelity values."""
    rng = np.random.default_rng(seed)
    design, relation = DESIGNS[seed % 4], RELATIONS[seed % 5]
    input_count = int(rng.integers(1, max_input_count + 1))
    truth, other = generate_function(rng, input_count), generate_function(rng, input_count)
    amplitude, shift = rng.uniform(0.05, 0.5), rng.normal(0, 0.05, input_count)
    approximate = {
        "linear": lambda X: 0.7 * truth(X) + amplitude * other(X),
        "curved": lambda X: np.tanh(truth(X) / 2) + amplitude / 4 * other(X),
        "shifted": lambda X: truth(np.abs(X + shift)),
        "local": lambda X: truth(X) + other(X) / (1 + np.exp(15 * (0.6 - X[:, 0]))),
        "unrelated": other,
    }[relation]
    high_count = int(rng.integers(max(6, 2 * input_count), 31))
    X_high = generate_design(rng, design, high_count, input_count)
    low_design = rng.choice([design, "latin hypercube"])
    X_low = generate_design(rng, low_design, int(rng.integers(2, 5)) * len(X_high), input_count)
    X_test = rng.random((TEST_POINT_COUNT, input_count))
    y_low, y_high, y_test = approximate(X_low), truth(X_high), truth(X_test)
    y_high = y_high + rng.choice([0, rng.uniform(0.03, 0.3)]) * rng.normal(size=len(X_high))
    if rng.random() < 0.3:
        y_low, y_high, y_test = (np.exp(1.5 * np.arcsinh(y / 2)) for y in (y_low, y_high, y_test))
    return [(X_low, y_low), (X_high, y_high)], X_test, y_test


def score_problem(model, seed):
    """Return the coverage, and the RMSE relative to the standard deviation of the truth."""
    max_input_count = 6 if isinstance(model, ctrs.Kriging | ctrs.Cokriging) else 3
    levels, X_test, y_test = generate_problem(seed, max_input_count)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "y has outliers|levels are expected in order")
        model.fit(*levels[-1]) if is_regressor(model) else model.fit(levels)
    mean, std = model.predict(X_test, return_std=True)
    errors = np.abs(mean - y_test)
    return np.mean(errors <= 1.96 * std), np.sqrt(np.mean(errors**2)) / y_test.std()


def main(model_name="Cokriging", seed_count=300, first_seed=0):
    scores = defaultdict(list)
    for seed in range(int(first_seed), int(first_seed) + int(seed_count)):
        coverage, error = score_problem(getattr(ctrs, model_name)(), seed)
        for group in (DESIGNS[seed % 4], RELATIONS[seed % 5], "all"):
            scores[group].append((coverage, max(error, 1e-3)))
        if coverage < MIN_COVERAGE:
            print(f"seed {seed}: {DESIGNS[seed % 4]}, {RELATIONS[seed % 5]}, {coverage:.2f}")
    for group in filter(scores.get, (*DESIGNS, *RELATIONS, "all")):
        coverage, error = np.transpose(scores[group])
        rate = np.mean(coverage < MIN_COVERAGE)
        print(
            f"{group:16} under {MIN_COVERAGE:.0%}: {rate:5.1%}, mean coverage "
            f"{coverage.mean():.3f}, geometric mean error {np.exp(np.log(error).mean()):.4f}"
        )
    return int(rate > MAX_UNDERCOVERAGE_RATE)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
