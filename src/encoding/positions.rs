//! A set of positions within a block: its nulls, its patches or the starts of its runs.

use super::BLOCK;
use super::cursor::{Cursor, Put};
use crate::base::Result;
use crate::kernel::lanes::{LANES, equal_u16_mask};
use crate::kernel::packing::{count_ones, ones};

/// A set as stored: a list while that is the smaller, else a bitmap.
#[derive(Clone, Copy)]
pub(crate) enum Positions<'a> {
    List(PositionList<'a>),
    Bitmap(&'a [u8]),
}

/// Ascending positions, of two bytes each.
#[derive(Clone, Copy)]
pub(crate) struct PositionList<'a> {
    /// May run on past the entries, so that many can be loaded at once.
    bytes: &'a [u8],
    len: usize,
}

impl<'a> PositionList<'a> {
    #[inline(always)]
    fn entries(self) -> &'a [[u8; 2]] {
        &self.bytes.as_chunks().0[..self.len]
    }

    #[inline(always)]
    pub fn positions(self) -> impl Iterator<Item = usize> + 'a {
        self.entries().iter().map(listed)
    }

    #[inline(always)]
    fn find(self, position: usize) -> Option<usize> {
        match self.bytes.first_chunk() {
            Some(window) if self.len <= LANES / 2 => {
                let first = equal_u16_mask(window, position as u16).trailing_zeros() as usize;
                (first < self.len).then_some(first)
            }
            _ => self.entries().binary_search_by_key(&position, listed).ok(),
        }
    }
}

fn is_list(count: usize, len: usize) -> bool {
    count * 16 < len
}

impl<'a> Positions<'a> {
    pub const NONE: Self = Positions::List(PositionList { bytes: &[], len: 0 });

    /// About the bits that `count` positions among `len` take.
    pub fn cost(count: usize, len: usize) -> usize {
        8 + len.min(count * 16)
    }

    /// Appends the positions of the bits set in `flags`, all below `len`.
    pub fn write(flags: &[u64], len: usize, out: &mut Vec<u8>) {
        let count = flags.iter().map(|word| word.count_ones() as usize).sum();
        out.put_count(count);
        if is_list(count, len) {
            for_each_flag(flags, |position| out.extend((position as u16).to_le_bytes()));
        } else if count < len {
            out.extend_from_slice(&bytemuck::cast_slice(flags)[..len.div_ceil(8)]);
        }
    }

    /// Reads a set among `len` positions, at most [`BLOCK`], and the size that it claims.
    #[inline(always)]
    pub fn read(cursor: &mut Cursor<'a>, len: usize) -> Result<(Self, usize)> {
        let count = cursor.count(len)?;
        let positions = if is_list(count, len) {
            let bytes = cursor.rest();
            cursor.take(2 * count)?;
            Positions::List(PositionList { bytes, len: count })
        } else if count < len {
            Positions::Bitmap(cursor.take(len.div_ceil(8))?)
        } else {
            Positions::Bitmap(&[u8::MAX; BLOCK / 8])
        };
        Ok((positions, count))
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        matches!(self, Positions::List(PositionList { len: 0, .. }))
    }

    /// How many of the set are below `end`, which is at most the block's length.
    #[inline(always)]
    pub fn rank(&self, end: usize) -> usize {
        match self {
            Positions::List(list) => list.entries().partition_point(|entry| listed(entry) < end),
            Positions::Bitmap(flags) => count_ones(flags, end),
        }
    }

    #[inline(always)]
    pub fn contains(&self, position: usize) -> bool {
        match self {
            Positions::List(_) => self.find(position).is_some(),
            Positions::Bitmap(flags) => flags[position / 8] >> (position % 8) & 1 == 1,
        }
    }

    /// The rank of `position` if the set has it.
    #[inline(always)]
    pub fn find(&self, position: usize) -> Option<usize> {
        match self {
            Positions::List(list) => list.find(position),
            Positions::Bitmap(_) => self.contains(position).then(|| self.rank(position)),
        }
    }

    /// The set as a bitmap, which is built in `room` if need be.
    pub fn bitmap<'b>(&self, room: &'b mut [u8; BLOCK / 8]) -> &'b [u8]
    where
        'a: 'b,
    {
        match *self {
            Positions::Bitmap(flags) => flags,
            Positions::List(list) => {
                room.fill(0);
                for position in list.positions() {
                    room[position % BLOCK / 8] |= 1 << (position % 8);
                }
                room
            }
        }
    }
}

/// The position that an entry of a list names.
#[inline(always)]
fn listed(entry: &[u8; 2]) -> usize {
    u16::from_le_bytes(*entry).into()
}

/// Visits the positions of the bits set in `flags`, ascending.
#[inline(always)]
pub(super) fn for_each_flag(flags: &[u64], mut visit: impl FnMut(usize)) {
    for (word, &bits) in flags.iter().enumerate() {
        ones(bits).for_each(|lane| visit(word * 64 + lane));
    }
}
