//! The effects of covariates and of the calendar. See docs/methods/covariates.md.
//!
//! A `Regression` describes a series as y = (1 + gain) · baseline + offset. The caller removes the
//! effects from the history, forecasts the baseline, and applies the future effects.
#![cfg_attr(
    not(feature = "python"),
    allow(dead_code, reason = "only tables have calendars and panels")
)]

pub mod calendar;
mod closures;
mod fitting;
pub mod inputs;
mod link;
mod matrix;
pub mod pooling;
pub mod prediction;
mod ridge;
mod season;
mod statistics;
mod terms;
mod validation;
mod whitening;

use serde::{Deserialize, Serialize};

use calendar::Calendar;
use closures::{Closure, find_closures, mask_inputs};
use fitting::{Candidate, select_terms};
use inputs::{InputModel, InputRole, InputScale, Limits, mask_ineffective_outliers};
use link::{LINK_COUNT, Link};
use pooling::{Levels, Pool};
use prediction::LinkModel;
use statistics::iterate_observed;
use terms::{Evaluator, build_pooled_groups, build_seasonal_groups, count_terms};
use validation::Validation;

/// The minimum number of values from which a series estimates effects without a panel.
const MIN_ROW_COUNT: usize = 6;
/// The weight of a link is its loss to the power of minus the row count, up to this count.
const MAX_LINK_EVIDENCE: f64 = 50.0;
/// The weight, in rows, of the panel's preference for a link.
const POOLED_LINK_EVIDENCE: f64 = 20.0;
/// The cost of a link, in log-odds per natural logarithm of its effective parameter count.
const COMPLEXITY_COST: f64 = 6.0;
/// A link with less weight is dropped.
const MIN_LINK_WEIGHT: f64 = 0.03;

/// The rows of one series.
pub struct Data<'a> {
    /// The history, with NaN where a value is missing.
    pub values: &'a [f64],
    /// One column per input, at least as long as `values`.
    pub inputs: Vec<&'a [f64]>,
    pub calendar: Option<Calendar<'a>>,
    /// The seasonal periods in steps, in ascending order. Each is at least 2.
    pub periods: &'a [f64],
    /// The step of the first row, which determines its seasonal phase.
    pub first_step: i64,
}

impl Data<'_> {
    fn replace_rows<'a>(&'a self, values: &'a [f64], inputs: &'a [Vec<f64>]) -> Data<'a> {
        Data {
            values,
            inputs: inputs.iter().map(Vec::as_slice).collect(),
            ..*self
        }
    }

    /// Returns the history of the input at `index`.
    fn get_input(&self, index: usize) -> &[f64] {
        &self.inputs[index][..self.values.len()]
    }
}

/// The rows of a series, with NaN for those that would mislead the fit.
struct CleanedRows {
    closures: Vec<Closure>,
    values: Vec<f64>,
    inputs: Vec<Vec<f64>>,
}

impl CleanedRows {
    fn new(data: &Data, roles: &[InputRole]) -> Self {
        let (closures, values) = find_closures(data, roles);
        let mut inputs = mask_inputs(data, &closures);
        for column in &mut inputs {
            mask_ineffective_outliers(column, &values);
        }
        Self {
            closures,
            values,
            inputs,
        }
    }
}

/// The fitted effects of one series.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Regression {
    inputs: Vec<InputModel>,
    closures: Vec<Closure>,
    links: Vec<LinkModel>,
    /// The number of effects: one per input, then those of the calendar.
    component_count: usize,
}

impl Regression {
    /// Returns None if `data` shows no effect. `pool` has the panel and the series' levels in it.
    pub fn fit(data: &Data, roles: &[InputRole], pool: Option<(&Pool, &Levels)>) -> Option<Self> {
        let cleaned = CleanedRows::new(data, roles);
        let data = &data.replace_rows(&cleaned.values, &cleaned.inputs);
        let (values, closures) = (data.values, cleaned.closures.clone());
        let scales = match pool {
            Some((pool, _)) => pool.scales.clone(),
            None => InputScale::estimate_all(std::slice::from_ref(data), roles),
        };
        let fit_input = |(index, scale)| InputModel::fit(scale, data, index, pool.is_some());
        let mut inputs: Vec<InputModel> = scales.iter().enumerate().map(fit_input).collect();
        let links = fit_links(
            &Evaluator::new(data, &inputs, values.len(), Limits::Pooled),
            &scales,
            pool,
        );
        for input in &mut inputs {
            let component = input.scale.role.component;
            let confidences = links
                .iter()
                .map(|link| link.weight * link.reliabilities[component].confidence);
            input.extrapolation_limit *= confidences.sum::<f64>();
        }
        (!links.is_empty() || !closures.is_empty()).then(|| Self {
            inputs,
            closures,
            links,
            component_count: count_components(&scales, data),
        })
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }
}

