//! Finds the rows that hold given keys, for `get`, upserts and unique keys.

use std::borrow::Cow;
use std::iter::zip;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;

use super::join::JoinTable;
use super::planner::plan_filter;
use super::{Piece, chosen};
use crate::base::{ColumnPath, Control, Error, Extension, Result};
use crate::bitset::Mask;
use crate::file::Rows;
use crate::filter::{Filter, KeyTable, KeyTuples, Literal, Reached, col, field_at, plain, value_type};
use crate::layout::nesting::batches::array_bytes;
use crate::table::version::{Indexed, Projection, Snapshot, project};

/// Making a filter of a key takes about as long as looking this many rows up among the keys. So where keys are many,
/// every row is looked up: a hash join.
const ROWS_PER_KEY: u64 = 64;
const FEWEST_BULK_KEYS: u64 = 2048;

/// Pairs the positions of keys with the rows that have them.
type KeyMatcher = dyn Fn(&KeyTuples) -> Vec<(usize, usize)> + Sync;

/// Every pair of a position in `keys` and a live row in `ids` whose `columns` equal that key, in id
/// order. There is an array for each column, of any type that compares with it. Nulls equal nothing.
pub(crate) fn find_keys(
    snapshot: &Snapshot,
    columns: &[ColumnPath],
    keys: &[ArrayRef],
    ids: Range<u64>,
    control: &Control,
) -> Result<Vec<(usize, u64)>> {
    if keys.is_empty() || keys.len() != columns.len() || keys.iter().any(|part| part.len() != keys[0].len()) {
        return Err(Error::invalid("keys need one array for each key column, all of one length"));
    }
    let mut has_own_types = true;
    for (path, keys) in zip(columns, keys) {
        let field = field_at(path, &snapshot.schema)?;
        if Extension::of(&field) == Some(Extension::Json) {
            return Err(Error::invalid(format!(
                "column {path} is JSON, where a document has many spellings, so it cannot be a key; \
                 use a filter, or cast it to text"
            )));
        }
        has_own_types &= keys.data_type() == value_type(field.data_type());
    }
    // An index on a key of these columns has them in its own order.
    let is_same = |key: &Vec<ColumnPath>| {
        key.len() == columns.len() && columns.iter().all(|column| key.contains(column))
    };
    let indexed =
        (columns.len() > 1).then(|| snapshot.indexed_keys().map(|(key, _)| key).find(is_same)).flatten();
    let place = |part: &ColumnPath| columns.iter().position(|column| column == part);
    let reordered: Option<Vec<_>> =
        indexed.as_ref().and_then(|key| key.iter().map(|part| Some(keys[place(part)?].clone())).collect());
    let indexed = indexed.filter(|_| reordered.is_some());
    let columns = indexed.as_deref().unwrap_or(columns);
    let keys = reordered.as_deref().unwrap_or(keys);
    let count = keys[0].len() as u64;
    let is_bulk = has_own_types
        && (FEWEST_BULK_KEYS..u32::MAX.into()).contains(&count)
        && count * ROWS_PER_KEY >= snapshot.fragments.count(ids.clone(), control)?;
    let (matches, filter): (Box<KeyMatcher>, _) = if is_bulk {
        let table = JoinTable::new(KeyTuples::of(keys).map_err(|error| error.at(&columns[0]))?);
        (
            Box::new(move |rows| table.matches(rows)),
            Filter::all(columns.iter().map(|path| col(path).is_not_null())),
        )
    } else {
        let (table, filter) = narrowing(snapshot, columns, keys, indexed.is_some())?;
        (Box::new(move |rows| table.matches(rows)), filter)
    };
    let projections = columns.iter().map(|path| project(snapshot, Some(std::slice::from_ref(path))));
    let projections: Vec<_> = projections.collect::<Result<_>>()?;

    let pair_up = |piece: &Piece, passing: Mask| {
        let row_map = piece.fragment.row_map(control)?;
        let mut pairs = Vec::new();
        for offsets in chosen(&piece.rows(), &passing).chunks(4096) {
            let span = offsets[0]..offsets[offsets.len() - 1] + 1;
            let rows = if span.end - span.start == offsets.len() as u64 {
                Rows::Range(span)
            } else {
                Rows::At(offsets)
            };
            let read = |(path, projection): (_, &Arc<Projection>)| {
                Ok(Reached::new(projection.decode(piece.fragment, rows.clone(), control)?.column(0), path))
            };
            let found =
                KeyTuples::of_reached(&zip(columns, &projections).map(read).collect::<Result<Vec<_>>>()?)?;
            pairs.extend(
                matches(&found).into_iter().map(|(position, row)| (position, row_map.id_at(offsets[row]))),
            );
        }
        Ok(pairs)
    };
    Ok(plan_filter(snapshot, &filter, ids, control)?.map_pieces(control, pair_up)?.concat())
}

/// The table of `keys`, and a filter that passes little more than their rows. `is_indexed` says that an index is on
/// the key of these `columns`.
fn narrowing(
    snapshot: &Snapshot,
    columns: &[ColumnPath],
    keys: &[ArrayRef],
    is_indexed: bool,
) -> Result<(KeyTable, Filter)> {
    let literals = |(path, keys): (_, &ArrayRef)| {
        let field = field_at(path, &snapshot.schema)?;
        let read = |mut keys: Vec<Literal>| {
            for key in &mut keys {
                if let Cow::Owned(read) = key.read_as(&field)? {
                    *key = read;
                }
            }
            Ok(keys)
        };
        Literal::from_array(keys).and_then(read).map_err(|error| error.at(path))
    };
    let literals: Vec<_> = zip(columns, keys).map(literals).collect::<Result<_>>()?;
    let table = KeyTable::new(&snapshot.schema, columns, &literals)?;
    let filter = match is_indexed {
        true => Indexed::key(columns).0.is_in(table.spellings()),
        // With several columns this also passes mixes of the keys' parts, which the table then rejects.
        false => Filter::all(zip(columns, literals).map(|(path, values)| col(path).is_in(values))),
    };
    Ok((table, filter))
}

/// Joins batches of columns into ones of about `limit` bytes.
pub(crate) fn joined_keys(
    mut batches: impl Iterator<Item = Result<Vec<ArrayRef>>>,
    limit: usize,
) -> impl Iterator<Item = Result<Vec<ArrayRef>>> {
    let mut next = move || {
        let mut gathered = Vec::new();
        let mut bytes = 0;
        while bytes < limit.clamp(1, 1 << 30)
            && let Some(columns) = batches.next().transpose()?
        {
            bytes += columns.iter().map(|column| array_bytes(column)).sum::<usize>();
            // Joining dictionaries could take more codes than their keys have.
            gathered.push(columns.iter().map(|keys| plain(keys)).collect::<Result<Vec<_>>>()?);
        }
        let join = |at: usize| {
            let parts: Vec<_> = gathered.iter().map(|columns: &Vec<ArrayRef>| &*columns[at]).collect();
            Ok(arrow_select::concat::concat(&parts)?)
        };
        gathered.first().map(|first| (0..first.len()).map(join).collect()).transpose()
    };
    std::iter::from_fn(move || next().transpose())
}
