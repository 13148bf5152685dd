//! Gives a column a fuller type without rewriting it. Its files are read under the old one.
//!
//! A column, field or list item that has only been null takes its type from its first values. No value
//! changes by that, so the column keeps its field id.

use std::sync::Arc;

use arrow_schema::{Field, FieldRef, Schema};

use super::Draft;
use crate::base::{ColumnPath, Error, FieldId, Result};
use crate::convert::common_field;
use crate::layout::nesting::leaf_types;
use crate::table::version::{Columns, Fragment, Snapshot, check_schema, name_of};

impl Draft {
    /// Makes `field` that of the column at `place`. All its values must be values of `field` too.
    pub(crate) fn retype(&mut self, place: usize, field: Field) -> Result<()> {
        let old = self.schema.clone();
        let id = self.field_ids[place];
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
    pub(crate) fn make_room_for(&mut self, written: &Columns, may_loosen: bool) -> Result<()> {
        for (place, theirs) in self.places_that_differ(written) {
            let ours = self.schema.field(place);
            let common = common_field(ours, &theirs, may_loosen).ok_or_else(|| {
                let name = ours.name();
                let ours = ours.data_type();
                let theirs = theirs.data_type();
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
    pub(crate) fn marking_retyped(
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

    /// Whether a column of `earlier` has another field here.
    pub(crate) fn has_retyped(&self, earlier: &Snapshot) -> bool {
        self.schema != earlier.schema && !self.places_that_differ(&Columns::all(earlier)).is_empty()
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
