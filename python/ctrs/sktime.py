"""`ctrs.Forecaster` as an sktime forecaster. Needs the `sktime` extra."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ctrs.io.columns import Columns
from ctrs.io.roles import assign_roles, group_rows
from ctrs.io.source import Source
from ctrs.io.times import YEAR, Floats, Ints, Times, to_dates
from ctrs.timeseries.calendars import Calendar, UniformCalendar
from ctrs.timeseries.frames import Hierarchy, Names, read_frame
from ctrs.timeseries.hierarchy import align_members, create_groupings, group_members
from ctrs.timeseries.inputs import (
    StaticLabels,
    encode_inputs,
    find_input_columns,
    read_static_labels,
)
from ctrs.timeseries.model import DatedModel, Levels, Method, resolve_holidays
from ctrs.timeseries.pooling import pool_series
from ctrs.timeseries.prediction import (
    Request,
    SeriesForecast,
    concatenate_components,
    predict_from_model,
)
from ctrs.timeseries.reconciliation import predict_hierarchy
from ctrs.timeseries.series import RAW_VALUES, Series

try:
    from sktime.forecasting.base import BaseForecaster
except ModuleNotFoundError as error:
    error.add_note("ctrs.sktime needs sktime: pip install sktime")
    raise

__all__ = ["Forecaster"]

_TOTAL_LABEL = "__total"  # As in sktime's `Aggregator`.
_HOLIDAY_SPAN = 50 * YEAR  # The horizon is unknown when the holidays are resolved.


class Forecaster(BaseForecaster):
    """An sktime forecaster that needs no orders, scaling or period.

    The index determines the periods and calendar effects, as in `ctrs.forecast`. The series of a
    panel learn their effects together. `update` incorporates new values without refitting.

    Parameters
    ----------
    season : float or sequence of float, optional
        Periods in steps. Overrides the calendar periods of the index.
    bounds : (low, high), optional
        Lower and upper limits of the values. Either may be None.
    holidays : str, dates or mapping, optional
        As for `ctrs.forecast`.
    past_inputs, static_inputs : str or list of str, optional
        The columns of `X` with these roles, as for `ctrs.forecast`. All others are known in
        advance. A static input may also be a level of the index.
    hierarchy : list of lists of str, optional
        As for `ctrs.forecast`, with levels of the index. A total has "__total" in the levels that
        it sums over. Each prediction then refits.

    Attributes
    ----------
    model_ : ctrs.Forecaster
        The underlying stream model, fitted to the series with its effects removed. Set only for a
        single series.

    Examples
    --------
    >>> import ctrs, pandas as pd
    >>> y = pd.Series([10.0, 30, 20, 40] * 5, pd.period_range("2020", periods=20, freq="Q"))
    >>> ctrs.sktime.Forecaster().fit(y).predict([1, 2]).round(-1).tolist()
    [10.0, 30.0]
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "ctrs",
        "maintainers": "ctrs",
        "y_inner_mtype": ["pd.Series", "pd-multiindex", "pd_multiindex_hier"],
        "X_inner_mtype": ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"],
        "requires-fh-in-fit": False,
        "capability:exogenous": True,
        "capability:categorical_in_X": True,
        "capability:insample": False,
        "capability:missing_values": True,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:update": True,
    }

    def __init__(
        self,
        season: float | Sequence[float] | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        holidays: Any = None,
        past_inputs: Names = None,
        static_inputs: Names = None,
        hierarchy: Hierarchy = None,
    ) -> None:
        self.season = season
        self.bounds = bounds
        self.holidays = holidays
        self.past_inputs = past_inputs
        self.static_inputs = static_inputs
        self.hierarchy = hierarchy
        super().__init__()

    def _fit(self, y: Any, X: Any = None, fh: Any = None) -> Self:
        self._names = [y.name] if isinstance(y, pd.Series) else list(y.columns)
        self._id_names = list(y.index.names[:-1])
        X = pd.DataFrame(index=y.index) if X is None else X.reindex(y.index)
        static_labels = self._read_roles(y, X)
        inputs, series_list = _split_by_id(self._encode_inputs(X)), []
        for id, values in _split_by_id(y).items():
            series, steps = _create_series(values.index)
            length = len(series.values)
            series_list.append(
                series._replace(
                    id=id,
                    values=_scatter_rows(values, steps, length).ravel(),
                    inputs=_scatter_rows(inputs[id], steps, length)
                    if self._input_columns
                    else None,
                    input_columns=self._input_columns,
                    static=static_labels.get(id, ()),
                )
            )
        horizon = int(_HOLIDAY_SPAN / series_list[0].calendar.step)
        holidays = resolve_holidays(self.holidays, series_list, horizon)
        self._method = Method("forecaster", self.season, self.bounds, holidays)
        self._series, self._models = {series.id: series for series in series_list}, {}
        for series in [] if self._groupings else pool_series(self._method, series_list):
            plan = self._method.create_plan(series, len(series.values))
            self._models[series.id] = DatedModel(self._method, series, plan)
            self._models[series.id].update(series.values, series.inputs)
        if () in self._models:
            self.model_ = self._models[()].model
        return self

    def _read_roles(self, y: Any, X: Any) -> dict[tuple[Any, ...], StaticLabels]:
        """Set the input columns and the groupings, and return the static labels of each id."""
        # The keys of unnamed levels and of the value must differ from every column of `X`.
        ids = [
            f"__level {index}" if name is None else name
            for index, name in enumerate(self._id_names)
        ]
        frame = X.reset_index(drop=True).assign(__value=0.0)
        for index, name in enumerate(ids):
            frame[name] = y.index.get_level_values(index)
        table = Columns(frame, Source("X"))
        roles = assign_roles(
            table, (), "__value", ids, None, self.past_inputs, self.static_inputs, self.hierarchy
        )
        if self.hierarchy and not (
            ids and all(set(names) <= set(ids) for names in roles.hierarchy)
        ):
            raise ValueError(
                f"hierarchy must name levels of a panel's index; got {self.hierarchy!r}"
            )
        has_value = ~np.isnan(y.to_numpy(np.float64, na_value=np.nan).ravel())
        self._input_columns = find_input_columns(table, roles.others, roles.past_inputs, has_value)
        self._groupings = create_groupings(roles)
        groups = group_rows(table, ids)
        keys = [y.index[row][:-1] if ids else () for row in groups.first_rows]
        return dict(
            zip(keys, read_static_labels(table, roles.static_inputs, groups, keys), strict=True)
        )

    def _update(self, y: Any, X: Any = None, update_params: bool = True) -> Self:
        """Ignore times up to the last fitted time, and treat omitted times as missing."""
        inputs = _split_by_id(self._encode_inputs(X))
        for id, rows in _split_by_id(y).items():
            if id not in self._series:
                raise ValueError(f"y has the series {id!r}, which was not in fit: fit again")
            series = self._series[id]
            steps, end = _get_future_steps(series, rows.index), len(series.values)
            if (length := int(steps.max()) + 1) <= 0:
                continue
            values = _scatter_rows(rows, steps, length).ravel()
            series = _append_inputs(series, inputs.get(id), length)
            self._series[id] = series._replace(values=np.append(series.values, values))
            if self._models:
                self._models[id].update(values, series.slice_inputs(end, end + length))
        return self

    def _predict(self, fh: Any, X: Any = None) -> Any:
        index, forecasts = self._forecast(fh, X, ())
        means = np.concatenate([forecast.values[0] for forecast in forecasts])
        if self._id_names:
            return pd.DataFrame(means, index, self._names)
        return pd.Series(means, index, name=self._names[0])

    def _predict_quantiles(self, fh: Any, X: Any, alpha: Sequence[float]) -> Any:
        columns = self._get_columns(method="predict_quantiles", alpha=alpha)
        index, forecasts = self._forecast(fh, X, tuple(alpha))
        return pd.DataFrame(
            np.hstack([forecast.values[3:] for forecast in forecasts]).T, index, columns
        )

    def predict_components(self, fh: Any = None, X: Any = None) -> pd.DataFrame:
        """Return `baseline` and the `effect_NAME` columns, which sum to `predict(fh, X)`."""
        self.check_is_fitted()
        if self._is_vectorized:
            raise ValueError("predict_components requires y to have one column")
        index, forecasts = self._forecast(self._check_fh(fh), X, (), has_components=True)
        return pd.DataFrame(concatenate_components(forecasts), index)

    def _forecast(
        self, fh: Any, X: Any, quantiles: tuple[float, ...], *, has_components: bool = False
    ) -> tuple[pd.Index[Any], list[SeriesForecast]]:
        """Return the index of a prediction, and the forecast of each series and total in it."""
        times, inputs = self._get_forecast_index(fh), _split_by_id(self._encode_inputs(X))
        request = Request(self._method, Levels(0.9, quantiles), has_components)
        series_list, forecasts = [], {}
        for id, series in self._series.items():
            steps = _get_future_steps(series, times)
            if steps.min() < 0:
                raise ValueError("fh must be after the last fitted time; in-sample is unsupported")
            series_list.append(
                series := _append_inputs(series, inputs.get(id), int(steps.max()) + 1)
            )
            if self._models:
                forecasts[id] = predict_from_model(request, self._models[id], series, steps)
        if self._groupings:
            forecasts = self._reconcile_forecasts(request, series_list, times)
        if not self._id_names:
            return times, list(forecasts.values())
        rows = [(*id, time) for id in forecasts for time in times]
        index = pd.MultiIndex.from_tuples(rows, names=[*self._id_names, times.name])
        return index, list(forecasts.values())

    def _reconcile_forecasts(
        self, request: Request, series_list: list[Series], times: Any
    ) -> dict[tuple[Any, ...], SeriesForecast]:
        source = Source("y")
        members = align_members(series_list, source)
        hierarchy = [group_members(members, grouping, source) for grouping in self._groupings]
        origin = max(series.start + len(series.values) for series in members)
        steps = _snap_to_steps(times, members[0].calendar)
        forecasts = predict_hierarchy(request, members, hierarchy, origin, steps, source, 1)
        ids = [
            tuple(_TOTAL_LABEL if part is None else part for part in total.id)
            for totals in hierarchy
            for total in totals.series
        ]
        return dict(zip([*ids, *self._series], forecasts, strict=True))

    def _encode_inputs(self, X: Any) -> pd.DataFrame:
        """Return `X` as numbers. Its past inputs may be absent."""
        if X is None or X.empty:
            return pd.DataFrame()
        past_names = [column.name for column in self._input_columns if column.is_past]
        absent = {name: np.nan for name in past_names if name not in X}
        table = Columns(
            pd.concat([X, pd.DataFrame(absent, X.index)], axis=1).reset_index(drop=True),
            Source("X"),
        )
        table.resolve_names([column.name for column in self._input_columns])
        return pd.DataFrame(encode_inputs(table, self._input_columns).T, X.index)

    def _get_forecast_index(self, fh: Any) -> Any:
        """Return the times of `fh`. sktime would ignore a custom offset's weekmask and holidays."""
        offset: Any = getattr(self.cutoff, "freq", None)
        ahead = fh.to_pandas()
        is_step_count = fh.is_relative and ahead.dtype.kind == "i"
        if is_step_count and offset is None and isinstance(self.cutoff, pd.DatetimeIndex):
            # The index of a panel has no frequency.
            calendar = max(self._series.values(), key=lambda series: len(series.values)).calendar
            steps = _snap_to_steps(self.cutoff, calendar) + ahead.to_numpy()
            dates = pd.DatetimeIndex(to_dates(calendar.get_times(steps).instants), tz="UTC")
            return (
                dates.tz_convert(self.cutoff.tz).as_unit(self.cutoff.unit).rename(self.cutoff.name)
            )
        if is_step_count and getattr(offset, "calendar", None):
            times = [self.cutoff[0] + int(step) * offset for step in ahead]
            return pd.DatetimeIndex(times, name=self.cutoff.name)
        return fh.to_absolute_index(self.cutoff)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return the parameter sets for sktime's estimator checks."""
        return [{}, {"season": 4, "bounds": (-1e6, None)}]


