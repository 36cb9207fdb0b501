//! Detection of duplicate rows.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::{Job, Result, Table, memory};

/// The first occurrence of a distinct row. Its values are not stored, but are read again from the
/// table when a hash matches.
struct DistinctRow {
    hash: u64,
    row: u32,
}

/// Yields the bit pattern of each of `values`, with -0.0 mapped to 0.0 and every NaN to one NaN.
fn iter_canonical_bits(values: &[f64]) -> impl Iterator<Item = u64> {
    values.iter().map(|value| if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits())
}

/// Returns, for each row of `table`, the index of the first row that equals it, which may be the
/// row itself. NaN is treated as equal to NaN.
pub fn find_first_duplicates(table: &dyn Table, job: &Job) -> Result<Vec<u32>> {
    let mut first_duplicates = memory::try_with_capacity(table.n_rows())?;
    let mut entry_values = vec![0.0; table.n_columns()];
    let mut distinct_rows = HashTable::<DistinctRow>::new();
    let hash_builder = DefaultHashBuilder::default();
    table.scan_blocks(0..table.n_rows(), job, |first_row, block| {
        for (row, values) in (first_row as u32..).zip(block.chunks_exact(table.n_columns())) {
            let mut hasher = hash_builder.build_hasher();
            iter_canonical_bits(values).for_each(|bits| hasher.write_u64(bits));
            let hash = hasher.finish();
            let is_equal = |entry: &DistinctRow| {
                entry.hash == hash && {
                    table.read_rows(entry.row as usize, &mut entry_values);
                    iter_canonical_bits(&entry_values).eq(iter_canonical_bits(values))
                }
            };
            let entry = distinct_rows.entry(hash, is_equal, |entry| entry.hash);
            first_duplicates.push(entry.or_insert(DistinctRow { hash, row }).get().row);
        }
        Ok(())
    })?;
    Ok(first_duplicates)
}
