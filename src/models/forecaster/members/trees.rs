//! The context-tree members, which differ in their split contexts and regressors.

use super::member::{CURVE, LINEAR, Member, MemberContext, NETWORK, Outcome};
use crate::error::Result;
use crate::models::forecaster::growing_tree::{GrowingTree, GrowthSettings};
use crate::models::forecaster::tuning::TUNING;

/// The curve tree's nodes are small, so its node limit is multiplied by this factor.
pub const CURVE_NODE_MULTIPLIER: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TreeKind {
    /// Splits and regresses on the last value, as in the paper. It adapts fastest to new regions.
    Curve,
    /// Splits on the last two values.
    Lags,
    /// Splits on the network's prediction, the last value and the last change.
    Forecast,
    /// Splits on the covariates.
    Inputs,
}

impl TreeKind {
    pub fn all(n_inputs: usize) -> &'static [Self] {
        &[Self::Curve, Self::Lags, Self::Forecast, Self::Inputs][..3 + usize::from(n_inputs > 0)]
    }

    /// Returns the number of regressors, including the intercept.
    pub fn width(self, n_inputs: usize) -> usize {
        match self {
            Self::Curve => 2,
            Self::Lags | Self::Forecast => 8,
            Self::Inputs => 3 + n_inputs,
        }
    }

    fn context_count(self, n_inputs: usize) -> usize {
        match self {
            Self::Curve => 1,
            Self::Lags => 2,
            Self::Forecast => 3,
            Self::Inputs => n_inputs,
        }
    }

    fn get_growth_settings(self) -> GrowthSettings {
        match self {
            Self::Curve => GrowthSettings {
                depth: TUNING.curve_depth as usize,
                min_samples_split: TUNING.curve_min_samples_split,
                memory: TUNING.curve_memory,
                learning_rate: TUNING.curve_learning_rate,
                inflation: TUNING.curve_inflation,
            },
            _ => GrowthSettings {
                depth: TUNING.tree_depth as usize,
                min_samples_split: TUNING.tree_min_samples_split,
                memory: TUNING.tree_memory,
                learning_rate: TUNING.tree_learning_rate,
                inflation: TUNING.tree_inflation,
            },
        }
    }
}

#[derive(Debug, Clone)]
pub struct TreeMember {
    pub kind: TreeKind,
    pub tree: GrowingTree,
}

impl TreeMember {
    pub fn new(kind: TreeKind, n_inputs: usize) -> Self {
        Self {
            kind,
            tree: GrowingTree::new(kind.width(n_inputs)),
        }
    }
}

impl Member for TreeMember {
    fn name(&self) -> &'static str {
        match self.kind {
            TreeKind::Curve => "curve tree",
            TreeKind::Lags => "lag tree",
            TreeKind::Forecast => "forecast tree",
            TreeKind::Inputs => "input tree",
        }
    }

    fn predict(&mut self, context: &MemberContext, earlier_predictions: &[f64]) -> f64 {
        let (tree, last, changes) = (&mut self.tree, context.last, &context.changes);
        let (linear, network) = (earlier_predictions[LINEAR], earlier_predictions[NETWORK]);
        let error = |lag: usize| {
            Some(context.history.errors()[lag])
                .filter(|error| !error.is_nan())
                .unwrap_or(0.0)
        };
        // Order matters: each ridge penalty applies to the component orthogonal to earlier regressors.
        match self.kind {
            TreeKind::Curve => {
                tree.regressors_mut()[0] = last;
                context.clip(tree.predict(&[last], linear))
            }
            TreeKind::Lags => {
                tree.regressors_mut().copy_from_slice(&[
                    last,
                    changes[0],
                    changes[1],
                    error(0),
                    error(1),
                    linear,
                    network,
                ]);
                tree.predict(&context.history.values()[..2], linear)
            }
            TreeKind::Forecast => {
                tree.regressors_mut().copy_from_slice(&[
                    network,
                    linear,
                    last,
                    changes[0],
                    changes[1],
                    error(0),
                    earlier_predictions[CURVE],
                ]);
                tree.predict(&[last + network, last, changes[0]], linear)
            }
            TreeKind::Inputs => {
                let (forecasts, inputs) = tree.regressors_mut().split_at_mut(2);
                forecasts.copy_from_slice(&[linear, network]);
                inputs.copy_from_slice(context.inputs);
                tree.predict(context.inputs, linear)
            }
        }
    }

    fn update(&mut self, outcome: &Outcome, _: f64) {
        let Some(sample) = outcome.thinning.select_sample(outcome.sample) else {
            return;
        };
        let node_multiplier = if self.kind == TreeKind::Curve {
            CURVE_NODE_MULTIPLIER
        } else {
            1
        };
        self.tree.update(
            sample,
            outcome.expected_variance,
            self.kind.get_growth_settings(),
            node_multiplier * outcome.max_nodes,
        );
    }

    fn resume(&mut self, n_inputs: usize) -> Result<()> {
        let kind = self.kind;
        self.tree
            .resume(kind.width(n_inputs), kind.context_count(n_inputs))
    }

    fn memory_usage(&self) -> usize {
        size_of::<Self>() + self.tree.memory_usage()
    }
}
