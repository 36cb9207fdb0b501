//! The integer projection from the codes of the features to the codes of the embedding.

use std::sync::OnceLock;

use ppcrs_core::codec::{Reader, Writer, ensure};
use ppcrs_core::{I32Lanes, Int8Matrix, Result, TILE_ROWS};

use super::{PackedValues, insert_codes, read_bits, reset_codes};

/// The number of fractional bits of a multiplier.
const MULTIPLIER_SHIFT: u32 = 20;
const MAX_CENTER: i32 = 1 << 30;
/// The stored form of a multiplier has a mantissa of this many bits, below a 4-bit exponent.
const MANTISSA_BITS: u32 = 12;

/// Converts the dot product of one output to a code.
#[derive(Clone, Copy, Debug)]
pub struct OutputScaling {
    /// The dot product that maps to code 128.
    center: i32,
    packed_multiplier: u16,
    multiplier: i32,
    /// The largest difference from `center` whose product with `multiplier` fits an `i32`.
    max_difference: i32,
}

impl OutputScaling {
    /// Approximates the function `slope * dot_product + intercept`, rounded to a code.
    pub fn from_line(slope: f64, intercept: f64) -> Self {
        let multiplier = (slope * f64::from(1 << MULTIPLIER_SHIFT)).round() as u32;
        let exponent = multiplier.bit_width().saturating_sub(MANTISSA_BITS).min(15);
        let mantissa = (multiplier >> exponent).clamp(1, (1 << MANTISSA_BITS) - 1);
        // The shift rounds down, so the center is where the function reaches 127.5.
        let center = (((127.5 - intercept) / slope).round() as i32).clamp(-MAX_CENTER, MAX_CENTER);
        Self::new(center, (exponent << MANTISSA_BITS | mantissa) as u16)
    }

    fn new(center: i32, packed_multiplier: u16) -> Self {
        let mantissa = i32::from(packed_multiplier) & ((1 << MANTISSA_BITS) - 1);
        let multiplier = mantissa << (packed_multiplier >> MANTISSA_BITS);
        Self { center, packed_multiplier, multiplier, max_difference: i32::MAX / multiplier.max(1) }
    }

    #[inline(always)]
    fn compute_code(&self, difference: i32) -> i32 {
        let clipped = difference.max(-self.max_difference).min(self.max_difference);
        (((clipped * self.multiplier) >> MULTIPLIER_SHIFT) + 128).clamp(0, 255)
    }
}

#[derive(Clone, Debug)]
pub struct Projection {
    /// The stored form of the weights, with a row for each output.
    levels: PackedValues,
    scalings: Vec<OutputScaling>,
    /// It computes each dot product minus its center, and is built on first use.
    matrix: OnceLock<Int8Matrix<1>>,
}

impl Projection {
    pub fn new(levels: PackedValues, scalings: Vec<OutputScaling>) -> Self {
        Self { levels, scalings, matrix: OnceLock::new() }
    }

    /// Returns the weight that `level` represents. With two bits, the weights are -3, -1, 1 and 3.
    pub fn decode_weight(level: u32, bits: u32) -> i32 {
        if bits == 2 { 2 * level as i32 - 3 } else { level as i32 - (1 << (bits - 1)) }
    }

    /// The inverse of [`Self::decode_weight`].
    pub fn encode_weight(weight: i32, bits: u32) -> u32 {
        (if bits == 2 { (weight + 3) / 2 } else { weight + (1 << (bits - 1)) }) as u32
    }

    pub fn n_outputs(&self) -> usize {
        self.scalings.len()
    }

    pub fn bits(&self) -> u32 {
        self.levels.bits()
    }

    /// Replaces the first `N_LANES` lanes of `codes` with their projection. `N_LANES` is 1 or
    /// [`TILE_ROWS`], and `products` is scratch space.
    #[inline(always)]
    pub(super) fn project_codes<const N_LANES: usize>(
        &self,
        codes: &mut Vec<I32Lanes>,
        products: &mut Vec<I32Lanes>,
    ) {
        let matrix = self.matrix.get_or_init(|| self.build_matrix());
        match N_LANES {
            1 => matrix.multiply_single(codes, products),
            _ => matrix.multiply_tile(codes, products),
        };
        reset_codes(codes, self.n_outputs());
        for (output, scaling) in self.scalings.iter().enumerate() {
            let mut lane_codes = [0; N_LANES];
            for (lane, code) in lane_codes.iter_mut().enumerate() {
                let index = output * N_LANES + lane;
                *code = scaling.compute_code(products[index / TILE_ROWS].0[index % TILE_ROWS]);
            }
            insert_codes(codes, output, lane_codes);
        }
    }

    fn build_matrix(&self) -> Int8Matrix<1> {
        let to_biased_weight = |level| (Self::decode_weight(level, self.bits()) + 128) as u8;
        let weights: Vec<_> = self.levels.iter().map(to_biased_weight).collect();
        let n_inputs = weights.len() / self.n_outputs();
        Int8Matrix::new(&weights, n_inputs, |output| -self.scalings[output].center)
    }

    pub(super) fn encode(&self, writer: &mut Writer) {
        writer.write_scalar(self.bits() as u8);
        for scaling in &self.scalings {
            writer.write_scalar(scaling.center);
            writer.write_scalar(scaling.packed_multiplier);
        }
        self.levels.encode(writer);
    }

    pub(super) fn decode(reader: &mut Reader, n_inputs: usize, n_outputs: usize) -> Result<Self> {
        let bits = read_bits(reader)?;
        let read_scaling = |output| {
            let center: i32 = reader.read_scalar()?;
            ensure((-MAX_CENTER..=MAX_CENTER).contains(&center), || {
                format!("output {output} has the center {center}, expected -2^30 to 2^30")
            })?;
            Ok(OutputScaling::new(center, reader.read_scalar()?))
        };
        let scalings = (0..n_outputs).map(read_scaling).collect::<Result<_>>()?;
        Ok(Self::new(PackedValues::decode(reader, n_inputs * n_outputs, bits)?, scalings))
    }
}
