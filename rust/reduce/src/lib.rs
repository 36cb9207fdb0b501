//! Editing and condensing of training sets.
//!
//! Each method is a function from a [`Dataset`] to a [`Reduction`], and takes the parameters of its
//! Python class under the same names. Distance is Euclidean. Of rows at equal distances, the one
//! with the lowest index comes first. A tied vote goes to the tied class with the nearest voter.
//!
//! Throughout the crate, a `row: u32` is a row index, a `class` is an
//! [`AppearanceId`](ppcrs_core::AppearanceId), and the `distance` of a
//! [`Neighbor`](ppcrs_search::Neighbor) is squared.
//!
//! ```
//! use ppcrs_core::{Job, ndarray::array};
//! use ppcrs_reduce::Dataset;
//! use ppcrs_reduce::condensing::{GroupSizeLimit, max_ncn};
//!
//! let (job, table) = (Job::default(), array![[0.], [1.], [3.], [7.], [12.], [14.], [19.]]);
//! let dataset = Dataset::new(&table.view(), &[0, 0, 0, 0, 1, 1, 1], &job)?;
//! let reduction = max_ncn(&dataset, GroupSizeLimit::IncludingDuplicates(6), &job)?;
//! assert_eq!(reduction.sample_indices, [0, 5]);
//! # Ok::<(), ppcrs_core::Error>(())
//! ```

#![forbid(unsafe_code)]

pub mod condensing;
mod dataset;
pub mod editing;
mod limits;
mod min_per_class;
mod nearest_enemy;
mod neighbor_index;
mod progress;
mod reduction;

pub use dataset::Dataset;
pub use reduction::Reduction;
