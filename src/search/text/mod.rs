//! Full-text search: the builder that users call.

mod columns;
mod plan;
mod tasks;
mod top;

use std::sync::Arc;

use arrow_array::{Float32Array, RecordBatch};

use self::plan::TextPlan;
pub(super) use self::tasks::run_task;
use super::hits::Hit;
use super::request::{Request, request_methods};
use super::task::{Merged, Round, SearchTask, TaskOutput};
use crate::base::{ColumnPath, Result};
use crate::index::full_text::TextMode;
use crate::table::Table;

impl Table {
    /// Starts a search for the rows whose text in `column` best matches `words`, by BM25.
    ///
    /// No character of `words` is syntax. Rows that no full-text index covers are read, and score the same.
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// let best = table.search_text("body", "red fox").k(5).run()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn search_text(&self, column: impl Into<ColumnPath>, words: impl Into<String>) -> TextSearch {
        let columns = vec![(column.into(), 1.0)];
        TextSearch { request: Request::new(self), columns, words: words.into(), mode: TextMode::Any }
    }
}

/// A full-text search, made by [`Table::search_text`].
#[derive(Debug, Clone)]
#[must_use = "a search does nothing until it is run"]
pub struct TextSearch {
    pub(super) request: Request,
    /// Each with its weight.
    columns: Vec<(ColumnPath, f32)>,
    words: String,
    mode: TextMode,
}

impl TextSearch {
    request_methods!();

    /// Whether rows must hold any of the words, which is the default, all of them, or the phrase.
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
    /// For [`TextMode::All`], each word may be in any of the columns. A phrase must be within one.
    pub fn also_in(mut self, column: impl Into<ColumnPath>, weight: f32) -> Self {
        self.columns.push((column.into(), weight));
        self
    }

    /// The matching rows, best first, with `_score`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) if a column holds no text.
    pub fn run(&self) -> Result<RecordBatch> {
        self.note_read();
        self.request.control.plan(|| self.explain().unwrap_or_default());
        self.output(self.hits()?)
    }

    /// The plan, as text.
    pub fn explain(&self) -> Result<String> {
        Ok(self.explain_hits()? + &self.request.explain_output()?)
    }

    /// The first round of the search, as tasks that can run anywhere. Pass their outputs to
    /// [`merge`](Self::merge).
    pub fn tasks(&self) -> Result<Vec<SearchTask>> {
        tasks::first_round(self)
    }

    /// Turns the outputs of one round of tasks into the next round, or into the result.
    pub fn merge(&self, outputs: &[TaskOutput]) -> Result<Merged> {
        match self.merge_hits(outputs)? {
            Round::Tasks(tasks) => Ok(Merged::Tasks(tasks)),
            Round::Hits(hits) => self.output(hits).map(Merged::Rows),
        }
    }

    /// The hits, best first, before any postfilter.
    pub(super) fn hits(&self) -> Result<Vec<Hit>> {
        TextPlan::new(self)?.run()
    }

    pub(super) fn explain_hits(&self) -> Result<String> {
        TextPlan::new(self)?.explain()
    }

    fn output(&self, mut hits: Vec<Hit>) -> Result<RecordBatch> {
        self.request.postfilter(&mut hits)?;
        let ids: Vec<_> = hits.iter().map(|hit| hit.id).collect();
        let scores = Float32Array::from_iter_values(hits.iter().map(|hit| hit.score));
        self.request.fetch(&ids, &[("_score", Arc::new(scores))])
    }
}
