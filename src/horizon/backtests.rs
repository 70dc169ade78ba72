//! Rolling-origin backtests: the error of each candidate at each number of steps ahead.

use fearless_simd::prelude::*;

use super::candidates::{BACKTESTED_COUNT, Candidates};
use super::series::Series;
use crate::numeric::block::{
    Arithmetic, BLOCK_LEN, Block, create_index_ramp, load, with_simd, zero,
};

/// The weightings of the origins: by recency, over all origins, and by phase match with
/// the present.
pub const RECENT: usize = 0;
pub const ALL: usize = 1;
pub const IN_PHASE: usize = 2;
const WEIGHTING_COUNT: usize = 3;

/// The backtest statistics of sixteen steps. Beyond the tested horizon, the last values
/// carry forward.
pub struct Backtests<S: Simd> {
    /// Each candidate's mean absolute error under each weighting.
    pub errors: [[Block<S>; WEIGHTING_COUNT]; BACKTESTED_COUNT],
    /// The normalized error reduction, in [-1, 1], from moving the consensus towards
    /// each candidate.
    pub improvements: [Block<S>; BACKTESTED_COUNT],
    /// The error-weighted mean of the candidates, and their weighted mean absolute
    /// deviation from it.
    pub consensus: Block<S>,
    pub disagreement: Block<S>,
    /// The mean absolute error and the mean error of the consensus, under each weighting.
    pub consensus_errors: [Block<S>; WEIGHTING_COUNT],
    pub biases: [Block<S>; WEIGHTING_COUNT],
    /// The consensus's mean square error, mean root absolute error, and largest error of each sign.
    pub error_statistics: [Block<S>; 4],
    /// The number of origins with an observed target, and the largest horizon that had any.
    pub origin_count: Block<S>,
    pub tested_horizon: Block<S>,
    /// The most recent one-step errors of the consensus, newest first.
    pub last_errors: [f32; 4],
}

/// An exponential moving average over the steps, in matrix form to process sixteen at once.
struct Smoother<S: Simd> {
    columns: [Block<S>; BLOCK_LEN],
    carry_weights: Block<S>,
}

impl<S: Simd> Smoother<S> {
    #[inline(always)]
    fn new(rates: Block<S>) -> Self {
        let simd = rates.simd;
        let (mut columns, mut carry_weights) = ([zero(simd); BLOCK_LEN], zero(simd));
        for (step, rate) in rates.to_array().into_iter().enumerate() {
            let previous_step = step.saturating_sub(1);
            for column in &mut columns[..step] {
                column[step] = column[previous_step] * (1.0 - rate);
            }
            columns[step][step] = rate;
            carry_weights[step] = (1.0 - rate)
                * if step == 0 {
                    1.0
                } else {
                    carry_weights[previous_step]
                };
        }
        Self {
            columns,
            carry_weights,
        }
    }

    /// Replaces `means`, which belong to the previous block, by those of the block `values`.
    #[inline(always)]
    fn update(&self, means: &mut Block<S>, values: Block<S>) {
        let mut sums = [self.carry_weights * means[BLOCK_LEN - 1], zero(values.simd)];
        for step in 0..BLOCK_LEN {
            sums[step % 2] += self.columns[step] * values[step];
        }
        *means = sums[0] + sums[1];
    }
}

impl<S: Simd> Backtests<S> {
    /// Initializes every error to that of the naive forecast.
    pub fn new(simd: S, series: &Series) -> Self {
        let naive_error = Block::splat(simd, series.mean_abs_difference);
        Self {
            errors: [[naive_error; WEIGHTING_COUNT]; BACKTESTED_COUNT],
            improvements: [zero(simd); BACKTESTED_COUNT],
            consensus: zero(simd),
            disagreement: zero(simd),
            consensus_errors: [naive_error; WEIGHTING_COUNT],
            biases: [zero(simd); WEIGHTING_COUNT],
            error_statistics: [
                naive_error * naive_error,
                naive_error.sqrt(),
                naive_error,
                naive_error,
            ],
            origin_count: zero(simd),
            tested_horizon: Block::splat(simd, 1.0),
            last_errors: [0.0; 4],
        }
    }

