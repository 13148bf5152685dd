//! One bit for each row of a run: the rows still in the running while a filter is evaluated.

use std::iter::{successors, zip};
use std::ops::Range;

use arrow_buffer::BooleanBuffer;

use crate::kernel::{bits, compare, vectorized};

/// A fixed number of bits, least significant first. Bits past the end are always clear.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mask {
    words: Vec<u64>,
    len: usize,
}

/// Those of `bits` that lie in word number `at`, which has at least one.
#[inline]
fn part_of_word(at: usize, bits: &Range<usize>) -> u64 {
    u64::MAX << bits.start.saturating_sub(at * 64) & u64::MAX >> (at * 64 + 64).saturating_sub(bits.end)
}

impl Mask {
    pub(crate) fn none(len: usize) -> Self {
        Self { words: vec![0; len.div_ceil(64)], len }
    }

    pub(crate) fn all(len: usize) -> Self {
        Self::from_words(vec![u64::MAX; len.div_ceil(64)], len)
    }

    /// The first `len` bits of `words`, padded with clear ones.
    pub(crate) fn from_words(mut words: Vec<u64>, len: usize) -> Self {
        words.resize(len.div_ceil(64), 0);
        let mut mask = Self { words, len };
        mask.clear_padding();
        mask
    }

    #[inline]
    pub(crate) fn from_fn(len: usize, mut bit: impl FnMut(usize) -> bool) -> Self {
        let mut mask = Self::none(len);
        for (first, word) in zip((0..).step_by(64), &mut mask.words) {
            *word = (first..len.min(first + 64)).fold(0, |word, at| word | u64::from(bit(at)) << (at % 64));
        }
        mask
    }

