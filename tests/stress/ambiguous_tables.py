"""Error rates of the tests for ambiguous tables: `python tests/stress/ambiguous_tables.py [SEEDS]`.

Each row is a family of generated tables, with the expected and the measured rate of a decision.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd

from ctrs.io.sentinels import find_sentinels
from ctrs.timeseries.frames import read_frame

type Case = tuple[str, bool, bool]  # The family, the expected decision and the actual one.

DAYS = pd.date_range("2021-01-01", periods=700)


def generate_readings(rng: np.random.Generator, length: int) -> dict[str, np.ndarray]:
    noise, cycle = rng.normal(size=length), np.sin(np.arange(length) / 9)
    drift = pd.Series(rng.normal(size=length)).ewm(alpha=0.2).mean().to_numpy()
    return {
        "level": 55 + 4 * noise,
        "rounded temperature": np.round(10 + 12 * cycle + 2 * noise),
        "rounded humidity": np.round(60 + 20 * cycle + 4 * noise),
        "pressure": np.round(1013 + 8 * noise, 1),
        "concentration": np.round(30 * np.exp(1.5 * drift), 1),
        "rounded concentration": np.ceil(2 * np.exp(1.5 * cycle + 0.3 * drift)),
        "irradiance": np.round(np.maximum(0, 600 * cycle + 50 * noise)),
        "counts with zeros": rng.poisson(1.5, length).astype(float),
        "large counts": rng.poisson(20, length).astype(float),
        "skewed noise": np.exp(2 + 0.5 * noise),
    }


def generate_sales(rng: np.random.Generator, length: int) -> dict[str, np.ndarray]:
    sales = {f"Poisson({mean})": rng.poisson(mean, length) for mean in (0.15, 0.3, 0.7, 2)}
    is_sold = rng.random(length) < 0.3
    seasonal_mean = 4 * np.exp(2.5 * np.sin(np.arange(length) / 9))
    return sales | {
        "units times a price": 2.99 * rng.poisson(0.5, length),
        "negative binomial": rng.negative_binomial(1, 0.2, length),
        "revenue": np.round(rng.gamma(2 * rng.poisson(1, length), 10), 2),
        "orders of 1 + Poisson(4)": is_sold * (1 + rng.poisson(4, length)),
        "orders of Poisson(40)": is_sold * rng.poisson(40, length),
        "seasonal counts": rng.poisson(seasonal_mean),
    }


def raises_error(option: str, data: pd.Series) -> bool:
    try:
        read_frame(data)
    except ValueError as error:
        if option not in str(error):
            raise
        return True
    return False


def sweep_omitted_zeros(rng: np.random.Generator) -> Iterator[Case]:
    for length in (90, 700):
        for name, values in generate_sales(rng, length).items():
            sales = pd.Series(values, DAYS[:length])[values > 0]
            yield f"sales: {name}", True, raises_error("fill_value", sales)
            [series] = read_frame(sales, fill_value=0).series
            yield "sales: a calendar other than daily", False, str(series.calendar) != "1 day"
        for name, values in generate_readings(rng, length).items():
            has_row = rng.random(length) > rng.choice([0.03, 0.1, 0.3, 0.5])
            readings = pd.Series(values, DAYS[:length])[has_row]
            yield f"gaps: {name}", False, raises_error("fill_value", readings)


def sweep_short_series(rng: np.random.Generator) -> Iterator[Case]:
    for length in (12, 24, 36):
        months = pd.date_range("2021", periods=length, freq="MS")
        for name, values in generate_sales(rng, length).items():
            sales = pd.Series(values, months)[values > 0]
            if len(sales) >= 4 and len(sales.asfreq("MS")) > 1.1 * len(sales):
                yield f"monthly sales: {name}", True, raises_error("fill_value", sales)
        for name, values in generate_readings(rng, length).items():
            readings = pd.Series(values, months)[rng.random(length) > rng.choice([0.05, 0.1, 0.2])]
            yield f"monthly gaps: {name}", False, raises_error("fill_value", readings)


def sweep_sentinels(rng: np.random.Generator) -> Iterator[Case]:
    for length in (40, 700):
        readings, noise = generate_readings(rng, length), rng.normal(size=length)
        for (_, values), code in product(readings.items(), (-999, -999.99, -9999, -99.9, 9999)):
            coded_values = values.copy()
            coded_values[rng.choice(length, rng.integers(2, length // 8), replace=False)] = code
            yield f"code {code}", True, find_sentinels(coded_values) == [code]
        directions = np.degrees(rng.vonmises(rng.uniform(0, 6), rng.choice([0, 1, 4]), length))
        for resolution in (1, 10, 22.5):
            angles = np.round(directions % 360 / resolution) * resolution
            readings[f"wind directions by {resolution} degrees"] = angles
            coded_values = np.where(rng.permutation(length) < length // 12, 999, angles)
            yield f"code 999 by {resolution} degrees", True, find_sentinels(coded_values) == [999]
        ordinary = generate_sales(rng, length) | {
            "heavy tails": np.round(rng.standard_t(1.5, length)),
            "stockouts": (1000 + 15 * noise) * (rng.random(length) > 0.1),
            "promotions": np.where(rng.random(length) < 0.1, 400, 100 + 5 * noise),
            "price": np.where(np.arange(length) > 0.8 * length, 999, np.round(789 + 5 * noise)),
            "fixed payments": np.where(np.arange(length) % 14, 60 + 10 * noise, 5000),
            "bulk orders": np.where(rng.random(length) < 0.03, 48, rng.poisson(4, length)),
            "returns": np.where(rng.random(length) < 0.05, -1, rng.poisson(4, length)),
            "rounded noise": np.round(12 + 5 * noise),
            "clipped": np.clip(noise, -1.5, 1.5),
        }
        for name, values in (readings | ordinary).items():
            yield f"no code: {name}", False, bool(find_sentinels(values.astype(float)))


def sweep_incomplete_steps(rng: np.random.Generator) -> Iterator[Case]:
    def is_last_day_excluded(times: pd.DatetimeIndex) -> bool:
        [series] = read_frame(pd.Series(2.5, times), step="1D").series
        return series.get_times(np.array([len(series.values)])).to_numpy()[0] <= times[-1]

    hours = pd.date_range("2024", periods=60 * 24, freq="h")
    schedules = {
        "hourly": hours,
        "hourly with gaps": hours[rng.random(len(hours)) > 0.1],
        "opening hours": hours[(hours.hour >= 9) & (hours.hour <= 17)],
    }
    for rate in (20, 200):
        seconds = np.sort(rng.integers(0, 60 * 86400, 60 * rate))
        schedules[f"{rate} events a day"] = hours[0] + pd.to_timedelta(seconds, "s")
    for name, times in schedules.items():
        yield f"complete: {name}", False, is_last_day_excluded(times)
        cutoff = hours[-24] + pd.Timedelta(hours=int(rng.integers(10, 15)))
        yield f"incomplete: {name}", True, is_last_day_excluded(times[times <= cutoff])


def measure_error_rates(
    sweep: Callable[[np.random.Generator], Iterator[Case]], seed_count: int
) -> pd.Series:
    """Return the fraction of wrong decisions, indexed by the expected decision and the family."""
    cases = [case for seed in range(seed_count) for case in sweep(np.random.default_rng(seed))]
    table = pd.DataFrame(cases, columns=["family", "expected", "actual"])
    return (table.expected != table.actual).groupby([table.expected, table.family]).mean()


def main(seed_count: int = 50) -> None:
    warnings.simplefilter("ignore", UserWarning)
    for sweep in (sweep_omitted_zeros, sweep_short_series, sweep_sentinels, sweep_incomplete_steps):
        print(measure_error_rates(sweep, seed_count).to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
