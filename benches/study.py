"""Compares `Study` with space-filling designs, SMT and adaptive."""

import json
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import gmean, qmc

import ctrs
from benches import study_peers
from benches.harness import Case
from benches.problems import PROBLEMS, Problem
from benches.study_problems import (
    COSTS,
    EXPLORATION_PROBLEMS,
    MINIMIZATION_PROBLEMS,
    SEEDS,
    MinimizationProblem,
    compute_budget,
    compute_relative_rmse,
    generate_space_filling_design,
)
from ctrs._core.validation import Array
from ctrs.experiments import signals

WAVELET_COSTS = (1, 20)


def create_simulators(problem: Problem) -> list[Callable[[Array], Array]]:
    return [lambda x: problem.low_fidelity(x[None]), lambda x: problem.high_fidelity(x[None])]


def create_unit_bounds(problem: Problem) -> list[tuple[float, float]]:
    return [(0, 1)] * problem.input_count


def score_model(model, problem: Problem) -> float:
    X, y_true = problem.generate_test_set()
    return compute_relative_rmse(model.predict(X), y_true)


def compute_seed_median(measure: Callable[[int], float], seeds: range = SEEDS) -> float:
    return float(np.median([measure(seed) for seed in seeds]))


class WaveletProblem(NamedTuple):
    """A wavelet problem. Each seed trims the domain, so that no design always samples a jump."""

    input_count: int
    low_fidelity: Callable[[Array], Array]
    high_fidelity: Callable[[Array], Array]
    noise: float = 0.0
    budget: int = 800
    seeds: range = range(9)

    def create_trimmed_problem(self, seed: int, noise: float) -> Problem:
        rng = np.random.default_rng(seed)
        low, high = rng.uniform(0, 0.02), rng.uniform(0.98, 1)

        def evaluate_on_trimmed_domain(function: Callable[[Array], Array], X: Array) -> Array:
            return function(low + (high - low) * X).ravel() + rng.normal(0, noise, len(X))

        return Problem(
            self.input_count,
            partial(evaluate_on_trimmed_domain, self.low_fidelity),
            partial(evaluate_on_trimmed_domain, self.high_fidelity),
        )

    def compute_error(self, predict: Callable[[Array], Array], seed: int) -> float:
        X, y_true = self.create_trimmed_problem(seed, 0).generate_test_set(20_000)
        return compute_relative_rmse(predict(X), y_true)

    def score_study(self, seed: int, first_level: int = 0) -> float:
        problem, model = self.create_trimmed_problem(seed, self.noise), ctrs.MultiFidelityWavelet()
        costs = WAVELET_COSTS[first_level:]
        study = ctrs.Study(create_unit_bounds(problem), costs, self.budget, model, seed=seed)
        return self.compute_error(
            study.run(create_simulators(problem)[first_level:]).model_.predict, seed
        )

    def score_space_filling(self, seed: int) -> float:
        problem, levels = self.create_trimmed_problem(seed, self.noise), []
        for simulator, cost in zip(
            (problem.low_fidelity, problem.high_fidelity), WAVELET_COSTS, strict=True
        ):
            size = self.budget // 2 // cost
            grid = np.linspace(0, 1, size)[:, None]
            X = (
                grid
                if self.input_count == 1
                else qmc.Halton(self.input_count, rng=seed).random(size)
            )
            levels.append((X, simulator(X)))
        return self.compute_error(ctrs.MultiFidelityWavelet().fit(levels).predict, seed)

    def score_adaptive(self, seed: int) -> float:
        if self.input_count > 1:
            return math.nan
        high_fidelity = self.create_trimmed_problem(seed, self.noise).high_fidelity
        x, y = run_learner_1d(
            lambda x: high_fidelity(np.array([x]))[0], self.budget // WAVELET_COSTS[1]
        ).T
        return self.compute_error(lambda X: np.interp(X[:, 0], x, y), seed)


WAVELET_PROBLEMS = {
    "three thirds": WaveletProblem(
        1, signals.evaluate_thirds_low_fidelity, signals.evaluate_thirds_high_fidelity
    ),
    "shock": WaveletProblem(
        1, signals.evaluate_shock_low_fidelity, signals.evaluate_shock_high_fidelity
    ),
    "noisy three thirds": WaveletProblem(
        1, signals.evaluate_thirds_low_fidelity, signals.evaluate_thirds_high_fidelity, 0.05
    ),
    "noisy shock": WaveletProblem(
        1, signals.evaluate_shock_low_fidelity, signals.evaluate_shock_high_fidelity, 0.05
    ),
    "disc": WaveletProblem(
        2,
        signals.evaluate_disc_low_fidelity,
        signals.evaluate_disc_high_fidelity,
        budget=1600,
        seeds=range(3),
    ),
}


