//! Writes rows as new fragments.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use roaring::RoaringBitmap;

use super::blob_writer::BlobSources;
use super::data_writer::DataWriter;
use crate::base::{Control, Result};
use crate::io::Store;
use crate::layout::nesting::batches::{batch_bytes, slices};
use crate::table::version::{Columns, Fragment, FragmentRecord, MAX_ROWS};

/// A fragment ends once its file has reached this size.
pub(crate) const FRAGMENT_BYTES: u64 = 1 << 30;
/// A huge batch is written in slices of about this much memory, so that files end near their size.
const SLICE_BYTES: usize = 256 << 20;
/// The fragment that is being written.
struct OpenFragment {
    /// Absent if there are no columns to store.
    data: Option<DataWriter>,
    first_id: u64,
    /// Each id less `first_id`.
    ids: RoaringBitmap,
    rows: u32,
}

/// Writes rows in id order, cutting them into fragments.
pub(crate) struct FragmentWriter {
    store: Store,
    control: Control,
    columns: Columns,
    blob_sources: Arc<BlobSources>,
    open: Option<OpenFragment>,
    done: Vec<Arc<Fragment>>,
    rows: u64,
}

impl FragmentWriter {
    pub(crate) fn new(store: &Store, columns: &Columns, control: &Control) -> Self {
        let store = store.clone();
        let control = control.clone();
        let columns = columns.clone();
        Self { store, control, columns, blob_sources: Arc::default(), open: None, done: Vec::new(), rows: 0 }
    }

    /// Lets batches give pointers into `sources` for their blob columns, in place of bytes.
    pub(crate) fn copying_blobs(self, sources: BlobSources) -> Self {
        Self { blob_sources: Arc::new(sources), ..self }
    }

    /// Takes rows of `schema` from now on: the same columns, with fuller types. Those start a new fragment.
    pub(crate) fn retype(&mut self, schema: &SchemaRef) -> Result<()> {
        if !Arc::ptr_eq(schema, &self.columns.schema) {
            self.end_fragment()?;
            self.columns.schema = schema.clone();
        }
        Ok(())
    }

    /// How many rows it has been given.
    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    /// Writes new rows, numbered from 0 until a commit gives them their ids.
    pub(crate) fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.write_rows(batch, None)
    }

    /// Writes rows that keep their `ids`, which must lie within 2^32 of the first that was written.
    pub(crate) fn write_with_ids(&mut self, batch: &RecordBatch, ids: &[u64]) -> Result<()> {
        self.write_rows(batch, Some(ids))
    }

    fn write_rows(&mut self, batch: &RecordBatch, ids: Option<&[u64]>) -> Result<()> {
        const FEW_ROWS: usize = 256;
        let rows = batch.num_rows();
        let bytes = if rows > FEW_ROWS { batch_bytes(batch).max(rows * 8) } else { 0 };
        // A slice of a list counts all of the list's items, so the estimate can be far too high.
        for slice in slices(rows, bytes.min(rows / FEW_ROWS * SLICE_BYTES), SLICE_BYTES) {
            self.control.check()?;
            let len = slice.len() as u32;
            let is_full = |open: &OpenFragment| {
                let bytes = open.data.as_ref().map_or(0, |data| data.file.bytes_written());
                bytes >= FRAGMENT_BYTES || open.rows + len > MAX_ROWS
            };
            if self.open.as_ref().is_some_and(is_full) {
                self.end_fragment()?;
            }
            let first_id = ids.map_or(self.rows, |ids| ids[slice.start]);
            let open = match &mut self.open {
                Some(open) => open,
                none => {
                    let create =
                        || DataWriter::create(&self.store, &self.columns, &self.blob_sources, &self.control);
                    let data = (!self.columns.ids.is_empty()).then(create).transpose()?;
                    none.insert(OpenFragment { data, first_id, ids: RoaringBitmap::new(), rows: 0 })
                }
            };
            if let Some(data) = &mut open.data {
                self.store.context().check_room(bytes.min(self.store.context().memory() / 4))?;
                data.write(&batch.slice(slice.start, slice.len()))?;
            }
            match ids {
                Some(ids) => add_runs(&mut open.ids, &ids[slice], open.first_id),
                None => _ = open.ids.insert_range(open.rows..open.rows + len),
            }
            open.rows += len;
            self.rows += u64::from(len);
        }
        Ok(())
    }

    fn end_fragment(&mut self) -> Result<()> {
        let Some(OpenFragment { data, first_id, ids, .. }) = self.open.take() else { return Ok(()) };
        let files = data.map(DataWriter::finish).into_iter().collect::<Result<_>>()?;
        let record = FragmentRecord::new(&self.store, first_id, ids, files)?;
        self.done.push(Fragment::new(&self.store, record));
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<Vec<Arc<Fragment>>> {
        self.end_fragment()?;
        Ok(self.done)
    }
}

pub(super) fn add_runs(set: &mut RoaringBitmap, ids: &[u64], first_id: u64) {
    for run in ids.chunk_by(|a, b| a + 1 == *b) {
        set.insert_range((run[0] - first_id) as u32..=(run[run.len() - 1] - first_id) as u32);
    }
}
