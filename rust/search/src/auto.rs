//! Selects an index by running a few of the rows as probe queries on each candidate.
//!
//! The shape of a table does not predict the faster index: clustered rows favor the k-d tree at any
//! feature count, and heavy tails make the byte filter of the brute-force scan ineffective. Costs
//! are counted and not timed, so the selection is reproducible.

use ppcrs_core::{Job, Metric, Result, RowStore, TILE_ROWS, Table};

use crate::adaptive::AdaptiveIndex;
use crate::brute::BruteForce;
use crate::kd_tree::KdTree;
use crate::{Collector, Index, Request};

const N_PROBES: usize = 18;
/// With more features than this, a k-d tree is built only if the scan's filter proves ineffective.
const MAX_TREE_FIRST_FEATURES: usize = 96;
/// For a large table with this many features, a k-d tree is first tried on every 16th row.
const MIN_SAMPLED_FEATURES: usize = 24;
const MIN_SAMPLE_ROWS: usize = 1024;
const SAMPLE_STRIDE: usize = 16;

/// An index with the mean cost of a probe query.
#[derive(Debug)]
pub struct ProbedIndex {
    pub cycles: usize,
    pub index: Box<dyn Index>,
}

/// Returns the index of `Algorithm::Auto`, for a typical request of `k` neighbors.
pub fn select_index(
    rows: &RowStore,
    metric: Metric,
    k: usize,
    job: &Job,
) -> Result<Box<dyn Index>> {
    let initial = select_initial_index(rows, metric, k, job)?;
    let may_use_cells = metric == Metric::Euclidean
        && BruteForce::can_quantize(rows, metric)
        && rows.n_rows() >= AdaptiveIndex::MIN_ROWS
        && initial.cycles >= AdaptiveIndex::MIN_QUERY_CYCLES;
    Ok(if may_use_cells { Box::new(AdaptiveIndex::new(initial, k)) } else { initial.index })
}

/// Returns the brute-force scan or the k-d tree, whichever finds `k` neighbors at the lower cost.
///
/// The index with the lower best-case cost is built first. The other is not built if the first is
/// cheaper than the other's best case, or if the first is a scan that is close to its own best
/// case.
fn select_initial_index(
    rows: &RowStore,
    metric: Metric,
    k: usize,
    job: &Job,
) -> Result<ProbedIndex> {
    let n_features = rows.n_columns();
    let (min_scan_cycles, min_tree_cycles) = (
        BruteForce::estimate_min_cycles(rows, metric),
        KdTree::estimate_tile_cycles(n_features) * (3 + 3 * n_features / 4),
    );
    let probe = |index: Box<dyn Index>, max_cycles| {
        probe_index(&*index, rows, k, max_cycles, job).map(|cycles| ProbedIndex { cycles, index })
    };
    let probe_scan = || probe(Box::new(BruteForce::new(rows, metric, job)?), usize::MAX);
    let probe_tree = |max_cycles| probe(Box::new(KdTree::new(rows, metric, job)?), max_cycles);

    if n_features <= MAX_TREE_FIRST_FEATURES && is_tree_ineffective(rows, metric, k, job)? {
        let scan = probe_scan()?;
        if scan.cycles < KdTree::estimate_tile_cycles(n_features) * rows.n_rows() / TILE_ROWS / 4 {
            return Ok(scan);
        }
    }
    let (first, second) =
        if min_scan_cycles < min_tree_cycles || n_features > MAX_TREE_FIRST_FEATURES {
            let scan = probe_scan()?;
            let reranking_cycles = k.min(rows.n_rows()) * (100 + n_features);
            if scan.cycles < (2 * min_scan_cycles + reranking_cycles).max(min_tree_cycles) {
                return Ok(scan);
            }
            let tree = probe_tree(scan.cycles)?;
            (scan, tree)
        } else {
            let tree = probe_tree(usize::MAX)?;
            if tree.cycles < min_scan_cycles {
                return Ok(tree);
            }
            (tree, probe_scan()?)
        };
    Ok(if first.cycles <= second.cycles { first } else { second })
}

/// Whether a k-d tree of a sample of `rows` visits most of its leaves. It is false for a small or
/// narrow table, where the test would cost about as much as it could save.
fn is_tree_ineffective(rows: &RowStore, metric: Metric, k: usize, job: &Job) -> Result<bool> {
    if rows.n_rows() < MIN_SAMPLE_ROWS * SAMPLE_STRIDE || rows.n_columns() < MIN_SAMPLED_FEATURES {
        return Ok(false);
    }
    let sample_rows: Vec<_> = (0..rows.n_rows() as u32).step_by(SAMPLE_STRIDE).collect();
    let sample = rows.select_rows(&sample_rows, job)?;
    let max_cycles =
        KdTree::estimate_tile_cycles(rows.n_columns()) * sample.n_rows() / TILE_ROWS * 3 / 4;
    Ok(probe_index(&KdTree::new(&sample, metric, job)?, &sample, k, max_cycles, job)? > max_cycles)
}

/// Runs [`N_PROBES`] evenly spaced `rows` as leave-one-out queries on `index`, and returns their
/// mean cost. It stops as soon as that is certain to exceed `max_cycles`, and returns a lower
/// bound.
pub fn probe_index(
    index: &dyn Index,
    rows: &RowStore,
    k: usize,
    max_cycles: usize,
    job: &Job,
) -> Result<usize> {
    const BATCH_SIZE: usize = 6;
    let request = Request::nearest(k).with_self_excluded();
    let (mut queries, mut total_cycles) = (vec![0.0; BATCH_SIZE * rows.n_columns()], 0);
    let mut collectors: [Collector; BATCH_SIZE] = Default::default();
    for first_probe in (0..N_PROBES).step_by(BATCH_SIZE) {
        for ((probe, query), collector) in
            (first_probe..).zip(queries.chunks_exact_mut(rows.n_columns())).zip(&mut collectors)
        {
            let row = (2 * probe + 1) * rows.n_rows() / (2 * N_PROBES);
            rows.read_rows(row, query);
            collector.reset(&request, row);
        }
        index.search(&queries, &mut collectors, job)?;
        total_cycles += collectors.iter().map(|collector| collector.cycles).sum::<usize>();
        if total_cycles / N_PROBES > max_cycles {
            break;
        }
    }
    Ok(total_cycles / N_PROBES)
}
