//! The network's inputs, in blocks of sixteen steps, normalized by the consensus and
//! its error scale.
//!
//! training/horizon/network.py has the same layout.

use fearless_simd::prelude::*;

use super::backtests::{ALL, Backtests, IN_PHASE, RECENT};
use super::candidates::analogues::SEARCH_COUNT;
use super::candidates::profiles::MAX_MEDIAN_CYCLES;
use super::candidates::{BACKTESTED_COUNT, Candidates};
use super::seasons::{compute_lags, wrap_to_first_cycle};
use super::series::Series;
use super::series_features::{
    DIMENSIONLESS_COUNT, MAGNITUDE_COUNT, OneStepOutputs, REFERENCE_LEVEL_COUNT, SeriesFeatures,
};
use crate::numeric::block::{
    Arithmetic, BLOCK_LEN, Block, create_index_ramp, sort_lanes, with_simd, zero,
};

/// The backtested candidates, low and high analogues, historical quantiles, same-phase quantiles of
/// each season, the one-step model's path and the consensus.
pub const CANDIDATE_COUNT: usize =
    BACKTESTED_COUNT + 2 * SEARCH_COUNT + REFERENCE_LEVEL_COUNT + 2 * 4 + 2;
/// The number of dispersion estimates from which the network derives the interval width.
pub const DISPERSION_COUNT: usize = 14;
/// The scores of each backtested candidate: its error under three weightings, and its improvement.
pub const SCORE_COUNT: usize = 4;
const OTHER_FEATURE_COUNT: usize = 26;

/// The offset of each feature group. The candidates' distances from the consensus are at offset 0.
pub const SCORE_OFFSET: usize = CANDIDATE_COUNT;
pub const DISPERSION_OFFSET: usize = SCORE_OFFSET + SCORE_COUNT * BACKTESTED_COUNT;
pub const FEATURE_COUNT: usize = DISPERSION_OFFSET
    + DISPERSION_COUNT
    + MAGNITUDE_COUNT
    + DIMENSIONLESS_COUNT
    + OTHER_FEATURE_COUNT;
/// A magnitude is encoded as log₂(magnitude / scale) times this factor.
pub const LOG_FEATURE_SCALE: f32 = 0.5;

/// The network's inputs for sixteen steps.
pub struct Features<S: Simd> {
    pub inputs: Vec<Block<S>>,
    /// Each candidate's distance from the consensus, in units of `scale`.
    pub candidates: Vec<Block<S>>,
    pub consensus: Block<S>,
    /// The error magnitude of the consensus, estimated from the backtests only.
    pub scale: Block<S>,
}

/// Computes the features of successive blocks of sixteen steps.
pub struct FeatureExtractor<'a, S: Simd> {
    simd: S,
    series: &'a Series,
    one_step: &'a OneStepOutputs,
    series_features: SeriesFeatures,
    candidates: Candidates<S>,
    backtests: Backtests<S>,
    first_step: usize,
    features: Features<S>,
}

impl<'a, S: Simd> FeatureExtractor<'a, S> {
    pub fn new(
        simd: S,
        series: &'a Series,
        one_step: &'a OneStepOutputs,
        series_features: SeriesFeatures,
    ) -> Self {
        Self {
            simd,
            series,
            one_step,
            series_features,
            candidates: Candidates::new(simd, series),
            backtests: Backtests::new(simd, series),
            first_step: 0,
            features: Features {
                inputs: Vec::with_capacity(FEATURE_COUNT),
                candidates: vec![zero(simd); CANDIDATE_COUNT],
                consensus: zero(simd),
                scale: zero(simd),
            },
        }
    }

    pub fn extract_next_block(&mut self) -> &Features<S> {
        let (series, first_step) = (self.series, self.first_step);
        self.candidates.advance(series, first_step);
        self.backtests.advance(series, &self.candidates, first_step);
        let simd = self.simd;
        with_simd!(simd => {
            let dispersions = self.gather_candidates();
            self.write_inputs(dispersions);
        });
        self.first_step += BLOCK_LEN;
        &self.features
    }

