//! Selects the points at which the first prototypes are initialized.
//!
//! A row with no nearby prototype of its class has a vanishing gradient, so training ignores it. With
//! few classes, random prototypes leave few such rows, and the later growth stages cover them. With
//! many classes, most clusters would have no prototype, so medoids are selected instead.

use ppcrs_core::Result;

use super::initialization::{compute_column_means, compute_squared_distance};
use super::trainer::Trainer;

/// The medoids of a class are selected from at most this many of its rows.
const MAX_SAMPLED_ROWS: usize = 192;

/// A point that the greedy selection has chosen.
#[derive(Clone, Copy)]
struct Medoid {
    /// The amount by which it reduced the sum of squared distances to the nearest medoid.
    gain: f32,
    /// The index of the point, or of its row in the table.
    index: usize,
}

/// Returns `count` rows, taking one from each class in turn. The rows are random because those of
/// each class in `rows_by_class` are already shuffled.
pub fn select_round_robin(rows_by_class: &[Vec<u32>], count: usize) -> Vec<u32> {
    let interleaved = (0..count)
        .flat_map(|index| rows_by_class.iter().filter_map(move |rows| rows.get(index).copied()));
    interleaved.take(count).collect()
}

/// Returns at most `count` rows: one from each class, and then those that most reduce the weighted
/// sum of squared distances from each row to the nearest prototype of its class.
pub fn select_medoids(trainer: &Trainer, count: usize) -> Result<Vec<u32>> {
    let Trainer { loader, job, state, .. } = trainer;
    let rows_by_class = &loader.train_rows;
    let n_rows: usize = rows_by_class.iter().map(Vec::len).sum();
    let medoids_by_class = job.map("", rows_by_class.iter(), |rows| {
        let sample = &rows[..rows.len().min(MAX_SAMPLED_ROWS)];
        let weight = loader.class_weights[loader.labels.get_class(rows[0])] * rows.len() as f32
            / sample.len() as f32;
        // The limit is far above the class's proportional allocation, so that the gains decide.
        let max_medoids = 2 + 4 * count * rows.len() / n_rows;
        let embeddings = trainer.compute_embeddings(sample)?;
        let points: Vec<_> = embeddings.chunks_exact(state.dimensions.padded_outputs).collect();
        let medoids = find_greedy_medoids(&points, max_medoids);
        let to_table_row =
            |Medoid { gain, index }| Medoid { gain: gain * weight, index: sample[index] as usize };
        Ok(medoids.into_iter().map(to_table_row).collect::<Vec<_>>())
    })?;
    let mut extra_medoids: Vec<_> =
        medoids_by_class.iter().flat_map(|medoids| &medoids[1..]).collect();
    extra_medoids.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    let first_medoids = medoids_by_class.iter().map(|medoids| &medoids[0]);
    Ok(first_medoids.chain(extra_medoids).take(count).map(|medoid| medoid.index as u32).collect())
}

/// Returns the mean embedding of a sample of each class's rows.
pub fn compute_class_means(trainer: &Trainer) -> Result<Vec<f32>> {
    let means = trainer.job.map("", trainer.loader.train_rows.iter(), |rows| {
        let embeddings = trainer.compute_embeddings(&rows[..rows.len().min(MAX_SAMPLED_ROWS)])?;
        Ok(compute_column_means(&embeddings, trainer.state.dimensions.padded_outputs))
    })?;
    Ok(means.concat())
}

/// Selects up to `max_medoids` of `points`, each time the one with the largest gain.
fn find_greedy_medoids(points: &[&[f32]], max_medoids: usize) -> Vec<Medoid> {
    let compute_distances = |origin: &&[f32]| {
        points.iter().map(|point| compute_squared_distance(origin, point)).collect()
    };
    let distances: Vec<Vec<f32>> = points.iter().map(compute_distances).collect();
    let max_distance =
        distances.iter().flatten().fold(0.0, |max: f32, &distance| max.max(distance));
    let (mut min_distances, mut medoids) = (vec![max_distance; points.len()], Vec::new());
    while medoids.len() < max_medoids.min(points.len()) {
        let compute_gain = |candidate_distances: &Vec<f32>| {
            min_distances
                .iter()
                .zip(candidate_distances)
                .map(|(old, new)| (old - new).max(0.0))
                .sum()
        };
        let gains = distances.iter().map(compute_gain).zip(0..);
        let best = gains.fold(Medoid { gain: -1.0, index: 0 }, |best, (gain, index)| {
            if gain > best.gain { Medoid { gain, index } } else { best }
        });
        min_distances
            .iter_mut()
            .zip(&distances[best.index])
            .for_each(|(old, &new)| *old = old.min(new));
        medoids.push(best);
    }
    medoids
}
