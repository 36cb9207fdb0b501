//! Serialization of [`Columns`] as a `COLS`, `CENC` or `CGRD` section. See `docs/file-format.md`.

use std::collections::HashMap;
use std::sync::Arc;

use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::ndarray::{Axis, aview1};
use ppcrs_core::{Error, Job, MAX_FEATURES, Result, RowStore, Table};
use ppcrs_csv::{CategoryIndex, DateFormat, DateOrder, FieldFormat};

use super::{
    Calendar, CategoricalEncoding, Columns, Encoding, FileLayout, FillGrid, NumericEncoding,
};
use crate::file::container::{Sections, Tag};
use crate::labels::{count_prefix_bytes, read_prefixed_name};

/// The maximum length of the prefix that a category shares with the previous one. It bounds the
/// memory that each byte of a file decodes to.
const MAX_PREFIX_BYTES: usize = 31;
/// A category starts with a varint. Below this value it is a prefix length, and from this value on
/// it is a back-reference to an earlier category.
const FIRST_BACK_REFERENCE: usize = MAX_PREFIX_BYTES + 1;

/// The type of an encoded column. The discriminant is its number in a file.
#[derive(Clone, Copy)]
enum ColumnKind {
    Number,
    Amount,
    Duration,
    Date,
    Categorical,
}

const COLUMN_KINDS: [(ColumnKind, &str); 5] = [
    (ColumnKind::Number, "number"),
    (ColumnKind::Amount, "amount"),
    (ColumnKind::Duration, "duration"),
    (ColumnKind::Date, "date"),
    (ColumnKind::Categorical, "categories"),
];

/// The decimal separators of an amount. The index of each is its number in a file.
const DECIMAL_SEPARATORS: [(Option<u8>, &str); 3] =
    [(Some(b'.'), "point"), (Some(b','), "comma"), (None, "either")];

const ONE_HOT_COLUMNS_TAG: Tag = *b"COLS";
const ENCODED_COLUMNS_TAG: Tag = *b"CENC";
const GRID_COLUMNS_TAG: Tag = *b"CGRD";
/// The tags of the sections that hold a column encoder. A file has at most one of them.
pub(crate) const COLUMNS_TAGS: [Tag; 3] =
    [ONE_HOT_COLUMNS_TAG, ENCODED_COLUMNS_TAG, GRID_COLUMNS_TAG];

/// Returns the tag and the contents of the section that stores `columns`.
pub(crate) fn encode_section(columns: &Columns) -> Result<(Tag, Writer)> {
    let mut writer = Writer::default();
    let (tag, result) = match (&columns.fill_grid, columns.is_one_hot) {
        (Some(grid), _) => {
            (GRID_COLUMNS_TAG, write_columns(&mut writer, columns, |writer| grid.encode(writer)))
        }
        (None, true) => (ONE_HOT_COLUMNS_TAG, write_one_hot_columns(&mut writer, columns)),
        (None, false) => (ENCODED_COLUMNS_TAG, columns.encode(&mut writer)),
    };
    result.map(|()| (tag, writer))
}

/// Removes and decodes the section of the column encoder, if there is one.
///
/// The caller must validate the layout, whose range depends on the model's column selection.
pub(crate) fn decode_section(sections: &mut Sections) -> Result<Option<Columns>> {
    if let Some(OneHotColumns(columns)) = sections.decode_optional(ONE_HOT_COLUMNS_TAG)? {
        return Ok(Some(columns));
    }
    if let Some(GridColumns(columns)) = sections.decode_optional(GRID_COLUMNS_TAG)? {
        return Ok(Some(columns));
    }
    sections.decode_optional(ENCODED_COLUMNS_TAG)
}

/// The `COLS` section, which holds only unformatted numbers and one-hot categories.
struct OneHotColumns(Columns);

impl Codec for OneHotColumns {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        write_one_hot_columns(writer, &self.0)
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let fill_values = read_fill_values(reader)?;
        let categories = reader.read_list(|reader| {
            Ok((reader.read_varint()?, reader.read_list(Reader::read_string)?))
        })?;
        let columns = Columns::from_categories(fill_values, categories, FileLayout::default())?;
        Ok(Self(Columns { layout: FileLayout::decode(reader)?, ..columns }))
    }
}

