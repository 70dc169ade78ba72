//! Recognizes the residual of a pattern whose sharp edges vary in timing from cycle to cycle.
//!
//! That residual has few degrees of freedom, so some multiple of the period fits it by chance.

use super::prepare::subtract_season;
use super::refine::compute_moving_sums;
use crate::numeric::lanes::dot;

/// An early or late edge mostly cancels in a sum over this many steps.
const SMOOTHING_WIDTH: usize = 8;
/// A residual is located at a pattern's edges if its mean square is this many times higher there.
const MIN_CONCENTRATION: f64 = 2.0;
/// The highest F statistic that is attributed to chance, since the period was selected for its fit.
const MAX_F_STATISTIC: f64 = 6.0;

/// Returns the mean square of `residual`, weighted by the square of `pattern`.
fn compute_weighted_power(residual: &[f64], pattern: &[f64]) -> f64 {
    let products: Vec<f64> = pattern.iter().zip(residual).map(|(a, b)| a * b).collect();
    dot(&products, &products) / dot(pattern, pattern)
}

/// Returns whether `period` only fits the timing jitter of its `divisor`. `residual` is `signal`
/// minus the patterns detected so far, including that of `divisor`.
pub fn is_timing_jitter(signal: &[f64], residual: &[f64], divisor: f64, period: f64) -> bool {
    let signal_len = signal.len() as f64;
    let pattern: Vec<f64> = signal.iter().zip(residual).map(|(a, b)| a - b).collect();
    // A true longer cycle would explain the residual at the edges, or at least its moving sums.
    let remainder = subtract_season(residual, period);
    let mean_power = dot(&remainder, &remainder) / signal_len;
    if divisor < 4.0 * SMOOTHING_WIDTH as f64
        || compute_weighted_power(&remainder, &pattern) <= MIN_CONCENTRATION * mean_power
    {
        return false;
    }
    let smoothed_pattern = compute_moving_sums(&pattern, SMOOTHING_WIDTH);
    let [power_before, power_after] = [residual, &remainder].map(|values| {
        compute_weighted_power(
            &compute_moving_sums(values, SMOOTHING_WIDTH),
            &smoothed_pattern,
        )
    });
    (power_before - power_after) / (period - divisor)
        < MAX_F_STATISTIC * power_after / (signal_len - period)
}
