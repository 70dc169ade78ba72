//! The error magnitude above which a value is extreme.

use crate::error::all_finite;
use crate::numeric::{clamp, clamp_min, compute_running_mean_rate};

/// Statistics of the errors of regular values, in the user's units.
#[derive(Debug, Clone, Copy)]
pub struct Threshold {
    /// The last regular value, or NaN before the first.
    pub last_value: f64,
    /// The magnitude of the last error, and its running mean.
    pub last_error: f64,
    pub mean_error: f64,
    /// The largest negative and positive error magnitudes. They decay.
    pub peak_errors: [f64; 2],
    pub count: u32,
}

impl Default for Threshold {
    fn default() -> Self {
        Self {
            last_value: f64::NAN,
            last_error: 0.0,
            mean_error: 0.0,
            peak_errors: [0.0; 2],
            count: 0,
        }
    }
}

impl Threshold {
    /// The minimum threshold in mean absolute errors: 6 standard deviations of Gaussian noise.
    const MIN_MEAN_ERRORS: f64 = 7.5;
    /// The threshold in peak errors, for Gaussian and for heavy-tailed errors.
    const PEAK_RATIOS: (f64, f64) = (2.0, 8.0);
    /// A jump within this many ranges of the values is regular, as at the edge of a sawtooth.
    const MIN_RANGES: f64 = 1.25;
    /// The sample size at which the estimation error doubles the threshold.
    const SMALL_SAMPLE_COUNT: f64 = 8.0;
    const MEAN_MEMORY: u32 = 256;
    const PEAK_MEMORY: u32 = 4096;

    /// Returns the threshold for errors with the sign of `error`. `range` is that of the values.
    pub fn compute_limit(&self, error: f64, range: f64) -> f64 {
        // A large error of either sign distorts the next prediction.
        let peak = clamp_min(self.peak_errors[usize::from(error > 0.0)], self.last_error);
        // The further the peak is from the mean, the further the next record may be from the peak.
        let ratio = clamp(0.5 * peak / self.mean_error, Self::PEAK_RATIOS);
        let uncertainty = Self::SMALL_SAMPLE_COUNT / f64::from(self.count);
        let limit = clamp_min(ratio * peak, Self::MIN_MEAN_ERRORS * self.mean_error)
            * (1.0 + uncertainty * uncertainty);
        clamp_min(Self::MIN_RANGES * range, limit)
    }

    /// Returns whether `error` exceeds `factor` times the threshold. `factor` is at least 1.
    #[inline(always)]
    pub fn is_exceeded(&self, error: f64, range: f64, factor: f64) -> bool {
        error.abs() > Self::MIN_MEAN_ERRORS * self.mean_error
            && error.abs() > factor * self.compute_limit(error, range)
    }

    /// Returns whether `error` is large, though not necessarily extreme.
    pub fn is_unusual(&self, error: f64) -> bool {
        error.abs() > 0.4 * Self::MIN_MEAN_ERRORS * self.mean_error
    }

    /// Updates the statistics with a regular `value`. Only changes count as samples, so that the
    /// threshold of a sparse stream describes its non-zero values.
    #[inline(always)]
    pub fn observe_error(&mut self, value: f64, error: f64) {
        let is_change = (value - self.last_value).abs() > 0.0;
        self.last_value = value;
        if !is_change {
            return;
        }
        self.last_error = error.abs();
        let rate = compute_running_mean_rate(self.count, Self::PEAK_MEMORY);
        self.mean_error +=
            clamp_min(rate, 1.0 / f64::from(Self::MEAN_MEMORY)) * (error.abs() - self.mean_error);
        let [below, above] = self.peak_errors.map(|peak| peak * (1.0 - rate));
        self.peak_errors = [clamp_min(-error, below), clamp_min(error, above)];
        self.count = self.count.saturating_add(1);
    }

    /// Raises both peaks, so that jumps of `magnitude` and their reversals are regular.
    pub fn accept_magnitude(&mut self, magnitude: f64) {
        self.peak_errors = self.peak_errors.map(|peak| clamp_min(magnitude, peak));
    }

    pub fn scale_errors(&mut self, gain: f64) {
        (self.last_error, self.mean_error) = (gain * self.last_error, gain * self.mean_error);
        self.peak_errors = self.peak_errors.map(|peak| gain * peak);
    }

    pub fn is_valid(&self) -> bool {
        let magnitudes = [
            self.last_error,
            self.mean_error,
            self.peak_errors[0],
            self.peak_errors[1],
        ];
        !self.last_value.is_infinite()
            && all_finite(&magnitudes)
            && magnitudes.iter().all(|&magnitude| magnitude >= 0.0)
    }
}
