//! Builds one read-only trie by sorting its rows.
//!
//! When the rows are sorted lexicographically in the trie's feature order, those under any node of a
//! PC-tree are contiguous. No mutable tree is therefore needed: a range of sorted rows is a node,
//! and it branches on the first feature in which its first and last rows differ. Each row is
//! represented by one 64-bit key, which makes both the sort and the comparison cheap:
//!
//! ```text
//! | level | level | level | ... | row index |      as many levels as fit, the first most significant
//! ```
//!
//! A level in a key is called a *digit*. A range whose keys agree in all digits gets new keys from
//! the next features, and is sorted again.

use std::ops::Range;

use ppcrs_core::{Job, Result, sort_keys};

use super::node::EntryFormat;
use super::row_counts::RowCounts;
use crate::quantizer::LevelCodes;

/// The number of keys that are computed between checks for an interruption.
const KEYS_PER_CHECKPOINT: usize = 1 << 21;
/// The number of internal nodes that are built between checks for an interruption.
const NODES_PER_CHECKPOINT: usize = 1 << 14;

/// The sub-patterns and the feature order of one trie.
pub struct TrieInput<'a> {
    pub rows: &'a RowCounts,
    /// The feature index at each position of a row.
    pub features: &'a [usize],
    /// The positions of a row, in the order in which the trie tests them.
    pub ordering: &'a [usize],
    pub level_codes: &'a LevelCodes,
    pub entry_format: EntryFormat,
}

/// A node whose entry has been allocated but not yet written.
struct PendingNode {
    entry_index: usize,
    /// The keys of the rows under the node.
    key_range: Range<usize>,
    /// The index in [`TrieInput::ordering`] of the first digit of those keys.
    depth: usize,
}

/// Holds the buffers that one thread reuses for successive tries.
#[derive(Default)]
pub struct TrieBuilder {
    keys: Vec<u64>,
    entries: Vec<u64>,
    stack: Vec<PendingNode>,
}

impl TrieBuilder {
    /// Returns the packed entries of the trie for `input`. The root is the first entry.
    pub fn build(&mut self, input: &TrieInput, job: &Job) -> Result<Vec<u8>> {
        let n_rows = input.rows.n_rows();
        let coder = KeyCoder::new(input);
        let Self { keys, entries, stack } = self;
        keys.clear();
        keys.extend(0..n_rows as u64);
        coder.encode_and_sort(0, keys, job)?;
        entries.clear();
        entries.push(0);
        stack.clear();
        stack.push(PendingNode { entry_index: 0, key_range: 0..n_rows, depth: 0 });

        let mut n_internal_nodes = 0usize;
        while let Some(PendingNode { entry_index, key_range, mut depth }) = stack.pop() {
            let sorted = &mut keys[key_range.clone()];
            if let [key] = *sorted {
                entries[entry_index] = coder.encode_leaf(key);
                continue;
            }
            // This loop terminates because the rows are distinct.
            while coder.find_first_difference(sorted).is_none() {
                depth += coder.n_digits;
                coder.encode_and_sort(depth, sorted, job)?;
            }
            let digit = coder.find_first_difference(sorted).unwrap_or(0);
            let feature = input.features[input.ordering[depth + digit]];
            let (first_child, mut thresholds) = (entries.len(), 0);
            // Every child starts as a leaf. One with several rows is overwritten when it is popped.
            let mut add_child = |child: Range<usize>| {
                if child.len() > 1 {
                    let key_range = key_range.start + child.start..key_range.start + child.end;
                    stack.push(PendingNode { entry_index: entries.len(), key_range, depth });
                }
                entries.push(coder.encode_leaf(sorted[child.start]));
            };
            let mut start = 0;
            while let Some(end) = coder.find_child_end(sorted, digit, start) {
                let threshold = coder.compute_threshold(sorted, digit, end, feature);
                thresholds |= input.entry_format.encode_threshold(threshold);
                add_child(start..end);
                start = end;
            }
            add_child(start..sorted.len());
            entries[entry_index] =
                input.entry_format.encode_entry(thresholds, feature, first_child - entry_index);
            n_internal_nodes += 1;
            if n_internal_nodes.is_multiple_of(NODES_PER_CHECKPOINT) {
                job.checkpoint()?;
            }
        }
        Ok(pack_entries(entries, input.entry_format.entry_bytes))
    }
}

/// Concatenates the lowest `entry_bytes` bytes of each of `entries`, in little-endian order.
fn pack_entries(entries: &[u64], entry_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; entries.len() * entry_bytes + 8];
    for (index, entry) in entries.iter().enumerate() {
        bytes[index * entry_bytes..][..8].copy_from_slice(&entry.to_le_bytes());
    }
    bytes.truncate(entries.len() * entry_bytes);
    bytes
}

/// Encodes and inspects the sort keys of one trie. In its methods, `sorted` is the keys under one
/// node, and they agree in all digits before `digit`.
struct KeyCoder<'a> {
    input: &'a TrieInput<'a>,
    digit_bits: u32,
    /// The number of digits in a key.
    n_digits: usize,
    /// Selects the row index from a key.
    row_mask: u64,
    /// Maps a count of leading zeros to the digit that contains the highest set bit.
    digit_of_leading_zeros: [u8; 65],
}

