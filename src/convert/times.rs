//! Converts dates, times and durations from one unit to another.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{DataType, TimeUnit};

use super::cast;
use crate::base::Result;
use crate::filter::{out_of_range, would_change};

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// The nanoseconds in one unit.
fn tick(data_type: &DataType) -> i64 {
    use DataType::*;
    let unit = match data_type {
        Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => unit,
        Date64 => &TimeUnit::Millisecond,
        _ => return NANOS_PER_DAY,
    };
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

fn integer_type(data_type: &DataType) -> DataType {
    if data_type.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 }
}

fn relabel(array: &dyn Array, data_type: DataType) -> Result<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().data_type(data_type).build()?))
}

fn ticks(array: &dyn Array) -> Result<ArrayRef> {
    cast(&relabel(array, integer_type(array.data_type()))?, &DataType::Int64)
}

/// The same counts from the same origin, in the unit of `to`. Zones play no part.
pub(super) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let given = tick(array.data_type());
    let wanted = tick(to);
    let ticks = ticks(array)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    let scaled = if given == wanted {
        ticks.clone()
    } else if given > wanted {
        ticks.try_unary::<_, Int64Type, _>(|count| {
            count.checked_mul(given / wanted).ok_or_else(out_of_range)
        })?
    } else {
        let ratio = wanted / given;
        ticks.try_unary(|count| (count % ratio == 0).then_some(count / ratio).ok_or_else(would_change))?
    };
    check(relabel(&cast(&scaled, &integer_type(to)).map_err(|_| out_of_range())?, to.clone())?)
}

/// Refuses counts that their type can store but does not mean: parts of a date, or times outside a day.
pub(super) fn check(array: ArrayRef) -> Result<ArrayRef> {
    let day = NANOS_PER_DAY / tick(array.data_type());
    let all = |holds: &dyn Fn(i64) -> bool| {
        ticks(&array).map(|ticks| ticks.as_primitive::<Int64Type>().iter().flatten().all(holds))
    };
    match array.data_type() {
        DataType::Date64 if !all(&|count| count % day == 0)? => Err(would_change()),
        DataType::Time32(_) | DataType::Time64(_) if !all(&|count| (0..day).contains(&count))? => {
            Err(out_of_range())
        }
        _ => Ok(array),
    }
}
