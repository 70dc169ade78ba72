"""Sweep `best_`: it must be the best observation without noise, and beat it with noise.

Usage: study_noise.py [SEED_COUNT [FIRST_SEED]]
"""

import sys

import numpy as np

import ctrs

TRIAL_COUNT = 30


def compute_bowl(u):
    return 4 * np.mean(u**2)


def compute_waves(u):
    return compute_bowl(u) + 0.3 * np.mean(np.sin(7 * u))


# Each maps the offset from a random centre, and a random step count, to the output.
DETERMINISTIC_OBJECTIVES = {
    "rounded output": lambda u, k: np.floor(k * np.sqrt(compute_bowl(u))),
    "rounded inputs": lambda u, k: compute_waves(np.round(k * u) / k),
    "sloped steps": lambda u, k: np.floor(k * abs(u).sum()) / k + 0.3 * compute_waves(u),
    "jump at optimum": lambda u, k: compute_bowl(u) + (u.sum() < 0.1) * 3 / k,
    "sawtooth": lambda u, k: compute_bowl(u) + 0.3 * (k * u[0] / 2 % 1),
    "cusp": lambda u, k: np.sqrt(abs(u)).sum(),
    "ripples": lambda u, k: compute_bowl(u) - 0.1 * np.mean(np.cos(4 * k * u)),
}
# Each maps the true output, a standard deviation and a generator to an observation.
NOISE_MODELS = {
    "Gaussian": lambda y, std, rng: y + std * rng.normal(),
    "heavy-tailed": lambda y, std, rng: y + std * rng.standard_t(3),
    "proportional": lambda y, std, rng: (y + 0.5) * rng.lognormal(0, std),
    "rounded": lambda y, std, rng: np.round(y / std + rng.normal()),
    "counts": lambda y, std, rng: rng.poisson((y + 0.4) / std),
}


def generate_trials(name: str, seed: int):
    """Return points, observations and true outputs of a search; random ones every third seed."""
    rng = np.random.default_rng([seed, *name.encode()])
    dimension_count, step_count = rng.choice([1, 2, 2, 3, 4]), rng.integers(4, 13)
    centre, std = rng.uniform(0.25, 0.75, dimension_count), rng.choice([0.03, 0.1, 0.3])
    trials = []

    def simulate_trial(x):
        if name in NOISE_MODELS:
            truth = compute_waves(x - centre)
            y = NOISE_MODELS[name](truth, std, rng)
        else:
            y = truth = DETERMINISTIC_OBJECTIVES[name](x - centre, step_count)
        trials.append([*x, y, truth])
        return y

    if seed % 3:
        bounds = [(0, 1)] * dimension_count
        ctrs.Study(bounds, [1], TRIAL_COUNT, goal="minimize", seed=seed).run(simulate_trial)
    else:
        for x in rng.random((TRIAL_COUNT, dimension_count)):
            simulate_trial(x)
    table = np.array(trials)
    return table[:, :-2], table[:, -2], table[:, -1]


def compute_regrets(X, y, truth):
    """Return the regrets of `best_` and of the best observation, in standard deviations."""
    best = ctrs.Study([(0, 1)] * X.shape[1], [1], 1, goal="minimize", runs=[(X, y)]).best_
    return (truth[[best.id, y.argmin()]] - truth.min()) / truth.std()


if __name__ == "__main__":
    seed_count, first_seed = map(int, [*sys.argv[1:], *["12", "0"][len(sys.argv) - 1 :]])
    for name in DETERMINISTIC_OBJECTIVES | NOISE_MODELS:
        seeds = range(first_seed, first_seed + seed_count)
        regrets, observed_regrets = np.transpose(
            [compute_regrets(*generate_trials(name, seed)) for seed in seeds]
        )
        print(
            f"{name}: worse than the best observation in {np.sum(regrets > observed_regrets)} of "
            f"{seed_count}; mean regret {regrets.mean():.3f} against {observed_regrets.mean():.3f}"
            f"; worst {regrets.max():.2f} against {observed_regrets.max():.2f}"
        )
