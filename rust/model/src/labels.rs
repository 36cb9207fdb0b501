//! The class labels and the feature names: the `LABL` and `NAME` sections of a model file.

use ppcrs_core::codec::{Codec, Reader, Writer};
use ppcrs_core::{Error, Result};

/// The label of each class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Labels {
    /// The original type of the labels, such as `<i8` or `str`. See `docs/file-format.md`.
    pub kind: String,
    /// The labels as text, indexed by class id.
    pub names: Vec<String>,
}

impl Codec for Labels {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_string(&self.kind);
        writer.write_list(&self.names, |writer, name| writer.write_string(name));
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        Ok(Self { kind: reader.read_string()?, names: reader.read_list(Reader::read_string)? })
    }
}

/// The names of the input columns.
///
/// The file stores them prefix-compressed: each name is the length of the prefix that it shares
/// with the previous name, and then its suffix. Names such as `pixel_781, pixel_782` would
/// otherwise take more bytes than a small model.
#[derive(Clone, Debug, Default)]
pub(crate) struct FeatureNames(pub Vec<String>);

/// The maximum length of a shared prefix. It bounds the memory that each byte of a file decodes to.
const MAX_PREFIX_BYTES: usize = 63;

/// Returns the length in bytes of the longest common prefix of `name` and `previous_name` that ends
/// at a character boundary and has at most `max_bytes` bytes.
pub(crate) fn count_prefix_bytes(name: &str, previous_name: &str, max_bytes: usize) -> usize {
    let prefix = name.char_indices().zip(previous_name.chars()).take_while(|((_, a), b)| a == b);
    let end_offsets = prefix.map(|((offset, character), _)| offset + character.len_utf8());
    end_offsets.take_while(|&end_offset| end_offset <= max_bytes).last().unwrap_or(0)
}

/// Reads a suffix, and returns it appended to the first `n_prefix_bytes` bytes of `previous_name`.
pub(crate) fn read_prefixed_name(
    reader: &mut Reader,
    previous_name: &str,
    n_prefix_bytes: usize,
) -> Result<String> {
    let prefix = previous_name.get(..n_prefix_bytes).ok_or_else(|| {
        Error::Corrupt(format!(
            "the name at offset {} has a prefix length of {n_prefix_bytes}, which is not a \
             character boundary of the previous name of {} bytes",
            reader.position(),
            previous_name.len()
        ))
    })?;
    Ok([prefix, &reader.read_string()?].concat())
}

impl Codec for FeatureNames {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        let mut previous_name = String::new();
        writer.write_list(&self.0, |writer, name| {
            let n_prefix_bytes = count_prefix_bytes(name, &previous_name, MAX_PREFIX_BYTES);
            writer.write_varint(n_prefix_bytes);
            writer.write_string(&name[n_prefix_bytes..]);
            previous_name.clone_from(name);
        });
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let mut previous_name = String::new();
        let names = reader.read_list(|reader| {
            let n_prefix_bytes = reader.read_varint_in(..=MAX_PREFIX_BYTES)?;
            previous_name = read_prefixed_name(reader, &previous_name, n_prefix_bytes)?;
            Ok(previous_name.clone())
        });
        names.map(Self)
    }
}
