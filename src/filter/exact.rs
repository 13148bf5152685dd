//! Turns literals into an array, by the rule that places them in filters.

use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{MutableBuffer, NullBuffer, i256};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::placing::Place;
use super::{Literal, Order};
use crate::base::{Error, Result};

/// The values of an integer, decimal or temporal type that equal `literals`. Fails where there is none.
pub(crate) fn exact_array(
    literals: impl ExactSizeIterator<Item = Result<Literal>>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let order = Order::of(data_type)?;
    let len = literals.len();
    let width = data_type.primitive_width().unwrap_or_default();
    let (least, greatest) = match *data_type {
        DataType::Decimal32(digits, _)
        | DataType::Decimal64(digits, _)
        | DataType::Decimal128(digits, _)
        | DataType::Decimal256(digits, _) => {
            let greatest = i256::from_i128(10).checked_pow(digits.into()).unwrap_or(i256::MAX) - i256::ONE;
            (-greatest, greatest)
        }
        _ => {
            let (least, greatest) = order.lane.map_or((0, 0), |lane| lane.limits());
            (i256::from_i128(least), i256::from_i128(greatest))
        }
    };
    let mut values = MutableBuffer::new(len * width);
    let mut valid = Vec::with_capacity(len);
    for literal in literals {
        let place = order.place(&literal?)?;
        valid.push(place.is_some());
        let (number, is_exact) = match place {
            None => (i256::ZERO, true),
            Some(Place::Number(equal)) => (i256::from_i128(equal.start), !equal.is_empty()),
            Some(Place::Bytes(equal)) => {
                let key = equal.start[..].try_into().unwrap_or_default();
                (i256::from_be_bytes(key) ^ i256::MIN, !equal.is_empty())
            }
        };
        if number < least || number > greatest {
            return Err(out_of_range());
        } else if !is_exact {
            return Err(would_change());
        }
        values.extend_from_slice(&number.to_le_bytes()[..width]);
    }
    let parts = ArrayData::builder(data_type.clone()).len(len).add_buffer(values.into());
    Ok(make_array(parts.nulls(Some(NullBuffer::from(valid))).align_buffers(true).build()?))
}

pub(crate) fn out_of_range() -> Error {
    Error::invalid("it would change, being out of range; use a wider type for the column")
}

pub(crate) fn would_change() -> Error {
    Error::invalid("it would change; round it first, or use a type that holds it for the column")
}
