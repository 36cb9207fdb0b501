//! Builds and queries PPC ensembles, and fits the classifier on synthetic patterns.

use numpy::{IntoPyArray, PyArray1, PyArray2};
use ppcrs_core::{Job, Result, RowsByClass, Table};
use ppcrs_model::{PpcPredictor, Predictor};
use ppcrs_ppc::{Ensemble, EnsembleSpec, Fusion, Partition, SyntheticClassifier};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::arrays::{Matrix, fit_on_table, run_on_table, to_matrix};
use crate::classes::{AppearanceIds, ClassIds, EncodedLabels};
use crate::errors::{parse_choice, to_py_error};
use crate::model::Model;
use crate::pickling::{PickleState, decode_state, encode_state};
use crate::quantizer::Quantizer;
use crate::runtime::{collect_interruptibly, run_job};

/// Feature indices, indexed by class id and then by block.
type Partitions = Vec<Vec<Vec<usize>>>;

fn build_partitions(partitions: Partitions, n_features: usize) -> Result<Vec<Partition>> {
    partitions.into_iter().map(|blocks| Partition::new(blocks, n_features)).collect()
}

/// The attributes of `ppcrs._native_types.EnsembleSpec`.
#[derive(FromPyObject)]
pub struct EnsembleSpecArgument {
    ordering_ids: Vec<usize>,
    n_features: usize,
    partitions: Partitions,
    class_keys: Vec<usize>,
    seed: u64,
}

impl EnsembleSpecArgument {
    fn into_spec(self) -> Result<EnsembleSpec> {
        let partitions = build_partitions(self.partitions, self.n_features)?;
        EnsembleSpec::new(self.ordering_ids, partitions, self.class_keys, self.seed)
    }
}

