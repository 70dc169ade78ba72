//! The predictors at the nodes of a context tree.

use std::collections::TryReserveError;

use crate::error::{Result, check_range};
use crate::least_squares::{Regressions, WeightedSample, write_regressors};
use crate::numeric::cache::prefetch;
use crate::numeric::lanes::{Lanes, as_flattened_mut};
use crate::stream::MAX_ORDER;
use crate::tree::{NodeId, Step};

/// The sequential predictors of a tree's nodes, one for each [`NodeId`].
///
/// Values are scaled so that the bounds map to [-1, 1]. Each call covers a whole path, so that an
/// implementation can vectorize across nodes. See `examples/node_means.rs` for an example.
pub trait NodePredictors {
    /// Returns the number of lags required.
    fn lags(&self) -> usize;

    /// Removes all predictors, and sets the number of covariates to `n_inputs`.
    fn clear(&mut self, n_inputs: usize);

    /// Reserves capacity for `additional` predictors, so that allocation failure does not abort.
    fn reserve(&mut self, _additional: usize) -> std::result::Result<(), TryReserveError> {
        Ok(())
    }

    /// Appends an untrained predictor for the next node.
    fn push(&mut self);

    /// Writes each node's prediction without updating it. `lags` is ordered newest first.
    fn predict(&mut self, path: &[NodeId], lags: &[f64], inputs: &[f64], predictions: &mut [f64]);

    /// Updates the nodes on `path` with the `value` that followed the last `predict` call.
    ///
    /// For a node added since that call, `predict` used an untrained placeholder predictor.
    fn update(&mut self, path: &[NodeId], value: f64);

    /// Calls `predict` and then `update` for each step.
    fn run<'a>(&mut self, steps: impl Iterator<Item = Step<'a>>) {
        for step in steps {
            self.predict(step.path, step.lags, step.inputs, step.predictions);
            self.update(step.path, step.value);
        }
    }

    /// Optionally prefetches the memory that the next step accesses for `path`.
    fn prefetch(&self, _path: impl Iterator<Item = NodeId>) {}

    /// Returns the size in bytes of one predictor.
    fn bytes_each(&self) -> usize;

    /// Validates that there are `node_count` deserialized predictors, and rebuilds any workspace.
    fn resume(&mut self, _node_count: usize, _n_inputs: usize) -> Result<()> {
        Ok(())
    }
}

/// The paper's equation 3: ridge regression whose Gram matrix includes the current regressors.
#[derive(Debug, Clone)]
pub struct Affine {
    pub(crate) order: usize,
    pub(crate) ridge: f64,
    pub(crate) regressions: Regressions,
    pub(crate) regressors: Vec<Lanes>,
}

impl Affine {
    /// Creates regressions on `order` lags and an intercept. `ridge` is the paper's δ.
    pub fn new(order: usize, ridge: f64) -> Result<Self> {
        let affine = Self {
            order,
            ridge,
            regressions: Regressions::new(1),
            regressors: Vec::new(),
        };
        affine.check_settings()?;
        Ok(affine)
    }

    /// Returns the ridge penalty, the paper's δ.
    pub fn ridge(&self) -> f64 {
        self.ridge
    }

    fn check_settings(&self) -> Result<()> {
        check_range("order", self.order, 0..=MAX_ORDER)?;
        check_range("ridge", self.ridge, 1e-15..=1e15)
    }

    pub(super) fn coefficients(&self, node: NodeId) -> Vec<f64> {
        self.regressions.coefficients(node.index(), 0.0)
    }
}

impl NodePredictors for Affine {
    #[inline(always)]
    fn lags(&self) -> usize {
        self.order
    }

    fn clear(&mut self, n_inputs: usize) {
        self.regressions = Regressions::new(1 + self.order + n_inputs);
        self.regressors = Lanes::zeros(self.regressions.width());
    }

    fn reserve(&mut self, additional: usize) -> std::result::Result<(), TryReserveError> {
        self.regressions.try_reserve(additional)
    }

    fn push(&mut self) {
        self.regressions.push_prior(1.0 / self.ridge);
    }

    #[inline(always)]
    fn predict(&mut self, path: &[NodeId], lags: &[f64], inputs: &[f64], predictions: &mut [f64]) {
        write_regressors(as_flattened_mut(&mut self.regressors), lags, inputs);
        self.regressions
            .predict(path, &self.regressors, |level, fit| {
                predictions[level] = fit.compute_ridge_prediction();
            });
    }

    #[inline(always)]
    fn update(&mut self, path: &[NodeId], value: f64) {
        self.regressions
            .update(path, &self.regressors, WeightedSample::unweighted(value));
    }

    #[inline(always)]
    fn run<'a>(&mut self, steps: impl Iterator<Item = Step<'a>>) {
        self.regressions.run(steps.map(
            #[inline(always)]
            |step| {
                (
                    step.path,
                    [step.lags, step.inputs],
                    step.value,
                    step.predictions,
                )
            },
        ));
    }

    #[inline(always)]
    fn prefetch(&self, path: impl Iterator<Item = NodeId>) {
        prefetch(self.regressors.as_slice());
        self.regressions.prefetch(path.map(NodeId::index));
    }

    fn bytes_each(&self) -> usize {
        Regressions::compute_regression_bytes(self.regressions.width())
    }

    fn resume(&mut self, node_count: usize, n_inputs: usize) -> Result<()> {
        self.check_settings()?;
        self.regressors = Lanes::zeros(self.regressions.width());
        self.regressions
            .validate(1 + self.order + n_inputs, node_count)
    }
}
