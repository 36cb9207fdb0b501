//! A trained, immutable classifier and its file format. This crate is all that a Rust service needs
//! to load a model and predict with it.
//!
//! In this crate a *class id* is an index into [`Labels::names`], which are the sorted labels.
//!
//! ```no_run
//! use ppcrs_model::{Job, Model, ndarray::array};
//!
//! let job = Job::default();
//! let model = Model::load("iris.ppcrs", &job)?;
//! let rows = array![[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]];
//! for class_id in model.predict(&rows.view(), &job)? {
//!     println!("{}", model.labels().names[class_id as usize]);
//! }
//! # Ok::<(), ppcrs_model::Error>(())
//! ```

#![deny(unsafe_code)]

mod columns;
mod describe;
mod file;
mod labels;
mod model;
mod predictors;

pub use columns::{
    Calendar, CategoricalEncoding, ColumnSelection, Columns, Encoding, FileLayout, MAX_LEVEL,
    NumericEncoding,
};
pub use describe::PropertyValue;
pub use file::write_atomically;
pub use labels::Labels;
pub use model::Model;
pub use ppcrs_core::{Error, Job, Observer, Progress, Result, Table, ndarray};
pub use predictors::*;
