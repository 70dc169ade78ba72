//! A registry of the Python functions and classes that the package supplies at import time.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};

fn get_registry(py: Python<'_>) -> &Bound<'_, PyDict> {
    static REGISTRY: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    REGISTRY
        .get_or_init(py, || PyDict::new(py).unbind())
        .bind(py)
}

/// Register argument converters and result classes, keyed by `__name__`.
#[pyfunction]
#[pyo3(signature = (*objects))]
pub fn _register_python_objects(objects: &Bound<'_, PyTuple>) -> PyResult<()> {
    objects.iter().try_for_each(|object| {
        get_registry(objects.py()).set_item(object.getattr("__name__")?, object)
    })
}

pub fn get_registered<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    get_registry(py).as_any().get_item(name)
}
