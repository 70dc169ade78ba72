//! The `Learner` implementation of the context tree.

use fearless_simd::Simd;

use super::predictors::NodePredictors;
use super::settings::Bounds;
use super::tree::{PLACEHOLDER, ROOT, Tree, get_branch};
use crate::error::Result;
use crate::numeric::cache::prefetch;
use crate::stream::{History, Learner, PredictionContext, Sample};
use crate::tree::{Arena, Odds, Step};

impl<P: NodePredictors> Learner for Tree<P> {
    type Units = Bounds;
    const HAS_BATCH_UPDATE: bool = true;

    fn lags(&self) -> usize {
        self.count_history_lags()
    }

    fn restart(&mut self, n_inputs: usize) {
        self.predictors.clear(n_inputs);
        self.arena = Arena::new();
        let _placeholder_and_root = [self.add_node(), self.add_node()];
    }

    #[inline(always)]
    fn reserve(&mut self) -> Result<()> {
        self.reserve_path()
    }

    fn resume(&mut self, n_inputs: usize) -> Result<()> {
        self.settings.validate()?;
        self.arena.validate(ROOT, self.settings.depth)?;
        self.predictors.resume(self.arena.len(), n_inputs)
    }

    #[inline(always)]
    fn predict(&mut self, context: &PredictionContext<Bounds>) -> f64 {
        self.predict_path(context.history, context.inputs);
        self.combine_predictions(&self.path, context.step)
    }

    #[inline(always)]
    fn update<S: Simd>(&mut self, simd: S, _: &PredictionContext<Bounds>, sample: Sample) {
        let mut allocated_count = self.settings.depth + 1;
        if self.path.leaf() == PLACEHOLDER {
            let mut path = self.path.clone();
            allocated_count = self.grow_path(&mut path, self.branch_bits);
            self.path = path;
        }
        self.path.compute_scores(
            simd,
            sample.value,
            self.settings.compute_learning_rate(self.sample_count),
        );
        self.predictors
            .update(&self.path.nodes()[..allocated_count], sample.value);
        self.path.update_weights(&mut self.arena, |_, _| ());
        self.arena[PLACEHOLDER].odds = Odds::EVEN;
        self.increment_sample_count();
    }

    #[inline(always)]
    fn supports_batches(&self, n_inputs: usize) -> bool {
        self.predictors.lags() + n_inputs <= Step::MAX_LAGS
    }

    #[inline(always)]
    fn update_batch<S: Simd>(
        &mut self,
        simd: S,
        context: &PredictionContext<Bounds>,
        values: &[f64],
        inputs: &[f64],
        predictions: &mut [f64],
    ) -> usize {
        self.update_in_passes(simd, context, values, inputs, predictions)
    }

    fn create_simulator(&mut self, _: &Bounds) -> impl FnMut(&History, &[f64]) -> f64 {
        |history, inputs| {
            self.predict_path(history, inputs);
            self.path.compute_weighted_mean(&self.arena)
        }
    }

    #[inline(always)]
    fn prefetch_index(&self) {
        prefetch(self.arena.nodes());
    }

    #[inline(always)]
    fn prefetch(&self, history: &History) {
        let (branch_bits, mut node) = (self.compute_branch_bits(history.values()), ROOT);
        let descendants = (0..self.settings.depth).map(|level| {
            node = self.arena[node].children[get_branch(branch_bits, level)];
            node
        });
        self.predictors
            .prefetch([ROOT].into_iter().chain(descendants));
    }

    fn memory_usage(&self) -> usize {
        self.arena.len() * self.compute_node_bytes()
    }
}
