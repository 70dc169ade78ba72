//! Preprocessing: interpolates gaps, removes the trend and outliers, and whitens the spectrum.

use crate::numeric::lanes::{dot, sum_by};
use crate::numeric::{clamp, clamp_max, clamp_min};

/// Differences are clipped at this multiple of their mean magnitude. A periodic spike remains
/// detectable, and an outlier or a level shift does not dominate the spectrum.
const DIFFERENCE_CLIP_FACTOR: f64 = 10.0;
/// In a sparse signal, values above this multiple of the mean magnitude are outliers.
const OUTLIER_CLIP_FACTOR: f64 = 2.0;
/// A positive series whose level changes by more than this factor is log-transformed.
const LOG_TRANSFORM_GROWTH: f64 = 1.5;

pub fn mean(values: &[f64]) -> f64 {
    sum_by(values, |value| value) / values.len() as f64
}

/// Returns the prewhitened signal with mean 0 and variance 1, or None if `values` is
/// exactly linear.
pub fn prewhiten_signal(values: &[f64]) -> Option<Vec<f64>> {
    let mut signal = interpolate_gaps(values)?;
    log_transform_if_growing(&mut signal);
    clip_differences(&mut signal)?;
    remove_trend(&mut signal);
    let (previous, current) = (&signal[..signal.len() - 1], &signal[1..]);
    let autocorrelation = (dot(previous, current) / dot(previous, previous)).clamp(0.0, 1.0);
    // The first value is kept, weighted as in Prais-Winsten regression, so that no
    // cycle is truncated.
    let first = signal[0] * (1.0 - autocorrelation * autocorrelation).sqrt();
    let innovations = current.iter().zip(previous);
    let innovations = innovations.map(|(current, previous)| current - autocorrelation * previous);
    let mut signal: Vec<f64> = [first].into_iter().chain(innovations).collect();
    let centre = mean(&signal);
    let variance =
        sum_by(&signal, |value| (value - centre) * (value - centre)) / signal.len() as f64;
    let gain = 1.0 / variance.sqrt();
    signal
        .iter_mut()
        .for_each(|value| *value = (*value - centre) * gain);
    gain.is_finite().then_some(signal)
}

/// Trims leading and trailing NaNs, and interpolates the other gaps linearly.
fn interpolate_gaps(values: &[f64]) -> Option<Vec<f64>> {
    const MIN_VALUE_COUNT: usize = 8;
    let first = values.iter().position(|value| !value.is_nan())?;
    let last = values.iter().rposition(|value| !value.is_nan())?;
    let (mut filled, mut last_observed) = (values[first..=last].to_vec(), 0);
    for index in 1..filled.len() {
        if !filled[index].is_nan() {
            for gap_index in last_observed + 1..index {
                let fraction = (gap_index - last_observed) as f64 / (index - last_observed) as f64;
                filled[gap_index] =
                    filled[last_observed] + fraction * (filled[index] - filled[last_observed]);
            }
            last_observed = index;
        }
    }
    (filled.len() >= MIN_VALUE_COUNT).then_some(filled)
}

fn log_transform_if_growing(values: &mut [f64]) {
    let (first_half, second_half) = values.split_at(values.len() / 2);
    let growth = mean(second_half) / mean(first_half);
    if growth.max(1.0 / growth) > LOG_TRANSFORM_GROWTH && values.iter().all(|&value| value > 0.0) {
        values
            .iter_mut()
            .for_each(|value| *value = libm::log(*value));
    }
}

/// Reconstructs `values` from their clipped differences, in units of the clipping limit.
fn clip_differences(values: &mut [f64]) -> Option<()> {
    let differences: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let (mut centre, mut limit) = (0.0, f64::INFINITY);
    for _ in 0..3 {
        let clip = |difference: f64| clamp_max(clamp_min(difference - centre, -limit), limit);
        let shift = sum_by(&differences, clip) / differences.len() as f64;
        let mean_magnitude = sum_by(&differences, |difference| (clip(difference) - shift).abs())
            / differences.len() as f64;
        (centre, limit) = (centre + shift, DIFFERENCE_CLIP_FACTOR * mean_magnitude);
    }
    // The residual of a linear series is rounding error, whose periodicity is spurious.
    let rounding_error = 1e-12 * values[0].abs().max(values[values.len() - 1].abs());
    if limit <= rounding_error {
        return None;
    }
    let (mut level, gain) = (0.0, 1.0 / limit);
    values[0] = 0.0;
    for (value, difference) in values[1..].iter_mut().zip(differences) {
        level += clamp_max(clamp_min((difference - centre) * gain, -1.0), 1.0);
        *value = level;
    }
    Some(())
}

