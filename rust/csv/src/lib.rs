//! Splits delimited UTF-8 text into fields and parses their values, and formats predictions as
//! text.
//!
//! The input is a *block*: a byte slice of complete records. [`read_columns`] parses selected
//! columns of a block. A [`FieldParser`] converts the fields of one column (numbers, booleans,
//! amounts, durations, dates or categories) to `f64`, with NaN for a missing value and
//! [`NON_NUMERIC`] for an invalid one.

#![forbid(unsafe_code)]

mod amount;
mod category;
mod columns;
mod date;
mod duration;
mod missing;
mod number;
mod parser;
mod scanner;
mod swar;
mod write;

pub use amount::{PERCENT, get_unit};
pub use category::{CategoryIndex, normalize_category, normalize_text};
pub use columns::{
    CategoricalColumn, ColumnSelection, ParsedBlock, Record, read_columns, read_first_records,
};
pub use date::{DateFormat, DateOrder, get_month};
pub use missing::NaValues;
pub use number::{NON_NUMERIC, parse_boolean, parse_number};
pub use parser::{FieldFormat, FieldParser};
pub use scanner::{Dialect, ParseError, ParseErrorKind};
pub use write::{IdColumn, format_rows};
