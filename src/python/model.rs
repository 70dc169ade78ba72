//! `StreamModel`, the Python base class of all stream models.

use std::sync::{Mutex, MutexGuard, TryLockError};

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple, PyType};

use super::arguments::{self, InputNames, Table};
use super::registry::get_registered;
use crate::error::ensure_valid_state;
use crate::horizon::Poller;
use crate::horizon::training::ROW_LEN;
use crate::models::any::with_model;
use crate::stream::{Level, OutputSink};
use crate::{AnyModel, Forecast};

type Matrix<'py> = Bound<'py, PyArray2<f64>>;

pub struct State {
    pub model: AnyModel,
    pub names: InputNames,
}

impl State {
    /// Updates the model on a series with the GIL released. Ctrl-C leaves the model unchanged.
    pub(super) fn run(
        &mut self,
        py: Python<'_>,
        y: &[f64],
        x: Option<&Bound<'_, PyAny>>,
        sink: OutputSink,
    ) -> PyResult<()> {
        let table = Table::new(x, y.len(), &self.names)?;
        let (x, was_unfitted) = (table.as_slice()?, self.model.steps() == 0);
        let poll = || Python::attach(|py| py.check_signals());
        let run = || self.model.run_interruptible_batch(y, x, sink, poll);
        // For short series, releasing the GIL costs more than the updates.
        let result = if y.len() < 16 { run() } else { py.detach(run) };
        if was_unfitted && self.model.steps() > 0 {
            self.names = table.names;
        }
        result
    }
}

/// The base class of all stream models.
///
/// NaN marks a missing value or covariate. Covariates must be known at prediction time; the first
/// update fixes their count and, if they are labelled, their names.
#[pyclass(subclass, frozen, module = "ctrs.streams")]
pub struct StreamModel(Mutex<State>);

impl StreamModel {
    pub fn new(model: AnyModel, names: InputNames) -> Self {
        Self(Mutex::new(State { model, names }))
    }

    pub fn try_clone(&self) -> PyResult<Self> {
        let state = self.state()?;
        Ok(Self::new(state.model.try_clone()?, state.names.clone()))
    }

    /// The inverse of `_to_state`. `deserialize` decodes the model's bytes.
    pub fn from_state(
        state: &Bound<'_, PyAny>,
        deserialize: impl FnOnce(&[u8]) -> crate::Result<AnyModel>,
    ) -> PyResult<Self> {
        let model = deserialize(state.get_item("learnt")?.cast::<PyBytes>()?.as_bytes())?;
        let names: InputNames = state.get_item("input_names")?.extract()?;
        let name_count = names.as_ref().map(Vec::len);
        ensure_valid_state(
            name_count.is_none() || name_count == model.n_inputs(),
            "input names",
        )?;
        Ok(Self::new(model, names))
    }

    /// Calls `query` with the inputs of the next `horizon` steps, with the GIL released. Its poller
    /// checks for Ctrl-C.
    fn query_horizon<T: Send>(
        &self,
        py: Python<'_>,
        horizon: usize,
        x: Option<&Bound<'_, PyAny>>,
        query: impl Send + FnOnce(&mut AnyModel, &[f64], &mut Poller) -> crate::Result<T>,
    ) -> PyResult<T> {
        let state = &mut *self.state()?;
        let table = Table::new(x, horizon, &state.names)?;
        let x = table.as_slice()?;
        let mut signal_error = None;
        let result = py.detach(|| {
            let mut should_stop = || {
                signal_error = Python::attach(|py| py.check_signals()).err();
                signal_error.is_some()
            };
            query(&mut state.model, x, &mut Poller::new(&mut should_stop))
        });
        result.map_err(|error| signal_error.unwrap_or_else(|| error.into()))
    }

