//! Reads rows by key.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};

use super::convert::batch_of;
use super::writer::take_or_null;
use super::{OutputColumn, Reach, Selection, Snapshot, Table, one_batch};
use crate::base::{ColumnPath, Control, Error, Result};
use crate::filter::describe_key;

/// A read of the rows that hold some keys. Made by [`Table::get`].
#[derive(Clone)]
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
    pub fn get(&self, on: impl Into<ColumnPath>, keys: &dyn Array) -> Get {
        let (snapshot, control) = (self.snapshot_for_noted_read().clone(), self.control().clone());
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
    pub fn run(&self) -> Result<RecordBatch> {
        let Self { snapshot, on, keys, control, .. } = self;
        let outputs = snapshot.outputs(&self.columns)?;
        let found = snapshot.find_keys(on, keys, 0..snapshot.next_row_id, control)?;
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
                outputs.finish(snapshot.take_ids(&outputs.projection, ids, control)?)?.into_parts();
            if schema.fields().iter().any(|field| !field.is_nullable()) {
                let fields: Vec<_> =
                    schema.fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect();
                schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
            }
            batch_of(&schema, columns, rows)
        })
    }
}
