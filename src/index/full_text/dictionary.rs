//! Finds a term's list: a hash table of small pages, so that a look-up takes one read.

use prost::encoding::{decode_varint, encode_varint};

use super::inversion::Occurrence;
use super::stored::after;
use crate::base::{Error, Result};
use crate::io::Block;
use crate::kernel::packing::word_at;

/// How many terms a page holds on average.
const TERMS_PER_PAGE: usize = 8;
/// A term with at most this many occurrences has them in its page.
pub(super) const MOST_INLINE: usize = 32;
const DIRECTORY_ENTRY_LEN: usize = 16;

pub(super) fn hash(term: &[u8]) -> u32 {
    crc32fast::hash(term)
}

pub(super) fn pages_for(terms: usize) -> usize {
    terms / TERMS_PER_PAGE + 1
}

/// Rises with `hash`, so that terms sorted by hash are sorted by page.
pub(super) fn page_of(hash: u32, pages: usize) -> usize {
    ((u128::from(hash) * pages as u128) >> u32::BITS) as usize
}

pub(super) fn put_page(directory: &mut Vec<u8>, page: Block) {
    directory.extend([page.offset, page.len].into_iter().flat_map(u64::to_le_bytes));
}

/// The page that holds `term`, if any does.
pub(super) fn locate(directory: &[u8], term: &[u8]) -> Block {
    let at = DIRECTORY_ENTRY_LEN * page_of(hash(term), directory.len() / DIRECTORY_ENTRY_LEN);
    Block { offset: word_at(directory, at), len: word_at(directory, at + 8) }
}

/// Where a term's occurrences are.
pub(super) enum TermEntry<Occurrences> {
    Inline(Occurrences),
    /// `positions` is empty if the index keeps none.
    Blocks {
        postings: Block,
        positions: Block,
    },
}

/// Appends an entry to `page`. Its body is varints: 1 and then two blocks, or 0 and then occurrences.
pub(super) fn put_entry(page: &mut Vec<u8>, term: &[u8], entry: TermEntry<&[Occurrence]>) {
    let header = page.len();
    page.extend_from_slice(&[term.len() as u8, 0, 0]);
    page.extend_from_slice(term);
    let body = page.len();
    match entry {
        TermEntry::Blocks { postings, positions } => {
            for value in [1, postings.offset, postings.len, positions.offset, positions.len] {
                encode_varint(value, page);
            }
        }
        TermEntry::Inline(occurrences) => {
            page.push(0);
            let mut last = 0;
            for occurrence in occurrences {
                let gap = occurrence.document() - std::mem::replace(&mut last, occurrence.document());
                encode_varint(gap.into(), page);
                encode_varint(occurrence.position().into(), page);
            }
        }
    }
    let body_len = (page.len() - body) as u16;
    page[header + 1..header + 3].copy_from_slice(&body_len.to_le_bytes());
}

/// The entry of `term` in `page`.
pub(super) fn find(mut page: &[u8], term: &[u8]) -> Result<Option<TermEntry<Vec<Occurrence>>>> {
    let damaged = || Error::corrupt("a page of the full-text dictionary is malformed");
    while let Some((&[term_len, low, high], rest)) = page.split_first_chunk() {
        let (stored, rest) = rest.split_at_checked(term_len.into()).ok_or_else(damaged)?;
        let body_len = u16::from_le_bytes([low, high]).into();
        if stored == term {
            return rest.get(..body_len).and_then(decode_entry).map(Some).ok_or_else(damaged);
        }
        page = after(rest, body_len);
    }
    Ok(None)
}

fn decode_entry(body: &[u8]) -> Option<TermEntry<Vec<Occurrence>>> {
    let (&kind, mut body) = body.split_first()?;
    let mut pair = || Some((decode_varint(&mut body).ok()?, decode_varint(&mut body).ok()?));
    if kind == 1 {
        let mut block = || pair().map(|(offset, len)| Block { offset, len });
        return Some(TermEntry::Blocks { postings: block()?, positions: block()? });
    }
    let mut occurrences = Vec::with_capacity(MOST_INLINE);
    let mut document = 0_u64;
    while let Some((gap, position)) = pair() {
        document = document.checked_add(gap).filter(|&next| next < super::documents::LONGEST_SPAN.into())?;
        occurrences.push(Occurrence::new(document as u32, position.try_into().ok()?));
    }
    Some(TermEntry::Inline(occurrences))
}
