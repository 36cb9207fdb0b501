//! The subset of the training table's columns that a model takes, and its `SELC` section.

use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::{Error, MAX_FEATURES, Result, Table};

use super::check_column_indices;

/// The maximum number of values that [`SelectedTable`] buffers, unless one row has more.
const VALUES_PER_BLOCK: usize = 2048;

/// How a file stores the indices. The discriminant is its number in a file.
#[derive(Clone, Copy)]
enum IndexFormat {
    Bitmap,
    Gaps,
}

const INDEX_FORMATS: [(IndexFormat, &str); 2] =
    [(IndexFormat::Bitmap, "bitmap"), (IndexFormat::Gaps, "gaps")];

/// A non-empty proper subset of the columns of a training table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnSelection {
    table_width: usize,
    /// Strictly increasing. With `usize`, a bitmap would decode to 64 times its size.
    indices: Vec<u32>,
}

impl ColumnSelection {
    /// Selects the columns at `indices`, which must be strictly increasing, from a table of
    /// `table_width` columns. At least one column must be kept, and at least one dropped.
    pub fn new(table_width: usize, indices: &[usize]) -> Result<Self> {
        Error::check_limit("columns", table_width, MAX_FEATURES)?;
        check_column_indices("selected", indices, table_width)?;
        Self { table_width, indices: indices.iter().map(|&index| index as u32).collect() }
            .check_count()
    }

    fn check_count(self) -> Result<Self> {
        let (n_selected, table_width) = (self.indices.len(), self.table_width);
        ensure((1..table_width).contains(&n_selected), || {
            format!(
                "{n_selected} of {table_width} columns are selected, expected at least one and not \
                 all"
            )
        })?;
        Ok(self)
    }

    /// The number of columns of the training table.
    pub fn table_width(&self) -> usize {
        self.table_width
    }

    /// The index in the training table of each selected column, in ascending order.
    pub fn indices(&self) -> impl ExactSizeIterator<Item = usize> {
        self.indices.iter().map(|&index| index as usize)
    }

    /// Calls `func` with the selected columns of `table`, which has either only those or all the
    /// columns of the training table.
    pub(crate) fn with_selected_table<T>(
        &self,
        table: &dyn Table,
        func: impl FnOnce(&dyn Table) -> Result<T>,
    ) -> Result<T> {
        let (n_selected, table_width) = (self.indices.len(), self.table_width);
        match table.n_columns() {
            n_columns if n_columns == n_selected => func(table),
            n_columns if n_columns == table_width => {
                func(&SelectedTable { selection: self, table })
            }
            n_columns => Err(Error::Invalid(format!(
                "X has {n_columns} features, but the model is expecting {n_selected} features as \
                 input, or all {table_width} columns of its training table"
            ))),
        }
    }

    /// Restates an [`Error::InvalidValue`] in the selected columns of `table` with the column index
    /// in `table` itself. Other errors are returned unchanged.
    pub(crate) fn trace_to_table(&self, error: Error, table: &dyn Table) -> Error {
        let Error::InvalidValue { row, value, rule, .. } = error else { return error };
        if table.n_columns() != self.table_width {
            return error;
        }
        let (row_values, mut kept_values) =
            (table.copy_row(row as u32), vec![0.0; self.table_width]);
        self.indices().for_each(|index| kept_values[index] = row_values[index]);
        let is_valid = |other: f64| other.to_bits() != value.to_bits();
        Error::check_values(&kept_values, row, self.table_width, rule, is_valid)
            .err()
            .unwrap_or(error)
    }
}

/// The `SELC` section. The indices are written in the shorter of the two formats.
impl Codec for ColumnSelection {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        let mut bitmap = vec![0u8; self.table_width.div_ceil(8)];
        self.indices().for_each(|index| bitmap[index / 8] |= 1 << (index % 8));
        let (mut gaps, mut next_index) = (Writer::default(), 0);
        gaps.write_list(&self.indices, |gaps, &index| {
            gaps.write_varint((index - next_index) as usize);
            next_index = index + 1;
        });
        writer.write_varint(self.table_width);
        if gaps.position() < bitmap.len() {
            writer.write_varint(IndexFormat::Gaps as usize);
            gaps.into_parts().iter().for_each(|part| writer.write_bytes(part));
        } else {
            writer.write_varint(IndexFormat::Bitmap as usize);
            writer.write_bytes(&bitmap);
        }
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let table_width = reader.read_varint_in(..=MAX_FEATURES)?;
        let indices = match reader.read_enum("column selection format", &INDEX_FORMATS)? {
            IndexFormat::Bitmap => {
                let bitmap = reader.read_bytes(table_width.div_ceil(8))?;
                let n_selected = bitmap.iter().map(|byte| byte.count_ones() as usize).sum();
                let is_selected = |&index: &u32| bitmap[index as usize / 8] >> (index % 8) & 1 == 1;
                let mut indices = Vec::with_capacity(n_selected);
                indices.extend((0..table_width as u32).filter(is_selected));
                ensure(indices.len() == n_selected, || {
                    format!("a selected column index is out of range for {table_width} columns")
                })?;
                indices
            }
            IndexFormat::Gaps => {
                let mut next_index = 0;
                reader.read_list(|reader| {
                    let index = next_index + reader.read_varint_in(..table_width - next_index)?;
                    next_index = index + 1;
                    Ok(index as u32)
                })?
            }
        };
        Self { table_width, indices }.check_count()
    }
}

/// A view of the selected columns of `table`, which has all the columns of the training table.
struct SelectedTable<'a> {
    selection: &'a ColumnSelection,
    table: &'a dyn Table,
}

impl Table for SelectedTable<'_> {
    fn n_rows(&self) -> usize {
        self.table.n_rows()
    }

    fn n_columns(&self) -> usize {
        self.selection.indices.len()
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        let (n_selected, table_width) = (self.n_columns(), self.selection.table_width);
        let rows_per_block = (VALUES_PER_BLOCK / table_width).min(out.len() / n_selected).max(1);
        let mut buffer = vec![0.0; rows_per_block * table_width];
        for (block_index, out) in out.chunks_mut(rows_per_block * n_selected).enumerate() {
            let block = &mut buffer[..out.len() / n_selected * table_width];
            self.table.read_rows(first_row + block_index * rows_per_block, block);
            for (row, out) in block.chunks_exact(table_width).zip(out.chunks_exact_mut(n_selected))
            {
                for (out, index) in out.iter_mut().zip(self.selection.indices()) {
                    *out = row[index];
                }
            }
        }
    }
}
