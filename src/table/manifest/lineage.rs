//! How a version is related to those of other branches.
//!
//! After a fork both sides allot the same ids to different rows and columns, and a merge gives the ones that it brings
//! new ids. So across branches a row is known by its *birth*: the branch that first gave it an id, and that id.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use prost::Message;

use super::root::MAX_COUNTER;
use super::{EntryKind, IdMap, Manifest, ManifestLayer};
use crate::base::{Error, Result, decode, sort};
use crate::io::FileRef;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(crate) struct Birth {
    #[prost(fixed64, tag = "1")]
    pub branch: u64,
    #[prost(uint64, tag = "2")]
    pub id: u64,
}

impl Birth {
    fn plus(self, count: u64) -> Self {
        Self { id: self.id + count, ..self }
    }

    /// The entry that says that the ids from `start` on have this birth and those after it.
    pub fn entry(self, kind: EntryKind, start: u64) -> (Bytes, Option<Bytes>) {
        (kind.key(&start.to_be_bytes()), Some(self.encode_to_vec().into()))
    }
}

/// The births of all the row ids, or all the field ids, that a version has allotted.
pub(crate) struct Lineage {
    kind: EntryKind,
    /// Ascending without a gap, each with the birth of its first.
    runs: Vec<(Range<u64>, Birth)>,
}

impl Lineage {
    /// From these ids to those that `other` has for the same births.
    pub fn map_to(&self, other: &Self) -> IdMap {
        let mut theirs = other.runs.clone();
        sort::sort_by_key(&mut theirs, |(_, birth)| *birth);
        let mut map = IdMap::default();
        for (run, first) in &self.runs {
            let end = first.plus(run.end - run.start);
            let mut next = *first;
            let from = theirs.partition_point(|(ids, birth)| birth.plus(ids.end - ids.start) <= next);
            for (ids, birth) in theirs[from..].iter().take_while(|(_, birth)| *birth < end) {
                let shared = next.max(*birth)..end.min(birth.plus(ids.end - ids.start));
                if shared.start < shared.end {
                    let ours = |birth: Birth| run.start + (birth.id - first.id);
                    map.push(ours(shared.start)..ours(shared.end), ids.start + (shared.start.id - birth.id));
                    next = shared.end;
                }
            }
        }
        map
    }

    /// Allots an id to each birth of `other` that has none, in order, and goes on as `branch` after them.
    /// Returns the next free id, and adds the entries that say so to `edits`.
    pub fn adopt(&mut self, other: &Self, branch: u64, edits: &mut ManifestLayer) -> u64 {
        let known = other.map_to(self);
        let first = self.runs.last().map_or(0, |(run, _)| run.end);
        let mut next = first;
        for (run, birth) in &other.runs {
            let mut start = run.start;
            for taken in
                known.within(run.clone()).map(|(ids, _)| ids).chain(std::iter::once(run.end..run.end))
            {
                if start < taken.start {
                    let birth = birth.plus(start - run.start);
                    edits.extend([birth.entry(self.kind, next)]);
                    self.runs.push((next..next + (taken.start - start), birth));
                    next = next.saturating_add(taken.start - start).min(MAX_COUNTER + 1);
                }
                start = taken.end;
            }
        }
        if next > first {
            edits.extend([Birth { branch, id: next }.entry(self.kind, next)]);
        }
        next
    }
}

/// The newest version of another branch that a version descends from.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Ancestor {
    #[prost(uint64, tag = "1")]
    pub version: u64,
    #[prost(uint64, tag = "2")]
    pub generation: u64,
    /// Its footer is a copy of the version's root. It is kept only while a merge could start from it.
    #[prost(message, required, tag = "3")]
    pub copy: FileRef,
}

impl Ancestor {
    pub fn entry(&self, branch: u64) -> (Bytes, Option<Bytes>) {
        (EntryKind::Ancestor.key(&branch.to_be_bytes()), Some(self.encode_to_vec().into()))
    }
}

fn number_in(key: &[u8]) -> Result<u64> {
    key.try_into().map(u64::from_be_bytes).map_err(|_| Error::corrupt("the manifest has an impossible key"))
}

impl Manifest {
    /// By branch id: a vector clock.
    pub fn ancestors(&self) -> Result<BTreeMap<u64, Ancestor>> {
        let ancestor = |(key, value): (_, &Bytes)| Ok((number_in(key)?, decode(value.clone())?));
        self.entries(EntryKind::Ancestor).map(ancestor).collect()
    }

    pub fn row_lineage(&self) -> Result<Lineage> {
        self.lineage(EntryKind::RowBirths, self.root.next_row_id)
    }

    pub fn field_lineage(&self) -> Result<Lineage> {
        self.lineage(EntryKind::FieldBirths, self.root.next_field_id.into())
    }

    fn lineage(&self, kind: EntryKind, end: u64) -> Result<Lineage> {
        let mut runs = Vec::new();
        let mut open = (0..end, Birth::default());
        for (key, value) in self.entries(kind) {
            let start = number_in(key)?;
            let birth: Birth = decode(value.clone())?;
            if start > end || birth.id > MAX_COUNTER {
                return Err(Error::corrupt("the manifest has impossible births"));
            }
            runs.push((open.0.start..start, open.1));
            open = (start..end, birth);
        }
        runs.push(open);
        runs.retain(|(ids, _)| !ids.is_empty());
        Ok(Lineage { kind, runs })
    }
}
