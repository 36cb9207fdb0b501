//! The two class numberings, which have different dtypes in Python, and the encoded labels.

use numpy::{PyArray1, PyReadonlyArray1};
use ppcrs_core::AppearanceId;
use ppcrs_model::Labels;
use pyo3::prelude::*;

use crate::arrays::Vector;

/// Indices into the sorted labels.
pub type ClassIds<'py> = PyReadonlyArray1<'py, u32>;

/// Classes numbered in order of first appearance.
#[derive(FromPyObject)]
pub struct AppearanceIds<'py>(PyReadonlyArray1<'py, i32>);

impl AppearanceIds<'_> {
    pub fn as_slice(&self) -> PyResult<&[AppearanceId]> {
        Ok(bytemuck::cast_slice(self.0.as_slice()?))
    }
}

pub fn to_appearance_id_array<'py>(py: Python<'py>, ids: &[AppearanceId]) -> Vector<'py, i32> {
    PyArray1::from_slice(py, bytemuck::cast_slice(ids))
}

/// The attributes of `ppcrs._data.labels.EncodedLabels`.
#[derive(FromPyObject)]
pub struct EncodedLabels<'py> {
    pub kind: String,
    /// The sorted labels, as text.
    pub names: Vec<String>,
    /// The class of each training row.
    pub class_ids: ClassIds<'py>,
    pub appearance_id_of_class: AppearanceIds<'py>,
}

impl EncodedLabels<'_> {
    /// Returns the part that a model stores.
    pub fn to_model_labels(&self) -> Labels {
        Labels { kind: self.kind.clone(), names: self.names.clone() }
    }
}
