//! Where a table is, and the choices for opening it, writing it and copying to it.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::{Control, Reason, Result};
use crate::io::{Credentials, Storage, StorageOptions, Store, storage_with};
use crate::runtime::Context;
use crate::table::Table;
use crate::table::branch::{find_branch, unless_gone};
use crate::table::change::{NewTable, StagedRows, WriteMode};
use crate::table::draft::Draft;
use crate::table::manifest::{Newest, versions};
use crate::table::version::{Indexed, SegmentEntry, Snapshot, VersionRef, explain_missing};
use crate::table::write::IntoBatches;

/// Where a table is: a path, a `file://`, `s3://`, `gs://` or `az://` URL, or any [`Storage`].
#[derive(Debug, Clone)]
#[non_exhaustive]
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
    credentials: Option<Credentials>,
    context: Option<Context>,
    control: Control,
    branch: Option<String>,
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
    pub(crate) fn new(location: Location) -> Self {
        let (storage_options, control, new_table) = Default::default();
        Self {
            location,
            storage_options,
            credentials: None,
            context: None,
            control,
            branch: None,
            version: None,
            new_table,
        }
    }

    /// Adds settings for an object store, under the `object_store` crate's keys.
    pub fn storage_options<K: Into<String>, V: Into<String>>(
        mut self,
        options: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        self.storage_options.extend(options.into_iter().map(|(key, value)| (key.into(), value.into())));
        self
    }

    /// Gets an object store's credentials from a callback, which can renew them.
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// Uses these threads, memory budget and cache in place of the process's shared ones.
    pub fn context(self, context: Context) -> Self {
        Self { context: Some(context), ..self }
    }

    /// Reports the progress of this call, and lets it be cancelled. The handle does not keep it.
    pub fn control(self, control: Control) -> Self {
        Self { control, ..self }
    }

    /// Opens, writes or repairs this [branch](Table::branch), which must exist, in place of the main one.
    pub fn branch(self, name: impl Into<String>) -> Self {
        Self { branch: Some(name.into()), ..self }
    }

    pub(crate) fn names_branch(&self) -> bool {
        self.branch.is_some()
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
    pub fn unique(mut self, column: impl Into<Indexed>) -> Self {
        self.new_table.unique.push(column.into().0);
        self
    }

    /// Whether there is a table here, with the branch if one was named.
    pub fn exists(&self) -> Result<bool> {
        let _watching = self.control.watching();
        let Some(blank) = unless_gone(self.blank())? else { return Ok(false) };
        match Newest::find(&blank.snapshot.store) {
            Err(error) if error.is(Reason::Dropping) => Ok(false),
            newest => newest.map(|newest| newest.version > 0 || newest.lost.is_some()),
        }
    }

    /// Opens the table.
    pub fn open(self) -> Result<Table> {
        let _watching = self.control.watching();
        let blank = self.blank()?.snapshot;
        let snapshot = match &self.version {
            Some(version) => blank.resolve(version)?,
            None => blank.latest()?.ok_or_else(|| versions::no_table(&blank.store))?,
        };
        Ok(Table { is_pinned: self.version.is_some(), ..Table::on(snapshot, &Control::default()) })
    }

    /// Writes `data` as one version. A reader with no batches makes an empty table of its schema.
    pub fn write<Form>(self, data: impl IntoBatches<Form>) -> Result<Table> {
        let mut table = self.blank()?;
        table.write(self.new_table, &mut data.into_reader(None))?;
        Ok(table.with_control(Control::default()))
    }

    /// Writes the files for `data` and commits nothing, so that many machines can share one write.
    ///
    /// Each gets the same options, stages its share, and sends the result to one that calls
    /// [`commit`](Self::commit). Files that are never committed are removed by a later cleanup.
    pub fn stage<Form>(&self, data: impl IntoBatches<Form>) -> Result<StagedRows> {
        self.blank()?.stage_rows(&self.new_table, &mut data.into_reader(None))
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

    /// A handle on version 0 at the location.
    pub(crate) fn blank(&self) -> Result<Table> {
        let storage = match &self.location {
            Location::Name(name) => storage_with(name, &self.storage_options, self.credentials.as_ref())?,
            Location::Storage(storage) => storage.clone(),
        };
        let mut store = Store::new(storage, self.context.clone().unwrap_or_default());
        store.explain_missing = Some(explain_missing);
        if let Some(name) = &self.branch {
            store = find_branch(&store, name)?;
        }
        Ok(Table::on(Snapshot::empty(store)?, &self.control))
    }
}

impl Table {
    /// Copies this version, with its indexes and row ids, as version 1 of a new table.
    pub fn copy_to(&self, destination: impl Into<TableOptions>) -> Result<Self> {
        self.refuse_in_transaction("copy the table")?;
        let source = &self.snapshot;
        let mut copy = destination.into().blank()?.with_control(self.control.clone());
        copy.commit("create", |base| {
            base.check_absent()?;
            let parts = source.root().parts.len();
            let files: Vec<_> = source.file_refs().skip(parts).collect::<HashSet<_>>().into_iter().collect();
            for (done, file) in (1..).zip(&files) {
                base.store.copy_from(&source.store, file, &base.control)?;
                base.control.progress("copying files", done, files.len() as u64);
            }
            base.store.sync_files()?;
            let moved = moved_to(source, base);
            let next_field_id = source.root().next_field_id;
            Ok(move |draft: &mut Draft| {
                draft.check_absent()?;
                draft.replace_all(&moved);
                draft.root.next_field_id = next_field_id;
                Ok(())
            })
        })?;
        Ok(copy.with_control(Control::default()))
    }
}

/// The same contents, to be read from the store of `other`.
fn moved_to(source: &Snapshot, other: &Snapshot) -> Snapshot {
    let mut moved = source.clone();
    moved.fragments = source.fragments.iter().map(|fragment| fragment.in_store(&other.store)).collect();
    for segment in moved.indexes.iter_mut().flat_map(|entry| &mut entry.segments) {
        *segment = SegmentEntry::new(segment.ids.clone(), segment.rows, segment.file, segment.model);
    }
    moved
}

/// Leaves out the storage options, which may hold credentials.
impl fmt::Debug for TableOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableOptions")
            .field("location", &self.location)
            .field("branch", &self.branch)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}
