//! The kernel that scores the rows of [`Int8Tiles`] for a block of queries.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::{i16x32, i32x16, prelude::*, u8x64};

use super::int8_tiles::TILES_PER_GROUP;
use super::{GROUP_ROWS, GroupLanes, I32Lanes, Int8Tiles, PackedQueries};
use crate::Metric;
use crate::simd::{self, ByteInstruction, ByteKernel, SignedQuad};

/// The number of queries that are scored together. Their sums fill the registers: for the four
/// tiles of a group with AVX-512, and for one tile otherwise.
pub const QUERY_BLOCK_SIZE: usize = 6;
/// Fewer queries than this are scored one at a time, which is faster than a padded block.
const MIN_PADDED_QUERIES: usize = 4;
/// The maximum of groups times quads in a chunk: 256 KiB of codes.
const MAX_CHUNK_QUADS: usize = 1024;
/// The prefetch distance in `i32` words, which is eight quads of a group.
const PREFETCH_DISTANCE: usize = 8 * GROUP_ROWS;

/// The output of [`Int8Tiles::score_groups`] for one query: the groups in which at least one row
/// scored `min_score` or more, with the scores of all their rows.
#[derive(Clone, Copy)]
pub struct CandidateGroups {
    /// The threshold, which the caller sets before scoring.
    pub min_score: i32,
    len: usize,
    /// The first `len` entries of these arrays list the candidates in order.
    groups: [u32; Self::MAX_GROUPS],
    lane_maxima: [I32Lanes; Self::MAX_GROUPS],
    scores: [GroupLanes; Self::MAX_GROUPS],
}

impl Default for CandidateGroups {
    fn default() -> Self {
        Self {
            min_score: Int8Tiles::MIN_SCORE,
            len: 0,
            groups: [0; _],
            lane_maxima: [I32Lanes::default(); _],
            scores: [GroupLanes::default(); _],
        }
    }
}

impl CandidateGroups {
    /// The maximum number of groups in one call of [`Int8Tiles::score_groups`].
    pub const MAX_GROUPS: usize = 64;

    /// Calls `func` with the outputs for a block of queries. They are large, so a thread reuses
    /// them.
    pub fn with_block<R>(func: impl FnOnce(&mut [Self; QUERY_BLOCK_SIZE]) -> R) -> R {
        thread_local! {
            static BLOCK: Cell<Vec<CandidateGroups>> = const { Cell::new(Vec::new()) };
        }
        let mut block = BLOCK.take();
        block.resize_with(QUERY_BLOCK_SIZE, Self::default);
        let result = func(&mut block.as_chunks_mut().0[0]);
        BLOCK.set(block);
        result
    }

    /// The index of each candidate among all groups.
    #[inline(always)]
    pub fn groups(&self) -> &[u32] {
        &self.groups[..self.len]
    }

    /// For each candidate, the maximum score in each lane over its four tiles.
    #[inline(always)]
    pub fn lane_maxima(&self) -> &[I32Lanes] {
        &self.lane_maxima[..self.len]
    }

    #[inline(always)]
    pub fn scores(&self) -> &[GroupLanes] {
        &self.scores[..self.len]
    }
}

impl Int8Tiles {
    /// Returns the number of groups in a *chunk*, which stays in the L2 cache while many queries
    /// are scored on it.
    pub fn count_chunk_groups(&self) -> usize {
        (MAX_CHUNK_QUADS / self.n_quads).clamp(1, CandidateGroups::MAX_GROUPS)
    }

    /// Calls `visit(query, output)` with the scores of every group, a chunk at a time, for each of
    /// `queries`.
    pub fn score_all_groups(
        &self,
        queries: &PackedQueries,
        mut visit: impl FnMut(usize, &CandidateGroups),
    ) {
        let all_queries = Vec::from_iter(0..queries.n_queries() as u32);
        CandidateGroups::with_block(|outputs| {
            for first_group in (0..self.n_groups()).step_by(self.count_chunk_groups()) {
                let groups =
                    first_group..self.n_groups().min(first_group + self.count_chunk_groups());
                for block in all_queries.chunks(QUERY_BLOCK_SIZE) {
                    outputs.iter_mut().for_each(|output| output.min_score = Self::MIN_SCORE);
                    self.score_groups(groups.clone(), queries, block, outputs);
                    for (&query, output) in block.iter().zip(&*outputs) {
                        visit(query as usize, output);
                    }
                }
            }
        })
    }

