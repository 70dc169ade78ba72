//! Collections of models that are updated in parallel. Results are bit-identical to those of
//! updating each model separately.

mod batch;
mod step;
mod workers;

use std::borrow::Cow;
use std::mem::discriminant;

use crate::error::{Error, MAX_MAGNITUDE, check_memory, check_values};
use crate::models::any::{AnyModel, with_model};
use crate::stream::{Detection, OutputSink};
pub use batch::{Outputs, Run, run_many};
use step::step_models;
pub use workers::{FleetError, Workers};

type Result<T> = std::result::Result<T, FleetError>;

/// Estimates the duration of one update, accurately enough to choose a thread count.
fn estimate_step_nanos(model: &AnyModel) -> usize {
    match model {
        AnyModel::Forecaster(_) | AnyModel::Detector(_) => 800,
        AnyModel::ContextTree(_) | AnyModel::Rls(_) => 60,
    }
}

/// Models of one type that are updated together. Inputs are passed in one slice, ordered by series.
///
/// ```
/// use ctrs::{AnyModel, Fleet, Rls, Workers};
///
/// let mut fleet = Fleet::new(AnyModel::Rls(Rls::new(2, 1.0)?.into()));
/// fleet.add_series(2)?;
/// for t in 0..50 {
///     fleet.update(&[f64::from(t), 7.0], &[], Workers::default())?;
/// }
/// let next = fleet.predict(&[], Workers::default())?;
/// assert!((next[0] - 50.0).abs() < 0.01 && next[1] == 7.0);
/// # Ok::<(), ctrs::FleetError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Fleet {
    template: AnyModel,
    models: Vec<AnyModel>,
    /// An input count that every model is known to accept. Caching it saves one pass per update.
    validated_input_count: Option<usize>,
}

impl Fleet {
    /// Creates an empty fleet. Series added by [`add_series`](Self::add_series) start as copies of `template`.
    pub fn new(template: AnyModel) -> Self {
        Self {
            template,
            models: Vec::new(),
            validated_input_count: None,
        }
    }

    /// The initial model of new series.
    pub fn template(&self) -> &AnyModel {
        &self.template
    }

    /// The model of each series.
    pub fn models(&self) -> &[AnyModel] {
        &self.models
    }

    /// Appends `count` series.
    pub fn add_series(&mut self, count: usize) -> Result<()> {
        let bytes_per_model = self.template.memory_usage() + size_of::<AnyModel>();
        check_memory(count.saturating_mul(bytes_per_model), "the fleet")?;
        self.models
            .extend(std::iter::repeat_n(&self.template, count).cloned());
        self.validated_input_count = None;
        Ok(())
    }

    /// Replaces the model at `index`, or appends `model` if `index` is out of bounds.
    pub fn set_model(&mut self, index: usize, model: AnyModel) -> Result<()> {
        if discriminant(&model) != discriminant(&self.template) {
            return Err(Error::argument(
                "model",
                "must be of the same class as the fleet's others",
            )
            .into());
        }
        match self.models.get_mut(index) {
            Some(existing) => *existing = model,
            None => self.models.push(model),
        }
        self.validated_input_count = None;
        Ok(())
    }

    /// Removes the series at `index`, and shifts the later series down by one.
    pub fn remove(&mut self, index: usize) -> Option<AnyModel> {
        (index < self.models.len()).then(|| self.models.remove(index))
    }

    /// Appends one series per element of `payloads`, which are outputs of the models' `to_bytes`.
    pub fn extend_from_bytes(&mut self, payloads: &[&[u8]], workers: Workers) -> Result<()> {
        let estimated_nanos = payloads.iter().map(|bytes| bytes.len()).sum();
        let models = workers.map(payloads, estimated_nanos, |_, bytes, _| {
            self.template.deserialize_same_variant(bytes)
        })?;
        self.models.extend(models);
        self.validated_input_count = None;
        Ok(())
    }

