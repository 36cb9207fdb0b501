//! Exact neighbor search on stored rows, under a feature scaling and a distance function.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ppcrs_core::codec::{Codec, Reader, Writer, to_corrupt_error};
use ppcrs_core::{Affine, Error, Job, Result, RowStore, Table, memory};
use ppcrs_search::{Algorithm, FallibleOnce, Index, QueryBatches, Request};

use super::Distance;

/// While it copies its results, a radius search checks for an interruption after this many queries,
/// and after each query that has more than this many neighbors.
const CHECKPOINT_INTERVAL: usize = 1 << 10;

/// Stored rows and a lazily built index on them. Clones share the rows and the index.
///
/// Where a method takes `queries: Option<&dyn Table>`, `None` means the stored rows themselves, and
/// each row is then excluded from its own neighbors.
#[derive(Clone, Debug)]
pub struct NeighborSearch {
    /// The feature-wise transform of both the stored rows and the queries.
    scaling: Affine,
    distance: Distance,
    algorithm: Algorithm,
    /// The typical number of neighbors, for which `Algorithm::Auto` selects an index.
    n_neighbors_hint: usize,
    n_rows: usize,
    state: Arc<SharedState>,
}

#[derive(Debug)]
struct SharedState {
    /// The rows before scaling. They are released once `index` holds an identical copy. A file
    /// stores these rows, because small integers take far fewer bytes than their scaled values.
    raw_rows: Mutex<Option<RowStore>>,
    index: FallibleOnce<Box<dyn Index>>,
}

impl SharedState {
    fn lock_raw_rows(&self) -> MutexGuard<'_, Option<RowStore>> {
        self.raw_rows.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the rows before scaling, from the index if `raw_rows` has been released.
    fn get_raw_rows(&self) -> Result<RowStore> {
        let raw_rows = self.lock_raw_rows().clone();
        raw_rows.map_or_else(
            || self.index.get().expect("raw_rows is released only after index is built").to_rows(),
            Ok,
        )
    }
}

/// The `n_neighbors` nearest rows of each query, nearest first. Both fields are row-major matrices
/// with one row for each query.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NeighborLists {
    pub distances: Vec<f64>,
    pub indices: Vec<i64>,
}

/// The rows within a radius of each query, nearest first, in compressed sparse row form.
#[derive(Clone, Debug, PartialEq)]
pub struct RadiusNeighbors {
    pub distances: Vec<f64>,
    pub indices: Vec<i64>,
    /// The neighbors of query `i` are at `offsets[i]..offsets[i + 1]` in the other two fields.
    pub offsets: Vec<i64>,
}

impl NeighborSearch {
    /// Copies and indexes the rows of `table`. If `standardize` is true, it first fits a scaling to
    /// zero mean and unit variance.
    pub fn fit(
        table: &dyn Table,
        standardize: bool,
        distance: Distance,
        algorithm: Algorithm,
        n_neighbors_hint: usize,
        job: &Job,
    ) -> Result<Self> {
        let scaling = Affine::fit_scaler(standardize, table, job)?;
        let raw_rows = RowStore::from_table(table, job)?;
        Self::new(raw_rows, scaling, distance, algorithm, n_neighbors_hint, job)
    }

    /// Indexes `raw_rows`. `scaling` applies to both the rows and the queries, and must transform
    /// each feature independently.
    pub fn new(
        raw_rows: RowStore,
        scaling: Affine,
        distance: Distance,
        algorithm: Algorithm,
        n_neighbors_hint: usize,
        job: &Job,
    ) -> Result<Self> {
        let search = Self::new_unindexed(raw_rows, scaling, distance, algorithm, n_neighbors_hint)?;
        search.get_or_build_index(algorithm, job)?;
        Ok(search)
    }

    fn new_unindexed(
        raw_rows: RowStore,
        scaling: Affine,
        distance: Distance,
        algorithm: Algorithm,
        n_neighbors_hint: usize,
    ) -> Result<Self> {
        scaling.check_featurewise(raw_rows.n_columns())?;
        let n_rows = raw_rows.n_rows();
        let state = Arc::new(SharedState {
            raw_rows: Mutex::new(Some(raw_rows)),
            index: FallibleOnce::default(),
        });
        Ok(Self { scaling, distance, algorithm, n_neighbors_hint, n_rows, state })
    }

    /// Returns whether the indexed rows equal the raw rows.
    fn has_identity_transform(&self) -> bool {
        self.scaling.is_identity() && self.distance != Distance::Cosine
    }

    fn build_index(&self, algorithm: Algorithm, job: &Job) -> Result<Box<dyn Index>> {
        let mut rows = self.state.get_raw_rows()?;
        if !self.has_identity_transform() {
            rows = self.with_transformed_rows(&rows, |table| RowStore::from_table(table, job))?;
        }
        algorithm.build(&rows, self.distance.metric(), self.n_neighbors_hint, job)
    }

