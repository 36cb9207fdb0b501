//! The greedy group selection of the nearest centroid neighbor (NCN) methods (Lozano, 2007).
//!
//! The *group* of a row, its *leader*, is its sequence of nearest centroid neighbors up to the
//! first one of another class. The live row with the largest group *absorbs* the members of that
//! group: they are no longer live, and they leave every other group. This repeats until all groups
//! are empty.
//!
//! Groups only shrink, so an outdated size is an upper bound, and the selection is lazy. A group is
//! built or recounted only when its bound is at the top of a priority queue. A row that is absorbed
//! before then never needs its group.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use ppcrs_core::{AppearanceId, Job, Result, RowStore, Table};
use ppcrs_search::CentroidRuns;

use crate::Dataset;
use crate::limits::check_quadratic_cost;

/// The limit on rows² × features.
const MAX_COST: f64 = 1e12;
/// The capacity of the group cache, in members. A group that is built while the cache is full is
/// discarded, and built again if it is needed.
const MAX_CACHED_MEMBERS: usize = 1 << 27;
/// The number of groups that are built together adapts between these limits.
const MIN_BATCH_SIZE: usize = 64;
const MAX_BATCH_SIZE: usize = 64 * MIN_BATCH_SIZE;
const INITIAL_BATCH_SIZE: usize = 8 * MIN_BATCH_SIZE;
/// The maximum number of duplicate rows that a batch skips, for each group that it may build.
const MAX_SKIPS_PER_GROUP: usize = 16;

/// The maximum number of members of a group.
#[derive(Clone, Copy, Debug)]
pub enum GroupSizeLimit {
    /// Every member counts toward the limit.
    IncludingDuplicates(usize),
    /// Duplicates of the leader, which come first in its group, do not count. If they did, the
    /// groups of a large set of duplicates would all hold the same few rows, and the remaining
    /// duplicates could never be absorbed.
    ExcludingDuplicates(usize),
}

/// Builds the groups of a set of rows on demand, and runs the greedy selection on them.
pub struct NcnGroups<'a> {
    centroid_runs: CentroidRuns,
    /// The class of each row.
    appearance_ids: &'a [AppearanceId],
    /// The maximum size of the group of each row.
    max_sizes: Vec<usize>,
    max_cached_members: usize,
}

impl<'a> NcnGroups<'a> {
    /// Prepares the groups of `rows`, whose classes are `appearance_ids`. `rows` need not be the
    /// rows of `dataset`, which supplies only the numbers of features and classes.
    pub fn new(
        dataset: &Dataset,
        rows: &RowStore,
        appearance_ids: &'a [AppearanceId],
        max_group_size: GroupSizeLimit,
        job: &Job,
    ) -> Result<Self> {
        check_quadratic_cost(rows.n_rows(), dataset.n_features(), MAX_COST, "FCNN or Hart")?;
        let centroid_runs = CentroidRuns::new(rows, job)?;
        let (mut class_sizes, mut duplicate_counts) =
            (vec![0; dataset.n_classes()], vec![0; rows.n_rows()]);
        for (row, class) in (0..).zip(appearance_ids) {
            class_sizes[class.index()] += 1;
            duplicate_counts[centroid_runs.get_first_duplicate(row) as usize] += 1;
        }
        let compute_max_size = |(row, class): (u32, &AppearanceId)| {
            let limit = match max_group_size {
                GroupSizeLimit::IncludingDuplicates(limit) => limit,
                GroupSizeLimit::ExcludingDuplicates(limit) => {
                    let first_duplicate = centroid_runs.get_first_duplicate(row);
                    limit.saturating_add(duplicate_counts[first_duplicate as usize] - 1)
                }
            };
            limit.min(class_sizes[class.index()] - 1)
        };
        Ok(Self {
            max_sizes: (0..).zip(appearance_ids).map(compute_max_size).collect(),
            centroid_runs,
            appearance_ids,
            max_cached_members: MAX_CACHED_MEMBERS,
        })
    }

