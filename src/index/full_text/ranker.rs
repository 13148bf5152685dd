//! Finds the best rows of one part.
//!
//! The rarest term leads: its postings are taken a window at a time, and the other terms are only
//! probed for them. A window's shortest document and the terms' peak frequencies bound what a row can
//! score there, so most postings are dropped by their frequency alone, 64 at a time. For any of the
//! words, each further term then leads in turn, until those that remain cannot reach the top (MAXSCORE).

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use super::documents::{Documents, Lengths};
use super::part::{DocumentsByRow, Part};
use super::postings::{Postings, SATURATED};
use super::query::{Scorer, score};
use super::{TextMode, positions};
use crate::base::{Control, Counter, Result};
use crate::filter::RowSet;
use crate::kernel::lanes::LANES;
use crate::kernel::packing::ones;
use crate::kernel::vectorized;

/// The first window is small, so that there soon is a score to beat.
const FIRST_WINDOW: usize = 32;
const WINDOW: usize = 256;
/// Leading with each term costs the square of their number. Past this, all postings are summed instead.
const MOST_LEADS: usize = 32;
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
    positions: &'a [u8],
}

#[derive(Clone, Copy, Default)]
struct Candidate {
    document: u32,
    norm: f32,
    /// The sum over the terms probed so far; for a phrase, what the least frequent of them allows.
    score: f32,
}

/// Like `Vec::retain_mut`, but with no branch to mispredict, so that the probes of candidates overlap.
#[inline(always)]
fn retain(candidates: &mut Vec<Candidate>, mut keep: impl FnMut(&mut Candidate) -> bool) {
    let (slots, mut kept) = (&mut candidates[..], 0);
    for at in 0..slots.len() {
        let mut candidate = slots[at];
        let is_kept = keep(&mut candidate);
        slots[kept] = candidate;
        kept += usize::from(is_kept);
    }
    candidates.truncate(kept);
}

#[derive(Default)]
struct Scratch {
    candidates: Vec<Candidate>,
    /// The most that the terms after each clause can add in the window in hand.
    rest: Vec<f32>,
    /// Where the phrase may start in the document in hand.
    starts: Vec<i64>,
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
    /// For a phrase, each word's clause and its position in the query, rarest first.
    words: Vec<(usize, i64)>,
    by_row: OnceCell<Arc<DocumentsByRow>>,
}