fn write_one_hot_columns(writer: &mut Writer, columns: &Columns) -> Result<()> {
    write_fill_values(writer, &columns.fill_values)?;
    let categories: Vec<_> = columns.categories().collect();
    writer.write_list(&categories, |writer, (column_index, names)| {
        writer.write_varint(*column_index);
        writer.write_list(names, |writer, name| writer.write_string(name));
    });
    columns.layout.encode(writer)
}

/// The `CENC` section. It stores no fill value for a categorical column.
impl Codec for Columns {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        write_columns(writer, self, |writer| {
            let fill_values: Vec<_> =
                self.iter_numeric_indices().map(|index| self.fill_values[index]).collect();
            writer.write_scalar(u8::from(!fill_values.is_empty()));
            if fill_values.is_empty() { Ok(()) } else { write_fill_values(writer, &fill_values) }
        })
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        read_columns(reader, |reader| {
            let has_numeric_columns = reader.read_varint_in(..=1)? == 1;
            if has_numeric_columns { read_fill_values(reader) } else { Ok(Vec::new()) }
        })
    }
}

/// The `CGRD` section, which is `CENC` with a [`FillGrid`] in place of the fill values.
struct GridColumns(Columns);

impl Codec for GridColumns {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        let grid = self.0.fill_grid.as_ref().expect("`decode` sets `fill_grid`");
        write_columns(writer, &self.0, |writer| grid.encode(writer))
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let mut fill_grid = None;
        let columns = read_columns(reader, |reader| {
            Ok(fill_grid.insert(FillGrid::decode(reader)?).iter_values().collect())
        })?;
        Ok(Self(Columns { fill_grid, ..columns }))
    }
}

impl Codec for FillGrid {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_varint(self.levels.len());
        writer.write_scalar(self.origin);
        writer.write_scalar(self.step);
        write_levels(writer, &self.levels);
        Ok(())
    }

    /// [`Columns::from_encodings`] checks that the values are finite.
    fn decode(reader: &mut Reader) -> Result<Self> {
        let n_levels = reader.read_varint_in(1..=MAX_FEATURES)?;
        let (origin, step) = (reader.read_scalar()?, reader.read_scalar()?);
        Ok(Self { origin, step, levels: read_levels(reader, n_levels)? })
    }
}

/// Writes a `CENC` or `CGRD` section, with `write_numeric_fill_values` for the part that differs.
fn write_columns(
    writer: &mut Writer,
    columns: &Columns,
    write_numeric_fill_values: impl FnOnce(&mut Writer) -> Result<()>,
) -> Result<()> {
    let mut category_writer = CategoryWriter::default();
    writer.write_list(&columns.encodings, |writer, (column_index, encoding)| {
        writer.write_varint(*column_index);
        match encoding {
            Encoding::Numeric(numeric) => write_numeric_encoding(writer, numeric),
            Encoding::Categorical(categorical) => {
                write_categorical_encoding(writer, categorical, &mut category_writer);
            }
        }
    });
    write_numeric_fill_values(writer)?;
    writer.write_list(columns.na_values.texts(), |writer, text| writer.write_string(text));
    columns.layout.encode(writer)
}

/// Reads what [`write_columns`] wrote. It does not validate the layout.
fn read_columns(
    reader: &mut Reader,
    read_numeric_fill_values: impl FnOnce(&mut Reader) -> Result<Vec<f64>>,
) -> Result<Columns> {
    let mut earlier_categories = Vec::new();
    let encodings = reader.read_list(|reader| {
        let column_index = reader.read_varint()?;
        let encoding = match reader.read_enum("column kind", &COLUMN_KINDS)? {
            ColumnKind::Categorical => {
                Encoding::Categorical(read_categorical_encoding(reader, &mut earlier_categories)?)
            }
            kind => Encoding::Numeric(read_numeric_encoding(reader, kind)?.into()),
        };
        Ok((column_index, encoding))
    })?;
    let numeric_fill_values = read_numeric_fill_values(reader)?;
    // Insert the fill value 0 at the index of each categorical column.
    let is_categorical = |entry: &&(_, Encoding)| matches!(entry.1, Encoding::Categorical(_));
    let n_columns = numeric_fill_values.len() + encodings.iter().filter(is_categorical).count();
    let (mut fill_values, mut numeric_fill_values) =
        (Vec::with_capacity(n_columns), numeric_fill_values.into_iter());
    for (column_index, _) in encodings.iter().filter(is_categorical) {
        let n_skipped_columns = column_index.saturating_sub(fill_values.len());
        fill_values.extend(numeric_fill_values.by_ref().take(n_skipped_columns));
        fill_values.push(0.0);
    }
    fill_values.extend(numeric_fill_values);
    let na_values = reader.read_list(Reader::read_string)?;
    let columns =
        Columns::from_encodings(fill_values, encodings, na_values, FileLayout::default())?;
    Ok(Columns { layout: FileLayout::decode(reader)?, ..columns })
}

