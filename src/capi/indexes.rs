//! A table's indexes from C: what they cover, and loading them.

use std::ffi::c_char;
use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt64Array};

use super::PilumTable;
use super::boundary::{PilumStatus, borrow, guard, optional_text, put_batches};
use crate::IndexInfo;

/// Gives a row for each index, with the text columns `column`, `expression` (null for a plain column), `kind` and
/// `settings`, the boolean `unique`, and the uint64 `indexed_rows`, `unindexed_rows`, `segments` and `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_indexes(
    table: *const PilumTable,
    rows: *mut FFI_ArrowArrayStream,
) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let indexes = borrow(table, "table")?.0.indexes()?;
        let texts = |of: fn(&IndexInfo) -> Option<String>| {
            Arc::new(indexes.iter().map(of).collect::<StringArray>()) as ArrayRef
        };
        let numbers = |of: fn(&IndexInfo) -> u64| {
            Arc::new(UInt64Array::from_iter_values(indexes.iter().map(of))) as ArrayRef
        };
        let unique = BooleanArray::from(indexes.iter().map(|info| info.unique).collect::<Vec<_>>());
        let batch = RecordBatch::try_from_iter_with_nullable([
            ("column", texts(|info| Some(info.column.to_string())), false),
            ("expression", texts(|info| info.expression.as_ref().map(ToString::to_string)), true),
            ("kind", texts(|info| Some(info.index.name().into())), false),
            ("settings", texts(|info| Some(info.settings())), false),
            ("unique", Arc::new(unique), false),
            ("indexed_rows", numbers(|info| info.indexed_rows), false),
            ("unindexed_rows", numbers(|info| info.unindexed_rows), false),
            ("segments", numbers(|info| info.segments as u64), false),
            ("bytes", numbers(|info| info.bytes), false),
        ])?;
        put_batches(rows, batch.schema(), vec![batch])
    })
}

/// Loads the indexes on `column`, or all if that is null, ahead of the first query.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pilum_warm(table: *const PilumTable, column: *const c_char) -> PilumStatus {
    // SAFETY: the caller's pointers are null or valid.
    guard(|| unsafe {
        let table = &borrow(table, "table")?.0;
        optional_text(column, "column")?
            .map_or_else(|| table.warm(), |column| table.warm_index(column))
            .map(drop)
    })
}
