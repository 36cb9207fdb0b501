//! Converts the state of training to the integers of a [`QuantizedModel`].

use ppcrs_core::{AppearanceId, Result, RowsByClass};

use super::state::{CODES_PER_UNIT, Group, State, encode_code};
use crate::quantized::{Knot, OutputScaling, PackedValues, Projection, Prototypes, QuantizedModel};

impl State<'_> {
    /// `appearance_id_of_class` is indexed by class id.
    pub fn build_model(&self, appearance_id_of_class: &[AppearanceId]) -> Result<QuantizedModel> {
        let mut plan = self.plan.clone();
        let knots = plan.features.iter_mut().flat_map(|feature| &mut feature.map.knots);
        for (knot, &value) in knots.zip(&self.weights[Group::Knots]) {
            *knot = Knot::new(knot.level(), encode_code(value));
        }
        Ok(QuantizedModel {
            encoder: plan.build_encoder(),
            projection: self
                .dimensions
                .has_projection
                .then(|| self.build_projection())
                .transpose()?,
            prototypes: self.build_prototypes(appearance_id_of_class)?,
        })
    }

    fn build_projection(&self) -> Result<Projection> {
        let (grid, bits) = (self.get_projection_grid(), self.shape.projection_bits);
        let max_weight = Projection::decode_weight((1 << bits) - 1, bits) as f32;
        let (mut levels, mut scalings) = (Vec::new(), Vec::new());
        for output in 0..self.dimensions.n_outputs {
            let column = self.weights[Group::Projection][output..]
                .iter()
                .step_by(self.dimensions.padded_outputs);
            let mut mean_dot_product = 0.0;
            for (&value, &mean) in column.zip(&self.input_means) {
                let weight = (grid.round_value(value) * max_weight).round();
                levels.push(Projection::encode_weight(weight as i32, bits));
                mean_dot_product += f64::from(weight * encode_code(mean));
            }
            let slope = f64::from(self.weights[Group::LogGains][output].exp() / max_weight);
            let mean_code = f64::from(encode_code(self.weights[Group::OutputBiases][output]));
            scalings.push(OutputScaling::from_line(slope, mean_code - slope * mean_dot_product));
        }
        Ok(Projection::new(PackedValues::new(&levels, bits)?, scalings))
    }

    fn build_prototypes(&self, appearance_id_of_class: &[AppearanceId]) -> Result<Prototypes> {
        let raw_ids = AppearanceId::as_raw(&self.appearance_ids);
        let by_appearance_id = RowsByClass::new(raw_ids, appearance_id_of_class.len())?;
        let by_class = appearance_id_of_class.iter().map(|id| by_appearance_id.rows(id.index()));
        let order = by_class.clone().flatten().map(|&prototype| prototype as usize);
        let (grid, dimensions) = (self.get_prototype_grid(), self.dimensions);
        let get_coordinates = |prototype| {
            &self.weights[Group::Prototypes][prototype * dimensions.padded_outputs..]
                [..dimensions.n_outputs]
        };
        let levels: Vec<_> = order
            .clone()
            .flat_map(get_coordinates)
            .map(|&value| grid.find_level(value) as u32)
            .collect();

        let gamma = self.get_gamma() / (CODES_PER_UNIT * CODES_PER_UNIT);
        let biases = &self.weights[Group::PrototypeBiases][..raw_ids.len()];
        let max_bias = biases.iter().copied().fold(f32::MIN, f32::max);
        let penalties = order.map(|prototype| (max_bias - biases[prototype]) / gamma);
        let max_penalty = penalties.clone().fold(1.0, f32::max);
        let penalty_unit = ((max_penalty / 255.0).ceil() as u32).min(Prototypes::MAX_PENALTY_UNIT);
        Prototypes::new(
            by_class.map(<[u32]>::len).collect(),
            dimensions.n_outputs,
            (PackedValues::new(&levels, self.shape.bits)?, self.level_step as u8),
            ((gamma * self.gamma_factor * (1 << Prototypes::GAMMA_SHIFT) as f32).round() as i32)
                .clamp(1, 1 << Prototypes::GAMMA_SHIFT),
            (
                penalties.map(|penalty| (penalty / penalty_unit as f32).round() as u8).collect(),
                penalty_unit,
            ),
        )
    }
}
