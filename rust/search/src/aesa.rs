//! AESA (Vidal, 1986), which stores all pairwise distances so that every row can act as a pivot.
//!
//! Each step computes the exact distance to the candidate with the smallest lower bound, raises the
//! bounds of all other candidates with [`TriangleBound::raise_lower_bound`], and prunes those whose
//! bound exceeds the search radius.

use ppcrs_core::simd::{self, prelude::*};
use ppcrs_core::{Error, Job, Metric, Result, RowStore, Table, memory};

use crate::aesa_common::{CandidateSet, DistanceComputer};
use crate::triangle_bounds::TriangleBound;
use crate::{Algorithm, Collector, Index};

/// The maximum number of rows whose distance matrix fits in 2 GiB.
const MAX_ROWS: usize = 23_170;
const DISTANCES_PER_CHECKPOINT: usize = 256;

#[derive(Debug)]
pub struct Aesa {
    rows: RowStore,
    triangle: TriangleBound,
    /// The row-major square matrix of the true distances between the rows.
    distance_matrix: Vec<f32>,
}

impl Aesa {
    pub fn new(rows: &RowStore, metric: Metric, job: &Job) -> Result<Self> {
        let n_rows = rows.n_rows();
        if n_rows > MAX_ROWS {
            let gigabytes = 4e-9 * (n_rows as f64).powi(2);
            return Err(Error::Invalid(format!(
                "aesa needs {gigabytes:.1} GB of memory for the distances among {n_rows} rows, and \
                 takes at most {MAX_ROWS} rows: use laesa"
            )));
        }
        let mut distance_matrix = memory::try_zeroed_vec(n_rows * n_rows)?;
        let computer = DistanceComputer::new(rows, metric, job)?;
        job.for_each(
            "computing pairwise distances",
            distance_matrix.chunks_mut(n_rows).enumerate(),
            |(), (row, out)| {
                computer.write_distances(row, 0, out);
                Ok(())
            },
        )?;
        Ok(Self {
            rows: rows.clone(),
            triangle: TriangleBound::new(metric, rows.n_columns()),
            distance_matrix,
        })
    }

    #[inline(always)]
    fn search_query<S: Simd>(
        &self,
        simd: S,
        query: &[f64],
        collector: &mut Collector,
        candidates: &mut CandidateSet,
        job: &Job,
    ) -> Result<()> {
        let (n_rows, metric) = (self.rows.n_rows(), self.triangle.metric);
        candidates.reset(n_rows);
        while let Some(row) = candidates.pop_min(simd) {
            let distance = self.rows.compute_distance(metric, row as usize, query);
            collector.offer(distance, row);
            collector.n_distances += 1;
            let to_rows = &self.distance_matrix[row as usize * n_rows..][..n_rows];
            candidates.raise_bounds(metric.reduced_to_distance(distance) as f32, to_rows);
            candidates.prune_beyond(simd, self.triangle.get_radius(collector));
            if collector.n_distances.is_multiple_of(DISTANCES_PER_CHECKPOINT) {
                job.checkpoint()?;
            }
        }
        job.checkpoint()
    }
}

impl Index for Aesa {
    fn algorithm(&self) -> Algorithm {
        Algorithm::Aesa
    }

    fn rows(&self) -> &dyn Table {
        &self.rows
    }

    fn to_rows(&self) -> Result<RowStore> {
        Ok(self.rows.clone())
    }

    fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()> {
        let mut candidates = CandidateSet::default();
        let mut pairs = queries.chunks_exact(self.rows.n_columns()).zip(collectors);
        pairs.try_for_each(|(query, collector)| {
            simd::dispatch!(simd::get_level(), simd => {
                self.search_query(simd, query, collector, &mut candidates, job)
            })
        })
    }

    fn estimate_query_cycles(&self) -> usize {
        4 * self.rows.n_rows()
    }
}
