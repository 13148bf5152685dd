//! Finds the rows that two versions both have, with other values.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use roaring::RoaringTreemap;

use crate::base::{Control, Result};
use crate::convert::{Leeway, convert_column};
use crate::filter::{Keys, col};
use crate::table::read::reread;
use crate::table::select::select_rows;
use crate::table::version::{Fragment, Snapshot};

/// The rows from the time of `old` that have values in `new` which it lacks.
pub(super) fn rows_with_new_values(
    new: &Snapshot,
    old: &Snapshot,
    control: &Control,
) -> Result<RoaringTreemap> {
    let old_places = old.places_by_origin();
    let new_places = new.places_by_origin();
    let gone = old_places.iter().filter(|(origin, _)| !new_places.contains_key(origin));
    let gone: HashSet<_> = gone.map(|(_, &place)| old.schema.field(place).name()).collect();
    let mut rows = RoaringTreemap::new();
    for (place, (&id, field)) in new.field_ids.iter().zip(new.schema.fields()).enumerate() {
        match old_places.get(&new.origin_of(id)) {
            Some(&was) if old.field_ids[was] == id => {}
            Some(&was) => {
                for fragment in &new.fragments[new.fragments.overlapping(0..old.next_row_id)] {
                    rows |= differing((new, place), (old, was), fragment, control)?;
                }
            }
            None => {
                let has_changed =
                    if gone.contains(field.name()) { true.into() } else { col(field.name()).is_not_null() };
                rows.extend(select_rows(new, &has_changed, 0..old.next_row_id, control)?.iter());
            }
        }
    }
    Ok(rows)
}

/// A version, and the place of a column in it.
type PlacedColumn<'a> = (&'a Snapshot, usize);

/// The rows of `fragment`, which is of `new`, that have another value in `old`.
fn differing(
    (new, place): PlacedColumn<'_>,
    (old, was): PlacedColumn<'_>,
    fragment: &Arc<Fragment>,
    control: &Control,
) -> Result<RoaringTreemap> {
    let holder = |fragment: &Fragment, id| {
        (fragment.span(), fragment.locate(id).map(|(file, column)| (fragment.files()[file].file, column)))
    };
    let mut rows = RoaringTreemap::new();
    let twin = old.fragments.starting_at(fragment.span().start);
    if twin.is_some_and(|twin| holder(twin, old.field_ids[was]) == holder(fragment, new.field_ids[place])) {
        return Ok(rows);
    }
    let before = old.only(fragment.live_ids(control)?, control)?;
    let shared = before.fragments.minus(&Default::default(), control)?;
    let (field, old_field) = (new.schema.field(place), old.schema.field(was));
    let mut earlier = reread(&before, &[old_field.name().into()], 0..u64::MAX, control)?;
    let mut left: Option<RecordBatch> = None;
    for read in reread(&new.only(shared, control)?, &[field.name().into()], 0..u64::MAX, control)? {
        let (batch, ids) = read?;
        let mut start = 0;
        while start < ids.len() {
            let theirs = match left.take().filter(|left| left.num_rows() > 0) {
                Some(left) => left,
                None => earlier.next().expect("both have the same rows")?.0,
            };
            let len = theirs.num_rows().min(ids.len() - start);
            let old_values =
                convert_column(&theirs.column(0).slice(0, len), old_field, field, Leeway::Exact)?;
            rows.extend(unequal(&batch.column(0).slice(start, len), &old_values).map(|at| ids[start + at]));
            left = Some(theirs.slice(len, theirs.num_rows() - len));
            start += len;
        }
    }
    Ok(rows)
}

/// The places at which two arrays of one type and length differ.
fn unequal(ours: &ArrayRef, theirs: &ArrayRef) -> impl Iterator<Item = usize> {
    // Much quicker, for the types that have keys.
    let keys = Keys::of(ours).ok().zip(Keys::of(theirs).ok());
    (0..ours.len()).filter(move |&at| match &keys {
        Some((a, b)) => a.is_null(at) != b.is_null(at) || !a.is_null(at) && a.bytes(at) != b.bytes(at),
        None => *ours.slice(at, 1) != *theirs.slice(at, 1),
    })
}
