//! Functions of dates, times and durations. A timestamp with a zone is read on that zone's clock.

use std::fmt::Write;

use arrow_array::ArrayRef;
use arrow_array::timezone::Tz;
use arrow_cast::parse::string_to_datetime;
use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{
    DateTime, Datelike, FixedOffset, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta,
    TimeZone, Timelike, Utc,
};

use super::arguments::{ArgumentRow, Arguments, OVERFLOW};
use super::arithmetic::{self, Operator};
use super::binder::{BoundNode, Kernel};
use super::call::ArgumentKind::{Any, Double, Integer, Moment, Text};
use super::call::{Call, Refine};
use super::cast::UNFIT;

use crate::base::{Error, Result};
use crate::filter::order::Meaning;
use crate::filter::{Keys, Order};

const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// How the numbers of one temporal type are read.
#[derive(Clone, Copy)]
struct Clock {
    /// The nanoseconds in one unit.
    tick: i64,
    /// `None` also for UTC.
    zone: Option<Tz>,
}

impl Clock {
    fn of(data_type: &DataType) -> Result<Self> {
        let (tick, zone) = match Order::of(data_type)?.meaning {
            Meaning::Timestamp { tick, zone } => (tick, zone.filter(|zone| &**zone != "UTC")),
            Meaning::Time { tick } | Meaning::Duration { tick } => (tick, None),
            _ => return Err(Error::invalid(format!("expected a date or a time, not {data_type}"))),
        };
        Ok(Self { tick: tick as i64, zone: zone.map(|zone| zone.parse()).transpose()? })
    }

    fn offset(&self, utc: &NaiveDateTime) -> FixedOffset {
        self.zone.map_or(Utc.fix(), |zone| zone.offset_from_utc_datetime(utc).fix())
    }

    fn read(&self, ticks: i64) -> Option<DateTime<FixedOffset>> {
        let utc = if self.tick >= SECOND {
            DateTime::from_timestamp(ticks.checked_mul(self.tick / SECOND)?, 0)
        } else {
            let per_second = SECOND / self.tick;
            DateTime::from_timestamp(
                ticks.div_euclid(per_second),
                (ticks.rem_euclid(per_second) * self.tick) as u32,
            )
        }?;
        let offset = self.offset(&utc.naive_utc());
        utc.naive_utc().checked_add_offset(offset).map(|_| utc.with_timezone(&offset))
    }

    fn local(&self, ticks: i64) -> Option<NaiveDateTime> {
        Some(self.read(ticks)?.naive_local())
    }

    fn ticks_of_utc(&self, utc: NaiveDateTime) -> Option<i64> {
        let seconds = utc.and_utc().timestamp();
        if self.tick >= SECOND {
            return Some(seconds.div_euclid(self.tick / SECOND));
        }
        let ticks = i128::from(seconds) * i128::from(SECOND / self.tick)
            + i128::from(i64::from(utc.nanosecond()) / self.tick);
        ticks.try_into().ok()
    }

    /// A time that the clock shows twice is the first, and one that it skips moves on with the clock.
    fn ticks(&self, local: NaiveDateTime) -> Option<i64> {
        let offset = match self.zone.map(|zone| zone.offset_from_local_datetime(&local).earliest()) {
            None => return self.ticks_of_utc(local),
            Some(Some(offset)) => offset.fix(),
            Some(None) => self.offset(&local.checked_sub_signed(TimeDelta::days(1))?),
        };
        self.ticks_of_utc(local.checked_sub_offset(offset)?)
    }
}

/// A temporal result of 4 or 8 bytes from the ticks of the first argument. It fails where `compute` has none.
fn map_ticks(
    given: &Arguments,
    to: &DataType,
    compute: &dyn Fn(usize, i64) -> Option<i64>,
) -> Result<ArrayRef> {
    let keys = Keys::of(&given.arrays[0])?;
    let compute = |row: usize| compute(row, keys.number(given.place(0, row)) as i64).ok_or(OVERFLOW);
    store(given, to, &|row| compute(row).map(Some))
}

