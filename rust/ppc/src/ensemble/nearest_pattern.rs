//! Reconstructs the nearest synthetic pattern that any component finds.

use ppcrs_core::Result;

use super::EnsembleSearch;
use super::component_prediction::ComponentPrediction;
use super::traversal::TraversalRequest;

/// A query's approximate nearest neighbor among the synthetic patterns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NearestPattern {
    pub class_id: usize,
    /// The Manhattan distance from the query, in codes.
    pub distance: u32,
    /// The pattern's code in each feature.
    pub codes: Vec<u8>,
}

/// Orders the predictions for one query. The derived `Ord` compares the fields in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PredictionKey {
    distance: u32,
    /// The position of the predicted class in the tie-break order.
    tie_break_position: usize,
    component: usize,
}

impl EnsembleSearch<'_> {
    /// Writes the nearest pattern that any component finds for each query to `neighbors`. A tie is
    /// resolved by the tie-break order of the classes, and then in favor of the earlier component.
    pub fn find_approximate_neighbors(&mut self, neighbors: &mut [NearestPattern]) -> Result<()> {
        let (ensemble, layout) = (self.ensemble, &self.ensemble.layout);
        let (ordered_classes, position_of_class) =
            (ensemble.tie_break_order.classes(), ensemble.tie_break_order.to_positions());

        let initial_key = PredictionKey { distance: u32::MAX, tie_break_position: 0, component: 0 };
        let mut best_keys = vec![initial_key; neighbors.len()];
        let all_queries = self.list_all_queries();
        self.predict_per_component(0..self.n_components, &all_queries, |prediction| {
            let ComponentPrediction { component, query, class, distance } = prediction;
            let tie_break_position = position_of_class[class];
            best_keys[query] =
                best_keys[query].min(PredictionKey { distance, tie_break_position, component });
        })?;

        // The best component's tries are traversed again, to read the sub-patterns at the leaves.
        for ((query, neighbor), key) in (0..).zip(neighbors).zip(best_keys) {
            let (class, mut codes) =
                (ordered_classes[key.tie_break_position], vec![0; layout.n_features]);
            let request = TraversalRequest { component: key.component, class, queries: &[query] };
            self.traverser.traverse(&self.batch, std::iter::once(request), |hits| {
                let block = layout.blocks[hits.block];
                let row_bytes = layout.packing.row_bytes(block.n_features);
                let row = &ensemble.rows[block.byte_offset + hits.rows[0] as usize * row_bytes..];
                let features = layout.get_block_features(class, hits.block);
                for (position, &feature) in features.iter().enumerate() {
                    codes[feature] = layout.packing.get(row, position);
                }
            })?;
            *neighbor = NearestPattern { class_id: class, distance: key.distance, codes };
        }
        Ok(())
    }
}
