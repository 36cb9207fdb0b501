//! The immutable model that every classifier predicts through, and atomic file writes.

use std::io::ErrorKind;
use std::path::PathBuf;

use ppcrs_core::Result;
use ppcrs_model::{ColumnSelection, KnnPredictor, Labels, PpcPredictor, Predictor, PropertyValue};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict};

use crate::arrays::{Matrix, Vector, is_valid_table, run_on_table, to_index_array, to_matrix};
use crate::columns::{Columns, FileLayout};
use crate::errors::{to_py_error, to_py_file_error};
use crate::pickling::concatenate_bytes;
use crate::preprocessing::{AffineStep, build_affine};
use crate::runtime::run_job;

/// Replaces the file at `path` with the bytes that `chunks` yields. If the iteration raises an
/// exception, the file is left unchanged.
#[pyfunction]
pub fn write_atomically(path: PathBuf, chunks: &Bound<'_, PyAny>) -> PyResult<()> {
    let (py, iterator, mut exception) = (chunks.py(), chunks.try_iter()?.unbind(), None);
    let next_chunk = || {
        let chunk = Python::attach(|py| {
            let item = iterator.bind(py).clone().next()?;
            Some(item.and_then(|chunk| Ok(chunk.extract::<PyBackedBytes>()?)))
        })?;
        Some(chunk.map_err(|error| {
            exception = Some(error);
            ErrorKind::Other.into()
        }))
    };
    let result = py.detach(|| ppcrs_model::write_atomically(&path, std::iter::from_fn(next_chunk)));
    result.map_err(|error| exception.unwrap_or_else(|| to_py_file_error(&path, error.into())))
}

#[pyclass(frozen, module = "ppcrs._native")]
pub struct Model(pub ppcrs_model::Model);

impl Model {
    pub fn new(feature_names: Vec<String>, predictor: Predictor, labels: Labels) -> Result<Self> {
        ppcrs_model::Model::new(feature_names, predictor, labels).map(Self)
    }

    /// Returns a model of `predictor` with these feature names and labels, and no input stage.
    pub fn with_predictor(&self, predictor: Predictor) -> Result<Self> {
        Self::new(self.0.feature_names().to_vec(), predictor, self.0.labels().clone())
    }

    pub fn as_knn(&self) -> PyResult<&KnnPredictor> {
        match self.0.predictor() {
            Predictor::Knn(knn) => Ok(knn),
            _ => Err(self.make_method_error("knn")),
        }
    }

    pub fn as_ppc(&self) -> PyResult<&PpcPredictor> {
        match self.0.predictor() {
            Predictor::Ppc(ppc) => Ok(ppc),
            _ => Err(self.make_method_error("ppc")),
        }
    }

    fn make_method_error(&self, expected: &str) -> PyErr {
        PyTypeError::new_err(format!("model has method {}, expected {expected}", self.method()))
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, mmap: bool) -> PyResult<Self> {
        let open = if mmap { ppcrs_model::Model::map } else { ppcrs_model::Model::load };
        run_job(py, None, |job| Ok(open(&path, job)))?
            .map(Self)
            .map_err(|error| to_py_file_error(&path, error))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, data: &[u8]) -> PyResult<Self> {
        run_job(py, None, |job| ppcrs_model::Model::from_bytes(data, job)).map(Self)
    }

    /// Returns a model that first applies `steps` to rows of `n_inputs` features.
    fn with_input_transform(
        &self,
        n_inputs: usize,
        steps: Vec<AffineStep>,
        feature_names: Vec<String>,
    ) -> PyResult<Self> {
        build_affine(n_inputs, steps)
            .and_then(|transform| self.0.clone().with_input_transform(transform, feature_names))
            .map(Self)
            .map_err(to_py_error)
    }

    /// Returns a model that first encodes raw columns with `columns`.
    fn with_column_encoder(
        &self,
        columns: &Columns,
        layout: &FileLayout,
        feature_names: Vec<String>,
    ) -> PyResult<Self> {
        (columns.columns.with_layout(layout.0.clone()))
            .and_then(|columns| self.0.clone().with_column_encoder(columns, feature_names))
            .map(Self)
            .map_err(to_py_error)
    }

