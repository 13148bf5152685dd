//! Tests a filter's term on a page's integers, without turning them into values.
//!
//! The term is translated once for the page: a range of numbers into a range of their integers, and
//! anything on a dictionary into the codes that pass.

use std::ops::RangeInclusive;

use arrow_buffer::ScalarBuffer;

use super::BLOCK;
use super::alp::Alp;
use super::block::ValueBlock;
use super::codec::Codec;
use super::dictionary::Dictionary;
use super::numbers::Mapping;
use super::scratch::Scratch;
use super::values::Values;
use crate::bitset::Mask;
use crate::filter::{KeySet, Keys, Lane, NumberSet, Term, Test};
use crate::kernel::compare::{mark_where, mark_within};
use crate::kernel::packing::{mark_packed, mask};

/// One bit for each integer of a block.
pub(crate) type Marks = [u64; BLOCK / 64];

/// Codes that pass are tested as ranges if they form at most this many.
const FEW_RANGES: usize = 4;

/// The integers of one page that pass a term.
pub(crate) enum EncodedTest<'a> {
    /// Those in `ranges`, and those whose bit is set in `listed`, which starts at the integer beside it.
    Translated { ranges: Vec<RangeInclusive<i64>>, listed: Option<(i64, Mask)> },
    /// The integers are the keys themselves.
    Keys(&'a NumberSet, Lane),
}

impl<'a> EncodedTest<'a> {
    /// `None` if it is as quick to decode the `rows` to be tested.
    pub fn new(codec: &Codec, term: &'a Term, rows: usize) -> Option<Self> {
        let (mapping, set, lane) = match (codec, &term.test) {
            (Codec::Dictionary(dictionary), _) if dictionary.len() <= rows => {
                return Self::of_dictionary(dictionary, term);
            }
            (Codec::Numbers(mapping), Test::In(KeySet::Numbers(set))) if term.computed.is_none() => {
                (mapping, set, term.lane()?)
            }
            _ => return None,
        };
        let widened = if let Lane::Unsigned(_) = lane { Lane::Unsigned(8) } else { Lane::Signed(8) };
        match *mapping {
            Mapping::Scaled { .. } if matches!(lane, Lane::Float(_)) => None,
            Mapping::Scaled { origin: 0, factor: 1 } if !set.is_simple() => Some(Self::Keys(set, widened)),
            _ if !set.is_simple() => None,
            Mapping::Scaled { origin, factor: factor @ 1.. } => {
                Some(Self::of_scaled(set, widened, origin, factor))
            }
            Mapping::Alp(ref alp) => Some(Self::of_alp(set, lane, alp)),
            Mapping::Scaled { .. } | Mapping::FloatBits { .. } => None,
        }
    }

    fn of_scaled(set: &NumberSet, lane: Lane, origin: u64, factor: u64) -> Self {
        let (least, greatest) = lane.limits();
        let mut ranges = Vec::new();
        for keys in set.within(least, greatest) {
            // Distances from the origin are taken modulo 2^64, so a range of them may wrap.
            let first = i128::from((*keys.start() as u64).wrapping_sub(origin) as i64);
            let last = first + (keys.end() - keys.start());
            let factor = i128::from(factor);
            for (first, last) in [(first, last.min(i64::MAX.into())), (i64::MIN.into(), last - (1 << 64))] {
                let first = -(-first).div_euclid(factor);
                let last = last.div_euclid(factor);
                ranges.extend((first <= last).then_some(first as i64..=last as i64));
            }
        }
        Self::Translated { ranges, listed: None }
    }

