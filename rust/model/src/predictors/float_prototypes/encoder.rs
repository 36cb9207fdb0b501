//! Converts a row to the 8-bit codes that are compared with the prototypes. The steps are: scale,
//! compress the tails, optionally project, scale again, and round.

use std::array::from_fn;

use ppcrs_core::codec::{Codec, Reader, Writer, to_corrupt_error};
use ppcrs_core::memory::Array;
use ppcrs_core::simd::{Simd, f64x8, prelude::*};
use ppcrs_core::{
    Error, I32Lanes, PrototypeScorer, Result, TILE_ROWS, compute_weighted_sums, store_lanes,
};

use super::scaler::{QuantizedScaler, TAIL_THRESHOLD, compress_tails};

/// Adding 2^52 to a value from 0 to 255 leaves it, rounded half to even, in the lowest bits.
const ROUNDING_BIAS: f64 = 4503599627370496.0;

/// The quantized input transform of a learned model.
#[derive(Clone, Debug)]
pub struct InputEncoder {
    input_scaler: QuantizedScaler,
    /// Integer coefficients from -127 to 127, indexed by `output * n_inputs + input`. It is empty if
    /// the encoder has no projection.
    projection: Vec<f64>,
    output_scaler: QuantizedScaler,
    /// The projection for single-row prediction, with one output in each lane. It is indexed by tile
    /// of outputs and then by input.
    projection_transposed: Vec<[i8; TILE_ROWS]>,
}

/// The reusable buffers of [`InputEncoder::encode_tile`]. Each lane holds one row.
#[derive(Default)]
pub struct EncoderBuffers {
    /// The scaled value of each input.
    inputs: Vec<[f64; TILE_ROWS]>,
    /// The projected value of each output.
    outputs: Vec<[f64; TILE_ROWS]>,
    /// The result. Each lane packs the codes of four consecutive outputs, the first in the low byte.
    pub codes: Vec<I32Lanes>,
}

impl InputEncoder {
    /// Checks that the sizes of the parts agree, and transposes `projection`.
    fn from_parts(
        input_scaler: QuantizedScaler,
        projection: Vec<f64>,
        output_scaler: QuantizedScaler,
    ) -> Result<Self> {
        let (n_inputs, n_outputs) = (input_scaler.n_features(), output_scaler.n_features());
        if projection.is_empty() && n_inputs != n_outputs {
            return Err(Error::Invalid(format!(
                "an encoder without a projection has {n_inputs} inputs but {n_outputs} outputs"
            )));
        }
        if !projection.is_empty() && projection.len() != n_inputs * n_outputs {
            return Err(Error::Invalid(format!(
                "the projection has {} coefficients, expected {n_inputs} inputs times {n_outputs} outputs",
                projection.len()
            )));
        }
        if n_outputs > PrototypeScorer::MAX_FEATURES {
            return Err(Error::Invalid(format!(
                "the encoder has {n_outputs} outputs, but at most {} are supported",
                PrototypeScorer::MAX_FEATURES
            )));
        }
        let transposed = projection.chunks(TILE_ROWS * n_inputs).flat_map(|tile| {
            let get_coefficient = |index: usize| tile.get(index).map_or(0, |&value| value as i8);
            (0..n_inputs).map(move |input| from_fn(|lane| get_coefficient(lane * n_inputs + input)))
        });
        let projection_transposed = transposed.collect();
        Ok(Self { input_scaler, projection, output_scaler, projection_transposed })
    }

    pub fn n_inputs(&self) -> usize {
        self.input_scaler.n_features()
    }

    pub fn n_outputs(&self) -> usize {
        self.output_scaler.n_features()
    }

    /// Returns the approximate cost of encoding one row, in multiplications.
    pub fn cost_per_row(&self) -> usize {
        8 * self.n_inputs() + self.projection.len()
    }

