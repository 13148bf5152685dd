//! Converts integers, floats and decimals to each other.

use std::iter::zip;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Float16Type, Float32Type, Float64Type,
};
use arrow_array::{Array, ArrayRef, Float64Array, LargeStringArray, make_array};
use arrow_schema::{DataType, Field};
use half::f16;

use super::nested::{item_of, tight_lists};
use super::scalars::reversibly;
use super::{Leeway, bare_field, cast, reshape};
use crate::base::{Error, Result};
use crate::filter::{Literal, descend, exact_array, out_of_range, would_change};
use crate::layout::nesting::for_each_child;

pub(super) fn convert(array: &ArrayRef, to: &DataType, leeway: Leeway) -> Result<ArrayRef> {
    let from = array.data_type();
    if from.is_integer() && to.is_integer() {
        cast(array, to).map_err(|_| out_of_range())
    } else if from.is_floating() && to.is_floating() {
        narrow(doubles(array)?.as_primitive(), to, leeway >= Leeway::Rounding)
    } else if from.is_floating() && to.is_integer() {
        let is_whole =
            doubles(array)?.as_primitive::<Float64Type>().iter().flatten().all(|x| x.fract() == 0.0);
        if is_whole { cast(array, to).map_err(|_| out_of_range()) } else { Err(would_change()) }
    } else if from.is_integer() && to.is_floating() {
        reversibly(array, to)
    } else if to.is_floating() {
        decimals_to_floats(array, to, leeway)
    } else if let (&DataType::Decimal128(_, given), &DataType::Decimal128(digits, scale)) = (from, to)
        && given == scale
    {
        let same = array.as_primitive::<Decimal128Type>().clone().with_data_type(to.clone());
        same.validate_decimal_precision(digits).map_err(|_| out_of_range())?;
        Ok(Arc::new(same))
    } else {
        exact_array(Literal::from_array(array)?.into_iter().map(Ok), to)
    }
}

fn has_decimals(field: &Field) -> bool {
    let mut found = field.data_type().is_decimal();
    for_each_child(field, &mut |child| found |= has_decimals(child));
    found
}

/// Refuses decimals with more digits than their own type allows, as DuckDB makes of its 128-bit integers.
pub(crate) fn check_digits(array: &ArrayRef) -> Result<()> {
    let checked = match array.data_type() {
        &DataType::Decimal32(digits, _) => {
            array.as_primitive::<Decimal32Type>().validate_decimal_precision(digits)
        }
        &DataType::Decimal64(digits, _) => {
            array.as_primitive::<Decimal64Type>().validate_decimal_precision(digits)
        }
        &DataType::Decimal128(digits, _) => {
            array.as_primitive::<Decimal128Type>().validate_decimal_precision(digits)
        }
        &DataType::Decimal256(digits, _) => {
            array.as_primitive::<Decimal256Type>().validate_decimal_precision(digits)
        }
        DataType::Struct(fields) => {
            let mut places = (0..fields.len()).filter(|&at| has_decimals(&fields[at]));
            return places.try_for_each(|at| check_digits(&descend(array, [at])?));
        }
        DataType::Dictionary(..) | DataType::RunEndEncoded(..) | DataType::Union(..) => {
            if !has_decimals(&bare_field(array.data_type())) {
                return Ok(());
            }
            // Only the values that rows use are left.
            let used = reshape(array, array.data_type())?.to_data();
            return used.child_data().iter().try_for_each(|child| check_digits(&make_array(child.clone())));
        }
        other => {
            return match item_of(other) {
                Some(item) if has_decimals(item) => check_digits(tight_lists(array, item)?.values()),
                _ => Ok(()),
            };
        }
    };
    checked.map_err(|_| {
        Error::invalid(format!(
            "a value has more digits than its type, {}, allows; give it a wider type, or store it as text",
            array.data_type()
        ))
    })
}

pub(super) fn doubles(array: &dyn Array) -> Result<ArrayRef> {
    cast(array, &DataType::Float64)
}

fn narrow(wide: &Float64Array, to: &DataType, may_round: bool) -> Result<ArrayRef> {
    Ok(match to {
        DataType::Float16 => {
            let halves = wide.unary::<_, Float16Type>(f16::from_f64);
            check_narrowed(wide, halves.values().iter().map(|half| half.to_f64()), may_round)?;
            Arc::new(halves)
        }
        DataType::Float32 => {
            let singles = wide.unary::<_, Float32Type>(|value| value as f32);
            check_narrowed(wide, singles.values().iter().map(|&single| single.into()), may_round)?;
            Arc::new(singles)
        }
        _ => Arc::new(wide.clone()),
    })
}

/// Refuses a finite float that became infinite and, unless it `may_round`, one that changed at all.
pub(super) fn check_narrowed(
    wide: &Float64Array,
    narrowed: impl Iterator<Item = f64>,
    may_round: bool,
) -> Result<()> {
    for (at, (&old, new)) in zip(wide.values(), narrowed).enumerate() {
        if (!may_round || new.is_infinite()) && new != old && !old.is_nan() && wide.is_valid(at) {
            return Err(if new.is_infinite() { out_of_range() } else { would_change() });
        }
    }
    Ok(())
}

/// A fraction becomes the nearest float. A whole number, which may be an id, must fit.
pub(super) fn parse_floats(texts: &LargeStringArray, to: &DataType) -> Result<ArrayRef> {
    let parse = |text: &str| {
        let text = text.trim();
        let value: f64 = text.parse().map_err(|_| Error::invalid("it is not a number"))?;
        let digits = text.trim_start_matches(['+', '-', '0']);
        if value.is_infinite() && !digits.starts_with(['i', 'I']) {
            return Err(out_of_range());
        }
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            let nearest = match to {
                DataType::Float16 => f16::from_f64(value).into(),
                DataType::Float32 => (value as f32).into(),
                _ => value,
            };
            if format!("{:.0}", nearest.abs()) != digits {
                return Err(would_change());
            }
        }
        Ok(value)
    };
    narrow(&texts.iter().map(|text| text.map(parse).transpose()).collect::<Result<_>>()?, to, true)
}

/// Few decimals equal a float. Where rounding is asked for, one may become the float that prints as it.
fn decimals_to_floats(array: &ArrayRef, to: &DataType, leeway: Leeway) -> Result<ArrayRef> {
    let floats = parse_floats(cast(array, &DataType::LargeUtf8)?.as_string(), to)?;
    let wide = doubles(&floats)?;
    let is_same = |spell: &dyn Fn(f64) -> String| {
        let literal = |value: Option<f64>| match value {
            Some(value) => Literal::parse_number(spell(value).trim_end_matches('0')).ok_or_else(would_change),
            None => Ok(Literal::Null),
        };
        let back = exact_array(wide.as_primitive::<Float64Type>().iter().map(literal), array.data_type());
        back.is_ok_and(|back| &back == array)
    };
    // No decimal has more than 76 places, and a float that needs over 200 shows some of them.
    let exactly = |value: f64| format!("{value:.200}");
    let shortest = |value: f64| {
        let text = if *to == DataType::Float32 { (value as f32).to_string() } else { value.to_string() };
        if text.contains('.') { text } else { text + "." }
    };
    if leeway >= Leeway::Rounding && is_same(&shortest) || is_same(&exactly) {
        Ok(floats)
    } else {
        Err(would_change())
    }
}
