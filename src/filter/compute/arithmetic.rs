//! The operators on numbers. Integers and decimals are exact, and fail rather than wrap.

use std::iter::zip;
use std::ops::{Add, Div, Mul, Rem, Sub};

use arrow_array::ArrayRef;
use arrow_buffer::{ArrowNativeType, Buffer};
use arrow_schema::DataType;

use super::arguments::{Arguments, OVERFLOW, fixed, is_null};
use super::binder::BoundNode;
use super::call::{ArgumentKind, Call, Refine};
use super::times;
use super::types::{MAX_DIGITS, array_of, common_number, decimal, digits_of};
use crate::base::{Error, Result};
use crate::filter::Literal;
use crate::kernel::vectorized;

const DIVISION_BY_ZERO: &str = "division by zero";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// `+`, `-`, `*`, `/`, `//` and `%`.
pub(super) fn operator(mut call: Call) -> Result<BoundNode> {
    let operator = match call.name {
        "+" => Operator::Add,
        "-" => Operator::Subtract,
        "*" => Operator::Multiply,
        "%" => Operator::Remainder,
        _ => Operator::Divide,
    };
    if operator == Operator::Subtract && call.operands.len() == 1 {
        call.operands.push(BoundNode::constant(call.source, array_of(&Literal::Integer(-1))?));
        return self::operator(Call { name: "*", ..call });
    }
    let call = call.takes(&[ArgumentKind::Any, ArgumentKind::Any])?;
    if call.operands.iter().any(|operand| operand.data_type().is_temporal()) {
        return times::arithmetic(call, operator);
    }
    let [left, right] = [&call.operands[0], &call.operands[1]];
    let Some(common) = common_number(&[left, right]) else {
        let other = if common_number(&[left]).is_none() { left } else { right };
        let refusal = other.refusal(ArgumentKind::Number);
        return Err(if other.data_type().is_string() {
            refusal.advising("cast it, or join texts with || or concat")
        } else {
            refusal
        });
    };
    let is_monotone = keeps_order(operator, left, right);
    let ((our_whole, our_scale), (their_whole, their_scale)) = (digits_of(left), digits_of(right));
    let is_fraction = call.name == "/" || call.name == "//" && our_scale + their_scale > 0;
    let (operands, result) = match (&common, operator) {
        (DataType::Float32 | DataType::Float64, _) => ([common.clone(), common.clone()], common.clone()),
        _ if is_fraction => ([DataType::Float64, DataType::Float64], DataType::Float64),
        (DataType::Decimal128(..), Operator::Multiply) => {
            if our_scale + their_scale > MAX_DIGITS {
                return Err(Error::invalid(format!(
                    "the product has over {MAX_DIGITS} places; cast to DOUBLE first"
                )));
            }
            let factors = [decimal(our_whole, our_scale), decimal(their_whole, their_scale)];
            (factors, decimal(our_whole + their_whole, our_scale + their_scale))
        }
        (DataType::Decimal128(..), _) => (
            [common.clone(), common.clone()],
            decimal(our_whole.max(their_whole) + 1, our_scale.max(their_scale)),
        ),
        _ => ([common.clone(), common.clone()], common.clone()),
    };
    let refuses_zero = is_fraction && !common.is_floating();
    let [ours, theirs] = operands;
    let call = call.map(0, |left| left.cast_to(ours))?.map(1, |right| right.cast_to(theirs))?;
    let kernel = {
        let result = result.clone();
        move |given: &Arguments| {
            if refuses_zero {
                fail_where_zero(given);
            }
            compute(given, operator, &result)
        }
    };
    call.returns(result, if operator == Operator::Divide { 1.5 } else { 0.5 }, kernel)
        .monotone_if(is_monotone)
}

