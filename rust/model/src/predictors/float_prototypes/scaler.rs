//! A per-feature affine scaler that is stored as a bfloat16 scale and an `i16` offset. That takes 4
//! bytes per feature instead of 16 for two `f64` values, which matters in a very small model.

use ppcrs_core::codec::{Codec, Reader, Writer, to_corrupt_error};
use ppcrs_core::{Error, MAX_FEATURES, Result};

/// The resolution of the fixed-point offsets.
const OFFSET_UNIT: f64 = 1.0 / 64.0;
/// [`compress_tails`] leaves a value unchanged up to this magnitude.
pub const TAIL_THRESHOLD: f64 = 3.0;
/// [`compress_tails`] clips the magnitude to this value, so that its result is finite.
const MAX_TAIL_MAGNITUDE: f64 = 1e12;

/// Computes `value * scale + offset` for each feature.
#[derive(Clone, Debug)]
pub struct QuantizedScaler(Vec<FeatureScaling>);

#[derive(Clone, Copy, Debug)]
struct FeatureScaling {
    /// The scale as a bfloat16, which is the upper half of an `f32`.
    scale_bits: u16,
    /// The offset in multiples of [`OFFSET_UNIT`].
    fixed_point_offset: i16,
}

impl QuantizedScaler {
    /// Checks the number of `features`, and that every scale is finite.
    fn from_features(features: Vec<FeatureScaling>) -> Result<Self> {
        if !(1..=MAX_FEATURES).contains(&features.len()) {
            return Err(Error::Invalid(format!(
                "a scaler must have from 1 to {MAX_FEATURES} features, not {}",
                features.len()
            )));
        }
        let scales = features.iter().map(|scaling| decode_bfloat16(scaling.scale_bits));
        if let Some((feature, scale)) = scales.enumerate().find(|(_, scale)| !scale.is_finite()) {
            return Err(Error::Invalid(format!(
                "the scale of feature {feature} is not finite: {scale}"
            )));
        }
        Ok(Self(features))
    }

    pub fn n_features(&self) -> usize {
        self.0.len()
    }

    /// Iterates over each feature's `(scale, offset)`.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (f64, f64)> {
        self.0.iter().map(|&FeatureScaling { scale_bits, fixed_point_offset }| {
            (decode_bfloat16(scale_bits), f64::from(fixed_point_offset) * OFFSET_UNIT)
        })
    }

    /// Scales each value of `row`, and then compresses its tails.
    pub fn transform_row<'a>(&'a self, row: &'a [f64]) -> impl Iterator<Item = f64> {
        row.iter()
            .zip(self.iter())
            .map(|(value, (scale, offset))| compress_tails(value * scale + offset))
    }
}

#[inline(always)]
fn decode_bfloat16(bits: u16) -> f64 {
    f32::from_bits(u32::from(bits) << 16).into()
}

/// Compresses a standardized `value` beyond [`TAIL_THRESHOLD`], so that it grows as a square root.
/// The function is continuous and monotonic, so it preserves the order of the values.
#[inline(always)]
pub fn compress_tails(value: f64) -> f64 {
    let magnitude = value.abs().min(MAX_TAIL_MAGNITUDE);
    let compressed = 1.0 + 2.0 * (magnitude - 2.0).abs().sqrt();
    if magnitude > TAIL_THRESHOLD { compressed.copysign(value) } else { value }
}

impl Codec for QuantizedScaler {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_list(&self.0, |writer, scaling| {
            writer.write_scalar([scaling.scale_bits, scaling.fixed_point_offset as u16]);
        });
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let features = reader.read_list(|reader| {
            Ok(FeatureScaling {
                scale_bits: reader.read_scalar()?,
                fixed_point_offset: reader.read_scalar()?,
            })
        })?;
        Self::from_features(features).map_err(to_corrupt_error)
    }
}
