//! Functions of numbers, and those that choose among values of any type.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray};
use arrow_schema::DataType;

use super::arguments::{OVERFLOW, fixed, interleave};
use super::binder::{BoundNode, Op};
use super::call::{ArgumentKind, Call, Refine};
use super::types::{self, MAX_DIGITS, array_of, decimal, digits_of};
use crate::base::{Error, Result};
use crate::filter::builder::case_values;
use crate::filter::{Keys, Literal, Order};

pub(super) fn of_double(call: Call, function: fn(f64) -> f64) -> Result<BoundNode> {
    call.takes(&[ArgumentKind::Double])?.returns(DataType::Float64, 5.0, move |given| {
        let values: Vec<_> = given.numbers::<f64>(0).iter().map(|&value| function(value)).collect();
        fixed(&DataType::Float64, values.into(), given.nulls())
    })
}

pub(super) fn of_doubles(call: Call, function: fn(f64, f64) -> f64) -> Result<BoundNode> {
    call.takes(&[ArgumentKind::Double, ArgumentKind::Double])?.returns(
        DataType::Float64,
        10.0,
        move |given| {
            let left = given.numbers::<f64>(0);
            let right = given.numbers::<f64>(1);
            given.map(&DataType::Float64, &mut |row| Ok(Some(function(left[row], right[row]))))
        },
    )
}

pub(super) fn test_double(call: Call, test: fn(f64) -> bool) -> Result<BoundNode> {
    call.takes(&[ArgumentKind::Double])?.returns(DataType::Boolean, 1.0, move |given| {
        let values = given.numbers::<f64>(0);
        given.booleans(&mut |row| Ok(Some(test(values[row]))))
    })
}

pub(super) fn log(call: Call) -> Result<BoundNode> {
    match call.operands.len() {
        2 => of_doubles(call, |base, value| value.log10() / base.log10()),
        _ => of_double(call, f64::log10),
    }
}

pub(super) fn pi(call: Call) -> Result<BoundNode> {
    Ok(BoundNode::constant(call.takes(&[])?.source, array_of(&std::f64::consts::PI.into())?))
}

pub(super) fn sign(call: Call) -> Result<BoundNode> {
    call.takes(&[ArgumentKind::Double])?.returns(DataType::Int64, 1.0, |given| {
        let values = given.numbers::<f64>(0);
        given.integers(&mut |row| Ok(Some(i64::from(values[row] > 0.0) - i64::from(values[row] < 0.0))))
    })
}

/// A function that keeps its argument's kind of number, given for floats and for the digits of exact numbers.
fn of_number(
    call: Call,
    result: DataType,
    of_float: Box<dyn Fn(f64) -> f64 + Send + Sync>,
    of_digits: Box<dyn Fn(i128) -> Option<i128> + Send + Sync>,
) -> Result<BoundNode> {
    call.returns(result.clone(), 3.0, move |given| {
        macro_rules! each {
            ($native:ty, |$value:ident| $compute:expr) => {{
                let values = given.numbers::<$native>(0);
                given.map::<$native>(&result, &mut |row| {
                    let $value = values[row];
                    $compute.map(Some).ok_or(OVERFLOW)
                })
            }};
        }
        let fits = |digits: &i128| digits.unsigned_abs() < 10_u128.pow(MAX_DIGITS.into());
        match result {
            DataType::Float32 => each!(f32, |value| Some(of_float(value.into()) as f32)),
            DataType::Float64 => each!(f64, |value| Some(of_float(value))),
            DataType::Int64 => {
                each!(i64, |value| of_digits(value.into()).and_then(|wide| wide.try_into().ok()))
            }
            DataType::UInt64 => {
                each!(u64, |value| of_digits(value.into()).and_then(|wide| wide.try_into().ok()))
            }
            _ => each!(i128, |value| of_digits(value).filter(fits)),
        }
    })
}

pub(super) fn abs(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[ArgumentKind::Number])?;
    let result = call.data_type(0).clone();
    of_number(call, result, Box::new(f64::abs), Box::new(i128::checked_abs))
}

