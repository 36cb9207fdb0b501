//! Editing methods, which remove or relabel mislabeled rows.
//!
//! Within one pass, every decision is made on the rows and classes as they were when the pass
//! began. A row is never its own neighbor, although a duplicate of it is.

mod acc;
mod all_knn;
mod generalized;
mod genetic;
mod graph;
mod hamamoto;
mod hattori_takahashi;
mod holdout;
mod tomek;
mod wilson;

pub use acc::acc;
pub use all_knn::all_knn;
pub use generalized::{depuration, generalized_editing};
pub use genetic::{Fitness, GeneticEditing};
pub use graph::{GraphEditing, Proximity};
pub use hamamoto::hamamoto_bootstrap;
pub use hattori_takahashi::hattori_takahashi;
pub use holdout::{holdout, multiedit};
pub use tomek::{LinkRemoval, tomek_links};
pub use wilson::{repeated_wilson, wilson};