    /// Calls `func` with a view of `table` in the space of the index: scaled, and for the cosine
    /// distance also normalized.
    fn with_transformed_rows<T>(
        &self,
        table: &dyn Table,
        func: impl FnOnce(&dyn Table) -> Result<T>,
    ) -> Result<T> {
        self.scaling.apply(table, |table| self.distance.with_normalized_rows(table, func))
    }

    /// Returns the shared index. If it does not exist yet, builds it with `algorithm`.
    fn get_or_build_index(&self, algorithm: Algorithm, job: &Job) -> Result<&dyn Index> {
        if let Some(index) = self.state.index.get() {
            return Ok(&**index);
        }
        let index = self.state.index.get_or_build(job, || self.build_index(algorithm, job))?;
        if self.has_identity_transform() {
            // The binding delays the deallocation of the rows until the lock is released.
            let _raw_rows = self.state.lock_raw_rows().take();
        }
        Ok(&**index)
    }

    /// Returns the shared index. A search that was loaded from a file builds it on the first call.
    ///
    /// Such a search uses `Auto` in place of AESA, whose distance matrix could be 100,000 times the
    /// size of the file. Every algorithm returns the same neighbors.
    pub(super) fn get_index(&self, job: &Job) -> Result<&dyn Index> {
        let has_quadratic_size = self.algorithm == Algorithm::Aesa;
        let algorithm = if has_quadratic_size { Algorithm::Auto } else { self.algorithm };
        self.get_or_build_index(algorithm, job).map_err(to_corrupt_error)
    }

    pub fn n_features(&self) -> usize {
        self.scaling.n_inputs()
    }

    pub fn n_rows(&self) -> usize {
        self.n_rows
    }

    pub fn distance(&self) -> Distance {
        self.distance
    }

    /// The requested algorithm, which may be `Auto`.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Returns the requested algorithm, or for `Auto` the one that was selected. This is the
    /// algorithm that [`Self::count_distances`] measures.
    pub fn resolve_algorithm(&self, job: &Job) -> Result<Algorithm> {
        match self.algorithm {
            Algorithm::Auto => self.get_index(job).map(Index::algorithm),
            algorithm => Ok(algorithm),
        }
    }

    /// Converts the `reduced_distance` of the index to the distance that users see.
    #[inline]
    pub(super) fn reduced_to_distance(&self, reduced_distance: f64) -> f64 {
        self.distance.reduced_to_distance(reduced_distance, self.n_features())
    }

    /// Fails unless `n_neighbors` is between 1 and the number of stored rows, or one fewer if
    /// `excludes_self` is true.
    pub(super) fn check_n_neighbors(&self, n_neighbors: usize, excludes_self: bool) -> Result<()> {
        let n_rows = self.n_rows();
        if (1..=n_rows - usize::from(excludes_self)).contains(&n_neighbors) {
            return Ok(());
        }
        let suffix = if excludes_self { ", and each leaves itself out" } else { "" };
        Err(Error::Invalid(format!(
            "n_neighbors = {n_neighbors} is more than the training rows allow: \
             n_samples = {n_rows}{suffix}"
        )))
    }

    /// Calls `func` with the transformed `queries`, batched for the shared index, and with
    /// `request`. If `queries` is `None`, the request also excludes each row from its own
    /// neighbors.
    pub(super) fn with_query_batches<T>(
        &self,
        queries: Option<&dyn Table>,
        request: Request,
        job: &Job,
        func: impl FnOnce(&QueryBatches, &Request) -> Result<T>,
    ) -> Result<T> {
        self.with_query_batches_for_index(self.get_index(job)?, queries, request, job, func)
    }

    /// Runs [`Self::with_query_batches`] on `index`, which must hold the transformed rows.
    fn with_query_batches_for_index<T>(
        &self,
        index: &dyn Index,
        queries: Option<&dyn Table>,
        request: Request,
        job: &Job,
        func: impl FnOnce(&QueryBatches, &Request) -> Result<T>,
    ) -> Result<T> {
        // A radius search has `k == usize::MAX`. It returns every neighbor that it collects, so
        // smaller batches would not reduce its memory.
        let n_buffered_neighbors = if request.k == usize::MAX { 1 } else { request.k };
        let run_batches = |table: &dyn Table, request| {
            func(&QueryBatches::new(index, table, n_buffered_neighbors, job)?, &request)
        };
        match queries {
            None => run_batches(index.rows(), request.with_self_excluded()),
            Some(table) => self.with_transformed_rows(table, |table| run_batches(table, request)),
        }
    }

