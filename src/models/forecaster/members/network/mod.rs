//! The network member: a small neural network, trained by experience replay from the history.
//!
//! Trees fit a curve piecewise, each piece from few samples. The network shares its parameters
//! across the whole input space, and the trees then correct its residuals.

pub mod features;
pub mod layers;
pub mod matrix;
mod replay;

use fearless_simd::prelude::*;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::member::{LINEAR, Member, MemberContext, Outcome};
use crate::error::{Result, ensure_valid_state};
use crate::models::forecaster::tuning::TUNING;
use crate::numeric::lanes::vectorized;
use crate::numeric::{clamp_max, clamp_min};
use crate::stream::{History, MAX_INPUTS};
use features::{RANKS, Scales, Standardizer, count_blocks};
use layers::{Pass, Weights};
use matrix::{Matrix, Row, SIZE, transpose};

const MAX_BLOCKS: usize = 1 + 2 * MAX_INPUTS / SIZE;

/// The sample count at which the step size stops decaying.
const MAX_DECAY_AGE: u32 = 10_000;

/// The number of sixteen-sample passes per training step.
const PASSES: usize = 2;

#[derive(Debug, Clone)]
pub struct Network {
    pub scales: Scales,
    pub weights: Weights,
    /// Running means of the gradient, its square, and the weights. Predictions use `average`.
    pub momentum: Weights,
    pub squares: Weights,
    pub average: Weights,
    /// The running variance of the network's errors.
    pub variance: f64,
    pub sample_count: u32,
    pub steps: u64,
    /// The samples since the last training step, and the number that triggers the next.
    pub samples_since_training: u32,
    pub interval: u32,
    pub standardizer: Standardizer,
}

/// Returns a uniform sample in [0, 1).
#[inline(always)]
fn sample_uniform(generator: &mut SplitMix64) -> f64 {
    f64::from((generator.next_u64() >> 32) as u32) / (1u64 << 32) as f64
}

impl Network {
    pub fn new(n_inputs: usize) -> Self {
        let zeros = Weights::zeros(count_blocks(n_inputs));
        let (mut weights, mut generator) = (zeros.clone(), SplitMix64::seed_from_u64(1));
        let mut random = |bound: f64| {
            Row(std::array::from_fn(|_| {
                ((2.0 * sample_uniform(&mut generator) - 1.0) * bound) as f32
            }))
        };
        // Covariate weights start at zero, so that an irrelevant input adds little error.
        weights.first[0] = RANKS.map(|rank| {
            random((0..rank).fold(TUNING.first_weights, |bound, _| {
                bound * TUNING.first_weights_decay
            }))
        });
        weights.second = [TUNING.second_weights; SIZE].map(&mut random);
        weights.biases = [TUNING.first_biases, TUNING.second_biases].map(&mut random);
        weights.output[2] = random(TUNING.output_weights);
        let mut network = Self {
            scales: Scales::new(n_inputs),
            average: weights.clone(),
            weights,
            momentum: zeros.clone(),
            squares: zeros,
            variance: 1.0,
            sample_count: 0,
            steps: 0,
            samples_since_training: 0,
            interval: 2,
            standardizer: Standardizer::default(),
        };
        network.scales.write_standardizer(&mut network.standardizer);
        network
    }

    /// Returns the heap memory, in bytes, of a network with `n_inputs` inputs.
    pub fn estimate_bytes(n_inputs: usize) -> usize {
        count_blocks(n_inputs) * (4 * size_of::<Matrix>() + 8 * SIZE * size_of::<f64>())
    }

    /// Predicts the next change.
    fn run_forward_pass(&self, history: &History, inputs: &[f64]) -> f64 {
        let output = vectorized!(simd => {
            let mut features = [[Row::default()]; MAX_BLOCKS];
            let features = &mut features[..self.weights.first.len()];
            for (block, [row]) in features.iter_mut().enumerate() {
                *row = self.standardizer.compute_features(block, history, 0, |index| inputs[index]);
            }
            Pass::run_forward_pass(simd, &self.average, features).outputs.0[0]
        });
        f64::from(output) * self.standardizer.unit
    }

