"""Forecast variants that other ctrs packages use, but that are not public model methods."""

from numpy.typing import ArrayLike

from ctrs._native import StreamModel
from ctrs.streams.arrays import Array


def forecast_recursively(
    model: StreamModel, horizon: int, X: ArrayLike | None = None
) -> list[float]:
    """Forecast `horizon` steps by feeding each one-step prediction back as an observation."""
    return model._forecast_recursively(horizon, X)


def forecast_mean_and_quantiles(
    model: StreamModel, horizon: int, q: ArrayLike, X: ArrayLike | None = None
) -> tuple[Array, Array]:
    """Return the means and the quantiles `q` for `horizon` steps, from one forecast."""
    return model._forecast_mean_and_quantiles(horizon, q, X)
