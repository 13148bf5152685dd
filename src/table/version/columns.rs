//! The columns that one file of a table holds, and the rules for a table's schema.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};

use super::snapshot::Snapshot;
use crate::base::{ColumnPath, Error, FieldId, ROW_ID, Result, sort};
use crate::convert::{omits_fields, overlay, places_by_name};
use crate::layout::blob::{is_blob, is_pointers, marked, pointer_field};
use crate::layout::nesting::MAX_TYPE_DEPTH;

/// Some of a table's columns, by ascending field id, as files store them.
#[derive(Clone, PartialEq)]
pub(crate) struct Columns {
    pub(crate) schema: SchemaRef,
    pub(crate) ids: Vec<FieldId>,
}

impl Columns {
    /// Columns that belong to no table yet, numbered from 0.
    pub(crate) fn numbered(schema: SchemaRef) -> Self {
        Self { ids: (0..schema.fields().len() as u32).map(FieldId).collect(), schema }
    }

    /// The columns at `places` in the schema of `table`.
    pub(crate) fn of(table: &Snapshot, places: impl IntoIterator<Item = usize>) -> Self {
        Self::by_id(places.into_iter().map(|at| (table.field_ids[at], table.schema.fields()[at].clone())))
    }

    /// Fields with their ids, in any order.
    pub(crate) fn by_id(columns: impl Iterator<Item = (FieldId, FieldRef)>) -> Self {
        let mut columns: Vec<_> = columns.collect();
        sort::sort_by_key(&mut columns, |(id, _)| *id);
        let (ids, fields): (_, Vec<_>) = columns.into_iter().unzip();
        Self { schema: Arc::new(Schema::new(fields)), ids }
    }

    pub(crate) fn all(table: &Snapshot) -> Self {
        Self::of(table, 0..table.field_ids.len())
    }

    /// The columns of `table` that `input` names.
    pub(crate) fn named(table: &Snapshot, input: &Schema) -> Result<Self> {
        places_by_name(input.fields())?;
        let known = places_by_name(table.schema.fields())?;
        let place = |field: &FieldRef| match known.get(field.name().as_str()) {
            Some(&at) => Ok(at),
            None => table.place_of(field.name()),
        };
        Ok(Self::of(table, input.fields().iter().map(place).collect::<Result<Vec<_>>>()?))
    }

    /// The columns of `table` that are not among these.
    pub(crate) fn others(&self, table: &Snapshot) -> Self {
        let places = 0..table.field_ids.len();
        Self::of(table, places.filter(|&at| self.ids.binary_search(&table.field_ids[at]).is_err()))
    }

    /// Fails unless new rows may leave all of these columns out.
    pub(crate) fn check_optional(&self) -> Result<()> {
        match self.schema.fields().iter().find(|field| !field.is_nullable()) {
            Some(field) => {
                Err(Error::invalid(format!("column {:?} is missing, and is not nullable", field.name())))
            }
            None => Ok(()),
        }
    }

    /// The names of those that `input` leaves out, or has only some struct fields of.
    pub(crate) fn not_replaced_by(&self, input: &Schema) -> Vec<ColumnPath> {
        // Collected backwards, so that the first of a name stays: later ones only change what it gives.
        let given: foldhash::HashMap<_, _> =
            input.fields().iter().rev().map(|field| (field.name(), field)).collect();
        let partial = |field: &Field| given.get(field.name()).is_none_or(|given| omits_fields(field, given));
        self.schema.fields().iter().filter(|field| partial(field)).map(|field| field.name().into()).collect()
    }

    /// These columns, picked by name from `parts`, which have the same number of rows. Where several have a
    /// column, each changes the values of those before it. A blob column may come as pointers.
    pub(crate) fn gather(&self, parts: &[RecordBatch]) -> Result<RecordBatch> {
        let mut given = foldhash::HashMap::default();
        for (field, array) in
            parts.iter().flat_map(|part| part.schema_ref().fields().iter().zip(part.columns()))
        {
            let array = match given.get(field.name()) {
                Some(old) => overlay(old, array)
                    .map_err(|error| error.at(format_args!("column {:?}", field.name())))?,
                None => array.clone(),
            };
            given.insert(field.name(), array);
        }
        let column = |field: &FieldRef| {
            let array = &given[field.name()];
            (
                if is_blob(field) && is_pointers(array) { pointer_field(field) } else { field.clone() },
                array.clone(),
            )
        };
        let (fields, arrays): (Vec<_>, _) = self.schema.fields().iter().map(column).unzip();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    }

    pub(crate) fn paths(&self) -> Vec<ColumnPath> {
        self.schema.fields().iter().map(|field| field.name().into()).collect()
    }
}

/// `new`, whose columns are to replace those of their names. Each stays a blob column if it can, and one of only
/// nulls keeps the type that its blobs or indexes need.
pub(crate) fn successors(snapshot: &Snapshot, new: &SchemaRef) -> SchemaRef {
    let columns = snapshot.schema.fields().iter().zip(&snapshot.field_ids);
    let has_settings = |(field, id): &(&FieldRef, &FieldId)| {
        is_blob(field) || snapshot.indexes.iter().any(|entry| entry.reads(**id))
    };
    let old: foldhash::HashMap<_, _> =
        columns.filter(has_settings).map(|(field, _)| (field.name(), field)).collect();
    if old.is_empty() {
        return new.clone();
    }
    let successor = |field: &FieldRef| match old.get(field.name()) {
        Some(old) if field.data_type().is_null() => Arc::new(Field::clone(old).with_nullable(true)),
        Some(old) if is_blob(old) => marked(field).map_or_else(|_| field.clone(), Arc::new),
        _ => field.clone(),
    };
    let fields: Vec<_> = new.fields().iter().map(successor).collect();
    Arc::new(Schema::new_with_metadata(fields, new.metadata().clone()))
}

/// Fails unless a table can have this schema.
pub(crate) fn check_schema(schema: &Schema) -> Result<()> {
    if schema.fields().is_empty() {
        return Err(Error::invalid("a table needs at least one column"));
    }
    if places_by_name(schema.fields())?.contains_key(ROW_ID) {
        return Err(Error::invalid(format!("the column name {ROW_ID:?} is reserved for row ids")));
    }
    crate::layout::nesting::check_schema(schema)
}

/// [`check_schema`] for columns that a table is about to gain. Arrow's C++ library, and so pyarrow, takes no batch
/// of more than [`MAX_TYPE_DEPTH`] levels, and what is accepted must be readable there.
pub(crate) fn check_new_columns(schema: &Schema) -> Result<()> {
    check_schema(schema)?;
    for field in schema.fields().iter().filter(|field| field.data_type().is_nested()) {
        let exported = FFI_ArrowSchema::try_from(field.data_type())?;
        let mut level = vec![&exported];
        // The batch is the first level, and the column the second.
        for _ in 2..=MAX_TYPE_DEPTH {
            level =
                level.into_iter().flat_map(|parent| parent.children().chain(parent.dictionary())).collect();
        }
        if !level.is_empty() {
            return Err(Error::invalid(format!(
                "column {:?} is nested more than {MAX_TYPE_DEPTH} deep, counting the table and its values",
                field.name()
            )));
        }
    }
    Ok(())
}
