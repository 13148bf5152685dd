//! The ways in which people spell booleans, times and missing values, and what else a cell may be.

use chrono::{Datelike, NaiveDate};

use super::numerals::{DecimalMark, Numeral, is_integer};

pub(super) const NANOS_IN_A_SECOND: i128 = 1_000_000_000;
pub(super) const NANOS_IN_A_DAY: i128 = 86_400 * NANOS_IN_A_SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// One way to read all the cells of a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CellReading {
    Boolean,
    Number(DecimalMark),
    Moment(DateOrder),
}

/// What a cell holds.
#[derive(Debug, PartialEq)]
pub(super) enum CellValue<'a> {
    Boolean(bool),
    Number(Numeral<'a>),
    Moment(Moment),
}

/// A date, perhaps with a time of day and a zone.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Moment {
    /// Since 1970; in UTC if it has a zone.
    pub nanos: i128,
    pub has_time: bool,
    pub has_zone: bool,
}

/// Whether a cell says that a value is missing. In a column of text, it is text.
pub(super) fn is_missing(text: &str) -> bool {
    ["", "na", "n/a", "#n/a", "null", "none", "\\N"].iter().any(|marker| marker.eq_ignore_ascii_case(text))
}

/// Whether a cell is digits that would not survive as a number, such as a postcode or a long id.
pub(super) fn is_code(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    match unsigned.as_bytes() {
        [b'0', b'0'..=b'9', ..] => text.parse::<f64>().is_ok(),
        [_, _, ..] => {
            (text.starts_with('+') || text.len() > 18 && text.parse::<i64>().is_err()) && is_integer(text)
        }
        _ => false,
    }
}

/// Whether a cell could be a date from 1954 to 2099, as a spreadsheet saves one that has lost its format.
pub(super) fn is_day_count(text: &str) -> bool {
    let days = text.split(['.', ',']).next().and_then(|whole| whole.parse().ok());
    days.is_some_and(|days| (20_000..=73_050).contains(&days))
}

pub(super) fn names_a_time(column: &str) -> bool {
    let name = column.to_lowercase();
    ["date", "day", "time"].iter().any(|word| name.contains(word))
        || name.ends_with("_at")
        || name.ends_with("_on")
}

impl CellReading {
    pub const ALL: [Self; 5] = [
        Self::Boolean,
        Self::Number(DecimalMark::Point),
        Self::Number(DecimalMark::Comma),
        Self::Moment(DateOrder::DayFirst),
        Self::Moment(DateOrder::MonthFirst),
    ];

    pub fn noun(self) -> &'static str {
        match self {
            Self::Boolean => "true or false",
            Self::Number(_) => "a number",
            Self::Moment(_) => "a date",
        }
    }

    /// Whether the two give the same kind of value.
    pub fn rivals(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }

    pub fn read(self, text: &str) -> Option<CellValue<'_>> {
        match self {
            Self::Boolean => boolean(text, &[["false", "true"]]).map(CellValue::Boolean),
            Self::Number(mark) => Numeral::read(text, mark).map(CellValue::Number),
            Self::Moment(order) => Moment::read(text, order).map(CellValue::Moment),
        }
    }
}

/// Reads `text` by pairs of words for false and true.
pub(super) fn boolean(text: &str, pairs: &[[&str; 2]]) -> Option<bool> {
    pairs.as_flattened().iter().position(|word| word.eq_ignore_ascii_case(text)).map(|place| place % 2 == 1)
}

impl Moment {
    pub fn read(text: &str, order: DateOrder) -> Option<Self> {
        let (date, rest) = date(text, order)?;
        let midnight = i128::from(date.to_epoch_days()) * NANOS_IN_A_DAY;
        if rest.is_empty() {
            return Some(Self { nanos: midnight, has_time: false, has_zone: false });
        }
        let rest = rest.strip_prefix(['T', ' ', ','])?.trim_start();
        let (clock, zone) = rest.split_at(rest.find(['Z', 'U', '+', '-']).unwrap_or(rest.len()));
        let nanos = midnight + time_of_day(clock.trim_end())? - seconds_east(zone)? * NANOS_IN_A_SECOND;
        Some(Self { nanos, has_time: true, has_zone: !zone.is_empty() })
    }
}

fn seconds_east(zone: &str) -> Option<i128> {
    if matches!(zone, "" | "Z" | "UTC") {
        return Some(0);
    }
    let digits = zone.strip_prefix(['+', '-'])?.replace(':', "");
    if !matches!(digits.len(), 2 | 4 | 6) || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let pairs = digits.as_bytes().chunks(2).map(|pair| i128::from((pair[0] - b'0') * 10 + pair[1] - b'0'));
    if pairs.clone().any(|count| count >= 60) {
        return None;
    }
    let seconds: i128 = pairs.zip([3600, 60, 1]).map(|(count, unit)| count * unit).sum();
    (seconds < 86_400).then_some(if zone.starts_with('-') { -seconds } else { seconds })
}

/// Nanoseconds since midnight. No type holds a leap second or a part of a nanosecond.
pub(super) fn time_of_day(text: &str) -> Option<i128> {
    let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
    if clock.contains(":60") || fraction.bytes().skip(9).any(|digit| (b'1'..=b'9').contains(&digit)) {
        return None;
    }
    arrow_cast::parse::string_to_time_nanoseconds(text).ok().map(Into::into)
}

/// The date that `text` starts with, and the rest. A year of two digits is not guessed at.
fn date(text: &str, order: DateOrder) -> Option<(NaiveDate, &str)> {
    if let [b'0'..=b'9', _, _, _, b'-', b'0'..=b'9', _, b'-', b'0'..=b'9', b'0'..=b'9', ..] = text.as_bytes()
    {
        let date = NaiveDate::from_ymd_opt(
            text[..4].parse().ok()?,
            text[5..7].parse().ok()?,
            text[8..10].parse().ok()?,
        );
        return Some((date?, &text[10..]));
    }
    let plain = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
    let ordered: &[&str] = match order {
        DateOrder::DayFirst => &["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"],
        DateOrder::MonthFirst => &["%m/%d/%Y", "%m-%d-%Y"],
    };
    plain.iter().chain(ordered).find_map(|format| {
        let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
        // ISO 8601 gives a sign to years before 0 and after 9999.
        let is_signed = text.starts_with(['+', '-']);
        let has_full_year = if is_signed { text.starts_with(&date.to_string()) } else { date.year() >= 1000 };
        has_full_year.then_some((date, rest))
    })
}