    /// Scores the rows of `groups`, a range of at most [`CandidateGroups::MAX_GROUPS`] groups, for
    /// the `queries` at the indices `selected`. There must be 1 to [`QUERY_BLOCK_SIZE`] of those.
    ///
    /// It writes the first `selected.len()` of `outputs`, and may use the others as scratch space.
    pub fn score_groups(
        &self,
        groups: Range<usize>,
        queries: &PackedQueries,
        selected: &[u32],
        outputs: &mut [CandidateGroups; QUERY_BLOCK_SIZE],
    ) {
        if selected.len() < MIN_PADDED_QUERIES {
            for (&query, output) in selected.iter().zip(outputs) {
                let outputs = std::array::from_mut(output);
                self.dispatch_block(groups.clone(), queries, [query], outputs);
            }
            return;
        }
        outputs[selected.len()..].iter_mut().for_each(|output| output.min_score = i32::MAX);
        let padded = std::array::from_fn(|slot| selected[slot.min(selected.len() - 1)]);
        self.dispatch_block(groups, queries, padded, outputs);
    }

    fn dispatch_block<const N_QUERIES: usize>(
        &self,
        groups: Range<usize>,
        queries: &PackedQueries,
        selected: [u32; N_QUERIES],
        outputs: &mut [CandidateGroups; N_QUERIES],
    ) {
        let block = QueryBlock {
            quads: selected.map(|query| queries.get_quads(query as usize)),
            run_quads: selected.iter().fold(usize::MAX, |run_quads, &query| {
                run_quads.min(queries.get_run_quads(query as usize))
            }),
        };
        // The constant makes each branch a separate kernel.
        macro_rules! score_with_metric {
            ($is_manhattan:literal) => {
                crate::dispatch_bytes!(kernel => {
                    if N_QUERIES == 1 || kernel.instruction() == ByteInstruction::Vnni512 {
                        self.score_block::<_, N_QUERIES, TILES_PER_GROUP, $is_manhattan>(
                            kernel, groups, &block, outputs,
                        )
                    } else {
                        self.score_block::<_, N_QUERIES, 1, $is_manhattan>(
                            kernel, groups, &block, outputs,
                        )
                    }
                })
            };
        }
        match self.metric {
            Metric::Euclidean => score_with_metric!(false),
            _ => score_with_metric!(true),
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn score_block<
        S: Simd,
        const N_QUERIES: usize,
        const N_TILES: usize,
        const IS_MANHATTAN: bool,
    >(
        &self,
        kernel: ByteKernel<S>,
        groups: Range<usize>,
        block: &QueryBlock<N_QUERIES>,
        outputs: &mut [CandidateGroups; N_QUERIES],
    ) {
        let (simd, n_quads) = (kernel.simd, self.n_quads);
        let mut lens = [0; N_QUERIES];
        let mut limits = [0; N_QUERIES];
        for query in 0..N_QUERIES {
            limits[query] = outputs[query].min_score - 1;
        }
        let mut totals = [[i32x16::splat(simd, 0); TILES_PER_GROUP]; N_QUERIES];
        for group in groups {
            let group_data = &self.data[group * (1 + n_quads)..][..1 + n_quads];
            let (biases, quads) = (&group_data[0], &group_data[1..]);
            if kernel.instruction() == ByteInstruction::Maddubs {
                let first_run = 0..block.run_quads.min(n_quads);
                block.add_run::<S, N_TILES, IS_MANHATTAN>(
                    kernel,
                    quads,
                    first_run,
                    Some(biases),
                    &mut totals,
                );
                let mut start = block.run_quads;
                while start < n_quads {
                    let run = start..n_quads.min(start + block.run_quads);
                    start = run.end;
                    block.add_run::<S, N_TILES, IS_MANHATTAN>(
                        kernel,
                        quads,
                        run,
                        None,
                        &mut totals,
                    );
                }
            } else {
                block.add_run::<S, N_TILES, IS_MANHATTAN>(
                    kernel,
                    quads,
                    0..n_quads,
                    Some(biases),
                    &mut totals,
                );
            }
            for query in 0..N_QUERIES {
                let [a, b, c, d] = &totals[query];
                let maxima = a.max(*b).max(c.max(*d));
                let passes = maxima.simd_gt(i32x16::splat(simd, limits[query])).any_true();
                // With AVX-512, five stores cost less than an occasional misprediction.
                if passes || kernel.instruction() == ByteInstruction::Vnni512 {
                    let (output, slot) =
                        (&mut outputs[query], lens[query] % CandidateGroups::MAX_GROUPS);
                    for tile in 0..TILES_PER_GROUP {
                        totals[query][tile].store_slice(&mut output.scores[slot][tile].0);
                    }
                    maxima.store_slice(&mut output.lane_maxima[slot].0);
                    output.groups[slot] = group as u32;
                    lens[query] += usize::from(passes);
                }
            }
        }
        outputs.iter_mut().zip(lens).for_each(|(output, len)| output.len = len);
    }
}

struct QueryBlock<'a, const N_QUERIES: usize> {
    quads: [&'a [SignedQuad]; N_QUERIES],
    run_quads: usize,
}

impl<const N_QUERIES: usize> QueryBlock<'_, N_QUERIES> {
    /// Sets `totals` to `biases` plus the terms of the `run` of `quads`, or adds those terms to
    /// `totals` if `biases` is `None`. Only `Maddubs` has more than one run.
    ///
    /// It keeps the sums of all queries for `N_TILES` tiles in registers.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn add_run<S: Simd, const N_TILES: usize, const IS_MANHATTAN: bool>(
        &self,
        kernel: ByteKernel<S>,
        quads: &[GroupLanes],
        run: Range<usize>,
        biases: Option<&GroupLanes>,
        totals: &mut [[i32x16<S>; TILES_PER_GROUP]; N_QUERIES],
    ) {
        let (simd, is_narrow) = (kernel.simd, kernel.instruction() == ByteInstruction::Maddubs);
        let (quads, mut queries) = (&quads[run.clone()], self.quads);
        let mut initial_sums = [i32x16::splat(simd, 0); N_QUERIES];
        for query in 0..N_QUERIES {
            if is_narrow && !IS_MANHATTAN {
                let before: i16x32<S> = kernel.broadcast(queries[query][run.start])[1].bitcast();
                let after: i16x32<S> = kernel.broadcast(queries[query][run.end])[1].bitcast();
                initial_sums[query] = (before - after).bitcast();
            }
            queries[query] = &queries[query][run.start..][..quads.len()];
        }
        for block in 0..TILES_PER_GROUP / N_TILES {
            let first_tile = block * N_TILES;
            let mut sums = [[i32x16::splat(simd, 0); N_TILES]; N_QUERIES];
            for query in 0..N_QUERIES {
                for tile in 0..N_TILES {
                    sums[query][tile] = match biases {
                        Some(biases) if !is_narrow => biases[first_tile + tile].load(simd),
                        _ => initial_sums[query],
                    };
                }
            }
            for quad in 0..quads.len() {
                let tiles = &quads[quad];
                // A single query is limited by load throughput, so prefetches would slow it.
                for tile in 0..if N_QUERIES > 1 { N_TILES } else { 0 } {
                    simd::prefetch(&tiles[first_tile + tile].0, PREFETCH_DISTANCE);
                }
                for query in 0..N_QUERIES {
                    for tile in 0..N_TILES {
                        let rows = tiles[first_tile + tile].load(simd);
                        sums[query][tile] = add_quad::<S, IS_MANHATTAN>(
                            kernel,
                            sums[query][tile],
                            rows,
                            queries[query][quad],
                        );
                    }
                }
            }
            for tile in 0..N_TILES {
                for query in 0..N_QUERIES {
                    let (total, sum) = (&mut totals[query][first_tile + tile], sums[query][tile]);
                    *total = match biases {
                        _ if !is_narrow => sum,
                        Some(biases) => {
                            biases[first_tile + tile].load(simd) + kernel.widen_sums(sum, 1)
                        }
                        None => *total + kernel.widen_sums(sum, 1),
                    };
                }
            }
        }
    }
}

/// Returns `sums` plus the terms of one quad of a score.
#[inline(always)]
fn add_quad<S: Simd, const IS_MANHATTAN: bool>(
    kernel: ByteKernel<S>,
    sums: i32x16<S>,
    rows: i32x16<S>,
    query: SignedQuad,
) -> i32x16<S> {
    let query = kernel.broadcast(query);
    if !IS_MANHATTAN {
        return kernel.add_products(sums, rows, query);
    }
    let minima = rows.bitcast::<u8x64<S>>().min(query[0].bitcast::<u8x64<S>>());
    let ones = kernel.broadcast(kernel.instruction().pack_quad([1; 4]));
    kernel.add_products(sums, minima.bitcast(), ones)
}
