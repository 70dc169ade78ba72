//! The hierarchical prior of a panel.
//!
//! The coefficients of a series are the sum of the panel's, those of its level in each factor (a
//! static input), and its own deviation. Each of these has one prior variance per group of terms.

use serde::{Deserialize, Serialize};

use super::fitting::{Candidate, Estimate, WhitenedProblem, build_blocks};
use super::inputs::{InputModel, InputRole, InputScale, Limits};
use super::link::{LINK_COUNT, Link};
use super::matrix::{Matrix, add_scaled};
use super::ridge::{Block, ITERATION_COUNT, NOISE_PRIOR_ROW_COUNT, Posterior};
use super::statistics::{compute_mean, compute_quantile, iterate_observed};
use super::terms::{Evaluator, MAX_LINEAR_PRIORITY, Term};
use super::validation::Validation;
use super::{CleanedRows, Data, MIN_ROW_COUNT, build_pooled_candidates, count_components};

/// The minimum variance of a series' deviation, relative to the initial variance of its group.
const MIN_RELATIVE_VARIANCE: f64 = 1e-6;

/// The level of a series in each factor, if it is known.
pub type Levels = [Option<usize>];

/// The prior of one series under one link, for the terms of `build_pooled_candidates`.
pub struct LinkPrior {
    means: Vec<f64>,
    variances: Vec<f64>,
    pub noise_variance: f64,
}

impl LinkPrior {
    /// Sets the priors of the leading `candidates`.
    pub fn assign_to(&self, candidates: &mut [Candidate]) {
        let slots = candidates.iter_mut().flat_map(|candidate| {
            (candidate.prior_means.iter_mut()).zip(&mut candidate.prior_variances)
        });
        for (slot, (&mean, &variance)) in slots.zip(self.means.iter().zip(&self.variances)) {
            (*slot.0, *slot.1) = (mean, variance);
        }
    }
}

/// The coefficients of the levels of one factor. The panel is a factor with a single level.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Factor {
    prior_variances: Vec<f64>,
    /// The posterior means and variances of each level.
    levels: Vec<(Vec<f64>, Vec<f64>)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct LinkPool {
    term_count: usize,
    /// The indices of the terms that were not pruned. The vectors below cover only these.
    active: Vec<usize>,
    factors: Vec<Factor>,
    deviation_variances: Vec<f64>,
    noise_variance: f64,
}

/// What the series of a panel share.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pool {
    pub scales: Vec<InputScale>,
    links: [Option<LinkPool>; LINK_COUNT],
    /// The mean log ratio of the additive to the multiplicative link's loss.
    pub log_loss_ratio: f64,
}

/// The evidence of one series under one link.
struct Summary {
    gram: Matrix,
    row_count: f64,
    noise_variance: f64,
    /// The level of each factor, starting with the panel.
    levels: Vec<Option<usize>>,
}

impl Pool {
    pub fn fit(panel: &[Data], levels: &[Vec<Option<usize>>], roles: &[InputRole]) -> Self {
        let masked: Vec<_> = panel
            .iter()
            .map(|data| CleanedRows::new(data, roles))
            .collect();
        let pairs = panel.iter().zip(&masked);
        let panel: Vec<Data> = pairs
            .map(|(data, rows)| data.replace_rows(&rows.values, &rows.inputs))
            .collect();
        let scales = InputScale::estimate_all(&panel, roles);
        let mut summaries: [Vec<Summary>; LINK_COUNT] = Default::default();
        let (mut log_loss_ratios, mut blocks) = (Vec::new(), Vec::new());
        for (data, levels) in panel.iter().zip(levels) {
            let values = data.values;
            let candidates = build_pooled_candidates(&scales, data);
            if iterate_observed(values).count() < MIN_ROW_COUNT || candidates.is_empty() {
                continue;
            }
            blocks = build_blocks(candidates.iter().map(|candidate| &candidate.group));
            let fit_input = |(index, scale)| InputModel::fit(scale, data, index, true);
            let models: Vec<InputModel> = scales.iter().enumerate().map(fit_input).collect();
            let evaluator = Evaluator::new(data, &models, values.len(), Limits::Pooled);
            let mut losses = [f64::NAN; LINK_COUNT];
            for (index, link) in Link::create_all(values).into_iter().enumerate() {
                let Some(link) = link else { continue };
                let target: Vec<f64> = values.iter().map(|&value| link.transform(value)).collect();
                let mut linear = candidates.clone();
                linear.retain(|candidate| candidate.group.priority <= MAX_LINEAR_PRIORITY);
                let estimate = Estimate::new(
                    &evaluator,
                    linear,
                    &target,
                    None,
                    &vec![true; target.len()],
                    None,
                );
                let component_count = count_components(&scales, data);
                losses[index] =
                    Validation::new(&evaluator, &estimate, link, &target, component_count).log_loss;
                summaries[index].extend(summarize(
                    &evaluator,
                    &candidates,
                    &target,
                    &estimate,
                    levels,
                ));
            }
            log_loss_ratios.push((losses[0] - losses[1]).clamp(-1.0, 1.0));
        }
        Self {
            scales,
            links: summaries.map(|summaries| LinkPool::fit(summaries, &blocks)),
            log_loss_ratio: compute_mean(log_loss_ratios),
        }
    }

