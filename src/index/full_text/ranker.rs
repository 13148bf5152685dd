//! Finds the best rows of one part, by MaxScore (Turtle and Flood, "Query evaluation: strategies and
//! optimizations", 1995) with block-max bounds (Ding and Suel, SIGIR 2011).
//!
//! The rarest term leads: its postings are taken a window at a time, and the other terms are only probed for
//! them. Documents are numbered by rising length, so a window's first is its shortest. That length and the
//! terms' peak frequencies bound what a row can score there, and most postings are dropped by their frequency
//! alone, 64 at a time. For any of the words, each further term then leads in turn, until those that remain
//! cannot reach the threshold together.

use std::cell::OnceCell;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::TextMode;
use super::candidates::{CAPACITY, Candidates, Join};
use super::documents::Documents;
use super::part::{DocumentsByRow, Part};
use super::phrase::{PhraseCounter, PhraseWord};
use super::postings::{Postings, SATURATED};
use super::query::{QueryWord, Scorer, score};
use crate::base::{Control, Counter, Result, sort};
use crate::bitset::RowSet;
use crate::kernel::lanes::LANES;
use crate::kernel::packing::ones;
use crate::kernel::{multiversion, vectorized};

/// A document's number within its part.
type DocId = u32;
/// A BM25 score, or one term's part of it.
pub(crate) type Score = f32;
/// BM25's length normaliser of one document.
type Norm = f32;

/// The first window is small, so that there soon is a score to beat.
const FIRST_WINDOW: usize = 32;
/// Wider windows have looser bounds. A dense list's fill the candidates' capacity, as most slots are empty.
const SPARSE_WINDOW: usize = 256;
/// Leading with each term costs the square of their number. Past this, all postings are summed instead.
const MOST_LEADS: usize = 24;
/// Scoring one named row takes about as long as passing this many postings.
const POSTINGS_PER_PROBE: u64 = 16;
/// Lowers a threshold by more than rounding can move a bound.
const ROUNDING_MARGIN: f32 = 1.0 - 1e-4;

/// Receives the rows that may be among the best.
pub(crate) trait Collector {
    /// Rows that score less than this are not wanted.
    fn threshold(&self) -> Score;

    /// Is called once at most for each row.
    fn offer(&mut self, id: u64, score: Score) -> Result<()>;
}

/// The rows that a search may return.
pub(crate) struct RowScope<'a> {
    pub ids: Range<u64>,
    pub filter: Option<&'a RowSet>,
}

/// One term of the query.
struct Clause<'a> {
    term: usize,
    /// Its score at an endless frequency, and so the most that it can add.
    weight: Score,
    postings: Postings<'a>,
}

/// What one clause means for the window in hand.
#[derive(Clone, Copy, Default)]
struct ClauseBound {
    /// The most that it can add to a score.
    own: Score,
    /// The most that the clauses after it can add.
    rest: Score,
    /// The least frequency with which a document can reach the threshold.
    least_frequency: u8,
}

struct RankerScratch<'a> {
    candidates: Candidates,
    bounds: Vec<ClauseBound>,
    phrase: PhraseCounter<'a>,
    considered: u64,
}

/// Scores the rows of one part.
pub(crate) struct Ranker<'a> {
    part: &'a Part<'a>,
    scorer: &'a Scorer<'a>,
    control: &'a Control,
    mode: TextMode,
    documents: Documents<'a>,
    /// Rarest first. None, if the part lacks a term that is required.
    clauses: Vec<Clause<'a>>,
    /// Of a phrase, rarest first.
    words: Vec<PhraseWord<'a>>,
    by_row: OnceCell<Arc<DocumentsByRow>>,
}

impl<'a> Ranker<'a> {
    pub fn new(part: &'a Part<'a>, scorer: &'a Scorer<'a>, control: &'a Control) -> Self {
        let mode = scorer.query.mode;
        let postings = |term: usize| Postings::new(&part.lists[term].postings);
        let clause = |&(term, weight): &(usize, f32)| Clause { term, weight, postings: postings(term) };
        let mut clauses: Vec<_> = scorer.weights.iter().map(clause).collect();
        clauses.retain(|clause| clause.postings.document_frequency() > 0);
        if mode != TextMode::Any && clauses.len() < scorer.weights.len() {
            clauses.clear();
        }
        let mut words = Vec::new();
        if mode == TextMode::Phrase && !clauses.is_empty() {
            words.extend(scorer.query.words.iter().map(|&QueryWord { term, position }| PhraseWord {
                postings: postings(term),
                positions: &part.lists[term].positions,
                offset: position.into(),
            }));
            sort::sort_by_key(&mut words, |word| word.postings.document_frequency());
        }
        let documents = Documents::new(&part.documents);
        Self { part, scorer, control, mode, documents, clauses, words, by_row: OnceCell::new() }
    }

