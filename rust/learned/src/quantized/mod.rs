//! The parts of a trained model, as a file stores them and as prediction evaluates them.
//!
//! A row passes through a [`FeatureEncoder`], optionally a [`Projection`], and then [`Prototypes`].
//! `docs/file-format.md` specifies every step to the bit.

mod feature_encoder;
mod feature_map;
mod packed;
mod projection;
mod prototypes;

pub use feature_encoder::FeatureEncoder;
pub use feature_map::{FeatureMap, Knot, MAX_LEVEL, N_LEVELS, Quantizer};
pub use packed::PackedValues;
pub use projection::{OutputScaling, Projection};
pub use prototypes::Prototypes;

use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::simd::{self, Simd};
use ppcrs_core::{I32Lanes, PrototypeScorer, Result, TILE_ROWS};

/// The numbers of bits that a weight or a prototype's coordinate can have.
pub const SUPPORTED_BITS: [u32; 3] = [2, 4, 8];

/// Maps rows to the integer *mass* of each class, which is proportional to its probability.
#[derive(Clone, Debug)]
pub struct QuantizedModel {
    pub encoder: FeatureEncoder,
    pub projection: Option<Projection>,
    pub prototypes: Prototypes,
}

/// The buffers that each thread reuses between tiles. Each lane holds one row.
#[derive(Default)]
pub struct TileBuffers {
    /// Each lane packs four consecutive codes, the first in the low byte.
    codes: Vec<I32Lanes>,
    products: Vec<I32Lanes>,
    /// The result, indexed by class id.
    pub class_masses: Vec<I32Lanes>,
}

impl QuantizedModel {
    /// Returns the approximate cost of one row, in multiplications.
    pub fn cost_per_row(&self) -> usize {
        let n_outputs = self.prototypes.n_outputs();
        let n_weights = self.projection.as_ref().map_or(0, |_| self.encoder.n_used() * n_outputs);
        8 * self.encoder.n_inputs() + (n_weights + self.prototypes.len() * (n_outputs + 16)) / 4
    }

    /// Computes `buffers.class_masses` for up to [`TILE_ROWS`] row-major `rows` of finite values.
    pub fn compute_masses(&self, rows: &[f64], buffers: &mut TileBuffers) {
        match rows.len() == self.encoder.n_inputs() {
            true => {
                simd::dispatch!(simd::get_level(), simd => self.compute_lanes::<_, 1>(simd, rows, buffers))
            }
            false => {
                simd::dispatch!(simd::get_level(), simd => self.compute_lanes::<_, TILE_ROWS>(simd, rows, buffers))
            }
        }
    }

    #[inline(always)]
    fn compute_lanes<S: Simd, const N_LANES: usize>(
        &self,
        simd: S,
        rows: &[f64],
        TileBuffers { codes, products, class_masses }: &mut TileBuffers,
    ) {
        self.encoder.encode_rows::<N_LANES>(rows, codes);
        if let Some(projection) = &self.projection {
            projection.project_codes::<N_LANES>(codes, products);
        }
        self.prototypes.compute_masses::<S, N_LANES>(simd, codes, products, class_masses);
    }

    /// Reads a model of `n_classes` classes, which is the inverse of [`Self::encode`].
    pub fn decode(reader: &mut Reader, n_classes: usize) -> Result<Self> {
        let encoder = FeatureEncoder::decode(reader)?;
        let projection = match reader.read_varint_in(..=PrototypeScorer::MAX_FEATURES)? {
            0 => None,
            n_outputs => Some(Projection::decode(reader, encoder.n_used(), n_outputs)?),
        };
        let n_outputs = projection.as_ref().map_or(encoder.n_used(), Projection::n_outputs);
        let prototypes = Prototypes::decode(reader, n_classes, n_outputs)?;
        Ok(Self { encoder, projection, prototypes })
    }

    pub fn encode(&self, writer: &mut Writer) -> Result<()> {
        self.encoder.encode(writer)?;
        writer.write_varint(self.projection.as_ref().map_or(0, Projection::n_outputs));
        self.projection.iter().for_each(|projection| projection.encode(writer));
        self.prototypes.encode(writer);
        Ok(())
    }
}

fn read_bits(reader: &mut Reader) -> Result<u32> {
    let bits = reader.read_scalar::<u8>()?.into();
    ensure(SUPPORTED_BITS.contains(&bits), || format!("bits must be 2, 4 or 8, not {bits}"))?;
    Ok(bits)
}

/// Replaces the contents of `codes` with zeros for `n_codes` codes in each lane.
#[inline(always)]
fn reset_codes(codes: &mut Vec<I32Lanes>, n_codes: usize) {
    codes.clear();
    codes.resize(n_codes.div_ceil(4), I32Lanes::default());
}

/// Sets code `index`, which must be zero, of the first lanes of `codes` to `values`.
#[inline(always)]
fn insert_codes<const N_LANES: usize>(
    codes: &mut [I32Lanes],
    index: usize,
    values: [i32; N_LANES],
) {
    for (word, value) in codes[index / 4].0.iter_mut().zip(values) {
        *word |= value << (index % 4 * 8);
    }
}
