//! A partition of the features into blocks.

use ppcrs_core::codec::{Codec, Reader, Writer, to_corrupt_error};
use ppcrs_core::{Error, Result};

/// Non-empty blocks that together contain each feature index in `0..n_features` exactly once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Partition {
    blocks: Vec<Vec<usize>>,
}

impl Partition {
    /// Fails with [`Error::Invalid`] unless `blocks` is a partition of `0..n_features`.
    pub fn new(blocks: Vec<Vec<usize>>, n_features: usize) -> Result<Self> {
        let reject = |reason: String| Err(Error::Invalid(format!("the partition {reason}")));
        if blocks.is_empty() || blocks.iter().any(Vec::is_empty) {
            return reject("has an empty block".into());
        }
        let mut is_seen = vec![false; n_features];
        for &feature in blocks.iter().flatten() {
            match is_seen.get_mut(feature) {
                None => {
                    return reject(format!("names feature {feature}, but there are {n_features}"));
                }
                Some(true) => return reject(format!("names feature {feature} twice")),
                Some(is_seen) => *is_seen = true,
            }
        }
        match is_seen.iter().position(|is_seen| !is_seen) {
            Some(feature) => reject(format!("omits feature {feature}")),
            None => Ok(Self { blocks }),
        }
    }

    pub fn blocks(&self) -> &[Vec<usize>] {
        &self.blocks
    }

    pub fn n_features(&self) -> usize {
        self.blocks.iter().map(Vec::len).sum()
    }

    /// Iterates over the feature indices of all blocks, in block order.
    pub fn features(&self) -> impl Iterator<Item = usize> + Clone {
        self.blocks.iter().flatten().copied()
    }
}

impl Codec for Partition {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_list(&self.blocks, |writer, block| {
            writer.write_list(block, |writer, &feature| writer.write_varint(feature));
        });
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let blocks = reader.read_list(|reader| reader.read_list(Reader::read_varint))?;
        let n_features = blocks.iter().map(Vec::len).sum();
        Self::new(blocks, n_features).map_err(to_corrupt_error)
    }
}
