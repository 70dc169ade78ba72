//! Extracts the inputs of a forecast from a stream's state.

use fearless_simd::Simd;

use super::features::FeatureExtractor;
use super::series::{Series, compute_context_len};
use super::series_features::{OneStepOutputs, SeriesFeatures};
use crate::seasonality::find_periods_with_priors;
use crate::stream::{History, Input, Learner, Periods, Stream, Support, Units};

/// The maximum number of steps for which the one-step model's path is a candidate.
const MAX_PATH_LEN: usize = 128;
/// Up to this history length, period detection is rerun for each forecast.
const MAX_REDETECTION_LEN: usize = 1100;
/// The maximum number of one-step errors passed to the network.
const MAX_ERROR_COUNT: usize = 256;

/// The inputs of a forecast. Steps are counted from the last observed value, so the first `gap`
/// steps are in the past.
pub struct Problem {
    /// The history. None if it is constant or too short.
    pub series: Option<Series>,
    pub gap: usize,
    /// The one-step model's recursive predictions, in the model's units. They are truncated to
    /// `MAX_PATH_LEN` unless the model has its own mean.
    pub path: Vec<f64>,
    pub support: Support,
    /// The lower bound of the series, in normalized units.
    pub floor: f32,
    one_step: OneStepOutputs,
}

impl Problem {
    /// Builds the problem of a stream without covariates.
    pub fn new<L: Learner>(stream: &mut Stream<L>, horizon: usize) -> Self {
        let step_count = if L::HAS_OWN_MEAN {
            horizon
        } else {
            horizon.min(MAX_PATH_LEN)
        };
        let path = simulate_path(stream, step_count, &[]);

        let history = &stream.history;
        let is_observed = |error: &f64| !error.is_nan();
        let gap = history.errors().iter().position(is_observed).unwrap_or(0);
        let periods = detect_periods(stream, gap);
        let errors = &history.errors()[gap..history.len().min(gap + compute_context_len(&periods))];
        let len = errors
            .iter()
            .rposition(is_observed)
            .map_or(0, |oldest| oldest + 1);
        let observed: Vec<bool> = errors[..len].iter().rev().map(is_observed).collect();
        let values: Vec<f64> = history.values()[gap..gap + len]
            .iter()
            .rev()
            .copied()
            .collect();
        let support = stream.resolve_support();

        let series = Series::new(&values, &observed, scale_zero(stream), &periods);
        let (mut one_step, mut floor) = (OneStepOutputs::default(), -1e9);
        if let Some(series) = &series {
            let gap_values = history.values()[..gap].iter().rev();
            // A missing value has no error. A 0 in its position would narrow the intervals.
            let mut errors: Vec<f32> =
                (errors[..len - 1].iter().filter(|error| is_observed(error)))
                    .take(MAX_ERROR_COUNT)
                    .map(|error| (error / series.unit).clamp(-1e4, 1e4) as f32)
                    .collect();
            errors.reverse();
            one_step = OneStepOutputs {
                errors,
                path: (gap_values.chain(&path).take(MAX_PATH_LEN))
                    .map(|&value| series.transform(value))
                    .collect(),
            };
            if support.limits().0 > f64::NEG_INFINITY {
                floor = series.transform(stream.units.transform(support.limits().0));
            }
        }
        Self {
            series,
            gap,
            path,
            support,
            floor,
            one_step,
        }
    }

    /// Returns the limits of the support in the user's units. A binary series is limited to [0, 1].
    pub fn compute_limits(&self, units: &impl Units) -> (f64, f64) {
        let (low, high) = self.support.limits();
        let is_binary = self.series.as_ref().is_some_and(|series| {
            let maximum = units.inverse_transform(series.low + series.unit);
            self.support.is_integer() && (maximum - 1.0).abs() < 0.5
        });
        match is_binary && low == 0.0 {
            true => (low, high.min(1.0)),
            false => (low, high),
        }
    }

    pub fn create_extractor<'a, S: Simd>(
        &'a self,
        simd: S,
        series: &'a Series,
        unit: f64,
    ) -> FeatureExtractor<'a, S> {
        let is_integer = self.support.is_integer();
        let resolution = is_integer.then(|| (1.0 / (unit * series.unit)).min(1e4) as f32);
        let series_features =
            SeriesFeatures::new(series, &self.one_step, self.floor > -1e9, resolution);
        FeatureExtractor::new(simd, series, &self.one_step, series_features)
    }
}

/// Reruns period detection on a short history, where the learner's scheduled result may be stale.
fn detect_periods<L: Learner>(stream: &Stream<L>, gap: usize) -> Periods {
    let (history, known_periods) = (&stream.history, stream.learner.known_periods());
    match known_periods {
        Periods::Specified(_) => return known_periods,
        Periods::Detected(_) if history.len() > gap + MAX_REDETECTION_LEN => return known_periods,
        _ => {}
    }
    let mut values = history.collect_observed_values(gap..history.len(), &stream.units);
    values.drain(..values.iter().take_while(|value| value.is_nan()).count());
    Periods::Detected(find_periods_with_priors(
        &values,
        &[],
        known_periods.as_slice(),
    ))
}

fn scale_zero<L: Learner>(stream: &Stream<L>) -> f64 {
    stream.units.transform(0.0)
}

/// Returns one column per covariate, in the model's units.
fn scale_future_inputs<L: Learner>(
    stream: &Stream<L>,
    x: &[f64],
    input_count: usize,
) -> Vec<Vec<f64>> {
    let build_column = |(index, reader): (usize, &Input)| {
        let (mut reader, values) = (reader.clone(), x.iter().skip(index).step_by(input_count));
        values.map(|&value| reader.read(value)).collect()
    };
    stream.inputs.iter().enumerate().map(build_column).collect()
}

/// Returns the learner's next `step_count` recursive predictions. `x` has one row per step.
pub fn simulate_path<L: Learner>(stream: &mut Stream<L>, step_count: usize, x: &[f64]) -> Vec<f64> {
    let input_count = x.len() / step_count;
    let future = scale_future_inputs(stream, x, input_count);
    let mut path = vec![stream.predict_scaled(&x[..input_count])];
    if step_count == 1 {
        return path;
    }
    stream.cached_prediction = None; // the simulation overwrites the learner's workspace
    let mut history: History = stream.history.clone();
    let mut predict_next = stream.learner.create_simulator(&stream.units);
    let mut inputs: Vec<f64> = future.iter().map(|column| column[0]).collect();
    for step in 1..step_count {
        history.push(path[step - 1], f64::NAN, &inputs);
        for (input, column) in inputs.iter_mut().zip(&future) {
            *input = column[step];
        }
        path.push(stream.units.clip(predict_next(&history, &inputs)));
    }
    path
}
