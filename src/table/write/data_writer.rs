//! Writes one column file of a fragment, and its blobs.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::blob_writer::{BlobSources, BlobWriter};
use crate::base::{Control, Result, sort};
use crate::convert::has_untyped;
use crate::file::FileWriter;
use crate::io::Store;
use crate::layout::blob::{is_blob, stored_schema};
use crate::table::version::{Columns, DataFile};

/// Writes one column file.
pub(super) struct DataWriter {
    pub file: FileWriter,
    fields: Vec<u32>,
    /// With pointers in place of blobs.
    stored: SchemaRef,
    /// The blob columns, by their places.
    blobs: Vec<(usize, BlobWriter)>,
}

impl DataWriter {
    pub fn create(
        store: &Store,
        columns: &Columns,
        sources: &Arc<BlobSources>,
        control: &Control,
    ) -> Result<Self> {
        let stored = stored_schema(&columns.schema);
        let file = FileWriter::in_store(store, stored.clone(), control)?;
        let blobs = columns.schema.fields().iter().enumerate().filter(|(_, field)| is_blob(field));
        let blobs = blobs.map(|(at, _)| (at, BlobWriter::new(store, sources.clone(), control))).collect();
        Ok(Self { file, fields: columns.ids.iter().map(|id| id.0).collect(), stored, blobs })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.blobs.is_empty() {
            return self.file.write(batch);
        }
        let mut arrays = batch.columns().to_vec();
        for (at, blobs) in &mut self.blobs {
            arrays[*at] = blobs.write(&arrays[*at])?;
        }
        self.file.write(&RecordBatch::try_new(self.stored.clone(), arrays)?)
    }

    pub fn finish(self) -> Result<DataFile> {
        let mut blobs = Vec::new();
        for (_, column) in self.blobs {
            blobs.extend(column.finish()?);
        }
        sort::sort_by_key(&mut blobs, |used| used.file.id());
        let untyped = (0..).zip(self.stored.fields()).filter(|(_, field)| has_untyped(field));
        let retyped = untyped.map(|(column, _)| column).collect();
        Ok(DataFile { file: self.file.finish_in_store()?, fields: self.fields, blobs, retyped })
    }
}
