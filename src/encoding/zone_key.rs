//! The keys that zone statistics are kept in: one `i128` for any value, in the values' own order.
//!
//! Integers and booleans are their own keys. A greater value never has a lesser key, but long
//! strings and very wide decimals may share one.

use std::ops::Range;

use arrow_array::OffsetSizeTrait;
use arrow_buffer::{NullBuffer, i256};

use super::numbers::{for_width, low_word};
use super::values::{Offsets, ValueKind, ValueType, Values};
use crate::kernel::arrays::prefix;
use crate::kernel::multiversion;

/// The key of a float that is not NaN. Both zeros have the same.
pub(crate) fn of_float(value: f64) -> i128 {
    ordered(value.to_bits() as i64, i64::MAX).into()
}

/// The float whose key this is.
pub(crate) fn to_float(key: i128) -> f64 {
    f64::from_bits(key.unsigned_abs() as u64).copysign(key as f64)
}

/// The key of a string or of opaque bytes, which is their first 16.
pub(crate) fn of_bytes(bytes: &[u8]) -> i128 {
    of_prefix(prefix(bytes, 0..bytes.len()).swap_bytes())
}

/// The key of a 256-bit decimal.
fn of_wide(value: i256) -> i128 {
    value.to_i128().unwrap_or(if value.is_negative() { i128::MIN } else { i128::MAX })
}

fn of_prefix(big_endian: u128) -> i128 {
    big_endian as i128 ^ i128::MIN
}

/// A float's sign-extended bits as an integer that sorts as it does. `magnitude` masks all but the sign.
#[inline(always)]
fn ordered(bits: i64, magnitude: i64) -> i64 {
    if bits < 0 { -(bits & magnitude) } else { bits }
}

/// The least and greatest key of some values, NaNs aside. With none, the least is above the greatest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extremes {
    pub min: i128,
    pub max: i128,
    pub nans: usize,
}

impl Extremes {
    pub const NONE: Self = Extremes { min: i128::MAX, max: i128::MIN, nans: 0 };

    pub fn join(self, other: Self) -> Self {
        Extremes { min: self.min.min(other.min), max: self.max.max(other.max), nans: self.nans + other.nans }
    }

    /// Of the values in `slots`, which must be one at least.
    pub fn of(values: &Values, value_type: ValueType, slots: Range<usize>) -> Self {
        match (values, value_type) {
            (Values::Bits(bits), _) => {
                let set = bits.slice(slots.start, slots.len()).count_set_bits();
                Extremes { min: (set == slots.len()).into(), max: (set > 0).into(), nans: 0 }
            }
            (Values::Fixed { data, .. }, ValueType::Fixed { width, kind }) => {
                of_fixed(&data[slots.start * width..slots.end * width], width, kind)
            }
            (Values::Bytes { offsets: Offsets::Narrow(bounds), data }, _) => {
                of_strings(&bounds[slots.start..=slots.end], data)
            }
            (Values::Bytes { offsets: Offsets::Wide(bounds), data }, _) => {
                of_strings(&bounds[slots.start..=slots.end], data)
            }
            _ => Extremes::NONE,
        }
    }

    /// Of the `present` slots from `start` on, if they are numbers in runs too short to measure one by one.
    pub fn of_scattered(
        values: &Values,
        value_type: ValueType,
        start: usize,
        present: &NullBuffer,
    ) -> Option<Self> {
        let (Values::Fixed { data, .. }, ValueType::Fixed { width: width @ (1 | 2 | 4 | 8 | 16), kind }) =
            (values, value_type)
        else {
            return None;
        };
        let count = present.len() - present.null_count();
        (count > 0 && present.null_count() > present.len() / 32).then(|| {
            for_width!(width, N => {
                let all = &data.as_chunks::<N>().0[start..];
                let mut kept = vec![[0; N]; count];
                kept.iter_mut().zip(present.valid_indices()).for_each(|(kept, slot)| *kept = all[slot]);
                of_fixed(kept.as_flattened(), width, kind)
            }, 1 2 4 8; 16)
        })
    }

