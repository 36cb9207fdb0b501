//! The storage of a tree's rows in leaf order, and the kernels that offer a tile of rows to a
//! collector.

use std::sync::OnceLock;

use ppcrs_core::simd::{self, f32x16, f64x8, mask32x16, prelude::*, u32x16};
use ppcrs_core::{Job, Result, RowStore, TILE_ROWS, Table, TileLanes, TiledRows, store_lanes};

use crate::{Collector, Neighbor};

/// The sentinel for an absent row, such as that of a padding lane.
pub const NO_ROW: u32 = u32::MAX;
/// The low bits of a sort key, which hold its lane. See [`make_lane_keys`].
pub const LANE_BITS: u32 = 15;

/// Rows in tiles, in a permuted order. A row's *position* is its index in that order. As a
/// [`Table`], it has the rows in their original order.
#[derive(Debug)]
pub struct PermutedRows {
    /// A padding lane repeats the values in the first lane of its tile.
    pub tiles: TiledRows,
    /// The row at each position, or [`NO_ROW`] for padding.
    row_indices: Vec<u32>,
    n_rows: usize,
    /// The position of each row. It is computed when a row is first read through [`Table`].
    positions: OnceLock<Vec<usize>>,
}

impl PermutedRows {
    /// Copies `source` in the order of `row_indices`. That must contain each row once, and may
    /// contain [`NO_ROW`] anywhere except in the first lane of a tile.
    pub fn new(source: &RowStore, mut row_indices: Vec<u32>, job: &Job) -> Result<Self> {
        const PREFETCH_DISTANCE: usize = 8;
        row_indices.resize(row_indices.len().next_multiple_of(TILE_ROWS), NO_ROW);
        let read_row = |position: usize, out: &mut [f64]| {
            source.prefetch(
                row_indices[(position + PREFETCH_DISTANCE).min(row_indices.len() - 1)] as usize,
            );
            let row = if row_indices[position] == NO_ROW {
                row_indices[position / TILE_ROWS * TILE_ROWS]
            } else {
                row_indices[position]
            };
            source.read_rows(row as usize, out);
        };
        let tiles = TiledRows::from_fn(
            source.storage_type(),
            row_indices.len(),
            source.n_columns(),
            job,
            read_row,
        )?;
        let n_rows = source.n_rows();
        Ok(Self { tiles, row_indices, n_rows, positions: OnceLock::new() })
    }

    /// Copies the rows in their original order.
    pub fn to_rows(&self) -> Result<RowStore> {
        RowStore::from_table_as(self, self.tiles.storage_type(), &Job::new(Some(1)))
    }

    #[inline(always)]
    pub fn prefetch(&self, tile: usize) {
        self.tiles.prefetch(tile);
        simd::prefetch(&self.row_indices, tile * TILE_ROWS);
    }

    /// Returns the row in each lane of `tile`.
    #[inline(always)]
    pub fn get_tile_rows(&self, tile: usize) -> &[u32; TILE_ROWS] {
        &self.row_indices.as_chunks().0[tile]
    }
}

impl Table for PermutedRows {
    fn n_rows(&self) -> usize {
        self.n_rows
    }

    fn n_columns(&self) -> usize {
        self.tiles.n_features()
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        let positions = self.positions.get_or_init(|| {
            let mut positions = vec![0; self.n_rows];
            for (position, &row) in
                self.row_indices.iter().enumerate().filter(|&(_, &row)| row != NO_ROW)
            {
                positions[row as usize] = position;
            }
            positions
        });
        for (out, &position) in out.chunks_exact_mut(self.n_columns()).zip(&positions[first_row..])
        {
            self.tiles.read_row(position, out);
        }
    }
}

/// Returns the bits of each non-negative distance, with the lowest four replaced by its lane. The
/// keys are distinct, and have the order of `distances` except between those less than 16 ulps
/// apart.
#[inline(always)]
pub fn make_lane_keys<S: Simd>(simd: S, distances: f32x16<S>) -> u32x16<S> {
    distances.bitcast::<u32x16<S>>() & !LANE_BITS | u32x16::from_fn(simd, |lane| lane as u32)
}

/// The rows of one tile, with their exact reduced distances from a query.
pub struct TileDistances<'a, S: Simd> {
    distances: TileLanes<S>,
    pub rows: &'a [u32; TILE_ROWS],
}

impl<'a, S: Simd> TileDistances<'a, S> {
    #[inline(always)]
    pub fn new(distances: TileLanes<S>, rows: &'a [u32; TILE_ROWS]) -> Self {
        Self { distances, rows }
    }

