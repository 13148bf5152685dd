//! Full-text search: the builder that users call.

mod columns;
mod plan;
mod tasks;
mod top;

use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, RecordBatch};

use self::plan::TextPlan;
pub(super) use self::tasks::run_task;
use super::hits::Hit;
use super::ranking::Ranking;
use super::request::{Request, request_methods};
use super::runner::{Halt, HitLists, Runner};
use crate::base::{ColumnPath, Result};
use crate::filter::{TextMode, TextQuery};
use crate::index::full_text::Token;
use crate::table::Table;

impl Table {
    /// Starts a search for the rows whose text in `column` best matches `query`, by BM25.
    ///
    /// A string is only words: no character of it is syntax. Rows that no full-text index covers are read, and
    /// score the same.
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// let best = table.search_text("body", "red fox").k(5).run()?;
    /// let near = table.search_text("body", pilum::TextQuery::fuzzy("foks", 2)).highlight(true).run()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn search_text(&self, column: impl Into<ColumnPath>, query: impl Into<TextQuery>) -> TextSearch {
        let columns = vec![(column.into(), 1.0)];
        TextSearch {
            request: Request::new(self),
            columns,
            query: query.into(),
            mode: TextMode::Any,
            highlights: false,
        }
    }

    /// The terms by which a row with `text` in `column` is found, under the settings of that column's index.
    pub fn analyze(&self, column: impl Into<ColumnPath>, text: &str) -> Result<Vec<Token>> {
        let column = column.into();
        column.resolve(self.schema())?;
        self.snapshot().full_text_on(&column).1.analyze(text)
    }
}

/// A full-text search, made by [`Table::search_text`].
#[derive(Debug, Clone)]
#[must_use = "a search does nothing until it is run"]
pub struct TextSearch {
    pub(super) request: Request,
    /// Each with its weight.
    columns: Vec<(ColumnPath, f32)>,
    query: TextQuery,
    mode: TextMode,
    highlights: bool,
}

impl TextSearch {
    request_methods!();

    /// Whether rows must hold any of the words of a plain string, which is the default, all of them, or the phrase.
    pub fn mode(self, mode: TextMode) -> Self {
        Self { mode, ..self }
    }

    /// Multiplies the scores in the first column by `weight`. The default is 1.
    pub fn weight(mut self, weight: f32) -> Self {
        self.columns[0].1 = weight;
        self
    }

    /// Searches `column` too, and adds its scores times `weight`.
    ///
    /// Each word may be in any of the columns. A phrase must be within one.
    pub fn also_in(mut self, column: impl Into<ColumnPath>, weight: f32) -> Self {
        self.columns.push((column.into(), weight));
        self
    }

    /// Adds `_matches`: a list of the `start` and `end` of each word that matches, in characters, and for a list of
    /// strings its `item`. Further columns add `_matches_2` and so on.
    pub fn highlight(self, highlights: bool) -> Self {
        Self { highlights, ..self }
    }

    /// The matching rows, best first, with `_score`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) if a column holds no text, or the query matches rows by what
    /// they lack alone.
    pub fn run(&self) -> Result<RecordBatch> {
        self.run_here()
    }

    /// The plan, as text.
    pub fn explain(&self) -> Result<String> {
        Ok(self.explain_hits()? + &self.explain_output()?)
    }

    /// The hits, best first, before any postfilter.
    pub(super) fn hits(&self) -> Result<HitLists> {
        Ok(vec![TextPlan::new(self)?.run()?])
    }

    pub(super) fn explain_hits(&self) -> Result<String> {
        TextPlan::new(self)?.explain()
    }

    fn explain_output(&self) -> Result<String> {
        self.with_added(&[], |added| self.request.explain_output(added))
    }

    fn rows(&self, runner: &mut Runner) -> Result<RecordBatch, Halt> {
        let is_plain = matches!(runner, Runner::Here) && self.request.is_plain();
        let mut lists = if is_plain { self.hits()? } else { Ranking::from(self.clone()).page(runner)? };
        let mut hits = lists.pop().unwrap_or_default();
        self.request.postfilter(&mut hits)?;
        let ids: Vec<_> = hits.iter().map(|hit| hit.id).collect();
        Ok(self.with_added(&hits, |added| self.request.fetch(&ids, added))?)
    }

    /// Calls `then` with the columns that the search adds for `hits`.
    fn with_added<R>(&self, hits: &[Hit], then: impl FnOnce(&[(&str, ArrayRef)]) -> Result<R>) -> Result<R> {
        let scores = (
            "_score",
            Arc::new(Float32Array::from_iter_values(hits.iter().map(|hit| hit.score))) as ArrayRef,
        );
        if !self.highlights {
            return then(&[scores]);
        }
        let name = |number| if number == 1 { "_matches".into() } else { format!("_matches_{number}") };
        let names: Vec<String> = (1..=self.columns.len()).map(name).collect();
        let mut added = vec![scores];
        for (((path, _), query), name) in
            self.columns.iter().zip(&TextPlan::new(self)?.query.columns).zip(&names)
        {
            added.push((name, query.highlights(&self.request.values(path, hits)?)?));
        }
        then(&added)
    }
}
