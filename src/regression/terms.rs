//! The candidate regressors, and their evaluation.

use std::cell::RefCell;
use std::f64::consts::TAU;
use std::ops::RangeInclusive;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::inputs::{InputModel, InputScale, Limits, PreparedInput};
use super::statistics::compute_decay_rate;
use super::{Data, find_daily_period};

/// Groups are added, in order of priority, up to these numbers of terms.
const MAX_POOLED_TERM_COUNT: usize = 72;
const MAX_TERM_COUNT: usize = 176;
/// See `Block::penalty`. The third is added per natural logarithm of the number of inputs.
const LINEAR_PENALTY: f64 = 1.5;
const OTHER_PENALTY: f64 = 3.0;
const MULTIPLICITY_PENALTY: f64 = 0.5;
/// The knots of the hinges, in standard deviations from the input's mean.
const KNOTS: [f64; 7] = [-2.25, -1.5, -0.75, 0.0, 0.75, 1.5, 2.25];
const MAX_PAST_LAG: usize = 7;
/// The number of harmonics of a period that modulate an effect.
const HARMONIC_COUNT: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Source {
    Value {
        input: usize,
        lag: usize,
    },
    Log {
        input: usize,
    },
    /// An exponentially weighted mean. That of a past-only input excludes the current row.
    Average {
        input: usize,
        half_life: f64,
    },
    Calendar {
        column: usize,
    },
    /// A sinusoid. `phase` is in cycles.
    Wave {
        period: f64,
        phase: f64,
    },
}

/// A regressor: `source`, optionally passed through a hinge, and optionally times `multiplier`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Term {
    pub source: Source,
    knot: Option<f64>,
    multiplier: Option<Source>,
    pub component: usize,
}

impl Term {
    pub fn new(source: Source, component: usize) -> Self {
        Self {
            source,
            knot: None,
            multiplier: None,
            component,
        }
    }

    /// Returns the index of the input, and the lag of the newest of its values that the term uses.
    pub fn get_input_and_lag(&self, inputs: &[InputModel]) -> Option<(usize, usize)> {
        match self.source {
            Source::Value { input, lag } => Some((input, lag)),
            Source::Log { input } => Some((input, 0)),
            Source::Average { input, .. } => {
                Some((input, usize::from(inputs[input].scale.role.is_past_only)))
            }
            Source::Calendar { .. } | Source::Wave { .. } => None,
        }
    }

    /// Returns the column if the term is a plain calendar regressor.
    pub fn get_calendar_column(&self) -> Option<usize> {
        match (self.source, self.multiplier) {
            (Source::Calendar { column }, None) => Some(column),
            _ => None,
        }
    }

    fn build_hinges(self) -> Vec<Self> {
        KNOTS
            .map(|knot| Self {
                knot: Some(knot),
                ..self
            })
            .to_vec()
    }

    fn multiply(self, source: Source) -> Self {
        Self {
            multiplier: Some(source),
            ..self
        }
    }

    /// Returns the products with the `harmonics` of `period`.
    pub fn modulate(self, period: f64, harmonics: RangeInclusive<usize>) -> Vec<Self> {
        let periods = harmonics.map(|harmonic| period / harmonic as f64);
        let build_pair = |period| [0.0, 0.25].map(|phase| Source::Wave { period, phase });
        let waves = periods.filter(|&period| period >= 2.0).flat_map(build_pair);
        waves.map(|wave| self.multiply(wave)).collect()
    }
}

/// Terms that share a prior variance, and are selected together.
#[derive(Debug, Clone)]
pub struct Group {
    pub terms: Vec<Term>,
    pub penalty: f64,
    /// Groups with a lower priority number are the last to be dropped when there are too many.
    pub priority: usize,
}

/// The highest priority number of the groups in the first pass of a fit.
pub const MAX_LINEAR_PRIORITY: usize = 1;

struct GroupList {
    groups: Vec<Group>,
    /// The more inputs there are, the more likely one appears significant by chance.
    multiplicity_penalty: f64,
}

impl GroupList {
    fn new(scales: &[InputScale]) -> Self {
        let input_count = scales.last().map_or(1, |scale| scale.role.component + 1);
        Self {
            groups: Vec::new(),
            multiplicity_penalty: MULTIPLICITY_PENALTY * libm::log(input_count as f64),
        }
    }