    /// Returns a bit mask of the lanes that are not padding.
    #[inline(always)]
    pub fn find_occupied_lanes(&self, simd: S) -> u64 {
        u32x16::from_slice(simd, self.rows).simd_lt(u32x16::splat(simd, NO_ROW)).to_bitmask()
    }

    /// Returns a bit mask of the lanes that are ordered before `bound`, by distance and then by
    /// row.
    #[inline(always)]
    fn find_lanes_before(&self, simd: S, bound: Neighbor) -> u64 {
        let ([low, high], limit) = (self.distances, f64x8::splat(simd, bound.distance));
        let within = low.simd_le(limit).to_bitmask() | high.simd_le(limit).to_bitmask() << 8;
        if within == 0 {
            return 0;
        }
        let (nearer, rows) = (
            low.simd_lt(limit).to_bitmask() | high.simd_lt(limit).to_bitmask() << 8,
            u32x16::from_slice(simd, self.rows),
        );
        nearer | within & rows.simd_lt(u32x16::splat(simd, bound.row)).to_bitmask()
    }

    #[inline(always)]
    pub fn get_distance(&self, lane: usize) -> f64 {
        self.distances[lane / 8 % 2].as_slice()[lane % 8]
    }

    #[inline(always)]
    pub fn to_array(&self) -> [f64; TILE_ROWS] {
        let mut distances = [0.0; TILE_ROWS];
        store_lanes(self.distances, &mut distances);
        distances
    }

    #[inline(always)]
    pub fn round_to_f32(&self) -> f32x16<S> {
        self.distances[0].narrow(self.distances[1])
    }

    /// Offers only the nearest row, which it finds without a branch. A tie goes to the first lane,
    /// so the rows must be ascending, and padding lanes must come last and repeat the first lane.
    /// The leaves of a k-d tree satisfy this.
    #[inline(always)]
    pub fn offer_nearest(&self, simd: S, collector: &mut Collector) {
        let [low, high] = self.distances;
        let min_distance = low.min(high).reduce_min();
        let nearest = f64x8::splat(simd, min_distance);
        let lane_mask = low.simd_eq(nearest).to_bitmask() | high.simd_eq(nearest).to_bitmask() << 8;
        collector.offer(min_distance, self.rows[lane_mask.trailing_zeros() as usize % TILE_ROWS]);
    }

    /// Offers the lanes in `lane_mask` that are ordered before the collector's bound. They are
    /// offered approximately nearest first, so that few rows are retained and then evicted.
    #[inline(always)]
    pub fn offer_lanes(&self, simd: S, lane_mask: u64, collector: &mut Collector) {
        /// If both the expected neighbors and the pending lanes exceed this count, one sort of all
        /// lanes is cheaper than selecting the minimum repeatedly.
        const MAX_SELECTIONS: u32 = 3;
        let mut pending = lane_mask & self.find_lanes_before(simd, collector.bound());
        while pending != 0 {
            let keys = make_lane_keys(simd, self.round_to_f32());
            let keys =
                mask32x16::from_bitmask(simd, pending).select(keys, u32x16::splat(simd, u32::MAX));
            if collector.n_expected() > MAX_SELECTIONS as usize
                && pending.count_ones() > MAX_SELECTIONS
            {
                for &lane in &argsort_lanes(simd, keys)[..pending.count_ones() as usize] {
                    collector.offer(
                        self.get_distance(lane.into()),
                        self.rows[usize::from(lane) % TILE_ROWS],
                    );
                }
                return;
            }
            let lane = (keys.reduce_min() & LANE_BITS) as usize;
            collector.offer(self.get_distance(lane), self.rows[lane]);
            pending &= !(1 << lane) & self.find_lanes_before(simd, collector.bound());
        }
    }
}

/// Returns the lanes by ascending key, without a branch: a lane's position is the count of smaller
/// keys. Equal keys share a position, so only the largest key may be repeated.
#[inline(always)]
fn argsort_lanes<S: Simd>(simd: S, keys: u32x16<S>) -> [u8; TILE_ROWS] {
    let mut positions = u32x16::splat(simd, 0);
    for &key in keys.as_slice() {
        positions = keys.simd_gt(u32x16::splat(simd, key)).select(positions + 1, positions);
    }
    let mut lanes = [0; TILE_ROWS];
    for (lane, &position) in (0..).zip(positions.as_slice()) {
        lanes[position as usize % TILE_ROWS] = lane;
    }
    lanes
}
