//! Importance sampling of updates. A converged model is updated with a subset of the samples.
//! Large errors are selected more often and down-weighted, so that the fit is unbiased.

use super::noise::Noise;
use super::tuning::TUNING;
use crate::least_squares::WeightedSample;
use crate::numeric::{clamp_max, clamp_min};

#[derive(Debug, Clone, Copy)]
pub struct ThinningDecision {
    /// The selection probability for a small error, and this sample's multiplier of it.
    base_probability: f64,
    boost: f64,
    uniform: f64,
}

impl ThinningDecision {
    /// Computes the selection probability of sample `sample_count`. `relative_squared_error` is
    /// relative to `noise.baseline`.
    #[inline(always)]
    pub fn new(sample_count: u64, noise: &Noise, relative_squared_error: f64) -> Self {
        let effective_age = if noise.is_burst() {
            0.0
        } else {
            noise.effective_age
        };
        let stride = clamp_max(
            clamp_min(effective_age * (1.0 / TUNING.thinning_age), 1.0),
            TUNING.max_stride,
        );
        Self {
            base_probability: 1.0 / stride,
            boost: clamp_max(
                clamp_min(relative_squared_error * (1.0 / TUNING.thinning_error), 1.0),
                stride,
            ),
            // The golden-ratio sequence has low discrepancy, and aliases with no seasonal period.
            uniform: f64::from((sample_count as u32).wrapping_mul(0x9e37_79b9))
                / (1u64 << 32) as f64,
        }
    }

    pub fn is_thinning(self) -> bool {
        self.base_probability < 1.0
    }

    /// Returns whether the sample is selected regardless of its error.
    pub fn is_selected_unconditionally(self) -> bool {
        self.uniform < self.base_probability
    }

    /// Returns `sample` with its importance weight applied, or `None` if it is not selected.
    #[inline(always)]
    pub fn select_sample(self, sample: WeightedSample) -> Option<WeightedSample> {
        (self.uniform < self.base_probability * self.boost).then_some(WeightedSample {
            relative_variance: sample.relative_variance * self.boost,
            ..sample
        })
    }
}
