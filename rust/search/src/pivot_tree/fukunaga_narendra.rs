//! The tree of Fukunaga and Narendra (1975): each row goes to the nearest of three cluster means.

use ppcrs_core::Result;

use super::SplitStrategy;
use super::build::{Pivots, Subtree};
use crate::Algorithm;

pub(super) const N_CENTERS: usize = 3;
/// k-means runs on a small sample for a few iterations, because the search is exact with any
/// centers.
const N_SAMPLED: usize = 96;
const N_KMEANS_ITERATIONS: usize = 3;

pub struct FukunagaNarendra;

impl SplitStrategy for FukunagaNarendra {
    const ALGORITHM: Algorithm = Algorithm::FukunagaNarendra;

    fn select_pivots(subtree: &mut Subtree) -> Result<Pivots> {
        subtree.select_farthest_first(N_CENTERS, 3 * N_CENTERS)?;
        let mut centers: Vec<_> =
            (0..N_CENTERS).map(|index| subtree.copy_row(subtree.members[index])).collect();
        let sample = subtree.sample_members(N_SAMPLED);
        let values: Vec<_> = sample.iter().map(|&row| subtree.copy_row(row)).collect();
        for _ in 0..N_KMEANS_ITERATIONS {
            let distances: Result<Vec<_>> =
                centers.iter().map(|center| subtree.compute_distances(center, &sample)).collect();
            let mut sizes = [0.0; N_CENTERS];
            // Each center is a clamped running mean, which stays finite where a sum would overflow.
            for (row, cluster) in values.iter().zip(Self::assign_children(&distances?)) {
                sizes[cluster] += 1.0;
                let weight = 1.0 / sizes[cluster];
                for (mean, value) in centers[cluster].iter_mut().zip(row) {
                    *mean = (*mean * (1.0 - weight) + value * weight).clamp(f64::MIN, f64::MAX);
                }
            }
        }
        Ok(Pivots::Centers(centers))
    }
}
