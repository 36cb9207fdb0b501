//! The k-NN classifier, which predicts by a vote among the nearest stored rows.

use bytemuck::Pod;
use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::memory::{self, Array};
use ppcrs_core::{Error, Job, MAX_CLASSES, Result, Table, VoteCounter};
use ppcrs_search::{Request, find_centroid_neighbors};

use super::{Distance, NeighborSearch, Vote};

/// A neighbor search with the class of each stored row, and a voting rule.
#[derive(Clone, Debug)]
pub struct KnnPredictor {
    search: NeighborSearch,
    n_neighbors: usize,
    vote: Vote,
    n_classes: usize,
    /// The class id of each row, as a little-endian integer of [`count_class_id_bytes`] bytes.
    packed_class_ids: Array<u8>,
}

/// Returns the smallest number of bytes, at least 1, that holds every class id below `n_classes`.
fn count_class_id_bytes(n_classes: usize) -> usize {
    (n_classes - 1).max(1).ilog2() as usize / 8 + 1
}

impl KnnPredictor {
    /// Creates a classifier on the rows of `search`. `class_ids` has one element for each row.
    pub fn new(
        search: NeighborSearch,
        class_ids: &[u32],
        n_classes: usize,
        n_neighbors: usize,
        vote: Vote,
        job: &Job,
    ) -> Result<Self> {
        Error::check_limit("classes", n_classes, MAX_CLASSES)?;
        if class_ids.len() != search.n_rows() {
            return Err(Error::Invalid(format!(
                "class_ids has {} elements, but the search has {} rows",
                class_ids.len(),
                search.n_rows()
            )));
        }
        if let Some(row) = class_ids.iter().position(|&class_id| class_id as usize >= n_classes) {
            return Err(Error::Invalid(format!(
                "row {row} has class id {}, but n_classes is {n_classes}",
                class_ids[row]
            )));
        }
        if search.distance() == Distance::Euclidean {
            search.get_index(job)?.rows().check_scale(job)?;
        }
        let n_bytes = count_class_id_bytes(n_classes);
        let packed_class_ids: Vec<_> = class_ids
            .iter()
            .flat_map(|class_id| class_id.to_le_bytes().into_iter().take(n_bytes))
            .collect();
        Self { search, n_neighbors, vote, n_classes, packed_class_ids: packed_class_ids.into() }
            .with_vote(n_neighbors, vote)
    }

    /// Returns a classifier on the same rows and index, with a new `n_neighbors` and `vote`.
    pub fn with_vote(self, n_neighbors: usize, vote: Vote) -> Result<Self> {
        self.search.check_n_neighbors(n_neighbors, false)?;
        Ok(Self { n_neighbors, vote, ..self })
    }

    pub fn search(&self) -> &NeighborSearch {
        &self.search
    }

    pub fn n_neighbors(&self) -> usize {
        self.n_neighbors
    }

    pub fn vote(&self) -> Vote {
        self.vote
    }

    pub fn n_classes(&self) -> usize {
        self.n_classes
    }

    #[inline]
    fn get_class_id(&self, row: u32) -> u32 {
        let n_bytes = count_class_id_bytes(self.n_classes);
        self.packed_class_ids[row as usize * n_bytes..][..n_bytes]
            .iter()
            .rfold(0, |class_id, &byte| class_id << 8 | u32::from(byte))
    }

    /// Returns the class id of each of `queries`. If `queries` is `None`, returns the leave-one-out
    /// prediction for each stored row.
    pub fn predict(&self, queries: Option<&dyn Table>, job: &Job) -> Result<Vec<u32>> {
        self.map_votes(queries, 1, job, |votes, out| out[0] = votes.find_winner(self.n_classes))
    }

    /// Returns the probability of each class for each query, in row-major order. `queries` is as in
    /// [`Self::predict`].
    pub fn predict_proba(&self, queries: Option<&dyn Table>, job: &Job) -> Result<Vec<f64>> {
        self.map_votes(queries, self.n_classes, job, VoteCounter::write_probabilities)
    }

