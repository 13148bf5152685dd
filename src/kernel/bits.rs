//! Moves bits between a packed run and the places that a selector names.

use super::vectorized;

/// Calls `step` with each set bit of `selector` and its number among them.
#[inline(always)]
fn fold_set_bits(mut selector: u64, step: impl Fn(u32, u32) -> u64) -> u64 {
    (0..selector.count_ones()).fold(0, |result, number| {
        let place = selector.trailing_zeros();
        selector &= selector - 1;
        result | step(place, number)
    })
}

#[inline(always)]
fn extract(bits: u64, selector: u64, has_bmi2: bool) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if has_bmi2 {
        // SAFETY: the caller found the feature.
        return unsafe { std::arch::x86_64::_pext_u64(bits, selector) };
    }
    let _ = has_bmi2;
    fold_set_bits(selector, |place, number| (bits >> place & 1) << number)
}

#[inline(always)]
fn deposit(bits: u64, selector: u64, has_bmi2: bool) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if has_bmi2 {
        // SAFETY: the caller found the feature.
        return unsafe { std::arch::x86_64::_pdep_u64(bits, selector) };
    }
    let _ = has_bmi2;
    fold_set_bits(selector, |place, number| (bits >> number & 1) << place)
}

fn has_bmi2() -> bool {
    matches!(super::level(), super::Level::Avx2 | super::Level::Avx512)
}

/// The bits of `words` at the set bits of `selector`, packed together and then padded.
pub(crate) fn gather(words: &[u64], selector: &[u64]) -> Vec<u64> {
    let mut packed = vec![0; selector.len() + 1];
    let mut at = 0;
    let has_bmi2 = has_bmi2();
    vectorized(
        #[inline(always)]
        || {
            for (&word, &selector) in words.iter().zip(selector) {
                let bits = u128::from(extract(word, selector, has_bmi2)) << (at % 64);
                packed[at / 64] |= bits as u64;
                packed[at / 64 + 1] = (bits >> 64) as u64;
                at += selector.count_ones() as usize;
            }
        },
    );
    packed
}

/// The reverse of [`gather`]: each bit of `packed` in turn, at the next set bit of `selector`.
pub(crate) fn spread(packed: &[u64], selector: &[u64]) -> Vec<u64> {
    let mut words = selector.to_vec();
    let mut at = 0;
    let has_bmi2 = has_bmi2();
    let word = |number: usize| u128::from(packed.get(number).copied().unwrap_or(0));
    vectorized(
        #[inline(always)]
        || {
            for selector in &mut words {
                let bits = (word(at / 64 + 1) << 64 | word(at / 64)) >> (at % 64);
                at += selector.count_ones() as usize;
                *selector = deposit(bits as u64, *selector, has_bmi2);
            }
        },
    );
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::for_each_level;

    #[test]
    fn spreading_gathered_bits_puts_them_back() {
        for_each_level(|_| {
            let mut random = fastrand::Rng::with_seed(2);
            let words: Vec<u64> = (0..50).map(|_| random.u64(..)).collect();
            let selector: Vec<u64> = (0..50).map(|at| [0, u64::MAX, random.u64(..)][at % 3]).collect();
            let kept: Vec<u64> =
                words.iter().zip(&selector).map(|(word, selector)| word & selector).collect();
            assert_eq!(spread(&gather(&words, &selector), &selector), kept);
            assert_eq!(gather(&[0b1010_0110], &[0b1111_0010])[0], 0b1_0101);
        });
    }
}
