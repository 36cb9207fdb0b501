//! Reads selected columns of a block, as numbers or as dictionary-encoded text.

use std::collections::TryReserveError;

use hashbrown::HashMap;

use crate::parser::{FieldFormat, FieldParser};
use crate::scanner::{Dialect, LineKind, ParseError, ParseErrorKind, Scanner};

/// A dictionary-encoded column of text.
#[derive(Clone, Debug, Default)]
pub struct CategoricalColumn {
    /// For each row, the index of its field in `values`.
    pub codes: Vec<u32>,
    /// The distinct fields, in order of first appearance.
    pub values: Vec<String>,
    code_of_field: HashMap<Vec<u8>, u32>,
}

impl CategoricalColumn {
    fn push(&mut self, field: &[u8]) {
        let code = self.code_of_field.entry_ref(field).or_insert_with(|| {
            self.values.push(String::from_utf8_lossy(field).into_owned());
            self.values.len() as u32 - 1
        });
        self.codes.push(*code);
    }
}

/// The selected columns of one block.
#[derive(Debug, Default)]
pub struct ParsedBlock {
    /// A row-major matrix with one column for each of [`ColumnSelection::numeric_indices`].
    pub numeric_values: Vec<f64>,
    /// One column for each of [`ColumnSelection::text_indices`].
    pub text_columns: Vec<CategoricalColumn>,
    /// For each row, the index within the block of the line on which it starts.
    pub line_indices: Vec<usize>,
    /// The number of lines in the block, including the skipped ones.
    pub n_lines: usize,
    /// The number of rows whose fields are all empty.
    pub n_empty_records: usize,
    /// Whether any of `numeric_values` is infinite, which represents an invalid field.
    pub has_non_numeric: bool,
}

/// The columns to read. The indices in each list are distinct and less than `n_columns`.
pub struct ColumnSelection<'a> {
    /// Every record must have at least this many fields, and any further fields must be empty.
    pub n_columns: usize,
    /// The columns to read as numbers, in output order.
    pub numeric_indices: &'a [usize],
    /// The columns to read as text, in output order. A column that is also in `numeric_indices` is
    /// read only as text, and its numeric values are 0.
    pub text_indices: &'a [usize],
    /// The column index and the parser of each column in `numeric_indices` that needs more than the
    /// dialect's number syntax.
    pub parsers: &'a [(usize, &'a FieldParser)],
}

/// How the fields of an input column are read, and where they are stored.
#[derive(Clone, Copy)]
enum ColumnRole {
    Skipped,
    /// The column is read in the dialect's number syntax. It is the first of `run_length` adjacent
    /// such columns that map to adjacent output columns from `output_index` on.
    Numeric {
        output_index: usize,
        run_length: usize,
    },
    /// The column is converted to numbers by the parser at `parser_index`.
    Parsed {
        output_index: usize,
        parser_index: usize,
    },
    /// The column is stored at this index of [`ParsedBlock::text_columns`].
    Text(usize),
}

/// Returns the role of each input column.
fn assign_roles(selection: &ColumnSelection) -> Vec<ColumnRole> {
    let mut roles = vec![ColumnRole::Skipped; selection.n_columns];
    for (parser_index, &(column_index, _)) in selection.parsers.iter().enumerate() {
        roles[column_index] = ColumnRole::Parsed { output_index: 0, parser_index };
    }
    for (text_index, &column_index) in selection.text_indices.iter().enumerate() {
        roles[column_index] = ColumnRole::Text(text_index);
    }
    // The order is reversed so that each run extends the run of the column after it.
    for (numeric_index, &column_index) in selection.numeric_indices.iter().enumerate().rev() {
        let run_length = match roles.get(column_index + 1) {
            Some(&ColumnRole::Numeric { output_index: next_index, run_length })
                if next_index == numeric_index + 1 =>
            {
                run_length + 1
            }
            _ => 1,
        };
        match &mut roles[column_index] {
            ColumnRole::Skipped => {
                roles[column_index] =
                    ColumnRole::Numeric { output_index: numeric_index, run_length }
            }
            ColumnRole::Parsed { output_index, .. } => *output_index = numeric_index,
            ColumnRole::Numeric { .. } | ColumnRole::Text(_) => {}
        }
    }
    roles
}

/// A parser that normalizes and looks up each distinct field of a categorical column only once.
struct CachingParser<'a> {
    parser: &'a FieldParser,
    codes: HashMap<Vec<u8>, f64>,
}

impl CachingParser<'_> {
    #[inline(never)]
    fn parse(&mut self, field: &[u8]) -> f64 {
        match self.parser.format {
            FieldFormat::Category(_) => {
                *self.codes.entry_ref(field).or_insert_with(|| self.parser.parse(field))
            }
            _ => self.parser.parse(field),
        }
    }
}

impl ParsedBlock {
    /// Reserves capacity for `row_count` more rows, each with `n_numeric` numeric values.
    #[cold]
    fn reserve(&mut self, row_count: usize, n_numeric: usize) -> Result<(), TryReserveError> {
        self.line_indices.try_reserve_exact(row_count)?;
        self.numeric_values.try_reserve_exact(row_count * n_numeric)?;
        self.text_columns
            .iter_mut()
            .try_for_each(|column| column.codes.try_reserve_exact(row_count))
    }
}

