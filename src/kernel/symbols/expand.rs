//! Writes out the symbols that packed codes stand for.

use std::ops::Range;

use super::{MAX_CODES, Symbol};
use crate::kernel::packing::word_at;
use crate::kernel::{multiversion, prefetch_address};

/// How far past the end of its result a decoder may write.
pub(crate) const SLACK: usize = 4 * size_of::<Symbol>();

/// Stores that miss the cache hold up all later ones, so their memory is asked for this far ahead.
const AHEAD: usize = 1 << 10;

/// A run of codes of `bits` each: the width of their table's, or 16.
#[derive(Clone, Copy)]
pub(crate) struct PackedCodes<'a> {
    pub bytes: &'a [u8],
    pub bits: usize,
}

multiversion! {
    /// Writes the symbols of the `codes` of a packed run to the start of `out`, and returns their length.
    /// `None` if `out` lacks room for [`SLACK`] more. There is a symbol for every code of their width.
    /// With `NOTES`, `starts` gets where each symbol starts, and then where the last ends, modulo 2^16.
    pub(crate) fn expand[const NOTES: bool](
        symbols: &[Symbol],
        packed: PackedCodes,
        codes: Range<usize>,
        out: &mut [u8],
        starts: &mut [u16],
    ) -> Option<usize> {
        assert!(symbols.len().is_power_of_two() && symbols.len() <= MAX_CODES);
        assert!(!NOTES || codes.len() < starts.len());
        const SCALE: usize = size_of::<Symbol>().ilog2() as usize;
        let PackedCodes { bytes, bits } = packed;
        let last_room = out.len().checked_sub(SLACK)?;
        // Codes are kept multiplied by the size of a symbol, which spares each a shift.
        let scaled_mask = (symbols.len() - 1) * size_of::<Symbol>();
        let mut at = 0;
        let mut bit = codes.start * bits;
        let mut done = 0;
        let mut put = |count: usize| {
            if at > last_room {
                return None;
            }
            prefetch_address(out.as_ptr().wrapping_add(at + AHEAD));
            let four = word_at(bytes, bit / 8) >> (bit % 8);
            let mut word = four << SCALE;
            for lane in 0..count {
                // SAFETY: the mask keeps to whole symbols of the slice. There is room for four symbols from
                // where `at` stood, and each moves it by less than its size. `starts` outnumbers the codes.
                unsafe {
                    let symbol = &*symbols.as_ptr().byte_add(word as usize & scaled_mask);
                    out.as_mut_ptr().add(at).cast::<[u8; 16]>().write(symbol.0);
                    if NOTES {
                        *starts.get_unchecked_mut(done + lane) = at as u16;
                    }
                    at += symbol.len();
                }
                word = if lane == 0 { four >> (bits - SCALE) } else { word >> bits };
            }
            bit += 4 * bits;
            done += count;
            Some(())
        };
        for _ in 0..codes.len() / 4 {
            put(4)?;
        }
        put(codes.len() % 4)?;
        if NOTES {
            starts[done] = at as u16;
        }
        Some(at)
    }
}