/// Infinity and zero would make NaN of some numbers.
pub(super) fn keeps_order(operator: Operator, left: &BoundNode, right: &BoundNode) -> bool {
    let is_ordinary = |constant: &BoundNode| match constant.literal() {
        Some(Literal::Float(value)) => (1e-30..1e30).contains(&value.abs()),
        Some(Literal::Decimal { digits, scale }) => digits != Default::default() && scale < 30,
        Some(Literal::Integer(0) | Literal::Null) | None => false,
        Some(_) => true,
    };
    match operator {
        Operator::Add | Operator::Subtract | Operator::Multiply => is_ordinary(left) || is_ordinary(right),
        Operator::Divide => is_ordinary(right),
        Operator::Remainder => false,
    }
}

fn fail_where_zero(given: &Arguments) {
    let divisors = given.numbers::<f64>(1);
    if divisors.iter().fold(false, |any, &divisor| any | (divisor == 0.0)) {
        let nulls = given.nulls();
        let zeros = (0..given.len).filter(|&row| divisors[row] == 0.0 && !is_null(&nulls, row));
        zeros.for_each(|row| given.fail(row, DIVISION_BY_ZERO));
    }
}

/// Applies `operator` to two arguments that are stored as `result` is.
pub(super) fn compute(given: &Arguments, operator: Operator, result: &DataType) -> Result<ArrayRef> {
    macro_rules! exact {
        ($native:ty) => {
            match operator {
                Operator::Add => checked(given, <$native>::overflowing_add),
                Operator::Subtract => checked(given, <$native>::overflowing_sub),
                Operator::Multiply => checked(given, <$native>::overflowing_mul),
                Operator::Divide => {
                    checked(given, |a: $native, b| a.checked_div(b).map_or((0, true), |c| (c, false)))
                }
                Operator::Remainder => {
                    checked(
                        given,
                        |a: $native, b| if b == 0 { (0, true) } else { (a.wrapping_rem(b), false) },
                    )
                }
            }
        };
    }
    let values = match *result {
        DataType::Float32 => floats::<f32>(given, operator),
        DataType::Float64 => floats::<f64>(given, operator),
        DataType::UInt64 => exact!(u64),
        // The operands' digits leave room for any product.
        DataType::Decimal128(..MAX_DIGITS, _) if operator == Operator::Multiply => {
            each(given, i128::wrapping_mul)
        }
        DataType::Decimal128(digits, _) => {
            let values = exact!(i128);
            if digits == MAX_DIGITS {
                let nulls = given.nulls();
                let is_long = |(row, value): &(usize, &i128)| {
                    value.unsigned_abs() >= 10_u128.pow(MAX_DIGITS as u32) && !is_null(&nulls, *row)
                };
                values
                    .typed_data()
                    .iter()
                    .enumerate()
                    .filter(is_long)
                    .for_each(|(row, _)| given.fail(row, OVERFLOW));
            }
            values
        }
        _ => without_overflow(given, operator).unwrap_or_else(|| exact!(i64)),
    };
    fixed(result, values, given.nulls())
}

/// Adds, subtracts or multiplies 64-bit integers in a loop that vectorises. `None` unless all are far from overflow.
fn without_overflow(given: &Arguments, operator: Operator) -> Option<Buffer> {
    #[inline(always)]
    fn within<const BITS: u32>(
        left: &[i64],
        right: &[i64],
        operation: impl Fn(i64, i64) -> i64,
    ) -> Option<Buffer> {
        let mut values = vec![0; left.len()];
        let mut beyond = 0;
        for (value, (&a, &b)) in zip(&mut values, zip(left, right)) {
            beyond |= a.wrapping_add(1 << (BITS - 1)) | b.wrapping_add(1 << (BITS - 1));
            *value = operation(a, b);
        }
        (beyond as u64 >> BITS == 0).then(|| values.into())
    }
    let left = given.numbers::<i64>(0);
    let right = given.numbers::<i64>(1);
    vectorized(
        #[inline(always)]
        || match operator {
            Operator::Add => within::<63>(&left, &right, i64::wrapping_add),
            Operator::Subtract => within::<63>(&left, &right, i64::wrapping_sub),
            Operator::Multiply => {
                within::<32>(&left, &right, |a, b| i64::from(a as i32) * i64::from(b as i32))
            }
            Operator::Divide | Operator::Remainder => None,
        },
    )
}

