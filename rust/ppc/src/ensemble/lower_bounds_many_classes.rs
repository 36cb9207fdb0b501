//! Lower bounds for an ensemble with many classes, with one class in each SIMD lane.
//!
//! A *group* is [`BOX_LANES`] consecutive classes. *Tier* `i` consists of block `i` of every class,
//! and its features are the union of those blocks' features. A class's boxes are unbounded in the
//! features of a tier that are not in its block. The boxes are stored in this order:
//!
//! ```text
//! | group 0, tier 0: box 0 of each class, box 1 of each class, ... | group 0, tier 1 | ... | group 1 ...
//! ```

use std::collections::BTreeSet;

use ppcrs_core::simd::{self, prelude::*, u16x32};

use super::Layout;
use super::boxes::{BOX_LANES, BoxBounds, assign_rows_to_boxes, compute_box_distances};
use super::queries::QueryBatch;

/// The number of classes from which this layout is used.
const MIN_CLASSES: usize = 48;
/// The maximum size of the boxes, as a multiple of a lower bound on the size of the model.
const MAX_SIZE_RATIO: usize = 16;

#[derive(Clone, Debug)]
pub struct ManyClassBounds {
    /// The features of each tier, in ascending order.
    tiers: Vec<Vec<usize>>,
    boxes_per_block: usize,
    /// Indexed by group, tier, box and feature of the tier, from the outermost to the innermost.
    box_bounds: Vec<BoxBounds>,
}

impl ManyClassBounds {
    /// Builds the boxes from `all_rows`, the packed sub-patterns that `layout` describes. Returns
    /// `None` if there are fewer than [`MIN_CLASSES`] classes, or the boxes would be too large.
    pub fn new(layout: &Layout, all_rows: &[u8], n_components: usize) -> Option<Self> {
        if layout.classes.len() < MIN_CLASSES {
            return None;
        }
        let (tiers, mean_rows) =
            (collect_tier_features(layout), layout.n_sub_patterns().div_ceil(layout.blocks.len()));
        let boxes_per_block =
            (mean_rows / 4).max(mean_rows.min(8)).next_power_of_two().min(BOX_LANES);
        let group_len = boxes_per_block * tiers.iter().map(Vec::len).sum::<usize>();
        let n_box_bounds = layout.classes.len().div_ceil(BOX_LANES) * group_len;
        let min_model_bytes = layout.total_row_bytes + layout.n_sub_patterns() * n_components;
        if n_box_bounds * size_of::<BoxBounds>() > MAX_SIZE_RATIO * min_model_bytes {
            return None;
        }

        let mut box_bounds = vec![BoxBounds::EMPTY; n_box_bounds];
        for (class, class_layout) in layout.classes.iter().enumerate() {
            let (lane, mut blocks) = (class % BOX_LANES, class_layout.blocks.clone());
            let mut remaining = &mut box_bounds[class / BOX_LANES * group_len..];
            for tier in &tiers {
                let tier_boxes;
                (tier_boxes, remaining) = remaining.split_at_mut(boxes_per_block * tier.len());
                let mut is_bounded = vec![false; tier.len()];
                if let Some(block) = blocks.next() {
                    let find_position = |feature| tier.partition_point(|probe| probe < feature);
                    let positions: Vec<_> =
                        layout.get_block_features(class, block).iter().map(find_position).collect();
                    positions.iter().for_each(|&position| is_bounded[position] = true);
                    let include_row = |box_index: usize, row: &[u8]| {
                        let bounds = &mut tier_boxes[box_index * tier.len()..];
                        positions.iter().zip(row).for_each(|(&position, &code)| {
                            bounds[position].include_code(lane, code)
                        });
                    };
                    let block = &layout.blocks[block];
                    assign_rows_to_boxes(layout, all_rows, block, boxes_per_block, include_row);
                }
                for (bounds, _) in tier_boxes
                    .iter_mut()
                    .zip(is_bounded.iter().cycle())
                    .filter(|(_, is_bounded)| !**is_bounded)
                {
                    bounds.include_code(lane, u8::MIN);
                    bounds.include_code(lane, u8::MAX);
                }
            }
        }
        Some(Self { tiers, boxes_per_block, box_bounds })
    }

