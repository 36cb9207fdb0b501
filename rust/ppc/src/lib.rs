//! Partitioned pattern-count (PPC) trees and their ensembles (Viswanath, Murty and Bhatnagar,
//! Information Fusion 5, 2004). Section and algorithm numbers in this crate refer to that paper.
//!
//! A *pattern* is a row of quantized features. A [`Partition`] splits the features into *blocks*,
//! and the part of a pattern in one block is a *sub-pattern*. A *synthetic pattern* of a class
//! combines one sub-pattern from each block, possibly from different rows of that class.
//!
//! - [`quantizer`] converts real values to levels.
//! - [`PcTree`] and [`PpcTree`] are the paper's tries, in a form that can be extended and inspected.
//! - [`Ensemble`] stores such tries in a compact, read-only form for approximate search.
//! - [`SyntheticClassifier`] searches the synthetic patterns exactly.

#![forbid(unsafe_code)]

mod ensemble;
mod partition;
pub mod quantizer;
mod synthetic;
mod trees;

pub use ensemble::{
    Ensemble, EnsembleSearch, EnsembleSpec, Fusion, MAX_COMPONENTS, NearestPattern, PatternCounts,
};
pub use partition::Partition;
pub use synthetic::SyntheticClassifier;
pub use trees::{Node, PcTree, PpcTree};
