//! The state of a model in training, and its conversion to and from a [`Checkpoint`].
//!
//! Training represents the codes 0 to 255 as the real numbers from -1 to 1.

use std::ops::{Index, IndexMut};

use ppcrs_core::{AppearanceId, Error, Result, TILE_ROWS, memory};

use super::forward::BLOCK_ROWS;
use super::{Checkpoint, ModelShape};
use crate::adam::Adam;
use crate::plan::FeaturePlan;
use ppcrs_core::matmul::PANEL_ROWS;

pub const CODES_PER_UNIT: f32 = 127.5;

/// The groups of trainable parameters. A matrix is row-major, with `padded_outputs` columns.
#[derive(Clone, Copy)]
pub enum Group {
    /// A row for each prototype, before quantization.
    Prototypes,
    /// The base-2 logarithm of each prototype's weight.
    PrototypeBiases,
    /// A row for each input, before quantization, with values from -1 to 1.
    Projection,
    /// The natural logarithm of the factor of each column of the projection.
    LogGains,
    OutputBiases,
    /// The code of every knot of the plan, before quantization.
    Knots,
    /// The natural logarithm of the RBF kernel's `gamma`.
    LogGamma,
}

impl Group {
    pub const ALL: [Self; 7] = {
        use Group::*;
        [Prototypes, PrototypeBiases, Projection, LogGains, OutputBiases, Knots, LogGamma]
    };
}

/// A value for each [`Group`].
#[derive(Clone, Default)]
pub struct ByGroup<T>(pub [T; Group::ALL.len()]);

/// The trainable parameters, or their gradient.
pub type Weights = ByGroup<Vec<f32>>;

impl<T> Index<Group> for ByGroup<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, group: Group) -> &T {
        &self.0[group as usize]
    }
}

impl<T> IndexMut<Group> for ByGroup<T> {
    #[inline(always)]
    fn index_mut(&mut self, group: Group) -> &mut T {
        &mut self.0[group as usize]
    }
}

/// The dimensions of the network.
#[derive(Clone, Copy)]
pub struct Dimensions {
    /// The number of used features.
    pub n_inputs: usize,
    pub n_outputs: usize,
    pub has_projection: bool,
    /// `n_inputs`, rounded up to a multiple of the vector length. Arrays are padded with zeros.
    pub padded_inputs: usize,
    /// `n_outputs`, rounded up in the same way.
    pub padded_outputs: usize,
}

#[derive(Clone)]
pub struct State<'a> {
    pub plan: &'a FeaturePlan,
    pub shape: ModelShape,
    pub dimensions: Dimensions,
    pub weights: Weights,
    pub optimizers: ByGroup<Adam>,
    /// The class of each prototype that has been added.
    pub appearance_ids: Vec<AppearanceId>,
    /// They are subtracted from the inputs of a projection.
    pub input_means: Vec<f32>,
    /// The standard deviation of the noise that is added to each input in training.
    pub noise_stds: Vec<f32>,
    /// The distance between the codes of consecutive levels of a prototype. It is an integer.
    pub level_step: f32,
    /// The final model multiplies `gamma` by this, which calibrates its probabilities.
    pub gamma_factor: f32,
}

impl<'a> State<'a> {
    /// Returns the state with the initial knots of `plan`, no prototypes, and zeros elsewhere.
    pub fn new(plan: &'a FeaturePlan, shape: ModelShape) -> Result<Self> {
        let (n_inputs, has_projection) = (plan.features.len(), shape.n_components.is_some());
        let n_outputs = shape.n_components.unwrap_or(n_inputs);
        let [padded_inputs, padded_outputs] =
            [n_inputs, n_outputs].map(|len| len.next_multiple_of(TILE_ROWS));
        let n_prototypes = shape.n_prototypes.next_multiple_of(PANEL_ROWS);
        let n_projection_rows = if has_projection { padded_inputs } else { 0 };
        // There are two states, each with two moments. Each of several threads also holds a gradient,
        // and a score and a kernel weight for each prototype and each row of a block.
        memory::check_allocatable::<f32>(
            n_prototypes + n_projection_rows,
            16 * (padded_outputs + BLOCK_ROWS),
        )?;
        let knots = plan.features.iter().flat_map(|feature| &feature.map.knots);
        let weights = ByGroup(Group::ALL.map(|group| match group {
            Group::Prototypes => vec![0.0; n_prototypes * padded_outputs],
            Group::PrototypeBiases => vec![0.0; n_prototypes],
            Group::Projection => vec![0.0; n_projection_rows * padded_outputs],
            Group::LogGains | Group::OutputBiases => vec![0.0; padded_outputs],
            Group::Knots => knots.clone().map(|knot| decode_code(knot.code().into())).collect(),
            Group::LogGamma => vec![0.0],
        }));
        Ok(Self {
            plan,
            shape,
            dimensions: Dimensions {
                n_inputs,
                n_outputs,
                has_projection,
                padded_inputs,
                padded_outputs,
            },
            optimizers: ByGroup(
                weights.0.each_ref().map(|values| Adam::new(values.len(), 0.0, 1.0)),
            ),
            weights,
            appearance_ids: Vec::new(),
            input_means: vec![0.0; n_inputs],
            noise_stds: vec![0.0; n_inputs],
            level_step: (255 / ((1 << shape.bits) - 1)) as f32,
            gamma_factor: 1.0,
        })
    }

