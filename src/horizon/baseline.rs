//! Separates a stream with covariates into their effects and a baseline without covariates.
//!
//! The regression is fitted to the rows up to a checkpoint, which advances only occasionally.
//! Recent fits are memoized, so that forecasting after every update does not refit each time.

use std::cell::RefCell;
use std::rc::Rc;

use crate::error::Result;
use crate::regression::inputs::InputRole;
use crate::regression::prediction::RowEffect;
use crate::regression::{Data, Regression};
use crate::stream::{Input, Learner, Periods, Stream, Units};
use crate::{Forecaster, ForecasterSettings};

/// Checkpoints are at most this fraction of the history apart.
const CHECKPOINTS_PER_HISTORY: u64 = 32;
/// A row with an input this many standard deviations from its mean is always a checkpoint.
const RARE_INPUT_STDS: f64 = 3.0;
/// The number of rows before a checkpoint that provide lags and running means.
const LAG_ROW_COUNT: usize = 512;
const MAX_MEMOIZED_COUNT: usize = 4;

thread_local! {
    /// The latest fits, oldest first. They are outside the models, whose memory is limited.
    static MEMOIZED_FITS: RefCell<Vec<Rc<Fit>>> = const { RefCell::new(Vec::new()) };
}

/// A model of the history without the effects, and the effect at each future step, if there is one.
pub struct Decomposition {
    pub baseline: Forecaster,
    pub effects: Option<Vec<RowEffect>>,
}

/// Consecutive rows of a stream in the user's units, oldest first.
struct Rows {
    values: Vec<f64>,
    inputs: Vec<Vec<f64>>,
    periods: Periods,
    first_step: u64,
}

struct Fit {
    /// The bits of all that the fit depends on.
    key: Vec<u64>,
    regression: Option<Regression>,
    baseline: Forecaster,
}

impl Decomposition {
    /// `x` has one row of covariates for each of `horizon` steps.
    pub fn new<L: Learner>(stream: &Stream<L>, horizon: usize, x: &[f64]) -> Result<Self> {
        let (rows, checkpoint) = Rows::collect(stream, x);
        let fit = Fit::get_memoized(&rows, checkpoint)?;
        let (mut baseline, end) = (fit.baseline.clone(), rows.values.len());
        let Some(regression) = &fit.regression else {
            baseline.run(&rows.values[checkpoint..], &[])?;
            return Ok(Self {
                baseline,
                effects: None,
            });
        };
        let start = checkpoint.saturating_sub(LAG_ROW_COUNT);
        let data = rows.borrow_data(start, end);
        baseline.run(&regression.remove_effects(&data, checkpoint - start), &[])?;
        let effects = regression
            .predict(&data, end - start..end - start + horizon)
            .rows;
        Ok(Self {
            baseline,
            effects: Some(effects),
        })
    }
}

impl Rows {
    /// Returns the history, with the inputs continued by `x`, and its checkpoint.
    fn collect<L: Learner>(stream: &Stream<L>, x: &[f64]) -> (Self, usize) {
        let (history, input_count) = (&stream.history, stream.inputs.len());
        let stored_count = history.len() - stream.learner.lags();
        let interval = 1
            << (stored_count as u64 / CHECKPOINTS_PER_HISTORY)
                .max(1)
                .ilog2();
        // The first row advances with the checkpoints too, once the buffer is full.
        let first_step =
            (stream.steps.saturating_sub(stored_count as u64)).next_multiple_of(interval);
        let count = stream.steps.saturating_sub(first_step) as usize;

        let (origin, unit) = stream.units.origin_and_unit();
        let mut values = history.collect_observed_values(0..count, &stream.units);
        // Closures must be exactly 0, despite the rounding errors of scaling.
        let is_zero = |value: &&mut f64| value.abs() <= 1e-13 * (origin.abs() + unit);
        values
            .iter_mut()
            .filter(is_zero)
            .for_each(|value| *value = 0.0);
        let collect_input = |(index, input): (usize, &Input)| {
            let past = history.input(index)[..count].iter().rev();
            let past = past.map(|&value| input.scaler().inverse_transform(value));
            past.chain(x.iter().skip(index).step_by(input_count).copied())
                .collect()
        };
        let inputs: Vec<Vec<f64>> = stream
            .inputs
            .iter()
            .enumerate()
            .map(collect_input)
            .collect();
        let rare_ends = inputs
            .iter()
            .map(|column| find_end_of_rare_values(&column[..count]));
        let checkpoint = rare_ends.fold(count - count % interval as usize, usize::max);
        let rows = Self {
            values,
            inputs,
            periods: stream.learner.known_periods(),
            first_step,
        };
        (rows, checkpoint)
    }

    /// Returns the rows from `start` on, with the values up to `end`.
    fn borrow_data(&self, start: usize, end: usize) -> Data<'_> {
        Data {
            values: &self.values[start..end],
            inputs: self.inputs.iter().map(|column| &column[start..]).collect(),
            calendar: None,
            periods: self.periods.as_slice(),
            first_step: (self.first_step as i64).wrapping_add(start as i64),
        }
    }
}

/// Returns the index after the last rare value, or 0 if there is none.
fn find_end_of_rare_values(values: &[f64]) -> usize {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let variance = values
        .iter()
        .map(|value| (value - mean).powi(2))
        .sum::<f64>()
        / values.len() as f64;
    let is_rare = |value: &f64| (value - mean).abs() > RARE_INPUT_STDS * variance.sqrt();
    values
        .iter()
        .rposition(is_rare)
        .map_or(0, |index| index + 1)
}

impl Fit {
    fn get_memoized(rows: &Rows, checkpoint: usize) -> Result<Rc<Self>> {
        let is_specified = matches!(rows.periods, Periods::Specified(_));
        let mut key = vec![
            rows.first_step,
            checkpoint as u64,
            rows.inputs.len() as u64,
            is_specified.into(),
        ];
        let columns = rows
            .inputs
            .iter()
            .chain([&rows.values])
            .map(|column| &column[..checkpoint]);
        for column in columns.chain([rows.periods.as_slice()]) {
            key.extend(column.iter().map(|value| value.to_bits()));
        }
        MEMOIZED_FITS.with_borrow_mut(|fits| {
            if let Some(fit) = fits.iter().find(|fit| fit.key == key) {
                return Ok(fit.clone());
            }
            let data = rows.borrow_data(0, checkpoint);
            let create_role = |component| InputRole {
                component,
                is_past_only: false,
            };
            let roles: Vec<InputRole> = (0..rows.inputs.len()).map(create_role).collect();
            let regression = Regression::fit(&data, &roles, None);
            let mut baseline = Forecaster::new(ForecasterSettings {
                seasons: is_specified.then(|| data.periods.to_vec()),
                ..ForecasterSettings::default()
            })?;
            match &regression {
                Some(regression) => baseline.run(&regression.remove_effects(&data, 0), &[])?,
                None => baseline.run(data.values, &[])?,
            };
            let fit = Rc::new(Self {
                key,
                regression,
                baseline,
            });
            fits.drain(..(fits.len() + 1).saturating_sub(MAX_MEMOIZED_COUNT));
            fits.push(fit.clone());
            Ok(fit)
        })
    }
}
