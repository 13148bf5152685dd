//! The frame that every immutable file shares: magic, sealed units, a footer and a trailer.
//! `spec/envelope.md` describes it byte by byte.

use std::ops::Range;

use super::{ReadRequest, Storage};
use crate::base::{CHECKSUM_LEN, Error, FileId, Result, checksum, seal, unseal};

pub(super) const MAGIC: [u8; 8] = *b"\x89PILUM\r\n";
const FORMAT_VERSION: u16 = 2;
/// Bits that a reader must understand. None are assigned.
const KNOWN_FEATURES: u32 = 0;

pub(super) const TRAILER_LEN: usize = 44;
pub(super) const BLOCK_ALIGNMENT: u64 = 64;
pub(super) const FOOTER_ALIGNMENT: u64 = 16;
const FOOTER_PLACE: u64 = u64::MAX;

/// What a file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Enumeration)]
#[repr(i32)]
pub(crate) enum FileKind {
    Data = 0,
    Blob = 1,
    Deletions = 2,
    Manifest = 3,
    Model = 4,
    Index = 5,
}

impl FileKind {
    pub const ALL: [Self; 6] =
        [Self::Data, Self::Blob, Self::Deletions, Self::Manifest, Self::Model, Self::Index];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Data => "pilum",
            Self::Blob => "blob",
            Self::Deletions => "deletions",
            Self::Manifest => "manifest",
            Self::Model => "model",
            Self::Index => "index",
        }
    }
}

/// All that it takes to open a file with one read.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub(crate) struct FileRef {
    #[prost(fixed64, tag = 1)]
    pub id_high: u64,
    #[prost(fixed64, tag = 2)]
    pub id_low: u64,
    #[prost(enumeration = "FileKind", tag = 3)]
    pub kind: i32,
    #[prost(uint64, tag = 4)]
    pub len: u64,
    #[prost(uint32, tag = 5)]
    pub footer_len: u32,
}

impl FileRef {
    pub fn id(&self) -> FileId {
        FileId::from_halves(self.id_high, self.id_low)
    }
}

/// A sealed, aligned run of bytes whose place is its offset.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub(crate) struct Block {
    #[prost(uint64, tag = 1)]
    pub offset: u64,
    /// Without the checksum that follows.
    #[prost(uint64, tag = 2)]
    pub len: u64,
}

impl Block {
    /// With the checksum.
    pub fn sealed_range(self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.len).saturating_add(CHECKSUM_LEN as u64)
    }
}

/// The fixed-size end of a file.
#[derive(Debug, Clone, Copy)]
pub(super) struct Trailer {
    pub id: FileId,
    pub footer_len: u32,
    /// The CRC-32 of all that comes before the footer.
    pub body_crc: u32,
    pub kind: FileKind,
}

impl Trailer {
    /// Appends itself to the footer, and seals the two together.
    pub fn append_to(&self, footer: &mut Vec<u8>) {
        footer.extend(self.id.0.to_le_bytes());
        footer.extend(self.footer_len.to_le_bytes());
        footer.extend(self.body_crc.to_le_bytes());
        footer.extend(KNOWN_FEATURES.to_le_bytes());
        footer.extend(FORMAT_VERSION.to_le_bytes());
        footer.extend((self.kind as u16).to_le_bytes());
        seal(self.id, FOOTER_PLACE, footer, 0);
        footer.extend(MAGIC);
    }

    /// The footer's length as the last bytes of a file claim it, before any checksum.
    pub fn claimed_footer_len(tail: &[u8]) -> Result<u32> {
        Ok(u32::from_le_bytes(field(Self::bytes(tail)?, 16)))
    }

    /// Checks the footer and trailer at the end of `tail`.
    pub fn parse(tail: &[u8]) -> Result<Self> {
        let bytes = Self::bytes(tail)?;
        let id = FileId(u128::from_le_bytes(field(bytes, 0)));
        let footer_len = Self::claimed_footer_len(tail)?;
        let start = (tail.len() - TRAILER_LEN).checked_sub(footer_len as usize);
        if start.and_then(|start| unseal(id, FOOTER_PLACE, &tail[start..tail.len() - MAGIC.len()])).is_none()
        {
            return Err(Error::corrupt("bad checksum in the footer").advising(super::REMEDY));
        }
        let features = u32::from_le_bytes(field(bytes, 24));
        let version = u16::from_le_bytes(field(bytes, 28));
        let kind = FileKind::try_from(i32::from(u16::from_le_bytes(field(bytes, 30))));
        match kind {
            Ok(kind) if (1..=FORMAT_VERSION).contains(&version) && features == KNOWN_FEATURES => {
                Ok(Self { id, footer_len, body_crc: u32::from_le_bytes(field(bytes, 20)), kind })
            }
            _ => Err(Error::unsupported(format!(
                "written in a newer format (version {version}, features {features:#x}) than this \
                 pilum reads (version {FORMAT_VERSION}); upgrade pilum"
            ))),
        }
    }

    fn bytes(tail: &[u8]) -> Result<&[u8; TRAILER_LEN]> {
        let trailer = tail.last_chunk().filter(|trailer| trailer.ends_with(&MAGIC));
        trailer.ok_or_else(|| {
            Error::corrupt("not a pilum file, or truncated: it does not end with pilum's marker")
                .advising(super::REMEDY)
        })
    }
}

/// Whether the file at `path`, of `len` bytes, begins as pilum's do. It may be unfinished.
pub(crate) fn starts_as_ours(storage: &dyn Storage, path: &str, len: u64) -> Result<bool> {
    let mut start = [0; MAGIC.len()];
    if len >= MAGIC.len() as u64 {
        storage.open(path, Some(len))?.read(&mut [ReadRequest { offset: 0, buffer: &mut start }])?;
    }
    Ok(start == MAGIC)
}

/// Puts right a single flipped bit in the footer or trailer of `bytes`, the whole of `file`.
pub(crate) fn mend_footer(bytes: &mut [u8], file: &FileRef) -> bool {
    let Some(start) = bytes.len().checked_sub(file.footer_len as usize + TRAILER_LEN) else { return false };
    let (sealed, magic) = bytes[start..].split_at_mut(file.footer_len as usize + TRAILER_LEN - MAGIC.len());
    let is_marker_wrong = *magic != MAGIC;
    magic.copy_from_slice(&MAGIC);
    let is_mended = super::mend_one_bit(sealed, |contents| checksum(file.id(), FOOTER_PLACE, contents));
    (is_mended || is_marker_wrong) && Trailer::parse(bytes).is_ok()
}

fn field<const N: usize>(trailer: &[u8; TRAILER_LEN], at: usize) -> [u8; N] {
    std::array::from_fn(|byte| trailer[at + byte])
}
