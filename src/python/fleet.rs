//! Batch operations on many models. `ctrs.Fleet` and `ctrs.run_many` add series ids and containers.

use std::borrow::Cow;
use std::sync::Mutex;

use numpy::{IntoPyArray, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyIndexError, PyKeyboardInterrupt};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arguments::{self, InputNames, Table};
use super::classes::{ContextTree, Forecaster, Rls, create_initializer};
use super::detector::{Detection, Detector};
use super::model::{StreamModel, lock};
use crate::error::check_memory;
use crate::models::any::with_model;
use crate::{AnyModel, Fleet, FleetError, Outputs, Run, Workers};

type Array<'py> = PyReadonlyArrayDyn<'py, f64>;
/// The series ids, for error messages, and the maximum thread count.
type CallContext<'py> = (Bound<'py, PyAny>, usize);

fn get_optional_slice<'a>(array: &'a Option<Array<'_>>) -> PyResult<&'a [f64]> {
    Ok(array
        .as_ref()
        .map_or(Ok(&[][..]), |array| array.as_slice())?)
}

fn wrap_model(py: Python<'_>, model: AnyModel, names: InputNames) -> PyResult<Py<PyAny>> {
    let create_base = |model| StreamModel::new(model, names);
    Ok(match model {
        AnyModel::ContextTree(_) => {
            Py::new(py, create_initializer::<ContextTree>(create_base(model)))?.into_any()
        }
        AnyModel::Detector(_) => {
            Py::new(py, create_initializer::<Detector>(create_base(model)))?.into_any()
        }
        AnyModel::Forecaster(_) => {
            Py::new(py, create_initializer::<Forecaster>(create_base(model)))?.into_any()
        }
        AnyModel::Rls(_) => Py::new(py, create_initializer::<Rls>(create_base(model)))?.into_any(),
    })
}

/// Prefixes the message of `error` with the id of the series at `index`.
fn add_series_context(labels: &Bound<'_, PyAny>, index: usize, error: PyErr) -> PyErr {
    let py = labels.py();
    let label = labels
        .try_iter()
        .ok()
        .and_then(|mut labels| labels.nth(index)?.ok());
    match label {
        Some(label) => PyErr::from_type(
            error.get_type(py),
            format!("series[{label:?}]: {}", error.value(py)),
        ),
        None => error,
    }
}

impl From<FleetError> for PyErr {
    fn from(error: FleetError) -> Self {
        match error {
            FleetError::Series { error, .. } | FleetError::Call(error) => error.into(),
            FleetError::Interrupted => PyKeyboardInterrupt::new_err(()),
        }
    }
}

/// Runs `task` with the GIL released, polling for signals so that Ctrl-C interrupts it.
fn run_without_gil<R: Send>(
    (labels, threads): &CallContext<'_>,
    task: impl FnOnce(Workers) -> Result<R, FleetError> + Send,
) -> PyResult<R> {
    let (threads, mut signal_error) = (*threads, None);
    let result = labels.py().detach(|| {
        let mut should_stop = || {
            signal_error = Python::attach(|py| py.check_signals()).err();
            signal_error.is_some()
        };
        task(Workers {
            threads,
            should_stop: Some(&mut should_stop),
        })
    });
    result.map_err(|error| match error {
        FleetError::Series { index, error } => add_series_context(labels, index, error.into()),
        other => signal_error.unwrap_or_else(|| other.into()),
    })
}

fn convert_outputs(py: Python<'_>, outputs: Outputs) -> PyResult<Py<PyAny>> {
    match outputs {
        Outputs::Predictions(predictions) => predictions.into_pyarray(py).into_py_any(py),
        Outputs::Detections(detections) => Detection::from_slice(py, &detections).into_py_any(py),
    }
}

/// The concatenated values and inputs of several series.
struct Batch<'py> {
    /// The values, if they were passed as one contiguous 2-D array. Otherwise they are in `y`.
    matrix: Option<Array<'py>>,
    y: Vec<f64>,
    x: Vec<f64>,
    /// Per series: the value count, the input element count, and the input names.
    lengths: Vec<usize>,
    input_sizes: Vec<usize>,
    names: Vec<InputNames>,
}

