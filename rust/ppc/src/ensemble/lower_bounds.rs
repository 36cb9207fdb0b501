//! Lower bounds on the distance from a query to each class, which prune most traversals.
//!
//! A few bounding boxes cover the sub-patterns of each block, and no leaf can be nearer to a query
//! than the nearest box. The boxes are derived from the sub-patterns, so they are not stored in the
//! model file. They never change a result.

use ppcrs_core::simd::{self, prelude::*};

use super::Layout;
use super::boxes::{BOX_LANES, BoxBounds, assign_rows_to_boxes, compute_box_distances};
use super::lower_bounds_many_classes::{ManyClassBounds, QueryClassBounds};
use super::queries::QueryBatch;

/// With fewer components, computing the bounds costs more than the traversals that they prune.
const MIN_COMPONENTS: usize = 4;
/// With more features, the boxes of [`LowerBounds::FewClasses`] are too loose to prune.
const MAX_BOX_FEATURES: usize = 48;
/// The same holds for boxes around more bytes of sub-patterns than this.
const MAX_BOX_ROW_BYTES: usize = 1 << 22;

/// The bounding boxes of an ensemble.
#[derive(Clone, Debug)]
pub enum LowerBounds {
    /// Each block has one box in each lane. The vector has an element for each feature of each
    /// block, in layout order. It is empty if pruning would not save time, and all bounds are then 0.
    FewClasses(Vec<BoxBounds>),
    ManyClasses(ManyClassBounds),
}

impl LowerBounds {
    /// Builds the boxes from `all_rows`, the packed sub-patterns that `layout` describes.
    pub fn new(layout: &Layout, all_rows: &[u8], n_components: usize) -> Self {
        if n_components < MIN_COMPONENTS {
            return Self::FewClasses(Vec::new());
        }
        if let Some(many_class_bounds) = ManyClassBounds::new(layout, all_rows, n_components) {
            return Self::ManyClasses(many_class_bounds);
        }
        // The boxes must also be small relative to the tries: at most one byte for each leaf.
        let n_box_bounds = layout.classes.len() * layout.n_features;
        let is_beneficial = layout.n_features <= MAX_BOX_FEATURES
            && layout.total_row_bytes <= MAX_BOX_ROW_BYTES
            && n_box_bounds * size_of::<BoxBounds>() <= layout.n_sub_patterns() * n_components;
        let mut box_bounds = Vec::new();
        for block in layout.blocks.iter().filter(|_| is_beneficial) {
            let start = box_bounds.len();
            box_bounds.resize(start + block.n_features, BoxBounds::EMPTY);
            assign_rows_to_boxes(layout, all_rows, block, BOX_LANES, |lane, row| {
                box_bounds[start..]
                    .iter_mut()
                    .zip(row)
                    .for_each(|(bounds, &code)| bounds.include_code(lane, code));
            });
        }
        Self::FewClasses(box_bounds)
    }

    /// Returns the lower bound for each class and query, indexed by `class * n_queries + query`.
    pub fn compute_bounds(&self, layout: &Layout, batch: &QueryBatch) -> Vec<u32> {
        let mut bounds = vec![0; layout.classes.len() * batch.n_queries];
        let bounds_by_class = bounds.chunks_exact_mut(batch.n_queries);
        match self {
            Self::ManyClasses(many_class_bounds) => {
                let bounds_by_query = many_class_bounds.compute_bounds(layout, batch);
                for (class, bounds) in bounds_by_class.enumerate() {
                    (0..)
                        .zip(bounds)
                        .for_each(|(query, bound)| *bound = bounds_by_query.get(class, query));
                }
            }
            Self::FewClasses(box_bounds) => simd::dispatch!(simd::get_level(), simd => {
                for ((class, class_boxes), bounds) in layout.classes.iter().zip(box_bounds.chunks_exact(layout.n_features)).zip(bounds_by_class) {
                    for block in &layout.blocks[class.blocks.clone()] {
                        let block_boxes = &class_boxes[block.first_position..][..block.n_features];
                        let codes = batch.get_permuted_codes(class.partition_index, block.first_position);
                        for (bound, query_codes) in bounds.iter_mut().zip(codes.chunks(layout.n_features)) {
                            *bound += u32::from(compute_box_distances(simd, block_boxes, query_codes).reduce_min());
                        }
                    }
                }
            }),
        }
        bounds
    }

    /// Returns the bounds in query-major order, or `None` unless `self` is [`Self::ManyClasses`].
    pub fn compute_many_class_bounds(
        &self,
        layout: &Layout,
        batch: &QueryBatch,
    ) -> Option<QueryClassBounds> {
        let Self::ManyClasses(many_class_bounds) = self else { return None };
        Some(many_class_bounds.compute_bounds(layout, batch))
    }
}
