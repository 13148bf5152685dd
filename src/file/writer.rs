//! The public writer: checks batches, stores their blobs, and hands the rest on in parts.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, FieldRef, SchemaRef};

use super::columns_writer::ColumnsWriter;
use super::locate;
use crate::base::{Control, Error, FileId, Result};
use crate::encoding::compression::Compression;
use crate::io::{BlockWriter, FileKind, FileRef, Storage, Store};
use crate::layout::blob::{
    blob_column, is_blob, is_pointers, stored_schema, stream_column, write_blob, write_blob_from,
    write_values,
};
use crate::layout::nesting::{check_schema, is_expanded};
use crate::runtime::Context;

/// The key of field metadata that asks for a column to be compressed: `"zstd"`, `"lz4"` or `"none"`.
/// Without it, only large values are, and only where that clearly pays.
pub const COMPRESSION_KEY: &str = "pilum:compression";

/// Shredding writes out dictionaries, runs and views, which can make a small batch huge. So batches of
/// those are taken in parts: this many rows at first, and then as many as their weight allows.
const FIRST_PART: usize = 64;
const LARGEST_PART: usize = 1 << 20;

/// Writes one file that stands alone, with no table around it.
///
/// ```
/// use std::sync::Arc;
/// use arrow_array::{ArrayRef, Int64Array, RecordBatch};
/// use pilum::{FileReader, FileWriter};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("squares.pilum");
/// let squares: ArrayRef = Arc::new(Int64Array::from_iter_values((0..1000).map(|n| n * n)));
/// let batch = RecordBatch::try_from_iter([("square", squares)])?;
/// let mut writer = FileWriter::create(&path, batch.schema())?;
/// writer.write(&batch)?;
/// writer.finish()?;
///
/// let reader = FileReader::open(&path)?;
/// assert_eq!(reader.take(&[12]).run()?, batch.slice(12, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropped without [`finish`](Self::finish), it deletes what it wrote.
pub struct FileWriter {
    schema: SchemaRef,
    columns: ColumnsWriter,
    /// The most rows of a batch that are shredded at once.
    part_rows: usize,
    /// The folder whose entry for the file must be synced. A table does that for its own.
    folder: Option<Arc<dyn Storage>>,
    failure: Option<Error>,
}

fn requested_compression(field: &Field) -> Result<Option<Compression>> {
    let parsed = field.metadata().get(COMPRESSION_KEY).map(|name| name.trim().parse()).transpose();
    parsed.map_err(|error: Error| error.at(format_args!("column {:?}", field.name())))
}

fn check_columns(wanted: &[FieldRef], batch: &RecordBatch) -> Result<()> {
    let found = batch.schema_ref().fields();
    if wanted.len() != found.len() {
        return Err(Error::invalid(format!(
            "the batch has {} columns, the file {}",
            found.len(),
            wanted.len()
        )));
    }
    let differ = |(a, b): &(&Arc<Field>, &Arc<Field>)| a.name() != b.name() || a.data_type() != b.data_type();
    let describe = |field: &Field| format!("{:?} of type {}", field.name(), field.data_type());
    wanted.iter().zip(found).find(differ).map_or(Ok(()), |(wanted, found)| {
        Err(Error::invalid(format!(
            "the batch has column {} where the file has {}",
            describe(found),
            describe(wanted)
        )))
    })
}

impl FileWriter {
    /// Starts a file at a path or URL, where none may exist yet.
    pub fn create(path: impl AsRef<Path>, schema: SchemaRef) -> Result<Self> {
        let (storage, name) = locate(path.as_ref())?;
        Self::create_in(storage, name, schema, &Context::default())
    }

    /// Starts a file called `name` in `storage`, with the threads and budget of `context`.
    pub fn create_in(
        storage: Arc<dyn Storage>,
        name: &str,
        schema: SchemaRef,
        context: &Context,
    ) -> Result<Self> {
        let create =
            || BlockWriter::create(storage.clone(), name.to_owned(), FileId::random()?, FileKind::Data);
        let writer = Self::new(create, schema, context, &Control::default())?;
        Ok(FileWriter { folder: Some(storage), ..writer })
    }

