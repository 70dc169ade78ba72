//! Selects and estimates the terms of one series under one link.

use super::calendar::Calendar;
use super::inputs::InputModel;
use super::matrix::{Matrix, add_scaled};
use super::pooling::LinkPrior;
use super::ridge::{Block, RidgeFit};
use super::statistics::{compute_fences, compute_robust_std, iterate_observed};
use super::terms::{Evaluator, Group, MAX_LINEAR_PRIORITY, Term};
use super::whitening::Whitener;

/// The passes that screen the calendar. One more follows if the last of them adds a group.
const PASS_COUNT: usize = 3;
/// Rows whose innovation exceeds this many standard deviations are downweighted.
const OUTLIER_STDS: f64 = 2.5;
/// Residuals this many central 90% ranges outside that range count as missing.
const GROSS_OUTLIER_RANGES: f64 = 8.0;
/// A series with fewer values selects only linear terms, unless its panel supports others.
const MIN_NONLINEAR_ROW_COUNT: usize = 24;
/// Beyond this many rows, `relax_penalties` scales penalties down, to at least the given factor.
const FULL_PENALTY_ROW_COUNT: f64 = 400.0;
const MIN_PENALTY_FACTOR: f64 = 0.05;

/// A group with its prior from the panel, which is 0 if there is none.
#[derive(Clone)]
pub struct Candidate {
    pub group: Group,
    pub prior_means: Vec<f64>,
    pub prior_variances: Vec<f64>,
    /// The index of its group in the calendar table, and its own in `Calendar::build_groups`.
    pub calendar_key: Option<[usize; 2]>,
}

impl Candidate {
    pub fn new(group: Group, calendar_key: Option<[usize; 2]>) -> Self {
        let zeros = vec![0.0; group.terms.len()];
        Self {
            group,
            prior_means: zeros.clone(),
            prior_variances: zeros,
            calendar_key,
        }
    }

    pub fn from_calendar(calendar: &Calendar, index: usize, first_component: usize) -> Vec<Self> {
        let groups = calendar
            .build_groups(index, first_component)
            .into_iter()
            .enumerate();
        groups
            .map(|(rank, group)| Self::new(group, Some([index, rank])))
            .collect()
    }

    fn has_prior(&self) -> bool {
        self.prior_variances.iter().any(|&variance| variance > 0.0)
    }
}

pub fn build_blocks<'a>(groups: impl IntoIterator<Item = &'a Group>) -> Vec<Block> {
    let mut end = 0;
    let build_block = |group: &Group| {
        end += group.terms.len();
        Block {
            indices: end - group.terms.len()..end,
            penalty: group.penalty,
        }
    };
    groups.into_iter().map(build_block).collect()
}

/// A regression with approximately independent errors of equal variance.
pub struct WhitenedProblem {
    /// The whitened and weighted terms, then the target. Missing rows are 0.
    pub columns: Vec<Vec<f64>>,
    /// The factor of each row in `columns`.
    pub row_factors: Vec<f64>,
    /// The degrees of freedom of the target.
    pub row_count: f64,
    /// The number of rows that carry the information of one independent row.
    pub redundancy: f64,
    pub period: f64,
}

impl WhitenedProblem {
    /// Estimates the filter and the row weights from `residuals`. Outliers are downweighted, except
    /// where `is_untested`: there, a term that the residuals do not account for may explain them.
    pub fn new(
        evaluator: &Evaluator,
        terms: &[Term],
        target: &[f64],
        residuals: &[f64],
        periods: &[f64],
        is_untested: &[bool],
    ) -> Self {
        let mut residuals = residuals.to_vec();
        mask_gross_outliers(&mut residuals, is_untested);
        let whitener = Whitener::fit(&residuals, periods, evaluator.data.first_step);
        let innovations = whitener.whiten(&residuals);
        let limit = OUTLIER_STDS * compute_robust_std(&innovations);
        let compute_factor = |(innovation, &is_untested): (&f64, &bool)| match innovation.is_nan() {
            true => 0.0,
            false if is_untested => 1.0,
            false => (limit / innovation.abs()).min(1.0),
        };
        let row_factors: Vec<f64> = innovations
            .iter()
            .zip(is_untested)
            .map(compute_factor)
            .collect();
        let transform = |column: &[f64]| {
            let mut column = whitener.whiten(column);
            for (value, &factor) in column.iter_mut().zip(&row_factors) {
                *value = if factor > 0.0 { factor * *value } else { 0.0 };
            }
            column
        };
        let columns = terms
            .iter()
            .map(|term| transform(&evaluator.evaluate_term(term)));
        let period = whitener.season.period;
        let count = iterate_observed(&residuals).count() as f64;
        Self {
            columns: columns.chain([transform(target)]).collect(),
            row_count: (count - period).max(1.0),
            redundancy: whitener.estimate_redundancy(&innovations),
            row_factors,
            period,
        }
    }

