//! The constructors, settings and introspection of `Forecaster`, `ContextTree` and `RLS`.

use pyo3::PyClass;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyTuple, PyType};

use super::arguments::{self, extract_float};
use super::model::StreamModel;
use super::registry::get_registered;
use crate::{
    Affine, AnyModel, Combine, ForecasterSettings, LearningRate, NodePredictors, TreeSettings,
};

pub fn create_initializer<T: PyClass<BaseType = StreamModel> + Default>(
    base: StreamModel,
) -> PyClassInitializer<T> {
    PyClassInitializer::from(base).add_subclass(T::default())
}

/// Evaluates `$body` on the model that `$object` wraps. The Python class determines `$kind`.
macro_rules! with_inner_model {
    ($object:ident, $kind:ident($model:ident) => $body:expr) => {
        match &mut $object.as_super().get().state()?.model {
            AnyModel::$kind($model) => Ok($body),
            _ => Err(pyo3::exceptions::PyTypeError::new_err(concat!(
                "expected a model of type ",
                stringify!($kind)
            ))),
        }
    };
}
pub(super) use with_inner_model;

/// Formats the constructor call that reproduces the `settings` of `object`.
fn format_constructor_call(object: &Bound<'_, PyAny>, settings: &[&str]) -> PyResult<String> {
    let keywords = settings
        .iter()
        .map(|name| Ok(format!("{name}={:?}", object.getattr(name)?)));
    let keywords = keywords.collect::<PyResult<Vec<_>>>()?.join(", ");
    let codes = object.getattr("missing_values")?;
    let keywords = match codes.is_truthy()? {
        true => format!("{keywords}, missing_values={codes:?}"),
        false => keywords,
    };
    Ok(format!("{}({keywords})", object.get_type().name()?))
}

/// Extracts a number, or the numbers of an iterable. The models reject lists near the length limit.
fn extract_floats(name: &str, object: &Bound<'_, PyAny>) -> PyResult<Vec<f64>> {
    match object.try_iter() {
        Ok(items) if !object.is_instance_of::<PyString>() => items
            .take(100)
            .map(|item| extract_float(name, &item?))
            .collect(),
        _ => Ok(vec![extract_float(name, object)?]),
    }
}

