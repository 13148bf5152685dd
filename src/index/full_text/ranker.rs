//! Finds the best rows of one part.
//!
//! The rarest term leads: its postings are taken a window at a time, and the other terms are only
//! probed for them. A window's shortest document and the terms' peak frequencies bound what a row can
//! score there, so most postings are dropped by their frequency alone, 64 at a time. For any of the
//! words, each further term then leads in turn, until those that remain cannot reach the top (MAXSCORE).

use std::cell::OnceCell;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::TextMode;
use super::candidates::{CAPACITY, Candidates, Join};
use super::documents::Documents;
use super::part::{DocumentsByRow, Part};
use super::phrase::{PhraseCounter, PhraseWord};
use super::postings::{Postings, SATURATED};
use super::query::{Scorer, Word, score};
use crate::base::{Control, Counter, Result};
use crate::filter::RowSet;
use crate::kernel::lanes::LANES;
use crate::kernel::packing::ones;
use crate::kernel::{multiversion, vectorized};

/// The first window is small, so that there soon is a score to beat.
const FIRST_WINDOW: usize = 32;
/// Wider windows have looser bounds. A dense list's fill the candidates' capacity, as most slots are empty.
const SPARSE_WINDOW: usize = 256;
/// Leading with each term costs the square of their number. Past this, all postings are summed instead.
const MOST_LEADS: usize = 24;
/// Lowers a threshold by more than rounding can move a bound.
const ROUNDING_MARGIN: f32 = 1.0 - 1e-4;

/// Receives the rows that may be among the best.
pub(crate) trait Collector {
    /// Rows that score less than this are not wanted.
    fn threshold(&self) -> f32;

    /// Is called once at most for each row.
    fn offer(&mut self, id: u64, score: f32) -> Result<()>;
}

/// The rows that a search may return.
pub(crate) struct Scope<'a> {
    pub ids: Range<u64>,
    pub filter: Option<&'a RowSet>,
}

struct Clause<'a> {
    term: usize,
    weight: f32,
    postings: Postings<'a>,
}

/// What one clause means for the window in hand.
#[derive(Clone, Copy, Default)]
struct Bound {
    /// The most that it can add to a score, and that the clauses after it can.
    own: f32,
    rest: f32,
    /// The least frequency with which a document can reach the threshold.
    least: u8,
}