    fn of_alp(set: &NumberSet, lane: Lane, alp: &Alp) -> Self {
        let (first_exception, exceptions) = alp.exceptions();
        let digits = alp.digits();
        // Greater digits never give a lesser float.
        let first_from = |key: i128| {
            let mut low = digits.start;
            let mut high = digits.end;
            while low < high {
                let middle = low + (high - low) / 2;
                if lane.key(alp.bits_of(middle, lane.width())) < key {
                    low = middle + 1
                } else {
                    high = middle
                }
            }
            low
        };
        let (least, greatest) = lane.limits();
        let ranges = set
            .within(least, greatest)
            .map(|keys| first_from(*keys.start())..=first_from(keys.end() + 1) - 1);
        let passing = Mask::from_fn(exceptions.len(), |at| set.ranges.contains(&lane.key(exceptions[at])));
        Self::Translated {
            ranges: ranges.filter(|digits| !digits.is_empty()).collect(),
            listed: passing.any().then_some((first_exception, passing)),
        }
    }

    fn of_dictionary(dictionary: &Dictionary, term: &Term) -> Option<Self> {
        let passing = match dictionary.values() {
            Values::Fixed { width, data } => {
                term.matches_values(&Keys::of_fixed(term.lane(), width, data))?
            }
            Values::Bytes { offsets, data } => {
                let bounds: ScalarBuffer<i64> =
                    (0..=dictionary.len()).map(|at| offsets.get(at) as i64).collect();
                term.matches_values(&Keys::of_strings(bounds, data))?
            }
            Values::Null | Values::Bits(_) => Mask::none(0),
        };
        let codes = passing.positions(0);
        let runs = codes.chunk_by(|code, next| code + 1 == *next).take(FEW_RANGES + 1);
        let ranges: Vec<_> = runs.map(|run| run[0] as i64..=run[run.len() - 1] as i64).collect();
        if ranges.len() <= FEW_RANGES {
            return Some(Self::Translated { ranges, listed: None });
        }
        Some(Self::Translated { ranges: Vec::new(), listed: Some((0, passing)) })
    }

    /// Whether no integer passes, so that the page need not be read.
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Translated { ranges, listed: None } if ranges.is_empty())
    }

    /// Sets the bit of each of the `len` integers of `block` that passes. Later bits may be set too.
    #[inline]
    pub fn mark(&self, block: &ValueBlock, len: usize, marks: &mut Marks, scratch: &mut Scratch) {
        if let Self::Translated { ranges, listed: None } = self
            && mark_in_frame(ranges, block, len, marks).is_some()
        {
            return;
        }
        let integers = scratch.block.get(len);
        block.decode(integers, &mut scratch.unpacking);
        let (ranges, listed) = match self {
            Self::Keys(set, lane) => return set.mark(*lane, integers, marks),
            Self::Translated { ranges, listed } => (ranges, listed),
        };
        for range in ranges {
            mark_within(integers, *range.start() as u64, range.end().abs_diff(*range.start()), marks);
        }
        if let Some((first, passing)) = listed {
            let place = |integer: u64| integer.wrapping_sub(*first as u64);
            match *passing.words() {
                [word] => mark_where(integers, marks, |integer| {
                    (place(integer) < 64) & (word >> (place(integer) % 64) & 1 == 1)
                }),
                _ => mark_where(integers, marks, |integer| passing.get(place(integer) as usize)),
            }
        }
    }
}

/// Tests a block that is only bit-packed where it lies. `None` if it has to be decoded after all.
#[inline]
fn mark_in_frame(
    ranges: &[RangeInclusive<i64>],
    block: &ValueBlock,
    len: usize,
    marks: &mut Marks,
) -> Option<()> {
    let packed = block.only_packed()?;
    let least = packed.frame.base as i64;
    let width = packed.frame.width;
    let greatest = least.checked_add_unsigned(mask(width))?;
    for range in ranges {
        let first = least.max(*range.start());
        let last = greatest.min(*range.end());
        if (first, last) == (least, greatest) {
            marks.fill(u64::MAX);
        } else if first <= last {
            mark_packed(packed.lows, width, len, (first.abs_diff(least), last.abs_diff(first)), marks)
                .then_some(())?;
        }
    }
    Some(())
}
