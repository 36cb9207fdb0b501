//! Per-feature scalar quantization.
//!
//! A value's *level* is the index of its bin, and selects the child at a trie node. Each level has a
//! *code* (see [`LevelCodes`]), and distances are measured between codes.

mod bin_edges;
mod feature_weights;
mod level_codes;
mod sample;

use std::ops::Range;

pub use level_codes::{LevelCodes, MAX_NIBBLE_LEVELS};

use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::memory::{self, Array};
use ppcrs_core::{ColumnStats, Error, Job, Result, Table, check_training_shape, simd};

/// The rule for choosing bins. It implements the public parameter `levels`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Levels<'a> {
    /// The input values are already levels: integers from 0 to 255.
    Precomputed,
    /// The paper's five levels, with bin edges at the z-scores -0.75, -0.25, 0.25 and 0.75.
    Paper,
    /// At most `max_levels` bins, from 2 to 16, are fitted to each feature. If `class_ids` has the
    /// class of each row, a feature with a weaker association with the class gets fewer levels,
    /// whose codes are closer together.
    Fitted { max_levels: usize, class_ids: Option<&'a [u32]> },
}

/// Converts real values to levels.
#[derive(Clone, Debug)]
pub struct Quantizer {
    /// Indexed by `edge * n_features + feature`. A value's level is the number of its feature's
    /// edges that are less than or equal to it. A feature with fewer levels is padded with infinite
    /// edges. The array is empty if the levels are precomputed.
    bin_edges: Array<f64>,
    level_codes: LevelCodes,
}

impl Quantizer {
    /// Fits bins to the columns of `table` by the rule `levels`.
    pub fn fit(table: &dyn Table, levels: Levels, job: &Job) -> Result<Self> {
        match levels {
            Levels::Precomputed => Self::from_precomputed_levels(table, job),
            Levels::Paper => {
                let column_stats = ColumnStats::from_table(table, job)?;
                let bin_edges = [-0.75, -0.25, 0.25, 0.75].iter().flat_map(|&z_score| {
                    column_stats.iter().map(move |stats| stats.find_threshold(z_score))
                });
                let level_codes = LevelCodes::identity(column_stats.len(), 5, -1.0, 0.5);
                Ok(Self { bin_edges: bin_edges.collect::<Vec<_>>().into(), level_codes })
            }
            Levels::Fitted { max_levels: max_levels @ 2..=MAX_NIBBLE_LEVELS, class_ids } => {
                class_ids.map_or(Ok(()), |class_ids| table.check_label_count(class_ids.len()))?;
                bin_edges::fit_quantizer(table, max_levels, class_ids, job)
            }
            Levels::Fitted { max_levels, .. } => Err(Error::Invalid(format!(
                "levels must be from 2 to {MAX_NIBBLE_LEVELS}, not {max_levels}"
            ))),
        }
    }

    /// Validates the levels in `table`, and returns a quantizer that covers the largest of them.
    fn from_precomputed_levels(table: &dyn Table, job: &Job) -> Result<Self> {
        check_training_shape(table)?;
        let full_range = Self {
            bin_edges: Vec::new().into(),
            level_codes: LevelCodes::identity(table.n_columns(), 256, 0.0, 1.0),
        };
        let max_level = full_range.quantize_table(table, job)?.into_iter().max().unwrap_or(0);
        Ok(full_range.with_max_level(max_level))
    }

    /// Returns whether the input values are already levels.
    pub fn has_precomputed_levels(&self) -> bool {
        self.bin_edges.is_empty()
    }

    /// Returns a copy whose precomputed levels range from 0 to `max_level`, with at least two
    /// levels. A quantizer that has bin edges is copied unchanged.
    pub fn with_max_level(&self, max_level: u8) -> Self {
        let mut quantizer = self.clone();
        if self.has_precomputed_levels() {
            let n_levels = usize::from(max_level).max(1) + 1;
            quantizer.level_codes =
                LevelCodes::identity(self.level_codes.n_features(), n_levels, 0.0, 1.0);
        }
        quantizer
    }

