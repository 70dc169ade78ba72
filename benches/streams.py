"""Compares the stream models with polars-ols, padasip, river and Vowpal Wabbit."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import ctrs
from benches import stream_peers as peers
from benches import stream_series
from benches.harness import Case, measure_peak_bytes
from ctrs.streams import StreamModel

type Array = NDArray[np.float64]
type ModelFactory = Callable[[], StreamModel]

WARM_UP_STEPS = 100
PEER_SAMPLE_COUNT = 10_000  # Maximum input length for peers written in Python.


def generate_signal(length: int) -> Array:
    """Generate a non-linear function of a daily cycle, plus noise, within ±3."""
    rng, t = np.random.default_rng(length), np.arange(length)
    cycle = np.sin(2 * np.pi * t / 144) + 0.4 * np.sin(t / 5.3 + 2 * np.sin(t / 41))
    return np.tanh(2 * cycle) + 0.5 * cycle**2 + 0.1 * rng.standard_normal(length) - 0.5


def create_tree() -> StreamModel:
    return ctrs.ContextTree((-3, 3))


def create_batch_case(
    feature: str,
    create_model: ModelFactory,
    y: Array,
    peer: peers.Peer,
    method_name: str = "run",
    **options: object,
) -> Case:
    """Create a case that runs a complete series through a new model."""

    def run_ctrs() -> tuple[StreamModel, object]:
        model = create_model()
        return model, getattr(model, method_name)(y, **options)

    def measure_memory() -> int:
        model, result = run_ctrs()
        return model.nbytes + np.array(result).nbytes

    peer_values = y if peer.is_native else y[:PEER_SAMPLE_COUNT]
    peer_call = peer.prepare_call(np.nan_to_num(peer_values))
    size = f"{len(y):,} samples"
    return Case(
        feature,
        "array",
        size,
        run_ctrs,
        peer.name,
        peer_call,
        len(y),
        len(peer_values),
        measure_memory,
    )


def create_per_sample_case(
    feature: str, create_model: ModelFactory, y: Array, peer: peers.Peer
) -> Case:
    values, model = y.tolist(), create_model()

    def run_ctrs() -> None:
        for value in values:
            model.predict()
            model.update(value)

    def measure_memory() -> int:
        return measure_peak_bytes(run_ctrs) + model.nbytes

    peer_call, size = peer.prepare_call(y[:PEER_SAMPLE_COUNT]), f"{len(y):,} samples"
    return Case(
        feature,
        "per sample",
        size,
        run_ctrs,
        peer.name,
        peer_call,
        len(y),
        PEER_SAMPLE_COUNT,
        measure_memory,
    )


def generate_batch_cases() -> Iterator[Case]:
    for y in map(generate_signal, (1000, 100_000, 1_000_000)):
        yield create_batch_case(
            "ContextTree.run, depth 6", create_tree, y, peers.create_polars_rls(1)
        )
        for order in (2, 8, 32):
            yield create_batch_case(
                f"RLS.run, {order} lags",
                partial(ctrs.RLS, order),
                y,
                peers.create_polars_rls(order),
            )
        yield create_batch_case("Forecaster.run", ctrs.Forecaster, y, peers.create_polars_rls(32))
    y = generate_signal(100_000)
    yield create_batch_case("Forecaster.run", ctrs.Forecaster, y, peers.create_river_amf(8))
    yield create_batch_case("Forecaster.run", ctrs.Forecaster, y, peers.create_vowpal_wabbit(8))
    y_with_gaps = np.where(np.random.default_rng(0).random(len(y)) < 0.05, np.nan, y)
    X = np.random.default_rng(0).standard_normal((len(y), 4))
    for name, create_model, create_peer, lags in [
        ("ContextTree", create_tree, peers.create_polars_rls, 1),
        ("RLS", ctrs.RLS, peers.create_polars_rls, 8),
        ("Forecaster", ctrs.Forecaster, peers.create_polars_rls, 32),
    ]:
        yield create_batch_case(
            f"{name}.run_intervals", create_model, y, create_peer(lags), "run_intervals"
        )
        yield create_batch_case(
            f"{name}.run, 5% missing", create_model, y_with_gaps, create_peer(lags)
        )
        yield create_batch_case(
            f"{name}.run, 4 inputs", create_model, y, create_peer(lags + 4), X=X
        )


def generate_method_cases(directory: Path) -> Iterator[Case]:
    y = generate_signal(10_000)
    for name, create_model, peer in [
        ("ContextTree", create_tree, peers.create_river_bayes(2)),
        ("RLS", ctrs.RLS, peers.create_river_bayes(8)),
        ("Forecaster", ctrs.Forecaster, peers.create_river_amf(8)),
    ]:
        yield create_per_sample_case(f"{name}.predict and update", create_model, y, peer)
        model, size = create_model(), f"after {len(y):,} samples"
        yield Case(
            f"{name}()", "per sample", "", create_model, peak_bytes=partial(int, model.nbytes)
        )
        model.run(y)
        for horizon in (1, 48, 10_000):
            call, get_nbytes = partial(model.forecast, horizon), partial(int, model.nbytes)
            yield Case(
                f"{name}.forecast", "array", f"horizon {horizon:,}", call, peak_bytes=get_nbytes
            )
        path = directory / name
        yield Case(f"save, {name}", "array", size, partial(ctrs.save, model, path))
        ctrs.save(model, path)
        yield Case(f"load, {name}", "array", size, partial(ctrs.load, path))
    forest = peers.fit_amf(y[:PEER_SAMPLE_COUNT])
    model = ctrs.Forecaster()
    model.run(y[:PEER_SAMPLE_COUNT])
    ctrs_call, peer_call = (
        lambda instance=instance: pickle.loads(pickle.dumps(instance))
        for instance in (model, forest)
    )
    size = f"after {PEER_SAMPLE_COUNT:,} samples"
    yield Case("pickle and unpickle, Forecaster", "array", size, ctrs_call, "river AMF", peer_call)


def generate_speed_cases() -> Iterator[Case]:
    yield from generate_batch_cases()
    with tempfile.TemporaryDirectory() as directory:
        yield from generate_method_cases(Path(directory))


def score_one_step_predictions() -> Iterator[dict[str, object]]:
    """Compare `Forecaster()` on raw values with each peer's best setting on standardized ones."""
    ratios = []
    for name, y, y_true in stream_series.generate_series():

        def compute_mse(predictions: Array, y_true: Array = y_true) -> float:
            return float(np.mean((predictions - y_true)[WARM_UP_STEPS:] ** 2))

        scaled, best_errors = (
            (y - y.mean()) / y.std(),
            {"persistence": compute_mse(np.r_[y[0], y[:-1]])},
        )
        for library, settings in peers.PEERS_BY_LIBRARY.items():
            errors = [
                compute_mse(y.mean() + y.std() * peer.prepare_call(scaled)()) for peer in settings
            ]
            best_errors[library] = float(np.nanmin(errors))
        mean, lower, upper = ctrs.Forecaster().run_intervals(y)
        ratios.append(
            [
                compute_mse(mean) / error
                for error in (*best_errors.values(), min(best_errors.values()))
            ]
        )
        columns = [f"MSE / {baseline}" for baseline in (*best_errors, "best")]
        coverage = float(np.mean(((lower <= y) & (y <= upper))[WARM_UP_STEPS:]))
        yield {
            "Series": name,
            **dict(zip(columns, ratios[-1], strict=True)),
            "90% interval coverage": coverage,
        }
    means = np.exp(np.log(ratios).mean(axis=0)).tolist()
    yield {
        "Series": "geometric mean",
        **dict(zip(columns, means, strict=True)),
        "90% interval coverage": "",
    }


def generate_accuracy_rows() -> Iterator[dict[str, object]]:
    yield from score_one_step_predictions()
