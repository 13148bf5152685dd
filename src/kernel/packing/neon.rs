//! Unpacking with NEON.

use std::arch::aarch64::*;

use super::{Pairs, mask};
use crate::kernel::registers::cast;

/// Unpacks groups of eight while whole loads fit in `bytes`, and returns the values done.
#[target_feature(enable = "neon")]
pub(super) fn unpack(bytes: &[u8], width: u32, base: u64, out: &mut [u64]) -> usize {
    let pairs = Pairs::new(width as usize);
    let spread: [uint8x16_t; 4] = cast(pairs.bytes);
    // A negative count shifts to the right.
    let shifts: [int64x2_t; 4] = cast(pairs.shifts.map(u64::wrapping_neg));
    let (low_bits, base) = (vdupq_n_u64(mask(width)), vdupq_n_u64(base));
    let mut done = 0;
    for group in out.as_chunks_mut::<8>().0 {
        let at = done / 8 * width as usize;
        let Some(from) = bytes.get(at..at + pairs.starts[3] + 16) else { break };
        for pair in 0..4 {
            // SAFETY: `from` holds 16 bytes past the greatest start, and `group` has eight lanes.
            unsafe {
                let lanes = vqtbl1q_u8(vld1q_u8(from.as_ptr().add(pairs.starts[pair])), spread[pair]);
                let values = vandq_u64(vshlq_u64(vreinterpretq_u64_u8(lanes), shifts[pair]), low_bits);
                vst1q_u64(group.as_mut_ptr().add(2 * pair), vaddq_u64(values, base));
            }
        }
        done += 8;
    }
    done
}
