//! The persistence and short-memory regression members.

use super::member::{LINEAR, Member, MemberContext, Outcome};
use crate::error::Result;
use crate::least_squares::{ROOT_PATH, Regressions, WeightedSample};
use crate::models::forecaster::tuning::TUNING;
use crate::numeric::lanes::Lanes;

/// Predicts no change.
#[derive(Debug, Clone, Default)]
pub struct Persistence;

impl Member for Persistence {
    fn name(&self) -> &'static str {
        "persistence"
    }

    fn predict(&mut self, _: &MemberContext, _: &[f64]) -> f64 {
        0.0
    }

    fn update(&mut self, _: &Outcome, _: f64) {}

    fn resume(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn memory_usage(&self) -> usize {
        0
    }
}

/// A regression on a few lags with fast forgetting, which adapts first after a regime change.
#[derive(Debug, Clone)]
pub struct ShortMemoryRegression {
    pub regression: Regressions,
    pub regressors: [Lanes; 1],
}

impl ShortMemoryRegression {
    /// The regressor count: the intercept, the last value and six changes.
    const REGRESSORS: usize = 8;

    pub fn new() -> Self {
        let mut regression = Regressions::new(Self::REGRESSORS);
        regression.push_prior(1.0);
        Self {
            regression,
            regressors: Default::default(),
        }
    }
}

impl Member for ShortMemoryRegression {
    fn name(&self) -> &'static str {
        "quick linear"
    }

    fn predict(&mut self, context: &MemberContext, earlier_predictions: &[f64]) -> f64 {
        let regressors = &mut self.regressors[0].0;
        (regressors[0], regressors[1]) = (1.0, context.last);
        regressors[2..].copy_from_slice(&context.changes);
        let mut change = earlier_predictions[LINEAR];
        self.regression
            .predict(&ROOT_PATH, &self.regressors, |_, fit| {
                change +=
                    (fit.value - change) / (1.0 + TUNING.short_regression_shrinkage * fit.leverage);
            });
        change
    }

    fn update(&mut self, outcome: &Outcome, _: f64) {
        let sample = WeightedSample {
            inverse_forgetting: 1.0 + 1.0 / TUNING.short_regression_memory,

            ..outcome.sample
        };
        self.regression.update(&ROOT_PATH, &self.regressors, sample);
    }

    fn resume(&mut self, _: usize) -> Result<()> {
        self.regression.validate(Self::REGRESSORS, 1)
    }

    fn memory_usage(&self) -> usize {
        Regressions::compute_regression_bytes(Self::REGRESSORS)
    }
}
