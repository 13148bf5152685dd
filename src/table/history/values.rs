//! Compares the rows of two versions: by their values in a column, and by their keys.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, UInt64Array};
use arrow_schema::Field;
use roaring::RoaringTreemap;

use crate::base::{ColumnPath, Control, Error, Result};
use crate::convert::{Leeway, convert_column};
use crate::filter::{Keys, describe_key, value_type};
use crate::index::sorted::find_repeat;
use crate::layout::nesting::batches::BATCH_BYTES;
use crate::table::read::{at_most, reread, reread_ids, table_values};
use crate::table::select::{find_keys, joined_keys};
use crate::table::version::{Indexed, Snapshot};

/// A version, and the place of a column in it.
pub(crate) type PlacedColumn<'a> = (&'a Arc<Snapshot>, usize);
/// Some rows, and the columns of their key.
pub(crate) type KeyedRows<'a> = (&'a Arc<Snapshot>, &'a [ColumnPath]);

/// Those of the left's live rows `ids` whose `counterpart` on the right has another value.
pub(crate) fn differing(
    (left, left_place): PlacedColumn<'_>,
    (right, right_place): PlacedColumn<'_>,
    ids: &RoaringTreemap,
    counterpart: impl Fn(u64) -> Option<u64>,
    control: &Control,
) -> Result<RoaringTreemap> {
    let mut rows = RoaringTreemap::new();
    if ids.is_empty() {
        return Ok(rows);
    }
    let left_field = left.schema.field(left_place);
    let right_field = right.schema.field(right_place);
    for read in reread(&left.only(ids, control)?, &[left_field.name().into()], 0..u64::MAX, control)? {
        let (batch, ids) = read?;
        let others = ids.iter().map(|&id| counterpart(id)).collect::<Option<Vec<_>>>();
        let others = others.ok_or_else(|| Error::corrupt("the manifest has impossible births"))?;
        let mut start = 0;
        while start < ids.len() {
            let (len, theirs) = at_most(ids.len() - start, 2 * BATCH_BYTES, control, |len, control| {
                reread_ids(right, &[right_field.name().into()], &others[start..start + len], control)
            })?;
            let ours = batch.column(0).slice(start, len);
            match in_one_type((&ours, left_field), (theirs.column(0), right_field)) {
                Some([ours, theirs]) => rows.extend(unequal(&ours, &theirs).map(|at| ids[start + at])),
                None => rows.extend(&ids[start..start + len]),
            }
            start += len;
        }
    }
    Ok(rows)
}

/// Both arrays in the type of one of them, if the other's values are values of that.
fn in_one_type(left: (&ArrayRef, &Field), right: (&ArrayRef, &Field)) -> Option<[ArrayRef; 2]> {
    if left.0.data_type() == right.0.data_type() {
        return Some([left.0.clone(), right.0.clone()]);
    }
    let convert = |(array, from): (&ArrayRef, &Field), to: &Field| {
        let to = to.clone().with_nullable(true).with_data_type(value_type(to.data_type()).clone());
        convert_column(array, from, &to, Leeway::Exact).ok()
    };
    [right.1, left.1].into_iter().find_map(|to| Some([convert(left, to)?, convert(right, to)?]))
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

/// The ids of each row on the left and of the one on the right that has its key, ascending. A null equals nothing.
/// Fails if a key repeats on either side.
pub(crate) fn paired_by_key(
    left: KeyedRows<'_>,
    right: KeyedRows<'_>,
    control: &Control,
) -> Result<Vec<(u64, u64)>> {
    let mut pairs = Vec::new();
    if left.0.fragments.is_empty() || right.0.fragments.is_empty() {
        return Ok(pairs);
    }
    [left, right].into_iter().try_for_each(|side| check_distinct(side, control))?;
    let batches = reread(left.0, left.1, 0..u64::MAX, control)?.map(|read| {
        let (batch, ids) = read?;
        let keys = left.1.iter().map(|column| batch[column.names()[0].as_str()].clone());
        Ok(keys.chain([Arc::new(UInt64Array::new(ids, None)) as _]).collect())
    });
    for keys in joined_keys(batches, left.0.store.context().memory() / 16) {
        let keys = keys?;
        let (ids, keys) = keys.split_last().expect("the ids come last");
        let ids = ids.as_primitive::<UInt64Type>().values();
        let found = find_keys(right.0, right.1, keys, 0..right.0.next_row_id, control)?;
        pairs.extend(found.into_iter().map(|(position, id)| (ids[position], id)));
    }
    pairs.sort_unstable();
    Ok(pairs)
}

fn check_distinct((rows, key): KeyedRows<'_>, control: &Control) -> Result<()> {
    let first = rows.fragments.first().map_or(0, |first| first.span().start);
    let keys = table_values(rows, &Indexed::key(key).0, first..rows.next_row_id, control)?;
    match find_repeat(&keys, &rows.store, &control.without_progress())? {
        Some(id) => Err(Error::invalid(format!(
            "the key does not tell the changed rows apart: several have {}",
            describe_row((rows, key), id, control)?
        ))),
        None => Ok(()),
    }
}

/// The key of the live row `id` as a condition, for messages.
pub(crate) fn describe_row((rows, key): KeyedRows<'_>, id: u64, control: &Control) -> Result<String> {
    let row = reread_ids(rows, key, &[id], control)?;
    let values: Vec<_> = key.iter().map(|column| row[column.names()[0].as_str()].clone()).collect();
    describe_key(key, &values, 0)
}

/// The places in `table` of the columns of a key that a caller has named.
pub(crate) fn key_places(table: &Snapshot, key: &[ColumnPath]) -> Result<Vec<usize>> {
    if key.is_empty() {
        return Err(Error::invalid("name at least one key column"));
    }
    let place = |path: &ColumnPath| match path.names() {
        [name] => table.place_of(name),
        _ => Err(Error::invalid(format!("rows are paired by whole columns, and {path} is a struct's field"))),
    };
    key.iter().map(place).collect()
}
