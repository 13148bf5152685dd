//! Writes a segment. Rows are read until the memory budget is used, written out as one part, and so
//! on, so nothing is spilled or merged and the time is linear in the text.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_buffer::ScalarBuffer;
use prost::Message;
use rayon::slice::ParallelSliceMut;

use super::analyzer::{Analyzer, Purpose};
use super::dictionary::{self, Entry, MOST_INLINE};
use super::documents::LONGEST_SPAN;
use super::inversion::{Inverted, Occurrence, Tokens, number_documents};
use super::segment::{Footer, PartRecord};
use super::texts::Texts;
use super::vocabulary::{Strings, Vocabulary};
use super::{FullText, positions, postings};
use crate::base::{Control, Result};
use crate::index::Column;
use crate::io::{Block, BlockWriter, Context, FileKind, FileRef, Store};

/// Smaller parts would slow searches by more than the memory is worth.
const LEAST_PART_MEMORY: usize = 256 << 10;
/// How many pages of the dictionary, with their lists, one thread encodes at a time.
const PAGES_PER_JOB: usize = 256;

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
    let mut builder = Builder {
        options,
        context,
        control,
        writer: store.create(FileKind::Index)?,
        footer: Footer::default(),
        ids: 0..0,
        readers: Vec::new(),
        unread: Vec::new(),
    };
    let (mut unread_bytes, mut done) = (0, 0);
    for batch in column.scan() {
        let (ids, array) = batch?;
        let batch = Arc::new((ids, Texts::new(&array)?));
        let mut row = 0;
        while row < array.len() {
            let (end, bytes) = builder.queue(&batch, row, share_bytes)?;
            done += (end - row) as u64;
            (row, unread_bytes) = (end, unread_bytes + bytes);
            if unread_bytes >= round_bytes {
                unread_bytes = 0;
                builder.read()?;
                if builder.readers.iter().map(Reader::memory).sum::<usize>() >= part_memory {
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

struct Builder<'a> {
    options: &'a FullText,
    context: &'a Context,
    control: &'a Control,
    writer: BlockWriter,
    footer: Footer,
    /// Spans the rows of the part in hand.
    ids: Range<u64>,
    readers: Vec<Reader>,
    unread: Vec<(Batch, Range<usize>)>,
}

/// One thread's share of a part.
struct Reader {
    analyzer: Analyzer,
    vocabulary: Vocabulary,
    tokens: Tokens,
}

impl Reader {
    fn memory(&self) -> usize {
        // A table that grows is briefly there twice, and each term is sorted and encoded later.
        self.tokens.memory() + 2 * self.vocabulary.memory()
    }
}

impl Builder<'_> {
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
        let (mut end, mut bytes) = (start, 0);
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
            self.readers.push(Reader {
                analyzer,
                vocabulary: Vocabulary::default(),
                tokens: Tokens::default(),
            });
        }
        let next = AtomicUsize::new(0);
        let read = |Reader { analyzer, vocabulary, tokens }: &mut Reader| {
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
        let (ids, mut readers) = (std::mem::take(&mut self.ids), std::mem::take(&mut self.readers));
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
        let shares = self.context.map(readers, |Reader { vocabulary, tokens, .. }| {
            let terms = vocabulary.into_terms();
            let hashes = (0..terms.len()).map(|term| dictionary::hash(terms.get(term))).collect();
            Ok(Share { inverted: tokens.invert(terms.len(), self.context), terms, hashes })
        })?;
        drop(timer);
        let directory = self.write_terms(&shares)?;
        let span = (ids.end - ids.start) as u32;
        self.footer.parts.push(PartRecord { first_id: ids.start, span, rows, words, documents, directory });
        Ok(())
    }

    /// Writes the lists and the dictionary, and returns the dictionary's directory.
    fn write_terms(&mut self, shares: &[Share]) -> Result<Block> {
        let timer = self.control.phase("encode");
        let mut keys = Vec::with_capacity(shares.iter().map(|share| share.hashes.len()).sum());
        for (share, Share { hashes, .. }) in (0..).zip(shares) {
            keys.extend((0..).zip(hashes).map(|(term, &hash)| Key { hash, share, term }));
        }
        self.context.install(|| keys.par_sort_unstable_by_key(|key| key.hash));
        let pages = dictionary::pages_for(keys.chunk_by(|a, b| a.hash == b.hash).count());
        let encoder = PageEncoder { shares, keys: &keys, pages, has_positions: self.options.has_positions() };
        let encoded = self.context.map((0..pages).step_by(PAGES_PER_JOB), |first| {
            self.control.check()?;
            Ok(encoder.encode(first..pages.min(first + PAGES_PER_JOB)))
        })?;
        drop(timer);

        let _timer = self.control.phase("write");
        let mut directory = Vec::new();
        for Page { mut entries, long_lists } in encoded.into_iter().flatten() {
            for (term, postings, positions) in long_lists {
                let postings = self.writer.block(&postings)?;
                let positions =
                    positions.map(|bytes| self.writer.block(&bytes)).transpose()?.unwrap_or_default();
                dictionary::put_entry(&mut entries, term, Entry::Blocks { postings, positions });
            }
            dictionary::put_page(&mut directory, self.writer.block(&entries)?);
        }
        self.writer.block(&directory)
    }
}

/// What became of one [`Reader`].
struct Share {
    terms: Strings,
    hashes: Vec<u32>,
    inverted: Inverted,
}

/// A term of one share. Other shares may have the same term.
#[derive(Clone, Copy)]
struct Key {
    hash: u32,
    share: u32,
    term: u32,
}

/// A page of the dictionary that lacks the entries for its long lists, whose places are not yet known.
#[derive(Default)]
struct Page<'a> {
    entries: Vec<u8>,
    long_lists: Vec<LongList<'a>>,
}