    pub fn get_prior(&self, link_index: usize, levels: &Levels) -> Option<LinkPrior> {
        let pool = self.links[link_index].as_ref()?;
        let (mut means, mut variances) = (vec![0.0; pool.term_count], vec![0.0; pool.term_count]);
        for (row, &index) in pool.active.iter().enumerate() {
            variances[index] = pool.deviation_variances[row];
            for (factor, level) in pool.factors.iter().zip([Some(0)].iter().chain(levels)) {
                match level.and_then(|level| factor.levels.get(level)) {
                    Some((level_means, level_variances)) => {
                        means[index] += level_means[row];
                        variances[index] += level_variances[row];
                    }
                    None => variances[index] += factor.prior_variances[row],
                }
            }
        }
        Some(LinkPrior {
            means,
            variances,
            noise_variance: pool.noise_variance,
        })
    }
}

/// Returns None if the target has no noise, which would give the series infinite weight.
fn summarize(
    evaluator: &Evaluator,
    candidates: &[Candidate],
    target: &[f64],
    linear: &Estimate,
    levels: &Levels,
) -> Option<Summary> {
    let terms: Vec<Term> = candidates
        .iter()
        .flat_map(|c| &c.group.terms)
        .copied()
        .collect();
    let problem = WhitenedProblem::new(
        evaluator,
        &terms,
        target,
        &linear.residuals,
        evaluator.data.periods,
        &vec![false; target.len()],
    );
    (1e-15..1e15)
        .contains(&linear.ridge.noise_variance)
        .then(|| Summary {
            gram: problem.compute_gram(),
            row_count: problem.row_count,
            noise_variance: linear.ridge.noise_variance * problem.redundancy
                / linear.problem.redundancy,
            levels: [&[Some(0)], levels].concat(),
        })
}

impl LinkPool {
    fn fit(mut summaries: Vec<Summary>, blocks: &[Block]) -> Option<Self> {
        if summaries.len() < 2 {
            return None;
        }
        let noise_variance = compute_quantile(summaries.iter().map(|s| s.noise_variance), 0.5);
        let term_count = summaries[0].gram.size() - 1;
        let mut total = Matrix::from_fn(term_count + 1, |_, _| 0.0);
        for summary in &mut summaries {
            let weight = summary.row_count / (summary.row_count + NOISE_PRIOR_ROW_COUNT);
            summary.noise_variance =
                weight * summary.noise_variance + (1.0 - weight) * noise_variance;
            total.add_scaled(1.0 / summary.noise_variance, &summary.gram);
        }
        let mut initial_variances = vec![0.0; term_count];
        for block in blocks {
            initial_variances[block.indices.clone()].fill(block.compute_initial_variance(&total));
        }
        let create_factor = |index: usize| {
            let levels = summaries.iter().filter_map(|summary| summary.levels[index]);
            let level_count = levels.max().map_or(0, |level| level + 1);
            Factor {
                prior_variances: initial_variances.clone(),
                levels: vec![(vec![0.0; term_count], vec![0.0; term_count]); level_count],
            }
        };
        let mut pool = Self {
            term_count,
            active: (0..term_count).collect(),
            factors: (0..summaries[0].levels.len()).map(create_factor).collect(),
            deviation_variances: initial_variances.iter().map(|v| 0.1 * v).collect(),
            noise_variance,
        };
        let mut blocks = blocks.to_vec();
        for iteration in 0..ITERATION_COUNT {
            pool.prune_blocks(&mut blocks, &mut summaries);
            let get_floor = |&index: &usize| MIN_RELATIVE_VARIANCE * initial_variances[index];
            let floors: Vec<f64> = pool.active.iter().map(get_floor).collect();
            pool.update(&summaries, &blocks, &floors, iteration);
        }
        pool.prune_blocks(&mut blocks, &mut summaries);
        Some(pool)
    }

    /// Removes the blocks whose variances are all 0.
    fn prune_blocks(&mut self, blocks: &mut Vec<Block>, summaries: &mut [Summary]) {
        let mut kept = Vec::new();
        blocks.retain_mut(|block| {
            let first = block.indices.start;
            let is_active = self.deviation_variances[first] > 0.0
                || (self.factors.iter()).any(|factor| factor.prior_variances[first] > 0.0);
            if is_active {
                kept.extend(block.indices.clone());
                block.indices = kept.len() - block.indices.len()..kept.len();
            }
            is_active
        });
        let select = |values: &mut Vec<f64>| *values = kept.iter().map(|&i| values[i]).collect();
        select(&mut self.deviation_variances);
        for factor in &mut self.factors {
            select(&mut factor.prior_variances);
            for (means, variances) in &mut factor.levels {
                select(means);
                select(variances);
            }
        }
        let with_target = [&kept[..], &[self.active.len()]].concat();
        for summary in summaries
            .iter_mut()
            .filter(|_| kept.len() < self.active.len())
        {
            summary.gram = summary.gram.select(&with_target);
        }
        self.active = kept.iter().map(|&index| self.active[index]).collect();
    }

