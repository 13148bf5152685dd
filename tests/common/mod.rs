//! Helpers that the scenario tests share.
#![allow(dead_code, reason = "each test binary uses its own few")]

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, RecordBatchReader};
use pilum::{Control, MemoryStorage, Merged, Result, SearchTask, Storage, Table, TaskOutput};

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

/// Runs tasks as another process would: from their bytes, on a handle of its own, in no set order.
pub fn run_round(table: &Table, tasks: &[SearchTask]) -> Vec<TaskOutput> {
    let run = |task: &SearchTask| {
        let task = SearchTask::from_bytes(&task.to_bytes()).unwrap();
        let output = task.run(&table.checkout(task.version()).unwrap(), &Control::new()).unwrap();
        TaskOutput::from_bytes(&output.to_bytes()).unwrap()
    };
    tasks.iter().rev().map(run).collect()
}

/// Runs and merges rounds of tasks until there is a result.
pub fn run_rounds(
    table: &Table,
    mut tasks: Vec<SearchTask>,
    merge: impl Fn(&[TaskOutput]) -> Result<Merged>,
) -> RecordBatch {
    loop {
        match merge(&run_round(table, &tasks)).unwrap() {
            Merged::Tasks(next) => tasks = next,
            Merged::Rows(rows) => return rows,
        }
    }
}
