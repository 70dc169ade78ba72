//! The binding of the covariate regression, which `ctrs.timeseries` calls.

use numpy::ndarray::Array3;
use numpy::{IntoPyArray, PyArray1, PyArray3, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result, check_range, check_values};
use crate::regression::calendar::{self, Calendar, CalendarGroup};
use crate::regression::inputs::InputRole;
use crate::regression::{self, Data, pooling};

/// The component of each input column, and whether it is past-only.
type Roles = Vec<(usize, bool)>;

/// The attributes of a group of calendar regressors; see `CalendarGroup`.
#[derive(FromPyObject)]
struct GroupArgument<'py> {
    /// Shape (columns, days).
    columns: PyReadonlyArray2<'py, f64>,
    component: usize,
    min_score: f64,
    min_occurrence_count: usize,
    is_smooth: bool,
    is_pooled: bool,
}

#[pyclass(frozen, module = "ctrs._native")]
pub struct CalendarTable(calendar::CalendarTable);

#[pymethods]
impl CalendarTable {
    #[new]
    fn new(groups: Vec<GroupArgument>, day_count: usize) -> Self {
        let mut table = calendar::CalendarTable {
            columns: Vec::new(),
            groups: Vec::new(),
            day_count,
        };
        for group in groups {
            let start = table.columns.len();
            for column in group.columns.as_array().rows() {
                let entries = (0..day_count).zip(column.iter().copied());
                table
                    .columns
                    .push(entries.filter(|entry| entry.1 != 0.0).collect());
            }
            table.groups.push(CalendarGroup {
                columns: start..table.columns.len(),
                component: group.component,
                min_score: group.min_score,
                min_occurrence_count: group.min_occurrence_count,
                is_smooth: group.is_smooth,
                is_pooled: group.is_pooled,
            });
        }
        Self(table)
    }
}

/// The attributes of a series' calendar; see `Calendar`.
#[derive(FromPyObject)]
struct CalendarArgument<'py> {
    table: Bound<'py, CalendarTable>,
    days: PyReadonlyArray1<'py, usize>,
    periods: Vec<f64>,
    daily_period: Option<f64>,
}

/// The attributes of a series; see `Data`.
#[derive(FromPyObject)]
struct DataArgument<'py> {
    values: PyReadonlyArray1<'py, f64>,
    /// Shape (inputs, rows), C-contiguous.
    inputs: PyReadonlyArray2<'py, f64>,
    calendar: Option<CalendarArgument<'py>>,
    periods: Vec<f64>,
    first_step: i64,
}

impl DataArgument<'_> {
    fn count_rows(&self) -> usize {
        self.inputs.as_array().ncols()
    }

    fn borrow_data(&self, input_count: usize) -> PyResult<Data<'_>> {
        let (values, inputs) = (self.values.as_slice()?, self.inputs.as_slice()?);
        let row_count = self.count_rows();
        check_range(
            "the input count",
            self.inputs.as_array().nrows(),
            input_count..=input_count,
        )?;
        check_range("the length of y", values.len(), 0..=row_count)?;
        check_values(values, |index| format!("y[{index}]"))?;
        check_values(inputs, |index| {
            format!("X[{}, {}]", index % row_count, index / row_count)
        })?;
        let calendar = match &self.calendar {
            Some(calendar) => Some(Calendar {
                table: &calendar.table.get().0,
                days: calendar.days.as_slice()?,
                periods: &calendar.periods,
                daily_period: calendar.daily_period,
            }),
            None => None,
        };
        Ok(Data {
            values,
            inputs: (0..input_count)
                .map(|index| &inputs[index * row_count..][..row_count])
                .collect(),
            calendar,
            periods: &self.periods,
            first_step: self.first_step,
        })
    }
}

