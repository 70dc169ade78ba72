"""Compares `Fleet` with Python loops, `run_many` with one series, and the adapters with river.

`python -m benches.fleet` runs and saves 100,000 series, which takes minutes.
"""

import copy
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from padasip.filters import FilterRLS
from river import forest, time_series

import ctrs
from benches.harness import Case, print_table

MODELS = {
    "Forecaster": ctrs.Forecaster,
    "ContextTree": partial(ctrs.ContextTree, bounds=(-3, 3)),
    "RLS": ctrs.RLS,
}
LENGTH = 500


def generate_sine_series(series_count: int, length: int = LENGTH) -> np.ndarray:
    """Generate noisy sines, each with a random period."""
    rng = np.random.default_rng(series_count)
    series = rng.normal(0, 0.3, (series_count, length))
    for row in series:
        row += np.sin(np.arange(length) / rng.uniform(2, 20))
    return series


def measure_result_bytes(model: Any, series: np.ndarray) -> int:
    fleet = ctrs.run_many(model, series)
    return fleet.predictions.nbytes + sum(fitted.nbytes for fitted in fleet.models)


def run_padasip(series: np.ndarray) -> None:
    for y in series:
        FilterRLS(32, mu=0.999).run(y[32:], np.lib.stride_tricks.sliding_window_view(y, 32)[:-1])


def generate_run_many_cases() -> Iterator[Case]:
    def create_case(name: str, series: np.ndarray, threads: int, peer: str, peer_call: Any) -> Case:
        return Case(
            f"run_many, {name}, {threads} thread{'s' * (threads > 1)}",
            "array",
            f"{series.shape[0]:,} x {series.shape[1]:,}",
            partial(ctrs.run_many, MODELS[name](), series, threads),
            peer,
            peer_call,
            peak_bytes=partial(measure_result_bytes, MODELS[name](), series),
        )

    for series_count in (10, 100, 1000):
        series = generate_sine_series(series_count)
        yield create_case("Forecaster", series, 1, "padasip RLS(32)", partial(run_padasip, series))
    for name, create_model in MODELS.items():
        series_count = 1000 if name == "Forecaster" else 10_000
        short, long = (
            generate_sine_series(series_count),
            generate_sine_series(32, series_count * LENGTH // 32),
        )
        yield create_case(
            name,
            short,
            1,
            "ctrs, as one series",
            lambda m=create_model, y=short: m().run(y.ravel()),
        )
        for series in (short, long):
            yield create_case(
                name, series, 2, "ctrs, 1 thread", partial(ctrs.run_many, create_model(), series, 1)
            )


def generate_update_cases() -> Iterator[Case]:
    def update_in_loop(models: list[Any], rows: list[list[float]]) -> None:
        for row in rows:
            for model, value in zip(models, row, strict=False):
                model.update(value)

    def update_fleet(fleet: ctrs.Fleet, rows: np.ndarray) -> None:
        for row in rows:
            fleet.update(row)

    for name, create_model in MODELS.items():
        for series_count in (100, 1000) if name == "Forecaster" else (100, 1000, 10_000):
            series = generate_sine_series(series_count, 120)
            models = ctrs.run_many(create_model(), series[:, :100]).models
            rows = np.ascontiguousarray(series[:, 100:].T)
            for threads in (1, 2) if series_count > 1000 else (1,):
                fleet, model_copies = ctrs.Fleet(models, n_jobs=threads), copy.deepcopy(models)
                yield Case(
                    f"Fleet.update, {name}, {threads} thread{'s' * (threads > 1)}",
                    "array",
                    f"{series_count:,} series",
                    partial(update_fleet, fleet, rows),
                    "ctrs, Python loop",
                    partial(update_in_loop, model_copies, rows.tolist()),
                    item_count=rows.size,
                    peak_bytes=lambda fleet=fleet: fleet.nbytes,
                )


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    """Measure the variation in CPU time between fleet updates."""
    fleet, times = ctrs.Fleet(ctrs.Forecaster(), 1000), []
    for values in np.ascontiguousarray(generate_sine_series(len(fleet), 2500).T):
        start = time.process_time()
        fleet.update(values)
        times.append(time.process_time() - start)
    yield {
        "Fleet": f"{len(fleet):,} Forecasters, {len(times):,} ticks",
        "Median tick, ms": 1e3 * float(np.median(times)),
        "Slowest over median": float(np.max(times) / np.median(times)),
    }


def generate_adapter_cases() -> Iterator[Case]:
    y, a, b = generate_sine_series(3, 2000).tolist()
    rows = [{"a": a_value, "b": b_value} for a_value, b_value in zip(a, b, strict=True)]

    def run_regressor(create_model: Any) -> None:
        model = create_model()
        for x, value in zip(rows, y, strict=True):
            model.predict_one(x)
            model.learn_one(x, value)

    def run_forecaster(create_model: Any) -> None:
        model = create_model()
        for value in y:
            model.learn_one(value)
            model.forecast(12)

    recursive = partial(ctrs.river.Forecaster, recursive=True)
    snarimax = partial(time_series.SNARIMAX, p=8, d=0, q=0)
    for feature, run_model, create_ctrs_model, peer, create_peer_model in (
        (
            "river.Regressor",
            run_regressor,
            ctrs.river.Regressor,
            "AMFRegressor",
            forest.AMFRegressor,
        ),
        (
            "river.Forecaster, 12 ahead",
            run_forecaster,
            ctrs.river.Forecaster,
            "SNARIMAX(8)",
            snarimax,
        ),
        (
            "river.Forecaster, 12 ahead, recursive",
            run_forecaster,
            recursive,
            "SNARIMAX(8)",
            snarimax,
        ),
    ):
        calls = (
            partial(run_model, create_ctrs_model),
            f"river {peer}",
            partial(run_model, create_peer_model),
        )
        yield Case(feature, "per sample", f"{len(y):,}", *calls, item_count=len(y))


def generate_speed_cases() -> Iterator[Case]:
    yield from generate_update_cases()
    yield from generate_run_many_cases()
    yield from generate_adapter_cases()


def measure_large_fleet(name: str, series_count: int = 100_000) -> dict[str, object]:
    """Measure CPU times on one thread. The peak memory is cumulative for the process."""
    series = generate_sine_series(series_count)
    start = time.process_time()
    MODELS[name]().run(series.ravel())
    split_time = time.process_time()
    fleet = ctrs.run_many(MODELS[name](), series, n_jobs=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "Model": name,
        "One series, s": split_time - start,
        f"{len(fleet.models):,} series, s": time.process_time() - split_time,
        "Peak GB": peak / (1e9 if sys.platform == "darwin" else 1e6),
    }


def measure_save_and_load(series_count: int = 100_000) -> dict[str, object]:
    fleet = ctrs.Fleet(ctrs.RLS(), series_count)
    fleet.run(generate_sine_series(series_count, 100))
    with tempfile.TemporaryDirectory() as directory:
        path, start = Path(directory, "fleet.ctrs"), time.perf_counter()
        ctrs.save(fleet, path)
        split_time = time.perf_counter()
        loaded = ctrs.load(path)
        return {
            "Saved fleet": f"{len(loaded):,} RLS of 100 values",
            "Save, s": split_time - start,
            "Load, s": time.perf_counter() - split_time,
            "File, GB": path.stat().st_size / 1e9,
        }


if __name__ == "__main__":
    print_table([measure_save_and_load()])
    print_table(map(measure_large_fleet, reversed(MODELS)))
