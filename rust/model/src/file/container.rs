//! The container format of a model file: a header, a section table, the sections and a checksum.
//! See `docs/file-format.md`.

use bytes::Bytes;
use ppcrs_core::codec::{Codec, Reader, Writer, choose_alignment, ensure};
use ppcrs_core::{Error, Job, Result};

/// The first bytes of a file. The non-ASCII byte and the line ending detect a transfer in text
/// mode.
pub const MAGIC: [u8; 8] = *b"\x89PPCRS\r\n";
pub const FORMAT_VERSION: u16 = 1;
pub const CHECKSUM_BYTES: usize = 4;
/// The alignment of a small section. [`choose_alignment`] raises it for a large one.
const MIN_SECTION_ALIGNMENT: usize = 8;
/// The number of bytes that are checksummed between two checks for an interruption.
const BYTES_PER_CHECKPOINT: usize = 1 << 24;

/// The four ASCII letters that identify a section.
pub type Tag = [u8; 4];

/// Returns whether a reader that does not know `tag` may skip its section. Such tags let a later
/// release add sections that change no prediction.
fn is_skippable(tag: Tag) -> bool {
    tag[0].is_ascii_lowercase()
}

/// Writes the body of a file, which is all of it except the checksum.
pub fn write_body(sections: Vec<(Tag, Writer)>) -> Writer {
    let mut body = Writer::default();
    body.write_bytes(&MAGIC);
    body.write_scalar(FORMAT_VERSION);
    body.write_scalar(sections.len() as u16);
    for (tag, section) in &sections {
        body.write_bytes(tag);
        body.write_scalar(section.position() as u64);
    }
    for (_, section) in sections {
        body.write_padding(choose_alignment(section.position(), MIN_SECTION_ALIGNMENT));
        section.into_parts().into_iter().for_each(|chunk| body.write_shared_bytes(chunk));
    }
    body
}

/// Returns the chunks of the complete file: those of `body`, and then their CRC-32.
pub fn append_checksum(body: Writer) -> Vec<Bytes> {
    let mut chunks = body.into_parts();
    let mut hasher = crc32fast::Hasher::new();
    chunks.iter().for_each(|chunk| hasher.update(chunk));
    chunks.push(Bytes::copy_from_slice(&hasher.finalize().to_le_bytes()));
    chunks
}

/// Fails with [`Error::NotAModel`] unless `bytes` starts with [`MAGIC`].
pub fn check_magic(bytes: &[u8]) -> Result<()> {
    if bytes.starts_with(&MAGIC) { Ok(()) } else { Err(Error::NotAModel) }
}

/// The sections of a file that have not been decoded yet.
pub struct Sections {
    remaining: Vec<(Tag, Bytes)>,
}

impl Sections {
    /// Verifies the magic number, the checksum and the version of `file`, and splits it into
    /// sections. A tag that is not in `known_tags` is an error, unless it is skippable.
    pub fn from_file(file: Bytes, known_tags: &[Tag], job: &Job) -> Result<Self> {
        check_magic(&file)?;
        let (body, stored_checksum) = file.split_at(file.len() - CHECKSUM_BYTES);
        let mut hasher = crc32fast::Hasher::new();
        for chunk in body.chunks(BYTES_PER_CHECKPOINT) {
            hasher.update(chunk);
            job.checkpoint()?;
        }
        ensure(hasher.finalize().to_le_bytes() == stored_checksum, || {
            format!(
                "the checksum of its {} bytes does not match, so it was modified or truncated",
                file.len()
            )
        })?;

        let mut reader = Reader::new(file.slice(..body.len()));
        reader.read_bytes(MAGIC.len())?;
        let version: u16 = reader.read_scalar()?;
        if version != FORMAT_VERSION {
            return Err(Error::UnsupportedVersion(format!("format {version}")));
        }
        let entries = (0..reader.read_scalar::<u16>()?)
            .map(|_| Ok((reader.read_scalar()?, reader.read_scalar()?)));
        let section_table: Vec<(Tag, u64)> = entries.collect::<Result<_>>()?;
        let mut sections = Vec::new();
        for (tag, n_bytes) in section_table {
            let n_bytes = usize::try_from(n_bytes).unwrap_or(usize::MAX);
            reader.read_padding(choose_alignment(n_bytes, MIN_SECTION_ALIGNMENT))?;
            let section = reader.read_bytes(n_bytes)?;
            if known_tags.contains(&tag) {
                sections.push((tag, section));
            } else if !is_skippable(tag) {
                let description = format!("a section named {}", tag.escape_ascii());
                return Err(Error::UnsupportedVersion(description));
            }
        }
        reader.finish().map(|()| Self { remaining: sections })
    }

    /// Removes and decodes the section `tag`, or returns `None` if there is no such section.
    pub fn decode_optional<T: Codec>(&mut self, tag: Tag) -> Result<Option<T>> {
        let index = self.remaining.iter().position(|(section_tag, _)| *section_tag == tag);
        index.map(|index| Reader::decode_exact(self.remaining.swap_remove(index).1)).transpose()
    }

    /// Removes and decodes the section `tag`, which must exist.
    pub fn decode_required<T: Codec>(&mut self, tag: Tag) -> Result<T> {
        self.decode_optional(tag)?
            .ok_or_else(|| Error::Corrupt(format!("section {} is missing", tag.escape_ascii())))
    }

    /// Fails if a section has not been decoded.
    pub fn check_all_decoded(self) -> Result<()> {
        ensure(self.remaining.is_empty(), || {
            let (tag, _) = &self.remaining[0];
            format!("section {} is repeated, or conflicts with another section", tag.escape_ascii())
        })
    }
}
