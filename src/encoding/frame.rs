//! Frame of reference with bit-packing and patches, the last stage of every integer cascade.
//!
//! Each value is stored as its distance above a base. All keep the low bits of that distance; the
//! few that need more are patched with their high bits.
//!
//! This is PFOR (Zukowski, Héman, Nes and Boncz, ICDE 2006).

use super::BLOCK;
use super::cursor::{Cursor, Put, malformed};
use super::numbers::low_word;
use super::positions::Positions;
use super::scratch::Lanes;
use crate::base::Result;
use crate::kernel::packing::{
    Flagged, add_flagged, extract, mask, pack, packable, packed_len, split, unpack, unpack_narrow, width_of,
};
use crate::kernel::survey::{Widths, count_above, spread};

const PATCHED: u8 = 0x80;

/// How some integers are packed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Frame {
    pub base: u64,
    /// The low bits, which every value keeps.
    pub width: u32,
    /// The further bits of a patched value; zero when none is.
    pub high_width: u32,
}

/// Working memory for [`Frame::split`].
#[derive(Default)]
pub(crate) struct Patches {
    flags: Vec<u64>,
    highs: Vec<u64>,
}

impl Frame {
    /// The frame that packs `values`, a block at most, smallest, and about the bits that they then take.
    pub fn fit(values: &[u64]) -> (Frame, usize) {
        let (base, range) = spread(values);
        let len = values.len();
        let full = u64::BITS - range.leading_zeros();
        let mut best = (Frame { base, width: packable(full), high_width: 0 }, len * packable(full) as usize);
        // Patches slow reads, so they must save a quarter of a bit for each value.
        let mut to_beat = best.1.saturating_sub(len / 4 + 32);
        let mut widths = None;
        for width in (0..full).rev().filter(|&width| width == packable(width)) {
            // Most blocks fill their range, and two passes show that.
            let patches = match full - width {
                _ if to_beat == 0 => break,
                ..=2 => count_above(values, base, mask(width)),
                _ => widths.get_or_insert_with(|| Widths::<BLOCK>::of(values, base)).count_above(width),
            };
            if patches > len / 2 {
                break;
            }
            let high_width = width_of(range >> width);
            let bits = len * width as usize + Positions::cost(patches, len) + patches * high_width as usize;
            if bits < to_beat {
                best = (Frame { base, width, high_width }, bits);
                to_beat = bits;
            }
        }
        (best.0, best.1 + 16 + width_of(base.min(base.wrapping_neg())) as usize)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self.high_width {
            0 => out.push(self.width as u8),
            high_width => out.extend([self.width as u8 | PATCHED, high_width as u8]),
        }
        out.put_signed(self.base);
    }

    #[inline(always)]
    pub fn read(cursor: &mut Cursor) -> Result<Frame> {
        let first = cursor.byte()?;
        let width = u32::from(first & !PATCHED);
        let high_width = if first & PATCHED == 0 { 0 } else { cursor.byte()?.into() };
        if width != packable(width) || (high_width > 0 && (high_width != packable(high_width) || width == 64))
        {
            return Err(malformed("bit width"));
        }
        Ok(Frame { base: cursor.signed()?, width, high_width })
    }

    /// A bit for each value, set if it needs a patch, and the high bits of those that do.
    pub fn split<'a>(&self, values: &[u64], room: &'a mut Patches) -> (&'a [u64], &'a [u64]) {
        let Patches { flags, highs } = room;
        flags.clear();
        flags.resize(values.len().div_ceil(64), 0);
        highs.resize(highs.len().max(values.len() + 8), 0);
        let count = split(values, self.base, self.width, bytemuck::cast_slice_mut(flags), highs);
        (flags, &highs[..count])
    }

    /// Appends the frame and `values` in it, as [`Packed::read`] reads them.
    pub fn write_values(&self, values: &[u64], patches: &mut Patches, out: &mut Vec<u8>) {
        self.write(out);
        if self.high_width > 0 {
            let (flags, highs) = self.split(values, patches);
            Positions::write(flags, values.len(), out);
            pack(highs, 0, self.high_width, out);
        }
        pack(values, self.base, self.width, out);
    }
}

/// Integers in a frame. The slices may run on past their values, which spares most reads a short load.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    pub frame: Frame,
    pub lows: &'a [u8],
    pub patched: Positions<'a>,
    pub highs: &'a [u8],
}

impl<'a> Packed<'a> {
    #[inline(always)]
    pub fn read(cursor: &mut Cursor<'a>, len: usize) -> Result<Self> {
        let frame = Frame::read(cursor)?;
        let (patched, patches) = match frame.high_width {
            0 => (Positions::NONE, 0),
            _ => Positions::read(cursor, len)?,
        };
        let highs = cursor.rest();
        cursor.take(packed_len(patches, frame.high_width))?;
        let lows = cursor.rest();
        cursor.take(packed_len(len, frame.width))?;
        Ok(Packed { frame, lows, patched, highs })
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> u64 {
        let Frame { base, width, high_width } = self.frame;
        let value = base.wrapping_add(extract(self.lows, width, index));
        if high_width == 0 {
            return value;
        }
        match self.patched.find(index) {
            Some(patch) => value.wrapping_add(extract(self.highs, high_width, patch) << width),
            None => value,
        }
    }

    /// Unpacks all the values, cut to `N` bytes, if there is a kernel for that.
    #[inline]
    pub fn decode_narrow<const N: usize>(&self, out: &mut [[u8; N]], spare: &mut Lanes) -> bool {
        let Packed { frame: Frame { base, width, high_width }, lows, highs, patched } = *self;
        match patched {
            Positions::Bitmap(flags) => {
                let spare = bytemuck::cast_slice_mut(spare.get(out.len() / 2 + 9));
                unpack_narrow(lows, width, base, Some(Flagged { flags, highs, high_width, spare }), out)
            }
            Positions::List(_) if !unpack_narrow(lows, width, base, None, out) => false,
            Positions::List(list) => {
                for (patch, position) in list.positions().enumerate() {
                    let Some(bytes) = out.get_mut(position) else { break };
                    let value = low_word(bytes).wrapping_add(extract(highs, high_width, patch) << width);
                    bytes.copy_from_slice(&value.to_le_bytes()[..N]);
                }
                true
            }
        }
    }

    /// Unpacks as many of the values as `out` has lanes for.
    #[inline]
    pub fn decode(&self, out: &mut [u64]) {
        let Frame { base, width, high_width } = self.frame;
        unpack(self.lows, width, base, out);
        match self.patched {
            _ if high_width == 0 => {}
            Positions::Bitmap(flags) => add_flagged(flags, self.highs, high_width, width, out),
            Positions::List(list) => {
                for (patch, position) in list.positions().enumerate() {
                    let Some(value) = out.get_mut(position) else { break };
                    *value = value.wrapping_add(extract(self.highs, high_width, patch) << width);
                }
            }
        }
    }
}
