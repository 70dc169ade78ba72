//! Evaluates a fitted regression: the effect at each row, its components and its variance.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::closures::mask_inputs;
use super::fitting::Estimate;
use super::inputs::Limits;
use super::link::Link;
use super::matrix::{Matrix, add_scaled};
use super::statistics::{compute_mean, compute_quantile, compute_range, compute_variance};
use super::terms::{Evaluator, Term};
use super::validation::{Reliability, Validation};
use super::{Data, Regression};
use crate::error::{MAX_MAGNITUDE, all_finite};
use crate::numeric::lanes::dot;

/// How far a multiplicative effect may leave its past range, in natural logarithms.
const MAX_LOG_EXTRAPOLATION: f64 = 2.5;
/// The baseline absorbs an error of the effect that is common to about this many recent rows.
const REFERENCE_ROW_COUNT: usize = 9;
/// The standard deviation, in ranges of an effect, per range by which its input leaves its own.
const EXTRAPOLATION_STD: f64 = 0.25;
const MAX_EXCESS: f64 = 8.0;
/// An effect without confidence is halved where its input is this many ranges outside its own.
const HALVING_EXCESS: f64 = 1.5;
/// Dividing by a smaller factor would amplify the noise of a series with zeros too much.
const MIN_REMOVABLE_FACTOR: f64 = 0.25;

/// A change of the series: y = (1 + `gain`) · baseline + `offset`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Change {
    pub gain: f64,
    pub offset: f64,
}

/// The effect at one row.
#[derive(Debug, Clone, Default)]
pub struct RowEffect {
    pub total: Change,
    /// The variances of the gain and of the offset.
    pub variance: Change,
    /// Whether the effect is too uncertain, or too near a closure, to recover the baseline.
    hides_baseline: bool,
}

impl RowEffect {
    /// Returns the variance that the effect adds to a forecast whose baseline has `baseline_mean`.
    pub fn compute_variance(&self, baseline_mean: f64) -> f64 {
        self.variance.gain * baseline_mean * baseline_mean + self.variance.offset
    }
}

pub struct Prediction {
    pub rows: Vec<RowEffect>,
    /// The change due to each component at each row. They sum to the total.
    pub components: Vec<Vec<Change>>,
}

/// The fitted effects under one link.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LinkModel {
    link: Link,
    pub weight: f64,
    terms: Vec<Term>,
    /// The coefficients that come from the panel, and the series' own deviations from them.
    pooled_coefficients: Vec<f64>,
    own_coefficients: Vec<f64>,
    covariance: Matrix,
    /// The variance that each term adds where its input is unknown.
    imputation_variances: Vec<f64>,
    pub reliabilities: Vec<Reliability>,
    /// The width of the past range of each component, and its past variance.
    effect_widths: Vec<f64>,
    effect_variances: Vec<f64>,
    effect_range: (f64, f64),
    /// The mean of the transformed series without its effects.
    level: f64,
    noise_std: f64,
    period: usize,
}

/// The values of a `LinkModel` at each row.
struct Evaluation<'a> {
    evaluator: &'a Evaluator<'a>,
    /// One per term.
    columns: Vec<Vec<f64>>,
    /// The index and the effect of each component that has a term.
    effects: Vec<(usize, Vec<f64>)>,
}