    pub fn advance(&mut self, series: &Series, candidates: &Candidates<S>, first_step: usize) {
        let simd = self.origin_count.simd;
        with_simd!(simd => {
            let targets = Targets::new(simd, series, &candidates.origins[1..], first_step);
            let smoothers = self.create_smoothers(targets.origin_count, first_step);
            self.score_candidates(candidates, &targets, &smoothers);
            let consensus = self.compute_weighted_ensemble(candidates, series.mean_abs_difference);
            self.score_consensus(candidates, &consensus, &targets, &smoothers);
            if first_step == 0 {
                let latest = (targets.values.iter().zip(&consensus[1..])).rev();
                for (error, (value, forecast)) in self.last_errors.iter_mut().zip(latest) {
                    *error = value[0] - forecast[0];
                }
            }
        });
    }

    /// Creates the moving averages that smooth errors across adjacent steps. In-phase errors are
    /// smoothed much less than the others.
    #[inline(always)]
    fn create_smoothers(
        &mut self,
        origin_count: Block<S>,
        first_step: usize,
    ) -> [Smoother<S>; WEIGHTING_COUNT] {
        let simd = self.origin_count.simd;
        let (step, tested_horizon) = (create_index_ramp(simd, first_step), self.tested_horizon);
        for lane in 0..BLOCK_LEN {
            let previous_horizon = if lane == 0 {
                tested_horizon[BLOCK_LEN - 1]
            } else {
                self.tested_horizon[lane - 1]
            };
            let is_tested = origin_count[lane] > 0.0;
            self.tested_horizon[lane] = if is_tested {
                step[lane] + 1.0
            } else {
                previous_horizon
            };
        }
        self.origin_count = origin_count;
        // The last tested steps have only a few overlapping forecasts, so they get less weight.
        let reliability = origin_count / (origin_count + step.min(4.0) + 1e-9);
        let rates = reliability / (step * 0.2 + 1.0);
        let in_phase_rates =
            reliability * (Block::splat(simd, 1.0) - step.to_positive_indicator() * 0.4);
        [
            Smoother::new(rates),
            Smoother::new(rates),
            Smoother::new(in_phase_rates),
        ]
    }

    #[inline(always)]
    fn score_candidates(
        &mut self,
        candidates: &Candidates<S>,
        targets: &Targets<S>,
        smoothers: &[Smoother<S>; 3],
    ) {
        let simd = self.origin_count.simd;
        for (candidate, errors) in self.errors.iter_mut().enumerate() {
            let mut sums = [zero(simd); WEIGHTING_COUNT];
            let past_pairs = candidates.forecasts(candidate)[1..]
                .iter()
                .zip(&targets.values);
            for ((&forecast, &value), weights) in past_pairs.zip(&targets.weights) {
                let error = (value - forecast).abs();
                for weighting in 0..WEIGHTING_COUNT {
                    sums[weighting] += error * weights[weighting];
                }
            }
            for weighting in 0..WEIGHTING_COUNT {
                smoothers[weighting].update(&mut errors[weighting], sums[weighting]);
            }
        }
    }

    /// Computes the consensus forecast from each origin.
    #[inline(always)]
    fn compute_weighted_ensemble(
        &mut self,
        candidates: &Candidates<S>,
        naive_error: f32,
    ) -> Vec<Block<S>> {
        let simd = self.origin_count.simd;
        let (mut weights, mut min_error) =
            ([zero(simd); BACKTESTED_COUNT], Block::splat(simd, f32::MAX));
        for (weight, errors) in weights.iter_mut().zip(&self.errors) {
            *weight = errors[RECENT] * 0.5 + errors[ALL] + 1e-4 * naive_error;
            min_error = min_error.min(*weight);
        }
        let mut total = zero(simd);
        for weight in &mut weights {
            let ratio = (min_error / *weight).max(1e-2);
            let square = ratio * ratio;
            *weight = (square * square) * (square * square);
            total += *weight;
        }
        let mut consensus = vec![zero(simd); candidates.origins.len()];
        for (candidate, weight) in weights.iter_mut().enumerate() {
            *weight /= total;
            for (sum, &forecast) in consensus.iter_mut().zip(candidates.forecasts(candidate)) {
                *sum += forecast * *weight;
            }
        }
        (self.consensus, self.disagreement) = (consensus[0], zero(simd));
        for (candidate, &weight) in weights.iter().enumerate() {
            self.disagreement += (candidates.forecasts(candidate)[0] - consensus[0]).abs() * weight;
        }
        consensus
    }

