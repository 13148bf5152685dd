//! Values as text for people to read.

use arrow_array::Array;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_data::ArrayData;
use arrow_schema::{DataType, TimeUnit};

/// The value at `row` as text for people. `None` if it has no spelling, as for a timestamp beyond the calendar.
///
/// # Panics
///
/// If `array` has no such row.
pub fn show_value(array: &dyn Array, row: usize) -> Option<String> {
    const OPTIONS: FormatOptions = FormatOptions::new().with_null("null");
    let value = Some(array.slice(row, 1)).filter(|value| is_on_calendar(&value.to_data()))?;
    ArrayFormatter::try_new(&value, &OPTIONS).ok()?.value(0).try_to_string().ok()
}

/// Arrow's formatter panics where a zone's offset moves a timestamp past either end of chrono's calendar.
pub(crate) fn is_on_calendar(data: &ArrayData) -> bool {
    const MOST_SECONDS: u64 = 8_200_000_000_000;
    let most = match data.data_type() {
        DataType::Timestamp(TimeUnit::Second, Some(_)) => MOST_SECONDS,
        DataType::Timestamp(TimeUnit::Millisecond, Some(_)) => MOST_SECONDS * 1000,
        DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => MOST_SECONDS * 1_000_000,
        _ => return data.child_data().iter().all(is_on_calendar),
    };
    (0..data.len()).all(|row| data.is_null(row) || data.buffer::<i64>(0)[row].unsigned_abs() < most)
}
