//! One version of a table, in memory: its schema, fragments and indexes.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use arrow_schema::{Schema, SchemaRef};

use super::categories::TableCategories;
use super::fragment::Fragment;
use super::fragments::Fragments;
use super::index_entry::{IndexEntry, SegmentEntry};
use super::read_log::ReadLog;
use crate::base::{ColumnPath, Control, Error, FieldId, FileId, Result, decode};
use crate::file::ColumnFile;
use crate::filter::{Expr, Program, Scope};
use crate::io::{FileRef, Store};
use crate::layout::blob::stored_schema;
use crate::table::manifest::{Manifest, Receipts, Root, Uuid};

/// An immutable view of one version.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) store: Store,
    pub(crate) version: u64,
    pub(crate) schema: SchemaRef,
    /// The id of each of the schema's columns.
    pub(crate) field_ids: Vec<FieldId>,
    /// For each of those that an update in place has made, the id that its column had before any such update.
    pub(crate) origins: BTreeMap<FieldId, FieldId>,
    pub(crate) categories: TableCategories,
    pub(crate) fragments: Fragments,
    pub(crate) indexes: Vec<IndexEntry>,
    /// Above every row id that the table has ever used. Ids can be sparse: size nothing by this.
    pub(crate) next_row_id: u64,
    /// How it is stored. In a draft, how the version before it is.
    pub(crate) manifest: Arc<Manifest>,
    /// Set if callers can read it although it is not a stored version.
    pub(crate) view_id: Option<FileId>,
    /// Where a transaction notes what its caller reads from it.
    pub(crate) reads: Weak<ReadLog>,
}

impl Snapshot {
    /// Version 0 of a new table, which has no columns and is never stored.
    pub(crate) fn empty(store: Store) -> Result<Arc<Self>> {
        let root = Root::bare(Uuid::random()?, Uuid::default(), 0, 0);
        Ok(Arc::new(Self {
            store,
            version: 0,
            schema: Arc::new(Schema::empty()),
            field_ids: Vec::new(),
            origins: BTreeMap::new(),
            categories: TableCategories::default(),
            fragments: Fragments::default(),
            indexes: Vec::new(),
            next_row_id: 0,
            manifest: Arc::new(Manifest::empty(root)),
            view_id: None,
            reads: Weak::new(),
        }))
    }

    /// A view of all the rows of a file that stands alone.
    pub(crate) fn of_file(file: &ColumnFile) -> Result<Arc<Self>> {
        let store = Store::for_lone_file(file.file());
        let schema = file.schema()?.clone();
        let field_ids = (0..schema.fields().len() as u32).map(FieldId).collect();
        let fragments = Vec::from_iter((file.rows() > 0).then(|| Fragment::of_file(&store, file, &schema)));
        Ok(Self::empty(store)?.holding(schema, field_ids, fragments))
    }

    pub(crate) fn root(&self) -> &Root {
        &self.manifest.root
    }

    /// Tells this table from any other, even one that took its place. A view counts as a table of its
    /// own, so that a task planned on it cannot run on the stored version of the same number.
    pub(crate) fn table_id(&self) -> FileId {
        self.view_id.unwrap_or_else(|| self.root().table.into())
    }