    /// Collects the votes for each query, and returns the `outputs_per_query` values that
    /// `write_outputs(votes, out)` writes for it. `out` is initially zero.
    fn map_votes<T: Pod + Send>(
        &self,
        queries: Option<&dyn Table>,
        outputs_per_query: usize,
        job: &Job,
        write_outputs: impl Fn(&mut VoteCounter, &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        self.search.check_n_neighbors(self.n_neighbors, queries.is_none())?;
        let n_queries = queries.map_or(self.search.n_rows(), Table::n_rows);
        let mut outputs = memory::try_zeroed_vec(n_queries.saturating_mul(outputs_per_query))?;
        let request = Request::nearest(self.n_neighbors);
        self.search.with_query_batches(queries, request, job, |batches, request| {
            let batch_outputs = outputs.chunks_mut(batches.batch_size * outputs_per_query);
            if self.vote == Vote::Centroid {
                return batches.for_each(batch_outputs, |query_indices, query_values, _, out| {
                    let neighbor_rows = find_centroid_neighbors(
                        self.search.get_index(job)?,
                        query_values,
                        query_indices.start,
                        request,
                        job,
                    )?;
                    let mut votes = VoteCounter::default();
                    for (rows, out) in neighbor_rows
                        .chunks_exact(self.n_neighbors)
                        .zip(out.chunks_exact_mut(outputs_per_query))
                    {
                        votes.votes.clear();
                        votes.votes.extend(rows.iter().map(|&row| (self.get_class_id(row), 1.0)));
                        write_outputs(&mut votes, out);
                    }
                    Ok(())
                });
            }
            batches.search(request, batch_outputs, |collectors, out| {
                let (mut votes, is_weighted) =
                    (VoteCounter::default(), self.vote == Vote::Distance);
                for (collector, out) in
                    collectors.iter_mut().zip(out.chunks_exact_mut(outputs_per_query))
                {
                    votes.votes.clear();
                    votes.votes.extend(collector.finish().iter().map(|neighbor| {
                        let class_id = self.get_class_id(neighbor.row);
                        if is_weighted {
                            (class_id, self.search.reduced_to_distance(neighbor.distance))
                        } else {
                            (class_id, 1.0)
                        }
                    }));
                    if is_weighted {
                        votes.distances_to_weights();
                    }
                    write_outputs(&mut votes, out);
                }
            })
        })?;
        Ok(outputs)
    }
}

/// The `KNNC` section.
impl Codec for KnnPredictor {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_varint(self.n_neighbors);
        writer.write_varint(self.vote as usize);
        writer.write_varint(self.n_classes);
        writer.write_array(&self.packed_class_ids);
        self.search.encode(writer)?;
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let (n_neighbors, vote) =
            (reader.read_varint_in(1..)?, reader.read_enum("vote", &Vote::NAMED)?);
        let (n_classes, packed_class_ids) =
            (reader.read_varint_in(1..=MAX_CLASSES)?, reader.read_owned_array()?);
        let search = NeighborSearch::decode(reader)?;
        let n_rows = search.n_rows();
        ensure(n_neighbors <= n_rows, || {
            format!("n_neighbors is {n_neighbors}, but there are only {n_rows} stored rows")
        })?;
        let (n_bytes, expected_bytes) =
            (packed_class_ids.len(), n_rows * count_class_id_bytes(n_classes));
        ensure(n_bytes == expected_bytes, || {
            format!(
                "the class ids of {n_rows} rows have {n_bytes} bytes, expected {expected_bytes}"
            )
        })?;
        let predictor = Self { search, n_neighbors, vote, n_classes, packed_class_ids };
        for row in 0..n_rows as u32 {
            let class_id = predictor.get_class_id(row);
            ensure((class_id as usize) < n_classes, || {
                format!("row {row} has class id {class_id}, but n_classes is {n_classes}")
            })?;
        }
        Ok(predictor)
    }
}
