//! What every kind of search is asked, and the last step of each: fetching the rows that were found.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};

use super::hits::Hit;
use crate::base::{ColumnPath, Control, Result};
use crate::filter::Filter;
use crate::table::{Snapshot, Table};

/// The settings that all searches share.
#[derive(Clone)]
pub(super) struct Request {
    pub snapshot: Arc<Snapshot>,
    pub k: usize,
    pub filter: Option<Filter>,
    pub is_prefilter: bool,
    /// `None` is every column.
    pub columns: Option<Vec<ColumnPath>>,
    pub control: Control,
}

impl Request {
    pub fn new(table: &Table) -> Self {
        let snapshot = table.snapshot().clone();
        Self { snapshot, k: 10, filter: None, is_prefilter: true, columns: None, control: Control::default() }
    }

    /// The filter that applies before the top k are chosen.
    pub fn prefilter(&self) -> Option<&Filter> {
        self.filter.as_ref().filter(|_| self.is_prefilter)
    }

    /// Drops the hits that fail a filter which applies after the top k are chosen.
    pub fn postfilter(&self, _hits: &mut Vec<Hit>) -> Result<()> {
        todo!()
    }

    /// The output columns of the rows `ids`, followed by `added` columns such as `_score`.
    pub fn fetch(&self, _ids: &[u64], _added: &[(&'static str, ArrayRef)]) -> Result<RecordBatch> {
        todo!()
    }

    /// The last lines of a plan: the postfilter and the fetch. Fails as running would on unknown columns.
    pub fn explain_output(&self) -> Result<String> {
        todo!()
    }
}

/// Gives a builder with a `request` field the methods that set it.
macro_rules! request_methods {
    () => {
        /// How many rows to return, at most. The default is 10.
        pub fn k(mut self, k: usize) -> Self {
            self.request.k = k;
            self
        }

        /// Returns only rows that pass `filter`.
        pub fn filter(mut self, filter: impl Into<$crate::filter::Filter>) -> Self {
            self.request.filter = Some(filter.into());
            self
        }

        /// With `false`, the filter applies after the top k are chosen, so fewer rows may return.
        pub fn prefilter(mut self, prefilter: bool) -> Self {
            self.request.is_prefilter = prefilter;
            self
        }

        /// The columns to return. The default is all of them; `"_rowid"` can be selected.
        pub fn columns(mut self, columns: impl IntoIterator<Item: Into<$crate::base::ColumnPath>>) -> Self {
            self.request.columns = Some(columns.into_iter().map(Into::into).collect());
            self
        }

        /// Cancels or profiles the search through `control`.
        pub fn control(mut self, control: $crate::base::Control) -> Self {
            self.request.control = control;
            self
        }
    };
}
pub(super) use request_methods;
