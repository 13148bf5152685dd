//! The ways in which people spell booleans, numbers and times.

use std::borrow::Cow;

use chrono::{Datelike, FixedOffset, NaiveDate};

const NANOS_IN_A_SECOND: i128 = 1_000_000_000;
const NANOS_IN_A_DAY: i128 = 86_400 * NANOS_IN_A_SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

/// One way to read all the cells of a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Boolean,
    Integer,
    Number(DecimalMark),
    Date(DateOrder),
    /// A date and a time of day, with no zone.
    LocalTime(DateOrder),
    Instant(DateOrder),
}

/// What a cell holds. Booleans, integers, days and nanoseconds are all whole.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Whole(i128),
    /// The bits of an `f64`, so that NaN equals itself.
    Float(u64),
}

/// Whether a cell says that a value is missing. In a column of text, only an empty one does.
pub(super) fn is_missing(text: &str) -> bool {
    ["", "na", "n/a", "#n/a", "null", "none", "\\N"].iter().any(|marker| marker.eq_ignore_ascii_case(text))
}

/// Whether a cell is digits that would not survive as a number, such as a postcode or a long id.
pub(super) fn is_code(text: &str) -> bool {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let would_change = text.starts_with('+') || digits.starts_with('0') || text.parse::<i64>().is_err();
    digits.len() > 1 && digits.bytes().all(|byte| byte.is_ascii_digit()) && would_change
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

impl Reading {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Boolean => "true or false",
            Self::Integer | Self::Number(_) => "a number",
            Self::Date(_) => "a date",
            Self::LocalTime(_) => "a date and time with no zone",
            Self::Instant(_) => "a date and time with a zone",
        }
    }

    pub fn read(self, text: &str) -> Option<Cell> {
        match self {
            Self::Boolean => (0..)
                .zip(["false", "true"])
                .find(|(_, word)| word.eq_ignore_ascii_case(text))
                .map(|(bit, _)| Cell::Whole(bit)),
            Self::Integer => text.parse::<i64>().ok().map(|whole| Cell::Whole(whole.into())),
            Self::Number(mark) => number(text, mark).map(|float| Cell::Float(float.to_bits())),
            Self::Date(order) => {
                date(text, order).filter(|(_, rest)| rest.is_empty()).map(|(days, _)| Cell::Whole(days))
            }
            Self::LocalTime(order) | Self::Instant(order) => {
                let (days, rest) = date(text, order)?;
                let rest = rest.trim_start_matches(['T', ' ', ',']);
                let (clock, zone) = rest.split_at(rest.find(['Z', 'U', '+', '-']).unwrap_or(rest.len()));
                let east = match (zone, self) {
                    ("", Self::LocalTime(_)) | ("Z" | "UTC", Self::Instant(_)) => 0,
                    (_, Self::Instant(_)) => {
                        format!("{zone:0<5}").parse::<FixedOffset>().ok()?.local_minus_utc()
                    }
                    _ => return None,
                };
                let nanos = if rest.is_empty() { 0 } else { time_of_day(clock.trim_end())? };
                Some(Cell::Whole(days * NANOS_IN_A_DAY + nanos - i128::from(east) * NANOS_IN_A_SECOND))
            }
        }
    }
}

fn time_of_day(text: &str) -> Option<i128> {
    arrow_cast::parse::string_to_time_nanoseconds(text).ok().map(Into::into)
}

/// Days since 1970, and the rest of the text. A year of two digits is not guessed at.
fn date(text: &str, order: DateOrder) -> Option<(i128, &str)> {
    let plain = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
    let ordered: &[&str] = match order {
        DateOrder::DayFirst => &["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"],
        DateOrder::MonthFirst => &["%m/%d/%Y", "%m-%d-%Y"],
    };
    plain.iter().chain(ordered).find_map(|format| {
        let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok()?;
        let has_full_year = date.year() >= 1000 || text.starts_with(&format!("{:04}-", date.year()));
        has_full_year.then(|| (date.to_epoch_days().into(), rest))
    })
}

fn number(text: &str, mark: DecimalMark) -> Option<f64> {
    const EXACT_WHOLE: u64 = 1 << 53;
    if let Ok(whole) = text.parse::<i64>() {
        return (whole.unsigned_abs() <= EXACT_WHOLE).then_some(whole as f64);
    }
    if let (DecimalMark::Point, Ok(float)) = (mark, text.parse()) {
        return Some(float);
    }
    // Negatives as typesetters and accountants write them.
    let bracketed = text.strip_prefix('(').and_then(|inner| inner.strip_suffix(')'));
    let negative = bracketed.or_else(|| text.strip_prefix(['-', '−'])).or_else(|| text.strip_suffix('-'));
    let unsigned = negative.unwrap_or(text);
    let (point, separator) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = unsigned.split_once(point).unwrap_or((unsigned, ""));
    let spelled = format!("{}.{fraction}", ungrouped(whole, separator)?);
    spelled.parse::<f64>().ok().map(|float| if negative.is_some() { -float } else { float })
}

/// The digits of a whole number, whose thousands may be set apart.
fn ungrouped(text: &str, separator: char) -> Option<Cow<'_, str>> {
    let groups: Vec<_> = text.split([separator, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    let (first, rest) = groups.split_first()?;
    let are_thousands = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && rest.iter().all(|group| group.len() == 3);
    let are_digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
    (are_digits && (rest.is_empty() || are_thousands))
        .then(|| if rest.is_empty() { text.into() } else { groups.concat().into() })
}
