//! Appends that are small enough to share a commit with those of other threads.

use std::sync::Arc;

use arrow_array::{RecordBatchIterator, RecordBatchReader};

use super::append::NewTable;
use crate::base::Result;
use crate::layout::nesting::batches::batch_bytes;
use crate::table::Table;
use crate::table::commit::QueuedRows;

/// Larger appends take longer to encode than to sync, and do that on their own threads.
const MOST_SHARED_BYTES: usize = 1 << 20;

impl Table {
    /// Appends `data`, with the rows of any other threads that are appending if it is small.
    pub(super) fn append_sharing(&mut self, data: &mut dyn RecordBatchReader) -> Result<u64> {
        if self.pending.is_some() || self.is_pinned {
            return self.write(NewTable::appending(), data);
        }
        self.control.check()?;
        let schema = data.schema();
        let mut batches = Vec::new();
        let mut bytes = 0;
        while let Some(batch) = data.next() {
            let batch = batch?;
            bytes += batch_bytes(&batch).max(size_of_val(&batch));
            batches.push(batch);
            if bytes > MOST_SHARED_BYTES {
                let all = batches.into_iter().map(Ok).chain(data);
                return self.write(NewTable::appending(), &mut RecordBatchIterator::new(all, schema));
            }
        }
        let count = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        let rows = QueuedRows { table: self.snapshot.root().table, schema, batches };
        let control = self.control.clone();
        let published = Arc::clone(self.writers()).appends.append(rows, &control, &mut |group| {
            let all = group.iter().flat_map(|rows| rows.batches.iter().cloned().map(Ok));
            self.write(NewTable::appending(), &mut RecordBatchIterator::new(all, group[0].schema.clone()))?;
            Ok(self.snapshot.clone())
        })?;
        if !Arc::ptr_eq(&published, &self.snapshot) {
            if count > 0 {
                control.committed(published.version);
            }
            self.snapshot = self.snapshot.moved_on_to(published);
        }
        Ok(count)
    }
}