struct Scratch<'a> {
    candidates: Candidates,
    bounds: Vec<Bound>,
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
        clauses.retain(|clause| clause.postings.holders() > 0);
        if mode != TextMode::Any && clauses.len() < scorer.weights.len() {
            clauses.clear();
        }
        let mut words = Vec::new();
        if mode == TextMode::Phrase && !clauses.is_empty() {
            words.extend(scorer.query.words.iter().map(|&Word { term, position }| PhraseWord {
                postings: postings(term),
                positions: &part.lists[term].positions,
                offset: position.into(),
            }));
            words.sort_by_key(|word| word.postings.holders());
        }
        let documents = Documents::new(&part.documents);
        Self { part, scorer, control, mode, documents, clauses, words, by_row: OnceCell::new() }
    }

    /// The range that holds the ids of its rows.
    pub fn ids(&self) -> &Range<u64> {
        &self.part.ids
    }

    /// Offers `collector` every matching row in `scope` that can reach its threshold.
    pub fn search(&self, scope: &Scope<'_>, collector: &mut dyn Collector) -> Result<()> {
        let leads = if self.mode == TextMode::Any { self.clauses.len() } else { self.clauses.len().min(1) };
        let postings: usize = self.clauses[..leads].iter().map(|clause| clause.postings.holders()).sum();
        if let Some(filter) = scope.filter.filter(|filter| filter.len() * 16 < postings as u64) {
            self.control.count(Counter::Candidates, filter.len());
            for id in filter.iter().filter(|id| scope.ids.contains(id) && self.ids().contains(id)) {
                self.score_of(id)?.map_or(Ok(()), |score| collector.offer(id, score))?;
            }
            return Ok(());
        }
        if leads > MOST_LEADS {
            self.control.count(Counter::Candidates, postings as u64);
            return self.sum_all(scope, collector);
        }
        let mut scratch = Scratch {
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

    /// The score of the live row `id`, which must lie in [`Self::ids`], if it matches.
    pub fn score_of(&self, id: u64) -> Result<Option<f32>> {
        let Some(document) = self.document_of(id)? else { return Ok(None) };
        let norm = self.scorer.norm(self.documents.length(document));
        let (mut sum, mut held) = (0.0, 0);
        for clause in &self.clauses {
            let frequency = clause.postings.frequency_in(document);
            sum += score(clause.weight, frequency, norm);
            held += usize::from(frequency > 0);
        }
        let holds_all = held > 0 && held == self.clauses.len();
        Ok(match self.mode {
            TextMode::Any => (held > 0).then_some(sum),
            TextMode::All => holds_all.then_some(sum),
            TextMode::Phrase => holds_all.then(PhraseCounter::default).and_then(|mut phrase| {
                phrase.locate(&self.words, &[document]);
                self.score_phrase(phrase.count(&self.words, 0, document), norm)
            }),
        })
    }

    /// Whether the row `id` holds the query's term number `term`.
    pub fn holds(&self, id: u64, term: usize) -> Result<bool> {
        let Some(Clause { postings, .. }) = self.clauses.iter().find(|clause| clause.term == term) else {
            return Ok(false);
        };
        Ok(self.document_of(id)?.is_some_and(|document| postings.frequency_in(document) > 0))
    }

    /// Visits the rows in `scope` that hold the query's term number `term`.
    pub fn for_each_holder(
        &self,
        term: usize,
        scope: &Scope<'_>,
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

    fn document_of(&self, id: u64) -> Result<Option<u32>> {
        let by_row = match self.by_row.get() {
            Some(by_row) => by_row,
            None => self.part.documents_by_row(self.control).map(|made| self.by_row.get_or_init(|| made))?,
        };
        Ok(by_row.get((id - self.ids().start) as u32))
    }

    #[inline(always)]
    fn id_of(&self, document: u32) -> u64 {
        self.ids().start.wrapping_add(self.documents.row(document).into())
    }

    #[inline(always)]
    fn is_live(&self, document: u32) -> bool {
        self.part.dead.as_ref().is_none_or(|dead| !dead.contains(document))
    }

    #[inline(always)]
    fn allows(&self, scope: &Scope<'_>, document: u32) -> bool {
        let id = self.id_of(document);
        scope.ids.contains(&id)
            & scope.filter.map_or_else(|| self.is_live(document), |filter| filter.contains(id))
    }

    /// Offers the rows whose first term, in the order of the clauses, is that of clause `lead`.
    #[inline(always)]
    fn lead_with(
        &self,
        lead: usize,
        scope: &Scope<'_>,
        collector: &mut dyn Collector,
        scratch: &mut Scratch<'a>,
    ) -> Result<()> {
        let (earlier, clauses) = self.clauses.split_at(lead);
        let Clause { postings, weight, .. } = clauses[0];
        let ceiling: f32 = clauses.iter().map(|clause| clause.weight).sum();
        let widest = if postings.is_dense() { CAPACITY } else { SPARSE_WINDOW };
        let join = match self.mode {
            TextMode::Any => Join::Optional,
            TextMode::All => Join::Required,
            TextMode::Phrase => Join::Least,
        };
        let (mut lengths, mut size) = (self.documents.lengths(), FIRST_WINDOW);
        scratch.bounds.resize(clauses.len(), Bound::default());
        for (high, mut slots) in postings.stretches() {
            while !slots.is_empty() {
                let threshold = collector.threshold() * ROUNDING_MARGIN;
                if ceiling < threshold {
                    return Ok(());
                }
                let window = slots.start..slots.end.min(slots.start + size);
                (slots.start, size) = (window.end, widest.min(2 * size));
                let (first, last) =
                    (postings.document(high, window.start), postings.document(high, window.end - 1));
                let Scratch { candidates, bounds, considered, .. } = scratch;
                if !self.bound(clauses, first..=last, self.scorer.norm(lengths.of(first)), threshold, bounds)
                {
                    continue;
                }
                gather(clauses, bounds, high, window, candidates);
                *considered += candidates.documents().len() as u64;
                candidates.start(
                    weight,
                    threshold - bounds[0].rest,
                    #[inline(always)]
                    |document| self.scorer.norm(lengths.of(document)),
                );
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
                self.offer(scope, collector, scratch)?;
            }
        }
        Ok(())
    }

    /// Sets the `bounds` of `documents`, the first of which has `norm`. Says if any can reach `threshold`.
    #[inline(always)]
    fn bound(
        &self,
        clauses: &[Clause<'_>],
        documents: RangeInclusive<u32>,
        norm: f32,
        threshold: f32,
        bounds: &mut [Bound],
    ) -> bool {
        let mut total = 0.0;
        for (Clause { postings, weight, .. }, bound) in clauses.iter().zip(&mut *bounds).rev() {
            let peak =
                if threshold > 0.0 { postings.peak(*documents.start(), *documents.end()) } else { SATURATED };
            (bound.own, bound.rest) =
                (if peak == SATURATED { *weight } else { score(*weight, peak, norm) }, total);
            total += if self.mode == TextMode::Phrase { 0.0 } else { bound.own };
        }
        let mut is_reachable = true;
        for (at, (Clause { weight, .. }, bound)) in clauses.iter().zip(bounds).enumerate() {
            let needed =
                if self.mode == TextMode::Phrase { threshold } else { threshold - (total - bound.own) };
            let is_required = at == 0 || self.mode != TextMode::Any;
            is_reachable &= needed <= bound.own && (bound.own > 0.0 || !is_required);
            // The inverse of `score`. The cast saturates, as stored frequencies do.
            bound.least = ((needed * norm / (weight - needed)).ceil() as u8).max(is_required.into());
        }
        is_reachable
    }

    #[inline(always)]
    fn offer(
        &self,
        scope: &Scope<'_>,
        collector: &mut dyn Collector,
        scratch: &mut Scratch<'a>,
    ) -> Result<()> {
        /// How many documents' positions and ids are loaded together.
        const BATCH: usize = 16;
        let Scratch { candidates, phrase, .. } = scratch;
        let (is_phrase, mut threshold) = (self.mode == TextMode::Phrase, 0.0);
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
                if let Some(score) = score.filter(|_| self.allows(scope, document)) {
                    collector.offer(self.id_of(document), score)?;
                    threshold = collector.threshold() * ROUNDING_MARGIN;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn score_phrase(&self, count: u32, norm: f32) -> Option<f32> {
        (count > 0).then(|| score(self.clauses[0].weight, count, norm))
    }

    /// Scores every row that holds a term.
    fn sum_all(&self, scope: &Scope<'_>, collector: &mut dyn Collector) -> Result<()> {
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
    bounds: &[Bound],
    high: u32,
    window: Range<usize>,
    candidates: &mut Candidates,
) {
    let lead = clauses[0].postings;
    let mut masks = [u64::MAX; CAPACITY / LANES];
    for (at, (Clause { postings, .. }, bound)) in clauses.iter().zip(bounds).enumerate() {
        if at == 0 || (lead.is_dense() && postings.is_dense() && bound.least > 0) {
            for (mask, start) in masks.iter_mut().zip(window.clone().step_by(LANES)) {
                *mask &= postings.at_least(start..window.end, bound.least);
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
    fn add_scores(postings: &Postings<'_>, weight: f32, norms: &[f32], sums: &mut [f32]) {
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