fn extract_codes(missing_values: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<f64>> {
    missing_values.map_or(Ok(Vec::new()), |codes| {
        extract_floats("missing_values", codes)
    })
}

/// A period that converts to `int` if it is integral, so that it can be used as an index.
#[derive(IntoPyObject)]
enum Period {
    Integer(usize),
    Fractional(f64),
}

impl Period {
    fn from_slice(periods: &[f64]) -> Vec<Self> {
        let convert = |&period: &f64| {
            if period.fract() == 0.0 {
                Self::Integer(period as usize)
            } else {
                Self::Fractional(period)
            }
        };
        periods.iter().map(convert).collect()
    }
}

/// The default stream model: a mixture of adaptively grown context trees. It needs no tuning.
///
/// It takes raw values in any units, and estimates the scale, splits, lags and seasonal periods.
///
/// Parameters
/// ----------
/// season : float or list of float, optional
///     Up to three periods, in steps, such as 24 or 365.25. By default they are detected;
///     `[]` disables seasonality.
/// bounds : (float or None, float or None), optional
///     Lower and upper bounds for all predictions. They replace the floor of 0 that counts get by
///     default, so `(None, None)` removes it.
/// missing_values : list of float, optional
///     Codes that mean "no reading" in `y`, such as `[-999]`.
/// search : bool, default False
///     Detect further periods in addition to those in `season`.
/// memory : int, default 4,000,000
///     The memory budget in bytes, at least 100,000.
///
/// Attributes
/// ----------
/// periods : list of float
///     The periods in use, shortest first. Integral periods are ints.
/// weights : dict
///     Each member's mixture weight, by name.
/// n_nodes : int
///     The number of nodes in all the trees.
///
/// Examples
/// --------
/// >>> import ctrs
/// >>> model = ctrs.Forecaster()
/// >>> predictions = model.run([10, 12, 15, 11, 9, 4, 3] * 40)
/// >>> model.periods, round(model.predict())
/// ([7], 10)
#[pyclass(extends = StreamModel, frozen, module = "ctrs.streams")]
#[derive(Default)]
pub struct Forecaster;

#[pymethods]
impl Forecaster {
    #[new]
    #[pyo3(signature = (season=None, *, bounds=None, missing_values=None, search=false, memory=4_000_000))]
    fn new(
        season: Option<&Bound<'_, PyAny>>,
        #[pyo3(from_py_with = arguments::extract_optional_bounds)] bounds: Option<[Option<f64>; 2]>,
        missing_values: Option<&Bound<'_, PyAny>>,
        search: bool,
        #[pyo3(from_py_with = arguments::extract_memory)] memory: usize,
    ) -> PyResult<PyClassInitializer<Self>> {
        let settings = ForecasterSettings {
            seasons: season
                .map(|season| extract_floats("season", season))
                .transpose()?,
            search,
            memory,
        };
        let mut model = crate::Forecaster::new(settings)?
            .with_missing_values(&extract_codes(missing_values)?)?;
        if let Some([low, high]) = bounds {
            model = model.with_bounds(low, high)?;
        }
        let model = AnyModel::Forecaster(model.into());
        Ok(create_initializer(StreamModel::new(model, None)))
    }

    /// The configured periods, or None if the model detects them.
    #[getter]
    fn season(slf: &Bound<'_, Self>) -> PyResult<Option<Vec<Period>>> {
        with_inner_model!(slf, Forecaster(model) => model.settings().seasons.as_deref().map(Period::from_slice))
    }

    /// Whether the model detects further periods in addition to those in `season`.
    #[getter]
    fn search(slf: &Bound<'_, Self>) -> PyResult<bool> {
        with_inner_model!(slf, Forecaster(model) => model.settings().search)
    }

    /// The configured lower and upper bounds, or None.
    #[getter]
    fn bounds(slf: &Bound<'_, Self>) -> PyResult<Option<(Option<f64>, Option<f64>)>> {
        with_inner_model!(slf, Forecaster(model) => model.bounds())
    }

    #[getter]
    fn memory(slf: &Bound<'_, Self>) -> PyResult<usize> {
        with_inner_model!(slf, Forecaster(model) => model.settings().memory)
    }

    /// The seasonal periods in use, shortest first.
    #[getter]
    fn periods(slf: &Bound<'_, Self>) -> PyResult<Vec<Period>> {
        with_inner_model!(slf, Forecaster(model) => Period::from_slice(model.periods()))
    }

    /// Each member's mixture weight, by name.
    #[getter]
    fn weights<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        with_inner_model!(slf, Forecaster(model) => model.weights().into_py_dict(slf.py())?)
    }

    /// The number of nodes in all the trees.
    #[getter]
    fn n_nodes(slf: &Bound<'_, Self>) -> PyResult<usize> {
        with_inner_model!(slf, Forecaster(model) => model.n_nodes())
    }

    fn __copy__(slf: &Bound<'_, Self>) -> PyResult<Py<Self>> {
        Py::new(
            slf.py(),
            create_initializer(slf.as_super().get().try_clone()?),
        )
    }

    #[classmethod]
    fn _from_state(class: &Bound<'_, PyType>, state: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        let deserialize = |bytes: &[u8]| {
            Ok(AnyModel::Forecaster(
                crate::Forecaster::from_bytes(bytes)?.into(),
            ))
        };
        Py::new(
            class.py(),
            create_initializer(StreamModel::from_state(state, deserialize)?),
        )
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        format_constructor_call(slf, &["season", "bounds", "search", "memory"])
    }
}

