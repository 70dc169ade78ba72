//! A context tree without fixed bounds: a leaf splits at the mean of its observed contexts.

use fearless_simd::Simd;

use super::tuning::TUNING;
use crate::error::{Result, ensure_valid_state};
use crate::least_squares::{Regressions, WeightedSample};
use crate::numeric::lanes::{Lanes, as_flattened_mut, vectorized};
use crate::numeric::{clamp_max, clamp_min};
use crate::tree::{Arena, MAX_DEPTH, Node, NodeId, Odds, Path};

const ROOT: NodeId = NodeId::FIRST;

/// Hyperparameters of a growing tree.
#[derive(Debug, Clone, Copy)]
pub struct GrowthSettings {
    pub depth: usize,
    /// The weighted sample count that a leaf needs before it may split.
    pub min_samples_split: f64,
    /// The effective window of a node's regression, in samples.
    pub memory: f64,
    pub learning_rate: f64,
    /// A child copies its parent's regression, with the variances multiplied by this factor.
    pub inflation: f64,
}

#[derive(Debug, Clone)]
pub struct Cell {
    /// The index of the split context. In a leaf, `threshold` is that context's running mean.
    pub context: u32,
    pub threshold: f64,
    pub count: f64,
    /// The running variance of the tree's errors in this cell.
    pub variance: f64,
    /// The value of `GrowingTree::clock` when the node was last active.
    pub last_used: u32,
}

#[derive(Debug, Clone)]
pub struct GrowingTree {
    pub arena: Arena<Cell>,
    pub regressions: Regressions,
    /// The number of updates, modulo 2³².
    pub clock: u32,
    pub workspace: Workspace,
}

/// Intermediate results of `predict` that `update` reuses.
#[derive(Debug, Clone, Default)]
pub struct Workspace {
    path: Path,
    regressors: Vec<Lanes>,
    context_count: usize,
    leaf_context: f64,
    prediction: f64,
}

impl GrowingTree {
    /// Creates a tree of one node, with `width` regressors including the intercept.
    pub fn new(width: usize) -> Self {
        let (mut arena, mut regressions) = (Arena::new(), Regressions::new(width));
        arena.reserve(1);
        arena.push(Cell {
            context: 0,
            threshold: 0.0,
            count: 0.0,
            variance: 1.0,
            last_used: 0,
        });
        regressions.reserve(1);
        regressions.push_prior(TUNING.root_variance);
        let workspace = Workspace {
            regressors: Lanes::zeros(width),
            ..Workspace::default()
        };
        Self {
            arena,
            regressions,
            clock: 0,
            workspace,
        }
    }

    pub fn resume(&mut self, width: usize, context_count: usize) -> Result<()> {
        self.arena.validate(ROOT, MAX_DEPTH)?;
        self.regressions.validate(width, self.arena.len())?;
        self.workspace.regressors = Lanes::zeros(width);
        let is_valid = |node: &Node<Cell>| {
            let Cell {
                context,
                threshold,
                variance,
                ..
            } = node.cell;
            let is_leaf_or_full = (node.children[0] == ROOT) == (node.children[1] == ROOT);
            is_leaf_or_full
                && (context as usize) < context_count
                && threshold.is_finite()
                && variance >= 0.0
        };
        ensure_valid_state(self.arena.nodes().iter().all(is_valid), "cell")
    }

    pub fn compute_node_bytes(width: usize) -> usize {
        Arena::<Cell>::NODE_BYTES + Regressions::compute_regression_bytes(width)
    }

    pub fn len(&self) -> usize {
        self.arena.len()
    }

    pub fn memory_usage(&self) -> usize {
        self.len() * Self::compute_node_bytes(self.regressions.width())
    }

    /// Returns the buffer for the next regressors, excluding the intercept.
    #[inline(always)]
    pub fn regressors_mut(&mut self) -> &mut [f64] {
        let regressors =
            &mut as_flattened_mut(&mut self.workspace.regressors)[..self.regressions.width()];
        regressors[0] = 1.0;
        &mut regressors[1..]
    }

    /// Predicts for `contexts`. At high leverage, a node shrinks towards its parent's prediction,
    /// and the root towards `fallback`.
    #[inline]
    pub fn predict(&mut self, contexts: &[f64], fallback: f64) -> f64 {
        let workspace = &mut self.workspace;
        workspace.path.walk_tree(&self.arena, ROOT, |node, _| {
            let is_upper = contexts[node.cell.context as usize] >= node.cell.threshold;
            let [lower, upper] = node.children;
            Some(std::hint::select_unpredictable(is_upper, upper, lower))
                .filter(|&child| child != ROOT)
        });
        workspace.context_count = contexts.len();
        workspace.leaf_context = contexts[self.arena[workspace.path.leaf()].cell.context as usize];
        let (nodes, predictions) = workspace.path.get_nodes_and_predictions();
        let mut shrunk_prediction = fallback;
        self.regressions
            .predict(nodes, &workspace.regressors, move |level, fit| {
                let weight = 1.0 / (1.0 + TUNING.node_shrinkage * fit.leverage);
                shrunk_prediction += weight * (fit.value - shrunk_prediction);
                predictions[level] = shrunk_prediction;
            });
        workspace.prediction = workspace.path.compute_weighted_mean(&self.arena);
        workspace.prediction
    }

    /// Returns the mean error variance of the three deepest cells on the last path.
    #[inline(always)]
    pub fn compute_local_variance(&self) -> f64 {
        let nodes = self.workspace.path.nodes();

        let variance = |levels_up: usize| {
            self.arena[nodes[nodes.len().saturating_sub(levels_up)]]
                .cell
                .variance
        };
        (variance(1) + variance(2) + variance(3)) * (1.0 / 3.0)
    }

