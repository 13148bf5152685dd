//! Building an index across machines: train once, build segments anywhere, commit once.

use std::fmt;

use bytes::Bytes;

use super::IndexOptions;
use crate::base::{Error, FieldId, Reason, Result};
use crate::filter::Expr;
use crate::index::Index;
use crate::io::FileRef;
use crate::table::Table;
use crate::table::draft::Draft;
use crate::table::indexing::{audited, build_segment, install_index, segment_ranges, train_model};
use crate::table::manifest::{Uuid, frame, unframe};
use crate::table::version::{IndexEntry, Indexed, SegmentEntry};

const TASK_MAGIC: [u8; 8] = *b"\x89PILUMI\n";
const SEGMENT_MAGIC: [u8; 8] = *b"\x89PILUMB\n";

/// An index that is trained and waits for its segments. Made by [`Table::plan_index`].
#[derive(Clone)]
pub struct IndexBuild {
    entry: IndexEntry,
    table: Uuid,
    version: u64,
    tasks: Vec<IndexTask>,
}

/// The building of one segment, which can run wherever the table can be opened.
#[derive(Debug, Clone, PartialEq)]
pub struct IndexTask(IndexTaskRecord);

#[derive(Clone, PartialEq, prost::Message)]
struct IndexTaskRecord {
    #[prost(message, required, tag = "1")]
    table: Uuid,
    #[prost(uint64, tag = "2")]
    version: u64,
    /// Tells this build from another of the same index.
    #[prost(fixed64, tag = "3")]
    build: u64,
    #[prost(uint32, tag = "4")]
    field: u32,
    #[prost(string, repeated, tag = "5")]
    children: Vec<String>,
    #[prost(bytes = "vec", tag = "6")]
    index: Vec<u8>,
    #[prost(message, optional, tag = "7")]
    model: Option<FileRef>,
    #[prost(uint64, tag = "8")]
    first_id: u64,
    #[prost(uint64, tag = "9")]
    end_id: u64,
    #[prost(uint64, tag = "10")]
    rows: u64,
    #[prost(bytes = "vec", optional, tag = "11")]
    expression: Option<Vec<u8>>,
}

/// What an [`IndexTask`] wrote.
#[derive(Debug, Clone, PartialEq)]
pub struct BuiltSegment(BuiltRecord);

#[derive(Clone, PartialEq, prost::Message)]
struct BuiltRecord {
    #[prost(message, required, tag = "1")]
    task: IndexTaskRecord,
    #[prost(message, required, tag = "2")]
    file: FileRef,
}

impl Table {
    /// Trains an index on the latest version, and splits the building of its segments into tasks.
    /// [`IndexOptions::segment_rows`] sets their size. Nothing is visible until [`commit_index`](Self::commit_index).
    pub fn plan_index(
        &self,
        column: impl Into<Indexed>,
        options: impl Into<IndexOptions>,
    ) -> Result<IndexBuild> {
        self.stage(|base| {
            let entry = options.into().entry(base, &column.into().0)?;
            let ids = 0..base.committed_ids;
            let table = base.table_id().into();
            let version = base.version;
            let model = train_model(base, &entry, ids.clone(), &base.control)?;
            let tasks =
                segment_ranges(base, &entry, model, ids, &base.control)?.into_iter().map(|(ids, rows)| {
                    IndexTaskRecord {
                        table,
                        version,
                        build: entry.id,
                        field: entry.field.0,
                        children: entry.children.clone(),
                        expression: entry.expression.as_ref().map(Expr::to_bytes),
                        index: entry.index.to_bytes(),
                        model,
                        first_id: ids.start,
                        end_id: ids.end,
                        rows,
                    }
                });
            Ok(IndexBuild { tasks: tasks.map(IndexTask).collect(), entry, table, version })
        })
    }

    /// Publishes a planned index, given the outcome of each of its tasks. A task may have run more than once.
    pub fn commit_index(&mut self, build: &IndexBuild, segments: &[BuiltSegment]) -> Result<()> {
        let segment_of = |(number, IndexTask(task)): (usize, &IndexTask)| {
            let built = segments.iter().map(|built| &built.0).find(|built| built.task == *task);
            let built =
                built.ok_or_else(|| Error::invalid(format!("the segment of task {number} is missing")))?;
            Ok(SegmentEntry::new(task.first_id..task.end_id, task.rows, built.file, task.model))
        };
        let segments = build.tasks.iter().enumerate().map(segment_of).collect::<Result<_>>()?;
        let table = build.table;
        let version = build.version;
        self.commit("create_index", |base| {
            base.base.check_origin(table, version)?;
            let segments = audited(base, &build.entry, segments, &base.control).map_err(|error| {
                if error.is(Reason::MissingFile) {
                    base.conflict(format!("a staged file is gone: {error}"))
                } else {
                    error
                }
            })?;
            let entry = IndexEntry { segments, ..build.entry.clone() };
            Ok(move |draft: &mut Draft| {
                draft.adopt(table, version)?;
                install_index(draft, entry.clone())
            })
        })
    }
}

impl IndexBuild {
    /// One task for each segment.
    pub fn tasks(&self) -> &[IndexTask] {
        &self.tasks
    }
}

impl IndexTask {
    /// The version at which to open the table.
    pub fn version(&self) -> u64 {
        self.0.version
    }

    /// Writes the segment into the folder of `table`, which must be at the task's version.
    pub fn run(&self, table: &Table) -> Result<BuiltSegment> {
        let snapshot = table.snapshot();
        snapshot.check_task(self.0.table, self.0.version)?;
        let mut entry = IndexEntry::new(
            FieldId(self.0.field),
            self.0.children.clone(),
            Index::from_bytes(&self.0.index)?,
        )?;
        entry.expression = self.0.expression.as_deref().map(Expr::from_bytes).transpose()?;
        let segment = build_segment(
            snapshot,
            &entry,
            self.0.model,
            (self.0.first_id..self.0.end_id, self.0.rows),
            table.control(),
        )?;
        snapshot.store.sync_files()?;
        Ok(BuiltSegment(BuiltRecord { task: self.0.clone(), file: segment.file }))
    }

    /// The task, for sending to another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        frame(TASK_MAGIC, &self.0)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        unframe(TASK_MAGIC, Bytes::copy_from_slice(bytes))
            .map(Self)
            .map_err(|error| error.at("an index task"))
    }
}

impl BuiltSegment {
    /// A small description to send to the process that commits.
    pub fn to_bytes(&self) -> Vec<u8> {
        frame(SEGMENT_MAGIC, &self.0)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        unframe(SEGMENT_MAGIC, Bytes::copy_from_slice(bytes))
            .map(Self)
            .map_err(|error| error.at("a built segment"))
    }
}

impl fmt::Debug for IndexBuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexBuild")
            .field("version", &self.version)
            .field("tasks", &self.tasks)
            .finish_non_exhaustive()
    }
}
