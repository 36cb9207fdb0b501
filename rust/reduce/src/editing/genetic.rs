//! Editing by a genetic algorithm (Kuncheva, 1995). A chromosome is a mask of the selected rows.
//!
//! Only the two fitness functions are from the publication. The genetic operators are a
//! reconstruction: random pairing, one-point crossover, about one mutation for each child, and
//! survival of the fittest among parents and children.

use std::cmp::Reverse;

use ppcrs_core::{Job, Random, Result, VoteCounter, memory};

use crate::neighbor_index::NeighborIndex;
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// The probability that a chromosome of the initial population selects a row.
const INITIAL_SELECTION_PROBABILITY: f64 = 0.8;

/// The amount that a row adds to the fitness of a chromosome if the vote of its `n_neighbors`
/// nearest selected rows, excluding itself, is correct. A misclassified row adds 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fitness {
    /// The row adds 1.
    Accuracy,
    /// The row adds the fraction of the votes that its class receives.
    Certainty,
}

impl Fitness {
    /// Each variant with its value of the `fitness` parameter.
    pub const NAMED: [(Self, &str); 2] =
        [(Self::Accuracy, "accuracy"), (Self::Certainty, "certainty")];
}

/// The parameters of genetic editing.
#[derive(Clone, Copy, Debug)]
pub struct GeneticEditing {
    pub n_neighbors: usize,
    pub fitness: Fitness,
    /// The number of chromosomes that survive each generation. It must be at least 2.
    pub population_size: usize,
    /// The maximum number of generations. The search stops earlier at a perfect fitness.
    pub n_generations: usize,
    pub seed: u64,
}

/// A chromosome with its fitness.
struct Individual {
    /// Whether each row is selected.
    mask: Vec<bool>,
    /// The sum over all rows. It is never negative, so its bits order as its value does.
    fitness: f64,
    n_selected: usize,
}

impl GeneticEditing {
    /// Evolves the population, and returns the selection of the fittest chromosome. Of equally fit
    /// chromosomes, the one with fewer rows wins, and then the older one.
    pub fn edit(&self, dataset: &Dataset, job: &Job) -> Result<Reduction> {
        let (all_rows, n_rows) = (dataset.list_all_rows(), dataset.n_rows());
        memory::check_allocatable::<bool>(2 * self.population_size, n_rows)?;
        // The lists are so long that a chromosome nearly always selects `n_neighbors` rows of each.
        let list_length = self.n_neighbors.saturating_mul(3).saturating_add(24);
        let neighbor_lists = NeighborIndex::new(dataset, &all_rows, list_length, job)?
            .find_neighbor_lists(&all_rows, list_length)?;
        let evaluate_mask = |mask| self.evaluate_mask(dataset, &neighbor_lists, mask, job);

        let progress = job.begin_scope("evolving", self.n_generations);
        let mut population = job.map("", 0..self.population_size, |individual_index| {
            let mut random = Random::from_stream(self.seed, [0, 1, individual_index]);
            let mask = (0..n_rows).map(|_| random.next_f64() < INITIAL_SELECTION_PROBABILITY);
            evaluate_mask(mask.collect())
        })?;
        for generation in 1.. {
            // The sort is stable, so the older of two tied individuals stays first.
            population.sort_by_key(|individual| {
                (Reverse(individual.fitness.to_bits()), individual.n_selected)
            });
            population.truncate(self.population_size);
            if generation > self.n_generations || population[0].fitness == n_rows as f64 {
                break;
            }
            let mut random = Random::from_stream(self.seed, [generation, 0, 0]);
            let mut parents: Vec<_> =
                population.iter().map(|individual| &individual.mask).collect();
            random.shuffle(&mut parents);
            // Parents `2 * i` and `2 * i + 1` have two children, which share crossover point `i`.
            let crossover_points: Vec<_> =
                (0..self.population_size / 2).map(|_| 1 + random.next_below(n_rows - 1)).collect();
            let children = job.map("", 0..2 * crossover_points.len(), |child_index| {
                let point = crossover_points[child_index / 2];
                let mut mask =
                    [&parents[child_index][..point], &parents[child_index ^ 1][point..]].concat();
                let mut random = Random::from_stream(self.seed, [generation, 1, child_index]);
                mutate_mask(&mut mask, &mut random);
                evaluate_mask(mask)
            })?;
            population.extend(children);
            progress.set_progress(generation)?;
        }
        let best_mask = population.swap_remove(0).mask;
        Ok(Reduction::from_selection(dataset, filter_by_mask(&all_rows, best_mask)))
    }

