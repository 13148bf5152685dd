//! Keeps the disk busy ahead of a cold scan. A thread that faults a page in does nothing else meanwhile, so
//! without this the disk and the cores would take turns.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::map::Map;
use crate::runtime::HUGE_PAGE;

/// The huge pages that are loaded past the last one wanted.
const PAGES_AHEAD: usize = 8;

/// Starts loading the huge pages of `map` that hold `ranges`, and some after them, unless they are in memory.
pub(super) fn start(shared: &Arc<Map>, ranges: &[Range<u64>]) {
    let Some(map) = shared.bytes() else { return };
    let pages_of = |range: &Range<u64>| {
        range.start as usize / HUGE_PAGE..map.len().min(range.end as usize).div_ceil(HUGE_PAGE)
    };
    let Some(wanted_end) = ranges.iter().map(|range| pages_of(range).end).max() else { return };
    // A scan starts with the headers, at the file's end. All of a small file can load meanwhile.
    let pages = map.len().div_ceil(HUGE_PAGE);
    let ahead = if pages <= PAGES_AHEAD { 0..pages } else { wanted_end..pages.min(wanted_end + PAGES_AHEAD) };
    let is_loaded = |page: usize| is_in_memory(&map[page * HUGE_PAGE..]);
    // The last page may be in memory only because it holds the footer.
    if ahead.end == 0 || is_loaded(ahead.end - 1) && is_loaded(ahead.end.saturating_sub(2)) {
        return;
    }
    let pages: BTreeSet<_> = ranges.iter().flat_map(pages_of).chain(ahead).collect();
    // Weak, so that closing the file ends the thread.
    let map = Arc::downgrade(shared);
    let touch =
        move |page: usize| map.upgrade()?.bytes().map(|map| _ = std::hint::black_box(map[page * HUGE_PAGE]));
    // Without the thread, the scan is only slower.
    let _ = std::thread::Builder::new()
        .name("pilum-ahead".into())
        .spawn(move || pages.into_iter().try_for_each(touch));
}

/// Whether the first page of `bytes`, which start on one, is in memory.
fn is_in_memory(bytes: &[u8]) -> bool {
    let mut state = 0_u8;
    // SAFETY: the call reads no memory, and writes one byte for the one page.
    let failed = unsafe { libc::mincore(bytes.as_ptr().cast_mut().cast(), 1, (&raw mut state).cast()) } != 0;
    failed || state & 1 == 1
}
