//! Exact products of a signed 8-bit matrix with unsigned 8-bit queries.

use fearless_simd::{i32x16, prelude::*};

use super::{I32Lanes, TILE_ROWS};
use crate::simd::{ByteInstruction, ByteKernel};

/// The affine map from a query to `FACTOR * (query . row) + offset`, for each row of a matrix.
///
/// `queries[q].0[lane]` holds columns `4 * q..4 * q + 4` of a query as little-endian bytes.
#[derive(Clone, Debug)]
pub struct Int8Matrix<const FACTOR: i32> {
    n_rows: usize,
    /// Word `w` of quad `q` of row `r` is `words[r / 16 * n_quads + q][w].0[r % 16]`. The unused
    /// lanes of the last tile repeat the last row.
    words: Vec<[I32Lanes; 2]>,
    /// The offset of row `r` is `offsets[r / 16].0[r % 16]`.
    offsets: Vec<I32Lanes>,
    /// It is present if `words` are small enough for [`ByteInstruction::Maddubs`], and in use.
    runs: Option<Runs>,
}

/// The parameters of a product whose 16-bit sums are widened after every `n_quads`.
#[derive(Clone, Copy, Debug)]
struct Runs {
    n_quads: usize,
    /// The stored weights are those of the matrix divided by this, and rounded down.
    step: u8,
}

/// Computes `2 * query . (prototype - 128) - |prototype|^2 - penalty` for each prototype, plus a
/// term that depends only on the query. Up to such a term, that *score* is
/// `-|query - prototype|^2 - penalty`.
pub type PrototypeScorer = Int8Matrix<2>;

impl PrototypeScorer {
    /// With more features, a score could overflow an `i32`.
    pub const MAX_FEATURES: usize = 1 << 13;

    /// Packs `codes`, which has a row of `n_features` for each prototype. Any two codes must differ
    /// by a multiple of `step`.
    pub fn from_codes(
        codes: &[u8],
        n_features: usize,
        step: u8,
        get_penalty: impl Fn(usize) -> i32,
    ) -> Self {
        Self::with_step(codes, n_features, step, |prototype| {
            let row = &codes[prototype * n_features..][..n_features];
            -row.iter().map(|&code| i32::from(code).pow(2)).sum::<i32>() - get_penalty(prototype)
        })
    }
}

impl<const FACTOR: i32> Int8Matrix<FACTOR> {
    /// Packs the row-major matrix `codes - 128`, which has `n_columns` columns and at least one
    /// row. `get_offset` receives the index of a row.
    pub fn new(codes: &[u8], n_columns: usize, get_offset: impl Fn(usize) -> i32) -> Self {
        Self::with_step(codes, n_columns, 1, get_offset)
    }

    /// Does as [`Self::new`], but may round every weight down to a multiple of `step`.
    fn with_step(
        codes: &[u8],
        n_columns: usize,
        step: u8,
        get_offset: impl Fn(usize) -> i32,
    ) -> Self {
        let to_weight = |code: u8, step: u8| (i16::from(code) - 128).div_euclid(step.into()) as i8;
        let extremes = [codes.iter().min(), codes.iter().max()].into_iter().flatten();
        let max_weight =
            extremes.fold(1, |max, &code| to_weight(code, step).unsigned_abs().max(max));
        let run_quads = i16::MAX as usize / (2 * 255 * usize::from(max_weight));
        let (instruction, runs) = match (ByteInstruction::get(), run_quads) {
            (ByteInstruction::Maddubs, 0) => (ByteInstruction::Widening, None),
            (ByteInstruction::Maddubs, n_quads) => {
                (ByteInstruction::Maddubs, Some(Runs { n_quads, step }))
            }
            (instruction, _) => (instruction, None),
        };
        let (n_rows, n_quads) = (codes.len() / n_columns, n_columns.div_ceil(4));
        let n_tiles = n_rows.div_ceil(TILE_ROWS);
        let mut words = vec![[I32Lanes::default(); 2]; n_tiles * n_quads];
        let mut offsets = vec![I32Lanes::default(); n_tiles];
        let weight_of_code: [i8; 256] =
            std::array::from_fn(|code| to_weight(code as u8, runs.map_or(1, |runs| runs.step)));
        let mut quads = vec![[0; 4]; n_quads];
        for index in 0..n_tiles * TILE_ROWS {
            let (tile, lane, row) = (index / TILE_ROWS, index % TILE_ROWS, index.min(n_rows - 1));
            let (row_codes, mut weight_sum) = (&codes[row * n_columns..][..n_columns], 0);
            for (weight, &code) in quads.as_flattened_mut().iter_mut().zip(row_codes) {
                *weight = weight_of_code[usize::from(code)];
                weight_sum += i32::from(*weight);
            }
            offsets[tile].0[lane] =
                get_offset(row).wrapping_add(FACTOR * instruction.unsigned_shift() * weight_sum);
            for ([low, high], &quad) in words[tile * n_quads..].iter_mut().zip(&quads) {
                [low.0[lane], high.0[lane]] = instruction.pack_quad(quad);
            }
        }
        Self { n_rows, words, offsets, runs }
    }

