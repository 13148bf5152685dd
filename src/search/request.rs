//! What every kind of search is asked, and the last step of each: fetching the rows that were found.

use std::cell::RefCell;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Fields, Schema, SchemaRef};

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
    pub offset: usize,
    pub group_by: Option<ColumnPath>,
    pub group_size: usize,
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
            offset: 0,
            group_by: None,
            group_size: 1,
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
    pub fn fetch(&self, ids: &[u64], added: &[(&str, ArrayRef)]) -> Result<RecordBatch> {
        let outputs = self.outputs(added)?;
        let schema = extended(outputs.projection.schema(), added)?;
        let (_, mut arrays, _) =
            take_by_ids(&self.snapshot, &outputs.projection, ids, &self.control)?.into_parts();
        arrays.extend(added.iter().map(|(_, array)| array.clone()));
        outputs.finish(RecordBatch::try_new(schema, arrays)?)
    }

    /// The caller's columns may name or use the `added` ones. Those that it does not name come last.
    fn outputs(&self, added: &[(&str, ArrayRef)]) -> Result<Outputs> {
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

    /// The last lines of a plan: the page, the postfilter and the fetch. Fails as running would on unknown columns.
    pub fn explain_output(&self, added: &[(&str, ArrayRef)]) -> Result<String> {
        let mut lines = String::new();
        self.check_groups()?;
        if let Some(path) = &self.group_by {
            lines += &format!("group by {path}, with the best {} of each\n", self.group_size);
        }
        if self.offset > 0 {
            lines += &format!("after the first {}\n", self.offset);
        }
        if let Some(filter) = self.filter.as_ref().filter(|_| !self.is_prefilter) {
            filter.check(&self.snapshot.schema)?;
            lines += &format!("postfilter: {filter}\n");
        }
        let outputs = self.outputs(added)?;
        let names: Vec<_> =
            outputs.projection.schema().fields().iter().map(|field| field.name().as_str()).collect();
        Ok(format!("{lines}fetch for the top {}: {}", self.k, names.join(", ")))
    }
}

/// `schema` followed by fields for `added`. A repeated search gets the same allocation, which is
/// quicker, and lets a binding keep its own form of the schema.
fn extended(schema: &SchemaRef, added: &[(&str, ArrayRef)]) -> Result<SchemaRef> {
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
            let known = fields.iter().map(|field| (field.name().as_str(), field.data_type()));
            if known.eq(added.iter().map(|(name, array)| (*name, array.data_type()))) {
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

        /// Leaves out this many rows first, or groups. At one version and one k, pages never repeat or skip a row.
        pub fn offset(mut self, offset: usize) -> Self {
            self.request.offset = offset;
            self
        }

        /// Returns the best k groups of rows that have one value in `column`, each with its best `size` rows.
        /// A group ranks as its best row does, and nulls are one group.
        pub fn group_by(mut self, column: impl Into<$crate::base::ColumnPath>, size: usize) -> Self {
            self.request.group_by = Some(column.into());
            self.request.group_size = size;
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

        /// The first round of the search, as tasks that can run anywhere. Pass their outputs to
        /// [`merge`](Self::merge).
        pub fn tasks(&self) -> $crate::base::Result<Vec<$crate::search::SearchTask>> {
            self.explain_output()?;
            $crate::search::runner::first_tasks(self.rows(&mut $crate::search::runner::Runner::first_round()))
        }

        /// Turns the outputs of one round of tasks into the next round, or into the result.
        pub fn merge(
            &self,
            outputs: &[$crate::search::TaskOutput],
        ) -> $crate::base::Result<$crate::search::Merged> {
            $crate::search::runner::merged(self.rows(&mut $crate::search::runner::Runner::after(outputs)?))
        }

        /// Does the whole search here.
        fn run_here(&self) -> $crate::base::Result<arrow_array::RecordBatch> {
            self.note_read();
            self.request.control.plan(|| self.explain().unwrap_or_default());
            $crate::search::runner::finished(self.rows(&mut $crate::search::runner::Runner::Here))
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