impl LinkModel {
    /// Returns None if no term was selected.
    pub fn new(
        evaluator: &Evaluator,
        link: Link,
        estimate: &Estimate,
        validation: &Validation,
    ) -> Option<Self> {
        let get_weight =
            |index: usize| validation.components[estimate.terms[index].component].weight;
        let mut active = estimate.find_active_terms();
        active.retain(|&index| get_weight(index) > 0.0);
        if active.is_empty() {
            return None;
        }
        let apply_weights =
            |values: &[f64]| active.iter().map(|&i| get_weight(i) * values[i]).collect();
        let covariance = estimate
            .ridge
            .posterior
            .compute_covariance(&estimate.ridge.variances);
        let mut model = Self {
            link,
            weight: 1.0,
            terms: active.iter().map(|&index| estimate.terms[index]).collect(),
            pooled_coefficients: apply_weights(&estimate.prior_means),
            own_coefficients: apply_weights(&estimate.ridge.posterior.means),
            covariance: covariance.select(&active),
            imputation_variances: Vec::new(),
            reliabilities: validation.components.clone(),
            effect_widths: vec![0.0; validation.components.len()],
            effect_variances: vec![0.0; validation.components.len()],
            effect_range: (0.0, 0.0),
            level: compute_mean(estimate.residuals.iter().copied()),
            noise_std: validation.noise_std,
            period: estimate.problem.period.round() as usize,
        };
        model.record_past_effects(&model.evaluate(evaluator, evaluator));
        // Inputs of extreme magnitudes can overflow the fit.
        (all_finite(&model.effect_variances) && validation.log_loss.is_finite()).then_some(model)
    }

    fn record_past_effects(&mut self, past: &Evaluation) {
        let compute_term_variance = |(index, column): (usize, &Vec<f64>)| {
            (self.pooled_coefficients[index] + self.own_coefficients[index]).powi(2)
                * compute_variance(column)
        };
        self.imputation_variances = past
            .columns
            .iter()
            .enumerate()
            .map(compute_term_variance)
            .collect();
        let mut totals = vec![0.0; past.columns[0].len()];
        for (component, effect) in &past.effects {
            add_scaled(&mut totals, 1.0, effect);
            let (low, high) = compute_range(effect.iter().copied().chain([0.0]));
            self.effect_widths[*component] = high - low;
            // Terms are correlated, so their variances are rescaled to sum to that of the effect.
            let pairs = self.terms.iter().zip(&mut self.imputation_variances);
            let variances: Vec<_> = pairs
                .filter(|(term, _)| term.component == *component)
                .collect();
            let sum: f64 = variances.iter().map(|(_, variance)| **variance).sum();
            let effect_variance = compute_variance(effect);
            self.effect_variances[*component] = effect_variance;
            for (_, variance) in variances {
                *variance = effect_variance * (*variance / (sum + 1e-300));
            }
        }
        self.effect_range = compute_range(totals.into_iter().chain([0.0]));
    }

