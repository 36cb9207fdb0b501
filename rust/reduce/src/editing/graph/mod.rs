//! Editing by a vote of the neighbors in a proximity graph (Sánchez, Pla and Ferri, 1997). The
//! `condense` step is a reconstruction.

mod edges;

use std::collections::HashMap;

pub use edges::Proximity;
use ppcrs_core::{AppearanceId, Job, Result, RowSubset, VoteCounter, find_first_duplicates};
use ppcrs_search::Neighbor;

use crate::limits::check_quadratic_cost;
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// The limit on vertices² × features.
const MAX_COST: f64 = 1e11;
const VERTICES_PER_TASK: usize = 16;

/// The parameters of Gabriel graph editing and relative neighborhood graph editing.
#[derive(Clone, Copy, Debug)]
pub struct GraphEditing {
    pub proximity: Proximity,
    /// The order of the neighborhood, 1 or 2. With 2, a misclassified row gets a second vote, which
    /// also includes the neighbors of those of its neighbors that have its class.
    pub order: usize,
    /// Whether to rebuild the graph on the edited rows, and to remove each row whose neighbors all
    /// have its class.
    pub condense: bool,
}

impl GraphEditing {
    /// Removes each row that the vote of its graph neighbors misclassifies.
    pub fn edit(&self, dataset: &Dataset, job: &Job) -> Result<Reduction> {
        let graph = Graph::new(dataset, &dataset.list_all_rows(), self.proximity, job)?;
        let mut selected_rows = graph
            .select_rows(job, |vertex, votes| graph.edit_vertex(vertex, self.order == 2, votes))?;
        if self.condense && !selected_rows.is_empty() {
            let graph = Graph::new(dataset, &selected_rows, self.proximity, job)?;
            selected_rows = graph.select_rows(job, |vertex, _| {
                VertexSelection::uniform(graph.is_on_class_boundary(vertex))
            })?;
        }
        Ok(Reduction::from_selection(dataset, selected_rows))
    }
}

/// The rows of a vertex that are selected. The first row can differ from the later rows, because
/// ties between voters are broken by row index.
#[derive(Clone, Copy, PartialEq, Eq)]
struct VertexSelection {
    first_row: bool,
    later_rows: bool,
}

impl VertexSelection {
    fn uniform(is_selected: bool) -> Self {
        Self { first_row: is_selected, later_rows: is_selected }
    }
}

/// A proximity graph. Rows with equal values and the same class have the same neighbors, so they
/// share one vertex.
struct Graph<'a> {
    dataset: &'a Dataset,
    /// The rows of each vertex, in ascending order.
    rows_of_vertex: Vec<Vec<u32>>,
    /// The adjacent vertices of each vertex.
    adjacency_lists: Vec<Vec<u32>>,
}

impl<'a> Graph<'a> {
    /// Builds the graph of `rows`, which must be in ascending order.
    fn new(dataset: &'a Dataset, rows: &[u32], proximity: Proximity, job: &Job) -> Result<Self> {
        let (mut rows_of_vertex, mut vertex_by_key) = (Vec::<Vec<u32>>::new(), HashMap::new());
        let check_vertex_count =
            |n_vertices| check_quadratic_cost(n_vertices, dataset.n_features(), MAX_COST, "Wilson");
        let first_duplicates = find_first_duplicates(&RowSubset::new(&dataset.rows, rows), job)?;
        // The number of distinct rows is a lower bound on the number of vertices, so a table that
        // is too large fails before the vertices are allocated.
        let distinct_rows = (0..).zip(&first_duplicates).filter(|&(index, &first)| index == first);
        check_vertex_count(distinct_rows.count())?;
        for (&row, first_duplicate) in rows.iter().zip(first_duplicates) {
            let key = (first_duplicate, dataset.get_class(row));
            let vertex = *vertex_by_key.entry(key).or_insert(rows_of_vertex.len());
            rows_of_vertex.resize(vertex_by_key.len(), Vec::new());
            rows_of_vertex[vertex].push(row);
        }
        check_vertex_count(rows_of_vertex.len())?;
        let first_rows: Vec<_> = rows_of_vertex.iter().map(|rows| rows[0]).collect();
        let points = dataset.rows.select_rows(&first_rows, job)?;
        let adjacency_lists = proximity.build_adjacency_lists(&points, job)?;
        Ok(Self { dataset, rows_of_vertex, adjacency_lists })
    }

