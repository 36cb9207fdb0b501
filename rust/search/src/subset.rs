//! An index of a subset of a table's rows, which reports neighbors by their indices in the full
//! table.

use ppcrs_core::{Job, Result};

use crate::{Collector, Index, Request};

#[derive(Debug)]
pub struct SubsetIndex {
    /// For each row of `index`, its index in the full table. They are ascending, so that ties are
    /// broken as in the full table.
    pub members: Vec<u32>,
    pub index: Box<dyn Index>,
}

/// The members of a [`SubsetIndex`] that a search must exclude.
#[derive(Clone, Copy)]
pub struct Removals<'a> {
    /// The number of removed members. It must be positive if `is_present` rejects any.
    pub count: usize,
    /// Returns whether a row of the full table has not been removed.
    pub is_present: &'a (dyn Fn(u32) -> bool + Sync),
}

impl SubsetIndex {
    /// Does as [`Index::search`]. The collectors may already hold rows from other subsets, and
    /// their bounds limit the radius of this search.
    pub fn search(
        &self,
        queries: &[f64],
        collectors: &mut [Collector],
        Removals { count: n_removed, is_present }: Removals,
        job: &Job,
    ) -> Result<()> {
        let outer_filters: Vec<_> =
            collectors.iter().map(|outer| (outer.request.filter, outer.query_index)).collect();
        let inner_filter = |inner_index: usize, member: u32| {
            let (row, (filter, query_index)) =
                (self.members[member as usize], outer_filters[inner_index]);
            is_present(row) && filter.is_none_or(|accepts| accepts(query_index, row))
        };
        let make_inner_collector = |(inner_index, outer): (usize, &Collector)| {
            let Request { k, filter, n_filtered_hint, .. } = outer.request;
            let request = Request { radius: outer.bound().distance, ..Request::nearest(k) };
            // At most half of the members are removed, so `k + 8` more rows nearly always suffice.
            let filtered_request = request
                .with_filter(&inner_filter, n_filtered_hint + n_removed.min(k.saturating_add(8)));
            Collector::new(
                if filter.is_some() || n_removed > 0 { &filtered_request } else { &request },
                inner_index,
            )
        };
        let mut inner_collectors: Vec<_> =
            collectors.iter().enumerate().map(make_inner_collector).collect();
        self.index.search(queries, &mut inner_collectors, job)?;
        for (outer, inner) in collectors.iter_mut().zip(&mut inner_collectors) {
            outer.n_distances += inner.n_distances;
            outer.cycles += inner.cycles;
            outer.is_out_of_memory |= inner.is_out_of_memory;
            inner.finish().iter().for_each(|neighbor| {
                outer.offer(neighbor.distance, self.members[neighbor.row as usize])
            });
            outer.tighten_bound();
        }
        Ok(())
    }
}
