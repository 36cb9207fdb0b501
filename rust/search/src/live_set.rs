//! A dynamic index: a subset of a table's rows that can grow and shrink between searches.
//!
//! The members are stored in a few static indexes of decreasing size, called segments, which are
//! merged as new ones are added (Bentley and Saxe, 1980). A row is therefore re-indexed only a
//! logarithmic number of times. Removed rows are filtered out of the results until they make up
//! half of their segment, which is then rebuilt.

use ppcrs_core::{Job, Metric, Result, RowStore, Table};

use crate::auto::select_index;
use crate::brute::offer_rows;
use crate::subset::{Removals, SubsetIndex};
use crate::{Algorithm, Collector, Index};

/// New members are scanned linearly until there are this many, and then become a segment.
const MIN_SEGMENT_ROWS: usize = 64;

/// An [`Index`] of a changing subset of `rows`. It reports members by their indices in `rows`, and
/// never reports another row.
#[derive(Debug)]
pub struct LiveSet<'a> {
    rows: &'a RowStore,
    metric: Metric,
    n_neighbors: usize,
    /// For each row, the id of its segment, or 0 if it is not a member. A segment ignores its copy
    /// of a row with another id, so a row can be removed and inserted again.
    segment_id_of_row: Vec<u32>,
    /// Each segment is less than half the size of the one before it.
    segments: Vec<Segment>,
    /// The members that are in no segment yet. They have the id `next_segment_id`.
    unindexed: Vec<u32>,
    next_segment_id: u32,
}

/// A static index of some members.
#[derive(Debug)]
struct Segment {
    id: u32,
    subset: SubsetIndex,
    /// The number of rows in `subset` that have been removed since it was built.
    n_removed: usize,
}

impl<'a> LiveSet<'a> {
    /// Creates a set with no members. `n_neighbors` is the `k` of a typical request, and affects
    /// only which algorithm each segment uses.
    pub fn new(rows: &'a RowStore, metric: Metric, n_neighbors: usize) -> Self {
        Self {
            rows,
            metric,
            n_neighbors,
            segment_id_of_row: vec![0; rows.n_rows()],
            segments: Vec::new(),
            unindexed: Vec::new(),
            next_segment_id: 1,
        }
    }

    pub fn contains(&self, row: u32) -> bool {
        self.segment_id_of_row[row as usize] != 0
    }

    /// Adds those of `rows` that are not members yet. This may build a segment.
    pub fn insert(&mut self, rows: impl IntoIterator<Item = u32>, job: &Job) -> Result<()> {
        for row in rows {
            if !self.contains(row) {
                self.segment_id_of_row[row as usize] = self.next_segment_id;
                self.unindexed.push(row);
            }
        }
        if self.unindexed.len() < MIN_SEGMENT_ROWS {
            return Ok(());
        }
        while self
            .segments
            .last()
            .is_some_and(|segment| segment.subset.members.len() <= 2 * self.unindexed.len())
        {
            self.unindex_segment(self.segments.len() - 1);
        }
        let mut members = self.unindexed.clone();
        members.sort_unstable();
        let index = select_index(
            &self.rows.select_rows(&members, job)?,
            self.metric,
            self.n_neighbors,
            job,
        )?;
        self.segments.push(Segment {
            id: self.next_segment_id,
            subset: SubsetIndex { members, index },
            n_removed: 0,
        });
        self.unindexed.clear();
        self.next_segment_id += 1;
        Ok(())
    }

    /// Removes those of `rows` that are members. This may rebuild segments.
    pub fn remove(&mut self, rows: impl IntoIterator<Item = u32>, job: &Job) -> Result<()> {
        for row in rows {
            let segment_id = std::mem::take(&mut self.segment_id_of_row[row as usize]);
            if let Some(segment) = self.segments.iter_mut().find(|segment| segment.id == segment_id)
            {
                segment.n_removed += 1;
            }
        }
        self.unindexed.retain(|&row| self.segment_id_of_row[row as usize] != 0);
        let needs_rebuild =
            |segment: &Segment| 2 * segment.n_removed >= segment.subset.members.len();
        while let Some(segment_index) = self.segments.iter().position(needs_rebuild) {
            self.unindex_segment(segment_index);
        }
        // An empty insertion builds a segment if there are now enough unindexed members.
        self.insert([], job)
    }

    /// Removes all members.
    pub fn clear(&mut self) {
        let members = self.segments.drain(..).flat_map(|segment| segment.subset.members);
        members
            .chain(self.unindexed.drain(..))
            .for_each(|row| self.segment_id_of_row[row as usize] = 0);
    }

    /// Drops the segment at `segment_index`, and moves its remaining members to `unindexed`.
    fn unindex_segment(&mut self, segment_index: usize) {
        let segment = self.segments.remove(segment_index);
        for row in segment.subset.members {
            if self.segment_id_of_row[row as usize] == segment.id {
                self.segment_id_of_row[row as usize] = self.next_segment_id;
                self.unindexed.push(row);
            }
        }
    }
}

impl Index for LiveSet<'_> {
    /// The algorithm of the largest segment.
    fn algorithm(&self) -> Algorithm {
        self.segments.first().map_or(Algorithm::Brute, |segment| segment.subset.index.algorithm())
    }

    /// All rows of the table, including those that are not members.
    fn rows(&self) -> &dyn Table {
        self.rows
    }

    fn to_rows(&self) -> Result<RowStore> {
        Ok(self.rows.clone())
    }

    fn prepare(&self, n_queries: usize, job: &Job) -> Result<()> {
        self.segments.iter().try_for_each(|segment| segment.subset.index.prepare(n_queries, job))
    }

    fn estimate_query_cycles(&self) -> usize {
        let segment_cycles: usize =
            self.segments.iter().map(|segment| segment.subset.index.estimate_query_cycles()).sum();
        segment_cycles + self.unindexed.len() * (self.rows.n_columns() + 8)
    }

    fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()> {
        for segment in &self.segments {
            let is_present = |row: u32| self.segment_id_of_row[row as usize] == segment.id;
            let removals = Removals { count: segment.n_removed, is_present: &is_present };
            segment.subset.search(queries, collectors, removals, job)?;
        }
        for (query, collector) in queries.chunks_exact(self.rows.n_columns()).zip(collectors) {
            collector.n_distances += self.unindexed.len();
            offer_rows(self.rows, self.metric, self.unindexed.iter().copied(), query, collector);
        }
        Ok(())
    }
}
