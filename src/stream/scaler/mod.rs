//! Data-driven scaling.

mod collapse;
mod statistics;

pub(crate) use collapse::CollapseDetector;
pub(crate) use statistics::Statistics;

use super::units::{Reading, Units};
use crate::error::{Result, all_finite, ensure_valid_state};

/// The maximum number of repeats that update the model, and of small changes before a restart.
const MAX_STREAK_LENGTH: u32 = 4096;

/// Scaling estimated from the data: the origin is the first value, and the unit the first change.
///
/// Both stay fixed, so that least squares stays exact, until a level shift or a change of scale.
#[derive(Debug, Clone, Default)]
pub struct Scaler {
    /// The first value, in the user's units; `None` until it is observed.
    pub origin: Option<f64>,
    /// The size of one model unit in the user's units; 0 until the first change.
    pub unit: f64,
    /// The last value, in the user's units.
    pub last: f64,
    /// The number of consecutive values equal to their predecessor, and their running fraction.
    pub repeats: u32,
    pub repeat_fraction: f64,
    /// The number of consecutive NaNs.
    pub missing: u32,
    pub statistics: Statistics,
    pub collapse: CollapseDetector,
}

impl Scaler {
    pub fn centre(&self) -> f64 {
        self.statistics.centre
    }

    pub fn variance(&self) -> f64 {
        self.statistics.variance
    }

    pub fn relative_variance(&self) -> f64 {
        self.statistics.relative_variance
    }

    pub fn changes(&self) -> u32 {
        self.statistics.changes
    }

    /// Returns the extremes, each extended by `margin_fraction` times their range.
    #[inline(always)]
    pub fn compute_extremes(&self, margin_fraction: f64) -> (f64, f64) {
        let Statistics { low, high, .. } = self.statistics;
        let margin = margin_fraction * (high - low);
        (low - margin, high + margin)
    }

    /// Returns whether `value`, in the user's units, is over `ranges` ranges outside the extremes.
    #[inline(always)]
    pub fn is_far_outside_range(&self, value: f64, ranges: f64) -> bool {
        let (low, high) = self.compute_extremes(ranges);
        self.unit > 0.0
            && (value < self.inverse_transform(low) || value > self.inverse_transform(high))
    }

    /// Returns the squared mean non-zero change if most values repeat, as in sparse counts; otherwise
    /// about 0. In such a stream, errors of that magnitude determine the mean and are not outliers.
    #[inline(always)]
    pub fn compute_sparse_variance(&self) -> f64 {
        let magnitude = self.repeat_fraction * self.repeat_fraction * self.statistics.change;
        magnitude * magnitude
    }

    #[cold]
    fn restart(&mut self, value: f64) -> Reading {
        let unit = (value - self.last).abs();
        let first_scaled = (value - self.last) / unit;
        let valid_rows = match self.unit > Self::MAX_SCALED_MAGNITUDE * unit {
            true => 0,
            false => self.collapse.count_valid_rows(&self.statistics),
        };
        *self = Self {
            origin: Some(self.last),
            unit,
            last: value,
            repeats: 0,
            repeat_fraction: self.repeat_fraction,
            missing: 0,
            statistics: Statistics::from_first_change(first_scaled),
            collapse: self.collapse.restart(),
        };
        Reading::Restart {
            value: first_scaled,
            valid_rows,
        }
    }
}

impl Units for Scaler {
    /// Beyond this many units from the origin, too little precision remains at the old scale.
    const MAX_SCALED_MAGNITUDE: f64 = 1e11;

    #[inline(always)]
    fn read(&mut self, value: f64) -> Reading {
        if value.is_nan() {
            self.missing = self.missing.saturating_add(1);
            return Reading::Missing;
        }
        let origin = *self.origin.get_or_insert_with(|| {
            self.last = value;
            value
        });
        let (is_repeat, steps) = (
            value == self.last,
            1.0 + f64::from(std::mem::take(&mut self.missing)),
        );
        self.repeat_fraction +=
            (f64::from(is_repeat) + 1e-12 - self.repeat_fraction) * (1.0 / 64.0);
        if is_repeat {
            self.repeats = self.repeats.saturating_add(1);
            self.statistics.relative_variance = 1.0;
            return match self.unit {
                0.0 => Reading::Idle(0.0),
                unit if self.repeats > MAX_STREAK_LENGTH => Reading::Idle((value - origin) / unit),
                unit => Reading::Value((value - origin) / unit),
            };
        }
        if self.unit == 0.0 {
            return self.restart(value);
        }
        let scaled = (value - origin) / self.unit;
        let change = (value - self.last).abs() / (self.unit * steps);
        if self
            .collapse
            .observe_change(change, &self.statistics, self.repeat_fraction)
            || scaled.abs() > Self::MAX_SCALED_MAGNITUDE
        {
            return self.restart(value);
        }
        (self.last, self.repeats) = (value, 0);
        self.statistics.update(scaled, change);
        Reading::Value(scaled)
    }

    #[inline(always)]
    fn origin_and_unit(&self) -> (f64, f64) {
        match (self.origin.unwrap_or(0.0), self.unit) {
            // Before the first change, the value's magnitude is the only estimate of the scale.
            (0.0, 0.0) => (0.0, 1.0),
            (origin, 0.0) => (origin, origin.abs()),
            known => known,
        }
    }

    fn set_origin_and_unit(&mut self, origin: f64, unit: f64) {
        self.last = origin + unit * self.transform(self.last);
        (self.origin, self.unit) = (Some(origin), unit);
    }

    #[inline(always)]
    fn limits(&self) -> (f64, f64) {
        self.compute_extremes(1.0)
    }

    #[inline(always)]
    fn mean_abs_change(&self) -> f64 {
        self.statistics.change
    }

    #[inline(always)]
    fn compute_observed_range(&self) -> f64 {
        self.unit * (self.statistics.high - self.statistics.low)
    }

    #[inline(always)]
    fn repeats(&self) -> u32 {
        self.repeats
    }

    fn validate(&self) -> Result<()> {
        let magnitudes = [self.unit, self.repeat_fraction, self.collapse.peak_change];
        let is_valid = all_finite(
            magnitudes
                .iter()
                .chain(&[self.origin.unwrap_or(0.0), self.last]),
        ) && magnitudes.iter().all(|&magnitude| magnitude >= 0.0);
        ensure_valid_state(is_valid && self.statistics.is_valid(), "scale")
    }
}
