//! The deduplicated rows that [`super::CentroidRuns`] searches, and the state of one NCN sequence.

use ppcrs_core::{
    F32Query, F32Tiles, GROUP_ROWS, Job, Metric, Result, RowStore, Table, find_first_duplicates,
    simd,
};

use super::byte_scores::{ByteScorer, RunningScores};
use super::update_target;
use crate::Neighbor;
use crate::kd_tree::KdSplitter;
use crate::permuted_rows::NO_ROW;

/// The distinct rows of a table, called *points*, in spatially compact groups of [`GROUP_ROWS`].
/// Duplicate rows share a point, and a sequence selects them in ascending order.
pub struct UniquePoints {
    /// The exact values of each point.
    values: RowStore,
    /// The points in f32, for approximate scores.
    pub tiles: F32Tiles,
    /// The points in bytes, if that suits them.
    pub byte_scorer: Option<ByteScorer>,
    /// The lowest row at each point.
    first_rows: Vec<u32>,
    /// One link for each row.
    links: Vec<RowLink>,
}

/// A node in the ascending linked list of the rows at one point.
#[derive(Clone, Copy)]
struct RowLink {
    point: u32,
    /// [`NO_ROW`] ends the list.
    next_row: u32,
}

/// The centroid neighbors of one row, with the state for finding the next. The buffers are reused
/// for successive origins.
#[derive(Default)]
pub struct NcnSequence {
    /// The row whose centroid neighbors are searched. It is never selected itself.
    pub origin: u32,
    /// The rows selected so far, in order.
    pub neighbors: Vec<u32>,
    /// The target in f32, with its score bounds. A point is eligible while it has an unused row.
    pub query: F32Query,
    running_scores: RunningScores,
    /// The lowest unused row at each eligible point.
    unused_rows: Vec<u32>,
    /// The points at which a row was used, which must be restored for the next origin.
    modified_points: Vec<usize>,
    origin_values: Vec<f64>,
    target: Vec<f64>,
    /// Scratch space for the values of the selected row.
    neighbor_values: Vec<f64>,
    /// The points that the scores did not prune in the last search.
    pub candidates: Vec<usize>,
}

impl NcnSequence {
    /// Returns the arguments of [`ByteScorer::move_targets`] for this sequence.
    pub fn prepare_move(&mut self, scorer: &ByteScorer) -> (&mut RunningScores, &[f64]) {
        scorer.activate(&mut self.running_scores, &self.query.eligible_masks);
        (&mut self.running_scores, &self.target)
    }
}

impl UniquePoints {
    pub fn new(rows: &RowStore, job: &Job) -> Result<Self> {
        let first_duplicates = find_first_duplicates(rows, job)?;
        let mut first_rows: Vec<_> = (0..rows.n_rows() as u32)
            .filter(|&row| first_duplicates[row as usize] == row)
            .collect();
        KdSplitter::default().sort_into_groups(rows, &mut first_rows, GROUP_ROWS, job)?;
        let mut links = vec![RowLink { point: 0, next_row: NO_ROW }; rows.n_rows()];
        (0..).zip(&first_rows).for_each(|(point, &row)| links[row as usize].point = point);
        // Each duplicate is inserted directly after the head, so the reverse order sorts the lists.
        for (row, &first) in
            first_duplicates.iter().enumerate().rev().filter(|&(row, &first)| row != first as usize)
        {
            links[row] = links[first as usize];
            links[first as usize].next_row = row as u32;
        }
        let values = rows.select_rows(&first_rows, job)?;
        let byte_scorer = ByteScorer::new(&values, job)?;
        Ok(Self { tiles: F32Tiles::new(&values, job)?, byte_scorer, values, first_rows, links })
    }

    /// Iterates in ascending order over the rows that equal `row`, including itself.
    pub fn iter_duplicates(&self, row: u32) -> impl Iterator<Item = u32> {
        let first = self.first_rows[self.links[row as usize].point as usize];
        std::iter::successors(Some(first), |&row| {
            Some(self.links[row as usize].next_row).filter(|&next| next != NO_ROW)
        })
    }

