//! Buffers for decoded data. Filling fresh pages takes five times as long as filling used or huge
//! ones, so large buffers are cut from huge pages and recycled for a few seconds.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_buffer::Buffer;
use bytemuck::Pod;
use bytes::Bytes;
use memmap2::{MmapMut, MmapRaw};

use super::per_process::fork_generation;
use super::{Context, HUGE_PAGE};
use crate::base::locked;

/// Below this the allocator recycles memory well enough.
const SMALLEST_POOLED: usize = 32 << 10;
/// An empty pool starts with this much in ordinary pages, as clearing a huge one would outlast a small job.
const FIRST_REGION: usize = 1 << 20;
const KEPT_FOR: Duration = Duration::from_secs(2);

/// A growable buffer of `T`, aligned to 16 bytes, that becomes an Arrow buffer without a copy.
pub(crate) struct Output<T> {
    memory: Memory,
    start: NonNull<T>,
    len: usize,
    capacity: usize,
    context: Context,
}

enum Memory {
    Heap(Vec<i128>),
    Pooled(BufferLease),
}

// SAFETY: `start` points into `memory`, which this value alone owns.
unsafe impl<T: Send> Send for Output<T> {}
// SAFETY: as above; shared access only reads.
unsafe impl<T: Sync> Sync for Output<T> {}

impl<T: Pod> Output<T> {
    pub(crate) fn new(context: &Context, len: usize) -> Self {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= align_of::<i128>()) };
        let bytes = len.checked_mul(size_of::<T>()).expect("callers bound the sizes that they read");
        let (start, capacity, memory) = if bytes < SMALLEST_POOLED {
            let mut words = vec![0_i128; bytes.div_ceil(16)];
            (words.as_mut_ptr().cast(), words.len() * 16, Memory::Heap(words))
        } else {
            let pool = context.buffers().clone();
            let slot = pool.take(bytes);
            let start = slot.region.as_mut_ptr().wrapping_add(slot.offset).cast();
            let capacity = slot.len;
            (start, capacity, Memory::Pooled(BufferLease { slot, pool }))
        };
        let start = NonNull::new(start).expect("vectors and maps are never at address zero");
        Self { memory, start, len, capacity: capacity / size_of::<T>(), context: context.clone() }
    }

    /// The length up to which [`resize`](Self::resize) moves nothing.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Keeps the first values; any added ones are stale. Growth is amortised.
    #[inline]
    pub fn resize(&mut self, len: usize) {
        if len > self.capacity {
            self.grow(len.max(self.capacity * 2));
        }
        self.len = len;
    }

    /// Starts loading the memory that the next `count` values will go to, or the first part of it.
    #[inline]
    pub fn prefetch_room(&self, count: usize) {
        /// More would stall the core until the first have come.
        const MOST_BYTES: usize = 2 << 10;
        // SAFETY: as for `deref`; all of the capacity is initialised.
        let all = unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.capacity) };
        let room = bytemuck::cast_slice::<T, u8>(&all[self.len..]);
        room[..room.len().min(count * size_of::<T>()).min(MOST_BYTES)]
            .iter()
            .step_by(64)
            .for_each(crate::kernel::prefetch);
    }

    #[cold]
    fn grow(&mut self, capacity: usize) {
        let mut grown = Self::new(&self.context, capacity);
        grown[..self.len].copy_from_slice(self);
        *self = grown;
    }

    pub fn into_buffer(self) -> Buffer {
        let bytes = self.len * size_of::<T>();
        match self.memory {
            Memory::Heap(words) => Buffer::from_vec(words).slice_with_length(0, bytes),
            // SAFETY: the lease keeps these initialised bytes mapped, and nothing writes to them any more.
            Memory::Pooled(lease) => unsafe {
                Buffer::from_custom_allocation(self.start.cast(), bytes, Arc::new(lease))
            },
        }
    }
}

impl Output<u8> {
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Output<u8> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<T: Pod> Deref for Output<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `len` is within the capacity, the bytes are initialised and aligned, and any bytes are a `T`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Pod> DerefMut for Output<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and no two leases overlap.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

/// A copy of `bytes` that is aligned to 16 bytes, as mapped blocks are.
pub(crate) fn aligned_copy(bytes: &[u8]) -> Bytes {
    let mut copy = arrow_buffer::MutableBuffer::with_capacity(bytes.len());
    copy.extend_from_slice(bytes);
    Buffer::from(copy).into()
}

/// A part of a region. The region is unmapped with its last slot.
#[derive(Clone)]
struct BufferSlot {
    region: Arc<MmapRaw>,
    offset: usize,
    len: usize,
}

impl BufferSlot {
    /// Splits off the first `len` bytes.
    fn cut(&mut self, len: usize) -> Self {
        let first = Self { len, ..self.clone() };
        self.offset += len;
        self.len -= len;
        first
    }
}

/// A slot in use.
struct BufferLease {
    slot: BufferSlot,
    pool: Arc<BufferPool>,
}

impl Drop for BufferLease {
    fn drop(&mut self) {
        if self.pool.generation == fork_generation() {
            self.pool.give_back(self.slot.clone());
        }
    }
}

/// Idle slots, by size.
pub(crate) struct BufferPool {
    idle: Mutex<Idle>,
    budget: usize,
    generation: u64,
}

struct Idle {
    slots: BTreeMap<usize, Vec<BufferSlot>>,
    /// What has never been used of the newest region. Slots of all sizes are cut from it, so that
    /// a small job does not fault in a huge page for each.
    uncut: Option<BufferSlot>,
    bytes: usize,
    last_return: Instant,
    is_watched: bool,
    /// Whether its context is gone, so that nobody could take a slot again.
    is_closed: bool,
}

impl Idle {
    fn pop(&mut self, len: usize) -> Option<BufferSlot> {
        self.slots.get_mut(&len)?.pop().inspect(|_| self.bytes -= len)
    }