    /// The range that holds the ids of its rows.
    pub fn ids(&self) -> &Range<u64> {
        &self.part.ids
    }

    /// Offers `collector` every matching row in `scope` that can reach its threshold.
    pub fn search(&self, scope: &RowScope<'_>, collector: &mut dyn Collector) -> Result<()> {
        // Where every term is required, the rarest one's postings hold all the matches.
        let leads = if self.mode == TextMode::Any { self.clauses.len() } else { self.clauses.len().min(1) };
        let postings: usize =
            self.clauses[..leads].iter().map(|clause| clause.postings.document_frequency()).sum();
        if let Some(filter) = scope.filter
            && filter.len() * POSTINGS_PER_PROBE < postings as u64
        {
            return self.score_each(filter, scope, collector);
        }
        if leads > MOST_LEADS {
            self.control.count(Counter::Candidates, postings as u64);
            return self.sum_all(scope, collector);
        }
        let mut scratch = RankerScratch {
            candidates: Candidates::EMPTY,
            bounds: Vec::new(),
            phrase: PhraseCounter::default(),
            considered: 0,
        };
        for lead in 0..leads {
            self.control.check()?;
            vectorized(
                #[inline(always)]
                || self.lead_with(lead, scope, collector, &mut scratch),
            )?;
        }
        self.control.count(Counter::Candidates, scratch.considered);
        Ok(())
    }

    /// Offers each row of a narrow `filter` that matches.
    fn score_each(&self, filter: &RowSet, scope: &RowScope<'_>, collector: &mut dyn Collector) -> Result<()> {
        self.control.count(Counter::Candidates, filter.len());
        for id in filter.iter().filter(|id| scope.ids.contains(id) && self.ids().contains(id)) {
            if let Some(score) = self.score_of(id)? {
                collector.offer(id, score)?;
            }
        }
        Ok(())
    }

    /// The score of the live row `id`, which must lie in [`Self::ids`], if it matches.
    pub fn score_of(&self, id: u64) -> Result<Option<Score>> {
        let Some(document) = self.document_of(id)? else { return Ok(None) };
        let norm = self.scorer.norm(self.documents.length(document));
        let mut sum = 0.0;
        let mut held = 0;
        for clause in &self.clauses {
            let frequency = clause.postings.frequency_in(document);
            sum += score(clause.weight, frequency, norm);
            held += usize::from(frequency > 0);
        }
        let needed = if self.mode == TextMode::Any { 1 } else { self.clauses.len().max(1) };
        if held < needed {
            return Ok(None);
        }
        if self.mode != TextMode::Phrase {
            return Ok(Some(sum));
        }
        let mut phrase = PhraseCounter::default();
        phrase.locate(&self.words, &[document]);
        Ok(self.score_phrase(phrase.count(&self.words, 0, document), norm))
    }

    /// Whether the row `id` holds the query's term number `term`.
    pub fn holds(&self, id: u64, term: usize) -> Result<bool> {
        let Some(Clause { postings, .. }) = self.clauses.iter().find(|clause| clause.term == term) else {
            return Ok(false);
        };
        Ok(self.document_of(id)?.is_some_and(|document| postings.frequency_in(document) > 0))
    }

    /// Visits the rows in `scope` that hold the query's term number `term`.
    pub fn for_each_row_with(
        &self,
        term: usize,
        scope: &RowScope<'_>,
        mut visit: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        Postings::new(&self.part.lists[term].postings).for_each(|document, _| {
            if outcome.is_ok() && self.allows(scope, document) {
                outcome = visit(self.id_of(document));
            }
        });
        outcome
    }

    fn document_of(&self, id: u64) -> Result<Option<DocId>> {
        let by_row = match self.by_row.get() {
            Some(by_row) => by_row,
            None => self.part.documents_by_row(self.control).map(|made| self.by_row.get_or_init(|| made))?,
        };
        Ok(by_row.get((id - self.ids().start) as u32))
    }

    #[inline(always)]
    fn id_of(&self, document: DocId) -> u64 {
        self.ids().start.wrapping_add(self.documents.row(document).into())
    }

    #[inline(always)]
    fn is_live(&self, document: DocId) -> bool {
        self.part.dead.as_ref().is_none_or(|dead| !dead.contains(document))
    }

