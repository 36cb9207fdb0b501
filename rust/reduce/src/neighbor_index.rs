//! Nearest-neighbor queries from rows of a data set to a mutable subset of its rows.

use ppcrs_core::{Job, Metric, Result, RowSubset, VoteCounter, memory};
use ppcrs_search::{Index, LiveSet, Neighbor, QueryBatches, Request};

use crate::Dataset;

/// With more neighbors than this, the callback for one query can be slow, so
/// [`NeighborIndex::map_neighbors`] checks for an interruption after every query.
const MAX_NEIGHBORS_WITHOUT_CHECKPOINT: usize = 100;

/// An exact neighbor index over a subset of the rows of a [`Dataset`].
pub struct NeighborIndex<'a> {
    dataset: &'a Dataset,
    job: &'a Job<'a>,
    indexed_rows: LiveSet<'a>,
}

impl<'a> NeighborIndex<'a> {
    /// Indexes `rows`. `n_neighbors_hint` is the typical number of neighbors of a query. It selects
    /// the search algorithm, and changes no result.
    pub fn new(
        dataset: &'a Dataset,
        rows: &[u32],
        n_neighbors_hint: usize,
        job: &'a Job<'a>,
    ) -> Result<Self> {
        let indexed_rows = LiveSet::new(&dataset.rows, Metric::Euclidean, n_neighbors_hint);
        let mut index = Self { dataset, job, indexed_rows };
        index.insert_rows(rows).map(|()| index)
    }

    pub fn contains(&self, row: u32) -> bool {
        self.indexed_rows.contains(row)
    }

    pub fn insert_rows(&mut self, rows: &[u32]) -> Result<()> {
        self.indexed_rows.insert(rows.iter().copied(), self.job)
    }

    pub fn remove_rows(&mut self, rows: &[u32]) -> Result<()> {
        self.indexed_rows.remove(rows.iter().copied(), self.job)
    }

    /// Replaces the indexed rows with `rows`. The time is proportional to the number of indexed
    /// rows, whereas that of [`Self::new`] is proportional to the size of the data set.
    pub fn replace_rows(&mut self, rows: &[u32]) -> Result<()> {
        self.indexed_rows.clear();
        self.insert_rows(rows)
    }

    /// For each row in `query_rows`, finds its `n_neighbors` nearest indexed rows, excluding
    /// itself, and returns `func(row, neighbors, votes)`. `neighbors` is ordered nearest first, and
    /// `votes` is a scratch buffer.
    pub fn map_neighbors<T: Clone + Default + Send>(
        &self,
        query_rows: &[u32],
        n_neighbors: usize,
        func: impl Fn(u32, &[Neighbor], &mut VoteCounter) -> T + Sync,
    ) -> Result<Vec<T>> {
        let queries = RowSubset::new(&self.dataset.rows, query_rows);
        let n_neighbors = n_neighbors.min(self.dataset.n_rows());
        // The search returns one extra neighbor, because it may find the query row itself.
        let batches = QueryBatches::new(&self.indexed_rows, &queries, n_neighbors + 1, self.job)?;
        let request = Request::nearest(n_neighbors + 1);
        let mut results = memory::try_filled_vec(query_rows.len(), T::default())?;
        let outputs =
            query_rows.chunks(batches.batch_size).zip(results.chunks_mut(batches.batch_size));
        batches.search(&request, outputs, |collectors, (query_rows, results)| {
            let (mut votes, mut neighbors) = (VoteCounter::default(), Vec::new());
            for ((collector, &row), result) in collectors.iter_mut().zip(query_rows).zip(results) {
                let candidates = collector.finish().iter().filter(|neighbor| neighbor.row != row);
                neighbors.clear();
                neighbors.extend(candidates.take(n_neighbors));
                *result = func(row, &neighbors, &mut votes);
                // `QueryBatches::search` reports the interruption after this closure returns.
                if n_neighbors > MAX_NEIGHBORS_WITHOUT_CHECKPOINT && self.job.checkpoint().is_err()
                {
                    return;
                }
            }
        })?;
        Ok(results)
    }

