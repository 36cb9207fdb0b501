//! The training of learned prototypes.

use std::sync::OnceLock;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use ppcrs_core::codec::{Reader, Writer};
use ppcrs_core::{Error, Job, Result, TieBreakOrder};
use ppcrs_learned::{
    Checkpoint, ModelShape, QuantizedModel, RowLabels, Teacher, TrainConfig, TrainedModel,
};
use ppcrs_model::{LearnedPredictor, Predictor};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use crate::arrays::{Vector, fit_on_table};
use crate::classes::{AppearanceIds, EncodedLabels, to_appearance_id_array};
use crate::errors::to_py_error;
use crate::model::Model;
use crate::runtime::run_job;

/// The attributes of `ppcrs._native_types.ModelShape`.
#[derive(FromPyObject)]
pub struct ModelShapeArgument {
    n_prototypes: usize,
    n_components: Option<usize>,
    bits: u32,
    projection_bits: u32,
}

impl From<ModelShapeArgument> for ModelShape {
    fn from(
        ModelShapeArgument { n_prototypes, n_components, bits, projection_bits }: ModelShapeArgument,
    ) -> Self {
        Self { n_prototypes, n_components, bits, projection_bits }
    }
}

/// The attributes of `ppcrs._native_types.TrainConfig`.
#[derive(FromPyObject)]
pub struct TrainConfigArgument {
    shape: ModelShapeArgument,
    class_weights: Vec<f32>,
    distillation: f32,
    validation_fraction: f64,
    max_iter: usize,
    seed: u64,
}

impl From<TrainConfigArgument> for TrainConfig {
    fn from(config: TrainConfigArgument) -> Self {
        let TrainConfigArgument {
            shape,
            class_weights,
            distillation,
            validation_fraction,
            max_iter,
            seed,
        } = config;
        Self {
            shape: shape.into(),
            class_weights,
            distillation,
            validation_fraction,
            max_iter,
            seed,
        }
    }
}

/// The attributes of `ppcrs._native_types.Checkpoint`.
#[derive(FromPyObject)]
pub struct CheckpointArgument<'py> {
    plan: Bound<'py, FeaturePlan>,
    parameters: PyReadonlyArray1<'py, f32>,
    appearance_ids: AppearanceIds<'py>,
}

impl CheckpointArgument<'_> {
    fn to_checkpoint(&self) -> PyResult<Checkpoint> {
        Ok(Checkpoint {
            plan: self.plan.get().0.clone(),
            parameters: self.parameters.as_array().to_vec(),
            appearance_ids: self.appearance_ids.as_slice()?.to_vec(),
        })
    }
}

/// The features that a model uses, with the initial map of each.
#[pyclass(frozen, module = "ppcrs._native")]
pub struct FeaturePlan(ppcrs_learned::FeaturePlan);

#[pymethods]
impl FeaturePlan {
    /// Restores a pickled plan.
    #[new]
    fn new(serialized: Vec<u8>) -> PyResult<Self> {
        Reader::decode_exact(serialized.into()).map(Self).map_err(to_py_error)
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let serialized = Writer::from_value(&self.0).map_err(to_py_error)?.into_parts().concat();
        PyTuple::new(py, [PyBytes::new(py, &serialized)])
    }

    /// Returns the plan with a scale from `table` for each feature that was constant so far.
    fn rescale_constant_features(&self, table: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut plan = self.0.clone();
        fit_on_table(table, Some(1), |table, job| plan.rescale_constant_features(table, job))?;
        Ok(Self(plan))
    }

    /// Returns an untrained model whose file is as large as that of a trained one.
    fn build_untrained_model(
        &self,
        shape: ModelShapeArgument,
        labels: EncodedLabels,
    ) -> PyResult<Model> {
        let n_classes = labels.appearance_id_of_class.as_slice()?.len();
        let model = ModelShape::from(shape).build_untrained_model(&self.0, n_classes);
        build_model(model, &labels, &vec![1; n_classes])
    }
}

