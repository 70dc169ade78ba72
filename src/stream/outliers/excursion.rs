//! The state of an unresolved excursion, and of a level shift that can still be reverted.

use super::threshold::Threshold;
use crate::error::{MAX_MAGNITUDE, all_finite};
use crate::numeric::clamp_min;
use crate::stream::{IntervalTracker, Support};

/// The values since an extreme one. The history has a missing row for each. In the user's units.
#[derive(Debug, Clone)]
pub struct Excursion {
    /// The newest values, oldest first, with NaN where missing. At least one is observed.
    pub values: Vec<f64>,
    /// The number of observed values, including those no longer stored.
    pub count: u32,
    pub start_step: u64,
    /// The first value's error, and the threshold and expected error magnitude at that step.
    pub jump: f64,
    pub limit: f64,
    pub error_scale: f64,
}

impl Excursion {
    /// Appends `value`, and keeps at most `capacity` values.
    pub fn push_value(&mut self, value: f64, capacity: usize) {
        self.count = self.count.saturating_add(u32::from(!value.is_nan()));
        self.values.push(value);
        if self.values.len() > capacity {
            // Dropping half at a time takes constant amortized time.
            self.values.drain(..capacity / 2);
        }
    }

    /// Returns whether the values keep moving away: a new slope, not a new level. The largest step
    /// does not count, because a shift in the middle of a period takes two steps.
    pub fn is_diverging(&self) -> bool {
        let (mut total, mut largest) = (0.0, 0.0);
        for [previous, next] in self.values.array_windows() {
            let step = (next - previous) / self.jump;
            (total, largest) = (total + step, clamp_min(step, largest));
        }
        total - largest > 0.5
    }

    pub fn is_valid(&self, missing_rows: usize) -> bool {
        let is_in_range = |value: &f64| value.is_nan() || value.abs() <= MAX_MAGNITUDE;
        self.values.len() <= missing_rows
            && self.values.iter().all(is_in_range)
            && all_finite(&[self.jump, self.limit, self.error_scale])
            && self.error_scale >= 0.0
    }
}

/// An excursion that was accepted as the new level, and the state to restore if it ends.
#[derive(Debug, Clone)]
pub struct LevelShift {
    /// The excursion, with the values that precede the first one given to the model.
    pub excursion: Excursion,
    /// The step from which the shift is permanent.
    pub expiry_step: u64,
    /// A value at the old level corresponds to `offset + gain · value` at the new one.
    pub offset: f64,
    pub gain: f64,
    pub origin_and_unit: (f64, f64),
    pub threshold: Threshold,
    pub intervals: IntervalTracker,
    pub support: Support,
}

impl LevelShift {
    pub fn to_old_level(&self, value: f64) -> f64 {
        (value - self.offset) / self.gain
    }

    /// Returns whether `value` is much nearer to the old level than to `reference`, at the new one.
    pub fn is_near_old_level(&self, value: f64, reference: f64) -> bool {
        let distance = (value - self.to_old_level(reference)).abs();
        distance < 0.5 * (value - reference).abs() && distance < self.excursion.limit
    }

    pub fn is_valid(&self) -> bool {
        let (origin, unit) = self.origin_and_unit;
        all_finite(&[self.offset, self.gain, origin, unit])
            && self.gain > 0.0
            && unit > 0.0
            && self.excursion.is_valid(usize::MAX)
            && self.threshold.is_valid()
            && self.intervals.validate().is_ok()
            && self.support.validate().is_ok()
    }
}
