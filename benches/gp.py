"""Compares kriging and cokriging with scikit-learn and SMT.

The finite-element data of Lu et al. (PNAS 2020) are also scored if CTRS_INDENTATION names a
directory with their FEM_70deg.csv and Berkovich.csv. `gp_large` covers many samples and outputs,
and `gp_calls` covers the other methods.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import RepeatedKFold
from smt.applications import MFK

import ctrs
from benches.harness import Case
from benches.problems import PROBLEMS
from benches.solvers import SOLVERS
from ctrs._core.validation import Array

type Levels = list[tuple[Array, Array]]
type Split = tuple[Levels, Array, Array]  # Training samples, test points and true test values.
DESIGN_COUNT = 3

warnings.filterwarnings("ignore", category=ConvergenceWarning)
warnings.filterwarnings("ignore", module="smt")


def fit_scikit_learn(X: Array, y: Array, *, tuned: bool = True) -> GaussianProcessRegressor:
    """Fit from one start, with length scales for the unit cube. The default start often stalls."""
    rbf = RBF(np.full(X.shape[1], 0.3 * X.shape[1] ** 0.5), (1e-2, 1e3))
    kernel = ConstantKernel() * rbf + WhiteKernel(1e-2, (1e-10, 1))
    optimizer = "fmin_l_bfgs_b" if tuned else None
    return GaussianProcessRegressor(kernel, optimizer=optimizer, normalize_y=True).fit(X, y)


def fit_mfk(levels: Levels, *, noisy: bool = False) -> MFK:
    model = MFK(theta0=[1.0] * levels[0][0].shape[1], eval_noise=noisy, print_global=False)
    model.set_training_values(*levels[0], name=0)
    model.set_training_values(*levels[1])
    model.train()
    return model


def predict_mfk(model: MFK, X: Array) -> tuple[Array, Array]:
    return model.predict_values(X).ravel(), np.sqrt(np.abs(model.predict_variances(X))).ravel()


def fit_cokriging(levels: Levels) -> Any:
    return ctrs.Cokriging().fit(levels)


def generate_speed_cases() -> Iterator[Case]:
    yield from _generate_fit_cases()
    yield from _generate_prediction_cases()


@cache
def fit_mfk_cached(name: str, sizes: tuple[int, int]) -> MFK:
    return fit_mfk(PROBLEMS[name].generate_design(0, sizes))


def format_size(name: str, sizes: tuple[int, int]) -> str:
    return f"{PROBLEMS[name].input_count} inputs, {sizes[0]:,} + {sizes[1]} runs"


def _generate_fit_cases() -> Iterator[Case]:
    for name, sizes in (
        ("forrester", (40, 8)),
        ("currin", (60, 13)),
        ("borehole", (200, 50)),
    ):
        levels = PROBLEMS[name].generate_design(0, sizes)
        # The harness times a slow call only once, so cache that MFK fit for `gp_calls`.
        peer_call = (
            partial(fit_mfk, levels) if sizes[0] < 200 else partial(fit_mfk_cached, name, sizes)
        )
        ctrs_call = partial(fit_cokriging, levels)
        yield Case(
            "Cokriging.fit", "array", format_size(name, sizes), ctrs_call, "SMT MFK", peer_call
        )


def _generate_prediction_cases() -> Iterator[Case]:
    """Prediction time grows with the number of averaged structures, so the rows report it."""
    for name, size, kernel in (
        ("fin", 100, "auto"),
        ("noisy reactor", 100, "auto"),
        ("noisy reactor", 100, "gaussian"),
        ("noisy reactor", 1000, "auto"),
    ):
        problem = PROBLEMS[name]
        X, samples = problem.generate_test_set(10_000)[0], problem.generate_design(0, (2, size))[1]
        # The peer's prediction time is independent of its hyperparameters, and tuning is slow.
        model, peer_model = (
            ctrs.Kriging(kernel).fit(*samples),
            fit_scikit_learn(*samples, tuned=False),
        )
        label = f"{problem.input_count} inputs, {size:,} runs, {len(model.structures_)} averaged"
        ctrs_call, peer_call = partial(model.predict, X, True), partial(peer_model.predict, X, True)
        yield Case(
            "Kriging predict 10,000 with std", "array", label, ctrs_call, "scikit-learn", peer_call
        )
        X = X[:500]
        ctrs_call, peer_call = (
            partial(model.covariance, X),
            partial(peer_model.predict, X, return_cov=True),
        )
        yield Case("Kriging covariance 500", "array", label, ctrs_call, "scikit-learn", peer_call)


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    """Yield the median RMSE relative to the true values' std, and 95% interval coverage."""
    for name, problem in SOLVERS.items():
        test_data = problem.generate_test_set()
        splits = [(problem.generate_design(seed), *test_data) for seed in range(DESIGN_COUNT)]
        yield _compare_methods(name, splits, noisy=problem.noise > 0)
    if directory := os.environ.get("CTRS_INDENTATION"):
        yield _score_indentation(Path(directory))
    for name, problem in SOLVERS.items():
        (X, y_true), samples = problem.generate_test_set(), problem.generate_design(0, (2, 100))[1]
        row: dict[str, object] = {"Problem": name, "Runs": 100}
        for label, model in (
            ("Kriging", ctrs.Kriging().fit(*samples)),
            ("scikit-learn", fit_scikit_learn(*samples)),
        ):
            row[label] = _compute_relative_rmse(model.predict(X), y_true)
        yield row


