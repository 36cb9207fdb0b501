//! Builds the k-d tree level by level from the root, then computes its bounding boxes from the
//! leaves up.

use ppcrs_core::{
    BoundingBoxes, BoxScaler, Job, Metric, Result, RowStore, TILE_ROWS, Table, memory,
    select_median,
};

use super::split::KdSplitter;
use super::{KdTree, LEAF_FLAG, Node};
use crate::permuted_rows::{NO_ROW, PermutedRows};

/// From this depth on, every split is near the median, which bounds the depth for any table.
const FIRST_BALANCED_DEPTH: usize = 10;
/// The approximate number of leaf box corners from which the [`BoxScaler`] is fitted.
const N_SAMPLED_CORNERS: usize = 64;

impl KdTree {
    pub fn new(rows: &RowStore, metric: Metric, job: &Job) -> Result<Self> {
        let mut members: Vec<_> = (0..rows.n_rows() as u32).collect();
        let (mut nodes, mut leaf_rows, mut depth) =
            (Vec::new(), memory::try_with_capacity(rows.n_rows() + TILE_ROWS)?, 0);
        let mut pending = vec![&mut members[..]];
        while !pending.is_empty() {
            let (next_level_start, level) =
                (nodes.len() + pending.len(), std::mem::take(&mut pending));
            let split_node = |splitter: &mut KdSplitter, members| {
                splitter.split_node(rows, members, depth >= FIRST_BALANCED_DEPTH, job)
            };
            job.for_each_in_order("building the tree", level.into_iter(), split_node, |parts| {
                let mut node = Node { children: [0; TILE_ROWS], min_rows: [NO_ROW; TILE_ROWS] };
                for (lane, part) in parts.into_iter().enumerate() {
                    node.min_rows[lane] = part.iter().copied().fold(NO_ROW, u32::min);
                    if part.len() <= TILE_ROWS {
                        node.children[lane] = LEAF_FLAG | (leaf_rows.len() / TILE_ROWS) as u32;
                        part.sort_unstable();
                        leaf_rows.extend(
                            part.iter().copied().chain([NO_ROW; TILE_ROWS]).take(TILE_ROWS),
                        );
                    } else {
                        node.children[lane] = (next_level_start + pending.len()) as u32;
                        pending.push(part);
                    }
                }
                nodes.push(node);
            })?;
            depth += 1;
        }
        let leaves = PermutedRows::new(rows, leaf_rows, job)?;
        let NodeBoxes { scaler, boxes, has_identical_rows } =
            compute_node_boxes(&nodes, &leaves, metric);
        Ok(Self { metric, leaves, nodes, depth, scaler, boxes, has_identical_rows })
    }
}

/// The fields of a [`KdTree`] that derive from its bounding boxes.
struct NodeBoxes {
    scaler: BoxScaler,
    boxes: BoundingBoxes,
    has_identical_rows: Vec<bool>,
}

/// Computes the tight bounding box of every child of every node.
fn compute_node_boxes(nodes: &[Node], leaves: &PermutedRows, metric: Metric) -> NodeBoxes {
    // In `leaf_boxes` and `node_boxes`, a box is its low corner followed by its high corner.
    let (n_features, leaf_boxes) = (leaves.n_columns(), leaves.tiles.compute_bounding_boxes());
    let scaler = fit_box_scaler(metric, &leaf_boxes, n_features);
    let mut boxes = BoundingBoxes::new(nodes.len(), n_features);
    let empty_box =
        [f64::INFINITY, f64::NEG_INFINITY].map(|corner| vec![corner; n_features]).concat();
    let mut node_boxes = empty_box.repeat(nodes.len());
    // A node precedes its children, so in reverse order their boxes are already complete.
    for (node_index, node) in nodes.iter().enumerate().rev() {
        let (node_box, later_boxes) =
            node_boxes[node_index * 2 * n_features..].split_at_mut(2 * n_features);
        for (lane, &child) in
            node.children.iter().enumerate().filter(|&(lane, _)| node.min_rows[lane] != NO_ROW)
        {
            let (source, box_index) = if child & LEAF_FLAG == 0 {
                (&*later_boxes, child as usize - node_index - 1)
            } else {
                (&leaf_boxes[..], (child ^ LEAF_FLAG) as usize)
            };
            let (low, high) =
                source[box_index * 2 * n_features..][..2 * n_features].split_at(n_features);
            boxes.set_box(&scaler, node_index, lane, low, high);
            for feature in 0..n_features {
                node_box[feature] = node_box[feature].min(low[feature]);
                node_box[n_features + feature] = node_box[n_features + feature].max(high[feature]);
            }
        }
    }
    let has_identical_rows = node_boxes
        .chunks_exact(2 * n_features)
        .map(|node_box| node_box[..n_features] == node_box[n_features..])
        .collect();
    NodeBoxes { scaler, boxes, has_identical_rows }
}

/// Returns a scaler that is centered on the per-feature median of a sample of `corners`, and scaled
/// by the sample's median Chebyshev distance from that center.
fn fit_box_scaler(metric: Metric, corners: &[f64], n_features: usize) -> BoxScaler {
    // The stride is odd, so that the sample alternates between low and high corners.
    let sample_corners = || {
        corners
            .chunks_exact(n_features)
            .step_by((corners.len() / n_features / N_SAMPLED_CORNERS) | 1)
    };
    let center: Vec<_> = (0..n_features)
        .map(|feature| {
            select_median(&mut sample_corners().map(|corner| corner[feature]).collect::<Vec<_>>())
        })
        .collect();
    let distance_to_center = |corner: &[f64]| {
        corner
            .iter()
            .zip(&center)
            .fold(0.0, |distance, (value, median)| (value - median).abs().max(distance))
    };
    let spread = select_median(&mut sample_corners().map(distance_to_center).collect::<Vec<_>>());
    BoxScaler::new(metric, center, spread)
}
