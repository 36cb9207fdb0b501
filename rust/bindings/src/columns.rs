//! A model's input stage for raw columns.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use ppcrs_csv::CategoryIndex;
use ppcrs_model::{Calendar, CategoricalEncoding, Encoding, NumericEncoding};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyFloat, PyInt, PyList, PyString};

use crate::arrays::{Matrix, run_on_table, to_matrix};
use crate::errors::to_py_error;
use crate::fields::{FieldFormatView, FieldParser};
use crate::pickling::{PickleState, decode_state, encode_state};

/// The columns of the training file that are not features.
#[pyclass(frozen, module = "ppcrs._native")]
pub struct FileLayout(pub ppcrs_model::FileLayout);

#[pymethods]
impl FileLayout {
    #[new]
    #[pyo3(signature = (label_index = None, unused_indices = Vec::new(), label_name = ""))]
    fn new(label_index: Option<usize>, unused_indices: Vec<usize>, label_name: &str) -> Self {
        Self(ppcrs_model::FileLayout { label_index, unused_indices, label_name: label_name.into() })
    }

    fn __getnewargs__(&self) -> (Option<usize>, &[usize], &str) {
        (self.label_index(), self.unused_indices(), self.label_name())
    }

    /// `None` if the model was not trained on a file.
    #[getter]
    fn label_index(&self) -> Option<usize> {
        self.0.label_index
    }

    /// The columns that are neither features nor the label.
    #[getter]
    fn unused_indices(&self) -> &[usize] {
        &self.0.unused_indices
    }

    #[getter]
    fn label_name(&self) -> &str {
        &self.0.label_name
    }
}

/// The attributes of `ppcrs._columns.numeric_encoding.Calendar`.
#[derive(FromPyObject)]
pub struct CalendarArgument {
    start: i64,
    span: usize,
    has_hour: bool,
    has_weekday: bool,
    has_month: bool,
}

/// The attributes of the classes of the same names in `ppcrs._columns`.
#[derive(FromPyObject)]
pub enum EncodingArgument {
    NumericEncoding {
        field_format: FieldFormatView,
        calendar: Option<CalendarArgument>,
        has_missing_indicator: bool,
    },
    CategoricalEncoding {
        categories: Vec<PyBackedStr>,
        indicator_count: usize,
        levels: Vec<u8>,
        unknown_rate: f64,
    },
}

impl TryFrom<EncodingArgument> for Encoding {
    type Error = PyErr;

    fn try_from(argument: EncodingArgument) -> PyResult<Self> {
        Ok(match argument {
            EncodingArgument::NumericEncoding { field_format, calendar, has_missing_indicator } => {
                let calendar = calendar.map(|argument| {
                    let CalendarArgument { start, span, has_hour, has_weekday, has_month } =
                        argument;
                    Calendar { start, span, has_hour, has_weekday, has_month }
                });
                let field_format = field_format.try_into()?;
                Self::Numeric(
                    NumericEncoding { field_format, calendar, has_missing_indicator }.into(),
                )
            }
            EncodingArgument::CategoricalEncoding {
                categories,
                indicator_count,
                levels,
                unknown_rate,
            } => {
                let names = categories.iter().map(|name| Arc::from(&**name)).collect();
                let index = CategoryIndex::new(names, false).into();
                let unknown_rate = (unknown_rate * 255.0).ceil() as u8;
                Self::Categorical(CategoricalEncoding {
                    index,
                    indicator_count,
                    levels,
                    unknown_rate,
                })
            }
        })
    }
}

#[pyclass(frozen, module = "ppcrs._native")]
pub struct Columns {
    pub columns: Arc<ppcrs_model::Columns>,
    /// A parser for each column, created by the first call of `parse_row`.
    parsers: OnceLock<Vec<ppcrs_csv::FieldParser>>,
}

impl<T: Into<Arc<ppcrs_model::Columns>>> From<T> for Columns {
    fn from(columns: T) -> Self {
        Self { columns: columns.into(), parsers: OnceLock::new() }
    }
}

#[pymethods]
impl Columns {
    #[new]
    fn from_state(py: Python<'_>, state: &[u8]) -> PyResult<Self> {
        decode_state::<ppcrs_model::Columns>(py, state).map(Self::from)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<PickleState<'py>> {
        encode_state(py.get_type::<Self>(), &*self.columns)
    }

    /// `encodings` has an entry for the index of each column that is not a plain number.
    #[staticmethod]
    fn from_encodings(
        fill_values: Vec<f64>,
        encodings: BTreeMap<usize, EncodingArgument>,
        na_values: Vec<String>,
    ) -> PyResult<Self> {
        let encodings =
            encodings.into_iter().map(|(index, argument)| Ok((index, argument.try_into()?)));
        let encodings = encodings.collect::<PyResult<_>>()?;
        ppcrs_model::Columns::from_encodings(fill_values, encodings, na_values, Default::default())
            .map(Self::from)
            .map_err(to_py_error)
    }

