//! Working memory for decoding, reused so that no chunk allocates.

use super::repeats::RepeatRoom;

/// A buffer of integers that begins on a cache line, so that no vector store spans two.
#[derive(Default)]
pub(crate) struct Lanes(Vec<ScratchLine>);

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct ScratchLine([u64; 8]);

impl Lanes {
    /// The first `len` lanes, which keep what they held.
    #[inline]
    pub fn get(&mut self, len: usize) -> &mut [u64] {
        if self.0.len() * 8 < len {
            self.0.resize(len.div_ceil(8), ScratchLine([0; 8]));
        }
        &mut bytemuck::cast_slice_mut(&mut self.0)[..len]
    }

    /// The same memory as `len` narrower values.
    #[inline]
    pub fn cut<T: bytemuck::Pod>(&mut self, len: usize) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(self.get((len * size_of::<T>()).div_ceil(8)))[..len]
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// What decoding one block needs besides its output.
#[derive(Default)]
pub(crate) struct Unpacking {
    pub runs: Lanes,
    pub anchors: Lanes,
}

/// What decoding a stream needs.
#[derive(Default)]
pub(crate) struct Scratch {
    /// The block being decoded.
    pub block: Lanes,
    /// Integers picked out of blocks and yet to be handed on.
    pub picked: Vec<u64>,
    pub unpacking: Unpacking,
    /// Running totals of lengths.
    pub bounds: Vec<u32>,
    /// Where each of some symbols starts.
    pub starts: Vec<u16>,
    pub repeats: RepeatRoom,
}
