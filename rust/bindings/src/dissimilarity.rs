//! The distances from rows to prototypes, and the discriminant on those distances.

use numpy::PyReadonlyArray1;
use ppcrs_core::{RowStore, RowsByClass};
use ppcrs_model::{Discriminant, DissimilarityPredictor, Predictor};
use pyo3::prelude::*;

use crate::arrays::{Matrix, run_on_table, to_matrix};
use crate::classes::EncodedLabels;
use crate::errors::parse_choice;
use crate::model::Model;
use crate::preprocessing::{AffineStep, build_affine};
use crate::runtime::run_job;

#[pyclass(frozen, module = "ppcrs._native")]
pub struct Landmarks(ppcrs_model::Landmarks);

#[pymethods]
impl Landmarks {
    /// `steps` scale both the prototypes and the queries.
    #[new]
    fn new(prototypes: &Bound<'_, PyAny>, steps: Vec<AffineStep>) -> PyResult<Self> {
        run_on_table(prototypes, Some(1), |table, job| {
            let rows = RowStore::from_table(table, job)?;
            ppcrs_model::Landmarks::new(rows, build_affine(table.n_columns(), steps)?).map(Self)
        })
    }

    fn compute_distances<'py>(
        &self,
        table: &Bound<'py, PyAny>,
        n_jobs: Option<isize>,
    ) -> PyResult<Matrix<'py, f64>> {
        let distances =
            run_on_table(table, n_jobs, |table, job| self.0.compute_distances(table, job))?;
        to_matrix(table.py(), distances, self.0.n_prototypes())
    }

    /// `offsets` and the flattened `weights` are indexed by class id.
    fn build_model(
        &self,
        py: Python<'_>,
        discriminant: &str,
        offsets: Vec<f64>,
        weights: PyReadonlyArray1<'_, f64>,
        labels: EncodedLabels,
    ) -> PyResult<Model> {
        let (weights, class_ids) = (weights.as_slice()?, labels.class_ids.as_slice()?);
        let labels = labels.to_model_labels();
        run_job(py, None, |_| {
            let predictor = DissimilarityPredictor::new(
                self.0.clone(),
                parse_choice("discriminant", discriminant, &Discriminant::NAMED)?,
                RowsByClass::new(class_ids, labels.names.len())?.tie_break_order(),
                offsets.into(),
                weights.to_vec().into(),
            )?;
            Model::new(Vec::new(), Predictor::Dissimilarity(Box::new(predictor)), labels)
        })
    }
}
