//! Summary statistics that ignore NaN.

use std::ops::RangeInclusive;

pub fn iterate_observed(values: &[f64]) -> impl Iterator<Item = f64> + Clone {
    values.iter().copied().filter(|value| !value.is_nan())
}

/// Returns 0 if all values are NaN.
pub fn compute_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let observed = values.into_iter().filter(|value| !value.is_nan());
    let (sum, count) = observed.fold((0.0, 0usize), |(sum, count), x| (sum + x, count + 1));
    sum / count.max(1) as f64
}

pub fn compute_variance(values: &[f64]) -> f64 {
    let mean = compute_mean(values.iter().copied());
    compute_mean(values.iter().map(|value| (value - mean) * (value - mean)))
}

/// Returns the minimum and the maximum, or (∞, −∞) if all values are NaN.
pub fn compute_range(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let empty = (f64::INFINITY, f64::NEG_INFINITY);
    (values.into_iter()).fold(empty, |(low, high), x| (low.min(x), high.max(x)))
}

/// Returns the order statistic nearest to `level`, or 0 if all values are NaN.
pub fn compute_quantile(values: impl IntoIterator<Item = f64>, level: f64) -> f64 {
    let mut observed: Vec<f64> = values.into_iter().filter(|x| !x.is_nan()).collect();
    let Some(last_index) = observed.len().checked_sub(1) else {
        return 0.0;
    };
    let index = (level * last_index as f64).round() as usize;
    *observed.select_nth_unstable_by(index, f64::total_cmp).1
}

/// Returns the central 90% range of `values`, extended at each end by `range_count` times its width.
pub fn compute_fences(values: &[f64], range_count: f64) -> RangeInclusive<f64> {
    let [low, high] = [0.05, 0.95].map(|level| compute_quantile(values.iter().copied(), level));
    low - range_count * (high - low)..=high + range_count * (high - low)
}

/// Estimates the standard deviation of zero-mean `errors` from their winsorized mean magnitude.
pub fn compute_robust_std(errors: &[f64]) -> f64 {
    let magnitudes = iterate_observed(errors).map(f64::abs);
    let limit = 3.0 * compute_quantile(magnitudes.clone(), 0.95);
    1.25 * compute_mean(magnitudes.map(|magnitude| magnitude.min(limit))) + 1e-9
}

/// Returns the autocorrelation of zero-mean `values` at `lag`.
pub fn compute_autocorrelation(values: &[f64], lag: usize) -> f64 {
    let products = values.iter().zip(values.iter().skip(lag));
    let variance = compute_mean(values.iter().map(|value| value * value));
    compute_mean(products.map(|(earlier, later)| earlier * later)) / (variance + 1e-300)
}

/// Returns the update rate of an exponentially weighted mean with `half_life`, in steps.
pub fn compute_decay_rate(half_life: f64) -> f64 {
    1.0 - libm::exp2(-1.0 / half_life)
}