    /// Sets `out[row].0[lane]` to the result for the query in `lane`, and returns the largest
    /// result of each query. `out` is resized, and may end in copies of the last row.
    pub fn multiply_tile(&self, queries: &[I32Lanes], out: &mut Vec<I32Lanes>) -> I32Lanes {
        // The other levels have fewer registers than AVX-512, so they use smaller blocks.
        crate::dispatch_bytes!(kernel => match (kernel.instruction(), self.runs) {
            (ByteInstruction::Vnni512, _) => self.multiply_blocks::<_, 8>(kernel, queries, out),
            (ByteInstruction::Maddubs, None) => {
                self.multiply_blocks::<_, 4>(kernel.to_widening(), queries, out)
            }
            _ => self.multiply_blocks::<_, 4>(kernel, queries, out),
        })
    }

    /// Accumulates the dot products of `BLOCK_ROWS` rows in registers together.
    #[inline(always)]
    fn multiply_blocks<S: Simd, const BLOCK_ROWS: usize>(
        &self,
        kernel: ByteKernel<S>,
        queries: &[I32Lanes],
        out: &mut Vec<I32Lanes>,
    ) -> I32Lanes {
        let simd = kernel.simd;
        out.resize(self.n_rows.next_multiple_of(BLOCK_ROWS), I32Lanes::default());
        let mut max_result = i32x16::splat(simd, i32::MIN);
        for (block_index, block) in out.as_chunks_mut::<BLOCK_ROWS>().0.iter_mut().enumerate() {
            let tile = block_index * BLOCK_ROWS / TILE_ROWS;
            let first_lane = block_index * BLOCK_ROWS % TILE_ROWS;
            let mut results = [i32x16::splat(simd, 0); BLOCK_ROWS];
            for (result, &offset) in results.iter_mut().zip(&self.offsets[tile].0[first_lane..]) {
                *result = i32x16::splat(simd, offset);
            }
            self.add_products(
                kernel,
                &mut results,
                (queries, tile),
                #[inline(always)]
                |quads, [low, high], index| {
                    let lane = first_lane + index;
                    (quads.load(simd), kernel.broadcast([low.0[lane], high.0[lane]]))
                },
            );
            for (result, out) in results.into_iter().zip(block) {
                result.store_slice(&mut out.0);
                max_result = max_result.max(result);
            }
        }
        I32Lanes(max_result.into())
    }

    /// Sets `out[row / 16].0[row % 16]` to the result for the query in lane 0, and returns the
    /// largest result in every lane. For one query, it is faster than [`Self::multiply_tile`].
    pub fn multiply_single(&self, query: &[I32Lanes], out: &mut Vec<I32Lanes>) -> I32Lanes {
        out.resize(self.offsets.len(), I32Lanes::default());
        let max_result = crate::dispatch_bytes!(kernel => match (kernel.instruction(), self.runs) {
            (ByteInstruction::Maddubs, None) => self.multiply_rows(kernel.to_widening(), query, out),
            _ => self.multiply_rows(kernel, query, out),
        });
        I32Lanes([max_result; _])
    }

    #[inline(always)]
    fn multiply_rows<S: Simd>(
        &self,
        kernel: ByteKernel<S>,
        query: &[I32Lanes],
        out: &mut [I32Lanes],
    ) -> i32 {
        let simd = kernel.simd;
        let mut max_result = i32x16::splat(simd, i32::MIN);
        for (tile, (offsets, out)) in self.offsets.iter().zip(out).enumerate() {
            let mut results = [offsets.load(simd)];
            self.add_products(
                kernel,
                &mut results,
                (query, tile),
                #[inline(always)]
                |quads, [low, high], _| {
                    (i32x16::splat(simd, quads.0[0]), [low.load(simd), high.load(simd)])
                },
            );
            results[0].store_slice(&mut out.0);
            max_result = max_result.max(results[0]);
        }
        max_result.reduce_max()
    }

    /// Adds `FACTOR` times a dot product to each of `results`. For each quad of `queries` and of
    /// the rows of `tile`, `get_operands(query_quads, words, index)` returns the unsigned and the
    /// signed operand of `results[index]`.
    #[inline(always)]
    fn add_products<S: Simd, const N: usize>(
        &self,
        kernel: ByteKernel<S>,
        results: &mut [i32x16<S>; N],
        (queries, tile): (&[I32Lanes], usize),
        get_operands: impl Fn(&I32Lanes, &[I32Lanes; 2], usize) -> (i32x16<S>, [i32x16<S>; 2]),
    ) {
        let words = &self.words[tile * queries.len()..][..queries.len()];
        let has_runs = kernel.instruction() == ByteInstruction::Maddubs;
        let Runs { n_quads, step } =
            self.runs.filter(|_| has_runs).unwrap_or(Runs { n_quads: queries.len(), step: 1 });
        let mut start = 0;
        while start < queries.len() {
            let end = queries.len().min(start + n_quads);
            let mut sums = [i32x16::splat(kernel.simd, 0); N];
            for (quads, words) in queries[start..end].iter().zip(&words[start..end]) {
                for (index, sum) in sums.iter_mut().enumerate() {
                    let (unsigned, signed) = get_operands(quads, words, index);
                    *sum = kernel.add_products(*sum, unsigned, signed);
                }
            }
            for (result, sum) in results.iter_mut().zip(sums) {
                *result += match has_runs {
                    true => kernel.widen_sums(sum, FACTOR as i16 * i16::from(step)),
                    false => sum * FACTOR,
                };
            }
            start = end;
        }
    }
}