    fn with_fill_values(&self, fill_values: Vec<f64>) -> PyResult<Self> {
        self.columns.with_fill_values(fill_values).map(Self::from).map_err(to_py_error)
    }

    fn select_columns(&self, column_indices: Vec<usize>) -> PyResult<Self> {
        self.columns.select_columns(&column_indices).map(Self::from).map_err(to_py_error)
    }

    fn drop_categorical_features(
        &self,
        is_used: Vec<bool>,
        frequencies: BTreeMap<usize, Vec<f64>>,
    ) -> PyResult<Self> {
        let columns = self.columns.drop_categorical_features(&is_used, &frequencies);
        columns.map(Self::from).map_err(to_py_error)
    }

    /// Returns `None` if the rounded fill values would not make a model file smaller.
    fn round_fill_values(&self, origin: f64, step: f64) -> PyResult<Option<Self>> {
        Ok(self.columns.round_fill_values(origin, step).map_err(to_py_error)?.map(Self::from))
    }

    /// The number of one-hot features of each categorical column, by column index.
    #[getter]
    fn indicator_counts(&self) -> BTreeMap<usize, usize> {
        let encodings = self.columns.encodings().iter();
        let counts = encodings.filter_map(|(index, encoding)| match encoding {
            Encoding::Categorical(categorical) => Some((*index, categorical.indicator_count)),
            Encoding::Numeric(_) => None,
        });
        counts.collect()
    }

    /// For each column, the value that replaces a missing one.
    #[getter]
    fn fill_values(&self) -> &[f64] {
        self.columns.fill_values()
    }

    #[getter]
    fn na_values(&self) -> &[String] {
        self.columns.na_values().texts()
    }

    #[getter]
    fn is_all_numeric(&self) -> bool {
        self.columns.is_all_numeric()
    }

    #[getter]
    fn categories(&self) -> BTreeMap<usize, Vec<&str>> {
        let categories = self.columns.categories();
        categories
            .map(|(index, names)| (index, names.iter().map(AsRef::as_ref).collect()))
            .collect()
    }

    /// For each column, its number of features.
    #[getter]
    fn feature_counts(&self) -> Vec<usize> {
        self.columns.count_features()
    }

    /// The expected fraction of unknown values in each categorical column, by column index.
    #[getter]
    fn unknown_rates(&self) -> BTreeMap<usize, f64> {
        let encodings = self.columns.encodings().iter();
        let rates = encodings.filter_map(|(index, encoding)| match encoding {
            Encoding::Categorical(categorical) => {
                Some((*index, f64::from(categorical.unknown_rate) / 255.0))
            }
            Encoding::Numeric(_) => None,
        });
        rates.collect()
    }

    /// The indices of the columns that are not plain numbers.
    #[getter]
    fn encoded_indices(&self) -> Vec<usize> {
        self.columns.encodings().iter().map(|&(index, _)| index).collect()
    }

    fn make_parser(&self, column_index: usize) -> FieldParser {
        FieldParser(self.columns.make_parser(column_index))
    }

    /// Parses one row of strings, numbers and `None` to a table with one row.
    ///
    /// Returns `None` for an invalid value or another type, which the general path must handle.
    fn parse_row<'py>(&self, values: &Bound<'py, PyList>) -> PyResult<Option<Matrix<'py, f64>>> {
        let parsers = self.parsers.get_or_init(|| {
            (0..self.columns.n_inputs()).map(|index| self.columns.make_parser(index)).collect()
        });
        let parsed = values.iter().zip(parsers).map(|(item, parser)| {
            let value = if let Ok(text) = item.cast::<PyString>() {
                parser.parse(text.to_str().ok()?.as_bytes())
            } else if item.is_none() {
                parser.parse(b"")
            } else if item.is_instance_of::<PyFloat>() || item.is_instance_of::<PyInt>() {
                parser.parse_typed_number(item.extract().ok()?)?
            } else {
                return None;
            };
            (!value.is_infinite()).then_some(value)
        });
        let parsed: Option<Vec<f64>> = parsed.collect();
        parsed.map(|parsed| to_matrix(values.py(), parsed, parsers.len())).transpose()
    }

    /// Returns the features of a parsed `table`.
    fn encode<'py>(&self, table: &Bound<'py, PyAny>) -> PyResult<Matrix<'py, f64>> {
        let features = run_on_table(table, None, |table, job| {
            self.columns.with_encoded_table(table, |features| features.to_vec(job))
        })?;
        to_matrix(table.py(), features, self.columns.n_outputs())
    }
}
