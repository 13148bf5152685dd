//! Gathers a file's columns into pages, and has the pool encode each as it fills, within the memory budget.
//! Meanwhile the caller's thread reads on, and writes the pages that are done.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};

use arrow_array::ArrayRef;
use arrow_schema::{Schema, SchemaRef};
use once_cell::race::OnceBox;

use super::footer::{Footer, StoredMetadata, write_unit};
use super::leaf_buffer::{LeafBuffer, PIECE_WEIGHT, PageRows};
use super::metadata::{LeafMetadata, PageEntry, write_column};
use super::{encode_schema, zones};
use crate::base::{Control, Error, FileId, Result, sort};
use crate::encoding::compression::Compression;
use crate::encoding::symbols::SymbolEncoder;
use crate::io::{BlockWriter, FileRef};
use crate::layout::leaf_sink::LeafSink;
use crate::layout::nesting::{has_categories, leaf_types, note_categories, shred};
use crate::layout::page_writer::{PageWriter, WrittenPage};
use crate::layout::weight::PAGE_WEIGHT;
use crate::layout::zone::Zone;
use crate::runtime::{Context, JobQueue};

/// A page's header up to this size lies in its column's metadata.
const INLINE_HEADER: usize = 160;
/// Metadata up to this size for all columns lies in the footer, which saves a round of reads.
const INLINE_COLUMNS: usize = 32 << 10;
/// Reading a file of fewer rows costs no more than reading their statistics.
const FEWEST_ZONED_ROWS: u64 = 1024;
/// Less work than this is done sooner than a thread wakes.
const PARALLEL_WEIGHT: usize = 256 << 10;

pub(super) struct ColumnsWriter {
    pub file: BlockWriter,
    /// The file's schema, with pointers in place of blobs.
    stored: SchemaRef,
    leaves: Vec<LeafWriter>,
    /// The pages that are not written yet, each with the number of its leaf.
    encoding: JobQueue<(usize, WrittenPage)>,
    pub context: Context,
    pub control: Control,
    pub rows: u64,
    pages: u32,
    /// The weight that has come in since the open pages were last settled.
    arrived: usize,
    /// The bytes of the page headers and symbol tables that have come since headers were last written.
    held_headers: u64,
}

