//! Ranks rows by the sum of their scores in several columns, whose parts need not line up.
//!
//! Each column is given a share of the threshold. A row that reaches the threshold has at least its
//! share in some column, so each column is searched alone for that, and the others are only probed.

use std::collections::HashMap;

use super::top::Top;
use crate::base::Result;
use crate::index::full_text::{Collector, Counts, Ranker, RowScope, TextQuery};

/// With this many times k matches, the threshold soon rises enough to prune.
const PLENTY: f64 = 16.0;

/// One searched column.
pub(super) struct RankedColumn<'a> {
    pub query: &'a TextQuery<'a>,
    pub counts: &'a Counts,
    /// More than any row scores in it.
    pub ceiling: f32,
    /// In id order.
    pub rankers: Vec<Ranker<'a>>,
}

impl RankedColumn<'_> {
    fn ranker_of(&self, id: u64) -> Option<&Ranker<'_>> {
        let ranker = self.rankers.get(self.rankers.partition_point(|ranker| ranker.ids().end <= id));
        ranker.filter(|ranker| ranker.ids().contains(&id))
    }

    fn score_of(&self, id: u64) -> Result<f32> {
        Ok(self.ranker_of(id).map_or(Ok(None), |ranker| ranker.score_of(id))?.unwrap_or(0.0))
    }
}

/// A word of the query: its term in each column.
type Terms = Vec<usize>;

/// The words that a row must hold. One that is a stop word in any column is not required.
fn required_words(columns: &[RankedColumn<'_>]) -> Vec<Terms> {
    let mut by_position: HashMap<u32, Terms> = HashMap::new();
    for word in columns.iter().flat_map(|column| &column.query.words) {
        by_position.entry(word.position).or_default().push(word.term);
    }
    let mut words: Vec<_> = by_position.into_values().filter(|terms| terms.len() == columns.len()).collect();
    words.sort_by_cached_key(|word| (document_frequency(columns, word), word.clone()));
    words.dedup();
    words
}

fn document_frequency(columns: &[RankedColumn<'_>], word: &Terms) -> u64 {
    let each = columns.iter().zip(word).map(|(column, &term)| column.counts.document_frequency_of(term));
    each.fold(0, u64::saturating_add)
}

/// How many rows would hold all `words` if they fell at random.
fn expected_matches(columns: &[RankedColumn<'_>], words: &[Terms]) -> f64 {
    let rows = columns.iter().map(|column| column.counts.rows).fold(1, u64::max) as f64;
    words.iter().map(|word| (document_frequency(columns, word) as f64 / rows).min(1.0)).product::<f64>()
        * rows
}

fn holds_all(columns: &[RankedColumn<'_>], words: &[Terms], id: u64) -> Result<bool> {
    for word in words {
        if !holds(columns, word, id)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn holds(columns: &[RankedColumn<'_>], word: &Terms, id: u64) -> Result<bool> {
    for (column, &term) in columns.iter().zip(word) {
        if column.ranker_of(id).map_or(Ok(false), |ranker| ranker.holds(id, term))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Offers `top` the rows in `scope` that match in any column, or with `needs_all` hold each word in one.
pub(super) fn search(
    columns: &[RankedColumn<'_>],
    needs_all: bool,
    scope: &RowScope<'_>,
    top: &mut Top,
) -> Result<()> {
    let required = if needs_all { required_words(columns) } else { Vec::new() };
    // Where few rows match, the threshold stays low, and it is quicker to try those with the rarest word.
    let is_selective = expected_matches(columns, &required) < PLENTY * top.k() as f64;
    let Some((rarest, others)) = required.split_first().filter(|_| is_selective) else {
        let ceiling: f32 = columns.iter().map(|column| column.ceiling).sum();
        for (own, column) in columns.iter().enumerate() {
            let mut completer =
                Completer { columns, required: &required, own, share: column.ceiling / ceiling, top };
            column.rankers.iter().try_for_each(|ranker| ranker.search(scope, &mut completer))?;
        }
        return Ok(());
    };
    for (own, column) in columns.iter().enumerate() {
        let mut visit = |id| {
            // The first column that holds the rarest word offers the row.
            if !holds_all(columns, others, id)? || holds(&columns[..own], rarest, id)? {
                return Ok(());
            }
            top.offer(id, columns.iter().map(|column| column.score_of(id)).sum::<Result<f32>>()?)
        };
        column
            .rankers
            .iter()
            .try_for_each(|ranker| ranker.for_each_row_with(rarest[own], scope, &mut visit))?;
    }
    Ok(())
}

/// Adds the other columns' scores to the rows that column `own` offers.
struct Completer<'a> {
    columns: &'a [RankedColumn<'a>],
    required: &'a [Terms],
    own: usize,
    share: f32,
    top: &'a mut Top,
}

impl Collector for Completer<'_> {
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
        let is_wanted = sum >= self.top.threshold() && holds_all(self.columns, self.required, id)?;
        if is_wanted { self.top.offer(id, sum) } else { Ok(()) }
    }
}
