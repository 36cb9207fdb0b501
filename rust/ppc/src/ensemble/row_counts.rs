//! A multiset of packed rows of levels, which is the input of the trie builder.

use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use ppcrs_core::{Job, Packing, Result};

/// Distinct packed rows and their counts, indexed in order of first occurrence.
#[derive(Clone, Debug)]
pub struct RowCounts {
    pub packing: Packing,
    pub row_bytes: usize,
    /// The packed rows, each `row_bytes` long.
    pub bytes: Vec<u8>,
    pub counts: Vec<u32>,
    /// The indices of a prefix of the rows, hashed by row content. [`Self::merge`] inserts the
    /// remaining rows before its first lookup.
    row_indices: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl RowCounts {
    /// Wraps rows that are already counted. `bytes` must hold one distinct row for each of `counts`.
    pub fn from_parts(
        packing: Packing,
        n_features: usize,
        bytes: Vec<u8>,
        counts: Vec<u32>,
    ) -> Self {
        let (row_indices, hasher) = Default::default();
        let row_bytes = packing.row_bytes(n_features);
        Self { packing, row_bytes, bytes, counts, row_indices, hasher }
    }

    /// Counts `n_rows` rows. `read_row(row, out)` writes the levels of `row` to `out`, and returns
    /// the row's multiplicity.
    pub fn from_fn(
        packing: Packing,
        n_features: usize,
        n_rows: usize,
        job: &Job,
        read_row: impl Fn(usize, &mut [u8]) -> u32,
    ) -> Result<Self> {
        let (mut row_counts, mut levels) =
            (Self::from_parts(packing, n_features, Vec::new(), Vec::new()), vec![0; n_features]);
        for row in 0..n_rows {
            let count = read_row(row, &mut levels);
            packing.pack(&levels, &mut row_counts.bytes);
            row_counts.count_appended_row(count);
            if row % 1024 == 1023 {
                job.checkpoint()?;
            }
        }
        Ok(Self { row_indices: HashTable::new(), ..row_counts })
    }

    /// Adds the rows and counts of `other`, which must have the same packing and row length.
    pub fn merge(&mut self, other: &Self) {
        let Self { bytes, row_bytes, row_indices, hasher, counts, .. } = self;
        let hash_row =
            |&index: &u32| hasher.hash_one(&bytes[index as usize * *row_bytes..][..*row_bytes]);
        for index in row_indices.len() as u32..counts.len() as u32 {
            row_indices.insert_unique(hash_row(&index), index, hash_row);
        }
        for (row, &count) in other.counts.iter().enumerate() {
            self.bytes.extend_from_slice(other.row(row));
            self.count_appended_row(count);
        }
    }

    /// Records `count` occurrences of the row that the caller has just appended to `bytes`. If that
    /// row is a duplicate, it is removed from `bytes` again.
    #[inline]
    fn count_appended_row(&mut self, count: u32) {
        let Self { bytes, row_bytes, row_indices, hasher, counts, .. } = self;
        let get_row = |index: u32| &bytes[index as usize * *row_bytes..][..*row_bytes];
        let (new_index, hash_row) =
            (counts.len() as u32, |&index: &u32| hasher.hash_one(get_row(index)));
        let is_duplicate = |&index: &u32| get_row(index) == get_row(new_index);
        match row_indices.entry(hash_row(&new_index), is_duplicate, hash_row) {
            Entry::Occupied(entry) => {
                counts[*entry.get() as usize] += count;
                bytes.truncate(counts.len() * *row_bytes);
            }
            Entry::Vacant(entry) => {
                entry.insert(new_index);
                counts.push(count);
            }
        }
    }

    /// Returns the number of distinct rows.
    pub fn n_rows(&self) -> usize {
        self.counts.len()
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[u8] {
        &self.bytes[index * self.row_bytes..][..self.row_bytes]
    }
}