    fn add_group(&mut self, priority: usize, terms: Vec<Term>) {
        let penalty = match priority {
            0 => LINEAR_PENALTY,
            _ => OTHER_PENALTY,
        };
        self.groups.push(Group {
            terms,
            penalty: penalty + self.multiplicity_penalty,
            priority,
        });
    }

    /// Drops whole priorities from the end, so that the order of the inputs does not matter.
    fn truncate(mut self, max_term_count: usize) -> Vec<Group> {
        self.groups.retain(|group| !group.terms.is_empty());
        while count_terms(&self.groups) > max_term_count
            && let Some(last @ 1..) = self.groups.iter().map(|group| group.priority).max()
        {
            self.groups.retain(|group| group.priority < last);
        }
        self.groups
    }
}

pub fn count_terms(groups: &[Group]) -> usize {
    groups.iter().map(|group| group.terms.len()).sum()
}

/// Returns the index and the scale of each input that varies and is not categorical.
fn find_numeric_inputs(scales: &[InputScale]) -> Vec<(usize, &InputScale)> {
    let is_numeric = |(_, scale): &(usize, &InputScale)| {
        let is_sibling = |other: &&InputScale| other.role.component == scale.role.component;
        scale.unit > 0.0 && scales.iter().filter(is_sibling).count() == 1
    };
    scales.iter().enumerate().filter(is_numeric).collect()
}

/// Returns the groups that do not depend on the series, and can therefore be pooled.
pub fn build_pooled_groups(scales: &[InputScale]) -> Vec<Group> {
    let mut list = GroupList::new(scales);
    let indexed: Vec<_> = scales.iter().enumerate().collect();
    for columns in indexed.chunk_by(|a, b| a.1.role.component == b.1.role.component) {
        let role = columns[0].1.role;
        let lags = match role.is_past_only {
            true => 1..=MAX_PAST_LAG,
            false => 0..=3,
        };
        for (rank, lag) in lags.enumerate() {
            let varying = columns.iter().filter(|(_, scale)| scale.unit > 0.0);
            let sources = varying.map(|&(input, _)| Source::Value { input, lag });
            let terms = sources.map(|source| Term::new(source, role.component));
            let priority = match (rank, columns.len()) {
                (0, _) => 0,
                (1, 1) => 1,
                (2, 1) => 2,
                (_, 1) => 5,
                _ => 7,
            };
            list.add_group(priority, terms.collect());
        }
    }
    let numeric = find_numeric_inputs(scales);
    for (rank, &(input, scale)) in numeric.iter().enumerate() {
        let create_term = |source| Term::new(source, scale.role.component);
        for half_life in [2.0, 6.0] {
            list.add_group(3, vec![create_term(Source::Average { input, half_life })]);
        }
        if scale.role.is_past_only {
            continue;
        }
        let value = create_term(Source::Value { input, lag: 0 });
        if scale.log_unit > 0.0 {
            list.add_group(0, vec![create_term(Source::Log { input })]);
        }
        if scale.flag_values.is_none() {
            list.add_group(4, value.build_hinges());
        }
        for &(input, other) in &numeric[..rank] {
            if !other.role.is_past_only {
                list.add_group(6, vec![value.multiply(Source::Value { input, lag: 0 })]);
            }
        }
    }
    list.truncate(MAX_POOLED_TERM_COUNT)
}

/// Returns the groups that depend on the periods of `data`.
pub fn build_seasonal_groups(scales: &[InputScale], data: &Data, term_count: usize) -> Vec<Group> {
    let mut list = GroupList::new(scales);
    let row_count = data.values.len();
    let Some(&period) = (data.periods.first()).filter(|&&period| 8.0 * period <= row_count as f64)
    else {
        return Vec::new();
    };
    let is_daily = find_daily_period(data.periods, row_count).is_some();
    let mut numeric = find_numeric_inputs(scales);
    numeric.retain(|(_, scale)| !scale.role.is_past_only);
    for &(input, scale) in &numeric {
        let create_term = |source| Term::new(source, scale.role.component);
        let value = create_term(Source::Value { input, lag: 0 });
        let is_flag = scale.flag_values.is_some();
        let harmonic_count = HARMONIC_COUNT * if is_flag && is_daily { 2 } else { 1 };
        list.add_group(2, value.modulate(period, 1..=harmonic_count));
        if !is_daily {
            continue;
        }
        let [fastest, fast, medium, slow] = [0.125, 0.35, 1.0, 3.0].map(|cycles| {
            let half_life = cycles * period;
            create_term(Source::Average { input, half_life })
        });
        list.add_group(3, vec![medium]);
        list.add_group(3, vec![slow]);
        if is_flag {
            continue;
        }
        list.add_group(4, fastest.build_hinges());
        list.add_group(4, fast.build_hinges());
        list.add_group(4, medium.build_hinges());
        list.add_group(5, medium.modulate(period, 1..=HARMONIC_COUNT));
        for knot in [-0.5, 0.5, 1.5] {
            let hinge = Term {
                knot: Some(knot),
                ..fastest
            };
            list.add_group(6, hinge.modulate(period, 1..=HARMONIC_COUNT));
        }
        for &(input, _) in numeric.iter().filter(|other| other.0 != input) {
            let multiply = |hinge: &Term| hinge.multiply(Source::Value { input, lag: 0 });
            list.add_group(7, value.build_hinges().iter().map(multiply).collect());
        }
    }
    list.truncate(MAX_TERM_COUNT.saturating_sub(term_count))
}

