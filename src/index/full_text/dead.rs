//! Which documents of a part have lost their rows, and how many of those hold each term.
//!
//! A commit changes a few rows, so both are derived from what the cache holds for an earlier version.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::documents::Documents;
use super::part::{Part, TermList};
use super::postings::Postings;
use crate::base::{Control, Result};
use crate::bitset::Mask;
use crate::kernel::vectorized;

/// A term that was last counted more changes ago than this is counted anew.
const MOST_ANCESTORS: usize = 1024;
/// Below this, counting again is as quick as asking the cache.
const WORTH_CACHING: usize = 32;

/// The documents of a part whose rows have been deleted since it was written.
#[derive(Clone)]
pub(super) struct Dead {
    /// Tells this set of live rows from others.
    key: u64,
    /// One bit for each of the part's ids.
    live_rows: Mask,
    /// One bit for each document.
    mask: Vec<u64>,
    /// In the order in which they were found dead.
    documents: Vec<u32>,
    /// The keys of the sets that it was derived from, each with how many of `documents` that had.
    ancestors: Vec<(u64, usize)>,
    /// Their total length.
    pub words: u64,
}

/// How many dead documents held a term, and the key of those.
struct DeadHolders(u64, usize);

impl Dead {
    #[inline(always)]
    pub fn contains(&self, document: u32) -> bool {
        self.mask.get(document as usize / 64).is_some_and(|bits| bits >> (document % 64) & 1 == 1)
    }

    pub fn len(&self) -> usize {
        self.documents.len()
    }

    fn new(key: u64, live_rows: Mask, all: Documents<'_>) -> Self {
        let is_dead = |&document: &u32| {
            let row = all.row(document) as usize;
            row >= live_rows.len() || !live_rows.get(row)
        };
        let documents = all.numbers().filter(is_dead).collect();
        let mask = vec![0; all.numbers().len().div_ceil(64)];
        let mut dead = Self { key, live_rows, mask, documents: Vec::new(), ancestors: Vec::new(), words: 0 };
        dead.add(documents, all);
        dead
    }

    fn add(&mut self, ascending: Vec<u32>, all: Documents<'_>) {
        let mut lengths = all.lengths();
        for &document in &ascending {
            self.mask[document as usize / 64] |= 1 << (document % 64);
            self.words += u64::from(lengths.of(document));
        }
        self.documents.extend(ascending);
    }

    /// The same after more rows of `part` have gone. `None` if any has come back.
    fn derive(&self, key: u64, live_rows: &Mask, part: &Part<'_>, control: &Control) -> Result<Option<Self>> {
        if self.live_rows.clone().inverted().kept(live_rows).any() {
            return Ok(None);
        }
        let gone = live_rows.clone().inverted().kept(&self.live_rows);
        let by_row = part.documents_by_row(control)?;
        let mut documents: Vec<_> = gone.ones().filter_map(|row| by_row.get(row as u32)).collect();
        documents.sort_unstable();
        let mut next = Self { key, live_rows: live_rows.clone(), ..self.clone() };
        if next.ancestors.len() == MOST_ANCESTORS {
            next.ancestors.drain(..MOST_ANCESTORS / 2);
        }
        next.ancestors.push((self.key, self.len()));
        next.add(documents, Documents::new(&part.documents));
        Ok(Some(next))
    }

    fn bytes(&self) -> usize {
        size_of_val(self.live_rows.words())
            + size_of_val(&self.mask[..])
            + size_of_val(&self.documents[..])
            + size_of_val(&self.ancestors[..])
    }

    /// How many hold the term of `postings`, given that `known` of the `first` do.
    fn holders(&self, postings: &Postings<'_>, first: usize, known: usize) -> usize {
        let mut count = 0;
        vectorized(
            #[inline(always)]
            || {
                if postings.is_dense() || self.len() - first < postings.document_frequency() / 4 {
                    count = known;
                    for &document in &self.documents[first..] {
                        count += usize::from(postings.frequency_in(document) > 0);
                    }
                } else {
                    postings.for_each(|document, _| count += usize::from(self.contains(document)));
                }
            },
        );
        count
    }
}

impl Part<'_> {
    /// Leaves out the rows whose bits are clear in what `live` gives, which has one for each of its ids.
    /// `key` must change whenever they do: the outcome is cached under it.
    pub fn keep_only(
        &mut self,
        key: u64,
        control: &Control,
        live: impl FnOnce() -> Result<Mask>,
    ) -> Result<()> {
        let file = self.file.expect("only a segment has dead rows");
        let slot =
            |key: Option<u64>| foldhash::quality::FixedState::default().hash_one((self.ids.start, key));
        let cached = |key| file.peek::<Arc<Dead>>(slot(key), control).map(Arc::unwrap_or_clone);
        let latest = cached(None);
        let dead = match latest.clone().filter(|latest| latest.key == key).or_else(|| cached(Some(key))) {
            Some(known) => known,
            None => {
                let live_rows = live()?;
                let derived =
                    latest.map(|latest| latest.derive(key, &live_rows, self, control)).transpose()?;
                let is_of_older_version = matches!(derived, Some(None));
                let dead = derived.flatten();
                let dead = Arc::new(
                    dead.unwrap_or_else(|| Dead::new(key, live_rows, Documents::new(&self.documents))),
                );
                // Otherwise the readers of two versions would take turns to build it.
                if is_of_older_version {
                    file.keep(slot(Some(key)), dead.clone(), dead.bytes());
                }
                file.keep(slot(None), dead.clone(), dead.bytes());
                dead
            }
        };
        self.dead = Some(dead).filter(|dead| dead.len() > 0);
        Ok(())
    }

    /// How many dead documents are in `list`.
    pub(super) fn dead_holders(&self, list: &TermList, control: &Control) -> usize {
        let Some(dead) = &self.dead else { return 0 };
        let postings = Postings::new(&list.postings);
        let is_worth_caching = postings.document_frequency().min(dead.len()) >= WORTH_CACHING;
        let Some((file, offset)) = self.file.zip(list.offset).filter(|_| is_worth_caching) else {
            return dead.holders(&postings, 0, 0);
        };
        let (first, known) = match file.peek::<DeadHolders>(offset, control).as_deref() {
            Some(&DeadHolders(key, count)) if key == dead.key => return count,
            Some(&DeadHolders(key, count)) => dead
                .ancestors
                .iter()
                .rfind(|ancestor| ancestor.0 == key)
                .map_or((0, 0), |&(_, len)| (len, count)),
            None => (0, 0),
        };
        file.keep(offset, DeadHolders(dead.key, dead.holders(&postings, first, known)), 0).1
    }
}
