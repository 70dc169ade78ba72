//! The `Member` trait and its argument types.

use crate::error::Result;
use crate::least_squares::WeightedSample;
use crate::models::forecaster::noise::Noise;
use crate::models::forecaster::thinning::ThinningDecision;
use crate::numeric::{clamp_max, clamp_min};
use crate::stream::{History, Scaler};

/// Indices of the members whose predictions later members use.
pub const LINEAR: usize = 1;
pub const NETWORK: usize = 3;
pub const CURVE: usize = 4;

/// The information available to a member when it predicts the next change.
pub struct MemberContext<'a> {
    pub history: &'a History,
    /// The number of history rows since the last restart.
    pub rows: usize,
    pub inputs: &'a [f64],
    pub scaler: &'a Scaler,
    pub noise: &'a Noise,
    /// The last value, and the last changes, newest first.
    pub last: f64,
    pub changes: [f64; 6],
    /// The range to which the predicted value is clipped.
    pub limits: (f64, f64),
}

impl MemberContext<'_> {
    /// Clips `change` so that the predicted value is within `limits`.
    #[inline(always)]
    pub fn clip(&self, change: f64) -> f64 {
        clamp_max(clamp_min(self.last + change, self.limits.0), self.limits.1) - self.last
    }
}

/// The observed outcome of a prediction.
pub struct Outcome<'a> {
    /// The history before the new value is appended.
    pub history: &'a History,
    /// The number of history rows that are valid for training.
    pub rows: usize,
    pub noise: &'a Noise,
    /// The observed change and its weight. Each member sets its own forgetting factor.
    pub sample: WeightedSample,
    /// The expected variance of the ensemble's error.
    pub expected_variance: f64,
    /// The squared magnitude of errors that are rare but not outliers; see `Scaler::compute_sparse_variance`.
    pub sparse_variance: f64,
    /// Whether the computationally expensive members are updated with this sample.
    pub thinning: ThinningDecision,
    /// The node limit per tree.
    pub max_nodes: usize,
}

/// A predictor of the change from the last value.
pub trait Member {
    /// Returns the member's key in `Forecaster::weights`.
    fn name(&self) -> &'static str;

    /// Predicts the next change, given the preceding members' predictions. Modifies only the workspace.
    fn predict(&mut self, context: &MemberContext, earlier_predictions: &[f64]) -> f64;

    /// Updates the member. Call after `predict`, whose clipped result was `prediction`.
    fn update(&mut self, outcome: &Outcome, prediction: f64);

    /// Validates deserialized state, and rebuilds the workspace.
    fn resume(&mut self, n_inputs: usize) -> Result<()>;

    /// Returns the heap memory used, in bytes.
    fn memory_usage(&self) -> usize;
}
