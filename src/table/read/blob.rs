//! Opens one value of a blob column.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};

use crate::base::{Error, Result};
use crate::file::ColumnRequest;
use crate::layout::blob::{BlobReader, blob_column};
use crate::table::Table;
use crate::table::version::{Reach, one_batch};

impl Table {
    /// Opens the value of the blob column `column` in the row with this id, to read ranges of it.
    /// `None` if the value is null.
    pub fn open_blob(&self, column: &str, row_id: u64) -> Result<Option<BlobReader>> {
        let snapshot = self.snapshot_for_noted_read();
        let control = self.control();
        // A committed row id and a field id name one value for ever.
        snapshot.note_read(&(column.to_owned(), row_id), Reach::AllRows, |(column, id), table, control| {
            let field = table.field_ids[table.place_of(&column)?].0;
            let found = UInt32Array::from(vec![table.fragments.find(id, &control)?.map(|_| field)]);
            Ok(one_batch(RecordBatch::try_from_iter([("field", Arc::new(found) as _)])?))
        });
        if row_id >= snapshot.root().next_row_id {
            snapshot.note_everything();
        }
        let column = blob_column(&snapshot.schema, column)?;
        let missing =
            || Error::not_found(format!("version {} has no row with id {row_id}", snapshot.version));
        let (fragment, offset) = snapshot.fragments.find(row_id, control)?.ok_or_else(missing)?;
        let Some((reader, number)) = snapshot.fragments[fragment].column(snapshot.field_ids[column])? else {
            return Ok(None);
        };
        reader.blob_at(&ColumnRequest::new(number, &snapshot.schema.fields()[column]), offset, control)
    }
}