def run_learner_1d(function: Callable[[float], float], sample_count: int) -> Array:
    import adaptive

    loss = adaptive.learner.learner1D.curvature_loss_function()
    sampler = adaptive.Learner1D(function, (0, 1), loss)
    adaptive.runner.simple(sampler, npoints_goal=sample_count)
    return sampler.to_numpy()


def score_exploration(problem: Problem, seed: int, first_level: int = 0) -> float:
    study = ctrs.Study(
        create_unit_bounds(problem), COSTS[first_level:], compute_budget(problem), seed=seed
    )
    return score_model(study.run(create_simulators(problem)[first_level:]).model_, problem)


def score_space_filling_design(problem: Problem, seed: int) -> float:
    return score_model(ctrs.Cokriging().fit(generate_space_filling_design(problem, seed)), problem)


def measure_cost_to_target(task: MinimizationProblem, seed: int) -> float:
    max_cost, functions = COSTS[-1] * task.max_evaluations, create_simulators(task.problem)
    study = ctrs.Study(
        create_unit_bounds(task.problem), COSTS, max_cost, goal="minimize", seed=seed
    )
    for trial in iter(study.ask, None):
        study.tell(trial, functions[trial.level](trial.x))
        if study.best_ and study.best_.y <= task.target:
            return study.spent_
    return math.inf


def generate_wavelet_rows() -> Iterator[dict[str, object]]:
    for name, wavelet_problem in WAVELET_PROBLEMS.items():
        scorers = (
            wavelet_problem.score_study,
            wavelet_problem.score_space_filling,
            wavelet_problem.score_adaptive,
        )
        study_error, space_filling_error, peer_error = (
            compute_seed_median(scorer, wavelet_problem.seeds) for scorer in scorers
        )
        yield {
            "Wavelets": name,
            "Study": study_error,
            "Even design": space_filling_error,
            "Learner1D": peer_error,
        }


def generate_exploration_rows() -> Iterator[dict[str, object]]:
    recorded, errors = json.loads(study_peers.RESULTS_PATH.read_text())["mfk"], {}
    for name in EXPLORATION_PROBLEMS:
        study_error, space_filling_error = (
            compute_seed_median(partial(scorer, PROBLEMS[name]))
            for scorer in (score_exploration, score_space_filling_design)
        )
        errors[name] = study_error, space_filling_error, np.median(recorded[name])
    errors["geometric mean"] = gmean(list(errors.values()))
    for name, (study_error, space_filling_error, peer_error) in errors.items():
        yield {
            "Exploring": name,
            "Study": study_error,
            "Even design": space_filling_error,
            "MFK": peer_error,
        }


def generate_minimization_rows() -> Iterator[dict[str, object]]:
    recorded = json.loads(study_peers.RESULTS_PATH.read_text())["ego"]
    for name, task in MINIMIZATION_PROBLEMS.items():
        study_cost = compute_seed_median(
            partial(measure_cost_to_target, task), range(max(task.seed_count, len(SEEDS)))
        )
        yield {"Minimising": name, "Study": study_cost, "EGO": np.median(recorded[name])}


def generate_uncorrelated_rows() -> Iterator[dict[str, object]]:
    def evaluate_uncorrelated_level(X: Array) -> Array:
        return np.sin(9 * X[:, -1] - 5 * X[:, 0] ** 2)

    scorers = {
        f"{name}, cokriging": partial(
            score_exploration, PROBLEMS[name]._replace(low_fidelity=evaluate_uncorrelated_level)
        )
        for name in ("currin", "park")
    }
    for name in ("three thirds", "shock"):
        scorers[f"{name}, wavelets"] = (
            WAVELET_PROBLEMS[name]._replace(low_fidelity=signals.evaluate_unrelated).score_study
        )
    for name, scorer in scorers.items():
        two_level_error, single_level_error = (
            compute_seed_median(scorer),
            compute_seed_median(partial(scorer, first_level=1)),
        )
        yield {
            "Uncorrelated low fidelity": name,
            "Study": two_level_error,
            "High fidelity only": single_level_error,
        }


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    for generate_rows in (
        generate_wavelet_rows,
        generate_exploration_rows,
        generate_minimization_rows,
        generate_uncorrelated_rows,
    ):
        yield from generate_rows()


