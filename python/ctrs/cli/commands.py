"""Command definitions and help text. Each command imports its implementation lazily."""

import math
import sys
import traceback
import warnings
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NoReturn

import click
from click.core import ParameterSource

from ctrs import experiments
from ctrs.cli import options
from ctrs.io.messages import print_message

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from ctrs.timeseries.frames import Panel


class _Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        options.check_output_paths(ctx)
        return super().invoke(ctx)


class _Program(click.Group):
    """Prints an error as one line, and prints warnings as notes only after success."""

    command_class = _Command

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:
        kwargs["standalone_mode"] = False
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", UserWarning)
            try:
                status = super().main(*args, **kwargs)
            except click.ClickException as error:
                _exit_with_error(error.format_message(), error.exit_code)
            except click.Abort:
                _exit_with_error("interrupted", 130)
            except OSError as error:
                _exit_with_error(
                    f"{error.filename}: {error.strerror}" if error.filename else str(error)
                )
            except MemoryError:
                _exit_with_error("out of memory")
            except (ValueError, TypeError) as error:
                _exit_with_error(str(error))
            except Exception as error:
                _exit_with_error(f"unexpected {error!r}; run with PYTHONDEVMODE=1 for a traceback")
        for text in dict.fromkeys(str(note.message) for note in notes):
            print_message("note", text)
        sys.exit(status)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _exit_with_error(message: str, status: int = 1) -> NoReturn:
    if sys.flags.dev_mode:
        traceback.print_exc()
    print_message("error", message)
    sys.exit(status)


def _pop_settings[Settings: DataclassInstance](
    settings_type: type[Settings], arguments: dict[str, Any]
) -> Settings:
    """Build the dataclass `settings_type` by popping its fields from `arguments`."""
    return settings_type(
        **{
            field.name: arguments.pop(field.name)
            for field in fields(settings_type)
            if field.name in arguments
        }
    )


def _read_panel(arguments: dict[str, Any], *, keep_new_series: bool = False) -> Panel:
    from ctrs.cli.series import Selection, read_panel
    from ctrs.io.table import Dialect

    return read_panel(
        arguments.pop("file"),
        _pop_settings(Dialect, arguments),
        _pop_settings(Selection, arguments),
        keep_new_series=keep_new_series,
    )


