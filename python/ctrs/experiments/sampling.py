"""Where a study samples each level, and its error against cost, compared with a uniform design."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import clone
from tqdm import tqdm

from ctrs._core.validation import Array
from ctrs.experiments import Report, signals
from ctrs.plot.style import BLUE, GREY, ORANGE
from ctrs.study import Study
from ctrs.surrogates.gp import Cokriging
from ctrs.surrogates.wavelets import MultiFidelityWavelet

_GRID = (np.arange(4000) + 0.5) / 4000


class _Problem(NamedTuple):
    name: str
    model: Any
    simulators: tuple[Callable[[Array], Array], Callable[[Array], Array]]
    costs: tuple[int, int]
    checkpoints: range  # Cumulative costs; the last is the budget.

    def compute_error(self, model: Any) -> float:
        y_true = self.simulators[1](_GRID)
        return float(np.sqrt(np.mean((model.predict(_GRID) - y_true) ** 2)) / y_true.std())

    def fit_uniform_design(self, cost: int) -> Any:
        """Fit a copy of `model` to evenly spaced samples, spending half of `cost` per level."""
        designs = [np.linspace(0, 1, cost // 2 // sample_cost) for sample_cost in self.costs]
        levels = [(x, simulator(x)) for x, simulator in zip(designs, self.simulators, strict=True)]
        return clone(self.model).fit(levels)


def _evaluate_damped_sine(x: Array) -> Array:
    return np.exp(-2 * x) * np.sin(17 * x) + np.sqrt(x + 0.2)


_PROBLEMS = [
    _Problem(
        "three thirds",
        MultiFidelityWavelet(),
        (signals.evaluate_thirds_low_fidelity, signals.evaluate_thirds_high_fidelity),
        (1, 20),
        range(320, 801, 120),
    ),
    _Problem(
        "shock",
        MultiFidelityWavelet(),
        (signals.evaluate_shock_low_fidelity, signals.evaluate_shock_high_fidelity),
        (1, 20),
        range(320, 801, 120),
    ),
    _Problem(
        "shifted wave",
        Cokriging(),
        (lambda x: _evaluate_damped_sine(x + 0.03), _evaluate_damped_sine),
        (1, 10),
        range(80, 201, 40),
    ),
]


def run(*, progress: bool = False) -> Report:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    columns = figure.subplots(2, len(_PROBLEMS)).T
    tables, findings = [], []
    for problem, (sample_ax, error_ax) in zip(
        tqdm(_PROBLEMS, disable=not progress), columns, strict=True
    ):
        study, table = _run_study(problem)
        _draw_samples(sample_ax, problem, study.history_)
        _draw_errors(error_ax, table)
        tables.append(table)
        final_row = table.iloc[-1]
        findings.append(
            f"On the {problem.name} problem, at a cost of {final_row['cost']}, the study made "
            f"{final_row['low-fidelity trials']} low-fidelity and "
            f"{final_row['high-fidelity trials']} high-fidelity trials. "
            "Its error is "
            f"{final_row['study error'] / final_row['even error']:.2g} times the even design's."
        )
    figure.legend(*columns[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return Report(pd.concat(tables, ignore_index=True), figure, findings)


def _run_study(problem: _Problem) -> tuple[Study, pd.DataFrame]:
    """Run one study, and record its error at each checkpoint."""
    study = Study([(0, 1)], problem.costs, problem.checkpoints[-1], problem.model)
    rows = []
    trial = study.ask()
    for cost in problem.checkpoints:
        while trial and study.spent_ + problem.costs[trial.level] <= cost:
            study.tell(trial, problem.simulators[trial.level](trial.x).item())
            trial = study.ask()
        low_fidelity, high_fidelity = study.model_.levels_
        rows.append(
            {
                "problem": problem.name,
                "cost": cost,
                "low-fidelity trials": len(low_fidelity.y),
                "high-fidelity trials": len(high_fidelity.y),
                "study error": problem.compute_error(study.model_),
                "even error": problem.compute_error(problem.fit_uniform_design(cost)),
            }
        )
    return study, pd.DataFrame(rows)


def _draw_samples(ax: Axes, problem: _Problem, history: pd.DataFrame) -> None:
    styles = [("low-fidelity samples", ORANGE, 7), ("high-fidelity samples", BLUE, 32)]
    for level, (label, colour, size) in enumerate(styles):
        trials = history[history["level"] == level]
        ax.plot(_GRID, problem.simulators[level](_GRID), color=colour, linewidth=0.7, alpha=0.6)
        ax.scatter(trials["x0"], trials["y"], size, color=colour, label=label, zorder=3)
    model_name, cost_ratio = type(problem.model).__name__, ":".join(map(str, problem.costs))
    ax.set(title=f"{problem.name}: {model_name}, costs {cost_ratio}", xlabel="x", ylabel="output")


def _draw_errors(ax: Axes, table: pd.DataFrame) -> None:
    ax.semilogy(table["cost"], table["even error"], "s--", color=GREY, label="even design")
    ax.semilogy(table["cost"], table["study error"], "o-", color=BLUE, label="study")
    ax.set(xlabel="cost", ylabel="RMSE / standard deviation")
    ax.legend()
