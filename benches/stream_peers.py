"""Other libraries' online regressions on lagged values, each through its fastest interface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import padasip
import polars as pl
import polars_ols  # noqa: F401  (adds `least_squares` to polars)
import vowpalwabbit
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from river import forest, linear_model, neighbors

type Array = NDArray[np.float64]


@dataclass(frozen=True)
class Peer:
    """A peer model. `prepare_call(y)` builds the lags and returns the callable to be timed."""

    name: str
    prepare_call: Callable[[Array], Callable[[], Any]]
    is_native: bool = False


def build_lag_matrix(y: Array, lags: int) -> Array:
    return sliding_window_view(np.r_[np.zeros(lags), y[:-1]], lags)[:, ::-1].copy()


def create_polars_rls(lags: int) -> Peer:
    """With one lag, add an intercept column to match a `ContextTree` node."""

    def prepare_call(y: Array) -> Callable[[], Any]:
        frame = pl.DataFrame(
            build_lag_matrix(y, lags)
            if lags > 1
            else np.c_[build_lag_matrix(y, 1), np.ones(len(y))]
        )
        fit = pl.col("y").least_squares.rls(*frame.columns)
        frame = frame.with_columns(y=y)
        return lambda: frame.select(fit)

    return Peer(f"polars-ols RLS({max(lags, 2)})", prepare_call, is_native=True)


def create_padasip_rls(lags: int, forgetting: float = 0.999) -> Peer:
    def prepare_call(y: Array) -> Callable[[], Any]:
        X = build_lag_matrix(y, lags)
        create_filter = partial(padasip.filters.FilterRLS, lags, mu=forgetting, eps=0.1, w="zeros")
        return lambda: create_filter().run(y, X)[0]

    return Peer(f"padasip RLS({lags})", prepare_call)


def _build_rows(y: Array, lags: int) -> list[tuple[dict[int, float], float]]:
    return [
        (dict(enumerate(x)), value)
        for x, value in zip(build_lag_matrix(y, lags).tolist(), y.tolist(), strict=True)
    ]


def _create_river_peer(name: str, lags: int, create_model: Callable[[], Any]) -> Peer:
    def prepare_call(y: Array) -> Callable[[], Any]:
        rows = _build_rows(y, lags)

        def run_model() -> Array:
            model, predictions = create_model(), []
            for x, value in rows:
                predictions.append(model.predict_one(x) or 0.0)
                model.learn_one(x, value)
            return np.array(predictions)

        return run_model

    return Peer(f"river {name}({lags})", prepare_call)


def create_river_bayes(lags: int) -> Peer:
    return _create_river_peer("Bayesian linear", lags, linear_model.BayesianLinearRegression)


def create_river_amf(lags: int) -> Peer:
    return _create_river_peer("AMF", lags, lambda: forest.AMFRegressor(seed=0))


def create_river_knn(lags: int) -> Peer:
    return _create_river_peer(
        "KNN", lags, lambda: neighbors.KNNRegressor(engine=neighbors.LazySearch(1000))
    )


def fit_amf(y: Array) -> Any:
    model = forest.AMFRegressor(seed=0)
    for x, value in _build_rows(y, 8):
        model.learn_one(x, value)
    return model


def create_vowpal_wabbit(lags: int, options: str = "") -> Peer:
    def prepare_call(y: Array) -> Callable[[], Any]:
        lines = [
            f"{value} |a " + " ".join(f"{lag}:{feature:.7g}" for lag, feature in x.items())
            for x, value in _build_rows(y, lags)
        ]

        def run_model() -> Array:
            model, predictions = vowpalwabbit.Workspace(f"--quiet {options}"), []
            for line in lines:
                example = model.parse(line)
                model.learn(example)  # `learn` computes the prediction before it updates the model.
                predictions.append(example.get_simplelabel_prediction())
                model.finish_example(example)
            return np.array(predictions)

        return run_model

    return Peer(f"Vowpal Wabbit({lags})", prepare_call)


PEERS_BY_LIBRARY = {
    "padasip": [
        create_padasip_rls(lags, forgetting)
        for lags in (2, 8, 32)
        for forgetting in (1, 0.999, 0.99)
    ],
    "river": [
        create_peer(lags)
        for create_peer in (create_river_bayes, create_river_amf, create_river_knn)
        for lags in (2, 8)
    ],
    "Vowpal Wabbit": [
        create_vowpal_wabbit(lags, options)
        for lags in (2, 8, 32)
        for options in ("", "--coin", "-q aa")
    ],
}
