//! The geometric near-neighbor access tree, or GNAT (Brin, 1995): each row goes to the nearest of
//! up to eight pivots that are far apart.

use ppcrs_core::Result;

use super::build::{Pivots, Subtree};
use super::{MAX_FANOUT, SplitStrategy};
use crate::Algorithm;

/// A small subtree has one pivot per this many rows, so that each of its leaves still fills a tile.
const MIN_ROWS_PER_PIVOT: usize = 16;

pub struct Gnat;

impl SplitStrategy for Gnat {
    const ALGORITHM: Algorithm = Algorithm::Gnat;

    fn select_pivots(subtree: &mut Subtree) -> Result<Pivots> {
        let count = (subtree.members.len() / MIN_ROWS_PER_PIVOT).clamp(2, MAX_FANOUT);
        subtree.select_farthest_first(count, 3 * count).map(|()| Pivots::Rows(count))
    }
}
