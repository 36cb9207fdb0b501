//! Holds the rows of a query's first leaves, so that its collector receives them once and in order.
//!
//! Inserting rows into a collector as they are found mispredicts a branch for nearly each of them.
//! This buffer instead keeps their smallest *keys* sorted in one vector. A key is the bits of a
//! distance in `f32`, with the lowest replaced by the row's index in the buffer. Rounding is
//! monotonic, so a row whose key is greater in the other bits is strictly farther.

use ppcrs_core::TILE_ROWS;
use ppcrs_core::simd::{self, i32x16, prelude::*};

use crate::permuted_rows::TileDistances;
use crate::{Collector, Neighbor};

const CAPACITY: usize = 64;
const INDEX_BITS: i32 = CAPACITY as i32 - 1;
const INFINITY_KEY: i32 = f32::INFINITY.to_bits() as i32;

#[derive(Clone)]
pub struct LeafBuffer {
    /// If it is false, the rows must go directly to the collector.
    pub is_active: bool,
    rows: [Neighbor; CAPACITY],
    len: usize,
    /// The smallest keys in ascending order, padded with `i32::MAX`.
    keys: [i32; TILE_ROWS],
    /// A row with a greater key cannot be retained. All its [`INDEX_BITS`] are set.
    max_key: i32,
}

impl Default for LeafBuffer {
    fn default() -> Self {
        Self { is_active: false, rows: [Neighbor::default(); _], len: 0, keys: [0; _], max_key: 0 }
    }
}

impl LeafBuffer {
    /// Whether a buffer is faster than direct offers to `collector`.
    pub fn suits(collector: &Collector) -> bool {
        (2..=TILE_ROWS).contains(&collector.request.k)
    }

    #[inline(always)]
    pub fn reset(&mut self, collector: &Collector) -> &mut Self {
        (self.is_active, self.len, self.keys) = (Self::suits(collector), 0, [i32::MAX; _]);
        self.max_key = (collector.bound().distance as f32).to_bits() as i32 | INDEX_BITS;
        self
    }

    /// Returns a reduced distance that no row that could be retained exceeds.
    #[inline(always)]
    pub fn get_max_distance(&self) -> f64 {
        f32::from_bits((self.max_key + 1).min(INFINITY_KEY) as u32).into()
    }

    /// Adds the rows in `lane_mask` of `leaf` that could be retained. It flushes the buffer if
    /// that is nearly full, or if the bound is zero: the collector can prune ties by their row.
    #[inline(always)]
    pub fn add_leaf<S: Simd>(
        &mut self,
        simd: S,
        leaf: &TileDistances<S>,
        lane_mask: u64,
        collector: &mut Collector,
    ) {
        let leaf_keys = leaf.round_to_f32().bitcast::<i32x16<S>>() & !INDEX_BITS;
        let passes = leaf_keys.simd_lt(i32x16::splat(simd, self.max_key)).to_bitmask();
        if passes & lane_mask == 0 {
            return;
        }
        let (mut keys, mut len) = (i32x16::from_slice(simd, &self.keys), self.len);
        let (leaf_keys, distances): ([i32; TILE_ROWS], _) = (leaf_keys.into(), leaf.to_array());
        for lane in simd::iter_set_bits(passes & lane_mask).map(|lane| lane % TILE_ROWS) {
            let row = leaf.rows[lane];
            if collector.accepts(row) {
                self.rows[len % CAPACITY] = Neighbor { distance: distances[lane], row };
                let predecessors = i32x16::splat(simd, 0).slide::<{ TILE_ROWS - 1 }>(keys);
                keys =
                    keys.min(predecessors.max(i32x16::splat(simd, leaf_keys[lane] | len as i32)));
                len += 1;
            }
        }
        (self.keys, self.len) = (keys.into(), len);
        self.max_key = self.max_key.min(self.keys[collector.request.k - 1] | INDEX_BITS);
        if len + TILE_ROWS > CAPACITY || self.max_key == INDEX_BITS {
            self.flush(collector);
        }
    }

    /// Offers the rows that could be retained to `collector`, and deactivates the buffer.
    #[inline(always)]
    pub fn flush(&mut self, collector: &mut Collector) {
        self.is_active = false;
        let mut remaining_mask = u64::MAX.unbounded_shr((CAPACITY - self.len) as u32);
        for key in self.keys.into_iter().take_while(|&key| key <= self.max_key) {
            let Neighbor { distance, row } = self.rows[(key & INDEX_BITS) as usize];
            collector.offer(distance, row);
            remaining_mask ^= 1 << (key & INDEX_BITS);
        }
        // If the last key passes, the rows that did not fit in `keys` may tie with it.
        if self.keys[TILE_ROWS - 1] <= self.max_key {
            for index in simd::iter_set_bits(remaining_mask) {
                collector.offer(self.rows[index].distance, self.rows[index].row);
            }
        }
    }
}