    /// Scales up to [`TILE_ROWS`] row-major `rows` into `inputs`, and projects them into `outputs` if
    /// the encoder has a projection.
    #[inline(always)]
    fn transform_tile<S: Simd>(
        &self,
        simd: S,
        rows: &[f64],
        EncoderBuffers { inputs, outputs, .. }: &mut EncoderBuffers,
    ) {
        let n_inputs = self.n_inputs();
        inputs.clear();
        inputs.resize(n_inputs, [0.0; TILE_ROWS]);
        for (lane, row) in rows.chunks_exact(n_inputs).enumerate() {
            inputs.iter_mut().zip(row).for_each(|(lanes, &value)| lanes[lane % TILE_ROWS] = value);
        }
        for (lanes, (scale, offset)) in inputs.iter_mut().zip(self.input_scaler.iter()) {
            let [low, high] = [
                f64x8::from_slice(simd, &lanes[..8]) * scale + offset,
                f64x8::from_slice(simd, &lanes[8..]) * scale + offset,
            ];
            store_lanes([low, high], lanes);
            if low.abs().max(high.abs()).simd_gt(f64x8::splat(simd, TAIL_THRESHOLD)).any_true() {
                for value in lanes {
                    *value = compress_tails(*value);
                }
            }
        }
        if !self.projection.is_empty() {
            outputs.resize(self.n_outputs(), [0.0; TILE_ROWS]);
            let get_coefficients =
                |output: usize| &self.projection[output * n_inputs..][..n_inputs];
            compute_weighted_sums(
                simd,
                inputs,
                self.n_outputs(),
                get_coefficients,
                #[inline(always)]
                |output, sums| store_lanes(sums, &mut outputs[output]),
            );
        }
    }

    /// Scales and projects a single `row` into lane 0 of `outputs`. It is vectorized over the outputs
    /// rather than the rows, and its result is bit-identical to that of [`Self::transform_tile`].
    #[inline(always)]
    fn project_row(&self, row: &[f64], outputs: &mut Vec<[f64; TILE_ROWS]>) {
        let mut inputs = vec![0.0; row.len()];
        for (input, value) in inputs.iter_mut().zip(self.input_scaler.transform_row(row)) {
            *input = value;
        }
        outputs.resize(self.n_outputs(), [0.0; TILE_ROWS]);
        for (tile, outputs) in
            self.projection_transposed.chunks_exact(row.len()).zip(outputs.chunks_mut(TILE_ROWS))
        {
            let mut sums = [0.0; TILE_ROWS];
            for (coefficients, input) in tile.iter().zip(&inputs) {
                for lane in 0..TILE_ROWS {
                    sums[lane] += input * f64::from(coefficients[lane]);
                }
            }
            outputs.iter_mut().zip(sums).for_each(|(lanes, sum)| lanes[0] = sum);
        }
    }

    /// Encodes up to [`TILE_ROWS`] row-major `rows` into `buffers.codes`.
    #[inline(always)]
    pub fn encode_tile<S: Simd>(&self, simd: S, rows: &[f64], buffers: &mut EncoderBuffers) {
        match rows.len() == self.n_inputs() && !self.projection.is_empty() {
            true => self.project_row(rows, &mut buffers.outputs),
            false => self.transform_tile(simd, rows, buffers),
        }
        let EncoderBuffers { inputs, outputs, codes } = buffers;
        codes.clear();
        codes.resize(self.n_outputs().div_ceil(4), I32Lanes::default());
        let outputs = if self.projection.is_empty() { &*inputs } else { &*outputs };
        for (output, (lanes, (scale, offset))) in
            outputs.iter().zip(self.output_scaler.iter()).enumerate()
        {
            for (word, value) in codes[output / 4].0.iter_mut().zip(lanes) {
                let code = ((value * scale + offset).clamp(0.0, 255.0) + ROUNDING_BIAS).to_bits();
                *word |= (code as i32) << (output % 4 * 8);
            }
        }
    }
}

impl Codec for InputEncoder {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        self.input_scaler.encode(writer)?;
        writer.write_array(&Array::from(
            self.projection.iter().map(|&coefficient| coefficient as i8).collect::<Vec<_>>(),
        ));
        self.output_scaler.encode(writer)
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let (input_scaler, projection) =
            (QuantizedScaler::decode(reader)?, reader.read_array::<i8>()?);
        let projection = projection.iter().map(|&coefficient| coefficient.into()).collect();
        Self::from_parts(input_scaler, projection, QuantizedScaler::decode(reader)?)
            .map_err(to_corrupt_error)
    }
}