impl<'py> Batch<'py> {
    /// Extracts the series. `get_model_names` returns the input names of the model at a series index.
    fn extract_batch<'a>(
        series: &Bound<'py, PyAny>,
        inputs: Option<Vec<Option<Bound<'py, PyAny>>>>,
        labels: &Bound<'py, PyAny>,
        get_model_names: impl Fn(usize) -> &'a InputNames,
    ) -> PyResult<Self> {
        let (matrix, series_count) = (arguments::borrow_contiguous(series, 2), series.len()?);
        let (mut y, mut x) = (Vec::new(), Vec::new());
        let mut lengths = vec![matrix.as_ref().map_or(0, |matrix| matrix.shape()[1]); series_count];
        let (mut input_sizes, mut names) = (vec![0; series_count], vec![None; series_count]);
        // Copy the data: borrow tracking is quadratic in the number of views of one array.
        let mut extract_one = |index: usize| {
            if matrix.is_none() {
                let values = arguments::extract_series(&series.get_item(index)?)?;
                y.extend_from_slice(values.as_slice()?);
                lengths[index] = values.len();
            }
            if let Some(series_inputs) = inputs.as_ref().and_then(|inputs| inputs.get(index)) {
                let table = Table::new(
                    series_inputs.as_ref(),
                    lengths[index],
                    get_model_names(index),
                )?;
                x.extend_from_slice(table.as_slice()?);
                (input_sizes[index], names[index]) = (table.as_slice()?.len(), table.names);
            }
            Ok(())
        };
        (0..series_count).try_for_each(|index| {
            extract_one(index).map_err(|error| add_series_context(labels, index, error))
        })?;
        Ok(Self {
            matrix,
            y,
            x,
            lengths,
            input_sizes,
            names,
        })
    }

    fn split_by_series(&self) -> PyResult<Vec<(&[f64], &[f64])>> {
        let mut y = if self.matrix.is_some() {
            get_optional_slice(&self.matrix)?
        } else {
            &self.y
        };
        let mut x = self.x.as_slice();
        let extents = self.lengths.iter().zip(&self.input_sizes);
        Ok(extents
            .map(|(&length, &size)| {
                (
                    y.split_off(..length).unwrap_or_default(),
                    x.split_off(..size).unwrap_or_default(),
                )
            })
            .collect())
    }
}

/// The concatenated outputs, the series lengths, and the updated models.
type RunManyResult = (Py<PyAny>, Vec<usize>, Vec<Py<PyAny>>);

/// Runs copies of `models`, which holds either one shared model or one model per series.
#[pyfunction]
pub fn _run_many<'py>(
    models: Vec<Bound<'py, StreamModel>>,
    series: &Bound<'py, PyAny>,
    inputs: Option<Vec<Option<Bound<'py, PyAny>>>>,
    context: CallContext<'py>,
) -> PyResult<RunManyResult> {
    let py = series.py();
    let (mut copies, mut input_states) = (Vec::new(), Vec::new());
    for model in &models {
        let state = model.get().state()?;
        copies.push(state.model.try_clone()?);
        input_states.push((state.names.clone(), state.model.steps() == 0));
    }
    if input_states.len() != 1 && input_states.len() != series.len()? {
        return Err(
            crate::Error::argument("model", "must be a single model, or one per series").into(),
        );
    }
    let get_input_state = |index: usize| &input_states[index.min(input_states.len() - 1)];
    let batch = Batch::extract_batch(series, inputs, &context.0, |index| {
        &get_input_state(index).0
    })?;
    let shared = copies.pop_if(|_| models.len() == 1);
    let initial_models = copies
        .into_iter()
        .map(Cow::Owned)
        .chain(shared.iter().cycle().map(Cow::Borrowed));
    let runs = initial_models
        .zip(batch.split_by_series()?)
        .map(|(model, (y, x))| Run { model, y, x })
        .collect();
    let (outputs, updated_models) =
        run_without_gil(&context, |workers| crate::run_many(runs, workers))?;
    let updated_models =
        updated_models
            .into_iter()
            .zip(batch.names)
            .enumerate()
            .map(|(index, (model, names))| {
                let (previous_names, was_unfitted) = get_input_state(index);
                let names = if *was_unfitted && model.steps() > 0 {
                    names
                } else {
                    previous_names.clone()
                };
                wrap_model(py, model, names)
            });
    Ok((
        convert_outputs(py, outputs)?,
        batch.lengths,
        updated_models.collect::<PyResult<_>>()?,
    ))
}

/// The models of a `Fleet`, by index. Arrays must be aligned, C-contiguous float64.
#[pyclass(frozen, name = "_ModelCollection", module = "ctrs._native")]
pub struct Models(Mutex<Fleet>);

#[pymethods]
impl Models {
    #[new]
    fn new(template: &StreamModel) -> PyResult<Self> {
        Ok(Self(Mutex::new(Fleet::new(
            template.state()?.model.try_clone()?,
        ))))
    }

    fn append_template_copies(&self, count: usize) -> PyResult<()> {
        Ok(lock(&self.0)?.add_series(count)?)
    }

    fn set_model(&self, index: usize, model: &StreamModel) -> PyResult<()> {
        Ok(lock(&self.0)?.set_model(index, model.state()?.model.try_clone()?)?)
    }

    fn remove(&self, index: usize) -> PyResult<()> {
        lock(&self.0)?.remove(index);
        Ok(())
    }

    fn get_model(&self, py: Python<'_>, index: usize, names: InputNames) -> PyResult<Py<PyAny>> {
        let model = lock(&self.0)?.models().get(index).map(AnyModel::try_clone);
        let model = model.ok_or_else(|| PyIndexError::new_err(index))??;
        let names = names.filter(|names| Some(names.len()) == model.n_inputs());
        wrap_model(py, model, names)
    }

    fn compute_nbytes(&self) -> PyResult<usize> {
        Ok(lock(&self.0)?
            .models()
            .iter()
            .map(AnyModel::memory_usage)
            .sum())
    }

