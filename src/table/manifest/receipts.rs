//! What a table remembers of the versions whose roots it has deleted last.
//!
//! A writer that was held up asks them whether its commit became a version, and one that commits staged rows asks
//! whether an earlier attempt did.

use prost::Message;

use super::root::{Root, Uuid};
use crate::base::{FileId, sort};

/// How many versions are remembered. Whoever asks about an older one is told that the answer is not known.
const REMEMBERED: usize = 1024;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Receipt {
    #[prost(uint64, tag = "1")]
    pub version: u64,
    /// The low half of its commit's id.
    #[prost(fixed64, tag = "2")]
    commit: u64,
    #[prost(message, repeated, tag = "3")]
    pub staged: Vec<Uuid>,
}

impl From<Root> for Receipt {
    fn from(root: Root) -> Self {
        Self { version: root.version, commit: FileId::from(root.commit).low(), staged: root.staged }
    }
}

impl Receipt {
    pub fn is_of(&self, root: &Root) -> bool {
        self.commit == FileId::from(root.commit).low()
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Receipts {
    /// By ascending version.
    #[prost(message, repeated, tag = "1")]
    list: Vec<Receipt>,
}

impl Receipts {
    pub fn get(&self, version: u64) -> Option<&Receipt> {
        Some(&self.list[self.list.binary_search_by_key(&version, |receipt| receipt.version).ok()?])
    }

    pub fn add(&mut self, receipts: impl IntoIterator<Item = Receipt>) {
        self.list.extend(receipts);
        sort::sort_by_key(&mut self.list, |receipt| receipt.version);
        self.list.drain(..self.list.len().saturating_sub(REMEMBERED));
    }
}
