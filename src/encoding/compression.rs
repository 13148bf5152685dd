//! General-purpose compression of whole units, for large values and for columns that ask for it.

use std::str::FromStr;

use super::cursor::{Cursor, Put, malformed};
use crate::base::{Error, Result};

/// Slower levels gain little on units of a few kilobytes.
const ZSTD_LEVEL: i32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None = 0,
    Lz4 = 1,
    Zstd = 2,
}

impl Compression {
    const ALL: [Self; 3] = [Self::None, Self::Lz4, Self::Zstd];

    pub fn name(self) -> &'static str {
        ["none", "lz4", "zstd"][self as usize]
    }

    pub fn read(cursor: &mut Cursor) -> Result<Self> {
        Ok(Self::ALL[cursor.count(Self::ALL.len() - 1)?])
    }
}

impl FromStr for Compression {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| {
            Error::invalid(format!("unknown compression {name:?}; use \"zstd\", \"lz4\" or \"none\""))
        })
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
        let (plain, stored) = (data.len() - start, self.compress(method, &data[start..])?.len());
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
        let (len, stored) = (cursor.count(limit)?, cursor.bytes()?);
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
