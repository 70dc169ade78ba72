//! The trait that each stream model implements.

use fearless_simd::Simd;

use super::history::History;
use super::intervals::IntervalTracker;
use super::units::Units;
use crate::error::Result;

/// The information available for a prediction, in model units.
pub struct PredictionContext<'a, U> {
    pub history: &'a History,
    pub inputs: &'a [f64],
    pub units: &'a U,
    pub intervals: &'a IntervalTracker,
    pub step: u64,
}

/// An observed value and its prediction.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub value: f64,
    pub prediction: f64,
    /// The number of missing values immediately before this sample.
    pub gap: u32,
    /// The factor by which that gap increases the expected error magnitude.
    pub gap_factor: f64,
}

/// The seasonal periods known to a learner, shortest first.
#[derive(Debug, Clone)]
pub enum Periods {
    /// Periods specified by the user. An empty list means no seasonality.
    Specified(Vec<f64>),
    Detected(Vec<f64>),
    /// The learner does not detect periods.
    Unknown,
}

impl Periods {
    pub fn as_slice(&self) -> &[f64] {
        match self {
            Self::Specified(periods) | Self::Detected(periods) => periods,
            Self::Unknown => &[],
        }
    }
}

/// Predicts and updates in model units. [`Stream`](super::Stream) handles scaling and intervals.
pub trait Learner {
    type Units: Units;

    /// If true, predictions are output unmodified at every horizon. If false, they are clipped to
    /// the stream's support, and are one of several candidates in multi-step forecasts.
    const HAS_OWN_MEAN: bool = true;

    /// If true, the learner implements `update_batch`. Extreme values must then be found before
    /// their predictions exist, so each value is compared with its predecessor instead.
    const HAS_BATCH_UPDATE: bool = false;

    /// Returns the number of history rows required before the first step.
    fn lags(&self) -> usize;

    /// Returns the maximum number of history rows to retain.
    fn history_capacity(&self, _n_inputs: usize) -> usize {
        self.lags() + 1536
    }

    /// Returns whether `history_capacity` may have changed since the last call.
    #[inline(always)]
    fn take_capacity_change(&mut self) -> bool {
        false
    }

    /// Returns an error if the memory limit is too small for the number of inputs.
    fn check_memory_budget(&self, _n_inputs: usize) -> Result<()> {
        Ok(())
    }

    /// Reserves the memory that the next step may need.
    #[inline(always)]
    fn reserve(&mut self) -> Result<()> {
        Ok(())
    }

    /// Resets all state except the settings.
    fn restart(&mut self, n_inputs: usize);

    /// Validates deserialized state, and rebuilds the workspace, which is not serialized.
    fn resume(&mut self, n_inputs: usize) -> Result<()>;

    /// Predicts the next value. Modifies only the workspace, which `update` then reads.
    fn predict(&mut self, context: &PredictionContext<Self::Units>) -> f64;

    /// Returns the expected error magnitude. Call after `predict`. Modifies only the workspace.
    #[inline(always)]
    fn error_scale(&mut self, context: &PredictionContext<Self::Units>, _prediction: f64) -> f64 {
        context.intervals.scale()
    }

    /// Updates the model with `sample`. Call after `error_scale`, with the same `context`.
    fn update<S: Simd>(
        &mut self,
        simd: S,
        context: &PredictionContext<Self::Units>,
        sample: Sample,
    );

    /// Returns whether `update_batch` may be called.
    #[inline(always)]
    fn supports_batches(&self, _n_inputs: usize) -> bool {
        false
    }

    /// Fast path that predicts and updates on a prefix of `values` (user's units). `inputs` has one
    /// row per value (model units). Returns the length of the prefix, which may be 0.
    #[inline(always)]
    fn update_batch<S: Simd>(
        &mut self,
        _simd: S,
        _context: &PredictionContext<Self::Units>,
        _values: &[f64],
        _inputs: &[f64],
        _predictions: &mut [f64],
    ) -> usize {
        0
    }

    /// Returns a function from `(history, inputs)` to the next value, which never updates the model.
    fn create_simulator(&mut self, units: &Self::Units) -> impl FnMut(&History, &[f64]) -> f64;

    fn known_periods(&self) -> Periods {
        Periods::Unknown
    }

    /// Prefetches the index data that `prefetch` reads.
    #[inline(always)]
    fn prefetch_index(&self) {}

    /// Prefetches the memory for the next step. A fleet calls it a few models ahead.
    #[inline(always)]
    fn prefetch(&self, _history: &History) {}

    /// Returns the heap memory used, in bytes.
    fn memory_usage(&self) -> usize;
}
