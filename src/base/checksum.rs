//! Sealed units: bytes and their CRC-32, which also covers the file and the place where they belong.

use super::FileId;

pub(crate) const CHECKSUM_LEN: usize = 4;

/// CRC-32, masked by the file and the place, so that an intact unit in the wrong spot fails too.
#[inline]
pub(crate) fn checksum(file: FileId, place: u64, bytes: &[u8]) -> u32 {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let mixed = (file.low() ^ place).wrapping_mul(ODD);
    let mask = (mixed ^ (mixed >> 32) ^ file.high()).wrapping_mul(ODD) >> 32;
    crc32fast::hash(bytes) ^ mask as u32
}

/// Makes `out[from..]` a unit by appending its checksum. `place` is any number that is unique in the file.
#[inline]
pub(crate) fn seal(file: FileId, place: u64, out: &mut Vec<u8>, from: usize) {
    out.extend_from_slice(&checksum(file, place, &out[from..]).to_le_bytes());
}

/// The contents of a sealed unit, if its checksum holds.
#[inline]
pub(crate) fn unseal(file: FileId, place: u64, unit: &[u8]) -> Option<&[u8]> {
    let (contents, stored) = unit.split_last_chunk()?;
    // Fuzzers must reach the decoders behind the checksum.
    (cfg!(fuzzing) || checksum(file, place, contents) == u32::from_le_bytes(*stored)).then_some(contents)
}
