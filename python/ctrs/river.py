"""Adapters from the forecaster and the detector to river's API. Requires the `river` extra."""

import copy
import datetime
import math
from array import array
from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrs import streams
from ctrs.streams.forecasts import forecast_recursively

try:
    from river import base
    from river.time_series.base import Forecaster as RiverForecaster
except ModuleNotFoundError as error:
    error.add_note("ctrs.river requires river: pip install river")
    raise

__all__ = ["Detector", "FeatureDetector", "Forecaster", "MultivariateDetector", "Regressor"]

type Features = Mapping[Any, Any]
type Season = float | Sequence[float] | None

REPLAY_BUFFER_SIZE = 5000


class _Adapter[Model: streams.StreamModel]:
    """Maps river's feature dicts, whose keys may vary, to the fixed inputs of a stream model.

    An absent feature is NaN. A new feature requires a model with more inputs, which is
    initialized by replaying the most recent samples.
    """

    def __init__(self, template: Model) -> None:
        self._template, self.model = template, copy.copy(template)
        self._feature_names: list[Hashable] = []
        # Each entry is y, followed by the inputs.
        self._replay_buffer: deque[array[float]] = deque(maxlen=REPLAY_BUFFER_SIZE)

    def _update_model(self, y: float | None, x: Features | None) -> None:
        y = math.nan if y is None else y
        model, names = self.model, self._feature_names
        if x and (new_names := _find_new_features(x, names)):
            names = names + new_names
            model = self._rebuild_model(len(names))
        inputs = _extract_inputs(x, names)
        model.update(y, inputs or None)
        self.model, self._feature_names = model, names
        self._replay_buffer.append(array("d", [y, *inputs]))

    def _rebuild_model(self, input_count: int) -> Model:
        samples = _pad_samples(self._replay_buffer, 1 + input_count)
        model = copy.copy(self._template)
        model.run(samples[:, 0], samples[:, 1:])
        return model


class _Predictor(_Adapter[streams.Forecaster]):
    def __init__(self, season: Season = None, memory: int | None = None) -> None:
        self.season, self.memory = season, memory
        options: dict[str, Any] = {} if memory is None else {"memory": memory}
        super().__init__(streams.Forecaster(season, **options))


class Forecaster(_Predictor, RiverForecaster[Features]):
    """A river forecaster that needs no scaling, orders or learning rate.

    Parameters
    ----------
    season
        Known seasonal periods, in samples. Detected from the data by default.
    memory
        The memory budget of the model, in bytes.
    recursive
        Forecast by feeding the one-step predictions back, as river's own forecasters do. That is
        many times faster than `model.forecast`, but errors can compound, especially in a trend.

    Attributes
    ----------
    model
        The wrapped `ctrs.Forecaster`, which provides prediction intervals and weights.

    Examples
    --------
    >>> import ctrs.river
    >>> model = ctrs.river.Forecaster()
    >>> for y in [7, 7, 7]:
    ...     model.learn_one(y)
    >>> model.forecast(2)
    [7.0, 7.0]
    """

    def __init__(
        self, season: Season = None, memory: int | None = None, recursive: bool = False
    ) -> None:
        super().__init__(season, memory)
        self.recursive = recursive

    def learn_one(self, y: float, x: Features | None = None) -> None:
        self._update_model(y, x)

    def forecast(self, horizon: int, xs: Sequence[Features | None] | None = None) -> list[float]:
        if xs is not None and len(xs) != horizon:
            raise ValueError(f"xs must have an entry for each of {horizon} steps; got {len(xs)}")
        inputs = (
            [_extract_inputs(x, self._feature_names) for x in xs or [None] * horizon]
            if self._feature_names
            else None
        )
        if self.recursive:
            return forecast_recursively(self.model, horizon, inputs)
        return self.model.forecast(horizon, inputs).mean.tolist()


class Regressor(_Predictor, base.Regressor):
    """A river regressor that predicts from the features and from the earlier targets.

    Parameters
    ----------
    season, memory
        As for `Forecaster`.

    Attributes
    ----------
    model
        The wrapped `ctrs.Forecaster`.

    Examples
    --------
    >>> import ctrs.river
    >>> model = ctrs.river.Regressor()
    >>> for step in range(300):
    ...     model.learn_one({"price": step * step % 11}, 50 - 2 * (step * step % 11))
    >>> model.predict_one({"price": 4}) > model.predict_one({"price": 9})
    True
    """

    def learn_one(self, x: Features, y: float) -> None:
        self._update_model(y, x)

    def predict_one(self, x: Features) -> float:
        return self.model.predict(_extract_inputs(x, self._feature_names) or None)


