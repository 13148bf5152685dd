//! Flat values in memory: what the codecs encode, and what they decode to.

use std::ops::Range;

use arrow_array::OffsetSizeTrait;
use arrow_buffer::{BooleanBuffer, Buffer, ScalarBuffer};

use crate::kernel::arrays::are_offsets;

/// The kind of some [`Values`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueType {
    Null,
    Bits,
    /// `width` is at least 1.
    Fixed {
        width: usize,
        kind: ValueKind,
    },
    Bytes {
        text: bool,
    },
}

impl ValueType {
    /// The bytes of a fixed-width value; zero for any other.
    #[inline]
    pub fn width(self) -> usize {
        if let ValueType::Fixed { width, .. } = self { width } else { 0 }
    }
}

/// How fixed-width values are best read as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueKind {
    /// Integers, dates, times and decimals: 1, 2, 4, 8, 16 or 32 bytes.
    Signed,
    /// 1, 2, 4 or 8 bytes.
    Unsigned,
    /// 2, 4 or 8 bytes.
    Float,
    /// Fixed-size binaries and intervals of several parts.
    Opaque,
}

/// A slot for each value, null or not.
#[derive(Clone, Debug)]
pub(crate) enum Values {
    /// Nothing to store: the null type, an empty struct or a binary of no width.
    Null,
    Bits(BooleanBuffer),
    /// Exactly `width` bytes a slot, little-endian. Aligned when shredded; need not be to assemble.
    Fixed {
        width: usize,
        data: Buffer,
    },
    /// Slot `i` is `data[offsets[i]..offsets[i + 1]]`; the first offset need not be zero.
    Bytes {
        offsets: Offsets,
        data: Buffer,
    },
}

/// Ascending bounds, one more than there are items. Either width assembles into any Arrow type;
/// the type's own does so without a copy.
#[derive(Clone, Debug)]
pub(crate) enum Offsets {
    Narrow(ScalarBuffer<i32>),
    Wide(ScalarBuffer<i64>),
}

impl Values {
    /// A run of slots, without copying.
    pub fn slice(&self, slots: Range<usize>) -> Values {
        match self {
            Values::Null => Values::Null,
            Values::Bits(bits) => Values::Bits(bits.slice(slots.start, slots.len())),
            Values::Fixed { width, data } => Values::Fixed {
                width: *width,
                data: data.slice_with_length(slots.start * width, slots.len() * width),
            },
            Values::Bytes { offsets, data } => {
                Values::Bytes { offsets: offsets.slice(slots), data: data.clone() }
            }
        }
    }
}

impl Offsets {
    /// Wraps bounds of either width.
    pub fn new<O: OffsetSizeTrait>(bounds: ScalarBuffer<O>) -> Offsets {
        let bounds = bounds.into_inner();
        if O::IS_LARGE { Offsets::Wide(bounds.into()) } else { Offsets::Narrow(bounds.into()) }
    }

    /// Ascending bounds, narrowed if they fit.
    pub fn from_bounds(bounds: Vec<i64>) -> Offsets {
        if bounds.last().is_some_and(|&last| last > i64::from(i32::MAX)) {
            return Offsets::Wide(bounds.into());
        }
        Offsets::Narrow(bounds.iter().map(|&bound| bound as i32).collect())
    }

    /// Whether there is a first bound, and all ascend between zero and `limit`.
    pub fn is_sound(&self, limit: usize) -> bool {
        let ascending = match self {
            Offsets::Narrow(bounds) => are_offsets(bounds),
            Offsets::Wide(bounds) => are_offsets(bounds),
        };
        ascending && self.span().end <= limit
    }

    /// The number of items, which is one less than the number of bounds.
    pub fn items(&self) -> usize {
        match self {
            Offsets::Narrow(bounds) => bounds.len() - 1,
            Offsets::Wide(bounds) => bounds.len() - 1,
        }
    }

    /// Where item `i` begins, or for the number of items, where the last one ends.
    #[inline]
    pub fn get(&self, i: usize) -> usize {
        match self {
            Offsets::Narrow(bounds) => bounds[i] as usize,
            Offsets::Wide(bounds) => bounds[i] as usize,
        }
    }

    /// From where item `i` begins to where it ends.
    #[inline]
    pub fn of(&self, i: usize) -> Range<usize> {
        self.get(i)..self.get(i + 1)
    }

    /// From the first bound to the last.
    pub fn span(&self) -> Range<usize> {
        self.get(0)..self.get(self.items())
    }

    /// The bounds of a run of items, without copying.
    pub fn slice(&self, items: Range<usize>) -> Offsets {
        match self {
            Offsets::Narrow(bounds) => Offsets::Narrow(bounds.slice(items.start, items.len() + 1)),
            Offsets::Wide(bounds) => Offsets::Wide(bounds.slice(items.start, items.len() + 1)),
        }
    }
}
