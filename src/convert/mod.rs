//! The one rule for values: on its way into a column, each stays what it is or is refused.
//!
//! Every write, update and cast goes through [`convert`], at every depth. Only floats may be rounded: those
//! in lists, which are the items of vectors, and others where the caller asks for it.

mod extensions;
mod nested;
mod numbers;
mod scalars;
mod times;
mod types;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};

pub(crate) use self::nested::overlay;
pub(crate) use self::numbers::check_digits;
pub(crate) use self::types::{
    GUESSED_KEY, common_field, has_untyped, omits_fields, settled, with_fields_of, with_types_of,
};
use crate::base::{ColumnPath, Error, Reason, Result};
use crate::layout::nesting::{assemble, is_overflow, shred};

/// How far a conversion may go.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Leeway {
    /// Values must stay exactly what they are. Floats in lists, being embeddings, may be rounded.
    Exact,
    /// Any float may be rounded to a narrower one.
    Rounding,
    /// Values may also change their kind, as text that is parsed into numbers does, if nothing is lost.
    AnyKind,
}

impl Leeway {
    fn rounding(round_floats: bool) -> Self {
        if round_floats { Self::Rounding } else { Self::Exact }
    }
}

/// `batch` under `schema`, converted as [`Table::append`](crate::Table::append) converts its rows.
///
/// Columns go by name, and nullable ones may be left out. No value may change, but floats in lists may be
/// rounded, and with `round_floats` all others too.
pub fn convert_batch(batch: &RecordBatch, schema: &SchemaRef, round_floats: bool) -> Result<RecordBatch> {
    convert_batch_at(batch, 0, schema, round_floats)
}

/// [`convert_batch`] for a part of a stream: an error counts rows from `first_row`.
pub fn convert_batch_at(
    batch: &RecordBatch,
    first_row: u64,
    schema: &SchemaRef,
    round_floats: bool,
) -> Result<RecordBatch> {
    let given = batch.schema_ref().fields();
    let column = |(field, place): (&FieldRef, Option<usize>)| match place {
        Some(at) => {
            convert_rows(batch.column(at), &given[at], field, Leeway::rounding(round_floats), first_row)
        }
        None if field.is_nullable() => Ok(new_null_array(field.data_type(), batch.num_rows())),
        None => Err(Error::invalid(format!("column {:?} is missing, and is not nullable", field.name()))),
    };
    let columns = schema.fields().iter().zip(match_by_name(given, schema.fields())?).map(column);
    batch_of(schema, columns.collect::<Result<_>>()?, batch.num_rows())
}

/// `array`, whose field is `from`, as values of the field `to`, by the rule of [`convert_batch`].
///
/// An error names the value, and leaves its column and row to the caller.
pub fn convert_array(array: &ArrayRef, from: &Field, to: &Field, round_floats: bool) -> Result<ArrayRef> {
    convert(array, from, to, Leeway::rounding(round_floats))
}

/// A batch that knows its length even with no columns.
pub(crate) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The place of each field by its name, which no two may share.
pub(crate) fn places_by_name(fields: &Fields) -> Result<foldhash::HashMap<&str, usize>> {
    let mut places = foldhash::HashMap::default();
    for (at, field) in fields.iter().enumerate() {
        if places.insert(field.name().as_str(), at).is_some() {
            return Err(Error::invalid(format!("more than one column is named {:?}", field.name())));
        }
    }
    Ok(places)
}

/// The place among `given` of each of `wanted`. Fails if one of `given` is not wanted.
pub(crate) fn match_by_name(given: &Fields, wanted: &Fields) -> Result<Vec<Option<usize>>> {
    if given.iter().map(|field| field.name()).eq(wanted.iter().map(|field| field.name())) {
        return Ok((0..given.len()).map(Some).collect());
    }
    let mut places = places_by_name(given)?;
    let found = wanted.iter().map(|field| places.remove(field.name().as_str())).collect();
    if let Some(unknown) = places.keys().min() {
        ColumnPath::from(*unknown).resolve(&Schema::new(wanted.clone()))?;
    }
    Ok(found)
}

/// A nullable field for values that come without one.
fn bare_field(data_type: &DataType) -> Field {
    Field::new("", data_type.clone(), true)
}

/// `array` as values of the column `to`.
pub(crate) fn convert_column(array: &ArrayRef, from: &Field, to: &Field, leeway: Leeway) -> Result<ArrayRef> {
    convert_whole(array, from, to, leeway).map_err(|error| error.at(format_args!("column {:?}", to.name())))
}

/// As [`convert_column`], with the row in any error. `array` starts at `first_row`.
pub(crate) fn convert_rows(
    array: &ArrayRef,
    from: &Field,
    to: &Field,
    leeway: Leeway,
    first_row: u64,
) -> Result<ArrayRef> {
    convert_whole(array, from, to, leeway).map_err(|error| {
        let attempt =
            |rows: Range<usize>| convert_whole(&array.slice(rows.start, rows.len()), from, to, leeway);
        match first_refused(array.len(), &attempt) {
            Some((row, error)) => {
                error.at(format_args!("column {:?}, row {}", to.name(), first_row + row as u64))
            }
            None => error.at(format_args!("column {:?}", to.name())),
        }
    })
}

