"""Synthetic series that imitate common forecasting domains. No real data are used in training."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from training.horizon.components import Array, ComponentSampler

MAX_LENGTH = 4700


class Series(NamedTuple):
    values: Array
    periods: list[float]  # Periods that a user would specify, even if they have no effect.
    horizon: int  # A representative forecast horizon for the domain.


def _create_sampler(
    rng: np.random.Generator, min_length: float, max_length: float
) -> ComponentSampler:
    return ComponentSampler(
        rng, int(min(min_length * (max_length / min_length) ** rng.random(), MAX_LENGTH))
    )


def _convert_to_observations(
    sampler: ComponentSampler, logarithm: Array, count_probability: float = 0.3
) -> Array:
    """Convert a log-scale signal to positive counts, rounded values or real values."""
    amount = np.exp(np.clip(logarithm - np.median(logarithm), -15, 12))
    if sampler.draw_bernoulli(count_probability):
        return sampler.draw_counts(amount * sampler.draw_log_uniform(2, 3000))
    if sampler.draw_bernoulli(0.25):  # Make the effects additive instead of multiplicative.
        power = sampler.draw_uniform(0.3, 1)
        amount = np.maximum(1 + power * np.log(amount), 0) ** (1 / power)
    return (
        np.round(amount * sampler.draw_log_uniform(30, 1e5))
        if sampler.draw_bernoulli(0.4)
        else amount
    )


def generate_business_series(rng: np.random.Generator) -> Series:
    """Generate yearly to monthly economic data, with growth, cycles, breaks and seasonality."""
    per_year, min_length, max_length = [(1, 14, 70), (4, 22, 170), (12, 36, 420)][
        rng.choice(3, p=[0.25, 0.3, 0.45])
    ]
    sampler = _create_sampler(rng, min_length, max_length)
    # Standard deviation of the annual growth rate.
    growth_std = sampler.draw_log_uniform(0.012, 0.18)
    growth = sampler.draw_choice(0, 1, 1, 1) * (0.03 + 0.045 * rng.standard_normal())
    growth = growth * np.exp(-sampler.t / sampler.n * sampler.draw_choice(0, 0, 1, 2))
    growth = growth + growth_std * sampler.draw_log_uniform(0.08, 1) * sampler.draw_ar1(
        per_year * sampler.draw_log_uniform(1, 20)
    )
    increments = (
        sampler.draw_ar1(sampler.draw_log_uniform(0.1, 1.2), sampler.draw_innovations())
        * growth_std
        / np.sqrt(per_year)
    )
    decay = (
        1
        if sampler.draw_bernoulli(0.6)
        else np.exp(-1 / (per_year * sampler.draw_log_uniform(0.4, 6)))
    )
    y = np.cumsum(growth / per_year) + lfilter([1], [1, -decay], increments)
    if sampler.draw_bernoulli(0.3):
        angle, radius = (
            2 * np.pi / (per_year * sampler.draw_uniform(3.5, 10)),
            0.8 ** (1 / per_year),
        )
        cycle = lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], sampler.draw_normal())
        y += growth_std * sampler.draw_uniform(0.5, 2) * cycle / cycle.std()
    if sampler.draw_bernoulli(0.25):
        y += (
            growth_std
            * sampler.draw_log_uniform(0.7, 4)
            * sampler.draw_regimes(sampler.draw_uniform(0.5, 3))
        )
    noise = (
        sampler.draw_log_uniform(0.003, 0.3)
        if per_year > 1
        else sampler.draw_log_uniform(0.002, 0.15) * sampler.draw_choice(0, 1)
    )
    if per_year > 1 and sampler.draw_bernoulli(0.75):
        amplitude = np.clip(noise * sampler.draw_log_uniform(0.4, 12), 0, 0.6)
        y += amplitude * sampler.draw_season(
            per_year
        ) + noise * sampler.rng.random() * sampler.draw_seasonal_noise(per_year, 3)
    y += noise * sampler.draw_ar1(sampler.draw_log_uniform(0.1, 1), sampler.draw_innovations())
    if sampler.draw_bernoulli(0.2):
        y += (
            (noise + 0.2 * growth_std)
            * sampler.draw_choice(-4, 4)
            * sampler.draw_bursts(2, sampler.draw_log_uniform(0.2, per_year))
        )
    horizon = {1: 6, 4: 8, 12: 18}[per_year]
    return Series(_convert_to_observations(sampler, y, 0.12), [per_year] * (per_year > 1), horizon)


def generate_weekly_series(rng: np.random.Generator) -> Series:
    """Generate weekly sales or inventory, with a yearly period of 52 or 52.18 steps."""
    sampler, year = _create_sampler(rng, 60, 1600), rng.choice([52, 52.18])
    amplitude = sampler.draw_log_uniform(0.02, 0.4)
    y = amplitude * sampler.draw_long_memory(
        sampler.draw_log_uniform(0.3, 8), 300
    ) + sampler.t / 52 * 0.06 * rng.normal(0.5, 1)
    y += (
        sampler.draw_choice(0, 1)
        * amplitude
        * sampler.draw_log_uniform(0.02, 0.3)
        * np.cumsum(sampler.draw_innovations())
    )
    if sampler.draw_bernoulli(0.65):
        y += amplitude * sampler.draw_log_uniform(0.2, 3) * sampler.draw_season(year)
    if sampler.draw_bernoulli(0.3):
        y += (
            amplitude
            * sampler.draw_log_uniform(0.1, 1.5)
            * sampler.draw_season(year / sampler.draw_choice(12, 4, 13))
        )
    if sampler.draw_bernoulli(0.3):
        y += sampler.draw_log_uniform(0.1, 1) * sampler.draw_bursts(
            sampler.n / sampler.draw_log_uniform(8, 100), sampler.draw_log_uniform(0.2, 2)
        )
    return Series(_convert_to_observations(sampler, y), [sampler.draw_choice(52, year)], 13)


def generate_epidemic(rng: np.random.Generator) -> Series:
    """Generate annual outbreaks that vary in height, width and timing."""
    year = rng.choice([52, 52.18, 12, 365.25], p=[0.4, 0.35, 0.15, 0.1])
    sampler = _create_sampler(rng, 2.5 * year, 24 * year)
    width, timing_std, height_log_std = (
        sampler.draw_log_uniform(0.04, 0.13),
        sampler.draw_log_uniform(0.01, 0.1),
        sampler.draw_uniform(0.2, 0.8),
    )
    waves, sharpness = np.zeros(sampler.n), sampler.draw_uniform(1.1, 2)
    for peak in np.arange(-1, sampler.n / year + 1) + rng.random():
        offset = (sampler.t / year - peak - timing_std * rng.normal()) / (
            width * rng.lognormal(0, 0.3)
        )
        waves += rng.lognormal(0, height_log_std) * np.exp(-0.5 * np.abs(offset) ** sharpness)
    base = sampler.draw_log_uniform(0.01, 0.5) * np.exp(
        sampler.draw_uniform(0, 0.5) * sampler.draw_season(year)
    )
    y = np.log(base + waves) + sampler.draw_log_uniform(0.05, 0.4) * sampler.draw_long_memory(
        year / 40, 8 * year
    )
    y += sampler.t / sampler.n * rng.normal(0.3, 0.7) + sampler.draw_log_uniform(
        0.01, 0.12
    ) * sampler.draw_season(year)
    return Series(_convert_to_observations(sampler, y, 0.5), [round(year)], int(year / 4))


def _draw_holidays(sampler: ComponentSampler, days: int) -> Array:
    """Draw an indicator of annual holidays, each at a fixed date or a fixed weekday near one."""
    flags, years = np.zeros(days + 400), np.arange(days // 365 + 1) * 365.25
    for _ in range(sampler.rng.integers(2, 11)):
        dates = (sampler.draw_uniform(0, 365) + years).astype(int)
        if sampler.draw_bernoulli(0.5):
            dates += (sampler.rng.integers(7) - dates) % 7
        for day in range(int(sampler.draw_choice(1, 1, 1, 1, 2, 9))):
            flags[dates + day] = sampler.draw_uniform(0.6, 1)
    return flags[:days]


def generate_daily_series(rng: np.random.Generator) -> Series:
    """Generate daily visits or sales, with weekly and yearly seasonality, holidays and bursts."""
    sampler = _create_sampler(rng, *((40, 700) if rng.random() < 0.35 else (700, 5500)))
    amplitude = sampler.draw_log_uniform(0.02, 0.4)
    y = (
        amplitude
        * sampler.draw_long_memory(
            sampler.draw_log_uniform(0.3, 2), sampler.draw_log_uniform(30, 1500)
        )
        + sampler.t / 365 * 0.1 * rng.normal()
    )
    day = (sampler.t + rng.integers(7)) % 7
    weekend = sampler.draw_choice(-1, -1, -1, 0.4, 0) * sampler.draw_log_uniform(0.1, 1.8)
    day_off = (day == 5) * sampler.draw_uniform(0.5, 1) + (day == 6)
    if sampler.draw_bernoulli(0.55):
        holiday = _draw_holidays(sampler, sampler.n)
        day_off = np.maximum(day_off, holiday)
        y += sampler.draw_choice(0, -1, -1, 1) * sampler.draw_log_uniform(0.05, 1) * holiday
    y += (
        weekend
        * day_off
        * np.exp(
            sampler.draw_uniform(0, 0.2) * sampler.draw_ar1(sampler.draw_log_uniform(30, 1000))
        )
    )
    y += (
        day_off
        * amplitude
        * sampler.draw_choice(0, 1)
        * sampler.draw_uniform(0, 1.5)
        * sampler.draw_innovations()
    )
    y += amplitude * sampler.draw_log_uniform(0.1, 2) * sampler.draw_season(7)
    if sampler.draw_bernoulli(0.75):
        y += (
            amplitude
            * sampler.draw_log_uniform(0.3, 3)
            * sampler.draw_season(sampler.draw_choice(365.25, 365.25, 364))
        )
    if sampler.draw_bernoulli(0.15):
        y += amplitude * sampler.draw_log_uniform(0.3, 2) * sampler.draw_season(30.44)
    if sampler.draw_bernoulli(0.45):
        count, height = (
            sampler.n / sampler.draw_log_uniform(12, 300),
            sampler.draw_choice(1, 1, 1, -0.5) * sampler.draw_log_uniform(0.2, 1.5),
        )
        y += height * np.minimum(sampler.draw_bursts(count, sampler.draw_log_uniform(0.3, 3)), 3.5)
    if sampler.draw_bernoulli(0.3):
        y += sampler.draw_log_uniform(0.05, 0.7) * sampler.draw_regimes(
            sampler.draw_uniform(0.5, 5)
        )
    values = _convert_to_observations(sampler, y, 0.4)
    if sampler.draw_bernoulli(0.06):
        values *= day_off < 0.95
    return Series(
        values, [7, sampler.draw_choice(365, 365.25)] if sampler.draw_bernoulli(0.7) else [7], 30
    )


def generate_intraday_series(rng: np.random.Generator) -> Series:
    """Generate load or traffic, with working-day and day-off profiles and weather effects."""
    day = int(rng.choice([24, 48, 96, 144, 288], p=[0.6, 0.13, 0.13, 0.05, 0.09]))
    sampler = _create_sampler(rng, (5 if rng.random() < 0.3 else 22) * day, max(200 * day, 5000))
    date, days = (sampler.t + rng.integers(day)) // day, sampler.n // day + 2
    start = int(np.argmax(date > date[0]))
    amplitude, noise = sampler.draw_log_uniform(0.06, 1.6), sampler.draw_log_uniform(0.02, 0.5)
    shape = np.tanh(
        0.5
        * (
            sampler.draw_cycle(day)
            + sampler.draw_choice(0, 1, 2) * np.sin(sampler.t[:day] * 2 * np.pi / day)
        )
    )
    shape = np.roll(shape, -np.argmin(shape))  # Start each day at the profile's minimum.
    workday_profile = y = sampler.tile_cycle(shape / shape.std(), day, -start)
    if sampler.draw_bernoulli(0.75):
        weekday = (np.arange(days) + rng.integers(7)) % 7
        day_off = (weekday == 5) * sampler.draw_uniform(0.6, 1) + (weekday == 6)
        holiday = ComponentSampler(rng, days).draw_episodes(
            days * sampler.draw_choice(0, 0.015, 0.03), sampler.draw_choice(0.3, 1.5)
        )
        day_off = np.maximum(day_off, holiday)[date]
        day_off_profile = sampler.draw_uniform(0.4, 1) * workday_profile + sampler.draw_uniform(
            0, 0.7
        ) * sampler.tile_cycle(sampler.draw_cycle(day), day)
        y = y + day_off * (
            day_off_profile
            - workday_profile
            - sampler.draw_uniform(-0.2, 1) * (1 + sampler.draw_uniform(0, 0.6) * workday_profile)
        )
        y = y + sampler.draw_log_uniform(0.01, 0.25) * sampler.draw_season(7 * day)
    daily_sampler = ComponentSampler(rng, days)
    for _ in range(2):
        weights = (
            daily_sampler.draw_long_memory(0.5, 30)[date]
            if sampler.draw_bernoulli(0.5)
            else sampler.draw_ar1(3 * day)
        )
        y = y + noise * sampler.draw_uniform(0, 1) * weights * sampler.tile_cycle(
            sampler.draw_cycle(day), day
        )
    if sampler.draw_bernoulli(0.6):  # Add one-day disturbances, such as weather or events.
        disturbance = (
            daily_sampler.draw_events(days * sampler.draw_log_uniform(0.02, 0.2))
            * daily_sampler.draw_normal()
        )[date]
        y = y + sampler.draw_log_uniform(0.1, 0.7) * disturbance * (
            1 + sampler.draw_ar1(day * sampler.draw_log_uniform(0.1, 1))
        )
    y = y * np.exp(
        sampler.draw_uniform(0, 0.2) * sampler.draw_smooth_ar(day * sampler.draw_log_uniform(1, 30))
    )
    if sampler.draw_bernoulli(0.7):  # Add profile drift, which makes backtest errors optimistic.
        drift = sampler.draw_regimes(
            days / sampler.draw_log_uniform(7, 60)
        ) + sampler.draw_smooth_ar(day * sampler.draw_log_uniform(3, 30))
        y = y + noise * sampler.draw_uniform(0.3, 1.2) * drift * (
            sampler.tile_cycle(sampler.draw_cycle(day), day) + rng.normal()
        )
    residual = sampler.draw_long_memory(
        sampler.draw_log_uniform(0.3, day / 4), day * sampler.draw_log_uniform(1, 60)
    )
    residual *= np.exp(
        sampler.draw_uniform(0.1, 0.6)
        * daily_sampler.draw_ar1(sampler.draw_log_uniform(0.3, 10))[date]
    )
    y = y + noise * residual * np.exp(sampler.draw_uniform(-0.5, 0.3) * workday_profile)
    y = amplitude * (
        y
        + sampler.draw_choice(0, 0, 1)
        * noise
        * sampler.draw_seasonal_noise(day, sampler.draw_log_uniform(1, 10))
    )
    if sampler.draw_bernoulli(0.35):
        y += (
            amplitude
            * sampler.draw_choice(1, 1, -1)
            * sampler.draw_log_uniform(0.2, 1)
            * sampler.draw_bursts(days / 6, day * sampler.draw_log_uniform(0.02, 0.2))
        )
    if sampler.draw_bernoulli(0.15):
        y += amplitude * sampler.draw_log_uniform(0.2, 1.5) * sampler.draw_regimes(2)
    y += (
        sampler.draw_choice(0, 1)
        * amplitude
        * noise
        * sampler.draw_log_uniform(0.1, 1)
        * np.cumsum(sampler.draw_normal())
        / np.sqrt(day)
    )
    values = _convert_to_observations(sampler, y, 0.35)
    if sampler.draw_bernoulli(0.08):
        values *= 1 - sampler.draw_episodes(2, day / 2)
    periods = [day, 7 * day] if sampler.draw_bernoulli(0.75) else [day]
    return Series(values, periods, min(2 * day, 96))


def generate_weather(rng: np.random.Generator) -> Series:
    """Generate solar irradiance, wind, rainfall or temperature."""
    day = int(rng.choice([24, 24, 48, 96, 144, 365]))
    sampler, kind = _create_sampler(rng, 4 * day, 200 * day), rng.random()
    sun = np.sin(2 * np.pi * (sampler.t / day + rng.random()))
    if kind < 0.35:
        clear_sky = np.maximum(
            sun + sampler.draw_uniform(-0.3, 0.3) + 0.15 * sampler.draw_smooth_ar(60 * day), 0
        )
        clouds = sampler.draw_uniform(0.3, 2.5) * sampler.draw_long_memory(
            day / 30, 2 * day
        ) + sampler.draw_uniform(0, 2.5)
        y = clear_sky ** sampler.draw_uniform(0.7, 1.6) / (1 + np.exp(-clouds))
    elif kind < 0.55:
        wind = (
            sampler.draw_ar1(sampler.draw_log_uniform(3, day), sampler.draw_innovations())
            + sampler.draw_uniform(0, 0.6) * sun
        )
        wind += sampler.draw_uniform(0, 0.4) * sampler.draw_innovations() + sampler.draw_uniform(
            -1.2, 1.5
        )
        y = np.minimum(
            np.maximum(wind, 0) ** sampler.draw_uniform(1, 2.5), sampler.draw_choice(4, 1e9)
        )
    else:
        amplitude = sampler.draw_log_uniform(0.2, 4) * np.exp(
            sampler.draw_uniform(0, 0.4) * sampler.draw_ar1(2 * day)
        )
        y = amplitude * (sun + sampler.draw_uniform(0, 0.4) * sampler.draw_season(day))
        y += sampler.draw_long_memory(
            sampler.draw_log_uniform(1, day / 3), 20 * day
        ) + sampler.draw_uniform(-3, 20)
        y += sampler.draw_uniform(0, 1.5) * sampler.draw_smooth_ar(
            day * sampler.draw_log_uniform(0.1, 3)
        )
        y += sampler.draw_bernoulli(0.4) * (
            sampler.draw_regimes(sampler.n / day / 15)
            - 2 * sampler.draw_episodes(sampler.n / day / 20, day / 3)
        )
        y = np.round(y * sampler.draw_log_uniform(2, 50)) / 10 if sampler.draw_bernoulli(0.3) else y
    return Series(
        y, [day] if day == 365 or sampler.draw_bernoulli(0.6) else [day, 7 * day], min(2 * day, 48)
    )


def generate_machine_metrics(rng: np.random.Generator) -> Series:
    """Generate server or plant metrics, with plateaus, spikes, periodic jobs and quantization."""
    sampler, day = (
        _create_sampler(rng, 300, 7000),
        int(rng.choice([288, 288, 288, 24, 96, 144, 1440])),
    )
    noise = sampler.draw_log_uniform(0.005, 0.6)
    y = np.exp(
        noise * sampler.draw_ar1(sampler.draw_log_uniform(0.1, 2), sampler.draw_innovations())
        + noise * sampler.draw_ar1(300) * rng.random()
    )
    if sampler.draw_bernoulli(0.25):
        y = (
            y
            * (sampler.rng.random(sampler.n) < sampler.draw_log_uniform(0.005, 0.5))
            * sampler.draw_choice(0, 1, 1)
        )
    if sampler.draw_bernoulli(0.35):
        y = y * np.exp(
            noise * sampler.draw_log_uniform(0.3, 4) * sampler.draw_season(day) / (1 + 2 * noise)
        )
    if sampler.draw_bernoulli(0.5):
        y = y * np.exp(
            sampler.draw_log_uniform(0.03, 1)
            * sampler.draw_regimes(sampler.draw_log_uniform(1, 15))
        )
    if sampler.draw_bernoulli(0.25):
        states = np.append(np.zeros(rng.integers(1, 5)), rng.lognormal(0, 1, rng.integers(1, 3)))
        load = sampler.draw_regimes(sampler.n / sampler.draw_log_uniform(3, 300), states) * (
            1 + noise * sampler.draw_normal()
        ).clip(0)
        y = y + sampler.draw_log_uniform(0.3, 50) * load * (
            sampler.draw_regimes(sampler.n / 150) > 0 if sampler.draw_bernoulli(0.4) else 1
        )
    for _ in range(rng.choice(3, p=[0.5, 0.35, 0.15])):
        job_period = sampler.draw_choice(
            2, 3, 4, 6, 12, 12, 12, 24, 72, day, day, sampler.draw_log_uniform(3, 100)
        )
        delay = sampler.draw_uniform(0, job_period) + sampler.draw_choice(
            0, 0, 0.7
        ) * sampler.draw_ar1(5 * job_period)
        job = (sampler.t + delay) % job_period < sampler.draw_choice(1, 1, 1, 2, 1 + job_period / 8)
        job = job * (rng.random(sampler.n) < sampler.draw_choice(1, 1, 0.9, 0.6))
        y = y + job * noise * sampler.draw_log_uniform(1, 300) * np.exp(
            sampler.draw_log_uniform(0.02, 0.7) * sampler.draw_normal()
        )
    if sampler.draw_bernoulli(0.6) or not y.any():
        spikes = sampler.draw_bursts(
            sampler.n / sampler.draw_log_uniform(8, 800), sampler.draw_log_uniform(0.1, 3)
        )
        y = y + noise * sampler.draw_log_uniform(2, 300) * spikes * np.exp(
            sampler.draw_choice(0, 1) * sampler.draw_ar1(100)
        )
    if sampler.draw_bernoulli(0.08):
        y = y + noise * sampler.draw_log_uniform(3, 50) * (
            (sampler.t / sampler.draw_log_uniform(20, 600) + 0.2 * sampler.draw_ar1(500)) % 1
        )
    if sampler.draw_bernoulli(0.1):
        y = np.minimum(y, np.quantile(y, sampler.draw_uniform(0.6, 0.99)) + 1e-3)
    if sampler.draw_bernoulli(0.35):
        y = np.round(y / (noise * sampler.draw_log_uniform(0.1, 3))) * sampler.draw_choice(1, 0.002)
    return Series(y, [day], 48)


def generate_event_counts(rng: np.random.Generator) -> Series:
    """Generate overdispersed request counts, with weak daily seasonality and bursts."""
    sampler, day = _create_sampler(rng, 500, 7000), int(rng.choice([288, 288, 24, 96, 144]))
    y = sampler.draw_log_uniform(0.15, 0.9) * sampler.draw_long_memory(
        sampler.draw_log_uniform(0.3, 4), day * sampler.draw_log_uniform(1, 10)
    )
    y += sampler.draw_log_uniform(0.05, 0.7) * (
        np.sin(2 * np.pi * sampler.t / day + sampler.draw_uniform(0, 7))
        + 0.4 * sampler.draw_season(day)
    )
    bursts = sampler.draw_bursts(
        sampler.n / sampler.draw_log_uniform(20, 500), sampler.draw_log_uniform(0.3, 8)
    ) ** sampler.draw_uniform(1, 2)
    y += np.log1p(sampler.draw_log_uniform(0.5, 8) * bursts)
    return Series(sampler.draw_counts(sampler.draw_log_uniform(0.5, 200) * np.exp(y)), [day], 48)


def generate_demand(rng: np.random.Generator) -> Series:
    """Generate low-count demand, as for spare parts, patients or orders."""
    period = int(rng.choice([12, 12, 12, 7, 7, 52, 24]))
    sampler = _create_sampler(rng, 2.5 * period, 9 * period if period == 12 else 6000)
    y = sampler.draw_log_uniform(0.05, 0.8) * sampler.draw_long_memory(
        sampler.draw_log_uniform(1, 8), 5 * sampler.n
    )
    y += sampler.draw_choice(0, 0, 1) * sampler.t / sampler.n * rng.normal(-0.3, 1)
    y *= sampler.draw_bernoulli(0.7)
    rate = (
        sampler.draw_log_uniform(max(0.008, 2 / sampler.n), 3)
        if sampler.draw_bernoulli(0.7)
        else sampler.draw_log_uniform(3, 300)
    )
    y = (
        y
        + sampler.draw_bernoulli(0.4)
        * sampler.draw_log_uniform(0.05, 0.6)
        * sampler.draw_season(period)
    ) / (1 + rate) ** 0.25
    values = sampler.draw_counts(rate * np.exp(y))
    if rate < 1 and sampler.draw_bernoulli(0.4):
        values *= np.ceil(
            sampler.draw_log_uniform(0.5, 20)
            * rng.lognormal(0, sampler.draw_uniform(0.1, 0.9), sampler.n)
        )
    if sampler.draw_bernoulli(0.12):
        values *= 1 - sampler.draw_episodes(1.5, sampler.n / 6)
    return Series(values, [period], max(period, 14) if period < 52 else 13)


def generate_oscillation(rng: np.random.Generator) -> Series:
    """Generate quasi-periodic signals, such as heartbeats or vibration."""
    sampler, kind = _create_sampler(rng, 300, 9000), rng.random()
    period = sampler.draw_log_uniform(5, min(400, sampler.n / 6))
    if kind < 0.55:
        relative_frequency = np.exp(
            sampler.draw_log_uniform(0.003, 0.2) * sampler.draw_long_memory(period / 2, 20 * period)
        )
        beat = sampler.draw_cycle(period)
        if sampler.draw_bernoulli(0.6):  # Add a sharp pulse to the slow waves.
            offset = np.arange(len(beat)) - len(beat) / 2
            width = max(period * sampler.draw_log_uniform(0.006, 0.04), 0.5)
            beat = beat * sampler.draw_log_uniform(0.03, 0.3) + 3 * np.exp(
                -0.5 * (offset / width) ** 2
            ) * (1 + sampler.draw_uniform(-1, 1) * offset / width)
        y = sampler.tile_cycle(
            beat, period, np.cumsum(relative_frequency - 1) + period * rng.random()
        )
        y *= np.exp(
            sampler.draw_log_uniform(0.02, 0.5)
            * sampler.draw_smooth_ar(period * sampler.draw_log_uniform(0.5, 10))
        )
        y += sampler.draw_log_uniform(0.02, 1.5) * sampler.draw_smooth_ar(
            period * sampler.draw_log_uniform(0.3, 5)
        )
    else:
        y = np.zeros(sampler.n)
        for _ in range(rng.integers(1, 4)):
            angle, radius = (
                2 * np.pi / period,
                np.exp(-1 / (period * sampler.draw_log_uniform(0.3, 100))),
            )
            wave = lfilter(
                [1], [1, -2 * radius * np.cos(angle), radius**2], sampler.draw_innovations()
            )
            y += wave / wave.std() * rng.lognormal(0, 0.7)
            period = max(period * sampler.draw_log_uniform(0.15, 3), 2.2)
        y = np.abs(y) ** sampler.draw_choice(1, 2) if sampler.draw_bernoulli(0.15) else y
    return Series(
        y
        + sampler.draw_log_uniform(0.003, 0.4)
        * sampler.draw_long_memory(sampler.draw_log_uniform(0.2, 3), 100),
        [],
        48,
    )


def _simulate_chaotic_flow(sampler: ComponentSampler) -> Array:
    """Return one coordinate of a Lorenz or Rössler system with random parameters."""
    a, b, c, is_lorenz = (
        sampler.draw_uniform(7, 16),
        sampler.draw_uniform(24, 60),
        sampler.draw_uniform(1.5, 4),
        sampler.draw_bernoulli(0.65),
    )
    dt, substeps = (
        (0.012, int(sampler.draw_log_uniform(2, 11)))
        if is_lorenz
        else (0.04, int(sampler.draw_log_uniform(4, 16)))
    )
    (x, y, z), trajectory, coordinate = (
        sampler.rng.normal(1, 0.3, 3).tolist(),
        [],
        int(sampler.draw_choice(0, 0, 1, 2)),
    )
    for _ in range(sampler.n + 50):
        for _ in range(substeps):
            if is_lorenz:
                x += dt * a * (y - x)
                y += dt * (x * (b - z) - y)
                z += dt * (x * y - c * z)
            else:
                x -= dt * (y + z)
                y += dt * (x + 0.07 * (c + 0.5) * y / 1.5)
                z = (z + dt * 0.2) / (1 + dt * max(0.6 * a - x, -12))
        trajectory.append((x, y, z)[coordinate])
    return np.array(trajectory[50:])


def _iterate_chaotic_map(sampler: ComponentSampler) -> Array:
    """Iterate a random quadratic, piecewise linear or delay map, optionally with noise."""
    kind, values = sampler.rng.integers(4), sampler.rng.uniform(0.1, 0.3, 40).tolist()
    a, b, delay = (
        sampler.rng.random(),
        sampler.draw_uniform(0.05, 0.3),
        int(sampler.draw_uniform(6, 30)),
    )
    for innovation in (sampler.draw_choice(0, 0, 0.002, 0.02) * sampler.draw_normal()).tolist():
        last, second_last = values[-1], values[-2]
        if kind == 0:
            value = 1 - (1.95 - 1.9 * b - 0.25 * a) * last * last + b * second_last
        elif kind == 1:
            value = 1 - (1.3 + 0.35 * a) * abs(last) + b * second_last
        elif kind == 2:
            value = (0.9 if last < 0 else -a) * last - b * second_last + 0.1 * sampler.rng.normal()
        else:
            delayed = abs(values[-delay])
            value = (1 - b) * last + (1.8 + 0.5 * a) * b * delayed / (1 + delayed**10)
        values.append(max(-1.8, min(1.8, value + innovation)))
    return np.array(values[40:])


def generate_chaotic_series(rng: np.random.Generator) -> Series:
    sampler = _create_sampler(rng, 500, 7000)
    y = (
        _simulate_chaotic_flow(sampler)
        if sampler.draw_bernoulli(0.55)
        else _iterate_chaotic_map(sampler)
    )
    return Series(
        y + y.std() * sampler.draw_log_uniform(0.002, 0.2) * sampler.draw_normal(), [], 24
    )


def generate_random_walk(rng: np.random.Generator) -> Series:
    """Generate prices or rates: random walks, mostly without drift, with long horizons."""
    sampler = _create_sampler(rng, 30, 4000)
    increments = (
        sampler.draw_normal() if sampler.draw_bernoulli(0.6) else sampler.draw_innovations()
    )
    y = np.cumsum(
        increments
        + sampler.draw_bernoulli(0.15)
        * sampler.draw_log_uniform(0.02, 3)
        * sampler.draw_choice(-1, 1)
    )
    y += sampler.draw_bernoulli(0.15) * sampler.draw_log_uniform(0.3, 10) * sampler.draw_normal()
    if sampler.draw_bernoulli(0.3):
        y = np.exp(y * sampler.draw_log_uniform(0.002, 0.03) / (1 + np.ptp(y) / 100))
    elif sampler.draw_bernoulli(0.3):
        y += np.sqrt(sampler.n) * sampler.draw_log_uniform(3, 30)
    return Series(y, [], int(sampler.n * sampler.draw_log_uniform(0.08, 0.5)) + 1)


def generate_standard_process(rng: np.random.Generator) -> Series:
    """Generate ARIMA processes, linear and exponential trends, or periodic signals."""
    sampler, kind = _create_sampler(rng, 10, 3000), rng.integers(11)
    noise = sampler.draw_normal() if sampler.draw_bernoulli(0.75) else sampler.draw_innovations()
    period = sampler.draw_choice(
        4,
        7,
        12,
        24,
        288,
        round(sampler.draw_log_uniform(2, 1500)),
        sampler.draw_log_uniform(3, 1500),
    )
    period, periods = max(min(period, round(sampler.n / 3)), 2), []
    if kind < 4:
        denominator = np.ones(1)
        for reflection in rng.uniform(-0.97, 0.97, rng.integers(0, 4)):
            denominator = np.append(denominator, 0) - reflection * np.append(0, denominator[::-1])
        y = lfilter(
            [1, sampler.draw_choice(0, 0, 1) * sampler.draw_uniform(-0.9, 0.9)], denominator, noise
        )
        y = np.cumsum(y) if sampler.draw_bernoulli(0.25) else y
    elif kind < 6:
        y = noise * sampler.draw_log_uniform(1e-3, 30) + sampler.t * sampler.draw_choice(1, 1, -1)
    elif kind < 7:
        rate = sampler.draw_choice(1, 1, 1, -1) * min(
            sampler.draw_log_uniform(0.3, 12) / sampler.n, 0.3
        )
        y = np.exp(rate * sampler.t + noise * sampler.draw_log_uniform(1e-4, 0.1))
        return Series(
            y / (1 + y / y.max() * sampler.draw_choice(0, 0, 0, 3)), [], sampler.n // 4 + 1
        )
    else:
        wave = np.sin(2 * np.pi * (sampler.t / period + rng.random()))
        if sampler.draw_bernoulli(0.6):
            spike = np.eye(1, int(np.ceil(period)), rng.integers(int(period)))[0] * 5
            wave = sampler.tile_cycle(
                sampler.draw_cycle(period) if sampler.draw_bernoulli(0.8) else spike, period, 0.0
            )
        trend = (
            sampler.t
            / sampler.n
            * sampler.draw_choice(0, 0, 1, -0.3)
            * sampler.draw_log_uniform(0.5, 30)
        )
        y = (
            wave * (1 + sampler.draw_choice(0, 0.1) * np.abs(trend))
            + trend
            + noise * sampler.draw_log_uniform(1e-3, 1.5)
        )
        periods = [period]
    y = y + np.ptp(y) * sampler.draw_choice(0, 0, 1) * sampler.draw_log_uniform(0.5, 30)
    if sampler.draw_bernoulli(0.1):
        y = np.round(y * sampler.draw_log_uniform(0.5, 10))
    return Series(y, periods, int(sampler.draw_log_uniform(8, 300)))


def generate_mixture(rng: np.random.Generator) -> Series:
    """Generate a random sum of components, to cover combinations that other generators omit."""
    sampler = _create_sampler(rng, 30, 6000)
    period = max(
        min(
            sampler.draw_choice(7, 12, 24, 60, round(sampler.draw_log_uniform(3, 400))),
            sampler.n // 3,
        ),
        2,
    )
    components: list[Callable[[], Array]] = [
        sampler.draw_innovations,
        lambda: sampler.draw_long_memory(sampler.draw_log_uniform(0.3, 10), sampler.n),
        lambda: 3 * sampler.draw_smooth_ar(sampler.draw_log_uniform(3, sampler.n)),
        lambda: 3 * np.cumsum(sampler.draw_innovations()) / np.sqrt(sampler.n),
        lambda: 6 * np.cumsum(sampler.draw_regimes(sampler.draw_log_uniform(0.5, 10))) / sampler.n,
        lambda: 2 * sampler.draw_regimes(sampler.draw_log_uniform(1, 30)),
        lambda: 2 * sampler.draw_season(period, 0.6),
        lambda: sampler.draw_seasonal_noise(int(period), sampler.draw_log_uniform(1, 30)),
        lambda: sampler.draw_season(sampler.draw_log_uniform(3, sampler.n)),
        lambda: (
            sampler.draw_choice(-3, 3, 3)
            * sampler.draw_bursts(
                sampler.n / sampler.draw_log_uniform(10, 300), sampler.draw_log_uniform(0.2, 20)
            )
        ),
        lambda: (
            sampler.draw_choice(-3, 3)
            * sampler.draw_episodes(
                sampler.draw_log_uniform(1, 20), sampler.draw_log_uniform(2, 50)
            )
        ),
    ]
    selected = rng.choice(len(components), rng.integers(2, 6), replace=False)
    y = (
        sum(rng.lognormal(0, 1) * components[index]() for index in selected)
        + 0.02 * sampler.draw_normal()
    )
    y = (y - np.median(y)) / y.std()
    if sampler.draw_bernoulli(0.45):
        y = _convert_to_observations(sampler, y * sampler.draw_log_uniform(0.05, 1.2))
    elif sampler.draw_bernoulli(0.2):
        y = np.clip(y + sampler.draw_uniform(-0.5, 1.5), 0, sampler.draw_choice(2.5, 99))
    return Series(
        y, [period] if sampler.draw_bernoulli(0.7) else [], int(sampler.draw_log_uniform(6, 100))
    )


# The sampling probability of each generator. Longer series yield more windows.
GENERATOR_WEIGHTS: dict[Callable[[np.random.Generator], Series], float] = {
    generate_business_series: 0.23,
    generate_weekly_series: 0.05,
    generate_epidemic: 0.025,
    generate_daily_series: 0.075,
    generate_intraday_series: 0.09,
    generate_weather: 0.035,
    generate_machine_metrics: 0.06,
    generate_event_counts: 0.02,
    generate_demand: 0.11,
    generate_oscillation: 0.035,
    generate_chaotic_series: 0.015,
    generate_random_walk: 0.095,
    generate_standard_process: 0.1,
    generate_mixture: 0.06,
}


def generate_series(rng: np.random.Generator) -> tuple[int, Series]:
    """Return the index of a random generator, and a series from it."""
    generator_index = rng.choice(len(GENERATOR_WEIGHTS), p=list(GENERATOR_WEIGHTS.values()))
    return generator_index, list(GENERATOR_WEIGHTS)[generator_index](rng)
