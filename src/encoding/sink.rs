//! The buffers that values are decoded into, which then become Arrow's own.

use std::ops::{AddAssign, Range};

use arrow_buffer::BooleanBufferBuilder;

use super::cursor::malformed;
use super::values::{Offsets, ValueType, Values};
use crate::base::Result;
use crate::kernel::multiversion;
use crate::runtime::{Context, Output};

/// Room past the end of some bytes, so that short strings are copied at a fixed length.
pub(crate) const SLACK: usize = 256;

/// Offsets under construction. They widen when their total needs it.
pub(crate) struct Ends {
    bounds: Bounds,
    context: Context,
}

enum Bounds {
    Narrow(Output<i32>),
    Wide(Output<i64>),
}

/// Ends that were just added and are yet to be filled in.
pub(crate) enum NewEnds<'a> {
    Narrow(&'a mut [i32]),
    Wide(&'a mut [i64]),
}

/// An empty buffer with room for `capacity` values.
fn reserved<T: bytemuck::Pod>(context: &Context, capacity: usize) -> Output<T> {
    let mut output = context.output(capacity);
    output.resize(0);
    output
}

/// Adds `count` stale values and returns them.
#[inline]
pub(crate) fn grow<T: bytemuck::Pod>(output: &mut Output<T>, count: usize) -> &mut [T] {
    let len = output.len();
    output.resize(len + count);
    &mut output[len..]
}

multiversion! {
    fn step_from[T: Copy + AddAssign](last: T, step: T, ends: &mut [T]) {
        let mut next = last;
        for end in ends {
            next += step;
            *end = next;
        }
    }
}

impl Ends {
    pub fn new(context: &Context, wide: bool, items: usize) -> Self {
        let bounds = match wide {
            true => Bounds::Wide(reserved(context, items + 1)),
            false => Bounds::Narrow(reserved(context, items + 1)),
        };
        let mut ends = Ends { bounds, context: context.clone() };
        match ends.grow(1, 0) {
            NewEnds::Narrow(first) => first[0] = 0,
            NewEnds::Wide(first) => first[0] = 0,
        }
        ends
    }

    #[inline]
    pub fn last(&self) -> usize {
        match &self.bounds {
            Bounds::Narrow(bounds) => bounds[bounds.len() - 1] as usize,
            Bounds::Wide(bounds) => bounds[bounds.len() - 1] as usize,
        }
    }

    /// Adds `count` ends, of which none will exceed `greatest`.
    #[inline]
    pub fn grow(&mut self, count: usize, greatest: usize) -> NewEnds<'_> {
        if greatest > i32::MAX as usize {
            self.widen();
        }
        match &mut self.bounds {
            Bounds::Narrow(bounds) => NewEnds::Narrow(grow(bounds, count)),
            Bounds::Wide(bounds) => NewEnds::Wide(grow(bounds, count)),
        }
    }

    #[cold]
    fn widen(&mut self) {
        if let Bounds::Narrow(narrow) = &self.bounds {
            let mut wide = self.context.output(narrow.len());
            wide.iter_mut().zip(narrow.iter()).for_each(|(wide, &narrow)| *wide = i64::from(narrow));
            self.bounds = Bounds::Wide(wide);
        }
    }

    /// Adds `count` items of one `length`.
    pub fn extend_evenly(&mut self, count: usize, length: usize) {
        let last = self.last();
        match self.grow(count, last + count * length) {
            NewEnds::Narrow(ends) => step_from(last as i32, length as i32, ends),
            NewEnds::Wide(ends) => step_from(last as i64, length as i64, ends),
        }
    }

    /// Adds the items that lie between ascending `bounds`.
    #[inline]
    pub fn extend<B: Copy + Into<i64>>(&mut self, bounds: &[B]) {
        let shift = self.last() as i64 - bounds[0].into();
        let moved = bounds[1..].iter().map(|&bound| bound.into() + shift);
        match self.grow(bounds.len() - 1, (bounds[bounds.len() - 1].into() + shift) as usize) {
            NewEnds::Narrow(ends) => ends.iter_mut().zip(moved).for_each(|(end, moved)| *end = moved as i32),
            NewEnds::Wide(ends) => ends.iter_mut().zip(moved).for_each(|(end, moved)| *end = moved),
        }
    }

    pub fn append(&mut self, offsets: &Offsets) {
        match offsets {
            Offsets::Narrow(bounds) => self.extend(bounds),
            Offsets::Wide(bounds) => self.extend(bounds),
        }
    }

    pub fn finish(self) -> Offsets {
        match self.bounds {
            Bounds::Narrow(bounds) => Offsets::Narrow(bounds.into_buffer().into()),
            Bounds::Wide(bounds) => Offsets::Wide(bounds.into_buffer().into()),
        }
    }
}

