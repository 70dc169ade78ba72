"""10⁸ samples through each stream model: `python tests/stress/long_streams.py [MILLIONS]`.

The stream has constant segments, spikes, gaps and scale changes. There must be no NaN, memory
growth or slowdown, and the final model must be as accurate as a new one.

`ContextTree` has no forgetting, so constant segments and scale changes bias it permanently. That
error is only printed; the tree must match a new one on a stream with only spikes and gaps.
"""

import copy
import resource
import sys
import time

import numpy as np
from numpy.typing import NDArray

import ctrs
from ctrs.experiments.duffing import signal
from ctrs.streams import StreamModel

CHUNK_LENGTH = 200_000
ORBIT, _ = signal(5 * CHUNK_LENGTH, np.random.default_rng(0))


def generate_clean_chunk(rng: np.random.Generator) -> NDArray[np.float64]:
    start = rng.integers(len(ORBIT) - CHUNK_LENGTH)
    return ORBIT[start : start + CHUNK_LENGTH] + 0.05 * rng.standard_normal(CHUNK_LENGTH)


def generate_corrupted_chunk(rng: np.random.Generator) -> NDArray[np.float64]:
    y, gap_start = generate_clean_chunk(rng), rng.integers(CHUNK_LENGTH)
    y[gap_start : gap_start + rng.choice([3, 300, 5000])] = np.nan
    y[rng.integers(CHUNK_LENGTH, size=20)] = np.nan
    y[rng.integers(CHUNK_LENGTH, size=5)] *= rng.choice([30, -1e3, 1e6, 1e12], size=5)
    return y


def change_regime(y: NDArray[np.float64], rng: np.random.Generator, rescale: bool) -> None:
    constant_start, change_index = rng.integers(CHUNK_LENGTH, size=2)
    y[constant_start : constant_start + rng.choice([50, 5000, 20_000])] = y[constant_start]
    if rescale:
        y[change_index:] += rng.choice([0, 5, 1e4])
        y[change_index:] *= rng.choice([1e-9, 1e-3, 0.1, 10, 1e3, 1e9])


def run_stress_test(template: StreamModel, chunk_count: int, regimes: bool = True) -> float:
    """Return the ratio of the final MSE to that of a new model."""
    rng, model = np.random.default_rng(1), copy.copy(template)
    seconds, sizes, peak_rss = [], [], []
    for chunk in range(chunk_count):
        y = generate_corrupted_chunk(rng)
        if regimes:
            # A scale change may reset a model, so late changes would hide long-term degradation.
            change_regime(y, rng, rescale=chunk < chunk_count / 3 and chunk % 4 == 0)
        start = time.process_time()
        intervals = model.run_intervals(y)
        seconds.append(time.process_time() - start)
        assert np.isfinite(intervals).all(), f"NaN or infinity after {model.steps:,} steps"
        sizes.append(model.nbytes)
        peak_rss.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    y, tenth, evaluation_span = (
        generate_clean_chunk(rng),
        max(chunk_count // 10, 2),
        slice(CHUNK_LENGTH // 2, None),
    )
    final_mse, baseline_mse = (
        np.mean((instance.run(y) - y)[evaluation_span] ** 2)
        for instance in (model, copy.copy(template))
    )
    slowdown = np.median(seconds[-tenth:]) / np.median(seconds[:tenth])
    print(
        f"{model!r:.40}{'' if regimes else ', only spikes and gaps'}: {model.steps:,} steps, "
        f"peak {max(sizes):,} bytes, time x{slowdown:.2f}, "
        f"MSE x{final_mse / baseline_mse:.3f} of a new model",
        flush=True,
    )
    assert max(sizes) <= getattr(model, "memory", sizes[0]), "nbytes exceeds the memory budget"
    assert peak_rss[-1] < 1.1 * peak_rss[tenth], "peak RSS grew by 10% or more"
    assert slowdown < 1.3, f"time per chunk grew by a factor of {slowdown:.2f}"
    return final_mse / baseline_mse


if __name__ == "__main__":
    chunk_count = (int(sys.argv[1]) if sys.argv[1:] else 100) * 1_000_000 // CHUNK_LENGTH
    tree = ctrs.ContextTree((-1.85, 1.85))
    run_stress_test(tree, chunk_count)
    assert run_stress_test(tree, chunk_count, regimes=False) < 1.05
    for model in (ctrs.RLS(), ctrs.RLS(forgetting=0.99), ctrs.Forecaster()):
        assert run_stress_test(model, chunk_count) < 1.05