    pub fn compute_gram(&self) -> Matrix {
        Matrix::from_columns(&self.columns, 0..self.row_factors.len())
    }
}

fn mask_gross_outliers(residuals: &mut [f64], is_exempt: &[bool]) {
    let limits = compute_fences(residuals, GROSS_OUTLIER_RANGES);
    for (residual, is_exempt) in residuals.iter_mut().zip(is_exempt) {
        if !is_exempt && limits.start() < limits.end() && !limits.contains(residual) {
            *residual = f64::NAN;
        }
    }
}

/// The result of one pass.
pub struct Estimate {
    pub candidates: Vec<Candidate>,
    pub terms: Vec<Term>,
    /// Its target excludes the effect of `prior_means`.
    pub problem: WhitenedProblem,
    pub gram: Matrix,
    pub prior_means: Vec<f64>,
    pub ridge: RidgeFit,
    pub coefficients: Vec<f64>,
    /// The target minus the effect.
    pub residuals: Vec<f64>,
}

impl Estimate {
    /// Fits `candidates`. `residuals` come from the previous pass, if there was one.
    pub fn new(
        evaluator: &Evaluator,
        candidates: Vec<Candidate>,
        target: &[f64],
        residuals: Option<&[f64]>,
        is_untested: &[bool],
        noise_prior: Option<f64>,
    ) -> Self {
        let concatenate = |get_field: fn(&Candidate) -> &[f64]| -> Vec<f64> {
            candidates.iter().flat_map(get_field).copied().collect()
        };
        let prior_means = concatenate(|candidate| &candidate.prior_means);
        let min_variances = concatenate(|candidate| &candidate.prior_variances);
        let groups = || candidates.iter().map(|candidate| &candidate.group);
        let terms: Vec<Term> = groups().flat_map(|group| &group.terms).copied().collect();
        let subtract_effect = |coefficients: &[f64]| {
            let mut residuals = target.to_vec();
            for (term, &coefficient) in terms.iter().zip(coefficients) {
                if coefficient != 0.0 {
                    add_scaled(&mut residuals, -coefficient, &evaluator.evaluate_term(term));
                }
            }
            residuals
        };
        let remainder = subtract_effect(&prior_means);
        // A season fitted first would absorb the effect of a regular promotion.
        let is_confounded =
            residuals.is_none() && evaluator.models.iter().any(InputModel::is_periodic);
        let periods = if is_confounded {
            &[]
        } else {
            evaluator.data.periods
        };
        let residuals = residuals.unwrap_or(&remainder);
        let problem = WhitenedProblem::new(
            evaluator,
            &terms,
            &remainder,
            residuals,
            periods,
            is_untested,
        );
        let gram = problem.compute_gram();
        let ridge = RidgeFit::new(
            &gram,
            problem.row_count / problem.redundancy,
            &build_blocks(groups()),
            &min_variances,
            noise_prior,
        );
        let mut coefficients = prior_means.clone();
        add_scaled(&mut coefficients, 1.0, &ridge.posterior.means);
        Self {
            residuals: subtract_effect(&coefficients),
            candidates,
            terms,
            problem,
            gram,
            prior_means,
            ridge,
            coefficients,
        }
    }

    /// Returns the indices of the terms that were not pruned.
    pub fn find_active_terms(&self) -> Vec<usize> {
        (0..self.terms.len())
            .filter(|&index| self.ridge.variances[index] > 0.0)
            .collect()
    }

