//! The terms of one part in order, front-coded, and the pages that say where each one's occurrences are.
//!
//! A term is stored as how many bytes it shares with the one before, its next byte, and the rest. Each of those is an
//! array of its own, so that the sorted terms can be walked as a trie: one vector compare passes 64 of a subtree.

use std::ops::Range;

use prost::encoding::{decode_varint, encode_varint};

use super::inversion::Occurrence;
use super::pattern::{Fuzzy, TermPattern};
use super::stored::{U32s, after, prefetch_at, put_u32s};
use crate::base::{Error, Result};
use crate::io::Block;
use crate::kernel::lanes::{LANES, byte_mask, lane_mask};
use crate::kernel::packing::word_at;
use crate::kernel::vectorized;

pub(super) const TERMS_PER_PAGE: usize = 32;
/// A term with at most this many occurrences has them in its page.
pub(super) const MOST_INLINE: usize = 64;
/// A page's length is in the low bits of its place.
const PAGE_LEN_BITS: u32 = 16;

/// Takes terms in order.
#[derive(Default)]
pub(super) struct DictionaryBuilder {
    last: Vec<u8>,
    shared: Vec<u8>,
    branches: Vec<u8>,
    rest_lens: Vec<u8>,
    rests: Vec<u8>,
    rest_starts: Vec<u32>,
    heads: Vec<u8>,
    head_ends: Vec<u32>,
    head_keys: Vec<u8>,
    pages: Vec<u8>,
}

fn common_len(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// The first eight bytes of `term`, as a number that sorts as they do.
fn head_key(term: &[u8]) -> u64 {
    word_at(term, 0).swap_bytes()
}

impl DictionaryBuilder {
    /// Adds the `terms` of one page, which has been written.
    pub fn add_page<'t>(&mut self, terms: impl Iterator<Item = &'t [u8]>, page: Block) {
        self.rest_starts.push(self.rests.len() as u32);
        self.pages.extend((page.offset << PAGE_LEN_BITS | page.len).to_le_bytes());
        for (at, term) in terms.enumerate() {
            if at == 0 {
                self.head_keys.extend(head_key(term).to_be_bytes());
                self.heads.extend(term);
                self.head_ends.push(self.heads.len() as u32);
            }
            let shared = common_len(&self.last, term);
            self.shared.push(shared as u8);
            self.branches.push(term[shared]);
            self.rest_lens.push((term.len() - shared - 1) as u8);
            self.rests.extend(&term[shared + 1..]);
            term.clone_into(&mut self.last);
        }
    }

    pub fn finish(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let counts = [self.shared.len() as u32, 0];
        put_u32s(&mut bytes, counts.into_iter().chain(self.head_ends).chain(self.rest_starts));
        [
            bytes,
            self.head_keys,
            self.pages,
            self.shared,
            self.branches,
            self.rest_lens,
            self.heads,
            self.rests,
        ]
        .concat()
    }
}

/// A view of what a [`DictionaryBuilder`] made. Terms are numbered from 0.
#[derive(Clone, Copy)]
pub(super) struct TermDictionary<'a> {
    /// The bounds of each page's first term in `heads`.
    head_bounds: U32s<'a>,
    rest_starts: U32s<'a>,
    /// The [`head_key`] of each page's first term, so that most steps of a search take one load and no branch.
    head_keys: &'a [[u8; 8]],
    pages: &'a [u8],
    /// These three have one byte for each term.
    shared: &'a [u8],
    branches: &'a [u8],
    rest_lens: &'a [u8],
    heads: &'a [u8],
    rests: &'a [u8],
}

