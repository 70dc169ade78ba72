"""A stream model combined with calendar periods and the effects of inputs and dates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from ctrs._core.formatting import format_names
from ctrs.io.times import YEAR, Floats, to_dates
from ctrs.streams import MAX_HORIZON, RLS, ContextTree, Forecaster, StreamModel
from ctrs.streams.forecasts import forecast_mean_and_quantiles
from ctrs.timeseries.holidays import Holidays, read_holidays
from ctrs.timeseries.regression import (
    Effects,
    StepEffects,
    fit_effects,
    fit_new_series,
    get_effect_names,
    get_input_columns,
)
from ctrs.timeseries.series import Series, get_times

type ModelKind = Literal["forecaster", "tree", "rls"]

_MIN_CYCLES = 1.25  # Minimum observed cycles for a calendar period to be passed to the model.
_MAX_PERIOD = 20_000
_LAG_ROW_COUNT = 2048  # Rows of past inputs that are kept for lags and running means.
_MIN_QUANTILE = 0.001  # The lowest quantile that the models support.


class Levels(NamedTuple):
    """The requested prediction interval level and additional quantiles."""

    interval_level: float
    quantiles: tuple[float, ...] = ()

    @classmethod
    def from_arguments(cls, level: Any, quantiles: Any) -> Levels:
        requested_quantiles = () if quantiles is None else np.ravel(quantiles).tolist()
        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.9; got {level!r}")
        for quantile in requested_quantiles:
            if (
                not isinstance(quantile, Real)
                or not _MIN_QUANTILE <= float(quantile) <= 1 - _MIN_QUANTILE
            ):
                raise ValueError(
                    f"quantiles must be from {_MIN_QUANTILE} to {1 - _MIN_QUANTILE}; "
                    f"got {quantile!r}"
                )
        return cls(float(level), tuple(dict.fromkeys(requested_quantiles)))

    @property
    def all_quantiles(self) -> tuple[float, ...]:
        return ((1 - self.interval_level) / 2, (1 + self.interval_level) / 2, *self.quantiles)

    @property
    def columns(self) -> list[str]:
        return ["mean", "lower", "upper", *(f"q{quantile:.12g}" for quantile in self.quantiles)]


class Plan(NamedTuple):
    periods: list[float]
    effects: Effects | None
    initial_samples: Floats | None = None  # The baseline's distribution before the first value.


@dataclass(frozen=True)
class Method:
    """Forecasting options that apply to every series."""

    kind: ModelKind = "forecaster"
    season: Any = None
    bounds: tuple[float | None, float | None] | None = None
    holidays: Holidays | None = None

    def __post_init__(self) -> None:
        if self.kind not in (kinds := get_args(ModelKind.__value__)):
            raise ValueError(f"model must be one of {format_names(kinds)}; got {self.kind!r}")
        for name in ("season", "bounds", "holidays"):
            if self.kind != "forecaster" and getattr(self, name) is not None:
                raise ValueError(f"{name} applies only to model='forecaster'; got {self.kind!r}")

    def get_periods(self, series: Series, end: int) -> list[Any]:
        if self.season is None:
            return get_calendar_periods(series, end)
        return list(np.ravel(self.season).tolist())

    def create_plan(self, series: Series, end: int) -> Plan:
        """Find periods and effects in the first `end` values. Only `Forecaster` uses them."""
        periods = self.get_periods(series, end) if self.kind == "forecaster" else []
        history = series._replace(values=series.values[:end])
        if series.prior is not None and np.isnan(history.values).all():
            return Plan(periods, *fit_new_series(history))
        if self.kind != "forecaster":
            return Plan(periods, None)
        return Plan(periods, fit_effects(history, periods, self.holidays))

    def create_model(self, series: Series, periods: list[Any]) -> StreamModel:
        """Create the stream model. `ContextTree` requires bounds, and uses the series' range."""
        if self.kind == "forecaster":
            return Forecaster(season=periods, search=self.season is None, bounds=self.bounds)
        if self.kind == "rls":
            return RLS()
        low, high = float(np.nanmin(series.values)), float(np.nanmax(series.values))
        margin = 0.0 if low < high else abs(low) or 1.0
        return ContextTree(bounds=(low - margin, high + margin))


