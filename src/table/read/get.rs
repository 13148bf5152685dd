//! Reads rows by key.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};

use super::outputs::{OutputColumn, Selection, bind_outputs};
use super::take::take_by_ids;
use crate::base::{ColumnPath, Control, Error, Result};
use crate::convert::batch_of;
use crate::filter::describe_key;
use crate::layout::nesting::batches::take_or_null;
use crate::table::Table;
use crate::table::select::find_keys;
use crate::table::version::{Reach, Snapshot, one_batch};

/// A read of the rows that hold some keys. Made by [`Table::get`].
#[derive(Debug, Clone)]
#[must_use = "nothing is read until it is run"]
pub struct Get {
    snapshot: Arc<Snapshot>,
    on: Vec<ColumnPath>,
    keys: Vec<ArrayRef>,
    columns: Selection,
    control: Control,
}

impl Table {
    /// Reads one row for each of `keys`, in their order: the row whose column `on` equals the key,
    /// or a row of nulls. A key that several rows hold is an error. An index on `on` makes this quick.
    ///
    /// ```
    /// # fn example(table: &pilum::Table) -> pilum::Result<()> {
    /// use pilum::arrow_array::StringArray;
    ///
    /// let rows = table.get("name", &StringArray::from(vec!["dune", "reef"])).run()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn get(&self, on: impl Into<ColumnPath>, keys: &dyn Array) -> Get {
        let snapshot = self.snapshot_for_noted_read().clone();
        let control = self.control().clone();
        Get { snapshot, on: Vec::new(), keys: Vec::new(), columns: Selection::All, control }.and(on, keys)
    }
}

impl Get {
    /// Adds a column to the key. `keys` has that part of each key.
    pub fn and(mut self, on: impl Into<ColumnPath>, keys: &dyn Array) -> Self {
        self.on.push(on.into());
        self.keys.push(keys.slice(0, keys.len()));
        self
    }

    /// The columns to return, stored or computed. The default is all stored ones; `"_rowid"` can be selected.
    pub fn columns(self, columns: impl IntoIterator<Item: Into<OutputColumn>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Cancels or profiles the read through `control`.
    pub fn control(self, control: Control) -> Self {
        Self { control, ..self }
    }

    /// The rows as one batch, in which every column is nullable.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::Error::InvalidInput) if several rows hold one key, or the keys do not compare with
    /// their columns.
    pub fn run(&self) -> Result<RecordBatch> {
        let Self { snapshot, on, keys, control, .. } = self;
        let outputs = bind_outputs(snapshot, &self.columns)?;
        let found = find_keys(snapshot, on, keys, 0..snapshot.next_row_id, control)?;
        snapshot.note_read(self, Reach::EachRow, |get, snapshot, control| {
            Ok(one_batch(Self { snapshot, control, ..get }.run()?))
        });
        let mut ids = vec![None; keys[0].len()];
        for (position, id) in found {
            if ids[position].replace(id).is_some() {
                let key = describe_key(on, keys, position)?;
                return Err(Error::invalid(format!(
                    "more than one row has {key}; use a filter to read them all"
                )));
            }
        }
        take_or_null(&ids, |ids| {
            let (mut schema, columns, rows) =
                outputs.finish(take_by_ids(snapshot, &outputs.projection, ids, control)?)?.into_parts();
            if schema.fields().iter().any(|field| !field.is_nullable()) {
                let fields: Vec<_> =
                    schema.fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect();
                schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
            }
            batch_of(&schema, columns, rows)
        })
    }
}