    /// Returns, for each row in `query_rows`, the indices of its `n_neighbors` nearest indexed
    /// rows, nearest first and excluding itself.
    pub fn find_neighbor_lists(
        &self,
        query_rows: &[u32],
        n_neighbors: usize,
    ) -> Result<Vec<Vec<u32>>> {
        memory::check_allocatable::<u32>(query_rows.len(), n_neighbors.min(self.dataset.n_rows()))?;
        self.map_neighbors(query_rows, n_neighbors, |_, neighbors, _| {
            iter_rows(neighbors).collect()
        })
    }

    /// Recomputes the neighbor list of each of `rows` that is still indexed and lists a removed
    /// row, and returns those rows. `neighbor_lists` is indexed by row.
    pub fn refresh_neighbor_lists(
        &self,
        rows: &[u32],
        n_neighbors: usize,
        neighbor_lists: &mut [Vec<u32>],
    ) -> Result<Vec<u32>> {
        let is_stale = |&row: &u32| {
            self.contains(row)
                && neighbor_lists[row as usize].iter().any(|&neighbor| !self.contains(neighbor))
        };
        let stale_rows: Vec<_> = rows.iter().copied().filter(is_stale).collect();
        let new_lists = self.find_neighbor_lists(&stale_rows, n_neighbors)?;
        for (&row, list) in stale_rows.iter().zip(new_lists) {
            neighbor_lists[row as usize] = list;
        }
        Ok(stale_rows)
    }

    /// Returns, for each row in `query_rows`, whether the vote of its `n_neighbors` nearest indexed
    /// rows, excluding itself, predicts its class.
    pub fn evaluate_leave_one_out(
        &self,
        query_rows: &[u32],
        n_neighbors: usize,
    ) -> Result<Vec<bool>> {
        self.map_neighbors(query_rows, n_neighbors, |row, neighbors, votes| {
            self.dataset.is_correctly_classified(row, iter_rows(neighbors), votes)
        })
    }

    /// Returns, for each row in `query_rows`, the nearest indexed row for which
    /// `is_eligible(query_row, indexed_row)` is true.
    ///
    /// The caller expects about one in `rows_per_match` rows to be eligible. That estimate affects
    /// only the speed.
    pub fn find_nearest_eligible(
        &self,
        query_rows: &[u32],
        rows_per_match: usize,
        is_eligible: impl Fn(u32, u32) -> bool + Sync,
    ) -> Result<Vec<Option<u32>>> {
        let queries = RowSubset::new(&self.dataset.rows, query_rows);
        let filter = |query_index: usize, row| is_eligible(query_rows[query_index], row);
        let n_filtered_hint = 4 * rows_per_match;
        let request = Request::nearest(1).with_filter(&filter, n_filtered_hint);
        let batches = QueryBatches::new(&self.indexed_rows, &queries, n_filtered_hint, self.job)?;
        batches.map(&request, 1, |collector, out| out[0] = iter_rows(collector.finish()).next())
    }

    /// For each row in `query_rows`, replaces `nearest_by_row[row]` with the nearest indexed row if
    /// that is nearer. An indexed query row finds itself.
    pub fn update_nearest(
        &self,
        query_rows: &[u32],
        nearest_by_row: &mut [Neighbor],
    ) -> Result<()> {
        let mut nearest_by_query: Vec<_> =
            query_rows.iter().map(|&row| nearest_by_row[row as usize]).collect();
        let queries = RowSubset::new(&self.dataset.rows, query_rows);
        let batches = QueryBatches::new(&self.indexed_rows, &queries, 1, self.job)?;
        let outputs = nearest_by_query.chunks_mut(batches.batch_size);
        batches.for_each(outputs, |_, query_values, collectors, batch_nearest| {
            for (collector, nearest) in collectors.iter_mut().zip(&*batch_nearest) {
                collector.reset(&Request { radius: nearest.distance, ..Request::nearest(1) }, 0);
            }
            self.indexed_rows.search(query_values, collectors, self.job)?;
            for (collector, nearest) in collectors.iter_mut().zip(batch_nearest) {
                *nearest = collector.finish().iter().copied().fold(*nearest, Neighbor::min);
            }
            Ok(())
        })?;
        for (&row, nearest) in query_rows.iter().zip(nearest_by_query) {
            nearest_by_row[row as usize] = nearest;
        }
        Ok(())
    }
}

/// Yields the row index of each of `neighbors`.
pub fn iter_rows(neighbors: &[Neighbor]) -> impl Iterator<Item = u32> {
    neighbors.iter().map(|neighbor| neighbor.row)
}
