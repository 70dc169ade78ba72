//! The Python classes `Detector` and `Detection`.

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyIterator, PyString, PyTuple, PyType};

use super::arguments;
use super::classes::{Forecaster, create_initializer, with_inner_model};
use super::model::StreamModel;
use crate::stream::OutputSink;
use crate::{AnyModel, DEFAULT_THRESHOLD, EventKind};

/// The detection result for one value, or arrays of results. It unpacks as `score, alert`.
///
/// Attributes
/// ----------
/// score : float
///     From 0 to 1. It exceeds the detector's threshold at the anomalous steps of an event.
/// alert : bool
///     True at the first value of an event.
/// kind : str
///     At the anomalous steps of an event: "spike", "level shift", "outage", "stuck", "noise" or
///     "missing peak", classified from the values so far. Otherwise "".
/// expected : float
///     The predicted value in the absence of an anomaly.
///
/// Examples
/// --------
/// >>> import ctrs
/// >>> score, alert = ctrs.Detector().update(3.0)
/// >>> alert
/// False
#[pyclass(frozen, get_all, sequence, module = "ctrs.streams")]
pub struct Detection {
    score: Py<PyAny>,
    alert: Py<PyAny>,
    kind: Py<PyAny>,
    expected: Py<PyAny>,
}

fn get_kind_name(py: Python<'_>, kind: Option<EventKind>) -> Py<PyAny> {
    static NAMES: PyOnceLock<Vec<Py<PyAny>>> = PyOnceLock::new();
    let names = NAMES.get_or_init(py, || {
        let names = [""].into_iter().chain(EventKind::NAMES);
        names
            .map(|name| PyString::intern(py, name).into())
            .collect()
    });
    names[kind.map_or(0, |kind| 1 + kind as usize)].clone_ref(py)
}

impl Detection {
    fn from_scalar(py: Python<'_>, detection: crate::Detection) -> Self {
        Self {
            score: PyFloat::new(py, detection.score).into(),
            alert: PyBool::new(py, detection.alert).to_owned().into(),
            kind: get_kind_name(py, detection.kind),
            expected: PyFloat::new(py, detection.expected).into(),
        }
    }

    pub fn from_slice(py: Python<'_>, detections: &[crate::Detection]) -> Self {
        let iter = || detections.iter();
        let kinds: Vec<_> = iter().map(|item| get_kind_name(py, item.kind)).collect();
        Self {
            score: PyArray1::from_iter(py, iter().map(|item| item.score)).into(),
            alert: PyArray1::from_iter(py, iter().map(|item| item.alert)).into(),
            kind: kinds.into_pyarray(py).into(),
            expected: PyArray1::from_iter(py, iter().map(|item| item.expected)).into(),
        }
    }

    fn to_pair<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, [&self.score, &self.alert])
    }

    fn to_tuple<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, [&self.score, &self.alert, &self.kind, &self.expected])
    }
}

#[pymethods]
impl Detection {
    #[new]
    fn new(score: Py<PyAny>, alert: Py<PyAny>, kind: Py<PyAny>, expected: Py<PyAny>) -> Self {
        Self {
            score,
            alert,
            kind,
            expected,
        }
    }

    fn __len__(&self) -> usize {
        2
    }

    fn __getitem__<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.to_pair(index.py())?.as_any().get_item(index)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.to_pair(py)?.try_iter()
    }

    /// Returns `alert`. Otherwise `if detector.update(y):` would always be true.
    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        self.alert.is_truthy(py)
    }

    fn __eq__(&self, other: &Bound<'_, PyAny>) -> PyResult<bool> {
        let py = other.py();
        match other.cast::<Self>() {
            Ok(other) => self.to_tuple(py)?.eq(other.get().to_tuple(py)?),
            Err(_) => Ok(other.is_instance_of::<PyTuple>() && self.to_pair(py)?.eq(other)?),
        }
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyType>, Bound<'py, PyTuple>)> {
        Ok((py.get_type::<Self>(), self.to_tuple(py)?))
    }

    fn __repr__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        PyString::new(
            py,
            "Detection(score={!r}, alert={!r}, kind={!r}, expected={!r})",
        )
        .call_method1("format", self.to_tuple(py)?)
    }
}

/// A streaming anomaly detector that raises one alert per event. It needs no configuration.
///
/// It detects spikes, level shifts, outages, stuck sensors, changes in noise and missing seasonal
/// peaks. A persistent change becomes the new baseline. It also predicts and forecasts, through the
/// `Forecaster` that it wraps.
///
/// Parameters
/// ----------
/// season : optional
///     Known seasonal periods, as for `Forecaster`. By default they are detected.
/// threshold : float, default 0.5
///     The score above which an event begins, between 0 and 1. Higher gives fewer alerts.
/// **settings
///     Any other settings of `Forecaster`.
///
/// Examples
/// --------
/// >>> import numpy as np, ctrs
/// >>> y = 50 + 9 * np.sin(np.arange(2000) * np.pi / 12) + np.random.default_rng(0).normal(size=2000)
/// >>> y[1500:1540] = 0
/// >>> result = ctrs.Detector().run(y)
/// >>> np.flatnonzero(result.alert).tolist(), result.kind[1530]
/// ([1500], 'outage')
#[pyclass(extends = StreamModel, frozen, module = "ctrs.streams")]
#[derive(Default)]
pub struct Detector;

