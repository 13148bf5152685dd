//! CAST, and the widening that other functions ask for. Unlike a write, a cast may round.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, FixedSizeBinaryArray, new_null_array};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer};
use arrow_cast::{CastOptions, can_cast_types, cast_with_options};
use arrow_schema::{DataType, FieldRef};

use super::arguments::{Arguments, Why, fixed, is_null, natives};
use super::binder::{BoundNode, Kernel, Op};
use super::call::{ArgumentKind, Call, Refine};
use super::{bare_field, json, json_text, times, types};
use crate::base::{Error, Extension, Result, check_json};
use crate::filter::{Expr, Literal, exact_array, lambda, lit, parse_uuid};

pub(super) const UNFIT: Why = "the cast fails";

/// `cast` and `try_cast`.
pub(super) fn cast(call: Call) -> Result<BoundNode> {
    let mut call = call.takes(&[ArgumentKind::Any, ArgumentKind::Text])?;
    let name = call.constant_text(1, "the type")?;
    let mut to = types::parse_type(&name)?;
    let value = call.operands.swap_remove(0);
    if let (DataType::Timestamp(unit, Some(_)), None) = (to.data_type(), types::split_zone(&name)) {
        match value.data_type() {
            DataType::Timestamp(_, zone @ Some(_)) => {
                to = bare_field(DataType::Timestamp(*unit, zone.clone()))
            }
            // It would be taken for a time in UTC.
            local if local.is_temporal() && value.reads_local_clock() => {
                return Err(Error::invalid("the time has lost its zone; name that with AT TIME ZONE"));
            }
            _ => {}
        }
    }
    let value = match Extension::of(&value.field) {
        Some(Extension::Json) if !to.data_type().is_string() => json::unquoted(value)?,
        _ => value,
    };
    let is_monotone = keeps_order(value.data_type(), to.data_type());
    let kernel = kernel_for(&value.field, &to)?;
    let call = Call { operands: vec![value], ..call };
    if call.name == "cast" {
        return Ok(call.with_op(to, 5.0, Op::Apply(kernel))).monotone_if(is_monotone);
    }
    // A kernel leaves null the rows that it fails.
    let lenient = move |given: &Arguments| kernel(&Arguments::new(given.arrays, given.len));
    Ok(call.with_op(to, 5.0, Op::Apply(Box::new(lenient))))
}

/// The first argument with its items cast one by one, if the function `name` needs a list of another type.
pub(super) fn of_items(name: &str, arguments: &[Expr]) -> Option<Expr> {
    let list = arguments.first().filter(|list| list.as_literal() != Some(&Literal::Null))?;
    let (function, to) = match (name, arguments.get(1).and_then(Expr::as_literal)) {
        ("cast" | "try_cast", Some(Literal::Text(to))) if types::parse_type(to).is_ok() => {
            (name, to.strip_suffix("[]")?)
        }
        ("array_to_string", _) => ("cast", "VARCHAR"),
        _ => return None,
    };
    Some(list.call("list_transform", [lambda(|item| item.call(function, [lit(to)]))]))
}

impl BoundNode {
    /// Whether it is computed from a timestamp in another zone than UTC.
    fn reads_local_clock(&self) -> bool {
        local_zone(self.data_type()).is_some() || self.operands.iter().any(Self::reads_local_clock)
    }

    pub(super) fn cast_to(self, to: DataType) -> Result<Self> {
        self.cast(&bare_field(to))
    }

    pub(super) fn cast(self, to: &FieldRef) -> Result<Self> {
        if self.data_type() == to.data_type() {
            return Ok(self);
        }
        // Nobody asked for this cast, so a constant means what it does in a comparison.
        match (self.literal(), to.data_type()) {
            (Some(text @ Literal::Text(_)), temporal) if temporal.is_temporal() => {
                let value = exact_array([Ok(text.clone())].into_iter(), temporal);
                let value = value.map_err(|error| error.at(format_args!("{text} as {temporal}")))?;
                return Ok(Self::constant(&self.source, value));
            }
            (Some(Literal::Decimal { digits, scale }), DataType::Float64) => {
                let nearest = Literal::Float(types::nearest_double(digits, scale));
                return Ok(Self::constant(&self.source, types::array_of(&nearest)?));
            }
            _ => {}
        }
        let is_monotone = keeps_order(self.data_type(), to.data_type());
        let kernel = kernel_for(&self.field, to)?;
        let source = self.source.clone();
        Ok(Self::new(&source, to.clone(), Op::Apply(kernel), vec![self], 0.3)).monotone_if(is_monotone)
    }

    /// Any value as text.
    pub(super) fn spelled(self) -> Result<Self> {
        if self.data_type().is_string() { Ok(self) } else { self.cast_to(DataType::Utf8) }
    }
}

