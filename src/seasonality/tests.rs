//! Tests that true periods are detected, and that aperiodic series yield none.

use std::f64::consts::TAU;

use super::sweep::Sampler;
use super::{find_periods, find_periods_with_priors};

/// Generates approximately standard normal noise.
fn generate_noise(seed: u64, count: usize) -> Vec<f64> {
    let mut sampler = Sampler::new(seed);
    (0..count).map(|_| sampler.sample_normal()).collect()
}

/// Generates `count` values. `formula` maps the time and a noise sample to the value.
fn generate_series(count: usize, formula: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    (0..)
        .zip(generate_noise(1, count))
        .map(|(t, noise)| formula(f64::from(t), noise))
        .collect()
}

#[test]
fn detects_exact_period_from_three_cycles_with_trend_and_noise() {
    for period in [12.0, 24.0, 37.0, 288.0, 365.25, 1440.0] {
        let values = generate_series(3 * period as usize + 1, |t, noise| {
            (TAU * t / period).sin() + t / period + 0.1 * noise
        });
        assert_eq!(find_periods(&values), [period]);
    }
}

#[test]
fn detects_fractional_period() {
    let periods = find_periods(&generate_series(500, |t, noise| {
        (TAU * t / 17.3).sin() + 0.3 * noise
    }));
    assert!(
        periods.len() == 1 && (periods[0] - 17.3).abs() < 0.03,
        "{periods:?}"
    );
}

#[test]
fn detects_nested_periods() {
    for daily_period in [10.0, 24.0, 48.0, 288.0] {
        let is_open = |t: f64| {
            (t / daily_period) % 7.0 < 5.0
                && (0.375..0.7).contains(&(t % daily_period / daily_period))
        };
        let values = generate_series(14 * daily_period as usize + 30, |t, noise| {
            13.0 * f64::from(is_open(t)) + noise
        });
        assert_eq!(find_periods(&values), [daily_period, 7.0 * daily_period]);
        assert_eq!(
            find_periods_with_priors(&values, &[daily_period], &[]),
            [daily_period, 7.0 * daily_period]
        );
    }
    let daily_values = generate_series(1200, |t, noise| {
        t % 7.0 + 4.0 * (TAU * t / 365.25).sin() + noise
    });
    assert_eq!(find_periods(&daily_values), [7.0, 365.25]);
}

#[test]
fn detects_period_with_spikes_growth_or_gaps() {
    let spikes = generate_series(1200, |t, noise| 100.0 * f64::from(t % 288.0 == 5.0) + noise);
    assert_eq!(find_periods(&spikes), [288.0]);
    let quarters = generate_series(20, |t, noise| {
        1.1f64.powf(t) * (6.0 + t % 4.0 + 0.1 * noise)
    });
    assert_eq!(find_periods(&quarters), [4.0]);
    let with_gaps = generate_series(300, |t, noise| {
        if noise > 0.7 {
            f64::NAN
        } else {
            t % 24.0 + noise
        }
    });
    assert_eq!(find_periods(&with_gaps), [24.0]);
}

#[test]
fn timing_jitter_yields_no_multiple_of_the_period() {
    let has_multiple = |&(seed, count): &(u64, usize)| {
        let mut values = generate_noise(seed, count);
        for (day, shift) in values
            .as_chunks_mut::<288>()
            .0
            .iter_mut()
            .zip(generate_noise(!seed, count))
        {
            let start = (100.0 + 1.4 * shift.clamp(-1.5, 1.5)).round() as usize;
            day[start..start + 12]
                .iter_mut()
                .for_each(|value| *value += 40.0);
        }
        find_periods(&values).iter().any(|&period| period > 600.0)
    };
    let cases = (0..40).flat_map(|seed| [(seed, 2880), (seed, 5760)]);
    assert!(cases.filter(has_multiple).count() <= 1);
}

#[test]
fn false_positive_rate_is_low_for_autoregressive_series() {
    for ar_coefficient in [0.0, 0.8, 1.0] {
        for (count, max_false_positives) in [(40, 3), (300, 1), (2000, 0)] {
            let has_period = |&seed: &u64| {
                let mut values = generate_noise(seed, count);
                (1..count).for_each(|t| values[t] += ar_coefficient * values[t - 1]);
                !find_periods(&values).is_empty()
            };
            assert!(
                (0..100).filter(has_period).count() <= max_false_positives,
                "{ar_coefficient}, {count}"
            );
        }
    }
}

#[test]
fn constant_polynomial_and_missing_series_have_no_period() {
    for count in 0..40 {
        for formula in [|_, _| 7.0, |t, _| 0.1 * t, |t, _| t * t, |_, _| f64::NAN] {
            assert_eq!(
                find_periods(&generate_series(count, formula)),
                [0.0; 0],
                "{count}"
            );
        }
    }
}
