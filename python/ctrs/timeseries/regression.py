"""The effects of inputs and of the calendar on one series; see docs/methods/covariates.md.

The native regression describes a series as y = (1 + gain) * baseline + offset.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ctrs._native import Pool, Regression, find_periods
from ctrs.io.times import DAY, YEAR, Floats
from ctrs.timeseries.calendars import Calendar
from ctrs.timeseries.holidays import Holidays
from ctrs.timeseries.inputs import InputColumn
from ctrs.timeseries.regressors import (
    CALENDAR_EFFECTS,
    CalendarRows,
    build_calendar_rows,
    has_calendar_effects,
    has_long_steps,
)
from ctrs.timeseries.series import Series

_MAX_DAYS = 4000  # About eleven years. Older days say little about the present effects.
_MAX_ROWS = 150_000  # Limits the time and memory of one fit.
# The effects of inputs drift, so their fit reads a year, within these numbers of rows. Holidays
# must recur, so they double the span.
_INPUT_SPAN = 375 * DAY
_INPUT_ROW_LIMITS = 9000, 36_000


class Donors(NamedTuple):
    """Recent rows of similar series, rescaled to the expected level of a series without values."""

    values: Floats
    inputs: Floats | None
    level_factors: Floats  # Equally likely ratios of the true to the expected level.


class Prior(NamedTuple):
    """What a series borrows from its panel."""

    pool: Pool | None
    levels: list[int | None]  # The series' level in each factor of `pool`.
    donors: Donors | None = None


class RegressionData(NamedTuple):
    """The rows that the native regression reads."""

    values: Floats
    inputs: Floats  # Shape (inputs, rows).
    calendar: CalendarRows | None
    periods: list[float]
    first_step: int


class StepEffects(NamedTuple):
    """The predicted effects at consecutive steps. Each array has the gains, then the offsets."""

    total: Floats
    variance: Floats
    components: Floats  # Shape (2, effects, steps).
    floor: float
    is_integer: bool

    def apply(self, baseline: Floats, levels: tuple[float, ...]) -> Floats:
        """`baseline` has a row for the mean, then one for the quantile at each of `levels`."""
        predicted = (1 + self.total[0]) * baseline + self.total[1]
        mean, deviations = predicted[0], predicted[1:] - predicted[0]
        variance = self.variance[0] * baseline[0] ** 2 + self.variance[1]
        scores = np.array([NormalDist().inv_cdf(level) for level in levels])
        # Variances add. With signed squares, the quantiles stay in order.
        squares = deviations * np.abs(deviations) + np.outer(scores * np.abs(scores), variance)
        quantiles = mean + np.sign(squares) * np.sqrt(np.abs(squares))
        if self.is_integer:
            quantiles = quantiles.round() + 0.0
        return np.maximum(np.vstack([mean, quantiles]), self.floor)

    def decompose(self, baseline_mean: Floats) -> Floats:
        """Return each effect in the units of the series."""
        return np.asarray(self.components[0] * baseline_mean + self.components[1])


@dataclass(frozen=True, eq=False)
class Effects:
    """A fitted regression. Its methods take the rows of `inputs` from `first_step` on."""

    regression: Regression
    calendar: Calendar | None  # None if the regression has no calendar terms.
    holidays: Holidays | None
    floor: float
    is_integer: bool

    def remove(self, first_step: int, inputs: Floats, values: Floats) -> Floats:
        """Return the baseline of `values`, which belong to the last rows; NaN if it is unknown."""
        start = len(inputs) - len(values)
        data = self._build_data(first_step, inputs, np.append(np.zeros(start), values))
        return self.regression.remove_effects(data, start)

    def predict(self, first_step: int, inputs: Floats, start: int, origin: int) -> StepEffects:
        """Predict the rows from `start` on: from the row `origin`, or before it one step ahead."""
        data = self._build_data(first_step, inputs, np.zeros(origin))
        changes = self.regression.predict(data, start)
        return StepEffects(
            changes[:, 0], changes[:, 1], changes[:, 2:], self.floor, self.is_integer
        )

    def _build_data(self, first_step: int, inputs: Floats, values: Floats) -> RegressionData:
        steps = range(first_step, first_step + len(inputs))
        rows = build_calendar_rows(self.calendar, steps, self.holidays) if self.calendar else None
        return RegressionData(values, np.ascontiguousarray(inputs.T), rows, [], first_step)


def get_input_columns(series: Series) -> tuple[InputColumn, ...]:
    """Return the description of each input column. Undescribed columns are numeric and known."""
    if series.inputs is None:
        return ()
    return series.input_columns or tuple(map(InputColumn, range(series.inputs.shape[1])))


def get_effect_names(series: Series, holidays: Holidays | None) -> list[Hashable]:
    """Return the name of each component: the inputs, then the calendar effects."""
    names = list(dict.fromkeys(column.name for column in get_input_columns(series)))
    if not series.calendar.is_dated:
        return names
    calendar_names = CALENDAR_EFFECTS[:-1] if holidays is None else CALENDAR_EFFECTS
    return [*names, *(f"calendar_{name}" if name in names else name for name in calendar_names)]


def get_input_roles(series: Series) -> list[tuple[int, bool]]:
    """Return the component of each input column, and whether it is past-only."""
    names = get_effect_names(series, None)
    return [(names.index(column.name), column.is_past) for column in get_input_columns(series)]


def build_data(
    series: Series, periods: Sequence[Any], holidays: Holidays | None, max_row_count: int
) -> RegressionData:
    """Return the last `max_row_count` rows of `series`, which must have at least one."""
    calendar, end = series.calendar, len(series.values)
    start = max(0, end - max_row_count)
    steps = range(series.start + start, series.start + end)
    inputs = np.empty((len(steps), 0)) if series.inputs is None else series.inputs[start:end]
    has_calendar = has_calendar_effects(calendar, steps, holidays)
    # Means by day of the year would absorb the effects of dates.
    has_days = calendar.is_dated and not has_long_steps(calendar)
    max_period = YEAR / 2 / calendar.step if has_days else math.inf
    values = np.ascontiguousarray(series.values[start:])
    if not periods and not calendar.is_dated:
        periods = find_periods(values)
    return RegressionData(
        values,
        np.ascontiguousarray(inputs.T),
        build_calendar_rows(calendar, steps, holidays) if has_calendar else None,
        sorted(float(p) for p in periods if isinstance(p, Real) and 2 <= float(p) < max_period),
        steps.start,
    )


def fit_effects(
    series: Series, periods: Sequence[Any], holidays: Holidays | None
) -> Effects | None:
    """Return the effects in the values of `series`, or None if it shows none."""
    calendar, steps = series.calendar, range(series.start, series.start + len(series.values))
    if not steps or (series.inputs is None and not has_calendar_effects(calendar, steps, holidays)):
        return None
    max_row_count = _compute_max_row_count(series, holidays)
    return _fit_regression(series, build_data(series, periods, holidays, max_row_count), holidays)


def _compute_max_row_count(series: Series, holidays: Holidays | None) -> int:
    calendar, (min_count, max_count) = series.calendar, _INPUT_ROW_LIMITS
    if not calendar.is_dated:
        return min_count
    row_count = min(_MAX_ROWS, _MAX_DAYS * max(1, DAY / calendar.step))
    if series.inputs is not None:
        span = _INPUT_SPAN if holidays is None else 2 * _INPUT_SPAN
        row_count = min(row_count, max_count, max(min_count, span / calendar.step))
    return int(row_count)


def fit_new_series(series: Series) -> tuple[Effects | None, Floats | None]:
    """Return the effects and samples of the baseline of a series without values."""
    if (donors := series.prior.donors) is None:
        return None, None
    values, effects = donors.values, None
    if donors.inputs is not None and series.prior.pool is not None:
        data = RegressionData(values, np.ascontiguousarray(donors.inputs.T), None, [], 0)
        if (effects := _fit_regression(series, data, None)) is not None:
            values = effects.remove(0, donors.inputs, values)
    values = values[~np.isnan(values)]
    return effects, np.outer(values, donors.level_factors).ravel() if len(values) else np.zeros(1)


def _fit_regression(
    series: Series, data: RegressionData, holidays: Holidays | None
) -> Effects | None:
    prior = series.prior or Prior(None, [])
    regression = Regression.fit(data, get_input_roles(series), prior.pool, prior.levels)
    if regression is None:
        return None
    floor = -math.inf if (data.values < 0).any() else 0.0
    is_integer = not (data.values % 1 > 0).any()
    return Effects(
        regression, series.calendar if data.calendar else None, holidays, floor, is_integer
    )
