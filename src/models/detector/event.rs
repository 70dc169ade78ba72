//! The state and classification of an ongoing event.

use super::tuning::MAX_SPIKE_STEPS;
use crate::stream::EventKind;

/// The properties of one anomalous step, from which its event is classified.
#[derive(Debug, Clone, Copy, Default)]
pub struct EventFlags {
    /// The value minus the baseline.
    pub residual: f64,
    /// The value is missing, or has dropped to about 0.
    pub is_outage: bool,
    /// The value extends an unusually long streak of equal values.
    pub is_stuck: bool,
    /// The value is within the normal range, but low where the baseline has a seasonal peak.
    pub is_missing_peak: bool,
    /// The value exceeds a threshold by itself, and not only through a running mean.
    pub is_extreme: bool,
    /// The running mean of the error magnitude exceeds its threshold.
    pub is_noisy: bool,
    /// The running mean of the roughness is abnormally low.
    pub is_smooth: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Event {
    /// The number of values observed since the event started, or since the last adaptation.
    pub age: u32,
    /// The number of steps since the last anomalous step.
    pub gap_steps: u32,
    /// The value before the event, and the first difference if the forecast error was
    /// anomalous, else 0.
    pub previous_value: f64,
    pub initial_jump: f64,
    /// The number of anomalous steps, and how many of them had each flag.
    pub anomalous_count: u32,
    pub outage_count: u32,
    pub stuck_count: u32,
    pub smooth_count: u32,
    pub started_extreme: bool,
    pub started_noisy: bool,
    /// Sums over the anomalous steps: residuals, their magnitudes, and the magnitudes at
    /// missing peaks.
    pub residual_sum: f64,
    pub magnitude_sum: f64,
    pub missing_peak_sum: f64,
    /// The mean residual and error magnitude over the event's second half, used for adaptation.
    pub mean_residual: f64,
    pub mean_error_magnitude: f64,
    /// The largest residual magnitude in the first steps, against which an escalation is measured.
    pub initial_magnitude: f64,
}

impl Event {
    pub fn float_fields(&self) -> [&f64; 8] {
        [
            &self.initial_magnitude,
            &self.previous_value,
            &self.initial_jump,
            &self.residual_sum,
            &self.magnitude_sum,
            &self.missing_peak_sum,
            &self.mean_residual,
            &self.mean_error_magnitude,
        ]
    }

    /// Whether `value` remains near the level of the initial jump, while the event is short enough
    /// to be a spike. In a random walk, only this distinguishes a level shift from a spike.
    pub fn is_step_sustained(&self, value: f64) -> bool {
        self.anomalous_count <= MAX_SPIKE_STEPS
            && self.gap_steps == 0
            && self.initial_jump != 0.0
            && (value - self.previous_value) / self.initial_jump > 0.5
    }

    /// Whether the event is in its first steps, in which a growing residual is part of its onset.
    pub fn is_starting(&self) -> bool {
        self.anomalous_count <= MAX_SPIKE_STEPS && self.age <= MAX_SPIKE_STEPS
    }

    /// Records an observed value. The detector adapts when `age` reaches `adaptation_steps`.
    pub fn record_observation(
        &mut self,
        residual: f64,
        error_magnitude: f64,
        adaptation_steps: u32,
    ) {
        self.age = self.age.saturating_add(1);
        let rate = 1.0 / f64::from(self.age.saturating_sub(adaptation_steps / 2).max(1));
        self.mean_residual += rate.max(1.0 / 16.0) * (residual - self.mean_residual);
        self.mean_error_magnitude += rate * (error_magnitude - self.mean_error_magnitude);
    }

    /// Records an anomalous step, and returns the updated classification.
    pub fn record_anomaly(&mut self, flags: EventFlags) -> EventKind {
        if self.anomalous_count == 0 {
            self.started_extreme = flags.is_extreme;
            self.started_noisy = flags.is_noisy && !flags.is_extreme;
        }
        self.gap_steps = 0;
        for (count, is_set) in [
            (&mut self.anomalous_count, true),
            (&mut self.outage_count, flags.is_outage),
            (&mut self.stuck_count, flags.is_stuck),
            (&mut self.smooth_count, flags.is_smooth),
        ] {
            *count = count.saturating_add(is_set.into());
        }
        let magnitude = flags.residual.abs();
        if self.is_starting() {
            self.initial_magnitude = self.initial_magnitude.max(magnitude);
        }
        self.residual_sum += flags.residual;
        self.magnitude_sum += magnitude;
        self.missing_peak_sum += if flags.is_missing_peak {
            magnitude
        } else {
            0.0
        };
        self.classify()
    }

    fn classify(&self) -> EventKind {
        let is_majority = |count: u32| count > self.anomalous_count / 2;
        // Without an initial jump, the first value of a missing peak is a normal one.
        let started_with_drop = self.initial_jump < 0.0
            && -self.initial_jump > 0.5 * self.magnitude_sum / f64::from(self.anomalous_count);
        if is_majority(self.outage_count) && (self.outage_count > 1 || !self.started_extreme) {
            EventKind::Outage
        } else if is_majority(self.stuck_count) {
            EventKind::Stuck
        } else if is_majority(self.smooth_count) {
            EventKind::Noise
        } else if self.missing_peak_sum > 0.8 * self.magnitude_sum && !started_with_drop {
            EventKind::MissingPeak
        } else if self.started_extreme
            && self.anomalous_count <= MAX_SPIKE_STEPS + u32::from(self.age > self.anomalous_count)
        {
            EventKind::Spike
        } else if self.residual_sum.abs() < 0.6 * self.magnitude_sum
            || self.started_noisy && self.anomalous_count < 8
        {
            EventKind::Noise
        } else {
            EventKind::LevelShift
        }
    }
}
