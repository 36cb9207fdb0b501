//! Accumulates the nearest of the rows that an index offers for one query.

use std::cell::Cell;
use std::cmp::Ordering;

use ppcrs_core::{Job, Result, memory};

use crate::Request;

/// A row with its distance from a query. Neighbors are ordered by distance, then by row index.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Neighbor {
    /// The reduced distance: see [`ppcrs_core::Metric`].
    pub distance: f64,
    pub row: u32,
}

impl Neighbor {
    /// A sentinel that is ordered after every real neighbor.
    pub const NONE: Self = Self { distance: f64::INFINITY, row: u32::MAX };

    /// Returns the neighbor that is ordered first, without a branch.
    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        std::hint::select_unpredictable(other.sort_key() < self.sort_key(), other, self)
    }

    /// A distance is never negative or NaN, so its bits have the same order as its value.
    #[inline(always)]
    fn sort_key(&self) -> u128 {
        u128::from(self.distance.to_bits()) << 32 | u128::from(self.row)
    }

    /// Compares by distance, then by row index.
    pub fn compare(&self, other: &Self) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

/// `filter(query_index, row)` returns whether `row` may be a neighbor of that query.
pub type Filter<'a> = dyn Fn(usize, u32) -> bool + Sync + 'a;

/// Up to this `k`, a collector maintains its neighbors by insertion sort. For a larger `k`, it
/// appends them, and periodically selects the `k` nearest.
const MAX_INSERTION_SORT_K: usize = 48;
/// [`Collector::take_neighbors`] copies a list of up to this length, so that the buffer is reused.
const MAX_COPIED_NEIGHBORS: usize = 256;
/// The approximate cost of the search between two checks for an interrupt: a few milliseconds.
pub(crate) const CHECKPOINT_CYCLES: usize = 1 << 22;

/// The state of the search for one query. It can be reset and reused without reallocation.
#[derive(Default)]
pub struct Collector<'a> {
    pub(crate) request: Request<'a>,
    /// The index under which the request's filter knows this query.
    pub(crate) query_index: usize,
    /// See [`Self::bound`].
    bound: Neighbor,
    neighbors: Vec<Neighbor>,
    /// For a `k` above [`MAX_INSERTION_SORT_K`], the length at which `neighbors` is next pruned to
    /// `k`.
    next_prune_len: usize,
    /// Whether an allocation for a row within the radius failed, which invalidates the result.
    pub(crate) is_out_of_memory: bool,
    /// The number of exact or approximate distances that were computed to rows and pivots. This is
    /// the conventional measure of the cost of a search.
    pub n_distances: usize,
    /// The estimated cost of the search, by which [`crate::Algorithm::Auto`] compares indexes.
    pub(crate) cycles: usize,
}

impl<'a> Collector<'a> {
    /// Creates an empty collector. `query_index` is only passed to the filter of `request`.
    pub fn new(request: &Request<'a>, query_index: usize) -> Self {
        let mut collector = Self::default();
        collector.reset(request, query_index);
        collector
    }

    /// Like [`Self::new`], but reuses this collector's buffer.
    #[inline]
    pub fn reset(&mut self, request: &Request<'a>, query_index: usize) {
        (self.request, self.query_index) = (*request, query_index);
        self.bound = Neighbor { distance: request.radius, row: u32::MAX };
        self.neighbors.clear();
        self.is_out_of_memory = false;
        self.next_prune_len = request.k.saturating_mul(2);
        (self.n_distances, self.cycles) = (0, 0);
    }

    /// The pruning bound: only a row that is ordered strictly before it can still be retained.
    ///
    /// It is the request's radius, with the row `u32::MAX`, until `k` rows are retained, and then
    /// the `k`-th nearest of them. For a large `k` it is updated only periodically. A row at
    /// exactly `bound.distance` can still win on its row index, so an index may prune by distance
    /// alone only if its lower bound is strictly greater.
    #[inline(always)]
    pub fn bound(&self) -> Neighbor {
        self.bound
    }

    /// Whether the collector is empty, has no filter and retains one row, so that an index need
    /// offer only the nearest row of a set.
    #[inline(always)]
    pub(crate) fn needs_only_nearest(&self) -> bool {
        self.request.k == 1 && self.neighbors.is_empty() && self.request.filter.is_none()
    }

    /// The number of nearest rows that a search is expected to need, including those that the
    /// filter rejects.
    pub(crate) fn n_expected(&self) -> usize {
        self.request.k.saturating_add(self.request.n_filtered_hint)
    }

    /// Whether the request's filter, if there is one, accepts `row`.
    #[inline(always)]
    pub(crate) fn accepts(&self, row: u32) -> bool {
        self.request.filter.is_none_or(|accepts| accepts(self.query_index, row))
    }

