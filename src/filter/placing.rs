//! Finds where a literal falls among the keys of a column, without rounding it.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

use arrow_array::timezone::Tz;
use arrow_buffer::i256;
use arrow_cast::parse::{parse_interval_month_day_nano, string_to_datetime, string_to_time_nanoseconds};
use chrono::{Datelike, FixedOffset, NaiveDate, NaiveDateTime, Offset, TimeZone, Timelike, Utc};

use super::display::date_and_time;
use super::expression::Comparison;
use super::keys::{Keys, wide_decimal_key};
use super::order::{Lane, Meaning, NANOS_PER_DAY, NANOS_PER_SECOND, Order};
use super::{KeySet, Literal, Ranges};
use crate::base::{Error, Result};

/// The keys that equal a literal. Where none does, the empty range at the first key above it.
pub(super) enum Place {
    Number(Range<i128>),
    Bytes(Range<Vec<u8>>),
}

impl Place {
    /// The keys that compare so with the literal.
    pub(super) fn keys(self, comparison: Comparison) -> KeySet {
        fn keys<K: Ord>(equal: Range<K>, comparison: Comparison) -> Ranges<K> {
            match comparison {
                Comparison::Eq => Ranges::covering(vec![equal]),
                Comparison::Ne => Ranges::covering(vec![equal]).complement(),
                Comparison::Lt => Ranges::at_least(equal.start).complement(),
                Comparison::Le => Ranges::at_least(equal.end).complement(),
                Comparison::Gt => Ranges::at_least(equal.end),
                Comparison::Ge => Ranges::at_least(equal.start),
            }
        }
        match self {
            Self::Number(equal) => keys(equal, comparison).into(),
            Self::Bytes(equal) => keys(equal, comparison).into(),
        }
    }

    /// How the key of `row` compares with the literal.
    pub(super) fn compare(&self, keys: &Keys, row: usize) -> Ordering {
        let (below, above) = match self {
            Self::Number(equal) => (keys.number(row) < equal.start, keys.number(row) >= equal.end),
            Self::Bytes(equal) => (keys.bytes(row) < &equal.start[..], keys.bytes(row) >= &equal.end[..]),
        };
        above.cmp(&below)
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.to_vec()..[bytes, &[0]].concat())
    }
}

impl Order {
    /// `None` where no value compares with the literal, as one of the two is always null.
    #[inline]
    pub(super) fn place(&self, literal: &Literal) -> Result<Option<Place>> {
        let exactly = |key: i128| Place::Number(key..key.saturating_add(1));
        let ticks = |nanos: i128, tick: i128| {
            let below = nanos.div_euclid(tick);
            Place::Number(below + i128::from(nanos % tick != 0)..below.saturating_add(1))
        };
        let place = match (&self.meaning, literal) {
            (Meaning::Nothing, _) | (_, Literal::Null) => return Ok(None),
            (Meaning::Boolean, &Literal::Boolean(value)) => Some(exactly(value.into())),
            (Meaning::Integer, &Literal::Integer(value)) => Some(exactly(value)),
            (Meaning::Integer, _) => self.place_scaled(literal, 0),
            (Meaning::Decimal { scale }, _) => self.place_scaled(literal, *scale),
            (Meaning::Float, _) => self.lane.and_then(|lane| place_float(lane, literal)),
            (Meaning::Text | Meaning::Binary, Literal::Text(text)) => Some(Place::of_bytes(text.as_bytes())),
            (Meaning::Binary, Literal::Binary(bytes)) => Some(Place::of_bytes(bytes)),
            (Meaning::Timestamp { tick, zone }, _) => {
                moment(literal, zone.as_deref())?.map(|at| ticks(at, *tick))
            }
            (Meaning::Time { tick }, &Literal::Time(nanos)) => Some(ticks(nanos, *tick)),
            (Meaning::Duration { tick }, &Literal::Duration(nanos)) => Some(ticks(nanos, *tick)),
            (Meaning::Time { .. }, Literal::Text(text)) => return self.place(&parse_time(text)?),
            (Meaning::Duration { .. }, Literal::Text(text)) => return self.place(&parse_duration(text)?),
            _ => None,
        };
        place.map(Some).ok_or_else(|| {
            let refusal = Error::invalid(format!("cannot compare {} with {literal}", self.noun()));
            match (&self.meaning, literal) {
                (Meaning::Timestamp { .. }, Literal::Instant(_)) => {
                    refusal.advising("cast one, as in now()::TIMESTAMP for the time in UTC")
                }
                _ => refusal,
            }
        })
    }

