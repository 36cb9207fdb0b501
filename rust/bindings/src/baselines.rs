//! The loops over rows of `ppcrs.baselines`, whose classifiers have no `Model`.

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use ppcrs_core::{Result, RowsByClass, TieBreakOrder};
use ppcrs_search::SortedColumns;
use pyo3::prelude::*;

use crate::arrays::{Matrix, Vector, run_on_table, to_index_array, to_matrix};
use crate::classes::ClassIds;
use crate::errors::to_py_error;

/// The attributes of `ppcrs._native_types.WeightedVotes`.
#[derive(FromPyObject)]
pub struct WeightedVotes<'py> {
    class_ids: PyReadonlyArray2<'py, u32>,
    weights: PyReadonlyArray1<'py, f64>,
    tie_break_order: Vec<usize>,
}

impl WeightedVotes<'_> {
    /// Runs `task` on the votes without the GIL.
    fn run_task<T: Send>(
        self,
        task: impl FnOnce(&ppcrs_core::WeightedVotes) -> Result<T> + Send,
    ) -> PyResult<T> {
        let votes = ppcrs_core::WeightedVotes {
            classes: self.class_ids.as_slice()?,
            weights: self.weights.as_slice()?,
            n_voters: self.class_ids.shape()[1],
            tie_break_order: &TieBreakOrder::new(self.tie_break_order).map_err(to_py_error)?,
        };
        self.class_ids.py().detach(|| task(&votes)).map_err(to_py_error)
    }
}

/// Returns every class id, in the order in which the classes win a tie.
#[pyfunction]
pub fn compute_tie_break_order(class_ids: ClassIds, n_classes: usize) -> PyResult<Vec<usize>> {
    let rows_by_class = RowsByClass::new(class_ids.as_slice()?, n_classes).map_err(to_py_error)?;
    Ok(rows_by_class.tie_break_order().classes().to_vec())
}

#[pyfunction]
pub fn predict_from_votes<'py>(
    py: Python<'py>,
    votes: WeightedVotes,
) -> PyResult<Vector<'py, isize>> {
    to_index_array(py, votes.run_task(|votes| Ok(votes.find_winners()))?)
}

#[pyfunction]
pub fn predict_proba_from_votes<'py>(
    py: Python<'py>,
    votes: WeightedVotes,
) -> PyResult<Matrix<'py, f64>> {
    let n_classes = votes.tie_break_order.len();
    to_matrix(py, votes.run_task(|votes| votes.compute_probabilities())?, n_classes)
}

/// For each value of `table`, returns the index of the nearest of its feature's `values`.
/// [`SortedColumns`] describes the other arguments.
#[pyfunction]
pub fn find_nearest_values<'py>(
    table: &Bound<'py, PyAny>,
    feature_names: Vec<String>,
    values: PyReadonlyArray1<f64>,
    starts: PyReadonlyArray1<usize>,
    first_rows: PyReadonlyArray1<usize>,
) -> PyResult<Matrix<'py, usize>> {
    let columns = SortedColumns {
        values: values.as_slice()?,
        starts: starts.as_slice()?,
        first_rows: first_rows.as_slice()?,
    };
    let indices = run_on_table(table, None, |table, job| {
        let indices = columns.find_nearest_values(table, job);
        indices.map_err(|error| error.with_column_names(&feature_names))
    })?;
    to_matrix(table.py(), indices, columns.starts.len() - 1)
}
