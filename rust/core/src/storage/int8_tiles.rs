//! Rows of byte codes, laid out for integer distances to several queries at once.
//!
//! A *quad* is four consecutive features of one row, packed little-endian into an `i32`. Each group
//! of up to 64 rows is stored as `1 + n_quads` entries of four tiles, and each tile is one cache
//! line. A row's *position* is 64 times its group, plus its index in the group:
//!
//! ```text
//! group   | biases: tile 0, 1, 2, 3 | quad 0: tile 0, 1, 2, 3 | quad 1: tile 0, 1, 2, 3 | ...
//! tile    | quad of row 0 | quad of row 1 | ... | quad of row 15 |
//!
//! quad q at position r = data[r / 64 * (1 + n_quads) + 1 + q][r % 64 / 16].0[r % 16]
//! ```
//!
//! The kernel computes a *score* for each row `x` and query `q`, which is higher for a nearer row.
//! The reduced distance between their codes is `offset - 2 * score + parity`:
//!
//! ```text
//!            Euclidean                       Manhattan
//! norm       sum(x * (x - 2 * center))       sum(x)
//! score      bias + sum(x * (q - center))    bias + sum(min(x, q))
//! offset     sum(q^2)                        sum(q)
//!
//! bias = -floor(norm / 2)        parity = norm mod 2
//! ```
//!
//! `center` is the middle code, which makes the query a signed byte. Some kernels change all scores
//! of a query by a constant, and [`super::PackedQueries`] compensates for it in `offset`.

use fearless_simd::{i32x16, prelude::*};

use super::TILE_ROWS;
use crate::simd::{self, ByteInstruction};
use crate::{Job, Metric, Result, memory};

/// The number of rows in a group.
pub const GROUP_ROWS: usize = 64;
pub(super) const TILES_PER_GROUP: usize = GROUP_ROWS / TILE_ROWS;
/// The bias of the unused lanes of a group. No products raise it to [`Int8Tiles::MIN_SCORE`], or
/// make it overflow.
const PADDING_BIAS: i32 = -(3 << 29);

/// One `i32` for each row of a tile, in one cache line.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct I32Lanes(pub [i32; TILE_ROWS]);

impl I32Lanes {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> i32x16<S> {
        i32x16::from_slice(simd, &self.0)
    }
}

/// One `i32` for each row of a group.
pub type GroupLanes = [I32Lanes; TILES_PER_GROUP];

/// An immutable set of rows, in the layout that the module documentation shows.
#[derive(Clone, Debug)]
pub struct Int8Tiles {
    /// Euclidean or Manhattan.
    pub(super) metric: Metric,
    max_code: u8,
    pub(super) n_quads: usize,
    /// Each group has `1 + n_quads` entries: the biases, then the quads.
    pub(super) data: Vec<GroupLanes>,
    /// Bit `r % 64` of `parities[r / 64]` is the parity at position `r`.
    parities: Vec<u64>,
}

impl Int8Tiles {
    /// With more features, a score could overflow an `i32`.
    pub const MAX_FEATURES: usize = 1 << 14;
    /// Every row scores more than this, and every unused lane less.
    pub const MIN_SCORE: i32 = -(1 << 30);

    /// Returns the largest code of a row or a query. It has 7 bits where the kernel's sums have 16.
    pub fn get_max_code(metric: Metric) -> u8 {
        match (metric, ByteInstruction::get()) {
            (Metric::Euclidean, ByteInstruction::Maddubs) => 126,
            _ => u8::MAX,
        }
    }

    /// Returns the Euclidean `center` of the module documentation.
    pub fn get_center() -> u8 {
        Self::get_max_code(Metric::Euclidean).div_ceil(2)
    }

    /// Builds the layout in parallel. `encode_group(group, codes)` replaces `codes` with the
    /// row-major codes of the 1 to [`GROUP_ROWS`] rows of `group`.
    pub fn from_fn(
        n_groups: usize,
        n_features: usize,
        metric: Metric,
        job: &Job,
        encode_group: impl Fn(usize, &mut Vec<u8>) + Sync,
    ) -> Result<Self> {
        const VALUES_PER_TASK: usize = 1 << 16;
        let n_quads = n_features.div_ceil(4);
        let (group_len, center) = (1 + n_quads, i32::from(Self::get_center()));
        let mut data = memory::try_filled_vec(n_groups * group_len, GroupLanes::default())?;
        let mut parities = vec![0; n_groups];
        let groups_per_task = (VALUES_PER_TASK / GROUP_ROWS / n_features).max(1);
        let tasks = data
            .chunks_mut(groups_per_task * group_len)
            .zip(parities.chunks_mut(groups_per_task))
            .enumerate();
        job.for_each("packing rows", tasks, |codes: &mut Vec<u8>, (task, (data, parities))| {
            for ((group, group_data), parity_mask) in
                (task * groups_per_task..).zip(data.chunks_exact_mut(group_len)).zip(parities)
            {
                encode_group(group, codes);
                *parity_mask = simd::dispatch!(simd::get_level(), _ => match metric {
                    Metric::Euclidean => {
                        pack_group(codes, n_features, group_data, |code| code * (code - 2 * center))
                    }
                    _ => pack_group(codes, n_features, group_data, |code| code),
                });
            }
            Ok(())
        })?;
        Ok(Self { metric, max_code: Self::get_max_code(metric), n_quads, data, parities })
    }