/// The randomized context-tree predictor of Yilmaz and Kozat (2010).
///
/// It bisects `bounds` recursively, fits a ridge regression in every cell, and asymptotically matches
/// the best partition. A step costs O(depth · (order + inputs)²).
///
/// Parameters
/// ----------
/// bounds : (float, float)
///     The range that is partitioned. Predictions are clamped to it.
/// depth : int, default 6
///     Levels below the root. Only visited nodes take memory.
/// order : int, default 1
///     Lags in each node's regression, which also has a constant and the inputs.
/// context : int, default 1
///     The levels split lags 1 to `context` in turn.
/// ridge : float, default 0.01
///     The paper's δ, with the bounds mapped to ±1.
/// learning_rate : float or "doubling", optional
///     The paper's a in the signal's units, or the theorem's schedule. By default 16 / (high - low)².
/// combine : {"sample", "mean"}, default "sample"
///     Sample one node, as in the paper, or take the weighted mean, which is never worse in expectation.
/// seed : int, default 0
///     The random seed for sampling.
/// missing_values : list of float, optional
///     Codes that mean "no reading" in `y`, such as `[-999]`.
/// memory : int, default 2**30
///     The size of the nodes, in bytes, at which the tree stops growing.
///
/// Attributes
/// ----------
/// n_nodes : int
///     The number of visited nodes.
///
/// Examples
/// --------
/// >>> import ctrs
/// >>> tree, value = ctrs.ContextTree((0, 1), combine="mean"), 0.3
/// >>> for _ in range(5000):
/// ...     tree.update(value)
/// ...     value = 3.9 * value * (1 - value)
/// >>> abs(tree.predict() - value) < 0.02
/// True
#[pyclass(extends = StreamModel, frozen, module = "ctrs.streams")]
#[derive(Default)]
pub struct ContextTree;

fn extract_bounds(object: &Bound<'_, PyAny>) -> PyResult<(f64, f64)> {
    let to_type_error = |_| {
        PyTypeError::new_err(format!(
            "bounds must be two numbers, (low, high), got {object:?}"
        ))
    };
    object
        .extract::<[f64; 2]>()
        .map(Into::into)
        .map_err(to_type_error)
}

fn extract_learning_rate(object: Option<&Bound<'_, PyAny>>) -> PyResult<LearningRate> {
    match object {
        None => Ok(LearningRate::Scaled),
        Some(rate) if !rate.is_instance_of::<PyString>() => {
            Ok(LearningRate::Fixed(extract_float("learning_rate", rate)?))
        }
        Some(name) if name.eq("doubling")? => Ok(LearningRate::Doubling),
        Some(name) => Err(PyValueError::new_err(format!(
            "learning_rate must be a number, 'doubling' or None, got {name:?}"
        ))),
    }
}

fn extract_combine(object: &Bound<'_, PyAny>) -> PyResult<Combine> {
    match object.extract() {
        Ok("sample") => Ok(Combine::Sample),
        Ok("mean") => Ok(Combine::Mean),
        _ => Err(PyValueError::new_err(format!(
            "combine must be 'sample' or 'mean', got {object:?}"
        ))),
    }
}