    /// Runs the greedy selection, in which only the rows `leaders` have groups, and returns whether
    /// each row is still live. Calls `on_absorb(leader, members)` for each group that is absorbed.
    pub fn select_greedily(
        &self,
        leaders: &[u32],
        job: &Job,
        mut on_absorb: impl FnMut(u32, &[u32]),
    ) -> Result<Vec<bool>> {
        let mut selection = GreedySelection::new(self.appearance_ids.len());
        leaders.iter().for_each(|&row| selection.enqueue_row(row, self.max_sizes[row as usize]));
        let (progress, mut batch_size) =
            (job.begin_scope("absorbing groups", leaders.len()), INITIAL_BATCH_SIZE);
        while let Some((size_bound, row)) = self.pop_largest_bound(&mut selection) {
            match selection.take_cached_group(row) {
                None => {
                    selection.enqueue_row(row, size_bound);
                    self.build_next_groups(&mut selection, batch_size, job)?;
                    batch_size = (2 * batch_size).min(MAX_BATCH_SIZE);
                }
                Some(group) if group.members.len() < size_bound => {
                    self.enqueue_group(&mut selection, row, group, true)
                }
                Some(Group { members, .. }) => {
                    on_absorb(row, &members);
                    members.into_iter().for_each(|member| selection.remove_row(member));
                    // An absorbed row needs no group. While groups are being absorbed, a large
                    // batch would build many that are never used.
                    batch_size = (batch_size / 4).max(MIN_BATCH_SIZE);
                }
            }
            progress.set_progress(selection.n_processed.min(leaders.len()))?;
        }
        Ok(selection.is_live)
    }

    /// Pops the live row with the largest size bound, and returns `(size_bound, row)`. A row whose
    /// duplicates have established a lower bound is queued again with that bound.
    fn pop_largest_bound(&self, selection: &mut GreedySelection) -> Option<(usize, u32)> {
        loop {
            let (size_bound, Reverse(row)) = selection.queue.pop()?;
            let first_duplicate = self.centroid_runs.get_first_duplicate(row);
            let shared_bound = selection.shared_bounds[first_duplicate as usize];
            match (selection.is_live[row as usize], shared_bound < size_bound) {
                (true, false) => return Some((size_bound, row)),
                (true, true) => selection.enqueue_row(row, shared_bound),
                (false, _) => continue,
            }
            selection.set_processed(row);
        }
    }

    /// Builds the groups of up to `batch_size` rows at the top of the queue, and stops at a row
    /// whose group is cached. Of a set of duplicates it builds only one group, unless their group
    /// sizes are known not to be shared.
    fn build_next_groups(
        &self,
        selection: &mut GreedySelection,
        batch_size: usize,
        job: &Job,
    ) -> Result<()> {
        let (mut batch, mut skipped_entries, mut batch_first_duplicates) =
            (Vec::new(), Vec::new(), HashSet::new());
        while batch.len() < batch_size
            && skipped_entries.len() < MAX_SKIPS_PER_GROUP * batch_size
            && let Some((size_bound, row)) = self.pop_largest_bound(selection)
        {
            if selection.cached_groups[row as usize].is_some() {
                skipped_entries.push((row, size_bound));
                break;
            }
            let first_duplicate = self.centroid_runs.get_first_duplicate(row);
            if batch_first_duplicates.insert(first_duplicate)
                || selection.has_unshared_sizes[first_duplicate as usize]
            {
                batch.push(row)
            } else {
                skipped_entries.push((row, size_bound))
            }
        }
        for (row, size_bound) in skipped_entries {
            selection.enqueue_row(row, size_bound);
        }
        let classes = self.appearance_ids;
        let have_same_class =
            |leader: u32, row: u32| classes[leader as usize] == classes[row as usize];
        let get_max_size = |leader: u32| self.max_sizes[leader as usize];
        let sequences =
            self.centroid_runs.find_sequences(&batch, &get_max_size, &have_same_class, job)?;
        for (&leader, mut members) in batch.iter().zip(sequences) {
            // If a full group has only duplicates, each later duplicate has the same group, and one
            // of its members has no more live members than it.
            let has_shared_size = self.centroid_runs.starts_with_duplicates(leader, &members)
                || members.len() == get_max_size(leader)
                    && self.centroid_runs.has_only_earlier_duplicates(leader, &members);
            let first_duplicate = self.centroid_runs.get_first_duplicate(leader);
            selection.has_unshared_sizes[first_duplicate as usize] = !has_shared_size;
            members.retain(|&member| selection.is_live[member as usize]);
            // The group at the top of the queue is always cached, so that the selection advances.
            let should_cache =
                leader == batch[0] || selection.n_cached_members < self.max_cached_members;
            self.enqueue_group(selection, leader, Group { members, has_shared_size }, should_cache);
        }
        Ok(())
    }