/// How much more may be decoded from a page. It keeps crafted bytes from claiming memory without end.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowance(pub u64);

impl Allowance {
    #[inline]
    pub fn spend(&mut self, weight: usize) -> Result<()> {
        self.0 = self
            .0
            .checked_sub(weight as u64)
            .ok_or_else(|| malformed("page: it holds more than it declares"))?;
        Ok(())
    }
}

/// [`Values`] under construction.
pub(crate) enum ValueSink {
    Null,
    Bits(BooleanBufferBuilder),
    Fixed {
        width: usize,
        data: Output<u8>,
    },
    Bytes {
        ends: Ends,
        data: Output<u8>,
    },
    /// In place of a dictionary's entries, their numbers, counted from `first`.
    Codes {
        first: i32,
        codes: Output<i32>,
    },
}

impl ValueSink {
    /// Has room for `slots` values, and for `bytes` if they are strings. It grows past them if need be.
    pub fn new(context: &Context, values: ValueType, wide: bool, slots: usize, bytes: usize) -> Self {
        match values {
            ValueType::Null => ValueSink::Null,
            ValueType::Bits => ValueSink::Bits(BooleanBufferBuilder::new(slots)),
            ValueType::Fixed { width, .. } => {
                ValueSink::Fixed { width, data: reserved(context, slots * width) }
            }
            ValueType::Bytes { .. } => ValueSink::Bytes {
                ends: Ends::new(context, wide, slots),
                data: reserved(context, bytes + SLACK),
            },
        }
    }

    /// Has room for `slots` codes, of pages that all have a dictionary.
    pub fn of_codes(context: &Context, slots: usize) -> Self {
        ValueSink::Codes { first: 0, codes: reserved(context, slots) }
    }

    /// Starts loading the memory that the next `count` values will go to.
    #[inline]
    pub fn prefetch_room(&self, count: usize) {
        const SHORT_STRING: usize = 4;
        match self {
            ValueSink::Null | ValueSink::Bits(_) => {}
            ValueSink::Fixed { width, data } => data.prefetch_room(count * width),
            ValueSink::Codes { codes, .. } => codes.prefetch_room(count),
            ValueSink::Bytes { ends, data } => {
                match &ends.bounds {
                    Bounds::Narrow(bounds) => bounds.prefetch_room(count),
                    Bounds::Wide(bounds) => bounds.prefetch_room(count),
                }
                data.prefetch_room(count * SHORT_STRING);
            }
        }
    }

    /// Adds `count` values that are zero or empty.
    pub fn push_blanks(&mut self, count: usize) {
        match self {
            ValueSink::Null => {}
            ValueSink::Bits(bits) => bits.append_n(count, false),
            ValueSink::Fixed { width, data } => grow(data, count * *width).fill(0),
            ValueSink::Bytes { ends, .. } => ends.extend_evenly(count, 0),
            ValueSink::Codes { codes, .. } => grow(codes, count).fill(0),
        }
    }

    /// Adds a copy of `values`, which are of the sink's type.
    pub fn append(&mut self, values: &Values) {
        let copy = |data: &mut Output<u8>, from: &[u8], range: Range<usize>| {
            grow(data, range.len()).copy_from_slice(&from[range]);
        };
        match (self, values) {
            (ValueSink::Bits(bits), Values::Bits(more)) => bits.append_buffer(more),
            (ValueSink::Fixed { data, .. }, Values::Fixed { data: more, .. }) => {
                copy(data, more, 0..more.len())
            }
            (ValueSink::Bytes { ends, data }, Values::Bytes { offsets, data: more }) => {
                ends.append(offsets);
                copy(data, more, offsets.span());
            }
            (_, values) => debug_assert!(matches!(values, Values::Null)),
        }
    }

    pub fn finish(self) -> Values {
        match self {
            ValueSink::Null => Values::Null,
            ValueSink::Bits(mut bits) => Values::Bits(bits.finish()),
            ValueSink::Fixed { width, data } => Values::Fixed { width, data: data.into_buffer() },
            ValueSink::Codes { codes, .. } => {
                Values::Fixed { width: size_of::<i32>(), data: codes.into_buffer() }
            }
            ValueSink::Bytes { ends, data } => {
                Values::Bytes { offsets: ends.finish(), data: data.into_buffer() }
            }
        }
    }
}
