//! Anomaly detection on many channels at once. See docs/methods/multivariate-detector.md.

pub mod bursts;
pub mod channel;
pub mod distance;
pub mod history;
mod matrix;
pub mod monitor;
pub mod peaks;
pub mod thresholds;
mod tuning;

use super::detector::DEFAULT_THRESHOLD;
use crate::error::{Error, Result, check_memory, check_values};
use monitor::Monitor;
use tuning::*;

/// The maximum number of channels.
pub const MAX_CHANNELS: usize = 500;

/// The result for one row.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct MultivariateDetection {
    /// From 0 to 1. It exceeds the threshold at the anomalous steps of an incident.
    pub score: f64,
    /// True at the first step of an incident, and when one suddenly becomes much more severe.
    pub alert: bool,
    /// Whether `score` exceeds the threshold.
    pub is_anomalous: bool,
}

/// An open incident.
#[derive(Debug, Clone, Default)]
pub struct Incident {
    pub peak_severity: f64,
    pub steps_since_alert: u32,
    /// The number of steps since the last anomalous one.
    pub gap_steps: u32,
}

/// Raises one alert for each incident on up to [`MAX_CHANNELS`] channels, and attributes it to them.
///
/// ```
/// let mut detector = ctrs::MultivariateDetector::default();
/// let mut contributions = [0.0; 2];
/// for step in 0..1000 {
///     let load = f64::from(step * step % 101);
///     detector.update(&[load, 2.0 * load], &mut contributions)?;
/// }
/// assert!(detector.update(&[10.0, 180.0], &mut contributions)?.alert);
/// # Ok::<(), ctrs::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct MultivariateDetector {
    pub(crate) threshold: f64,
    /// Created by the first row, which fixes the channel count.
    pub(crate) monitor: Option<Monitor>,
    pub(crate) incident: Option<Incident>,
}

impl Default for MultivariateDetector {
    fn default() -> Self {
        Self {
            threshold: DEFAULT_THRESHOLD,
            monitor: None,
            incident: None,
        }
    }
}

impl MultivariateDetector {
    /// The score above which an incident starts.
    pub fn threshold(&self) -> f64 {
        self.threshold
    }

    /// Sets the threshold, in (0, 1), and keeps the fitted state.
    pub fn set_threshold(&mut self, threshold: f64) -> Result<()> {
        if !(threshold > 0.0 && threshold < 1.0) {
            return Err(Error::argument(
                "threshold",
                format_args!("must be between 0 and 1, got {threshold:?}"),
            ));
        }
        self.threshold = threshold;
        Ok(())
    }

    /// The number of channels, or `None` before the first row.
    pub fn channel_count(&self) -> Option<usize> {
        self.monitor.as_ref().map(|monitor| monitor.channels.len())
    }

    /// The number of rows processed.
    pub fn steps(&self) -> u64 {
        self.monitor
            .as_ref()
            .map_or(0, |monitor| monitor.history.row_count)
    }

    /// The memory usage of the fitted state, in bytes.
    pub fn memory_usage(&self) -> usize {
        self.monitor
            .as_ref()
            .map_or(size_of::<Self>(), Monitor::memory_usage)
    }

    /// Clones the detector, or returns an error if memory is insufficient.
    pub fn try_clone(&self) -> Result<Self> {
        check_memory(self.memory_usage(), "a copy of the model")?;
        Ok(self.clone())
    }

    /// Returns the score that `update` would return, without affecting later results.
    pub fn score(&mut self, row: &[f64]) -> Result<f64> {
        self.check_row(row)?;
        let assess = |monitor: &mut Monitor| convert_to_score(monitor.assess_row(row).severity);
        Ok(self.monitor.as_mut().map_or(0.0, assess))
    }

    /// Scores `row`, in which NaN is a missing value, then updates the model with it. Sets
    /// `contributions` to each channel's fraction of the score.
    pub fn update(
        &mut self,
        row: &[f64],
        contributions: &mut [f64],
    ) -> Result<MultivariateDetection> {
        self.check_row(row)?;
        if contributions.len() != row.len() {
            return Err(Error::argument(
                "contributions",
                "must have the same length as row",
            ));
        }
        let monitor = self.monitor.get_or_insert_with(|| Monitor::new(row.len()));
        let assessment = monitor.assess_row(row);
        monitor.write_contributions(&assessment, contributions);
        monitor.update(row, &assessment);
        let score = convert_to_score(assessment.severity);
        let is_anomalous = score > self.threshold;
        // A row without observations neither extends nor ends an incident.
        let alert = assessment.observed_count > 0
            && self.update_incident(assessment.severity, is_anomalous);
        Ok(MultivariateDetection {
            score,
            alert,
            is_anomalous,
        })
    }

    /// Returns whether this step raises an alert.
    fn update_incident(&mut self, severity: f64, is_anomalous: bool) -> bool {
        let Some(incident) = &mut self.incident else {
            self.incident = is_anomalous.then(|| Incident {
                peak_severity: severity,
                ..Incident::default()
            });
            return is_anomalous;
        };
        let is_escalation = is_anomalous
            && incident.steps_since_alert >= MIN_ESCALATION_STEPS
            && severity > ESCALATION_RATIO * incident.peak_severity;
        incident.peak_severity = incident.peak_severity.max(severity);
        incident.steps_since_alert = if is_escalation {
            0
        } else {
            incident.steps_since_alert.saturating_add(1)
        };
        incident.gap_steps = if is_anomalous {
            0
        } else {
            incident.gap_steps.saturating_add(1)
        };
        if incident.gap_steps >= MAX_EVENT_GAP_STEPS {
            self.incident = None;
        }
        is_escalation
    }

    fn check_row(&self, row: &[f64]) -> Result<()> {
        self.check_channel_count("row", row.len())?;
        check_values(row, |index| format!("row[{index}]"))
    }

    /// Validates the channel count of the argument `name`.
    pub(crate) fn check_channel_count(&self, name: &str, count: usize) -> Result<()> {
        let reason = match self.channel_count() {
            Some(expected) if count != expected => {
                format!("has {count} channels, but the model was fitted with {expected}")
            }
            None if !(1..=MAX_CHANNELS).contains(&count) => {
                format!("must have from 1 to {MAX_CHANNELS} channels, got {count}")
            }
            _ => return Ok(()),
        };
        Err(Error::argument(name, reason))
    }
}

/// Maps a severity of 1 to 0.5. It saturates slowly, so that severe rows remain ordered.
fn convert_to_score(severity: f64) -> f64 {
    let power = (severity * severity) * (severity * severity);
    1.0 - 1.0 / (1.0 + power)
}
