//! Calendar regressors. There are hundreds, so they are sparse, and a score test screens them.

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use super::statistics::{
    compute_mean, compute_quantile, compute_robust_std, compute_variance, iterate_observed,
};
use super::terms::{Group, Source, Term};
use super::whitening::Whitener;

const MIN_DAY_COUNT: usize = 28;
/// The maximum number of groups that one screening adds.
const MAX_GROUP_COUNT: usize = 16;
/// The additional penalty of a smooth group, whose score test does not resist outliers.
const SMOOTH_PENALTY: f64 = 3.0;
/// The groups of harmonics with which an effect varies over the day. Only the frequent, pooled
/// effects have the second.
const HARMONICS: [RangeInclusive<usize>; 2] = [1..=3, 4..=12];
/// A monthly effect has changed if this many of its latest occurrences contradict it.
const RECENT_OCCURRENCE_COUNT: usize = 3;
const MIN_MONTHLY_OCCURRENCE_COUNT: usize = 6;

/// Columns of a `CalendarTable` that share a prior variance.
#[derive(Debug, Clone)]
pub struct CalendarGroup {
    pub columns: Range<usize>,
    /// The index of the effect, counted from the first calendar effect: the day of the month.
    pub component: usize,
    /// The z-score that one of the columns needs.
    pub min_score: f64,
    /// The number of separate occurrences that this column needs.
    pub min_occurrence_count: usize,
    /// Whether the columns vary smoothly, instead of marking single days.
    pub is_smooth: bool,
    /// Whether the series of a panel share evidence about the group.
    pub is_pooled: bool,
}

/// The calendar regressors of consecutive days, or of steps that are longer than a day.
#[derive(Debug)]
pub struct CalendarTable {
    /// The day and the value of the non-zero entries of each column.
    pub columns: Vec<Vec<(usize, f64)>>,
    pub groups: Vec<CalendarGroup>,
    pub day_count: usize,
}

/// The calendar of one series.
#[derive(Clone, Copy)]
pub struct Calendar<'a> {
    pub table: &'a CalendarTable,
    /// The day of `table` of each row.
    pub days: &'a [usize],
    /// The seasonal periods, in days of `table`.
    pub periods: &'a [f64],
    /// The number of steps per day, if there are several.
    pub daily_period: Option<f64>,
}

