//! Exact neighbor search.

use numpy::{IntoPyArray, PyArray1};
use ppcrs_core::{Job, Result, RowStore, Table};
use ppcrs_model::Distance;
use ppcrs_search::Algorithm;
use pyo3::prelude::*;

use crate::arrays::{Matrix, Vector, run_on_table, to_matrix};
use crate::errors::parse_choice;
use crate::model::Model;
use crate::pickling::{PickleState, decode_state, encode_state};
use crate::preprocessing::{AffineStep, build_affine};
use crate::runtime::run_job;

/// The query rows. `None` queries the indexed rows, each of which is not its own neighbor.
type Queries<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

fn run_on_queries<T: Send>(
    py: Python<'_>,
    queries: Queries,
    feature_names: &[String],
    n_jobs: Option<isize>,
    task: impl FnOnce(Option<&dyn Table>, &Job) -> Result<T> + Send,
) -> PyResult<T> {
    match queries {
        None => run_job(py, n_jobs, |job| task(None, job)),
        Some(array) => run_on_table(array, n_jobs, |table, job| {
            task(Some(table), job).map_err(|error| error.with_column_names(feature_names))
        }),
    }
}

/// The neighbors of query `i` are at `offsets[i]..offsets[i + 1]` in `distances` and `indices`.
#[pyclass(frozen, get_all, module = "ppcrs._native")]
pub struct RadiusNeighbors {
    distances: Py<PyArray1<f64>>,
    indices: Py<PyArray1<i64>>,
    offsets: Py<PyArray1<i64>>,
}

#[pyclass(frozen, module = "ppcrs._native")]
pub struct NeighborSearch(pub ppcrs_model::NeighborSearch);

#[pymethods]
impl NeighborSearch {
    #[new]
    fn from_state(py: Python<'_>, state: &[u8]) -> PyResult<Self> {
        decode_state(py, state).map(Self)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<PickleState<'py>> {
        encode_state(py.get_type::<Self>(), &self.0)
    }

    /// `n_neighbors` is the count for which `algorithm="auto"` chooses an index.
    #[staticmethod]
    fn fit(
        table: &Bound<'_, PyAny>,
        feature_names: Vec<String>,
        standardize: bool,
        metric: &str,
        algorithm: &str,
        n_neighbors: usize,
        n_jobs: Option<isize>,
    ) -> PyResult<Self> {
        run_on_table(table, n_jobs, |table, job| {
            let metric = parse_choice("metric", metric, &Distance::NAMED)?;
            let algorithm = parse_choice("algorithm", algorithm, &Algorithm::NAMED)?;
            ppcrs_model::NeighborSearch::fit(
                table,
                standardize,
                metric,
                algorithm,
                n_neighbors,
                job,
            )
            .map(Self)
            .map_err(|error| error.with_column_names(&feature_names))
        })
    }

    /// Builds a Euclidean search in which `steps` scale both `table` and the queries.
    #[staticmethod]
    fn from_prototypes(
        table: &Bound<'_, PyAny>,
        steps: Vec<AffineStep>,
        algorithm: &str,
        n_neighbors: usize,
        n_jobs: Option<isize>,
    ) -> PyResult<Self> {
        run_on_table(table, n_jobs, |table, job| {
            let search = ppcrs_model::NeighborSearch::new(
                RowStore::from_table(table, job)?,
                build_affine(table.n_columns(), steps)?,
                Distance::Euclidean,
                parse_choice("algorithm", algorithm, &Algorithm::NAMED)?,
                n_neighbors,
                job,
            );
            search.map(Self)
        })
    }

    /// Returns a search that shares the index of a k-NN `model`.
    #[staticmethod]
    fn from_model(model: &Model) -> PyResult<Self> {
        Ok(Self(model.as_knn()?.search().clone()))
    }

    /// The algorithm in use, with `auto` resolved.
    #[getter]
    fn algorithm(&self, py: Python<'_>) -> PyResult<&'static str> {
        run_job(py, None, |job| self.0.resolve_algorithm(job)).map(Algorithm::name)
    }

    /// Returns the distances and the row indices, as scikit-learn's `kneighbors` does.
    fn kneighbors<'py>(
        &self,
        py: Python<'py>,
        queries: Queries<'_, 'py>,
        feature_names: Vec<String>,
        n_neighbors: usize,
        n_jobs: Option<isize>,
    ) -> PyResult<(Matrix<'py, f64>, Matrix<'py, i64>)> {
        let neighbors = run_on_queries(py, queries, &feature_names, n_jobs, |table, job| {
            self.0.kneighbors(table, n_neighbors, job)
        })?;
        let distances = to_matrix(py, neighbors.distances, n_neighbors)?;
        Ok((distances, to_matrix(py, neighbors.indices, n_neighbors)?))
    }

    fn radius_neighbors(
        &self,
        py: Python<'_>,
        queries: Queries,
        feature_names: Vec<String>,
        radius: f64,
        n_jobs: Option<isize>,
    ) -> PyResult<RadiusNeighbors> {
        let neighbors = run_on_queries(py, queries, &feature_names, n_jobs, |table, job| {
            self.0.radius_neighbors(table, radius, job)
        })?;
        Ok(RadiusNeighbors {
            distances: neighbors.distances.into_pyarray(py).unbind(),
            indices: neighbors.indices.into_pyarray(py).unbind(),
            offsets: neighbors.offsets.into_pyarray(py).unbind(),
        })
    }

    /// For each query, returns how many distances the search for `n_neighbors` computes.
    fn count_distances<'py>(
        &self,
        py: Python<'py>,
        queries: Queries<'_, 'py>,
        feature_names: Vec<String>,
        n_neighbors: usize,
        n_jobs: Option<isize>,
    ) -> PyResult<Vector<'py, i64>> {
        let counts = run_on_queries(py, queries, &feature_names, n_jobs, |table, job| {
            self.0.count_distances(table, n_neighbors, job)
        })?;
        Ok(counts.into_pyarray(py))
    }
}
