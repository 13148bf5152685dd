//! Joins and picks rows of any Arrow type.
//!
//! Arrow's kernels do it for plain types. They rename the fields of run ends, lose the length of
//! values of no width, and join dictionaries without regard to their order or to how many values
//! their keys can number, so those types go through their leaves.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, make_array};
use arrow_schema::{ArrowError, DataType, Field, SchemaRef};

use super::assemble::{is_overflow, overflow};
use super::categories::is_shared;
use super::picks::Picks;
use super::shred::shred_rows;
use super::types::for_each_child;
use super::{
    Categories, Leaf, assemble, dictionaries, leaf_types, note_categories, restore_categories, shred,
};
use crate::base::Result;
use crate::layout::leaf_sink::LeafSink;
use crate::runtime::Context;

fn is_plain(field: &Field) -> bool {
    use DataType::*;
    let mut plain = !matches!(
        field.data_type(),
        Dictionary(..) | RunEndEncoded(..) | Union(..) | FixedSizeList(_, 0) | FixedSizeBinary(0)
    );
    for_each_child(field, &mut |child| plain &= is_plain(child));
    plain
}

/// A batch of the arrays that `column` makes, given each field and its place.
fn by_column(
    schema: &SchemaRef,
    rows: usize,
    column: impl Fn(&Field, usize) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let columns =
        schema.fields().iter().enumerate().map(|(at, field)| column(field, at)).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The leaves of several parts of a column, end to end.
fn join(field: &Field, parts: impl Iterator<Item = Result<Vec<Leaf>>>) -> Result<Vec<Leaf>> {
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let context = Context::default();
    let pieces = |leaf: usize| parts.iter().map(|part| part[leaf].clone()).collect::<Vec<_>>();
    let types = leaf_types(field);
    Ok(types.iter().enumerate().map(|(leaf, kind)| LeafSink::join(&context, kind, &pieces(leaf))).collect())
}

/// Assembles leaves that were shredded from `sources`. A dictionary that they all share stays as it is.
fn rebuild(field: &Field, leaves: Vec<Leaf>, sources: &[&ArrayRef]) -> Result<ArrayRef> {
    let mut known: Vec<_> = leaves.iter().map(|_| Categories::default()).collect();
    let mut entries: Vec<_> = known.iter_mut().collect();
    sources.iter().try_for_each(|array| note_categories(field, array, &mut entries))?;
    for dictionary in dictionaries(field).iter().filter(|dictionary| !dictionary.is_ordered()) {
        if let Some(values) = shared_values(sources.iter().map(|array| dictionary.values_in(array))) {
            known[dictionary.leaf].note(&values, false)?;
        }
    }
    restore_categories(field, assemble(field, leaves)?, &known.iter().collect::<Vec<_>>())
}

fn shared_values(mut all: impl Iterator<Item = ArrayRef>) -> Option<ArrayRef> {
    let first = all.next()?;
    all.all(|values| is_shared(&values, &first)).then_some(first)
}

/// Runs one of Arrow's kernels on `arrays` if their type is plain, or on their keys if they are dictionaries
/// that share their values. `None` if they must go through their leaves.
fn by_kernel(
    field: &Field,
    arrays: &[&ArrayRef],
    kernel: impl Fn(&[&dyn Array]) -> Result<ArrayRef, ArrowError>,
) -> Option<Result<ArrayRef>> {
    if is_plain(field) && !arrays.is_empty() {
        return Some(kernel(&borrowed(arrays)).map_err(overflow));
    }
    let coded: Vec<_> = arrays.iter().map(|array| array.as_any_dictionary_opt()).collect::<Option<_>>()?;
    let values = shared_values(coded.iter().map(|array| array.values().clone()))?;
    let keys = kernel(&coded.iter().map(|array| array.keys()).collect::<Vec<_>>());
    let with_values = |keys: ArrayRef| {
        let keys = keys.into_data().into_builder().data_type(field.data_type().clone());
        keys.child_data(vec![values.to_data()]).build().map(make_array)
    };
    Some(keys.and_then(with_values).map_err(overflow))
}

fn borrowed<'a>(arrays: &[&'a ArrayRef]) -> Vec<&'a dyn Array> {
    arrays.iter().map(|&array| array.as_ref()).collect()
}

/// The rows of `batches`, which have this schema, as one batch.
pub(crate) fn concat(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    by_column(schema, batches.iter().map(RecordBatch::num_rows).sum(), |field, at| {
        let arrays: Vec<_> = batches.iter().map(|batch| batch.column(at)).collect();
        by_kernel(field, &arrays, arrow_select::concat::concat).unwrap_or_else(|| {
            rebuild(field, join(field, arrays.iter().map(|array| shred(field, array)))?, &arrays)
        })
    })
}

/// For each of `picks`, the row that it names by batch and place. There must be one batch at least.
pub(crate) fn interleave(batches: &[&RecordBatch], picks: &[(usize, usize)]) -> Result<RecordBatch> {
    by_column(batches[0].schema_ref(), picks.len(), |field, at| {
        let arrays: Vec<_> = batches.iter().map(|batch| batch.column(at)).collect();
        let kernel = |arrays: &[&dyn Array]| arrow_select::interleave::interleave(arrays, picks);
        if let Some(picked) = by_kernel(field, &arrays, kernel) {
            return picked;
        }
        let mut rows = vec![Picks::default(); arrays.len()];
        picks.iter().for_each(|&(batch, row)| rows[batch].push(Some(row)));
        let mut places: Vec<_> =
            rows.iter().scan(0, |end, rows| Some(std::mem::replace(end, *end + rows.len())..)).collect();
        let order: Picks = picks.iter().map(|&(batch, _)| places[batch].next()).collect();
        let used = arrays.iter().zip(rows).filter(|(_, rows)| rows.len() > 0);
        let grouped = join(field, used.map(|(array, rows)| shred_rows(field, array, rows, None)))?;
        rebuild(field, grouped.iter().map(|leaf| order.leaf(leaf, 0)).collect(), &arrays)
    })
}

/// The rows at `rows`, and a row of nulls for each of those that is null.
pub(crate) fn take(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    by_column(batch.schema_ref(), rows.len(), |field, at| {
        let array = batch.column(at);
        if let Some(taken) = by_kernel(field, &[array], |one| arrow_select::take::take(one[0], rows, None)) {
            return taken;
        }
        let picks = rows.iter().map(|row| row.map(|row| row as usize)).collect();
        rebuild(field, shred_rows(field, array, picks, rows.nulls().cloned())?, &[array])
    })
}

/// Reads `rows` as one batch, or as several where their values do not fit one Arrow array.
pub(crate) fn in_parts(
    rows: Range<usize>,
    read: &dyn Fn(Range<usize>) -> Result<RecordBatch>,
) -> Result<Vec<RecordBatch>> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    match read(rows.clone()) {
        Err(error) if rows.len() > 1 && is_overflow(&error) => {
            let middle = rows.start.midpoint(rows.end);
            Ok([in_parts(rows.start..middle, read)?, in_parts(middle..rows.end, read)?].concat())
        }
        outcome => Ok(vec![outcome?]),
    }
}
