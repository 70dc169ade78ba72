//! Estimates exponential growth or decay from the baseline's history.

use std::collections::VecDeque;

use super::tuning::{
    GROWTH_SEGMENTS, MAX_GROWTH_DISPERSION, MAX_GROWTH_SEGMENT_LENGTH, MIN_SEGMENT_GROWTH,
};

/// Exponential growth, or decay if `factor` is below 1.
#[derive(Debug, Clone, Copy)]
pub struct Growth {
    /// The factor by which the level changes per step.
    pub factor: f64,
    /// The current level, without the cycle.
    pub level: f64,
    /// Whether the amplitude of the cycle is proportional to the level.
    pub is_multiplicative: bool,
}

/// Returns the median of `values`, and their median absolute deviation divided by its magnitude.
fn compute_median_and_dispersion(mut values: Vec<f64>) -> (f64, f64) {
    values.sort_unstable_by(f64::total_cmp);
    let median = values[(values.len() - 1) / 2];
    for value in &mut values {
        *value = (*value - median).abs();
    }
    values.sort_unstable_by(f64::total_cmp);
    (median, values[values.len() / 2] / median.abs())
}

/// Returns the growth of `values` (newest first), or `None` unless it is steady and closer
/// to exponential than to linear. `stride` is a multiple of the period, so the cycle cancels.
pub fn estimate_growth(values: &VecDeque<f64>, stride: usize) -> Option<Growth> {
    let (min_segments, max_segments) = GROWTH_SEGMENTS;
    let length = stride * ((values.len() / 8).min(MAX_GROWTH_SEGMENT_LENGTH) / stride).max(1);
    let means: Vec<f64> = (0..max_segments.min(values.len() / length))
        .map(|index| values.range(index * length..(index + 1) * length))
        .map(|segment| segment.sum::<f64>() / length as f64)
        .collect();
    if means.len() < min_segments || means.iter().any(|&mean| mean <= 0.0) {
        return None;
    }
    let compute_rate = |&[newer, older]: &[f64; 2]| libm::log(newer / older) / length as f64;
    let rates: Vec<f64> = means.array_windows().map(compute_rate).collect();
    let slopes = means.array_windows().map(|[newer, older]| newer - older);

    let (rate, dispersion) = compute_median_and_dispersion(rates);
    let (_, slope_dispersion) = compute_median_and_dispersion(slopes.collect());
    let is_exponential = dispersion < MAX_GROWTH_DISPERSION && dispersion < slope_dispersion;

    if !(is_exponential && (MIN_SEGMENT_GROWTH / length as f64..0.5).contains(&rate.abs())) {
        return None;
    }
    let factor = libm::exp(rate);
    let compute_trend = |age: usize| libm::exp(-rate * age as f64);
    let level = means[0] * length as f64 / (0..length).map(compute_trend).sum::<f64>();
    // Compare the latest segment with the fourth, under each model of the cycle.
    let lag = (min_segments - 1) * length;
    let gain = means[0] / means[min_segments - 1];
    let (mut multiplicative_error, mut additive_error) = (0.0, 0.0);
    for age in 0..length {
        let (value, lagged_value) = (values[age], values[age + lag]);
        let trend_difference = level * compute_trend(age) * (1.0 - gain.recip());
        multiplicative_error += (value - gain * lagged_value).abs();
        additive_error += (value - lagged_value - trend_difference).abs();
    }
    Some(Growth {
        factor,
        level,
        is_multiplicative: multiplicative_error < additive_error,
    })
}
