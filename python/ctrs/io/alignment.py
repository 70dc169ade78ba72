"""Match columns by name and rows by index, for pandas, polars and Arrow tables.

Other input, such as a NumPy array or a list, passes through and is matched by position. narwhals
is imported only for a polars or Arrow object, and pandas only if the input is a pandas object.
"""

import re
import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

LONG_FORMAT_HINT = "ctrs.forecast accepts a long-format DataFrame and fits one model per series"

_TEMPORAL_TYPES = ("datetime64", "datetime", "date", "period", "timedelta64")

# Columns


def is_frame(table: Any) -> bool:
    # Inspect the class: a pandas Series exposes its index labels as instance attributes.
    return hasattr(type(table), "columns")


def collect_frame(table: Any) -> Any:
    """Evaluate a lazy frame, and convert an Arrow record batch to a table."""
    is_arrow_frame = is_frame(table) and _is_polars_or_arrow(table)
    return _to_narwhals(table).to_native() if is_arrow_frame else table


def get_column_labels(table: Any) -> list[Any] | None:
    """Return the column labels of a frame, or None for any other input."""
    if not is_frame(table):
        return None
    return list(_to_narwhals(table).columns if _is_polars_or_arrow(table) else table.columns)


def check_unique_labels(labels: Sequence[Hashable], name: str) -> None:
    if len(set(labels)) < len(labels):
        raise ValueError(f"{name} has duplicate columns with the same name: {list(labels)}")


def match_columns(actual: Sequence[str], expected: Sequence[str], name: str) -> list[int]:
    """Return the index in `actual` of each `expected` name. Both must have the same names."""
    indices = {label: index for index, label in enumerate(actual)}
    if indices.keys() != set(expected):
        raise ValueError(f"{name} must have the columns {list(expected)}; got {list(actual)}")
    return [indices[label] for label in expected]


def split_columns(frame: Any, name: str) -> dict[Any, Any]:
    """Return the columns of `frame` by label, each as a series of the same library."""
    if not _is_polars_or_arrow(frame):
        check_unique_labels(list(frame.columns), name)
        return dict(frame.items())
    return {column.name: column.to_native() for column in _to_narwhals(frame).iter_columns()}


def find_categorical_columns(table: Any) -> list[int]:
    """Return the indices of the columns with an unordered categorical dtype."""
    if not is_frame(table):
        return []
    if not _is_polars_or_arrow(table):
        dtypes = [getattr(dtype, "pyarrow_dtype", dtype) for dtype in table.dtypes]
        is_unordered = [getattr(dtype, "ordered", None) is False for dtype in dtypes]
    else:
        import narwhals.stable.v2 as nw

        is_unordered = [
            column.dtype == nw.Categorical and not nw.is_ordered_categorical(column)
            for column in _to_narwhals(table).iter_columns()
        ]
    return [index for index, flag in enumerate(is_unordered) if flag]


def find_date_columns(frame: Any) -> list[Any]:
    """Return the labels of the columns with a date or datetime dtype."""
    if not _is_polars_or_arrow(frame):
        return [label for label, dtype in frame.dtypes.items() if dtype.kind == "M"]
    import narwhals.stable.v2 as nw

    schema = _to_narwhals(frame).schema
    return [label for label, dtype in schema.items() if dtype in (nw.Date, nw.Datetime)]


def build_frame_like(template: Any, columns: dict[Any, NDArray[Any]]) -> Any:
    """Build a frame of `columns` with the library, labels and index of `template`."""
    if has_index(template):
        return type(template)(columns, template.index, template.columns)
    import narwhals.stable.v2 as nw

    return nw.from_dict(columns, backend=_to_narwhals(template).implementation).to_native()


def extract_array(values: Any) -> Any:
    """Return the cells of a frame or series as an array; return any other input unchanged.

    Numeric and boolean columns become float64, with NaN for nulls. Other cells keep their type.
    """
    if has_index(values):
        dtypes = values.dtypes if values.ndim == 2 else [values.dtype]
        if all(dtype.kind in "biuf" for dtype in dtypes):
            return values.to_numpy(np.float64, na_value=np.nan)
        cells = values.to_numpy()
        return values.to_numpy(object, na_value=np.nan) if cells.dtype.kind == "O" else cells
    if not is_frame(values):
        series = _to_narwhals_series(values)
        return values if series is None else _convert_column(series)
    if not _is_polars_or_arrow(values):
        return np.asarray(values)
    frame = _to_narwhals(values)
    columns = list(map(_convert_column, frame.iter_columns()))
    return np.column_stack(columns) if columns else np.empty(frame.shape)


