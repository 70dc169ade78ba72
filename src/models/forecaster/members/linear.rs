//! The linear member: one regression on lags, window means, seasonal terms and covariates.
//!
//! Regressors are ordered by decreasing expected relevance. Each gain is shrunk unless it is
//! significant given the preceding regressors, which performs lag selection.

use super::member::{Member, MemberContext, Outcome};
use super::season::{Season, TERMS};
use crate::error::{Result, all_finite, ensure_valid_state};
use crate::least_squares::{ROOT_PATH, Regressions, WeightedSample};
use crate::models::forecaster::noise::Noise;
use crate::models::forecaster::tuning::TUNING;
use crate::numeric::lanes::{Lanes, as_flattened, as_flattened_mut, dot, sum_by, vectorized};

use crate::stream::{History, Scaler};

/// The history rows required to compute 35 changes.
pub const REQUIRED_LAGS: usize = 36;
const NEAR_TERMS: usize = 4;
const FAR_TERMS: usize = REQUIRED_LAGS - NEAR_TERMS;
/// The lag ranges whose means are regressors.
const MEAN_WINDOWS: [(usize, usize); 3] = [(32, 64), (64, 128), (128, 256)];

/// The number of updates between recomputations of `coefficients`.
const REFRESH_INTERVAL: u32 = 16;
/// When the periods change, the regression is refitted to this many rows, or two cycles if longer.
const REFIT_ROWS: usize = 2048;

#[derive(Debug, Clone)]
pub struct Linear {
    /// The seasonal periods, shortest first.
    pub periods: Vec<f64>,
    /// The regression that predicts the change from the last value.
    pub regression: Regressions,
    /// Cached coefficients, used for prediction and refreshed periodically while thinning is active.
    pub coefficients: Vec<f64>,
    pub updates: u32,
    pub seasons: Vec<Season>,
    pub regressors: Vec<Lanes>,
}

fn count_regressors(n_periods: usize, n_inputs: usize) -> usize {
    NEAR_TERMS + TERMS * n_periods + 2 * n_inputs + FAR_TERMS + MEAN_WINDOWS.len() + 1
}

impl Linear {
    pub fn new(periods: Vec<f64>, n_inputs: usize) -> Self {
        let mut regression = Regressions::new(count_regressors(periods.len(), n_inputs));
        regression.push_prior(1.0);
        Self {
            seasons: periods.iter().copied().map(Season::new).collect(),
            coefficients: Vec::new(),
            updates: 0,
            periods,
            regressors: Lanes::zeros(regression.width()),
            regression,
        }
    }

    /// Creates a model with new `periods`, fitted to the recent history.
    #[cold]
    pub fn fit_to_history(
        periods: Vec<f64>,
        history: &History,
        rows: usize,
        scaler: &Scaler,
        noise: &Noise,
    ) -> Self {
        let max_period = periods.last().map_or(0, |&period| period as usize);
        let mut linear = Self::new(periods, history.n_inputs());
        let (values, errors) = (history.values(), history.errors());
        let (mut inputs, mut replayed_noise) = (vec![0.0; history.n_inputs()], noise.clone());
        for row in (0..REFIT_ROWS.max(2 * max_period).min(rows))
            .rev()
            .filter(|&row| !errors[row].is_nan())
        {
            history.copy_inputs(row, &mut inputs);
            linear.write_regressors(history, row + 1..rows, &inputs, scaler);
            linear
                .regression
                .predict(&ROOT_PATH, &linear.regressors, |_, _| ());
            linear.update_regression(
                values[row] - values[row + 1],
                noise.compute_relative_variance(
                    errors[row],
                    replayed_noise.recent,
                    scaler.compute_sparse_variance(),
                ),
                noise,
            );
            replayed_noise.update(errors[row], 0.0, 1.0);
        }
        linear
    }

    /// Replaces the periods without refitting. `periods` must be close to the current ones.
    pub fn set_periods(&mut self, periods: Vec<f64>) {
        self.seasons = periods.iter().copied().map(Season::new).collect();
        self.periods = periods;
    }

    pub fn estimate_bytes(n_periods: usize, n_inputs: usize) -> usize {
        Regressions::compute_regression_bytes(count_regressors(n_periods, n_inputs))
    }

    pub fn periods(&self) -> &[f64] {
        &self.periods
    }

