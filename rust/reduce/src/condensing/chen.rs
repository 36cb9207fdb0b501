//! Condensing by space partition: the method of Chen and Jóźwik (1996), and RSP3 (Sánchez, 2004).
//!
//! Prototypes are ordered by the lowest row index of their regions. The weight of a prototype is
//! the number of rows that it averages.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ppcrs_core::{AppearanceId, Job, Result};

use super::space_partition::{Region, RegionSplitter};
use crate::{Dataset, Reduction};

/// The sort key of a region, compared field by field. [`chen`] splits the maximum next.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SplitPriority {
    is_splittable: bool,
    is_mixed: bool,
    /// The bits of a nonnegative `f64`, which order as its value does.
    squared_diameter_bits: u64,
    first_row: Reverse<u32>,
}

/// The sort key of a class within a region, compared field by field. The maximum labels the region.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct MajorityKey {
    n_rows_in_region: usize,
    class_size: usize,
    class: Reverse<AppearanceId>,
}

/// Splits the mixed region with the largest diameter, or the largest of all if none is mixed, until
/// there are `n_prototypes` regions or none can be split. Returns the mean of each region, with its
/// majority class.
pub fn chen(dataset: &Dataset, n_prototypes: usize, job: &Job) -> Result<Reduction> {
    let splitter = RegionSplitter::new(dataset, job)?;
    let progress = job.begin_scope("splitting regions", n_prototypes.min(dataset.n_rows()));
    // A new region enters `queue`, which needs its diameter, only if another split follows.
    let (mut queue, mut new_regions) =
        (BTreeMap::new(), vec![splitter.make_region(dataset.list_all_rows())]);
    while queue.len() + new_regions.len() < n_prototypes {
        for mut region in new_regions.drain(..) {
            let squared_diameter = splitter.compute_squared_diameter(&mut region)?;
            let priority = SplitPriority {
                is_splittable: squared_diameter > 0.0,
                is_mixed: region.is_mixed,
                squared_diameter_bits: squared_diameter.to_bits(),
                first_row: Reverse(region.rows[0]),
            };
            queue.insert(priority, region);
        }
        let Some(entry) = queue.last_entry().filter(|entry| entry.key().is_splittable) else {
            break;
        };
        new_regions.extend(splitter.split_region(entry.remove()));
        progress.set_progress(queue.len())?;
    }

    let mut reduction = Reduction::default();
    for region in sort_by_first_row(queue.into_values().chain(new_regions).collect()) {
        let keys = group_by_class(dataset, &region).into_iter().map(|(class, rows)| MajorityKey {
            n_rows_in_region: rows.len(),
            class_size: dataset.class_size(class),
            class: Reverse(class),
        });
        let Reverse(majority_class) = keys.max().unwrap_or_default().class;
        let mean = dataset.compute_mean(&region.rows, job)?;
        reduction.push_vector(&mean, majority_class, Some(region.rows.len()));
    }
    Ok(reduction)
}

/// Splits mixed regions until each region has one class or a diameter of zero. Returns the mean of
/// each class in each region.
pub fn rsp3(dataset: &Dataset, job: &Job) -> Result<Reduction> {
    let splitter = RegionSplitter::new(dataset, job)?;
    let (mut pending_regions, mut final_regions) =
        (vec![splitter.make_region(dataset.list_all_rows())], Vec::new());
    while !pending_regions.is_empty() {
        let progress = job.begin_scope("splitting regions", pending_regions.len());
        let tasks = std::mem::take(&mut pending_regions).into_iter().enumerate();
        let results = job.map("", tasks, |(region_index, mut region)| {
            progress.set_progress(region_index)?;
            let should_split =
                region.is_mixed && splitter.compute_squared_diameter(&mut region)? > 0.0;
            Ok(if should_split {
                (splitter.split_region(region).into(), None)
            } else {
                (Vec::new(), Some(region))
            })
        })?;
        for (subregions, final_region) in results {
            pending_regions.extend(subregions);
            final_regions.extend(final_region);
        }
    }

    let mut reduction = Reduction::default();
    let regions = sort_by_first_row(final_regions);
    for (class, rows) in regions.iter().flat_map(|region| group_by_class(dataset, region)) {
        reduction.push_vector(&dataset.compute_mean(&rows, job)?, class, Some(rows.len()));
    }
    Ok(reduction)
}

fn sort_by_first_row(mut regions: Vec<Region>) -> Vec<Region> {
    regions.sort_unstable_by_key(|region| region.rows[0]);
    regions
}

/// Returns the rows of `region` for each class that occurs in it.
fn group_by_class(dataset: &Dataset, region: &Region) -> BTreeMap<AppearanceId, Vec<u32>> {
    let mut rows_by_class = BTreeMap::<_, Vec<_>>::new();
    for &row in &region.rows {
        rows_by_class.entry(dataset.get_class(row)).or_default().push(row);
    }
    rows_by_class
}