#[pymethods]
impl ContextTree {
    #[new]
    #[pyo3(
        signature = (bounds, depth=6, order=1, context=1, ridge=0.01, learning_rate=None, combine=Combine::Sample, seed=0, *, missing_values=None, memory=1 << 30),
        text_signature = "(bounds, depth=6, order=1, context=1, ridge=0.01, learning_rate=None, combine='sample', seed=0, *, missing_values=None, memory=1073741824)"
    )]
    #[allow(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn new(
        #[pyo3(from_py_with = extract_bounds)] bounds: (f64, f64),
        #[pyo3(from_py_with = arguments::extract_depth)] depth: usize,
        #[pyo3(from_py_with = arguments::extract_order)] order: usize,
        #[pyo3(from_py_with = arguments::extract_context)] context: usize,
        #[pyo3(from_py_with = arguments::extract_ridge)] ridge: f64,
        learning_rate: Option<&Bound<'_, PyAny>>,
        #[pyo3(from_py_with = extract_combine)] combine: Combine,
        #[pyo3(from_py_with = arguments::extract_seed)] seed: u64,
        missing_values: Option<&Bound<'_, PyAny>>,
        #[pyo3(from_py_with = arguments::extract_memory)] memory: usize,
    ) -> PyResult<PyClassInitializer<Self>> {
        let learning_rate = extract_learning_rate(learning_rate)?;
        let settings = TreeSettings {
            bounds,
            depth,
            context,
            learning_rate,
            combine,
            seed,
            memory,
        };
        let model = AnyModel::ContextTree(
            crate::ContextTree::new(settings, Affine::new(order, ridge)?)?
                .with_missing_values(&extract_codes(missing_values)?)?
                .into(),
        );
        Ok(create_initializer(StreamModel::new(model, None)))
    }

    #[getter]
    fn bounds(slf: &Bound<'_, Self>) -> PyResult<(f64, f64)> {
        with_inner_model!(slf, ContextTree(model) => model.settings().bounds)
    }

    #[getter]
    fn depth(slf: &Bound<'_, Self>) -> PyResult<usize> {
        with_inner_model!(slf, ContextTree(model) => model.settings().depth)
    }

    #[getter]
    fn order(slf: &Bound<'_, Self>) -> PyResult<usize> {
        with_inner_model!(slf, ContextTree(model) => model.predictors().lags())
    }

    #[getter]
    fn context(slf: &Bound<'_, Self>) -> PyResult<usize> {
        with_inner_model!(slf, ContextTree(model) => model.settings().context)
    }

    #[getter]
    fn ridge(slf: &Bound<'_, Self>) -> PyResult<f64> {
        with_inner_model!(slf, ContextTree(model) => model.predictors().ridge())
    }

    #[getter]
    fn learning_rate<'py>(slf: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyAny>>> {
        with_inner_model!(slf, ContextTree(model) => match model.settings().learning_rate {
            LearningRate::Scaled => None,
            LearningRate::Fixed(rate) => Some(rate.into_pyobject(slf.py())?.into_any()),
            LearningRate::Doubling => Some(PyString::new(slf.py(), "doubling").into_any()),
        })
    }

    #[getter]
    fn combine(slf: &Bound<'_, Self>) -> PyResult<&'static str> {
        with_inner_model!(slf, ContextTree(model) => match model.settings().combine {
            Combine::Sample => "sample",
            Combine::Mean => "mean",
        })
    }

    #[getter]
    fn seed(slf: &Bound<'_, Self>) -> PyResult<u64> {
        with_inner_model!(slf, ContextTree(model) => model.settings().seed)
    }

    #[getter]
    fn memory(slf: &Bound<'_, Self>) -> PyResult<usize> {
        with_inner_model!(slf, ContextTree(model) => model.settings().memory)
    }

    /// The number of visited nodes.
    #[getter]
    fn n_nodes(slf: &Bound<'_, Self>) -> PyResult<usize> {
        with_inner_model!(slf, ContextTree(model) => model.n_nodes())
    }

    /// The paper's η for the next prediction: shape (depth + 1,), the root's weight first.
    fn path_weights<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, numpy::PyArray1<f64>>> {
        with_inner_model!(slf, ContextTree(model) => numpy::PyArray1::from_vec(slf.py(), model.path_weights()))
    }

    /// Return the most probable partition: one `Cell` with its linear model per part, in ascending order.
    fn partition<'py>(slf: &Bound<'py, Self>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = slf.py();
        let class = get_registered(py, "Cell")?;
        let convert = |cell: crate::Cell| {
            let [lower, upper, coefficients] = [cell.lower, cell.upper, cell.line.coefficients]
                .map(|values| PyTuple::new(py, values));
            class.call1((lower?, upper?, coefficients?, cell.line.intercept))
        };
        with_inner_model!(slf, ContextTree(model) => model.partition().into_iter().map(convert).collect::<PyResult<_>>()?)
    }

    fn __copy__(slf: &Bound<'_, Self>) -> PyResult<Py<Self>> {
        Py::new(
            slf.py(),
            create_initializer(slf.as_super().get().try_clone()?),
        )
    }

    #[classmethod]
    fn _from_state(class: &Bound<'_, PyType>, state: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        let deserialize = |bytes: &[u8]| {
            Ok(AnyModel::ContextTree(
                crate::ContextTree::from_bytes(bytes)?.into(),
            ))
        };
        Py::new(
            class.py(),
            create_initializer(StreamModel::from_state(state, deserialize)?),
        )
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        format_constructor_call(
            slf,
            &[
                "bounds",
                "depth",
                "order",
                "context",
                "ridge",
                "learning_rate",
                "combine",
                "seed",
            ],
        )
    }
}

