//! Running error variances of the forecaster, and the sample weights derived from them.

use super::tuning::TUNING;
use crate::error::{Result, ensure_valid_state};
use crate::numeric::{clamp_max, clamp_min, compute_running_mean_rate};

/// Running means of squared errors, all positive.
#[derive(Debug, Clone)]
pub struct Noise {
    pub recent: f64,
    pub baseline: f64,
    /// The error variance of the linear member alone.
    pub linear: f64,
    pub count: u32,
    /// The long-run error variance, with a longer window than `baseline`.
    pub long_run: f64,
    /// The number of samples for which the error variance has been stable.
    pub effective_age: f64,
}

impl Default for Noise {
    fn default() -> Self {
        Self {
            recent: 1.0,
            baseline: 1.0,
            linear: 1.0,
            count: 0,
            long_run: 1.0,
            effective_age: 0.0,
        }
    }
}

impl Noise {
    #[inline(always)]
    pub fn update(&mut self, error: f64, linear_error: f64, mean_abs_change: f64) {
        self.count = self.count.saturating_add(1);
        let squared_change = mean_abs_change * mean_abs_change;
        let update_variance = |variance: &mut f64, error: f64, memory: u32| {
            let square = clamp_max(
                error * error,
                TUNING.max_squared_error * *variance + squared_change,
            ) + 1e-12 * squared_change
                + 1e-100;
            *variance += compute_running_mean_rate(self.count, memory) * (square - *variance);
        };
        update_variance(&mut self.recent, error, TUNING.recent_memory as u32);
        update_variance(&mut self.baseline, error, TUNING.baseline_memory as u32);
        update_variance(
            &mut self.linear,
            linear_error,
            TUNING.baseline_memory as u32,
        );
        let rate = compute_running_mean_rate(self.count, TUNING.long_run_memory as u32);
        // During warm-up, the baseline and long-run variances are unweighted means of the same errors.
        self.long_run = if self.count < TUNING.baseline_memory as u32 {
            self.baseline
        } else {
            self.long_run + rate * (self.baseline - self.long_run)
        };
        let ratio = clamp_min(self.baseline / self.long_run, self.long_run / self.baseline);
        // After a regime change, reduce the effective age so that the model adapts faster.
        let decay = if ratio > TUNING.regime_change_ratio {
            1.0 - 1.0 / TUNING.regime_change_age
        } else {
            1.0
        };
        self.effective_age = clamp_max(self.effective_age * decay + 1.0, 1e5);
    }

    #[inline(always)]
    pub fn is_volatile(&self) -> bool {
        self.recent > TUNING.volatile_ratio * self.baseline
    }

    /// Returns whether the errors are far larger than those of a long, quieter past. The model has
    /// not converged on such values, so they are not thinned, and keep more weight.
    #[inline(always)]
    pub fn is_burst(&self) -> bool {
        self.recent > TUNING.burst_ratio * self.long_run
            && f64::from(self.count) > TUNING.thinning_age
    }

    /// Returns the inverse weight of a sample, given its `error` and `expected_variance`.
    /// `sparse_variance` is the squared magnitude of errors that are rare but not outliers.
    #[inline(always)]
    pub fn compute_relative_variance(
        &self,
        error: f64,
        expected_variance: f64,
        sparse_variance: f64,
    ) -> f64 {
        let discount = if self.is_burst() {
            TUNING.burst_volatility_discount
        } else {
            TUNING.volatility_discount
        };
        let volatility = 1.0 + discount * (expected_variance / self.baseline - 1.0);
        volatility
            * (1.0
                + TUNING.outlier_discount * error * error / (expected_variance + sparse_variance))
    }

    pub fn validate(&self) -> Result<()> {
        let variances = [
            self.recent,
            self.baseline,
            self.linear,
            self.long_run,
            1.0 + self.effective_age,
        ];
        ensure_valid_state(
            variances
                .iter()
                .all(|&variance| variance > 0.0 && variance.is_finite()),
            "noise",
        )
    }
}
