//! Ranks rows by the sum of their scores in several columns, whose parts need not line up.
//!
//! Each column is given a share of the threshold. A row that reaches the threshold has at least its
//! share in some column, so each column is searched alone for that, and the others are only probed. The sum bounds the
//! row's score, which the query's logic then gives.

use super::top::Top;
use crate::base::Result;
use crate::index::full_text::{
    ClauseRef, Collector, ColumnQuery, Counts, Logic, ROUNDING_MARGIN, Ranker, RowScope,
};

/// With this many times k matches, the threshold soon rises enough to prune.
const PLENTY: f64 = 16.0;

/// One searched column.
pub(super) struct RankedColumn<'a> {
    pub query: &'a ColumnQuery,
    pub counts: &'a Counts,
    /// More than any row scores in it.
    pub ceiling: f32,
    /// In id order.
    pub rankers: Vec<Ranker<'a>>,
}

impl<'a> RankedColumn<'a> {
    fn ranker_of(&self, id: u64) -> Option<&Ranker<'a>> {
        let ranker = self.rankers.get(self.rankers.partition_point(|ranker| ranker.ids().end <= id));
        ranker.filter(|ranker| ranker.ids().contains(&id))
    }

    fn score_of(&self, id: u64) -> Result<f32> {
        Ok(self.ranker_of(id).map_or(Ok(None), |ranker| ranker.score_of(id))?.unwrap_or(0.0))
    }
}

/// How many rows hold the rarest word of a clause.
fn holders(columns: &[RankedColumn<'_>], leaf: ClauseRef) -> u64 {
    let RankedColumn { query, counts, .. } = columns[leaf.column];
    counts.document_frequency_of(query.clauses[leaf.clause].rarest(counts))
}

/// Offers `top` the row `id`, if it matches.
fn offer_matching(columns: &[RankedColumn<'_>], logic: &Logic, id: u64, top: &mut Top) -> Result<()> {
    let mut failure = None;
    let mut score = [0.0];
    let matching = logic.evaluate(1, &mut score, &mut |ClauseRef { column, clause }, _, [score]| {
        let own = columns[column].ranker_of(id).map_or(Ok(None), |ranker| ranker.clause_score(id, clause));
        let own = own.map_err(|error| failure = Some(error)).unwrap_or_default();
        *score += own.unwrap_or(0.0);
        own.is_some().into()
    });
    failure.map_or(Ok(()), Err)?;
    if matching == 0 { Ok(()) } else { top.offer(id, score[0]) }
}

/// Offers `top` the rows in `scope` that match.
pub(super) fn search(
    columns: &[RankedColumn<'_>],
    logic: &Logic,
    scope: &RowScope<'_>,
    top: &mut Top,
) -> Result<()> {
    let rows = columns.iter().map(|column| column.counts.rows).fold(1, u64::max) as f64;
    // Where few rows match, the threshold stays low, and it is quicker to try those with the rarest words.
    if logic.share(&|leaf| holders(columns, leaf) as f64 / rows) * rows < PLENTY * top.k() as f64 {
        let mut ids = Vec::new();
        for ClauseRef { column, clause } in logic.cover(&|leaf| holders(columns, leaf)).unwrap_or_default() {
            columns[column].rankers.iter().for_each(|ranker| ranker.gather_holders(clause, scope, &mut ids));
        }
        ids.sort_unstable();
        ids.dedup();
        return ids.into_iter().try_for_each(|id| offer_matching(columns, logic, id, top));
    }
    let ceiling: f32 = columns.iter().map(|column| column.ceiling).sum();
    for (own, column) in columns.iter().enumerate() {
        let mut completer = Completer { columns, logic, own, share: column.ceiling / ceiling, top };
        column.rankers.iter().try_for_each(|ranker| ranker.search(scope, &mut completer))?;
    }
    Ok(())
}

/// Adds the other columns' scores to the rows that column `own` offers.
struct Completer<'a, 'c> {
    columns: &'a [RankedColumn<'c>],
    logic: &'a Logic,
    own: usize,
    share: f32,
    top: &'a mut Top,
}

impl Collector for Completer<'_, '_> {
    fn threshold(&self) -> f32 {
        self.top.threshold() * self.share
    }

    fn offer(&mut self, id: u64, own_score: f32) -> Result<()> {
        let own_part = own_score / self.columns[self.own].ceiling;
        let mut sum = 0.0;
        for (at, column) in self.columns.iter().enumerate() {
            let score = if at == self.own { own_score } else { column.score_of(id)? };
            // A row is left to the first of the columns in which it comes nearest to the ceiling.
            let part = score / column.ceiling;
            if part > own_part || (part == own_part && at < self.own) {
                return Ok(());
            }
            sum += score;
        }
        if sum < self.top.threshold() * ROUNDING_MARGIN {
            return Ok(());
        }
        offer_matching(self.columns, self.logic, id, self.top)
    }
}
