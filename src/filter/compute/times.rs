//! Functions of dates, times and durations. A timestamp with a zone is read on that zone's clock.

use arrow_array::ArrayRef;
use arrow_array::timezone::Tz;
use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use chrono::{
    DateTime, Datelike, FixedOffset, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta,
    TimeZone, Timelike, Utc,
};

use super::arguments::{ArgumentRow, Arguments, OVERFLOW, natives};
use super::arithmetic::{self, Operator};
use super::binder::{BoundNode, Kernel, Op};
use super::call::ArgumentKind::{Any, Double, Integer, Moment, Text};
use super::call::{Call, Refine};
use super::{time_text, types};
use crate::base::{Error, Result};
use crate::filter::order::Meaning;
use crate::filter::placing::within_zone_rules;
use crate::filter::{Keys, Literal, Order};

const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

pub(super) const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// How the numbers of one temporal type are read.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// The nanoseconds in one unit.
    pub tick: i64,
    /// `None` also for UTC.
    pub zone: Option<Tz>,
}

impl Clock {
    pub fn of(data_type: &DataType) -> Result<Self> {
        let (tick, zone) = match Order::of(data_type)?.meaning {
            Meaning::Timestamp { tick, zone } => (tick, zone.filter(|zone| &**zone != "UTC")),
            Meaning::Time { tick } | Meaning::Duration { tick } => (tick, None),
            _ => return Err(Error::invalid(format!("expected a date or a time, not {data_type}"))),
        };
        Ok(Self { tick: tick as i64, zone: zone.map(|zone| zone.parse()).transpose()? })
    }

    fn offset(&self, utc: &NaiveDateTime) -> FixedOffset {
        self.zone.map_or(Utc.fix(), |zone| zone.offset_from_utc_datetime(&within_zone_rules(*utc)).fix())
    }

    pub fn read(&self, ticks: i64) -> Option<DateTime<FixedOffset>> {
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
    pub fn ticks(&self, local: NaiveDateTime) -> Option<i64> {
        let offset =
            match self.zone.map(|zone| zone.offset_from_local_datetime(&within_zone_rules(local)).earliest())
            {
                None => return self.ticks_of_utc(local),
                Some(Some(offset)) => offset.fix(),
                Some(None) => self.offset(&local.checked_sub_signed(TimeDelta::days(1))?),
            };
        self.ticks_of_utc(local.checked_sub_offset(offset)?)
    }

    /// As [`ticks`](Self::ticks), but rounded as a cast is.
    pub fn rounded_ticks(&self, local: NaiveDateTime) -> Option<i64> {
        let fine = Self { tick: self.tick.min(1000), ..*self };
        rescaled(fine.ticks(local)?, fine.tick, self.tick)
    }

    pub fn time_of_day(&self, time: NaiveTime) -> Option<i64> {
        self.ticks(DateTime::UNIX_EPOCH.date_naive().and_time(time))
    }
}

/// `count` units of `ours` nanoseconds in units of `theirs`. As in DuckDB, only seconds and milliseconds are rounded.
#[inline]
fn rescaled(count: i64, ours: i64, theirs: i64) -> Option<i64> {
    if ours >= theirs {
        return count.checked_mul(ours / theirs);
    }
    let ratio = theirs / ours;
    let is_rounded = theirs == SECOND || theirs == 1_000_000;
    Some(if is_rounded { count / ratio + count % ratio * 2 / ratio } else { count.div_euclid(ratio) })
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

pub(super) fn store(
    given: &Arguments,
    to: &DataType,
    compute: &dyn Fn(usize) -> ArgumentRow<i64>,
) -> Result<ArrayRef> {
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
            Box::new(move |given| map_ticks(given, &to, &|_, ticks| rescaled(ticks, ours, theirs)))
        }
        (Date32 | Date64 | Timestamp(..), Date32 | Timestamp(..)) => {
            let ours = Clock::of(from)?;
            let theirs = Clock::of(&to)?;
            Box::new(move |given| map_ticks(given, &to, &|_, ticks| theirs.rounded_ticks(ours.local(ticks)?)))
        }
        (Timestamp(..), Time64(_)) => {
            let ours = Clock::of(from)?;
            let theirs = Clock::of(&to)?;
            Box::new(move |given| {
                map_ticks(given, &to, &|_, ticks| theirs.time_of_day(ours.local(ticks)?.time()))
            })
        }
        (Timestamp(..), Utf8) => {
            let clock = Clock::of(from)?;
            Box::new(move |given| time_text::spell(given, clock, has_zone))
        }
        (text, Date32 | Timestamp(..) | Time64(_)) if text.is_string() => time_text::reader(to)?,
        _ => return Ok(None),
    }))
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
            Self::Fixed(nanos) => nanos_since_monday(time).div_euclid(nanos.into()) as i64,
        }
    }

    /// The start of the one that `time` lies in. They are counted from January 2000, or from its first Monday.
    fn start(self, time: NaiveDateTime) -> Option<NaiveDateTime> {
        let since_start = match self {
            Self::Months(months) => {
                let month = (time.year() - 2000) * 12 + time.month0() as i32;
                let first = month - month.rem_euclid(months);
                let date =
                    NaiveDate::from_ymd_opt(2000 + first.div_euclid(12), first.rem_euclid(12) as u32 + 1, 1);
                return Some(date?.and_time(NaiveTime::MIN));
            }
            Self::Fixed(DAY) => return Some(time.date().and_time(NaiveTime::MIN)),
            Self::Fixed(nanos) if DAY % nanos == 0 => {
                (i64::from(time.num_seconds_from_midnight()) * SECOND + i64::from(time.nanosecond())) % nanos
            }
            Self::Fixed(nanos) => nanos_since_monday(time).rem_euclid(nanos.into()) as i64,
        };
        time.checked_sub_signed(TimeDelta::nanoseconds(since_start))
    }

    fn is_under_a_day(self) -> bool {
        matches!(self, Self::Fixed(..DAY))
    }
}