    #[inline(always)]
    fn allows(&self, scope: &RowScope<'_>, document: DocId) -> bool {
        let id = self.id_of(document);
        scope.ids.contains(&id)
            & scope.filter.map_or_else(|| self.is_live(document), |filter| filter.contains(id))
    }

    /// Offers the rows whose first term, in the order of the clauses, is that of clause `lead`.
    #[inline(always)]
    fn lead_with(
        &self,
        lead: usize,
        scope: &RowScope<'_>,
        collector: &mut dyn Collector,
        scratch: &mut RankerScratch<'a>,
    ) -> Result<()> {
        let clauses = &self.clauses[lead..];
        let postings = clauses[0].postings;
        let ceiling: Score = clauses.iter().map(|clause| clause.weight).sum();
        let widest = if postings.is_dense() { CAPACITY } else { SPARSE_WINDOW };
        let mut lengths = self.documents.lengths();
        let mut size = FIRST_WINDOW;
        scratch.bounds.resize(clauses.len(), ClauseBound::default());
        for (high, mut slots) in postings.stretches() {
            while !slots.is_empty() {
                let threshold = collector.threshold() * ROUNDING_MARGIN;
                if ceiling < threshold {
                    return Ok(());
                }
                let window = slots.start..slots.end.min(slots.start + size);
                debug_assert!(!window.is_empty() && window.len() <= CAPACITY);
                slots.start = window.end;
                size = widest.min(2 * size);

                let first = postings.document(high, window.start);
                let last = postings.document(high, window.end - 1);
                let least_norm = self.scorer.norm(lengths.of(first));
                let RankerScratch { candidates, bounds, considered, .. } = scratch;
                if !self.bound(clauses, first..=last, least_norm, threshold, bounds) {
                    continue;
                }
                gather(clauses, bounds, high, window, candidates);
                *considered += candidates.documents().len() as u64;
                candidates.start(
                    clauses[0].weight,
                    threshold - bounds[0].rest,
                    #[inline(always)]
                    |document| self.scorer.norm(lengths.of(document)),
                );
                self.probe_others(lead, scope, threshold, bounds, candidates);
                self.offer(scope, collector, scratch)?;
            }
        }
        Ok(())
    }

    /// Adds the scores of the clauses after `lead` to the candidates, and drops those that fall behind, that the
    /// filter refuses, or that an earlier lead has offered already.
    #[inline(always)]
    fn probe_others(
        &self,
        lead: usize,
        scope: &RowScope<'_>,
        threshold: Score,
        bounds: &[ClauseBound],
        candidates: &mut Candidates,
    ) {
        let (earlier, clauses) = self.clauses.split_at(lead);
        debug_assert_eq!(clauses.len(), bounds.len());
        let join = match self.mode {
            TextMode::Any => Join::Optional,
            TextMode::All => Join::Required,
            TextMode::Phrase => Join::Least,
        };
        if scope.filter.is_some() {
            candidates.retain(
                #[inline(always)]
                |document| self.allows(scope, document),
            );
        }
        for (clause, bound) in clauses.iter().zip(bounds).skip(1) {
            candidates.join(&clause.postings, clause.weight, join, threshold - bound.rest);
        }
        for Clause { postings, .. } in earlier.iter().rev() {
            candidates.retain(
                #[inline(always)]
                |document| postings.frequency_in(document) == 0,
            );
        }
    }

