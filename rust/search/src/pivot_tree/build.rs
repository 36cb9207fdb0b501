//! Builds a metric tree level by level, with a [`SplitStrategy`] that decides how each node is
//! split.

use ppcrs_core::ndarray::ArrayView2;
use ppcrs_core::{Job, Metric, Random, Result, RowStore, Table};

use super::{Node, PivotTree, get_parent_pivot};
use crate::Algorithm;
use crate::permuted_rows::PermutedRows;
use crate::triangle_bounds::TriangleBound;

/// A node of up to two tiles is a leaf: scanning it costs less than the pivots that would split it.
const MAX_LEAF_ROWS: usize = 32;
/// Every node at this depth is a leaf, so that the build time is not quadratic for any table.
const MAX_DEPTH: usize = 64;
/// The number of four-row chunks whose distances are computed between checks for an interrupt.
const CHUNKS_PER_CHECKPOINT: usize = 4096;

/// The rules that distinguish one kind of metric tree.
pub trait SplitStrategy {
    const ALGORITHM: Algorithm;

    /// Selects the pivots of a node. It may reorder the members of `subtree`.
    fn select_pivots(subtree: &mut Subtree) -> Result<Pivots>;

    /// Returns the child of each row, given `distances[pivot][row]`. A node has one child per
    /// pivot, or two children if it has one pivot. By default, a row goes to the child of its
    /// nearest pivot.
    fn assign_children(distances: &[Vec<f64>]) -> Vec<usize> {
        let mut sizes = vec![0usize; distances.len()];
        let assign_row = |row: usize| {
            // A tie goes to the smaller child. Otherwise equidistant rows would never be split.
            let child = (0..sizes.len())
                .min_by_key(|&pivot| (distances[pivot][row].to_bits(), sizes[pivot]))
                .unwrap_or(0);
            sizes[child] += 1;
            child
        };
        (0..distances[0].len()).map(assign_row).collect()
    }
}

/// The pivots of one node. All nodes of a tree must use the same variant.
pub enum Pivots {
    /// The pivots are this many rows, which the strategy has moved to the start of the members.
    Rows(usize),
    /// The pivots are these points, which need not be rows.
    Centers(Vec<Vec<f64>>),
}

/// The rows under a node that is being split. There are more than [`MAX_LEAF_ROWS`] of them.
pub struct Subtree<'a> {
    /// All rows of the tree.
    pub rows: &'a RowStore,
    metric: Metric,
    /// The indices of the node's rows.
    pub members: Vec<u32>,
    /// It is seeded by the node's index, so that the tree does not depend on the thread count.
    random: Random,
    job: &'a Job<'a>,
}

impl Subtree<'_> {
    pub fn copy_row(&self, row: u32) -> Vec<f64> {
        <dyn Table>::copy_row(self.rows, row)
    }

    /// Returns the true distance from `point` to each of `rows`.
    pub fn compute_distances(&self, point: &[f64], rows: &[u32]) -> Result<Vec<f64>> {
        let mut distances = Vec::with_capacity(rows.len() + 3);
        for (chunk_index, chunk) in rows.chunks(4).enumerate() {
            let padded_chunk =
                std::array::from_fn::<_, 4, _>(|slot| chunk[slot.min(chunk.len() - 1)] as usize);
            distances.extend(
                self.rows
                    .compute_distances(self.metric, padded_chunk, point)
                    .map(|reduced| self.metric.reduced_to_distance(reduced)),
            );
            if chunk_index % CHUNKS_PER_CHECKPOINT == CHUNKS_PER_CHECKPOINT - 1 {
                self.job.checkpoint()?;
            }
        }
        distances.truncate(rows.len());
        Ok(distances)
    }

    /// Moves a random sample of up to `count` members to the start of `members`, and returns it.
    pub fn sample_members(&mut self, count: usize) -> Vec<u32> {
        let count = count.min(self.members.len());
        for index in 0..count {
            let drawn_index = index + self.random.next_below(self.members.len() - index);
            self.members.swap(index, drawn_index);
        }
        self.members[..count].to_vec()
    }

    /// Moves `count` members to the start of `members`, by farthest-first traversal of a random
    /// sample of `n_sampled`: each maximizes the distance to the nearest of those before it.
    pub fn select_farthest_first(&mut self, count: usize, n_sampled: usize) -> Result<()> {
        let mut min_distances = vec![f64::INFINITY; self.sample_members(n_sampled).len()];
        for index in 1..count {
            let distances = self.compute_distances(
                &self.copy_row(self.members[index - 1]),
                &self.members[..min_distances.len()],
            )?;
            min_distances
                .iter_mut()
                .zip(distances)
                .for_each(|(min_distance, distance)| *min_distance = min_distance.min(distance));
            let farthest = (index..min_distances.len())
                .max_by_key(|&member| min_distances[member].to_bits())
                .unwrap_or(index);
            self.members.swap(index, farthest);
            min_distances.swap(index, farthest);
        }
        Ok(())
    }
}

/// A row during the build.
#[derive(Clone, Copy)]
struct Member {
    row: u32,
    /// The true distance to the parent pivot of the row's current node, or 0 if there is none.
    to_parent_pivot: f64,
}

/// The result of splitting one node.
struct NodeSplit {
    pivots: Pivots,
    child_sizes: Vec<usize>,
    /// The node's part of [`PivotTree::distance_ranges`].
    distance_ranges: Vec<[f64; 2]>,
}

