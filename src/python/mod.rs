//! The Python binding: it converts arguments, calls the crate, and maps errors.

mod arguments;
mod classes;
mod detector;
mod fleet;
mod model;
mod multivariate;
mod registry;
mod regression;

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

impl From<crate::Error> for PyErr {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
            _ => PyValueError::new_err(error.to_string()),
        }
    }
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_CHANNELS", crate::MAX_CHANNELS)?;
    module.add("MAX_HORIZON", crate::MAX_HORIZON)?;
    module.add("MAX_INPUTS", crate::MAX_INPUTS)?;
    module.add_function(wrap_pyfunction!(
        registry::_register_python_objects,
        module
    )?)?;
    module.add_function(wrap_pyfunction!(fleet::_run_many, module)?)?;
    module.add_function(wrap_pyfunction!(regression::find_periods, module)?)?;
    module.add_class::<fleet::Models>()?;
    module.add_class::<model::StreamModel>()?;
    module.add_class::<detector::Detection>()?;
    module.add_class::<detector::Detector>()?;
    module.add_class::<multivariate::MultivariateDetector>()?;
    module.add_class::<regression::CalendarTable>()?;
    module.add_class::<regression::Pool>()?;
    module.add_class::<regression::Regression>()?;
    module.add_class::<classes::ContextTree>()?;
    module.add_class::<classes::Forecaster>()?;
    module.add_class::<classes::Rls>()
}
