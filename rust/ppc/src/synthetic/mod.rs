//! Exact 1-NN classification on the synthetic patterns: the paper's NNC(SP) (section 4.1).
//!
//! Squared Euclidean distance is a sum over blocks, so the nearest synthetic pattern of a class
//! consists of the nearest sub-pattern in each block. The synthetic patterns are never enumerated.
//! Classes are numbered by class id.

mod block;
mod search;
mod single_block;

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use block::{IndexedBlock, find_sub_patterns};
use ppcrs_core::codec::{Codec, Reader, Writer, ensure, to_corrupt_error};
use ppcrs_core::{
    Affine, Error, Job, Result, RowStore, RowsByClass, StorageType, Table, TieBreakOrder, TiledRows,
};
use ppcrs_search::FallibleOnce;
use single_block::SingleBlockIndex;

use crate::Partition;

/// Predicts the class of the nearest synthetic pattern.
#[derive(Debug)]
pub struct SyntheticClassifier {
    /// Applies to both the sub-patterns and the queries.
    scaling: Affine,
    tie_break_order: TieBreakOrder,
    classes: Vec<ClassPatterns>,
    class_indexes: FallibleOnce<ClassIndexes>,
    /// It is `Some` if [`SingleBlockIndex::is_applicable`]. Only `predict_proba` then needs
    /// `class_indexes`.
    single_block_index: Option<FallibleOnce<SingleBlockIndex>>,
}

/// The search structures of all classes. They are not stored in a model file.
#[derive(Debug)]
struct ClassIndexes {
    /// Indexed by class and then by block.
    blocks: Vec<Vec<IndexedBlock>>,
    /// The mean synthetic pattern of each class, after scaling.
    class_means: TiledRows,
    /// The estimated CPU cycles of one query if no class is pruned.
    query_cycles: usize,
}

/// The partition and the distinct sub-patterns of one class.
#[derive(Debug)]
struct ClassPatterns {
    partition: Partition,
    /// One store for each block. The values are unscaled, so that small integers take one byte or
    /// less in a model file.
    sub_patterns: Vec<RowStore>,
}

impl ClassPatterns {
    /// Calls `get_sub_patterns` with the features of each block of `partition`, in order.
    fn new(
        partition: Partition,
        n_features: usize,
        mut get_sub_patterns: impl FnMut(&[usize]) -> Result<RowStore>,
    ) -> Result<Self> {
        ensure(partition.n_features() == n_features, || {
            format!("a partition has {} features, expected {n_features}", partition.n_features())
        })?;
        let mut sub_patterns = Vec::with_capacity(partition.blocks().len());
        for features in partition.blocks() {
            let rows = get_sub_patterns(features)?;
            let (actual, expected) = (rows.n_columns(), features.len());
            ensure(actual == expected, || {
                format!("the sub-patterns of a block have {actual} features, expected {expected}")
            })?;
            sub_patterns.push(rows);
        }
        Ok(Self { partition, sub_patterns })
    }

    fn index_blocks(&self, scaling: &Affine, job: &Job) -> Result<Vec<IndexedBlock>> {
        let blocks = self.partition.blocks().iter().zip(&self.sub_patterns);
        blocks
            .map(|(features, rows)| {
                IndexedBlock::new(rows, &scaling.select_features(features)?, job)
            })
            .collect()
    }
}

/// Applies `func` to each element of `classes` in parallel. Progress is reported as the single
/// stage `stage`, which hides the stages inside `func`.
fn map_classes<T, R: Send>(
    stage: &'static str,
    classes: impl ExactSizeIterator<Item = T> + Send,
    job: &Job,
    func: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (scope, n_started) = (job.begin_scope(stage, classes.len()), AtomicUsize::new(0));
    job.map(stage, classes, |class| {
        scope.set_progress(n_started.fetch_add(1, Relaxed)).and_then(|()| func(class))
    })
}

