//! Joint, quantization-aware training of the feature maps, the projection and the prototypes.
//!
//! Training has two phases:
//!
//! 1. After a warm-up, the learning rate is constant. Prototypes are added in stages, and early
//!    stopping ends the phase when the validation loss no longer falls.
//! 2. Training returns to the state with the least validation loss, and runs once or twice the steps
//!    that led to it. The validation rows join the training set, and the learning rates decay
//!    linearly to zero. Coarsely quantized parameters stop first, so that the others adapt to them.
//!
//! If most rows are in classes that are too small for a validation split, a preliminary run of phase
//! 1 determines the number of steps and the calibration, and training then restarts on all rows.
//!
//! Classes are numbered by appearance id, so that their labels cannot affect the result.

mod backward;
mod data_loader;
mod export;
mod forward;
mod growth;
mod initialization;
mod noise;
mod seeding;
mod shape;
mod state;
mod trainer;
mod validation;

use data_loader::{DataLoader, RowSource};
use ppcrs_core::{AppearanceId, Error, Job, Result, Table};
pub use shape::ModelShape;
use state::{Group, State};
use trainer::Trainer;

use crate::data::{LevelMatrix, RowLabels, TrainingData};
use crate::plan::FeaturePlan;
use crate::teacher::Teacher;

/// The prototypes are added in this many stages of equal size.
const N_GROWTH_STAGES: usize = 4;
/// A *round* has the steps between growth stages, and later between validations. It has one step for
/// this many rows, within the given limits.
const ROWS_PER_STEP_OF_ROUND: usize = 128;
const MIN_STEPS_PER_ROUND: usize = 125;
const MAX_STEPS_PER_ROUND: usize = 375;
/// Phase 1 stops after this many consecutive validations that do not reduce the loss by the
/// given fraction.
const N_ITER_NO_CHANGE: usize = 3;
const MIN_RELATIVE_IMPROVEMENT: f32 = 0.001;
/// With at least this many validation rows, a quarter of them stay out of phase 2, and are used to
/// calibrate the final model.
const MIN_ROWS_FOR_RECALIBRATION: usize = 1000;
/// A model outperforms its teacher if its error rate is below this fraction of the teacher's. The
/// teacher has seen the validation rows, which favors the model.
const TEACHER_ERROR_FACTOR: f32 = 0.8;
/// The number of steps over which the learning rate rises linearly to its full value.
const WARMUP_STEPS: f32 = 20.0;
/// The importances are measured on this many rows for each step, up to the given number.
const IMPORTANCE_ROWS_PER_STEP: usize = 64;
const MAX_IMPORTANCE_ROWS: usize = 2048;

/// The hyperparameters of one training run.
#[derive(Clone, Debug)]
pub struct TrainConfig {
    pub shape: ModelShape,
    /// The loss weight of each class, from `class_weight`, indexed by appearance id. The mean over
    /// the rows should be 1.
    pub class_weights: Vec<f32>,
    /// The fraction of each mini-batch that consists of the teacher's rows, if there is a teacher.
    pub distillation: f32,
    /// The fraction of the rows that is used for early stopping and calibration.
    pub validation_fraction: f64,
    /// The maximum number of optimizer steps in both phases together.
    pub max_iter: usize,
    /// Python draws this from `random_state`.
    pub seed: u64,
}

/// The state from which training can resume.
///
/// The mean of the `parameters` of checkpoints that are otherwise equal is a valid checkpoint.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub plan: FeaturePlan,
    /// The weights, the optimizer state and the calibration.
    pub parameters: Vec<f32>,
    /// The class of each prototype.
    pub appearance_ids: Vec<AppearanceId>,
}

/// The result of a training run.
#[derive(Clone, Debug)]
pub struct TrainedModel {
    pub checkpoint: Checkpoint,
    /// The effect of each input feature on the loss, in an arbitrary unit. It is 0 for unused ones.
    pub importances: Vec<f32>,
    /// The number of optimizer steps that were run.
    pub n_iter: usize,
    /// Whether the validation rows showed the model to be much more accurate than its teacher.
    pub outperforms_teacher: bool,
}

impl TrainConfig {
    /// Trains a new model. `plan` and `teacher` must have been made from `data`.
    pub fn train(
        &self,
        data: &TrainingData,
        teacher: Option<&Teacher>,
        plan: &FeaturePlan,
        job: &Job,
    ) -> Result<TrainedModel> {
        self.train_calibrated(data, teacher, plan, 1.0, job)
    }