    /// The keys that equal any of `literals`.
    pub(super) fn keys_of<'a>(&self, literals: impl IntoIterator<Item = &'a Literal>) -> Result<KeySet> {
        let mut numbers = Vec::new();
        let mut bytes = Vec::new();
        for literal in literals {
            match self.place(literal)? {
                Some(Place::Number(equal)) => numbers.push(equal),
                Some(Place::Bytes(equal)) => bytes.push(equal),
                None => {}
            }
        }
        Ok(if self.lane.is_some() {
            Ranges::covering(numbers).into()
        } else {
            Ranges::covering(bytes).into()
        })
    }

    /// Places a number among integers that stand for themselves over `10^scale`.
    fn place_scaled(&self, literal: &Literal, scale: i32) -> Option<Place> {
        let beyond = |is_negative| if is_negative { i256::MIN..i256::MIN } else { i256::MAX..i256::MAX };
        let equal = match *literal {
            Literal::Integer(value) => return self.place_scaled(&decimal(value), scale),
            Literal::Float(value) if !value.is_finite() => beyond(value < 0.0),
            Literal::Float(value) if value.fract() == 0.0 && value.abs() < i128::MAX as f64 => {
                return self.place_scaled(&decimal(value as i128), scale);
            }
            // A fraction such as 0.07 stands for the digits that its writer typed.
            Literal::Float(value) => {
                return self.place_scaled(&Literal::parse_number(&format!("{value:e}"))?, scale);
            }
            Literal::Decimal { digits: i256::ZERO, .. } => i256::ZERO..i256::ONE,
            Literal::Decimal { digits, scale: theirs } => {
                let power = i256::from_i128(10).checked_pow(scale.abs_diff(theirs));
                let (quotient, remainder) = match power {
                    _ if scale >= theirs => (power.and_then(|power| digits.checked_mul(power)), i256::ZERO),
                    Some(power) => (Some(digits / power), digits % power),
                    None => (Some(i256::ZERO), digits),
                };
                match quotient.and_then(|key| Some((key, key.checked_add(i256::ONE)?))) {
                    Some((key, next)) if remainder == i256::ZERO => key..next,
                    Some((key, _)) if remainder.is_negative() => key..key,
                    Some((_, next)) => next..next,
                    None => beyond(digits.is_negative()),
                }
            }
            _ => return None,
        };
        let narrow =
            |key: i256| key.to_i128().unwrap_or(if key.is_negative() { i128::MIN } else { i128::MAX });
        Some(match self.lane {
            Some(_) => Place::Number(narrow(equal.start)..narrow(equal.end)),
            None => Place::Bytes(wide_decimal_key(equal.start).into()..wide_decimal_key(equal.end).into()),
        })
    }

    /// What its values are. Columns can be compared with each other where this is the same.
    pub(super) fn noun(&self) -> &'static str {
        match self.meaning {
            Meaning::Nothing => "nulls",
            Meaning::Boolean => "booleans",
            Meaning::Integer | Meaning::Float | Meaning::Decimal { .. } => "numbers",
            Meaning::Timestamp { zone: None, .. } => "dates or timestamps without a zone",
            Meaning::Timestamp { zone: Some(_), .. } => "timestamps with a zone",
            Meaning::Time { .. } => "times of day",
            Meaning::Duration { .. } => "durations",
            Meaning::Text => "text",
            Meaning::Binary => "bytes",
        }
    }
}

fn decimal(value: i128) -> Literal {
    Literal::Decimal { digits: i256::from_i128(value), scale: 0 }
}

fn place_float(lane: Lane, literal: &Literal) -> Option<Place> {
    // The nearest double, and the side of it on which the literal lies.
    let (value, side) = match *literal {
        Literal::Float(value) => (value, Ordering::Equal),
        Literal::Integer(value) => (value as f64, value.cmp(&(value as f64 as i128))),
        // No float equals 0.1, so a decimal stands for the column's nearest value, as it did when written.
        Literal::Decimal { digits, scale } => {
            let value: f64 = format!("{digits}e{}", -i64::from(scale)).parse().ok()?;
            let nearest = lane.nearest_float(value).0;
            if nearest.is_finite() { (nearest, Ordering::Equal) } else { (nearest, 0f64.total_cmp(&nearest)) }
        }
        _ => return None,
    };
    let (nearest, key) = lane.nearest_float(value);
    Some(Place::Number(match value.partial_cmp(&nearest).unwrap_or(Ordering::Equal).then(side) {
        Ordering::Less => key..key,
        Ordering::Equal => key..key + 1,
        Ordering::Greater => key + 1..key + 1,
    }))
}

