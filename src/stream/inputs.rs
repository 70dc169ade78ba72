//! Scaling and imputation of covariates.

use super::scaler::Scaler;
use super::units::{Reading, Units};
use crate::error::{Result, all_finite, ensure_valid_state};
use crate::numeric::compute_running_mean_rate;

/// The maximum number of covariates.
pub const MAX_INPUTS: usize = 64;

/// The state of one covariate.
#[derive(Debug, Clone, Default)]
pub struct Input {
    pub scaler: Scaler,
    /// The last observed or imputed value, in model units.
    pub last: f64,
    /// Running moments for the mean and the lag-1 autocorrelation.
    pub mean: f64,
    pub lagged_product: f64,
    pub square: f64,
    pub count: u32,
    /// Whether the last value was far outside the observed range, and so was imputed.
    pub is_unconfirmed: bool,
}

impl Input {
    /// The size of the struct plus its entry in `Stream::scaled_inputs`.
    pub const BYTES: usize = size_of::<Self>() + size_of::<f64>();

    /// After this many changes, a shrinking scale no longer rescales the input, because that would
    /// invalidate its fitted coefficients.
    const MAX_RESTART_CHANGES: u32 = 128;
    /// A value this many ranges outside the observed range is imputed unless the previous one was.
    const MAX_RANGES: f64 = 100.0;
    const MEMORY: u32 = 1024;

    /// Returns `value` in model units. A missing value is imputed by AR(1) decay towards the mean.
    #[inline(always)]
    pub fn read(&mut self, value: f64) -> f64 {
        if self.scaler.changes() > Self::MAX_RESTART_CHANGES {
            self.scaler.collapse.small_change_count = 0;
        }
        let previous_deviation = self.last - self.mean;
        // One such value would otherwise determine the input's coefficient.
        self.is_unconfirmed =
            !self.is_unconfirmed && self.scaler.is_far_outside_range(value, Self::MAX_RANGES);
        self.last = match self
            .scaler
            .read(if self.is_unconfirmed { f64::NAN } else { value })
        {
            Reading::Missing => {
                let autocorrelation = self.lagged_product / (self.square + f64::MIN_POSITIVE);
                self.mean + autocorrelation.clamp(0.0, 1.0) * previous_deviation
            }
            Reading::Restart { value, .. } => {
                (self.mean, self.lagged_product, self.square) = (0.0, 0.0, 0.0);
                self.count = 1;
                value
            }
            Reading::Idle(value) => value,
            Reading::Value(value) => {
                let rate = compute_running_mean_rate(self.count, Self::MEMORY)
                    / self.scaler.relative_variance();
                self.lagged_product +=
                    rate * (previous_deviation * (value - self.mean) - self.lagged_product);
                self.square += rate * (previous_deviation * previous_deviation - self.square);
                self.mean += rate * (value - self.mean);
                self.count = self.count.saturating_add(1);
                value
            }
        };
        self.last
    }

    /// Returns whether `value`, in model units, is rare for this input.
    pub fn is_unusual(&self, value: f64) -> bool {
        const MIN_STDS: f64 = 2.5;
        self.is_unconfirmed || (value - self.mean).abs() > MIN_STDS * self.square.sqrt()
    }

    pub fn scaler(&self) -> &Scaler {
        &self.scaler
    }

    pub fn validate(&self) -> Result<()> {
        self.scaler.validate()?;
        ensure_valid_state(
            all_finite(&[self.last, self.mean, self.lagged_product, self.square]),
            "input",
        )
    }
}
