//! Cuts a stream of batches to a window of rows, and to a batch size.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::stream::BatchStream;
use crate::base::Result;
use crate::layout::nesting::is_overflow;
use crate::table::version::Projection;

/// Drops the first `skip` rows, and stops reading after `limit` more.
pub(super) fn window(mut batches: BatchStream, mut skip: u64, mut limit: u64) -> BatchStream {
    Box::new(std::iter::from_fn(move || {
        while limit > 0 {
            let batch = match batches.next()? {
                Ok(batch) => batch,
                failure => return Some(failure),
            };
            let rows = batch.num_rows() as u64;
            let start = skip.min(rows);
            let len = limit.min(rows - start);
            skip -= start;
            limit -= len;
            if len > 0 {
                return Some(Ok(batch.slice(start as usize, len as usize)));
            }
        }
        None
    }))
}

/// Batches of exactly `size` rows, but for the last and for rows too large to share an Arrow array.
pub(super) struct Rebatched {
    pub batches: BatchStream,
    pub projection: Arc<Projection>,
    pub size: usize,
    /// Rows that were read and not yet handed on, last first.
    pub held: Vec<RecordBatch>,
}

impl Rebatched {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut parts = Vec::new();
        let mut missing = self.size;
        while missing > 0 {
            let Some(batch) = self.held.pop().map(Ok).or_else(|| self.batches.next()).transpose()? else {
                break;
            };
            let used = missing.min(batch.num_rows());
            if used < batch.num_rows() {
                self.held.push(batch.slice(used, batch.num_rows() - used));
            }
            parts.push(batch.slice(0, used));
            missing -= used;
        }
        if parts.is_empty() {
            return Ok(None);
        }
        match self.projection.concat(parts.clone()) {
            Err(error) if is_overflow(&error) => {
                self.held.extend(parts.into_iter().rev());
                Ok(self.held.pop())
            }
            joined => joined.map(Some),
        }
    }
}

impl Iterator for Rebatched {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
