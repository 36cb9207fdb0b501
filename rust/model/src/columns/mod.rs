//! The input stage for raw columns, which parses fields, fills missing values and encodes features.

mod encoding;
mod pruning;
mod selection;
mod serialization;

use std::sync::Arc;

use ppcrs_core::codec::ensure;
use ppcrs_core::{Error, MAX_FEATURES, Result, Table, simd};
use ppcrs_csv::{CategoryIndex, FieldFormat, FieldParser, NaValues, PERCENT};

pub use encoding::{Calendar, CategoricalEncoding, Encoding, MAX_LEVEL, NumericEncoding};
use pruning::FillGrid;
pub use selection::ColumnSelection;
pub(crate) use serialization::{COLUMNS_TAGS, decode_section, encode_section};

/// The column encoder of a model. Its input is a table with one column for each raw column, which
/// holds the value that [`Self::parse`] returns for each field.
#[derive(Clone, Debug)]
pub struct Columns {
    /// The replacement for a missing value in each column. For a date it is in seconds since
    /// [`Calendar::start`].
    fill_values: Vec<f64>,
    /// The grid that `fill_values` lie on, if the file stores these columns in the `CGRD` section.
    fill_grid: Option<FillGrid>,
    /// The index and the encoding of each column that has an encoding, sorted by index. Every other
    /// column is a number, and yields itself as one feature.
    encodings: Vec<(usize, Encoding)>,
    na_values: Arc<NaValues>,
    /// It describes the whole training file, including any columns that a model's
    /// [`ColumnSelection`] drops.
    pub(crate) layout: FileLayout,
    /// The number of features after encoding.
    n_outputs: usize,
    /// Whether the file stores these columns in the `COLS` section, instead of `CENC`. It has no
    /// effect with a `fill_grid`.
    is_one_hot: bool,
}

/// The columns of the training file that were not features. The default means no file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileLayout {
    /// The index of the label column.
    pub label_index: Option<usize>,
    /// The indices of the columns that were neither features nor the label. It must be empty if
    /// `label_index` is `None`.
    pub unused_indices: Vec<usize>,
    /// The header of the label column.
    pub label_name: String,
}

impl FileLayout {
    /// Returns `label_index` followed by `unused_indices`, which is how a model file stores them.
    fn list_non_feature_indices(&self) -> Vec<usize> {
        [self.label_index.as_slice(), &self.unused_indices].concat()
    }

    /// Checks that the layout is valid for a file with `n_feature_columns` feature columns.
    pub(crate) fn check_invariants(&self, n_feature_columns: usize) -> Result<()> {
        ensure(self.label_index.is_some() || self.unused_indices.is_empty(), || {
            format!(
                "the layout has {} unused_indices, but no label_index",
                self.unused_indices.len()
            )
        })?;
        let mut indices = self.list_non_feature_indices();
        indices.sort_unstable();
        check_column_indices("non-feature", &indices, n_feature_columns + indices.len())
    }
}

/// Checks that `indices` are strictly increasing and less than `n_columns`. In the error message,
/// `column_kind` is the adjective for these columns.
fn check_column_indices(column_kind: &str, indices: &[usize], n_columns: usize) -> Result<()> {
    for &[previous, index] in indices.array_windows() {
        ensure(previous < index, || {
            format!("the {column_kind} column index {index} is repeated, or out of order")
        })?;
    }
    indices.last().map_or(Ok(()), |&index| {
        ensure(index < n_columns, || {
            format!(
                "the {column_kind} column index {index} is out of range for {n_columns} columns"
            )
        })
    })
}

impl Columns {
    /// Creates an encoder of numbers and one-hot categories.
    ///
    /// `fill_values` has one element for each column. `categories` holds the index and the
    /// categories of each categorical column, sorted by index. A column whose list of categories is
    /// empty is ignored.
    pub fn from_categories(
        fill_values: Vec<f64>,
        categories: Vec<(usize, Vec<String>)>,
        layout: FileLayout,
    ) -> Result<Self> {
        // Ignored columns share one index, because each takes only a few bytes in a file.
        let empty_index = Arc::new(CategoryIndex::new(Vec::new(), true));
        let encodings = categories.into_iter().map(|(column_index, names)| {
            let indicator_count = names.len();
            let index = match indicator_count {
                0 => empty_index.clone(),
                _ => CategoryIndex::new(names.into_iter().map(Arc::from).collect(), true).into(),
            };
            let (levels, unknown_rate) = (Vec::new(), u8::MAX);
            let encoding = CategoricalEncoding { index, indicator_count, levels, unknown_rate };
            (column_index, Encoding::Categorical(encoding))
        });
        let columns = Self::from_encodings(fill_values, encodings.collect(), Vec::new(), layout)?;
        Ok(Self { is_one_hot: true, ..columns })
    }