def _split_by_id(table: Any) -> dict[tuple[Any, ...], Any]:
    """Return the rows of each series, indexed by time alone."""
    if not (levels := list(range(table.index.nlevels - 1))):
        return {(): table} if len(table) else {}
    keys = [table.index.get_level_values(level) for level in levels]
    return {id: rows.droplevel(levels) for id, rows in table.groupby(keys, sort=False)}


def _create_series(index: Any) -> tuple[Series, Ints]:
    """Return a series of zeros that spans `index`, and the step of each row."""
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        [series] = read_frame(pd.DataFrame({"y": 0.0}, index.rename("ds")), **RAW_VALUES).series
        return series, _snap_to_steps(index, series.calendar) - series.start
    # Each row of an integer index is one step, and later steps count from the last.
    calendar = UniformCalendar(float(index[-1] - len(index) + 1), 1.0, is_dated=False)
    return Series((), "y", np.zeros(len(index)), None, calendar, 0), np.arange(len(index))


def _get_future_steps(series: Series, index: Any) -> Ints:
    """Return the step of each time in `index`, where 0 is the first step after `series.values`.

    sktime's own conversion uses periods, which most business frequencies do not have.
    """
    return _snap_to_steps(index, series.calendar) - series.start - len(series.values)


def _append_inputs(series: Series, rows: pd.DataFrame | None, length: int) -> Series:
    """Add the inputs of the next `length` steps, with NaN where `rows` has none."""
    if series.inputs is None:
        return series
    inputs = np.full((length, len(series.input_columns)), np.nan)
    if rows is not None:
        inputs = _scatter_rows(rows, _get_future_steps(series, rows.index), length)
    return series._replace(inputs=np.vstack([series.inputs, inputs]))


def _snap_to_steps(index: Any, calendar: Calendar) -> Ints:
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    times = Times.from_pandas(index) if calendar.is_dated else Times(index.to_numpy(np.float64))
    return calendar.snap_to_steps(times)[0].astype(np.intp)


def _scatter_rows(table: Any, steps: Ints, length: int) -> Floats:
    """Return `length` rows, with those of `table` at their `steps` and NaN elsewhere."""
    rows = table.to_numpy(np.float64, na_value=np.nan)
    scattered = np.full((length, *rows.shape[1:]), np.nan)
    is_in_range = (steps >= 0) & (steps < length)
    scattered[steps[is_in_range]] = rows[is_in_range]
    return scattered
