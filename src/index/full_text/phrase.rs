//! Counts a phrase in documents that hold all its words.

use super::part::Part;
use super::positions::WordPositions;
use super::postings::Postings;
use super::query::{Clause, QueryWord};
use crate::base::sort;

/// One word of a phrase.
pub(super) struct PhraseWord<'a> {
    pub postings: Postings<'a>,
    pub positions: &'a [u8],
    /// Its position in the query.
    pub offset: i64,
    /// Its place among the phrase's words.
    place: usize,
}

impl<'a> PhraseWord<'a> {
    /// The words of `clause`, rarest first.
    pub fn all(clause: &Clause, part: &'a Part<'_>) -> Vec<Self> {
        let word = |(place, &QueryWord { term, position }): (usize, &QueryWord)| {
            let list = &part.lists[term];
            Self {
                postings: Postings::new(&list.postings),
                positions: &list.positions,
                offset: position.into(),
                place,
            }
        };
        let mut words: Vec<_> = clause.words.iter().enumerate().map(word).collect();
        sort::sort_by_key(&mut words, |word| word.postings.document_frequency());
        words
    }

    /// Where the phrase would start, for each of the word's occurrences in `document`.
    #[inline(always)]
    fn starts_in(&self, document: u32) -> WordPositions<'a> {
        WordPositions::new(self.positions, &self.postings, self.postings.find(document).1, self.offset)
    }
}

/// How many words, rarest first, are loaded ahead. Few documents get past these.
const LOCATED_WORDS: usize = 2;

/// Reads positions for a few documents at a time, so that their cache misses overlap.
#[derive(Default)]
pub(super) struct PhraseCounter<'a> {
    located: Vec<[WordPositions<'a>; LOCATED_WORDS]>,
    /// Where the phrase may start in the document in hand.
    starts: Vec<i64>,
    /// Of each word there, for a phrase with slop.
    positions: Vec<Vec<i64>>,
}

impl<'a> PhraseCounter<'a> {
    /// Starts to load positions in `documents`. There must be two `words` or more, rarest first.
    #[inline(always)]
    pub fn locate(&mut self, words: &[PhraseWord<'a>], documents: &[u32]) {
        self.located.clear();
        for &document in documents {
            self.located.push([words[0].starts_in(document), words[1].starts_in(document)]);
        }
    }

    /// How often the phrase stands in `document`, which has this `place` among those located.
    #[inline(always)]
    pub fn count(&mut self, words: &[PhraseWord<'a>], place: usize, document: u32) -> u32 {
        let [first, second] = &self.located[place];
        self.starts.clear();
        for start in first.iter() {
            self.starts.push(start);
        }
        intersect(&mut self.starts, second.iter());
        for word in &words[LOCATED_WORDS..] {
            if self.starts.is_empty() {
                break;
            }
            intersect(&mut self.starts, word.starts_in(document).iter());
        }
        self.starts.len() as u32
    }

    /// How often `clause` stands in `document`, which holds all its `words`: never more often than any of those.
    #[inline(always)]
    pub fn count_alone(&mut self, clause: &Clause, words: &[PhraseWord<'a>], document: u32) -> u32 {
        if clause.slop == 0 {
            self.locate(words, &[document]);
            return self.count(words, 0, document);
        }
        self.positions.resize_with(words.len(), Vec::new);
        for word in words {
            self.positions[word.place].clear();
            self.positions[word.place]
                .extend(word.starts_in(document).iter().map(|start| start + word.offset));
        }
        let mut count = 0;
        for_each_alignment(clause, &self.positions, &mut self.starts, |_| count += 1);
        self.positions.iter().map(Vec::len).fold(count, usize::min) as u32
    }
}

/// Visits the positions of the words of `clause`, for each place at which they stand within its slop.
/// `positions` has those of each word in a row, ascending.
///
/// Each word suggests a start for the phrase: its position less that in the query. Those may differ by the slop.
pub(super) fn for_each_alignment(
    clause: &Clause,
    positions: &[Vec<i64>],
    spare: &mut Vec<i64>,
    mut visit: impl FnMut(&[i64]),
) {
    let words = || clause.words.iter().zip(positions);
    spare.clear();
    for (word, positions) in words() {
        spare.extend(positions.iter().map(|position| position - i64::from(word.position)));
    }
    spare.sort_unstable();
    spare.dedup();
    let count = spare.len();
    spare.resize(count + clause.words.len(), 0);
    let (starts, chosen) = spare.split_at_mut(count);
    'starts: for &start in &*starts {
        let mut is_earliest = false;
        for (place, (word, positions)) in words().enumerate() {
            let own = start + i64::from(word.position);
            // A word that the phrase repeats needs an occurrence for each time.
            let same = clause.words[..place].iter().rposition(|earlier| earlier.term == word.term);
            let least = same.map_or(own, |same| own.max(chosen[same] + 1));
            match positions.get(positions.partition_point(|&position| position < least)) {
                Some(&position) if position - own <= clause.slop.into() => chosen[place] = position,
                _ => continue 'starts,
            }
            is_earliest |= chosen[place] == own;
        }
        if is_earliest {
            visit(chosen);
        }
    }
}

/// Keeps the `values` that are among `others`. Both ascend.
#[inline(always)]
fn intersect(values: &mut Vec<i64>, others: impl Iterator<Item = i64>) {
    if let [only] = values[..] {
        // By far the commonest case, and one that needs no branches.
        return values.truncate(others.filter(|&other| other == only).count());
    }
    let mut read = 0;
    let mut kept = 0;
    for other in others {
        while read < values.len() && values[read] < other {
            read += 1;
        }
        if values.get(read) == Some(&other) {
            values[kept] = other;
            read += 1;
            kept += 1;
        }
    }
    values.truncate(kept);
}