    #[inline(always)]
    fn of_keys(keys: impl Iterator<Item = i128>) -> Self {
        keys.fold(Extremes::NONE, |extremes, key| extremes.join(Extremes { min: key, max: key, nans: 0 }))
    }
}

fn of_strings<O: OffsetSizeTrait>(bounds: &[O], data: &[u8]) -> Extremes {
    let mut min = u128::MAX;
    let mut max = 0;
    for (start, end) in bounds.iter().zip(&bounds[1..]) {
        let key = prefix(data, start.as_usize()..end.as_usize()).swap_bytes();
        // A new extreme is rare, so a branch keeps each string from waiting on the last.
        if key < min || key > max {
            std::hint::cold_path();
            min = min.min(key);
            max = max.max(key);
        }
    }
    Extremes { min: of_prefix(min), max: of_prefix(max), nans: 0 }
}

/// The least and greatest of what `convert` makes of each number, and how many it refuses.
#[inline(always)]
fn bounds<const N: usize>(data: &[u8], convert: impl Fn(u64) -> Option<i64>) -> (i64, i64, usize) {
    let mut min = i64::MAX;
    let mut max = i64::MIN;
    let mut refused = 0;
    for bytes in data.as_chunks::<N>().0 {
        let key = convert(low_word(bytes));
        min = min.min(key.unwrap_or(i64::MAX));
        max = max.max(key.unwrap_or(i64::MIN));
        refused += usize::from(key.is_none());
    }
    (min, max, refused)
}

multiversion! {
    fn of_fixed(data: &[u8], width: usize, kind: ValueKind) -> Extremes {
        let unused = 64 - 8 * width.min(8) as u32;
        let extend = |bits: u64| (bits << unused) as i64 >> unused;
        match (kind, width) {
            (ValueKind::Opaque, _) => Extremes::of_keys(data.chunks_exact(width).map(of_bytes)),
            (_, 32) => Extremes::of_keys(data.as_chunks().0.iter().map(|bytes| of_wide(i256::from_le_bytes(*bytes)))),
            (_, 16) => {
                let mut min = i64::MAX;
                let mut max = i64::MIN;
                let mut lost = 0;
                for [low, high] in data.as_chunks::<8>().0.as_chunks().0 {
                    let low = i64::from_le_bytes(*low);
                    min = min.min(low);
                    max = max.max(low);
                    lost |= (low >> 63) ^ i64::from_le_bytes(*high);
                }
                match lost {
                    0 => Extremes { min: min.into(), max: max.into(), nans: 0 },
                    _ => Extremes::of_keys(data.as_chunks().0.iter().map(|bytes| i128::from_le_bytes(*bytes))),
                }
            }
            (ValueKind::Signed, _) => {
                let (min, max, _) = for_width!(width, N => bounds::<N>(data, |bits| Some(extend(bits))));
                Extremes { min: min.into(), max: max.into(), nans: 0 }
            }
            (ValueKind::Unsigned, _) => {
                let (min, max, _) = for_width!(width, N => bounds::<N>(data, |bits| Some(bits as i64 ^ i64::MIN)));
                let [min, max] = [min, max].map(|key| ((key ^ i64::MIN) as u64).into());
                Extremes { min, max, nans: 0 }
            }
            (ValueKind::Float, _) => {
                let (infinity, widen): (u64, fn(u64) -> f64) = match width {
                    2 => (half::f16::INFINITY.to_bits().into(), |bits| half::f16::from_bits(bits as u16).into()),
                    4 => (f32::INFINITY.to_bits().into(), |bits| f32::from_bits(bits as u32).into()),
                    _ => (f64::INFINITY.to_bits(), f64::from_bits),
                };
                let magnitude = i64::MAX >> unused;
                let key = |bits: u64| (bits & magnitude as u64 <= infinity).then(|| ordered(extend(bits), magnitude));
                let (min, max, nans) = for_width!(width, N => bounds::<N>(data, key), 2 4; 8);
                if min > max {
                    return Extremes { nans, ..Extremes::NONE };
                }
                let [min, max] = [min, max].map(|key| of_float(widen(key.unsigned_abs()).copysign(key as f64)));
                Extremes { min, max, nans }
            }
        }
    }
}
