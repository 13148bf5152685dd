//! Single passes over a block of integers, which the encoders choose and build their forms from.
//! Integers are 64-bit lanes that compare as signed and wrap on overflow.

use super::lanes::{LANES, byte_mask};
use super::level::keep_loop;
use super::{multiversion, vectorized};

/// The values that share an anchor.
pub(crate) const ANCHOR_SPAN: usize = 16;

#[inline(always)]
fn bounds_of(values: &[u64]) -> (i64, i64) {
    let mut least = i64::MAX;
    let mut greatest = i64::MIN;
    for &value in values {
        least = least.min(value as i64);
        greatest = greatest.max(value as i64);
    }
    (least, greatest)
}

multiversion! {
    /// The least value, and how far above it the greatest is.
    pub(crate) fn spread(values: &[u64]) -> (u64, u64) {
        let (least, greatest) = bounds_of(values);
        if values.is_empty() { (0, 0) } else { (least as u64, greatest.wrapping_sub(least) as u64) }
    }
}

multiversion! {
    /// How many values are more than `limit` above `base`.
    pub(crate) fn count_above(values: &[u64], base: u64, limit: u64) -> usize {
        let mut count = 0;
        for value in values {
            count += usize::from(value.wrapping_sub(base) > limit);
        }
        count
    }
}

/// The bits that each of up to `N` values needs. As bytes, they are counted eight times as fast.
pub(crate) struct Widths<const N: usize> {
    widths: [u8; N],
    len: usize,
}

impl<const N: usize> Widths<N> {
    /// Of the distances of `values` above `base`.
    #[inline]
    pub fn of(values: &[u64], base: u64) -> Self {
        let mut widths = [0; N];
        vectorized(
            #[inline(always)]
            || {
                for (width, value) in widths[..values.len()].iter_mut().zip(values) {
                    *width = (u64::BITS - value.wrapping_sub(base).leading_zeros()) as u8;
                }
            },
        );
        Self { widths, len: values.len() }
    }

    /// How many need more than `width` bits.
    pub fn count_above(&self, width: u32) -> usize {
        vectorized(
            #[inline(always)]
            || {
                let mut count = 0;
                for widths in self.widths[..self.len.next_multiple_of(LANES)].as_chunks().0 {
                    keep_loop();
                    count += byte_mask(widths, |theirs| theirs > width as u8).count_ones() as usize;
                }
                count
            },
        )
    }
}

/// Packs 64 answers into a word. Going by way of bytes lets the comparisons be vectorised.
#[inline(always)]
fn flag_word(answers: impl Iterator<Item = bool>) -> u64 {
    let mut bytes = [0u8; 64];
    for (byte, answer) in bytes.iter_mut().zip(answers) {
        *byte = answer.into();
    }
    let mut word = 0;
    for (group, bytes) in bytes.as_chunks::<8>().0.iter().enumerate() {
        word |= u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56 << (8 * group);
    }
    word
}

multiversion! {
    /// The sum of `values`, and the union of their bits.
    pub(crate) fn sum(values: &[u64]) -> (u64, u64) {
        let mut sum = 0u64;
        let mut bits = 0;
        for &value in values {
            sum = sum.wrapping_add(value);
            bits |= value;
        }
        (sum, bits)
    }
}

multiversion! {
    /// The number of values that differ from the one before.
    pub(crate) fn count_changes(values: &[u64]) -> usize {
        let mut count = 0;
        for (before, value) in values.iter().zip(values.get(1..).unwrap_or_default()) {
            count += usize::from(before != value);
        }
        count
    }
}

multiversion! {
    /// Replaces `flags` with a bit for each value, set if it differs from the one before.
    pub(crate) fn flag_changes(values: &[u64], flags: &mut Vec<u64>) {
        flags.clear();
        let mut last = values.first().copied().unwrap_or_default();
        for group in values.chunks(64) {
            let later = flag_word(group.iter().zip(&group[1..]).map(|(before, value)| before != value));
            flags.push(later << 1 | u64::from(group[0] != last));
            last = group[group.len() - 1];
        }
    }
}

multiversion! {
    /// Adds `step` times its position to each value.
    pub(crate) fn add_slope(values: &mut [u64], step: u64) {
        let mut rise = 0u64;
        for value in values {
            *value = value.wrapping_add(rise);
            rise = rise.wrapping_add(step);
        }
    }
}

multiversion! {
    /// Takes the least value of each [`ANCHOR_SPAN`] from them all, and replaces `anchors` with those least.
    pub(crate) fn remove_anchors(values: &mut [u64], anchors: &mut Vec<u64>) {
        anchors.clear();
        for span in values.chunks_mut(ANCHOR_SPAN) {
            let anchor = bounds_of(span).0 as u64;
            for value in span {
                *value = value.wrapping_sub(anchor);
            }
            anchors.push(anchor);
        }
    }
}

multiversion! {
    /// Undoes [`remove_anchors`].
    pub(crate) fn add_anchors(values: &mut [u64], anchors: &[u64]) {
        let (spans, tail) = values.as_chunks_mut::<ANCHOR_SPAN>();
        for value in tail {
            *value = value.wrapping_add(anchors[spans.len()]);
        }
        for (span, anchor) in spans.iter_mut().zip(anchors) {
            keep_loop();
            for value in span {
                *value = value.wrapping_add(*anchor);
            }
        }
    }
}
