//! Column statistics, duplicate rows, the check for finite values, and affine input transforms.

use ppcrs_core::{Affine, ColumnStats, Operation, Result};
use pyo3::prelude::*;

use crate::arrays::{Vector, fit_on_table, run_on_table, to_index_array};
use crate::errors::parse_choice;

/// The attributes of `ppcrs._native_types.AffineStep`.
#[derive(FromPyObject)]
pub struct AffineStep {
    operation: String,
    values: Vec<f64>,
}

pub fn build_affine(n_inputs: usize, steps: Vec<AffineStep>) -> Result<Affine> {
    steps.into_iter().try_fold(Affine::identity(n_inputs), |transform, step| {
        let operation = parse_choice("operation", &step.operation, &Operation::NAMED)?;
        transform.with_step(operation, step.values.into())
    })
}

/// Returns the means and the standard deviations of the columns.
#[pyfunction]
pub fn compute_mean_and_std(
    table: &Bound<'_, PyAny>,
    feature_names: Vec<String>,
) -> PyResult<(Vec<f64>, Vec<f64>)> {
    run_on_table(table, None, |table, job| {
        let stats = ColumnStats::from_table(table, job)
            .map_err(|error| error.with_column_names(&feature_names))?;
        Ok(stats.iter().map(|column| (column.mean(), column.std_dev())).unzip())
    })
}

/// For each row, returns the index of the first row that equals it.
#[pyfunction]
pub fn find_first_duplicates<'py>(table: &Bound<'py, PyAny>) -> PyResult<Vector<'py, isize>> {
    to_index_array(table.py(), fit_on_table(table, Some(1), ppcrs_core::find_first_duplicates)?)
}

#[pyfunction]
pub fn check_finite(table: &Bound<'_, PyAny>, feature_names: Vec<String>) -> PyResult<()> {
    run_on_table(table, None, |table, job| {
        table.check_finite(job).map_err(|error| error.with_column_names(&feature_names))
    })
}
