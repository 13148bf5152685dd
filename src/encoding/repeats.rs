//! A stage for codes of symbols and for ranks: what repeats within a unit is stored as where to copy it from.

use super::cursor::{Cursor, Put, malformed};
use super::packer::Packer;
use super::scratch::{Lanes, Scratch};
use super::stream::read_into;
use crate::base::Result;
use crate::kernel::repeats::{COPIED, copy_repeats};

/// The most codes that a unit with repeats has, as no page of several rows has more.
const MOST_CODES: usize = 8 << 20;
/// About the codes in a chunk of short rows, and the most that are sampled in one place.
const SAMPLED_RUN: std::ops::RangeInclusive<usize> = 600..=8192;

/// Appends the repeats of at least `shortest` of `codes`, and returns the literals, which the caller writes next.
pub(super) fn write<'a>(
    codes: &[u16],
    shortest: usize,
    packer: &'a mut Packer,
    out: &mut Vec<u8>,
) -> &'a [u16] {
    let mut finder = std::mem::take(&mut packer.repeats);
    finder.find(codes, shortest);
    out.put_count(finder.fields[0].len());
    finder.fields.iter().for_each(|field| packer.write(field, out));
    packer.repeats = finder;
    &packer.repeats.literals
}

/// The share of their size that `count` codes keep once their repeats are out, by a sample.
/// `row_len` gives the codes in the row that has some code, `codes` a run of them, and `bits` what a run takes.
pub(super) fn share_left(
    count: usize,
    shortest: usize,
    row_len: impl Fn(usize) -> usize,
    codes: impl Fn(std::ops::Range<usize>) -> Vec<u16>,
    bits: impl Fn(&[u16]) -> usize,
    packer: &mut Packer,
) -> f64 {
    const PLACES: usize = 12;
    let step = count.div_ceil(PLACES).max(*SAMPLED_RUN.start());
    let mut fields = Vec::new();
    let [mut whole, mut left] = [1; 2];
    for start in (0..count).step_by(step) {
        let len = row_len(start).clamp(*SAMPLED_RUN.start(), *SAMPLED_RUN.end());
        let run = codes(start..count.min(start + len));
        // Each place counts alike, however long its row.
        let weight = SAMPLED_RUN.end() / len;
        fields.clear();
        whole += weight * bits(&run);
        left += weight * (bits(write(&run, shortest, packer, &mut fields)) + 8 * fields.len());
    }
    left as f64 / whole as f64
}

/// The working memory for reading repeats.
#[derive(Default)]
pub(crate) struct RepeatRoom {
    fields: Lanes,
    literals: Lanes,
    pub(super) codes: Lanes,
}

impl RepeatRoom {
    pub fn memory(&self) -> usize {
        self.fields.memory() + self.literals.memory() + self.codes.memory()
    }

    /// Reads `count` codes, which are followed by some that mean nothing. `read_literals` fills what it is given.
    pub(super) fn read(
        &mut self,
        cursor: &mut Cursor,
        count: usize,
        scratch: &mut Scratch,
        read_literals: impl FnOnce(&mut Cursor, &mut [u16], &mut Scratch) -> Result<()>,
    ) -> Result<&[u16]> {
        let repeats = cursor.count(count)?;
        if count > MOST_CODES {
            return Err(malformed("repeats"));
        }
        let fields = self.fields.cut::<u32>(3 * repeats);
        for field in fields.chunks_mut(repeats.max(1)) {
            read_into::<4>(cursor, bytemuck::cast_slice_mut(field), scratch)?;
        }
        let fields = [0, 1, 2].map(|field| &fields[field * repeats..][..repeats]);
        let copied = fields[1].iter().fold(0_usize, |sum, &length| sum.wrapping_add(length as usize));
        let left = count.checked_sub(copied).ok_or_else(|| malformed("repeats"))?;
        let literals = self.literals.cut(left + COPIED);
        read_literals(cursor, &mut literals[..left], scratch)?;
        let codes = self.codes.cut(count + COPIED);
        copy_repeats(fields, literals, codes).ok_or_else(|| malformed("repeats"))?;
        Ok(codes)
    }
}
