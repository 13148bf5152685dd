//! Dates and times to text and back: in casts, and by a format.

use std::fmt::Write;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, TimeUnit};
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{FixedOffset, NaiveDate, NaiveTime, Timelike};

use super::arguments::{Arguments, OVERFLOW};
use super::binder::{BoundNode, Kernel};
use super::call::ArgumentKind::{Moment, Text};
use super::call::Call;
use super::cast::UNFIT;
use super::times::{Clock, DAY, MICROS, store};
use crate::base::{Error, Result};

pub(super) fn spell(given: &Arguments, clock: Clock, has_zone: bool) -> Result<ArrayRef> {
    let ticks = given.numbers::<i64>(0);
    given.write(&mut |row, out| {
        let moment = clock.read(ticks[row]).ok_or(OVERFLOW)?;
        let text = moment.naive_local().to_string();
        out.push_str(if moment.nanosecond() == 0 { &text } else { text.trim_end_matches('0') });
        if has_zone {
            let offset = moment.offset().to_string();
            out.push_str(offset.strip_suffix(":00").unwrap_or(&offset));
        }
        Ok(true)
    })
}

/// The kernel that casts text to a date, a time or a timestamp. As in DuckDB, a type with no zone takes the time
/// as it is written, whatever zone follows.
pub(super) fn reader(to: DataType) -> Result<Kernel> {
    let clock = Clock::of(&to)?;
    let is_time = matches!(to, DataType::Time64(_));
    let is_instant = matches!(to, DataType::Timestamp(_, Some(_)));
    let parse = move |text: &str| {
        let (date, rest) = read_date(text).map_or((None, text), |(date, rest)| (Some(date), rest));
        let (time, zone) =
            if rest.is_empty() && date.is_some() { (NaiveTime::MIN, "") } else { read_time(rest)? };
        let zone = match zone {
            "" => clock.zone,
            "Z" | "z" | "UTC" => None,
            other => Some(other.parse().ok()?),
        };
        match date {
            _ if is_time => clock.time_of_day(time),
            Some(date) if clock.tick == DAY => Some(date.to_epoch_days().into()),
            date => Clock { zone: zone.filter(|_| is_instant), ..clock }.rounded_ticks(date?.and_time(time)),
        }
    };
    Ok(Box::new(move |given| {
        let texts = given.texts(0);
        store(given, &to, &|row| parse(texts.get(row).trim()).map(Some).ok_or(UNFIT))
    }))
}

/// The number of up to `most` digits that starts `text`, and the rest.
fn read_number(text: &str, most: usize) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take(most).take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, rest))
}

/// Reads `2024-03-09` or `2024/3/9`, and the letter or spaces that part it from a time.
fn read_date(text: &str) -> Option<(NaiveDate, &str)> {
    let (year, rest) = read_number(text, 6).filter(|(_, rest)| text.len() - rest.len() >= 4)?;
    let separator = rest.chars().next().filter(|sign| matches!(sign, '-' | '/'))?;
    let (month, rest) = read_number(&rest[1..], 2)?;
    let (day, rest) = read_number(rest.strip_prefix(separator)?, 2)?;
    let rest = if rest.is_empty() { rest } else { rest.strip_prefix(['T', 't', ' '])?.trim_start() };
    Some((NaiveDate::from_ymd_opt(year as i32, month, day)?, rest))
}

/// Reads `14:30`, `14:30:05` or `14:30:05.25`. The rest is the zone.
fn read_time(text: &str) -> Option<(NaiveTime, &str)> {
    let (hour, rest) = read_number(text, 2)?;
    let (minute, rest) = read_number(rest.strip_prefix(':')?, 2)?;
    let Some(rest) = rest.strip_prefix(':') else {
        return Some((NaiveTime::from_hms_opt(hour, minute, 0)?, rest.trim_start()));
    };
    let (second, mut rest) = read_number(rest, 2)?;
    let mut nanos = 0;
    if let Some(fraction) = rest.strip_prefix('.') {
        (nanos, rest) = read_number(fraction, 9)?;
        nanos *= 10_u32.pow(9 - (fraction.len() - rest.len()) as u32);
        rest = rest.trim_start_matches(|digit: char| digit.is_ascii_digit());
    }
    Some((NaiveTime::from_hms_opt(hour, minute, second)?.with_nanosecond(nanos)?, rest.trim_start()))
}