    /// Sets the `bounds` of `documents`, the first of which has `norm`. Says if any can reach `threshold`.
    #[inline(always)]
    fn bound(
        &self,
        clauses: &[Clause<'_>],
        documents: RangeInclusive<DocId>,
        norm: Norm,
        threshold: Score,
        bounds: &mut [ClauseBound],
    ) -> bool {
        // A phrase occurs no more often than any of its words, so each bounds the score alone. Other terms add up.
        let is_phrase = self.mode == TextMode::Phrase;
        let mut total = 0.0;
        for (Clause { postings, weight, .. }, bound) in clauses.iter().zip(&mut *bounds).rev() {
            // Until there is a score to beat, the peak is not worth looking up.
            let peak =
                if threshold > 0.0 { postings.peak(*documents.start(), *documents.end()) } else { SATURATED };
            bound.own = if peak == SATURATED { *weight } else { score(*weight, peak, norm) };
            bound.rest = total;
            if !is_phrase {
                total += bound.own;
            }
        }
        let mut is_reachable = true;
        for (at, (Clause { weight, .. }, bound)) in clauses.iter().zip(bounds).enumerate() {
            let from_others = if is_phrase { 0.0 } else { total - bound.own };
            let needed = threshold - from_others;
            let is_required = at == 0 || self.mode != TextMode::Any;
            let is_absent = bound.own <= 0.0;
            is_reachable &= needed <= bound.own && !(is_required && is_absent);
            // The inverse of `score`. The cast saturates, as stored frequencies do.
            let frequency = (needed * norm / (weight - needed)).ceil() as u8;
            bound.least_frequency = frequency.max(is_required.into());
        }
        is_reachable
    }

    /// Offers the candidates that still reach the threshold, which rises as they are taken.
    #[inline(always)]
    fn offer(
        &self,
        scope: &RowScope<'_>,
        collector: &mut dyn Collector,
        scratch: &mut RankerScratch<'a>,
    ) -> Result<()> {
        /// How many documents' positions and ids are loaded together.
        const BATCH: usize = 16;
        let RankerScratch { candidates, phrase, .. } = scratch;
        let is_phrase = self.mode == TextMode::Phrase;
        let mut threshold = 0.0;
        for (first, documents) in (0..).step_by(BATCH).zip(candidates.documents().chunks(BATCH)) {
            if is_phrase {
                phrase.locate(&self.words, documents);
            } else {
                documents.iter().for_each(|&document| self.documents.prefetch_row(document));
            }
            for (place, &document) in documents.iter().enumerate() {
                let (norm, score) = candidates.get(first + place);
                if score < threshold {
                    continue;
                }
                let score = if is_phrase {
                    self.score_phrase(phrase.count(&self.words, place, document), norm)
                } else {
                    Some(score)
                };
                if let Some(score) = score
                    && self.allows(scope, document)
                {
                    collector.offer(self.id_of(document), score)?;
                    threshold = collector.threshold() * ROUNDING_MARGIN;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn score_phrase(&self, count: u32, norm: Norm) -> Option<Score> {
        (count > 0).then(|| score(self.clauses[0].weight, count, norm))
    }

    /// Scores every row that holds a term.
    fn sum_all(&self, scope: &RowScope<'_>, collector: &mut dyn Collector) -> Result<()> {
        let mut lengths = self.documents.lengths();
        let norms: Vec<_> =
            self.documents.numbers().map(|document| self.scorer.norm(lengths.of(document))).collect();
        let mut sums = vec![0.0; norms.len()];
        for Clause { weight, postings, .. } in &self.clauses {
            self.control.check()?;
            add_scores(postings, *weight, &norms, &mut sums);
        }
        let mut threshold = collector.threshold() * ROUNDING_MARGIN;
        for (document, sum) in (0..).zip(sums) {
            if sum >= threshold && sum > 0.0 && self.allows(scope, document) {
                collector.offer(self.id_of(document), sum)?;
                threshold = collector.threshold() * ROUNDING_MARGIN;
            }
        }
        Ok(())
    }
}

/// Makes candidates of the lead's slots in `window` that are frequent enough. Dense lists line up, so
/// if the lead is one, the others are tested in the same sweep.
#[inline(always)]
fn gather(
    clauses: &[Clause<'_>],
    bounds: &[ClauseBound],
    high: u32,
    window: Range<usize>,
    candidates: &mut Candidates,
) {
    let lead = clauses[0].postings;
    let mut masks = [u64::MAX; CAPACITY / LANES];
    for (at, (Clause { postings, .. }, bound)) in clauses.iter().zip(bounds).enumerate() {
        if at == 0 || (lead.is_dense() && postings.is_dense() && bound.least_frequency > 0) {
            for (mask, start) in masks.iter_mut().zip(window.clone().step_by(LANES)) {
                *mask &= postings.at_least(start..window.end, bound.least_frequency);
            }
        }
    }
    candidates.clear();
    for (mask, start) in masks.into_iter().zip(window.step_by(LANES)) {
        candidates.extend(ones(mask).map(
            #[inline(always)]
            |lane| (lead.document(high, start + lane), lead.frequency(start + lane)),
        ));
    }
}

multiversion! {
    /// Adds a term's score to the sum of each document that holds it.
    fn add_scores(postings: &Postings<'_>, weight: Score, norms: &[Norm], sums: &mut [Score]) {
        match postings.by_document() {
            Some(frequencies) => {
                for ((sum, &norm), &frequency) in sums.iter_mut().zip(norms).zip(frequencies) {
                    *sum += score(weight, frequency.into(), norm);
                }
            }
            None => postings.for_each(#[inline(always)] |document, frequency| {
                if let Some((sum, &norm)) = sums.get_mut(document as usize).zip(norms.get(document as usize)) {
                    *sum += score(weight, frequency, norm);
                }
            }),
        }
    }
}
