//! What every kind of search is asked, and the last step of each: fetching the rows that were found.

use std::cell::RefCell;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};

use super::hits::Hit;
use crate::base::{ColumnPath, Control, Error, Result};
use crate::filter::{Filter, col};
use crate::table::{
    OutputColumn, Outputs, Selection, Snapshot, Table, bind_outputs, computed_outputs, plan_filter,
    take_by_ids,
};

/// The settings that all searches share.
#[derive(Debug, Clone)]
pub(super) struct Request {
    pub snapshot: Arc<Snapshot>,
    pub k: usize,
    pub filter: Option<Filter>,
    pub is_prefilter: bool,
    pub columns: Selection,
    pub control: Control,
}

impl Request {
    pub fn new(table: &Table) -> Self {
        let snapshot = table.snapshot_for_noted_read().clone();
        Self {
            snapshot,
            k: 10,
            filter: None,
            is_prefilter: true,
            columns: Selection::All,
            control: table.control().clone(),
        }
    }

    /// The filter that applies before the top k are chosen.
    pub fn prefilter(&self) -> Option<&Filter> {
        self.filter.as_ref().filter(|_| self.is_prefilter)
    }

    /// Drops the hits that fail a filter which applies after the top k are chosen.
    pub fn postfilter(&self, hits: &mut Vec<Hit>) -> Result<()> {
        if let Some(filter) = self.filter.as_ref().filter(|_| !self.is_prefilter) {
            let plan = plan_filter(&self.snapshot, filter, 0..self.snapshot.next_row_id, &self.control)?;
            let passing = plan.passing(&hits.iter().map(|hit| hit.id).collect::<Vec<_>>(), &self.control)?;
            *hits = passing.ones().map(|at| hits[at]).collect();
        }
        Ok(())
    }

    /// The output columns of the rows `ids`, followed by `added` columns such as `_score`.
    pub fn fetch(&self, ids: &[u64], added: &[(&'static str, ArrayRef)]) -> Result<RecordBatch> {
        let outputs = self.outputs(added)?;
        let schema = extended(outputs.projection.schema(), added)?;
        let (_, mut arrays, _) =
            take_by_ids(&self.snapshot, &outputs.projection, ids, &self.control)?.into_parts();
        arrays.extend(added.iter().map(|(_, array)| array.clone()));
        outputs.finish(RecordBatch::try_new(schema, arrays)?)
    }

    /// The caller's columns may name or use the `added` ones. Those that it does not name come last.
    fn outputs(&self, added: &[(&'static str, ArrayRef)]) -> Result<Outputs> {
        let is_added = |path: &ColumnPath| {
            added.iter().any(|(name, _)| {
                path.names() == [*name] && self.snapshot.schema.fields().find(name).is_none()
            })
        };
        let mut columns = match &self.columns {
            Selection::Computed(columns) => columns.clone(),
            Selection::Stored(paths) if paths.iter().any(is_added) => {
                paths.iter().map(|path| OutputColumn::from(path).into_parts()).collect()
            }
            stored => return bind_outputs(&self.snapshot, stored),
        };
        let mut fields = Vec::new();
        for (name, array) in added {
            fields.push(Arc::new(Field::new(*name, array.data_type().clone(), true)));
            if !columns.iter().any(|(given, _)| given == name) {
                columns.push((name.to_string(), col(*name)));
            }
        }
        computed_outputs(&self.snapshot, &columns, &fields)
    }

    /// The last lines of a plan: the postfilter and the fetch. Fails as running would on unknown columns.
    pub fn explain_output(&self) -> Result<String> {
        let mut lines = String::new();
        if let Some(filter) = self.filter.as_ref().filter(|_| !self.is_prefilter) {
            filter.check(&self.snapshot.schema)?;
            lines = format!("postfilter: {filter}\n");
        }
        let blank = |name, data_type| (name, arrow_array::new_empty_array(&data_type));
        let scores = ["_distance", "_score", "_text_score"].map(|name| blank(name, DataType::Float32));
        let outputs = self.outputs(&[&scores[..], &[blank("_query", DataType::UInt32)]].concat())?;
        let names: Vec<_> =
            outputs.projection.schema().fields().iter().map(|field| field.name().as_str()).collect();
        Ok(format!("{lines}fetch for the top {}: {}", self.k, names.join(", ")))
    }
}

/// `schema` followed by fields for `added`. A repeated search gets the same allocation, which is
/// quicker, and lets a binding keep its own form of the schema.
fn extended(schema: &SchemaRef, added: &[(&'static str, ArrayRef)]) -> Result<SchemaRef> {
    thread_local! {
        static LAST: RefCell<Option<(SchemaRef, SchemaRef)>> = const { RefCell::new(None) };
    }
    let field = |(name, array): &(&str, ArrayRef)| {
        if schema.fields().find(name).is_some() {
            return Err(Error::invalid(format!(
                "the search adds a column {name:?}; leave the table's own out"
            )));
        }
        Ok(Arc::new(Field::new(*name, array.data_type().clone(), true)))
    };
    LAST.with_borrow_mut(|last| {
        if let Some((_, whole)) = last.as_ref().filter(|(known, _)| Arc::ptr_eq(known, schema)) {
            let fields = &whole.fields()[schema.fields().len()..];
            if fields.iter().map(|field| field.name()).eq(added.iter().map(|(name, _)| name)) {
                return Ok(whole.clone());
            }
        }
        let fields = schema.fields().iter().cloned().map(Ok).chain(added.iter().map(field));
        let whole = Arc::new(Schema::new_with_metadata(
            fields.collect::<Result<Fields>>()?,
            schema.metadata().clone(),
        ));
        *last = Some((schema.clone(), whole.clone()));
        Ok(whole)
    })
}

/// Gives a builder with a `request` field the methods that set it.
macro_rules! request_methods {
    () => {
        /// How many rows to return, at most. The default is 10.
        pub fn k(mut self, k: usize) -> Self {
            self.request.k = k;
            self
        }

        /// Returns only rows that pass `filter`, as well as any filter given before.
        pub fn filter(mut self, filter: impl Into<$crate::filter::Filter>) -> Self {
            filter.into().add_to(&mut self.request.filter);
            self
        }

        /// With `false`, the filter applies after the top k are chosen, so fewer rows may return.
        pub fn prefilter(mut self, prefilter: bool) -> Self {
            self.request.is_prefilter = prefilter;
            self
        }

        /// The columns to return, stored or computed. The default is all stored ones. `"_rowid"` can be selected,
        /// and so can those that the search adds, which otherwise come last.
        pub fn columns(
            mut self,
            columns: impl IntoIterator<Item: Into<$crate::table::OutputColumn>>,
        ) -> Self {
            self.request.columns = columns.into_iter().map(Into::into).collect();
            self
        }

        /// Lets a transaction repeat the search, if another writer commits first.
        fn note_read(&self) {
            self.request.snapshot.note_read(
                self,
                $crate::table::Reach::AllRows,
                |mut search, snapshot, control| {
                    search.request.snapshot = snapshot;
                    Ok($crate::table::one_batch(search.control(control).run()?))
                },
            );
        }

        /// Cancels or profiles the search through `control`.
        pub fn control(mut self, control: $crate::base::Control) -> Self {
            self.request.control = control;
            self
        }
    };
}
pub(super) use request_methods;
