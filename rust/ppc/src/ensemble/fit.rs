//! Builds an [`Ensemble`] from pattern counts.

use std::borrow::Cow;

use ppcrs_core::{AppearanceId, Error, Job, OVERREAD_BYTES, Result, TieBreakOrder, memory};

use super::build_trie::{TrieBuilder, TrieInput};
use super::node::{self, EntryFormat};
use super::row_counts::RowCounts;
use super::{Ensemble, EnsembleSpec, Fusion, Layout, LowerBounds, PatternCounts};
use crate::quantizer::LevelCodes;

/// The distinct sub-patterns of one block of one class, with their counts.
struct BlockCounts<'a> {
    class: usize,
    /// The index of the block within the partition of `class`.
    block: usize,
    rows: Cow<'a, RowCounts>,
}

impl Ensemble {
    /// Builds the tries that `spec` describes. `appearance_id_of_class` maps each class id of the
    /// ensemble to its class in `pattern_counts`, which must have at least one row.
    pub fn fit(
        pattern_counts: &PatternCounts,
        appearance_id_of_class: &[AppearanceId],
        level_codes: &LevelCodes,
        spec: &EnsembleSpec,
        fusion: Fusion,
        job: &Job,
    ) -> Result<Self> {
        let n_classes = appearance_id_of_class.len();
        spec.check_shape(n_classes, level_codes.n_features())?;
        let get_class_size = |class: usize| {
            let appearance_id = appearance_id_of_class[class];
            pattern_counts.class_sizes().get(appearance_id.index()).copied().unwrap_or(0)
        };
        if let Some(class) = (0..n_classes).find(|&class| get_class_size(class) == 0) {
            return Err(Error::Invalid(format!(
                "the pattern counts have no rows of class {class}"
            )));
        }
        check_quantization(pattern_counts, level_codes)?;
        let block_counts =
            count_blocks(pattern_counts, appearance_id_of_class, level_codes, spec, job)?;

        let mut layout = Layout::new(
            level_codes.n_features(),
            level_codes.code_packing(),
            spec.partitions.clone(),
        );
        for blocks in block_counts.chunk_by(|a, b| a.class == b.class) {
            let partition_index = spec.partition_index_of_class[blocks[0].class];
            layout.push_class(partition_index, blocks.iter().map(|block| block.rows.n_rows()));
        }
        let entry_format = layout.choose_entry_format(level_codes.n_levels());
        let (trie_offsets, entries) =
            build_tries(&block_counts, spec, level_codes, entry_format, job)?;

        let mut rows = memory::try_with_capacity(layout.total_row_bytes + OVERREAD_BYTES)?;
        for BlockCounts { class, block, rows: levels } in block_counts {
            append_codes(&levels, &spec.get_blocks(class)[block], level_codes, &mut rows);
            job.checkpoint()?;
        }
        rows.extend([0; OVERREAD_BYTES]);
        Ok(Self {
            fusion,
            n_components: spec.n_distinct_components(),
            n_levels: level_codes.n_levels(),
            tie_break_order: TieBreakOrder::from_class_sizes(n_classes, get_class_size, |class| {
                appearance_id_of_class[class]
            }),
            lower_bounds: LowerBounds::new(&layout, &rows, spec.n_distinct_components()),
            layout,
            rows: rows.into(),
            entry_format,
            trie_offsets,
            entries: entries.into(),
        })
    }
}

/// Checks that `level_codes` has a code for every feature and level in `pattern_counts`.
fn check_quantization(pattern_counts: &PatternCounts, level_codes: &LevelCodes) -> Result<()> {
    let (actual, expected) = (pattern_counts.n_features(), level_codes.n_features());
    if actual != expected {
        return Err(Error::Invalid(format!(
            "the pattern counts have {actual} features, but the quantizer has {expected}"
        )));
    }
    let (max_level, n_levels) = (pattern_counts.max_level(), level_codes.n_levels());
    if usize::from(max_level) >= n_levels {
        return Err(Error::Invalid(format!(
            "the pattern counts contain level {max_level}, but the quantizer has {n_levels} levels"
        )));
    }
    Ok(())
}

/// Counts the sub-patterns of every block of every class. The result is ordered by class id.
fn count_blocks<'a>(
    pattern_counts: &'a PatternCounts,
    appearance_id_of_class: &[AppearanceId],
    level_codes: &LevelCodes,
    spec: &EnsembleSpec,
    job: &Job,
) -> Result<Vec<BlockCounts<'a>>> {
    let blocks = (0..appearance_id_of_class.len())
        .flat_map(|class| (0..spec.get_blocks(class).len()).map(move |block| (class, block)));
    job.map("counting patterns", blocks.collect::<Vec<_>>().into_iter(), |(class, block)| {
        let rows = pattern_counts.count_sub_patterns(
            appearance_id_of_class[class],
            &spec.get_blocks(class)[block],
            level_codes.level_packing(),
            job,
        )?;
        Error::check_limit("distinct rows in one class", rows.n_rows(), node::MAX_LEAVES)?;
        Ok(BlockCounts { class, block, rows })
    })
}

/// Builds a trie for each block and component. Returns the fields `trie_offsets` and `entries` of
/// the [`Ensemble`].
fn build_tries(
    block_counts: &[BlockCounts],
    spec: &EnsembleSpec,
    level_codes: &LevelCodes,
    entry_format: EntryFormat,
    job: &Job,
) -> Result<(Vec<usize>, Vec<u8>)> {
    let n_components = spec.n_distinct_components();
    let n_tries = block_counts.len() * n_components;
    let max_entries_per_component: usize =
        block_counts.iter().map(|block| EntryFormat::max_entries(block.rows.n_rows())).sum();
    // The worst case is reserved so that no reallocation holds two copies of the tries. Pages that
    // are never written use no physical memory.
    let mut entries = memory::try_with_capacity(
        max_entries_per_component * n_components * entry_format.entry_bytes + node::OVERREAD_BYTES,
    )?;
    let mut trie_offsets = memory::try_with_capacity(n_tries + 1)?;
    trie_offsets.push(0);
    let build_trie = |builder: &mut TrieBuilder, trie_index: usize| {
        let BlockCounts { class, block, ref rows } = block_counts[trie_index / n_components];
        let ordering = &spec.draw_ordering(trie_index % n_components, class, block);
        let features = &spec.get_blocks(class)[block];
        builder.build(&TrieInput { rows, features, ordering, level_codes, entry_format }, job)
    };
    job.for_each_in_order("building trees", 0..n_tries, build_trie, |trie| {
        entries.extend(trie);
        trie_offsets.push(entries.len());
    })?;
    entries.extend([0; node::OVERREAD_BYTES]);
    Ok((trie_offsets, entries))
}

/// Converts `levels`, the sub-patterns on `features`, to packed codes and appends them to `out`.
fn append_codes(
    levels: &RowCounts,
    features: &[usize],
    level_codes: &LevelCodes,
    out: &mut Vec<u8>,
) {
    if level_codes.is_identity() {
        return out.extend(&levels.bytes);
    }
    for row in levels.bytes.chunks_exact(levels.row_bytes) {
        out.extend(features.iter().enumerate().map(|(position, &feature)| {
            level_codes.get_code(feature, levels.packing.get(row, position))
        }));
    }
}