    fn clear_padding(&mut self) {
        if let Some(last) = self.words.last_mut() {
            *last &= u64::MAX >> (self.len.wrapping_neg() % 64);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn words(&self) -> &[u64] {
        &self.words
    }

    pub(crate) fn to_buffer(&self) -> BooleanBuffer {
        BooleanBuffer::new(self.words.clone().into(), 0, self.len)
    }

    pub(crate) fn count(&self) -> usize {
        compare::count_ones(&self.words)
    }

    pub(crate) fn any(&self) -> bool {
        self.words.chunks(32).any(|words| words.iter().fold(0, |all, word| all | word) != 0)
    }

    /// False past the end.
    #[inline]
    pub(crate) fn get(&self, at: usize) -> bool {
        self.words.get(at / 64).is_some_and(|word| word >> (at % 64) & 1 == 1)
    }

    #[inline]
    pub(crate) fn set(&mut self, at: usize) {
        self.words[at / 64] |= 1 << (at % 64);
    }

    fn combine(&mut self, other: &Mask, operation: impl Fn(u64, u64) -> u64) {
        vectorized(
            #[inline(always)]
            || zip(&mut self.words, &other.words).for_each(|(word, &other)| *word = operation(*word, other)),
        );
    }

    pub(crate) fn keep(&mut self, other: &Mask) {
        self.combine(other, |ours, theirs| ours & theirs);
    }

    pub(crate) fn kept(mut self, other: &Mask) -> Self {
        self.keep(other);
        self
    }

    pub(crate) fn remove(&mut self, other: &Mask) {
        self.combine(other, |ours, theirs| ours & !theirs);
    }

    pub(crate) fn add(&mut self, other: &Mask) {
        self.combine(other, |ours, theirs| ours | theirs);
    }

    pub(crate) fn inverted(mut self) -> Self {
        self.words.iter_mut().for_each(|word| *word = !*word);
        self.clear_padding();
        self
    }

    /// Sets the bits that are set in `words`, laid down from bit `at`.
    pub(crate) fn insert(&mut self, at: usize, words: &[u64]) {
        let shift = at % 64;
        vectorized(
            #[inline(always)]
            || {
                zip(&mut self.words[at / 64..], words).for_each(|(word, new)| *word |= new << shift);
                if shift > 0 {
                    zip(&mut self.words[at / 64 + 1..], words)
                        .for_each(|(word, new)| *word |= new >> (64 - shift));
                }
            },
        );
        self.clear_padding();
    }

    /// As [`insert`](Self::insert), for only the `bits` of `words`, which all fit.
    #[inline]
    pub(crate) fn insert_bits(&mut self, at: usize, words: &[u64], bits: Range<usize>) {
        if (at | bits.start | bits.end).is_multiple_of(64) {
            zip(&mut self.words[at / 64..], &words[bits.start / 64..bits.end / 64])
                .for_each(|(word, new)| *word |= new);
        } else {
            self.insert(at, Self::from_words(words.to_vec(), bits.end).slice(bits).words());
        }
    }

    pub(crate) fn slice(&self, bits: Range<usize>) -> Self {
        Self::window(&self.words, bits)
    }

    /// Some `bits` of `words`. Those past their end are clear.
    pub(crate) fn window(words: &[u64], bits: Range<usize>) -> Self {
        let source = words.get(bits.start / 64..words.len().min(bits.end.div_ceil(64))).unwrap_or_default();
        let shift = bits.start % 64;
        let mut words = source.to_vec();
        if shift > 0 && !source.is_empty() {
            vectorized(
                #[inline(always)]
                || {
                    zip(&mut words, &source[1..])
                        .for_each(|(word, next)| *word = *word >> shift | next << (64 - shift))
                },
            );
            words[source.len() - 1] >>= shift;
        }
        Self::from_words(words, bits.len())
    }

    /// Sets or clears all of `bits`.
    pub(crate) fn fill(&mut self, bits: Range<usize>, value: bool) {
        let whole = bits.start.div_ceil(64)..bits.end / 64;
        self.words.get_mut(whole).unwrap_or_default().fill(if value { u64::MAX } else { 0 });
        for at in [bits.start, bits.end].into_iter().filter(|bit| bit % 64 > 0).map(|bit| bit / 64) {
            let part = part_of_word(at, &bits);
            self.words[at] = if value { self.words[at] | part } else { self.words[at] & !part };
        }
    }

    /// Whether any of `bits` is set.
    #[inline]
    pub(crate) fn any_of(&self, bits: Range<usize>) -> bool {
        (bits.start / 64..bits.end.div_ceil(64)).any(|at| self.words[at] & part_of_word(at, &bits) != 0)
    }

    /// `bits` from its first set bit to its last; `None` if it has none.
    pub(crate) fn trimmed(&self, bits: Range<usize>) -> Option<Range<usize>> {
        let words =
            (bits.start / 64..bits.end.div_ceil(64)).map(|at| (at, self.words[at] & part_of_word(at, &bits)));
        let mut words = words.filter(|&(_, word)| word != 0);
        let first = words.next()?;
        let last = words.next_back().unwrap_or(first);
        Some(first.0 * 64 + first.1.trailing_zeros() as usize..last.0 * 64 + last.1.ilog2() as usize + 1)
    }

    /// Its bits at the set bits of `selector`, which is as long.
    pub(crate) fn gather(&self, selector: &Mask) -> Self {
        Self::from_words(bits::gather(&self.words, &selector.words), selector.count())
    }

    /// The reverse of [`gather`](Self::gather). Bits that `selector` leaves out are clear.
    pub(crate) fn spread(&self, selector: &Mask) -> Self {
        Self { words: bits::spread(&self.words, &selector.words), len: selector.len }
    }

    /// The places of the set bits, ascending.
    pub(crate) fn ones(&self) -> impl Iterator<Item = usize> + '_ {
        let unless_empty = |word: u64| (word != 0).then_some(word);
        self.words.iter().enumerate().flat_map(move |(at, &word)| {
            successors(unless_empty(word), move |word| unless_empty(word & (word - 1)))
                .map(move |word| at * 64 + word.trailing_zeros() as usize)
        })
    }

    /// `start` plus the place of each set bit, ascending.
    pub(crate) fn positions(&self, start: u64) -> Vec<u64> {
        let mut positions = Vec::with_capacity(self.count());
        for (first, mut word) in zip((start..).step_by(64), self.words.iter().copied()) {
            while word != 0 {
                positions.push(first + u64::from(word.trailing_zeros()));
                word &= word - 1;
            }
        }
        positions
    }
}

impl From<&BooleanBuffer> for Mask {
    fn from(bits: &BooleanBuffer) -> Self {
        Self::from_words(bits.bit_chunks().iter_padded().collect(), bits.len())
    }
}