/// Detects the seasonal periods of a series that has no calendar.
#[pyfunction]
pub fn find_periods(py: Python<'_>, values: PyReadonlyArray1<f64>) -> PyResult<Vec<f64>> {
    let values = values.as_slice()?;
    check_values(values, |index| format!("y[{index}]"))?;
    Ok(py.detach(|| crate::find_periods(values)))
}

fn convert_roles(roles: Roles) -> Vec<InputRole> {
    let convert = |(component, is_past_only)| InputRole {
        component,
        is_past_only,
    };
    roles.into_iter().map(convert).collect()
}

fn serialize(value: &impl Serialize) -> Result<(Vec<u8>,)> {
    let bytes = rmp_serde::to_vec(value).map_err(|error| Error::Corrupt(error.to_string()))?;
    Ok((bytes,))
}

fn deserialize<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| Error::Corrupt(error.to_string()))
}

/// The prior that the series of a panel share. The constructor serves `pickle`.
#[pyclass(frozen, module = "ctrs._native")]
pub struct Pool(pooling::Pool);

#[pymethods]
impl Pool {
    #[new]
    fn new(state: &[u8]) -> Result<Self> {
        deserialize(state).map(Self)
    }

    fn __getnewargs__(&self) -> Result<(Vec<u8>,)> {
        serialize(&self.0)
    }

    #[staticmethod]
    fn fit(
        py: Python<'_>,
        panel: Vec<DataArgument>,
        levels: Vec<Vec<Option<usize>>>,
        roles: Roles,
    ) -> PyResult<Self> {
        let panel = panel.iter().map(|data| data.borrow_data(roles.len()));
        let (panel, roles) = (panel.collect::<PyResult<Vec<_>>>()?, convert_roles(roles));
        Ok(Self(
            py.detach(|| pooling::Pool::fit(&panel, &levels, &roles)),
        ))
    }
}

/// The fitted effects of one series. The constructor serves `pickle`.
#[pyclass(frozen, module = "ctrs._native")]
pub struct Regression(regression::Regression);

#[pymethods]
impl Regression {
    #[new]
    fn new(state: &[u8]) -> Result<Self> {
        deserialize(state).map(Self)
    }

    fn __getnewargs__(&self) -> Result<(Vec<u8>,)> {
        serialize(&self.0)
    }

    #[staticmethod]
    fn fit(
        py: Python<'_>,
        data: DataArgument,
        roles: Roles,
        pool: Option<&Pool>,
        levels: Vec<Option<usize>>,
    ) -> PyResult<Option<Self>> {
        let (data, roles) = (data.borrow_data(roles.len())?, convert_roles(roles));
        let pool = pool.map(|pool| (&pool.0, &levels[..]));
        Ok(py
            .detach(|| regression::Regression::fit(&data, &roles, pool))
            .map(Self))
    }

    /// Returns the values from the row `start` on, without their effects.
    fn remove_effects<'py>(
        &self,
        py: Python<'py>,
        data: DataArgument,
        start: usize,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let data = data.borrow_data(self.0.input_count())?;
        check_range("start", start, 0..=data.values.len())?;
        Ok(py
            .detach(|| self.0.remove_effects(&data, start))
            .into_pyarray(py))
    }

    /// Returns the gains and the offsets of the rows from `start` on, with shape (2, 2 + components,
    /// rows): the total, its variance, then each component.
    fn predict<'py>(
        &self,
        py: Python<'py>,
        data: DataArgument,
        start: usize,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let (end, data) = (data.count_rows(), data.borrow_data(self.0.input_count())?);
        check_range("start", start, 0..=end)?;
        let prediction = py.detach(|| self.0.predict(&data, start..end));
        let shape = (2, 2 + prediction.components.len(), end - start);
        let changes = Array3::from_shape_fn(shape, |(field, index, row)| {
            let change = match index {
                0 => prediction.rows[row].total,
                1 => prediction.rows[row].variance,
                _ => prediction.components[index - 2][row],
            };
            [change.gain, change.offset][field]
        });
        Ok(changes.into_pyarray(py))
    }
}