    /// Builds the Euclidean layout of the row-major `codes`. A row's position is its index.
    pub fn from_codes(codes: &[u8], n_features: usize, job: &Job) -> Result<Self> {
        let groups: Vec<_> = codes.chunks(GROUP_ROWS * n_features).collect();
        Self::from_fn(groups.len(), n_features, Metric::Euclidean, job, |group, out| {
            groups[group].clone_into(out)
        })
    }

    pub fn metric(&self) -> Metric {
        self.metric
    }

    pub fn n_groups(&self) -> usize {
        self.parities.len()
    }

    pub fn n_quads(&self) -> usize {
        self.n_quads
    }

    /// Estimates the processor cycles that scoring `n_rows` takes, per query of a batch.
    pub fn estimate_scan_cycles(n_rows: usize, n_features: usize) -> usize {
        let (cycles_per_quad, cycles_per_group) = match ByteInstruction::get() {
            ByteInstruction::Vnni512 => (2, 3),
            ByteInstruction::Widening => (16, 10),
            _ => (5, 10),
        };
        n_rows.div_ceil(GROUP_ROWS) * (cycles_per_quad * n_features.div_ceil(4) + cycles_per_group)
    }

    /// Returns the parity at `position`, 0 or 1, which is needed to convert a score to a distance.
    pub fn parity(&self, position: usize) -> i64 {
        (self.parities[position / GROUP_ROWS] >> (position % GROUP_ROWS) & 1) as i64
    }

    /// Calls `visit(quad_index, codes)` on each quad at `position`. The last is padded with zeros.
    pub fn for_each_quad(&self, position: usize, mut visit: impl FnMut(usize, [u8; 4])) {
        let quads = &self.data[position / GROUP_ROWS * (1 + self.n_quads) + 1..][..self.n_quads];
        for (quad_index, tiles) in quads.iter().enumerate() {
            let quad = tiles[position % GROUP_ROWS / TILE_ROWS].0[position % TILE_ROWS];
            visit(quad_index, quad.to_le_bytes());
        }
    }

    /// Lowers the `scores` of `group` for a query whose code in `feature` was clipped to
    /// `0..=max_code`.
    ///
    /// The query lies `excess` code steps outside that range: above it if `excess` is positive, and
    /// otherwise below. For a row that is `gap` steps from the clipped code, this adds `|excess|`
    /// to a Manhattan distance and `2 * |excess| * gap + excess^2` to a squared one, and the score
    /// falls by half of that. A row with `gap == 0` keeps its score, because it may have been
    /// clipped too.
    #[inline(always)]
    pub fn apply_clipping_penalty(
        &self,
        group: usize,
        (feature, excess): (usize, i16),
        scores: &mut GroupLanes,
    ) {
        let tiles = &self.data[group * (1 + self.n_quads) + 1 + feature / 4];
        let clipped_code = if excess > 0 { i32::from(self.max_code) } else { 0 };
        let excess = i32::from(excess).abs();
        let (slope, intercept) = match self.metric {
            Metric::Euclidean => (excess, excess * excess / 2),
            _ => (0, excess / 2),
        };
        for (tile_scores, tile) in scores.iter_mut().zip(tiles) {
            for (score, quad) in tile_scores.0.iter_mut().zip(tile.0) {
                let gap = ((quad >> (feature % 4 * 8) & 255) - clipped_code).abs();
                let penalized = score.saturating_sub(slope * gap + intercept);
                *score = if gap == 0 { *score } else { penalized.max(Self::MIN_SCORE).min(*score) };
            }
        }
    }
}

/// Writes the biases and quads of one group to `group_data`, which must be zeroed, from the
/// row-major `codes` of its rows. Returns the parities, with one bit per row.
#[inline(always)]
fn pack_group(
    codes: &[u8],
    n_features: usize,
    group_data: &mut [GroupLanes],
    compute_norm_term: impl Fn(i32) -> i32,
) -> u64 {
    group_data[0] = [I32Lanes([PADDING_BIAS; TILE_ROWS]); TILES_PER_GROUP];
    let mut parities = 0;
    for (row_index, row) in codes.chunks_exact(n_features).enumerate() {
        let (tile, lane) = (row_index / TILE_ROWS, row_index % TILE_ROWS);
        let norm: i32 = row.iter().map(|&code| compute_norm_term(code.into())).sum();
        group_data[0][tile].0[lane] = -(norm >> 1);
        parities |= ((norm & 1) as u64) << row_index;
        let (quads, remainder) = row.as_chunks::<4>();
        for (tiles, &quad) in group_data[1..].iter_mut().zip(quads) {
            tiles[tile].0[lane] = i32::from_le_bytes(quad);
        }
        if !remainder.is_empty() {
            group_data[1 + quads.len()][tile].0[lane] =
                remainder.iter().rfold(0, |word, &code| word << 8 | i32::from(code));
        }
    }
    parities
}
