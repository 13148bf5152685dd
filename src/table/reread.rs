//! Reads rows in order to write them again.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_buffer::ScalarBuffer;

use super::Snapshot;
use super::writer::{BATCH_BYTES, batch_bytes};
use crate::base::{ColumnPath, Control, ROW_ID, Result};
use crate::layout::nesting::is_overflow;

impl Snapshot {
    /// The `columns` of the live rows with these `ids`, in order and in batches of bounded size, none
    /// empty, each with its row ids.
    pub(super) fn reread(
        self: &Arc<Self>,
        columns: &[ColumnPath],
        ids: Range<u64>,
        control: &Control,
    ) -> Result<impl Iterator<Item = Result<(RecordBatch, ScalarBuffer<u64>)>> + use<>> {
        let asked = columns.iter().any(|path| path.names() == [ROW_ID]);
        let projection = self.project(Some(&[columns, &[ROW_ID.into()]].concat()))?;
        let at = projection.schema().index_of(ROW_ID)?;
        Ok(self.stream(projection, ids, None, control).map(move |batch| {
            let mut batch = batch?;
            let ids = if asked { batch.column(at).clone() } else { batch.remove_column(at) };
            Ok((batch, ids.as_primitive::<UInt64Type>().values().clone()))
        }))
    }

    /// The `columns` of the live rows with these `ids`, which may come in any order.
    pub(super) fn reread_ids(
        self: &Arc<Self>,
        columns: &[ColumnPath],
        ids: &[u64],
        control: &Control,
    ) -> Result<RecordBatch> {
        self.take_ids(&*self.project(Some(columns))?, ids, control)
    }
}

/// Turns `items` into rows, in chunks sized by what the last one took in memory.
pub(super) fn in_bounded_chunks<T>(
    mut items: &[T],
    rows: impl Fn(&[T]) -> Result<RecordBatch>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    const MAX_ROWS: usize = 1 << 16;
    let mut len = 64;
    std::iter::from_fn(move || {
        while !items.is_empty() {
            len = len.min(items.len());
            match rows(&items[..len]) {
                Err(error) if len > 1 && is_overflow(&error) => len /= 2,
                made => {
                    items = &items[len..];
                    let bytes = made.as_ref().map_or(BATCH_BYTES, batch_bytes);
                    len = (len * BATCH_BYTES / bytes.max(1)).clamp(1, MAX_ROWS.min(len * 16));
                    return Some(made);
                }
            }
        }
        None
    })
}