impl<'a> KeyCoder<'a> {
    fn new(input: &'a TrieInput<'a>) -> Self {
        let digit_bits = input.level_codes.n_levels().next_power_of_two().ilog2();
        let row_bits = input.rows.n_rows().next_power_of_two().ilog2();
        let n_digits = ((64 - row_bits) / digit_bits) as usize;
        let digit_of_leading_zeros = std::array::from_fn(|zeros| (zeros as u32 / digit_bits) as u8);
        Self { input, digit_bits, n_digits, row_mask: (1 << row_bits) - 1, digit_of_leading_zeros }
    }

    fn get_row_index(&self, key: u64) -> usize {
        (key & self.row_mask) as usize
    }

    fn encode_leaf(&self, key: u64) -> u64 {
        self.input.entry_format.encode_entry(0, 0, self.get_row_index(key))
    }

    fn get_level(&self, key: u64, digit: usize) -> u8 {
        (key << (digit as u32 * self.digit_bits) >> (64 - self.digit_bits)) as u8
    }

    /// Sets the digits of `keys` to their rows' levels at `ordering[depth..]`, and sorts the keys.
    fn encode_and_sort(&self, depth: usize, keys: &mut [u64], job: &Job) -> Result<()> {
        let TrieInput { rows, ordering, .. } = self.input;
        let positions = &ordering[depth..ordering.len().min(depth + self.n_digits)];
        let digit_shift = 64 - positions.len() as u32 * self.digit_bits;
        for chunk in keys.chunks_mut(KEYS_PER_CHECKPOINT) {
            for key in chunk {
                let row = rows.row(self.get_row_index(*key));
                let levels = positions.iter().map(|&position| rows.packing.get(row, position));
                let digits =
                    levels.fold(0, |digits, level| digits << self.digit_bits | u64::from(level));
                *key = digits << digit_shift | *key & self.row_mask;
            }
            if rows.n_rows() >= KEYS_PER_CHECKPOINT {
                job.checkpoint()?;
            }
        }
        sort_keys(keys, job)
    }

    /// Returns the first digit in which the keys differ, or `None` if they agree in all digits.
    fn find_first_difference(&self, sorted: &[u64]) -> Option<usize> {
        let zeros = (sorted[0] ^ sorted[sorted.len() - 1]).leading_zeros();
        Some(usize::from(self.digit_of_leading_zeros[zeros as usize]))
            .filter(|&digit| digit < self.n_digits)
    }

    /// Returns the range of the keys that have the same level in `digit` as `sorted[index]`.
    fn find_equal_range(&self, sorted: &[u64], digit: usize, index: usize) -> Range<usize> {
        let level = self.get_level(sorted[index], digit);
        let start = sorted[..index].partition_point(|&key| self.get_level(key, digit) < level);
        start..index + sorted[index..].partition_point(|&key| self.get_level(key, digit) == level)
    }

    /// Returns the end of the child whose keys begin at `start`, or `None` for the last child. A
    /// binary node is split at an end of the median key's level. Otherwise each level is a child.
    fn find_child_end(&self, sorted: &[u64], digit: usize, start: usize) -> Option<usize> {
        if self.input.entry_format.is_binary {
            let median =
                (start == 0).then(|| self.find_equal_range(sorted, digit, sorted.len() / 2))?;
            return Some(if median.start > 0 { median.start } else { median.end });
        }
        let level = self.get_level(sorted[start], digit);
        sorted[start..]
            .iter()
            .position(|&key| self.get_level(key, digit) != level)
            .map(|len| start + len)
    }

    /// Returns the lowest level at which a query selects the child that starts at `boundary`, rather
    /// than the previous child. A query prefers the level with the nearer code, then the one with
    /// the larger count, and then the lower one.
    fn compute_threshold(
        &self,
        sorted: &[u64],
        digit: usize,
        boundary: usize,
        feature: usize,
    ) -> u8 {
        let (low, high) =
            (self.get_level(sorted[boundary - 1], digit), self.get_level(sorted[boundary], digit));
        if low + 1 == high {
            return high;
        }
        let get_code = |level| u16::from(self.input.level_codes.get_code(feature, level));
        let count_rows = |index| {
            let keys = &sorted[self.find_equal_range(sorted, digit, index)];
            keys.iter().map(|&key| self.input.rows.counts[self.get_row_index(key)]).sum::<u32>()
        };
        let twice_midpoint = get_code(low) + get_code(high);
        let midpoint_level =
            (low + 1..high).find(|&level| 2 * get_code(level) >= twice_midpoint).unwrap_or(high);
        let low_wins_tie = 2 * get_code(midpoint_level) == twice_midpoint
            && count_rows(boundary - 1) >= count_rows(boundary);
        midpoint_level + u8::from(low_wins_tie)
    }
}