/// Recursive least squares on lagged values, a constant and any covariates.
///
/// It takes raw values in any units. A step costs O((order + inputs)²).
///
/// Parameters
/// ----------
/// order : int, default 8
///     The number of lags.
/// forgetting : float, default 1.0
///     From 0.01 to 1: the factor applied to past samples' weights at each step. Covariance windup is prevented.
/// missing_values : list of float, optional
///     Codes that mean "no reading" in `y`, such as `[-999]`.
///
/// Attributes
/// ----------
/// coefficients : ndarray of shape (order + inputs,)
///     The slopes in the signal's units: lags, newest first, and then inputs.
/// intercept : float
///     The constant term.
///
/// Examples
/// --------
/// >>> import ctrs, numpy as np
/// >>> model = ctrs.RLS(order=2, forgetting=0.95)
/// >>> predictions = model.run(np.sin(np.arange(300) * np.pi / 3))
/// >>> model.coefficients.round(3)
/// array([ 1., -1.])
#[pyclass(name = "RLS", extends = StreamModel, frozen, module = "ctrs.streams")]
#[derive(Default)]
pub struct Rls;

#[pymethods]
impl Rls {
    #[new]
    #[pyo3(signature = (order=8, forgetting=1.0, *, missing_values=None))]
    fn new(
        #[pyo3(from_py_with = arguments::extract_order)] order: usize,
        #[pyo3(from_py_with = arguments::extract_forgetting)] forgetting: f64,
        missing_values: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let model = crate::Rls::new(order, forgetting)?
            .with_missing_values(&extract_codes(missing_values)?)?;
        let model = AnyModel::Rls(model.into());
        Ok(create_initializer(StreamModel::new(model, None)))
    }

    #[getter]
    fn order(slf: &Bound<'_, Self>) -> PyResult<usize> {
        with_inner_model!(slf, Rls(model) => model.order())
    }

    #[getter]
    fn forgetting(slf: &Bound<'_, Self>) -> PyResult<f64> {
        with_inner_model!(slf, Rls(model) => model.forgetting())
    }

    /// The slopes, in the signal's units: one per lag, newest first, then one per input.
    #[getter]
    fn coefficients<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, numpy::PyArray1<f64>>> {
        with_inner_model!(slf, Rls(model) => numpy::PyArray1::from_vec(slf.py(), model.fitted_line().coefficients))
    }

    /// The constant term, in the signal's units.
    #[getter]
    fn intercept(slf: &Bound<'_, Self>) -> PyResult<f64> {
        with_inner_model!(slf, Rls(model) => model.fitted_line().intercept)
    }

    fn __copy__(slf: &Bound<'_, Self>) -> PyResult<Py<Self>> {
        Py::new(
            slf.py(),
            create_initializer(slf.as_super().get().try_clone()?),
        )
    }

    #[classmethod]
    fn _from_state(class: &Bound<'_, PyType>, state: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        let deserialize = |bytes: &[u8]| Ok(AnyModel::Rls(crate::Rls::from_bytes(bytes)?.into()));
        Py::new(
            class.py(),
            create_initializer(StreamModel::from_state(state, deserialize)?),
        )
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        format_constructor_call(slf, &["order", "forgetting"])
    }
}
