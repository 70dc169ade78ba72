//! Measures the rates of found, wrong and false periods on families of generated series.
//!
//! To print the table: `cargo test --release --lib seasonality::sweep -- --ignored --nocapture`.

use std::f64::consts::TAU;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::find_periods;

pub struct Sampler(SplitMix64);

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self(SplitMix64::seed_from_u64(seed))
    }

    fn sample_uniform(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (f64::from(self.0.next_u32()) + 0.5) / 2f64.powi(32)
    }

    fn sample_log_uniform(&mut self, low: f64, high: f64) -> f64 {
        self.sample_uniform(low.ln(), high.ln()).exp()
    }

    /// Samples an approximately standard normal variate.
    pub fn sample_normal(&mut self) -> f64 {
        (0..12).map(|_| self.sample_uniform(0.0, 1.0)).sum::<f64>() - 6.0
    }

    fn sample_poisson(&mut self, rate: f64) -> f64 {
        let (mut count, mut product) = (0.0, self.sample_uniform(0.0, 1.0));
        let limit = (-rate).exp();
        while product > limit {
            (count, product) = (count + 1.0, product * self.sample_uniform(0.0, 1.0));
        }
        count
    }

    fn sample_element(&mut self, elements: &[f64]) -> f64 {
        elements[self.0.next_u32() as usize % elements.len()]
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Family {
    Sine,
    SharpProfile,
    Counts,
    Fractional,
    Trend,
    Gaps,
    Outliers,
    FewCycles,
    LongPeriod,
    MinuteMetric,
    HourlyWeek,
    FiveMinuteWeek,
    MinuteWeek,
    Autoregressive,
    RandomWalk,
    Chaotic,
    LevelShifts,
}
use Family::*;

/// Each family, with its minimum percentage of series whose periods are all correct.
const FAMILIES: [(Family, u64); 17] = [
    (Sine, 90),
    (SharpProfile, 85),
    (Counts, 90),
    (Fractional, 80),
    (Trend, 85),
    (Gaps, 80),
    (Outliers, 45),
    (FewCycles, 65),
    (LongPeriod, 80),
    (MinuteMetric, 55),
    (HourlyWeek, 85),
    (FiveMinuteWeek, 90),
    (MinuteWeek, 90),
    (Autoregressive, 95),
    (RandomWalk, 95),
    (Chaotic, 90),
    (LevelShifts, 95),
];

/// Generates Poisson counts whose rate is higher in weekday office hours.
fn generate_office_counts(sampler: &mut Sampler, day: f64, week_count: f64) -> Vec<f64> {
    let idle_rate = sampler.sample_log_uniform(0.2, 10.0);
    let busy_rate = idle_rate + sampler.sample_log_uniform(2.0, 30.0);
    let weekend_rate =
        idle_rate + sampler.sample_element(&[0.0, 0.0, 0.5]) * (busy_rate - idle_rate);
    let start = sampler.sample_uniform(0.0, 7.0 * day).floor();
    let sample_count = |index: usize| {
        let time = (start + index as f64 + 0.5) / day;
        sampler.sample_poisson(
            match ((0.375..0.71).contains(&time.fract()), time % 7.0 < 5.0) {
                (true, true) => busy_rate,
                (true, false) => weekend_rate,
                (false, _) => idle_rate,
            },
        )
    };
    (0..(7.0 * day * week_count) as usize)
        .map(sample_count)
        .collect()
}

fn generate_aperiodic_series(sampler: &mut Sampler, family: Family) -> Vec<f64> {
    let len = sampler.sample_log_uniform(100.0, 60_000.0) as usize;
    let coefficient = 1.0 - sampler.sample_log_uniform(0.002, 1.0);
    let growth_rate = sampler.sample_uniform(3.95, 4.0);
    let mut state = sampler.sample_uniform(0.1, 0.9);
    let sample_value = |_| {
        let noise = sampler.sample_normal();
        state = match family {
            Autoregressive => coefficient * state + noise,
            RandomWalk => state + noise,
            Chaotic => growth_rate * state * (1.0 - state),
            _ if sampler.sample_uniform(0.0, len as f64) < 8.0 => 4.0 * sampler.sample_normal(),
            _ => state,
        };
        state + if family == LevelShifts { noise } else { 0.0 }
    };
    (0..len).map(sample_value).collect()
}

fn generate_periodic_series(sampler: &mut Sampler, family: Family) -> (Vec<f64>, f64) {
    let period = match family {
        Fractional => sampler.sample_log_uniform(5.0, 500.0),
        LongPeriod => sampler.sample_log_uniform(3000.0, 9000.0).round(),
        MinuteMetric => 1440.0,
        _ if sampler.sample_uniform(0.0, 1.0) < 0.5 => {
            sampler.sample_log_uniform(5.0, 1000.0).round()
        }
        _ => sampler.sample_element(&[7.0, 12.0, 24.0, 48.0, 96.0, 288.0, 1440.0]),
    };
    let cycle_count = match family {
        FewCycles => sampler.sample_uniform(2.2, 4.0),
        LongPeriod => sampler.sample_uniform(3.5, 6.0),
        MinuteMetric => sampler.sample_uniform(7.0, 24.0),
        _ => sampler.sample_log_uniform(6.0, 100.0),
    };
    let len = (period * cycle_count).min(40_000.0);
    let (noise_std, phase) = (
        sampler.sample_log_uniform(0.05, 0.7),
        sampler.sample_uniform(0.0, 1.0),
    );
    let width = sampler.sample_log_uniform(0.02, 0.4).max(1.0 / period);
    let mut state = 0.0;
    let sample_value = |index: usize| {
        let (time, noise) = (index as f64, noise_std * sampler.sample_normal());
        let (position, uniform) = (
            (time / period + phase).fract(),
            sampler.sample_uniform(0.0, 1.0),
        );
        let wave = (TAU * position).sin();
        match family {
            SharpProfile => 3.0 * f64::from(position < width) + noise,
            Counts => sampler.sample_poisson((1.0 + wave) / noise_std),
            Fractional => wave + 0.5 * (2.0 * TAU * position).cos() + noise,
            Trend => wave + noise + 20.0 * (time / len).powi(2),
            Gaps if uniform < 0.1 || (0.5..0.6).contains(&(time / len)) => f64::NAN,
            Outliers if uniform < 0.01 => 50.0 * sampler.sample_normal(),
            MinuteMetric => {
                // Autocorrelated load, with bursts that decay slowly.
                state = 0.98 * state + 0.3 * noise + 10.0 * f64::from(uniform < 0.001);
                wave + state + noise_std * sampler.sample_normal()
            }
            _ => wave + noise,
        }
    };
    ((0..len as usize).map(sample_value).collect(), period)
}

/// Returns a series and its true periods.
fn generate_case(family: Family, seed: u64) -> (Vec<f64>, Vec<f64>) {
    let sampler = &mut Sampler::new(seed << 8 | family as u64);
    let (day, max_week_count) = match family {
        HourlyWeek => (24.0, 14.0),
        FiveMinuteWeek => (288.0, 14.0),
        MinuteWeek => (1440.0, 3.2),
        Autoregressive | RandomWalk | Chaotic | LevelShifts => {
            return (generate_aperiodic_series(sampler, family), vec![]);
        }
        _ => {
            let (values, period) = generate_periodic_series(sampler, family);
            return (values, vec![period]);
        }
    };
    let week_count = sampler.sample_uniform(3.0, max_week_count);
    (
        generate_office_counts(sampler, day, week_count),
        vec![day, 7.0 * day],
    )
}

/// Counts the series whose periods are all correct, and those with a period that is not true.
fn count_outcomes(family: Family, seed_count: u64) -> (u64, u64) {
    let (mut correct_count, mut wrong_count) = (0, 0);
    for seed in 0..seed_count {
        let (values, expected) = generate_case(family, seed);
        // Nested periods must be exact. Another may drift by 5% of a cycle over the series.
        let is_true = |period: &f64| match expected[..] {
            [single] => (period / single - 1.0).abs() * (values.len() as f64) < 0.05 * single,
            _ => expected.contains(period),
        };
        let periods = find_periods(&values);
        let is_wrong = !periods.iter().all(is_true);
        wrong_count += u64::from(is_wrong);
        correct_count += u64::from(!is_wrong && periods.len() == expected.len());
    }
    (correct_count, wrong_count)
}

#[test]
fn each_family_reaches_its_minimum_rate() {
    const SEED_COUNT: u64 = 20;
    for (family, min_percentage) in FAMILIES {
        let percentage = 100 * count_outcomes(family, SEED_COUNT).0 / SEED_COUNT;
        assert!(percentage >= min_percentage, "{family:?}: {percentage}%");
    }
}

#[test]
#[ignore = "prints a table"]
fn print_rates() {
    const SEED_COUNT: u64 = 200;
    for (family, _) in FAMILIES {
        let (correct_count, wrong_count) = count_outcomes(family, SEED_COUNT);
        println!("{family:?}: {correct_count} correct, {wrong_count} wrong, of {SEED_COUNT}");
    }
}
