//! Trained codebooks of 16 codewords, each of which fills four bits of a code.
//!
//! A code stands for the sum of its codewords. Codebook `2i` has the low half of byte `i`, and the next one
//! the high half.

use super::codes::Tables;
use super::{LANES, keep_loop, lanes};
use crate::kernel::multiversion;

/// One of the values that a codebook covers.
#[derive(Clone, Copy)]
pub(crate) struct Component {
    /// Its place in a vector.
    pub place: usize,
    /// Its value in each codeword.
    pub codewords: [f32; LANES],
}

pub(crate) type Codebook = Vec<Component>;

/// The codeword nearest to `vector`.
#[inline(always)]
pub(crate) fn nearest(codebook: &[Component], vector: &[f32]) -> usize {
    let mut distances = [0.0; LANES];
    for &Component { place, codewords } in codebook {
        keep_loop();
        let value = vector[place];
        distances = lanes(|lane| distances[lane] + (codewords[lane] - value) * (codewords[lane] - value));
    }
    // Distances are not negative, so their bits sort as they do. The lowest make room for the number.
    let numbered = lanes(|lane| distances[lane].to_bits() & !15 | lane as u32);
    (numbered.into_iter().fold(u32::MAX, u32::min) & 15) as usize
}

/// Takes the nearest codeword away from `vector`, and returns its number.
#[inline(always)]
pub(crate) fn subtract_nearest(codebook: &[Component], vector: &mut [f32]) -> u8 {
    let chosen = nearest(codebook, vector);
    for component in codebook {
        keep_loop();
        vector[component.place] -= component.codewords[chosen];
    }
    chosen as u8
}

multiversion! {
    /// Sets `code` to that of `vector`, and leaves in `vector` what the code fails to capture.
    pub(crate) fn encode(codebooks: &[Codebook], vector: &mut [f32], code: &mut [u8]) {
        for ([low, high], byte) in codebooks.as_chunks().0.iter().zip(code) {
            *byte = subtract_nearest(low, vector) | subtract_nearest(high, vector) << 4;
        }
    }

    /// The tables for `query`.
    pub(crate) fn tables(codebooks: &[Codebook], query: &[f32]) -> Tables {
        let mut products = Vec::with_capacity(codebooks.len());
        let mut largest = [0; LANES];
        for codebook in codebooks {
            let mut sums = [0.0; LANES];
            for &Component { place, codewords } in codebook {
                keep_loop();
                let value = query[place];
                sums = lanes(|lane| sums[lane] + codewords[lane] * value);
            }
            largest = lanes(|lane| largest[lane].max(sums[lane].abs().to_bits()));
            products.push(sums);
        }
        let step = (f32::from_bits(largest.into_iter().fold(0, u32::max)) / 127.0).max(1e-30);
        let inverse = step.recip();
        Tables::new(
            codebooks.len() / 2,
            step,
            #[inline(always)]
            |byte, half| {
                let sums = products[2 * byte + half];
                lanes(|lane| sums[lane] * inverse)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::{distance, seeded};
    use super::*;
    use crate::kernel::for_each_level;

    #[test]
    fn a_codes_table_entries_add_up_to_its_dot_product_at_every_level() {
        let component = |book: usize, part: usize| Component {
            place: (3 * book + part) % 20,
            codewords: seeded((3 * book + part) as u64, LANES).try_into().unwrap(),
        };
        let codebooks: Vec<Codebook> =
            (0..8).map(|book| (0..3).map(|part| component(book, part)).collect()).collect();
        let vector = seeded(100, 20);
        let query = seeded(101, 20);
        let mut first = None;
        for_each_level(|level| {
            let mut rest = vector.clone();
            let mut code = [0; 4];
            encode(&codebooks, &mut rest, &mut code);
            assert!(distance::square(&rest) < distance::square(&vector) / 2.0, "{level:?}");
            let tables = tables(&codebooks, &query);
            let [low, high] = tables.lines()[0];
            let entries = code.iter().enumerate().flat_map(|(at, &byte)| {
                [low[16 * at + usize::from(byte % 16)], high[16 * at + usize::from(byte / 16)]]
            });
            let found = entries.map(|entry| (f32::from(entry) - 128.0) * tables.step).sum::<f32>();
            let wanted = distance::dot(&query, &vector) - distance::dot(&query, &rest);
            assert!((found - wanted).abs() < 4.0 * tables.step, "{level:?}");
            assert_eq!(*first.get_or_insert((code, found)), (code, found), "{level:?}");
        });
    }
}
