//! The mapping to dissimilarity space: from a row to its Euclidean distances to the prototypes.

use std::sync::Arc;

use ppcrs_core::codec::{Codec, Reader, Writer};
use ppcrs_core::simd::prelude::*;
use ppcrs_core::{
    Affine, Error, Job, Metric, Result, RowStore, StorageType, TILE_ROWS, Table, TiledRows,
    compute_tile_distances, memory, simd, store_lanes,
};
use ppcrs_search::FallibleOnce;

use crate::predictors::tiles::map_tiles;

/// The fixed cost of one distance, in multiplications. Each feature adds one more.
const COST_PER_DISTANCE: usize = 8;

/// The prototypes that define a dissimilarity space.
#[derive(Clone, Debug)]
pub struct Landmarks {
    /// The feature-wise transform of both the prototypes and the queries.
    scaling: Affine,
    /// The prototypes before scaling. A file stores these, because small integers take far fewer
    /// bytes than their scaled values.
    raw_prototypes: RowStore,
    /// The prototypes after scaling, in row-major order.
    scaled_prototypes: Vec<f64>,
    /// The scaled prototypes with one in each SIMD lane. The first single-row query builds them.
    tiled_prototypes: Arc<FallibleOnce<TiledRows>>,
}

impl Landmarks {
    /// Fails unless `scaling` transforms each feature independently, and gives finite prototypes.
    pub fn new(raw_prototypes: RowStore, scaling: Affine) -> Result<Self> {
        let n_features = raw_prototypes.n_columns();
        scaling.check_featurewise(n_features)?;
        let mut scaled_prototypes = memory::try_zeroed_vec(raw_prototypes.n_rows() * n_features)?;
        scaling.apply(&raw_prototypes, |table| {
            (0..)
                .zip(scaled_prototypes.chunks_exact_mut(n_features))
                .for_each(|(row, out)| table.read_rows(row, out));
            Error::check_finite(&scaled_prototypes, 0, n_features)
        })?;
        Ok(Self { scaling, raw_prototypes, scaled_prototypes, tiled_prototypes: Arc::default() })
    }

    pub fn n_prototypes(&self) -> usize {
        self.raw_prototypes.n_rows()
    }

    pub fn n_features(&self) -> usize {
        self.raw_prototypes.n_columns()
    }

    /// Returns the distance from each row of `table` to each prototype, in row-major order.
    pub fn compute_distances(&self, table: &dyn Table, job: &Job) -> Result<Vec<f64>> {
        self.map_distances(table, self.n_prototypes(), 0, job, |(), _, distances, out| {
            for (lane, out) in out.chunks_exact_mut(distances.len()).enumerate() {
                out.iter_mut().zip(distances).for_each(|(out, lanes)| *out = lanes[lane]);
            }
            Ok(())
        })
    }

    /// Maps the rows of `table` to their distances, and returns `outputs_per_row` values for each.
    ///
    /// It calls `write_outputs(scratch, first_row, distances, out)` for each tile of rows.
    /// `distances` is indexed by prototype and then by row. `output_cost_per_row` is the
    /// approximate number of multiplications that `write_outputs` takes for one row.
    pub(super) fn map_distances<S: Default, T: Clone + Default + Send>(
        &self,
        table: &dyn Table,
        outputs_per_row: usize,
        output_cost_per_row: usize,
        job: &Job,
        write_outputs: impl Fn(&mut S, usize, &[[f64; TILE_ROWS]], &mut [T]) -> Result<()> + Sync,
    ) -> Result<Vec<T>> {
        let cost_per_row =
            output_cost_per_row + self.n_prototypes() * (self.n_features() + COST_PER_DISTANCE);
        let process_tile =
            |(scratch, distances): &mut (S, Vec<_>), first_row, values: &[f64], out: &mut [T]| {
                distances.resize(self.n_prototypes(), [0.0; TILE_ROWS]);
                match table.n_rows() {
                    1 => self.write_row_distances(values, distances, job)?,
                    _ => self.write_tile_distances(values, distances),
                }
                write_outputs(scratch, first_row, distances, out)
            };
        self.scaling.apply(table, |table| {
            map_tiles(
                "computing distances",
                table,
                outputs_per_row,
                cost_per_row,
                job,
                process_tile,
            )
        })
    }

    /// Writes the distance from each row of the tile `values` to `distances[prototype][row]`.
    fn write_tile_distances(&self, values: &[f64], distances: &mut [[f64; TILE_ROWS]]) {
        compute_tile_distances(values, &self.scaled_prototypes, self.n_features(), distances);
        simd::dispatch!(simd::get_level(), _ => for distance in distances.as_flattened_mut() {
            *distance = distance.sqrt();
        });
    }

    /// Writes the distance from the single `row` to `distances[prototype][0]`. It vectorizes across
    /// prototypes, where [`Self::write_tile_distances`] vectorizes across rows.
    fn write_row_distances(
        &self,
        row: &[f64],
        distances: &mut [[f64; TILE_ROWS]],
        job: &Job,
    ) -> Result<()> {
        let n_features = self.n_features();
        let tiles = self.tiled_prototypes.get_or_build(job, || {
            let read_prototype = |index: usize, out: &mut [f64]| {
                out.copy_from_slice(&self.scaled_prototypes[index * n_features..][..n_features])
            };
            TiledRows::from_fn(
                StorageType::F64,
                self.n_prototypes(),
                n_features,
                job,
                read_prototype,
            )
        })?;
        simd::dispatch!(simd::get_level(), simd => {
            for (tile_index, out) in distances.chunks_mut(TILE_ROWS).enumerate() {
                let [low, high] = tiles.compute_distances(simd, Metric::Euclidean, tile_index, row);
                let mut roots = [0.0; TILE_ROWS];
                store_lanes([low.sqrt(), high.sqrt()], &mut roots);
                out.iter_mut().zip(roots).for_each(|(lanes, root)| lanes[0] = root);
            }
        });
        Ok(())
    }
}

impl Codec for Landmarks {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        self.scaling.encode(writer)?;
        self.raw_prototypes.encode(writer)
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let scaling = Affine::decode(reader)?;
        Self::new(RowStore::decode(reader)?, scaling)
    }
}
