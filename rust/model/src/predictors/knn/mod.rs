//! Exact nearest-neighbor search under the public metrics, and the k-NN classifier that uses it.

mod classifier;
mod distance;
mod search;
mod vote;

pub use classifier::KnnPredictor;
pub use distance::Distance;
pub use search::{NeighborLists, NeighborSearch, RadiusNeighbors};
pub use vote::Vote;