fn store(given: &Arguments, to: &DataType, compute: &dyn Fn(usize) -> ArgumentRow<i64>) -> Result<ArrayRef> {
    match to.primitive_width() {
        Some(4) => {
            given.map(to, &mut |row| compute(row)?.map(i32::try_from).transpose().map_err(|_| OVERFLOW))
        }
        _ => given.map(to, &mut |row| compute(row)),
    }
}

/// The kernel of a cast between dates and timestamps, or between those and text.
pub(super) fn cast_kernel(from: &DataType, to: &DataType) -> Result<Option<Kernel>> {
    use DataType::*;
    let is_zoned = |data_type: &DataType| matches!(data_type, Timestamp(_, Some(_)));
    let is_same_clock = is_zoned(from) == is_zoned(to);
    let has_zone = is_zoned(from);
    let to = to.clone();
    Ok(Some(match (from, &to) {
        (Date32 | Date64 | Timestamp(..), Date32 | Timestamp(..)) if is_same_clock => {
            let ours = Clock::of(from)?.tick;
            let theirs = Clock::of(&to)?.tick;
            let convert = move |_, ticks: i64| {
                if ours >= theirs {
                    ticks.checked_mul(ours / theirs)
                } else {
                    Some(ticks.div_euclid(theirs / ours))
                }
            };
            Box::new(move |given| map_ticks(given, &to, &convert))
        }
        (Date32 | Date64 | Timestamp(..), Date32 | Timestamp(..)) => {
            let ours = Clock::of(from)?;
            let theirs = Clock::of(&to)?;
            Box::new(move |given| map_ticks(given, &to, &|_, ticks| theirs.ticks(ours.local(ticks)?)))
        }
        (Timestamp(..), Time64(_)) => {
            let ours = Clock::of(from)?;
            let theirs = Clock::of(&to)?;
            let time = move |_, ticks| {
                theirs.ticks(DateTime::UNIX_EPOCH.date_naive().and_time(ours.local(ticks)?.time()))
            };
            Box::new(move |given| map_ticks(given, &to, &time))
        }
        (Timestamp(..), Utf8) => {
            let clock = Clock::of(from)?;
            Box::new(move |given| spell(given, clock, has_zone))
        }
        (text, Date32 | Timestamp(..)) if text.is_string() => {
            let clock = Clock::of(&to)?;
            let parse = move |text: &str| {
                let text = text.trim();
                let moment = match clock.zone {
                    _ if clock.tick == DAY => {
                        string_to_datetime(&Utc, text).and_then(|_| string_to_datetime(&Utc, &text[..10]))
                    }
                    Some(zone) => string_to_datetime(&zone, text).map(|moment| moment.to_utc()),
                    None => string_to_datetime(&Utc, text),
                };
                clock.ticks_of_utc(moment.ok()?.naive_utc())
            };
            Box::new(move |given| {
                let texts = given.texts(0);
                store(given, &to, &|row| parse(texts.get(row)).map(Some).ok_or(UNFIT))
            })
        }
        _ => return Ok(None),
    }))
}

