//! The voting rules of the k-NN classifier.

/// A rule that selects the voting neighbors and their weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vote {
    /// The nearest neighbors vote with equal weights.
    Uniform,
    /// The nearest neighbors vote, each weighted by the inverse of its distance.
    Distance,
    /// The nearest centroid neighbors vote with equal weights.
    Centroid,
}

impl Vote {
    /// Each variant with its name. The index of a variant is its number in a file.
    pub const NAMED: [(Self, &str); 3] =
        [(Self::Uniform, "uniform"), (Self::Distance, "distance"), (Self::Centroid, "centroid")];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }
}
