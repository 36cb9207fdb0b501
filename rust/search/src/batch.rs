//! Search requests, and the parallel search of a table of queries in batches.

use std::ops::Range;

use ppcrs_core::{Error, Job, QUERY_BLOCK_SIZE, Result, Table, memory};

use crate::collector::CollectorPool;
use crate::{Collector, Filter, Index, Neighbor};

/// The number of queries that are read from the table in one call.
const ROWS_PER_READ: usize = 48;
/// A read of at least this many values is followed by a check for an interrupt.
const MIN_CHECKPOINT_VALUES: usize = 2048;
/// Sorting more neighbors than this for one query is followed by a check for an interrupt.
const MAX_UNCHECKED_NEIGHBORS: usize = 1 << 12;
/// The minimum cost of a batch that amortizes waking a thread.
const MIN_BATCH_CYCLES: usize = 200_000;
const MIN_BATCHES_PER_THREAD: usize = 4;
/// The maximum number of query values, and of neighbors, in a batch of more than one query block.
const MAX_BATCH_VALUES: usize = 1 << 20;
/// The query costs for which short batches are used. Cheaper queries need long batches to amortize
/// scheduling. So do more expensive ones, whose rows exceed the caches and are fetched once per
/// batch.
const SHORT_BATCH_QUERY_CYCLES: Range<usize> = 2_000..50_000;

/// The neighbors to find for each query: the `k` nearest rows within `radius` that `filter`
/// accepts.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The maximum number of neighbors. It is at least 1, and `usize::MAX` for a radius search.
    pub k: usize,
    /// The maximum reduced distance, inclusive.
    pub radius: f64,
    pub filter: Option<&'a Filter<'a>>,
    /// An estimate of how many of the nearest rows `filter` rejects. An underestimate makes the
    /// search slower, and does not change its result.
    pub n_filtered_hint: usize,
}

impl Default for Request<'_> {
    fn default() -> Self {
        Self::nearest(1)
    }
}

impl<'a> Request<'a> {
    /// Requests the `k` nearest rows. A `k` of 0 is raised to 1.
    pub fn nearest(k: usize) -> Self {
        Self { k: k.max(1), radius: f64::INFINITY, filter: None, n_filtered_hint: 0 }
    }

    /// Requests all rows whose reduced distance is at most `radius`.
    pub fn within(radius: f64) -> Self {
        Self { radius: radius.abs(), ..Self::nearest(usize::MAX) }
    }

    /// Replaces the request's filter.
    pub fn with_filter(self, filter: &'a Filter<'a>, n_filtered_hint: usize) -> Self {
        Self { filter: Some(filter), n_filtered_hint, ..self }
    }

    /// Replaces the filter for a leave-one-out search, in which the queries are the indexed rows.
    /// A row is excluded by its index, so its duplicates are still found.
    pub fn with_self_excluded(self) -> Self {
        self.with_filter(&|query_index, row| query_index != row as usize, 1)
    }
}

/// A table of queries, divided into batches that run as parallel tasks. The working memory is
/// proportional to the batch size, not to the size of the table.
pub struct QueryBatches<'a> {
    index: &'a dyn Index,
    queries: &'a dyn Table,
    job: &'a Job<'a>,
    /// The number of queries in every batch but the last.
    pub batch_size: usize,
}

impl<'a> QueryBatches<'a> {
    /// Chooses the batch size for searching `index` with `queries`. `k` is the maximum number of
    /// neighbors that one query holds in working memory, not counting those in its output.
    pub fn new(
        index: &'a dyn Index,
        queries: &'a dyn Table,
        k: usize,
        job: &'a Job<'a>,
    ) -> Result<Self> {
        queries.check_feature_count(index.rows().n_columns())?;
        index.prepare(queries.n_rows(), job)?;
        // A batch consists of complete query blocks, each of which shares one pass over the rows.
        let min_size = (MIN_BATCH_CYCLES / index.estimate_query_cycles().max(1))
            .next_multiple_of(QUERY_BLOCK_SIZE)
            .max(QUERY_BLOCK_SIZE);
        let max_blocks =
            if SHORT_BATCH_QUERY_CYCLES.contains(&index.estimate_query_cycles()) { 32 } else { 96 };
        let mut max_size = (MAX_BATCH_VALUES / queries.n_columns().max(k))
            .clamp(QUERY_BLOCK_SIZE, max_blocks * QUERY_BLOCK_SIZE);
        // A thread that wakes late should find less work left, so a short call has several batches.
        if queries.n_rows() > min_size
            && index.estimate_query_cycles() < SHORT_BATCH_QUERY_CYCLES.end
            && job.n_threads() > 1
        {
            let even_size = queries.n_rows() / (MIN_BATCHES_PER_THREAD * job.n_threads());
            max_size = max_size.min(even_size.max(ROWS_PER_READ));
        }
        let batch_size = job
            .choose_rows_per_task(queries.n_rows(), min_size, max_size)
            .next_multiple_of(QUERY_BLOCK_SIZE);
        Ok(Self { index, queries, job, batch_size })
    }

