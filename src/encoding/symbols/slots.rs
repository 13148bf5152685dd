//! A large array whose length the compiler knows, so that it can drop bounds checks.

use std::ops::{Deref, DerefMut};

use bytemuck::Zeroable;

/// The unit of length: the longest array that can be allocated zeroed without passing through the stack.
pub(super) const UNIT: usize = 4096;

/// `UNITS * UNIT` values.
#[derive(Zeroable)]
#[zeroable(bound = "")]
pub(super) struct Slots<T, const UNITS: usize>([[T; UNIT]; UNITS]);

impl<T, const UNITS: usize> Deref for Slots<T, UNITS> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.0.as_flattened()
    }
}

impl<T, const UNITS: usize> DerefMut for Slots<T, UNITS> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        self.0.as_flattened_mut()
    }
}