/// The literal as nanoseconds on the clock of a column in `zone`; `None` if it is no such thing.
fn moment(literal: &Literal, zone: Option<&str>) -> Result<Option<i128>> {
    let literal = match literal {
        Literal::Text(text) => Cow::Owned(parse_timestamp(text)?),
        Literal::Date(days) => Cow::Owned(Literal::Timestamp(i128::from(*days) * NANOS_PER_DAY)),
        other => Cow::Borrowed(other),
    };
    Ok(match (&*literal, zone) {
        (&Literal::Timestamp(nanos), None | Some("UTC")) | (&Literal::Instant(nanos), Some(_)) => Some(nanos),
        (&Literal::Timestamp(nanos), Some(zone)) => {
            let offset = || {
                zone.parse::<Tz>()
                    .ok()?
                    .offset_from_local_datetime(&within_zone_rules(date_and_time(nanos)?))
                    .single()
            };
            let offset = offset().ok_or_else(|| {
                Error::invalid(format!(
                    "cannot tell which moment {literal} is in {zone}; give its UTC offset"
                ))
            })?;
            Some(nanos - i128::from(offset.fix().local_minus_utc()) * NANOS_PER_SECOND)
        }
        _ => None,
    })
}

/// A time at which every zone has the offset that it has at `time`. The tables of daylight saving end with 2099,
/// and their last rules go on, so a later year stands for one before that with the same calendar.
pub(super) fn within_zone_rules(time: NaiveDateTime) -> NaiveDateTime {
    const LAST_YEAR: i32 = 2099;
    if time.year() <= LAST_YEAR {
        return time;
    }
    let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|first| (first.weekday(), first.leap_year()));
    let alike = (LAST_YEAR - 28..=LAST_YEAR).rev().find(|&year| calendar(year) == calendar(time.year()));
    alike.and_then(|year| time.with_year(year)).unwrap_or(time)
}

/// An instant if the text names a zone or an offset, else a timestamp without one.
pub(super) fn parse_timestamp(text: &str) -> Result<Literal> {
    let refuse =
        |_| Error::invalid(format!("{text:?} is not a date or timestamp such as 2024-03-09 14:30:00"));
    let in_utc = string_to_datetime(&Utc, text).map_err(refuse)?;
    check_clock(text, i128::from(in_utc.nanosecond()) >= NANOS_PER_SECOND)?;
    // The parser does not say whether it met a zone, but a text that has one ignores the default.
    let elsewhere = FixedOffset::east_opt(3600).and_then(|zone| string_to_datetime(&zone, text).ok());
    Ok(if elsewhere.is_some_and(|other| other == in_utc) { in_utc.into() } else { in_utc.naive_utc().into() })
}

pub(super) fn parse_time(text: &str) -> Result<Literal> {
    let refuse = |_| Error::invalid(format!("{text:?} is not a time of day such as 14:30:00"));
    let nanos = string_to_time_nanoseconds(text).map_err(refuse)?;
    check_clock(text, text.contains(":60"))?;
    Ok(Literal::Time(nanos.into()))
}

/// Arrow reads second 60 as the start of the next minute.
fn check_clock(text: &str, is_leap_second: bool) -> Result<()> {
    if is_leap_second {
        return Err(Error::invalid(format!(
            "{text:?} is a leap second, which no type holds; keep it as text"
        )));
    }
    check_fractions(text)
}

/// Arrow drops the digits of a fraction that lie past the nanosecond.
fn check_fractions(text: &str) -> Result<()> {
    for rest in text.split('.').skip(1) {
        let (digits, unit) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let unit = unit.trim_start().to_ascii_lowercase();
        let finer = [("nano", 0), ("ns", 0), ("micro", 3), ("us", 3), ("millis", 6), ("ms", 6)];
        let places = finer.iter().find(|(name, _)| unit.starts_with(name)).map_or(9, |&(_, places)| places);
        if digits.trim_end_matches('0').len() > places {
            return Err(Error::invalid(format!("{text:?} has digits past the nanosecond; round it first")));
        }
    }
    Ok(())
}

pub(super) fn parse_duration(text: &str) -> Result<Literal> {
    check_fractions(text)?;
    match parse_interval_month_day_nano(text) {
        Ok(length) if length.months == 0 && text.contains(char::is_alphabetic) => {
            Ok(Literal::Duration(i128::from(length.days) * NANOS_PER_DAY + i128::from(length.nanoseconds)))
        }
        _ => Err(Error::invalid(format!(
            "{text:?} is not a fixed length of time such as 90 seconds or 2 days"
        ))),
    }
}
