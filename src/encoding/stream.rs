//! Reads streams of blocks: integers, lengths and flags, whole or only some spans of them.
//!
//! Spans are always ascending, disjoint and within the stream.

use std::ops::Range;

use arrow_buffer::BooleanBuffer;

use super::BLOCK;
use super::block::ValueBlock;
use super::cursor::{Cursor, malformed};
use super::numbers::Mapping;
use super::positions::Positions;
use super::scratch::Scratch;
use crate::base::Result;
use crate::kernel::survey::sum;

/// The items of each block of a stream of `len`.
#[inline(always)]
fn blocks(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len.div_ceil(BLOCK)).map(move |block| block * BLOCK..len.min(block * BLOCK + BLOCK))
}

/// The parts of `spans` within `block`, counted from its start. Drops the spans before it.
#[inline(always)]
fn within<'a>(
    spans: &mut &'a [Range<usize>],
    block: &Range<usize>,
) -> impl Iterator<Item = Range<usize>> + Clone + use<'a> {
    let Range { start, end } = *block;
    *spans = &spans[spans.iter().take_while(|span| span.end <= start).count()..];
    let inside = spans.iter().take_while(move |span| span.start < end);
    inside.map(move |span| span.start.max(start) - start..span.end.min(end) - start)
}

/// Hands `emit` the integers in `spans` of a stream of `len`, in order, and passes the whole stream.
pub(crate) fn read_spans(
    cursor: &mut Cursor,
    len: usize,
    mut spans: &[Range<usize>],
    scratch: &mut Scratch,
    mut emit: impl FnMut(&[u64]) -> Result<()>,
) -> Result<()> {
    let Scratch { block: lanes, picked, unpacking, .. } = scratch;
    for items in blocks(len) {
        let block = ValueBlock::read(cursor, items.len())?;
        let wanted = within(&mut spans, &items);
        let count = wanted.clone().map(|span| span.len()).sum();
        if count == 0 {
            continue;
        }
        if block.is_few(count) {
            wanted.flatten().for_each(|index| picked.push(block.get(index)));
        } else {
            let all = lanes.get(items.len());
            block.decode(all, unpacking);
            if let Some(only) = wanted.clone().next().filter(|span| span.len() == count) {
                emit(&all[only])?;
                continue;
            }
            wanted.for_each(|span| picked.extend_from_slice(&all[span]));
        }
        emit(picked)?;
        picked.clear();
    }
    Ok(())
}

/// Reads a whole stream of `len` integers. The caller bounds `len`.
pub(crate) fn read_all(cursor: &mut Cursor, len: usize, scratch: &mut Scratch) -> Result<Vec<u64>> {
    let mut values = vec![0; len];
    read_into::<8>(cursor, bytemuck::cast_slice_mut(&mut values), scratch).map(|()| values)
}

/// Reads a whole stream of as many integers as `out` has, which is aligned, and cuts each to `N` bytes.
pub(crate) fn read_into<const N: usize>(
    cursor: &mut Cursor,
    out: &mut [[u8; N]],
    scratch: &mut Scratch,
) -> Result<()> {
    let Scratch { block: lanes, unpacking, .. } = scratch;
    for out in out.chunks_mut(BLOCK) {
        let block = ValueBlock::read(cursor, out.len())?;
        if N == 8 {
            block.decode(bytemuck::cast_slice_mut(out.as_flattened_mut()), unpacking);
        } else if !block.only_framed().is_some_and(|packed| packed.decode_narrow(out, lanes)) {
            let all = lanes.get(out.len());
            block.decode(all, unpacking);
            Mapping::IDENTITY.apply(all, N, out.as_flattened_mut());
        }
    }
    Ok(())
}

/// Passes the lengths of `len` items and returns their total. Sets `scratch.bounds[needed.start..=needed.end]`
/// to where those items begin and end, which ascend and lie within the total.
pub(crate) fn read_bounds(
    cursor: &mut Cursor,
    len: usize,
    needed: Range<usize>,
    scratch: &mut Scratch,
) -> Result<usize> {
    let total = cursor.count(u32::MAX as usize)?;
    let Scratch { block: lanes, unpacking, bounds, .. } = scratch;
    if bounds.len() <= needed.end {
        bounds.resize(needed.end + 1, 0);
    }
    let mut end = 0u64;
    let mut bits = 0;
    bounds[needed.start] = 0;
    for items in blocks(len) {
        let block = ValueBlock::read(cursor, items.len())?;
        if items.start >= needed.end {
            continue;
        }
        let lengths = lanes.get(items.end.min(needed.end) - items.start);
        block.decode(lengths, unpacking);
        let (before, lengths) = lengths.split_at(needed.start.saturating_sub(items.start).min(lengths.len()));
        if !before.is_empty() {
            let (skipped, their_bits) = sum(before);
            end = end.wrapping_add(skipped);
            bits |= their_bits;
            bounds[needed.start] = end as u32;
        }
        for (bound, &length) in bounds[items.start + before.len() + 1..].iter_mut().zip(lengths) {
            end = end.wrapping_add(length);
            bits |= length;
            *bound = end as u32;
        }
    }
    if bits > u32::MAX.into() || end > total as u64 {
        return Err(malformed("lengths: they exceed their total"));
    }
    Ok(total)
}

