//! The kinds of entry in a manifest, and the entries that describe its history: tags and retention.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::Manifest;
use crate::base::{Result, decode};

/// The first byte of an entry's key.
#[derive(Clone, Copy)]
pub(crate) enum EntryKind {
    Schema = 1,
    /// Keyed by first row id.
    Fragment = 2,
    /// Keyed like its fragment, then by the number of a layer.
    Deletions = 3,
    /// Keyed by index id.
    Index = 4,
    /// Keyed by index id, then first row id.
    Segment = 5,
    /// Keyed by name.
    Tag = 6,
    Retention = 7,
    /// Keyed by branch id.
    Ancestor = 8,
    /// Each keyed by the first id that it is about.
    RowBirths = 9,
    FieldBirths = 10,
    /// Keyed by field id, then by the numbers of a list and of a chunk of it.
    Categories = 16,
}

impl EntryKind {
    pub fn key(self, rest: &[u8]) -> Bytes {
        [&[self as u8], rest].concat().into()
    }
}

/// Which versions cleanups have expired: those below `expired_below`, but for `spared`.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Retention {
    #[prost(uint64, tag = "1")]
    pub expired_below: u64,
    /// Ascending.
    #[prost(uint64, repeated, tag = "2")]
    pub spared: Vec<u64>,
}

impl Retention {
    pub fn entry(&self) -> (Bytes, Option<Bytes>) {
        (EntryKind::Retention.key(&[]), Some(self.encode_to_vec().into()))
    }

    pub fn keeps(&self, version: u64) -> bool {
        version >= self.expired_below || self.spared.binary_search(&version).is_ok()
    }

    /// The versions up to `latest` that it keeps, ascending.
    pub fn kept(&self, latest: u64) -> impl DoubleEndedIterator<Item = u64> {
        self.spared.iter().copied().chain(self.expired_below.max(1)..=latest)
    }

    /// The expired names that stay taken: those that a slow writer would claim after a spared version.
    pub fn guards(&self) -> impl Iterator<Item = u64> {
        self.spared.iter().map(|spared| spared.saturating_add(1)).filter(|&next| !self.keeps(next))
    }
}

impl Manifest {
    pub fn retention(&self) -> Result<Retention> {
        decode::<Retention>(self.get(&EntryKind::Retention.key(&[])).cloned().unwrap_or_default())
    }

    pub fn tags(&self) -> Result<BTreeMap<String, u64>> {
        let tag = |(name, version): (&[u8], &Bytes)| {
            Ok((String::from_utf8_lossy(name).into(), decode::<u64>(&version[..])?))
        };
        self.entries(EntryKind::Tag).map(tag).collect()
    }
}