    /// Returns the first row after the latest change of a monthly effect, if there is one.
    pub fn find_calendar_change(&self, calendar: &Calendar) -> Option<usize> {
        let pairs = self.terms.iter().zip(&self.coefficients);
        let effects = pairs
            .filter_map(|(term, &coefficient)| Some((term.get_calendar_column()?, coefficient)));
        calendar.find_change(&self.residuals, effects.filter(|effect| effect.1 != 0.0))
    }

    /// Lowers the penalties of further terms of the inputs that have an effect. In a long series,
    /// missing one of these costs more than a false one does.
    fn relax_penalties(&self, candidates: &mut [Candidate]) {
        let factor =
            (FULL_PENALTY_ROW_COUNT / self.problem.row_count).clamp(MIN_PENALTY_FACTOR, 1.0);
        let active = self.find_active_terms();
        for candidate in candidates
            .iter_mut()
            .filter(|candidate| candidate.calendar_key.is_none())
        {
            let component = candidate.group.terms[0].component;
            if active
                .iter()
                .any(|&index| self.terms[index].component == component)
            {
                candidate.group.penalty *= factor;
            }
        }
    }

    fn collect_selected_candidates(&self) -> Vec<Candidate> {
        let blocks = build_blocks(self.candidates.iter().map(|candidate| &candidate.group));
        let is_selected = |block: &Block| {
            let variances = &self.ridge.variances[block.indices.clone()];
            variances.iter().any(|&variance| variance > 0.0)
        };
        let pairs = self.candidates.iter().zip(&blocks);
        let selected = pairs.filter(|(_, block)| is_selected(block));
        selected.map(|(candidate, _)| candidate.clone()).collect()
    }
}

/// Fits the linear terms, then all terms, then the selected ones. Each pass refits the filter to
/// the residuals of the previous one. Returns None if there is no candidate.
pub fn select_terms(
    evaluator: &Evaluator,
    mut offered: Vec<Candidate>,
    target: &[f64],
    first_calendar_component: usize,
    prior: Option<&LinkPrior>,
) -> Option<Estimate> {
    if let Some(prior) = prior {
        prior.assign_to(&mut offered);
    }
    let is_linear = |candidate: &Candidate| {
        candidate.group.priority <= MAX_LINEAR_PRIORITY || candidate.has_prior()
    };
    if iterate_observed(target).count() < MIN_NONLINEAR_ROW_COUNT {
        offered.retain(is_linear);
    }
    let contains = |candidates: &[Candidate], candidate: &Candidate| {
        candidates
            .iter()
            .any(|other| other.calendar_key == candidate.calendar_key)
    };
    let mut estimate: Option<Estimate> = None;
    for pass in 0..=PASS_COUNT {
        let mut candidates =
            (estimate.as_ref()).map_or_default(Estimate::collect_selected_candidates);
        if pass < 2 {
            candidates.retain(|candidate| {
                candidate.calendar_key.is_some() && !contains(&offered, candidate)
            });
            let is_offered = |candidate: &&Candidate| pass > 0 || is_linear(candidate);
            candidates.extend(offered.iter().filter(is_offered).cloned());
            if let Some(linear) = &estimate {
                linear.relax_penalties(&mut candidates);
            }
        }
        let residuals = estimate.as_ref().map(|estimate| &estimate.residuals[..]);
        let mut is_untested = vec![pass == 0; target.len()];
        if let Some(calendar) = evaluator
            .data
            .calendar
            .as_ref()
            .filter(|_| pass < PASS_COUNT)
        {
            for index in calendar.screen_groups(residuals.unwrap_or(target)) {
                for candidate in Candidate::from_calendar(calendar, index, first_calendar_component)
                {
                    if !contains(&candidates, &candidate) {
                        calendar.mark_rows(index, &mut is_untested);
                        candidates.push(candidate);
                    }
                }
            }
        }
        if candidates.is_empty() {
            break;
        }
        let noise_prior = prior.map(|prior| prior.noise_variance);
        estimate = Some(Estimate::new(
            evaluator,
            candidates,
            target,
            residuals,
            &is_untested,
            noise_prior,
        ));
        if pass + 1 == PASS_COUNT && !is_untested.contains(&true) {
            break;
        }
    }
    estimate
}
