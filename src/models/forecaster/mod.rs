//! The self-configuring model: an ensemble of growing context trees and simpler members.

mod budget;
pub mod ensemble;
pub mod growing_tree;
pub mod members;
pub mod mixer;
pub mod mixers;
pub mod noise;
pub mod scale_model;

mod settings;
mod thinning;
mod tuning;

use crate::error::Result;
use crate::stream::{Scaler, Stream, Support};
use budget::Budget;
use ensemble::Ensemble;
pub use settings::{ForecasterSettings, MAX_PERIOD};

/// Predicts unscaled values, and estimates the scale, splits, lags and seasonal periods itself.
///
/// A high-order linear model and a small network predict first. Context trees then correct them
/// per cell, and a mixer weights all members by their recent regret. Memory and time per step are
/// bounded.
pub type Forecaster = Stream<Ensemble>;

const _: () = assert!(
    size_of::<Forecaster>() + 4 * size_of::<members::trees::TreeMember>() <= budget::STRUCT_BYTES
);

impl Default for Forecaster {
    fn default() -> Self {
        Self::from_parts(
            Ensemble::new(ForecasterSettings::default(), 0),
            Scaler::default(),
        )
    }
}

impl Forecaster {
    /// Creates an untrained model.
    pub fn new(mut settings: ForecasterSettings) -> Result<Self> {
        settings.validate()?;
        Budget::validate(&settings, 0)?;
        if let Some(seasons) = &mut settings.seasons {
            seasons.sort_by(f64::total_cmp);
            seasons.dedup();
        }
        Ok(Self::from_parts(
            Ensemble::new(settings, 0),
            Scaler::default(),
        ))
    }

    /// Sets bounds to which predictions, intervals and sample paths are clipped. They replace
    /// the lower bound of 0 that counts and zero-inflated data get by default.
    pub fn with_bounds(mut self, low: Option<f64>, high: Option<f64>) -> Result<Self> {
        self.support.bounds = Support::from_bounds(low, high)?.bounds;
        self.support.has_explicit_bounds = true;
        Ok(self)
    }

    /// Returns the lower and upper bounds passed to `with_bounds`, if it was called.
    pub fn bounds(&self) -> Option<(Option<f64>, Option<f64>)> {
        let to_option = |bound: f64| bound.is_finite().then_some(bound);
        let (low, high) = self.support.bounds;
        (self.support.has_explicit_bounds).then(|| (to_option(low), to_option(high)))
    }

    /// Returns the settings passed to `new`.
    pub fn settings(&self) -> &ForecasterSettings {
        &self.learner.settings
    }

    /// The seasonal periods in use, shortest first.
    pub fn periods(&self) -> &[f64] {
        self.learner.periods()
    }

    /// Returns each member's name and its weight in the next prediction.
    pub fn weights(&self) -> Vec<(&'static str, f64)> {
        self.learner.weights()
    }

    /// The number of nodes in all the trees.
    pub fn n_nodes(&self) -> usize {
        self.learner.n_nodes()
    }
}
