//! Reads one file in the shared envelope. No byte leaves here before its checksum has passed.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::envelope::{TRAILER_LEN, Trailer};
use super::memory::InMemory;
use super::source::ByteSource;
use super::{Block, Fetched, FileKind, FileRef, REMEDY, Storage};
use crate::base::{Control, Error, FileId, Result};
use crate::runtime::{Context, aligned_copy};

/// A local file this small is read whole, which is quicker than mapping it.
const SMALL_FILE: u64 = 32 << 10;
/// How much of its end is read on opening a file whose footer's length is not known.
const GUESSED_TAIL: u64 = 16 << 10;
/// How much of a remote file's end is read on opening it. Its other metadata is likely to be there.
const REMOTE_TAIL: u64 = 256 << 10;
/// About what a store sends in the time of a round trip, over several connections.
const MOST_READ_AHEAD: u64 = 16 << 20;

/// An open file whose footer has been checked.
pub(crate) struct BlockFile {
    source: ByteSource,
    trailer: Trailer,
    footer: Bytes,
}

/// A block of a remote file, as the cache holds it.
struct CachedBlock(Bytes);

impl BlockFile {
    /// Opens the file at `path`. With `expected`, that takes one read, and any other file is refused.
    pub fn open(
        storage: &dyn Storage,
        path: &str,
        expected: Option<&FileRef>,
        context: &Context,
    ) -> Result<Self> {
        let is_remote = storage.is_remote();
        let file = match expected {
            Some(expected) if expected.len <= SMALL_FILE && !is_remote => {
                Box::new(InMemory::copy_of(&storage.read(path)?))
            }
            _ => storage.open(path, expected.map(|expected| expected.len))?,
        };
        let remote = is_remote.then(|| expected.map(FileRef::id));
        let source = ByteSource::new(file, storage.describe(path), remote, context);
        let (trailer, footer) = Self::read_footer(&source, expected).map_err(|error| {
            if matches!(error, Error::Corrupt(_)) {
                source.distrust();
            }
            error.at_path(&source.name)
        })?;
        Ok(Self { source, trailer, footer })
    }

    fn read_footer(source: &ByteSource, expected: Option<&FileRef>) -> Result<(Trailer, Bytes)> {
        let size = source.file.size();
        if let Some(FileRef { len, .. }) = expected.filter(|expected| expected.len != size) {
            let cause = format!("truncated or replaced: it has {size} bytes, not {len}");
            return Err(Error::corrupt(cause).advising(REMEDY));
        }
        let with_trailer = |footer_len| u64::from(footer_len) + TRAILER_LEN as u64;
        let wanted = expected.map_or(GUESSED_TAIL, |expected| with_trailer(expected.footer_len));
        let mut tail =
            source.tail(if source.pages().is_some() { wanted.max(REMOTE_TAIL) } else { wanted })?;
        let claimed = with_trailer(Trailer::claimed_footer_len(&tail)?);
        if expected.is_none() && claimed > tail.len() as u64 && claimed <= size {
            tail = source.tail(claimed)?;
        }
        let trailer = Trailer::parse(&tail)?;
        if expected.is_some_and(|expected| (expected.id(), expected.kind()) != (trailer.id, trailer.kind)) {
            return Err(Error::corrupt("another pilum file has taken this one's place").advising(REMEDY));
        }
        let end = tail.len() - TRAILER_LEN;
        let footer = tail.slice(end - trailer.footer_len as usize..end);
        // A slice of a longer tail would keep all of it in memory, and need not be aligned.
        Ok((trailer, if tail.len() as u64 > claimed { aligned_copy(&footer) } else { footer }))
    }

    pub fn id(&self) -> FileId {
        self.trailer.id
    }

    pub fn kind(&self) -> FileKind {
        self.trailer.kind
    }

    /// The file's size in bytes.
    pub fn size(&self) -> u64 {
        self.source.file.size()
    }

    /// The file's path or URL, for [`Error::at_path`].
    pub fn name(&self) -> &str {
        &self.source.name
    }

    pub fn is_remote(&self) -> bool {
        self.source.is_remote()
    }

    pub fn context(&self) -> &Context {
        &self.source.context
    }

    pub fn footer(&self) -> &Bytes {
        &self.footer
    }

