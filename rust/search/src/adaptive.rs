//! The index of `Algorithm::Auto`, which adds a [`CellIndex`] once the queries repay its build.
//!
//! It is built when the queries so far, with those that are about to run, could save a multiple of
//! the cost of the build. That limits the share of the time that a useless build can waste.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use ppcrs_core::{Job, Result, RowStore, Table};

use crate::auto::{ProbedIndex, probe_index};
use crate::cells::CellIndex;
use crate::{Algorithm, Collector, FallibleOnce, Index};

/// The cells are kept only if they reduce the cost of a probe query to this percentage.
const MAX_CELL_COST_PERCENT: usize = 95;
/// The kinds of cells, in the order in which they are tried: whether they are projected, and the
/// multiple of their cost that the queries must be able to save. An unsuitable projection is
/// rejected early in its build, whereas other cells prove useless only at the end.
const CELL_KINDS: [(bool, usize); 2] = [(true, 1), (false, 4)];
/// The limit of `AdaptiveIndex::saved_cycles`, in queries of the initial index.
const MAX_SAVED_QUERIES: usize = 1024;
/// While the cells are suspended, this many queries of the initial index pay for one of the debt.
const QUERIES_PER_REPAYMENT: usize = 16;

#[derive(Debug)]
pub struct AdaptiveIndex {
    initial: ProbedIndex,
    /// The `k` of a typical request.
    n_neighbors: usize,
    /// The number of queries that [`Index::prepare`] has announced.
    n_queries: AtomicUsize,
    /// For each of [`CELL_KINDS`], the index, or `None` if it proved no better than `initial`.
    cells: [FallibleOnce<Option<CellIndex>>; 2],
    /// The recent cost that `cells` has saved. Queries that are unlike the rows can make it
    /// negative, and the cells are then suspended.
    saved_cycles: AtomicI64,
}

impl AdaptiveIndex {
    /// The cells cannot improve on fewer rows, or on a query that costs less.
    pub const MIN_ROWS: usize = 1024;
    pub const MIN_QUERY_CYCLES: usize = 1000;

    /// `initial` must be a Euclidean index whose probe with `n_neighbors` cost at least
    /// [`Self::MIN_QUERY_CYCLES`].
    pub fn new(initial: ProbedIndex, n_neighbors: usize) -> Self {
        let saved_cycles = AtomicI64::new((MAX_SAVED_QUERIES * initial.cycles) as i64);
        Self { initial, n_neighbors, n_queries: 0.into(), cells: Default::default(), saved_cycles }
    }

    fn build_cells(&self, is_projected: bool, job: &Job) -> Result<Option<CellIndex>> {
        let rows = self.initial.index.to_rows()?;
        let max_cycles = self.initial.cycles * MAX_CELL_COST_PERCENT / 100;
        let Some(cells) = CellIndex::new(&rows, is_projected, job)? else { return Ok(None) };
        let cycles = probe_index(&cells, &rows, self.n_neighbors, max_cycles, job)?;
        Ok((cycles <= max_cycles).then_some(cells))
    }

    fn get_cells(&self) -> Option<&CellIndex> {
        self.cells.iter().find_map(|cells| cells.get()?.as_ref())
    }
}

impl Index for AdaptiveIndex {
    fn algorithm(&self) -> Algorithm {
        self.initial.index.algorithm()
    }

    fn rows(&self) -> &dyn Table {
        self.initial.index.rows()
    }

    fn to_rows(&self) -> Result<RowStore> {
        self.initial.index.to_rows()
    }

    fn prepare(&self, n_queries: usize, job: &Job) -> Result<()> {
        if self.get_cells().is_some() {
            return Ok(());
        }
        let total_queries = self.n_queries.fetch_add(n_queries, Relaxed) + n_queries;
        let savings_per_query = self.initial.cycles - Self::MIN_QUERY_CYCLES + 1;
        for (cells, (is_projected, multiple)) in self.cells.iter().zip(CELL_KINDS) {
            let Some(build_cycles) = CellIndex::estimate_build_cycles(self.rows(), is_projected)
            else {
                continue;
            };
            // Without the memory for the cells, the initial index still answers. An interrupt is
            // reported by the checkpoint, which leaves the build to a later call.
            let build =
                || self.build_cells(is_projected, job).or_else(|_| job.checkpoint().map(|()| None));
            if total_queries < multiple * build_cycles / savings_per_query
                || cells.get_or_build(job, build)?.is_some()
            {
                break;
            }
        }
        Ok(())
    }

    fn get_initial_index(&self) -> Option<&dyn Index> {
        Some(&*self.initial.index)
    }

    fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()> {
        let Some(cells) = self.get_cells() else {
            return self.initial.index.search(queries, collectors, job);
        };
        let sum_cycles = |collectors: &[Collector]| {
            collectors.iter().map(|collector| collector.cycles as i64).sum::<i64>()
        };
        let initial_cycles = (self.initial.cycles * collectors.len()) as i64;
        let savings = if self.saved_cycles.load(Relaxed) > 0 {
            let previous_cycles = sum_cycles(collectors);
            cells.search(queries, collectors, job)?;
            initial_cycles - (sum_cycles(collectors) - previous_cycles)
        } else {
            self.initial.index.search(queries, collectors, job)?;
            initial_cycles / QUERIES_PER_REPAYMENT as i64
        };
        let limit = (MAX_SAVED_QUERIES * self.initial.cycles) as i64;
        self.saved_cycles.update(Relaxed, Relaxed, |saved| (saved + savings).clamp(-limit, limit));
        Ok(())
    }

    fn estimate_query_cycles(&self) -> usize {
        match self.get_cells() {
            Some(cells) => cells.estimate_query_cycles(),
            None => self.initial.index.estimate_query_cycles(),
        }
    }
}

#[cfg(test)]
mod tests {
    use ppcrs_core::ndarray::Array2;
    use ppcrs_core::{Metric, Random};

    use super::*;
    use crate::{QueryBatches, Request};

    #[test]
    fn cells_are_built_after_many_queries_and_suspended_for_outliers() -> Result<()> {
        let (mut random, job) = (Random::from_stream(0, [0; 3]), Job::default());
        let centers = Array2::from_shape_simple_fn((20, 200), || 10.0 * random.next_f64());
        let table = Array2::from_shape_fn((6000, 200), |(row, feature)| {
            centers[(row % 20, feature)] + random.next_f64()
        });
        let rows = RowStore::from_table(&table.view(), &job)?;
        let index = Algorithm::Brute.build(&rows, Metric::Euclidean, 1, &job)?;
        let cycles = probe_index(&*index, &rows, 1, usize::MAX, &job)?;
        let index = AdaptiveIndex::new(ProbedIndex { cycles, index }, 1);
        let count_distances = |queries: &dyn Table| {
            let batches = QueryBatches::new(&index, queries, 1, &job)?;
            let counts = batches
                .map(&Request::nearest(1), 1, |collector, out| out[0] = collector.n_distances);
            counts.map(|counts| counts[0])
        };
        let first_row = rows.select_rows(&[0], &job)?;
        assert_eq!(count_distances(&first_row)?, 6000);
        index.prepare(1_000_000, &job)?;
        assert!(count_distances(&first_row)? < 1000);
        let outliers = Array2::from_shape_simple_fn((96, 200), || 1e4 * (random.next_f64() - 0.5));
        count_distances(&outliers.view())?;
        assert_eq!(count_distances(&first_row)?, 6000);
        (0..4).try_for_each(|_| count_distances(&rows).map(drop))?;
        assert!(count_distances(&first_row)? < 1000);
        Ok(())
    }
}
