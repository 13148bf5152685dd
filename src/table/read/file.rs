//! A file that stands alone, read as a version with one fragment.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::scan::Scan;
use super::take::Take;
use crate::base::{Control, Result};
use crate::file::{ColumnDescription, ColumnFile, ColumnRequest, locate};
use crate::io::Storage;
use crate::layout::blob::{BlobReader, blob_column};
use crate::runtime::Context;
use crate::table::version::Snapshot;

/// Scans and takes rows from one file. It is cheap to clone and may be shared between threads.
///
/// Its reads are those of a [`Table`](crate::Table), and a row's `_rowid` is its position.
/// See [`FileWriter`](crate::FileWriter) for an example.
#[derive(Clone)]
pub struct FileReader {
    file: ColumnFile,
    snapshot: Arc<Snapshot>,
}

impl FileReader {
    /// Opens the file at a path or URL.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::Error::NotFound) if there is none, [`Corrupt`](crate::Error::Corrupt) if it is damaged or
    /// is not pilum's, and [`Unsupported`](crate::Error::Unsupported) if it is of a newer format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (storage, name) = locate(path.as_ref())?;
        Self::open_in(&*storage, name, &Context::default())
    }

    /// Opens the file called `name` in `storage`, with the threads, budget and cache of `context`.
    pub fn open_in(storage: &dyn Storage, name: &str, context: &Context) -> Result<Self> {
        let file = ColumnFile::open(storage, name, context)?;
        Ok(Self { snapshot: Snapshot::of_file(&file)?, file })
    }

    /// The schema that the file was written with.
    pub fn schema(&self) -> SchemaRef {
        self.snapshot.schema.clone()
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.file.rows()
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.file.file().size()
    }

    /// Reads every row and column, unless the builder narrows that.
    pub fn scan(&self) -> Scan {
        Scan::of(self.snapshot.clone())
    }

    /// Reads the rows at `positions`, which may come in any order and repeat.
    pub fn take(&self, positions: &[u64]) -> Take {
        Take::of(self.snapshot.clone(), positions, Control::default())
    }

    /// Opens the value of the blob column `column` in the row at `position`, to read ranges of it.
    /// `None` if the value is null.
    pub fn open_blob(&self, column: &str, position: u64) -> Result<Option<BlobReader>> {
        let request = self.file.stored_column(blob_column(&self.snapshot.schema, column)?)?;
        self.file.blob_at(&request, position, &Control::default())
    }

    /// The layout, encoding and size of each column. It reads all the metadata and none of the values.
    pub fn describe(&self) -> Result<Vec<ColumnDescription>> {
        self.file.describe_columns(&ColumnRequest::all(&self.snapshot.schema))
    }

    /// Checks every byte of the file against its checksum.
    pub fn verify(&self) -> Result<()> {
        self.file.file().verify(&Control::default())
    }
}

impl fmt::Debug for FileReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileReader").field("file", self.file.file()).field("rows", &self.rows()).finish()
    }
}
