//! Editing and condensing.
//!
//! Each constructor of [`Reducer`] takes the parameters of the Python class of the same name.
//! `random_state` is the seed that Python has drawn from that parameter.

use numpy::{PyArray1, PyArray2};
use ppcrs_core::{Job, Result};
use ppcrs_reduce::Dataset;
use ppcrs_reduce::condensing::GroupSizeLimit::ExcludingDuplicates;
use ppcrs_reduce::condensing::{self, Centroide, Lvq, LvqVariant, MixtGauss};
use ppcrs_reduce::editing::{self, Fitness, GeneticEditing, GraphEditing, LinkRemoval, Proximity};
use pyo3::prelude::*;

use crate::arrays::{fit_on_table, to_index_array, to_matrix};
use crate::classes::ClassIds;
use crate::errors::parse_choice;

/// The output of a reducer. It holds either `sample_indices` or `vectors`, and the other is empty.
#[pyclass(frozen, get_all, module = "ppcrs._native")]
pub struct Reduction {
    sample_indices: Py<PyArray1<isize>>,
    vectors: Py<PyArray2<f64>>,
    /// For each selected row or vector, the index of an input row that has its label.
    label_rows: Py<PyArray1<isize>>,
    /// The weight of each vector, or empty if the method has no weights.
    weights: Py<PyArray1<isize>>,
}

type Method = dyn Fn(&Dataset, &Job) -> Result<ppcrs_reduce::Reduction> + Send + Sync;

/// A reduction method, with its parameters bound.
#[pyclass(frozen, module = "ppcrs._native")]
pub struct Reducer(Box<Method>);

impl Reducer {
    fn new(
        method: impl Fn(&Dataset, &Job) -> Result<ppcrs_reduce::Reduction> + Send + Sync + 'static,
    ) -> Self {
        Self(Box::new(method))
    }
}

#[pymethods]
impl Reducer {
    /// Runs the method, and then restores rows until each class has `min_per_class`.
    fn reduce(
        &self,
        py: Python<'_>,
        table: &Bound<'_, PyAny>,
        feature_names: Vec<String>,
        class_ids: ClassIds,
        min_per_class: usize,
        n_jobs: Option<isize>,
    ) -> PyResult<Reduction> {
        let class_ids = class_ids.as_slice()?;
        let (reduction, label_rows, n_features) = fit_on_table(table, n_jobs, |table, job| {
            let data = Dataset::new(table, class_ids, job)
                .map_err(|error| error.with_column_names(&feature_names))?;
            let reduction = self.0(&data, job)?.enforce_min_per_class(&data, min_per_class, job)?;
            let label_rows =
                reduction.appearance_ids.iter().map(|&id| data.first_row_of_class(id)).collect();
            Ok((reduction, label_rows, data.n_features()))
        })?;
        Ok(Reduction {
            sample_indices: to_index_array(py, reduction.sample_indices)?.unbind(),
            vectors: to_matrix(py, reduction.vectors, n_features)?.unbind(),
            label_rows: to_index_array(py, label_rows)?.unbind(),
            weights: to_index_array(py, reduction.weights)?.unbind(),
        })
    }

    #[staticmethod]
    fn wilson(n_neighbors: usize) -> Self {
        Self::new(move |data, job| editing::wilson(data, n_neighbors, job))
    }

    #[staticmethod]
    fn repeated_wilson(n_neighbors: usize) -> Self {
        Self::new(move |data, job| editing::repeated_wilson(data, n_neighbors, job))
    }

    #[staticmethod]
    fn all_knn(n_neighbors: usize) -> Self {
        Self::new(move |data, job| editing::all_knn(data, n_neighbors, job))
    }

    #[staticmethod]
    fn hattori_takahashi(n_neighbors: usize) -> Self {
        Self::new(move |data, job| editing::hattori_takahashi(data, n_neighbors, job))
    }

    #[staticmethod]
    fn generalized_editing(n_neighbors: usize, min_votes: usize) -> Self {
        Self::new(move |data, job| editing::generalized_editing(data, n_neighbors, min_votes, job))
    }

    #[staticmethod]
    fn depuration(n_neighbors: usize, min_votes: usize, max_iter: usize) -> Self {
        Self::new(move |data, job| editing::depuration(data, n_neighbors, min_votes, max_iter, job))
    }

    #[staticmethod]
    fn holdout(n_neighbors: usize, n_blocks: usize, random_state: u64) -> Self {
        Self::new(move |data, job| editing::holdout(data, n_neighbors, n_blocks, random_state, job))
    }

    #[staticmethod]
    fn multiedit(n_blocks: usize, n_iter_no_change: usize, random_state: u64) -> Self {
        Self::new(move |data, job| {
            editing::multiedit(data, n_blocks, n_iter_no_change, random_state, job)
        })
    }