    /// Returns a model whose columns are those at `column_indices` of a training table that has
    /// `table_width` columns, and whose file has `layout`.
    fn with_column_selection(
        &self,
        table_width: usize,
        column_indices: Vec<usize>,
        layout: &FileLayout,
    ) -> PyResult<Self> {
        ColumnSelection::new(table_width, &column_indices)
            .and_then(|selection| self.0.clone().with_column_selection(selection, layout.0.clone()))
            .map(Self)
            .map_err(to_py_error)
    }

    /// The number of columns of the training table.
    #[getter]
    fn table_width(&self) -> usize {
        self.0.table_width()
    }

    /// The index in the training table of each column, or `None` if the model takes all of them.
    #[getter]
    fn selected_indices(&self) -> Option<Vec<usize>> {
        self.0.column_selection().map(|selection| selection.indices().collect())
    }

    /// The indices of the columns that can affect a prediction, or `None` if they are not known.
    #[getter]
    fn used_columns(&self) -> Option<Vec<usize>> {
        self.0.find_used_columns()
    }

    /// `None` if the model takes only numbers, none of which is missing.
    #[getter]
    fn columns(&self) -> Option<Columns> {
        self.0.shared_columns().map(Columns::from)
    }

    #[getter]
    fn layout(&self) -> FileLayout {
        FileLayout(self.0.columns().map(ppcrs_model::Columns::layout).cloned().unwrap_or_default())
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(&path)).map_err(|error| to_py_file_error(&path, error))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let chunks = py.detach(|| self.0.to_chunks()).map_err(to_py_error)?;
        concatenate_bytes(py, &chunks)
    }

    #[getter]
    fn nbytes(&self, py: Python<'_>) -> PyResult<usize> {
        py.detach(|| self.0.file_size()).map_err(to_py_error)
    }

    #[getter]
    fn n_features(&self) -> usize {
        self.0.n_features()
    }

    #[getter]
    fn feature_names(&self) -> &[String] {
        self.0.feature_names()
    }

    #[getter]
    fn label_kind(&self) -> &str {
        &self.0.labels().kind
    }

    #[getter]
    fn label_names(&self) -> &[String] {
        &self.0.labels().names
    }

    #[getter]
    fn method(&self) -> &'static str {
        self.0.predictor().method()
    }

    #[getter]
    fn n_blocks(&self) -> usize {
        self.0.predictor().n_blocks()
    }

    #[getter]
    fn n_stored_vectors(&self) -> usize {
        self.0.predictor().n_stored_vectors()
    }

    #[getter]
    fn n_distances_per_query(&self) -> Option<usize> {
        self.0.predictor().n_distances_per_query()
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let properties = PyDict::new(py);
        for (name, property) in self.0.predictor().describe() {
            match property {
                PropertyValue::Name(value) => properties.set_item(name, value)?,
                PropertyValue::Count(value) => properties.set_item(name, value)?,
            }
        }
        Ok(properties)
    }

    fn predict<'py>(
        &self,
        table: &Bound<'py, PyAny>,
        n_jobs: Option<isize>,
    ) -> PyResult<Vector<'py, isize>> {
        to_index_array(
            table.py(),
            run_on_table(table, n_jobs, |table, job| self.0.predict(table, job))?,
        )
    }

    /// Predicts as [`Self::predict`] does, or returns `None` if Python must validate `table` first.
    /// That validation takes as long as the prediction of one row.
    fn try_predict<'py>(
        &self,
        table: &Bound<'py, PyAny>,
        n_jobs: Option<isize>,
    ) -> PyResult<Option<Vector<'py, isize>>> {
        let is_all_numeric = self.0.columns().is_none_or(ppcrs_model::Columns::is_all_numeric);
        let has_valid_shape = || {
            is_valid_table(table, self.0.table_width())
                || (self.0.column_selection().is_some()
                    && is_valid_table(table, self.0.n_features()))
        };
        (is_all_numeric && has_valid_shape()).then(|| self.predict(table, n_jobs)).transpose()
    }

    fn predict_proba<'py>(
        &self,
        table: &Bound<'py, PyAny>,
        n_jobs: Option<isize>,
    ) -> PyResult<Matrix<'py, f64>> {
        let probabilities =
            run_on_table(table, n_jobs, |table, job| self.0.predict_proba(table, job))?;
        to_matrix(table.py(), probabilities, self.0.labels().names.len())
    }
}
