//! Unpacking with NEON.

use std::arch::aarch64::*;

use super::{Pairs, mask};
use crate::kernel::registers::cast;

/// Unpacks groups of eight while whole loads fit in `bytes`, and returns the values done.
#[target_feature(enable = "neon")]
pub(super) fn unpack(bytes: &[u8], width: u32, base: u64, out: &mut [u64]) -> usize {
    let pairs = Pairs::new(width as usize);
    // A negative count shifts to the right.
    let shifts = pairs.shifts.map(|shift| -(shift as i64));
    let low_bits = vdupq_n_u64(mask(width));
    let base = vdupq_n_u64(base);
    let mut done = 0;
    for group in out.as_chunks_mut::<8>().0 {
        let at = done / 8 * width as usize;
        let Some(from) = bytes.get(at..at + pairs.starts[3] + 16) else { break };
        for pair in 0..4 {
            // SAFETY: `from` holds 16 bytes past the greatest start, and the arrays have eight lanes.
            unsafe {
                let spread = vreinterpretq_u8_u64(vld1q_u64(pairs.bytes.as_ptr().add(2 * pair)));
                let lanes = vqtbl1q_u8(vld1q_u8(from.as_ptr().add(pairs.starts[pair])), spread);
                let shifted =
                    vshlq_u64(vreinterpretq_u64_u8(lanes), vld1q_s64(shifts.as_ptr().add(2 * pair)));
                let values = vandq_u64(shifted, low_bits);
                vst1q_u64(group.as_mut_ptr().add(2 * pair), vaddq_u64(values, base));
            }
        }
        done += 8;
    }
    done
}
