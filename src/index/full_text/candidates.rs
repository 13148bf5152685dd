//! The documents of one window that may still reach the top, scored a vector at a time.

use super::postings::Postings;
use super::scorer::score;
use crate::kernel::lanes::{LANES, byte_mask};
use crate::kernel::packing::ones;

/// The most candidates at once.
pub(super) const CAPACITY: usize = 1024;
/// Scores are worked out this many at a time, past the last candidate if need be.
const STEP: usize = 16;

/// How a term's score joins those before it.
#[derive(Clone, Copy)]
pub(super) enum Join {
    /// Is added, and may be nothing.
    Optional,
    /// Is added, and the document must hold the term.
    Required,
    /// The lower is kept: a phrase is no more frequent than any of its words.
    Least,
}

/// Ascending documents, by field so that the compiler can vectorise the arithmetic.
pub(super) struct Candidates {
    len: usize,
    documents: [u32; CAPACITY],
    /// Of the term in hand.
    frequencies: [u32; CAPACITY],
    norms: [f32; CAPACITY],
    scores: [f32; CAPACITY],
    /// 1 for those that are to stay.
    flags: [u8; CAPACITY],
}

impl Candidates {
    pub const EMPTY: Self = Self {
        len: 0,
        documents: [0; CAPACITY],
        frequencies: [0; CAPACITY],
        norms: [0.0; CAPACITY],
        scores: [0.0; CAPACITY],
        flags: [0; CAPACITY],
    };

    #[inline(always)]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Adds documents, each with the frequency of the first term.
    #[inline(always)]
    pub fn extend(&mut self, postings: impl Iterator<Item = (u32, u32)>) {
        let mut len = self.len;
        for (document, frequency) in postings {
            (self.documents[len % CAPACITY], self.frequencies[len % CAPACITY]) = (document, frequency);
            len += 1;
        }
        self.len = len;
    }

    /// Drops the documents that lack the `required` term, and sets the others' frequencies of the `first`.
    #[inline(always)]
    pub fn intersect(&mut self, first: &Postings<'_>, required: &Postings<'_>) {
        required.prefetch(self.documents());
        self.retain(
            #[inline(always)]
            |document| required.holds(document),
        );
        first.frequencies_in(&self.documents[..self.len], &mut self.frequencies);
    }

    /// Scores the first term, given each document's `norm`.
    #[inline(always)]
    pub fn start(&mut self, weight: f32, needed: f32, mut norm: impl FnMut(u32) -> f32) {
        for (slot, &document) in self.norms.iter_mut().zip(&self.documents[..self.len]) {
            *slot = norm(document);
        }
        self.rescore(weight, needed, 1, |_, own| own);
    }

    /// Scores one more term, and drops the documents that then have less than `needed`.
    #[inline(always)]
    pub fn join(&mut self, postings: &Postings<'_>, weight: f32, join: Join, needed: f32) {
        postings.frequencies_in(&self.documents[..self.len], &mut self.frequencies);
        match join {
            Join::Optional => self.rescore(weight, needed, 0, |sum, own| sum + own),
            Join::Required => self.rescore(weight, needed, 1, |sum, own| sum + own),
            Join::Least => self.rescore(weight, needed, 1, f32::min),
        }
    }

    #[inline(always)]
    fn rescore(&mut self, weight: f32, needed: f32, least: u32, combine: impl Fn(f32, f32) -> f32) {
        let inputs = self.frequencies.as_chunks::<STEP>().0.iter().zip(self.norms.as_chunks::<STEP>().0);
        let outputs =
            self.scores.as_chunks_mut::<STEP>().0.iter_mut().zip(self.flags.as_chunks_mut::<STEP>().0);
        for ((&frequencies, &norms), (scores, flags)) in inputs.zip(outputs).take(self.len.div_ceil(STEP)) {
            let mut joined = *scores;
            for lane in 0..STEP {
                joined[lane] = combine(joined[lane], score(weight, frequencies[lane], norms[lane]));
            }
            let mut stays = [0; STEP];
            for lane in 0..STEP {
                stays[lane] = u8::from((joined[lane] >= needed) & (frequencies[lane] >= least));
            }
            *scores = joined;
            *flags = stays;
        }
        self.compact();
    }

    #[inline(always)]
    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        for (flag, &document) in self.flags.iter_mut().zip(&self.documents[..self.len]) {
            *flag = keep(document).into();
        }
        self.compact();
    }

    #[inline(always)]
    fn compact(&mut self) {
        let mut kept = 0;
        for (start, flags) in (0..self.len).step_by(LANES).zip(self.flags.as_chunks().0) {
            let all = u64::MAX >> LANES.saturating_sub(self.len - start);
            let staying = byte_mask(flags, |flag| flag != 0) & all;
            if kept == start && staying == all {
                kept += all.count_ones() as usize;
                continue;
            }
            for lane in ones(staying) {
                let from = (start + lane) % CAPACITY;
                let to = kept % CAPACITY;
                self.documents[to] = self.documents[from];
                self.norms[to] = self.norms[from];
                self.scores[to] = self.scores[from];
                kept += 1;
            }
        }
        self.len = kept;
    }

    #[inline(always)]
    pub fn documents(&self) -> &[u32] {
        &self.documents[..self.len]
    }

    /// Of each candidate, and then arbitrary ones.
    #[inline(always)]
    pub fn norms(&self) -> &[f32] {
        &self.norms
    }

    /// The norm of the candidate `at`, and its score so far.
    #[inline(always)]
    pub fn get(&self, at: usize) -> (f32, f32) {
        (self.norms[at], self.scores[at])
    }
}
