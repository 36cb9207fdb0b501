//! Classifiers in dissimilarity space (Pękalska and Duin, 2005), where the features of a row are
//! its distances to a set of prototypes.

mod discriminant;
mod landmarks;

pub use discriminant::{Discriminant, DissimilarityPredictor};
pub use landmarks::Landmarks;
