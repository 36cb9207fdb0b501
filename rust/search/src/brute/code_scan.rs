//! Scores rows by their byte codes, and re-ranks only a shortlist by the canonical distance.
//!
//! The shortlist's score threshold comes from an estimate of the `k`-th distance. After re-ranking,
//! the actual `k`-th distance gives a guaranteed threshold ([`ScoreBound::compute_min_score`]). If
//! that is lower than the estimated threshold, as it may be for a clipped query, a second pass
//! re-ranks the rows whose scores lie between the two.

use std::cell::Cell;
use std::ops::Range;

use ppcrs_core::simd::{self, i32x16, prelude::*};
use ppcrs_core::{
    CandidateGroups, GROUP_ROWS, Int8Tiles, Job, Metric, PackedQueries, QUERY_BLOCK_SIZE, Result,
    TILE_ROWS,
};

use super::ranking::{ScoredRow, partition_by_score};
use super::scalar_quantizer::ScalarQuantizer;
use super::score_bound::{CodeRadius, ScoreBound};
use super::shortlist::{Shortlist, find_rows_above};
use crate::Collector;
use crate::collector::CHECKPOINT_CYCLES;

/// The upper limit of [`ScoreBound::typical_error`], in steps. Rounding errors have random
/// directions, so they change a Euclidean distance by about 0.4 steps at any feature count, and a
/// Manhattan distance by that times the square root of the count.
const MAX_TYPICAL_ERROR: f64 = 1.3;
/// The number of groups in the first chunk, which is scored before a query has an estimated
/// threshold.
const FIRST_CHUNK_GROUPS: usize = 32;
/// Exact distances are computed for this many rows at a time, so fewer need no order.
const ROWS_PER_RERANK: usize = 4;
/// The cost of listing and ranking one candidate, without its exact distance.
const CANDIDATE_CYCLES: usize = 15;

/// The codes of some points, and the quantizer for the queries.
#[derive(Debug)]
pub struct CodeScan {
    pub quantizer: ScalarQuantizer,
    pub tiles: Int8Tiles,
    /// The maximum quantization error of any row, in steps.
    pub max_row_error: f64,
}

/// The buffers that one thread reuses across batches.
#[derive(Default)]
struct Scratch {
    /// The row-major codes of the queries.
    codes: Vec<u8>,
    /// The quantization error of each query, and the rounding errors of one query.
    query_errors: Vec<f64>,
    rounding_errors: Vec<f64>,
    packed_queries: PackedQueries,
    /// At least one shortlist for each query.
    shortlists: Vec<Shortlist>,
    /// The rows to re-rank for the current query.
    candidates: Vec<ScoredRow>,
}

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

/// The state of a scan for a batch of queries, each of which is known by its index in the batch.
///
/// Call [`Self::score_groups`] for any ranges of groups, and then [`Self::rerank`] for each query.
/// After [`Self::restart`], that can be repeated with other groups.
pub struct ScanBatch<'a> {
    scan: &'a CodeScan,
    /// The row-major queries, in the space of the quantizer.
    points: &'a [f64],
    job: &'a Job<'a>,
    scratch: Box<Scratch>,
    unchecked_cycles: usize,
}

impl<'a> ScanBatch<'a> {
    /// Encodes `points`, one for each of `collectors`.
    ///
    /// If the points are projections of the queries, `projection_radii` has the guarantee of the
    /// projection for each. It is otherwise empty.
    pub fn new(
        scan: &'a CodeScan,
        points: &'a [f64],
        projection_radii: &[CodeRadius],
        collectors: &mut [Collector],
        job: &'a Job<'a>,
    ) -> Self {
        let mut scratch = SCRATCH.take().unwrap_or_default();
        let Scratch { codes, query_errors, rounding_errors, packed_queries, shortlists, .. } =
            &mut *scratch;
        let (n_features, is_squared) =
            (scan.quantizer.n_features(), scan.tiles.metric() == Metric::Euclidean);
        codes.resize(points.len(), 0);
        query_errors.clear();
        scan.quantizer
            .encode_rows(points, codes, rounding_errors, |error| query_errors.push(error));
        packed_queries.pack(&scan.tiles, codes, n_features);
        shortlists.resize_with(shortlists.len().max(collectors.len()), Shortlist::default);
        let max_typical_error =
            MAX_TYPICAL_ERROR * if is_squared { 1.0 } else { (n_features as f64).sqrt() };
        for (query, (collector, shortlist)) in collectors.iter_mut().zip(shortlists).enumerate() {
            let max_error = scan.max_row_error + query_errors[query];
            let own_radius =
                CodeRadius { steps_per_unit: scan.quantizer.steps_per_unit, max_error };
            let (code_radius, typical_error) = match projection_radii.get(query) {
                Some(&inner) => (own_radius.compose(inner), None),
                None => (own_radius, Some(max_error.min(max_typical_error))),
            };
            let offset = packed_queries.get_offset(query);
            let bound = ScoreBound { is_squared, offset, code_radius, typical_error };
            shortlist.reset(bound, collector.n_expected());
            shortlist.restart(bound.compute_min_score(collector));
        }
        Self { scan, points, job, scratch, unchecked_cycles: 0 }
    }