    pub(crate) fn in_store(store: &Store, schema: SchemaRef, control: &Control) -> Result<Self> {
        Self::new(|| store.create(FileKind::Data), schema, store.context(), control)
    }

    fn new(
        create: impl FnOnce() -> Result<BlockWriter>,
        schema: SchemaRef,
        context: &Context,
        control: &Control,
    ) -> Result<Self> {
        check_schema(&schema)?;
        let part_rows =
            if schema.fields().iter().any(|field| is_expanded(field)) { FIRST_PART } else { LARGEST_PART };
        let stored = stored_schema(&schema);
        let compressions: Vec<_> =
            stored.fields().iter().map(|field| requested_compression(field)).collect::<Result<_>>()?;
        let columns = ColumnsWriter::new(create()?, stored, &compressions, context, control);
        Ok(FileWriter { schema, columns, part_rows, folder: None, failure: None })
    }

    /// Lets the write be cancelled and profiled.
    pub fn control(mut self, control: Control) -> Self {
        self.columns.control = control;
        self
    }

    /// The rows so far.
    pub fn rows(&self) -> u64 {
        self.columns.rows
    }

    /// The bytes in the file so far, which lag the rows by what is buffered.
    pub fn bytes_written(&self) -> u64 {
        self.columns.file.offset()
    }

    /// Appends a batch, which must have the file's column names and types. After any other error
    /// than that, the file cannot be finished.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        check_columns(self.schema.fields(), batch)?;
        self.write_stored(batch.columns(), batch.num_rows())
    }

    /// Appends `rows`, which have all the columns but the blob column `column`. Its values are streamed
    /// from `sources`: one for each row, and `None` for a null. They can be of any size.
    pub fn write_blobs(
        &mut self,
        rows: &RecordBatch,
        column: &str,
        sources: impl IntoIterator<Item = Option<impl Read>>,
    ) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let at = blob_column(&self.schema, column)?;
        let mut fields = self.schema.fields().to_vec();
        let field = fields.remove(at);
        check_columns(&fields, rows)?;
        let write =
            |source: &mut dyn Read| write_blob_from(&mut self.columns.file, source, &self.columns.control);
        let mut arrays = rows.columns().to_vec();
        arrays.insert(at, stream_column(&field, rows.num_rows(), sources, write)?);
        self.write_stored(&arrays, rows.num_rows())
    }

    /// Appends columns, of which those of blobs hold values or pointers.
    fn write_stored(&mut self, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        let mut start = 0;
        while start < rows {
            let part = self.part_rows.min(rows - start);
            let stored = self.schema.fields().iter().zip(arrays).map(|(field, array)| {
                let array = if part == rows { array.clone() } else { array.slice(start, part) };
                if !is_blob(field) || is_pointers(&array) {
                    return Ok(array);
                }
                write_values(&array, |value| write_blob(&mut self.columns.file, value))
            });
            let pushed =
                stored.collect::<Result<Vec<_>>>().and_then(|stored| self.columns.push(&stored, part));
            let weight = pushed.inspect_err(|error| self.failure = Some(error.clone()))?;
            if self.part_rows < LARGEST_PART {
                let affordable = self.columns.context.memory() / 8 / weight.div_ceil(part).max(1);
                self.part_rows = affordable.clamp(1, (8 * self.part_rows).min(LARGEST_PART - 1));
            }
            start += part;
        }
        Ok(())
    }

    /// Writes what is buffered and the metadata, and makes the file durable.
    pub fn finish(mut self) -> Result<()> {
        let folder = self.folder.take();
        self.finish_in_store()?;
        folder.map_or(Ok(()), |folder| folder.sync_dir(""))
    }

    pub(crate) fn finish_in_store(mut self) -> Result<FileRef> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.columns.finish(&self.schema)
    }
}

impl fmt::Debug for FileWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileWriter").field("rows", &self.rows()).finish_non_exhaustive()
    }
}
