//! Finds long sequences of centroid neighbors for the rows of a table.
//!
//! After several selections, a target is either surrounded by used rows or far outside the data. A
//! filtered [`crate::Index`] is slow in both cases, so these sequences are searched in
//! one of three modes that give the same result. Each is used until the next would be cheaper:
//!
//! - *Incremental*: a thread advances one sequence, and scores only the groups of points whose
//!   bounds in [`F32Tiles`] allow a new best score.
//! - *Byte scan*: a thread advances several sequences, and scores the byte codes of all points for
//!   them in one pass. It needs many features, and suffers from outliers.
//! - *Full scan*: the same with the [`F32Tiles`].
//!
//! [`F32Tiles`]: ppcrs_core::F32Tiles

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use ppcrs_core::{Job, QUERY_BLOCK_SIZE, Result, RowStore};

use super::byte_scores::ByteScorer;
use super::points::{NcnSequence, UniquePoints};
use crate::collector::CHECKPOINT_CYCLES;

/// A mode is abandoned once its total cost exceeds that of the next by this many full scans.
const MAX_EXCESS_SCANS: usize = 2048;
/// The number of sequences that share one pass over the byte codes.
const BYTE_SCAN_SEQUENCES: usize = 3 * QUERY_BLOCK_SIZE;
/// The expected number of points whose exact distance a step of the byte scan needs.
const TYPICAL_CANDIDATES: usize = 20;
const MAX_STEPS_PER_CHECKPOINT: usize = 256;

/// A search structure for the Euclidean NCN sequences of the rows of one table.
pub struct CentroidRuns {
    points: UniquePoints,
    /// For the incremental mode and the byte scan: the cost of [`MAX_EXCESS_SCANS`], plus the
    /// cycles that the mode has saved, which may be negative. It is used only while this is
    /// positive.
    budgets: [AtomicI64; 2],
}

fn compute_initial_budget(points: &UniquePoints) -> i64 {
    (MAX_EXCESS_SCANS * points.tiles.estimate_scan_cycles()) as i64
}

impl CentroidRuns {
    /// Indexes `rows`. Their values must be small enough that a sum of all rows has a finite
    /// square.
    pub fn new(rows: &RowStore, job: &Job) -> Result<Self> {
        let points = UniquePoints::new(rows, job)?;
        let budget = compute_initial_budget(&points);
        let byte_budget = if points.byte_scorer.is_some() { budget } else { 0 };
        Ok(Self { points, budgets: [budget.into(), byte_budget.into()] })
    }

    /// Returns the lowest row that equals `row`, which may be `row` itself.
    pub fn get_first_duplicate(&self, row: u32) -> u32 {
        self.points.iter_duplicates(row).next().unwrap_or(row)
    }

    /// Whether `sequence` is the first duplicates of `origin`, and they all precede `origin`.
    pub fn has_only_earlier_duplicates(&self, origin: u32, sequence: &[u32]) -> bool {
        let earlier = self.points.iter_duplicates(origin).take_while(|&row| row < origin);
        earlier.take(sequence.len()).eq(sequence.iter().copied())
    }

    /// Whether `sequence`, the centroid neighbors of `origin`, starts with all duplicates of
    /// `origin`. If so, each duplicate's sequence has the same rows, with `origin` in place of that
    /// duplicate.
    pub fn starts_with_duplicates(&self, origin: u32, sequence: &[u32]) -> bool {
        let mut neighbors = sequence.iter();
        self.points
            .iter_duplicates(origin)
            .all(|duplicate| duplicate == origin || neighbors.next() == Some(&duplicate))
    }

    /// Returns the centroid neighbors of each of `origins` among the other rows, in order of
    /// selection.
    ///
    /// A sequence ends after `get_max_length(origin)` rows, or before the first row for which
    /// `accepts(origin, row)` is false. The maximum length must be from 1 to the number of other
    /// rows.
    pub fn find_sequences(
        &self,
        origins: &[u32],
        get_max_length: &(dyn Fn(u32) -> usize + Sync),
        accepts: &(dyn Fn(u32, u32) -> bool + Sync),
        job: &Job,
    ) -> Result<Vec<Vec<u32>>> {
        let (next_index, n_threads) =
            (AtomicUsize::new(0), job.n_threads().min(origins.len().div_ceil(QUERY_BLOCK_SIZE)));
        let thread_results = job.map("finding centroid neighbors", 0..n_threads, |_| {
            self.run_worker(origins, &next_index, get_max_length, accepts, job)
        })?;
        let mut sequences = vec![Vec::new(); origins.len()];
        thread_results
            .into_iter()
            .flatten()
            .for_each(|(origin_index, neighbors)| sequences[origin_index] = neighbors);
        Ok(sequences)
    }

    /// Adds `saved_cycles` to the budgets. Returns whether the incremental mode has a budget, and
    /// the byte scorer if that has one.
    fn update_budgets(&self, saved_cycles: [i64; 2]) -> (bool, Option<&ByteScorer>) {
        let [incremental_budget, byte_budget] = &self.budgets;
        let previous = byte_budget.fetch_add(saved_cycles[1], Relaxed);
        let has_byte_budget = previous + saved_cycles[1] > 0;
        if previous > 0 && !has_byte_budget {
            // The incremental mode lost to the byte scan's estimate, and may still beat a full
            // scan.
            incremental_budget.store(compute_initial_budget(&self.points), Relaxed);
        }
        (
            incremental_budget.fetch_add(saved_cycles[0], Relaxed) > 0,
            self.points.byte_scorer.as_ref().filter(|_| has_byte_budget),
        )
    }

