//! Writes the terms of one part: joins what each thread has read, and encodes the lists and the dictionary.

use std::ops::Range;

use rayon::slice::ParallelSliceMut;

use super::dictionary::{self, MOST_INLINE, TermEntry};
use super::inversion::{Inverted, Occurrence, Tokens};
use super::stored::prefetch_at;
use super::vocabulary::{Strings, Vocabulary};
use super::{positions, postings};
use crate::base::{Control, Result, flattened};
use crate::io::{Block, BlockWriter};
use crate::runtime::Context;

/// How many pages of the dictionary, with their lists, one thread encodes at a time.
const PAGES_PER_JOB: usize = 128;

/// What one thread has read, by term.
pub(super) struct Share {
    terms: Strings,
    hashes: Vec<u32>,
    inverted: Inverted,
}

impl Share {
    pub fn new(vocabulary: Vocabulary, tokens: Tokens, context: &Context) -> Self {
        let terms = vocabulary.into_terms();
        let hashes = (0..terms.len()).map(|term| dictionary::hash(terms.get(term))).collect();
        Self { inverted: tokens.invert(terms.len(), context), terms, hashes }
    }
}

/// A term of one share. Other shares may have the same term.
struct TermKey {
    hash: u32,
    share: u32,
    term: u32,
}

/// A page of the dictionary that lacks the entries for its long lists, whose places are not yet known.
#[derive(Default)]
struct TermPage {
    entries: Vec<u8>,
    long_lists: Vec<LongList>,
}

struct LongList {
    term: Vec<u8>,
    postings: Vec<u8>,
    positions: Option<Vec<u8>>,
}

/// Writes the lists and the dictionary, and returns the dictionary's directory.
pub(super) fn write(
    shares: Vec<Share>,
    has_positions: bool,
    writer: &mut BlockWriter,
    context: &Context,
    control: &Control,
) -> Result<Block> {
    let _timer = control.phase("encode");
    let mut keys = Vec::with_capacity(shares.iter().map(|share| share.hashes.len()).sum());
    for (share, Share { hashes, .. }) in (0..).zip(&shares) {
        keys.extend((0..).zip(hashes).map(|(term, &hash)| TermKey { hash, share, term }));
    }
    context.install(|| keys.par_sort_unstable_by_key(|key| key.hash));
    let pages = dictionary::pages_for(keys.chunk_by(|a, b| a.hash == b.hash).count());
    let jobs = pages.div_ceil(PAGES_PER_JOB);
    let job_bytes = shares.iter().map(|share| share.inverted.memory()).sum::<usize>() / jobs;
    let encoder = PageEncoder { shares, keys, pages, has_positions };
    let encode = move |job| Ok(encoder.encode(job * PAGES_PER_JOB..pages.min((job + 1) * PAGES_PER_JOB)));

    let mut directory = Vec::new();
    for page in context.ordered(0..jobs, move |_| job_bytes, encode).flat_map(flattened) {
        let TermPage { mut entries, long_lists } = page?;
        control.check()?;
        for LongList { term, postings, positions } in long_lists {
            let postings = writer.block(&postings)?;
            let positions = positions.map(|bytes| writer.block(&bytes)).transpose()?.unwrap_or_default();
            dictionary::put_entry(&mut entries, &term, TermEntry::Blocks { postings, positions });
        }
        dictionary::put_page(&mut directory, writer.block(&entries)?);
    }
    writer.block(&directory)
}

struct PageEncoder {
    shares: Vec<Share>,
    /// In order of hash.
    keys: Vec<TermKey>,
    pages: usize,
    has_positions: bool,
}

impl PageEncoder {
    fn encode(&self, pages: Range<usize>) -> Vec<TermPage> {
        let start = |page| self.keys.partition_point(|key| dictionary::page_of(key.hash, self.pages) < page);
        // Hash order is random order in memory, so everything is located first, while the misses can overlap.
        let locate = |key: &TermKey| {
            let Share { terms, inverted, .. } = &self.shares[key.share as usize];
            let term = terms.get(key.term);
            let occurrences = inverted.of(key.term);
            prefetch_at(term, 0);
            prefetch_at(occurrences, 0);
            ((key.hash, term), occurrences)
        };
        let mut runs: Vec<_> = self.keys[start(pages.start)..start(pages.end)].iter().map(locate).collect();
        runs.sort_by_key(|&(term, _)| term);

        let mut encoded: Vec<_> = pages.clone().map(|_| TermPage::default()).collect();
        let mut occurrences = Vec::new();
        for runs in runs.chunk_by(|a, b| a.0 == b.0) {
            occurrences.clear();
            runs.iter().for_each(|(_, run)| occurrences.extend_from_slice(run));
            // This sort merges the runs, which are each in order.
            occurrences.sort();
            let (hash, term) = runs[0].0;
            self.add(
                &mut encoded[dictionary::page_of(hash, self.pages) - pages.start],
                term,
                &mut occurrences,
            );
        }
        encoded
    }

    fn add(&self, page: &mut TermPage, term: &[u8], occurrences: &mut [Occurrence]) {
        if occurrences.len() > MOST_INLINE {
            let (postings, bounds) = postings::encode(occurrences);
            let positions = self.has_positions.then(|| positions::encode(occurrences, &bounds));
            return page.long_lists.push(LongList { term: term.to_vec(), postings, positions });
        }
        if !self.has_positions {
            occurrences
                .iter_mut()
                .for_each(|occurrence| *occurrence = Occurrence::new(occurrence.document(), 0));
        }
        dictionary::put_entry(&mut page.entries, term, TermEntry::Inline(occurrences));
    }
}
