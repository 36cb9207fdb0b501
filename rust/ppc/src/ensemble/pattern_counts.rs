//! The summary of the training rows from which an ensemble is built. Summaries can be merged, which
//! supports incremental and distributed fitting.

use std::borrow::Cow;

use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::memory::Array;
use ppcrs_core::{
    AppearanceId, Error, Job, MAX_FEATURES, MAX_ROWS, Packing, Result, Table, group_rows_by_class,
};

use super::row_counts::RowCounts;
use crate::quantizer::Quantizer;

/// The distinct rows of levels in each class, with their counts.
///
/// Classes are indexed by appearance id, which stays valid when later rows add a class. A class may
/// have no rows yet.
#[derive(Clone, Debug)]
pub struct PatternCounts {
    n_features: usize,
    packing: Packing,
    /// The largest level in any row.
    max_level: u8,
    rows_by_class: Vec<RowCounts>,
    class_sizes: Vec<usize>,
}

impl PatternCounts {
    /// Quantizes `table` and counts its distinct rows. `appearance_ids` has the class of each row.
    pub fn from_table(
        table: &dyn Table,
        appearance_ids: &[AppearanceId],
        quantizer: &Quantizer,
        job: &Job,
    ) -> Result<Self> {
        table.check_label_count(appearance_ids.len())?;
        Error::check_limit("rows", table.n_rows(), MAX_ROWS)?;
        let n_classes = appearance_ids.iter().max().map_or(0, |max_id| max_id.index() + 1);
        let indices_by_class =
            group_rows_by_class(AppearanceId::as_raw(appearance_ids), n_classes)?;
        let (levels, n_features) = (quantizer.quantize_table(table, job)?, table.n_columns());
        // Rows that are merged later may have larger precomputed levels, so those take a full byte.
        let packing = if quantizer.has_precomputed_levels() {
            Packing::Bytes
        } else {
            quantizer.level_codes().level_packing()
        };
        let rows_by_class =
            job.map("counting patterns", indices_by_class.iter(), |row_indices| {
                RowCounts::from_fn(packing, n_features, row_indices.len(), job, |index, out| {
                    let row = row_indices[index] as usize;
                    out.copy_from_slice(&levels[row * n_features..][..n_features]);
                    1
                })
            })?;
        let max_level = levels.iter().copied().max().unwrap_or(0);
        let class_sizes = indices_by_class.iter().map(Vec::len).collect();
        Ok(Self { n_features, packing, max_level, rows_by_class, class_sizes })
    }

    /// Adds the counts of `other`, as if its rows had followed those of `self` in one table. The
    /// amortized time is proportional to the size of `other`.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if (self.n_features, self.packing) != (other.n_features, other.packing) {
            return Err(Error::Invalid(format!(
                "cannot merge pattern counts of {} features in {:?} into those of {} features in {:?}",
                other.n_features, other.packing, self.n_features, self.packing
            )));
        }
        let n_rows = self.class_sizes.iter().chain(&other.class_sizes).sum();
        Error::check_limit("rows", n_rows, MAX_ROWS)?;
        let n_classes = self.rows_by_class.len().max(other.rows_by_class.len());
        self.rows_by_class.resize(
            n_classes,
            RowCounts::from_parts(self.packing, self.n_features, Vec::new(), Vec::new()),
        );
        self.class_sizes.resize(n_classes, 0);
        for (class, rows) in
            other.rows_by_class.iter().enumerate().filter(|(_, rows)| rows.n_rows() > 0)
        {
            self.rows_by_class[class].merge(rows);
            self.class_sizes[class] += other.class_sizes[class];
        }
        self.max_level = self.max_level.max(other.max_level);
        Ok(())
    }

    pub fn n_features(&self) -> usize {
        self.n_features
    }

    pub fn max_level(&self) -> u8 {
        self.max_level
    }

    /// Returns the number of rows of each class, duplicates included, indexed by appearance id.
    pub fn class_sizes(&self) -> &[usize] {
        &self.class_sizes
    }

    /// Restricts the rows of the class `appearance_id` to `features`, and returns the distinct
    /// sub-patterns in `packing`, with their counts.
    pub(super) fn count_sub_patterns(
        &self,
        appearance_id: AppearanceId,
        features: &[usize],
        packing: Packing,
        job: &Job,
    ) -> Result<Cow<'_, RowCounts>> {
        let rows = &self.rows_by_class[appearance_id.index()];
        if packing == self.packing && features.iter().copied().eq(0..self.n_features) {
            return Ok(Cow::Borrowed(rows));
        }
        let read_row = |row, out: &mut [u8]| {
            out.iter_mut()
                .zip(features)
                .for_each(|(level, &feature)| *level = self.packing.get(rows.row(row), feature));
            rows.counts[row]
        };
        RowCounts::from_fn(packing, features.len(), rows.n_rows(), job, read_row).map(Cow::Owned)
    }
}

/// This encoding is not part of a model file. It is used only in pickles, which are trusted, so
/// `decode` does not check every invariant.
impl Codec for PatternCounts {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_varint(self.n_features);
        writer.write_varint(usize::from(self.packing == Packing::Bytes));
        writer.write_scalar(self.max_level);
        writer.write_list(&self.rows_by_class, |writer, rows| {
            writer.write_array(&Array::from(rows.bytes.clone()));
            writer.write_array(&Array::from(rows.counts.clone()));
        });
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let n_features = reader.read_varint_in(1..=MAX_FEATURES)?;
        let packing = [Packing::Nibbles, Packing::Bytes][reader.read_varint_in(0..2)?];
        let max_level = reader.read_scalar()?;
        let rows_by_class = reader.read_list(|reader| {
            let (bytes, counts) =
                (reader.read_array::<u8>()?.to_vec(), reader.read_array::<u32>()?.to_vec());
            let (actual, expected) = (bytes.len(), counts.len() * packing.row_bytes(n_features));
            ensure(actual == expected, || {
                format!("the patterns of a class have {actual} bytes, expected {expected}")
            })?;
            Ok(RowCounts::from_parts(packing, n_features, bytes, counts))
        })?;
        let class_sizes = rows_by_class
            .iter()
            .map(|rows| rows.counts.iter().map(|&count| count as usize).sum())
            .collect();
        Ok(Self { n_features, packing, max_level, rows_by_class, class_sizes })
    }
}
