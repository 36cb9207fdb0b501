//! The [`Predictor`] enum, which dispatches to each kind of predictor and its file sections.

mod dissimilarity;
mod float_prototypes;
mod knn;
mod learned;
mod ppc;
mod tiles;

pub use dissimilarity::{Discriminant, DissimilarityPredictor, Landmarks};
pub use float_prototypes::FloatPrototypePredictor;
pub use knn::{Distance, KnnPredictor, NeighborLists, NeighborSearch, RadiusNeighbors, Vote};
pub use learned::LearnedPredictor;
pub use ppc::{NearestPatterns, PpcPredictor};

use std::sync::Arc;

use ppcrs_core::codec::Writer;
use ppcrs_core::{Job, Result, Table};
use ppcrs_ppc::SyntheticClassifier;

use crate::file::container::{Sections, Tag};

const QUANTIZER_TAG: Tag = *b"LEVL";
const ENSEMBLE_TAG: Tag = *b"PPCT";
const KNN_TAG: Tag = *b"KNNC";
const DISSIMILARITY_TAG: Tag = *b"DISS";
const LEARNED_TAG: Tag = *b"IPRO";
const FLOAT_PROTOTYPES_TAG: Tag = *b"PROT";
const SYNTHETIC_TAG: Tag = *b"SYNT";

/// The classifier inside a [`Model`](crate::Model). Its input is the output of the input stage.
#[derive(Clone, Debug)]
pub enum Predictor {
    Ppc(Box<PpcPredictor>),
    Knn(KnnPredictor),
    Dissimilarity(Box<DissimilarityPredictor>),
    Learned(Box<LearnedPredictor>),
    FloatPrototypes(Box<FloatPrototypePredictor>),
    Synthetic(Arc<SyntheticClassifier>),
}

impl Predictor {
    /// The tags of all the sections that a predictor can have.
    pub(crate) const TAGS: [Tag; 7] = [
        QUANTIZER_TAG,
        ENSEMBLE_TAG,
        KNN_TAG,
        DISSIMILARITY_TAG,
        LEARNED_TAG,
        FLOAT_PROTOTYPES_TAG,
        SYNTHETIC_TAG,
    ];

    pub fn n_features(&self) -> usize {
        match self {
            Self::Ppc(ppc) => ppc.ensemble().n_features(),
            Self::Knn(knn) => knn.search().n_features(),
            Self::Learned(learned) => learned.model().encoder.n_inputs(),
            Self::FloatPrototypes(prototypes) => prototypes.n_features(),
            Self::Synthetic(synthetic) => synthetic.n_features(),
            Self::Dissimilarity(dissimilarity) => dissimilarity.landmarks().n_features(),
        }
    }

    pub fn n_classes(&self) -> usize {
        match self {
            Self::Ppc(ppc) => ppc.ensemble().n_classes(),
            Self::Knn(knn) => knn.n_classes(),
            Self::Learned(learned) => learned.model().prototypes.n_classes(),
            Self::FloatPrototypes(prototypes) => prototypes.n_classes(),
            Self::Synthetic(synthetic) => synthetic.n_classes(),
            Self::Dissimilarity(dissimilarity) => dissimilarity.n_classes(),
        }
    }