    /// The model is calibrated with `gamma_factor`, unless validation rows give a better one.
    fn train_calibrated(
        &self,
        data: &TrainingData,
        teacher: Option<&Teacher>,
        plan: &FeaturePlan,
        gamma_factor: f32,
        job: &Job,
    ) -> Result<TrainedModel> {
        self.validate(plan, &data.labels, data.ranges.len())?;
        let scope = job.begin_scope("training prototypes", self.max_iter);
        let columns: Vec<_> = plan.features.iter().map(|feature| feature.input_index).collect();
        let source =
            RowSource { labels: &data.labels, levels: &data.levels, columns: &columns, teacher };
        let loader = DataLoader::new(self, plan, source, job)?;
        if let Some(class) = loader.train_rows.iter().position(Vec::is_empty) {
            return Err(Error::Invalid(format!(
                "the class with appearance id {class} has no rows"
            )));
        }
        let state = State { gamma_factor, ..State::new(plan, self.shape)? };
        let mut trainer = Trainer::new(state, loader, self.seed, job);
        trainer.initialize(data, teacher, self.count_prototypes_after(1))?;
        let (n_steps, n_best_steps) =
            self.run_first_phase(&mut trainer, |n_steps| scope.set_progress(n_steps))?;
        if trainer.loader.needs_refit && trainer.loader.augmented_share == 0.0 {
            let gamma_factor = trainer.state.gamma_factor;
            drop((trainer, scope));
            let config =
                Self { validation_fraction: 0.0, max_iter: 2 * n_best_steps, ..self.clone() };
            return config.train_calibrated(data, teacher, plan, gamma_factor, job);
        }

        let outperforms_teacher = teacher.map_or(Ok(false), |teacher| {
            trainer.is_error_rate_below(TEACHER_ERROR_FACTOR * teacher.error_rate)
        })?;
        let can_recalibrate = trainer.loader.validation_rows.len() >= MIN_ROWS_FOR_RECALIBRATION;
        trainer.loader.merge_validation_rows(can_recalibrate);
        // A longer decay is more accurate but overconfident, so it needs the final calibration.
        let n_decay_steps =
            (n_best_steps << u8::from(can_recalibrate)).min(self.max_iter - n_steps);
        for step in 0..n_decay_steps {
            let progress = step as f32 / n_decay_steps as f32;
            trainer.run_step(|group| (1.0 - progress / self.get_decay_end(group)).max(0.0))?;
            scope.set_progress(n_steps + step * (self.max_iter - n_steps) / n_decay_steps)?;
        }
        if can_recalibrate && let Some(calibration) = trainer.calibrate()? {
            trainer.state.gamma_factor = calibration.gamma_factor;
        }
        Ok(TrainedModel {
            outperforms_teacher,
            ..finish_training(trainer, n_steps + n_decay_steps)?
        })
    }

    fn count_prototypes_after(&self, n_stages: usize) -> usize {
        (self.shape.n_prototypes * n_stages / N_GROWTH_STAGES).max(self.class_weights.len())
    }

    /// Leaves `trainer` at the state with the least validation loss. Returns the number of steps
    /// that were run, and the number that led to that state.
    fn run_first_phase(
        &self,
        trainer: &mut Trainer,
        report_progress: impl Fn(usize) -> Result<()>,
    ) -> Result<(usize, usize)> {
        let max_steps = self.max_iter / 2;
        let steps_per_round = (trainer.loader.labels.appearance_ids.len() / ROWS_PER_STEP_OF_ROUND)
            .clamp(MIN_STEPS_PER_ROUND, MAX_STEPS_PER_ROUND)
            .min(max_steps / N_GROWTH_STAGES);
        let (mut n_steps, mut best) = (0, None::<(f32, usize, State)>);
        let n_rounds = max_steps / steps_per_round;
        for round in 1..=n_rounds {
            // A class whose probability falls to 0 gets no gradient, so rare ones start with more weight.
            trainer.loader.favors_rare_classes = round < N_GROWTH_STAGES;
            while n_steps < round * max_steps / n_rounds {
                n_steps += 1;
                trainer.run_step(|_| (n_steps as f32 / WARMUP_STEPS).min(1.0))?;
                report_progress(n_steps)?;
            }
            if round < N_GROWTH_STAGES {
                trainer.grow_prototypes(self.count_prototypes_after(round + 1))?;
            } else if let Some(calibration) = trainer.calibrate()? {
                trainer.state.gamma_factor = calibration.gamma_factor;
                match &best {
                    Some((loss, best_steps, _))
                        if calibration.loss >= (1.0 - MIN_RELATIVE_IMPROVEMENT) * loss =>
                    {
                        if n_steps - best_steps >= N_ITER_NO_CHANGE * steps_per_round {
                            break;
                        }
                    }
                    _ => best = Some((calibration.loss, n_steps, trainer.state.clone())),
                }
            }
        }
        let Some((_, n_best_steps, state)) = best else { return Ok((n_steps, n_steps)) };
        trainer.state = state;
        Ok((n_steps, n_best_steps))
    }

