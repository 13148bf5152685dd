//! How a table's columns are stored.

use std::collections::BTreeMap;

use super::Table;
use crate::base::Result;
use crate::file::ColumnRequest;

/// How much of a column is stored in one way.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredPages {
    /// The column's name.
    pub column: String,
    /// As in [`PageDescription`](crate::PageDescription).
    pub layout: &'static str,
    /// As in [`PageDescription`](crate::PageDescription).
    pub encoding: &'static str,
    /// As in [`PageDescription`](crate::PageDescription).
    pub compression: Option<&'static str>,
    /// How many pages are stored so.
    pub pages: u64,
    /// Their size on disk.
    pub bytes: u64,
}

impl Table {
    /// The layouts, encodings and sizes of each column, in schema order. Reads only metadata.
    pub fn describe(&self) -> Result<Vec<StoredPages>> {
        let table = &self.snapshot;
        let mut totals = BTreeMap::new();
        for fragment in table.fragments.iter() {
            for (column, (&id, field)) in table.field_ids.iter().zip(table.schema.fields()).enumerate() {
                let Some((reader, number)) = fragment.column(id)? else { continue };
                let stored = reader.describe_columns(&[ColumnRequest::new(number, field)])?;
                for page in stored.iter().flat_map(|stored| &stored.pages) {
                    let (pages, bytes) = totals
                        .entry((column, page.layout, page.encoding, page.compression))
                        .or_insert((0, 0));
                    (*pages, *bytes) = (*pages + 1, page.bytes.saturating_add(*bytes));
                }
            }
        }
        let rows =
            totals.into_iter().map(|((column, layout, encoding, compression), (pages, bytes))| StoredPages {
                column: table.schema.field(column).name().clone(),
                layout,
                encoding,
                compression,
                pages,
                bytes,
            });
        Ok(rows.collect())
    }
}