    /// Makes `ranges` available: at no cost from a copy or a warm map, else by one batch of reads.
    #[inline]
    pub fn fetch(&self, ranges: &[Range<u64>], control: &Control) -> Result<Fetched<'_>> {
        Fetched::new(&self.source, self.id(), ranges, control)
    }

    /// Brings `ranges` of a remote file into the caches by one batch of reads, to spare later round trips.
    pub fn read_ahead(&self, ranges: impl Iterator<Item = Range<u64>>, control: &Control) -> Result<()> {
        if self.source.pages().is_none() {
            return Ok(());
        }
        let mut spare = self.context().cache_stats().capacity.min(MOST_READ_AHEAD * 8) / 8;
        let fits = |range: &Range<u64>| {
            spare = spare.saturating_sub(range.end.saturating_sub(range.start));
            spare > 0
        };
        self.fetch(&ranges.take_while(fits).collect::<Vec<_>>(), control).map(drop)
    }

    /// Brings the first `len` bytes into the caches if the file is remote, and else into the system's.
    pub fn load(&self, len: u64, control: &Control) -> Result<()> {
        let step = (self.context().memory() as u64 / 32).clamp(1 << 20, 32 << 20);
        let len = len.min(self.size());
        for start in (0..len).step_by(step as usize) {
            let range = start..len.min(start + step);
            match self.is_remote() {
                true => drop(self.fetch(std::slice::from_ref(&range), control)?),
                false => drop(self.source.read_plainly(range, control)?),
            }
        }
        Ok(())
    }

    /// See [`blocks`](Self::blocks).
    pub fn block(&self, block: Block, control: &Control) -> Result<Bytes> {
        if self.is_remote() {
            return Ok(self.blocks(&[block], control)?.remove(0));
        }
        self.fetch(&[block.sealed_range()], control)?.block(block)
    }

    /// The checked contents of blocks, aligned to 16 bytes in an undamaged file. They may be slices of
    /// the file's copy, and then keep it alive. A remote file's blocks go through the cache.
    pub fn blocks(&self, blocks: &[Block], control: &Control) -> Result<Vec<Bytes>> {
        if !self.is_remote() {
            let ranges: Vec<_> = blocks.iter().map(|block| block.sealed_range()).collect();
            let fetched = self.fetch(&ranges, control)?;
            let mut all = Vec::with_capacity(blocks.len());
            for &block in blocks {
                all.push(fetched.block(block)?);
            }
            return Ok(all);
        }
        let cached = |block: &Block| {
            let found = self.peek::<CachedBlock>(block.offset, control)?;
            (found.0.len() as u64 == block.len).then(|| found.0.clone())
        };
        let found: Vec<_> = blocks.iter().map(cached).collect();
        let missing = blocks.iter().zip(&found).filter(|(_, found)| found.is_none());
        let fetched =
            self.fetch(&missing.map(|(block, _)| block.sealed_range()).collect::<Vec<_>>(), control)?;
        let load = |block: Block| {
            let bytes = fetched.block(block)?;
            Ok(self.keep(block.offset, CachedBlock(aligned_copy(&bytes)), bytes.len()).0.clone())
        };
        blocks.iter().zip(found).map(|(&block, found)| found.map_or_else(|| load(block), Ok)).collect()
    }

    /// Shows `visit` the contents of each of [`blocks`](Self::blocks) in turn, which spares keeping them all.
    pub fn for_each_block(
        &self,
        blocks: &[Block],
        control: &Control,
        visit: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        /// The processor follows a longer block by itself.
        const MOST_PREFETCHED: usize = 4 << 10;
        if self.is_remote() {
            return self.blocks(blocks, control)?.iter().try_for_each(|block| visit(block));
        }
        let ranges: Vec<_> = blocks.iter().map(|block| block.sealed_range()).collect();
        let mut fetched = self.fetch(&ranges, control)?;
        for (at, range) in ranges.iter().enumerate() {
            fetched.recycle();
            if let Some(next) = ranges.get(at + 1).filter(|_| fetched.checks_whole_units()) {
                fetched.prefetch(next.clone().take(MOST_PREFETCHED).step_by(64));
            }
            visit(fetched.unit(range.clone(), range.start)?)?;
        }
        Ok(())
    }

    /// What the cache holds for this file under `key` and the type `T`, loaded if need be with its
    /// size in bytes. It outlives the open file, so it must not hold the slices of [`blocks`](Self::blocks).
    pub fn cached<T: Any + Send + Sync>(
        &self,
        key: u64,
        control: &Control,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        self.context().cache().get_or_load(self.id(), key, control, load)
    }

    /// The look-up half of [`cached`](Self::cached), for loading all misses in one batch.
    pub fn peek<T: Any + Send + Sync>(&self, key: u64, control: &Control) -> Option<Arc<T>> {
        self.context().cache().get(self.id(), key, control)
    }

    /// The storing half of [`cached`](Self::cached).
    pub fn keep<T: Any + Send + Sync>(&self, key: u64, value: T, bytes: usize) -> Arc<T> {
        self.context().cache().insert(self.id(), key, value, bytes)
    }

    /// Checks every byte, by plain reads that pass by all caches.
    pub fn verify(&self, control: &Control) -> Result<()> {
        self.stream(control, |_| Ok(()))
    }

    /// [`verify`](Self::verify), showing `sink` the whole file in order. Only the last part comes after the verdict.
    pub fn stream(&self, control: &Control, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        const STEP: u64 = 16 << 20;
        let body_len = self.size() - (TRAILER_LEN + self.footer.len()) as u64;
        let tail = self.source.read_plainly(body_len..self.size(), control)?;
        Trailer::parse(&tail).map_err(|error| error.at_path(self.name()))?;
        let mut crc = crc32fast::Hasher::new();
        for start in (0..body_len).step_by(STEP as usize) {
            let part = self.source.read_plainly(start..body_len.min(start + STEP), control)?;
            crc.update(&part);
            sink(&part)?;
        }
        if crc.finalize() != self.trailer.body_crc {
            return Err(Error::corrupt("its contents fail their checksum")
                .advising(REMEDY)
                .at_path(self.name()));
        }
        sink(&tail)
    }
}

impl fmt::Debug for BlockFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
