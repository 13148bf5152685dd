//! Files that are written and not yet committed, and their description as it travels between machines.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use crate::base::{Error, FieldId, FileId, Result};
use crate::table::draft::Draft;
use crate::table::manifest::{Uuid, frame, requests, unframe};
use crate::table::version::{
    Columns, DataFile, Fragment, FragmentRecord, NewCategories, NotedRecord, SchemaRecord, Snapshot,
};

const ROWS_MAGIC: [u8; 8] = *b"\x89PILUMR\n";
const COLUMNS_MAGIC: [u8; 8] = *b"\x89PILUMC\n";

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Staged {
    #[prost(message, required, tag = "1")]
    table: Uuid,
    /// The version that the files were written for; 0 if there was no table.
    #[prost(uint64, tag = "2")]
    pub(super) version: u64,
    #[prost(message, required, tag = "3")]
    columns: SchemaRecord,
    /// Whether the columns' ids are the table's, rather than numbered from 0.
    #[prost(bool, tag = "4")]
    has_table_ids: bool,
    #[prost(message, repeated, tag = "5")]
    fragments: Vec<FragmentRecord>,
    /// The ids of the columns that new ones were computed from.
    #[prost(uint32, repeated, tag = "6")]
    pub(super) sources: Vec<u32>,
    #[prost(message, repeated, tag = "7")]
    pub(super) categories: Vec<NotedRecord>,
}

impl Staged {
    pub(super) fn new(
        table: &Snapshot,
        columns: &Columns,
        origins: Option<&[FieldId]>,
        categories: &NewCategories,
        fragments: &[Arc<Fragment>],
    ) -> Self {
        Self {
            table: table.root().table,
            version: table.version,
            columns: SchemaRecord::new(&columns.schema, &columns.ids, origins.unwrap_or(&columns.ids)),
            has_table_ids: origins.is_some(),
            fragments: fragments.iter().map(|fragment| fragment.record().clone()).collect(),
            sources: Vec::new(),
            categories: categories.to_records(),
        }
    }

    /// Its columns and fragments, as files in the store of `table`.
    pub(super) fn open(&self, table: &Snapshot) -> Result<(Columns, Vec<Arc<Fragment>>)> {
        let (schema, ids) = self.columns.parse()?;
        let numbers: Vec<_> = ids.iter().map(|id| id.0).collect();
        let open = |record: &FragmentRecord| {
            record.check()?;
            if record.files.len() > 1 || record.files.iter().any(|file| file.fields != numbers) {
                return Err(Error::corrupt("a staged file does not have the staged columns"));
            }
            Ok(Fragment::new(&table.store, record.clone()))
        };
        Ok((Columns { schema, ids }, self.fragments.iter().map(open).collect::<Result<_>>()?))
    }

    /// The origins of its columns, if they are the table's.
    pub(super) fn origins(&self) -> Option<Vec<FieldId>> {
        self.has_table_ids.then(|| self.columns.origins())
    }

    /// Fails if `table` is not what the files were written for.
    pub(super) fn check_origin(&self, table: &Snapshot) -> Result<()> {
        table.check_origin(self.table, self.version)
    }

    pub(super) fn adopt(&self, draft: &mut Draft) -> Result<()> {
        draft.adopt(self.table, self.version)
    }

    /// Tells these rows from all others. `None` if there are none.
    pub(super) fn token(&self) -> Option<Uuid> {
        Some(self.fragments.first()?.files.first()?.file.id().into())
    }
}

impl Draft {
    /// Fails unless it is sure that no version after `since` has committed the rows of any of these `tokens`.
    pub(super) fn check_uncommitted(&self, tokens: &HashSet<FileId>, since: u64) -> Result<()> {
        let receipts = self.base.receipts(&self.control)?;
        let retention = self.manifest.retention()?;
        let versions: Vec<_> = (since.saturating_add(1)..=self.version).collect();
        let committed = |&version: &u64| match receipts.get(version) {
            Some(receipt) => Ok(Some(receipt.staged.clone())),
            None if retention.keeps(version) => Ok(Some(self.base.kept_root(version)?.staged)),
            None => Ok(None),
        };
        let committed = requests::each(&self.store, &versions, committed)?;
        let has_ours =
            |staged: &Option<Vec<Uuid>>| staged.iter().flatten().any(|&token| tokens.contains(&token.into()));
        if let Some(at) = committed.iter().position(has_ours) {
            return Err(Error::already_exists(format!(
                "version {} has committed these rows already",
                versions[at]
            )));
        }
        if committed.contains(&None) && !tokens.is_empty() {
            return Err(self.conflict("too many versions have expired since the rows were staged to tell whether one committed them"));
        }
        Ok(())
    }
}

/// The one file of a staged fragment, with its columns under `ids`.
pub(super) fn renumbered(fragment: &Fragment, ids: &[FieldId]) -> Vec<DataFile> {
    let fields: Vec<_> = ids.iter().map(|id| id.0).collect();
    fragment.files().iter().map(|file| DataFile { fields: fields.clone(), ..file.clone() }).collect()
}

/// Rows that [`TableOptions::stage`](crate::TableOptions::stage) has written, ready to be committed.
#[derive(Debug, Clone, PartialEq)]
pub struct StagedRows(pub(super) Staged);

impl StagedRows {
    /// How many rows there are.
    pub fn rows(&self) -> u64 {
        self.0.fragments.iter().map(|fragment| fragment.rows).sum()
    }

    /// A small description to send to the process that commits.
    pub fn to_bytes(&self) -> Vec<u8> {
        frame(ROWS_MAGIC, &self.0)
    }

    /// Reads [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        unframe(ROWS_MAGIC, Bytes::copy_from_slice(bytes)).map(Self).map_err(|error| error.at("staged rows"))
    }
}

/// Values that [`Table::stage_columns`](crate::Table::stage_columns) has computed for some rows.
#[derive(Debug, Clone, PartialEq)]
pub struct StagedColumns(pub(super) Staged);

impl StagedColumns {
    /// A small description to send to the process that commits.
    pub fn to_bytes(&self) -> Vec<u8> {
        frame(COLUMNS_MAGIC, &self.0)
    }

    /// Reads [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        unframe(COLUMNS_MAGIC, Bytes::copy_from_slice(bytes))
            .map(Self)
            .map_err(|error| error.at("staged columns"))
    }
}
