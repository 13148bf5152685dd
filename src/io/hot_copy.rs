//! Private copies of the parts of a local file that are read again and again.
//!
//! What lies in a file can change at any time, so each read of it is checked. Nothing can change a copy, so
//! each unit in it is checked once. An extent is copied once its checks have cost about what copying does,
//! which is never worse than twice the best choice (the ski-rental rule).

use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use arc_swap::{ArcSwapOption, Guard};
use memmap2::{MmapOptions, MmapRaw};

use super::passed::Passed;
use super::{ReadFile, ReadRequest};
use crate::base::locked;
use crate::runtime::fork_generation;
use crate::runtime::{Context, HUGE_PAGE, PerProcess, limits};

const EXTENT: u64 = HUGE_PAGE as u64;
/// Copying into fresh memory costs about as much as this many checks of the same bytes.
const CHECKS_PER_COPY: u64 = 2;
/// What a check costs besides its bytes, in bytes.
const RANGE_WEIGHT: u64 = 1 << 10;
/// Copies are made only while this share of all memory is free, so that the processes on one machine, such as a
/// loader's workers, do not crowd each other. They are dropped once half as much is.
const FREE_SHARE: f64 = 0.5;
const ROUND: Duration = Duration::from_secs(5);
/// A file's copy is dropped after this many rounds without a read.
const IDLE_ROUNDS: u8 = 12;

const ABSENT: u8 = 0;
const FILLING: u8 = 1;
const FILLED: u8 = 2;

/// How often the extents of one open file are read, and its copy.
pub(super) struct HotExtents {
    size: u64,
    /// For each extent, the bytes that have been checked in the file itself.
    heat: Box<[AtomicU32]>,
    copy: ArcSwapOption<HotCopy>,
    idle_rounds: AtomicU8,
    /// The fork generation whose thread watches the copy.
    watched_in: AtomicU64,
}

/// Room for a whole file, of which some extents are filled.
pub(super) struct HotCopy {
    memory: MmapRaw,
    /// Where the file starts in `memory`, on a huge page.
    start: usize,
    size: u64,
    states: Box<[AtomicU8]>,
    pub passed: Passed,
    /// Where a run of units starts that have all passed.
    pub passed_run: AtomicU64,
    context: Context,
}

pub(super) type HeldCopy = Guard<Option<Arc<HotCopy>>>;

fn extents_of(range: &Range<u64>) -> Range<usize> {
    (range.start / EXTENT) as usize..range.end.div_ceil(EXTENT) as usize
}

fn bytes_of(extent: usize, size: u64) -> Range<u64> {
    extent as u64 * EXTENT..size.min((extent as u64 + 1) * EXTENT)
}

impl HotExtents {
    pub fn new(size: u64) -> Arc<Self> {
        Arc::new(Self {
            size,
            heat: extents_of(&(0..size)).map(|_| AtomicU32::new(0)).collect(),
            copy: ArcSwapOption::empty(),
            idle_rounds: AtomicU8::new(0),
            watched_in: AtomicU64::new(u64::MAX),
        })
    }

    #[inline]
    pub fn copy(&self) -> HeldCopy {
        if self.idle_rounds.load(Ordering::Relaxed) != 0 {
            self.idle_rounds.store(0, Ordering::Relaxed);
        }
        self.copy.load()
    }

    pub fn drop_copy(&self) {
        self.copy.store(None);
        self.heat.iter().for_each(|heat| heat.store(0, Ordering::Relaxed));
    }

    /// Counts a read of `ranges` from the file itself, and copies the extents that have earned it.
    /// Returns whether there were any.
    pub fn note(self: &Arc<Self>, ranges: &[Range<u64>], file: &dyn ReadFile, context: &Context) -> bool {
        let mut earned = Vec::new();
        let mut wanted = 0;
        for range in ranges.iter().filter(|range| !range.is_empty() && range.end <= self.size) {
            wanted += range.end - range.start;
            for extent in extents_of(range) {
                let bytes = bytes_of(extent, self.size);
                let read = range.end.min(bytes.end) - range.start.max(bytes.start) + RANGE_WEIGHT;
                // A count that is lost to a race only delays the copy.
                let heat = self.heat[extent].load(Ordering::Relaxed);
                self.heat[extent].store(heat.saturating_add(read as u32), Ordering::Relaxed);
                if u64::from(heat) >= CHECKS_PER_COPY * (bytes.end - bytes.start) && !earned.contains(&extent)
                {
                    earned.push(extent);
                }
            }
            // A small read must not pay for many copies, though they all fall due together.
            earned.truncate(1 + (wanted / (EXTENT / 4)) as usize);
        }
        !earned.is_empty() && self.fill(&earned, file, context).is_some()
    }