/// The quantized training rows. Their teacher is fitted on first use.
#[pyclass(frozen, module = "ppcrs._native")]
pub struct TrainingData {
    data: ppcrs_learned::TrainingData,
    seed: u64,
    teacher: OnceLock<Teacher>,
}

impl TrainingData {
    fn get_teacher(&self, job: &Job) -> Result<&Teacher> {
        if let Some(teacher) = self.teacher.get() {
            return Ok(teacher);
        }
        let teacher = Teacher::fit(&self.data, self.seed, job)?;
        Ok(self.teacher.get_or_init(|| teacher))
    }

    fn get_teacher_if(&self, uses_teacher: bool, job: &Job) -> Result<Option<&Teacher>> {
        uses_teacher.then(|| self.get_teacher(job)).transpose()
    }
}

#[pymethods]
impl TrainingData {
    #[new]
    fn new(
        table: &Bound<'_, PyAny>,
        appearance_ids: AppearanceIds,
        row_counts: Vec<u32>,
        standardize: bool,
        seed: u64,
        n_jobs: Option<isize>,
    ) -> PyResult<Self> {
        let appearance_ids = appearance_ids.as_slice()?.to_vec();
        let n_classes = appearance_ids.iter().max().map_or(0, |id| id.index() + 1);
        let labels = RowLabels { appearance_ids, row_counts, n_classes };
        let data = fit_on_table(table, n_jobs, |table, job| {
            ppcrs_learned::TrainingData::new(table, labels, standardize, job)
        })?;
        Ok(Self { data, seed, teacher: OnceLock::new() })
    }

    #[getter]
    fn is_indicator<'py>(&self, py: Python<'py>) -> Vector<'py, bool> {
        self.data.find_indicators().into_pyarray(py)
    }

    /// Returns the teacher's importances, or else the variance of each feature's class means.
    fn score_features<'py>(
        &self,
        py: Python<'py>,
        uses_teacher: bool,
        n_jobs: Option<isize>,
    ) -> PyResult<Vector<'py, f32>> {
        let scores = run_job(py, n_jobs, |job| match self.get_teacher_if(uses_teacher, job)? {
            Some(teacher) => Ok(teacher.importances.clone()),
            None => self.data.measure_class_separation(job),
        })?;
        Ok(scores.into_pyarray(py))
    }

    /// Returns the teacher's misclassification rate on held-out rows.
    fn measure_teacher_error(&self, py: Python<'_>, n_jobs: Option<isize>) -> PyResult<f32> {
        run_job(py, n_jobs, |job| Ok(self.get_teacher(job)?.error_rate))
    }

    fn plan_features(
        &self,
        py: Python<'_>,
        feature_indices: Vec<usize>,
        n_knots: usize,
        has_projection: bool,
        uses_teacher: bool,
        n_jobs: Option<isize>,
    ) -> PyResult<FeaturePlan> {
        run_job(py, n_jobs, |job| {
            let teacher = self.get_teacher_if(uses_teacher, job)?;
            ppcrs_learned::FeaturePlan::new(
                &self.data,
                teacher,
                &feature_indices,
                n_knots,
                has_projection,
            )
        })
        .map(FeaturePlan)
    }

    fn train(
        &self,
        py: Python<'_>,
        config: TrainConfigArgument,
        plan: &FeaturePlan,
        uses_teacher: bool,
        n_jobs: Option<isize>,
    ) -> PyResult<TrainedPrototypes> {
        let config = TrainConfig::from(config);
        run_job(py, n_jobs, |job| {
            config.train(&self.data, self.get_teacher_if(uses_teacher, job)?, &plan.0, job)
        })
        .map(TrainedPrototypes)
    }
}

/// The result of a training run.
#[pyclass(frozen, module = "ppcrs._native")]
pub struct TrainedPrototypes(TrainedModel);

