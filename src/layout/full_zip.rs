//! The full-zip layout: a unit for each row. Rows of one width lie at a fixed stride; others are
//! found through a repetition index that follows them.

use std::ops::Range;
use std::slice::from_ref;

use super::leaf_sink::LeafSink;
use super::nesting::Shape;
use super::unit::UnitWriter;
use crate::base::{CHECKSUM_LEN, Result};
use crate::encoding::codec::Codec;
use crate::encoding::cursor::{Cursor, Put, malformed};
use crate::encoding::encoded::Form;
use crate::encoding::frame::{Frame, Packed, Patches};
use crate::encoding::positions::Positions;
use crate::encoding::scratch::Scratch;
use crate::io::REMEMBERED_UNIT;
use crate::kernel::packing::{mask, pack, packable, packed_len, width_of};
use crate::kernel::survey::{count_above, spread};

/// The rows whose bounds share a unit of the repetition index.
const INDEX_GROUP: usize = 64;
/// Numbers the units of the index apart from those of the rows.
const FIRST_GROUP_UNIT: usize = 1 << 31;
/// The most integers that a packed row has.
const MOST_PACKED: usize = 1 << 16;

/// Writes a unit for each row, then the repetition index.
pub(super) fn write_indexed(units: &mut UnitWriter) -> Result<()> {
    let mut bounds = vec![0];
    for row in 0..units.leaf.rows() {
        let start = units.data.len();
        units.write(row..row + 1)?;
        units.seal(row, start);
        bounds.push(units.data.len() as u32);
    }
    for (group, first) in (0..units.leaf.rows()).step_by(INDEX_GROUP).enumerate() {
        let start = units.data.len();
        units.data.extend(bounds[first..].iter().take(INDEX_GROUP + 1).flat_map(|bound| bound.to_le_bytes()));
        units.seal(FIRST_GROUP_UNIT + group, start);
    }
    Ok(())
}

/// The repetition index of a page.
pub(super) struct RowIndex {
    /// Where it lies within the page.
    bytes: Range<u64>,
}

/// The bytes of the index of the first `rows` of a page.
fn index_len(rows: usize) -> u64 {
    (4 * rows + rows.div_ceil(INDEX_GROUP) * (4 + CHECKSUM_LEN)) as u64
}

impl RowIndex {
    /// Of a page of `rows` and `len` bytes.
    pub fn new(rows: usize, len: u64) -> Result<Self> {
        let start = len.checked_sub(index_len(rows)).ok_or_else(|| malformed("repetition index"))?;
        Ok(RowIndex { bytes: start..len })
    }

    /// The number of the unit that has the bounds of `row`, and where that unit lies within the page.
    pub fn group_of(&self, row: usize) -> (u32, Range<u64>) {
        let start = self.bytes.start + index_len(row / INDEX_GROUP * INDEX_GROUP);
        (
            (FIRST_GROUP_UNIT + row / INDEX_GROUP) as u32,
            start..self.bytes.end.min(start + index_len(INDEX_GROUP)),
        )
    }

    /// Where `row` lies within the page, given the contents of its group.
    pub fn find(&self, row: usize, group: &[u8]) -> Result<Range<u64>> {
        let bound = |at| group.as_chunks().0.get(at).map(|bytes| u64::from(u32::from_le_bytes(*bytes)));
        match (bound(row % INDEX_GROUP), bound(row % INDEX_GROUP + 1)) {
            (Some(start), Some(end)) if start < end && end <= self.bytes.start => Ok(start..end),
            _ => Err(malformed("repetition index")),
        }
    }
}

/// The form of rows that all take the same bytes: their values, plain or in one frame for the page.
pub(super) struct Stride {
    /// The values in a row.
    slots: usize,
    /// The bytes of a row, without its checksum.
    pub len: usize,
    frame: Frame,
    /// The patches that every row has room for.
    patches: usize,
}

/// The values in each row, unless lists make that vary.
pub(super) fn slots_per_row(layers: &[Shape]) -> Option<usize> {
    layers.iter().try_fold(1usize, |slots, shape| match shape {
        Shape::Single => Some(slots),
        Shape::Fixed(size) => slots.checked_mul(*size),
        Shape::List => None,
    })
}

impl Stride {
    fn plain(slots: usize, width: usize) -> Self {
        Stride { slots, len: slots * width, frame: Frame::default(), patches: 0 }
    }

    fn packed(slots: usize, frame: Frame, patches: usize) -> Self {
        let flags = if frame.high_width > 0 { slots.div_ceil(8) } else { 0 };
        let len = packed_len(slots, frame.width) + flags + packed_len(patches, frame.high_width);
        Stride { slots, len, frame, patches }
    }