    /// Finds the `n_neighbors` nearest stored rows of each query.
    pub fn kneighbors(
        &self,
        queries: Option<&dyn Table>,
        n_neighbors: usize,
        job: &Job,
    ) -> Result<NeighborLists> {
        self.check_n_neighbors(n_neighbors, queries.is_none())?;
        let n_outputs = queries.map_or(self.n_rows(), Table::n_rows).saturating_mul(n_neighbors);
        let (mut distances, mut indices) =
            (memory::try_zeroed_vec(n_outputs)?, memory::try_zeroed_vec(n_outputs)?);
        self.with_query_batches(
            queries,
            Request::nearest(n_neighbors),
            job,
            |batches, request| {
                let outputs_per_batch = batches.batch_size * n_neighbors;
                let batch_outputs = distances
                    .chunks_mut(outputs_per_batch)
                    .zip(indices.chunks_mut(outputs_per_batch));
                batches.search(request, batch_outputs, |collectors, (distances, indices)| {
                    let query_outputs = distances
                        .chunks_exact_mut(n_neighbors)
                        .zip(indices.chunks_exact_mut(n_neighbors));
                    for (collector, (distances, indices)) in
                        collectors.iter_mut().zip(query_outputs)
                    {
                        for (neighbor, (distance, index)) in
                            collector.finish().iter().zip(distances.iter_mut().zip(indices))
                        {
                            (*distance, *index) =
                                (self.reduced_to_distance(neighbor.distance), neighbor.row.into());
                        }
                    }
                })
            },
        )?;
        Ok(NeighborLists { distances, indices })
    }

    /// Finds all stored rows at a distance of at most `radius` from each query.
    pub fn radius_neighbors(
        &self,
        queries: Option<&dyn Table>,
        radius: f64,
        job: &Job,
    ) -> Result<RadiusNeighbors> {
        if radius.is_nan() || radius < 0.0 {
            return Err(Error::Invalid(format!("radius must be 0 or more, not {radius}")));
        }
        let request = Request::within(self.distance.find_reduced_radius(radius, self.n_features()));
        let neighbor_lists =
            self.with_query_batches(queries, request, job, |batches, request| {
                batches.collect_neighbors(request)
            })?;
        let n_outputs = neighbor_lists.iter().map(Vec::len).sum();
        let (mut distances, mut indices) =
            (memory::try_with_capacity(n_outputs)?, memory::try_with_capacity(n_outputs)?);
        let mut offsets = memory::try_with_capacity(neighbor_lists.len() + 1)?;
        offsets.push(0);
        for neighbors in neighbor_lists {
            distances.extend(
                neighbors.iter().map(|neighbor| self.reduced_to_distance(neighbor.distance)),
            );
            indices.extend(neighbors.iter().map(|neighbor| i64::from(neighbor.row)));
            offsets.push(indices.len() as i64);
            if neighbors.len() > CHECKPOINT_INTERVAL
                || offsets.len().is_multiple_of(CHECKPOINT_INTERVAL)
            {
                job.checkpoint()?;
            }
        }
        Ok(RadiusNeighbors { distances, indices, offsets })
    }

    /// Returns, for each query, the number of distances that [`Self::resolve_algorithm`] computes
    /// to find `n_neighbors` neighbors. Builds a temporary index if the shared one uses another
    /// algorithm.
    pub fn count_distances(
        &self,
        queries: Option<&dyn Table>,
        n_neighbors: usize,
        job: &Job,
    ) -> Result<Vec<i64>> {
        self.check_n_neighbors(n_neighbors, queries.is_none())?;
        let (shared_index, algorithm) = (self.get_index(job)?, self.resolve_algorithm(job)?);
        let temporary_index = (shared_index.algorithm() != algorithm)
            .then(|| self.build_index(algorithm, job))
            .transpose()?;
        let index = temporary_index.as_deref().unwrap_or(shared_index);
        let index = index.get_initial_index().unwrap_or(index);
        let request = Request::nearest(n_neighbors);
        self.with_query_batches_for_index(index, queries, request, job, |batches, request| {
            batches.map(request, 1, |collector, out| out[0] = collector.n_distances as i64)
        })
    }
}

/// The index is not stored, so that a file stays small and does not depend on the processor.
impl Codec for NeighborSearch {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_varint(self.distance as usize);
        writer.write_varint(self.algorithm as usize);
        writer.write_varint(self.n_neighbors_hint);
        self.scaling.encode(writer)?;
        self.state.get_raw_rows()?.encode(writer)
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let distance = reader.read_enum("metric", &Distance::NAMED)?;
        // An unknown algorithm is from a later release. `Auto` returns the same neighbors.
        let algorithm = Algorithm::NAMED
            .get(reader.read_varint()?)
            .map_or(Algorithm::Auto, |&(algorithm, _)| algorithm);
        let (n_neighbors_hint, scaling, raw_rows) =
            (reader.read_varint_in(1..)?, Affine::decode(reader)?, RowStore::decode(reader)?);
        Self::new_unindexed(raw_rows, scaling, distance, algorithm, n_neighbors_hint)
    }
}
