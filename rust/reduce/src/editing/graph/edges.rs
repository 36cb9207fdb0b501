//! Construction of the Gabriel graph and the relative neighborhood graph. In both, two points are
//! joined by an edge unless a third point *blocks* it.
//!
//! Nearly every pair is blocked by a *witness*, which is one of the nearest neighbors of an
//! endpoint. The witnesses of a point are tested against a tile of opposite endpoints at once. Each
//! remaining pair becomes a search for a blocking point around its midpoint.
//!
//! All distances in this module are squared.

use ppcrs_core::simd::{self, f64x8, prelude::*};
use ppcrs_core::{Error, Job, Metric, Result, RowStore, TILE_ROWS, Table, compute_tile_distances};
use ppcrs_search::{Algorithm, Collector, Index, Neighbor, QueryBatches, Request};

/// The number of witnesses of each point.
const N_WITNESSES: usize = 64;
const MAX_EDGES: usize = 100_000_000;
/// The limit on edges × points × features.
const MAX_COST: usize = 10_usize.pow(14);
/// The number of points from whose degrees the number of edges is estimated.
const N_SAMPLED_POINTS: usize = 8;
/// The maximum number of midpoint queries in one search.
const QUERY_BATCH_SIZE: usize = 192;

/// The kind of proximity graph, which defines when a third point blocks an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proximity {
    /// A point blocks an edge if it lies inside the sphere that has the edge as its diameter.
    Gabriel,
    /// A point blocks an edge if it is nearer to both endpoints than they are to each other.
    Relative,
}

impl Proximity {
    /// Each variant with its value of the `proximity` parameter.
    pub const NAMED: [(Self, &str); 2] = [(Self::Gabriel, "gabriel"), (Self::Relative, "relative")];

    /// Returns whether a third point, at `source_distance` and `target_distance` from the two
    /// endpoints, blocks an edge of `edge_length`.
    fn is_blocked(self, source_distance: f64, target_distance: f64, edge_length: f64) -> bool {
        match self {
            Self::Gabriel => source_distance + target_distance < edge_length,
            Self::Relative => source_distance.max(target_distance) < edge_length,
        }
    }

    /// Evaluates [`Self::is_blocked`] for eight sources, and returns one bit for each.
    #[inline(always)]
    fn compute_blocked_mask<S: Simd>(
        self,
        simd: S,
        source_distances: &[f64],
        target_distance: f64,
        edge_lengths: &[f64],
    ) -> u64 {
        let source_distances = f64x8::from_slice(simd, source_distances);
        let target_distance = f64x8::splat(simd, target_distance);
        let combined_distances = if self == Self::Gabriel {
            source_distances + target_distance
        } else {
            source_distances.max(target_distance)
        };
        combined_distances.simd_lt(f64x8::from_slice(simd, edge_lengths)).to_bitmask()
    }

    /// Returns the squared radius of a ball around `midpoint` that contains every point that can
    /// block an edge of `edge_length`. The radius includes a margin for rounding errors.
    fn compute_search_radius(self, edge_length: f64, midpoint: &[f64]) -> f64 {
        let radius_factor = if self == Self::Gabriel { 0.25 } else { 0.75 };
        let l1_norm: f64 = midpoint.iter().map(|value| value.abs()).sum();
        ((radius_factor * edge_length).sqrt() * (1.0 + 1e-9) + l1_norm * f64::EPSILON + 1e-150)
            .powi(2)
    }

