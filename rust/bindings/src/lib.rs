//! `ppcrs._native`: conversions between Python and the other crates, and no logic of its own.
//!
//! `python/ppcrs/_native.pyi` declares this module, and `python/ppcrs/_native_types.py` defines the
//! records that it reads. Python has validated every public parameter before a call.

#![forbid(unsafe_code)]

mod arrays;
mod baselines;
mod classes;
mod columns;
mod csv;
mod dissimilarity;
mod errors;
mod fields;
mod knn;
mod learned;
mod model;
mod pickling;
mod ppc;
mod preprocessing;
mod quantizer;
mod reduce;
mod runtime;
mod search;
mod trees;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::baselines::{
        compute_tie_break_order, find_nearest_values, predict_from_votes, predict_proba_from_votes,
    };
    #[pymodule_export]
    use crate::columns::{Columns, FileLayout};
    #[pymodule_export]
    use crate::csv::{
        ParseError, ParsedBlock, Record, format_rows, parse_numbers, read_columns,
        read_first_records,
    };
    #[pymodule_export]
    use crate::dissimilarity::Landmarks;
    #[pymodule_export]
    use crate::errors::AllRowsRemovedError;
    #[pymodule_export]
    use crate::fields::{
        FieldFormatView, FieldParser, find_categories, get_units, normalize_categories,
    };
    #[pymodule_export]
    use crate::knn::{
        build_knn_model, count_distances, predict_leave_one_out, predict_proba_leave_one_out,
        replace_vote,
    };
    #[pymodule_export]
    use crate::learned::{
        FeaturePlan, TrainedPrototypes, TrainingData, build_learned_model, measure_learned_file,
        resume_prototypes, select_learned_inputs,
    };
    #[pymodule_export]
    use crate::model::{Model, write_atomically};
    #[pymodule_export]
    use crate::ppc::{
        NearestPatterns, PatternCounts, compute_class_distances, concatenate_ensembles,
        count_correct, draw_orderings, find_approximate_neighbors, fit_synthetic,
    };
    #[pymodule_export]
    use crate::preprocessing::{check_finite, compute_mean_and_std, find_first_duplicates};
    #[pymodule_export]
    use crate::quantizer::Quantizer;
    #[pymodule_export]
    use crate::reduce::{Reducer, Reduction};
    #[pymodule_export]
    use crate::runtime::{count_threads, get_simd_levels};
    #[pymodule_export]
    use crate::search::{NeighborSearch, RadiusNeighbors};
    #[pymodule_export]
    use crate::trees::PpcTree;

    #[pymodule_init]
    fn init_module(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // rust-numpy would import numpy at the first array, and panic if Ctrl-C interrupted that.
        numpy::get_array_module(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("MAX_ROWS", ppcrs_core::MAX_ROWS)?;
        module.add("MAX_FEATURES", ppcrs_core::MAX_FEATURES)?;
        module.add("MAX_CLASSES", ppcrs_core::MAX_CLASSES)?;
        module.add("PROGRESS_DELAY_SECONDS", crate::runtime::PROGRESS_DELAY.as_secs_f64())?;
        let simd_level = ppcrs_core::simd::get_level_name().map_err(crate::errors::to_py_error)?;
        module.add("SIMD_LEVEL", simd_level)
    }
}
