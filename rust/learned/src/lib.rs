//! Learned prototypes: a classifier that sums an RBF kernel over a few quantized prototypes.
//!
//! Training has four stages, and the results of the earlier ones can be shared between models:
//!
//! 1. [`TrainingData`] quantizes each feature of the training rows.
//! 2. An optional [`Teacher`] ranks the features, and labels augmented rows for distillation.
//! 3. A [`FeaturePlan`] has the features that a model uses, with the knots of their maps.
//! 4. [`TrainConfig::train`] learns the maps, the projection and the prototypes together.
//!
//! The result is a [`QuantizedModel`]. `docs/compact.md` describes the method.

#![forbid(unsafe_code)]

mod adam;
mod data;
mod plan;
mod quantized;
mod teacher;
mod train;

pub use data::{RowLabels, TrainingData};
pub use plan::FeaturePlan;
pub use quantized::{Prototypes, QuantizedModel, TileBuffers};
pub use teacher::Teacher;
pub use train::{Checkpoint, ModelShape, TrainConfig, TrainedModel};
