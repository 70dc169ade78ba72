//! Cross-validation over contiguous blocks of rows, which gives each effect its weight.

use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::fitting::Estimate;
use super::link::Link;
use super::matrix::{Matrix, add_scaled};
use super::ridge::Posterior;
use super::statistics::{compute_mean, compute_quantile, compute_robust_std};
use super::terms::Evaluator;
use crate::numeric::lanes::dot;

const FOLD_COUNT: usize = 8;
/// The weight of the oldest row, relative to the newest.
const OLDEST_ROW_WEIGHT: f64 = 0.15;
const LIKELIHOOD_WEIGHT: f64 = 0.5;
/// An effect is extrapolated if it spans more of `FOLD_COUNT` equal periods than the first of
/// these, and in full from the second on.
const EXTRAPOLATED_PERIOD_COUNTS: [f64; 2] = [1.5, 4.0];

/// The out-of-fold performance of one component.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Reliability {
    /// The factor from 0 to 1 that minimizes the error.
    pub weight: f64,
    /// The squared error per squared effect, from 0 to 1. It is near 1 for an effect seen once,
    /// as is `instability`.
    pub relative_variance: f64,
    /// The squared change of the effect when its fold is left out, per squared effect.
    pub instability: f64,
    /// Near 1 if the effect dominates the noise throughout the history, and otherwise less.
    pub confidence: f64,
}

pub struct Validation {
    pub components: Vec<Reliability>,
    pub noise_std: f64,
    /// The logarithm of the out-of-fold error in the user's units. It averages the mean absolute
    /// error and the likelihood, which also rewards a link under which the noise is even.
    pub log_loss: f64,
}

impl Validation {
    pub fn new(
        evaluator: &Evaluator,
        estimate: &Estimate,
        link: Link,
        target: &[f64],
        component_count: usize,
    ) -> Self {
        let (problem, row_count) = (&estimate.problem, target.len());
        // The whitened effect of each component; empty if it has no term.
        let mut fitted = vec![Vec::new(); component_count];
        for index in estimate.find_active_terms() {
            let effect = &mut fitted[estimate.terms[index].component];
            effect.resize(row_count, 0.0);
            add_scaled(
                effect,
                estimate.coefficients[index],
                &problem.columns[index],
            );
        }
        let (predicted, mut errors) = predict_out_of_fold(estimate, &fitted);

        let growth = libm::pow(OLDEST_ROW_WEIGHT, -1.0 / row_count as f64);
        let mut weights = Vec::new();
        for effect in &predicted {
            let row_weights = std::iter::successors(Some(OLDEST_ROW_WEIGHT), |w| Some(w * growth));
            let weighted: Vec<f64> = effect.iter().zip(row_weights).map(|(a, b)| a * b).collect();
            let information = dot(&weighted, effect) + estimate.ridge.noise_variance;
            let weight = (1.0 + dot(&weighted, &errors) / information).clamp(0.0, 1.0);
            add_scaled(&mut errors, 1.0 - weight, effect);
            weights.push(weight);
        }

        let remove_row_factors = |column: &[f64]| -> Vec<f64> {
            let pairs = column.iter().zip(&problem.row_factors);
            pairs.map(|(value, factor)| value / factor).collect()
        };
        let errors = remove_row_factors(&errors);
        let mean_error = compute_mean(errors.iter().map(|error| error.abs()));
        let assess = |(component, effect): (usize, &Vec<f64>)| {
            let squares = remove_row_factors(effect)
                .into_iter()
                .map(|value| value * value);
            let variance = compute_mean(squares.clone()) + 1e-300;
            // Means over the rows where the effect is large. Magnitudes resist heavy tails.
            let local_error =
                compute_mean(squares.clone().zip(&errors).map(|(s, e)| s * e.abs())) / variance;
            let local_square = compute_mean(squares.map(|square| square * square)) / variance;
            let excess_variance = FRAC_PI_2 * (local_error.powi(2) - mean_error.powi(2));
            let changes = effect
                .iter()
                .zip(&predicted[component])
                .map(|(a, b)| (a - b) * (a - b));
            // The filter echoes a single event into later rows, which then appear to confirm it.
            let (own_fraction, row_count) =
                measure_own_effect(evaluator, estimate, component, effect);
            Reliability {
                weight: weights[component],
                relative_variance: (excess_variance / (local_square + 1e-300))
                    .clamp(own_fraction / row_count.powi(3), 1.0),
                instability: (changes.sum::<f64>() / (dot(effect, effect) + 1e-300))
                    .clamp(own_fraction / row_count.powi(4), 1.0),
                confidence: compute_coverage(effect) * variance
                    / (variance + FRAC_PI_2 * mean_error.powi(2)),
            }
        };
        let pairs = errors
            .iter()
            .zip(target)
            .filter(|(error, _)| !error.is_nan());
        let loss = compute_mean(
            pairs
                .clone()
                .map(|(&error, &value)| link.convert_error(error, value).abs()),
        );
        let log_slope = compute_mean(pairs.map(|(_, &value)| link.compute_log_slope(value)));
        Self {
            components: fitted.iter().enumerate().map(assess).collect(),
            noise_std: compute_robust_std(&errors),
            log_loss: (1.0 - LIKELIHOOD_WEIGHT) * libm::log(loss + 1e-200)
                + LIKELIHOOD_WEIGHT * (libm::log(mean_error + 1e-200) + log_slope),
        }
    }
}

