"""Options and parameter types that several commands share."""

import math
import os
from collections.abc import Callable
from typing import Any

import click

from ctrs._core.files import check_replaceable
from ctrs.io.writer import select_format

MODELS = ["forecaster", "tree", "rls"]

_FIGURE_TYPES = (".png", ".svg", ".pdf", ".jpg")
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}

INPUT_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


class OutputFile(click.Path):
    """An output path. It is validated before the command runs, and must not be an input path."""

    def __init__(self, suffixes: tuple[str, ...] = ("",)) -> None:
        super().__init__(dir_okay=False, writable=True)
        self.suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = os.fsdecode(super().convert(value, param, ctx))
        if not path.lower().endswith(self.suffixes):
            self.fail(f"{path!r} must end in {', '.join(self.suffixes)}", param, ctx)
        if not path or not os.path.isdir(os.path.dirname(path) or "."):
            self.fail(f"the directory of {path!r} does not exist", param, ctx)
        if os.path.isfile(path):
            check_replaceable(path)
        return path


class OutputTable(OutputFile):
    """An output path whose extension selects a table format, which must be installed."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = super().convert(value, param, ctx)
        select_format(path)
        return path


class OpenInterval(click.ParamType):  # type: ignore[type-arg]
    """A number in an open interval. Unlike `click.FloatRange`, it rejects NaN."""

    name = "number"

    def __init__(self, low: float, high: float = math.inf) -> None:
        self.low, self.high = low, high

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = click.FLOAT.convert(value, param, ctx)
        if not self.low < number < self.high:
            upper_limit = "" if math.isinf(self.high) else f" and below {self.high:g}"
            self.fail(f"{value} is not a number above {self.low:g}{upper_limit}", param, ctx)
        return number


def check_output_paths(context: click.Context) -> None:
    """Raise `click.UsageError` if an output path is also an input or another output."""
    params_by_path: dict[str, click.Parameter] = {}
    for param in context.command.params:
        value = context.params.get(param.name or "")
        if not isinstance(param.type, click.Path) or value in (None, "-"):
            continue
        for path in value if isinstance(value, tuple) else [value]:
            other = params_by_path.setdefault(os.path.realpath(path), param)
            is_output = isinstance(param.type, OutputFile) or isinstance(other.type, OutputFile)
            if other is not param and is_output:
                raise click.UsageError(f"{path!r} would be overwritten: choose another name")


def _combine_options[Command: Callable[..., Any]](
    *options: Callable[[Any], Any],
) -> Callable[[Command], Command]:
    def apply_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def _parse_delimiter(
    _context: click.Context, _param: click.Parameter, name: str | None
) -> str | None:
    if name is None or name in _DELIMITERS.values():
        return name
    if name not in _DELIMITERS:
        raise click.BadParameter(f"{name!r} is not one of {', '.join(_DELIMITERS)}")
    return _DELIMITERS[name]


def _validate_encoding(_context: click.Context, _param: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is not a text encoding") from None
    return name


number_format = _combine_options(
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        callback=lambda _context, _param, name: {"point": ".", "comma": ","}.get(name),
        help="The decimal mark, if values such as 1,234 or 1.234 are ambiguous.",
    ),
    click.option(
        "--missing",
        metavar="TEXT",
        multiple=True,
        help="An additional missing-value code, such as -999, or none. May be repeated.",
    ),
)

dialect = _combine_options(
    number_format,
    click.option(
        "--delimiter",
        metavar=f"[{'|'.join(_DELIMITERS)}]",
        callback=_parse_delimiter,
        help="The field delimiter. Detected from the file by default.",
    ),
    click.option(
        "--header",
        metavar="LINE",
        type=click.IntRange(0, 100_000),
        help="The line with the column names, or 0 for none. Detected from the file by default.",
    ),
    click.option(
        "--encoding", default="utf-8", callback=_validate_encoding, help="The text encoding."
    ),
    click.option("--sheet", metavar="NAME", help="The xlsx sheet to read. The largest by default."),
)

selection = _combine_options(
    click.argument("file", type=INPUT_FILE),
    click.option(
        "--column",
        "columns",
        metavar="NAME",
        multiple=True,
        help="The column to predict. May be repeated. Required if several columns are numeric.",
    ),
    click.option("--all-columns", is_flag=True, help="Predict every numeric column."),
    click.option(
        "--id",
        "ids",
        metavar="NAME",
        multiple=True,
        help="In a long file, the column that names the series. May be repeated.",
    ),
    click.option(
        "--input",
        "inputs",
        metavar="NAME",
        multiple=True,
        help="A covariate column known in advance, such as a price. May be repeated.",
    ),
    click.option(
        "--time",
        metavar="NAME",
        multiple=True,
        help="The time column, or each of its components in order. Detected by default.",
    ),
    click.option("--no-time", is_flag=True, help="Treat the rows as evenly spaced steps."),
    click.option(
        "--step",
        metavar="LENGTH",
        help="The time between values, such as 15min, 1D or 1MS (months). Inferred by default.",
    ),
    click.option(
        "--aggregate",
        type=click.Choice(["mean", "sum", "last"]),
        default="mean",
        help="How the rows of one step combine. Use sum for transactions.",
    ),
    click.option(
        "--fill-value",
        metavar="NUMBER",
        type=float,
        help="The value of a step with no row: 0 for sales, NaN for a gap.",
    ),
    click.option(
        "--date-order",
        type=click.Choice(["dmy", "mdy", "ymd"]),
        help="The order of day, month and year, if dates such as 01/02/2024 are ambiguous.",
    ),
)

panel = _combine_options(
    click.option(
        "--past-input",
        "past_inputs",
        metavar="NAME",
        multiple=True,
        help="A covariate column known only up to the last value. May be repeated.",
    ),
    click.option(
        "--static-input",
        "static_inputs",
        metavar="NAME",
        multiple=True,
        help="A column that is constant in each series, such as its brand. May be repeated.",
    ),
    click.option(
        "--hierarchy",
        metavar="NAMES",
        multiple=True,
        help="Add totals by these comma-separated columns, or the grand total for all. "
        "May be repeated.",
    ),
    click.option(
        "--components",
        is_flag=True,
        help="Add the baseline and each effect, which sum to the mean.",
    ),
)

season = click.option(
    "--season",
    "seasons",
    metavar="STEPS",
    type=float,
    multiple=True,
    help="A known seasonal period. May be repeated. Detected from the dates and data by default.",
)
threshold = click.option(
    "--threshold",
    type=OpenInterval(0, 1),
    default=0.5,
    help="The score above which an event begins. Higher gives fewer alerts.",
)
holidays = click.option(
    "--holidays",
    metavar="CODE",
    help="Fit the effects of a country's public holidays, such as US or DE-BY.",
)
horizon = click.option(
    "--horizon",
    metavar="STEPS",
    type=click.IntRange(1),
    default=1,
    help="The number of steps to predict.",
)
level = click.option(
    "--level", type=OpenInterval(0, 1), default=0.9, help="The coverage of the prediction interval."
)
quantiles = click.option(
    "--quantile",
    "quantiles",
    type=OpenInterval(0, 1),
    multiple=True,
    help="Add a column for this quantile, such as q0.5 for 0.5. May be repeated.",
)
out = click.option(
    "--out",
    type=OutputTable(),
    callback=lambda _context, _param, path: None if path == "-" else path,
    help="Write the result to this CSV, Parquet or xlsx file, chosen by its extension.",
)
plot = click.option(
    "--plot", type=OutputFile(_FIGURE_TYPES), help="Plot the result in this PNG, SVG or PDF file."
)

runs = _combine_options(
    click.argument(
        "files", metavar="LOW.csv [HIGH.csv]...", type=INPUT_FILE, nargs=-1, required=True
    ),
    click.option(
        "--input",
        "inputs",
        metavar="NAME",
        multiple=True,
        help="An input column. May be repeated. All other numeric columns by default.",
    ),
    click.option(
        "--model",
        type=click.Choice(["kriging", "wavelets"]),
        default="kriging",
        help="Kriging suits smooth outputs; wavelets suit jumps, in few inputs.",
    ),
)
