//! Anomaly detection on a stream, without configuration. See docs/methods/detector.md.

mod adaptation;
mod assessment;
pub mod baseline;
pub mod blocks;
mod calibration;
pub mod event;
pub mod growth;
pub mod monitor;
pub mod signals;
mod suppression;
pub mod thresholds;
mod tuning;
pub mod windows;

use super::forecaster::Forecaster;
use crate::error::{Result, check_values};
use crate::stream::{Detection, OutputSink};
use monitor::Monitor;

/// The default score above which an event starts.
pub const DEFAULT_THRESHOLD: f64 = 0.5;

/// Raises one alert for each spike, level shift, outage, stuck sensor, change of noise or missing
/// peak. It takes values and inputs as a [`Stream`](crate::Stream) does.
///
/// ```
/// let mut load: Vec<f64> = (0..2000).map(|hour| f64::from(500 + hour % 24 * 9 + hour * hour % 7)).collect();
/// load[1500..1540].fill(0.0);
/// let detections = ctrs::Detector::default().run(&load, &[])?;
/// assert_eq!(detections.iter().position(|detection| detection.alert), Some(1500));
/// assert_eq!(detections[1530].kind, Some(ctrs::EventKind::Outage));
/// # Ok::<(), ctrs::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Detector {
    pub(crate) forecaster: Box<Forecaster>,
    pub(crate) monitor: Box<Monitor>,
}

impl Default for Detector {
    fn default() -> Self {
        Self::new(Forecaster::default(), DEFAULT_THRESHOLD).expect("the default is in range")
    }
}

impl Detector {
    /// Creates a detector that wraps `forecaster`. `threshold` is in (0, 1); a higher value gives
    /// fewer alerts.
    pub fn new(forecaster: Forecaster, threshold: f64) -> Result<Self> {
        let mut detector = Self {
            forecaster: forecaster.into(),
            monitor: Box::default(),
        };
        detector.set_threshold(threshold)?;
        Ok(detector)
    }

    /// The score above which an event starts.
    pub fn threshold(&self) -> f64 {
        self.monitor.threshold
    }

    /// Sets the threshold, and keeps the fitted state.
    pub fn set_threshold(&mut self, threshold: f64) -> Result<()> {
        self.monitor.set_threshold(threshold)
    }

    /// The underlying forecaster, which is updated with every value.
    pub fn forecaster(&self) -> &Forecaster {
        &self.forecaster
    }

    /// The memory usage of the fitted state, in bytes.
    pub fn memory_usage(&self) -> usize {
        self.forecaster.memory_usage() + self.monitor.memory_usage()
    }

    /// Returns the score that `update` would return, without affecting later results.
    pub fn score(&mut self, y: f64, x: &[f64]) -> Result<f64> {
        check_values(&[y], |_| "y".into())?;
        self.forecaster.check_inputs(x)?;
        let prediction = self.forecaster.predict_scaled(x);
        let (prediction, _) = self.forecaster.to_user_units(prediction, 0.0);
        let prediction = (self.forecaster.estimate_new_level())
            .map_or(prediction, |level| level.compute_mixture_mean(prediction));
        let y = self.forecaster.mask_value(y);
        Ok(self.monitor.compute_score(y, prediction, !x.is_empty()))
    }

    /// Scores `y`, then updates the model with it.
    pub fn update(&mut self, y: f64, x: &[f64]) -> Result<Detection> {
        check_values(&[y], |_| "y".into())?;
        self.forecaster.check_inputs(x)?;
        self.process_value(y, x, &mut OutputSink::Discard)
    }

    /// Calls `update` for each value of `y`.
    pub fn run(&mut self, y: &[f64], x: &[f64]) -> Result<Vec<Detection>> {
        let mut detections = Vec::with_capacity(y.len());
        let input_count = self.forecaster.check_run(y, x)?;
        self.advance(
            y,
            x,
            input_count,
            &mut OutputSink::Detections(&mut detections),
        )?;
        Ok(detections)
    }

    /// Like the forecaster's `advance`. The arguments must have been validated by its `check_run`.
    pub(crate) fn advance(
        &mut self,
        y: &[f64],
        x: &[f64],
        input_count: usize,
        sink: &mut OutputSink,
    ) -> Result<()> {
        for (row, &value) in y.iter().enumerate() {
            let detection =
                self.process_value(value, &x[row * input_count..][..input_count], sink)?;
            if let OutputSink::Detections(detections) = sink {
                detections.push(detection);
            }
        }
        Ok(())
    }

    #[inline]
    fn process_value(&mut self, y: f64, x: &[f64], sink: &mut OutputSink) -> Result<Detection> {
        self.forecaster.advance(&[y], x, x.len(), sink)?;
        let y = self.forecaster.mask_value(y);
        Ok(self.monitor.process_value(y, &self.forecaster))
    }
}