    /// The identifier of the kind of predictor.
    pub fn method(&self) -> &'static str {
        match self {
            Self::Ppc(_) => "ppc",
            Self::Knn(_) => "knn",
            Self::Learned(_) | Self::FloatPrototypes(_) => "learned",
            Self::Synthetic(_) => "synthetic",
            Self::Dissimilarity(_) => "dissimilarity",
        }
    }

    /// The number of feature blocks. It is 1 for a predictor that does not partition its features.
    pub fn n_blocks(&self) -> usize {
        match self {
            Self::Ppc(ppc) => ppc.ensemble().n_blocks(),
            Self::Synthetic(synthetic) => synthetic.n_blocks(),
            Self::Knn(_) | Self::Learned(_) | Self::FloatPrototypes(_) | Self::Dissimilarity(_) => {
                1
            }
        }
    }

    /// The number of stored vectors: rows, prototypes, or sub-patterns summed over the blocks.
    pub fn n_stored_vectors(&self) -> usize {
        match self {
            Self::Ppc(ppc) => ppc.ensemble().n_sub_patterns(),
            Self::Knn(knn) => knn.search().n_rows(),
            Self::Learned(learned) => learned.model().prototypes.len(),
            Self::FloatPrototypes(prototypes) => prototypes.n_prototypes(),
            Self::Synthetic(synthetic) => synthetic.n_sub_patterns(),
            Self::Dissimilarity(dissimilarity) => dissimilarity.landmarks().n_prototypes(),
        }
    }

    /// The number of distances that each query starts to compute, or `None` if an index makes that
    /// number depend on the query. A PPC ensemble starts one for each component and class.
    pub fn n_distances_per_query(&self) -> Option<usize> {
        match self {
            Self::Ppc(ppc) => Some(ppc.ensemble().n_components() * self.n_classes()),
            Self::Learned(_) | Self::FloatPrototypes(_) | Self::Dissimilarity(_) => {
                Some(self.n_stored_vectors())
            }
            Self::Knn(_) | Self::Synthetic(_) => None,
        }
    }

    pub(crate) fn predict(&self, table: &dyn Table, job: &Job) -> Result<Vec<u32>> {
        match self {
            Self::Ppc(ppc) => ppc.predict(table, job),
            Self::Knn(knn) => knn.predict(Some(table), job),
            Self::Learned(learned) => learned.predict(table, job),
            Self::FloatPrototypes(prototypes) => prototypes.predict(table, job),
            Self::Synthetic(synthetic) => synthetic.predict(table, job),
            Self::Dissimilarity(dissimilarity) => dissimilarity.predict(table, job),
        }
    }

    pub(crate) fn predict_proba(&self, table: &dyn Table, job: &Job) -> Result<Vec<f64>> {
        match self {
            Self::Ppc(ppc) => ppc.predict_proba(table, job),
            Self::Knn(knn) => knn.predict_proba(Some(table), job),
            Self::Learned(learned) => learned.predict_proba(table, job),
            Self::FloatPrototypes(prototypes) => prototypes.predict_proba(table, job),
            Self::Synthetic(synthetic) => synthetic.predict_proba(table, job),
            Self::Dissimilarity(dissimilarity) => dissimilarity.predict_proba(table, job),
        }
    }

    /// Serializes the predictor to its sections.
    pub(crate) fn encode(&self) -> Result<Vec<(Tag, Writer)>> {
        Ok(match self {
            Self::Ppc(ppc) => {
                vec![
                    (QUANTIZER_TAG, Writer::from_value(ppc.quantizer())?),
                    (ENSEMBLE_TAG, Writer::from_value(ppc.ensemble())?),
                ]
            }
            Self::Knn(knn) => vec![(KNN_TAG, Writer::from_value(knn)?)],
            Self::Learned(learned) => vec![(LEARNED_TAG, Writer::from_value(&**learned)?)],
            Self::FloatPrototypes(prototypes) => {
                vec![(FLOAT_PROTOTYPES_TAG, Writer::from_value(&**prototypes)?)]
            }
            Self::Synthetic(synthetic) => vec![(SYNTHETIC_TAG, Writer::from_value(&**synthetic)?)],
            Self::Dissimilarity(dissimilarity) => {
                vec![(DISSIMILARITY_TAG, Writer::from_value(&**dissimilarity)?)]
            }
        })
    }

    /// Removes the sections of one predictor from `sections`, and decodes them.
    pub(crate) fn decode(sections: &mut Sections) -> Result<Self> {
        if let Some(knn) = sections.decode_optional(KNN_TAG)? {
            return Ok(Self::Knn(knn));
        }
        if let Some(dissimilarity) = sections.decode_optional(DISSIMILARITY_TAG)? {
            return Ok(Self::Dissimilarity(Box::new(dissimilarity)));
        }
        if let Some(learned) = sections.decode_optional(LEARNED_TAG)? {
            return Ok(Self::Learned(Box::new(learned)));
        }
        if let Some(prototypes) = sections.decode_optional(FLOAT_PROTOTYPES_TAG)? {
            return Ok(Self::FloatPrototypes(Box::new(prototypes)));
        }
        if let Some(synthetic) = sections.decode_optional(SYNTHETIC_TAG)? {
            return Ok(Self::Synthetic(Arc::new(synthetic)));
        }
        PpcPredictor::new(
            sections.decode_required(QUANTIZER_TAG)?,
            sections.decode_required(ENSEMBLE_TAG)?,
        )
        .map(Self::from)
    }
}

impl From<PpcPredictor> for Predictor {
    fn from(ppc: PpcPredictor) -> Self {
        Self::Ppc(Box::new(ppc))
    }
}

impl From<LearnedPredictor> for Predictor {
    fn from(learned: LearnedPredictor) -> Self {
        Self::Learned(Box::new(learned))
    }
}
