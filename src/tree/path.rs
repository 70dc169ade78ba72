//! Context-tree weighting: exponential weights over all partitions, in time linear in the depth.

use fearless_simd::{f64x8, prelude::*};

use super::arena::{Arena, MAX_DEPTH, Node, NodeId};
use crate::numeric::lanes::{LANE_COUNT, Lanes, PREFIX_MASKS, as_flattened, as_flattened_mut, exp};
use crate::numeric::{clamp_max, clamp_min};

const BLOCKS: usize = (MAX_DEPTH + 1).div_ceil(LANE_COUNT);

/// The maximum loss processed in linear space. Larger losses use log space to avoid underflow.
const MAX_LINEAR_SPACE_LOSS: f64 = 60.0;

/// An offset added to products of probabilities to avoid subnormal numbers, which are slow.
const MIN_REACH_PROBABILITY: f64 = 1e-140;

/// An observed value, which the nodes on its path predict and are then updated with.
#[derive(Debug)]
pub struct Step<'a> {
    /// The nodes, from the root down.
    pub path: &'a [NodeId],
    /// The preceding values, newest first.
    pub lags: &'a [f64],
    /// The covariates.
    pub inputs: &'a [f64],
    /// The observed value.
    pub value: f64,
    /// The output buffer, with one prediction per node.
    pub predictions: &'a mut [f64],
}

impl Step<'_> {
    /// The maximum number of lags plus inputs for batch updates. Above it, batching is no faster.
    pub const MAX_LAGS: usize = 7;
}

/// The nodes whose cells contain a context, from the root down, and their predictions.
#[derive(Debug, Clone)]
pub struct Path {
    len: usize,
    nodes: [NodeId; BLOCKS * LANE_COUNT],
    predictions: [Lanes; BLOCKS],
    /// Output of `compute_scores` per node: exp(−loss) if `is_linear_space`, otherwise −loss.
    scores: [Lanes; BLOCKS],
    is_linear_space: bool,
}

impl Default for Path {
    fn default() -> Self {
        Self {
            len: 0,
            nodes: [NodeId::FIRST; BLOCKS * LANE_COUNT],
            predictions: Default::default(),
            scores: Default::default(),
            is_linear_space: true,
        }
    }
}

impl Path {
    /// Descends from `root` until `next_child(node, level)` returns `None`.
    #[inline(always)]
    pub fn walk_tree<T>(
        &mut self,
        arena: &Arena<T>,
        root: NodeId,
        mut next_child: impl FnMut(&Node<T>, usize) -> Option<NodeId>,
    ) {
        let (nodes, mut id) = (arena.nodes(), root);
        for level in 0..=MAX_DEPTH {
            self.nodes[level] = id;
            let Some(child) = next_child(&nodes[id.index()], level) else {
                self.len = level + 1;
                return;
            };
            id = child;
        }
    }

    /// Descends `depth` levels for all `paths`, level by level, so that their memory loads overlap.
    /// `select_child(path_index, level)` returns 0 or 1.
    #[inline(always)]
    pub fn walk_batch<T>(
        paths: &mut [Self],
        arena: &Arena<T>,
        root: NodeId,
        depth: usize,
        select_child: impl Fn(usize, usize) -> usize,
    ) {
        let (nodes, depth) = (arena.nodes(), depth.min(MAX_DEPTH));
        for path in paths.iter_mut() {
            (path.nodes[0], path.len) = (root, depth + 1);
        }
        for level in 0..depth {
            for (path_index, path) in paths.iter_mut().enumerate() {
                path.nodes[level + 1] =
                    nodes[path.nodes[level].index()].children[select_child(path_index, level)];
            }
        }
    }

