"""The columns of a pandas, polars or Arrow frame, as numbers, text, times and ids."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ctrs._core.categories import is_mostly_numeric
from ctrs._core.formatting import format_names, quote_text
from ctrs._core.limits import MAX_MAGNITUDE
from ctrs.io.dates import parse_dates, parse_numeric_times
from ctrs.io.numbers import MISSING, is_boolean, is_number, to_numbers
from ctrs.io.source import Source
from ctrs.io.times import Floats, Ints, Times

type Column = nw.Series[Any]


class Columns(Mapping[Any, Column]):
    """Columns by name, preceded by the levels of a pandas index other than row numbers."""

    decimal_mark: str | None = None  # The user-specified mark of numbers in text.

    def __init__(self, data: Any, source: Source | None = None, missing: Sequence[Any] = ()):
        self.source, self.missing = source or Source(), missing
        self.levels: list[Hashable] = []
        if isinstance(data, pd.Series | pd.DataFrame):
            data, self.levels = _move_index_to_columns(data)
        frame = nw.from_native(data, pass_through=True)
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        if not isinstance(frame, nw.DataFrame):
            problem = f"must be a pandas Series or a frame; got {type(data).__name__}"
            hint = f"For values without times, use ctrs.{self.source.array_model}"
            raise TypeError(f"{self.source.name} {problem}. {hint}")
        self._frame: Any = frame
        self.dtypes: dict[Any, Any] = dict(frame.schema)
        self.row_count = len(frame)

    def __getitem__(self, name: Any) -> Column:
        if name not in self.dtypes:
            raise KeyError(name)
        return self._frame.get_column(name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.dtypes)

    def __len__(self) -> int:
        return len(self.dtypes)

    def take(self, rows: Ints) -> Columns:
        return Columns(self._frame[rows])

    def find_name(self, name: Any) -> Any:
        """Return the name of the column that `name` refers to, or None."""
        return name if name in self.dtypes else None

    def resolve_names(self, names: Any) -> list[Any]:
        """Return the distinct column names for `names`: None, a name, or a sequence of names."""
        is_single_name = isinstance(names, str) or not np.iterable(names)
        is_single_name = is_single_name or (isinstance(names, tuple) and names in self.dtypes)
        names = [] if names is None else [names] if is_single_name else names
        if hasattr(names, "columns") or not all(isinstance(name, Hashable) for name in names):
            raise TypeError("columns must be given by name; pass future input values as future=")
        for name in filter(lambda name: self.find_name(name) is None, names):
            problem = f"has no column {quote_text(name)}; it has {format_names(list(self))}"
            raise ValueError(f"{self.source.name} {problem}")
        return list(dict.fromkeys(map(self.find_name, names)))

    def is_numeric(self, name: Hashable) -> bool:
        """Return whether column `name` has a numeric dtype, or starts with mostly numeric text."""
        if self.dtypes[name] not in (nw.String, nw.Object):
            return bool(self.dtypes[name].is_numeric())
        values = to_pandas(self[name])
        cells = (str(cell).strip() for cell in (values.dropna() if values.hasnans else values))
        present = (cell for cell in cells if cell.lower() not in {*MISSING, *self.missing})
        flags = list(map(is_number, islice(present, 50)))
        return any(flags) and 2 * sum(flags) >= len(flags)

    def is_categorical(self, name: Hashable) -> bool:
        """Return whether column `name` has a categorical dtype, or text that is not numbers."""
        if self.dtypes[name] not in (nw.String, nw.Object):
            return self.dtypes[name] in (nw.Categorical, nw.Enum)
        missing = MISSING | {str(code).lower() for code in self.missing}
        labels = [label for label in self.read_categories(name)[1] if label.lower() not in missing]
        word_count = sum(not (is_number(label) or is_boolean(label)) for label in labels)
        return word_count > 0 and not is_mostly_numeric(len(labels) - word_count, word_count)

    def read_categories(self, name: Hashable) -> tuple[Ints, list[str]]:
        """Return each row's index into the sorted labels, and those labels. Null is ""."""
        codes, cells = pd.factorize(self._read_cells(name), use_na_sentinel=False)
        text = _to_text(pd.Series(cells)).str.strip()
        # Nulls make a pandas integer column float, and 7.0 must match 7 in another table.
        ranks, labels = pd.factorize(
            text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True), sort=True
        )
        return ranks[codes], labels.tolist()

    def _read_cells(self, name: Hashable) -> pd.Series[Any]:
        return to_pandas(self[name])

    def read_text(self, name: Hashable) -> pd.Series[str]:
        return _to_text(to_pandas(self[name]))

    def sample_text(self, name: Hashable) -> list[str]:
        """Return a few evenly spaced nonempty cells, for type inference."""
        sample = self[name].gather_every(max(1, self.row_count // 7))
        return [cell for cell in _to_text(to_pandas(sample)).str.strip() if cell]

    def read_numbers(self, name: Hashable) -> Floats:
        """Convert column `name` to float64, with NaN for missing values."""
        values: Any = to_pandas(self[name])
        default_mark = None
        if values.dtype.kind in "biuf":
            dtype = np.dtype(getattr(values.dtype, "numpy_dtype", values.dtype))
            cells = values.to_numpy(dtype if dtype.kind == "f" else np.float64, na_value=np.nan)
        else:
            cells = _to_text(values).to_numpy(object)
            default_mark = self._get_default_mark(cells)
        with self.source.locate_errors(name):
            return to_numbers(cells, self.decimal_mark, default_mark, self.missing, self.source)

    def read_matrix(self, names: Sequence[Hashable]) -> Floats:
        """Return an array of shape (names, rows). Plain numeric columns convert as one block."""
        is_plain = all(self.dtypes[name] in (nw.Float64, nw.Float32, nw.Int64) for name in names)
        if len(names) > 1 and is_plain and not self.missing:
            indices = {name: index for index, name in enumerate(self)}
            block = self._frame[:, [indices[name] for name in names]].to_numpy()
            if block.dtype.kind in "if" and not (np.abs(block) > np.float64(MAX_MAGNITUDE)).any():
                return np.ascontiguousarray(block.T, np.float64)
        return np.array([self.read_numbers(name) for name in names])

    def read_times(self, name: Hashable, date_order: str | None = None) -> Times:
        """Convert column `name` to dates, or else to numeric times."""
        is_numeric = self.is_numeric(name)
        values: Any = pd.Series(self.read_numbers(name)) if is_numeric else to_pandas(self[name])
        self.source.reject_rows(values.isna(), name, "is not a time; every row requires one")
        if values.dtype.kind == "m":  # As times since 1970, durations get daily periods.
            return Times(values.to_numpy("m8[us]").astype(np.float64), True)
        if values.dtype.kind == "M":
            return Times.from_pandas(pd.DatetimeIndex(values))
        with self.source.locate_errors(name):
            if is_numeric:
                words = split_words(name)
                return parse_numeric_times(values.to_numpy(), words, date_order, self.source)
            return parse_dates(_to_text(values), date_order, self.source)

    def read_ids(self, name: Hashable) -> tuple[Column, Ints]:
        """Return the id of each row and its rank."""
        column = self[name]
        self.source.reject_rows(column.is_null(), name, "is not an id; every row requires one")
        # Equal ids are mostly adjacent, so each block of them is ranked once.
        is_changed = nw.maybe_reset_index(column[1:]) != column[:-1]
        starts = np.flatnonzero(np.append(True, is_changed.to_numpy().astype(bool)))
        ranks = pd.factorize(to_pandas(column[starts]), sort=True)[0]
        return column, np.repeat(ranks, np.diff(starts, append=len(column)))

    def _get_default_mark(self, cells: Any) -> str | None:
        """Return the decimal mark for ambiguous `cells`, or None if there is no safe one."""
        return None if "," in "".join(cells) else "."


def to_pandas(column: Column) -> pd.Series[Any]:
    """Convert `column` to a pandas Series without categories or periods, needing no pyarrow."""
    native, dtype = column.to_native(), column.dtype
    if isinstance(native, pd.Series) and not isinstance(native.dtype, pd.ArrowDtype):
        if isinstance(native.dtype, pd.PeriodDtype):
            return pd.Series(pd.PeriodIndex(native).to_timestamp(), native.index)
        return pd.Series(np.asarray(native)) if dtype in (nw.Categorical, nw.Enum) else native
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        utc = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.Series(pd.DatetimeIndex(utc, tz="UTC").tz_convert(dtype.time_zone))
    if dtype in (nw.Date, nw.Datetime):
        return pd.Series(column.to_numpy().astype("M8[us]"))
    # `to_numpy` rejects 128-bit integers, and replaces the nulls of an Arrow dictionary.
    is_supported = dtype.is_float() or dtype in (nw.Int64, nw.Int32, nw.Duration)
    return pd.Series(column.to_numpy() if is_supported else column.to_list())


def from_pandas(values: pd.Series[Any]) -> Column:
    return nw.from_native(values, series_only=True)


def create_similar_column(cells: Sequence[Any], template: Column) -> Column:
    """Return `cells` in the library and dtype of `template`, widened for new labels and None."""
    native = template.to_native()
    if not isinstance(native, pd.Series):
        dtype = nw.Categorical() if template.dtype == nw.Enum else template.dtype
        is_dictionary = dtype == nw.Categorical and template.implementation.is_pyarrow()
        return nw.new_series(
            "", cells, None if is_dictionary else dtype, backend=template.implementation
        )
    if template.dtype in (nw.Categorical, nw.Enum):
        return from_pandas(pd.Series(cells, dtype="category"))
    is_widened = native.dtype.kind in "biu" and None in cells
    return from_pandas(
        pd.Series(cells, dtype=(native[:1].convert_dtypes() if is_widened else native).dtype)
    )


def split_words(name: object) -> str:
    """Return the words of a column name in lower case, without a trailing unit in brackets."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w) ?[(\[].*", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _to_text(values: pd.Series[Any]) -> pd.Series[str]:
    values = values.map(str, na_action="ignore") if values.dtype == object else values
    text = values.astype(str).reset_index(drop=True)
    return text.fillna("") if text.hasnans else text  # `fillna` would copy all cells.


def _move_index_to_columns(data: Any) -> tuple[pd.DataFrame, list[Hashable]]:
    """Return a dense frame that starts with the index levels, and the names of those levels."""
    index, is_series = data.index, isinstance(data, pd.Series)
    is_named = is_series and data.name not in (None, *index.names)
    table = data.to_frame(data.name if is_named else "y") if is_series else data
    for name in table.columns[table.columns.duplicated()]:
        raise ValueError(f"data has duplicate columns named {quote_text(name)}")
    is_row_number_index = index.names == [None] and index.dtype.kind in "iu" and not is_series
    levels = {
        f"index level {level_index}" if name is None else name: index.get_level_values(level_index)
        for level_index, name in enumerate([] if is_row_number_index else index.names)
        if name is None or name not in table.columns
    }
    table = table.set_axis(table.columns.to_flat_index(), axis=1).reset_index(drop=True)
    for position, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.SparseDtype):  # narwhals has no dtype for sparse columns.
            table.isetitem(position, table.iloc[:, position].sparse.to_dense())
    return pd.concat([pd.DataFrame(levels), table], axis=1) if levels else table, list(levels)
