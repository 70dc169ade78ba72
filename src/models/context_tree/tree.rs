//! The paper's tree: cell lookup, path traversal and growth.

use super::predictors::NodePredictors;
use super::settings::{Combine, LearningRate, TreeSettings};
use crate::error::{Error, Result};
use crate::numeric::{clamp_max, clamp_min};
use crate::stream::History;
use crate::tree::{Arena, MAX_DEPTH, NodeId, Odds, Path};

/// Represents every unvisited node. It is never updated, and both its children are itself.
pub const PLACEHOLDER: NodeId = NodeId::FIRST;
pub const ROOT: NodeId = NodeId::from_index(1);

/// The learner inside [`ContextTree`](crate::ContextTree).
#[derive(Debug, Clone)]
pub struct Tree<P> {
    pub(crate) settings: TreeSettings,
    pub(crate) arena: Arena<()>,
    pub(crate) predictors: P,
    pub(crate) sample_count: u64,
    pub(crate) path: Path,
    /// One bit per level that selects the child on the current path; see `get_branch`.
    pub(crate) branch_bits: u32,
}

impl<P: NodePredictors> Tree<P> {
    pub(super) fn count_history_lags(&self) -> usize {
        self.predictors.lags().max(self.settings.context)
    }

    pub(super) fn compute_node_bytes(&self) -> usize {
        Arena::<()>::NODE_BYTES + self.predictors.bytes_each()
    }

    /// Returns how many more nodes fit within the memory limit.
    fn compute_remaining_node_budget(&self) -> usize {
        (self.settings.memory / self.compute_node_bytes()).saturating_sub(self.arena.len())
    }

    /// Ensures that a full path can be added without allocating.
    #[inline(always)]
    pub(super) fn reserve_path(&mut self) -> Result<()> {
        if self.arena.spare_capacity() < self.settings.depth {
            self.grow_capacity()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn grow_capacity(&mut self) -> Result<()> {
        let additional =
            (self.arena.len() / 2).min(self.compute_remaining_node_budget()) + self.settings.depth;
        let reserved = self
            .predictors
            .reserve(additional.min(self.compute_remaining_node_budget()))
            .and_then(|()| self.arena.try_reserve(additional));
        reserved.map_err(|_| {
            Error::OutOfMemory(format!(
                "the tree cannot grow beyond {} bytes: set a smaller `memory`. \
                 It keeps the {} values that it was updated with",
                self.arena.len() * self.compute_node_bytes(),
                self.sample_count
            ))
        })
    }

    pub(super) fn add_node(&mut self) -> NodeId {
        self.predictors.push();
        self.arena.push(())
    }

    /// Quantizes each context lag within the bounds, and interleaves the resulting bits.
    #[inline(always)]
    pub(super) fn compute_branch_bits(&self, values: &[f64]) -> u32 {
        let quantize = |value: f64| {
            const HALF: f64 = (1u64 << (MAX_DEPTH - 1)) as f64;
            // Scaling by a power of two is exact, so a value on an edge maps to the upper cell.
            let cell = clamp_max(clamp_min(value * HALF, -HALF), HALF - 1.0).floor() + HALF;
            // Adding 2⁵² puts the integer in the low mantissa bits.
            (cell + (1u64 << 52) as f64).to_bits() as u32
        };
        let TreeSettings { depth, context, .. } = self.settings;
        if context == 1 {
            return quantize(values[0]);
        }
        let mut branch_bits = 0;
        for (lag, &value) in values[..context.min(depth)].iter().enumerate() {
            let cell_index = quantize(value);
            for (digit, level) in (lag..depth).step_by(context).enumerate() {
                branch_bits |= (get_branch(cell_index, digit) as u32) << (MAX_DEPTH - 1 - level);
            }
        }
        branch_bits
    }

    /// Computes the path for `history`, and the prediction of each node on it.
    #[inline(always)]
    pub(super) fn predict_path(&mut self, history: &History, inputs: &[f64]) {
        self.branch_bits = self.compute_branch_bits(history.values());
        walk_path(
            &mut self.path,
            &self.arena,
            self.settings.depth,
            self.branch_bits,
        );
        let (nodes, predictions) = self.path.get_nodes_and_predictions();
        let lags = &history.values()[..self.predictors.lags()];
        self.predictors.predict(nodes, lags, inputs, predictions);
        self.path.clip(1.0);
    }

    #[inline(always)]
    pub(super) fn combine_predictions(&self, path: &Path, step: u64) -> f64 {
        match self.settings.combine {
            Combine::Sample => {
                path.sample_prediction(&self.arena, sample_uniform(self.settings.seed, step))
            }
            Combine::Mean => path.compute_weighted_mean(&self.arena),
        }
    }

    /// Replaces the placeholders on `path` with new nodes, up to the memory limit. Returns the
    /// number of allocated nodes on the path.
    #[cold]
    pub(super) fn grow_path(&mut self, path: &mut Path, branch_bits: u32) -> usize {
        for level in 1..=self.settings.depth {
            if path.nodes()[level] == PLACEHOLDER {
                if self.compute_remaining_node_budget() == 0 || self.reserve_path().is_err() {
                    return level;
                }
                let (parent, node) = (path.nodes()[level - 1], self.add_node());
                self.arena[parent].children[get_branch(branch_bits, level - 1)] = node;
                path.nodes_mut()[level] = node;
            }
        }
        self.settings.depth + 1
    }

    /// Increments `sample_count`, and resets the weights at the start of a doubling segment.
    #[inline(always)]
    pub(super) fn increment_sample_count(&mut self) {
        self.sample_count = self.sample_count.saturating_add(1);
        let is_doubling = matches!(self.settings.learning_rate, LearningRate::Doubling);
        if is_doubling && self.sample_count.wrapping_add(1).is_power_of_two() {
            self.arena
                .nodes_mut()
                .iter_mut()
                .for_each(|node| node.odds = Odds::EVEN);
        }
    }
}

#[inline(always)]
pub(super) fn walk_path(path: &mut Path, arena: &Arena<()>, depth: usize, branch_bits: u32) {
    path.walk_tree(arena, ROOT, |node, level| {
        (level < depth).then(|| node.children[get_branch(branch_bits, level)])
    });
}

/// Returns the child index at `level`: 0 for the lower cell, 1 for the upper.
#[inline(always)]
pub(super) fn get_branch(branch_bits: u32, level: usize) -> usize {
    (branch_bits >> (MAX_DEPTH - 1 - level)) as usize & 1
}

/// Returns output number `step` of SplitMix64, scaled to [0, 1). Stateless, so it is repeatable.
#[inline(always)]
pub(super) fn sample_uniform(seed: u64, step: u64) -> f64 {
    const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
    let state = seed.wrapping_add(step.wrapping_add(1).wrapping_mul(INCREMENT));
    // SplitMix64's mixing function, inlined because the library call is not vectorized.
    let mut bits = state;
    for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)] {
        bits = (bits ^ (bits >> shift)).wrapping_mul(factor);
    }
    ((bits ^ (bits >> 31)) >> 11) as i64 as f64 / (1u64 << 53) as f64
}