    /// The two evaluators limit the inputs to the panel's and to the series' own range.
    fn evaluate<'a>(&self, pooled: &'a Evaluator, own: &Evaluator) -> Evaluation<'a> {
        let columns: Vec<Vec<f64>> = self
            .terms
            .iter()
            .map(|term| pooled.evaluate_term(term))
            .collect();
        let mut effects = vec![Vec::new(); self.reliabilities.len()];
        for (index, (term, column)) in self.terms.iter().zip(&columns).enumerate() {
            let effect = &mut effects[term.component];
            effect.resize(column.len(), 0.0);
            add_scaled(effect, self.pooled_coefficients[index], column);
            add_scaled(
                effect,
                self.own_coefficients[index],
                &own.evaluate_term(term),
            );
        }
        Evaluation {
            evaluator: pooled,
            columns,
            effects: effects
                .into_iter()
                .enumerate()
                .filter(|pair| !pair.1.is_empty())
                .collect(),
        }
    }

    fn convert_effect(&self, effect: f64) -> f64 {
        let (low, high) = self.effect_range;
        let limited = match self.link {
            Link::Additive { .. } => effect,
            Link::Multiplicative { .. } => {
                effect.clamp(low - MAX_LOG_EXTRAPOLATION, high + MAX_LOG_EXTRAPOLATION)
            }
        };
        self.link.convert_effect(limited, self.level)
    }

    /// Adds `value`, times the link's weight, to the field of `change` that the link affects.
    fn add_weighted(&self, change: &mut Change, value: f64) {
        match self.link {
            Link::Additive { .. } => change.offset += self.weight * value,
            Link::Multiplicative { .. } => change.gain += self.weight * value,
        }
    }

    fn add_to_prediction(
        &self,
        prediction: &mut Prediction,
        evaluation: &Evaluation,
        rows: Range<usize>,
        origin: Option<usize>,
    ) {
        let has_zeros = matches!(self.link, Link::Multiplicative { shift } if shift > 0.0);
        let mut parts = Vec::new();
        for (index, row) in rows.enumerate() {
            let output = &mut prediction.rows[index];
            parts.clear();
            parts.extend(evaluation.effects.iter().map(|(_, effect)| effect[row]));
            if let Some(origin) = origin {
                let variance = self.discount_effects(&mut parts, evaluation, row, origin);
                self.add_weighted(&mut output.variance, variance);
            }
            let (total, mut calendar_variance) = (parts.iter().sum::<f64>(), 0.0);
            let change = self.convert_effect(total);
            self.add_weighted(&mut output.total, change);
            for (&(component, _), part) in evaluation.effects.iter().zip(&parts) {
                let fraction = if total == 0.0 { 0.0 } else { part / total };
                self.add_weighted(
                    &mut prediction.components[component][index],
                    fraction * change,
                );
                if !evaluation.is_input(component) {
                    calendar_variance +=
                        self.reliabilities[component].relative_variance * part * part;
                }
            }
            output.hides_baseline |= self.weight * calendar_variance > self.noise_std.powi(2)
                || (has_zeros && 1.0 + self.weight * change < MIN_REMOVABLE_FACTOR);
        }
    }

    /// Shrinks the unreliable `parts` of the effect at `row` towards their recent values, and
    /// returns the variance of the change that they cause.
    fn discount_effects(
        &self,
        parts: &mut [f64],
        evaluation: &Evaluation,
        row: usize,
        origin: usize,
    ) -> f64 {
        let reference_rows = self.find_reference_rows(row, origin);
        let (mut link_variance, excesses) = self.assess_inputs(evaluation.evaluator, row);
        let compute_change = |column: &Vec<f64>| {
            column[row] - compute_mean(reference_rows.iter().map(|&r| column[r]))
        };
        let changes: Vec<f64> = evaluation.columns.iter().map(compute_change).collect();
        link_variance += dot(&changes, &self.covariance.multiply(&changes)).max(0.0);

        let (total, mut variance) = (parts.iter().sum::<f64>(), 0.0);
        for (part, (component, effect)) in parts.iter_mut().zip(&evaluation.effects) {
            let (reliability, excess) = (self.reliabilities[*component], excesses[*component]);
            let reference = match evaluation.is_input(*component) {
                true => find_reference_effect(reference_rows.iter().map(|&row| effect[row])),
                false => 0.0,
            };
            let change =
                self.convert_effect(total) - self.convert_effect(total - *part + reference);
            // The noise of the baseline already includes the scatter of an average effect.
            let excess_fraction =
                1.0 - self.effect_variances[*component] / (*part - reference).powi(2);
            variance += reliability.relative_variance * excess_fraction.max(0.0) * change * change;
            link_variance += (EXTRAPOLATION_STD * excess * self.effect_widths[*component]).powi(2);
            let shrinkage = reliability.instability.powi(2)
                + (1.0 - reliability.confidence) * (excess / HALVING_EXCESS).powi(2);
            *part = reference + (*part - reference) / (1.0 + shrinkage);
        }
        let (total, std) = (parts.iter().sum::<f64>(), link_variance.sqrt());
        // The upper side is limited, because an exponential would dominate a symmetric interval.
        let distance = self.convert_effect(total) - self.convert_effect(total - std);
        let upper_distance = self.convert_effect(total + std.min(1.0)) - self.convert_effect(total);
        variance + distance * distance.max(upper_distance)
    }

    /// Returns the latest rows before both `row` and `origin` that have the phase of `row`.
    fn find_reference_rows(&self, row: usize, origin: usize) -> Vec<usize> {
        let cycle_count = row.saturating_sub(origin) / self.period + 1;
        let lags = (cycle_count..cycle_count + REFERENCE_ROW_COUNT).map(|c| c * self.period);
        lags.filter_map(|lag| row.checked_sub(lag)).collect()
    }

    /// Returns the variance due to unknown inputs, and how far the inputs of each component lie
    /// outside their known range.
    fn assess_inputs(&self, evaluator: &Evaluator, row: usize) -> (f64, Vec<f64>) {
        let (mut variance, mut excesses) = (0.0, vec![0.0; self.effect_widths.len()]);
        for (term, imputation_variance) in self.terms.iter().zip(&self.imputation_variances) {
            if let Some((input, lag)) = term.get_input_and_lag(evaluator.models) {
                let (prepared, row) = (&evaluator.inputs[input], row.saturating_sub(lag));
                variance += imputation_variance * prepared.unknown_fractions[row];
                excesses[term.component] =
                    prepared.excesses[row].clamp(excesses[term.component], MAX_EXCESS);
            }
        }
        (variance, excesses)
    }
}