    fn update(
        &self,
        values: Array<'_>,
        x: Option<Array<'_>>,
        context: CallContext<'_>,
    ) -> PyResult<Option<Detection>> {
        let (fleet, y, x) = (
            &mut *lock(&self.0)?,
            values.as_slice()?,
            get_optional_slice(&x)?,
        );
        let detections = run_without_gil(&context, |workers| fleet.update(y, x, workers))?;
        Ok(fleet
            .template()
            .is_detector()
            .then(|| Detection::from_slice(values.py(), &detections)))
    }

    fn predict(&self, x: Option<Array<'_>>, context: CallContext<'_>) -> PyResult<Py<PyAny>> {
        let (fleet, x) = (&mut *lock(&self.0)?, get_optional_slice(&x)?);
        let predictions = run_without_gil(&context, |workers| fleet.predict(x, workers))?;
        convert_outputs(context.0.py(), Outputs::Predictions(predictions))
    }

    /// Returns a flat array in (series, column, step) order.
    fn forecast(
        &self,
        #[pyo3(from_py_with = arguments::extract_horizon)] horizon: usize,
        x: Option<Array<'_>>,
        #[pyo3(from_py_with = arguments::extract_level)] level: f64,
        context: CallContext<'_>,
    ) -> PyResult<Py<PyAny>> {
        self.query_horizon(horizon, 3, x, context, |model, x| {
            let forecast = with_model!(model, model => model.forecast(horizon, x, level))?;
            Ok([forecast.mean, forecast.lower, forecast.upper].concat())
        })
    }

    /// Returns a flat array in (series, step, level) order.
    fn quantiles(
        &self,
        #[pyo3(from_py_with = arguments::extract_horizon)] horizon: usize,
        #[pyo3(from_py_with = arguments::extract_levels)] q: Vec<f64>,
        x: Option<Array<'_>>,
        context: CallContext<'_>,
    ) -> PyResult<Py<PyAny>> {
        self.query_horizon(
            horizon,
            q.len(),
            x,
            context,
            |model, x| with_model!(model, model => model.quantiles(horizon, x, &q)),
        )
    }

    /// Returns the concatenated outputs and the series lengths.
    fn run<'py>(
        &self,
        series: &Bound<'py, PyAny>,
        inputs: Option<Vec<Option<Bound<'py, PyAny>>>>,
        context: CallContext<'py>,
    ) -> PyResult<(Py<PyAny>, Vec<usize>)> {
        let batch = Batch::extract_batch(series, inputs, &context.0, |_| &None)?;
        let (fleet, slices) = (&mut *lock(&self.0)?, batch.split_by_series()?);
        let outputs = run_without_gil(&context, |workers| fleet.run(&slices, workers))?;
        Ok((convert_outputs(series.py(), outputs)?, batch.lengths))
    }

    fn to_bytes<'py>(&self, context: CallContext<'py>) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        /// The approximate cost of serializing one model, in update steps.
        const COST_IN_STEPS: usize = 300;
        let fleet = &mut *lock(&self.0)?;
        let encode = |model: &mut AnyModel, _: &[f64]| model.to_bytes().map(Vec::into_boxed_slice);
        let payloads = run_without_gil(&context, |workers| {
            fleet.query_models(&[], COST_IN_STEPS, workers, encode)
        })?;
        Ok(payloads
            .into_iter()
            .map(|bytes| PyBytes::new(context.0.py(), &bytes))
            .collect())
    }

    fn extend_from_bytes(
        &self,
        serialized_models: Vec<Bound<'_, PyBytes>>,
        context: CallContext<'_>,
    ) -> PyResult<()> {
        let payloads: Vec<_> = serialized_models
            .iter()
            .map(|bytes| bytes.as_bytes())
            .collect();
        let fleet = &mut *lock(&self.0)?;
        run_without_gil(&context, |workers| {
            fleet.extend_from_bytes(&payloads, workers)
        })
    }
}

impl Models {
    /// Concatenates the results of `query` for all series: `column_count` values per horizon step.
    fn query_horizon(
        &self,
        horizon: usize,
        column_count: usize,
        x: Option<Array<'_>>,
        context: CallContext<'_>,
        query: impl Fn(&mut AnyModel, &[f64]) -> crate::Result<Vec<f64>> + Sync + Send,
    ) -> PyResult<Py<PyAny>> {
        /// The approximate cost of a short forecast, in update steps.
        const COST_IN_STEPS: usize = 300;
        let (fleet, x) = (&mut *lock(&self.0)?, get_optional_slice(&x)?);
        crate::error::check_range("horizon", horizon, 1..=crate::MAX_HORIZON)?;
        let value_count = (fleet.models().len() * horizon).saturating_mul(column_count);
        check_memory(
            value_count.saturating_mul(2 * size_of::<f64>()),
            "the forecasts",
        )?;
        let results = run_without_gil(&context, |workers| {
            fleet.query_models(x, COST_IN_STEPS + horizon, workers, query)
        })?;
        convert_outputs(context.0.py(), Outputs::Predictions(results.concat()))
    }
}
