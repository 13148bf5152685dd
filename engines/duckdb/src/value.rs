//! Reads DuckDB's constants.

use pilum::Literal;
use pilum::arrow_buffer::i256;
use pilum_engine::Argument;

use crate::api::{Failure, Result, TypeId, bytes, call, get, own, string, sys};

type Value = sys::duckdb_v2_value_handle;

fn whole(number: sys::duckdb_v2_hugeint_t) -> i128 {
    i128::from(number.upper) << 64 | i128::from(number.lower)
}

unsafe fn type_of(value: Value) -> Result<TypeId> {
    // SAFETY: the type is used while it is owned.
    unsafe {
        let kind = own!(duckdb_v2_value_get_logical_type(value), duckdb_v2_logical_type_destroy)?;
        get!(duckdb_v2_logical_type_get_id(kind.handle))
    }
}

pub(crate) fn is_integer(id: TypeId) -> bool {
    use sys::DUCKDB_V2_LOGICAL_TYPE_ID::*;
    matches!(
        id,
        DUCKDB_V2_LOGICAL_TYPE_ID_TINYINT
            | DUCKDB_V2_LOGICAL_TYPE_ID_SMALLINT
            | DUCKDB_V2_LOGICAL_TYPE_ID_INTEGER
            | DUCKDB_V2_LOGICAL_TYPE_ID_BIGINT
            | DUCKDB_V2_LOGICAL_TYPE_ID_HUGEINT
            | DUCKDB_V2_LOGICAL_TYPE_ID_UTINYINT
            | DUCKDB_V2_LOGICAL_TYPE_ID_USMALLINT
            | DUCKDB_V2_LOGICAL_TYPE_ID_UINTEGER
            | DUCKDB_V2_LOGICAL_TYPE_ID_UBIGINT
    )
}

pub(crate) unsafe fn literal(value: Value) -> Result<Literal> {
    use sys::DUCKDB_V2_LOGICAL_TYPE_ID::*;
    let nanos = |ticks: Result<i64>, tick: i128| ticks.map(|ticks| i128::from(ticks) * tick);
    // SAFETY: each getter checks the value's type, and strings are copied while it lives.
    unsafe {
        if get!(duckdb_v2_value_is_null(value))? {
            return Ok(Literal::Null);
        }
        Ok(match type_of(value)? {
            id if is_integer(id) => Literal::Integer(whole(get!(duckdb_v2_value_get_hugeint(value))?)),
            DUCKDB_V2_LOGICAL_TYPE_ID_BOOLEAN => Literal::Boolean(get!(duckdb_v2_value_get_bool(value))?),
            DUCKDB_V2_LOGICAL_TYPE_ID_FLOAT => f32::into(get!(duckdb_v2_value_get_float(value))?),
            DUCKDB_V2_LOGICAL_TYPE_ID_DOUBLE => Literal::Float(get!(duckdb_v2_value_get_double(value))?),
            DUCKDB_V2_LOGICAL_TYPE_ID_DECIMAL => {
                let mut digits = sys::duckdb_v2_hugeint_t { lower: 0, upper: 0 };
                let (mut width, mut scale) = (0, 0);
                call!(duckdb_v2_value_get_decimal(value, &raw mut digits, &raw mut width, &raw mut scale))?;
                Literal::Decimal { digits: i256::from_i128(whole(digits)), scale: scale.into() }
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR => {
                Literal::Text(string(get!(duckdb_v2_value_get_varchar(value))?))
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_BLOB => Literal::Binary(bytes(get!(duckdb_v2_value_get_blob(value))?)),
            DUCKDB_V2_LOGICAL_TYPE_ID_UUID => {
                // DuckDB flips the top bit, so that the numbers sort as the bytes do.
                Literal::Binary(
                    (whole(get!(duckdb_v2_value_get_uuid(value))?) ^ i128::MIN).to_be_bytes().to_vec(),
                )
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_DATE => Literal::Date(get!(duckdb_v2_value_get_date(value))?),
            DUCKDB_V2_LOGICAL_TYPE_ID_TIME => {
                Literal::Time(nanos(get!(duckdb_v2_value_get_time(value)), 1_000)?)
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_SEC => {
                Literal::Timestamp(nanos(get!(duckdb_v2_value_get_timestamp_sec(value)), 1_000_000_000)?)
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_MS => {
                Literal::Timestamp(nanos(get!(duckdb_v2_value_get_timestamp_ms(value)), 1_000_000)?)
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP => {
                Literal::Timestamp(nanos(get!(duckdb_v2_value_get_timestamp(value)), 1_000)?)
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_NS => {
                Literal::Timestamp(nanos(get!(duckdb_v2_value_get_timestamp_ns(value)), 1)?)
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_TIMESTAMP_TZ => {
                Literal::Instant(nanos(get!(duckdb_v2_value_get_timestamp_tz(value)), 1_000)?)
            }
            _ => {
                return Err(Failure::invalid(
                    "pilum takes numbers, text, bytes, booleans, times and lists of those",
                ));
            }
        })
    }
}

pub(crate) unsafe fn argument(value: Value) -> Result<Argument> {
    // SAFETY: each item is used while it is owned.
    unsafe {
        let is_list = matches!(
            type_of(value)?,
            TypeId::DUCKDB_V2_LOGICAL_TYPE_ID_LIST | TypeId::DUCKDB_V2_LOGICAL_TYPE_ID_ARRAY
        );
        if !is_list || get!(duckdb_v2_value_is_null(value))? {
            return literal(value).map(Argument::Value);
        }
        let item =
            |place| argument(own!(duckdb_v2_value_get_child(value, place), duckdb_v2_value_destroy)?.handle);
        (0..get!(duckdb_v2_value_get_child_count(value))?)
            .map(item)
            .collect::<Result<_>>()
            .map(Argument::List)
    }
}