    /// Updates each series with its element of `values`, which is NaN if missing. Returns one
    /// detection per series for detectors, and an empty vector for other models.
    ///
    /// An invalid argument leaves every model unchanged. The call cannot be interrupted.
    pub fn update(
        &mut self,
        values: &[f64],
        x: &[f64],
        workers: Workers,
    ) -> Result<Vec<Detection>> {
        let count = self.models.len();
        if values.len() != count {
            let reason = format!("has {} entries for {count} series", values.len());
            return Err(Error::argument("values", reason).into());
        }
        let input_count = self.infer_input_count(x)?;
        self.check_input_count(input_count)?;
        for (elements, per_series, name) in [(values, 1, "the value"), (x, input_count, "an input")]
        {
            check_values(elements, |_| name.into()).map_err(|error| {
                let index = elements
                    .iter()
                    .position(|element| element.abs() > MAX_MAGNITUDE);
                FleetError::Series {
                    index: index.unwrap_or(0) / per_series,
                    error,
                }
            })?;
        }
        let get_inputs = |index: usize| &x[index * input_count..][..input_count];
        if self.template.is_detector() {
            let mut detections = vec![Detection::default(); count];
            step_models(
                &mut self.models,
                &mut detections,
                workers,
                |index, model| match model {
                    AnyModel::Detector(detector) => {
                        detector.update(values[index], get_inputs(index))
                    }
                    _ => Ok(Detection::default()),
                },
            )?;
            return Ok(detections);
        }
        step_models(
            &mut self.models,
            &mut vec![(); count],
            workers,
            |index, model| {
                model.advance(
                    &values[index..=index],
                    get_inputs(index),
                    input_count,
                    &mut OutputSink::Discard,
                )
            },
        )?;
        Ok(Vec::new())
    }

    /// Predicts the next value of each series.
    pub fn predict(&mut self, x: &[f64], workers: Workers) -> Result<Vec<f64>> {
        let (input_count, mut predictions) =
            (self.infer_input_count(x)?, vec![0.0; self.models.len()]);
        self.check_input_count(input_count)?;
        step_models(
            &mut self.models,
            &mut predictions,
            workers,
            |index, model| {
                let inputs = &x[index * input_count..][..input_count];
                with_model!(model, model => model.predict(inputs))
            },
        )?;
        Ok(predictions)
    }

    /// Calls `query` with each model and its slice of `x`, and collects the results. `step_count`
    /// is the approximate cost of one call, in updates.
    pub fn query_models<R: Send>(
        &mut self,
        x: &[f64],
        step_count: usize,
        workers: Workers,
        query: impl Fn(&mut AnyModel, &[f64]) -> crate::Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (input_count, estimated_nanos) =
            (self.infer_input_count(x)?, self.estimate_nanos(step_count));
        workers.map(&mut self.models, estimated_nanos, |index, model, _| {
            query(model, &x[index * input_count..][..input_count])
        })
    }

    /// Runs each model over its values and inputs. On failure, every model is unchanged.
    pub fn run(&mut self, series: &[(&[f64], &[f64])], workers: Workers) -> Result<Outputs> {
        if series.len() != self.models.len() {
            let reason = format!(
                "has {} entries for {} series",
                series.len(),
                self.models.len()
            );
            return Err(Error::argument("series", reason).into());
        }
        let runs = self.models.iter().zip(series);
        let runs = runs.map(|(model, &(y, x))| Run {
            model: Cow::Borrowed(model),
            y,
            x,
        });
        let (outputs, models) = run_many(runs.collect(), workers)?;
        (self.models, self.validated_input_count) = (models, None);
        Ok(outputs)
    }

    fn estimate_nanos(&self, step_count: usize) -> usize {
        (self.models.len() * estimate_step_nanos(&self.template)).saturating_mul(step_count)
    }

    fn infer_input_count(&self, x: &[f64]) -> Result<usize> {
        let input_count = x.len().checked_div(self.models.len()).unwrap_or(0);
        if input_count * self.models.len() != x.len() {
            let reason = format!(
                "has {} elements, which is not a multiple of the series count {}",
                x.len(),
                self.models.len()
            );
            return Err(Error::argument("X", reason).into());
        }
        Ok(input_count)
    }

    fn check_input_count(&mut self, input_count: usize) -> Result<()> {
        if self.validated_input_count != Some(input_count) {
            for (index, model) in self.models.iter().enumerate() {
                with_model!(model, model => model.check_width("X", input_count))
                    .map_err(|error| FleetError::Series { index, error })?;
            }
            self.validated_input_count = Some(input_count);
        }
        Ok(())
    }
}
