//! The shape of a model, which is known before training and fixes the size of its file.

use ppcrs_core::{AppearanceId, Error, PrototypeScorer, Result};

use super::Checkpoint;
use super::state::State;
use crate::plan::FeaturePlan;
use crate::quantized::{
    OutputScaling, PackedValues, Projection, Prototypes, QuantizedModel, SUPPORTED_BITS,
};

/// The hyperparameters that, with a [`FeaturePlan`], determine the size of a model.
#[derive(Clone, Copy, Debug)]
pub struct ModelShape {
    /// The total number of prototypes. It is at least the number of classes.
    pub n_prototypes: usize,
    /// The number of outputs of the projection, or `None` for no projection.
    pub n_components: Option<usize>,
    /// The number of bits in each coordinate of a prototype.
    pub bits: u32,
    /// The number of bits in each weight of the projection.
    pub projection_bits: u32,
}

impl ModelShape {
    /// Returns an untrained model whose file is as large as that of any trained one of this shape.
    pub fn build_untrained_model(
        self,
        plan: &FeaturePlan,
        n_classes: usize,
    ) -> Result<QuantizedModel> {
        let n_outputs = self.validate(plan, n_classes)?;
        let build_projection = |_| {
            let levels =
                PackedValues::from_zeros(plan.features.len() * n_outputs, self.projection_bits);
            levels.map(|levels| {
                Projection::new(levels, vec![OutputScaling::from_line(1.0, 0.0); n_outputs])
            })
        };
        Ok(QuantizedModel {
            encoder: plan.build_encoder(),
            projection: self.n_components.map(build_projection).transpose()?,
            prototypes: Prototypes::from_shape(n_classes, self.n_prototypes, n_outputs, self.bits)?,
        })
    }

    /// Builds the model of `checkpoint`. `appearance_id_of_class` is indexed by class id.
    pub fn build_model(
        self,
        checkpoint: &Checkpoint,
        appearance_id_of_class: &[AppearanceId],
    ) -> Result<QuantizedModel> {
        self.validate(&checkpoint.plan, appearance_id_of_class.len())?;
        State::from_checkpoint(checkpoint, self, appearance_id_of_class.len())?
            .build_model(appearance_id_of_class)
    }

    /// Checks the fields, and returns the number of coordinates of a prototype.
    pub(super) fn validate(self, plan: &FeaturePlan, n_classes: usize) -> Result<usize> {
        let Self { n_prototypes, bits, projection_bits, .. } = self;
        let (n_outputs, max_outputs) =
            (self.n_components.unwrap_or(plan.features.len()), PrototypeScorer::MAX_FEATURES);
        let message = if n_classes == 0
            || !(n_classes..=Prototypes::MAX_COUNT).contains(&n_prototypes)
        {
            format!(
                "n_prototypes={n_prototypes} must be from the number of classes, {n_classes}, to {}",
                Prototypes::MAX_COUNT
            )
        } else if !(1..=max_outputs).contains(&n_outputs) {
            format!("a prototype must have from 1 to {max_outputs} values, not {n_outputs}")
        } else if let Some(bits) =
            [bits, projection_bits].iter().find(|bits| !SUPPORTED_BITS.contains(bits))
        {
            format!("bits must be 2, 4 or 8, not {bits}")
        } else {
            return Ok(n_outputs);
        };
        Err(Error::Invalid(message))
    }
}
