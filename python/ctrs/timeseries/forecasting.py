"""`ctrs.forecast`: fit and forecast each series of a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctrs._core.formatting import format_count
from ctrs.io.source import Source
from ctrs.io.times import DAY, Ints
from ctrs.timeseries.frames import Hierarchy, Names, Panel, TableLike, read_frame
from ctrs.timeseries.hierarchy import build_timeline
from ctrs.timeseries.holidays import Holidays, get_declared_holidays
from ctrs.timeseries.model import Levels, Method, ModelKind, check_count, resolve_holidays
from ctrs.timeseries.prediction import (
    Request,
    SeriesForecast,
    concatenate_components,
    predict_panel,
)
from ctrs.timeseries.reconciliation import predict_hierarchy
from ctrs.timeseries.regression import get_input_columns
from ctrs.timeseries.resampling import Aggregate
from ctrs.timeseries.series import Series

MAX_ROWS = 20_000_000

_MIN_CLOSED_DAYS = 3  # Minimum number of holidays without a value to skip future holidays.


def forecast[FrameT = pd.DataFrame](
    data: TableLike[FrameT],
    horizon: int,
    *,
    time: Names = None,
    value: Names = None,
    id: Names = None,
    inputs: Names = None,
    past_inputs: Names = None,
    static_inputs: Names = None,
    future: Any = None,
    hierarchy: Hierarchy = None,
    components: bool = False,
    level: float = 0.9,
    quantiles: Sequence[float] | None = None,
    holidays: Any = None,
    season: float | Sequence[float] | None = None,
    bounds: tuple[float | None, float | None] | None = None,
    date_order: str | None = None,
    step: Any = None,
    aggregate: Aggregate = "mean",
    fill_value: float | None = None,
    missing_values: float | Sequence[float] | None = None,
    model: ModelKind = "forecaster",
    n_jobs: int | None = None,
) -> FrameT:
    """Forecast each series of a timestamped table, with one `Forecaster` per series.

    Rows may be unsorted and may have gaps. The timestamps determine the periods, the future times
    and any day-of-month effects.

    Parameters
    ----------
    data : pandas Series, or frame of pandas or polars
        A wide frame has one column per series; a long frame has an id column.
    horizon : int
        Number of steps to predict.
    time : str or list of str, optional
        The column of times, or its components, such as ["year", "week"]. By default `ds`, the
        index, or the only column of dates.
    value : str or list of str, optional
        The columns to predict. By default `y`, or else every numeric column.
    id : str or list of str, optional
        The columns that name the series. By default `unique_id`, or other levels of the index.
    inputs : str or list of str, optional
        Covariate columns that are known in advance, such as a price. They may be numeric,
        boolean, text or categorical. Pass their future values as trailing rows with no target
        value, or as `future`.
    past_inputs : str or list of str, optional
        Covariate columns that are known only up to the last value, such as visits to a shop.
    static_inputs : str or list of str, optional
        Columns that are constant in each series, such as its store or brand. Series with the same
        label share more of what they learn.
    future : frame, optional
        Later rows, with the time, the ids and the inputs. The forecast covers these rows. An id
        that occurs only here is predicted from the other series.
    hierarchy : list of lists of str, optional
        The totals to add: `[[], ["store"]]` is the grand total and the total of each store. The
        columns are ids, or constant in each series. The means add up exactly.
    components : bool, default False
        Add `baseline`, and `effect_NAME` for each input and calendar effect. They sum to `mean`.
    level : float
        Nominal coverage of the prediction interval from `lower` to `upper`.
    quantiles : sequence of float, optional
        Each adds a column: `q0.1` for 0.1.
    holidays : str, dates or mapping, optional
        A code such as "US" or "DE-BY", dates, or a mapping from dates to names. Their effects are
        used if they are significant in the history.
    season : float or sequence of float, optional
        Periods in steps. Overrides the calendar periods.
    bounds : (low, high), optional
        Lower and upper limits of the values. Either may be None.
    date_order : {"dmy", "mdy", "ymd"}, optional
        The order of day, month and year, if text such as 01/02/2024 is ambiguous.
    step : str, timedelta, pandas offset or float, optional
        The time between values, such as "15min", "1D" or "MS". If a step spans several rows, an
        incomplete first or last step is excluded.
    aggregate : {"mean", "sum", "last"}, default "mean"
        How the rows of one step combine. Use "sum" for transactions.
    fill_value : float, optional
        The value of a step with no row: 0 for sales, NaN for a gap. By default it is a gap, and
        `ValueError` is raised if the data suggest that zeros were omitted.
    missing_values : float or sequence of float, optional
        Codes that mean "no reading", such as `[-999]`. By default `ValueError` is raised if a
        column appears to have one; `[]` declares that there are none.
    model : {"forecaster", "tree", "rls"}, default "forecaster"
        `Forecaster`, `ContextTree` or `RLS`. Only the first takes `season`, `bounds`,
        `holidays`, `past_inputs`, `static_inputs` and `components`.
    n_jobs : int, optional
        Threads; by default one per core. `joblib.parallel_config` can choose Dask instead.

    Returns
    -------
    frame
        Of the same library as `data`, with the columns `series` (if there are ids or several
        columns), `time`, `mean`, `lower`, `upper`, any quantiles and any components. With
        `hierarchy`, the totals come first, and the column `total` labels them: "all" or
        "store=north". It is null for other rows, and the ids that a total sums over are null.

    Examples
    --------
    >>> import ctrs, pandas as pd
    >>> quarters = pd.date_range("2020", periods=20, freq="QS")
    >>> result = ctrs.forecast(pd.Series([10, 30, 20, 40] * 5, quarters), 2)
    >>> result[["time", "mean"]].round({"mean": -1})
            time  mean
    0 2025-01-01  10.0
    1 2025-04-01  30.0
    """
    horizon, levels = check_count("horizon", horizon), Levels.from_arguments(level, quantiles)
    panel = read_frame(
        data,
        time=time,
        value=value,
        id=id,
        inputs=inputs,
        past_inputs=past_inputs,
        static_inputs=static_inputs,
        future=future,
        hierarchy=hierarchy,
        date_order=date_order,
        step=step,
        aggregate=aggregate,
        fill_value=fill_value,
        missing_values=missing_values,
        allow_excursion=True,
        keep_new_series=model == "forecaster",
    )
    if holidays is None and model == "forecaster":
        holidays = get_declared_holidays(data, step)
    method = Method(model, season, bounds, resolve_holidays(holidays, panel.series, horizon))
    check_forecaster_options([model], panel, components=components or None)
    series_list, steps, forecasts = _forecast_panel(
        panel, horizon, Request(method, levels, components), n_jobs
    )
    predicted = np.hstack([forecast.values for forecast in forecasts])
    columns = dict(zip(levels.columns, predicted, strict=True)) | concatenate_components(forecasts)
    return panel.build_frame(series_list, steps, columns)


def check_forecaster_options(models: Sequence[str], panel: Panel, **options: Any) -> None:
    """Raise `ValueError` if `options` or roles are set that none of `models` would use."""
    source, series = panel.source, panel.series[0]
    hierarchy_names = {name for grouping in panel.groupings for name in grouping.static_indices}
    options["past_inputs"] = any(column.is_past for column in series.input_columns) or None
    options["static_inputs"] = len(series.static) > len(hierarchy_names) or None
    for name, value in options.items():
        if value is not None and "forecaster" not in models:
            raise ValueError(
                f"{source.format_option(name)} applies only to "
                f"{source.format_option('model', 'forecaster')}"
            )


def _forecast_panel(
    panel: Panel, horizon: int, request: Request, n_jobs: int | None
) -> tuple[list[Series], list[Ints], list[SeriesForecast]]:
    """Return any totals and then the series, with the predicted steps and forecast of each."""
    source, holidays = panel.source, request.method.holidays
    series_list, hierarchy = panel.build_hierarchy()
    totals = [series for totals in hierarchy for series in totals.series]
    if horizon * (len(totals) + len(series_list)) > MAX_ROWS:
        raise ValueError(
            f"the result would exceed the limit of {MAX_ROWS:,} rows: "
            f"reduce {source.format_option('horizon')}"
        )
    if not hierarchy:
        steps = [_select_steps(series, horizon, holidays) for series in series_list]
        _report_missing_inputs(series_list, steps, source)
        histories = [series.cut_history(get_history_length(series)) for series in series_list]
        return series_list, steps, predict_panel(request, histories, steps, n_jobs)

    timeline = build_timeline(series_list, source)
    calendar_steps = timeline.start + _select_steps(timeline, horizon, holidays)
    origin = timeline.start + get_history_length(timeline)
    steps = [calendar_steps - series.start for series in totals + series_list]
    _report_missing_inputs(series_list, steps[len(totals) :], source)
    forecasts = predict_hierarchy(
        request, series_list, hierarchy, origin, calendar_steps, source, n_jobs
    )
    return totals + series_list, steps, forecasts


def _report_missing_inputs(
    series_list: Sequence[Series], steps: Sequence[Ints], source: Source
) -> None:
    known_columns = [column for column in series_list[0].input_columns if not column.is_past]
    if not known_columns:
        return
    # An unseen category is NaN, but its row is not missing.
    has_categories = any(column.category is not None for column in known_columns)
    covered_count = horizon = len(steps[0])
    for series, series_steps in zip(series_list, steps, strict=True):
        assert series.inputs is not None
        has_inputs = has_categories | ~np.isnan(series.inputs[:, : len(known_columns)]).all(axis=1)
        last_step = np.flatnonzero(has_inputs).max(initial=-1)
        covered_count = min(covered_count, int(np.sum(series_steps <= last_step)))
    if covered_count < horizon:
        source.emit_note(
            f"the inputs cover {format_count(covered_count, 'step')} ahead, so later steps are "
            "predicted without them; add future inputs as trailing rows with no target value"
        )


def get_history_length(series: Series) -> int:
    """Return the number of past steps. With known inputs, trailing NaN values are future steps."""
    has_known_inputs = not all(column.is_past for column in get_input_columns(series))
    if not has_known_inputs and series.future_steps is None:
        return len(series.values)
    return series.count_observed_steps()


def _find_first_step(series: Series, horizon: int) -> int:
    """Return the first step to predict. Skip the gap before `future` if `horizon` is too short."""
    history_length = get_history_length(series)
    if series.future_steps is None:
        return history_length
    history_end, first_future_step = series.future_steps
    first_step = min(first_future_step, max(history_end, len(series.values) - horizon))
    return max(history_length, first_step)


def _select_steps(series: Series, horizon: int, holidays: Holidays | None) -> Ints:
    """Return the future step indices, skipping holidays if the series never has values on them."""
    first_step = _find_first_step(series, horizon)
    if holidays is None or series.calendar.step > DAY:
        return np.arange(first_step, first_step + horizon)
    end = get_history_length(series)
    extra_steps = horizon + int(10 * DAY / series.calendar.step)
    days = series.get_times(np.arange(end)).values // DAY
    on_holiday = np.isin(days, holidays.days)
    missing = np.isnan(series.values[:end])
    is_closed_on_holidays = (
        len(np.unique(days[on_holiday])) >= _MIN_CLOSED_DAYS and missing[on_holiday].all()
    )
    if not is_closed_on_holidays or missing[~on_holiday].mean() > 0.25:
        return np.arange(first_step, first_step + horizon)
    steps = np.arange(first_step, first_step + horizon + extra_steps)
    is_open = ~np.isin(series.get_times(steps).values // DAY, holidays.days)
    return steps[is_open if is_open.sum() >= horizon else slice(None)][:horizon]
