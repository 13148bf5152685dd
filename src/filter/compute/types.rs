//! The types of constants, the one type that several values can share, and the names of types in SQL.

use std::sync::Arc;

use arrow_array::timezone::Tz;
use arrow_array::{ArrayRef, BinaryArray, BooleanArray, Float64Array, NullArray, StringArray};
use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Field, FieldRef, TimeUnit};

use super::bare_field;
use super::binder::BoundNode;
use crate::base::{Error, Extension, Result};
use crate::filter::order::NANOS_PER_SECOND;
use crate::filter::term::item_field;
use crate::filter::{Literal, exact_array, value_type};

pub(super) const MAX_DIGITS: u8 = 38;

/// A field for the values that a dictionary or runs stand for. It keeps an extension type and no other metadata.
pub(super) fn plain_field(field: &Field) -> FieldRef {
    let kept = field.metadata().iter().filter(|(key, _)| key.starts_with("ARROW:extension:"));
    let metadata: arrow_schema::Metadata = kept.collect();
    Arc::new(Field::new("", value_type(field.data_type()).clone(), true).with_metadata(metadata))
}

pub(super) fn extension_field(data_type: DataType, name: &str) -> FieldRef {
    let mut field = Field::new("", data_type, true);
    field.metadata_mut().insert(EXTENSION_TYPE_NAME_KEY, name);
    Arc::new(field)
}

pub(super) fn json_field() -> FieldRef {
    extension_field(DataType::Utf8, "arrow.json")
}

pub(super) fn list_of(item: &Field) -> DataType {
    DataType::List(Arc::new(Field::clone(&plain_field(item)).with_name(Field::LIST_FIELD_DEFAULT_NAME)))
}

/// `literal` as an array of one value, in the usual type that holds it exactly.
pub(super) fn array_of(literal: &Literal) -> Result<ArrayRef> {
    use DataType::*;
    let unit = |nanos: i128| if nanos % 1000 == 0 { TimeUnit::Microsecond } else { TimeUnit::Nanosecond };
    let double = |value: f64| Ok(Arc::new(Float64Array::from(vec![value])) as ArrayRef);
    let data_type = match *literal {
        Literal::Null => return Ok(Arc::new(NullArray::new(1))),
        Literal::Boolean(value) => return Ok(Arc::new(BooleanArray::from(vec![value]))),
        Literal::Float(value) => return double(value),
        Literal::Text(ref text) => return Ok(Arc::new(StringArray::from(vec![&**text]))),
        Literal::Binary(ref bytes) => return Ok(Arc::new(BinaryArray::from(vec![&**bytes]))),
        Literal::Integer(value) if i64::try_from(value).is_ok() => Int64,
        Literal::Integer(value) if u64::try_from(value).is_ok() => UInt64,
        Literal::Integer(value) if value.unsigned_abs() < 10_u128.pow(MAX_DIGITS.into()) => {
            Decimal128(MAX_DIGITS, 0)
        }
        Literal::Integer(value) => return double(value as f64),
        Literal::Decimal { digits, scale } => {
            let places = i64::from(scale);
            let precision =
                (digits.to_string().trim_start_matches('-').len() as i64 - places.min(0)).max(places + 1);
            if precision > MAX_DIGITS.into() {
                return double(nearest_double(digits, scale));
            }
            Decimal128(precision as u8, scale.max(0) as i8)
        }
        Literal::Date(_) => Date32,
        Literal::Time(nanos) => Time64(unit(nanos)),
        Literal::Timestamp(nanos) => Timestamp(unit(nanos), None),
        Literal::Instant(nanos) => Timestamp(unit(nanos), Some("UTC".into())),
        // The coarsest unit, so that adding it to a timestamp leaves that in its own.
        Literal::Duration(nanos) if nanos % NANOS_PER_SECOND == 0 => Duration(TimeUnit::Second),
        Literal::Duration(nanos) if nanos % 1_000_000 == 0 => Duration(TimeUnit::Millisecond),
        Literal::Duration(nanos) => Duration(unit(nanos)),
    };
    exact_array([Ok(literal.clone())].into_iter(), &data_type)
        .map_err(|_| Error::invalid(format!("{literal} is out of range")))
}

pub(super) fn nearest_double(digits: arrow_buffer::i256, scale: i32) -> f64 {
    format!("{digits}e{}", -i64::from(scale)).parse().unwrap_or(f64::NAN)
}

/// The type in which arithmetic works on numbers of `data_type`.
pub(super) fn widened(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match *data_type {
        UInt64 | Float64 => data_type.clone(),
        Float16 | Float32 => Float32,
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale) => {
            let digits = i32::from(digits) - i32::from(scale.min(0));
            (digits <= MAX_DIGITS.into()).then(|| Decimal128(digits as u8, scale.max(0)))?
        }
        _ => (data_type.is_integer() || data_type.is_null()).then_some(Int64)?,
    })
}