    /// Claims indices into `origins` from the shared counter `next_index` until none is left, and
    /// returns each claimed index with its sequence. The lengths vary widely, so a finished
    /// sequence is replaced immediately, without waiting for the other active ones.
    fn run_worker(
        &self,
        origins: &[u32],
        next_index: &AtomicUsize,
        get_max_length: &dyn Fn(u32) -> usize,
        accepts: &dyn Fn(u32, u32) -> bool,
        job: &Job,
    ) -> Result<Vec<(usize, Vec<u32>)>> {
        let points = &self.points;
        let (mut active, mut free_list, mut finished) =
            (Vec::new(), Vec::<NcnSequence>::new(), Vec::new());
        let (scan_cycles, mut saved_cycles) = (points.tiles.estimate_scan_cycles(), [0; 2]);
        let steps_per_checkpoint =
            (CHECKPOINT_CYCLES / scan_cycles).clamp(1, MAX_STEPS_PER_CHECKPOINT);
        let (mut is_incremental, mut byte_scorer) = (true, None);
        for step in 0.. {
            if step % steps_per_checkpoint == 0 {
                (is_incremental, byte_scorer) =
                    self.update_budgets(std::mem::take(&mut saved_cycles));
                job.checkpoint()?;
            }
            let max_active = match (is_incremental, byte_scorer) {
                (true, _) => 1,
                (false, Some(_)) => BYTE_SCAN_SEQUENCES,
                (false, None) => QUERY_BLOCK_SIZE,
            };
            while active.len() < max_active
                && let origin_index = next_index.fetch_add(1, Relaxed)
                && let Some(&origin) = origins.get(origin_index)
            {
                let mut sequence = free_list.pop().unwrap_or_default();
                points.start_sequence(&mut sequence, origin);
                active.push((origin_index, sequence));
            }
            let active_scorer = byte_scorer.filter(|_| !is_incremental);
            match (&mut active[..], active_scorer) {
                ([], _) => break,
                ([(_, sequence)], _) if is_incremental => {
                    let next_cycles = byte_scorer.map_or(scan_cycles, |scorer| {
                        scorer.estimate_cycles(TYPICAL_CANDIDATES).min(scan_cycles)
                    });
                    saved_cycles[0] += next_cycles as i64
                        - points.tiles.score_incrementally(&mut sequence.query) as i64
                }
                (active, Some(scorer)) => {
                    let moves =
                        active.iter_mut().map(|(_, sequence)| sequence.prepare_move(scorer));
                    scorer.move_targets(&mut moves.collect::<Vec<_>>())
                }
                (active, None) => {
                    let queries = active.iter_mut().map(|(_, sequence)| &mut sequence.query);
                    points.tiles.score_all_groups(&mut queries.collect::<Vec<_>>())
                }
            }
            for slot in (0..active.len()).rev() {
                let sequence = &mut active[slot].1;
                let row = points.find_nearest(sequence, active_scorer);
                if let Some(scorer) = active_scorer {
                    let cycles = scorer.estimate_cycles(sequence.candidates.len());
                    saved_cycles[1] += scan_cycles as i64 - cycles as i64;
                }
                let is_accepted = accepts(sequence.origin, row);
                if is_accepted {
                    points.append_neighbor(sequence, row);
                }
                if !is_accepted || sequence.neighbors.len() == get_max_length(sequence.origin) {
                    let (origin_index, mut sequence) = active.swap_remove(slot);
                    finished.push((origin_index, std::mem::take(&mut sequence.neighbors)));
                    free_list.push(sequence);
                }
            }
        }
        Ok(finished)
    }
}

#[cfg(test)]
mod tests {
    use ppcrs_core::ndarray::Array2;
    use ppcrs_core::{Metric, Random, Table};

    use super::*;
    use crate::brute::BruteForce;
    use crate::{Request, find_centroid_neighbors};

    #[test]
    fn byte_scan_gives_the_sequences_of_an_exact_scan() -> Result<()> {
        let (mut random, job) = (Random::from_stream(0, [0; 3]), Job::default());
        for (step, offset, outlier) in [(1.0, 0.0, 1.0), (0.1, 1.7e9, 1.0), (1e-80, 0.0, 300.0)] {
            // The rows from 130 on repeat the first ones, and few distinct values make ties.
            let distinct = Array2::from_shape_simple_fn((130, 37), || random.next_below(5) as f64);
            let table = Array2::from_shape_fn((150, 37), |(row, feature)| {
                let factor = if row == 77 { outlier } else { 1.0 };
                offset + step * factor * distinct[(row % 130, feature)]
            });
            let rows = RowStore::from_table(&table.view(), &job)?;
            let runs = CentroidRuns::new(&rows, &job)?;
            assert!(runs.points.byte_scorer.is_some());
            runs.budgets[0].store(0, Relaxed);
            runs.budgets[1].store(i64::MAX / 2, Relaxed);
            let origins = Vec::from_iter(0..25);
            let actual = runs.find_sequences(&origins, &|_| 149, &|_, _| true, &job)?;
            let queries = &<dyn Table>::to_vec(&rows, &job)?[..25 * 37];
            let exact = BruteForce::Exact(rows, Metric::Euclidean);
            let request = Request::nearest(149).with_self_excluded();
            assert!(
                actual.concat() == find_centroid_neighbors(&exact, queries, 0, &request, &job)?
            );
        }
        Ok(())
    }
}
