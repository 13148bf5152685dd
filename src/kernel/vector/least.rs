//! Finding the least of many floats by counting and comparing, without a heap or a sort.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use super::{LANES, chunks, chunks_mut, keep_loop, lanes};
#[cfg(target_arch = "x86_64")]
use crate::kernel::Level;
#[cfg(target_arch = "x86_64")]
use crate::kernel::registers::cast;
use crate::kernel::{level, multiversion};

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

/// For each byte, the places of its set bits, one in each byte from the lowest.
#[cfg(target_arch = "x86_64")]
pub(super) static SET_BITS: [i64; 256] = {
    let mut table = [0; 256];
    let mut byte: usize = 1;
    while byte < 256 {
        table[byte] = table[byte & (byte - 1)] << 8 | byte.trailing_zeros() as i64;
        byte += 1;
    }
    table
};

/// Appends the positions of the `values` that do not exceed `limit`.
pub(crate) fn within(values: &[f32], limit: f32, positions: &mut Vec<u32>) {
    let (whole, tail) = values.as_chunks::<LANES>();
    match level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level's features were detected.
        Level::Avx512 => unsafe { within_avx512(whole, limit, positions) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level's features were detected.
        Level::Avx2 => unsafe { within_avx2(whole, limit, positions) },
        _ => {
            for (first, chunk) in (0..).step_by(LANES).zip(whole) {
                let mut passing =
                    (0..LANES).fold(0u32, |mask, at| mask | u32::from(chunk[at] <= limit) << at);
                while passing != 0 {
                    positions.push(first + passing.trailing_zeros());
                    passing &= passing - 1;
                }
            }
        }
    }
    let rest = ((LANES * whole.len()) as u32..).zip(tail);
    positions.extend(rest.filter(|(_, value)| **value <= limit).map(|(at, _)| at));
}

/// Appends the first few of each of some `picks`, without a branch.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn append_picks<const N: usize>(
    picks: impl ExactSizeIterator<Item = ([u32; N], u32)>,
    positions: &mut Vec<u32>,
) {
    positions.reserve(picks.len() * N);
    let room = positions.spare_capacity_mut();
    let mut len = 0;
    for (picked, count) in picks {
        room[len..][..N].copy_from_slice(&picked.map(std::mem::MaybeUninit::new));
        len += N.min(count as usize);
    }
    // SAFETY: the first `len` spare places have just been filled.
    unsafe { positions.set_len(positions.len() + len) };
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,popcnt")]
fn within_avx512(values: &[[f32; LANES]], limit: f32, positions: &mut Vec<u32>) {
    let pick = |(number, &chunk): (usize, &[f32; LANES])| {
        let passing = _mm512_cmple_ps_mask(cast(chunk), _mm512_set1_ps(limit));
        let places = cast(lanes(|lane| (number * LANES + lane) as u32));
        (cast(_mm512_mask_compress_epi32(places, passing, places)), passing.count_ones())
    };
    append_picks::<LANES>(values.iter().enumerate().map(pick), positions);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,popcnt")]
fn within_avx2(values: &[[f32; LANES]], limit: f32, positions: &mut Vec<u32>) {
    let pick = |(number, &half): (usize, &[f32; 8])| {
        let passing =
            _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LE_OQ>(cast(half), _mm256_set1_ps(limit))) as u8;
        let picks = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(SET_BITS[usize::from(passing)]));
        (cast(_mm256_add_epi32(picks, _mm256_set1_epi32(8 * number as i32))), passing.count_ones())
    };
    append_picks::<8>(values.as_flattened().as_chunks().0.iter().enumerate().map(pick), positions);
}

