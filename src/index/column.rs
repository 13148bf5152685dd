//! What an index is built from.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_buffer::ScalarBuffer;
use arrow_schema::DataType;

use crate::base::Result;

/// Ascending row ids, with the value of each.
pub(crate) type ColumnBatches = Box<dyn Iterator<Item = Result<(ScalarBuffer<u64>, ArrayRef)>> + Send>;

/// The live rows of one column within a range of row ids. A field of a null struct is null.
pub(crate) trait Column: Sync {
    fn data_type(&self) -> &DataType;

    /// The range that holds the ids. For building a segment it spans fewer than 2^32.
    fn ids(&self) -> Range<u64>;

    fn rows(&self) -> u64;

    /// Every row in id order, decoded ahead of the consumer. May be called again.
    fn scan(&self) -> ColumnBatches {
        self.scan_ids(self.ids())
    }

    /// The same for some of its ids.
    fn scan_ids(&self, ids: Range<u64>) -> ColumnBatches;

    /// The values of `count` rows, or of all if there are fewer: drawn evenly, the same each time, in id order.
    fn sample(&self, count: usize) -> Result<ArrayRef>;

    /// Whether the row with this id is alive.
    fn has(&self, id: u64) -> Result<bool>;

    /// The values of these rows.
    fn take(&self, ids: &[u64]) -> Result<ArrayRef>;
}
