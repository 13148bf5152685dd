//! What one run of rows holds of a query: the lists of its terms, and which of the rows are gone.

use std::any::Any;
use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::dead::Dead;
use super::documents::Documents;
use super::inversion::Occurrence;
use super::positions::{self, WordPositions};
use super::postings::{self, Postings};
use super::query::ColumnQuery;
use super::scorer::Counts;
use crate::base::{Control, Result};
use crate::io::BlockFile;
use crate::kernel::vectorized;

/// One term's encoded postings and, for a phrase, its positions.
#[derive(Clone, Default)]
pub(super) struct TermList {
    pub postings: Bytes,
    pub positions: Bytes,
    /// Where the postings are in the segment's file, if they have a block there.
    pub offset: Option<u64>,
}

impl TermList {
    pub fn encode(occurrences: &[Occurrence], with_positions: bool) -> Self {
        let (postings, bounds) = postings::encode(occurrences);
        let positions = if with_positions { positions::encode(occurrences, &bounds) } else { Vec::new() };
        Self { postings: postings.into(), positions: positions.into(), offset: None }
    }

    /// Every place of either list. Without positions, a document has the greater of its frequencies.
    fn union(lists: [&Self; 2], with_positions: bool) -> Self {
        if with_positions {
            let mut occurrences = lists.map(Self::occurrences).concat();
            occurrences.sort();
            occurrences.dedup();
            return Self::encode(&occurrences, true);
        }
        let mut frequencies = Vec::new();
        for list in lists {
            Postings::new(&list.postings)
                .for_each(|document, count| frequencies.push((document, Reverse(count))));
        }
        frequencies.sort();
        frequencies.dedup_by_key(|&mut (document, _)| document);
        let frequencies = frequencies.into_iter().map(|(document, Reverse(count))| (document, count));
        Self { postings: postings::encode_frequencies(frequencies).into(), ..Self::default() }
    }

    /// The list, without positions, of a term that stands wherever one of `lists` or of `occurrences` does, in
    /// a part of this many `documents`.
    pub fn sum(lists: &[Postings<'_>], occurrences: &[Occurrence], documents: usize) -> Self {
        let mut all = Vec::with_capacity(
            occurrences.len() + lists.iter().map(Postings::document_frequency).sum::<usize>(),
        );
        all.extend(occurrences.iter().map(|occurrence| (occurrence.document(), 1)));
        vectorized(
            #[inline(always)]
            || {
                for list in lists {
                    list.for_each(|document, frequency| all.push((document, frequency)));
                }
            },
        );
        all.retain(|&(document, _)| (document as usize) < documents);
        // A document's place among the holders is its rank in a bitmap of them, which needs no sort.
        let mut holders = vec![0_u64; documents.div_ceil(64)];
        for &(document, _) in &all {
            holders[document as usize / 64] |= 1 << (document % 64);
        }
        let sums = vectorized(
            #[inline(always)]
            || {
                let mut count = 0;
                let ranks: Vec<u32> = holders
                    .iter()
                    .map(|word| {
                        count += word.count_ones();
                        count
                    })
                    .collect();
                let mut sums = vec![(0, 0_u32); count as usize];
                for &(document, frequency) in &all {
                    let word = document as usize / 64;
                    let (own, sum) =
                        &mut sums[(ranks[word] - (holders[word] >> (document % 64)).count_ones()) as usize];
                    (*own, *sum) = (document, sum.saturating_add(frequency));
                }
                sums
            },
        );
        Self { postings: postings::encode_frequencies(sums.into_iter()).into(), ..Self::default() }
    }

    /// With the bytes that it takes, for the cache.
    pub fn with_size(self) -> (Self, usize) {
        let bytes = self.postings.len() + self.positions.len();
        (self, bytes)
    }

    fn occurrences(&self) -> Vec<Occurrence> {
        let postings = Postings::new(&self.postings);
        let mut occurrences = Vec::new();
        postings.for_each(|document, _| {
            // A position takes at least a bit, whatever the frequencies claim.
            let room = 8 * self.positions.len() - occurrences.len();
            let positions = WordPositions::new(&self.positions, &postings, postings.find(document).1, 0);
            occurrences.extend(positions.iter().take(room).map(|at| Occurrence::new(document, at as u32)));
        });
        occurrences
    }
}

/// A query's lists within one range of row ids.
pub(crate) struct Part<'a> {
    pub ids: Range<u64>,
    /// The rows that were not null, and their total length, dead ones included.
    pub(super) rows: u64,
    pub(super) words: u64,
    pub(super) documents: Bytes,
    /// One for each of the query's terms.
    pub(super) lists: Vec<TermList>,
    /// The segment that it comes from.
    pub(super) file: Option<&'a BlockFile>,
    pub(super) dead: Option<Arc<Dead>>,
}

