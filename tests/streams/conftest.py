import numpy as np
import pytest
from scipy.signal import lfilter

import ctrs

# Each factory takes the signal's range, which only `ContextTree` uses.
MODEL_FACTORIES = {
    "Forecaster": lambda low=-8, high=8, **settings: ctrs.Forecaster(**settings),
    "small Forecaster": lambda low=-8, high=8, **settings: ctrs.Forecaster(
        memory=100_000, **settings
    ),
    "ContextTree": lambda low=-8, high=8, **settings: ctrs.ContextTree((low, high), **settings),
    "wide ContextTree": lambda low=-8, high=8, **settings: ctrs.ContextTree(
        (low, high), depth=4, order=8, context=2, combine="mean", **settings
    ),
    "RLS": lambda low=-8, high=8, **settings: ctrs.RLS(8, forgetting=0.998, **settings),
}


@pytest.fixture(params=MODEL_FACTORIES)
def create_model(request):
    return MODEL_FACTORIES[request.param]


@pytest.fixture(params=[*MODEL_FACTORIES, "Detector"])
def create_univariate_model(request):
    """Return a factory for any model of one target, including `Detector`."""
    return MODEL_FACTORIES.get(request.param, ctrs.Detector)


@pytest.fixture(params=[*MODEL_FACTORIES, "Detector", "MultivariateDetector"])
def create_any_model(request):
    return MODEL_FACTORIES.get(request.param) or getattr(ctrs, request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def generate_ar1(rng):
    """Return a generator of AR(1) series with unit innovations, so the optimal MSE is 1."""
    return lambda length: lfilter([1], [1, -0.8], rng.standard_normal(length))
