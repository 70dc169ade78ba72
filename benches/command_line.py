"""Times start-up, the CSV reader and each command, against equivalent Python scripts."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from benches.harness import Case
from ctrs.cli.series import Selection, read_panel
from ctrs.io.messages import Note
from ctrs.io.table import Dialect, read_table

CTRS_SCRIPT = "from ctrs.cli import main; main()"  # equivalent to the installed entry point
FIRST_PREDICTION = "import ctrs; model = ctrs.Forecaster(); model.update(1.0); model.predict()"
RIVER_FIRST_PREDICTION = """
from river.linear_model import LinearRegression
model = LinearRegression(); model.learn_one({"lag": 0.0}, 1.0); model.predict_one({"lag": 1.0})
"""
PADASIP_SCRIPT = """
import sys, pandas, padasip
from numpy.lib.stride_tricks import sliding_window_view
table = pandas.read_csv(sys.argv[1], parse_dates=["time"]).sort_values("time")
for _, rows in table.groupby("id") if "id" in table else [(0, table)]:
    y = rows["y"].to_numpy()
    padasip.filters.FilterRLS(32, mu=0.999).run(y[32:], sliding_window_view(y, 32)[:-1])
"""
RIVER_PIPE = """
import sys
from river.time_series import SNARIMAX
model = SNARIMAX(p=8, d=0, q=0)
for line in sys.stdin:
    model.learn_one(float(line))
    print(model.forecast(1)[0], flush=True)
"""
SMT_SCRIPT = """
import sys, pandas
from smt.applications import MFK
low, high, points = (pandas.read_csv(path).to_numpy() for path in sys.argv[1:])
model = MFK(print_global=False)
model.set_training_values(low[:, :-1], low[:, -1], name=0)
model.set_training_values(high[:, :-1], high[:, -1])
model.train()
print(model.predict_values(points), model.predict_variances(points))
"""
# A child's peak RSS includes its parent's, so measure through a small intermediate process.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak if sys.platform == "darwin" else 1024 * peak)
"""
EUROPEAN_FORMAT = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}


@dataclass(frozen=True)
class Script:
    """Python code to run in a new process."""

    code: str
    arguments: Sequence[object] = ()
    stdin: bytes = b""

    def __call__(self, *launcher: str) -> bytes:
        command = [*launcher, sys.executable, "-c", self.code, *map(str, self.arguments)]
        return subprocess.run(command, input=self.stdin, capture_output=True, check=True).stdout

    def measure_peak_bytes(self) -> int:
        return int(self(sys.executable, "-c", PEAK_MEMORY_SCRIPT))


def create_process_case(
    feature: str, size: str, ctrs_call: Script, peer: str = "", peer_call: Script | None = None
) -> Case:
    return Case(
        feature,
        "command line",
        size,
        ctrs_call,
        peer,
        peer_call,
        peak_bytes=ctrs_call.measure_peak_bytes,
    )


def generate_signal(length: int) -> np.ndarray:
    noise = np.random.default_rng(length).normal(size=length)
    return (np.sin(np.arange(length) / 9) + 0.2 * noise).round(5)


@cache
def write_series_file(
    directory: str, row_count: int, id_count: int = 0, european: bool = False
) -> Path:
    path = Path(directory, f"{row_count}-{id_count}-{european}.csv")
    length = row_count // (id_count or 1)
    times = pd.date_range("2020-01-01", periods=length, freq="h" if id_count else "min")
    table = pd.DataFrame({"time": np.tile(times, id_count or 1), "y": generate_signal(row_count)})
    if id_count:
        table["id"] = np.repeat([f"meter {number}" for number in range(id_count)], length)
    table.to_csv(path, index=False, **(EUROPEAN_FORMAT if european else {}))
    return path


def generate_startup_cases() -> Iterator[Case]:
    first_prediction, numpy = Script(FIRST_PREDICTION), Script("import numpy")
    feature = "import and first prediction"
    yield create_process_case(feature, "-", first_prediction, "import numpy alone", numpy)
    yield create_process_case(
        feature, "-", first_prediction, "river", Script(RIVER_FIRST_PREDICTION)
    )
    yield create_process_case(
        "ctrs --help", "-", Script(CTRS_SCRIPT, ["--help"]), "import numpy alone", numpy
    )