    #[inline]
    pub fn state(&self) -> PyResult<MutexGuard<'_, State>> {
        lock(&self.0)
    }

    /// Extracts one value and its inputs, and passes them to `update` with the model.
    #[inline]
    pub fn apply_step(
        &self,
        y: &Bound<'_, PyAny>,
        x: Option<&Bound<'_, PyAny>>,
        update: impl FnOnce(&mut AnyModel, f64, &[f64]) -> crate::Result<()>,
    ) -> PyResult<()> {
        let y = arguments::extract_value(y)?;
        let state = &mut *self.state()?;
        let (x, names) = arguments::extract_row(x, &state.names)?;
        update(&mut state.model, y, &x)?;
        if state.model.steps() == 1 {
            state.names = names;
        }
        Ok(())
    }
}

/// Locks without blocking, which could deadlock with the GIL or in a forked child process.
#[inline]
pub fn lock<T>(model: &Mutex<T>) -> PyResult<MutexGuard<'_, T>> {
    model.try_lock().map_err(|error| {
        PyRuntimeError::new_err(match error {
            TryLockError::WouldBlock => {
                "the model is in use by another thread; use one model per thread"
            }
            TryLockError::Poisoned(_) => "the model is unusable: an earlier call panicked",
        })
    })
}

fn convert_forecast(py: Python<'_>, forecast: Forecast) -> PyResult<Bound<'_, PyAny>> {
    let [mean, lower, upper] =
        [forecast.mean, forecast.lower, forecast.upper].map(|column| column.into_pyarray(py));
    get_registered(py, "Forecast")?.call1((mean, lower, upper))
}

#[pymethods]
#[allow(
    non_snake_case,
    reason = "X is scikit-learn's name for a table of inputs"
)]
impl StreamModel {
    /// Predict the next value from that step's covariates `x`, without changing the model.
    #[pyo3(signature = (x=None))]
    fn predict(&self, x: Option<&Bound<'_, PyAny>>) -> PyResult<f64> {
        let state = &mut *self.state()?;
        let (x, _) = arguments::extract_row(x, &state.names)?;
        Ok(with_model!(&mut state.model, model => model.predict(&x))?)
    }

