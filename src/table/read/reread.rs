//! Reads rows in order to write them again.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_buffer::ScalarBuffer;

use super::stream::stream_rows;
use super::take::take_by_ids;
use crate::base::{ColumnPath, Control, ROW_ID, Result};
use crate::layout::nesting::is_overflow;
use crate::table::version::{Snapshot, project};

/// The `columns` of the live rows with these `ids`, in order and in batches of bounded size, none
/// empty, each with its row ids.
pub(crate) fn reread(
    snapshot: &Arc<Snapshot>,
    columns: &[ColumnPath],
    ids: Range<u64>,
    control: &Control,
) -> Result<impl Iterator<Item = Result<(RecordBatch, ScalarBuffer<u64>)>> + use<>> {
    let asked = columns.iter().any(|path| path.names() == [ROW_ID]);
    let projection = project(snapshot, Some(&[columns, &[ROW_ID.into()]].concat()))?;
    let at = projection.schema().index_of(ROW_ID)?;
    Ok(stream_rows(snapshot, projection, ids, None, control).map(move |batch| {
        let mut batch = batch?;
        let ids = if asked { batch.column(at).clone() } else { batch.remove_column(at) };
        Ok((batch, ids.as_primitive::<UInt64Type>().values().clone()))
    }))
}

/// The `columns` of the live rows with these `ids`, which may come in any order.
pub(crate) fn reread_ids(
    snapshot: &Arc<Snapshot>,
    columns: &[ColumnPath],
    ids: &[u64],
    control: &Control,
) -> Result<RecordBatch> {
    take_by_ids(snapshot, &*project(snapshot, Some(columns))?, ids, control)
}

/// What `make` gives for the most rows, of `len`, its half and so on, that take at most `bytes`, and how many
/// those are. One row may take any amount.
pub(crate) fn at_most<T>(
    mut len: usize,
    bytes: usize,
    control: &Control,
    mut make: impl FnMut(usize, &Control) -> Result<T>,
) -> Result<(usize, T)> {
    while len > 1 {
        match make(len, &control.within(bytes)) {
            Err(error) if is_overflow(&error) => len /= 2,
            made => return Ok((len, made?)),
        }
    }
    Ok((len, make(len, control)?))
}