def ask_first_trial(problem: Problem, runs: list, model=None, goal: str = "explore") -> None:
    """Time the slowest `ask`: the first after importing `runs`, which fits the model."""
    ctrs.Study(create_unit_bounds(problem), COSTS, math.inf, model, goal, runs=runs).ask()


def run_ego_step(problem: Problem, X: Array, y: Array) -> None:
    with warnings.catch_warnings(action="ignore"):
        search = study_peers.create_ego(problem.input_count, 0, xdoe=X, ydoe=y[:, None], n_iter=1)
        search.optimize(lambda X: problem.high_fidelity(X)[:, None])


def generate_ask_cases() -> Iterator[Case]:
    for name, sizes in (("currin", (20, 5)), ("borehole", (200, 50)), ("borehole", (2000, 500))):
        problem = PROBLEMS[name]
        runs, size = (
            problem.generate_design(0, sizes),
            f"{sizes[0]} + {sizes[1]} runs, {problem.input_count}-D",
        )
        yield Case("ask, exploring", "array", size, partial(ask_first_trial, problem, runs))
        peer = ("SMT EGO, high fidelity only", partial(run_ego_step, problem, *runs[1]))
        ctrs_call = partial(ask_first_trial, problem, runs, goal="minimize")
        yield Case("ask, minimising", "array", size, ctrs_call, *(peer if sizes[1] <= 50 else ()))
    problem = PROBLEMS["borehole"]
    runs = problem.generate_design(0, (200, 5000))
    for goal, label in (("explore", "ask, exploring"), ("minimize", "ask, minimising")):
        ctrs_call = partial(ask_first_trial, problem, runs, goal=goal)
        yield Case(label, "array", "200 + 5000 runs, 8-D", ctrs_call)
    for name in ("shock", "disc"):
        for sizes in ((400, 40), (4000, 400)):
            problem = WAVELET_PROBLEMS[name].create_trimmed_problem(0, 0)
            ctrs_call = partial(
                ask_first_trial,
                problem,
                problem.generate_design(0, sizes),
                ctrs.MultiFidelityWavelet(),
            )
            size = f"{sizes[0]} + {sizes[1]} runs, {problem.input_count}-D"
            yield Case("ask, wavelets", "array", size, ctrs_call)


def generate_run_cases() -> Iterator[Case]:
    def run_study(sample_count: int) -> None:
        ctrs.Study([(0, 1)], [1], sample_count, ctrs.WaveletRegressor()).run(
            signals.evaluate_doppler
        )

    for sample_count in (40, 400):
        peer_call = partial(
            run_learner_1d, lambda x: float(signals.evaluate_doppler(x)), sample_count
        )
        ctrs_call = partial(run_study, sample_count)
        yield Case(
            "Study.run, wavelets",
            "per sample",
            f"{sample_count} runs",
            ctrs_call,
            "Learner1D",
            peer_call,
            sample_count,
        )
    ctrs_call = partial(score_exploration, PROBLEMS["currin"], 0)
    yield Case("Study.run, cokriging", "array", "budget 160, 2-D", ctrs_call)


def generate_journal_cases(directory: Path) -> Iterator[Case]:
    problem = PROBLEMS["borehole"]
    for sizes in ((20, 5), (200, 50), (2000, 500)):
        size, saved_path = f"{sum(sizes)} runs", directory / "study.ctrs"
        create_study = partial(
            ctrs.Study,
            create_unit_bounds(problem),
            COSTS,
            1,
            runs=problem.generate_design(0, sizes),
        )
        path = directory / f"{sizes[0]}.db"
        yield Case("make a Study", "array", size, create_study)
        with create_study(path=path) as study:
            yield Case("resume a Study", "array", size, partial(create_study, path=path, runs=None))
            yield Case("history_", "array", size, lambda study=study: study.history_)
            yield Case("save a Study", "array", size, partial(ctrs.save, study, saved_path))
            ctrs.save(study, saved_path)
            yield Case("load a Study", "array", size, partial(ctrs.load, saved_path))
    with ctrs.Study(
        [(0, 1)], [1], math.inf, ctrs.WaveletRegressor(), path=directory / "a.db"
    ) as study:
        yield Case("ask and tell, on disk", "per sample", "1-D", lambda: study.tell(study.ask(), 0))
        command = ctrs.Command(["echo", "$x0"], output="stdout.txt", directory=directory / "trials")
        yield Case("Command, echo", "per sample", "1-D", partial(command, study.ask()))


def generate_speed_cases() -> Iterator[Case]:
    yield from generate_ask_cases()
    yield from generate_run_cases()
    with tempfile.TemporaryDirectory() as directory:
        yield from generate_journal_cases(Path(directory))
