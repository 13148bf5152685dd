//! Helpers that the scenario tests share.
#![allow(dead_code, reason = "each test binary uses its own few")]

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, RecordBatchReader};
use pilum::{MemoryStorage, Storage, Table};

/// A batch of nullable columns.
pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap()
}

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

/// The values of an `Int64` column without nulls.
pub fn ints_of(batch: &RecordBatch, column: &str) -> Vec<i64> {
    batch[column].as_primitive::<Int64Type>().iter().map(Option::unwrap).collect()
}

/// One batch as a stream.
pub fn stream(batch: &RecordBatch) -> impl RecordBatchReader + Send + use<> {
    RecordBatchIterator::new([Ok(batch.clone())], batch.schema())
}

/// A new table in memory.
pub fn table_of(batch: &RecordBatch) -> Table {
    let storage: Arc<dyn Storage> = Arc::new(MemoryStorage::new());
    Table::create(storage, stream(batch)).unwrap()
}