/// Returns the number of equal spikes that would give `signal` its kurtosis.
pub fn count_effective_events(signal: &[f64]) -> f64 {
    let sum_of_squares = dot(signal, signal);
    sum_of_squares * sum_of_squares / sum_by(signal, |value| value * value * value * value)
}

/// Returns whether a few values hold most of the variance of `signal`.
pub fn is_sparse(signal: &[f64]) -> bool {
    count_effective_events(signal) <= signal.len() as f64 / 8.0
}

/// Clips and centres `signal`. It iterates, since the outliers inflate the first limit.
pub fn clip_outliers(signal: &mut [f64]) {
    for _ in 0..3 {
        let limit = OUTLIER_CLIP_FACTOR * sum_by(signal, f64::abs) / signal.len() as f64;
        signal
            .iter_mut()
            .for_each(|value| *value = clamp(*value, (-limit, limit)));
        let centre = mean(signal);
        signal.iter_mut().for_each(|value| *value -= centre);
    }
}

fn remove_trend(values: &mut [f64]) {
    let count = values.len() as f64;
    let times: Vec<f64> = (0..values.len() as u32)
        .map(|index| f64::from(index) - (count - 1.0) / 2.0)
        .collect();
    let (centre, slope) = (
        mean(values),
        dot(values, &times) * 12.0 / (count * (count * count - 1.0)),
    );
    for (value, time) in values.iter_mut().zip(times) {
        *value -= centre + slope * time;
    }
}

/// Returns `signal` minus a linear trend and its mean pattern over `period`.
pub fn subtract_season(signal: &[f64], period: f64) -> Vec<f64> {
    let lag = period.round() as usize;
    let slope = (mean(&signal[lag..]) - mean(&signal[..signal.len() - lag])) / lag as f64;
    let mut residuals: Vec<f64> = (0u32..)
        .zip(signal)
        .map(|(index, value)| value - slope * f64::from(index))
        .collect();
    if period.fract() == 0.0 {
        let mut pattern = vec![0.0; lag];
        for cycle in residuals.chunks(lag) {
            pattern
                .iter_mut()
                .zip(cycle)
                .for_each(|(sum, value)| *sum += value);
        }
        let (cycle_count, remainder) = (residuals.len() / lag, residuals.len() % lag);
        for (phase, sum) in pattern.iter_mut().enumerate() {
            *sum /= (cycle_count + usize::from(phase < remainder)) as f64;
        }
        for cycle in residuals.chunks_mut(lag) {
            cycle
                .iter_mut()
                .zip(&pattern)
                .for_each(|(value, seasonal)| *value -= seasonal);
        }
    } else {
        // The second pass removes most of the interpolation error of the first.
        (0..2).for_each(|_| subtract_interpolated_pattern(&mut residuals, period));
    }
    residuals
}

/// Subtracts a piecewise linear pattern with a fractional `period`.
fn subtract_interpolated_pattern(values: &mut [f64], period: f64) {
    let knot_count = (period as usize).max((values.len() / 8).min(32));
    let step = knot_count as f64 / period;
    let iter_positions = || {
        std::iter::successors(Some(0.0), |position: &f64| {
            Some(position + step).map(|next| {
                if next < knot_count as f64 {
                    next
                } else {
                    next - knot_count as f64
                }
            })
        })
        .map(|position| {
            (
                position as u32 as usize,
                position - f64::from(position as u32),
            )
        })
    };
    let mut sums = vec![(0.0, 1e-9); knot_count + 1];
    for (value, (knot, fraction)) in values.iter().zip(iter_positions()) {
        for (knot, weight) in [(knot, 1.0 - fraction), (knot + 1, fraction)] {
            sums[knot] = (sums[knot].0 + weight * value, sums[knot].1 + weight);
        }
    }
    sums[0] = (
        sums[0].0 + sums[knot_count].0,
        sums[0].1 + sums[knot_count].1,
    );
    sums[knot_count] = sums[0];
    let pattern: Vec<f64> = sums.iter().map(|(sum, weight)| sum / weight).collect();
    for (value, (knot, fraction)) in values.iter_mut().zip(iter_positions()) {
        *value -= pattern[knot] + fraction * (pattern[knot + 1] - pattern[knot]);
    }
}
