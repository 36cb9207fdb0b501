//! A direct implementation of MaxNCN and Reconsistent, in scalar loops on one thread. It is the
//! baseline of `make bench BENCH=ncn`.
//!
//! Standard input has one line for each row: its label, then its features. The program prints one
//! line for each method: the elapsed seconds, then the indices of the selected rows.

use std::error::Error;
use std::time::Instant;

struct Dataset {
    /// The features, in row-major order.
    values: Vec<f64>,
    labels: Vec<f64>,
    n_features: usize,
}

impl Dataset {
    fn get_row(&self, row: usize) -> &[f64] {
        &self.values[row * self.n_features..][..self.n_features]
    }

    /// Returns the first of `rows` with the smallest distance to `point`.
    fn find_nearest(&self, point: &[f64], rows: impl Iterator<Item = usize>) -> Option<usize> {
        let (mut nearest, mut min_distance) = (None, f64::INFINITY);
        for row in rows {
            let distance =
                point.iter().zip(self.get_row(row)).map(|(a, b)| (a - b) * (a - b)).sum();
            if distance < min_distance {
                (nearest, min_distance) = (Some(row), distance);
            }
        }
        nearest
    }

    /// Returns the nearest centroid neighbors of `leader` that precede the first of another class.
    fn build_group(&self, leader: usize) -> Vec<usize> {
        let (mut group, mut target) = (Vec::new(), self.get_row(leader).to_vec());
        let mut is_used = vec![false; self.labels.len()];
        is_used[leader] = true;
        while let Some(member) =
            self.find_nearest(&target, (0..is_used.len()).filter(|&row| !is_used[row]))
            && self.labels[member] == self.labels[leader]
        {
            is_used[member] = true;
            group.push(member);
            for ((target, leader_value), member_value) in
                target.iter_mut().zip(self.get_row(leader)).zip(self.get_row(member))
            {
                *target += leader_value - member_value;
            }
        }
        group
    }

    /// Repeatedly removes the members of the largest group, and returns the `leaders` that remain.
    fn select_greedily(&self, leaders: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut groups: Vec<_> = leaders.map(|leader| (leader, self.build_group(leader))).collect();
        let mut is_live = vec![true; self.labels.len()];
        while let Some((_, largest)) = groups.iter_mut().rev().max_by_key(|(_, group)| group.len())
            && !largest.is_empty()
        {
            largest.drain(..).for_each(|member| is_live[member] = false);
            groups.retain(|&(leader, _)| is_live[leader]);
            groups.iter_mut().for_each(|(_, group)| group.retain(|&member| is_live[member]));
        }
        groups.into_iter().map(|(leader, _)| leader).collect()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut dataset = Dataset { values: Vec::new(), labels: Vec::new(), n_features: 0 };
    for line in std::io::stdin().lines() {
        let fields: Vec<f64> = line?.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        dataset.labels.push(fields[0]);
        dataset.values.extend(&fields[1..]);
        dataset.n_features = fields.len() - 1;
    }
    let (start_time, all_rows) = (Instant::now(), 0..dataset.labels.len());
    let print_result = |selected_rows: &[usize]| {
        let indices: Vec<_> = selected_rows.iter().map(usize::to_string).collect();
        println!("{} {}", start_time.elapsed().as_secs_f64(), indices.join(" "));
    };

    let mut selected_rows = dataset.select_greedily(all_rows.clone());
    print_result(&selected_rows);
    let is_misclassified = |&row: &usize| {
        let nearest = dataset.find_nearest(dataset.get_row(row), selected_rows.iter().copied());
        nearest.is_none_or(|nearest| dataset.labels[nearest] != dataset.labels[row])
    };
    selected_rows.extend(dataset.select_greedily(all_rows.filter(is_misclassified)));
    selected_rows.sort_unstable();
    selected_rows.dedup();
    print_result(&selected_rows);
    Ok(())
}