    pub fn level_codes(&self) -> &LevelCodes {
        &self.level_codes
    }

    /// Returns the level of every value of `table`, in row-major order.
    pub fn quantize_table(&self, table: &dyn Table, job: &Job) -> Result<Vec<u8>> {
        let n_features = self.level_codes.n_features();
        table.check_feature_count(n_features)?;
        let mut levels = memory::try_filled_vec(table.n_rows().saturating_mul(n_features), 0)?;
        let rows_per_task = table.rows_per_task();
        job.for_each(
            "quantizing",
            levels.chunks_mut(rows_per_task * n_features).enumerate(),
            |(), (task, out)| {
                let first_row = task * rows_per_task;
                self.quantize_rows(table, first_row..first_row + out.len() / n_features, out, job)
            },
        )?;
        Ok(levels)
    }

    /// Writes the levels of `rows` to `out`, in row-major order. The caller must have checked that
    /// `table` has `n_features` columns.
    pub fn quantize_rows(
        &self,
        table: &dyn Table,
        rows: Range<usize>,
        out: &mut [u8],
        job: &Job,
    ) -> Result<()> {
        let (start, n_features) = (rows.start, self.level_codes.n_features());
        table.scan_blocks(rows, job, |first_row, values| {
            let out = &mut out[(first_row - start) * n_features..][..values.len()];
            simd::dispatch!(simd::get_level(), _ => self.quantize_values(values, first_row, out))
        })
    }

    /// Validates and quantizes the row-major `values`. `first_row` only locates an invalid value.
    #[inline(always)]
    fn quantize_values(&self, values: &[f64], first_row: usize, out: &mut [u8]) -> Result<()> {
        let (bin_edges, n_features) = (&*self.bin_edges, self.level_codes.n_features());
        if bin_edges.is_empty() {
            let rule = "with levels=None every value must be an integer from 0 to 255";
            Error::check_values(values, first_row, n_features, rule, |value| {
                f64::from(value as u8) == value
            })?;
            out.iter_mut().zip(values).for_each(|(level, &value)| *level = value as u8);
            return Ok(());
        }
        Error::check_finite(values, first_row, n_features)?;
        for (row, out) in values.chunks_exact(n_features).zip(out.chunks_exact_mut(n_features)) {
            match n_features {
                8.. => quantize_row::<8>(row, bin_edges, out),
                4.. => quantize_row::<4>(row, bin_edges, out),
                _ => quantize_row::<1>(row, bin_edges, out),
            }
        }
        Ok(())
    }
}

/// Writes the level of each value of `row` to `out`, `LANES` features at a time. `row` must have at
/// least `LANES` values. The last group overlaps the previous one, so no scalar tail loop is needed.
#[inline(always)]
fn quantize_row<const LANES: usize>(row: &[f64], bin_edges: &[f64], out: &mut [u8]) {
    let n_features = row.len();
    for group in 0..n_features.div_ceil(LANES) {
        let start = (group * LANES).min(n_features - LANES);
        let values = &row[start..][..LANES];
        let mut levels = [0u64; LANES];
        let mut offset = start;
        while let Some(edges) = bin_edges.get(offset..offset + LANES) {
            (0..LANES).for_each(|lane| levels[lane] += u64::from(values[lane] >= edges[lane]));
            offset += n_features;
        }
        out[start..][..LANES].copy_from_slice(&levels.map(|level| level as u8));
    }
}

impl Codec for Quantizer {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        self.level_codes.encode(writer)?;
        writer.write_array(&self.bin_edges);
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let level_codes = LevelCodes::decode(reader)?;
        let bin_edges: Array<f64> = reader.read_array()?;
        let expected = (level_codes.n_levels() - 1) * level_codes.n_features();
        match bin_edges.len() {
            0 => ensure(level_codes.is_identity(), || {
                "the quantizer has level codes but no bin edges".into()
            }),
            actual => ensure(actual == expected, || {
                format!("the quantizer has {actual} bin edges, expected {expected}")
            }),
        }?;
        Ok(Self { bin_edges, level_codes })
    }
}
