"""Reading of simulator samples from one table per fidelity level, matching columns by name."""

import re
import shlex
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd

from ctrs._core.formatting import format_names, quote_text
from ctrs.io.columns import split_words
from ctrs.io.layout import normalize_name
from ctrs.io.messages import emit_note
from ctrs.io.sentinels import check_sentinels
from ctrs.io.table import Dialect, Table, read_table
from ctrs.io.times import Floats

_ROW_ID_NAME = re.compile(r"(?:case|run|sample|trial|row)? ?(?:id|index|no)?|column 1")
_COUNTER_WORD = re.compile(r"\b(?:idx?|index|n[or]|num(?:ber)?|case|run|sample|trial|row|point)\b")
_OUTPUT_WORD = re.compile(r"\b(?:lift|drag|c[dl]|stress|deflection|efficiency|accuracy|runtime)\b")
_COMMENT_NAMES = {"comment", "comments", "error", "note", "notes", "remarks", "status"}
_MIN_COUNTER_ROWS = 8  # Fewer consecutive integers are as likely to be a design.
_MAX_REGRESSION_ROWS, _MAX_REGRESSION_INPUTS = 300, 30


@dataclass(frozen=True)
class Runs:
    tables: list[Table]
    inputs: list[str]
    outputs: list[str]  # As spelled in the highest-fidelity file.
    levels: list[tuple[pd.DataFrame, pd.DataFrame]]  # Inputs and outputs; NaN marks a failure.
    categorical_inputs: list[str]
    points: pd.DataFrame | None  # The prediction points.

    @property
    def integer_inputs(self) -> list[str]:
        """The inputs that are written as integers in every row."""
        texts = {name: " ".join(_read_cells(self.tables, name)) for name in self.inputs}
        return [name for name in texts if re.fullmatch(r"[-+]?\d+(?: [-+]?\d+)*", texts[name])]


def read_runs(
    paths: Sequence[str],
    dialect: Dialect,
    outputs: Sequence[str],
    inputs: Sequence[str],
    points_path: str | None = None,
    categories: Mapping[str, list[str]] | None = None,
    optional_outputs: Sequence[str] = (),
) -> Runs:
    """Read the samples in `paths`, lowest fidelity first, and the points in `points_path`.

    For a surrogate, a lower-fidelity file may lack some inputs. For a study, which passes the
    user-declared `categories` of its inputs, it may lack some outputs instead. Each of
    `optional_outputs` is an output if the highest-fidelity file has such a column.
    """
    is_study = categories is not None
    declared = {normalize_name(name): labels for name, labels in (categories or {}).items()}
    expected_columns = [part for name in (*outputs, *inputs) for part in name.split(",")]
    tables = [read_table(path, dialect, expected_columns) for path in paths]
    outputs = [*outputs, *filter(tables[-1].find_name, optional_outputs)]
    output_names, points = tables[-1].resolve_names(outputs), None
    if points_path is not None:
        points = read_table(points_path, dialect, list(tables[-1]))
        if not points.row_count:
            raise ValueError(f"{points.source.name} has a header but no rows")
    names = tables[0 if is_study else -1].resolve_names(inputs)
    for name in filter(lambda name: tables[-1].find_name(name) in output_names, names):
        raise ValueError(f"column {quote_text(name)} cannot be both the target and an input")
    names = names or _infer_inputs(tables, output_names, points, declared)
    labels = {name: declared.get(normalize_name(name), []) for name in names}
    text_names = [name for name in names if labels[name] or _is_text(tables, name)]
    spellings = {name: {label.casefold(): label for label in labels[name]} for name in text_names}

    def read_inputs(table: Table, *, is_partial: bool) -> pd.DataFrame:
        present = [name for name in names if is_partial and table.find_name(name)] or names
        return pd.DataFrame({key: _read_input(table, key, spellings.get(key)) for key in present})

    levels = []
    for table in tables:
        available = [name for name in output_names if is_study and table.find_name(name)]
        columns = {name: table.resolve_names([name])[0] for name in available or output_names}
        y = {name: table.read_numbers(column) for name, column in columns.items()}
        for name in () if dialect.missing else y:
            check_sentinels(y[name], name, table.source)
        X = read_inputs(table, is_partial=not is_study and table is not tables[-1])
        levels.append((X, pd.DataFrame(y)))
    # Points without the outputs show which columns are inputs.
    if not inputs and (points is None or any(map(points.find_name, output_names))):
        _check_for_outputs(tables, names, [X for X, _ in levels])
    X_points = None if points is None else read_inputs(points, is_partial=False)
    return Runs(tables, names, output_names, levels, text_names, X_points)


def _infer_inputs(
    tables: list[Table], outputs: list[str], points: Table | None, declared: Container[str]
) -> list[str]:
    """Return the numeric and categorical columns, except the outputs and row counters."""
    first, last = tables[0], tables[-1]

    def is_input(table: Table, name: str, sharing_tables: list[Table]) -> bool:
        is_in_points = points is not None and points.find_name(name) is not None
        if name in map(table.find_name, outputs):
            return False
        if normalize_name(name) in declared or not table.row_count:
            return not _ROW_ID_NAME.fullmatch(split_words(name))
        if table.is_numeric(name):
            return not _is_row_counter(table, name, None if points is None else is_in_points)
        return (points is None or is_in_points) and _is_categorical(sharing_tables, name)

    names = [name for name in first if is_input(first, name, tables)]
    if not names:
        raise ValueError(f"{first.source.name} has no numeric column to use as an input")
    # A column of `points` is an input, even if a lower-fidelity file lacks it.
    extra_names = [name for name in last if points is not None and points.find_name(name)]
    names += [n for n in extra_names if not first.find_name(n) and is_input(last, n, [last])]
    names.sort(key=normalize_name)  # Results must not depend on the column order of the file.
    files = tables if points is None else [*tables, points]
    for table in files[len(tables) - 1 :]:
        if missing_names := [name for name in names if not table.find_name(name)]:
            shared = [name for name in names if all(file.find_name(name) for file in files)]
            hint = f"; to omit it, {_format_input_hint(shared)}" if shared else ""
            listed = format_names(missing_names)
            raise ValueError(f"{table.source.name} has no column {listed}{hint}")
    keys = {normalize_name(name): name for table in tables for name in table}
    used_keys = set(map(normalize_name, [*names, *outputs]))
    ignored = [name for key, name in keys.items() if key not in used_keys]
    suffix = f"; ignored {format_names(ignored)}" if ignored else ""
    emit_note(f"the inputs are {format_names(names)}{suffix} (select with --input)")
    return names