    #[cold]
    fn fill(self: &Arc<Self>, extents: &[usize], file: &dyn ReadFile, context: &Context) -> Option<()> {
        extents.iter().for_each(|&extent| self.heat[extent].store(0, Ordering::Relaxed));
        let bytes = extents.iter().map(|&extent| bytes_of(extent, self.size).count() as u64).sum();
        if !context.has_room_in_cache(bytes)
            || limits::headroom().is_some()
            || limits::free_share() < FREE_SHARE
        {
            return None;
        }
        if self.copy.load().is_none() {
            self.copy
                .compare_and_swap(&None::<Arc<HotCopy>>, Some(Arc::new(HotCopy::new(self.size, context)?)));
        }
        let copy = self.copy.load_full()?;
        if self.watched_in.swap(fork_generation(), Ordering::Relaxed) != fork_generation() {
            watch(self);
        }
        extents.iter().try_for_each(|&extent| copy.fill(extent, file))
    }
}

impl HotCopy {
    fn new(size: u64, context: &Context) -> Option<Self> {
        let memory = MmapOptions::new().len(size as usize + HUGE_PAGE).no_reserve_swap().map_anon().ok()?;
        let start = memory.as_ptr().align_offset(HUGE_PAGE);
        // Only a hint. A last, short extent is not worth a huge page.
        #[cfg(target_os = "linux")]
        let _ = memory.advise_range(memmap2::Advice::HugePage, start, (size - size % EXTENT) as usize);
        let states = extents_of(&(0..size)).map(|_| AtomicU8::new(ABSENT)).collect();
        Some(Self {
            memory: memory.into(),
            start,
            size,
            states,
            passed: Passed::new(size),
            passed_run: AtomicU64::new(u64::MAX),
            context: context.clone(),
        })
    }

    /// Where the byte at `offset` is or will be.
    #[inline]
    pub fn address(&self, offset: u64) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.start).wrapping_add(offset as usize)
    }

    fn fill(&self, extent: usize, file: &dyn ReadFile) -> Option<()> {
        let state = &self.states[extent];
        if state.compare_exchange(ABSENT, FILLING, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return Some(());
        }
        let bytes = bytes_of(extent, self.size);
        let len = bytes.end - bytes.start;
        // SAFETY: the extent lies within the memory, and until it is filled no other thread looks at it.
        let buffer = unsafe { std::slice::from_raw_parts_mut(self.address(bytes.start), len as usize) };
        if file.read(&mut [ReadRequest { offset: bytes.start, buffer }]).is_err() {
            state.store(ABSENT, Ordering::Release);
            return None;
        }
        self.context.copied_bytes().fetch_add(len, Ordering::Relaxed);
        state.store(FILLED, Ordering::Release);
        Some(())
    }

    /// The bytes of `range`, if all their extents are filled. They have yet to be checked.
    #[inline]
    pub fn get(&self, range: &Range<u64>) -> Option<&[u8]> {
        let len = range.end.checked_sub(range.start).filter(|_| range.end <= self.size)?;
        let is_filled =
            self.states[extents_of(range)].iter().all(|state| state.load(Ordering::Acquire) == FILLED);
        // SAFETY: the range lies within the memory, and nothing writes to a filled extent.
        is_filled.then(|| unsafe { std::slice::from_raw_parts(self.address(range.start), len as usize) })
    }
}

impl Drop for HotCopy {
    fn drop(&mut self) {
        let filled = (0..self.states.len()).filter(|&extent| *self.states[extent].get_mut() == FILLED);
        let bytes = filled.map(|extent| bytes_of(extent, self.size).count() as u64).sum();
        self.context.copied_bytes().fetch_sub(bytes, Ordering::Relaxed);
    }
}

/// Has a thread drop the file's copy once it lies idle or memory runs short. The thread ends with the last copy.
fn watch(file: &Arc<HotExtents>) {
    static WATCHED: PerProcess<Mutex<Vec<Weak<HotExtents>>>> = PerProcess::new();
    let watched = WATCHED.get(Mutex::default);
    let run = move || {
        loop {
            std::thread::sleep(ROUND);
            let is_short = limits::free_share() < FREE_SHARE / 2.0;
            let mut files = locked(watched);
            files.retain(|file| file.upgrade().is_some_and(|file| file.keeps_copy(is_short)));
            if files.is_empty() {
                return;
            }
        }
    };
    let mut files = locked(watched);
    if !files.is_empty() || std::thread::Builder::new().name("pilum-copies".into()).spawn(run).is_ok() {
        files.push(Arc::downgrade(file));
    }
}

impl HotExtents {
    fn keeps_copy(&self, is_memory_short: bool) -> bool {
        if !is_memory_short && self.idle_rounds.fetch_add(1, Ordering::Relaxed) < IDLE_ROUNDS {
            return true;
        }
        self.watched_in.store(u64::MAX, Ordering::Relaxed);
        self.drop_copy();
        false
    }
}
