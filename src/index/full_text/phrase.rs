//! Counts a phrase in documents that hold all its words.

use super::positions::WordPositions;
use super::postings::Postings;

/// One word of a phrase.
pub(super) struct PhraseWord<'a> {
    pub postings: Postings<'a>,
    pub positions: &'a [u8],
    /// Its position in the query.
    pub offset: i64,
}

impl<'a> PhraseWord<'a> {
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