class DatedModel:
    """A model of one series from its start. Predictions have one row per `Levels.columns`.

    `Forecaster` receives the series without its effects; other models receive the known inputs.
    """

    def __init__(self, method: Method, series: Series, plan: Plan) -> None:
        self.plan, self.model = plan, method.create_model(series, plan.periods)
        self.next_step = series.start  # Calendar index of the next value.
        self._method, self._columns = method, get_input_columns(series)
        self._effect_names = get_effect_names(series, method.holidays)
        self._recent_inputs = np.empty((0, len(self._columns)))
        self._has_values = False

    def update(self, values: Floats, inputs: Floats | None) -> None:
        inputs = self._complete_inputs(inputs, len(values))
        self.model.run(self._remove_effects(values, inputs), self._select_model_inputs(inputs))
        self._advance(values, inputs)

    def predict_and_update(self, values: Floats, inputs: Floats | None, level: float) -> Floats:
        """Update on `values`, and return the one-step-ahead prediction of each."""
        inputs = self._complete_inputs(inputs, len(values))
        effects = self._predict_effects(inputs, len(values))
        baseline = self.model.run_intervals(
            self._remove_effects(values, inputs), self._select_model_inputs(inputs), level
        )
        self._advance(values, inputs)
        return self._apply_effects(np.array(baseline), effects, Levels(level))

    def forecast(self, horizon: int, inputs: Floats | None, levels: Levels) -> Floats:
        inputs = self._complete_inputs(inputs, horizon)
        baseline = self._forecast_baseline(inputs, levels)
        return self._apply_effects(baseline, self._predict_effects(inputs, 0), levels)

    def decompose(self, horizon: int, inputs: Floats | None) -> dict[str, Floats]:
        """Return the baseline and each effect, which sum to the mean of `forecast`."""
        inputs, levels = self._complete_inputs(inputs, horizon), Levels(0.5)
        baseline = self._forecast_baseline(inputs, levels)
        effects = self._predict_effects(inputs, 0)
        parts = np.zeros((len(self._effect_names), horizon))
        if effects is not None:
            fitted_parts = effects.decompose(baseline[0])
            parts[: len(fitted_parts)] = fitted_parts
        mean = self._apply_effects(baseline, effects, levels)[0]
        columns = (f"effect_{name}" for name in self._effect_names)
        return {"baseline": mean - parts.sum(axis=0), **dict(zip(columns, parts, strict=True))}

    def _forecast_baseline(self, inputs: Floats, levels: Levels) -> Floats:
        horizon, model_inputs = len(inputs), self._select_model_inputs(inputs)
        if (samples := self.plan.initial_samples) is not None and not self._has_values:
            summary = np.append(samples.mean(), np.quantile(samples, levels.all_quantiles))
            return np.tile(summary[:, None], horizon)
        if levels.quantiles and levels.all_quantiles[0] >= _MIN_QUANTILE:
            mean, quantiles = forecast_mean_and_quantiles(
                self.model, horizon, levels.all_quantiles, model_inputs
            )
            return np.vstack([mean, quantiles.T])
        predicted = np.array(self.model.forecast(horizon, model_inputs, levels.interval_level))
        if not levels.quantiles:
            return predicted
        quantiles = self.model.quantiles(horizon, levels.quantiles, model_inputs)
        return np.vstack([predicted, quantiles.T])

    def _complete_inputs(self, inputs: Floats | None, row_count: int) -> Floats:
        if inputs is None:
            return np.full((row_count, len(self._columns)), math.nan)
        return inputs

    def _select_model_inputs(self, inputs: Floats) -> Floats | None:
        is_known = [not column.is_past for column in self._columns]
        return inputs[:, is_known] if self._method.kind != "forecaster" and any(is_known) else None

    def _advance(self, values: Floats, inputs: Floats) -> None:
        self.next_step += len(values)
        self._has_values = self._has_values or not np.isnan(values).all()
        if self._columns:
            self._recent_inputs = np.vstack([self._recent_inputs, inputs])[-_LAG_ROW_COUNT:]

    def _predict_effects(self, inputs: Floats, observed_count: int) -> StepEffects | None:
        """Predict the next steps, of which `observed_count` precede the forecast origin."""
        if self.plan.effects is None or not len(inputs):
            return None
        start, rows = len(self._recent_inputs), np.vstack([self._recent_inputs, inputs])
        return self.plan.effects.predict(
            self.next_step - start, rows, start, start + observed_count
        )

    def _remove_effects(self, values: Floats, inputs: Floats) -> Floats:
        if self.plan.effects is None or not len(values):
            return values
        first_step, rows = (
            self.next_step - len(self._recent_inputs),
            np.vstack([self._recent_inputs, inputs]),
        )
        return self._clip_to_bounds(self.plan.effects.remove(first_step, rows, values))

    def _apply_effects(
        self, baseline: Floats, effects: StepEffects | None, levels: Levels
    ) -> Floats:
        if effects is not None:
            baseline = effects.apply(baseline, levels.all_quantiles)
        return self._clip_to_bounds(baseline)

    def _clip_to_bounds(self, values: Floats) -> Floats:
        low, high = self._method.bounds or (None, None)
        return values.clip(-math.inf if low is None else low, high)


def get_calendar_periods(series: Series, end: int) -> list[float]:
    """Return the calendar periods that are short enough to estimate from `end` values."""
    max_period = min(end / _MIN_CYCLES, _MAX_PERIOD)
    return [period for period in series.calendar.periods if period <= max_period]


def check_count(name: str, number: Any, maximum: int = MAX_HORIZON) -> int:
    if isinstance(number, bool) or not isinstance(number, Integral):
        raise TypeError(f"{name} must be an integer; got {number!r}")
    if not 1 <= int(number) <= maximum:
        raise ValueError(f"{name} must be from 1 to {maximum:,}; got {number!r}")
    return int(number)


def resolve_holidays(
    specification: Any, series_list: Sequence[Series], horizon: int
) -> Holidays | None:
    """Resolve the `holidays` argument over the years of the series and their forecasts."""
    if specification is None:
        return None
    if not series_list[0].calendar.is_dated:
        raise ValueError("holidays requires times that are dates; got numeric times")
    ends = get_times(series_list, [np.array([0, len(series.values) - 1]) for series in series_list])
    years = to_dates(ends.values, "Y").astype(np.intp) + 1970
    steps_per_year = min(map(_count_steps_per_year, series_list))
    last_year = int(years.max()) + 1 + math.ceil(horizon / steps_per_year)
    return read_holidays(
        specification, range(max(1, int(years.min()) - 1), min(9999, last_year + 1))
    )


def _count_steps_per_year(series: Series) -> float:
    calendar = series.calendar
    return calendar.periods[-1] if calendar.periods else YEAR / calendar.step
