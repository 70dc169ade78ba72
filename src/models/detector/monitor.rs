//! One detection step: computes the score of a value, and raises an alert if it starts an event.

use super::assessment::Assessment;
use super::baseline::Baseline;
use super::event::{Event, EventFlags};
use super::signals::{PerSignal, Signal, SignalState};
use super::thresholds::Thresholds;
use super::tuning::{EVENT_TIMEOUT_STEPS, MAX_EVENT_GAP_STEPS, SETTLING_STEPS, TUNING};
use super::windows::Windows;
use crate::error::{Error, Result, all_finite, ensure_valid_state};
use crate::models::forecaster::Forecaster;
use crate::numeric::{clamp, clamp_max, clamp_min};
use crate::stream::{Detection, EventKind};

/// The state of a detector, excluding its forecaster.
#[derive(Debug, Clone, Default)]
pub struct Monitor {
    /// The score above which an event starts.
    pub threshold: f64,
    pub baseline: Baseline,
    pub signals: SignalState,
    pub thresholds: Thresholds,
    pub windows: Windows,
    pub event: Option<Event>,
    /// The remaining steps in which the window distances alone cannot raise an alert.
    pub settling_steps: u32,
    /// The previous level minus the current one, and the remaining steps for which it is kept.
    pub previous_level_offset: f64,
    pub return_steps: u32,
    /// The running fraction of values that are near 0, relative to the median level.
    pub near_zero_fraction: f64,
    /// The margin whose score equals `threshold`.
    pub alert_margin: f64,
}

/// The score is 0.03 at a margin of -1 (the peak quantile), 0.5 at 0 (the threshold),
/// and 0.97 at 1.
const SCORE_SLOPE: f64 = 3.0;

#[inline]
fn convert_margin_to_score(margin: f64) -> f64 {
    let scaled = SCORE_SLOPE * clamp_max(clamp_min(margin, -1e9), 1e9);
    0.5 + 0.5 * scaled / (1.0 + scaled * scaled).sqrt()
}

fn convert_score_to_margin(score: f64) -> f64 {
    (score - 0.5) / (SCORE_SLOPE * (score * (1.0 - score)).sqrt())
}

impl Monitor {
    pub fn set_threshold(&mut self, threshold: f64) -> Result<()> {
        if !(threshold > 0.0 && threshold < 1.0) {
            let reason = format!("must lie between 0 and 1, such as 0.5, got {threshold}");
            return Err(Error::argument("threshold", reason));
        }
        (self.threshold, self.alert_margin) = (
            threshold,
            clamp_min(convert_score_to_margin(threshold), -1e6),
        );
        self.thresholds.update_levels(self.alert_margin);
        Ok(())
    }

    /// Validates deserialized state, and recomputes the derived fields.
    pub fn validate_and_rebuild(&mut self) -> Result<()> {
        self.baseline.validate_and_rebuild()?;
        self.thresholds.validate()?;
        self.windows.validate()?;
        self.set_threshold(self.threshold)?;
        let event_fields = self.event.iter().flat_map(Event::float_fields);
        let own_fields = [&self.previous_level_offset, &self.near_zero_fraction];
        ensure_valid_state(
            all_finite(
                self.signals
                    .float_fields()
                    .chain(event_fields)
                    .chain(own_fields),
            ),
            "signals",
        )
    }

    pub fn memory_usage(&self) -> usize {
        size_of::<Self>()
            + self.baseline.memory_usage()
            + self.thresholds.memory_usage()
            + self.windows.memory_usage()
    }

    /// Returns the score that `process_value` would return. `prediction` is the forecaster's
    /// for this step.
    pub fn compute_score(&mut self, value: f64, prediction: f64, has_inputs: bool) -> f64 {
        let margin = if value.is_nan() {
            self.thresholds
                .compute_missing_margin(self.signals.missing_count.saturating_add(1))
        } else {
            let saved_state = self.signals.clone();
            let margin = self
                .compute_assessment::<false>(value, prediction, has_inputs)
                .margin;
            self.signals = saved_state;
            margin
        };
        self.compute_thresholded_score(margin)
    }

    /// Scores `value` and updates the state. `forecaster` must already be updated with `value`.
    pub fn process_value(&mut self, value: f64, forecaster: &Forecaster) -> Detection {
        let mut detection = if value.is_nan() {
            self.process_missing_value(forecaster.last_prediction.0)
        } else {
            self.score_and_update(value, forecaster)
        };
        if let Some(growth) = self.baseline.growth {
            self.baseline.advance_growth();
            self.thresholds.record_growth(growth.factor);
        }
        if forecaster.steps().is_multiple_of(32) {
            self.update_period(forecaster);
            self.baseline.update_growth();
        }
        let expected = clamp(detection.expected, self.thresholds.levels.limits);
        let minimum = if forecaster.support.negative == 0 {
            0.0
        } else {
            f64::MIN
        };
        detection.expected = forecaster.support.clip(clamp_min(expected, minimum));
        detection
    }

    fn process_missing_value(&mut self, prediction: f64) -> Detection {
        if self.signals.observed_count == 0 {
            return self.build_detection(f64::MIN, None, prediction);
        }
        let baseline_value = self
            .baseline
            .predict(prediction, self.thresholds.error_scale());
        let baseline_value = baseline_value.unwrap_or(prediction);
        self.baseline.push(baseline_value);
        self.measure_distances::<true>(prediction, self.compute_noise_ratio(prediction));
        if self.signals.missing_count > 0 {
            self.settling_steps = SETTLING_STEPS;
        }
        self.signals.missing_count = self.signals.missing_count.saturating_add(1);
        self.thresholds.record_missing(self.signals.missing_count);
        let margin = self
            .thresholds
            .compute_missing_margin(self.signals.missing_count);
        if margin <= self.alert_margin {
            self.record_normal_step();
            return self.build_detection(margin, None, prediction);
        }
        let flags = EventFlags {
            is_outage: true,
            ..EventFlags::default()
        };
        let kind = self.event.get_or_insert_default().record_anomaly(flags);
        self.build_detection(margin, Some(kind), baseline_value)
    }