    /// Builds the graph of `points`, and returns the neighbors of each point in unspecified order.
    /// Fails if the estimated number of edges is too large.
    pub fn build_adjacency_lists(self, points: &RowStore, job: &Job) -> Result<Vec<Vec<u32>>> {
        let index = Algorithm::Auto.build(points, Metric::Euclidean, 1, job)?;
        let witnesses = QueryBatches::new(&*index, points, N_WITNESSES, job)?
            .collect_neighbors(&Request::nearest(N_WITNESSES).with_self_excluded())?;
        let finder = EdgeFinder { proximity: self, points, index: &*index, witnesses, job };
        let n_points = points.n_rows();
        finder.check_edge_count()?;

        let all_points: Vec<_> = (0..n_points as u32).collect();
        let mut adjacency_lists = vec![Vec::new(); n_points];
        job.for_each_in_order(
            "building the proximity graph",
            all_points.chunks(TILE_ROWS),
            |distances, sources| finder.find_edges(sources, sources[0] + 1, distances),
            |edges| {
                for Edge { source, target } in
                    edges.into_iter().filter(|edge| edge.source < edge.target)
                {
                    adjacency_lists[source as usize].push(target);
                    adjacency_lists[target as usize].push(source);
                }
            },
        )?;
        Ok(adjacency_lists)
    }
}

/// A pair of point indices.
struct Edge {
    source: u32,
    target: u32,
}

/// A pair of points that no witness of `target` blocks.
#[derive(Clone, Copy)]
struct CandidateEdge {
    /// The index of the source in the current tile of sources.
    lane: usize,
    target: u32,
}

/// The read-only state that all threads share while they find edges.
struct EdgeFinder<'a> {
    proximity: Proximity,
    points: &'a RowStore,
    index: &'a dyn Index,
    /// The nearest neighbors of each point, excluding itself.
    witnesses: Vec<Vec<Neighbor>>,
    job: &'a Job<'a>,
}

