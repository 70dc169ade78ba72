//! Exports the network's inputs, for training and tests.

use fearless_simd::Simd;

use super::baseline::Decomposition;
use super::features::{CANDIDATE_COUNT, FEATURE_COUNT};
use super::problem::Problem;
use super::series::Series;
use crate::error::Result;
use crate::numeric::block::BLOCK_LEN;
use crate::numeric::lanes::vectorized;
use crate::stream::{Learner, Stream, Units};

/// The row length: features, candidates, and the consensus, scale and floor in the user's units.
pub const ROW_LEN: usize = FEATURE_COUNT + CANDIDATE_COUNT + 3;

impl<L: Learner> Stream<L> {
    /// Returns one row per element of `steps`, which are ascending, zero-based and below `horizon`.
    /// Returns no rows if the forecast would not use the network.
    pub fn compute_network_rows(
        &mut self,
        horizon: usize,
        x: &[f64],
        steps: &[usize],
    ) -> Result<Vec<f64>> {
        self.check_horizon(horizon, x)?;
        let (problem, units, effects) = match x.is_empty() {
            true => (
                Problem::new(self, horizon),
                self.units.origin_and_unit(),
                None,
            ),
            false => {
                let Decomposition {
                    mut baseline,
                    effects,
                } = Decomposition::new(self, horizon, x)?;
                (
                    Problem::new(&mut baseline, horizon),
                    baseline.units.origin_and_unit(),
                    effects,
                )
            }
        };
        let get_units = |step: usize| {
            let change = effects
                .as_ref()
                .map_or_default(|effects| effects[step].total);
            (
                change.offset + (1.0 + change.gain) * units.0,
                (1.0 + change.gain) * units.1,
            )
        };
        let steps = &steps[..steps.partition_point(|&step| step < horizon)];
        let build = |series| vectorized!(simd => build_rows(simd, &problem, series, steps, units.1, &get_units));
        Ok(problem.series.as_ref().map(build).unwrap_or_default())
    }
}

/// `get_units` returns the origin and the unit of a step, including its covariate effect.
fn build_rows<S: Simd>(
    simd: S,
    problem: &Problem,
    series: &Series,
    steps: &[usize],
    unit: f64,
    get_units: &impl Fn(usize) -> (f64, f64),
) -> Vec<f64> {
    let mut extractor = problem.create_extractor(simd, series, unit);
    let mut rows = Vec::with_capacity(steps.len() * ROW_LEN);
    let (mut requested_steps, mut block_end) =
        (steps.iter().map(|step| step + problem.gap).peekable(), 0);
    while requested_steps.peek().is_some() {
        let features = extractor.extract_next_block();
        block_end += BLOCK_LEN;
        while let Some(step) = requested_steps.next_if(|&step| step < block_end) {
            let (lane, blocks) = (
                step % BLOCK_LEN,
                features.inputs.iter().chain(&features.candidates),
            );
            rows.extend(blocks.map(|block| f64::from(block[lane])));
            let (origin, unit) = get_units(step - problem.gap);
            rows.extend([
                origin + unit * series.inverse_transform(features.consensus[lane]),
                unit * series.unit * f64::from(features.scale[lane]),
                origin + unit * series.inverse_transform(problem.floor),
            ]);
        }
    }
    rows
}