/// How many digits an integer or a decimal may have before its point, and how many it has after.
pub(super) fn digits_of(number: &BoundNode) -> (u8, u8) {
    match (widened(number.data_type()), number.literal()) {
        (Some(DataType::Decimal128(digits, scale)), _) => (digits.saturating_sub(scale as u8), scale as u8),
        (_, Some(Literal::Integer(value))) => {
            (value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1, 0)
        }
        (Some(DataType::UInt64), _) => (20, 0),
        _ => (19, 0),
    }
}

pub(super) fn decimal(whole: u8, scale: u8) -> DataType {
    DataType::Decimal128((whole + scale).clamp(1, MAX_DIGITS), scale as i8)
}

/// The widened type that holds all of `numbers`; `None` if one is no such number.
pub(super) fn common_number(numbers: &[&BoundNode]) -> Option<DataType> {
    use DataType::*;
    let types = numbers.iter().map(|number| widened(number.data_type())).collect::<Option<Vec<_>>>()?;
    let is_unsigned = |number: &&BoundNode| {
        number.data_type().is_unsigned_integer()
            || matches!(number.literal(), Some(Literal::Integer(0..) | Literal::Null))
    };
    Some(if types.contains(&Float64) {
        Float64
    } else if types.contains(&Float32) {
        Float32
    } else if types.iter().all(|wide| *wide == Int64) {
        Int64
    } else if numbers.iter().all(is_unsigned) {
        UInt64
    } else {
        let digits = numbers.iter().map(|number| digits_of(number));
        decimal(digits.clone().map(|(whole, _)| whole).max()?, digits.map(|(_, scale)| scale).max()?)
    })
}

/// The type of a result that may be any of `values`.
pub(super) fn common(values: &[&BoundNode]) -> Result<FieldRef> {
    let mut typed: Vec<_> = values.iter().copied().filter(|value| !value.data_type().is_null()).collect();
    // Constant text spells a date or a UUID beside one, as it does in a comparison.
    let is_spelled = |value: &&BoundNode| {
        value.data_type().is_temporal() || Extension::of(&value.field) == Some(Extension::Uuid)
    };
    if typed.iter().any(is_spelled) {
        typed.retain(|value| !(value.is_constant() && value.data_type().is_string()));
    }
    let Some((first, others)) = typed.split_first() else { return Ok(bare_field(DataType::Null)) };
    if others.iter().any(|other| other.data_type() != first.data_type())
        && let Some(number) = common_number(&typed)
    {
        return Ok(bare_field(number));
    }
    others.iter().try_fold(first.field.clone(), |common, other| {
        common_field(&common, &other.field).ok_or_else(|| {
            let name = other.source.brief();
            let theirs = other.data_type();
            Error::invalid(format!(
                "{name} is {theirs}, which does not go with {}; cast one",
                common.data_type()
            ))
        })
    })
}

pub(super) fn common_field(a: &Field, b: &Field) -> Option<FieldRef> {
    use DataType::*;
    let data_type = match (value_type(a.data_type()), value_type(b.data_type())) {
        (_, Null) => return Some(plain_field(a)),
        (Null, _) => return Some(plain_field(b)),
        (ours, theirs) if ours == theirs && a.extension_type_name() == b.extension_type_name() => {
            return Some(plain_field(a));
        }
        (ours, theirs) if ours == theirs => ours.clone(),
        (ours, theirs) if ours.is_string() && theirs.is_string() => Utf8,
        (ours, theirs) if ours.is_binary() && theirs.is_binary() => Binary,
        (Date32 | Date64, Date32 | Date64) => Date64,
        (Date32 | Date64, moment @ Timestamp(..)) | (moment @ Timestamp(..), Date32 | Date64) => {
            moment.clone()
        }
        (Timestamp(ours, zone), Timestamp(theirs, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*ours.max(theirs), zone.clone())
        }
        (Duration(ours), Duration(theirs)) => Duration(*ours.max(theirs)),
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => Time64(TimeUnit::Nanosecond),
        (Struct(ours), Struct(theirs))
            if ours.iter().map(|f| f.name()).eq(theirs.iter().map(|f| f.name())) =>
        {
            let field = |(a, b): (&FieldRef, &FieldRef)| {
                Some(Field::clone(&*common_field(a, b)?).with_name(a.name()))
            };
            Struct(ours.iter().zip(theirs).map(field).collect::<Option<_>>()?)
        }
        (ours, theirs) if ours.is_numeric() && theirs.is_numeric() => {
            match (widened(ours)?, widened(theirs)?) {
                (ours, theirs) if ours == theirs => ours,
                (Float64, _) | (_, Float64) => Float64,
                (Float32, _) | (_, Float32) => Float32,
                (Decimal128(_, ours), Decimal128(_, theirs)) => Decimal128(MAX_DIGITS, ours.max(theirs)),
                (Decimal128(_, scale), _) | (_, Decimal128(_, scale)) => Decimal128(MAX_DIGITS, scale),
                _ => Decimal128(20, 0),
            }
        }
        (ours, theirs) => list_of(&*common_field(item_field(ours).ok()?, item_field(theirs).ok()?)?),
    };
    Some(bare_field(data_type))
}

