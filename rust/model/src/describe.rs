//! A human-readable summary of the method and the hyperparameters of a predictor.

use ppcrs_learned::QuantizedModel;

use crate::Predictor;

/// The value of one entry of [`Predictor::describe`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PropertyValue {
    Name(&'static str),
    Count(usize),
}

impl Predictor {
    /// Returns the properties of the predictor as `(key, value)` pairs, in display order. It builds
    /// no index, so it is fast for a model of any size.
    pub fn describe(&self) -> Vec<(&'static str, PropertyValue)> {
        use PropertyValue::{Count, Name};
        let (n_blocks, n_stored_vectors) = (Count(self.n_blocks()), Count(self.n_stored_vectors()));
        let mut properties = vec![("method", Name(self.method()))];
        match self {
            Self::Ppc(ppc) => properties.extend([
                ("components", Count(ppc.ensemble().n_components())),
                ("blocks", n_blocks),
                ("levels", Count(ppc.ensemble().n_levels())),
                ("fusion", Name(ppc.ensemble().fusion().name())),
                ("stored patterns", n_stored_vectors),
            ]),
            Self::Synthetic(_) => {
                properties.extend([("blocks", n_blocks), ("stored patterns", n_stored_vectors)]);
            }
            Self::Knn(knn) => properties.extend([
                ("neighbors", Count(knn.n_neighbors())),
                ("vote", Name(knn.vote().name())),
                ("metric", Name(knn.search().distance().name())),
                ("algorithm", Name(knn.search().algorithm().name())),
                ("stored rows", n_stored_vectors),
            ]),
            Self::Learned(learned) => {
                let QuantizedModel { encoder, projection, prototypes } = learned.model();
                properties.extend([
                    ("prototypes", n_stored_vectors),
                    ("components", Count(prototypes.n_outputs())),
                    ("bits", Count(prototypes.bits() as usize)),
                ]);
                properties.extend(
                    projection
                        .iter()
                        .map(|projection| ("projection bits", Count(projection.bits() as usize))),
                );
                properties.push(("features used", Count(encoder.n_used())));
            }
            Self::FloatPrototypes(prototypes) => properties.extend([
                ("prototypes", n_stored_vectors),
                ("components", Count(prototypes.n_components())),
                ("bits", Count(prototypes.bits())),
            ]),
            Self::Dissimilarity(dissimilarity) => properties.extend([
                ("discriminant", Name(dissimilarity.discriminant().name())),
                ("prototypes", n_stored_vectors),
            ]),
        }
        properties
    }
}