/// A term, its postings and its positions.
type LongList<'a> = (&'a [u8], Vec<u8>, Option<Vec<u8>>);

struct PageEncoder<'a> {
    shares: &'a [Share],
    /// In order of hash.
    keys: &'a [Key],
    pages: usize,
    has_positions: bool,
}

impl<'a> PageEncoder<'a> {
    fn encode(&self, pages: Range<usize>) -> Vec<Page<'a>> {
        let page_of = |key: &Key| dictionary::page_of(key.hash, self.pages);
        let term = |key: &Key| self.shares[key.share as usize].terms.get(key.term);
        let start = |page| self.keys.partition_point(|key| page_of(key) < page);
        let mut keys = self.keys[start(pages.start)..start(pages.end)].to_vec();
        keys.sort_by(|a, b| a.hash.cmp(&b.hash).then_with(|| term(a).cmp(term(b))));

        let mut encoded: Vec<_> = pages.clone().map(|_| Page::default()).collect();
        let mut occurrences = Vec::new();
        for same in keys.chunk_by(|a, b| a.hash == b.hash && term(a) == term(b)) {
            occurrences.clear();
            for key in same {
                occurrences.extend_from_slice(self.shares[key.share as usize].inverted.of(key.term));
            }
            // This sort merges the shares' runs, which are each in order.
            occurrences.sort();
            self.add(&mut encoded[page_of(&same[0]) - pages.start], term(&same[0]), &mut occurrences);
        }
        encoded
    }

    fn add(&self, page: &mut Page<'a>, term: &'a [u8], occurrences: &mut [Occurrence]) {
        if occurrences.len() > MOST_INLINE {
            let (postings, bounds) = postings::encode(occurrences);
            let positions = self.has_positions.then(|| positions::encode(occurrences, &bounds));
            return page.long_lists.push((term, postings, positions));
        }
        if !self.has_positions {
            occurrences
                .iter_mut()
                .for_each(|occurrence| *occurrence = Occurrence::new(occurrence.document(), 0));
        }
        dictionary::put_entry(&mut page.entries, term, Entry::Inline(occurrences));
    }
}
