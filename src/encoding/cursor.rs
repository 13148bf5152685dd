//! Reads and writes the bytes and varints that all encoded forms are made of.

use crate::base::{Error, Result};

/// The error for bytes that passed their checksum yet make no sense.
#[cold]
pub(crate) fn malformed(what: &str) -> Error {
    Error::corrupt(format!("malformed {what}"))
}

/// A place in some bytes. No read passes their end.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Cursor(bytes)
    }

    /// All that has not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(|| malformed("data: it ends early"))
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        let mut shift = 0;
        while shift < 64 {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
        Err(malformed("varint"))
    }

    /// A varint in zigzag form, as its two's complement.
    #[inline(always)]
    pub fn signed(&mut self) -> Result<u64> {
        self.varint().map(|zigzag| (zigzag >> 1) ^ (zigzag & 1).wrapping_neg())
    }

    /// A varint of at most `limit`.
    #[inline(always)]
    pub fn count(&mut self, limit: usize) -> Result<usize> {
        match self.varint()? {
            count if count <= limit as u64 => Ok(count as usize),
            _ => Err(malformed("count: it is past its limit")),
        }
    }

    /// Bytes that follow their length.
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.count(usize::MAX)?;
        self.take(len)
    }
}

/// Appends what [`Cursor`] reads.
pub(crate) trait Put {
    fn put_varint(&mut self, value: u64);
    fn put_signed(&mut self, value: u64);
    fn put_count(&mut self, count: usize);
    fn put_bytes(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    #[inline]
    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    fn put_signed(&mut self, value: u64) {
        self.put_varint(value << 1 ^ (value as i64 >> 63) as u64);
    }

    #[inline]
    fn put_count(&mut self, count: usize) {
        self.put_varint(count as u64);
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_count(bytes.len());
        self.extend_from_slice(bytes);
    }
}
