"""Output of results as table files, aligned text tables and figures."""

import io
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctrs._core.files import write_atomically
from ctrs.experiments import Report
from ctrs.io import writer
from ctrs.io.messages import emit_note
from ctrs.io.times import DAY, SECOND, Ints, to_dates
from ctrs.timeseries.calendars import MonthlyCalendar
from ctrs.timeseries.series import Series, get_key_column_names, get_times

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PANELS = 6

_TIME_COLUMNS = ("time", "step", "end")


def build_name_columns(
    series_list: Sequence[Series], rows: Sequence[int] | int
) -> dict[str, NDArray[Any]]:
    """Build the columns that identify each row's series, omitting constant column names."""
    has_multiple_columns = len({series.column for series in series_list}) > 1
    parts = zip(*((*series.id, series.column) for series in series_list), strict=True)
    pairs = zip(
        get_key_column_names(len(series_list[0].id), has_multiple_columns), parts, strict=False
    )
    columns = dict(pairs)
    if any(totals := tuple(series.total for series in series_list)):
        columns["total"] = totals
    return {key: np.repeat(np.array(cells, dtype=object), rows) for key, cells in columns.items()}


def build_series_table(
    series_list: Sequence[Series], steps: Sequence[Ints], columns: Mapping[str, Any]
) -> pd.DataFrame:
    """Build one row per series and step, with the series name, the time or step, and `columns`."""
    times = {"time" if series_list[0].has_times else "step": format_times(series_list, steps)}
    return pd.DataFrame(
        {**build_name_columns(series_list, list(map(len, steps))), **times, **columns}
    )


def format_times(series_list: Sequence[Series], steps: Sequence[Ints]) -> NDArray[np.object_]:
    """Format the times of the `steps` of each series, in ISO 8601 if they are dates."""
    times = get_times(series_list, steps)
    if not times.is_dated:
        numbers = [f"{time:.15g}" if time % 1 else f"{time:.0f}" for time in times.values.tolist()]
        return np.array(numbers, dtype=object)
    calendars = [series.calendar for series in series_list]
    lengths = [
        DAY if isinstance(calendar, MonthlyCalendar) else calendar.step for calendar in calendars
    ]
    length, timestamps = np.repeat(lengths, list(map(len, steps))), times.values
    labels = np.empty(len(timestamps), dtype=object)
    is_unformatted = np.ones(len(timestamps), dtype=bool)
    for unit, size in [("D", DAY), ("s", SECOND), ("us", 1)][times.offsets is not None :]:
        rows = (
            is_unformatted & (length % size == 0) & (timestamps % size == 0)
            if size > 1
            else is_unformatted
        )
        texts = np.datetime_as_string(to_dates(timestamps[rows], unit)).tolist()
        labels[rows], is_unformatted = (
            [text.replace("T", " ") for text in texts],
            is_unformatted & ~rows,
        )
    for offset in [] if times.offsets is None else np.unique(times.offsets):
        hours, minutes = divmod(int(abs(offset) / 60e6), 60)
        labels[times.offsets == offset] += f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
    return labels


def write_table(table: pd.DataFrame, path: str | None, time_columns: Sequence[str] = ()) -> None:
    """Write `table` to `path` in the format of its extension, or to standard output as CSV."""
    if path is None:
        sys.stdout.buffer.write(writer.encode_csv(table))
        sys.stdout.buffer.flush()
    else:
        writer.write_table(table, path, time_columns)


def write_series_table(table: pd.DataFrame, path: str | None) -> None:
    """Write a result of `build_series_table`, whose time columns come from `format_times`."""
    write_table(table, path, _TIME_COLUMNS)


def print_table(table: pd.DataFrame, formats: Mapping[str, str] | None = None) -> None:
    """Print `table` with text left-aligned and numbers right-aligned."""

    def format_cell(cell: Any, style: str) -> str:
        if cell is None or isinstance(cell, float):
            return "-" if pd.isna(cell) else format(cell, style)
        text = str(cell)
        return text if text.isprintable() else repr(text)

    columns = []
    for name, column in table.items():
        style = (formats or {}).get(str(name), ".4g")
        cells = [str(name), *(format_cell(cell, style) for cell in column)]
        align = str.ljust if column.dtype.kind == "O" else str.rjust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    _print_escaped("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))


def create_panels(panel_count: int, item_name: str) -> tuple[Figure, list[Axes]]:
    """Create a figure with `panel_count` stacked axes, up to `MAX_PANELS`."""
    from matplotlib.figure import Figure

    if panel_count > MAX_PANELS:
        emit_note(f"the figure shows the first {MAX_PANELS} of {panel_count:,} {item_name}")
    rows = min(panel_count, MAX_PANELS)
    figure = Figure(figsize=(9, 1.6 + 2.4 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, squeeze=False)[:, 0])


def label_axes(ax: Axes, series: Series) -> None:
    from ctrs.plot.style import escape_label

    ax.set(xlabel="time" if series.has_times else "step", ylabel=escape_label(series.column or ""))
    ax.set_title(escape_label(series.total or ", ".join(series.id)), loc="left")


def write_figure(figure: Figure, path: str) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.rpartition(".")[2].lower(), dpi=150)
    write_atomically(path, content.getvalue())


def write_report(report: Report, out: str | None, plot: str) -> None:
    table = report.table
    if any(table.index.names) or not isinstance(table.index, pd.RangeIndex):
        table = table.reset_index(names=[name or "" for name in table.index.names])
    write_figure(report.figure, plot)
    if out is None:
        print_table(table)
    else:
        write_table(table, out)
    findings = (
        textwrap.fill(finding, 100, initial_indent="- ", subsequent_indent="  ")
        for finding in report.findings
    )
    _print_escaped("\n".join(["", *findings]))
    emit_note(f"the figure is in {plot}")


def _print_escaped(text: str) -> None:
    """Print `text`, escaping characters that the terminal's encoding lacks."""
    click.echo(text.encode(sys.stdout.encoding, "backslashreplace"))
