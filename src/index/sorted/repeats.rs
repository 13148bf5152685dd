//! Finds a repeated value in a column of any size, by sorting it as an index would.

use super::{Sink, add_values, sort_entries};
use crate::base::{Control, Result};
use crate::index::Column;
use crate::io::Store;

/// The id of a row whose value an earlier row has too. Nulls may repeat.
pub(crate) fn find_repeat(column: &dyn Column, store: &Store, control: &Control) -> Result<Option<u64>> {
    let mut repeats = Repeats::default();
    sort_entries(column, column.data_type(), add_values, &mut repeats, store, control)?;
    Ok(repeats.first.map(|row| column.ids().start + row))
}

#[derive(Default)]
struct Repeats {
    /// `None` while the rows are those of nulls.
    rows_of_key: Option<u64>,
    first: Option<u64>,
}

impl Sink for Repeats {
    fn key(&mut self, _: &[u8]) -> Result<()> {
        self.rows_of_key = Some(0);
        Ok(())
    }

    fn row(&mut self, row: u64) -> Result<()> {
        self.rows_of_key = self.rows_of_key.map(|rows| rows + 1);
        if self.rows_of_key == Some(2) {
            self.first.get_or_insert(row);
        }
        Ok(())
    }
}
