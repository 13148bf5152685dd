//! Finds the best rows of one part, by MaxScore (Turtle and Flood, "Query evaluation: strategies and
//! optimizations", 1995) with block-max bounds (Ding and Suel, SIGIR 2011).
//!
//! The rarest term leads: its postings are taken a window at a time, and the other terms are only probed for
//! them. Documents are numbered by rising length, so a window's first is its shortest. That length and the
//! terms' peak frequencies bound what a row can score there, and most postings are dropped by their frequency
//! alone, 64 at a time. For any of the words, each further term then leads in turn, until those that remain
//! cannot reach the threshold together. For a query with more logic than that, the sum of its terms' scores is a
//! bound, and the logic is evaluated for the documents whose bound reaches the threshold.

use std::cell::{Cell, OnceCell};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::candidates::{CAPACITY, Candidates, Join};
use super::clauses::{BATCH, ClauseLists};
use super::documents::Documents;
use super::logic::Logic;
use super::part::{DocumentsByRow, Part};
use super::phrase::{PhraseCounter, PhraseWord};
use super::postings::{GROUP, Postings, SATURATED, groups_of};
use super::scorer::{Scorer, Scoring, WeightedTerm, score};
use crate::base::{Control, Counter, Result};
use crate::bitset::RowSet;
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
/// For fewer of a group's slots, reading each frequency alone is quicker than unpacking all.
const FEW_OF_GROUP: u32 = 8;
/// Lowers a threshold by more than rounding can move a bound.
pub(crate) const ROUNDING_MARGIN: f32 = 1.0 - 1e-4;

thread_local! {
    /// To clear new ones would be a good part of a short query.
    static SPARE_CANDIDATES: Cell<Option<Box<Candidates>>> = const { Cell::new(None) };
}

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
struct TermPostings<'a> {
    is_required: bool,
    /// Its score at an endless frequency, and so the most that it can add.
    weight: Score,
    postings: Postings<'a>,
}

/// What one clause means for the window in hand.
#[derive(Clone, Copy, Default)]
struct TermBound {
    /// The most that it can add to a score.
    own: Score,
    /// The most that the terms after it can add.
    rest: Score,
    /// The least frequency with which a document can reach the threshold.
    least_frequency: u8,
}

struct RankerScratch<'a> {
    candidates: Box<Candidates>,
    bounds: Vec<TermBound>,
    phrase: PhraseCounter<'a>,
    considered: u64,
}

/// Scores the rows of one part.
pub(crate) struct Ranker<'a> {
    part: &'a Part<'a>,
    scorer: &'a Scorer<'a>,
    control: &'a Control,
    documents: Documents<'a>,
    /// In the scorer's order. None, if the part lacks a term that is required.
    terms: Vec<TermPostings<'a>>,
    /// How many of the first of those lead.
    leads: usize,
    /// Of a phrase, rarest first.
    words: Vec<PhraseWord<'a>>,
    by_row: OnceCell<Arc<DocumentsByRow>>,
    lists: OnceCell<ClauseLists<'a>>,
}

impl<'a> Ranker<'a> {
    pub fn new(part: &'a Part<'a>, scorer: &'a Scorer<'a>, control: &'a Control) -> Self {
        let mut terms = Vec::with_capacity(scorer.terms.len());
        let mut leads = 0;
        for &WeightedTerm { term, weight, is_lead, is_required } in &scorer.terms {
            let postings = Postings::new(&part.lists[term].postings);
            if postings.document_frequency() > 0 {
                terms.push(TermPostings { is_required, weight, postings });
                leads += usize::from(is_lead);
            } else if is_required {
                (terms, leads) = (Vec::new(), 0);
                break;
            }
        }
        let words = match scorer.scoring {
            Scoring::Phrase(clause) if leads > 0 => PhraseWord::all(clause, part),
            _ => Vec::new(),
        };
        let documents = Documents::new(&part.documents);
        Self {
            part,
            scorer,
            control,
            documents,
            terms,
            leads,
            words,
            by_row: OnceCell::new(),
            lists: OnceCell::new(),
        }
    }

