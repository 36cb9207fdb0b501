//! Search for the *nearest enemy* of a row, which is its nearest neighbor in a different class.

use ppcrs_core::{Job, Result};
use ppcrs_search::Neighbor;

use crate::Dataset;
use crate::neighbor_index::NeighborIndex;

/// Candidates and queries whose appearance ids all agree in the bits below `bit`.
struct Subproblem {
    bit: u32,
    candidate_rows: Vec<u32>,
    query_rows: Vec<u32>,
}

/// Finds, for each of `query_rows`, the nearest of `candidate_rows` that has a different class.
///
/// The result is indexed by row. It is [`Neighbor::NONE`] for a row that is not a query, or that
/// has no enemy among the candidates.
///
/// The ids of two classes differ in at least one bit. The rows are therefore split recursively on
/// each bit, and the queries of each half search the candidates of the opposite half. A query thus
/// takes one search for each bit, instead of one for each class.
pub fn find_nearest_enemies(
    dataset: &Dataset,
    candidate_rows: &[u32],
    query_rows: &[u32],
    job: &Job,
) -> Result<Vec<Neighbor>> {
    let mut nearest_enemies = vec![Neighbor::NONE; dataset.n_rows()];
    let mut index = NeighborIndex::new(dataset, &[], 1, job)?;
    let mut stack = vec![Subproblem {
        bit: 0,
        candidate_rows: candidate_rows.to_vec(),
        query_rows: query_rows.to_vec(),
    }];
    while let Some(Subproblem { bit, candidate_rows, query_rows }) = stack.pop() {
        if query_rows.is_empty() || dataset.n_classes() <= 1 << bit {
            continue;
        }
        let split_on_bit = |rows: Vec<u32>| -> (Vec<_>, Vec<_>) {
            rows.into_iter().partition(|&row| dataset.get_class(row).0 >> bit & 1 == 0)
        };
        let (clear_candidates, set_candidates) = split_on_bit(candidate_rows);
        let (clear_queries, set_queries) = split_on_bit(query_rows);
        for (candidates, queries) in
            [(&clear_candidates, &set_queries), (&set_candidates, &clear_queries)]
        {
            if !queries.is_empty() {
                index.replace_rows(candidates)?;
                index.update_nearest(queries, &mut nearest_enemies)?;
            }
        }
        let bit = bit + 1;
        stack.extend([
            Subproblem { bit, candidate_rows: clear_candidates, query_rows: clear_queries },
            Subproblem { bit, candidate_rows: set_candidates, query_rows: set_queries },
        ]);
    }
    Ok(nearest_enemies)
}
