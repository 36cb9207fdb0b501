//! A batch of quantized queries: levels for descending the tries, and codes for computing distances.

use std::ops::Range;

use ppcrs_core::{Job, OVERREAD_BYTES, Result, Table};

use super::Ensemble;
use crate::quantizer::Quantizer;

pub struct QueryBatch {
    pub n_queries: usize,
    /// The levels in row-major order, clamped to the ensemble's maximum level.
    pub levels: Vec<u8>,
    /// The codes in row-major order. They are not clamped.
    pub codes: Vec<u8>,
    /// A copy of `codes` for each distinct partition, with the columns in that partition's block
    /// order. [`OVERREAD_BYTES`] of padding follow the last copy.
    permuted_codes: Vec<u8>,
}

impl QueryBatch {
    /// Quantizes `rows` of `table` for a search of `ensemble`.
    pub fn new(
        ensemble: &Ensemble,
        quantizer: &Quantizer,
        table: &dyn Table,
        rows: Range<usize>,
        job: &Job,
    ) -> Result<Self> {
        let (n_queries, n_features, partitions) =
            (rows.len(), ensemble.n_features(), &ensemble.layout.partitions);
        let mut levels = vec![0; n_queries * n_features];
        quantizer.quantize_rows(table, rows, &mut levels, job)?;
        let mut codes = levels.clone();
        quantizer.level_codes().convert_levels_to_codes(&mut codes);
        let max_level = (ensemble.n_levels - 1) as u8;
        levels.iter_mut().for_each(|level| *level = max_level.min(*level));

        let mut permuted_codes =
            Vec::with_capacity(levels.len() * partitions.len() + OVERREAD_BYTES);
        let mut permutation = Vec::with_capacity(n_features);
        for partition in partitions {
            permutation.clear();
            partition.blocks().iter().for_each(|block| permutation.extend_from_slice(block));
            if permutation.is_sorted() {
                permuted_codes.extend(&codes);
                continue;
            }
            for row in codes.chunks_exact(n_features) {
                permuted_codes.extend(permutation.iter().map(|&feature| row[feature]));
            }
        }
        permuted_codes.extend([0; OVERREAD_BYTES]);
        Ok(Self { n_queries, levels, codes, permuted_codes })
    }

    /// Returns the codes in the column order of partition `partition_index`, starting at column
    /// `position` of the first query. Successive queries are `n_features` elements apart.
    #[inline(always)]
    pub fn get_permuted_codes(&self, partition_index: usize, position: usize) -> &[u8] {
        &self.permuted_codes[partition_index * self.levels.len() + position..]
    }
}
