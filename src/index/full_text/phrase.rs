//! Counts a phrase in documents that hold all its words.

use super::positions::Positions;
use super::postings::Postings;

/// One word of a phrase.
pub(super) struct PhraseWord<'a> {
    pub postings: Postings<'a>,
    pub positions: &'a [u8],
    /// Its position in the query.
    pub offset: i64,
}

/// Reads positions for a few documents at a time, so that their cache misses overlap.
#[derive(Default)]
pub(super) struct PhraseCounter<'a> {
    /// The positions of each word in each document, by word.
    located: Vec<Positions<'a>>,
    documents: usize,
    /// Where the phrase may start in the document in hand.
    starts: Vec<i64>,
}

impl<'a> PhraseCounter<'a> {
    /// Starts to load the positions of `words`, rarest first, in `documents`.
    #[inline(always)]
    pub fn locate(&mut self, words: &[PhraseWord<'a>], documents: &[u32]) {
        self.located.clear();
        self.documents = documents.len();
        for PhraseWord { postings, positions, offset } in words {
            for &document in documents {
                self.located.push(Positions::new(positions, postings, postings.find(document).1, *offset));
            }
        }
    }

    /// How often the phrase stands in the document at this place among those located.
    #[inline(always)]
    pub fn count(&mut self, place: usize) -> u32 {
        let mut words = self.located[place..].iter().step_by(self.documents);
        self.starts.clear();
        for start in words.next().into_iter().flat_map(Positions::iter) {
            self.starts.push(start);
        }
        while let Some(word) = words.next().filter(|_| !self.starts.is_empty()) {
            intersect(&mut self.starts, word.iter());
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
    let (mut read, mut kept) = (0, 0);
    for other in others {
        while read < values.len() && values[read] < other {
            read += 1;
        }
        if values.get(read) == Some(&other) {
            values[kept] = other;
            (read, kept) = (read + 1, kept + 1);
        }
    }
    values.truncate(kept);
}