    #[inline(always)]
    fn update_regression(&mut self, target: f64, relative_variance: f64, noise: &Noise) {
        let weighted = WeightedSample {
            target,
            relative_variance,
            inverse_forgetting: 1.0 + 1.0 / TUNING.linear_memory,
            max_variance: TUNING.linear_slope_variance / noise.linear,
        };
        self.regression
            .update(&ROOT_PATH, &self.regressors, weighted);
    }

    /// Writes the regressors for the value that follows the newest of `rows`, given its `inputs`.
    fn write_regressors(
        &mut self,
        history: &History,
        rows: std::ops::Range<usize>,
        inputs: &[f64],
        scaler: &Scaler,
    ) {
        let (offset, values) = (
            rows.start,
            &history.values()[rows.start..rows.end + REQUIRED_LAGS],
        );
        let (near, remaining) = as_flattened_mut(&mut self.regressors).split_at_mut(NEAR_TERMS);
        let (seasonal, remaining) = remaining.split_at_mut(TERMS * self.periods.len());
        let (input_terms, remaining) = remaining.split_at_mut(2 * inputs.len());
        let (far, window_means) = remaining.split_at_mut(FAR_TERMS);
        for (index, input) in inputs.iter().enumerate() {
            input_terms[index] = input - history.input(index)[offset];
            input_terms[inputs.len() + index] = history.input(index)[offset];
        }
        vectorized!(simd => {
            let recent = &values[..REQUIRED_LAGS];
            near.copy_from_slice(&[1.0, recent[0] - recent[1], recent[1] - recent[2], recent[2] - recent[3]]);
            for (lag, change) in far[..FAR_TERMS].iter_mut().enumerate() {
                *change = recent[lag + NEAR_TERMS - 1] - recent[lag + NEAR_TERMS];
            }
            for (out, season) in seasonal.as_chunks_mut::<TERMS>().0.iter_mut().zip(self.seasons.iter().rev()) {
                out.copy_from_slice(&season.compute_terms(simd, &values[..values.len() - (REQUIRED_LAGS - TERMS - 1)], scaler));
            }
            for (out, (start, end)) in window_means.iter_mut().zip(MEAN_WINDOWS) {
                let is_in_history = values.len() >= end + REQUIRED_LAGS;
                *out = if is_in_history { sum_by(&values[start..end], |value| value) * (1.0 / (end - start) as f64) - recent[0] } else { 0.0 };
            }
            window_means[MEAN_WINDOWS.len()] = recent[0];
        });
    }
}

impl Member for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn predict(&mut self, context: &MemberContext, _: &[f64]) -> f64 {
        self.write_regressors(
            context.history,
            0..context.rows,
            context.inputs,
            context.scaler,
        );
        if !self.coefficients.is_empty() {
            return context.clip(
                vectorized!(_simd => dot(&self.coefficients, as_flattened(&self.regressors))),
            );
        }
        self.regression
            .predict(&ROOT_PATH, &self.regressors, |_, _| ());
        context.clip(
            self.regression
                .compute_shrunk_fit(TUNING.linear_shrinkage * context.noise.linear),
        )
    }

    fn update(&mut self, outcome: &Outcome, _: f64) {
        let Some(sample) = outcome.thinning.select_sample(outcome.sample) else {
            return;
        };
        if !self.coefficients.is_empty() {
            self.regression
                .predict(&ROOT_PATH, &self.regressors, |_, _| ());
        }
        self.update_regression(sample.target, sample.relative_variance, outcome.noise);
        self.updates = self.updates.wrapping_add(1);
        if !outcome.thinning.is_thinning() {
            self.coefficients.clear();
        } else if self.updates.is_multiple_of(REFRESH_INTERVAL) {
            self.coefficients = self
                .regression
                .coefficients(0, TUNING.linear_shrinkage * outcome.noise.linear);
        }
    }

    fn resume(&mut self, n_inputs: usize) -> Result<()> {
        self.regression
            .validate(count_regressors(self.periods.len(), n_inputs), 1)?;
        self.regressors = Lanes::zeros(self.regression.width());
        self.set_periods(self.periods.clone());
        let has_valid_length = [0, self.regression.width()].contains(&self.coefficients.len());
        ensure_valid_state(
            has_valid_length && all_finite(&self.coefficients),
            "coefficients",
        )
    }

    fn memory_usage(&self) -> usize {
        Regressions::compute_regression_bytes(self.regression.width())
    }
}