    /// Calls `evaluate_vertex` on every vertex in parallel, and returns the rows that it selects,
    /// in ascending order.
    fn select_rows(
        &self,
        job: &Job,
        evaluate_vertex: impl Fn(usize, &mut VoteCounter) -> VertexSelection + Sync,
    ) -> Result<Vec<u32>> {
        let mut selections = vec![VertexSelection::uniform(false); self.rows_of_vertex.len()];
        let tasks = selections.chunks_mut(VERTICES_PER_TASK).enumerate();
        job.for_each("voting", tasks, |votes, (task_index, selections)| {
            (VERTICES_PER_TASK * task_index..)
                .zip(selections)
                .for_each(|(vertex, selection)| *selection = evaluate_vertex(vertex, votes));
            Ok(())
        })?;
        let apply_selection = |(rows, selection): (&Vec<u32>, VertexSelection)| {
            let VertexSelection { first_row, later_rows } = selection;
            filter_by_mask(rows, [first_row].into_iter().chain(std::iter::repeat(later_rows)))
        };
        let mut selected_rows: Vec<_> =
            self.rows_of_vertex.iter().zip(selections).flat_map(apply_selection).collect();
        selected_rows.sort_unstable();
        Ok(selected_rows)
    }

    fn get_class(&self, vertex: u32) -> AppearanceId {
        self.dataset.get_class(self.rows_of_vertex[vertex as usize][0])
    }

    /// Returns whether `vertex` has a neighbor of another class.
    fn is_on_class_boundary(&self, vertex: usize) -> bool {
        self.adjacency_lists[vertex]
            .iter()
            .any(|&neighbor| self.get_class(neighbor) != self.get_class(vertex as u32))
    }

    /// Selects the rows of `vertex` that the first-order vote classifies correctly, and if
    /// `is_second_order` also those that the second-order vote classifies correctly.
    fn edit_vertex(
        &self,
        vertex: usize,
        is_second_order: bool,
        votes: &mut VoteCounter,
    ) -> VertexSelection {
        let neighbors = &self.adjacency_lists[vertex];
        let first_order = self.evaluate_vote(vertex, neighbors, votes);
        if !is_second_order || first_order == VertexSelection::uniform(true) {
            return first_order;
        }
        let same_class_neighbors = neighbors
            .iter()
            .filter(|&&neighbor| self.get_class(neighbor) == self.get_class(vertex as u32));
        // Each vertex votes once, and `vertex` itself is excluded.
        let mut is_visited = vec![false; self.rows_of_vertex.len()];
        is_visited[vertex] = true;
        let voters: Vec<_> = same_class_neighbors
            .flat_map(|&neighbor| &self.adjacency_lists[neighbor as usize])
            .chain(neighbors)
            .copied()
            .filter(|&voter| !std::mem::replace(&mut is_visited[voter as usize], true))
            .collect();
        let second_order = self.evaluate_vote(vertex, &voters, votes);
        VertexSelection {
            first_row: first_order.first_row || second_order.first_row,
            later_rows: first_order.later_rows || second_order.later_rows,
        }
    }

    /// Selects the rows of `vertex` that the vertices `voters` classify correctly. A vertex casts
    /// one vote for each of its rows. A row with no voters is selected.
    ///
    /// The duplicates of a row within `vertex` vote too, at distance 0. They are ordered by their
    /// lowest index, which is the second row of `vertex` for its first row, and its first row for
    /// all later rows.
    fn evaluate_vote(
        &self,
        vertex: usize,
        voters: &[u32],
        votes: &mut VoteCounter,
    ) -> VertexSelection {
        let (vertex_rows, dataset) = (&self.rows_of_vertex[vertex], self.dataset);
        let point = dataset.copy_row(vertex_rows[0]);
        let mut is_correct = |lowest_duplicate: Option<u32>| {
            let voter_rows = voters.iter().map(|&voter| &self.rows_of_vertex[voter as usize]);
            let mut neighbors_and_counts: Vec<_> = voter_rows
                .map(|rows| (dataset.compute_distance(rows[0], &point), rows.len()))
                .collect();
            neighbors_and_counts.extend(
                lowest_duplicate
                    .map(|row| (Neighbor { distance: 0.0, row }, vertex_rows.len() - 1)),
            );
            neighbors_and_counts.sort_unstable_by(|(a, _), (b, _)| a.compare(b));
            votes.votes.clear();
            votes.votes.extend(
                neighbors_and_counts
                    .iter()
                    .map(|&(neighbor, count)| (dataset.get_class(neighbor.row).0, count as f64)),
            );
            neighbors_and_counts.is_empty()
                || votes.find_winner(dataset.n_classes()) == dataset.get_class(vertex_rows[0]).0
        };
        match vertex_rows[..] {
            [first, second, ..] => VertexSelection {
                first_row: is_correct(Some(second)),
                later_rows: is_correct(Some(first)),
            },
            _ => VertexSelection::uniform(is_correct(None)),
        }
    }
}
