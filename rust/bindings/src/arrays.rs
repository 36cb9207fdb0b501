//! Converts numpy arrays to tables, and vectors to numpy arrays.

use numpy::ndarray::Array2;
use numpy::{
    Element, IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyUntypedArray,
    PyUntypedArrayMethods, dtype,
};
use ppcrs_core::memory::{self, OomReserve};
use ppcrs_core::{Job, MAX_ROWS, Result, Table};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::errors::to_py_error;
use crate::runtime::run_job;

pub type Vector<'py, T> = Bound<'py, PyArray1<T>>;
pub type Matrix<'py, T> = Bound<'py, PyArray2<T>>;

/// Whether [`run_on_table`] can read `object` without any conversion or check by Python.
pub fn is_valid_table(object: &Bound<'_, PyAny>, n_features: usize) -> bool {
    object.cast_exact::<PyUntypedArray>().is_ok_and(|array| {
        let common_dtypes = [dtype::<f64>, dtype::<f32>, dtype::<u8>, dtype::<i64>];
        let array_dtype = array.dtype();
        common_dtypes.iter().any(|get_dtype| array_dtype.is(get_dtype(object.py())))
            && matches!(array.shape(), &[1..=MAX_ROWS, n_columns] if n_columns == n_features)
            && array.is_aligned()
    })
}

/// Runs `task` as a job on `array`, which must be aligned, two-dimensional, and of a dtype that
/// `ppcrs._data.arrays` leaves unconverted. The array is not copied.
pub fn run_on_table<T: Send>(
    array: &Bound<'_, PyAny>,
    n_jobs: Option<isize>,
    task: impl FnOnce(&dyn Table, &Job) -> Result<T> + Send,
) -> PyResult<T> {
    macro_rules! try_dtypes {
        ($($element:ty),*) => {$(
            if let Ok(array) = array.cast::<PyArray2<$element>>() {
                let guard = array.try_readonly()?;
                let view = guard.as_array();
                return run_job(array.py(), n_jobs, |job| task(&view, job));
            }
        )*};
    }
    try_dtypes!(f64, f32, u8, i64, i32, i16, i8, u16);
    Err(PyValueError::new_err("table must be a two-dimensional array of real numbers"))
}

/// Runs `task` as [`run_on_table`] does, with an [`OomReserve`] that is sized for a task that
/// allocates for each row.
pub fn fit_on_table<T: Send>(
    array: &Bound<'_, PyAny>,
    n_jobs: Option<isize>,
    task: impl FnOnce(&dyn Table, &Job) -> Result<T> + Send,
) -> PyResult<T> {
    run_on_table(array, n_jobs, |table, job| {
        let _oom_reserve = OomReserve::for_rows(table.n_rows())?;
        task(table, job)
    })
}

/// Converts `indices` to `intp`, with which numpy indexes an array without another copy.
pub fn to_index_array(py: Python<'_>, indices: Vec<u32>) -> PyResult<Vector<'_, isize>> {
    let mut converted = memory::try_with_capacity(indices.len()).map_err(to_py_error)?;
    converted.extend(indices.into_iter().map(|index| index as isize));
    Ok(converted.into_pyarray(py))
}

/// Moves row-major `values` into an array with `n_columns` columns.
pub fn to_matrix<T: Element>(
    py: Python<'_>,
    values: Vec<T>,
    n_columns: usize,
) -> PyResult<Matrix<'_, T>> {
    let matrix = Array2::from_shape_vec((values.len() / n_columns, n_columns), values);
    Ok(matrix.map_err(|error| PyValueError::new_err(error.to_string()))?.into_pyarray(py))
}