    /// Queues `leader` with the current size of `group` as its bound, and caches `group` if
    /// `should_cache` is true.
    fn enqueue_group(
        &self,
        selection: &mut GreedySelection,
        leader: u32,
        mut group: Group,
        should_cache: bool,
    ) {
        let size = group.members.len();
        if group.has_shared_size {
            selection.shared_bounds[self.centroid_runs.get_first_duplicate(leader) as usize] = size;
        }
        selection.enqueue_row(leader, size);
        selection.set_processed(leader);
        if should_cache {
            group.members.shrink_to_fit();
            selection.n_cached_members += size;
            selection.cached_groups[leader as usize] = Some(group);
        }
    }
}

#[derive(Clone)]
struct Group {
    members: Vec<u32>,
    /// Whether no live duplicate of the leader has a larger group.
    has_shared_size: bool,
}

/// The mutable state of one greedy selection. Every `Vec` is indexed by row.
struct GreedySelection {
    /// The size bound and the leader of each group that may be nonempty. Of equal bounds, the
    /// lowest row is at the top.
    queue: BinaryHeap<(usize, Reverse<u32>)>,
    /// Whether the row has not been absorbed.
    is_live: Vec<bool>,
    /// A cached group may still list members that have since been absorbed.
    cached_groups: Vec<Option<Group>>,
    n_cached_members: usize,
    /// At the first row of a set of duplicates, a size bound that holds for the whole set.
    shared_bounds: Vec<usize>,
    /// At the first row of a set of duplicates, whether their group sizes are known not to be
    /// shared, so that each needs its own group.
    has_unshared_sizes: Vec<bool>,
    /// Whether the group of the row has been built or will not be needed. This measures progress.
    is_processed: Vec<bool>,
    n_processed: usize,
}

impl GreedySelection {
    fn new(n_rows: usize) -> Self {
        Self {
            queue: BinaryHeap::new(),
            is_live: vec![true; n_rows],
            cached_groups: vec![None; n_rows],
            n_cached_members: 0,
            shared_bounds: vec![usize::MAX; n_rows],
            has_unshared_sizes: vec![false; n_rows],
            is_processed: vec![false; n_rows],
            n_processed: 0,
        }
    }

    /// Queues `row`, unless `size_bound` is 0.
    fn enqueue_row(&mut self, row: u32, size_bound: usize) {
        self.queue.extend((size_bound > 0).then_some((size_bound, Reverse(row))));
    }

    fn set_processed(&mut self, row: u32) {
        let was_processed = std::mem::replace(&mut self.is_processed[row as usize], true);
        self.n_processed += usize::from(!was_processed);
    }

    /// Removes the group of `row` from the cache, and returns it without its absorbed members.
    fn take_cached_group(&mut self, row: u32) -> Option<Group> {
        let mut group = self.cached_groups[row as usize].take()?;
        self.n_cached_members -= group.members.len();
        group.members.retain(|&member| self.is_live[member as usize]);
        Some(group)
    }

    /// Records that `row` is absorbed, and discards its group.
    fn remove_row(&mut self, row: u32) {
        self.is_live[row as usize] = false;
        self.n_cached_members -=
            self.cached_groups[row as usize].take().map_or(0, |group| group.members.len());
        self.set_processed(row);
    }
}

#[cfg(test)]
mod tests {
    use ppcrs_core::Random;
    use ppcrs_core::ndarray::Array2;

    use super::*;

    #[test]
    fn cache_capacity_does_not_change_the_selection() -> Result<()> {
        let (mut random, job) = (Random::from_stream(0, [0; 3]), Job::default());
        let table = Array2::from_shape_simple_fn((900, 2), || random.next_below(25) as f64);
        let get_class_id = |row: usize| u32::from(table[(row, 0)] > 9.0 || row.is_multiple_of(99));
        let class_ids: Vec<_> = (0..900).map(get_class_id).collect();
        let dataset = Dataset::new(&table.view(), &class_ids, &job)?;
        let (all_rows, limit) = (dataset.list_all_rows(), GroupSizeLimit::ExcludingDuplicates(40));
        let mut groups =
            NcnGroups::new(&dataset, &dataset.rows, &dataset.appearance_ids, limit, &job)?;
        let expected = groups.select_greedily(&all_rows, &job, |_, _| ())?;
        groups.max_cached_members = 100;
        assert_eq!(groups.select_greedily(&all_rows, &job, |_, _| ())?, expected);
        Ok(())
    }
}
