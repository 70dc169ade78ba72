//! The Python class `MultivariateDetector`.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use numpy::{IntoPyArray, PyArray1, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple, PyType};

use super::arguments::{self, InputNames};
use super::model::lock;
use super::registry::get_registered;
use crate::error::{check_memory, check_values, ensure_valid_state};
use crate::{DEFAULT_THRESHOLD, MultivariateDetection};

/// The maximum time between checks for Ctrl-C.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The number of rows between reads of the clock.
const CHUNK_ROWS: usize = 16;

#[derive(Clone, Default)]
struct State {
    model: crate::MultivariateDetector,
    names: InputNames,
}

impl State {
    /// Converts the argument `name` to an array of rank `ndim`, with channels in the fitted order.
    fn extract_channels<'py>(
        &self,
        values: &Bound<'py, PyAny>,
        name: &str,
        ndim: usize,
    ) -> PyResult<(PyReadonlyArrayDyn<'py, f64>, InputNames)> {
        match arguments::borrow_contiguous(values, ndim) {
            Some(array) => Ok((array, None)),
            None => get_registered(values.py(), "convert_channels")?
                .call1((values, name, ndim, &self.names))?
                .extract(),
        }
    }

    fn build_names<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.names
            .as_ref()
            .map(|names| PyTuple::new(py, names))
            .transpose()
    }

    /// Processes the rows of `values`. If Ctrl-C interrupts it, the model is rolled back.
    fn run_interruptibly(
        &mut self,
        values: &[f64],
        channel_count: usize,
        contributions: &mut [f64],
    ) -> PyResult<Vec<MultivariateDetection>> {
        let row_count = values.len() / channel_count;
        let mut detections = Vec::with_capacity(row_count);
        let backup = (row_count > CHUNK_ROWS)
            .then(|| self.model.try_clone())
            .transpose()?;
        let mut last_poll = Instant::now();
        let outputs = contributions.chunks_exact_mut(channel_count);
        for (row, output) in values.chunks_exact(channel_count).zip(outputs) {
            detections.push(self.model.update(row, output)?);
            let is_last = detections.len() == row_count;
            let is_poll_due =
                detections.len().is_multiple_of(CHUNK_ROWS) && last_poll.elapsed() > POLL_INTERVAL;
            if let Some(backup) = &backup
                && (is_last || is_poll_due)
            {
                Python::attach(|py| py.check_signals())
                    .inspect_err(|_| self.model.clone_from(backup))?;
                last_poll = Instant::now();
            }
        }
        Ok(detections)
    }
}

/// A streaming anomaly detector for up to 500 channels that are sampled together.
///
/// It raises one alert per incident, attributes it to channels, and detects an unusual combination
/// of usual values. It needs no configuration or scaling. Channels may be constant, binary or
/// collinear, and NaN marks a missing value. The first row fixes the channel count and, if it is
/// labelled, the channel names.
///
/// Parameters
/// ----------
/// threshold : float, default 0.5
///     The score above which an incident begins, between 0 and 1. Higher gives fewer alerts.
///
/// Examples
/// --------
/// >>> import numpy as np, ctrs
/// >>> rng = np.random.default_rng(0)
/// >>> Y = rng.normal(size=(2000, 1)) + 0.1 * rng.normal(size=(2000, 3))
/// >>> Y[1500:1540, 2] *= -1
/// >>> result = ctrs.MultivariateDetector().run(Y)
/// >>> int(result.alert.sum()), int(result.contributions[result.is_anomalous].sum(0).argmax())
/// (1, 2)
#[pyclass(frozen, module = "ctrs.streams")]
pub struct MultivariateDetector(Mutex<State>);

#[pymethods]
#[allow(non_snake_case, reason = "an uppercase name denotes a table")]
impl MultivariateDetector {
    #[new]
    #[pyo3(signature = (*, threshold=DEFAULT_THRESHOLD), text_signature = "(*, threshold=0.5)")]
    fn new(#[pyo3(from_py_with = arguments::extract_threshold)] threshold: f64) -> PyResult<Self> {
        let mut state = State::default();
        state.model.set_threshold(threshold)?;
        Ok(Self(Mutex::new(state)))
    }