    /// A slot of `len` bytes or a little more.
    fn find(&mut self, len: usize) -> Option<BufferSlot> {
        let used = self.slots.range(len..=len + len / 2).find(|(_, slots)| !slots.is_empty());
        if let Some((&len, _)) = used {
            return self.pop(len);
        }
        self.uncut.as_mut().filter(|uncut| uncut.len >= len).map(|uncut| uncut.cut(len))
    }

    /// Gives up `bytes`, from the sizes that hold the most.
    fn shed(&mut self, bytes: usize) -> Vec<BufferSlot> {
        let target = self.bytes.saturating_sub(bytes);
        std::iter::from_fn(|| {
            let (&len, _) = self.slots.iter().max_by_key(|(len, slots)| *len * slots.len())?;
            (self.bytes > target).then(|| self.pop(len))?
        })
        .collect()
    }
}

impl BufferPool {
    pub fn new(budget: usize) -> Arc<Self> {
        let idle = Idle {
            slots: BTreeMap::new(),
            uncut: None,
            bytes: 0,
            last_return: Instant::now(),
            is_watched: false,
            is_closed: false,
        };
        Arc::new(Self { idle: Mutex::new(idle), budget, generation: fork_generation() })
    }

    fn take(self: &Arc<Self>, bytes: usize) -> BufferSlot {
        // Eight sizes to each doubling waste at most an eighth.
        let len = bytes.next_multiple_of(bytes.next_power_of_two() / 16);
        let mut idle = locked(&self.idle);
        if let Some(slot) = idle.find(len) {
            return slot;
        }
        let region_len = match idle.uncut {
            None if len <= FIRST_REGION => FIRST_REGION,
            _ => len.next_multiple_of(HUGE_PAGE).max(2 * HUGE_PAGE),
        };
        // Idle slots of other sizes must not push an operation far past its budget.
        let unwanted = (idle.bytes > self.budget / 8).then(|| idle.shed(region_len));
        drop(idle);
        drop(unwanted);
        let mut rest = BufferSlot { region: Arc::new(map_region(region_len)), offset: 0, len: region_len };
        let slot = rest.cut(len);
        let uncut = &mut locked(&self.idle).uncut;
        // A small slot would keep all of a large region mapped.
        if region_len <= 2 * HUGE_PAGE && uncut.as_ref().is_none_or(|uncut| uncut.len < rest.len) {
            *uncut = Some(rest);
        }
        slot
    }

    fn give_back(self: &Arc<Self>, slot: BufferSlot) {
        let mut idle = locked(&self.idle);
        if idle.is_closed {
            return;
        }
        if idle.bytes + slot.len <= self.budget.saturating_mul(2) {
            idle.bytes += slot.len;
            idle.slots.entry(slot.len).or_default().push(slot);
        }
        idle.last_return = Instant::now();
        if !idle.is_watched {
            let pool = self.clone();
            let thread = std::thread::Builder::new().name("pilum-buffers".into());
            idle.is_watched = thread.spawn(move || pool.release_when_unused()).is_ok();
        }
    }

    /// Unmaps all that is idle, and from now on each buffer as it is dropped.
    pub fn close(&self) {
        locked(&self.idle).is_closed = true;
        self.release_idle();
    }

    /// Unmaps all that is idle. Returns whether there was any.
    pub fn release_idle(&self) -> bool {
        let mut idle = locked(&self.idle);
        let unwanted = (std::mem::take(&mut idle.slots), idle.uncut.take());
        let bytes = std::mem::take(&mut idle.bytes);
        drop(idle);
        drop(unwanted);
        bytes > 0
    }

    fn release_when_unused(&self) {
        loop {
            std::thread::sleep(KEPT_FOR);
            let mut idle = locked(&self.idle);
            if idle.last_return.elapsed() >= KEPT_FOR {
                idle.is_watched = false;
                drop(idle);
                self.release_idle();
                return;
            }
        }
    }
}

fn map_region(len: usize) -> MmapRaw {
    let Ok(map) = MmapMut::map_anon(len) else {
        std::alloc::handle_alloc_error(
            std::alloc::Layout::array::<u8>(len).expect("a size that memory can have"),
        )
    };
    // Only a hint: ordinary pages work too.
    #[cfg(target_os = "linux")]
    if len >= HUGE_PAGE {
        let _ = map.advise(memmap2::Advice::HugePage);
    }
    map.into()
}