/// Evaluates terms on the rows of `data`, and caches their sources.
pub struct Evaluator<'a> {
    pub data: &'a Data<'a>,
    pub models: &'a [InputModel],
    pub inputs: Vec<PreparedInput>,
    cache: RefCell<Vec<(Source, Rc<[f64]>)>>,
    row_count: usize,
}

impl<'a> Evaluator<'a> {
    /// Evaluates `row_count` rows. Past-only inputs are not read beyond the values.
    pub fn new(data: &'a Data, models: &'a [InputModel], row_count: usize, limits: Limits) -> Self {
        let prepare = |(model, column): (&InputModel, &&[f64])| {
            let mut column = column[..row_count].to_vec();
            if model.scale.role.is_past_only {
                column[data.values.len()..].fill(f64::NAN);
            }
            model.prepare(&column, data.first_step, limits)
        };
        Self {
            data,
            models,
            inputs: models.iter().zip(&data.inputs).map(prepare).collect(),
            cache: RefCell::default(),
            row_count,
        }
    }

    pub fn evaluate_term(&self, term: &Term) -> Vec<f64> {
        let mut column = self.get_source(term.source).to_vec();
        if let (Some(knot), Some((input, _))) = (term.knot, term.get_input_and_lag(self.models)) {
            let threshold = knot * self.models[input].std / self.models[input].scale.unit;
            let sign = 1.0f64.copysign(knot);
            for value in &mut column {
                *value = (sign * (*value - threshold)).max(0.0);
            }
        }
        if let Some(multiplier) = term.multiplier {
            for (value, factor) in column.iter_mut().zip(self.get_source(multiplier).iter()) {
                *value *= factor;
            }
        }
        column
    }

    fn get_source(&self, source: Source) -> Rc<[f64]> {
        if let Some((_, column)) = self.cache.borrow().iter().find(|entry| entry.0 == source) {
            return column.clone();
        }
        let column = self.compute_source(source);
        self.cache.borrow_mut().push((source, column.clone()));
        column
    }

    fn compute_source(&self, source: Source) -> Rc<[f64]> {
        let rows = 0..self.row_count;
        match source {
            Source::Value { input, lag } => {
                let (model, values) = (&self.models[input], &self.inputs[input].values);
                let get_value = |row: usize| model.standardize(values[row.saturating_sub(lag)]);
                rows.map(get_value).collect()
            }
            Source::Log { input } => (self.inputs[input].values.iter())
                .map(|&value| self.models[input].standardize_log(value))
                .collect(),
            Source::Average { input, half_life } => {
                let lag = usize::from(self.models[input].scale.role.is_past_only);
                let values = self.get_source(Source::Value { input, lag });
                let (rate, mut average) = (compute_decay_rate(half_life), 0.0);
                let update = |row: usize| {
                    average += rate.max(1.0 / (row + 1) as f64) * (values[row] - average);
                    average
                };
                rows.map(update).collect()
            }
            Source::Calendar { column } => match &self.data.calendar {
                Some(calendar) => calendar.evaluate_column(column, self.row_count),
                None => rows.map(|_| 0.0).collect(),
            },
            Source::Wave { period, phase } => {
                let start = (self.data.first_step as f64).rem_euclid(period);
                rows.map(|row| libm::sin(TAU * ((start + row as f64) / period + phase)))
                    .collect()
            }
        }
    }
}
