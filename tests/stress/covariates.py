"""Generated panels with difficult inputs: `python tests/stress/covariates.py [SEEDS]`.

Under 1% of the series may have twice the quantile loss that they have without inputs, and no
forecast of a non-negative series may be negative.
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

import ctrs

SERIES_COUNT, HORIZON = 20, 8
DECILES = np.arange(1, 10) / 10

# Maps a generator and the baseline, of shape (series, steps), to the expected values and inputs.
type Scenario = Callable[[np.random.Generator, np.ndarray], tuple[np.ndarray, list[np.ndarray]]]


def draw_slopes(rng, mean):
    return mean * rng.lognormal(0, 0.4, (SERIES_COUNT, 1))


def generate_sparse(rng, baseline):
    flags = [rng.random(baseline.shape) < rate for rate in (0.01, 0.03, 0.1)]
    log_effect = sum(draw_slopes(rng, 0.5) * rng.lognormal(0, 0.3, f.shape) * f for f in flags)
    return baseline * np.exp(log_effect), flags


def generate_collinear(rng, baseline):
    common = rng.normal(size=baseline.shape)
    inputs = [common + rng.normal(0, std, baseline.shape) for std in (0.01, 0.05, 0.3)]
    inputs[1][:, -HORIZON:] += rng.normal(size=(SERIES_COUNT, 1))  # The collinearity ends.
    return baseline * np.exp(draw_slopes(rng, 0.15) * inputs[0]), inputs


def generate_drifting(rng, baseline):
    x = rng.normal(size=baseline.shape)
    steps = rng.normal(size=baseline.shape) / np.sqrt(baseline.shape[1])
    return baseline * np.exp(0.15 * (1 + 1.5 * steps.cumsum(axis=1)) * x), [x]


def generate_useless(rng, baseline):
    noise = rng.normal(size=(5, *baseline.shape))
    shared_walk = np.tile(noise[4, 0].cumsum(), (SERIES_COUNT, 1))
    return baseline, [
        noise[0],
        noise[1].cumsum(axis=1),
        noise[2] > 1.5,
        np.exp(2 * noise[3]),
        shared_walk,
    ]


def generate_late(rng, baseline):
    """Useless inputs that begin over a peak in the last 12 steps, and then grow 17-fold."""
    ages = np.arange(baseline.shape[1])[::-1] - HORIZON
    peak = np.exp(-0.5 * ((ages % 52 - 5) / 2) ** 2)
    inputs = [rng.lognormal(0, 0.5, baseline.shape) * (0.2 + peak) * (ages < 12) for _ in range(3)]
    inputs[0][:, -HORIZON:] *= 17 * inputs[0].max() * rng.random((SERIES_COUNT, HORIZON))
    return baseline * (1 + draw_slopes(rng, 0.6) * peak), inputs


def generate_pricing(rng, baseline):
    """Inflating prices with discounts, which deepen over the horizon."""
    discount = rng.uniform(0.05, 0.2, baseline.shape) * (rng.random(baseline.shape) < 0.3)
    discount[:, -HORIZON:] *= 2
    inflation = np.exp(rng.normal(0.003, 0.005, baseline.shape).cumsum(axis=1))
    price = rng.lognormal(1, 1, (SERIES_COUNT, 1)) * inflation * (1 - discount)
    return baseline * (1 + draw_slopes(rng, 3) * discount), [price, discount]


def generate_launches(rng, baseline):
    """Products whose price is 0 while they are not sold, and whose discount later triples."""
    length = baseline.shape[1] - HORIZON
    starts = rng.integers(0, length, (SERIES_COUNT, 1)) * (rng.random((SERIES_COUNT, 1)) < 0.4)
    is_sold = np.arange(baseline.shape[1]) >= starts
    discount = rng.normal(7, 1, baseline.shape)
    discount[:, -HORIZON:] *= rng.uniform(1, 3, (SERIES_COUNT, 1))
    price = 100 * np.exp(rng.normal(0.005, 0.01, baseline.shape).cumsum(axis=1))
    return baseline * is_sold, [price * is_sold, discount * is_sold]


SCENARIOS: list[Scenario] = [
    generate_sparse,
    generate_collinear,
    generate_drifting,
    generate_useless,
    generate_late,
    generate_pricing,
    generate_launches,
]


def generate_panel(scenario: Scenario, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    length = [30, 60, 110, 170][seed % 4] + HORIZON
    shape, column = (SERIES_COUNT, length), (SERIES_COUNT, 1)
    walk = rng.normal(0, rng.uniform(0, 0.04, column), shape).cumsum(axis=1)
    season = rng.uniform(0, 0.2, column) * np.sin(2 * np.pi * np.arange(length) / 52)
    expected, inputs = scenario(rng, rng.lognormal(6, 2, column) * np.exp(walk + season))
    y = rng.poisson(expected * rng.lognormal(0, rng.uniform(0.05, 0.2, column), shape))
    return pd.DataFrame(
        {
            "unique_id": np.repeat(np.arange(SERIES_COUNT), length),
            "ds": np.tile(pd.date_range("2020-01-06", periods=length, freq="7D"), SERIES_COUNT),
            "y": y.ravel(),
            **{f"x{index}": x.ravel().astype(float) for index, x in enumerate(inputs)},
        }
    )


def evaluate_panel(frame: pd.DataFrame, inputs: list[str]) -> tuple[np.ndarray, float]:
    """Return the quantile loss of each series, and the coverage of the 80% interval."""
    future = frame.groupby("unique_id").tail(HORIZON)
    result = ctrs.forecast(
        frame.drop(future.index)[["unique_id", "ds", "y", *inputs]],
        HORIZON,
        inputs=inputs or None,
        future=future.drop(columns="y") if inputs else None,
        quantiles=DECILES.tolist(),
        missing_values=[],
        n_jobs=1,
    )
    quantiles = result.filter(regex=r"^q0").to_numpy()
    assert (quantiles >= 0).all()
    errors = future["y"].to_numpy()[:, None] - quantiles
    losses = np.maximum(DECILES * errors, (DECILES - 1) * errors).reshape(SERIES_COUNT, -1)
    return losses.mean(axis=1) + 1e-9, np.mean((errors[:, 0] >= 0) & (errors[:, -1] <= 0))


def main(seed_count: int) -> None:
    failure_rates = []
    for scenario in SCENARIOS:
        ratios, coverages = [], []
        for seed in range(seed_count):
            frame = generate_panel(scenario, seed)
            losses, coverage = evaluate_panel(frame, list(frame.filter(regex=r"^x")))
            ratios += list(losses / evaluate_panel(frame, [])[0])
            coverages.append(coverage)
        failure_rates.append(np.mean(np.array(ratios) > 2))
        print(
            f"{scenario.__name__.removeprefix('generate_'):10} loss ratio: geometric mean "
            f"{np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.1f}, above 2 in "
            f"{failure_rates[-1]:.1%}; coverage {np.mean(coverages):.2f}"
        )
    print(f"all: above 2 in {np.mean(failure_rates):.2%}")
    assert np.mean(failure_rates) < 0.01


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 12)