impl SyntheticClassifier {
    /// Collects and indexes the sub-patterns of each class. `rows_by_class` and `partitions` are
    /// both indexed by class id.
    pub fn fit(
        table: &dyn Table,
        rows_by_class: &RowsByClass,
        partitions: Vec<Partition>,
        standardize: bool,
        job: &Job,
    ) -> Result<Self> {
        table.check_label_count(rows_by_class.n_rows())?;
        let (n_partitions, n_classes) = (partitions.len(), rows_by_class.n_classes());
        if n_partitions != n_classes {
            return Err(Error::Invalid(format!(
                "got {n_partitions} partitions for {n_classes} classes"
            )));
        }
        let rows = RowStore::from_table(table, job)?;
        let scaling = Affine::fit_scaler(standardize, &rows, job)?;
        let tasks = partitions.into_iter().enumerate();
        let classes = map_classes("finding sub-patterns", tasks, job, |(class, partition)| {
            let class_rows = rows.select_rows(rows_by_class.rows(class), job)?;
            ClassPatterns::new(partition, class_rows.n_columns(), |features| {
                find_sub_patterns(&class_rows, features, job)
            })
        })?;
        // With several blocks, the synthetic patterns of a large class match almost any query, so
        // an equal distance is stronger evidence for a small class. The smaller class wins a tie.
        let tie_break_order = match classes.iter().any(|class| class.sub_patterns.len() > 1) {
            true => TieBreakOrder::from_class_sizes(
                classes.len(),
                |class| Reverse(rows_by_class.rows(class).len()),
                |class| rows_by_class.rows(class)[0],
            ),
            false => rows_by_class.tie_break_order(),
        };
        let classifier = Self::from_parts(scaling, tie_break_order, classes);
        match &classifier.single_block_index {
            Some(index) => {
                _ = index.get_or_build(job, || SingleBlockIndex::new(&classifier, job))?
            }
            None => {
                _ = classifier.class_indexes.get_or_build(job, || classifier.build_indexes(job))?;
            }
        }
        Ok(classifier)
    }

    /// Creates a classifier whose indexes are not built yet.
    fn from_parts(
        scaling: Affine,
        tie_break_order: TieBreakOrder,
        classes: Vec<ClassPatterns>,
    ) -> Self {
        let classifier = Self {
            scaling,
            tie_break_order,
            classes,
            class_indexes: FallibleOnce::default(),
            single_block_index: None,
        };
        let single_block_index =
            SingleBlockIndex::is_applicable(&classifier).then(FallibleOnce::default);
        Self { single_block_index, ..classifier }
    }

    fn build_indexes(&self, job: &Job) -> Result<ClassIndexes> {
        let index_class = |class: &ClassPatterns| class.index_blocks(&self.scaling, job);
        let blocks = map_classes("indexing", self.classes.iter(), job, index_class)?;
        let write_mean = |class: usize, out: &mut [f64]| {
            let values = blocks[class].iter().flat_map(|block| &block.mean);
            self.classes[class]
                .partition
                .features()
                .zip(values)
                .for_each(|(feature, &value)| out[feature] = value);
        };
        Ok(ClassIndexes {
            class_means: TiledRows::from_fn(
                StorageType::F64,
                blocks.len(),
                self.n_features(),
                job,
                write_mean,
            )?,
            query_cycles: blocks.iter().flatten().map(IndexedBlock::estimate_query_cycles).sum(),
            blocks,
        })
    }

    /// Returns the class indexes. A loaded model builds them at its first query, so invalid values
    /// are reported as a corrupt file.
    fn get_or_build_indexes(&self, job: &Job) -> Result<&ClassIndexes> {
        self.class_indexes.get_or_build(job, || self.build_indexes(job).map_err(to_corrupt_error))
    }

    pub fn n_features(&self) -> usize {
        self.scaling.n_inputs()
    }

    pub fn n_classes(&self) -> usize {
        self.classes.len()
    }

    /// Returns the largest number of blocks of any class.
    pub fn n_blocks(&self) -> usize {
        self.classes.iter().map(|class| class.sub_patterns.len()).max().unwrap_or(0)
    }

    /// Returns the number of distinct sub-patterns, summed over all classes and blocks.
    pub fn n_sub_patterns(&self) -> usize {
        self.classes.iter().flat_map(|class| &class.sub_patterns).map(RowStore::n_rows).sum()
    }
}

impl Codec for SyntheticClassifier {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        self.tie_break_order.encode(writer)?;
        self.scaling.encode(writer)?;
        self.classes.iter().try_for_each(|class| {
            class.partition.encode(writer)?;
            class.sub_patterns.iter().try_for_each(|rows| rows.encode(writer))
        })
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let (tie_break_order, scaling) = (TieBreakOrder::decode(reader)?, Affine::decode(reader)?);
        let n_features = scaling.n_inputs();
        scaling.check_featurewise(n_features)?;
        let decode_class = |_| {
            ClassPatterns::new(Partition::decode(reader)?, n_features, |_| RowStore::decode(reader))
        };
        let classes = tie_break_order.classes().iter().map(decode_class).collect::<Result<_>>()?;
        Ok(Self::from_parts(scaling, tie_break_order, classes))
    }
}
