//! The inner loops of vector search: distances, rotation, centroids, codes and selection.
//!
//! Floats are summed lane by lane without fused multiplies, so every level gives the same bits.
//! Only [`distance::products`] and [`panels`] are exempt.

pub(crate) mod byte_dots;
pub(crate) mod code_scan;
pub(crate) mod codebooks;
pub(crate) mod codes;
pub(crate) mod distance;
pub(crate) mod least;
pub(crate) mod panels;
pub(crate) mod rotation;
pub(crate) mod scattered;

use super::level::keep_loop;

/// Rows or centroids that are stored interleaved, and the floats that loops handle at once.
pub(crate) const LANES: usize = 16;

/// Rotated vectors are padded to a multiple of this many values.
pub(crate) const WIDTH_STEP: usize = 2 * LANES;

/// Four bytes from each of [`LANES`] rows.
pub(crate) type VectorLine = [u8; 4 * LANES];

/// Adding this to a float under 2^22 leaves the nearest integer in the low bits. Unlike `round` and
/// `as`, it vectorises at every level.
const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn round(value: f32) -> i32 {
    ((value + ROUNDER).to_bits() as i32).wrapping_sub(ROUNDER.to_bits() as i32)
}

/// The whole chunks of `values`, for a loop that works on all lanes at once.
#[inline(always)]
fn chunks<T>(values: &[T]) -> std::slice::Iter<'_, [T; LANES]> {
    values.as_chunks().0.iter()
}

#[inline(always)]
fn chunks_mut<T>(values: &mut [T]) -> std::slice::IterMut<'_, [T; LANES]> {
    values.as_chunks_mut().0.iter_mut()
}

/// Adds `weight` times `values` to `sums`. Both are whole chunks of lanes.
pub(crate) fn add_scaled<T: Copy + Into<f32>>(sums: &mut [f32], values: &[T], weight: f32) {
    super::vectorized(
        #[inline(always)]
        move || {
            for (sums, &values) in chunks_mut(sums).zip(chunks(values)) {
                keep_loop();
                *sums = lanes(|lane| sums[lane] + weight * values[lane].into());
            }
        },
    );
}

#[inline(always)]
fn lanes<T: Copy + Default>(mut value: impl FnMut(usize) -> T) -> [T; LANES] {
    let mut all = [T::default(); LANES];
    for (lane, slot) in all.iter_mut().enumerate() {
        *slot = value(lane);
    }
    all
}

/// Adds the lanes pairwise.
#[inline(always)]
fn total(all: [f32; LANES]) -> f32 {
    // Seeing the narrow steps below, the compiler would narrow the loop that made `all` to match.
    let all = std::hint::black_box(all);
    let half: [f32; 8] = std::array::from_fn(|lane| all[lane] + all[lane + 8]);
    let quarter: [f32; 4] = std::array::from_fn(|lane| half[lane] + half[lane + 4]);
    let [a, b, c, d] = std::hint::black_box(quarter);
    (a + c) + (b + d)
}

/// Seeded values in `-1.0..1.0`.
#[cfg(test)]
fn seeded(seed: u64, len: usize) -> Vec<f32> {
    // Neighbouring seeds give correlated streams, unless they are mixed first.
    let mut rng = fastrand::Rng::with_seed(seed).fork();
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}
