//! A seeded random rotation in `n log n` steps, which spreads a vector evenly over its values.
//!
//! It is a random butterfly transformation (Parker, 1995).

use super::{LANES, WIDTH_STEP, chunks, keep_loop, lanes};
use crate::kernel::vectorized;

/// Rounds of butterflies with random signs. Unlike a Hadamard transform, they fit any even width.
pub(crate) struct Rotation {
    width: usize,
    /// Plus or minus one for each pair of each round.
    signs: Vec<f32>,
    /// Undoes the growth of the rounds.
    shrink: f32,
}

impl Rotation {
    /// The rounds for vectors of `width` values: enough for every value to reach all others, and
    /// even, so that the growth is a power of two.
    fn rounds(width: usize) -> usize {
        (width.next_power_of_two().ilog2() as usize + 1).next_multiple_of(2)
    }

    /// How many random bytes define a rotation.
    pub fn seed_len(width: usize) -> usize {
        Self::rounds(width) * width / 2 / 8
    }

    /// Bit `i` of `seed` is the sign of pair `i`.
    pub fn new(width: usize, seed: &[u8]) -> Self {
        assert!(width.is_multiple_of(WIDTH_STEP) && seed.len() == Self::seed_len(width));
        let sign = |pair: usize| if seed[pair / 8] >> (pair % 8) & 1 == 0 { 1.0 } else { -1.0 };
        let signs = (0..seed.len() * 8).map(sign).collect();
        Self { width, signs, shrink: 1.0 / (1 << (Self::rounds(width) / 2)) as f32 }
    }

    /// Rotates `vector` in place. `spare` is as long.
    pub fn apply(&self, vector: &mut [f32], spare: &mut [f32]) {
        assert!(vector.len() == self.width && spare.len() == self.width);
        vectorized(
            #[inline(always)]
            move || {
                let mut shrink = self.shrink;
                for signs in self.signs.chunks_exact(self.width) {
                    let (there, back) = signs.split_at(self.width / 2);
                    butterflies(vector, there, std::mem::replace(&mut shrink, 1.0), spare);
                    butterflies(spare, back, 1.0, vector);
                }
            },
        );
    }
}

/// Interleaves the sums and differences of the two halves of `from`.
#[inline(always)]
fn butterflies(from: &[f32], signs: &[f32], factor: f32, to: &mut [f32]) {
    let (first, second) = from.split_at(signs.len());
    let pairs = chunks(first).zip(chunks(second)).zip(chunks(signs));
    for (((&a, &b), &signs), to) in pairs.zip(to.as_chunks_mut::<WIDTH_STEP>().0) {
        keep_loop();
        let b = lanes(|lane| b[lane] * signs[lane]);
        let sums = lanes(|lane| (a[lane] + b[lane]) * factor);
        let differences = lanes(|lane| (a[lane] - b[lane]) * factor);
        for lane in 0..LANES {
            (to[2 * lane], to[2 * lane + 1]) = (sums[lane], differences[lane]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::distance::square;
    use super::super::seeded;
    use super::*;
    use crate::kernel::for_each_level;

    fn rotated(mut vector: Vec<f32>) -> Vec<f32> {
        let width = vector.len();
        let mut rng = fastrand::Rng::with_seed(1);
        let seed: Vec<u8> = (0..Rotation::seed_len(width)).map(|_| rng.u8(..)).collect();
        Rotation::new(width, &seed).apply(&mut vector, &mut vec![0.0; width]);
        vector
    }

    #[test]
    fn lengths_are_kept_and_every_level_agrees() {
        for width in [32, 96, 128, 384, 800] {
            let vector = seeded(2, width);
            let mut first = None;
            for_each_level(|level| {
                let found = rotated(vector.clone());
                assert!((square(&found) / square(&vector) - 1.0).abs() < 1e-5, "{level:?}, width {width}");
                assert_eq!(first.get_or_insert_with(|| found.clone()), &found, "{level:?}, width {width}");
            });
        }
    }

    #[test]
    fn one_value_is_spread_over_all() {
        for width in [32, 96, 128, 384, 800] {
            let mut spike = vec![0.0; width];
            spike[5] = 1.0;
            assert!(rotated(spike).iter().all(|value| value * value < 8.0 / width as f32), "width {width}");
        }
    }
}