    #[inline]
    fn score_and_update(&mut self, value: f64, forecaster: &Forecaster) -> Detection {
        let previous_value = self.signals.last_values[0];
        let (prediction, has_inputs) =
            (forecaster.last_prediction.0, !forecaster.inputs.is_empty());
        let assessment = self.compute_assessment::<true>(value, prediction, has_inputs);
        let (kind, expected) = if assessment.margin > self.alert_margin {
            let (kind, expected) =
                self.record_anomaly(&assessment, value, previous_value, prediction);
            (Some(kind), expected)
        } else {
            self.record_normal_step();
            (None, prediction)
        };
        let detection = self.build_detection(assessment.margin, kind, expected);
        if assessment.is_return {
            self.restore_previous_level(value);
        } else {
            self.update_history(&assessment, value, forecaster);
        }
        detection
    }

    /// Starts or continues an event, and returns its kind and the expected value.
    fn record_anomaly(
        &mut self,
        assessment: &Assessment,
        value: f64,
        previous_value: f64,
        prediction: f64,
    ) -> (EventKind, f64) {
        let &Assessment {
            baseline_value,
            ref margins,
            is_drop,
            ..
        } = assessment;
        let mut flags = self.compute_flags(value, baseline_value, margins);
        flags.is_outage |= is_drop;
        flags.is_extreme |= is_drop;
        let is_error_anomalous = is_drop || margins[Signal::Error] > self.alert_margin;
        // An event soon biases the forecaster, and on a stable cycle the baseline is as accurate.
        let expected = match self.event {
            None if is_error_anomalous && self.is_wandering() => prediction,
            _ => baseline_value,
        };
        // A much larger residual, or another outage, is a new event.
        let min_magnitude = self.thresholds.levels.alert[Signal::Residual];
        self.event.take_if(|event| {
            let magnitude = clamp_min(event.initial_magnitude, min_magnitude);
            !event.is_starting()
                && (is_error_anomalous || event.initial_jump != 0.0)
                && flags.residual.abs() > TUNING.escalation_factor * magnitude
                || is_drop && event.gap_steps >= MAX_EVENT_GAP_STEPS
        });
        let event = self.event.get_or_insert_with(|| Event {
            previous_value,
            initial_jump: if is_error_anomalous {
                value - previous_value
            } else {
                0.0
            },
            ..Event::default()
        });
        (event.record_anomaly(flags), expected)
    }

    #[inline]
    fn record_normal_step(&mut self) {
        let (min_steps, max_steps) = EVENT_TIMEOUT_STEPS;
        let timeout_steps =
            (self.signals.observed_count / 60).clamp(min_steps.into(), max_steps.into()) as u32;
        self.event.take_if(|event| {
            event.gap_steps = event.gap_steps.saturating_add(1);
            event.gap_steps >= timeout_steps
        });
    }

    /// Converts `margin` to a score that rounding cannot move to the wrong side of the threshold.
    #[inline]
    fn compute_thresholded_score(&self, margin: f64) -> f64 {
        if margin > self.alert_margin {
            clamp_min(convert_margin_to_score(margin), self.threshold.next_up())
        } else {
            clamp_max(convert_margin_to_score(margin), self.threshold)
        }
    }

    #[inline]
    fn build_detection(&self, margin: f64, kind: Option<EventKind>, expected: f64) -> Detection {
        let alert = kind.is_some()
            && self
                .event
                .as_ref()
                .is_some_and(|event| event.anomalous_count == 1);
        let score = self.compute_thresholded_score(margin);
        Detection {
            score,
            alert,
            kind,
            expected,
        }
    }

    fn compute_flags(&self, value: f64, baseline_value: f64, margins: &PerSignal) -> EventFlags {
        let exceeds_threshold =
            |signal: Signal| margins[signal] + TUNING.hysteresis > self.alert_margin;
        let (thresholds, residual) = (&self.thresholds, value - baseline_value);
        let (centre, lowest) = (
            thresholds.mean_quantiles[Signal::High],
            -thresholds.peak_quantiles[Signal::Low],
        );
        let repeat_count = f64::from(self.signals.repeat_count);
        let is_stuck = exceeds_threshold(Signal::RepeatCount)
            || repeat_count > 2.0 * thresholds.peak_quantiles[Signal::RepeatCount] + 1.0;
        let is_near_zero =
            value.abs() < 0.1 * baseline_value.abs() && value < 0.5 * lowest && lowest > 0.0;
        EventFlags {
            residual,
            is_outage: is_near_zero || value == 0.0 && is_stuck,
            is_stuck,
            is_missing_peak: self.baseline.is_seasonal()
                && residual < 0.0
                && baseline_value - centre > -0.25 * residual
                && -value < thresholds.values[Signal::Low],
            is_extreme: [Signal::High, Signal::Low, Signal::Residual, Signal::Error]
                .into_iter()
                .any(exceeds_threshold),
            is_noisy: exceeds_threshold(Signal::Noise),
            is_smooth: exceeds_threshold(Signal::Smoothness)
                && !Signal::RESIDUALS.into_iter().any(exceeds_threshold),
        }
    }
}
