//! Hands out the units of a fetch. None leaves here before its checksum has passed in memory that nothing can change.

use std::alloc::Layout;
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bumpalo::Bump;
use bytes::Bytes;

use super::Block;
use super::hot_copy::{HeldCopy, HotCopy};
use super::source::{ByteSource, Held};
use crate::base::{CHECKSUM_LEN, Control, Error, FileId, Result, unseal};
use crate::runtime::aligned_copy;

/// The outcome of [`BlockFile::fetch`](super::BlockFile::fetch).
pub(crate) struct Fetched<'a> {
    source: &'a ByteSource,
    id: FileId,
    copy: Option<HeldCopy>,
    held: Held<'a>,
    /// Where the file starts in the memory that most of the units are in; null if they were just read.
    start: *const u8,
    /// The units that were copied out of a map.
    arena: Bump,
    /// Where the last of those ended.
    reached: Cell<u64>,
}

/// A checked unit in a copy, which it keeps alive.
struct CopiedUnit(Arc<HotCopy>, Range<u64>);

impl AsRef<[u8]> for CopiedUnit {
    fn as_ref(&self) -> &[u8] {
        self.0.get(&self.1).unwrap_or_default()
    }
}

impl<'a> Fetched<'a> {
    #[inline]
    pub(super) fn new(
        source: &'a ByteSource,
        id: FileId,
        ranges: &[Range<u64>],
        control: &Control,
    ) -> Result<Self> {
        let (copy, held) = source.fetch(ranges, control)?;
        let start = match (&held, copy.as_deref()) {
            (Held::Fixed(whole, _) | Held::Mapped(whole), _) => whole.as_ptr(),
            (Held::Nothing, Some(Some(copy))) => copy.address(0),
            _ => std::ptr::null(),
        };
        Ok(Self { source, id, copy, held, start, arena: Bump::new(), reached: Cell::new(0) })
    }

    /// The contents of the sealed unit that fills `range`, anywhere inside what was fetched.
    #[inline]
    pub fn unit(&self, range: Range<u64>, place: u64) -> Result<&[u8]> {
        let unit = self.checked(range, |unit| unseal(self.id, place, unit).is_some())?;
        Ok(&unit[..unit.len() - CHECKSUM_LEN])
    }

    /// The sealed units of `len` bytes that fill `range`, with their checksums; their places count up
    /// from `place`. Several are remembered as one, so a unit must always be asked for in the same company
    /// or alone, and alone only if it is under [`REMEMBERED_UNIT`](super::REMEMBERED_UNIT).
    #[inline]
    pub fn units(&self, range: Range<u64>, len: usize, place: u64) -> Result<&[u8]> {
        let passes = |unit: &[u8], place| unseal(self.id, place, unit).is_some();
        self.checked(range, |units| units.chunks(len).zip(place..).all(|(unit, place)| passes(unit, place)))
    }

    /// The sealed unit that fills `range`, with its checksum, if it is sound and needs no fetch. Its place is its offset.
    #[inline(always)]
    pub fn unit_at_hand(&self, range: Range<u64>) -> Option<&[u8]> {
        let (passed, unit) = match self.held {
            Held::Fixed(_, passed) => (passed, self.held.get(&range)?),
            _ => self.copied(&range).map(|(copy, unit)| (&copy.passed, unit))?,
        };
        passed.check(range.start, unit, &|unit| unseal(self.id, range.start, unit).is_some()).then_some(unit)
    }

    /// The same for all the units of `len` bytes that fill `range`. Asking again for the last such range costs little.
    #[inline]
    pub fn run_at_hand(&self, range: Range<u64>, len: usize) -> Option<&[u8]> {
        let (copy, run) = self.copied(&range)?;
        if copy.passed_run.load(Ordering::Relaxed) != range.start {
            range
                .clone()
                .step_by(len)
                .try_for_each(|start| self.unit_at_hand(start..start + len as u64).map(drop))?;
            copy.passed_run.store(range.start, Ordering::Relaxed);
        }
        Some(run)
    }

    /// Starts loading a unit that has not been fetched, from wherever it will be.
    #[inline]
    pub fn prefetch_unit(&self, range: Range<u64>) {
        let mapped = || self.source.file.mapped(&[], false)?.get(range.start as usize..range.end as usize);
        let unit = self.copied(&range).map(|(_, unit)| unit).or_else(mapped);
        unit.unwrap_or_default().iter().step_by(64).for_each(crate::kernel::prefetch);
    }

    /// Lets the next units use the memory of those handed out so far, which is still in the nearest cache.
    #[inline]
    pub fn recycle(&mut self) {
        if self.checks_whole_units() {
            self.arena.reset();
        }
    }

    /// Whether handing out a unit touches all of it.
    #[inline]
    pub fn checks_whole_units(&self) -> bool {
        matches!(self.held, Held::Mapped(_))
    }