    /// Updates the error variance with `error`, and runs a training step every `interval` samples.
    #[inline(always)]
    fn record_error_and_train(&mut self, outcome: &Outcome, error: f64) {
        /// The maximum ratio of the training interval to the initial one.
        const MAX_INTERVAL_FACTOR: f64 = 24.0;
        let (history, rows, baseline) = (outcome.history, outcome.rows, outcome.noise.baseline);
        let is_nonlinear = baseline < TUNING.network_gain * outcome.noise.linear;
        const WARM_UP: u32 = 12;
        self.sample_count = self.sample_count.saturating_add(1);
        let rate = clamp_min(1.0 / f64::from(self.sample_count), 0.01);
        let square = clamp_max(
            error * error,
            10.0 * self.variance + 0.01 * baseline + outcome.sparse_variance,
        );
        self.variance += rate * (square + 1e-100 - self.variance);
        self.samples_since_training = self.samples_since_training.saturating_add(1);
        if self.samples_since_training < self.interval {
            return;
        }
        self.scales
            .update(history, self.samples_since_training, self.sample_count);
        self.scales.write_standardizer(&mut self.standardizer);
        if self.sample_count >= WARM_UP && self.standardizer.unit > 0.0 && rows > 0 {
            self.run_training_step(outcome);
        }
        // Train less often as the network converges.
        let age = clamp_max(
            outcome.noise.effective_age / TUNING.interval_age,
            MAX_INTERVAL_FACTOR - 1.0,
        );
        let interval = TUNING.initial_interval
            * (1.0 + age)
            * if is_nonlinear {
                1.0
            } else {
                TUNING.linear_interval
            };
        self.interval = (interval * (0.5 + history.compute_jitter_fraction()) + 0.5) as u32;
        self.samples_since_training = 0;
    }

    fn run_training_step(&mut self, outcome: &Outcome) {
        self.steps = self.steps.saturating_add(1);
        let block_count = self.weights.first.len();
        WORKSPACE.with_borrow_mut(|(gradient, features)| {
            gradient.first.resize(block_count, Matrix::default());
            gradient
                .row_groups_mut()
                .into_iter()
                .for_each(|group| group.fill(Row::default()));
            features.resize(block_count, Matrix::default());
            vectorized!(simd => {
                self.add_gradient(simd, outcome, features, gradient);
                self.apply_adam_step(simd, gradient);
            });
        });
    }

    #[inline(always)]
    fn add_gradient<S: Simd>(
        &self,
        simd: S,
        outcome: &Outcome,
        features: &mut [Matrix],
        gradient: &mut Weights,
    ) {
        let (history, is_sparse) = (outcome.history, outcome.sparse_variance > self.variance);
        let (values, errors, unit) = (history.values(), history.errors(), self.standardizer.unit);
        let mut generator =
            SplitMix64::from_seed(self.steps.wrapping_mul(0xd129_0d3b_7c6a_5e41).to_le_bytes());
        let second_transposed = transpose(&self.weights.second);
        let standard_error =
            ((self.variance + outcome.sparse_variance).sqrt() / unit + 1e-6) as f32;
        for pass in 0..PASSES {
            let (mut sampled_rows, mut importance) = replay::sample_rows(
                &mut generator,
                &errors[..outcome.rows],
                self.variance.sqrt(),
                is_sparse,
            );
            if pass == 0 {
                (sampled_rows[0], importance.0[0]) = (0, 1.0); // always include the newest row
            }
            let mut targets = Row::default();
            for (sample, &row) in sampled_rows.iter().enumerate() {
                let row = row as usize;
                for (block, features) in features.iter_mut().enumerate() {
                    features[sample] =
                        self.standardizer
                            .compute_features(block, history, row + 1, |index| {
                                history.input(index)[row]
                            });
                }
                // A missing value has a NaN error, which propagates to its target.
                targets.0[sample] =
                    ((values[row] - values[row + 1]) * (1.0 / unit) + 0.0 * errors[row]) as f32;
            }
            let mut pass = Pass::run_forward_pass(simd, &self.weights, features);
            let residuals = (pass.outputs.load(simd) - targets.load(simd)) / standard_error;
            let mut output_gradients = Row::default();
            let clipped_errors = residuals
                .max(-TUNING.huber_threshold as f32)
                .min(TUNING.huber_threshold as f32);
            output_gradients.store(residuals.simd_eq(residuals).select(
                clipped_errors * importance.load(simd),
                fearless_simd::f32x16::splat(simd, 0.0),
            ));
            pass.run_backward_pass(
                simd,
                (&self.weights, &second_transposed),
                features,
                &output_gradients.0,
                gradient,
            );
        }
    }