    #[inline(always)]
    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes[..self.len]
    }

    #[inline(always)]
    pub fn leaf(&self) -> NodeId {
        self.nodes[self.len - 1]
    }

    pub fn nodes_mut(&mut self) -> &mut [NodeId] {
        &mut self.nodes[..self.len]
    }

    #[inline(always)]
    pub fn predictions(&self) -> &[f64] {
        &as_flattened(&self.predictions)[..self.len]
    }

    /// Returns the nodes and the output buffer for their predictions.
    #[inline(always)]
    pub fn get_nodes_and_predictions(&mut self) -> (&[NodeId], &mut [f64]) {
        (
            &self.nodes[..self.len],
            &mut as_flattened_mut(&mut self.predictions)[..self.len],
        )
    }

    /// Clips the predictions to ±`limit`.
    #[inline(always)]
    pub fn clip(&mut self, limit: f64) {
        for_each_block(
            self.len,
            #[inline(always)]
            |block| {
                let predictions = &mut self.predictions[block].0;
                *predictions =
                    predictions.map(|prediction| clamp_max(clamp_min(prediction, -limit), limit));
            },
        );
    }

    /// Calls `on_weight` with each level and the paper's η: the normalized weight of its node.
    #[inline(always)]
    pub fn for_each_weight<T>(&self, arena: &Arena<T>, mut on_weight: impl FnMut(usize, f64)) {
        let (nodes, mut reach_probability) = (arena.nodes(), 1.0);
        for (level, node) in self.nodes[..self.len - 1].iter().enumerate() {
            let odds = &nodes[node.index()].odds;
            on_weight(level, reach_probability * odds.stop);
            reach_probability = reach_probability * odds.descend + MIN_REACH_PROBABILITY;
        }
        on_weight(self.len - 1, reach_probability);
    }

    #[inline(always)]
    pub fn compute_weighted_mean<T>(&self, arena: &Arena<T>) -> f64 {
        let (predictions, mut weighted_mean) = (self.predictions(), 0.0);
        self.for_each_weight(arena, |level, weight| {
            weighted_mean += weight * predictions[level]
        });
        weighted_mean
    }

    /// Samples a node by weight, using `uniform` in [0, 1), and returns its prediction.
    #[inline(always)]
    pub fn sample_prediction<T>(&self, arena: &Arena<T>, uniform: f64) -> f64 {
        // The cumulative weight down to a node is 1 minus the probability of descending past it.
        let (nodes, mut reach_probability, mut level) = (arena.nodes(), 1.0, 0);
        for node in &self.nodes[..self.len - 1] {
            reach_probability =
                reach_probability * nodes[node.index()].odds.descend + MIN_REACH_PROBABILITY;
            level += usize::from(reach_probability >= 1.0 - uniform);
        }
        self.predictions()[level]
    }

    /// Returns the level that `sample_prediction` would select for each of `N` paths.
    #[inline(always)]
    pub fn sample_levels<const N: usize>(
        descend_probabilities: &[[f64; N]],
        uniforms: &[f64; N],
    ) -> [u64; N] {
        let (mut reach_probability, mut levels) = ([1.0; N], [0; N]);
        for probabilities in descend_probabilities {
            for path in 0..N {
                reach_probability[path] =
                    reach_probability[path] * probabilities[path] + MIN_REACH_PROBABILITY;
                levels[path] += u64::from(reach_probability[path] >= 1.0 - uniforms[path]);
            }
        }
        levels
    }

    /// Computes each node's score from its loss: `rate` times its squared error on `target`.
    #[inline(always)]
    pub fn compute_scores<S: Simd>(&mut self, simd: S, target: f64, rate: f64) {
        self.is_linear_space = true;
        for_each_block(
            self.len,
            #[inline(always)]
            |block| {
                let on_path =
                    PREFIX_MASKS[(self.len - block * LANE_COUNT).min(LANE_COUNT)].load(simd);
                let errors = (self.predictions[block].load(simd) - target) * on_path;
                let negative_losses = errors * errors * -rate;
                self.is_linear_space &= negative_losses
                    .simd_gt(f64x8::splat(simd, -MAX_LINEAR_SPACE_LOSS))
                    .all_true();
                self.scores[block].store(negative_losses);
            },
        );
        if self.is_linear_space {
            for_each_block(
                self.len,
                #[inline(always)]
                |block| {
                    self.scores[block].store(exp(self.scores[block].load(simd)));
                },
            );
        }
    }

    /// Multiplies each partition's weight by exp(−loss), with the losses from `compute_scores`.
    /// Calls `on_level` with each level and its descend probability before the update.
    #[inline(always)]
    pub fn update_weights<T>(&self, arena: &mut Arena<T>, mut on_level: impl FnMut(usize, f64)) {
        let last = self.len.wrapping_sub(1).min(MAX_DEPTH);
        let (nodes, scores) = (arena.nodes_mut(), as_flattened(&self.scores));
        let (mut subtree_score, is_linear_space) = (scores[last], self.is_linear_space);
        for level in (0..last).rev() {
            let odds = &mut nodes[self.nodes[level].index()].odds;
            on_level(level, odds.descend_probability());
            subtree_score = match is_linear_space {
                true => odds.apply_likelihoods(scores[level], subtree_score),
                false => odds.apply_log_likelihoods(scores[level], subtree_score),
            };
        }
    }
}

/// Calls `visit` for each block of eight levels, with a fast path for a single block.
#[inline(always)]
fn for_each_block(levels: usize, mut visit: impl FnMut(usize)) {
    if levels <= LANE_COUNT {
        visit(0);
    } else {
        for block in 0..levels.div_ceil(LANE_COUNT) {
            visit(block);
        }
    }
}