    /// Returns the fraction of phase 2 after which the learning rate of `group` is zero.
    fn get_decay_end(&self, group: Group) -> f32 {
        match group {
            Group::Projection if self.shape.projection_bits < 8 => 0.6,
            Group::Prototypes if self.shape.bits < 8 => 0.85,
            Group::Knots => 0.95,
            _ => 1.0,
        }
    }

    /// Continues from `checkpoint`, with one optimizer step for each learning-rate multiplier in
    /// `lr_schedule`. The rows of `table` need not include every class.
    pub fn resume(
        &self,
        checkpoint: &Checkpoint,
        lr_schedule: &[f32],
        table: &dyn Table,
        labels: &RowLabels,
        job: &Job,
    ) -> Result<TrainedModel> {
        let plan = &checkpoint.plan;
        labels.validate(table)?;
        table.check_feature_count(plan.n_inputs)?;
        self.validate(plan, labels, table.n_columns())?;
        let state = State::from_checkpoint(checkpoint, self.shape, labels.n_classes)?;
        let quantizers: Vec<_> = plan
            .features
            .iter()
            .map(|feature| (feature.input_index, feature.map.quantizer))
            .collect();
        let (levels, columns) = (
            LevelMatrix::from_table(table, &quantizers, job)?,
            Vec::from_iter(0..quantizers.len()),
        );
        let config = Self { validation_fraction: 0.0, ..self.clone() };
        let source = RowSource { labels, levels: &levels, columns: &columns, teacher: None };
        let mut trainer =
            Trainer::new(state, DataLoader::new(&config, plan, source, job)?, self.seed, job);
        let scope = job.begin_scope("training prototypes", lr_schedule.len());
        for (step, &lr_scale) in lr_schedule.iter().enumerate() {
            trainer.run_step(|_| lr_scale)?;
            scope.set_progress(step)?;
        }
        finish_training(trainer, lr_schedule.len())
    }

    fn validate(&self, plan: &FeaturePlan, labels: &RowLabels, n_features: usize) -> Result<()> {
        let Self { max_iter, distillation, .. } = *self;
        let (n_classes, min_iter) = (self.class_weights.len(), 2 * N_GROWTH_STAGES);
        self.shape.validate(plan, n_classes)?;
        let message = if labels.n_classes != n_classes {
            format!("class_weights has {n_classes} elements, expected {}", labels.n_classes)
        } else if plan.n_inputs != n_features {
            format!("the plan has {} features, but the rows have {n_features}", plan.n_inputs)
        } else if !(0.0..=1.0).contains(&distillation) {
            format!("distillation must be from 0 to 1, not {distillation}")
        } else if max_iter < min_iter {
            format!("max_iter must be at least {min_iter}, not {max_iter}")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(message))
    }
}

fn finish_training(mut trainer: Trainer, n_iter: usize) -> Result<TrainedModel> {
    let plan = trainer.state.plan;
    let n_rows = (IMPORTANCE_ROWS_PER_STEP * n_iter.max(1)).min(MAX_IMPORTANCE_ROWS);
    let mut importances = vec![0.0; plan.n_inputs];
    for (feature, importance) in plan.features.iter().zip(trainer.measure_importances(n_rows)?) {
        importances[feature.input_index] = importance;
    }
    Ok(TrainedModel {
        checkpoint: trainer.state.into_checkpoint(),
        importances,
        n_iter,
        outperforms_teacher: false,
    })
}