/// Returns the feature orderings, indexed by component, class id and block.
#[pyfunction]
pub fn draw_orderings(py: Python<'_>, spec: EnsembleSpecArgument) -> PyResult<Bound<'_, PyList>> {
    collect_interruptibly(py, spec.into_spec().map_err(to_py_error)?.draw_orderings())
}

/// The distinct quantized rows of each class, with their counts.
#[pyclass(module = "ppcrs._native")]
pub struct PatternCounts(ppcrs_ppc::PatternCounts);

#[pymethods]
impl PatternCounts {
    #[new]
    fn from_state(py: Python<'_>, state: &[u8]) -> PyResult<Self> {
        decode_state(py, state).map(Self)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<PickleState<'py>> {
        encode_state(py.get_type::<Self>(), &self.0)
    }

    #[staticmethod]
    fn from_table(
        table: &Bound<'_, PyAny>,
        feature_names: Vec<String>,
        appearance_ids: AppearanceIds,
        quantizer: &Quantizer,
        n_jobs: Option<isize>,
    ) -> PyResult<Self> {
        let appearance_ids = appearance_ids.as_slice()?;
        fit_on_table(table, n_jobs, |table, job| {
            ppcrs_ppc::PatternCounts::from_table(table, appearance_ids, &quantizer.0, job)
                .map(Self)
                .map_err(|error| error.with_column_names(&feature_names))
        })
    }

    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    /// Adds the counts of `other`, whose rows follow those that are counted here.
    fn merge(&mut self, py: Python<'_>, other: &Self) -> PyResult<()> {
        py.detach(|| self.0.merge(&other.0)).map_err(to_py_error)
    }

    fn build_model(
        &self,
        feature_names: Vec<String>,
        labels: EncodedLabels,
        quantizer: &Quantizer,
        spec: EnsembleSpecArgument,
        fusion: &str,
        n_jobs: Option<isize>,
    ) -> PyResult<Model> {
        let (py, model_labels) = (labels.class_ids.py(), labels.to_model_labels());
        let appearance_ids = labels.appearance_id_of_class.as_slice()?;
        run_job(py, n_jobs, |job| {
            let (spec, fusion) =
                (spec.into_spec()?, parse_choice("fusion", fusion, &Fusion::NAMED)?);
            let quantizer = quantizer.0.with_max_level(self.0.max_level());
            let ensemble = Ensemble::fit(
                &self.0,
                appearance_ids,
                quantizer.level_codes(),
                &spec,
                fusion,
                job,
            )?;
            Model::new(feature_names, PpcPredictor::new(quantizer, ensemble)?.into(), model_labels)
        })
    }
}

/// Returns a model with the components of `first`, followed by those of `others`.
#[pyfunction]
pub fn concatenate_ensembles(first: &Model, others: Vec<PyRef<'_, Model>>) -> PyResult<Model> {
    let ensembles = others.iter().map(|other| Ok(other.as_ppc()?.ensemble()));
    let ppc = first.as_ppc()?;
    (ppc.ensemble().concatenate(&ensembles.collect::<PyResult<Vec<_>>>()?))
        .and_then(|ensemble| PpcPredictor::new(ppc.quantizer().clone(), ensemble))
        .and_then(|predictor| first.with_predictor(predictor.into()))
        .map_err(to_py_error)
}

#[pyfunction]
pub fn fit_synthetic(
    table: &Bound<'_, PyAny>,
    feature_names: Vec<String>,
    labels: EncodedLabels,
    partitions: Partitions,
    standardize: bool,
    n_jobs: Option<isize>,
) -> PyResult<Model> {
    let (class_ids, labels) = (labels.class_ids.as_slice()?, labels.to_model_labels());
    fit_on_table(table, n_jobs, |table, job| {
        let rows_by_class = RowsByClass::new(class_ids, labels.names.len())?;
        let partitions = build_partitions(partitions, table.n_columns())?;
        let synthetic =
            SyntheticClassifier::fit(table, &rows_by_class, partitions, standardize, job)
                .map_err(|error| error.with_column_names(&feature_names))?;
        Model::new(feature_names, Predictor::Synthetic(synthetic.into()), labels)
    })
}

/// Runs `task` on the PPC predictor of `model`, and on `table` after the model's input stage.
fn run_on_ppc<T: Send>(
    model: &Model,
    table: &Bound<'_, PyAny>,
    n_jobs: Option<isize>,
    task: impl FnOnce(&PpcPredictor, &dyn Table, &Job) -> Result<T> + Send,
) -> PyResult<T> {
    let ppc = model.as_ppc()?;
    run_on_table(table, n_jobs, |table, job| {
        model.0.with_transformed_input(table, |table| task(ppc, table, job))
    })
}

/// For each list of component indices in `ensembles`, returns how many rows it classifies correctly.
#[pyfunction]
pub fn count_correct(
    model: &Model,
    ensembles: Vec<Vec<usize>>,
    table: &Bound<'_, PyAny>,
    class_ids: ClassIds,
    n_jobs: Option<isize>,
) -> PyResult<Vec<usize>> {
    let class_ids = class_ids.as_slice()?;
    run_on_ppc(model, table, n_jobs, |ppc, table, job| {
        ppc.count_correct(&ensembles, table, class_ids, job)
    })
}

#[pyfunction]
pub fn compute_class_distances<'py>(
    model: &Model,
    table: &Bound<'py, PyAny>,
    n_jobs: Option<isize>,
) -> PyResult<Matrix<'py, f64>> {
    let distances = run_on_ppc(model, table, n_jobs, PpcPredictor::compute_class_distances)?;
    to_matrix(table.py(), distances, model.0.labels().names.len())
}

/// For each query, the nearest synthetic pattern that any component has found.
#[pyclass(frozen, get_all, module = "ppcrs._native")]
pub struct NearestPatterns {
    patterns: Py<PyArray2<f64>>,
    class_ids: Py<PyArray1<u32>>,
    distances: Py<PyArray1<f64>>,
}

#[pyfunction]
pub fn find_approximate_neighbors(
    py: Python<'_>,
    model: &Model,
    table: &Bound<'_, PyAny>,
    n_jobs: Option<isize>,
) -> PyResult<NearestPatterns> {
    let nearest = run_on_ppc(model, table, n_jobs, PpcPredictor::find_approximate_neighbors)?;
    Ok(NearestPatterns {
        patterns: to_matrix(py, nearest.patterns, model.0.n_features())?.unbind(),
        class_ids: nearest.class_ids.into_pyarray(py).unbind(),
        distances: nearest.distances.into_pyarray(py).unbind(),
    })
}