    /// Creates an encoder with any encodings.
    ///
    /// `fill_values` has one element for each column. `encodings` holds the index and the encoding
    /// of each column that has one, sorted by index. `na_values` are the strings that mean a
    /// missing value, in addition to the default ones.
    pub fn from_encodings(
        fill_values: Vec<f64>,
        encodings: Vec<(usize, Encoding)>,
        na_values: Vec<String>,
        layout: FileLayout,
    ) -> Result<Self> {
        let encoded_indices: Vec<_> = encodings.iter().map(|&(index, _)| index).collect();
        check_column_indices("encoded", &encoded_indices, fill_values.len())?;
        layout.check_invariants(fill_values.len())?;
        for (column_index, fill_value) in fill_values.iter().enumerate() {
            ensure(fill_value.is_finite(), || {
                format!("the fill value of column {column_index} must be finite, not {fill_value}")
            })?;
        }
        for (column_index, encoding) in &encodings {
            encoding.check_invariants(*column_index)?;
        }
        let n_encoded_features: usize =
            encodings.iter().map(|(_, encoding)| encoding.count_features()).sum();
        let n_outputs = fill_values.len() - encodings.len() + n_encoded_features;
        ensure(n_outputs > 0, || format!("the {} columns yield no features", fill_values.len()))?;
        Error::check_limit("features", n_outputs, MAX_FEATURES)?;
        let is_one_hot = encodings.is_empty() && na_values.is_empty();
        let na_values = NaValues::new(na_values).into();
        Ok(Self {
            fill_values,
            fill_grid: None,
            encodings,
            na_values,
            layout,
            n_outputs,
            is_one_hot,
        })
    }

    pub fn with_fill_values(&self, fill_values: Vec<f64>) -> Result<Self> {
        let (encodings, na_values) = (self.encodings.clone(), self.na_values.texts().to_vec());
        let columns =
            Self::from_encodings(fill_values, encodings, na_values, FileLayout::default())?;
        Ok(Self { is_one_hot: self.is_one_hot, layout: self.layout.clone(), ..columns })
    }

    pub fn with_layout(&self, layout: FileLayout) -> Result<Self> {
        layout.check_invariants(self.n_inputs())?;
        Ok(Self { layout, ..self.clone() })
    }

    /// The number of raw columns.
    pub fn n_inputs(&self) -> usize {
        self.fill_values.len()
    }

    /// The number of features after encoding.
    pub fn n_outputs(&self) -> usize {
        self.n_outputs
    }

    /// Returns the number of features that each column is encoded to.
    pub fn count_features(&self) -> Vec<usize> {
        let mut counts = vec![1; self.n_inputs()];
        for (index, encoding) in self.encodings() {
            counts[*index] = encoding.count_features();
        }
        counts
    }

    pub fn fill_values(&self) -> &[f64] {
        &self.fill_values
    }

    /// The index and the encoding of each column that has an encoding, sorted by index.
    pub fn encodings(&self) -> &[(usize, Encoding)] {
        &self.encodings
    }

    /// The index and the categories of each categorical column.
    pub fn categories(&self) -> impl Iterator<Item = (usize, &[Arc<str>])> {
        self.encodings.iter().filter_map(|(column_index, encoding)| match encoding {
            Encoding::Categorical(categorical) => Some((*column_index, categorical.index.names())),
            Encoding::Numeric(_) => None,
        })
    }

    pub fn na_values(&self) -> &NaValues {
        &self.na_values
    }

    pub fn layout(&self) -> &FileLayout {
        &self.layout
    }

    /// The indices of the columns that are not categorical, which are those that use a fill value.
    fn iter_numeric_indices(&self) -> impl Iterator<Item = usize> {
        (0..self.n_inputs())
            .filter(|&index| !matches!(self.get_encoding(index), Some(Encoding::Categorical(_))))
    }

    /// Returns whether a numeric table is valid input without parsing. That holds if every column
    /// is a number or an amount other than a percentage, and no number denotes a missing value.
    pub fn is_all_numeric(&self) -> bool {
        let accepts_numbers = |encoding: &Encoding| match encoding {
            Encoding::Numeric(numeric) => match &numeric.field_format {
                FieldFormat::Amount { unit, .. } => unit != PERCENT,
                field_format => matches!(field_format, FieldFormat::Number),
            },
            Encoding::Categorical(_) => false,
        };
        self.na_values.numbers().is_empty()
            && self.encodings.iter().all(|(_, encoding)| accepts_numbers(encoding))
    }

    fn get_encoding(&self, column_index: usize) -> Option<&Encoding> {
        let entry_index =
            self.encodings.binary_search_by_key(&column_index, |&(index, _)| index).ok()?;
        Some(&self.encodings[entry_index].1)
    }

    /// Returns a parser for the fields of column `column_index`, in their training format.
    pub fn make_parser(&self, column_index: usize) -> FieldParser {
        let format = match self.get_encoding(column_index) {
            None => FieldFormat::Number,
            Some(Encoding::Numeric(numeric)) => numeric.field_format.clone(),
            Some(Encoding::Categorical(categorical)) if categorical.index.names().is_empty() => {
                FieldFormat::Ignored
            }
            Some(Encoding::Categorical(categorical)) => {
                FieldFormat::Category(categorical.index.clone())
            }
        };
        let (na_values, median) =
            (self.na_values.clone(), self.fill_values.get(column_index).copied());
        FieldParser { format, na_values, decimal: Some(b'.'), median }
    }