impl EdgeFinder<'_> {
    /// Fails if the number of edges, estimated from a sample of points, exceeds the limits. With
    /// many features nearly all pairs are edges, and each edge costs a search.
    fn check_edge_count(&self) -> Result<()> {
        let (n_points, n_features) = (self.points.n_rows(), self.points.n_columns());
        let max_edges = MAX_EDGES.min(MAX_COST / (n_points * n_features));
        if n_points * n_points / 2 <= max_edges {
            return Ok(());
        }
        let sample: Vec<_> = (0..N_SAMPLED_POINTS)
            .map(|index| (index * n_points / N_SAMPLED_POINTS) as u32)
            .collect();
        let n_sample_edges = self.find_edges(&sample, 0, &mut Vec::new())?.len();
        match n_sample_edges * n_points / (2 * N_SAMPLED_POINTS) {
            n_edges if n_edges > max_edges => Err(Error::Invalid(format!(
                "the graph would have about {n_edges} edges, which is over the limit of \
                 {max_edges} for {n_points} distinct rows of {n_features} features. Take a sample, \
                 or use RNGEditing or Wilson"
            ))),
            _ => Ok(()),
        }
    }

    /// Returns the edges from `sources`, which are at most `TILE_ROWS` points, to the points whose
    /// index is at least `first_target`. `distances` is a scratch buffer.
    fn find_edges(
        &self,
        sources: &[u32],
        first_target: u32,
        distances: &mut Vec<[f64; TILE_ROWS]>,
    ) -> Result<Vec<Edge>> {
        let (table, n_features): (&dyn Table, _) = (self.points, self.points.n_columns());
        let tile: Vec<_> = sources.iter().flat_map(|&source| table.copy_row(source)).collect();
        distances.resize(table.n_rows(), [0.0; TILE_ROWS]);
        table.scan_blocks(0..table.n_rows(), self.job, |first_row, block| {
            compute_tile_distances(&tile, block, n_features, &mut distances[first_row..]);
            Ok(())
        })?;
        let candidates = simd::dispatch!(simd::get_level(), simd => {
            self.find_candidates(simd, sources.len(), first_target, distances)
        });
        let mut edges = Vec::new();
        for batch in candidates.chunks(QUERY_BATCH_SIZE) {
            self.verify_candidates(batch, sources, distances, &mut edges)?;
        }
        Ok(edges)
    }

    /// Returns the pairs of one of `n_sources` sources and a target, from `first_target` on, that
    /// no witness of the target blocks. `distances[point][lane]` is the distance from `point` to
    /// source `lane`.
    #[inline(always)]
    fn find_candidates<S: Simd>(
        &self,
        simd: S,
        n_sources: usize,
        first_target: u32,
        distances: &[[f64; TILE_ROWS]],
    ) -> Vec<CandidateEdge> {
        let mut candidates = Vec::new();
        for target in first_target..distances.len() as u32 {
            let edge_lengths = &distances[target as usize];
            let mut unblocked_mask = (1u64 << n_sources) - 1;
            for witness_chunk in self.witnesses[target as usize].chunks(8) {
                for witness in witness_chunk {
                    let source_distances = &distances[witness.row as usize];
                    let low_mask = self.proximity.compute_blocked_mask(
                        simd,
                        &source_distances[..8],
                        witness.distance,
                        &edge_lengths[..8],
                    );
                    let high_mask = self.proximity.compute_blocked_mask(
                        simd,
                        &source_distances[8..],
                        witness.distance,
                        &edge_lengths[8..],
                    );
                    unblocked_mask &= !(low_mask | high_mask << 8);
                }
                if unblocked_mask == 0 {
                    break;
                }
            }
            let lanes = simd::iter_set_bits(unblocked_mask);
            candidates.extend(lanes.map(|lane| CandidateEdge { lane, target }));
        }
        candidates
    }

    /// Appends to `edges` each of `candidates` that no point blocks. A candidate is first tested
    /// against the witnesses of its source, and then by a search around its midpoint.
    fn verify_candidates(
        &self,
        candidates: &[CandidateEdge],
        sources: &[u32],
        distances: &[[f64; TILE_ROWS]],
        edges: &mut Vec<Edge>,
    ) -> Result<()> {
        let table: &dyn Table = self.points;
        let target_values: Vec<_> =
            candidates.iter().map(|candidate| table.copy_row(candidate.target)).collect();
        let is_blocked_by = |candidate_index: usize, point: u32| {
            let CandidateEdge { lane, target } = candidates[candidate_index];
            let (source_distance, edge_length) =
                (distances[point as usize][lane], distances[target as usize][lane]);
            let compute_target_distance = || {
                let values = &target_values[candidate_index];
                self.points.compute_distance(Metric::Euclidean, point as usize, values)
            };
            source_distance < edge_length
                && self.proximity.is_blocked(
                    source_distance,
                    compute_target_distance(),
                    edge_length,
                )
        };
        // Testing more witnesses than this would not pay for the search that it might avoid.
        let max_witnesses = self.index.estimate_query_cycles() / (8 * table.n_columns());
        let (mut queried_edges, mut midpoints, mut collectors) =
            (Vec::new(), Vec::new(), Vec::new());
        for (candidate_index, &CandidateEdge { lane, target }) in candidates.iter().enumerate() {
            let (source, edge_length) = (sources[lane], distances[target as usize][lane]);
            if !self.witnesses[source as usize]
                .iter()
                .take(max_witnesses)
                .any(|witness| is_blocked_by(candidate_index, witness.row))
            {
                let midpoint: Vec<_> = table
                    .copy_row(source)
                    .iter()
                    .zip(&target_values[candidate_index])
                    .map(|(a, b)| (a + b) / 2.0)
                    .collect();
                let radius = self.proximity.compute_search_radius(edge_length, &midpoint);
                collectors.push(Collector::new(
                    &Request { radius, ..Request::nearest(1) }.with_filter(&is_blocked_by, 2),
                    candidate_index,
                ));
                midpoints.extend(midpoint);
                queried_edges.push(Edge { source, target });
            }
        }
        self.index.search(&midpoints, &mut collectors, self.job)?;
        let results = queried_edges.into_iter().zip(&mut collectors);
        edges.extend(
            results.filter_map(|(edge, blockers)| blockers.finish().is_empty().then_some(edge)),
        );
        self.job.checkpoint()
    }
}
