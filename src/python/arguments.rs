//! Argument extraction. Floats and contiguous float64 arrays are read directly; other objects go
//! through the converters that the Python package registers.

use numpy::{PyArray1, PyArrayDyn, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyList};

use super::registry::get_registered;

/// A model's input names, if its first inputs were labelled.
pub type InputNames = Option<Vec<String>>;

/// Borrows `object` if it is exactly an aligned, C-contiguous float64 `ndarray` of rank `ndim`.
pub fn borrow_contiguous<'py>(
    object: &Bound<'py, PyAny>,
    ndim: usize,
) -> Option<PyReadonlyArrayDyn<'py, f64>> {
    let array = object.cast_exact::<PyArrayDyn<f64>>().ok()?;
    let is_exact_ndarray = object
        .get_type()
        .is(object.py().get_type::<PyArrayDyn<f64>>());
    let is_borrowable =
        is_exact_ndarray && array.ndim() == ndim && array.is_c_contiguous() && array.is_aligned();
    is_borrowable.then(|| array.try_readonly().ok())?
}

#[inline]
pub fn extract_value(y: &Bound<'_, PyAny>) -> PyResult<f64> {
    match y.cast::<PyFloat>() {
        Ok(float) => Ok(float.value()),
        Err(_) if y.is_exact_instance_of::<pyo3::types::PyInt>() => {
            y.extract().or_else(|_| convert_value(y))
        }
        Err(_) => convert_value(y),
    }
}

fn convert_value(y: &Bound<'_, PyAny>) -> PyResult<f64> {
    get_registered(y.py(), "convert_value")?
        .call1((y,))?
        .extract()
}

pub fn extract_series<'py>(y: &Bound<'py, PyAny>) -> PyResult<PyReadonlyArrayDyn<'py, f64>> {
    match borrow_contiguous(y, 1) {
        Some(array) => Ok(array),
        None => Ok(get_registered(y.py(), "convert_series")?
            .call1((y,))?
            .extract()?),
    }
}

/// Returns the inputs `x`, aligned with `y` by label if both have a pandas index.
pub fn align_inputs<'py>(
    x: Option<&Bound<'py, PyAny>>,
    y: &Bound<'py, PyAny>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    x.map(|x| match borrow_contiguous(x, 2) {
        Some(_) => Ok(x.clone()),
        None => get_registered(x.py(), "align_inputs")?.call1((x, y)),
    })
    .transpose()
}

/// Returns one step's inputs in the order of `model_names`, and their own names.
#[inline]
pub fn extract_row(
    x: Option<&Bound<'_, PyAny>>,
    model_names: &InputNames,
) -> PyResult<(Vec<f64>, InputNames)> {
    let Some(x) = x else {
        return Ok((Vec::new(), None));
    };
    if let Ok(list) = x.cast_exact::<PyList>() {
        let floats = list
            .iter()
            .map(|item| Some(item.cast::<PyFloat>().ok()?.value()));
        if let Some(values) = floats.collect() {
            return Ok((values, None));
        }
    } else if let Some(array) = borrow_contiguous(x, 1) {
        return Ok((array.as_slice()?.to_vec(), None));
    }
    let (array, names): (Bound<'_, PyArray1<f64>>, InputNames) =
        get_registered(x.py(), "convert_input_row")?
            .call1((x, model_names))?
            .extract()?;
    Ok((array.to_vec()?, names))
}

/// The inputs of several steps, with columns in the order of the model's input names.
pub struct Table<'py> {
    array: Option<PyReadonlyArrayDyn<'py, f64>>,
    pub names: InputNames,
}

impl<'py> Table<'py> {
    pub fn new(
        x: Option<&Bound<'py, PyAny>>,
        row_count: usize,
        model_names: &InputNames,
    ) -> PyResult<Self> {
        let Some(x) = x else {
            return Ok(Self {
                array: None,
                names: None,
            });
        };
        let (array, names) = match borrow_contiguous(x, 2) {
            Some(array) => (array, None),
            None => get_registered(x.py(), "convert_input_table")?
                .call1((x, model_names))?
                .extract()?,
        };
        match array.shape()[0] {
            actual if actual == row_count => Ok(Self {
                array: Some(array),
                names,
            }),
            actual => Err(PyValueError::new_err(format!(
                "X must have {row_count} rows, one for each step, but has {actual}"
            ))),
        }
    }

    pub fn as_slice(&self) -> PyResult<&[f64]> {
        Ok(self
            .array
            .as_ref()
            .map_or(Ok(&[][..]), |array| array.as_slice())?)
    }
}

/// Extracts a non-negative integer. PyO3's conversion errors would not name the argument.
pub fn extract_integer<T: TryFrom<u64>>(name: &str, object: &Bound<'_, PyAny>) -> PyResult<T> {
    if object.is_instance_of::<PyBool>() || !object.hasattr("__index__")? {
        return Err(PyTypeError::new_err(format!(
            "{name} must be an integer, got {object:?}"
        )));
    }
    let integer = object
        .extract::<u64>()
        .ok()
        .and_then(|integer| T::try_from(integer).ok());
    integer.ok_or_else(|| {
        PyValueError::new_err(format!("{name} is negative or too large: {object:?}"))
    })
}

/// Extracts a float, with an error that names the argument.
pub fn extract_float(name: &str, object: &Bound<'_, PyAny>) -> PyResult<f64> {
    object
        .extract()
        .map_err(|_| PyTypeError::new_err(format!("{name} must be a number, got {object:?}")))
}

/// Extracts quantile levels from a scalar or an iterable.
pub fn extract_levels(q: &Bound<'_, PyAny>) -> PyResult<Vec<f64>> {
    match q.try_iter() {
        Ok(levels) => levels
            .map(|level| extract_float("each of q", &level?))
            .collect(),
        Err(_) => Ok(vec![extract_float("q", q)?]),
    }
}

/// Extracts `(low, high)`, where either bound may be `None`.
pub fn extract_optional_bounds(pair: &Bound<'_, PyAny>) -> PyResult<Option<[Option<f64>; 2]>> {
    let message = format!("bounds must be (low, high), each a number or None, got {pair:?}");
    pair.extract().map_err(|_| PyTypeError::new_err(message))
}

/// Defines extractors for `#[pyo3(from_py_with)]` whose errors name the argument.
macro_rules! define_extractors {
    ($($function:ident($name:literal): $extract:ident -> $type:ty),* $(,)?) => {$(
        pub fn $function(object: &Bound<'_, PyAny>) -> PyResult<$type> {
            $extract($name, object)
        }
    )*};
}

define_extractors! {
    extract_context("context"): extract_integer -> usize,
    extract_depth("depth"): extract_integer -> usize,
    extract_forgetting("forgetting"): extract_float -> f64,
    extract_horizon("horizon"): extract_integer -> usize,
    extract_level("level"): extract_float -> f64,
    extract_memory("memory"): extract_integer -> usize,
    extract_n_samples("n_samples"): extract_integer -> usize,
    extract_order("order"): extract_integer -> usize,
    extract_ridge("ridge"): extract_float -> f64,
    extract_seed("seed"): extract_integer -> u64,
    extract_threshold("threshold"): extract_float -> f64,
}
