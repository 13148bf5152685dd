//! Writes a file: gathers batches into pages, and encodes those in parallel within the memory budget.

use std::cmp::Reverse;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, FieldRef, SchemaRef};
use once_cell::race::OnceBox;

use super::footer::{Footer, Stored, write_unit};
use super::leaf_buffer::{LeafBuffer, PIECE_WEIGHT, PageRows};
use super::metadata::{LeafMetadata, PageEntry, write_column};
use super::zones;
use super::{encode_schema, locate};
use crate::base::{Control, Error, FileId, Result, locked};
use crate::encoding::compression::Compression;
use crate::encoding::symbols::SymbolEncoder;
use crate::io::{BlockWriter, Context, FileKind, FileRef, Storage, Store};
use crate::layout::blob::{
    blob_column, is_blob, is_pointers, stored_schema, stream_column, write_blob, write_blob_from,
    write_values,
};
use crate::layout::leaf_sink::LeafSink;
use crate::layout::nesting::{check_schema, leaf_types, shred};
use crate::layout::page_writer::PageWriter;
use crate::layout::weight::PAGE_WEIGHT;
use crate::layout::zone::Zone;

/// The key of field metadata that asks for a column to be compressed: `"zstd"`, `"lz4"` or `"none"`.
/// Without it, only large values are, and only where that clearly pays.
pub const COMPRESSION_KEY: &str = "pilum:compression";

/// A page's header up to this size lies in its column's metadata.
const INLINE_HEADER: usize = 160;
/// Metadata up to this size for all columns lies in the footer, which saves a round of reads.
const INLINE_COLUMNS: usize = 32 << 10;
/// Reading a file of fewer rows costs no more than reading their statistics.
const FEWEST_ZONED_ROWS: u64 = 1024;
/// Less work than this is done sooner than a thread wakes.
const PARALLEL_WEIGHT: usize = 256 << 10;
/// Shredding copies some types, so a huge batch is taken in parts.
const SHREDDED_ROWS: usize = 1 << 20;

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
    file: Mutex<BlockWriter>,
    schema: SchemaRef,
    /// With pointers in place of blobs.
    stored: SchemaRef,
    leaves: Vec<LeafWriter>,
    context: Context,
    control: Control,
    /// The folder whose entry for the file must be synced. A table does that for its own.
    folder: Option<Arc<dyn Storage>>,
    rows: u64,
    pages: u32,
    /// The weight that has come in since pages were last encoded.
    arrived: usize,
    failure: Option<Error>,
}

struct LeafWriter {
    column: usize,
    encoder: PageWriter,
    buffer: LeafBuffer,
    metadata: LeafMetadata,
    zones: Vec<Zone>,
    /// The symbol table that was written last.
    symbols: Option<Arc<SymbolEncoder>>,
}

/// A page to encode.
struct Job {
    leaf: usize,
    serial: u32,
    rows: PageRows,
}

/// A page that is in the file.
struct Done {
    leaf: usize,
    entry: PageEntry,
    symbols: Option<Arc<SymbolEncoder>>,
    zones: Vec<Zone>,
}

