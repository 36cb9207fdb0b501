//! Parses and formats blocks of delimited text.

use std::collections::BTreeMap;

use numpy::ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1};
use ppcrs_csv::{ColumnSelection, Dialect, IdColumn, ParseErrorKind};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyBytes;

use crate::arrays::Vector;
use crate::fields::FieldParser;

/// An invalid record or field. The indices count from the start of a block, so the reader converts
/// this to a `ValueError` with the location in the file.
#[pyclass(frozen, get_all, extends = PyValueError, module = "ppcrs._native")]
pub struct ParseError {
    row_index: usize,
    /// `None` if the source has no lines.
    line_index: Option<usize>,
    reason: String,
    /// `None` if the whole record is invalid.
    column_index: Option<usize>,
}

#[pymethods]
impl ParseError {
    #[new]
    #[pyo3(signature = (row_index, line_index, reason, column_index = None, /))]
    fn new(
        row_index: usize,
        line_index: Option<usize>,
        reason: String,
        column_index: Option<usize>,
    ) -> Self {
        Self { row_index, line_index, reason, column_index }
    }
}

fn convert_parse_error(error: ppcrs_csv::ParseError) -> PyErr {
    let ppcrs_csv::ParseError { row_index, line_index, kind } = error;
    match kind {
        ParseErrorKind::OutOfMemory => PyMemoryError::new_err(kind.to_string()),
        _ => PyErr::new::<ParseError, _>((row_index, line_index, kind.to_string())),
    }
}

/// The attributes of `ppcrs._io.dialect.Dialect`.
#[derive(FromPyObject)]
pub struct DialectArgument {
    separator: char,
    quote: char,
    /// Empty if the decimal separator is unknown.
    decimal: PyBackedStr,
    is_arff: bool,
    keeps_empty_records: bool,
}

impl From<DialectArgument> for Dialect {
    fn from(dialect: DialectArgument) -> Self {
        Self {
            separator: dialect.separator as u8,
            quote: dialect.quote as u8,
            decimal: dialect.decimal.bytes().next().unwrap_or(b'.'),
            allows_comma_grouping: !dialect.decimal.is_empty(),
            is_arff: dialect.is_arff,
            keeps_empty_records: dialect.keeps_empty_records,
        }
    }
}

#[pyfunction]
pub fn parse_numbers(py: Python<'_>, fields: Vec<String>, decimal: char) -> Vector<'_, f64> {
    let parse = |field: &String| ppcrs_csv::parse_number(field.as_bytes(), decimal as u8);
    fields.iter().map(parse).collect::<Vec<_>>().into_pyarray(py)
}

/// The attributes of [`ppcrs_csv::Record`].
#[pyclass(frozen, get_all, module = "ppcrs._native")]
pub struct Record {
    fields: Vec<String>,
    end_offset: usize,
}

#[pyfunction]
pub fn read_first_records(
    block: &[u8],
    dialect: DialectArgument,
    max_records: usize,
) -> PyResult<Vec<Record>> {
    let records = ppcrs_csv::read_first_records(block, dialect.into(), max_records);
    let convert = |ppcrs_csv::Record { fields, end_offset }| Record { fields, end_offset };
    Ok(records.map_err(convert_parse_error)?.into_iter().map(convert).collect())
}

/// The attributes of [`ppcrs_csv::ParsedBlock`], with each text column split into its two parts.
#[pyclass(frozen, get_all, module = "ppcrs._native")]
pub struct ParsedBlock {
    numeric_values: Py<PyArray2<f64>>,
    text_codes: Vec<Py<PyArray1<u32>>>,
    text_values: Vec<Vec<String>>,
    line_indices: Py<PyArray1<usize>>,
    n_lines: usize,
    n_empty_records: usize,
    has_non_numeric: bool,
}

/// Parses the columns at `numeric_indices` as numbers, each with its entry of `parsers` if it has
/// one, and dictionary-encodes the columns at `text_indices`.
#[pyfunction]
pub fn read_columns(
    py: Python<'_>,
    block: &[u8],
    dialect: DialectArgument,
    n_columns: usize,
    numeric_indices: Vec<usize>,
    text_indices: Vec<usize>,
    parsers: BTreeMap<usize, Bound<'_, FieldParser>>,
) -> PyResult<ParsedBlock> {
    let mut indices = numeric_indices.iter().chain(&text_indices);
    if let Some(index) = indices.find(|&&index| index >= n_columns) {
        let message = format!("column index {index} is out of range for {n_columns} columns");
        return Err(PyValueError::new_err(message));
    }
    let mut is_numeric = vec![false; n_columns];
    numeric_indices.iter().for_each(|&index| is_numeric[index] = true);
    let parsers: Vec<_> = (parsers.iter())
        .filter(|&(&index, _)| is_numeric.get(index) == Some(&true))
        .map(|(&index, parser)| (index, &parser.get().0))
        .collect();
    let selection = ColumnSelection {
        n_columns,
        numeric_indices: &numeric_indices,
        text_indices: &text_indices,
        parsers: &parsers,
    };
    let dialect = dialect.into();
    let parsed = py.detach(|| ppcrs_csv::read_columns(block, dialect, &selection));
    let parsed = parsed.map_err(convert_parse_error)?;

    let shape = (parsed.line_indices.len(), numeric_indices.len());
    let numeric_values = Array2::from_shape_vec(shape, parsed.numeric_values)
        .map_err(|error| PyValueError::new_err(error.to_string()))?;
    let (text_codes, text_values) = (parsed.text_columns.into_iter())
        .map(|column| (column.codes.into_pyarray(py).unbind(), column.values))
        .unzip();
    Ok(ParsedBlock {
        numeric_values: numeric_values.into_pyarray(py).unbind(),
        text_codes,
        text_values,
        line_indices: parsed.line_indices.into_pyarray(py).unbind(),
        n_lines: parsed.n_lines,
        n_empty_records: parsed.n_empty_records,
        has_non_numeric: parsed.has_non_numeric,
    })
}

/// The attributes of `ppcrs._columns.categorical.CategoricalColumn`.
#[derive(FromPyObject)]
pub struct CategoricalColumn<'py> {
    codes: PyReadonlyArray1<'py, u32>,
    values: Vec<PyBackedStr>,
}

/// Formats a line for each of `predictions`, which index `labels`. See [`ppcrs_csv::format_rows`].
#[pyfunction]
pub fn format_rows<'py>(
    py: Python<'py>,
    predictions: PyReadonlyArray1<'py, isize>,
    labels: Vec<Vec<u8>>,
    id_columns: Vec<CategoricalColumn<'py>>,
    probabilities: PyReadonlyArray1<'py, f64>,
    row_prefix: &[u8],
    row_suffix: &[u8],
) -> PyResult<Bound<'py, PyBytes>> {
    let predictions = predictions.as_slice()?.iter().map(|&index| index as usize);
    let probabilities = probabilities.as_slice()?;
    let id_columns = id_columns.iter().map(|CategoricalColumn { codes, values }| {
        Ok(IdColumn {
            codes: codes.as_slice()?,
            values: values.iter().map(AsRef::as_ref).collect(),
        })
    });
    let id_columns = id_columns.collect::<PyResult<Vec<_>>>()?;
    let affixes = [row_prefix, row_suffix];
    let text = py.detach(|| {
        ppcrs_csv::format_rows(predictions, &labels, &id_columns, probabilities, affixes)
    });
    Ok(PyBytes::new(py, &text))
}