/// The document of each row of a part, by its id less the part's first.
pub(super) enum DocumentsByRow {
    /// Each plus one, or zero for a row that is no document.
    Dense(Vec<u32>),
    Sparse(foldhash::HashMap<u32, u32>),
}

impl DocumentsByRow {
    /// Also returns its size in bytes.
    fn new(documents: Documents<'_>, span: usize) -> (Self, usize) {
        let count = documents.numbers().len();
        if span > 8 * count {
            let pairs = documents.numbers().map(|document| (documents.row(document), document));
            return (Self::Sparse(pairs.collect()), 16 * count);
        }
        let mut by_row = vec![0; span];
        for document in documents.numbers() {
            if let Some(slot) = by_row.get_mut(documents.row(document) as usize) {
                *slot = document + 1;
            }
        }
        (Self::Dense(by_row), size_of::<u32>() * span)
    }

    #[inline]
    pub fn get(&self, offset: u32) -> Option<u32> {
        match self {
            Self::Dense(by_row) => by_row.get(offset as usize)?.checked_sub(1),
            Self::Sparse(by_row) => by_row.get(&offset).copied(),
        }
    }
}

impl Part<'_> {
    /// Turns its lists, one for each of the stored terms of `query`, into one for each of its terms.
    pub(super) fn united(mut self, query: &ColumnQuery, control: &Control) -> Result<Self> {
        let Some(alternatives) = query.alternatives() else { return Ok(self) };
        let with_positions = query.needs_positions();
        let list_of = |(term, &[first, second]): (&[u8], &[u32; 2])| {
            let lists = [&self.lists[first as usize], &self.lists[second as usize]];
            match lists.map(|list| Postings::new(&list.postings).document_frequency()) {
                [0, _] => return Ok(lists[1].clone()),
                [_, document_frequency] if document_frequency == 0 || first == second => {
                    return Ok(lists[0].clone());
                }
                _ => {}
            }
            let key = foldhash::quality::FixedState::default().hash_one((term, with_positions));
            let union = self.cached((self.ids.start, key), control, || {
                Ok(TermList::union(lists, with_positions).with_size())
            })?;
            Ok(TermList::clone(&union))
        };
        self.lists = query.terms().zip(alternatives).map(list_of).collect::<Result<_>>()?;
        Ok(self)
    }

    /// Adds its live rows to `counts`.
    pub fn count(&self, counts: &mut Counts, control: &Control) {
        let document_frequency = |list: &TermList| {
            Postings::new(&list.postings)
                .document_frequency()
                .saturating_sub(self.dead_holders(list, control)) as u64
        };
        let (rows, words) = self.dead.as_ref().map_or((0, 0), |dead| (dead.len() as u64, dead.words));
        counts.add(
            self.rows.saturating_sub(rows),
            self.words.saturating_sub(words),
            self.lists.iter().map(document_frequency),
        );
    }

    /// How many postings the query's terms have here, which bounds the work of ranking them.
    pub fn postings(&self) -> usize {
        self.lists.iter().map(|list| Postings::new(&list.postings).document_frequency()).sum()
    }

    pub(super) fn documents_by_row(&self, control: &Control) -> Result<Arc<DocumentsByRow>> {
        let span = (self.ids.end - self.ids.start) as usize;
        self.cached((self.ids.start, 0), control, || {
            Ok(DocumentsByRow::new(Documents::new(&self.documents), span))
        })
    }

    /// What `make` gives, with its size, from the cache if the part is a segment's.
    fn cached<T: Any + Send + Sync>(
        &self,
        key: (u64, u64),
        control: &Control,
        make: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        match self.file {
            Some(file) => file.cached(foldhash::quality::FixedState::default().hash_one(key), control, make),
            None => Ok(Arc::new(make()?.0)),
        }
    }
}