/// Returns each component of `fitted`, and the errors, with each fold predicted from the others.
fn predict_out_of_fold(estimate: &Estimate, fitted: &[Vec<f64>]) -> (Vec<Vec<f64>>, Vec<f64>) {
    let (active, ridge) = (estimate.find_active_terms(), &estimate.ridge);
    let variances: Vec<f64> = active.iter().map(|&index| ridge.variances[index]).collect();
    let indices = [&active[..], &[estimate.terms.len()]].concat();
    let columns: Vec<Vec<f64>> = indices
        .iter()
        .map(|&i| estimate.problem.columns[i].clone())
        .collect();
    let mut predicted: Vec<Vec<f64>> = fitted
        .iter()
        .map(|effect| vec![0.0; effect.len()])
        .collect();
    let (gram, mut errors) = (
        estimate.gram.select(&indices),
        columns[active.len()].clone(),
    );
    for rows in split_into_folds(fitted, errors.len()) {
        let mut training_gram = gram.clone();
        training_gram.add_scaled(-1.0, &Matrix::from_columns(&columns, rows.clone()));
        let products = training_gram.row(active.len());
        let posterior = Posterior::new(&training_gram, products, &variances, ridge.noise_variance);
        for ((&index, column), &deviation) in active.iter().zip(&columns).zip(&posterior.means) {
            let (effect, column) = (
                &mut predicted[estimate.terms[index].component],
                &column[rows.clone()],
            );
            add_scaled(
                &mut effect[rows.clone()],
                estimate.prior_means[index] + deviation,
                column,
            );
            add_scaled(&mut errors[rows.clone()], -deviation, column);
        }
    }
    (predicted, errors)
}

/// Makes folds shorter where `effects` are large, so that the rows of a rare one test each other.
fn split_into_folds(effects: &[Vec<f64>], row_count: usize) -> Vec<Range<usize>> {
    let mut masses = vec![1.0 / row_count as f64; row_count];
    for effect in effects {
        let squares: Vec<f64> = effect.iter().map(|value| value * value).collect();
        add_scaled(&mut masses, 1.0 / (dot(effect, effect) + 1e-300), &squares);
    }
    let fold_mass = masses.iter().sum::<f64>() / FOLD_COUNT as f64;
    let (mut folds, mut start, mut mass) = (Vec::new(), 0, 0.0);
    for (row, row_mass) in masses.iter().enumerate() {
        mass += row_mass;
        if mass >= 0.999 * fold_mass || row + 1 == row_count {
            folds.push(start..row + 1);
            (start, mass) = (row + 1, 0.0);
        }
    }
    folds
}

/// Returns the fraction of the whitened `effect` of `component` that does not come from the panel,
/// and the effective number of rows that determine that part.
fn measure_own_effect(
    evaluator: &Evaluator,
    estimate: &Estimate,
    component: usize,
    effect: &[f64],
) -> (f64, f64) {
    let (mut whitened, mut original) = (vec![0.0; effect.len()], vec![0.0; effect.len()]);
    for (index, term) in estimate.terms.iter().enumerate() {
        let coefficient = estimate.ridge.posterior.means[index];
        if term.component == component && coefficient != 0.0 {
            add_scaled(&mut whitened, coefficient, &estimate.problem.columns[index]);
            add_scaled(&mut original, coefficient, &evaluator.evaluate_term(term));
        }
    }
    let count_rows = |values: &[f64]| {
        let median = compute_quantile(values.iter().copied(), 0.5);
        compute_effective_count(
            &values
                .iter()
                .map(|value| (value - median).powi(2))
                .collect::<Vec<_>>(),
        )
    };
    let fraction = dot(&whitened, &whitened) / (dot(effect, effect) + 1e-300);
    (
        fraction.min(1.0),
        count_rows(&whitened).min(count_rows(&original)),
    )
}

/// Returns the number of equal masses that are as concentrated as `masses`; at least 1.
fn compute_effective_count(masses: &[f64]) -> f64 {
    (masses.iter().sum::<f64>().powi(2) / dot(masses, masses)).max(1.0)
}

/// Returns 0 if `effect` is confined to one period of the history, and 1 if it spans several.
fn compute_coverage(effect: &[f64]) -> f64 {
    let periods = effect.chunks(effect.len().div_ceil(FOLD_COUNT).max(1));
    let masses: Vec<f64> = periods.map(|period| dot(period, period)).collect();
    let [low, high] = EXTRAPOLATED_PERIOD_COUNTS;
    ((compute_effective_count(&masses) - low) / (high - low)).clamp(0.0, 1.0)
}