/// A file stores the indices as one list, with `label_index` first.
impl Codec for FileLayout {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        let indices = self.list_non_feature_indices();
        writer.write_list(&indices, |writer, &column_index| writer.write_varint(column_index));
        writer.write_string(&self.label_name);
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let mut indices = reader.read_list(Reader::read_varint)?.into_iter();
        let label_index = indices.next();
        Ok(Self {
            label_index,
            unused_indices: indices.collect(),
            label_name: reader.read_string()?,
        })
    }
}

/// Writes `fill_values` as a [`RowStore`] of one row, which uses the narrowest exact storage type.
fn write_fill_values(writer: &mut Writer, fill_values: &[f64]) -> Result<()> {
    let table = aview1(fill_values).insert_axis(Axis(0));
    RowStore::from_table(&table, &Job::new(Some(1)))?.encode(writer)
}

fn read_fill_values(reader: &mut Reader) -> Result<Vec<f64>> {
    let table = &RowStore::decode(reader)? as &dyn Table;
    let n_rows = table.n_rows();
    ensure(n_rows == 1, || format!("the fill values have {n_rows} rows, expected 1"))?;
    Ok(table.copy_row(0))
}

/// Writes `levels` in four bits each, the low half of a byte first.
fn write_levels(writer: &mut Writer, levels: &[u8]) {
    for pair in levels.chunks(2) {
        writer.write_scalar(pair[0] | pair.get(1).map_or(0, |high_nibble| high_nibble << 4));
    }
}

fn read_levels(reader: &mut Reader, n_levels: usize) -> Result<Vec<u8>> {
    let packed_levels = reader.read_bytes(n_levels.div_ceil(2))?;
    Ok(packed_levels.iter().flat_map(|byte| [byte & 15, byte >> 4]).take(n_levels).collect())
}

/// Writes `flags` as the bits of one varint, with the first flag in the lowest bit.
fn write_flags<const N: usize>(writer: &mut Writer, flags: [bool; N]) {
    writer.write_varint(flags.iter().rev().fold(0, |bits, &flag| 2 * bits + usize::from(flag)));
}

fn read_flags<const N: usize>(reader: &mut Reader) -> Result<[bool; N]> {
    let bits = reader.read_varint_in(..1 << N)?;
    Ok(std::array::from_fn(|index| bits >> index & 1 == 1))
}

/// Writes the column kind of `numeric`, and then the fields of that kind.
fn write_numeric_encoding(writer: &mut Writer, numeric: &NumericEncoding) {
    match (&numeric.field_format, numeric.calendar) {
        (FieldFormat::Amount { unit, decimal }, _) => {
            writer.write_varint(ColumnKind::Amount as usize);
            writer.write_string(unit);
            let separator_index =
                DECIMAL_SEPARATORS.iter().position(|(separator, _)| separator == decimal);
            writer.write_varint(separator_index.unwrap_or(0));
        }
        (FieldFormat::Date(format), Some(calendar)) => {
            writer.write_varint(ColumnKind::Date as usize);
            writer.write_varint(format.order as usize);
            writer.write_string(&format.pattern);
            let [has_hour, has_weekday, has_month] = calendar.part_flags();
            let [has_offset, is_negative] = [format.utc_offset.is_some(), calendar.start < 0];
            write_flags(writer, [has_hour, has_weekday, has_month, has_offset, is_negative]);
            format.utc_offset.into_iter().for_each(|utc_offset| writer.write_scalar(utc_offset));
            writer.write_varint(calendar.start.unsigned_abs() as usize);
            writer.write_varint(calendar.span);
        }
        (FieldFormat::Duration, _) => writer.write_varint(ColumnKind::Duration as usize),
        _ => writer.write_varint(ColumnKind::Number as usize),
    }
    write_flags(writer, [numeric.has_missing_indicator]);
}

