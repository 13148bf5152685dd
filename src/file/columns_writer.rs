//! Gathers a file's columns into pages, and encodes those in parallel within the memory budget.

use std::cmp::Reverse;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex, MutexGuard};

use arrow_array::ArrayRef;
use arrow_schema::{Schema, SchemaRef};
use once_cell::race::OnceBox;

use super::footer::{Footer, StoredMetadata, write_unit};
use super::leaf_buffer::{LeafBuffer, PIECE_WEIGHT, PageRows};
use super::metadata::{LeafMetadata, PageEntry, write_column};
use super::{encode_schema, zones};
use crate::base::{Control, Error, FileId, Result, locked, sort};
use crate::encoding::compression::Compression;
use crate::encoding::symbols::SymbolEncoder;
use crate::io::{BlockWriter, FileRef};
use crate::layout::leaf_sink::LeafSink;
use crate::layout::nesting::{has_categories, leaf_types, note_categories, shred};
use crate::layout::page_writer::PageWriter;
use crate::layout::weight::PAGE_WEIGHT;
use crate::layout::zone::Zone;
use crate::runtime::Context;

/// A page's header up to this size lies in its column's metadata.
const INLINE_HEADER: usize = 160;
/// Metadata up to this size for all columns lies in the footer, which saves a round of reads.
const INLINE_COLUMNS: usize = 32 << 10;
/// Reading a file of fewer rows costs no more than reading their statistics.
const FEWEST_ZONED_ROWS: u64 = 1024;
/// Less work than this is done sooner than a thread wakes.
const PARALLEL_WEIGHT: usize = 256 << 10;
/// More work than this is worth starting a thread that writes while the others encode.
const OVERLAPPED_WEIGHT: usize = 16 << 20;
/// Encoded pages that may wait for that thread.
const QUEUED_PAGES: usize = 8;

pub(super) struct ColumnsWriter {
    file: Mutex<BlockWriter>,
    /// The file's schema, with pointers in place of blobs.
    stored: SchemaRef,
    leaves: Vec<LeafWriter>,
    pub context: Context,
    pub control: Control,
    pub rows: u64,
    pages: u32,
    /// The weight that has come in since pages were last encoded.
    arrived: usize,
    /// The bytes of the page headers and symbol tables that have come since headers were last written.
    held_headers: u64,
}

struct LeafWriter {
    column: usize,
    encoder: PageWriter,
    buffer: LeafBuffer,
    metadata: LeafMetadata,
    zones: Vec<Zone>,
    /// The symbol table that was used last, and the tables that have yet to be written.
    symbols: Option<Arc<SymbolEncoder>>,
    held_tables: Vec<Vec<u8>>,
}

/// A page to encode.
struct PageJob {
    leaf: usize,
    serial: u32,
    rows: PageRows,
}

/// A page that is encoded. Its offset is set when it is written.
struct Done {
    leaf: usize,
    entry: PageEntry,
    symbols: Option<Arc<SymbolEncoder>>,
    zones: Vec<Zone>,
}

impl ColumnsWriter {
    /// `compressions` has what each column asked for.
    pub fn new(
        file: BlockWriter,
        stored: SchemaRef,
        compressions: &[Option<Compression>],
        context: &Context,
        control: &Control,
    ) -> Self {
        let mut leaves = Vec::with_capacity(compressions.len());
        for (column, (field, &compression)) in stored.fields().iter().zip(compressions).enumerate() {
            leaves.extend(leaf_types(field).into_iter().map(|leaf_type| LeafWriter {
                column,
                encoder: PageWriter { leaf_type, compression, history: Default::default() },
                buffer: LeafBuffer::default(),
                metadata: LeafMetadata::default(),
                zones: Vec::new(),
                symbols: None,
                held_tables: Vec::new(),
            }));
        }
        let file = Mutex::new(file);
        let context = context.clone();
        let control = control.clone();
        ColumnsWriter {
            file,
            stored,
            leaves,
            context,
            control,
            rows: 0,
            pages: 0,
            arrived: 0,
            held_headers: 0,
        }
    }

    pub fn file(&self) -> MutexGuard<'_, BlockWriter> {
        locked(&self.file)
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

    /// Appends `rows`, and returns their weight.
    pub fn push(&mut self, arrays: &[ArrayRef], rows: usize) -> Result<usize> {
        self.control.check()?;
        let budget = self.context.memory();
        let page_weight = (budget / 32).clamp(64 << 10, PAGE_WEIGHT);
        let heavy = rows * arrays.len() >= PARALLEL_WEIGHT;
        let columns = self.stored.fields().iter().zip(arrays);
        let shredded = self.map(heavy, columns, |(field, array)| shred(field, array))?;
        for leaves in self.leaves.chunk_by_mut(|a, b| a.column == b.column) {
            let field = self.stored.field(leaves[0].column);
            let array = &arrays[leaves[0].column];
            if has_categories(field) {
                let mut known: Vec<_> = leaves.iter_mut().map(|leaf| &mut leaf.metadata.categories).collect();
                note_categories(field, array, &mut known)?;
            }
        }
        let mut weight = 0;
        for (writer, leaf) in self.leaves.iter_mut().zip(shredded.into_iter().flatten()) {
            let named =
                |error: Error| error.at(format_args!("column {:?}", self.stored.field(writer.column).name()));
            weight += writer.buffer.push(leaf, page_weight).map_err(named)?;
        }
        self.rows += rows as u64;
        self.arrived += weight + self.leaves.len() * PIECE_WEIGHT;
        // Batches are held for up to two rounds, and open pages may hold a further quarter of the budget.
        if self.arrived >= budget / 6 {
            self.close_largest(budget / 4);
            self.encode_full_pages(true)?;
            for leaf in &mut self.leaves {
                leaf.buffer.settle(&self.context, &leaf.encoder.leaf_type);
            }
        }
        Ok(weight)
    }

