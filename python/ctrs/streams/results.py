"""Result types of the stream models."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_LEADING_CHANNELS = 5
_MIN_LEADING_RATIO = 0.25  # Of a leading channel's contribution to the largest.


class Forecast(NamedTuple):
    """Predictions with their prediction intervals, as three arrays of the same shape.

    Attributes
    ----------
    mean : ndarray
        The expected values.
    lower, upper : ndarray
        The bounds of the prediction intervals.

    Examples
    --------
    >>> import ctrs
    >>> mean, lower, upper = ctrs.RLS().run_intervals([1.0, 2.0, 1.5, 2.5])
    >>> bool((lower < upper).all())
    True
    """

    mean: NDArray[np.float64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]


class Cell(NamedTuple):
    """A cell of a tree's partition and its linear model, in the signal's units.

    Attributes
    ----------
    lower, upper : tuple of float
        The cell's bounds, for each context lag.
    coefficients : tuple of float
        One for each lag of the regression, newest first, and then one for each covariate.
    intercept : float
        The constant term.

    Examples
    --------
    >>> import ctrs
    >>> (cell,) = ctrs.ContextTree((0, 10)).partition()
    >>> cell.lower, cell.upper
    ((0.0,), (10.0,))
    """

    lower: tuple[float, ...]
    upper: tuple[float, ...]
    coefficients: tuple[float, ...]
    intercept: float


@dataclass(frozen=True, slots=True, eq=False)
class MultivariateDetection[Score, Flag]:
    """The detection result for one row, or arrays of results. It unpacks as `score, alert`.

    Attributes
    ----------
    score : float
        From 0 to 1. It exceeds the detector's threshold at the anomalous rows of an incident.
    alert : bool
        True at the first row of an incident, and when one suddenly becomes much more severe.
    is_anomalous : bool
        Whether `score` exceeds the threshold.
    contributions : ndarray of shape (channels,), or (n, channels)
        Each channel's fraction of the score. Each row sums to 1.
    channel_names : tuple of str or None
        The names of the channels, if the detector's first row was labelled.

    Examples
    --------
    >>> import ctrs
    >>> detection = ctrs.MultivariateDetector().update({"load": 3.0, "heat": 20.0})
    >>> detection.alert, detection.contributions.tolist()
    (False, [0.5, 0.5])
    """

    score: Score
    alert: Flag
    is_anomalous: Flag
    contributions: NDArray[np.float64]
    channel_names: tuple[str, ...] | None

    def __iter__(self) -> Iterator[Score | Flag]:
        return iter((self.score, self.alert))

    def __bool__(self) -> bool:
        """Return `alert`. Otherwise `if detector.update(row):` would always be true."""
        return bool(self.alert)

    def get_leading_channels(self, step: int | None = None) -> list[str] | list[int]:
        """Return the names, or else the indices, of up to five leading channels, largest first.

        Parameters
        ----------
        step : int, optional
            The row index. Required for the result of `run`.
        """
        if (step is None) != (self.contributions.ndim == 1):
            raise TypeError("step is required for the result of run, and only for that")
        indices = select_leading_channels(
            self.contributions if step is None else self.contributions[step]
        )
        names = self.channel_names
        return indices if names is None else [names[index] for index in indices]


def select_leading_channels(contributions: NDArray[np.float64]) -> list[int]:
    """Return the indices of the largest `contributions`, in descending order of contribution."""
    order = np.argsort(-contributions, kind="stable")[:MAX_LEADING_CHANNELS]
    is_leading = contributions[order] >= _MIN_LEADING_RATIO * contributions[order[0]]
    return [int(index) for index in order[is_leading]]