    /// Calls `process_batch(query_indices, values, collectors, output)` for each batch, without
    /// searching. `values` holds the batch's queries, which are checked to be finite. `collectors`
    /// has one collector for each query, which must be reset before use. `outputs` has one item per
    /// batch.
    pub fn for_each<'r, O>(
        &self,
        outputs: impl ExactSizeIterator<Item = O> + Send,
        process_batch: impl Fn(Range<usize>, &[f64], &mut [Collector<'r>], O) -> Result<()> + Sync,
    ) -> Result<()> {
        let n_features = self.queries.n_columns();
        self.job.for_each(
            "searching",
            outputs.enumerate(),
            |(values, pool): &mut (Vec<f64>, CollectorPool), (batch, output)| {
                let query_indices = batch * self.batch_size
                    ..self.queries.n_rows().min((batch + 1) * self.batch_size);
                values.resize(query_indices.len() * n_features, 0.0);
                // A read may project rows with many features, which takes time and temporary
                // memory.
                for (chunk, values) in values.chunks_mut(ROWS_PER_READ * n_features).enumerate() {
                    self.queries.read_rows(query_indices.start + chunk * ROWS_PER_READ, values);
                    if values.len() >= MIN_CHECKPOINT_VALUES {
                        self.job.checkpoint()?;
                    }
                }
                Error::check_finite(values, query_indices.start, n_features)?;
                let collectors = pool.get_collectors(query_indices.len());
                process_batch(query_indices, values, collectors, output)
            },
        )
    }

    /// Runs `request` for each batch, then calls `consume_results` with the batch's collectors and
    /// its item of `outputs`.
    pub fn search<'r, O>(
        &self,
        request: &Request<'r>,
        outputs: impl ExactSizeIterator<Item = O> + Send,
        consume_results: impl Fn(&mut [Collector<'r>], O) + Sync,
    ) -> Result<()> {
        self.for_each(outputs, |query_indices, values, collectors, output| {
            collectors
                .iter_mut()
                .zip(query_indices)
                .for_each(|(collector, query_index)| collector.reset(request, query_index));
            self.index.search(values, collectors, self.job)?;
            if collectors.iter().any(|collector| collector.is_out_of_memory) {
                return Err(Error::WorkingMemoryExhausted);
            }
            // Long lists are sorted here, because `consume_results` cannot be interrupted.
            if request.k > MAX_UNCHECKED_NEIGHBORS {
                for collector in &mut *collectors {
                    if collector.finish().len() > MAX_UNCHECKED_NEIGHBORS {
                        self.job.checkpoint()?;
                    }
                }
            }
            consume_results(collectors, output);
            Ok(())
        })
    }

    /// Runs `request`, and returns `n_per_query` values for each query, in query order.
    /// `write_result` writes one query's values from its collector.
    pub fn map<'r, T: Clone + Default + Send>(
        &self,
        request: &Request<'r>,
        n_per_query: usize,
        write_result: impl Fn(&mut Collector<'r>, &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        let mut results = memory::try_filled_vec(
            self.queries.n_rows().saturating_mul(n_per_query),
            T::default(),
        )?;
        self.search(
            request,
            results.chunks_mut(self.batch_size * n_per_query),
            |collectors, results| {
                collectors
                    .iter_mut()
                    .zip(results.chunks_exact_mut(n_per_query))
                    .for_each(|(collector, out)| write_result(collector, out));
            },
        )?;
        Ok(results)
    }

    /// Runs `request`, and returns the neighbors of each query, nearest first. The lists may differ
    /// in length.
    pub fn collect_neighbors(&self, request: &Request) -> Result<Vec<Vec<Neighbor>>> {
        self.map(request, 1, |collector, out| out[0] = collector.take_neighbors())
    }
}