    #[inline(always)]
    fn apply_adam_step<S: Simd>(&mut self, simd: S, gradient: &mut Weights) {
        /// A small offset that keeps decaying values out of the subnormal range, which is slow.
        const EPSILON: f32 = 1e-15;
        let (decay, steps) = (
            1.0 / (1.0 + f64::from(self.sample_count.min(MAX_DECAY_AGE)) / TUNING.step_decay_age)
                .sqrt(),
            self.steps as f64,
        );
        let squares_rate = clamp_min(1.0 / steps, TUNING.squares_rate) as f32;
        let averaging_rate = clamp_min(3.0 / (steps + 2.0), TUNING.averaging_rate * decay) as f32;
        let (weights, momentum, squares, average) = (
            self.weights.row_groups_mut(),
            self.momentum.row_groups_mut(),
            self.squares.row_groups_mut(),
            self.average.row_groups_mut(),
        );
        for (group, gradient) in gradient.row_groups_mut().into_iter().enumerate() {
            let step = (TUNING.step_size
                * decay
                * if group == 0 {
                    TUNING.first_layer_boost
                } else {
                    1.0
                }) as f32;
            for (row, gradient) in gradient.iter().enumerate() {
                let gradient = gradient.load(simd) + EPSILON;
                let mean = momentum[group][row].update_running_mean(
                    simd,
                    gradient,
                    TUNING.momentum_rate as f32,
                );
                let square = squares[group][row].update_running_mean(
                    simd,
                    gradient * gradient,
                    squares_rate,
                );
                let weight = weights[group][row].load(simd);
                let weight = weight
                    - (mean / (square.sqrt() + 1e-3) + weight * TUNING.weight_decay as f32) * step;
                weights[group][row].store(weight);
                average[group][row].update_running_mean(simd, weight, averaging_rate);
            }
        }
    }
}

impl Member for Network {
    fn name(&self) -> &'static str {
        "network"
    }

    fn predict(&mut self, context: &MemberContext, earlier_predictions: &[f64]) -> f64 {
        // After an extreme value, shrink to the linear member: the network treats a spike as a shift.
        let distance = context.last - context.scaler.centre();
        let range = TUNING.network_range * TUNING.network_range * context.scaler.variance();
        let extremeness = distance * distance / (range + 1e-100);
        let deviation =
            self.run_forward_pass(context.history, context.inputs) - earlier_predictions[LINEAR];
        context.clip(earlier_predictions[LINEAR] + deviation / (1.0 + extremeness * extremeness))
    }

    fn update(&mut self, outcome: &Outcome, prediction: f64) {
        self.record_error_and_train(outcome, outcome.sample.target - prediction);
    }

    fn resume(&mut self, n_inputs: usize) -> Result<()> {
        for weights in [
            &mut self.weights,
            &mut self.momentum,
            &mut self.squares,
            &mut self.average,
        ] {
            let has_valid_shape = weights.first.len() == count_blocks(n_inputs);
            let mut rows = weights.row_groups_mut().into_iter().flatten();
            ensure_valid_state(
                has_valid_shape && rows.all(|row| row.0.iter().all(|weight| weight.is_finite())),
                "network",
            )?;
        }
        ensure_valid_state(
            self.scales.is_valid(n_inputs) && self.variance >= 0.0,
            "network",
        )?;
        self.scales.write_standardizer(&mut self.standardizer);
        Ok(())
    }

    fn memory_usage(&self) -> usize {
        Self::estimate_bytes(self.scales.n_inputs())
    }
}

thread_local! {
    /// Gradient and feature buffers, allocated per thread instead of per model to save fleet memory.
    static WORKSPACE: std::cell::RefCell<(Weights, Vec<Matrix>)> = std::cell::RefCell::default();
}
