//! Refines a period by minimizing the variance of the lagged differences.

use super::evidence::Evidence;
use super::spectrum::compute_vertex_offset;
use crate::numeric::lanes::dot;

/// A period and its standard error.
pub struct Estimate {
    pub period: f64,
    pub error: f64,
}

/// Refines a period estimate. Unlike a periodogram peak, it is not biased by pattern shape or trend.
pub fn refine_period(signal: &[f64], coarse_period: f64, evidence: &Evidence) -> Estimate {
    let (signal_len, harmonic) = (
        signal.len() as f64,
        (evidence.second_moment / evidence.excess_power)
            .sqrt()
            .max(1.0),
    );
    // Averaging over a third of the dominant wavelength preserves the pattern and suppresses noise.
    let width = ((coarse_period / (3.0 * harmonic)) as usize).max(1);
    let smoothed = compute_moving_sums(&compute_moving_sums(signal, width), width.div_ceil(2));
    let mut differences = Vec::with_capacity(smoothed.len());
    let mut compute_variance = |lag: usize| {
        differences.clear();
        differences.extend(
            smoothed[lag..]
                .iter()
                .zip(&smoothed)
                .map(|(current, lagged)| current - lagged),
        );
        let mean = super::prepare::mean(&differences);
        dot(&differences, &differences) / differences.len() as f64 - mean * mean
    };

    // A lag of about two thirds of the signal length gives the most precise estimate.
    let multiple = (0.67 * smoothed.len() as f64 / coarse_period)
        .floor()
        .max(1.0);
    let (mut lag, max_lag) = (
        (multiple * coarse_period).round() as usize,
        smoothed.len() - 3,
    );
    let (mut step, mut min_variance) = (width.div_ceil(4), compute_variance(lag.min(max_lag)));
    lag = lag.min(max_lag);
    let search_range = lag.saturating_sub(width).max(2)..=(lag + width).min(max_lag);
    while step > 0 {
        let neighbours = [lag.saturating_sub(step), lag + step]
            .into_iter()
            .filter(|neighbour| search_range.contains(neighbour));
        match neighbours
            .map(|neighbour| (neighbour, compute_variance(neighbour)))
            .find(|&(_, variance)| variance < min_variance)
        {
            Some(improvement) => (lag, min_variance) = improvement,
            None => step /= 2,
        }
    }
    let interpolated_lag = lag as f64
        + compute_vertex_offset([
            compute_variance(lag - 1),
            min_variance,
            compute_variance(lag + 1),
        ]);

    // Twice the Cramér-Rao bound, in Fourier frequencies, plus the interpolation error.
    let frequency_error = 2.0 * (1.5 / evidence.second_moment).sqrt() / std::f64::consts::PI;
    Estimate {
        period: interpolated_lag / multiple,
        error: frequency_error * coarse_period * coarse_period / signal_len + 0.1 / multiple,
    }
}

pub fn compute_moving_sums(values: &[f64], width: usize) -> Vec<f64> {
    let mut sum: f64 = values[..width - 1].iter().sum();
    let slide = |(entering, leaving): (&f64, &f64)| {
        let window_sum = sum + entering;
        sum += entering - leaving;
        window_sum
    };
    values[width - 1..].iter().zip(values).map(slide).collect()
}
