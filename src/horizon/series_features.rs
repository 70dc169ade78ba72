//! Features that do not depend on the step: the series' distribution, roughness and type.

use fearless_simd::prelude::*;

use super::series::Series;
use crate::numeric::block::{
    compute_mean_abs, compute_mean_abs_difference, compute_mean_lagged_product, mean, mean_of,
};

pub const REFERENCE_LEVEL_COUNT: usize = 18;
pub const MAGNITUDE_COUNT: usize = 14;
pub const DIMENSIONLESS_COUNT: usize = 30;

/// The outputs of the one-step model, in normalized units.
#[derive(Default)]
pub struct OneStepOutputs {
    /// The most recent errors, oldest first; 0 where a value was missing.
    pub errors: Vec<f32>,
    /// The recursive predictions.
    pub path: Vec<f32>,
}

pub struct SeriesFeatures {
    /// Constant candidates: historical quantiles, and the most recent values.
    pub reference_levels: [f32; REFERENCE_LEVEL_COUNT],
    /// Magnitudes in normalized units, which the network receives relative to the error scale.
    pub magnitudes: [f32; MAGNITUDE_COUNT],
    /// Dimensionless features of order 1.
    pub dimensionless: [f32; DIMENSIONLESS_COUNT],
    pub mean: f32,
    pub std: f32,
    pub recent_abs_difference: f32,
    pub one_step_error: f32,
}

