//! Exact Euclidean or Manhattan search that scans the byte codes of every row.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ppcrs_core::{GROUP_ROWS, Int8Tiles, Job, Metric, Result, RowStore, StorageType, Table};

use super::code_scan::{CodeScan, ScanBatch};
use super::exact_scan::rerank_rows;
use super::ranking::ScoredRow;
use super::scalar_quantizer::ScalarQuantizer;
use crate::Collector;

#[derive(Debug)]
pub struct QuantizedScan {
    /// The position of a row is its index.
    scan: CodeScan,
    storage_type: StorageType,
    n_rows: usize,
    /// The exact rows, or `None` if the codes represent them exactly.
    rows: Option<RowStore>,
}

impl QuantizedScan {
    /// Encodes `rows`. Returns `None` if [`ScalarQuantizer::new`] rejects their scale.
    pub fn new(rows: &RowStore, metric: Metric, job: &Job) -> Result<Option<Self>> {
        let max_code = Int8Tiles::get_max_code(metric);
        let Some(quantizer) = ScalarQuantizer::new(rows, metric, max_code) else { return Ok(None) };
        let (n_rows, n_features, storage_type) =
            (rows.n_rows(), rows.n_columns(), rows.storage_type());
        // An error is not negative, so its bits have the same order as its value.
        let max_error_bits = AtomicU64::new(0);
        let n_groups = n_rows.div_ceil(GROUP_ROWS);
        let tiles = Int8Tiles::from_fn(n_groups, n_features, metric, job, |group, codes| {
            codes.resize(GROUP_ROWS.min(n_rows - group * GROUP_ROWS) * n_features, 0);
            let max_error = quantizer.encode_range(rows, group * GROUP_ROWS, codes);
            max_error_bits.fetch_max(max_error.to_bits(), Relaxed);
        })?;
        let rows = (!quantizer.has_exact_codes).then(|| rows.clone());
        let max_row_error = f64::from_bits(max_error_bits.into_inner());
        let scan = CodeScan { quantizer, tiles, max_row_error };
        Ok(Some(Self { scan, storage_type, n_rows, rows }))
    }

    pub fn to_rows(&self) -> Result<RowStore> {
        self.rows.clone().map_or_else(
            || RowStore::from_table_as(self, self.storage_type, &Job::new(Some(1))),
            Ok,
        )
    }

    /// Returns the cost of one query without its re-ranking.
    pub fn estimate_min_cycles(rows: &dyn Table) -> usize {
        500 + Int8Tiles::estimate_scan_cycles(rows.n_rows(), rows.n_columns())
    }

    /// Implements [`crate::Index::search`].
    pub fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()> {
        let (all_groups, metric) = (0..self.scan.tiles.n_groups(), self.scan.tiles.metric());
        let mut batch = ScanBatch::new(&self.scan, queries, &[], collectors, job);
        batch.score_groups(all_groups.clone(), &Vec::from_iter(0..collectors.len() as u32))?;
        let (min_cycles, mut row_values) = (Self::estimate_min_cycles(self), Vec::new());
        for (index, (query, collector)) in
            queries.chunks_exact(self.n_columns()).zip(collectors).enumerate()
        {
            collector.cycles += min_cycles;
            let exact_offset = (self.rows.is_none() && batch.is_lossless(index))
                .then(|| batch.get_bound(index).offset);
            let scored_groups = std::iter::once(all_groups.clone());
            batch.rerank(index, scored_groups, collector, |candidates, collector| {
                let positions = candidates.iter().map(|candidate| candidate.position);
                match (&self.rows, exact_offset) {
                    (Some(rows), _) => rerank_rows(rows, metric, positions, query, collector),
                    (None, Some(offset)) => self.offer_exact_scores(candidates, offset, collector),
                    (None, None) => {
                        row_values.resize(query.len(), 0.0);
                        collector.cycles += candidates.len() * (30 + 4 * query.len());
                        for row in positions {
                            self.read_rows(row as usize, &mut row_values);
                            collector.offer(metric.reduced_distance(query, &row_values), row);
                        }
                    }
                }
            })?;
        }
        batch.release();
        Ok(())
    }

    /// Offers `candidates` of a query that the codes represent exactly, and which has `offset`.
    fn offer_exact_scores(&self, candidates: &[ScoredRow], offset: i64, collector: &mut Collector) {
        let CodeScan { quantizer, tiles, .. } = &self.scan;
        // The step is a power of two, so neither this nor the canonical sum has any rounding.
        let unit = tiles.metric().accumulate(0.0, quantizer.steps_per_unit.recip());
        collector.cycles += 20 * candidates.len();
        for &ScoredRow { score, position } in candidates {
            let steps = offset - 2 * i64::from(score) + tiles.parity(position as usize);
            collector.offer(steps as f64 * unit, position);
        }
    }
}

impl Table for QuantizedScan {
    fn n_rows(&self) -> usize {
        self.n_rows
    }

    fn n_columns(&self) -> usize {
        self.scan.quantizer.n_features()
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        if let Some(rows) = &self.rows {
            return rows.read_rows(first_row, out);
        }
        for (row, out) in (first_row..).zip(out.chunks_exact_mut(self.n_columns())) {
            self.scan.tiles.for_each_quad(row, |quad, codes| {
                for ((feature, out), code) in (4 * quad..).zip(&mut out[4 * quad..]).zip(codes) {
                    *out = self.scan.quantizer.decode(feature, code);
                }
            });
        }
    }
}
