"""Fuzz the CSV reader: `python tests/stress/csv_reader.py [SECONDS [SEED]]`.

Mutated copies of small valid files, and pathological files, must each be parsed or rejected with
one of the reader's `ValueError`s, within time and memory limits. The pandas fast path must give
the same result as parsing from text. SECONDS is the CPU time for the mutated files.
"""

import faulthandler
import itertools
import random
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from ctrs.cli.output import format_times
from ctrs.cli.series import Selection, read_panel
from ctrs.io.messages import Note
from ctrs.io.records import Records
from ctrs.io.runs import read_runs
from ctrs.io.table import Dialect

MAX_CPU_SECONDS = 10.0
TIMEOUT_SECONDS = 120.0
BASE_BYTES = 50_000_000  # Includes the modules that are imported on first use.
BYTES_PER_BYTE = 1000  # An empty cell is one byte in the file, but a column is a pandas object.
MAX_MUTATED_CHARACTERS = 20_000  # Repeated mutations grow the text exponentially.

READ_VALUES = Records.read_values

DAYS = range(1, 25)
VALID = [
    "time,y\n" + "".join(f"2024-01-{day:02} 10:00:00,{day / 7}\n" for day in DAYS),
    "time,y\n" + "".join(f"2024-03-10T{day - 1:02}:00-0{4 + day % 2}:00,{day}\n" for day in DAYS),
    "time,y\n" + "".join(f"{2000 + day // 12}-{day % 12 + 1:02},{day}\n" for day in DAYS),
    "time,y,x\n" + "".join(f"{day * 0.1},{day % 5},{day % 3 or ''}\n" for day in DAYS),
    "Report\r\n\r\ntime;x;y\r\n" + "".join(f"{day}.1.24;1.00{day % 9};{day},5\r\n" for day in DAYS),
    "id\ttime\ty\n" + "".join(f'"s {day % 3}"\t{day} Jan 2024 1:30 PM\t{day}\n' for day in DAYS),
    "# x y\n" + "".join(f"{day:e} {day**2:e}\n" for day in DAYS),
    "year,week,y\n" + "".join(f"2024,{day},{day / 2}\n" for day in DAYS) + "\nSource: a, b\n",
    "date,hour,y\n" + "".join(f"2024-01-0{1 + day // 9},{day % 9},{day}\n" for day in DAYS),
    "y\n" + "".join(f"{day}\n" for day in DAYS),
]
TOKENS = [
    *',;\t|"\n\r #:./-+−TZ09\0\ufeff\u00a0\u2028\x0c\x1c٣²',
    *("NA", "inf", "1e308", "1e99", "-1e99", "1e-320", "9" * 30, "1_0", "Total", "y", "time"),
    *("0001-01-01", "9999-12-31", "2024-02-30", "+99:99", "2024Q4", "2024-W53", "now", "NaT"),
]
PATHOLOGICAL = {
    "one long cell": "y\n" + "1" * 1_000_000,
    "one long name": "y" + " " * 1_000_000 + "z\n1\n",
    "long digits": "time,y\n" + ("1" * 100_000 + "x,1\n") * 9,
    "long clocks": "time,y\n" + ("2024-01-01 " + "1:11" * 25_000 + "x,1\n") * 9,
    "long thousands": "x;y\n" + ("1;1" + ".000" * 25_000 + "x\n") * 9,
    "no line ends": "2024-01-01;1.5;" * 400_000,
    "only delimiters": "," * 1_000_000,
    "only quotes": '"' * 1_000_001,
    "only line ends": "time,y\n" + "\n" * 200_000 + "1,2\n",
    "many columns": ",".join(f"c{index}" for index in range(2000)) + "\n" + "1," * 1999 + "1\n",
    "wide header, short rows": "x,y" + "," * 5000 + "\n" + "1,2\n" * 5000,
    "wide last row": "x,y\n" + "1,2\n" * 1000 + "," * 1_000_000,
    "far times": "time,y\n0,1\n1,1\n2,1\n1e99,1\n",
    "near times": "time,y\n0,1\n1e-320,1\n2e-320,1\n1e99,1\n",
    "far ids": "id,time,y\n" + "".join(f"{n},{t},1\n" for n in range(300) for t in (0, 1, 9999)),
}


