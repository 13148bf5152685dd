//! Where a table is, and the choices for opening and writing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::RecordBatchReader;

use super::change::{NewTable, StagedRows, WriteMode};
use super::manifest::{Newest, versions};
use super::{Repair, Snapshot, Table, VersionRef};
use crate::base::{Control, Result};
use crate::io::{Context, Storage, StorageOptions, Store, storage_at};

/// Where a table is: a path, a `file://` or `s3://` URL, or any [`Storage`].
#[derive(Debug, Clone)]
pub enum Location {
    /// A path or a URL.
    Name(PathBuf),
    /// A storage whose root is the table's folder.
    Storage(Arc<dyn Storage>),
}

impl<P: AsRef<Path> + ?Sized> From<&P> for Location {
    fn from(name: &P) -> Self {
        Self::Name(name.as_ref().into())
    }
}

impl From<PathBuf> for Location {
    fn from(name: PathBuf) -> Self {
        Self::Name(name)
    }
}

impl From<String> for Location {
    fn from(name: String) -> Self {
        Self::Name(name.into())
    }
}

impl From<Arc<dyn Storage>> for Location {
    fn from(storage: Arc<dyn Storage>) -> Self {
        Self::Storage(storage)
    }
}

impl<S: Storage> From<Arc<S>> for Location {
    fn from(storage: Arc<S>) -> Self {
        Self::Storage(storage)
    }
}

/// How to open, write or repair a table. Made by [`Table::at`].
#[derive(Clone)]
#[must_use]
pub struct TableOptions {
    location: Location,
    storage_options: StorageOptions,
    context: Option<Context>,
    control: Control,
    version: Option<VersionRef>,
    new_table: NewTable,
}

/// So that a place to copy to can be given bare, or with options.
impl<L: Into<Location>> From<L> for TableOptions {
    fn from(location: L) -> Self {
        Self::new(location.into())
    }
}

impl TableOptions {
    pub(super) fn new(location: Location) -> Self {
        let (storage_options, control, new_table) = Default::default();
        Self { location, storage_options, context: None, control, version: None, new_table }
    }

    /// Adds settings for an object store, under the `object_store` crate's keys.
    pub fn storage_options<K: Into<String>, V: Into<String>>(
        mut self,
        options: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.storage_options.extend(options.into_iter().map(|(key, value)| (key.into(), value.into())));
        self
    }

    /// Uses these threads, memory budget and cache in place of the process's shared ones.
    pub fn context(self, context: Context) -> Self {
        Self { context: Some(context), ..self }
    }

    /// Reports the progress of this call, and lets it be cancelled. The handle does not keep it.
    pub fn control(self, control: Control) -> Self {
        Self { control, ..self }
    }

    /// Opens this version, tag or point in time in place of the latest version, as [`Table::checkout`] does.
    pub fn version(self, version: impl Into<VersionRef>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// What a write does if there is a table already. By default it fails.
    pub fn mode(mut self, mode: WriteMode) -> Self {
        self.new_table.mode = mode;
        self
    }

    /// Stores these binary columns of a new or overwritten table as blobs, outside the column files.
    pub fn blobs(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.new_table.blobs.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Makes this column of a new or overwritten table a unique key. Call it once for each such column.
    ///
    /// [`Indexed::key`](crate::Indexed::key) makes one key of several columns.
    pub fn unique(mut self, column: impl Into<super::Indexed>) -> Self {
        self.new_table.unique.push(column.into().0);
        self
    }

    /// Whether there is a table here.
    pub fn exists(&self) -> Result<bool> {
        let newest = Newest::find(&self.blank()?.snapshot.store)?;
        Ok(newest.version > 0 || newest.lost.is_some())
    }

    /// Opens the table.
    pub fn open(self) -> Result<Table> {
        let blank = self.blank()?.snapshot;
        let snapshot = match &self.version {
            Some(version) => blank.resolve(version)?,
            None => blank.latest()?.ok_or_else(|| versions::no_table(&blank.store))?,
        };
        Ok(Table { is_pinned: self.version.is_some(), ..Table::on(snapshot, &Control::default()) })
    }

    /// Writes `data` as one version. A reader with no batches makes an empty table of its schema.
    pub fn write(self, data: impl RecordBatchReader) -> Result<Table> {
        let mut table = self.blank()?;
        table.write(self.new_table, data)?;
        Ok(table.with_control(Control::default()))
    }

    /// Writes the files for `data` and commits nothing, so that many machines can share one write.
    ///
    /// Each gets the same options, stages its share, and sends the result to one that calls
    /// [`commit`](Self::commit). Files that are never committed are removed by a later cleanup.
    pub fn stage(&self, data: impl RecordBatchReader) -> Result<StagedRows> {
        self.blank()?.stage_rows(&self.new_table, data)
    }

    /// Commits rows from [`stage`](Self::stage), in the order given, as one version.
    ///
    /// Rows that were committed before are refused with [`Error::AlreadyExists`](crate::Error), so a
    /// call whose outcome is unknown can safely be repeated.
    pub fn commit(self, staged: Vec<StagedRows>) -> Result<Table> {
        let mut table = self.blank()?;
        table.commit_rows(self.new_table, staged)?;
        Ok(table.with_control(Control::default()))
    }

    /// Starts to put a damaged table right, with options.
    pub fn repairing(self) -> Repair {
        Repair::new(self)
    }

    /// Puts a damaged table right, if that loses no row, and opens it. See [`Repair`].
    pub fn repair(self) -> Result<Table> {
        Ok(self.repairing().run()?.table)
    }

    /// A handle on version 0 at the location.
    pub(super) fn blank(&self) -> Result<Table> {
        let storage = match &self.location {
            Location::Name(name) => storage_at(name, &self.storage_options)?,
            Location::Storage(storage) => storage.clone(),
        };
        let mut store = Store::new(storage, self.context.clone().unwrap_or_default());
        store.explain_missing = Some(versions::explain_missing);
        Ok(Table::on(Snapshot::empty(store)?, &self.control))
    }
}
