//! The terms of one part in order, front-coded, and the pages that say where each one's occurrences are.
//!
//! A term is stored as how many bytes it shares with the one before, its next byte, and the rest. Each of those is an
//! array of its own, so that the sorted terms can be walked as a trie: one vector compare passes 64 of a subtree.

use std::cmp::Ordering;
use std::ops::Range;

use prost::encoding::{decode_varint, encode_varint};

use super::inversion::Occurrence;
use super::pattern::{Fuzzy, TermPattern};
use super::stored::{U32s, after, put_u32s};
use crate::base::{Error, Result};
use crate::io::Block;
use crate::kernel::lanes::{LANES, byte_mask};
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
    pages: Vec<u8>,
}

fn common_len(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl DictionaryBuilder {
    /// Adds the `terms` of one page, which has been written.
    pub fn add_page<'t>(&mut self, terms: impl Iterator<Item = &'t [u8]>, page: Block) {
        self.rest_starts.push(self.rests.len() as u32);
        self.pages.extend((page.offset << PAGE_LEN_BITS | page.len).to_le_bytes());
        for (at, term) in terms.enumerate() {
            if at == 0 {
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
        [bytes, self.pages, self.shared, self.branches, self.rest_lens, self.heads, self.rests].concat()
    }
}

/// A view of what a [`DictionaryBuilder`] made. Terms are numbered from 0.
#[derive(Clone, Copy)]
pub(super) struct TermDictionary<'a> {
    /// The bounds of each page's first term in `heads`.
    head_bounds: U32s<'a>,
    rest_starts: U32s<'a>,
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
        let [start, end] = [page, page + 1].map(|at| self.head_bounds.get(at) as usize);
        self.heads.get(start..end).unwrap_or_default()
    }

    /// What follows the branching byte of a term.
    #[inline(always)]
    fn rest(&self, term: usize) -> &'a [u8] {
        let page = term / TERMS_PER_PAGE;
        let before: usize =
            self.rest_lens[page * TERMS_PER_PAGE..term].iter().map(|&len| usize::from(len)).sum();
        let rests = after(self.rests, self.rest_starts.get(page) as usize + before);
        rests.get(..self.rest_lens[term].into()).unwrap_or_default()
    }

    /// The number of `term`, or else of the first that comes after it.
    pub fn seek(&self, term: &[u8]) -> Result<usize, usize> {
        let mut pages = 0..self.rest_starts.len();
        while !pages.is_empty() {
            let middle = pages.start.midpoint(pages.end);
            match self.head(middle).cmp(term) {
                Ordering::Less => pages.start = middle + 1,
                Ordering::Equal => return Ok(middle * TERMS_PER_PAGE),
                Ordering::Greater => pages.end = middle,
            }
        }
        let Some(page) = pages.start.checked_sub(1) else { return Err(0) };
        let end = self.shared.len().min((page + 1) * TERMS_PER_PAGE);
        // How many bytes `term` shares with the one in hand, which comes before it.
        let mut matched = common_len(self.head(page), term);
        for at in page * TERMS_PER_PAGE + 1..end {
            let by_branch = || Some(&self.branches[at]).cmp(&term.get(matched));
            match matched.cmp(&self.shared[at].into()).then_with(by_branch) {
                Ordering::Less => continue,
                Ordering::Equal => {}
                Ordering::Greater => return Err(at),
            }
            let (rest, wanted) = (self.rest(at), &term[matched + 1..]);
            match rest.cmp(wanted) {
                Ordering::Less => matched += 1 + common_len(rest, wanted),
                Ordering::Equal => return Ok(at),
                Ordering::Greater => return Err(at),
            }
        }
        Err(end)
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
        let [start, end] = [prefix, &[prefix, &[u8::MAX]].concat()].map(|bound| match self.seek(bound) {
            Ok(at) | Err(at) => at,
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
        let mut block =
            || Some(Block { offset: decode_varint(bytes).ok()?, len: decode_varint(bytes).ok()? });
        let (postings, positions) = block().zip(block()).ok_or_else(malformed)?;
        Ok(Self::Blocks { postings, positions })
    }
}

/// Most are a byte or two, and need no call.
#[inline(always)]
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let (value, rest) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7F) | u64::from(high) << 7, rest),
        _ => return decode_varint(bytes).ok(),
    };
    *bytes = rest;
    Some(value)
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