    /// Returns, for each query and class, the sum over the tiers of the distance to the nearest box.
    pub fn compute_bounds(&self, layout: &Layout, batch: &QueryBatch) -> QueryClassBounds {
        let n_groups = layout.classes.len().div_ceil(BOX_LANES);
        // `tier_codes` has each query's codes in the features of each tier.
        let (group_len, mut tier_codes) = (self.box_bounds.len() / n_groups, Vec::new());
        for codes in batch.codes.chunks_exact(layout.n_features) {
            self.tiers
                .iter()
                .for_each(|tier| tier_codes.extend(tier.iter().map(|&feature| codes[feature])));
        }
        let mut group_bounds = vec![[0; BOX_LANES]; n_groups * batch.n_queries];
        simd::dispatch!(simd::get_level(), simd => {
            for (group, group_boxes) in self.box_bounds.chunks_exact(group_len).enumerate() {
                for (query, codes) in tier_codes.chunks_exact(group_len / self.boxes_per_block).enumerate() {
                    let (mut bounds, mut tier_start) = (u16x32::splat(simd, 0), 0);
                    for tier in &self.tiers {
                        let mut min_distances = u16x32::splat(simd, u16::MAX);
                        for box_index in 0..self.boxes_per_block {
                            let box_bounds = &group_boxes[self.boxes_per_block * tier_start + box_index * tier.len()..][..tier.len()];
                            min_distances = min_distances.min(compute_box_distances(simd, box_bounds, &codes[tier_start..]));
                        }
                        bounds = bounds.saturating_add(min_distances);
                        tier_start += tier.len();
                    }
                    bounds.store_slice(&mut group_bounds[query * n_groups + group]);
                }
            }
        });
        QueryClassBounds { group_bounds, n_groups, n_classes: layout.classes.len() }
    }
}

fn collect_tier_features(layout: &Layout) -> Vec<Vec<usize>> {
    let mut tiers = Vec::<BTreeSet<usize>>::new();
    for partition in &layout.partitions {
        tiers.resize_with(tiers.len().max(partition.blocks().len()), BTreeSet::new);
        tiers.iter_mut().zip(partition.blocks()).for_each(|(tier, block)| tier.extend(block));
    }
    tiers.into_iter().map(Vec::from_iter).collect()
}

/// The lower bound on the distance from each query of a batch to each class.
pub struct QueryClassBounds {
    /// Indexed by `query * n_groups + group`. Lanes from `n_classes` on are padding.
    group_bounds: Vec<[u16; BOX_LANES]>,
    n_groups: usize,
    n_classes: usize,
}

impl QueryClassBounds {
    fn get_query_bounds(&self, query: usize) -> &[[u16; BOX_LANES]] {
        &self.group_bounds[query * self.n_groups..][..self.n_groups]
    }

    pub fn get(&self, class: usize, query: usize) -> u32 {
        self.get_query_bounds(query).as_flattened()[class].into()
    }

    /// Returns a class with the smallest bound for `query`.
    pub fn argmin_bound(&self, query: usize) -> usize {
        let bounds = &self.get_query_bounds(query).as_flattened()[..self.n_classes];
        let min_bound = simd::dispatch!(simd::get_level(), _ => bounds.iter().copied().min());
        let mut best_class = 0;
        self.for_each_class_within(query, min_bound.unwrap_or(0).into(), |class| {
            best_class = class
        });
        best_class
    }

    /// Calls `visit` with each class whose bound for `query` is at most `max_bound`.
    pub fn for_each_class_within(
        &self,
        query: usize,
        max_bound: u64,
        mut visit: impl FnMut(usize),
    ) {
        let max_bound = u16::try_from(max_bound).unwrap_or(u16::MAX);
        simd::dispatch!(simd::get_level(), simd => for (group, bounds) in self.get_query_bounds(query).iter().enumerate() {
            let is_within = u16x32::from_slice(simd, bounds).simd_le(u16x32::splat(simd, max_bound));
            for class in simd::iter_set_bits(is_within.to_bitmask()).map(|lane| group * BOX_LANES + lane) {
                if class < self.n_classes {
                    visit(class);
                }
            }
        });
    }
}