    /// The same state, to hand to callers without publishing it.
    pub(crate) fn as_view(&self) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { view_id: Some(FileId::random()?), ..self.clone() }))
    }

    /// Fails unless files that were written for `version` of `table` can be committed after this one.
    /// Version 0 stands for no table, and suits the main branch of any.
    pub(crate) fn check_origin(&self, table: Uuid, version: u64) -> Result<()> {
        if (version > 0 || self.store.branch().is_some()) && table != self.root().table {
            return Err(self.conflict("the files were staged for another table or branch"));
        }
        if version > 0 && self.root().replaced_at > version {
            return Err(self.conflict("the table was overwritten or restored after the files were staged"));
        }
        Ok(())
    }

    /// A view for reading other fragments in the same store, with no indexes.
    pub(crate) fn holding(
        &self,
        schema: SchemaRef,
        field_ids: Vec<FieldId>,
        fragments: Vec<Arc<Fragment>>,
    ) -> Arc<Self> {
        let store = self.store.clone();
        let version = self.version;
        let manifest = self.manifest.clone();
        let next_row_id = fragments.last().map_or(0, |last| last.span().end);
        let fragments = fragments.into_iter().collect();
        Arc::new(Self {
            store,
            version,
            schema,
            field_ids,
            origins: BTreeMap::new(),
            categories: TableCategories::default(),
            fragments,
            indexes: Vec::new(),
            next_row_id,
            manifest,
            view_id: None,
            reads: Weak::new(),
        })
    }

    /// A view for reading just the live rows among the ascending `ids`.
    pub(crate) fn only(&self, ids: impl IntoIterator<Item = u64>, control: &Control) -> Result<Arc<Self>> {
        let found = self.fragments.offsets_of(ids, control)?;
        let fragments = found.iter().map(|(at, offsets)| self.fragments[*at].only(offsets)).collect();
        let mut view = self.holding(self.schema.clone(), self.field_ids.clone(), fragments);
        Arc::make_mut(&mut view).categories = self.loaded_categories()?;
        Ok(view)
    }

    /// Every index segment, with its index's id.
    pub(crate) fn segments(&self) -> impl Iterator<Item = (u64, &SegmentEntry)> {
        self.indexes.iter().flat_map(|entry| entry.segments.iter().map(|segment| (entry.id, segment)))
    }

    /// Every file that reading this version needs. Some may come more than once.
    pub(crate) fn file_refs(&self) -> impl Iterator<Item = &FileRef> {
        let data = self.fragments.iter().flat_map(|fragment| fragment.file_refs());
        let indexes = self.segments().flat_map(|(_, segment)| segment.model.iter().chain([&segment.file]));
        self.root().parts.iter().chain(data).chain(indexes)
    }

    pub(crate) fn conflict(&self, cause: impl std::fmt::Display) -> Error {
        Error::conflict(cause).at_path(self.store.storage().location())
    }

    /// The place in the schema of the column `name`.
    pub(crate) fn place_of(&self, name: &str) -> Result<usize> {
        Ok(ColumnPath::from(name).resolve(&self.schema)?.column)
    }

    /// What names the column `id` through updates in place, though not through a cast or a replacement.
    pub(crate) fn origin_of(&self, id: FieldId) -> FieldId {
        self.origins.get(&id).copied().unwrap_or(id)
    }

    pub(crate) fn origins_of(&self, ids: &[FieldId]) -> Vec<FieldId> {
        ids.iter().map(|&id| self.origin_of(id)).collect()
    }

    /// The place in the schema of the column with each origin.
    pub(crate) fn places_by_origin(&self) -> foldhash::HashMap<FieldId, usize> {
        self.field_ids.iter().map(|&id| self.origin_of(id)).zip(0..).collect()
    }

    pub(crate) fn check_name_is_free(&self, name: &str) -> Result<()> {
        match self.schema.fields().find(name) {
            Some(_) => Err(Error::already_exists(format!("there is a column {name:?} already"))),
            None => Ok(()),
        }
    }

    /// Binds an expression to the table's columns.
    pub(crate) fn program(&self, expr: &Expr) -> Result<Program> {
        self.program_on(expr, &self.schema)
    }

    pub(crate) fn program_on(&self, expr: &Expr, schema: &Schema) -> Result<Program> {
        let scope = Scope {
            categories: &|path| self.categories_at(path),
            text_matcher: &|path, data_type, query| self.text_matcher(path, data_type, query).map(Some),
            ..Scope::of(schema)
        };
        Program::new(expr, scope)
    }

    /// The id of the live row at `position`; past the last row, an id above them all.
    pub(crate) fn id_at(&self, position: u64, control: &Control) -> Result<u64> {
        let Some((at, within)) = self.fragments.at_position(position) else { return Ok(self.next_row_id) };
        let row_map = self.fragments[at].row_map(control)?;
        Ok(row_map.id_at(row_map.offset_at_position(within)))
    }

    /// Cuts `ids` into the fewest ranges of at most `most_rows` live rows, evenly, each with its count.
    /// None is empty of rows, and none spans 2^32 ids.
    pub(crate) fn split(
        &self,
        ids: Range<u64>,
        most_rows: u64,
        control: &Control,
    ) -> Result<Vec<(Range<u64>, u64)>> {
        const WIDEST_SPAN: u64 = u32::MAX as u64;
        let position_of = |id| self.fragments.count(0..id, control);
        let mut start = ids.start;
        let mut position = position_of(ids.start)?;
        let last = position_of(ids.end)?;
        let mut ranges = Vec::new();
        while position < last {
            let rows = (last - position).div_ceil((last - position).div_ceil(most_rows));
            let mut end =
                if position + rows == last { ids.end } else { self.id_at(position + rows, control)? };
            let mut reached = position + rows;
            if end - start > WIDEST_SPAN {
                start = self.id_at(position, control)?;
                end = end.min(start + WIDEST_SPAN);
                reached = position_of(end)?;
            }
            ranges.push((start..end, reached - position));
            start = end;
            position = reached;
        }
        Ok(ranges)
    }

    /// Refuses a task that was made for another table or version.
    pub(crate) fn check_task(&self, table: Uuid, version: u64) -> Result<()> {
        if table != self.table_id().into() {
            return Err(Error::invalid("the task was made for another table or branch"));
        }
        if version != self.version {
            return Err(Error::invalid(format!("the task is for version {version}, not {}", self.version)));
        }
        Ok(())
    }

    /// A view for copying rows, in which blob columns read as their pointers.
    pub(crate) fn with_blob_pointers(self: &Arc<Self>) -> Arc<Self> {
        match stored_schema(&self.schema) {
            same if Arc::ptr_eq(&same, &self.schema) => self.clone(),
            schema => Arc::new(Self { schema, ..Self::clone(self) }),
        }
    }

    pub(crate) fn receipts(&self, control: &Control) -> Result<Receipts> {
        match self.root().cleanup.as_ref().and_then(|cleanup| cleanup.receipts.as_ref()) {
            Some(receipts) => Ok(decode::<Receipts>(receipts.read(&self.store, control)?)?),
            None => Ok(Receipts::default()),
        }
    }

    /// The files that the newest cleanup deletes.
    pub(crate) fn files_to_delete(&self, control: &Control) -> Result<HashSet<FileId>> {
        let Some(cleanup) = &self.root().cleanup else { return Ok(HashSet::new()) };
        let ids = cleanup.to_delete.read(&self.store, control)?;
        Ok(ids.as_chunks().0.iter().map(|&id| FileId(u128::from_le_bytes(id))).collect())
    }

    /// The files of the newest cleanup's own lists. Only the latest version needs them.
    pub(crate) fn cleanup_files(&self) -> impl Iterator<Item = &FileRef> {
        let lists = self
            .root()
            .cleanup
            .iter()
            .flat_map(|cleanup| cleanup.receipts.iter().chain([&cleanup.to_delete]));
        lists.filter_map(|list| list.file.as_ref())
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot")
            .field("location", &self.store.storage().location())
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}