    /// Resets `sequence`, whose `neighbors` must be empty, to search from the row `origin`.
    pub fn start_sequence(&self, sequence: &mut NcnSequence, origin: u32) {
        if sequence.unused_rows.is_empty() {
            sequence.unused_rows.clone_from(&self.first_rows);
            sequence.query.eligible_masks = self
                .first_rows
                .chunks(GROUP_ROWS)
                .map(|group| u64::MAX >> (GROUP_ROWS - group.len()))
                .collect();
        }
        sequence.running_scores.deactivate();
        for point in sequence.modified_points.drain(..) {
            sequence.unused_rows[point] = self.first_rows[point];
            sequence.query.eligible_masks[point / GROUP_ROWS] |= 1 << (point % GROUP_ROWS);
        }
        let point = self.links[origin as usize].point;
        (sequence.origin, sequence.origin_values) =
            (origin, <dyn Table>::copy_row(&self.values, point));
        sequence.target.clone_from(&sequence.origin_values);
        sequence.neighbor_values.clone_from(&sequence.origin_values);
        // If the origin is later in its list, `consume_row` skips it when it becomes the next row.
        if self.first_rows[point as usize] == origin {
            self.consume_row(sequence, origin);
        }
        self.tiles.reset_bounds(&mut sequence.query);
        self.tiles.set_query_values(&mut sequence.query, &sequence.target);
    }

    /// Returns the unused row that is nearest to the target, which must exist. Since the target
    /// last moved, `sequence` must have been scored: by `byte_scorer` if that is given, and
    /// otherwise by `tiles`.
    ///
    /// The exact distance to the point with the best score is an upper bound. The scorer lists
    /// every point within that bound, with margins for its errors, and exact distances decide among
    /// them.
    pub fn find_nearest(
        &self,
        sequence: &mut NcnSequence,
        byte_scorer: Option<&ByteScorer>,
    ) -> u32 {
        let NcnSequence { query, running_scores, candidates, target, unused_rows, .. } = sequence;
        let best_scoring = match byte_scorer {
            Some(_) => running_scores.find_best_point(),
            None => self.tiles.find_best_scoring_row(query),
        };
        let distance = self.values.compute_distance(Metric::Euclidean, best_scoring, target);
        match byte_scorer {
            Some(scorer) => scorer.find_candidates_within(running_scores, distance, candidates),
            None => self.tiles.find_candidates_within(query, distance, candidates),
        }
        let mut nearest = Neighbor { distance, row: unused_rows[best_scoring] };
        candidates.retain(|&point| point != best_scoring);
        candidates.iter().for_each(|&point| self.values.prefetch(point));
        for points in candidates.chunks(4) {
            let distances = simd::dispatch!(simd::get_level(), simd => {
                self.values.compute_four_distances(simd, Metric::Euclidean, points, |point| point, target)
            });
            for (&point, distance) in points.iter().zip(distances) {
                nearest = nearest.min(Neighbor { distance, row: unused_rows[point] });
            }
        }
        nearest.row
    }

    /// Appends `row`, the result of [`Self::find_nearest`], to `sequence`, and moves its target.
    pub fn append_neighbor(&self, sequence: &mut NcnSequence, row: u32) {
        sequence.neighbors.push(row);
        self.consume_row(sequence, row);
        self.values
            .read_rows(self.links[row as usize].point as usize, &mut sequence.neighbor_values);
        update_target(&mut sequence.target, &sequence.origin_values, &sequence.neighbor_values);
        self.tiles.set_query_values(&mut sequence.query, &sequence.target);
    }

    /// Advances the point of `row` to its next row other than the origin, and makes the point
    /// ineligible if there is none.
    fn consume_row(&self, sequence: &mut NcnSequence, row: u32) {
        let RowLink { point, next_row } = self.links[row as usize];
        let (point, next_row) = (
            point as usize,
            if next_row == sequence.origin {
                self.links[next_row as usize].next_row
            } else {
                next_row
            },
        );
        sequence.modified_points.push(point);
        sequence.unused_rows[point] = next_row;
        sequence.query.eligible_masks[point / GROUP_ROWS] &=
            !(u64::from(next_row == NO_ROW) << (point % GROUP_ROWS));
        if next_row == NO_ROW {
            sequence.running_scores.exclude_point(point);
        }
    }
}
