//! How a table's columns are stored, and their categories.

use std::collections::BTreeMap;

use arrow_array::{ArrayRef, RecordBatch};

use crate::base::{ColumnPath, Error, Result};
use crate::encoding::compression::Compression;
use crate::file::{ColumnRequest, PageEncoding, Rows};
use crate::layout::PageLayout;
use crate::layout::nesting::dictionaries;
use crate::table::Table;
use crate::table::version::Reach;

/// How much of a column is stored in one way.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredPages {
    /// The column's name.
    pub column: String,
    /// How the rows are arranged. The pages of a blob column hold only pointers, and its values count apart.
    pub layout: PageLayout,
    /// How the values are encoded.
    pub encoding: PageEncoding,
    /// How the pages are compressed, if they are.
    pub compression: Option<Compression>,
    /// How many pages are stored so.
    pub pages: u64,
    /// Their size on disk.
    pub bytes: u64,
}

impl Table {
    /// The layouts, encodings and sizes of each column, in schema order. Reads only metadata and blob pointers.
    pub fn describe(&self) -> Result<Vec<StoredPages>> {
        let table = &self.snapshot;
        let mut totals = BTreeMap::new();
        for fragment in table.fragments.iter() {
            for (column, (&id, field)) in table.field_ids.iter().zip(table.schema.fields()).enumerate() {
                let Some((file, number)) = fragment.locate(id) else { continue };
                let reader = fragment.reader(file)?;
                let mut add = |(layout, encoding, compression), more_pages: u64, more_bytes: u64| {
                    let (pages, bytes) =
                        totals.entry((column, layout, encoding, compression)).or_insert((0, 0));
                    *pages += more_pages;
                    *bytes = more_bytes.saturating_add(*bytes);
                };
                let request = fragment.as_stored(file, &[ColumnRequest::new(number, field)])?.remove(0);
                let stored = reader.describe_columns(std::slice::from_ref(&request))?;
                for page in stored.iter().flat_map(|stored| &stored.pages) {
                    add((page.layout, page.encoding, page.compression), 1, page.bytes);
                }
                if request.is_blob() {
                    let values =
                        reader.blob_bytes(&request, Rows::Range(0..reader.rows()), self.control())?;
                    add((PageLayout::Blob, PageEncoding::Plain, None), 0, values);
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

    /// The categories of a dictionary column or field, or of the dictionary in a list, in the order of their
    /// codes. `None` if there are too many to keep: over 2^20, or over 64 MiB of them.
    pub fn categories(&self, column: impl Into<ColumnPath>) -> Result<Option<ArrayRef>> {
        let path = column.into();
        if dictionaries(&path.resolve(self.input_schema())?.field).len() != 1 {
            return Err(Error::invalid(format!(
                "column {path} is not a dictionary, so it has no categories"
            )));
        }
        self.snapshot.note_read(&path, Reach::AllRows, |path, table, _| {
            let list = table.categories_at(&path)?.map(|list| RecordBatch::try_from_iter([("list", list)]));
            Ok(Box::new(list.into_iter().map(|list| Ok(list?))))
        });
        self.snapshot.categories_at(&path)
    }
}