def generate_reader_cases(directory: str) -> Iterator[Case]:
    def read_with_ctrs(row_count: int, id_count: int, european: bool) -> object:
        path = str(write_series_file(directory, row_count, id_count, european))
        with warnings.catch_warnings(action="ignore", category=Note):
            return read_panel(path, Dialect(), Selection(["y"], ids=["id"] if id_count else []))

    def read_with_pandas(row_count: int, id_count: int, european: bool) -> object:
        path = write_series_file(directory, row_count, id_count, european)
        table = pd.read_csv(path, parse_dates=["time"], **(EUROPEAN_FORMAT if european else {}))
        table, step = table.sort_values("time").set_index("time"), "h" if id_count else "min"
        groups = table.groupby("id") if id_count else [(0, table)]
        return [rows["y"].resample(step).mean().to_numpy() for _, rows in groups]

    def parse_with_ctrs(row_count: int, id_count: int, european: bool) -> object:
        path = str(write_series_file(directory, row_count, id_count, european))
        table = read_table(path, Dialect(), ["y"])
        return table.read_times("time"), table.read_numbers("y")

    def parse_with_pandas(row_count: int, id_count: int, european: bool) -> object:
        path = write_series_file(directory, row_count, id_count, european)
        options = EUROPEAN_FORMAT if european else {"date_format": "ISO8601"}
        return pd.read_csv(path, parse_dates=["time"], **options)

    for size, *shape in (
        ("1,000 rows", 1000, 0, False),
        ("100,000 rows", 100_000, 0, False),
        ("1,000,000 rows", 1_000_000, 0, False),
        ("1,000,000 rows, 31.01.2024;1,5", 1_000_000, 0, True),
        ("1,000,000 rows, 10,000 ids", 1_000_000, 10_000, False),
    ):
        parse, peer = partial(parse_with_ctrs, *shape), partial(parse_with_pandas, *shape)
        yield Case("CSV to columns", "array", size, parse, "pandas.read_csv, told the format", peer)
        read, peer = partial(read_with_ctrs, *shape), partial(read_with_pandas, *shape)
        yield Case("CSV to even steps", "array", size, read, "pandas, told the format", peer)


def generate_forecast_cases(directory: str) -> Iterator[Case]:
    peer = "pandas and padasip RLS(32)"
    for command, row_count, id_count in (
        ("forecast", 1000, 0),
        ("forecast", 100_000, 0),
        ("forecast", 1_000_000, 0),
        ("forecast", 200_000, 1000),
        ("backtest", 100_000, 0),
    ):
        path = write_series_file(directory, row_count, id_count)
        ctrs_call = Script(CTRS_SCRIPT, [command, path, *(["--id", "id"] if id_count else [])])
        size = f"{row_count:,} rows" + (f", {id_count:,} ids" if id_count else "")
        yield create_process_case(
            f"ctrs {command}", size, ctrs_call, peer, Script(PADASIP_SCRIPT, [path])
        )
    path, figure = write_series_file(directory, 10_000), Path(directory, "figure.png")
    for feature, arguments in (
        ("ctrs backtest --horizon 48", ["backtest", path, "--horizon", 48]),
        ("ctrs forecast --plot", ["forecast", path, "--horizon", 48, "--plot", figure]),
    ):
        yield create_process_case(feature, "10,000 rows", Script(CTRS_SCRIPT, arguments))


def generate_stream_cases(directory: str) -> Iterator[Case]:
    for line_count, feature, options in (
        (1000, "ctrs stream", []),
        (100_000, "ctrs stream", []),
        (100_000, "ctrs stream --state", ["--state", Path(directory, "state.ctrs")]),
        (100_000, "ctrs stream --level", ["--level", 0.9]),
    ):
        lines = "\n".join(map(str, generate_signal(line_count))).encode()
        ctrs_call, peer_call = (
            Script(CTRS_SCRIPT, ["stream", *options], lines),
            Script(RIVER_PIPE, [], lines),
        )
        yield create_process_case(
            feature, f"{line_count:,} lines", ctrs_call, "river SNARIMAX(8)", peer_call
        )


def generate_surrogate_cases(directory: str) -> Iterator[Case]:
    X = pd.DataFrame(np.random.default_rng(0).random((1080, 3)), columns=list("abc"))
    y = np.sin(5 * X["a"]) + X["b"] * X["c"]
    low_fidelity, high_fidelity, points = (
        Path(directory, f"{name}.csv") for name in ("low", "high", "points")
    )
    X.assign(y=0.7 * y + X["b"])[:80].to_csv(low_fidelity, index=False)
    X.assign(y=y)[:18].to_csv(high_fidelity, index=False)
    X[80:].to_csv(points, index=False)
    arguments, size = [low_fidelity, high_fidelity, "--target", "y"], "80 + 18 runs, 3 inputs"
    ctrs_call = Script(CTRS_SCRIPT, ["surrogate", *arguments, "--at", points])
    peer_call = Script(SMT_SCRIPT, [low_fidelity, high_fidelity, points])
    yield create_process_case("ctrs surrogate", size, ctrs_call, "pandas and SMT MFK", peer_call)
    yield create_process_case(
        "ctrs suggest", size, Script(CTRS_SCRIPT, ["suggest", *arguments, "--costs", "1,20"])
    )


def generate_speed_cases() -> Iterator[Case]:
    yield from generate_startup_cases()
    with tempfile.TemporaryDirectory() as directory:
        for generate_cases in (
            generate_reader_cases,
            generate_forecast_cases,
            generate_stream_cases,
            generate_surrogate_cases,
        ):
            yield from generate_cases(directory)