impl<'a> Ranker<'a> {
    pub fn new(part: &'a Part<'a>, scorer: &'a Scorer<'a>, control: &'a Control) -> Self {
        let mode = scorer.query.mode;
        let clause = |&(term, weight): &(usize, f32)| {
            let list = &part.lists[term];
            Clause { term, weight, postings: Postings::new(&list.postings), positions: &list.positions }
        };
        let mut clauses: Vec<_> = scorer.weights.iter().map(clause).collect();
        clauses.retain(|clause| clause.postings.len() > 0);
        if mode != TextMode::Any && clauses.len() < scorer.weights.len() {
            clauses.clear();
        }
        let mut words = Vec::new();
        if mode == TextMode::Phrase && !clauses.is_empty() {
            let mut clause_of = vec![0; clauses.len()];
            clauses.iter().enumerate().for_each(|(at, clause)| clause_of[clause.term] = at);
            words.extend(
                scorer.query.words.iter().map(|word| (clause_of[word.term], i64::from(word.position))),
            );
            words.sort_unstable();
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
        let postings: usize = self.clauses[..leads].iter().map(|clause| clause.postings.len()).sum();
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
        let mut scratch = Scratch { candidates: Vec::with_capacity(WINDOW), ..Scratch::default() };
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

    /// The score of the live row `id`, if it matches.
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
            TextMode::Phrase => {
                holds_all.then(|| self.score_phrase(document, norm, &mut Vec::new())).flatten()
            }
        })
    }

    /// Whether the row `id` holds the query's term number `term`.
    pub fn holds(&self, id: u64, term: usize) -> Result<bool> {
        let postings = Postings::new(&self.part.lists[term].postings);
        Ok(self.document_of(id)?.is_some_and(|document| postings.find(document).0))
    }

    /// Visits the rows in `scope` that hold the query's term number `term`.
    pub fn for_each_holder(
        &self,
        term: usize,
        scope: &Scope<'_>,
        visit: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let postings = Postings::new(&self.part.lists[term].postings);
        let allowed = postings.iter().filter(|&(document, _)| self.allows(scope, document));
        allowed.map(|(document, _)| self.id_of(document)).try_for_each(visit)
    }

    fn document_of(&self, id: u64) -> Result<Option<u32>> {
        let by_row = match self.by_row.get() {
            Some(by_row) => by_row,
            None => self.part.documents_by_row(self.control).map(|made| self.by_row.get_or_init(|| made))?,
        };
        Ok(by_row.get(id.wrapping_sub(self.ids().start)))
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
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (earlier, clauses) = self.clauses.split_at(lead);
        let ceiling: f32 = clauses.iter().map(|clause| clause.weight).sum();
        let (mut lengths, mut size) = (self.documents.lengths(), FIRST_WINDOW);
        for (high, mut postings) in clauses[0].postings.stretches() {
            while !postings.is_empty() {
                let threshold = collector.threshold() * ROUNDING_MARGIN;
                if ceiling < threshold {
                    return Ok(());
                }
                let window = postings.start..postings.end.min(postings.start + size);
                (postings.start, size) = (window.end, WINDOW.min(2 * size));
                self.gather(clauses, (high, window), threshold, &mut lengths, scratch);
                if scope.filter.is_some() {
                    retain(
                        &mut scratch.candidates,
                        #[inline(always)]
                        |it| self.allows(scope, it.document),
                    );
                }
                self.probe(clauses, threshold, &mut lengths, scratch);
                self.offer(earlier, scope, collector, scratch)?;
            }
        }
        Ok(())
    }

    /// Makes candidates of the lead's postings in `window` that are frequent enough to reach `threshold`.
    #[inline(always)]
    fn gather(
        &self,
        clauses: &[Clause<'_>],
        (high, window): (u32, Range<usize>),
        threshold: f32,
        lengths: &mut Lengths<'_>,
        Scratch { candidates, rest, .. }: &mut Scratch,
    ) {
        candidates.clear();
        rest.clear();
        rest.resize(clauses.len(), 0.0);
        let Clause { weight, postings, .. } = &clauses[0];
        let (first, last) = (postings.document(high, window.start), postings.document(high, window.end - 1));
        let norm = self.scorer.norm(lengths.of(first));
        for (at, clause) in clauses.iter().enumerate().skip(1).rev() {
            let peak = if threshold > 0.0 { clause.postings.peak(first, last) } else { SATURATED };
            let most = if peak == SATURATED { clause.weight } else { score(clause.weight, peak, norm) };
            match self.mode {
                TextMode::Phrase if most < threshold => return,
                TextMode::Phrase => {}
                TextMode::All if peak == 0 => return,
                TextMode::All | TextMode::Any => rest[at - 1] = rest[at] + most,
            }
        }
        let needed = threshold - rest[0];
        if needed >= *weight {
            return;
        }
        // The inverse of `score`. The cast saturates, as stored frequencies do.
        let least = (needed * norm / (weight - needed)).ceil() as u8;
        for start in window.clone().step_by(LANES) {
            let frequent = postings.at_least(start..window.end, least);
            candidates.extend(ones(frequent).map(
                #[inline(always)]
                |lane| Candidate {
                    document: postings.document(high, start + lane),
                    norm,
                    score: postings.frequency(start + lane) as f32,
                },
            ));
        }
    }

    /// Scores the candidates term by term, dropping each as soon as it cannot reach `threshold`.
    #[inline(always)]
    fn probe(
        &self,
        clauses: &[Clause<'_>],
        threshold: f32,
        lengths: &mut Lengths<'_>,
        scratch: &mut Scratch,
    ) {
        let Scratch { candidates, rest, considered, .. } = scratch;
        *considered += candidates.len() as u64;
        let needed = threshold - rest[0];
        retain(
            candidates,
            #[inline(always)]
            |it| {
                it.norm = self.scorer.norm(lengths.of(it.document));
                it.score = score(clauses[0].weight, it.score as u32, it.norm);
                it.score >= needed
            },
        );
        let (is_optional, is_phrase) = (self.mode == TextMode::Any, self.mode == TextMode::Phrase);
        for (&Clause { weight, postings, .. }, rest) in clauses.iter().zip(rest).skip(1) {
            let needed = threshold - *rest;
            retain(
                candidates,
                #[inline(always)]
                |it| {
                    let frequency = postings.frequency_in(it.document);
                    let own = score(weight, frequency, it.norm);
                    it.score = if is_phrase { it.score.min(own) } else { it.score + own };
                    (it.score >= needed) & (is_optional | (frequency > 0))
                },
            );
        }
    }

    #[inline(always)]
    fn offer(
        &self,
        earlier: &[Clause<'_>],
        scope: &Scope<'_>,
        collector: &mut dyn Collector,
        scratch: &mut Scratch,
    ) -> Result<()> {
        for Clause { postings, .. } in earlier.iter().rev() {
            retain(
                &mut scratch.candidates,
                #[inline(always)]
                |it| !postings.find(it.document).0,
            );
        }
        let mut threshold = 0.0;
        for &Candidate { document, norm, score } in &scratch.candidates {
            if score < threshold {
                continue;
            }
            let is_phrase = self.mode == TextMode::Phrase;
            let score =
                if is_phrase { self.score_phrase(document, norm, &mut scratch.starts) } else { Some(score) };
            if let Some(score) = score.filter(|_| self.allows(scope, document)) {
                collector.offer(self.id_of(document), score)?;
                threshold = collector.threshold() * ROUNDING_MARGIN;
            }
        }
        Ok(())
    }

    /// The score of a document that holds every term, if it holds them as the phrase.
    #[inline(always)]
    fn score_phrase(&self, document: u32, norm: f32, starts: &mut Vec<i64>) -> Option<f32> {
        starts.clear();
        for &(clause, offset) in &self.words {
            let Clause { postings, positions, .. } = &self.clauses[clause];
            let own = positions::of(positions, postings, postings.find(document).1)
                .map(|position| position - offset);
            if starts.is_empty() {
                starts.extend(own);
            } else {
                intersect(starts, own);
            }
            if starts.is_empty() {
                return None;
            }
        }
        Some(score(self.clauses[0].weight, starts.len() as u32, norm))
    }

    /// Scores every row that holds a term.
    fn sum_all(&self, scope: &Scope<'_>, collector: &mut dyn Collector) -> Result<()> {
        let mut lengths = self.documents.lengths();
        let norms: Vec<_> =
            self.documents.numbers().map(|document| self.scorer.norm(lengths.of(document))).collect();
        let mut sums = vec![0.0; norms.len()];
        for Clause { weight, postings, .. } in &self.clauses {
            self.control.check()?;
            postings.iter().for_each(|(document, posting)| {
                if let Some(sum) = sums.get_mut(document as usize) {
                    *sum += score(*weight, postings.frequency(posting), norms[document as usize]);
                }
            });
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

/// Keeps the `values` that are among `others`. Both ascend.
#[inline(always)]
fn intersect(values: &mut Vec<i64>, others: impl Iterator<Item = i64>) {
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
