//! Where the bytes of an open file come from: memory, a map, a private copy, the caches or the storage.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::ReadFile;
use super::hot_copy::{HeldCopy, HotExtents};
use super::pages::Pages;
use super::passed::Passed;
use super::scheduler::{Policy, Spans};
use crate::base::{Control, Counter, Error, FileId, Result};
use crate::runtime::{Context, aligned_copy};

pub(super) struct ByteSource {
    pub file: Box<dyn ReadFile>,
    pub name: String,
    pub context: Context,
    kind: SourceKind,
}

enum SourceKind {
    /// In memory that nothing can change.
    Fixed(Bytes, Passed),
    Local(Arc<HotExtents>),
    /// With its id if that is known before it is read, so that caches can hold its pages.
    Remote(Option<FileId>),
}

/// Unchecked bytes that a fetch has made available, besides those in a copy.
pub(super) enum Held<'a> {
    Nothing,
    Fixed(&'a [u8], &'a Passed),
    /// They may change even while they are being read.
    Mapped(&'a [u8]),
    Read(Spans),
}

impl ByteSource {
    pub fn new(
        file: Box<dyn ReadFile>,
        name: String,
        remote: Option<Option<FileId>>,
        context: &Context,
    ) -> Self {
        let kind = match (remote, file.contents()) {
            (Some(id), _) => SourceKind::Remote(id),
            (None, Some(contents)) => SourceKind::Fixed(contents.clone(), Passed::new(contents.len() as u64)),
            (None, None) => SourceKind::Local(HotExtents::new(file.size())),
        };
        Self { file, name, context: context.clone(), kind }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.kind, SourceKind::Remote(_))
    }

    pub fn contents(&self) -> Option<&Bytes> {
        match &self.kind {
            SourceKind::Fixed(contents, _) => Some(contents),
            _ => None,
        }
    }

    pub fn pages(&self) -> Option<Pages<'_>> {
        let SourceKind::Remote(Some(id)) = self.kind else { return None };
        Some(Pages { file: &*self.file, id, context: &self.context })
    }

    /// Each of `ranges` is then in the copy or among the held bytes.
    #[inline]
    pub fn fetch(&self, ranges: &[Range<u64>], control: &Control) -> Result<(Option<HeldCopy>, Held<'_>)> {
        if control.is_profiled() {
            let wanted = || ranges.iter().filter(|range| !range.is_empty());
            control.count(Counter::Reads, wanted().count() as u64);
            control.count(
                Counter::Bytes,
                wanted().map(|range| range.end - range.start).fold(0, u64::saturating_add),
            );
        }
        let SourceKind::Local(hot) = &self.kind else { return Ok((None, self.hold(ranges, control)?)) };
        let held_copy = hot.copy();
        let rest: Vec<_>;
        let uncopied = match &*held_copy {
            None => ranges,
            Some(copy) => {
                rest = ranges.iter().filter(|range| copy.get(range).is_none()).cloned().collect();
                &rest
            }
        };
        if uncopied.is_empty() {
            return Ok((Some(held_copy), Held::Nothing));
        }
        let has_grown = !control.feeds_engine() && hot.note(uncopied, &*self.file, &self.context);
        let held_copy = if has_grown && held_copy.is_none() { hot.copy() } else { held_copy };
        Ok((Some(held_copy), self.hold(uncopied, control)?))
    }

    fn hold(&self, ranges: &[Range<u64>], control: &Control) -> Result<Held<'_>> {
        if let SourceKind::Fixed(contents, passed) = &self.kind {
            return Ok(Held::Fixed(contents, passed));
        }
        if let Some(whole) = self.file.mapped(ranges, control.is_in_bulk()) {
            return Ok(Held::Mapped(whole));
        }
        let size = self.file.size();
        if let Some(range) = ranges.iter().find(|range| range.end > size) {
            return Err(self.outside(range));
        }
        let _timer = control.phase("io");
        match self.pages() {
            Some(pages) => pages.read(ranges, control),
            None => self.read_spans(ranges, control),
        }
        .map(Held::Read)
    }

    fn read_spans(&self, ranges: &[Range<u64>], control: &Control) -> Result<Spans> {
        let policy = if self.is_remote() { Policy::OBJECT_STORE } else { Policy::NVME };
        Spans::read(&*self.file, ranges, policy, &self.context, control)
    }

    /// Reads `range` from the storage, past all maps, copies and caches.
    pub fn read_plainly(&self, range: Range<u64>, control: &Control) -> Result<Bytes> {
        Ok(self.read_spans(std::slice::from_ref(&range), control)?.share(&range))
    }

    /// Has the next reads go to the storage, in case the bytes were damaged on their way from it.
    pub fn distrust(&self) {
        self.pages().inspect(|pages| pages.forget());
        if let SourceKind::Local(hot) = &self.kind {
            hot.drop_copy();
        }
    }

    /// The last `len` bytes, unchecked, in memory that nothing can change.
    pub fn tail(&self, len: u64) -> Result<Bytes> {
        let range = self.file.size().saturating_sub(len)..self.file.size();
        let held = self.hold(std::slice::from_ref(&range), &Control::default())?;
        Ok(self.share(&held, &range))
    }

    /// The bytes of `range`, which lie in `held`, to keep.
    pub fn share(&self, held: &Held, range: &Range<u64>) -> Bytes {
        let bytes = held.get(range).unwrap_or_default();
        match (held, self.contents()) {
            (Held::Read(spans), _) => spans.share(range),
            (_, Some(contents)) => contents.slice_ref(bytes),
            _ => aligned_copy(bytes),
        }
    }

    #[cold]
    pub fn outside(&self, range: &Range<u64>) -> Error {
        Error::corrupt(format!("metadata points to bytes {range:?}, outside the data")).at_path(&self.name)
    }
}

impl Held<'_> {
    #[inline]
    pub fn get(&self, range: &Range<u64>) -> Option<&[u8]> {
        match self {
            Self::Nothing => None,
            Self::Fixed(whole, _) | Self::Mapped(whole) => {
                whole.get(range.start as usize..range.end as usize)
            }
            Self::Read(spans) => spans.around(range)?.get(range),
        }
    }
}