    /// Score the next row, then update the model with it.
    ///
    /// Parameters
    /// ----------
    /// row : array of shape (channels,), dict or pandas Series
    ///     Labelled values are matched by name.
    ///
    /// Returns
    /// -------
    /// MultivariateDetection
    fn update<'py>(&self, row: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, state) = (row.py(), &mut *lock(&self.0)?);
        let (row, names) = state.extract_channels(row, "row", 1)?;
        let mut contributions = vec![0.0; row.len()];
        let detection = state.model.update(row.as_slice()?, &mut contributions)?;
        if state.model.steps() == 1 {
            state.names = names;
        }
        get_registered(py, "MultivariateDetection")?.call1((
            detection.score,
            detection.alert,
            detection.is_anomalous,
            contributions.into_pyarray(py),
            state.build_names(py)?,
        ))
    }

    /// Return the score that `update` would give, without changing the model.
    ///
    /// Parameters
    /// ----------
    /// row : array of shape (channels,), dict or pandas Series
    ///
    /// Returns
    /// -------
    /// float
    fn score(&self, row: &Bound<'_, PyAny>) -> PyResult<f64> {
        let state = &mut *lock(&self.0)?;
        let (row, _) = state.extract_channels(row, "row", 1)?;
        Ok(state.model.score(row.as_slice()?)?)
    }

    /// Score each row, then update the model. Bit-identical to calling `update` in a loop.
    ///
    /// The GIL is released, and Ctrl-C leaves the model unchanged.
    ///
    /// Parameters
    /// ----------
    /// Y : array of shape (n, channels), or frame
    ///     The columns of a frame are matched by name.
    ///
    /// Returns
    /// -------
    /// MultivariateDetection
    ///     With one entry per row in each field.
    fn run<'py>(&self, Y: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, state) = (Y.py(), &mut *lock(&self.0)?);
        let (table, names) = state.extract_channels(Y, "Y", 2)?;
        let (values, width) = (table.as_slice()?, table.shape()[1]);
        state.model.check_channel_count("Y", width)?;
        check_values(values, |index| {
            format!("Y[{}, {}]", index / width, index % width)
        })?;
        check_memory(size_of_val(values), "the array of contributions")?;
        let (mut contributions, was_unfitted) = (vec![0.0; values.len()], state.model.steps() == 0);
        let detections =
            py.detach(|| state.run_interruptibly(values, width, &mut contributions))?;
        if was_unfitted && !detections.is_empty() {
            state.names = names;
        }
        get_registered(py, "MultivariateDetection")?.call1((
            PyArray1::from_iter(py, detections.iter().map(|item| item.score)),
            PyArray1::from_iter(py, detections.iter().map(|item| item.alert)),
            PyArray1::from_iter(py, detections.iter().map(|item| item.is_anomalous)),
            contributions
                .into_pyarray(py)
                .reshape([detections.len(), width])?,
            state.build_names(py)?,
        ))
    }

    /// The score above which an incident begins. It can be changed at any time.
    #[getter]
    fn threshold(&self) -> PyResult<f64> {
        Ok(lock(&self.0)?.model.threshold())
    }

    #[setter]
    fn set_threshold(&self, threshold: &Bound<'_, PyAny>) -> PyResult<()> {
        let threshold = arguments::extract_threshold(threshold)?;
        Ok(lock(&self.0)?.model.set_threshold(threshold)?)
    }

    /// The number of rows processed.
    #[getter]
    fn steps(&self) -> PyResult<u64> {
        Ok(lock(&self.0)?.model.steps())
    }

    /// The memory usage of the fitted state, in bytes.
    #[getter]
    fn nbytes(&self) -> PyResult<usize> {
        Ok(lock(&self.0)?.model.memory_usage())
    }

    /// The number of channels; None before the first row.
    #[getter]
    fn n_channels(&self) -> PyResult<Option<usize>> {
        Ok(lock(&self.0)?.model.channel_count())
    }

    /// The channel names, if the first row was labelled.
    #[getter]
    fn channel_names<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        lock(&self.0)?.build_names(py)
    }

    fn __repr__(&self) -> PyResult<String> {
        Ok(format!(
            "MultivariateDetector(threshold={:?})",
            self.threshold()?
        ))
    }

    fn __copy__(&self) -> PyResult<Self> {
        let state = lock(&self.0)?;
        Ok(Self(Mutex::new(State {
            model: state.model.try_clone()?,
            names: state.names.clone(),
        })))
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__(&self, _memo: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.__copy__()
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyDict>,))> {
        Ok((
            py.get_type::<Self>().getattr("_from_state")?,
            (self._to_state(py)?,),
        ))
    }

    fn _to_state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (state, state_dict) = (lock(&self.0)?, PyDict::new(py));
        check_memory(4 * state.model.memory_usage(), "saving the model")?;
        state_dict.set_item("model", PyBytes::new(py, &state.model.to_bytes()))?;
        state_dict.set_item("channel_names", &state.names)?;
        Ok(state_dict)
    }

    #[classmethod]
    fn _from_state(_class: &Bound<'_, PyType>, state: &Bound<'_, PyAny>) -> PyResult<Self> {
        let payload = state.get_item("model")?;
        let model = crate::MultivariateDetector::from_bytes(payload.cast::<PyBytes>()?.as_bytes())?;
        let names: InputNames = state.get_item("channel_names")?.extract()?;
        let is_consistent = names
            .as_ref()
            .is_none_or(|names| Some(names.len()) == model.channel_count());
        ensure_valid_state(is_consistent, "channel names")?;
        Ok(Self(Mutex::new(State { model, names })))
    }

    /// Returns `state` unchanged: the payload has its own format version.
    #[classmethod]
    fn _upgrade<'py>(
        _class: &Bound<'py, PyType>,
        state: Bound<'py, PyAny>,
        _version: u32,
    ) -> Bound<'py, PyAny> {
        state
    }
}