fn spell(given: &Arguments, clock: Clock, has_zone: bool) -> Result<ArrayRef> {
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

/// `+`, `-` and `*`, where an operand is temporal.
pub(super) fn arithmetic(mut call: Call, operator: Operator) -> Result<BoundNode> {
    use DataType::*;
    use Operator::{Add, Multiply, Subtract};
    let is_moment = |data_type: &DataType| matches!(data_type, Date32 | Date64 | Timestamp(..));
    let is_integer = |data_type: &DataType| data_type.is_integer() || data_type.is_null();
    if operator == Add && is_moment(call.data_type(1))
        || operator == Multiply && is_integer(call.data_type(0))
    {
        call.operands.swap(0, 1);
    }
    let is_monotone = arithmetic::keeps_order(operator, &call.operands[0], &call.operands[1]);
    let sign = if operator == Subtract { -1 } else { 1 };
    let left = call.data_type(0).clone();
    let right = call.data_type(1).clone();
    let (call, result) = match (&left, operator, &right) {
        (Date32, Add | Subtract, _) if is_integer(&right) => {
            let kernel = move |given: &Arguments| {
                let days = given.numbers::<i64>(1);
                map_ticks(given, &Date32, &|row, date| date.checked_add(days[row].checked_mul(sign)?))
            };
            return call.takes(&[Any, Integer])?.returns(Date32, 3.0, kernel).monotone_if(is_monotone);
        }
        (Date32, Subtract, Date32) => {
            let days = |date: BoundNode| date.cast_to(Int32)?.cast_to(Int64);
            (call.map(0, days)?.map(1, days)?, Int64)
        }
        (_, Add | Subtract, Interval(IntervalUnit::YearMonth)) => {
            return add_months(call.takes(&[Moment, Any])?, sign);
        }
        (_, Add | Subtract, Duration(theirs)) if is_moment(&left) => {
            let call = call.takes(&[Moment, Any])?;
            let Timestamp(ours, zone) = call.data_type(0).clone() else {
                unreachable!("a moment is a timestamp")
            };
            let result = Timestamp(ours.max(*theirs), zone);
            let call = call.map(0, |moment| moment.cast_to(result.clone()))?;
            (call.map(1, |length| length.cast_to(Duration(ours.max(*theirs))))?, result)
        }
        (Duration(_), Add | Subtract, Duration(_)) => {
            let (call, field) = call.unified()?;
            (call, field.data_type().clone())
        }
        (Duration(_), Multiply, _) if is_integer(&right) => (call.takes(&[Any, Integer])?, left),
        (_, Subtract, _) if is_moment(&left) || is_moment(&right) => {
            let (call, field) = call.unified()?.0.takes(&[Moment, Moment])?.unified()?;
            let Timestamp(unit, _) = field.data_type() else { unreachable!("a moment is a timestamp") };
            (call, Duration(*unit))
        }
        _ => return Err(Error::invalid(format!("there is no {} of {left} and {right}", call.name))),
    };
    let to = result.clone();
    call.returns(result, 0.5, move |given| arithmetic::compute(given, operator, &to)).monotone_if(is_monotone)
}

fn add_months(call: Call, sign: i64) -> Result<BoundNode> {
    let to = call.data_type(0).clone();
    let clock = Clock::of(&to)?;
    call.returns(to.clone(), 30.0, move |given| {
        let months = given.numbers::<i32>(1);
        map_ticks(given, &to, &|row, ticks| {
            let local = clock.local(ticks)?;
            let count = Months::new(months[row].unsigned_abs());
            let is_forward = i64::from(months[row]) * sign >= 0;
            clock.ticks(if is_forward {
                local.checked_add_months(count)
            } else {
                local.checked_sub_months(count)
            }?)
        })
    })
}

/// `to_days` and the like, which make a length of time from a count of some unit.
pub(super) fn length(call: Call) -> Result<BoundNode> {
    let (to, factor) = match DatePart::parse(&call.name["to_".len()..])?.span {
        Some(Span::Months(months)) => (DataType::Interval(IntervalUnit::YearMonth), months.into()),
        Some(Span::Fixed(nanos @ SECOND..)) => (DataType::Duration(TimeUnit::Second), nanos / SECOND),
        Some(Span::Fixed(nanos)) => (DataType::Duration(TimeUnit::Microsecond), nanos / 1000),
        None => unreachable!("each of these functions is named after a unit"),
    };
    call.takes(&[Integer])?
        .returns(to.clone(), 2.0, move |given| map_ticks(given, &to, &|_, count| count.checked_mul(factor)))
        .monotone_if(true)
}

/// A part of a date, or a unit of time.
#[derive(Clone, Copy)]
struct DatePart {
    read: fn(&NaiveDateTime) -> i64,
    /// How long one is, if it is a unit.
    span: Option<Span>,
}

#[derive(Clone, Copy)]
enum Span {
    Months(i32),
    Fixed(i64),
}

impl DatePart {
    fn parse(name: &str) -> Result<Self> {
        use Span::{Fixed, Months};
        let lower = name.to_ascii_lowercase();
        let (read, span): (fn(&NaiveDateTime) -> i64, _) = match lower.strip_suffix('s').unwrap_or(&lower) {
            "year" => (|time| time.year().into(), Some(Months(12))),
            "quarter" => (|time| time.quarter().into(), Some(Months(3))),
            "month" => (|time| time.month().into(), Some(Months(1))),
            "week" => (|time| time.iso_week().week().into(), Some(Fixed(7 * DAY))),
            "day" => (|time| time.day().into(), Some(Fixed(DAY))),
            "hour" => (|time| time.hour().into(), Some(Fixed(HOUR))),
            "minute" => (|time| time.minute().into(), Some(Fixed(MINUTE))),
            "second" => (|time| time.second().into(), Some(Fixed(SECOND))),
            "millisecond" => {
                (|time| (time.second() * 1000 + time.nanosecond() / 1_000_000).into(), Some(Fixed(1_000_000)))
            }
            "microsecond" => {
                (|time| (time.second() * 1_000_000 + time.nanosecond() / 1000).into(), Some(Fixed(1000)))
            }
            "dayofweek" | "dow" => (|time| time.weekday().num_days_from_sunday().into(), None),
            "isodow" => (|time| time.weekday().number_from_monday().into(), None),
            "dayofyear" | "doy" => (|time| time.ordinal().into(), None),
            "isoyear" => (|time| time.iso_week().year().into(), None),
            _ => {
                return Err(Error::invalid(format!(
                    "unknown part {name:.40}; there are year, month, day, hour and more"
                )));
            }
        };
        Ok(Self { read, span })
    }
}

impl Span {
    /// Takes the unit that is the first argument out of `call`.
    fn take_from(call: &mut Call) -> Result<Self> {
        let name = call.constant_text(0, "the unit")?;
        call.operands.remove(0);
        DatePart::parse(&name)?.span.ok_or_else(|| Error::invalid(format!("{name} is no unit of time")))
    }

    /// The number of the one that `time` lies in. Weeks start on Monday.
    fn number(self, time: NaiveDateTime) -> i64 {
        match self {
            Self::Months(months) => (time.year() * 12 + time.month0() as i32).div_euclid(months).into(),
            Self::Fixed(nanos) => {
                const MONDAY_TO_EPOCH: i128 = 3 * DAY as i128;
                let since = i128::from(time.and_utc().timestamp()) * i128::from(SECOND)
                    + i128::from(time.nanosecond());
                (since + MONDAY_TO_EPOCH).div_euclid(nanos.into()) as i64
            }
        }
    }

    fn start(self, time: NaiveDateTime) -> Option<NaiveDateTime> {
        let date = match self {
            Self::Months(months) => {
                NaiveDate::from_ymd_opt(time.year(), time.month() - time.month0() % months as u32, 1)?
            }
            Self::Fixed(DAY) => time.date(),
            Self::Fixed(DAY..) => time.date().week(chrono::Weekday::Mon).checked_first_day()?,
            Self::Fixed(nanos) => {
                let today =
                    i64::from(time.num_seconds_from_midnight()) * SECOND + i64::from(time.nanosecond());
                return time.checked_sub_signed(TimeDelta::nanoseconds(today % nanos));
            }
        };
        Some(date.and_time(NaiveTime::MIN))
    }

    fn is_under_a_day(self) -> bool {
        matches!(self, Self::Fixed(..DAY))
    }
}

/// `year`, `month` and the like, and `date_part`, which names one.
pub(super) fn part(mut call: Call) -> Result<BoundNode> {
    let mut name = call.name.to_owned();
    if name == "date_part" {
        call = call.takes(&[Text, Any])?;
        name = call.constant_text(0, "the part")?.to_ascii_lowercase();
        call.operands.remove(0);
        if name == "epoch" {
            return epoch(Call { name: "epoch", ..call });
        }
    }
    let DatePart { read, span } = DatePart::parse(&name)?;
    let is_read_as_it_is = match call.data_type(0) {
        DataType::Time32(_) | DataType::Time64(_) => span.is_some_and(Span::is_under_a_day),
        other => *other == DataType::Date32,
    };
    let call = call.takes(&[if is_read_as_it_is { Any } else { Moment }])?;
    let clock = Clock::of(call.data_type(0))?;
    let kernel = move |given: &Arguments| {
        map_ticks(given, &DataType::Int64, &|_, ticks| Some(read(&clock.local(ticks)?)))
    };
    call.returns(DataType::Int64, 12.0, kernel).monotone_if(name.contains("year") && name != "dayofyear")
}

/// `epoch` in seconds, and `epoch_ms`, `epoch_us` and `epoch_ns`. Of an integer, `epoch_ms` makes a timestamp.
pub(super) fn epoch(call: Call) -> Result<BoundNode> {
    if call.name == "epoch_ms" && call.data_type(0).is_integer() {
        let kernel = |given: &Arguments| map_ticks(given, &MICROS, &|_, millis| millis.checked_mul(1000));
        return call.takes(&[Integer])?.returns(MICROS, 2.0, kernel).monotone_if(true);
    }
    let kind =
        if matches!(call.data_type(0), DataType::Duration(_) | DataType::Time64(_)) { Any } else { Moment };
    let call = call.takes(&[kind])?;
    let tick = Clock::of(call.data_type(0))?.tick;
    let unit = match call.name {
        "epoch_ms" => 1_000_000,
        "epoch_us" => 1000,
        "epoch_ns" => 1,
        _ => {
            let kernel = move |given: &Arguments| {
                let ticks = given.numbers::<i64>(0);
                given.map(&DataType::Float64, &mut |row| Ok(Some(ticks[row] as f64 / (SECOND / tick) as f64)))
            };
            return call.returns(DataType::Float64, 2.0, kernel).monotone_if(true);
        }
    };
    let convert = move |_, ticks: i64| {
        if tick >= unit { ticks.checked_mul(tick / unit) } else { Some(ticks.div_euclid(unit / tick)) }
    };
    call.returns(DataType::Int64, 3.0, move |given| map_ticks(given, &DataType::Int64, &convert))
        .monotone_if(true)
}

/// The instant that is some seconds after 1970.
pub(super) fn to_timestamp(call: Call) -> Result<BoundNode> {
    let to = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    call.takes(&[Double])?
        .returns(to.clone(), 3.0, move |given| {
            let seconds = given.numbers::<f64>(0);
            store(given, &to, &|row| match (seconds[row] * 1e6).round_ties_even() {
                micros if micros.abs() < i64::MAX as f64 => Ok(Some(micros as i64)),
                _ => Err(OVERFLOW),
            })
        })
        .monotone_if(true)
}

pub(super) fn truncate(call: Call) -> Result<BoundNode> {
    let mut call = call.takes(&[Text, Moment])?;
    let span = Span::take_from(&mut call)?;
    let to = call.data_type(0).clone();
    let clock = Clock::of(&to)?;
    let start = move |_, ticks: i64| {
        let moment = clock.read(ticks)?;
        let start = span.start(moment.naive_local())?;
        // An hour that the clock shows twice starts twice.
        if span.is_under_a_day() {
            clock.ticks_of_utc(start.checked_sub_offset(*moment.offset())?)
        } else {
            clock.ticks(start)
        }
    };
    call.returns(to.clone(), 20.0, move |given| map_ticks(given, &to, &start)).monotone_if(true)
}

/// How many starts of a unit lie between two moments.
pub(super) fn difference(call: Call) -> Result<BoundNode> {
    let mut call = call.takes(&[Text, Any, Any])?;
    let span = Span::take_from(&mut call)?;
    let (call, field) = call.unified()?.0.takes(&[Moment, Moment])?.unified()?;
    let clock = Clock::of(field.data_type())?;
    let number = move |span: Span, ticks: i64| {
        let moment = clock.read(ticks)?;
        Some(span.number(if span.is_under_a_day() { moment.naive_utc() } else { moment.naive_local() }))
    };
    call.returns(DataType::Int64, 30.0, move |given| {
        let ends = given.numbers::<i64>(1);
        // As in DuckDB, weeks are counted whole.
        let (span, count) =
            if matches!(span, Span::Fixed(nanos) if nanos > DAY) { (Span::Fixed(DAY), 7) } else { (span, 1) };
        map_ticks(given, &DataType::Int64, &|row, start| {
            Some(number(span, ends[row])?.checked_sub(number(span, start)?)? / count)
        })
    })
}

pub(super) fn make_date(call: Call) -> Result<BoundNode> {
    call.takes(&[Integer, Integer, Integer])?.returns(DataType::Date32, 10.0, |given| {
        let [years, months, days] = [0, 1, 2].map(|at| given.numbers::<i64>(at));
        let date = |row: usize| {
            NaiveDate::from_ymd_opt(
                years[row].try_into().ok()?,
                months[row].try_into().ok()?,
                days[row].try_into().ok()?,
            )
        };
        given.map(&DataType::Date32, &mut |row| {
            Ok(Some(date(row).ok_or("there is no such date")?.to_epoch_days()))
        })
    })
}

/// The format that is the second argument. `%f`, `%g` and `%n` are microseconds, milliseconds and nanoseconds.
fn format_of(call: &Call) -> Result<Vec<Item<'static>>> {
    let written = call.constant_text(1, "the format")?;
    let parts =
        written.split("%%").map(|part| part.replace("%f", "%6f").replace("%g", "%3f").replace("%n", "%9f"));
    StrftimeItems::new(&parts.collect::<Vec<_>>().join("%%"))
        .parse_to_owned()
        .map_err(|_| Error::invalid(format!("{written:?} is not a format such as %Y-%m-%d %H:%M:%S")))
}

