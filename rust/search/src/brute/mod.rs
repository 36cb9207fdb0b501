//! Brute-force search, which computes an approximate or an exact distance to every row.

mod code_scan;
mod exact_scan;
mod quantized_scan;
mod ranking;
mod scalar_quantizer;
mod score_bound;
mod shortlist;

pub use code_scan::{CodeScan, ScanBatch};
pub use exact_scan::{offer_rows, rerank_rows};
use ppcrs_core::{Int8Tiles, Job, Metric, Result, RowStore, Table};
use quantized_scan::QuantizedScan;
pub use scalar_quantizer::ScalarQuantizer;
pub use score_bound::CodeRadius;

use crate::{Algorithm, Collector, Index};

#[derive(Debug)]
pub enum BruteForce {
    /// A Euclidean or Manhattan scan that prunes nearly all rows by their byte codes.
    Quantized(QuantizedScan),
    /// An exact scan, for the other metrics and for rows that cannot be quantized.
    Exact(RowStore, Metric),
}

impl BruteForce {
    pub fn new(rows: &RowStore, metric: Metric, job: &Job) -> Result<Self> {
        let scan = if Self::can_quantize(rows, metric) {
            QuantizedScan::new(rows, metric, job)?
        } else {
            None
        };
        Ok(scan.map_or_else(|| Self::Exact(rows.clone(), metric), Self::Quantized))
    }

    pub fn can_quantize(rows: &dyn Table, metric: Metric) -> bool {
        matches!(metric, Metric::Euclidean | Metric::Manhattan)
            && rows.n_columns() <= Int8Tiles::MAX_FEATURES
    }

    /// Returns the best-case cost of a query, in which few rows pass the filter on their codes.
    pub fn estimate_min_cycles(rows: &dyn Table, metric: Metric) -> usize {
        match Self::can_quantize(rows, metric) {
            true => QuantizedScan::estimate_min_cycles(rows),
            false => exact_scan::estimate_cycles(rows),
        }
    }
}

impl Index for BruteForce {
    fn algorithm(&self) -> Algorithm {
        Algorithm::Brute
    }

    fn rows(&self) -> &dyn Table {
        match self {
            Self::Quantized(scan) => scan,
            Self::Exact(rows, _) => rows,
        }
    }

    fn to_rows(&self) -> Result<RowStore> {
        match self {
            Self::Quantized(scan) => scan.to_rows(),
            Self::Exact(rows, _) => Ok(rows.clone()),
        }
    }

    fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()> {
        collectors.iter_mut().for_each(|collector| collector.n_distances += self.rows().n_rows());
        match self {
            Self::Quantized(scan) => scan.search(queries, collectors, job),
            Self::Exact(rows, metric) => {
                exact_scan::scan_rows(rows, *metric, queries, collectors, job)
            }
        }
    }

    fn estimate_query_cycles(&self) -> usize {
        match self {
            Self::Quantized(scan) => QuantizedScan::estimate_min_cycles(scan),
            Self::Exact(rows, _) => exact_scan::estimate_cycles(rows),
        }
    }
}