    /// Computes the fitness of `mask`. The voters of a row come from its entry in `neighbor_lists`,
    /// or from a new search if `mask` selects too few rows of that list.
    fn evaluate_mask(
        &self,
        dataset: &Dataset,
        neighbor_lists: &[Vec<u32>],
        mask: Vec<bool>,
        job: &Job,
    ) -> Result<Individual> {
        let n_selected = mask.iter().filter(|&&is_selected| is_selected).count();
        let (mut votes, mut voters, mut deferred_rows) =
            (VoteCounter::default(), Vec::new(), Vec::new());
        // Scores are counted in votes, for unselected rows at index 0 and selected rows at index 1.
        // A row does not vote for itself, so if few rows are selected, each has one voter fewer.
        let mut vote_totals = [0, 0];
        let count_voters =
            |is_selected: bool| self.n_neighbors.min(n_selected.saturating_sub(is_selected.into()));
        let mut score_row = |row: u32, voters: &[u32]| {
            if dataset.is_correctly_classified(row, voters.iter().copied(), &mut votes) {
                vote_totals[usize::from(mask[row as usize])] += match self.fitness {
                    Fitness::Accuracy => voters.len(),
                    Fitness::Certainty => votes.count_votes(dataset.get_class(row).0),
                };
            }
        };
        for (row, neighbors) in (0..).zip(neighbor_lists) {
            let selected_neighbors = neighbors.iter().filter(|&&neighbor| mask[neighbor as usize]);
            voters.clear();
            voters.extend(selected_neighbors.take(self.n_neighbors));
            if voters.len() < count_voters(mask[row as usize]) {
                deferred_rows.push(row)
            } else {
                score_row(row, &voters)
            }
        }
        if !deferred_rows.is_empty() {
            let selected_rows = filter_by_mask(&dataset.list_all_rows(), mask.iter().copied());
            let index = NeighborIndex::new(dataset, &selected_rows, self.n_neighbors, job)?;
            deferred_rows
                .iter()
                .zip(index.find_neighbor_lists(&deferred_rows, self.n_neighbors)?)
                .for_each(|(&row, neighbors)| score_row(row, &neighbors));
        }
        let normalize_total = |is_selected: bool| {
            vote_totals[usize::from(is_selected)] as f64 / count_voters(is_selected).max(1) as f64
        };
        // Divide only once if the denominators are equal, so that equal totals tie exactly.
        let fitness = match count_voters(true) == count_voters(false) {
            true => (vote_totals[0] + vote_totals[1]) as f64 / count_voters(true).max(1) as f64,
            false => normalize_total(false) + normalize_total(true),
        };
        Ok(Individual { mask, fitness, n_selected })
    }
}

/// Flips each element of `mask` with probability `1 / mask.len()`, by drawing the geometrically
/// distributed gaps between flips.
fn mutate_mask(mask: &mut [bool], random: &mut Random) {
    let log_no_flip_probability = libm::log1p(-1.0 / mask.len() as f64);
    let mut draw_gap = || (libm::log1p(-random.next_f64()) / log_no_flip_probability) as usize;
    let mut index = draw_gap();
    while let Some(gene) = mask.get_mut(index) {
        *gene = !*gene;
        index += 1 + draw_gap();
    }
}
