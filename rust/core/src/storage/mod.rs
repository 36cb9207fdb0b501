//! Memory layouts for rows, each with the distance kernel that reads it.
//!
//! A *tile* is [`TILE_ROWS`] rows that are interleaved so that each occupies one SIMD lane. A
//! *group* is four tiles, or [`GROUP_ROWS`] rows, so a `u64` can hold one bit per row of a group.

mod bounding_boxes;
mod codebook;
mod f32_tiles;
mod int8_matrix;
mod int8_queries;
mod int8_scores;
mod int8_tiles;
mod packed;
mod rows;
mod tiles;
mod values;
mod weighted_sums;

pub use bounding_boxes::{BoundingBoxes, BoxScaler};
pub use codebook::Codebook;
pub use f32_tiles::{F32Query, F32Tiles};
pub use int8_matrix::{Int8Matrix, PrototypeScorer};
pub use int8_queries::PackedQueries;
pub use int8_scores::{CandidateGroups, QUERY_BLOCK_SIZE};
pub use int8_tiles::{GROUP_ROWS, GroupLanes, I32Lanes, Int8Tiles};
pub use packed::{OVERREAD_BYTES, PackedRows, Packing};
pub use rows::RowStore;
pub use tiles::{TILE_ROWS, TileLanes, TiledRows, compute_tile_distances, store_lanes};
pub use values::StorageType;
pub use weighted_sums::compute_weighted_sums;
