//! Reads a segment: looks a query's terms up in one of its parts.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;

use super::dictionary::{self, TERMS_PER_PAGE, TermDictionary, TermEntry};
use super::documents::{Documents, LONGEST_SPAN};
use super::part::{Part, TermList};
use super::postings::Postings;
use super::query::ColumnQuery;
use super::version_1;
use crate::base::{Control, Error, Result};
use crate::io::{Block, BlockFile, FileRef, Store};
use crate::kernel::prefetch;

/// The most terms of a part that one prefix or fuzzy word may stand for.
const MOST_EXPANSIONS: usize = 100_000;
/// More pages than this would push each other out of the nearest cache.
const PAGES_AHEAD: usize = 16;

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct TextFooter {
    /// In id order.
    #[prost(message, repeated, tag = "1")]
    pub parts: Vec<PartRecord>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct PartRecord {
    #[prost(uint64, tag = "1")]
    pub first_id: u64,
    /// The ids lie in `first_id..first_id + span`.
    #[prost(uint32, tag = "2")]
    pub span: u32,
    /// The rows that are not null, and their total length.
    #[prost(uint64, tag = "3")]
    pub rows: u64,
    #[prost(uint64, tag = "4")]
    pub words: u64,
    #[prost(message, required, tag = "5")]
    pub documents: Block,
    #[prost(oneof = "PartTerms", tags = "6, 7")]
    pub terms: Option<PartTerms>,
}

/// The block by which a part's terms are found.
#[derive(Clone, Copy, PartialEq, prost::Oneof)]
pub(super) enum PartTerms {
    /// The directory of [format version 1](version_1).
    #[prost(message, tag = "6")]
    Hashed(Block),
    #[prost(message, tag = "7")]
    Sorted(Block),
}

impl PartRecord {
    fn ids(&self) -> Range<u64> {
        self.first_id..self.first_id + u64::from(self.span)
    }
}

/// An open segment of a full-text index.
pub(crate) struct TextSegment {
    file: BlockFile,
    parts: Vec<PartRecord>,
}

impl TextSegment {
    pub fn open(store: &Store, file: &FileRef) -> Result<Self> {
        let file = store.open(file)?;
        let damaged = || Error::corrupt("the footer is not that of a full-text segment").at_path(file.name());
        let parts = TextFooter::decode(&file.footer()[..]).map_err(|_| damaged())?.parts;
        let follows = |end: u64, part: &PartRecord| {
            let is_sound = end <= part.first_id && (1..=LONGEST_SPAN).contains(&part.span);
            part.first_id.checked_add(part.span.into()).filter(|_| is_sound)
        };
        parts.iter().try_fold(0, follows).ok_or_else(damaged)?;
        Ok(Self { file, parts })
    }

    /// The numbers of the parts that overlap `ids`.
    pub fn parts_within(&self, ids: &Range<u64>) -> Range<usize> {
        let before = self.parts.partition_point(|part| part.ids().end <= ids.start);
        before..self.parts.partition_point(|part| part.first_id < ids.end)
    }

    /// Reads what part `number` holds of `query`, in three rounds of reads at most.
    pub fn look_up(&self, number: usize, query: &ColumnQuery, control: &Control) -> Result<Part<'_>> {
        let file = &self.file;
        let record = &self.parts[number];
        let named = |error: Error| {
            if matches!(error, Error::Corrupt(_)) { error.at_path(file.name()) } else { error }
        };
        let (table, is_sorted) = match record.terms.ok_or_else(dictionary::malformed).map_err(named)? {
            PartTerms::Hashed(directory) => (directory, false),
            PartTerms::Sorted(dictionary) => (dictionary, true),
        };
        let mut tables = file.blocks(&[record.documents, table], control)?;
        let mut pages = Vec::new();
        let find = if is_sorted { Self::find } else { Self::find_by_hash };
        let entries = find(self, &tables[1], query, &mut pages, control).map_err(named)?;
        let documents = tables.swap_remove(0);
        let count = Documents::new(&documents).numbers().len();
        let lists = self.read_lists(&entries, query, count, is_sorted, control).map_err(named)?;
        let PartRecord { rows, words, .. } = *record;
        Part { ids: record.ids(), rows, words, documents, lists, file: Some(file), dead: None }
            .united(query, control)
    }

    /// The entries of the terms that each of the query's stored terms stands for, in order, each with the number
    /// of that. They are read into `pages`.
    fn find<'p>(
        &self,
        dictionary: &[u8],
        query: &ColumnQuery,
        pages: &'p mut Vec<Bytes>,
        control: &Control,
    ) -> Result<Vec<(usize, TermEntry<'p>)>> {
        let dictionary = TermDictionary::new(dictionary)?;
        let terms = query.stored_terms();
        // All pages come first, so that their cache misses overlap.
        let homes: Vec<_> = terms.iter().map(|term| dictionary.page_of(term)).collect();
        let mut found = Vec::with_capacity(homes.len());
        for (stored, (term, home)) in terms.iter().zip(homes).enumerate() {
            let Some(pattern) = query.pattern(stored) else {
                found.extend(dictionary.seek(term, home).map(|number| (stored, number)));
                continue;
            };
            control.check()?;
            let numbers = dictionary.matching(pattern);
            check_expansion(term, numbers.len())?;
            found.extend(numbers.into_iter().map(|number| (stored, number)));
        }
        let runs = || found.chunk_by(|a, b| a.1 < b.1 && a.1 / TERMS_PER_PAGE == b.1 / TERMS_PER_PAGE);
        let blocks: Vec<_> = runs().map(|run| dictionary.page(run[0].1 / TERMS_PER_PAGE)).collect();
        *pages = self.file.blocks(&blocks, control)?;
        // Each entry says where the next is, so without this their misses would come one after another.
        pages.iter().take(PAGES_AHEAD).flat_map(|page| page.iter().step_by(64)).for_each(prefetch);
        let mut entries = Vec::with_capacity(found.len());
        for (run, page) in runs().zip(&*pages) {
            let mut page = &page[..];
            let mut next = 0;
            for &(stored, number) in run {
                let place = number % TERMS_PER_PAGE;
                (std::mem::replace(&mut next, place + 1)..place)
                    .try_for_each(|_| TermEntry::skip(&mut page))?;
                entries.push((stored, TermEntry::read(&mut page)?));
            }
        }
        Ok(entries)
    }

    /// The same in a part of version 1, where a pattern has to be tried on every term.
    fn find_by_hash<'p>(
        &self,
        directory: &[u8],
        query: &ColumnQuery,
        pages: &'p mut Vec<Bytes>,
        control: &Control,
    ) -> Result<Vec<(usize, TermEntry<'p>)>> {
        let terms = query.stored_terms();
        let page_of = |term| version_1::page_of(directory, term).ok_or_else(dictionary::malformed);
        let mut blocks = terms.iter().map(page_of).collect::<Result<Vec<_>>>()?;
        if query.has_patterns() {
            blocks.extend(version_1::pages(directory));
        }
        *pages = self.file.blocks(&blocks, control)?;
        let (own_pages, all_pages) = pages.split_at(terms.len() as usize);
        let mut entries = Vec::new();
        for (stored, (term, page)) in terms.iter().zip(own_pages).enumerate() {
            let pattern = query.pattern(stored);
            let is_wanted = |found: &[u8]| pattern.map_or(found == term, |pattern| pattern.matches(found));
            let before = entries.len();
            for page in if pattern.is_some() { all_pages } else { std::slice::from_ref(page) } {
                entries.extend(version_1::entries(page, is_wanted)?.into_iter().map(|entry| (stored, entry)));
            }
            check_expansion(term, entries.len() - before)?;
        }
        Ok(entries)
    }

    /// The list of each of the query's stored terms, in a part of this many `documents`.
    fn read_lists(
        &self,
        entries: &[(usize, TermEntry)],
        query: &ColumnQuery,
        documents: usize,
        is_current: bool,
        control: &Control,
    ) -> Result<Vec<TermList>> {
        let has_positions = |stored| query.needs_positions() && query.pattern(stored).is_none();
        let mut blocks = Vec::with_capacity(2 * entries.len());
        for &(stored, entry) in entries {
            if let TermEntry::Blocks { postings, positions } = entry {
                blocks.push(postings);
                blocks.extend(has_positions(stored).then_some(positions));
            }
        }
        let mut blocks = self.file.blocks(&blocks, control)?.into_iter();
        let mut next_list = |offset: u64, has_positions: bool| {
            let postings = blocks.next().unwrap_or_default();
            let positions = if has_positions { blocks.next() } else { None };
            if is_current {
                return Ok(TermList {
                    postings,
                    positions: positions.unwrap_or_default(),
                    offset: Some(offset),
                });
            }
            let converted = self.file.cached(offset + u64::from(has_positions), control, || {
                version_1::converted(&postings, positions.as_deref()).map(TermList::with_size)
            });
            converted.map(|list| TermList { offset: Some(offset), ..TermList::clone(&list) })
        };
        let mut lists = vec![TermList::default(); query.stored_terms().len() as usize];
        let mut occurrences = Vec::new();
        for run in entries.chunk_by(|a, b| a.0 == b.0) {
            let stored = run[0].0;
            let mut long_lists = Vec::new();
            occurrences.clear();
            for &(_, entry) in run {
                match entry {
                    TermEntry::Inline(body) => dictionary::read_inline(body, &mut occurrences)?,
                    TermEntry::Blocks { postings, .. } => {
                        long_lists.push(next_list(postings.offset, has_positions(stored))?)
                    }
                }
            }
            lists[stored] = if run.len() == 1 {
                long_lists.pop().unwrap_or_else(|| TermList::encode(&occurrences, has_positions(stored)))
            } else {
                let postings: Vec<_> = long_lists.iter().map(|list| Postings::new(&list.postings)).collect();
                TermList::sum(&postings, &occurrences, documents)
            };
        }
        Ok(lists)
    }
}

fn check_expansion(pattern: &[u8], terms: usize) -> Result<()> {
    if terms > MOST_EXPANSIONS {
        return Err(Error::invalid(format!(
            "{} stands for {terms} of the index's words, and at most {MOST_EXPANSIONS} are allowed; make it longer",
            String::from_utf8_lossy(pattern)
        )));
    }
    Ok(())
}