    /// Performs one round of backfitting, and updates all variances.
    fn update(
        &mut self,
        summaries: &[Summary],
        blocks: &[Block],
        floors: &[f64],
        iteration: usize,
    ) {
        let size = self.active.len();
        let pairs = self.deviation_variances.iter().zip(floors);
        let variances: Vec<f64> = pairs
            .map(|(variance, &floor)| variance.max(floor))
            .collect();
        let mut likelihoods: Vec<Likelihood> = summaries
            .iter()
            .map(|summary| Likelihood::new(summary, &variances))
            .collect();
        for (index, factor) in self.factors.iter().enumerate() {
            for (summary, likelihood) in summaries.iter().zip(&mut likelihoods) {
                if let Some(level) = summary.levels[index] {
                    likelihood.shift_mean(&factor.levels[level].0);
                }
            }
        }
        for (index, factor) in self.factors.iter_mut().enumerate() {
            let mut members: Vec<Vec<&mut Likelihood>> =
                factor.levels.iter().map(|_| Vec::new()).collect();
            for (summary, likelihood) in summaries.iter().zip(&mut likelihoods) {
                if let Some(level) = summary.levels[index] {
                    members[level].push(likelihood);
                }
            }
            factor.update(members, blocks, iteration);
        }
        let (mut square_sums, mut parameter_counts) = (vec![0.0; size], vec![0.0; size]);
        for likelihood in &likelihoods {
            for (index, variance) in variances.iter().enumerate() {
                square_sums[index] += (variance * likelihood.gradient[index]).powi(2);
                parameter_counts[index] += variance * likelihood.precision[(index, index)];
            }
        }
        update_variances(
            &mut self.deviation_variances,
            blocks,
            &square_sums,
            &parameter_counts,
            iteration,
        );
    }
}

impl Factor {
    /// Refits each level to the likelihoods of its `members`.
    fn update(&mut self, members: Vec<Vec<&mut Likelihood>>, blocks: &[Block], iteration: usize) {
        let size = self.prior_variances.len();
        let (mut square_sums, mut parameter_counts) = (vec![0.0; size], vec![0.0; size]);
        for ((means, variances), members) in self.levels.iter_mut().zip(members) {
            let (mut precision, mut products) =
                (Matrix::from_fn(size, |_, _| 0.0), vec![0.0; size]);
            for member in &members {
                precision.add_scaled(1.0, &member.precision);
                add_scaled(&mut products, 1.0, &member.gradient);
            }
            add_scaled(&mut products, 1.0, &precision.multiply(means));
            let posterior = Posterior::new(&precision, &products, &self.prior_variances, 1.0);
            let mut change = posterior.means.clone();
            add_scaled(&mut change, -1.0, means);
            for member in members {
                member.shift_mean(&change);
            }
            for index in 0..size {
                let parameter_count = posterior.parameter_counts[index];
                square_sums[index] += posterior.means[index].powi(2);
                parameter_counts[index] += parameter_count;
                variances[index] = self.prior_variances[index] * (1.0 - parameter_count);
            }
            *means = posterior.means;
        }
        update_variances(
            &mut self.prior_variances,
            blocks,
            &square_sums,
            &parameter_counts,
            iteration,
        );
    }
}

fn update_variances(
    variances: &mut [f64],
    blocks: &[Block],
    square_sums: &[f64],
    parameter_counts: &[f64],
    iteration: usize,
) {
    for block in blocks {
        let sum = |values: &[f64]| values[block.indices.clone()].iter().sum();
        let variance = block.update_variance(sum(square_sums), sum(parameter_counts), iteration);
        variances[block.indices.clone()].fill(variance);
    }
}

/// The normal likelihood of a series' prior mean, with its own deviation integrated out.
struct Likelihood {
    precision: Matrix,
    /// The gradient of the log-likelihood at the current prior mean.
    gradient: Vec<f64>,
}

impl Likelihood {
    /// Starts at a prior mean of 0. All `variances` of the deviation must be positive.
    fn new(summary: &Summary, variances: &[f64]) -> Self {
        let (gram, size) = (&summary.gram, variances.len());
        let posterior = Posterior::new(gram, gram.row(size), variances, summary.noise_variance);
        let scales: Vec<f64> = variances
            .iter()
            .map(|variance| 1.0 / variance.sqrt())
            .collect();
        let pairs = posterior.means.iter().zip(variances);
        Self {
            precision: Matrix::from_fn(size, |row, column| {
                let reduction =
                    f64::from(row == column) - posterior.relative_covariance[(row, column)];
                reduction * scales[row] * scales[column]
            }),
            gradient: pairs.map(|(mean, variance)| mean / variance).collect(),
        }
    }

    fn shift_mean(&mut self, change: &[f64]) {
        add_scaled(&mut self.gradient, -1.0, &self.precision.multiply(change));
    }
}
