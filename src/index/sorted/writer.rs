//! Writes the file of one segment from entries in key order.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use prost::Message;

use super::key_tree::TreeWriter;
use super::row_list::RowListWriter;
use super::{Bitmap, Sink, SortedFooter, Sorter};
use crate::base::{Control, Result};
use crate::bitset::Mask;
use crate::filter::{Keys, Order};
use crate::index::Column;
use crate::io::{BlockWriter, FileKind, FileRef, Store};

/// The parts that every kind of segment has. The kind decides which rows go to the list and to bitmaps.
pub(in crate::index) struct SegmentWriter {
    file: BlockWriter,
    tree: TreeWriter,
    list: RowListWriter,
    bitmaps: Vec<Bitmap>,
    /// The rank of the first key, once there is one.
    nulls: Option<u64>,
    span: u64,
}

impl SegmentWriter {
    pub(in crate::index) fn new(column: &dyn Column, store: &Store) -> Result<Self> {
        let file = store.create(FileKind::Index)?;
        let span = column.ids().end - column.ids().start;
        Ok(Self {
            file,
            tree: TreeWriter::new(),
            list: RowListWriter::default(),
            bitmaps: Vec::new(),
            nulls: None,
            span,
        })
    }

    /// How many ids the segment covers. Rows count from its first.
    pub(in crate::index) fn span(&self) -> u64 {
        self.span
    }

    #[inline]
    pub(in crate::index) fn key(&mut self, key: &[u8], rank: u64) -> Result<()> {
        self.nulls.get_or_insert(rank);
        self.tree.push(key, rank, &mut self.file)
    }

    #[inline]
    pub(in crate::index) fn list(&mut self, rows: &[u64]) -> Result<()> {
        self.list.push(rows, &mut self.file)
    }

    /// Stores `rows`, which are those of the entries at `ranks`.
    pub(in crate::index) fn bitmap(&mut self, ranks: Range<u64>, rows: &Mask) -> Result<()> {
        let block = self.file.block(bytemuck::cast_slice(rows.words()))?;
        self.bitmaps.push(Bitmap { start: ranks.start, end: ranks.end, block });
        Ok(())
    }

    pub(in crate::index) fn finish(mut self, entries: u64) -> Result<FileRef> {
        let footer = SortedFooter {
            keys: self.tree.finish(entries, &mut self.file)?,
            list: self.list.finish(&mut self.file)?,
            bitmaps: self.bitmaps,
            entries,
            nulls: self.nulls.unwrap_or(entries),
            span: self.span,
        };
        self.file.finish(&footer.encode_to_vec())
    }
}

/// Passes the entries of `column` to `sink` in key order. `add` makes the entries of one batch, given
/// the row of each of its values.
pub(in crate::index) fn sort_entries(
    column: &dyn Column,
    key_type: &DataType,
    add: fn(&mut Sorter, &[u64], &ArrayRef) -> Result<()>,
    sink: &mut impl Sink,
    store: &Store,
    control: &Control,
) -> Result<()> {
    let mut sorter = Sorter::new(Order::of(key_type)?.lane, column.rows(), store.context(), control);
    let first_id = column.ids().start;
    let mut done = 0;
    for batch in column.scan() {
        control.check()?;
        let (ids, values) = batch?;
        add(&mut sorter, &ids.iter().map(|id| id - first_id).collect::<Vec<_>>(), &values)?;
        done += ids.len() as u64;
        control.progress("reading keys", done, column.rows());
    }
    let _timer = control.phase("sort keys");
    sorter.finish(sink)
}

/// Makes one entry for each row.
pub(in crate::index) fn add_values(sorter: &mut Sorter, rows: &[u64], values: &ArrayRef) -> Result<()> {
    let keys = Keys::of(values)?;
    let entries = rows.iter().copied().enumerate();
    if keys.nulls().is_none() {
        return sorter.push(&keys, rows.len(), entries);
    }
    sorter.push_nulls(entries.clone().filter(|&(at, _)| keys.is_null(at)).map(|(_, row)| row));
    sorter.push(&keys, rows.len(), entries.filter(|&(at, _)| !keys.is_null(at)))
}
