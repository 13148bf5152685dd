//! Memory maps that survive their file shrinking or failing.
//!
//! Touching such a map raises `SIGBUS`. A handler then puts zeros in the whole map's place and marks it as
//! failed. Readers only ever copy out of a map and check the copy, so the zeros fail a checksum like any damage.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;
use std::{mem, ptr};

use bytes::Bytes;
use memmap2::{Advice, Mmap, MmapOptions};
use once_cell::race::OnceBox;

/// A quarter of Linux's default limit for a process. Further files get plain reads.
const MOST_MAPS: usize = 16_384;

/// What the handler knows of one map.
struct MapSlot {
    /// 0 while the slot is free.
    start: AtomicUsize,
    len: AtomicUsize,
    has_failed: AtomicBool,
}

static SLOTS: [MapSlot; MOST_MAPS] = [const {
    MapSlot { start: AtomicUsize::new(0), len: AtomicUsize::new(0), has_failed: AtomicBool::new(false) }
}; MOST_MAPS];

/// A whole file in memory. Its bytes may change at any time.
pub(super) struct Map {
    bytes: Bytes,
    slot: &'static MapSlot,
}

struct Registered {
    map: Mmap,
    slot: &'static MapSlot,
}

impl Map {
    /// `None` if the process has no room for it.
    pub fn of(file: &File, size: u64, advice: Advice) -> Option<Self> {
        /// Where the search for a free slot starts, so that a process that opens and closes files reuses a few.
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        // SAFETY: the handler keeps the memory readable whatever becomes of the file.
        let map = unsafe { MmapOptions::new().len(size as usize).map(file) }.ok()?;
        // Only a hint.
        let _ = map.advise(advice);
        let claim = |at: &usize| {
            let start = &SLOTS[*at].start;
            start.load(Ordering::Relaxed) == 0
                && start.compare_exchange(0, map.as_ptr().addr(), Ordering::SeqCst, Ordering::Relaxed).is_ok()
        };
        let first = NEXT.load(Ordering::Relaxed);
        let at = (first..MOST_MAPS).chain(0..first).find(claim)?;
        NEXT.store(at, Ordering::Relaxed);
        let slot = &SLOTS[at];
        slot.has_failed.store(false, Ordering::Relaxed);
        slot.len.store(map.len(), Ordering::SeqCst);
        Some(Self { bytes: Bytes::from_owner(Registered { map, slot }), slot })
    }

    /// Its bytes, unless it has failed.
    #[inline]
    pub fn bytes(&self) -> Option<&Bytes> {
        keep_handling();
        (!self.slot.has_failed.load(Ordering::Relaxed)).then_some(&self.bytes)
    }
}

impl AsRef<[u8]> for Registered {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.slot.len.store(0, Ordering::SeqCst);
        self.slot.start.store(0, Ordering::SeqCst);
    }
}

/// The action that ours took the place of; null once it has been put back.
static DISPLACED: AtomicPtr<libc::sigaction> = AtomicPtr::new(ptr::null_mut());

/// Installs the handler, and again if another has taken its place, as in PyTorch's workers or under Python's
/// `faulthandler`. Asking takes a lock that all threads share, so it is done once in a millisecond at most.
fn keep_handling() {
    static EPOCH: OnceBox<Instant> = OnceBox::new();
    static ASKED_AT: AtomicU64 = AtomicU64::new(u64::MAX);
    let now = EPOCH.get_or_init(|| Box::new(Instant::now())).elapsed().as_millis() as u64;
    if ASKED_AT.load(Ordering::Acquire) == now {
        return;
    }
    // SAFETY: all zeros is a valid `sigaction`, with no flags and an empty mask.
    let (mut ours, mut displaced): (libc::sigaction, libc::sigaction) = unsafe { mem::zeroed() };
    ours.sa_sigaction = on_bus_error as extern "C" fn(_, _, _) as libc::sighandler_t;
    ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    // SAFETY: both point to valid structs, and the handler makes only calls that are safe in one.
    unsafe { libc::sigaction(libc::SIGBUS, &ours, &mut displaced) };
    if displaced.sa_sigaction != ours.sa_sigaction {
        // Never freed, as a handler may be reading the one before.
        DISPLACED.store(Box::into_raw(Box::new(displaced)), Ordering::Release);
    }
    ASKED_AT.store(now, Ordering::Release);
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to a handler that has `SA_SIGINFO`.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    let is_fault = matches!(code, libc::BUS_ADRALN | libc::BUS_ADRERR | libc::BUS_OBJERR);
    if is_fault && SLOTS.iter().any(|slot| slot.replace_if_it_holds(address)) {
        return;
    }
    // Not ours: step aside, and let the fault happen again. If the other handler passes it back, nobody wants it.
    let displaced = DISPLACED.swap(ptr::null_mut(), Ordering::AcqRel);
    // SAFETY: `displaced` is null or an action that was installed before. All three calls are safe in a handler.
    unsafe {
        if displaced.is_null() {
            libc::signal(signal, libc::SIG_DFL);
        } else {
            libc::sigaction(signal, displaced, ptr::null_mut());
        }
        if !is_fault {
            libc::raise(signal);
        }
    }
}

impl MapSlot {
    fn replace_if_it_holds(&self, address: usize) -> bool {
        let start = self.start.load(Ordering::SeqCst);
        let len = self.len.load(Ordering::SeqCst);
        // A slot that changed hands between the two loads is not that of a map in use.
        if !(start..start + len).contains(&address) || self.start.load(Ordering::SeqCst) != start {
            return false;
        }
        self.has_failed.store(true, Ordering::Relaxed);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: the range is one of our maps, which the faulting thread keeps alive.
        unsafe { libc::mmap(start as *mut c_void, len, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
    }
}