def _compute_relative_rmse(mean: Array, y_true: Array) -> float:
    return float(np.sqrt(np.mean((mean - y_true) ** 2)) / y_true.std())


def _predict_stacked(levels: Levels, X: Array) -> tuple[Array, Array]:
    """Fit the high-fidelity samples, with the scaled low-fidelity mean as an extra input."""
    low_fidelity_model = fit_scikit_learn(*levels[0])

    def append_low_fidelity_mean(points: Array) -> Array:
        return np.column_stack([points, low_fidelity_model.predict(points) / np.ptp(levels[0][1])])

    return fit_scikit_learn(append_low_fidelity_mean(levels[1][0]), levels[1][1]).predict(
        append_low_fidelity_mean(X), return_std=True
    )


def _create_predictors(noisy: bool) -> dict[str, Callable[[Levels, Array], tuple[Array, Array]]]:
    return {
        "Cokriging": lambda levels, X: fit_cokriging(levels).predict(X, True),
        "SMT MFK": lambda levels, X: predict_mfk(fit_mfk(levels, noisy=noisy), X),
        "scikit-learn, stacked": _predict_stacked,
    }


def _compare_methods(name: str, splits: list[Split], *, noisy: bool = False) -> dict[str, object]:
    row: dict[str, object] = {"Problem": name, "Inputs": splits[0][1].shape[1]}
    for label, method in _create_predictors(noisy).items():
        results = [(*method(levels, X), y_true) for levels, X, y_true in splits]
        row[label] = float(
            np.median([_compute_relative_rmse(mean, y_true) for mean, _, y_true in results])
        )
        coverages = [np.mean(np.abs(mean - y_true) <= 1.96 * std) for mean, std, y_true in results]
        row[f"{label} covers"] = f"{np.mean(coverages):.0%}"
    return row


def _score_indentation(directory: Path) -> dict[str, object]:
    """Predict log C from n, log E and log σy, training on the 2-D and half the 3-D samples."""
    tables = [pd.read_csv(directory / name) for name in ("FEM_70deg.csv", "Berkovich.csv")]
    low_fidelity, (X, y) = (
        (
            np.c_[table["n"], np.log(table[["E (GPa)", "sy (GPa)"]])],
            np.log(table["C (GPa)"].to_numpy()),
        )
        for table in tables
    )
    folds = RepeatedKFold(n_splits=2, n_repeats=3, random_state=0).split(X)
    return _compare_methods(
        "indentation",
        [([low_fidelity, (X[train], y[train])], X[test], y[test]) for train, test in folds],
    )
