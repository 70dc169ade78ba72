//! Conditions under which a series is always exactly 0, such as `open = 0` or 25 December.

use serde::{Deserialize, Serialize};

use super::Data;
use super::inputs::{InputRole, find_flag_values};
use super::statistics::iterate_observed;

/// The maximum probability that all values under a condition are 0 by chance.
const MAX_INPUT_PROBABILITY: f64 = 1e-4;
const MAX_CALENDAR_PROBABILITY: f64 = 2e-5;
/// The minimum number of other values, from which the baseline is then forecast.
const MIN_OPEN_COUNT: usize = 4;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Condition {
    Flag {
        input: usize,
        value: f64,
    },
    /// A numeric input is 0, as the price of a product that is not sold.
    Zero {
        input: usize,
    },
    Calendar {
        column: usize,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Closure {
    condition: Condition,
    pub component: usize,
}

impl Closure {
    /// Returns whether the condition holds at each of the first `row_count` rows.
    pub fn evaluate(&self, data: &Data, row_count: usize) -> Vec<bool> {
        match (self.condition, &data.calendar) {
            (Condition::Flag { input, value }, _) => {
                let column = &data.inputs[input][..row_count];
                column
                    .iter()
                    .map(|&flag| (flag - value).abs() <= 1e-9 * value.abs().max(1.0))
                    .collect()
            }
            (Condition::Zero { input }, _) => data.inputs[input][..row_count]
                .iter()
                .map(|&value| value == 0.0)
                .collect(),
            (Condition::Calendar { column }, Some(calendar)) => {
                let column = calendar.evaluate_column(column, row_count);
                column.iter().map(|&value| value > 0.0).collect()
            }
            (Condition::Calendar { .. }, None) => vec![false; row_count],
        }
    }
}

/// Returns the inputs of `data`, without the zeros that only stand for a closure.
pub fn mask_inputs(data: &Data, closures: &[Closure]) -> Vec<Vec<f64>> {
    let mut inputs: Vec<Vec<f64>> = data.inputs.iter().map(|column| column.to_vec()).collect();
    for closure in closures {
        if let Condition::Zero { input } = closure.condition {
            for column in &mut inputs {
                for (value, &marker) in column.iter_mut().zip(data.inputs[input]) {
                    *value = if marker == 0.0 && *value == 0.0 {
                        f64::NAN
                    } else {
                        *value
                    };
                }
            }
        }
    }
    inputs
}

/// Returns the closures of `data`, and its values with NaN where one holds.
pub fn find_closures(data: &Data, roles: &[InputRole]) -> (Vec<Closure>, Vec<f64>) {
    let (mut closures, mut values) = (Vec::new(), data.values.to_vec());
    while values.contains(&0.0)
        && let Some(closure) = find_input_closure(data, roles, &values)
            .or_else(|| find_calendar_closure(data, roles, &values))
    {
        for (value, is_closed) in values
            .iter_mut()
            .zip(closure.evaluate(data, data.values.len()))
        {
            *value = if is_closed { f64::NAN } else { *value };
        }
        closures.push(closure);
    }
    (closures, values)
}

fn find_input_closure(data: &Data, roles: &[InputRole], values: &[f64]) -> Option<Closure> {
    let mut selector = Selector::new(values, MAX_INPUT_PROBABILITY);
    for (input, role) in roles
        .iter()
        .enumerate()
        .filter(|(_, role)| !role.is_past_only)
    {
        let column = data.get_input(input);
        let conditions = match find_flag_values(iterate_observed(column)) {
            Some(values) => values
                .map(|value| (value, Condition::Flag { input, value }))
                .to_vec(),
            None => vec![(0.0, Condition::Zero { input })],
        };
        for (value, condition) in conditions {
            let rows = (0..values.len()).filter(|&row| column[row] == value);
            selector.consider(condition, role.component, rows);
        }
    }
    selector.best
}

fn find_calendar_closure(data: &Data, roles: &[InputRole], values: &[f64]) -> Option<Closure> {
    let calendar = data.calendar.as_ref()?;
    let magnitudes: Vec<f64> = values.iter().map(|value| value.abs()).collect();
    let daily_means = calendar.compute_daily_means(&magnitudes);
    let mut selector = Selector::new(&daily_means, MAX_CALENDAR_PROBABILITY);
    for group in calendar
        .table
        .groups
        .iter()
        .filter(|group| !group.is_smooth)
    {
        let component = super::count_input_components(roles.last()) + group.component;
        for column in group.columns.clone() {
            let days = calendar.table.columns[column].iter().map(|&(day, _)| day);
            selector.consider(Condition::Calendar { column }, component, days);
        }
    }
    selector.best
}

/// Selects the condition whose zeros are the least likely to be chance.
struct Selector<'a> {
    values: &'a [f64],
    observed_count: usize,
    zero_count: usize,
    best: Option<Closure>,
    best_probability: f64,
}

impl<'a> Selector<'a> {
    fn new(values: &'a [f64], max_probability: f64) -> Self {
        Self {
            values,
            observed_count: iterate_observed(values).count(),
            zero_count: values.iter().filter(|&&value| value == 0.0).count(),
            best: None,
            best_probability: max_probability,
        }
    }

    fn consider(
        &mut self,
        condition: Condition,
        component: usize,
        rows: impl Iterator<Item = usize>,
    ) {
        let mut count = 0;
        for value in rows
            .map(|row| self.values[row])
            .filter(|value| !value.is_nan())
        {
            if value != 0.0 {
                return;
            }
            count += 1;
        }
        let zero_fraction =
            ((self.zero_count - count) as f64 + 0.5) / ((self.observed_count - count) as f64 + 0.5);
        let probability = libm::pow(zero_fraction, count as f64);
        if count >= 2
            && self.observed_count >= count + MIN_OPEN_COUNT
            && probability < self.best_probability
        {
            self.best_probability = probability;
            self.best = Some(Closure {
                condition,
                component,
            });
        }
    }
}