/// Reads the fields of a numeric encoding, whose `kind` the caller has already read.
fn read_numeric_encoding(reader: &mut Reader, kind: ColumnKind) -> Result<NumericEncoding> {
    let mut calendar = None;
    let field_format = match kind {
        ColumnKind::Amount => {
            let unit = reader.read_string()?;
            let decimal = reader.read_enum("decimal separator", &DECIMAL_SEPARATORS)?;
            FieldFormat::Amount { unit, decimal }
        }
        ColumnKind::Date => {
            let (order, pattern) =
                (reader.read_enum("date order", &DateOrder::NAMED)?, reader.read_string()?);
            let [has_hour, has_weekday, has_month, has_offset, is_negative] = read_flags(reader)?;
            let utc_offset = has_offset.then(|| reader.read_scalar()).transpose()?;
            let start = reader.read_varint()? as i64 * if is_negative { -1 } else { 1 };
            let span = reader.read_varint()?;
            calendar = Some(Calendar { start, span, has_hour, has_weekday, has_month });
            FieldFormat::Date(DateFormat { order, pattern, utc_offset })
        }
        ColumnKind::Duration => FieldFormat::Duration,
        ColumnKind::Number | ColumnKind::Categorical => FieldFormat::Number,
    };
    let [has_missing_indicator] = read_flags(reader)?;
    Ok(NumericEncoding { field_format, calendar, has_missing_indicator })
}

/// Writes the categories of all columns. A category that an earlier column has becomes a
/// back-reference. A new one is prefix-compressed against the previous new one.
#[derive(Default)]
struct CategoryWriter {
    /// The index of each distinct category, in the order of writing.
    index_by_name: HashMap<Arc<str>, usize>,
    previous_name: Arc<str>,
}

impl CategoryWriter {
    fn write_category(&mut self, writer: &mut Writer, name: &Arc<str>) {
        if let Some(index) = self.index_by_name.get(name) {
            return writer.write_varint(FIRST_BACK_REFERENCE + index);
        }
        let n_prefix_bytes = count_prefix_bytes(name, &self.previous_name, MAX_PREFIX_BYTES);
        writer.write_varint(n_prefix_bytes);
        writer.write_string(&name[n_prefix_bytes..]);
        self.index_by_name.insert(name.clone(), self.index_by_name.len());
        self.previous_name = name.clone();
    }
}

/// Reads one category that [`CategoryWriter`] wrote. `earlier_categories` holds the categories so
/// far that were not back-references, and this function appends to it.
fn read_category(reader: &mut Reader, earlier_categories: &mut Vec<Arc<str>>) -> Result<Arc<str>> {
    let header = reader.read_varint()?;
    if let Some(index) = header.checked_sub(FIRST_BACK_REFERENCE) {
        return earlier_categories.get(index).cloned().ok_or_else(|| {
            Error::Corrupt(format!(
                "a back-reference to category {index} follows only {} categories",
                earlier_categories.len()
            ))
        });
    }
    let previous_name = earlier_categories.last().map_or("", |name| name);
    let name: Arc<str> = read_prefixed_name(reader, previous_name, header)?.into();
    earlier_categories.push(name.clone());
    Ok(name)
}

/// Writes the column kind, and then the fields of `categorical`.
fn write_categorical_encoding(
    writer: &mut Writer,
    categorical: &CategoricalEncoding,
    category_writer: &mut CategoryWriter,
) {
    writer.write_varint(ColumnKind::Categorical as usize);
    writer.write_list(categorical.index.names(), |writer, name| {
        category_writer.write_category(writer, name)
    });
    writer.write_varint(categorical.indicator_count);
    writer.write_scalar(categorical.unknown_rate);
    writer.write_varint(categorical.count_dimensions());
    write_levels(writer, &categorical.levels);
}

/// Reads the fields of a categorical encoding, whose kind the caller has already read.
fn read_categorical_encoding(
    reader: &mut Reader,
    earlier_categories: &mut Vec<Arc<str>>,
) -> Result<CategoricalEncoding> {
    let categories = reader.read_list(|reader| read_category(reader, earlier_categories))?;
    let (indicator_count, unknown_rate) = (reader.read_varint()?, reader.read_scalar()?);
    let n_levels = reader.read_varint_in(..=MAX_FEATURES)?.saturating_mul(categories.len() + 1);
    let levels = read_levels(reader, n_levels)?;
    let index = CategoryIndex::new(categories, false).into();
    Ok(CategoricalEncoding { index, indicator_count, levels, unknown_rate })
}