impl Calendar<'_> {
    fn expand_column(&self, column: usize) -> Vec<f64> {
        let mut values = vec![0.0; self.table.day_count];
        for &(day, value) in &self.table.columns[column] {
            values[day] = value;
        }
        values
    }

    pub fn evaluate_column(&self, column: usize, row_count: usize) -> Rc<[f64]> {
        let values = self.expand_column(column);
        self.days[..row_count]
            .iter()
            .map(|&day| values[day])
            .collect()
    }

    /// Returns the mean of `values` on each day, or NaN if it has none.
    pub fn compute_daily_means(&self, values: &[f64]) -> Vec<f64> {
        let mut totals = vec![(0.0, 0.0); self.table.day_count];
        for (value, &day) in values.iter().zip(self.days).filter(|pair| !pair.0.is_nan()) {
            totals[day] = (totals[day].0 + value, totals[day].1 + 1.0);
        }
        totals.iter().map(|(sum, count)| sum / count).collect()
    }

    /// Returns the regression groups of the calendar group at `index`: its columns, then their
    /// variation over the day.
    pub fn build_groups(&self, index: usize, first_component: usize) -> Vec<Group> {
        let group = &self.table.groups[index];
        let component = first_component + group.component;
        let create_term = |column| Term::new(Source::Calendar { column }, component);
        let terms: Vec<Term> = group.columns.clone().map(create_term).collect();
        let (first, period) = (terms[0], self.daily_period.filter(|_| !group.is_smooth));
        let harmonics = HARMONICS.into_iter().take(1 + usize::from(group.is_pooled));
        let variation = harmonics.filter_map(|harmonics| Some(first.modulate(period?, harmonics)));
        let create_group = |terms| Group {
            terms,
            penalty: (group.min_score * group.min_score - 2.0) / 4.0
                + f64::from(group.is_smooth) * SMOOTH_PENALTY,
            priority: 0,
        };
        [terms]
            .into_iter()
            .chain(variation)
            .filter(|terms| !terms.is_empty())
            .map(create_group)
            .collect()
    }

    /// Sets `marks` at the rows of the group at `index`, unless it is smooth.
    pub fn mark_rows(&self, index: usize, marks: &mut [bool]) {
        let group = &self.table.groups[index];
        for column in group.columns.clone().filter(|_| !group.is_smooth) {
            let values = self.evaluate_column(column, marks.len());
            marks
                .iter_mut()
                .zip(&*values)
                .for_each(|(mark, &value)| *mark |= value != 0.0);
        }
    }

    /// Returns the first day with a value, and a filter that starts there, and each day's innovation.
    fn whiten_days(&self, residuals: &[f64]) -> Option<(usize, Whitener, Vec<f64>)> {
        let means = self.compute_daily_means(residuals);
        let first_day = means.iter().take_while(|mean| mean.is_nan()).count();
        let end = means.iter().rposition(|mean| !mean.is_nan())? + 1;
        (iterate_observed(&means).count() >= MIN_DAY_COUNT).then(|| {
            let whitener = Whitener::fit(&means[first_day..end], self.periods, 0);
            let mut innovations = vec![f64::NAN; means.len()];
            innovations[first_day..end].copy_from_slice(&whitener.whiten(&means[first_day..end]));
            (first_day, whitener, innovations)
        })
    }

    /// Returns the first row after which one of `effects`, which are pairs of a column and its
    /// coefficient, has consistently missed.
    pub fn find_change(
        &self,
        residuals: &[f64],
        effects: impl Iterator<Item = (usize, f64)>,
    ) -> Option<usize> {
        let is_monthly = |&(column, _): &(usize, f64)| {
            let mut groups = self.table.groups.iter();
            groups.any(|group| {
                group.columns.contains(&column) && group.component == 0 && !group.is_smooth
            })
        };
        let effects: Vec<_> = effects.filter(is_monthly).collect();
        effects.first()?;
        let innovations = self.whiten_days(residuals)?.2;
        let min_error = 2.0 * compute_robust_std(&innovations);
        let find_last_match = |&(column, coefficient): &(usize, f64)| {
            let days = self.table.columns[column].iter().map(|&(day, _)| day);
            let days: Vec<usize> = days.filter(|&day| !innovations[day].is_nan()).collect();
            let errors: Vec<f64> = days.iter().map(|&day| innovations[day]).collect();
            let recent = errors.last_chunk::<RECENT_OCCURRENCE_COUNT>()?;
            let (mean, std) = (compute_mean(*recent), compute_variance(recent).sqrt());
            let is_changed = days.len() >= MIN_MONTHLY_OCCURRENCE_COUNT
                && mean.abs() > min_error.max(0.3 * coefficient.abs()).max(4.0 * std);
            let last_match = errors.iter().rposition(|error| error / mean < 0.5);
            last_match.filter(|_| is_changed).map(|index| days[index])
        };
        let day = effects.iter().filter_map(find_last_match).max()?;
        self.days.iter().position(|&other| other > day)
    }

    /// Returns the indices of the groups that correlate with `residuals`, best first.
    pub fn screen_groups(&self, residuals: &[f64]) -> Vec<usize> {
        let Some((first_day, whitener, innovations)) = self.whiten_days(residuals) else {
            return Vec::new();
        };
        let std = compute_robust_std(&innovations);
        let rank_scores = compute_rank_scores(&innovations, std);

        let compute_score = |group: &CalendarGroup, column: usize| {
            let entries = self.table.columns[column].iter().copied();
            let observed = entries.filter(|&(day, _)| !innovations[day].is_nan());
            if count_occurrences(observed.clone()) < group.min_occurrence_count {
                return 0.0;
            }
            if !group.is_smooth {
                return compute_z_score(observed.map(|(day, value)| (value, rank_scores[day])));
            }
            let whitened = whitener.whiten(&self.expand_column(column)[first_day..]);
            let pairs = whitened.iter().zip(&innovations[first_day..]);
            compute_z_score(pairs.map(|(&value, innovation)| (value, innovation / std)))
        };
        let mut candidates = Vec::new();
        for (index, group) in self.table.groups.iter().enumerate() {
            let scores = group
                .columns
                .clone()
                .map(|column| compute_score(group, column));
            let margin = scores.fold(0.0, f64::max) - group.min_score;
            if margin > 0.0 {
                candidates.push((margin, index));
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let best = candidates.iter().take(MAX_GROUP_COUNT);
        best.map(|&(_, index)| index).collect()
    }
}

/// Counts the runs of consecutive days with a positive value.
fn count_occurrences(entries: impl Iterator<Item = (usize, f64)>) -> usize {
    let mut next_day = usize::MAX;
    let days = entries
        .filter(|&(_, value)| value > 0.0)
        .map(|(day, _)| day);
    days.filter(|&day| std::mem::replace(&mut next_day, day + 1) != day)
        .count()
}

/// Returns the magnitude of the z-score of a slope, from pairs of regressor and unit-variance noise.
fn compute_z_score(pairs: impl Iterator<Item = (f64, f64)>) -> f64 {
    let observed = pairs.filter(|(value, _)| !value.is_nan());
    let (product, square) = observed.fold((0.0, 1e-9), |(product, square), (value, score)| {
        (product + value * score, square + value * value)
    });
    product.abs() / square.sqrt()
}

/// Standardizes `innovations`, but to no more than the normal score of their rank. Two outliers of
/// a heavy-tailed series that fall on the same date are then not significant.
fn compute_rank_scores(innovations: &[f64], std: f64) -> Vec<f64> {
    let is_observed = |day: &usize| !innovations[*day].is_nan();
    let mut days: Vec<usize> = (0..innovations.len()).filter(is_observed).collect();
    days.sort_by(|&a, &b| innovations[a].total_cmp(&innovations[b]));
    let median = compute_quantile(innovations.iter().copied(), 0.5);
    let mut scores = vec![0.0; innovations.len()];
    for (rank, &day) in days.iter().enumerate() {
        let level = (rank as f64 + 0.5) / days.len() as f64;
        // Tukey's approximation of the normal quantile function.
        let limit = 4.91 * (libm::pow(level, 0.14) - libm::pow(1.0 - level, 0.14)).abs();
        scores[day] = ((innovations[day] - median) / std).clamp(-limit, limit);
    }
    let mean = scores.iter().sum::<f64>() / days.len() as f64;
    scores.iter().map(|score| score - mean).collect()
}
