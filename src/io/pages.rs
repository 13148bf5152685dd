//! Reads a remote file in pages, through the memory cache and any disk cache.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::ReadFile;
use super::scheduler::{Policy, Spans};
use crate::base::{Control, Counter, FileId, Result};
use crate::runtime::{Context, PAGE_BYTES};

/// Bounds the work that a damaged length can cause.
const MOST_FORGOTTEN_BYTES: u64 = 256 << 30;

struct RemotePage(Vec<u8>);

/// One remote file and the caches in front of it. Pages are not checked here: their units are, on use.
pub(super) struct Pages<'a> {
    pub file: &'a dyn ReadFile,
    pub id: FileId,
    pub context: &'a Context,
}

fn pages_of(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE_BYTES..range.end.div_ceil(PAGE_BYTES)
}

impl Pages<'_> {
    /// Reads `ranges`, which lie within the file, by at most one batch of requests.
    pub fn read(&self, ranges: &[Range<u64>], control: &Control) -> Result<Spans> {
        let mut held = BTreeMap::new();
        for page in ranges.iter().filter(|range| !range.is_empty()).flat_map(pages_of) {
            held.entry(page).or_insert_with(|| self.cached(page, control));
        }
        let missing: Vec<_> =
            held.iter().filter(|(_, found)| found.is_none()).map(|(&page, _)| self.range(page)).collect();
        let loaded = Spans::read_file(self.file, &missing, Policy::OBJECT_STORE, self.context, control)?;
        for (&page, slot) in held.iter_mut().filter(|(_, found)| found.is_none()) {
            let bytes = &loaded.bytes[loaded.locate(&self.range(page)).expect("it was just read")];
            self.context.disk_cache().map(|disk| disk.put(self.id, page, bytes));
            *slot = Some(self.keep(page, bytes.to_vec()));
        }
        if missing.len() == held.len() {
            return Ok(loaded);
        }
        drop(loaded);
        Spans::read(ranges, Policy::CACHE, self.context, |requests| {
            for request in requests {
                let wanted = request.range();
                for (&page, found) in held.range(pages_of(&wanted)) {
                    let (RemotePage(bytes), within) =
                        (found.as_deref().expect("all are loaded"), self.range(page));
                    let shared = wanted.start.max(within.start)..wanted.end.min(within.end);
                    let from = |start: u64| (shared.start - start) as usize..(shared.end - start) as usize;
                    request.buffer[from(wanted.start)].copy_from_slice(&bytes[from(within.start)]);
                }
            }
            Ok(())
        })
    }

    /// Drops all of the file's pages, since any may have been damaged on the way.
    pub fn forget(&self) {
        for page in pages_of(&(0..self.file.size().min(MOST_FORGOTTEN_BYTES))) {
            self.context.cache().remove::<RemotePage>(self.id, page);
            self.context.disk_cache().map(|disk| disk.remove(self.id, page));
        }
    }

    fn range(&self, page: u64) -> Range<u64> {
        page * PAGE_BYTES..self.file.size().min((page + 1) * PAGE_BYTES)
    }

    fn cached(&self, page: u64, control: &Control) -> Option<Arc<RemotePage>> {
        let len = self.range(page).count();
        let in_memory = self.context.cache().get::<RemotePage>(self.id, page, control);
        in_memory.filter(|found| found.0.len() == len).or_else(|| {
            let found = self.context.disk_cache()?.get(self.id, page, len);
            control.count(if found.is_some() { Counter::DiskCacheHits } else { Counter::DiskCacheMisses }, 1);
            Some(self.keep(page, found?))
        })
    }

    fn keep(&self, page: u64, bytes: Vec<u8>) -> Arc<RemotePage> {
        let len = bytes.len();
        self.context.cache().insert(self.id, page, RemotePage(bytes), len)
    }
}
