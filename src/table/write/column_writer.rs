//! Writes new columns for the rows of an old fragment.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use roaring::RoaringBitmap;

use super::blob_writer::BlobSources;
use super::data_writer::DataWriter;
use super::fragment_writer::add_runs;
use crate::base::{Control, Result};
use crate::io::Store;
use crate::layout::nesting::batches::{BATCH_BYTES, batch_bytes, repeat_row};
use crate::layout::nesting::combine;
use crate::table::version::{Columns, Fragment, FragmentRecord};

/// Writes one file of new columns for a run of a fragment's rows. Only live rows need be given:
/// the slots of the others are filled.
pub(crate) struct ColumnWriter {
    data: DataWriter,
    fragment: Arc<Fragment>,
    /// The offsets of the rows written so far.
    written: Range<u64>,
    /// One row for the slots of deleted rows.
    filler: Option<RecordBatch>,
    control: Control,
}

impl ColumnWriter {
    /// Starts at the row of `fragment` at `offset`.
    pub(crate) fn new(
        store: &Store,
        columns: &Columns,
        fragment: &Arc<Fragment>,
        offset: u64,
        control: &Control,
    ) -> Result<Self> {
        let data = DataWriter::create(store, columns, &Arc::default(), control)?;
        let fragment = fragment.clone();
        Ok(Self { data, fragment, written: offset..offset, filler: None, control: control.clone() })
    }

    /// Starts at the first row, and lets batches give pointers into `sources` for their blob columns.
    pub(crate) fn copying(
        store: &Store,
        columns: &Columns,
        fragment: &Arc<Fragment>,
        sources: BlobSources,
        control: &Control,
    ) -> Result<Self> {
        let data = DataWriter::create(store, columns, &Arc::new(sources), control)?;
        Ok(Self { data, fragment: fragment.clone(), written: 0..0, filler: None, control: control.clone() })
    }

    /// The offset after the last row written.
    pub(crate) fn end(&self) -> u64 {
        self.written.end
    }

    /// Writes the rows of `batch` whose `ids`, which ascend, are alive in the fragment.
    pub(crate) fn write(&mut self, batch: &RecordBatch, ids: &[u64]) -> Result<()> {
        let fragment = self.fragment.clone();
        let map = fragment.row_map(&self.control)?;
        let (Some(&first_id), Some(&last_id)) = (ids.first(), ids.last()) else { return Ok(()) };
        let span = map.offsets_within(first_id..last_id + 1);
        if span == (self.end()..self.end() + ids.len() as u64)
            && map.live_count(span.clone()) == ids.len() as u64
        {
            self.note_filler(batch, 0)?;
            self.written.end = span.end;
            return self.data.write(batch);
        }
        let live = map.live_offsets(span);
        let rows: Vec<_> = match map.ids_of(&live) == ids {
            true => (0..).zip(live).collect(),
            false => (0..).zip(ids).filter_map(|(row, &id)| Some((row, map.offset_of(id)?))).collect(),
        };
        let (Some(&(first, _)), Some(&(_, last))) = (rows.first(), rows.last()) else { return Ok(()) };
        self.note_filler(batch, first)?;
        let end = last + 1;
        let filler = self.filler.clone().expect("set above");
        let mut rows = rows.into_iter().peekable();
        let most = filler_rows(&filler).max(ids.len());
        while self.end() < end {
            let offsets = self.end()..end.min(self.end() + most as u64);
            let pick =
                |offset| rows.next_if(|&(_, at)| at == offset).map_or((1, 0), |(row, _)| (0, row as usize));
            let picks: Vec<_> = offsets.clone().map(pick).collect();
            self.data.write(&combine::interleave(&[batch, &filler], &picks)?)?;
            self.written.end = offsets.end;
        }
        Ok(())
    }

    fn note_filler(&mut self, batch: &RecordBatch, row: u32) -> Result<()> {
        if self.filler.is_none() {
            self.filler = Some(filler(batch, row)?);
        }
        Ok(())
    }

    /// Fills the slots up to the offset `end`, and returns the written rows as a fragment of their own.
    pub(crate) fn finish(mut self, store: &Store, end: u64) -> Result<Arc<Fragment>> {
        while let Some(filler) = self.filler.as_ref().filter(|_| self.written.end < end) {
            let rows = (end - self.written.end).min(filler_rows(filler) as u64);
            self.data.write(&repeat_row(filler, rows as usize)?)?;
            self.written.end += rows;
        }
        let files = vec![self.data.finish()?];
        if self.written == (0..self.fragment.rows()) {
            return Ok(Fragment::new(store, FragmentRecord { files, ..self.fragment.record().clone() }));
        }
        let ids = self.fragment.row_map(&self.control)?.ids_at(self.written);
        let first_id = ids[0];
        let mut set = RoaringBitmap::new();
        add_runs(&mut set, &ids, first_id);
        Ok(Fragment::new(store, FragmentRecord::new(store, first_id, set, files)?))
    }
}

/// Nulls where the columns allow them, else the values at `row`.
fn filler(batch: &RecordBatch, row: u32) -> Result<RecordBatch> {
    let copy = combine::take(batch, &UInt32Array::from(vec![row]))?;
    let columns = copy.schema_ref().fields().iter().zip(copy.columns()).map(|(field, value)| {
        match field.is_nullable() {
            true => arrow_array::new_null_array(field.data_type(), 1),
            false => value.clone(),
        }
    });
    Ok(RecordBatch::try_new(copy.schema(), columns.collect())?)
}

fn filler_rows(filler: &RecordBatch) -> usize {
    (BATCH_BYTES / batch_bytes(filler).max(256)).max(1)
}
