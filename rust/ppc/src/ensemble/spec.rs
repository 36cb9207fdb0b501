//! The specification of an ensemble: each class's blocks, and each component's feature orderings.

use hashbrown::HashMap;
use ppcrs_core::{Error, Random, Result};

use crate::Partition;

/// The upper limit of `n_estimators`.
pub const MAX_COMPONENTS: usize = 10_000;

/// Determines the structure of an ensemble, independently of the training rows.
#[derive(Clone, Debug)]
pub struct EnsembleSpec {
    /// For each of the `n_estimators` components, the index of its ordering among those that
    /// `seed` generates.
    ordering_ids: Vec<usize>,
    /// Python draws this from `random_state`.
    seed: u64,
    /// The distinct partitions.
    pub(super) partitions: Vec<Partition>,
    /// For each class id, the index into `partitions`.
    pub(super) partition_index_of_class: Vec<usize>,
    /// For each class id, the key of its random streams.
    class_keys: Vec<usize>,
}

impl EnsembleSpec {
    /// Specifies one component for each of `ordering_ids`. `partitions` has either one element,
    /// which applies to all classes, or one for each class id.
    ///
    /// `class_keys` has the key of each class's random streams. It is normally the appearance id, so
    /// that renaming the classes does not change the orderings.
    pub fn new(
        ordering_ids: Vec<usize>,
        partitions: Vec<Partition>,
        class_keys: Vec<usize>,
        seed: u64,
    ) -> Result<Self> {
        Error::check_limit("components", ordering_ids.len(), MAX_COMPONENTS)?;
        let (n_partitions, n_classes) = (partitions.len(), class_keys.len());
        if ordering_ids.is_empty() {
            return Err(Error::Invalid("an ensemble needs at least one component".into()));
        }
        if n_partitions != 1 && n_partitions != n_classes {
            return Err(Error::Invalid(format!(
                "got {n_partitions} partitions for {n_classes} classes"
            )));
        }
        let mut distinct_partitions = Vec::new();
        let mut index_of_partition = HashMap::new();
        let partition_indices = partitions.iter().map(|partition| {
            *index_of_partition.entry(partition).or_insert_with(|| {
                distinct_partitions.push(partition.clone());
                distinct_partitions.len() - 1
            })
        });
        let partition_index_of_class =
            partition_indices.collect::<Vec<_>>().repeat(n_classes / n_partitions.max(1));
        Ok(Self {
            ordering_ids,
            seed,
            partitions: distinct_partitions,
            partition_index_of_class,
            class_keys,
        })
    }

    /// Checks that the specification is for `n_classes` classes and `n_features` features.
    pub(super) fn check_shape(&self, n_classes: usize, n_features: usize) -> Result<()> {
        if n_classes != self.class_keys.len() {
            return Err(Error::Invalid(format!(
                "class_keys has {} elements for {n_classes} classes",
                self.class_keys.len()
            )));
        }
        let mut feature_counts = self.partitions.iter().map(Partition::n_features);
        match feature_counts.find(|&count| count != n_features) {
            Some(count) => Err(Error::Invalid(format!(
                "a partition has {count} features, expected {n_features}"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn get_blocks(&self, class: usize) -> &[Vec<usize>] {
        self.partitions[self.partition_index_of_class[class]].blocks()
    }

    /// Returns the number of components to build. If every block has one feature, there is only one
    /// ordering, so all components would be identical.
    pub(super) fn n_distinct_components(&self) -> usize {
        let mut blocks = self.partitions.iter().flat_map(Partition::blocks);
        if blocks.all(|block| block.len() == 1) { 1 } else { self.ordering_ids.len() }
    }

    /// Returns the positions within `block` of `class`, in the order in which the trie of
    /// `component` tests them. The result depends only on the arguments and the specification.
    pub(super) fn draw_ordering(&self, component: usize, class: usize, block: usize) -> Vec<usize> {
        let mut positions: Vec<_> = (0..self.get_blocks(class)[block].len()).collect();
        let stream_key = [self.ordering_ids[component], self.class_keys[class], block];
        Random::from_stream(self.seed, stream_key).shuffle(&mut positions);
        positions
    }

    /// Iterates over the components. Each item is indexed by class id and then by block, and lists
    /// the feature indices in the order in which the trie tests them.
    pub fn draw_orderings(&self) -> impl Iterator<Item = Vec<Vec<Vec<usize>>>> {
        let draw_class_orderings = move |component, class| {
            let blocks = self.get_blocks(class).iter().enumerate();
            let orderings = blocks.map(|(block, features)| {
                let positions = self.draw_ordering(component, class, block);
                positions.into_iter().map(|position| features[position]).collect()
            });
            orderings.collect()
        };
        (0..self.ordering_ids.len()).map(move |component| {
            (0..self.class_keys.len()).map(|class| draw_class_orderings(component, class)).collect()
        })
    }
}