impl<'a> TermDictionary<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let read = || {
            let mut rest = bytes;
            let terms = U32s::new(rest.split_off(..4)?).get(0) as usize;
            let pages = terms.div_ceil(TERMS_PER_PAGE);
            let head_bounds = U32s::new(rest.split_off(..4 * (pages + 1))?);
            Some(Self {
                head_bounds,
                rest_starts: U32s::new(rest.split_off(..4 * pages)?),
                head_keys: rest.split_off(..8 * pages)?.as_chunks().0,
                pages: rest.split_off(..8 * pages)?,
                shared: rest.split_off(..terms)?,
                branches: rest.split_off(..terms)?,
                rest_lens: rest.split_off(..terms)?,
                heads: rest.split_off(..head_bounds.get(pages) as usize)?,
                rests: rest,
            })
        };
        read().ok_or_else(malformed)
    }

    /// Where the page of this number is.
    pub fn page(&self, page: usize) -> Block {
        let place = word_at(self.pages, 8 * page);
        Block { offset: place >> PAGE_LEN_BITS, len: place % (1 << PAGE_LEN_BITS) }
    }

    fn head(&self, page: usize) -> &'a [u8] {
        self.heads.get(self.head_bounds.between(page)).unwrap_or_default()
    }

    /// What follows the branching byte of a term.
    #[inline(always)]
    fn rest(&self, term: usize) -> &'a [u8] {
        let (page, place) = (term / TERMS_PER_PAGE, (term % TERMS_PER_PAGE) as u8);
        let lens = (0..).zip(of_page(self.rest_lens, page));
        let before: u16 = lens.map(|(at, len)| u16::from(if at < place { len } else { 0 })).sum();
        let rests = after(self.rests, self.rest_starts.get(page) as usize + usize::from(before));
        rests.get(..self.rest_lens[term].into()).unwrap_or_default()
    }

    /// The last page whose first term does not come after `term`. Starts to load what seeking there takes.
    pub fn page_of(&self, term: &[u8]) -> Option<usize> {
        let key = head_key(term);
        let before = |own: &[u8; 8]| u64::from_be_bytes(*own) < key;
        let mut pages = self.head_keys.partition_point(before)..self.head_keys.len();
        // Few pages start alike for so long.
        while self.head_keys.get(pages.start) == Some(&key.to_be_bytes()) && !pages.is_empty() {
            let middle = pages.start.midpoint(pages.end);
            if self.head(middle) <= term { pages.start = middle + 1 } else { pages.end = middle }
        }
        let page = pages.start.checked_sub(1)?;
        for bytes in [self.shared, self.branches, self.rest_lens] {
            prefetch_at(bytes, page * TERMS_PER_PAGE);
        }
        prefetch_at(self.pages, 8 * page);
        prefetch_at(self.rests, self.rest_starts.get(page) as usize);
        prefetch_at(self.heads, self.head_bounds.get(page) as usize);
        Some(page)
    }

    /// The number of `term`, or else of the first that comes after it, given its [page](Self::page_of).
    pub fn seek(&self, term: &[u8], page: Option<usize>) -> Result<usize, usize> {
        let Some(page) = page else { return Err(0) };
        let first = page * TERMS_PER_PAGE;
        let end = self.shared.len().min(first + TERMS_PER_PAGE);
        let (shared, branches) = (of_page(self.shared, page), of_page(self.branches, page));
        // How many bytes `term` shares with the one in hand, which does not come after it.
        let mut matched = common_len(self.head(page), term);
        let mut at = first;
        while let Some(&next) = term.get(matched) {
            let depth = matched.min(u8::MAX.into()) as u8;
            let is_past =
                |lane: usize| (shared[lane] < depth) | (shared[lane] == depth) & (branches[lane] >= next);
            at += 1 + (lane_mask::<TERMS_PER_PAGE>(is_past) >> (at - first + 1)).trailing_zeros() as usize;
            if at >= end || (self.shared[at], self.branches[at]) != (depth, next) {
                return Err(at.min(end));
            }
            let (rest, wanted) = (self.rest(at), &term[matched + 1..]);
            let common = common_len(rest, wanted);
            if rest.get(common) > wanted.get(common) {
                return Err(at);
            }
            matched += 1 + common;
        }
        Ok(at)
    }

    /// The numbers of the terms that `pattern` matches, ascending.
    pub fn matching(&self, pattern: &TermPattern) -> Vec<usize> {
        match pattern {
            TermPattern::Prefix(prefix) => self.starting_with(prefix).collect(),
            TermPattern::Fuzzy(fuzzy) => vectorized(
                #[inline(always)]
                || self.near(fuzzy),
            ),
        }
    }

    fn starting_with(&self, prefix: &[u8]) -> Range<usize> {
        // No text has this byte.
        let [start, end] = [prefix, &[prefix, &[u8::MAX]].concat()].map(|bound| {
            match self.seek(bound, self.page_of(bound)) {
                Ok(at) | Err(at) => at,
            }
        });
        start..end
    }

    /// Runs the automaton down each branch of the trie until it dies.
    #[inline(always)]
    fn near(&self, fuzzy: &Fuzzy) -> Vec<usize> {
        // After each byte of the term in hand.
        let mut states = [fuzzy.start(); 2 * 256];
        let mut found = Vec::new();
        let mut at = 0;
        'terms: while at < self.shared.len() {
            let mut depth = usize::from(self.shared[at]);
            let Some(mut state) = fuzzy.step(states[depth], self.branches[at]) else {
                at = self.next_sharing_at_most(depth, at + 1);
                continue;
            };
            depth += 1;
            states[depth] = state;
            for &byte in self.rest(at) {
                let Some(next) = fuzzy.step(state, byte) else {
                    at = self.next_sharing_at_most(depth, at + 1);
                    continue 'terms;
                };
                state = next;
                depth += 1;
                states[depth] = state;
            }
            found.extend(fuzzy.accepts(state).then_some(at));
            at += 1;
        }
        found
    }

    #[inline(always)]
    fn next_sharing_at_most(&self, bytes: usize, mut from: usize) -> usize {
        let most = bytes.min(u8::MAX.into()) as u8;
        while let Some(lanes) = self.shared[from..].first_chunk::<LANES>() {
            match byte_mask(lanes, |shared| shared <= most) {
                0 => from += LANES,
                mask => return from + mask.trailing_zeros() as usize,
            }
        }
        from + self.shared[from..].iter().take_while(|&&shared| shared > most).count()
    }
}