/// Sorts `places`, which ascend, by their finite `keys`. Keys whose distances above the least agree in 15 bits may
/// count as equal.
pub(crate) fn sort_places(places: &mut [u32], keys: &[f32]) {
    /// Up to this many, comparing all pairs in registers is quicker than a sort.
    const MOST_COUNTED: usize = 256;
    let key = |at: u32| keys[at as usize];
    if places.len() > MOST_COUNTED {
        let sortable = |&at: &u32| i64::from(flip(key(at).to_bits() as i32)) << 32 | i64::from(at);
        let mut order: Vec<_> = places.iter().map(sortable).collect();
        order.sort_unstable();
        return places.iter_mut().zip(order).for_each(|(place, sorted)| *place = sorted as u32);
    }
    let least = places.iter().map(|&at| flip(key(at).to_bits() as i32)).min().unwrap_or(0);
    let least = f32::from_bits(flip(least) as u32);
    let mut given = [0; MOST_COUNTED];
    let mut distinct = [0; MOST_COUNTED];
    for (number, &at) in places.iter().enumerate() {
        given[number] = at;
        distinct[number] = (key(at) - least).to_bits() as i32 & -(MOST_COUNTED as i32) | number as i32;
    }
    let ranks = count_lesser(&distinct, places.len());
    for (&at, rank) in given.iter().zip(ranks).take(places.len()) {
        places[rank as usize] = at;
    }
}

/// A bound that at least `k` of `values` do not exceed, and few more. It is `most` if fewer finite ones are
/// within that.
pub(crate) fn bound(values: &[f32], k: usize, most: f32) -> f32 {
    bisect(values, k, k / 32, most)
}