    /// The shortest stride for rows of `slots` values, if they can have one.
    pub fn fit(form: &Form, slots: usize) -> Option<Self> {
        let integers = match form {
            Form::Fixed { width, .. } => return Some(Stride::plain(slots, *width)),
            Form::Integers(integers) if (2..=MOST_PACKED).contains(&slots) => integers,
            _ => return None,
        };
        let (base, range) = spread(integers);
        let patched = |width: u32, every: usize| {
            let rows = integers.chunks(slots).step_by(every);
            let patches = rows.map(|row| count_above(row, base, mask(width))).max().unwrap_or_default();
            Stride::packed(slots, Frame { base, width, high_width: width_of(range >> width) }, patches)
        };
        let unpatched = Stride::packed(slots, Frame { base, width: width_of(range), high_width: 0 }, 0);
        let bits = u64::BITS - range.leading_zeros();
        let widths = (bits.saturating_sub(12)..bits).filter(|&width| width == packable(width));
        let sampled = widths.map(|width| patched(width, (integers.len() / slots).div_ceil(32)));
        let best = sampled.min_by_key(|stride| stride.len).filter(|stride| stride.len < unpatched.len);
        let exact = best.map(|stride| patched(stride.frame.width, 1));
        Some(exact.filter(|stride| stride.len < unpatched.len).unwrap_or(unpatched))
    }

    /// Writes a unit for each row, and their form to `header`.
    pub fn write(&self, units: &mut UnitWriter, header: &mut Vec<u8>) {
        let Frame { base, width, high_width } = self.frame;
        let form = &units.values.form;
        if let Form::Integers(_) = form {
            self.frame.write(header);
            header.put_count(self.patches);
        }
        let mut patches = Patches::default();
        for row in 0..units.leaf.rows() {
            let start = units.data.len();
            let slots = row * self.slots..(row + 1) * self.slots;
            if let Form::Integers(integers) = form {
                let integers = &integers[slots];
                pack(integers, base, width, &mut units.data);
                if high_width > 0 {
                    let (flags, highs) = self.frame.split(integers, &mut patches);
                    units.data.extend_from_slice(&bytemuck::cast_slice(flags)[..self.slots.div_ceil(8)]);
                    pack(highs, 0, high_width, &mut units.data);
                    units.data.resize(start + self.len, 0);
                }
            } else {
                form.write(slots, &mut units.packer, &mut units.data);
            }
            units.seal(row, start);
        }
    }

    /// Reads the form of rows of `slots` values of `width` bytes.
    pub fn read(cursor: &mut Cursor, codec: &Codec, slots: usize, width: usize) -> Result<Self> {
        if !codec.has_integers() {
            return Ok(Stride::plain(slots, width));
        } else if slots > MOST_PACKED {
            return Err(malformed("full-zip page: its rows are too long to be packed"));
        }
        let frame = Frame::read(cursor)?;
        Ok(Stride::packed(slots, frame, cursor.count(if frame.high_width > 0 { slots } else { 0 })?))
    }

    /// The bytes of a row with its checksum.
    #[inline]
    pub fn sealed_len(&self) -> u64 {
        (self.len + CHECKSUM_LEN) as u64
    }

    /// The rows that a scan checks and decodes together. Short ones could not be remembered as checked alone.
    #[inline]
    pub fn group(&self) -> u32 {
        if self.sealed_len() < REMEMBERED_UNIT { 8 } else { 1 }
    }

    /// Adds the values of some sealed rows, whose layers `sink` has already.
    #[inline]
    pub fn decode(
        &self,
        units: &[u8],
        codec: &Codec,
        sink: &mut LeafSink,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let LeafSink { values, allowance, .. } = sink;
        let mut rows = units.chunks(self.len + CHECKSUM_LEN);
        if !codec.has_integers() {
            let all = 0..self.slots;
            let decode = |row| {
                codec.decode(&mut Cursor::new(row), self.slots, from_ref(&all), values, allowance, scratch)
            };
            return rows.try_for_each(decode);
        }
        let integers = scratch.block.get(rows.len() * self.slots);
        for (row, integers) in rows.zip(integers.chunks_mut(self.slots.max(1))) {
            let flags = &row[packed_len(self.slots, self.frame.width)..];
            let highs = flags.get(self.slots.div_ceil(8)..).unwrap_or_default();
            Packed { frame: self.frame, lows: row, patched: Positions::Bitmap(flags), highs }
                .decode(integers);
        }
        codec.emit(integers, values, allowance)
    }
}