    /// Parses the text `field` of column `column_index` to its value in an input table: a number,
    /// the seconds of a date or a duration, or the index of a category.
    ///
    /// Returns NaN for a missing number, and -1 for an unknown category. Fails if `field` is not
    /// valid for the type of the column.
    pub fn parse(&self, column_index: usize, field: &str) -> Result<f64> {
        if column_index >= self.n_inputs() {
            return Err(Error::Invalid(format!(
                "column_index must be less than {}, not {column_index}",
                self.n_inputs()
            )));
        }
        let parser = self.make_parser(column_index);
        let mut value = parser.parse(field.as_bytes());
        // A parser returns infinity for an invalid field. Retry in the format of the field itself.
        if value.is_infinite() {
            value = parser.adapt_to_sample(&[field]).parse(field.as_bytes());
        }
        if value.is_infinite() {
            let cause = parser.describe_invalid(field);
            return Err(Error::Invalid(format!("column {column_index}: {field:?} {cause}")));
        }
        Ok(value)
    }

    /// Returns the value of `category` in column `column_index`, as [`Self::parse`] does. Returns
    /// NaN if the category is unknown or the column is not categorical. The category of a missing
    /// value is `""`.
    pub fn code(&self, column_index: usize, category: &str) -> f64 {
        let is_categorical =
            matches!(self.get_encoding(column_index), Some(Encoding::Categorical(_)));
        let code = self.parse(column_index, category).ok();
        code.filter(|&code| is_categorical && code >= 0.0).unwrap_or(f64::NAN)
    }

    /// Calls `func` with a view of the encoded features of `table`. If `func` reports an invalid
    /// feature, the error refers to the column of `table` that caused it.
    pub fn with_encoded_table<T>(
        &self,
        table: &dyn Table,
        func: impl FnOnce(&dyn Table) -> Result<T>,
    ) -> Result<T> {
        table.check_feature_count(self.n_inputs())?;
        func(&EncodedTable { columns: self, table, n_features: self.n_outputs() }).map_err(
            |error| {
                let Error::InvalidValue { row, .. } = error else { return error };
                let (values, rule) =
                    (table.copy_row(row as u32), "every value must be finite or missing");
                Error::check_values(&values, row, values.len(), rule, |value| !value.is_infinite())
                    .err()
                    .unwrap_or(error)
            },
        )
    }

    /// Replaces each NaN in `values`, which are consecutive columns from `first_column` on, with
    /// the fill value of its column.
    #[inline(always)]
    fn fill_missing(&self, first_column: usize, values: &mut [f64]) {
        for (value, &fill_value) in values.iter_mut().zip(&self.fill_values[first_column..]) {
            *value = if value.is_nan() { fill_value } else { *value };
        }
    }

    /// Writes the features of `row` to `out`. Missing values in `row` may be overwritten.
    fn encode_row(&self, row: &mut [f64], mut out: &mut [f64]) {
        let mut next_column = 0;
        for &(column_index, ref encoding) in &self.encodings {
            if next_column < column_index {
                self.fill_missing(next_column, &mut row[next_column..column_index]);
                let numeric_features;
                (numeric_features, out) = out.split_at_mut(column_index - next_column);
                numeric_features.copy_from_slice(&row[next_column..column_index]);
            }
            let n_written =
                encoding.write_features(row[column_index], self.fill_values[column_index], out);
            (next_column, out) = (column_index + 1, &mut out[n_written..]);
        }
        self.fill_missing(next_column, &mut row[next_column..]);
        out.copy_from_slice(&row[next_column..]);
    }
}

/// A view that encodes the rows of `table` as they are read.
struct EncodedTable<'a> {
    columns: &'a Columns,
    table: &'a dyn Table,
    n_features: usize,
}

impl Table for EncodedTable<'_> {
    fn n_rows(&self) -> usize {
        self.table.n_rows()
    }

    fn n_columns(&self) -> usize {
        self.n_features
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        let (columns, n_features) = (self.columns, self.n_features);
        if columns.encodings.is_empty() {
            self.table.read_rows(first_row, out);
            return simd::dispatch!(simd::get_level(), _ => {
                // The fold has no early exit, so that it vectorizes.
                if out.iter().fold(false, |has_nan, value| has_nan | value.is_nan()) {
                    out.chunks_exact_mut(n_features).for_each(|row| columns.fill_missing(0, row));
                }
            });
        }
        let mut raw_values = vec![0.0; out.len() / n_features * columns.n_inputs()];
        self.table.read_rows(first_row, &mut raw_values);
        let rows =
            raw_values.chunks_exact_mut(columns.n_inputs()).zip(out.chunks_exact_mut(n_features));
        rows.for_each(|(row, out)| columns.encode_row(row, out));
    }
}
