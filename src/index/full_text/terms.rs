//! Writes the terms of one part: joins what each thread has read, and encodes the lists and the dictionary.

use std::cmp::Ordering;
use std::ops::Range;

use rayon::slice::ParallelSliceMut;

use super::dictionary::{self, DictionaryBuilder, MOST_INLINE, TERMS_PER_PAGE};
use super::inversion::{Inverted, Occurrence, Tokens};
use super::stored::prefetch_at;
use super::vocabulary::{Strings, Vocabulary};
use super::{positions, postings};
use crate::base::{Control, Result, flattened};
use crate::io::{Block, BlockWriter};
use crate::kernel::packing::word_at;
use crate::runtime::Context;

/// How many pages of the dictionary, with their lists, one thread encodes at a time.
const PAGES_PER_JOB: usize = 32;

/// What one thread has read, by term.
pub(super) struct Share {
    terms: Strings,
    inverted: Inverted,
}

impl Share {
    pub fn new(vocabulary: Vocabulary, tokens: Tokens, context: &Context) -> Self {
        let terms = vocabulary.into_terms();
        Self { inverted: tokens.invert(terms.len(), context), terms }
    }
}

/// A term of one share. Other shares may have the same term.
struct TermKey {
    /// Its first bytes, which order most terms.
    head: u64,
    share: u32,
    term: u32,
}

impl TermKey {
    fn compare(&self, other: &Self, shares: &[Share]) -> Ordering {
        let whole = |key: &Self| shares[key.share as usize].terms.get(key.term);
        let is_short = self.head as u8 == 0;
        self.head
            .cmp(&other.head)
            .then_with(|| if is_short { Ordering::Equal } else { whole(self).cmp(whole(other)) })
    }
}

/// A page of the dictionary that lacks the entries for its long lists, whose places are not yet known.
#[derive(Default)]
struct TermPage {
    terms: Strings,
    entries: Vec<u8>,
    long_lists: Vec<LongList>,
}

struct LongList {
    /// Where its entry belongs among the others.
    at: usize,
    postings: Vec<u8>,
    positions: Option<Vec<u8>>,
}

/// Writes the lists, their pages and the dictionary, and returns the last.
pub(super) fn write(
    shares: Vec<Share>,
    has_positions: bool,
    writer: &mut BlockWriter,
    context: &Context,
    control: &Control,
) -> Result<Block> {
    let _timer = control.phase("encode");
    let mut keys = Vec::with_capacity(shares.iter().map(|share| share.terms.len() as usize).sum());
    for (share, Share { terms, .. }) in (0..).zip(&shares) {
        keys.extend((0..terms.len()).map(|term| TermKey {
            head: word_at(terms.get(term), 0).swap_bytes(),
            share,
            term,
        }));
    }
    context.install(|| keys.par_sort_unstable_by(|a, b| a.compare(b, &shares)));
    let firsts = (0..keys.len()).filter(|&at| at == 0 || keys[at - 1].compare(&keys[at], &shares).is_ne());
    let bounds: Vec<_> = firsts.step_by(PAGES_PER_JOB * TERMS_PER_PAGE).chain([keys.len()]).collect();
    let jobs = bounds.len() - 1;
    let job_bytes = shares.iter().map(|share| share.inverted.memory()).sum::<usize>() / jobs.max(1);
    let encoder = PageEncoder { shares, keys, has_positions };
    let encode = move |job: usize| Ok(encoder.encode(bounds[job]..bounds[job + 1]));

    let mut dictionary = DictionaryBuilder::default();
    for page in context.ordered(0..jobs, move |_| job_bytes, encode).flat_map(flattened) {
        let TermPage { terms, entries, long_lists } = page?;
        control.check()?;
        let mut whole = Vec::with_capacity(entries.len() + 16 * long_lists.len());
        let mut copied = 0;
        for LongList { at, postings, positions } in long_lists {
            let postings = writer.block(&postings)?;
            let positions = positions.map(|bytes| writer.block(&bytes)).transpose()?.unwrap_or_default();
            whole.extend(&entries[std::mem::replace(&mut copied, at)..at]);
            dictionary::put_blocks(&mut whole, postings, positions);
        }
        whole.extend(&entries[copied..]);
        dictionary.add_page((0..terms.len()).map(|term| terms.get(term)), writer.block(&whole)?);
    }
    writer.block(&dictionary.finish())
}

struct PageEncoder {
    shares: Vec<Share>,
    /// In order.
    keys: Vec<TermKey>,
    has_positions: bool,
}

impl PageEncoder {
    fn encode(&self, keys: Range<usize>) -> Vec<TermPage> {
        // The terms' order is random order in memory, so everything is located first, while the misses can overlap.
        let locate = |key: &TermKey| {
            let Share { terms, inverted } = &self.shares[key.share as usize];
            let term = terms.get(key.term);
            let occurrences = inverted.of(key.term);
            prefetch_at(term, 0);
            prefetch_at(occurrences, 0);
            (term, occurrences)
        };
        let runs: Vec<_> = self.keys[keys].iter().map(locate).collect();
        let mut encoded = Vec::<TermPage>::new();
        let mut occurrences = Vec::new();
        let mut spare = Vec::new();
        for (number, runs) in runs.chunk_by(|a, b| a.0 == b.0).enumerate() {
            occurrences.clear();
            runs.iter().for_each(|(_, run)| occurrences.extend_from_slice(run));
            // This sort merges the runs, which are each in order.
            occurrences.sort();
            encoded.resize_with(number / TERMS_PER_PAGE + 1, TermPage::default);
            let page = &mut encoded[number / TERMS_PER_PAGE];
            page.terms.push(runs[0].0);
            self.add(page, &mut occurrences, &mut spare);
        }
        encoded
    }

    fn add(&self, page: &mut TermPage, occurrences: &mut [Occurrence], spare: &mut Vec<u8>) {
        if occurrences.len() > MOST_INLINE {
            let (postings, bounds) = postings::encode(occurrences);
            let positions = self.has_positions.then(|| positions::encode(occurrences, &bounds));
            return page.long_lists.push(LongList { at: page.entries.len(), postings, positions });
        }
        if !self.has_positions {
            occurrences
                .iter_mut()
                .for_each(|occurrence| *occurrence = Occurrence::new(occurrence.document(), 0));
        }
        dictionary::put_inline(&mut page.entries, occurrences, spare);
    }
}