def list_cells(column: Any) -> list[Any]:
    """Return the cells of a series or array as Python objects, with NaN for nulls."""
    if has_index(column):
        return column.to_numpy(object, na_value=np.nan).tolist()
    if (series := _to_narwhals_series(column)) is not None:
        return [np.nan if cell is None else cell for cell in series.to_list()]
    return np.asarray(column).tolist()


def _is_polars_or_arrow(values: Any) -> bool:
    return any(cls.__module__.startswith(("polars.", "pyarrow.")) for cls in type(values).__mro__)


def _to_narwhals_series(values: Any) -> Any:
    """Wrap a one-dimensional polars Series or Arrow chunked array; return None for other input."""
    if not (hasattr(values, "__arrow_c_stream__") and _is_polars_or_arrow(values)):
        return None
    import narwhals.stable.v2 as nw

    series = nw.from_native(values, series_only=True)
    return None if series.dtype == nw.Array else series


def _to_narwhals(table: Any) -> Any:
    import narwhals.stable.v2 as nw

    if hasattr(table, "__arrow_c_array__"):  # narwhals does not wrap a `pyarrow.RecordBatch`.
        table = nw.from_arrow(table, backend="pyarrow")
    frame = nw.from_native(table)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    # `pyarrow.Table.from_pandas` stores an unnamed index as a column, which is not an input.
    index_labels = [label for label in frame.columns if label.startswith("__index_level_")]
    return frame.drop(index_labels) if index_labels else frame


def _convert_column(column: Any) -> NDArray[Any]:
    """Convert one narwhals series. A whole polars frame would turn its dates into numbers."""
    import narwhals.stable.v2 as nw

    if column.dtype in (nw.Int64, nw.UInt64):  # Arrow's cast rejects integers above 2**53.
        return np.asarray(column.to_numpy(), np.float64)
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return np.asarray(column.cast(nw.Float64).to_numpy())
    return np.fromiter(column.to_list(), object, len(column))


# Rows


def has_index(values: Any) -> bool:
    """Return whether `values` is a pandas Series or DataFrame."""
    return hasattr(values, "iloc") and hasattr(values, "to_numpy")


def align_rows(values: Any, name: str, /, **references: Any) -> Any:
    """Return `values` with its rows in the order of a reference, if both have a pandas index.

    The reference is the first of `references` with a non-default index, else the first with any.
    Rows are matched by label, or by position if either index is the default and labels do not
    suggest another pairing. `name` and the keys of `references` appear in errors.
    """
    if not has_index(values):
        return values
    indexes = {key: table.index for key, table in references.items() if has_index(table)}
    if not indexes:
        return values
    reference_name = min(
        indexes, key=lambda key: len(indexes) > 1 and _is_default_index(indexes[key])
    )
    index, reference = values.index, indexes[reference_name]
    level_names = set(index.names)
    if 1 < len(level_names) == index.nlevels == reference.nlevels and level_names == set(
        reference.names
    ):
        index = index.reorder_levels(reference.names)  # pandas matches levels by position.
    if index.equals(reference):
        return values
    if len(index) == len(reference) and (_is_default_index(index) or _is_default_index(reference)):
        if not all(labels.dtype.kind in "iu" and labels.is_unique for labels in (index, reference)):
            return values
        if not reference.isin(index).all():
            return values
        problem = "matching by label and by position pair the rows differently"
    elif len(index) == len(reference) and _are_sorted_and_incomparable(index, reference):
        return values
    elif not index.is_unique:
        problem = "it has duplicate labels"
    elif index.nlevels != reference.nlevels:
        problem = f"it has {index.nlevels} levels instead of {reference.nlevels}"
    elif ((rows := index.get_indexer(reference)) < 0).any():
        problem = f"it has no label {reference[rows.argmin()]!r}"
    else:
        return values.iloc[rows]
    argument = name.partition(" ")[0]
    raise ValueError(
        f"the index of {name} differs from the index of {reference_name}, and {problem}: "
        f"call {argument}.reindex({reference_name}.index), "
        f"or {argument}.to_numpy() to match the rows by position"
    )


