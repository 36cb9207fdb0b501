//! Queries for [`Int8Tiles`], in the format of the byte kernel in use.
//!
//! [`ByteInstruction::Maddubs`] has 16-bit sums, which are widened after each *run* of quads. Long
//! runs are faster, and each query gets the longest that cannot overflow. With codes from 0 to 126,
//! both `x - center` and `q - center` are at most 63 in magnitude. A run starts its sums at
//! `-center * sum(q - center)`, so that they end at `sum((x - center) * (q - center))`. That fits
//! an `i16` for every row if `sum(|q - center|)` is at most [`MAX_RUN_MAGNITUDE`].

use super::Int8Tiles;
use crate::Metric;
use crate::simd::{ByteInstruction, SignedQuad};

const MAX_RUN_MAGNITUDE: u32 = i16::MAX as u32 / 63;
/// Each 16-bit sum receives two features of a quad, so a run of this length is always in range.
const MIN_RUN_QUADS: usize = 4;
/// This limit also keeps a Manhattan sum, of two 8-bit codes for each quad, in range.
const MAX_RUN_QUADS: usize = 64;

/// A reusable list of queries.
#[derive(Default)]
pub struct PackedQueries {
    /// The number of `quads` for each query: one more than it has, for the sum of all of them.
    stride: usize,
    /// For the Manhattan metric, the first word is the codes. For a Euclidean `Maddubs` kernel, the
    /// second word is two `i16`: `center * sum(q - center)` over the preceding quads.
    quads: Vec<SignedQuad>,
    headers: Vec<QueryHeader>,
    /// Scratch space for one query's codes minus the center, padded with zeros.
    centered: Vec<[i8; 4]>,
    /// Scratch space for the magnitudes of one query's runs, each of which is two `u16`.
    magnitudes: Vec<u32>,
}

#[derive(Clone, Copy)]
struct QueryHeader {
    offset: i64,
    run_quads: usize,
}

impl PackedQueries {
    /// Replaces the list with the queries for `tiles` in the row-major `codes`, which have
    /// `n_features` columns and do not exceed [`Int8Tiles::get_max_code`].
    pub fn pack(&mut self, tiles: &Int8Tiles, codes: &[u8], n_features: usize) {
        let center = Int8Tiles::get_center();
        self.stride = tiles.n_quads + 1;
        self.quads.resize(codes.len() / n_features * self.stride, [0; 2]);
        self.headers.clear();
        self.centered.clear();
        self.centered.resize(tiles.n_quads, [0; 4]);
        crate::dispatch_bytes!(kernel => for codes in codes.chunks_exact(n_features) {
            let header = match tiles.metric {
                Metric::Euclidean => self.pack_euclidean(kernel.instruction(), codes, center),
                _ => self.pack_manhattan(kernel.instruction(), codes),
            };
            self.headers.push(header);
        });
    }

    #[inline(always)]
    fn pack_euclidean(
        &mut self,
        instruction: ByteInstruction,
        codes: &[u8],
        center: u8,
    ) -> QueryHeader {
        let (mut sum, mut squared_norm) = (0, 0);
        for (out, &code) in self.centered.as_flattened_mut().iter_mut().zip(codes) {
            *out = code.wrapping_sub(center) as i8;
            sum += i32::from(*out);
            squared_norm += i32::from(code).pow(2);
        }
        let quads = &mut self.quads[self.headers.len() * self.stride..][..self.stride];
        for (out, &quad) in quads.iter_mut().zip(&self.centered) {
            *out = instruction.pack_quad(quad);
        }
        let (mut row_shift, mut run_quads) = (instruction.unsigned_shift(), MAX_RUN_QUADS);
        if instruction == ByteInstruction::Maddubs {
            let mut prefix = [0i16; 2];
            quads[0][1] = 0;
            for (out, quad) in quads[1..].iter_mut().zip(&self.centered) {
                for half in 0..2 {
                    let pair = i16::from(quad[2 * half]) + i16::from(quad[2 * half + 1]);
                    prefix[half] = prefix[half].wrapping_add(pair * i16::from(center));
                }
                out[1] = bytemuck::cast(prefix);
            }
            (row_shift, run_quads) = (center.into(), self.find_run_quads());
        }
        QueryHeader { offset: i64::from(squared_norm) - 2 * i64::from(row_shift * sum), run_quads }
    }

    /// Returns the largest power of two for which every aligned run of `centered` is in range.
    #[inline(always)]
    fn find_run_quads(&mut self) -> usize {
        self.magnitudes.clear();
        for run in self.centered.chunks(MIN_RUN_QUADS) {
            let mut magnitude = 0;
            for quad in run {
                let [a, b, c, d] = quad.map(|value| u32::from(value.unsigned_abs()));
                magnitude += a + b + ((c + d) << 16);
            }
            self.magnitudes.push(magnitude);
        }
        let mut run_quads = MIN_RUN_QUADS;
        while run_quads < MAX_RUN_QUADS.min(self.centered.len()) {
            let n_runs = self.magnitudes.len().div_ceil(2);
            self.magnitudes.resize(2 * n_runs, 0);
            for run in 0..n_runs {
                let magnitude = self.magnitudes[2 * run] + self.magnitudes[2 * run + 1];
                if (magnitude & 0xffff).max(magnitude >> 16) > MAX_RUN_MAGNITUDE {
                    return run_quads;
                }
                self.magnitudes[run] = magnitude;
            }
            self.magnitudes.truncate(n_runs);
            run_quads *= 2;
        }
        run_quads
    }

    #[inline(always)]
    fn pack_manhattan(&mut self, instruction: ByteInstruction, codes: &[u8]) -> QueryHeader {
        self.centered.as_flattened_mut()[..codes.len()]
            .copy_from_slice(bytemuck::cast_slice(codes));
        let quads = &mut self.quads[self.headers.len() * self.stride..];
        for (out, &quad) in quads.iter_mut().zip(&self.centered) {
            *out = [bytemuck::cast(quad), 0];
        }
        let sum: i32 = codes.iter().map(|&code| i32::from(code)).sum();
        let total_shift = instruction.unsigned_shift() * 4 * self.centered.len() as i32;
        QueryHeader { offset: (sum - 2 * total_shift).into(), run_quads: MAX_RUN_QUADS }
    }

    pub fn n_queries(&self) -> usize {
        self.headers.len()
    }

    /// Returns the `offset` that converts a score of the query at `index` to a distance.
    #[inline]
    pub fn get_offset(&self, index: usize) -> i64 {
        self.headers[index].offset
    }

    #[inline(always)]
    pub(super) fn get_quads(&self, index: usize) -> &[SignedQuad] {
        &self.quads[index * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub(super) fn get_run_quads(&self, index: usize) -> usize {
        self.headers[index].run_quads
    }
}
