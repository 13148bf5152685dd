//! Reads a segment: looks a query's terms up in one of its parts.

use std::ops::Range;

use prost::Message;

use super::dictionary::{self, TermEntry};
use super::documents::LONGEST_SPAN;
use super::part::{Part, TermList};
use super::{TextMode, TextQuery};
use crate::base::{Control, Error, Result};
use crate::io::{Block, BlockFile, FileRef, Store};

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
    #[prost(message, required, tag = "6")]
    pub directory: Block,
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
    pub fn look_up(&self, number: usize, query: &TextQuery<'_>, control: &Control) -> Result<Part<'_>> {
        let file = &self.file;
        let record = &self.parts[number];
        let is_phrase = query.mode == TextMode::Phrase;
        let mut tables = file.blocks(&[record.documents, record.directory], control)?;
        let mut blocks: Vec<_> =
            query.stored_terms().iter().map(|term| dictionary::locate(&tables[1], term)).collect();
        let pages = file.blocks(&blocks, control)?;

        blocks.clear();
        let mut lists = Vec::with_capacity(pages.len());
        let mut stored = Vec::new();
        for (page, term) in pages.iter().zip(query.stored_terms().iter()) {
            lists.push(match dictionary::find(page, term).map_err(|error| error.at_path(file.name()))? {
                None => TermList::default(),
                Some(TermEntry::Inline(occurrences)) => TermList::encode(&occurrences, is_phrase),
                Some(TermEntry::Blocks { postings, positions }) => {
                    blocks.push(postings);
                    blocks.extend(is_phrase.then_some(positions));
                    stored.push(lists.len());
                    TermList { offset: Some(postings.offset), ..TermList::default() }
                }
            });
        }
        let blocks = file.blocks(&blocks, control)?;
        for (term, blocks) in stored.into_iter().zip(blocks.chunks(1 + usize::from(is_phrase))) {
            lists[term].postings = blocks[0].clone();
            lists[term].positions = blocks.get(1).cloned().unwrap_or_default();
        }
        let ids = record.ids();
        let rows = record.rows;
        let words = record.words;
        let documents = tables.swap_remove(0);
        Part { ids, rows, words, documents, lists, file: Some(file), dead: None }.united(query, control)
    }
}