/// Since 2000-01-03.
fn nanos_since_monday(time: NaiveDateTime) -> i128 {
    const MONDAY: i64 = 946_857_600;
    i128::from(time.and_utc().timestamp() - MONDAY) * i128::from(SECOND) + i128::from(time.nanosecond())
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

/// `epoch` and `to_unixtime` in seconds, and `epoch_ms`, `epoch_us` and `epoch_ns`. Of an integer, `epoch_ms` makes
/// a timestamp.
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
        "to_unixtime" => SECOND,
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
        if unit == SECOND { Some(ticks / (SECOND / tick)) } else { rescaled(ticks, tick, unit) }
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

/// Lance's `to_timestamp_millis` and the like: a count of `unit`, or an instant, as a time in UTC with no zone.
pub(super) fn to_timestamp_in(call: Call, unit: TimeUnit) -> Result<BoundNode> {
    let kind = if call.data_type(0).is_numeric() { Integer } else { Any };
    let mut call = call.takes(&[kind])?;
    let instant = call.operands.remove(0).cast_to(DataType::Timestamp(unit, Some("UTC".into())))?;
    Ok(BoundNode { source: call.source.clone(), ..instant.cast_to(DataType::Timestamp(unit, None))? })
}

/// `timezone`: what a zone's clock shows at an instant, or the instant at which it shows a time.
pub(super) fn at_zone(call: Call) -> Result<BoundNode> {
    let mut call = call.takes(&[Text, Moment])?;
    let zone = types::checked_zone(&call.constant_text(0, "the zone")?)?;
    let DataType::Timestamp(unit, old) = call.data_type(1).clone() else {
        unreachable!("a moment is a timestamp")
    };
    let zoned = call.operands.remove(1).cast_to(DataType::Timestamp(unit, Some(zone)))?;
    let result = if old.is_some() { zoned.cast_to(DataType::Timestamp(unit, None))? } else { zoned };
    Ok(BoundNode { source: call.source.clone(), ..result })
}

pub(super) fn last_day(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[Moment])?;
    let clock = Clock::of(call.data_type(0))?;
    let last = move |_, ticks| {
        let date = clock.local(ticks)?.date();
        Some(date.with_day(date.num_days_in_month().into())?.to_epoch_days().into())
    };
    call.returns(DataType::Date32, 20.0, move |given| map_ticks(given, &DataType::Date32, &last))
        .monotone_if(true)
}

/// `date_trunc`.
pub(super) fn truncate(call: Call) -> Result<BoundNode> {
    let mut call = call.takes(&[Text, Moment])?;
    let span = Span::take_from(&mut call)?;
    start_of(call, span)
}

/// `time_bucket`, which gives a date for a date.
pub(super) fn bucket(call: Call) -> Result<BoundNode> {
    let is_date = *call.data_type(1) == DataType::Date32;
    let mut call = call.takes(&[Any, Moment])?;
    let width = call.operands.remove(0);
    let span = match (width.literal(), &width.op, width.data_type()) {
        (Some(Literal::Duration(nanos @ 1..)), ..) => nanos.try_into().ok().map(Span::Fixed),
        (_, Op::Constant(months), DataType::Interval(IntervalUnit::YearMonth))
            if months.null_count() == 0 =>
        {
            Some(natives::<i32>(months)[0]).filter(|months| *months > 0).map(Span::Months)
        }
        _ => None,
    };
    let start =
        start_of(call, span.ok_or_else(|| Error::invalid("the width must be a constant INTERVAL above 0"))?)?;
    if is_date { start.cast_to(DataType::Date32) } else { Ok(start) }
}

fn start_of(call: Call, span: Span) -> Result<BoundNode> {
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