multiversion! {
    /// For each of the first `len` of `values`, how many of those are less.
    fn count_lesser[const N: usize](values: &[i32; N], len: usize) -> [i32; N] {
        let mut ranks = [0; N];
        let pairs = values.as_chunks::<{ 2 * LANES }>().0.iter().zip(ranks.as_chunks_mut::<{ 2 * LANES }>().0);
        for (chunk, ranks) in pairs.take(len.div_ceil(2 * LANES)) {
            let mut counts = [0; 2 * LANES];
            for &other in &values[..len] {
                keep_loop();
                counts.iter_mut().zip(chunk).for_each(|(count, &value)| *count += i32::from(other < value));
            }
            *ranks = counts;
        }
        ranks
    }

    /// Halves the range that holds the k-th until it has at most `slack` more.
    fn bisect(values: &[f32], k: usize, slack: usize, most: f32) -> f32 {
        /// These halve the range of the values. Later ones halve that of their bits, which ends in 32 at most.
        const EVEN_STEPS: usize = 10;
        if values.len() < k {
            return most;
        }
        let values = Padded::new(values);
        let place = |value: f32| flip(value.to_bits() as i32);
        let value = |place: i64| f32::from_bits(flip(place as i32) as u32);
        let place_or = |value: f32, or: i32| if value < f32::INFINITY { place(value) } else { or };
        let mut low = i64::from(values.fold(|value| place_or(value, i32::MAX), i32::min));
        let greatest = if k > 1 { values.fold(|value| place_or(value, i32::MIN), i32::max).into() } else { low };
        let mut high = greatest.min(i64::from(place(most.min(f32::MAX))));
        let mut found = most;
        let mut steps = 0;
        while low <= high {
            steps += 1;
            let even = i64::from(place(value(low) / 2.0 + value(high) / 2.0)).clamp(low, high);
            let middle = if steps <= EVEN_STEPS { even } else { (low + high) >> 1 };
            let limit = value(middle);
            let count = values.fold(|value| (value <= limit).into(), i32::wrapping_add) as usize;
            if count.wrapping_sub(k) <= slack {
                return limit;
            }
            (low, high, found) = std::hint::select_unpredictable(count < k, (middle + 1, high, found), (low, middle - 1, limit));
        }
        found
    }

    /// A quicker [`bound`], which may admit twice as many, or more if the least values recur at a regular step.
    pub(crate) fn rough_bound(values: &[f32], k: usize, most: f32) -> f32 {
        const MOST_BUCKETS: usize = 1024;
        let slack = k / 4;
        let count = k.saturating_mul(3).min(2 * MOST_BUCKETS).next_multiple_of(LANES);
        if count > MOST_BUCKETS || values.len() < 2 * count {
            return bisect(values, k, slack, most);
        }
        // Few of the least values share a bucket, so those of the buckets are nearly the same.
        let mut buckets = vec![f32::INFINITY; count];
        for values in values.chunks(count) {
            for (bucket, values) in chunks_mut(&mut buckets).zip(chunks(values)) {
                keep_loop();
                *bucket = lanes(|lane| if values[lane] < bucket[lane] { values[lane] } else { bucket[lane] });
            }
        }
        match bisect(&buckets, k, slack, most) {
            // There may yet be k finite ones.
            f32::INFINITY => bisect(values, k, slack, most),
            found => found,
        }
    }

    /// For each `len` of `distances`, which is whole chunks of lanes, appends the positions of the `count` least.
    /// Negative ones count as zero, and the lowest bits are ignored to make room for the position.
    pub(crate) fn positions(distances: &[f32], len: usize, count: usize, found: &mut Vec<u32>) {
        let mask = len.next_power_of_two() as u32 - 1;
        for distances in distances.chunks_exact(len) {
            // Those that have been found lie under this, and so wrap around to be the greatest.
            let mut floor = 0;
            for _ in 0..count {
                let mut positions = lanes(|lane| lane as u32);
                let mut least = [u32::MAX; LANES];
                for chunk in chunks(distances) {
                    keep_loop();
                    let marked = lanes(|lane| (chunk[lane].to_bits() as i32).max(0) as u32 & !mask | positions[lane]);
                    least = lanes(|lane| least[lane].min(marked[lane].wrapping_sub(floor)));
                    positions = lanes(|lane| positions[lane] + LANES as u32);
                }
                let least = least.into_iter().fold(u32::MAX, u32::min).wrapping_add(floor);
                found.push(least & mask);
                floor = least.wrapping_add(1);
            }
        }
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
                for k in [1, len.div_ceil(10), len.div_ceil(3), len] {
                    let limit = bound(&values, k, f32::INFINITY);
                    let mut found = Vec::new();
                    within(&values, limit, &mut found);
                    let wanted: Vec<_> = (0..len as u32).filter(|&at| values[at as usize] <= limit).collect();
                    assert_eq!(found, wanted, "{level:?}");
                    let rough = rough_bound(&values, k, f32::INFINITY);
                    let admitted = values.iter().filter(|&&value| value <= rough).count();
                    assert!((k..=2 * k + 1).contains(&admitted), "{level:?}: roughly {k} of {len}");
                    assert!((k..=k + k / 32).contains(&found.len()), "{level:?}: {k} of {len}");
                }
                assert_eq!(bound(&values, len + 1, f32::INFINITY), f32::INFINITY, "{level:?}");
            }
        });
    }

    #[test]
    fn a_bound_copes_with_ties_and_undefined_values() {
        for_each_level(|level| {
            let values = [f32::NAN, 2.0, 2.0, f32::INFINITY, 2.0, -1.0];
            let bounds = [1, 2, 4, 5].map(|k| bound(&values, k, f32::INFINITY));
            assert_eq!(bounds, [-1.0, 2.0, 2.0, f32::INFINITY], "{level:?}");
            assert_eq!(bound(&[], 1, f32::INFINITY), f32::INFINITY, "{level:?}");
        });
    }

    #[test]
    fn a_bound_is_never_over_the_most_that_is_given() {
        for_each_level(|level| {
            let values = [3.0, 1.0, 2.0, 5.0];
            assert_eq!([3, 5].map(|k| bound(&values, k, 2.5)), [2.5; 2], "{level:?}");
            assert!((1.0..2.0).contains(&bound(&values, 1, 2.5)), "{level:?}");
        });
    }

    #[test]
    fn places_are_sorted_by_keys_that_differ_little_beside_their_size() {
        for_each_level(|level| {
            for len in [0, 1, 31, 32, 33, 256, 257, 1000] {
                let mut keys: Vec<_> = (0..2 * len).map(|at| (at / 3) as f32 - 1e6).collect();
                fastrand::Rng::with_seed(1).shuffle(&mut keys);
                let mut places: Vec<_> = (0..len).map(|at| 2 * at).collect();
                let mut wanted = places.clone();
                wanted.sort_by(|&a, &b| keys[a as usize].total_cmp(&keys[b as usize]));
                sort_places(&mut places, &keys);
                assert_eq!(places, wanted, "{level:?}, {len} places");
            }
        });
    }

    #[test]
    fn the_least_is_found_wherever_it_stands() {
        for_each_level(|level| {
            for at in 0..48 {
                let mut distances = [3.0; 48];
                distances[at] = 2.9;
                distances[(at + 20) % 48] = -1.0;
                let mut found = Vec::new();
                positions(&distances.repeat(2), 48, 2, &mut found);
                assert_eq!(found, [(at as u32 + 20) % 48, at as u32].repeat(2), "{level:?}");
            }
        });
    }
}
