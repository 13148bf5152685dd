//! The constants that a filter compares columns with, each held exactly.

use arrow_array::Array;
use arrow_buffer::i256;

use super::keys::Keys;
use super::order::{Meaning, NANOS_PER_DAY, Order};
use crate::base::Result;

/// A constant in a filter. It has a meaning but no width or unit: it is placed exactly among the
/// values of whatever column it meets, or refused if the two cannot be compared.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Literal {
    /// No value. A comparison with it is neither true nor false.
    Null,
    /// False sorts before true.
    Boolean(bool),
    /// A whole number.
    Integer(i128),
    /// A binary fraction, an infinity or NaN.
    Float(f64),
    /// The number `digits / 10^scale`.
    Decimal {
        /// The number without its point.
        digits: i256,
        /// How many digits follow the point.
        scale: i32,
    },
    /// Text, which a date, time or timestamp column reads as ISO 8601.
    Text(String),
    /// Bytes.
    Binary(Vec<u8>),
    /// Days since 1970-01-01.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i128),
    /// A date and time with no zone, as nanoseconds since 1970-01-01 00:00.
    Timestamp(i128),
    /// A moment, as nanoseconds since 1970-01-01 00:00 UTC.
    Instant(i128),
    /// A length of time in nanoseconds.
    Duration(i128),
}

impl Literal {
    /// One literal for each value of `array`, which may be of any ordered type.
    pub fn from_array(array: &dyn Array) -> Result<Vec<Literal>> {
        let keys = Keys::of(array)?;
        let order = Order::of(array.data_type())?;
        Ok((0..array.len()).map(|row| Self::from_key(&order, &keys, row)).collect())
    }

    pub(super) fn from_key(order: &Order, keys: &Keys, row: usize) -> Literal {
        if keys.is_null(row) {
            return Self::Null;
        }
        let number = || keys.number(row);
        match order.meaning {
            Meaning::Nothing => Self::Null,
            Meaning::Boolean => Self::Boolean(number() != 0),
            Meaning::Integer => Self::Integer(number()),
            Meaning::Float => Self::Float(keys.float(row)),
            Meaning::Decimal { scale } => Self::Decimal { digits: keys.digits(row), scale },
            Meaning::Text => Self::Text(String::from_utf8_lossy(keys.bytes(row)).into_owned()),
            Meaning::Binary => Self::Binary(keys.bytes(row).to_vec()),
            Meaning::Timestamp { tick: NANOS_PER_DAY, .. } => Self::Date(number() as i32),
            Meaning::Timestamp { tick, zone: None } => Self::Timestamp(number() * tick),
            Meaning::Timestamp { tick, zone: Some(_) } => Self::Instant(number() * tick),
            Meaning::Time { tick } => Self::Time(number() * tick),
            Meaning::Duration { tick } => Self::Duration(number() * tick),
        }
    }

    /// Reads a number such as `-12`, `0.07` or `1.5e-3` without rounding it. One with more than 76
    /// digits becomes a float.
    pub fn parse_number(text: &str) -> Option<Literal> {
        const LONGEST_EXACT: usize = 256;
        let exact = || {
            let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
            let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
            let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
            let digits = i256::from_string(&format!("{whole}{fraction}"))?;
            Some(match digits.to_i128() {
                Some(number) if scale == 0 => Self::Integer(number),
                _ => Self::Decimal { digits, scale },
            })
        };
        let float = text.parse().ok()?;
        Some((text.len() <= LONGEST_EXACT).then(exact).flatten().unwrap_or(Self::Float(float)))
    }
}

macro_rules! literal_from {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Literal {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

literal_from!(Boolean: bool);
literal_from!(Integer: i8, i16, i32, i64, i128, u8, u16, u32, u64);
literal_from!(Float: half::f16, f32, f64);
literal_from!(Text: &str, String, &String);
literal_from!(Binary: &[u8], Vec<u8>);

impl From<usize> for Literal {
    fn from(value: usize) -> Self {
        Self::Integer(value as i128)
    }
}

impl<T: Into<Literal>> From<Option<T>> for Literal {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl From<chrono::NaiveDate> for Literal {
    fn from(date: chrono::NaiveDate) -> Self {
        Self::Date(date.to_epoch_days())
    }
}

impl From<chrono::NaiveTime> for Literal {
    fn from(time: chrono::NaiveTime) -> Self {
        Self::Time(nanos(time - chrono::NaiveTime::MIN))
    }
}

impl From<chrono::NaiveDateTime> for Literal {
    fn from(time: chrono::NaiveDateTime) -> Self {
        Self::Timestamp(nanos_since_epoch(time))
    }
}

impl<Zone: chrono::TimeZone> From<chrono::DateTime<Zone>> for Literal {
    fn from(time: chrono::DateTime<Zone>) -> Self {
        Self::Instant(nanos_since_epoch(time.naive_utc()))
    }
}

impl From<chrono::TimeDelta> for Literal {
    fn from(length: chrono::TimeDelta) -> Self {
        Self::Duration(nanos(length))
    }
}

impl From<std::time::Duration> for Literal {
    fn from(length: std::time::Duration) -> Self {
        Self::Duration(length.as_nanos() as i128)
    }
}

fn nanos(length: chrono::TimeDelta) -> i128 {
    i128::from(length.num_seconds()) * 1_000_000_000 + i128::from(length.subsec_nanos())
}

fn nanos_since_epoch(time: chrono::NaiveDateTime) -> i128 {
    nanos(time.and_utc() - chrono::DateTime::UNIX_EPOCH)
}