def check_order(values: Any, name: str, *, allow_descending: bool = False) -> None:
    """Raise `ValueError` if a pandas index has unsorted dates or contains several series."""
    if not has_index(values):
        return
    index = values.index
    levels = [index.get_level_values(level_index) for level_index in range(index.nlevels)]
    date_levels = [dates for dates in map(_parse_dates, levels) if dates is not None]
    if allow_descending and date_levels and date_levels[0].is_monotonic_decreasing:
        date_levels = [dates[::-1] for dates in date_levels]
    if len(levels) > 1:
        id_levels = [level for level in levels if level.name == "unique_id"]
        if has_duplicates := bool(date_levels) and date_levels[-1].has_duplicates:
            id_levels += [level for level in levels if _contains_series_ids(level)]
        if (has_duplicates and not _is_chronological(date_levels[-1])) or any(
            level.nunique() > 1 for level in id_levels
        ):
            raise ValueError(f"the index of {name} contains several series; {LONG_FORMAT_HINT}")
    is_sortable = any(map(_sorts_by_time, levels))
    if not (is_sortable or allow_descending) and any(map(_has_descending_labels, levels)):
        raise ValueError(
            f"the periods in the index of {name} are newest first: "
            f"reverse the rows with {name}.iloc[::-1]"
        )
    if date_levels and not _is_chronological(date_levels[0]):
        problem = "contain NaT" if date_levels[0].hasnans else "are not in ascending order"
        hint = "" if is_sortable else "convert them with pandas.to_datetime and "
        raise ValueError(
            f"the dates in the index of {name} {problem}: {hint}call sort_index() first, "
            "or use ctrs.forecast, which sorts"
        )


def _is_default_index(index: Any) -> bool:
    """Return whether `index` is the pandas default: unnamed integers 0, 1, ..., n - 1."""
    return (
        index.dtype.kind == "i"
        and index.name is None
        and np.array_equal(index, np.arange(len(index)))
    )


def _are_sorted_and_incomparable(index: Any, reference: Any) -> bool:
    """Return whether both indexes ascend, with labels of different types and none in common."""
    return (
        index.inferred_type != reference.inferred_type
        and index.is_monotonic_increasing
        and reference.is_monotonic_increasing
        and not (index.unique().get_indexer(reference) >= 0).any()
    )


def _parse_dates(level: Any) -> Any:
    """Return `level` as dates, parsing text as in files; None if it does not contain dates."""
    if level.inferred_type in ("string", "categorical") and len(level):
        from ctrs.io.dates import DATE_LIKE

        if DATE_LIKE.fullmatch(str(level[0])):
            with suppress(ValueError):
                microseconds = _to_columns(level).read_times("index").instants
                return sys.modules["pandas"].Index(microseconds.astype("M8[us]"))
    return level if level.inferred_type in _TEMPORAL_TYPES else None


def _sorts_by_time(level: Any) -> bool:
    """Return whether `level` has dates or ISO 8601 text, which `sort_index` orders by time."""
    is_iso = any(re.match(r"\d{4}-\d\d\b", str(label)) for label in level[:1])
    return is_iso or level.inferred_type in _TEMPORAL_TYPES


def _has_descending_labels(level: Any) -> bool:
    """Return whether `level` has periods, such as Week 12, 31.01 or 202403, newest first."""
    # Unnamed integers are mostly row numbers, which may be in the range of years.
    if len(level) < 2 or (level.dtype.kind in "iu" and level.name is None):
        return False
    from ctrs.io.roles import has_descending_labels

    columns = _to_columns(level[:1000])
    with suppress(ValueError):
        if has_descending_labels(columns, "index", np.arange(columns.row_count)):
            return True
        times = columns.read_times("index")
        is_dated = times.is_dated or np.isin(times.values, range(1800, 2200)).all()
        return bool(is_dated and np.ptp(times.values) and (np.diff(times.values) <= 0).all())
    return False


def _to_columns(level: Any) -> Any:
    from ctrs.io.columns import Columns

    return Columns(level.to_frame(False, "index"))


def _contains_series_ids(level: Any) -> bool:
    return level.inferred_type in ("string", "categorical") and _parse_dates(level) is None


def _is_chronological(dates: Any) -> bool:
    """Return whether `dates` ascend, allowing the hour that repeats when daylight saving ends."""
    if dates.is_monotonic_increasing or dates.dtype.kind != "M" or dates.hasnans:
        return bool(dates.is_monotonic_increasing)
    minutes = np.diff(dates.to_numpy("M8[us]")) / np.timedelta64(1, "m")
    is_dst_transition = (minutes > -60) & (minutes <= -30) & dates.duplicated()[1:]
    return bool(((minutes >= 0) | is_dst_transition).all())