pub(super) fn strftime(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[Moment, Text])?;
    let format = format_of(&call)?;
    let clock = Clock::of(call.data_type(0))?;
    call.returns(DataType::Utf8, 100.0, move |given| {
        let ticks = given.numbers::<i64>(0);
        given.write(&mut |row, out| {
            let text = clock.read(ticks[row]).ok_or(OVERFLOW)?.format_with_items(format.iter());
            write!(out, "{text}").map(|()| true).map_err(|_| "the format is only for reading")
        })
    })
}

/// Parts that the format lacks are those of 1900-01-01 00:00. Text with an offset gives the time in UTC.
pub(super) fn strptime(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[Text, Text])?;
    let format = format_of(&call)?;
    let clock = Clock::of(&MICROS)?;
    let parse = move |text: &str| {
        let mut parts = Parsed::new();
        chrono::format::parse(&mut parts, text, format.iter()).ok()?;
        if let Some(seconds) = parts.timestamp() {
            return seconds.checked_mul(1_000_000);
        }
        // Each of these leaves a part that was read as it is.
        if parts.to_naive_date().is_err() {
            let _ = (
                parts.year_mod_100().is_none().then(|| parts.set_year(1900)),
                parts.set_month(1),
                parts.set_day(1),
            );
        }
        let _ = (parts.hour_mod_12().is_none().then(|| parts.set_hour(0)), parts.set_minute(0));
        let offset = FixedOffset::east_opt(parts.offset().unwrap_or(0))?;
        clock.ticks(
            parts.to_naive_date().ok()?.and_time(parts.to_naive_time().ok()?).checked_sub_offset(offset)?,
        )
    };
    call.returns(MICROS, 100.0, move |given| {
        let texts = given.texts(0);
        store(given, &MICROS, &|row| parse(texts.get(row)).map(Some).ok_or("the text is not in that format"))
    })
}