/// Reads the columns in `selection` from every record of `block`. An invalid value is not an error
/// here: it is stored as [`crate::NON_NUMERIC`].
pub fn read_columns(
    block: &[u8],
    dialect: Dialect,
    selection: &ColumnSelection,
) -> Result<ParsedBlock, ParseError> {
    let (roles, n_numeric) = (assign_roles(selection), selection.numeric_indices.len());
    let mut parsers: Vec<_> = (selection.parsers.iter())
        .map(|&(_, parser)| CachingParser { parser, codes: HashMap::new() })
        .collect();
    let mut output = ParsedBlock {
        text_columns: vec![CategoricalColumn::default(); selection.text_indices.len()],
        ..ParsedBlock::default()
    };
    let mut scanner = Scanner::new(block, dialect);
    while let (line_index, Some(line_kind)) = (scanner.line_index, scanner.next_line()) {
        let is_record = match line_kind {
            LineKind::NonEmpty => true,
            LineKind::EmptyFields => dialect.keeps_empty_records,
            // A record with one empty field has no separator, so it is a blank line.
            LineKind::Blank => {
                dialect.keeps_empty_records && selection.n_columns == 1 && !dialect.is_arff
            }
        };
        if !is_record {
            continue;
        }
        let row_index = output.line_indices.len();
        if row_index == output.line_indices.capacity() {
            // The number of remaining rows is extrapolated from the bytes per row so far.
            let expected_count =
                row_index * block.len().saturating_sub(scanner.offset) / scanner.offset.max(1);
            (output.reserve(16 + expected_count + expected_count / 8, n_numeric)).map_err(
                |_| ParseError { row_index, line_index, kind: ParseErrorKind::OutOfMemory },
            )?;
        }
        output.numeric_values.resize((row_index + 1) * n_numeric, 0.0);
        let values = &mut output.numeric_values[row_index * n_numeric..];
        if line_kind == LineKind::NonEmpty {
            output.has_non_numeric |=
                read_row(&mut scanner, &roles, &mut parsers, values, &mut output.text_columns)
                    .map_err(|kind| ParseError { row_index, line_index, kind })?;
        } else {
            write_missing_row(&roles, &mut parsers, values, &mut output.text_columns);
            output.n_empty_records += 1;
        }
        output.line_indices.push(line_index);
    }
    Ok(ParsedBlock { n_lines: scanner.line_index, ..output })
}

/// Stores a record whose fields are all empty in `values` and `text_columns`.
#[cold]
fn write_missing_row(
    roles: &[ColumnRole],
    parsers: &mut [CachingParser],
    values: &mut [f64],
    text_columns: &mut [CategoricalColumn],
) {
    for &role in roles {
        match role {
            ColumnRole::Numeric { output_index, .. } => values[output_index] = f64::NAN,
            ColumnRole::Parsed { output_index, parser_index } => {
                values[output_index] = parsers[parser_index].parse(b"");
            }
            ColumnRole::Text(index) => text_columns[index].push(b""),
            ColumnRole::Skipped => {}
        }
    }
}

/// Reads the scanner's current record into `values` and `text_columns`. Returns whether any of
/// `values` is [`crate::NON_NUMERIC`].
#[inline(always)]
fn read_row(
    scanner: &mut Scanner,
    roles: &[ColumnRole],
    parsers: &mut [CachingParser],
    values: &mut [f64],
    text_columns: &mut [CategoricalColumn],
) -> Result<bool, ParseErrorKind> {
    let expected = roles.len();
    let (mut n_fields, mut has_non_numeric) = (0, false);
    while let Some(&role) = roles.get(n_fields) {
        match role {
            _ if !scanner.has_next_field => {
                return Err(ParseErrorKind::FieldCountMismatch { actual: n_fields, expected });
            }
            ColumnRole::Numeric { output_index, run_length } => {
                let n_short = scanner
                    .read_short_numbers(&mut values[output_index..output_index + run_length]);
                if n_short < run_length {
                    values[output_index + n_short] = scanner.read_number()?;
                    has_non_numeric |= values[output_index + n_short].is_infinite();
                }
                // The increment after the match counts the last field that was read.
                n_fields += n_short.min(run_length - 1);
            }
            ColumnRole::Parsed { output_index, parser_index } => {
                values[output_index] = parsers[parser_index].parse(scanner.read_field()?);
                has_non_numeric |= values[output_index].is_infinite();
            }
            ColumnRole::Text(index) => text_columns[index].push(scanner.read_field()?),
            ColumnRole::Skipped => _ = scanner.read_field()?,
        }
        n_fields += 1;
    }
    let mut has_extra_value = false;
    while scanner.has_next_field {
        (n_fields, has_extra_value) =
            (n_fields + 1, has_extra_value | !scanner.read_field()?.is_empty());
    }
    if has_extra_value {
        Err(ParseErrorKind::FieldCountMismatch { actual: n_fields, expected })
    } else {
        Ok(has_non_numeric)
    }
}

/// One record, as text.
#[derive(Debug)]
pub struct Record {
    /// The fields, without quotes and padding.
    pub fields: Vec<String>,
    /// The offset in the block of the byte after the record's newline. It is the block's length
    /// plus 1 if the block ends without that newline.
    pub end_offset: usize,
}

/// Reads the first `max_records` records of `block` that have a non-empty field. The records may
/// have different numbers of fields.
pub fn read_first_records(
    block: &[u8],
    dialect: Dialect,
    max_records: usize,
) -> Result<Vec<Record>, ParseError> {
    let (mut scanner, mut records) = (Scanner::new(block, dialect), Vec::new());
    while records.len() < max_records && scanner.next_record() {
        let (row_index, line_index, mut fields) = (records.len(), scanner.line_index, Vec::new());
        while scanner.has_next_field {
            let field =
                scanner.read_field().map_err(|kind| ParseError { row_index, line_index, kind })?;
            fields.push(String::from_utf8_lossy(field).into_owned());
        }
        records.push(Record { fields, end_offset: scanner.offset });
    }
    Ok(records)
}