impl PivotTree {
    pub fn new<S: SplitStrategy>(rows: &RowStore, metric: Metric, job: &Job) -> Result<Self> {
        let mut all_members: Vec<_> =
            (0..rows.n_rows() as u32).map(|row| Member { row, to_parent_pivot: 0.0 }).collect();
        let mut nodes = vec![Node { positions: 0..all_members.len() as u32, ..Node::default() }];
        let (mut distance_ranges, mut centers, mut n_centers) = (Vec::new(), Vec::new(), 0);
        // These are the nodes of the current level, each as its index and its members.
        let mut pending = vec![(0, &mut all_members[..])];
        for depth in 0..=MAX_DEPTH {
            let splits = job.map("building the tree", pending.iter_mut(), |(node, members)| {
                let make_subtree = || Subtree {
                    rows,
                    metric,
                    members: members.iter().map(|member| member.row).collect(),
                    random: Random::from_stream(0, [*node, 0, 0]),
                    job,
                };
                let split = if members.len() > MAX_LEAF_ROWS && depth < MAX_DEPTH {
                    split_node::<S>(make_subtree(), members)?
                } else {
                    None
                };
                if split.is_none() {
                    members.sort_unstable_by_key(|member| {
                        (member.to_parent_pivot.to_bits(), member.row)
                    });
                }
                Ok(split)
            })?;
            for ((node, mut members), split) in std::mem::take(&mut pending).into_iter().zip(splits)
            {
                let Some(split) = split else { continue };
                let mut position = nodes[node].positions.start;
                let pivots = match split.pivots {
                    Pivots::Rows(count) => {
                        members = &mut members[count..];
                        position += count as u32;
                        position - count as u32..position
                    }
                    Pivots::Centers(points) => {
                        n_centers += points.len() as u32;
                        centers.extend(points.concat());
                        n_centers - points.len() as u32..n_centers
                    }
                };
                let children = nodes.len() as u32..(nodes.len() + split.child_sizes.len()) as u32;
                nodes[node] =
                    Node { positions: pivots, children, ranges_start: distance_ranges.len() };
                distance_ranges.extend(split.distance_ranges);
                for size in split.child_sizes {
                    let child_members;
                    (child_members, members) = members.split_at_mut(size);
                    pending.push((nodes.len(), child_members));
                    nodes.push(Node {
                        positions: position..position + size as u32,
                        ..Node::default()
                    });
                    position += size as u32;
                }
            }
        }
        let n_features = rows.n_columns();
        let centers = ArrayView2::from_shape((n_centers as usize, n_features), &centers)
            .ok()
            .filter(|_| n_centers > 0);
        let centers = centers.map(|centers| RowStore::from_table(&centers, job)).transpose()?;
        let (row_indices, to_parent_pivot) =
            all_members.into_iter().map(|member| (member.row, member.to_parent_pivot)).unzip();
        let (triangle, rows) =
            (TriangleBound::new(metric, n_features), PermutedRows::new(rows, row_indices, job)?);
        Ok(Self {
            algorithm: S::ALGORITHM,
            triangle,
            rows,
            centers,
            nodes,
            distance_ranges,
            to_parent_pivot,
        })
    }
}

/// Splits `subtree`, and writes its members to `out`: the pivot rows first, then the rows of each
/// child. Returns `None`, without writing, if all members are at distance 0 from the first.
fn split_node<S: SplitStrategy>(
    mut subtree: Subtree,
    out: &mut [Member],
) -> Result<Option<NodeSplit>> {
    let first_values = subtree.copy_row(subtree.members[0]);
    if subtree.members.iter().all(|&row| {
        subtree.rows.compute_distance(subtree.metric, row as usize, &first_values) == 0.0
    }) {
        return Ok(None);
    }
    let pivots = S::select_pivots(&mut subtree)?;
    let (n_pivot_rows, points) = match &pivots {
        Pivots::Rows(count) => {
            (*count, subtree.members[..*count].iter().map(|&row| subtree.copy_row(row)).collect())
        }
        Pivots::Centers(points) => (0, points.clone()),
    };
    let (pivot_rows, child_rows) = subtree.members.split_at(n_pivot_rows);
    let distances = points
        .iter()
        .map(|point| subtree.compute_distances(point, child_rows))
        .collect::<Result<Vec<_>>>()?;
    let child_of_row = S::assign_children(&distances);

    let n_children = points.len().max(2);
    let (mut child_sizes, mut distance_ranges) =
        (vec![0; n_children], vec![[f64::INFINITY, 0.0]; points.len() * n_children]);
    child_of_row.iter().for_each(|&child| child_sizes[child] += 1);
    for (distances, ranges) in distances.iter().zip(distance_ranges.chunks_exact_mut(n_children)) {
        for (&child, &distance) in child_of_row.iter().zip(distances) {
            ranges[child] = [ranges[child][0].min(distance), ranges[child][1].max(distance)];
        }
    }
    out.iter_mut()
        .zip(pivot_rows)
        .for_each(|(out, &row)| *out = Member { row, to_parent_pivot: 0.0 });
    let mut next_offsets: Vec<usize> = (0..n_children)
        .map(|child| n_pivot_rows + child_sizes[..child].iter().sum::<usize>())
        .collect();
    for (index, (&row, &child)) in child_rows.iter().zip(&child_of_row).enumerate() {
        out[next_offsets[child]] = Member {
            row,
            to_parent_pivot: distances[get_parent_pivot(child, points.len())][index],
        };
        next_offsets[child] += 1;
    }
    Ok(Some(NodeSplit { pivots, child_sizes, distance_ranges }))
}
