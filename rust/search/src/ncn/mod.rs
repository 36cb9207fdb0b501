//! Nearest centroid neighbors, or NCN (Chaudhuri, 1996).
//!
//! Each next neighbor is the unused row that brings the centroid of the neighbors nearest to the
//! query. Equivalently, it is the unused row that is nearest to a *target*, which starts at the
//! query and moves by `query - row` for each selected row. The two formulations round differently,
//! and the one with the target defines the result.

mod byte_scores;
mod points;
mod sequences;

use ppcrs_core::{Error, Job, Result};
pub use sequences::CentroidRuns;

use crate::{Collector, Index, Request};

/// Returns the first `request.k` centroid neighbors of each row of `queries`, as a row-major matrix
/// in order of selection.
///
/// The filter of `request` receives query indices that start at `first_query_index`, and must
/// accept at least `request.k` rows for each query. The radius of `request` is ignored.
pub fn find_centroid_neighbors(
    index: &dyn Index,
    queries: &[f64],
    first_query_index: usize,
    request: &Request,
    job: &Job,
) -> Result<Vec<u32>> {
    let Request { k, filter, n_filtered_hint, .. } = *request;
    let n_features = index.rows().n_columns();
    let n_queries = queries.len() / n_features;
    let (mut targets, mut neighbors, mut row_values) =
        (queries.to_vec(), vec![0; n_queries * k], vec![0.0; n_features]);
    for n_selected in 0..k {
        if !targets.iter().all(|value| value.is_finite()) {
            return Err(Error::Invalid(format!(
                "X is too large in magnitude for centroid neighbors: the search target overflows \
                 float64 after {n_selected} of n_neighbors={k}"
            )));
        }
        let is_eligible = |query: usize, row: u32| {
            !neighbors[query * k..][..n_selected].contains(&row)
                && filter.is_none_or(|accepts| accepts(first_query_index + query, row))
        };
        let request = Request::nearest(1).with_filter(&is_eligible, n_filtered_hint + n_selected);
        let mut collectors: Vec<_> =
            (0..n_queries).map(|query| Collector::new(&request, query)).collect();
        index.search(&targets, &mut collectors, job)?;
        let nearest_rows: Vec<_> =
            collectors.iter_mut().map(|collector| collector.finish()[0].row).collect();
        for (query, (target, row)) in
            targets.chunks_exact_mut(n_features).zip(nearest_rows).enumerate()
        {
            neighbors[query * k + n_selected] = row;
            index.rows().read_rows(row as usize, &mut row_values);
            update_target(target, &queries[query * n_features..], &row_values);
        }
        job.checkpoint()?;
    }
    Ok(neighbors)
}

/// Moves `target` after the selection of the row with the values `neighbor`.
#[inline]
fn update_target(target: &mut [f64], query: &[f64], neighbor: &[f64]) {
    for ((target, query), neighbor) in target.iter_mut().zip(query).zip(neighbor) {
        *target += query - neighbor;
    }
}