def generate_mutated_file(rng: random.Random) -> bytes:
    text = rng.choice(VALID)
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        index, lines = rng.randrange(len(text) + 1), text.splitlines(keepends=True) or [""]
        match rng.randrange(7):
            case 0:
                text = text[:index] + text[index + rng.choice([1, 5, 1000]) :]
            case 1:
                text = text.replace(rng.choice(text or "y"), rng.choice(TOKENS))
            case 2:
                text = lines[0] + "".join(rng.choices(lines[1:] or lines, k=rng.randrange(30)))
            case 3:
                cells = text.split(",")
                cells[rng.randrange(len(cells))] = rng.choice(TOKENS)
                text = ",".join(cells)
            case 4:
                text = text[:index] + rng.choice("0123456789") + text[index + 1 :]
            case _:
                text = text[:index] + rng.choice(TOKENS) * rng.choice([1, 1, 50]) + text[index:]
        text = text[:MAX_MUTATED_CHARACTERS]
    return text.encode() + (rng.randbytes(3) if rng.random() < 0.02 else b"")


def run_all_readers(path: Path, seed: str) -> list[object]:
    """Return the result of each reader configuration, or None where it rejects the file."""
    rng = random.Random(seed)
    use_default_dialect = rng.random() < 0.7
    dialect = (
        Dialect()
        if use_default_dialect
        else Dialect(
            rng.choice([None, *",; "]), rng.choice([None, *".,"]), rng.choice([None, 0, 1, 3])
        )
    )
    selections = [
        Selection(all_columns=True),
        Selection(["y"], ids=["id"]),
        Selection(["y"], step=rng.choice([None, "1D", "2"]), date_order=rng.choice(["dmy", "mdy"])),
    ]
    readers = [partial(summarize_series, path, dialect, selection) for selection in selections]
    outcomes = []
    for reader in [*readers, partial(summarize_samples, path, dialect)]:
        try:
            outcomes.append(reader())
        except ValueError as error:
            # An error that names neither the file nor an option was raised by a library.
            if str(path) not in str(error) and "--" not in str(error):
                raise
            outcomes.append(None)
    return outcomes


def summarize_series(path: Path, dialect: Dialect, selection: Selection) -> object:
    summaries = []
    for series in read_panel(str(path), dialect, selection).series[:3]:
        assert not np.isinf(series.values).any()
        future_labels = format_times([series], [len(series.values) + np.arange(3)]).tolist()
        summaries.append(
            [series.title, series.values + 0.0, future_labels]
        )  # + 0.0 normalizes -0 to 0.
    return summaries


def summarize_samples(path: Path, dialect: Dialect) -> object:
    return [
        part.select_dtypes(float).to_numpy() + 0.0
        for part in read_runs([str(path)], dialect, ["y"], [], None).levels[0]
    ]


def read_text_only(records: Records, decimal: str, id_columns: list[int]) -> pd.DataFrame:
    """Read every row through the row-by-row scan, and leave every cell as text."""
    if len(READ_VALUES(records, decimal, id_columns)):  # Raises the errors of the structure.
        records.get_line_number(0)  # Runs the scan, unless it has run.
    return records.text.mask(records.text == "")


def get_peak_bytes() -> int:
    """Return the peak resident set size. tracemalloc would slow parsing about tenfold."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def check_file(path: Path, name: str) -> bool:
    """Check resource limits and consistency; return whether any configuration reads the file."""
    start, initial_peak = time.process_time(), get_peak_bytes()
    outcomes = run_all_readers(path, name)
    growth, elapsed = get_peak_bytes() - initial_peak, time.process_time() - start
    if growth > BASE_BYTES + BYTES_PER_BYTE * path.stat().st_size or elapsed > MAX_CPU_SECONDS:
        raise AssertionError(f"took {elapsed:.1f} s and {growth:,} bytes")
    with mock.patch.object(Records, "read_values", read_text_only):
        np.testing.assert_equal(outcomes, run_all_readers(path, name))
    return any(outcomes)


def generate_cases(seconds: float, seed: int) -> Iterator[tuple[str, bytes]]:
    """Yield small files first, because a large file's peak memory would mask theirs."""
    deadline = time.process_time() + seconds
    for number in itertools.takewhile(lambda _: time.process_time() < deadline, itertools.count()):
        name = f"seed {seed}, file {number}"
        yield name, generate_mutated_file(random.Random(name))
    for name, text in sorted(PATHOLOGICAL.items(), key=lambda pair: len(pair[1])):
        yield name, text.encode()


def main(seconds: float = 30, seed: int = 0) -> None:
    case_count = accepted_count = 0
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", Note)
        path = Path(directory, "fuzz.csv")
        for name, content in generate_cases(seconds, seed):
            path.write_bytes(content)
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
            try:
                accepted_count += check_file(path, name)
            except Exception as error:
                error.add_note(f"{name}: {content[:2000]!r}")
                raise
            finally:
                faulthandler.cancel_dump_traceback_later()
            case_count += 1
    print(f"CSV reader: {case_count:,} files, {accepted_count:,} accepted")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