    fn lists(&self) -> &ClauseLists<'a> {
        self.lists.get_or_init(|| ClauseLists::new(self.scorer.query, self.part))
    }

    #[inline(always)]
    fn is_phrase(&self) -> bool {
        matches!(self.scorer.scoring, Scoring::Phrase(_))
    }

    /// The range that holds the ids of its rows.
    pub fn ids(&self) -> &Range<u64> {
        &self.part.ids
    }

    /// Offers `collector` every matching row in `scope` that can reach its threshold.
    pub fn search(&self, scope: &RowScope<'_>, collector: &mut dyn Collector) -> Result<()> {
        let leads = self.leads;
        let postings: usize =
            self.terms[..leads].iter().map(|clause| clause.postings.document_frequency()).sum();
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
            candidates: SPARE_CANDIDATES.take().unwrap_or_else(|| Box::new(Candidates::EMPTY)),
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
        SPARE_CANDIDATES.set(Some(scratch.candidates));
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
        if let Scoring::Logic(logic) = self.scorer.scoring {
            let (matching, scores) = self.evaluate(logic, &[document], &[norm]);
            return Ok((matching != 0).then_some(scores[0]));
        }
        let mut sum = 0.0;
        for clause in &self.terms {
            match clause.postings.frequency_in(document) {
                0 if clause.is_required => return Ok(None),
                frequency => sum += score(clause.weight, frequency, norm),
            }
        }
        Ok(match self.scorer.scoring {
            _ if sum == 0.0 => None,
            Scoring::Phrase(clause) => {
                self.score_phrase(PhraseCounter::default().count_alone(clause, &self.words, document), norm)
            }
            _ => Some(sum),
        })
    }

    /// The score of the query's clause number `clause` in the row `id`, if it holds that.
    pub fn clause_score(&self, id: u64, clause: usize) -> Result<Option<Score>> {
        let Some(document) = self.document_of(id)? else { return Ok(None) };
        let frequency = self.lists().frequency(clause, document);
        let norm = || self.scorer.norm(self.documents.length(document));
        Ok((frequency > 0).then(|| score(self.scorer.weights[clause], frequency, norm())))
    }

    /// Adds to `ids` the rows in `scope` that may hold the query's clause number `clause`.
    pub fn gather_holders(&self, clause: usize, scope: &RowScope<'_>, ids: &mut Vec<u64>) {
        self.lists().rarest(clause).postings.for_each(|document, _| {
            ids.extend(self.allows(scope, document).then(|| self.id_of(document)));
        });
    }

    fn evaluate(&self, logic: &Logic, documents: &[DocId], norms: &[Norm]) -> (u64, [Score; BATCH]) {
        let weights = &self.scorer.weights;
        self.lists().evaluate(logic, documents, |clause, place, frequency| {
            score(weights[clause], frequency, norms[place])
        })
    }

    /// Offers those of `documents` that match `logic`.
    fn offer_matching(
        &self,
        logic: &Logic,
        (documents, norms): (&[DocId], &[Norm]),
        scope: &RowScope<'_>,
        collector: &mut dyn Collector,
    ) -> Result<()> {
        for (documents, norms) in documents.chunks(BATCH).zip(norms.chunks(BATCH)) {
            let (matching, scores) = self.evaluate(logic, documents, norms);
            for place in ones(matching) {
                if scores[place] >= collector.threshold() && self.allows(scope, documents[place]) {
                    collector.offer(self.id_of(documents[place]), scores[place])?;
                }
            }
        }
        Ok(())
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

    /// Offers the rows whose first term, in the order of the terms, is that of clause `lead`.
    #[inline(always)]
    fn lead_with(
        &self,
        lead: usize,
        scope: &RowScope<'_>,
        collector: &mut dyn Collector,
        scratch: &mut RankerScratch<'a>,
    ) -> Result<()> {
        let terms = &self.terms[lead..];
        let postings = terms[0].postings;
        let ceiling: Score = terms.iter().map(|clause| clause.weight).sum();
        let widest = if postings.is_dense() { CAPACITY } else { SPARSE_WINDOW };
        let mut lengths = self.documents.lengths();
        let mut size = FIRST_WINDOW;
        scratch.bounds.resize(terms.len(), TermBound::default());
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
                if !self.bound(terms, first..=last, least_norm, threshold, bounds) {
                    continue;
                }
                // Hardly any candidate holds a sparse term, so one that is needed is sought before any scoring.
                let is_needed =
                    |&at: &usize| bounds[at].least_frequency > 0 && !terms[at].postings.is_dense();
                let rare = (1..terms.len()).find(is_needed);
                gather(terms, bounds, (high, window), rare.is_none(), candidates);
                *considered += candidates.documents().len() as u64;
                if let Some(rare) = rare {
                    candidates.intersect(&postings, &terms[rare].postings);
                }
                candidates.start(
                    terms[0].weight,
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

    /// Adds the scores of the terms after `lead` to the candidates, and drops those that fall behind, that the
    /// filter refuses, or that an earlier lead has offered already.
    #[inline(always)]
    fn probe_others(
        &self,
        lead: usize,
        scope: &RowScope<'_>,
        threshold: Score,
        bounds: &[TermBound],
        candidates: &mut Candidates,
    ) {
        let (earlier, terms) = self.terms.split_at(lead);
        debug_assert_eq!(terms.len(), bounds.len());
        if scope.filter.is_some() {
            candidates.retain(
                #[inline(always)]
                |document| self.allows(scope, document),
            );
        }
        for (clause, bound) in terms[1..].iter().zip(&bounds[1..]) {
            let join = match clause.is_required {
                _ if self.is_phrase() => Join::Least,
                true => Join::Required,
                false => Join::Optional,
            };
            if candidates.documents().is_empty() {
                return;
            }
            candidates.join(&clause.postings, clause.weight, join, threshold - bound.rest);
        }
        for TermPostings { postings, .. } in earlier.iter().rev() {
            candidates.retain(
                #[inline(always)]
                |document| !postings.holds(document),
            );
        }
    }

    /// Sets the `bounds` of `documents`, the first of which has `norm`. Says if any can reach `threshold`.
    #[inline(always)]
    fn bound(
        &self,
        terms: &[TermPostings<'_>],
        documents: RangeInclusive<DocId>,
        norm: Norm,
        threshold: Score,
        bounds: &mut [TermBound],
    ) -> bool {
        // A phrase occurs no more often than any of its words, so each bounds the score alone. Other terms add up.
        let is_phrase = self.is_phrase();
        let mut total = 0.0;
        for (TermPostings { postings, weight, .. }, bound) in terms.iter().zip(&mut *bounds).rev() {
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
        for (at, (TermPostings { weight, is_required, .. }, bound)) in terms.iter().zip(bounds).enumerate() {
            let from_others = if is_phrase { 0.0 } else { total - bound.own };
            let needed = threshold - from_others;
            let is_required = at == 0 || *is_required;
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
        const LOADED: usize = 16;
        let RankerScratch { candidates, phrase, .. } = scratch;
        if let Scoring::Logic(logic) = self.scorer.scoring {
            return self.offer_matching(
                logic,
                (candidates.documents(), candidates.norms()),
                scope,
                collector,
            );
        }
        let is_phrase = self.is_phrase();
        let mut threshold = 0.0;
        for (first, documents) in (0..).step_by(LOADED).zip(candidates.documents().chunks(LOADED)) {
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
        (count > 0).then(|| score(self.terms[0].weight, count, norm))
    }

    /// Scores every row that holds a term.
    fn sum_all(&self, scope: &RowScope<'_>, collector: &mut dyn Collector) -> Result<()> {
        let mut lengths = self.documents.lengths();
        let norms: Vec<_> =
            self.documents.numbers().map(|document| self.scorer.norm(lengths.of(document))).collect();
        let mut sums = vec![0.0; norms.len()];
        for TermPostings { weight, postings, .. } in &self.terms {
            self.control.check()?;
            add_scores(postings, *weight, &norms, &mut sums);
        }
        let mut documents = Vec::with_capacity(BATCH);
        for (first, sums) in (0..).step_by(BATCH).zip(sums.chunks(BATCH)) {
            let threshold = (collector.threshold() * ROUNDING_MARGIN).max(f32::MIN_POSITIVE);
            documents.clear();
            documents.extend(
                (first..).zip(sums).filter(|&(_, &sum)| sum >= threshold).map(|(document, _)| document),
            );
            if let Scoring::Logic(logic) = self.scorer.scoring {
                let norms: Vec<_> = documents.iter().map(|&document| norms[document as usize]).collect();
                self.offer_matching(logic, (&documents, &norms), scope, collector)?;
                continue;
            }
            for &document in documents.iter().filter(|&&document| self.allows(scope, document)) {
                collector.offer(self.id_of(document), sums[(document - first) as usize])?;
            }
        }
        Ok(())
    }
}

/// Makes candidates of the lead's slots in `window` that are frequent enough. Dense lists line up, so
/// if the lead is one, the others are tested in the same sweep.
#[inline(always)]
fn gather(
    terms: &[TermPostings<'_>],
    bounds: &[TermBound],
    (high, window): (u32, Range<usize>),
    with_frequencies: bool,
    candidates: &mut Candidates,
) {
    let lead = terms[0].postings;
    candidates.clear();
    for (group, mut mask) in groups_of(window) {
        mask &= lead.at_least(group, bounds[0].least_frequency);
        if lead.is_dense() {
            for (TermPostings { postings, .. }, bound) in terms[1..].iter().zip(&bounds[1..]) {
                if mask != 0 && postings.is_dense() && bound.least_frequency > 0 {
                    mask &= postings.at_least(group, bound.least_frequency);
                }
            }
        }
        let first = group * GROUP;
        if !with_frequencies {
            candidates.extend(ones(mask).map(
                #[inline(always)]
                |lane| (lead.document(high, first + lane), 0),
            ));
        } else if mask.count_ones() < FEW_OF_GROUP {
            candidates.extend(ones(mask).map(
                #[inline(always)]
                |lane| (lead.document(high, first + lane), lead.frequency(first + lane)),
            ));
        } else {
            let frequencies = lead.frequencies_of(group);
            candidates.extend(ones(mask).map(
                #[inline(always)]
                |lane| (lead.document(high, first + lane), frequencies[lane]),
            ));
        }
    }
}

multiversion! {
    /// Adds a term's score to the sum of each document that holds it.
    fn add_scores(postings: &Postings<'_>, weight: Score, norms: &[Norm], sums: &mut [Score]) {
        if !postings.is_dense() {
            return postings.for_each(#[inline(always)] |document, frequency| {
                if let Some((sum, &norm)) = sums.get_mut(document as usize).zip(norms.get(document as usize)) {
                    *sum += score(weight, frequency, norm);
                }
            });
        }
        for (group, (sums, norms)) in sums.chunks_mut(GROUP).zip(norms.chunks(GROUP)).enumerate() {
            for ((sum, &norm), frequency) in sums.iter_mut().zip(norms).zip(postings.frequencies_of(group)) {
                *sum += score(weight, frequency, norm);
            }
        }
    }
}
