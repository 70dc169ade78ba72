"""Optuna and BoTorch on the design problems. `python -m benches.design_peers` records Optuna."""

import json
import math
import warnings
from pathlib import Path

import numpy as np

from benches.design_problems import DESIGNS, Design, Outputs, Params
from benches.design_scoring import compute_gap, find_optimum, simulate_design

RESULTS_PATH = Path(__file__).with_suffix(".json")
SEEDS = range(5)
SAMPLERS = ("TPE", "GP", "GP on logarithms")


def compute_violations(design: Design, outputs: Outputs, log: bool) -> list[float]:
    """Return one value per constraint bound, positive if it is violated."""
    scale = math.log if log else float
    return [
        side * (scale(outputs[name]) - scale(limit))
        for name, limits in design.constraints.items()
        for side, limit in zip((-1, 1), limits, strict=True)
        if limit is not None
    ]


class OptunaSearch:
    """An Optuna search of the high-fidelity level, using one of `SAMPLERS` with its defaults."""

    def __init__(self, design: Design, sampler: str, seed: int) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore")
        sampler_class = (
            optuna.samplers.TPESampler if sampler == "TPE" else optuna.samplers.GPSampler
        )
        self._design, self._log = design, sampler.endswith("logarithms")
        self._study = optuna.create_study(
            sampler=sampler_class(
                seed=seed,
                constraints_func=lambda trial: trial.user_attrs.get(
                    "limits", [1] * len(design.constraints)
                ),
            ),
            directions=list(design.goal.values()),
        )

    def run_trial(self) -> Outputs | None:
        import optuna

        trial, design = self._study.ask(), self._design
        outputs = simulate_design(design, self._suggest_params(trial))
        if outputs is None:
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
            return None
        trial.set_user_attr("limits", compute_violations(design, outputs, self._log))
        self._study.tell(
            trial, [(math.log if self._log else float)(outputs[name]) for name in design.goal]
        )
        return outputs

    def _suggest_params(self, trial) -> Params:
        params = {}
        for name, variable in self._design.variables.items():
            if isinstance(variable, range):
                params[name] = trial.suggest_int(name, variable[0], variable[-1])
            elif isinstance(variable, list):
                params[name] = trial.suggest_categorical(name, variable)
            else:
                params[name] = trial.suggest_float(name, *variable[-2:], log=variable[0] == "log")
        return params


def run_optuna(design: Design, sampler: str, seed: int) -> list[Outputs | None]:
    search = OptunaSearch(design, sampler, seed)
    return [search.run_trial() for _ in range(design.high_fidelity_budget)]


def suggest_with_botorch(design: Design, U: np.ndarray, results: list[Outputs]) -> np.ndarray:
    """Fit one GP per output, and maximize the log constrained expected improvement."""
    import torch
    from botorch.acquisition.analytic import LogConstrainedExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.set_num_threads(1)
    ((name, direction),) = design.goal.items()
    sign = 1 if direction == "maximize" else -1
    rows = [
        [sign * math.log(outputs[name]), *compute_violations(design, outputs, True)]
        for outputs in results
    ]
    Y = torch.tensor(rows, dtype=torch.float64)
    model = SingleTaskGP(torch.tensor(U), Y)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    feasible = (Y[:, 1:] <= 0).all(dim=1)
    best = Y[feasible, 0].max() if feasible.any() else Y[:, 0].min()
    limits = dict.fromkeys(range(1, Y.shape[1]), (None, 0.0))
    acquisition = LogConstrainedExpectedImprovement(model, best, 0, limits)
    bounds = torch.tensor([[0.0] * U.shape[1], [1.0] * U.shape[1]], dtype=torch.float64)
    return optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=256)[0][0].numpy()


def record_results() -> None:
    import optuna

    results = {"optuna": optuna.__version__, "optima": {}, "gaps": {}}
    for name, design in DESIGNS.items():
        optimum = results["optima"][name] = find_optimum(design)
        results["gaps"][name] = {
            sampler: [
                float(f"{compute_gap(design, optimum, run_optuna(design, sampler, seed)):.3g}")
                for seed in SEEDS
            ]
            for sampler in SAMPLERS
        }
        RESULTS_PATH.write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    record_results()