    /// Returns the buffers to this thread, for its next batch.
    pub fn release(self) {
        SCRATCH.set(Some(self.scratch));
    }

    pub fn packed_queries(&self) -> &PackedQueries {
        &self.scratch.packed_queries
    }

    pub fn get_bound(&self, query: usize) -> ScoreBound {
        self.scratch.shortlists[query].bound
    }

    /// Whether the codes of `query` decode to exactly its point.
    pub fn is_lossless(&self, query: usize) -> bool {
        let codes = &self.scratch.codes[query * self.scan.quantizer.n_features()..];
        self.scratch.query_errors[query] == 0.0
            && self.scan.quantizer.is_lossless(self.get_point(query), codes)
    }

    fn get_point(&self, query: usize) -> &'a [f64] {
        let n_features = self.scan.quantizer.n_features();
        &self.points[query * n_features..][..n_features]
    }

    /// Empties the shortlist of `query`, and derives its threshold from `collector`.
    pub fn restart(&mut self, query: usize, collector: &mut Collector) {
        let shortlist = &mut self.scratch.shortlists[query];
        shortlist.restart(shortlist.bound.compute_min_score(collector));
    }

    /// Checks for an interrupt if the work since the last check, with `cycles`, is long enough.
    fn add_cycles(&mut self, cycles: usize) -> Result<()> {
        self.unchecked_cycles += cycles;
        if self.unchecked_cycles < CHECKPOINT_CYCLES {
            return Ok(());
        }
        self.unchecked_cycles = 0;
        self.job.checkpoint()
    }

    /// Divides `groups` into chunks. The first is shorter, because a query's threshold rises only
    /// between chunks.
    fn split_into_chunks(
        &self,
        groups: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let max_len = self.scan.tiles.count_chunk_groups();
        let make_chunk = move |start: usize, len: usize| start..groups.end.min(start + len);
        let first = make_chunk(groups.start, FIRST_CHUNK_GROUPS.min(max_len));
        std::iter::successors(Some(first), move |previous| {
            (previous.end < groups.end).then(|| make_chunk(previous.end, max_len))
        })
    }

    /// Scores `groups` for the queries at the indices `selected`, and extends their shortlists.
    pub fn score_groups(&mut self, groups: Range<usize>, selected: &[u32]) -> Result<()> {
        CandidateGroups::with_block(|outputs| self.score_chunks(groups, selected, outputs))
    }

    fn score_chunks(
        &mut self,
        groups: Range<usize>,
        selected: &[u32],
        outputs: &mut [CandidateGroups; QUERY_BLOCK_SIZE],
    ) -> Result<()> {
        for chunk in self.split_into_chunks(groups) {
            let Scratch { packed_queries, shortlists, .. } = &mut *self.scratch;
            for block in selected.chunks(QUERY_BLOCK_SIZE) {
                for (output, &query) in outputs.iter_mut().zip(block) {
                    output.min_score = shortlists[query as usize].min_score;
                }
                self.scan.tiles.score_groups(chunk.clone(), packed_queries, block, outputs);
                if outputs[..block.len()].iter().all(|output| output.groups().is_empty()) {
                    continue;
                }
                // The loops are separate so that the latencies of the queries' square roots
                // overlap.
                simd::dispatch!(simd::get_level(), simd => {
                    for (output, &query) in outputs.iter().zip(block) {
                        shortlists[query as usize].raise_min_score(simd, output);
                    }
                    for (output, &query) in outputs.iter().zip(block) {
                        shortlists[query as usize].append_groups(simd, output);
                    }
                });
            }
            self.add_cycles(selected.len() * chunk.len() * (5 * self.scan.tiles.n_quads() + 10))?;
        }
        Ok(())
    }

    /// Passes to `offer_rows`, once each, the rows that `collector` could retain among those that
    /// were scored for `query`. `scored_groups` must yield the same groups again.
    ///
    /// The rows with the best scores go first, so that their exact distances prune the others.
    pub fn rerank<'r>(
        &mut self,
        query: usize,
        scored_groups: impl Iterator<Item = Range<usize>>,
        collector: &mut Collector<'r>,
        mut offer_rows: impl FnMut(&[ScoredRow], &mut Collector<'r>),
    ) -> Result<()> {
        let Scratch { shortlists, candidates, .. } = &mut *self.scratch;
        let (shortlist, initial_cycles) = (&mut shortlists[query], collector.cycles);
        shortlist.write_candidates(candidates);
        collector.cycles += CANDIDATE_CYCLES * candidates.len();
        let mut remaining = &mut candidates[..];
        let mut count =
            collector.n_expected().min(remaining.len()).next_multiple_of(ROWS_PER_RERANK);
        let mut min_score;
        loop {
            if remaining.len() > ROWS_PER_RERANK {
                simd::dispatch!(simd::get_level(), simd => {
                    partition_by_score(simd, remaining, count)
                });
            }
            let (best, others) = remaining.split_at_mut(count.min(remaining.len()));
            offer_rows(best, collector);
            min_score = shortlist.bound.compute_min_score(collector);
            let mut len = 0;
            for index in 0..others.len() {
                others[len] = others[index];
                len += usize::from(others[len].score >= min_score);
            }
            if len == 0 {
                break;
            }
            (remaining, count) = (&mut others[..len], 4 * count);
        }
        if min_score < shortlist.min_score {
            CandidateGroups::with_block(|outputs| {
                self.run_second_pass(query, scored_groups, outputs, collector, offer_rows)
            })?;
        }
        self.add_cycles(collector.cycles - initial_cycles)
    }

    /// Scores `scored_groups` again for one query, and re-ranks the rows that are below the
    /// shortlist's threshold (so that no row is offered twice) but reach the guaranteed threshold.
    ///
    /// The guaranteed threshold is compared with a penalized score, which restores the distance
    /// that the query lost to clipping. See [`Int8Tiles::apply_clipping_penalty`].
    #[cold]
    fn run_second_pass<'r>(
        &mut self,
        query: usize,
        scored_groups: impl Iterator<Item = Range<usize>>,
        outputs: &mut [CandidateGroups; QUERY_BLOCK_SIZE],
        collector: &mut Collector<'r>,
        mut offer_rows: impl FnMut(&[ScoredRow], &mut Collector<'r>),
    ) -> Result<()> {
        let CodeScan { quantizer, tiles, .. } = self.scan;
        let Shortlist { bound, min_score: first_pass_min_score, .. } =
            self.scratch.shortlists[query];
        let clipped_features = quantizer.find_clipped_features(self.get_point(query));
        for groups in scored_groups {
            for chunk in self.split_into_chunks(groups) {
                let Scratch { packed_queries, candidates, .. } = &mut *self.scratch;
                collector.cycles += 2 * Int8Tiles::estimate_scan_cycles(
                    chunk.len() * GROUP_ROWS,
                    quantizer.n_features(),
                );
                let mut min_score = bound.compute_min_score(collector);
                outputs[0].min_score = min_score;
                tiles.score_groups(chunk, packed_queries, &[query as u32], outputs);
                for (&group, scores) in outputs[0].groups().iter().zip(outputs[0].scores()) {
                    let row_mask = simd::dispatch!(simd::get_level(), simd => {
                        let mut penalized = *scores;
                        for &clipped in &clipped_features {
                            tiles.apply_clipping_penalty(group as usize, clipped, &mut penalized);
                        }
                        let first_limit = i32x16::splat(simd, first_pass_min_score - 1);
                        find_rows_above(simd, &penalized, i32x16::splat(simd, min_score - 1))
                            & !find_rows_above(simd, scores, first_limit)
                    });
                    if row_mask != 0 {
                        candidates.clear();
                        candidates.extend(simd::iter_set_bits(row_mask).map(|offset| ScoredRow {
                            score: scores[offset / TILE_ROWS].0[offset % TILE_ROWS],
                            position: group * GROUP_ROWS as u32 + offset as u32,
                        }));
                        offer_rows(candidates, collector);
                        min_score = bound.compute_min_score(collector);
                    }
                }
                self.job.checkpoint()?;
            }
        }
        Ok(())
    }
}
