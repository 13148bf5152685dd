//! Reading a local file: from a memory map while it is warm, and in one batch while it is cold.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use memmap2::Advice;
use once_cell::race::OnceBox;

use super::file_system::is_on_local_disk;
use super::local::at;
use super::map::Map;
use super::{REMEDY, ReadFile, ReadRequest, read_ahead};
use crate::base::{Error, Result};
use crate::runtime::limits;

/// Touching a page takes longer than this only if it has to come from the disk.
const SLOWEST_WARM_TOUCH: Duration = Duration::from_micros(25);

#[cfg(target_os = "linux")]
const BULK_ADVICE: Advice = Advice::HugePage;
#[cfg(not(target_os = "linux"))]
const BULK_ADVICE: Advice = Advice::Sequential;

/// Holds no descriptor, so a table may have more files than a process may open.
pub(super) struct LocalFile {
    path: PathBuf,
    inode: u64,
    size: u64,
    /// A cold touch of this reads one page.
    map: Option<Map>,
    /// A cold touch of this reads megabytes, as huge pages: later touches then cost a tenth as much as
    /// they do on the small pages that reads and `WILLNEED` leave behind.
    bulk_map: OnceBox<Option<Arc<Map>>>,
    /// How many fetches in a row have been served from `map` or, below zero, have not.
    warm_streak: AtomicIsize,
}

impl LocalFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        // A network file system keeps no maps coherent, and under `ulimit -v` a map would take the room to work in.
        let suits_map = metadata.len() > 0 && is_on_local_disk(&file) && !limits::is_address_space_limited();
        let map = suits_map.then(|| Map::of(&file, metadata.len(), Advice::Random)).flatten();
        Ok(Self {
            path: path.into(),
            inode: metadata.ino(),
            size: metadata.len(),
            map,
            bulk_map: OnceBox::new(),
            warm_streak: AtomicIsize::new(0),
        })
    }

    /// Asking costs as much as a few small reads, and on a cold file a trip to the disk, so within a
    /// streak only some fetches do.
    fn is_warm(&self, map: &[u8], ranges: &[Range<u64>]) -> bool {
        const LONG_STREAK: isize = 64;
        const ASKED_EVERY: isize = 8;
        let streak = self.warm_streak.load(Ordering::Relaxed);
        let is_warm = match (streak, ranges.len()) {
            (_, 0) => return true,
            (LONG_STREAK.., ..=256) | (..0, ..=32) if streak % ASKED_EVERY != 0 => streak > 0,
            _ => seems_warm(map, ranges),
        };
        let streak = if is_warm { streak.max(0).wrapping_add(1) } else { streak.min(0).wrapping_sub(1) };
        self.warm_streak.store(streak, Ordering::Relaxed);
        is_warm
    }

    fn bulk_map(&self) -> Option<&Arc<Map>> {
        let map = || {
            let file = File::open(&self.path).ok()?;
            let is_same =
                file.metadata().ok().is_some_and(|now| (now.ino(), now.len()) == (self.inode, self.size));
            is_same.then(|| Map::of(&file, self.size, BULK_ADVICE))?
        };
        self.bulk_map.get_or_init(|| Box::new(map().map(Arc::new))).as_ref()
    }
}

/// Whether reading the whole huge pages that the ranges touch is about as quick as reading just them.
fn are_dense(ranges: &[Range<u64>]) -> bool {
    const HUGE_PAGE: u64 = crate::runtime::HUGE_PAGE as u64;
    /// What a disk reads in sequence in the time of one more request.
    const REQUEST_BYTES: u64 = 16 << 10;
    let mut cost = 0_u64;
    let mut entered = 0_u64;
    let mut last = u64::MAX;
    let mut span = (u64::MAX, 0);
    for range in ranges {
        let pages = (range.start / HUGE_PAGE, range.end.max(range.start) / HUGE_PAGE);
        cost = cost.saturating_add(range.end.saturating_sub(range.start)).saturating_add(REQUEST_BYTES);
        entered = entered.saturating_add(pages.1 - pages.0 + u64::from(pages.0 != last));
        last = pages.1;
        span = (span.0.min(pages.0), span.1.max(pages.1));
    }
    cost >= 2 * HUGE_PAGE && cost / HUGE_PAGE >= entered.min(span.1 - span.0 + 1) * 3 / 4
}

/// Times a touch of a few of the bytes that are about to be read anyway. Unlike `mincore`, this needs
/// no system call and no write permission, and unlike a remembered hint it notices evictions.
fn seems_warm(map: &[u8], ranges: &[Range<u64>]) -> bool {
    const FEWEST_TOUCHES: usize = 6;
    const MOST_TOUCHES: usize = 32;
    let touches = (ranges.len() / 64).clamp(FEWEST_TOUCHES, MOST_TOUCHES);
    let sampled = ranges.iter().step_by(ranges.len().div_ceil(touches).max(1));
    // The middle, since the ends may share a page with a neighbour that was read before.
    let mut bytes = sampled.filter_map(|range| map.get(range.start.midpoint(range.end) as usize));
    // Reading the clock waits for each touch, so their trips to memory are started together.
    bytes.clone().for_each(crate::kernel::prefetch);
    let mut before = Instant::now();
    bytes.all(|byte| {
        std::hint::black_box(*byte);
        let start = std::mem::replace(&mut before, Instant::now());
        before - start < SLOWEST_WARM_TOUCH
    })
}

impl ReadFile for LocalFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn mapped(&self, ranges: &[Range<u64>], in_bulk: bool) -> Option<&Bytes> {
        let map = self.map.as_ref()?.bytes()?;
        let bulk = (in_bulk || are_dense(ranges)).then(|| self.bulk_map()).flatten();
        if let Some(bulk) = bulk.filter(|_| in_bulk) {
            read_ahead::start(bulk, ranges);
        }
        bulk.and_then(|bulk| bulk.bytes()).or_else(|| self.is_warm(map, ranges).then_some(map))
    }

    fn read(&self, requests: &mut [ReadRequest<'_>]) -> Result<()> {
        let read = |path: &Path| match (File::open(path), self.map.as_ref().and_then(Map::bytes)) {
            (Ok(file), _) => read_batch(&file, requests),
            // A deleted file lives on in its map.
            (Err(error), Some(map)) if error.kind() == io::ErrorKind::NotFound => {
                requests.iter_mut().try_for_each(|ReadRequest { offset, buffer }| {
                    io::Read::read_exact(&mut map.get(*offset as usize..).unwrap_or_default(), buffer)
                })
            }
            (Err(error), _) => Err(error),
        };
        at(&self.path, read).map_err(|error| match error.io_kind() {
            Some(io::ErrorKind::UnexpectedEof) => {
                Error::corrupt("truncated while it was open").advising(REMEDY).at_path(self.path.display())
            }
            _ => error,
        })
    }
}

fn read_batch(file: &File, requests: &mut [ReadRequest<'_>]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if requests.len() > 1 {
        if let Some(outcome) = super::ring::read_batch(file, requests) {
            return outcome;
        }
        // Where io_uring is forbidden, advice fills the disk's queue nearly as well.
        for ReadRequest { offset, buffer } in &*requests {
            let _ = rustix::fs::fadvise(
                file,
                *offset,
                std::num::NonZero::new(buffer.len() as u64),
                rustix::fs::Advice::WillNeed,
            );
        }
    }
    requests.iter_mut().try_for_each(|request| file.read_exact_at(request.buffer, request.offset))
}
