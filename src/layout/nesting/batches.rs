//! Sizes of batches, and batches that are made from the rows of others.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, UInt32Array};

use super::combine;
use crate::base::Result;

/// Rows that are made up, rather than read, come in batches of about this much memory.
pub(crate) const BATCH_BYTES: usize = 16 << 20;

/// About how much memory the rows of `batch` take.
pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|array| array_bytes(array)).sum()
}

pub(crate) fn array_bytes(array: &dyn Array) -> usize {
    // All the batches of a column share its categories, so each pays only for as many as it has rows.
    if let Some(coded) = array.as_any_dictionary_opt().filter(|coded| coded.values().len() > array.len()) {
        return array_bytes(coded.keys()) + array_bytes(coded.values()) / coded.values().len() * array.len();
    }
    array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size())
}

/// Cuts `0..rows` into ranges of about `limit` bytes, given that all the rows take `bytes`.
pub(crate) fn slices(rows: usize, bytes: usize, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let step = rows.div_ceil(bytes.div_ceil(limit.max(1)).max(1)).max(1);
    (0..rows).step_by(step).map(move |start| start..rows.min(start + step))
}

/// `rows` copies of the first row of `batch`.
pub(crate) fn repeat_row(batch: &RecordBatch, rows: usize) -> Result<RecordBatch> {
    combine::take(batch, &UInt32Array::from_value(0, rows))
}

/// The row that `take` finds for each key, and a row of nulls where there is no key.
pub(crate) fn take_or_null(
    keys: &[Option<u64>],
    take: impl FnOnce(&[u64]) -> Result<RecordBatch>,
) -> Result<RecordBatch> {
    let found = take(&keys.iter().flatten().copied().collect::<Vec<_>>())?;
    if found.num_rows() == keys.len() {
        return Ok(found);
    }
    let mut next = 0..;
    let picks: UInt32Array = keys.iter().map(|key| key.and_then(|_| next.next())).collect();
    combine::take(&found, &picks)
}