/// From the start of the first of `spans` to the end of the last.
#[inline]
pub(crate) fn hull(spans: &[Range<usize>]) -> Range<usize> {
    spans.first().map_or(0, |span| span.start)..spans.last().map_or(0, |span| span.end)
}

/// Appends a set of positions for each block of `len` items: those that are not set in `bits`.
pub(crate) fn write_unset(bits: Option<&BooleanBuffer>, items: Range<usize>, out: &mut Vec<u8>) {
    for block in blocks(items.len()) {
        let mut flags = [0; BLOCK / 64];
        let flags = &mut flags[..block.len().div_ceil(64)];
        if let Some(bits) = bits {
            let bits = bits.slice(items.start + block.start, block.len());
            flags.iter_mut().zip(bits.bit_chunks().iter_padded()).for_each(|(flags, word)| *flags = !word);
            flags[flags.len() - 1] &= u64::MAX >> (flags.len() * 64 - block.len());
        }
        Positions::write(flags, block.len(), out);
    }
}

/// A bitmap that is built in order and takes no memory until a bit is set.
#[derive(Default)]
pub(crate) struct StreamMarks {
    bytes: Vec<u8>,
    len: usize,
}

impl StreamMarks {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Appends `count` bits that are not set.
    #[inline]
    pub fn skip(&mut self, count: usize) {
        self.len += count;
    }

    /// Appends `count` bits that are set.
    pub fn mark(&mut self, count: usize) {
        for block in blocks(count) {
            self.copy(&[u8::MAX; BLOCK / 8], 0..block.len());
        }
    }

    /// Appends the bits numbered `bits` of `source`.
    pub fn copy(&mut self, source: &[u8], bits: Range<usize>) {
        self.bytes.resize((self.len + bits.len()).div_ceil(8), 0);
        arrow_buffer::bit_mask::set_bits(&mut self.bytes, source, self.len, bits.start, bits.len());
        self.len += bits.len();
    }

    /// Appends whether `set` has each of `positions`.
    #[inline(always)]
    pub fn pick(&mut self, set: &Positions, positions: impl Iterator<Item = usize>) {
        if set.is_empty() {
            return self.skip(positions.count());
        }
        let mut room;
        let mut set = *set;
        if positions.size_hint().0 > 8 {
            room = [0; BLOCK / 8];
            set = Positions::Bitmap(set.bitmap(&mut room));
        }
        for position in positions {
            if set.contains(position) {
                self.bytes.resize(self.len / 8 + 1, 0);
                self.bytes[self.len / 8] |= 1 << (self.len % 8);
            }
            self.len += 1;
        }
    }

    /// Appends `spans` of what [`write_unset`] wrote for `len` items, and passes all of it.
    pub fn read(&mut self, cursor: &mut Cursor, len: usize, mut spans: &[Range<usize>]) -> Result<()> {
        for items in blocks(len) {
            let (set, count) = Positions::read(cursor, items.len())?;
            let wanted = within(&mut spans, &items);
            let total = wanted.clone().map(|span| span.len()).sum();
            if count == 0 {
                self.skip(total);
            } else if total <= 4 {
                self.pick(&set, wanted.flatten());
            } else {
                let mut room = [0; BLOCK / 8];
                let bitmap = set.bitmap(&mut room);
                wanted.for_each(|span| self.copy(bitmap, span));
            }
        }
        Ok(())
    }

    /// A bit for each item, set where it was not marked; `None` when none was.
    pub fn into_unmarked(mut self) -> Option<BooleanBuffer> {
        if self.bytes.iter().all(|&byte| byte == 0) {
            return None;
        }
        self.bytes.resize(self.len.div_ceil(8), 0);
        self.bytes.iter_mut().for_each(|byte| *byte = !*byte);
        Some(BooleanBuffer::new(arrow_buffer::Buffer::from_vec(self.bytes), 0, self.len))
    }
}
