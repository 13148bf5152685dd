//! How each Arrow type is ordered: what its values mean, and the key by which they compare.
//!
//! Scans, statistics and indexes all compare by this one key. A value of fixed width has a
//! number as its key; text and bytes are their own key.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};

use crate::base::{Error, Result};

pub(super) const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub(super) const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// The order of one type. Values of two types with equal orders have comparable keys.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Order {
    pub(super) meaning: Meaning,
    /// `None` where keys are bytes.
    pub(crate) lane: Option<Lane>,
}

/// What a type's values stand for. A `tick` is the nanoseconds in one unit.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Meaning {
    /// The type whose values are all null.
    Nothing,
    Boolean,
    Integer,
    Float,
    Decimal {
        scale: i32,
    },
    /// Dates too, as midnights.
    Timestamp {
        tick: i128,
        zone: Option<Arc<str>>,
    },
    Time {
        tick: i128,
    },
    Duration {
        tick: i128,
    },
    Text,
    Binary,
}

/// How the bits of a fixed-width value map to its key. Each holds the width in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lane {
    Unsigned(usize),
    Signed(usize),
    /// The key is the magnitude's bits with the value's sign, so both zeros are 0. Every NaN is
    /// one above infinity.
    Float(usize),
}

impl Lane {
    pub(crate) fn width(self) -> usize {
        let (Self::Unsigned(width) | Self::Signed(width) | Self::Float(width)) = self;
        width
    }

    /// The key of positive infinity in a float lane, which is also its bits.
    #[inline]
    pub(super) fn infinity(self) -> i128 {
        match self.width() {
            2 => half::f16::INFINITY.to_bits().into(),
            4 => f32::INFINITY.to_bits().into(),
            _ => f64::INFINITY.to_bits().into(),
        }
    }

    /// The key of the value whose bits are `bits`, in a lane of at most 8 bytes.
    #[inline(always)]
    pub(crate) fn key(self, bits: u64) -> i128 {
        let spare = 64 - 8 * self.width();
        let signed = ((bits << spare) as i64) >> spare;
        match self {
            Self::Unsigned(_) => bits.into(),
            Self::Signed(_) => signed.into(),
            Self::Float(_) => {
                let magnitude = signed & (i64::MAX >> spare);
                let infinity = self.infinity() as i64;
                let number = if signed < 0 { -magnitude } else { magnitude };
                (if magnitude > infinity { infinity + 1 } else { number }).into()
            }
        }
    }

    /// The float in this lane that is nearest to `value`, and its key.
    #[inline]
    pub(crate) fn nearest_float(self, value: f64) -> (f64, i128) {
        let (nearest, bits) = match self.width() {
            2 => (half::f16::from_f64(value).to_f64(), half::f16::from_f64(value).to_bits().into()),
            4 => (f64::from(value as f32), (value as f32).to_bits().into()),
            _ => (value, value.to_bits()),
        };
        (nearest, self.key(bits))
    }

    /// Calls `visit` with the first bits and the span of each run of bit patterns whose keys are
    /// `keys`, which lie within the lane's limits.
    #[inline]
    pub(super) fn for_each_run_of_bits(self, keys: RangeInclusive<i128>, mut visit: impl FnMut(u64, u64)) {
        let mut run = |first: i128, last: i128| {
            if first <= last {
                visit(first as u64, (last - first) as u64);
            }
        };
        let (least, greatest) = keys.into_inner();
        let Self::Float(width) = self else { return run(least, greatest) };
        let sign = 1 << (8 * width - 1);
        let infinity = self.infinity();
        run(least.max(0), greatest.min(infinity));
        run(sign - greatest.min(0), sign - least);
        if greatest > infinity {
            run(infinity + 1, sign - 1);
            run(sign + infinity + 1, 2 * sign - 1);
        }
    }

    /// The least and the greatest key.
    pub(crate) fn limits(self) -> (i128, i128) {
        let spare = 128 - 8 * self.width();
        match self {
            Self::Unsigned(_) => (0, (u128::MAX >> spare) as i128),
            Self::Signed(_) => (i128::MIN >> spare, i128::MAX >> spare),
            Self::Float(_) => (-self.infinity(), self.infinity() + 1),
        }
    }
}

/// The type that dictionaries and runs of it stand for.
pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        plain => plain,
    }
}

/// Whether values of this type can be compared.
pub(crate) fn is_ordered(data_type: &DataType) -> bool {
    !data_type.is_nested() && Order::of(data_type).is_ok()
}

impl Order {
    /// Fails for a type that has no order, such as a list.
    pub(crate) fn of(data_type: &DataType) -> Result<Self> {
        use DataType::*;

        let data_type = value_type(data_type);
        let tick = |unit: &TimeUnit| match unit {
            TimeUnit::Second => NANOS_PER_SECOND,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        let meaning = match data_type {
            Null => Meaning::Nothing,
            Boolean => Meaning::Boolean,
            integer if integer.is_integer() => Meaning::Integer,
            Float16 | Float32 | Float64 => Meaning::Float,
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
                Meaning::Decimal { scale: i32::from(*scale) }
            }
            Date32 => Meaning::Timestamp { tick: NANOS_PER_DAY, zone: None },
            Date64 => Meaning::Timestamp { tick: tick(&TimeUnit::Millisecond), zone: None },
            Timestamp(unit, zone) => Meaning::Timestamp { tick: tick(unit), zone: zone.clone() },
            Time32(unit) | Time64(unit) => Meaning::Time { tick: tick(unit) },
            Duration(unit) => Meaning::Duration { tick: tick(unit) },
            Utf8 | LargeUtf8 | Utf8View => Meaning::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Meaning::Binary,
            _ => return Err(Error::invalid(format!("values of type {data_type} cannot be compared"))),
        };
        let lane = match data_type.primitive_width() {
            _ if matches!(data_type, Null | Boolean) => Some(Lane::Unsigned(1)),
            None | Some(32) => None,
            Some(width) if data_type.is_floating() => Some(Lane::Float(width)),
            Some(width) if data_type.is_unsigned_integer() => Some(Lane::Unsigned(width)),
            Some(width) => Some(Lane::Signed(width)),
        };
        Ok(Self { meaning, lane })
    }
}