/// Returns the median of the newest of the `recent` effects, their median, and 0. It follows a
/// lasting change, but not one that has just begun or ended.
fn find_reference_effect(recent: impl Iterator<Item = f64> + Clone) -> f64 {
    let newest = recent.clone().next().unwrap_or(0.0);
    compute_quantile(recent, 0.5).clamp(newest.min(0.0), newest.max(0.0))
}

impl Evaluation<'_> {
    fn is_input(&self, component: usize) -> bool {
        (self.evaluator.models.last()).is_some_and(|model| component <= model.scale.role.component)
    }
}

impl Regression {
    /// Returns the values of `data` from the row `start` on without their effects, with NaN where
    /// these cannot be removed. Earlier rows provide the lags.
    pub fn remove_effects(&self, data: &Data, start: usize) -> Vec<f64> {
        let effects = self.evaluate(data, start..data.values.len(), None).rows;
        let remove = |(effect, value): (&RowEffect, &f64)| match effect.hides_baseline {
            true => f64::NAN,
            false => (value - effect.total.offset) / (1.0 + effect.total.gain),
        };
        let baseline = effects.iter().zip(&data.values[start..]).map(remove);
        baseline
            .map(|value| value.clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE))
            .collect()
    }

    /// Predicts the effects at `rows`: from the end of the values of `data`, or one step ahead for
    /// rows before that end.
    pub fn predict(&self, data: &Data, rows: Range<usize>) -> Prediction {
        self.evaluate(data, rows, Some(data.values.len()))
    }

    fn evaluate(&self, data: &Data, rows: Range<usize>, origin: Option<usize>) -> Prediction {
        let masked_inputs = mask_inputs(data, &self.closures);
        let masked = data.replace_rows(data.values, &masked_inputs);
        let [pooled, own] = [Limits::Pooled, Limits::Own]
            .map(|limits| Evaluator::new(&masked, &self.inputs, rows.end, limits));
        let mut prediction = Prediction {
            rows: vec![RowEffect::default(); rows.len()],
            components: vec![vec![Change::default(); rows.len()]; self.component_count],
        };
        for model in &self.links {
            model.add_to_prediction(
                &mut prediction,
                &model.evaluate(&pooled, &own),
                rows.clone(),
                origin,
            );
        }
        for closure in &self.closures {
            let is_closed = &closure.evaluate(data, rows.end)[rows.start..];
            for index in (0..rows.len()).filter(|&index| is_closed[index]) {
                let total = Change {
                    gain: -1.0,
                    offset: 0.0,
                };
                for changes in &mut prediction.components {
                    changes[index] = Change::default();
                }
                prediction.components[closure.component][index] = total;
                prediction.rows[index] = RowEffect {
                    total,
                    variance: Change::default(),
                    hides_baseline: true,
                };
            }
        }
        prediction
    }
}
