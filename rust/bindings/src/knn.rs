//! Models that classify by a vote of the nearest rows.

use numpy::IntoPyArray;
use ppcrs_model::{KnnPredictor, Predictor, Vote};
use pyo3::prelude::*;

use crate::arrays::{Matrix, Vector, run_on_table, to_matrix};
use crate::classes::{ClassIds, EncodedLabels};
use crate::errors::parse_choice;
use crate::model::Model;
use crate::runtime::run_job;
use crate::search::NeighborSearch;

/// `class_ids` holds the class of each row of `search`, which may be a subset of the training rows.
#[pyfunction]
pub fn build_knn_model(
    py: Python<'_>,
    search: &NeighborSearch,
    feature_names: Vec<String>,
    class_ids: ClassIds,
    labels: EncodedLabels,
    n_neighbors: usize,
    vote: &str,
) -> PyResult<Model> {
    let (class_ids, labels) = (class_ids.as_slice()?, labels.to_model_labels());
    run_job(py, None, |job| {
        let (vote, n_classes) = (parse_choice("vote", vote, &Vote::NAMED)?, labels.names.len());
        let knn =
            KnnPredictor::new(search.0.clone(), class_ids, n_classes, n_neighbors, vote, job)?;
        Model::new(feature_names, Predictor::Knn(knn), labels)
    })
}

/// For each row of `table`, returns how many distances `model` computes to classify it.
#[pyfunction]
pub fn count_distances(model: &Model, table: &Bound<'_, PyAny>) -> PyResult<Vec<i64>> {
    let knn = model.as_knn()?;
    run_on_table(table, None, |table, job| {
        model.0.with_transformed_input(table, |table| {
            knn.search().count_distances(Some(table), knn.n_neighbors(), job)
        })
    })
}

/// Returns a model that shares the index of `model`, with another `n_neighbors` and `vote`.
#[pyfunction]
pub fn replace_vote(
    py: Python<'_>,
    model: &Model,
    n_neighbors: usize,
    vote: &str,
) -> PyResult<Model> {
    let knn = model.as_knn()?;
    run_job(py, None, |_| {
        let knn = knn.clone().with_vote(n_neighbors, parse_choice("vote", vote, &Vote::NAMED)?)?;
        model.with_predictor(Predictor::Knn(knn))
    })
}

/// Returns the class id that the other stored rows predict for each stored row.
#[pyfunction]
pub fn predict_leave_one_out<'py>(
    py: Python<'py>,
    model: &Model,
    n_jobs: Option<isize>,
) -> PyResult<Vector<'py, u32>> {
    let knn = model.as_knn()?;
    Ok(run_job(py, n_jobs, |job| knn.predict(None, job))?.into_pyarray(py))
}

#[pyfunction]
pub fn predict_proba_leave_one_out<'py>(
    py: Python<'py>,
    model: &Model,
    n_jobs: Option<isize>,
) -> PyResult<Matrix<'py, f64>> {
    let knn = model.as_knn()?;
    to_matrix(py, run_job(py, n_jobs, |job| knn.predict_proba(None, job))?, knn.n_classes())
}