fn floats<T>(given: &Arguments, operator: Operator) -> Buffer
where
    T: ArrowNativeType
        + Add<Output = T>
        + Sub<Output = T>
        + Mul<Output = T>
        + Div<Output = T>
        + Rem<Output = T>,
{
    match operator {
        Operator::Add => each(given, T::add),
        Operator::Subtract => each(given, T::sub),
        Operator::Multiply => each(given, T::mul),
        Operator::Divide => each(given, T::div),
        Operator::Remainder => each(given, T::rem),
    }
}

fn each<T: ArrowNativeType>(given: &Arguments, operation: impl Fn(T, T) -> T) -> Buffer {
    let pairs = (given.numbers::<T>(0), given.numbers::<T>(1));
    zip(pairs.0.iter(), pairs.1.iter()).map(|(&a, &b)| operation(a, b)).collect::<Vec<_>>().into()
}

/// `operation` also says whether it has failed. The rows are looked at one by one only if one has.
fn checked<T: ArrowNativeType>(given: &Arguments, operation: impl Fn(T, T) -> (T, bool)) -> Buffer {
    let left = given.numbers::<T>(0);
    let right = given.numbers::<T>(1);
    let mut any_failed = false;
    let compute = |(&a, &b): (&T, &T)| {
        let (value, has_failed) = operation(a, b);
        any_failed |= has_failed;
        value
    };
    let values: Vec<_> = zip(left.iter(), right.iter()).map(compute).collect();
    if any_failed {
        given.for_each(given.nulls(), &mut |row| match operation(left[row], right[row]).1 {
            true if right[row] == T::default() => Err(DIVISION_BY_ZERO),
            true => Err(OVERFLOW),
            false => Ok(true),
        });
    }
    values.into()
}

/// `&`, `|`, `xor`, `<<` and `>>`.
pub(super) fn bitwise(call: Call) -> Result<BoundNode> {
    let call = call.takes(&[ArgumentKind::Any, ArgumentKind::Any])?;
    let is_unsigned = common_number(&[&call.operands[0], &call.operands[1]]) == Some(DataType::UInt64);
    let (call, result) = if is_unsigned {
        let unsigned = |operand: BoundNode| operand.cast_to(DataType::UInt64);
        (call.map(0, unsigned)?.map(1, unsigned)?, DataType::UInt64)
    } else {
        (call.takes(&[ArgumentKind::Integer, ArgumentKind::Integer])?, DataType::Int64)
    };
    let operation: fn(i128, i128) -> Option<i128> = match call.name {
        "&" => |a, b| Some(a & b),
        "|" => |a, b| Some(a | b),
        "xor" => |a, b| Some(a ^ b),
        "<<" => |a, b| (a >= 0 && b >= 0).then(|| a.checked_mul(1 << b.min(64)))?,
        _ => |a, b| Some(if (0..64).contains(&b) { a >> b } else { 0 }),
    };
    let fits = move |value: &i128| {
        if is_unsigned { u64::try_from(*value).is_ok() } else { i64::try_from(*value).is_ok() }
    };
    let wide = move |bits: i64| if is_unsigned { i128::from(bits as u64) } else { i128::from(bits) };
    call.returns(result.clone(), 2.0, move |given| {
        let left = given.numbers::<i64>(0);
        let right = given.numbers::<i64>(1);
        given.map(&result, &mut |row| {
            Ok(Some(operation(wide(left[row]), wide(right[row])).filter(fits).ok_or(OVERFLOW)? as i64))
        })
    })
}