    /// `GabrielEditing` and `RNGEditing`, which differ in `proximity`.
    #[staticmethod]
    fn graph_editing(proximity: String, order: usize, condense: bool) -> Self {
        Self::new(move |data, job| {
            let proximity = parse_choice("proximity", &proximity, &Proximity::NAMED)?;
            GraphEditing { proximity, order, condense }.edit(data, job)
        })
    }

    #[staticmethod]
    fn acc(min_points: usize) -> Self {
        Self::new(move |data, job| editing::acc(data, min_points, job))
    }

    #[staticmethod]
    fn genetic_editing(
        n_neighbors: usize,
        fitness: String,
        population_size: usize,
        n_generations: usize,
        random_state: u64,
    ) -> Self {
        Self::new(move |data, job| {
            let (fitness, seed) =
                (parse_choice("fitness", &fitness, &Fitness::NAMED)?, random_state);
            GeneticEditing { n_neighbors, fitness, population_size, n_generations, seed }
                .edit(data, job)
        })
    }

    #[staticmethod]
    fn tomek_links(remove: String) -> Self {
        Self::new(move |data, job| {
            editing::tomek_links(data, parse_choice("remove", &remove, &LinkRemoval::NAMED)?, job)
        })
    }

    #[staticmethod]
    fn hamamoto_bootstrap(n_neighbors: usize) -> Self {
        Self::new(move |data, job| editing::hamamoto_bootstrap(data, n_neighbors, job))
    }

    #[staticmethod]
    fn max_ncn(max_group_size: usize) -> Self {
        Self::new(move |data, job| {
            condensing::max_ncn(data, ExcludingDuplicates(max_group_size), job)
        })
    }

    #[staticmethod]
    fn iterative_max_ncn(max_group_size: usize) -> Self {
        Self::new(move |data, job| {
            condensing::iterative_max_ncn(data, ExcludingDuplicates(max_group_size), job)
        })
    }

    #[staticmethod]
    fn iterative_k_neighbors(n_neighbors: usize) -> Self {
        Self::new(move |data, job| condensing::iterative_k_neighbors(data, n_neighbors, job))
    }

    #[staticmethod]
    fn consistent(max_group_size: usize) -> Self {
        Self::new(move |data, job| {
            condensing::consistent(data, ExcludingDuplicates(max_group_size), job)
        })
    }

    #[staticmethod]
    fn reconsistent(max_group_size: usize) -> Self {
        Self::new(move |data, job| {
            condensing::reconsistent(data, ExcludingDuplicates(max_group_size), job)
        })
    }

    /// `Centroide`, or `WeightedCentroide` if `is_weighted`.
    #[staticmethod]
    fn centroide(is_weighted: bool, iterate: bool, max_group_size: usize) -> Self {
        let max_group_size = ExcludingDuplicates(max_group_size);
        let method = Centroide { is_weighted, iterate, max_group_size };
        Self::new(move |data, job| method.condense(data, job))
    }

    /// Python divides `n_prototypes` among the classes.
    #[staticmethod]
    fn mixt_gauss(
        n_prototypes_per_class: usize,
        jitter: f64,
        warmup_iter: usize,
        max_iter: usize,
        random_state: u64,
    ) -> Self {
        let method =
            MixtGauss { n_prototypes_per_class, jitter, warmup_iter, max_iter, seed: random_state };
        Self::new(move |data, job| method.condense(data, job))
    }

    /// The condensed set starts as the first `n_initial_rows` rows. Out-of-core fitting passes the
    /// prototypes of its earlier rounds that way.
    #[staticmethod]
    #[pyo3(signature = (shuffle, random_state, n_initial_rows = 1))]
    fn hart(shuffle: bool, random_state: u64, n_initial_rows: usize) -> Self {
        let shuffle_seed = shuffle.then_some(random_state);
        Self::new(move |data, job| condensing::hart(data, shuffle_seed, n_initial_rows, job))
    }

    #[staticmethod]
    fn chen(n_prototypes: usize) -> Self {
        Self::new(move |data, job| condensing::chen(data, n_prototypes, job))
    }

    #[staticmethod]
    fn rsp3() -> Self {
        Self::new(condensing::rsp3)
    }

    #[staticmethod]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by keyword")]
    fn lvq(
        variant: String,
        n_prototypes: usize,
        min_per_class: usize,
        n_steps: usize,
        learning_rate: f64,
        window: f64,
        epsilon: f64,
        safeguard: bool,
        random_state: u64,
    ) -> Self {
        Self::new(move |data, job| {
            let method = Lvq {
                variant: parse_choice("variant", &variant, &LvqVariant::NAMED)?,
                n_prototypes,
                min_per_class,
                n_steps,
                learning_rate,
                window,
                epsilon,
                safeguard,
                seed: random_state,
            };
            method.condense(data, job)
        })
    }

    #[staticmethod]
    fn fcnn() -> Self {
        Self::new(condensing::fcnn)
    }

    #[staticmethod]
    fn drop3(n_neighbors: usize) -> Self {
        Self::new(move |data, job| condensing::drop3(data, n_neighbors, job))
    }
}
