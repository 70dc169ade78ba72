"""Compares `Study` with Optuna and BoTorch on the design problems."""

import json
import math
import time
from collections.abc import Iterator
from functools import partial
from importlib import import_module

import joblib
import numpy as np
from scipy.stats import gmean

import ctrs
from benches import design_peers
from benches.design_problems import COSTS, DESIGNS, Design, Outputs
from benches.design_scoring import compute_gap, decode_params, simulate_design
from benches.harness import Case


def create_study(design: Design, seed: int, first_level: int = 0, **options) -> ctrs.Study:
    variables = {
        name: ctrs.Log(*variable[1:]) if variable[0] == "log" else variable
        for name, variable in design.variables.items()
    }
    options = {"goal": design.goal, "constraints": design.constraints, "seed": seed, **options}
    budget = design.high_fidelity_budget * COSTS[-1]
    return ctrs.Study(ctrs.Space(variables), COSTS[first_level:], budget, **options)


def run_study(design: Design, seed: int, first_level: int = 0) -> list[Outputs | None]:
    study, results = create_study(design, seed, first_level), []
    for trial in iter(study.ask, None):
        is_high_fidelity = trial.level + first_level == len(COSTS) - 1
        outputs = simulate_design(design, trial.params, is_high_fidelity)
        study.tell(trial, outputs or math.nan)
        results += [outputs] * is_high_fidelity
    return results


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    recorded, rows = json.loads(design_peers.RESULTS_PATH.read_text()), []
    for name, design in DESIGNS.items():
        optimum = recorded["optima"][name]
        gaps = {
            label: [
                compute_gap(design, optimum, run_study(design, seed, first_level))
                for seed in design_peers.SEEDS
            ]
            for label, first_level in (("Study", 0), ("Study, high fidelity only", 1))
        }
        medians = {
            label: np.median(seed_gaps)
            for label, seed_gaps in (gaps | recorded["gaps"][name]).items()
        }
        rows.append(list(medians.values()))
        yield {"Design": name, **medians}
    yield {"Design": "geometric mean", **dict(zip(medians, gmean(rows), strict=True))}


def ask_first_trial(design: Design, runs: list) -> None:
    """Time the slowest `ask`: the first after importing `runs`, which fits every model."""
    create_study(design, 0, 1, runs=runs).ask()


def generate_search_cases() -> Iterator[Case]:
    # A slow peer is timed only once, so import it beforehand.
    for module in ("botorch", "optuna"):
        import_module(module)
    # Both libraries run a complete search. Simulations take under 2% of the time.
    for name in ("wing", "suspension"):
        design = DESIGNS[name]
        size = f"{name}, {design.high_fidelity_budget} runs, {len(design.variables)}-D"
        ctrs_call = partial(run_study, design, 0, 1)
        peer_call = partial(design_peers.run_optuna, design, "GP on logarithms", 0)
        yield Case(
            "design search",
            "per sample",
            size,
            ctrs_call,
            "Optuna GP",
            peer_call,
            design.high_fidelity_budget,
        )
    design = DESIGNS["wing"]
    for trial_count in (20, 100):
        U = np.random.default_rng(0).random((trial_count, len(design.variables)))
        params = [decode_params(design, u) for u in U]
        results = [design.simulate(point, True) for point in params]
        ctrs_call = partial(ask_first_trial, design, [(params, results)])
        peer_call = partial(design_peers.suggest_with_botorch, design, U, results)
        yield Case(
            "design choice",
            "array",
            f"wing, {trial_count} runs, 5-D",
            ctrs_call,
            "BoTorch",
            peer_call,
        )


def run_mixture_study() -> None:
    """Minimise over five fractions that sum to 100 and also pass a predicate."""
    total = ctrs.LinearConstraint(dict.fromkeys("abcde", 1), 100, 100)
    space = ctrs.Space(dict.fromkeys("abcde", (0, 100)), [total])
    study = ctrs.Study(space, [1], 25, goal="minimize", is_feasible=lambda p: p["a"] * p["b"] < 500)
    study.run(lambda p: math.dist(p.values(), (40, 30, 10, 10, 10)))


def run_variable_duration_study(asynchronous: bool) -> None:
    """Run four workers on trials that take from 10 ms to 0.5 s."""
    durations = iter(np.random.default_rng(0).permutation(np.geomspace(0.01, 0.5, 40)))

    def simulate_trial(x: np.ndarray) -> float:
        time.sleep(next(durations))
        return np.sin(9 * x[0])

    with joblib.parallel_config(backend="threading"):
        study = ctrs.Study([(0, 1)], [1], 40, ctrs.WaveletRegressor())
        study.run(simulate_trial, 4, asynchronous=asynchronous)


def generate_speed_cases() -> Iterator[Case]:
    yield from generate_search_cases()
    yield Case("design search, input constraints", "array", "25 runs, 5-D", run_mixture_study)
    ctrs_call, synchronous_call = (
        partial(run_variable_duration_study, True),
        partial(run_variable_duration_study, False),
    )
    yield Case(
        "Study.run, asynchronous", "array", "40 uneven runs", ctrs_call, "rounds", synchronous_call
    )