    /// Writes the candidates in normalized units. Returns the dispersion of the same-phase values
    /// of each season, and of the analogues of each search.
    #[inline(always)]
    fn gather_candidates(&mut self) -> [Block<S>; 6] {
        let (series, first_step, consensus) =
            (self.series, self.first_step, self.backtests.consensus);
        let simd = self.simd;
        let mut dispersions = [zero(simd); 6];
        let (backtested, remaining) = self.features.candidates.split_at_mut(BACKTESTED_COUNT);
        for (index, candidate) in backtested.iter_mut().enumerate() {
            *candidate = self.candidates.forecasts(index)[0];
        }
        let (analogues, remaining) = remaining.split_at_mut(2 * SEARCH_COUNT);
        analogues.copy_from_slice(self.candidates.analogue_intervals.as_flattened());
        for (dispersion, [low, high]) in dispersions[2..]
            .iter_mut()
            .zip(self.candidates.analogue_intervals)
        {
            *dispersion = (high - low) * 0.4;
        }
        let (levels, remaining) = remaining.split_at_mut(REFERENCE_LEVEL_COUNT);
        let (phase_quantiles, remaining) = remaining.split_at_mut(2 * 4);
        for (candidate, level) in levels.iter_mut().zip(self.series_features.reference_levels) {
            *candidate = Block::splat(simd, level);
        }
        let (short, long) = (series.seasons.short, series.seasons.long);
        for (season, (period, unit, count)) in [(short, 1.0, MAX_MEDIAN_CYCLES), (long, short, 7)]
            .into_iter()
            .enumerate()
        {
            let quantiles = compute_phase_quantiles(simd, series, period, unit, count, first_step);
            phase_quantiles[4 * season..][..4].copy_from_slice(&quantiles);
            dispersions[season] = (quantiles[2] - quantiles[1]) * 0.5;
        }
        let path = self.one_step.path.get(first_step..).unwrap_or_default();
        let [path_candidate, consensus_candidate] = remaining else {
            unreachable!("CANDIDATE_COUNT must match the candidate groups");
        };
        (*path_candidate, *consensus_candidate) = (consensus, consensus);
        for (lane, &value) in path.iter().take(BLOCK_LEN).enumerate() {
            path_candidate[lane] = value;
        }
        dispersions
    }