    /// Updates the last path. `noise_variance` is the stream's expected variance for this error.
    pub fn update(
        &mut self,
        weighted: WeightedSample,
        noise_variance: f64,
        growth: GrowthSettings,
        capacity: usize,
    ) {
        let previous_variance = self.compute_local_variance();
        let reach_probability =
            vectorized!(simd => self.update_weights(simd, weighted.target, noise_variance, growth));
        let inverse_forgetting = 1.0 + 1.0 / growth.memory;
        self.regressions.update(
            self.workspace.path.nodes(),
            &self.workspace.regressors,
            WeightedSample {
                inverse_forgetting,
                ..weighted
            },
        );

        let cell = &mut self.arena[self.workspace.path.leaf()].cell;
        // Large errors have more weight, so that poorly fitted regions split sooner.
        let error = self.workspace.prediction - weighted.target;
        let weight = 1.0
            + TUNING.split_error_weight
                * clamp_max(
                    error * error / (previous_variance + 1e-100),
                    TUNING.split_max_error,
                );
        cell.count += weight;
        cell.threshold += (self.workspace.leaf_context - cell.threshold) * weight / cell.count;
        if cell.count >= growth.min_samples_split {
            cell.count = 0.0;
            let can_split =
                self.workspace.path.nodes().len() <= growth.depth && self.len() + 2 <= capacity;
            if can_split && reach_probability >= TUNING.min_reach_probability {
                self.split_leaf(growth, capacity);
            }
        }
        self.clock = self.clock.wrapping_add(1);
        // The root threshold differs between streams, so a fleet's trees prune at different steps.
        let prune_offset = (self.arena[ROOT].cell.threshold.abs() * 61_001.0) as u32;
        if self.clock.wrapping_add(prune_offset).is_multiple_of(1024) {
            self.prune_idle_nodes((16 * capacity).clamp(1024, 16_384) as u32);
        }
    }

    /// Updates the odds and cell statistics on the path. Returns the probability of reaching the leaf.
    #[inline(always)]
    fn update_weights<S: Simd>(
        &mut self,
        simd: S,
        target: f64,
        noise_variance: f64,
        growth: GrowthSettings,
    ) -> f64 {
        let squares = self
            .workspace
            .path
            .predictions()
            .iter()
            .map(|prediction| (prediction - target) * (prediction - target));
        let (best, worst) = squares.fold((f64::INFINITY, 0.0), |(best, worst), square| {
            (clamp_max(square, best), clamp_min(square, worst))
        });
        let expected_variance = noise_variance
            + TUNING.loss_cell_weight * (self.compute_local_variance() - noise_variance);
        let variance =
            expected_variance + TUNING.loss_best_weight * best + TUNING.loss_worst_weight * worst;
        let path = &mut self.workspace.path;
        path.compute_scores(simd, target, growth.learning_rate / variance);
        path.update_weights(&mut self.arena, |_, _| ());

        let square =
            (self.workspace.prediction - target) * (self.workspace.prediction - target) + 1e-100;
        let (nodes, mut reach_probability, mut descend_probability) =
            (self.arena.nodes_mut(), 1.0, 1.0);
        for node in path.nodes() {
            let node = &mut nodes[node.index()];
            reach_probability *= descend_probability;
            node.odds
                .apply_forgetting(TUNING.min_probability, TUNING.odds_forgetting);
            descend_probability = node.odds.descend_probability();
            let cell = &mut node.cell;
            cell.variance += TUNING.cell_variance_rate
                * (clamp_max(square, 30.0 * cell.variance + noise_variance) - cell.variance);
            cell.last_used = if reach_probability >= TUNING.min_reach_probability {
                self.clock
            } else {
                cell.last_used
            };
        }
        reach_probability
    }

    #[cold]
    fn split_leaf(&mut self, growth: GrowthSettings, capacity: usize) {
        if self.arena.spare_capacity() < 2 {
            // The default capacity doubling would exceed the budget and waste memory in a fleet.
            let additional = (self.len() / 8 + 4).min(capacity - self.len());
            self.arena.reserve(additional);
            self.regressions.reserve(additional);
        }
        let (leaf, context_count) = (self.workspace.path.leaf(), self.workspace.context_count);
        for side in 0..2 {
            // Levels cycle through the contexts. With 8 or more, siblings use different contexts.
            let context =
                (self.arena[leaf].cell.context as usize + 1 + self.len() * (context_count / 8))
                    % context_count;
            let cell = Cell {
                context: context as u32,
                last_used: self.clock,
                ..self.arena[leaf].cell
            };
            self.regressions.push_child(leaf.index(), growth.inflation);
            self.arena[leaf].children[side] = self.arena.push(cell);
        }
    }

    /// Removes each split with a child that has been inactive for over `max_idle_steps` updates.
    #[cold]
    fn prune_idle_nodes(&mut self, max_idle_steps: u32) {
        let is_stale = |cell: &Cell| self.clock.wrapping_sub(cell.last_used) > max_idle_steps;
        if !self.arena.nodes().iter().any(|node| is_stale(&node.cell)) {
            return;
        }
        let mut keep_mask = vec![true; self.len()];
        for parent in (0..self.len()).map(NodeId::from_index) {
            let children = self.arena[parent].children;
            let should_collapse = !keep_mask[parent.index()]
                || children
                    .iter()
                    .any(|&child| is_stale(&self.arena[child].cell));
            if should_collapse && children[0] != ROOT {
                children
                    .iter()
                    .for_each(|child| keep_mask[child.index()] = false);
                self.arena[parent].odds = Odds::EVEN;
            }
        }
        self.arena.retain(&keep_mask);
        self.regressions.retain(&keep_mask);
    }
}
