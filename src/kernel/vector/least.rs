//! Finding the least of many floats by counting and comparing, without a heap or a sort.

use super::{LANES, chunks, keep_loop, lanes};
use crate::kernel::multiversion;

/// Maps the bits of floats to integers in the same order, and back.
#[inline(always)]
pub(crate) fn flip(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

/// Floats in whole chunks of lanes, the last padded with infinity.
struct Padded<'a> {
    whole: &'a [[f32; LANES]],
    last: [f32; LANES],
}

impl<'a> Padded<'a> {
    #[inline(always)]
    fn new(values: &'a [f32]) -> Self {
        let (whole, tail) = values.as_chunks();
        let mut last = [f32::INFINITY; LANES];
        last[..tail.len()].copy_from_slice(tail);
        Self { whole, last }
    }

    /// Combines what `term` makes of each value.
    #[inline(always)]
    fn fold(&self, term: impl Fn(f32) -> i32, combine: impl Fn(i32, i32) -> i32) -> i32 {
        let mut folded = lanes(|lane| term(self.last[lane]));
        for chunk in self.whole {
            keep_loop();
            folded = lanes(|lane| combine(folded[lane], term(chunk[lane])));
        }
        folded[1..].iter().fold(folded[0], |all, &lane| combine(all, lane))
    }
}

multiversion! {
    /// A bound that at least `k` of `values` do not exceed, and few more. Infinity if fewer are finite.
    ///
    /// Halves the bucket of distances that holds the k-th until it is nearly empty.
    pub(crate) fn bound(values: &[f32], k: usize) -> f32 {
        let values = Padded::new(values);
        let place = |value: f32, or: i32| if value < f32::INFINITY { flip(value.to_bits() as i32) } else { or };
        let mut low = i64::from(values.fold(|value| place(value, i32::MAX), i32::min));
        let mut high = if k > 1 { values.fold(|value| place(value, i32::MIN), i32::max).into() } else { low };
        let mut found = f32::INFINITY;
        while low <= high {
            let middle = (low + high) >> 1;
            let limit = f32::from_bits(flip(middle as i32) as u32);
            let count = values.fold(|value| (value <= limit).into(), i32::wrapping_add) as usize;
            if count < k {
                low = middle + 1;
            } else if count - k <= k / 32 {
                return limit;
            } else {
                found = limit;
                high = middle - 1;
            }
        }
        found
    }

    /// Appends the positions of the `values` that do not exceed `limit`.
    pub(crate) fn within(values: &[f32], limit: f32, positions: &mut Vec<u32>) {
        let (whole, tail) = values.as_chunks::<32>();
        for (first, chunk) in (0..).step_by(32).zip(whole) {
            let mut passing = (0..32).fold(0u32, |mask, at| mask | u32::from(chunk[at] <= limit) << at);
            while passing != 0 {
                positions.push(first + passing.trailing_zeros());
                passing &= passing - 1;
            }
        }
        let rest = (32 * whole.len() as u32..).zip(tail);
        positions.extend(rest.filter(|(_, value)| **value <= limit).map(|(at, _)| at));
    }

    /// The position of the least of `distances`, which are whole chunks of lanes. Negative ones count
    /// as zero, and the lowest bits are ignored to make room for the position.
    pub(crate) fn position(distances: &[f32]) -> usize {
        let mask = distances.len().next_power_of_two() as i32 - 1;
        let mut positions = lanes(|lane| lane as i32);
        let mut least = [i32::MAX; LANES];
        for chunk in chunks(distances) {
keep_loop();
            least = lanes(|lane| least[lane].min((chunk[lane].to_bits() as i32).max(0) & !mask | positions[lane]));
            positions = lanes(|lane| positions[lane] + LANES as i32);
        }
        (least.into_iter().fold(i32::MAX, i32::min) & mask) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::super::seeded;
    use super::*;
    use crate::kernel::for_each_level;

    #[test]
    fn a_bound_admits_k_values_and_few_more() {
        for_each_level(|level| {
            for len in [1, 15, 16, 17, 100, 1000] {
                let values = seeded(len as u64, len);
                for k in [1, len.div_ceil(3), len] {
                    let limit = bound(&values, k);
                    let mut found = Vec::new();
                    within(&values, limit, &mut found);
                    let wanted: Vec<_> = (0..len as u32).filter(|&at| values[at as usize] <= limit).collect();
                    assert_eq!(found, wanted, "{level:?}");
                    assert!((k..=k + k / 32).contains(&found.len()), "{level:?}: {k} of {len}");
                }
                assert_eq!(bound(&values, len + 1), f32::INFINITY, "{level:?}");
            }
        });
    }

    #[test]
    fn a_bound_copes_with_ties_and_undefined_values() {
        for_each_level(|level| {
            let values = [f32::NAN, 2.0, 2.0, f32::INFINITY, 2.0, -1.0];
            let bounds = [1, 2, 4, 5].map(|k| bound(&values, k));
            assert_eq!(bounds, [-1.0, 2.0, 2.0, f32::INFINITY], "{level:?}");
            assert_eq!(bound(&[], 1), f32::INFINITY, "{level:?}");
        });
    }

    #[test]
    fn the_least_is_found_wherever_it_stands() {
        for_each_level(|level| {
            for at in 0..48 {
                let mut distances = [3.0; 48];
                distances[at] = 2.9;
                assert_eq!(position(&distances), at, "{level:?}");
            }
        });
    }
}
