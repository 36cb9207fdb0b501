//! The interface of all search structures, and the enum that selects and builds one.

use std::fmt::Debug;

use ppcrs_core::memory::OomReserve;
use ppcrs_core::{Job, Metric, Result, RowStore, Table};

use crate::pivot_tree::{FukunagaNarendra, Gnat, PivotTree, VantagePoint};
use crate::{Collector, aesa::Aesa, auto, brute::BruteForce, kd_tree::KdTree, laesa::Laesa};

/// An exact search structure. It owns its rows, in a layout of its choice.
pub trait Index: Debug + Send + Sync {
    /// The algorithm in use, which is never [`Algorithm::Auto`].
    fn algorithm(&self) -> Algorithm;

    /// The indexed rows, in their original order.
    fn rows(&self) -> &dyn Table;

    /// Returns [`Self::rows`] as a [`RowStore`]. The data is shared if the index has such a store,
    /// and copied otherwise.
    fn to_rows(&self) -> Result<RowStore>;

    /// Announces that `n_queries` are about to be searched, so that the index can build a structure
    /// that they repay. It changes no result.
    fn prepare(&self, _n_queries: usize, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// Returns the part of this index whose costs do not depend on earlier calls of
    /// [`Self::prepare`], or `None` if that is the whole index.
    fn get_initial_index(&self) -> Option<&dyn Index> {
        None
    }

    /// Offers each of `collectors` every row that it could retain, and no row twice. `queries` is
    /// row-major, with one row of finite values for each collector.
    fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()>;

    /// Returns the approximate cost of one query, which determines the size of parallel tasks.
    fn estimate_query_cycles(&self) -> usize;
}

/// The values of the `algorithm` parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Whichever of `Brute` and `KdTree` is cheaper on a sample of the rows. After many Euclidean
    /// queries, it may add a partition into cells.
    Auto,
    Brute,
    KdTree,
    VpTree,
    FukunagaNarendra,
    Gnat,
    Aesa,
    Laesa,
}

impl Algorithm {
    /// Each variant with its name. The index in this array is the variant's code in a model file.
    pub const NAMED: [(Self, &str); 8] = [
        (Self::Auto, "auto"),
        (Self::Brute, "brute"),
        (Self::KdTree, "kd_tree"),
        (Self::VpTree, "vp_tree"),
        (Self::FukunagaNarendra, "fukunaga_narendra"),
        (Self::Gnat, "gnat"),
        (Self::Aesa, "aesa"),
        (Self::Laesa, "laesa"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }

    /// Builds an index of `rows`. `n_neighbors` is the `k` of a typical request. It affects only
    /// the choice that `Auto` makes: every index supports every request.
    pub fn build(
        self,
        rows: &RowStore,
        metric: Metric,
        n_neighbors: usize,
        job: &Job,
    ) -> Result<Box<dyn Index>> {
        let _oom_reserve = OomReserve::for_rows(rows.n_rows())?;
        Ok(match self {
            Self::Auto => auto::select_index(rows, metric, n_neighbors, job)?,
            Self::Brute => Box::new(BruteForce::new(rows, metric, job)?),
            Self::KdTree => Box::new(KdTree::new(rows, metric, job)?),
            Self::VpTree => Box::new(PivotTree::new::<VantagePoint>(rows, metric, job)?),
            Self::FukunagaNarendra => {
                Box::new(PivotTree::new::<FukunagaNarendra>(rows, metric, job)?)
            }
            Self::Gnat => Box::new(PivotTree::new::<Gnat>(rows, metric, job)?),
            Self::Aesa => Box::new(Aesa::new(rows, metric, job)?),
            Self::Laesa => Box::new(Laesa::new(rows, metric, job)?),
        })
    }
}