impl SeriesFeatures {
    /// Computes the features. For integer data, `resolution` is one user unit in normalized units.
    pub fn new(
        series: &Series,
        one_step: &OneStepOutputs,
        has_floor: bool,
        resolution: Option<f32>,
    ) -> Self {
        let (y, len) = (series.values(), series.len);
        let [short, long] = series.seasons.get_period_lengths();
        let (short_window, long_window) = (
            to_sorted(series.get_recent_values(24)),
            to_sorted(series.get_recent_values(200)),
        );
        let subsample: Vec<f32> = (0..len.min(256))
            .map(|index| {
                y[if len > 256 {
                    index * 40_503 % 65_537 * len / 65_537
                } else {
                    index
                }]
            })
            .collect();
        let sorted_subsample = to_sorted(&subsample);
        let low = series.transform(series.low);
        let value_at_lag = |lag: usize| y[len - lag.min(len)];
        let reference_levels = [
            low,
            low + 1.0,
            get_quantile(&sorted_subsample, 0.1),
            get_quantile(&sorted_subsample, 0.5),
            get_quantile(&sorted_subsample, 0.9),
            get_quantile(&long_window, 0.02),
            get_quantile(&long_window, 0.15),
            get_quantile(&long_window, 0.5),
            get_quantile(&long_window, 0.85),
            get_quantile(&long_window, 0.98),
            get_quantile(&short_window, 0.0),
            get_quantile(&short_window, 0.25),
            get_quantile(&short_window, 0.75),
            get_quantile(&short_window, 1.0),
            value_at_lag(2),
            value_at_lag(3),
            value_at_lag(4),
            0.0,
        ];

        let centre = mean(y);
        let std = mean_of!(y, |value| (value - centre) * (value - centre)).sqrt();
        let mean_abs_error = |count: usize| {
            let errors = &one_step.errors;
            compute_mean_abs(&errors[errors.len().saturating_sub(count)..])
        };
        let window = series.get_recent_values(513);
        let differences: Vec<f32> = window[1..].iter().zip(window).map(|(a, b)| a - b).collect();
        let mean_square = compute_mean_lagged_product(&differences, 0) + 1e-30;
        let mean_magnitude = compute_mean_abs(&differences) + 1e-15;
        let mean_root = mean_of!(&differences, |difference| difference.abs().sqrt());
        let recent_abs_difference = compute_mean_abs_difference(series.get_recent_values(33), 1);
        let magnitudes = [
            series.mean_abs_difference,
            recent_abs_difference,
            compute_mean_abs_difference(series.get_recent_values(7), 1),
            compute_mean_abs_difference(series.get_recent_values(256 + short), short),
            compute_mean_abs_difference(series.get_recent_values(256 + long), long),
            compute_mean_abs_difference(series.get_recent_values(256), 4),
            compute_mean_abs_difference(series.get_recent_values(512), 16),
            mean_square.sqrt(),
            mean_root * mean_root,
            mean_abs_error(6),
            mean_abs_error(32),
            mean_abs_error(usize::MAX),
            get_quantile(&long_window, 0.75) - get_quantile(&long_window, 0.25),
            resolution.unwrap_or(0.0),
        ];

        let correlation = |lag: usize| {
            (compute_mean_lagged_product(&differences, lag) / mean_square).clamp(-1.0, 1.0)
        };
        let compute_fraction = |values: &[f32], predicate: &dyn Fn(f32) -> bool| {
            values.iter().filter(|&&value| predicate(value)).count() as f32 / values.len() as f32
        };
        let log_steps_since = |predicate: &dyn Fn(f32) -> bool| {
            encode_count(
                1 + differences
                    .iter()
                    .rev()
                    .take_while(|&&difference| !predicate(difference))
                    .count(),
            )
        };
        let error_count = one_step.errors.len().clamp(1, len - 1);
        let error_ratio = (mean_abs_error(error_count) + 1e-9)
            / (compute_mean_abs_difference(series.get_recent_values(error_count + 1), 1) + 1e-9);
        let observed = &series.observed[..len];
        let drift = mean(&differences);
        let encode_flag = |is_set: bool| f32::from(u8::from(is_set));
        let dimensionless = [
            encode_count(len),
            encode_count(short),
            encode_count(long / short),
            encode_count(len / short).min(1.5),
            encode_count(len / long).min(1.5),
            encode_flag(short > 1),
            encode_flag(long > short),
            encode_flag(series.seasons.is_known[0]),
            encode_flag(series.seasons.is_known[1]),
            encode_flag(has_floor),
            encode_flag(resolution.is_some()),
            compute_fraction(window, &|value| value <= low + 1e-6),
            compute_fraction(series.get_recent_values(24), &|value| value <= low + 1e-6),
            compute_fraction(&differences, &|difference| difference == 0.0),
            compute_fraction(&differences, &|difference| difference > 0.0),
            1.0 - mean(&observed[len - window.len()..]),
            1.0 - mean(&observed[len.saturating_sub(8)..]),
            correlation(1),
            correlation(2),
            correlation(3),
            correlation(short),
            correlation(2 * short),
            encode_skewness(&differences, 0.0, mean_square.sqrt()),
            encode_skewness(y, centre, std),
            drift / mean_magnitude,
            (0.3 * drift * (differences.len() as f32 / mean_square).sqrt()).clamp(-2.0, 2.0),
            log_steps_since(&|difference| difference != 0.0),
            log_steps_since(&|difference| difference.abs() > 4.0 * mean_magnitude),
            0.5 * libm::log2f(error_ratio).clamp(-6.0, 3.0),
            0.2 * libm::log2f(low + 0.01),
        ];
        Self {
            reference_levels,
            magnitudes,
            dimensionless,
            mean: centre,
            std,
            recent_abs_difference,
            one_step_error: mean_abs_error(64),
        }
    }
}

fn encode_count(count: usize) -> f32 {
    0.2 * libm::log2f(count.max(1) as f32)
}

/// Returns half the cube root of the skewness, which compresses its range.
fn encode_skewness(values: &[f32], mean: f32, std: f32) -> f32 {
    let inverse_std = 1.0 / (std + 1e-12);
    let mean_cube = mean_of!(values, |value| {
        let score = (value - mean) * inverse_std;
        score * score * score
    });
    0.5 * libm::cbrtf(mean_cube)
}

fn to_sorted(values: &[f32]) -> Vec<f32> {
    // The values are non-negative, so their bit patterns have the same order.
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by_key(|value| value.to_bits() << 1);
    sorted
}

fn get_quantile(sorted: &[f32], level: f32) -> f32 {
    sorted[(level * (sorted.len() - 1) as f32 + 0.5) as usize]
}
