//! Brings the user's arrays to a column's type, refusing whatever would lose information.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{
    Array, ArrayRef, LargeListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, UInt64Array,
    new_null_array,
};
use arrow_buffer::OffsetBuffer;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, FieldRef, Fields, SchemaRef};

use crate::base::{ColumnPath, Error, Result};

/// How far a conversion may go.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Leeway {
    /// Values must stay exactly what they are. Floats in lists, being embeddings, may be rounded.
    Exact,
    /// Any float may be rounded to a narrower one.
    Rounding,
    /// Values may also change their kind, as text that is parsed into numbers does.
    AnyKind,
}

/// `batch` under `schema`, which has the same column names in any order.
pub(super) fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let given = batch.schema_ref();
    if given.fields().len() != schema.fields().len() {
        let (found, wanted) = (given.fields().len(), schema.fields().len());
        return Err(Error::invalid(format!("a batch has {found} columns, and its schema has {wanted}")));
    }
    let in_order =
        given.fields().iter().zip(schema.fields()).all(|(given, field)| given.name() == field.name());
    let places = if in_order { Default::default() } else { places_by_name(given.fields())? };
    let column = |(at, field): (usize, &FieldRef)| {
        let at = if in_order { Some(at) } else { places.get(field.name().as_str()).copied() };
        let at = at.ok_or_else(|| Error::invalid(format!("a batch lacks the column {:?}", field.name())))?;
        convert_column(batch.column(at), field, Leeway::Exact)
    };
    batch_of(schema, schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?, batch.num_rows())
}

/// `batch` under `schema`, converted as [`Table::append`](crate::Table::append) converts its rows.
///
/// Columns go by name, and nullable ones may be left out. No value may change, but floats in lists may be
/// rounded, and with `round_floats` all others too.
pub fn convert_batch(batch: &RecordBatch, schema: &SchemaRef, round_floats: bool) -> Result<RecordBatch> {
    let leeway = if round_floats { Leeway::Rounding } else { Leeway::Exact };
    let rows = convert_struct(&batch.clone().into(), schema.fields(), leeway)?;
    batch_of(schema, rows.as_struct().columns().to_vec(), batch.num_rows())
}

/// A batch that knows its length even with no columns.
pub(super) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The place of each field by its name, which no two may share.
pub(super) fn places_by_name(fields: &Fields) -> Result<foldhash::HashMap<&str, usize>> {
    let mut places = foldhash::HashMap::default();
    for (at, field) in fields.iter().enumerate() {
        if places.insert(field.name().as_str(), at).is_some() {
            return Err(Error::invalid(format!("more than one column is named {:?}", field.name())));
        }
    }
    Ok(places)
}

/// `array` as values of the column `field`.
pub(super) fn convert_column(array: &ArrayRef, field: &Field, leeway: Leeway) -> Result<ArrayRef> {
    let converted = convert(array, field.data_type(), leeway).and_then(|array| {
        if !field.is_nullable() && array.null_count() > 0 {
            return Err(Error::invalid("it is not nullable, and a value is null"));
        }
        Ok(array)
    });
    converted.map_err(|error| error.at(format_args!("column {:?}", field.name())))
}

fn convert(array: &ArrayRef, to: &DataType, leeway: Leeway) -> Result<ArrayRef> {
    use DataType::{Dictionary, Map, Null, RunEndEncoded, Struct};
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(array.clone()),
        (Null, _) => Ok(new_null_array(to, array.len())),
        (Dictionary(_, values), _) => convert(&cast(array, values)?, to, leeway),
        (RunEndEncoded(_, values), _) => convert(&cast(array, values.data_type())?, to, leeway),
        (_, Dictionary(_, values)) => cast(&convert(array, values, leeway)?, to),
        (_, RunEndEncoded(_, values)) => cast(&convert(array, values.data_type(), leeway)?, to),
        (Struct(_), Struct(fields)) => convert_struct(array.as_struct(), fields, leeway),
        (Map(..), Map(entries, sorted)) => convert_map(array.as_map(), entries, *sorted, leeway),
        (from, _) => match (list_item(from), list_item(to)) {
            (Some(item), Some(to_item)) => convert_list(array, item, to_item, to, leeway),
            _ => convert_values(array, to, leeway),
        },
    }
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, to, &strict).map_err(|error| refused(array, to, error))
}

fn refused(array: &dyn Array, to: &DataType, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot store {} as {to}: {cause}", array.data_type()))
}

fn convert_struct(array: &StructArray, to: &Fields, leeway: Leeway) -> Result<ArrayRef> {
    let mut places = places_by_name(array.fields())?;
    let child = |field: &FieldRef| match places.remove(field.name().as_str()) {
        Some(at) => {
            convert(array.column(at), field.data_type(), leeway).map_err(|error| error.at(field.name()))
        }
        None if field.is_nullable() => Ok(new_null_array(field.data_type(), array.len())),
        None => Err(Error::invalid(format!("the field {:?} is missing, and is not nullable", field.name()))),
    };
    let children = to.iter().map(child).collect::<Result<_>>()?;
    if let Some(unknown) = places.keys().min() {
        ColumnPath::from(*unknown).resolve(&arrow_schema::Schema::new(to.clone()))?;
    }
    Ok(Arc::new(StructArray::try_new_with_length(to.clone(), children, array.nulls().cloned(), array.len())?))
}