/// The bytes of the terms of `page`, filled up with zeros.
#[inline(always)]
fn of_page(bytes: &[u8], page: usize) -> [u8; TERMS_PER_PAGE] {
    let own = after(bytes, page * TERMS_PER_PAGE);
    own.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| own.get(at).copied().unwrap_or(0)))
}

pub(super) fn malformed() -> Error {
    Error::corrupt("the full-text dictionary is malformed")
}

/// Where a term's occurrences are.
#[derive(Clone, Copy)]
pub(super) enum TermEntry<'a> {
    /// For each, as varints: its document less the one before, and its position.
    Inline(&'a [u8]),
    /// `positions` is empty if the index keeps none.
    Blocks { postings: Block, positions: Block },
}

/// Appends an entry with these occurrences to `page`.
pub(super) fn put_inline(page: &mut Vec<u8>, occurrences: &[Occurrence], spare: &mut Vec<u8>) {
    spare.clear();
    let mut last = 0;
    for occurrence in occurrences {
        let gap = occurrence.document() - std::mem::replace(&mut last, occurrence.document());
        encode_varint(gap.into(), spare);
        encode_varint(occurrence.position().into(), spare);
    }
    encode_varint(spare.len() as u64, page);
    page.extend_from_slice(spare);
}

/// Appends an entry with these blocks to `page`.
pub(super) fn put_blocks(page: &mut Vec<u8>, postings: Block, positions: Block) {
    for value in [0, postings.offset, postings.len, positions.offset, positions.len] {
        encode_varint(value, page);
    }
}

impl<'a> TermEntry<'a> {
    /// Takes the first entry off `page`.
    #[inline(always)]
    pub fn read(page: &mut &'a [u8]) -> Result<Self> {
        match take_varint(page).ok_or_else(malformed)? {
            0 => Self::read_blocks(page),
            len => page.split_off(..len as usize).map(Self::Inline).ok_or_else(malformed),
        }
    }

    pub fn read_blocks(bytes: &mut &[u8]) -> Result<Self> {
        let mut block = || Some(Block { offset: take_varint(bytes)?, len: take_varint(bytes)? });
        let (postings, positions) = block().zip(block()).ok_or_else(malformed)?;
        Ok(Self::Blocks { postings, positions })
    }

    /// Takes the first entry off `page` without reading it.
    #[inline(always)]
    pub fn skip(page: &mut &[u8]) -> Result<()> {
        let len = match take_varint(page).ok_or_else(malformed)? {
            0 => {
                let mut ends = page.iter().enumerate().filter(|&(_, &byte)| byte < 0x80);
                ends.nth(3).ok_or_else(malformed)?.0 + 1
            }
            len => len as usize,
        };
        page.split_off(..len).map(drop).ok_or_else(malformed)
    }
}

/// Most are up to four bytes, which are read at once, as a branch on their length would be mispredicted.
#[inline(always)]
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let word = bytes.first_chunk().map_or(u32::MAX, |&word| u32::from_le_bytes(word));
    let last_bits = !word & 0x8080_8080;
    if last_bits == 0 {
        return decode_varint(bytes).ok();
    }
    *bytes = &bytes[last_bits.trailing_zeros() as usize / 8 + 1..];
    let own = word & (last_bits ^ (last_bits - 1));
    Some((own & 0x7F | own >> 1 & 0x7F << 7 | own >> 2 & 0x7F << 14 | own >> 3 & 0x7F << 21).into())
}

/// Appends the occurrences of an inline entry to `occurrences`.
pub(super) fn read_inline(mut body: &[u8], occurrences: &mut Vec<Occurrence>) -> Result<()> {
    let mut document = 0_u64;
    occurrences.reserve(body.len() / 2);
    while !body.is_empty() {
        let (gap, position) = take_varint(&mut body).zip(take_varint(&mut body)).ok_or_else(malformed)?;
        document = document.saturating_add(gap);
        if document >= super::documents::LONGEST_SPAN.into() {
            return Err(malformed());
        }
        occurrences.push(Occurrence::new(document as u32, position as u32));
    }
    Ok(())
}
