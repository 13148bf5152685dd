//! Reads a remote file in pages, through the memory cache and any disk cache.
//!
//! A long run of pages is cached as one extent, in the buffer that it arrived in, and is handed out without a copy.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::ReadFile;
use super::scheduler::{FileSpan, Policy, Spans, merged, read_into};
use crate::base::{Control, Counter, FileId, Result};
use crate::runtime::{Context, PAGE_BYTES, aligned_copy};

/// Bounds the work that a damaged length can cause.
const MOST_FORGOTTEN_BYTES: u64 = 256 << 30;
/// Less than this is copied, which is quick, and keeps no large buffer alive for a small part of it.
const SMALLEST_SHARED: u64 = 256 << 10;
/// A range of which only one page in this many is cached is read whole, which spares putting it together.
const REREAD_ONE_IN: usize = 16;

/// What the cache holds for a page.
enum RemotePage {
    Own(Bytes),
    /// The cache holds and weighs the extent by itself, so that all of it goes at once.
    Within(Weak<FileSpan>),
}

/// One remote file and the caches in front of it. Pages are not checked here: their units are, on use.
pub(super) struct Pages<'a> {
    pub file: &'a dyn ReadFile,
    pub id: FileId,
    pub context: &'a Context,
}

fn pages_of(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE_BYTES..range.end.div_ceil(PAGE_BYTES)
}

fn extent_key(extent: &FileSpan) -> u64 {
    let pages = pages_of(&extent.range());
    pages.start << 32 ^ pages.end
}

impl Pages<'_> {
    /// Reads `ranges`, which lie within the file, by at most one batch of requests.
    pub fn read(&self, ranges: &[Range<u64>], control: &Control) -> Result<Spans> {
        let wanted = merged(ranges, 0, 0);
        let mut held = BTreeMap::new();
        let mut missing = Vec::new();
        for range in &wanted {
            self.look_up(pages_of(range), &mut held, &mut missing, control);
        }
        self.load(&missing, &mut held, control)?;
        wanted.into_iter().map(|range| self.assemble(range, &held)).collect()
    }

    /// Adds to `held` a span for each of `pages` that is cached, and the ranges of the others to `missing`.
    fn look_up(
        &self,
        pages: Range<u64>,
        held: &mut BTreeMap<u64, FileSpan>,
        missing: &mut Vec<Range<u64>>,
        control: &Control,
    ) {
        let mut absent = Vec::new();
        let mut page = pages.start;
        while page < pages.end {
            match held.get(&page).cloned().or_else(|| self.cached(page, control)) {
                Some(span) => {
                    let end = pages_of(&span.range()).end.min(pages.end);
                    held.extend((page..end).map(|page| (page, span.clone())));
                    page = end;
                }
                None => {
                    absent.push(page);
                    page += 1;
                }
            }
        }
        let count = (pages.end - pages.start) as usize;
        if (count - absent.len()) * REREAD_ONE_IN <= count {
            absent = pages.collect();
        }
        missing.extend(absent.into_iter().map(|page| self.range(page)));
    }

    /// Reads the `missing` pages into the caches and `held`, and any in the gaps that are read along.
    fn load(
        &self,
        missing: &[Range<u64>],
        held: &mut BTreeMap<u64, FileSpan>,
        control: &Control,
    ) -> Result<()> {
        if missing.is_empty() {
            return Ok(());
        }
        let runs = Policy::OBJECT_STORE.merge(missing, self.context);
        let len = |run: &Range<u64>| (run.end - run.start) as usize;
        self.context.check_room(runs.iter().map(len).sum())?;
        let mut buffers: Vec<_> = runs.iter().map(|run| self.context.output::<u8>(len(run))).collect();
        let places = runs.iter().zip(&mut buffers).map(|(run, buffer)| (run.start, &mut buffer[..]));
        read_into(self.file, places, Policy::OBJECT_STORE, control)?;
        // The cache turns away an item that would fill much of it.
        let shared_lens = SMALLEST_SHARED..=self.context.cache_stats().capacity / 16;
        for (run, buffer) in runs.iter().zip(buffers) {
            let weight = buffer.capacity();
            let span = FileSpan { start: run.start, bytes: buffer.into_buffer().into() };
            let extent = shared_lens
                .contains(&(run.end - run.start))
                .then(|| self.context.cache().insert(self.id, extent_key(&span), span.clone(), weight));
            for page in pages_of(run) {
                let bytes = span.get(&self.range(page)).expect("it was just read");
                self.context.disk_cache().map(|disk| disk.put(self.id, page, bytes));
                match &extent {
                    Some(extent) => {
                        self.context.cache().insert(
                            self.id,
                            page,
                            RemotePage::Within(Arc::downgrade(extent)),
                            0,
                        );
                    }
                    None => _ = self.keep(page, bytes),
                }
                held.insert(page, span.clone());
            }
        }
        Ok(())
    }

    /// The bytes of `range`, all of whose pages are `held`.
    fn assemble(&self, range: Range<u64>, held: &BTreeMap<u64, FileSpan>) -> Result<FileSpan> {
        let pages = pages_of(&range);
        // The pages at its ends may be held by the extents of its neighbours.
        let middle = &held[&pages.start.midpoint(pages.end - 1)];
        let len = (range.end - range.start) as usize;
        if let Some(bytes) = middle.get(&range)
            && (len as u64 >= SMALLEST_SHARED || middle.bytes.len() as u64 <= PAGE_BYTES)
        {
            return Ok(FileSpan { start: range.start, bytes: middle.bytes.slice_ref(bytes) });
        }
        self.context.check_room(len)?;
        // What is aligned in the file stays aligned in memory.
        let start = range.start - range.start % 16;
        let mut buffer = self.context.output::<u8>((range.end - start) as usize);
        for (&page, span) in held.range(pages) {
            let within = self.range(page);
            let shared = start.max(within.start)..range.end.min(within.end);
            buffer[(shared.start - start) as usize..(shared.end - start) as usize]
                .copy_from_slice(span.get(&shared).expect("a span holds whole pages"));
        }
        Ok(FileSpan { start, bytes: buffer.into_bytes() })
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

    /// A span that holds all of `page`.
    fn cached(&self, page: u64, control: &Control) -> Option<FileSpan> {
        let cache = self.context.cache();
        let range = self.range(page);
        let in_memory = cache.get_with(self.id, page, control, |found: Arc<RemotePage>| {
            let span = match &*found {
                RemotePage::Own(bytes) => FileSpan { start: range.start, bytes: bytes.clone() },
                RemotePage::Within(extent) => {
                    let extent = extent.upgrade()?;
                    cache.touch::<FileSpan>(self.id, extent_key(&extent));
                    FileSpan::clone(&extent)
                }
            };
            // A damaged manifest may give one file two sizes.
            let end = span.range().end;
            (end >= range.end && (end % PAGE_BYTES == 0 || end == self.file.size())).then_some(span)
        });
        in_memory.or_else(|| {
            let found = self.context.disk_cache()?.get(self.id, page, (range.end - range.start) as usize);
            control.count(if found.is_some() { Counter::DiskCacheHits } else { Counter::DiskCacheMisses }, 1);
            Some(FileSpan { start: range.start, bytes: self.keep(page, &found?) })
        })
    }

    fn keep(&self, page: u64, bytes: &[u8]) -> Bytes {
        let bytes = aligned_copy(bytes);
        self.context.cache().insert(self.id, page, RemotePage::Own(bytes.clone()), bytes.len());
        bytes
    }
}