def _format_input_hint(names: list[str]) -> str:
    return "specify the inputs: " + " ".join(f"--input {shlex.quote(name)}" for name in names)


def _is_row_counter(table: Table, name: str, is_in_points: bool | None) -> bool:
    """Return whether column `name` numbers the rows. The values matter: "index" may be optical."""
    values, words = table.read_numbers(name), split_words(name)
    is_integer = not (values % 1 > 0).any()
    if not is_integer or _ROW_ID_NAME.fullmatch(words):
        return is_integer
    is_consecutive = len(values) >= _MIN_COUNTER_ROWS and (np.abs(np.diff(values)) == 1).all()
    is_dense = np.ptp(values) < 2 * len(values) and len(set(values)) == len(values)
    if not is_dense or is_in_points or sum(map(table.is_numeric, table)) < 3:
        return False
    return bool(_COUNTER_WORD.search(words) or (is_consecutive and is_in_points is False))


def _check_for_outputs(tables: list[Table], names: list[str], frames: list[pd.DataFrame]) -> None:
    """Raise ValueError if an inferred input may be another output, or may count the rows."""
    index = int(np.argmax(list(map(len, frames))))
    table, numbers = tables[index], frames[index].select_dtypes(float)
    candidates = sorted(
        map(str, numbers), key=lambda name: list(table).index(table.find_name(name))
    )
    suspects: list[str] = []
    for name in candidates[::-1]:  # Outputs mostly follow the inputs.
        values = numbers[name].to_numpy()
        others = numbers[[other for other in candidates if other not in (name, *suspects)]]
        is_counter = len(values) >= _MIN_COUNTER_ROWS and (np.diff(values) == 1).all()
        is_named = _OUTPUT_WORD.search(split_words(name)) and len(set(values)) > len(values) / 2
        if others.size and (is_counter or is_named or _is_function_of(values, others.to_numpy())):
            suspects.append(name)
    if suspects:
        hint = _format_input_hint([name for name in names if name not in suspects])
        problem = f"{format_names(suspects)} may be an output or a row counter"
        raise ValueError(f"{table.source.name}: {problem}; {hint}")


def _is_function_of(y: Floats, X: Floats) -> bool:
    """Return whether a polynomial of `X`, up to quadratic, predicts `y` out of sample."""
    stride = len(y) // _MAX_REGRESSION_ROWS + 1
    y, X = y[::stride], X[::stride]
    X = X[:, np.ptp(X, axis=0) > 0]
    if not 0 < X.shape[1] <= _MAX_REGRESSION_INPUTS or len(set(y)) <= len(y) / 2:
        return False
    # In a mixture, some inputs have a constant sum, up to rounding.
    slopes = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0]
    if np.std(y + X @ (np.abs(slopes + 1) < 0.1)) < 0.05 * np.std(y):
        return False
    linear = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)])
    products = [a * b for a, b in combinations_with_replacement(linear.T, 2)]
    for basis in (linear, np.hstack([linear, linear[:, 1:] ** 2]), np.transpose(products)):
        if (residual_count := len(y) - basis.shape[1]) >= 5:
            orthonormal = np.linalg.qr(basis)[0]
            leverages = (orthonormal**2).sum(axis=1)
            errors = (y - orthonormal @ (orthonormal.T @ y)) / (1 - leverages).clip(1e-9)
            # Few residuals are small by chance more often, so the limit is lower for them.
            if np.mean(errors**2) < min(0.25, 1e-4 ** (2 / residual_count)) * np.var(y):
                return True
    return False


def _read_input(table: Table, name: str, spellings: dict[str, str] | None) -> Any:
    """Read numbers, or else labels in any letter case, each with its first spelling."""
    [column] = table.resolve_names([name])
    if spellings is None:
        cells: Any = table.read_numbers(column)
    else:
        cells = [spellings.setdefault(cell.casefold(), cell) for cell in _read_cells([table], name)]
    is_missing = np.isnan(cells) if spellings is None else [not cell for cell in cells]
    table.source.reject_rows(is_missing, column, "is missing; inputs require a value")
    return cells


def _read_cells(tables: list[Table], name: str) -> list[str]:
    return [cell.strip() for table in tables for cell in table.read_text(table.find_name(name))]


def _is_text(tables: list[Table], name: str) -> bool:
    columns = [(table, table.find_name(name)) for table in tables if table.row_count]
    return any(column and not table.is_numeric(column) for table, column in columns)


def _is_categorical(tables: list[Table], name: str) -> bool:
    """Return whether text column `name` is complete, has repeats, and is not for comments."""
    if normalize_name(name) in _COMMENT_NAMES or not all(table.find_name(name) for table in tables):
        return False
    distinct = {cell.casefold() for cell in _read_cells(tables, name)}
    return "" not in distinct and 1 < len(distinct) < max(table.row_count for table in tables)
