//! Converts flat values, within their kind or from one kind to another.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_cast::can_cast_types;
use arrow_schema::DataType;

use super::{Leeway, cast, numbers, reshape, times};
use crate::base::{Error, Result, is_on_calendar};
use crate::filter::{Literal, exact_array, out_of_range, would_change};

/// Types whose values mean the same sort of thing.
#[derive(Clone, Copy, PartialEq)]
enum ScalarKind {
    Text,
    Bytes,
    Number,
    Boolean,
    /// A time zone changes how an instant is shown, not which it is.
    Instant,
    Calendar,
    TimeOfDay,
    Duration,
    Interval,
}

fn kind(data_type: &DataType) -> Option<ScalarKind> {
    use DataType::*;
    Some(match data_type {
        Utf8 | LargeUtf8 | Utf8View => ScalarKind::Text,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => ScalarKind::Bytes,
        Boolean => ScalarKind::Boolean,
        Timestamp(_, Some(_)) => ScalarKind::Instant,
        Timestamp(_, None) | Date32 | Date64 => ScalarKind::Calendar,
        Time32(_) | Time64(_) => ScalarKind::TimeOfDay,
        Duration(_) => ScalarKind::Duration,
        Interval(_) => ScalarKind::Interval,
        _ => return data_type.is_numeric().then_some(ScalarKind::Number),
    })
}

pub(super) fn convert(array: &ArrayRef, to: &DataType, leeway: Leeway) -> Result<ArrayRef> {
    use ScalarKind::*;
    if array.data_type() == to {
        return Ok(array.clone());
    } else if array.logical_null_count() == array.len() {
        return Ok(arrow_array::new_null_array(to, array.len()));
    }
    let Some(kinds) = kind(array.data_type()).zip(kind(to)) else { return Err(of_another_kind()) };
    match kinds {
        (Text, Text) | (Bytes, Bytes) => convert_bytes(array, to),
        (Number, Number) => numbers::convert(array, to, leeway),
        (Instant, Instant) | (Calendar, Calendar) | (TimeOfDay, TimeOfDay) | (Duration, Duration) => {
            times::convert(array, to)
        }
        (Instant, Calendar) | (Calendar, Instant) if leeway < Leeway::AnyKind => Err(Error::invalid(
            "one has a time zone and the other has none; add or remove the zone first, or cast the column",
        )),
        _ if leeway < Leeway::AnyKind => Err(of_another_kind()),
        (Text, Bytes) => {
            convert_bytes(&cast(&cast(array, &DataType::LargeUtf8)?, &DataType::LargeBinary)?, to)
        }
        (Bytes, Text) => cast(&cast(&cast(array, &DataType::LargeBinary)?, &DataType::LargeUtf8)?, to),
        (Instant, Text | Calendar | TimeOfDay) if !is_on_calendar(&array.to_data()) => Err(out_of_range()),
        (_, Text) | (Text, Boolean) => cast(array, to),
        (Text, Interval) => parse_intervals(array, to),
        (Text, _) => parse(array, to),
        (Calendar, Instant) => exact_array(Literal::from_array(array)?.into_iter().map(Ok), to),
        (Instant, Calendar) if matches!(to, DataType::Timestamp(..)) => without_zone(array, to),
        (Bytes, _) | (_, Bytes) => Err(of_another_kind()),
        _ => reversibly(array, to).and_then(times::check),
    }
}

fn of_another_kind() -> Error {
    Error::invalid("it is another kind of value; convert it first, or use another type for the column")
}

fn convert_bytes(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let is_fixed = |data_type: &DataType| matches!(data_type, DataType::FixedSizeBinary(_));
    if !can_cast_types(array.data_type(), to) || is_fixed(array.data_type()) && is_fixed(to) {
        return cast(&cast(array, &DataType::LargeBinary)?, to);
    }
    // Arrow refuses a small slice that lies far into a large array.
    cast(array, to).or_else(|error| reshape(array, to).map_err(|_| error))
}

/// Reads text as a filter reads its literals.
fn parse(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let texts = cast(array, &DataType::LargeUtf8)?;
    let literal = |text: Option<&str>| match text.map(str::trim) {
        None => Ok(Literal::Null),
        Some(text) if to.is_numeric() => {
            Literal::parse_number(text).ok_or_else(|| Error::invalid("it is not a number"))
        }
        Some(text) => Ok(text.into()),
    };
    if to.is_floating() {
        return numbers::parse_floats(texts.as_string::<i64>(), to);
    }
    exact_array(texts.as_string::<i64>().iter().map(literal), to).and_then(times::check)
}

/// Arrow cuts a fraction of a month to whole days, so a fraction must be spelled as Arrow would print it.
fn parse_intervals(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let texts = cast(array, &DataType::LargeUtf8)?;
    let has_fractions = texts.as_string::<i64>().iter().flatten().any(|text| text.contains('.'));
    if has_fractions { reversibly(&texts, to) } else { cast(&texts, to) }
}

/// Some libraries keep the clock of the zone and others that of UTC, so the two must agree.
fn without_zone(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let in_utc = times::convert(array, to)?;
    match convert(&in_utc, array.data_type(), Leeway::AnyKind) {
        Ok(back) if &back == array => Ok(in_utc),
        _ => Err(Error::invalid(
            "its clock time would change; for the time in UTC, cast it to that zone first",
        )),
    }
}

/// Arrow's cast, if casting back gives the same values.
pub(super) fn reversibly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if !can_cast_types(array.data_type(), to) {
        return Err(of_another_kind());
    }
    let converted = cast(array, to).map_err(|_| out_of_range())?;
    match cast(&converted, array.data_type()) {
        Ok(back) if &back == array => Ok(converted),
        _ => Err(would_change()),
    }
}
