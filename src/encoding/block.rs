//! Reads a block of integers: optional run lengths, then an optional trend, then a frame.
//! Every stage yields one value without unpacking the others.

use super::cursor::{Cursor, malformed};
use super::frame::Packed;
use super::positions::Positions;
use super::scratch::Unpacking;
use crate::base::Result;
use crate::kernel::packing::expand_runs;
use crate::kernel::survey::{ANCHOR_SPAN, add_anchors, add_slope};

/// The bits of a block's first byte.
pub(super) const RUNS: u8 = 1;
pub(super) const SLOPE: u8 = 2;
pub(super) const ANCHORS: u8 = 4;

/// Up to [`super::BLOCK`] integers, still encoded.
pub(crate) struct ValueBlock<'a> {
    len: usize,
    /// Where each run but the first begins, if one value is stored for each run.
    runs: Option<Positions<'a>>,
    /// The number of values stored.
    stored: usize,
    /// Added to each stored value once for each before it.
    slope: u64,
    /// Added to the stored values, one anchor for each span of them.
    anchors: Option<Packed<'a>>,
    packed: Packed<'a>,
}

impl<'a> ValueBlock<'a> {
    #[inline(always)]
    pub fn read(cursor: &mut Cursor<'a>, len: usize) -> Result<Self> {
        let stages = cursor.byte()?;
        let mut runs = None;
        let mut stored = len;
        let mut slope = 0;
        let mut anchors = None;
        if stages != 0 {
            if stages & RUNS != 0 {
                let (starts, count) = Positions::read(cursor, len)?;
                runs = Some(starts);
                stored = count + 1;
            }
            if stored > len || stages > RUNS | SLOPE | ANCHORS {
                return Err(malformed("block of integers"));
            }
            if stages & SLOPE != 0 {
                slope = cursor.signed()?;
            }
            if stages & ANCHORS != 0 {
                anchors = Some(Packed::read(cursor, stored.div_ceil(ANCHOR_SPAN))?);
            }
        }
        Ok(ValueBlock { len, runs, stored, slope, anchors, packed: Packed::read(cursor, stored)? })
    }

    /// Its frame, if it has no runs or trend.
    #[inline(always)]
    pub fn only_framed(&self) -> Option<&Packed<'a>> {
        (self.runs.is_none() && self.slope == 0 && self.anchors.is_none()).then_some(&self.packed)
    }

    /// Its frame, if it has no patches either.
    #[inline(always)]
    pub fn only_packed(&self) -> Option<&Packed<'a>> {
        self.only_framed().filter(|packed| packed.frame.high_width == 0)
    }

    /// Whether `count` calls of [`ValueBlock::get`] cost less than one of [`ValueBlock::decode`].
    #[inline]
    pub fn is_few(&self, count: usize) -> bool {
        count <= 2 + self.len / 32
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> u64 {
        let index = match &self.runs {
            Some(starts) => starts.rank(index + 1).min(self.stored - 1),
            None => index,
        };
        let value = self.packed.get(index).wrapping_add(self.slope.wrapping_mul(index as u64));
        match &self.anchors {
            Some(anchors) => value.wrapping_add(anchors.get(index / ANCHOR_SPAN)),
            None => value,
        }
    }

    /// Decodes as many of the values as `out` has lanes for.
    pub fn decode(&self, out: &mut [u64], room: &mut Unpacking) {
        debug_assert!(out.len() <= self.len);
        let Unpacking { runs, anchors } = room;
        let mut decode_stored = |out: &mut [u64]| {
            self.packed.decode(out);
            if self.slope != 0 {
                add_slope(out, self.slope);
            }
            if let Some(packed) = &self.anchors {
                let anchors = anchors.get(out.len().div_ceil(ANCHOR_SPAN));
                packed.decode(anchors);
                add_anchors(out, anchors);
            }
        };
        let Some(starts) = self.runs else { return decode_stored(out) };
        // The spare lanes let the last runs be loaded eight at a time.
        let runs = runs.get(self.stored + 8);
        decode_stored(&mut runs[..self.stored]);
        match starts {
            Positions::Bitmap(flags) => expand_runs(flags, runs, out),
            Positions::List(list) => {
                let mut start = 0;
                for (end, &value) in list.positions().chain([self.len]).zip(&*runs) {
                    let end = end.clamp(start, out.len());
                    out[start..end].fill(value);
                    start = end;
                }
            }
        }
    }
}
