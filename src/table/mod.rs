//! Versioned tables: manifests, commits, reads, changes and upkeep.

mod attachment;
mod blobs;
mod categories;
mod change;
mod columns;
mod commit;
mod convert;
mod describe;
mod fragment;
mod get;
mod history;
mod index_entry;
mod indexing;
mod liveness;
mod manifest;
mod options;
mod ordering;
mod read;
mod requests;
mod reread;
mod retype;
mod row_map;
mod select;
mod snapshot;
mod subset;
mod unique;
mod upkeep;
mod writer;

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_schema::SchemaRef;

pub use self::change::{
    NewColumns, StagedColumns, StagedRows, Update, Upsert, Upserted, Value, WhenMatched, WhenNotMatched,
    WriteMode,
};
pub use self::commit::Transaction;
pub(crate) use self::commit::{Draft, Reach, one_batch};
use self::commit::{Fact, Pending};
pub use self::convert::{convert_array, convert_batch, convert_batch_at};
pub use self::describe::StoredPages;
pub(crate) use self::fragment::Fragment;
pub use self::get::Get;
pub use self::history::{Changes, VersionInfo, VersionRef};
pub(crate) use self::index_entry::{IndexEntry, SegmentEntry};
pub use self::indexing::{BuiltSegment, IndexBuild, IndexInfo, IndexOptions, IndexTask, Indexed};
pub use self::options::{Location, TableOptions};
pub use self::ordering::SortKey;
pub use self::read::{Batches, OutputColumn, Scan, ScanTask, Take};
pub(crate) use self::read::{Outputs, Projection, Selection, innermost};
pub(crate) use self::row_map::RowMap;
pub(crate) use self::select::FilterPlan;
pub(crate) use self::snapshot::Snapshot;
pub use self::upkeep::{Cleaned, Compacted, Repair, Repaired, Verified};
use crate::base::{Control, FileId, Result};
use crate::io::Context;

/// A handle on one version of a table. It is cheap to clone and can be shared between threads.
///
/// Reads see the handle's version. Changes apply to the latest version, whoever wrote it, and move the
/// handle to their own. Each is atomic, durable and serialisable, across threads and processes.
#[derive(Clone)]
pub struct Table {
    snapshot: Arc<Snapshot>,
    control: Control,
    /// The transaction that this handle belongs to.
    pending: Option<Arc<Pending>>,
    /// Whether the caller asked for this version, rather than for the latest.
    is_pinned: bool,
}

impl Table {
    /// Creates a table that holds `data`. Fails if there is one already.
    pub fn create(location: impl Into<Location>, data: impl RecordBatchReader) -> Result<Self> {
        Self::at(location).write(data)
    }

    /// Opens the latest version of a table.
    pub fn open(location: impl Into<Location>) -> Result<Self> {
        Self::at(location).open()
    }

    /// Starts to open, write or repair the table at `location`, with options.
    pub fn at(location: impl Into<Location>) -> TableOptions {
        TableOptions::new(location.into())
    }

    /// The table's columns.
    pub fn schema(&self) -> &SchemaRef {
        self.snapshot.note(Fact::Schema);
        &self.snapshot.schema
    }

    /// The table's columns, only to prepare input for them. A transaction does not count this as a read.
    pub fn input_schema(&self) -> &SchemaRef {
        &self.snapshot.schema
    }

    /// Tells this version from every other, even one that has its number after the table was made again or was
    /// put back from a backup.
    pub fn version_id(&self) -> u128 {
        FileId::from(self.snapshot.root().commit).0
    }

    /// Whether the handle was opened at a chosen version. It then refuses to change rows or columns once other
    /// writers have, until it is [refreshed](Self::refresh).
    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    /// The same handle, whose changes apply to the latest version however it was opened.
    pub fn unpinned(self) -> Self {
        Self { is_pinned: false, ..self }
    }

    /// Why the merging and indexing that writes do by themselves last failed, if they have not worked since.
    /// No row is affected, but reads grow slower until the cause is gone.
    pub fn upkeep_failure(&self) -> Option<&str> {
        self.snapshot.root().upkeep_failure.as_deref()
    }

    /// The version that this handle reads. A table's first is 1.
    pub fn version(&self) -> u64 {
        self.snapshot.version
    }

    /// How many rows there are.
    pub fn len(&self) -> u64 {
        self.snapshot.note(Fact::Count);
        self.snapshot.fragments.live_rows()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The table's path or URL.
    pub fn location(&self) -> String {
        self.snapshot.store.storage().location()
    }

    /// The threads, memory budget and cache that it works with.
    pub fn context(&self) -> &Context {
        self.snapshot.store.context()
    }

    /// The same handle, whose changes and upkeep report to `control` and can be cancelled by it.
    pub fn with_control(self, control: Control) -> Self {
        Self { control, ..self }
    }

    /// Moves to the latest version, to see what other writers have committed.
    pub fn refresh(&mut self) -> Result<()> {
        self.refuse_in_transaction("refresh")?;
        let latest = self.snapshot.latest()?;
        self.snapshot = latest.ok_or_else(|| manifest::versions::no_table(&self.snapshot.store))?;
        self.is_pinned = false;
        Ok(())
    }

    /// The version to read from. A transaction takes it that its caller may now have seen any of it.
    pub(crate) fn snapshot(&self) -> &Arc<Snapshot> {
        self.snapshot.note_everything();
        &self.snapshot
    }

    /// The version to read from, for a read that tells [`Snapshot::note_read`] just what it returns.
    pub(crate) fn snapshot_for_noted_read(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub(crate) fn control(&self) -> &Control {
        &self.control
    }

    fn on(snapshot: Arc<Snapshot>, control: &Control) -> Self {
        Self { snapshot, control: control.clone(), pending: None, is_pinned: false }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("location", &self.location()).field("version", &self.version()).finish()
    }
}
