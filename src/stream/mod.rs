//! Logic shared by all stream models: validation, scaling, gaps, covariates and intervals.

mod detection;
mod history;
mod inputs;
mod intervals;
mod irregular;
mod learner;
pub(crate) mod outliers;
pub(crate) mod scaler;
mod support;
mod units;

use std::borrow::Cow;

use fearless_simd::Simd;

pub use detection::{Detection, EventKind};
pub(crate) use history::History;
pub(crate) use inputs::Input;
pub use inputs::MAX_INPUTS;
pub(crate) use intervals::IntervalTracker;
pub(crate) use intervals::Level;
pub(crate) use learner::{Learner, Periods, PredictionContext, Sample};
pub(crate) use outliers::NewLevel;
pub(crate) use scaler::Scaler;
pub(crate) use support::Support;
pub(crate) use units::{Reading, Units};

use crate::error::{Error, Result, check_range, check_values, ensure_valid_state};
use crate::numeric::clamp;
use crate::numeric::lanes::vectorized;
use outliers::OutlierFilter;

/// The maximum number of lags in a regression or a context.
pub const MAX_ORDER: usize = 256;

/// The maximum number of codes in `with_missing_values`.
const MAX_MISSING_VALUES: usize = 64;

const MIN_BATCH_SIZE: usize = 16;
const MAX_BATCH_SIZE: usize = 1024;

/// Predictions with their prediction intervals.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Forecast {
    /// The predictions.
    pub mean: Vec<f64>,
    /// The lower bound of each interval.
    pub lower: Vec<f64>,
    /// The upper bound of each interval.
    pub upper: Vec<f64>,
}

impl Forecast {
    pub(crate) fn with_capacity(len: usize) -> Self {
        let column = || Vec::with_capacity(len);
        Self {
            mean: column(),
            lower: column(),
            upper: column(),
        }
    }
}