#[pymethods]
#[allow(
    non_snake_case,
    reason = "X is scikit-learn's name for a table of inputs"
)]
impl Detector {
    #[new]
    #[pyo3(
        signature = (season=None, *, threshold=DEFAULT_THRESHOLD, **settings),
        text_signature = "(season=None, *, threshold=0.5, **settings)"
    )]
    fn new(
        py: Python<'_>,
        season: Option<&Bound<'_, PyAny>>,
        #[pyo3(from_py_with = arguments::extract_threshold)] threshold: f64,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let instance = py.get_type::<Forecaster>().call((season,), settings)?;
        let instance = instance.cast::<Forecaster>()?;
        let forecaster: PyResult<_> =
            with_inner_model!(instance, Forecaster(model) => (**model).clone());
        let model = AnyModel::Detector(crate::Detector::new(forecaster?, threshold)?);
        Ok(create_initializer(StreamModel::new(model, None)))
    }

    /// Score the next value, then update the model with it.
    ///
    /// Parameters
    /// ----------
    /// y : float
    ///     The value; NaN if it is missing.
    /// x : array of shape (inputs,) or dict, optional
    ///     The covariates of that step.
    ///
    /// Returns
    /// -------
    /// Detection
    #[pyo3(signature = (y, x=None))]
    fn update(
        slf: &Bound<'_, Self>,
        y: &Bound<'_, PyAny>,
        x: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Detection> {
        let mut detection = crate::Detection::default();
        slf.as_super().get().apply_step(y, x, |model, y, x| {
            if let AnyModel::Detector(detector) = model {
                detection = detector.update(y, x)?;
            }
            Ok(())
        })?;
        Ok(Detection::from_scalar(slf.py(), detection))
    }

    /// Return the score that `update` would give, without changing the model.
    ///
    /// Parameters
    /// ----------
    /// y : float
    /// x : array of shape (inputs,) or dict, optional
    ///
    /// Returns
    /// -------
    /// float
    #[pyo3(signature = (y, x=None))]
    fn score(
        slf: &Bound<'_, Self>,
        y: &Bound<'_, PyAny>,
        x: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<f64> {
        let y = arguments::extract_value(y)?;
        let (x, _) = arguments::extract_row(x, &slf.as_super().get().state()?.names)?;
        with_inner_model!(slf, Detector(model) => model.score(y, &x)?)
    }

    /// Score each value, then update the model. Bit-identical to calling `update` in a loop.
    ///
    /// Parameters
    /// ----------
    /// y : array of shape (n,)
    /// X : array of shape (n, inputs), optional
    ///
    /// Returns
    /// -------
    /// Detection
    ///     With fields of shape (n,).
    #[pyo3(signature = (y, X=None))]
    fn run(
        slf: &Bound<'_, Self>,
        y: &Bound<'_, PyAny>,
        X: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Detection> {
        let x = arguments::align_inputs(X, y)?;
        let (py, y) = (y.py(), arguments::extract_series(y)?);
        let y = y.as_slice()?;
        let mut detections = Vec::with_capacity(y.len());
        slf.as_super().get().state()?.run(
            py,
            y,
            x.as_ref(),
            OutputSink::Detections(&mut detections),
        )?;
        Ok(Detection::from_slice(py, &detections))
    }

    /// The score above which an event begins. It can be changed at any time.
    #[getter]
    fn threshold(slf: &Bound<'_, Self>) -> PyResult<f64> {
        with_inner_model!(slf, Detector(model) => model.threshold())
    }

    #[setter]
    fn set_threshold(slf: &Bound<'_, Self>, threshold: &Bound<'_, PyAny>) -> PyResult<()> {
        let threshold = arguments::extract_threshold(threshold)?;
        with_inner_model!(slf, Detector(model) => model.set_threshold(threshold)?)
    }

    /// Whether an event has begun and not yet ended. It stays open across short normal gaps.
    #[getter]
    fn has_open_event(slf: &Bound<'_, Self>) -> PyResult<bool> {
        with_inner_model!(slf, Detector(model) => model.monitor.event.is_some())
    }

    /// A copy of the wrapped `Forecaster`, for its settings, periods and weights.
    #[getter]
    fn forecaster(slf: &Bound<'_, Self>) -> PyResult<Py<Forecaster>> {
        let names = slf.as_super().get().state()?.names.clone();
        let copy: PyResult<_> = with_inner_model!(slf, Detector(model) => model.forecaster.clone());
        Py::new(
            slf.py(),
            create_initializer(StreamModel::new(AnyModel::Forecaster(copy?), names)),
        )
    }

    fn __copy__(slf: &Bound<'_, Self>) -> PyResult<Py<Self>> {
        Py::new(
            slf.py(),
            create_initializer(slf.as_super().get().try_clone()?),
        )
    }

    #[classmethod]
    fn _from_state(class: &Bound<'_, PyType>, state: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        let deserialize =
            |bytes: &[u8]| Ok(AnyModel::Detector(crate::Detector::from_bytes(bytes)?));
        Py::new(
            class.py(),
            create_initializer(StreamModel::from_state(state, deserialize)?),
        )
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        let forecaster_repr = format!("{:?}", Self::forecaster(slf)?.bind(slf.py()));
        let settings = forecaster_repr
            .trim_start_matches("Forecaster(")
            .trim_end_matches(')');
        Ok(format!(
            "Detector({settings}, threshold={:?})",
            Self::threshold(slf)?
        ))
    }
}
