//! Numeric primitives, independent of streams and models.

pub mod block;
pub mod cache;
pub mod lanes;

// `clamp_min` and `clamp_max` compile to one instruction each, unlike `f64::max` and `f64::min`.
#[inline(always)]
pub fn clamp_min(value: f64, minimum: f64) -> f64 {
    if value > minimum { value } else { minimum }
}

#[inline(always)]
pub fn clamp_max(value: f64, maximum: f64) -> f64 {
    if value < maximum { value } else { maximum }
}

/// Clamps `value` to `[low, high]`. NaN maps to `low`.
#[inline(always)]
pub fn clamp(value: f64, (low, high): (f64, f64)) -> f64 {
    clamp_max(clamp_min(value, low), high)
}

/// Returns the update rate of a mean that is exact for `memory` terms, and exponential afterwards.
#[inline(always)]
pub fn compute_running_mean_rate(count: u32, memory: u32) -> f64 {
    if count < memory {
        1.0 / f64::from(count + 1)
    } else {
        1.0 / f64::from(memory)
    }
}