@click.group(
    "ctrs",
    cls=_Program,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
    },
)
@click.version_option(package_name="ctrs-learn", message="ctrs %(version)s")
@click.pass_context
def main(context: click.Context) -> None:
    """Forecasts for noisy series, and surrogates for expensive simulators.

    \b
    Examples:
      ctrs forecast sales.csv --column units --horizon 14
      ctrs surrogate coarse.csv fine.csv --target drag --at designs.csv
      ctrs forecast --help
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


@main.command()
@options.selection
@options.panel
@options.horizon
@options.level
@options.quantiles
@click.option(
    "--model",
    type=click.Choice(options.MODELS),
    default="forecaster",
    help="Forecaster, the paper's context tree, or one linear model.",
)
@options.season
@options.holidays
@options.out
@options.plot
@options.dialect
def forecast(**arguments: Any) -> None:
    """Predict the next values of each series in a CSV, xlsx or Parquet file.

    Writes CSV with the columns mean, lower and upper, preceded by the series and time if the file
    has them. Add future --input values as trailing rows with no target. FILE may be - for stdin.

    \b
    Examples:
      ctrs forecast load.csv --column demand --horizon 48 --plot load.png
      ctrs forecast sales.csv --column units --id store --input price --horizon 7
      ctrs forecast sales.csv --column units --id store,item --hierarchy all --hierarchy store
    """
    from ctrs.cli.forecast import run_forecast

    panel = _read_panel(arguments, keep_new_series=arguments["model"] == "forecaster")
    run_forecast(panel, **arguments)


@main.command()
@options.selection
@options.panel
@options.horizon
@options.level
@options.quantiles
@click.option(
    "--model",
    "models",
    type=click.Choice(options.MODELS),
    multiple=True,
    default=["forecaster"],
    help="A model to compare with the baselines; tree is the paper's. May be repeated.",
)
@click.option(
    "--baseline",
    "baselines",
    type=click.Choice(["rls", "persistence", "naive", "seasonal-naive"]),
    multiple=True,
    default=["rls", "persistence"],
    help="A baseline to score after the models. May be repeated.",
)
@options.season
@options.holidays
@click.option(
    "--warm-up",
    metavar="STEPS",
    type=click.IntRange(1),
    help="Training values before scoring starts.  [default: 100, or a fifth of a short series]",
)
@click.option(
    "--windows",
    metavar="COUNT",
    type=click.IntRange(1),
    help="Score all steps of this many forecasts per series, instead of every value.",
)
@click.option(
    "--stride",
    metavar="STEPS",
    type=click.IntRange(1),
    help="Steps between the origins of the windows.  [default: the horizon]",
)
@options.out
@click.option(
    "--predictions", type=options.OutputTable(), help="Write each scored prediction to this file."
)
@options.plot
@options.dialect
def backtest(**arguments: Any) -> None:
    """Measure error and coverage against persistence and RLS baselines.

    Each value is predicted from the earlier ones, then used for training. Persistence repeats the
    last value; RLS is one linear model on 8 lags.

    \b
    Examples:
      ctrs backtest load.csv --column demand
      ctrs backtest load.csv --column demand --horizon 24 --model forecaster --model tree
      ctrs backtest load.csv --column demand --horizon 24 --windows 10 --baseline seasonal-naive
    """
    from ctrs.cli.backtest import run_backtest

    run_backtest(_read_panel(arguments), **arguments)


@main.command()
@options.selection
@click.option(
    "--joint",
    is_flag=True,
    help="Monitor all value columns together, and list incidents with their leading channels.",
)
@options.threshold
@options.season
@options.holidays
@options.out
@options.plot
@options.dialect
def detect(**arguments: Any) -> None:
    """List the spikes, shifts, outages and other events in each series of a file.

    Writes CSV with one row per event: its first and last time, its kind, its maximum score, and
    the value with the largest deviation from the expected value. FILE may be - for stdin.

    \b
    Examples:
      ctrs detect latency.csv --plot latency.png
      ctrs detect meters.csv --column kwh --id meter --threshold 0.9
      ctrs detect server.csv --joint --plot server.png
    """
    from ctrs.cli.detect import run_detect

    if arguments["joint"] and not arguments["columns"]:
        arguments["all_columns"] = True
    run_detect(_read_panel(arguments), **arguments)


@main.command()
@click.option(
    "--state", type=options.OutputFile(), help="Resume from this file, and save the model to it."
)
@click.option(
    "--save-every",
    metavar="SECONDS",
    type=options.OpenInterval(0, 1e6),
    default=10.0,
    help="The maximum time between saves of the model.",
)
@click.option(
    "--level",
    type=options.OpenInterval(0, 1),
    help="Print mean,lower,upper, with a prediction interval of this level.",
)
@click.option(
    "--alerts",
    is_flag=True,
    help="Print only when an event begins: step,kind,score,value,expected.",
)
@click.option(
    "--fields",
    metavar="[[ID,]TIME,]VALUE",
    help="The fields of a line, or their names in a header or in JSON. TIME may be empty.",
)
@click.option(
    "--json",
    "is_json",
    is_flag=True,
    help="Print JSON Lines. With --alerts, print both the start and the end of each event.",
)
@options.threshold
@options.season
@options.number_format
def stream(**arguments: Any) -> None:
    """Print the next prediction for each number on standard input, or print alerts.

    A line holds a number, time,value, id,time,value, or a JSON object with those keys. Each id has
    its own model. An empty value or NA is a missing value. The state is saved at intervals, at the
    end of the input, and on SIGTERM or Ctrl-C.

    \b
    Examples:
      tail -f sensor.log | ctrs stream --state sensor.ctrs
      tail -f sensor.log | ctrs stream --alerts --state watch.ctrs
      tail -f metrics.jsonl | ctrs stream --alerts --json --fields host,ts,latency
    """
    from ctrs.cli.stream import run_stream

    if click.get_current_context().get_parameter_source("threshold") is ParameterSource.DEFAULT:
        arguments["threshold"] = None  # A saved detector keeps its threshold.
    if arguments["level"] is not None and arguments["alerts"]:
        raise click.UsageError("--level does not apply to --alerts")
    if arguments["threshold"] is not None and not arguments["alerts"]:
        raise click.UsageError("--threshold applies only to --alerts")
    run_stream(**arguments)


@main.command()
@options.runs
@click.option(
    "--target",
    "targets",
    metavar="NAME",
    multiple=True,
    required=True,
    help="The simulator's output column. May be repeated.",
)
@click.option("--at", type=options.INPUT_FILE, help="The points to predict at.")
@click.option("--sensitivity", is_flag=True, help="Write each input's Sobol indices instead.")
@click.option("--validate", is_flag=True, help="Write cross-validation scores instead.")
@click.option(
    "--level", type=options.OpenInterval(0, 1), help="Add a prediction interval of this level."
)
@click.option("--keep-outliers", is_flag=True, help="Fit every sample, including outliers.")
@click.option("--keep-inputs", is_flag=True, help="Write each point before its prediction.")
@options.out
@options.plot
@options.dialect
def surrogate(**arguments: Any) -> None:
    """Predict a high-fidelity simulator from its samples and from lower-fidelity ones.

    Takes one file per level, lowest fidelity first, and matches their columns by name. Writes CSV
    with the mean and std of the highest-fidelity level for each row of --at, each input's Sobol
    indices with --sensitivity, or each target's rmse, r2 and coverage with --validate.

    \b
    Example:
      ctrs surrogate coarse.csv fine.csv --target drag --at designs.csv
    """
    from ctrs.cli.surrogates import run_surrogate
    from ctrs.io.runs import read_runs
    from ctrs.io.table import Dialect

    files, targets, inputs, points_path = (
        arguments.pop(name) for name in ("files", "targets", "inputs", "at")
    )
    if arguments.pop("sensitivity") + arguments["validate"] + (points_path is not None) != 1:
        raise click.UsageError("specify one of --at, --sensitivity and --validate")
    run_surrogate(
        read_runs(files, _pop_settings(Dialect, arguments), targets, inputs, points_path),
        **arguments,
    )


@main.command()
@options.runs
@click.option(
    "--target",
    "targets",
    metavar="NAME",
    multiple=True,
    required=True,
    help="The simulator's output column. Repeat it to trade off two or three.",
)
@click.option(
    "--constraint",
    "constraints",
    metavar="'NAME<=HIGH'",
    multiple=True,
    help="A limit on an output column, with <= or >=, or a linear constraint on the inputs, "
    "such as 'a+2*b<=10' or 'a+b+c=100'. May be repeated.",
)
@click.option(
    "--integer",
    "integers",
    metavar="NAME",
    multiple=True,
    help="An integer input. May be repeated. By default, inputs written without decimals.",
)
@click.option("--costs", metavar="1,20", help="The cost per trial at each level, lowest first.")
@click.option("--count", type=click.IntRange(1, 1000), default=5, help="The number of trials.")
@click.option(
    "--budget",
    type=options.OpenInterval(0),
    callback=lambda _context, _param, budget: budget or math.inf,
    help="The maximum total cost of the suggested trials.",
)
@click.option(
    "--goal",
    "goals",
    type=click.Choice(["explore", "minimize", "maximize"]),
    multiple=True,
    help="Global accuracy (explore, the default) or optimization. Specify once, or per target.",
)
@click.option(
    "--contour",
    "contours",
    type=float,
    metavar="VALUE",
    multiple=True,
    help="Instead of --goal, learn where the target crosses VALUE. Specify once per target.",
)
@click.option(
    "--bounds",
    metavar="NAME=LOW:HIGH",
    multiple=True,
    help="An input's range, or categories as NAME=A,B. May be repeated. Inferred by default.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="The random seed.")
@options.out
@options.plot
@options.dialect
def suggest(**arguments: Any) -> None:
    """Suggest the inputs and fidelity level of the next simulator trials.

    Takes one file per level, lowest fidelity first; a row with no target is a failed trial. Writes
    CSV with each trial's level (0 is the lowest fidelity) and inputs.

    \b
    Example:
      ctrs suggest coarse.csv fine.csv --target drag --costs 1,20 --goal minimize
    """
    from ctrs.cli.suggest import run_suggest
    from ctrs.io.table import Dialect

    run_suggest(arguments.pop("files"), _pop_settings(Dialect, arguments), **arguments)


@main.command()
@click.argument(
    "name", metavar="[NAME]", type=click.Choice(list(experiments.SUMMARIES)), required=False
)
@options.out
@options.plot
def reproduce(name: str | None, out: str | None, plot: str | None) -> None:
    """Run an experiment from the papers, or list them.

    Prints its table and findings, and saves its figure to --plot, or to NAME.png by default.

    \b
    Example:
      ctrs reproduce duffing
    """
    if name is None:
        width = max(map(len, experiments.SUMMARIES))
        for experiment_name, summary in experiments.SUMMARIES.items():
            click.echo(f"{experiment_name:{width}}  {summary}")
        return
    from ctrs.cli.output import write_report

    write_report(experiments.run(name, progress=True), out, plot or f"{name}.png")
