//! General-purpose compression of whole units, for large values and for columns that ask for it.

use super::cursor::{Cursor, Put, malformed};
use crate::base::{Error, Result, named};

/// Slower levels gain little on units of a few kilobytes.
const ZSTD_LEVEL: i32 = 1;

/// A general-purpose compression. [`COMPRESSION_KEY`](crate::COMPRESSION_KEY) asks for one by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// None at all.
    None = 0,
    /// LZ4, the quicker.
    Lz4 = 1,
    /// Zstandard, the smaller.
    Zstd = 2,
}

named!(Compression as "compression" { Zstd = "zstd", Lz4 = "lz4", None = "none" });

impl Compression {
    pub(crate) fn read(cursor: &mut Cursor) -> Result<Self> {
        const BY_TAG: [Compression; 3] = [Compression::None, Compression::Lz4, Compression::Zstd];
        Ok(BY_TAG[cursor.count(BY_TAG.len() - 1)?])
    }
}

/// Compresses units one after another.
#[derive(Default)]
pub(crate) struct Compressor {
    zstd: Option<zstd::bulk::Compressor<'static>>,
    compressed: Vec<u8>,
}

impl Compressor {
    /// `plain` compressed, or as it is if that is no longer.
    pub fn compress<'a>(&'a mut self, method: Compression, plain: &'a [u8]) -> Result<&'a [u8]> {
        let out = &mut self.compressed;
        let len = match method {
            Compression::None => return Ok(plain),
            Compression::Lz4 => {
                out.resize(out.len().max(lz4_flex::block::get_maximum_output_size(plain.len())), 0);
                lz4_flex::block::compress_into(plain, out).map_err(Error::io)?
            }
            Compression::Zstd => {
                out.resize(out.len().max(zstd::zstd_safe::compress_bound(plain.len())), 0);
                let zstd = match &mut self.zstd {
                    Some(zstd) => zstd,
                    unmade => unmade.insert(zstd::bulk::Compressor::new(ZSTD_LEVEL)?),
                };
                zstd.compress_to_buffer(plain, &mut out[..])?
            }
        };
        Ok(if len < plain.len() { &out[..len] } else { plain })
    }

    /// Replaces `data[start..]` with the form that [`Decompressor::read`] reads.
    pub fn compress_tail(&mut self, method: Compression, data: &mut Vec<u8>, start: usize) -> Result<()> {
        let plain = data.len() - start;
        let stored = self.compress(method, &data[start..])?.len();
        if stored < plain {
            data.truncate(start);
            data.extend_from_slice(&self.compressed[..stored]);
        }
        let mut lengths = Vec::new();
        lengths.put_count(plain);
        lengths.put_count(stored);
        data.splice(start..start, lengths);
        Ok(())
    }
}

/// Decompresses units one after another.
#[derive(Default)]
pub(crate) struct Decompressor {
    zstd: Option<zstd::bulk::Decompressor<'static>>,
    plain: Vec<u8>,
}

impl Decompressor {
    /// The plain bytes of `unit`, of which there may be at most `limit`.
    #[inline]
    pub fn read<'a>(&'a mut self, method: Compression, unit: &'a [u8], limit: usize) -> Result<&'a [u8]> {
        if method == Compression::None { Ok(unit) } else { self.decompress(method, unit, limit) }
    }

    fn decompress<'a>(&'a mut self, method: Compression, unit: &'a [u8], limit: usize) -> Result<&'a [u8]> {
        let mut cursor = Cursor::new(unit);
        let len = cursor.count(limit)?;
        let stored = cursor.bytes()?;
        if stored.len() == len {
            return Ok(stored);
        }
        self.plain.resize(self.plain.len().max(len), 0);
        let plain = &mut self.plain[..len];
        let written = if method == Compression::Lz4 {
            lz4_flex::block::decompress_into(stored, plain).ok()
        } else {
            let zstd = match &mut self.zstd {
                Some(zstd) => zstd,
                unmade => unmade.insert(zstd::bulk::Decompressor::new()?),
            };
            zstd.decompress_to_buffer(stored, plain).ok()
        };
        if written == Some(len) { Ok(plain) } else { Err(malformed("compressed unit")) }
    }

    /// The memory that is kept for the next unit.
    pub fn memory(&self) -> usize {
        self.plain.len()
    }
}