struct LeafWriter {
    column: usize,
    encoder: Arc<PageWriter>,
    buffer: LeafBuffer,
    metadata: LeafMetadata,
    zones: Vec<Zone>,
    /// The symbol tables so far, which threads may use side by side, and those that have yet to be written.
    symbols: Vec<Weak<SymbolEncoder>>,
    held_tables: Vec<Vec<u8>>,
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
                encoder: Arc::new(PageWriter { leaf_type, compression, history: Default::default() }),
                buffer: LeafBuffer::default(),
                metadata: LeafMetadata::default(),
                zones: Vec::new(),
                symbols: Vec::new(),
                held_tables: Vec::new(),
            }));
        }
        let context = context.clone();
        let control = control.clone();
        ColumnsWriter {
            file,
            stored,
            leaves,
            encoding: JobQueue::new(),
            context,
            control,
            rows: 0,
            pages: 0,
            arrived: 0,
            held_headers: 0,
        }
    }

    /// Appends `rows`, and returns their weight.
    pub fn push(&mut self, arrays: &[ArrayRef], rows: usize) -> Result<usize> {
        self.control.check()?;
        let budget = self.context.memory();
        let page_weight = (budget / 32).clamp(64 << 10, PAGE_WEIGHT);
        let columns = self.stored.fields().iter().zip(arrays);
        let shredded: Vec<_> = match rows * arrays.len() >= PARALLEL_WEIGHT {
            true => self.context.map(columns, |(field, array)| shred(field, array))?,
            false => columns.map(|(field, array)| shred(field, array)).collect::<Result<_>>()?,
        };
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
        if self.arrived >= budget / 8 {
            self.arrived = 0;
            self.close_largest(budget / 4);
            for leaf in &mut self.leaves {
                leaf.buffer.settle(&self.context, &leaf.encoder.leaf_type);
            }
        }
        self.encode_full_pages(true)?;
        if self.held_headers > budget as u64 / 16 {
            self.write_headers()?;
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

    /// Starts on the full pages, and writes earlier ones to make room. `more` says whether further rows may come.
    fn encode_full_pages(&mut self, more: bool) -> Result<()> {
        let mut pages = Vec::new();
        for (leaf, writer) in
            self.leaves.iter_mut().enumerate().filter(|(_, leaf)| !leaf.buffer.full.is_empty())
        {
            writer.encoder.history.expect(writer.buffer.string_bytes * if more { 2 } else { 1 });
            pages.extend(writer.buffer.full.drain(..).map(|rows| (leaf, rows)));
        }
        // Row order keeps the pages that a scan needs together near each other, and threads on different leaves.
        sort::sort_by_key(&mut pages, |(leaf, rows)| {
            (rows.first, Reverse(self.leaves[*leaf].buffer.string_bytes))
        });
        let weight = self.encoding.weight() + pages.iter().map(|(_, rows)| rows.weight).sum::<usize>();
        let is_shared = weight >= PARALLEL_WEIGHT
            && self.context.threads() > 1
            && (more || self.encoding.len() + pages.len() > 1);
        // More would only wait for the disk, in fresh memory.
        let most_ahead = (self.context.memory() / 8).min(4 * self.context.threads() * PAGE_WEIGHT);
        let is_zoned = more || self.rows >= FEWEST_ZONED_ROWS;
        for (leaf, rows) in pages {
            let encoder = self.leaves[leaf].encoder.clone();
            let (context, control) = (self.context.clone(), self.control.clone());
            let (file, serial, weight) = (self.file.id(), self.pages, rows.weight + PIECE_WEIGHT);
            let job =
                move || Ok((leaf, encode(&encoder, rows, (file, serial), is_zoned, &context, &control)?));
            self.encoding.push(
                weight,
                Box::new(job),
                is_shared.then(|| self.context.working_pool()).flatten(),
            );
            self.pages += 1;
            self.write_pages(most_ahead)?;
        }
        Ok(())
    }

    /// Writes the earliest pages, until the others weigh at most `most`.
    fn write_pages(&mut self, most: usize) -> Result<()> {
        while self.encoding.weight() > most
            && let Some(encoded) = self.encoding.pop()
        {
            let (leaf, mut page) = encoded?;
            self.control.check()?;
            let _timer = self.control.phase("write");
            page.info.offset = self.file.raw(&page.data)?;
            self.held_headers += self.leaves[leaf].record(page);
        }
        Ok(())
    }

    /// Writes the symbol tables and the large page headers side by side, so that one read gets them all.
    fn write_headers(&mut self) -> Result<()> {
        let file = &mut self.file;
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

    /// Writes the open pages, the metadata and the footer, and syncs the file.
    pub fn finish(mut self, schema: &Schema) -> Result<FileRef> {
        self.leaves.iter_mut().for_each(|leaf| leaf.buffer.close());
        self.encode_full_pages(false)?;
        self.write_pages(0)?;
        self.write_headers()?;
        let mut file = self.file;
        for leaf in &mut self.leaves {
            if self.rows >= FEWEST_ZONED_ROWS
                && leaf.zones.last().is_some_and(|last| last.rows.end == self.rows)
            {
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

fn encode(
    encoder: &PageWriter,
    rows: PageRows,
    (file, serial): (FileId, u32),
    is_zoned: bool,
    context: &Context,
    control: &Control,
) -> Result<WrittenPage> {
    control.check()?;
    let _timer = control.phase("encode");
    let mut pieces = rows.pieces;
    if pieces.len() > 1 {
        pieces = vec![LeafSink::join(context, &encoder.leaf_type, &pieces)];
    }
    let page = encoder.write(&pieces[0], file, serial, is_zoned.then_some(rows.first), context)?;
    if page.data.len() > u32::MAX as usize {
        return Err(Error::invalid("a value takes more than 4 GiB once encoded; store it as a blob"));
    }
    Ok(page)
}

impl LeafWriter {
    /// Adds the leaf's next page to its metadata. Returns the bytes of its header and of any new symbol table.
    fn record(&mut self, mut page: WrittenPage) -> u64 {
        let header = StoredMetadata::Inline(page.header.into());
        let mut entry = PageEntry { info: page.info, symbols: None, header, kept: OnceBox::new() };
        let mut held = entry.header.len();
        if let Some(encoder) = page.symbols {
            let known = self.symbols.iter().rposition(|known| known.as_ptr() == Arc::as_ptr(&encoder));
            entry.symbols = Some(known.unwrap_or_else(|| {
                let mut table = Vec::new();
                encoder.write_table(&mut table);
                held += table.len() as u64;
                self.held_tables.push(table);
                self.symbols.push(Arc::downgrade(&encoder));
                self.symbols.len() - 1
            }));
        }
        self.metadata.push(entry);
        self.zones.append(&mut page.zones);
        held
    }
}