fn local_zone(data_type: &DataType) -> Option<&str> {
    if let DataType::Timestamp(_, Some(zone)) = data_type {
        Some(&**zone).filter(|zone| *zone != "UTC")
    } else {
        None
    }
}

fn keeps_order(from: &DataType, to: &DataType) -> bool {
    // Ranges allow for the jumps of their column's clock alone.
    if local_zone(to).is_some() && local_zone(to) != local_zone(from) {
        return false;
    }
    let is_moment = |data_type: &DataType| matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
    let is_same_kind = from.is_numeric() && to.is_numeric() || is_moment(from) && is_moment(to);
    // Infinities pass a cast to a narrower float, though the greatest finite numbers fail it.
    is_same_kind && (from, to) != (&DataType::Float64, &DataType::Float32)
}

fn kernel_for(from: &FieldRef, to: &FieldRef) -> Result<Kernel> {
    let given = from.data_type();
    let wanted = to.data_type().clone();
    Ok(match (Extension::of(from), Extension::of(to)) {
        _ if given.is_null() => Box::new(move |values| Ok(new_null_array(&wanted, values.len))),
        (_, Some(Extension::Json)) if given.is_string() => Box::new(checked_json),
        (_, Some(Extension::Json)) => return Err(Error::invalid("only text can be cast to JSON")),
        (_, Some(Extension::Uuid)) if given.is_string() => Box::new(parse_uuids),
        (Some(Extension::Uuid), _) if wanted == DataType::Utf8 => Box::new(spell_uuids),
        _ if given.is_floating() && wanted == DataType::Utf8 => Box::new(spell_floats),
        _ if let Some(kernel) = times::cast_kernel(given, &wanted)? => kernel,
        _ if given.is_nested() && wanted.is_string() => {
            return Err(Error::invalid(format!(
                "cannot cast {given} to text; join a list with array_to_string"
            )));
        }
        // Arrow would take any integer for a time of day, even one outside the day.
        _ if !can_cast_types(given, &wanted)
            || matches!(wanted, DataType::Time64(_)) && !given.is_temporal() =>
        {
            return Err(Error::invalid(format!("cannot cast {given} to {wanted}")));
        }
        _ => Box::new(move |values| widen(values, &wanted).unwrap_or_else(|| by_arrow(values, &wanted))),
    })
}

/// The casts that arithmetic needs for every row, as loops that the compiler can vectorise.
fn widen(values: &Arguments, to: &DataType) -> Option<Result<ArrayRef>> {
    use DataType::*;
    fn each<A: ArrowNativeType, B: ArrowNativeType>(array: &dyn Array, convert: impl Fn(A) -> B) -> Buffer {
        natives::<A>(array).iter().map(|&value| convert(value)).collect::<Vec<_>>().into()
    }
    let array = values.arrays.first().filter(|array| array.len() == values.len)?;
    let buffer = match (array.data_type(), to) {
        (Int8, Int64) => each::<i8, i64>(array, i64::from),
        (Int16, Int64) => each::<i16, i64>(array, i64::from),
        (Int32, Int64) => each::<i32, i64>(array, i64::from),
        (UInt8, Int64) => each::<u8, i64>(array, i64::from),
        (UInt16, Int64) => each::<u16, i64>(array, i64::from),
        (UInt32, Int64) => each::<u32, i64>(array, i64::from),
        (Int32, Float64) => each::<i32, f64>(array, f64::from),
        (Int64, Float64) => each::<i64, f64>(array, |value| value as f64),
        (Float32, Float64) => each::<f32, f64>(array, f64::from),
        (&Int64, &Decimal128(digits, scale @ 0..)) if i32::from(digits) - i32::from(scale) >= 19 => {
            let factor = 10_i128.pow(scale as u32);
            each::<i64, i128>(array, |value| i128::from(value) * factor)
        }
        (&Decimal128(narrow, from), &Decimal128(wide, scale))
            if (0..=scale).contains(&from)
                && i32::from(wide) - i32::from(narrow) >= i32::from(scale - from) =>
        {
            let factor = 10_i128.pow((scale - from) as u32);
            match factor {
                1 => natives::<i128>(array).into_inner(),
                _ => each::<i128, i128>(array, |value| value.wrapping_mul(factor)),
            }
        }
        (&Decimal128(_, scale), Float64) => {
            let divisor = 10_f64.powi(scale.into());
            let float =
                |value: i128| i64::try_from(value).map_or_else(|_| wide_float(value), |small| small as f64);
            each::<i128, f64>(array, |value| float(value) / divisor)
        }
        _ => return None,
    };
    Some(fixed(to, buffer, array.nulls().cloned()))
}

