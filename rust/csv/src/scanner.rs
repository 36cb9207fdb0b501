//! Splits a block of delimited text into records and fields.
//!
//! General-purpose CSV parsers do not fit: they treat a quote after padding as literal text, let an
//! unclosed quote consume the following rows, and copy each field before it is parsed, which takes
//! longer than parsing it. This scanner parses numbers in place.

use crate::number::{parse_dialect_number, trim_field};
use crate::swar::{find_byte, parse_short_number};

/// The syntax of a delimited text.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// The field separator, which is `sep` in Python. A space matches any run of spaces.
    pub separator: u8,
    pub quote: u8,
    /// The decimal separator: a point or a comma.
    pub decimal: u8,
    /// Whether a comma may be a thousands separator. If not, a field with a comma is a number only
    /// if `decimal` is the comma.
    pub allows_comma_grouping: bool,
    /// Whether ARFF syntax applies: `%` starts a comment, an apostrophe is a quote too, and a
    /// backslash escapes the next byte of a quoted field.
    pub is_arff: bool,
    /// Whether a line of empty fields is a record of missing values. If not, it is skipped.
    pub keeps_empty_records: bool,
}

/// The result of [`Scanner::next_line`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LineKind {
    /// The scanner is at the first field of a record that has a non-empty field.
    NonEmpty,
    /// The scanner skipped a line of separators and empty quotes.
    EmptyFields,
    /// The scanner skipped a line of white space, or a comment.
    Blank,
}

/// A record that cannot be read. Both indices count from 0 at the start of the block.
#[derive(Debug)]
pub struct ParseError {
    pub row_index: usize,
    /// The line on which the record starts.
    pub line_index: usize,
    pub kind: ParseErrorKind,
}

/// The cause of a [`ParseError`].
#[derive(Debug, thiserror::Error)]
pub enum ParseErrorKind {
    /// A quoted field has no closing quote, or has text after it.
    #[error("a quote does not close its field")]
    UnclosedQuote,
    #[error("the table has {expected} columns, but this row has {actual}")]
    FieldCountMismatch { actual: usize, expected: usize },
    #[error("could not allocate memory for the rows")]
    OutOfMemory,
}

/// Returns the byte that ARFF writes as a backslash followed by `escaped`.
fn unescape_byte(escaped: u8) -> u8 {
    match escaped {
        b't' => b'\t',
        b'n' => b'\n',
        b'r' => b'\r',
        _ => escaped,
    }
}

/// A cursor in a block. Each `read_*` method also consumes the separator or line end after a field.
pub(crate) struct Scanner<'a> {
    block: &'a [u8],
    dialect: Dialect,
    /// The offset of the next unread byte. It is `block.len() + 1` after an unterminated last line.
    pub offset: usize,
    /// The index of the line that contains `offset`.
    pub line_index: usize,
    /// Whether the current record has an unread field.
    pub has_next_field: bool,
    /// The content of the last quoted field, with its escapes resolved.
    unquoted: Vec<u8>,
}

impl<'a> Scanner<'a> {
    pub fn new(block: &'a [u8], dialect: Dialect) -> Self {
        Self {
            block,
            dialect,
            offset: 0,
            line_index: 0,
            has_next_field: false,
            unquoted: Vec::new(),
        }
    }

    /// Returns the byte at `offset`, or a newline beyond the block, so that the last line needs
    /// none.
    #[inline(always)]
    fn get_byte(&self, offset: usize) -> u8 {
        self.block.get(offset).copied().unwrap_or(b'\n')
    }

    /// Returns the end of the run of bytes from `offset` that satisfy `is_skipped`. Like the other
    /// `skip_*` methods, it does not move the scanner.
    #[inline(always)]
    fn skip_while(&self, mut offset: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
        while self.block.get(offset).is_some_and(|&byte| is_skipped(byte)) {
            offset += 1;
        }
        offset
    }

    /// Skips spaces and carriage returns, and tabs unless the tab is the separator.
    #[inline(always)]
    fn skip_padding(&self, offset: usize) -> usize {
        let keeps_tabs = self.dialect.separator == b'\t';
        self.skip_while(offset, |byte| {
            byte == b' ' || byte == b'\r' || (byte == b'\t' && !keeps_tabs)
        })
    }

    /// Skips to the end of the line if an ARFF comment starts at `offset`.
    #[inline(always)]
    fn skip_comment(&self, offset: usize) -> usize {
        let is_comment = self.dialect.is_arff && self.get_byte(offset) == b'%';
        if is_comment { self.skip_while(offset, |byte| byte != b'\n') } else { offset }
    }

    /// Advances to the next record that has a non-empty field. Returns false if there is none.
    pub fn next_record(&mut self) -> bool {
        std::iter::from_fn(|| self.next_line()).any(|kind| kind == LineKind::NonEmpty)
    }

    /// Classifies the line that starts at `offset`, and consumes it unless it has a non-empty
    /// field. Returns `None` at the end of the block.
    #[inline(always)]
    pub fn next_line(&mut self) -> Option<LineKind> {
        let Dialect { separator, quote, .. } = self.dialect;
        if self.offset >= self.block.len() {
            return None;
        }
        let mut end = self.offset;
        loop {
            end = self.skip_while(end, |byte| byte == separator || b" \t\r".contains(&byte));
            if !self.block[end..].starts_with(&[quote; 2]) {
                break;
            }
            end += 2;
        }
        let line_end = self.skip_comment(end);
        self.has_next_field = self.get_byte(line_end) != b'\n';
        if self.has_next_field {
            return Some(LineKind::NonEmpty);
        }
        let has_fields = self.skip_padding(self.offset) < end;
        (self.offset, self.line_index) = (line_end + 1, self.line_index + 1);
        Some(if has_fields { LineKind::EmptyFields } else { LineKind::Blank })
    }