/// DuckDB's specifiers as chrono spells them.
const DUCKDB: &[(&str, &str)] = &[("%f", "%6f"), ("%g", "%3f"), ("%n", "%9f"), ("%x", "%F"), ("%c", "%F %T")];
/// When it is read, a fraction may have fewer digits, and an offset no minutes.
const LENIENT: &[(&str, &str)] = &[(".%f", "%.f"), (".%g", "%.f"), (".%n", "%.f"), ("%z", "%#z")];

/// The format that is the second argument, with `replacements` made in order.
fn format_of(call: &Call, replacements: &[(&str, &str)]) -> Result<Vec<Item<'static>>> {
    let written = call.constant_text(1, "the format")?;
    let replaced =
        |part: &str| replacements.iter().fold(part.to_owned(), |part, (old, new)| part.replace(old, new));
    StrftimeItems::new(&written.split("%%").map(replaced).collect::<Vec<_>>().join("%%"))
        .parse_to_owned()
        .map_err(|_| Error::invalid(format!("{written:?} is not a format such as %Y-%m-%d %H:%M:%S")))
}

/// `strftime`, and Lance's `to_char`, whose format is chrono's own.
pub(super) fn strftime(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[Moment, Text])?;
    let format = format_of(&call, if call.name == "to_char" { &[] } else { DUCKDB })?;
    let clock = Clock::of(call.data_type(0))?;
    call.returns(DataType::Utf8, 100.0, move |given| {
        let ticks = given.numbers::<i64>(0);
        given.write(&mut |row, out| {
            let text = clock.read(ticks[row]).ok_or(OVERFLOW)?.format_with_items(format.iter());
            write!(out, "{text}").map(|()| true).map_err(|_| "the format is only for reading")
        })
    })
}

/// `strptime` and `try_strptime`. Parts that the format lacks are those of 1900-01-01 00:00, and one with an offset
/// gives an instant.
pub(super) fn strptime(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[Text, Text])?;
    let format = format_of(&call, &[LENIENT, DUCKDB].concat())?;
    let written = call.constant_text(1, "the format")?.replace("%%", "");
    if written.contains("%Z") {
        return Err(Error::invalid(
            "the name of a zone cannot be read; use %z for an offset, or AT TIME ZONE",
        ));
    }
    let has_offset =
        ["%z", "%:z", "%::z", "%:::z", "%#z", "%+"].iter().any(|offset| written.contains(offset));
    let to = DataType::Timestamp(TimeUnit::Microsecond, has_offset.then(|| "UTC".into()));
    let clock = Clock::of(&MICROS)?;
    let parse = move |text: &str| {
        let mut parts = Parsed::new();
        chrono::format::parse(&mut parts, text, format.iter()).ok()?;
        if let Some(seconds) = parts.timestamp() {
            return seconds
                .checked_mul(1_000_000)?
                .checked_add((parts.nanosecond().unwrap_or(0) / 1000).into());
        }
        // Each of these leaves a part that was read as it is.
        if parts.year().is_none() && parts.year_mod_100() == Some(69) {
            let _ = parts.set_year_div_100(19);
        }
        if parts.to_naive_date().is_err() {
            let _ = parts.year_mod_100().is_none().then(|| parts.set_year(1900));
            let _ = (parts.set_month(1), parts.set_day(1));
        }
        let _ = (parts.hour_mod_12().is_none().then(|| parts.set_hour(0)), parts.set_minute(0));
        let local = parts.to_naive_date().ok()?.and_time(parts.to_naive_time().ok()?);
        clock.ticks(local.checked_sub_offset(FixedOffset::east_opt(parts.offset().unwrap_or(0))?)?)
    };
    let is_strict = call.name == "strptime";
    call.returns(to.clone(), 100.0, move |given| {
        let texts = given.texts(0);
        store(given, &to, &|row| match parse(texts.get(row)) {
            None if is_strict => Err("the text is not in that format"),
            micros => Ok(micros),
        })
    })
}