class Detector(_Adapter[streams.Detector], base.SupervisedAnomalyDetector[float]):
    """A river anomaly detector for a target, whose features may explain some of its changes.

    Parameters
    ----------
    season
        Known seasonal periods, in samples. Detected from the data by default.
    threshold
        The score above which an event begins. Events are excluded from the baseline.

    Attributes
    ----------
    model
        The wrapped `ctrs.Detector`.

    Examples
    --------
    >>> import ctrs.river
    >>> detector = ctrs.river.Detector()
    >>> for step in range(500):
    ...     detector.learn_one({}, step % 7)
    >>> detector.score_one({}, 500 % 7) < 0.5 < detector.score_one({}, 30)
    True
    """

    def __init__(self, season: Season = None, threshold: float = 0.5) -> None:
        self.season, self.threshold = season, threshold
        super().__init__(streams.Detector(season, threshold=threshold))

    def learn_one(self, x: Features | None, y: float) -> None:
        self._update_model(y, x)

    def score_one(self, x: Features | None, y: float | None) -> float:
        return self.model.score(
            math.nan if y is None else y, _extract_inputs(x, self._feature_names) or None
        )


class FeatureDetector(base.AnomalyDetector):
    """A river anomaly detector that scores each feature as a stream, and returns the maximum.

    It needs no scaling. `MultivariateDetector` also scores the combination of the features.

    Parameters
    ----------
    season, threshold
        As for `Detector`.

    Attributes
    ----------
    models
        The `ctrs.Detector` of each feature, by name.

    Examples
    --------
    >>> import ctrs.river
    >>> detector = ctrs.river.FeatureDetector()
    >>> for step in range(500):
    ...     detector.learn_one({"load": step % 7, "heat": 20})
    >>> detector.score_one({"load": 500 % 7, "heat": 35}) > 0.5
    True
    """

    def __init__(self, season: Season = None, threshold: float = 0.5) -> None:
        self.season, self.threshold = season, threshold
        self._template = streams.Detector(season, threshold=threshold)
        self.models: dict[Hashable, streams.Detector] = {}

    def learn_one(self, x: Features) -> None:
        new_names = _find_new_features(x, self.models)
        values = _extract_inputs(x, [*self.models, *new_names])
        for value in values:  # Validate first, so that a rejected sample updates no model.
            self._template.score(value)
        self.models.update((name, copy.copy(self._template)) for name in new_names)
        for model, value in zip(self.models.values(), values, strict=True):
            model.update(value)

    def score_one(self, x: Features) -> float:
        values = _extract_inputs(x, self.models)
        scores = map(streams.Detector.score, self.models.values(), values, strict=True)
        return max(scores, default=0.0)


class MultivariateDetector(base.AnomalyDetector):
    """A river anomaly detector that scores the features together, as the channels of one machine.

    It can replace `HalfSpaceTrees`, and needs no scaling. An absent feature is a missing value.

    Attributes
    ----------
    model
        The wrapped `ctrs.MultivariateDetector`.

    Examples
    --------
    >>> import ctrs.river
    >>> detector = ctrs.river.MultivariateDetector()
    >>> for step in range(1000):
    ...     detector.learn_one({"load": step**2 % 1009, "heat": 2 * (step**2 % 1009)})
    >>> detector.score_one({"load": 100, "heat": 1800}) > 0.5
    True
    """

    def __init__(self) -> None:
        self.model = streams.MultivariateDetector()
        self._feature_names: dict[Hashable, None] = {}  # An ordered set.
        self._replay_buffer: deque[array[float]] = deque(maxlen=REPLAY_BUFFER_SIZE)

    def learn_one(self, x: Features) -> None:
        model, names = self.model, self._feature_names
        if not x.keys() <= names.keys() and (new_names := _find_new_features(x, names)):
            names, model = names | dict.fromkeys(new_names), streams.MultivariateDetector()
            model.run(_pad_samples(self._replay_buffer, len(names)))
        if names:
            row = _extract_row(x, names)
            model.update(np.frombuffer(row))
            self.model, self._feature_names = model, names
            self._replay_buffer.append(row)

    def score_one(self, x: Features) -> float:
        if not self._feature_names:
            return 0.0
        return self.model.score(np.frombuffer(_extract_row(x, self._feature_names)))


def _extract_row(x: Features, names: Iterable[Hashable]) -> array[float]:
    """Return `_extract_inputs` as an array, without a Python loop if all values are numbers."""
    try:
        return array("d", list(map(x.get, names, repeat(math.nan))))
    except TypeError:
        return array("d", _extract_inputs(x, names))


def _pad_samples(samples: Sequence[array[float]], width: int) -> NDArray[np.float64]:
    """Stack `samples`, with NaN for the features that they predate."""
    table = np.full((len(samples), width), math.nan)
    for row, sample in zip(table, samples, strict=True):
        row[: len(sample)] = sample
    return table


def _find_new_features(x: Features, existing_names: Iterable[Hashable]) -> list[Hashable]:
    """Return unseen feature names, sorted. Dates are skipped: the sample order implies them."""
    new_names = (
        name for name in x.keys() - existing_names if not isinstance(x[name], datetime.date)
    )
    return sorted(new_names, key=repr)


def _extract_inputs(x: Features | None, names: Iterable[Hashable]) -> list[float]:
    inputs = []
    for name in names:
        value = x.get(name) if x else None
        if value is not None and not hasattr(value, "__float__"):
            raise TypeError(
                f"x[{name!r}] must be a number; got {value!r}. "
                "Put river.preprocessing.OneHotEncoder or compose.Discard before the model"
            )
        inputs.append(math.nan if value is None else float(value))
    return inputs
