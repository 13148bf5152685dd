//! Writes a segment. Rows are read until the memory budget is used, written out as one part, and so
//! on, so nothing is spilled or merged and the time is linear in the text.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_buffer::ScalarBuffer;
use prost::Message;

use super::FullText;
use super::analyzer::Analyzer;
use super::documents::LONGEST_SPAN;
use super::inversion::{Tokens, number_documents};
use super::normalizer::Purpose;
use super::segment::{PartRecord, PartTerms, TextFooter};
use super::terms::{self, Share};
use super::texts::Texts;
use super::vocabulary::Vocabulary;
use crate::base::{Control, Result};
use crate::index::Column;
use crate::io::{BlockWriter, FileKind, FileRef, Store};
use crate::runtime::Context;

/// Smaller parts would slow searches by more than the memory is worth.
const LEAST_PART_MEMORY: usize = 256 << 10;

/// Writes a segment over every row of `column`.
pub(crate) fn build(
    options: &FullText,
    column: &dyn Column,
    store: &Store,
    control: &Control,
) -> Result<FileRef> {
    let context = store.context();
    let part_memory = (context.memory() / 2).max(LEAST_PART_MEMORY);
    // Memory is checked between rounds, and a byte of text can take about twenty.
    let round_bytes = (part_memory / 32).min(context.threads() << 23);
    let share_bytes = (round_bytes / context.threads() / 8).clamp(1 << 10, 1 << 17);
    let mut builder = TextSegmentBuilder {
        options,
        context,
        control,
        writer: store.create(FileKind::Index)?,
        footer: TextFooter::default(),
        ids: 0..0,
        readers: Vec::new(),
        unread: Vec::new(),
    };
    let mut unread_bytes = 0;
    let mut done = 0;
    for batch in column.scan() {
        let (ids, array) = batch?;
        let batch = Arc::new((ids, Texts::new(&array)?));
        let mut row = 0;
        while row < array.len() {
            let (end, bytes) = builder.queue(&batch, row, share_bytes)?;
            done += (end - row) as u64;
            row = end;
            unread_bytes += bytes;
            if unread_bytes >= round_bytes {
                unread_bytes = 0;
                builder.read()?;
                if builder.readers.iter().map(BatchReader::memory).sum::<usize>() >= part_memory {
                    builder.write_part()?;
                }
                control.progress("indexing", done, column.rows());
            }
        }
    }
    builder.write_part()?;
    control.progress("indexing", done, column.rows());
    builder.writer.finish(&builder.footer.encode_to_vec())
}

type Batch = Arc<(ScalarBuffer<u64>, Texts)>;

struct TextSegmentBuilder<'a> {
    options: &'a FullText,
    context: &'a Context,
    control: &'a Control,
    writer: BlockWriter,
    footer: TextFooter,
    /// Spans the rows of the part in hand.
    ids: Range<u64>,
    readers: Vec<BatchReader>,
    unread: Vec<(Batch, Range<usize>)>,
}

/// One thread's share of a part.
struct BatchReader {
    analyzer: Analyzer,
    vocabulary: Vocabulary,
    tokens: Tokens,
}

impl BatchReader {
    fn memory(&self) -> usize {
        // A table that grows is briefly there twice, and each term is sorted and encoded later.
        self.tokens.memory() + 2 * self.vocabulary.memory() + self.analyzer.memory()
    }
}

impl TextSegmentBuilder<'_> {
    /// Queues about `share_bytes` of text from row `start` on. Returns the end of those rows and their bytes.
    fn queue(&mut self, batch: &Batch, start: usize, share_bytes: usize) -> Result<(usize, usize)> {
        let (ids, texts) = &**batch;
        let fits = |part: &Range<u64>, id: u64| id - part.start < LONGEST_SPAN.into();
        if !fits(&self.ids, ids[start]) {
            self.write_part()?;
        }
        if self.ids.is_empty() {
            self.ids.start = ids[start];
        }
        let mut end = start;
        let mut bytes = 0;
        while end < ids.len() && bytes < share_bytes && fits(&self.ids, ids[end]) {
            bytes += size_of::<u64>() + texts.row(end).map_or(0, |strings| strings.map(str::len).sum());
            end += 1;
        }
        self.ids.end = ids[end - 1] + 1;
        self.unread.push((batch.clone(), start..end));
        Ok((end, bytes))
    }

    /// Splits the queued rows into terms.
    fn read(&mut self) -> Result<()> {
        let _timer = self.control.phase("tokenize");
        let unread = std::mem::take(&mut self.unread);
        while self.readers.len() < self.context.threads().min(unread.len()) {
            let analyzer = Analyzer::new(self.options, Purpose::Row)?;
            self.readers.push(BatchReader {
                analyzer,
                vocabulary: Vocabulary::default(),
                tokens: Tokens::default(),
            });
        }
        let next = AtomicUsize::new(0);
        let read = |BatchReader { analyzer, vocabulary, tokens }: &mut BatchReader| {
            while let Some((batch, rows)) = unread.get(next.fetch_add(1, Ordering::Relaxed)) {
                self.control.check()?;
                let (ids, texts) = &**batch;
                let rows = rows.clone().map(|row| (row, (ids[row] - self.ids.start) as u32));
                tokens.read_all(analyzer, texts, rows, vocabulary);
            }
            Ok(())
        };
        self.context.map(&mut self.readers, read).map(drop)
    }

    fn write_part(&mut self) -> Result<()> {
        self.read()?;
        let ids = std::mem::take(&mut self.ids);
        let mut readers = std::mem::take(&mut self.readers);
        let rows = readers.iter().map(|reader| reader.tokens.documents).sum();
        let words = readers.iter().map(|reader| reader.tokens.words).sum();
        if rows == 0 {
            return Ok(());
        }
        let timer = self.control.phase("invert");
        self.context.map(&mut readers, |reader| {
            reader.tokens.sort();
            Ok(())
        })?;
        let documents =
            self.writer.block(&number_documents(readers.iter_mut().map(|reader| &mut reader.tokens)))?;
        let shares = self
            .context
            .map(readers, |reader| Ok(Share::new(reader.vocabulary, reader.tokens, self.context)))?;
        drop(timer);
        let has_positions = self.options.has_positions();
        let dictionary = terms::write(shares, has_positions, &mut self.writer, self.context, self.control)?;
        let span = (ids.end - ids.start) as u32;
        let terms = Some(PartTerms::Sorted(dictionary));
        self.footer.parts.push(PartRecord { first_id: ids.start, span, rows, words, documents, terms });
        Ok(())
    }
}
