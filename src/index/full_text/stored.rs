//! Reads arrays in place from a segment's bytes.
//!
//! Checking whole arrays would cost more than a search does. So reading past an end gives zeros, and
//! bytes that pass their checksum yet make no sense can give wrong hits, but never a panic.

use std::ops::Range;

use crate::kernel::lanes::LANES;
use crate::kernel::prefetch;

/// Little-endian `u32`s at any alignment.
#[derive(Clone, Copy)]
pub(super) struct U32s<'a>(&'a [[u8; 4]]);

impl<'a> U32s<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.as_chunks().0)
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn get(self, at: usize) -> u32 {
        self.0.get(at).map_or(0, |bytes| u32::from_le_bytes(*bytes))
    }

    /// From the one `at` to the next. Empty unless both are there.
    #[inline(always)]
    pub fn between(self, at: usize) -> Range<usize> {
        let [start, end] = self.0.get(at..).and_then(<[_]>::first_chunk).unwrap_or(&[[0; 4]; 2]);
        u32::from_le_bytes(*start) as usize..u32::from_le_bytes(*end) as usize
    }

    #[inline(always)]
    pub fn split(self, at: usize) -> (Self, Self) {
        let (head, tail) = self.0.split_at(at.min(self.len()));
        (Self(head), Self(tail))
    }

    pub fn partition_point(self, is_before: impl Fn(u32) -> bool) -> usize {
        self.0.partition_point(|bytes| is_before(u32::from_le_bytes(*bytes)))
    }
}

pub(super) fn put_u32s(out: &mut Vec<u8>, values: impl IntoIterator<Item = u32>) {
    out.extend(values.into_iter().flat_map(u32::to_le_bytes));
}

/// What follows the first `skipped` bytes.
#[inline(always)]
pub(super) fn after(bytes: &[u8], skipped: usize) -> &[u8] {
    bytes.get(skipped..).unwrap_or_default()
}

/// The lanes that start at `at`.
#[inline(always)]
pub(super) fn lanes_at(bytes: &[u8], at: usize) -> &[u8; LANES] {
    after(bytes, at).first_chunk().unwrap_or(&[0; LANES])
}

/// Starts to load the item `at`, if there is one.
#[inline(always)]
pub(super) fn prefetch_at<T>(items: &[T], at: usize) {
    if let Some(item) = items.get(at) {
        prefetch(item);
    }
}