/// The two sides of a comparison, in one type if they are numbers or moments. Others are compared as columns are.
pub(super) fn comparable(left: BoundNode, right: BoundNode) -> Result<[BoundNode; 2]> {
    let is_naive =
        |side: &BoundNode| matches!(side.data_type(), DataType::Date32 | DataType::Timestamp(_, None));
    let are_numbers = left.data_type().is_numeric() && right.data_type().is_numeric();
    let are_columns = left.source.as_column().is_some() && right.source.as_column().is_some();
    match common(&[&left, &right]) {
        Ok(field) if !are_columns && (are_numbers || is_naive(&left) && is_naive(&right)) => {
            Ok([left.cast(&field)?, right.cast(&field)?])
        }
        _ => Ok([left, right]),
    }
}

/// What comes before the zone in a name such as `TIMESTAMPTZ(6, 'Asia/Tokyo')`, and that zone.
pub(super) fn split_zone(name: &str) -> Option<(&str, &str)> {
    let (plain, zone) = name.strip_suffix("')")?.split_once('\'')?;
    Some((plain.trim_end(), zone))
}

pub(super) fn checked_zone(zone: &str) -> Result<Arc<str>> {
    if zone != "UTC" {
        zone.parse::<Tz>()
            .map_err(|error| Error::invalid(format!("unknown time zone {zone:.40}: {error}")))?;
    }
    Ok(zone.into())
}

/// The type that SQL calls `name`, such as `DECIMAL(9, 2)`.
pub(in crate::filter) fn parse_type(name: &str) -> Result<FieldRef> {
    use DataType::*;
    use TimeUnit::*;
    let unknown = || Error::invalid(format!("unknown type {name:.40}"));
    const MOST_LISTS: usize = 16;
    if let Some(item) = name.strip_suffix("[]").filter(|_| name.matches('[').count() <= MOST_LISTS) {
        return Ok(bare_field(list_of(&*parse_type(item)?)));
    } else if let Some((plain, zone)) = split_zone(name) {
        let Timestamp(unit, Some(_)) = *parse_type(plain)?.data_type() else { return Err(unknown()) };
        return Ok(bare_field(Timestamp(unit, Some(checked_zone(zone)?))));
    }
    let lower = name.to_ascii_lowercase();
    let (base, sizes) = lower.trim_end_matches(')').split_once('(').unwrap_or((&lower, ""));
    let sizes = sizes.split(',').filter(|size| !size.is_empty()).map(|size| size.trim().parse::<u32>().ok());
    let sizes: Vec<_> = sizes.collect::<Option<_>>().ok_or_else(unknown)?;
    let unit = match sizes[..] {
        [0] => Second,
        [1..=3] => Millisecond,
        [7..=9] => Nanosecond,
        _ => Microsecond,
    };
    Ok(bare_field(match base.trim() {
        "boolean" | "bool" => Boolean,
        "tinyint" | "int1" => Int8,
        "smallint" | "int2" | "int16" => Int16,
        "integer" | "int" | "int4" | "int32" => Int32,
        "bigint" | "int8" | "int64" | "long" => Int64,
        "utinyint" | "uint8" => UInt8,
        "usmallint" | "uint16" => UInt16,
        "uinteger" | "uint32" => UInt32,
        "ubigint" | "uint64" => UInt64,
        "float" | "real" | "float4" | "float32" => Float32,
        "double" | "float8" | "float64" => Float64,
        "decimal" | "numeric" => match sizes[..] {
            [] => Decimal128(18, 3),
            [digits @ 1..=38] => Decimal128(digits as u8, 0),
            [digits @ 1..=38, scale] if scale <= digits => Decimal128(digits as u8, scale as i8),
            [digits @ 39..=76, scale] if scale <= digits => Decimal256(digits as u8, scale as i8),
            _ => return Err(unknown()),
        },
        "varchar" | "text" | "string" | "char" => Utf8,
        "blob" | "binary" | "bytea" | "varbinary" => Binary,
        "date" => Date32,
        "time" => Time64(Microsecond),
        "timestamp" | "datetime" => Timestamp(unit, None),
        "timestamp_s" => Timestamp(Second, None),
        "timestamp_ms" => Timestamp(Millisecond, None),
        "timestamp_us" => Timestamp(Microsecond, None),
        "timestamp_ns" => Timestamp(Nanosecond, None),
        "timestamptz" => Timestamp(unit, Some("UTC".into())),
        "interval" => Duration(Microsecond),
        "uuid" => return Ok(extension_field(FixedSizeBinary(16), "arrow.uuid")),
        "json" => return Ok(json_field()),
        _ => return Err(unknown()),
    }))
}