/// Keys and values go by place, as libraries name them differently.
fn convert_map(array: &MapArray, entries: &FieldRef, sorted: bool, leeway: Leeway) -> Result<ArrayRef> {
    let DataType::Struct(fields) = entries.data_type() else {
        return Err(Error::invalid("a map's entries must be a struct"));
    };
    let parts = array.entries().columns().iter().zip(fields);
    let parts = parts.map(|(part, field)| convert(part, field.data_type(), leeway)).collect::<Result<_>>()?;
    let (pairs, nulls) = (StructArray::try_new(fields.clone(), parts, None)?, array.nulls().cloned());
    Ok(Arc::new(MapArray::try_new(entries.clone(), array.offsets().clone(), pairs, nulls, sorted)?))
}

fn list_item(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            Some(item)
        }
        _ => None,
    }
}

fn convert_list(
    array: &ArrayRef,
    item: &Field,
    to_item: &Field,
    to: &DataType,
    leeway: Leeway,
) -> Result<ArrayRef> {
    let loose = |item: &Field| Arc::new(Field::new_list_field(item.data_type().clone(), true));
    let mut lists = cast(array, &DataType::LargeList(loose(item)))?;
    if lists.null_count() > 0 {
        // Leaves behind the items under nulls, which need not be convertible.
        lists =
            arrow_select::take::take(&lists, &UInt64Array::from_iter_values(0..lists.len() as u64), None)?;
    }
    let lists = lists.as_list::<i64>();
    if let DataType::FixedSizeList(_, size) = to {
        let mut lengths = lists.offsets().lengths().enumerate();
        if let Some((_, len)) = lengths.find(|&(row, len)| len != *size as usize && lists.is_valid(row)) {
            return Err(refused(array, to, format_args!("a list has {len} items, not {size}")));
        }
    }
    let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
    let leeway =
        if leeway == Leeway::Exact && item.data_type().is_floating() { Leeway::Rounding } else { leeway };
    let items = convert(&lists.values().slice(first, end - first), to_item.data_type(), leeway)?;
    let offsets = OffsetBuffer::from_lengths(lists.offsets().lengths());
    cast(&LargeListArray::try_new(loose(to_item), offsets, items, lists.nulls().cloned())?, to)
}

/// Types whose values mean the same sort of thing.
#[derive(PartialEq)]
enum Kind {
    Text,
    Bytes,
    Number,
    /// A time zone changes how an instant is shown, not which it is.
    Instant,
    Calendar,
    TimeOfDay,
    Duration,
}

fn kind(data_type: &DataType) -> Option<Kind> {
    use DataType::*;
    Some(match data_type {
        Utf8 | LargeUtf8 | Utf8View => Kind::Text,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Kind::Bytes,
        Timestamp(_, Some(_)) => Kind::Instant,
        Timestamp(_, None) | Date32 | Date64 => Kind::Calendar,
        Time32(_) | Time64(_) => Kind::TimeOfDay,
        Duration(_) => Kind::Duration,
        _ => return data_type.is_numeric().then_some(Kind::Number),
    })
}

fn convert_values(array: &ArrayRef, to: &DataType, leeway: Leeway) -> Result<ArrayRef> {
    let from = array.data_type();
    if kind(from).is_none() || kind(from) != kind(to) {
        return match leeway {
            Leeway::AnyKind => cast(array, to),
            // pandas and Python lists give an empty or all-null column whatever type comes to hand.
            _ if array.null_count() == array.len() => Ok(new_null_array(to, array.len())),
            _ => Err(refused(array, to, "the types are of different kinds")),
        };
    }
    let converted = cast(array, to)?;
    let intact = match kind(from) {
        Some(Kind::Text | Kind::Bytes) => true,
        _ if leeway >= Leeway::Rounding && from.is_floating() && to.is_floating() => {
            !overflowed(array, &converted)?
        }
        _ => cast(&converted, from).is_ok_and(|back| &back == array),
    };
    if intact { Ok(converted) } else { Err(refused(array, to, "a value would change")) }
}

/// Whether narrowing turned a finite float into an infinite one.
fn overflowed(wide: &dyn Array, narrow: &dyn Array) -> Result<bool> {
    let singles = cast(narrow, &DataType::Float32)?;
    if !singles.as_primitive::<Float32Type>().values().iter().any(|value| value.is_infinite()) {
        return Ok(false);
    }
    let infinities = |array| {
        let doubles = cast(array, &DataType::Float64)?;
        Ok::<_, Error>(
            doubles
                .as_primitive::<Float64Type>()
                .iter()
                .flatten()
                .filter(|value| value.is_infinite())
                .count(),
        )
    };
    Ok(infinities(narrow)? > infinities(wide)?)
}
