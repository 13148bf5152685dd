//! The rows of one part, renumbered from the shortest to the longest.
//!
//! In that order a document's number gives its length, neighbours share one bound on their scores,
//! and the documents that BM25 favours come first, so a search soon knows what it can skip.

use std::ops::Range;

use bytes::Bytes;

use super::stored::{U32s, after, prefetch_at, put_u32s};
use crate::kernel::packing::{extract, pack, width_of};

/// A part's row ids lie in a range no longer than this, which bounds the tables that map them.
pub(super) const LONGEST_SPAN: u32 = 1 << 24;

/// Encodes `documents`, which are each a length and a row id less the part's first, in order.
pub(super) fn encode(documents: impl Iterator<Item = (u32, u32)> + Clone) -> Vec<u8> {
    let mut ends = Vec::new();
    let mut lengths = Vec::new();
    for (end, (length, _)) in (1..).zip(documents.clone()) {
        if lengths.last() == Some(&length) {
            ends.pop();
        } else {
            lengths.push(length);
        }
        ends.push(end);
    }
    let rows: Vec<_> = documents.map(|(_, row)| u64::from(row)).collect();
    let width = width_of(rows.iter().fold(1, |all, row| all | row));
    let mut bytes = Vec::new();
    put_u32s(
        &mut bytes,
        [(u32::BITS - width) << 24 | ends.len() as u32].into_iter().chain(ends).chain(lengths),
    );
    pack(&rows, 0, width, &mut bytes);
    bytes
}

/// A view of what [`encode`] wrote.
#[derive(Clone, Copy)]
pub(super) struct Documents<'a> {
    /// Where each run of documents of one length ends.
    ends: U32s<'a>,
    lengths: U32s<'a>,
    /// Packed at `width`.
    rows: &'a [u8],
    width: u32,
}

impl<'a> Documents<'a> {
    #[inline]
    pub fn new(bytes: &'a Bytes) -> Self {
        let (header, rest) = U32s::new(bytes).split(1);
        let (ends, rest) = rest.split(header.get(0) as usize & 0xFF_FFFF);
        let (lengths, _) = rest.split(ends.len());
        let width = u32::BITS - (header.get(0) >> 24).min(u32::BITS - 1);
        Self { ends, lengths, rows: after(bytes, 4 + 8 * ends.len()), width }
    }

    pub fn numbers(self) -> Range<u32> {
        let stored = (8 * self.rows.len() / self.width as usize).min(LONGEST_SPAN as usize) as u32;
        0..self.ends.get(self.ends.len().wrapping_sub(1)).min(stored)
    }

    /// The row id of `document`, less the part's first.
    #[inline(always)]
    pub fn row(self, document: u32) -> u32 {
        extract(self.rows, self.width, document as usize) as u32
    }

    #[inline(always)]
    pub fn prefetch_row(self, document: u32) {
        prefetch_at(self.rows, document as usize * self.width as usize / 8);
    }

    /// The length of `document`, in words.
    pub fn length(self, document: u32) -> u32 {
        self.lengths.get(self.ends.partition_point(|end| end <= document))
    }

    /// Gives the lengths of ascending documents.
    #[inline(always)]
    pub fn lengths(self) -> Lengths<'a> {
        Lengths { documents: self, run: 0 }
    }
}

/// See [`Documents::lengths`].
#[derive(Clone, Copy)]
pub(super) struct Lengths<'a> {
    documents: Documents<'a>,
    run: usize,
}

impl Lengths<'_> {
    #[inline(always)]
    pub fn of(&mut self, document: u32) -> u32 {
        let Documents { ends, lengths, .. } = self.documents;
        while self.run < ends.len() && ends.get(self.run) <= document {
            self.run += 1;
        }
        lengths.get(self.run)
    }
}
