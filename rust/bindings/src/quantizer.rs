//! The quantizer of the PPC estimators.

use ppcrs_ppc::quantizer::{self, Levels};
use pyo3::prelude::*;

use crate::arrays::{Matrix, run_on_table, to_matrix};
use crate::classes::ClassIds;
use crate::errors::parse_choice;
use crate::pickling::{PickleState, decode_state, encode_state};

/// The `levels` parameter, once Python has resolved `"auto"` to a count.
#[derive(FromPyObject)]
enum LevelsArgument {
    Count(usize),
    Name(String),
}

#[pyclass(frozen, module = "ppcrs._native")]
pub struct Quantizer(pub quantizer::Quantizer);

#[pymethods]
impl Quantizer {
    #[new]
    fn from_state(py: Python<'_>, state: &[u8]) -> PyResult<Self> {
        decode_state(py, state).map(Self)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<PickleState<'py>> {
        encode_state(py.get_type::<Self>(), &self.0)
    }

    /// With `class_ids`, a feature that is less associated with the classes gets fewer levels.
    #[staticmethod]
    fn fit(
        table: &Bound<'_, PyAny>,
        feature_names: Vec<String>,
        levels: Option<LevelsArgument>,
        class_ids: Option<ClassIds>,
        n_jobs: Option<isize>,
    ) -> PyResult<Self> {
        let class_ids = class_ids.as_ref().map(|ids| ids.as_slice()).transpose()?;
        run_on_table(table, n_jobs, |table, job| {
            let levels = match levels {
                None => Levels::Precomputed,
                Some(LevelsArgument::Count(max_levels)) => Levels::Fitted { max_levels, class_ids },
                Some(LevelsArgument::Name(name)) => {
                    parse_choice("levels", &name, &[(Levels::Paper, "paper")])?
                }
            };
            let fitted = quantizer::Quantizer::fit(table, levels, job);
            fitted.map(Self).map_err(|error| error.with_column_names(&feature_names))
        })
    }

    /// Returns the code of each value's level.
    fn encode<'py>(
        &self,
        table: &Bound<'py, PyAny>,
        feature_names: Vec<String>,
        n_jobs: Option<isize>,
    ) -> PyResult<Matrix<'py, u8>> {
        let codes = run_on_table(table, n_jobs, |table, job| {
            let mut values = (self.0.quantize_table(table, job))
                .map_err(|error| error.with_column_names(&feature_names))?;
            self.0.level_codes().convert_levels_to_codes(&mut values);
            Ok(values)
        })?;
        to_matrix(table.py(), codes, self.0.level_codes().n_features())
    }

    /// Returns the value that each of the 256 codes represents.
    fn get_code_values(&self) -> Vec<f64> {
        (0..=255).map(|code| self.0.level_codes().get_value(code)).collect()
    }
}
