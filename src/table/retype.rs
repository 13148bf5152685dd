//! Gives a column a fuller type without rewriting it, and reads the files that hold it under the old one.
//!
//! A column, field or list item that has only been null takes its type from its first values. No value
//! changes by that, so the column keeps its field id.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StructArray};
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::columns::{Columns, check_schema};
use super::convert::{Leeway, common_field, convert_column};
use super::indexing::name_of;
use super::{Draft, Fragment};
use crate::base::{ColumnPath, Control, Error, FieldId, Result};
use crate::file::{ColumnRequest, Rows};
use crate::layout::nesting::leaf_types;

impl Draft {
    /// Makes `field` that of the column at `place`. All its values must be values of `field` too.
    pub(super) fn retype(&mut self, place: usize, field: Field) -> Result<()> {
        let (old, id) = (self.schema.clone(), self.field_ids[place]);
        if *old.field(place) == field {
            return Ok(());
        }
        let is_same_type = old.field(place).data_type() == field.data_type();
        let mut fields = old.fields().to_vec();
        fields[place] = Arc::new(field);
        let schema = Arc::new(Schema::new_with_metadata(fields, old.metadata().clone()));
        check_schema(&schema)?;
        let next = self.edit();
        next.schema = schema.clone();
        if is_same_type {
            return Ok(());
        }
        next.fragments = next.fragments.iter().map(|fragment| fragment.retyped(id)).collect();
        for at in 0..self.indexes.len() {
            let entry = &self.indexes[at];
            let subject = self.indexed(entry)?;
            let has_changed = |path: &&ColumnPath| {
                path.resolve(&schema).ok().map(|found| found.field)
                    != path.resolve(&old).ok().map(|found| found.field)
            };
            if entry.reads(id) && subject.columns().iter().any(has_changed) {
                let unfit =
                    |error: Error| error.at(format_args!("drop the index on {} first", name_of(&subject)));
                self.new_index(&subject, entry.index.clone()).map_err(unfit)?;
                self.edit().indexes[at].segments.clear();
            }
        }
        Ok(())
    }

    /// Gives the table's columns the types that they lack and `written` has. With `may_loosen`, a list of a
    /// fixed size may also come to vary.
    pub(super) fn make_room_for(&mut self, written: &Columns, may_loosen: bool) -> Result<()> {
        for (place, theirs) in self.places_that_differ(written) {
            let ours = self.schema.field(place);
            let common = common_field(ours, &theirs, may_loosen).ok_or_else(|| {
                let (name, ours, theirs) = (ours.name(), ours.data_type(), theirs.data_type());
                self.conflict(format!(
                    "rows that were written at the same time have different columns: {name:?} is {ours} in \
                     some and {theirs} in others; give them all one schema"
                ))
            })?;
            self.retype(place, common)?;
        }
        Ok(())
    }

    /// `fragments`, which hold `written`, with a note of each column that the table has under another type.
    pub(super) fn marking_retyped(
        &self,
        written: &Columns,
        mut fragments: Vec<Arc<Fragment>>,
    ) -> Vec<Arc<Fragment>> {
        for (place, theirs) in self.places_that_differ(written) {
            if leaf_types(&theirs) != leaf_types(self.schema.field(place)) {
                fragments.iter_mut().for_each(|fragment| *fragment = fragment.retyped(self.field_ids[place]));
            }
        }
        fragments
    }

    /// The place of each column that has another field in `written`, and that field.
    fn places_that_differ(&self, written: &Columns) -> Vec<(usize, FieldRef)> {
        let differs = |(place, (id, ours)): (usize, (&FieldId, &FieldRef))| {
            let theirs = &written.schema.fields()[written.ids.binary_search(id).ok()?];
            (ours != theirs).then(|| (place, theirs.clone()))
        };
        self.field_ids.iter().zip(self.schema.fields()).enumerate().filter_map(differs).collect()
    }
}

impl Fragment {
    /// The same rows, with a note that the file of the column `id` has a type of its own for it.
    pub(super) fn retyped(self: &Arc<Self>, id: FieldId) -> Arc<Self> {
        let Some((file, column)) = self.locate(id).filter(|_| !self.is_retyped(id)) else {
            return self.clone();
        };
        let mut files = self.files().to_vec();
        files[file].retyped.push(column as u32);
        self.with_files(files)
    }

    /// Whether its file may hold the column `id` under another type than the table's.
    pub(super) fn is_retyped(&self, id: FieldId) -> bool {
        self.locate(id).is_some_and(|(file, column)| self.files()[file].retyped.contains(&(column as u32)))
    }

    /// `requests` for one of its files, with the whole stored column in place of each that is retyped.
    pub(super) fn as_stored(&self, file: usize, requests: &[ColumnRequest]) -> Result<Vec<ColumnRequest>> {
        let stored = |request: &ColumnRequest| {
            if self.files()[file].retyped.contains(&(request.column as u32)) {
                self.reader(file)?.stored_column(request.column)
            } else {
                Ok(request.clone())
            }
        };
        requests.iter().map(stored).collect()
    }

    /// An array for each of `requests` from one of its files, in the type that is asked for.
    pub(super) fn read(
        &self,
        file: usize,
        requests: &[ColumnRequest],
        rows: Rows,
        control: &Control,
    ) -> Result<Vec<ArrayRef>> {
        let (reader, retyped) = (self.reader(file)?, &self.files()[file].retyped);
        if retyped.is_empty() {
            return reader.read(requests, rows, control);
        }
        let stored = self.as_stored(file, requests)?;
        let mut arrays = reader.read(&stored, rows, control)?;
        for ((array, stored), request) in arrays.iter_mut().zip(&stored).zip(requests) {
            if retyped.contains(&(request.column as u32)) {
                let wanted = request.field();
                let kept = only_fields_of(array, wanted.data_type())?;
                let given = Field::clone(stored.field()).with_data_type(kept.data_type().clone());
                let damaged = |error| Error::corrupt(error).at(reader.file().name());
                *array = convert_column(&kept, &given, wanted, Leeway::Exact).map_err(damaged)?;
            }
        }
        Ok(arrays)
    }
}

/// `array` without the struct fields that a read of `wanted` leaves out.
fn only_fields_of(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let (Some(rows), DataType::Struct(wanted)) = (array.as_struct_opt(), wanted) else {
        return Ok(array.clone());
    };
    let (mut fields, mut children) = (Vec::new(), Vec::new());
    for (field, child) in rows.fields().iter().zip(rows.columns()) {
        if let Some((_, wanted)) = wanted.find(field.name()) {
            let child = only_fields_of(child, wanted.data_type())?;
            fields.push(Field::clone(field).with_data_type(child.data_type().clone()));
            children.push(child);
        }
    }
    Ok(Arc::new(StructArray::try_new_with_length(
        fields.into(),
        children,
        rows.nulls().cloned(),
        rows.len(),
    )?))
}
