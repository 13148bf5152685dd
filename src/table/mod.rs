//! Versioned tables: manifests, commits, reads, changes and upkeep.

mod manifest;
mod version;
mod select;
mod read;
mod write;
mod draft;
mod indexing;
mod commit;
mod branch;
mod history;
mod indexes;
mod change;
mod merge;
mod open;
mod upkeep;

use std::fmt;
use std::sync::Arc;

use arrow_schema::SchemaRef;

pub use self::branch::BranchInfo;
pub use self::change::{
    NewColumns, StagedColumns, StagedRows, Update, Upsert, Upserted, Value, WhenMatched, WhenNotMatched,
    WriteMode,
};
pub use self::commit::Transaction;
use self::commit::{Pending, Writers};
pub use self::history::{Changes, PairedChanges, VersionInfo};
pub use self::indexes::{BuiltSegment, IndexBuild, IndexInfo, IndexOptions, IndexTask};
use self::manifest::versions;
pub use self::merge::{Merge, MergeReport, MergeSide};
pub use self::open::{Location, TableOptions};
pub use self::read::{
    Batches, ColumnStatistics, FileReader, Get, OutputColumn, Scan, ScanParts, ScanTask, SortKey,
    StoredPages, Take,
};
pub(crate) use self::read::{Outputs, Selection, bind_outputs, computed_outputs, table_column, take_by_ids};
pub(crate) use self::select::{FilterPlan, plan_filter, select_rows};
pub use self::upkeep::{BackedUp, Cleaned, Compacted, Repair, Repaired, Verified};
use self::version::Fact;
pub(crate) use self::version::{
    Fragment, IndexEntry, Projection, Reach, SegmentEntry, Snapshot, innermost, name_of, one_batch, project,
    read_footers_ahead,
};
pub use self::version::{Indexed, VersionRef};
pub use self::write::IntoBatches;
use crate::base::{Control, FileId, Result};
use crate::runtime::{Context, PerProcess};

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
    /// Found at the first change.
    writers: Arc<PerProcess<Arc<Writers>>>,
}

impl Table {
    /// Creates a table that holds `data`. Fails if there is one already.
    ///
    /// ```
    /// # fn example(rows: pilum::arrow_array::RecordBatch) -> pilum::Result<()> {
    /// let table = pilum::Table::create("scenes", rows)?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`AlreadyExists`](crate::Error::AlreadyExists) if a table is there, and
    /// [`InvalidInput`](crate::Error::InvalidInput) for a schema that no table can have, such as one that repeats a
    /// name.
    pub fn create<Form>(location: impl Into<Location>, data: impl IntoBatches<Form>) -> Result<Self> {
        Self::at(location).write(data)
    }

    /// Opens the latest version of a table.
    ///
    /// ```
    /// # fn example() -> pilum::Result<()> {
    /// let table = pilum::Table::open("scenes")?;
    /// println!("version {} has {} rows", table.version(), table.len());
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::Error::NotFound) if no table is there, [`Corrupt`](crate::Error::Corrupt) if its newest
    /// version is damaged, and [`Unsupported`](crate::Error::Unsupported) if a newer pilum wrote it.
    pub fn open(location: impl Into<Location>) -> Result<Self> {
        Self::at(location).open()
    }

    /// Starts to open, write or repair the table at `location`, with options.
    ///
    /// ```
    /// # fn example(rows: pilum::arrow_array::RecordBatch) -> pilum::Result<()> {
    /// use pilum::{Table, WriteMode};
    ///
    /// let table = Table::at("scenes").mode(WriteMode::Append).write(rows)?;
    /// let first = Table::at("scenes").version(1).open()?;
    /// # Ok(())
    /// # }
    /// ```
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
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::Error::NotFound) if the table was dropped.
    pub fn refresh(&mut self) -> Result<()> {
        self.refuse_in_transaction("refresh")?;
        let latest = self.snapshot.latest()?;
        self.snapshot = latest.ok_or_else(|| versions::no_table(&self.snapshot.store))?;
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
        Self {
            snapshot,
            control: control.clone(),
            pending: None,
            is_pinned: false,
            writers: Arc::new(PerProcess::new()),
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("location", &self.location())
            .field("branch", &self.branch_name())
            .field("version", &self.version())
            .finish()
    }
}