    #[inline(always)]
    fn score_consensus(
        &mut self,
        candidates: &Candidates<S>,
        consensus: &[Block<S>],
        targets: &Targets<S>,
        smoothers: &[Smoother<S>; WEIGHTING_COUNT],
    ) {
        let simd = self.origin_count.simd;
        let (mut abs_errors, mut biases) =
            ([zero(simd); WEIGHTING_COUNT], [zero(simd); WEIGHTING_COUNT]);
        let mut error_statistics = [zero(simd); 4];
        let mut signs = Vec::with_capacity(targets.values.len());
        let past_pairs = consensus[1..].iter().zip(&targets.values);
        for ((&forecast, &value), weights) in past_pairs.zip(&targets.weights) {
            let error = (value - forecast) * weights[ALL].to_positive_indicator();
            for weighting in 0..WEIGHTING_COUNT {
                abs_errors[weighting] += error.abs() * weights[weighting];
                biases[weighting] += error * weights[weighting];
            }
            error_statistics[0] += error * error * weights[ALL];
            error_statistics[1] += error.abs().sqrt() * weights[ALL];
            error_statistics[2] = error_statistics[2].max(error);
            error_statistics[3] = error_statistics[3].max(error * -1.0);
            signs.push((error.to_positive_indicator() * 2.0 - 1.0) * weights[ALL]);
        }
        for weighting in 0..WEIGHTING_COUNT {
            smoothers[weighting]
                .update(&mut self.consensus_errors[weighting], abs_errors[weighting]);
            smoothers[weighting].update(&mut self.biases[weighting], biases[weighting]);
        }
        for (mean, value) in self.error_statistics.iter_mut().zip(error_statistics) {
            smoothers[ALL].update(mean, value);
        }
        for (candidate, improvement) in self.improvements.iter_mut().enumerate() {
            let (mut signed_sum, mut abs_sum) = (zero(simd), Block::splat(simd, 1e-20));
            let past_pairs = candidates.forecasts(candidate)[1..]
                .iter()
                .zip(&consensus[1..]);
            for ((&forecast, &consensus), &sign) in past_pairs.zip(&signs) {
                let term = (forecast - consensus) * sign;
                signed_sum += term;
                abs_sum += term.abs();
            }
            smoothers[ALL].update(improvement, signed_sum / abs_sum);
        }
    }
}

/// The observed values after each past origin, and their weights. Each step's weights
/// sum to 1 or 0.
struct Targets<S: Simd> {
    values: Vec<Block<S>>,
    weights: Vec<[Block<S>; WEIGHTING_COUNT]>,
    origin_count: Block<S>,
}

impl<S: Simd> Targets<S> {
    #[inline(always)]
    fn new(simd: S, series: &Series, origins: &[usize], first_step: usize) -> Self {
        let steps_ahead = create_index_ramp(simd, first_step + 3);
        let mut targets = Self {
            values: Vec::with_capacity(origins.len()),
            weights: Vec::with_capacity(origins.len()),
            origin_count: zero(simd),
        };
        let mut totals = [Block::splat(simd, 1e-20); WEIGHTING_COUNT];
        for &origin in origins {
            let observed = load(simd, &series.observed, origin + first_step);
            let origin_age = (series.len - origin) as f64;
            let is_in_phase =
                |period: f64| (origin_age - (origin_age / period).round() * period).abs() < 0.6;
            let phase_weight = match [series.seasons.short, series.seasons.long].map(is_in_phase) {
                [true, true] => 1.0,
                [true, false] => 0.4,
                _ => 0.002,
            };
            let recency = steps_ahead / (origin_age as f32 + 2.0);
            let spacing = (origin_age as f32).sqrt();
            let weights = [
                observed * recency * recency,
                observed * spacing,
                observed * phase_weight,
            ];
            for weighting in 0..WEIGHTING_COUNT {
                totals[weighting] += weights[weighting];
            }
            targets
                .values
                .push(load(simd, &series.padded, origin + first_step));
            targets.weights.push(weights);
            targets.origin_count += observed;
        }
        for weights in &mut targets.weights {
            for weighting in 0..WEIGHTING_COUNT {
                weights[weighting] /= totals[weighting];
            }
        }
        targets
    }
}