    #[inline(always)]
    fn write_inputs(&mut self, dispersions: [Block<S>; 6]) {
        let (backtests, series_features, series) =
            (&self.backtests, &self.series_features, self.series);
        let (simd, steps_ahead) = (self.simd, create_index_ramp(self.simd, self.first_step + 1));
        // Beyond the backtested horizon, errors grow as in a random walk; the network
        // corrects this.
        let horizon_ratio = steps_ahead / backtests.tested_horizon;
        let (growth, errors) = (horizon_ratio.sqrt(), backtests.consensus_errors);
        let floor = 0.004 * series.mean_abs_difference + 2e-6;
        let backtest_error = errors[RECENT] * 0.3 + errors[ALL] * 0.7 + floor;
        let (consensus, scale) = (backtests.consensus, backtest_error * growth);
        (self.features.consensus, self.features.scale) = (consensus, scale);

        let mut inputs = InputWriter {
            blocks: &mut self.features.inputs,
            inverse_scale: Block::splat(simd, 1.0) / scale,
        };
        inputs.blocks.clear();
        for candidate in &mut self.features.candidates {
            inputs.push_distance(*candidate - consensus);
            *candidate = ((*candidate - consensus) * inputs.inverse_scale).clamp_magnitude(1e4);
        }
        for (weighting, &consensus_error) in errors.iter().enumerate() {
            let inverse_error = Block::splat(simd, 1.0) / (consensus_error + floor);
            for errors in &backtests.errors {
                inputs.push(
                    ((errors[weighting] + floor) * inverse_error)
                        .approximate_log2()
                        .clamp_magnitude(4.0),
                );
            }
        }
        for &improvement in &backtests.improvements {
            inputs.push(improvement * 2.0);
        }

        let level = consensus.max(0.0) / (series_features.mean + 1e-9);
        for dispersion in dispersions {
            inputs.push_magnitude(dispersion);
        }
        inputs.push_magnitude(steps_ahead.sqrt() * series_features.one_step_error);
        inputs.push_magnitude(errors[RECENT] * growth);
        inputs.push_magnitude(errors[IN_PHASE] * growth);
        inputs.push_magnitude(errors[ALL] * level);
        inputs.push_magnitude(errors[ALL] * level.sqrt());
        inputs.push_magnitude(backtests.disagreement);
        inputs.push_magnitude(steps_ahead.sqrt() * series_features.recent_abs_difference);
        inputs.push_magnitude(Block::splat(simd, series_features.std));

        for magnitude in series_features.magnitudes {
            inputs.push_magnitude(Block::splat(simd, magnitude));
        }
        for feature in series_features.dimensionless {
            inputs.push(Block::splat(simd, feature));
        }
        for distance in self.candidates.analogues.distances {
            inputs.push_magnitude(Block::splat(simd, distance));
        }
        let [mean_square, mean_root, max_positive, max_negative] = backtests.error_statistics;
        for magnitude in [
            mean_square.sqrt(),
            mean_root * mean_root,
            max_positive,
            max_negative,
        ] {
            inputs.push_magnitude(magnitude * growth);
        }
        for bias in backtests.biases {
            inputs.push_distance(bias * growth);
        }
        for error in backtests.last_errors {
            inputs.push_distance(Block::splat(simd, error));
        }
        for lag in 1..=2 {
            let errors = &self.one_step.errors;
            inputs.push_distance(Block::splat(simd, errors[errors.len() - lag]));
        }
        let [short, long] = series.seasons.get_period_lengths();
        for length in [1, short, long, series.len] {
            inputs.push(
                ((steps_ahead / length as f32).approximate_log2() * 0.25).clamp_magnitude(2.5),
            );
        }
        inputs.push(Block::splat(simd, 1.0) / steps_ahead);
        inputs.push((horizon_ratio.approximate_log2() * 0.5).min(2.5));
        inputs.push((backtests.origin_count + 1.0).approximate_log2() * 0.25);
        let path_end = self.one_step.path.len() as f32;
        inputs.push((steps_ahead - path_end).to_positive_indicator());
        inputs.push(
            ((steps_ahead - short as f32).to_positive_indicator()
                + (steps_ahead - long as f32).to_positive_indicator())
                * 0.5,
        );
        debug_assert_eq!(inputs.blocks.len(), FEATURE_COUNT);
    }
}

/// Appends network inputs, each compressed to a magnitude of a few units.
struct InputWriter<'a, S: Simd> {
    blocks: &'a mut Vec<Block<S>>,
    /// The reciprocal of the error scale.
    inverse_scale: Block<S>,
}

impl<S: Simd> InputWriter<'_, S> {
    #[inline(always)]
    fn push(&mut self, input: Block<S>) {
        self.blocks.push(input);
    }

    #[inline(always)]
    fn push_magnitude(&mut self, magnitude: Block<S>) {
        self.push(
            (magnitude * self.inverse_scale + 0.004)
                .approximate_log2()
                .min(10.0)
                * LOG_FEATURE_SCALE,
        );
    }

    #[inline(always)]
    fn push_distance(&mut self, distance: Block<S>) {
        let magnitude = ((distance * self.inverse_scale).abs() * 2.0 + 1.0).approximate_log2();
        self.push((magnitude.min(10.0) * 0.5).copysign(distance));
    }
}

/// Returns the minimum, lower quantile, upper quantile and maximum of the recent values at each
/// step's phase.
#[inline(always)]
fn compute_phase_quantiles<S: Simd>(
    simd: S,
    series: &Series,
    period: f64,
    unit: f64,
    count: usize,
    first_step: usize,
) -> [Block<S>; 4] {
    let (lags, cycle) = (
        compute_lags(period, unit, count, series.len),
        (period / unit).round() * unit,
    );
    let phases: [usize; BLOCK_LEN] =
        std::array::from_fn(|lane| wrap_to_first_cycle(first_step + lane, cycle, lags[0]));
    let mut rows = [zero(simd); MAX_MEDIAN_CYCLES];
    for (row, lag) in rows.iter_mut().zip(&lags) {
        let cycle = &series.padded[series.len - lag..];
        *row = Block::from_fn(simd, |lane| cycle[phases[lane]]);
    }
    let last = lags.len() - 1;
    sort_lanes(&mut rows[..=last]);
    [rows[0], rows[last / 5], rows[last - last / 5], rows[last]]
}
