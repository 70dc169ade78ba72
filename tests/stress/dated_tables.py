"""Fuzz calendars, and corrupt xlsx and Parquet: `python tests/stress/dated_tables.py [SECONDS]`.

For any timestamps, the forecast must be finite and its times must increase from the last input
time. The only allowed exception is a `ValueError` raised by ctrs.
"""

import io
import itertools
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ctrs
from ctrs.cli.series import Selection, read_panel
from ctrs.io.table import Dialect

STEPS = ["7s", "15min", "h", "90min", "6h", "bh", "D", "B", "2D", "W", "SMS", "MS", "BME", "QE"]
ZONES = [None, None, "UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe"]


def generate_times(rng: np.random.Generator, step: str, zone: str | None) -> pd.DatetimeIndex:
    start = pd.Timestamp("2017-01-01") + pd.Timedelta(hours=int(rng.integers(9000)))
    times = pd.date_range(start, periods=rng.choice([2, 3, 5, 12, 60, 400]), freq=step, unit="us")
    keep_mask = rng.random(len(times)) >= rng.choice([0, 0, 0.05, 0.5])
    if rng.random() < 0.3:
        keep_mask &= (rng.random(7) < 0.7)[times.day_of_week] & (rng.random(24) < 0.8)[times.hour]
    times = times[keep_mask | (np.arange(len(times)) == 0)]
    if rng.random() < 0.2:
        times += pd.to_timedelta(rng.integers(0, rng.choice([3, 300, 10**5]), len(times)), "s")
    if zone and rng.random() < 0.5:
        return times.tz_localize(zone, np.zeros(len(times), bool), "shift_forward")
    return times.tz_localize("UTC").tz_convert(zone)


def check_times(rng: np.random.Generator) -> None:
    step, zone = rng.choice(STEPS), ZONES[rng.integers(len(ZONES))]
    parts = []
    for number in range(rng.choice([1, 1, 3])):
        times = generate_times(rng, step if rng.random() < 0.8 else rng.choice(STEPS), zone)
        values = rng.poisson(3, len(times)) * (1 + 4 * times.is_month_end)
        parts.append(pd.DataFrame({"unique_id": number, "ds": times, "y": values}))
    data, holidays = pd.concat(parts), "US" if rng.random() < 0.2 else None
    try:
        result = ctrs.forecast(data, 30, holidays=holidays, n_jobs=1)
        ctrs.backtest(data, 1, windows=2, n_jobs=1)
    except ValueError as error:
        if not str(error).startswith(("data ", "too few values")):
            raise
        return
    assert np.isfinite(result[["mean", "lower", "upper"]]).all(axis=None)
    for number, rows in result.groupby("series"):
        assert (rows["time"].diff()[1:] > pd.Timedelta(0)).all(), (parts[number], rows)
        assert rows["time"].iloc[0] > parts[number]["ds"].max(), (parts[number], rows)


def check_resampling(rng: np.random.Generator) -> None:
    frequency, zone = rng.choice(STEPS), ZONES[rng.integers(len(ZONES))]
    parts = []
    for number in range(rng.choice([1, 3])):
        times = generate_times(rng, frequency, zone)
        values = np.where(rng.random(len(times)) < 0.1, np.nan, rng.poisson(3, len(times)))
        parts.append(pd.DataFrame({"unique_id": number, "ds": times, "y": values}))
    data = pd.concat(parts)
    options = {
        "step": str(rng.choice(STEPS)) if rng.random() < 0.8 else None,
        "aggregate": str(rng.choice(["mean", "sum", "last"])),
        "fill_value": [None, 0, np.nan][rng.integers(3)],
    }
    try:
        result = ctrs.forecast(data, 3, n_jobs=1, **options)
        ctrs.detect(data, n_jobs=1, **options)
    except ValueError as error:
        if not str(error).startswith("data "):
            raise
        return
    assert np.isfinite(result[["mean", "lower", "upper"]]).all(axis=None)
    assert (result.groupby("series")["time"].diff().dropna() > pd.Timedelta(0)).all(), options


def check_file(rng: np.random.Generator, path: Path) -> None:
    table = pd.DataFrame({"time": pd.date_range("2024", periods=20), "y": rng.random(20)})
    buffer = io.BytesIO()
    (table.to_excel if rng.random() < 0.5 else table.to_parquet)(buffer, index=False)
    content = bytearray(buffer.getvalue())
    content[rng.integers(len(content))] = rng.integers(256)
    path.write_bytes(content[: rng.integers(len(content))] if rng.random() < 0.2 else content)
    try:
        read_panel(str(path), Dialect(), Selection(all_columns=True))
    except ValueError as error:
        if str(path) not in str(error):
            raise


def main(seconds: float = 60, first_seed: int = 0) -> None:
    deadline = time.process_time() + seconds
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", UserWarning)
        for seed in itertools.count(first_seed):
            if time.process_time() > deadline:
                break
            try:
                rng = np.random.default_rng(seed)
                if seed % 5 == 0:
                    check_file(rng, Path(directory, "fuzz"))
                elif seed % 2:
                    check_times(rng)
                else:
                    check_resampling(rng)
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    print(f"dated tables: {seed - first_seed:,} cases")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
