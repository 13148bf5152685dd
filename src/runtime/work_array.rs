//! Large arrays that a build works in at random, whether or not they fit in the budget.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use memmap2::{MmapMut, MmapOptions};

use super::Context;
use crate::base::Result;

/// Values that start as zeros, at the start of a page.
pub(crate) struct WorkArray<T> {
    map: MmapMut,
    values: PhantomData<T>,
}

impl<T: Pod> WorkArray<T> {
    /// If it is `spilled`, it maps a temporary file, whose pages the system writes out when memory runs short.
    pub fn new(len: usize, spilled: bool, context: &Context) -> Result<Self> {
        let bytes = len * size_of::<T>();
        let map = if spilled && bytes > 0 {
            let file = context.spill_file()?;
            // A full disk is then an error here, and not a signal at some later write.
            rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes as u64)
                .map_err(std::io::Error::from)?;
            // SAFETY: the file has no name, so nothing else can change it.
            unsafe { MmapOptions::new().len(bytes).map_mut(&file) }?
        } else {
            MmapMut::map_anon(bytes)?
        };
        // Only a hint.
        #[cfg(target_os = "linux")]
        let _ = (!spilled).then(|| map.advise(memmap2::Advice::HugePage));
        Ok(Self { map, values: PhantomData })
    }
}

impl<T: Pod> Deref for WorkArray<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.map)
    }
}

impl<T: Pod> DerefMut for WorkArray<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.map)
    }
}