/// Out of line, as the compiler would otherwise do this slow conversion for every value.
#[cold]
#[inline(never)]
fn wide_float(value: i128) -> f64 {
    value as f64
}

fn by_arrow(values: &Arguments, to: &DataType) -> Result<ArrayRef> {
    let from = values.arrays[0].data_type();
    let given = if from.is_string() && !to.is_string() && !to.is_binary() {
        let texts = values.texts(0);
        values.parts(&mut |row| texts.get(row).trim())?
    } else if from.is_floating() && to.is_integer() {
        let doubles = arrow_cast::cast(&values.arrays[0], &DataType::Float64)?;
        let whole: Vec<_> = natives::<f64>(&doubles).iter().map(|value| value.round_ties_even()).collect();
        fixed(&DataType::Float64, whole.into(), doubles.nulls().cloned())?
    } else if from.is_decimal() && to.is_integer() {
        arrow_cast::cast(&values.arrays[0], &DataType::Decimal256(76, 0))?
    } else {
        values.arrays[0].clone()
    };
    let mut result = cast_rows(&given, 0..given.len(), to)?;
    if (from, to) == (&DataType::Float64, &DataType::Float32) {
        let wide = natives::<f64>(&given);
        let narrow = natives::<f32>(&result);
        let fits: NullBuffer =
            (0..wide.len()).map(|row| narrow[row].is_finite() == wide[row].is_finite()).collect();
        result = fixed(to, narrow.into_inner(), NullBuffer::union(Some(&fits), given.nulls()))?;
    }
    if result.logical_null_count() > given.logical_null_count() {
        let nulls = values.nulls();
        let lost =
            (0..values.len).filter(|&row| result.is_null(values.place(0, row)) && !is_null(&nulls, row));
        lost.for_each(|row| values.fail(row, UNFIT));
    }
    Ok(result)
}

/// Null for the rows that Arrow cannot cast. Where it refuses a whole array, those are found by bisection.
fn cast_rows(array: &ArrayRef, rows: Range<usize>, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions { safe: !to.is_nested(), ..CastOptions::default() };
    let part = match to.is_nested() && rows.len() < array.len() {
        // A slice of a list still has the items of the other rows.
        true => super::arguments::take(array, &rows.clone().map(|row| row as u32).collect())?,
        false => array.slice(rows.start, rows.len()),
    };
    match cast_with_options(&part, to, &options) {
        Ok(values) => Ok(values),
        Err(_) if rows.len() <= 1 => Ok(new_null_array(to, rows.len())),
        Err(_) => {
            let middle = rows.start.midpoint(rows.end);
            let halves = [cast_rows(array, rows.start..middle, to)?, cast_rows(array, middle..rows.end, to)?];
            Ok(arrow_select::concat::concat(&[&halves[0], &halves[1]])?)
        }
    }
}

fn checked_json(values: &Arguments) -> Result<ArrayRef> {
    let texts = values.texts(0);
    values.write(&mut |row, text| {
        check_json(texts.get(row)).map_err(|_| json_text::MALFORMED)?;
        text.push_str(texts.get(row));
        Ok(true)
    })
}

fn parse_uuids(values: &Arguments) -> Result<ArrayRef> {
    let texts = values.texts(0);
    let mut uuids = vec![[0; 16]; values.len];
    let nulls = values.for_each(values.nulls(), &mut |row| {
        uuids[row] = parse_uuid(texts.get(row).trim()).map_err(|_| UNFIT)?;
        Ok(true)
    });
    Ok(Arc::new(FixedSizeBinaryArray::try_new(16, uuids.into_flattened().into(), nulls)?))
}

fn spell_uuids(values: &Arguments) -> Result<ArrayRef> {
    let uuids = values.arrays[0].as_fixed_size_binary();
    values.write(&mut |row, text| {
        let uuid = uuid::Uuid::from_slice(uuids.value(values.place(0, row))).map_err(|_| UNFIT)?;
        Ok(write!(text, "{uuid}").is_ok())
    })
}

/// The shortest digits that read back, with an exponent as Python and DuckDB write it.
fn spell_floats(values: &Arguments) -> Result<ArrayRef> {
    let doubles = natives::<f64>(&arrow_cast::cast(&values.arrays[0], &DataType::Float64)?);
    let is_double = *values.arrays[0].data_type() == DataType::Float64;
    values.write(&mut |row, text| {
        let value = doubles[values.place(0, row)];
        let digits = if is_double { format!("{value:?}") } else { format!("{:?}", value as f32) };
        Ok(
            match digits
                .split_once('e')
                .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
            {
                Some((digits, power)) => write!(text, "{digits}e{power:+03}").is_ok(),
                None => write!(text, "{}", digits.to_ascii_lowercase()).is_ok(),
            },
        )
    })
}
