//! The features that a model uses, with the initial map of each. The plan fixes the size of the
//! encoder in the model file, because training changes only the codes of the knots.

mod knots;

pub use knots::compute_feature_weights;

use ppcrs_core::codec::{Codec, Reader, Writer};
use ppcrs_core::{Error, Job, MAX_FEATURES, Result, Table};

use crate::data::{FeatureKind, TrainingData, build_centered_quantizer};
use crate::quantized::{FeatureEncoder, FeatureMap};
use crate::teacher::Teacher;

#[derive(Clone, Debug)]
pub struct PlannedFeature {
    pub input_index: usize,
    /// Training learns the codes of its knots, if it has any.
    pub map: FeatureMap,
    /// The value that the feature has had in every row, or NaN if it has varied.
    constant_value: f64,
}

#[derive(Clone, Debug)]
pub struct FeaturePlan {
    pub(crate) n_inputs: usize,
    pub(crate) features: Vec<PlannedFeature>,
}

impl FeaturePlan {
    /// Plans the features at `input_indices`, which must be in increasing order. If the features
    /// have their own scales, the numeric ones get `n_knots` knots on average.
    pub fn new(
        data: &TrainingData,
        teacher: Option<&Teacher>,
        input_indices: &[usize],
        n_knots: usize,
        has_projection: bool,
    ) -> Result<Self> {
        let n_inputs = data.ranges.len();
        validate_indices(input_indices.iter().copied(), n_inputs)?;
        if teacher.is_some_and(|teacher| teacher.importances.len() != n_inputs) {
            return Err(Error::Invalid(format!("the teacher does not have {n_inputs} features")));
        }
        let knots = match data.standardize {
            true => knots::allocate_knots(data, teacher, input_indices, n_knots, has_projection),
            false => vec![Vec::new(); input_indices.len()],
        };
        let features = input_indices.iter().zip(knots).map(|(&input_index, knots)| {
            let range = data.ranges[input_index];
            let constant_value = match range.kind {
                FeatureKind::Constant(value) => value,
                _ => f64::NAN,
            };
            PlannedFeature {
                input_index,
                map: FeatureMap { quantizer: range.quantizer, knots },
                constant_value,
            }
        });
        Ok(Self { n_inputs, features: features.collect() })
    }

    /// Derives a scale from `table` for each feature that was constant so far, and varies in it.
    /// The constant stays at the center of the levels.
    pub fn rescale_constant_features(&mut self, table: &dyn Table, job: &Job) -> Result<()> {
        table.check_feature_count(self.n_inputs)?;
        let mut constants: Vec<_> = (self.features.iter_mut())
            .filter(|feature| !feature.constant_value.is_nan())
            .map(|feature| (feature, 0.0))
            .collect();
        table.scan_blocks(0..table.n_rows(), job, |_, block| {
            for row in block.chunks_exact(self.n_inputs) {
                for (feature, radius) in &mut constants {
                    *radius =
                        (row[feature.input_index] - feature.constant_value).abs().max(*radius);
                }
            }
            Ok(())
        })?;
        for (feature, radius) in constants.into_iter().filter(|&(_, radius)| radius > 0.0) {
            feature.map.quantizer = build_centered_quantizer(feature.constant_value, 1.5 * radius);
            feature.constant_value = f64::NAN;
        }
        Ok(())
    }

    /// Builds the encoder. Maps with knots are never shared, so its size does not depend on their codes.
    pub(crate) fn build_encoder(&self) -> FeatureEncoder {
        let mut encoder = FeatureEncoder::new(self.n_inputs);
        for PlannedFeature { input_index, map, .. } in &self.features {
            encoder.push_feature(*input_index, map, map.knots.is_empty());
        }
        encoder
    }
}

fn validate_indices(
    input_indices: impl ExactSizeIterator<Item = usize> + Clone,
    n_inputs: usize,
) -> Result<()> {
    let (n_used, max_used) = (input_indices.len(), FeatureEncoder::MAX_USED_FEATURES);
    let message = if !(1..=max_used).contains(&n_used) {
        format!("a model must use from 1 to {max_used} features, not {n_used}")
    } else if !input_indices.chain([n_inputs]).is_sorted_by(|left, right| left < right) {
        format!("the indices of the used features must increase, and be below {n_inputs}")
    } else {
        return Ok(());
    };
    Err(Error::Invalid(message))
}

/// The form in which Python keeps a plan between calls. It is not part of a model file.
impl Codec for FeaturePlan {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_varint(self.n_inputs);
        writer.write_varint(self.features.len());
        self.features.iter().try_for_each(|feature| {
            writer.write_varint(feature.input_index);
            writer.write_scalar(feature.constant_value);
            feature.map.encode(writer)
        })
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let n_inputs = reader.read_varint_in(..=MAX_FEATURES)?;
        let features = reader.read_list(|reader| {
            let (input_index, constant_value) = (reader.read_varint()?, reader.read_scalar()?);
            Ok(PlannedFeature { input_index, map: FeatureMap::decode(reader)?, constant_value })
        })?;
        validate_indices(features.iter().map(|feature| feature.input_index), n_inputs)?;
        Ok(Self { n_inputs, features })
    }
}
