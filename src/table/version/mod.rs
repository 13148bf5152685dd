//! One version in memory: its columns, fragments, categories and indexes, and how it is loaded from a manifest.

mod categories;
mod columns;
mod deletions;
mod fragment;
mod fragments;
mod index_entry;
mod index_subject;
mod load;
mod projection;
mod read_log;
mod records;
mod row_map;
mod snapshot;

pub(crate) use self::categories::{
    CategoryLists, NewCategories, NotedRecord, POLARS_ENUM_KEY, erases_categories,
};
pub(crate) use self::columns::{Columns, check_new_columns, check_schema, successors};
pub(crate) use self::fragment::{BlobUse, DataFile, Fragment, FragmentRecord, MAX_ROWS};
pub(crate) use self::fragments::Fragments;
pub(crate) use self::index_entry::{IndexEntry, SegmentEntry, gaps, read_footers_ahead};
pub use self::index_subject::Indexed;
pub(crate) use self::index_subject::{key_columns, name_of};
pub use self::load::VersionRef;
pub(crate) use self::load::explain_missing;
pub(crate) use self::projection::{Projection, innermost, project};
pub(crate) use self::read_log::{Answer, Fact, Reach, ReadLog, Reads, one_batch};
pub(crate) use self::records::SchemaRecord;
pub(crate) use self::row_map::RowMap;
pub(crate) use self::snapshot::Snapshot;
