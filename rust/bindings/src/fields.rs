//! Parses single fields as numbers, amounts, dates and categories.

use std::sync::Arc;

use numpy::IntoPyArray;
use ppcrs_csv::{CategoryIndex, DateFormat, DateOrder, FieldFormat, NaValues};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::arrays::Vector;
use crate::errors::{parse_choice, to_py_error};

/// The attributes of `ppcrs._columns.field_format.FieldFormat`, as an argument or as a result.
#[pyclass(frozen, get_all, module = "ppcrs._native")]
#[derive(Default, FromPyObject)]
pub struct FieldFormatView {
    kind: String,
    unit: String,
    decimal: String,
    order: String,
    pattern: String,
    utc_offset: Option<i32>,
}

impl TryFrom<FieldFormatView> for FieldFormat {
    type Error = PyErr;

    fn try_from(view: FieldFormatView) -> PyResult<Self> {
        let FieldFormatView { kind, unit, decimal, order, pattern, utc_offset } = view;
        Ok(match kind.as_str() {
            "number" => Self::Number,
            "boolean" => Self::Boolean,
            "amount" => Self::Amount { unit, decimal: decimal.bytes().next() },
            "duration" => Self::Duration,
            "date" => {
                let order =
                    parse_choice("date order", &order, &DateOrder::NAMED).map_err(to_py_error)?;
                Self::Date(DateFormat { order, pattern, utc_offset })
            }
            _ => return Err(PyValueError::new_err(format!("unknown field format {kind:?}"))),
        })
    }
}

impl From<FieldFormat> for FieldFormatView {
    fn from(format: FieldFormat) -> Self {
        let view = Self { kind: format.get_kind().into(), ..Self::default() };
        match format {
            FieldFormat::Amount { unit, decimal } => {
                Self { unit, decimal: decimal.map(char::from).into_iter().collect(), ..view }
            }
            FieldFormat::Date(DateFormat { order, pattern, utc_offset }) => Self {
                order: DateOrder::NAMED[order as usize].1.into(),
                pattern,
                utc_offset,
                ..view
            },
            _ => view,
        }
    }
}

#[pyclass(frozen, module = "ppcrs._native")]
pub struct FieldParser(pub ppcrs_csv::FieldParser);

#[pymethods]
impl FieldParser {
    /// Creates a parser for plain numbers with a decimal point.
    #[new]
    fn new() -> Self {
        Self(ppcrs_csv::FieldParser { decimal: Some(b'.'), ..Default::default() })
    }

    fn with_format(&self, field_format: FieldFormatView) -> PyResult<Self> {
        Ok(Self(self.0.with_format(field_format.try_into()?)))
    }

    /// Returns a parser with more `na_values`, for a source whose decimal separator is `decimal`.
    /// `decimal` is empty if it is unknown.
    fn with_source(&self, decimal: &str, na_values: Vec<String>) -> Self {
        let na_values = match na_values.is_empty() {
            true => self.0.na_values.clone(),
            false => Arc::new(NaValues::new([self.0.na_values.texts(), &na_values].concat())),
        };
        Self(ppcrs_csv::FieldParser {
            na_values,
            decimal: decimal.bytes().next(),
            ..self.0.clone()
        })
    }

    #[getter]
    fn kind(&self) -> &'static str {
        self.0.format.get_kind()
    }

    #[getter]
    fn format(&self) -> FieldFormatView {
        self.0.format.clone().into()
    }

    #[getter]
    fn na_numbers(&self) -> &[f64] {
        self.0.na_values.numbers()
    }

    fn parse<'py>(&self, py: Python<'py>, fields: Vec<PyBackedStr>) -> Vector<'py, f64> {
        let parse_all =
            || fields.iter().map(|field| self.0.parse(field.as_bytes())).collect::<Vec<_>>();
        py.detach(parse_all).into_pyarray(py)
    }

    fn adapt_to_sample(&self, py: Python<'_>, fields: Vec<PyBackedStr>) -> Self {
        let fields: Vec<&str> = fields.iter().map(AsRef::as_ref).collect();
        Self(py.detach(|| self.0.adapt_to_sample(&fields)))
    }

    fn exceeds_fraction_scale(&self, median: f64, count: usize) -> bool {
        self.0.exceeds_fraction_scale(median, count)
    }

    fn describe_invalid(&self, field: &str) -> String {
        self.0.describe_invalid(field)
    }

    /// Returns whether each field is one of the `na_values`.
    fn find_na_values(&self, fields: Vec<PyBackedStr>) -> Vec<bool> {
        let decimal = self.0.decimal.unwrap_or(b'.');
        fields.iter().map(|field| self.0.na_values.contains(field.as_bytes(), decimal)).collect()
    }

    /// Returns the minimum offset from UTC that the dates in `fields` state, in seconds.
    fn find_utc_offset(&self, fields: Vec<PyBackedStr>) -> Option<i32> {
        let FieldFormat::Date(format) = &self.0.format else { return None };
        fields.iter().filter_map(|field| format.get_utc_offset(field)).min()
    }
}

/// Returns each field's currency or percent sign, or "" if it has none.
#[pyfunction]
pub fn get_units(fields: Vec<PyBackedStr>) -> Vec<&'static str> {
    fields.iter().map(|field| ppcrs_csv::get_unit(field).unwrap_or_default()).collect()
}

/// Returns each field's canonical spelling. With `keeps_markers`, a field such as NA is not a missing value.
#[pyfunction]
pub fn normalize_categories(fields: Vec<PyBackedStr>, keeps_markers: bool) -> Vec<String> {
    let normalize =
        if keeps_markers { ppcrs_csv::normalize_text } else { ppcrs_csv::normalize_category };
    fields.iter().map(|field| normalize(field)).collect()
}

/// Returns each field's index in `categories`, whatever its spelling, or -1 if it is absent.
#[pyfunction]
pub fn find_categories(categories: Vec<PyBackedStr>, fields: Vec<PyBackedStr>) -> Vec<isize> {
    let index =
        CategoryIndex::new(categories.iter().map(|name| Arc::from(&**name)).collect(), false);
    fields.iter().map(|field| index.find(field).map_or(-1, |index| index as isize)).collect()
}
