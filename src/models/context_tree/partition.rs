//! Extracts the maximum-weight partition.

use super::predictors::Affine;
use super::tree::{PLACEHOLDER, ROOT, Tree};
use crate::stream::{Line, Stream, Units};
use crate::tree::NodeId;

/// An axis-aligned box of contexts, and its affine predictor.
#[derive(Debug, Clone, PartialEq)]
pub struct Cell {
    /// The inclusive lower bound for each context lag.
    pub lower: Vec<f64>,
    /// The exclusive upper bound for each context lag.
    pub upper: Vec<f64>,
    /// The ridge regression fitted to the samples in the cell.
    pub line: Line,
}

impl Stream<Tree<Affine>> {
    /// Returns the most probable partition, lowest cell first.
    pub fn partition(&self) -> Vec<Cell> {
        let tree = &self.learner;
        let mut splits = vec![false; tree.arena.len()];
        tree.find_best_partition(ROOT, 0, &mut splits);
        let context = tree.settings.context;
        let mut cells = Vec::new();
        let mut pending = vec![(ROOT, 0, vec![-1.0; context], vec![1.0; context])];
        while let Some((node, level, lower, upper)) = pending.pop() {
            if splits[node.index()] {
                let lag = level % context;
                let (mut upper_child_lower, mut lower_child_upper) = (lower.clone(), upper.clone());
                upper_child_lower[lag] = (lower[lag] + upper[lag]) / 2.0;
                lower_child_upper[lag] = upper_child_lower[lag];
                let [lower_child, upper_child] = tree.arena[node].children;
                pending.push((upper_child, level + 1, upper_child_lower, upper));
                pending.push((lower_child, level + 1, lower, lower_child_upper));
            } else {
                let to_user_units = |edges: Vec<f64>| {
                    edges
                        .into_iter()
                        .map(|edge| self.units.inverse_transform(edge))
                        .collect()
                };
                let coefficients = tree.predictors.coefficients(node);
                let line = self.to_user_line(&coefficients, tree.predictors.order);
                cells.push(Cell {
                    lower: to_user_units(lower),
                    upper: to_user_units(upper),
                    line,
                });
            }
        }
        cells
    }
}

impl Tree<Affine> {
    /// Returns the log weight of the best partition under `node`, and marks its splits in `splits`.
    fn find_best_partition(&self, node: NodeId, level: usize, splits: &mut [bool]) -> f64 {
        if level == self.settings.depth {
            return 0.0;
        }
        let (stop, descend) = self.arena[node].odds.compute_log_probabilities();
        if node == PLACEHOLDER {
            return stop;
        }
        let children = self.arena[node].children;
        let split = descend
            + children
                .map(|child| self.find_best_partition(child, level + 1, splits))
                .iter()
                .sum::<f64>();
        splits[node.index()] = split > stop;
        split.max(stop)
    }
}