    /// Retains `row`, whose reduced distance is `distance`, if it is ordered before the bound and
    /// the filter accepts it.
    #[inline(always)]
    pub fn offer(&mut self, distance: f64, row: u32) {
        let candidate = Neighbor { distance, row };
        if candidate.sort_key() >= self.bound.sort_key() || !self.accepts(row) {
            return;
        }
        let k = self.request.k;
        if k > MAX_INSERTION_SORT_K {
            return self.append_unsorted(candidate);
        }
        if self.neighbors.len() < k {
            self.neighbors.push(candidate);
        }
        let mut index = self.neighbors.len() - 1;
        while index > 0 && self.neighbors[index - 1].sort_key() > candidate.sort_key() {
            self.neighbors[index] = self.neighbors[index - 1];
            index -= 1;
        }
        self.neighbors[index] = candidate;
        if let Some(&last) = self.neighbors.get(k - 1) {
            self.bound = last;
        }
    }

    #[inline(never)]
    fn append_unsorted(&mut self, candidate: Neighbor) {
        // Only a radius search can need more memory than the batch size allows for. If the
        // allocation fails, the minimal bound rejects all further rows.
        if self.request.k == usize::MAX && memory::try_reserve(&mut self.neighbors, 1).is_err() {
            (self.is_out_of_memory, self.bound) = (true, Neighbor::default());
            return;
        }
        self.neighbors.push(candidate);
        if self.neighbors.len() == self.request.k || self.neighbors.len() >= self.next_prune_len {
            self.prune_to_k();
        }
    }

    /// Drops all but the `k` nearest neighbors, and sets the bound to the `k`-th.
    fn prune_to_k(&mut self) {
        let k = self.request.k;
        self.bound = *self.neighbors.select_nth_unstable_by(k - 1, Neighbor::compare).1;
        self.neighbors.truncate(k);
        self.next_prune_len = k + k / 2 + 1;
    }

    /// Updates the bound if rows were appended since its last periodic update.
    #[inline]
    pub(crate) fn tighten_bound(&mut self) {
        if self.neighbors.len() > self.request.k {
            self.prune_to_k();
        }
    }

    /// Returns the neighbors, nearest first. There are fewer than `k` if fewer rows were within the
    /// radius and accepted by the filter.
    #[inline]
    pub fn finish(&mut self) -> &[Neighbor] {
        if self.request.k > MAX_INSERTION_SORT_K {
            self.tighten_bound();
            self.neighbors.sort_unstable_by(Neighbor::compare);
        }
        &self.neighbors
    }

    /// Like [`Self::finish`], but returns an owned list. A long list is moved out of the collector,
    /// because there may not be enough memory for a copy.
    pub(crate) fn take_neighbors(&mut self) -> Vec<Neighbor> {
        if self.finish().len() <= MAX_COPIED_NEIGHBORS {
            return self.neighbors.clone();
        }
        self.neighbors.shrink_to_fit();
        std::mem::take(&mut self.neighbors)
    }
}

/// Collectors whose short buffers return to the thread when the pool is dropped. An allocation for
/// each query would be a tenth of the cost of a search in a small table.
#[derive(Default)]
pub(crate) struct CollectorPool<'a>(Vec<Collector<'a>>);

thread_local! {
    static FREE_BUFFERS: Cell<Vec<Vec<Neighbor>>> = const { Cell::new(Vec::new()) };
}

impl<'a> CollectorPool<'a> {
    /// Returns `count` collectors, which must be reset before use.
    pub fn get_collectors(&mut self, count: usize) -> &mut [Collector<'a>] {
        if self.0.len() < count {
            let mut buffers = FREE_BUFFERS.take();
            self.0.resize_with(count, || Collector {
                neighbors: buffers.pop().unwrap_or_default(),
                ..Collector::default()
            });
            FREE_BUFFERS.set(buffers);
        }
        &mut self.0[..count]
    }
}

impl Drop for CollectorPool<'_> {
    fn drop(&mut self) {
        const MAX_CAPACITY: usize = 16;
        const MAX_BUFFERS: usize = 4096;
        let mut buffers = FREE_BUFFERS.take();
        let released = self.0.drain(..).map(|collector| collector.neighbors);
        buffers.extend(released.filter(|buffer| buffer.capacity() <= MAX_CAPACITY));
        buffers.truncate(MAX_BUFFERS);
        FREE_BUFFERS.set(buffers);
    }
}

/// Calls `search_query` with each row of `queries` and its collector, and checks `job` for an
/// interrupt about every [`CHECKPOINT_CYCLES`].
#[inline(always)]
pub(crate) fn for_each_query<'a>(
    queries: &[f64],
    collectors: &mut [Collector<'a>],
    job: &Job,
    mut search_query: impl FnMut(&[f64], &mut Collector<'a>),
) -> Result<()> {
    let (n_features, mut unchecked_cycles) = (queries.len() / collectors.len().max(1), 0);
    for (query, collector) in queries.chunks_exact(n_features.max(1)).zip(collectors) {
        search_query(query, collector);
        unchecked_cycles += collector.n_distances * (n_features + 8);
        if unchecked_cycles > CHECKPOINT_CYCLES {
            job.checkpoint()?;
            unchecked_cycles = 0;
        }
    }
    Ok(())
}