    /// Checks `checkpoint` against `shape` and `n_classes`, and restores it.
    pub fn from_checkpoint(
        checkpoint: &'a Checkpoint,
        shape: ModelShape,
        n_classes: usize,
    ) -> Result<Self> {
        let Checkpoint { plan, parameters, appearance_ids } = checkpoint;
        let mut state = Self::new(plan, shape)?;
        let max_level_step = state.level_step;
        let (n_parameters, n_prototypes) =
            (state.iter_parameters_mut().count(), shape.n_prototypes);
        let message = if parameters.len() != n_parameters {
            format!("the checkpoint has {} parameters, expected {n_parameters}", parameters.len())
        } else if let Some(index) = parameters.iter().position(|value| !value.is_finite()) {
            format!("parameter {index} of the checkpoint is not finite: {}", parameters[index])
        } else if appearance_ids.len() != n_prototypes {
            format!(
                "the checkpoint has {} prototypes, expected {n_prototypes}",
                appearance_ids.len()
            )
        } else if let Some(id) = appearance_ids.iter().find(|id| id.index() >= n_classes) {
            format!("the checkpoint has appearance id {}, but there are {n_classes} classes", id.0)
        } else {
            state.iter_parameters_mut().zip(parameters).for_each(|(out, &value)| *out = value);
            state.appearance_ids.clone_from(appearance_ids);
            state.level_step = state.level_step.round().clamp(1.0, max_level_step);
            return Ok(state);
        };
        Err(Error::Invalid(message))
    }

    pub fn into_checkpoint(mut self) -> Checkpoint {
        let parameters = self.iter_parameters_mut().map(|parameter| *parameter).collect();
        Checkpoint { plan: self.plan.clone(), parameters, appearance_ids: self.appearance_ids }
    }

    /// Iterates over every number of the state, in the order of [`Checkpoint::parameters`].
    fn iter_parameters_mut(&mut self) -> impl Iterator<Item = &mut f32> {
        let vectors =
            self.weights.0.iter_mut().chain([&mut self.input_means, &mut self.noise_stds]);
        let optimizer_states = self.optimizers.0.iter_mut().flat_map(Adam::iter_state_mut);
        vectors
            .flatten()
            .chain(optimizer_states)
            .chain([&mut self.level_step, &mut self.gamma_factor])
    }

    pub fn get_gamma(&self) -> f32 {
        self.weights[Group::LogGamma][0].exp()
    }

    /// Returns the rounding of a prototype's coordinates.
    pub fn get_prototype_grid(&self) -> Grid {
        let first_code = crate::quantized::Prototypes::compute_first_code(
            self.shape.bits,
            self.level_step as u8,
        );
        let max_level = ((1 << self.shape.bits) - 1) as f32;
        Grid {
            first: decode_code(first_code as f32),
            step: self.level_step / CODES_PER_UNIT,
            max_level,
        }
    }

    /// Returns the rounding of the projection. Its values are the integer weights, divided by the
    /// largest. With two bits, they do not include zero.
    pub fn get_projection_grid(&self) -> Grid {
        let bits = self.shape.projection_bits;
        let max_level = if bits == 2 { 3.0 } else { ((1 << bits) - 2) as f32 };
        Grid { first: -1.0, step: 2.0 / max_level, max_level }
    }
}

/// The evenly spaced values `first + level * step`, for the levels from 0 to `max_level`.
#[derive(Clone, Copy)]
pub struct Grid {
    pub first: f32,
    pub step: f32,
    pub max_level: f32,
}

impl Grid {
    #[inline(always)]
    pub fn find_level(self, value: f32) -> f32 {
        ((value - self.first) * self.step.recip()).round_ties_even().max(0.0).min(self.max_level)
    }

    #[inline(always)]
    pub fn round_value(self, value: f32) -> f32 {
        self.first + self.find_level(value) * self.step
    }
}

#[inline(always)]
pub fn decode_code(code: f32) -> f32 {
    code * CODES_PER_UNIT.recip() - 1.0
}

#[inline(always)]
pub fn encode_code(value: f32) -> f32 {
    (value + 1.0) * CODES_PER_UNIT
}

/// Replaces the contents of `values` with `len` zeros.
pub fn reset_to_zeros(values: &mut Vec<f32>, len: usize) {
    values.clear();
    values.resize(len, 0.0);
}
