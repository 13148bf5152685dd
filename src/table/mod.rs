//! Versioned tables: manifests, commits, reads, changes and upkeep.

mod attachment;
mod fragment;
mod index_entry;
mod row_map;
mod select;
mod snapshot;
mod subset;
mod unique;

use std::sync::Arc;

pub(crate) use self::fragment::Fragment;
pub(crate) use self::index_entry::{IndexEntry, SegmentEntry};
pub(crate) use self::row_map::RowMap;
pub(crate) use self::select::FilterPlan;
pub(crate) use self::snapshot::Snapshot;

/// A handle on one version of a table.
#[derive(Clone)]
pub struct Table {
    snapshot: Arc<Snapshot>,
}

impl Table {
    pub(crate) fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }
}