    /// Closes the largest open pages until the others hold at most `most`.
    fn close_largest(&mut self, most: usize) {
        let mut buffers: Vec<_> = self.leaves.iter_mut().map(|leaf| &mut leaf.buffer).collect();
        let mut held: usize = buffers.iter().map(|buffer| buffer.held()).sum();
        sort::sort_by_key(&mut buffers, |buffer| buffer.held());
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
                jobs.push(PageJob { leaf, serial: self.pages, rows });
                self.pages += 1;
            }
        }
        // Row order keeps the pages that a scan needs together near each other, and threads on different leaves.
        sort::sort_by_key(&mut jobs, |job| {
            (job.rows.first, Reverse(self.leaves[job.leaf].buffer.string_bytes))
        });
        for done in self.run(jobs, more || self.rows >= FEWEST_ZONED_ROWS)? {
            self.held_headers += self.leaves[done.leaf].record(done);
        }
        if !more || self.held_headers > self.context.memory() as u64 / 16 {
            self.write_headers()?;
        }
        self.arrived = 0;
        Ok(())
    }

    /// Encodes and writes pages, and returns them with each leaf's in order.
    fn run(&self, jobs: Vec<PageJob>, zoned: bool) -> Result<Vec<Done>> {
        let file = self.file().id();
        let weight = jobs.iter().map(|job| job.rows.weight).sum::<usize>();
        let encode = |job| self.encode(job, file, zoned);
        if weight < OVERLAPPED_WEIGHT || self.context.threads() == 1 {
            return self.map(weight >= PARALLEL_WEIGHT, jobs, |job| self.write_page(encode(job)?));
        }
        // Writes wait for the disk, so a thread of their own keeps every core encoding.
        std::thread::scope(|scope| {
            let (sender, receiver) = sync_channel(QUEUED_PAGES);
            let write_all =
                || receiver.into_iter().map(|page| self.write_page(page)).collect::<Result<Vec<_>>>();
            let writer =
                std::thread::Builder::new().name("pilum-writer".into()).spawn_scoped(scope, write_all)?;
            // Sending fails only if the writer has, and its error is the one reported.
            let sent = self.context.map(jobs, |job| sender.send(encode(job)?).map_err(Error::io));
            drop(sender);
            let mut written = writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            sort::sort_by_key(&mut written, |done| done.entry.info.serial);
            sent.map(|_| written)
        })
    }

    fn write_page(&self, (mut done, data): (Done, Vec<u8>)) -> Result<Done> {
        let _timer = self.control.phase("write");
        done.entry.info.offset = self.file().raw(&data)?;
        Ok(done)
    }

    /// Writes the symbol tables and the large page headers side by side, so that one read gets them all.
    fn write_headers(&mut self) -> Result<()> {
        let file = &mut locked(&self.file);
        for leaf in &mut self.leaves {
            for table in leaf.held_tables.drain(..) {
                leaf.metadata.tables.push(write_unit(&table, file)?);
            }
            for page in &mut leaf.metadata.pages {
                if let StoredMetadata::Inline(header) = &page.header
                    && header.len() > INLINE_HEADER
                {
                    page.header = StoredMetadata::At(write_unit(header, file)?);
                }
            }
        }
        self.held_headers = 0;
        Ok(())
    }

    fn encode(&self, job: PageJob, file: FileId, zoned: bool) -> Result<(Done, Vec<u8>)> {
        self.control.check()?;
        let _timer = self.control.phase("encode");
        let encoder = &self.leaves[job.leaf].encoder;
        let mut pieces = job.rows.pieces;
        if pieces.len() > 1 {
            pieces = vec![LeafSink::join(&self.context, &encoder.leaf_type, &pieces)];
        }
        let page =
            encoder.write(&pieces[0], file, job.serial, zoned.then_some(job.rows.first), &self.context)?;
        if page.data.len() > u32::MAX as usize {
            return Err(Error::invalid("a value takes more than 4 GiB once encoded; store it as a blob"));
        }
        let header = StoredMetadata::Inline(page.header.into());
        let entry = PageEntry { info: page.info, symbols: None, header, kept: OnceBox::new() };
        Ok((Done { leaf: job.leaf, entry, symbols: page.symbols, zones: page.zones }, page.data))
    }

    /// Writes the open pages, the metadata and the footer, and syncs the file.
    pub fn finish(mut self, schema: &Schema) -> Result<FileRef> {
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
        let columns = columns.into_iter().map(|bytes| StoredMetadata::new(bytes, inline, &mut file));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let schema = file.block(&encode_schema(schema))?;
        file.finish(&Footer::write(self.rows, schema, &columns)?)
    }
}

impl LeafWriter {
    /// Adds the leaf's next page to its metadata. Returns the bytes of its header and of any new symbol table.
    fn record(&mut self, mut done: Done) -> u64 {
        let mut held = done.entry.header.len();
        if let Some(encoder) = done.symbols {
            if !self.symbols.as_ref().is_some_and(|last| Arc::ptr_eq(last, &encoder)) {
                let mut table = Vec::new();
                encoder.write_table(&mut table);
                held += table.len() as u64;
                self.held_tables.push(table);
                self.symbols = Some(encoder);
            }
            done.entry.symbols = Some(self.metadata.tables.len() + self.held_tables.len() - 1);
        }
        self.metadata.push(done.entry);
        self.zones.append(&mut done.zones);
        held
    }
}