/// The first of `len` items, which fail together, that `attempt` refuses on its own. Found by bisection, so
/// that conversions need not track rows.
pub(crate) fn first_refused(
    len: usize,
    attempt: &dyn Fn(Range<usize>) -> Result<ArrayRef>,
) -> Option<(usize, Error)> {
    let mut items = 0..len;
    while items.len() > 1 {
        let middle = items.start.midpoint(items.end);
        let is_in_first_half = attempt(items.start..middle).is_err_and(|error| !is_overflow(&error));
        items = if is_in_first_half { items.start..middle } else { middle..items.end };
    }
    Some((items.start, attempt(items.clone()).err().filter(|_| len > 0)?))
}

fn convert_whole(array: &ArrayRef, from: &Field, to: &Field, leeway: Leeway) -> Result<ArrayRef> {
    let converted = convert(array, from, to, leeway)?;
    if !to.is_nullable() && converted.null_count() > 0 {
        return Err(Error::invalid("it is not nullable, and a value is null"));
    }
    Ok(converted)
}

fn convert(array: &ArrayRef, from: &Field, to: &Field, leeway: Leeway) -> Result<ArrayRef> {
    use DataType::{Dictionary, RunEndEncoded, Struct};
    if extensions::is_same_type(from, to) && array.data_type() == to.data_type() && !extensions::has_json(to)
    {
        return Ok(array.clone());
    }
    if let Some(converted) = convert_categories(array, to, leeway) {
        return Ok(converted);
    }
    // pandas and Python give a column with no values whatever type comes to hand.
    if array.logical_null_count() == array.len() && !matches!(array.data_type(), DataType::Union(..)) {
        return Ok(new_null_array(to.data_type(), array.len()));
    }
    let plain = |field: &Field| match field.data_type() {
        Dictionary(_, values) => Some(field.clone().with_data_type(*values.clone())),
        RunEndEncoded(_, values) => Some(Field::clone(values)),
        _ => None,
    };
    if let Some(plain) = plain(from) {
        return convert(&reshape(array, plain.data_type())?, &plain, to, leeway);
    } else if let Some(plain) = plain(to) {
        return encode(&convert(array, from, &plain, leeway)?, to.data_type());
    } else if let Some(converted) = extensions::convert(array, from, to, leeway)? {
        return Ok(converted);
    }
    match (array.data_type(), to.data_type()) {
        (Struct(_), Struct(fields)) => nested::convert_struct(array.as_struct(), fields, leeway),
        (given, wanted) if nested::item_of(given).is_some() && nested::item_of(wanted).is_some() => {
            nested::convert_list(array, wanted, leeway)
        }
        (_, wanted) => naming_the_value(array, wanted, &|array| scalars::convert(array, wanted, leeway)),
    }
}

/// One dictionary as another, with its unused values and their order. `None` unless all of those convert.
fn convert_categories(array: &ArrayRef, to: &Field, leeway: Leeway) -> Option<ArrayRef> {
    let (dictionary, DataType::Dictionary(keys, values)) = (array.as_any_dictionary_opt()?, to.data_type())
    else {
        return None;
    };
    let given = dictionary.values();
    let values = convert(given, &bare_field(given.data_type()), &bare_field(values), leeway).ok()?;
    let keys = cast(dictionary.keys(), keys).ok()?.into_data().into_builder();
    keys.data_type(to.data_type().clone()).child_data(vec![values.to_data()]).build().map(make_array).ok()
}

/// Runs a conversion of flat values, and says in its error which of them it refused.
fn naming_the_value(
    array: &ArrayRef,
    to: &dyn std::fmt::Display,
    convert: &dyn Fn(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    convert(array).map_err(|error| {
        match first_refused(array.len(), &|items| convert(&array.slice(items.start, items.len()))) {
            Some((at, error)) => error.at(format_args!("cannot store {} as {to}", show(array, at))),
            None => error,
        }
    })
}

/// A value and its type, for a message.
fn show(array: &ArrayRef, at: usize) -> String {
    const SHOWN: usize = 60;
    let data_type = array.data_type();
    match crate::base::show_value(array, at) {
        Some(text) if data_type.is_string() => format!("{:?}", format!("{text:.SHOWN$}")),
        Some(text) => format!("{text:.SHOWN$} ({data_type})"),
        None => format!("a value of {data_type}"),
    }
}

/// The same values in another layout of the same leaves: plain, as a dictionary, in runs or as views.
fn reshape(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    assemble(&bare_field(to), shred(&bare_field(array.data_type()), array)?)
}

/// Plain values as a dictionary or in runs.
fn encode(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    reshape(array, to).map_err(|error| {
        if !is_overflow(&error) {
            return error;
        }
        Error::invalid(format!("there are more values than {to} can number; use a wider type for the column"))
            .because(Reason::TooManyRows)
    })
}

/// Arrow's cast, failing where that would give a null. It may still round or cut a value.
fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, to, &strict).map_err(Error::invalid)
}

/// `schema` with other fields.
pub(crate) fn with_fields(schema: &Schema, fields: Vec<FieldRef>) -> SchemaRef {
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}