    #[inline(always)]
    fn copied(&self, range: &Range<u64>) -> Option<(&Arc<HotCopy>, &[u8])> {
        let copy = self.copy.as_deref()?.as_ref()?;
        Some((copy, copy.get(range)?))
    }

    #[inline(always)]
    fn checked(&self, range: Range<u64>, passes: impl Fn(&[u8]) -> bool) -> Result<&[u8]> {
        match self.copied(&range) {
            Some((copy, unit)) if copy.passed.check(range.start, unit, &passes) => Ok(unit),
            Some(_) => self.read_again(range, &passes),
            None => self.checked_in_held(range, &passes),
        }
    }

    fn checked_in_held(&self, range: Range<u64>, passes: &impl Fn(&[u8]) -> bool) -> Result<&[u8]> {
        let unit = self.held.get(&range).ok_or_else(|| self.source.outside(&range))?;
        let passing = match self.held {
            Held::Fixed(_, passed) => passed.check(range.start, unit, passes).then_some(unit),
            Held::Mapped(_) => {
                let kept = self.keep(unit);
                self.load_ahead(&range);
                passes(kept).then_some(kept)
            }
            _ => passes(unit).then_some(unit),
        };
        match passing {
            Some(unit) => Ok(unit),
            None if self.checks_whole_units() => self.read_again(range, passes),
            None => Err(self.bad_checksum(&range)),
        }
    }

    /// While units are read one after another, loads the next ones during the check and decoding of this.
    /// A copy does no other work that could hide the wait for memory.
    #[inline]
    fn load_ahead(&self, unit: &Range<u64>) {
        const AHEAD: u64 = 4 << 10;
        if self.reached.replace(unit.end) == unit.start {
            self.prefetch((unit.end.max(unit.start + AHEAD)..unit.end + AHEAD).step_by(64));
        }
    }

    /// A copy in the arena, aligned as blocks are.
    #[inline]
    fn keep(&self, bytes: &[u8]) -> &[u8] {
        let layout = Layout::for_value(bytes).align_to(16).expect("a slice is far from filling all memory");
        let kept = self.arena.alloc_layout(layout).as_ptr();
        // SAFETY: the arena has just made this room, which lives as long as the borrow of `self`.
        unsafe {
            kept.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            std::slice::from_raw_parts(kept, bytes.len())
        }
    }

    /// A map that has failed holds zeros, and a copy may date from a moment when the file was being replaced.
    /// A plain read finds the right bytes, or the real cause.
    #[cold]
    fn read_again(&self, range: Range<u64>, passes: &dyn Fn(&[u8]) -> bool) -> Result<&[u8]> {
        self.source.distrust();
        let unit = self.source.read_plainly(range.clone(), &Control::default())?;
        if !passes(&unit) {
            return Err(self.bad_checksum(&range));
        }
        tracing::warn!("{}: byte {} passed its checksum only when read again", self.source.name, range.start);
        Ok(self.keep(&unit))
    }

    #[cold]
    fn bad_checksum(&self, range: &Range<u64>) -> Error {
        self.source.distrust();
        Error::corrupt(format!("bad checksum at byte {}", range.start))
            .advising(super::REMEDY)
            .at_path(&self.source.name)
    }

    /// Like [`unit`](Self::unit), as a shared slice that outlives the fetch.
    pub fn shared_unit(&self, range: Range<u64>, place: u64) -> Result<Bytes> {
        let passes = |unit: &[u8]| unseal(self.id, place, unit).is_some();
        let unit = match (self.copied(&range), self.held.get(&range)) {
            (Some((copy, unit)), _) => copy
                .passed
                .check(range.start, unit, &passes)
                .then(|| Bytes::from_owner(CopiedUnit(copy.clone(), range.clone()))),
            (None, Some(unit)) if self.checks_whole_units() => {
                Some(aligned_copy(unit)).filter(|unit| passes(unit))
            }
            _ => {
                self.checked_in_held(range.clone(), &passes)?;
                Some(self.source.share(&self.held, &range))
            }
        };
        let mut unit = match unit {
            Some(unit) => unit,
            None => aligned_copy(self.read_again(range, &passes)?),
        };
        unit.truncate(unit.len() - CHECKSUM_LEN);
        Ok(unit)
    }

    pub fn block(&self, block: Block) -> Result<Bytes> {
        self.shared_unit(block.sealed_range(), block.offset)
    }

    /// Starts loading the cache lines that hold the bytes at `offsets`, ahead of their use.
    #[inline(always)]
    pub fn prefetch(&self, offsets: impl IntoIterator<Item = u64>) {
        if !self.start.is_null() {
            let addresses = offsets.into_iter().map(|offset| self.start.wrapping_add(offset as usize));
            addresses.for_each(crate::kernel::prefetch_address);
        }
    }
}