/// Fits each link to `values`, and weights the links by their out-of-fold losses.
fn fit_links(
    evaluator: &Evaluator,
    scales: &[InputScale],
    pool: Option<(&Pool, &Levels)>,
) -> Vec<LinkModel> {
    let (data, values) = (evaluator.data, evaluator.data.values);
    let row_count = iterate_observed(values).count();
    if row_count < if pool.is_some() { 1 } else { MIN_ROW_COUNT } {
        return Vec::new();
    }
    let mut candidates = build_pooled_candidates(scales, data);
    let term_count = count_terms(&build_pooled_groups(scales));
    let seasonal_groups = build_seasonal_groups(scales, data, term_count);
    candidates.extend(
        seasonal_groups
            .into_iter()
            .map(|group| Candidate::new(group, None)),
    );
    if pool.is_none() {
        candidates.retain(|candidate| candidate.calendar_key.is_none());
    }

    let (mut models, mut losses) = ([None, None], [f64::NAN; LINK_COUNT]);
    let mut parameter_counts = [0.0; LINK_COUNT];
    for (index, link) in Link::create_all(values).into_iter().enumerate() {
        let Some(link) = link else { continue };
        let mut target: Vec<f64> = values.iter().map(|&value| link.transform(value)).collect();
        let prior = pool.and_then(|(pool, levels)| pool.get_prior(index, levels));
        let first_calendar_component =
            count_input_components(scales.last().map(|scale| &scale.role));
        let select = |target: &[f64]| {
            select_terms(
                evaluator,
                candidates.clone(),
                target,
                first_calendar_component,
                prior.as_ref(),
            )
        };
        let mut estimate = select(&target);
        if let Some((first, calendar)) = estimate.as_ref().zip(data.calendar.as_ref())
            && let Some(row) = first.find_calendar_change(calendar)
        {
            target[..row].fill(f64::NAN);
            estimate = select(&target);
        }
        if let Some(estimate) = estimate {
            let validation = Validation::new(
                evaluator,
                &estimate,
                link,
                &target,
                count_components(scales, data),
            );
            models[index] = LinkModel::new(evaluator, link, &estimate, &validation);
            losses[index] = validation.log_loss;
            parameter_counts[index] = estimate.ridge.posterior.parameter_counts.iter().sum();
        }
    }
    let evidence = (row_count as f64).min(MAX_LINK_EVIDENCE);
    let pooled_log_odds = pool.map_or(0.0, |(pool, _)| POOLED_LINK_EVIDENCE * pool.log_loss_ratio);
    let multiplicative_weight = match losses.map(|loss| !loss.is_finite()) {
        [false, false] => {
            let log_odds = evidence * (losses[0] - losses[1])
                + pooled_log_odds
                + COMPLEXITY_COST
                    * libm::log((1.0 + parameter_counts[0]) / (1.0 + parameter_counts[1]));
            match 1.0 / (1.0 + libm::exp(-log_odds)) {
                weight if weight.min(1.0 - weight) < MIN_LINK_WEIGHT => weight.round(),
                weight => weight,
            }
        }
        [_, is_missing] => f64::from(!is_missing),
    };
    let pairs = models
        .into_iter()
        .zip([1.0 - multiplicative_weight, multiplicative_weight]);
    let apply_weight = |(model, weight): (Option<LinkModel>, f64)| {
        let mut model = model.filter(|_| weight > 0.0)?;
        model.weight = weight;
        Some(model)
    };
    pairs.filter_map(apply_weight).collect()
}

/// Returns the candidates whose coefficients the series of a panel share.
fn build_pooled_candidates(scales: &[InputScale], data: &Data) -> Vec<Candidate> {
    let groups = build_pooled_groups(scales).into_iter();
    let mut candidates: Vec<Candidate> = groups.map(|group| Candidate::new(group, None)).collect();
    if let Some(calendar) = &data.calendar {
        for (index, _) in calendar
            .table
            .groups
            .iter()
            .enumerate()
            .filter(|pair| pair.1.is_pooled)
        {
            let all = Candidate::from_calendar(
                calendar,
                index,
                count_input_components(scales.last().map(|scale| &scale.role)),
            );
            candidates.extend(all.into_iter().take(1));
        }
    }
    candidates
}

fn count_input_components(last_role: Option<&InputRole>) -> usize {
    last_role.map_or(0, |role| role.component + 1)
}

fn count_components(scales: &[InputScale], data: &Data) -> usize {
    let groups = data
        .calendar
        .iter()
        .flat_map(|calendar| &calendar.table.groups);
    count_input_components(scales.last().map(|scale| &scale.role))
        + groups.map(|group| group.component + 1).max().unwrap_or(0)
}

/// Returns the first of `periods` if it has many steps and many cycles, as a day of hours does.
fn find_daily_period(periods: &[f64], row_count: usize) -> Option<f64> {
    let is_daily = |&period: &f64| period >= 20.0 && row_count as f64 >= 14.0 * period;
    periods.first().copied().filter(is_daily)
}
