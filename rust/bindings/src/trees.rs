//! The mutable trees of `ppcrs.trees`. A PC-tree is a PPC-tree with one block.

use numpy::PyReadonlyArray1;
use ppcrs_ppc::Partition;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::to_py_error;
use crate::runtime::collect_interruptibly;

#[pyclass(module = "ppcrs._native")]
pub struct PpcTree {
    tree: ppcrs_ppc::PpcTree,
    n_features: usize,
}

#[pymethods]
impl PpcTree {
    #[new]
    fn new(blocks: Vec<Vec<usize>>, n_features: usize) -> PyResult<Self> {
        let partition = Partition::new(blocks, n_features).map_err(to_py_error)?;
        Ok(Self { tree: ppcrs_ppc::PpcTree::new(partition), n_features })
    }

    /// Adds each pattern of the row-major `value_ids`, `count` times.
    fn add(&mut self, value_ids: PyReadonlyArray1<'_, u32>, count: u64) -> PyResult<()> {
        value_ids.as_slice()?.chunks(self.n_features).try_for_each(|pattern| {
            value_ids.py().check_signals()?;
            self.tree.add(pattern, count).map_err(to_py_error)
        })
    }

    /// `value_id_map[feature][value_id]` translates a value id of `other` to one of this tree.
    fn merge(&mut self, other: &Self, value_id_map: Vec<Vec<u32>>) -> PyResult<()> {
        self.tree
            .merge(&other.tree, |feature, id| value_id_map[feature][id as usize])
            .map_err(to_py_error)
    }

    fn copy(&self) -> Self {
        Self { tree: self.tree.clone(), n_features: self.n_features }
    }

    fn count_nodes(&self) -> usize {
        self.tree.trees().iter().map(|tree| tree.nodes().len()).sum()
    }

    /// Returns one count for each block.
    fn count_distinct_patterns(&self) -> Vec<usize> {
        self.tree.trees().iter().map(|tree| tree.n_distinct_patterns()).collect()
    }

    /// For each block, returns each distinct pattern with its count.
    fn list_patterns<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyList>>> {
        self.tree.trees().iter().map(|tree| collect_interruptibly(py, tree.patterns())).collect()
    }

    /// For each block, returns the parent index, value id and count of each node.
    fn list_nodes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyList>>> {
        let trees = self.tree.trees().iter();
        trees
            .map(|tree| {
                collect_interruptibly(
                    py,
                    tree.nodes().iter().map(|node| (node.parent, node.value, node.count)),
                )
            })
            .collect()
    }
}
