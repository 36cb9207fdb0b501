//! Encodes, decodes and validates the `PPCT` section of a model file. See `docs/file-format.md`.

use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::memory::Array;
use ppcrs_core::simd::{self, prelude::*};
use ppcrs_core::{Error, MAX_FEATURES, OVERREAD_BYTES, Packing, Result, TieBreakOrder};

use super::node::{self, EntryFormat};
use super::{Ensemble, Fusion, Layout, LowerBounds, MAX_COMPONENTS};
use crate::Partition;

/// Each block needs at least one byte each for a trie's size, a row and an entry.
const MIN_BYTES_PER_BLOCK: usize = 3;

impl Codec for Ensemble {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        let layout = &self.layout;
        writer.write_varint(self.fusion as usize);
        writer.write_varint(layout.packing as usize);
        writer.write_varint(layout.n_features);
        writer.write_varint(self.n_levels);
        writer.write_varint(self.n_components);
        self.tie_break_order.encode(writer)?;
        writer.write_varint(layout.partitions.len());
        layout.partitions.iter().try_for_each(|partition| partition.encode(writer))?;
        for class in &layout.classes {
            writer.write_varint(class.partition_index);
            layout.blocks[class.blocks.clone()]
                .iter()
                .for_each(|block| writer.write_varint(block.n_rows));
        }
        for [start, end] in self.trie_offsets.array_windows() {
            writer.write_varint((end - start) / self.entry_format.entry_bytes);
        }
        writer.write_array(&self.rows);
        writer.write_array(&self.entries);
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let fusion = reader.read_enum("fusion", &Fusion::NAMED)?;
        let packing = reader.read_enum("packing", &Packing::NAMED)?;
        let n_features = reader.read_varint_in(1..=MAX_FEATURES)?;
        let n_levels = reader.read_varint_in(2..=256)?;
        let n_components = reader.read_varint_in(1..=MAX_COMPONENTS)?;
        let tie_break_order = TieBreakOrder::decode(reader)?;
        let partitions = reader.read_list(Partition::decode)?;
        for actual in partitions.iter().map(Partition::n_features) {
            ensure(actual == n_features, || {
                format!("a partition has {actual} features, expected {n_features}")
            })?;
        }

        let mut layout = Layout::new(n_features, packing, partitions);
        for _ in tie_break_order.classes() {
            let partition_index = reader.read_varint_in(..layout.partitions.len())?;
            let blocks = layout.partitions[partition_index].blocks().iter();
            // This check keeps the layout's memory proportional to the size of the file.
            reader.ensure_remaining(MIN_BYTES_PER_BLOCK * (layout.blocks.len() + blocks.len()))?;
            let rows_per_block: Result<Vec<_>> =
                blocks.map(|_| reader.read_varint_in(1..=node::MAX_LEAVES)).collect();
            layout.push_class(partition_index, rows_per_block?.into_iter());
        }
        let entry_format = layout.choose_entry_format(n_levels);
        let (mut trie_offsets, mut total_entry_bytes) = (vec![0], 0usize);
        for block in &layout.blocks {
            for _ in 0..n_components {
                let n_entries =
                    reader.read_varint_in(block.n_rows..=EntryFormat::max_entries(block.n_rows))?;
                total_entry_bytes =
                    total_entry_bytes.saturating_add(n_entries * entry_format.entry_bytes);
                trie_offsets.push(total_entry_bytes);
            }
        }
        let (rows, entries): (Array<u8>, Array<u8>) = (reader.read_array()?, reader.read_array()?);
        check_padded_len("sub-patterns", &rows, layout.total_row_bytes, OVERREAD_BYTES)?;
        check_padded_len("tries", &entries, total_entry_bytes, node::OVERREAD_BYTES)?;

        let ensemble = Self {
            fusion,
            n_components,
            n_levels,
            tie_break_order,
            lower_bounds: LowerBounds::new(&layout, &rows, n_components),
            layout,
            rows,
            entry_format,
            trie_offsets,
            entries,
        };
        match simd::dispatch!(simd::get_level(), simd => ensemble.find_invalid_trie(simd)) {
            Some(trie_index) => Err(Error::Corrupt(format!(
                "trie {trie_index} has a feature, child or row index that is out of range"
            ))),
            None => Ok(ensemble),
        }
    }
}

/// Checks that `bytes` has `expected` bytes of data and `padding` more. `name` describes the data.
fn check_padded_len(name: &str, bytes: &[u8], expected: usize, padding: usize) -> Result<()> {
    ensure(bytes.len().checked_sub(padding) == Some(expected), || {
        format!(
            "the {name} have {} bytes, expected {expected} plus {padding} of padding",
            bytes.len()
        )
    })
}

impl Ensemble {
    /// Returns the index of the first trie with an invalid entry.
    ///
    /// In a valid trie, every feature and row index is in range, and children follow their parent
    /// within the trie. Every descent therefore terminates, at an existing row.
    #[inline(always)]
    fn find_invalid_trie<S: Simd>(&self, simd: S) -> Option<usize> {
        let (format, entries) = (self.entry_format, &*self.entries);
        let splat = |value: usize| S::u32s::splat(simd, value as u32);
        let max_level = splat(if format.is_binary { 255 } else { self.n_levels - 1 });
        self.trie_offsets.array_windows().enumerate().position(|(trie_index, &[start, end])| {
            let n_rows = splat(self.layout.blocks[trie_index / self.n_components].n_rows);
            let n_entries = (end - start) / format.entry_bytes;
            let mut is_valid = true;
            for first_entry in (0..n_entries).step_by(S::u32s::LEN) {
                // Lanes past the end of the trie repeat its last entry.
                let get_entry_index = |lane: usize| (first_entry + lane).min(n_entries - 1);
                let load_words = |offset: usize| {
                    S::u32s::from_fn(simd, |lane| {
                        let entry_offset = start + get_entry_index(lane) * format.entry_bytes;
                        simd::gather::load_word(entries, entry_offset + offset)
                    })
                };
                let head = load_words(0);
                let thresholds = format.decode_thresholds::<S>(head);
                let target = format.decode_target::<S>(load_words(format.tail_offset()));
                let last_child = S::u32s::from_fn(simd, |lane| get_entry_index(lane) as u32)
                    + target
                    + format.select_child(simd, thresholds, max_level);
                let is_leaf = thresholds.simd_eq(splat(0));
                let has_valid_children =
                    target.simd_gt(splat(0)) & last_child.simd_lt(splat(n_entries));
                let has_valid_feature =
                    format.decode_feature::<S>(head).simd_lt(splat(self.n_features()));
                let has_valid_target = is_leaf.select(target.simd_lt(n_rows), has_valid_children);
                is_valid &= (has_valid_feature & has_valid_target).all_true();
            }
            !is_valid
        })
    }
}
