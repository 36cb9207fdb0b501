//! Exact nearest-neighbor search.
//!
//! Every [`Index`] returns the same neighbors in the same order: by canonical distance
//! ([`Metric`]), then by row index. Indexes differ only in which rows they prune without computing
//! that distance. Each pruning bound includes a margin for its own rounding, so it never changes a
//! result.
//!
//! A [`Request`] describes the neighbors to find, a [`Collector`] accumulates them for one query,
//! and [`QueryBatches`] searches a table of queries in parallel.
//!
//! These terms are used throughout the crate:
//!
//! - A *reduced* distance is one before the root is taken: the squared distance for the Euclidean
//!   metric, and the distance itself for the others. Requests and results hold reduced distances.
//! - A *true* distance has the root applied, so it satisfies the triangle inequality.
//! - A *tile* is 16 rows that are stored feature by feature, with one row in each SIMD lane.
//! - Costs are in estimated processor *cycles*. They are counted and never timed, so every decision
//!   that depends on them is reproducible.

#![forbid(unsafe_code)]

mod adaptive;
mod aesa;
mod aesa_common;
mod auto;
mod batch;
mod brute;
mod cells;
mod collector;
mod index;
mod kd_tree;
mod laesa;
mod lazy;
mod live_set;
mod ncn;
mod permuted_rows;
mod pivot_tree;
mod sorted_1d;
mod subset;
mod triangle_bounds;

pub use batch::{QueryBatches, Request};
pub use collector::{Collector, Filter, Neighbor};
pub use index::{Algorithm, Index};
pub use lazy::FallibleOnce;
pub use live_set::LiveSet;
pub use ncn::{CentroidRuns, find_centroid_neighbors};
pub use ppcrs_core::Metric;
pub use sorted_1d::{SortedColumns, find_adjacent_indices};