#[pymethods]
impl TrainedPrototypes {
    #[getter]
    fn parameters<'py>(&self, py: Python<'py>) -> Vector<'py, f32> {
        PyArray1::from_slice(py, &self.0.checkpoint.parameters)
    }

    /// The class of each prototype.
    #[getter]
    fn appearance_ids<'py>(&self, py: Python<'py>) -> Vector<'py, i32> {
        to_appearance_id_array(py, &self.0.checkpoint.appearance_ids)
    }

    #[getter]
    fn importances<'py>(&self, py: Python<'py>) -> Vector<'py, f32> {
        PyArray1::from_slice(py, &self.0.importances)
    }

    #[getter]
    fn n_iter(&self) -> usize {
        self.0.n_iter
    }

    #[getter]
    fn outperforms_teacher(&self) -> bool {
        self.0.outperforms_teacher
    }
}

/// Continues from `checkpoint`, with one step for each learning-rate multiplier in `lr_schedule`.
#[pyfunction]
pub fn resume_prototypes(
    config: TrainConfigArgument,
    checkpoint: CheckpointArgument,
    table: &Bound<'_, PyAny>,
    appearance_ids: AppearanceIds,
    lr_schedule: Vec<f32>,
    n_jobs: Option<isize>,
) -> PyResult<TrainedPrototypes> {
    let (config, checkpoint) = (TrainConfig::from(config), checkpoint.to_checkpoint()?);
    let (appearance_ids, n_classes) =
        (appearance_ids.as_slice()?.to_vec(), config.class_weights.len());
    let labels = RowLabels { appearance_ids, row_counts: Vec::new(), n_classes };
    fit_on_table(table, n_jobs, |table, job| {
        config.resume(&checkpoint, &lr_schedule, table, &labels, job)
    })
    .map(TrainedPrototypes)
}

/// Quantizes `checkpoint`. `class_sizes` holds the number of training rows for each class id.
#[pyfunction]
pub fn build_learned_model(
    shape: ModelShapeArgument,
    checkpoint: CheckpointArgument,
    labels: EncodedLabels,
    class_sizes: Vec<usize>,
) -> PyResult<Model> {
    let appearance_id_of_class = labels.appearance_id_of_class.as_slice()?;
    let model =
        ModelShape::from(shape).build_model(&checkpoint.to_checkpoint()?, appearance_id_of_class);
    build_model(model, &labels, &class_sizes)
}

fn build_model(
    model: Result<QuantizedModel>,
    labels: &EncodedLabels,
    class_sizes: &[usize],
) -> PyResult<Model> {
    let appearance_id_of_class = labels.appearance_id_of_class.as_slice()?;
    let tie_break_order = TieBreakOrder::from_class_sizes(
        appearance_id_of_class.len(),
        |class_id| class_sizes.get(class_id),
        |class_id| appearance_id_of_class[class_id],
    );
    model
        .and_then(|model| LearnedPredictor::new(model, tie_break_order))
        .and_then(|predictor| Model::new(Vec::new(), predictor.into(), labels.to_model_labels()))
        .map_err(to_py_error)
}

fn get_learned_predictor(model: &Model) -> Result<&LearnedPredictor> {
    match model.0.predictor() {
        Predictor::Learned(predictor) => Ok(predictor),
        _ => Err(Error::Invalid("the model does not have learned prototypes in integers".into())),
    }
}

/// Returns the learned `model`, without its input stage, for only the features at `feature_indices`.
#[pyfunction]
pub fn select_learned_inputs(model: &Model, feature_indices: Vec<usize>) -> PyResult<Model> {
    get_learned_predictor(model)
        .and_then(|predictor| predictor.select_inputs(&feature_indices))
        .and_then(|predictor| Model::new(Vec::new(), predictor.into(), model.0.labels().clone()))
        .map_err(to_py_error)
}

/// Returns the size that the file of the learned `model` would have with `n_prototypes`.
#[pyfunction]
pub fn measure_learned_file(model: &Model, n_prototypes: usize) -> PyResult<usize> {
    get_learned_predictor(model)
        .and_then(|predictor| predictor.with_untrained_prototypes(n_prototypes))
        .and_then(|predictor| model.0.file_size_with(predictor.into()))
        .map_err(to_py_error)
}