fn requested_compression(field: &Field) -> Result<Option<Compression>> {
    let parsed = field.metadata().get(COMPRESSION_KEY).map(|name| name.parse()).transpose();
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
        let mut leaves = Vec::with_capacity(schema.fields().len());
        let stored = stored_schema(&schema);
        for (column, field) in stored.fields().iter().enumerate() {
            let compression = requested_compression(field)?;
            leaves.extend(leaf_types(field).into_iter().map(|leaf_type| LeafWriter {
                column,
                encoder: PageWriter { leaf_type, compression, history: Default::default() },
                buffer: LeafBuffer::default(),
                metadata: LeafMetadata::default(),
                zones: Vec::new(),
                symbols: None,
            }));
        }
        let (file, context, control) = (Mutex::new(create()?), context.clone(), control.clone());
        let (folder, failure) = (None, None);
        Ok(FileWriter {
            file,
            schema,
            stored,
            leaves,
            context,
            control,
            folder,
            rows: 0,
            pages: 0,
            arrived: 0,
            failure,
        })
    }

    /// Lets the write be cancelled and profiled.
    pub fn control(mut self, control: Control) -> Self {
        self.control = control;
        self
    }

    /// The rows so far.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The bytes in the file so far, which lag the rows by what is buffered.
    pub fn bytes_written(&self) -> u64 {
        locked(&self.file).offset()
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
        let (at, mut fields) = (blob_column(&self.schema, column)?, self.schema.fields().to_vec());
        let field = fields.remove(at);
        check_columns(&fields, rows)?;
        let write = |source: &mut dyn Read| write_blob_from(&mut locked(&self.file), source, &self.control);
        let mut arrays = rows.columns().to_vec();
        arrays.insert(at, stream_column(&field, rows.num_rows(), sources, write)?);
        self.write_stored(&arrays, rows.num_rows())
    }

    /// Appends columns, of which those of blobs hold values or pointers.
    fn write_stored(&mut self, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        let written = (0..rows).step_by(SHREDDED_ROWS).try_for_each(|start| {
            let part = SHREDDED_ROWS.min(rows - start);
            let stored = self.schema.fields().iter().zip(arrays).map(|(field, array)| {
                let array = if part == rows { array.clone() } else { array.slice(start, part) };
                if !is_blob(field) || is_pointers(&array) {
                    return Ok(array);
                }
                write_values(&array, |value| write_blob(&mut locked(&self.file), value))
            });
            self.push(&stored.collect::<Result<Vec<_>>>()?, part)
        });
        written.inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Runs `job` on each item, in parallel if the work is `heavy`.
    fn map<T: Send, R: Send>(
        &self,
        heavy: bool,
        items: impl IntoIterator<Item = T>,
        job: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        if heavy { self.context.map(items, job) } else { items.into_iter().map(job).collect() }
    }

    fn push(&mut self, arrays: &[ArrayRef], rows: usize) -> Result<()> {
        self.control.check()?;
        let budget = self.context.memory();
        let page_weight = (budget / 32).clamp(64 << 10, PAGE_WEIGHT);
        let heavy = rows * arrays.len() >= PARALLEL_WEIGHT;
        let columns = self.stored.fields().iter().zip(arrays);
        let shredded = self.map(heavy, columns, |(field, array)| shred(field, array))?;
        for (writer, leaf) in self.leaves.iter_mut().zip(shredded.into_iter().flatten()) {
            let named =
                |error: Error| error.at(format_args!("column {:?}", self.schema.field(writer.column).name()));
            self.arrived += PIECE_WEIGHT + writer.buffer.push(leaf, page_weight).map_err(named)?;
        }
        self.rows += rows as u64;
        // Batches are held for up to two rounds, and open pages may hold a further quarter of the budget.
        if self.arrived >= budget / 6 {
            self.close_largest(budget / 4);
            self.encode_full_pages(true)?;
            for leaf in &mut self.leaves {
                leaf.buffer.settle(&self.context, &leaf.encoder.leaf_type);
            }
        }
        Ok(())
    }

    /// Closes the largest open pages until the others hold at most `most`.
    fn close_largest(&mut self, most: usize) {
        let mut buffers: Vec<_> = self.leaves.iter_mut().map(|leaf| &mut leaf.buffer).collect();
        let mut held: usize = buffers.iter().map(|buffer| buffer.held()).sum();
        buffers.sort_by_key(|buffer| buffer.held());
        while held > most
            && let Some(largest) = buffers.pop()
        {
            held -= largest.held();
            largest.close();
        }
    }

    /// `more` says whether further rows may come.
    fn encode_full_pages(&mut self, more: bool) -> Result<()> {
        let mut jobs = Vec::new();
        for (leaf, writer) in self.leaves.iter_mut().enumerate() {
            writer.encoder.history.expect(writer.buffer.string_bytes * if more { 2 } else { 1 });
            for rows in writer.buffer.full.drain(..) {
                jobs.push(Job { leaf, serial: self.pages, rows });
                self.pages += 1;
            }
        }
        // Row order keeps the pages that a scan needs together near each other, and threads on different leaves.
        jobs.sort_by_key(|job| (job.rows.first, Reverse(self.leaves[job.leaf].buffer.string_bytes)));
        let heavy = jobs.iter().map(|job| job.rows.weight).sum::<usize>() >= PARALLEL_WEIGHT;
        let (file, zoned) = (locked(&self.file).id(), more || self.rows >= FEWEST_ZONED_ROWS);
        for done in self.map(heavy, jobs, |job| self.encode(job, file, zoned))? {
            self.leaves[done.leaf].record(done, &mut locked(&self.file))?;
        }
        self.arrived = 0;
        Ok(())
    }

    fn encode(&self, job: Job, file: FileId, zoned: bool) -> Result<Done> {
        self.control.check()?;
        let timer = self.control.phase("encode");
        let (encoder, mut pieces) = (&self.leaves[job.leaf].encoder, job.rows.pieces);
        if pieces.len() > 1 {
            pieces = vec![LeafSink::join(&self.context, &encoder.leaf_type, &pieces)];
        }
        let mut page =
            encoder.write(&pieces[0], file, job.serial, zoned.then_some(job.rows.first), &self.context)?;
        drop(timer);
        if page.data.len() > u32::MAX as usize {
            return Err(Error::invalid("a value takes more than 4 GiB once encoded; store it as a blob"));
        }
        let _timer = self.control.phase("write");
        let file = &mut locked(&self.file);
        let is_small = page.header.len() <= INLINE_HEADER;
        let header = Stored::new(page.header, is_small, file)?;
        page.info.offset = file.raw(&page.data)?;
        let entry = PageEntry { info: page.info, symbols: None, header, kept: OnceBox::new() };
        Ok(Done { leaf: job.leaf, entry, symbols: page.symbols, zones: page.zones })
    }

    /// Writes what is buffered and the metadata, and makes the file durable.
    pub fn finish(mut self) -> Result<()> {
        let folder = self.folder.take();
        self.finish_in_store()?;
        folder.map_or(Ok(()), |folder| folder.sync_dir(""))
    }

    pub(crate) fn finish_in_store(mut self) -> Result<FileRef> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.leaves.iter_mut().for_each(|leaf| leaf.buffer.close());
        self.encode_full_pages(false)?;
        let mut file = self.file.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner);
        for leaf in &mut self.leaves {
            if leaf.zones.last().is_some_and(|last| last.rows.end == self.rows) {
                leaf.metadata.zones = Some(write_unit(&zones::to_bytes(&leaf.zones), &mut file)?);
            }
        }
        let columns = self.leaves.chunk_by(|a, b| a.column == b.column);
        let columns: Vec<_> =
            columns.map(|leaves| write_column(leaves.iter().map(|leaf| &leaf.metadata))).collect();
        let inline = columns.iter().map(Vec::len).sum::<usize>() <= INLINE_COLUMNS;
        let columns = columns.into_iter().map(|bytes| Stored::new(bytes, inline, &mut file));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let schema = file.block(&encode_schema(&self.schema))?;
        file.finish(&Footer::write(self.rows, schema, &columns)?)
    }
}

impl LeafWriter {
    /// Adds the leaf's next page to its metadata, and writes its symbol table if that is new.
    fn record(&mut self, mut done: Done, file: &mut BlockWriter) -> Result<()> {
        if let Some(encoder) = done.symbols {
            if !self.symbols.as_ref().is_some_and(|last| Arc::ptr_eq(last, &encoder)) {
                let mut table = Vec::new();
                encoder.write_table(&mut table);
                self.metadata.tables.push(write_unit(&table, file)?);
                self.symbols = Some(encoder);
            }
            done.entry.symbols = Some(self.metadata.tables.len() - 1);
        }
        self.metadata.push(done.entry);
        self.zones.append(&mut done.zones);
        Ok(())
    }
}

impl fmt::Debug for FileWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileWriter").field("rows", &self.rows).finish_non_exhaustive()
    }
}
