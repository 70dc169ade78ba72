//! Batch update in passes, bit-identical to updating one step at a time.
//!
//! Paths and regressions depend on the values alone, never on the weights. Each stage therefore
//! runs over many values in a short loop, which allows instruction-level parallelism across values.

use fearless_simd::Simd;

use super::predictors::NodePredictors;
use super::settings::{Bounds, Combine};
use super::tree::{PLACEHOLDER, ROOT, Tree, get_branch, sample_uniform, walk_path};
use crate::stream::{MAX_ORDER, PredictionContext, Reading, Units};
use crate::tree::{MAX_DEPTH, Path, Step};

const ROWS: usize = 16;

impl<P: NodePredictors> Tree<P> {
    /// Implements `Learner::update_batch`. Stops at a missing value, or if the tree cannot grow.
    #[inline(always)]
    pub(super) fn update_in_passes<S: Simd>(
        &mut self,
        simd: S,
        context: &PredictionContext<Bounds>,
        values: &[f64],
        inputs: &[f64],
        predictions: &mut [f64],
    ) -> usize {
        let mut paths: [Path; ROWS] = Default::default();
        // Newest first: the value of `row` is at index `ROWS - 1 - row`, followed by its lags.
        let mut window = [0.0; ROWS + MAX_ORDER];
        let mut descend_probabilities = [[0.0; ROWS]; MAX_DEPTH];
        let (lags, mut units, mut processed) =
            (self.count_history_lags(), context.units.clone(), 0);
        let (order, n_inputs, depth) = (
            self.predictors.lags(),
            context.history.n_inputs(),
            self.settings.depth,
        );
        window[ROWS..][..lags].copy_from_slice(&context.history.values()[..lags]);

        for (values, predictions) in values.chunks(ROWS).zip(predictions.chunks_mut(ROWS)) {
            let (mut rows, mut branch_bits) = (0, [0; ROWS]);
            for &value in values {
                let Reading::Value(value) = units.read(value) else {
                    break;
                };
                branch_bits[rows] = self.compute_branch_bits(&window[ROWS - rows..]);
                rows += 1;
                window[ROWS - rows] = value;
            }
            let rows = self.find_paths(&mut paths[..rows], &branch_bits);
            let paths = &mut paths[..rows];

            self.predictors.run(paths.iter_mut().enumerate().map(
                #[inline(always)]
                |(row, path)| {
                    let (path, predictions) = path.get_nodes_and_predictions();
                    Step {
                        path,
                        lags: &window[ROWS - row..][..order],
                        inputs: &inputs[(processed + row) * n_inputs..][..n_inputs],
                        value: window[ROWS - 1 - row],
                        predictions,
                    }
                },
            ));
            for (row, path) in paths.iter_mut().enumerate() {
                path.clip(1.0);
                let learning_rate = self
                    .settings
                    .compute_learning_rate(self.sample_count.saturating_add(row as u64));
                path.compute_scores(simd, window[ROWS - 1 - row], learning_rate);
            }
            let is_mean = self.settings.combine == Combine::Mean;
            for ((row, path), prediction) in (0..ROWS).zip(paths.iter()).zip(predictions.iter_mut())
            {
                if is_mean {
                    *prediction = path.compute_weighted_mean(&self.arena);
                }
                path.update_weights(&mut self.arena, |level, probability| {
                    descend_probabilities[level][row] = probability
                });
                self.increment_sample_count();
            }
            if !is_mean {
                let (mut uniforms, first_step) =
                    ([0.0; ROWS], context.step.wrapping_add(processed as u64));
                for (row, out) in uniforms.iter_mut().enumerate() {
                    *out = sample_uniform(self.settings.seed, first_step.wrapping_add(row as u64));
                }
                let levels = Path::sample_levels(&descend_probabilities[..depth], &uniforms);
                for ((path, level), prediction) in paths.iter().zip(levels).zip(predictions) {
                    *prediction = path.predictions()[level as usize];
                }
            }

            processed += rows;
            if rows < ROWS {
                break;
            }
            window.copy_within(..lags, ROWS);
        }
        processed
    }

    /// Fills `paths`, adding nodes as needed. Returns how many were completed within the memory limit.
    #[inline(always)]
    fn find_paths(&mut self, paths: &mut [Path], branch_bits: &[u32; ROWS]) -> usize {
        let depth = self.settings.depth;
        Path::walk_batch(paths, &self.arena, ROOT, depth, |row, level| {
            get_branch(branch_bits[row % ROWS], level)
        });
        for (row, path) in paths.iter_mut().enumerate() {
            if path.leaf() == PLACEHOLDER {
                // An earlier row may already have added some of this path's nodes.
                walk_path(path, &self.arena, depth, branch_bits[row]);
                if self.grow_path(path, branch_bits[row]) <= depth {
                    return row;
                }
            }
        }
        paths.len()
    }
}
