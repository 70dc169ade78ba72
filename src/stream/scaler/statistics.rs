//! Running statistics of a stream's changed values, in model units.

use super::MAX_STREAK_LENGTH;
use crate::error::all_finite;
use crate::numeric::{clamp_max, clamp_min, compute_running_mean_rate};

#[derive(Debug, Clone)]
pub struct Statistics {
    pub centre: f64,
    pub variance: f64,
    /// The mean magnitude of the non-zero changes, and their number.
    pub change: f64,
    pub changes: u32,
    /// The running minimum and maximum, which decay slowly towards `centre`.
    pub low: f64,
    pub high: f64,
    /// The inverse weight of the last value: 1 unless it was winsorized.
    pub relative_variance: f64,
    /// The number of consecutive winsorized values.
    pub winsorized_count: u32,
}

impl Default for Statistics {
    fn default() -> Self {
        Self {
            centre: 0.0,
            variance: 0.0,
            change: 0.0,
            changes: 0,
            low: 0.0,
            high: 0.0,
            relative_variance: 1.0,
            winsorized_count: 0,
        }
    }
}

impl Statistics {
    const MEMORY: u32 = 1024;
    /// Values are winsorized this many standard deviations from the centre.
    const MAX_STDS: f64 = 12.0;

    /// Returns the statistics of 0 followed by `value`, which is 1 or -1.
    pub fn from_first_change(value: f64) -> Self {
        Self {
            centre: value / 2.0,
            variance: 0.5,
            change: 1.0,
            changes: 1,
            low: value.min(0.0),
            high: value.max(0.0),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn update(&mut self, value: f64, mut change: f64) {
        let rate = compute_running_mean_rate(self.changes.saturating_add(1), Self::MEMORY);
        let mut deviation = value - self.centre;
        let threshold = Self::MAX_STDS * Self::MAX_STDS * self.variance;
        if deviation * deviation > threshold {
            // The threshold grows with each consecutive value, so a level shift is soon accepted.
            let max_square = threshold * f64::from(1u32 << (4 * self.winsorized_count.min(7)));
            let excess = clamp_min(deviation * deviation / max_square, 1.0);
            (deviation, change) = (deviation / excess.sqrt(), change / excess.sqrt());
            self.relative_variance = clamp_max(excess * excess, 1e30);
            self.winsorized_count = self.winsorized_count.saturating_add(1);
        } else {
            (self.relative_variance, self.winsorized_count) = (1.0, 0);
        }
        self.centre += rate * deviation;
        self.variance += rate * (deviation * deviation - self.variance);
        self.change += rate * (change - self.change);
        let decay_rate = 1.0 / f64::from(MAX_STREAK_LENGTH);
        self.low = clamp_max(value, self.low + decay_rate * (self.centre - self.low));
        self.high = clamp_min(value, self.high + decay_rate * (self.centre - self.high));
        self.changes = self.changes.saturating_add(1);
    }

    pub fn is_valid(&self) -> bool {
        let magnitudes = [self.variance, self.change, self.relative_variance - 1.0];
        all_finite(magnitudes.iter().chain(&[self.centre, self.low, self.high]))
            && magnitudes.iter().all(|&magnitude| magnitude >= 0.0)
    }
}