    /// Update the model with the next value `y` and its covariates `x`. NaN marks a missing value.
    #[pyo3(signature = (y, x=None))]
    fn update(&self, y: &Bound<'_, PyAny>, x: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        self.apply_step(y, x, |model, y, x| match model {
            AnyModel::Detector(detector) => detector.update(y, x).map(drop),
            _ => with_model!(model, model => model.update(y, x)),
        })
    }

    /// Predict each value of `y`, shape (n,), then update the model. `X` has shape (n, inputs).
    ///
    /// Bit-identical to calling `predict` and `update` in a loop. The GIL is released, and Ctrl-C
    /// leaves the model unchanged.
    #[pyo3(signature = (y, X=None))]
    fn run<'py>(
        &self,
        y: &Bound<'py, PyAny>,
        X: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let x = arguments::align_inputs(X, y)?;
        let (py, y) = (y.py(), arguments::extract_series(y)?);
        let y = y.as_slice()?;
        let mut predictions = Vec::with_capacity(y.len());
        self.state()?
            .run(py, y, x.as_ref(), OutputSink::Means(&mut predictions))?;
        Ok(predictions.into_pyarray(py))
    }

    /// Like `run`, but return a `Forecast` with prediction intervals of nominal coverage `level`.
    #[pyo3(signature = (y, X=None, level=0.9))]
    fn run_intervals<'py>(
        &self,
        y: &Bound<'py, PyAny>,
        X: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::extract_level)] level: f64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let x = arguments::align_inputs(X, y)?;
        let (py, y) = (y.py(), arguments::extract_series(y)?);
        let y = y.as_slice()?;
        let (level, mut forecast) = (Level::new(level)?, Forecast::with_capacity(y.len()));
        self.state()?.run(
            py,
            y,
            x.as_ref(),
            OutputSink::Intervals(level, &mut forecast),
        )?;
        convert_forecast(py, forecast)
    }

    /// Forecast the next values, with prediction intervals, without changing the model.
    ///
    /// Parameters
    /// ----------
    /// horizon : int
    ///     The number of steps, up to 100,000.
    /// X : array of shape (horizon, inputs), optional
    ///     The covariates of those steps, if the model has any.
    /// level : float
    ///     The nominal coverage of the prediction intervals.
    ///
    /// Returns
    /// -------
    /// Forecast
    ///     `mean` is the expected value. `lower` and `upper` are the quantiles at (1 ∓ level) / 2.
    ///
    /// Examples
    /// --------
    /// >>> import ctrs
    /// >>> model = ctrs.Forecaster()
    /// >>> _ = model.run([10, 20, 40] * 30)
    /// >>> model.forecast(4).mean.round()
    /// array([10., 20., 40., 10.])
    #[pyo3(signature = (horizon, X=None, level=0.9))]
    fn forecast<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = arguments::extract_horizon)] horizon: usize,
        X: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::extract_level)] level: f64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let forecast = self.query_horizon(py, horizon, X, |any, x, poller| {
            let level = Level::new(level)?;
            with_model!(any, model => model.predict_distribution_interruptible(horizon, x, poller))?
                .compute_intervals_interruptible(level, poller)
        })?;
        convert_forecast(py, forecast)
    }

    /// Return non-crossing quantiles of the next values, without changing the model.
    ///
    /// Parameters
    /// ----------
    /// horizon : int
    ///     The number of steps.
    /// q : sequence of float
    ///     Levels from 0.001 to 0.999, in any order.
    /// X : array of shape (horizon, inputs), optional
    ///     The covariates of those steps, if the model has any.
    ///
    /// Returns
    /// -------
    /// array of shape (horizon, len(q))
    ///
    /// Examples
    /// --------
    /// >>> import ctrs
    /// >>> model = ctrs.Forecaster()
    /// >>> _ = model.run([10, 20, 40] * 30)
    /// >>> model.quantiles(2, q=[0.25, 0.75])
    /// array([[10., 10.],
    ///        [20., 20.]])
    #[pyo3(signature = (horizon, q=vec![0.1, 0.5, 0.9], X=None))]
    #[pyo3(text_signature = "($self, horizon, q=(0.1, 0.5, 0.9), X=None)")]
    fn quantiles<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = arguments::extract_horizon)] horizon: usize,
        #[pyo3(from_py_with = arguments::extract_levels)] q: Vec<f64>,
        X: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Matrix<'py>> {
        Ok(self._forecast_mean_and_quantiles(py, horizon, q, X)?.1)
    }

    /// Draw sample paths, for statistics such as totals and peaks, without changing the model.
    ///
    /// Parameters
    /// ----------
    /// horizon : int
    ///     The number of steps.
    /// n_samples : int
    ///     The number of paths.
    /// X : array of shape (horizon, inputs), optional
    ///     The covariates of those steps, if the model has any.
    /// seed : int
    ///     The random seed.
    ///
    /// Returns
    /// -------
    /// array of shape (n_samples, horizon)
    ///     Each row is one path. Each column has the quantiles that `quantiles` gives.
    ///
    /// Examples
    /// --------
    /// >>> import ctrs, numpy as np
    /// >>> model = ctrs.Forecaster()
    /// >>> _ = model.run([10, 20, 40] * 30)
    /// >>> float(np.median(model.sample(3, 1000).sum(axis=1)))
    /// 70.0
    #[pyo3(signature = (horizon, n_samples, X=None, seed=0))]
    fn sample<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = arguments::extract_horizon)] horizon: usize,
        #[pyo3(from_py_with = arguments::extract_n_samples)] n_samples: usize,
        X: Option<&Bound<'py, PyAny>>,
        #[pyo3(from_py_with = arguments::extract_seed)] seed: u64,
    ) -> PyResult<Matrix<'py>> {
        let paths = self.query_horizon(
            py,
            horizon,
            X,
            |any, x, poller| with_model!(any, model => model.sample_interruptible(horizon, x, n_samples, seed, poller)),
        )?;
        paths.into_pyarray(py).reshape([n_samples, horizon])
    }

    #[pyo3(signature = (horizon, X=None))]
    fn _forecast_recursively(
        &self,
        py: Python<'_>,
        #[pyo3(from_py_with = arguments::extract_horizon)] horizon: usize,
        X: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Vec<f64>> {
        self.query_horizon(
            py,
            horizon,
            X,
            |any, x, _| with_model!(any, model => model.recursive_forecast(horizon, x)),
        )
    }

    #[pyo3(signature = (horizon, q, X=None))]
    fn _forecast_mean_and_quantiles<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = arguments::extract_horizon)] horizon: usize,
        #[pyo3(from_py_with = arguments::extract_levels)] q: Vec<f64>,
        X: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyArray1<f64>>, Matrix<'py>)> {
        let (mean, quantiles) = self.query_horizon(py, horizon, X, |any, x, poller| {
            let distribution = with_model!(any, model => model.predict_distribution_interruptible(horizon, x, poller))?;
            Ok((distribution.mean().to_vec(), distribution.quantiles_interruptible(&q, poller)?))
        })?;
        let quantiles = quantiles.into_pyarray(py).reshape([horizon, q.len()])?;
        Ok((mean.into_pyarray(py), quantiles))
    }

    /// Return the quantile network's input rows at each of `steps`, for training.
    #[pyo3(signature = (horizon, steps, X=None))]
    fn _compute_network_rows<'py>(
        &self,
        py: Python<'py>,
        horizon: usize,
        steps: Vec<usize>,
        X: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Matrix<'py>> {
        let rows = self.query_horizon(
            py,
            horizon,
            X,
            |any, x, _| with_model!(any, model => model.compute_network_rows(horizon, x, &steps)),
        )?;
        let shape = [rows.len() / ROW_LEN, ROW_LEN];
        rows.into_pyarray(py).reshape(shape)
    }

    /// The number of values processed, including missing values.
    #[getter]
    fn steps(&self) -> PyResult<u64> {
        Ok(self.state()?.model.steps())
    }

    /// The codes that mean "no reading" in `y`.
    #[getter]
    fn missing_values(&self) -> PyResult<Vec<f64>> {
        Ok(with_model!(&self.state()?.model, model => model.missing_values().to_vec()))
    }

    /// The size of the fitted state, in bytes.
    #[getter]
    fn nbytes(&self) -> PyResult<usize> {
        Ok(self.state()?.model.memory_usage())
    }

    /// The number of covariates; None before the first update.
    #[getter]
    fn n_inputs(&self) -> PyResult<Option<usize>> {
        Ok(self.state()?.model.n_inputs())
    }

    /// The covariate names, if the first update was labelled.
    #[getter]
    fn input_names<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.state()?
            .names
            .as_ref()
            .map(|names| PyTuple::new(py, names))
            .transpose()
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__<'py>(
        slf: &Bound<'py, Self>,
        _memo: &Bound<'_, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        slf.call_method0("__copy__")
    }

    fn __reduce__<'py>(
        slf: &Bound<'py, Self>,
    ) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyDict>,))> {
        Ok((
            slf.get_type().getattr("_from_state")?,
            (slf.get()._to_state(slf.py())?,),
        ))
    }

    fn _to_state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (payload, names) = {
            let state = self.state()?;
            (state.model.to_bytes()?, state.names.clone())
        };
        let state_dict = PyDict::new(py);
        state_dict.set_item("learnt", PyBytes::new(py, &payload))?;
        state_dict.set_item("input_names", names)?;
        Ok(state_dict)
    }

    #[classmethod]
    fn _upgrade<'py>(
        class: &Bound<'py, PyType>,
        state: &Bound<'py, PyAny>,
        _version: u32,
    ) -> PyResult<Bound<'py, PyAny>> {
        // The payload has its own format version, and deserialization migrates it.
        class
            .call_method1("_from_state", (state,))?
            .call_method0("_to_state")
    }
}