    /// Advances past the separator or line end at `end`, which may follow padding or a comment.
    /// Returns false, without moving, if the field does not end there.
    #[inline(always)]
    fn try_end_field(&mut self, end: usize) -> bool {
        let (byte, separator) = (self.get_byte(end), self.dialect.separator);
        if byte == separator && separator != b' ' {
            self.offset = end + 1;
            return true;
        }
        let next = if byte == b'\n' { end } else { self.skip_comment(self.skip_padding(end)) };
        match self.get_byte(next) {
            b'\n' => {
                (self.offset, self.line_index, self.has_next_field) =
                    (next + 1, self.line_index + 1, false)
            }
            byte if byte == separator => self.offset = next + 1,
            _ if separator == b' ' && byte == b' ' => self.offset = next,
            _ => return false,
        }
        true
    }

    /// The fast path for numeric columns. Reads consecutive fields into `numbers` while each is a
    /// short number (see [`parse_short_number`]) directly followed by the separator, and returns
    /// their count.
    #[inline(always)]
    pub fn read_short_numbers(&mut self, numbers: &mut [f64]) -> usize {
        let Dialect { separator, decimal, .. } = self.dialect;
        if separator == decimal || separator == b' ' {
            return 0;
        }
        let (mut offset, mut n_read) = (self.offset, 0);
        while let Some(slot) = numbers.get_mut(n_read)
            && let Some(text) = self.block.get(offset..).and_then(<[u8]>::first_chunk)
        {
            // The separator is located independently of the digits, so that the next iteration has
            // no data dependency on parsing them.
            let next = find_byte(text, separator) + 1;
            match parse_short_number(text, decimal) {
                Some((number, len)) if len + 1 == next => *slot = number,
                _ => break,
            }
            (offset, n_read) = (offset + next, n_read + 1);
        }
        self.offset = offset;
        n_read
    }

    /// Reads the next field as a number: NaN if it is missing, and [`crate::NON_NUMERIC`] if it is
    /// not a finite number.
    #[inline(always)]
    pub fn read_number(&mut self) -> Result<f64, ParseErrorKind> {
        let (rest, Dialect { separator, decimal, .. }) =
            (self.block.get(self.offset..).unwrap_or(&[]), self.dialect);
        if decimal != separator
            && let Some((number, len)) =
                rest.first_chunk().and_then(|text| parse_short_number(text, decimal))
            && self.try_end_field(self.offset + len)
        {
            return Ok(number);
        }
        self.read_long_number(rest)
    }

    /// The slow path of [`Self::read_number`]. `rest` is the block from `offset` on.
    #[inline(never)]
    fn read_long_number(&mut self, rest: &[u8]) -> Result<f64, ParseErrorKind> {
        let Dialect { decimal, allows_comma_grouping, .. } = self.dialect;
        match fast_float2::parse_partial::<f64, _>(rest) {
            Ok((number, len))
                if decimal == b'.'
                    && number.is_finite()
                    && self.try_end_field(self.offset + len) =>
            {
                Ok(number)
            }
            _ => {
                let known_decimal = (decimal == b',' || allows_comma_grouping).then_some(decimal);
                self.read_field().map(|field| parse_dialect_number(field, known_decimal))
            }
        }
    }

    /// Reads the next field, and returns its text without quotes and padding.
    #[inline(always)]
    pub fn read_field(&mut self) -> Result<&[u8], ParseErrorKind> {
        let (start, Dialect { separator, quote, is_arff, .. }) =
            (self.skip_padding(self.offset), self.dialect);
        let first = self.get_byte(start);
        if first == quote || (is_arff && first == b'\'') {
            return self.read_quoted_field(start + 1, first);
        }
        let terminator = if is_arff { b'%' } else { b'\n' };
        let end =
            self.skip_while(start, |byte| byte != separator && byte != b'\n' && byte != terminator);
        self.try_end_field(end);
        Ok(trim_field(self.block.get(start..end).unwrap_or(&[])))
    }

    /// Reads a quoted field whose content starts at `offset`, after the opening `quote`. The
    /// content may span lines. A doubled `quote` is a literal one, and a single `quote` must end
    /// the field.
    ///
    /// `Dialect.align_to_records` in `python/ppcrs/_io/dialect.py` relies on these rules when it
    /// cuts a stream into blocks: a quoted field contains an even number of quotes, so it ends a
    /// block only where the quote count is even. That parity count is an approximation, because it
    /// also counts a quote inside an unquoted field, and knows neither ARFF's escapes nor its
    /// second kind of quote. A change to the quoting rules must be made in both files.
    fn read_quoted_field(&mut self, mut offset: usize, quote: u8) -> Result<&[u8], ParseErrorKind> {
        let is_arff = self.dialect.is_arff;
        self.unquoted.clear();
        loop {
            let end =
                self.skip_while(offset, |byte| byte != quote && byte != b'\n' && byte != b'\\');
            self.unquoted.extend_from_slice(&self.block[offset..end]);
            let (literal, len) = match self.block[end..] {
                [first, second, ..] if first == quote && second == quote => (quote, 2),
                [first, ..] if first == quote && self.try_end_field(end + 1) => break,
                [b'\\', second, ..] if is_arff => (unescape_byte(second), 2),
                [first, ..] if first != quote => (first, 1),
                _ => return Err(ParseErrorKind::UnclosedQuote),
            };
            self.unquoted.push(literal);
            offset = end + len;
            self.line_index += usize::from(self.block[offset - 1] == b'\n');
        }
        Ok(trim_field(&self.unquoted))
    }
}