/// The destination of a batch's outputs.
pub(crate) enum OutputSink<'a> {
    Discard,
    Means(&'a mut Vec<f64>),
    Intervals(Level, &'a mut Forecast),
    /// The detection results, which only a detector writes.
    Detections(&'a mut Vec<Detection>),
}

/// An affine prediction in the user's units.
#[derive(Debug, Clone, PartialEq)]
pub struct Line {
    /// The slopes: one per lag, newest first, then one per covariate.
    pub coefficients: Vec<f64>,
    /// The constant term.
    pub intercept: f64,
}

/// A model of a stream: [`Forecaster`](crate::Forecaster), [`ContextTree`](crate::ContextTree) or
/// [`Rls`](crate::Rls).
///
/// NaN means "missing", in values and in inputs. Covariates `x` are known at prediction time; pass
/// `&[]` if there are none. The first update fixes their number, and a batch takes them as one
/// row-major slice. An invalid argument leaves the model unchanged.
#[derive(Debug, Clone)]
pub struct Stream<L: Learner> {
    pub(crate) learner: L,
    pub(crate) units: L::Units,
    pub(crate) history: History,
    pub(crate) intervals: IntervalTracker,
    pub(crate) support: Support,
    pub(crate) outliers: OutlierFilter,
    /// The codes that mean "missing" in the values.
    pub(crate) missing_values: Vec<f64>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) steps: u64,
    /// The number of missing values since the last observed one.
    pub(crate) gap: u32,
    /// The inputs of the current step, in model units.
    pub(crate) scaled_inputs: Vec<f64>,
    /// The prediction that matches the learner's workspace. Cached only if there are no inputs.
    pub(crate) cached_prediction: Option<f64>,
    /// The last step's prediction and expected error magnitude, in the user's units. During an
    /// excursion, the prediction is the mean of both explanations.
    pub(crate) last_prediction: (f64, f64),
}

/// Borrows every field except the learner. A `&self` method would borrow the learner too.
macro_rules! context {
    ($stream:expr) => {
        &PredictionContext {
            history: &$stream.history,
            inputs: &$stream.scaled_inputs,
            units: &$stream.units,
            intervals: &$stream.intervals,
            step: $stream.steps,
        }
    };
}

impl<L: Learner> Stream<L> {
    pub(crate) fn from_parts(learner: L, units: L::Units) -> Self {
        Self {
            history: History::new(learner.lags(), learner.history_capacity(0), 0),
            learner,
            units,
            intervals: IntervalTracker::default(),
            support: Support::default(),
            outliers: OutlierFilter::default(),
            missing_values: Vec::new(),
            inputs: Vec::new(),
            steps: 0,
            gap: 0,
            scaled_inputs: Vec::new(),
            cached_prediction: None,
            last_prediction: (0.0, 0.0),
        }
    }

    /// Sets the codes, such as -999, that mean "missing" in the values. Inputs are not affected.
    pub fn with_missing_values(mut self, codes: &[f64]) -> Result<Self> {
        check_missing_values(codes)?;
        self.missing_values = codes.to_vec();
        Ok(self)
    }

    /// Returns the codes passed to `with_missing_values`.
    pub fn missing_values(&self) -> &[f64] {
        &self.missing_values
    }

    /// Returns NaN if `value` is one of the missing-value codes, and otherwise `value`.
    #[inline(always)]
    pub(crate) fn mask_value(&self, value: f64) -> f64 {
        match self.missing_values.contains(&value) {
            true => f64::NAN,
            false => value,
        }
    }

    /// Returns the number of values processed, including missing ones.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Returns the number of covariates, or `None` before the first update.
    pub fn n_inputs(&self) -> Option<usize> {
        (self.steps > 0).then_some(self.inputs.len())
    }

    /// Returns the size of the model's state in bytes.
    pub fn memory_usage(&self) -> usize {
        size_of::<Self>()
            + self.inputs.len() * Input::BYTES
            + self.history.memory_usage()
            + self.outliers.memory_usage()
            + self.learner.memory_usage()
    }

    /// Returns the value `age` steps before the last one, if it is in the history buffer. A missing
    /// value is returned as its imputation, and an extreme one as it was observed.
    pub(crate) fn value_at(&self, age: usize) -> Option<f64> {
        let is_in_history = age + self.learner.lags() < self.history.len();
        is_in_history.then(|| self.get_unfiltered_value(age))
    }

    /// Predicts the next value. It affects no later result: `&mut` only caches work for `update`.
    #[inline]
    pub fn predict(&mut self, x: &[f64]) -> Result<f64> {
        self.check_inputs(x)?;
        let prediction = self.predict_scaled(x);
        Ok(self.select_prediction(self.to_support(prediction)))
    }

    /// Returns the point forecast, given the model's `prediction` in the user's units.
    #[inline(always)]
    pub(crate) fn select_prediction(&self, prediction: f64) -> f64 {
        (self.estimate_new_level()).map_or(prediction, |level| level.select_prediction(prediction))
    }

    /// Converts `prediction` to the user's units, and clips it to the support if applicable.
    #[inline(always)]
    pub(crate) fn to_support(&self, prediction: f64) -> f64 {
        match L::HAS_OWN_MEAN {
            true => self.units.inverse_transform(prediction),
            false => self.support.clip(self.units.inverse_transform(prediction)),
        }
    }

    /// Returns the support. With `HAS_OWN_MEAN` it is not tracked, so it is inferred from the history.
    pub(crate) fn resolve_support(&self) -> Support {
        match L::HAS_OWN_MEAN {
            true => self.support.infer_from_history(&self.history, &self.units),
            false => self.support,
        }
    }

    /// Updates the model with the next value `y` and its covariates `x`.
    #[inline]
    pub fn update(&mut self, y: f64, x: &[f64]) -> Result<()> {
        check_values(&[y], |_| "y".into())?;
        self.check_inputs(x)?;
        self.advance(&[y], x, x.len(), &mut OutputSink::Discard)
    }

    /// Predicts each value of `y`, then updates the model with it.
    pub fn run(&mut self, y: &[f64], x: &[f64]) -> Result<Vec<f64>> {
        let mut predictions = Vec::with_capacity(y.len());
        let width = self.check_run(y, x)?;
        self.advance(y, x, width, &mut OutputSink::Means(&mut predictions))?;
        Ok(predictions)
    }

    /// Like [`run`](Self::run), with prediction intervals of nominal coverage `level`.
    pub fn run_intervals(&mut self, y: &[f64], x: &[f64], level: f64) -> Result<Forecast> {
        let mut forecast = Forecast::with_capacity(y.len());
        let width = self.check_run(y, x)?;
        self.advance(
            y,
            x,
            width,
            &mut OutputSink::Intervals(Level::new(level)?, &mut forecast),
        )?;
        Ok(forecast)
    }

    /// The update path shared by `update` and the `run` methods. The arguments must have passed
    /// `check_run`. It fails only on allocation failure, and then between two steps.
    pub(crate) fn advance(
        &mut self,
        y: &[f64],
        x: &[f64],
        width: usize,
        sink: &mut OutputSink,
    ) -> Result<()> {
        if self.steps == 0 && width > 0 && !y.is_empty() {
            self.inputs = vec![Input::default(); width];
            self.restart();
            let rows = self.learner.history_capacity(width);
            self.history = History::new(self.learner.lags(), rows, width);
        }
        let y: Cow<[f64]> = match self.missing_values.iter().any(|code| y.contains(code)) {
            true => y.iter().map(|&value| self.mask_value(value)).collect(),
            false => y.into(),
        };
        // The whole step is inlined here, and so compiled once for each instruction set.
        vectorized!(simd => {
            let supports_batches = L::HAS_BATCH_UPDATE && y.len() >= MIN_BATCH_SIZE && self.learner.supports_batches(width);
            // `batch_inputs` holds the scaled inputs of rows `start..end`.
            let (mut batch_inputs, mut start, mut end) = (Vec::new(), 0, 0);
            let (mut row, mut next_batch) = (0, 0);
            while row < y.len() {
                self.learner.reserve()?;
                if supports_batches {
                    if row == end {
                        (start, end) = (row, y.len().min(row + MAX_BATCH_SIZE));
                        self.read_batch_inputs(&x[start * width..end * width], &mut batch_inputs);
                    }
                    let inputs = &batch_inputs[(row - start) * width..];
                    // The value that ends a gap revises the lags, which a batch update would miss.
                    if row >= next_batch && self.gap == 0 {
                        let processed = self.update_batch(simd, &y[row..end], inputs, sink);
                        row += processed;
                        // The value that ended the batch needs a single step. After a short batch, back off.
                        next_batch = row + usize::from(row < end) * if processed < MIN_BATCH_SIZE { 4 * MIN_BATCH_SIZE } else { 1 };
                        continue;
                    }
                    self.scaled_inputs.clear();
                    self.scaled_inputs.extend_from_slice(&inputs[..width]);
                } else if width > 0 {
                    self.read_inputs(&x[row * width..][..width]);
                }
                let prediction = match self.cached_prediction.take() {
                    Some(cached_prediction) => cached_prediction,
                    None => self.compute_prediction(),
                };
                let (scale, gap_factor) = self.predict_scale_and_gap_factor(prediction);
                match self.estimate_new_level() {
                    None => self.write_prediction(prediction, scale, sink),
                    Some(new_level) => self.write_mixture(prediction, scale, &new_level, sink),
                }
                self.outliers.expire_shift(self.steps);
                if self.is_excursion(y[row], prediction, gap_factor) {
                    self.process_excursion_value(y[row], prediction);
                } else {
                    self.observe_value(y[row], prediction, (scale, gap_factor), #[inline(always)] |learner, context, sample| {
                        learner.update(simd, context, sample);
                    });
                }
                row += 1;
            }
            Ok(())
        })
    }

    /// Processes a prefix of `y` with the learner's batch update, and returns its length.
    #[inline(always)]
    fn update_batch<S: Simd>(
        &mut self,
        simd: S,
        y: &[f64],
        inputs: &[f64],
        sink: &mut OutputSink,
    ) -> usize {
        let (mut predictions, width) = ([0.0; MAX_BATCH_SIZE], self.inputs.len());
        self.cached_prediction = None;
        self.scaled_inputs.resize(width, 0.0);
        let y = &y[..self
            .outliers
            .count_regular_values(y, self.units.compute_observed_range())];
        let processed =
            self.learner
                .update_batch(simd, context!(self), y, inputs, &mut predictions);
        for (row, (&value, &prediction)) in y[..processed].iter().zip(&predictions).enumerate() {
            if width > 0 {
                self.scaled_inputs
                    .copy_from_slice(&inputs[row * width..][..width]);
            }
            let prediction = self.units.clip(prediction);
            let scales = self.predict_scale_and_gap_factor(prediction);
            self.write_prediction(prediction, scales.0, sink);
            self.observe_value(value, prediction, scales, |_, _, _| ());
        }
        processed
    }

    /// Converts complete rows of `x` to model units, and writes them to `scaled`.
    fn read_batch_inputs(&mut self, x: &[f64], scaled: &mut Vec<f64>) {
        let pairs = (0..self.inputs.len()).cycle().zip(x);
        scaled.clear();
        scaled.extend(pairs.map(|(index, &value)| self.inputs[index].read(value)));
    }

    fn read_inputs(&mut self, x: &[f64]) {
        let pairs = self.inputs.iter_mut().zip(x);
        self.scaled_inputs.clear();
        self.scaled_inputs
            .extend(pairs.map(|(input, &value)| input.read(value)));
    }

    #[inline(always)]
    fn compute_prediction(&mut self) -> f64 {
        let prediction = self.learner.predict(context!(self));
        self.units.clip(prediction)
    }

    /// Returns the next prediction in model units, without updating the input scalers.
    #[inline]
    pub(crate) fn predict_scaled(&mut self, x: &[f64]) -> f64 {
        if self.inputs.is_empty() {
            self.cached_prediction = self
                .cached_prediction
                .or_else(|| Some(self.compute_prediction()));
            return self.cached_prediction.unwrap_or_default();
        }
        let pairs = self.inputs.iter().zip(x);
        self.scaled_inputs.clear();
        self.scaled_inputs
            .extend(pairs.map(|(input, &value)| input.clone().read(value)));
        self.compute_prediction()
    }

    /// Returns the expected error magnitude of `prediction`, which must be the latest one.
    #[inline(always)]
    pub(crate) fn predict_error_scale(&mut self, prediction: f64) -> f64 {
        self.predict_scale_and_gap_factor(prediction).0
    }

    /// Returns `predict_error_scale`, and the factor in it that is due to a preceding gap.
    #[inline(always)]
    fn predict_scale_and_gap_factor(&mut self, prediction: f64) -> (f64, f64) {
        let scale = self.learner.error_scale(context!(self), prediction);
        let gap_factor = self.compute_gap_factor(scale, prediction);
        (scale * gap_factor, gap_factor)
    }

    #[inline(always)]
    pub(crate) fn compute_offsets(&self, scale: f64, level: Level) -> (f64, f64) {
        let (below, above) = self.intervals.compute_offsets(level);
        (below * scale, above * scale)
    }

    #[inline(always)]
    pub(crate) fn to_user_units(&self, prediction: f64, scale: f64) -> (f64, f64) {
        (
            self.units.inverse_transform(prediction),
            scale * self.units.origin_and_unit().1,
        )
    }

    /// Writes `prediction` to `sink`. `scale` is its expected error magnitude.
    #[inline(always)]
    fn write_prediction(&mut self, prediction: f64, scale: f64, sink: &mut OutputSink) {
        self.last_prediction = self.to_user_units(prediction, scale);
        match sink {
            OutputSink::Discard | OutputSink::Detections(_) => {}
            OutputSink::Means(means) => means.push(self.to_support(prediction)),
            OutputSink::Intervals(level, forecast) => {
                let (below, above) = self.compute_offsets(scale, *level);
                forecast.mean.push(self.to_support(prediction));
                forecast.lower.push(self.to_support(prediction + below));
                forecast.upper.push(self.to_support(prediction + above));
            }
        }
    }

    /// Like `write_prediction`, during an excursion: the interval is that of both explanations.
    #[cold]
    fn write_mixture(
        &mut self,
        prediction: f64,
        scale: f64,
        new_level: &NewLevel,
        sink: &mut OutputSink,
    ) {
        let old_prediction = self.to_support(prediction);
        let mean = new_level.select_prediction(old_prediction);
        let (unclipped, user_scale) = self.to_user_units(prediction, scale);
        self.last_prediction = (new_level.compute_mixture_mean(unclipped), user_scale);
        match sink {
            OutputSink::Discard | OutputSink::Detections(_) => {}
            OutputSink::Means(means) => means.push(mean),
            OutputSink::Intervals(level, forecast) => {
                let offset = |level: f64| self.intervals.compute_quantile(level);
                let new_prediction = new_level.map_prediction(old_prediction);
                let limits = match L::HAS_OWN_MEAN {
                    true => Support::default().limits(),
                    false => new_level.limits,
                };
                let [lower, upper] = [level.tail, 1.0 - level.tail].map(|level| {
                    new_level.compute_mixture_quantile(
                        level,
                        |level| self.to_support(prediction + scale * offset(level)),
                        |level| {
                            clamp(
                                new_prediction + new_level.error_scale * offset(level),
                                limits,
                            )
                        },
                    )
                });
                forecast.mean.push(mean);
                forecast.lower.push(lower.min(mean));
                forecast.upper.push(upper.max(mean));
            }
        }
    }

    /// Calls `update_learner` if `value` is valid, and appends `value` to the history.
    #[inline(always)]
    fn observe_value(
        &mut self,
        value: f64,
        prediction: f64,
        (scale, gap_factor): (f64, f64),
        update_learner: impl FnOnce(&mut L, &PredictionContext<L::Units>, Sample),
    ) {
        /// Longer streaks of repeats are excluded from the quantiles: they indicate a stuck signal.
        const MAX_REPEATS: u32 = 32;
        let reference = self.get_reference(prediction);
        let previous_units = self.units.origin_and_unit();
        let reading = self.units.read(value);
        if let Reading::Restart { .. } = reading {
            self.outliers.reset_statistics();
        }
        if reading != Reading::Missing {
            let error = value - reference;
            let error = if self.gap == 0 {
                error
            } else {
                error / gap_factor
            };
            self.outliers.threshold.observe_error(value, error);
            if !L::HAS_OWN_MEAN {
                self.support.observe_value(value);
            }
        }
        let (value, error) = match reading {
            Reading::Value(value) => {
                update_learner(
                    &mut self.learner,
                    context!(self),
                    Sample {
                        value,
                        prediction,
                        gap: self.gap,
                        gap_factor,
                    },
                );
                let error = value - prediction;
                if self.units.repeats() < MAX_REPEATS {
                    self.intervals.update_quantiles(error, scale);
                }
                if self.gap == 0 {
                    self.intervals
                        .update_magnitudes(error, self.units.mean_abs_change());
                } else {
                    self.end_gap(error, gap_factor);
                }
                (value, error)
            }
            _ => self.handle_irregular_reading(reading, prediction, previous_units),
        };
        self.gap = if error.is_nan() {
            self.gap.saturating_add(1)
        } else {
            0
        };
        self.history.push(value, error, &self.scaled_inputs);
        if self.learner.take_capacity_change() {
            let capacity = self.learner.history_capacity(self.history.n_inputs());
            self.history.set_capacity(capacity);
        }
        self.steps = self.steps.saturating_add(1);
    }

    /// Validates deserialized state, and rebuilds the fields that are not serialized.
    pub(crate) fn resume(&mut self) -> Result<()> {
        let n_inputs = self.inputs.len();
        ensure_valid_state(
            n_inputs <= MAX_INPUTS && (self.steps > 0 || n_inputs == 0),
            "number of inputs",
        )?;
        self.learner.resume(n_inputs)?;
        self.history
            .set_capacity(self.learner.history_capacity(n_inputs));
        ensure_valid_state(
            self.history.len() >= self.learner.lags() && self.history.n_inputs() == n_inputs,
            "history",
        )?;
        self.units.validate()?;
        self.intervals.validate()?;
        self.support.validate()?;
        check_missing_values(&self.missing_values)?;
        let rows = (self.history.len() - self.learner.lags()) as u64;
        let missing_rows = rows.min(self.gap.into()).min(self.steps);
        self.outliers.validate(missing_rows as usize)?;
        self.inputs.iter().try_for_each(Input::validate)
    }

    #[inline(always)]
    pub(crate) fn check_inputs(&self, x: &[f64]) -> Result<()> {
        self.check_width("x", x.len())?;
        check_values(x, |index| format!("x[{index}]"))
    }

    #[inline(always)]
    pub(crate) fn check_width(&self, name: &str, width: usize) -> Result<()> {
        match self.n_inputs() {
            Some(expected) if width == expected => Ok(()),
            Some(expected) => Err(Error::argument(
                name,
                format_args!(
                    "has {width} inputs, but the model was fitted with {expected}; pass NaN for an unknown input"
                ),
            )),
            None if width > MAX_INPUTS => Err(Error::argument(
                name,
                format_args!("has {width} inputs, and the limit is {MAX_INPUTS}"),
            )),
            None => self.learner.check_memory_budget(width),
        }
    }

    /// Validates `x` as a matrix of `rows` rows, and returns its column count.
    pub(crate) fn check_rows(&self, rows: usize, x: &[f64]) -> Result<usize> {
        let width = x.len().checked_div(rows).unwrap_or(0);
        if width * rows != x.len() {
            let problem = format!(
                "has {} values, which cannot be split into {rows} rows",
                x.len()
            );
            return Err(Error::argument("X", problem));
        }
        if rows > 0 {
            self.check_width("X", width)?;
        }
        check_values(x, |index| {
            format!("X[{}, {}]", index / width, index % width)
        })?;
        Ok(width)
    }

    /// Validates the arguments of a batch, and returns the number of inputs.
    pub(crate) fn check_run(&self, y: &[f64], x: &[f64]) -> Result<usize> {
        check_values(y, |index| format!("y[{index}]"))?;
        self.check_rows(y.len(), x)
    }

    /// Converts coefficients (intercept, `lags` lags, then inputs) from model units to the user's.
    pub(crate) fn to_user_line(&self, scaled: &[f64], lags: usize) -> Line {
        let (origin, unit) = self.units.origin_and_unit();
        let inputs = self
            .inputs
            .iter()
            .map(|input| input.scaler().origin_and_unit());
        let regressors = std::iter::repeat_n((origin, unit), lags).chain(inputs);
        let mut line = Line {
            coefficients: Vec::new(),
            intercept: origin + unit * scaled[0],
        };
        for (slope, (regressor_origin, regressor_unit)) in scaled[1..].iter().zip(regressors) {
            line.coefficients.push(slope * unit / regressor_unit);
            line.intercept -= slope * unit / regressor_unit * regressor_origin;
        }
        line
    }
}

fn check_missing_values(codes: &[f64]) -> Result<()> {
    check_range("len(missing_values)", codes.len(), 0..=MAX_MISSING_VALUES)?;
    check_values(codes, |index| format!("missing_values[{index}]"))
}