/// `round`, `floor`, `ceil` and `trunc`, to a number of places.
pub(super) fn round(call: Call) -> Result<BoundNode> {
    let call = call.takes_or(&[ArgumentKind::Number, ArgumentKind::Integer], &[0.into()])?;
    let Some(Literal::Integer(places)) = call.operands[1].literal() else {
        return Err(Error::invalid("the number of places must be a constant integer"));
    };
    let places = places.clamp(-400, 400) as i32;
    /// What to add to a quotient that was cut towards zero, given the remainder and the divisor.
    type Correction = fn(i128, i128) -> i128;
    let (of_float, correction): (fn(f64) -> f64, Correction) = match call.name {
        "round" => (f64::round, |rest, unit| if rest.abs() >= unit - rest.abs() { rest.signum() } else { 0 }),
        "floor" => (f64::floor, |rest, _| rest.signum().min(0)),
        "ceil" => (f64::ceil, |rest, _| rest.signum().max(0)),
        _ => (f64::trunc, |_, _| 0),
    };
    let (whole, scale) = digits_of(&call.operands[0]);
    let kept = places.clamp(0, scale.into());
    let result = match call.data_type(0) {
        DataType::Decimal128(..) => decimal(whole + 1, kept as u8),
        other => other.clone(),
    };
    let unit = 10_i128.checked_pow((i32::from(scale) - places).max(0) as u32).unwrap_or(i128::MAX);
    let back = 10_i128.checked_pow((kept - places).max(0) as u32).unwrap_or(i128::MAX);
    let of_digits = move |digits: i128| (digits / unit + correction(digits % unit, unit)).checked_mul(back);
    let factor = 10_f64.powi(places.abs());
    let is_nearest = call.name == "round";
    let of_float = move |value: f64| {
        let scaled = value * factor;
        let rounded = match places {
            ..0 => of_float(value / factor) * factor,
            // The product was itself rounded up to a half, which the value falls short of.
            _ if is_nearest
                && scaled.fract().abs() == 0.5
                && value.mul_add(factor, -scaled) * value < 0.0 =>
            {
                scaled.trunc() / factor
            }
            _ => of_float(scaled) / factor,
        };
        if rounded.is_finite() { rounded } else { value }
    };
    let is_monotone = places == 0 || !result.is_floating();
    of_number(call, result, Box::new(of_float), Box::new(of_digits)).monotone_if(is_monotone)
}

pub(super) fn not(call: Call) -> Result<BoundNode> {
    call.takes(&[ArgumentKind::Boolean])?.returns(DataType::Boolean, 0.1, |given| {
        let values = given.arrays[0].as_boolean();
        Ok(Arc::new(BooleanArray::new(!values.values(), values.nulls().cloned())))
    })
}

pub(super) fn case(mut call: Call) -> Result<BoundNode> {
    if call.name == "if" {
        call = call.takes(&[ArgumentKind::Boolean, ArgumentKind::Any, ArgumentKind::Any])?;
    } else if call.operands.len().is_multiple_of(2) {
        return Err(Error::invalid("case takes pairs of a condition and a value, and one more value"));
    }
    let last = call.operands.len() - 1;
    let is_value = |at: usize| at % 2 == 1 || at == last;
    let field = types::common(&case_values(&call.operands).collect::<Vec<_>>())?;
    let read = |(at, operand): (usize, BoundNode)| {
        if is_value(at) { operand.cast(&field) } else { operand.read_as(ArgumentKind::Boolean) }
    };
    call.operands = call.operands.into_iter().enumerate().map(read).collect::<Result<_>>()?;
    Ok(call.with_op(field, 4.0, Op::Case))
}

pub(super) fn coalesce(call: Call) -> Result<BoundNode> {
    let (call, field) = call.takes_many(ArgumentKind::Any, 1)?.unified()?;
    Ok(call.with_op(field, 4.0, Op::Coalesce))
}

pub(super) fn nullif(call: Call) -> Result<BoundNode> {
    let (call, field) = call.takes(&[ArgumentKind::Any, ArgumentKind::Any])?.unified()?;
    Order::of(field.data_type())?;
    call.returns(field.data_type().clone(), 4.0, |given| {
        let ours = Keys::of(&given.arrays[0])?;
        let theirs = Keys::of(&given.arrays[1])?;
        let kept = (0..given.len).map(|row| {
            let at = given.place(0, row);
            let other = given.place(1, row);
            (theirs.is_null(other) || ours.compare(at, &theirs, other).is_ne()).then_some(at as u32)
        });
        super::arguments::take(&given.arrays[0], &kept.collect())
    })
    .described_by(field)
}

/// `greatest` and `least`, which pass over nulls.
pub(super) fn extreme(call: Call) -> Result<BoundNode> {
    let wanted = if call.name == "greatest" { std::cmp::Ordering::Greater } else { std::cmp::Ordering::Less };
    let (call, field) = call.takes_many(ArgumentKind::Any, 1)?.unified()?;
    Order::of(field.data_type())?;
    call.returns(field.data_type().clone(), 8.0, move |given| {
        let keys = given.arrays.iter().map(|array| Keys::of(array)).collect::<Result<Vec<_>>>()?;
        let best = |row: usize| {
            let present = (0..keys.len())
                .map(|at| (at, given.place(at, row)))
                .filter(|&(at, row)| !keys[at].is_null(row));
            let better = |best: (usize, usize), next: (usize, usize)| {
                if keys[next.0].compare(next.1, &keys[best.0], best.1) == wanted { next } else { best }
            };
            present.reduce(better).unwrap_or((0, given.place(0, row)))
        };
        interleave(given.arrays, &(0..given.len).map(best).collect::<Vec<_>>())
    })
    .described_by(field)
}
