//! Safe conversions between arrays and SIMD registers.

/// # Safety
///
/// The type must have no padding, and every bit pattern must be a value of it.
pub(super) unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: it is a number, or a register of numbers.
        unsafe impl Plain for $type {}
    )*};
}

plain!(u8, i8, u16, u32, i32, f32, u64);
#[cfg(target_arch = "x86_64")]
plain!(
    std::arch::x86_64::__m128i,
    std::arch::x86_64::__m256i,
    std::arch::x86_64::__m256,
    std::arch::x86_64::__m512i,
    std::arch::x86_64::__m512
);
#[cfg(target_arch = "aarch64")]
plain!(
    std::arch::aarch64::int8x16_t,
    std::arch::aarch64::uint8x16_t,
    std::arch::aarch64::uint16x8_t,
    std::arch::aarch64::int32x4_t,
    std::arch::aarch64::int64x2_t
);

// SAFETY: an array adds no padding to its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

#[inline(always)]
pub(super) fn cast<A: Plain, B: Plain>(value: A) -> B {
    const { assert!(size_of::<A>() == size_of::<B>()) };
    // SAFETY: the sizes are equal, and any bits are a `B`.
    unsafe { std::mem::transmute_copy(&value) }
}
